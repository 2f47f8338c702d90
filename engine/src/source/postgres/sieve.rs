//! Decides which of a table's rows a delta has yet to take.
//!
//! The highest value taken does not tell that. Further rows may come with the same value, and a
//! transaction that commits late brings lower ones. So a load remembers its latest rows one by one,
//! reads them again, and takes those that it does not know. The rows behind these are only counted,
//! and more of them than before are an [`Anomaly`]. So are other rows in the place of their samples,
//! and rows whose hashes the load lacks.

use std::collections::{HashMap, VecDeque};

use super::older::{Packer, Survey, UnknownRows};
use super::samples::Sampler;
use crate::error::Result;
use crate::table::{Behind, Fingerprint, HashBlock, RowHash, Sample, TakenRows};

/// So many of the latest rows are remembered. Rows with one value stay together, and those in the
/// `overlap` all stay, so there may be more.
const REMEMBERED_ROWS: usize = 10_000;

/// A block of hashes has so many times as many rows as are remembered. Its file then has half a megabyte.
const BLOCK_FACTOR: usize = 6;

/// Up to so many are remembered for the sake of a transaction that has yet to commit.
const MOST_ROWS_FOR_WRITERS: usize = 1_000_000;

/// What it does to a load if it takes a row again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeats {
    /// Nothing, since its target only overwrites.
    AreHarmless,
    /// Its rules' `state` would see the row twice. A row that has changed is one more event.
    DisturbState,
    /// Its target sums or appends, so even a row that has changed must not come again.
    CountTwice,
}

/// What a load knows of the rows that it has taken.
#[derive(Clone, Copy)]
pub(super) enum Known<'a> {
    /// It has taken none.
    Nothing,
    /// Only how many there were: one of these numbers, which rise.
    Count(&'a [u64]),
    Rows(&'a TakenRows),
}

impl<'a> Known<'a> {
    /// The rows that are not read again.
    pub fn behind(self) -> Option<&'a Behind> {
        match self {
            Known::Rows(rows) => rows.behind.as_ref(),
            _ => None,
        }
    }

    pub fn samples(self) -> &'a [Sample] {
        match self {
            Known::Rows(rows) => &rows.samples,
            _ => &[],
        }
    }

    pub fn blocks(self) -> &'a [HashBlock] {
        match self {
            Known::Rows(rows) => &rows.blocks,
            _ => &[],
        }
    }
}

/// Where a row's cursor stands, seen from the highest value taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// Among the rows that are known only by their number.
    Counted,
    Behind,
    InOverlap,
    AtCursor,
    Beyond,
}

pub(super) struct Row<'a> {
    /// Its cursor, as the server prints it.
    pub value: &'a str,
    /// The same for just the rows whose cursors are equal, however those print.
    pub group: u64,
    pub place: Place,
    pub is_in_next_overlap: bool,
    pub fingerprint: Fingerprint,
    /// Its fingerprint from the columns that the source had at the last load.
    pub as_remembered: Fingerprint,
    /// `None` if the source keeps no hashes of its older rows.
    pub server_hash: Option<RowHash>,
    /// Whether it is an older row that the load's hashes lack. Only a rebuild asks that of single rows.
    pub is_unknown: bool,
}

/// Why a delta could lose rows, or count some twice.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Anomaly {
    /// So many more rows than before lie at or behind this value, where none is read again.
    RowsBehind { value: String, count: u64 },
    /// A row with this value has gone and another has come, as in an update.
    Changed { value: String },
    /// All remembered rows are gone, or the samples are replaced, and so many rows lie where none is read
    /// again. They may be new ones, since a reload can start the cursor anew.
    Restarted { count: u64 },
    /// The samples are replaced, but most remembered rows are as they were, and must not be taken again.
    /// `can_go_on` says that a delta would count none of the others twice.
    OlderReplaced { can_go_on: bool },
    /// Some rows that lie where none is read again are not as they were taken.
    OlderChanged(UnknownRows),
    /// This column has gone, without which no row can be compared with those taken.
    LostColumn(String),
    /// The load knows only how many rows it has taken, and this is not how many there are now.
    OtherCount { now: u64 },
}

impl Anomaly {
    /// Whether the table's older rows may be others than the load has taken.
    pub fn doubts_older_rows(&self) -> bool {
        matches!(
            self,
            Anomaly::Restarted { .. } | Anomaly::OlderReplaced { .. }
        )
    }
}

