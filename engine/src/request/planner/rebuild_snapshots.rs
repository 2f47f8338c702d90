//! Plans the rebuild of a snapshot, which makes each of its runs again from what that run has read.

use rulefold_rules::model::{Dataset, LoadId, StoreId};

use super::Planner;
use super::missing::Reasons;
use super::rereading::Locator;
use super::snapshots::SnapshotInput;
use super::withdrawn::Withdrawal;
use crate::error::Result;
use crate::request::plan::{EarlierInput, Selection, SourceRecords};
use crate::source::SourceFile;
use crate::table::{Content, Delivery, Snapshot, TableVersions, TakenFile, TakenWith};

impl Planner<'_> {
    /// Runs the snapshot again for each slice or scope that it was run for with other parameters, and
    /// then as it would run now. What none of those runs replaces is missing.
    pub(super) fn rebuild_snapshot(&mut self, load: LoadId, missing: &mut Reasons) -> Result<()> {
        let key = self.key_of(load);
        let current = self.current_context(load)?;
        let current_slice = self.slice_of(load, &current)?;
        let earlier: Vec<Delivery> = self.ledger.of_load(&key).cloned().collect();
        let has_scope = !self.load(load).scope.is_empty();
        let locator = self.locator(load)?;
        let input = self.snapshot_input(load)?;
        let withdrawal = self.withdrawal_of(load, &input.files, &current)?;
        let runs_now = matches!(withdrawal, Withdrawal::None);
        let mut replays = Vec::new();
        for delivery in &earlier {
            let Content::Snapshot(snapshot) = &delivery.content else {
                continue;
            };
            let is_in_current_slice = snapshot
                .slice
                .as_ref()
                .is_none_or(|slice| *slice == current_slice);
            let has_other_values = delivery.taken_with.parameters != current.parameters;
            let is_superseded = runs_now && is_in_current_slice && !(has_scope && has_other_values);
            let mut replay = None;
            if !is_superseded && snapshot.slice.is_some() {
                let context = self.context_of_replay(load, delivery)?;
                if context.parameters == delivery.taken_with.parameters {
                    replay = self
                        .input_of_snapshot(load, snapshot, &context, &locator)?
                        .map(|input| (&snapshot.slice, input, context));
                }
            }
            match replay {
                Some(replay) => replays.push(replay),
                None if is_superseded && self.has_read(snapshot, &input.files)? => {}
                // An earlier run must not replace scope values that this one holds.
                None => replays
                    .retain(|(slice, ..)| snapshot.slice.is_some() && **slice != snapshot.slice),
            }
        }
        for (_, input, context) in replays {
            self.run_snapshot(load, input, context)?;
        }
        if runs_now {
            let context = self.context_of_latest_run(load, &earlier, &input.files, current)?;
            self.guard_gone_files(load, &input.files, &context)?;
            self.run_snapshot(load, input, context)?;
        }
        for delivery in self
            .ledger
            .of_load(&key)
            .filter(|delivery| !self.ledger.is_incoming(delivery.id))
        {
            let mut why = format!(
                "its source no longer has all rows of {}",
                delivery.described()
            );
            if let Some(file) = first_lost_file(delivery, &locator)? {
                why += &format!(", because {}", locator.why_missing(file));
            }
            missing.insert(delivery.id, why);
        }
        Ok(())
    }

    /// A rebuild does not change the date of a snapshot that reads the same files again.
    fn context_of_latest_run(
        &self,
        load: LoadId,
        earlier: &[Delivery],
        files: &[SourceFile],
        current: TakenWith,
    ) -> Result<TakenWith> {
        let has_same_values = |own: &&Delivery| {
            self.changed_parameter(load, &own.taken_with, &current)
                .is_none()
        };
        if let Some(latest) = earlier.iter().rfind(has_same_values)
            && let Content::Snapshot(snapshot) = &latest.content
            && !self.is_from_stores(load)
            && self.has_read(snapshot, files)?
        {
            let now = self.context_of_replay(load, latest)?.now;
            return Ok(TakenWith { now, ..current });
        }
        Ok(current)
    }

    /// What an earlier run of the snapshot has read, if all of that is still at hand. Today's input
    /// will not do in its place, since it may have lost that period or hold another.
    fn input_of_snapshot(
        &mut self,
        load: LoadId,
        snapshot: &Snapshot,
        context: &TakenWith,
        locator: &Locator,
    ) -> Result<Option<SnapshotInput>> {
        let mut files = Vec::new();
        for taken in &snapshot.files {
            let Some(file) = locator.unchanged(taken)? else {
                return Ok(None);
            };
            files.push(file);
        }
        let selection = match self.load(load).source {
            Dataset::Source(source) if !files.is_empty() => {
                Selection::Source(source, SourceRecords::Files(files.clone()))
            }
            _ => self.snapshot_input(load)?.selection,
        };
        let has_same_rows = match &selection {
            Selection::Source(_, SourceRecords::Query(copy)) => {
                snapshot.query == Some(self.listing.fingerprint(copy)?)
            }
            _ => !self
                .sources_of_view(load)
                .into_iter()
                .any(|source| self.catalog.is_database(source)),
        };
        let (true, Some(stores)) = (has_same_rows, self.earlier_stores(load, &snapshot.stores)?)
        else {
            return Ok(None);
        };
        let Some(tables) = self.earlier_tables(load, &snapshot.tables, context)? else {
            return Ok(None);
        };
        let earlier = EarlierInput {
            tables,
            stores,
            files: files.iter().map(|file| file.name.clone()).collect(),
        };
        Ok(Some(SnapshotInput {
            selection,
            files,
            stores: snapshot.stores.clone(),
            tables: snapshot.tables.clone(),
            earlier: Some(earlier),
        }))
    }

    /// The load's stores that have changed since these versions, each with the number of entries under
    /// which its rows are as they were. `None` if some of those rows can no longer be read.
    fn earlier_stores(
        &self,
        load: LoadId,
        versions: &TableVersions,
    ) -> Result<Option<Vec<(StoreId, u64)>>> {
        let mut stores = Vec::new();

        for store in self.stores_of_input(load) {
            let table = self.catalog.table(store)?;
            let history = &table.state.history;
            let version = match table.id().and_then(|id| versions.get(id)) {
                Some(&version) => version,
                None if history.requests.is_empty() && versions.is_empty() => continue,
                None => return Ok(None),
            };
            if history.request_at(version).is_none() {
                return Ok(None);
            }
            let mut later = history
                .requests
                .iter()
                .filter(|posted| posted.version > version);
            if !later.any(|posted| posted.has_effect() || posted.restarts) {
                continue;
            }
            let entries = table.kept_state_like(version + 1)?.unwrap_or(version + 1);
            let then = table.at(entries)?;
            if then.check_files().is_err()
                || then.check_readable_as(&self.catalog.schema(store)).is_err()
            {
                return Ok(None);
            }
            stores.push((store, entries));
        }
        Ok(Some(stores))
    }
}

fn first_lost_file<'a>(run: &'a Delivery, locator: &Locator) -> Result<Option<&'a TakenFile>> {
    let Content::Snapshot(snapshot) = &run.content else {
        return Ok(None);
    };
    for file in &snapshot.files {
        if locator.unchanged(file)?.is_none() {
            return Ok(Some(file));
        }
    }
    Ok(None)
}
