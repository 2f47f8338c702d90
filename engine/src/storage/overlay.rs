//! The storage of a dry run. It reads the files of another storage, and keeps its own writes aside
//! in a spill file, so that later requests of the run see what earlier ones would have posted.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Step, Storage, if_found};
use crate::error::Result;
use crate::runtime::{SpillFile, locked};

pub(crate) struct Overlay {
    below: Arc<dyn Storage>,
    /// The files that have been written or removed. All others are read from `below`.
    touched: Mutex<HashMap<PathBuf, Touched>>,
    /// The bytes of all writes. It is made at the first one.
    spill: OnceLock<Result<SpillFile>>,
}

#[derive(Clone)]
enum Touched {
    /// The file's bytes lie at this place in the spill file.
    Written(Range<u64>),
    Removed,
}

impl Overlay {
    pub fn over(below: Arc<dyn Storage>) -> Overlay {
        Overlay {
            below,
            touched: Mutex::default(),
            spill: OnceLock::new(),
        }
    }

    fn spill(&self) -> io::Result<&SpillFile> {
        match self.spill.get_or_init(SpillFile::new) {
            Ok(file) => Ok(file),
            Err(error) => Err(io::Error::other(error.clone())),
        }
    }

    fn touched(&self, path: &Path) -> Option<Touched> {
        locked(&self.touched).get(path).cloned()
    }

    fn has_touched_any(&self, paths: &[PathBuf]) -> bool {
        paths.iter().any(|path| self.touched(path).is_some())
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let place = self.spill()?.append(bytes).map_err(io::Error::other)?;
        locked(&self.touched).insert(path.into(), Touched::Written(place));
        Ok(())
    }

    fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        match if_found(self.read(path))? {
            Some(earlier) => self.write(path, &[&earlier, bytes].concat()),
            None => self.write(path, bytes),
        }
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.write(to, &self.read(from)?)
    }

    fn remove(&self, path: &Path) {
        locked(&self.touched).insert(path.into(), Touched::Removed);
    }
}

impl Storage for Overlay {
    fn apply(&self, step: Step) -> io::Result<()> {
        match step {
            Step::MakeFolder(_) | Step::Sync(_) => {}
            Step::Write(path, bytes) => self.write(path, bytes)?,
            Step::Append(path, bytes) => self.append(path, bytes)?,
            // A dry run holds no lock, so a real writer may have taken the name meanwhile. That
            // need not fail the dry run, whose own file hides the other.
            Step::Link(from, to) => self.copy(from, to)?,
            Step::Rename(from, to) => {
                self.copy(from, to)?;
                self.remove(from);
            }
            Step::Remove(path) => self.remove(path),
        }
        Ok(())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        match self.touched(path) {
            Some(Touched::Written(place)) => self.spill()?.read(place).map_err(io::Error::other),
            Some(Touched::Removed) => Err(io::ErrorKind::NotFound.into()),
            None => self.below.read(path),
        }
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        match self.touched(path) {
            Some(Touched::Written(place)) => Ok(place.end - place.start),
            Some(Touched::Removed) => Err(io::ErrorKind::NotFound.into()),
            None => self.below.size(path),
        }
    }

    fn read_all(&self, paths: &[PathBuf]) -> io::Result<Vec<io::Result<Vec<u8>>>> {
        if self.has_touched_any(paths) {
            return Ok(paths.iter().map(|path| self.read(path)).collect());
        }
        self.below.read_all(paths)
    }

    fn sizes(&self, paths: &[PathBuf]) -> io::Result<Vec<io::Result<u64>>> {
        if self.has_touched_any(paths) {
            return Ok(paths.iter().map(|path| self.size(path)).collect());
        }
        self.below.sizes(paths)
    }

    fn read_ahead(&self, path: &Path, size: u64) {
        if self.touched(path).is_none() {
            self.below.read_ahead(path, size);
        }
    }

    fn has_folder(&self, folder: &Path) -> io::Result<bool> {
        self.below.has_folder(folder)
    }

    fn is_remote(&self) -> bool {
        self.below.is_remote()
    }

    /// The overlay keeps no folders, so a new folder is listed once a file is written below it.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = BTreeSet::new();
        if let Some(below) = if_found(self.below.list(folder))? {
            names.extend(below);
        }
        for (path, touched) in locked(&self.touched).iter() {
            let Some(name) = first_name_within(folder, path) else {
                continue;
            };
            if matches!(touched, Touched::Written(_)) {
                names.insert(name);
            } else if path.parent() == Some(folder) {
                names.remove(&name);
            }
        }
        Ok(names.into_iter().collect())
    }
}

/// The name in `folder` through which `path` leads, if it lies below that folder.
fn first_name_within(folder: &Path, path: &Path) -> Option<String> {
    let name = path.strip_prefix(folder).ok()?.iter().next()?;
    Some(name.to_string_lossy().into_owned())
}
