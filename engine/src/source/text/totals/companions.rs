//! The figures that a total may hold beside its sums: counts, balances, averages and ratios.
//!
//! Each is worked out, since a wrong sum would pass for any figure that is merely plausible.
//! Quotients are only compared here and never stored, so floats are exact enough for them.

use rulefold_rules::value::decimal;

use super::tally::{MarkedRow, Sum, places};
use crate::source::text::layout::PlacedField;

/// One column of the records that a total covers.
pub(super) struct Covered {
    pub count: u64,
    /// How many of them have an amount.
    pub filled: u64,
    pub sum: i128,
    /// Of all the file's records so far.
    pub all: Sum,
}

/// Whether the row's figure in this column, which is no sum, follows from the records in another way.
pub(super) fn is_companion(
    amounts: &[PlacedField],
    row: &MarkedRow,
    column: usize,
    records: &Covered,
) -> bool {
    let Some(digits) = row.figures[column].map(|figure| figure.digits) else {
        return true;
    };
    let one_in = |column: usize| decimal::power(places(&amounts[column]));
    let one = one_in(column);
    let all = records.all;
    let is_count = i128::from(records.count).checked_mul(one) == Some(digits);
    let is_balance = records.filled == records.count && [all.first, all.last].contains(&digits);
    if is_count || is_balance {
        return true;
    }
    if !(all.least..=all.most).contains(&digits) {
        return false;
    }

    let is_about = |quotient: f64| rounds_to(quotient, digits, one);
    let is_average_of = |count: u64| is_about(records.sum as f64 / count as f64);
    let value_in = |other: usize| Some(row.figures[other]?.digits as f64 / one_in(other) as f64);
    let other_columns = (0..amounts.len()).filter(|&other| other != column);
    let others: Vec<f64> = other_columns.filter_map(value_in).collect();
    let is_ratio = |(place, dividend): (usize, &f64)| {
        let divisors = others.iter().enumerate().filter(|(it, _)| *it != place);
        let mut ratios = divisors.map(|(_, divisor)| dividend / divisor * one as f64);
        ratios.any(|ratio| is_about(ratio) || is_about(ratio * 100.0))
    };
    is_average_of(records.filled)
        || is_average_of(records.count)
        || others.iter().enumerate().any(is_ratio)
}

/// Whether a figure is the mean of amounts that differ. Both it and they may have been rounded, by a
/// digit or to whole numbers, but rounding does not explain more than one part in two hundred.
pub(super) fn is_mean(digits: i128, sum: &Sum, amount: &PlacedField) -> bool {
    let mean = sum.total as f64 / sum.filled as f64;
    let is_close = (mean - digits as f64).abs() <= mean.abs() / 200.0;
    let one = decimal::power(places(amount));
    sum.least < digits && digits < sum.most && is_close && rounds_to(mean, digits, one)
}

/// Whether a quotient gives these digits, to the places that they show. `one` is the digits of 1.
pub(super) fn rounds_to(quotient: f64, digits: i128, one: i128) -> bool {
    let mut last_place = 1;
    while last_place < one && digits % (last_place * 10) == 0 {
        last_place *= 10;
    }
    (quotient - digits as f64).abs() < last_place as f64 || is_same_float(quotient, digits)
}

/// A writer that calculates in floats gets only so many digits right.
pub(super) fn is_same_float(quotient: f64, digits: i128) -> bool {
    (quotient - digits as f64).abs() <= quotient.abs() * 1e-12
}
