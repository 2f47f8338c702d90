//! A last row with a label such as "All regions". That may be a record's name, so the row is a total
//! only if it holds the sum of all records, with too many digits for a coincidence.

use super::{Row, Unmarked};
use crate::source::text::judge::names_all;
use crate::source::text::totals::comparison::{is_telling, tolerance};
use crate::source::text::totals::tally::Sums;

pub(super) struct GrandTotal {
    line: u64,
    place: String,
    holds_sum: bool,
}

impl GrandTotal {
    /// `None` unless the row has such a label. `records` are those above it, and `witnesses` the places
    /// of the amounts that show a total.
    pub fn of(row: &Row, records: &Sums, witnesses: &[usize]) -> Option<GrandTotal> {
        let mut labels = row.columns_with_labels();
        if !labels.any(|column| names_all(row.bytes(column))) {
            return None;
        }
        let holds_sum = |&place: &usize| {
            row.figures[place].is_some_and(|digits| {
                let slack = tolerance(&row.rows.layout.amounts[place], records.records, digits);
                let distance = records.columns[place].total.abs_diff(digits);
                is_telling(digits) && distance <= slack.unsigned_abs()
            })
        };
        Some(GrandTotal {
            line: row.line(),
            place: row.place(),
            holds_sum: records.records > 1 && witnesses.iter().any(holds_sum),
        })
    }

    /// Must come after the other totals have been reported.
    pub fn report(self, unmarked: &mut Unmarked) {
        if self.holds_sum && !unmarked.has_line(self.line) {
            unmarked.refuse(&self.place, "the row with All holds the sum of the records");
            unmarked.lines.insert(self.line);
        }
    }
}
