//! Gives each new or changed file its place among the deliveries.
//!
//! A new file goes to the end, or before the first file with a later name if it is late. A changed
//! file replaces its earlier version or is added after it, as its source's `on_change` says.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{FileOrder, Kind, LoadId, Mode, OnChange, SourceId};

use super::Planner;
use super::doubts::{UnsureChange, change_refusal};
use super::files::{Arrivals, FileLoad};
use super::ledger::Input;
use super::names::{name_key, unpacked_name};
use super::rereading::reasons;
use super::standing::about_to_be_taken;
use crate::error::{Error, Result};
use crate::source::{SourceFile, Supplier};
use crate::table::{Content, Delivery, DeliveryId, FileOrigin, TakenWith};

/// The folds that must be read again, each with the name of a file that belongs inside it.
pub(super) type Folds = BTreeMap<DeliveryId, String>;

impl Planner<'_> {
    /// Lists the changed and the new files. Gives the first place from which on the load's deliveries
    /// are other than they were.
    pub(super) fn place_arrivals(
        &mut self,
        files: FileLoad,
        arrivals: &mut Arrivals,
    ) -> Result<usize> {
        let mut folds = BTreeMap::new();
        let first_gone = self.drop_overwritten(files, arrivals, &mut folds)?;
        let last_name = self.named_files(files.load).pop().map(|(key, _)| key);
        for (file, latest) in std::mem::take(&mut arrivals.changed) {
            let is_last = last_name
                .as_ref()
                .is_none_or(|last| *last <= name_key(&file.name));
            let would_be_last = is_last || !self.goes_by_name(files.source, &file);
            if arrivals.repeated.contains(&latest) {
                let earlier = self.ledger.get(latest)?.clone();
                self.add_version(files, file, &earlier, would_be_last)?;
            } else {
                self.place_changed(files, file, latest, would_be_last, &mut folds)?;
            }
        }
        let new = std::mem::take(&mut arrivals.new);
        self.place_new(files, new, &mut folds)?;
        if self.definition.model.sources[files.source].file_order == Some(FileOrder::Arrival) {
            self.sort_newest_by_time(files.load);
        }
        self.check_passed_deliveries(files)?;
        if !files.is_rebuild {
            self.reread_folds(files, folds)?;
        }
        let deliveries = &self.ledger.deliveries;
        let first_incoming = deliveries
            .iter()
            .position(|delivery| self.ledger.is_incoming(delivery.id));
        let changed = first_incoming.into_iter().chain(first_gone);
        Ok(changed.fold(deliveries.len(), usize::min))
    }

    /// Puts the added versions and the new files that come last into the order in which they were written.
    fn sort_newest_by_time(&mut self, load: LoadId) {
        let key = self.key_of(load);
        let ledger = &mut self.ledger;
        let is_added = |delivery: &&Delivery| {
            delivery.is_of(&key)
                && ledger.is_new(delivery.id)
                && !ledger.replacements.contains_key(&delivery.id)
        };
        let first =
            ledger.deliveries.len() - ledger.deliveries.iter().rev().take_while(is_added).count();
        ledger.deliveries[first..]
            .sort_by_key(|delivery| delivery.file().and_then(|file| file.modified));
    }

    pub(super) fn goes_by_name(&self, source: SourceId, file: &SourceFile) -> bool {
        self.origin_of(source, file) == FileOrigin::Path
            && self.definition.model.sources[source].file_order != Some(FileOrder::Arrival)
    }

    /// The load's files that stand in the order of their names, sorted by those. A withdrawn one is
    /// among them, since its next version takes its place.
    fn named_files(&self, load: LoadId) -> Vec<(Vec<u8>, DeliveryId)> {
        let key = self.key_of(load);
        let mut named = Vec::new();
        for delivery in self
            .ledger
            .deliveries
            .iter()
            .filter(|delivery| delivery.is_of(&key))
        {
            if let Some(file) = delivery
                .file()
                .filter(|file| file.origin == FileOrigin::Path)
            {
                named.push((name_key(&file.name), delivery.id));
            }
        }
        named.sort();
        named
    }

    pub(super) fn origin_of(&self, source: SourceId, file: &SourceFile) -> FileOrigin {
        let is_named = self
            .catalog
            .workspace
            .sources
            .is_overridden(&self.definition.model.sources[source]);
        match file.supplier {
            Supplier::Frame { .. } => FileOrigin::Frame,
            Supplier::Scenario => FileOrigin::Given,
            _ if is_named => FileOrigin::Named,
            _ => FileOrigin::Path,
        }
    }

    /// Lists a new delivery of this file at this place.
    pub(super) fn insert_file(
        &mut self,
        files: FileLoad,
        place: usize,
        file: SourceFile,
        taken_with: TakenWith,
    ) -> DeliveryId {
        let id = self.ledger.new_id();
        let content = Content::File(about_to_be_taken(
            &file,
            self.origin_of(files.source, &file),
        ));
        let delivery = Delivery::new(
            id,
            Some(self.key_of(files.load)),
            self.options.request,
            taken_with,
            content,
        );
        self.ledger.insert(place, delivery);
        self.ledger.read_from(id, Input::File(file));
        id
    }

    /// What a changed file means. `None` if the project has not said.
    pub(super) fn on_change(&self, files: FileLoad) -> Option<OnChange> {
        let is_full = self.load(files.load).mode == Mode::Full;
        match self.definition.model.sources[files.source].on_change {
            Some(chosen) => Some(chosen),
            None if self.schema.kind == Kind::Master || is_full => Some(OnChange::Add),
            None if files.is_rebuild => Some(OnChange::Replace),
            None if self.options.choices.force => Some(OnChange::Add),
            None => None,
        }
    }

    /// `folds` gets the folds that must be read again, each with the file that asks for it.
    fn place_changed(
        &mut self,
        files: FileLoad,
        file: SourceFile,
        latest: DeliveryId,
        would_be_last: bool,
        folds: &mut Folds,
    ) -> Result<()> {
        let earlier = self.version_in_force(latest)?;
        let latest = earlier.id;
        let source = &self.definition.model.sources[files.source];

        let had_no_rows =
            earlier.is_withdrawn || earlier.file().is_some_and(|file| file.records == 0);
        let on_change = self.on_change(files);
        if on_change == Some(OnChange::Add) {
            self.add_version(files, file, &earlier, would_be_last)?;
            return Ok(());
        }
        // Where the earlier version has left no rows, the two readings still differ in their places.
        let is_unsure = on_change.is_none() && (!had_no_rows || would_be_last);
        let name = file.name.clone();
        // A fold has nothing of a file without records, so it stays shut where the place behind it will do.
        if had_no_rows && let Some(fold) = earlier.fold {
            let ends_fold = self
                .ledger
                .members(fold)
                .next_back()
                .is_some_and(|last| last.id == latest);
            if ends_fold || self.has_no_order(files.load) || self.is_in_mixed_fold(&earlier) {
                let id = self.add_version(files, file, &earlier, false)?;
                self.ledger.replacements.insert(id, BTreeSet::new());
                if is_unsure {
                    self.draft.unsure_changes.push(UnsureChange {
                        source: files.source,
                        name,
                        new: id,
                        kept: Vec::new(),
                        would_be_last,
                    });
                }
                return Ok(());
            }
        }

        let taken_with = self.context_of_replacement(files.load, &earlier)?;
        let repairs: Vec<Delivery> = self.ledger.repairs_of(latest).cloned().collect();
        self.check_repairs_can_go(&name, &repairs)?;
        let has_stacked = self.stack_of(files.load)?.has_records_of(earlier.id)?;
        // A correction drops its earlier version's stacked records, and a further extract keeps them.
        let has_other_stack = has_stacked && self.target_accumulates();
        // A further extract would go on from the earlier version's `state`, so the results of a
        // correction do not tell what it would give.
        let has_other_results = !had_no_rows && self.keeps_state(files.load);
        if on_change.is_none() && (has_other_stack || has_other_results) {
            return Err(Error::failed(change_refusal(
                &source.name.text,
                &format!("{name} has"),
                &self.table.name,
            )));
        }
        // The first change within a fold brings all of it into the doubt.
        let mut kept = vec![earlier.clone()];
        if let Some(fold) = earlier.fold
            && !folds.contains_key(&fold)
        {
            kept = self
                .history
                .deliveries
                .iter()
                .filter(|member| member.fold == Some(fold))
                .cloned()
                .collect();
        }
        let mut replaced = BTreeSet::from([earlier.contribution()]);
        let id = self.insert_file(
            files,
            self.ledger.place_of(latest)?,
            file.clone(),
            taken_with,
        );
        let correction = self.ledger.get_mut(id)?;
        correction.is_out_of_place = earlier.is_out_of_place;
        correction.corrects = Some(earlier.first_version());
        let gone: BTreeSet<DeliveryId> = repairs
            .iter()
            .map(|repair| repair.id)
            .chain([latest])
            .collect();
        self.ledger.remove(&gone);
        if let Some(fold) = earlier.fold {
            folds.entry(fold).or_insert_with(|| name.clone());
        }
        replaced.extend(&gone);
        self.ledger.replacements.insert(id, replaced);
        // If it is the next extract, its earlier version's stacked records must not be lost.
        if on_change.is_some() {
            self.stack_of(files.load)?
                .retain_deliveries(|id| id != Some(earlier.id))?;
        }
        if is_unsure {
            kept.extend(repairs);
            self.draft.unsure_changes.push(UnsureChange {
                source: files.source,
                name,
                new: id,
                kept,
                would_be_last,
            });
        }
        let correction = self.ledger.get(id)?.clone();
        if self.is_due_again(files.load, &correction)? {
            self.add_version(files, file, &correction, would_be_last)?;
        }
        Ok(())
    }

    /// The version of a file that a change follows. That is its latest, unless withdrawing that one has
    /// left an earlier version in the store.
    fn version_in_force(&mut self, latest: DeliveryId) -> Result<Delivery> {
        let latest = self.ledger.get(latest)?.clone();
        let name_of = |delivery: &'_ Delivery| {
            delivery
                .file()
                .map(|file| unpacked_name(&file.name).to_string())
        };
        if !latest.is_withdrawn {
            return Ok(latest);
        }
        let Some(load) = &latest.load else {
            return Ok(latest);
        };
        let versions = self
            .ledger
            .of_load(load)
            .filter(|version| name_of(version) == name_of(&latest));
        let Some(version) = versions.max_by_key(|version| version.id).cloned() else {
            return Ok(latest);
        };
        self.ledger.remove(&BTreeSet::from([latest.id]));
        Ok(version)
    }

    /// Lists a changed file as a further delivery.
    fn add_version(
        &mut self,
        files: FileLoad,
        file: SourceFile,
        earlier: &Delivery,
        is_last: bool,
    ) -> Result<DeliveryId> {
        let place = if is_last {
            self.ledger.deliveries.len()
        } else {
            self.ledger.place_after(earlier.id)?
        };
        let context = self.current_context(files.load)?;
        let name = file.name.clone();
        let id = self.insert_file(files, place, file, context.clone());
        // After its fold it overwrites the fold's later files. Unless the project has asked for that,
        // those are loaded again behind it.
        let is_chosen = self.definition.model.sources[files.source]
            .on_change
            .is_some();
        if is_chosen
            || is_last
            || earlier.fold.is_none()
            || self.target_accumulates()
            || files.is_rebuild
        {
            return Ok(id);
        }
        let locator = self.locator(files.load)?;
        let key = self.key_of(files.load);
        let later = self
            .ledger
            .members(earlier.contribution())
            .skip_while(|member| member.id != earlier.id)
            .skip(1);
        let later: Vec<_> = later
            .filter(|member| member.is_of(&key))
            .filter_map(|member| member.file().cloned())
            .collect();
        for (offset, taken) in (1..).zip(later) {
            let Some(file) = locator.at_its_name(&taken)? else {
                return Err(self.fold_refusal(&name, locator.why_missing(&taken)));
            };
            self.insert_file(files, place + offset, file, context.clone());
        }
        Ok(id)
    }

    /// A repair goes with the file that brought its records. One without the export's columns may
    /// hold records of several files, and then it is not known which.
    pub(super) fn check_repairs_can_go(&self, file: &str, repairs: &[Delivery]) -> Result<()> {
        let is_shared = |repair: &&Delivery| repair.repaired().is_some_and(|of| of.len() > 1);
        match repairs.iter().find(is_shared) {
            Some(repair) => Err(Error::failed(format!(
                "{file} has changed, and request {0} has repaired records of it and of other files, without saying which are \
                 whose; `withdraw {0}` puts those records back on the error stack",
                repair.request
            ))),
            None => Ok(()),
        }
    }

    fn place_new(
        &mut self,
        files: FileLoad,
        mut new: Vec<SourceFile>,
        folds: &mut Folds,
    ) -> Result<()> {
        if new.is_empty() {
            return Ok(());
        }
        let file_order = self.definition.model.sources[files.source].file_order;
        if file_order == Some(FileOrder::Arrival) {
            new.sort_by_key(|file| file.stamp.modified);
        }
        let named = self.named_files(files.load);
        let context = self.current_context(files.load)?;
        for file in new {
            let key = name_key(&file.name);
            let next = named.get(named.partition_point(|(other, _)| *other < key));
            match next {
                Some(&(_, next)) if self.goes_by_name(files.source, &file) => {
                    self.place_late(files, file, next, context.clone(), folds)?
                }
                _ => self.insert_file(files, self.ledger.deliveries.len(), file, context.clone()),
            };
        }
        Ok(())
    }

    /// Lists a late file whose name comes right before that of the delivery `next`.
    fn place_late(
        &mut self,
        files: FileLoad,
        file: SourceFile,
        next: DeliveryId,
        context: TakenWith,
        folds: &mut Folds,
    ) -> Result<DeliveryId> {
        let mut place = self.ledger.place_of(next)?;
        let mut is_out_of_place = self.ledger.deliveries[place].is_out_of_place;
        if let Some(fold) = self.ledger.deliveries[place]
            .fold
            .filter(|&fold| fold != next)
        {
            if !folds.contains_key(&fold) && self.goes_behind(files, fold)? {
                let after = self.ledger.place_after(next)?;
                let late = self.ledger.deliveries[after..]
                    .iter()
                    .take_while(|other| self.ledger.is_new(other.id));
                place = after + late.count();
                is_out_of_place = self.has_no_order(files.load);
            } else {
                folds.entry(fold).or_insert_with(|| file.name.clone());
            }
        }
        let id = self.insert_file(files, place, file, context);
        self.ledger.deliveries[place].is_out_of_place = is_out_of_place;
        Ok(id)
    }

    /// Whether a late file goes behind its fold: because that gives the same rows, or because the fold
    /// cannot be read again and the project has allowed it.
    fn goes_behind(&self, files: FileLoad, fold: DeliveryId) -> Result<bool> {
        if self.has_no_order(files.load) {
            return Ok(true);
        }
        let drops_missing = files.is_rebuild && self.options.choices.force;
        if drops_missing
            || self.definition.model.sources[files.source].on_change != Some(OnChange::Add)
        {
            return Ok(false);
        }
        let locator = self.locator(files.load)?;
        for member in self.ledger.members(fold) {
            let has_records = member.file().is_none_or(|file| file.records > 0);
            if has_records && self.input_of(member, &locator)?.is_err() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the order of the load's deliveries changes no row.
    fn has_no_order(&self, load: LoadId) -> bool {
        self.is_order_free() && !self.keeps_state(load)
    }

    /// Gives the late files that stand behind a fold their places, once that is no fold any more.
    pub(super) fn put_late_files_in_place(&mut self, load: LoadId) -> Result<()> {
        let out_of_place = self
            .ledger
            .deliveries
            .iter()
            .filter(|delivery| delivery.is_out_of_place);
        let late: BTreeSet<DeliveryId> = out_of_place.map(|delivery| delivery.id).collect();
        if late.is_empty() {
            return Ok(());
        }
        let named = self.named_files(load);
        for pair in named
            .windows(2)
            .rev()
            .filter(|pair| late.contains(&pair[0].1))
        {
            let own = self.ledger.place_of(pair[0].1)?;
            let end = self.ledger.place_after(pair[0].1)?;
            let next = self.ledger.place_of(pair[1].1)?;
            if next > own {
                continue;
            }
            let passed = &mut self.ledger.deliveries[next..end];
            if passed
                .iter()
                .all(|other| other.fold.is_none() && other.deletion().is_none())
            {
                passed.rotate_right(end - own);
                passed[0].is_out_of_place = false;
            }
        }
        Ok(())
    }

    fn reread_folds(&mut self, files: FileLoad, folds: Folds) -> Result<()> {
        for (fold, file) in folds {
            self.check_is_not_mixed(
                fold,
                &format!("{file} cannot take its place among the files before it"),
            )?;
            let members = self.ledger.members(fold).map(|member| member.id).collect();
            let missing = self.reread(&members, &self.locator(files.load)?)?;
            if !missing.is_empty() {
                return Err(self.fold_refusal(&file, reasons(missing)));
            }
        }
        Ok(())
    }

    fn fold_refusal(&self, file: &str, missing: String) -> Error {
        Error::failed(format!(
            "{file} belongs among files that `{}` has folded into one contribution, so those must be read again, and {missing}. \
             Bring them back, or set `on_change = \"add\"` on the source, which puts the file after them",
            self.table.name
        ))
    }
}
