//! A table's columns, and how each is found in a file.
//!
//! A file keeps the names and the types with which it was written. With column mapping its names are
//! not the table's, it lacks the columns that were added later, and a type may have been widened
//! since. Every value is brought to the table's type, so that writing a file again changes no cell.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, NullArray, StructArray, make_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType as ArrowType, Field, Fields};
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::schema::{DataType, PrimitiveType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use rulefold_rules::value::Type;

use super::DeltaTable;
use crate::error::Result;
use crate::source::columns::{Wanted, find_columns};
use crate::source::parquet::{StoredColumn, field_type};
use crate::text::digest;

pub(super) struct Column {
    pub field: StructField,
    /// Whether its value stands in the log, and not in the files.
    pub is_partition: bool,
    mapping: ColumnMappingMode,
}

impl DeltaTable {
    /// All its columns, wanted or not.
    pub fn stored_columns(&self) -> Vec<StoredColumn> {
        let column_of = |field: &StructField| StoredColumn {
            name: field.name().clone(),
            ty: ArrowType::try_from_kernel(field.data_type())
                .map_or(Type::Text, |stored| field_type(&stored)),
        };
        self.snapshot.schema().fields().map(column_of).collect()
    }

    /// Each wanted column, unless it is optional and absent.
    pub(super) fn find_columns(&self, wanted: &[Wanted]) -> Result<Vec<Option<Column>>> {
        let schema = self.snapshot.schema();
        let fields: Vec<&StructField> = schema.fields().collect();
        let names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
        let configuration = self.snapshot.table_configuration();
        let partitions = configuration.logical_partition_columns();
        let column_at = |place: usize| Column {
            field: fields[place].clone(),
            is_partition: partitions.contains(&names[place]),
            mapping: configuration.column_mapping_mode(),
        };
        let places = find_columns(self.name(), &names, None, wanted)?.into_iter();
        Ok(places.map(|place| place.map(column_at)).collect())
    }
}

impl Column {
    pub fn physical_name(&self) -> &str {
        self.field.physical_name(self.mapping)
    }

    /// Its place among a file's columns. `None` if it was added after the file was written.
    pub fn place_among(&self, stored: &Fields) -> Option<usize> {
        place_of(&self.field, stored, self.mapping)
    }

    /// A file's values in the table's type, and with the table's names for the parts of a struct.
    pub fn conformed(&self, stored: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        conformed(stored, self.field.data_type(), self.mapping)
    }

    /// A partition's value, which the log has as this text, so many times.
    pub fn repeated(&self, text: &str, count: usize) -> Result<ArrayRef, String> {
        let DataType::Primitive(ty) = self.field.data_type() else {
            return Err("a nested value cannot name a partition".into());
        };
        let array = ty
            .parse_scalar(text)
            .and_then(|value| value.to_array(count));
        array.map_err(|_| format!("the partition's value `{text}` is no {ty}"))
    }
}

/// Covers all that decides which values are read for these columns.
pub(super) fn digest_of(columns: &[Option<Column>]) -> String {
    let mut text = String::new();
    for column in columns.iter().flatten() {
        describe_field(&column.field, column.mapping, &mut text);
        text += if column.is_partition { "=\n" } else { "\n" };
    }
    digest(text.as_bytes())
}

fn describe_field(field: &StructField, mapping: ColumnMappingMode, out: &mut String) {
    let id = field.column_mapping_id().unwrap_or_default();
    *out += &format!("({} {} {id} ", field.name(), field.physical_name(mapping));
    describe_type(field.data_type(), mapping, out);
    *out += ")";
}

fn describe_type(ty: &DataType, mapping: ColumnMappingMode, out: &mut String) {
    match ty {
        DataType::Primitive(primitive) => *out += &format!("{primitive} "),
        DataType::Array(list) => {
            *out += "list ";
            describe_type(list.element_type(), mapping, out);
        }
        DataType::Map(map) => {
            *out += "map ";
            describe_type(map.key_type(), mapping, out);
            describe_type(map.value_type(), mapping, out);
        }
        DataType::Struct(parts) | DataType::Variant(parts) => {
            for part in parts.fields() {
                describe_field(part, mapping, out);
            }
        }
    }
}

fn place_of(field: &StructField, stored: &Fields, mapping: ColumnMappingMode) -> Option<usize> {
    let id_of = |own: &Field| -> Option<i64> {
        own.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
    };
    if mapping == ColumnMappingMode::Id && stored.iter().any(|own| id_of(own).is_some()) {
        let id = field.column_mapping_id()?;
        return stored.iter().position(|own| id_of(own) == Some(id));
    }
    let name = field.physical_name(mapping);
    // Spark tells no names apart by their case.
    let is_alike = |own: &Arc<Field>| own.name().to_lowercase() == name.to_lowercase();
    let exact = stored.iter().position(|own| own.name() == name);
    exact.or_else(|| stored.iter().position(is_alike))
}

fn conformed(
    stored: &ArrayRef,
    ty: &DataType,
    mapping: ColumnMappingMode,
) -> Result<ArrayRef, ArrowError> {
    let nulls = stored.nulls().cloned();
    let field_for = |name: &str, values: &ArrayRef| {
        Arc::new(Field::new(name, values.data_type().clone(), true))
    };
    Ok(match (ty, stored.data_type()) {
        (_, ArrowType::Null) => stored.clone(),
        (DataType::Primitive(primitive), _) => in_type(stored, primitive)?,
        (DataType::Struct(parts), ArrowType::Struct(stored_parts)) => {
            let mut fields = Vec::new();
            let mut arrays = Vec::new();
            for part in parts.fields() {
                let values = match place_of(part, stored_parts, mapping) {
                    Some(place) => {
                        conformed(stored.as_struct().column(place), part.data_type(), mapping)?
                    }
                    None => Arc::new(NullArray::new(stored.len())),
                };
                fields.push(field_for(part.name(), &values));
                arrays.push(values);
            }
            let length = stored.len();
            let whole = StructArray::try_new_with_length(fields.into(), arrays, nulls, length)?;
            Arc::new(whole)
        }
        (DataType::Array(list), ArrowType::List(_)) => {
            let stored = stored.as_list::<i32>();
            let values = conformed(stored.values(), list.element_type(), mapping)?;
            let field = field_for("element", &values);
            let offsets = stored.offsets().clone();
            Arc::new(ListArray::try_new(field, offsets, values, nulls)?)
        }
        (DataType::Map(map), ArrowType::Map(..)) => {
            let stored = stored.as_map();
            let keys = conformed(stored.keys(), map.key_type(), mapping)?;
            let values = conformed(stored.values(), map.value_type(), mapping)?;
            let key = Arc::new(Field::new("key", keys.data_type().clone(), false));
            let fields = Fields::from(vec![key, field_for("value", &values)]);
            let entries = StructArray::try_new(fields, vec![keys, values], None)?;
            let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            let offsets = stored.offsets().clone();
            Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
        }
        (DataType::Variant(_), _) => return Err(unknown_type("variant")),
        (_, other) => {
            let problem = format!("the file has it as {other}, which is not the table's type");
            return Err(ArrowError::CastError(problem));
        }
    })
}

fn in_type(stored: &ArrayRef, ty: &PrimitiveType) -> Result<ArrayRef, ArrowError> {
    if matches!(
        ty,
        PrimitiveType::IntervalDayTime | PrimitiveType::IntervalYearMonth
    ) {
        return Err(unknown_type("interval"));
    }
    let wanted = ArrowType::try_from_kernel(&DataType::Primitive(ty.clone()))?;
    match (stored.data_type(), &wanted) {
        (own, _) if *own == wanted => Ok(stored.clone()),
        // The table says whether these are instants. Not all writers mark their files alike.
        (ArrowType::Timestamp(unit, _), ArrowType::Timestamp(_, zone)) => {
            let marked = ArrowType::Timestamp(*unit, zone.clone());
            let data = stored.to_data().into_builder().data_type(marked).build()?;
            Ok(make_array(data))
        }
        _ => {
            // Otherwise a value that does not fit would become NULL.
            let strict = CastOptions {
                safe: false,
                ..CastOptions::default()
            };
            cast_with_options(stored, &wanted, &strict)
        }
    }
}

fn unknown_type(name: &str) -> ArrowError {
    ArrowError::CastError(format!(
        "rulefold reads no values of the type {name}; leave the column out of the source's fields"
    ))
}
