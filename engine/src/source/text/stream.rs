//! Reads text files in blocks, on every thread at once.
//!
//! # The idea
//!
//! A file is divided into blocks at fixed offsets, and a block holds the records that start in it.
//! But where its first record starts cannot be seen from the block itself, since a line end may lie
//! inside a quoted value. Only the block before it knows. Waiting for that block would leave all
//! threads but one idle, so each thread guesses that the first line of its block starts a record,
//! and splits the block at once.
//!
//! # Why it is right
//!
//! No guess is believed. The threads then pass through an [`OrderedMutex`] in the order of their
//! blocks. There each learns where the block before it really ended, and on which line. If that is
//! where it guessed, its split stands. If not, it splits the block again from there. Either way it
//! leaves its own end for the next. The first block starts after the header, so by induction every
//! block starts at a record. An error that a guess meets is dropped, and counts only if the split
//! from the true start meets it too.
//!
//! # Why it is fast
//!
//! A guess is wrong only if a block starts inside a quoted value with a line end, and fails only if
//! its last record runs on far beyond it. Otherwise the ordered part is a comparison and two
//! additions. Reading, hashing, splitting, checking UTF-8 and parsing all happen outside it, on one
//! thread, while the block is in that thread's cache.

use std::ops::Range;
use std::sync::Mutex;

use rulefold_rules::model::Totals;

use super::block::{Block, Cut, OVERLAP_BYTES};
use super::layout::Ending;
use super::rows::Rows;
use super::sieve::sift;
use super::totals::{
    Ledger, Purpose, Unmarked, has_bare_subtotals, has_mark, refuse_totals, tally, unmarked,
};
use super::{Cells, Crossing, Layout, Position, Stretch};
use crate::error::{Error, Result};
use crate::rows::Visit;
use crate::runtime::{OrderedMutex, locked};
use crate::source::Fingerprint;
use crate::source::currency_signs::SignsMet;

/// An offset beyond every block. A block that is told to start there reads nothing.
const BEYOND_ALL_BLOCKS: u64 = u64::MAX;

/// One pass over the blocks of some text files, which are numbered through.
pub(crate) struct TextStream<'a> {
    cells: &'a Cells<'a>,
    blocks: Vec<Extent<'a>>,
    /// Where the first block's records start, if that is known.
    start: Option<Position>,
    /// How far the blocks have come that have had their turn. It is `None` before the first.
    crossing: OrderedMutex<Option<Crossing>>,
    /// Where totals are skipped, blocks take a second turn at the ledger of their file.
    ledger: OrderedMutex<Option<Ledger<'a>>>,
    /// The hash of each block, unless the caller has chosen their size.
    hashes: Option<Mutex<Vec<u128>>>,
}

/// Where a block lies.
struct Extent<'a> {
    layout: &'a Layout,
    bytes: Range<u64>,
}

impl Extent<'_> {
    /// The block's records are those that start before this offset.
    fn end_of_records(&self) -> u64 {
        self.bytes.end.min(self.layout.data.end)
    }
}

/// What a thread has made of its block before its turn.
struct Guess {
    /// The first line that starts in the block or its overlap.
    start: u64,
    /// The records from there on, if there are any and they could be split.
    cut: Option<Cut>,
}

/// A block's records, once it is certain where they start.
struct Settled {
    cut: Cut,
    first_line: u64,
}

