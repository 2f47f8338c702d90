//! Time-dependent master data, where a key has a row for each interval of days.
//!
//! # The idea
//!
//! The records of a key apply one by one, in the order of their source, and each wins its interval.
//! Rows that it overlaps are shortened, split or dropped:
//!
//! ```text
//! stored   |-------- A --------|-------- B --------|
//! record               |------ C ------|
//! result   |---- A ----|------ C ------|---- B ----|
//! ```
//!
//! A field that the record does not write keeps what each day had. C above would then become two
//! rows, one with the values of A and one with those of B. In a store without a `valid to` field, a
//! row holds until the next one starts, so a record only overwrites the row with its own first day.
//!
//! # Why it is right
//!
//! A key's [`History`] has no overlapping rows before a record applies, and none after. The
//! finished histories then go through the ordinary merge, in place of the stored rows of their
//! keys. That pairs rows by their key and first day, and so logs only those that really differ.
//!
//! # Why it is fast
//!
//! A record that keeps values changes every row that it overlaps, and each of a key's records may overlap
//! all the others. So many records are first laid over each other, half by half, into pieces that do not
//! overlap. Applying those touches each row once.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rulefold_rules::data::{Batch, Validity};
use rulefold_rules::value::Cell;
use rulefold_rules::value::calendar::{FIRST_DAY, LAST_DAY};

use super::history::Taken;
use super::incoming::Incoming;
use super::keyed::{Logging, Merged};
use super::pairs::Counts;
use super::shares::{RowMarks, Shares};
use super::{Method, Posting};
use crate::error::Result;
use crate::merge::Overwrites;
use crate::rows::{Origin, Sorted, sort};

/// The store's fields of a record or of a stored row.
pub(super) type Row = Vec<Cell>;

impl Posting<'_> {
    /// Applies records to the stored rows of their keys.
    pub(super) fn append_intervals(
        &self,
        incoming: &Incoming,
        validity: Validity,
        old: &Batch,
        logging: Logging,
    ) -> Result<Merged> {
        let key = &self.layout.key;
        let width = self.schema().fields.len();
        let mut is_replaced = vec![matches!(self.method, Method::Replace); old.rows];
        let mut shares = self.incoming_shares(incoming)?;
        let mut rows = Batch::new(width);
        let mut marks = RowMarks::new(self.schema(), self.hidden);
        let mut apart = Vec::new();
        let mut old_row = 0;
        for records in sort(&incoming.rows, key).keys() {
            let mut records: Vec<usize> = records.map(|record| record as usize).collect();
            let mut history = History::new(validity);
            while old_row < old.rows
                && key
                    .compare(old, old_row, &incoming.rows, records[0])
                    .is_le()
            {
                if !is_replaced[old_row]
                    && key
                        .compare(old, old_row, &incoming.rows, records[0])
                        .is_eq()
                {
                    is_replaced[old_row] = true;
                    let cells =
                        (0..width).map(|field| old.columns[self.hidden.loaded(field)][old_row]);
                    history.insert(
                        cells
                            .map(|cell| shares.values.heap.adopt(cell, &old.heap))
                            .collect(),
                    );
                    apart.extend(shares.push_stored(
                        old,
                        old_row,
                        self.hidden,
                        self.inline_ordinal(),
                    )?);
                }
                old_row += 1;
            }
            let is_one_share = history.is_empty()
                && records.iter().all(|&record| {
                    shares.marks[record].delivery == shares.marks[records[0]].delivery
                });
            let timeline_of = |record: usize| self.timeline_of(incoming, record);
            // Rows do not show a day on which a key was seen unchanged.
            let can_be_inline = records.len() == 1 || timeline_of(records[0]).is_none();
            let inline =
                (is_one_share && can_be_inline && self.write_same_fields(&shares, &records))
                    .then_some(records[0]);
            self.order_by_days(incoming, &history, &mut records)?;
            let taken = records.iter().map(|&record| Taken {
                share: record,
                timeline: timeline_of(record),
                day_of_extract: None,
            });
            history.take_all(&shares, taken);
            if inline.is_none() {
                apart.extend(records);
            }
            for row in history.into_rows() {
                rows.push(row, &shares.values.heap);
                marks.push(Counts::PINNED, &shares, inline);
            }
        }
        self.share_writer.add(&shares, &apart)?;
        rows.columns.extend(marks.columns);
        self.merge_whole(old, &is_replaced, rows, logging)
    }

    /// Whether these records of one key all write the same fields. The rows that they make then do to
    /// any earlier history what the records do, and can stand for them.
    pub(super) fn write_same_fields(&self, shares: &Shares, records: &[usize]) -> bool {
        records.windows(2).all(|pair| {
            shares
                .unset_fields(pair[0])
                .eq(shares.unset_fields(pair[1]))
        })
    }
}

