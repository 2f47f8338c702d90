//! Brings back what withdrawn deliveries had replaced: the earlier versions of files, what a snapshot
//! had, and the stacked records that a repair took.
//!
//! All of that lies in the version of the table before the withdrawn request. If what lay there has
//! been withdrawn as well, the search goes on before that one's request.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::Planner;
use super::names::unpacked_name;
use super::step::Step;
use crate::error::{Error, Result};
use crate::request::plan::{Restored, RestoredRegion};
use crate::request::stack::Origins;
use crate::table::{Content, Delivery, DeliveryId};

/// Deliveries that come back in the place of a withdrawn one.
pub(super) struct Comeback {
    /// The request that has replaced them.
    step: Rc<Step>,
    withdrawn: DeliveryId,
    deliveries: Vec<Delivery>,
    /// Their repairs that have been withdrawn since.
    withdrawn_repairs: Vec<Delivery>,
    regions: Vec<RestoredRegion>,
}

/// The steps that have been read so far, under their requests' numbers.
type Steps = BTreeMap<u64, Option<Rc<Step>>>;

const WAY_BACK: &str = "To have that version again, put it at its path and run";

impl Planner<'_> {
    /// A snapshot among the withdrawn deliveries gets a new id if it had taken over that of an earlier one.
    pub(super) fn restore_replaced(
        &mut self,
        request: u64,
        withdrawn: &mut [Delivery],
    ) -> Result<Vec<Comeback>> {
        let mut steps = Steps::new();
        let mut comebacks = Vec::new();
        // An extract has replaced nothing.
        for delivery in withdrawn
            .iter_mut()
            .filter(|delivery| delivery.extract().is_none())
        {
            let mut found = self.trace_back(request, delivery, &mut steps)?;
            if found
                .iter()
                .flat_map(|comeback| &comeback.deliveries)
                .any(|earlier| earlier.id == delivery.id)
            {
                let id = self.ledger.new_id();
                self.ledger.get_mut(delivery.id)?.id = id;
                self.ledger.redo(delivery.id);
                delivery.id = id;
            }
            for comeback in &mut found {
                comeback.check_is_not_overwritten_in_fold(request)?;
                comeback.withdrawn = delivery.id;
                comeback.take_name_of(delivery);
            }
            comebacks.extend(found);
        }
        let ids = withdrawn.iter().map(|delivery| delivery.id).collect();
        self.refold(&mut comebacks, &ids)?;
        self.relist(&comebacks);
        self.restore_rows_and_stacks(&comebacks)?;

        let mut repairs: Vec<&Delivery> = withdrawn
            .iter()
            .filter(|delivery| delivery.repaired().is_some())
            .collect();
        self.check_are_latest_repairs(request, &repairs)?;
        repairs.extend(
            comebacks
                .iter()
                .flat_map(|comeback| &comeback.withdrawn_repairs),
        );
        repairs.sort_by_key(|repair| repair.request);
        for of_request in repairs
            .chunk_by(|first, second| first.request == second.request)
            .rev()
        {
            let step = self.step(of_request[0].request, &mut steps)?;
            let step = step.ok_or_else(|| Error::internal("a repair has no request"))?;
            self.check_is_not_freed(request, &step)?;
            self.restack(of_request, &step)?;
        }
        Ok(comebacks)
    }

    fn step(&self, request: u64, steps: &mut Steps) -> Result<Option<Rc<Step>>> {
        if let Some(known) = steps.get(&request) {
            return Ok(known.clone());
        }
        let step = Step::of(self.table, request)?.map(Rc::new);
        steps.insert(request, step.clone());
        Ok(step)
    }

    fn check_is_not_freed(&self, request: u64, step: &Step) -> Result<()> {
        if step.entries < self.table.state.keeps_from {
            return Err(Error::failed(format!(
                "withdrawing request {request} would bring back what it has replaced, and a vacuum has freed that"
            )));
        }
        Ok(())
    }

    /// What comes back for one delivery.
    fn trace_back(
        &self,
        request: u64,
        withdrawn: &Delivery,
        steps: &mut Steps,
    ) -> Result<Vec<Comeback>> {
        let mut comebacks = Vec::new();
        // Each with the version in which it last had its rows, and the regions of those that replaced it.
        let mut open = vec![(withdrawn.clone(), self.table.state.entries, Vec::new())];
        while let Some((later, entries, mut regions)) = open.pop() {
            let Some(step) = self.step(later.request, steps)? else {
                continue;
            };
            let replaced = step.replaced_by(&later);
            if replaced.is_empty() {
                continue;
            }
            self.check_is_not_freed(request, &step)?;
            if let Content::Snapshot(_) = later.content {
                regions.push(self.region_of(&later, entries)?);
            }
            let (gone, mut deliveries): (Vec<Delivery>, Vec<Delivery>) = replaced
                .into_iter()
                .partition(|earlier| self.history.withdrawn.contains(&earlier.request));
            let (mut withdrawn_repairs, gone): (Vec<Delivery>, Vec<Delivery>) = gone
                .into_iter()
                .partition(|earlier| earlier.repaired().is_some());
            let has_its_file = |repair: &Delivery| {
                repair
                    .repaired()
                    .is_none_or(|of| gone.iter().all(|file| !of.contains(&file.id)))
            };
            deliveries.retain(has_its_file);
            withdrawn_repairs.retain(has_its_file);
            open.extend(
                gone.into_iter()
                    .map(|earlier| (earlier, step.entries, regions.clone())),
            );
            if !deliveries.is_empty() {
                comebacks.push(Comeback {
                    step,
                    withdrawn: withdrawn.id,
                    deliveries,
                    withdrawn_repairs,
                    regions,
                });
            }
        }
        // The earliest come first.
        comebacks.sort_by_key(|comeback| comeback.step.entries);
        Ok(comebacks)
    }

    fn region_of(&self, snapshot: &Delivery, entries: u64) -> Result<RestoredRegion> {
        let load = snapshot
            .load
            .as_deref()
            .filter(|load| !self.has_departed(load));
        let Some(load) = load.and_then(|load| self.definition.model.transformations.id_of(load))
        else {
            return Err(Error::failed(
                "its snapshot has left the project, so it is not known which rows that has replaced",
            ));
        };
        Ok(RestoredRegion {
            load,
            withdrawn: snapshot.id,
            entries,
            taken_with: snapshot.taken_with.clone(),
        })
    }

    /// The rows of a version that was folded cannot be told from those of its neighbours. So the
    /// whole fold comes back, in the place of what reading those again had given.
    fn refold(
        &mut self,
        comebacks: &mut Vec<Comeback>,
        withdrawn: &BTreeSet<DeliveryId>,
    ) -> Result<()> {
        let mut folds: BTreeMap<(u64, DeliveryId), Vec<&Comeback>> = BTreeMap::new();
        for comeback in comebacks
            .iter()
            .filter(|comeback| comeback.regions.is_empty())
        {
            if let Some(fold) = comeback.deliveries[0].fold {
                folds
                    .entry((comeback.step.entries, fold))
                    .or_default()
                    .push(comeback);
            }
        }
        let mut neighbours = Vec::new();
        for ((_, fold), replaced) in folds {
            neighbours.push(Comeback {
                step: replaced[0].step.clone(),
                withdrawn: replaced[0].withdrawn,
                deliveries: self.restore_fold(fold, &replaced, withdrawn)?,
                withdrawn_repairs: Vec::new(),
                regions: Vec::new(),
            });
        }
        comebacks.extend(neighbours);
        Ok(())
    }

    /// Lists the fold as it was, and gives its members.
    fn restore_fold(
        &mut self,
        fold: DeliveryId,
        replaced: &[&Comeback],
        withdrawn: &BTreeSet<DeliveryId>,
    ) -> Result<Vec<Delivery>> {
        let step = &replaced[0].step;
        let version = &replaced[0].deliveries[0];
        let refusal = || {
            Error::failed(format!(
                "withdrawing it would bring back {}, which was folded into one contribution with other files, and those have \
                 changed since. {WAY_BACK}",
                version.described()
            ))
        };
        let replacements: HashMap<DeliveryId, &Comeback> = replaced
            .iter()
            .map(|&comeback| (comeback.deliveries[0].id, comeback))
            .collect();
        let mut members: Vec<Delivery> = step.deliveries_before().to_vec();
        members.retain(|member| member.fold == Some(fold));
        let listed_as = |member: &Delivery| {
            replacements
                .get(&member.id)
                .map_or(member.id, |comeback| comeback.withdrawn)
        };
        let start = self
            .ledger
            .place_of(listed_as(&members[0]))
            .map_err(|_| refusal())?;
        let span = start..start + members.len();
        let listed = self
            .ledger
            .deliveries
            .get(span.clone())
            .ok_or_else(refusal)?;
        let is_as_it_was = |(member, now): (&Delivery, &Delivery)| {
            now.id == listed_as(member)
                && (replacements.contains_key(&member.id)
                    || (!now.is_withdrawn
                        && !withdrawn.contains(&now.id)
                        && now.settled == member.settled))
        };
        let later_folds: BTreeSet<DeliveryId> = listed.iter().filter_map(|now| now.fold).collect();
        let has_joined = |(place, other): (usize, &Delivery)| {
            other.fold.is_some_and(|fold| later_folds.contains(&fold))
                && !span.contains(&place)
                && !withdrawn.contains(&other.id)
        };
        if !members.iter().zip(listed).all(is_as_it_was)
            || self.ledger.deliveries.iter().enumerate().any(has_joined)
            || self.has_rebuilt_since(step.entries)?
        {
            return Err(refusal());
        }
        let mut behind = Vec::new();
        for (member, now) in members.iter_mut().zip(listed) {
            match replacements.get(&member.id) {
                Some(comeback) => {
                    *member = comeback.deliveries[0].clone();
                    behind.push(now.clone());
                }
                None => member.content = now.content.clone(),
            }
        }
        self.ledger
            .deliveries
            .splice(span, members.iter().cloned().chain(behind));
        for member in &members {
            self.ledger.refold(member.id);
        }
        Ok(members)
    }

    fn has_rebuilt_since(&self, version: u64) -> Result<bool> {
        for posted in self
            .history
            .requests
            .iter()
            .filter(|posted| posted.version >= version)
        {
            if self.table.entry(posted.version)?.commit.rebuilds {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Lists the deliveries again, each right before the one that had replaced it.
    fn relist(&mut self, comebacks: &[Comeback]) {
        let places: HashMap<DeliveryId, usize> = self
            .ledger
            .deliveries
            .iter()
            .map(|delivery| delivery.id)
            .zip(0..)
            .collect();
        let mut relisted = HashSet::new();
        let mut waiting: HashMap<DeliveryId, Vec<Delivery>> = HashMap::new();
        for comeback in comebacks {
            for earlier in &comeback.deliveries {
                if places.contains_key(&earlier.id) {
                    self.ledger.extend(earlier.id);
                } else if relisted.insert(earlier.id) {
                    waiting
                        .entry(comeback.successor_of(earlier, &places))
                        .or_default()
                        .push(earlier.clone());
                }
            }
        }
        self.ledger.insert_before(waiting);
    }

    fn restore_rows_and_stacks(&mut self, comebacks: &[Comeback]) -> Result<()> {
        // All files that one request has replaced are read from its version together.
        let mut files: BTreeMap<u64, BTreeSet<DeliveryId>> = BTreeMap::new();
        let mut owners: BTreeMap<(u64, &String), (&Step, BTreeSet<DeliveryId>)> = BTreeMap::new();
        for comeback in comebacks {
            let entries = comeback.step.entries;
            let ids = comeback
                .deliveries
                .iter()
                .flat_map(|earlier| [earlier.id, earlier.contribution()]);
            if comeback.regions.is_empty() {
                files.entry(entries).or_default().extend(ids);
            } else {
                self.draft.restored.push(Restored {
                    entries,
                    deliveries: ids.collect(),
                    regions: comeback.regions.clone(),
                });
            }
            for earlier in &comeback.deliveries {
                let Some(load) = &earlier.load else { continue };
                let (_, ids) = owners
                    .entry((entries, load))
                    .or_insert((&comeback.step, BTreeSet::new()));
                ids.insert(earlier.id);
            }
        }
        for (entries, deliveries) in files {
            self.draft.restored.push(Restored {
                entries,
                deliveries,
                regions: Vec::new(),
            });
        }
        for ((_, load), (step, ids)) in owners {
            let is_theirs = |id: Option<DeliveryId>| id.is_some_and(|id| ids.contains(&id));
            let mut records = step.stack_before(load, self.catalog.runtime())?;
            records.retain_deliveries(is_theirs)?;
            let stack = self.stack_named(load)?;
            stack.retain_deliveries(|id| !is_theirs(id))?;
            stack.prepend(records);
        }
        Ok(())
    }

    /// A later repair may have loaded records that these have edited, which would then count twice.
    fn check_are_latest_repairs(&self, request: u64, repairs: &[&Delivery]) -> Result<()> {
        let files = repaired_by(repairs);
        let is_later = |other: &&Delivery| {
            other.request > request && other.repaired().is_some_and(|of| !of.is_disjoint(&files))
        };
        match self.ledger.deliveries.iter().rfind(is_later) {
            Some(later) => Err(Error::failed(format!(
                "request {0} has repaired more records of the same files; withdraw request {0} first",
                later.request
            ))),
            None => Ok(()),
        }
    }

    /// Puts the records that these repairs of one request took back on the stack, as they were. Those
    /// that failed again, and have left the stack since, stay off it.
    fn restack(&mut self, repairs: &[&Delivery], step: &Step) -> Result<()> {
        let Some(load) = &repairs[0].load else {
            return Err(Error::internal("a repair has no load"));
        };
        let files = repaired_by(repairs);
        let runtime = self.catalog.runtime();
        let is_theirs = |id: Option<DeliveryId>| id.is_some_and(|id| files.contains(&id));
        let mut left = step.stack_after(load, runtime)?;
        left.retain_deliveries(is_theirs)?;
        let left = Origins::of(&left)?;
        let stack = self.stack_named(load)?;
        let present = Origins::of(stack)?;
        let mut returning = Origins::default();
        let mut unedited = Origins::default();
        let mut records = step.stack_before(load, runtime)?;
        records.retain(|record| {
            let returns =
                is_theirs(record.delivery) && (!left.contains(record) || present.contains(record));
            if returns {
                returning.insert(record);
                if !record.is_edited {
                    unedited.insert(record);
                }
            }
            Ok(returns)
        })?;
        stack.retain(|record| Ok(!left.contains(record) && !returning.contains(record)))?;
        stack.prepend(records);
        unedited.unsettle(&mut self.ledger.deliveries);
        Ok(())
    }

    /// With `state`, a file's rows depend on the deliveries before it, and a version that has been
    /// replaced cannot be read again. So it comes back only behind the same deliveries.
    pub(super) fn check_state_comes_back(&self, comebacks: &[Comeback]) -> Result<()> {
        let mut unchanged: HashMap<(u64, &String), HashSet<DeliveryId>> = HashMap::new();
        for comeback in comebacks {
            for earlier in comeback
                .deliveries
                .iter()
                .filter(|earlier| earlier.state.is_some())
            {
                let Some(load) = &earlier.load else { continue };
                let in_place = unchanged
                    .entry((comeback.step.entries, load))
                    .or_insert_with(|| {
                        let matters = |delivery: &&Delivery| {
                            delivery.file().is_none_or(|file| file.records > 0)
                        };
                        let then = comeback
                            .step
                            .deliveries_before()
                            .iter()
                            .filter(|own| own.is_of(load) && !own.is_withdrawn);
                        let pairs = then
                            .filter(matters)
                            .zip(self.ledger.of_load(load).filter(matters));
                        pairs
                            .map_while(|(then, now)| (then.id == now.id).then_some(now.id))
                            .collect()
                    });
                if !in_place.contains(&earlier.id) {
                    return Err(Error::failed(format!(
                        "withdrawing it would bring back {}, whose `state` went on from deliveries that have changed since. {WAY_BACK}",
                        earlier.described()
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Comeback {
    /// A fold comes back only where each of its files has been replaced by one other, in its place.
    fn check_is_not_overwritten_in_fold(&self, request: u64) -> Result<()> {
        let mut all = self.deliveries.iter();
        let has_fold = all.clone().any(|earlier| earlier.fold.is_some());
        match all.find(|earlier| self.step.overwritten.contains(&earlier.id)) {
            Some(earlier) if has_fold => Err(Error::failed(format!(
                "withdrawing it would bring back {}, whose partition was folded into one contribution with other files; \
                 `rollback {request}` undoes the request",
                earlier.described()
            ))),
            _ => Ok(()),
        }
    }

    /// An earlier version is one of the same file, whatever that is called by now.
    fn take_name_of(&mut self, withdrawn: &Delivery) {
        for earlier in &mut self.deliveries {
            if let (Content::File(file), Some(later)) = (&mut earlier.content, withdrawn.file())
                && unpacked_name(&file.name) != unpacked_name(&later.name)
                && !self.step.overwritten.contains(&earlier.id)
            {
                file.name = later.name.clone();
            }
        }
    }

    /// The listed delivery before which one of these comes back. A snapshot of a new extract may have
    /// moved behind a `delete`, which must go on hiding rows of the earlier one.
    fn successor_of(&self, earlier: &Delivery, places: &HashMap<DeliveryId, usize>) -> DeliveryId {
        if self.regions.is_empty() {
            return self.withdrawn;
        }
        let successors = self
            .step
            .successors(earlier.id)
            .iter()
            .map(|later| later.id);
        let listed = successors.filter(|id| places.contains_key(id));
        listed
            .chain([self.withdrawn])
            .min_by_key(|id| places.get(id))
            .unwrap_or(self.withdrawn)
    }
}

fn repaired_by(repairs: &[&Delivery]) -> BTreeSet<DeliveryId> {
    repairs
        .iter()
        .filter_map(|repair| repair.repaired())
        .flatten()
        .copied()
        .collect()
}
