//! Undoes requests. A rollback is a new commit that adds a store's earlier files again, and restores
//! its earlier history.
//!
//! Requests downstream that took the undone changes must go too, so a rollback may span stores. Its
//! plan is therefore written first, downstream stores are committed first, and the next writer
//! finishes a rollback that was cut off.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use rulefold_rules::data::{Batch, Budget};
use serde::{Deserialize, Serialize};

use super::renames::renamed_copy;
use super::{Writer, journal, unknown_request};
use crate::error::{Error, Result};
use crate::report::{RecordStatus, RequestRecord, Status};
use crate::rows::Schema;
use crate::storage::{IfExists, Step};
use crate::table::{
    Change, Commit, CommitError, CommitMetadata, DataFile, Operation, PostedRequest, Table,
    TableDirectory, Transaction,
};
use crate::text::json;

/// A request that a rollback has undone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RolledBack {
    /// Its number.
    pub request: u64,
    /// The store that it had changed.
    pub store: String,
}

/// All that must go with one request.
pub(crate) struct RollbackPlan {
    /// Downstream stores come first.
    pub stores: Vec<StoreRollback>,
}

pub(crate) struct StoreRollback {
    pub now: Table,
    /// The store as it will be again.
    pub before: Table,
}

/// One store's share of the plan on disk.
#[derive(Serialize, Deserialize)]
pub(super) struct Pending {
    store: String,
    /// Oldest first.
    pub requests: Vec<u64>,
    /// The warehouse's latest request when the plan was made. Format 1 has not noted it.
    #[serde(default)]
    after_request: Option<u64>,
}

fn pending_path(tables: &TableDirectory) -> PathBuf {
    tables.folder.join(journal::FOLDER).join("rollback.json")
}

/// The plan of a rollback that has not been finished, if there is one.
pub(super) fn pending(tables: &TableDirectory) -> Result<Option<Vec<Pending>>> {
    let path = pending_path(tables);
    let Some(bytes) = tables.storage.read_if_there(&path)? else {
        return Ok(None);
    };
    serde_json::from_slice(&bytes).map_err(Error::on("read", &path))
}

impl RollbackPlan {
    /// Oldest first.
    pub fn requests(&self) -> Vec<RolledBack> {
        let mut requests = Vec::new();
        for store in &self.stores {
            for posted in store.undone() {
                requests.push(RolledBack {
                    request: posted.request,
                    store: store.now.name.clone(),
                });
            }
        }
        requests.sort_by_key(|undone| undone.request);
        requests
    }
}

