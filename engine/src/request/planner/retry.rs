//! Plans the retry of an error stack, as it is or as somebody has edited it.
//!
//! A repair stands in the place of the records that it repairs. So the records are sorted by the
//! deliveries that brought them, and each of those gets a repair right behind it, which runs with
//! that delivery's date and parameters.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use rulefold_rules::model::{Dataset, LoadId, Mode};

use super::Planner;
use super::files::FileLoad;
use super::ledger::Input;
use crate::error::{Error, Result};
use crate::report::Message;
use crate::request::plan::{Guard, GuardCondition};
use crate::request::stack::{Origins, Stack, StackedRecord};
use crate::rows::BoundedMap;
use crate::table::{Content, Delivery, DeliveryId, StackFiles};
use crate::text::{counted, json};

impl Planner<'_> {
    pub(super) fn plan_retry(&mut self, load: LoadId, edited: Option<&Stack>) -> Result<()> {
        let definition = self.load(load);
        let stack = self.stack_of(load)?.clone();
        self.stack_of(load)?.clear();
        if stack.is_empty() {
            // Otherwise the same edited file could be added to a sum again and again.
            if edited.is_some() {
                let name = &definition.name;
                return Err(Error::failed(format!(
                    "the error stack of `{name}` is empty, so no file can take its place"
                )));
            }
            return Ok(());
        }
        if definition.mode == Mode::Snapshot {
            return Err(Error::failed(
                "a snapshot cannot retry an error stack; its next run reads every record again",
            ));
        }
        let mut records = match edited {
            Some(edited) => in_place_of(&stack, edited)?,
            None => stack.clone(),
        };
        if edited.is_some() {
            self.draft
                .messages
                .extend(warning_of_discarded(&stack, &records)?);
        }
        keep_malformed(&stack, &mut records)?;
        if edited.is_some() && self.target_accumulates() {
            self.check_are_not_loaded(load, &stack, &records)?;
        }
        // Executing takes this back for the records that fail again.
        Origins::of(&stack)?.settle(&mut self.ledger.deliveries);

        let mut first_place = self.ledger.deliveries.len();
        for (of, records) in self.by_delivery(load, &stack, &records)? {
            first_place = first_place.min(self.insert_repair(load, of, records)?);
        }
        // Later deliveries are not needed if they have none of the repaired keys, as where those have waited.
        let missing = self.reread_for_state(load, first_place)?;
        if !missing.is_empty() {
            self.draft.guards.push(Guard {
                condition: GuardCondition::StateIsStale(load),
                refusal: self.state_refusal(load, missing),
            });
        }
        if let Dataset::Source(source) = definition.source {
            let is_rebuild = false;
            self.doubt_order(FileLoad {
                load,
                source,
                is_rebuild,
            })?;
        }
        self.add_source_parts(load)
    }

    /// Without the export's columns, a record that a repair has loaded is known only by its cells.
    fn check_are_not_loaded(&self, load: LoadId, stack: &Stack, records: &Stack) -> Result<()> {
        let as_key = |record: &StackedRecord| json(&(&record.file, &record.values));
        let runtime = self.catalog.runtime();
        let mut given_lines = BoundedMap::new(&runtime.budget);
        for record in records.records() {
            let record = record?;
            if record.request == StackedRecord::NO_REQUEST {
                given_lines.insert(&as_key(&record)?, &record.line)?;
            }
        }
        if given_lines.is_empty() {
            return Ok(());
        }
        let key = self.key_of(load);
        let stacked = stack.deliveries()?;
        for repair in self.ledger.of_load(&key) {
            let Content::Repair { of, records: files } = &repair.content else {
                continue;
            };
            if of.is_disjoint(&stacked) {
                continue;
            }
            for batch in Stack::stored(self.table, files, runtime).batches() {
                let batch = batch?;
                let keys: Vec<String> = batch.iter().map(as_key).collect::<Result<_>>()?;
                let lines = given_lines.get_all(&keys)?;
                let mut pairs = batch.iter().zip(&keys);
                if let Some((loaded, line)) =
                    pairs.find_map(|(loaded, key)| Some((loaded, lines.get(key)?)))
                {
                    return Err(Error::failed(format!(
                        "{}, line {line}: request {} has loaded this record already; export the stack again, so that nothing is loaded twice",
                        loaded.file, repair.request
                    )));
                }
            }
        }
        Ok(())
    }

    /// The records under the deliveries that may have brought them. One that an edited file does not
    /// trace back may stand for any record of the stack.
    fn by_delivery(
        &self,
        load: LoadId,
        stack: &Stack,
        records: &Stack,
    ) -> Result<Vec<(BTreeSet<DeliveryId>, Stack)>> {
        let key = self.key_of(load);
        let own: Vec<&Delivery> = self.ledger.of_load(&key).collect();
        let mut known: HashMap<(Option<DeliveryId>, String), Option<DeliveryId>> = HashMap::new();
        for record in stack.records() {
            let record = record?;
            known
                .entry((record.delivery, record.file.clone()))
                .or_insert_with(|| record.delivery_among(&own).map(|delivery| delivery.id));
        }
        let all: BTreeSet<DeliveryId> = known.values().flatten().copied().collect();
        // An edited file without records still empties the stack, which takes a request.
        if records.is_empty() {
            return Ok(vec![(all, records.clone())]);
        }
        let groups =
            records.grouped(
                |record| match known.get(&(record.delivery, record.file.clone())) {
                    Some(&Some(id)) if record.request != StackedRecord::NO_REQUEST => {
                        Cow::Owned(BTreeSet::from([id]))
                    }
                    _ => Cow::Borrowed(&all),
                },
            )?;
        let groups = groups.into_iter();
        Ok(groups
            .map(|(of, records)| (of.into_owned(), records))
            .collect())
    }

    /// Lists a repair after the last of these deliveries, and gives its place.
    fn insert_repair(
        &mut self,
        load: LoadId,
        of: BTreeSet<DeliveryId>,
        records: Stack,
    ) -> Result<usize> {
        if of.len() > 1 && records.count() > 1 && self.order_decides(load) {
            return Err(Error::failed(
                "the error stack has records of several deliveries, and `order` sorts each by itself; \
                 keep the columns `_request`, `_file` and `_line` of its export, which tell whose each record is",
            ));
        }
        let current = self.current_context(load)?;
        let mut place = self.ledger.deliveries.len();
        let mut context = current.clone();
        let repaired: Vec<&Delivery> = self
            .ledger
            .deliveries
            .iter()
            .filter(|delivery| of.contains(&delivery.id))
            .collect();
        if let Some(last) = repaired.last() {
            if let Some(other) = repaired
                .iter()
                .find(|other| !self.gives_same_results(load, &other.taken_with, &last.taken_with))
            {
                return Err(Error::failed(format!(
                    "the error stack has records of {} and of {}, which were taken with other dates or parameters; \
                     keep the columns `_request`, `_file` and `_line` of its export, which tell whose each record is",
                    other.described(),
                    last.described()
                )));
            }
            place = self.ledger.place_after(last.id)?;
            if last.taken_with.now.is_some() {
                context = last.taken_with.clone();
            }
        }
        let id = self.ledger.new_id();
        let content = Content::Repair {
            of,
            records: StackFiles::default(),
        };
        self.ledger.insert(
            place,
            Delivery::new(
                id,
                Some(self.key_of(load)),
                self.options.request,
                context,
                content,
            ),
        );
        self.ledger.read_from(id, Input::Records(records));
        Ok(place)
    }
}

