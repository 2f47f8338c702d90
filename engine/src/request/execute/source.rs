//! Runs a part that reads a source, which is the only kind that has an error stack.
//!
//! Where order matters, the records that follow a rejected one must wait behind it on the stack. And
//! where a semantic key is written, all its records share the fate of a rejected one. But threads
//! read the input in parallel, so such a record may have been merged before the bad one is found.
//! The part therefore runs again whenever it has found a key that it did not hold yet. That costs
//! nothing without rejections, and a second pass with them.
//!
//! `state` can make more passes necessary. A record that is rejected after the start routine has
//! left its `set`s already, so the next pass runs it without keeping them. That may change the fate
//! of later records, so the passes go on until the rejected records are just those that were
//! undone. Each pass is right up to a later record than the one before, and two are usually enough.

use std::collections::{BTreeSet, HashMap};

use rulefold_rules::data::Budget;
use rulefold_rules::model::SourceId;
use serde::{Deserialize, Serialize};

use super::Running;
use super::state::LoadedState;
use crate::dataset::RecordOrder;
use crate::error::{Error, Result};
use crate::request::plan::{Action, Part, SourceRecords, StackPolicy};
use crate::request::profile::Phase;
use crate::request::stack::{
    HeldKeys, Holds, KeyReader, Origins, SemanticKey, Stack, StackReader, StackStream,
    StackedRecord,
};
use crate::request::transform::Output;
use crate::request::unpacked_name;
use crate::rows::{BoundedMap, Pager, Pages, RecordPlace};
use crate::source::text::{Cells, Stretch, Wanted};
use crate::source::{OpenFiles, SourceFile};
use crate::table::{Delivery, DeliveryId, LineSet};

/// A record that was on the stack before this part.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Earlier {
    /// Without its content.
    record: StackedRecord,
    /// `None` if a field of its semantic key is itself bad.
    key: Option<SemanticKey>,
}

impl Earlier {
    /// The numbers of the part's files that are new versions of its own, and so may bring the record
    /// again, or its repair.
    fn renewals<'p>(&self, policy: &'p StackPolicy) -> Option<&'p Vec<usize>> {
        let delivery = self.record.delivery;
        let name = match delivery.and_then(|id| policy.earlier_versions.get(&id)) {
            Some(present) => present,
            None => unpacked_name(&self.record.file),
        };
        policy.renewed_files.get(name)
    }

    /// A record of a renewed file stays only if its key is known, and the file no longer has that key.
    fn stays(&self, met: &HashMap<SemanticKey, FileNumbers>, policy: &StackPolicy) -> bool {
        let Some(versions) = self.renewals(policy) else {
            return true;
        };
        let Some(key) = &self.key else {
            return false;
        };
        let has_key = |file: &usize| met.get(key).is_some_and(|files| files.contains(file));
        !self.record.is_malformed && !versions.iter().any(has_key)
    }
}

/// The files of a part in which a key has been met.
type FileNumbers = BTreeSet<usize>;

/// An earlier record that makes others wait only if it stays, which the new version of its file decides.
#[derive(Serialize, Deserialize)]
struct Renewed {
    earlier: Earlier,
    /// The first of the part's files that stands behind it.
    first_later: usize,
}

