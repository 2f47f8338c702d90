//! The margins of a pivot table that hold no sums. pandas labels them All, and fills them with means
//! unless it is told otherwise.
//!
//! Such a mean is that of the rows from which the table was made. It is the mean of the table's cells
//! only if each stands for as many of them, and otherwise just lies among the cells. A record named
//! All may do so too, so only an exact mean is safe to drop.

use super::blanks::says_all;
use super::subtotals::Subtotals;
use super::{Blanks, Row, Unmarked};
use crate::source::text::Layout;
use crate::source::text::judge::is_unit;
use crate::source::text::layout::{Ending, PlacedField};
use crate::source::text::totals::companions::{is_mean, is_same_float};
use crate::source::text::totals::complaints::doubtful_total;
use crate::source::text::totals::tally::Sums;

/// The rows of one sheet.
pub(super) struct Margins {
    /// Of the rows without All before the last row with it, and of those since.
    earlier: Sums,
    group: Sums,
    /// How many rows have All, and those of them that hold the mean of the records above.
    count: usize,
    means: Vec<Found>,
    /// The last with no other label, or else with the fewest units, and how many are like it.
    top: Option<Top>,
    top_count: usize,
    /// The last row, if it has All and its group's labels, and is empty where no record is.
    bare_ending: Option<Found>,
    /// The columns in which a row without All is empty.
    empty: Blanks,
    /// A closing total shows by itself whether they are records.
    ends_with_total: bool,
}

#[derive(Clone)]
struct Found {
    line: u64,
    place: String,
    blanks: Blanks,
    /// Whether each of its figures is a mean to the last place.
    is_exact: bool,
}

struct Top {
    found: Found,
    /// Its figures that show a total.
    figures: Vec<Figure>,
    labels: usize,
    is_last: bool,
    /// Whether it has no number for a label either, and is not written as a code, `ALL` or `all`.
    stands_out: bool,
}

struct Figure {
    digits: i128,
    amount: PlacedField,
    /// The place of that among the amounts.
    place: usize,
}

impl Margins {
    pub fn new(layout: &Layout) -> Margins {
        Margins {
            earlier: Sums::new(layout.amounts.len()),
            group: Sums::new(layout.amounts.len()),
            count: 0,
            means: Vec::new(),
            top_count: 0,
            bare_ending: None,
            empty: Blanks::NONE,
            top: None,
            ends_with_total: matches!(layout.landmarks.ending, Ending::Marked(Some(_))),
        }
    }

    /// `subtotals` has not taken the row yet.
    pub fn take(&mut self, row: &Row, subtotals: &Subtotals) {
        self.bare_ending = None;
        let has_word = |&column: &usize| says_all(row.rows, row.record, column);
        let Some(column) = row.blanks.columns().find(has_word) else {
            self.group.add_record(row.figures.iter().copied());
            self.empty = self.empty.with_empty_cells(row);
            if let Some(top) = &mut self.top {
                top.is_last = false;
            }
            return;
        };
        let found = Found {
            line: row.line(),
            place: row.place(),
            blanks: row.blanks,
            is_exact: false,
        };
        let figure_at = |&place: &usize| {
            Some(Figure {
                digits: row.figures[place]?,
                amount: row.rows.layout.amounts[place],
                place,
            })
        };
        let witnesses = subtotals.witnesses.iter();
        let figures: Vec<Figure> = witnesses.filter_map(figure_at).collect();
        let group = self.end_group();
        let rows_above = self.earlier.records + self.count as u64;
        self.count += 1;

        // pandas writes the numbers of its rows into a column of their own.
        let is_row_number = |column: usize| column == 0 && row.cell(0).parse() == Ok(rows_above);
        let is_kept = |column: usize| subtotals.repeats_label(row, column);
        let has_labels_of_group = row
            .columns_with_labels()
            .all(|column| is_row_number(column) || is_kept(column));
        if !has_labels_of_group || figures.is_empty() {
            return;
        }
        self.means
            .extend(found.as_mean(&figures, &[&group, &self.earlier]));
        if group.records > 1 && !self.empty.include(Blanks::NONE.with_empty_cells(row)) {
            self.bare_ending = Some(found.clone());
        }
        let is_slight = |column: usize| is_row_number(column) || is_unit(row.cell(column));
        let labels = row.columns_with_labels().count();
        let fewest = self.top.as_ref().map_or(usize::MAX, |top| top.labels);
        if labels > fewest || !row.columns_with_labels().all(is_slight) {
            return;
        }
        self.top_count = if labels < fewest {
            1
        } else {
            self.top_count + 1
        };
        self.top = Some(Top {
            found,
            figures,
            labels,
            is_last: true,
            stands_out: row.lacks_all_labels() && !matches!(row.bytes(column), b"ALL" | b"all"),
        });
    }

