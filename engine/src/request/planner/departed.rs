//! Loads and stores that have left the project, perhaps only because they have a new name.
//!
//! What a load from stores has contributed goes with that load. What a load from files has
//! contributed stays, since it cannot be made again. So a new load must not add the same records
//! to those, nor start on an empty store while its rows lie under the store's old name.

use std::collections::BTreeSet;

use rulefold_rules::model::{LoadId, Mode};

use super::Planner;
use crate::error::{Error, Result};
use crate::table::{Content, Delivery, DeliveryId, LoadMode, Table};
use crate::text::{counted, listed};

impl<'a> Planner<'a> {
    /// Whether the load of this name no longer changes the target.
    pub(super) fn has_departed(&self, load: &str) -> bool {
        let loads = &self.definition.model.transformations;
        loads
            .get(load)
            .is_none_or(|load| load.target != self.target)
    }

    /// Whether the project declares the rows of this departed load to be history.
    pub(super) fn is_retired(&self, load: &str) -> bool {
        self.definition.model.stores[self.target]
            .retired
            .iter()
            .any(|name| name.key() == load)
    }

    pub(super) fn is_of_departed(&self, delivery: &Delivery) -> bool {
        delivery
            .load
            .as_ref()
            .is_some_and(|load| self.has_departed(load) && !self.is_retired(load))
    }

    pub(super) fn drop_departed_followers(&mut self) -> Result<()> {
        if self
            .history
            .loads
            .keys()
            .all(|load| !self.has_departed(load))
        {
            return Ok(());
        }
        let is_leaving =
            |delivery: &&Delivery| delivery.is_from_stores() && self.is_of_departed(delivery);
        let leaving: Vec<Delivery> = self
            .ledger
            .deliveries
            .iter()
            .filter(is_leaving)
            .cloned()
            .collect();
        for name in leaving
            .iter()
            .filter_map(|delivery| delivery.load.as_ref())
            .collect::<BTreeSet<_>>()
        {
            let message = format!(
                "recomputed `{}`, because `{name}` no longer changes it",
                self.table.name
            );
            self.draft
                .messages
                .push(crate::report::Message::info(message));
        }
        if leaving
            .iter()
            .any(|delivery| self.is_in_mixed_fold(delivery))
        {
            let others =
                self.open_mixed_fold("a load that has left the project must take its rows along")?;
            others
                .into_iter()
                .try_for_each(|load| self.take_whole_dataset(load))?;
        }
        self.ledger
            .remove(&leaving.iter().map(|delivery| delivery.id).collect());
        self.forget_loads_without_rows();
        Ok(())
    }

    /// Forgets the departed loads of which nothing is left.
    pub(super) fn forget_loads_without_rows(&mut self) {
        for load in self.history.loads.keys() {
            if self.has_departed(load)
                && !self
                    .ledger
                    .deliveries
                    .iter()
                    .any(|delivery| delivery.is_of(load))
            {
                self.draft.loads.insert(load.clone(), None);
            }
        }
    }

    /// Refuses the first request of a load that may be an old one under a new name, or into a store
    /// that may be.
    pub(super) fn check_takes_no_others_place(&self, load: LoadId) -> Result<()> {
        if self.state_of(load).is_some() || self.options.choices.force {
            return Ok(());
        }
        self.check_former_target(load)?;
        let name = &self.load(load).name;
        let store = &self.table.name;
        for (other, state) in &self.history.loads {
            if !self.has_departed(other) || self.is_retired(other) {
                continue;
            }
            if let Some(stack) = &state.stack {
                return Err(Error::failed(format!(
                    "`{other}` has left the project with {} on its error stack. If `{name}` is its new name, \
                     give that `was = \"{other}\"`; if not, give `{store}` `retired = [\"{other}\"]`",
                    counted(stack.records(), "record")
                )));
            }
            let is_extract =
                |delivery: &Delivery| delivery.extract().is_some() && !delivery.is_withdrawn;
            if self.takes_extracts(load) && self.ledger.of_load(other).any(is_extract) {
                return Err(Error::failed(format!(
                    "`{other}` has kept the past of `{store}` and has left the project, and `{name}` would not end its keys. \
                     If it is the same load, give it `was = \"{other}\"`; if not, give `{store}` `retired = [\"{other}\"]`"
                )));
            }
            if self.target_accumulates()
                && self
                    .ledger
                    .of_load(other)
                    .any(|delivery| !delivery.is_from_stores())
            {
                return Err(Error::failed(format!(
                    "`{store}` holds what the transformation `{other}` has loaded, which has left the project, and `{name}` could \
                     count those records twice. If it is the same load, give it `was = \"{other}\"`. `run --rebuild` drops \
                     the old rows, and `retired = [\"{other}\"]` on the store keeps them as history"
                )));
            }
        }
        Ok(())
    }

