//! Writes a data file again in which some rows have changed, and all have kept their places.
//!
//! Each column takes the cheapest of three ways. One without a change is copied as bytes. In one of
//! packed integers, only the blocks with a change are packed again. Any other is decoded and encoded.

use std::sync::Arc;

use bytes::Bytes;
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as ParquetType;
use rulefold_rules::data::Batch;
use rulefold_rules::model::Kind;
use rulefold_rules::value::{Cell, Type};

use super::chunk::{Chunk, PackedColumn, Replacement};
use super::{
    Absent, CONSTANTS_KEY, Constants, Encoded, Extra, Failure, FileColumn, FileContent, TYPES_KEY,
    file_columns, read, stored_constants, stored_types, write,
};
use crate::rows::{Column, Schema};
use crate::table::HiddenColumns;
use crate::text::json;

/// New values for some rows of a data file. Their keys stay as they are.
pub(crate) struct Patch<'a> {
    pub schema: &'a Schema,
    pub hidden: &'a HiddenColumns,
    /// The numbers of the rows within the file, rising.
    pub rows: &'a [u32],
    /// Those rows as they are stored, with their hidden columns.
    pub before: &'a Batch,
    pub after: &'a Batch,
}

/// The file that is patched.
struct Stored {
    bytes: Bytes,
    metadata: ParquetMetaData,
    type_names: Vec<String>,
    constants: Constants,
}

/// Where a file has a column.
#[derive(Clone, Copy)]
enum Whereabouts {
    Place(usize),
    Constant(Option<i64>),
}

impl Patch<'_> {
    /// The rows of `before` and `after` that differ in this column.
    pub(in crate::table) fn differences(&self, column: usize) -> impl Iterator<Item = usize> {
        let before = &self.before.columns[column];
        let after = &self.after.columns[column];
        (0..self.rows.len()).filter(|&row| {
            !self
                .before
                .heap
                .equal(before[row], &self.after.heap, after[row])
        })
    }

    /// Makes its changes to one column in `all`, which has only that column, for all rows of the file.
    fn apply(&self, column: usize, all: &mut Batch) {
        for row in self.differences(column) {
            let cell = all
                .heap
                .adopt(self.after.columns[column][row], &self.after.heap);
            all.columns[0][self.rows[row] as usize] = cell;
        }
    }

    /// The changes to a column of integers. `None` if a NULL comes or goes.
    fn replacements(&self, column: usize) -> Option<Vec<Replacement>> {
        let replacement = |row: usize| {
            let old = self.before.columns[column][row];
            let new = self.after.columns[column][row];
            if old.is_null() || new.is_null() {
                return None;
            }
            Some(Replacement {
                row: self.rows[row] as usize,
                old: old.get().try_into().ok()?,
                new: new.get().try_into().ok()?,
            })
        };
        self.differences(column).map(replacement).collect()
    }
}

/// `None` if the file was written with other fields, types or hidden columns than it has now.
pub(in crate::table) fn patched(bytes: &Bytes, patch: &Patch) -> Result<Option<Encoded>, Failure> {
    let stored = Stored::open(bytes)?;
    let columns = file_columns(patch.schema, Extra::Hidden(patch.hidden));
    let Some(all_whereabouts) = stored.find_all(&columns, patch.schema) else {
        return Ok(None);
    };
    let mut chunks = Vec::new();
    let mut type_names = Vec::new();
    let mut constants = Constants::new();
    for (place, (column, whereabouts)) in columns.iter().zip(all_whereabouts).enumerate() {
        let has_changed = patch.differences(place).next().is_some();
        let chunk = match (has_changed, whereabouts) {
            (false, Whereabouts::Constant(constant)) => {
                constants.insert(column.name.clone(), constant);
                continue;
            }
            (false, Whereabouts::Place(place)) => stored.chunk(place),
            (true, _) => match stored.repacked(patch, place, column, whereabouts)? {
                Some(chunk) => chunk,
                None => stored.encoded_again(patch, place, column, whereabouts)?,
            },
        };
        chunks.push(chunk);
        type_names.push(column.ty.to_string());
    }
    let mut notes = vec![KeyValue::new(TYPES_KEY.into(), json(&type_names)?)];
    if !constants.is_empty() {
        notes.push(KeyValue::new(CONSTANTS_KEY.into(), json(&constants)?));
    }
    stored.assembled(chunks, notes).map(Some)
}

impl Stored {
    fn open(bytes: &Bytes) -> Result<Stored, Failure> {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(bytes)?;
        Ok(Stored {
            bytes: bytes.clone(),
            type_names: stored_types(metadata.file_metadata())?,
            constants: stored_constants(metadata.file_metadata(), &str::to_string)?,
            metadata,
        })
    }

