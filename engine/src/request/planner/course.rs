//! Decides whether a load from stores has nothing to do, takes their changes, or recomputes.
//!
//! Taking changes is exact only if the rules give a row as it was the same results that they gave it
//! then, and if the target can forget a result. Each [`RecomputeCause`] names a case in which that
//! fails, or does not pay.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{Dataset, Kind, LoadId, Mode, StoreId};
use rulefold_rules::program::Given;
use rulefold_rules::view::{Operation, Relation};

use super::Planner;
use super::basis::{name_in_basis, of_follower, programs_of};
use crate::error::Result;
use crate::post::Inexact;
use crate::request::plan::{Breadth, Changes, RecomputeCause, StoreChanges};
use crate::table::{
    Basis, FieldChange, LoadMode, Position, PostedRequest, StorePosition, Table, bytes_for_changes,
    bytes_of_change,
};

/// Up to so many affected rows are taken one by one, however small the stores are.
const ALWAYS_WORTH_TAKING: usize = 1 << 17;

/// Beyond that, recomputing is cheaper if one in so many rows of the largest store is affected.
const ROWS_PER_AFFECTED: usize = 4;

pub(super) enum Course {
    Nothing,
    /// It has not run before, or not for this slice, and takes all the source's rows.
    TakeAll,
    TakeChanges(Changes),
    Recompute(RecomputeCause),
}

/// What a load has yet to take.
enum Untaken {
    Changes(Vec<StoreChanges>),
    /// A store's history does not lead from the load's position to its rows.
    Unknown(RecomputeCause),
}

