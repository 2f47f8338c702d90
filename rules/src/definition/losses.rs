//! Finds the fields in which formulas could lose a number, where no run has seen whether they did.
//!
//! Nothing watches the formulas of a view or an enrichment while their results are not summed, and the
//! release of format 1 has watched no formula at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use super::Definition;
use super::sums::{Reach, SummedFields, fields_among, origins_of};
use crate::model::{Aggregation, Dataset, LoadId, StoreId};
use crate::program::flow::{self, Origin, Origins};
use crate::view::{Loss, possible_loss, summed_fields};

/// What holds for the whole project. Each is found once, when it is first asked for.
#[derive(Default)]
pub(super) struct PossibleLosses {
    unguarded_in_enrichments: OnceLock<BTreeMap<(StoreId, usize), Loss>>,
    /// Each load with the places of the target's fields in which it could store a lost number.
    of_loads: OnceLock<BTreeSet<(LoadId, usize)>>,
}

/// A field in which an enrichment could lose a number.
struct EnrichedLoss {
    field: (StoreId, usize),
    loss: Loss,
    is_guarded: bool,
}

impl Definition {
    /// The places of the target's fields in which the load's view may lose a number unnoticed, because
    /// nothing sums them, each with the way in which it may.
    pub fn unguarded_in_view(&self, id: LoadId) -> Vec<(usize, Loss)> {
        let load = &self.model.transformations[id];
        if !matches!(load.source, Dataset::View(_)) {
            return Vec::new();
        }
        let plan = &self.plans[id];
        let groups = flow::nulls_in_outputs(&plan.program);
        let mut losses = Vec::new();
        for place in 0..self.model.stores[load.target].fields.len() {
            if !plan.summed_outputs.contains(&place)
                && let Some(loss) = self.loss_in_source(id, origins_of(&groups, &[place]))
            {
                losses.push((place, loss));
            }
        }
        losses
    }

    /// The fields in which an enrichment may lose a number unnoticed, because nothing sums them.
    pub fn unguarded_in_enrichments(&self) -> &BTreeMap<(StoreId, usize), Loss> {
        self.possible_losses
            .unguarded_in_enrichments
            .get_or_init(|| {
                let mut fields = BTreeMap::new();
                for found in self.losses_in_enrichments() {
                    if !found.is_guarded {
                        let worst = fields.entry(found.field).or_insert(found.loss);
                        *worst = found.loss.max(*worst);
                    }
                }
                fields
            })
    }

    /// Whether a NULL that the load has stored at this place could have swallowed a number, in its own
    /// rules or in any layer before it, if nothing had guarded them.
    pub fn could_store_loss(&self, load: LoadId, place: usize) -> bool {
        let of_loads = &self.possible_losses.of_loads;
        of_loads
            .get_or_init(|| self.losses_in_loads())
            .contains(&(load, place))
    }

    /// Whether the load's own formulas, or its view's, could drop a record or an amount for a blank and
    /// leave no NULL, if nothing guarded them.
    pub fn could_lose_without_trace(&self, id: LoadId) -> bool {
        let plan = &self.plans[id];
        let marks = &plan.program.marks;
        if marks.doubts_blanks || !marks.comparisons.is_empty() {
            return true;
        }
        let groups = flow::nulls_in_outputs(&plan.program);
        let target = &self.model.stores[self.model.transformations[id].target];
        plan.summed_outputs.iter().any(|&place| {
            let origins = origins_of(&groups, &[place]);
            let is_own_loss = origins.contains(&Origin::Loss);
            let in_view = self.loss_in_source(id, origins);
            let is_summed_here = target.fields[place].aggregation == Some(Aggregation::Sum);
            in_view == Some(Loss::ByComparison)
                || (is_summed_here && (is_own_loss || in_view.is_some()))
        })
    }

    fn losses_in_loads(&self) -> BTreeSet<(LoadId, usize)> {
        let mut waiting = Vec::new();
        let mut readers = BTreeMap::<(StoreId, usize), Vec<(LoadId, usize)>>::new();
        for (id, load) in self.model.transformations.iter() {
            // An `NVL` does not count here, since it may be younger than the stored NULL.
            let groups = flow::numbers_in_outputs(&self.plans[id].program);
            for place in 0..self.model.stores[load.target].fields.len() {
                let origins = origins_of(&groups, &[place]);
                if origins.contains(&Origin::Loss) || self.loss_in_source(id, origins).is_some() {
                    waiting.push((id, place));
                    continue;
                }
                for field in self.passed_into(id, &[place], Reach::NearestNotes) {
                    readers.entry(field).or_default().push((id, place));
                }
            }
        }
        for found in self.losses_in_enrichments() {
            waiting.extend(readers.remove(&found.field).unwrap_or_default());
        }
        let mut losing = BTreeSet::new();
        while let Some((load, place)) = waiting.pop() {
            losing.insert((load, place));
            let target = self.model.transformations[load].target;
            waiting.extend(readers.remove(&(target, place)).unwrap_or_default());
        }
        losing
    }

    fn losses_in_enrichments(&self) -> Vec<EnrichedLoss> {
        let mut losses = Vec::new();
        for (id, enrichment) in self.model.enrichments.iter() {
            let relation = &self.enrichments[id].relation;
            for (output, &place) in self.enrichments[id].fields.iter().enumerate() {
                let in_views = self.loss_in_views(summed_fields(relation, &[output]));
                if let Some(loss) = possible_loss(relation, &[output]).max(in_views) {
                    losses.push(EnrichedLoss {
                        field: (enrichment.target, place),
                        loss,
                        is_guarded: relation.summed_outputs.contains(&output),
                    });
                }
            }
        }
        losses
    }

    /// How the load's view, if it has one, can swallow a number in the fields among these origins.
    fn loss_in_source(&self, load: LoadId, origins: Origins) -> Option<Loss> {
        let source = self.model.transformations[load].source;
        self.loss_in_views(fields_among(origins, source))
    }

    /// How a formula can swallow a number on its way into those of these fields that belong to views.
    fn loss_in_views(&self, fields: Vec<(Dataset, usize)>) -> Option<Loss> {
        let mut passed = SummedFields::default();
        passed.add(fields);
        let mut worst = None;
        while let Some(dataset) = passed.waiting.pop_last() {
            if let Dataset::View(view) = dataset {
                let relation = &self.view(view).relation;
                let places = passed.of(dataset);
                worst = worst.max(possible_loss(relation, &places));
                passed.add(summed_fields(relation, &places));
            }
        }
        worst
    }
}
