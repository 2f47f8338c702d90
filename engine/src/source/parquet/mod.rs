//! Reads Parquet from any writer. Only the wanted columns are decoded, and each row group is a
//! piece for one thread.
//!
//! This file opens a file and decodes its batches. `package` presents a batch as records, and
//! `values` turns Arrow's values into cells. `quirks` has what some writers do differently, and
//! `totals` hands a file that may have rows of totals to the reader of text.

mod package;
mod quirks;
mod totals;
mod values;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type as PhysicalType;
use parquet::schema::types::Type as StoredType;
use rulefold_rules::value::{Type, Zone};

use self::package::ParquetPackage;
use super::bytes::FileReader;
use super::columns::{Wanted, find_columns};
use super::currency_signs::SignsMet;
use super::text::Cells;
use super::{FramePart, SourceFile, Supplier};
use crate::error::{Error, Result, contained};
use crate::rows::Visit;

/// A row group may have millions of rows, so it is decoded in batches of this many.
const BATCH_ROWS: usize = 1 << 13;

/// A Parquet file whose footer has been read.
#[derive(Clone)]
pub(crate) struct ParquetFile {
    pub file: SourceFile,
    /// Its place among the files that are read together.
    number: usize,
    /// For each stored column, its own time zone. It is empty if none can have one.
    zones: Vec<Option<Zone>>,
    metadata: ArrowReaderMetadata,
    /// For each wanted column, its place in the file, if the file has it.
    columns: Vec<Option<usize>>,
}

/// A column as the file declares it.
pub(crate) struct StoredColumn {
    pub name: String,
    /// The field type that holds its values.
    pub ty: Type,
}

/// Row groups that follow each other.
struct Groups {
    numbers: Range<usize>,
    /// How many rows come before them, for the row numbers in messages.
    rows_before: u64,
}

fn unreadable<E: Display>(name: &str) -> impl Fn(E) -> Error {
    move |cause| Error::failed(format!("cannot read {name} as Parquet: {cause}"))
}

impl ParquetFile {
    pub fn open(file: &SourceFile, number: usize, wanted: &[Wanted]) -> Result<ParquetFile> {
        let opened = file.bytes()?.open()?;
        let metadata = contained(&file.name, || {
            read_metadata(&opened).map_err(unreadable(&file.name))
        })?;
        let fields = metadata.schema().fields();
        let names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
        let has_instants =
            (fields.iter()).any(|it| matches!(it.data_type(), DataType::Timestamp(_, Some(_))));
        // A DataFrame's zone is that of Spark's session, and says nothing about its values.
        let mut zones = Vec::new();
        if has_instants && file.is_on_disk() {
            let footer = metadata.metadata().file_metadata();
            zones = contained(&file.name, || Ok(quirks::own_zones(footer)))?;
        }
        Ok(ParquetFile {
            file: file.clone(),
            number,
            columns: find_columns(&file.name, &names, None, wanted)?,
            zones,
            metadata,
        })
    }

    /// The time zone that the file gives a wanted column.
    fn own_zone(&self, wanted: usize) -> Option<&Zone> {
        self.zones.get(self.columns[wanted]?)?.as_ref()
    }

    /// All columns of the file, wanted or not.
    pub fn stored_columns(&self) -> Vec<StoredColumn> {
        let fields = self.metadata.schema().fields().iter();
        let columns = fields.map(|field| StoredColumn {
            name: field.name().clone(),
            ty: values::field_type(field.data_type()),
        });
        columns.collect()
    }

    /// For each wanted column, whether the file has it.
    pub fn present(&self) -> Vec<bool> {
        self.columns.iter().map(Option::is_some).collect()
    }

    /// How many rows each row group has.
    pub fn groups(&self) -> impl Iterator<Item = u64> {
        let groups = self.metadata.metadata().row_groups();
        groups.iter().map(|group| group.num_rows().max(0) as u64)
    }

    /// Roughly where each piece lies in the file. A piece is a row group, or a part of a DataFrame.
    ///
    /// The ranges serve to share the pieces among tasks, so it matters only that each starts inside
    /// the file. Counting one row too many sees to that, and keeps the divisor from being 0.
    pub fn pieces(&self) -> Vec<Range<u64>> {
        if let Supplier::Frame { parts, .. } = &self.file.supplier {
            return parts.iter().map(|part| part.bytes.clone()).collect();
        }
        let all_rows = self.groups().fold(1, u64::saturating_add) as f64;
        let file_bytes = self.file.stamp.size as f64;
        let mut pieces = Vec::new();
        let mut start: u64 = 0;
        for rows in self.groups() {
            let end = start.saturating_add((rows as f64 / all_rows * file_bytes) as u64);
            pieces.push(start..end);
            start = end;
        }
        pieces
    }

    /// Gives `visit` a piece in packages, of which only these fields can be read.
    pub(super) fn read(
        &self,
        piece: usize,
        fields: &[usize],
        cells: &Cells,
        signs: &SignsMet,
        visit: Visit,
    ) -> Result<()> {
        if let Supplier::Frame { parts, .. } = &self.file.supplier {
            let part = self.open_part(&parts[piece])?;
            let groups = Groups {
                numbers: 0..part.groups().count(),
                rows_before: parts[piece].first_row,
            };
            return part.read_groups(groups, fields, cells, signs, visit);
        }
        let groups = Groups {
            numbers: piece..piece + 1,
            rows_before: self.groups().take(piece).fold(0, u64::saturating_add),
        };
        self.read_groups(groups, fields, cells, signs, visit)
    }