impl<'a> TextStream<'a> {
    /// The layouts must be in the order of their numbers. `block_bytes` overrides the usual size.
    pub fn new(
        layouts: impl Iterator<Item = &'a Layout>,
        cells: &'a Cells,
        block_bytes: Option<u64>,
        stretch: &Stretch,
    ) -> TextStream<'a> {
        let mut blocks = Vec::new();
        for layout in layouts {
            let size = layout.content.size;
            let step = block_bytes.unwrap_or(layout.block_bytes());
            let first = stretch.bytes.start.next_multiple_of(step);
            for start in (first..size.min(stretch.bytes.end)).step_by(step as usize) {
                let bytes = start..size.min(start + step);
                blocks.push(Extent { layout, bytes });
            }
        }
        let hashes = match block_bytes {
            None => Some(Mutex::new(vec![0; blocks.len()])),
            Some(_) => None,
        };
        TextStream {
            cells,
            blocks,
            start: stretch.start,
            crossing: OrderedMutex::new(None),
            ledger: OrderedMutex::new(None),
            hashes,
        }
    }

    /// Fails as reading a layout would for its totals.
    pub fn check_totals(layout: &Layout, cells: &Cells) -> Result<()> {
        let stream = TextStream::new([layout].into_iter(), cells, None, &Stretch::ALL);
        let mut read = stream.reader();
        let mut blocks = stream.blocks_of(layout);
        blocks.try_for_each(|block| read(block, &SignsMet::default(), &mut |_| Ok(())))
    }

    /// The numbers of a file's blocks, in all its sheets.
    pub fn blocks_of(&self, layout: &Layout) -> Range<usize> {
        let blocks_before_file = |number: usize| {
            self.blocks
                .partition_point(|block| block.layout.number < number)
        };
        blocks_before_file(layout.number)..blocks_before_file(layout.number + 1)
    }

    pub fn size_of(&self, block: usize) -> u64 {
        let bytes = &self.blocks[block].bytes;
        bytes.end - bytes.start
    }

    /// Reads blocks by their numbers for one thread, with buffers that it keeps. Every block must
    /// be read by some thread, or be closed, since the later ones wait for it.
    pub fn reader(&self) -> impl FnMut(usize, &SignsMet, Visit) -> Result<()> {
        let mut block = Block::default();
        move |number, signs, visit| self.read(number, &mut block, signs, visit)
    }

    /// Tells the threads of all later blocks to stop waiting.
    pub fn close_after(&self, block: usize) {
        self.crossing.close_after(block);
        self.ledger.close_after(block);
    }

    /// `None` if no block has been read.
    pub fn into_crossing(self) -> Option<Crossing> {
        self.crossing.into_inner()
    }

    /// The hashes of a file's chunks once it has been read, if its blocks were those chunks.
    pub fn chunks(&self, layout: &Layout) -> Option<Vec<u128>> {
        if layout.content.is_copy() || layout.block_bytes() != Fingerprint::CHUNK {
            return None;
        }
        let hashes = locked(self.hashes.as_ref()?);
        Some(hashes[self.blocks_of(layout)].to_vec())
    }

    fn read(&self, number: usize, block: &mut Block, signs: &SignsMet, visit: Visit) -> Result<()> {
        let extent = &self.blocks[number];
        let Extent { layout, bytes } = extent;
        // The byte before the block tells whether a line starts right at its start.
        let with_overlap = bytes.start.saturating_sub(1)..bytes.end + OVERLAP_BYTES;
        block.fill(layout, with_overlap)?;
        if let Some(hashes) = &self.hashes {
            let hash = Fingerprint::of_chunk(block.part(bytes));
            locked(hashes)[number] = hash;
        }
        block.drop_footer(layout);

        let guess = guess_records(extent, block);
        let turn = self.crossing.pass(number, |crossing| {
            let crossing = crossing.get_or_insert_with(|| self.first_crossing(&guess));
            settle(extent, block, guess, &mut crossing.to)
        });
        let Some(settled) = turn.transpose()? else {
            // An earlier block has failed, or was the last that is wanted.
            return Ok(());
        };
        let mut rows = block.rows(layout, self.cells, settled.cut, settled.first_line)?;
        sift(&mut rows)?;
        let count = rows.grid.records.len();
        match self.cells.settings().totals {
            Some(Totals::Keep) => {}
            Some(Totals::Skip) => match self.totals_among(&mut rows, number)? {
                Some(totals) => rows.grid.drop_records(&totals),
                None => return Ok(()),
            },
            None => {
                let ends_oddly = !matches!(layout.landmarks.ending, Ending::Record);
                let may_have_marked = (bytes.start == 0 && ends_oddly) || has_mark(&rows);
                refuse_totals(layout, self.cells, self.unmarked(&rows)?, may_have_marked)?;
            }
        }
        let dropped_totals = (count - rows.grid.records.len()) as u64;
        visit(&rows.into_package(signs, dropped_totals))
    }

    /// What the file of these rows has of totals without marks, in all its sheets.
    fn unmarked(&self, rows: &Rows) -> Result<&'a Unmarked> {
        let blocks = &self.blocks[self.blocks_of(rows.layout)];
        unmarked(blocks[0].layout, rows, || {
            let mut sheets: Vec<&Layout> = blocks.iter().map(|block| block.layout).collect();
            sheets.dedup_by(|one, other| std::ptr::eq(*one, *other));
            sheets
        })
    }

    /// The places of a block's totals, or `None` if the stream has been closed before it. Balances and
    /// statistics are dropped at once.
    fn totals_among(&self, rows: &mut Rows, number: usize) -> Result<Option<Vec<usize>>> {
        let Extent { layout, bytes } = &self.blocks[number];
        let has_bare_subtotals = has_bare_subtotals(layout, self.cells);
        let unmarked = self.unmarked(rows)?;
        if let Some(failure) = &unmarked.failure {
            return Err(failure.clone());
        }
        unmarked.drop_lines(rows);
        // Where a closing total confirms them, a row that holds no sum needs no further proof.
        let subtotals = if has_bare_subtotals {
            &[]
        } else {
            &unmarked.subtotals[..]
        };
        let entries = tally(rows, has_bare_subtotals, subtotals);
        let turn = self.ledger.pass(number, |ledger| {
            if bytes.start == 0 {
                let mut next = Ledger::new(layout, Purpose::Skip, has_bare_subtotals);
                if let Some(earlier) = ledger {
                    next.continue_from(earlier);
                }
                *ledger = Some(next);
            }
            let Some(ledger) = ledger else {
                return Err(Error::internal(
                    "totals are checked from the middle of a file",
                ));
            };
            let totals = ledger.take(&entries)?;
            if bytes.end == layout.content.size {
                ledger.finish()?;
            }
            Ok(totals)
        });
        turn.transpose()
    }

    /// A task that starts in the middle of a file has no block before its first, and must believe
    /// its guess. The driver checks that afterwards, by the crossing.
    fn first_crossing(&self, guess: &Guess) -> Crossing {
        let from = self.start.unwrap_or(Position {
            byte: guess.start,
            line: 0,
        });
        Crossing { from, to: from }
    }
}

