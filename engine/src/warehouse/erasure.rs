//! Erases what a `delete` has only hidden. It is a part of `vacuum --keep 0`.
//!
//! # The steps
//!
//! 1. The stores that have a `delete` or have lost values with a Delta table that they read, and
//!    all that are fed from them, are noted in a plan on disk.
//! 2. One commit in each store drops the hidden shares, and the `state` and the stacked and repaired
//!    records of the deleted keys. It gives up all earlier versions, even if a load has yet to take
//!    their changes.
//! 3. The vacuum frees the files of those versions.
//! 4. The store's log loses the statistics and key ranges of those files. It and the journal lose
//!    the messages of the store's requests, since nothing tells which of them quote a deleted value.
//! 5. The store is taken off the plan.
//!
//! Each step may be taken again, so the next such vacuum finishes one that was cut off. A store
//! downstream stays on the plan until the deletion has flowed into it. Without a plan or a new
//! deletion, nothing is written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rulefold_rules::model::{Dataset, Job, JobId, Mode, StoreId};
use serde::{Deserialize, Serialize};

use super::audit::{job_names, store_once_named};
use super::compaction::Compaction;
use super::{Writer, journal};
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::report::{RecordStatus, RequestRecord};
use crate::request::{erase_records, erase_state};
use crate::runtime::Event;
use crate::storage::{IfExists, Step};
use crate::table::{CHANGE_DATA, CommitMetadata, Content, Delivery, OWN, Table, Transaction};
use crate::text::{counted, json, listed};

const LIFT_ENRICHMENT: &str =
    "run once without the enrichment, which takes its values away, and once with it";

/// What is yet to be erased. Tables are known by their ids, which outlast renaming.
#[derive(Default, Serialize, Deserialize)]
struct Plan {
    /// The tables from which rows have been deleted.
    origins: BTreeSet<String>,
    /// Those of them, and of the tables downstream, that may still hold deleted values.
    waiting: BTreeSet<String>,
    /// The tables whose own rows may hold copies, each with the latest request when that was found. They
    /// wait until a later request has changed them, which may have taken the copies away.
    #[serde(default)]
    with_copies: BTreeMap<String, u64>,
}

impl Plan {
    fn still_has_copies(&self, id: &str, table: &Table) -> bool {
        self.with_copies.get(id).is_some_and(|&noted| {
            let mut requests = table.state.history.requests.iter();
            !requests.any(|posted| posted.request > noted && posted.has_effect())
        })
    }
}

/// An erasure whose commits are made, and whose old files are yet to be freed.
pub(super) struct Erasure<'a> {
    writer: &'a Writer<'a>,
    plan: Plan,
    erased: Vec<Table>,
    /// The names of the publications of the stores that had the deleted values, in lower case.
    publications: BTreeSet<String>,
}

/// How far the deletions have flowed through the project.
#[derive(Default)]
struct Flow {
    /// The stores that have had deleted values.
    reached: BTreeSet<StoreId>,
    /// Those that have them until the next run.
    behind: BTreeSet<StoreId>,
    /// The jobs that have read one of the former, and do not take back all that they made of it.
    copying: BTreeSet<JobId>,
    /// The publications of the former, each with whether it is behind.
    publications: BTreeMap<JobId, bool>,
}

impl<'a> Erasure<'a> {
    /// Takes the first two steps. `None` if there is nothing to erase. `may_free` tells the tables
    /// that may be vacuumed.
    pub fn begin(
        writer: &'a Writer<'a>,
        may_free: impl Fn(&Table) -> bool,
    ) -> Result<Option<Erasure<'a>>> {
        let tables = writer.tables.open_all()?;
        let mut plan = read_plan(writer)?;
        let mut deleted = BTreeSet::new();
        for table in &tables {
            warn_of_unmatched(writer, table);
            warn_of_earlier_reads(writer, table);
            if hides_rows(table) || has_followed_deletion(table)? {
                deleted.extend(table.id().map(String::from));
            }
        }
        if plan.waiting.is_empty() && deleted.is_empty() {
            return Ok(None);
        }
        let model = writer.workspace.model();
        plan.origins.extend(deleted.iter().cloned());
        plan.waiting.extend(deleted.iter().cloned());
        let anew = Flow::trace(writer, &tables, &deleted)?;
        let is_among = |table: &Table, stores: &BTreeSet<StoreId>| {
            store_once_named(model, &table.name).is_some_and(|store| stores.contains(&store))
        };
        let reached = tables.iter().filter(|table| is_among(table, &anew.reached));
        plan.waiting.extend(ids_of(reached));
        let copiers = anew
            .copying
            .iter()
            .filter_map(|&job| model.target(model.jobs[job]))
            .collect();
        for id in ids_of(tables.iter().filter(|table| is_among(table, &copiers))) {
            plan.with_copies.insert(id, writer.journal.latest);
        }
        // What has been noted before may not be durable yet, so it is written in any case.
        write_plan(writer, &plan)?;