impl Running<'_> {
    pub(super) fn read_source(
        &mut self,
        place: usize,
        source: SourceId,
        records: &SourceRecords,
    ) -> Result<Output> {
        let part = &self.plan.parts[place];
        let source_id = source;
        let source = &self.catalog.model().sources[source_id];
        let cells = Cells::new(source);
        let field_names: Vec<String> = source.fields.keys().cloned().collect();
        let reader = StackReader {
            cells: &cells,
            field_names: &field_names,
        };
        let (files, repairs) = match records {
            SourceRecords::Files(files) => (files.as_slice(), None),
            SourceRecords::Query(copy) => (std::slice::from_ref(copy), None),
            SourceRecords::Stacked(stretches) => (
                &[][..],
                Some(self.in_order_of_load(part, stretches, reader)?),
            ),
        };
        let retried = repairs
            .as_ref()
            .map(|stretches| StackStream::new(stretches, reader));
        let earlier = self.earlier_stack(part, reader)?;
        let (mut held, renewed) = self.keys_to_hold(part, &earlier)?;
        let budget = &self.catalog.runtime().budget;
        self.hold_units(place, &mut held)?;
        let loaded = self.load_state(part)?;
        let earlier_state = loaded.as_ref().map(LoadedState::values);
        let mut output = if let Some(driver) = &mut self.driver {
            self.profile.ended(Phase::Lookups);
            run_until_settled(part, held, renewed, budget, |held| {
                driver.read_files(place, source, files, held)
            })?
        } else if let Some(retried) = &retried {
            let transform = self.transform(place)?.going_on_from(earlier_state);
            run_until_settled(part, held, renewed, budget, |held| {
                transform.run(retried, held)
            })?
        } else {
            let transform = self.transform(place)?.going_on_from(earlier_state);
            let open =
                |files: &[SourceFile]| OpenFiles::new(source, files, &Wanted::of_source(source));
            let in_order = open(files)?;
            let output = run_until_settled(part, held, renewed, budget, |held| {
                transform.run_on_files(&in_order, &Stretch::ALL, held)
            })?;
            if part.joins_files() && !output.has_failed(part.stack.tolerated) {
                self.check_order_of_files(part, source_id, files, &output, |files| {
                    transform.run_on_files(&open(files)?, &Stretch::ALL, &HeldKeys::default())
                })?;
            }
            output
        };
        self.loaded_state = loaded;
        if output.has_failed(part.stack.tolerated) || part.action == Action::Retain {
            return Ok(output);
        }
        self.note_units(place, &output)?;
        self.note_files(part, files, &output)?;
        self.keep_state(part, std::mem::take(&mut output.state))?;
        if part.stack.has_stack {
            let key = self.load_key(part);
            let stored = self.results.stacks.remove(&key);
            let mut stack = stored.unwrap_or_else(|| Stack::empty(self.catalog.runtime()));
            let count = stack.count();
            drop_renewed(&mut stack, &earlier, &output, &part.stack)?;
            if part.stack.drops_repeats {
                drop_repeats(&mut stack, &output)?;
            }
            if stack.count() == count {
                self.results.stack_keys.insert(key.clone(), earlier);
            } else {
                self.results.stack_keys.remove(&key);
            }
            match &repairs {
                Some(stretches) => self.restack(part, stretches, &output, &mut stack)?,
                None => {
                    let rejected = rejected_records(part, &output, self.record.request, &stack)?;
                    let is_mixed = !stack.is_empty()
                        && !rejected.is_empty()
                        && !stack.deliveries()?.is_disjoint(&rejected.deliveries()?);
                    stack.append(rejected);
                    if is_mixed {
                        stack = in_order_of_lines(part, &stack)?;
                        self.results.stack_keys.remove(&key);
                    }
                }
            }
            self.results.stacks.insert(key, stack);
        }
        Ok(output)
    }

    /// The records of each repair, sorted by the load's `order` if it has one.
    fn in_order_of_load(
        &self,
        part: &Part,
        repairs: &[Stack],
        reader: StackReader,
    ) -> Result<Vec<Stack>> {
        let catalog = self.catalog.with_context(&part.taken_with)?;
        let keeps_written = false;
        let Some(order) = RecordOrder::of(&catalog, part.load, &[], keeps_written)? else {
            return Ok(repairs.to_vec());
        };
        let sorted = repairs.iter().map(|records| reader.sorted(records, &order));
        sorted.collect()
    }

    fn load_key(&self, part: &Part) -> String {
        self.catalog.model().transformations[part.load].name.key()
    }

    /// The records on the load's stack. It has none if they can make no difference to the part.
    fn earlier_stack(&mut self, part: &Part, reader: StackReader) -> Result<Pages<Earlier>> {
        let policy = &part.stack;
        let matters = policy.has_stack && (policy.holds_back || !policy.renewed_files.is_empty());
        let key = self.load_key(part);
        let Some(stack) = self.results.stacks.get(&key) else {
            return Ok(Pages::default());
        };
        if !matters || stack.is_empty() {
            return Ok(Pages::default());
        }
        let mut earlier = self.results.stack_keys.remove(&key).unwrap_or_default();
        let query = &self.catalog.workspace.definition.plans[part.load].semantic_key;
        let context = self
            .catalog
            .with_context(&part.taken_with)?
            .context(&query.program, None)?;
        let mut key_reader = KeyReader::new(query, &context, usize::MAX);
        let mut further = stack.pager().writer();
        let mut known = earlier.count();
        for page in stack.pages() {
            if let Some(rest) = known.checked_sub(page.count()) {
                known = rest;
                continue;
            }
            if known > 0 {
                return Err(Error::internal(
                    "the known keys of a stack end within a page",
                ));
            }
            let records = page.read()?;
            let mut keys = Vec::new();
            reader.visit(&records, 0, &mut |package| {
                keys.extend(key_reader.keys(package));
                Ok(())
            })?;
            for (record, key) in records.into_iter().zip(keys) {
                let record = record.without_content();
                further.push(&Earlier { record, key })?;
            }
        }
        earlier.append(further.finish()?);
        Ok(earlier)
    }

    /// A record waits only behind one of an earlier delivery, since a repair keeps its place.
    fn keys_to_hold(
        &self,
        part: &Part,
        stack: &Pages<Earlier>,
    ) -> Result<(HeldKeys, Pages<Renewed>)> {
        let mut held = HeldKeys::new(&self.catalog.runtime().budget);
        if stack.count() == 0 {
            return Ok((held, Pages::default()));
        }
        let places: HashMap<DeliveryId, usize> = self
            .deliveries
            .iter()
            .map(|delivery| delivery.id)
            .zip(0..)
            .collect();
        let key = self.load_key(part);
        let own: Vec<&Delivery> = self
            .deliveries
            .iter()
            .filter(|delivery| delivery.is_of(&key))
            .collect();
        let hold_behind = |earlier: &Earlier, held: &mut Holds, renewed: &mut Vec<Renewed>| {
            let Some(key) = &earlier.key else { return };
            let is_renewed = earlier.renewals(&part.stack).is_some();
            if is_renewed {
                held.watch(key);
            }
            if part.stack.holds_back {
                let record = &earlier.record;
                let place = record
                    .delivery
                    .and_then(|id| places.get(&id))
                    .or_else(|| places.get(&record.delivery_among(&own)?.id));
                let first_later = part
                    .deliveries
                    .partition_point(|delivery| places.get(&delivery.id) < place);
                if is_renewed {
                    renewed.push(Renewed {
                        earlier: earlier.clone(),
                        first_later,
                    });
                } else if first_later < part.deliveries.len() {
                    held.hold_from_file(key, first_later, record);
                }
            }
        };
        let pager = Pager::new(self.catalog.runtime());
        let mut all_renewed = Pages::default();
        for batch in stack.batches() {
            let batch = batch?;
            let mut renewed = Vec::new();
            let keys = batch.iter().filter_map(|earlier| earlier.key.as_ref());
            held.change(keys, std::iter::empty(), |holds| {
                for earlier in &batch {
                    hold_behind(earlier, holds, &mut renewed);
                }
            })?;
            all_renewed.append(pager.pages_of(&renewed)?);
        }
        Ok((held, all_renewed))
    }

    /// Puts the records of repairs that have failed back on the stack, and keeps the others.
    fn restack(
        &mut self,
        part: &Part,
        stretches: &[Stack],
        output: &Output,
        stack: &mut Stack,
    ) -> Result<()> {
        let mut rejections = output.rejections.iter();
        let mut next_rejected = rejections.next().transpose()?;
        let mut piece = 0;
        let mut failed = stack.writer();
        let mut unedited = Origins::default();
        let first_new = self.table.state.history.next_delivery();
        for (records, delivery) in stretches.iter().zip(&part.deliveries) {
            let is_new = delivery.id >= first_new;
            let last_repaired = self
                .delivery_mut(delivery.id)?
                .repaired()
                .and_then(BTreeSet::last)
                .copied();
            let mut loaded = stack.writer();
            for page in records.pages() {
                for (number, record) in page.read()?.into_iter().enumerate() {
                    let place = RecordPlace {
                        piece,
                        record: number,
                    };
                    let Some(rejected) = next_rejected.take_if(|next| next.place == place) else {
                        if is_new {
                            loaded.push(&record)?;
                        }
                        continue;
                    };
                    next_rejected = rejections.next().transpose()?;
                    let Some(mut again) = rejected.stacked else {
                        return Err(Error::internal("a repair has not kept a bad record"));
                    };
                    // It stays under the request that first rejected it. If the repair is only replayed,
                    // the record is that repair's from now on.
                    let is_traced = record.request != StackedRecord::NO_REQUEST;
                    again.request = if is_traced {
                        record.request
                    } else {
                        self.record.request
                    };
                    again.delivery = if !is_new {
                        Some(delivery.id)
                    } else if is_traced {
                        record.delivery
                    } else {
                        last_repaired
                    };
                    again.is_edited = is_new && record.is_edited;
                    if is_new && !again.is_edited {
                        unedited.insert(&again);
                    }
                    failed.push(&again)?;
                }
                piece += 1;
            }
            if is_new {
                self.note_repair(delivery.id, &stack.with_pages(loaded.finish()?))?;
            }
        }
        if next_rejected.is_some() {
            return Err(Error::internal(
                "a bad record of a repair is not among its records",
            ));
        }
        // Those that have failed again as they were are their files' once more.
        unedited.unsettle(&mut self.deliveries);
        stack.push_pages(failed.finish()?);
        Ok(())
    }
}

