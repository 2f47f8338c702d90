//! A Delta table of another engine, as a source.
//!
//! `delta_kernel` replays the table's `log`, and so tells its files and their deletion vectors. The
//! files themselves go through the Parquet reader, so that a value gives the same cell wherever it
//! lies. `read` does that, and `columns` finds each of the table's columns in a file and gives it the
//! table's type. `feed` lists the files that hold what has changed between two versions.
//!
//! A [`DeltaTable`] is some files under one version's columns. Usually they are that version's own.
//! The rows that have gone or come since an earlier one are a `DeltaTable` too, so all that reads a
//! source can read them.

mod columns;
mod confined;
mod feed;
mod log;
mod read;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use delta_kernel::SnapshotRef;
use delta_kernel::scan::state::{DvInfo, ScanFile, Stats};
use rayon::prelude::*;
use rulefold_rules::model::Source;

pub(crate) use self::feed::{Feed, Gap};
use self::log::Log;
pub(super) use self::read::OpenTable;
use super::columns::Wanted;
use super::{SourceFile, Stamp, Supplier};
use crate::error::{Error, Result};
use crate::storage::NoAnswer;
use crate::table::DeltaPosition;

/// The detail of the error which says that earlier rows of the table of this name cannot be read.
pub(crate) struct PastIsGone(pub String);

#[derive(Clone)]
pub(crate) struct DeltaTable {
    log: Arc<Log>,
    /// The version whose columns it has.
    snapshot: SnapshotRef,
    /// If present, it has the files of this earlier version.
    earlier: Option<u64>,
    /// They are listed when they are first needed, which an idle run spares.
    files: Arc<OnceLock<Result<Vec<DataFile>>>>,
}

/// A Parquet file of a table, and those of its rows that count.
#[derive(Clone)]
struct DataFile {
    /// As the log has it: a URL, which is usually relative to the table's folder.
    path: String,
    size: u64,
    /// Under each partition column's physical name. One that is absent is NULL.
    partition: HashMap<String, String>,
    /// The rows that do not count.
    deleted: DvInfo,
    /// If present, no rows count but those of this vector.
    among: Option<DvInfo>,
    /// For a change file, the kinds of change that count.
    kinds: Option<&'static [&'static str]>,
    /// How many rows count, if the log tells.
    rows: Option<u64>,
}

impl DeltaTable {
    /// The latest version of the table in this folder. `name` is what messages call it.
    pub fn open(name: String, folder: &Path) -> Result<DeltaTable> {
        let log = Arc::new(Log::open(name, folder)?);
        DeltaTable::of_version(log, None)
    }

    /// The table as it was in an earlier version, with the columns that it had.
    pub fn at(&self, version: u64) -> Result<DeltaTable> {
        DeltaTable::of_version(self.log.clone(), Some(version))
    }

    fn of_version(log: Arc<Log>, version: Option<u64>) -> Result<DeltaTable> {
        Ok(DeltaTable {
            snapshot: log.snapshot(version)?,
            log,
            earlier: None,
            files: Arc::default(),
        })
    }

    /// The rows of an earlier version, under this one's columns.
    pub fn with_rows_of(&self, version: u64) -> DeltaTable {
        DeltaTable {
            earlier: Some(version),
            files: Arc::default(),
            ..self.clone()
        }
    }

    /// The rows of these files, which are from the versions after this earlier one.
    fn with_files(&self, earlier: u64, files: Vec<DataFile>) -> DeltaTable {
        DeltaTable {
            earlier: Some(earlier),
            files: Arc::new(OnceLock::from(Ok(files))),
            ..self.clone()
        }
    }

    pub fn name(&self) -> &str {
        &self.log.name
    }

