//! The refusals that only trying a request can decide on. Nothing has been committed by then.

use std::collections::BTreeSet;

use rulefold_rules::model::{LoadId, SourceId};

use super::Running;
use crate::dataset::{MissingFiles, OpenDataset};
use crate::error::{Error, Result};
use crate::post::{Duplicate, Effect};
use crate::request::plan::{Doubt, DoubtKind, GuardCondition, Merge, Selection, SourceRecords};
use crate::request::planner::{change_refusal, order_refusal, own_target_refusal};
use crate::request::stack::{FileLines, Stack};
use crate::table::{Delivery, DeliveryId};
use crate::text::listed;

impl Running<'_> {
    pub(super) fn check_effect(&self, effect: &Effect) -> Result<()> {
        if !effect.undeletable.is_empty() {
            return Err(self.refusal_to_delete(&effect.undeletable));
        }
        for guard in &self.plan.guards {
            let is_met = match guard.condition {
                GuardCondition::RowsGo => effect.lost_keys > 0,
                GuardCondition::RowsGoOrChange => effect.lost_keys + effect.updated > 0,
                GuardCondition::RowsCome => effect.inserted > 0,
                GuardCondition::OldRepairsGo => self.stacks_old_records_anew()?,
                GuardCondition::RowsGoAndEmpty { part } => {
                    effect.lost_keys > 0 && self.results.records_read[part] == 0
                }
                GuardCondition::RowsGoAndSourceIsEmpty { part, source } => {
                    effect.lost_keys > 0 && !self.has_records(part, source)?
                }
                GuardCondition::StateIsStale(load) => self.has_left_stale_state(load)?,
                GuardCondition::IsStacked(load, ref deliveries) => {
                    self.is_stacked(load, deliveries)?
                }
            };
            if is_met {
                return Err(Error::failed(&guard.refusal));
            }
        }
        if let (Merge::Remerge(remerge), Some((&number, deliveries))) =
            (&self.plan.merge, effect.doubted.first_key_value())
        {
            return Err(self.refusal_of_doubt(&remerge.doubts[number], deliveries));
        }
        Ok(())
    }

    fn is_stacked(&self, load: LoadId, ids: &BTreeSet<DeliveryId>) -> Result<bool> {
        let key = self.catalog.model().transformations[load].name.key();
        let mut deliveries: Vec<&Delivery> = self.deliveries.iter().collect();
        deliveries.retain(|delivery| ids.contains(&delivery.id));
        for record in self
            .results
            .stacks
            .get(&key)
            .into_iter()
            .flat_map(Stack::records)
        {
            if record?.delivery_among(&deliveries).is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a source has any record, as the part at this place finds it.
    fn has_records(&self, part: usize, source: SourceId) -> Result<bool> {
        let catalog = self.catalog_of_input(&self.plan.parts[part])?;
        OpenDataset::source(&catalog, source, &[], MissingFiles::Fail)?.has_records()
    }

    /// Whether a record has come back to a stack that may have been repaired there in format 1.
    fn stacks_old_records_anew(&self) -> Result<bool> {
        let history = &self.table.state.history;
        for (load, stack) in &self.results.stacks {
            let old = history
                .deliveries
                .iter()
                .filter(|delivery| delivery.is_of(load) && delivery.taken_with.now.is_none());
            let old_files: BTreeSet<&String> = old
                .filter_map(|delivery| Some(&delivery.file()?.fingerprint))
                .collect();
            let is_old = |delivery: &&Delivery| {
                delivery
                    .file()
                    .is_some_and(|file| old_files.contains(&file.fingerprint))
            };
            let read_again: BTreeSet<DeliveryId> = self
                .deliveries
                .iter()
                .filter(is_old)
                .map(|delivery| delivery.id)
                .collect();
            let mut known = FileLines::default();
            for record in Stack::of_load(self.table, load, self.catalog.runtime())?.records() {
                known.insert(&record?);
            }
            for record in stack.records() {
                let record = record?;
                if record.delivery.is_some_and(|id| read_again.contains(&id))
                    && !known.contains(&record.file, record.line)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// `deciding` are the deliveries by which the two readings differ.
    fn refusal_of_doubt(&self, doubt: &Doubt, deciding: &BTreeSet<DeliveryId>) -> Error {
        let mut names: Vec<String> = deciding
            .iter()
            .filter_map(|id| doubt.names.get(id))
            .cloned()
            .collect();
        if names.is_empty() {
            names = doubt.names.values().cloned().collect();
        }
        let mut seen = BTreeSet::new();
        names.retain(|name| seen.insert(name.clone()));
        let has = if names.len() == 1 { "has" } else { "have" };
        let names = listed(names, "file");
        let store = &self.table.name;
        let sources = &self.catalog.model().sources;
        Error::failed(match doubt.kind {
            DoubtKind::ChangedFile(source) => {
                change_refusal(&sources[source].name.text, &format!("{names} {has}"), store)
            }
            DoubtKind::FileOrder(source) => order_refusal(&sources[source].name.text, &names),
            DoubtKind::OwnTarget(load) => own_target_refusal(
                &self.catalog.model().transformations[load].name.text,
                store,
                &names,
            ),
            DoubtKind::Missing => format!(
                "a rebuild would lose history of `{store}`: {names}. `--keep-missing` keeps those rows as they are, and `--force` drops them"
            ),
        })
    }

    fn refusal_to_delete(&self, feeding: &BTreeSet<DeliveryId>) -> Error {
        let model = self.catalog.model();
        let mut stores = BTreeSet::new();
        for delivery in self.deliveries.iter().filter(|delivery| {
            delivery.is_from_stores() && feeding.contains(&delivery.contribution())
        }) {
            let Some(name) = &delivery.load else { continue };
            let needs = self
                .catalog
                .workspace
                .job_named(name)
                .map(|job| &self.catalog.workspace.definition.dependencies.needs[job]);
            match needs {
                Ok(needs) => {
                    let own = needs.streamed.iter().map(|&id| &model.stores[id].name);
                    let tables = needs.sources.iter().map(|&id| &model.sources[id].name);
                    stores.extend(own.chain(tables).map(|name| format!("`{name}`")));
                }
                Err(_) => _ = stores.insert(format!("the load `{name}`")),
            }
        }
        Error::failed(format!(
            "some of these rows of `{}` come from {}, and would come back; delete them there, and run",
            self.table.name,
            listed(stores.into_iter().collect(), "store")
        ))
    }

    pub(super) fn refusal_of_duplicate(&self, duplicate: Duplicate) -> Error {
        let files = match &self.plan.parts[duplicate.part].input {
            Selection::Source(_, SourceRecords::Files(files)) => files.as_slice(),
            _ => &[],
        };
        let place = |(file, line): (Option<usize>, u64)| {
            Some(format!("{}, line {line}", files.get(file?)?.name))
        };
        let places = match duplicate.records.map(place) {
            [Some(first), Some(second)] => format!(" ({first} and {second})"),
            _ => String::new(),
        };
        let key = duplicate.key;
        let load = &self.catalog.model().transformations[self.plan.parts[duplicate.part].load];
        if !load.fails_on_duplicates {
            return Error::failed(format!(
                "two records have the same key, {key}, and the rows of a Delta table have no order that would say \
                 which overwrites the other; name one on `{}`: `order = [\"FIELD\"]`",
                load.name
            ));
        }
        Error::failed(format!(
            "two records have the same key, {key}{places}, and `duplicates` is \"fail\""
        ))
    }
}
