//! Decides what a request does, and writes nothing.
//!
//! A store is the merge of its contributions, so every request is an edit of the target's list of
//! deliveries: it adds some, replaces some in their places, reads some again, or takes some out. The
//! planner makes that edit on a [`Ledger`], from what the project defines, what the target remembers
//! (through a [`Catalog`]) and what the sources hold now (through a [`Listing`]).
//!
//! | The task | Planned in |
//! |---|---|
//! | A delta or full load from files | `files`, with `standing`, `names`, `placing`, `overwritten` and `doubts` |
//! | A delta or full load from a database | `database`, with `late_rows` and `lost_rows` |
//! | A snapshot of anything | `snapshots`, with `arrival`, `same_extract` and `withdrawn` |
//! | Any other load from a store, a Delta table or a view, and the changes of a snapshot from those | `following`, with `course`, `basis`, `delta_tables` and `view_reads` |
//! | A load with `history` that reads all of its source | `history` |
//! | The retry of an error stack | `retry` |
//! | An enrichment | `enrichments`, with `enriched_rows` |
//! | A rebuild | `rebuild`, with `rebuild_files`, `rebuild_snapshots` and `missing` |
//! | The rebuild of a load from a database | `rebuild_database`, with `replayed_reads` and `merged_reads` |
//! | `withdraw` and `delete` | `past`, with `restoration` and `step` |
//!
//! `unchanged` tells when a load that reads all of its files has nothing new.
//! `chosen_order` moves the files that were taken before their source had a `file_order`.
//! `other_values` notices the files that only a run with other parameters would take.
//! `departed` deals with loads that have left the project, and `migrated` and `migrated_slices` with
//! what format 1 has not kept.
//! `parts` turns the deliveries that must be read into parts. `complete` then sees from the
//! ledger how the results must be merged, and where the request runs. `unchecked` keeps lost numbers
//! out of new sums, and `file_names` keeps deleted rows from coming back under a file's new name.

mod arrival;
mod basis;
mod chosen_order;
mod complete;
mod course;
mod database;
mod delta_tables;
mod departed;
mod doubts;
mod enriched_rows;
mod enrichments;
mod file_names;
mod files;
mod following;
mod history;
mod jobs;
mod late_rows;
mod ledger;
mod listing;
mod lost_rows;
mod merged_reads;
mod migrated;
mod migrated_slices;
mod missing;
mod names;
mod other_values;
mod overwritten;
mod part_names;
mod parts;
mod past;
mod placing;
mod rebuild;
mod rebuild_database;
mod rebuild_files;
mod rebuild_snapshots;
mod replayed_reads;
mod rereading;
mod restoration;
mod retry;
mod same_extract;
mod snapshots;
mod standing;
mod step;
mod stretches;
#[cfg(test)]
mod tests;
mod unchanged;
mod unchecked;
mod view_reads;
mod withdrawn;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rulefold_rules::definition::Definition;
use rulefold_rules::model::{
    Dataset, EnrichmentId, JobId, LoadId, Mode, Model, StoreId, Transformation,
};

pub(super) use self::delta_tables::cause_of_gap;
pub(super) use self::doubts::{
    change_refusal, order_refusal, ordered_stretches, refusal_of_untold_order,
};
pub(crate) use self::jobs::jobs_of_rebuild;
use self::ledger::Ledger;
pub(crate) use self::listing::{Listing, LiveListing};
pub(crate) use self::names::unpacked_name;
pub(crate) use self::other_values::{Overlooked, overlooked_files};
pub(super) use self::rebuild_files::own_target_refusal;
pub(crate) use self::rereading::{Locator, lost_by_rollback};
pub(super) use self::standing::has_same_stamp;
pub(crate) use self::stretches::stretches_of_files;
use super::plan::{
    Breadth, Doubt, FollowedChanges, Guard, Listed, Part, Reason, RecomputeCause, Remembered,
    RequestPlan, Restored,
};
use super::stack::Stack;
use crate::dataset::Catalog;
use crate::error::Result;
use crate::report::Message;
use crate::rows::Schema;
use crate::table::{DeliveryId, LoadHistory, LoadState, Table};

/// What the planner is asked to plan.
pub(crate) enum Task {
    /// Whatever is new to this load.
    Load(LoadId),
    /// The load's error stack, or these edited records in its place.
    Retry {
        load: LoadId,
        edited: Option<Stack>,
    },
    Enrich(EnrichmentId),
    /// The target from the start, through these loads and enrichments in their order.
    Rebuild {
        target: StoreId,
        jobs: Vec<JobId>,
    },
    /// The changes of the load's stores, with all rows that feed the same rows of the target.
    Widen(LoadId),
    /// All of the load's source, because its changes alone will not do.
    Recompute {
        load: LoadId,
        cause: RecomputeCause,
    },
    /// Takes out the deliveries of the request of this number.
    Withdraw {
        target: StoreId,
        request: u64,
    },
    /// Deletes the rows for which this formula is true.
    Delete {
        target: StoreId,
        condition: String,
    },
}

