//! Tells whether a load reads the extract of an earlier run again, or a new one. A `delete` hides its keys
//! in the first, and not in the second.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{Dataset, LoadId};

use super::Planner;
use super::names::unpacked_name;
use super::standing::is_same_file;
use crate::error::Result;
use crate::source::SourceFile;
use crate::table::{
    Content, Delivery, DeltaPositions, Snapshot, StoreVersion, TableVersions, TakenFile,
};

impl Planner<'_> {
    /// Whether this earlier run has read the same extract: these files, the rows of a database with this
    /// fingerprint, or all that gives a view its rows. What is only joined gives other values, but no
    /// new extract.
    /// Format 1 did not keep enough to tell, so there a `delete` goes on hiding its rows.
    pub(super) fn reads_the_same(
        &self,
        load: LoadId,
        earlier: Option<&Delivery>,
        files: &[SourceFile],
        query: &Option<String>,
    ) -> Result<bool> {
        match earlier.map(|earlier| &earlier.content) {
            Some(Content::Snapshot(snapshot))
                if snapshot.slice.is_none() && snapshot.files.is_empty() =>
            {
                Ok(true)
            }
            Some(Content::Snapshot(snapshot)) => Ok(snapshot.query == *query
                && (self.has_read(snapshot, files)?
                    || self.streams_known_files(load, &snapshot.files)?)
                && !self.streams_other_rows(load, &snapshot.stores, &snapshot.tables)?),
            _ => Ok(false),
        }
    }

    /// Whether all files whose records become the view's own rows are among these, under any names.
    pub(super) fn streams_known_files(&self, load: LoadId, files: &[TakenFile]) -> Result<bool> {
        let dataset @ Dataset::View(_) = self.load(load).source else {
            return Ok(false);
        };
        let fingerprints: BTreeSet<&String> = files.iter().map(|it| &it.fingerprint).collect();
        let taken = files.iter().map(|it| (unpacked_name(&it.name), it));
        let taken: BTreeMap<&str, &TakenFile> = taken.collect();
        for source in &self.definition.streamed_sources(dataset) & &self.sources_of_view(load) {
            if self.catalog.is_database(source) {
                return Ok(false);
            }
            for file in self.listing.files(source)? {
                match taken.get(unpacked_name(&file.name)) {
                    Some(taken) if is_same_file(&file, taken, self.listing)? => {}
                    None if fingerprints.contains(&self.listing.fingerprint(&file)?) => {}
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    /// Whether a store or a Delta table whose rows become the view's own has changed since these versions.
    pub(super) fn streams_other_rows(
        &self,
        load: LoadId,
        stores: &TableVersions,
        tables: &DeltaPositions,
    ) -> Result<bool> {
        let dataset = self.load(load).source;
        let Dataset::View(view) = dataset else {
            return Ok(false);
        };
        for &store in &self.definition.view(view).needs.streamed {
            let now = StoreVersion::of(&*self.catalog.table(store)?);
            if now.is_some_and(|now| stores.get(&now.table).is_some_and(|&was| was < now.version)) {
                return Ok(true);
            }
        }
        for source in
            &self.definition.streamed_sources(dataset) & &self.catalog.delta_tables_of(load)
        {
            let name = self.definition.model.sources[source].name.key();
            if let Some(position) = tables.get(&name)
                && !matches!(self.changes_since(source, position)?, Ok(None))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the rows of a database become the view's own. Each read of it may then be a new extract.
    pub(super) fn streams_database(&self, load: LoadId) -> bool {
        let streamed = self.definition.streamed_sources(self.load(load).source);
        let mut sources = self.sources_of_view(load).into_iter();
        sources.any(|source| streamed.contains(&source) && self.catalog.is_database(source))
    }

    /// Whether a run has read these very files.
    pub(super) fn has_read(&self, snapshot: &Snapshot, files: &[SourceFile]) -> Result<bool> {
        self.are_same_files(&snapshot.files, files)
    }

    pub(super) fn are_same_files(&self, taken: &[TakenFile], files: &[SourceFile]) -> Result<bool> {
        if taken.len() != files.len() {
            return Ok(false);
        }
        for (file, taken) in files.iter().zip(taken) {
            if !is_same_file(file, taken, self.listing)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
