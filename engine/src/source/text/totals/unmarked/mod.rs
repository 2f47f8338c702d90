//! Finds the rows that are no records, although they have no mark of totals.
//!
//! These are `subtotals` that lack a label and follow their records, the `levels` of a query's
//! totals in any order, the `margins` of a pivot table, and the `balances`, `openings` and
//! `statistics` that their `caption` shows.
//! Any one of them could be a record, so the evidence of the whole file is weighed.
//!
//! That takes a pass of its own. It is made only if a sample from each end raises a suspicion, or if
//! the `watch` sees a row that may be a total while the file is read.

mod balances;
mod blanks;
mod caption;
mod evidence;
mod grand_total;
mod levels;
mod margins;
mod openings;
mod postings;
mod row;
mod statistics;
mod subtotals;
mod watch;

pub(crate) use caption::{has_balance_caption, has_caption};
pub(super) use watch::Watch;
pub(crate) use watch::column_with_ordinary_all;

use std::collections::BTreeSet;
use std::rc::Rc;

use memchr::memchr_iter;
use rulefold_rules::model::Format;
use rulefold_rules::value::quoted;

use self::balances::Balances;
use self::blanks::Blanks;
use self::caption::Caption;
use self::grand_total::GrandTotal;
use self::levels::Levels;
use self::margins::Margins;
use self::openings::{Openings, Total};
use self::row::Row;
use self::statistics::Statistics;
use self::subtotals::Subtotals;
use super::complaints::{has_totals, with_cause};
use super::mark::{Strength, mark_of_row};
use super::search::for_each_block;
use super::sighting::places_of_sightings;
use super::tally::{Sums, read_figures, unreadable_amount};
use crate::error::{Error, Result};
use crate::source::text::layout::{Ending, Style};
use crate::source::text::line_ends::next_line;
use crate::source::text::rows::Rows;
use crate::source::text::{Cells, Layout, Position};

/// The size of the sample from each end.
const SAMPLE_BYTES: u64 = 1 << 13;

/// A report's grand total and its balances are among so many of its first or last rows.
const EDGE_ROWS: usize = 8;

/// What a file has of such rows.
#[derive(Default)]
pub(in crate::source::text) struct Unmarked {
    /// The lines of the rows that are meant as totals, in rising order.
    pub subtotals: Vec<u64>,
    /// The lines of the rows that need no further check, such as its balances and statistics.
    lines: BTreeSet<u64>,
    /// The blanks that its totals have, and the place of one of them.
    blanks: Vec<Blanks>,
    first_place: Option<String>,
    /// The columns in which any row is empty. In the others a blank is the word All.
    empty: Blanks,
    /// Why it is refused, unless totals are skipped.
    pub refusal: Option<Error>,
    /// Why it is refused even then.
    pub failure: Option<Error>,
}

impl Unmarked {
    /// Goes through the sheets that are read from one workbook, or else just through the file.
    pub(super) fn find(
        sheets: &[&Layout],
        cells: &Cells,
        suspicion: Suspicion,
    ) -> Result<Unmarked> {
        let mut walk = Walk::new(sheets[0], suspicion.of_captions);
        for layout in sheets {
            walk.start_sheet(layout);
            for_each_block(
                layout,
                cells,
                layout.first_record(),
                layout.data.end,
                |rows| {
                    walk.take(rows);
                    true
                },
            )?;
        }
        Ok(walk.finish())
    }

    /// Drops the rows that need no further check.
    pub fn drop_lines(&self, rows: &mut Rows) {
        if self.lines.is_empty() {
            return;
        }
        let records = &rows.grid.records;
        let is_dropped = |&place: &usize| self.lines.contains(&rows.line_of(records[place]));
        let places: Vec<usize> = (0..records.len()).filter(is_dropped).collect();
        rows.grid.drop_records(&places);
    }
}

/// What the samples of a file give reason to look for.
#[derive(Clone, Copy, Default)]
pub(super) struct Suspicion {
    of_subtotals: bool,
    of_captions: bool,
}

