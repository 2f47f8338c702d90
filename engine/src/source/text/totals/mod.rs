//! Rows of totals, which would double every sum if they were loaded.
//!
//! A total has a `mark`, and holds the sum of the records since the top or since an earlier total.
//! Each thread makes a `tally` of its block: the sums between the marked rows. A `ledger` takes the
//! tallies in their order, and decides which marked rows are totals. It makes a `comparison` of
//! each with the sums, beside which a total may hold `companions` such as averages, and words its
//! `complaints`.
//!
//! With `totals = "skip"`, the stream does that in passing. Without the setting nothing is added up
//! until the `sighting` of a mark. Then a `search` goes through the file once, to refuse it if it
//! has a total.
//!
//! Totals that are `unmarked`, and a statement's balances, are found in a pass of their own.

mod companions;
mod comparison;
mod complaints;
mod hints;
mod ledger;
mod mark;
mod search;
mod sighting;
mod tally;
mod unmarked;

pub(crate) use complaints::{HasTotals, WrongTotal};
pub(crate) use hints::Hints;
pub(super) use ledger::{Ledger, Purpose};
pub(super) use mark::{Strength, mark_of_row};
pub(crate) use mark::{is_clear_total_mark, is_total_mark};
pub(crate) use search::has_marked_total;
pub(super) use search::{Searches, has_bare_subtotals, refuse_totals, unmarked};
pub(super) use sighting::has_mark;
pub(crate) use sighting::{confirmed_hints, find_part_of_mark};
pub(super) use tally::tally;
pub(super) use unmarked::Unmarked;
pub(crate) use unmarked::{
    column_with_ordinary_all, excerpt_hints_at_totals, has_balance_caption, has_caption,
};
