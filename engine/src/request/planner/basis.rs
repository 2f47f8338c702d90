//! Describes everything that a load's results depend on besides its source's rows.
//!
//! A delta takes old results back by running the rules again on the old rows. That gives the old
//! results only while this description is unchanged, apart from the looked-up stores, which can be
//! read as they were. It is stored with the load's position, so changing the digest of the rules
//! makes every load from a store recompute once.

use std::collections::BTreeSet;

use rulefold_rules::model::{Dataset, Field, LoadId, Model, SourceId, Store, StoreId};
use rulefold_rules::program::{Given, Lookup, Output, Program};
use rulefold_rules::view::Relation;

use crate::dataset::Catalog;
use crate::error::Result;
use crate::table::{Basis, FieldChange};
use crate::text::{digest, json};

pub(super) fn of_load(catalog: &Catalog, load: LoadId) -> Result<Basis> {
    let program = &catalog.workspace.definition.plans[load].program;
    catalog.check_parameters(&program.givens)?;
    let mut basis = Basis {
        rules: digest_of_rules(catalog, load)?,
        ..Basis::default()
    };
    for lookup in lookups_of_others(catalog, load) {
        add_looked_up_fields(catalog, lookup, &mut basis)?;
    }
    for &given in &program.givens {
        add_given(catalog, given, &mut basis);
    }
    let own_text = &catalog.model().transformations[load].canonical;
    add_named_types(
        catalog.model(),
        program.borrowed.iter().chain([own_text]),
        &mut basis,
    );
    Ok(basis)
}

/// A formula or a function may name a type, as in `CAST(net AS money)`. Every type counts whose name
/// occurs in these texts, since one too many costs only a recomputation when that type changes.
fn add_named_types<'t>(model: &Model, texts: impl Iterator<Item = &'t String>, basis: &mut Basis) {
    for text in texts.map(|text| text.to_lowercase()) {
        for (name, shared) in model.types.iter().filter(|(name, _)| text.contains(*name)) {
            basis.types.insert(name.clone(), shared.canonical());
        }
    }
}

/// The same with all that the load's view depends on, if it has one. `records` is the relation of
/// the load's records.
pub(super) fn of_follower(catalog: &Catalog, load: LoadId, records: &Relation) -> Result<Basis> {
    let mut basis = of_load(catalog, load)?;
    if let Dataset::Store(_) = records.from {
        return Ok(basis);
    }
    let model = catalog.model();
    let mut used = BTreeSet::new();
    for relation in records.with_parts() {
        match relation.from {
            Dataset::View(view) => {
                let view = &model.views[view];
                used.insert(format!("view {} {}", view.name.key(), view.canonical));
            }
            Dataset::Store(store) => {
                add_fields(catalog, "rows", store, &relation.reads, &mut used)?
            }
            Dataset::Source(source) => add_source(catalog, source, &mut used),
        }
    }
    for program in programs_of(records) {
        catalog.check_parameters(&program.givens)?;
        used.extend(program.borrowed.iter().cloned());
        for lookup in &program.lookups {
            add_fields(catalog, "lookup", lookup.store, &lookup.fields, &mut used)?;
            add_looked_up_fields(catalog, lookup, &mut basis)?;
        }
        for &given in &program.givens {
            add_given(catalog, given, &mut basis);
        }
    }
    add_named_types(model, used.iter(), &mut basis);
    // These decide which NULLs the view's formulas reject.
    let summed = &catalog.workspace.definition.plans[load].summed_inputs;
    basis.rules = digest(json(&(&basis.rules, used, summed))?.as_bytes());
    Ok(basis)
}

/// Describes how the values of a Delta table become those of a source's fields.
fn add_source(catalog: &Catalog, id: SourceId, used: &mut BTreeSet<String>) {
    let model = catalog.model();
    let source = &model.sources[id];
    let name = source.name.key();
    let zone = model.time_zone.name().unwrap_or_default();
    used.insert(format!("table {name} {zone} {}", source.canonical));
    let fields: Vec<usize> = (0..source.fields.len()).collect();
    let definition = &catalog.workspace.definition;
    let with_exits = definition.project(Dataset::Source(id), &fields);
    used.extend(with_exits.program.borrowed);
}

/// The programs of all formulas of a planned relation, and of those that it reads.
pub(super) fn programs_of(relation: &Relation) -> impl Iterator<Item = &Program> {
    let steps = relation
        .with_parts()
        .into_iter()
        .flat_map(|part| &part.steps);
    let terms = steps.flat_map(|step| step.operation.terms());
    terms.map(|term| &*term.program)
}

