//! Plans a load with `history`, of which each request is a delivery that no later one replaces.
//!
//! A delta or full load from a source is planned like any other, and its deliveries only get their
//! [`Dating`]. Any other load reads all of its source each time. Such a delivery is an *extract*,
//! and keeps only what differs from the load's earlier ones. `post/history` merges both kinds.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{Dataset, LoadId, Mode, Model};

use super::basis::of_follower;
use super::rereading::Locator;
use super::snapshots::SnapshotInput;
use super::{Choices, Planner};
use crate::error::{Error, Result};
use crate::report::Message;
use crate::request::plan::{Action, Selection, SourceRecords};
use crate::table::{Content, Dating, Delivery, Extract, FileOrigin, Snapshot, Table, TakenFile};
use crate::text::listed;

impl Planner<'_> {
    /// Whether the load has `history`, and reads all of its source each time.
    pub(super) fn takes_extracts(&self, load: LoadId) -> bool {
        let definition = self.load(load);
        definition.history.is_some()
            && (definition.mode == Mode::Snapshot || !self.is_from_deliveries(load))
    }

    fn has_record_days(&self, load: LoadId) -> bool {
        self.definition.plans[load].day_of_request.is_none()
    }

    /// Marks the deliveries that a load from a source is about to read.
    pub(super) fn note_dating(&mut self, load: LoadId) {
        let dating = match self.load(load).history {
            None => None,
            Some(_) if self.has_record_days(load) => Some(Dating::OfRecords),
            Some(_) => Some(Dating::OfRequest),
        };
        let key = self.key_of(load);
        for place in 0..self.ledger.deliveries.len() {
            let delivery = &self.ledger.deliveries[place];
            if delivery.is_of(&key) && self.ledger.is_incoming(delivery.id) {
                self.ledger.deliveries[place].history = dating;
            }
        }
    }

    /// Whether the stored rows do not tell enough, so that each key must be merged from its shares.
    /// They do not tell whose they are, nor on which days a key was seen unchanged.
    pub(super) fn needs_earlier_changes(&self) -> bool {
        let mut deliveries = self.ledger.deliveries.iter();
        deliveries.any(|delivery| match delivery.history {
            Some(Dating::Extract(_)) => self.ledger.is_incoming(delivery.id),
            Some(Dating::OfRecords) => {
                self.ledger.is_incoming(delivery.id) && self.ledger.keeps_any()
            }
            Some(Dating::OfRequest) | None => false,
        })
    }

    pub(super) fn plan_extract(&mut self, load: LoadId) -> Result<()> {
        if self.has_taken_its_store(load)? {
            return Ok(());
        }
        self.take_extract(load)
    }

    /// Whether the load is a delta from a store or a Delta table, and nothing that it reads has changed.
    fn has_taken_its_store(&self, id: LoadId) -> Result<bool> {
        let load = self.load(id);
        if let Dataset::Source(_) = load.source
            && let Some(was) = self.state_of(id).and_then(|state| state.position.as_ref())
            && load.mode == Mode::Delta
        {
            let untaken = self.untaken_of_tables(id, &was.tables)?;
            let basis = of_follower(self.catalog, id, &self.definition.records_of(id))?;
            return Ok(untaken.is_ok_and(|changes| changes.is_empty()) && was.basis == basis);
        }
        let (Dataset::Store(store), Mode::Delta) = (load.source, load.mode) else {
            return Ok(false);
        };
        let source = self.catalog.table(store)?;
        Ok(match self.state_of(id) {
            Some(state) => state.position == Some(self.position(id)?),
            None => source.state.files.is_empty(),
        })
    }

    fn take_extract(&mut self, id: LoadId) -> Result<()> {
        let load = self.load(id);
        let input = self.snapshot_input(id)?;
        let context = self.current_context(id)?;
        if self.stays_withdrawn(id, &input.files, &context)? {
            return Ok(());
        }
        self.guard_gone_files(id, &input.files, &context)?;
        let slice = self.slice_of(id, &context)?;
        let query = match &input.selection {
            Selection::Source(_, SourceRecords::Query(copy)) => {
                Some(self.listing.fingerprint(copy)?)
            }
            _ => None,
        };
        let place = self.place_of_extract(id, &slice, &input, &query)?;
        // Its past cannot be made again, so it does not count as being from stores.
        let key = self.key_of(id);
        let mut snapshot = Snapshot {
            slice: Some(slice.clone()),
            query,
            files: self.files_to_take(id, &input.files),
            is_from_stores: false,
            others: self.others_beside(id, &input.files)?,
            ..Snapshot::default()
        };
        if !input.files.is_empty() {
            snapshot.stores = input.stores;
            snapshot.tables = input.tables;
        }
        let runs = self.snapshots_of_slice(&key, &slice);
        let latest = runs.map(|(run, _)| run).rfind(|run| !run.is_withdrawn);
        if let Some(latest) = latest.cloned() {
            self.guard_names_of_extract(id, &latest, &input.files)?;
        }
        self.note_arrivals(id)?;
        let content = Content::Snapshot(snapshot);
        let mut delivery = Delivery::new(
            self.ledger.new_id(),
            Some(key),
            self.options.request,
            context,
            content,
        );
        delivery.history = Some(Dating::Extract(Extract {
            day: None,
            has_record_days: self.has_record_days(id),
            ends_keys: load.mode == Mode::Snapshot || self.is_from_one_table(id),
        }));
        self.ledger.insert(place, delivery.clone());
        self.guard_empty_sources(id);
        let mut part = self.part(id, input.selection, &delivery)?;
        // This gives it a slice and a scope, although there is no contribution that it replaces.
        part.action = Action::Replace;
        self.draft.parts.push(part);
        let position = self.is_from_one_table(id).then(|| self.position(id));
        self.state_mut(id).position = position.transpose()?;
        Ok(())
    }

    /// An extract comes last. But the same files again are no later delivery, and do not bring back
    /// what a `delete` has taken since.
    fn place_of_extract(
        &self,
        load: LoadId,
        slice: &BTreeMap<String, String>,
        input: &SnapshotInput,
        query: &Option<String>,
    ) -> Result<usize> {
        let key = self.key_of(load);
        let mut earlier = self
            .snapshots_of_slice(&key, slice)
            .map(|(delivery, _)| delivery);
        let latest = earlier.rfind(|delivery| !delivery.is_withdrawn);
        match latest {
            Some(latest)
                if !self.is_from_stores(load)
                    && self.reads_the_same(load, Some(latest), &input.files, query)? =>
            {
                self.ledger.place_after(latest.id)
            }
            _ => Ok(self.ledger.deliveries.len()),
        }
    }

    /// The load's deliveries keep their dates, and those that cannot be read again stay as they are.
    pub(super) fn rebuild_keeping_past(&mut self, load: LoadId) -> Result<()> {
        if self.takes_extracts(load) {
            return self.take_extract(load);
        }
        let choices = self.options.choices;
        self.options.choices = Choices {
            force: false,
            keeps_missing: true,
            ..choices
        };
        let planned = self.rebuild_load(load, &mut BTreeMap::new());
        self.options.choices = choices;
        planned
    }

    /// A load that has lost its `history` would replace what it has kept, when it reads its records again.
    pub(super) fn check_past_may_go(&self, load: LoadId) -> Result<()> {
        let key = self.key_of(load);
        let is_past = |own: &Delivery| own.history.is_some() && !own.is_withdrawn;
        if self.load(load).history.is_none()
            && !self.options.choices.force
            && self.ledger.of_load(&key).any(is_past)
        {
            return Err(Error::failed(format!(
                "`{}` has kept the past of `{}`, and without `history` it would replace that. \
                 Set `history` again; `run --rebuild --force` drops the past",
                self.load(load).name,
                self.table.name
            )));
        }
        Ok(())
    }

    /// The next extract takes over what it has seen unchanged since a withdrawn one. With a scope, it
    /// is not known what that is.
    pub(super) fn check_extracts_can_go(&self, withdrawn: &[Delivery]) -> Result<()> {
        let ids: BTreeSet<_> = withdrawn.iter().map(|delivery| delivery.id).collect();
        for delivery in withdrawn {
            let loads = &self.definition.model.transformations;
            let load = delivery.load.as_ref().and_then(|name| loads.get(name));
            if load.is_none_or(|load| load.scope.is_empty()) {
                continue;
            }
            let later = &self.ledger.deliveries[self.ledger.place_of(delivery.id)?..];
            let builds_on_it = |other: &&Delivery| {
                other.is_extract_like(delivery) && !other.is_withdrawn && !ids.contains(&other.id)
            };
            if let Some(latest) = later.iter().rfind(builds_on_it) {
                return Err(Error::failed(format!(
                    "request {0} has kept only what differs from request {1}, and not which values of its \
                     `scope` it has had; withdraw request {0} first",
                    latest.request, delivery.request
                )));
            }
        }
        Ok(())
    }

    /// A run that has made other rows of the same files is a delivery of its own, and so stays.
    pub(super) fn warn_of_later_readings(&mut self, withdrawn: &[Delivery]) -> Result<()> {
        let mut requests = BTreeSet::new();
        for delivery in withdrawn {
            for later in &self.ledger.deliveries[self.ledger.place_of(delivery.id)?..] {
                if later.request != delivery.request
                    && !later.is_withdrawn
                    && later.is_extract_like(delivery)
                    && have_same_files(later, delivery)
                {
                    requests.insert(later.request);
                }
            }
        }
        if !requests.is_empty() {
            let names = requests.iter().map(|request| format!("request {request}"));
            self.draft.messages.push(Message::warning(format!(
                "`{}` keeps what {} made of the same files later; withdraw that too if the files were wrong",
                self.table.name,
                listed(names.collect(), "request")
            )));
        }
        Ok(())
    }
}

