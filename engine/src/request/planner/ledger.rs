//! The target's list of deliveries while a plan edits it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::error::{Error, Result};
use crate::post::{Order, ShareSource};
use crate::request::stack::Stack;
use crate::source::SourceFile;
use crate::table::{Delivery, DeliveryId, LoadHistory};

/// A request keeps so many of its files singly, and folds those before them.
const KEPT_SINGLY: usize = 100;

/// What is read for a delivery of a load from a source.
pub(super) enum Input {
    File(SourceFile),
    Query(SourceFile),
    Records(Stack),
}

pub(super) struct Ledger {
    /// In their order.
    pub deliveries: Vec<Delivery>,
    /// The ids that have rows before the request, in their order then.
    stored: Vec<DeliveryId>,
    /// Every id from this one on is new in the request.
    first_new: DeliveryId,
    next_id: DeliveryId,
    /// The listed deliveries whose stored rows go, because they are made anew.
    redone: BTreeSet<DeliveryId>,
    /// The deliveries that get rows in this request.
    incoming: BTreeSet<DeliveryId>,
    /// The members of folds that come back from an earlier version. Their rows may bear their own ids.
    refolded: BTreeSet<DeliveryId>,
    /// What is yet to be made into parts.
    inputs: BTreeMap<DeliveryId, Input>,
    /// The new deliveries that take the place of stored ones, and those.
    pub replacements: BTreeMap<DeliveryId, BTreeSet<DeliveryId>>,
    /// Whether a file is listed under another name or fingerprint than before.
    pub has_renames: bool,
}

impl Ledger {
    pub fn of(history: &LoadHistory) -> Ledger {
        let with_rows = history
            .deliveries
            .iter()
            .filter(|delivery| !delivery.is_withdrawn);
        Ledger {
            deliveries: history.deliveries.clone(),
            stored: with_rows.map(|delivery| delivery.id).collect(),
            first_new: history.next_delivery(),
            next_id: history.next_delivery(),
            redone: BTreeSet::new(),
            incoming: BTreeSet::new(),
            refolded: BTreeSet::new(),
            inputs: BTreeMap::new(),
            replacements: BTreeMap::new(),
            has_renames: false,
        }
    }

    pub fn new_id(&mut self) -> DeliveryId {
        let id = self.next_id;
        self.next_id = DeliveryId(id.0 + 1);
        id
    }

    pub fn is_new(&self, id: DeliveryId) -> bool {
        id >= self.first_new
    }

    pub fn place_of(&self, id: DeliveryId) -> Result<usize> {
        let place = self
            .deliveries
            .iter()
            .rposition(|delivery| delivery.id == id);
        place.ok_or_else(|| Error::internal(format!("the delivery {} is not listed", id.0)))
    }

    pub fn get(&self, id: DeliveryId) -> Result<&Delivery> {
        Ok(&self.deliveries[self.place_of(id)?])
    }

    pub fn get_mut(&mut self, id: DeliveryId) -> Result<&mut Delivery> {
        let place = self.place_of(id)?;
        Ok(&mut self.deliveries[place])
    }

    /// The deliveries of the load of this name that have rows, in their order.
    pub fn of_load<'a>(&'a self, load: &'a str) -> impl DoubleEndedIterator<Item = &'a Delivery> {
        self.deliveries
            .iter()
            .filter(move |delivery| delivery.is_of(load) && !delivery.is_withdrawn)
    }

    /// The deliveries of this contribution: those of a fold, or just one.
    pub fn members(&self, contribution: DeliveryId) -> impl DoubleEndedIterator<Item = &Delivery> {
        self.deliveries
            .iter()
            .filter(move |delivery| delivery.contribution() == contribution)
    }

    /// The repairs of records that this delivery may have brought.
    pub fn repairs_of(&self, id: DeliveryId) -> impl Iterator<Item = &Delivery> {
        self.deliveries
            .iter()
            .filter(move |delivery| delivery.repaired().is_some_and(|of| of.contains(&id)))
    }

    /// The place right after this delivery, its fold, and the repairs that stand behind those.
    pub fn place_after(&self, id: DeliveryId) -> Result<usize> {
        let place = self.place_of(id)?;
        let contribution = self.deliveries[place].contribution();
        let belongs =
            |later: &&Delivery| later.contribution() == contribution || later.repaired().is_some();
        Ok(place + self.deliveries[place..].iter().take_while(belongs).count())
    }

    pub fn place_of_last_deletion(&self) -> Option<usize> {
        self.deliveries
            .iter()
            .rposition(|delivery| delivery.deletion().is_some())
    }

    /// Lists a delivery that gets its rows in this request.
    pub fn insert(&mut self, place: usize, delivery: Delivery) {
        self.incoming.insert(delivery.id);
        self.deliveries.insert(place, delivery);
    }

    /// Gives a listed delivery more rows.
    pub fn extend(&mut self, id: DeliveryId) {
        self.incoming.insert(id);
    }

    /// Makes a listed delivery's contribution anew.
    pub fn redo(&mut self, id: DeliveryId) {
        self.redone.insert(id);
        self.incoming.insert(id);
    }

    /// Makes a listed member of a fold take its rows from an earlier version of the table.
    pub fn refold(&mut self, id: DeliveryId) {
        self.redo(id);
        self.refolded.insert(id);
    }

