//! `compare`, and `run --rebuild --dry-run`: how a store differs from a file, or from its rebuild.
//!
//! Both rehearse the request that would replace the store's rows, on an overlay that is thrown away.
//! The change log of that request is the list of differences.

use indexmap::IndexSet;
use rulefold_rules::model::{
    Aggregation, Delimited, Field, Kind, Source, SourceId, Store, StoreId, Totals,
};
use rulefold_rules::value::{Spelling, Type, WrittenNumber};

use super::differences::{Comparison, Note, Tolerance};
use super::run::{Run, run};
use crate::dataset::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::merge::MergeLayout;
use crate::post::{Contribution, Contributions, Effect, Method, Posting, ShareWriter};
use crate::report::{Counts, Report, Status};
use crate::request::{Cluster, HeldKeys, Transform, file_rows};
use crate::rows::{RowStream, Schema};
use crate::source::text::{DELIMITERS, Wanted, without_formula};
use crate::source::{OpenFiles, SourceFile, Workbook};
use crate::table::HiddenColumns;
use crate::table::{Table, Transaction};
use crate::text::counted;
use crate::workspace::Workspace;

/// So many of a file's first records show how it spells its numbers.
const SAMPLE_RECORDS: usize = 1000;

/// Which store to compare with which file, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compare {
    /// The store.
    pub store: String,
    /// Another system's export of it, with the store's key and any of its other fields as columns.
    /// It may be a glob, and a relative path starts at the project's folder.
    pub file: String,
    /// The source whose settings and column names the file has. Without one, the file is read like
    /// a source of the store whose spelling or names it plainly has, or else with the default settings.
    pub like: Option<String>,
    /// Numbers that differ by no more than this, such as `"0.01"`, count as equal.
    pub tolerance: Option<String>,
}

impl Compare {
    /// Compares the store with the file exactly.
    pub fn of(store: impl Into<String>, file: impl Into<String>) -> Compare {
        Compare {
            store: store.into(),
            file: file.into(),
            like: None,
            tolerance: None,
        }
    }
}

pub(crate) fn compare(workspace: &Workspace, options: &Compare) -> Result<Comparison> {
    let sources = &workspace.model().sources;
    let store = workspace.store_named(&options.store)?;
    let like = match &options.like {
        Some(name) => Some(
            sources
                .get(name)
                .ok_or_else(|| Error::unknown("source", name, sources.keys()))?,
        ),
        None => None,
    };
    let tolerance = match &options.tolerance {
        Some(text) => text
            .parse()
            .map_err(|why| Error::wrong_call(format!("the tolerance `{text}` is wrong: {why}")))?,
        None => Tolerance::default(),
    };
    let files = workspace
        .sources
        .finder
        .find(&options.file)
        .map_err(|error| Error::wrong_call(error.to_string()))?;
    if files.is_empty() {
        return Err(Error::wrong_call(format!(
            "no file matches `{}`",
            options.file
        )));
    }
    let comparer = Comparer {
        workspace,
        store,
        files: &files,
        tolerance,
    };
    comparer.compare(like.or_else(|| comparer.evident_source()))
}

/// The sources that feed the store, the nearest first.
fn feeding_sources(workspace: &Workspace, store: StoreId) -> Vec<&Source> {
    let model = workspace.model();
    let mut stores = IndexSet::from([store]);
    let mut sources = IndexSet::<SourceId>::new();
    let mut next = 0;
    while let Some(&store) = stores.get_index(next) {
        for (job, needs) in workspace.definition.dependencies.needs.iter() {
            if model.target(model.jobs[job]) == Some(store) {
                stores.extend(&needs.streamed);
                sources.extend(&needs.sources);
            }
        }
        next += 1;
    }
    sources.into_iter().map(|id| &model.sources[id]).collect()
}

struct Comparer<'a> {
    workspace: &'a Workspace,
    store: StoreId,
    /// At least one.
    files: &'a [SourceFile],
    tolerance: Tolerance,
}