    /// The load's rows may lie in a store that the project no longer has.
    pub(super) fn check_former_target(&self, load: LoadId) -> Result<()> {
        let key = self.key_of(load);
        for former in self.catalog.tables_outside_project()? {
            let lost = self.not_loadable_again(load, &former, &key)?;
            if !lost.is_empty() {
                return Err(Error::failed(format!(
                    "`{key}` has loaded the store `{0}`, which has left the project, and could not load all of that again: {1}. \
                     If `{2}` is its new name, give that `was = \"{0}\"`; `--force` starts without those rows",
                    former.name,
                    listed(lost, "file"),
                    self.table.name
                )));
            }
        }
        Ok(())
    }

    fn not_loadable_again(&self, load: LoadId, former: &Table, key: &str) -> Result<Vec<String>> {
        let deliveries = &former.state.history.deliveries;
        let own: Vec<&Delivery> = deliveries
            .iter()
            .filter(|delivery| delivery.is_of(key) && !delivery.is_withdrawn)
            .collect();
        if own.is_empty() {
            return Ok(Vec::new());
        }
        let locator = self.locator(load)?;
        let mut lost = Vec::new();
        for delivery in &own {
            match &delivery.content {
                Content::File(file) if file.records > 0 && !locator.has_bytes(file)? => {
                    lost.push(locator.why_missing(file))
                }
                // The next run of a snapshot brings back its latest.
                Content::Snapshot(_) if Some(delivery.id) != own.iter().map(|own| own.id).max() => {
                    lost.push(delivery.described())
                }
                Content::Repair { .. } | Content::Accumulated => lost.push(delivery.described()),
                Content::View { files, .. } => {
                    for file in files {
                        if locator.has_lost(file)? {
                            lost.push(locator.why_missing(file));
                        }
                    }
                }
                _ => {}
            }
        }
        // Loading the files again would bring back what was deleted or withdrawn.
        let undone = deliveries
            .iter()
            .filter(|other| matches!(other.content, Content::Delete(_)) != other.is_withdrawn);
        lost.extend(undone.map(|other| format!("the change by hand to {}", other.described())));
        Ok(lost)
    }

    /// Refuses a load from a source whose earlier requests were of another kind, so that it cannot
    /// know which records the target has.
    pub(super) fn check_was_from_source(&self, load: LoadId) -> Result<()> {
        let name = &self.load(load).name;
        if self
            .ledger
            .of_load(&self.key_of(load))
            .any(|delivery| delivery.content == Content::Following)
        {
            let store = &self.table.name;
            return Err(Error::failed(format!(
                "`{name}` has loaded `{store}` from a store or a Delta table, and now reads files; use `run --rebuild`"
            )));
        }
        let was_snapshot = self
            .state_of(load)
            .is_some_and(|state| state.mode == LoadMode::Snapshot);
        if was_snapshot && self.load(load).mode == Mode::Delta && self.target_accumulates() {
            return Err(Error::failed(format!(
                "`{name}` was a snapshot, so it does not know every file that it has taken; use `run --rebuild`"
            )));
        }
        Ok(())
    }

    /// The ids of the deliveries of departed loads that are not retired.
    pub(super) fn deliveries_of_departed(&self) -> BTreeSet<DeliveryId> {
        self.ledger
            .deliveries
            .iter()
            .filter(|delivery| self.is_of_departed(delivery))
            .map(|delivery| delivery.id)
            .collect()
    }
}
