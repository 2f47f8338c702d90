//! The operating system's file system as a [`Storage`].

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::{IfExists, Step, Storage, failure, if_found, in_doubt};
use crate::error::Result;

/// The ending of a file that `put` has not yet given its name.
const TEMPORARY_ENDING: &str = ".tmp";

/// Needs a file system that has hard links.
pub struct LocalStorage;

impl Storage for LocalStorage {
    fn apply(&self, step: Step) -> io::Result<()> {
        match step {
            Step::MakeFolder(path) => fs::create_dir_all(path),
            Step::Write(path, bytes) => fs::write(path, bytes),
            Step::Append(path, bytes) => append(path, bytes),
            Step::Sync(path) => sync(path),
            Step::Link(from, to) => fs::hard_link(from, to),
            Step::Rename(from, to) => fs::rename(from, to),
            Step::Remove(path) => fs::remove_file(path),
        }
    }
}

/// The file gets its name only after its bytes are synced. Each step goes through `storage`.
pub(super) fn put<S: Storage + ?Sized>(
    storage: &S,
    path: &Path,
    bytes: &[u8],
    if_exists: IfExists,
) -> Result<()> {
    let unique = uuid::Uuid::new_v4().simple();
    let temporary = &path.with_file_name(format!(".{unique}{TEMPORARY_ENDING}"));
    // One that stays harms nothing, and a vacuum finds it.
    let discard_temporary = || _ = storage.apply(Step::Remove(temporary));
    let naming = match if_exists {
        IfExists::Replace => Step::Rename(temporary, path),
        IfExists::Fail => Step::Link(temporary, path),
    };
    let written = storage
        .apply(Step::Write(temporary, bytes))
        .and_then(|()| storage.apply(Step::Sync(temporary)));
    if let Err(cause) = written {
        discard_temporary();
        return Err(failure("write", path, cause));
    }
    let named = storage.apply(naming);
    let is_renamed = named.is_ok() && if_exists == IfExists::Replace;
    if !is_renamed {
        // This also keeps a step that is still under way from landing after it is read back.
        discard_temporary();
    }
    let Err(cause) = named else {
        return Ok(());
    };
    // The step may have been taken all the same, if the reply of a network file system is lost.
    let failure = failure("write", path, cause);
    match if_found(storage.read(path)) {
        Ok(Some(found)) if found == bytes => Ok(()),
        Ok(_) => Err(failure),
        Err(_) => Err(in_doubt(&failure)),
    }
}

/// Whether a file of this name is one that `put` has left behind.
pub(crate) fn is_temporary(name: &str) -> bool {
    name.starts_with('.') && name.ends_with(TEMPORARY_ENDING)
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path)
}

pub(super) fn size(path: &Path) -> io::Result<u64> {
    Ok(path.metadata()?.len())
}

pub(super) fn list(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in folder.read_dir()? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(bytes)
}

fn sync(path: &Path) -> io::Result<()> {
    // Windows syncs only what is open for writing, which a folder cannot be.
    if cfg!(windows) && path.is_dir() {
        return Ok(());
    }
    let file = File::options().read(true).write(cfg!(windows)).open(path)?;
    file.sync_all()
}