impl<'a> Comparer<'a> {
    /// The source of the store whose spelling or column names the file plainly has. There is none if
    /// several fit that would read it differently.
    fn evident_source(&self) -> Option<&'a Source> {
        let mut sources = feeding_sources(self.workspace, self.store);
        sources.retain(|source| self.shows_spelling_of(source));
        let (&nearest, others) = sources.split_first()?;
        let store = &self.workspace.model().stores[self.store];
        let reading_of = |source: &Source| {
            let export = export_of(store, Some(source), &self.files[0]);
            // Spellings have no equality of their own, so they are compared as they print.
            let reading =
                |field: &Field| format!("{:?} {:?}", field.column, export.spelling(field));
            let fields: Vec<String> = export.fields.values().map(reading).collect();
            (fields, source.delimited.null.clone())
        };
        let agrees = |other: &&Source| reading_of(other) == reading_of(nearest);
        others.iter().all(agrees).then_some(nearest)
    }

    /// A file that cannot be opened shows nothing. Its error comes when it is compared.
    fn shows_spelling_of(&self, source: &Source) -> bool {
        let store = &self.workspace.model().stores[self.store];
        let schema = Schema::of(store);
        // This only finds cells. Numbers that the file stores as such come with a point.
        let mut finder = export_of(store, Some(source), &self.files[0]);
        finder.delimited.spelling = Spelling::DEFAULT;
        finder.delimited.totals = Some(Totals::Keep);
        let Ok(numbers) = self.sample_of_numbers(&finder, &schema) else {
            return false;
        };
        for field in finder.fields.values_mut() {
            field.column = None;
        }
        let needs_its_names = self.present_fields(&finder, &schema).is_err();

        let Spelling {
            decimal, thousands, ..
        } = source.delimited.spelling;
        let mut has_its_marks = false;
        for cell in &numbers {
            let text = without_formula(cell.trim());
            let by_default = WrittenNumber::split(text, '.', None);
            match (WrittenNumber::split(text, decimal, thousands), by_default) {
                // Three digits after a mark could be places or a group.
                (Some(number), None) => has_its_marks |= ![0, 3].contains(&number.fraction.len()),
                (None, Some(_)) => return false,
                _ => {}
            }
        }
        needs_its_names || has_its_marks
    }

    /// The cells of the number fields in the file's first records.
    fn sample_of_numbers(&self, export: &Source, schema: &Schema) -> Result<Vec<String>> {
        let open = OpenFiles::new(export, &self.files[..1], &columns_to_find(export, schema))?;
        let fields: Vec<usize> = (0..export.fields.len()).collect();
        let input = open.input(&fields, None);
        let mut cells = Vec::new();
        if !input.weights().is_empty() {
            input.opener()(0, &mut |package| {
                for record in 0..package.count().min(SAMPLE_RECORDS) {
                    let row = export.fields.values().zip(package.written(record));
                    let numbers = row.filter(|(field, _)| field.ty.is_number());
                    cells.extend(numbers.map(|(_, cell)| cell));
                }
                Ok(())
            })?;
        }
        Ok(cells)
    }

    fn compare(&self, like: Option<&Source>) -> Result<Comparison> {
        let store = &self.workspace.model().stores[self.store];
        let whole = Schema::of(store);
        let mut export = export_of(store, like, &self.files[0]);
        // Rows that a source has kept, though they look like totals, are in any export of the store too.
        let keeps_totals = |source: &&Source| source.delimited.totals == Some(Totals::Keep);
        if feeding_sources(self.workspace, self.store)
            .iter()
            .any(keeps_totals)
        {
            export.delimited.totals.get_or_insert(Totals::Keep);
        }
        let unreadable = |error| match like {
            Some(_) => error,
            None => self.with_advice(error),
        };
        let present = self.present_fields(&export, &whole).map_err(unreadable)?;
        let (kept, absent): (Vec<usize>, Vec<usize>) =
            (0..whole.fields.len()).partition(|&field| present[field]);
        if kept.is_empty() {
            let file = &self.files[0].name;
            return Err(unreadable(Error::failed(format!(
                "{file} has no column that is named as a field of `{}`",
                store.name
            ))));
        }
        export.fields.retain(|name, _| {
            store
                .fields
                .get_index_of(name)
                .is_some_and(|field| present[field])
        });
        let schema = whole.only(&kept)?;

        let catalog = Catalog::new(
            self.workspace,
            &self.workspace.tables.overlaid(),
            self.workspace.now(),
        );
        let table = catalog.readable_table(self.store)?;
        let effect = self
            .replace_rows(&catalog, &table, &export, &schema)
            .map_err(unreadable)?;
        drop(table);
        let table = catalog.into_table(self.store)?;
        let mut notes = Vec::new();
        if let Some(source) = like {
            notes.push(Note::remark(format!(
                "the file is read in the spellings of `{}`",
                source.name
            )));
        }
        notes.extend(note_of_absent(&whole, &absent));
        notes.extend(note_of_repeats(&schema, &effect));
        // A request that only adds files has no change files, and its new rows are its changes.
        let changes = if effect.changes.is_empty() {
            effect.added
        } else {
            effect.changes
        };
        Ok(Comparison {
            rehearsed: table.clone(),
            stored: table,
            schema,
            changes,
            notes,
            tolerance: self.tolerance,
        })
    }

    /// An error in reading the file names settings, and only a source can have those.
    fn with_advice(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Failed || error.is_transient() {
            return error;
        }
        let sources = feeding_sources(self.workspace, self.store);
        let example = match sources.first() {
            Some(source) => format!(", as in `--like {}`", source.name),
            None => String::new(),
        };
        Error::failed(format!(
            "{error}\n`--like SOURCE` reads the file with a source's settings and column names{example}"
        ))
    }

    /// For each field, whether the first file has its column.
    fn present_fields(&self, export: &Source, schema: &Schema) -> Result<Vec<bool>> {
        let columns = columns_to_find(export, schema);
        Ok(OpenFiles::new(export, &self.files[..1], &columns)?.present())
    }

    /// Posts the files' records in place of all stored rows, and keeps the files that this writes.
    fn replace_rows(
        &self,
        catalog: &Catalog,
        table: &Table,
        export: &Source,
        schema: &Schema,
    ) -> Result<Effect> {
        let runtime = catalog.runtime();
        let open = OpenFiles::new(export, self.files, &columns_of(export))?;
        let layout = &MergeLayout::new(schema, Vec::new());
        let rules = self.workspace.definition.reading(export);
        let fields: Vec<usize> = (0..schema.fields.len()).collect();
        let input = open.input(&fields, runtime.tuning.block_bytes);
        let output =
            Transform::plain(catalog, &rules, layout)?.run(&input, &HeldKeys::default())?;
        output.accept(0, &mut Counts::default())?;
        let transaction = Transaction::new(table)?;
        let file_rows = file_rows(runtime, layout, &output.runs);
        let posting = Posting {
            files: &table.state.files,
            table,
            transaction: &transaction,
            layout,
            runs: &output.runs,
            method: Method::Replace,
            // The rows are never committed, so it does not matter whose they are.
            contributions: &Contributions {
                all: vec![Contribution {
                    id: table.state.history.next_delivery(),
                    retains: None,
                    history: None,
                }],
                of_parts: vec![vec![0]],
            },
            regions: &[],
            layer_runs: &[],
            key_range: None,
            inspector: None,
            hidden: &HiddenColumns::of_rows(schema, Vec::new(), Vec::new()),
            share_writer: &ShareWriter::new(schema, &transaction, file_rows),
            rewrites_all: false,
            file_rows,
            runtime,
        };
        let mut effect = posting.run()?;
        transaction.keep();
        effect.overwrites.add(&output.overwrites);
        Ok(effect)
    }
}

