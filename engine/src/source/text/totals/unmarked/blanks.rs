//! Which of a row's cells are blank. Rows are judged together if they have the same blanks.

use super::Row;
use crate::source::text::grid::Record;
use crate::source::text::judge::is_all;
use crate::source::text::rows::Rows;
use crate::source::text::totals::tally::is_money;

/// A bit for each of a row's first 64 cells that is blank, and not one of money.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Blanks(u64);

/// "All" stands where a total has no label, so it counts as a blank.
pub(super) fn is_blank(rows: &Rows, record: Record, column: usize) -> bool {
    let cell = rows.bare(record, column);
    cell.is_empty() || (is_all(cell) && !is_lek(rows, record, column))
}

pub(super) fn says_all(rows: &Rows, record: Record, column: usize) -> bool {
    is_all(rows.bare(record, column)) && !is_lek(rows, record, column)
}

/// Among currencies `ALL` is Albania's, unless the row has the word for another label too.
fn is_lek(rows: &Rows, record: Record, column: usize) -> bool {
    let mut others = (0..rows.layout.width).filter(|&other| other != column);
    rows.bare(record, column) == b"ALL"
        && rows.layout.landmarks.currencies.contains(&column)
        && !others.any(|other| is_all(rows.bare(record, other)))
}

impl Blanks {
    pub const NONE: Blanks = Blanks(0);
    pub const ALL: Blanks = Blanks(u64::MAX);
    pub const MOST_COLUMNS: usize = u64::BITS as usize;

    pub fn of(rows: &Rows, record: Record) -> Blanks {
        let mut bits = 0;
        for column in 0..rows.layout.width.min(Blanks::MOST_COLUMNS) {
            bits |= u64::from(is_blank(rows, record, column)) << column;
        }
        for amount in &rows.layout.amounts {
            if is_money(amount) && amount.column < Blanks::MOST_COLUMNS {
                bits &= !(1 << amount.column);
            }
        }
        Blanks(bits)
    }

    pub fn has(self, column: usize) -> bool {
        column < Blanks::MOST_COLUMNS && self.0 >> column & 1 == 1
    }

    /// These, and the columns in which a row with such blanks is empty.
    pub fn with_empty_cells(self, row: &Row) -> Blanks {
        let blank = row.blanks.columns();
        let empty = blank.filter(|&column| row.bytes(column).is_empty());
        Blanks(empty.fold(self.0, |bits, column| bits | 1 << column))
    }

    pub fn columns(self) -> impl Iterator<Item = usize> {
        let end = Blanks::MOST_COLUMNS - self.0.leading_zeros() as usize;
        (0..end).filter(move |&column| self.has(column))
    }

    pub fn include(self, other: Blanks) -> bool {
        self.0 & other.0 == other.0
    }

    /// How many of these are not among the others.
    pub fn count_beyond(self, others: Blanks) -> u32 {
        (self.0 & !others.0).count_ones()
    }
}
