//! Rows to Parquet and back.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, RecordBatch, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rulefold_rules::data::Batch;
use rulefold_rules::model::Aggregation;
use rulefold_rules::value::{Cell, Conversion, Heap, Type, decimal};

use super::{Change, Schema};

/// The columns that follow the fields.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extra {
    None,
    /// How many records from stores feed the row, and whether it is pinned. They are not in the Delta schema.
    Counts,
    /// Delta's `_change_type`.
    Change,
}

impl Extra {
    /// Each column's name and type, and its value in a file without it.
    fn columns(self) -> Vec<(&'static str, Type, Cell)> {
        match self {
            Extra::None => Vec::new(),
            Extra::Counts => vec![("_count", Type::Integer, Cell::ZERO), ("_pinned", Type::Boolean, Cell::TRUE)],
            Extra::Change => vec![("_change_type", Type::Text, Change::Insert.cell())],
        }
    }

    pub fn width(self) -> usize {
        self.columns().len()
    }
}

/// A JSON list of the columns' rulefold types, so that a file stays readable after its store's types were widened.
const TYPES_KEY: &str = "rulefold.types";

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes))
}

pub(super) fn write(rows: &Batch, range: Range<usize>, schema: &Schema, extra: Extra) -> Result<Vec<u8>, Failure> {
    let fields = schema.fields.iter().map(|field| (field.name.as_str(), field.ty));
    let columns = Vec::from_iter(
        fields
            .chain(extra.columns().into_iter().map(|(name, ty, _)| (name, ty)))
            .map(|(name, ty)| (name.to_string(), ty)),
    );
    let types = crate::json(&columns.iter().map(|(_, ty)| ty.to_string()).collect::<Vec<_>>());
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_enabled(false)
        .set_key_value_metadata(Some(vec![KeyValue::new(TYPES_KEY.into(), types)]));
    for ((name, ty), cells) in columns.iter().map(|(name, ty)| (name.as_str(), *ty)).zip(&rows.columns) {
        properties = match ty {
            _ if ty.is_text() => {
                properties.set_column_dictionary_enabled(name.into(), is_repetitive(&cells[range.clone()], &rows.heap))
            }
            Type::Float | Type::Boolean | Type::Decimal(19.., _) => properties,
            // Packed differences are smaller than Snappy makes numbers, and quicker.
            _ => properties
                .set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED)
                .set_column_compression(name.into(), Compression::UNCOMPRESSED),
        };
    }
    let mut writer = ParquetWriter::with(Vec::new(), &columns, properties.build())?;
    writer.write_range(rows, range)?;
    Ok(writer.writer.into_inner()?)
}

pub struct ParquetWriter<'a, W: Write + Send> {
    writer: ArrowWriter<W>,
    columns: &'a [(String, Type)],
}

impl<'a, W: Write + Send> ParquetWriter<'a, W> {
    /// In the plain encodings, which every reader knows.
    pub fn new(out: W, columns: &'a [(String, Type)]) -> Result<Self, Failure> {
        let properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_max_row_group_row_count(Some(1 << 17));
        ParquetWriter::with(out, columns, properties.build())
    }

    fn with(out: W, columns: &'a [(String, Type)], properties: WriterProperties) -> Result<Self, Failure> {
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let schema = arrays(columns, &Batch::new(columns.len()), 0..0)?.schema();
        Ok(ParquetWriter { writer: ArrowWriter::try_new_with_options(out, schema, options)?, columns })
    }

    pub fn write(&mut self, rows: &Batch) -> Result<(), Failure> {
        self.write_range(rows, 0..rows.rows)
    }

    fn write_range(&mut self, rows: &Batch, range: Range<usize>) -> Result<(), Failure> {
        // Short enough that the arrays stay in the cache, and that their texts cannot pass Arrow's 2 GiB.
        let step = if rows.heap.len() < 1 << 26 { 1 << 13 } else { 64 };
        range.clone().step_by(step).try_for_each(|start| {
            Ok(self.writer.write(&arrays(self.columns, rows, start..range.end.min(start + step))?)?)
        })
    }

    pub fn finish(self) -> Result<(), Failure> {
        Ok(self.writer.close().map(drop)?)
    }
}

fn arrays(columns: &[(String, Type)], rows: &Batch, range: Range<usize>) -> Result<RecordBatch, Failure> {
    let each = columns
        .iter()
        .zip(&rows.columns)
        .map(|((name, ty), cells)| Ok((name, to_array(&cells[range.clone()], &rows.heap, *ty)?, true)));
    Ok(RecordBatch::try_from_iter_with_nullable(each.collect::<Result<Vec<_>, Failure>>()?)?)
}

/// Whether a sample suggests that a dictionary would pay.
fn is_repetitive(cells: &[Cell], heap: &Heap) -> bool {
    let sample: Vec<&[u8]> = cells.iter().step_by(cells.len() / 512 + 1).map(|cell| heap.bytes(cell)).collect();
    sample.iter().collect::<std::collections::HashSet<_>>().len() * 10 < sample.len() * 9
}