/// Runs the part until no record has passed that a rejected one of its key should have held, and no
/// rejected record has left `state`.
fn run_until_settled(
    part: &Part,
    mut held: HeldKeys,
    mut renewed: Pages<Renewed>,
    budget: &Budget,
    mut run: impl FnMut(&HeldKeys) -> Result<Output>,
) -> Result<Output> {
    let policy = &part.stack;
    loop {
        let output = run(&held)?;
        let renewed = std::mem::take(&mut renewed);
        if renewed.count() > 0
            && hold_behind_renewed(&renewed, &keys_met(&output, budget)?, policy, &mut held)?
        {
            continue;
        }
        // Even a failure may only be due to `state` that should not have been left.
        if held.undo(&output, policy.tolerated)? {
            continue;
        }
        if !(policy.holds_back || policy.keeps_units) || output.has_failed(policy.tolerated) {
            return Ok(output);
        }
        let mut holds_more = false;
        for batch in output.rejections.batches() {
            let mut batch = batch?;
            batch.retain(|rejected| !rejected.is_waiting);
            let keys = batch.iter().filter_map(|rejected| rejected.key.as_ref());
            let places = batch.iter().map(|rejected| rejected.place);
            held.change(keys, places, |holds| {
                for rejected in &batch {
                    if let (Some(key), Some(stacked)) = (&rejected.key, &rejected.stacked) {
                        holds_more |= holds.hold_around(key, rejected, stacked, part);
                    }
                }
            })?;
        }
        if !holds_more {
            return Ok(output);
        }
    }
}

