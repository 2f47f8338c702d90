//! Plans a rebuild, which makes every contribution anew, in its place.
//!
//! `rebuild_files`, `rebuild_database` and `rebuild_snapshots` see to those kinds of load, and
//! `missing` to the deliveries that cannot be read again.

use std::collections::BTreeSet;

use rulefold_rules::model::{Dataset, Job, JobId, LoadId, Mode, SliceValue};

use super::migrated::OldFiles;
use super::missing::Reasons;
use super::other_values::overlooked_files;
use super::rereading::{Locator, reasons};
use super::{Parameters, Planner};
use crate::error::Result;
use crate::report::Message;
use crate::request::plan::{Action, OwnTarget};
use crate::storage::NoAnswer;
use crate::table::{Content, Delivery, DeliveryId, FileOrigin};

impl Planner<'_> {
    pub(super) fn plan_rebuild(&mut self, jobs: &[JobId]) -> Result<()> {
        self.draft.discards_stored = !self.can_read_stored_rows()?;
        let mut loads = Vec::new();
        for &job in jobs {
            match self.definition.model.jobs[job] {
                Job::Load(load) => loads.push(load),
                Job::Enrichment(enrichment) => self.draft.enrichments.push(enrichment),
                Job::Publication(_) => {}
            }
        }
        let mut missing = Reasons::new();
        let mut old_files = None;
        if self.has_mixed_fold() {
            old_files = self.open_mixed_fold_for_rebuild(&loads, &mut missing)?;
            loads.retain(|&load| {
                !self
                    .ledger
                    .of_load(&self.key_of(load))
                    .any(|own| self.is_in_mixed_fold(own))
            });
        }
        self.rebuild_departed(&mut missing)?;
        for &load in &loads {
            self.check_delta_tables(load)?;
            if self.state_of(load).is_none() && !self.options.choices.force {
                self.check_former_target(load)?;
            }
            if self.load(load).history.is_some() {
                self.rebuild_keeping_past(load)?;
            } else {
                self.check_past_may_go(load)?;
                self.rebuild_load(load, &mut missing)?;
                self.advise_other_values(load, &mut missing)?;
            }
        }
        if let Some(old_files) = old_files {
            self.put_old_loads_in_order(&old_files)?;
        }
        self.settle_missing(missing)?;
        self.forget_loads_without_rows();
        self.choose_own_targets();

        Ok(())
    }

    /// A delivery may be missing only because its file has changed, and this run's parameters do not
    /// find that. Then there is a way on that loses nothing.
    fn advise_other_values(&self, load: LoadId, missing: &mut Reasons) -> Result<()> {
        if missing.is_empty() {
            return Ok(());
        }
        let overlooked = overlooked_files(self.catalog, self.listing, self.table, load)?;
        for delivery in self.ledger.of_load(&self.key_of(load)) {
            if let Some(why) = missing.get_mut(&delivery.id)
                && let Some(files) = overlooked.iter().find(|files| files.outdates(delivery))
            {
                *why = format!(
                    "{}, so no row of {} can be made again (the safe way is to run first: {})",
                    files.event(),
                    delivery.described(),
                    files.remedy()
                );
            }
        }
        Ok(())
    }

    fn can_read_stored_rows(&self) -> Result<bool> {
        let table = self.table;
        let fits = table
            .stored
            .as_ref()
            .is_none_or(|stored| self.schema.conflict_with(stored).is_none());
        if !fits {
            return Ok(false);
        }
        for file in table.state.files.iter().chain(&self.history.shares) {
            match table.bytes(file) {
                Ok(_) => {}
                Err(error) if error.detail::<NoAnswer>().is_some() => return Err(error),
                Err(_) => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Makes each member of the mixed fold a delivery like any other, if all can be made again or the
    /// rest may go. `None` if the fold stays as it is.
    fn open_mixed_fold_for_rebuild(
        &mut self,
        loads: &[LoadId],
        missing: &mut Reasons,
    ) -> Result<Option<OldFiles>> {
        let model = &self.definition.model;
        let locator = Locator::new(model, self.listing, model.sources.ids());
        let mut lost = Reasons::new();
        // They stand in the order of their loads' names, which says nothing.
        let stored: Vec<Delivery> = self.ledger.members(DeliveryId::MIGRATED).cloned().collect();
        for member in &stored {
            let load = loads.iter().find(|&&load| member.is_of(&self.key_of(load)));
            let is_retired = member
                .load
                .as_ref()
                .is_some_and(|name| self.is_retired(name));
            let is_partial = match (load, &member.content) {
                (Some(&load), _) if self.has_periods(load) => true,
                (Some(&load), Content::Snapshot(_)) => self.settle_other_slices(member, load)?,
                (None, Content::Snapshot(snapshot)) if snapshot.had_other_files => {
                    self.settle_possible_periods(member)
                }
                _ => false,
            };
            let keeps_earlier_rows =
                matches!(member.content, Content::Query { .. } | Content::Accumulated);
            match &member.content {
                Content::File(file)
                    if file.records > 0
                        && locator.at_its_name(file)?.is_none()
                        && !locator.has_bytes(file)? =>
                {
                    lost.insert(member.id, locator.why_missing(file));
                }
                Content::File(file) if file.fingerprint.is_empty() => {
                    lost.insert(member.id, locator.why_missing(file));
                }
                _ if is_retired || is_partial || keeps_earlier_rows => {
                    lost.insert(
                        member.id,
                        format!(
                            "{} may hold rows that its source no longer has",
                            member.described()
                        ),
                    );
                }
                _ => {}
            }
        }
        if !lost.is_empty() && !self.options.choices.force {
            missing.insert(DeliveryId::MIGRATED, reasons(lost.into_iter().collect()));
            return Ok(None);
        }
        let members: BTreeSet<DeliveryId> = stored.iter().map(|member| member.id).collect();
        self.ledger.remove(&members);
        let old_files = self.list_old_files_in_order(&stored, loads, &locator)?;
        for &load in loads {
            self.stack_of(load)?
                .retain_deliveries(|id| id.is_some_and(|id| !members.contains(&id)))?;
        }
        Ok(Some(old_files))
    }

    /// Whether a run of the load replaces only some of its rows.
    fn has_periods(&self, load: LoadId) -> bool {
        let load = self.load(load);
        let mut values = load.slice.iter().map(|field| &field.value);
        values.any(|value| matches!(value, SliceValue::Parameter(_))) || !load.scope.is_empty()
    }

    /// What a departed load has contributed goes, if its records are at hand for other loads.
    fn rebuild_departed(&mut self, missing: &mut Reasons) -> Result<()> {
        let departed = self.deliveries_of_departed();
        if departed.is_empty() {
            return Ok(());
        }
        let model = &self.definition.model;
        let locator = Locator::new(model, self.listing, model.sources.ids());
        let listed: Vec<Delivery> = self
            .ledger
            .deliveries
            .iter()
            .filter(|delivery| departed.contains(&delivery.id))
            .cloned()
            .collect();
        self.drop_if_at_hand(&listed, &locator, missing)
    }

    /// Drops these deliveries, which no load will make again as they are, but for those whose records
    /// would be lost.
    fn drop_if_at_hand(
        &mut self,
        deliveries: &[Delivery],
        locator: &Locator,
        missing: &mut Reasons,
    ) -> Result<()> {
        let mut kept_folds = BTreeSet::new();
        for delivery in deliveries.iter().filter(|delivery| !delivery.is_withdrawn) {
            let files = match &delivery.content {
                _ if delivery.history.is_some() => {
                    missing.insert(
                        delivery.id,
                        format!("{} has kept `history`", delivery.described()),
                    );
                    &[]
                }
                Content::File(file) => std::slice::from_ref(file),
                Content::Snapshot(snapshot) => snapshot.files.as_slice(),
                Content::View { files, .. } if !files.is_empty() => files.as_slice(),
                // Format 1 has not kept what a database or a view over sources has given.
                Content::Query { fingerprint, .. } if !fingerprint.is_empty() => &[],
                Content::Repair { .. }
                | Content::View { .. }
                | Content::Accumulated
                | Content::Query { .. } => {
                    missing.insert(
                        delivery.id,
                        format!("{} cannot be made again", delivery.described()),
                    );
                    &[]
                }
                _ => &[],
            };
            if matches!(&delivery.content, Content::Snapshot(snapshot) if snapshot.had_other_files)
                && self.settle_possible_periods(delivery)
            {
                let why = format!("{} may hold earlier periods", delivery.described());
                missing.insert(delivery.id, why);
            }
            for file in files {
                if locator.has_lost(file)? {
                    missing.insert(delivery.id, locator.why_missing(file));
                }
            }
            if missing.contains_key(&delivery.id) && !self.options.choices.force
                || self.is_in_mixed_fold(delivery)
            {
                kept_folds.insert(delivery.contribution());
            }
        }
        let going = deliveries
            .iter()
            .filter(|delivery| !kept_folds.contains(&delivery.contribution()));
        self.ledger
            .remove(&going.map(|delivery| delivery.id).collect());
        Ok(())
    }

    pub(super) fn rebuild_load(&mut self, id: LoadId, missing: &mut Reasons) -> Result<()> {
        let load = self.load(id);
        let database = match load.source {
            Dataset::Source(source) => self
                .catalog
                .workspace
                .sources
                .database(&self.definition.model.sources[source]),
            _ => None,
        };
        self.guard_other_table(id)?;
        self.drop_other_kinds(id, database.is_some(), missing)?;
        match (load.source, database) {
            _ if load.mode == Mode::Snapshot => self.rebuild_snapshot(id, missing),
            (Dataset::Source(source), Some(database)) => {
                self.rebuild_query(id, source, database, missing)
            }
            (Dataset::Source(source), None) if self.is_from_deliveries(id) => {
                self.forget_cursor_if_reads_go(id);
                self.rebuild_files(id, source, missing)
            }
            (Dataset::Source(_) | Dataset::Store(_), _) => {
                if self.options.choices.parameters != Some(Parameters::Current) {
                    self.guard_earlier_values(id)?;
                }
                self.take_whole_dataset(id)
            }
            (Dataset::View(_), _) => self.rebuild_from_view(id, missing),
        }
    }

    /// Deliveries from when the load had another mode or another kind of source.
    fn drop_other_kinds(
        &mut self,
        id: LoadId,
        reads_database: bool,
        missing: &mut Reasons,
    ) -> Result<()> {
        let load = self.load(id);
        let follows = self.is_from_one_table(id);
        let is_of_its_kind = |delivery: &Delivery| match (&delivery.content, load.source) {
            (content, _) if load.mode == Mode::Snapshot => matches!(content, Content::Snapshot(_)),
            (content, _) if follows => *content == Content::Following,
            (Content::Repair { .. }, Dataset::Source(_)) => true,
            (Content::File(file), Dataset::Source(_)) => {
                !reads_database || file.origin != FileOrigin::Path
            }
            (Content::Query { .. }, Dataset::Source(source)) => {
                self.definition.model.sources[source].database.is_some()
            }
            (
                Content::Following | Content::View { .. } | Content::Accumulated,
                Dataset::View(_),
            ) => true,
            _ => false,
        };
        let key = self.key_of(id);
        let others: Vec<Delivery> = self
            .ledger
            .of_load(&key)
            .filter(|delivery| !is_of_its_kind(delivery))
            .cloned()
            .collect();
        if others.is_empty() {
            return Ok(());
        }
        let model = &self.definition.model;
        self.drop_if_at_hand(
            &others,
            &Locator::new(model, self.listing, model.sources.ids()),
            missing,
        )?;
        self.stack_of(id)?
            .retain_deliveries(|id| !others.iter().any(|other| id == Some(other.id)))?;
        Ok(())
    }

    /// The earlier reads of a view over sources stay under its new one, as missing.
    fn rebuild_from_view(&mut self, load: LoadId, missing: &mut Reasons) -> Result<()> {
        self.take_whole_dataset(load)?;
        let key = self.key_of(load);
        for delivery in self
            .ledger
            .of_load(&key)
            .filter(|own| own.content == Content::Accumulated)
        {
            missing.insert(
                delivery.id,
                format!("the view of `{key}` no longer has all rows that it had"),
            );
        }
        Ok(())
    }

    /// The first load finds its target empty, as in a new warehouse. A later one would find what the
    /// loads before it have posted, but those are not committed yet.
    fn choose_own_targets(&mut self) {
        let Some(first) = self.draft.parts.first().map(|part| part.load) else {
            return;
        };
        let mut parts = std::mem::take(&mut self.draft.parts);
        for part in parts
            .iter_mut()
            .filter(|part| self.looks_up_target(part.load) && part.action != Action::Retain)
        {
            let key = self.key_of(part.load);
            let basis = self.basis_of_own_lookups(part.load).ok().flatten();
            let mut stored = self
                .history
                .deliveries
                .iter()
                .filter(|own| own.is_of(&key))
                .peekable();
            let is_unchanged = stored.peek().is_some() && stored.all(|own| own.basis == basis);
            if self.draft.discards_stored || (part.load == first && !is_unchanged) {
                part.own_target = OwnTarget::Empty;
            } else if !is_unchanged {
                let store = &self.table.name;
                part.messages.push(Message::warning(format!(
                    "`{key}` has looked up `{store}` as it was before the rebuild"
                )));
            }
        }
        self.draft.parts = parts;
    }
}
