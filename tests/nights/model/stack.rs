//! The error stack: which records go there, and their repair.

use super::Scene;
use super::history::{Delivery, History, Origin};
use crate::files::Record;
use crate::project::{Load, LoadId, Period};

impl Scene<'_> {
    /// Unless the target sums or appends, a further version of a file takes the records of its keys
    /// off the stacks of the earlier versions.
    fn makes_way(&self, id: LoadId, stacked: &Record, newer: &Delivery) -> bool {
        let load = &self.project.loads[id];
        let mut records = newer.file().into_iter().flat_map(|file| &file.records);
        !self.project.stores[load.target].sums_or_appends()
            && records.any(|record| have_one_semantic_key(load, stacked, record))
    }

    pub(super) fn make_way(&self, id: LoadId, added: &Delivery, history: &mut History) {
        let name = added.file().map(|file| &file.name);
        for place in history.counting(id) {
            let earlier = &mut history.deliveries[place];
            if earlier.file().map(|file| &file.name) == name {
                earlier
                    .stacked
                    .retain(|stacked| !self.makes_way(id, stacked, added));
                earlier
                    .inherited
                    .retain(|stacked| !self.makes_way(id, stacked, added));
            }
        }
    }

    /// What may be a further extract must not drop the stacked records of the version that it replaces.
    pub(super) fn inherit(
        &self,
        id: LoadId,
        replaced: &Delivery,
        is_unsure: bool,
        new: &mut Delivery,
    ) {
        let mut records = replaced.inherited.clone();
        if is_unsure {
            records.extend(&replaced.stacked);
        }
        records.retain(|stacked| !self.makes_way(id, stacked, new));
        new.inherited = records;
    }

    /// Divides the records of the new deliveries between the error stack and the rules.
    pub(super) fn hold_records(&self, id: LoadId, before: &History, history: &mut History) {
        let load = &self.project.loads[id];
        let is_new =
            |delivery: &Delivery| before.deliveries.iter().all(|old| old.id != delivery.id);
        let holds_back =
            self.project.stores[load.target].overwrites() || load.rules.has_record_mode;
        let has_kin = |records: &[Record], record: &Record| {
            records
                .iter()
                .any(|other| have_one_semantic_key(load, other, record))
        };
        // A record that waits behind one from an earlier request is not judged, and so is not rejected.
        let mut rejected: Vec<Record> = Vec::new();
        let mut earlier_stacked: Vec<Record> = Vec::new();
        for place in history.counting(id) {
            let delivery = &history.deliveries[place];
            earlier_stacked.extend(delivery.inherited.iter().chain(&delivery.stacked));
            if is_new(delivery)
                && let Some(file) = delivery.file()
            {
                let is_rejected = |record: &&Record| {
                    record.is_bad && !(holds_back && has_kin(&earlier_stacked, record))
                };
                rejected.extend(file.records.iter().filter(is_rejected));
            }
        }
        earlier_stacked.clear();
        for place in history.counting(id) {
            let delivery = &mut history.deliveries[place];
            earlier_stacked.extend(delivery.inherited.iter().chain(&delivery.stacked));
            if !is_new(delivery) {
                continue;
            }
            let file = delivery.file().expect("only files are taken here").clone();
            for record in file.records {
                let waits = holds_back && has_kin(&earlier_stacked, &record);
                let is_in_bad_unit = load.has_semantic_key && has_kin(&rejected, &record);
                if record.is_bad || waits || is_in_bad_unit {
                    delivery.stacked.push(record);
                    earlier_stacked.push(record);
                } else {
                    delivery.posted.push(record);
                }
            }
            self.contribute(id, delivery);
        }
    }

    /// Posts the whole stack, with this `a` in each bad record.
    pub fn repair(&self, load: LoadId, a: i64, history: &mut History) {
        for place in history.counting(load).into_iter().rev() {
            let file = &mut history.deliveries[place];
            let mut records = std::mem::take(&mut file.inherited);
            records.append(&mut file.stacked);
            if records.is_empty() {
                continue;
            }
            let origin = Origin::Repair {
                of: file.id,
                took: records.clone(),
            };
            let mut repair = history.begin(self, Some(load), origin);
            repair.given = history.deliveries[place].given;
            for mut record in records {
                if record.is_bad {
                    record.row.a = Some(a);
                }
                repair.posted.push(record);
            }
            self.contribute(load, &mut repair);
            history
                .deliveries
                .insert(history.place_after(place), repair);
        }
    }
}

/// Unless it is written, the semantic key is the source fields that the target's key is made from.
fn have_one_semantic_key(load: &Load, left: &Record, right: &Record) -> bool {
    if load.has_semantic_key || load.rules.period == Period::Stamped {
        left.row.key.k == right.row.key.k
    } else {
        left.row.key == right.row.key
    }
}
