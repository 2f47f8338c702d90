//! Whether a load's results depend on the order of its records.

use rulefold_rules::definition::Definition;
use rulefold_rules::model::{Dataset, Kind, LoadId};

use crate::rows::Schema;

const OVERWRITES: &str = "overwrites with the last record of each key";

/// What the load does that depends on the order of its records, in words for the message.
pub(super) fn need_of_order(definition: &Definition, id: LoadId) -> Option<&'static str> {
    let model = &definition.model;
    let load = &model.transformations[id];
    let target = Schema::of(&model.stores[load.target]);
    if matches!(load.source, Dataset::View(_)) {
        return Some("reads it through a view, whose steps keep the order of rows");
    }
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
        let depends_on_it = |later: LoadId| match model.transformations[later].source {
            Dataset::Store(store) => {
                store == load.target && need_of_order(definition, later).is_some()
            }
            Dataset::View(view) => definition
                .view(view)
                .needs
                .stores()
                .any(|store| store == load.target),
            Dataset::Source(_) => false,
        };
        let is_needed_later = model.transformations.ids().any(depends_on_it);
        return is_needed_later.then_some("stages it for a load that depends on the order");
    }
    // Intervals may overlap.
    (target.validity.is_some() && load.history.is_none()).then_some(OVERWRITES)
}
