//! Deals a table's rows out to the reads that took them, so that a rebuild can load each read again.
//!
//! A row belongs to the read that lists it as late, or else to the first read that has ended at its
//! value or above. The rows come in the order of their cursor, so the reads are completed one after
//! the other, and only one copy is open at a time. A read's late rows come before its turn, and wait
//! in memory.

use std::collections::{BTreeSet, HashMap};

use postgres::Statement;
use postgres::binary_copy::BinaryCopyOutRow;

use super::delta::columns_named;
use super::layout::{Compared, Layout};
use super::reader::RowCopy;
use super::sieve::Row;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::table::{Fingerprint, LateRows, Tally};

pub(crate) struct EarlierRead {
    pub end: Option<String>,
    pub late: LateRows,
}

/// What the table has of an earlier read.
#[derive(Default)]
pub(crate) struct Reread {
    /// `None` if it has no row.
    pub copy: Option<SourceFile>,
    /// Where the read ends from now on.
    pub end: Option<String>,
    pub tally: Tally,
    /// Whether some of its rows have one value, and so may have come in another order before.
    pub has_ties: bool,
    /// How many of its rows have changed or were backdated, as far as the load's hashes show.
    pub unknown_rows: u64,
    /// Whether a changed row that has gone to another read may be one of its late ones.
    pub may_have_changed_late_row: bool,
    /// Whether the load's hashes cannot show which of its rows have changed.
    pub is_unchecked: bool,
    /// Of the rows that are not unknown.
    known: Tally,
    /// Whether the table still has every row that the load has ever taken, in whichever read.
    is_table_whole: bool,
}

impl Reread {
    /// Whether it has just the rows that the read has taken. A row that has changed is not among them,
    /// since it cannot be told from one that has left, and another that was backdated to its value.
    pub fn is_as_taken(&self, taken: Tally) -> bool {
        let is_compared = !self.is_unchecked || self.tally.has_columns_of(taken);
        is_compared && self.unknown_rows == 0 && self.tally.is_like(taken)
    }

    /// Whether it has all the rows that the read has taken, and further ones.
    pub fn has_only_gained(&self, taken: Tally) -> bool {
        self.tally.rows > taken.rows && (self.known.is_like(taken) || self.is_table_whole)
    }
}

pub(super) struct Ranges<'a> {
    reads: &'a [EarlierRead],
    /// The place of the column that tells how many reads have ended below a row.
    range: usize,
    /// The numbers of the reads that have an end.
    ending: Vec<usize>,
    lists: Vec<LateList<'a>>,
    /// Under the hash of a cursor's value, the numbers of the reads that have late rows with it.
    late_values: HashMap<u64, BTreeSet<usize>>,
}

/// The late rows whose fingerprints were made of the same columns.
struct LateList<'a> {
    names: &'a [String],
    columns: Vec<Compared>,
    /// The numbers of the reads that have taken such a row, the latest last.
    reads: HashMap<Fingerprint, Vec<usize>>,
}

impl<'a> Ranges<'a> {
    pub fn new(
        reads: &'a [EarlierRead],
        range: usize,
        statement: &Statement,
        layout: &mut Layout,
    ) -> Ranges<'a> {
        let mut lists: Vec<LateList> = Vec::new();
        let mut late_values: HashMap<u64, BTreeSet<usize>> = HashMap::new();
        for (number, read) in reads
            .iter()
            .enumerate()
            .filter(|(_, read)| !read.late.rows.is_empty())
        {
            let names = read.late.columns.as_slice();
            let place = lists
                .iter()
                .position(|list| list.names == names)
                .unwrap_or(lists.len());
            if place == lists.len() {
                let Some(columns) = columns_named(statement, names) else {
                    continue;
                };
                lists.push(LateList {
                    names,
                    columns: layout.add_compared(&columns),
                    reads: HashMap::new(),
                });
            }
            for &row in &read.late.rows {
                lists[place].reads.entry(row).or_default().push(number);
                late_values.entry(row.cursor).or_default().insert(number);
            }
        }
        Ranges {
            reads,
            range,
            ending: (0..reads.len())
                .filter(|&number| reads[number].end.is_some())
                .collect(),
            lists,
            late_values,
        }
    }

    /// For one pass over the rows. `name` is what messages call them, and `columns` are those of their
    /// fingerprints.
    pub fn dealer(&'a self, name: &'a str, columns: &[String]) -> Dealer<'a> {
        let hand = |read: &EarlierRead| Hand {
            read: Reread {
                end: read.end.clone(),
                tally: Tally::new(columns),
                known: Tally::new(columns),
                ..Reread::default()
            },
            ..Hand::default()
        };
        Dealer {
            ranges: self,
            name,
            hands: self.reads.iter().map(hand).collect(),
            current: 0,
            dealt: HashMap::new(),
            last_value: None,
            buffer: Vec::new(),
        }
    }
}

