//! Divides an input among tasks.
//!
//! Small files are grouped, and a large one is cut by bytes. A task that starts in the middle of a
//! text file guesses that its first record starts after the first line end, and does not know that
//! record's line number. The guess is wrong only inside a quoted value, and the number matters only
//! if a message or a rule names it. The driver checks both from the reports, and runs the few tasks
//! again for which it mattered.

use rulefold_rules::model::{Delimited, Format, Source, Totals};

use super::protocol::{GatherReport, InputSplit};
use crate::error::Result;
use crate::request::transform::Output;
use crate::source::text::{Position, Stretch, needs_copy};
use crate::source::{SourceFile, Supplier};
use crate::table::Table;

/// A task reads at least one block, and about this many at most.
const MOST_BLOCKS: u64 = 256;

/// A store's file holds about so many times as many rows as a text file of its size.
const PACKING: u64 = 4;

/// Makes the splits for a cluster of a certain size.
pub(super) struct Splitter {
    pub block_bytes: u64,
    /// How many tasks the cluster runs at once.
    pub slots: usize,
}

impl Splitter {
    /// How many bytes each task should take, so that every slot gets as many tasks.
    fn split_bytes(&self, total: u64) -> u64 {
        let least_tasks = total.div_ceil(self.block_bytes * MOST_BLOCKS).max(1);
        let tasks = least_tasks.next_multiple_of(self.slots as u64);
        total.div_ceil(tasks).max(self.block_bytes)
    }

    pub fn of_files(&self, source: &Source, files: &[SourceFile]) -> Result<Vec<InputSplit>> {
        let size = self.split_bytes(files.iter().map(|file| file.stamp.size).sum());
        let mut splits = Splits::new(size);
        for (number, file) in files.iter().enumerate() {
            let format = file.format(source.format)?;
            if file.stamp.size > size && can_cut(file, format, &source.delimited)? {
                splits.add_cut(number, file.stamp.size, format);
            } else {
                splits.add_whole(number, file.stamp.size);
            }
        }
        Ok(splits.splits)
    }

    pub fn of_store(&self, table: &Table) -> Vec<InputSplit> {
        let sizes = table.state.files.iter().map(|file| file.size * PACKING);
        let mut splits = Splits::new(self.split_bytes(sizes.clone().sum()));
        for (number, bytes) in sizes.enumerate() {
            splits.add_whole(number, bytes);
        }
        splits.splits
    }
}

/// Text that must be unpacked or decoded can be read only from its start, and so can text whose
/// totals are checked against the records above them.
fn can_cut(file: &SourceFile, format: Format, settings: &Delimited) -> Result<bool> {
    if format == Format::Parquet {
        // It may be read from a copy as text, to drop some of its rows.
        let drops_rows =
            settings.totals == Some(Totals::Skip) || !settings.skip_matching.is_empty();
        return Ok(!drops_rows || matches!(file.supplier, Supplier::Frame { .. }));
    }
    Ok(settings.totals != Some(Totals::Skip) && !needs_copy(file, format, settings)?)
}

/// Splits of about `size` bytes, while files are added in their order.
struct Splits {
    size: u64,
    splits: Vec<InputSplit>,
    /// How many more bytes the last split can take.
    room: u64,
}

impl Splits {
    fn new(size: u64) -> Splits {
        Splits {
            size,
            splits: Vec::new(),
            room: 0,
        }
    }

    /// Adds a file to the last split, or to a new one if that is full.
    fn add_whole(&mut self, file: usize, bytes: u64) {
        match self.splits.last_mut() {
            Some(last) if self.room > 0 => last.files.end = file + 1,
            _ => {
                self.splits.push(InputSplit {
                    files: file..file + 1,
                    stretch: None,
                });
                self.room = self.size;
            }
        }
        self.room = self.room.saturating_sub(bytes);
    }

    /// Cuts a file into stretches of equal size, each of which is a split of its own.
    fn add_cut(&mut self, file: usize, bytes: u64, format: Format) {
        let count = bytes.div_ceil(self.size);
        let step = bytes.div_ceil(count);
        for start in (0..bytes).step_by(step as usize) {
            // Parquet has no lines to count, and a row group says itself where it starts.
            let is_known = start == 0 || format == Format::Parquet;
            let stretch = Stretch {
                bytes: start..bytes.min(start + step),
                start: is_known.then_some(Position::BEFORE_FILE),
            };
            self.splits.push(InputSplit {
                files: file..file + 1,
                stretch: Some(stretch),
            });
        }
        self.room = 0;
    }
}

/// Gives the tasks that must run again, and tells their splits where they really start.
/// `reads_lines` is whether the rules or the merge use line numbers.
pub(super) fn correct_starts<'a>(
    splits: &mut [InputSplit],
    reports: impl Iterator<Item = &'a GatherReport>,
    reads_lines: bool,
) -> Vec<usize> {
    let mut again = Vec::new();
    // Where the next stretch of the file starts, if the tasks so far have told.
    let mut next_start = None;
    for (task, (split, report)) in splits.iter_mut().zip(reports).enumerate() {
        let output = match report {
            GatherReport::Done { output, .. } if output.abort.is_none() => Some(&**output),
            _ => None,
        };
        if let Some(stretch) = &mut split.stretch {
            if stretch.bytes.start == 0 {
                next_start = Some(Position::BEFORE_FILE);
            }
            // After a task that failed for want of its own start, the next one's is not known yet.
            let Some(start) = next_start else { continue };
            let has_started_right = match output {
                Some(output) => has_started_at(output, start, reads_lines),
                None => stretch.start == Some(start),
            };
            next_start = output.map(|output| end_of(output, start));
            if !has_started_right {
                stretch.start = Some(start);
                again.push(task);
            }
        }
        // This failure is real, so the request fails whatever the later tasks have found.
        if output.is_none() && again.is_empty() {
            break;
        }
    }
    again
}

/// Whether a task's output is what it would be if the task had known that it starts at `start`.
fn has_started_at(output: &Output, start: Position, reads_lines: bool) -> bool {
    let Some(crossing) = output.crossing else {
        return true;
    };
    let lines_matter = reads_lines || output.names_lines();
    crossing.from.byte == start.byte && (crossing.from.line == start.line || !lines_matter)
}

/// Where a task that really starts at `start` ends. It has counted its lines from its own guess.
fn end_of(output: &Output, start: Position) -> Position {
    let Some(crossing) = output.crossing else {
        return start;
    };
    Position {
        byte: crossing.to.byte,
        line: start.line + crossing.to.line - crossing.from.line,
    }
}