    /// For a sample. Its first group may be cut off.
    pub fn are_likely(&self) -> bool {
        let has_means = !self.means.is_empty() && 2 * (self.means.len() + 1) > self.count;
        has_means || self.bare_ending.is_some()
    }

    /// Gives the sums of the records since the last row with All.
    fn end_group(&mut self) -> Sums {
        let next = Sums::new(self.group.columns.len());
        let group = std::mem::replace(&mut self.group, next);
        self.earlier.add(&group);
        group
    }

    /// Must come after the totals that hold sums have been reported.
    pub fn report(mut self, unmarked: &mut Unmarked) {
        self.end_group();
        let records = &self.earlier;
        let is_open = |found: &Found| !unmarked.has_line(found.line);
        let mut means = self.means;
        means.retain(is_open);
        let top = self
            .top
            .filter(|top| self.top_count == 1 && is_open(&top.found));
        let bare_ending = self.bare_ending.filter(is_open);
        if self.ends_with_total || records.records == 0 {
            return;
        }
        if let Some(top) = &top
            && means.iter().all(|found| found.line != top.found.line)
        {
            means.extend(top.found.as_mean(&top.figures, &[records]));
        }

        let finding = "the row with All holds the mean of the records";
        let unchecked = top
            .filter(|top| top.may_be_margin(records))
            .map(|top| top.found);
        let are_most = 2 * means.len() > self.count;
        if let Some(rough) = means.iter().find(|found| are_most && !found.is_exact) {
            let failure = doubtful_total(
                &rough.place,
                finding,
                "not in each figure, or not to the last place",
            );
            unmarked.failure.get_or_insert(failure);
        } else if means.len() == self.count
            && let Some(first) = means.first()
        {
            unmarked.refuse(&first.place, finding);
            for found in means {
                unmarked.lines.insert(found.line);
                unmarked.blanks.push(found.blanks);
            }
        } else if are_most && let Some(first) = means.first() {
            let failure = doubtful_total(&first.place, finding, "other such rows do not");
            unmarked.failure.get_or_insert(failure);
        } else if let Some(found) = unchecked.or(bare_ending) {
            unmarked.failure.get_or_insert(doubtful_total(
                &found.place,
                "the row with All looks like the margin of a pivot table",
                "its figures cannot be checked, as a weighted mean cannot",
            ));
        }
    }
}

impl Found {
    /// `None` unless one of its figures is about the mean of one of these sets of records.
    fn as_mean(&self, figures: &[Figure], sets: &[&Sums]) -> Option<Found> {
        let is_exact = |records: &&Sums| {
            figures.iter().all(|figure| {
                let sum = &records.columns[figure.place];
                let mean = sum.total as f64 / sum.filled as f64;
                (mean - figure.digits as f64).abs() <= 1.0 || is_same_float(mean, figure.digits)
            })
        };
        let mut near = sets
            .iter()
            .filter(|records| holds_mean(figures, records))
            .peekable();
        near.peek()?;
        Some(Found {
            is_exact: near.any(is_exact),
            ..self.clone()
        })
    }
}

impl Top {
    /// A mean, a median or an extreme lies among the records, and a count of distinct values between
    /// them and their sum. At the end, where pandas puts it, a margin may hold anything.
    fn may_be_margin(&self, records: &Sums) -> bool {
        let is_within = |figure: &Figure| {
            let sum = &records.columns[figure.place];
            (sum.least.min(sum.total)..=sum.most.max(sum.total)).contains(&figure.digits)
        };
        self.is_last
            || holds_mean(&self.figures, records)
            || (self.stands_out && self.figures.iter().any(is_within))
    }
}

fn holds_mean(figures: &[Figure], records: &Sums) -> bool {
    let mut figures = figures.iter();
    figures.any(|it| is_mean(it.digits, &records.columns[it.place], &it.amount))
}