fn to_array(cells: &[Cell], heap: &Heap, ty: Type) -> Result<ArrayRef, Failure> {
    fn numbers<T: ArrowPrimitiveType>(
        cells: &[Cell],
        nulls: Option<NullBuffer>,
        native: impl Fn(Cell) -> T::Native,
    ) -> PrimitiveArray<T> {
        PrimitiveArray::new(cells.iter().map(|&cell| native(cell)).collect::<Vec<_>>().into(), nulls)
    }
    let bits = |test: &dyn Fn(Cell) -> bool| BooleanBuffer::collect_bool(cells.len(), |row| test(cells[row]));
    let nulls = cells.iter().any(|cell| cell.is_null()).then(|| bits(&|cell| !cell.is_null()).into());
    Ok(match ty {
        Type::Integer => Arc::new(numbers::<Int64Type>(cells, nulls, Cell::integer)),
        Type::Period(_) => Arc::new(numbers::<Int32Type>(cells, nulls, |cell| cell.integer() as i32)),
        Type::Date => Arc::new(numbers::<Date32Type>(cells, nulls, |cell| cell.integer() as i32)),
        Type::Timestamp => {
            Arc::new(numbers::<TimestampMicrosecondType>(cells, nulls, Cell::integer).with_timezone("UTC"))
        }
        Type::Float => Arc::new(numbers::<Float64Type>(cells, nulls, Cell::float)),
        Type::Decimal(precision, scale) => Arc::new(
            numbers::<Decimal128Type>(cells, nulls, Cell::get).with_precision_and_scale(precision, scale as i8)?,
        ),
        Type::Quotient => return to_array(cells, heap, Type::wide_decimal(decimal::MAX_SCALE)),
        Type::Boolean => Arc::new(BooleanArray::new(bits(&|cell| cell == Cell::TRUE), nulls)),
        _ => {
            let mut bytes = Vec::with_capacity(size_of_val(cells));
            cells.iter().for_each(|cell| heap.append_bytes(cell, &mut bytes));
            let offsets = OffsetBuffer::from_lengths(cells.iter().map(|cell| heap.bytes(cell).len()));
            Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?)
        }
    })
}

pub(super) fn read(
    bytes: Vec<u8>,
    schema: &Schema,
    wanted: &dyn Fn(usize) -> bool,
    extra: Extra,
    out: &mut Batch,
) -> Result<(), Failure> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes))?;
    let metadata = reader.metadata().file_metadata();
    let types = metadata.key_value_metadata().into_iter().flatten().find(|pair| pair.key == TYPES_KEY);
    let types: Vec<String> = serde_json::from_str(types.and_then(|pair| pair.value.as_deref()).unwrap_or_default())?;
    let names = reader.schema().fields().iter().map(|field| field.name().to_lowercase());
    let stored: HashMap<String, (usize, &String)> = names.zip(types.iter().enumerate()).collect();
    let fields = schema
        .fields
        .iter()
        .map(|it| (it.key(), it.ty, if it.aggregation == Some(Aggregation::Sum) { Cell::ZERO } else { Cell::NULL }));
    let columns =
        fields.chain(extra.columns().into_iter().map(|(name, ty, absent)| (name.into(), ty, absent))).enumerate();
    let (count, mut chosen) = (metadata.num_rows() as usize, Vec::new());
    for (column, (name, ty, absent)) in columns.filter(|&(column, _)| column >= schema.fields.len() || wanted(column)) {
        out.columns[column].reserve(count);
        match stored.get(&name) {
            None => out.columns[column].extend(std::iter::repeat_n(absent, count)),
            Some(&(place, old)) => {
                let conversion = Type::from_name(old)?.and_then(|old| Conversion::between(old, ty));
                chosen.push((place, column, conversion.ok_or_else(|| format!("`{name}` was {old}"))?));
            }
        }
    }
    chosen.sort_by_key(|&(place, ..)| place);
    let mask = ProjectionMask::roots(reader.parquet_schema(), chosen.iter().map(|&(place, ..)| place));
    for batch in reader.with_projection(mask).with_batch_size(1 << 13).build()? {
        for (array, &(_, column, conversion)) in batch?.columns().iter().zip(&chosen) {
            let (start, cells) = (out.columns[column].len(), &mut out.columns[column]);
            from_array(array, conversion.from, cells, &mut out.heap).ok_or("a column has an unexpected type")?;
            for cell in cells[start..]
                .iter_mut()
                .take_while(|_| conversion.from != conversion.to)
                .filter(|cell| !cell.is_null())
            {
                *cell = conversion.apply(*cell, &mut out.heap, &mut String::new())?;
            }
        }
    }
    out.rows += count;
    Ok(())
}

fn from_array(array: &ArrayRef, ty: Type, cells: &mut Vec<Cell>, heap: &mut Heap) -> Option<()> {
    fn numbers<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef, cells: &mut Vec<Cell>) -> Option<()> {
        array.as_primitive_opt::<T>().map(|array| cells.extend(array.values().iter().map(|&it| Cell::new(it.into()))))
    }
    let start = cells.len();
    match ty {
        Type::Integer => numbers::<Int64Type>(array, cells)?,
        Type::Period(_) => numbers::<Int32Type>(array, cells)?,
        Type::Date => numbers::<Date32Type>(array, cells)?,
        Type::Timestamp => numbers::<TimestampMicrosecondType>(array, cells)?,
        Type::Decimal(..) => numbers::<Decimal128Type>(array, cells)?,
        Type::Float => cells.extend(
            array
                .as_primitive_opt::<Float64Type>()?
                .values()
                .iter()
                .map(|&it| Cell::from_float(it).unwrap_or(Cell::NULL)),
        ),
        Type::Boolean => cells.extend(array.as_boolean_opt()?.values().iter().map(Cell::from)),
        _ => {
            let texts = array.as_string_opt::<i32>()?;
            let window = |row: usize| texts.value_data()[texts.value_offsets()[row] as usize..].first_chunk::<16>();
            cells.extend((0..texts.len()).map(|row| match (texts.value(row), window(row)) {
                (text, Some(window)) if text.len() <= Cell::SHORT_TEXT_BYTES => Cell::from_window(*window, text.len()),
                (text, _) => heap.add(text),
            }));
        }
    }
    if let Some(valid) = array.nulls() {
        cells[start..].iter_mut().zip(valid).filter(|(_, is_valid)| !is_valid).for_each(|(cell, _)| *cell = Cell::NULL);
    }
    Some(())
}
