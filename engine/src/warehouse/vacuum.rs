//! Frees the files that only older requests need, and what crashes have left behind.
//!
//! A vacuum first commits that the files are gone, and then removes them. So whenever it is cut
//! off, all that the log promises is still there. It then sees to `erasure` and `folding`, and
//! frees what those have replaced.
//!
//! # On a full disk
//!
//! There neither that commit nor a writer's recovery can be written, so room is made first: by
//! removing what the log has given up already, and else as few files as will do of those that the
//! commit is about to give up. A crash just then leaves a log that promises old files which are
//! gone. That harms no row, because no store's present version needs them and no delta has yet to
//! take them. Only files of rows and of changes go early, since whatever uses an old one checks it
//! first and is refused. The next vacuum makes the commit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use rulefold_rules::model::Model;

use super::audit::{Audit, store_once_named};
use super::erasure::Erasure;
use super::folding::fold;
use super::{Writer, rollback};
use crate::error::{Error, Result};
use crate::runtime::Event;
use crate::storage::{DiskFull, is_temporary};
use crate::table::{
    CHANGE_DATA, Commit, CommitError, CommitMetadata, LOG, LoadMode, OWN, Operation, StorePosition,
    Table, TableDirectory, Transaction,
};
use crate::workspace::Workspace;

/// What a vacuum has freed in one store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Freed {
    /// The store's name.
    pub store: String,
    /// How many files were removed.
    pub files: u64,
    /// How large those were together.
    pub bytes: u64,
}

/// The folders of a table, each with the start of the names of the files that rulefold writes to it
/// and may free. Any other file is somebody else's.
const OWN_FILES: [(&str, Option<&str>); 9] = [
    ("", Some("part-")),
    (CHANGE_DATA, Some("cdc-")),
    (OWN, Some("stack-")),
    (OWN, Some("shares-")),
    (OWN, Some("repair-")),
    (OWN, Some("cursor-")),
    (OWN, Some("deleted-")),
    (OWN, Some("variables-")),
    (LOG, None),
];

/// Afterwards each store's last `keep` requests can still be rolled back.
pub(crate) fn vacuum(workspace: &Workspace, keep: usize) -> Result<Vec<Freed>> {
    let mut sweep = Sweep {
        workspace,
        keep,
        early_files: 1,
        freed: BTreeMap::new(),
        spared: HashSet::new(),
    };
    let writer = loop {
        match Writer::open(workspace) {
            Err(error) if is_disk_full(&error) => {
                let tables = &workspace.tables;
                let _lock = tables.storage.lock(&tables.folder, &workspace.runtime)?;
                sweep.make_room(error)?;
            }
            opened => break opened?,
        }
    };
    sweep.spared = young_strays(&writer.tables)?;
    // Erasing and folding write files, so they come after all that makes room.
    sweep.free_all(&writer)?;
    if keep == 0 {
        sweep.erase(&writer)?;
    }
    sweep.fold_all(&writer)?;
    Ok(sweep.freed.into_values().collect())
}

fn is_disk_full(error: &Error) -> bool {
    error.detail::<DiskFull>().is_some()
}

struct Sweep<'a> {
    workspace: &'a Workspace,
    keep: usize,
    /// How many files go ahead of their commit when room is next needed. It doubles each time.
    early_files: usize,
    /// Under each store's name.
    freed: BTreeMap<String, Freed>,
    /// The files that stay although no commit names them.
    spared: HashSet<PathBuf>,
}

/// A table that may be vacuumed, and how far.
struct Retention {
    table: Table,
    keeps_from: u64,
}

/// One of rulefold's own files in a table's folder.
struct OwnFile {
    /// Relative to the table's folder.
    path: String,
    /// Whether it holds rows or changes, which are checked before they are used.
    is_checked: bool,
}

