//! Takes the keys whose rows have all been deleted out of the loads' `state`.
//!
//! State is kept under fields of the source, and a `delete` chooses rows of the target. The two meet
//! in the *marking* fields: those of the target that are made from the semantic key alone. The rules
//! tell which values a key of the state gives them, and the hidden shares tell which were deleted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use rulefold_rules::data::Batch;
use rulefold_rules::lineage::{Input, Mapped};
use rulefold_rules::machine::Pipeline;
use rulefold_rules::model::{Job, Kind, LoadId, StoreId};
use rulefold_rules::value::Cell;

use super::file::{StateLayout, StateWriter, text_of};
use super::forgotten::ForgottenKeys;
use crate::dataset::Catalog;
use crate::error::Result;
use crate::post::{Deletions, Hashed, for_each_share};
use crate::request::stack::FreshStates;
use crate::rows::{BatchPackage, Column, Schema};
use crate::runtime::locked;
use crate::table::{
    Content, Delivery, DeliveryId, Extra, HiddenColumns, StateFile, Table, TakenWith, Transaction,
};

/// The values of the marking fields, as they print.
type Mark = Vec<Option<String>>;

/// What is known of the mark of some deleted rows.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// The load has no row with it any more, and no key of the state has been found for it yet.
    Deleted,
    Forgotten,
    /// Other rows of the load have it too, and their `state` must go on.
    InUse,
}

/// Writes the state files that lose keys, and notes that in `deliveries`. Gives the names of the loads
/// whose state may still hold deleted values. `store` is `None` for a table that has left the project.
pub(crate) fn erase_state(
    catalog: &Catalog,
    store: Option<StoreId>,
    table: &Table,
    deliveries: &mut [Delivery],
    transaction: &Transaction,
) -> Result<Vec<String>> {
    let is_new_deletion = |delivery: &Delivery| {
        delivery
            .deletion()
            .is_some_and(|deletion| !deletion.is_erased)
    };
    let Some(last_deletion) = table
        .state
        .history
        .deliveries
        .iter()
        .rposition(is_new_deletion)
    else {
        return Ok(Vec::new());
    };
    let with_state = deliveries
        .iter()
        .filter(|delivery| delivery.state.is_some());
    let names: BTreeSet<String> = with_state
        .filter_map(|delivery| delivery.load.clone())
        .collect();
    let definition = &catalog.workspace.definition;
    let mut incomplete = Vec::new();
    for name in names {
        let load = definition
            .model
            .transformations
            .id_of(&name)
            .filter(|&load| {
                Some(definition.model.transformations[load].target) == store
                    && !definition.plans[load].program.states.is_empty()
            });
        let own = deliveries
            .iter_mut()
            .filter(|delivery| delivery.is_of(&name));
        let Some(load) = load else {
            // No rules go on from it.
            own.for_each(|delivery| delivery.state = None);
            continue;
        };
        let Some(mut eraser) = Eraser::new(catalog, load, table)? else {
            incomplete.push(name);
            continue;
        };
        for delivery in own {
            let Some(state) = &mut delivery.state else {
                continue;
            };
            for files in [&mut state.touched].into_iter().chain(&mut state.whole) {
                *files = eraser.sift(files, &delivery.taken_with, transaction)?;
            }
        }
        if eraser.has_misfits || eraser.fates.values().any(|&fate| fate != Fate::Forgotten) {
            incomplete.push(name.clone());
        }
        if !eraser.forgotten.is_empty()
            && let Content::Delete(deletion) = &mut deliveries[last_deletion].content
        {
            deletion
                .forgotten
                .insert(name, eraser.forgotten.write(transaction)?);
        }
    }
    Ok(incomplete)
}

/// Erases the state of one load.
struct Eraser<'a> {
    catalog: &'a Catalog<'a>,
    load: LoadId,
    table: &'a Table,
    schema: Schema,
    layout: StateLayout,
    /// Each marking field, with the places in the semantic key of the fields that it is made from.
    marking: BTreeMap<usize, BTreeSet<usize>>,
    fates: HashMap<Mark, Fate>,
    forgotten: ForgottenKeys,
    /// Whether a file was written for other rules, so that its keys cannot be read.
    has_misfits: bool,
}