        let flow = Flow::trace(writer, &tables, &plan.origins)?;
        let waiting = std::mem::take(&mut plan.waiting);
        let mut with_copies = BTreeSet::new();
        let mut erased = Vec::new();
        for mut table in tables {
            let Some(id) = table.id().filter(|id| waiting.contains(*id)) else {
                continue;
            };
            let is_behind = is_among(&table, &flow.behind);
            if is_behind || !may_free(&table) || plan.still_has_copies(id, &table) {
                plan.waiting.insert(id.into());
            }
            if plan.still_has_copies(id, &table) {
                with_copies.extend(store_once_named(model, &table.name));
            }
            if !may_free(&table) {
                let name = &table.name;
                warn(
                    writer,
                    &format!("`{name}` still holds deleted values, because it has gone back"),
                );
            } else if !is_behind || plan.origins.contains(id) {
                erase_rows(writer, &mut table)?;
                erased.push(table);
            }
        }
        flow.warn_of_behind(writer);
        flow.warn_of_copies(writer, &with_copies);
        plan.with_copies.retain(|id, _| plan.waiting.contains(id));
        let publications = flow.publications.keys();
        Ok(Some(Erasure {
            writer,
            plan,
            erased,
            publications: publications
                .map(|&job| job_name(writer, job).to_lowercase())
                .collect(),
        }))
    }

    /// Takes the last two steps.
    pub fn finish(self) -> Result<()> {
        let mut targets = BTreeSet::new();
        for table in &self.erased {
            // A power failure must not bring back the files that have been freed.
            for folder in ["", CHANGE_DATA, OWN] {
                table.storage.step(Step::Sync(&table.folder.join(folder)))?;
            }
            // The log comes first, because a journal that has gone back is completed from it.
            targets.extend(table.scrub_log()?);
            targets.insert(table.name.to_lowercase());
        }
        let model = self.writer.workspace.model();
        let stores: BTreeSet<StoreId> = self
            .erased
            .iter()
            .filter_map(|table| store_once_named(model, &table.name))
            .collect();
        self.writer.journal.erase_messages(|record| {
            if record.is_publication {
                return self.publications.contains(&record.name.to_lowercase());
            }
            targets.contains(&record.target.to_lowercase())
                || store_once_named(model, &record.target).is_some_and(|id| stores.contains(&id))
        })?;
        write_plan(self.writer, &self.plan)
    }
}

fn plan_path(writer: &Writer) -> PathBuf {
    writer.journal.folder().join("erasure.json")
}

fn read_plan(writer: &Writer) -> Result<Plan> {
    let path = plan_path(writer);
    match writer.tables.storage.read_if_there(&path)? {
        Some(bytes) => serde_json::from_slice(&bytes).map_err(Error::on("read", &path)),
        None => Ok(Plan::default()),
    }
}

/// A plan on which nothing waits is removed.
fn write_plan(writer: &Writer, plan: &Plan) -> Result<()> {
    let storage = &writer.tables.storage;
    let path = plan_path(writer);
    if plan.waiting.is_empty() {
        storage.step(Step::Remove(&path))?;
    } else {
        storage.put(&path, json(plan)?.as_bytes(), IfExists::Replace)?;
    }
    storage.step(Step::Sync(&writer.journal.folder()))
}

fn ids_of<'t>(tables: impl Iterator<Item = &'t Table>) -> BTreeSet<String> {
    tables.filter_map(Table::id).map(String::from).collect()
}

/// Whether it has a `delete` that has not been erased.
fn hides_rows(table: &Table) -> bool {
    table.state.history.deliveries.iter().any(
        |delivery| matches!(&delivery.content, Content::Delete(deletion) if !deletion.is_erased),
    )
}

