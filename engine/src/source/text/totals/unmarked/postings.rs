//! What a whole file shows about its opening balances: which of its columns hold codes, and whether
//! its amounts are those of a journal.

use std::collections::HashSet;

use super::Row;
use crate::source::text::judge::is_unit;
use crate::source::text::totals::tally::is_money;

/// So many values of a column may wait for their opening balance, as they do if the newest record
/// comes first.
const MOST_UNOPENED: usize = 64;

/// So many amounts are tried as debit and credit.
const MOST_AMOUNTS: usize = u16::BITS as usize;

/// The cells of one column that are not empty.
#[derive(Default)]
pub(super) struct Values {
    first: Vec<u8>,
    pub varies: bool,
    /// Whether one of them can be no currency and no unit.
    pub has_codes: bool,
    /// Those that have an opening balance, and those that have none so far.
    opened: HashSet<Vec<u8>>,
    unopened: HashSet<Vec<u8>>,
    /// Whether one has several opening balances, or too many have none.
    is_irregular: bool,
}

impl Values {
    pub fn take(&mut self, row: &Row, column: usize, is_opening: bool) {
        let cell = row.bytes(column);
        if cell.is_empty() {
            return;
        }
        if self.first.is_empty() {
            self.first.extend(cell);
        }
        self.varies = self.varies || cell != self.first;
        self.has_codes = self.has_codes || !is_unit(row.cell(column));
        if self.is_irregular {
            return;
        }
        if is_opening {
            self.unopened.remove(cell);
            self.is_irregular = !self.opened.insert(cell.into());
        } else if !self.unopened.contains(cell) && !self.opened.contains(cell) {
            self.unopened.insert(cell.into());
            self.is_irregular = self.unopened.len() > MOST_UNOPENED;
        }
    }

    /// Whether each has just one opening balance, as the accounts of a statement do.
    pub fn are_each_opened(&self) -> bool {
        !self.is_irregular && self.unopened.is_empty()
    }
}

/// The file's amounts of money.
#[derive(Default)]
pub(super) struct Money {
    sums: [i128; MOST_AMOUNTS],
    /// For each amount, a bit for each that some record fills together with it, and for itself.
    beside: [u16; MOST_AMOUNTS],
    /// A bit for each amount that some row fills.
    filled: u16,
}

impl Money {
    pub fn take(&mut self, row: &Row, is_opening: bool) {
        let amounts = row.rows.layout.amounts.iter().zip(row.figures);
        let money = amounts.filter(|(amount, _)| is_money(amount));
        let mut filled = 0;
        for (place, (_, figure)) in money.take(MOST_AMOUNTS).enumerate() {
            let digits = figure.unwrap_or(0);
            self.sums[place] = self.sums[place].wrapping_add(digits);
            filled |= u16::from(digits != 0) << place;
        }
        self.filled |= filled;
        // A statement may print its opening balance in a column of its own.
        if !is_opening {
            for place in places_in(filled) {
                self.beside[place] |= filled;
            }
        }
    }

    pub fn is_present(&self) -> bool {
        self.filled != 0
    }

    /// Whether an amount adds up to zero, or the debits to the credits.
    pub fn balances(&self) -> bool {
        let size = |place: usize| self.sums[place].unsigned_abs();
        let agree = |(one, other): (usize, usize)| size(one) == size(other);
        places_in(self.filled).any(|place| size(place) == 0) || self.exclusive_pairs().any(agree)
    }

    pub fn has_debit_and_credit(&self) -> bool {
        let is_used = |place: usize| self.beside[place] != 0;
        (self.exclusive_pairs()).any(|(one, other)| is_used(one) && is_used(other))
    }

    /// The pairs of amounts of which no record has both.
    fn exclusive_pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        places_in(self.filled).flat_map(move |one| {
            let others = places_in(self.filled & !self.beside[one]);
            others
                .filter(move |&other| other > one)
                .map(move |other| (one, other))
        })
    }
}

fn places_in(bits: u16) -> impl Iterator<Item = usize> {
    (0..MOST_AMOUNTS).filter(move |&place| bits >> place & 1 == 1)
}
