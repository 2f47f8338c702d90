//! A short stand-in for a set of rows, by which two results are compared without keeping either.

use std::iter::Sum;

use rulefold_rules::data::Batch;
use rulefold_rules::value::Cell;
use twox_hash::XxHash3_64;

/// The sum of the rows' hashes, so it does not depend on their order or on how threads share them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Digest {
    pub rows: u64,
    sum: u64,
}

/// A column that counts for a [`Digest`].
#[derive(Clone, Copy)]
pub(crate) struct DigestColumn {
    pub place: usize,
    pub is_text: bool,
}

impl Digest {
    /// Where the order of rows matters, `rank_of` gives each its place. Otherwise it gives 0.
    pub fn of(rows: &Batch, columns: &[DigestColumn], rank_of: impl Fn(usize) -> u64) -> Digest {
        let digest_of = |row: usize| {
            let mut hash = rank_of(row);
            for column in columns {
                let cell = rows.columns[column.place][row];
                hash = if column.is_text && !cell.is_null() && cell != Cell::UNSET {
                    XxHash3_64::oneshot_with_seed(hash, rows.heap.bytes(&cell))
                } else {
                    XxHash3_64::oneshot_with_seed(hash, &cell.get().to_le_bytes())
                };
            }
            Digest { rows: 1, sum: hash }
        };
        (0..rows.rows).map(digest_of).sum()
    }

    pub fn add(&mut self, other: Digest) {
        self.rows += other.rows;
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

impl Sum for Digest {
    fn sum<I: Iterator<Item = Digest>>(parts: I) -> Digest {
        let mut whole = Digest::default();
        parts.for_each(|part| whole.add(part));
        whole
    }
}
