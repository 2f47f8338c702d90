//! `errors`: lists a load's error stack, retries it, or empties it.

use std::collections::BTreeSet;

use rulefold_rules::machine::LINES_PER_SHEET;
use rulefold_rules::model::{Dataset, Delimited, LoadId, Source, Totals};

use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::report::Report;
use crate::request::{Choices, Cluster, Origins, Stack, StackedRecord, Task};
use crate::rows::{Package, read_in_order};
use crate::source::text::Wanted;
use crate::source::{OpenFiles, SourceFile};
use crate::table::{CommitMetadata, LoadState, Operation};
use crate::warehouse::{Requester, Writer};
use crate::workspace::Workspace;

/// The columns that come before the source's fields, in a listing and in an export.
const OWN_COLUMNS: [&str; 4] = ["_request", "_file", "_line", "_error"];

/// Which error stack to load again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retry {
    /// The transformation.
    pub name: String,
    /// An export of the stack in which the records have been repaired. It takes the stack's place.
    /// A relative path starts at the project's folder.
    pub edited: Option<String>,
}

impl Retry {
    /// This transformation's stack, as it is.
    pub fn of(name: impl Into<String>) -> Retry {
        Retry {
            name: name.into(),
            edited: None,
        }
    }
}

/// An error stack as text.
pub struct StackTable {
    pub columns: Vec<String>,
    records: Stack,
    field_names: Vec<String>,
}

impl StackTable {
    pub fn count(&self) -> u64 {
        self.records.count() as u64
    }

    /// Reads the records as they are asked for.
    pub fn rows(&self) -> impl Iterator<Item = Result<Vec<String>>> {
        self.records
            .records()
            .map(|record| Ok(self.row_of(record?)))
    }

    fn row_of(&self, record: StackedRecord) -> Vec<String> {
        let cells = record.cells(&self.field_names);
        // The line tells the sheets of a workbook apart, but is no row's number after the first.
        let error = match &record.circumstances.sheet {
            Some(sheet) if record.line >= LINES_PER_SHEET => {
                let row = record.line % LINES_PER_SHEET;
                format!("sheet `{sheet}`, row {row}: {}", record.error)
            }
            _ => record.error,
        };
        let own = [
            record.request.to_string(),
            record.file,
            record.line.to_string(),
            error,
        ];
        own.into_iter().chain(cells).collect()
    }
}

/// The load of this name and its source, if it is of a kind that has an error stack.
fn stack_owner<'a>(workspace: &'a Workspace, name: &str) -> Result<(LoadId, &'a Source)> {
    let model = workspace.model();
    let load = workspace.load_named(name)?;
    match model.transformations[load].source {
        Dataset::Source(source) => Ok((load, &model.sources[source])),
        _ => Err(Error::wrong_call(format!(
            "`{name}` loads from a store or a view, so it has no error stack"
        ))),
    }
}

pub(crate) fn list(workspace: &Workspace, name: &str) -> Result<StackTable> {
    let (load, source) = stack_owner(workspace, name)?;
    let table =
        Catalog::current(workspace).table(workspace.model().transformations[load].target)?;
    let records = match table.state.history.stack_of(name) {
        Some(files) => Stack::stored(&table, files, &workspace.runtime),
        None => Stack::empty(&workspace.runtime),
    };
    let fields = source.fields.values().map(|field| field.name.text.as_str());
    Ok(StackTable {
        columns: OWN_COLUMNS
            .into_iter()
            .chain(fields)
            .map(String::from)
            .collect(),
        records,
        field_names: source.fields.keys().cloned().collect(),
    })
}

/// Loads the stack, or the edited file in its place, as a new request.
pub(crate) fn retry(
    workspace: &Workspace,
    cluster: Option<&dyn Cluster>,
    options: &Retry,
) -> Result<Report> {
    let (load, source) = stack_owner(workspace, &options.name)?;

    let edited = match &options.edited {
        Some(path) => Some(read_edited(workspace, source, path)?),
        None => None,
    };
    let mut requester = Requester::new(Writer::open(workspace)?, cluster, Choices::default());
    let name = &workspace.model().transformations[load].name.text;
    requester.request_with_followers(name, &Task::Retry { load, edited }, &mut BTreeSet::new())?;
    Ok(requester.report)
}

