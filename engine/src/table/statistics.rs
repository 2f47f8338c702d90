//! The statistics of a data file in the log. Other engines skip files by them, so each is exact or
//! absent.

use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use rulefold_rules::data::Batch;
use rulefold_rules::value::{Cell, Heap, Type, printed};
use serde_json::{Map, Value, json};

use super::parquet::{Encoded, NewName};
use super::{DataFile, FileContent, Patch};

struct Extremes {
    least: Cell,
    most: Cell,
}

/// The statistics as JSON. They use what has been counted already while the file was encoded.
pub(super) fn statistics(content: &FileContent, encoded: &Encoded) -> String {
    let heap = &content.rows.heap;
    let mut null_counts = Map::new();
    let mut min_values = Map::new();
    let mut max_values = Map::new();
    for (place, field) in content.schema.fields.iter().enumerate() {
        let cells = content.cells(place);
        let counted = encoded.row_group.column(place).statistics();
        let nulls = match encoded.null_counts[place] {
            Some(nulls) => nulls as u64,
            None => null_count(cells, counted),
        };
        null_counts.insert(field.name.clone(), nulls.into());
        let extremes = if field.ty.is_text() && content.is_sorted_by(place) {
            extremes_of_sorted(cells)
        } else {
            counted.and_then(|counted| counted_extremes(field.ty, counted))
        };
        if let Some(Extremes { least, most }) = extremes {
            min_values.insert(field.name.clone(), json_value(field.ty, least, heap));
            max_values.insert(field.name.clone(), json_value(field.ty, most, heap));
        }
    }
    let statistics = json!({
        "numRecords": content.range.len(),
        "minValues": min_values,
        "maxValues": max_values,
        "nullCount": null_counts,
    });
    statistics.to_string()
}

/// The statistics of a file after a patch, from those before it and the new file's `chunks`. `None`
/// if they are damaged.
pub(super) fn patched_statistics(
    text: &str,
    patch: &Patch,
    chunks: &[ColumnChunkMetaData],
) -> Option<String> {
    let mut statistics: Map<String, Value> = serde_json::from_str(text).ok()?;
    for (place, field) in patch.schema.fields.iter().enumerate() {
        if patch.differences(place).next().is_none() {
            continue;
        }
        let nulls_in = |rows: &Batch| null_count(&rows.columns[place], None);
        let nulls = statistics.get_mut("nullCount")?.get_mut(&field.name)?;
        *nulls = (nulls.as_u64()? + nulls_in(patch.after))
            .checked_sub(nulls_in(patch.before))?
            .into();
        let counted = chunks[place].statistics();
        let extremes = counted.and_then(|counted| counted_extremes(field.ty, counted));
        let least = extremes.as_ref().map(|extremes| extremes.least);
        let most = extremes.as_ref().map(|extremes| extremes.most);
        for (key, extreme) in [("minValues", least), ("maxValues", most)] {
            let values = statistics.get_mut(key)?.as_object_mut()?;
            match extreme {
                Some(cell) => {
                    let value = json_value(field.ty, cell, &patch.after.heap);
                    values.insert(field.name.clone(), value)
                }
                None => values.shift_remove(&field.name),
            };
        }
    }
    Some(Value::Object(statistics).to_string())
}

/// The same statistics under new names of the fields. `None` if they are damaged.
pub(super) fn renamed_statistics(text: &str, new_name: NewName) -> Option<String> {
    let mut statistics: Map<String, Value> = serde_json::from_str(text).ok()?;
    for by_field in statistics.values_mut().filter_map(Value::as_object_mut) {
        for (name, value) in std::mem::take(by_field) {
            by_field.insert(new_name(&name), value);
        }
    }
    Some(Value::Object(statistics).to_string())
}

fn null_count(cells: &[Cell], counted: Option<&Statistics>) -> u64 {
    match counted.and_then(Statistics::null_count_opt) {
        Some(count) => count,
        None => cells.iter().filter(|cell| cell.is_null()).count() as u64,
    }
}

fn extremes_of_sorted(cells: &[Cell]) -> Option<Extremes> {
    Some(Extremes {
        least: *cells.iter().find(|cell| !cell.is_null())?,
        most: *cells.iter().rfind(|cell| !cell.is_null())?,
    })
}

/// Decimals get none, because readers take a JSON number through a float.
fn counted_extremes(ty: Type, counted: &Statistics) -> Option<Extremes> {
    match (ty, counted) {
        (Type::Integer, Statistics::Int64(numbers)) => Some(Extremes {
            least: Cell::from(*numbers.min_opt()?),
            most: Cell::from(*numbers.max_opt()?),
        }),
        (Type::Period(_) | Type::Date, Statistics::Int32(numbers)) => Some(Extremes {
            least: Cell::from(i64::from(*numbers.min_opt()?)),
            most: Cell::from(i64::from(*numbers.max_opt()?)),
        }),
        _ => None,
    }
}

fn json_value(ty: Type, cell: Cell, heap: &Heap) -> Value {
    match ty {
        Type::Integer | Type::Period(_) => cell.integer().into(),
        _ => printed(ty, cell, heap).into(),
    }
}

impl DataFile {
    /// Whether a field may be NULL in some row. Without statistics of it, it may.
    pub fn may_have_null(&self, field: &str) -> bool {
        self.null_counts()[field] != 0
    }

    /// Under the name of each field that it has statistics of.
    pub(super) fn null_counts(&self) -> Value {
        let text = self.stats.as_deref().unwrap_or_default();
        let statistics: Value = serde_json::from_str(text).unwrap_or_default();
        statistics["nullCount"].clone()
    }
}
