//! Posts a request's results to a store, by writing the files of its next version.
//!
//! # The idea
//!
//! The results arrive as [`Runs`] of rows, each sorted by the key. The store's rows lie in key
//! order too, in files whose ranges of keys are disjoint. So the files cut the keys into ranges
//! that have nothing to do with each other. For each range, one thread reads the stored file, takes
//! the range's slice of every run, merges the two, and writes the file anew.
//!
//! # Why it is right
//!
//! All rows of a key fall into one range, and the runs are read in the order of their records, so
//! no row depends on where the ranges were cut. Of several errors, the first in key order is
//! reported. Posting changes nothing that a reader can see: it gives an [`Effect`], which lists the
//! files for the caller to commit.
//!
//! # Why it is fast
//!
//! A file is not even read unless a key of the request falls into its range, or the request touches
//! every row. One that comes out as it was is not written. The ranges need no locks, and each is
//! small enough for one thread's share of the memory.
//!
//! # Contributions
//!
//! A store is the merge of its contributions, so each row is made of [`shares`]. There are three
//! [`Method`]s: new results are usually appended to the rows, they may replace all rows, or the rows
//! are merged anew from all their shares.
//!
//! # The files
//!
//! - `ranges` cuts the keys into ranges, within the `key_range` of a cluster's task, and `rewrite`
//!   sees each range through. `incoming` folds its records into shares.
//! - `append` merges those into the stored rows, with `pairs` for the keys and `keyed` for the
//!   values. `sparse` is a short cut for a few keys, and `first` for a first load. `validity` does
//!   the same for time-dependent master data, with `history` for the loads that keep one, and
//!   `staging` for a store that has no key.
//! - `remerge` merges all shares in a new `order`, with `combine`, and passes over `deletions`.
//! - `shares` and `share_files` keep what the rows are made of, and `layers` enriches the rows.
//! - `regions` says which rows a snapshot replaces, and `duplicates` finds keys that come twice.
//! - `digest` compares results that are not posted.

mod append;
mod combine;
mod deletions;
mod digest;
mod duplicates;
mod effect;
mod first;
mod history;
mod incoming;
mod key_range;
mod keyed;
mod layers;
mod order;
mod pairs;
mod ranges;
mod regions;
mod remerge;
mod rewrite;
mod share_files;
mod shares;
mod sparse;
mod staging;
mod validity;

use std::ops::Range;

use rulefold_rules::data::Batch;
use rulefold_rules::model::Kind;

use crate::error::{Error, Result};
use crate::merge::MergeLayout;
use crate::rows::{Origin, Runs, Schema};
use crate::runtime::Runtime;
use crate::table::{DataFile, Extra, FileContent, HiddenColumns, Table, Transaction};

pub(crate) use self::deletions::{Deletions, Hashed, write_deletion};
pub(crate) use self::digest::{OrderOfResults, digest_of_results};
pub(crate) use self::duplicates::{Duplicate, first_duplicate};
pub(crate) use self::effect::{Effect, Inexact};
pub(crate) use self::incoming::{Contribution, Contributions};
pub(crate) use self::key_range::KeyRange;
pub(crate) use self::layers::{
    ChosenRows, LayerRun, RowEnricher, hidden_columns, stored_hidden_columns,
};
pub(crate) use self::order::{Alternative, Order, ShareSource};
pub(crate) use self::regions::{Region, scope_values};
pub(crate) use self::remerge::{RemergeOptions, Remerging, Restoration};
pub(crate) use self::share_files::{ShareWriter, for_each_share};

/// How the results meet the stored rows.
#[derive(Clone, Copy)]
pub(crate) enum Method<'a> {
    /// They are merged into those rows.
    Append,
    /// They take the place of all stored contributions.
    Replace,
    Remerge(&'a Remerging<'a>),
}

/// Is shown the rows of each new data file while they are at hand. They are in the store's order.
pub(crate) trait Inspector: Sync {
    fn inspect(&self, rows: &Batch, range: Range<usize>);
}

/// What is to be posted, and to which store.
#[derive(Clone, Copy)]
pub(crate) struct Posting<'a> {
    /// The store's files in key order, or none where the request starts it anew.
    pub files: &'a [DataFile],
    pub table: &'a Table,
    pub transaction: &'a Transaction,
    pub layout: &'a MergeLayout<'a>,
    pub method: Method<'a>,
    /// The request's results and then, for [`Method::Remerge`], those of [`Remerging::read_shares`].
    pub runs: &'a Runs,
    pub contributions: &'a Contributions,
    pub regions: &'a [Region],
    /// In the order of their layers.
    pub layer_runs: &'a [LayerRun<'a>],
    /// `None` for the whole store.
    pub key_range: Option<KeyRange<'a>>,
    pub hidden: &'a HiddenColumns,
    pub share_writer: &'a ShareWriter<'a>,
    pub inspector: Option<&'a dyn Inspector>,
    /// Whether every file must be written again, because the schema or the layers have changed.
    pub rewrites_all: bool,
    /// How many rows make a full file.
    pub file_rows: usize,
    pub runtime: &'a Runtime,
}

