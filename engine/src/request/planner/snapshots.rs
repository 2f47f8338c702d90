//! Plans a snapshot, which takes the place of what its own load has contributed to its slice and
//! scope, and leaves all other contributions alone.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{Dataset, FileOrder, Files, LoadId, SourceId, StoreId};

use super::Planner;
use super::doubts::refusal_of_untold_order;
use super::names::unpacked_name;
use super::standing::about_to_be_taken;
use crate::dataset::MissingFiles;
use crate::error::{Error, Result};
use crate::request::plan::{Action, EarlierInput, Guard, GuardCondition, Selection, SourceRecords};
use crate::source::{SourceFile, Supplier, first_of_twins, without_twins};
use crate::table::{
    Content, Delivery, DeliveryId, DeltaPositions, FileOrigin, Snapshot, TableVersions, TakenFile,
    TakenWith,
};

/// What a run of a snapshot reads.
pub(super) struct SnapshotInput {
    pub selection: Selection,
    /// The files among that, read directly or through a view.
    pub files: Vec<SourceFile>,
    /// The same for stores.
    pub stores: TableVersions,
    pub tables: DeltaPositions,
    /// For a run that is made again, how its input differs from today's.
    pub earlier: Option<EarlierInput>,
}

impl Planner<'_> {
    pub(super) fn plan_snapshot(&mut self, load: LoadId) -> Result<()> {
        let input = self.snapshot_input(load)?;
        let context = self.current_context(load)?;
        if self.stays_withdrawn(load, &input.files, &context)? {
            return Ok(());
        }
        self.guard_gone_files(load, &input.files, &context)?;
        let repeated = self.repeated_scoped_run(load, &input.files, &context)?;
        let id = self.run_snapshot(load, input, context)?;
        if let Some(earlier) = repeated {
            self.continue_run(earlier, id)?;
        }
        Ok(())
    }

    /// The latest run of a snapshot with a scope, if this one reads the same.
    fn repeated_scoped_run(
        &self,
        load: LoadId,
        files: &[SourceFile],
        context: &TakenWith,
    ) -> Result<Option<DeliveryId>> {
        if self.load(load).scope.is_empty() || (files.is_empty() && !self.is_from_stores(load)) {
            return Ok(None);
        }
        let key = self.key_of(load);
        let slice = self.slice_of(load, context)?;
        let Some((latest, snapshot)) = self.snapshots_of_slice(&key, &slice).next_back() else {
            return Ok(None);
        };
        // Scope values that the stores have lost since can be made again only from the earlier run.
        let has_other_stores = (self.is_from_stores(load)
            && snapshot.stores != self.versions_of_input(load)?)
            || snapshot.tables != self.delta_positions(load)?;
        let is_alike = !latest.is_withdrawn
            && !has_other_stores
            && snapshot.slice.is_some()
            && latest.taken_with.parameters == context.parameters;
        Ok((is_alike && self.has_read(snapshot, files)?).then_some(latest.id))
    }

    /// Makes a new run part of the one that it repeats, so that rows which stay the same keep their tags
    /// and are not written again. It still replaces only the scope values that it has.
    fn continue_run(&mut self, earlier: DeliveryId, new: DeliveryId) -> Result<()> {
        // The rows that stay may have lost numbers.
        let unchecked = self.ledger.get(earlier)?.unchecked.clone();
        self.ledger.remove(&BTreeSet::from([earlier]));
        let run = self.ledger.get_mut(new)?;
        run.id = earlier;
        run.unchecked = unchecked;
        self.ledger.extend(earlier);
        for own in self
            .draft
            .parts
            .iter_mut()
            .flat_map(|part| &mut part.deliveries)
            .filter(|own| own.id == new)
        {
            own.id = earlier;
            own.contribution = earlier;
        }
        Ok(())
    }

    /// All that the load's source holds now.
    pub(super) fn snapshot_input(&mut self, load: LoadId) -> Result<SnapshotInput> {
        let mut files = Vec::new();
        let selection = match self.load(load).source {
            Dataset::Store(store) => Selection::Store(store),
            Dataset::View(view) => {
                files = self.files_of_view(load)?;
                Selection::View(view, MissingFiles::Fail)
            }
            Dataset::Source(source) if self.catalog.is_delta_table(source) => {
                Selection::Table(source)
            }
            Dataset::Source(source) => match self
                .catalog
                .workspace
                .sources
                .database(&self.definition.model.sources[source])
            {
                Some(database) => {
                    let copy = self.listing.query(source, database)?;
                    Selection::Source(source, SourceRecords::Query(copy))
                }
                None => {
                    files = self.files_of_snapshot(load, source)?;
                    Selection::Source(source, SourceRecords::Files(files.clone()))
                }
            },
        };
        Ok(SnapshotInput {
            selection,
            files,
            stores: self.versions_of_input(load)?,
            tables: self.delta_positions(load)?,
            earlier: None,
        })
    }

    pub(super) fn versions_of_input(&self, load: LoadId) -> Result<TableVersions> {
        let mut versions = TableVersions::new();
        for store in self.stores_of_input(load) {
            let table = self.catalog.table(store)?;
            let id = table.id().map(String::from);
            versions.extend(id.zip(table.state.history.latest_version()));
        }
        Ok(versions)
    }

    /// The stores that the load's records come from.
    pub(super) fn stores_of_input(&self, load: LoadId) -> BTreeSet<StoreId> {
        match self.load(load).source {
            Dataset::Source(_) => BTreeSet::new(),
            Dataset::Store(store) => BTreeSet::from([store]),
            Dataset::View(view) => self.definition.view(view).needs.stores().collect(),
        }
    }

    /// The sources that the load reads through a view, but for Delta tables.
    pub(super) fn sources_of_view(&self, load: LoadId) -> BTreeSet<SourceId> {
        let Dataset::View(view) = self.load(load).source else {
            return BTreeSet::new();
        };
        &self.definition.view(view).needs.sources - &self.catalog.delta_tables_of(load)
    }

    pub(super) fn files_of_view(&self, load: LoadId) -> Result<Vec<SourceFile>> {
        let mut files = Vec::new();
        for source in self.sources_of_view(load) {
            if !self.catalog.is_database(source) {
                files.extend(self.distinct(self.listing.files(source)?)?);
            }
        }
        Ok(files)
    }

    /// The files, among which one that lies beside its compressed self counts once.
    fn distinct(&self, files: Vec<SourceFile>) -> Result<Vec<SourceFile>> {
        without_twins(files, |file| self.listing.fingerprint(file))
    }

    pub(super) fn files_of_snapshot(
        &self,
        id: LoadId,
        source: SourceId,
    ) -> Result<Vec<SourceFile>> {
        let load = self.load(id);
        let mut listed = self.listing.files(source)?;
        let mut files = first_of_twins(&listed);
        match (load.files, files.as_slice()) {
            (_, []) => {
                let nothing = self
                    .catalog
                    .workspace
                    .no_files_found(source, self.catalog.parameters())?;
                let store = &self.table.name;
                return Err(Error::failed(format!(
                    "{nothing}, and a snapshot of nothing would empty `{store}`"
                )));
            }
            (None, [first, .., last]) => {
                return Err(Error::failed(format!(
                    "the snapshot finds {} files, from {} to {}; set `files = \"all\"` if they are parts of one extract, \
                     or `files = \"latest\"` if each replaces those before",
                    files.len(),
                    first.name,
                    last.name
                )));
            }
            _ => {}
        }
        let settings = &self.definition.model.sources[source];
        // Since when a file that is passed over could be the latest, by the time of its twin.
        let mut contested = i64::MAX;
        match settings.file_order {
            Some(FileOrder::Arrival) => {
                let arrivals = self.sort_by_arrival(id, source, &mut files)?;
                contested = arrivals.last().map_or(contested, |last| last.arrived);
            }
            Some(FileOrder::Name) => {}
            None if load.files == Some(Files::Latest) => {
                check_latest_is_told(&settings.name.text, &files)?
            }
            None => {}
        }
        if self.reads_only_latest(id) {
            files.drain(..files.len() - 1);
            let later = listed.iter().filter(|file| file.stamp.modified > contested);
            let names = later.chain(&files).map(|file| unpacked_name(&file.name));
            let names: BTreeSet<String> = names.map(String::from).collect();
            listed.retain(|file| names.contains(unpacked_name(&file.name)));
        }
        self.distinct(listed)?;
        Ok(files)
    }

    /// With a scope, each value is taken from the last file that has it, so all are read.
    fn reads_only_latest(&self, load: LoadId) -> bool {
        self.load(load).files == Some(Files::Latest) && self.load(load).scope.is_empty()
    }

    /// The load's slice with these parameters, as a delivery remembers it.
    pub(super) fn slice_of(
        &self,
        load: LoadId,
        context: &TakenWith,
    ) -> Result<BTreeMap<String, String>> {
        let slice = self.catalog.with_context(context)?.slice_of(load)?;
        Ok(slice
            .iter()
            .map(|(field, value)| (self.schema.fields[*field].key(), value.printed()))
            .collect())
    }

    /// The load's snapshots of this slice, withdrawn or not.
    pub(super) fn snapshots_of_slice<'s>(
        &'s self,
        load: &'s str,
        slice: &'s BTreeMap<String, String>,
    ) -> impl DoubleEndedIterator<Item = (&'s Delivery, &'s Snapshot)> {
        let own = self
            .ledger
            .deliveries
            .iter()
            .filter(move |delivery| delivery.is_of(load));
        own.filter_map(move |delivery| match &delivery.content {
            Content::Snapshot(snapshot)
                if snapshot.slice.as_ref().is_none_or(|own| own == slice) =>
            {
                Some((delivery, snapshot))
            }
            _ => None,
        })
    }

    /// A load from a view is a snapshot by default. Whoever archives its files may not know that.
    pub(super) fn guard_gone_files(
        &mut self,
        load: LoadId,
        files: &[SourceFile],
        context: &TakenWith,
    ) -> Result<()> {
        if self.load(load).is_mode_written || self.options.choices.force {
            return Ok(());
        }
        let key = self.key_of(load);
        let slice = self.slice_of(load, context)?;
        let present: BTreeSet<&str> = files.iter().map(|file| unpacked_name(&file.name)).collect();
        let latest = self
            .snapshots_of_slice(&key, &slice)
            .rfind(|(delivery, _)| !delivery.is_withdrawn);
        // A scenario's text and a DataFrame are given in the place of those before.
        let is_gone = |file: &&TakenFile| {
            file.origin == FileOrigin::Path && !present.contains(unpacked_name(&file.name))
        };
        let Some((_, snapshot)) = latest else {
            return Ok(());
        };
        let name = &self.load(load).name;
        let (cause, condition) = match snapshot.files.iter().find(is_gone) {
            // A sum loses a file's records although its row stays.
            Some(gone) if self.sums_records(load) => (
                format!("{} is gone", gone.name),
                GuardCondition::RowsGoOrChange,
            ),
            Some(gone) => (format!("{} is gone", gone.name), GuardCondition::RowsGo),
            None if snapshot.slice.is_none() && !files.is_empty() => (
                format!(
                    "an earlier release has not kept which files `{name}` has read, so one may be gone"
                ),
                GuardCondition::RowsGo,
            ),
            None => return Ok(()),
        };
        let refusal = format!(
            "{cause}, and `{name}` would delete the rows that came from it, because a load from a view is a snapshot. \
             Set `mode = \"snapshot\"` if that is meant, or `mode = \"full\"` to keep them"
        );
        self.draft.guards.push(Guard { condition, refusal });
        Ok(())
    }

    /// Whether the load's target or its view makes one row of several records by adding them up.
    fn sums_records(&self, load: LoadId) -> bool {
        self.target_accumulates() || self.definition.aggregates(self.load(load).source)
    }

    /// Lists a run of the snapshot, and makes its part.
    pub(super) fn run_snapshot(
        &mut self,
        id: LoadId,
        input: SnapshotInput,
        context: TakenWith,
    ) -> Result<DeliveryId> {
        let load = self.load(id);
        let key = self.key_of(id);
        let slice = self.slice_of(id, &context)?;
        let mut replaces = self.replaced_by_snapshot(id, &context)?;
        let same_slice: Vec<Delivery> = self
            .snapshots_of_slice(&key, &slice)
            .map(|(delivery, _)| delivery.clone())
            .collect();
        // A run that is made again stays where it was, which a withdrawn one after it does not change.
        let is_replay = input.earlier.is_some();
        let mut place = match same_slice
            .iter()
            .rfind(|earlier| !(is_replay && earlier.is_withdrawn))
        {
            Some(earlier) => self.ledger.place_after(earlier.id)?,
            None if self.is_from_stores(id) => self.place_of_new_follower(id),
            None => self.ledger.deliveries.len(),
        };
        let query = match &input.selection {
            Selection::Source(_, SourceRecords::Query(copy)) => {
                Some(self.listing.fingerprint(copy)?)
            }
            _ => None,
        };
        // A new extract is a later delivery, which a `delete` does not hide.
        let last_deletion = self.ledger.place_of_last_deletion();
        if !is_replay && let Some(earlier) = same_slice.last() {
            self.guard_names_of_extract(id, earlier, &input.files)?;
        }
        if let Some(deletion) = last_deletion.filter(|&deletion| deletion >= place)
            && !is_replay
            && !self.is_from_stores(id)
            && (self.streams_database(id)
                || !self.reads_the_same(id, same_slice.last(), &input.files, &query)?)
        {
            place = deletion + 1;
        }
        let snapshot = Snapshot {
            slice: Some(slice),
            query,
            files: self.files_to_take(id, &input.files),
            is_from_stores: self.is_from_stores(id),
            stores: input.stores,
            tables: input.tables,
            others: self.others_beside(id, &input.files)?,
            had_other_files: false,
        };
        self.note_arrivals(id)?;

        // Its stacked records are read again, and a withdrawn run need be remembered no longer once
        // the source has moved on.
        self.stack_of(id)?.retain_deliveries(|id| {
            id.is_some_and(|id| !same_slice.iter().any(|earlier| earlier.id == id))
        })?;
        let mut gone: BTreeSet<DeliveryId> = same_slice
            .iter()
            .filter(|earlier| earlier.is_withdrawn && !is_replay)
            .map(|earlier| earlier.id)
            .collect();
        if load.scope.is_empty() {
            let is_whole = |earlier: &Delivery| match &earlier.content {
                _ if load.slice.is_empty() => true,
                Content::Snapshot(snapshot) => {
                    snapshot.slice.is_some() && same_slice.contains(earlier)
                }
                _ => false,
            };
            let wholly_replaced = self
                .ledger
                .of_load(&key)
                .filter(|earlier| is_whole(earlier));
            gone.extend(
                wholly_replaced
                    .filter(|earlier| !self.is_in_mixed_fold(earlier))
                    .map(|earlier| earlier.id),
            );
        }
        let mut delivery = Delivery::new(
            self.ledger.new_id(),
            Some(key.clone()),
            self.options.request,
            context,
            Content::Snapshot(snapshot),
        );
        self.ledger.insert(place, delivery.clone());
        delivery.id = self.ledger.replace_whole(&gone, delivery.id)?;
        self.note_basis(id)?;
        replaces.extend(gone);

        self.guard_empty_sources(id);
        let mut part = self.part(id, input.selection, &delivery)?;
        part.action = Action::Replace;
        part.deliveries[0].replaces = replaces;
        part.earlier_input = input.earlier;
        if self.is_from_deliveries(id) && load.files != Some(Files::Latest) {
            part.copies = self.copy_policy();
        }
        if is_replay {
            self.state_mut(id).position = None;
        } else {
            part.tracking = self.note_position(id)?;
        }
        self.add_part(part);
        Ok(delivery.id)
    }

    /// An export that has failed must not delete rows. This is for the part that is made next.
    pub(super) fn guard_empty_sources(&mut self, id: LoadId) {
        let load = self.load(id);
        if load.allow_empty {
            return;
        }
        let part = self.draft.parts.len();
        let mut sources = self.sources_of_view(id);
        if let Dataset::Source(source) = load.source
            && self.is_from_deliveries(id)
        {
            sources.insert(source);
        }
        for source in sources {
            // A database is not asked a second time, so there it is the view that must have rows.
            let condition =
                if load.source == Dataset::Source(source) || self.catalog.is_database(source) {
                    GuardCondition::RowsGoAndEmpty { part }
                } else {
                    GuardCondition::RowsGoAndSourceIsEmpty { part, source }
                };
            let refusal = format!(
                "the snapshot `{}` finds no records in `{}`, and would delete rows of `{}`; set `allow_empty = true` if its source may be empty",
                load.name, self.definition.model.sources[source].name, self.table.name
            );
            self.draft.guards.push(Guard { condition, refusal });
        }
    }

    /// The contributions in which a run of the snapshot replaces its slice and scope: the load's own.
    fn replaced_by_snapshot(
        &self,
        load: LoadId,
        context: &TakenWith,
    ) -> Result<BTreeSet<DeliveryId>> {
        let key = self.key_of(load);
        let mut replaced = BTreeSet::new();
        let slice = self.slice_of(load, context)?;
        for delivery in self.ledger.of_load(&key) {
            if matches!(&delivery.content, Content::Snapshot(snapshot) if snapshot.lies_outside(&slice))
            {
                continue;
            }
            if self.is_in_mixed_fold(delivery) && !replaced.contains(&DeliveryId::MIGRATED) {
                self.check_slice_was_its_own(load, context)?;
            }
            replaced.extend([delivery.id, delivery.contribution()]);
        }
        Ok(replaced)
    }

    pub(super) fn files_to_take(&self, load: LoadId, files: &[SourceFile]) -> Vec<TakenFile> {
        let is_named = match self.load(load).source {
            Dataset::Source(source) => self
                .catalog
                .workspace
                .sources
                .is_overridden(&self.definition.model.sources[source]),
            _ => false,
        };
        let origin = |file: &SourceFile| match file.supplier {
            Supplier::Frame { .. } => FileOrigin::Frame,
            Supplier::Scenario => FileOrigin::Given,
            _ if is_named => FileOrigin::Named,
            _ => FileOrigin::Path,
        };
        let is_of_view = matches!(self.load(load).source, Dataset::View(_));
        let taken = |file: &SourceFile| TakenFile {
            is_of_view,
            ..about_to_be_taken(file, origin(file))
        };
        files.iter().map(taken).collect()
    }
}

/// `files = "latest"` needs names that tell which file that is.
fn check_latest_is_told(source: &str, files: &[SourceFile]) -> Result<()> {
    match refusal_of_untold_order(source, files) {
        Some(refusal) => Err(Error::failed(refusal)),
        None => Ok(()),
    }
}