impl Sweep<'_> {
    /// Leaves out the stores that have gone back, whose stray files may be all that is left of
    /// their lost requests.
    fn retentions(&self) -> Result<Vec<Retention>> {
        let directory = &self.workspace.tables;
        let model = self.workspace.model();
        let setbacks = Audit::take(directory)?.setbacks(model);
        let tables = directory.open_all()?;
        let positions = delta_positions(&tables, model);
        let pending = rollback::pending(directory)?;
        let to_undo: HashSet<u64> = pending
            .into_iter()
            .flatten()
            .flat_map(|store| store.requests)
            .collect();
        let mut retentions = Vec::new();
        for table in &tables {
            let store = store_once_named(model, &table.name);
            if !setbacks.iter().any(|setback| Some(setback.store) == store) {
                retentions.push(Retention {
                    table: table.clone(),
                    keeps_from: first_kept(table, self.keep, &positions, &to_undo),
                });
            }
        }
        Ok(retentions)
    }

    fn erase(&mut self, writer: &Writer) -> Result<()> {
        let retentions = self.retentions()?;
        let may_free = |table: &Table| retentions.iter().any(|own| own.table.name == table.name);
        if let Some(erasure) = Erasure::begin(writer, may_free)? {
            // A stray file may hold the erased rows too. Its writer has lost the lease, and can
            // commit nothing.
            self.spared.clear();
            self.free_all(writer)?;
            erasure.finish()?;
        }
        Ok(())
    }

    fn fold_all(&mut self, writer: &Writer) -> Result<()> {
        let mut has_committed = false;
        for Retention { mut table, .. } in self.retentions()? {
            let entries = table.state.entries;
            match fold(writer, &mut table, self.keep) {
                Err(error) if is_disk_full(&error) => {
                    let warning = format!("`{}` is not folded: {error}", table.name);
                    self.workspace.runtime.tell(Event::Warning(&warning));
                }
                outcome => outcome?,
            }
            has_committed |= table.state.entries > entries;
        }
        if has_committed {
            self.free_all(writer)?;
        }
        Ok(())
    }

    fn free_all(&mut self, writer: &Writer) -> Result<()> {
        loop {
            match self.try_to_free_all(writer) {
                Err(error) if is_disk_full(&error) => self.make_room(error)?,
                outcome => return outcome,
            }
        }
    }

    fn try_to_free_all(&mut self, writer: &Writer) -> Result<()> {
        for retention in self.retentions()? {
            self.free(retention, writer.journal.latest)?;
        }
        Ok(())
    }

    fn free(&mut self, retention: Retention, latest_request: u64) -> Result<()> {
        let Retention {
            mut table,
            keeps_from,
        } = retention;
        let needed = table.needed_files(keeps_from)?;
        let gives_up_files = keeps_from > table.state.keeps_from
            && !table
                .needed_files(table.state.keeps_from)?
                .is_subset(&needed);
        // The log must say for good that the files are gone before they are.
        if gives_up_files {
            let metadata = CommitMetadata {
                keeps_from: Some(keeps_from),
                after_request: Some(latest_request),
                ..CommitMetadata::default()
            };
            let commit = Commit::of_metadata(Operation::Vacuum, metadata);
            Transaction::new(&table)?
                .commit(&mut table, commit)
                .map_err(CommitError::into_error)?;
        } else if table.state.entries > 0 {
            table.sync_log()?;
        }
        let mut unneeded = Vec::new();
        for file in own_files(&table)? {
            if !needed.contains(&file.path) && !self.spared.contains(&table.folder.join(&file.path))
            {
                unneeded.push(file.path);
            }
        }
        self.remove(&table, &unneeded)
    }

    /// Removes some files without writing anything. It gives `full` back if none can go. The caller
    /// holds the lock.
    fn make_room(&mut self, full: Error) -> Result<()> {
        let retentions = self.retentions()?;
        let mut has_removed = false;
        let mut doomed = Vec::new();
        for Retention { table, keeps_from } in &retentions {
            // A power failure must not bring back a version whose files have gone.
            table.sync_log()?;
            let promised = table.needed_files(table.state.keeps_from)?;
            let needed = table.needed_files(*keeps_from)?;
            for file in own_files(table)? {
                if !promised.contains(&file.path) {
                    self.remove(table, &[file.path])?;
                    has_removed = true;
                } else if file.is_checked && !needed.contains(&file.path) {
                    doomed.push((table, file.path));
                }
            }
        }
        if has_removed {
            return Ok(());
        }
        if doomed.is_empty() {
            return Err(full);
        }
        doomed.sort_by_cached_key(|(table, path)| Reverse(size_of_file(table, path)));
        for (table, path) in doomed.into_iter().take(self.early_files) {
            self.remove(table, &[path])?;
        }
        self.early_files *= 2;
        Ok(())
    }

    /// The store is reported even if there are no files.
    fn remove(&mut self, table: &Table, files: &[String]) -> Result<()> {
        let bytes: u64 = files.iter().map(|path| size_of_file(table, path)).sum();
        let paths: Vec<PathBuf> = files.iter().map(|path| table.folder.join(path)).collect();
        table.storage.remove_all(&paths)?;
        let freed = self.freed_in(table);
        freed.files += files.len() as u64;
        freed.bytes += bytes;
        Ok(())
    }

    fn freed_in(&mut self, table: &Table) -> &mut Freed {
        self.freed
            .entry(table.name.clone())
            .or_insert_with(|| Freed {
                store: table.name.clone(),
                files: 0,
                bytes: 0,
            })
    }
}