    /// Lists deliveries that get their rows in this request, each right before the one that it is under.
    pub fn insert_before(&mut self, mut waiting: HashMap<DeliveryId, Vec<Delivery>>) {
        for later in std::mem::take(&mut self.deliveries) {
            for delivery in waiting.remove(&later.id).into_iter().flatten() {
                self.incoming.insert(delivery.id);
                self.deliveries.push(delivery);
            }
            self.deliveries.push(later);
        }
    }

    pub fn is_redone(&self, id: DeliveryId) -> bool {
        self.redone.contains(&id)
    }

    pub fn has_input(&self, id: DeliveryId) -> bool {
        self.inputs.contains_key(&id)
    }

    pub fn is_incoming(&self, id: DeliveryId) -> bool {
        self.incoming.contains(&id)
    }

    pub fn read_from(&mut self, id: DeliveryId, input: Input) {
        self.inputs.insert(id, input);
    }

    pub fn take_input(&mut self, id: DeliveryId) -> Option<Input> {
        self.inputs.remove(&id)
    }

    pub fn remove(&mut self, ids: &BTreeSet<DeliveryId>) {
        self.deliveries
            .retain(|delivery| !ids.contains(&delivery.id));
    }

    /// Removes these deliveries in favour of a new one, and gives that one's id. It takes over the id
    /// of the only one that it replaces, so that rows which stay the same need not be written again.
    pub fn replace_whole(
        &mut self,
        replaced: &BTreeSet<DeliveryId>,
        new: DeliveryId,
    ) -> Result<DeliveryId> {
        let with_rows: Vec<&Delivery> = self
            .deliveries
            .iter()
            .filter(|delivery| replaced.contains(&delivery.id) && !delivery.is_withdrawn)
            .collect();
        let id = match with_rows.as_slice() {
            [only] if only.fold.is_none() && !self.is_incoming(only.id) => only.id,
            _ => new,
        };
        self.remove(replaced);
        if id != new {
            self.get_mut(new)?.id = id;
            self.incoming.remove(&new);
            self.redo(id);
        }
        Ok(id)
    }

    /// Folds the files that are about to be read, but for the last [`KEPT_SINGLY`] and these.
    /// Only neighbours of one load are folded.
    pub fn fold_incoming_files(&mut self, single: &BTreeSet<DeliveryId>) {
        let is_file =
            |delivery: &Delivery| matches!(self.inputs.get(&delivery.id), Some(Input::File(_)));
        let files: Vec<usize> = (0..self.deliveries.len())
            .filter(|&place| is_file(&self.deliveries[place]))
            .collect();
        for &place in &files {
            self.deliveries[place].fold = None;
        }
        let mut foldable = files[..files.len().saturating_sub(KEPT_SINGLY)].to_vec();
        foldable.retain(|&place| !single.contains(&self.deliveries[place].id));
        let are_neighbours = |&first: &usize, &second: &usize| {
            second == first + 1 && self.deliveries[first].load == self.deliveries[second].load
        };
        let folds: Vec<&[usize]> = foldable
            .chunk_by(are_neighbours)
            .filter(|fold| fold.len() > 1)
            .collect();
        for fold in folds {
            let head = self.deliveries[fold[0]].id;
            for &place in fold {
                self.deliveries[place].fold = Some(head);
            }
        }
    }

    /// The deliveries whose stored rows stay, in their new order.
    fn staying(&self) -> impl Iterator<Item = &Delivery> {
        let stays = |delivery: &&Delivery| {
            !delivery.is_withdrawn
                && !self.is_new(delivery.id)
                && !self.redone.contains(&delivery.id)
        };
        self.deliveries.iter().filter(stays)
    }

    /// Whether some stored contribution goes, or is made anew.
    pub fn has_lost_rows(&self) -> bool {
        self.staying().count() < self.stored.len()
    }

    /// Whether the stored contributions all stay, in their order.
    pub fn keeps_stored(&self) -> bool {
        self.staying()
            .map(|delivery| delivery.id)
            .eq(self.stored.iter().copied())
    }

    /// Whether any stored contribution stays.
    pub fn keeps_any(&self) -> bool {
        self.staying().next().is_some()
    }

    /// The first stored delivery that stands after one that gets rows, and is one of these.
    pub fn first_stored_after_incoming(
        &self,
        is_wanted: impl Fn(&Delivery) -> bool,
    ) -> Option<&Delivery> {
        let later = self
            .deliveries
            .iter()
            .skip_while(|delivery| !self.is_incoming(delivery.id));
        later
            .filter(|delivery| !delivery.is_withdrawn && !self.is_incoming(delivery.id))
            .find(|delivery| is_wanted(delivery))
    }

    /// The order in which stored and incoming rows are merged.
    pub fn order(&self) -> Order {
        // Incoming rows are tagged with their contribution, and follow all that it has stored.
        let mut last_incoming = HashMap::new();
        for delivery in self
            .deliveries
            .iter()
            .filter(|delivery| self.is_incoming(delivery.id))
        {
            last_incoming.insert(delivery.contribution(), delivery.id);
        }
        let mut order = Order::default();
        for delivery in self
            .deliveries
            .iter()
            .filter(|delivery| !delivery.is_withdrawn)
        {
            let contribution = delivery.contribution();
            if !self.is_new(delivery.id) && !self.redone.contains(&delivery.id) {
                order.push(ShareSource::Stored(delivery.id), delivery);
            }
            if self.refolded.contains(&delivery.id) {
                order.push(ShareSource::Incoming(delivery.id), delivery);
            } else if last_incoming.get(&contribution) == Some(&delivery.id) {
                order.push(ShareSource::Incoming(contribution), delivery);
            }
        }
        order
    }
}
