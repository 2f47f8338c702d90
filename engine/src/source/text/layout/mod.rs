//! How one file is laid out: how its lines are split, where its columns are, and where its records
//! start and end.
//!
//! All this is found once, before any record is read, and mostly from the file's two ends. `opening`
//! has the steps. At the start, which `head` reads, come a `preamble` and a `header`. The header also
//! decides the `delimiter`, and which `sheets` of a workbook are read. JSON Lines have no header, but
//! `keys`. At the end may come a `footer`. An `excerpt` from each end gives the `landmarks`, by which
//! records are later told from other rows.

mod delimiter;
mod excerpt;
mod footer;
mod head;
mod header;
mod keys;
mod landmarks;
mod opening;
mod preamble;
mod sheets;

pub(crate) use delimiter::{DELIMITERS, declared_separator};
pub(crate) use excerpt::split_as_far_as_possible;
pub(crate) use header::{HEADER_LINES, used_width};
pub(crate) use keys::json_keys;
pub(super) use landmarks::Ending;
pub(crate) use opening::MOST_UNREAD_COLUMNS;

use std::ops::Range;

use rulefold_rules::limits;
use rulefold_rules::machine::LINES_PER_SHEET;
use rulefold_rules::model::{Delimited, Format};
use rulefold_rules::value::Type;
use tempfile::TempPath;

use self::landmarks::Landmarks;
use self::opening::Opening;
use super::content::Content;
use super::lines::Lines;
use super::totals::Searches;
use super::widths::Widths;
use super::{Cells, Manner, Position};
use crate::error::{Error, Result};
use crate::rows::Circumstances;
use crate::source::columns::Wanted;
use crate::source::{Fingerprint, SourceFile};

/// The most bytes of a record together with its line end, which may be CRLF.
pub(super) const LONGEST_RECORD: usize = limits::BYTES + 2;

/// A block of short lines is split into at most about so many cells.
const MOST_CELLS: u64 = 1 << 24;

/// How text is split into records and cells.
pub(super) enum Style {
    /// Cells lie between this delimiter, and may be quoted. A quoted cell may hold line ends.
    Delimited(u8),
    /// Each line is one record. Splitting it gives the wanted columns, and few others if any.
    Lines(Lines),
}

/// A field of the source, and the place of its cell in a record.
#[derive(Clone, Copy)]
pub(super) struct PlacedField {
    pub column: usize,
    pub field: usize,
    pub ty: Type,
}

/// An open text file, or one sheet of a workbook.
pub(crate) struct Layout {
    pub file: SourceFile,
    /// For each wanted column, whether the file has it.
    pub present: Vec<bool>,
    /// What looks wrong about the file, though it can be read.
    pub warning: Option<String>,
    /// What messages call it: the file's name, and the sheet's if there were several to choose from.
    pub(super) name: String,
    pub(super) sheet: Option<String>,
    /// The file's place among those that are read together.
    pub(super) number: usize,
    pub(super) format: Format,
    pub(super) content: Content,
    pub(super) style: Style,
    /// Whether quotes enclose values, and are not just characters.
    pub(super) has_quoting: bool,
    /// For each wanted column, its place in a record that has been split, if it has one.
    pub(super) columns: Vec<Option<usize>>,
    /// How many cells a record should have once it has been split.
    pub(super) width: usize,
    pub(super) fields: Vec<PlacedField>,
    /// Those of the fields that a row of totals may add up.
    pub(super) amounts: Vec<PlacedField>,
    /// The bytes between the header and the footer.
    pub(super) data: Range<u64>,
    /// The line on which `data` starts.
    pub(super) first_line: u64,
    pub(super) landmarks: Landmarks,
    pub(super) searches: Searches,
}

pub(super) fn too_long(name: &str, line: u64) -> Error {
    Error::failed(format!(
        "{name}, line {line}: the record is longer than the limit of 16 MiB; is a quote left open?"
    ))
}

impl Layout {
    /// The layout of a file, or those of the sheets that are read from it. There is at least one.
    pub fn all(
        file: &SourceFile,
        number: usize,
        format: Format,
        cells: &Cells,
        wanted: &[Wanted],
    ) -> Result<Vec<Layout>> {
        let opening = Opening {
            file,
            number,
            format,
            cells,
            wanted,
        };
        if format == Format::Workbook {
            return sheets::layouts(&opening);
        }
        let content = Content::of(file, format, cells.settings())?;
        Ok(vec![opening.layout(file.name.clone(), content)?])
    }

    /// The layout of a spooled copy of a Parquet file's rows, which has `width` columns. `columns`
    /// has the places of the wanted ones.
    pub fn of_parquet_copy(
        file: &SourceFile,
        number: usize,
        cells: &Cells,
        wanted: &[Wanted],
        copy: TempPath,
        columns: Vec<Option<usize>>,
        width: usize,
    ) -> Result<Layout> {
        let opening = Opening {
            file,
            number,
            format: Format::Parquet,
            cells,
            wanted,
        };
        opening.layout_of_rows(Content::of_copy(copy)?, columns, width)
    }

    pub(super) fn first_record(&self) -> Position {
        Position {
            byte: self.data.start,
            line: self.first_line,
        }
    }

    /// How this file's cells are read.
    pub(super) fn manner(&self) -> Manner {
        match self.format {
            Format::Csv | Format::Fixed => Manner::Written,
            Format::Workbook => Manner::WrittenWithDates,
            Format::Jsonl | Format::Parquet => Manner::Typed,
        }
    }

    pub(super) fn circumstances(&self, settings: &Delimited) -> Circumstances {
        // Who separates by commas has the point for a decimal mark. One column shows no separator.
        let is_separated = self.width > 1 || settings.delimiter.is_some();
        let has_commas = self.widths().has_commas && is_separated;
        Circumstances {
            sheet: self.sheet.clone(),
            may_group_by_points: !has_commas && self.manner() != Manner::Typed,
            is_short: false,
        }
    }

    #[inline]
    pub(super) fn widths(&self) -> Widths {
        Widths {
            named: self.width,
            usual: self.landmarks.usual_width.max(self.width),
            has_commas: matches!(self.style, Style::Delimited(b',')),
        }
    }

    /// A block is one chunk of the fingerprint, so that it can be hashed in passing. But a short line
    /// of JSON or of a sheet may stand for many empty cells, so wide records of those get smaller
    /// blocks.
    pub(super) fn block_bytes(&self) -> u64 {
        match self.style {
            Style::Delimited(_) => Fingerprint::CHUNK,
            Style::Lines(_) => Fingerprint::CHUNK.min(MOST_CELLS / self.width.max(1) as u64),
        }
    }

    /// What messages call a line of this file. A line of a copy is a row of the original.
    pub(super) fn line_noun(&self) -> &'static str {
        if self.file.is_query() || matches!(self.format, Format::Workbook | Format::Parquet) {
            "row"
        } else {
            "line"
        }
    }

    /// How a message names this line.
    pub(super) fn place(&self, mut line: u64) -> String {
        if self.sheet.is_some() {
            line %= LINES_PER_SHEET;
        }
        format!("{}, {} {line}", self.name, self.line_noun())
    }
}