impl<'a> Eraser<'a> {
    /// `None` if the project does not define the store as it is stored.
    fn new(catalog: &'a Catalog<'a>, load: LoadId, table: &'a Table) -> Result<Option<Eraser<'a>>> {
        let schema = catalog.schema(catalog.model().transformations[load].target);
        if table.check_readable_as(&schema).is_err() {
            return Ok(None);
        }
        let mut eraser = Eraser {
            catalog,
            load,
            table,
            schema,
            layout: StateLayout::of(catalog, load)?,
            marking: BTreeMap::new(),
            fates: HashMap::new(),
            forgotten: ForgottenKeys::new(),
            has_misfits: false,
        };
        eraser.marking = eraser.marking_fields();
        eraser.fates = eraser.find_deleted()?;
        Ok(Some(eraser))
    }

    fn marking_fields(&self) -> BTreeMap<usize, BTreeSet<usize>> {
        let mut marking = BTreeMap::new();
        let mut others = BTreeSet::new();
        let mappings = self.catalog.workspace.definition.mappings();
        for mapping in mappings
            .iter()
            .filter(|mapping| mapping.job == Some(Job::Load(self.load)))
        {
            let place_in_key = |input: &Input| {
                let mut fields = self.layout.key_fields.iter();
                fields.position(|&field| *input == Input::Field(mapping.source, field))
            };
            for mapped in mapping.groups.iter().flat_map(|(_, fields)| fields) {
                let places: Option<BTreeSet<usize>> =
                    mapped.inputs.iter().map(place_in_key).collect();
                match places {
                    Some(places) if !places.is_empty() && self.can_mark(mapped) => {
                        _ = marking.insert(mapped.field, places)
                    }
                    _ => _ = others.insert(mapped.field),
                }
            }
        }
        marking.retain(|field, _| !others.contains(field));
        marking
    }

    /// Whether a field tells rows apart, and is the same whatever the state is.
    fn can_mark(&self, mapped: &Mapped) -> bool {
        let identifies = self.schema.key.is_empty() || self.schema.key.contains(&mapped.field);
        identifies
            && !mapped
                .variables
                .iter()
                .any(|name| self.layout.has_variable(name))
    }

    fn mark_of(&self, rows: &Batch, row: usize) -> Mark {
        let text = |&field: &usize| {
            text_of(
                self.schema.fields[field].ty,
                rows.columns[field][row],
                &rows.heap,
            )
        };
        self.marking.keys().map(text).collect()
    }

    /// The marks of the load's hidden shares. Memory grows only with those.
    fn find_deleted(&self) -> Result<HashMap<Mark, Fate>> {
        let deliveries = &self.table.state.history.deliveries;
        let key = self.catalog.model().transformations[self.load].name.key();
        let own = deliveries.iter().filter(|delivery| delivery.is_of(&key));
        let own: BTreeSet<DeliveryId> = own.flat_map(|own| [own.id, own.contribution()]).collect();
        let places: HashMap<DeliveryId, usize> = deliveries
            .iter()
            .map(|delivery| delivery.id)
            .zip(0..)
            .collect();
        let deletions = Deletions::read(self.table, &self.schema, deliveries)?;
        let tag = HiddenColumns::of_shares(&self.schema).delivery();
        let is_hidden = |rows: &Batch, row: usize| {
            let place = DeliveryId::of_cell(rows.columns[tag][row]).and_then(|id| places.get(&id));
            let hits = deletions.hits(Hashed::Key, |field| rows.columns[field][row], &rows.heap);
            hits.iter().any(|hit| places.get(&hit.deletion) > place)
        };
        let fates = Mutex::new(HashMap::new());
        let note_in_use = |rows: &Batch, row: usize| {
            let mark = self.mark_of(rows, row);
            locked(&fates)
                .entry(mark)
                .and_modify(|fate| *fate = Fate::InUse);
        };
        for_each_share(self.table, &self.schema, &own, &|rows| {
            for row in (0..rows.rows).filter(|&row| is_hidden(&rows, row)) {
                locked(&fates).insert(self.mark_of(&rows, row), Fate::Deleted);
            }
            Ok(())
        })?;
        for_each_share(self.table, &self.schema, &own, &|rows| {
            (0..rows.rows)
                .filter(|&row| !is_hidden(&rows, row))
                .for_each(|row| note_in_use(&rows, row));
            Ok(())
        })?;
        // A `delete` may have left some intervals of a time-dependent key.
        if self.schema.validity.is_some() {
            for file in &self.table.state.files {
                let mut rows = Batch::new(self.schema.fields.len());
                self.table
                    .read(file, &self.schema, &|_| true, Extra::None, &mut rows)?;
                (0..rows.rows).for_each(|row| note_in_use(&rows, row));
            }
        }
        Ok(std::mem::take(&mut *locked(&fates)))
    }

    /// These files without the keys whose rows are all deleted.
    fn sift(
        &mut self,
        files: &[StateFile],
        context: &TakenWith,
        transaction: &Transaction,
    ) -> Result<Vec<StateFile>> {
        let mut sifted = Vec::new();
        for file in files {
            let (rows, misfit) = self.layout.read_refitted(self.table, file)?;
            let mut goes = vec![false; rows.rows];
            if misfit.is_some() {
                self.has_misfits = true;
            } else if !self.fates.is_empty() {
                for (row, marks) in self.marks_of_keys(&rows, context).into_iter().enumerate() {
                    goes[row] = self.forget(&self.layout.key_of(&rows, row), marks);
                }
            }
            if goes.contains(&true) {
                let mut writer = StateWriter::new(&self.layout, transaction);
                writer.add_chosen(&rows, |row| !goes[row])?;
                sifted.extend(writer.finish()?);
            } else {
                sifted.push(file.clone());
            }
        }
        Ok(sifted)
    }

    /// Forgets a key if the rows with these marks, which are its own, have all been deleted.
    fn forget(&mut self, key: &[Option<String>], marks: Vec<Mark>) -> bool {
        let is_deleted = |mark: &Mark| {
            self.fates
                .get(mark)
                .is_some_and(|&fate| fate != Fate::InUse)
        };
        if marks.is_empty() || !marks.iter().all(is_deleted) {
            return false;
        }
        self.fates
            .extend(marks.into_iter().map(|mark| (mark, Fate::Forgotten)));
        self.forgotten.insert(key);
        true
    }

    /// For each row of state, the marks of what the rules make of a record with nothing but its key. If
    /// they drop such a record, the marking fields are taken for copies of the key's.
    fn marks_of_keys(&self, state: &Batch, context: &TakenWith) -> Vec<Vec<Mark>> {
        let model = self.catalog.model();
        let (name, fields) = model.describe(model.transformations[self.load].source);
        let source = Schema {
            kind: Kind::Staging,
            fields: fields
                .values()
                .map(|field| Column::plain(&field.name.text, field.ty))
                .collect(),
            key: Vec::new(),
            validity: None,
        };
        let mut records = Batch {
            columns: vec![vec![Cell::NULL; state.rows]; fields.len()],
            heap: state.heap.clone(),
            rows: state.rows,
        };
        for (&field, cells) in self.layout.key_fields.iter().zip(&state.columns) {
            records.columns[field].clone_from(cells);
        }
        let package = BatchPackage {
            name: &name.text,
            schema: &source,
            rows: &records,
            first: 0,
        };
        let program = &self.catalog.workspace.definition.plans[self.load].program;
        let mut marks = vec![Vec::new(); state.rows];
        // The rules may read a parameter that has no value now, which must not stop a vacuum.
        if let Ok(context) = self
            .catalog
            .with_context(context)
            .and_then(|catalog| catalog.context(program, None))
        {
            Pipeline::new(program, &context, usize::MAX).run(
                &package,
                &FreshStates(program),
                &mut |output| {
                    for part in &output.parts {
                        for &row in part.rows {
                            let text = |&field: &usize| {
                                text_of(
                                    self.schema.fields[field].ty,
                                    part.fields[field].at(row),
                                    output.heap,
                                )
                            };
                            marks[output.origins[row as usize] as usize]
                                .push(self.marking.keys().map(text).collect());
                        }
                    }
                },
            );
        }
        for (row, own) in marks
            .iter_mut()
            .enumerate()
            .filter(|(_, own)| own.is_empty())
        {
            let key = self.layout.key_of(state, row);
            let copied = |places: &BTreeSet<usize>| match Vec::from_iter(places).as_slice() {
                [only] => Some(key[**only].clone()),
                _ => None,
            };
            own.extend(self.marking.values().map(copied).collect::<Option<Mark>>());
        }
        marks
    }
}
