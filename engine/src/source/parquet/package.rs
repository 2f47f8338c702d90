//! A decoded batch of a Parquet file as the records of a source.

use std::ops::Range;

use arrow_array::{Array, ArrayRef};
use rulefold_rules::machine::Records;
use rulefold_rules::program::{Fault, Input};
use rulefold_rules::value::{Cell, Heap};

use super::ParquetFile;
use super::values::{is_moment, read_quickly, value_text};
use crate::rows::Package;
use crate::source::currency_signs::SignsMet;
use crate::source::text::{Cells, Manner};

pub(in crate::source) struct ParquetPackage<'a> {
    pub file: &'a ParquetFile,
    pub cells: &'a Cells<'a>,
    pub signs: &'a SignsMet,
    /// For each wanted column, its values, unless the file lacks it or nothing reads it.
    pub arrays: Vec<Option<ArrayRef>>,
    /// How many rows of the file come before these.
    pub rows_before: u64,
    /// If some rows are left out, the place of each record among all.
    pub kept: Option<Vec<u32>>,
    pub count: usize,
    pub is_last: bool,
}

impl ParquetPackage<'_> {
    /// The record's row in the file, counted from 1.
    fn row_number(&self, record: usize) -> u64 {
        let place = self
            .kept
            .as_ref()
            .map_or(record, |kept| kept[record] as usize);
        self.rows_before.saturating_add(place as u64 + 1)
    }

    /// A timestamp is printed in its column's own zone, so that it keeps its day.
    fn text(&self, array: &ArrayRef, row: usize, wanted: usize) -> Result<String, String> {
        let zone = self.file.own_zone(wanted).unwrap_or(self.cells.zone());
        let text = value_text(array, row, self.cells.decimal(), zone)?;
        if is_moment(array) {
            return Ok(self.cells.stored_time_text(text, wanted));
        }
        Ok(text)
    }

    /// Prints a value, and reads that as a cell of text.
    fn parse(
        &self,
        array: &ArrayRef,
        row: usize,
        input: &Input,
        heap: &mut Heap,
    ) -> Result<Cell, String> {
        let text = self.text(array, row, input.field)?;
        if Fault::check_text_length(text.len()).is_err() {
            return Err("the value is longer than the limit of 16 MiB".into());
        }
        self.signs
            .note(&text, input, self.cells, || self.row_number(row));
        self.cells
            .parse(&text, input.field, input.read_as, Manner::Typed, heap)
    }
}

impl Records for ParquetPackage<'_> {
    fn count(&self) -> usize {
        self.count
    }

    fn file(&self) -> Option<&str> {
        Some(&self.file.file.name)
    }

    fn line(&self, record: usize) -> Option<u64> {
        Some(self.row_number(record))
    }

    fn read(
        &self,
        input: &Input,
        records: Range<usize>,
        out: &mut [Cell],
        heap: &mut Heap,
        bad: &mut Vec<(u32, String)>,
    ) {
        let out = &mut out[..records.len()];
        let Some(array) = &self.arrays[input.field] else {
            out.fill(Cell::NULL);
            return;
        };
        let ty = input.read_as;
        let needs_trimming = ty.is_text() && self.cells.trims(Manner::Typed);
        let are_all_read = if self.cells.could_be_null(ty) || needs_trimming {
            out.fill(Cell::UNSET);
            false
        } else {
            read_quickly(array, records.clone(), ty, out)
        };
        if let Some(nulls) = array.logical_nulls() {
            for (cell, row) in out.iter_mut().zip(records.clone()) {
                if nulls.is_null(row) {
                    *cell = Cell::NULL;
                }
            }
        }
        if are_all_read {
            return;
        }
        for (offset, cell) in out.iter_mut().enumerate() {
            if *cell != Cell::UNSET {
                continue;
            }
            *cell = match self.parse(array, records.start + offset, input, heap) {
                Ok(value) => value,
                Err(problem) => {
                    bad.push((offset as u32, problem));
                    Cell::NULL
                }
            };
        }
    }
}

impl Package for ParquetPackage<'_> {
    fn file_number(&self) -> usize {
        self.file.number
    }

    fn line_noun(&self) -> &'static str {
        "row"
    }

    fn blame(&self, record: usize, problem: &str) -> String {
        let row = self.row_number(record);
        format!("{}, row {row}: {problem}", self.file.file.name)
    }

    fn is_last(&self) -> bool {
        self.is_last
    }

    /// A value that cannot even be printed stands as `?`.
    fn written(&self, record: usize) -> Vec<String> {
        let text_in = |(wanted, array): (usize, &Option<ArrayRef>)| match array {
            Some(array) => (self.text(array, record, wanted)).unwrap_or_else(|_| "?".into()),
            None => String::new(),
        };
        self.arrays.iter().enumerate().map(text_in).collect()
    }
}
