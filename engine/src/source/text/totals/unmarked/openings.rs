//! An opening balance that no closing one confirms.
//!
//! No sum can show what such a row is, so its labels must. A journal posts its opening balances to
//! accounts and in documents, as it does any other amount. A statement prints one with at most its
//! day, its currency, and what all its rows have. Only such a row may be dropped, and what lies
//! between the two is refused.

use rulefold_rules::value::{Heap, Spelling, Type, parse, quoted};

use super::caption::{Caption, Side};
use super::postings::{Money, Values};
use super::{EDGE_ROWS, Row, Unmarked};
use crate::source::text::judge::is_side;
use crate::source::text::totals::complaints::doubtful_total;
use crate::source::text::totals::tally::is_money;

#[derive(Default)]
pub(super) struct Openings {
    found: Vec<Opening>,
    columns: Vec<Values>,
    money: Money,
    /// The figures of the last that was found, with those of the records since.
    balance: Vec<i128>,
    records_since: u64,
    rows: u64,
    /// How many rows came before this sheet.
    top_of_sheet: u64,
}

struct Opening {
    line: u64,
    place: String,
    finding: String,
    /// The columns in which it has what may be an account or a document.
    codes: Vec<usize>,
    wording: Wording,
    has_gap: bool,
    /// How many rows had come with it, and before its sheet.
    row: u64,
    top_of_sheet: u64,
    included_by: Option<Total>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wording {
    Plain,
    /// "Balance" is a product too.
    MayBeName,
    /// As in "Opening Balance Equity".
    HasFurtherWords,
}

enum Verdict {
    Record,
    Balance,
    Doubtful(&'static str),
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
        let opening = caption.and_then(|caption| self.opening(row, caption));
        if total != Some(Total::Marked) {
            // An account that starts at zero has its opening balance too.
            let opens = matches!(caption, Some((_, Caption::Balance(Side::Opening))));
            self.note_cells(row, opens || opening.is_some());
        }
        if let Some(opening) = opening {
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

    pub fn start_sheet(&mut self) {
        self.top_of_sheet = self.rows;
    }

    fn note_cells(&mut self, row: &Row, is_opening: bool) {
        let width = row.rows.layout.width.max(self.columns.len());
        self.columns.resize_with(width, Values::default);
        for (column, values) in self.columns.iter_mut().enumerate() {
            values.take(row, column, is_opening);
        }
        self.money.take(row, is_opening);
    }

    fn opening(&self, row: &Row, (column, caption): (usize, Caption)) -> Option<Opening> {
        let judge = row.rows.judge();
        let layout = row.rows.layout;
        let has_gap = judge.has_gap(&row.rows.row(row.record));
        let is_first = self.rows == 1;
        let may_be_name = || row.cell(column).to_lowercase().starts_with("balance");
        let wording = match caption {
            Caption::Balance(Side::Opening) => Wording::Plain,
            Caption::Balance(Side::Either) if is_first && may_be_name() => Wording::MayBeName,
            Caption::Balance(Side::Either) if is_first => Wording::Plain,
            Caption::PossibleBalance(Side::Opening) if has_gap => Wording::HasFurtherWords,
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
            let says_little = row.is_blank(other) || is_side(cell) || is_day;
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
            wording,
            has_gap,
            row: self.rows,
            top_of_sheet: self.top_of_sheet,
            included_by: None,
        })
    }

    fn verdict(&self, opening: &Opening) -> Verdict {
        // A file of nothing but balances has those for its records.
        let has_records = self.rows > self.found.len() as u64;
        if !has_records || opening.included_by == Some(Total::Marked) {
            return Verdict::Record;
        }
        let columns = opening.codes.iter().filter_map(|&it| self.columns.get(it));
        let varying: Vec<&Values> = columns.filter(|it| it.varies).collect();
        let codes = varying.iter().filter(|it| it.has_codes).count();
        let balances = self.money.balances();
        let is_plain = opening.wording == Wording::Plain;

        if balances && (!varying.is_empty() || !is_plain) {
            return Verdict::Record;
        }
        if opening.wording == Wording::HasFurtherWords && (codes > 0 || !self.is_at_edge(opening)) {
            return Verdict::Record;
        }
        let may_be_statement = self.money.is_present() && !self.money.has_debit_and_credit();
        if (may_be_statement || opening.has_gap) && varying.iter().any(|it| it.are_each_opened()) {
            return Verdict::Doubtful("it may be a posting, since each account has its own");
        }
        if opening.included_by.is_some() && codes <= usize::from(opening.has_gap) {
            return Verdict::Doubtful("a later row that lacks a label includes it");
        }
        if codes > 0 {
            Verdict::Record
        } else if !varying.is_empty() {
            Verdict::Doubtful("what looks like its unit may be an account")
        } else if !is_plain {
            Verdict::Doubtful("that may be a record's text, and no closing balance confirms it")
        } else if balances {
            Verdict::Doubtful("the amounts balance with it, as those of a journal do")
        } else {
            Verdict::Balance
        }
    }

    fn is_at_edge(&self, opening: &Opening) -> bool {
        let edge = EDGE_ROWS as u64;
        opening.row - opening.top_of_sheet <= edge || self.rows - opening.row < edge
    }

    /// Whether some row has had the caption of an opening balance, be it a posting or not.
    pub fn has_any(&self) -> bool {
        !self.found.is_empty()
    }

    pub fn may_have_balance(&self) -> bool {
        let mut verdicts = self.found.iter().map(|it| self.verdict(it));
        verdicts.any(|it| !matches!(it, Verdict::Record))
    }

    /// `has_read_all` is whether each row's caption has been read, so that none has been missed.
    pub fn report(&self, unmarked: &mut Unmarked, has_read_all: bool) {
        let mut sheet_of_last = None;
        for opening in &self.found {
            let Opening { place, finding, .. } = opening;
            // A closing balance has confirmed it.
            if unmarked.lines.contains(&opening.line) {
                continue;
            }
            let is_second = sheet_of_last == Some(opening.top_of_sheet);
            let doubt = match self.verdict(opening) {
                Verdict::Record => continue,
                Verdict::Doubtful(doubt) => doubt,
                Verdict::Balance if !has_read_all => "it stands in the middle of the records",
                Verdict::Balance if is_second => "there are several, and no closing balances",
                Verdict::Balance => {
                    sheet_of_last = Some(opening.top_of_sheet);
                    unmarked.lines.insert(opening.line);
                    unmarked.refuse(place, finding);
                    continue;
                }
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
