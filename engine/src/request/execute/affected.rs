//! Finds the rows of a load's store or view that changes have affected, and runs a part on them.
//!
//! The load's rules are one more step after those of its view. So the rows' difference is widened in
//! the same way: by the rows that look up what has changed, by whole semantic keys if the rules keep
//! `state`, and by all that feed one row of the target if that cannot forget a single result.

use std::collections::BTreeMap;

use rulefold_rules::model::{Dataset, LoadId};
use rulefold_rules::program::Program;

use super::Running;
use crate::dataset::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::merge::SystemColumn;
use crate::report::Message;
use crate::request::plan::{Action, Breadth, Changes, RecomputeCause};
use crate::request::planner::cause_of_gap;
use crate::request::profile::Phase;
use crate::request::stack::HeldKeys;
use crate::request::transform::{Output, Transform};
use crate::rows::{BatchStream, Column, KeySet, Schema};
use crate::source::PastIsGone;
use crate::text::{counted, listed};
use crate::view::{
    Difference, FedChanges, FeedIsShort, Follower, LoggedChanges, NeedsState, Stage, TooMany,
};

pub(super) struct Affected<'a> {
    /// The stores as they were when the load last ran.
    old: Catalog<'a>,
    rows: Difference,
    /// If present, only results with these keys count. Any others are the same in both versions, and
    /// the rows that share their keys are not at hand.
    keys: Option<KeySet>,
}

impl<'a> Running<'a> {
    /// Finds the rows for the plan's parts, if those take changes. Gives why it must recompute instead.
    pub(super) fn find_affected(&mut self) -> Result<Option<RecomputeCause>> {
        let Some((load, changes)) = self.plan.changes() else {
            return Ok(None);
        };
        let mut old = self.catalog.clone();
        let mut logged = BTreeMap::new();
        for own in &changes.stores {
            let table = self.catalog.readable_table(own.store)?;
            let change = LoggedChanges {
                changes: table.changes(&own.requests, &self.catalog.schema(own.store))?,
                are_appended: own.are_appended,
            };
            logged.insert(own.store, change);
            old = old.with_table(own.store, table.at(own.requests[0].version)?);
        }
        let mut fed = BTreeMap::new();
        for own in &changes.tables {
            let table = self.catalog.known_delta_table(own.source)?;
            let feed = match table.feed_after(own.after)? {
                Ok(feed) => feed,
                Err(gap) => return Ok(Some(cause_of_gap(gap, table.name().into()))),
            };
            let growth = own.growth;
            fed.insert(own.source, FedChanges { feed, growth });
            old = old.with_delta_table(own.source, table.with_rows_of(own.after).into());
        }
        let mut follower = Follower::new([&old, self.catalog], &logged, &fed, changes.most_rows);
        if let Dataset::Source(_) = self.catalog.model().transformations[load].source {
            follower = follower.skipping_exits();
        }
        let (rows, keys) = match self.follow(&follower, load, changes.breadth) {
            Ok(found) => found,
            Err(error) => return cause_of(error).map(Some),
        };
        if rows.gone.rows > 0 && !self.can_take_back() {
            return Err(Error::internal("rows go, but the plan only appends"));
        }
        self.record
            .messages
            .push(self.summary(load, changes, &rows));
        self.affected = Some(Affected { old, rows, keys });
        self.profile.ended(Phase::Lookups);
        Ok(None)
    }

    /// Whether the records carry what the target needs to forget a result.
    fn can_take_back(&self) -> bool {
        let has_column = |column| self.layout.column(column).is_some();
        let has_only_sums = !self
            .layout
            .schema
            .fields
            .iter()
            .any(Column::can_be_forgotten);
        has_column(SystemColumn::Records) && (has_only_sums || has_column(SystemColumn::Added))
    }

