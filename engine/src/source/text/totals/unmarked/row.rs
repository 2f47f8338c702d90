//! A row with its figures, as those who weigh the evidence see it.

use super::blanks::{Blanks, is_blank};
use super::caption::has_caption;
use crate::source::text::grid::Record;
use crate::source::text::judge::{is_side, is_unit};
use crate::source::text::rows::Rows;
use crate::source::text::totals::tally::is_money;

/// A row that has at least one figure.
pub(super) struct Row<'a> {
    pub rows: &'a Rows<'a>,
    pub record: Record,
    /// One for each of the layout's amounts.
    pub figures: &'a [Option<i128>],
    pub blanks: Blanks,
}

impl<'a> Row<'a> {
    pub fn new(rows: &'a Rows, record: Record, figures: &'a [Option<i128>]) -> Option<Row<'a>> {
        figures.iter().any(Option::is_some).then(|| Row {
            rows,
            record,
            figures,
            blanks: Blanks::of(rows, record),
        })
    }

    pub fn line(&self) -> u64 {
        self.rows.line_of(self.record)
    }

    pub fn place(&self) -> String {
        self.rows.layout.place(self.line())
    }

    pub fn bytes(&self, column: usize) -> &'a [u8] {
        self.rows.bare(self.record, column)
    }

    pub fn cell(&self, column: usize) -> &'a str {
        str::from_utf8(self.bytes(column)).unwrap_or_default()
    }

    /// Its cell in the column where the records have their first label.
    pub fn first_label(&self) -> Option<&'a [u8]> {
        let first = self.rows.layout.landmarks.labels.first();
        first.map(|&column| self.bytes(column))
    }

    pub fn lacks_first_label(&self) -> bool {
        let first = self.rows.layout.landmarks.labels.first();
        first.is_some_and(|&column| self.is_blank(column))
    }

    pub fn is_blank(&self, column: usize) -> bool {
        is_blank(self.rows, self.record, column)
    }

    pub fn has_unread_figure(&self, column: usize) -> bool {
        (self.rows.judge()).is_unread_figure(column, self.cell(column))
    }

    /// The columns in which it has something that is no figure.
    pub fn columns_with_labels(&self) -> impl Iterator<Item = usize> {
        let layout = self.rows.layout;
        let has_figure = |column: usize| {
            let mut amounts = layout.amounts.iter().zip(self.figures);
            amounts.any(|(amount, figure)| amount.column == column && figure.is_some())
        };
        (0..layout.width).filter(move |&column| {
            !self.is_blank(column) && !has_figure(column) && !self.has_unread_figure(column)
        })
    }

    /// A whole number in the first column is a label, and a later one may be a count.
    pub fn lacks_all_labels(&self) -> bool {
        let layout = self.rows.layout;
        let holds_money = |column: usize| {
            let mut amounts = layout.amounts.iter();
            amounts.any(|amount| amount.column == column && is_money(amount))
        };
        let may_be_count = |column: usize| {
            self.rows.judge().type_at(column).is_none() && self.cell(column).parse::<i64>().is_ok()
        };
        let first = (0..layout.width).find(|&column| !holds_money(column));
        first.is_some_and(|it| self.blanks.has(it)) && self.columns_with_labels().all(may_be_count)
    }

    /// Its one label, if that is a word such as "Revenue" and has at most units beside it.
    pub fn sole_caption(&self) -> Option<&'a str> {
        let cells = self.columns_with_labels().map(|column| self.cell(column));
        let mut labels = cells.filter(|cell| is_side(cell) || !is_unit(cell));
        let label = labels.next()?;
        // A code such as `R17` has more digits than letters, and "1. Revenue" has not.
        let letters = label.matches(char::is_alphabetic).count();
        let is_word = letters > label.matches(char::is_numeric).count() && !is_side(label);
        (is_word && labels.next().is_none() && !has_caption(&[label])).then_some(label)
    }
}
