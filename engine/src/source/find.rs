//! Finds the files that a path or a glob names, and gives each the name by which it is remembered.

use std::fs::DirEntry;
use std::io;
use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf};

use glob::{MatchOptions, Pattern, PatternError, glob_with};
use rayon::prelude::*;

use super::SourceFile;
use super::folder::IsFolder;
use super::object::{self, ObjectFolders};
use crate::error::{Error, Result};
use crate::storage::{Address, address_of, is_address};

/// As in a shell, `*` matches neither a slash nor the dot of a hidden file.
pub(super) const GLOB_OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Office keeps a lock file with this prefix beside each file that it has open.
const OFFICE_LOCK_PREFIX: &str = "~$";

/// The folder by which a Delta table is known.
pub(super) const DELTA_LOG: &str = "_delta_log";

/// Fewer entries of a folder than this are not worth another thread.
const ENTRIES_PER_THREAD: usize = 256;

/// The folders in which relative paths are looked up.
#[derive(Clone, Debug)]
pub(crate) struct Finder {
    /// They are absolute. A file in an earlier folder hides one of the same name in a later one.
    pub folders: Vec<PathBuf>,
}

impl Finder {
    /// The files in the natural order of their names. A plain path must exist, but a glob may
    /// match nothing. A file that is really called `a[1].csv` is found by that name.
    pub fn find(&self, pattern: &str) -> Result<Vec<SourceFile>> {
        if let Some(address) = address_of(Path::new(pattern))? {
            if !pattern.contains(WILDCARDS) {
                return match object::file(&address) {
                    Err(error) if error.detail::<IsFolder>().is_some() => {
                        self.find_in_folder(pattern)
                    }
                    found => Ok(vec![found?]),
                };
            }
            return Ok(in_natural_order(object::matching(&address)?));
        }
        let mut paths = self.folders.iter().map(|folder| folder.join(pattern));
        if let Some(path) = paths.find(|path| path.exists()) {
            if path.is_dir() {
                return self.find_in_folder(pattern);
            }
            return Ok(vec![self.file(path)?]);
        }
        if pattern.contains(WILDCARDS) {
            return self.find_glob(pattern);
        }
        // The file is missing, and trying to read it gives the system's reason.
        let Some(folder) = self.folders.last() else {
            return Err(Error::internal("there is no folder to find files in"));
        };
        Ok(vec![self.file(folder.join(pattern))?])
    }

    /// Whether a path or a glob would find a file at this absolute path, which need not exist yet.
    pub fn would_find(&self, pattern: &str, path: &Path) -> bool {
        match (Address::of(Path::new(pattern)), Address::of(path)) {
            (Ok(None), Ok(None)) => {}
            (Ok(Some(glob)), Ok(Some(object))) => {
                return is_match(&glob.to_string(), &object.to_string());
            }
            _ => return false,
        }
        let name = self.name(path);
        let is_named = self
            .folders
            .iter()
            .any(|folder| is_match(&self.name(&folder.join(pattern)), &name));
        // Through a link, a file may have another name.
        let is_same_file =
            |file: &SourceFile| file.path.canonicalize().ok() == path.canonicalize().ok();
        is_named
            || (path.exists()
                && self
                    .find(pattern)
                    .is_ok_and(|files| files.iter().any(is_same_file)))
    }

    /// The file of this name, if it is there. An object is looked for in `listed`.
    pub fn file_named(&self, name: &str, listed: &ObjectFolders) -> Result<Option<SourceFile>> {
        if let Ok(Some(address)) = Address::of(Path::new(name)) {
            return listed.file(&address);
        }
        let mut folders = self.folders.iter();
        Ok(folders.find_map(|folder| self.file(folder.join(name)).ok()))
    }

    /// Whether a path or an address names a folder.
    pub fn is_folder(&self, path: &str) -> Result<bool> {
        match address_of(Path::new(path))? {
            Some(address) => object::is_folder(&address),
            None => Ok(self.folders.iter().any(|folder| folder.join(path).is_dir())),
        }
    }

