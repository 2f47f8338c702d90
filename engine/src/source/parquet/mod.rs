//! Reads Parquet from any writer. Only the wanted columns are decoded, and each row group is a
//! piece for one thread.
//!
//! This file opens a file and decodes its batches. `package` presents a batch as records, and
//! `values` turns Arrow's values into cells, with `nested` ones as JSON. `quirks` has what some writers
//! do differently, and `totals` hands a file that may have rows of totals to the reader of text.
//! For that the `lookout` notes the `words` that label them, while the file is read.

mod blanks;
mod copy;
mod figures;
mod lookout;
mod nested;
mod package;
mod quirks;
mod selection;
mod totals;
mod values;
mod words;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type as PhysicalType;
use parquet::schema::types::Type as StoredType;
use rulefold_rules::value::{Type, Zone};

pub(super) use self::lookout::Lookout;
pub(super) use self::package::ParquetPackage;
pub(super) use self::totals::{Search, Settled};
pub(super) use self::values::field_type;
use super::bytes::FileReader;
use super::columns::{Reading, Wanted, find_columns, plain_name};
use super::currency_signs::SignsMet;
use super::partition::{Partition, partitions_of};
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
    /// The folders that give it further columns, whose places follow those of its own.
    pub(super) partitions: Vec<Partition>,
    /// For each of those, how it is read, unless that is as a text.
    readings: Vec<Option<Reading>>,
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
        let mut names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
        let mut partitions = partitions_of(&file.name)?;
        partitions.retain(|partition| {
            let name = plain_name(&partition.name);
            !names.iter().any(|own| plain_name(own) == name)
        });
        names.extend(partitions.iter().map(|partition| partition.name.clone()));
        let has_instants =
            (fields.iter()).any(|it| matches!(it.data_type(), DataType::Timestamp(_, Some(_))));
        // A DataFrame's zone is that of Spark's session, and says nothing about its values.
        let mut zones = Vec::new();
        if has_instants && file.is_on_disk() {
            let footer = metadata.metadata().file_metadata();
            zones = contained(&file.name, || Ok(quirks::own_zones(footer)))?;
        }
        let columns = find_columns(&file.name, &names, None, wanted)?;
        let reading_of = |place: usize| {
            let readers = wanted
                .iter()
                .zip(&columns)
                .filter(|(_, own)| **own == Some(place));
            let mut readings = readers.filter_map(|(column, _)| column.reading);
            readings.find(|reading| !reading.ty.is_text())
        };
        let readings = (fields.len()..names.len()).map(reading_of).collect();
        Ok(ParquetFile {
            file: file.clone(),
            number,
            columns,
            readings,
            zones,
            metadata,
            partitions,
        })
    }

    /// The file's own columns.
    pub(super) fn stored_fields(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    /// The same file as one of a table, which says where each wanted column is and what it means.
    pub(super) fn into_part_of_table(self, columns: Vec<Option<usize>>) -> ParquetFile {
        ParquetFile {
            columns,
            zones: Vec::new(),
            ..self
        }
    }

    /// The names of the columns that it has from its folders.
    pub fn partition_names(&self) -> impl Iterator<Item = &String> {
        self.partitions.iter().map(|partition| &partition.name)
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
        let visit = &mut |package: ParquetPackage| visit(&package);
        if let Supplier::Frame { parts, .. } = &self.file.supplier {
            let part = self.open_part(&parts[piece])?;
            let groups = Groups {
                numbers: 0..part.groups().count(),
                rows_before: parts[piece].first_row,
            };
            return part.read_groups(groups, fields, cells, signs, visit);
        }
        self.read_stored(piece..piece + 1, fields, cells, signs, visit)
    }

    /// The same for some row groups as one piece, and for a visitor that may change each package.
    pub(super) fn read_stored(
        &self,
        numbers: Range<usize>,
        fields: &[usize],
        cells: &Cells,
        signs: &SignsMet,
        visit: &mut dyn FnMut(ParquetPackage) -> Result<()>,
    ) -> Result<()> {
        let groups = Groups {
            rows_before: self
                .groups()
                .take(numbers.start)
                .fold(0, u64::saturating_add),
            numbers,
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
            partitions: Vec::new(),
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
        visit: &mut dyn FnMut(ParquetPackage) -> Result<()>,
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
            let mut arrays = self.wanted_arrays(batch.as_ref(), &decoded, rows_before)?;
            self.add_partitions(fields, count, &mut arrays);
            visit(ParquetPackage {
                file: self,
                cells,
                signs,
                arrays,
                kept: None,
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

    /// Gives those of these fields that come from the file's folders their value, so many times.
    fn add_partitions(&self, fields: &[usize], count: usize, arrays: &mut [Option<ArrayRef>]) {
        let width = self.stored_fields().len();
        for &field in fields {
            let place = self.columns[field].and_then(|place| place.checked_sub(width));
            if let Some(place) = place {
                let value = self.partitions[place].value.as_deref();
                arrays[field] = Some(values::of_partition(value, self.readings[place], count));
            }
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
            let is_ancient = |leaf: &&ArrayRef| quirks::first_ancient_row(leaf).is_some();
            if quirks::has_legacy_calendar(footer, stored)
                && nested::leaves(array).iter().any(is_ancient)
            {
                // The parts of a nested value do not tell their row.
                let row = quirks::first_ancient_row(array)
                    .map(|row| format!(", row {}", rows_before.saturating_add(row as u64 + 1)));
                return Err(Error::failed(format!(
                    "{}{}: Spark has written `{}` in its legacy calendar, in which a date \
                     before 1582 or a timestamp before 1900 means another; write the file again \
                     with Spark's rebase modes set to CORRECTED",
                    self.file.name,
                    row.unwrap_or_default(),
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
    let columns = plain.parquet_schema().columns().iter();
    let mut are_int96 = columns.map(|column| is_int96(column.self_type()));
    if !are_int96.clone().any(|is_int96| is_int96) {
        return Ok(plain);
    }
    // As nanoseconds, these would silently wrap around outside the years 1678 to 2261.
    let mut in_micros = |ty: &DataType| match are_int96.next() {
        Some(true) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => ty.clone(),
    };
    let fields = plain.schema().fields().iter();
    let fields: Fields = fields
        .map(|field| nested::with_leaves(field, &mut in_micros))
        .collect();
    let schema = Arc::new(Schema::new(fields));
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options().with_schema(schema))
}

/// Whether a column, or a part of it, holds Spark's old timestamps.
fn is_int96(column: &StoredType) -> bool {
    if column.is_primitive() {
        column.get_physical_type() == PhysicalType::INT96
    } else {
        column.get_fields().iter().any(|part| is_int96(part))
    }
}
