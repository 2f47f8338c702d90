//! Writes a table's next version.
//!
//! # The commit protocol
//!
//! 1. Data files, change files and error stacks are written under new, random names, and synced.
//!    No entry names them yet, so no reader sees them.
//! 2. Their folders are synced, which makes their names durable too.
//! 3. The log entry is written and synced under a temporary name.
//! 4. The entry is linked into the log under its version. This one step is the commit.
//! 5. The log's folder is synced, which makes the commit durable.
//!
//! # Why it is right
//!
//! A link is made whole or not at all, and everything that the entry names is durable before it. So
//! whenever the process or the power fails, the table is at the old version or at the new one. A
//! link also fails if its name is taken, which a rename would not, so two writers can never both
//! commit one version.
//!
//! After a failure before step 4, dropping the [`Transaction`] removes its files, and a vacuum
//! finds those that a crash leaves. After step 4 the commit is visible and its files must stay,
//! whatever fails next. [`CommitError`] tells the two cases apart. Step 4 itself may succeed and
//! still report an error, so the entry is then read back. If that fails too, the files stay.
//!
//! On object storage the steps are the same. A file is durable once its upload has ended, and steps
//! 3 and 4 are one put, on the condition that the entry is not there.
//!
//! In a cluster, each task does step 1 in a transaction of its own and hands its files over. The
//! driver adopts the files of the attempts that count, and does the other steps.
//!
//! # Why it is fast
//!
//! Any thread may write files at any time. One more thread syncs them, so that the disk works while
//! the processors encode the next files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use rulefold_rules::data::Batch;

use super::changes::Vocabulary;
use super::commit::now_millis;
use super::log::{DataFile, Entry, Tags};
use super::parquet::{self, Encoded};
use super::statistics::{patched_statistics, renamed_statistics, statistics};
use super::{
    Bound, CHANGE_DATA, Change, Commit, DeliveryId, Extra, FileContent, LOG, OWN, OpenFile,
    Original, Patch, Table, bounds, checkpoint,
};
use crate::error::{Error, Result};
use crate::rows::Schema;
use crate::runtime::locked;
use crate::storage::{IfExists, InDoubt, Step, Storage};

/// The files for a commit. Dropping it removes them again, unless the commit has been made.
pub(crate) struct Transaction {
    storage: Arc<dyn Storage>,
    folder: PathBuf,
    /// Part of the name of each file, by which a cluster's driver finds what its tasks have
    /// written. It is empty outside a task.
    mark: String,
    /// See [`Tags::renamings`].
    renamings: usize,
    /// The files to remove if there is no commit.
    written: Mutex<Vec<PathBuf>>,
    /// `None` once no more files can be written.
    syncer: Option<Syncer>,
}

/// How a commit has failed.
pub(crate) enum CommitError {
    /// The table is as it was.
    NotMade(Error),
    /// The table has moved on to the commit, but that may not survive a power failure.
    NotDurable(Error),
    /// Only opening the table again can tell whether the commit is there.
    InDoubt(Error),
}

impl CommitError {
    /// For a caller that need not know whether the commit is there.
    pub fn into_error(self) -> Error {
        match self {
            CommitError::NotMade(error)
            | CommitError::NotDurable(error)
            | CommitError::InDoubt(error) => error,
        }
    }
}

impl Transaction {
    pub fn new(table: &Table) -> Result<Transaction> {
        let storage = &table.storage;
        // Some ways of copying a warehouse leave out its empty folders.
        let is_missing = |name: &str| storage.size(&table.folder.join(name)).is_err();
        let has_folders =
            || table.state.entries > 0 && !is_missing(OWN) && !is_missing(CHANGE_DATA);
        if !storage.is_remote() && !has_folders() {
            storage.make_folders(&table.folder, &[LOG, OWN, CHANGE_DATA])?;
        }
        Transaction::joining(table, "")
    }

    /// For a task that writes files for another process's transaction.
    pub fn joining(table: &Table, mark: &str) -> Result<Transaction> {
        let syncer = Syncer::start(table.storage.clone())
            .map_err(Error::on("start a thread for", &table.folder))?;
        Ok(Transaction {
            storage: table.storage.clone(),
            folder: table.folder.clone(),
            mark: mark.into(),
            renamings: table.state.renamings.len(),
            written: Mutex::default(),
            syncer: Some(syncer),
        })
    }

    /// Writes a data file, which must have at least one row. In a staging store, `first_number` is
    /// the number of the batch's row 0.
    pub fn write_rows(
        &self,
        content: &FileContent,
        first_number: usize,
        original: Option<Original>,
    ) -> Result<DataFile> {
        let encoded = self.encode(content, original)?;
        let mut file = self.write_parquet("part", &encoded.bytes, content.range.len())?;
        file.tags.first = Some(bounds::tag(content, Bound::First, first_number)?);
        file.tags.last = Some(bounds::tag(content, Bound::Last, first_number)?);
        file.modification_time = Some(now_millis());
        file.data_change = true;
        file.stats = Some(statistics(content, &encoded));
        Ok(file)
    }

