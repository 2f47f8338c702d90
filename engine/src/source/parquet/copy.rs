//! Copies rows of a Parquet file as text, for the reader that decides which rows are totals.

use super::selection::Selection;

use arrow_array::{Array, ArrayRef};

use super::values::{is_moment, value_text};
use super::{ParquetFile, quirks};
use crate::error::Result;
use crate::source::columns::Wanted;
use crate::source::spool::{Spool, SpooledCell};
use crate::source::text::{Cells, Layout, MOST_UNREAD_COLUMNS};

/// A file's columns as its copy has them.
pub(super) struct Copier<'a> {
    /// The file, with the columns of the copy for its wanted ones.
    pub file: ParquetFile,
    /// For each of the source's wanted columns, its place in the copy.
    places: Vec<Option<usize>>,
    pub cells: &'a Cells<'a>,
    pub wanted: &'a [Wanted],
}

impl<'a> Copier<'a> {
    /// The copy gets the wanted columns and the first few others, since those may label a total.
    pub fn new(file: &ParquetFile, cells: &'a Cells, wanted: &'a [Wanted]) -> Copier<'a> {
        let footer = file.metadata.metadata().file_metadata();
        let mut stored = Vec::new();
        let mut places = vec![None; wanted.len()];
        let mut unread = 0;
        for place in file.columns_in_order() {
            let readers = (0..wanted.len()).filter(|&it| file.columns[it] == Some(place));
            for reader in readers {
                places[reader] = Some(stored.len());
                stored.push(place);
            }
            let may_fail = file.stored_type(place).is_nested()
                || quirks::has_legacy_calendar(footer, &footer.schema().get_fields()[place]);
            if stored.last() != Some(&place) && !may_fail && unread < MOST_UNREAD_COLUMNS {
                unread += 1;
                stored.push(place);
            }
        }
        for (reader, place) in file.columns.iter().enumerate() {
            if let Some(from_folder) = place.filter(|&place| place >= file.stored_fields().len()) {
                places[reader] = Some(stored.len());
                stored.push(from_folder);
            }
        }
        Copier {
            file: file.with_columns(&stored),
            places,
            cells,
            wanted,
        }
    }

    pub fn copy(&self, rows: &Selection) -> Result<Layout> {
        let file = &self.file;
        let mut spool = Spool::new(&file.file.name)?;
        file.for_each_batch(rows, |arrays| {
            let count = arrays.iter().flatten().next().map_or(0, |it| it.len());
            for row in 0..count {
                let cell_in = |(column, array): (usize, &Option<ArrayRef>)| {
                    self.cell(column, array.as_ref()?, row)
                };
                let cells = arrays.iter().enumerate().filter_map(cell_in);
                spool.write_row(&cells.collect::<Vec<_>>())?;
            }
            Ok(true)
        })?;
        Layout::of_parquet_copy(
            &file.file,
            file.number,
            self.cells,
            self.wanted,
            spool.finish()?,
            self.places.clone(),
            file.columns.len(),
        )
    }

    /// The field that reads a column of the copy.
    fn field_of(&self, column: usize) -> Option<usize> {
        let reader = self.places.iter().position(|&it| it == Some(column))?;
        self.wanted[reader].field
    }

    /// A value that cannot be printed stands as `?`, and rejects its record if it is read.
    fn cell(&self, column: usize, array: &ArrayRef, row: usize) -> Option<SpooledCell> {
        let zone = self.file.own_zone(column).unwrap_or(self.cells.zone());
        match value_text(array, row, self.cells.decimal(), zone) {
            Ok(text) if text.is_empty() => None,
            Ok(text)
                if is_moment(array)
                    && let Some(field) = self.field_of(column) =>
            {
                Some(SpooledCell::new(
                    column,
                    self.cells.stored_time_text(text, field),
                ))
            }
            Ok(text) => Some(SpooledCell::new(column, text)),
            Err(problem) => Some(SpooledCell {
                fault: Some(problem),
                ..SpooledCell::new(column, "?".into())
            }),
        }
    }
}
