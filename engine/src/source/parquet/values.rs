//! Turns Arrow's values into cells.
//!
//! A value whose type is its field's is taken as it is. Any other is printed, and read as a cell of
//! text would be, so that a Parquet file and its export as text give the same results and errors.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType,
};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, Date32Array, StringArray};
use arrow_cast::display::array_value_to_string;
use arrow_cast::parse::Parser;
use arrow_schema::{DataType, TimeUnit};
use rulefold_rules::value::{Cell, Type, Zone, calendar, decimal};

use super::nested::json_text;
use crate::source::columns::Reading;
use crate::source::text::{largest_quick_number, longest_quick_text, spelled};

/// The field type that holds the values of a stored type.
pub(in crate::source) fn field_type(stored: &DataType) -> Type {
    match *stored {
        DataType::UInt64 => Type::Decimal(20, 0),
        DataType::Decimal128(precision, scale @ 0..=18) => Type::Decimal(precision, scale as u8),
        DataType::Boolean => Type::Boolean,
        DataType::Date32 => Type::Date,
        DataType::Timestamp(..) => Type::Timestamp,
        _ if stored.is_integer() => Type::Integer,
        _ if stored.is_floating() => Type::Float,
        _ => Type::Text,
    }
}

/// A partition's value, so many times. Engines write numbers and dates
/// plainly, so those count as stored ones, whatever the source's marks and formats are.
pub(super) fn of_partition(
    value: Option<&str>,
    reading: Option<Reading>,
    count: usize,
) -> ArrayRef {
    let (ty, decimal) = reading.map_or((Type::Text, '.'), |it| (it.ty, it.decimal));
    let is_plain_date = |text: &&str| text.len() == 10 && text.as_bytes()[4] == b'-';
    if ty == Type::Date
        && let Some(day) = value.filter(is_plain_date).and_then(Date32Type::parse)
    {
        return Arc::new(Date32Array::from_value(day, count));
    }
    let text = value.map(|text| {
        if ty.is_number() && text.parse::<f64>().is_ok() {
            spelled(&whole_as_integer(text.into()), decimal)
        } else {
            text.into()
        }
    });
    Arc::new(StringArray::from_iter(std::iter::repeat_n(
        text.as_deref(),
        count,
    )))
}

/// Reads the values that plainly fit the type, and leaves the others unset for the general parser.
/// True if none is left. It does not look at which values are NULL.
pub(super) fn read_quickly(
    array: &ArrayRef,
    rows: Range<usize>,
    ty: Type,
    out: &mut [Cell],
) -> bool {
    match (array.data_type(), ty) {
        (DataType::Int64, _) if let Some(exact) = rescaler(0, ty) => {
            convert::<Int64Type>(array, rows, out, exact)
        }
        (DataType::Int32, _) if let Some(exact) = rescaler(0, ty) => {
            convert::<Int32Type>(array, rows, out, |integer| exact(integer.into()))
        }
        (DataType::Decimal128(_, scale @ 0..), _)
            if let Some(exact) = rescaler(*scale as u8, ty) =>
        {
            convert::<Decimal128Type>(array, rows, out, |digits| exact(digits.try_into().ok()?))
        }
        (DataType::Float64, Type::Float) => {
            convert::<Float64Type>(array, rows, out, |float| Cell::from_float(float).ok())
        }
        (DataType::Date32, Type::Date) => {
            let date = |day: i32| calendar::checked_day(day.into()).map(Cell::from);
            convert::<Date32Type>(array, rows, out, date)
        }
        (DataType::Utf8, Type::Text | Type::Char(_)) => {
            read_short_texts(array.as_string(), rows, longest_quick_text(ty), out)
        }
        _ => {
            out.fill(Cell::UNSET);
            false
        }
    }
}

fn convert<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    rows: Range<usize>,
    out: &mut [Cell],
    cell_of: impl Fn(T::Native) -> Option<Cell>,
) -> bool {
    let values = &array.as_primitive::<T>().values()[rows];
    let mut are_all_read = true;
    for (cell, &value) in out.iter_mut().zip(values) {
        let read = cell_of(value);
        are_all_read &= read.is_some();
        *cell = read.unwrap_or(Cell::UNSET);
    }
    are_all_read
}