impl Suspicion {
    /// The sheets are those that are read from one workbook, or else just the file.
    pub fn of(sheets: &[&Layout], cells: &Cells) -> Suspicion {
        let mut suspicion = Suspicion::default();
        for (place, layout) in sheets.iter().enumerate() {
            // Parquet is copied only where rows may have to be dropped.
            suspicion.of_subtotals |= layout.format == Format::Parquet;
            // What is wrong with a sample is reported in its turn, when its block is read.
            if !layout.amounts.is_empty() && suspicion.sample(layout, cells, place > 0).is_err() {
                suspicion.of_subtotals = true;
            }
        }
        suspicion
    }

    pub fn is_raised(self) -> bool {
        self.of_subtotals || self.of_captions
    }

    /// `continues` is whether a total could reach back beyond the layout's first row.
    fn sample(&mut self, layout: &Layout, cells: &Cells, continues: bool) -> Result<()> {
        let samples = samples(layout)?;
        let is_cut_off = continues || samples.len() > 1;
        for (start, end) in samples {
            let is_tail = end == layout.data.end;
            let mut walk = Walk::new(layout, false);
            walk.margins.push(Margins::new(layout));
            for_each_block(layout, cells, start, end, |rows| {
                walk.take(rows);
                let mut closing = rows.grid.records.iter().rev().take(EDGE_ROWS);
                self.of_captions |= is_tail && closing.any(|&it| has_caption(&rows.row(it)));
                true
            })?;
            walk.subtotals.close_heading(&walk.running);
            self.of_captions |= walk.openings.may_have_balance();
            self.of_subtotals |= walk.subtotals.are_likely()
                || walk.margins.iter().any(Margins::are_likely)
                || (is_tail && walk.grand_total.is_some())
                || walk.levels.show_totals()
                || (is_cut_off && walk.levels.has_top_at_edge(EDGE_ROWS as u64))
                || (is_cut_off && is_tail && walk.subtotals.may_close_earlier_rows(EDGE_ROWS));
        }
        Ok(())
    }
}

/// Whether a file must be gone through for totals, by a copy of some of its rows. Those are its
/// first and last, and between them some that lack one of these `columns`, each after the row above.
/// In the `columns_for_all`, that word is a hint.
pub(crate) fn excerpt_hints_at_totals(
    excerpt: &Layout,
    cells: &Cells,
    columns: Vec<usize>,
    columns_for_all: Vec<usize>,
) -> Result<bool> {
    let mut suspicion = Suspicion::default();
    suspicion.sample(excerpt, cells, true)?;
    let mut has_hint =
        suspicion.is_raised() || matches!(excerpt.landmarks.ending, Ending::Marked(_));
    let watch = Watch {
        columns,
        column_of_last_resort: None,
        columns_for_all,
    };
    for_each_block(
        excerpt,
        cells,
        excerpt.first_record(),
        excerpt.data.end,
        |rows| {
            let mut records = rows.grid.records.iter();
            has_hint |= watch.sees_possible_total(rows)
                || records.any(|&record| is_marked_total(rows, &rows.row(record)));
            !has_hint
        },
    )?;
    Ok(has_hint)
}

/// Whether a row has a mark that is not just part of a record's name.
fn is_marked_total(rows: &Rows, cells: &[&str]) -> bool {
    let mark = mark_of_row(rows.layout, cells);
    mark.is_some_and(|mark| mark.strength == Strength::Clear || rows.judge().has_gap(cells))
}

/// Where the samples of a file start and end. A small file is one sample.
fn samples(layout: &Layout) -> Result<Vec<(Position, u64)>> {
    let data = &layout.data;
    let head = layout.first_record();
    if data.end.saturating_sub(data.start) <= 2 * SAMPLE_BYTES {
        return Ok(vec![(head, data.end)]);
    }
    let tail = Position {
        byte: start_of_tail(layout)?,
        ..head
    };
    Ok(vec![(head, data.start + SAMPLE_BYTES), (tail, data.end)])
}

