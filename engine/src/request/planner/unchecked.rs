//! Notes on each delivery the fields in which it may take over a lost number, and refuses a request that
//! would sum such a field of another store. What the rules themselves lose is noted when they have run.
//!
//! Since each load takes the notes over, a request asks only the nearest stores, however long the chain
//! before them is.

use std::collections::{BTreeMap, HashMap};

use rulefold_rules::definition::{Reach, Summer};
use rulefold_rules::model::{LoadId, StoreId};

use super::Planner;
use crate::dataset::Catalog;
use crate::error::Result;
use crate::request::plan::{Action, DoubtKind, OwnTarget, Part, Reason};
use crate::table::{Content, Delivery, DeliveryId, Loss};

/// Fields of the target in lower case, each with how it may have lost a number.
type Losses = Vec<(String, Loss)>;

impl Planner<'_> {
    pub(super) fn check_sums_lose_nothing(&self) -> Result<()> {
        let model = &self.definition.model;
        let mut summers = BTreeMap::new();
        for part in &self.draft.parts {
            summers.insert(&self.load(part.load).name.text, Summer::Load(part.load));
        }
        for &id in &self.draft.enrichments {
            summers.insert(&model.enrichments[id].name.text, Summer::Enrichment(id));
        }
        for (name, summer) in summers {
            let mut fields = self.definition.summed_through(summer);
            // The target must stay free to be rebuilt.
            fields.retain(|&(store, _)| store != self.target);
            self.catalog.check_nothing_is_lost(name, fields)?;
        }
        Ok(())
    }

    /// A rebuild that doubts its missing deliveries succeeds only if no row depends on them. So what
    /// they have lost counts for nothing, until a request takes away what may have overwritten it.
    pub(super) fn note_overwritten_losses(&mut self, reason: &Reason) {
        let mut parts = self.draft.parts.iter();
        let may_uncover = *reason == Reason::Rebuild
            || !self.ledger.keeps_stored()
            || parts.any(|part| part.action != Action::Add);
        if !may_uncover {
            return;
        }
        let mut doubts = self.draft.doubts.iter();
        let missing = doubts.find(|doubt| matches!(doubt.kind, DoubtKind::Missing));
        for delivery in &mut self.ledger.deliveries {
            delivery.is_overwritten = !delivery.unchecked.is_empty()
                && missing.is_some_and(|doubt| doubt.names.contains_key(&delivery.contribution()));
        }
    }

    pub(super) fn note_unchecked_fields(&mut self, reason: &Reason) -> Result<()> {
        let mut read = HashMap::<DeliveryId, Losses>::new();
        let mut of_loads = BTreeMap::<LoadId, Losses>::new();
        for part in &self.draft.parts {
            let losses = match of_loads.get(&part.load) {
                Some(losses) if part.earlier_input.is_none() => losses.clone(),
                _ => self.losses_in_input(part, reason)?,
            };
            if part.earlier_input.is_none() {
                of_loads.insert(part.load, losses.clone());
            }
            let keeps_results = self.keeps_earlier_results(part);
            for delivery in &part.deliveries {
                let noted = read.entry(delivery.id).or_default();
                noted.extend(losses.iter().cloned());
                if !keeps_results {
                    continue;
                }
                // It keeps some results of the deliveries that it replaces.
                for earlier in &self.history.deliveries {
                    if earlier.id == delivery.id
                        || delivery.replaces.contains(&earlier.contribution())
                    {
                        noted.extend(earlier.unchecked.clone());
                    }
                }
            }
        }
        for place in 0..self.ledger.deliveries.len() {
            let id = self.ledger.deliveries[place].id;
            let losses = read.remove(&id);
            // A withdrawal brings rows back as they were, whereas a rebuild leaves none that it does not read.
            if self.ledger.is_redone(id) && (losses.is_some() || *reason == Reason::Rebuild) {
                self.ledger.deliveries[place].unchecked.clear();
            }
            for (field, loss) in losses.unwrap_or_default() {
                self.ledger.deliveries[place].note_loss(&field, loss);
            }
        }
        Ok(())
    }

    /// Whether the part keeps results for records that are dropped. Rules that find their target empty
    /// drop none for being in it.
    fn keeps_earlier_results(&self, part: &Part) -> bool {
        let sees_target =
            |other: &Part| other.load == part.load && other.own_target == OwnTarget::AsStored;
        part.action == Action::Retain && self.draft.parts.iter().any(sees_target)
    }

    /// Whether a load from stores has yet to take over a note. A record can lose its number without
    /// changing a row that was NULL already, and then no change brings that note along.
    pub(super) fn lacks_note_of_loss(&self, load: LoadId) -> Result<bool> {
        let Some(id) = self.followed_delivery(load)? else {
            return Ok(false);
        };
        let is_kept = !is_following(self.ledger.get(id)?);
        let fields = &self.definition.model.stores[self.target].fields;
        for (place, loss) in self.losses_in_stores(load, self.catalog, is_kept, None)? {
            let name = &fields[place].name;
            let noted = self.ledger.get(id)?.unchecked.get(&name.key()).copied();
            let is_noted = match noted {
                Some(Loss::Unknown) => {
                    loss == Loss::AsNull && self.definition.could_store_loss(load, place)
                }
                _ => noted >= Some(loss),
            };
            if !is_noted && self.table.may_show(loss, &name.text) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The fields that a part fills from a view, or from fields of stores, that may have lost a number.
    /// Its results may outlast what they were made from.
    fn losses_in_input(&self, part: &Part, reason: &Reason) -> Result<Losses> {
        let mut as_read = self.catalog.clone();
        for &(store, entries) in part.earlier_input.iter().flat_map(|input| &input.stores) {
            as_read = as_read.with_table(store, self.catalog.table(store)?.at(entries)?);
        }
        let own = part
            .deliveries
            .first()
            .and_then(|own| self.ledger.get(own.id).ok());
        let is_kept = !own.is_some_and(is_following);
        // A rebuild makes anew what its rules find in their own target.
        let rebuilt = (*reason == Reason::Rebuild).then_some(self.target);
        let mut losses = self.definition.unguarded_in_view(part.load);
        losses.extend(self.losses_in_stores(part.load, &as_read, is_kept, rebuilt)?);
        let fields = &self.definition.model.stores[self.target].fields;
        let named = |(place, loss): (usize, Loss)| (fields[place].name.key(), loss);
        Ok(losses.into_iter().map(named).collect())
    }

    /// The places of the target's fields that a load fills from fields of stores that may have lost a
    /// number. `is_kept` says that its results stay when those stores change. `rebuilt` is left out.
    fn losses_in_stores(
        &self,
        load: LoadId,
        catalog: &Catalog,
        is_kept: bool,
        rebuilt: Option<StoreId>,
    ) -> Result<Vec<(usize, Loss)>> {
        let mut losses = self.passed_losses(load, Reach::NearestNotes, |store, place| {
            if Some(store) == rebuilt {
                return Ok(None);
            }
            catalog.unchecked_loss(store, place)
        })?;
        // An enrichment runs again once its field is summed, and so does a load that follows it.
        let enriched = self.definition.unguarded_in_enrichments();
        if is_kept && !enriched.is_empty() {
            losses.extend(
                self.passed_losses(load, Reach::NearestKept, |store, place| {
                    let Some(&loss) = enriched.get(&(store, place)) else {
                        return Ok(None);
                    };
                    let name = &self.definition.model.stores[store].fields[place].name.text;
                    let counts =
                        Some(store) != rebuilt && catalog.table(store)?.may_show(loss, name);
                    Ok(counts.then_some(loss))
                })?,
            );
        }
        Ok(losses)
    }

    /// The places of the target's fields into which a load passes a field that `loss_of` finds a loss in.
    fn passed_losses(
        &self,
        load: LoadId,
        reach: Reach,
        loss_of: impl Fn(StoreId, usize) -> Result<Option<Loss>>,
    ) -> Result<Vec<(usize, Loss)>> {
        let definition = self.definition;
        let places: Vec<usize> = (0..definition.model.stores[self.target].fields.len()).collect();
        let mut of_inputs = BTreeMap::new();
        for (store, place) in definition.passed_into(load, &places, reach) {
            if let Some(loss) = loss_of(store, place)? {
                of_inputs.insert((store, place), loss);
            }
        }
        let mut losses = Vec::new();
        if of_inputs.is_empty() {
            return Ok(losses);
        }
        for place in places {
            let inputs = definition.passed_into(load, &[place], reach);
            if let Some(&loss) = inputs.iter().filter_map(|input| of_inputs.get(input)).max() {
                losses.push((place, loss));
            }
        }
        Ok(losses)
    }
}

/// Whether its rows change with the stores that they come from.
fn is_following(delivery: &Delivery) -> bool {
    delivery.content == Content::Following && delivery.history.is_none()
}