/// A function from stored digits to a cell of this type. There is none if the type is not an exact
/// number, or has fewer places than are stored.
fn rescaler(stored_scale: u8, ty: Type) -> Option<impl Fn(i64) -> Option<Cell>> {
    let added_places = ty.scale()?.checked_sub(stored_scale)?;
    let factor = decimal::power(added_places) as i64;
    let largest = largest_quick_number(ty);
    Some(move |digits: i64| {
        let scaled = digits.checked_mul(factor)?;
        (scaled.unsigned_abs() <= largest).then(|| Cell::from(scaled))
    })
}

/// A cell is loaded from a window of fixed size. The last few texts of an array have too few bytes
/// after them, so theirs is filled up.
fn read_short_texts(
    texts: &StringArray,
    rows: Range<usize>,
    longest: usize,
    out: &mut [Cell],
) -> bool {
    let offsets = &texts.value_offsets()[rows.start..=rows.end];
    let bytes = texts.value_data();
    let mut are_all_read = true;
    for (cell, ends) in out.iter_mut().zip(offsets.windows(2)) {
        let rest = &bytes[ends[0] as usize..];
        let length = (ends[1] - ends[0]) as usize;
        *cell = match rest.first_chunk() {
            _ if !(1..=longest).contains(&length) => {
                are_all_read = false;
                Cell::UNSET
            }
            Some(window) => Cell::from_window(*window, length),
            None => Cell::from_window(filled_up(rest), length),
        };
    }
    are_all_read
}

#[cold]
fn filled_up<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut window = [0; N];
    window[..bytes.len()].copy_from_slice(bytes);
    window
}

pub(super) fn is_moment(array: &ArrayRef) -> bool {
    matches!(
        array.data_type(),
        DataType::Date32 | DataType::Timestamp(..)
    )
}

/// A value as a source with this decimal mark would spell it.
pub(super) fn value_text(
    array: &ArrayRef,
    row: usize,
    decimal: char,
    zone: &Zone,
) -> Result<String, String> {
    if array.is_null(row) {
        return Ok(String::new());
    }
    if let DataType::Struct(_) | DataType::List(_) | DataType::Map(..) = array.data_type() {
        return json_text(array, row, zone);
    }
    // A column without a zone holds what some clock has shown, and one with a zone holds instants.
    let zone = match array.data_type() {
        DataType::Timestamp(_, Some(_)) => zone,
        _ => &Zone::Utc,
    };
    match array.data_type() {
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            let millis = array.as_primitive::<TimestampMillisecondType>().value(row);
            timestamp_text(millis.saturating_mul(1000), zone)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => timestamp_text(
            array.as_primitive::<TimestampMicrosecondType>().value(row),
            zone,
        ),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            let nanos = array.as_primitive::<TimestampNanosecondType>().value(row);
            let nearest_micros = nanos.saturating_add(500).div_euclid(1000);
            timestamp_text(nearest_micros, zone)
        }
        DataType::Binary => bytes_text(array.as_binary::<i32>().value(row)),
        DataType::FixedSizeBinary(_) => bytes_text(array.as_fixed_size_binary().value(row)),
        stored => {
            let text = array_value_to_string(array, row).map_err(|error| error.to_string())?;
            if stored.is_numeric() {
                Ok(spelled(&whole_as_integer(text), decimal))
            } else {
                Ok(text)
            }
        }
    }
}

fn timestamp_text(micros: i64, zone: &Zone) -> Result<String, String> {
    let micros = calendar::checked_timestamp(micros)
        .ok_or("the timestamp lies outside the years 1 to 9999")?;
    Ok(zone.written(micros))
}

fn bytes_text(bytes: &[u8]) -> Result<String, String> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(text.into()),
        Err(_) => Err("the value's bytes are not UTF-8".into()),
    }
}

/// Writers store codes, years and dates as floats once a column has a gap. So a whole number prints
/// as `4711`, and never as `4711.0` or `4.711e3`.
fn whole_as_integer(mut number: String) -> String {
    if number.contains('e') {
        return match number.parse::<f64>() {
            Ok(float) if float.fract() == 0.0 && float.abs() < 1e38 => float.to_string(),
            _ => number,
        };
    }
    if let Some((whole, fraction)) = number.split_once('.')
        && fraction.bytes().all(|digit| digit == b'0')
    {
        number.truncate(whole.len());
    }
    if number == "-0" { "0".into() } else { number }
}
