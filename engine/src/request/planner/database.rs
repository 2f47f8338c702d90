//! Plans a delta or a full load from a database. Each read is a delivery.

use rulefold_rules::model::{Database, Dataset, LoadId, Mode, SourceId};

use super::Planner;
use super::ledger::Input;
use super::lost_rows::since;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::source::postgres::{Anomaly, Delta, DeltaRequest, NewRows, Rebuild, Repeats, Since};
use crate::table::{Content, Cursor, Delivery, DeliveryId, Extent, LoadMode, ReadRange, TakenWith};
use crate::text::counted;

/// A copy of rows, and which rows of the table those are.
pub(super) struct Read {
    pub copy: SourceFile,
    pub extent: Extent,
}

impl From<NewRows> for Read {
    fn from(rows: NewRows) -> Read {
        Read {
            copy: rows.copy,
            extent: Extent::Range(ReadRange::new(rows.end, rows.tally, rows.late)),
        }
    }
}

impl<'a> Planner<'a> {
    /// A delta with a cursor takes the rows that it lacks. Any other load reads everything.
    pub(super) fn plan_query(
        &mut self,
        load: LoadId,
        source: SourceId,
        database: &Database,
    ) -> Result<()> {
        match self.cursor_of(load, database) {
            Some(cursor) => self.take_delta(load, source, database, cursor)?,
            None => {
                self.check_nothing_counts_twice(load)?;
                self.take_all_rows(load, source, database)?;
            }
        }
        self.add_source_parts(load)
    }

    fn take_all_rows(&mut self, load: LoadId, source: SourceId, database: &Database) -> Result<()> {
        let (read, cursor) = self.read_all(load, source, database)?;
        if self.load(load).mode == Mode::Delta && read.copy.stamp.size == 0 {
            return Ok(());
        }
        self.state_mut(load).cursor = cursor;
        self.make_reads_past(load);
        match self.same_read(load, &self.listing.fingerprint(&read.copy)?)? {
            // Reading the same rows again must not move them behind what other loads have posted.
            Some(earlier) if !self.target_accumulates() => {
                set_extent(self.ledger.get_mut(earlier)?, read.extent);
                self.ledger.redo(earlier);
                self.ledger.read_from(earlier, Input::Query(read.copy));
                Ok(())
            }
            _ => self.insert_read(
                load,
                self.ledger.deliveries.len(),
                read,
                self.current_context(load)?,
            ),
        }
    }

    pub(super) fn take_delta(
        &mut self,
        load: LoadId,
        source: SourceId,
        database: &Database,
        cursor: &Cursor,
    ) -> Result<()> {
        let since = since(self.table, &self.key_of(load), cursor)?;
        let Some(delta) = self.read_delta(load, source, database, Some(&since), None)? else {
            return Err(Error::failed(format!(
                "the cursor of `{}` stands at {}, but `{}` has got another type or order, in which the rows that it has taken cannot be found. \
                 Change it back, or use `run --rebuild`",
                self.load(load).name,
                cursor.value,
                cursor.column
            )));
        };
        match &delta.anomaly {
            Some(anomaly) if !self.options.choices.force => {
                Err(self.refusal_of_anomaly(load, source, cursor, anomaly))
            }
            Some(Anomaly::Restarted { .. }) => self.take_all_rows(load, source, database),
            // Even without a new row, what has been learnt or settled must be kept for the next load.
            None if delta.new.tally.rows == 0 && !delta.has_learnt => Ok(()),
            _ => self.insert_delta(load, source, delta),
        }
    }

    /// Lists the new rows as the latest delivery, but for late ones that a newer row has overtaken.
    pub(super) fn insert_delta(
        &mut self,
        load: LoadId,
        source: SourceId,
        mut delta: Delta,
    ) -> Result<()> {
        self.state_mut(load).cursor = delta.cursor;
        if let Some(successors) = &delta.successors {
            self.place_outdated_rows(load, source, &mut delta.new, successors)?;
        }
        let context = self.current_context(load)?;
        self.insert_read(
            load,
            self.ledger.deliveries.len(),
            delta.new.into(),
            context,
        )
    }

