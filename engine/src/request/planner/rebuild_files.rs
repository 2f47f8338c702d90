//! Plans the rebuild of a delta or a full load from files, which reads each file and repair again.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{Kind, LoadId, Mode, SourceId};

use super::files::{Arrivals, FileLoad};
use super::ledger::Input;
use super::missing::Reasons;
use super::names::name_key;
use super::rereading::reasons;
use super::{Parameters, Planner};
use crate::error::{Error, Result};
use crate::post::Alternative;
use crate::request::plan::{Doubt, DoubtKind};
use crate::table::{Delivery, DeliveryId};

impl Planner<'_> {
    pub(super) fn rebuild_files(
        &mut self,
        load: LoadId,
        source: SourceId,
        missing: &mut Reasons,
    ) -> Result<()> {
        let files = FileLoad {
            load,
            source,
            is_rebuild: true,
        };
        let mut arrivals = self.arrivals(files)?;
        let key = self.key_of(load);
        let opened: BTreeSet<DeliveryId> = self
            .ledger
            .of_load(&key)
            .filter_map(|delivery| delivery.fold)
            .collect();
        self.repeat_with_own_parameters(load, &mut arrivals)?;
        self.place_arrivals(files, &mut arrivals)?;
        let locator = self.locator(load)?;
        let basis = self.basis_of_own_lookups(load)?;
        let stored: Vec<Delivery> = self
            .ledger
            .of_load(&key)
            .filter(|own| !self.ledger.is_new(own.id))
            .cloned()
            .collect();
        // Rules that look up their own target saw it as it was each night. While nothing else that
        // they depend on has changed, reading the files again could only lose that.
        let drops_by_own_target = self.definition.plans[load].drops_by_own_target;
        let is_told_to_keep = drops_by_own_target && self.options.choices.keeps_missing;
        let are_current = basis.is_some()
            && !self.draft.discards_stored
            && (is_told_to_keep || stored.iter().all(|own| own.basis == basis));
        let mut inputs = Vec::new();
        let mut kept_folds = BTreeSet::new();
        for delivery in &stored {
            let input = match arrivals.taken.get(&delivery.id) {
                Some(file) => Ok(Input::File(file.clone())),
                None => self.input_of(delivery, &locator)?,
            };
            let has_rows = delivery.file().is_none_or(|file| file.records > 0);
            match input {
                Ok(input) => inputs.push((delivery, Some(input))),
                Err(_) if !has_rows => inputs.push((delivery, None)),
                Err(why) => {
                    missing.insert(delivery.id, why);
                    kept_folds.insert(delivery.contribution());
                }
            }
        }
        if self.options.choices.force {
            kept_folds.clear();
        }
        self.check_kept_folds_are_whole(&opened, &kept_folds, missing)?;
        let has_changed_folds = !opened.is_empty()
            && self
                .ledger
                .of_load(&key)
                .any(|own| self.ledger.is_new(own.id));
        let mut contexts = BTreeMap::new();
        for (delivery, input) in inputs {
            if kept_folds.contains(&delivery.contribution()) || (are_current && !has_changed_folds)
            {
                continue;
            }
            contexts.insert(delivery.id, self.context_of_replay(load, delivery)?);
            self.ledger.redo(delivery.id);
            if let Some(input) = input {
                self.ledger.read_from(delivery.id, input);
            }
        }
        for delivery in &mut self.ledger.deliveries {
            if let Some(context) = contexts.remove(&delivery.id) {
                delivery.taken_with = context;
                delivery.fold = None;
            }
        }
        if self.load(load).mode == Mode::Full && !are_current {
            self.repeat_behind_folds(files, &arrivals)?;
        }
        self.put_late_files_in_place(load)?;
        if self.options.choices.force {
            self.drop_missing(missing)?;
        } else if drops_by_own_target && !are_current {
            self.doubt_own_target(load)?;
        }
        if self.keeps_state(load) && !kept_folds.is_empty() {
            self.keep_state_of_missing(load, missing)?;
        }
        self.note_required_values(load)?;
        self.follow_chosen_order(files, &arrivals)?;
        self.doubt_order(files)?;
        self.add_source_parts(load)
    }

    /// Where the deliveries keep their parameters, a full load also takes its files with this run's, as
    /// it does without a rebuild.
    fn repeat_with_own_parameters(&self, load: LoadId, arrivals: &mut Arrivals) -> Result<()> {
        let takes_current = self.options.choices.parameters == Some(Parameters::Current);
        if takes_current && self.load(load).history.is_none() {
            return Ok(());
        }
        for delivery in &self.ledger.deliveries {
            if let Some(file) = arrivals.taken.get(&delivery.id)
                && self.is_due_again(load, delivery)?
            {
                arrivals.repeated.insert(delivery.id);
                arrivals.changed.push((file.clone(), delivery.id));
            }
        }
        arrivals
            .changed
            .sort_by_cached_key(|(file, _)| name_key(&file.name));
        Ok(())
    }

    /// Later deliveries go on from the `state` of a missing one, so that is needed even if all its
    /// rows have been overwritten.
    pub(super) fn keep_state_of_missing(&mut self, load: LoadId, missing: &Reasons) -> Result<()> {
        if self.options.choices.keeps_missing {
            self.draft.refitted.push(load);
            return Ok(());
        }
        let key = self.key_of(load);
        let own = self
            .ledger
            .of_load(&key)
            .filter_map(|own| Some((own.id, missing.get(&own.id)?.clone())));
        Err(Error::failed(format!(
            "a rebuild would lose history of `{}`, whose `state` goes on from each delivery: {}. \
             `--keep-missing` keeps those rows and their `state` as they are, and `--force` drops them",
            self.table.name,
            reasons(own.collect())
        )))
    }

    /// All deliveries of a rebuild find the same target. That gives what the nights gave only if no two
    /// of them have a result for one key.
    pub(super) fn doubt_own_target(&mut self, load: LoadId) -> Result<()> {
        let key = self.key_of(load);
        let mut requests = BTreeMap::new();
        let mut names = BTreeMap::new();
        for delivery in self
            .ledger
            .of_load(&key)
            .filter(|own| self.ledger.is_incoming(own.id))
        {
            // Where format 1 has not kept the request, each file may have had its own.
            let request =
                (delivery.request != Delivery::UNKNOWN_REQUEST).then_some(delivery.request);
            requests.insert(delivery.id, request);
            names.insert(delivery.id, delivery.described());
        }
        if requests.len() < 2
            || requests
                .values()
                .all(|&request| request.is_some() && Some(&request) == requests.values().next())
        {
            return Ok(());
        }
        if self.schema.kind == Kind::Staging {
            return Err(Error::failed(own_target_refusal(
                &key,
                &self.table.name,
                "several deliveries",
            )));
        }
        self.draft.doubts.push(Doubt {
            kind: DoubtKind::OwnTarget(load),
            alternative: Alternative::Apart(requests),
            names,
        });
        Ok(())
    }

    /// A fold that cannot be read again cannot lose or gain a member either.
    fn check_kept_folds_are_whole(
        &self,
        folds: &BTreeSet<DeliveryId>,
        kept: &BTreeSet<DeliveryId>,
        missing: &Reasons,
    ) -> Result<()> {
        for &fold in folds.intersection(kept) {
            let was = self
                .history
                .deliveries
                .iter()
                .filter(|member| member.fold == Some(fold))
                .count();
            let from_first = self
                .ledger
                .deliveries
                .iter()
                .skip_while(|member| member.fold != Some(fold));
            if from_first
                .take_while(|member| member.fold == Some(fold))
                .count()
                < was
            {
                return Err(Error::failed(format!(
                    "a changed or late file belongs among files that `{}` has folded into one contribution, and {}. \
                     Bring them back, or set `on_change = \"add\"` on the source and load it with `run`; `--force` drops them",
                    self.table.name,
                    reasons(missing.clone().into_iter().collect())
                )));
            }
        }
        Ok(())
    }
}

pub(in crate::request) fn own_target_refusal(load: &str, store: &str, deliveries: &str) -> String {
    format!(
        "`{load}` drops records by looking up `{store}`, and a rebuild cannot show each delivery the rows of those before it, so \
         {deliveries} would not hold each other off. `--keep-missing` keeps their rows as they are, and `--force` loads them as one request"
    )
}
