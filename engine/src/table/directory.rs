//! The folder that holds a warehouse's tables, and the file that tells their format.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use super::renames::Renamed;
use super::snapshot::entry_path;
use super::{FORMAT, FormerNames, LOG, Table, check_format};
use crate::error::{Error, Result};
use crate::storage::{IfExists, Overlay, Step, Storage};

const FORMAT_FILE: &str = "_format";

/// What every warehouse has beside its tables. Looking into each would cost a call to object storage.
const OWN_NAMES: [&str; 4] = [FORMAT_FILE, "_lease", "_lock", "_requests"];

#[derive(Clone)]
pub(crate) struct TableDirectory {
    pub folder: PathBuf,
    pub storage: Arc<dyn Storage>,
    pub former_names: Arc<FormerNames>,
}

impl TableDirectory {
    /// False if nothing has been written yet. A newer format is refused.
    pub fn exists(&self) -> Result<bool> {
        Ok(self.format()?.is_some())
    }

    /// Whether it is marked with this release's format, which keeps earlier releases out of it.
    pub fn has_own_format(&self) -> Result<bool> {
        Ok(self.format()? == Some(FORMAT))
    }

    fn format(&self) -> Result<Option<u32>> {
        let path = self.folder.join(FORMAT_FILE);
        let Some(bytes) = self.storage.read_if_there(&path)? else {
            return Ok(None);
        };
        let format = String::from_utf8_lossy(&bytes)
            .trim()
            .parse()
            .map_err(Error::on("read the version in", &path))?;
        check_format(format, &self.folder)?;
        Ok(Some(format))
    }

    /// Marks the folder as a warehouse of this release's format.
    pub fn write_format(&self) -> Result<()> {
        let path = self.folder.join(FORMAT_FILE);
        self.storage
            .put(&path, format!("{FORMAT}\n").as_bytes(), IfExists::Replace)?;
        self.storage.step(Step::Sync(&self.folder))
    }

    /// The table of this name in any letter case. One that was never loaded is empty. A renamed
    /// store is found by both its names, and has all its new ones.
    pub fn open(&self, name: &str) -> Result<Table> {
        self.exists()?;
        let mut table = match self.former_names.store(name) {
            Some(store) => self.open_renamed(store)?,
            None => self.open_named(name)?,
        };
        table.take_new_names(&self.former_names);
        Ok(table)
    }

    /// The table that holds this request, which was made into a store of this name. If no table
    /// holds it, the one that has that name now.
    pub fn open_with_request(&self, name: &str, request: u64) -> Result<Table> {
        let holds = |table: &Table| table.state.history.request(request).is_some();
        let named = self.open(name);
        if named.as_ref().is_ok_and(holds) {
            return named;
        }
        let names = self.names()?;
        let mut readable = names.iter().filter_map(|other| self.open(other).ok());
        readable.find(holds).map_or(named, Ok)
    }

    fn open_named(&self, name: &str) -> Result<Table> {
        let folder = self
            .folder_named(name)?
            .unwrap_or_else(|| self.folder.join(name));
        Table::open(self.storage.clone(), folder, name)
    }

    fn open_renamed(&self, store: &Renamed) -> Result<Table> {
        if let Some(folder) = self.former_folder(store)? {
            let table = Table::open(self.storage.clone(), folder, &store.to)?;
            // Otherwise a writer has just moved the folder.
            if table.state.entries > 0 {
                return Ok(table);
            }
        }
        self.open_named(&store.to)
    }

    /// The folder of this name in any letter case, if there is one.
    pub fn folder_named(&self, name: &str) -> Result<Option<PathBuf>> {
        // Listing all folders for each store would cost the square of their number.
        let as_written = self.folder.join(name);
        if self.storage.is_folder_there(&as_written)? {
            return Ok(Some(as_written));
        }
        let key = name.to_lowercase();
        let folders = self.storage.list_if_there(&self.folder)?;
        let exact = folders.iter().find(|folder| *folder == name);
        let folder = exact.or_else(|| folders.iter().find(|folder| folder.to_lowercase() == key));
        Ok(folder.map(|folder| self.folder.join(folder)))
    }

    /// The folder of a store's former name, while its table still lies there. It fails if there are
    /// requests under both names.
    pub fn former_folder(&self, store: &Renamed) -> Result<Option<PathBuf>> {
        let Some(former) = self.folder_named(&store.from)? else {
            return Ok(None);
        };
        if !self.storage.is_folder_there(&former.join(LOG))? {
            return Ok(None);
        }
        if self.folder_named(&store.to)?.is_none() {
            return Ok(Some(former));
        }
        // The commit of a writer that had lost its lease may have arrived after the folder has moved.
        if !self.storage.is_there(&entry_path(&former, 0))? {
            return Ok(None);
        }
        let has_requests = |name: &str| -> Result<bool> {
            Ok(!self.open_named(name)?.state.history.requests.is_empty())
        };
        if !has_requests(&store.from)? {
            return Ok(None);
        }
        if has_requests(&store.to)? {
            return Err(Error::failed(format!(
                "`{new}` has `was = \"{old}\"`, but both stores have been loaded. To keep what `{new}` \
                 holds, take `was` out. To keep what `{old}` holds, take it out, roll back the requests \
                 into `{new}`, and put it in again",
                new = store.to,
                old = store.from
            )));
        }
        Ok(Some(former))
    }

    /// The name of every table that has been written to, whether or not the project still defines it.
    pub fn names(&self) -> Result<Vec<String>> {
        self.names_where(|_| true)
    }

    /// Those of the names that are wanted. The folders of the others are not looked into.
    pub fn names_where(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for folder in self.storage.list_if_there(&self.folder)? {
            let renamed = self.former_names.store(&folder);
            let name = renamed.map_or(&folder, |store| &store.to);
            if is_wanted(name) && self.has_log(&folder)? {
                names.push(name.clone());
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn has_log(&self, name: &str) -> Result<bool> {
        if OWN_NAMES.contains(&name) {
            return Ok(false);
        }
        let log = self.folder.join(name).join(LOG);
        match self.storage.has_folder(&log) {
            // Such as `lost+found`, at the top of a disk.
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied && !self.storage.is_remote() =>
            {
                Ok(false)
            }
            outcome => outcome.map_err(Error::on("read", &log)),
        }
    }

    /// The tables of all those names.
    pub fn open_all(&self) -> Result<Vec<Table>> {
        self.names()?.iter().map(|name| self.open(name)).collect()
    }

    /// The same tables, but whatever is written to them is kept aside and never reaches them.
    pub fn overlaid(&self) -> TableDirectory {
        TableDirectory {
            storage: Arc::new(Overlay::over(self.storage.clone())),
            ..self.clone()
        }
    }
}
