//! A table as it is at one version.
//!
//! Opening a table reads its latest checkpoint and the log's entries after that. It needs no lock,
//! because an entry appears whole and never changes.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::log::{DataFile, Entry, KIND_PROPERTY, Metadata, Unreadable};
use super::metadata::LoadHistory;
use super::renames::Renaming;
use super::{FORMAT, LOG, checkpoint, format1, newer_format};
use crate::error::{Error, Result};
use crate::rows::Schema;
use crate::storage::{Step, Storage, if_found};

/// So many entries are read from object storage side by side.
const ENTRIES_AT_ONCE: usize = 32;

/// The name of an entry has its version with so many digits.
const VERSION_DIGITS: usize = 20;

/// What the entries of a log add up to. Rulefold's checkpoint is this, as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct State {
    pub format: u32,
    /// How many entries the log has, which is the next one's version.
    pub entries: u64,
    pub metadata: Option<Metadata>,
    /// In key order.
    pub files: Vec<DataFile>,
    #[serde(default)]
    pub history: LoadHistory,
    /// While all entries are of format 1, what they add up to. `history` is then made from this.
    #[serde(skip_serializing)]
    facts: Option<format1::Facts>,
    /// The first version whose changes no vacuum has freed.
    pub keeps_from: u64,
    /// Whether a request since the last erasure has read a Delta table. It outlasts that request's
    /// job and its rollback, as the values in older files and log entries do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_read_delta_table: bool,
    /// Oldest first. A rollback leaves them as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) renamings: Vec<Renaming>,
}

#[derive(Clone)]
pub(crate) struct Table {
    pub name: String,
    pub folder: PathBuf,
    pub storage: Arc<dyn Storage>,
    pub state: State,
    /// The schema in the log, which the project may have changed since. `None` for a store that was
    /// never loaded.
    pub stored: Option<Schema>,
    /// The renaming that the project asks for and the log lacks. `state` and `stored` have its names
    /// already, and the next commit records it.
    pub unrecorded: Option<Renaming>,
}

/// What the names in a log's folder tell.
struct LogListing {
    versions: BTreeSet<u64>,
    latest_checkpoint: Option<u64>,
}

impl State {
    fn empty() -> State {
        State {
            format: FORMAT,
            entries: 0,
            metadata: None,
            files: Vec::new(),
            history: LoadHistory::default(),
            facts: None,
            keeps_from: 0,
            has_read_delta_table: false,
            renamings: Vec::new(),
        }
    }

    /// Moves on by one entry. The files are then out of order until [`Table::settle`] is called.
    pub(super) fn apply(&mut self, mut entry: Entry) {
        // This comes first, since it looks at the files as format 1 has left them.
        if entry.format_1.is_none() && entry.commit.format != 0 {
            self.upgrade();
        }
        if !entry.removed.is_empty() {
            let removed: HashSet<String> = entry.removed.into_iter().collect();
            self.files.retain(|file| !removed.contains(&file.path));
        }
        self.files.extend(entry.added);
        if let Some(metadata) = entry.metadata {
            self.metadata = Some(metadata);
        }
        if let Some(keeps_from) = entry.commit.keeps_from {
            self.keeps_from = self.keeps_from.max(keeps_from);
        }
        match entry.format_1 {
            Some(old) => self
                .facts
                .get_or_insert_default()
                .apply(old, entry.commit, self.entries),
            // Another engine's note says nothing, in any format.
            None if entry.commit.format == 0 => {}
            None => {
                self.facts = None;
                self.format = FORMAT;
                if let Some(renaming) = entry.commit.renaming.take() {
                    self.rename(renaming);
                }
                let erases = entry.commit.erases;
                self.has_read_delta_table |= entry.commit.reads_delta_table();
                self.history.apply(entry.commit, self.entries);
                if erases {
                    self.has_read_delta_table = self.history.reads_delta_table();
                }
            }
        }
        self.entries += 1;
    }

    /// Whether it has entries, and all of them are of format 1.
    pub fn is_all_of_format_1(&self) -> bool {
        self.facts.is_some()
    }

    /// The history must be upgraded already, since what format 1 remembered keeps the old names.
    pub(super) fn rename(&mut self, renaming: Renaming) {
        self.facts = None;
        renaming.apply(&mut self.history);
        self.renamings.push(renaming);
    }

