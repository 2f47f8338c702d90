//! Files as a warehouse sees them, on disk or on object storage.
//!
//! Every write to a warehouse is one of a few [`Step`]s, or a `put` of a whole file, and goes
//! through the trait [`Storage`]. So there is one commit protocol wherever the warehouse lies, a
//! test can fail each step in turn, and a dry run can keep the steps from reaching the files.
//!
//! - `local` is the real file system, and `lock` lets one writer at a time into it.
//! - `objects` is a warehouse in a bucket, and `overlay` is the storage of a dry run.
//! - `address` reads addresses such as `s3://bucket/key`. `bucket` makes the calls to them, and takes
//!   the `secrets` out of their errors. A `download` reads a source's object, and `transfer`
//!   writes objects outside the tables.

mod address;
mod bucket;
mod download;
mod local;
mod lock;
mod objects;
mod overlay;
mod secrets;
mod transfer;

use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::runtime::Runtime;

pub use address::is_address;
pub(crate) use address::{Address, address_of};
pub(crate) use bucket::Bucket;
pub(crate) use download::{Download, FetchingAhead, Pass, fetch_ahead};
pub use local::LocalStorage;
pub(crate) use local::is_temporary;
pub use lock::Lock;
pub(crate) use objects::ObjectStorage;
pub(crate) use overlay::Overlay;
pub(crate) use secrets::without_secrets;
pub use transfer::{remove_objects_below, upload};

/// One change to the files. None of them survives a power failure until it is synced.
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// Makes a folder, and the missing folders above it.
    MakeFolder(&'a Path),
    Write(&'a Path, &'a [u8]),
    /// Adds bytes to the end of a file, which is made if it is missing.
    Append(&'a Path, &'a [u8]),
    /// Makes a file's bytes, or the names in a folder, survive a power failure.
    Sync(&'a Path),
    /// Gives a file a second name, and fails if that is taken.
    Link(&'a Path, &'a Path),
    /// Gives a file or a folder another name, and replaces any file of that name.
    Rename(&'a Path, &'a Path),
    Remove(&'a Path),
}

/// Holds a warehouse's files. All but `apply` is by default as on the local file system, so a
/// storage that only watches or fails writes needs nothing else.
pub trait Storage: Send + Sync {
    fn apply(&self, step: Step) -> io::Result<()>;

    /// Writes a file that appears whole or not at all. Its name survives a power failure once the
    /// caller has synced the folder. After an error a new file is not there, unless the error has the
    /// detail `InDoubt`.
    fn put(&self, path: &Path, bytes: &[u8], if_exists: IfExists) -> Result<()> {
        local::put(self, path, bytes, if_exists)
    }

    /// Tries to remove each of these files, and gives the first error.
    fn remove_all(&self, paths: &[PathBuf]) -> Result<()> {
        let mut outcome = Ok(());
        for path in paths {
            let removed = self.apply(Step::Remove(path));
            outcome = outcome.and(removed.map_err(|cause| failure("remove", path, cause)));
        }
        outcome
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        local::read(path)
    }

    /// Several files, at once where that saves time. The outer error concerns all of them.
    fn read_all(&self, paths: &[PathBuf]) -> io::Result<Vec<io::Result<Vec<u8>>>> {
        Ok(paths.iter().map(|path| self.read(path)).collect())
    }

    /// A hint that a file of rows, which has this size, is about to be read.
    fn read_ahead(&self, _path: &Path, _size: u64) {}

    fn size(&self, path: &Path) -> io::Result<u64> {
        local::size(path)
    }

    /// As `read_all`, for their sizes.
    fn sizes(&self, paths: &[PathBuf]) -> io::Result<Vec<io::Result<u64>>> {
        Ok(paths.iter().map(|path| self.size(path)).collect())
    }

    /// The names in a folder, in any order.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        local::list(folder)
    }

    fn has_folder(&self, folder: &Path) -> io::Result<bool> {
        match self.size(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(false),
            outcome => Ok(if_found(outcome)?.is_some()),
        }
    }

    /// Whether a file that no commit names may be one of a writer that is still running. On disk the
    /// lock is certain, so there is no such writer.
    fn is_young(&self, _path: &Path) -> io::Result<bool> {
        Ok(false)
    }

    /// Whether it is object storage, where each call costs a round trip and folders need no making.
    fn is_remote(&self) -> bool {
        false
    }

    /// Drops what it remembers of the folders, because other processes have written to them.
    fn list_afresh(&self) {}

    /// Waits until no other writer is in the warehouse, and tells the runtime's observer who is.
    #[allow(
        private_interfaces,
        reason = "tests use the default, and never name it"
    )]
    fn lock(&self, folder: &Path, runtime: &Runtime) -> Result<Lock> {
        lock::take(folder, runtime)
    }

    fn is_locked(&self, folder: &Path) -> io::Result<bool> {
        Ok(lock::is_held(folder))
    }
}

