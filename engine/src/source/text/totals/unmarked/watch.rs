//! Looks out for totals without marks between the two ends of a large file.
//!
//! A total lacks the label that changes most often from record to record, or else has its caption
//! there and lacks the next. So just those are watched, among the columns that the ends show to be
//! filled. The scan has noted whether a block has blank cells at all, and only then are its rows
//! looked at. The word All is sought as a mark is, but not in a column whose records often have it.

use std::cmp::Reverse;

use rulefold_rules::model::Totals;

use super::blanks::{Blanks, says_all};
use super::caption::{Caption, Side};
use super::{Row, Unmarked, samples};
use crate::error::{Error, Result};
use crate::source::text::grid::Record;
use crate::source::text::layout::Ending;
use crate::source::text::rows::Rows;
use crate::source::text::totals::mark::mark_of_row;
use crate::source::text::totals::search::for_each_block;
use crate::source::text::totals::sighting::may_have_all;
use crate::source::text::totals::tally::{is_money, read_figures};
use crate::source::text::{Cells, Layout};

const WATCHED_COLUMNS: usize = 2;

const ROWS_PER_BLANK: usize = 50;

/// Whether so many blanks in a sample of a column are those of records, unless the sample shows totals.
fn are_common(blanks: usize, rows: usize) -> bool {
    blanks > 1 + rows / ROWS_PER_BLANK
}

/// The column in which All is a value of the records, as it may be of a channel. `words` counts it for each
/// column among the `rows` at each end of a file. Sorting puts the totals at one end, and a `CUBE` has
/// the word in several columns.
pub(crate) fn column_with_ordinary_all(
    words: impl Iterator<Item = [usize; 2]>,
    rows: [usize; 2],
) -> Option<usize> {
    let is_common =
        |words: [usize; 2]| are_common(words[0], rows[0]) && are_common(words[1], rows[1]);
    let mut common = words.enumerate().filter(|&(_, words)| is_common(words));
    let (column, _) = common.next()?;
    common.next().is_none().then_some(column)
}

#[derive(Default)]
pub(in crate::source::text::totals) struct Watch {
    pub(super) columns: Vec<usize>,
    /// Where each label is often blank, only a row without any stands out. It lacks this one too.
    pub(super) column_of_last_resort: Option<usize>,
    /// Where the word All is a reason to go through the file.
    pub(super) columns_for_all: Vec<usize>,
}

/// What the samples show of a column.
#[derive(Clone, Default)]
struct Usage {
    blanks: usize,
    /// How many of its cells have the word All, at each end of the file.
    words: [usize; 2],
    changes: usize,
    last: Vec<u8>,
}

impl Watch {
    pub fn of(layout: &Layout, cells: &Cells) -> Watch {
        // SAP stars all the totals of a list, and the last of them checks the rest.
        let ends_with_stars =
            matches!(&layout.landmarks.ending, Ending::Marked(Some(mark)) if mark.starts_with('*'));
        if layout.amounts.is_empty() || ends_with_stars {
            return Watch::default();
        }
        // What is wrong with a sample is reported in its turn, when its block is read.
        Watch::by_samples(layout, cells).unwrap_or_else(|_| Watch::only_for_all(layout))
    }

    fn only_for_all(layout: &Layout) -> Watch {
        Watch {
            columns_for_all: (0..layout.width).collect(),
            ..Watch::default()
        }
    }

    /// Whether one of the rows gives reason to go through the whole file.
    pub fn sees_possible_total(&self, rows: &Rows) -> bool {
        if self.sees_word_all(rows) {
            return true;
        }
        if self.all_columns().next().is_none() || self.are_certainly_filled(rows) {
            return false;
        }
        let records = &rows.grid.records;
        let mut figures = vec![None; rows.layout.amounts.len()];
        for (place, &record) in records.iter().enumerate() {
            let is_blank = |&column: &usize| rows.bare(record, column).is_empty();
            if !self.all_columns().any(is_blank) {
                continue;
            }
            read_figures(rows, record, &mut figures);
            let above = place.checked_sub(1).map(|above| records[above]);
            let Some(row) = Row::new(rows, record, &figures) else {
                continue;
            };
            let has_labels_of_total = row.lacks_all_labels()
                || (self.columns.iter().any(is_blank) && may_be_subtotal(&row, above));
            if has_labels_of_total && mark_of_row(rows.layout, &rows.row(record)).is_none() {
                return true;
            }
        }
        false
    }

    fn sees_word_all(&self, rows: &Rows) -> bool {
        let is_in = |&record: &Record| {
            let mut columns = self.columns_for_all.iter();
            columns.any(|&column| says_all(rows, record, column))
        };
        !self.columns_for_all.is_empty()
            && may_have_all(rows)
            && rows.grid.records.iter().any(is_in)
    }

    fn all_columns(&self) -> impl Iterator<Item = &usize> {
        self.columns.iter().chain(&self.column_of_last_resort)
    }