    /// Writes a copy of a data file in which some rows have other values. `None` if the file is from
    /// another definition of the store, and must be written from its rows.
    pub fn write_patched(&self, original: &OpenFile, patch: &Patch) -> Result<Option<DataFile>> {
        let described = original.described;
        if described.tags.renamings != self.renamings {
            return Ok(None);
        }
        let patched = parquet::patched(&original.bytes, patch)
            .map_err(|why| original.table.unreadable(described, why))?;
        let Some(encoded) = patched else {
            return Ok(None);
        };
        let mut file = self.write_in_place_of(described, &encoded.bytes)?;
        file.stats = described
            .stats
            .as_deref()
            .and_then(|stats| patched_statistics(stats, patch, encoded.row_group.columns()));
        Ok(Some(file))
    }

    /// Writes a data file that has the same keys as another. It gets no statistics yet.
    fn write_in_place_of(&self, original: &DataFile, bytes: &[u8]) -> Result<DataFile> {
        let mut file = self.write_parquet("part", bytes, original.rows())?;
        file.tags.first = original.tags.first.clone();
        file.tags.last = original.tags.last.clone();
        file.modification_time = Some(now_millis());
        file.data_change = true;
        Ok(file)
    }

    /// Writes a copy of one of this table's data files, from its bytes, with the latest names.
    pub fn write_renamed(
        &self,
        table: &Table,
        original: &DataFile,
        bytes: Vec<u8>,
    ) -> Result<DataFile> {
        let new_name = |name: &str| table.column_name(original, name);
        let bytes =
            parquet::renamed(bytes, &new_name).map_err(|why| table.unreadable(original, why))?;
        let mut file = self.write_in_place_of(original, &bytes)?;
        file.stats = original
            .stats
            .as_deref()
            .and_then(|stats| renamed_statistics(stats, &new_name));
        Ok(file)
    }

    /// Writes a change file, from rows that are each followed by their [`Change`].
    pub fn write_changes(&self, mut rows: Batch, schema: &Schema) -> Result<DataFile> {
        Change::translate(
            &mut rows.columns[schema.fields.len()],
            &mut rows.heap,
            Vocabulary::Rulefold,
            Vocabulary::Delta,
        )
        .map_err(Error::internal)?;
        let content = FileContent {
            rows: &rows,
            range: 0..rows.rows,
            schema,
            extra: Extra::Change,
        };
        let encoded = self.encode(&content, None)?;
        self.write_parquet(&format!("{CHANGE_DATA}/cdc"), &encoded.bytes, rows.rows)
    }

    /// Writes a share file, whose rows are shares of these contributions.
    pub fn write_shares(
        &self,
        content: &FileContent,
        deliveries: BTreeSet<DeliveryId>,
    ) -> Result<DataFile> {
        let mut file = self.write_own_rows("shares", content)?;
        file.tags.deliveries = deliveries;
        Ok(file)
    }

    /// Writes rows that only rulefold reads.
    pub fn write_own_rows(&self, prefix: &str, content: &FileContent) -> Result<DataFile> {
        let encoded = self.encode(content, None)?;
        self.write_parquet(
            &format!("{OWN}/{prefix}"),
            &encoded.bytes,
            content.range.len(),
        )
    }

    /// Writes a JSON file that only rulefold reads, and gives its path within the table.
    pub fn write_own(&self, prefix: &str, bytes: &[u8]) -> Result<String> {
        self.write_own_as(prefix, "json", bytes)
    }

    /// As `write_own`, for a file of any kind.
    pub fn write_own_as(&self, prefix: &str, extension: &str, bytes: &[u8]) -> Result<String> {
        self.write(&format!("{OWN}/{prefix}"), extension, bytes)
    }

    fn encode(&self, content: &FileContent, original: Option<Original>) -> Result<Encoded> {
        parquet::write(content, original).map_err(Error::on("encode rows for", &self.folder))
    }

    /// Gives what the log says of both data files and change files.
    fn write_parquet(&self, prefix: &str, bytes: &[u8], rows: usize) -> Result<DataFile> {
        let tags = Tags {
            rows,
            checksum: parquet::checksum(bytes),
            first: None,
            last: None,
            deliveries: BTreeSet::new(),
            renamings: self.renamings,
        };
        Ok(DataFile {
            path: self.write(prefix, "parquet", bytes)?,
            partition_values: BTreeMap::new(),
            size: bytes.len() as u64,
            modification_time: None,
            data_change: false,
            stats: None,
            tags,
        })
    }

