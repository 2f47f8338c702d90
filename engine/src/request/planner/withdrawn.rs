//! Tells whether a snapshot from files would only make a withdrawn run again.
//!
//! A withdrawal does not say which input was wrong. If the run that stands has read the same files,
//! it was another, and any change lets the snapshot run. If only the withdrawn run has read them,
//! they may be wrong themselves, so no other change brings them back unasked.

use std::collections::BTreeSet;

use rulefold_rules::model::{Dataset, LoadId};

use super::Planner;
use super::basis::digest_of_rules;
use super::names::unpacked_name;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::table::{Delivery, Snapshot, StoreVersion, TakenWith};
use crate::text::{digest, json};

pub(super) enum Withdrawal {
    /// No withdrawn run has had this input.
    None,
    Holds,
    /// Only the withdrawn request of this number has read these files, and something else has changed.
    Unsure(u64),
}

impl Planner<'_> {
    /// Whether a run is to pass the snapshot over. It fails where only the user can tell.
    pub(super) fn stays_withdrawn(
        &self,
        load: LoadId,
        files: &[SourceFile],
        context: &TakenWith,
    ) -> Result<bool> {
        match self.withdrawal_of(load, files, context)? {
            Withdrawal::None => Ok(false),
            Withdrawal::Holds => Ok(true),
            Withdrawal::Unsure(_) if self.options.choices.force => Ok(false),
            Withdrawal::Unsure(request) => Err(Error::failed(format!(
                "`{}` has the files of the withdrawn request {request} still, but its other inputs may have changed. \
                 Correct the files if they were wrong, or use `--force`, which takes them as they are",
                self.load(load).name
            ))),
        }
    }

    pub(super) fn withdrawal_of(
        &self,
        load: LoadId,
        files: &[SourceFile],
        context: &TakenWith,
    ) -> Result<Withdrawal> {
        let key = self.key_of(load);
        let slice = self.slice_of(load, context)?;
        let runs = || self.snapshots_of_slice(&key, &slice);
        let mut withdrawal = Withdrawal::None;
        for (delivery, snapshot) in runs().filter(|(delivery, _)| delivery.is_withdrawn) {
            if files.is_empty() || !self.has_had_files(load, snapshot, files)? {
                continue;
            }
            let are_standing = match runs().rfind(|(other, _)| !other.is_withdrawn) {
                Some((_, standing)) => self.has_had_files(load, standing, files)?,
                None => false,
            };
            let then = &delivery.taken_with;
            if are_standing {
                if self.gives_same_results(load, then, context)
                    && self.has_same_others(load, snapshot)?
                {
                    return Ok(Withdrawal::Holds);
                }
            } else if self.has_new_input(load, delivery, snapshot, context)? {
                withdrawal = Withdrawal::Unsure(delivery.request);
            } else {
                return Ok(Withdrawal::Holds);
            }
        }
        Ok(withdrawal)
    }

    /// Under the same names too, if a formula asks for those.
    fn has_had_files(&self, load: LoadId, run: &Snapshot, files: &[SourceFile]) -> Result<bool> {
        let names = files.iter().map(|file| unpacked_name(&file.name));
        let taken = run.files.iter().map(|file| unpacked_name(&file.name));
        Ok((!self.reads_file_names(load) || names.eq(taken)) && self.has_read(run, files)?)
    }

    /// A later date is no input, and nor is what a load straight from files looks up.
    fn has_new_input(
        &self,
        load: LoadId,
        run: &Delivery,
        snapshot: &Snapshot,
        context: &TakenWith,
    ) -> Result<bool> {
        let parameter = self.changed_parameter(load, &run.taken_with, context);
        Ok(parameter.is_some()
            || (!self.is_from_deliveries(load) && !self.has_same_others(load, snapshot)?))
    }

    /// Whether the rules, stores and Delta tables are those of this run. A database does not tell.
    fn has_same_others(&self, load: LoadId, run: &Snapshot) -> Result<bool> {
        let mut sources = self.sources_of_view(load).into_iter();
        if sources.any(|source| self.catalog.is_database(source)) {
            return Ok(false);
        }
        if run.others.is_some() && run.others != Some(self.digest_of_others(load)?) {
            return Ok(false);
        }
        let untaken = self.untaken_of_tables(load, &run.tables)?;
        Ok(untaken.is_ok_and(|changes| changes.is_empty()))
    }

    /// The value of [`Snapshot::others`] for a run that reads these files.
    pub(super) fn others_beside(
        &self,
        load: LoadId,
        files: &[SourceFile],
    ) -> Result<Option<String>> {
        if files.is_empty() {
            return Ok(None);
        }
        self.digest_of_others(load).map(Some)
    }

    fn digest_of_others(&self, load: LoadId) -> Result<String> {
        let job = self.catalog.workspace.job_named(&self.key_of(load))?;
        let mut stores: BTreeSet<_> = self.definition.dependencies.needs[job].stores().collect();
        stores.remove(&self.target);
        let mut versions = Vec::new();
        for store in stores {
            versions.push(StoreVersion::of(&*self.catalog.table(store)?));
        }
        versions.sort_by_key(|version| version.as_ref().map(|version| version.request));
        let mut views = BTreeSet::new();
        for relation in self.definition.records_of(load).with_parts() {
            if let Dataset::View(view) = relation.from {
                views.insert(&self.definition.model.views[view].canonical);
            }
        }
        let rules = digest_of_rules(self.catalog, load)?;
        Ok(digest(json(&(rules, views, versions))?.as_bytes()))
    }
}
