//! Drops the rows of a block that are no records.
//!
//! Each row gets a `glance`, which costs a few instructions and passes nearly all. Only the rest is
//! looked at closely, for being `furniture`. `patterns` drops what `skip_matching` names, and
//! `stray_quotes` refuses a quoted value that has swallowed records.

mod furniture;
mod glance;
mod patterns;
mod stray_quotes;

pub(super) use furniture::{Title, is_furniture};
pub(crate) use furniture::{is_ruled, wording};
pub(super) use patterns::is_skipped;

use rulefold_rules::model::Format;

use self::glance::Glance;
use super::rows::Rows;
use crate::error::Result;

/// Leaves only records and totals in the rows.
pub(super) fn sift(rows: &mut Rows) -> Result<()> {
    // This comes first, since a line that is dropped would take along what it has swallowed.
    stray_quotes::check(rows)?;
    patterns::drop_matching(rows);
    // Programs write JSON, Parquet and the copies of queries, and put nothing between the records.
    if matches!(rows.layout.format, Format::Jsonl | Format::Parquet) {
        return Ok(());
    }

    let glance = Glance::of(rows.layout);
    if glance.passes_all(rows) {
        return Ok(());
    }
    let records = &rows.grid.records;
    let mut dropped = Vec::new();
    // Where the first cell is a margin, it says nothing.
    let first_name = rows.layout.landmarks.header.first();
    let has_margin = first_name.is_some_and(String::is_empty);
    let mut place = 0;
    loop {
        if !has_margin {
            place += glance.count_ordinary(rows, &records[place..]);
        }
        let Some(&record) = records.get(place) else {
            break;
        };
        if glance.may_be_odd(rows, record) && is_furniture(rows.judge(), &rows.row(record)) {
            dropped.push(place);
        }
        place += 1;
    }
    rows.grid.drop_records(&dropped);
    Ok(())
}
