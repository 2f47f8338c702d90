//! Keeps a new sum from passing over numbers that were lost before it was there.
//!
//! `debit - credit` with a blank side rejects its record only if the project sums the result. So each
//! delivery notes the fields in which that has happened unchecked, and a later sum asks for those.
//! Of a delivery from format 1 it is known only which fields had a NULL.

use std::collections::BTreeSet;

use rulefold_rules::model::{LoadId, StoreId};

use super::Catalog;
use crate::error::{Error, Result};
use crate::table::{Content, Delivery, Loss, Table};

/// A field that may have lost a number, and the delivery that has noted it.
struct LostIn {
    store: StoreId,
    place: usize,
    loss: Loss,
    delivery: Delivery,
}

impl Catalog<'_> {
    /// Fails if one of these fields, each given by its store and its place, may have lost a number.
    /// `reader` is the job or the view through which it goes into a sum.
    pub fn check_nothing_is_lost(
        &self,
        reader: &str,
        fields: BTreeSet<(StoreId, usize)>,
    ) -> Result<()> {
        let Some(mut found) = self.first_with_loss(fields)? else {
            return Ok(());
        };
        // Later layers may only have taken the loss over, so the message names the earliest.
        let mut seen = BTreeSet::new();
        loop {
            seen.insert((found.store, found.place));
            let before = self
                .workspace
                .definition
                .stored_before(found.store, found.place);
            match self.first_with_loss(&before - &seen)? {
                Some(earlier) => found = earlier,
                None => return Err(self.refusal_of_loss(reader, &found)?),
            }
        }
    }

    fn first_with_loss(&self, fields: BTreeSet<(StoreId, usize)>) -> Result<Option<LostIn>> {
        for (store, place) in fields {
            let table = self.table(store)?;
            if let Some((loss, delivery)) = self.noted_loss(&table, store, place) {
                return Ok(Some(LostIn {
                    store,
                    place,
                    loss,
                    delivery: delivery.clone(),
                }));
            }
        }
        Ok(None)
    }

    /// How a field of a store may have lost a number that its rows still lack. That is never unknown.
    pub fn unchecked_loss(&self, store: StoreId, place: usize) -> Result<Option<Loss>> {
        let table = self.table(store)?;
        let noted = self.noted_loss(&table, store, place);
        Ok(noted.map(|(loss, _)| loss.max(Loss::AsNull)))
    }

    /// The worst note that counts for a field, and the delivery that has it.
    fn noted_loss<'t>(
        &self,
        table: &'t Table,
        store: StoreId,
        place: usize,
    ) -> Option<(Loss, &'t Delivery)> {
        let name = &self.model().stores[store].fields[place].name;
        let key = name.key();
        let (loss, delivery) = (table.state.history.deliveries.iter())
            .filter_map(|delivery| Some((*delivery.unchecked.get(&key)?, delivery)))
            .filter(|(_, delivery)| may_show_in_rows(delivery))
            .filter(|&(loss, delivery)| {
                loss != Loss::Unknown || self.could_have_lost(delivery, store, place)
            })
            .max_by_key(|&(loss, _)| loss)?;
        table.may_show(loss, &name.text).then_some((loss, delivery))
    }

    /// Format 1 has not kept the rules of a delivery, so today's stand in for them. Those of a load that
    /// has left the store may have been any.
    fn could_have_lost(&self, delivery: &Delivery, store: StoreId, place: usize) -> bool {
        let load = self.load_of(delivery, store);
        load.is_none_or(|load| self.workspace.definition.could_store_loss(load, place))
    }

    /// The delivery's load, if that still feeds the store.
    fn load_of(&self, delivery: &Delivery, store: StoreId) -> Option<LoadId> {
        let loads = &self.model().transformations;
        let load = loads.id_of(delivery.load.as_ref()?)?;
        (loads[load].target == store).then_some(load)
    }

    fn refusal_of_loss(&self, reader: &str, found: &LostIn) -> Result<Error> {
        let table = self.table(found.store)?;
        let name = &self.model().stores[found.store].fields[found.place].name;
        let delivery = &found.delivery;
        let load = delivery.load.as_deref().unwrap_or_default();
        let cause = if found.loss == Loss::Unknown {
            format!("an earlier release has filled that field through `{load}` without checking it")
        } else {
            let what = delivery.described();
            format!("`{load}` has loaded that field from {what} while nothing summed it")
        };
        let as_it_is =
            format!("`NVL({name}, 0)` where the sum reads it, to take the field as it is");
        let ways_on = if !self.can_rebuild(found.store, &table, delivery) {
            format!("Those records cannot be checked again. Write {as_it_is}")
        } else if delivery.content == Content::Following {
            format!("`run --rebuild {load}` checks those records. Or write {as_it_is}")
        } else {
            format!(
                "If those records are still at hand, `run --rebuild {load}` checks them. Or write {as_it_is}"
            )
        };
        Ok(Error::failed(format!(
            "`{reader}` takes `{}.{name}` into a sum, but {cause}, and a NULL may have swallowed a number. {ways_on}",
            table.name
        )))
    }

    /// Whether a rebuild can check this delivery's records. It keeps what a retired load or `history`
    /// has left, and gives an earlier run of a snapshot the stores as they were then.
    fn can_rebuild(&self, store: StoreId, table: &Table, delivery: &Delivery) -> bool {
        let has_load = self.load_of(delivery, store).is_some();
        let mut deliveries = table.state.history.deliveries.iter();
        let has_later_run = deliveries.any(|other| {
            other.load == delivery.load && other.id > delivery.id && !other.is_withdrawn
        });
        has_load && delivery.history.is_none() && !(delivery.is_from_stores() && has_later_run)
    }
}

fn may_show_in_rows(delivery: &Delivery) -> bool {
    let is_empty = match &delivery.content {
        Content::File(file) => file.records == 0,
        // Format 1 kept neither the fingerprint of a read nor the number of its records.
        Content::Query {
            records,
            fingerprint,
            ..
        } => *records == 0 && !fingerprint.is_empty(),
        _ => false,
    };
    !delivery.is_withdrawn && !delivery.is_overwritten && !is_empty
}

impl Table {
    /// Whether the rows could lack a number that has been lost in this way in the field of this name.
    pub fn may_show(&self, loss: Loss, field: &str) -> bool {
        let mut files = self.state.files.iter();
        loss == Loss::ByComparison || files.any(|file| file.may_have_null(field))
    }
}
