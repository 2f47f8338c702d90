//! Does what a plan says, up to the commit.
//!
//! The steps are the same for every plan: find the rows that changes have `affected`, run each `part`
//! through its rules, read the sources for `enriching`, post all results into new files, try the
//! controls on those, and describe the `commit` that names them and remembers the `last_read`.
//! On the way, `copies` and `file_order` refuse files that would count twice or in a guessed order.
//! Until that commit is made, nothing that a reader can see has changed.

mod affected;
mod commit;
mod copies;
mod deliveries;
mod enriching;
mod file_order;
mod history;
mod last_read;
mod part;
mod refusals;
mod respelling;
mod source;
mod state;
mod units;

use std::collections::{BTreeMap, BTreeSet};

use self::affected::Affected;
pub(crate) use self::commit::PreparedCommit;
use self::enriching::ReadyRun;
use self::source::Earlier;
use self::state::LoadedState;
use self::units::Units;
use super::Cluster;
use super::cluster::Driver;
use super::plan::{Placement, Reason, RecomputeCause, RequestPlan};
use super::posting::{Destination, Posted, ScopeValues};
use super::profile::{Phase, Profile};
use super::stack::Stack;
use crate::control::Controls;
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::merge::{MergeLayout, Overwrites};
use crate::post::{Effect, LayerRun};
use crate::report::RequestRecord;
use crate::rows::{Pages, Runs};
use crate::runtime::Event;
use crate::table::{Delivery, DeliveryId, Table, Transaction};
use crate::view::Reader;

/// How executing a plan has ended, unless it has failed.
pub(crate) enum Execution {
    Ready(Box<PreparedCommit>),
    /// The enrichment's source has nothing for its scenario or period, so there is no commit.
    Skipped,
    /// Taking results back has proved not to be exact, or not to pay. More must be done instead.
    Inexact(RecomputeCause),
}

pub(crate) struct Executor<'a> {
    pub catalog: &'a Catalog<'a>,
    pub cluster: Option<&'a dyn Cluster>,
    /// Gets the counts and the messages as they come, so that a failed request has its counts too.
    pub record: &'a mut RequestRecord,
    pub profile: &'a mut Profile,
}

/// One plan while it is being executed.
struct Running<'a> {
    catalog: &'a Catalog<'a>,
    plan: &'a RequestPlan,
    layout: &'a MergeLayout<'a>,
    table: &'a Table,
    transaction: Transaction,
    /// Where a cluster does the work. The results then stay there until they are posted.
    driver: Option<Driver<'a>>,
    record: &'a mut RequestRecord,
    profile: &'a mut Profile,
    /// For a load that takes changes, the rows that its two parts read.
    affected: Option<Affected<'a>>,
    /// The plan's deliveries, as far as they have been completed.
    deliveries: Vec<Delivery>,
    /// The `state` that the last part has started from, which the next may go on with.
    loaded_state: Option<LoadedState>,
    controls: Controls<'a>,
    /// False once the inputs that the plan would have the target remember may not be the true ones.
    has_read_as_planned: bool,
    results: Results,
    units: Units,
}

/// What the parts have made so far.
#[derive(Default)]
struct Results {
    runs: Runs,
    scopes: ScopeValues,
    overwrites: Overwrites,
    /// How many records each part has read.
    records_read: Vec<u64>,
    /// The error stacks that the request may change, under their loads' names.
    stacks: BTreeMap<String, Stack>,
    /// The first records of each with their semantic keys, so that no later part reads them again.
    stack_keys: BTreeMap<String, Pages<Earlier>>,
    /// The new repairs that have loaded no record.
    idle_repairs: BTreeSet<DeliveryId>,
}

impl Results {
    fn before_parts(plan: &RequestPlan) -> Results {
        Results {
            stacks: plan.stacks.clone(),
            ..Results::default()
        }
    }
}

