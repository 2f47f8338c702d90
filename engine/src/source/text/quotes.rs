//! Splits delimited text whose quotes are not regular enough for the vector scan.
//!
//! The rules are those of RFC 4180, with two allowances for real files: blanks may stand around a
//! quoted value, and a quote in the middle of an unquoted value is an ordinary character, as in
//! `12" pipe`. The `csv` crate does the splitting. But it forgives text after a closing quote, and
//! a quote that is never closed, and could so swallow records without a word. A first pass
//! therefore checks the quotes, and drops the blanks around them.

use memchr::{memchr, memchr3_iter};

use super::grid::{BlankCells, Grid, Scanned};
use super::line_ends::{count_lines, is_line_end, next_line};

/// Why some bytes cannot be split.
#[derive(Debug, PartialEq)]
pub enum Irregular {
    /// The bytes end before the last record does. It has the offset of the quote that is still
    /// open, if one is.
    Incomplete(Option<usize>),
    /// More follows the closing quote of the value that starts at this offset.
    TextAfterQuote(usize),
}

/// The detail of an error for a quote that may only be a character.
pub(crate) struct StrayQuote;

/// An empty line that the `csv` crate gets first, so that it takes nothing for a byte-order mark.
const LEADING_LINE: &[u8] = b"\r\n";

/// Splits the records that start in the first `least` bytes, and gives their length in `bytes`. The
/// grid describes `text`, which gets the plain values of their cells.
pub fn split_irregular(
    bytes: &[u8],
    least: usize,
    delimiter: u8,
    grid: &mut Grid,
    text: &mut Vec<u8>,
) -> Result<usize, Irregular> {
    let mut tidy = LEADING_LINE.to_vec();
    let length = Quotes { bytes, delimiter }.tidy(least, &mut tidy)?;
    grid.clear();
    text.clear();
    split_tidy(&tidy, delimiter, grid, text);
    grid.lines = count_lines(&bytes[..length]);
    Ok(length)
}

/// Splits whole lines in which a quote is a character. The grid describes `text` itself.
pub(crate) fn split_unquoted(text: &[u8], delimiter: u8, grid: &mut Grid) {
    grid.clear();
    let mut line_end_bytes = 0;
    for separator in memchr3_iter(delimiter, b'\n', b'\r', text) {
        grid.starts.push(separator as u32 + 1);
        line_end_bytes += usize::from(text[separator] != delimiter);
    }
    let scanned = Scanned {
        starts: grid.starts.len(),
        line_end_bytes,
        has_quotes: false,
        blank_cells: BlankCells {
            anywhere: true,
            last: true,
        },
    };
    grid.find_records(text, scanned);
}

fn split_tidy(tidy: &[u8], delimiter: u8, grid: &mut Grid, text: &mut Vec<u8>) {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(tidy);
    let mut record = csv::ByteRecord::new();
    let mut counted_bytes = 0;
    let mut lines_before = 0;
    while reader
        .read_byte_record(&mut record)
        .expect("a flexible reader of bytes in memory cannot fail")
    {
        // The crate's position is where it began to look, before any empty lines.
        let position = record.position().expect("the reader sets each position");
        let looked_from = position.byte() as usize;
        let skipped = tidy[looked_from..].iter();
        let start = looked_from + skipped.take_while(|&&byte| is_line_end(byte)).count();
        lines_before += count_lines(&tidy[counted_bytes..start]);
        counted_bytes = start;
        // `LEADING_LINE` is none of the block's lines.
        grid.push(record.iter(), lines_before - 1, text);
    }
}

/// Text that starts at a record, and whose quotes are to be checked.
struct Quotes<'a> {
    bytes: &'a [u8],
    delimiter: u8,
}

impl Quotes<'_> {
    /// Appends the records that start in the first `least` bytes to `out`, without the blanks
    /// around their quoted values. It gives their length with those blanks.
    fn tidy(&self, least: usize, out: &mut Vec<u8>) -> Result<usize, Irregular> {
        let bytes = self.bytes;
        let mut end = self.end_of_line(least.saturating_sub(1))?;
        let mut copied = 0;
        let mut searched = 0;
        while let Some(offset) = memchr(b'"', &bytes[searched..end]) {
            let open = searched + offset;
            let cell_start = open - self.count_blanks(bytes[searched..open].iter().rev());
            if cell_start > 0 && !self.is_separator(bytes[cell_start - 1]) {
                // This quote is in the middle of an unquoted value.
                searched = open + 1;
                continue;
            }
            let closed = self.end_of_quoted(open)?;
            let cell_end = closed + self.count_blanks(bytes[closed..].iter());
            match bytes.get(cell_end) {
                Some(&byte) if self.is_separator(byte) => {}
                Some(_) => return Err(Irregular::TextAfterQuote(open)),
                None => return Err(Irregular::Incomplete(None)),
            }
            out.extend_from_slice(&bytes[copied..cell_start]);
            out.extend_from_slice(&bytes[open..closed]);
            copied = cell_end;
            searched = cell_end;
            // The line end that was taken for the last record's lay inside this value.
            if cell_end >= end {
                end = self.end_of_line(cell_end)?;
            }
        }
        out.extend_from_slice(&bytes[copied..end]);
        Ok(end)
    }

    /// The offset just after the quote that closes the one at `open`.
    #[inline]
    fn end_of_quoted(&self, open: usize) -> Result<usize, Irregular> {
        let still_open = || Irregular::Incomplete(Some(open));
        let mut after = open + 1;
        loop {
            after += memchr(b'"', &self.bytes[after..]).ok_or_else(still_open)? + 1;
            let is_doubled = *self.bytes.get(after).ok_or_else(still_open)? == b'"';
            if !is_doubled {
                return Ok(after);
            }
            after += 1;
        }
    }

    fn end_of_line(&self, from: usize) -> Result<usize, Irregular> {
        next_line(self.bytes, from).ok_or(Irregular::Incomplete(None))
    }

    /// How many of these bytes are blanks, before the first that is not. A delimiter is no blank.
    #[inline]
    fn count_blanks<'b>(&self, bytes: impl Iterator<Item = &'b u8>) -> usize {
        let is_blank = |&&byte: &&u8| matches!(byte, b' ' | b'\t') && byte != self.delimiter;
        bytes.take_while(is_blank).count()
    }

    #[inline]
    fn is_separator(&self, byte: u8) -> bool {
        byte == self.delimiter || is_line_end(byte)
    }
}
