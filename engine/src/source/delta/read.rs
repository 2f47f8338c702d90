//! Reads a table's files as the records of a source.
//!
//! A file is opened only when a thread comes to it, so memory does not grow with the table. The
//! Parquet reader decodes it, and each package then gets the partition's values and the table's types,
//! and loses the rows that do not count.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, UInt32Array};
use delta_kernel::arrow::compute::take;

use super::columns::Column;
use super::{DataFile, DeltaTable};
use crate::error::{Error, Result, contained};
use crate::rows::Visit;
use crate::source::SourceFile;
use crate::source::columns::Wanted;
use crate::source::currency_signs::SignsMet;
use crate::source::object::fetch_parts;
use crate::source::parquet::{ParquetFile, ParquetPackage};
use crate::source::text::Cells;

/// Threads share the row groups of a file, with one piece for so many of its bytes.
const PIECE_BYTES: u64 = 32 << 20;

/// A size in the log may be any number.
const MOST_PIECES_OF_FILE: u64 = 256;

/// The column in which a change file says what has become of each row.
const KIND_COLUMN: &str = "_change_type";

/// A table whose columns have been found.
pub(in crate::source) struct OpenTable {
    pub file: SourceFile,
    table: Arc<DeltaTable>,
    /// Its place among the files that are read together.
    number: usize,
    /// One for each wanted column.
    columns: Vec<Option<Column>>,
    pieces: Vec<Piece>,
}

/// One of so many equal shares of a file's row groups.
struct Piece {
    file: usize,
    share: u64,
    shares: u64,
    bytes: u64,
}

/// The rows of a file that count, as far as deletion vectors tell. Both lists are in rising order.
struct Counting {
    deleted: Vec<u64>,
    among: Option<Vec<u64>>,
}

impl OpenTable {
    pub fn open(table: &Arc<DeltaTable>, number: usize, wanted: &[Wanted]) -> Result<OpenTable> {
        let mut pieces = Vec::new();
        for (place, file) in table.files()?.iter().enumerate() {
            let shares = (file.size.div_ceil(PIECE_BYTES)).clamp(1, MOST_PIECES_OF_FILE);
            pieces.extend((0..shares).map(|share| Piece {
                file: place,
                share,
                shares,
                bytes: (file.size / shares).clamp(1, PIECE_BYTES),
            }));
        }
        Ok(OpenTable {
            file: table.as_file(),
            table: table.clone(),
            number,
            columns: table.find_columns(wanted)?,
            pieces,
        })
    }

    /// For each wanted column, whether the table has it.
    pub fn present(&self) -> Vec<bool> {
        self.columns.iter().map(Option::is_some).collect()
    }

    /// The size of each piece in bytes.
    pub fn pieces(&self) -> impl Iterator<Item = u64> {
        self.pieces.iter().map(|piece| piece.bytes)
    }

    /// Gives `visit` a piece in packages, of which only these fields can be read.
    pub fn read(
        &self,
        piece: usize,
        fields: &[usize],
        cells: &Cells,
        signs: &SignsMet,
        visit: Visit,
    ) -> Result<()> {
        let piece = &self.pieces[piece];
        let file = &self.table.files()?[piece.file];
        let opened = self.open_file(file);
        let (parquet, counting) = opened.map_err(|error| self.table.failure(error))?;
        let mut decoded = fields.to_vec();
        if file.kinds.is_some() {
            decoded.push(self.columns.len());
        }
        let _ahead = fetch_parts([(&parquet.file, piece.share_of(parquet.file.stamp.size))]);
        let groups = piece.share_of(parquet.groups().count() as u64);
        let groups = groups.start as usize..groups.end as usize;
        parquet.read_stored(groups, &decoded, cells, signs, &mut |mut package| {
            let kinds = package.arrays.pop().flatten();
            contained(&parquet.file.name, || {
                let kept = counting.rows_of(&package, file, kinds)?;
                self.complete(&mut package, file, fields, kept)
            })?;
            visit(&package)
        })
    }