    fn rows(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    fn chunk(&self, place: usize) -> Chunk {
        Chunk::of_file(&self.bytes, &self.metadata, place)
    }

    /// `None` unless it has each column with its type, and the fields in their places. The bits of
    /// unwritten fields depend on those places.
    fn find_all(&self, columns: &[FileColumn], schema: &Schema) -> Option<Vec<Whereabouts>> {
        let [group] = self.metadata.row_groups() else {
            return None;
        };
        let find = |(wanted_place, column): (usize, &FileColumn)| {
            if let Some(&constant) = self.constants.get(&column.name) {
                return Some(Whereabouts::Constant(constant));
            }
            let mut names = group.columns().iter().map(|own| own.column_descr().name());
            let Some(place) = names.position(|name| name == column.name) else {
                // A file of format 1 lacks most hidden columns.
                return match column.if_absent {
                    Absent::Value(cell) if wanted_place >= schema.fields.len() => Some(
                        Whereabouts::Constant((!cell.is_null()).then(|| cell.integer())),
                    ),
                    _ => None,
                };
            };
            let is_in_place = wanted_place >= schema.fields.len() || place == wanted_place;
            let has_type = *self.type_names.get(place)? == column.ty.to_string();
            (is_in_place && has_type).then_some(Whereabouts::Place(place))
        };
        columns.iter().enumerate().map(find).collect()
    }

    /// The changed column at this place of the patch, if its packed integers can be changed as they are.
    fn repacked(
        &self,
        patch: &Patch,
        place: usize,
        column: &FileColumn,
        whereabouts: Whereabouts,
    ) -> Result<Option<Chunk>, Failure> {
        if column.ty.is_text() {
            return Ok(None);
        }
        let Some(replacements) = patch.replacements(place) else {
            return Ok(None);
        };
        let mut extremes = None;
        let packed = match whereabouts {
            Whereabouts::Constant(Some(value)) if column.ty == Type::Integer => {
                Some(PackedColumn::of_constant(&column.name, value, self.rows())?)
            }
            Whereabouts::Constant(_) => None,
            Whereabouts::Place(place_in_file) => {
                let chunk = self.chunk(place_in_file);
                extremes = chunk.extremes_after(&replacements);
                PackedColumn::of_chunk(&chunk)?
            }
        };
        // Readers skip files by a field's extremes, whereas nobody needs those of a hidden column.
        if place < patch.schema.fields.len() && extremes.is_none() {
            return Ok(None);
        }
        let changed = packed.and_then(|packed| packed.replace(&replacements));
        changed
            .map(|packed| packed.into_chunk(extremes))
            .transpose()
    }

    /// The changed column at this place of the patch, by way of a file that has no other.
    fn encoded_again(
        &self,
        patch: &Patch,
        place: usize,
        column: &FileColumn,
        whereabouts: Whereabouts,
    ) -> Result<Chunk, Failure> {
        let schema = &Schema {
            kind: Kind::Standard,
            fields: vec![Column::plain(&column.name, column.ty)],
            key: Vec::new(),
            validity: None,
        };
        let mut rows = Batch::new(1);
        if let Whereabouts::Constant(constant) = whereabouts {
            // A file of format 1 does not list it, so reading would give NULL.
            rows.rows = self.rows();
            rows.columns[0] = vec![constant.map_or(Cell::NULL, Cell::from); rows.rows];
        } else {
            let bytes = self.bytes.clone();
            read(
                bytes,
                &str::to_string,
                schema,
                &|_| true,
                Extra::None,
                None,
                &mut rows,
            )?;
        }
        patch.apply(place, &mut rows);
        let content = FileContent {
            rows: &rows,
            range: 0..rows.rows,
            schema,
            extra: Extra::None,
        };
        Ok(Stored::open(&write(&content, None)?.bytes.into())?.chunk(0))
    }

    /// A file like this one, of these columns.
    fn assembled(&self, chunks: Vec<Chunk>, notes: Vec<KeyValue>) -> Result<Encoded, Failure> {
        let type_of = |chunk: &Chunk| chunk.description.metadata.column_descr().self_type_ptr();
        let name = self.metadata.file_metadata().schema_descr().name();
        let schema = ParquetType::group_type_builder(name)
            .with_fields(chunks.iter().map(type_of).collect())
            .build()?;
        let properties = WriterProperties::builder()
            .set_key_value_metadata(Some(notes))
            .build();
        let mut writer = SerializedFileWriter::new(
            Vec::with_capacity(self.bytes.len() + self.bytes.len() / 8),
            Arc::new(schema),
            Arc::new(properties),
        )?;
        let mut group = writer.next_row_group()?;
        for chunk in chunks {
            group.append_column(&chunk.bytes, chunk.description)?;
        }
        let row_group = group.close()?;
        Ok(Encoded {
            bytes: writer.into_inner()?,
            null_counts: vec![None; row_group.num_columns()],
            row_group,
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use parquet::file::statistics::Statistics;
    use rulefold_rules::value::Heap;

    use super::*;

    const TYPES: [Type; 7] = [
        Type::Integer,
        Type::Date,
        Type::Decimal(9, 2),
        Type::Decimal(18, 2),
        Type::Decimal(30, 2),
        Type::Boolean,
        Type::Text,
    ];

    /// How the values of one column are made up.
    #[derive(Clone, Copy)]
    struct Values {
        ty: Type,
        bits: u32,
        has_nulls: bool,
    }

    impl Values {
        fn new(ty: Type, rng: &mut Rng) -> Values {
            let most_bits = match ty {
                Type::Date => 19,
                Type::Decimal(digits, _) => u32::from(digits).min(18) * 3,
                _ => 64,
            };
            Values {
                ty,
                bits: [0, most_bits, rng.u32(..most_bits)][rng.usize(..3)],
                has_nulls: rng.u8(..5) == 0,
            }
        }

        fn cell(self, rng: &mut Rng, heap: &mut Heap) -> Cell {
            let number = rng.i64(..).checked_shr(64 - self.bits).unwrap_or(0);
            match self.ty {
                _ if self.has_nulls && rng.u8(..4) == 0 => Cell::NULL,
                Type::Text => heap.add(&number.to_string()),
                Type::Boolean => Cell::from(number < 0),
                _ => Cell::from(number),
            }
        }
    }

    fn extremes(statistics: Option<&Statistics>) -> Option<[Option<&[u8]>; 2]> {
        statistics.map(|own| [own.min_bytes_opt(), own.max_bytes_opt()])
    }

    #[test]
    fn a_patched_file_has_the_rows_and_the_statistics_of_one_that_is_written_anew() {
        for seed in 0..120 {
            let mut rng = Rng::with_seed(seed);
            let column = |(place, &ty)| Column::plain(&format!("field{place}"), ty);
            let schema = &Schema {
                kind: Kind::Standard,
                fields: TYPES.iter().enumerate().map(column).collect(),
                key: Vec::new(),
                validity: None,
            };
            let hidden = &HiddenColumns::of_rows(schema, Vec::new(), Vec::new());
            let extra = Extra::Hidden(hidden);
            let columns = file_columns(schema, extra);
            // The library starts a new page after about 20,000 rows.
            let count = match seed {
                0 | 1 => 21_000,
                _ => [1, 2, 129, 257, 258, rng.usize(1..700)][rng.usize(..6)],
            };
            let mut all = Batch::new(columns.len());
            all.rows = count;
            for (cells, column) in all.columns.iter_mut().zip(&columns) {
                let values = Values::new(column.ty, &mut rng);
                cells.extend((0..count).map(|_| values.cell(&mut rng, &mut all.heap)));
            }
            let written = |rows: &Batch| {
                let content = FileContent {
                    rows,
                    range: 0..count,
                    schema,
                    extra,
                };
                write(&content, None).unwrap()
            };
            let read_rows = |bytes: &Bytes, rows: Option<&[u32]>| {
                let mut out = Batch::new(columns.len());
                read(
                    bytes.clone(),
                    &str::to_string,
                    schema,
                    &|_| true,
                    extra,
                    rows,
                    &mut out,
                )
                .unwrap();
                out
            };
            let mut bytes = Bytes::from(written(&all).bytes);
            // Format 1 has written no hidden column.
            if seed % 4 == 3 {
                let content = FileContent {
                    rows: &all,
                    range: 0..count,
                    schema,
                    extra: Extra::None,
                };
                bytes = write(&content, None).unwrap().bytes.into();
                all = read_rows(&bytes, None);
            }
            for _ in 0..2 {
                let rarity = [1, 3, 200][rng.usize(..3)];
                let is_chosen = |&row: &u32| {
                    let is_outer = row == 0 || row as usize == count - 1;
                    rng.usize(..if is_outer { 2 } else { rarity }) == 0
                };
                let rows: Vec<u32> = (0..count as u32).filter(is_chosen).collect();
                let before = &read_rows(&bytes, Some(&rows));
                let mut after = before.clone();
                for (place, column) in columns.iter().enumerate() {
                    let values = Values::new(column.ty, &mut rng);
                    if rng.u8(..4) == 0 {
                        continue;
                    }
                    for (cell, &row) in after.columns[place].iter_mut().zip(&rows) {
                        *cell = values.cell(&mut rng, &mut after.heap);
                        all.columns[place][row as usize] = all.heap.adopt(*cell, &after.heap);
                    }
                }
                let patch = Patch {
                    schema,
                    hidden,
                    rows: &rows,
                    before,
                    after: &after,
                };
                let file = patched(&bytes, &patch).unwrap().unwrap();
                let anew = written(&all);
                for field in 0..schema.fields.len() {
                    let found = extremes(file.row_group.column(field).statistics());
                    let wanted = extremes(anew.row_group.column(field).statistics());
                    assert_eq!(found, wanted, "seed {seed}, field {field}");
                }
                bytes = file.bytes.into();
                let found = read_rows(&bytes, None);
                assert_eq!(found.rows, count);
                for row in 0..count {
                    let is_equal = |(own, other)| found.heap.equal(own, &all.heap, other);
                    let mut pairs = found.row(row).zip(all.row(row));
                    assert!(pairs.all(is_equal), "seed {seed}, row {row}");
                }
            }
        }
    }
}
