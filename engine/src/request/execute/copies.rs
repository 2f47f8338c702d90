//! Finds files with the same bytes as another, which a target that sums or appends would count
//! twice. A file's fingerprint is taken while it is read, so this comes after reading.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rayon::prelude::*;
use rulefold_rules::definition::Repeats;
use rulefold_rules::model::{SourceId, ViewId};
use rulefold_rules::program::Given;

use super::Running;
use crate::dataset::{Catalog, MissingFiles, OpenDataset};
use crate::error::{Error, Result};
use crate::report::Message;
use crate::request::plan::{Action, CopyPolicy, EnrichmentRun, Part};
use crate::request::unpacked_name;
use crate::source::{SourceFile, fingerprint};
use crate::table::{Delivery, DeliveryId, TakenFile};

/// Under each fingerprint that several files have, their names.
struct Alike(BTreeMap<String, Vec<String>>);

/// Under each fingerprint, how many files with those bytes may count.
type CopyCounts = BTreeMap<String, usize>;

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
                let alike = Alike::of_taken(read.flat_map(files_with_records));
                self.record.messages.extend(alike.warnings());
                Ok(())
            }
            CopyPolicy::Refuse if part.action == Action::Replace => {
                let alike = Alike::of_taken(read.flat_map(files_with_records));
                let accepted = self.accepted_copies(part, |_| true);
                self.judge_copies(part.copies, &alike, &accepted).map(drop)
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
        let fingerprints: HashMap<&String, &String> = run
            .files()
            .iter()
            .map(|file| (&file.name, &file.fingerprint))
            .collect();
        let definition = &catalog.workspace.definition;
        let are_counted = catalog.model().stores[self.plan.target].accumulates();
        let givens = &definition.plans[part.load].program.givens;
        let repeats = Repeats::of_reader(are_counted, givens.contains(&Given::File));
        let mut warnings = Vec::new();
        for source in definition.sources_added_up(&definition.view(view).relation, repeats) {
            let files = files_of(catalog, source)?;
            let known = files.iter().filter_map(|file| {
                let fingerprint = fingerprints.get(&file.name)?;
                Some((file.name.clone(), fingerprint.to_string()))
            });
            let alike = with_records(catalog, source, Alike::of(known))?;
            if alike.0.is_empty() {
                continue;
            }
            // The same bytes in another source of the view were no copy.
            let names: HashSet<&String> = files.iter().map(|file| &file.name).collect();
            let is_own = |name: &String| names.contains(name) || !fingerprints.contains_key(name);
            let accepted = self.accepted_copies(part, is_own);
            warnings.extend(self.judge_copies(part.copies, &alike, &accepted)?);
        }
        self.record.messages.extend(warnings);
        Ok(())
    }

    /// The same for the view of an enrichment. Gives the copies that it has newly accepted.
    pub(super) fn check_copies_in_enrichment(
        &mut self,
        run: &EnrichmentRun,
        catalog: &Catalog,
    ) -> Result<CopyCounts> {
        let definition = &catalog.workspace.definition;
        let relation = &definition.enrichments[run.enrichment].relation;
        let accepted = &self.plan.enriching.layers[run.layer].copies;
        let mut counts = CopyCounts::new();
        for source in definition.sources_added_up(relation, Repeats::default()) {
            let suspects = of_shared_size(files_of(catalog, source)?).into_par_iter();
            let known = suspects.map(|file| Ok((file.name.clone(), fingerprint(&file)?)));
            let known: Vec<(String, String)> = known.collect::<Result<_>>()?;
            let alike = with_records(catalog, source, Alike::of(known))?;
            let warnings = self.judge_copies(run.copies, &alike, accepted)?;
            self.record.messages.extend(warnings);
            for (fingerprint, names) in alike.0 {
                if accepted.get(&fingerprint) < Some(&names.len()) {
                    counts.insert(fingerprint, names.len());
                }
            }
        }
        Ok(counts)
    }

    /// A load that reads all its files in each run goes on with a copy that it has taken before.
    fn accepted_copies(&self, part: &Part, is_own: impl Fn(&String) -> bool) -> CopyCounts {
        let load = self.catalog.model().transformations[part.load].name.key();
        let mut accepted = CopyCounts::new();
        let stored = self.table.state.history.deliveries.iter();
        for earlier in stored.filter(|earlier| earlier.is_of(&load) && !earlier.is_withdrawn) {
            let files = earlier.files().iter();
            let own = files.filter(|file| file.may_have_records() && is_own(&file.name));
            for (fingerprint, names) in Alike::of_taken(own).0 {
                let most = accepted.entry(fingerprint).or_default();
                *most = names.len().max(*most);
            }
        }
        accepted
    }

    /// Gives the warnings, or fails at a copy beyond those that are accepted.
    fn judge_copies(
        &self,
        policy: CopyPolicy,
        alike: &Alike,
        accepted: &CopyCounts,
    ) -> Result<Vec<Message>> {
        match policy {
            CopyPolicy::Ignore => Ok(Vec::new()),
            CopyPolicy::Warn => Ok(alike.warnings()),
            CopyPolicy::Refuse => {
                for (fingerprint, names) in &alike.0 {
                    let first_further = accepted.get(fingerprint).copied().unwrap_or(1);
                    if let Some(copy) = names.get(first_further) {
                        let problem = format!("{copy} has the same bytes as {}", names[0]);
                        return Err(self.refusal_of_copy(&problem));
                    }
                }
                Ok(Vec::new())
            }
        }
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

/// A database has none.
pub(super) fn files_of(catalog: &Catalog, source: SourceId) -> Result<Vec<SourceFile>> {
    if catalog.is_database(source) {
        return Ok(Vec::new());
    }
    catalog.files(source)
}

/// The files that may have another's bytes. The size of a compressed one tells nothing.
fn of_shared_size(mut files: Vec<SourceFile>) -> Vec<SourceFile> {
    let is_packed = |file: &SourceFile| unpacked_name(&file.name) != file.name;
    if files.len() > 1 && files.iter().any(is_packed) {
        return files;
    }
    let mut counts: HashMap<u64, usize> = HashMap::new();
    for file in &files {
        *counts.entry(file.stamp.size).or_default() += 1;
    }
    files.retain(|file| counts[&file.stamp.size] > 1);
    files
}

/// Without the files of this source that have no records.
fn with_records(catalog: &Catalog, source: SourceId, alike: Alike) -> Result<Alike> {
    let mut kept = BTreeMap::new();
    for (fingerprint, names) in alike.0 {
        let only_one = catalog.with_only_files([names[0].clone()].into());
        if OpenDataset::source(&only_one, source, &[], MissingFiles::Fail)?.has_records()? {
            kept.insert(fingerprint, names);
        }
    }
    Ok(Alike(kept))
}

impl Alike {
    /// From names and their fingerprints.
    fn of(files: impl IntoIterator<Item = (String, String)>) -> Alike {
        let mut alike: BTreeMap<String, Vec<String>> = BTreeMap::new();
        // Two sources of a view may have read the same file.
        let mut seen = HashSet::new();
        for (name, fingerprint) in files {
            if !fingerprint.is_empty() && seen.insert(name.clone()) {
                alike.entry(fingerprint).or_default().push(name);
            }
        }
        alike.retain(|_, names| names.len() > 1);
        Alike(alike)
    }

    fn of_taken<'a>(files: impl Iterator<Item = &'a TakenFile>) -> Alike {
        Alike::of(files.map(|file| (file.name.clone(), file.fingerprint.clone())))
    }

    fn warnings(&self) -> Vec<Message> {
        let pairs = self.0.values().flat_map(|names| names.windows(2));
        let warning = |pair: &[String]| {
            Message::warning(format!(
                "{} has the same bytes as {}, and both are counted",
                pair[1], pair[0]
            ))
        };
        pairs.map(warning).collect()
    }
}
