//! The stores as one request or command sees them.
//!
//! A store is opened when it is first asked for, and then stays at that version. So the planner,
//! the lookups, the views and the posting of one request all see the same rows, and the versions
//! that they saw can be recorded in the commit and sent to a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use rulefold_rules::definition::Typed;
use rulefold_rules::machine::Context;
use rulefold_rules::model::{FileOrder, LoadId, Model, SourceId, StoreId};
use rulefold_rules::program::{Given, ParameterValues, Program};
use rulefold_rules::value::{Type, Value};

use super::delta_tables::DeltaTables;
use super::lookups::{self, OpenPages};
use crate::error::{Error, Result, accepted};
use crate::rows::Schema;
use crate::runtime::{Runtime, locked};
use crate::source::{SourceFile, fingerprint, without_twins};
use crate::table::{ArrivedFile, Table, TableDirectory, TakenWith};
use crate::workspace::{Workspace, check_have_values};

type FilesOfSources = BTreeMap<SourceId, Vec<SourceFile>>;

#[derive(Clone)]
pub(crate) struct Catalog<'a> {
    pub workspace: &'a Workspace,
    /// The moment that `NOW()` gives, in microseconds since 1970.
    pub now: i64,
    parameters: ParameterValues,
    directory: TableDirectory,
    pinned: Arc<Mutex<BTreeMap<StoreId, Arc<Table>>>>,
    pub(super) delta_tables: DeltaTables,
    /// If present, the sources have only the files of these names.
    only_files: Option<Arc<BTreeSet<String>>>,
    /// If present, each source is listed once, and all its readers share the files.
    pinned_files: Option<Arc<Mutex<FilesOfSources>>>,
    /// Under their names, when the files have arrived that a load knows. Others go by their own times.
    arrivals: Arc<BTreeMap<String, i64>>,
    /// False where the sources are read once more, and their warnings have been told.
    pub(super) tells_warnings: bool,
    /// The most records that a program will see, if that is known.
    expected_records: Option<u64>,
    open_pages: Arc<Mutex<OpenPages>>,
}

impl<'a> Catalog<'a> {
    pub fn new(workspace: &'a Workspace, directory: &TableDirectory, now: i64) -> Catalog<'a> {
        Catalog {
            workspace,
            now,
            parameters: workspace.parameters.clone(),
            directory: directory.clone(),
            pinned: Arc::default(),
            delta_tables: DeltaTables::default(),
            only_files: None,
            pinned_files: None,
            arrivals: Arc::default(),
            tells_warnings: true,
            expected_records: None,
            open_pages: Arc::default(),
        }
    }

    /// The warehouse as it is at this moment.
    pub fn current(workspace: &'a Workspace) -> Catalog<'a> {
        Catalog::new(workspace, &workspace.tables, workspace.now())
    }

    pub fn model(&self) -> &'a Model {
        self.workspace.model()
    }

    pub fn runtime(&self) -> &'a Runtime {
        &self.workspace.runtime
    }

    /// The store's schema as the project defines it, which may differ from what is stored.
    pub fn schema(&self, store: StoreId) -> Schema {
        Schema::of(&self.model().stores[store])
    }

    /// The store's table. One that was never loaded is empty.
    pub fn table(&self, store: StoreId) -> Result<Arc<Table>> {
        if let Some(table) = locked(&self.pinned).get(&store) {
            return Ok(table.clone());
        }
        let opened = self.directory.open(&self.model().stores[store].name.text)?;
        // If another thread has opened it meanwhile, its version stands.
        Ok(locked(&self.pinned)
            .entry(store)
            .or_insert(Arc::new(opened))
            .clone())
    }

    /// The same, but fails if the stored rows do not fit the store's definition.
    pub fn readable_table(&self, store: StoreId) -> Result<Arc<Table>> {
        let table = self.table(store)?;
        table.check_readable_as(&self.schema(store))?;
        Ok(table)
    }

