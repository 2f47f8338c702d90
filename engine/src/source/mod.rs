//! Where records come from: files, and rows that are already in memory or in a store.

mod files;
mod fingerprint;
mod input;
mod parquet;
mod rows;
mod sheet;
pub mod text;
mod unpack;

pub(crate) use files::{Finder, SourceFile, Supplier, natural_key};
pub(crate) use fingerprint::{Fingerprint, fingerprint};
pub(crate) use input::Opened;
pub(crate) use parquet::ParquetFile;
pub(crate) use rows::{RowsInput, RowsPackage, Unplaced};
pub(crate) use sheet::sheet_copy;
pub use sheet::{SHEET_DIGITS, SHEET_ROWS};
pub(crate) use unpack::{Spool, encoding, unpacked, utf8_copy};