/// The first record that starts in the file's last bytes. It has an even number of quotes after it.
fn start_of_tail(layout: &Layout) -> Result<u64> {
    let offset = layout.data.end - SAMPLE_BYTES;
    let bytes = layout.content.read(offset..layout.data.end)?;
    let has_quoting = layout.has_quoting && matches!(layout.style, Style::Delimited(_));
    let quotes_in = |bytes: &[u8]| memchr_iter(b'"', bytes).count();
    let first = next_line(&bytes, 0).unwrap_or(bytes.len());
    let mut start = first;
    let mut quotes = quotes_in(&bytes[start..]);
    while has_quoting && quotes % 2 == 1 {
        let next = next_line(&bytes, start).unwrap_or(bytes.len());
        quotes -= quotes_in(&bytes[start..next]);
        start = next;
    }
    // A lone quote may also be a character, as in `3/4" pipe`.
    let is_found = start - first < bytes.len() / 2;
    Ok(offset + if is_found { start } else { first } as u64)
}

/// A row that calls itself a balance or a statistic.
struct Captioned<'a> {
    row: &'a Row<'a>,
    description: String,
    /// Whether it lacks a label, and has none of its own but the caption.
    is_bare: bool,
}

/// Shows each row to those who weigh the evidence.
struct Walk {
    reads_captions: bool,
    /// Of the records so far, without the rows that have turned out to be none.
    running: Rc<Sums>,
    /// How many rows of the sheet have been taken.
    rows: usize,
    /// What is wrong with the first row that has been left out for its amounts.
    unreadable: Option<String>,
    subtotals: Subtotals,
    levels: Levels,
    /// One for each sheet so far.
    margins: Vec<Margins>,
    /// The latest row, if it could be one.
    grand_total: Option<GrandTotal>,
    empty: Blanks,
    balances: Balances,
    openings: Openings,
    statistics: Statistics,
}

impl Walk {
    fn new(layout: &Layout, reads_captions: bool) -> Walk {
        let running = Rc::new(Sums::new(layout.amounts.len()));
        Walk {
            reads_captions,
            subtotals: Subtotals::new(layout, &running),
            rows: 0,
            unreadable: None,
            levels: Levels::default(),
            margins: Vec::new(),
            grand_total: None,
            empty: Blanks::NONE,
            balances: Balances::new(&running),
            openings: Openings::default(),
            statistics: Statistics::new(layout),
            running,
        }
    }

    fn start_sheet(&mut self, layout: &Layout) {
        self.rows = 0;
        self.subtotals.close_heading(&self.running);
        self.balances.end_records(&self.running);
        // A sheet may lack an optional column, and then cannot continue the sums of another.
        if layout.amounts.len() != self.running.columns.len() {
            self.running = Rc::new(Sums::new(layout.amounts.len()));
            self.subtotals.start_anew(&self.running);
        }
        self.subtotals.start_sheet(layout, &self.running);
        self.balances.start_sheet(&self.running);
        self.openings.start_sheet();
        self.margins.push(Margins::new(layout));
        self.statistics.start_sheet(layout);
    }

    fn take(&mut self, rows: &Rows) {
        let mut figures = vec![None; rows.layout.amounts.len()];
        let mut sightings = places_of_sightings(rows).into_iter().peekable();
        for (place, &record) in rows.grid.records.iter().enumerate() {
            let may_have_mark = sightings.next_if_eq(&place).is_some();
            read_figures(rows, record, &mut figures);
            if let Some(row) = Row::new(rows, record, &figures) {
                self.take_row(&row, may_have_mark);
            } else if self.unreadable.is_none() {
                self.unreadable = unreadable_amount(rows, record);
            }
        }
    }

