//! Counts the rows that a load has taken from a database, and that its table no longer has.

use rulefold_rules::model::{Database, Dataset, Model, SourceId};

use super::Listing;
use crate::error::Result;
use crate::source::postgres::{Anomaly, DeltaRequest, Repeats, Since, lines_of};
use crate::table::{Content, Cursor, LoadMode, Table};
use crate::text::counted;

/// How far the load of this name has come, in a version of its target.
pub(super) fn since<'t>(table: &'t Table, load: &str, cursor: &Cursor) -> Result<Since<'t>> {
    let rows = cursor.read_rows(table)?;
    let counts = match &rows {
        Some(rows) => vec![rows.count],
        None => table.rows_taken_in_format_1(load)?,
    };
    Ok(Since {
        table,
        value: cursor.value.clone(),
        rows,
        counts,
    })
}

/// One load's table or query.
pub(super) struct Origin<'a> {
    pub listing: &'a dyn Listing,
    /// The load's name in lower case.
    pub load: &'a str,
    pub source: SourceId,
    pub database: &'a Database,
}

pub(super) struct Lost {
    pub rows: u64,
    /// Whether the cursor has started anew, so that none of its rows may be left.
    pub has_restarted: bool,
}

impl Origin<'_> {
    /// The rows are looked for by the cursor that they were taken with. `None` if it cannot be told.
    pub fn lost_rows(&self, table: &Table, cursor: &Cursor) -> Result<Option<Lost>> {
        let since = since(table, self.load, cursor)?;
        let as_it_was = Database {
            cursor: Some(cursor.column.clone()),
            overlap: None,
            ..self.database.clone()
        };
        let request = DeltaRequest {
            database: &as_it_was,
            since: Some(&since),
            repeats: Repeats::CountTwice,
            ends: &[],
            rebuild: None,
        };
        let (Some(taken), Some(delta)) = (
            since.most_taken(),
            self.listing.delta(self.source, &request)?,
        ) else {
            return Ok(None);
        };
        if matches!(delta.anomaly, Some(Anomaly::LostColumn(_))) {
            return Ok(None);
        }
        let has_restarted = delta
            .anomaly
            .as_ref()
            .is_some_and(Anomaly::doubts_older_rows);
        let still_there = if has_restarted { 0 } else { delta.still_there };
        Ok(Some(Lost {
            rows: taken.saturating_sub(still_there),
            has_restarted,
        }))
    }

    /// Why the next run could not take again what the load has read between two versions of its target.
    fn loss_between(&self, before: &Table, now: &Table) -> Result<Option<String>> {
        let load = self.load;
        let latest = before
            .state
            .history
            .requests
            .last()
            .map_or(0, |posted| posted.request);
        let mut undone = Vec::new();
        for delivery in &now.state.history.deliveries {
            if let Content::Query {
                records: records @ 1..,
                ..
            } = delivery.content
                && delivery.is_of(load)
                && !delivery.is_withdrawn
                && delivery.request > latest
            {
                undone.push(records);
            }
        }
        let Some(&last_records) = undone.last() else {
            return Ok(None);
        };
        let lost = match (cursor_of(now, load), undone.len()) {
            (Some(cursor), _) => self.lost_since(before, now, cursor)?,
            // As a file that has changed, the table is loaded as it is now.
            (None, 1) => {
                let copy = self.listing.query(self.source, self.database)?;
                last_records.saturating_sub(lines_of(&copy)?.count() as u64)
            }
            (None, _) => {
                return Ok(Some(format!(
                    "the source of `{load}` was read in several versions"
                )));
            }
        };
        Ok((lost > 0).then(|| {
            format!(
                "the source of `{load}` no longer has {} as they were taken",
                counted(lost, "row")
            )
        }))
    }

    /// How many of the lost rows were taken after the version `before`.
    fn lost_since(&self, before: &Table, now: &Table, cursor: &Cursor) -> Result<u64> {
        // This comes first, so that a row which leaves meanwhile is not taken for an earlier one.
        let mut earlier = None;
        if let Some(then) = cursor_of(before, self.load).filter(|then| then.column == cursor.column)
        {
            earlier = self.lost_rows(before, then)?;
        }
        let Some(lost) = self.lost_rows(now, cursor)? else {
            return Ok(cursor.read_rows(now)?.map_or(0, |rows| rows.count));
        };
        // After a restart, the load has counted its rows anew.
        let earlier = earlier.filter(|earlier| lost.has_restarted || !earlier.has_restarted);
        Ok(lost
            .rows
            .saturating_sub(earlier.map_or(0, |earlier| earlier.rows)))
    }
}

fn cursor_of<'t>(table: &'t Table, load: &str) -> Option<&'t Cursor> {
    let state = table.state.history.loads.get(load)?;
    if state.mode != LoadMode::Delta {
        return None;
    }
    state.cursor.as_ref()
}

/// The reasons why a rollback from one version of a table to an earlier one would lose rows of a database.
pub(super) fn rows_lost_by_rollback(
    model: &Model,
    listing: &dyn Listing,
    now: &Table,
    before: &Table,
) -> Vec<String> {
    let store = model.stores.id_of(&now.name);
    let mut reasons = Vec::new();
    for load in model
        .transformations
        .values()
        .filter(|load| Some(load.target) == store)
    {
        let Dataset::Source(source) = load.source else {
            continue;
        };
        let Some(database) = &model.sources[source].database else {
            continue;
        };
        let load = &load.name.key();
        let origin = Origin {
            listing,
            load,
            source,
            database,
        };
        match origin.loss_between(before, now) {
            Ok(reason) => reasons.extend(reason),
            Err(error) => reasons.push(format!(
                "the rows that `{load}` has taken cannot be looked for ({error})"
            )),
        }
    }
    reasons
}
