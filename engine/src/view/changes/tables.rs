//! The changes of a Delta table, as the difference from which the steps start.

use std::sync::Arc;

use rulefold_rules::data::Batch;
use rulefold_rules::model::SourceId;

use super::choose::Version;
use super::rows::without;
use super::{Difference, Follower, Stage};
use crate::error::{Error, Result};
use crate::rows::{KeySet, append_rows};
use crate::source::{DeltaTable, Feed};

/// What a load has yet to take of a Delta table.
pub(crate) struct FedChanges {
    pub feed: Feed,
    /// How many more rows the table has than it had, if its log counts them.
    pub growth: Option<i64>,
}

/// The detail of the error which says that the feed of the table of this name lacks some changes.
pub(crate) struct FeedIsShort(pub String);

impl Follower<'_> {
    /// `stage` is that of the table's rows as they are read.
    pub(super) fn of_table(&self, stage: Stage, source: SourceId) -> Result<Difference> {
        let Some(FedChanges { feed, growth }) = self.tables.get(&source) else {
            return Ok(Difference::none(stage.width()));
        };
        self.new.limit.check_size(feed.least_rows() as usize, 0)?;
        let rows_of = |table: Arc<DeltaTable>| {
            let catalog = &self.new.catalog.with_delta_table(source, table);
            Version {
                catalog,
                ..self.new
            }
            .choose(stage, &KeySet::of_all_rows())
        };
        let gone = rows_of(feed.gone())?;
        let came = rows_of(feed.came())?;
        if growth.is_some_and(|growth| growth != came.rows as i64 - gone.rows as i64) {
            let detail = FeedIsShort(feed.came().name().into());
            return Err(Error::failed("a change feed is incomplete").with_detail(detail));
        }
        // The rows have no order, so one that has gone and come is no change.
        let columns = stage.columns();
        let net = |own: &Batch, others: &Batch| {
            let mut rows = Batch::new(stage.width());
            append_rows(&mut rows, own, &without(own, others, &columns), &columns);
            rows
        };
        Ok(Difference::new(net(&gone, &came), net(&came, &gone)))
    }
}
