//! Finds the files that a path or glob names.

use std::fs::Metadata;
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::error::{Error, Result};

const OPTIONS: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// What changes whenever a file's bytes do, so that an unchanged file need not be read to be recognised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    pub size: u64,
    /// Nanoseconds since 1970.
    pub changed: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Stamp {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let changed = modified.map_or(0, |since| since.as_nanos() as i64);
        // Copying tools keep the time of modification, but nothing can keep this one.
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            changed.max(metadata.ctime().saturating_mul(1_000_000_000).saturating_add(metadata.ctime_nsec()))
        };
        Stamp { size: metadata.len(), changed }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SourceFile {
    /// How messages and the warehouse know the file: relative to the project where it lies inside it.
    pub name: String,
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Text from a scenario, which is UTF-8 and delimited whatever the source says of its files.
    pub is_given: bool,
}

impl SourceFile {
    pub fn check_unchanged(&self) -> Result<()> {
        if Stamp::of(&self.path.metadata().map_err(Error::on("read", &self.path))?) == self.stamp {
            return Ok(());
        }
        Err(Error::failed(format!("{} changed while it was being read; run again once it is complete", self.name)))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Finder {
    /// Absolute. A file in an earlier folder hides one of the same name in a later.
    pub folders: Vec<PathBuf>,
}

impl Finder {
    /// In natural name order. A plain path must be there, and a glob may match nothing.
    pub fn find(&self, pattern: &str) -> Result<Vec<SourceFile>> {
        let plain = self.folders.iter().map(|folder| folder.join(pattern)).find(|path| path.exists());
        if plain.is_some() || !pattern.contains(['*', '?', '[']) {
            let path = plain.or(self.folders.last().map(|folder| folder.join(pattern))).unwrap_or_default();
            return Ok(vec![self.file(path)?]);
        }
        let not_a_glob =
            |error: glob::PatternError| Error::wrong_call(format!("`{pattern}` is not a glob: {}", error.msg));
        let (mut files, last) = (Vec::new(), Path::new(pattern).file_name().unwrap_or_default().to_string_lossy());
        let names = glob::Pattern::new(&last).map_err(not_a_glob)?;
        for folder in &self.folders {
            let rooted = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
            for parent in
                glob::glob_with(&rooted.parent().unwrap_or(&rooted).to_string_lossy(), OPTIONS).map_err(not_a_glob)?
            {
                files.extend(
                    self.matching(&parent.map_err(|error| Error::on("list", error.path())(error.error()))?, &names)?,
                );
            }
            // The glob `a/**` finds the folders below `a`, but `a/**/*.csv` means the files in `a` too.
            if let Some(top) = rooted.parent().filter(|it| it.ends_with("**")).and_then(Path::parent) {
                for top in glob::glob_with(&top.to_string_lossy(), OPTIONS).map_err(not_a_glob)?.flatten() {
                    files.extend(self.matching(&top, &names)?);
                }
            }
        }
        files.sort_by_cached_key(|file| natural_key(&file.name));
        files.dedup_by(|later, earlier| later.name == earlier.name);
        Ok(files)
    }

    /// Listed here and not by the glob, which takes several times as long over the thousands of files of some years.
    fn matching(&self, folder: &Path, names: &glob::Pattern) -> Result<Vec<SourceFile>> {
        let (mut files, prefix) = (Vec::new(), self.name(&folder.join("*")));
        for entry in folder
            .is_dir()
            .then(|| folder.read_dir())
            .transpose()
            .map_err(Error::on("list", folder))?
            .into_iter()
            .flatten()
        {
            let entry = entry.map_err(Error::on("list", folder))?;
            let (own_name, path) = (entry.file_name(), entry.path());
            let own_name = own_name.to_string_lossy();
            // Office keeps a lock file beside each file that it has open.
            if names.matches_with(&own_name, OPTIONS) && !own_name.starts_with("~$") {
                match entry.metadata() {
                    Ok(metadata) if metadata.is_file() => {
                        let name = [&prefix[..prefix.len() - 1], &own_name].concat();
                        files.push(SourceFile { name, path, stamp: Stamp::of(&metadata), is_given: false });
                    }
                    _ if path.is_dir() => {}
                    _ => files.push(self.file(path)?),
                }
            }
        }
        Ok(files)
    }

    pub fn file(&self, path: PathBuf) -> Result<SourceFile> {
        let name = self.name(&path);
        let metadata = path.metadata().map_err(Error::on("read", Path::new(&name)))?;
        if !metadata.is_file() {
            return Err(Error::failed(format!(
                "{name} is not a regular file; for a folder's files write `{name}/*.csv`"
            )));
        }
        Ok(SourceFile { name, path, stamp: Stamp::of(&metadata), is_given: false })
    }

    /// The same for every spelling of a path, and wherever the project is moved together with its data.
    fn name(&self, path: &Path) -> String {
        let inside = self.folders.iter().find_map(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
        let mut plain = PathBuf::new();
        for component in inside.components().filter(|component| *component != Component::CurDir) {
            if component == Component::ParentDir && plain.file_name().is_some() {
                plain.pop();
            } else {
                plain.push(component);
            }
        }
        plain.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    }
}

/// Orders names so that `f2` comes before `f10`: each number stands as its length and then its digits.
pub(crate) fn natural_key(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 * name.len() + 8);
    for part in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let zeros = part.iter().take_while(|&&digit| digit == b'0').count();
        if part[0].is_ascii_digit() {
            key.extend([b'0', (part.len() - zeros) as u8]);
        }
        key.extend_from_slice(&part[zeros..]);
    }
    // The name itself decides between `f02` and `f2`.
    key.push(0);
    key.extend_from_slice(name.as_bytes());
    key
}