impl<'a> Posting<'a> {
    pub fn run(&self) -> Result<Effect> {
        let mut effect = if self.schema().kind == Kind::Staging {
            self.post_staging()?
        } else {
            self.post_keyed()?
        };
        effect.shares_added = self.share_writer.finish()?;
        match self.method {
            Method::Append => {}
            Method::Replace => {
                effect.shares_removed = self
                    .table
                    .state
                    .history
                    .shares
                    .iter()
                    .map(|file| file.path.clone())
                    .collect();
                effect.lost_keys = effect.deleted;
            }
            Method::Remerge(remerging) => {
                effect.shares_removed = remerging.dissolved().cloned().collect()
            }
        }
        // An empty change file tells readers that files have been replaced, but no row has changed.
        if effect.changes.is_empty() && !effect.removed.is_empty() && effect.inexact.is_none() {
            effect.changes.push(self.write_changes(self.no_changes())?);
        }
        Ok(effect)
    }

    fn schema(&self) -> &'a Schema {
        self.layout.schema
    }

    /// Whether rows may change although no record has their key.
    fn touches_all(&self) -> bool {
        self.rewrites_all
            || !matches!(self.method, Method::Append)
            || self.layer_runs.iter().any(|run| run.takes_all)
    }

    /// The stored rows of these files, with their hidden columns.
    fn read(&self, files: &[DataFile]) -> Result<Batch> {
        let schema = self.schema();
        let mut rows = Batch::new(self.hidden.width());
        for file in files {
            self.table.read(
                file,
                schema,
                &|_| true,
                Extra::Hidden(self.hidden),
                &mut rows,
            )?;
        }
        Ok(rows)
    }

    /// Writes rows as data files of about equal size. In a staging store, `first_number` is the
    /// number of the first row.
    fn write_rows(&self, rows: &Batch, first_number: usize) -> Result<Vec<DataFile>> {
        // A file may have one and a half times its full size before it is split.
        let file_count = (rows.rows * 2).div_ceil(self.file_rows * 3).max(1);
        let rows_per_file = rows.rows.div_ceil(file_count);
        let mut files = Vec::new();
        let mut start = 0;
        while start < rows.rows {
            let end = (start + rows_per_file..rows.rows)
                .find(|&row| self.may_start_file(rows, row))
                .unwrap_or(rows.rows);
            let content = self.file_content(rows, start..end);
            files.push(self.transaction.write_rows(&content, first_number, None)?);
            start = end;
        }
        Ok(files)
    }

    /// The intervals of one key must stay in one file, so that the files' ranges are disjoint.
    fn may_start_file(&self, rows: &Batch, row: usize) -> bool {
        self.schema().validity.is_none()
            || self.layout.key.compare(rows, row - 1, rows, row).is_ne()
    }

    /// The content of a new data file, which the inspector sees first.
    fn file_content(&self, rows: &'a Batch, range: Range<usize>) -> FileContent<'a> {
        if let Some(inspector) = self.inspector {
            inspector.inspect(rows, range.clone());
        }
        FileContent {
            rows,
            range,
            schema: self.schema(),
            extra: Extra::Hidden(self.hidden),
        }
    }

    /// An empty batch of changes.
    fn no_changes(&self) -> Batch {
        Batch::new(self.schema().fields.len() + 1)
    }

    fn write_changes(&self, changes: Batch) -> Result<DataFile> {
        self.transaction.write_changes(changes, self.schema())
    }

    /// The error for a sum that does not fit its field, for the key in this row.
    fn overflow(&self, field: usize, rows: &Batch, row: usize) -> Error {
        let schema = self.schema();
        let field = &schema.fields[field];
        let key = schema.describe(&schema.key, rows, row);
        Error::failed(format!(
            "the sum of `{}` in `{}` for {key} is too large for {}; widen the field",
            field.name, self.table.name, field.ty
        ))
    }
}

/// Where the records of a run have come from. `run` is one of [`Gathered::runs`].
#[inline]
fn origin_of(runs: &Runs, run: u32) -> Origin {
    runs[run as usize].origin
}