/// How many records overwrite another, by having its key, its first day and its file.
pub(super) fn repeats(
    records: &Batch,
    sorted: &Sorted,
    validity: Validity,
    origin_of: impl Fn(u32) -> Origin,
) -> Overwrites {
    let mut repeats = 0;
    for of_key in sorted.keys().filter(|of_key| of_key.len() > 1) {
        let mut seen = HashSet::new();
        for record in of_key {
            let origin = origin_of(record);
            let first_day = day_or(records.columns[validity.from][record as usize], FIRST_DAY);
            if !seen.insert((first_day, origin)) && origin.file.is_some() {
                repeats += 1;
            }
        }
    }
    Overwrites::of(repeats)
}

/// The rows of one key.
#[derive(Clone)]
pub(super) struct History {
    pub validity: Validity,
    /// Under the first day of each.
    pub rows: BTreeMap<i64, Row>,
    /// The days of the records so far that stand in the order of their days.
    pub seen_days: BTreeSet<i64>,
    /// The first day of each gap in which an extract has missed the key.
    pub gaps: BTreeSet<i64>,
    /// No row that starts on this day or later only continues the one before it.
    pub joined_from: i64,
}

impl History {
    pub fn new(validity: Validity) -> History {
        History {
            validity,
            rows: BTreeMap::new(),
            seen_days: BTreeSet::new(),
            gaps: BTreeSet::new(),
            joined_from: i64::MAX,
        }
    }

    /// An open start counts as the calendar's first day, so that no row is left with days that do
    /// not exist.
    pub fn first_day(&self, row: &[Cell]) -> i64 {
        day_or(row[self.validity.from], FIRST_DAY)
    }

    fn insert(&mut self, row: Row) {
        self.rows.insert(self.first_day(&row), row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// In the order of their days.
    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        self.rows.into_values()
    }

    pub fn retain(&mut self, stays: impl Fn(&Row) -> bool) {
        self.rows.retain(|_, row| stays(row));
        if self.rows.is_empty() {
            self.gaps.clear();
        }
    }

    /// Whether some row has a day of this record, and so may have its values.
    pub fn has_day_of(&self, record: &[Cell]) -> bool {
        let first = self.first_day(record);
        let Some(to) = self.validity.to else {
            return self.rows.contains_key(&first);
        };
        let latest = self.rows.range(..=day_or(record[to], LAST_DAY)).next_back();
        latest.is_some_and(|(_, row)| day_or(row[to], LAST_DAY) >= first)
    }

    pub fn apply(&mut self, record: Row) {
        if let Some(to) = self.validity.to {
            let record = with_end(record, to);
            let keeps_values = record.contains(&Cell::UNSET);
            self.intervals(to, Cell::NULL).apply(record, keeps_values);
        } else {
            let first_day = self.first_day(&record);
            let row = completed(&record, self.rows.get(&first_day), Cell::NULL);
            self.rows.insert(first_day, row);
        }
    }

    /// Gives the rows that applying these records one by one would.
    pub fn apply_all(&mut self, mut records: Vec<Row>) {
        const MOST_APPLIED_SINGLY: usize = 8;
        if !records.is_empty() {
            self.joined_from = i64::MAX;
        }
        let keeps_values = |record: &Row| record.contains(&Cell::UNSET);
        let are_dear = records.len() > MOST_APPLIED_SINGLY && records.iter().any(keeps_values);
        let to = match self.validity.to {
            Some(to) if are_dear => to,
            _ => {
                for record in records {
                    self.apply(record);
                }
                return;
            }
        };
        // A further cell stays unset in a piece for as long as all its records keep values. The piece
        // then keeps the rows under it apart, even if those records together write every field.
        for record in &mut records {
            *record = with_end(std::mem::take(record), to);
            record.push(if keeps_values(record) {
                Cell::UNSET
            } else {
                Cell::NULL
            });
        }
        for mut piece in pieces_of(&mut records, self.validity, to).into_rows() {
            let keeps_values = piece.pop() == Some(Cell::UNSET);
            self.intervals(to, Cell::NULL).apply(piece, keeps_values);
        }
    }

    fn intervals(&mut self, to: usize, unwritten: Cell) -> Intervals<'_> {
        Intervals {
            history: self,
            to,
            unwritten,
        }
    }
}

/// A record that does not write its end has an open one, and does not keep a stored one.
fn with_end(mut record: Row, to: usize) -> Row {
    if record[to].is_null() {
        record[to] = Cell::NULL;
    }
    record
}

