//! Structs, lists and maps, which are read as JSON text.
//!
//! A number keeps all its digits, and so never passes through a float. Dates and timestamps are
//! strings, as are a map's keys and the floats that JSON has no number for.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, FieldRef};
use rulefold_rules::value::Zone;

use super::values::value_text;

pub(super) fn json_text(array: &ArrayRef, row: usize, zone: &Zone) -> Result<String, String> {
    let mut writer = Writer {
        zone,
        out: String::new(),
    };
    writer.value(array, row)?;
    Ok(writer.out)
}

/// The field with another type for each of its plain parts, which `change` is shown in their order.
pub(super) fn with_leaves(
    field: &FieldRef,
    change: &mut dyn FnMut(&DataType) -> DataType,
) -> FieldRef {
    let ty = match field.data_type() {
        DataType::Struct(parts) => {
            DataType::Struct(parts.iter().map(|part| with_leaves(part, change)).collect())
        }
        DataType::List(element) => DataType::List(with_leaves(element, change)),
        DataType::Map(entries, sorted) => DataType::Map(with_leaves(entries, change), *sorted),
        leaf => change(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(ty))
}

/// The plain parts of a nested array.
pub(super) fn leaves(array: &ArrayRef) -> Vec<&ArrayRef> {
    match array.data_type() {
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .flat_map(leaves)
            .collect(),
        DataType::List(_) => leaves(array.as_list::<i32>().values()),
        DataType::Map(..) => {
            let parts = array.as_map().entries().columns();
            parts.iter().flat_map(leaves).collect()
        }
        _ => vec![array],
    }
}

struct Writer<'a> {
    zone: &'a Zone,
    out: String,
}

impl Writer<'_> {
    fn value(&mut self, array: &ArrayRef, row: usize) -> Result<(), String> {
        if array.is_null(row) || array.data_type().is_null() {
            self.out += "null";
            return Ok(());
        }
        match array.data_type() {
            DataType::Struct(parts) => self.each(['{', '}'], 0..parts.len(), |writer, part| {
                writer.key(parts[part].name());
                writer.value(array.as_struct().column(part), row)
            }),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let elements = parts_of(list.value_offsets(), row);
                self.each(['[', ']'], elements, |writer, element| {
                    writer.value(list.values(), element)
                })
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let entries = parts_of(map.value_offsets(), row);
                self.each(['{', '}'], entries, |writer, entry| {
                    writer.key(&value_text(map.keys(), entry, '.', writer.zone)?);
                    writer.value(map.values(), entry)
                })
            }
            plain if plain.is_numeric() || *plain == DataType::Boolean => {
                let text = array_value_to_string(array, row).map_err(|error| error.to_string())?;
                if plain.is_floating() && !text.parse().is_ok_and(f64::is_finite) {
                    self.string(&text);
                } else {
                    self.out += &text;
                }
                Ok(())
            }
            _ => {
                self.string(&value_text(array, row, '.', self.zone)?);
                Ok(())
            }
        }
    }

    fn each(
        &mut self,
        [opening, closing]: [char; 2],
        parts: Range<usize>,
        write: impl Fn(&mut Self, usize) -> Result<(), String>,
    ) -> Result<(), String> {
        self.out.push(opening);
        for part in parts.clone() {
            if part > parts.start {
                self.out.push(',');
            }
            write(self, part)?;
        }
        self.out.push(closing);
        Ok(())
    }

    fn key(&mut self, text: &str) {
        self.string(text);
        self.out.push(':');
    }

    fn string(&mut self, text: &str) {
        self.out += &serde_json::Value::from(text).to_string();
    }
}

fn parts_of(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}
