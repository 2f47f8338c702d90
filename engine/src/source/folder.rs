//! A folder as a source's path. It is a Delta table if it has a log, and else a set of Parquet files.

use std::sync::Arc;

use glob::Pattern;

use super::delta::{DeltaTable, LOG_FOLDER};
use super::partition::split_partition;
use super::{Finder, SourceFile};
use crate::error::{Error, Result};

/// The folder by which a table of Apache Hudi is known.
const HUDI_LOG: &str = ".hoodie";

impl Finder {
    /// The latest version of the Delta table at this path. `None` if there is none.
    pub fn table(&self, path: &str) -> Result<Option<Arc<DeltaTable>>> {
        let mut folders = self.folders.iter().map(|folder| folder.join(path));
        let Some(folder) = folders.find(|folder| folder.join(LOG_FOLDER).is_dir()) else {
            return Ok(None);
        };
        let table = DeltaTable::open(self.name_of_folder(&folder), &folder)?;
        Ok(Some(Arc::new(table)))
    }

    /// Whether this path names a folder.
    pub fn is_folder(&self, path: &str) -> bool {
        self.folders.iter().any(|folder| folder.join(path).is_dir())
    }

    fn name_of_folder(&self, folder: &std::path::Path) -> String {
        let name = self.name(folder);
        if name.is_empty() { ".".into() } else { name }
    }

    /// The one file that stands for a Delta table, or else the files in the folder and its partitions.
    pub(super) fn find_in_folder(&self, path: &str) -> Result<Vec<SourceFile>> {
        if let Some(table) = self.table(path)? {
            return Ok(vec![table.as_file()]);
        }
        let path = path.trim_end_matches('/');
        if self.is_folder(&format!("{path}/{HUDI_LOG}")) {
            return Err(Error::failed(format!(
                "{path} is a table of Hudi, whose folder also keeps the rows that were deleted or \
                 replaced; export the table's current rows, and read those"
            )));
        }
        let files = self.find(&glob_of_folder(path))?;
        let names = self.folders.iter().map(|it| self.name(&it.join(path)));
        let names: Vec<String> = names.collect();
        for file in &files {
            let inside = names.iter().find_map(|name| file.name.strip_prefix(name));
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