/// The watched keys that a pass has met.
fn keys_met(output: &Output, budget: &Budget) -> Result<BoundedMap<FileNumbers>> {
    let mut all = BoundedMap::<FileNumbers>::new(budget);
    for batch in output.keys_met.batches() {
        let batch = batch?;
        let mut met = all.get_all(batch.iter().map(|(_, key)| key))?;
        for (file, key) in batch {
            met.entry(key).or_default().insert(file);
        }
        all.insert_all(&met)?;
    }
    Ok(all)
}

/// Makes records wait behind those that a pass has shown to stay. False if it has met none that must.
fn hold_behind_renewed(
    renewed: &Pages<Renewed>,
    keys_met: &BoundedMap<FileNumbers>,
    policy: &StackPolicy,
    held: &mut HeldKeys,
) -> Result<bool> {
    let mut holds_more = false;
    for batch in renewed.batches() {
        let batch = batch?;
        let met = keys_met.get_all(batch.iter().filter_map(|own| own.earlier.key.as_ref()))?;
        held.change(met.keys(), std::iter::empty(), |holds| {
            for Renewed {
                earlier,
                first_later,
            } in &batch
            {
                if let Some(key) = &earlier.key
                    && met
                        .get(key)
                        .and_then(BTreeSet::last)
                        .is_some_and(|last| last >= first_later)
                    && earlier.stays(&met, policy)
                {
                    holds.hold_from_file(key, *first_later, &earlier.record);
                    holds_more = true;
                }
            }
        })?;
    }
    Ok(holds_more)
}

