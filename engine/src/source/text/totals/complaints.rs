//! What a load says about a total that it refuses.

use rulefold_rules::value::{Cell, Heap, Type, decimal, printed, quoted};

use super::ledger::Ledger;
use super::tally::{MarkedRow, Role, places};
use crate::error::Error;

/// The detail of the error for a file that has totals, where its source does not say what to do.
pub(crate) struct HasTotals;

/// The same for a file that ends with what is plainly meant as a total, but is no sum.
pub(crate) struct WrongTotal;

pub(super) fn has_totals(place: &str, finding: &str) -> Error {
    let message = format!(
        "{place}: {finding}; set `totals = \"skip\"` to check and drop such rows, or \
         `totals = \"keep\"` to load them as records"
    );
    Error::failed(message).with_detail(HasTotals)
}

pub(super) fn wrong_total(place: &str, complaint: &str) -> Error {
    let message = format!(
        "{place}: {complaint}. Records may be missing; `skip_matching` drops the row unchecked, and \
         `totals = \"keep\"` loads it as a record"
    );
    Error::failed(message).with_detail(WrongTotal)
}

/// For rows that `totals = "skip"` cannot safely drop, because of this `doubt`.
pub(super) fn doubtful_total(place: &str, finding: &str, doubt: &str) -> Error {
    let message = format!(
        "{place}: {finding}, but {doubt}; drop such rows with \
         `skip_matching`, or load them as records with `totals = \"keep\"`"
    );
    Error::failed(message).with_detail(WrongTotal)
}

/// Adds an amount that cannot be read, which may be why the totals are in doubt.
pub(super) fn with_cause(failure: &Error, cause: &str) -> Error {
    Error::failed(format!("{failure} ({cause})")).with_detail(WrongTotal)
}

impl Ledger<'_> {
    /// Names a figure that is no sum, if possible one that cannot be an average either.
    pub(super) fn complaint(&self, row: &MarkedRow) -> String {
        let start = &self.starts[self.starts.len() - 1];
        let follows_records = start.records < self.sums.records;
        let start = if follows_records {
            start
        } else {
            &self.starts[0]
        };
        let differences = row
            .figures
            .iter()
            .enumerate()
            .filter_map(|(column, figure)| {
                let digits = figure.filter(|it| it.role != Role::Key)?.digits;
                let sum = self.sums.columns[column]
                    .total
                    .wrapping_sub(start.totals[column]);
                (sum != digits).then_some((column, digits, sum))
            });
        let description = &row.description;
        let Some((column, digits, sum)) = differences.min_by_key(|&(column, digits, _)| {
            let all = self.sums.columns[column];
            (all.least..=all.most).contains(&digits)
        }) else {
            return format!("{description} is no sum of the records above it");
        };
        let ty = Type::wide_decimal(places(&self.layout.amounts[column]));
        let shown = |digits: i128| match decimal::within_precision(digits) {
            Some(digits) => printed(ty, Cell::new(digits), &Heap::default()),
            None => "more than 38 digits".into(),
        };
        let header = &self.layout.landmarks.header;
        let under = match header.get(self.layout.amounts[column].column) {
            Some(name) if self.layout.amounts.len() > 1 => format!(" under {}", quoted(name)),
            _ => String::new(),
        };
        format!(
            "{description} has {}, but the records above it add up to {}{under}",
            shown(digits),
            shown(sum)
        )
    }

    pub(super) fn unreadable_total(&self, row: &MarkedRow, problem: &str) -> Error {
        let cause = self.cause();
        Error::failed(format!(
            "{}: {} is a total that cannot be checked: {problem}{cause}. `skip_matching` drops a row \
             unchecked",
            self.layout.place(row.line),
            row.description
        ))
    }

    /// An amount that its field would reject, which may be why a total does not add up.
    pub(super) fn cause(&self) -> String {
        match &self.sums.misfit {
            Some((line, problem)) => format!(" ({}: {problem})", self.layout.place(*line)),
            None => String::new(),
        }
    }

    pub(super) fn refusal(&self, row: &MarkedRow, is_checked: bool) -> Error {
        let finding = match &self.sums.unreadable {
            Some((line, problem)) if !is_checked => format!(
                "looks like a total, but the records cannot be added up ({}: {problem})",
                self.layout.place(*line)
            ),
            _ => "holds the sum of the records above it".into(),
        };
        let finding = format!("{} {finding}", row.description);
        has_totals(&self.layout.place(row.line), &finding)
    }
}
