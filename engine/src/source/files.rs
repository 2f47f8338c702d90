//! Finds the files that a path or glob names.

use std::fs::Metadata;
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use rayon::prelude::*;

use crate::error::{Error, Result};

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
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut paths = Vec::new();
        for folder in &self.folders {
            let rooted = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
            let matches = glob::glob_with(&rooted.to_string_lossy(), options);
            for path in
                matches.map_err(|error| Error::wrong_call(format!("`{pattern}` is not a glob: {}", error.msg)))?
            {
                paths.push(path.map_err(|error| Error::on("list", error.path())(error.error()))?);
            }
        }
        // Office keeps a lock file beside each file that it has open.
        paths.retain(|path| !path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("~$")));
        let found = paths.into_par_iter().filter_map(|path| match self.file(path.clone()) {
            Err(_) if path.is_dir() => None,
            found => Some(found),
        });
        let mut files = found.collect::<Result<Vec<_>>>()?;
        files.par_sort_by(|a, b| natural_order(&a.name, &b.name));
        files.dedup_by(|later, earlier| later.name == earlier.name);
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

/// `f2` comes before `f10`, and so does `f02`.
pub(crate) fn natural_order(left: &str, right: &str) -> std::cmp::Ordering {
    fn parts(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|part| match part[0] {
            b'0'..=b'9' => {
                let digits = &part[part.iter().take_while(|&&digit| digit == b'0').count()..];
                (b'0', digits.len(), digits)
            }
            other => (other, 0, part),
        })
    }
    parts(left).cmp(parts(right)).then(left.cmp(right))
}
