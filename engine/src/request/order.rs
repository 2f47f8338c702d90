//! Whether a load's results depend on the order of its records.

use rulefold_rules::definition::Definition;
use rulefold_rules::model::{Dataset, EnrichmentId, Kind, LoadId, StoreId};
use rulefold_rules::view::{Needs, Planning, Relation};

use crate::rows::Schema;
use crate::view::goes_by_arrival;

const OVERWRITES: &str = "overwrites with the last record of each key";

/// What the load does that depends on the order of its records, in words for the message.
pub(super) fn need_of_order(definition: &Definition, id: LoadId) -> Option<&'static str> {
    if matches!(
        definition.model.transformations[id].source,
        Dataset::View(_)
    ) {
        return Some("reads it through a view, whose steps keep the order of rows");
    }
    need_of_target(definition, id)
}

/// The same for what its rules and its target need, whatever its source is.
pub(super) fn need_of_target(definition: &Definition, id: LoadId) -> Option<&'static str> {
    let model = &definition.model;
    let load = &model.transformations[id];
    let target = Schema::of(&model.stores[load.target]);
    let overwrites = target.kind != Kind::Staging
        && target.is_ordered()
        && (!load.fails_on_duplicates || target.validity.is_some());
    need_beyond_keys(definition, id).or(overwrites.then_some(OVERWRITES))
}

/// The same for what its rules and its target would need even if no two records had one key.
pub(super) fn need_beyond_keys(definition: &Definition, id: LoadId) -> Option<&'static str> {
    let model = &definition.model;
    let load = &model.transformations[id];
    let target = &model.stores[load.target];
    if load.record_mode.is_some() || !definition.plans[id].program.states.is_empty() {
        return Some("applies its records one after the other");
    }
    if target.kind == Kind::Staging {
        let is_needed_later = is_order_needed(definition, load.target);
        return is_needed_later.then_some("stages it for a load that depends on the order");
    }
    // Intervals may overlap.
    (target.validity.is_some() && load.history.is_none()).then_some(OVERWRITES)
}

/// Whether the order of a staging store's rows may change a row behind it.
fn is_order_needed(definition: &Definition, store: StoreId) -> bool {
    let model = &definition.model;
    let reads_it = |needs: &Needs| needs.stores().any(|other| other == store);
    let has_ordered_steps = |relation: &Relation| {
        goes_by_arrival(&definition.plan(relation, &|_| true, Planning::Optimised))
    };
    let load_needs_it = |load: LoadId| match model.transformations[load].source {
        Dataset::Store(source) => source == store && need_of_target(definition, load).is_some(),
        Dataset::View(view) => {
            let view = definition.view(view);
            reads_it(&view.needs)
                && (has_ordered_steps(&view.relation) || need_of_target(definition, load).is_some())
        }
        Dataset::Source(_) => false,
    };
    let enrichment_needs_it = |id: EnrichmentId| {
        let enrichment = &definition.enrichments[id];
        reads_it(&enrichment.needs) && has_ordered_steps(&enrichment.relation)
    };
    model.transformations.ids().any(load_needs_it)
        || model.enrichments.ids().any(enrichment_needs_it)
}
