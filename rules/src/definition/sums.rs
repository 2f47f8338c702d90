//! Finds the fields whose NULL goes into a sum anywhere in the project, and guards their rules.
//!
//! A layer that only overwrites may compute `debit - credit`, and a cube two layers on may sum it.
//! The cube's load sees a mere NULL, so it is the first load that must reject the record.
//! Since that sum may join the project only later, the rules of all other fields are watched.

use std::collections::{BTreeSet, HashMap};

use super::Definition;
use crate::model::{Aggregation, Dataset, EnrichmentId, LoadId, Mode, StoreId, ViewId};
use crate::program::flow::{self, Origin, Origins};
use crate::view::{summed_fields, views_read_by};

/// What may take the fields of stores into a sum, its own or a later one.
#[derive(Clone, Copy)]
pub enum Summer {
    Load(LoadId),
    Enrichment(EnrichmentId),
    View(ViewId),
}

/// How far back a NULL is followed. Views and enrichments never stop it, since they note nothing.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Through every load.
    Whole,
    /// To the nearest stores, whose loads have taken over the notes of lost numbers from those before.
    NearestNotes,
    /// Also through the loads that follow their stores, and so note nothing of an enrichment.
    NearestKept,
}

/// The places of the summed fields of each dataset, as far as they are known.
#[derive(Default)]
pub(super) struct SummedFields {
    places: HashMap<Dataset, BTreeSet<usize>>,
    /// The datasets whose new places have yet to be followed to what feeds them.
    pub waiting: BTreeSet<Dataset>,
}

impl SummedFields {
    pub fn add(&mut self, fields: impl IntoIterator<Item = (Dataset, usize)>) {
        for (dataset, place) in fields {
            if self.places.entry(dataset).or_default().insert(place) {
                self.waiting.insert(dataset);
            }
        }
    }

    pub fn of(&self, dataset: Dataset) -> Vec<usize> {
        self.places
            .get(&dataset)
            .into_iter()
            .flatten()
            .copied()
            .collect()
    }
}

impl Definition {
    /// Makes each load and enrichment reject a record whose summed field has lost a number. A view
    /// is guarded when it is planned, for the sums of its reader.
    pub(super) fn guard_sums(&mut self) {
        let mut summed = SummedFields::default();
        for (id, store) in self.model.stores.iter() {
            let fields = store.fields.values().enumerate();
            let sums = fields.filter(|(_, field)| field.aggregation == Some(Aggregation::Sum));
            summed.add(sums.map(|(place, _)| (Dataset::Store(id), place)));
        }
        // A view may have sums of its own.
        summed
            .waiting
            .extend(self.model.views.ids().map(Dataset::View));
        for control in &self.controls {
            summed.add(summed_fields(&control.relation, &[]));
        }
        self.follow_back(&mut summed, Reach::Whole);
        for id in self.model.transformations.ids().collect::<Vec<_>>() {
            let target = self.model.transformations[id].target;
            self.guard_load(id, &summed.of(Dataset::Store(target)));
        }
        for id in self.model.enrichments.ids().collect::<Vec<_>>() {
            let places = summed.of(Dataset::Store(self.model.enrichments[id].target));
            let enrichment = &mut self.enrichments[id];
            enrichment.relation.summed_outputs = outputs_for(&enrichment.fields, &places);
        }
    }

    /// Adds the fields whose NULL goes into those that are known.
    fn follow_back(&self, summed: &mut SummedFields, reach: Reach) {
        let mut views = BTreeSet::new();
        while let Some(dataset) = summed.waiting.pop_last() {
            let places = summed.of(dataset);
            match dataset {
                Dataset::Source(_) => {}
                Dataset::View(id) => {
                    let relation = &self.view(id).relation;
                    summed.add(summed_fields(relation, &places));
                    // The views that it reads may have sums of their own.
                    if views.insert(id) {
                        let read = views_read_by(relation);
                        summed.waiting.extend(read.into_iter().map(Dataset::View));
                    }
                }
                Dataset::Store(id) => summed.add(self.read_into_store(id, &places, reach)),
            }
        }
    }

    fn reaches_through(&self, id: LoadId, reach: Reach) -> bool {
        let load = &self.model.transformations[id];
        let mut lookups = self.plans[id].program.lookups.iter();
        let mut reads_target = lookups.any(|lookup| lookup.store == load.target);
        let mut is_from_stores = matches!(load.source, Dataset::Store(_));
        if let Dataset::View(view) = load.source {
            let needs = &self.view(view).needs;
            reads_target |= needs.stores().any(|store| store == load.target);
            is_from_stores = needs.sources.is_empty();
        }
        // A rebuild takes over no notes from its own target. `history` takes nothing from a row that
        // stays the same, although its NULL may have swallowed a number meanwhile.
        let may_lack_notes = reads_target || load.history.is_some();
        match reach {
            Reach::Whole => true,
            Reach::NearestNotes => may_lack_notes,
            Reach::NearestKept => may_lack_notes || (is_from_stores && load.mode != Mode::Snapshot),
        }
    }

