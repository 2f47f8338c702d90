//! Whether a row holds the sums of the records from one of the ledger's starts on.

use rulefold_rules::value::decimal;

use super::companions::{Covered, is_companion};
use super::ledger::{Ledger, Purpose, Start};
use super::mark::Strength;
use super::tally::{Figure, Kind, MarkedRow, Role, places};
use crate::source::text::layout::PlacedField;

/// So many starts whose sums are about right are tried for each figure.
const MOST_TRIED: usize = 8;

/// A figure that is this large without the zeros at its end is hardly a sum by chance.
const LEAST_TELLING: u128 = 100;

/// How a row's figures compare with the sums from one start on.
#[derive(Default)]
pub(super) struct Comparison {
    /// Whether a witness other than 0 is its column's sum.
    is_witnessed: bool,
    /// Whether such a witness is the sum of several records, with too many digits for a coincidence.
    pub is_telling: bool,
    /// Whether a figure is not its column's sum.
    has_other: bool,
    /// Whether one is not an average, a balance or a count either.
    has_wrong: bool,
}

impl Ledger<'_> {
    /// The start from which the row holds the sums. The last is the likeliest.
    pub(super) fn start_of(&self, row: &MarkedRow) -> Option<usize> {
        let about_right = row.figures.iter().enumerate().flat_map(|(column, figure)| {
            let starts = figure.map(|Figure { digits, .. }| {
                let sum = self.sums.columns[column].total.wrapping_sub(digits);
                let slack = tolerance(&self.layout.amounts[column], self.sums.records, digits);
                let near = sum.saturating_sub(slack)..=sum.saturating_add(slack);
                self.starts_by_sum[column].range(near).take(MOST_TRIED)
            });
            starts.into_iter().flatten().map(|(_, &start)| start)
        });
        let mut candidates = [self.starts.len() - 1, 0].into_iter().chain(about_right);
        candidates.find(|&start| self.holds_sums(row, &self.starts[start]))
    }

    fn holds_sums(&self, row: &MarkedRow, start: &Start) -> bool {
        if row
            .figures
            .iter()
            .flatten()
            .all(|figure| figure.role == Role::Key)
        {
            return false;
        }
        let covered = self.sums.records - start.records;
        let Comparison {
            is_witnessed,
            has_other,
            has_wrong,
            ..
        } = self.compare(row, start);
        if !is_witnessed {
            // Zeros say little, but they are the total of a balanced journal or of an empty group.
            let stands_out = matches!(row.kind, Kind::Marked(_)) && !row.is_labelled;
            let is_expected = self.purpose == Purpose::Skip
                && (stands_out || row.kind == Kind::Marked(Strength::Clear));
            return !has_other && (covered > 1 || (covered == 1 && stands_out) || is_expected);
        }
        // Neighbours often have one figure in common, so the total of one record must have all.
        if covered == 1 && (row.is_labelled || row.kind == Kind::Last) {
            return !has_other;
        }
        self.purpose == Purpose::Refuse || !has_wrong
    }

    pub(super) fn compare(&self, row: &MarkedRow, start: &Start) -> Comparison {
        let covered = self.sums.records - start.records;
        let mut comparison = Comparison::default();
        for (column, figure) in row.figures.iter().enumerate() {
            let Some(Figure { digits, role }) = figure.filter(|it| it.role != Role::Key) else {
                continue;
            };
            let all = self.sums.columns[column];
            let sum = all.total.wrapping_sub(start.totals[column]);
            if sum.abs_diff(digits)
                <= tolerance(&self.layout.amounts[column], covered, digits).unsigned_abs()
            {
                let is_witness = role == Role::Witness && digits != 0;
                comparison.is_witnessed |= is_witness;
                comparison.is_telling |= is_witness && covered > 1 && is_telling(digits);
                continue;
            }
            let records = Covered {
                count: covered,
                filled: all.filled - start.filled[column],
                sum,
                all,
            };
            comparison.has_other = true;
            comparison.has_wrong |= !is_companion(&self.layout.amounts, row, column, &records);
        }
        comparison
    }
}

/// How far a total may lie from the sum of so many records because each was rounded, to cents at
/// the finest. Those errors mostly cancel, so they grow only as the root of the count.
pub(super) fn tolerance(amount: &PlacedField, records: u64, total: i128) -> i128 {
    let places = places(amount);
    let step = decimal::power(places.saturating_sub(2));
    let half_steps = match records {
        0 | 1 => records,
        _ => (records + 1).min(4 * records.isqrt()),
    };
    // Rounding does not explain more than one part in a hundred, or else one last digit.
    let most = (total / 100).abs().max(i128::from(places > 0));
    (i128::from(half_steps) * step / 2).min(most)
}

pub(super) fn is_telling(digits: i128) -> bool {
    let mut digits = digits.unsigned_abs();
    while digits >= LEAST_TELLING && digits.is_multiple_of(10) {
        digits /= 10;
    }
    digits >= LEAST_TELLING
}
