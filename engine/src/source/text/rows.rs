//! A block that has been split into rows, of which some may be no records.

use std::cell::OnceCell;
use std::ops::Range;

use super::grid::{Grid, Record};
use super::judge::Judge;
use super::package::TextPackage;
use super::padded::trimmed;
use super::quick::MARGIN;
use super::totals::Hints;
use super::{Cells, Layout};
use crate::source::currency_signs::SignsMet;

pub(super) struct Rows<'a> {
    pub layout: &'a Layout,
    pub cells: &'a Cells<'a>,
    pub grid: &'a mut Grid,
    /// The text that the grid describes.
    pub text: &'a str,
    /// The same text with a [`MARGIN`] on each side.
    pub padded: &'a [u8],
    /// The block's lines as the file has them.
    pub lines: &'a [u8],
    /// The line of the file that is the grid's line 0.
    pub first_line: u64,
    /// What the block may have of the words for totals, once that has been looked for.
    pub hints: OnceCell<Hints>,
}

impl<'a> Rows<'a> {
    pub fn judge(&self) -> Judge<'a> {
        Judge {
            layout: self.layout,
            cells: self.cells,
        }
    }

    pub fn line_of(&self, record: Record) -> u64 {
        self.first_line + u64::from(record.line)
    }

    pub fn row(&self, record: Record) -> Vec<&'a str> {
        self.grid.row(self.text, record)
    }

    /// A cell without its quotes and the blanks around it. It is empty if the record is too short.
    #[inline(always)]
    pub fn bare(&self, record: Record, column: usize) -> &'a [u8] {
        if column >= record.width as usize {
            return &[];
        }
        let span = self.grid.span(record, column);
        match &self.text.as_bytes()[span.clone()] {
            // Blanks and quotes come before all letters and digits.
            cell @ [first, .., last] if *first > b'"' && *last > b'"' => cell,
            [] => &[],
            _ => self.stripped(span),
        }
    }

    #[inline]
    fn stripped(&self, mut span: Range<usize>) -> &'a [u8] {
        if self.grid.has_quotes && span.len() >= 2 && self.padded[MARGIN + span.start] == b'"' {
            span = span.start + 1..span.end - 1;
        }
        &self.text.as_bytes()[trimmed(self.padded, span)]
    }

    /// The rows that are left, as records.
    pub fn into_package(self, signs: &'a SignsMet, dropped_totals: u64) -> TextPackage<'a> {
        let layout = self.layout;
        TextPackage {
            cells: self.cells,
            manner: layout.manner(),
            circumstances: layout.circumstances(self.cells.settings()),
            signs,
            grid: self.grid,
            text: self.text,
            padded: self.padded,
            columns: &layout.columns,
            widths: layout.widths(),
            name: &layout.name,
            file_name: &layout.file.name,
            file_number: layout.number,
            line_noun: layout.line_noun(),
            first_line: self.first_line,
            dropped_totals,
        }
    }
}
