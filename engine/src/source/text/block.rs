//! The buffers in which one thread reads a block of a file and splits it into cells.

use std::ops::Range;

use memchr::memrchr2;
use rulefold_rules::limits;

use super::encoding::not_utf8;
use super::layout::{LONGEST_RECORD, Style, too_long};
use super::line_ends::{count_lines, next_line};
use super::quick::MARGIN;
use super::quotes::{StrayQuote, split_unquoted};
use super::rows::Rows;
use super::{Cells, Grid, Irregular, Layout, Position, Scanner, scan, split_irregular};
use crate::error::{Error, Result};

/// Each time that a block's last record has not ended yet, so many times as much is read beyond it.
const OVERLAP_GROWTH: u64 = 8;

const TEXT_AFTER_QUOTE: &str = "a quote opens a value here, but the next quote is not at the \
    value's end. Close the quote, or write each quote inside a quoted value twice. If the \
    file does not quote its values, set `quote = false`";

const OPEN_QUOTE: &str =
    "this quote is never closed. If the file does not quote its values, set `quote = false`";

/// So many bytes are read beyond a block, in the hope that its last record ends in them.
pub(super) const OVERLAP_BYTES: u64 = 1 << 12;

/// Some of a file's bytes, and the cells that have been found in them.
#[derive(Default)]
pub(super) struct Block {
    /// The bytes, with at least a [`MARGIN`] on each side for the quick parsers.
    buffer: Vec<u8>,
    /// The offset in the file of the first byte after the margin.
    offset: u64,
    length: usize,
    /// Whether the bytes reach the end of the file's records. They then end with a line end.
    is_last: bool,
    grid: Grid,
    /// The plain cells with their margins, for a block that the scan has not split.
    plain: Vec<u8>,
}

/// The records that a block's grid describes.
pub(super) struct Cut {
    /// Where they lie in the block's bytes.
    bytes: Range<usize>,
    /// Whether the grid's offsets are into those bytes themselves, and not into the plain cells.
    is_in_place: bool,
}

impl Cut {
    pub fn byte_count(&self) -> usize {
        self.bytes.len()
    }
}

impl Block {
    /// Reads this part of the file, or as much of it as there is.
    pub fn fill(&mut self, layout: &Layout, part: Range<u64>) -> Result<()> {
        self.offset = part.start;
        self.length = (part.end.min(layout.content.size) - part.start) as usize;
        // The third margin has room for the line end that `drop_footer` may add.
        let needed = self.length + 3 * MARGIN;
        if self.buffer.len() < needed {
            self.buffer.resize(needed, 0);
        }
        let bytes = &mut self.buffer[MARGIN..][..self.length];
        layout.content.read_at(self.offset, bytes)
    }

    /// If the bytes reach the end of the records, this ends them there, with a line end that the
    /// last record may lack.
    pub fn drop_footer(&mut self, layout: &Layout) {
        self.is_last = self.end() >= layout.data.end;
        if self.is_last {
            let kept = layout.data.end.saturating_sub(self.offset) as usize;
            self.buffer[MARGIN + kept] = b'\n';
            self.length = kept + 1;
        }
    }

    /// This part of the file, which must have been read.
    pub fn part(&self, part: &Range<u64>) -> &[u8] {
        &self.bytes()[self.index_of(part.start)..self.index_of(part.end)]
    }

    /// The offset in the file after the first line end in the bytes.
    pub fn start_of_second_line(&self) -> Option<u64> {
        Some(self.offset + next_line(self.bytes(), 0)? as u64)
    }

    /// How many lines end in the last cut.
    pub fn line_count(&self) -> u64 {
        self.grid.lines.into()
    }

    pub fn cut_nothing(&mut self) -> Cut {
        self.grid.clear();
        Cut {
            bytes: 0..0,
            is_in_place: true,
        }
    }

