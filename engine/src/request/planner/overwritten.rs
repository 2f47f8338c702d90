//! Finds the Parquet files whose place others have taken under other names.
//!
//! Spark and its like overwrite a folder or a partition by deleting its files and writing new ones,
//! each with a random name or a number. That looks just like a further delivery into a folder whose
//! earlier files were archived, so the source's `on_change` decides, as it does for a changed file.
//! A run may come between the writing and the deleting, so the files that stay need not be new.

use std::collections::{BTreeSet, HashMap, HashSet};

use rulefold_rules::model::{Format, Mode, OnChange};

use super::Planner;
use super::files::{Arrivals, FileLoad};
use super::names::name_key;
use super::part_names::{Numbered, is_random};
use super::placing::Folds;
use super::standing::has_same_time;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::table::{Content, Delivery, DeliveryId, FileOrigin, TakenFile};

/// The files of one folder that may have taken the place of one that is gone from it.
#[derive(Default)]
pub(super) struct Successors<'a> {
    /// One which shows that an engine has written the folder anew.
    of_any: Option<&'a SourceFile>,
    /// One with a UUID in its name.
    random: Option<&'a SourceFile>,
    /// The part with the lowest numbers, under each stem.
    lowest: HashMap<&'a str, (Vec<u64>, &'a SourceFile)>,
}

impl<'a> Successors<'a> {
    pub fn add(&mut self, file: &'a SourceFile, is_new: bool) {
        let (_, own_name) = split_name(&file.name);
        if is_random(own_name) {
            self.random = Some(file);
            if is_new {
                self.of_any = Some(file);
            }
        } else if let Some(part) = Numbered::of(own_name).filter(Numbered::is_part) {
            let known = self.lowest.get(part.stem);
            if known.is_none_or(|(numbers, _)| part.numbers < *numbers) {
                self.lowest.insert(part.stem, (part.numbers, file));
            }
        }
    }

    /// A file that stands for the one of this name within the folder.
    pub fn of(&self, own_name: &str) -> Option<&'a SourceFile> {
        if is_random(own_name) {
            return self.of_any.or(self.random);
        }
        self.of_any.or_else(|| {
            let gone = Numbered::of(own_name)?;
            let (numbers, file) = self.lowest.get(gone.stem)?;
            (numbers.len() == gone.numbers.len() && *numbers < gone.numbers).then_some(*file)
        })
    }
}

