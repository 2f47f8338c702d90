//! Whether a load's results depend on the order of its records.

use std::collections::BTreeSet;

use rulefold_rules::definition::Definition;
use rulefold_rules::model::{Dataset, EnrichmentId, Kind, LoadId, StoreId};
use rulefold_rules::view::{Planning, Relation};

use crate::rows::Schema;
use crate::view::goes_by_arrival;

const OVERWRITES: &str = "overwrites with the last record of each key";

/// What the load does that depends on the order of its records, in words for the message.
pub(super) fn need_of_order(definition: &Definition, id: LoadId) -> Option<&'static str> {
    let load = &definition.model.transformations[id];
    if matches!(load.source, Dataset::View(_)) {
        return Some("reads it through a view, whose steps keep the order of rows");
    }
    need_of_target(definition, id)
}

/// The same for what its rules and its target need, whatever its source is.
pub(super) fn need_of_target(definition: &Definition, id: LoadId) -> Option<&'static str> {
    need_beyond_keys(definition, id).or(overwrites(definition, id).then_some(OVERWRITES))
}

/// The same for what its rules and its target would need even if no two records had one key.
pub(super) fn need_beyond_keys(definition: &Definition, id: LoadId) -> Option<&'static str> {
    let model = &definition.model;
    let load = &model.transformations[id];
    let target = &model.stores[load.target];
    if applies_in_turn(definition, id) {
        return Some("applies its records one after the other");
    }
    if target.kind == Kind::Staging {
        let is_needed_later = is_order_needed(definition, load.target);
        return is_needed_later.then_some("stages it for a load that depends on the order");
    }
    // Intervals may overlap.
    (target.validity.is_some() && load.history.is_none()).then_some(OVERWRITES)
}

fn applies_in_turn(definition: &Definition, id: LoadId) -> bool {
    definition.model.transformations[id].record_mode.is_some()
        || !definition.plans[id].program.states.is_empty()
}

fn overwrites(definition: &Definition, id: LoadId) -> bool {
    let load = &definition.model.transformations[id];
    let target = Schema::of(&definition.model.stores[load.target]);
    target.kind != Kind::Staging
        && target.is_ordered()
        && (!load.fails_on_duplicates || target.validity.is_some())
}

/// Whether the order of a staging store's rows may change a row behind it, also through further staging
/// stores. A view may read the store that it is loaded into, so each is looked at once.
fn is_order_needed(definition: &Definition, first: StoreId) -> bool {
    let model = &definition.model;
    let mut seen = BTreeSet::from([first]);
    let mut waiting = vec![first];
    while let Some(store) = waiting.pop() {
        let needs_it = |id: EnrichmentId| {
            let enrichment = &definition.enrichments[id];
            enrichment.needs.stores().any(|other| other == store)
                && has_ordered_steps(definition, &enrichment.relation)
        };
        if model.enrichments.ids().any(needs_it) {
            return true;
        }
        for id in model.transformations.ids() {
            let load = &model.transformations[id];
            if !reads(definition, load.source, store) {
                continue;
            }
            let is_in_steps = match load.source {
                Dataset::View(view) => {
                    has_ordered_steps(definition, &definition.view(view).relation)
                }
                _ => false,
            };
            if is_in_steps || applies_in_turn(definition, id) || overwrites(definition, id) {
                return true;
            }
            if model.stores[load.target].kind == Kind::Staging && seen.insert(load.target) {
                waiting.push(load.target);
            }
        }
    }
    false
}

fn reads(definition: &Definition, dataset: Dataset, store: StoreId) -> bool {
    match dataset {
        Dataset::Store(own) => own == store,
        Dataset::View(view) => definition.view(view).needs.stores().any(|own| own == store),
        Dataset::Source(_) => false,
    }
}

fn has_ordered_steps(definition: &Definition, relation: &Relation) -> bool {
    goes_by_arrival(&definition.plan(relation, &|_| true, Planning::Optimised))
}