/// A read while it gets its rows.
#[derive(Default)]
struct Hand {
    read: Reread,
    /// The lines that have come before its turn.
    waiting: String,
    copy: Option<RowCopy>,
    last_cursor: Option<u64>,
}

pub(super) struct Dealer<'a> {
    ranges: &'a Ranges<'a>,
    name: &'a str,
    hands: Vec<Hand>,
    /// The read in whose range the rows now lie. Those before it are complete.
    current: usize,
    /// How often each late row has been met, under the number of its list.
    dealt: HashMap<(usize, Fingerprint), usize>,
    last_value: Option<String>,
    buffer: Vec<u8>,
}

impl Dealer<'_> {
    /// Completes the reads that have ended below this row.
    pub fn move_to(&mut self, layout: &Layout, sent: &BinaryCopyOutRow, row: &Row) -> Result<()> {
        row.value
            .clone_into(self.last_value.get_or_insert_default());
        let ends_below: usize = layout.number(sent, self.ranges.range)?;
        let read = self.ranges.ending.get(ends_below).copied();
        self.complete_before(read.unwrap_or(self.hands.len()))
    }

    /// Gives the row that it has moved to back to its read.
    pub fn deal(
        &mut self,
        layout: &Layout,
        sent: &BinaryCopyOutRow,
        row: &Row,
        line: &str,
    ) -> Result<()> {
        let listed = self.read_that_lists(layout, sent, row)?;
        let number = listed.unwrap_or(self.current).max(self.current);
        if row.is_unknown
            && let Some(reads) = self.ranges.late_values.get(&row.fingerprint.cursor)
        {
            for &read in reads {
                self.hands[read].read.may_have_changed_late_row = true;
            }
        }
        let Some(hand) = self.hands.get_mut(number) else {
            return Err(Error::internal(
                "a row behind the cursor belongs to no read",
            ));
        };
        hand.read.tally.add(row.fingerprint);
        if row.is_unknown {
            hand.read.unknown_rows += 1;
        } else {
            hand.read.known.add(row.fingerprint);
        }
        hand.read.has_ties |= hand.last_cursor == Some(row.fingerprint.cursor);
        hand.last_cursor = Some(row.fingerprint.cursor);
        hand.waiting += line;
        if number == self.current {
            hand.write(self.name)?;
        }
        Ok(())
    }

    fn read_that_lists(
        &mut self,
        layout: &Layout,
        sent: &BinaryCopyOutRow,
        row: &Row,
    ) -> Result<Option<usize>> {
        for (number, list) in self.ranges.lists.iter().enumerate().rev() {
            let fingerprint = Fingerprint {
                cursor: row.fingerprint.cursor,
                fields: layout.hash(sent, &list.columns, &mut self.buffer)?,
            };
            let Some(reads) = list.reads.get(&fingerprint) else {
                continue;
            };
            // A table may have equal rows.
            let dealt = self.dealt.entry((number, fingerprint)).or_default();
            if let Some(&read) = reads.iter().nth_back(*dealt) {
                *dealt += 1;
                return Ok(Some(read));
            }
        }
        Ok(None)
    }

    fn complete_before(&mut self, read: usize) -> Result<()> {
        while self.current < read {
            let hand = &mut self.hands[self.current];
            hand.write(self.name)?;
            hand.waiting.shrink_to_fit();
            hand.read.copy = hand.copy.take().map(RowCopy::finish).transpose()?;
            self.current += 1;
        }
        Ok(())
    }

    /// Makes no read end above the table's last row, and gives that row's value. So a row whose value
    /// was far too high no longer holds the cursor once it is gone.
    pub fn end_at_last_row(&mut self) -> Option<String> {
        let mut end = self.last_value.clone();
        for hand in &mut self.hands[self.current..] {
            hand.read.end = end.take();
        }
        self.last_value.clone()
    }

    /// `is_table_whole` says that the table still has every row that the load has ever taken.
    pub fn finish(mut self, is_table_whole: bool) -> Result<Vec<Reread>> {
        self.complete_before(self.hands.len())?;
        let read_of = |hand: Hand| Reread {
            is_table_whole,
            ..hand.read
        };
        Ok(self.hands.into_iter().map(read_of).collect())
    }
}

impl Hand {
    fn write(&mut self, name: &str) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let copy = match &mut self.copy {
            Some(copy) => copy,
            None => self.copy.insert(RowCopy::new(name)?),
        };
        copy.write(&self.waiting)?;
        self.waiting.clear();
        Ok(())
    }
}
