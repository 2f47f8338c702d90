//! A store's `closed`: the rows for which that formula is true cannot come, go or change.
//!
//! Usually the changes of a request tell which rows it touches. One that starts the store anew has
//! no such changes, and the old rows may have other fields and types. Then the closed rows of both
//! versions are compared, each value by its field's name and by what it says.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rulefold_rules::check::Query;
use rulefold_rules::data::Batch;
use rulefold_rules::machine::{Context, Pipeline};
use rulefold_rules::model::{Aggregation, StoreId};
use rulefold_rules::value::{Cell, Conversion, Heap, Type, printed};

use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::rows::{BatchPackage, Column, ExternalSort, NoStates, Schema, Selected, SortLayout};
use crate::table::{Change, DataFile, Extra, Table};
use crate::text::{counted, json};

/// The columns of a closed row while two versions are compared.
mod column {
    /// All its values, as one text.
    pub const CONTENT: usize = 0;
    /// How a message names it.
    pub const NAME: usize = 1;
    /// 1 in one version, and -1 in the other.
    pub const SIGN: usize = 2;
    pub const COUNT: usize = 3;
}

/// What would change the rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Actor {
    Request,
    Rollback,
}

impl Actor {
    fn described(self) -> &'static str {
        match self {
            Actor::Request => "the request",
            Actor::Rollback => "the rollback",
        }
    }
}

/// A store's `closed`, ready to be tried.
pub(crate) struct Closed<'a> {
    catalog: &'a Catalog<'a>,
    store: StoreId,
    /// The store as it is defined now, which is how the formula reads it.
    schema: Schema,
    query: &'a Query,
    formula: &'a str,
    actor: Actor,
}

