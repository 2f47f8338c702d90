//! What one earlier request has done to a store's deliveries, told from the versions before and
//! after it.

use std::collections::{HashMap, HashSet};

use super::names::unpacked_name;
use super::overwritten::split_name;
use crate::error::Result;
use crate::request::stack::Stack;
use crate::runtime::Runtime;
use crate::table::{Content, Delivery, DeliveryId, LineSet, Table};

pub(super) struct Step {
    /// How many entries the log had before the request.
    pub entries: u64,
    before: Table,
    after: Table,
    places_before: HashMap<DeliveryId, usize>,
    places_after: HashMap<DeliveryId, usize>,
    /// The places before of the files that it has taken off the list, and of their repairs, under the
    /// files' unpacked names.
    gone: HashMap<String, Vec<usize>>,
    /// Those among them that files of other names have overwritten. Each is under the name of one of these.
    pub overwritten: HashSet<DeliveryId>,
}

impl Step {
    /// `None` if the request is not in the store.
    pub fn of(table: &Table, request: u64) -> Result<Option<Step>> {
        let Some(posted) = table.state.history.request(request) else {
            return Ok(None);
        };
        let places = |table: &Table| {
            let ids = table
                .state
                .history
                .deliveries
                .iter()
                .map(|delivery| delivery.id);
            ids.zip(0..).collect()
        };
        let before = table.at(posted.version)?;
        let after = table.at(posted.version + 1)?;
        let mut step = Step {
            entries: posted.version,
            places_before: places(&before),
            places_after: places(&after),
            before,
            after,
            gone: HashMap::new(),
            overwritten: HashSet::new(),
        };
        // What a rebuild drops has not been overwritten.
        let may_overwrite = !table.entry(posted.version)?.commit.rebuilds;
        (step.gone, step.overwritten) = step.find_gone(may_overwrite);
        Ok(Some(step))
    }

    fn find_gone(&self, may_overwrite: bool) -> (HashMap<String, Vec<usize>>, HashSet<DeliveryId>) {
        let after = self.after.state.history.deliveries.iter();
        let brought = after.filter(|delivery| !self.places_before.contains_key(&delivery.id));
        let mut brought_names = HashSet::new();
        let mut names_of_contents = HashMap::new();
        let mut by_folder = HashMap::new();
        let mut by_own_name = HashMap::new();
        for delivery in brought {
            if let Some(file) = delivery.file() {
                let name = unpacked_name(&file.name);
                brought_names.insert((&delivery.load, name));
                let (folder, own_name) = split_name(name);
                by_folder.insert((&delivery.load, folder), name);
                by_own_name.insert((&delivery.load, own_name, file.size), name);
                names_of_contents.insert((&delivery.load, &file.fingerprint, file.modified), name);
            }
        }
        let mut gone: HashMap<String, Vec<usize>> = HashMap::new();
        let mut overwritten = HashSet::new();
        for (place, delivery) in self.deliveries_before().iter().enumerate() {
            if delivery.is_withdrawn || self.places_after.contains_key(&delivery.id) {
                continue;
            }
            let repaired = delivery.repaired().and_then(|of| self.before(*of.first()?));
            if let Some(file) = repaired.unwrap_or(delivery).file() {
                let mut name = unpacked_name(&file.name);
                // A full load may find a file under a new name, and replace it in the same request.
                if !brought_names.contains(&(&delivery.load, name)) {
                    let content = (&delivery.load, &file.fingerprint, file.modified);
                    let (folder, own_name) = split_name(name);
                    let moved = by_own_name.get(&(&delivery.load, own_name, file.size));
                    let successor = by_folder.get(&(&delivery.load, folder)).or(moved);
                    if let Some(renamed) = names_of_contents.get(&content) {
                        name = renamed;
                    } else if may_overwrite && let Some(successor) = successor {
                        name = successor;
                        overwritten.insert(delivery.id);
                    }
                }
                gone.entry(name.into()).or_default().push(place);
            }
        }
        (gone, overwritten)
    }

    pub fn deliveries_before(&self) -> &[Delivery] {
        &self.before.state.history.deliveries
    }

    pub fn before(&self, id: DeliveryId) -> Option<&Delivery> {
        Some(&self.deliveries_before()[*self.places_before.get(&id)?])
    }

    fn after(&self, id: DeliveryId) -> Option<&Delivery> {
        Some(&self.after.state.history.deliveries[*self.places_after.get(&id)?])
    }

    /// The deliveries that stood behind this one before the request.
    pub fn successors(&self, id: DeliveryId) -> &[Delivery] {
        match self.places_before.get(&id) {
            Some(place) => &self.deliveries_before()[place + 1..],
            None => &[],
        }
    }

    /// The deliveries whose rows one of the request's own has taken the place of, in their order.
    pub fn replaced_by(&self, delivery: &Delivery) -> Vec<Delivery> {
        let all = self.deliveries_before();
        // Its file may have been renamed since.
        let mut replaced: Vec<&Delivery> = match &self
            .after(delivery.id)
            .unwrap_or(delivery)
            .content
        {
            Content::Snapshot(snapshot) => {
                let lies_outside = |earlier: &Delivery| match (&earlier.content, &snapshot.slice) {
                    (Content::Snapshot(earlier), Some(slice)) => earlier.lies_outside(slice),
                    _ => false,
                };
                all.iter()
                    .filter(|earlier| !earlier.is_withdrawn && !lies_outside(earlier))
                    .collect()
            }
            Content::File(file) => {
                let places = self
                    .gone
                    .get(unpacked_name(&file.name))
                    .into_iter()
                    .flatten();
                places.map(|&place| &all[place]).collect()
            }
            _ => Vec::new(),
        };
        replaced.retain(|earlier| earlier.load == delivery.load);
        replaced.into_iter().cloned().collect()
    }

    /// Whether this line of a delivery was settled before the request.
    pub fn had_settled(&self, id: DeliveryId, line: u64) -> bool {
        self.before(id)
            .is_some_and(|delivery| delivery.settled.contains(line))
    }

    /// The lines of this delivery that the request has settled.
    pub fn lines_settled(&self, id: DeliveryId) -> LineSet {
        let mut lines = LineSet::default();
        if let Some(after) = self.after(id) {
            lines.add_all(&after.settled);
        }
        if let Some(before) = self.before(id) {
            lines.remove_all(&before.settled);
        }
        lines
    }

    pub fn stack_before(&self, load: &str, runtime: &Runtime) -> Result<Stack> {
        Stack::of_load(&self.before, load, runtime)
    }

    pub fn stack_after(&self, load: &str, runtime: &Runtime) -> Result<Stack> {
        Stack::of_load(&self.after, load, runtime)
    }
}
