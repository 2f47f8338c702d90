//! Where records come from: files, and rows that are already in memory or in a store.

pub mod delimited;
mod files;
mod fingerprint;
mod rows;

pub(crate) use files::{Finder, SourceFile, natural_key};
pub(crate) use fingerprint::{Fingerprint, fingerprint};
pub(crate) use rows::{RowsInput, RowsPackage, Unplaced};
