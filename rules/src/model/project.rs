//! Reads a project's files into one model.
//!
//! All files are parsed first. Then the objects are read kind by kind, from all files at once, so
//! that an object may refer to one that is defined further down or in another file.

use super::document::{Item, Table};
use super::reader::Reader;
use super::{
    Currency, Job, Model, Named, control, currency, database, enrichment, field_type, former_names,
    library, name_taken, source, store, transformation, view,
};
use crate::diagnostic::{Code, Diagnostic, Files, Problems};
use crate::syntax::Name;
use crate::value::Zone;

/// The name and text of a file with definitions.
pub struct Origin {
    pub name: String,
    pub text: String,
}

/// The file with which reading starts, and which may include others.
pub enum Root {
    Project(Origin),
    /// A test scenario with definitions of its own. Its `[[step]]` tables are ignored here.
    Scenario(Origin),
}

/// Returns the files that a glob of `include` matches, or a message. The caller does the I/O.
pub type Includes<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<Origin>, String>;

/// One `[kind.NAME]` of a file.
#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    pub name: &'a Name,
    pub table: &'a Table,
}

impl Model {
    /// Reads as much of the model as it can, and adds to `problems` why it left out the rest.
    pub fn read(
        root: Root,
        includes: Includes,
        files: &mut Files,
        problems: &mut Problems,
    ) -> Model {
        let mut model = Model::default();
        let Some(documents) = read_documents(root, includes, files, problems) else {
            return model;
        };
        if let Some(project) = documents[0].table("project") {
            model.name = project.text("name");
            model.warehouse = project.text("warehouse");
            model.description = project.text("description");
        }
        let mut reader = ObjectReader {
            documents: &documents,
            files,
            problems,
        };
        // Each kind of object is read after the kinds that it may refer to.
        reader.read_library(&mut model);
        reader.read_datasets(&mut model);
        model.currency = reader.read_currency(&model);
        reader.read_jobs(&mut model);
        model.controls = reader.read("control", &model, control::read);
        model.set_time_zone(time_zone(&documents[0], problems));
        database::check_published_tables(&model, problems);
        former_names::check(&model, problems);
        model
    }
}

fn time_zone(root: &Table, problems: &mut Problems) -> Zone {
    let Some(name) = root
        .table("project")
        .and_then(|project| project.name("time_zone"))
    else {
        return Zone::Utc;
    };
    Zone::named(&name.text).unwrap_or_else(|| {
        let message = format!("there is no time zone `{name}`");
        let help = "write an IANA name, such as \"Europe/Berlin\", \"America/New_York\" or \"UTC\"";
        problems.add(Diagnostic::new(Code::BadValue, name.span, message).help(help));
        Zone::Utc
    })
}

/// Parses the root file and then those that it includes. Returns `None` if one of them cannot be
/// read, since every name that it defines would then be reported missing.
fn read_documents(
    root: Root,
    includes: Includes,
    files: &mut Files,
    problems: &mut Problems,
) -> Option<Vec<Table>> {
    let (root, ignored_key) = match root {
        Root::Project(origin) => (origin, None),
        Root::Scenario(origin) => (origin, Some("step")),
    };
    let document = read_document(&root, ignored_key, files, problems)?;
    let included = read_included(&root.name, &document, includes, files, problems)?;
    let mut documents = vec![document];
    documents.extend(included);
    Some(documents)
}

/// Parses each file that the root includes, once, however many globs match it.
fn read_included(
    root_name: &str,
    root: &Table,
    includes: Includes,
    files: &mut Files,
    problems: &mut Problems,
) -> Option<Vec<Table>> {
    let globs = root
        .table("project")
        .and_then(|project| project.scripts("include"));
    let mut seen = vec![root_name.to_string()];
    let mut included = Vec::new();
    for glob in globs.unwrap_or_default() {
        let matched = includes(&glob.text).map_err(|why| {
            Diagnostic::new(Code::BadValue, glob.span, why)
                .help("`include` lists files or globs, relative to the project's folder")
        });
        for origin in problems.note(matched)? {
            if !seen.contains(&origin.name) {
                included.push(read_document(&origin, None, files, problems));
                seen.push(origin.name);
            }
        }
    }
    for document in included.iter().flatten() {
        if let Some(span) = document.span("project") {
            let message = "an included file cannot have a `[project]`";
            let help = format!("move it to {root_name}");
            problems.add(Diagnostic::new(Code::Duplicate, span, message).help(help));
        }
    }
    included.into_iter().collect()
}

