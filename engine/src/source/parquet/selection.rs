//! Reads chosen rows and stored columns of a Parquet file, whichever fields its source has.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::RowSelection;

use super::{ParquetFile, unreadable};
use crate::error::{Result, contained};

/// Rows of the file, counted from 0. The ranges are in rising order, and do not overlap.
pub(super) type Selection = Vec<Range<u64>>;

/// The same rows in ranges that rise and do not overlap.
pub(super) fn merged(mut ranges: Vec<Range<u64>>) -> Selection {
    ranges.sort_by_key(|range| range.start);
    let mut merged = Selection::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

impl ParquetFile {
    /// The same file, with these columns for its wanted ones.
    pub(super) fn with_columns(&self, places: &[usize]) -> ParquetFile {
        ParquetFile {
            columns: places.iter().copied().map(Some).collect(),
            ..self.clone()
        }
    }

    /// Gives `visit` the arrays of all wanted columns in these rows, until it returns false.
    pub(super) fn for_each_batch(
        &self,
        rows: &Selection,
        mut visit: impl FnMut(&[Option<ArrayRef>]) -> Result<bool>,
    ) -> Result<()> {
        if self.columns.is_empty() || rows.is_empty() {
            return Ok(());
        }
        let name = &self.file.name;
        let all = Vec::from_iter(0..self.columns.len());
        let decoded = self.columns_to_decode(&all);
        let mut end: u64 = 0;
        for (group, count) in self.groups().enumerate() {
            let start = end;
            end = start.saturating_add(count);
            let offset = |row: u64| (row.clamp(start, end) - start) as usize;
            let ranges = rows.iter().map(|it| offset(it.start)..offset(it.end));
            let selection = RowSelection::from_consecutive_ranges(
                ranges.filter(|it| !it.is_empty()),
                count as usize,
            );
            if !selection.selects_any() {
                continue;
            }
            let mut reader = self.batch_reader(group..group + 1, &decoded, Some(selection))?;
            let mut rows_before = start;
            while let Some(batch) =
                contained(name, || reader.next().transpose().map_err(unreadable(name)))?
            {
                let mut arrays = self.wanted_arrays(Some(&batch), &decoded, rows_before)?;
                self.add_partitions(&all, batch.num_rows(), &mut arrays);
                if !visit(&arrays)? {
                    return Ok(());
                }
                rows_before = rows_before.saturating_add(batch.num_rows() as u64);
            }
        }
        Ok(())
    }

    pub(super) fn row_count(&self) -> u64 {
        self.groups().fold(0, u64::saturating_add)
    }

    pub(super) fn all_rows(&self) -> Selection {
        std::iter::once(0..self.row_count()).collect()
    }

    pub(super) fn stored_type(&self, place: usize) -> &DataType {
        self.metadata.schema().field(place).data_type()
    }

    pub(super) fn is_text(&self, place: usize) -> bool {
        matches!(self.stored_type(place), DataType::Utf8 | DataType::Binary)
    }

    /// The place of a column among the leaves of the schema, unless it is nested.
    pub(super) fn leaf_of(&self, place: usize) -> Option<usize> {
        let schema = self.metadata.parquet_schema();
        let leaf = (0..schema.num_columns()).find(|&it| schema.get_column_root_idx(it) == place)?;
        (!self.stored_type(place).is_nested()).then_some(leaf)
    }

    /// The places of the stored columns as a report would print them. pandas stores its index last.
    pub(super) fn columns_in_order(&self) -> Vec<usize> {
        let notes = self
            .metadata
            .metadata()
            .file_metadata()
            .key_value_metadata();
        let note = notes.into_iter().flatten().find(|it| it.key == "pandas");
        let note = note.and_then(|note| note.value.as_deref());
        let note: serde_json::Value = note
            .and_then(|note| serde_json::from_str(note).ok())
            .unwrap_or_default();
        let index = note["index_columns"].as_array();
        let fields = self.metadata.schema().fields();
        let is_index = |place: usize| {
            (index.into_iter().flatten()).any(|name| name.as_str() == Some(fields[place].name()))
        };
        let mut places: Vec<usize> = (0..fields.len()).collect();
        places.sort_by_key(|&place| !is_index(place));
        places
    }
}
