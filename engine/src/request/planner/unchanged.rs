//! Tells when a snapshot or a full load from files has nothing new, and describes the inputs of an
//! enrichment for the same purpose.
//!
//! Such a job makes its contributions from its inputs alone, and a second run puts them where the
//! first has. So it would change nothing while its inputs are those of its last run, and nothing has
//! touched what that run has left. Other loads' deliveries have no bearing on either.
//!
//! Where the inputs cannot be described, the job runs: a database is only known by reading it.

use std::collections::HashSet;

use rayon::prelude::*;
use rulefold_rules::model::{Dataset, FileOrder, LoadId, Mode, SourceId, StoreId};
use rulefold_rules::program::Given;
use rulefold_rules::view::Needs;

use super::Planner;
use super::files::FileLoad;
use super::standing::is_settled;
use crate::dataset::Catalog;
use crate::error::Result;
use crate::request::plan::{Listed, Remembered};
use crate::source::SourceFile;
use crate::table::{Inputs, LoadRead, StoreVersion};
use crate::text::{digest, json};

/// A job's inputs as they are now.
pub(super) struct Reading {
    /// Its `contents` are not known yet.
    pub inputs: Inputs,
    files: Vec<SourceFile>,
    /// The sources that are listed again while the request runs.
    pub listed: Vec<Listed>,
}

/// The files of one source.
pub(super) struct SourceFiles {
    pub source: SourceId,
    pub files: Vec<SourceFile>,
    /// Whether the plan hands these very files to the executor.
    pub are_in_plan: bool,
}

