//! A folder as a source's path. It is a Delta table if it has a log, and else a set of Parquet files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::Pattern;

use super::delta::DeltaTable;
use super::find::{DELTA_LOG, WILDCARDS};
use super::partition::split_partition;
use super::{Finder, SourceFile};
use crate::error::{Error, Result};
use crate::storage::{address_of, is_address};

/// The folder by which a table of Apache Hudi is known.
const HUDI_LOG: &str = ".hoodie";

/// The folder in which a stream of Spark lists the files that it has committed.
const STREAM_LOG: &str = "_spark_metadata";

/// The detail of the error which says that an address names no object, but a folder.
pub(super) struct IsFolder;

impl Finder {
    /// The latest version of the Delta table at this path. `None` if there is none.
    pub fn table(&self, path: &str) -> Result<Option<Arc<DeltaTable>>> {
        let log = format!("{}/{DELTA_LOG}", path.trim_end_matches('/'));
        // On object storage, asking for a glob would cost a call for nothing.
        let is_glob = is_address(Path::new(path)) && path.contains(WILDCARDS);
        if is_glob || !self.is_folder(&log)? {
            return Ok(None);
        }
        let (name, folder) = self.folder_at(path)?;
        Ok(Some(Arc::new(DeltaTable::open(name, &folder)?)))
    }

    /// A folder's name, and its absolute path or its address.
    fn folder_at(&self, path: &str) -> Result<(String, PathBuf)> {
        if let Some(address) = address_of(Path::new(path))? {
            return Ok((address.to_string(), address.to_path()));
        }
        let mut folders = self.folders.iter().map(|folder| folder.join(path));
        let folder = folders.find(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| Error::failed(format!("{path} is no folder")))?;
        let name = self.name(&folder);
        Ok((if name.is_empty() { ".".into() } else { name }, folder))
    }

    /// The one file that stands for a Delta table, or else the files in the folder and its partitions.
    pub(super) fn find_in_folder(&self, path: &str) -> Result<Vec<SourceFile>> {
        if let Some(table) = self.table(path)? {
            return Ok(vec![table.as_file()]);
        }
        let path = path.trim_end_matches('/');
        if self.is_folder(&format!("{path}/{HUDI_LOG}"))? {
            return Err(Error::failed(format!(
                "{path} is a table of Hudi, whose folder also keeps the rows that were deleted or \
                 replaced; export the table's current rows, and read those"
            )));
        }
        if self.is_folder(&format!("{path}/{STREAM_LOG}"))? {
            return Err(Error::failed(format!(
                "{path} has a `{STREAM_LOG}`, so a stream of Spark writes to it, and leaves the files of \
                 failed tasks among the others; let the stream write a Delta table, and read that"
            )));
        }
        let files = self.find(&glob_of_folder(path))?;
        let (name, _) = self.folder_at(path)?;
        let prefix = format!("{name}/");
        for file in &files {
            let inside = file.name.strip_prefix(&prefix);
            check_belongs(path, &file.name, inside.unwrap_or(&file.name))?;
        }
        Ok(files)
    }
}

/// The glob of all files that a folder stands for.
pub(crate) fn glob_of_folder(path: &str) -> String {
    format!("{}/**/*", Pattern::escape(path.trim_end_matches('/')))
}

/// Other readers disagree on whether a file of another kind, or one in a subfolder such as `archive`,
/// is part of the data. `inside` is the file's name within the folder.
fn check_belongs(folder: &str, file: &str, inside: &str) -> Result<()> {
    let (folders, own_name) = inside.rsplit_once('/').unwrap_or(("", inside));
    let ending = own_name.rsplit_once('.').map(|(_, ending)| ending);
    // Hive gives its files no ending.
    if let Some(ending) = ending.filter(|ending| !ending.eq_ignore_ascii_case("parquet")) {
        return Err(Error::failed(format!(
            "{folder} is a folder, and {file} in it is no Parquet file; name the files to read, as \
             in `{folder}/*.{ending}` or `{folder}/**/*.parquet`"
        )));
    }
    let mut folders = folders.split('/').filter(|name| !name.is_empty());
    if let Some(other) = folders.find(|name| split_partition(name).is_none()) {
        return Err(Error::failed(format!(
            "{file} lies in `{other}`, which is no partition such as `day=1`; write \
             `{folder}/**/*.parquet` to read all subfolders, or a glob that leaves this one out"
        )));
    }
    Ok(())
}
