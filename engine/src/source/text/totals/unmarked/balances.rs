//! The opening and closing balances of a statement, which differ by the sum of the records between.
//!
//! Either may come first, since some banks list the newest record first. The sum is that of one
//! column, or the difference of two, as of credits and debits.

use std::rc::Rc;

use super::caption::Side;
use super::{Captioned, Row, Unmarked};
use crate::source::text::totals::complaints::wrong_total;
use crate::source::text::totals::tally::{Sums, places};

/// A balance is compared with so many before it.
const MOST_EARLIER: usize = 4;

/// Only so many columns are tried, since each pair of them is.
const MOST_COLUMNS: usize = 12;

pub(super) struct Balances {
    found: Vec<Balance>,
    /// The sums at the top of the sheet, and the place in `found` of its first balance.
    top: Rc<Sums>,
    first_of_sheet: usize,
    /// The first two that agree, as their places in `found`. One alone holds the sum from the top.
    first_match: Option<(usize, usize)>,
    has_records: bool,
}

struct Balance {
    line: u64,
    place: String,
    description: String,
    side: Side,
    /// Whether it has a mark of totals too, as "Saldo" is, so that the ledger will check it.
    has_mark: bool,
    figures: Vec<Figure>,
    running: Rc<Sums>,
    is_matched: bool,
    /// Whether it holds the sum of all records above it.
    is_sum: bool,
    /// Whether the next row is no record, or there is none.
    ends_records: bool,
    /// Whether it is a record unless it agrees with a balance of the other side.
    may_be_record: bool,
}

/// An amount without its sign.
#[derive(Clone, Copy, PartialEq)]
struct Size {
    digits: u128,
    places: u8,
}

#[derive(Clone, Copy)]
struct Figure {
    column: usize,
    digits: i128,
    places: u8,
}

impl Figure {
    fn with(self, digits: i128) -> Size {
        Size {
            digits: digits.unsigned_abs(),
            places: self.places,
        }
    }
}

impl Balance {
    fn new(row: &Row, description: String, side: Side, running: Rc<Sums>) -> Balance {
        Balance {
            line: row.line(),
            place: row.place(),
            description,
            side,
            has_mark: false,
            figures: figures_of(row, |column| row.figures[column]),
            running,
            is_matched: false,
            is_sum: false,
            ends_records: false,
            may_be_record: false,
        }
    }
}

impl Balances {
    pub fn new(running: &Rc<Sums>) -> Balances {
        Balances {
            found: Vec::new(),
            top: running.clone(),
            first_of_sheet: 0,
            first_match: None,
            has_records: false,
        }
    }

    pub fn start_sheet(&mut self, running: &Rc<Sums>) {
        self.top = running.clone();
        self.first_of_sheet = self.found.len();
    }

    /// Must be called before each balance, and at the end of each sheet.
    pub fn end_records(&mut self, running: &Sums) {
        let own = self.found.len().saturating_sub(1);
        let Some(last) = self.found.last_mut() else {
            return;
        };
        last.ends_records |= last.running.records == running.records;
        if last.ends_records && last.is_sum {
            last.is_matched = true;
            self.first_match.get_or_insert((own, own));
        }
    }

    pub fn take(&mut self, captioned: Captioned, side: Side, has_mark: bool, running: &Rc<Sums>) {
        self.end_records(running);
        let Captioned {
            row,
            description,
            is_bare,
        } = captioned;
        let figures = figures_of(row, |column| row.figures[column]);
        let own = self.found.len();
        let mut partner = self.partner(row, side, false, running);
        let is_sum_from_top = || {
            let movements = movements(row, &self.top, running);
            let is_sum = |it: &Figure| it.digits != 0 && movements.contains(&it.with(it.digits));
            running.records > self.top.records + 1 && figures.iter().any(is_sum)
        };
        let may_close = matches!(side, Side::Closing | Side::Either) && !has_mark;
        let is_sum = partner.is_none() && may_close && is_sum_from_top();
        if is_sum && is_bare {
            partner = Some(own);
        }
        self.has_records |= running.records > 0;
        let balance = Balance {
            has_mark,
            is_sum,
            ..Balance::new(row, description, side, running.clone())
        };
        self.add(balance, partner);
    }

    /// Takes a row that is added up as a record for now.
    pub fn take_possible(&mut self, captioned: Captioned, side: Side, running: &Sums) {
        let Captioned {
            row, description, ..
        } = captioned;
        let partner = self.partner(row, side, true, running);
        let mut after = running.clone();
        after.add_record(row.figures.iter().copied());
        let balance = Balance {
            may_be_record: true,
            ..Balance::new(row, description, side, Rc::new(after))
        };
        self.add(balance, partner);
    }

