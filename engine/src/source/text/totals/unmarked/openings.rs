//! An opening balance that no closing one confirms.
//!
//! No sum can show what such a row is, so its labels must. A journal posts its opening balances to
//! accounts and in documents, as it does any other amount. A statement prints one with at most its
//! day, its currency, and what all its rows have.

use rulefold_rules::value::{Heap, Spelling, Type, parse, quoted};

use super::blanks::is_blank;
use super::caption::{Caption, Side};
use super::{Row, Unmarked};
use crate::source::text::judge::{is_side, is_unit};
use crate::source::text::totals::complaints::doubtful_total;
use crate::source::text::totals::tally::is_money;

#[derive(Default)]
pub(super) struct Openings {
    found: Vec<Opening>,
    /// For each column its first cell that is not blank, and whether a later one differs.
    columns: Vec<(Vec<u8>, bool)>,
    /// The figures of the last that was found, with those of the records since.
    balance: Vec<i128>,
    records_since: u64,
    rows: u64,
}

struct Opening {
    line: u64,
    place: String,
    finding: String,
    /// The columns in which it has what may be an account or a document.
    codes: Vec<usize>,
    /// With so many codes that not all rows share, it is a posting.
    codes_of_posting: usize,
    included_by: Option<Total>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Total {
    Marked,
    /// The row only lacks a label.
    Bare,
}

impl Openings {
    /// Takes each row, with its caption if that has been read, and the kind of total that it may be.
    pub fn take(&mut self, row: &Row, caption: Option<(usize, Caption)>, total: Option<Total>) {
        self.rows += 1;
        self.note_cells(row);
        if let Some(opening) = caption.and_then(|caption| self.opening(row, caption))
            && !self.is_posting(&opening)
        {
            self.found.push(opening);
            self.balance = row.figures.iter().map(|it| it.unwrap_or(0)).collect();
            self.records_since = 0;
            return;
        }
        let Some(last) = self.found.last_mut() else {
            return;
        };
        let mut figures = row.figures.iter().zip(&self.balance);
        let holds_balance = figures.any(|(figure, &sum)| sum != 0 && *figure == Some(sum));
        if total.is_some() && holds_balance && self.records_since > 0 {
            last.included_by = last.included_by.or(total);
        } else if total != Some(Total::Marked) {
            self.records_since += 1;
            for (sum, figure) in self.balance.iter_mut().zip(row.figures) {
                *sum = sum.wrapping_add(figure.unwrap_or(0));
            }
        }
    }

    fn note_cells(&mut self, row: &Row) {
        let width = row.rows.layout.width.max(self.columns.len());
        self.columns.resize(width, Default::default());
        for (column, (first, varies)) in self.columns.iter_mut().enumerate() {
            let cell = row.bytes(column);
            if first.is_empty() {
                first.extend(cell);
            }
            *varies = *varies || (!cell.is_empty() && cell != first);
        }
    }

    fn opening(&self, row: &Row, (column, caption): (usize, Caption)) -> Option<Opening> {
        let judge = row.rows.judge();
        let layout = row.rows.layout;
        let has_gap = judge.has_gap(&row.rows.row(row.record));
        let codes_of_posting = match caption {
            Caption::Balance(Side::Opening) => 1 + usize::from(has_gap),
            Caption::Balance(Side::Either) if self.rows == 1 => 1 + usize::from(has_gap),
            Caption::PossibleBalance(Side::Opening) if has_gap => 1,
            _ => return None,
        };
        // Beside money, an integer is the number of an account or of a document.
        let has_money = layout.amounts.iter().any(is_money);
        let is_figure = |column: usize| match judge.type_at(column) {
            Some(ty) if ty.is_number() && has_money => ty.scale() != Some(0),
            Some(ty) if ty.is_number() => !layout.landmarks.labels.contains(&column),
            _ => {
                row.cell(column).contains(row.rows.cells.decimal())
                    && judge.is_number(row.cell(column))
            }
        };
        let is_code = |&other: &usize| {
            let cell = row.cell(other);
            let is_day = judge.type_at(other).is_some_and(|ty| ty.is_time()) || is_date(cell);
            let says_little = is_blank(cell.as_bytes()) || is_unit(cell) || is_side(cell) || is_day;
            other != column && !says_little && !is_figure(other)
        };
        // With a balance of zero, both readings give the same sums.
        let mut amounts = layout.amounts.iter().zip(row.figures);
        let has_amount =
            amounts.any(|(it, figure)| is_figure(it.column) && figure.unwrap_or(0) != 0);
        has_amount.then(|| Opening {
            line: row.line(),
            place: row.place(),
            finding: format!(
                "the row with {} may be a balance and no record",
                quoted(row.cell(column))
            ),
            codes: (0..layout.width).filter(is_code).collect(),
            codes_of_posting,
            included_by: None,
        })
    }

    fn is_posting(&self, opening: &Opening) -> bool {
        let own = opening.codes.iter().filter(|&&it| self.columns[it].1);
        own.count() >= opening.codes_of_posting
    }

    /// Those that are no postings, and that no marked total counts among its records. A file of
    /// nothing but balances has those for its records.
    fn balances(&self) -> impl Iterator<Item = &Opening> {
        let has_records = self.rows > self.found.len() as u64;
        self.found.iter().filter(move |it| {
            has_records && it.included_by != Some(Total::Marked) && !self.is_posting(it)
        })
    }

    pub fn has_balance(&self) -> bool {
        self.balances().next().is_some()
    }

    /// `has_read_all` is whether each row's caption has been read, so that none has been missed.
    pub fn report(&self, unmarked: &mut Unmarked, has_read_all: bool) {
        for opening in self.balances() {
            let Opening { place, finding, .. } = opening;
            // A closing balance has confirmed it.
            if !unmarked.lines.insert(opening.line) {
                continue;
            }
            let doubt = if opening.included_by.is_some() {
                "a later row that lacks a label includes it"
            } else if !has_read_all {
                "it stands in the middle of the records"
            } else {
                unmarked.refuse(place, finding);
                continue;
            };
            (unmarked.failure).get_or_insert_with(|| doubtful_total(place, finding, doubt));
        }
    }
}

/// Whether a text is a date, also one such as `03/04/24` that could be read in several ways.
fn is_date(cell: &str) -> bool {
    let parts: Vec<&str> = cell.split(['/', '.', '-']).collect();
    let is_part = |part: &&str| part.len() <= 4 && part.bytes().all(|it| it.is_ascii_digit());
    let spelling = Spelling {
        is_source: true,
        ..Spelling::DEFAULT
    };
    (parts.len() == 3 && parts[1].len() <= 2 && parts.iter().all(is_part))
        || parse(cell, Type::Date, &spelling, &mut Heap::default()).is_ok_and(|day| !day.is_null())
}