fn note_of_absent(schema: &Schema, absent: &[usize]) -> Option<Note> {
    if absent.is_empty() {
        return None;
    }
    let names: Vec<String> = absent
        .iter()
        .map(|&field| format!("`{}`", schema.fields[field].name))
        .collect();
    Some(Note::remark(format!(
        "not compared, because the file has no such column: {}",
        names.join(", ")
    )))
}

fn note_of_repeats(schema: &Schema, effect: &Effect) -> Option<Note> {
    let repeats = effect.overwrites.most();
    if repeats == 0 || schema.kind == Kind::Staging || !schema.has(Aggregation::Overwrite) {
        return None;
    }
    let rows = counted(repeats, "row");
    Some(Note::difference(format!(
        "the file has {rows} with the key of an earlier one; the last of each is compared"
    )))
}

/// Only the columns of the key and the validity must be there.
fn columns_to_find(export: &Source, schema: &Schema) -> Vec<Wanted> {
    let mut needed = schema.order();
    needed.extend(schema.validity.and_then(|validity| validity.to));
    let mut columns = columns_of(export);
    for (field, column) in columns.iter_mut().enumerate() {
        column.is_optional = !needed.contains(&field);
    }
    columns
}

/// Each field is looked for under its own name, and under its column's.
fn columns_of(export: &Source) -> Vec<Wanted> {
    let column_of = |(in_source, field): (Wanted, &Field)| Wanted {
        names: [field.name.text.clone()]
            .into_iter()
            .chain(field.column.clone())
            .collect(),
        ..in_source
    };
    let in_source = Wanted::of_source(export).into_iter();
    in_source
        .zip(export.fields.values())
        .map(column_of)
        .collect()
}