/// Whether it has values from a Delta table, and has lost or changed rows since it was last erased.
/// Such values take no `delete`, so they are deleted in that table.
fn has_followed_deletion(table: &Table) -> Result<bool> {
    if !table.state.has_read_delta_table {
        return Ok(false);
    }
    for version in (0..table.state.entries).rev() {
        let entry = table.entry(version)?;
        let commit = &entry.commit;
        if commit.erases {
            break;
        }
        let counts = commit.request.as_ref().map(|record| &record.counts);
        let loses_values = counts.is_some_and(|counts| counts.updated + counts.deleted > 0);
        if loses_values || commit.restarts || commit.restores.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// An enrichment leaves a row as it is once its match has gone, and a vacuum changes no row.
fn warn_of_unmatched(writer: &Writer, table: &Table) {
    let layers = table.state.history.layers.iter();
    for layer in layers.filter(|layer| layer.may_keep_deleted) {
        let warning = format!(
            "`{}` may have left values in `{}` that its Delta table has deleted, because a row without a match \
             keeps its values; {LIFT_ENRICHMENT}, and then use `vacuum --keep 0` again",
            layer.name, table.name
        );
        warn(writer, &warning);
    }
}

/// A full load keeps what its view gave before a file was archived or changed, and cannot make that again.
fn warn_of_earlier_reads(writer: &Writer, table: &Table) {
    let history = &table.state.history;
    for (load, state) in &history.loads {
        let is_earlier_read =
            |delivery: &Delivery| delivery.is_of(load) && delivery.content == Content::Accumulated;
        if state.may_keep_deleted && history.deliveries.iter().any(is_earlier_read) {
            let warning = format!(
                "`{load}` may have left values in `{}` that its Delta table has deleted, because it keeps what it \
                 had read before a file was archived or changed; `delete` such rows there, or drop all those \
                 earlier reads with `run --rebuild --force`, and then use `vacuum --keep 0` again",
                table.name
            );
            warn(writer, &warning);
        }
    }
}

fn warn(writer: &Writer, warning: &str) {
    writer.workspace.runtime.tell(Event::Warning(warning));
}

/// Commits a version without the deleted values, and gives up all earlier ones.
fn erase_rows(writer: &Writer, table: &mut Table) -> Result<()> {
    let workspace = writer.workspace;
    let mut deliveries: Vec<Delivery> = table.state.history.deliveries.clone();
    for delivery in &mut deliveries {
        if let Content::Delete(deletion) = &mut delivery.content {
            deletion.is_erased = true;
        }
    }
    let transaction = Transaction::new(table)?;
    let catalog = Catalog::new(workspace, &writer.tables, workspace.now());
    let store = store_once_named(workspace.model(), &table.name);
    let records = erase_records(&catalog, store, table, &mut deliveries, &transaction)?;
    for (load, count) in records.undecided {
        let warning = format!(
            "`{load}` keeps {} on its error stack or from repairs that may have deleted keys, \
             because its rules do not tell; `errors {load}` shows the stack",
            counted(count, "record")
        );
        warn(writer, &warning);
    }
    for load in erase_state(&catalog, store, table, &mut deliveries, &transaction)? {
        let warning = format!(
            "`{load}` keeps `state` that deleted rows have gone into, because their keys have other rows too, or its \
             rules do not tell the keys; take those records out of their files, and use `run --rebuild` and `vacuum --keep 0`"
        );
        warn(writer, &warning);
    }
    let metadata = CommitMetadata {
        after_request: Some(writer.journal.latest),
        loads: records.loads,
        keeps_from: Some(table.state.entries + 1),
        erases: true,
        ..CommitMetadata::default()
    };
    Compaction::of_list(transaction, &deliveries)
        .merging(table, &workspace.runtime)?
        .commit(table, metadata)
}

fn job_name<'w>(writer: &'w Writer, job: JobId) -> &'w str {
    let model = writer.workspace.model();
    &model.job_name(model.jobs[job]).text
}

