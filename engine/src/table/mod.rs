//! Stores as Delta Lake tables. `docs/format.md` describes their bytes.
//!
//! A table is a folder of Parquet files, which never change, and a log whose entries say which of
//! those files make up each version.
//!
//! - `directory` finds a warehouse's tables, and `snapshot` opens one as a [`Table`] at a version.
//!   It reads the entries that `log` describes, starting from a `checkpoint`.
//! - `metadata` is what rulefold remembers in the log beside the rows, above all the `deliveries`.
//!   `hidden` is what it remembers in each row, and `format1` reads the logs of format 1.
//!   `last_read` is what tells a snapshot or an enrichment that nothing is new.
//! - `data_files` checks and reads the files, `bounds` gives their ranges of keys, `choice` reads
//!   only the rows with given keys, and `changes` reads what commits have done to the rows.
//! - `transaction` writes the next version, and explains why that is safe. `commit` composes its
//!   log entry, with the `statistics` of each file, and `netting` writes large sets of changes.
//! - `renames` gives every version and every file the latest names of its fields and loads.
//! - `scrub` takes deleted values out of the log.
//! - `parquet` turns rows into bytes and back.

mod bounds;
mod changes;
mod checkpoint;
mod choice;
mod commit;
mod cursor;
mod data_files;
mod deliveries;
mod directory;
mod format1;
mod hash_block;
mod hidden;
mod last_read;
mod line_set;
mod log;
mod metadata;
mod netting;
mod parquet;
mod renames;
mod scrub;
mod snapshot;
mod statistics;
mod transaction;

use std::path::Path;

use crate::error::{Error, Result};

pub(crate) use bounds::Bound;
pub(crate) use changes::{Change, bytes_for_changes, bytes_of_change, most_changes, net};
pub(crate) use commit::{Commit, Operation};
pub(crate) use cursor::{
    Behind, Cursor, Extent, Fingerprint, LateRows, ReadRange, Sample, TakenRows, Tally,
};
pub(crate) use data_files::OpenFile;
pub(crate) use deliveries::{
    ArrivedFile, Content, Dating, Deletion, Delivery, DeliveryChanges, DeliveryId, Extract,
    FileOrigin, KeptState, Loss, Snapshot, StateFile, TakenFile, TakenWith,
};
pub(crate) use directory::TableDirectory;
pub(crate) use hash_block::{Difference, HashBlock, RowHash, hashes_in};
pub(crate) use hidden::{HiddenColumns, LayerFields, layer_state};
pub(crate) use last_read::{Inputs, LayerRead, LoadRead, StoreVersion};
pub(crate) use line_set::LineSet;
pub(crate) use log::DataFile;
pub(crate) use metadata::{
    Basis, CommitMetadata, DeltaPosition, DeltaPositions, FRAME_MARK, FieldChange, Layer,
    LoadHistory, LoadMode, LoadState, Position, PostedRequest, StackFile, StackFiles,
    StorePosition, TableVersions,
};
pub use parquet::ParquetWriter;
pub(crate) use parquet::{Extra, FileContent, Original, Patch};
pub(crate) use renames::FormerNames;
pub(crate) use snapshot::Table;
pub(crate) use transaction::{CommitError, Transaction};

/// The folder of a table's log.
pub(crate) const LOG: &str = "_delta_log";

/// The folder of a table's change files.
pub(crate) const CHANGE_DATA: &str = "_change_data";

/// The folder of the files in a table that only rulefold reads. Another engine's vacuum spares it,
/// because its name starts with `_`.
pub(crate) const OWN: &str = "_rulefold";

/// The version of the warehouse's format that this release writes, and the newest that it reads.
pub(crate) const FORMAT: u32 = 2;

/// Refuses a file or folder that a later release has written.
pub(crate) fn check_format(found: u32, path: &Path) -> Result<()> {
    if found > FORMAT {
        return Err(newer_format(found.into(), path));
    }
    Ok(())
}

fn newer_format(found: u64, path: &Path) -> Error {
    Error::failed(format!(
        "{} has the newer format {found}, and this release reads format {FORMAT}; upgrade rulefold",
        path.display()
    ))
}