/// What the user has decided for the requests of one command.
#[derive(Clone, Copy, Default)]
pub(crate) struct Choices {
    /// Whether to go on where a file would be added twice, or history would be lost.
    pub force: bool,
    /// Whether a rebuild keeps the contributions that it cannot make again.
    pub keeps_missing: bool,
    pub parameters: Option<Parameters>,
}

/// Which parameters a delivery is loaded with again, if they have changed since it was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parameters {
    /// Those that it was taken with.
    Kept,
    /// Those of this run, and its date too.
    Current,
}

#[derive(Clone, Copy)]
pub(crate) struct PlanOptions<'a> {
    /// The number that the request will get.
    pub request: u64,
    pub choices: Choices,
    pub has_cluster: bool,
    /// The jobs that this run has yet to run.
    pub waiting: &'a BTreeSet<JobId>,
}

pub(crate) struct Planned {
    /// `None` if nothing is new. An error is a refusal, or something that could not be read.
    pub plan: Result<Option<RequestPlan>>,
    /// For the run's report. They hold whatever became of the plan.
    pub warnings: Vec<String>,
}

impl Task {
    pub fn target(&self, model: &Model) -> StoreId {
        match *self {
            Task::Load(load)
            | Task::Widen(load)
            | Task::Retry { load, .. }
            | Task::Recompute { load, .. } => model.transformations[load].target,
            Task::Enrich(enrichment) => model.enrichments[enrichment].target,
            Task::Rebuild { target, .. }
            | Task::Withdraw { target, .. }
            | Task::Delete { target, .. } => target,
        }
    }
}

pub(crate) fn plan(
    task: &Task,
    catalog: &Catalog,
    listing: &dyn Listing,
    options: PlanOptions,
) -> Planned {
    let target = task.target(catalog.model());
    // After years of loads, opening the target and listing the files each take a while.
    let (table, ()) = rayon::join(
        || catalog.table(target),
        || prefetch(task, catalog, listing),
    );
    let table = match table {
        Ok(table) => table,
        Err(error) => {
            return Planned {
                plan: Err(error),
                warnings: Vec::new(),
            };
        }
    };
    let mut planner = Planner {
        catalog,
        listing,
        options,
        definition: &catalog.workspace.definition,
        target,
        schema: catalog.schema(target),
        history: &table.state.history,
        table: &table,
        ledger: Ledger::of(&table.state.history),
        draft: Draft::default(),
        warnings: Vec::new(),
    };
    let plan = planner.plan(task);
    Planned {
        plan,
        warnings: planner.warnings,
    }
}

fn prefetch(task: &Task, catalog: &Catalog, listing: &dyn Listing) {
    if let Task::Load(load) = *task
        && let Dataset::Source(source) = catalog.model().transformations[load].source
        && !catalog.is_delta_table(source)
    {
        listing.prefetch(source);
    }
}

/// Plans one request into one target.
struct Planner<'a> {
    catalog: &'a Catalog<'a>,
    listing: &'a dyn Listing,
    options: PlanOptions<'a>,
    definition: &'a Definition,
    target: StoreId,
    /// The target as the project defines it.
    schema: Schema,
    /// The target as it is stored, and what it remembers.
    table: &'a Arc<Table>,
    history: &'a LoadHistory,
    /// The target's deliveries as the request will leave them.
    ledger: Ledger,
    draft: Draft,
    warnings: Vec<String>,
}

/// The pieces of a [`RequestPlan`] that have been decided so far.
#[derive(Default)]
struct Draft {
    /// Why the plan is other than its task would suggest.
    recomputes: Option<RecomputeCause>,
    parts: Vec<Part>,
    deletion: Option<(String, DeliveryId)>,
    doubts: Vec<Doubt>,
    /// The new versions of files that might be corrections or further extracts.
    unsure_changes: Vec<doubts::UnsureChange>,
    restored: Vec<Restored>,
    refitted: Vec<LoadId>,
    discards_stored: bool,
    /// Whether a row may change only if all the records that feed it are in the request.
    needs_whole_rows: bool,
    breadth: Breadth,
    /// The enrichments that take every row, with this run's parameters.
    enrichments: Vec<EnrichmentId>,
    /// If present, the one enrichment among those takes only the affected rows.
    affected: Option<FollowedChanges>,
    remembered: Option<Remembered>,
    listed: Vec<Listed>,
    guards: Vec<Guard>,
    loads: BTreeMap<String, Option<LoadState>>,
    stacks: BTreeMap<String, Stack>,
    messages: Vec<Message>,
}