/// What to do when the name of a new file is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Replace,
    /// For a log entry, which is the commit.
    Fail,
}

/// The detail of an error after which nobody can tell whether the file is there.
pub(crate) struct InDoubt;

/// The detail of an error of object storage that says nothing about the file: it may well be there,
/// and whole.
pub(crate) struct NoAnswer;

/// The detail of an error that freeing space may cure.
pub(crate) struct DiskFull;

impl dyn Storage {
    /// As `apply`, with an error that names the file.
    pub(crate) fn step(&self, step: Step) -> Result<()> {
        self.apply(step).map_err(|cause| match step {
            Step::MakeFolder(path) | Step::Link(_, path) | Step::Rename(_, path) => {
                failure("create", path, cause)
            }
            Step::Write(path, _) | Step::Append(path, _) | Step::Sync(path) => {
                failure("write", path, cause)
            }
            Step::Remove(path) => failure("remove", path, cause),
        })
    }

    /// Removes a file that nothing needs. One that stays harms nothing, and a vacuum finds it.
    pub(crate) fn discard(&self, path: &Path) {
        _ = self.apply(Step::Remove(path));
    }

    /// Makes a folder with these folders in it, so that all of them survive a power failure.
    pub(crate) fn make_folders(&self, folder: &Path, inner: &[&str]) -> Result<()> {
        if self.is_remote() {
            return Ok(());
        }
        let missing = folder
            .ancestors()
            .take_while(|above| self.size(above).is_err())
            .count();
        for name in inner {
            self.step(Step::MakeFolder(&folder.join(name)))?;
        }
        // A folder's name is synced with its parent. The name of `folder` is synced even if it was
        // there, because the writer that made it may have been cut off.
        for above in folder.ancestors().take(missing.max(1) + 1) {
            self.step(Step::Sync(above))?;
        }
        Ok(())
    }

    pub(crate) fn read_if_there(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        if_found(self.read(path)).map_err(Error::on("read", path))
    }

    /// The names in a folder. A missing folder has none.
    pub(crate) fn list_if_there(&self, folder: &Path) -> Result<Vec<String>> {
        let names = if_found(self.list(folder)).map_err(Error::on("read", folder))?;
        Ok(names.unwrap_or_default())
    }

    pub(crate) fn is_folder_there(&self, folder: &Path) -> Result<bool> {
        self.has_folder(folder).map_err(Error::on("read", folder))
    }

    pub(crate) fn is_there(&self, path: &Path) -> Result<bool> {
        let size = if_found(self.size(path)).map_err(Error::on("read", path))?;
        Ok(size.is_some())
    }
}

fn failure(doing: &str, path: &Path, cause: io::Error) -> Error {
    let kind = cause.kind();
    let error = Error::on(doing, path)(cause);
    match kind {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => error.with_detail(DiskFull),
        _ => error,
    }
}

/// The error of a `put` whose outcome cannot be told.
fn in_doubt(failure: &dyn std::fmt::Display) -> Error {
    let message = format!(
        "{failure}\nit may have been written all the same, but cannot be read back. The next \
         command that writes finds out"
    );
    Error::transient(message).with_detail(InDoubt)
}

/// Turns the error for a missing file, and no other, into `None`.
pub(crate) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