    /// A catalog that differs from this one only in seeing `table` as this store.
    pub fn with_table(&self, store: StoreId, table: Table) -> Catalog<'a> {
        let mut pinned = locked(&self.pinned).clone();
        pinned.insert(store, Arc::new(table));
        Catalog {
            pinned: Arc::new(Mutex::new(pinned)),
            ..self.clone()
        }
    }

    /// A catalog that differs from this one only in finding no files but those of these names.
    pub fn with_only_files(&self, names: BTreeSet<String>) -> Catalog<'a> {
        Catalog {
            only_files: Some(Arc::new(names)),
            pinned_files: None,
            ..self.clone()
        }
    }

    /// The same catalog, in which these files keep the places of their arrival.
    pub fn with_arrivals(&self, arrivals: &[ArrivedFile]) -> Catalog<'a> {
        let time = |known: &ArrivedFile| (known.file.name.clone(), known.arrived);
        Catalog {
            arrivals: Arc::new(arrivals.iter().map(time).collect()),
            pinned_files: None,
            ..self.clone()
        }
    }

    /// The same catalog, but it gives the same files each time. What one reader has downloaded or
    /// hashed of them is then there for the next.
    pub fn pinning_files(&self) -> Catalog<'a> {
        Catalog {
            pinned_files: Some(Arc::default()),
            ..self.clone()
        }
    }

    /// A catalog that differs from this one only in giving these files of a source, in this order.
    pub fn with_pinned_files(&self, source: SourceId, files: Vec<SourceFile>) -> Catalog<'a> {
        let pinned = self.pinned_files.as_ref();
        let mut pinned = pinned.map_or(FilesOfSources::new(), |pinned| locked(pinned).clone());
        pinned.insert(source, files);
        Catalog {
            pinned_files: Some(Arc::new(Mutex::new(pinned))),
            ..self.clone()
        }
    }

    pub fn without_warnings(&self) -> Catalog<'a> {
        Catalog {
            tells_warnings: false,
            ..self.clone()
        }
    }

    /// The same catalog, for programs that will see at most about so many records. They then read
    /// only the parts of a large store that those look up.
    pub fn expecting(&self, records: Option<u64>) -> Catalog<'a> {
        Catalog {
            expected_records: records,
            ..self.clone()
        }
    }

    pub(super) fn open_pages(&self) -> MutexGuard<'_, OpenPages> {
        locked(&self.open_pages)
    }

    /// Frees the pages of lookup tables that no program holds any more.
    pub fn close_pages(&self) {
        *self.open_pages() = OpenPages::default();
    }

    pub fn is_database(&self, source: SourceId) -> bool {
        let source = &self.model().sources[source];
        self.workspace.sources.database(source).is_some()
    }

    /// All files of a source, in the order in which a view reads them. A Delta table counts as one.
    pub fn files(&self, source: SourceId) -> Result<Vec<SourceFile>> {
        if let Some(table) = self.delta_table(source)? {
            return Ok(vec![table.as_file()]);
        }
        self.pinned_or(source, || self.list_files(source))
    }

    /// The files of a source that an earlier reader has got, and else those from `fetch`.
    pub(super) fn pinned_or(
        &self,
        source: SourceId,
        fetch: impl FnOnce() -> Result<Vec<SourceFile>>,
    ) -> Result<Vec<SourceFile>> {
        let Some(pinned) = &self.pinned_files else {
            return fetch();
        };
        if let Some(files) = locked(pinned).get(&source) {
            return Ok(files.clone());
        }
        let files = fetch()?;
        Ok(locked(pinned).entry(source).or_insert(files).clone())
    }

    fn list_files(&self, source: SourceId) -> Result<Vec<SourceFile>> {
        let mut found = self.workspace.files(source, &self.parameters)?;
        if let Some(names) = &self.only_files {
            found.retain(|file| names.contains(&file.name));
        }
        let mut files = without_twins(found, fingerprint)?;
        if self.model().sources[source].file_order == Some(FileOrder::Arrival) {
            files.sort_by_key(|file| {
                *self
                    .arrivals
                    .get(&file.name)
                    .unwrap_or(&file.stamp.modified)
            });
        }
        Ok(files)
    }

    /// The same stores, at the moment and with the parameters of an earlier request.
    pub fn with_context(&self, context: &TakenWith) -> Result<Catalog<'a>> {
        let mut catalog = self.clone();
        catalog.now = context.now.unwrap_or(self.now);
        // With other parameters, the sources may have other files.
        catalog.pinned_files = None;
        for (name, text) in &context.parameters {
            // A parameter that has left the project is no longer read.
            let Some(parameter) = self.model().parameters.id_of(name) else {
                continue;
            };
            if self.parameters[parameter]
                .as_ref()
                .is_none_or(|value| value.printed() != *text)
            {
                // A timestamp is kept as it prints, which is in UTC and not in the project's zone.
                let is_timestamp = self.model().parameters[parameter].field.ty == Type::Timestamp;
                let zone = if is_timestamp && !text.is_empty() {
                    "Z"
                } else {
                    ""
                };
                let typed = Typed {
                    name: &format!("the earlier value of `{name}`"),
                    text: &format!("{text}{zone}"),
                };
                let (value, _warnings) =
                    accepted(self.workspace.definition.parameter(parameter, typed))?;
                catalog.parameters[parameter] = Some(value);
            }
        }
        Ok(catalog)
    }

    pub fn parameters(&self) -> &ParameterValues {
        &self.parameters
    }

    /// Fails if a parameter among these has no value.
    pub fn check_parameters(&self, givens: &BTreeSet<Given>) -> Result<()> {
        check_have_values(self.model(), &self.parameters, givens)
    }

    /// Its moment, and its values of the parameters among these.
    pub fn taken_with(&self, givens: &BTreeSet<Given>) -> Result<TakenWith> {
        self.check_parameters(givens)?;
        let mut context = TakenWith {
            now: Some(self.now),
            ..TakenWith::default()
        };
        for given in givens {
            if let Given::Parameter(parameter) = *given
                && let Some(value) = &self.parameters[parameter]
            {
                context.parameters.insert(
                    self.model().parameters[parameter].field.name.key(),
                    value.printed(),
                );
            }
        }
        Ok(context)
    }

    /// The places of the fields of a snapshot's slice, with their values.
    pub fn slice_of(&self, load: LoadId) -> Result<Vec<(usize, Value)>> {
        self.workspace
            .definition
            .slice_of(load, &self.parameters)
            .map_err(Error::failed)
    }

    /// The tables in the warehouse for which the project has no store. One that cannot be opened is left out.
    pub fn tables_outside_project(&self) -> Result<Vec<Table>> {
        let is_outside = |name: &str| self.model().stores.get(name).is_none();
        let names = self.directory.names_where(is_outside)?;
        Ok(names
            .iter()
            .filter_map(|name| self.directory.open(name).ok())
            .collect())
    }

    /// Ends the catalog and gives one of its tables, so that a commit can move that on.
    pub fn into_table(self, store: StoreId) -> Result<Table> {
        let table = self.table(store)?;
        drop(self);
        Ok(Arc::unwrap_or_clone(table))
    }

    /// What a program reads besides its records. This opens the stores that it looks up.
    pub fn context(&self, program: &Program, request: Option<u64>) -> Result<Context> {
        // The machine would read a parameter without a value as NULL.
        self.check_parameters(&program.givens)?;
        Ok(Context {
            parameters: self.parameters.clone(),
            today: self.model().time_zone.day_of(self.now),
            now: self.now,
            request,
            tables: lookups::open_all(self, program, self.expected_records)?,
            changes: BTreeMap::new(),
            times_rules: self.runtime().tuning.times_rules,
        })
    }
}