impl Planner<'_> {
    /// Takes the deliveries off the list that the new files overwrite. Gives the first of their places.
    pub(super) fn drop_overwritten(
        &mut self,
        files: FileLoad,
        arrivals: &mut Arrivals,
        folds: &mut Folds,
    ) -> Result<Option<usize>> {
        let source = &self.definition.model.sources[files.source];
        self.doubt_renames(files, arrivals);
        // A rebuild has its own refusal for files that are gone.
        let is_unsure = self.on_change(files).is_none();
        if !is_unsure && source.on_change != Some(OnChange::Replace) {
            return Ok(None);
        }
        let overwritten = self.overwritten(files, arrivals)?;
        let Some((first, successor)) = overwritten.first() else {
            return Ok(None);
        };
        if is_unsure {
            return Err(Error::failed(format!(
                "{} is gone and {successor} is there, so it may have been overwritten or moved. Set `on_change` on the \
                 source `{}`: \"replace\" if a partition's new files take the place of those that are gone from it, \
                 or \"add\" if `{}` is to keep both",
                first.described(),
                source.name,
                self.table.name
            )));
        }
        let place = self.ledger.place_of(first.id)?;
        let mut gone = BTreeSet::new();
        for (delivery, successor) in &overwritten {
            let repairs: Vec<Delivery> = self.ledger.repairs_of(delivery.id).cloned().collect();
            self.check_repairs_can_go(&delivery.described(), &repairs)?;
            gone.extend(repairs.iter().chain([delivery]).map(|own| own.id));
            if let Some(fold) = delivery.fold {
                folds.entry(fold).or_insert_with(|| successor.clone());
            }
        }
        self.ledger.remove(&gone);
        self.stack_of(files.load)?
            .retain_deliveries(|id| id.is_none_or(|id| !gone.contains(&id)))?;
        Ok(Some(place))
    }

    /// A part with the bytes and the time of one that is gone, but another UUID, has not been renamed
    /// but written anew. Only under `on_change = "replace"` does that come to the same.
    fn doubt_renames(&mut self, files: FileLoad, arrivals: &mut Arrivals) {
        let source = &self.definition.model.sources[files.source];
        if !self.ledger.has_renames
            || self.on_change(files) == Some(OnChange::Replace)
            || files.is_rebuild
            || self.load(files.load).mode == Mode::Full
        {
            return;
        }
        let mut rewritten: HashMap<DeliveryId, TakenFile> = HashMap::new();
        for stored in self.history.deliveries.iter().filter(|it| !it.is_withdrawn) {
            let (Some(taken), Some(file)) = (stored.file(), arrivals.taken.get(&stored.id)) else {
                continue;
            };
            let (_, was) = split_name(&taken.name);
            let (_, now) = split_name(&file.name);
            let is_parquet = matches!(file.format(source.format), Ok(Format::Parquet));
            if was != now && is_parquet && is_random(was) && is_random(now) {
                rewritten.insert(stored.id, taken.clone());
            }
        }
        if rewritten.is_empty() {
            return;
        }
        for delivery in &mut self.ledger.deliveries {
            if let Some(taken) = rewritten.remove(&delivery.id) {
                delivery.content = Content::File(taken);
                arrivals.new.extend(arrivals.taken.remove(&delivery.id));
            }
        }
        arrivals.new.sort_by_cached_key(|file| name_key(&file.name));
    }

    /// The load's files that have rows in the store, and that the source no longer lists.
    fn unlisted(&self, files: FileLoad, arrivals: &Arrivals) -> Vec<(&Delivery, &TakenFile)> {
        let key = self.key_of(files.load);
        let changed = arrivals.changed.iter().map(|(file, _)| file);
        let listed = arrivals.taken.values().chain(changed);
        let listed: HashSet<&str> = listed.map(|file| file.name.as_str()).collect();
        let mut unlisted = Vec::new();
        for delivery in &self.ledger.deliveries {
            if let Some(taken) = delivery.file()
                && delivery.is_of(&key)
                && !delivery.is_withdrawn
                && matches!(taken.origin, FileOrigin::Path | FileOrigin::Named)
                && taken.records > 0
                && !listed.contains(taken.name.as_str())
            {
                unlisted.push((delivery, taken));
            }
        }
        unlisted
    }

    /// Under each folder.
    fn successors<'f>(
        &self,
        files: FileLoad,
        arrivals: &'f Arrivals,
    ) -> HashMap<&'f str, Successors<'f>> {
        let declared = self.definition.model.sources[files.source].format;
        let is_parquet = |file: &SourceFile| matches!(file.format(declared), Ok(Format::Parquet));
        // Withdrawing an overwrite brings back the files that are gone, and they must stay.
        let withdrawn = self.ledger.deliveries.iter().filter(|it| it.is_withdrawn);
        let withdrawn: HashSet<DeliveryId> = withdrawn.map(|delivery| delivery.id).collect();
        let standing = arrivals
            .taken
            .iter()
            .filter(|(id, _)| !withdrawn.contains(*id));
        let mut by_folder: HashMap<&str, Successors> = HashMap::new();
        let new = arrivals.new.iter().map(|file| (file, true));
        for (file, is_new) in standing.map(|(_, file)| (file, false)).chain(new) {
            if is_parquet(file) {
                let (folder, _) = split_name(&file.name);
                by_folder.entry(folder).or_default().add(file, is_new);
            }
        }
        for (file, id) in arrivals.changed.iter().filter(|(file, _)| is_parquet(file)) {
            let (folder, own_name) = split_name(&file.name);
            let successors = by_folder.entry(folder).or_default();
            successors.add(file, false);
            let is_first = Numbered::of(own_name).is_some_and(|name| name.is_first_part());
            if is_first && !arrivals.repeated.contains(id) {
                successors.of_any = Some(file);
            }
        }
        by_folder
    }

    /// In their order, each with the name of a file that stands for it.
    fn overwritten(&self, files: FileLoad, arrivals: &Arrivals) -> Result<Vec<(Delivery, String)>> {
        let unlisted = self.unlisted(files, arrivals);
        if unlisted.is_empty() {
            return Ok(Vec::new());
        }
        let by_folder = self.successors(files, arrivals);
        let mut by_likeness: HashMap<(&str, u64), Vec<&SourceFile>> = HashMap::new();
        for file in arrivals.new.iter().filter(|it| !it.partitions.is_empty()) {
            let likeness = (split_name(&file.name).1, file.stamp.size);
            by_likeness.entry(likeness).or_default().push(file);
        }
        let mut overwritten = Vec::new();
        for (delivery, taken) in unlisted {
            let (folder, own_name) = split_name(&taken.name);
            let mut successor = by_folder.get(folder).and_then(|it| it.of(own_name));
            for &file in by_likeness
                .get(&(own_name, taken.size))
                .into_iter()
                .flatten()
            {
                if successor.is_none() && self.is_moved(file, taken)? {
                    successor = Some(file);
                }
            }
            if let Some(successor) = successor
                && self.listing.file_at(&taken.name)?.is_none()
            {
                overwritten.push((delivery.clone(), successor.name.clone()));
            }
        }
        Ok(overwritten)
    }

    /// Whether a file is one that was taken from another partition. An object gets a new time when
    /// it is moved, so its bytes alone must tell. They also do where its name has a UUID.
    pub(super) fn is_moved(&self, file: &SourceFile, taken: &TakenFile) -> Result<bool> {
        let (_, own_name) = split_name(&file.name);
        if file.object.is_none() && !has_same_time(file, taken) && !is_random(own_name) {
            return Ok(false);
        }
        let in_old_place = SourceFile {
            name: taken.name.clone(),
            ..file.clone()
        };
        Ok(self.listing.fingerprint(&in_old_place)? == taken.fingerprint)
    }
}

/// The folder, and the name within it.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}
