//! Where the cells of a block of text are.
//!
//! A grid holds no text, only offsets into one. The scan leaves a block's text where it is, quotes
//! and all. The other splitters write each cell's plain value to a new text, with one byte after it
//! in place of the separator. Either way a cell ends one byte before the next starts, so one list
//! of starts describes them all.

use std::borrow::Cow;
use std::ops::Range;

use super::line_ends::{count_lines, is_line_end};

#[derive(Debug, Default)]
pub struct Grid {
    /// The offset of each cell. The scan leaves further entries at the end, which mean nothing.
    pub(super) starts: Vec<u32>,
    pub(super) records: Vec<Record>,
    /// How many lines end in the block.
    pub(super) lines: u32,
    /// Whether quoted cells still have their quotes.
    pub(super) has_quotes: bool,
    /// If all records are equally wide, which bytes they start with. Noting those while the records
    /// are found is cheaper than any later look at each.
    pub(super) first_bytes: Option<[bool; 256]>,
    /// If the scan has found all records equally wide, where their cells may be blank.
    pub(super) blank_cells: Option<BlankCells>,
    /// They are in the order of their lines.
    faults: Vec<FaultOnLine>,
}

/// Where a block may have a cell of nothing but spaces.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BlankCells {
    pub anywhere: bool,
    /// At the end of a line.
    pub last: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    /// The place of its first cell in [`Grid::starts`].
    pub first: u32,
    /// How many cells it has.
    pub width: u32,
    /// The line of the block on which it starts, counted from 0.
    pub line: u32,
}

/// Why a field, or a whole record, has no value. Splitting has found that, before any parsing.
#[derive(Debug)]
pub(super) struct Fault {
    /// `None` for the whole record.
    pub field: Option<usize>,
    pub why: String,
}

impl Fault {
    pub fn of_record(why: String) -> Fault {
        Fault { field: None, why }
    }

    pub fn of_field(field: usize, why: String) -> Fault {
        Fault {
            field: Some(field),
            why,
        }
    }
}

#[derive(Debug)]
struct FaultOnLine {
    line: u32,
    fault: Fault,
}

/// What the scan has counted while it wrote [`Grid::starts`].
#[derive(Clone, Copy)]
pub(super) struct Scanned {
    /// How many of the starts are real. The last of them is the end of the text.
    pub starts: usize,
    /// How many CRs and LFs the text has, inside quotes or not.
    pub line_end_bytes: usize,
    pub has_quotes: bool,
    pub blank_cells: BlankCells,
}

/// Filling a grid.
impl Grid {
    pub(super) fn clear(&mut self) {
        self.starts.clear();
        self.starts.push(0);
        self.records.clear();
        self.faults.clear();
        self.first_bytes = None;
        self.blank_cells = None;
        self.lines = 0;
        self.has_quotes = false;
    }

