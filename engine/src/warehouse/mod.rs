//! What spans stores: the one writer, the journal of requests, the order of a run's jobs,
//! rollback and vacuum.
//!
//! Readers need no lock, since a table's version never changes once it is committed. Whatever
//! changes a warehouse does so through a [`Writer`], of which there is one at a time. The
//! [`Scheduler`] says which job comes next, and the [`Requester`] sees its request through from its
//! number to its commit. Each writer starts with an `audit` of the journal and the tables, and
//! with the `renames` that the project asks for. A run may then note the `moves` of sources' files.
//! A run ends with the `controls` that no request has tried, and notes in `last_run` what it left out.
//! A `vacuum` also sees to `folding` and `erasure`, which both end in a `compaction`.

mod audit;
mod compaction;
mod controls;
mod erasure;
mod folding;
mod journal;
mod last_run;
mod moves;
mod renames;
mod requester;
mod rollback;
mod scheduler;
mod vacuum;

use self::audit::Audit;
use self::journal::Journal;
pub(crate) use self::last_run::LastRun;
pub(crate) use self::requester::Requester;
pub use self::rollback::RolledBack;
pub(crate) use self::scheduler::{Scheduler, Turn, select_jobs};
pub use self::vacuum::Freed;
pub(crate) use self::vacuum::vacuum;
use crate::error::{Error, Result};
use crate::report::{RecordStatus, RequestRecord};
use crate::request::remove_stale_frames;
use crate::runtime::Event;
use crate::storage::Lock;
use crate::table::{
    Commit, CommitError, CommitMetadata, Delivery, DeliveryChanges, Operation, Table,
    TableDirectory, Transaction,
};

use crate::workspace::Workspace;

/// The right to change a warehouse. By the time it exists, whatever an earlier writer left half done
/// is finished, and the journal agrees with the tables.
pub(crate) struct Writer<'a> {
    pub workspace: &'a Workspace,
    /// The warehouse's own tables or, in a dry run, an overlay of them.
    pub tables: TableDirectory,
    pub journal: Journal,
    /// What has gone back. The runtime's observer has been told already.
    pub warnings: Vec<String>,
    lock: Option<Lock>,
}

impl<'a> Writer<'a> {
    /// Waits for the lock, and makes the warehouse if it is not there.
    pub fn open(workspace: &'a Workspace) -> Result<Writer<'a>> {
        let tables = workspace.tables.clone();
        if !tables.storage.is_remote() && !tables.exists()? {
            tables
                .storage
                .make_folders(&tables.folder, &[journal::FOLDER])?;
        }
        let lock = tables.storage.lock(&tables.folder, &workspace.runtime)?;
        remove_stale_frames(workspace);
        Writer::recover(workspace, tables, Some(lock))
    }

    /// A writer whose writes never reach the warehouse, and which therefore needs no lock.
    pub fn for_dry_run(workspace: &'a Workspace) -> Result<Writer<'a>> {
        Writer::recover(workspace, workspace.tables.overlaid(), None)
    }

    /// Commits a change of a table's deliveries and the changes of loads and layers in `others`. It
    /// changes no row, and so is no request.
    pub fn note_deliveries(
        &self,
        table: &mut Table,
        operation: Operation,
        deliveries: &[Delivery],
        others: CommitMetadata,
    ) -> Result<()> {
        let metadata = CommitMetadata {
            after_request: Some(self.journal.latest),
            deliveries: DeliveryChanges::between(&table.state.history.deliveries, deliveries),
            ..others
        };
        Transaction::new(table)?
            .commit(table, Commit::of_metadata(operation, metadata))
            .map_err(CommitError::into_error)
    }

    fn recover(
        workspace: &'a Workspace,
        tables: TableDirectory,
        lock: Option<Lock>,
    ) -> Result<Writer<'a>> {
        if !tables.has_own_format()? {
            tables.write_format()?;
        }
        if lock.is_some() {
            renames::move_folders(&tables)?;
        }
        let journal = Journal::open(&tables)?;
        let mut writer = Writer {
            workspace,
            tables,
            journal,
            warnings: Vec::new(),
            lock,
        };
        let mut audit = Audit::take(&writer.tables)?;
        writer.journal.latest = writer.journal.latest.max(audit.latest_in_tables());
        // A rollback that is half done is no damage, so the audit that counts comes after it.
        if rollback::pending(&writer.tables)?.is_some() {
            writer.finish_rollback()?;
            audit = Audit::take(&writer.tables)?;
        }
        writer.record_renames(&audit.tables)?;
        audit.correct(&writer.journal)?;
        writer.warn_of(&audit);
        Ok(writer)
    }

    fn warn_of(&mut self, audit: &Audit) {
        self.warnings = audit.store_warnings(self.workspace.model());
        // Without the lock, the tables may be ahead only because another writer is at work.
        if self.lock.is_some() {
            self.warnings.extend(audit.journal_warning());
        }
        for warning in &self.warnings {
            self.workspace.runtime.tell(Event::Warning(warning));
        }
    }
}

/// Every request that has ended, oldest first.
pub(crate) fn requests(tables: &TableDirectory) -> Result<Vec<RequestRecord>> {
    tables.exists()?;
    let mut records = journal::read_from(tables, 0)?;
    if let Some(running) = records.pop_if(|last| last.status == RecordStatus::Running) {
        let record = journal::outcome(tables, running).record;
        // While a writer holds the lock, a request without a commit may still be running.
        let is_locked = (tables.storage.is_locked(&tables.folder))
            .map_err(Error::on("read the lock of", &tables.folder))?;
        if record.status == RecordStatus::Posted || !is_locked {
            records.push(record);
        }
    }
    Ok(records)
}

pub(crate) fn unknown_request(request: u64) -> Error {
    Error::wrong_call(format!(
        "there is no request {request}; `rulefold requests` lists them"
    ))
}
