//! How large the amounts of some rows are, which tells whether a total may be among them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use super::ParquetFile;

pub(super) const STRETCH_ROWS: usize = 128;

/// They are only compared by their size, so floats are exact enough.
#[derive(Clone, Copy)]
pub(super) struct Figures {
    pub sum: f64,
    /// No amount is further from zero.
    pub largest: f64,
}

impl Figures {
    /// Any of these may be a total.
    pub const UNKNOWN: Figures = Figures {
        sum: 0.0,
        largest: f64::INFINITY,
    };
}

/// Of at most [`STRETCH_ROWS`] rows.
pub(super) fn figures(array: &ArrayRef, rows: Range<usize>) -> Figures {
    match array.data_type() {
        DataType::Decimal128(..) => of_stored::<Decimal128Type>(array, rows, of_digits),
        DataType::Int64 => of_stored::<Int64Type>(array, rows, of_digits),
        DataType::Int32 => of_stored::<Int32Type>(array, rows, of_digits),
        DataType::Float64 => of_stored::<Float64Type>(array, rows, of_floats),
        DataType::Float32 => of_stored::<Float32Type>(array, rows, of_floats),
        _ => Figures::UNKNOWN,
    }
}

fn of_stored<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    rows: Range<usize>,
    figures_of: impl Fn(&[T::Native]) -> Figures,
) -> Figures {
    let array = array.as_primitive::<T>();
    if array.null_count() == 0 {
        return figures_of(&array.values()[rows]);
    }
    // What stands in the place of a NULL may be any number.
    let mut amounts = [T::Native::default(); STRETCH_ROWS];
    for (amount, row) in amounts.iter_mut().zip(rows) {
        if array.is_valid(row) {
            *amount = array.value(row);
        }
    }
    figures_of(&amounts)
}

/// The bits that any amount has bound the largest, and take no comparison to find.
fn of_digits<T: Copy + Into<i128>>(amounts: &[T]) -> Figures {
    let mut sum: i128 = 0;
    let mut bits = 0;
    for &amount in amounts {
        let digits = amount.into();
        sum = sum.wrapping_add(digits);
        bits |= digits.unsigned_abs();
    }
    Figures {
        sum: sum as f64,
        largest: bits as f64,
    }
}

fn of_floats<T: Copy + Into<f64>>(amounts: &[T]) -> Figures {
    let mut sum = 0.0;
    let mut largest: f64 = 0.0;
    for amount in amounts.iter().map(|&it| it.into()) {
        if amount.is_finite() {
            sum += amount;
            largest = largest.max(amount.abs());
        }
    }
    Figures { sum, largest }
}

impl ParquetFile {
    /// Of the column at this place, in so many of the file's first rows.
    pub(super) fn figures_at_top(&self, place: usize, rows: u64) -> Figures {
        let mut all = Figures {
            sum: 0.0,
            largest: 0.0,
        };
        let column = self.with_columns(&[place]);
        let top = 0..rows;
        let outcome = column.for_each_batch(&Vec::from([top]), |arrays| {
            for array in arrays.iter().flatten() {
                for start in (0..array.len()).step_by(STRETCH_ROWS) {
                    let stretch = figures(array, start..array.len().min(start + STRETCH_ROWS));
                    all.sum += stretch.sum;
                    all.largest = all.largest.max(stretch.largest);
                }
            }
            Ok(true)
        });
        outcome.map_or(Figures::UNKNOWN, |()| all)
    }

    /// How far from zero the column's amounts in a row group are at most, if the footer tells.
    pub(super) fn largest_in_group(&self, place: usize, group: usize) -> Option<f64> {
        let schema = self.metadata.schema();
        let name = schema.fields().get(place)?.name();
        let statistics =
            StatisticsConverter::try_new(name, schema, self.metadata.parquet_schema()).ok()?;
        let group = [self.metadata.metadata().row_group(group)];
        let mut largest: f64 = 0.0;
        for bound in [
            statistics.row_group_mins(group),
            statistics.row_group_maxes(group),
        ] {
            let bound = bound.ok().filter(|bound| bound.null_count() == 0)?;
            largest = largest.max(figures(&bound, 0..bound.len()).largest);
        }
        Some(largest)
    }
}
