//! Plans the two requests that change the past: `withdraw` and `delete`.

use std::collections::BTreeSet;

use rulefold_rules::model::Mode;

use super::Planner;
use super::rereading::reasons;
use crate::error::{Error, Result};
use crate::report::Message;
use crate::table::{
    Content, Deletion, Delivery, DeliveryId, LineSet, LoadMode, LoadState, TakenWith,
};

impl Planner<'_> {
    /// The keys of the rows that meet the condition are a delivery, which hides those rows in all
    /// contributions before it.
    pub(super) fn plan_deletion(&mut self, condition: &str) {
        let id = self.ledger.new_id();
        let content = Content::Delete(Deletion::default());
        // The parameters are not kept, since they may name what is deleted.
        let context = TakenWith {
            now: Some(self.catalog.now),
            ..TakenWith::default()
        };
        self.ledger.insert(
            self.ledger.deliveries.len(),
            Delivery::new(id, None, self.options.request, context, content),
        );
        self.draft.deletion = Some((condition.into(), id));
    }

    pub(super) fn plan_withdrawal(&mut self, request: u64) -> Result<()> {
        let mut withdrawn = self.history.deliveries.clone();
        withdrawn.retain(|delivery| delivery.request == request && can_be_withdrawn(delivery));
        if withdrawn.is_empty() {
            return self.withdraw_replaced(request);
        }
        if withdrawn
            .iter()
            .filter_map(Delivery::deletion)
            .any(|deletion| deletion.is_erased)
        {
            return Err(Error::failed(format!(
                "a vacuum has erased the rows that request {request} has deleted, so it cannot be withdrawn"
            )));
        }
        self.check_extracts_can_go(&withdrawn)?;
        self.warn_of_later_readings(&withdrawn)?;
        let first_place = self.ledger.place_of(withdrawn[0].id)?;
        let loads: BTreeSet<String> = withdrawn
            .iter()
            .filter_map(|delivery| delivery.load.clone())
            .collect();
        let ids = ids_of(&withdrawn);
        let repairs = self.repairs_to_withdraw(request, &ids)?;
        for load in &loads {
            let goes = |id: DeliveryId| ids.contains(&id) || repairs.contains(&id);
            self.stack_named(load)?
                .retain_deliveries(|id| !id.is_some_and(goes))?;
        }
        self.forget_positions(&loads);
        self.ledger.remove(&repairs);
        let comebacks = self.restore_replaced(request, &mut withdrawn)?;
        self.take_out(&ids_of(&withdrawn));
        self.check_state_comes_back(&comebacks)?;
        for name in &loads {
            let own = withdrawn.iter().filter(|delivery| delivery.is_of(name));
            let folds = own.filter_map(|delivery| delivery.fold).collect();
            self.reread_around(name, &folds, first_place.min(self.ledger.deliveries.len()))?;
        }
        Ok(())
    }

    /// A snapshot from stores whose run is withdrawn no longer has the rows of its position.
    fn forget_positions(&mut self, loads: &BTreeSet<String>) {
        for name in loads {
            if let Some(state) = self.history.loads.get(name)
                && state.mode == LoadMode::Snapshot
            {
                let state = LoadState {
                    position: None,
                    ..state.clone()
                };
                self.draft.loads.insert(name.clone(), Some(state));
            }
        }
    }

    /// The repairs that go with these deliveries of a request.
    fn repairs_to_withdraw(
        &self,
        request: u64,
        ids: &BTreeSet<DeliveryId>,
    ) -> Result<BTreeSet<DeliveryId>> {
        let mut repairs = BTreeSet::new();
        for repair in &self.ledger.deliveries {
            let Some(of) = repair.repaired().filter(|of| !of.is_disjoint(ids)) else {
                continue;
            };
            if !of.is_subset(ids) {
                return Err(Error::failed(format!(
                    "request {0} has repaired records of request {request} and of others, without saying which are whose; withdraw request {0} first",
                    repair.request
                )));
            }
            repairs.insert(repair.id);
        }
        Ok(repairs)
    }

    /// For a request that has no delivery in the store. If later ones have replaced all that it
    /// brought, withdrawing it changes no row, but keeps it from coming back when those are withdrawn.
    fn withdraw_replaced(&mut self, request: u64) -> Result<()> {
        let store = &self.table.name;
        let Some(posted) = self.history.request(request) else {
            return Err(Error::failed(format!(
                "request {request} is not in `{store}`"
            )));
        };
        if self.history.withdrawn.contains(&request) {
            return Err(Error::failed(format!(
                "request {request} is withdrawn already"
            )));
        }
        let entry = self.table.entry(posted.version)?;
        let after = self.table.at(posted.version + 1)?;
        let then = &after.state.history.deliveries;
        if then
            .iter()
            .any(|delivery| delivery.request == request && can_be_withdrawn(delivery))
        {
            self.draft.messages.push(Message::info(format!(
                "later requests have replaced all that request {request} brought, so no row changes, and withdrawing those will not bring it back"
            )));
            return Ok(());
        }
        let of_its_loads = then.iter().filter(|delivery| {
            !delivery.is_withdrawn && entry.loads().any(|load| delivery.is_of(load))
        });
        let latest =
            of_its_loads.max_by_key(|delivery| (delivery.taken_with.now, delivery.request));
        let follows_table = entry.loads().any(|load| {
            let state = after.state.history.loads.get(load);
            let position = state.and_then(|state| state.position.as_ref());
            position.is_some_and(|position| !position.tables.is_empty())
        });
        Err(Error::failed(
            match latest.map(|delivery| (&delivery.content, delivery.request)) {
                Some((Content::Following, _)) if follows_table => format!(
                    "request {request} has loaded `{store}` from a Delta table, which it follows; correct the rows in that table, or leave them out with `filter`"
                ),
                Some((Content::Following, _)) => format!(
                    "request {request} has loaded `{store}` from a store, which it follows; withdraw the request that brought the records there"
                ),
                Some((Content::View { .. }, _)) => format!(
                    "request {request} has loaded `{store}` from a view, which it follows; roll it back, or use `delete`"
                ),
                _ if entry.is_format_1() => format!(
                    "an earlier release has made request {request}, and has not kept which rows of `{store}` are its own; \
                 take its files away and use `run --rebuild`, or roll it back"
                ),
                Some((Content::Snapshot(_), first)) if entry.commit.withdraws.is_none() => format!(
                    "request {request} has only repeated the snapshot of request {first}; `withdraw {first}` takes that out"
                ),
                _ => format!(
                    "request {request} has brought no delivery into `{store}`; `rollback {request}` undoes it"
                ),
            },
        ))
    }

    /// A file stays listed, so that it is not taken again until it changes. So does a read that a
    /// cursor has passed, so that a rebuild does not bring it back unasked.
    fn take_out(&mut self, ids: &BTreeSet<DeliveryId>) {
        let mut unlisted = BTreeSet::new();
        let deliveries = self.ledger.deliveries.iter_mut();
        for delivery in deliveries.filter(|delivery| ids.contains(&delivery.id)) {
            let state = delivery
                .load
                .as_ref()
                .and_then(|load| self.history.loads.get(load));
            let is_behind_cursor = matches!(delivery.content, Content::Query { .. })
                && state.is_some_and(|state| state.cursor.is_some());
            let is_file = matches!(delivery.content, Content::File(_) | Content::Snapshot(_));
            if is_file || is_behind_cursor {
                delivery.is_withdrawn = true;
                delivery.fold = None;
                delivery.state = None;
                delivery.settled = LineSet::default();
            } else {
                unlisted.insert(delivery.id);
            }
        }
        self.ledger.remove(&unlisted);
    }

    /// Reads the rest of these folds again, and with `state` all that follows this place.
    fn reread_around(
        &mut self,
        name: &str,
        folds: &BTreeSet<DeliveryId>,
        place: usize,
    ) -> Result<()> {
        let is_left =
            |delivery: &&Delivery| delivery.fold.is_some_and(|fold| folds.contains(&fold));
        let left: BTreeSet<DeliveryId> = self
            .ledger
            .deliveries
            .iter()
            .filter(is_left)
            .map(|delivery| delivery.id)
            .collect();
        let refusal = |why: String| {
            Error::failed(format!(
                "its deliveries are folded into one contribution with others, which must be read again, and {why}"
            ))
        };
        let load = self
            .definition
            .model
            .transformations
            .id_of(name)
            .filter(|_| !self.has_departed(name));
        let Some(load) = load else {
            return if left.is_empty() {
                Ok(())
            } else {
                Err(refusal(format!("`{name}` has left the project")))
            };
        };
        if !left.is_empty() {
            let missing = self.reread(&left, &self.locator(load)?)?;
            if !missing.is_empty() {
                return Err(refusal(reasons(missing)));
            }
        }
        if self.load(load).mode != Mode::Snapshot && !self.takes_extracts(load) {
            let missing = self.reread_for_state(load, place)?;
            self.check_state_can_go_on(load, missing)?;
        }
        self.add_source_parts(load)
    }
}

fn can_be_withdrawn(delivery: &Delivery) -> bool {
    !delivery.is_withdrawn
        && !matches!(
            delivery.content,
            Content::Following | Content::View { .. } | Content::Mixed
        )
}

fn ids_of(deliveries: &[Delivery]) -> BTreeSet<DeliveryId> {
    deliveries.iter().map(|delivery| delivery.id).collect()
}