    /// The file's wanted columns are the table's, and then that of the kind of change.
    fn open_file(&self, file: &DataFile) -> Result<(ParquetFile, Counting)> {
        let log = &self.table.log;
        let parquet = ParquetFile::open(&log.file(&file.path)?, self.number, &[])?;
        let stored = parquet.stored_fields();
        let place_of = |column: &Option<Column>| match column {
            Some(column) if !column.is_partition => column.place_among(stored),
            _ => None,
        };
        let mut places: Vec<Option<usize>> = self.columns.iter().map(place_of).collect();
        places.push(stored.iter().position(|own| own.name() == KIND_COLUMN));
        let among = file.among.as_ref().map(|vector| log.rows_in(vector));
        let counting = Counting {
            deleted: log.rows_in(&file.deleted)?,
            among: among.transpose()?,
        };
        Ok((parquet.into_part_of_table(places), counting))
    }

    /// Makes a package of the file's own values into one of the table's. `kept` are its rows that
    /// count, unless all do.
    fn complete(
        &self,
        package: &mut ParquetPackage,
        file: &DataFile,
        fields: &[usize],
        kept: Option<Vec<u32>>,
    ) -> Result<()> {
        let count = kept.as_ref().map_or(package.count, Vec::len);
        let indices = kept.clone().map(UInt32Array::from);
        let name = &package.file.file.name;
        for (wanted, (array, column)) in package.arrays.iter_mut().zip(&self.columns).enumerate() {
            if !fields.contains(&wanted) {
                continue;
            }
            let Some(column) = column else {
                continue;
            };
            let unreadable = |cause: String| {
                let column = column.field.name();
                Error::failed(format!("cannot read `{column}` in {name}: {cause}"))
            };
            if column.is_partition {
                let text = file.partition.get(column.physical_name());
                let values = text.map(|text| column.repeated(text, count));
                *array = values.transpose().map_err(unreadable)?;
            } else if let Some(stored) = array {
                let counting = match &indices {
                    Some(indices) => take(stored, indices, None),
                    None => Ok(stored.clone()),
                };
                let values = counting.and_then(|values| column.conformed(&values));
                *stored = values.map_err(|error| unreadable(error.to_string()))?;
            }
        }
        package.count = count;
        package.kept = kept;
        Ok(())
    }
}

impl Piece {
    /// Its part of so many row groups or bytes.
    fn share_of(&self, all: u64) -> Range<u64> {
        let start_of = |share: u64| all * share / self.shares;
        start_of(self.share)..start_of(self.share + 1)
    }
}

impl Counting {
    /// The package's rows that count. `None` if all do.
    fn rows_of(
        &self,
        package: &ParquetPackage,
        file: &DataFile,
        kinds: Option<ArrayRef>,
    ) -> Result<Option<Vec<u32>>> {
        let first = package.rows_before;
        let within = |rows: &[u64]| -> Vec<usize> {
            let later = &rows[rows.partition_point(|&row| row < first)..];
            let places = later.iter().map(|&row| row - first);
            let places = places.take_while(|&place| place < package.count as u64);
            places.map(|place| place as usize).collect()
        };
        let mut counts = vec![self.among.is_none(); package.count];
        for place in within(self.among.as_deref().unwrap_or_default()) {
            counts[place] = true;
        }
        for place in within(&self.deleted) {
            counts[place] = false;
        }
        if let (Some(wanted), true) = (file.kinds, package.count > 0) {
            let Some(kinds) = kinds.as_ref().and_then(|it| it.as_string_opt::<i32>()) else {
                let name = &package.file.file.name;
                return Err(Error::failed(format!("{name} has no `{KIND_COLUMN}`")));
            };
            for (counts, kind) in counts.iter_mut().zip(kinds) {
                *counts &= kind.is_some_and(|kind| wanted.contains(&kind));
            }
        }
        if counts.iter().all(|&counts| counts) {
            return Ok(None);
        }
        let places = 0..package.count as u32;
        Ok(Some(places.filter(|&row| counts[row as usize]).collect()))
    }
}