/// Describes these fields of a store, each after a word that says how it is read.
fn add_fields<'f>(
    catalog: &Catalog,
    word: &str,
    id: StoreId,
    fields: impl IntoIterator<Item = &'f usize>,
    used: &mut BTreeSet<String>,
) -> Result<()> {
    let store = &catalog.model().stores[id];
    for &field in fields {
        let described = described_in(catalog, id, &store.fields[field])?;
        used.insert(format!("{word} {} {described}", store.name.key()));
    }
    Ok(())
}

/// A lookup of the load's own target is left out, because such a load always recomputes.
fn lookups_of_others<'a>(catalog: &Catalog<'a>, load: LoadId) -> impl Iterator<Item = &'a Lookup> {
    let target = catalog.model().transformations[load].target;
    let lookups = &catalog.workspace.definition.plans[load].program.lookups;
    lookups.iter().filter(move |lookup| lookup.store != target)
}

/// A digest of the transformation, of the functions and exits that it uses, and of the types of
/// the fields that it reads, looks up and feeds.
pub(super) fn digest_of_rules(catalog: &Catalog, load: LoadId) -> Result<String> {
    let model = catalog.model();
    let transformation = &model.transformations[load];
    let program = &catalog.workspace.definition.plans[load].program;
    let mut used: BTreeSet<String> = program.borrowed.clone();
    let (_, source_fields) = model.describe(transformation.source);
    for input in &program.inputs {
        let field = &source_fields[input.field];
        let description = match transformation.source {
            Dataset::Store(store) => described_in(catalog, store, field)?,
            _ => described(field),
        };
        used.insert(format!("source {description}"));
    }
    for (place, field) in model.stores[transformation.target]
        .fields
        .values()
        .enumerate()
    {
        if program
            .groups
            .iter()
            .any(|group| group.outputs[place] != Output::Unset)
        {
            used.insert(format!(
                "target {}",
                described_in(catalog, transformation.target, field)?
            ));
        }
    }
    for lookup in lookups_of_others(catalog, load) {
        add_fields(catalog, "lookup", lookup.store, &lookup.fields, &mut used)?;
    }
    Ok(digest(json(&(&transformation.canonical, used))?.as_bytes()))
}

fn described(field: &Field) -> String {
    let exit = field.exit_name.as_deref().unwrap_or("");
    format!("{} {} {exit}", field.name.key(), field.ty)
}

/// A store's field may have taken over the name of another, so its renames count too.
fn described_in(catalog: &Catalog, store: StoreId, field: &Field) -> Result<String> {
    Ok(
        match catalog.table(store)?.renames_of_field(&field.name.key()) {
            0 => described(field),
            renames => format!("{} {renames}", described(field)),
        },
    )
}

/// Each field's state is the version in which a value of it last changed.
fn add_looked_up_fields(catalog: &Catalog, lookup: &Lookup, basis: &mut Basis) -> Result<()> {
    let store = &catalog.model().stores[lookup.store];
    let table = catalog.table(lookup.store)?;
    for &field in &lookup.fields {
        let name = name_in_basis(store, field);
        let field = store.fields[field].name.key();
        let history = &table.state.history;
        let change = table
            .id()
            .zip(history.changed.get(&field))
            .map(|(id, &version)| FieldChange {
                table: id.into(),
                version,
                request: history.request_at(version),
            });
        basis.lookups.insert(name, change);
    }
    Ok(())
}

pub(super) fn name_in_basis(store: &Store, field: usize) -> String {
    format!("{}.{}", store.name.key(), store.fields[field].name.key())
}

fn add_given(catalog: &Catalog, given: Given, basis: &mut Basis) {
    match given {
        Given::Parameter(parameter) => {
            if let Some(value) = &catalog.parameters()[parameter] {
                let field = &catalog.model().parameters[parameter].field;
                let name = field.name.key();
                basis.types.insert(format!("${name}"), described(field));
                basis
                    .parameters
                    .insert(name, digest(value.printed().as_bytes()));
            }
        }
        Given::Today | Given::Now => {
            basis.date = Some(catalog.model().time_zone.day_of(catalog.now))
        }
        // Rules that read the request's number always recompute, and a store has no file.
        Given::Request | Given::File | Given::Sheet => {}
    }
}