    /// A table that is dropped and made again has another.
    pub fn id(&self) -> &str {
        self.snapshot.table_configuration().metadata().id()
    }

    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }

    /// Tells this version from every other of any table.
    pub fn identity(&self) -> Result<String> {
        let commit = self.log.digest_of_commit(self.version())?;
        let commit = commit.unwrap_or_default();
        Ok(format!("{} {} {commit}", self.id(), self.version()))
    }

    /// Where a load stands that has read all its rows as records of this source.
    pub fn position(&self, source: &Source) -> Result<DeltaPosition> {
        Ok(DeltaPosition {
            path: self.name().into(),
            id: self.id().into(),
            version: self.version(),
            commit: self.log.digest_of_commit(self.version())?,
            columns: self.digest_of_columns(source)?,
            rows: self.rows()?,
        })
    }

    /// Changes whenever a field of the source is read from another column, or in another type.
    pub fn digest_of_columns(&self, source: &Source) -> Result<String> {
        let columns = self.find_columns(&Wanted::of_source(source))?;
        Ok(columns::digest_of(&columns))
    }

    /// The table as it was at a position. `None` unless all those rows can still be read.
    pub fn at_position(&self, position: &DeltaPosition) -> Result<Option<DeltaTable>> {
        if position.id != self.id()
            || position.version > self.version()
            || position.commit != self.log.digest_of_commit(position.version)?
        {
            return Ok(None);
        }
        let whole = self.at(position.version).and_then(|table| {
            let find = |file: &DataFile| table.log.file(&file.path).map(drop);
            table.files()?.par_iter().try_for_each(find)?;
            Ok(table)
        });
        match whole {
            Err(error) if error.detail::<NoAnswer>().is_some() => Err(error),
            other => Ok(other.ok()),
        }
    }

    /// `None` if the log does not count the rows of every file.
    pub fn rows(&self) -> Result<Option<u64>> {
        let mut counts = self.files()?.iter().map(|file| file.rows);
        Ok(counts.try_fold(0_u64, |sum, rows| sum.checked_add(rows?)))
    }

    /// The table as the one file of a source.
    pub fn as_file(self: &Arc<DeltaTable>) -> SourceFile {
        SourceFile {
            name: self.name().into(),
            path: self.log.folder.clone(),
            stamp: Stamp::default(),
            supplier: Supplier::Table(self.clone()),
            partitions: Vec::new(),
            object: None,
            unpacked_hashes: Arc::default(),
        }
    }

    fn files(&self) -> Result<&[DataFile]> {
        match self.files.get_or_init(|| self.list_files()) {
            Ok(files) => Ok(files),
            Err(error) => Err(self.failure(error.clone())),
        }
    }

    /// The oldest come first, so that a table that only grows keeps its order.
    fn list_files(&self) -> Result<Vec<DataFile>> {
        let snapshot = match self.earlier {
            Some(version) => self.log.snapshot(Some(version))?,
            None => self.snapshot.clone(),
        };
        let mut files = self.log.files_of(snapshot)?;
        files.sort_by(|first, second| {
            (first.modification_time, &first.path).cmp(&(second.modification_time, &second.path))
        });
        Ok(files.into_iter().map(DataFile::of).collect())
    }

    /// The error of one of its files. Those of earlier versions go with a vacuum, which is no damage.
    fn failure(&self, error: Error) -> Error {
        match self.earlier {
            Some(_) if error.detail::<NoAnswer>().is_none() => {
                error.with_detail(PastIsGone(self.name().into()))
            }
            _ => error,
        }
    }
}

impl fmt::Debug for DeltaTable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, version {}", self.name(), self.version())
    }
}

impl DataFile {
    fn of(file: ScanFile) -> DataFile {
        let rows = rows_left(file.stats, &file.dv_info);
        DataFile {
            path: file.path,
            size: file.size.max(0) as u64,
            partition: file.partition_values,
            deleted: file.dv_info,
            among: None,
            kinds: None,
            rows,
        }
    }
}

/// How many rows of a file its deletion vector leaves, if the log tells.
fn rows_left(stats: Option<Stats>, deleted: &DvInfo) -> Option<u64> {
    let deleted = deleted.cardinality().ok()?.unwrap_or(0);
    stats?.num_records.checked_sub(deleted)
}

impl SourceFile {
    /// The Delta table that it stands for, if it does.
    pub fn table(&self) -> Option<&Arc<DeltaTable>> {
        match &self.supplier {
            Supplier::Table(table) => Some(table),
            _ => None,
        }
    }
}
