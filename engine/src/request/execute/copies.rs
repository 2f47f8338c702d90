//! Finds files with the same bytes as another, which a target that sums or appends would count
//! twice. A file's fingerprint is taken while it is read, so this comes after reading.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rulefold_rules::model::ViewId;

use super::Running;
use crate::dataset::{Catalog, MissingFiles, OpenDataset};
use crate::error::{Error, Result};
use crate::report::Message;
use crate::request::plan::{Action, CopyPolicy, Part};
use crate::table::{Delivery, DeliveryId, TakenFile};

impl Running<'_> {
    /// Applies the part's policy to the files that it has just read.
    pub(super) fn check_copies(&mut self, part: &Part) -> Result<()> {
        let own: BTreeSet<DeliveryId> =
            part.deliveries.iter().map(|delivery| delivery.id).collect();
        let read = self
            .deliveries
            .iter()
            .filter(|delivery| own.contains(&delivery.id));
        match part.copies {
            CopyPolicy::Ignore => Ok(()),
            CopyPolicy::Warn => {
                self.record
                    .messages
                    .extend(warn_of_copies(read.flat_map(files_with_records)));
                Ok(())
            }
            CopyPolicy::Refuse if part.action == Action::Replace => {
                self.refuse_further_copies(part, read.flat_map(files_with_records).collect())
            }
            CopyPolicy::Refuse => {
                let first_new = self.table.state.history.next_delivery();
                self.refuse_copies(
                    part,
                    read.filter(|delivery| delivery.id >= first_new).collect(),
                )
            }
        }
    }

    /// The same for each source whose records a view or its target adds up. The catalog has pinned
    /// the files that the part has read.
    pub(super) fn check_copies_in_view(
        &mut self,
        part: &Part,
        view: ViewId,
        catalog: &Catalog,
    ) -> Result<()> {
        let id = part.delivery_of(0).id;
        let run = self.deliveries.iter().rfind(|own| own.id == id);
        let Some(run) = run.filter(|run| !run.files().is_empty()) else {
            return Ok(());
        };
        let by_name: HashMap<&String, &TakenFile> =
            run.files().iter().map(|file| (&file.name, file)).collect();
        let workspace = catalog.workspace;
        let is_summed = catalog.model().stores[self.plan.target].accumulates();
        for source in workspace.definition.sources_added_up(view, is_summed) {
            if workspace
                .sources
                .database(&catalog.model().sources[source])
                .is_some()
            {
                continue;
            }
            let mut alike: BTreeMap<&String, Vec<&TakenFile>> = BTreeMap::new();
            for file in catalog.files(source)? {
                if let Some(&taken) = by_name.get(&file.name) {
                    alike.entry(&taken.fingerprint).or_default().push(taken);
                }
            }
            alike.retain(|fingerprint, files| !fingerprint.is_empty() && files.len() > 1);
            let mut copies = Vec::new();
            for files in alike.into_values() {
                let only_one = catalog.with_only_files([files[0].name.clone()].into());
                if OpenDataset::source(&only_one, source, &[], MissingFiles::Fail)?.has_records()? {
                    copies.extend(files);
                }
            }
            match part.copies {
                CopyPolicy::Ignore => {}
                CopyPolicy::Warn => self
                    .record
                    .messages
                    .extend(warn_of_copies(copies.into_iter())),
                CopyPolicy::Refuse => self.refuse_further_copies(part, copies)?,
            }
        }
        Ok(())
    }

    /// A load that reads all its files in each run goes on with a copy that it has taken before.
    fn refuse_further_copies(&self, part: &Part, files: Vec<&TakenFile>) -> Result<()> {
        let load = self.catalog.model().transformations[part.load].name.key();
        let mut accepted: HashMap<&String, usize> = HashMap::new();
        let stored = self.table.state.history.deliveries.iter();
        for earlier in stored.filter(|earlier| earlier.is_of(&load) && !earlier.is_withdrawn) {
            let mut counts: HashMap<&String, usize> = HashMap::new();
            // Two sources of a view may have read the same file.
            let mut names = HashSet::new();
            for file in earlier.files() {
                if file.may_have_records() && names.insert(&file.name) {
                    let count = counts.entry(&file.fingerprint).or_default();
                    *count += 1;
                    let most = accepted.entry(&file.fingerprint).or_default();
                    *most = (*most).max(*count);
                }
            }
        }
        let mut alike: HashMap<&String, Vec<&String>> = HashMap::new();
        for file in files {
            let names = alike.entry(&file.fingerprint).or_default();
            names.push(&file.name);
            if names.len() > accepted.get(&file.fingerprint).copied().unwrap_or(1) {
                return Err(self.refusal_of_copy(&format!(
                    "{} has the same bytes as {}",
                    file.name, names[0]
                )));
            }
        }
        Ok(())
    }

    fn refusal_of_copy(&self, problem: &str) -> Error {
        Error::failed(format!(
            "{problem}, and `{}` would count its records twice. Take the copy away, or use `--force`, which adds it all the same",
            self.table.name
        ))
    }

    /// The originals are the files of the part's load, and of any load that has left the project.
    fn refuse_copies(&self, part: &Part, new: Vec<&Delivery>) -> Result<()> {
        let loads = &self.catalog.model().transformations;
        let own_name = loads[part.load].name.key();
        let counts = |name: &String| {
            *name == own_name
                || loads
                    .get(name)
                    .is_none_or(|load| load.target != self.plan.target)
        };
        let new_ids: BTreeSet<DeliveryId> = new.iter().map(|delivery| delivery.id).collect();
        let mut originals = HashMap::new();
        for delivery in &self.deliveries {
            if !delivery.is_withdrawn
                && !new_ids.contains(&delivery.id)
                && delivery.load.as_ref().is_some_and(counts)
            {
                originals.extend(
                    files_with_records(delivery).map(|file| (&file.fingerprint, (file, delivery))),
                );
            }
        }
        for delivery in new {
            let Some(file) = files_with_records(delivery).next() else {
                continue;
            };
            let Some((original, taker)) = originals.insert(&file.fingerprint, (file, delivery))
            else {
                continue;
            };
            let mut problem = format!("{} has the same bytes as {}", file.name, original.name);
            if let Some(other) = taker.load.as_ref().filter(|&name| *name != own_name) {
                problem += &format!(", which the transformation `{other}` has loaded");
            }
            let refusal = self.refusal_of_copy(&problem);
            if new_ids.contains(&taker.id) || taker.load.as_ref() != Some(&own_name) {
                return Err(refusal);
            }
            // A move may give a file a new time, so only the user can tell it from another day's.
            return Err(Error::failed(format!(
                "{refusal}. If the file has only been moved, `--moved OLD NEW` notes its new place"
            )));
        }
        Ok(())
    }
}

/// A file without records adds nothing, however often it is loaded.
fn files_with_records(delivery: &Delivery) -> impl Iterator<Item = &TakenFile> {
    delivery.files().iter().filter(|file| file.records > 0)
}

fn warn_of_copies<'a>(read: impl Iterator<Item = &'a TakenFile>) -> Vec<Message> {
    let mut known = HashMap::new();
    let mut warnings = Vec::new();
    for file in read {
        if let Some(other) = known.insert(&file.fingerprint, &file.name) {
            warnings.push(Message::warning(format!(
                "{} has the same bytes as {other}, and both are counted",
                file.name
            )));
        }
    }
    warnings
}