    /// Splits the records that start in this part of the file, which must not be empty. The offset
    /// in an error counts from the part's start.
    pub fn cut(&mut self, layout: &Layout, part: Range<u64>) -> Result<Cut, Irregular> {
        let start = self.index_of(part.start);
        let least = (part.end - part.start) as usize;
        let bytes = &self.buffer[MARGIN..][start..self.length];
        let line_end = next_line(bytes, least - 1).ok_or(Irregular::Incomplete(None))?;
        let whole_lines = &bytes[..line_end];
        let length = match &layout.style {
            Style::Delimited(delimiter) => {
                let is_scanned = scan(Scanner::Fastest, whole_lines, *delimiter, &mut self.grid);
                if !layout.has_quoting && (!is_scanned || self.grid.has_quotes) {
                    split_unquoted(whole_lines, *delimiter, &mut self.grid);
                }
                if is_scanned || !layout.has_quoting {
                    return Ok(Cut {
                        bytes: start..start + whole_lines.len(),
                        is_in_place: true,
                    });
                }
                split_irregular(bytes, least, *delimiter, &mut self.grid, &mut self.plain)?
            }
            Style::Lines(lines) => {
                lines.split(whole_lines, layout.width, &mut self.grid, &mut self.plain);
                whole_lines.len()
            }
        };
        self.plain.splice(0..0, [0; MARGIN]);
        self.plain.extend([0; MARGIN]);
        Ok(Cut {
            bytes: start..start + length,
            is_in_place: false,
        })
    }

    /// As [`cut`](Self::cut), for records that certainly start at `start`. It reads on until the
    /// last of them ends, and whatever is then wrong with them is the file's fault.
    pub fn cut_for_certain(&mut self, layout: &Layout, start: Position, end: u64) -> Result<Cut> {
        let name = &layout.file.name;
        // The part's last byte belongs to its last record.
        let last_byte = (end - start.byte - 1) as usize;
        loop {
            let outcome = self.cut(layout, start.byte..end);
            let bytes = &self.bytes()[self.index_of(start.byte)..];
            let line_at = |offset: usize| start.line + u64::from(count_lines(&bytes[..offset]));
            let wrong_at = |offset: usize, problem: &str| {
                let message = format!("{name}, line {}: {problem}", line_at(offset));
                Error::failed(message).with_detail(StrayQuote)
            };
            let open_quote = match outcome {
                Ok(cut) => {
                    let last_start = self.start_of_last_record(layout, &bytes[..last_byte]);
                    if cut.byte_count() - last_start > LONGEST_RECORD {
                        return Err(too_long(name, line_at(last_byte)));
                    }
                    return Ok(cut);
                }
                Err(Irregular::TextAfterQuote(open)) => {
                    return Err(wrong_at(open, TEXT_AFTER_QUOTE));
                }
                Err(Irregular::Incomplete(open_quote)) => open_quote,
            };
            if self.is_last {
                let open = open_quote.unwrap_or(0);
                return Err(wrong_at(open, OPEN_QUOTE));
            }
            let overlap = self.end() - end;
            if overlap > limits::BYTES as u64 {
                return Err(too_long(name, line_at(open_quote.unwrap_or(last_byte))));
            }
            let wider = (OVERLAP_GROWTH * overlap).min(LONGEST_RECORD as u64);
            self.fill(layout, self.offset..end + wider)?;
            self.drop_footer(layout);
        }
    }

    /// Where the last record of a cut starts in it. Only that record can be too long, since all
    /// others lie within the block. `before` is the cut up to some byte of that record.
    fn start_of_last_record(&self, layout: &Layout, before: &[u8]) -> usize {
        match layout.style {
            Style::Delimited(_) => {
                let last = self.grid.records.last();
                last.map_or(0, |record| self.grid.starts[record.first as usize] as usize)
            }
            Style::Lines(_) => memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1),
        }
    }

    /// The rows of the last cut, which starts on `first_line`. It fails if they are not UTF-8.
    pub fn rows<'a>(
        &'a mut self,
        layout: &'a Layout,
        cells: &'a Cells,
        cut: Cut,
        first_line: u64,
    ) -> Result<Rows<'a>> {
        let bytes = &self.buffer[MARGIN..][cut.bytes.clone()];
        let invalid_at = |offset: usize| {
            let line = first_line + u64::from(count_lines(&bytes[..offset]));
            not_utf8(&layout.file.name, line)
        };
        let mut text =
            simdutf8::compat::from_utf8(bytes).map_err(|error| invalid_at(error.valid_up_to()))?;
        let mut padded = &self.buffer[cut.bytes.start..];
        if !cut.is_in_place {
            padded = &self.plain;
            text = simdutf8::basic::from_utf8(&padded[MARGIN..]).map_err(|_| invalid_at(0))?;
        }
        Ok(Rows {
            layout,
            cells,
            grid: &mut self.grid,
            text,
            padded,
            lines: bytes,
            first_line,
            hints: Default::default(),
        })
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[MARGIN..][..self.length]
    }

    /// The offset in the file just after the bytes.
    fn end(&self) -> u64 {
        self.offset + self.length as u64
    }

    /// Where an offset in the file lies in the bytes.
    fn index_of(&self, offset: u64) -> usize {
        (offset - self.offset) as usize
    }
}