    /// Guards the target's fields at these places, and watches the others.
    fn guard_load(&mut self, id: LoadId, places: &[usize]) {
        let load = &self.model.transformations[id];
        let target = &self.model.stores[load.target];
        let plan = &mut self.plans[id];
        let groups = flow::nulls_in_outputs(&plan.program);
        let named = |&place: &usize| (place, target.fields[place].name.text.as_str());
        let sums: Vec<(usize, &str)> = places.iter().map(named).collect();
        plan.program.guard_comparisons(&sums);
        for (place, field) in target.fields.values().enumerate() {
            if !origins_of(&groups, &[place]).contains(&Origin::Loss) {
                continue;
            }
            if !places.contains(&place) {
                plan.program.marks.watched.push(place);
                continue;
            }
            plan.program.guard_sum(place, &field.name.text);
            if field.aggregation != Some(Aggregation::Sum) {
                // The sum may be new, and the results from before it may have lost numbers.
                let description = format!("summed later: {}", field.name.key());
                plan.program.borrowed.insert(description);
            }
        }
        let input_of = |origin: &Origin| match *origin {
            Origin::Input(field) => Some(field),
            _ => None,
        };
        plan.summed_inputs = origins_of(&groups, places)
            .iter()
            .filter_map(input_of)
            .collect();
        plan.summed_outputs = places.to_vec();
    }

    /// The nearest fields of stores whose NULL goes into a sum by way of this job or view.
    pub fn summed_through(&self, summer: Summer) -> BTreeSet<(StoreId, usize)> {
        let mut summed = SummedFields::default();
        match summer {
            Summer::Load(id) => {
                summed.add(self.read_by_load(id, &self.plans[id].summed_outputs));
                if let view @ Dataset::View(_) = self.model.transformations[id].source {
                    summed.waiting.insert(view);
                }
            }
            Summer::Enrichment(id) => {
                let relation = &self.enrichments[id].relation;
                summed.add(summed_fields(relation, &relation.summed_outputs));
            }
            Summer::View(id) => {
                summed.waiting.insert(Dataset::View(id));
            }
        }
        self.stored_behind(summed, Reach::NearestNotes)
    }

    /// The fields of stores whose NULL a load passes into its target's fields at these places.
    pub fn passed_into(
        &self,
        load: LoadId,
        places: &[usize],
        reach: Reach,
    ) -> BTreeSet<(StoreId, usize)> {
        let mut passed = SummedFields::default();
        passed.add(self.read_by_load(load, places));
        self.stored_behind(passed, reach)
    }

    /// The nearest fields of stores whose NULL passes into this one.
    pub fn stored_before(&self, store: StoreId, place: usize) -> BTreeSet<(StoreId, usize)> {
        let mut passed = SummedFields::default();
        passed.add(self.read_into_store(store, &[place], Reach::Whole));
        self.stored_behind(passed, Reach::NearestNotes)
    }

    fn stored_behind(&self, mut summed: SummedFields, reach: Reach) -> BTreeSet<(StoreId, usize)> {
        self.follow_back(&mut summed, reach);
        let mut fields = BTreeSet::new();
        for (dataset, places) in summed.places {
            if let Dataset::Store(store) = dataset {
                fields.extend(places.into_iter().map(|place| (store, place)));
            }
        }
        fields
    }

    /// The fields whose NULL makes these fields of a store NULL.
    fn read_into_store(
        &self,
        store: StoreId,
        places: &[usize],
        reach: Reach,
    ) -> Vec<(Dataset, usize)> {
        let mut inputs = Vec::new();
        for (id, load) in self.model.transformations.iter() {
            if load.target == store && self.reaches_through(id, reach) {
                inputs.extend(self.read_by_load(id, places));
            }
        }
        for (id, enrichment) in self.model.enrichments.iter() {
            if enrichment.target == store {
                let checked = &self.enrichments[id];
                let outputs = outputs_for(&checked.fields, places);
                inputs.extend(summed_fields(&checked.relation, &outputs));
            }
        }
        inputs
    }

    fn read_by_load(&self, id: LoadId, places: &[usize]) -> Vec<(Dataset, usize)> {
        let groups = flow::nulls_in_outputs(&self.plans[id].program);
        fields_among(
            origins_of(&groups, places),
            self.model.transformations[id].source,
        )
    }
}

pub(super) fn origins_of(groups: &[Vec<Origins>], places: &[usize]) -> Origins {
    let in_groups = |&place: &usize| groups.iter().flat_map(move |outputs| &outputs[place]);
    places.iter().flat_map(in_groups).copied().collect()
}

/// The fields among the origins of a load that reads this source.
pub(super) fn fields_among(origins: Origins, source: Dataset) -> Vec<(Dataset, usize)> {
    let field_of = |origin: Origin| match origin {
        Origin::Input(field) => Some((source, field)),
        Origin::Lookup { store, field } => Some((Dataset::Store(store), field)),
        _ => None,
    };
    origins.into_iter().filter_map(field_of).collect()
}

/// Which outputs of an enrichment that sets these `fields` go to the fields at these `places`.
fn outputs_for(fields: &[usize], places: &[usize]) -> Vec<usize> {
    let outputs = 0..fields.len();
    outputs
        .filter(|&output| places.contains(&fields[output]))
        .collect()
}