    /// The file at exactly this path.
    pub fn file(&self, path: PathBuf) -> Result<SourceFile> {
        let name = self.name(&path);
        let metadata = path
            .metadata()
            .map_err(Error::on("read", Path::new(&name)))?;
        if !metadata.is_file() {
            return Err(not_a_file(&name));
        }
        Ok(SourceFile::on_disk(name, path, &metadata))
    }

    /// The `glob` crate finds only the folders. Their files are listed here, because the crate
    /// takes several times as long over thousands of them.
    fn find_glob(&self, pattern: &str) -> Result<Vec<SourceFile>> {
        let not_a_glob = &not_a_glob(pattern);
        let expand =
            |glob: &Path| glob_with(&glob.to_string_lossy(), GLOB_OPTIONS).map_err(not_a_glob);
        let last_part = Path::new(pattern).file_name().unwrap_or_default();
        let names = Pattern::new(&last_part.to_string_lossy()).map_err(not_a_glob)?;

        let mut files = Vec::new();
        for root in &self.folders {
            let rooted = Path::new(&Pattern::escape(&root.to_string_lossy())).join(pattern);
            let folders = rooted.parent().unwrap_or(&rooted);
            for folder in expand(folders)? {
                let folder =
                    folder.map_err(|error| Error::on("list", error.path())(error.error()))?;
                if !is_passed_over(&folder, folders) {
                    files.extend(self.matching_files(&folder, &names)?);
                }
            }
            // `a/**` finds the folders below `a`, but `a/**/*.csv` means the files in `a` too.
            if folders.ends_with("**")
                && let Some(tops) = folders.parent()
            {
                for top in expand(tops)?.flatten() {
                    if !is_passed_over(&top, tops) {
                        files.extend(self.matching_files(&top, &names)?);
                    }
                }
            }
        }
        Ok(in_natural_order(files))
    }

    fn matching_files(&self, folder: &Path, names: &Pattern) -> Result<Vec<SourceFile>> {
        if !folder.is_dir() {
            return Ok(Vec::new());
        }
        let entries = list(folder).map_err(Error::on("list", folder))?;
        // All names here start alike, so that start is worked out once, from a name of one letter.
        let mut prefix = self.name(&folder.join("*"));
        prefix.pop();
        let files: Vec<SourceFile> = entries
            .into_par_iter()
            .with_min_len(ENTRIES_PER_THREAD)
            .filter_map(|entry| self.matching_file(&entry, names, &prefix).transpose())
            .collect::<Result<_>>()?;
        if let Some(file) = files.first()
            && folder
                .ancestors()
                .any(|above| above.join(DELTA_LOG).is_dir())
        {
            return Err(in_delta_table(&file.name));
        }
        Ok(files)
    }

    fn matching_file(
        &self,
        entry: &DirEntry,
        names: &Pattern,
        prefix: &str,
    ) -> Result<Option<SourceFile>> {
        let own_name = entry.file_name();
        let own_name = own_name.to_string_lossy();
        if !names.matches_with(&own_name, GLOB_OPTIONS) || is_no_data(&own_name, names.as_str()) {
            return Ok(None);
        }
        let path = entry.path();
        match entry.metadata() {
            Ok(metadata) if metadata.is_file() => {
                let name = [prefix, &own_name].concat();
                Ok(Some(SourceFile::on_disk(name, path, &metadata)))
            }
            _ if path.is_dir() => Ok(None),
            // This follows a link, and reports whatever is neither a file nor a folder.
            _ => self.file(path).map(Some),
        }
    }

    /// The name by which a file or a folder at this path is remembered, whether or not it is there.
    pub fn name_of(&self, path: &str) -> Result<String> {
        Ok(match address_of(Path::new(path))? {
            Some(address) => address.to_string(),
            None => self.name(Path::new(path)),
        })
    }