    /// Adds a record of plain cells, whose texts are appended to `text`.
    pub(super) fn push<'a>(
        &mut self,
        cells: impl Iterator<Item = &'a [u8]>,
        line: u32,
        text: &mut Vec<u8>,
    ) {
        let first = self.starts.len() as u32 - 1;
        for cell in cells {
            text.extend_from_slice(cell);
            text.push(b'\n');
            self.starts.push(text.len() as u32);
        }
        let width = self.starts.len() as u32 - 1 - first;
        self.records.push(Record { first, width, line });
    }

    /// Faults must be added in the order of their lines.
    pub(super) fn add_fault(&mut self, line: u32, fault: Fault) {
        self.faults.push(FaultOnLine { line, fault });
    }

    /// Groups the cells that the scan has found into records. The scan takes every CR and LF for a
    /// separator like any other, so the byte before a start tells whether a record ends there.
    #[inline(never)]
    pub(super) fn find_records(&mut self, text: &[u8], scanned: Scanned) {
        self.faults.clear();
        self.starts[0] = 0;
        self.has_quotes = scanned.has_quotes;
        self.blank_cells = Some(scanned.blank_cells);
        if !self.find_even_records(text, scanned) {
            self.blank_cells = None;
            self.first_bytes = None;
            self.find_uneven_records(text, scanned);
        }
    }

    /// Tries the usual case, in which every line is a record as wide as the first, and ends as the
    /// first does. Then only each record's last cell needs a look: if a line end follows each of
    /// those, and the text has no more line ends than that, none can be anywhere else.
    fn find_even_records(&mut self, text: &[u8], scanned: Scanned) -> bool {
        let starts = &self.starts[..scanned.starts];
        let follows_line_end = |&start: &u32| is_line_end(text[start as usize - 1]);
        let Some(last_column) = starts[1..].iter().position(follows_line_end) else {
            return false;
        };
        let width = last_column + 1;
        let is_crlf = text[starts[width] as usize - 1..].starts_with(b"\r\n");
        let line_end_bytes = if is_crlf { 2 } else { 1 };
        // The scan has seen an empty cell between each CR and its LF.
        let stride = last_column + line_end_bytes;
        let cells = scanned.starts - 1;
        let lines = cells / stride;
        if lines * stride != cells || lines * line_end_bytes != scanned.line_end_bytes {
            return false;
        }

        let mut is_even = true;
        let first_bytes = self.first_bytes.insert([false; 256]);
        // With `extend` there is no check of capacity for each record, and with `&=` no branch.
        self.records.clear();
        self.records.extend((0..lines).map(|line| {
            let first = line * stride;
            let start = starts[first] as usize;
            let end = starts[first + width] as usize - 1;
            let ends_line = if is_crlf {
                text[end..].starts_with(b"\r\n")
            } else {
                text[end] == b'\n'
            };
            is_even &= end > start && ends_line;
            first_bytes[usize::from(text[start])] = true;
            Record {
                first: first as u32,
                width: width as u32,
                line: line as u32,
            }
        }));
        self.lines = lines as u32;
        is_even
    }

    /// The general case, which looks at the end of every cell.
    fn find_uneven_records(&mut self, text: &[u8], scanned: Scanned) {
        self.records.clear();
        let mut first = 0;
        let mut line = 0;
        for (next, &next_start) in (1..).zip(&self.starts[1..scanned.starts]) {
            let end = next_start as usize - 1;
            if !is_line_end(text[end]) {
                continue;
            }
            let start = self.starts[first as usize] as usize;
            // An empty line is no record, and nor is the gap between CR and LF.
            if end > start {
                let width = next - first;
                self.records.push(Record { first, width, line });
            }
            if scanned.has_quotes {
                line += count_lines(&text[start..end]);
            }
            if !text[..=end].ends_with(b"\r\n") {
                line += 1;
            }
            first = next;
        }
        self.lines = line;
    }

    /// Drops the records at these places, which are in rising order.
    pub(super) fn drop_records(&mut self, places: &[usize]) {
        if places.is_empty() {
            return;
        }
        let mut dropped = places.iter().copied().peekable();
        let mut place = 0;
        self.records.retain(|_| {
            let stays = dropped.next_if_eq(&place).is_none();
            place += 1;
            stays
        });
    }
}

/// Reading a grid.
impl Grid {
    /// Where a cell lies, with any quotes. The record must have that column.
    #[inline]
    pub(super) fn span(&self, record: Record, column: usize) -> Range<usize> {
        let place = record.first as usize + column;
        self.starts[place] as usize..self.starts[place + 1] as usize - 1
    }

    /// A cell's value without its quotes. It is empty if the record is too short to have it.
    pub(super) fn cell<'a>(&self, text: &'a str, record: Record, column: usize) -> Cow<'a, str> {
        if column >= record.width as usize {
            return "".into();
        }
        let cell = &text[self.span(record, column)];
        if self.has_quotes {
            unquoted(cell)
        } else {
            cell.into()
        }
    }

    pub(super) fn cells<'a>(
        &self,
        text: &'a str,
        record: Record,
    ) -> impl Iterator<Item = Cow<'a, str>> {
        (0..record.width as usize).map(move |column| self.cell(text, record, column))
    }

    /// A record's cells without their outer quotes and blanks, to tell what kind of row it is.
    pub(super) fn row<'a>(&self, text: &'a str, record: Record) -> Vec<&'a str> {
        let bare = |column| {
            let cell = &text[self.span(record, column)];
            let inner = cell.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            inner.filter(|_| self.has_quotes).unwrap_or(cell).trim()
        };
        (0..record.width as usize).map(bare).collect()
    }

    pub(super) fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub(super) fn faults_of(&self, record: Record) -> impl Iterator<Item = &Fault> {
        let line = record.line;
        let first = self.faults.partition_point(|found| found.line < line);
        let from_line = self.faults[first..].iter();
        let on_line = from_line.take_while(move |found| found.line == line);
        on_line.map(|found| &found.fault)
    }

    /// Each record's line, counted from 0, and its cells.
    pub fn rows(&self, text: &str) -> Vec<(u32, Vec<String>)> {
        let row = |&record: &Record| {
            let cells = self.cells(text, record).map(Cow::into_owned);
            (record.line, cells.collect())
        };
        self.records.iter().map(row).collect()
    }
}

#[inline]
fn unquoted(cell: &str) -> Cow<'_, str> {
    let opened = cell.strip_prefix('"');
    match opened.and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains('"') => inner.replace("\"\"", "\"").into(),
        Some(inner) => inner.into(),
        None => cell.into(),
    }
}