    /// The earlier balance from which the records lead to this row, as its place in `found`.
    fn partner(&self, row: &Row, side: Side, may_be_record: bool, running: &Sums) -> Option<usize> {
        let figures = figures_of(row, |column| row.figures[column]);
        let own = self.found.len();
        let earliest = self.first_of_sheet.max(own.saturating_sub(MOST_EARLIER));
        (earliest..own).rev().find(|&earlier| {
            let earlier = &self.found[earlier];
            let is_in_doubt = may_be_record || earlier.may_be_record;
            if earlier.side == Side::ClosingOrName || (is_in_doubt && earlier.side == side) {
                return false;
            }
            let mut movements = movements(row, &earlier.running, running);
            // A journal's postings add up to zero, and two of them may have one amount.
            if is_in_doubt || (side == Side::Opening && earlier.side == Side::Opening) {
                movements.retain(|size| size.digits != 0);
            }
            differences(&earlier.figures, &figures).any(|size| movements.contains(&size))
        })
    }

    fn add(&mut self, balance: Balance, partner: Option<usize>) {
        let own = self.found.len();
        self.found.push(balance);
        if let Some(partner) = partner {
            self.found[own].is_matched = true;
            self.found[partner].is_matched = true;
            self.first_match.get_or_insert((partner, own));
        }
    }

    pub fn report(self, unmarked: &mut Unmarked) {
        if let Some((first, second)) = self.first_match {
            let [first, second] = [&self.found[first], &self.found[second]];
            let finding = if first.line == second.line {
                format!(
                    "{} holds the sum of the records above it",
                    first.description
                )
            } else {
                format!(
                    "{} and {} are balances, which differ by the sum of the records between them",
                    first.description, second.description
                )
            };
            unmarked.refuse(&first.place, &finding);
        }
        let matched = self.found.iter().filter(|it| it.is_matched);
        unmarked.lines.extend(matched.map(|it| it.line));

        // A file of nothing but balances has those for its records.
        if self.has_records
            && let Some(wrong) = self.first_wrong()
        {
            let complaint = format!(
                "{} is a balance that the records do not lead to",
                wrong.description
            );
            unmarked.failure = Some(wrong_total(&wrong.place, &complaint));
        }
    }

    /// The first row that is plainly meant as a balance, and agrees with no other.
    fn first_wrong(&self) -> Option<&Balance> {
        let certain = self.found.iter().filter(|it| !it.may_be_record);
        let has_opening = certain.clone().any(|it| it.side == Side::Opening);
        let mut follows_opening = false;
        for balance in certain.filter(|it| !it.is_matched) {
            let is_among_balances = self.first_match.is_some() && !balance.has_mark;
            let is_plain = match balance.side {
                Side::Closing => has_opening || is_among_balances || balance.ends_records,
                Side::Opening => is_among_balances,
                Side::Either => is_among_balances || follows_opening,
                Side::ClosingOrName => follows_opening,
            };
            if is_plain {
                return Some(balance);
            }
            follows_opening |= balance.side == Side::Opening;
        }
        None
    }
}

fn figures_of(row: &Row, digits_in: impl Fn(usize) -> Option<i128>) -> Vec<Figure> {
    let amounts = row.rows.layout.amounts.iter().enumerate();
    let figures = amounts.filter_map(|(column, amount)| {
        Some(Figure {
            column,
            digits: digits_in(column)?,
            places: places(amount),
        })
    });
    let mut figures: Vec<Figure> = figures.collect();
    // Beside money, an integer is the number of an account or of the statement.
    if row.rows.layout.amounts.iter().any(|it| places(it) > 0) {
        figures.retain(|it| it.places > 0);
    }
    figures.truncate(MOST_COLUMNS);
    figures
}

/// By how much the records between two places may have moved a balance.
fn movements(row: &Row, from: &Sums, to: &Sums) -> Vec<Size> {
    let is_filled = |column: usize| to.columns[column].filled > from.columns[column].filled;
    let sums = figures_of(row, |column| {
        is_filled(column).then(|| to.sum_since(from, column))
    });
    let mut sizes = Vec::new();
    for (place, sum) in sums.iter().enumerate() {
        sizes.push(sum.with(sum.digits));
        let others = sums[..place].iter().filter(|it| it.places == sum.places);
        sizes.extend(others.map(|other| sum.with(sum.digits.wrapping_sub(other.digits))));
    }
    sizes
}

/// By how much two balances may differ. In another column, the same digits may have the other sign.
fn differences<'a>(first: &'a [Figure], second: &'a [Figure]) -> impl Iterator<Item = Size> + 'a {
    let pairs = first
        .iter()
        .flat_map(move |one| second.iter().map(move |other| (one, other)));
    pairs
        .filter(|(one, other)| one.places == other.places)
        .flat_map(|(one, other)| {
            let difference = one.with(one.digits.wrapping_sub(other.digits));
            let across = one.with(one.digits.wrapping_add(other.digits));
            [
                Some(difference),
                (one.column != other.column).then_some(across),
            ]
        })
        .flatten()
}