    fn take_row(&mut self, row: &Row, may_have_mark: bool) {
        self.rows += 1;
        self.grand_total = None;
        let lacks_label = self.subtotals.lacks_label(row);
        let may_open = lacks_label || self.rows <= EDGE_ROWS || self.openings.has_any();
        let mut cells = Vec::new();
        if may_have_mark || may_open || self.reads_captions {
            cells = row.rows.row(row.record);
        }
        let is_marked = may_have_mark && is_marked_total(row.rows, &cells);
        let caption = Caption::of_row(&cells);
        let total = if is_marked {
            Some(Total::Marked)
        } else {
            lacks_label.then_some(Total::Bare)
        };
        self.openings.take(row, caption, total);
        if self.reads_captions
            && let Some(caption) = caption
            && self.take_captioned(row, &cells, caption)
        {
            return self.subtotals.end_group(&self.running);
        }
        if is_marked {
            self.subtotals.take_marked_total(row, &self.running);
            return self.statistics.note_total();
        }
        self.empty = self.empty.with_empty_cells(row);
        self.grand_total = GrandTotal::of(row, &self.running, &self.subtotals.witnesses);
        if let Some(margins) = self.margins.last_mut() {
            margins.take(row, &self.subtotals);
        }
        self.levels.take(row, &self.subtotals.witnesses);
        if self.subtotals.take(row, &mut self.running) {
            self.statistics.note_total();
        } else if self.reads_captions {
            self.statistics.note_record(row);
        }
    }

    /// False if the row is a record in spite of its caption.
    fn take_captioned(
        &mut self,
        row: &Row,
        cells: &[&str],
        (column, caption): (usize, Caption),
    ) -> bool {
        let description = format!("the row with {}", quoted(cells[column]));
        let has_own_label = !self.subtotals.has_no_new_label_besides(row, column);
        let is_bare = !has_own_label && row.rows.judge().has_gap(cells);
        let captioned = Captioned {
            row,
            description,
            is_bare,
        };
        match caption {
            Caption::Balance(side) => {
                let has_mark = mark_of_row(row.rows.layout, cells).is_some();
                self.balances.take(captioned, side, has_mark, &self.running);
                true
            }
            Caption::PossibleBalance(side) => {
                self.balances.take_possible(captioned, side, &self.running);
                false
            }
            Caption::Statistic(kind) => {
                let follows_bare_total = self.subtotals.has_possible_total_above();
                let is_statistic =
                    !has_own_label && self.statistics.take(captioned, kind, follows_bare_total);
                if is_statistic {
                    self.subtotals.confirm_total_above();
                }
                is_statistic
            }
        }
    }

    fn finish(mut self) -> Unmarked {
        self.balances.end_records(&self.running);
        self.subtotals.close_heading(&self.running);
        let has_included_sums = self.subtotals.has_included_sums();
        let mut unmarked = Unmarked {
            empty: self.empty,
            ..Unmarked::default()
        };
        self.subtotals.report(&mut unmarked);
        if let (Some(failure), Some(cause)) = (&mut unmarked.failure, &self.unreadable) {
            *failure = with_cause(failure, cause);
        }
        if !has_included_sums {
            self.levels.report(&mut unmarked);
        }
        unmarked.subtotals.sort();
        if !has_included_sums {
            self.margins
                .into_iter()
                .for_each(|it| it.report(&mut unmarked));
        }
        if let Some(total) = self.grand_total {
            total.report(&mut unmarked);
        }
        self.balances.report(&mut unmarked);
        if self.running.records > 0 {
            self.openings.report(&mut unmarked, self.reads_captions);
        }
        self.statistics.report(&mut unmarked);
        unmarked
    }
}

impl Unmarked {
    /// Whether the row on this line has been found to be no record.
    fn has_line(&self, line: u64) -> bool {
        self.lines.contains(&line) || self.subtotals.binary_search(&line).is_ok()
    }

    /// Keeps the first reason for which the file is refused.
    fn refuse(&mut self, place: &str, finding: &str) {
        self.first_place.get_or_insert_with(|| place.into());
        self.refusal
            .get_or_insert_with(|| has_totals(place, finding));
    }
}