/// The edited records, checked against the stack by the columns that an export gives them.
fn in_place_of(stack: &Stack, edited: &Stack) -> Result<Stack> {
    let mut stacked = BoundedMap::new(&stack.pager().budget);
    for record in stack.records() {
        let mut record = record?;
        record.error.clear();
        stacked.insert(&record.identity(), &record)?;
    }
    let mut records = edited.clone();
    let mut latest_exported = None;
    records.edit(|records| {
        let originals = stacked.get_all(records.iter().map(StackedRecord::identity))?;
        for record in records {
            record.is_edited = true;
            if record.request == StackedRecord::NO_REQUEST {
                continue;
            }
            let Some(original) = originals.get(&record.identity()) else {
                return Err(Error::failed(format!(
                    "the record from {}, line {} is no longer on the stack; export the stack again, so that nothing is loaded twice",
                    record.file, record.line
                )));
            };
            record.delivery = original.delivery;
            record.circumstances = original.circumstances.clone();
            record.is_edited = original.is_edited || original.values != record.values;
            latest_exported = latest_exported.max(Some(record.request));
        }
        Ok(true)
    })?;
    // What was stacked after the export cannot have been deleted from it on purpose.
    if let Some(latest) = latest_exported {
        let mut later = stack.clone();
        later.retain(|record| Ok(record.request > latest))?;
        records.append(later);
    }
    Ok(records)
}

/// Tells how many of the stack's records have none among `records` in their place. A record without
/// the export's columns may stand for any one of them.
fn warning_of_discarded(stack: &Stack, records: &Stack) -> Result<Option<Message>> {
    let mut traced = BoundedMap::new(&stack.pager().budget);
    let mut untraced: u64 = 0;
    for record in records.records() {
        let record = record?;
        if record.request == StackedRecord::NO_REQUEST {
            untraced += 1;
        } else {
            traced.insert(&record.identity(), &())?;
        }
    }
    let mut missing: u64 = 0;
    for batch in stack.batches() {
        let identities: Vec<String> = batch?.iter().map(StackedRecord::identity).collect();
        let found = traced.get_all(&identities)?;
        let gone = identities
            .iter()
            .filter(|identity| !found.contains_key(*identity));
        missing += gone.count() as u64;
    }
    if missing <= untraced {
        return Ok(None);
    }
    let discarded = counted(missing - untraced, "stacked record");
    let at_least = if untraced > 0 { "at least " } else { "" };
    Ok(Some(Message::warning(format!(
        "discarded {at_least}{discarded} that the edited file does not have"
    ))))
}

/// The cells of a row that had too many or too few are right only once somebody has changed them.
fn keep_malformed(stack: &Stack, records: &mut Stack) -> Result<()> {
    let mut errors = BoundedMap::new(&stack.pager().budget);
    for record in stack.records() {
        let record = record?;
        if record.is_malformed {
            errors.insert(&record.cells_as_key()?, &record.error)?;
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    records.edit(|records| {
        let keys = StackedRecord::cells_as_keys(records)?;
        let errors = errors.get_all(&keys)?;
        let mut has_changed = false;
        for (record, key) in records.iter_mut().zip(&keys) {
            if let Some(error) = errors.get(key) {
                has_changed |= !record.is_malformed || record.error != *error;
                record.is_malformed = true;
                record.error.clone_from(error);
            }
        }
        Ok(has_changed)
    })
}