impl<'a> Closed<'a> {
    /// `None` if the store has no `closed`.
    pub fn of(catalog: &'a Catalog<'a>, store: StoreId, actor: Actor) -> Option<Closed<'a>> {
        let definition = &catalog.workspace.definition;
        Some(Closed {
            catalog,
            store,
            query: definition.closed[store].as_ref()?,
            formula: &definition.model.stores[store].closed.as_ref()?.text,
            schema: catalog.schema(store),
            actor,
        })
    }

    /// Fails if a row in these files of the table is closed.
    pub fn check_changes(&self, table: &Table, changes: &[DataFile]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let context = self.catalog.context(&self.query.program, None)?;
        let schema = &self.schema;
        let fields = self.naming_fields(schema);
        let first_closed = |file: &DataFile| {
            self.catalog.runtime().cancellation.check()?;
            let mut rows = Batch::new(schema.fields.len());
            let is_wanted = |field| fields.contains(&field);
            table.read(file, schema, &is_wanted, Extra::None, &mut rows)?;
            let name_of = |row| schema.describe(&fields, &rows, row);
            let closed = self.closed_among(&rows, &context, &name_of)?;
            Ok(closed.first().map(|&row| name_of(row as usize)))
        };
        let found: Option<Result<String>> = changes
            .par_iter()
            .find_map_first(|file| first_closed(file).transpose());
        let Some(mut rows) = found.transpose()? else {
            return Ok(());
        };
        // The changes of a rollback may have one row once for each of its requests.
        if self.actor == Actor::Request {
            let others = self
                .count_closed(table, changes, &context)?
                .saturating_sub(1);
            let inputs = &self.query.program.inputs;
            let is_exact = inputs
                .iter()
                .all(|input| schema.order().contains(&input.field));
            if others > 0 {
                let bound = if is_exact { "" } else { "at least " };
                rows += &format!(", and {bound}{} more", counted(others, ""));
            }
        }
        Err(self.refusal_of_change(&rows)?)
    }

    /// How many closed rows a request changes. If it closes some rows and opens others, by a field
    /// outside the key, there are more.
    fn count_closed(&self, table: &Table, changes: &[DataFile], context: &Context) -> Result<u64> {
        let fields = self.naming_fields(&self.schema);
        let mut whole = 0;
        let mut before = 0;
        let mut after = 0;
        for file in changes {
            self.catalog.runtime().cancellation.check()?;
            let rows = table.read_changes(file, &self.schema)?;
            let kinds = &rows.columns[self.schema.fields.len()];
            let name_of = |row| self.schema.describe(&fields, &rows, row);
            for row in self.closed_among(&rows, context, &name_of)? {
                match kinds[row as usize] {
                    kind if kind == Change::Before.cell() => before += 1,
                    kind if kind == Change::After.cell() => after += 1,
                    _ => whole += 1,
                }
            }
        }
        Ok(whole + u64::max(before, after))
    }

    /// Fails unless two versions of the store have the same closed rows.
    pub fn check_same(&self, one: &Table, other: &Table) -> Result<()> {
        let context = self.catalog.context(&self.query.program, None)?;
        let layout = SortLayout::by_key(vec![true, true, false], [column::CONTENT]);
        let sorter = ExternalSort::new(layout, &self.catalog.runtime().budget);
        for (table, counterpart, sign) in [(one, other, 1), (other, one, -1)] {
            let Some(stored) = &table.stored else {
                continue;
            };
            let version = Version {
                table,
                stored,
                counterpart: counterpart.stored.as_ref().unwrap_or(stored),
                sign,
            };
            table
                .state
                .files
                .par_iter()
                .try_for_each(|file| -> Result<()> {
                    sorter.add_unordered(&mut self.closed_rows(&version, file, &context)?);
                    Ok(())
                })?;
        }
        let ranges = sorter.finish_in_ranges()?;
        for range in 0..ranges.count() {
            if let Some(row) = first_unmatched(&ranges.read(range)?) {
                return Err(self.refusal_of_change(&row)?);
            }
        }
        Ok(())
    }

    /// The closed rows of a file, with the columns of a comparison.
    fn closed_rows(&self, version: &Version, file: &DataFile, context: &Context) -> Result<Batch> {
        self.catalog.runtime().cancellation.check()?;
        let stored = version.stored;
        let mut rows = Batch::new(stored.fields.len());
        if version
            .table
            .read(file, stored, &|_| true, Extra::None, &mut rows)
            .is_err()
        {
            let path = version.table.folder.join(&file.path);
            let why = format!("the data file {} is missing or damaged", path.display());
            return Err(self.refusal_of_doubt(&why, "Restore it from a backup"));
        }
        let fields = self.naming_fields(stored);
        let name_of = |row| stored.describe(&fields, &rows, row);
        let inputs = self.inputs_as_defined(&rows, stored).map_err(|why| {
            self.refusal_of_doubt(
                &why,
                "Keep that field as it is stored, or rename it with `was`",
            )
        })?;
        let mut closed = Batch::new(column::COUNT);
        for row in self.closed_among(&inputs, context, &name_of)? {
            let content = closed.heap.add(&version.content(&rows, row as usize)?);
            let name = closed.heap.add(&name_of(row as usize));
            closed.columns[column::CONTENT].push(content);
            closed.columns[column::NAME].push(name);
            closed.columns[column::SIGN].push(Cell::new(version.sign));
            closed.rows += 1;
        }
        Ok(closed)
    }

    /// The fields that the formula reads, in their defined places and types, or why the stored rows
    /// cannot give them. The other columns are empty.
    fn inputs_as_defined(&self, rows: &Batch, stored: &Schema) -> Result<Batch, String> {
        let mut inputs = Batch::new(self.schema.fields.len());
        inputs.rows = rows.rows;
        let mut scratch = String::new();
        for input in &self.query.program.inputs {
            let defined = &self.schema.fields[input.field];
            let name = &defined.name;
            let place = place_of(defined, stored)
                .ok_or_else(|| format!("the stored rows have no `{name}`"))?;
            let old = &stored.fields[place];
            if old.exit != defined.exit {
                return Err(format!("the exit of `{name}` has changed"));
            }
            let retyped = || {
                format!(
                    "`{name}` is stored as {}, and defined as {}",
                    old.ty, defined.ty
                )
            };
            let conversion = Conversion::between(old.ty, defined.ty).ok_or_else(retyped)?;
            let mut cells = Vec::with_capacity(rows.rows);
            for &cell in &rows.columns[place] {
                let mut cell = inputs.heap.adopt(cell, &rows.heap);
                if !cell.is_null() {
                    let converted = conversion.apply(cell, &mut inputs.heap, &mut scratch);
                    cell = converted.map_err(|_| retyped())?;
                }
                cells.push(cell);
            }
            inputs.columns[input.field] = cells;
        }
        Ok(inputs)
    }

    /// The places of the closed ones among rows that have the fields which the formula reads.
    fn closed_among(
        &self,
        rows: &Batch,
        context: &Context,
        name_of: &dyn Fn(usize) -> String,
    ) -> Result<Vec<u32>> {
        let name = self.store_name();
        let package = BatchPackage {
            name,
            schema: &self.schema,
            rows,
            first: 0,
        };
        let mut pipeline = Pipeline::new(&self.query.program, context, usize::MAX);
        let closed = Selected::of(0, rows.rows, |sink| pipeline.run(&package, &NoStates, sink));
        match closed.rejections.first() {
            Some(bad) => Err(Error::failed(format!(
                "`{name}`, the row with {}: `closed`: {}",
                name_of(bad.record),
                bad.message
            ))),
            None => Ok(closed.origins),
        }
    }

    /// The fields of this schema by which a message names a row: its key, and what the formula reads.
    fn naming_fields(&self, schema: &Schema) -> Vec<usize> {
        let mut fields = schema.order();
        for input in &self.query.program.inputs {
            let place = place_of(&self.schema.fields[input.field], schema);
            fields.extend(place.filter(|place| !schema.order().contains(place)));
        }
        fields
    }

    fn store_name(&self) -> &str {
        &self.catalog.model().stores[self.store].name.text
    }

    fn refusal_of_change(&self, row: &str) -> Result<Error> {
        let words: Vec<&str> = self.formula.split_whitespace().collect();
        let mut rule = words.join(" ");
        let program = &self.query.program;
        let mut switches = Vec::new();
        for (name, value) in self.catalog.taken_with(&program.givens)?.parameters {
            rule += &format!(", with ${name} = {value}");
            switches.push(format!("for one command with `--set {name}=…`"));
        }
        // Beside a parameter, a store usually only spares a new warehouse its first load.
        if switches.is_empty() {
            let stores = &self.catalog.model().stores;
            let looked_up = program.lookups.iter();
            switches.extend(looked_up.map(|lookup| format!("in `{}`", stores[lookup.store].name)));
        }
        if switches.is_empty() {
            switches.push("by changing that formula".into());
        }
        let retreat = match self.actor {
            Actor::Request => "Undo the change that has led to this",
            Actor::Rollback => "Leave those requests as they are",
        };
        let switches = switches.join(" or ");
        Ok(Error::failed(format!(
            "{} would change a closed row of `{}`, the one with {row}; its `closed` is {rule}. \
             {retreat}, or reopen what is closed {switches}",
            self.actor.described(),
            self.store_name()
        )))
    }

    fn refusal_of_doubt(&self, why: &str, remedy: &str) -> Error {
        Error::failed(format!(
            "{} may change closed rows of `{}`, which cannot be compared, because {why}. \
             {remedy}. To go on without that comparison, take `closed` off the store for this one command",
            self.actor.described(),
            self.store_name()
        ))
    }
}