impl Planner<'_> {
    /// `None` unless the load reads all of its files in each run, and its inputs can be described.
    pub(super) fn reading_of_load(&self, id: LoadId) -> Result<Option<Reading>> {
        let load = self.load(id);
        let job = self.catalog.workspace.job_named(&self.key_of(id))?;
        let needs = &self.definition.dependencies.needs[job];
        let is_direct = matches!(load.source, Dataset::Source(_));
        if (is_direct && load.mode == Mode::Delta)
            || self.is_from_stores(id)
            || !self.can_describe(needs)
        {
            return Ok(None);
        }
        let mut sources = Vec::new();
        for &source in needs.sources.difference(&self.catalog.delta_tables_of(id)) {
            let files = if is_direct && load.mode == Mode::Snapshot {
                self.files_of_snapshot(id, source)?
            } else {
                self.listing.files(source)?
            };
            sources.push(SourceFiles {
                source,
                files,
                are_in_plan: is_direct,
            });
        }
        let slice = self.slice_of(id, &self.current_context(id)?)?;
        let stores: Vec<StoreId> = needs.stores().collect();
        self.reading(self.catalog, needs, &stores, sources, &json(&slice)?)
    }

    /// Whether a job that reads this gives the same results for the same files, stores, parameters and date.
    pub(super) fn can_describe(&self, needs: &Needs) -> bool {
        self.catalog.workspace.digest.is_some()
            && !needs.givens.contains(&Given::Now)
            && !needs.givens.contains(&Given::Request)
            && !needs
                .sources
                .iter()
                .any(|&source| self.catalog.is_database(source))
    }

    /// `None` if a source has no file, of which each run must warn, or a DataFrame, which is an order to load it.
    pub(super) fn reading(
        &self,
        catalog: &Catalog,
        needs: &Needs,
        stores: &[StoreId],
        sources: Vec<SourceFiles>,
        slice: &str,
    ) -> Result<Option<Reading>> {
        let context = catalog.taken_with(&needs.givens)?;
        let mut day = None;
        if needs.givens.contains(&Given::Today) {
            day = Some(catalog.model().time_zone.day_of(catalog.now));
        }
        let mut versions = Vec::new();
        for &store in stores {
            versions.push(StoreVersion::of(&*catalog.table(store)?));
        }
        let mut described = Vec::new();
        for &source in &needs.sources {
            if let Some(table) = catalog.delta_table(source)? {
                described.push(table.identity()?);
            }
        }
        let mut listed = Vec::new();
        let mut files = Vec::new();
        for own in sources {
            if own.files.is_empty() || own.files.iter().any(SourceFile::is_frame) {
                return Ok(None);
            }
            described.push(self.described_files(&own)?);
            if !own.are_in_plan {
                listed.push(Listed::of(own.source, context.clone(), &own.files));
            }
            files.extend(own.files);
        }
        let project = &catalog.workspace.digest;
        let all = json(&(
            project,
            &context.parameters,
            slice,
            day,
            versions,
            described,
        ))?;
        let mut stamps = None;
        if files.iter().all(is_settled) {
            let all: Vec<_> = files.iter().map(|file| file.stamp).collect();
            stamps = Some(digest(json(&all)?.as_bytes()));
        }
        let inputs = Inputs {
            digest: digest(all.as_bytes()),
            stamps,
            contents: None,
        };
        Ok(Some(Reading {
            inputs,
            files,
            listed,
        }))
    }

    fn described_files(&self, own: &SourceFiles) -> Result<String> {
        let source = &self.definition.model.sources[own.source];
        let has_times = !own.are_in_plan && source.file_order == Some(FileOrder::Arrival);
        let described = |file: &SourceFile| {
            let time = has_times.then_some(file.stamp.modified);
            (file.name.clone(), file.stamp.size, time)
        };
        let files: Vec<_> = own.files.iter().map(described).collect();
        let is_named = self.catalog.workspace.sources.is_overridden(source);
        json(&(files, is_named))
    }

    /// Whether the inputs are these. The files are read only if their time stamps do not tell.
    pub(super) fn has_inputs(&self, reading: &Reading, earlier: &Inputs) -> Result<bool> {
        if reading.inputs.digest != earlier.digest {
            return Ok(false);
        }
        if earlier.stamps.is_some() && reading.inputs.stamps == earlier.stamps {
            return Ok(true);
        }
        match &earlier.contents {
            Some(contents) => Ok(*contents == self.contents_of(reading)?),
            None => Ok(false),
        }
    }

    pub(super) fn contents_of(&self, reading: &Reading) -> Result<String> {
        let files = reading.files.par_iter();
        let fingerprints: Vec<String> = files
            .map(|file| self.listing.fingerprint(file))
            .collect::<Result<_>>()?;
        Inputs::contents_of(&fingerprints)
    }

    /// Whether a run of the load would only make again what it has made. `--force` runs it all the same.
    pub(super) fn has_nothing_new(&self, load: LoadId, reading: &Reading) -> Result<bool> {
        let Some(state) = self.state_of(load) else {
            return Ok(false);
        };
        let Some(last) = &state.last_read else {
            return Ok(false);
        };
        let deliveries = &self.history.deliveries;
        Ok(!self.options.choices.force
            && last.outcome == LoadRead::outcome_of(&self.key_of(load), state, deliveries)?
            && self.has_inputs(reading, &last.inputs)?)
    }

    /// Keeps the new stamps of files whose bytes have proved the same, so that they are hashed only once.
    pub(super) fn note_new_stamps(&mut self, load: LoadId, reading: &Reading) {
        let Some(mut state) = self.state_of(load).cloned() else {
            return;
        };
        if let Some(last) = &mut state.last_read
            && let (Some(earlier), Some(now)) = (&mut last.inputs.stamps, &reading.inputs.stamps)
            && earlier != now
        {
            earlier.clone_from(now);
            self.draft.loads.insert(self.key_of(load), Some(state));
            self.ledger.has_renames = true;
        }
    }

    /// A file of a full load that has only got a new time must be known by that, if it is renamed later.
    pub(super) fn note_new_times(&mut self, load: LoadId, reading: &Reading) -> Result<()> {
        let (Dataset::Source(source), Mode::Full) = (self.load(load).source, self.load(load).mode)
        else {
            return Ok(());
        };
        let key = self.key_of(load);
        let mut known = HashSet::new();
        for delivery in self.history.deliveries.iter().filter(|own| own.is_of(&key)) {
            known.extend(
                delivery
                    .file()
                    .map(|file| (file.name.as_str(), file.modified)),
            );
        }
        let is_known =
            |file: &SourceFile| known.contains(&(file.name.as_str(), Some(file.stamp.modified)));
        if !reading.files.iter().all(is_known) {
            self.arrivals(FileLoad {
                load,
                source,
                is_rebuild: false,
            })?;
            self.ledger.has_renames |= self.ledger.deliveries != self.history.deliveries;
        }
        Ok(())
    }

    /// Has the request remember these inputs, if it reads them.
    pub(super) fn remember_reading(&mut self, load: LoadId, reading: Reading) -> Result<()> {
        if !self.draft.parts.iter().any(|part| part.load == load) {
            return Ok(());
        }
        // A correction may keep an earlier date or parameters, and the next run then takes its file again.
        let current = self.current_context(load)?;
        let mut parts = self.draft.parts.iter();
        if !parts.all(|part| self.gives_same_results(load, &part.taken_with, &current)) {
            return Ok(());
        }
        self.draft.remembered = Some(Remembered {
            load: self.key_of(load),
            inputs: reading.inputs,
            files: reading.files.into_iter().map(|file| file.name).collect(),
        });
        self.draft.listed.extend(reading.listed);
        Ok(())
    }
}
