//! A DataFrame in place of a source's files. It is staged as Parquet files, and those then count as
//! one file that is named by the hash of its rows.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rulefold_rules::model::Source;
use serde::{Deserialize, Serialize};

use super::object::{ObjectFolders, SourceObject};
use super::text::Wanted;
use super::{Finder, SourceFile, Supplier};
use crate::error::{Error, Result};
use crate::storage::{is_address, remove_objects_below};
use crate::table::FRAME_MARK;
use crate::text::digest;

#[derive(Debug)]
pub struct Frame {
    /// Whether the caller has named columns that give its rows an order.
    pub(crate) is_ordered: bool,
    staged: OnceLock<Result<Staged>>,
}

#[derive(Debug)]
struct Staged {
    file: SourceFile,
    /// The files go when this does.
    _folder: StagingFolder,
}

/// A new folder on disk or in a bucket, which is removed when this is dropped.
#[derive(Debug)]
struct StagingFolder(PathBuf);

/// What the cluster has written. The folder may have further files, of attempts that do not count.
#[derive(Deserialize)]
pub(crate) struct StagedRows {
    /// Of the rows in the source's columns, whatever their order.
    hash: String,
    /// In the order of the rows. There is at least one.
    files: Vec<StagedFile>,
}

#[derive(Deserialize)]
struct StagedFile {
    name: String,
    rows: u64,
    size: u64,
}

/// One of the Parquet files of a staged DataFrame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FramePart {
    pub path: PathBuf,
    /// Present if the path is an address on object storage.
    pub object: Option<Box<SourceObject>>,
    /// Where it would lie if all parts were one file.
    pub bytes: Range<u64>,
    /// How many rows come before it.
    pub first_row: u64,
}

impl Frame {
    pub fn new(is_ordered: bool) -> Frame {
        Frame {
            is_ordered,
            staged: OnceLock::new(),
        }
    }

    /// Stages the DataFrame in a new folder within `inside`, unless that has been tried already.
    /// `write` gets the names of the source's columns and that folder. It must write the rows there.
    pub(crate) fn stage(
        &self,
        source: &Source,
        inside: &Path,
        write: impl FnOnce(Vec<String>, &Path) -> Result<StagedRows>,
    ) {
        self.staged.get_or_init(|| {
            let folder = StagingFolder::new(inside)?;
            let names = Wanted::of_source(source)
                .into_iter()
                .flat_map(|wanted| wanted.names);
            let written = write(
                names.map(|name| name.trim().to_lowercase()).collect(),
                &folder.0,
            )?;
            let file = as_one_file(&folder.0, &written)?;
            Ok(Staged {
                file,
                _folder: folder,
            })
        });
    }

    /// `None` before it has been staged.
    pub(crate) fn staged_file(&self) -> Option<Result<SourceFile>> {
        Some(match self.staged.get()? {
            Ok(staged) => Ok(staged.file.clone()),
            Err(error) => Err(error.clone()),
        })
    }
}

impl StagingFolder {
    fn new(inside: &Path) -> Result<StagingFolder> {
        let folder = inside.join(uuid::Uuid::new_v4().simple().to_string());
        if !is_address(&folder) {
            std::fs::create_dir_all(&folder).map_err(Error::on("create", &folder))?;
        }
        Ok(StagingFolder(folder))
    }
}

impl Drop for StagingFolder {
    fn drop(&mut self) {
        remove_staged(&self.0);
    }
}

/// Removes a folder of staged files. One that stays harms nothing, and the next writer tries again.
pub(crate) fn remove_staged(folder: &Path) {
    if is_address(folder) {
        _ = remove_objects_below(folder);
    } else {
        _ = std::fs::remove_dir_all(folder);
    }
}

fn as_one_file(folder: &Path, written: &StagedRows) -> Result<SourceFile> {
    let finder = Finder {
        folders: vec![folder.into()],
    };
    let listed = ObjectFolders::default();
    let mut first = None;
    let mut parts = Vec::new();
    let mut size = 0;
    let mut rows = 0;
    for staged in &written.files {
        let path = folder.join(&staged.name);
        let found = finder.file_named(&path.to_string_lossy(), &listed)?;
        let Some(file) = found.filter(|file| file.stamp.size == staged.size) else {
            return Err(Error::failed(format!(
                "the driver does not see {} as an executor wrote it",
                path.display()
            )));
        };
        parts.push(FramePart {
            path: file.path.clone(),
            object: file.object.clone(),
            bytes: size..size + staged.size,
            first_row: rows,
        });
        size += staged.size;
        rows += staged.rows;
        first.get_or_insert(file);
    }
    let Some(mut file) = first else {
        return Err(Error::internal("a staged DataFrame has no file"));
    };
    let digest = digest(written.hash.as_bytes());
    file.name = format!("DataFrame {}", &digest[..16]);
    file.stamp.size = size;
    file.supplier = Supplier::Frame {
        fingerprint: format!("{FRAME_MARK}{digest}"),
        parts,
    };
    Ok(file)
}
