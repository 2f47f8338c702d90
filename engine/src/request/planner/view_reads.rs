//! Tells whether a full load from a view over files replaces its last read, or keeps it underneath.

use std::collections::{HashMap, HashSet};

use rulefold_rules::model::{Format, LoadId, OnChange};

use super::Planner;
use super::names::unpacked_name;
use super::overwritten::{Successors, split_name};
use super::standing::{has_same_time, is_same_file};
use crate::error::Result;
use crate::source::{SourceFile, first_of_twins};
use crate::table::{Content, Delivery, TableVersions, TakenFile, TakenWith};

impl Planner<'_> {
    /// A full load follows its view over sources only while those have all that it has read. Otherwise
    /// rows may have left the view just because a file was archived, so its last read stays.
    pub(super) fn set_earlier_read_aside(
        &mut self,
        load: LoadId,
        context: &TakenWith,
    ) -> Result<()> {
        let key = self.key_of(load);
        let Some(last) = self.ledger.of_load(&key).next_back() else {
            return Ok(());
        };
        let Content::View { files, tables } = &last.content else {
            return Ok(());
        };
        let id = last.id;
        let stays = !self.gives_same_results(load, &last.taken_with, context)
            || !self.view_still_has(load, files)?;
        let has_older = self
            .ledger
            .of_load(&key)
            .any(|own| own.content == Content::Accumulated);
        let has_kept = has_older && self.state_of(load).is_some_and(|it| it.may_keep_deleted);
        let sources = self.catalog.delta_tables_of(load);
        let may_keep_deleted = has_kept
            || ((stays || has_older) && self.may_have_lost_rows(&sources, tables.clone())?);
        self.state_mut(load).may_keep_deleted = may_keep_deleted;
        if stays {
            self.ledger.get_mut(id)?.content = Content::Accumulated;
        }
        Ok(())
    }

    /// The place of the last `delete` since this read, if the view now has a new extract. That is a later
    /// delivery, which a `delete` does not hide.
    pub(super) fn deletion_passed_by_extract(
        &self,
        load: LoadId,
        last: &Delivery,
    ) -> Result<Option<usize>> {
        let own_place = self.ledger.place_of(last.id)?;
        let deletion = self
            .ledger
            .place_of_last_deletion()
            .filter(|&place| place > own_place);
        let (Some(passed), Content::View { files, tables }) = (deletion, &last.content) else {
            return Ok(None);
        };
        // The rows that it had before must not overtake those of another load.
        let between = &self.ledger.deliveries[own_place + 1..passed];
        if between
            .iter()
            .any(|other| other.deletion().is_none() && !other.is_withdrawn)
        {
            return Ok(None);
        }
        let is_new = !self.streams_known_files(load, files)?
            || self.streams_other_rows(load, &TableVersions::new(), tables)?;
        if is_new { Ok(deletion) } else { Ok(None) }
    }

    /// Whether the load's view reads all these files still, under any names, or their corrections. A
    /// database does not tell what it has lost, and neither does a view over stores.
    fn view_still_has(&self, load: LoadId, taken: &[TakenFile]) -> Result<bool> {
        let by_name: HashMap<&str, &TakenFile> = taken
            .iter()
            .map(|file| (unpacked_name(&file.name), file))
            .collect();
        let mut gone = by_name.clone();

        let mut new = Vec::new();
        let mut replacing = Vec::new();
        for id in self.sources_of_view(load) {
            if self.catalog.is_database(id) {
                return Ok(false);
            }
            let source = &self.definition.model.sources[id];
            let replaces = source.on_change == Some(OnChange::Replace);
            for file in first_of_twins(&self.listing.files(id)?) {
                let known = by_name.get_key_value(unpacked_name(&file.name));
                if replaces && matches!(file.format(source.format), Ok(Format::Parquet)) {
                    replacing.push((file.clone(), known.is_none()));
                }
                let Some((&name, earlier)) = known else {
                    new.push(file);
                    continue;
                };
                gone.remove(name);
                if !replaces && !is_same_file(&file, earlier, self.listing)? {
                    return Ok(false);
                }
            }
        }
        if self.is_from_stores(load) || self.keeps_rows_of_stores(load) {
            return Ok(false);
        }
        let gone = self.not_overwritten(gone.into_values().collect(), &replacing)?;
        self.are_renamed(load, &gone, &new)
    }

    /// Those of the gone files whose place none of these Parquet files has taken. Each comes with
    /// whether its name is new.
    fn not_overwritten<'t>(
        &self,
        gone: Vec<&'t TakenFile>,
        replacing: &[(SourceFile, bool)],
    ) -> Result<Vec<&'t TakenFile>> {
        let mut by_folder: HashMap<&str, Successors> = HashMap::new();
        let mut by_likeness: HashMap<(&str, u64), Vec<&SourceFile>> = HashMap::new();
        for (file, is_new) in replacing {
            let (folder, own_name) = split_name(&file.name);
            by_folder.entry(folder).or_default().add(file, *is_new);
            if *is_new && !file.partitions.is_empty() {
                let likeness = (own_name, file.stamp.size);
                by_likeness.entry(likeness).or_default().push(file);
            }
        }
        let mut left = Vec::new();
        for taken in gone {
            let (folder, own_name) = split_name(&taken.name);
            let successor = by_folder.get(folder).and_then(|it| it.of(own_name));
            let mut has_successor = successor.is_some();
            for file in by_likeness
                .get(&(own_name, taken.size))
                .into_iter()
                .flatten()
            {
                has_successor = has_successor || self.is_moved(file, taken)?;
            }
            if !has_successor || self.listing.file_at(&taken.name)?.is_some() {
                left.push(taken);
            }
        }
        Ok(left)
    }

    /// Whether each gone file is one of the new ones. Where names are values, the same bytes may be
    /// another day's, so the time must be the same too.
    fn are_renamed(&self, load: LoadId, gone: &[&TakenFile], new: &[SourceFile]) -> Result<bool> {
        if gone.is_empty() || gone.len() > new.len() {
            return Ok(gone.is_empty());
        }
        let is_packed = |name: &str| unpacked_name(name) != name;
        let has_packed = gone.iter().any(|taken| is_packed(&taken.name));
        let sizes: HashSet<u64> = gone.iter().map(|taken| taken.size).collect();
        let mut alike: HashMap<String, Vec<&SourceFile>> = HashMap::new();
        for file in new {
            if has_packed || is_packed(&file.name) || sizes.contains(&file.stamp.size) {
                let fingerprint = self.listing.fingerprint(file)?;
                alike.entry(fingerprint).or_default().push(file);
            }
        }
        let needs_time = self.reads_file_names(load);
        for taken in gone {
            let files = alike.entry(taken.fingerprint.clone()).or_default();
            let is_it = |file: &&SourceFile| !needs_time || has_same_time(file, taken);
            let Some(place) = files.iter().position(is_it) else {
                return Ok(false);
            };
            files.swap_remove(place);
        }
        Ok(true)
    }
}