/// Empties the stack, and gives how many records it had.
pub(crate) fn discard(workspace: &Workspace, name: &str) -> Result<u64> {
    let (load, _) = stack_owner(workspace, name)?;
    let writer = Writer::open(workspace)?;
    let mut table =
        Catalog::current(workspace).into_table(workspace.model().transformations[load].target)?;
    let key = name.to_lowercase();
    let history = &table.state.history;
    let stack = Stack::of_load(&table, &key, &workspace.runtime)?;
    let Some(state) = history.loads.get(&key) else {
        return Ok(0);
    };
    if stack.is_empty() {
        return Ok(0);
    }
    let mut deliveries = history.deliveries.clone();
    Origins::of(&stack)?.settle(&mut deliveries);
    let without_stack = LoadState {
        stack: None,
        ..state.clone()
    };
    writer.note_deliveries(
        &mut table,
        Operation::DiscardErrors,
        &deliveries,
        CommitMetadata {
            loads: [(key, Some(without_stack))].into(),
            ..CommitMetadata::default()
        },
    )?;
    Ok(stack.count() as u64)
}

/// Reads an export of the stack, which has the source's spellings but its own layout.
fn read_edited(workspace: &Workspace, source: &Source, path: &str) -> Result<Stack> {
    let delimited = Delimited {
        delimiter: None,
        header: None,
        skip_lines: 0,
        skip_footer: 0,
        skip_matching: Vec::new(),
        totals: Some(Totals::Keep),
        quote: Some(true),
        short_rows: false,
        encoding: None,
        ..source.delimited.clone()
    };
    let exported = Source {
        format: None,
        sheet: None,
        delimited,
        ..source.clone()
    };
    let files = workspace.sources.finder.find(path)?;
    let columns = columns_of_export(source);
    let open = OpenFiles::new(&exported, &files, &columns)?;
    check_is_apart(workspace, source, &files)?;
    let all: Vec<usize> = (0..columns.len()).collect();
    let empty = Stack::empty(&workspace.runtime);
    let mut records = empty.writer();
    read_in_order(&open.input(&all, None), &mut |package| {
        check_is_well_formed(package)?;
        for record in 0..package.count() {
            records.push(&edited_record(source, package, record)?)?;
        }
        Ok(())
    })?;
    Ok(empty.with_pages(records.finish()?))
}

/// The export's own columns may have been deleted. A field may stand under its own name, or under
/// that of its column in the source.
fn columns_of_export(source: &Source) -> Vec<Wanted> {
    let mut columns = Vec::new();
    for name in OWN_COLUMNS {
        columns.push(Wanted {
            names: vec![name.into()],
            is_optional: true,
            field: None,
            reading: None,
        });
    }
    for (field, in_source) in source.fields.values().zip(Wanted::of_source(source)) {
        let names = [field.name.text.clone()]
            .into_iter()
            .chain(in_source.names)
            .collect();
        columns.push(Wanted { names, ..in_source });
    }
    columns
}

fn check_is_apart(workspace: &Workspace, source: &Source, edited: &[SourceFile]) -> Result<()> {
    // A source that cannot be listed has no files that a run would load.
    let id = workspace.model().sources.id_of(&source.name.text);
    let Some(Ok(own_files)) = id.map(|id| workspace.files(id, &workspace.parameters)) else {
        return Ok(());
    };
    match own_files
        .iter()
        .find(|own| edited.iter().any(|file| file.name == own.name))
    {
        Some(own) => Err(Error::wrong_call(format!(
            "{} is among the files of `{}`, so a run would load it again; move it",
            own.name, source.name
        ))),
        None => Ok(()),
    }
}

fn check_is_well_formed(package: &dyn Package) -> Result<()> {
    let mut malformed = Vec::new();
    package.check(0..package.count(), &mut malformed);
    if let Some((record, problem)) = malformed.first() {
        return Err(Error::failed(package.blame(*record as usize, problem)));
    }
    for record in 0..package.count() {
        if let Some(problem) = package.fault(record) {
            return Err(Error::failed(package.blame(record, problem)));
        }
    }
    Ok(())
}

/// A record keeps the request, file and line that the export has given it. One without those is
/// known by its line in the edited file.
fn edited_record(source: &Source, package: &dyn Package, record: usize) -> Result<StackedRecord> {
    let cells = package.written(record);
    let (Some(([request, file, line, error], values)), Some(own_file), Some(own_line)) = (
        cells.split_first_chunk(),
        package.file(),
        package.line(record),
    ) else {
        return Err(Error::internal(
            "a record of an edited file lacks its cells or its line",
        ));
    };
    let (request, file, line) = match (request.parse(), line.parse()) {
        (Ok(request), Ok(line)) if !file.is_empty() => (request, file.as_str(), line),
        _ => (StackedRecord::NO_REQUEST, own_file, own_line),
    };
    Ok(StackedRecord {
        request,
        file: file.into(),
        line,
        error: error.clone(),
        values: source
            .fields
            .keys()
            .cloned()
            .zip(values.iter().cloned())
            .collect(),
        is_malformed: false,
        circumstances: package.circumstances(record),
        delivery: None,
        is_edited: false,
        behind: None,
    })
}