    fn are_certainly_filled(&self, rows: &Rows) -> bool {
        let (Some(blank_cells), Some(first)) = (rows.grid.blank_cells, rows.grid.records.first())
        else {
            return false;
        };
        let width = first.width as usize;
        let is_filled = |&column: &usize| column + usize::from(blank_cells.last) < width;
        !blank_cells.anywhere && self.all_columns().all(is_filled)
    }

    /// Totals are skipped only in the blocks in which one is seen, so none may escape the watch.
    pub fn check_sees_all(&self, found: &Unmarked, cells: &Cells) -> Result<()> {
        let is_watched = |column: usize| self.columns.contains(&column) || !found.empty.has(column);
        let is_seen = |blanks: &Blanks| blanks.columns().any(is_watched);
        let skips = cells.settings().totals == Some(Totals::Skip);
        match &found.first_place {
            Some(place) if skips && !found.blanks.iter().all(is_seen) => {
                Err(Error::failed(format!(
                    "{place}: this row is one of several totals that lack labels, but records may have \
                 the same blank cells; drop such rows with `skip_matching`, or load them as records \
                 with `totals = \"keep\"`"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Of the columns that records fill, it watches those that change most often. It watches none for blanks in a
    /// file so small that its sample is all of it.
    fn by_samples(layout: &Layout, cells: &Cells) -> Result<Watch> {
        let samples = samples(layout)?;
        if samples.len() == 1 {
            return Ok(Watch::only_for_all(layout));
        }
        let mut usages = vec![Usage::default(); layout.width.min(Blanks::MOST_COLUMNS)];
        let mut figures = vec![None; layout.amounts.len()];
        let mut counts = [0; 2];
        let mut is_label = vec![false; layout.width];
        for (side, (start, end)) in samples.into_iter().enumerate() {
            for_each_block(layout, cells, start, end, |rows| {
                for &record in &rows.grid.records {
                    read_figures(rows, record, &mut figures);
                    let Some(row) = Row::new(rows, record, &figures) else {
                        continue;
                    };
                    counts[side] += 1;
                    row.columns_with_labels().for_each(|it| is_label[it] = true);
                    for (column, usage) in usages.iter_mut().enumerate() {
                        let cell = row.bytes(column);
                        usage.blanks += usize::from(cell.is_empty());
                        usage.words[side] += usize::from(says_all(rows, record, column));
                        usage.changes += usize::from(usage.last != cell);
                        cell.clone_into(&mut usage.last);
                    }
                }
                true
            })?;
        }
        let count = counts.iter().sum();
        let is_filled = |&column: &usize| !are_common(usages[column].blanks, count);
        let mut filled: Vec<usize> = (0..usages.len()).filter(is_filled).collect();
        let is_whole_number = |column: usize| {
            let mut amounts = layout.amounts.iter();
            amounts.any(|amount| amount.column == column && !is_money(amount))
        };
        // A whole number may be a code, or a quantity that totals have too. So it takes no label's place.
        let is_number = |column: usize| {
            let is_read = layout.fields.iter().any(|field| field.column == column);
            is_whole_number(column)
                || (!is_read && usages[column].last.iter().all(u8::is_ascii_digit))
        };
        filled.sort_by_key(|&column| Reverse(usages[column].changes));
        let (numbers, mut labels): (Vec<usize>, Vec<usize>) = filled
            .into_iter()
            .filter(|&column| is_label[column] || is_whole_number(column))
            .partition(|&column| is_number(column));
        let often_blank = (0..usages.len()).filter(|&it| is_label[it] && !is_number(it));
        let least_blank = often_blank.min_by_key(|&column| usages[column].blanks);
        let column_of_last_resort = if labels.is_empty() { least_blank } else { None };
        labels.truncate(WATCHED_COLUMNS);
        labels.extend(numbers.into_iter().take(WATCHED_COLUMNS));
        // To skip totals, each must be seen.
        let skips = cells.settings().totals == Some(Totals::Skip);
        let words = usages.iter().map(|usage| usage.words);
        let ordinary = if skips {
            None
        } else {
            column_with_ordinary_all(words, counts)
        };
        Ok(Watch {
            columns: labels,
            column_of_last_resort,
            columns_for_all: (0..layout.width)
                .filter(|&column| Some(column) != ordinary)
                .collect(),
        })
    }
}

/// False for a row whose labels show it to be a record.
fn may_be_subtotal(row: &Row, above: Option<Record>) -> bool {
    let rows = row.rows;
    let is_new = |column: usize| {
        let earlier = above.map_or(&[][..], |above| rows.bare(above, column));
        !earlier.is_empty() && earlier != row.bytes(column)
    };
    // One total is enough to refuse a file, but to skip them each must be seen.
    let skips = rows.cells.settings().totals == Some(Totals::Skip);
    skips
        || !row.columns_with_labels().any(is_new)
        || row.columns_with_labels().count() == 1
        || row.sole_caption().is_some()
        || has_opening_caption(row)
}

fn has_opening_caption(row: &Row) -> bool {
    let caption = Caption::of_row(&row.rows.row(row.record));
    matches!(caption, Some((_, Caption::Balance(Side::Opening))))
}
