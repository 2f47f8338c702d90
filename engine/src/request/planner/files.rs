//! Plans a delta or a full load from files: which files are new or changed, and which are read again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rulefold_rules::model::{LoadId, Mode, SourceId};

use super::Planner;
use super::ledger::Input;
use super::names::name_key;
use super::standing::{Recogniser, Standing};
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::storage::Address;
use crate::table::{Content, Delivery, DeliveryId, FileOrigin};

/// A load's files, sorted by what is to be done with them.
#[derive(Default)]
pub(super) struct Arrivals {
    pub new: Vec<SourceFile>,
    /// Each with its latest version.
    pub changed: Vec<(SourceFile, DeliveryId)>,
    /// The unchanged ones that a full load takes once more, with other parameters.
    pub repeated: BTreeSet<DeliveryId>,
    /// Those that are as they were taken.
    pub taken: BTreeMap<DeliveryId, SourceFile>,
}

/// One load from one source's files.
#[derive(Clone, Copy)]
pub(super) struct FileLoad {
    pub load: LoadId,
    pub source: SourceId,
    /// A rebuild reads every file, and takes a changed one as it is now.
    pub is_rebuild: bool,
}

impl Planner<'_> {
    pub(super) fn plan_files(&mut self, load: LoadId, source: SourceId) -> Result<()> {
        let files = FileLoad {
            load,
            source,
            is_rebuild: false,
        };
        let mut arrivals = self.arrivals(files)?;
        if self.load(load).mode == Mode::Full {
            self.reread_for_full(load, &mut arrivals)?;
        }
        let mut first_changed = self.place_arrivals(files, &mut arrivals)?;
        if self.load(load).mode == Mode::Full {
            first_changed = first_changed.min(self.repeat_behind_folds(files, &arrivals)?);
        }
        self.check_required_parameters(load)?;
        self.note_required_values(load)?;
        let missing = self.reread_for_state(load, first_changed)?;
        self.check_state_can_go_on(load, missing)?;
        self.follow_chosen_order(files, &arrivals)?;
        self.doubt_order(files)?;
        self.add_source_parts(load)
    }

    /// Lists the source's files, and notes in the ledger those that have a new name or stamp.
    pub(super) fn arrivals(&mut self, files: FileLoad) -> Result<Arrivals> {
        let load = self.load(files.load);
        let found = self.listing.files(files.source)?;
        if found.is_empty() {
            let nothing = self
                .catalog
                .workspace
                .no_files_found(files.source, self.catalog.parameters())?;
            self.warnings.push(format!("{}: {nothing}", load.name));
        }
        self.check_files_have_not_moved(files, &found)?;
        let mut recogniser =
            Recogniser::new(&self.ledger.deliveries, &load.name.key(), self.listing);
        // Where equal records count twice, equal bytes of another time may be another day's.
        if files.is_rebuild && !self.target_accumulates() {
            recogniser = recogniser.ignoring_times();
        }
        let mut arrivals = Arrivals::default();
        let mut seen_again = BTreeMap::new();
        for (file, standing) in recogniser.standings(found)? {
            match standing {
                Standing::New => arrivals.new.push(file),
                Standing::Changed(latest) => arrivals.changed.push((file, latest)),
                Standing::Taken(id, _) if file.is_frame() && !files.is_rebuild => {
                    self.take_frame_again(id, file, &mut arrivals)?
                }
                Standing::Taken(id, again) => {
                    seen_again.extend(again.map(|again| (id, again)));
                    arrivals.taken.insert(id, file);
                }
            }
        }
        for delivery in &mut self.ledger.deliveries {
            if let Some(again) = seen_again.remove(&delivery.id) {
                self.ledger.has_renames |= delivery.file().is_some_and(|file| {
                    file.name != again.name || file.fingerprint != again.fingerprint
                });
                delivery.content = Content::File(again);
            }
        }
        Ok(arrivals)
    }

    /// A source that has gone from a disk to a bucket, or to another bucket, may list the files that
    /// were taken, their corrections, or new ones. Only the user can tell which.
    fn check_files_have_not_moved(&self, files: FileLoad, found: &[SourceFile]) -> Result<()> {
        let Some(first) = found.first() else {
            return Ok(());
        };
        if self.options.choices.force || self.origin_of(files.source, first) != FileOrigin::Path {
            return Ok(());
        }
        let bucket_of = |name: &str| {
            let address = Address::of(Path::new(name)).ok().flatten();
            address.map(|address| address.bucket_url())
        };
        let bucket = bucket_of(&first.name);
        let key = self.key_of(files.load);
        let mut elsewhere = None;
        for taken in self
            .ledger
            .of_load(&key)
            .filter_map(|delivery| delivery.file())
        {
            if taken.origin != FileOrigin::Path {
                continue;
            }
            if bucket_of(&taken.name) == bucket {
                return Ok(());
            }
            elsewhere = Some(taken);
        }
        let Some(taken) = elsewhere else {
            return Ok(());
        };
        Err(Error::failed(format!(
            "`{}` has taken files such as {}, and the source now lists {}. If their folder has been \
             moved, say so once with `--moved OLD NEW`. If these are other files, use `--force`",
            self.table.name, taken.name, first.name
        )))
    }

    /// Giving a DataFrame is an order to load it, unless its rows would then count twice.
    fn take_frame_again(
        &mut self,
        id: DeliveryId,
        frame: SourceFile,
        arrivals: &mut Arrivals,
    ) -> Result<()> {
        let store = &self.table.name;
        if self.options.choices.force
            || (!self.target_accumulates() && !self.ledger.get(id)?.is_withdrawn)
        {
            arrivals.new.push(frame);
        } else if self.ledger.get(id)?.is_withdrawn {
            self.warnings.push(format!("this DataFrame was withdrawn from `{store}`, so it is not loaded; `force=True` loads it"));
        } else {
            self.warnings.push(format!("`{store}` has the rows of this DataFrame already, so it is not loaded; `force=True` adds them again"));
        }
        Ok(())
    }

    /// Whether this delivery keeps other parameters than the run's, so that a full load takes its file once more.
    pub(super) fn is_due_again(&self, load: LoadId, delivery: &Delivery) -> Result<bool> {
        let then = &delivery.taken_with;
        if self.load(load).mode != Mode::Full || delivery.is_withdrawn || then.now.is_none() {
            return Ok(false);
        }
        let current = self.current_context(load)?;
        Ok(self.changed_parameter(load, then, &current).is_some())
    }

    /// A fold that has lost a file cannot be made again, so a full load takes its other files as further
    /// deliveries. Otherwise they would keep the results of earlier rules. Gives the first of their places.
    pub(super) fn repeat_behind_folds(
        &mut self,
        files: FileLoad,
        arrivals: &Arrivals,
    ) -> Result<usize> {
        let key = self.key_of(files.load);
        let ledger = &self.ledger;
        let incoming = ledger
            .of_load(&key)
            .filter(|own| ledger.is_incoming(own.id));
        let read: BTreeSet<&String> = incoming.filter_map(|own| Some(&own.file()?.name)).collect();
        let mut unread = Vec::new();
        for member in ledger.of_load(&key).filter(|own| own.fold.is_some()) {
            if let Some(file) = arrivals.taken.get(&member.id)
                && !read.contains(&file.name)
            {
                unread.push((member.clone(), file.clone()));
            }
        }
        let mut first = self.ledger.deliveries.len();
        for (member, file) in unread.into_iter().rev() {
            let place = self.place_of_repeat(files, &member, &file)?;
            first = first.min(place);
            // Its bad records are about to be stacked again.
            self.stack_of(files.load)?.retain(|record| {
                let is_own = record.delivery.is_none_or(|id| id == member.id);
                Ok(!is_own || record.file != file.name)
            })?;
            self.insert_file(files, place, file, self.current_context(files.load)?);
        }
        Ok(first)
    }

    /// Behind the file's fold, and behind the load's files with lower names that follow that. The loads of
    /// a mixed fold have overwritten each other in turn, so there it also passes those that have run before.
    fn place_of_repeat(
        &self,
        files: FileLoad,
        member: &Delivery,
        file: &SourceFile,
    ) -> Result<usize> {
        let key = self.key_of(files.load);
        let own_name = name_key(&file.name);
        let is_passed = |other: &&Delivery| {
            if !other.is_of(&key) {
                return self.is_in_mixed_fold(member) && other.deletion().is_none();
            }
            let is_lower = other.file().is_some_and(|it| name_key(&it.name) < own_name);
            is_lower && self.goes_by_name(files.source, file)
        };
        let behind = self.ledger.place_after(member.id)?;
        Ok(behind
            + self.ledger.deliveries[behind..]
                .iter()
                .take_while(is_passed)
                .count())
    }

    /// A full load reads the files that it has taken again, each in its place. With other parameters
    /// or on another day, such a file is a new delivery.
    fn reread_for_full(&mut self, load: LoadId, arrivals: &mut Arrivals) -> Result<()> {
        let current = self.current_context(load)?;
        let mut complete: BTreeMap<DeliveryId, Vec<DeliveryId>> = BTreeMap::new();
        let mut incomplete = BTreeSet::new();
        for delivery in self
            .ledger
            .deliveries
            .iter()
            .filter(|delivery| !delivery.is_withdrawn)
        {
            let has_same_context = self.gives_same_results(load, &delivery.taken_with, &current);
            match arrivals.taken.get(&delivery.id) {
                Some(_) if has_same_context => complete
                    .entry(delivery.contribution())
                    .or_default()
                    .push(delivery.id),
                other => {
                    if other.is_some()
                        && self
                            .changed_parameter(load, &delivery.taken_with, &current)
                            .is_some()
                    {
                        arrivals.repeated.insert(delivery.id);
                    }
                    arrivals
                        .changed
                        .extend(other.map(|file| (file.clone(), delivery.id)));
                    incomplete.insert(delivery.contribution());
                }
            }
        }
        complete.retain(|contribution, _| !incomplete.contains(contribution));
        for id in complete.into_values().flatten() {
            self.ledger.redo(id);
            self.ledger
                .read_from(id, Input::File(arrivals.taken[&id].clone()));
        }
        arrivals
            .changed
            .sort_by_cached_key(|(file, _)| name_key(&file.name));
        Ok(())
    }
}
