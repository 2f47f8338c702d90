//! Finds the fields of stores that hold a looked-up number.
//!
//! One layer often reads a rate, and the next multiplies by it. The second sees a mere NULL where
//! the first has missed, so it must be told which of its source's fields were looked up.

use std::collections::BTreeSet;

use super::Definition;
use crate::model::{EnrichmentId, Job, LoadId, LookedUpIn, StoreId};
use crate::program::flow;
use crate::view::Needs;

impl Definition {
    /// Marks those fields in the model. True if a field that the project reads was not marked so when
    /// that was checked.
    pub(super) fn mark_looked_up_fields(&mut self) -> bool {
        let read = self.stores_that_are_read();
        let mut has_new = false;
        // In this order a field is marked before the loads that copy it are looked at.
        for job in self.dependencies.order.clone() {
            let (store, places) = match self.model.jobs[job] {
                Job::Load(id) => self.looked_up_by_load(id),
                Job::Enrichment(id) => self.looked_up_by_enrichment(id),
                Job::Publication(_) => continue,
            };
            for (place, found) in places {
                let derivation = &mut self.model.stores[store].fields[place].derivation;
                let looked_up = Some(derivation.looked_up.map_or(found, |known| known.or(found)));
                has_new |= derivation.looked_up != looked_up && read.contains(&store);
                derivation.looked_up = looked_up;
            }
        }
        has_new
    }

    /// The stores whose fields some formula or view of the project may see.
    fn stores_that_are_read(&self) -> BTreeSet<StoreId> {
        let of_jobs = self.dependencies.needs.values();
        let of_views = self.views.values().flatten().map(|view| &view.needs);
        let of_controls = self.controls.iter().map(|control| &control.needs);
        let all = of_jobs.chain(of_views).chain(of_controls);
        let mut stores: BTreeSet<StoreId> = all.flat_map(Needs::stores).collect();
        stores.extend(self.controls.iter().map(|control| control.store));
        stores.extend(self.model.enrichments.values().map(|own| own.target));
        for (store, query) in self.closed.iter() {
            if let Some(query) = query {
                stores.insert(store);
                stores.extend(query.program.lookups.iter().map(|lookup| lookup.store));
            }
        }
        stores
    }

    fn looked_up_by_load(&self, id: LoadId) -> (StoreId, Vec<(usize, LookedUpIn)>) {
        let load = &self.model.transformations[id];
        let (_, inputs) = self.model.describe(load.source);
        let field_count = self.model.stores[load.target].fields.len();
        let mut places = Vec::new();
        for outputs in flow::nulls_in_outputs(&self.plans[id].program) {
            for (place, nulls) in outputs.iter().enumerate().take(field_count) {
                let found = flow::looked_up_in(nulls, |input| inputs[input].derivation.looked_up);
                places.extend(found.map(|found| (place, found)));
            }
        }
        (load.target, places)
    }

    fn looked_up_by_enrichment(&self, id: EnrichmentId) -> (StoreId, Vec<(usize, LookedUpIn)>) {
        let enrichment = &self.enrichments[id];
        let relation = &enrichment.relation;
        let mut places = Vec::new();
        for (&place, output) in enrichment.fields.iter().zip(&relation.outputs) {
            let found = output.and_then(|id| relation.columns[id].derivation.looked_up);
            places.extend(found.map(|found| (place, found)));
        }
        (self.model.enrichments[id].target, places)
    }
}