impl<'a> Planner<'a> {
    fn plan(&mut self, task: &Task) -> Result<Option<RequestPlan>> {
        if let Task::Rebuild { jobs, .. } = task {
            self.plan_rebuild(jobs)?;
            return self.complete(Reason::Rebuild).map(Some);
        }
        self.table.check_readable_as(&self.schema)?;
        let reason = match task {
            Task::Load(load) => {
                self.plan_load(*load)?;
                Reason::Load
            }
            Task::Widen(load) => {
                self.draft.breadth = Breadth::WholeKeys;
                self.plan_load(*load)?;
                Reason::Load
            }
            Task::Recompute { load, cause } => {
                self.drop_departed_followers()?;
                self.recompute(*load, cause.clone())?;
                Reason::Load
            }
            Task::Retry { load, edited } => {
                self.plan_retry(*load, edited.as_ref())?;
                Reason::Retry
            }
            Task::Enrich(enrichment) => {
                if !self.plan_enrichment(*enrichment)? {
                    return self.nothing_new();
                }
                Reason::Enrichment
            }
            Task::Withdraw { request, .. } => {
                self.plan_withdrawal(*request)?;
                Reason::Withdrawal(*request)
            }
            Task::Delete { condition, .. } => {
                self.plan_deletion(condition);
                Reason::Deletion
            }
            Task::Rebuild { .. } => Reason::Rebuild,
        };
        let is_asked_for = !matches!(reason, Reason::Load | Reason::Retry);
        let lifts_layers = reason == Reason::Load && self.lift_departed_layers();
        if is_asked_for
            || lifts_layers
            || !self.draft.parts.is_empty()
            || !self.ledger.keeps_stored()
        {
            self.recompute_if_enriched_in_format_1()?;
            return self.complete(reason).map(Some);
        }
        if self.ledger.has_renames {
            return self.complete(Reason::Renames).map(Some);
        }
        self.nothing_new()
    }

    /// A store that seldom changes must not lose a file unnoticed until its backups have aged.
    fn nothing_new(&self) -> Result<Option<RequestPlan>> {
        self.table.check_files()?;
        Ok(None)
    }

    fn plan_load(&mut self, id: LoadId) -> Result<()> {
        self.check_delta_tables(id)?;
        self.check_takes_no_others_place(id)?;
        self.drop_departed_followers()?;
        let load = self.load(id);
        // A delta from a source only adds to what it has taken.
        if load.mode != Mode::Delta || !self.is_from_deliveries(id) {
            self.check_past_may_go(id)?;
        }
        let Some(reading) = self.reading_of_load(id)? else {
            return self.plan_reading(id);
        };
        if self.has_nothing_new(id, &reading)? {
            self.note_new_stamps(id, &reading);
            return self.note_new_times(id, &reading);
        }
        self.plan_reading(id)?;
        self.remember_reading(id, reading)
    }

    fn plan_reading(&mut self, id: LoadId) -> Result<()> {
        let load = self.load(id);
        if !self.is_from_stores(id) {
            self.guard_other_table(id)?;
        }
        match load.source {
            _ if self.takes_extracts(id) => self.plan_extract(id),
            _ if self.is_from_stores(id) => self.plan_from_stores(id),
            _ if load.mode == Mode::Snapshot => self.plan_snapshot(id),
            Dataset::Store(_) | Dataset::View(_) => self.take_whole_dataset(id),
            Dataset::Source(source) => {
                self.check_was_from_source(id)?;
                match self
                    .catalog
                    .workspace
                    .sources
                    .database(&self.definition.model.sources[source])
                {
                    Some(database) => self.plan_query(id, source, database),
                    None => self.plan_files(id, source),
                }
            }
        }
    }

    fn load(&self, load: LoadId) -> &'a Transformation {
        &self.definition.model.transformations[load]
    }

    /// The name under which the target remembers the load.
    fn key_of(&self, load: LoadId) -> String {
        self.load(load).name.key()
    }

    fn looks_up_target(&self, load: LoadId) -> bool {
        let lookups = &self.definition.plans[load].program.lookups;
        lookups.iter().any(|lookup| lookup.store == self.target)
    }

    fn keeps_state(&self, load: LoadId) -> bool {
        !self.definition.plans[load].program.states.is_empty()
    }

    /// Whether the target sums or appends, so that a record that is loaded twice counts twice.
    fn target_accumulates(&self) -> bool {
        self.definition.model.stores[self.target].accumulates()
    }

    /// What the target remembers of this load. `None` if it has not run.
    fn state_of(&self, load: LoadId) -> Option<&'a LoadState> {
        self.history.loads.get(&self.key_of(load))
    }
}
