//! The hashes of the older rows that a load has taken from a database, in blocks by their cursor.
//!
//! A block's file has eight bytes for each row, in the order of the hashes. It is read only when the
//! block's checksum has changed. While few of its rows have left the table, it is not written again,
//! and the block lists those rows.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cursor::RowsFile;
use super::{Table, Transaction};
use crate::error::{Error, Result};
use crate::runtime::SpillFile;

/// A file is written anew once one in so many of its rows has left.
const LEFT_ONE_IN: u64 = 32;

/// The server's hash of a row.
pub(crate) type RowHash = i64;

/// The rows above the end of the block before it, up to its own end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HashBlock {
    /// A value of the cursor.
    pub end: String,
    /// Of the rows that have not left.
    checksum: Checksum,
    /// The places in the file of the rows that have left the table, in rising order.
    left: Vec<usize>,
    file: Option<RowsFile>,
    /// In a plan, what that file will hold.
    #[serde(skip)]
    unwritten: Option<Spilled>,
}

/// Of some rows, in whatever order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Checksum {
    rows: u64,
    sum: i64,
}

/// Some bytes in a temporary file.
#[derive(Clone)]
struct Spilled {
    file: Arc<SpillFile>,
    place: Range<u64>,
}

/// How the rows that the table has in a block's range differ from the block's.
pub(crate) enum Difference {
    /// It has no other rows, and this block stands for them with the same file.
    NoneOrFewLeft(HashBlock),
    /// It has no other rows, but too many of the file's have left.
    ManyLeft,
    /// It has rows with these hashes, which the block lacks.
    Unknown(Vec<RowHash>),
}

impl HashBlock {
    /// The hashes wait in `spill` until the request commits.
    pub fn new(end: String, mut hashes: Vec<RowHash>, spill: &Arc<SpillFile>) -> Result<HashBlock> {
        hashes.sort_unstable();
        let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_be_bytes()).collect();
        Ok(HashBlock {
            end,
            checksum: Checksum::of(&hashes),
            left: Vec::new(),
            file: None,
            unwritten: Some(Spilled {
                file: Arc::clone(spill),
                place: spill.append(&bytes)?,
            }),
        })
    }

    /// `now` are the hashes of the rows in its range, and `table` is the one that has its file.
    pub fn difference_from(&self, now: &mut [RowHash], table: &Table) -> Result<Difference> {
        let checksum = Checksum::of(now);
        if checksum == self.checksum {
            return Ok(Difference::NoneOrFewLeft(self.clone()));
        }
        now.sort_unstable();
        let mut unmatched = now.iter().copied().peekable();
        let mut left = self.left.clone();
        let mut unknown = Vec::new();
        for (place, hash) in self.present_rows(table)? {
            while let Some(lower) = unmatched.next_if(|&other| other < hash) {
                unknown.push(lower);
            }
            if unmatched.next_if_eq(&hash).is_none() {
                left.push(place);
            }
        }
        left.sort_unstable();
        unknown.extend(unmatched);

        if !unknown.is_empty() {
            return Ok(Difference::Unknown(unknown));
        }
        if left.len() as u64 * LEFT_ONE_IN > checksum.rows {
            return Ok(Difference::ManyLeft);
        }
        Ok(Difference::NoneOrFewLeft(HashBlock {
            checksum,
            left,
            ..self.clone()
        }))
    }

    /// The rows that have not left, each as its place in the file and its hash, in the order of both.
    pub fn present_rows(&self, table: &Table) -> Result<Vec<(usize, RowHash)>> {
        let Some(file) = &self.file else {
            return Err(Error::internal("a stored block of hashes has no file"));
        };
        let bytes = file.read_bytes(table, "run --rebuild --keep-missing")?;
        let rows = hashes_in(&bytes).into_iter().enumerate();
        let is_present = |(place, _): &(usize, RowHash)| self.left.binary_search(place).is_err();
        Ok(rows.filter(is_present).collect())
    }

    /// Writes the file of a new block.
    pub(super) fn write(&mut self, transaction: &Transaction) -> Result<()> {
        if let Some(spilled) = self.unwritten.take() {
            let bytes = spilled.file.read(spilled.place)?;
            self.file = Some(RowsFile::write_bytes(&bytes, "bin", transaction)?);
        }
        Ok(())
    }

    /// Relative to the table's folder. `None` until it is written.
    pub(super) fn path(&self) -> Option<&String> {
        self.file.as_ref().map(|file| &file.path)
    }
}

/// Reads hashes as a block's file has them, which is also how the server sends them.
pub(crate) fn hashes_in(bytes: &[u8]) -> Vec<RowHash> {
    let (hashes, _) = bytes.as_chunks();
    hashes.iter().copied().map(RowHash::from_be_bytes).collect()
}

impl Checksum {
    fn of(hashes: &[RowHash]) -> Checksum {
        Checksum {
            rows: hashes.len() as u64,
            sum: hashes.iter().copied().fold(0, i64::wrapping_add),
        }
    }
}

impl PartialEq for Spilled {
    fn eq(&self, other: &Spilled) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.place == other.place
    }
}

impl fmt::Debug for Spilled {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.place.fmt(formatter)
    }
}