/// Takes the earlier records off the stack whose place a new version of their file has taken.
fn drop_renewed(
    stack: &mut Stack,
    earlier: &Pages<Earlier>,
    output: &Output,
    policy: &StackPolicy,
) -> Result<()> {
    if policy.renewed_files.is_empty() {
        return Ok(());
    }
    let keys_met = keys_met(output, &stack.pager().budget)?;
    // By their places on the stack.
    let mut going = LineSet::default();
    let mut places = 0..;
    for batch in earlier.batches() {
        let batch = batch?;
        let met = keys_met.get_all(batch.iter().filter_map(|earlier| earlier.key.as_ref()))?;
        for (earlier, place) in batch.iter().zip(&mut places) {
            if !earlier.stays(&met, policy) {
                going.insert(place);
            }
        }
    }
    if going.is_empty() {
        return Ok(());
    }
    let mut place = 0;
    stack.retain(|_| {
        let stays = !going.contains(place);
        place += 1;
        Ok(stays)
    })
}

/// Takes the records off the stack that this input has brought again.
fn drop_repeats(stack: &mut Stack, output: &Output) -> Result<()> {
    if stack.is_empty() || output.rejections.is_empty() {
        return Ok(());
    }
    let mut again = BoundedMap::new(&stack.pager().budget);
    for rejected in output.rejections.iter() {
        if let Some(record) = rejected?.stacked {
            again.insert(&record.cells_as_key()?, &())?;
        }
    }
    stack.edit(|records| {
        let keys = StackedRecord::cells_as_keys(records)?;
        let repeated = again.get_all(&keys)?;
        let mut keys = keys.iter();
        records.retain(|_| keys.next().is_some_and(|key| !repeated.contains_key(key)));
        Ok(!repeated.is_empty())
    })
}

/// The records that the part puts on this stack.
fn rejected_records(part: &Part, output: &Output, request: u64, stack: &Stack) -> Result<Stack> {
    let mut records = stack.writer();
    for rejected in output.rejections.iter() {
        let rejected = rejected?;
        if let Some(record) = rejected.stacked {
            records.push(&StackedRecord {
                request,
                delivery: Some(part.delivery_of(rejected.file).id),
                ..record
            })?;
        }
    }
    Ok(stack.with_pages(records.finish()?))
}

/// Of a file that is read again, some records have stayed on the stack and others have come back to
/// it. A repair must still load them in the order of their lines. Records of other parts come first.
fn in_order_of_lines(part: &Part, stack: &Stack) -> Result<Stack> {
    let ids = part.deliveries.iter().map(|delivery| delivery.id);
    let numbers: HashMap<DeliveryId, u64> = ids.zip(1..).collect();
    stack.sorted_by(
        |record| match record.delivery.and_then(|id| numbers.get(&id)) {
            Some(&number) => [number, record.line],
            None => [0, 0],
        },
    )
}
