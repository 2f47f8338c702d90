//! The statistics of a data file in the log. Readers skip files by them, so each is exact or absent.

use std::ops::Range;

use rulefold_rules::data::Batch;
use rulefold_rules::value::{Cell, Type, printed};
use serde_json::{Map, Value, json};

use super::Schema;

pub(super) fn statistics(rows: &Batch, range: Range<usize>, schema: &Schema) -> String {
    let (mut nulls, mut least, mut most) = (Map::new(), Map::new(), Map::new());
    for (place, (field, cells)) in schema.fields.iter().zip(&rows.columns).enumerate() {
        let (cells, name) = (&cells[range.clone()], || field.name.clone());
        nulls.insert(name(), cells.iter().filter(|cell| cell.is_null()).count().into());
        let known = cells.iter().filter(|cell| !cell.is_null());
        // Decimals have none, because readers take a JSON number through a float.
        let ends = match field.ty {
            Type::Integer | Type::Period(_) | Type::Date => {
                let ends = known
                    .map(|cell| cell.integer())
                    .fold((i64::MAX, i64::MIN), |(low, high), it| (low.min(it), high.max(it)));
                (ends.0 <= ends.1).then(|| [ends.0, ends.1].map(Cell::from))
            }
            ty if ty.is_text() && schema.key.first() == Some(&place) => {
                known.clone().next().zip(known.clone().next_back()).map(|(a, b)| [*a, *b])
            }
            _ => None,
        };
        let value = |cell: Cell| match field.ty {
            Type::Integer | Type::Period(_) => Value::from(cell.integer()),
            ty => printed(ty, cell, &rows.heap).into(),
        };
        if let Some([low, high]) = ends {
            least.insert(name(), value(low));
            most.insert(name(), value(high));
        }
    }
    json!({ "numRecords": range.len(), "minValues": least, "maxValues": most, "nullCount": nulls }).to_string()
}
