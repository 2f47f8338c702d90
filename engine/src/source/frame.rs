//! A DataFrame in place of a source's files. It is staged as Parquet files, and those then count as
//! one file that is named by the hash of its rows.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rayon::prelude::*;
use rulefold_rules::model::Source;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::object::SourceObject;
use super::text::Wanted;
use super::{Finder, ParquetFile, SourceFile, Supplier};
use crate::error::{Error, Result};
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
    _folder: TempDir,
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
    /// `write` gets the names of the source's columns and that folder. It must write the rows there,
    /// and give a hash of them in those columns.
    pub(crate) fn stage(
        &self,
        source: &Source,
        inside: &Path,
        write: impl FnOnce(Vec<String>, &Path) -> Result<String>,
    ) {
        self.staged.get_or_init(|| {
            let scratch = std::fs::create_dir_all(inside)
                .and_then(|()| tempfile::Builder::new().prefix("frame").tempdir_in(inside))
                .map_err(Error::on("create", inside))?;
            let folder = scratch.path().join("rows");
            let names = Wanted::of_source(source)
                .into_iter()
                .flat_map(|wanted| wanted.names);
            let hash = write(
                names.map(|name| name.trim().to_lowercase()).collect(),
                &folder,
            )?;
            let file = as_one_file(&folder, &digest(hash.as_bytes()))?;
            Ok(Staged {
                file,
                _folder: scratch,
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

fn as_one_file(folder: &Path, digest: &str) -> Result<SourceFile> {
    let finder = Finder {
        folders: vec![folder.into()],
    };
    let files = finder.find("*.parquet")?;
    let count_rows = |file| Ok(ParquetFile::open(file, 0, &[])?.groups().sum::<u64>());
    let counts: Vec<u64> = files.par_iter().map(count_rows).collect::<Result<_>>()?;
    let mut parts = Vec::new();
    let mut size = 0;
    let mut rows = 0;
    for (file, count) in files.iter().zip(counts) {
        parts.push(FramePart {
            path: file.path.clone(),
            object: file.object.clone(),
            bytes: size..size + file.stamp.size,
            first_row: rows,
        });
        size += file.stamp.size;
        rows += count;
    }
    let Some(mut file) = files.into_iter().next() else {
        let folder = folder.display();
        return Err(Error::failed(format!(
            "the driver does not see what the executors wrote to {folder}"
        )));
    };
    file.name = format!("DataFrame {}", &digest[..16]);
    file.stamp.size = size;
    file.supplier = Supplier::Frame {
        fingerprint: format!("{FRAME_MARK}{digest}"),
        parts,
    };
    Ok(file)
}