/// The rows that have one value of the cursor.
struct Group {
    id: u64,
    value: String,
    hash: u64,
    rows: usize,
    is_in_overlap: bool,
}

/// Takes the rows in the order of their cursor.
pub(super) struct Sieve<'a> {
    known: Known<'a>,
    repeats: Repeats,
    writers: Vec<String>,
    file_nodes: Vec<u32>,
    sampler: Sampler<'a>,
    /// Whether one of the writers was at work during the last load already.
    has_old_writer: bool,
    /// How often each remembered row has yet to be met. A table may have equal rows.
    unmet: HashMap<Fingerprint, u64>,
    /// Under its hash, each value that the last load had passed and that has a new row now.
    late_values: HashMap<u64, String>,
    /// How many remembered rows are still there.
    met_rows: usize,
    /// How many rows it remembers at least.
    remembered_rows: usize,
    /// The rows to remember, and their groups.
    latest: VecDeque<Fingerprint>,
    groups: VecDeque<Group>,
    /// The server's hashes of the rows to remember, if it has sent those.
    server_hashes: VecDeque<RowHash>,
    behind: Option<Behind>,
    /// Takes the hashes of the rows up to `behind`.
    pub packer: Packer,
    unknown_older_rows: Option<UnknownRows>,
    has_rows_beyond: bool,
    is_reordered: bool,
    /// How many rows the table has among those that are known only by their number.
    counted_rows: u64,
    new_rows: u64,
    old_rows: u64,
    rows_at_cursor: u64,
}

pub(super) struct Sifted {
    pub rows: TakenRows,
    /// Whether the next load needs these `rows` even if none is new.
    pub has_learnt: bool,
    pub anomaly: Option<Anomaly>,
    /// Whether a remembered row has gone, and another has come with its value.
    pub has_changed_rows: bool,
    /// Whether a remembered row lies beyond the cursor, whose values must then have another order.
    pub is_reordered: bool,
    pub still_there: u64,
}

