//! Gathers the rows that a delta takes, with what a rebuild needs to find them again.
//!
//! A late row may be older than a row of its key that has been taken already. Only the load's rules
//! know the keys, so this file also copies the rows that they must look at: the [`Successors`].

use std::collections::BTreeSet;

use super::reader::{RowCopy, lines_of};
use super::sieve::{Place, Repeats, Row};
use crate::error::Result;
use crate::source::SourceFile;
use crate::table::{LateRows, Tally};

/// The rows of one read, in the order of their cursor.
pub(crate) struct NewRows {
    pub copy: SourceFile,
    /// The highest value, if it lies beyond those taken before.
    pub end: Option<String>,
    pub tally: Tally,
    /// The first rows of the copy.
    pub late: LateRows,
}

/// The table's rows from the first late one up to the cursor.
pub(crate) struct Successors {
    pub copy: SourceFile,
    /// One for each line of the copy.
    pub rows: Vec<Successor>,
    /// How many of the load's reads have ended below the first of them.
    pub ends_below: usize,
}

pub(crate) struct Successor {
    /// The hash of its cursor.
    pub cursor: u64,
    /// Its place among the late rows. `None` if it has been taken before.
    pub late: Option<usize>,
}

pub(super) struct Gatherer {
    name: String,
    repeats: Repeats,
    copy: RowCopy,
    end: Option<String>,
    tally: Tally,
    late: LateRows,
    /// The value of the first late row, and the copy that starts with that.
    first_late: Option<(String, RowCopy)>,
    successors: Vec<Successor>,
}

impl Gatherer {
    /// `name` is what messages call the rows, and `columns` are those of their fingerprints.
    pub fn new(name: &str, columns: &[String], repeats: Repeats) -> Result<Gatherer> {
        Ok(Gatherer {
            name: name.into(),
            repeats,
            copy: RowCopy::new(name)?,
            end: None,
            tally: Tally::new(columns),
            late: LateRows {
                columns: columns.into(),
                rows: Vec::new(),
            },
            first_late: None,
            successors: Vec::new(),
        })
    }

    /// Whether it must be shown the rows that are not taken too.
    pub fn needs_successors(&self) -> bool {
        self.first_late.is_some()
    }

    pub fn add(&mut self, row: &Row, line: &str, is_taken: bool) -> Result<()> {
        if is_taken {
            self.copy.write(line)?;
            self.tally.add(row.fingerprint);
        }
        if row.place == Place::Beyond {
            row.value.clone_into(self.end.get_or_insert_default());
            return Ok(());
        }
        let mut late = None;
        if is_taken {
            late = Some(self.late.rows.len());
            self.late.rows.push(row.fingerprint);
            // In a sum every row counts, and no row is newer than one at the cursor.
            let may_be_outdated =
                self.repeats != Repeats::CountTwice && row.place != Place::AtCursor;
            if may_be_outdated && self.first_late.is_none() {
                self.first_late = Some((row.value.into(), RowCopy::new(&self.name)?));
            }
        }
        if let Some((_, copy)) = &mut self.first_late {
            copy.write(line)?;
            self.successors.push(Successor {
                cursor: row.fingerprint.cursor,
                late,
            });
        }
        Ok(())
    }

    /// `ends_below` tells how many of the load's reads have ended below a value.
    pub fn finish(
        self,
        ends_below: impl FnOnce(&str) -> Result<usize>,
    ) -> Result<(NewRows, Option<Successors>)> {
        let mut successors = None;
        if let Some((value, copy)) = self.first_late
            && self.successors.iter().any(|row| row.late.is_none())
        {
            successors = Some(Successors {
                copy: copy.finish()?,
                rows: self.successors,
                ends_below: ends_below(&value)?,
            });
        }
        let new = NewRows {
            copy: self.copy.finish()?,
            end: self.end,
            tally: self.tally,
            late: self.late,
        };
        Ok((new, successors))
    }
}

impl NewRows {
    /// Moves the late rows at these places to a read of their own.
    pub fn split_off(&mut self, places: &BTreeSet<usize>) -> Result<NewRows> {
        let mut staying = RowCopy::new(&self.copy.name)?;
        let mut moved = RowCopy::new(&self.copy.name)?;
        for (place, line) in lines_of(&self.copy)?.enumerate() {
            let copy = if places.contains(&place) {
                &mut moved
            } else {
                &mut staying
            };
            copy.write(&(line? + "\n"))?;
        }
        self.copy = staying.finish()?;

        let mut tally = Tally::new(&self.late.columns);
        let mut late = LateRows {
            columns: self.late.columns.clone(),
            rows: Vec::new(),
        };
        for (place, row) in std::mem::take(&mut self.late.rows).into_iter().enumerate() {
            if places.contains(&place) {
                self.tally.remove(row);
                tally.add(row);
                late.rows.push(row);
            } else {
                self.late.rows.push(row);
            }
        }
        Ok(NewRows {
            copy: moved.finish()?,
            end: None,
            tally,
            late,
        })
    }
}
