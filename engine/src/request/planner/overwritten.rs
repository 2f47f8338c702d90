//! Finds the Parquet files whose place others have taken under other names.
//!
//! Spark and its like overwrite a folder or a partition by deleting its files and writing new ones,
//! each with a random name. That looks just like a further delivery into a folder whose earlier files
//! were archived, so the source's `on_change` decides, as it does for a changed file. Files that
//! somebody has named, as by their day, are never taken for that.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use rulefold_rules::model::{Format, OnChange};

use super::Planner;
use super::files::{Arrivals, FileLoad};
use super::placing::Folds;
use super::standing::has_same_time;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::table::{Delivery, FileOrigin, TakenFile};

/// Finds the UUID in a name such as `part-00000-<UUID>-c000.snappy.parquet`.
static RANDOM_NAME: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}").ok());

/// Other writers number their parts, and start again with a name such as `data_0.parquet`. If they
/// write fewer parts than before, the last ones are gone.
static FIRST_PART: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^(part[-.]|data_)?0+(_0+)?(\.|$)").ok());

impl Planner<'_> {
    /// Takes the deliveries off the list that the new files overwrite. Gives the first of their places.
    pub(super) fn drop_overwritten(
        &mut self,
        files: FileLoad,
        arrivals: &Arrivals,
        folds: &mut Folds,
    ) -> Result<Option<usize>> {
        let source = &self.definition.model.sources[files.source];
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
                "{} is gone and {successor} has been written, so it may have been overwritten or moved. Set `on_change` on the \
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

    /// In their order, each with the name of a file that stands for it.
    fn overwritten(&self, files: FileLoad, arrivals: &Arrivals) -> Result<Vec<(Delivery, String)>> {
        let declared = self.definition.model.sources[files.source].format;
        let is_named = |file: &&SourceFile, pattern: &Option<Regex>| {
            let (_, own_name) = split_name(&file.name);
            pattern.as_ref().is_some_and(|it| it.is_match(own_name))
                && matches!(file.format(declared), Ok(Format::Parquet))
        };
        let changed = arrivals.changed.iter().map(|(file, _)| file);
        let rewritten = arrivals
            .changed
            .iter()
            .filter(|(_, id)| !arrivals.repeated.contains(id));
        let first_parts = rewritten
            .map(|(file, _)| file)
            .filter(|file| is_named(file, &FIRST_PART));
        let random = arrivals
            .new
            .iter()
            .filter(|file| is_named(file, &RANDOM_NAME));
        let by_folder: HashMap<&str, &SourceFile> = (random.chain(first_parts))
            .map(|file| (split_name(&file.name).0, file))
            .collect();
        let mut by_likeness: HashMap<(&str, u64), Vec<&SourceFile>> = HashMap::new();
        for file in arrivals.new.iter().filter(|it| !it.partitions.is_empty()) {
            let likeness = (split_name(&file.name).1, file.stamp.size);
            by_likeness.entry(likeness).or_default().push(file);
        }
        if by_folder.is_empty() && by_likeness.is_empty() {
            return Ok(Vec::new());
        }

        let listed = arrivals.taken.values().chain(changed);
        let listed: HashSet<&str> = listed.map(|file| file.name.as_str()).collect();
        let mut overwritten = Vec::new();
        for delivery in self.ledger.of_load(&self.key_of(files.load)) {
            let Some(taken) = delivery.file().filter(|taken| {
                matches!(taken.origin, FileOrigin::Path | FileOrigin::Named)
                    && taken.records > 0
                    && !listed.contains(taken.name.as_str())
            }) else {
                continue;
            };
            let (folder, own_name) = split_name(&taken.name);
            let mut successor = by_folder.get(folder).copied();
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
    /// it is moved, so its bytes alone must tell.
    fn is_moved(&self, file: &SourceFile, taken: &TakenFile) -> Result<bool> {
        if file.object.is_none() && !has_same_time(file, taken) {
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