/// Lays some records, and at least one, over each other. The fields that none writes stay unset.
fn pieces_of(records: &mut [Row], validity: Validity, to: usize) -> History {
    if let [only] = records {
        let mut pieces = History::new(validity);
        pieces.insert(std::mem::take(only));
        return pieces;
    }
    let (earlier, later) = records.split_at_mut(records.len() / 2);
    let mut pieces = pieces_of(earlier, validity, to);
    for piece in pieces_of(later, validity, to).into_rows() {
        let keeps_values = piece.last() == Some(&Cell::UNSET);
        pieces.intervals(to, Cell::UNSET).apply(piece, keeps_values);
    }
    pieces
}

/// A history whose rows have a last day, in the field `to`.
struct Intervals<'a> {
    history: &'a mut History,
    to: usize,
    /// What a field holds on a day for which nothing has written it.
    unwritten: Cell,
}

impl Intervals<'_> {
    fn last_day(&self, row: &[Cell]) -> i64 {
        day_or(row[self.to], LAST_DAY)
    }

    fn apply(&mut self, record: Row, keeps_values: bool) {
        let first = self.history.first_day(&record);
        let last = self.last_day(&record);
        // The record's days before this one have their rows.
        let mut next = first;
        for row in self.remove_overlapping(first, last) {
            let row_first = self.history.first_day(&row);
            let row_last = self.last_day(&row);
            if row_first < first {
                self.insert_days(row.clone(), row_first, first - 1);
            }
            if row_last > last {
                self.insert_days(row.clone(), last + 1, row_last);
            }
            if keeps_values {
                if row_first > next {
                    self.insert_days(
                        completed(&record, None, self.unwritten),
                        next,
                        row_first - 1,
                    );
                }
                let shared_first = row_first.max(first);
                let shared_last = row_last.min(last);
                self.insert_days(
                    completed(&record, Some(&row), self.unwritten),
                    shared_first,
                    shared_last,
                );
                next = shared_last + 1;
            }
        }
        if next <= last {
            self.insert_days(completed(&record, None, self.unwritten), next, last);
        }
    }

    /// Takes out the rows that have any of these days, and gives them in order.
    fn remove_overlapping(&mut self, first: i64, last: i64) -> Vec<Row> {
        // Rows do not overlap, so their last days rise as their first days do.
        let latest_first = self.history.rows.range(..=last).rev();
        let first_days: Vec<i64> = latest_first
            .take_while(|(_, row)| self.last_day(row) >= first)
            .map(|(&day, _)| day)
            .collect();
        let remove = |day| self.history.rows.remove(day);
        first_days.iter().rev().filter_map(remove).collect()
    }

    /// Inserts a row for these days. An end that does not move stays as the row has it, so an open
    /// end stays open.
    fn insert_days(&mut self, mut row: Row, first: i64, last: i64) {
        if first != self.history.first_day(&row) {
            row[self.history.validity.from] = first.into();
        }
        if last != self.last_day(&row) {
            row[self.to] = last.into();
        }
        self.history.rows.insert(first, row);
    }
}

pub(super) fn day_or(cell: Cell, if_open: i64) -> i64 {
    if cell.is_null() {
        if_open
    } else {
        cell.integer()
    }
}

/// A record as a row. The fields that it does not write get the stored values, or else `unwritten`.
fn completed(record: &[Cell], stored: Option<&Row>, unwritten: Cell) -> Row {
    let mut row = record.to_vec();
    for (field, cell) in row.iter_mut().enumerate() {
        if *cell == Cell::UNSET {
            *cell = stored.map_or(unwritten, |stored| stored[field]);
        }
    }
    row
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A first day, a last day and two values, each of which may be open or unwritten.
    fn record(rng: &mut fastrand::Rng, may_be_whole: bool) -> Row {
        let first = rng.i64(0..60);
        let last = first + rng.i64(0..30);
        let mut day = |day: i64, edge: i64| match rng.u8(..12) {
            0 => Cell::NULL,
            1 => Cell::UNSET,
            2 => edge.into(),
            _ => day.into(),
        };
        let mut row = vec![day(first, FIRST_DAY), day(last, LAST_DAY)];
        row.extend([rng.i64(..), rng.i64(..)].map(Cell::from));
        if !may_be_whole || rng.u8(..4) > 0 {
            row[rng.usize(2..4)] = Cell::UNSET;
        }
        row
    }

    #[test]
    fn many_records_at_once_give_the_rows_that_they_give_one_by_one() {
        let validity = Validity {
            from: 0,
            to: Some(1),
        };
        for seed in 0..300 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let mut singly = History::new(validity);
            for _ in 0..rng.usize(..20) {
                singly.apply(record(rng, true));
            }
            let mut at_once = singly.clone();
            let count = rng.usize(9..40);
            let records: Vec<Row> = (0..count).map(|_| record(rng, seed % 2 == 0)).collect();
            at_once.apply_all(records.clone());
            for record in records {
                singly.apply(record);
            }
            assert!(at_once.rows == singly.rows, "seed {seed}");
        }
    }
}
