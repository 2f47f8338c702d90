//! What format 1 has not kept, and how far a request can do without it.
//!
//! Where several loads fed a store, their rows are one *mixed* fold. New deliveries go on top of it,
//! and changes from a store are taken into it as before. Taking one load's rows out of it works only
//! where it is known which those are. Anything else is refused, and a rebuild sorts the rows out.

use std::collections::BTreeSet;

use rulefold_rules::model::{Dataset, EnrichmentId, LoadId, Mode, StoreId};
use rulefold_rules::program::Output;
use rulefold_rules::value::Type;

use super::Planner;
use super::files::FileLoad;
use super::jobs::{enrichments_of, loads_into};
use super::rereading::Locator;
use crate::error::{Error, Result};
use crate::request::plan::{Guard, GuardCondition, Reason, RecomputeCause};
use crate::table::{Content, Delivery, DeliveryId, Position, Table};

/// The new deliveries of the mixed fold's files in their order, each after the version that has taken it.
pub(super) type OldFiles = Vec<(u64, DeliveryId)>;

impl Planner<'_> {
    pub(super) fn has_mixed_fold(&self) -> bool {
        self.ledger
            .deliveries
            .first()
            .is_some_and(|first| first.content == Content::Mixed)
    }

    pub(super) fn is_in_mixed_fold(&self, delivery: &Delivery) -> bool {
        delivery.fold == Some(DeliveryId::MIGRATED) && self.has_mixed_fold()
    }

    pub(super) fn mixed_refusal(&self, what: &str) -> Error {
        Error::failed(format!(
            "{what}, but an earlier release has loaded `{}` and has not kept which rows are whose; use `run --rebuild` once",
            self.table.name
        ))
    }

    pub(super) fn check_is_not_mixed(&self, fold: DeliveryId, what: &str) -> Result<()> {
        if fold == DeliveryId::MIGRATED && self.has_mixed_fold() {
            return Err(self.mixed_refusal(what));
        }
        Ok(())
    }

    /// For a rebuild, lists the files among these members of the mixed fold anew: before all later
    /// deliveries, in the order in which format 1 has taken them. A changed file is left to come as a new one.
    pub(super) fn list_old_files_in_order(
        &mut self,
        members: &[Delivery],
        loads: &[LoadId],
        locator: &Locator,
    ) -> Result<OldFiles> {
        let versions = self.table.files_taken_in_format_1()?;
        let mut found = Vec::new();
        for &load in loads {
            let settings = self.load(load);
            let Dataset::Source(source) = settings.source else {
                continue;
            };
            if settings.mode == Mode::Snapshot
                || settings.history.is_some()
                || !self.is_from_deliveries(load)
                || self.catalog.is_database(source)
            {
                continue;
            }
            let key = self.key_of(load);
            let later = self.ledger.deliveries.iter().filter(|own| own.is_of(&key));
            let taken_again: BTreeSet<&String> =
                later.filter_map(|own| Some(&own.file()?.name)).collect();
            // A load's own files stay in their order, in which it has read them again after a change.
            let mut version = 0;
            let own = members.iter().filter(|member| member.is_of(&key));
            for (member, taken) in own.filter_map(|member| Some((member, member.file()?))) {
                if taken.fingerprint.is_empty() || taken_again.contains(&taken.name) {
                    continue;
                }
                let taken_in = versions.get(&(key.clone(), taken.name.clone()));
                version = version.max(taken_in.copied().unwrap_or(0));
                if let Some(file) = locator.unchanged(taken)? {
                    let files = FileLoad {
                        load,
                        source,
                        is_rebuild: true,
                    };
                    found.push((version, files, file, self.context_of_replay(load, member)?));
                }
            }
        }
        found.sort_by_key(|&(version, ..)| version);
        let mut listed = Vec::new();
        for (place, (version, files, file, context)) in found.into_iter().enumerate() {
            listed.push((version, self.insert_file(files, place, file, context)));
        }
        Ok(listed)
    }

    /// Puts what a rebuild has made of the mixed fold's followers and snapshots among its `old_files`. Each
    /// stands where it has first posted, as it would in a new warehouse.
    pub(super) fn put_old_loads_in_order(&mut self, old_files: &OldFiles) -> Result<()> {
        let first_posts = self.table.first_posts_in_format_1()?;
        let mut moving = Vec::new();
        for delivery in &self.ledger.deliveries {
            let keeps_its_place =
                matches!(delivery.content, Content::Following | Content::Snapshot(_));
            let first_post = delivery
                .load
                .as_ref()
                .and_then(|load| first_posts.get(load));
            if keeps_its_place
                && self.ledger.is_new(delivery.id)
                && let Some(version) = first_post
                && let Some((_, later)) = old_files.iter().find(|(taken, _)| taken > version)
            {
                moving.push((delivery.id, *later));
            }
        }
        for (id, later) in moving {
            let (own, place) = (self.ledger.place_of(id)?, self.ledger.place_of(later)?);
            if place < own {
                self.ledger.deliveries[place..=own].rotate_right(1);
            }
        }
        Ok(())
    }

    /// What format 1 has lost inside a sum, a comparison or a filter has left no trace in the rows, and
    /// only their records tell. So the first request names the loads whose formulas could have lost some.
    pub(super) fn warn_of_unchecked_old_rows(&mut self, reason: &Reason) {
        if !self.table.state.is_all_of_format_1() {
            return;
        }
        for (_, load) in loads_into(self.definition, self.target) {
            // A load from stores checks its old records by itself.
            if self.state_of(load).is_none() || self.is_from_stores(load) {
                continue;
            }
            let mut parts = self.draft.parts.iter();
            let is_rebuilt = *reason == Reason::Rebuild && parts.any(|part| part.load == load);
            if !is_rebuilt && self.definition.could_lose_without_trace(load) {
                let name = &self.load(load).name;
                self.warnings.push(format!(
                    "{name}: an earlier release has loaded `{}` without rejecting the records in which a blank loses an amount \
                     or decides a condition. Its rows stay as they were stored; `run --rebuild {name}` checks their records",
                    self.table.name
                ));
            }
        }
    }

    /// Format 1 has not kept its repairs. Reading their files again would put the bad records back on
    /// the stack, and drop the repaired ones.
    pub(super) fn guard_old_repairs(&mut self) {
        let has_old_files = self
            .history
            .deliveries
            .iter()
            .any(|delivery| delivery.file().is_some() && delivery.taken_with.now.is_none());
        if has_old_files && self.ledger.has_lost_rows() && !self.options.choices.force {
            let refusal = format!(
                "files that an earlier release has loaded into `{}` must be read again, and have bad records that are not on the error stack. \
 If that release has repaired those, it has not kept the repairs. `run --rebuild --force` puts the records on the stack, to be repaired once more",
                self.table.name
            );
            self.draft.guards.push(Guard {
                condition: GuardCondition::OldRepairsGo,
                refusal,
            });
        }
    }

    /// Drops the mixed fold if all its loads follow stores, and gives those that are still there,
    /// which must then all run again. `what` says why that is needed.
    pub(super) fn open_mixed_fold(&mut self, what: &str) -> Result<Vec<LoadId>> {
        let members: Vec<&Delivery> = self.ledger.members(DeliveryId::MIGRATED).collect();
        if !members
            .iter()
            .all(|member| matches!(member.content, Content::Mixed | Content::Following))
        {
            return Err(self.mixed_refusal(what));
        }
        let is_member = |load: &LoadId| {
            members
                .iter()
                .any(|member| member.is_of(&self.key_of(*load)))
        };
        let loads: Vec<LoadId> = loads_into(self.definition, self.target)
            .map(|(_, load)| load)
            .filter(is_member)
            .collect();
        if loads
            .iter()
            .any(|&load| self.load(load).mode == Mode::Snapshot || !self.is_from_stores(load))
        {
            return Err(self.mixed_refusal(what));
        }
        // Each keeps its place, as a contribution of its own that is about to be replaced.
        self.ledger.remove(&BTreeSet::from([DeliveryId::MIGRATED]));
        for delivery in &mut self.ledger.deliveries {
            if delivery.fold == Some(DeliveryId::MIGRATED) {
                delivery.fold = None;
            }
        }
        Ok(loads)
    }

    /// Whether the rules could give a NULL another fate than in format 1: find a row by it, or reject
    /// its record. The load could then not take its old results back. `position` is how far it has
    /// read its source.
    pub(super) fn may_treat_nulls_otherwise(
        &self,
        load: LoadId,
        position: &Position,
    ) -> Result<bool> {
        let model = &self.definition.model;
        let program = &self.definition.plans[load].program;
        let has_null = |store: StoreId, table: &Table, place: usize| {
            let name = &model.stores[store].fields[place].name.text;
            table
                .state
                .files
                .iter()
                .any(|file| file.may_have_null(name))
        };
        for lookup in &program.lookups {
            let table = self.catalog.table(lookup.store)?;
            if model.stores[lookup.store]
                .key
                .iter()
                .any(|&place| has_null(lookup.store, &table, place))
            {
                return Ok(true);
            }
        }
        let marks = &program.marks;
        let may_be_in_doubt = |ty: Type| {
            (ty.is_text() && marks.doubts_blanks) || (ty.is_number() && marks.rejects_losses())
        };
        for lookup in &program.lookups {
            let store = &model.stores[lookup.store];
            let mut fetched = lookup
                .fields
                .iter()
                .filter(|place| !store.order().contains(place));
            if fetched.any(|&place| may_be_in_doubt(store.fields[place].ty)) {
                return Ok(true);
            }
        }
        let (Dataset::Store(source), Some(version)) =
            (self.load(load).source, position.source.version)
        else {
            return Ok(false);
        };
        let as_read = self.catalog.table(source)?.at(version + 1)?;
        Ok(program
            .inputs
            .iter()
            .any(|input| may_be_in_doubt(input.read_as) && has_null(source, &as_read, input.field)))
    }

    /// The fields that this enrichment sets and no load writes. In rows from format 1, their values
    /// can only be the enrichment's.
    pub(super) fn fields_only_enriched(&self, enrichment: EnrichmentId) -> Vec<usize> {
        let is_loaded = |field: usize| {
            let mut programs = loads_into(self.definition, self.target)
                .map(|(_, load)| &self.definition.plans[load].program);
            programs.any(|program| {
                program
                    .groups
                    .iter()
                    .any(|group| group.outputs[field] != Output::Unset)
            })
        };
        let fields = &self.definition.enrichments[enrichment].fields;
        fields
            .iter()
            .copied()
            .filter(|&field| !is_loaded(field))
            .collect()
    }

    /// An enrichment from format 1 such as `amount = amount * rate` has left no trace of what it
    /// started from. Loads from stores can work that out again.
    pub(super) fn recompute_if_enriched_in_format_1(&mut self) -> Result<()> {
        let is_lost = |&(_, enrichment): &(_, EnrichmentId)| {
            let name = self.definition.model.enrichments[enrichment].name.key();
            let is_old = self
                .history
                .layers
                .iter()
                .any(|layer| layer.name == name && layer.fields.is_none());
            let only_enriched = self.fields_only_enriched(enrichment);
            let mut rewritten = self.definition.rewritten_fields(enrichment).into_iter();
            is_old && rewritten.any(|field| !only_enriched.contains(&field))
        };
        let Some((_, enrichment)) = enrichments_of(self.definition, self.target).find(is_lost)
        else {
            return Ok(());
        };
        let loads: Vec<LoadId> = loads_into(self.definition, self.target)
            .map(|(_, load)| load)
            .collect();
        let follows = |&load: &LoadId| {
            self.is_from_stores(load)
                && self.load(load).slice.is_empty()
                && self.load(load).scope.is_empty()
        };
        if !loads.iter().all(follows)
            || !self
                .history
                .deliveries
                .iter()
                .all(|delivery| delivery.is_from_stores() || delivery.load.is_none())
        {
            // A snapshot of everything makes every row anew anyway.
            if !self.ledger.keeps_any() {
                return Ok(());
            }
            let name = &self.definition.model.enrichments[enrichment].name;
            return Err(Error::failed(format!(
                "an earlier release has applied the enrichment `{name}` to `{}`, and has not kept the values that it started from; \
                 use `run --rebuild` once",
                self.table.name
            )));
        }
        self.ledger = super::Ledger::of(self.history);
        self.draft.parts.clear();
        self.draft.guards.clear();
        self.draft.needs_whole_rows = false;
        self.draft.messages.clear();
        for load in loads {
            let has_part = self.draft.parts.iter().any(|part| part.load == load);
            match self.load(load).mode {
                _ if has_part || self.state_of(load).is_none() => {}
                Mode::Snapshot => self.plan_snapshot(load)?,
                _ => self.recompute(load, RecomputeCause::EnrichedInFormat1)?,
            }
        }
        Ok(())
    }
}
