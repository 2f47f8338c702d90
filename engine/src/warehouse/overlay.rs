//! The disk of a dry run: it reads what is there, and keeps its own writes in memory.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind::NotFound};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{Disk, Step};
use crate::parallel::locked;

pub(super) struct Overlay {
    below: Arc<dyn Disk>,
    /// `None` hides a file that was removed.
    files: Mutex<HashMap<PathBuf, Option<Vec<u8>>>>,
}

impl Overlay {
    pub fn over(below: Arc<dyn Disk>) -> Overlay {
        Overlay { below, files: Mutex::default() }
    }

    /// `None` for a file that has not been touched.
    fn own<T>(&self, path: &Path, look: impl Fn(&Vec<u8>) -> T) -> Option<io::Result<T>> {
        locked(&self.files).get(path).map(|bytes| bytes.as_ref().map(look).ok_or(NotFound.into()))
    }
}

impl Disk for Overlay {
    fn apply(&self, step: Step) -> io::Result<()> {
        let changes = match step {
            Step::MakeFolder(_) | Step::Sync(_) => Vec::new(),
            Step::Write(path, bytes) => vec![(path, Some(bytes.to_vec()))],
            Step::Append(path, bytes) => vec![(path, Some([&self.read(path).unwrap_or_default(), bytes].concat()))],
            Step::Link(from, to) => vec![(to, Some(self.read(from)?))],
            Step::Rename(from, to) => vec![(to, Some(self.read(from)?)), (from, None)],
            Step::Remove(path) => vec![(path, None)],
        };
        locked(&self.files).extend(changes.into_iter().map(|(path, bytes)| (path.into(), bytes)));
        Ok(())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.own(path, Vec::clone).unwrap_or_else(|| self.below.read(path))
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        self.own(path, |bytes| bytes.len() as u64).unwrap_or_else(|| self.below.size(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = BTreeSet::from_iter(match self.below.list(folder) {
            Err(error) if error.kind() == NotFound => Vec::new(),
            names => names?,
        });
        for (path, bytes) in locked(&self.files).iter() {
            let Some(name) = path.strip_prefix(folder).ok().and_then(|inner| inner.iter().next()) else { continue };
            if bytes.is_some() {
                names.insert(name.to_string_lossy().into_owned());
            } else if path.parent() == Some(folder) {
                names.remove(&*name.to_string_lossy());
            }
        }
        Ok(names.into_iter().collect())
    }
}