    /// All rows, and where the source's cursor stands after them.
    pub(super) fn read_all(
        &self,
        load: LoadId,
        source: SourceId,
        database: &Database,
    ) -> Result<(Read, Option<Cursor>)> {
        let extent = Extent::Unknown;
        if database.cursor.is_none() {
            let copy = self.listing.query(source, database)?;
            return Ok((Read { copy, extent }, None));
        }
        let delta = self.read_delta(load, source, database, None, None)?;
        let delta =
            delta.ok_or_else(|| Error::internal("a first read has failed on earlier values"))?;
        let read = match self.load(load).mode {
            Mode::Delta => delta.new.into(),
            _ => Read {
                copy: delta.new.copy,
                extent,
            },
        };
        Ok((read, delta.cursor))
    }

    pub(super) fn read_delta(
        &self,
        load: LoadId,
        source: SourceId,
        database: &Database,
        since: Option<&Since>,
        rebuild: Option<Rebuild>,
    ) -> Result<Option<Delta>> {
        let repeats = if self.target_accumulates() {
            Repeats::CountTwice
        } else if self.keeps_state(load) {
            Repeats::DisturbState
        } else {
            Repeats::AreHarmless
        };
        let ranges = self
            .reads_with_ranges(load)
            .into_iter()
            .filter_map(Delivery::range);
        let ends: Vec<&str> = ranges.filter_map(|range| range.end.as_deref()).collect();
        let request = DeltaRequest {
            database,
            since,
            repeats,
            ends: &ends,
            rebuild,
        };
        self.listing.delta(source, &request)
    }

    /// The load's reads, withdrawn or not, that know their rows, in the order in which they were taken.
    pub(super) fn reads_with_ranges(&self, load: LoadId) -> Vec<&Delivery> {
        let key = self.key_of(load);
        let listed = self.ledger.deliveries.iter();
        let mut reads: Vec<&Delivery> = listed
            .filter(|own| own.is_of(&key) && own.range().is_some())
            .collect();
        reads.sort_by_key(|read| read.request);
        reads
    }

    /// For when a read of all rows stands for whatever the table still has of the earlier ones.
    pub(super) fn make_reads_past(&mut self, load: LoadId) {
        let key = self.key_of(load);
        for delivery in self
            .ledger
            .deliveries
            .iter_mut()
            .filter(|own| own.is_of(&key))
        {
            set_extent(delivery, Extent::Past);
        }
    }

    pub(super) fn refusal_of_anomaly(
        &self,
        load: LoadId,
        source: SourceId,
        cursor: &Cursor,
        anomaly: &Anomaly,
    ) -> Error {
        // Such rules make a rebuild keep the reads as they are.
        let rebuild = if self.looks_up_target(load) {
            "run --rebuild --force"
        } else {
            "run --rebuild"
        };
        // Without a key, a changed row cannot be told from a purged one and a backdated one.
        let rebuild_changed = if self.can_lay_remakes(load) {
            rebuild
        } else {
            "run --rebuild --force"
        };
        let source = &self.definition.model.sources[source].name;
        let load = &self.load(load).name;
        let store = &self.table.name;
        let column = &cursor.column;
        Error::failed(match anomaly {
            Anomaly::RowsBehind { value, count } => format!(
                "`{source}` has gained {} whose `{column}` is {value} or less, which is further behind its cursor than `{load}` reads. \
                 `{rebuild}` takes them, and an `overlap` on the source reads further from then on; `--force` goes on without them",
                counted(*count, "row")
            ),
            Anomaly::Restarted { count } => format!(
                "`{source}` no longer has the rows that `{load}` remembers, but has {} further behind its cursor than it reads, \
                 so a column may have got another type, or `{column}` may have started anew. \
                 `run --rebuild --force` loads the rows as they are now, in the place of all that `{load}` has taken. \
                 Only if `{load}` has taken none of them, `run --force` adds them all as new ones",
                counted(*count, "row")
            ),
            Anomaly::OlderReplaced { can_go_on } => format!(
                "many rows of `{source}` have changed without a new `{column}`, further behind its cursor than `{load}` reads. \
                 `run --rebuild --force` loads the rows as they are now, in the place of all that `{load}` has taken{}",
                if *can_go_on {
                    "; `run --force` goes on without the changes of older rows"
                } else {
                    ""
                }
            ),
            Anomaly::OlderChanged(unknown) => format!(
                "rows of `{source}` have changed without a new `{column}` or were backdated, further behind its cursor than `{load}` reads: \
                 {} in all, such as one whose `{column}` is {}. `{rebuild_changed}` loads them as they are now, \
                 in the place of any that they have replaced, and `run --force` goes on without these changes. If rows go on changing, set `mode = \"snapshot\"` on `{load}`, \
                 or `ignore_older_changes = true` on `{source}` to keep them as they were taken",
                counted(unknown.count, "row"),
                unknown.example
            ),
            Anomaly::LostColumn(lost) => format!(
                "`{source}` no longer has the column `{lost}`, so `{load}` cannot tell whether the rows up to the `{column}` {} \
                 are those that it has taken. `{rebuild_changed}` loads them as they are now, in the place of those, and `run --force` takes them to be the same",
                cursor.value
            ),
            Anomaly::Changed { value } => format!(
                "a row of `{source}` with the `{column}` {value} has changed although the source is `append_only`, \
                 and `{store}` would count it twice. `run --rebuild --force` loads the rows as they are now; \
                 if they go on changing, set `mode = \"snapshot\"` on `{load}`. \
                 Only if one row has left and another has come, `run --force` adds that as a new one"
            ),
            Anomaly::OtherCount { now } => format!(
                "`{source}` has {} whose `{column}` is {} or less, and `{load}` cannot tell which of them `{store}` has counted, \
                 because an earlier release has taken them or their columns have changed. \
                 `run --rebuild` reads them all again, and `--force` takes them to be counted",
                counted(*now, "row"),
                cursor.value
            ),
        })
    }

