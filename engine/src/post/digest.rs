//! Tells whether two runs of a load's rules would post the same rows, without posting either.

use std::collections::BTreeSet;

use rayon::prelude::*;
use rulefold_rules::data::{Batch, Budget, Validity};
use rulefold_rules::model::Kind;
use rulefold_rules::value::calendar::{FIRST_DAY, LAST_DAY};

use super::origin_of;
use super::validity::day_or;
use crate::error::Result;
use crate::merge::{MergeLayout, SystemColumn, fold};
use crate::rows::{Digest, DigestColumn, Runs, sort};

/// What the order of a load's records means, beyond which one overwrites another.
#[derive(Clone, Copy)]
pub(crate) struct OrderOfResults {
    /// Whether that of a staging store's rows is a difference.
    pub counts: bool,
    /// Whether the records of a key apply in the order of their first days, as with `history`.
    pub goes_by_day: bool,
}

pub(crate) fn digest_of_results(
    runs: &Runs,
    layout: &MergeLayout,
    order: OrderOfResults,
    budget: &Budget,
) -> Result<Digest> {
    let places = (0..layout.schema.fields.len()).chain(layout.column(SystemColumn::Mode));
    let column_at = |place: usize| DigestColumn {
        place,
        is_text: layout.is_text(place),
    };
    let columns: Vec<DigestColumn> = places.map(column_at).collect();
    if layout.schema.kind == Kind::Staging {
        return of_staged_rows(runs, layout, &columns, order.counts);
    }
    let all = runs.whole();
    let ranges = runs.rows() / runs.range_rows(layout.width(), budget) + 1;
    let splitters = runs.splitters(&all, &layout.key, ranges);
    let of_range = |range: usize| -> Result<Digest> {
        let slices = runs.between(&all, &layout.key, &splitters, range)?;
        let gathered = runs.gather(&slices, layout.width())?;
        let mut rows = gathered.rows;
        let sorted = sort(&rows, &layout.key);
        if let Some(validity) = layout.schema.validity {
            let to = if order.goes_by_day { None } else { validity.to };
            let mut ranks = vec![0; rows.rows];
            for of_key in sorted.keys() {
                for group in with_common_days(&rows, of_key, Validity { to, ..validity }) {
                    for (rank, row) in (0..).zip(group) {
                        ranks[row as usize] = rank;
                    }
                }
            }
            return Ok(Digest::of(&rows, &columns, |row| ranks[row]));
        }
        let origin = |row: u32| origin_of(runs, gathered.runs[row as usize]);
        match fold(&mut rows, &sorted, layout, origin) {
            Ok(_) => Ok(Digest::of(&rows, &columns, |_| 0)),
            // Posting names the sum that is too large.
            Err(_) => Ok(Digest::default()),
        }
    };
    (0..=splitters.rows).into_par_iter().map(of_range).sum()
}

fn of_staged_rows(
    runs: &Runs,
    layout: &MergeLayout,
    columns: &[DigestColumn],
    counts_order: bool,
) -> Result<Digest> {
    let mut digest = Digest::default();
    for batch in runs.batches(runs.whole(), 0..layout.width()) {
        let (_, rows) = batch?;
        let first = digest.rows;
        let rank_of = |row: usize| if counts_order { first + row as u64 } else { 0 };
        digest.add(Digest::of(&rows, columns, rank_of));
    }
    Ok(digest)
}

/// A key's records in groups whose intervals overlap. Only within a group does their order count. A record
/// without a last day ends where the next one starts.
fn with_common_days(
    rows: &Batch,
    of_key: impl Iterator<Item = u32>,
    validity: Validity,
) -> Vec<BTreeSet<u32>> {
    let day_in =
        |column: usize, row: u32, if_open| day_or(rows.columns[column][row as usize], if_open);
    let mut by_first_day: Vec<u32> = of_key.collect();
    by_first_day.sort_by_key(|&row| day_in(validity.from, row, FIRST_DAY));
    let mut groups: Vec<BTreeSet<u32>> = Vec::new();
    let mut reached = FIRST_DAY;
    for row in by_first_day {
        let first = day_in(validity.from, row, FIRST_DAY);
        match groups.last_mut() {
            Some(group) if first <= reached => _ = group.insert(row),
            _ => groups.push(BTreeSet::from([row])),
        }
        reached = reached.max(validity.to.map_or(first, |to| day_in(to, row, LAST_DAY)));
    }
    groups
}