/// A source with the store's fields and exits, spelled as `like` is.
fn export_of(store: &Store, like: Option<&Source>, file: &SourceFile) -> Source {
    let mut fields = store.fields.clone();
    for (key, field) in &mut fields {
        let in_like = like.and_then(|source| source.fields.get(key));
        field.unit = None;
        // The other system may keep more places, and its values are assigned as a load's are.
        field.rounds = field.ty != Type::Integer;
        field.column = in_like.and_then(|other| other.column.clone());
        field.format = match in_like {
            Some(other) if field.ty.is_time() => other.format.clone(),
            _ => None,
        };
    }
    let sheet = like.and_then(|source| source.sheet.clone());
    let has_sheet = |sheet: &String| {
        let found = Workbook::open(file).and_then(|book| book.sheets_named(Some(sheet)));
        found.is_ok()
    };
    Source {
        name: store.name.clone(),
        path: None,
        path_parameters: Vec::new(),
        on_change: None,
        file_order: None,
        fields,
        format: None,
        sheet: sheet.filter(has_sheet),
        database: None,
        delimited: like.map_or_else(Delimited::default, settings_like),
        description: None,
        canonical: String::new(),
    }
}

/// An export has a header, and lines of its own around its records. So the settings that count
/// lines do not carry over, but a source that drops a footer lets the export have totals.
fn settings_like(source: &Source) -> Delimited {
    let own = &source.delimited;
    let for_footer = (own.skip_footer > 0).then_some(Totals::Skip);
    Delimited {
        // The header decides among the usual delimiters.
        delimiter: own.delimiter.filter(|it| !DELIMITERS.contains(it)),
        header: None,
        skip_lines: 0,
        skip_footer: 0,
        totals: own.totals.or(for_footer),
        ..own.clone()
    }
}

/// A dry run, with what it would do to each store.
pub(crate) fn rehearse(
    workspace: &Workspace,
    cluster: Option<&dyn Cluster>,
    options: &Run,
) -> Result<(Report, Vec<Comparison>)> {
    let finished = run(
        workspace,
        cluster,
        &Run {
            dry_run: true,
            ..options.clone()
        },
    )?;
    let posted = finished
        .report
        .requests
        .iter()
        .filter(|request| request.status == Status::Posted);
    let stores: IndexSet<StoreId> = posted
        .filter_map(|request| workspace.model().stores.id_of(&request.target))
        .collect();
    let mut comparisons = Vec::new();
    for store in stores {
        let store = &workspace.model().stores[store];
        let stored = workspace.tables.open(&store.name.text)?;
        let rehearsed = finished.tables.open(&store.name.text)?;
        comparisons.push(comparison_with_rehearsed(
            stored,
            rehearsed,
            Schema::of(store),
        )?);
    }
    Ok((finished.report, comparisons))
}

fn comparison_with_rehearsed(
    mut stored: Table,
    rehearsed: Table,
    schema: Schema,
) -> Result<Comparison> {
    let requests = rehearsed.state.history.requests.iter();
    let requests: Vec<_> = requests
        .filter(|posted| posted.version >= stored.state.entries)
        .collect();
    let mut notes = Vec::new();
    if requests.iter().any(|posted| posted.restarts) {
        notes.push(Note::difference(format!(
            "the {} stored cannot be read as `{}` is now defined, so all would be replaced",
            counted(stored.rows() as u64, "row"),
            stored.name
        )));
        stored.state.files.clear();
    }
    let mut changes = Vec::new();
    for posted in requests {
        changes.extend(rehearsed.change_files(posted)?);
    }
    Ok(Comparison {
        stored,
        rehearsed,
        schema,
        changes,
        notes,
        tolerance: Tolerance::default(),
    })
}