    /// A file's name is the same for every spelling of its path, and stays the same when the
    /// project is moved together with its data.
    pub(super) fn name(&self, path: &Path) -> String {
        let mut folders = self.folders.iter();
        let inside = folders.find_map(|folder| path.strip_prefix(folder).ok());
        let mut plain = PathBuf::new();
        for component in inside.unwrap_or(path).components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir if plain.file_name().is_some() => {
                    plain.pop();
                }
                _ => plain.push(component),
            }
        }
        plain.to_string_lossy().replace(MAIN_SEPARATOR, "/")
    }
}

/// Whether a wildcard has led into a folder such as `_temporary`, in which a job keeps what it has
/// not committed. A partition such as `_day=1` holds data.
pub(super) fn is_passed_over(folder: &Path, glob: &Path) -> bool {
    let is_asked_for = |name: &str| {
        let parts = glob.iter().map(|part| part.to_string_lossy());
        let mut explicit = parts.filter(|part| part.starts_with('_'));
        explicit.any(|part| Pattern::new(&part).is_ok_and(|part| part.matches(name)))
    };
    let mut names = folder.iter().map(|name| name.to_string_lossy());
    names.any(|name| name.starts_with('_') && !name.contains('=') && !is_asked_for(&name))
}

/// Whether a file is one such as `_SUCCESS`, which a job leaves beside its data. Those have no
/// ending, whereas `_2024.csv` holds data.
fn is_marker(name: &str) -> bool {
    name.starts_with('_') && !name.contains('.')
}

/// Whether a file that a glob of `names` matches is passed over all the same.
pub(super) fn is_no_data(name: &str, names: &str) -> bool {
    name.starts_with(OFFICE_LOCK_PREFIX) || (is_marker(name) && !names.starts_with('_'))
}

/// Whether a remembered name is an address, or a path that leaves the project's folder.
pub(crate) fn is_outside_project(name: &str) -> bool {
    let path = Path::new(name);
    is_address(path) || path.has_root() || path.starts_with("..")
}

fn is_match(pattern: &str, name: &str) -> bool {
    pattern == name || Pattern::new(pattern).is_ok_and(|glob| glob.matches_with(name, GLOB_OPTIONS))
}

fn in_natural_order(mut files: Vec<SourceFile>) -> Vec<SourceFile> {
    files.sort_by_cached_key(|file| natural_key(&file.name));
    files.dedup_by(|later, earlier| later.name == earlier.name);
    files
}

pub(super) fn not_a_glob(pattern: &str) -> impl Fn(PatternError) -> Error {
    move |error| Error::wrong_call(format!("`{pattern}` is not a glob: {}", error.msg))
}

pub(super) fn not_a_file(name: &str) -> Error {
    Error::failed(format!(
        "{name} is not a regular file; for a folder's files write `{name}/*.csv`"
    ))
}

pub(super) fn in_delta_table(name: &str) -> Error {
    Error::failed(format!(
        "{name} lies in a Delta table, whose folder also keeps the rows that were deleted or \
         replaced; name the table's folder itself"
    ))
}

fn list(folder: &Path) -> io::Result<Vec<DirEntry>> {
    folder.read_dir()?.collect()
}

/// A key that sorts `f2` before `f10`. Each number in the name stands as a `0`, which sorts it
/// among other characters as a digit, then the count of its digits, and then those digits.
pub(crate) fn natural_key(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 * name.len() + 8);
    let is_alike = |first: &u8, second: &u8| first.is_ascii_digit() == second.is_ascii_digit();
    for part in name.as_bytes().chunk_by(is_alike) {
        let zeros = part.iter().take_while(|&&digit| digit == b'0').count();
        let significant = &part[zeros..];
        if part[0].is_ascii_digit() {
            key.extend([b'0', significant.len() as u8]);
        }
        key.extend_from_slice(significant);
    }
    // The name itself decides between `f02` and `f2`.
    key.push(0);
    key.extend_from_slice(name.as_bytes());
    key
}
