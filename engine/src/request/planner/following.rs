//! Plans a load from a store or a view, whose one contribution follows its source. Another engine's
//! Delta table counts as a store here.
//!
//! The cheap way is to take only the changes of the stores: run the rules on the affected rows as they
//! were and take those results back, and then run them on those rows as they are and add those. Where
//! `course` finds that this would not be exact, or would not pay, the load's contribution is computed
//! again from all of its source.

use std::collections::BTreeSet;

use rulefold_rules::model::{Aggregation, Dataset, LoadId, Mode};

use super::Planner;
use super::course::Course;
use super::jobs::loads_into;
use crate::dataset::MissingFiles;
use crate::error::{Error, Result};
use crate::report::Message;
use crate::request::plan::{Action, Changes, Part, RecomputeCause, Selection, Tracking};
use crate::table::{Content, Delivery, DeliveryId};

impl Planner<'_> {
    /// For a load that reads nothing but stores.
    pub(super) fn plan_from_stores(&mut self, load: LoadId) -> Result<()> {
        let course = self.course(load)?;
        let has_other_table = !matches!(course, Course::Nothing) && self.guard_other_table(load)?;
        match course {
            Course::Nothing => Ok(()),
            Course::TakeAll => self.take_all(load),
            // Only a merge from the contributions tells the guard which rows go.
            Course::TakeChanges(_) if has_other_table => {
                self.recompute(load, RecomputeCause::ModeOrSourceChanged)
            }
            Course::TakeChanges(changes) => self.take_changes(load, changes),
            Course::Recompute(cause) => {
                self.guard_earlier_values(load)?;
                self.recompute(load, cause)
            }
        }
    }

    fn take_all(&mut self, load: LoadId) -> Result<()> {
        match self.load(load).mode {
            Mode::Snapshot => self.plan_snapshot(load),
            Mode::Delta | Mode::Full => self.take_whole_dataset(load),
        }
    }

    /// Whether the load reads nothing but stores and Delta tables, and follows them.
    pub(super) fn is_from_stores(&self, load: LoadId) -> bool {
        !self.is_from_deliveries(load)
            && self.sources_of_view(load).is_empty()
            && !self.keeps_rows_of_stores(load)
    }

    /// Whether it is a full load from a view over stores, which keeps the rows that leave the view.
    pub(super) fn keeps_rows_of_stores(&self, load: LoadId) -> bool {
        let settings = self.load(load);
        let Dataset::View(view) = settings.source else {
            return false;
        };
        settings.mode == Mode::Full
            && settings.history.is_none()
            && self.definition.view(view).needs.sources.is_empty()
    }

    /// A delta that chooses its records by a parameter must not lose those of the earlier value.
    pub(super) fn guard_earlier_values(&mut self, load: LoadId) -> Result<()> {
        let was = self
            .state_of(load)
            .and_then(|state| state.position.as_ref());
        let Some(was) = was else {
            return Ok(());
        };
        if self.load(load).mode != Mode::Delta || self.options.choices.force {
            return Ok(());
        }
        let now = self.position(load)?;
        for &parameter in &self.definition.plans[load].required_parameters {
            let name = self.definition.model.parameters[parameter].field.name.key();
            if was
                .basis
                .parameters
                .get(&name)
                .is_some_and(|value| Some(value) != now.basis.parameters.get(&name))
            {
                return self.guard_required_parameter(load, &name, true);
            }
        }
        Ok(())
    }

    /// The loads into the target that run after this one.
    fn later_loads(&self, load: LoadId) -> BTreeSet<String> {
        let later = loads_into(self.definition, self.target)
            .skip_while(|&(_, other)| other != load)
            .skip(1);
        later.map(|(_, other)| self.key_of(other)).collect()
    }

    /// Loads from stores stand among themselves in the order in which they run. So a new one comes
    /// before the first that runs after it, and else last.
    pub(super) fn place_of_new_follower(&self, load: LoadId) -> usize {
        let later = self.later_loads(load);
        let deliveries = &self.ledger.deliveries;
        let runs_later = |other: &Delivery| {
            other.is_from_stores() && other.load.as_ref().is_some_and(|name| later.contains(name))
        };
        let place = deliveries
            .iter()
            .position(|other| runs_later(other) && other.fold.is_none());
        place.unwrap_or(deliveries.len())
    }

    /// Whether the load's contribution stands after that of one which runs later, and that matters.
    pub(super) fn is_out_of_turn(&self, load: LoadId) -> bool {
        let key = self.key_of(load);
        let own = self
            .ledger
            .deliveries
            .iter()
            .position(|delivery| delivery.is_of(&key));
        !self.is_order_free() && own.is_some_and(|own| own > self.place_of_new_follower(load))
    }

    /// Whether the target has no contribution but this load's.
    pub(super) fn is_alone(&self, load: LoadId) -> bool {
        let key = self.key_of(load);
        self.ledger
            .deliveries
            .iter()
            .all(|delivery| delivery.is_of(&key))
    }

    /// One part takes back the results of the affected rows as they were, and one adds the new ones.
    fn take_changes(&mut self, load: LoadId, changes: Changes) -> Result<()> {
        // A load that has left takes its rows along, which only merging anew can do.
        if self.ledger.has_lost_rows() {
            return self.take_all(load);
        }
        let Some(id) = self.followed_delivery(load)? else {
            let key = self.key_of(load);
            return Err(Error::internal(format!(
                "`{key}` has a position, but no contribution"
            )));
        };
        let context = self.current_context(load)?;
        let stores = self.versions_of_input(load)?;
        let tables = self.delta_positions(load)?;
        let request = self.options.request;
        self.ledger.extend(id);
        let delivery = self.ledger.get_mut(id)?;
        // Each run of a snapshot is a delivery of its own, which can be withdrawn.
        if let Content::Snapshot(snapshot) = &mut delivery.content {
            snapshot.stores = stores;
            snapshot.tables = tables;
            delivery.request = request;
            delivery.taken_with = context.clone();
        }
        let delivery = Delivery {
            taken_with: context,
            ..delivery.clone()
        };

        // Appended rows come last in a rebuild too, so they may simply overwrite, unless another load
        // has a say. Otherwise an overwritten row may change only if all its records are new.
        let only_appends = self.only_appends(load, &changes);
        let may_overwrite = self.appends_in_order(load, &changes);
        let has_extremes = self.schema.has(Aggregation::Min) || self.schema.has(Aggregation::Max);
        self.draft.needs_whole_rows = self.refuses_duplicates(load)
            || (self.schema.is_ordered() && !may_overwrite)
            || (has_extremes && !only_appends);

        let add = Part {
            tracking: Tracking::Counted,
            ..self.part(load, Selection::Changes(changes), &delivery)?
        };
        let retract = Part {
            action: Action::Retract,
            ..add.clone()
        };
        self.draft.parts.extend([retract, add]);
        self.state_mut(load).position = Some(self.position(load)?);
        Ok(())
    }

    /// The delivery that the load's changes go into. For a snapshot, it is the run of today's slice.
    pub(super) fn followed_delivery(&self, load: LoadId) -> Result<Option<DeliveryId>> {
        let key = self.key_of(load);
        if self.load(load).mode != Mode::Snapshot {
            let mut own = self.ledger.of_load(&key);
            let following = own.rfind(|delivery| delivery.content == Content::Following);
            return Ok(following.map(|delivery| delivery.id));
        }
        let slice = self.slice_of(load, &self.current_context(load)?)?;
        let latest = self.snapshots_of_slice(&key, &slice).next_back();
        let standing = latest.filter(|(delivery, _)| !delivery.is_withdrawn);
        Ok(standing.map(|(delivery, _)| delivery.id))
    }

    pub(super) fn recompute(&mut self, load: LoadId, cause: RecomputeCause) -> Result<()> {
        let name = &self.table.name;
        self.draft.messages.push(Message::info(format!(
            "recomputed `{name}`, because {cause}"
        )));
        if self.load(load).mode == Mode::Snapshot {
            self.draft.recomputes = Some(cause);
            return self.plan_snapshot(load);
        }
        let key = self.key_of(load);
        let mut loads = vec![load];
        if self
            .ledger
            .of_load(&key)
            .any(|delivery| self.is_in_mixed_fold(delivery))
        {
            loads =
                self.open_mixed_fold(&format!("`{name}` must be recomputed, because {cause}"))?;
        }
        self.draft.recomputes = Some(cause);
        loads
            .into_iter()
            .try_for_each(|load| self.take_whole_dataset(load))
    }

    /// Makes the load's contribution from all rows of its store or view.
    pub(super) fn take_whole_dataset(&mut self, load: LoadId) -> Result<()> {
        let key = self.key_of(load);
        if self
            .ledger
            .of_load(&key)
            .any(|delivery| self.is_in_mixed_fold(delivery))
            && self.is_from_stores(load)
        {
            let loads = self.open_mixed_fold(&format!("`{key}` must be computed again"))?;
            return loads
                .into_iter()
                .try_for_each(|load| self.take_whole_dataset(load));
        }
        let delivery = self.delivery_of_follower(load)?;
        self.note_basis(load)?;
        let input = match self.load(load).source {
            Dataset::Store(store) => Selection::Store(store),
            Dataset::View(view) => Selection::View(view, MissingFiles::FailInJoins),
            Dataset::Source(source) => Selection::Table(source),
        };
        let tracking = self.note_position(load)?;
        let part = Part {
            tracking,
            ..self.part(load, input, &delivery)?
        };
        self.add_part(part);
        Ok(())
    }

    /// For a load that takes all of today's rows: notes how far it has come, if it reads only stores.
    /// Gives how its records must be tracked for a later request to go on from there.
    pub(super) fn note_position(&mut self, load: LoadId) -> Result<Tracking> {
        if !self.is_from_stores(load) {
            self.state_mut(load).position = None;
            return Ok(Tracking::Pinned);
        }
        self.state_mut(load).position = Some(self.position(load)?);
        Ok(if self.load(load).scope.is_empty() {
            Tracking::Counted
        } else {
            Tracking::Pinned
        })
    }

    /// The load's one delivery, ready for new rows. What it has contributed before goes.
    fn delivery_of_follower(&mut self, load: LoadId) -> Result<Delivery> {
        let key = self.key_of(load);
        let context = self.current_context(load)?;
        let mut content = Content::Following;
        let mut passed_deletion = None;
        if !self.is_from_stores(load) {
            let files = self.files_of_view(load)?;
            let last = self.ledger.of_load(&key).next_back().cloned();
            if let Some(last) = last {
                self.guard_names_of_extract(load, &last, &files)?;
                passed_deletion = self.deletion_passed_by_extract(load, &last)?;
            }
            self.note_arrivals(load)?;
            content = Content::View {
                files: self.files_to_take(load, &files),
                tables: self.delta_positions(load)?,
            };
        }
        self.set_earlier_read_aside(load, &context)?;
        let earlier: Vec<Delivery> = self.ledger.of_load(&key).cloned().collect();
        self.check_files_stay_apart(load, &earlier)?;
        let replaced: BTreeSet<DeliveryId> = earlier
            .iter()
            .filter(|own| own.is_from_stores() || matches!(own.content, Content::View { .. }))
            .map(|own| own.id)
            .collect();
        let mut place = self.place_of_new_follower(load);
        if let (Content::View { .. }, Some(last)) = (&content, earlier.last()) {
            place = self.ledger.place_after(last.id)?;
            place = passed_deletion.map_or(place, |deletion| deletion + 1);
        } else if let Some(&first) = replaced.first() {
            place = place.min(self.ledger.place_of(first)?);
        }
        let mut delivery = Delivery::new(
            self.ledger.new_id(),
            Some(key),
            self.options.request,
            context,
            content,
        );
        self.ledger.insert(place, delivery.clone());
        delivery.id = self.ledger.replace_whole(&replaced, delivery.id)?;
        self.ledger.replacements.insert(delivery.id, replaced);
        Ok(delivery)
    }

    /// A load that has read files, and now reads a store, may bring the same records again.
    fn check_files_stay_apart(&self, load: LoadId, earlier: &[Delivery]) -> Result<()> {
        let was_from_files = earlier.iter().any(|own| !own.is_from_stores())
            && earlier.iter().all(|own| own.content != Content::Following);
        if was_from_files
            && self.target_accumulates()
            && !self.options.choices.force
            && !self.options.choices.keeps_missing
        {
            return Err(Error::failed(format!(
                "`{}` has loaded `{}` from files, and now reads another dataset, so it could count records twice; use `run --rebuild`",
                self.load(load).name,
                self.table.name
            )));
        }
        Ok(())
    }
}