impl Executor<'_> {
    pub fn execute(self, plan: &RequestPlan) -> Result<Execution> {
        let Executor {
            catalog,
            cluster,
            record,
            profile,
        } = self;
        let table = &*catalog.table(plan.target)?;
        let schema = catalog.schema(plan.target);
        let layout = &MergeLayout::new(&schema, plan.system_columns.clone());
        let transaction = Transaction::new(table)?;
        record.messages = plan.messages.clone();
        profile.ended(Phase::Plan);
        let driver = match (plan.placement, cluster) {
            (Placement::ThisProcess, _) => None,
            (Placement::Cluster, Some(cluster)) => Some(Driver::new(cluster, catalog, plan)?),
            (Placement::Cluster, None) => {
                return Err(Error::internal("a plan for a cluster has none"));
            }
        };
        let request = record.request;
        Running {
            catalog,
            plan,
            layout,
            table,
            transaction,
            driver,
            record,
            profile,
            affected: None,
            loaded_state: None,
            has_read_as_planned: true,
            controls: Controls::new(catalog, plan.target, request)?,
            deliveries: plan.deliveries.clone(),
            results: Results::before_parts(plan),
            units: Units::default(),
        }
        .run()
    }
}

impl Running<'_> {
    fn run(mut self) -> Result<Execution> {
        if let Some((condition, id)) = &self.plan.deletion {
            self.note_deleted_keys(condition, *id)?;
        }
        for &load in &self.plan.refitted {
            self.refit_state(load)?;
        }
        if let Some(cause) = self.find_affected()? {
            return Ok(Execution::Inexact(cause));
        }
        match self.run_parts() {
            Err(error) if self.needs_recomputation_to_name(&error) => {
                return Ok(Execution::Inexact(RecomputeCause::NotFollowed));
            }
            outcome => outcome?,
        }
        // Posting needs the memory.
        self.loaded_state = None;
        self.affected = None;
        self.catalog.close_pages();
        let enrichers = self.prepare_enrichers()?;
        let only_enriches = self.plan.reason == Reason::Enrichment && self.plan.parts.is_empty();
        let asked_for = enrichers
            .iter()
            .rfind(|ready| ready.run.takes_all)
            .map(|ready| &ready.enricher);
        if only_enriches && asked_for.is_some_and(|enricher| enricher.skipped().is_some()) {
            return Ok(Execution::Skipped);
        }
        let effect = self.post(&enrichers)?;
        if let Some(inexact) = effect.inexact {
            return Ok(Execution::Inexact(RecomputeCause::Inexact(inexact)));
        }
        self.check_effect(&effect)?;
        let warnings = self.controls.check(&effect, self.plan.discards_stored)?;
        self.record.messages.extend(warnings);
        if only_enriches && let Some(enricher) = asked_for {
            self.count_enriched(enricher);
        }
        self.catalog.runtime().cancellation.check()?;
        Ok(Execution::Ready(Box::new(
            self.prepare_commit(effect, &enrichers)?,
        )))
    }

    fn post(&mut self, enrichers: &[ReadyRun]) -> Result<Effect> {
        self.catalog.runtime().tell(Event::Posting);
        let destination = Destination {
            catalog: self.catalog,
            plan: self.plan,
            deliveries: &self.deliveries,
            layout: self.layout,
            table: self.table,
            transaction: &self.transaction,
            scopes: &self.results.scopes,
            inspector: Some(&self.controls),
        };
        let layer_runs: Vec<LayerRun> =
            enrichers.iter().filter_map(ReadyRun::for_posting).collect();
        let posted = match &self.driver {
            Some(driver) => driver.post(&destination, &mut self.record.messages),
            None => destination.post(std::mem::take(&mut self.results.runs), &layer_runs, None),
        };
        match posted.map_err(|error| Reader::new(self.catalog, None).explain(error))? {
            Posted::Duplicate(duplicate) => Err(self.refusal_of_duplicate(duplicate)),
            Posted::Done(effect) => {
                self.profile.ended(Phase::Post);
                Ok(*effect)
            }
        }
    }
}