/// One of two versions of a store that are compared.
struct Version<'a> {
    table: &'a Table,
    stored: &'a Schema,
    /// The schema of the other version.
    counterpart: &'a Schema,
    sign: i128,
}

impl Version<'_> {
    /// A text that is the same for a row of the other version with the same values. A field that
    /// only one version has makes no difference while nothing has been written to it.
    fn content(&self, rows: &Batch, row: usize) -> Result<String> {
        let mut values = BTreeMap::new();
        for (field, cell) in self.stored.fields.iter().zip(rows.row(row)) {
            let is_empty_sum = field.aggregation == Some(Aggregation::Sum)
                && cell == Cell::ZERO
                && place_of(field, self.counterpart).is_none();
            if !cell.is_null() && !is_empty_sum {
                values.insert(field.key(), self.plain_text(field, cell, &rows.heap));
            }
        }
        json(&values)
    }

    /// A value without the zeros that only its type adds.
    fn plain_text(&self, field: &Column, cell: Cell, heap: &Heap) -> String {
        let text = printed(field.ty, cell, heap);
        let other_type = || Some(self.counterpart.fields[place_of(field, self.counterpart)?].ty);
        match field.ty {
            Type::Decimal(_, 1..) if other_type().is_some_and(Type::is_number) => {
                text.trim_end_matches('0').trim_end_matches('.').into()
            }
            Type::Numc(_) if matches!(other_type(), Some(Type::Numc(_) | Type::Integer)) => {
                format!("{:0>1}", text.trim_start_matches('0'))
            }
            _ => text,
        }
    }
}

/// The place of the schema's field that has this one's name.
fn place_of(field: &Column, schema: &Schema) -> Option<usize> {
    let key = field.key();
    schema.fields.iter().position(|own| own.key() == key)
}

/// The name of the first of some sorted rows that one version has more often than the other.
fn first_unmatched(rows: &Batch) -> Option<String> {
    let contents = &rows.columns[column::CONTENT];
    let mut start = 0;
    for equal in contents.chunk_by(|&left, &right| rows.heap.equal(left, &rows.heap, right)) {
        let signs = &rows.columns[column::SIGN][start..start + equal.len()];
        if signs.iter().map(|sign| sign.get()).sum::<i128>() != 0 {
            return Some(
                rows.heap
                    .text(&rows.columns[column::NAME][start])
                    .to_string(),
            );
        }
        start += equal.len();
    }
    None
}
