//! Finds the files whose place new ones have taken under other names.
//!
//! Spark and its like overwrite a folder or a partition by deleting its files and writing new ones,
//! each with a fresh name. That looks just like a further delivery into a folder whose earlier files
//! were archived, so the source's `on_change` decides, as it does for a changed file.

use std::collections::{BTreeSet, HashMap, HashSet};

use rulefold_rules::model::OnChange;

use super::Planner;
use super::files::{Arrivals, FileLoad};
use super::placing::Folds;
use crate::error::{Error, Result};
use crate::source::split_partition;
use crate::table::{Delivery, FileOrigin};

/// Some new files, by which to find the one that may stand for a file that is gone.
#[derive(Default)]
pub(super) struct Successors<'a> {
    by_folder: HashMap<&'a str, &'a str>,
    /// Under their own names and their sizes, which a move to another partition keeps.
    by_likeness: HashMap<(&'a str, u64), &'a str>,
}

impl<'a> Successors<'a> {
    pub fn add(&mut self, name: &'a str, size: u64) {
        let (folder, own_name) = split_name(name);
        self.by_folder.entry(folder).or_insert(name);
        self.by_likeness.entry((own_name, size)).or_insert(name);
    }

    /// The name of a new file in the same folder, or else of one that may be the same file.
    pub fn of(&self, name: &str, size: u64) -> Option<&'a str> {
        let (folder, own_name) = split_name(name);
        let moved = || self.by_likeness.get(&(own_name, size));
        self.by_folder.get(folder).or_else(moved).copied()
    }
}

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
                "{} is gone and {successor} is new, so it may have been overwritten or moved. Set `on_change` on the \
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

    /// In their order, each with the name of a new file that stands for it.
    fn overwritten(&self, files: FileLoad, arrivals: &Arrivals) -> Result<Vec<(Delivery, String)>> {
        if arrivals.new.is_empty() {
            return Ok(Vec::new());
        }
        let workspace = self.catalog.workspace;
        let pattern = workspace.pattern(files.source, self.catalog.parameters())?;
        let is_folder = match pattern {
            Some(path) => !path.contains('*') && workspace.sources.finder.is_folder(&path)?,
            None => false,
        };
        let mut successors = Successors::default();
        for file in &arrivals.new {
            if is_folder || is_written_in_parts(&file.name) {
                successors.add(&file.name, file.stamp.size);
            }
        }
        let changed = arrivals.changed.iter().map(|(file, _)| file);
        let listed = arrivals.taken.values().chain(changed);
        let listed: HashSet<&str> = listed.map(|file| file.name.as_str()).collect();
        let mut overwritten = Vec::new();
        for delivery in self.ledger.of_load(&self.key_of(files.load)) {
            if let Some(file) = delivery.file()
                && matches!(file.origin, FileOrigin::Path | FileOrigin::Named)
                && file.records > 0
                && !listed.contains(file.name.as_str())
                && let Some(successor) = successors.of(&file.name, file.size)
                && self.listing.file_at(&file.name)?.is_none()
            {
                overwritten.push((delivery.clone(), successor.into()));
            }
        }
        Ok(overwritten)
    }
}

/// The folder, and the name within it.
fn split_name(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

/// Whether a file that a glob has found is Parquet in a partition, or is named as Spark names its parts.
fn is_written_in_parts(name: &str) -> bool {
    let (folder, own_name) = split_name(name);
    let is_in_partition = split_partition(split_name(folder).1).is_some();
    // As in `part-00000-<UUID>-c000.snappy.parquet`.
    let is_part = own_name.starts_with("part-") && own_name.matches('-').count() >= 6;
    own_name.to_lowercase().ends_with(".parquet") && (is_in_partition || is_part)
}