impl Writer<'_> {
    /// Finds what must go with this request. It changes nothing.
    pub fn plan_rollback(&self, request: u64) -> Result<RollbackPlan> {
        let records = journal::read_from(&self.tables, request)?;
        let Some((first, later)) = records
            .split_first()
            .filter(|(first, _)| first.request == request)
        else {
            return Err(unknown_request(request));
        };
        let mut cascade = Cascade::default();
        cascade.add(self.rollback_of(first)?);
        // The tables that stay so far, under the numbers of their requests. A store is told by those,
        // since it may have been renamed.
        let mut staying: HashMap<u64, Rc<Table>> = HashMap::new();
        // A request can take only the changes of earlier ones, so one pass in their order finds all.
        for record in later {
            if record.status != RecordStatus::Posted
                || record.is_publication
                || cascade.requests.contains(&record.request)
            {
                continue;
            }
            if !staying.contains_key(&record.request) {
                let table = Rc::new(
                    self.tables
                        .open_with_request(&record.target, record.request)?,
                );
                for posted in &table.state.history.requests {
                    staying.insert(posted.request, table.clone());
                }
            }
            if let Some(table) = staying.get(&record.request)
                && let Some(posted) = table.state.history.request(record.request)
                && cascade.is_read_by(table, posted)?
            {
                cascade.add(StoreRollback::to_before(Table::clone(table), *posted)?);
            }
        }
        let mut stores = cascade.stores;
        stores.reverse();
        Ok(RollbackPlan { stores })
    }

    /// The rollback of this request's own store.
    fn rollback_of(&self, record: &RequestRecord) -> Result<StoreRollback> {
        let RequestRecord {
            request, target, ..
        } = record;
        if record.is_publication {
            return Err(Error::failed(format!(
                "request {request} is a publication; roll back its store, and the next run publishes that"
            )));
        }
        let table = self.tables.open_with_request(target, *request)?;
        if let Some(&posted) = table.state.history.request(*request) {
            return StoreRollback::to_before(table, posted);
        }
        Err(Error::failed(match Status::from(record.status) {
            Status::RolledBack => format!("request {request} is rolled back already"),
            Status::Posted => format!(
                "request {request} is no longer in `{target}`, whose folder has been replaced"
            ),
            status => format!(
                "request {request} has the status `{status}`, so nothing of it is in `{target}`"
            ),
        }))
    }

    pub fn roll_back(&self, plan: &RollbackPlan) -> Result<()> {
        let pending_of = |store: &StoreRollback| Pending {
            store: store.now.name.clone(),
            requests: store.undone().iter().map(|posted| posted.request).collect(),
            after_request: Some(self.journal.latest),
        };
        let pending: Vec<Pending> = plan.stores.iter().map(pending_of).collect();
        let text = json(&pending)?;
        self.tables.storage.put(
            &pending_path(&self.tables),
            text.as_bytes(),
            IfExists::Replace,
        )?;
        self.finish_rollback().map_err(|error| {
            Error::failed(format!(
                "{error}\nthe next command that writes will finish the rollback"
            ))
        })
    }

    /// Carries out the plan on disk, if there is one. Each step may have been taken before.
    pub(super) fn finish_rollback(&self) -> Result<()> {
        let storage = &self.tables.storage;
        let Some(plan) = pending(&self.tables)? else {
            return Ok(());
        };
        storage.step(Step::Sync(&self.journal.folder()))?;
        let earliest = plan.iter().flat_map(|pending| &pending.requests).min();
        let records = journal::read_from(&self.tables, earliest.copied().unwrap_or(0))?;
        let records = records
            .into_iter()
            .map(|record| (record.request, record))
            .collect();
        if !self.is_overtaken(&plan)? {
            for pending in &plan {
                self.finish_store(pending, &records)?;
            }
        }
        storage.step(Step::Remove(&pending_path(&self.tables)))?;
        storage.step(Step::Sync(&self.journal.folder()))
    }

    /// The plan of a writer that had lost its lease may arrive after later requests or a vacuum, which
    /// have not known of it. Nothing of such a plan has been done.
    fn is_overtaken(&self, plan: &[Pending]) -> Result<bool> {
        for pending in plan {
            if (pending.after_request).is_some_and(|latest| latest < self.journal.latest) {
                return Ok(true);
            }
            let Some(&first) = pending.requests.first() else {
                continue;
            };
            let state = self.tables.open_with_request(&pending.store, first)?.state;
            let posted = state.history.request(first);
            if posted.is_some_and(|posted| posted.version < state.keeps_from) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `records` has the journal's requests under their numbers.
    fn finish_store(
        &self,
        pending: &Pending,
        records: &BTreeMap<u64, RequestRecord>,
    ) -> Result<()> {
        let Some(&first) = pending.requests.first() else {
            return Err(Error::internal("the plan of a rollback names no request"));
        };
        let table = self.tables.open_with_request(&pending.store, first)?;
        match table.state.history.request(first) {
            Some(&posted) => {
                let rollback = StoreRollback::to_before(table, posted)?;
                rollback.commit(self.journal.latest, &self.workspace.runtime.budget)?;
            }
            // The commit was made before the writer was cut off, but may not be durable yet.
            None => table.sync_log()?,
        }
        for request in &pending.requests {
            if let Some(record) = records.get(request)
                && record.status != RecordStatus::RolledBack
            {
                self.journal.write(&RequestRecord {
                    status: RecordStatus::RolledBack,
                    ..record.clone()
                })?;
            }
        }
        Ok(())
    }
}

/// The stores that must go back, as far as they have been found.
#[derive(Default)]
struct Cascade {
    /// Upstream stores come first.
    stores: Vec<StoreRollback>,
    /// Those that go with them.
    requests: HashSet<u64>,
    /// Under the id of each table, its first version that is undone.
    first_undone: HashMap<String, u64>,
}

impl Cascade {
    fn add(&mut self, store: StoreRollback) {
        self.requests
            .extend(store.undone().iter().map(|posted| posted.request));
        if let Some(id) = store.now.id() {
            let version = store.before.state.entries;
            let first = self.first_undone.entry(id.into()).or_insert(version);
            *first = version.min(*first);
        }
        self.stores.push(store);
    }

    /// Whether this request has read one of the stores in a state that is to be undone.
    fn is_read_by(&self, table: &Table, posted: &PostedRequest) -> Result<bool> {
        let read = table.entry(posted.version)?.commit.read;
        Ok(read.iter().any(|(id, version)| {
            self.first_undone
                .get(id)
                .is_some_and(|first| version >= first)
        }))
    }
}

impl StoreRollback {
    /// Fails if the files that the store had before this request are no longer there.
    fn to_before(now: Table, posted: PostedRequest) -> Result<StoreRollback> {
        if posted.version < now.state.keeps_from {
            return Err(Error::failed(format!(
                "request {} cannot be rolled back, because a vacuum has freed the files that `{}` had before it",
                posted.request, now.name
            )));
        }
        let before = now.at(posted.version)?;
        before.check_files()?;
        Ok(StoreRollback { now, before })
    }

    /// Files with each row that the requests which go have changed. `None` if one of them has
    /// started the store anew, or if their rows do not fit this schema.
    pub fn changed_files(&self, schema: &Schema) -> Result<Option<Vec<DataFile>>> {
        let stored = self.now.stored.as_ref();
        let fits = stored.is_none_or(|stored| schema.conflict_with(stored).is_none());
        if !fits || self.undone().iter().any(|posted| posted.restarts) {
            return Ok(None);
        }
        let mut files = Vec::new();
        for posted in self.undone() {
            files.extend(self.now.change_files(posted)?);
        }
        Ok(Some(files))
    }

    /// The requests that go, oldest first.
    fn undone(&self) -> &[PostedRequest] {
        let requests = &self.now.state.history.requests;
        &requests[requests.partition_point(|posted| posted.version < self.before.state.entries)..]
    }

    fn commit(mut self, latest_request: u64, budget: &Budget) -> Result<()> {
        let mut added = files_only_in(&self.before, &self.now);
        let removed = files_only_in(&self.now, &self.before);
        let transaction = Transaction::new(&self.now)?;
        for file in &mut added {
            if let Some(copy) = renamed_copy(&self.now, file, &transaction)? {
                *file = copy;
            }
        }
        // Where files only come or only go, they are the changes themselves.
        let mut changes = Vec::new();
        if !added.is_empty() && !removed.is_empty() {
            changes = self.write_reversed_changes(&transaction, budget)?;
        }
        let metadata = CommitMetadata {
            after_request: Some(latest_request),
            restores: Some(self.before.state.history),
            ..CommitMetadata::default()
        };
        let commit = Commit {
            operation: Operation::Restore,
            schema: self.before.stored,
            added,
            removed,
            changes,
            metadata,
        };
        transaction
            .commit(&mut self.now, commit)
            .map_err(CommitError::into_error)
    }

    /// Change files that undo those of the requests. Without any, readers of the change feed see
    /// whole files go and come. That is coarser but still right, so nothing here stands in the way of
    /// a rollback: neither a change of definition, nor a damaged change file.
    fn write_reversed_changes(
        &self,
        transaction: &Transaction,
        budget: &Budget,
    ) -> Result<Vec<DataFile>> {
        let (Some(schema), Some(files)) = (&self.now.stored, self.readable_change_files()) else {
            return Ok(Vec::new());
        };
        let reversed = |file: usize| {
            let mut rows = self.now.read_changes(&files[file], schema)?;
            for kind in &mut rows.columns[schema.fields.len()] {
                let opposite = if Change::adds(*kind) {
                    Change::Delete
                } else {
                    Change::Insert
                };
                *kind = opposite.cell();
            }
            Ok(rows)
        };
        let mut written = transaction
            .write_net(files.len(), &reversed, schema, budget)?
            .files;
        // An empty change file tells readers that the files have changed, but no row has.
        if written.is_empty() {
            written.push(transaction.write_changes(Batch::new(schema.fields.len() + 1), schema)?);
        }
        Ok(written)
    }

    fn readable_change_files(&self) -> Option<Vec<DataFile>> {
        if self.before.stored != self.now.stored
            || self.undone().iter().any(|posted| posted.restarts)
        {
            return None;
        }
        let mut files = Vec::new();
        for posted in self.undone() {
            files.extend(self.now.change_files(posted).ok()?);
        }
        files
            .iter()
            .all(|file| self.now.bytes(file).is_ok())
            .then_some(files)
    }
}

fn files_only_in(table: &Table, other: &Table) -> Vec<DataFile> {
    let shared: HashSet<&str> = other
        .state
        .files
        .iter()
        .map(|file| file.path.as_str())
        .collect();
    let own = table
        .state
        .files
        .iter()
        .filter(|file| !shared.contains(file.path.as_str()));
    own.cloned().collect()
}