    /// Writes a file under a new name, and gives its path within the table.
    fn write(&self, prefix: &str, extension: &str, bytes: &[u8]) -> Result<String> {
        let unique = uuid::Uuid::new_v4().simple();
        let name = format!("{prefix}-{}{unique}.{extension}", self.mark);
        let path = self.folder.join(&name);
        // The file is noted first, because a write that fails may leave a part of it.
        locked(&self.written).push(path.clone());
        self.storage.step(Step::Write(&path, bytes))?;
        if let Some(syncer) = &self.syncer {
            syncer.enqueue(path);
        }
        Ok(name)
    }

    /// Leaves the files without a commit, for a comparison that goes on to read them.
    pub fn keep(self) {
        locked(&self.written).clear();
    }

    /// Leaves a task's files, once they are synced, for the driver to adopt.
    pub fn hand_over(mut self) -> Result<()> {
        self.finish_syncing()?;
        self.keep();
        Ok(())
    }

    /// Takes over these files of tasks. Any other file with the tasks' mark is removed, because an
    /// attempt that failed or ran twice has left it.
    pub fn adopt<'f>(&self, mark: &str, files: impl Iterator<Item = &'f DataFile>) -> Result<()> {
        let adopted_sizes: BTreeMap<PathBuf, u64> = files
            .map(|file| (self.folder.join(&file.path), file.size))
            .collect();
        self.storage.list_afresh();
        locked(&self.written).extend(adopted_sizes.keys().cloned());
        for folder in [
            self.folder.clone(),
            self.folder.join(CHANGE_DATA),
            self.folder.join(OWN),
        ] {
            for name in self.storage.list_if_there(&folder)? {
                let path = folder.join(&name);
                if name.contains(mark) && !adopted_sizes.contains_key(&path) {
                    self.storage.discard(&path);
                }
            }
        }
        for (path, &size) in &adopted_sizes {
            if self.storage.size(path).ok() != Some(size) {
                return Err(Error::failed(format!(
                    "the driver does not see {} as an executor wrote it",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    /// Makes the commit, and moves `table` on to it.
    pub fn commit(mut self, table: &mut Table, commit: Commit) -> Result<(), CommitError> {
        let version = table.state.entries;
        self.make_files_durable().map_err(CommitError::NotMade)?;
        let mut entry = match write_entry(table, commit) {
            Ok(entry) => entry,
            Err(error) if error.detail::<InDoubt>().is_some() => {
                self.keep();
                return Err(CommitError::InDoubt(error));
            }
            Err(error) => return Err(CommitError::NotMade(error)),
        };
        self.keep();

        // The table has had the new names since it was opened.
        entry.commit.renaming = None;
        table.unrecorded = None;
        table.state.apply(entry);
        table.settle().map_err(CommitError::NotDurable)?;
        table.sync_log().map_err(CommitError::NotDurable)?;
        if checkpoint::is_due(version) {
            // The commit stands without its checkpoint, and the next checkpoint makes up for it.
            _ = checkpoint::write(table);
        }
        Ok(())
    }

    fn make_files_durable(&mut self) -> Result<()> {
        self.finish_syncing()?;
        let folders: BTreeSet<PathBuf> = locked(&self.written)
            .iter()
            .filter_map(|path| path.parent().map(PathBuf::from))
            .collect();
        for folder in &folders {
            self.storage.step(Step::Sync(folder))?;
        }
        Ok(())
    }

    fn finish_syncing(&mut self) -> Result<()> {
        match self.syncer.take() {
            Some(syncer) => syncer.finish(),
            None => Ok(()),
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        _ = self.finish_syncing();
        // Files that stay harm nothing, and a vacuum finds them.
        _ = self.storage.remove_all(&locked(&self.written));
    }
}

/// Puts the commit into the log, and gives its entry as any later reader will see it.
fn write_entry(table: &Table, commit: Commit) -> Result<Entry> {
    let text = commit.into_entry_text(table)?;
    // An entry that cannot be read would keep the table from ever being opened again.
    let entry = Entry::parse(text.as_bytes())
        .map_err(|_| Error::failed("the commit could not be read back"))?;
    let path = table.entry_path(table.state.entries);
    table.storage.put(&path, text.as_bytes(), IfExists::Fail)?;
    Ok(entry)
}

/// A thread that syncs files in the order in which they are given to it, up to its first failure.
struct Syncer {
    queue: mpsc::Sender<PathBuf>,
    thread: JoinHandle<Result<()>>,
}

impl Syncer {
    fn start(storage: Arc<dyn Storage>) -> std::io::Result<Syncer> {
        let (queue, paths) = mpsc::channel::<PathBuf>();
        let thread = thread::Builder::new().spawn(move || {
            for path in paths {
                storage.step(Step::Sync(&path))?;
            }
            Ok(())
        })?;
        Ok(Syncer { queue, thread })
    }

    fn enqueue(&self, path: PathBuf) {
        // Sending fails only if the thread has failed, and `finish` then tells why.
        _ = self.queue.send(path);
    }

    /// Waits until every file is synced.
    fn finish(self) -> Result<()> {
        drop(self.queue);
        match self.thread.join() {
            Ok(outcome) => outcome,
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
}