    fn upgrade(&mut self) {
        if let Some(facts) = &self.facts {
            let schema = self.metadata.as_ref().and_then(schema_in);
            let nulls = schema.map(|schema| format1::numbers_with_nulls(&schema, &self.files));
            self.history = facts.clone().upgraded(&nulls.unwrap_or_default());
        }
    }
}

/// `None` if it is damaged.
fn schema_in(metadata: &Metadata) -> Option<Schema> {
    let kind = metadata.configuration.get(KIND_PROPERTY)?;
    Schema::from_delta(kind, &metadata.schema_string)
}

impl Table {
    /// The table at its latest version. A missing folder is an empty table.
    pub fn open(storage: Arc<dyn Storage>, folder: PathBuf, name: &str) -> Result<Table> {
        let empty = Table {
            name: name.into(),
            folder,
            storage,
            state: State::empty(),
            stored: None,
            unrecorded: None,
        };
        empty.at(empty.count_entries()?)
    }

    /// How many entries the log has.
    ///
    /// It fails at any gap after the latest checkpoint, so that a lost entry is not taken for the end.
    fn count_entries(&self) -> Result<u64> {
        let has_entry = |version: u64| self.storage.is_there(&self.entry_path(version));
        let (checkpointed, listed) = if self.storage.is_remote() {
            let listed = self.list_log()?;
            (listed.latest_checkpoint, listed)
        } else {
            // A folder's listing has no order, and may have a new checkpoint but not its entry.
            (checkpoint::latest_version(self)?, self.list_log()?)
        };
        if let Some(version) = checkpointed.filter(|version| !listed.versions.contains(version)) {
            return Err(self.missing_history(version));
        }
        let mut entries = checkpointed.unwrap_or(0);
        for &version in listed.versions.range(entries..) {
            // A gap is looked at again, because a writer may have filled it meanwhile.
            for unlisted in entries..version {
                if !has_entry(unlisted)? {
                    return Err(self.missing_history(unlisted));
                }
            }
            entries = version.saturating_add(1);
        }
        Ok(entries)
    }