fn guess_records(extent: &Extent, block: &mut Block) -> Guess {
    let layout = extent.layout;
    let start = if extent.bytes.start <= layout.data.start {
        layout.data.start
    } else {
        block.start_of_second_line().unwrap_or(BEYOND_ALL_BLOCKS)
    };
    let end = extent.end_of_records();
    let cut = if start < end {
        block.cut(layout, start..end).ok()
    } else {
        None
    };
    Guess { start, cut }
}

/// A block's turn. `position` is where the block before it has ended, and is moved to where this
/// one ends.
fn settle(
    extent: &Extent,
    block: &mut Block,
    guess: Guess,
    position: &mut Position,
) -> Result<Settled> {
    let layout = extent.layout;
    if extent.bytes.start == 0 {
        *position = layout.first_record();
    }
    let start = *position;
    let end = extent.end_of_records();
    // If this block fails, those after it must read nothing.
    position.byte = BEYOND_ALL_BLOCKS;
    let cut = if start.byte >= end {
        // The whole block lies in the header, in the footer, or inside one long record.
        block.cut_nothing()
    } else if guess.start == start.byte
        && let Some(cut) = guess.cut
    {
        cut
    } else {
        block.cut_for_certain(layout, start, end)?
    };
    *position = Position {
        byte: start.byte.saturating_add(cut.byte_count() as u64),
        line: start.line + block.line_count(),
    };
    Ok(Settled {
        cut,
        first_line: start.line,
    })
}
