//! Tells whether two runs of a load's rules would post the same rows, without posting either.

use rayon::prelude::*;
use rulefold_rules::data::{Batch, Budget, Validity};
use rulefold_rules::model::Kind;
use rulefold_rules::value::calendar::{FIRST_DAY, LAST_DAY};

use super::origin_of;
use super::validity::day_or;
use crate::error::Result;
use crate::merge::{MergeLayout, SystemColumn, fold};
use crate::rows::{Digest, DigestColumn, Runs, sort};

/// `counts_order` says whether the order of a staging store's rows counts.
pub(crate) fn digest_of_results(
    runs: &Runs,
    layout: &MergeLayout,
    counts_order: bool,
    budget: &Budget,
) -> Result<Digest> {
    let places = (0..layout.schema.fields.len()).chain(layout.column(SystemColumn::Mode));
    let column_at = |place: usize| DigestColumn {
        place,
        is_text: layout.is_text(place),
    };
    let columns: Vec<DigestColumn> = places.map(column_at).collect();
    if layout.schema.kind == Kind::Staging {
        return of_staged_rows(runs, layout, &columns, counts_order);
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
            let mut ranks = vec![0; rows.rows];
            for of_key in sorted.keys() {
                if have_common_days(&rows, of_key.clone(), validity) {
                    for (rank, row) in (0..).zip(of_key) {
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

/// Records of one key whose intervals lie apart give the same rows in any order.
fn have_common_days(rows: &Batch, of_key: impl Iterator<Item = u32>, validity: Validity) -> bool {
    let interval_of = |row: u32| {
        let first = day_or(rows.columns[validity.from][row as usize], FIRST_DAY);
        let last = validity.to.map(|to| rows.columns[to][row as usize]);
        (first, last.map_or(LAST_DAY, |last| day_or(last, LAST_DAY)))
    };
    let mut intervals: Vec<(i64, i64)> = of_key.map(interval_of).collect();
    intervals.sort_unstable();
    intervals.windows(2).any(|pair| pair[0].1 >= pair[1].0)
}