impl Planner<'_> {
    pub(super) fn course(&self, id: LoadId) -> Result<Course> {
        let load = self.load(id);
        let Some(state) = self.state_of(id) else {
            if let (Dataset::Store(store), Mode::Delta) = (load.source, load.mode)
                && self.catalog.table(store)?.rows() == 0
            {
                return Ok(Course::Nothing);
            }
            return Ok(Course::TakeAll);
        };
        if matches!(load.source, Dataset::Store(_)) && load.mode == Mode::Full {
            return Ok(Course::Recompute(RecomputeCause::ModeIsFull));
        }
        if let Some(position) = &state.position
            && state.mode == LoadMode::of(load.mode)
            && (self.is_delta_from_store(id) || self.followed_delivery(id)?.is_some())
        {
            let course = self.course_from(id, position)?;
            if matches!(course, Course::Nothing) && self.lacks_note_of_loss(id)? {
                return Ok(Course::Recompute(RecomputeCause::SourceHasLost));
            }
            return Ok(course);
        }
        if self.is_delta_from_store(id) {
            return Ok(Course::Recompute(RecomputeCause::ModeOrSourceChanged));
        }
        Ok(Course::TakeAll)
    }

    fn is_delta_from_store(&self, load: LoadId) -> bool {
        let load = self.load(load);
        matches!(load.source, Dataset::Store(_)) && load.mode == Mode::Delta
    }

    /// For a load whose contribution is what its rules made of its stores at this position. First
    /// come the causes that hold even if no store has changed.
    fn course_from(&self, id: LoadId, was: &Position) -> Result<Course> {
        let load = self.load(id);
        let records = self.definition.records_of(id);
        let now = of_follower(self.catalog, id, &records)?;
        if let Some(what) = change_of_basis(&was.basis, &now) {
            return Ok(Course::Recompute(RecomputeCause::BasisChanged(what)));
        }
        let stores = match self.untaken(id, &records, was, &now)? {
            Untaken::Changes(stores) => stores,
            Untaken::Unknown(cause) => return Ok(Course::Recompute(cause)),
        };
        if was.basis.is_of_format_1 && self.may_treat_nulls_otherwise(id, was)? {
            return Ok(Course::Recompute(RecomputeCause::NullsInFormat1));
        }
        if load.mode != Mode::Snapshot && self.is_out_of_turn(id) {
            return Ok(Course::Recompute(RecomputeCause::OrderChanged));
        }
        // A delta from a store waits for changes, whatever its rules read. Other loads stand for all
        // of their source as it is in each run.
        if stores.is_empty() && self.is_delta_from_store(id) {
            return Ok(Course::Nothing);
        }
        if let Some(cause) = self.obstacle_in_rules(id, &records) {
            return Ok(Course::Recompute(cause));
        }
        if stores.is_empty() {
            return Ok(Course::Nothing);
        }
        let changes = Changes {
            stores,
            most_rows: self.most_affected_rows(&records)?,
            breadth: self.draft.breadth,
        };
        let obstacle = self.obstacle_in_target(id, &changes);
        Ok(match obstacle.or(self.obstacle_in_stores(&changes)?) {
            Some(cause) => Course::Recompute(cause),
            None => Course::TakeChanges(changes),
        })
    }

    /// Where the load stands once it has taken all that its stores hold.
    pub(super) fn position(&self, load: LoadId) -> Result<Position> {
        let records = self.definition.records_of(load);
        let mut position = Position {
            source: StorePosition::default(),
            stores: BTreeMap::new(),
            basis: of_follower(self.catalog, load, &records)?,
        };
        for store in scanned_stores(&records) {
            let own = end_of(&*self.catalog.table(store)?);
            if records.from == Dataset::Store(store) {
                position.source = own;
            } else {
                let name = self.definition.model.stores[store].name.key();
                position.stores.insert(name, own);
            }
        }
        Ok(position)
    }

    fn untaken(
        &self,
        load: LoadId,
        records: &Relation,
        was: &Position,
        now: &Basis,
    ) -> Result<Untaken> {
        let model = &self.definition.model;
        let mut untaken = BTreeMap::new();
        for store in scanned_stores(records) {
            let table = self.catalog.table(store)?;
            let position = match records.from {
                Dataset::Store(_) => Some(&was.source),
                _ => was.stores.get(&model.stores[store].name.key()),
            };
            let Some(requests) = position.and_then(|position| requests_after(position, &table))
            else {
                return Ok(Untaken::Unknown(RecomputeCause::SourceRestarted(
                    table.name.clone(),
                )));
            };
            untaken.insert(store, requests);
        }
        for (store, fields) in self.looked_up_fields(load, records) {
            let names = fields
                .iter()
                .map(|&field| name_in_basis(&model.stores[store], field));
            let names: Vec<String> = names.collect();
            let has_changed =
                |name: &&String| was.basis.lookups.get(*name) != now.lookups.get(*name);
            let Some(changed) = names.iter().find(has_changed) else {
                continue;
            };
            let seen = names
                .iter()
                .filter_map(|name| was.basis.lookups.get(name)?.as_ref());
            let mut requests = None;
            if !was.basis.is_of_format_1 {
                requests = self.requests_that_change(store, &fields, seen.collect())?;
            }
            let Some(requests) = requests else {
                let what = format!("the looked-up `{changed}`");
                return Ok(Untaken::Unknown(RecomputeCause::BasisChanged(what)));
            };
            // The requests of a store whose rows are read are among those already.
            untaken.entry(store).or_insert(requests);
        }
        untaken.retain(|_, requests| !requests.is_empty());
        let changes_of = |(store, requests): (StoreId, Vec<PostedRequest>)| StoreChanges {
            store,
            are_appended: model.stores[store].kind == Kind::Staging
                && !requests.iter().any(|posted| posted.reorders),
            requests,
        };
        Ok(Untaken::Changes(
            untaken.into_iter().map(changes_of).collect(),
        ))
    }

    /// The fields of each store that the load's rules or its view look up.
    fn looked_up_fields(
        &self,
        load: LoadId,
        records: &Relation,
    ) -> BTreeMap<StoreId, BTreeSet<usize>> {
        let mut fields = BTreeMap::<_, BTreeSet<usize>>::new();
        let programs = programs_of(records).chain([&self.definition.plans[load].program]);
        for lookup in programs.flat_map(|program| &program.lookups) {
            fields
                .entry(lookup.store)
                .or_default()
                .extend(&lookup.fields);
        }
        fields
    }

    /// The requests that have changed one of these fields since the changes that a load has `seen`.
    /// `None` unless the store's history leads from those to its rows.
    fn requests_that_change(
        &self,
        store: StoreId,
        fields: &BTreeSet<usize>,
        seen: Vec<&FieldChange>,
    ) -> Result<Option<Vec<PostedRequest>>> {
        let table = self.catalog.table(store)?;
        let position = match seen.into_iter().max_by_key(|change| change.version) {
            Some(latest) => StorePosition {
                table: Some(latest.table.clone()),
                version: Some(latest.version),
                request: latest.request,
            },
            None => StorePosition::default(),
        };
        let Some(later) = requests_after(&position, &table) else {
            return Ok(None);
        };
        let definition = &self.definition.model.stores[store];
        let names = fields
            .iter()
            .map(|&field| definition.fields[field].name.key());
        let names: BTreeSet<String> = names.collect();
        let mut requests = Vec::new();
        for posted in later {
            let changed = table.entry(posted.version)?.commit.changed;
            if changed.iter().any(|name| names.contains(name)) {
                requests.push(posted);
            }
        }
        Ok((!requests.is_empty()).then_some(requests))
    }

    /// Why the rules might not give a row the results that they gave it before.
    fn obstacle_in_rules(&self, load: LoadId, records: &Relation) -> Option<RecomputeCause> {
        let givens = self.givens_of_results(load);
        let mut steps = records
            .with_parts()
            .into_iter()
            .flat_map(|part| &part.steps);
        let reads_slice = steps
            .any(|step| matches!(&step.operation, Operation::Join(join) if join.slice.is_some()));
        if givens.contains(&Given::Request) {
            Some(RecomputeCause::ReadsRequest)
        } else if givens.contains(&Given::Now) {
            Some(RecomputeCause::ReadsNow)
        } else if self.looks_up_target(load) || self.stores_of_input(load).contains(&self.target) {
            Some(RecomputeCause::LooksUpTarget)
        } else if reads_slice {
            Some(RecomputeCause::ReadsSlice)
        } else {
            None
        }
    }

    /// Whether all that has changed is that the load's source store has more rows at its end, which
    /// affect no others.
    pub(super) fn only_appends(&self, load: LoadId, changes: &Changes) -> bool {
        let is_appended = |own: &StoreChanges| {
            own.are_appended && self.load(load).source == Dataset::Store(own.store)
        };
        let mut lookups = self.definition.plans[load].program.lookups.iter();
        let loops_over_source =
            lookups.any(|lookup| self.load(load).source == Dataset::Store(lookup.store));
        changes.stores.iter().all(is_appended) && !loops_over_source && !self.keeps_state(load)
    }

    /// Whether the load's new results would come last in a rebuild too, and no earlier ones go.
    pub(super) fn appends_in_order(&self, load: LoadId, changes: &Changes) -> bool {
        self.only_appends(load, changes) && self.is_alone(load) && self.load(load).order.is_empty()
    }

    /// Why the target cannot forget a result, or cannot take one at the load's place.
    fn obstacle_in_target(&self, id: LoadId, changes: &Changes) -> Option<RecomputeCause> {
        let load = self.load(id);
        let schema = &self.schema;
        let has_modes = load.record_mode.is_some();
        let lookups = &self.definition.plans[id].program.lookups;
        // A loop meets the rows of a store in their order.
        let may_need_order = |store: StoreId| {
            has_modes
                || schema.is_ordered()
                || self.keeps_state(id)
                || load.source != Dataset::Store(store)
                || lookups.iter().any(|lookup| lookup.store == store)
        };
        let has_lost_order = changes.stores.iter().any(|own| {
            own.requests.iter().any(|posted| posted.reorders) && may_need_order(own.store)
        });
        if !load.scope.is_empty() {
            Some(RecomputeCause::HasScope)
        } else if schema.kind == Kind::Staging && !self.appends_in_order(id, changes) {
            Some(RecomputeCause::IsStaging)
        } else if schema.validity.is_some() {
            Some(RecomputeCause::IsTimeDependent)
        } else if has_lost_order {
            Some(RecomputeCause::SourceReordered)
        } else if changes.breadth == Breadth::WholeKeys && (has_modes || self.has_mixed_fold()) {
            Some(RecomputeCause::Inexact(Inexact::SharedRow))
        } else if has_modes && !load.order.is_empty() {
            Some(RecomputeCause::SortsRecordModes)
        } else if has_modes && !self.is_alone(id) {
            Some(RecomputeCause::HasRecordModes)
        } else if self.has_record_modes() && !(has_modes && self.only_appends(id, changes)) {
            Some(RecomputeCause::RecordModesMayDelete)
        } else {
            None
        }
    }

    /// Why the changes cannot be read, or are not worth it.
    fn obstacle_in_stores(&self, changes: &Changes) -> Result<Option<RecomputeCause>> {
        // The changes of all stores are held at once.
        let mut room = bytes_for_changes(&self.catalog.runtime().budget);
        for own in &changes.stores {
            let table = self.catalog.table(own.store)?;
            if own.requests[0].version < table.state.keeps_from {
                return Ok(Some(RecomputeCause::ChangesVacuumed(table.name.clone())));
            }
            let count: u64 = own.requests.iter().map(|posted| posted.changes).sum();
            // An update is two rows of the change log.
            let bytes = 2 * bytes_of_change(&self.catalog.schema(own.store));
            let bytes = bytes.saturating_mul(count as usize);
            if (count as usize > changes.most_rows || bytes > room) && !self.has_mixed_fold() {
                return Ok(Some(RecomputeCause::TooManyChanges));
            }
            room = room.saturating_sub(bytes);
        }
        Ok(None)
    }

    fn most_affected_rows(&self, records: &Relation) -> Result<usize> {
        // Rows of several loads from format 1 may not be recomputed, so there the slow way is the only one.
        if self.has_mixed_fold() {
            return Ok(usize::MAX);
        }
        let mut most = ALWAYS_WORTH_TAKING;
        for store in scanned_stores(records) {
            most = most.max(self.catalog.table(store)?.rows() / ROWS_PER_AFFECTED);
        }
        Ok(self
            .catalog
            .runtime()
            .tuning
            .most_affected_rows
            .unwrap_or(most))
    }
}