    fn follow(
        &self,
        follower: &Follower,
        load: LoadId,
        breadth: Breadth,
    ) -> Result<(Difference, Option<KeySet>)> {
        let definition = &self.catalog.workspace.definition;
        let program = &definition.plans[load].program;
        let records = definition.records_of(load);
        let stage = Stage::at_end_of(&records);
        let mut rows = follower.difference(stage)?;
        follower.widen_by_lookups(stage, &mut rows, program, &|field| field)?;
        rows = with_whole_states(follower, stage, rows, program)?;

        let schema = self.layout.schema;
        let makes_rows_anew = self.layout.column(SystemColumn::Added).is_some();
        let may_be_out_of_order = makes_rows_anew && schema.is_ordered() && !rows.is_in_order;
        if rows.is_empty() || (breadth == Breadth::AffectedRows && !may_be_out_of_order) {
            return Ok((rows, None));
        }
        let keys = follower.keys_of(&rows, program, &schema.key)?;
        if breadth == Breadth::AffectedRows && !keys.is_shared {
            return Ok((rows, None));
        }
        let keys = keys.all;
        let feeding = follower.regroup_by_results(stage, &rows, program, &schema.key, &keys)?;
        let feeding = with_whole_states(follower, stage, feeding, program)?;
        Ok((feeding, Some(keys)))
    }

    fn summary(&self, load: LoadId, changes: &Changes, rows: &Difference) -> Message {
        let model = self.catalog.model();
        let causes = changes.stores.iter().map(|own| {
            let count = own.requests.iter().map(|posted| posted.changes).sum();
            let store = &model.stores[own.store].name;
            format!("{} of `{store}`", counted(count, "change"))
        });
        let in_tables = changes
            .tables
            .iter()
            .map(|own| format!("the changes of `{}`", model.sources[own.source].name));
        Message::info(format!(
            "{} of `{}` affected by {}",
            counted(rows.count as u64, "row"),
            model.dataset_name(model.transformations[load].source),
            listed(causes.chain(in_tables).collect(), "store")
        ))
    }

    /// Runs the part at this place on the affected rows: as they were if it retracts, and else as they are.
    pub(super) fn read_affected(&mut self, place: usize) -> Result<Output> {
        let part = &self.plan.parts[place];
        let affected = self.affected.as_ref();
        let affected = affected.ok_or_else(|| Error::internal("no rows are affected yet"))?;
        let (catalog, rows) = match part.action {
            Action::Retract => (&affected.old, &affected.rows.gone),
            _ => (self.catalog, &affected.rows.came),
        };
        let catalog = catalog.expecting(Some(rows.rows as u64));
        let transform = Transform::of_part(&catalog, self.plan, place, self.layout)?;
        self.profile.ended(Phase::Lookups);

        let model = catalog.model();
        let source = model.transformations[part.load].source;
        let schema = match source {
            Dataset::Store(store) => catalog.schema(store),
            _ => Schema::of_fields(model.describe(source).1),
        };
        let name = model.dataset_name(source).to_string();
        let stream = BatchStream::of_batch(&name, &schema, rows);
        let transform = transform.keeping_only(affected.keys.as_ref());
        transform.run(&stream, &HeldKeys::default())
    }

    /// Whether a failure of the plan's parts is one that only a recomputation can name rightly. The
    /// affected rows of a view do not know which rows of its stores they are made from, nor do those of a
    /// Delta table know their files.
    pub(super) fn needs_recomputation_to_name(&self, error: &Error) -> bool {
        let loads = &self.catalog.model().transformations;
        let lacks_places =
            |(load, _): (LoadId, _)| !matches!(loads[load].source, Dataset::Store(_));
        is_about_rows(error) && self.plan.changes().is_some_and(lacks_places)
    }
}

/// A record's `state` comes from all earlier records of its semantic key.
fn with_whole_states(
    follower: &Follower,
    stage: Stage,
    rows: Difference,
    program: &Program,
) -> Result<Difference> {
    if program.states.is_empty() {
        return Ok(rows);
    }
    follower.regroup(stage, &rows.values_in(&program.state_key_fields()))
}

fn is_about_rows(error: &Error) -> bool {
    error.kind() == ErrorKind::Failed && !error.is_transient()
}

fn cause_of(error: Error) -> Result<RecomputeCause> {
    if error.detail::<TooMany>().is_some() {
        Ok(RecomputeCause::TooManyChanges)
    } else if error.detail::<NeedsState>().is_some() {
        Ok(RecomputeCause::StateDecides)
    } else if let Some(PastIsGone(table)) = error.detail() {
        Ok(RecomputeCause::ChangesVacuumed(table.clone()))
    } else if let Some(FeedIsShort(table)) = error.detail() {
        Ok(RecomputeCause::FeedIsShort(table.clone()))
    } else if is_about_rows(&error) {
        Ok(RecomputeCause::NotFollowed)
    } else {
        Err(error)
    }
}