    /// One part of this DataFrame, under the DataFrame's name. All parts have the same columns.
    fn open_part(&self, part: &FramePart) -> Result<ParquetFile> {
        let file = SourceFile {
            name: self.file.name.clone(),
            path: part.path.clone(),
            stamp: self.file.stamp,
            supplier: Supplier::Disk,
            object: part.object.clone(),
            unpacked_hashes: Default::default(),
        };
        Ok(ParquetFile {
            columns: self.columns.clone(),
            zones: Vec::new(),
            ..ParquetFile::open(&file, self.number, &[])?
        })
    }

    /// It decodes one batch ahead, because a package must say whether it is the last of its piece.
    /// Even a piece without rows gives a package, so that it takes its turn at what is ordered.
    fn read_groups(
        &self,
        groups: Groups,
        fields: &[usize],
        cells: &Cells,
        signs: &SignsMet,
        visit: Visit,
    ) -> Result<()> {
        let name = &self.file.name;
        let decoded = self.columns_to_decode(fields);
        let mut reader = self.batch_reader(groups.numbers, &decoded, None)?;
        let mut next_batch =
            || contained(name, || reader.next().transpose().map_err(unreadable(name)));
        let mut rows_before = groups.rows_before;
        let mut batch = next_batch()?;
        loop {
            let following = next_batch()?;
            let count = batch.as_ref().map_or(0, RecordBatch::num_rows);
            visit(&ParquetPackage {
                file: self,
                cells,
                signs,
                arrays: self.wanted_arrays(batch.as_ref(), &decoded, rows_before)?,
                rows_before,
                count,
                is_last: following.is_none(),
            })?;
            if following.is_none() {
                return Ok(());
            }
            rows_before = rows_before.saturating_add(count as u64);
            batch = following;
        }
    }

    /// The places of these fields' columns in ascending order, which is their order in a batch.
    fn columns_to_decode(&self, fields: &[usize]) -> Vec<usize> {
        let width = self.metadata.schema().fields().len();
        let places = fields.iter().filter_map(|&field| self.columns[field]);
        let mut decoded: Vec<usize> = places.filter(|&place| place < width).collect();
        decoded.sort_unstable();
        decoded.dedup();
        decoded
    }

    fn batch_reader(
        &self,
        groups: Range<usize>,
        decoded: &[usize],
        rows: Option<RowSelection>,
    ) -> Result<ParquetRecordBatchReader> {
        let opened = self.file.bytes()?.open()?;
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(opened, self.metadata.clone());
        let mask = ProjectionMask::roots(builder.parquet_schema(), decoded.iter().copied());
        let mut builder = builder
            .with_row_groups(groups.collect())
            .with_projection(mask)
            .with_batch_size(BATCH_ROWS);
        if let Some(rows) = rows {
            builder = builder.with_row_selection(rows);
        }
        let name = &self.file.name;
        contained(name, || builder.build().map_err(unreadable(name)))
    }

    /// For each wanted column, its array in this batch, if it has been decoded.
    fn wanted_arrays(
        &self,
        batch: Option<&RecordBatch>,
        decoded: &[usize],
        rows_before: u64,
    ) -> Result<Vec<Option<ArrayRef>>> {
        let footer = self.metadata.metadata().file_metadata();
        let mut arrays = Vec::new();
        for &column in &self.columns {
            let place = column.and_then(|column| decoded.binary_search(&column).ok());
            let (Some(batch), Some(place)) = (batch, place) else {
                arrays.push(None);
                continue;
            };
            let array = batch.column(place);
            let stored = &footer.schema().get_fields()[decoded[place]];
            if quirks::has_legacy_calendar(footer, stored)
                && let Some(row) = quirks::first_ancient_row(array)
            {
                return Err(Error::failed(format!(
                    "{}, row {}: Spark has written `{}` in its legacy calendar, in which a date \
                     before 1582 or a timestamp before 1900 means another; write the file again \
                     with Spark's rebase modes set to CORRECTED",
                    self.file.name,
                    rows_before.saturating_add(row as u64 + 1),
                    stored.name()
                )));
            }
            arrays.push(Some(quirks::with_uuids_as_text(array, stored)));
        }
        Ok(arrays)
    }
}

/// Reads the footer. The writer's Arrow schema is ignored, so that each of Parquet's own types
/// comes as one Arrow type, whichever of the many the writer had.
fn read_metadata(file: &FileReader) -> parquet::errors::Result<ArrowReaderMetadata> {
    let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let mut plain = ArrowReaderMetadata::load(file, options())?;
    if let Some(footer) = quirks::mended(plain.metadata())? {
        plain = ArrowReaderMetadata::try_new(Arc::new(footer), options())?;
    }
    let stored = plain.parquet_schema().root_schema().get_fields();
    if !stored.iter().any(|column| is_int96(column)) {
        return Ok(plain);
    }
    // As nanoseconds, these would silently wrap around outside the years 1678 to 2261.
    let mut fields = Vec::new();
    for (field, stored) in plain.schema().fields().iter().zip(stored) {
        let mut field = Field::clone(field);
        if is_int96(stored) {
            field.set_data_type(DataType::Timestamp(
                TimeUnit::Microsecond,
                Some("UTC".into()),
            ));
        }
        fields.push(field);
    }
    let schema = Arc::new(Schema::new(fields));
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options().with_schema(schema))
}

/// Whether a column holds Spark's old timestamps.
fn is_int96(column: &StoredType) -> bool {
    column.is_primitive() && column.get_physical_type() == PhysicalType::INT96
}
