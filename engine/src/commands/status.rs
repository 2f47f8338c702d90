//! `status`: where each job stands. It takes no lock, writes nothing and asks no database.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use rulefold_rules::model::{Job, JobId, LoadId, SourceId};

use crate::dataset::{Catalog, MissingFiles, OpenDataset};
use crate::error::Result;
use crate::report::{RecordStatus, Request, RequestRecord};
use crate::request::{Choices, LiveListing, Overlooked, PlanOptions, Task, overlooked_files, plan};
use crate::source::DeltaTable;
use crate::table::{Content, Delivery, TakenFile};
use crate::warehouse::{self, LastRun};
use crate::workspace::Workspace;

/// Where a job stands, or a control that did not hold at the end of a run.
#[derive(Default)]
pub struct Standing {
    pub name: String,
    pub target: String,
    pub last_request: Option<Request>,
    /// Whether that request has failed, and no run has found nothing to do since.
    pub has_failed: bool,
    /// The job whose failure has kept this one from its latest turn.
    pub left_out_for: Option<String>,
    /// How many files wait, if it reads any.
    pub files: Option<u64>,
    /// How many changed rows wait, if it reads a store or a Delta table.
    pub changes: Option<u64>,
    /// How many records are on its error stack.
    pub stacked: u64,
    /// Why its next request would be refused, or why it is not known what waits.
    pub obstacle: Option<String>,
    /// The files that wait for a run with other parameters, with the command for each value.
    pub overlooked: Vec<String>,
}

/// The jobs in the order in which they run, and then the controls that have failed.
pub(crate) fn status(workspace: &Workspace) -> Result<Vec<Standing>> {
    let survey = Survey {
        catalog: Catalog::current(workspace),
        records: warehouse::requests(&workspace.tables)?,
        last_run: LastRun::read(&workspace.tables)?,
    };
    let definition = &workspace.definition;
    let mut standings: Vec<Standing> = definition
        .dependencies
        .order
        .iter()
        .map(|&job| survey.of_job(job))
        .collect();
    for control in &definition.controls {
        let failed = survey.last_run.failure_of_control(&control.name);
        if let Some(record) = survey
            .records
            .iter()
            .rfind(|record| Some(record.request) == failed)
        {
            standings.push(Standing {
                name: record.name.clone(),
                target: record.target.clone(),
                last_request: Some(record.clone().into()),
                has_failed: true,
                ..Standing::default()
            });
        }
    }
    Ok(standings)
}

struct Survey<'a> {
    catalog: Catalog<'a>,
    records: Vec<RequestRecord>,
    last_run: LastRun,
}