/// The stores whose rows a planned relation reads.
fn scanned_stores(relation: &Relation) -> BTreeSet<StoreId> {
    let parts = relation.with_parts().into_iter();
    let stores = parts.filter_map(|part| match part.from {
        Dataset::Store(store) => Some(store),
        _ => None,
    });
    stores.collect()
}

fn end_of(table: &Table) -> StorePosition {
    let latest = table.state.history.requests.last();
    StorePosition {
        table: table.id().map(String::from),
        version: latest.map(|posted| posted.version),
        request: latest.map(|posted| posted.request),
    }
}

/// The first thing but a lookup that differs, in words for a message.
fn change_of_basis(was: &Basis, now: &Basis) -> Option<String> {
    // The other entries come and go with the rules.
    if was.rules != now.rules {
        return Some("its rules".into());
    }
    if was.date != now.date {
        return Some("the date".into());
    }
    // Format 1 did not keep the types.
    if was.types != now.types && !was.is_of_format_1 {
        return Some("a type that it uses".into());
    }
    let parameter = now
        .parameters
        .keys()
        .find(|name| now.parameters.get(*name) != was.parameters.get(*name))?;
    Some(format!("the parameter `{parameter}`"))
}

/// The store's requests after this position that have changed something. `None` if the position
/// is not in the store's history, or if its change log has started anew since.
fn requests_after(position: &StorePosition, store: &Table) -> Option<Vec<PostedRequest>> {
    let requests = &store.state.history.requests;
    let taken = requests.partition_point(|posted| Some(posted.version) <= position.version);
    let (taken, untaken) = requests.split_at(taken);
    let is_same_table = position.table.is_none() || position.table.as_deref() == store.id();
    let is_in_history = taken.last().map(|posted| posted.version) == position.version;
    let is_same_request =
        position.request.is_none() || position.request == taken.last().map(|posted| posted.request);
    if !is_same_table
        || !is_in_history
        || !is_same_request
        || untaken.iter().any(|posted| posted.restarts)
    {
        return None;
    }
    let effective = untaken.iter().copied().filter(PostedRequest::has_effect);
    Some(effective.collect())
}