    fn list_log(&self) -> Result<LogListing> {
        let names = self.storage.list_if_there(&self.folder.join(LOG))?;
        let versions_with = |ending: &'static str| {
            let digits = names
                .iter()
                .filter_map(move |name| name.strip_suffix(ending));
            let whole = digits.filter(|digits| digits.len() == VERSION_DIGITS);
            whole.filter_map(|digits| digits.parse::<u64>().ok())
        };
        Ok(LogListing {
            versions: versions_with(".json").collect(),
            latest_checkpoint: versions_with(checkpoint::DELTA_ENDING).max(),
        })
    }

    /// The table as it was when its log had so many entries, but with the latest names.
    pub fn at(&self, entries: u64) -> Result<Table> {
        let mut state = checkpoint::read_latest(self, entries)?.unwrap_or_else(State::empty);
        self.for_each_as_written(state.entries..entries, |_, entry| state.apply(entry))?;
        let mut table = Table {
            name: self.name.clone(),
            folder: self.folder.clone(),
            storage: self.storage.clone(),
            state,
            stored: None,
            unrecorded: None,
        };
        table.settle()?;
        for later in self
            .state
            .renamings
            .iter()
            .skip(table.state.renamings.len())
        {
            table.rename(later.clone());
        }
        Ok(table)
    }

    /// After entries have been applied, reads the schema and puts the files in key order.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.state.upgrade();
        let Some(metadata) = &self.state.metadata else {
            return Ok(());
        };
        let schema =
            schema_in(metadata).ok_or_else(|| self.cannot_open("its schema is damaged"))?;
        self.sort_files(&schema)?;
        self.stored = Some(schema);
        Ok(())
    }

    /// The table as it would be with these files of this schema. That version is in no log.
    pub fn with_files(&self, files: Vec<DataFile>, schema: &Schema) -> Result<Table> {
        let mut table = self.clone();
        table.state.files = files;
        table.stored = Some(schema.clone());
        table.sort_files(schema)?;
        Ok(table)
    }

    pub(super) fn entry_path(&self, version: u64) -> PathBuf {
        entry_path(&self.folder, version)
    }

    /// Reads what the commit of this version has done. [`Entry::loads`] gives the latest names.
    pub fn entry(&self, version: u64) -> Result<Entry> {
        let entry = self.parse_entry(version, self.storage.read(&self.entry_path(version)))?;
        Ok(self.with_latest_names(version, entry))
    }

    /// As [`Table::entry`] for each of these versions in turn, with fewer round trips.
    pub fn for_each_entry(
        &self,
        versions: Range<u64>,
        mut visit: impl FnMut(u64, Entry),
    ) -> Result<()> {
        self.for_each_as_written(versions, |version, entry| {
            visit(version, self.with_latest_names(version, entry));
        })
    }

    fn with_latest_names(&self, version: u64, mut entry: Entry) -> Entry {
        self.rename_jobs_since(version, &mut entry.commit.loads);
        if let Some(old) = &mut entry.format_1 {
            self.rename_jobs_since(version, &mut old.feeds);
        }
        entry
    }

    fn for_each_as_written(
        &self,
        versions: Range<u64>,
        mut visit: impl FnMut(u64, Entry),
    ) -> Result<()> {
        let at_once = if self.storage.is_remote() {
            ENTRIES_AT_ONCE
        } else {
            1
        };
        for first in versions.clone().step_by(at_once) {
            let some = first..versions.end.min(first + at_once as u64);
            let paths: Vec<PathBuf> = some
                .clone()
                .map(|version| self.entry_path(version))
                .collect();
            let texts = (self.storage.read_all(&paths)).map_err(Error::on("read", &self.folder))?;
            for (version, text) in some.zip(texts) {
                visit(version, self.parse_entry(version, text)?);
            }
        }
        Ok(())
    }

    fn parse_entry(&self, version: u64, text: io::Result<Vec<u8>>) -> Result<Entry> {
        let path = self.entry_path(version);
        let Some(bytes) = if_found(text).map_err(Error::on("read", &path))? else {
            return Err(self.missing_history(version));
        };
        Entry::parse(&bytes).map_err(|unreadable| match unreadable {
            Unreadable::Newer { format } => newer_format(format, &self.folder),
            Unreadable::Damaged { why } => {
                self.cannot_open(&format!("{} is damaged: {why}", path.display()))
            }
            Unreadable::Foreign { operation } => self.cannot_open(&format!(
                "version {version} is a foreign commit ({operation}) that rulefold did not write. \
                 Other engines may only read a store"
            )),
        })
    }

    /// Makes the latest commit durable, which a writer that was cut off may not have done.
    pub fn sync_log(&self) -> Result<()> {
        self.storage.step(Step::Sync(&self.folder.join(LOG)))
    }

    /// Tells this table from any other that has had its name. `None` before the first commit.
    pub fn id(&self) -> Option<&str> {
        Some(&self.state.metadata.as_ref()?.id)
    }

    pub fn rows(&self) -> usize {
        self.state.files.iter().map(DataFile::rows).sum()
    }

    /// Refuses a definition that the stored rows do not fit.
    pub fn check_readable_as(&self, schema: &Schema) -> Result<()> {
        if !self.state.files.is_empty()
            && let Some(stored) = &self.stored
            && let Some(conflict) = schema.conflict_with(stored)
        {
            return Err(Error::failed(format!(
                "the definition of the filled store `{}` has changed: {conflict}. \
                 Adding a field or widening a type keeps the data; \
                 for this change, reload the store with `run --rebuild`",
                self.name
            )));
        }
        Ok(())
    }

    fn missing_history(&self, version: u64) -> Error {
        let path = self.entry_path(version);
        self.cannot_open(&format!("its history is missing {}", path.display()))
    }

    /// The error for a damaged log.
    pub(super) fn cannot_open(&self, why: &str) -> Error {
        Error::failed(format!(
            "the store `{}` cannot be opened: {why}. \
             Restore its folder from a backup, or remove the folder and load it again",
            self.name
        ))
    }
}

pub(super) fn entry_path(table: &Path, version: u64) -> PathBuf {
    let name = format!("{version:0VERSION_DIGITS$}.json");
    table.join(LOG).join(name)
}