/// The files that no commit names, and that a writer which is still running may have just uploaded.
fn young_strays(directory: &TableDirectory) -> Result<HashSet<PathBuf>> {
    let mut strays = HashSet::new();
    if !directory.storage.is_remote() {
        return Ok(strays);
    }
    for table in directory.open_all()? {
        let promised = table.needed_files(table.state.keeps_from)?;
        for file in own_files(&table)? {
            let path = table.folder.join(&file.path);
            if !promised.contains(&file.path)
                && (table.storage.is_young(&path)).map_err(Error::on("read", &path))?
            {
                strays.insert(path);
            }
        }
    }
    Ok(strays)
}

/// A file whose size cannot be told counts as empty.
fn size_of_file(table: &Table, path: &str) -> u64 {
    table.storage.size(&table.folder.join(path)).unwrap_or(0)
}

/// How far each delta of the project has come. A load that has left the project, or has moved to
/// another target, will take no more changes.
fn delta_positions<'t>(tables: &'t [Table], model: &Model) -> Vec<&'t StorePosition> {
    let mut positions = Vec::new();
    for table in tables {
        let store = store_once_named(model, &table.name);
        let loads = model.transformations.values();
        for load in loads.filter(|load| Some(load.target) == store) {
            for name in [&load.name].into_iter().chain(&load.was) {
                if let Some(state) = table.state.history.loads.get(&name.key())
                    && state.mode == LoadMode::Delta
                {
                    positions.extend(state.position.iter().map(|position| &position.source));
                }
            }
        }
    }
    positions
}

/// The version of the oldest request that is to be kept, whose changes a delta has yet to take, or
/// that an unfinished rollback has yet to undo.
fn first_kept(
    table: &Table,
    keep: usize,
    positions: &[&StorePosition],
    to_undo: &HashSet<u64>,
) -> u64 {
    let requests = &table.state.history.requests;
    let mut first = match requests.get(requests.len().saturating_sub(keep)) {
        Some(oldest) => oldest.version,
        None => table.state.entries,
    };
    for position in positions {
        if position.table.as_deref() == table.id()
            && let Some(untaken) = requests
                .iter()
                .find(|posted| Some(posted.version) > position.version && posted.has_effect())
        {
            first = first.min(untaken.version);
        }
    }
    if let Some(undone) = requests
        .iter()
        .find(|posted| to_undo.contains(&posted.request))
    {
        first = first.min(undone.version);
    }
    first.max(table.state.keeps_from)
}

fn own_files(table: &Table) -> Result<Vec<OwnFile>> {
    let mut files = Vec::new();
    for (folder, start) in OWN_FILES {
        for name in table.storage.list_if_there(&table.folder.join(folder))? {
            let is_ours = start.is_some_and(|start| name.starts_with(start)) || is_temporary(&name);
            if !is_ours {
                continue;
            }
            let path = if folder.is_empty() {
                name
            } else {
                format!("{folder}/{name}")
            };
            files.push(OwnFile {
                path,
                is_checked: folder != OWN,
            });
        }
    }
    Ok(files)
}