impl Survey<'_> {
    fn of_job(&self, id: JobId) -> Standing {
        let model = self.catalog.model();
        let job = model.jobs[id];
        let name = &model.job_name(job).text;
        let last = self.requests_of(job).next_back();
        let mut standing = Standing {
            name: name.clone(),
            target: match job {
                Job::Load(load) => model.stores[model.transformations[load].target]
                    .name
                    .text
                    .clone(),
                Job::Enrichment(enrichment) => model.stores[model.enrichments[enrichment].target]
                    .name
                    .text
                    .clone(),
                Job::Publication(publication) => model.publications[publication].table.clone(),
            },
            last_request: last.cloned().map(Request::from),
            has_failed: last.is_some_and(|last| match last.status {
                RecordStatus::Failed => !self.last_run.is_over(name, last.request),
                status => status == RecordStatus::Lost,
            }),
            left_out_for: self.last_run.left_out_for(name).map(String::from),
            ..Standing::default()
        };
        if let Err(error) = self.add_what_waits(id, &mut standing) {
            standing.obstacle = Some(error.to_string());
        }
        standing
    }

    /// The job's requests, oldest first, also under its former names. A rebuild has the names of all
    /// its jobs.
    fn requests_of(&self, job: Job) -> impl DoubleEndedIterator<Item = &RequestRecord> {
        let model = self.catalog.model();
        let key = model.job_name(job).key();
        // A target that cannot be opened is reported as the job's obstacle.
        let target = model
            .target(job)
            .and_then(|store| self.catalog.table(store).ok());
        let renamed = &self.catalog.workspace.tables.former_names.jobs;
        self.records.iter().filter(move |record| {
            let is_own = |name: &str| {
                let latest = match &target {
                    Some(table) => table.latest_job_name(name, record.request),
                    None => name.to_owned(),
                };
                // A table knows nothing of a job that has only failed.
                latest == key
                    || renamed
                        .iter()
                        .any(|pair| pair.from == latest && pair.key() == key)
            };
            let names = record.name.to_lowercase();
            is_own(&names) || names.split('+').any(is_own)
        })
    }

    fn add_what_waits(&self, id: JobId, standing: &mut Standing) -> Result<()> {
        let workspace = self.catalog.workspace;
        let model = workspace.model();
        let needs = &workspace.definition.dependencies.needs[id];
        let job = model.jobs[id];
        if let Job::Load(load) = job {
            let target = self.catalog.table(model.transformations[load].target)?;
            standing.stacked = target
                .state
                .history
                .stack_of(&standing.name)
                .map_or(0, |stack| stack.records());
        }
        let is_posted = |record: &&RequestRecord| record.status == RecordStatus::Posted;
        let taken_by = self
            .requests_of(job)
            .rfind(is_posted)
            .map(|record| record.request);
        for &store in needs
            .streamed
            .union(&needs.joined)
            .filter(|&&store| Some(store) != model.target(job))
        {
            let table = self.catalog.table(store)?;
            let later = table
                .state
                .history
                .requests
                .iter()
                .filter(|posted| Some(posted.request) > taken_by);
            *standing.changes.get_or_insert(0) += later.map(|posted| posted.changes).sum::<u64>();
        }
        if let Job::Load(load) = job {
            for source in self.catalog.delta_tables_of(load) {
                *standing.changes.get_or_insert(0) += self.waiting_rows(load, source)?;
            }
        }
        let is_file = |&source: &_| {
            model.sources[source].database.is_none() && !self.catalog.is_delta_table(source)
        };
        if let Job::Load(load) = job
            && !needs.sources.is_empty()
        {
            let target = self.catalog.table(model.transformations[load].target)?;
            let listing = LiveListing::new(workspace);
            let overlooked = overlooked_files(&self.catalog, &listing, &target, load)?;
            standing.overlooked = overlooked.iter().map(Overlooked::message).collect();
            let of_other_values: u64 = overlooked.iter().map(Overlooked::file_count).sum();
            if needs.sources.iter().any(is_file) {
                standing.files = Some(self.waiting_files(load)? + of_other_values);
            } else if of_other_values > 0 {
                standing.files = Some(of_other_values);
            }
        }
        Ok(())
    }

    /// How many rows of a Delta table have changed since the load has read it. Where its log does not
    /// tell, all count.
    fn waiting_rows(&self, load: LoadId, source: SourceId) -> Result<u64> {
        let model = self.catalog.model();
        let load = &model.transformations[load];
        let target = self.catalog.table(load.target)?;
        let history = &target.state.history;
        let key = load.name.key();
        let followed = history
            .loads
            .get(&key)
            .and_then(|state| state.position.as_ref());
        let latest_run = history
            .deliveries
            .iter()
            .rev()
            .find_map(|own| match &own.content {
                Content::Snapshot(snapshot) if own.is_of(&key) => Some(&snapshot.tables),
                _ => None,
            });
        let positions = followed.map(|position| &position.tables).or(latest_run);
        let table = self.catalog.known_delta_table(source)?;
        let count = |rows: Arc<DeltaTable>| match rows.rows()? {
            Some(count) => Ok(count),
            None => {
                let catalog = self.catalog.with_delta_table(source, rows);
                OpenDataset::source(&catalog, source, &[], MissingFiles::Fail)?.count_records()
            }
        };
        if let Some(position) = positions.and_then(|all| all.get(&model.sources[source].name.key()))
            && let Ok(feed) = table.feed_since(position)?
            && let Ok(changes) = count(feed.counted())
        {
            return Ok(changes);
        }
        count(table)
    }

    /// How many files the load's next request would take that it has not taken as they are.
    fn waiting_files(&self, load: LoadId) -> Result<u64> {
        let workspace = self.catalog.workspace;
        let options = PlanOptions {
            request: self.records.last().map_or(1, |last| last.request + 1),
            choices: Choices::default(),
            has_cluster: false,
            waiting: &BTreeSet::new(),
        };
        let planned = plan(
            &Task::Load(load),
            &self.catalog,
            &LiveListing::new(workspace),
            options,
        );
        let Some(plan) = planned.plan? else {
            return Ok(0);
        };
        let stamp =
            |file: &TakenFile, changed| (file.name.clone(), file.size, file.modified, changed);
        let key = workspace.model().transformations[load].name.key();
        let table = self.catalog.table(plan.target)?;
        let stored = table
            .state
            .history
            .deliveries
            .iter()
            .filter(|delivery| delivery.is_of(&key));
        let taken: HashSet<_> = stored
            .flat_map(files_of)
            .map(|file| stamp(file, file.changed))
            .collect();
        // A file that was fresh when it was taken has no time of change.
        let is_taken = |file: &TakenFile| {
            taken.contains(&stamp(file, file.changed)) || taken.contains(&stamp(file, None))
        };
        let read: HashSet<_> = plan
            .parts
            .iter()
            .flat_map(|part| &part.deliveries)
            .map(|own| own.id)
            .collect();
        let coming = plan
            .deliveries
            .iter()
            .filter(|delivery| read.contains(&delivery.id));
        Ok(coming
            .flat_map(files_of)
            .filter(|file| !is_taken(file))
            .count() as u64)
    }
}

fn files_of(delivery: &Delivery) -> &[TakenFile] {
    match &delivery.content {
        Content::File(file) => std::slice::from_ref(file),
        Content::Snapshot(snapshot) => &snapshot.files,
        _ => &[],
    }
}
