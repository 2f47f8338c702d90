//! Lists the files that hold the rows which have gone from a table or come into it.
//!
//! A commit with change files has all its changes in those. Any other has taken out the rows of the
//! files that it removes, and brought those of the files that it adds, unless it says that it has only
//! moved rows, as `OPTIMIZE` does. A file that it both removes and adds has a new deletion vector, and
//! only the rows in which the two vectors differ have changed.
//!
//! The change files of delta-rs are wrong where rows are identical, so its commits are read as if
//! they had none.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::scan::state::{DvInfo, Stats};
use serde::Deserialize;

use super::{DataFile, DeltaTable, rows_left};
use crate::error::Result;
use crate::table::DeltaPosition;

const GOING: &[&str] = &["delete", "update_preimage"];
const COMING: &[&str] = &["insert", "update_postimage"];

/// An update counts once.
const COUNTED: &[&str] = &["delete", "insert", "update_postimage"];

/// What has changed in a table since an earlier version. A row may be among both the gone and the
/// come ones.
pub(crate) struct Feed {
    table: DeltaTable,
    /// The last version that had the earlier one's rows. `None` if nothing has changed.
    pub unchanged_until: Option<u64>,
    gone: Vec<DataFile>,
    came: Vec<DataFile>,
    /// See [`Feed::counted`].
    counted: Vec<DataFile>,
    /// The paths of the files that have got a new deletion vector.
    revised: HashSet<String>,
    /// Such a file is decoded for each of its vectors. These are the rows of all times but the first.
    rows_read_again: u64,
    /// The first reason why the files do not tell all changes.
    gap: Option<Gap>,
}

/// Why a table's log does not lead from an earlier version to its rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gap {
    /// It is another table, or it has gone back to a backup.
    Replaced,
    /// The log no longer has those commits.
    Vacuumed,
    /// Writers differ in whether they mark the files that a `RESTORE` brings back as changes.
    Restored,
    /// Rows have gone, and the table does not record which.
    NoFeed,
}

/// One line of a commit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<FileAction>,
    remove: Option<FileAction>,
    cdc: Option<FileAction>,
    /// A writer may put anything here.
    commit_info: Option<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileAction {
    path: String,
    /// Old writers leave this and the size out where they remove a file.
    partition_values: Option<HashMap<String, Option<String>>>,
    size: Option<u64>,
    /// JSON within the JSON.
    stats: Option<String>,
    data_change: Option<bool>,
    deletion_vector: Option<DeletionVectorDescriptor>,
}

impl DeltaTable {
    /// What a load at this position has yet to take.
    pub fn feed_since(&self, position: &DeltaPosition) -> Result<Result<Feed, Gap>> {
        if position.id != self.id() || position.version > self.version() {
            return Ok(Err(Gap::Replaced));
        }
        let commit = self.log.digest_of_commit(position.version)?;
        let is_same_version = position.version == self.version();
        match (&commit, &position.commit) {
            (Some(now), Some(then)) if now == then => self.feed_after(position.version),
            (Some(_), Some(_)) => Ok(Err(Gap::Replaced)),
            // A table that is only a checkpoint has no commit to be told by.
            (None, None) if is_same_version => self.feed_after(position.version),
            _ => Ok(Err(Gap::Vacuumed)),
        }
    }

    /// What the commits after this version have changed.
    pub fn feed_after(&self, version: u64) -> Result<Result<Feed, Gap>> {
        let mut feed = Feed {
            table: self.clone(),
            unchanged_until: None,
            gone: Vec::new(),
            came: Vec::new(),
            counted: Vec::new(),
            revised: HashSet::new(),
            rows_read_again: 0,
            gap: None,
        };
        let versions = version + 1..=self.version();
        let is_whole = self.log.read_commits(versions, &mut |version, bytes| {
            let actions = serde_json::Deserializer::from_slice(&bytes).into_iter();
            let actions: Result<Vec<Action>, _> = actions.collect();
            let damaged = |error| self.log.unreadable(format!("version {version}: {error}"));
            feed.add_commit(version, actions.map_err(damaged)?);
            Ok(())
        })?;
        Ok(match feed.gap {
            _ if !is_whole => Err(Gap::Vacuumed),
            Some(gap) => Err(gap),
            None => Ok(feed),
        })
    }

    fn has_change_feed(&self) -> bool {
        self.snapshot.table_properties().enable_change_data_feed == Some(true)
    }

    fn is_partitioned(&self) -> bool {
        let configuration = self.snapshot.table_configuration();
        !configuration.logical_partition_columns().is_empty()
    }
}

impl Feed {
    pub fn gone(&self) -> Arc<DeltaTable> {
        self.table_of(self.gone.clone())
    }

    pub fn came(&self) -> Arc<DeltaTable> {
        self.table_of(self.came.clone())
    }

    /// One row for each insertion, update and deletion.
    pub fn counted(&self) -> Arc<DeltaTable> {
        self.table_of(self.counted.clone())
    }