fn read_document(
    origin: &Origin,
    ignored_key: Option<&str>,
    files: &mut Files,
    problems: &mut Problems,
) -> Option<Table> {
    const BYTE_ORDER_MARK: char = '\u{feff}';
    let text = origin.text.trim_start_matches(BYTE_ORDER_MARK);
    let mut reader = Reader {
        file: files.add(&origin.name, text),
        text,
        problems,
        misplaced: None,
    };
    reader.document(ignored_key)
}

/// Makes an object from its name and table, given the model so far. It returns `None` if a mistake
/// that has been reported leaves too little to go on with.
type ReadObject<T> = fn(&Name, &Table, &Model, &mut Problems) -> Option<T>;

/// Turns the sections of all files into the model's objects.
struct ObjectReader<'a> {
    documents: &'a [Table],
    files: &'a Files,
    problems: &'a mut Problems,
}

impl<'a> ObjectReader<'a> {
    fn read_library(&mut self, model: &mut Model) {
        model.exits = self.read("exit", model, library::exit);
        let types = self.sections("type");
        model.types = field_type::shared_types(&types, model, self.problems);
        model.parameters = self.read("parameter", model, library::parameter).into();
        model.functions = self.read("function", model, library::function);
        model.fiscal_variants = self.read("fiscal", model, library::fiscal_variant);
        model.units = self.read("unit", model, library::unit);
    }

    fn read_datasets(&mut self, model: &mut Model) {
        model.sources = self.read("source", model, source::read).into();
        model.stores = self.read("store", model, store::read).into();
        model.views = self.read("view", model, view::read).into();
        model.scenarios = self.read("scenario", model, enrichment::scenario);

        // Sources, stores and views share one set of names.
        let sources = model.sources.values().map(|source| &source.name);
        let stores = model.stores.values().map(|store| &store.name);
        let views = model.views.values().map(|view| &view.name);
        self.first_of_each_name(sources.chain(stores).chain(views), |name| name);
    }

    /// Any file may have the `[currency]`, but only one of them.
    fn read_currency(&mut self, model: &Model) -> Option<Currency> {
        let written = self.documents.iter().filter_map(|document| {
            Some(Section {
                name: document.key("currency")?,
                table: document.table("currency")?,
            })
        });
        let sections = self.first_of_each_name(written, |section| section.name);
        currency::read(sections.get("currency")?.table, model, self.problems)
    }

    fn read_jobs(&mut self, model: &mut Model) {
        model.transformations = self
            .read("transformation", model, transformation::read)
            .into();
        model.enrichments = self.read("enrichment", model, enrichment::read).into();
        model.publications = self
            .read("publication", model, database::publication)
            .into();

        // The three kinds share one set of names, and are listed in the order written.
        let loads = model.transformations.ids().map(Job::Load);
        let enrichments = model.enrichments.ids().map(Job::Enrichment);
        let publications = model.publications.ids().map(Job::Publication);
        let mut jobs: Vec<Job> = loads.chain(enrichments).chain(publications).collect();
        jobs.sort_by_key(|&job| model.job_name(job).span);
        let jobs = self.first_of_each_name(jobs, |&job| model.job_name(job));
        model.jobs = jobs.into();
    }

    /// Reads all objects of one kind.
    fn read<T>(&mut self, kind: &str, model: &Model, read_object: ReadObject<T>) -> Named<T> {
        let mut objects = Named::new();
        for (key, section) in self.sections(kind) {
            if let Some(object) = read_object(section.name, section.table, model, self.problems) {
                objects.insert(key, object);
            }
        }
        objects
    }

    /// The sections of one kind in all files, without those whose name is taken.
    fn sections(&mut self, kind: &str) -> Named<Section<'a>> {
        let mut written = Vec::new();
        for document in self.documents {
            for (name, item) in document.members(kind) {
                if let Item::Table(table) = item {
                    written.push(Section { name, table });
                }
            }
        }
        self.first_of_each_name(written, |section| section.name)
    }

    /// Keeps the first thing of each name, and reports the others.
    fn first_of_each_name<'n, T>(
        &mut self,
        things: impl IntoIterator<Item = T>,
        name_of: impl Fn(&T) -> &'n Name,
    ) -> Named<T> {
        let mut firsts = Named::new();
        for thing in things {
            let name = name_of(&thing);
            if let Some(first) = firsts.get(&name.key()) {
                self.report_duplicate(name, name_of(first));
            } else {
                firsts.insert(name.key(), thing);
            }
        }
        firsts
    }

    fn report_duplicate(&mut self, name: &Name, first: &Name) {
        let file = self.files.name(first.span);
        let line = self.files.line(first.span);
        let help = format!("`{first}` is defined at {file}:{line}; rename one of them");
        self.problems.add(name_taken(name).help(help));
    }
}