/// False if that is not known.
fn have_same_files(first: &Delivery, second: &Delivery) -> bool {
    let (Content::Snapshot(first), Content::Snapshot(second)) = (&first.content, &second.content)
    else {
        return false;
    };
    let is_same = |(own, other): (&TakenFile, &TakenFile)| {
        !own.fingerprint.is_empty() && own.fingerprint == other.fingerprint
    };
    !first.files.is_empty()
        && first.files.len() == second.files.len()
        && first.files.iter().zip(&second.files).all(is_same)
}

/// The past that a rollback would drop, as reasons for a message. The next run gives a load's records
/// one new day, so it can only stand for the latest request of that load.
pub(super) fn past_lost_by_rollback(
    model: &Model,
    locator: &Locator,
    now: &Table,
    before: &Table,
) -> Result<Vec<String>> {
    let staying: BTreeSet<_> = before
        .state
        .history
        .deliveries
        .iter()
        .map(|delivery| delivery.id)
        .collect();
    let mut undone: Vec<&Delivery> = now.state.history.deliveries.iter().collect();
    undone.retain(|delivery| {
        delivery.history.is_some() && !delivery.is_withdrawn && !staying.contains(&delivery.id)
    });
    let day_of = |delivery: &Delivery| {
        delivery
            .taken_with
            .now
            .map(|now| model.time_zone.day_of(now))
    };
    let mut lost = Vec::new();
    for (place, own) in undone.iter().enumerate() {
        let is_passed_by = |later: &&Delivery| match own.history {
            Some(Dating::Extract(_)) => later.is_extract_like(own),
            Some(Dating::OfRequest) => {
                later.load == own.load
                    && (day_of(later) != day_of(own)
                        || later.taken_with.parameters != own.taken_with.parameters)
            }
            Some(Dating::OfRecords) | None => false,
        };
        if undone[place + 1..].iter().any(is_passed_by) {
            lost.push(format!(
                "{} has kept a past that no run can load again",
                own.described()
            ));
        } else if let Content::Snapshot(snapshot) = &own.content {
            for file in snapshot
                .files
                .iter()
                .filter(|file| file.may_have_records() && file.origin != FileOrigin::Frame)
            {
                if locator.at_its_name(file)?.is_none() && !locator.has_bytes(file)? {
                    lost.push(locator.why_missing(file));
                }
            }
        }
    }
    Ok(lost)
}
