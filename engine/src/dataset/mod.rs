//! Connects the names of a project to its rows.
//!
//! A [`Catalog`] holds the stores, each pinned at one version, for the length of one request or
//! command, and the `delta_tables` too. [`OpenDataset`] opens a source or a store as a stream of rows, and `lookups` opens the
//! tables that rules look up. `ordered` sorts the records of a load that has an `order`. `unchecked`
//! keeps a sum from reading a field that may have lost numbers.

mod catalog;
mod delta_tables;
mod lookups;
mod open;
mod ordered;
mod unchecked;

pub(crate) use catalog::Catalog;
pub(crate) use lookups::ChangedLookup;
pub(crate) use open::{MissingFiles, OpenDataset, StoreFiles};
pub(crate) use ordered::RecordOrder;
