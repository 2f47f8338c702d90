//! A few of the older rows, which are otherwise only counted.
//!
//! After a reload that starts the cursor anew, the table may have as many older rows as before, and
//! some of the latest may come back as they were. So a load also remembers the rows at a few older
//! values, and asks for those again. The values with the lowest hashes are spread over the whole table,
//! and stay the same from night to night.

use std::collections::{BTreeMap, BTreeSet};

use super::sieve::Row;
use crate::table::{Fingerprint, Sample};

/// The rows at so many values are remembered.
const MOST_SAMPLES: usize = 100;

/// A value with more rows than this is no sample, since they would be read on each run.
const MOST_ROWS: usize = 20;

/// Fewer replaced samples than this are ordinary updates, however few samples there are.
const FEWEST_REPLACED: usize = 5;

pub(super) struct Sampler<'a> {
    /// Those of the last load, under the hashes of their values.
    earlier: BTreeMap<u64, &'a Sample>,
    /// Which of those the table still has, and at which it has a row that is not known.
    met: BTreeSet<u64>,
    replaced: BTreeSet<u64>,
    /// Those for the next load.
    kept: BTreeMap<u64, Sample>,
}

impl<'a> Sampler<'a> {
    pub fn new(earlier: &'a [Sample]) -> Sampler<'a> {
        let keyed = |sample: &'a Sample| Some((sample.rows.first()?.cursor, sample));
        Sampler {
            earlier: earlier.iter().filter_map(keyed).collect(),
            met: BTreeSet::new(),
            replaced: BTreeSet::new(),
            kept: BTreeMap::new(),
        }
    }

    /// Takes one of the older rows.
    pub fn compare(&mut self, row: &Row) {
        let hash = row.fingerprint.cursor;
        if let Some(sample) = self.earlier.get(&hash) {
            self.met.insert(hash);
            if !sample.rows.contains(&row.as_remembered) {
                self.replaced.insert(hash);
            }
        }
    }

    /// Keeps a row that was asked for as a sample.
    pub fn keep_again(&mut self, row: &Row) {
        let sample = self
            .kept
            .entry(row.fingerprint.cursor)
            .or_insert_with(|| Sample {
                value: row.value.into(),
                rows: Vec::new(),
            });
        sample.rows.push(row.fingerprint);
    }

    /// Takes the rows of a value that is about to be forgotten.
    pub fn offer(
        &mut self,
        value: &str,
        hash: u64,
        rows: impl ExactSizeIterator<Item = Fingerprint>,
    ) {
        let is_low = self.kept.len() < MOST_SAMPLES
            || self
                .kept
                .last_key_value()
                .is_some_and(|(&highest, _)| hash < highest);
        if is_low && rows.len() <= MOST_ROWS {
            let value = value.into();
            let rows = rows.collect();
            self.kept.insert(hash, Sample { value, rows });
            if self.kept.len() > MOST_SAMPLES {
                self.kept.pop_last();
            }
        }
    }

    /// Whether the older rows are others than before: more than half of them, or a tenth in a table
    /// that has a new file. That alone proves nothing, since `VACUUM FULL` makes one as `TRUNCATE` does.
    pub fn shows_other_rows(&self, has_new_file: bool) -> bool {
        let replaced = self.replaced.len();
        let one_in = if has_new_file { 10 } else { 2 };
        replaced >= FEWEST_REPLACED && replaced * one_in > self.met.len()
    }

    pub fn into_samples(self) -> Vec<Sample> {
        let samples = self.kept.into_values();
        samples
            .filter(|sample| sample.rows.len() <= MOST_ROWS)
            .collect()
    }
}