    /// Following the changes means reading at least so many rows. The log alone tells that.
    pub fn least_rows(&self) -> u64 {
        let counted = |files: &[DataFile]| {
            let known = files.iter().filter_map(|file| file.rows);
            known.fold(0, u64::saturating_add)
        };
        let changed = counted(&self.gone).max(counted(&self.came));
        changed.saturating_add(self.rows_read_again)
    }

    pub fn only_appends(&self) -> bool {
        self.gone.is_empty()
    }

    fn table_of(&self, files: Vec<DataFile>) -> Arc<DeltaTable> {
        let earlier = self.unchanged_until.unwrap_or(self.table.version());
        Arc::new(self.table.with_files(earlier, files))
    }

    fn add_commit(&mut self, version: u64, actions: Vec<Action>) {
        let mut added = Vec::new();
        let mut removed = Vec::new();
        let mut change_files = Vec::new();
        let mut trusts_change_files = true;
        for action in actions {
            added.extend(action.add.filter(FileAction::changes_rows));
            removed.extend(action.remove.filter(FileAction::changes_rows));
            change_files.extend(action.cdc);
            let info = action.commit_info.unwrap_or_default();
            if info["operation"] == "RESTORE" {
                self.gap.get_or_insert(Gap::Restored);
            }
            trusts_change_files &= !is_by_delta_rs(&info);
        }
        if added.is_empty() && removed.is_empty() && change_files.is_empty() {
            return;
        }
        self.unchanged_until.get_or_insert(version - 1);
        if change_files.is_empty() {
            let gone = self.gone.len();
            let came = self.came.len();
            self.add_files(removed, added);
            self.counted.extend_from_slice(&self.gone[gone..]);
            self.counted.extend_from_slice(&self.came[came..]);
            return;
        }
        let files: Vec<DataFile> = change_files
            .into_iter()
            .map(FileAction::into_file)
            .collect();
        self.counted.extend(files.iter().map(|file| DataFile {
            kinds: Some(COUNTED),
            rows: None,
            ..file.clone()
        }));
        if !trusts_change_files {
            return self.add_files(removed, added);
        }
        for file in files {
            self.gone.push(DataFile {
                kinds: Some(GOING),
                rows: None,
                ..file.clone()
            });
            self.came.push(DataFile {
                kinds: Some(COMING),
                rows: None,
                ..file
            });
        }
    }

    fn add_files(&mut self, removed: Vec<FileAction>, added: Vec<FileAction>) {
        let is_partitioned = self.table.is_partitioned();
        let lacks_partition = |file: &FileAction| {
            is_partitioned && file.partition_values.as_ref().is_none_or(HashMap::is_empty)
        };
        if removed.iter().any(lacks_partition)
            || !(removed.is_empty() || self.table.has_change_feed())
        {
            self.gap.get_or_insert(Gap::NoFeed);
        }
        let mut removed: BTreeMap<String, DataFile> = removed
            .into_iter()
            .map(|file| (file.path.clone(), file.into_file()))
            .collect();
        for after in added.into_iter().map(FileAction::into_file) {
            let Some(before) = removed.remove(&after.path) else {
                self.came.push(after);
                continue;
            };
            if !self.revised.insert(after.path.clone()) {
                let deleted = after.deleted.cardinality().ok().flatten().unwrap_or(0);
                let all = after.rows.unwrap_or(0).saturating_add(deleted);
                self.rows_read_again = self.rows_read_again.saturating_add(all);
            }
            self.gone.extend(before.without_rows_of(&after));
            self.came.extend(after.without_rows_of(&before));
        }
        self.gone.extend(removed.into_values());
    }
}

/// Its earlier releases name themselves in `clientVersion`.
fn is_by_delta_rs(commit_info: &serde_json::Value) -> bool {
    let writers = ["engineInfo", "clientVersion"].map(|key| commit_info[key].as_str());
    writers
        .iter()
        .flatten()
        .any(|writer| writer.starts_with("delta-rs"))
}

impl FileAction {
    fn changes_rows(&self) -> bool {
        self.data_change != Some(false)
    }

    fn into_file(self) -> DataFile {
        let values = self.partition_values.into_iter().flatten();
        let stats: Option<Stats> = self.stats.and_then(|text| serde_json::from_str(&text).ok());
        let deleted = self.deletion_vector.map(DvInfo::from).unwrap_or_default();
        DataFile {
            path: self.path,
            size: self.size.unwrap_or(0),
            partition: (values.filter_map(|(name, value)| Some((name, value?)))).collect(),
            rows: rows_left(stats, &deleted),
            deleted,
            among: None,
            kinds: None,
        }
    }
}

impl DataFile {
    /// Its rows that the same file lacks under another deletion vector. `None` if there can be none.
    fn without_rows_of(&self, other: &DataFile) -> Option<DataFile> {
        other.deleted.has_vector().then(|| DataFile {
            among: Some(other.deleted.clone()),
            rows: None,
            ..self.clone()
        })
    }
}