impl Flow {
    /// Follows the jobs in their order, from the tables with these ids.
    fn trace(writer: &Writer, tables: &[Table], origins: &BTreeSet<String>) -> Result<Flow> {
        let definition = &writer.workspace.definition;
        let model = &definition.model;
        let mut flow = Flow::default();
        let mut last_changes = BTreeMap::new();
        for table in tables {
            let Some(store) = store_once_named(model, &table.name) else {
                continue;
            };
            let mut requests = table.state.history.requests.iter();
            let last_change = requests.rfind(|posted| posted.has_effect());
            last_changes.extend(last_change.map(|posted| (store, posted.request)));
            if table.id().is_some_and(|id| origins.contains(id)) {
                flow.reached.insert(store);
            }
        }
        let records = journal::read_from(&writer.tables, 0)?;
        for &job in &definition.dependencies.order {
            let target = model.target(model.jobs[job]);
            let read: Vec<StoreId> = definition.dependencies.needs[job]
                .stores()
                .filter(|&store| flow.reached.contains(&store) && Some(store) != target)
                .collect();
            if read.is_empty() {
                continue;
            }
            let last_run = last_run(writer, job, &records);
            let has_yet_to_take = |store: &StoreId| {
                flow.behind.contains(store) || last_changes.get(store).copied() > last_run
            };
            let is_behind = last_run.is_some() && read.iter().any(has_yet_to_take);
            let Some(target) = target else {
                flow.publications.insert(job, is_behind);
                continue;
            };
            flow.reached.insert(target);
            if is_behind && !is_from_source(writer, job) {
                flow.behind.insert(target);
            }
            if last_run.is_some() && keeps_earlier_results(writer, job) {
                flow.copying.insert(job);
            }
        }
        Ok(flow)
    }

    fn warn_of_behind(&self, writer: &Writer) {
        let stores = &writer.workspace.model().stores;
        let behind = self.behind.iter();
        let mut names: Vec<String> = behind.map(|&id| format!("`{}`", stores[id].name)).collect();
        for (&job, &is_behind) in &self.publications {
            if is_behind {
                names.push(format!("the table of `{}`", job_name(writer, job)));
            }
        }
        if !names.is_empty() {
            let warning = format!(
                "{} may hold deleted values until the next run; use `vacuum --keep 0` again after it",
                listed(names, "store")
            );
            warn(writer, &warning);
        }
    }

    /// Such copies are values of rows that nobody has deleted, and a vacuum changes no row.
    fn warn_of_copies(&self, writer: &Writer, stores: &BTreeSet<StoreId>) {
        let model = writer.workspace.model();
        for &job in &self.copying {
            if !model
                .target(model.jobs[job])
                .is_some_and(|target| stores.contains(&target))
            {
                continue;
            }
            let way = match model.jobs[job] {
                Job::Enrichment(_) => LIFT_ENRICHMENT,
                _ => "delete or rebuild such rows there",
            };
            let warning = format!(
                "`{}` may have copied deleted values into its target, and a run does not take all of \
                 those back; {way}, and then use `vacuum --keep 0` again",
                job_name(writer, job)
            );
            warn(writer, &warning);
        }
    }
}

/// The number of the job's latest request that stands.
fn last_run(writer: &Writer, job: JobId, records: &[RequestRecord]) -> Option<u64> {
    let model = writer.workspace.model();
    let mut names = vec![job_name(writer, job).to_lowercase()];
    if let Job::Load(load) = model.jobs[job] {
        names.extend(model.transformations[load].was.iter().map(|was| was.key()));
    }
    let last = records.iter().rfind(|record| {
        matches!(record.status, RecordStatus::Posted | RecordStatus::Skipped)
            && job_names(record).any(|name| names.contains(&name.to_lowercase()))
    });
    last.map(|record| record.request)
}

/// Such a load only looks a store up, and does not run because that has changed.
fn is_from_source(writer: &Writer, job: JobId) -> bool {
    let model = writer.workspace.model();
    matches!(model.jobs[job], Job::Load(load) if matches!(model.transformations[load].source, Dataset::Source(_)))
}

/// Whether some results of the job's earlier runs outlast its next one.
fn keeps_earlier_results(writer: &Writer, job: JobId) -> bool {
    let definition = &writer.workspace.definition;
    let Job::Load(load) = definition.model.jobs[job] else {
        return true;
    };
    let load = &definition.model.transformations[load];
    match load.mode {
        Mode::Snapshot => !load.scope.is_empty() || !load.slice.is_empty(),
        Mode::Delta | Mode::Full => !definition.dependencies.needs[job].sources.is_empty(),
    }
}