impl<'a> Sieve<'a> {
    pub fn new(
        known: Known<'a>,
        repeats: Repeats,
        writers: Vec<String>,
        file_nodes: Vec<u32>,
        remembered_rows: Option<usize>,
    ) -> Sieve<'a> {
        let mut unmet = HashMap::new();
        let mut has_old_writer = false;
        if let Known::Rows(rows) = known {
            for &fingerprint in rows.latest.iter().chain(&rows.gone) {
                *unmet.entry(fingerprint).or_default() += 1;
            }
            has_old_writer = writers.iter().any(|writer| rows.writers.contains(writer));
        }
        let remembered_rows = remembered_rows.unwrap_or(REMEMBERED_ROWS);
        Sieve {
            known,
            repeats,
            writers,
            file_nodes,
            sampler: Sampler::new(known.samples()),
            has_old_writer,
            unmet,
            late_values: HashMap::new(),
            met_rows: 0,
            remembered_rows,
            latest: VecDeque::new(),
            groups: VecDeque::new(),
            server_hashes: VecDeque::new(),
            behind: None,
            packer: Packer::new(remembered_rows * BLOCK_FACTOR),
            unknown_older_rows: None,
            has_rows_beyond: false,
            is_reordered: false,
            counted_rows: 0,
            new_rows: 0,
            old_rows: 0,
            rows_at_cursor: 0,
        }
    }

    /// Starts behind the rows that are not read again.
    pub fn pass_over(&mut self, survey: Survey) {
        let rows = survey.rows;
        self.unknown_older_rows = survey.unknown;
        self.counted_rows = rows;
        self.old_rows = rows;
        self.behind = self.known.behind().map(|behind| Behind {
            value: behind.value.clone(),
            rows,
        });
    }

    /// Takes one of the rows that were passed over, and were asked for only as a sample.
    pub fn take_sample(&mut self, row: &Row) {
        self.sampler.compare(row);
        self.sampler.keep_again(row);
    }

    /// Takes the next row, and gives whether the load has yet to take it.
    pub fn is_new(&mut self, row: &Row) -> Result<bool> {
        let is_new = !self.knows(row);
        if is_new {
            self.new_rows += 1;
        } else {
            self.old_rows += 1;
        }
        match row.place {
            Place::Beyond => {
                self.has_rows_beyond = true;
                self.is_reordered |= self.unmet.contains_key(&row.as_remembered);
            }
            _ if is_new => {
                let value = self.late_values.entry(row.fingerprint.cursor);
                value.or_insert_with(|| row.value.into());
            }
            Place::AtCursor => self.rows_at_cursor += 1,
            Place::Counted => {
                self.counted_rows += 1;
                self.sampler.compare(row);
                if row.is_unknown {
                    let unknown = self.unknown_older_rows.get_or_insert_with(|| UnknownRows {
                        count: 0,
                        example: row.value.into(),
                    });
                    unknown.count += 1;
                }
            }
            Place::InOverlap | Place::Behind => {}
        }
        self.remember(row)?;
        Ok(is_new)
    }

    fn knows(&mut self, row: &Row) -> bool {
        if row.place == Place::Beyond {
            return false;
        }
        if row.place == Place::Counted || matches!(self.known, Known::Count(_)) {
            return true;
        }
        let Some(count @ 1..) = self.unmet.get_mut(&row.as_remembered) else {
            return false;
        };
        *count -= 1;
        self.met_rows += 1;
        true
    }

    /// Whether a load that knows only the number of its rows had better take this one again.
    pub fn may_be_new(&self, row: &Row) -> bool {
        matches!(self.known, Known::Count(_))
            && self.repeats == Repeats::AreHarmless
            && row.place != Place::Behind
    }

    fn remember(&mut self, row: &Row) -> Result<()> {
        self.latest.push_back(row.fingerprint);
        self.server_hashes.extend(row.server_hash);
        match self.groups.back_mut() {
            Some(group) if group.id == row.group => group.rows += 1,
            _ => self.groups.push_back(Group {
                id: row.group,
                value: row.value.into(),
                hash: row.fingerprint.cursor,
                rows: 1,
                is_in_overlap: row.is_in_next_overlap,
            }),
        }
        let spare = self.latest.len().saturating_sub(self.rows_to_remember());
        let can_forget = |group: &mut Group| group.rows <= spare && !group.is_in_overlap;
        if let Some(group) = self.groups.pop_front_if(can_forget) {
            self.sampler
                .offer(&group.value, group.hash, self.latest.drain(..group.rows));
            if row.server_hash.is_some() {
                let hashes = self.server_hashes.drain(..group.rows);
                self.packer.add(&group.value, hashes, None)?;
            }
            let before = self.behind.as_ref().map_or(0, |behind| behind.rows);
            self.behind = Some(Behind {
                value: group.value,
                rows: before + group.rows as u64,
            });
        }
        Ok(())
    }

    /// An open transaction may bring rows with any value that was given out since it began.
    fn rows_to_remember(&self) -> usize {
        if self.has_old_writer {
            MOST_ROWS_FOR_WRITERS
        } else if self.writers.is_empty() {
            self.remembered_rows
        } else {
            MOST_ROWS_FOR_WRITERS.min(self.remembered_rows + self.new_rows as usize)
        }
    }

    /// `columns` are those of the fingerprints, and `taken` is how many rows the load had taken.
    pub fn finish(
        mut self,
        columns: Vec<String>,
        cursor_type: String,
        taken: Option<u64>,
    ) -> Result<Sifted> {
        let mut gone = self.gone_rows();
        let changed = gone
            .iter()
            .find_map(|row| self.late_values.get(&row.cursor));
        let has_changed_rows = changed.is_some();
        let anomaly = self.anomaly(changed);
        let unknown_rows = self.unknown_rows();
        let mut has_other_layout = false;
        if let Known::Rows(rows) = self.known {
            let has_dropped_field = rows.columns.iter().any(|name| !columns.contains(name));
            has_other_layout = has_dropped_field || rows.had_other_type_than(&cursor_type);
        }
        // The lower count must be kept, or it would hide as many rows that come far behind.
        let has_shrunk = self
            .known
            .behind()
            .is_some_and(|behind| self.counted_rows < behind.rows);
        let blocks = self.packer.finish()?;
        let has_first_hashes =
            !blocks.is_empty() && matches!(self.known, Known::Rows(rows) if rows.blocks.is_empty());

        if self.repeats != Repeats::CountTwice {
            gone.clear();
        }
        // A table that is being filled again may bring these back, and they must not count twice.
        gone.retain(|row| !self.late_values.contains_key(&row.cursor));
        gone.drain(..gone.len().saturating_sub(REMEMBERED_ROWS));
        Ok(Sifted {
            rows: TakenRows {
                columns,
                cursor_type: Some(cursor_type),
                count: (taken.unwrap_or(0) + unknown_rows).max(self.old_rows) + self.new_rows,
                behind: self.behind,
                latest: self.latest.into(),
                gone,
                writers: self.writers,
                samples: self.sampler.into_samples(),
                file_nodes: self.file_nodes,
                blocks,
                has_passed_changes: matches!(self.known, Known::Rows(rows) if rows.has_passed_changes),
            },
            has_learnt: has_shrunk
                || has_first_hashes
                || has_other_layout
                || matches!(self.known, Known::Count(_)),
            anomaly,
            has_changed_rows,
            is_reordered: self.is_reordered,
            still_there: self.old_rows - unknown_rows,
        })
    }

    /// `changed` is a value at which a remembered row has gone and another has come.
    fn anomaly(&self, changed: Option<&String>) -> Option<Anomaly> {
        let Known::Rows(rows) = self.known else {
            return self.other_count();
        };
        if rows.behind.is_some() {
            let has_grown = self.gained_rows() > 0;
            // If all remembered rows were only updated, they would have moved beyond the cursor.
            let are_replaced = self.met_rows == 0 && (changed.is_some() || !self.has_rows_beyond);
            let has_restarted = are_replaced && (has_grown || !rows.latest.is_empty());
            let has_new_file = !rows.file_nodes.is_empty()
                && rows
                    .file_nodes
                    .iter()
                    .all(|node| !self.file_nodes.contains(node));
            let has_other_rows = self.sampler.shows_other_rows(has_new_file);
            if has_other_rows && self.met_rows * 2 > rows.latest.len() {
                let can_go_on = changed.is_none() || self.repeats != Repeats::CountTwice;
                return Some(Anomaly::OlderReplaced { can_go_on });
            }
            if self.counted_rows > 0 && (has_restarted || has_other_rows) {
                return Some(Anomaly::Restarted {
                    count: self.counted_rows,
                });
            }
        }
        // This comes before the older rows, since going on without those would count this one twice.
        if self.repeats == Repeats::CountTwice
            && let Some(value) = changed
        {
            return Some(Anomaly::Changed {
                value: value.clone(),
            });
        }
        let gained = self.gained_rows();
        match &self.unknown_older_rows {
            Some(unknown) if unknown.count > gained => Some(Anomaly::OlderChanged(unknown.clone())),
            _ if gained > 0 => Some(Anomaly::RowsBehind {
                value: rows.behind.as_ref()?.value.clone(),
                count: gained,
            }),
            _ => None,
        }
    }

    /// How many more older rows there are than before.
    fn gained_rows(&self) -> u64 {
        let before = self.known.behind().map_or(0, |behind| behind.rows);
        self.counted_rows.saturating_sub(before)
    }

    /// How many of the older rows the load has not taken. Without hashes, only their number tells.
    fn unknown_rows(&self) -> u64 {
        match &self.unknown_older_rows {
            Some(unknown) => unknown.count,
            None => self.gained_rows(),
        }
    }

    /// The remembered rows that have not been met, the latest last.
    fn gone_rows(&mut self) -> Vec<Fingerprint> {
        let Known::Rows(rows) = self.known else {
            return Vec::new();
        };
        let mut gone = Vec::new();
        for &row in rows.gone.iter().chain(&rows.latest) {
            if let Some(count @ 1..) = self.unmet.get_mut(&row) {
                *count -= 1;
                gone.push(row);
            }
        }
        gone
    }

    /// A load that cannot take the rows at its cursor again must be sure that it has them all.
    fn other_count(&self) -> Option<Anomaly> {
        let Known::Count(expected) = self.known else {
            return None;
        };
        let now = self.old_rows;
        // With fewer rows, old ones have been purged. A single one at the cursor is the one that has set it.
        let has_grown = expected.last().is_some_and(|&most| now > most);
        let is_sure = expected.contains(&now) || (!has_grown && self.rows_at_cursor <= 1);
        (!is_sure && self.repeats != Repeats::AreHarmless).then_some(Anomaly::OtherCount { now })
    }
}
