//! One file of a source: its name, where it comes from, and whether it has changed.

use std::fs::Metadata;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::object::SourceObject;
use super::{DeltaTable, FileBytes, FramePart};
use crate::error::{Error, Result};

/// A file that has been found, as it was at that moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    /// The name by which messages and the warehouse know the file. It is relative to the project
    /// if the file lies inside it.
    pub name: String,
    pub path: PathBuf,
    pub stamp: Stamp,
    pub supplier: Supplier,
    /// The names of its folders `name=value` that are fields of its source.
    pub partitions: Vec<String>,
    /// Present if the path is an address on object storage.
    pub object: Option<Box<SourceObject>>,
    /// For a text that has been read or unpacked to its end, the hashes of its chunks. All clones share
    /// them, so that its fingerprint needs no second download or unpacking.
    #[serde(skip)]
    pub unpacked_hashes: Arc<OnceLock<Vec<u128>>>,
}

/// Where a file comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Supplier {
    /// It is one of the user's own files, on a disk or on object storage.
    Disk,
    /// A scenario has written it. It is delimited text in UTF-8, whatever the source says.
    Scenario,
    /// It is a temporary copy of a query's rows.
    #[serde(skip)]
    Database(#[allow(dead_code, reason = "dropping it deletes the copy")] Arc<TempPath>),
    /// It stands for one version of a Delta table.
    #[serde(skip)]
    Table(Arc<DeltaTable>),
    /// It is the first of a DataFrame's parts, and stands for all of them.
    Frame {
        fingerprint: String,
        parts: Vec<FramePart>,
    },
}

/// A file's size, times and inode. One of these changes whenever a path leads to other bytes, so an
/// unchanged file can be recognised without being read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub size: u64,
    /// Nanoseconds since 1970, or 0 where the file system tells no such time.
    pub changed: i64,
    /// The same for its bytes alone. Renaming or compressing a file keeps this time.
    pub modified: i64,
    /// Tells it from a file of the same size and times that a moved folder or a changed link has put
    /// at its path. An object has the hash of its version here.
    pub inode: Option<u64>,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Stamp {
        let modified = metadata.modified().ok();
        let since_1970 = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let modified = since_1970.map_or(0, |since| since.as_nanos() as i64);
        let changed = modified;
        #[cfg(unix)]
        let changed = changed.max(status_changed(metadata));
        #[cfg(unix)]
        let inode = Some(std::os::unix::fs::MetadataExt::ino(metadata));
        #[cfg(not(unix))]
        let inode = None;
        Stamp {
            inode,
            size: metadata.len(),
            changed,
            modified,
        }
    }
}

/// The file's `ctime` in nanoseconds. Copying tools keep the time of modification, but nothing can
/// keep this one.
#[cfg(unix)]
fn status_changed(metadata: &Metadata) -> i64 {
    use std::os::unix::fs::MetadataExt;
    let whole_seconds = metadata.ctime().saturating_mul(1_000_000_000);
    whole_seconds.saturating_add(metadata.ctime_nsec())
}

impl SourceFile {
    pub(super) fn on_disk(name: String, path: PathBuf, metadata: &Metadata) -> SourceFile {
        SourceFile {
            name,
            path,
            stamp: Stamp::of(metadata),
            supplier: Supplier::Disk,
            partitions: Vec::new(),
            object: None,
            unpacked_hashes: Arc::default(),
        }
    }

    /// The copy of a query's rows. It is deleted with the last clone of the result.
    pub fn of_database(name: &str, copy: TempPath) -> Result<SourceFile> {
        let metadata = copy.metadata().map_err(Error::on("read", &copy))?;
        Ok(SourceFile {
            name: name.into(),
            path: copy.to_path_buf(),
            stamp: Stamp::of(&metadata),
            supplier: Supplier::Database(Arc::new(copy)),
            partitions: Vec::new(),
            object: None,
            unpacked_hashes: Arc::default(),
        })
    }

    pub fn bytes(&self) -> Result<FileBytes> {
        Ok(match &self.object {
            Some(object) => FileBytes::of_object(&self.path, object.download(&self.path)?),
            None => FileBytes::on_disk(&self.path),
        })
    }

    /// For an object, what tells its bytes from all others that it has had or will have.
    pub fn version(&self) -> Option<u64> {
        self.object.as_ref().and(self.stamp.inode)
    }

    /// Whether some of an object's bytes have not arrived. The libraries that read Parquet, workbooks and
    /// compressed files tell of that as they would of a damaged file.
    pub fn has_failed_download(&self) -> bool {
        let parts = match &self.supplier {
            Supplier::Frame { parts, .. } => parts.as_slice(),
            _ => &[],
        };
        let of_parts = parts.iter().flat_map(|part| &part.object);
        of_parts
            .chain(&self.object)
            .any(|object| object.has_failed())
    }

    pub fn is_frame(&self) -> bool {
        matches!(self.supplier, Supplier::Frame { .. })
    }

    pub(super) fn is_on_disk(&self) -> bool {
        matches!(self.supplier, Supplier::Disk)
    }

    pub(super) fn is_query(&self) -> bool {
        matches!(self.supplier, Supplier::Database(_))
    }

    /// The same file for a task that reads only these bytes. A DataFrame keeps only the parts that
    /// start in them.
    pub fn only(&self, bytes: &Range<u64>) -> SourceFile {
        let mut file = self.clone();
        if let Supplier::Frame { parts, .. } = &mut file.supplier {
            parts.retain(|part| bytes.contains(&part.bytes.start));
        }
        file
    }

    /// Fails if the file has changed since it was found.
    pub fn check_unchanged(&self) -> Result<()> {
        // Each part of an object is fetched on the condition that its version is the same.
        if self.is_frame() || self.object.is_some() || self.table().is_some() {
            return Ok(());
        }
        let path = &self.path;
        let metadata = path.metadata().map_err(Error::on("read", path))?;
        // The machines of a cluster may number the inodes of a shared folder differently.
        let stamp = Stamp {
            inode: self.stamp.inode,
            ..Stamp::of(&metadata)
        };
        if stamp != self.stamp {
            return Err(Error::failed(format!(
                "{} changed while it was being read; run again once it is complete",
                self.name
            )));
        }
        Ok(())
    }
}
