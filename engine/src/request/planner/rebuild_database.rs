//! Plans the rebuild of a delta or a full load from a database, and asks that for the rows.
//!
//! Each read of a cursor knows its range, so `replayed_reads` makes it again as its own delivery, with
//! its place, its date and its parameters. Without ranges, `merged_reads` puts one read of all rows in
//! the place of the earlier ones.

use std::collections::BTreeMap;

use rulefold_rules::model::{Database, LoadId, SourceId};

use super::Planner;
use super::database::has_unknown_extent;
use super::lost_rows::since;
use super::merged_reads::no_state;
use super::missing::Reasons;
use super::replayed_reads::Rereads;
use crate::error::{Error, Result};
use crate::request::plan::OwnTarget;
use crate::source::postgres::{Anomaly, Delta, EarlierRead, Rebuild};
use crate::table::{Cursor, Delivery, DeliveryId};
use crate::text::counted;

/// The load that is rebuilt.
#[derive(Clone, Copy)]
pub(super) struct QueryLoad<'a> {
    pub load: LoadId,
    pub source: SourceId,
    pub database: &'a Database,
}

impl Planner<'_> {
    pub(super) fn rebuild_query(
        &mut self,
        load: LoadId,
        source: SourceId,
        database: &Database,
        missing: &mut Reasons,
    ) -> Result<()> {
        let query = QueryLoad {
            load,
            source,
            database,
        };
        let cursor = self.cursor_of(load, database);
        if let Some(cursor) = cursor
            && self.keeps_own_lookups(load)?
        {
            self.take_delta(load, source, database, cursor)?;
            return self.add_source_parts(load);
        }
        let mut reread = None;
        if let Some(cursor) = cursor {
            reread = self.read_ranges(query, cursor)?.zip(Some(cursor));
        }
        match reread {
            Some(((delta, rereads), cursor)) => {
                self.rebuild_ranges(query, cursor, delta, rereads, missing)?
            }
            None => self.merge_reads(query, missing)?,
        }

        let key = self.key_of(load);
        let holds_state =
            |own: &Delivery| missing.contains_key(&own.id) && own.state != Some(no_state());
        if self.options.choices.force {
            self.drop_missing(missing)?;
        } else if self.keeps_state(load) && self.ledger.of_load(&key).any(holds_state) {
            self.keep_state_of_missing(load, missing)?;
        }
        if self.definition.plans[load].drops_by_own_target && !self.options.choices.force {
            self.doubt_own_target(load)?;
        }
        let is_first = self.draft.parts.is_empty();
        self.add_source_parts(load)?;
        // Otherwise its rules would find their own earlier results.
        if is_first && self.looks_up_target(load) {
            for part in &mut self.draft.parts {
                part.own_target = OwnTarget::Empty;
            }
        }
        Ok(())
    }

    /// For a rebuild that reads files in the place of the table. Once the reads are dropped, the next
    /// run must take their rows again.
    pub(super) fn forget_cursor_if_reads_go(&mut self, load: LoadId) {
        if self.options.choices.force
            && self
                .state_of(load)
                .is_some_and(|state| state.cursor.is_some())
        {
            self.state_mut(load).cursor = None;
        }
    }

    /// Rules that look up their own target saw it as it was each night. While nothing else that they
    /// depend on has changed, reading the rows again could only lose that.
    fn keeps_own_lookups(&self, load: LoadId) -> Result<bool> {
        let choices = self.options.choices;
        let basis = self.basis_of_own_lookups(load)?;
        let is_told_to_keep =
            self.definition.plans[load].drops_by_own_target && choices.keeps_missing;
        let key = self.key_of(load);
        Ok(basis.is_some()
            && !choices.force
            && !self.draft.discards_stored
            && (is_told_to_keep || self.ledger.of_load(&key).all(|own| own.basis == basis)))
    }

    /// The rows that are new, and those of each read. `None` if the reads cannot be told apart.
    fn read_ranges(&self, query: QueryLoad, cursor: &Cursor) -> Result<Option<(Delta, Rereads)>> {
        let key = self.key_of(query.load);
        let force = self.options.choices.force;
        let reads = self.reads_with_ranges(query.load);
        let ranges = || reads.iter().filter_map(|read| read.range());
        let last_end = ranges().rev().find_map(|range| range.end.as_ref());
        let mut listed = self.ledger.deliveries.iter();
        if last_end != Some(&cursor.value)
            || listed.any(|own| own.is_of(&key) && has_unknown_extent(own))
        {
            return Ok(None);
        }
        let earlier: Result<Vec<EarlierRead>> = ranges()
            .map(|range| {
                Ok(EarlierRead {
                    end: range.end.clone(),
                    late: range.read_late_rows(self.table)?,
                })
            })
            .collect();
        let (earlier, since) = match (earlier, since(self.table, &key, cursor)) {
            (Ok(earlier), Ok(since)) => (earlier, since),
            _ if force => return Ok(None),
            (Err(damage), _) | (_, Err(damage)) => return Err(damage),
        };
        let rebuild = Rebuild {
            reads: &earlier,
            forgets_lost: force,
            passes_damage: force || self.options.choices.keeps_missing,
        };
        let delta = self.read_delta(
            query.load,
            query.source,
            query.database,
            Some(&since),
            Some(rebuild),
        )?;
        let Some(mut delta) = delta else {
            return Ok(None);
        };
        if force
            && delta
                .anomaly
                .as_ref()
                .is_some_and(Anomaly::doubts_older_rows)
        {
            return Ok(None);
        }
        let ids = reads.iter().map(|read| read.id);
        let rereads = ids.zip(std::mem::take(&mut delta.rereads)).collect();
        Ok(Some((delta, rereads)))
    }

    fn rebuild_ranges(
        &mut self,
        query: QueryLoad,
        cursor: &Cursor,
        delta: Delta,
        rereads: Rereads,
        missing: &mut Reasons,
    ) -> Result<()> {
        let load = query.load;
        let choices = self.options.choices;
        // For each read whose rows are not as they were, by how many it has grown.
        let mut gains = BTreeMap::new();
        for delivery in &mut self.ledger.deliveries {
            let id = delivery.id;
            if let Some(reread) = rereads.get(&id)
                && let Some(range) = delivery.range_mut()
            {
                range.end.clone_from(&reread.end);
                if !reread.is_as_taken(range.tally) {
                    gains.insert(id, reread.tally.rows.saturating_sub(range.tally.rows));
                }
            }
        }
        let unknown_rows: Vec<(DeliveryId, u64)> = rereads
            .iter()
            .map(|(&id, reread)| (id, reread.unknown_rows))
            .collect();
        let with_changed_late_rows: Vec<DeliveryId> = rereads
            .iter()
            .filter(|(_, reread)| reread.may_have_changed_late_row)
            .map(|(&id, _)| id)
            .collect();
        let loaded = self.replay(load, rereads, missing)?;
        let left_out = unknown_rows.iter().filter(|(id, _)| !loaded.contains(id));
        let keeps_a_read = left_out.clone().any(|(id, _)| missing.contains_key(id));
        let mut untaken: u64 = left_out.map(|(_, rows)| rows).sum();
        let gained: u64 = loaded.iter().filter_map(|id| gains.get(id)).sum();
        // A remake takes whatever its read has now. Any other read may have lost as many rows as it has gained.
        let are_all_remade =
            self.can_lay_remakes(load) && gains.keys().all(|id| loaded.contains(id));
        if let Some(Anomaly::RowsBehind { count, .. }) = &delta.anomaly
            && !are_all_remade
        {
            untaken = untaken.max(count.saturating_sub(gained));
        }
        // The read would keep such a row as it was, beside the one that it is now.
        if choices.keeps_missing
            && with_changed_late_rows
                .iter()
                .any(|id| missing.contains_key(id))
        {
            untaken = untaken.max(1);
        }
        let source = &self.definition.model.sources[query.source].name;
        match &delta.anomaly {
            _ if choices.force => {}
            // Beside a read that is kept, a changed row would count twice.
            Some(anomaly @ Anomaly::Changed { .. }) if choices.keeps_missing => {
                return Err(self.refusal_of_anomaly(load, query.source, cursor, anomaly));
            }
            Some(anomaly) if anomaly.doubts_older_rows() => {
                return Err(self.refusal_of_anomaly(load, query.source, cursor, anomaly));
            }
            // Without a key, a purged row would go unnoticed if another has come with its value.
            Some(anomaly @ Anomaly::LostColumn(_)) if !self.can_lay_remakes(load) => {
                return Err(self.refusal_of_anomaly(load, query.source, cursor, anomaly));
            }
            Some(Anomaly::LostColumn(lost)) if keeps_a_read => {
                return Err(Error::failed(format!(
                    "`{source}` no longer has the column `{lost}`, so it cannot be told whether rows have changed among those of a read \
                     that has been repaired or has lost rows. `run --force` takes them to be the same, and `run --rebuild --force` loads \
                     each read as it is now, and drops the rows that have left the table"
                )));
            }
            _ if untaken > 0 => {
                return Err(Error::failed(format!(
                    "`{source}` has gained or changed {} far behind its cursor, among those of a read that is withdrawn, has been repaired \
                     or has lost rows. `run --force` goes on without them. `run --rebuild --force` loads each read \
                     that is not withdrawn as it is now, and drops the rows that have left the table",
                    counted(untaken, "row")
                )));
            }
            _ => {}
        }
        if delta.new.tally.rows > 0 {
            return self.insert_delta(load, query.source, delta);
        }
        self.state_mut(load).cursor = delta.cursor;
        Ok(())
    }
}
