//! Rows in memory, on disk and on their way between threads, whatever they are the rows of.
//!
//! - `schema` describes a store's rows, and `accumulate` has the rules for aggregating them.
//! - `stream` has [`RowStream`], through which every dataset is read, and `batches` makes such a
//!   stream of rows that have their types already. `place` says where in a stream a record lies.
//! - `scan` runs a program over a stream on all threads, with its `state` in `states`. `selected`
//!   collects what a query's program makes.
//! - `key` compares and searches rows by key, and `key_set` chooses rows by their keys. `sort` sorts
//!   one batch, with the help of `ranks`, and `external_sort` sorts any number of rows within the
//!   memory limit.
//! - [`DiskTable`] finds sorted rows on disk by their key, and `bounded_table` is a hash table in
//!   memory that overflows into a few of those. `bounded_map` is such a table for values that are
//!   not rows, and `pages` is a list of those.

pub(crate) mod accumulate;
mod batches;
mod bounded_map;
mod bounded_table;
mod digest;
mod external_sort;
mod key;
mod key_set;
mod pages;
mod place;
mod ranks;
mod scan;
mod schema;
mod selected;
mod sort;
mod states;
mod stream;

pub(crate) use batches::{
    BatchPackage, BatchStream, Unplaced, append_cells, append_rows, copy_rows, row_numbers,
};
pub(crate) use bounded_map::BoundedMap;
pub(crate) use bounded_table::BoundedTable;
pub(crate) use digest::{Digest, DigestColumn};
pub(crate) use external_sort::{
    Block, BlockVisit, DiskSpace, DiskTable, ExternalSort, Gathered, Origin, Run, RunGroup, Runs,
    Slices, SortLayout, SortedRanges,
};
pub(crate) use key::{Key, KeyEdge, first_not};
pub(crate) use key_set::KeySet;
pub(crate) use pages::{Page, PageWriter, Pager, Pages, one_by_one};
pub(crate) use place::{PlaceCounter, RecordPlace};
pub(crate) use scan::{Scan, Worker};
pub(crate) use schema::{Column, Schema};
pub(crate) use selected::Selected;
pub(crate) use sort::{Sorted, sort};
pub(crate) use states::{EarlierState, NoStates, StateShards, TouchedState};
pub(crate) use stream::{Circumstances, Opener, Package, RowStream, Visit, read_in_order};