    pub(super) fn insert_read(
        &mut self,
        load: LoadId,
        place: usize,
        read: Read,
        context: TakenWith,
    ) -> Result<()> {
        let id = self.ledger.new_id();
        let content = Content::Query {
            fingerprint: self.listing.fingerprint(&read.copy)?,
            records: 0,
            extent: read.extent,
        };
        let delivery = Delivery::new(
            id,
            Some(self.key_of(load)),
            self.options.request,
            context,
            content,
        );
        self.ledger.insert(place, delivery);
        self.ledger.read_from(id, Input::Query(read.copy));
        Ok(())
    }

    /// The load's latest delivery, if it had these very rows.
    fn same_read(&self, load: LoadId, fingerprint: &str) -> Result<Option<DeliveryId>> {
        let key = self.key_of(load);
        let current = self.current_context(load)?;
        let latest = self
            .ledger
            .of_load(&key)
            .rfind(|delivery| delivery.repaired().is_none());
        let same = latest.filter(|latest| {
            matches!(&latest.content, Content::Query { fingerprint: own, .. } if own == fingerprint)
                && latest.fold.is_none()
                && self.gives_same_results(load, &latest.taken_with, &current)
        });
        Ok(same.map(|latest| latest.id))
    }

    /// Where a delta has come to, unless the source now has another cursor column.
    pub(super) fn cursor_of(&self, load: LoadId, database: &Database) -> Option<&'a Cursor> {
        let column = database.cursor.as_ref()?.trim().to_lowercase();
        let state = self.state_of(load)?;
        let cursor = state.cursor.as_ref()?;
        // A snapshot takes rows without moving the cursor.
        let is_current = cursor.column == column && state.mode != LoadMode::Snapshot;
        (is_current && self.load(load).mode == Mode::Delta).then_some(cursor)
    }

    pub(super) fn reads_whole_query(&self, load: LoadId) -> bool {
        let Dataset::Source(source) = self.load(load).source else {
            return false;
        };
        let database = self.definition.model.sources[source].database.as_ref();
        database.is_some_and(|database| self.cursor_of(load, database).is_none())
    }

    /// Refuses a load that is about to read all rows into a target that has some of them.
    fn check_nothing_counts_twice(&self, load: LoadId) -> Result<()> {
        let has_rows = self.ledger.of_load(&self.key_of(load)).any(may_have_rows);
        if has_rows && self.target_accumulates() && !self.options.choices.force {
            return Err(Error::failed(format!(
                "`{}` has a new name, mode or cursor, so `{}` could count rows twice; use `run --rebuild`, or `--force`",
                self.load(load).name,
                self.table.name
            )));
        }
        Ok(())
    }
}

/// Format 1 kept neither the fingerprint of a read nor the number of its records.
pub(super) fn may_have_rows(delivery: &Delivery) -> bool {
    match &delivery.content {
        Content::Query {
            fingerprint,
            records,
            ..
        } => *records > 0 || fingerprint.is_empty(),
        _ => true,
    }
}

/// Any other delivery than a read stays as it is.
pub(super) fn set_extent(delivery: &mut Delivery, new: Extent) {
    if let Content::Query { extent, .. } = &mut delivery.content {
        *extent = new;
    }
}

pub(super) fn has_unknown_extent(delivery: &Delivery) -> bool {
    matches!(&delivery.content, Content::Query { extent, .. } if extent.is_unknown())
}
