//! `run`: makes a request for each chosen job that has something to do, in dependency order.

use std::collections::BTreeSet;

use rulefold_rules::model::{Job, JobId, PublicationId, StoreId};

use super::publish::{Published, Publisher, Sent};
use crate::error::{Error, Result};
use crate::report::{RecordStatus, Report, Status};
use crate::request::{
    Choices, Cluster, DriverCause, LiveListing, Parameters, Profile, Task, check_frame_order,
    overlooked_files, stage_frames,
};
use crate::runtime::{Event, now_micros};
use crate::table::{Table, TableDirectory};
use crate::text::counted;
use crate::warehouse::{LastRun, Requester, Scheduler, Turn, Writer, select_jobs};
use crate::workspace::Workspace;

/// Which transformations to run, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Run {
    /// As on the command line: `+NAME` adds what is upstream, and `NAME+` what is downstream. None means all.
    pub names: Vec<String>,
    /// Reloads each target from the start, through all of its transformations.
    pub rebuild: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
    /// Goes on where a file would be added twice, or history would be lost.
    pub force: bool,
    /// Retries each error stack first.
    pub retry: bool,
    /// Lets a rebuild keep the contributions that it cannot make again, as they are.
    pub keep_missing: bool,
    /// Files or folders of sources that have been moved, each with its old path and its new one.
    pub moved: Vec<(String, String)>,
    /// Which parameters a delivery is loaded with again, if they have changed since it was taken.
    pub parameters: Option<Parameters>,
    /// Treats warnings as errors. A project with one is not run, and a request with one is not posted.
    pub strict: bool,
}

impl Run {
    /// Every transformation.
    pub fn all() -> Run {
        Run::default()
    }

    /// These transformations.
    pub fn only(names: impl IntoIterator<Item = impl Into<String>>) -> Run {
        Run {
            names: names.into_iter().map(Into::into).collect(),
            ..Run::default()
        }
    }
}

pub(crate) struct Finished {
    pub report: Report,
    /// The stores as the run has left them. After a dry run these are only an overlay.
    pub tables: TableDirectory,
}

pub(crate) fn run(
    workspace: &Workspace,
    cluster: Option<&dyn Cluster>,
    options: &Run,
) -> Result<Finished> {
    if options.strict && !workspace.warnings.is_empty() {
        return Err(Error::definition(workspace.warnings.clone()));
    }
    // Those of earlier commands are not this one's.
    workspace.runtime.take_warnings();
    let chosen = select_jobs(workspace, &options.names)?;
    let scheduler = Scheduler::new(&workspace.definition, chosen, options.rebuild);
    for &job in &scheduler.waiting {
        check_can_run(workspace, job)?;
    }
    let controlled = controlled_stores(workspace, options, &scheduler)?;
    let writer = if options.dry_run {
        Writer::for_dry_run(workspace)?
    } else {
        Writer::open(workspace)?
    };
    for (from, to) in &options.moved {
        let files = counted(writer.note_move(from, to)?, "file");
        let note = format!("noted the new place of {files} from `{from}`");
        workspace.runtime.tell(Event::Note(&note));
    }
    let choices = Choices {
        force: options.force,
        keeps_missing: options.keep_missing,
        parameters: options.parameters,
    };
    let last_run = LastRun::read(&writer.tables)?;
    let mut requester = Requester::new(writer, cluster, choices);
    requester.is_strict = options.strict;
    requester.check_strictly(&[])?;

    let mut runner = Runner {
        workspace,
        cluster,
        options,
        scheduler,
        requester,
        last_run: last_run.clone(),
        has_stacked_records: false,
        has_overlooked_files: false,
    };
    while let Some(turn) = runner.scheduler.next_turn() {
        workspace.runtime.cancellation.check()?;
        runner.take_turn(&turn)?;
    }
    runner
        .requester
        .try_controls(&controlled, &mut runner.last_run)?;
    if runner.last_run != last_run {
        runner.last_run.write(&runner.requester.writer.tables)?;
    }
    if options.strict && runner.has_stacked_records {
        return Err(Error::failed(
            "an error stack holds records, and `--strict` makes that warning an error",
        ));
    }
    if options.strict && runner.has_overlooked_files {
        return Err(Error::failed(
            "files wait for a run with other parameters, and `--strict` makes that warning an error",
        ));
    }
    Ok(Finished {
        report: runner.requester.report,
        tables: runner.requester.writer.tables,
    })
}

/// The stores whose controls the run tries: the targets of its jobs, or all if it names none. Fails
/// if one of those controls reads a parameter that has no value.
fn controlled_stores(
    workspace: &Workspace,
    options: &Run,
    scheduler: &Scheduler,
) -> Result<BTreeSet<StoreId>> {
    let model = workspace.model();
    let stores: BTreeSet<StoreId> = if options.names.is_empty() {
        model.stores.ids().collect()
    } else {
        scheduler
            .waiting
            .iter()
            .filter_map(|&job| model.target(model.jobs[job]))
            .collect()
    };
    for control in &workspace.definition.controls {
        if control.needs.stores().any(|store| stores.contains(&store)) {
            workspace.check_parameters(&control.needs.givens)?;
        }
    }
    Ok(stores)
}

/// Finds the mistakes in the call before any job has run.
fn check_can_run(workspace: &Workspace, job: JobId) -> Result<()> {
    let needs = &workspace.definition.dependencies.needs[job];
    check_frame_order(workspace, job)?;
    workspace.check_parameters(&needs.givens)?;
    for &source in &needs.sources {
        workspace.pattern(source, &workspace.parameters)?;
    }
    Ok(())
}

struct Runner<'a> {
    workspace: &'a Workspace,
    cluster: Option<&'a dyn Cluster>,
    options: &'a Run,
    scheduler: Scheduler<'a>,
    requester: Requester<'a>,
    last_run: LastRun,
    has_stacked_records: bool,
    has_overlooked_files: bool,
}

impl<'a> Runner<'a> {
    fn name_of(&self, job: JobId) -> &'a str {
        let model = self.workspace.model();
        &model.job_name(model.jobs[job]).text
    }

    fn take_turn(&mut self, turn: &Turn) -> Result<()> {
        let before = self.requester.report.requests.len();
        let target = match *turn {
            Turn::Blocked { job, failed } => {
                let name = self.name_of(job);
                let failed = self.name_of(failed);
                self.last_run.note_left_out(name, failed);
                self.requester.warn(format!(
                    "`{name}` was not run, because it depends on `{failed}`, which failed"
                ));
                return Ok(());
            }
            Turn::Rebuild { target, ref jobs } => self.request(
                jobs,
                &Task::Rebuild {
                    target,
                    jobs: jobs.clone(),
                },
            )?,
            Turn::Job(job) => match self.workspace.model().jobs[job] {
                Job::Load(load) => {
                    if self.options.retry {
                        self.request(&[job], &Task::Retry { load, edited: None })?;
                    }
                    if self.has_failed_since(before) {
                        None
                    } else {
                        self.request(&[job], &Task::Load(load))?
                    }
                }
                Job::Enrichment(enrichment) => self.request(&[job], &Task::Enrich(enrichment))?,
                Job::Publication(_) if self.workspace.sources.is_scenario => {
                    let name = self.name_of(job);
                    self.requester.warn(format!(
                        "`{name}` is not run, because a scenario changes nothing outside its folder"
                    ));
                    return Ok(());
                }
                Job::Publication(publication) => {
                    self.publish(publication)?;
                    None
                }
            },
        };
        if self.requester.report.requests.len() == before {
            let note = format!("{}: nothing new", self.name_of(turn.jobs()[0]));
            self.workspace.runtime.tell(Event::Note(&note));
        }
        if let Some(table) = &target {
            self.warn_of_stacks(turn.jobs(), table);
            self.warn_of_overlooked_files(turn.jobs(), table);
        }
        if self.has_failed_since(before) {
            self.scheduler.note_failure(turn);
        }
        self.note_outcome(turn, before);
        Ok(())
    }

    /// Notes what became of a turn, before which the report had so many requests.
    fn note_outcome(&mut self, turn: &Turn, before: usize) {
        for &job in turn.jobs() {
            let name = self.name_of(job);
            match self.requester.report.requests[before..].last() {
                Some(request) if request.status == Status::Failed => {
                    self.last_run.note_failure(name, request.number)
                }
                Some(_) => self.last_run.note_success(name),
                None => self.last_run.note_idle(name),
            }
        }
    }

    /// Whether a request has failed since the report had so many.
    fn has_failed_since(&self, count: usize) -> bool {
        let requests = &self.requester.report.requests[count..];
        requests
            .iter()
            .any(|request| request.status == Status::Failed)
    }

    /// Gives the target afterwards, unless it cannot be opened.
    fn request(&mut self, jobs: &[JobId], task: &Task) -> Result<Option<Table>> {
        if let Some(cluster) = self.cluster {
            for &job in jobs {
                stage_frames(self.workspace, cluster, job);
            }
        }
        let names: Vec<&str> = jobs.iter().map(|&job| self.name_of(job)).collect();
        self.requester
            .request(&names.join("+"), task, &mut self.scheduler.waiting)
    }

    fn warn_of_stacks(&mut self, jobs: &[JobId], target: &Table) {
        for &job in jobs {
            let name = self.name_of(job);
            if let Some(stack) = target.state.history.stack_of(name) {
                self.has_stacked_records = true;
                let records = counted(stack.records(), "record");
                self.requester.warn(format!("the error stack of `{name}` holds {records}; `rulefold errors {name}` shows them"));
            }
        }
    }

    fn warn_of_overlooked_files(&mut self, jobs: &[JobId], target: &Table) {
        for &job in jobs {
            let Job::Load(load) = self.workspace.model().jobs[job] else {
                continue;
            };
            let name = self.name_of(job);
            let listing = LiveListing::new(self.workspace);
            let warnings = match overlooked_files(&self.requester.catalog(), &listing, target, load)
            {
                Ok(found) => found
                    .iter()
                    .map(|files| format!("`{name}` is not up to date: {}", files.message()))
                    .collect(),
                Err(error) => vec![format!(
                    "`{name}` cannot check the files that it has taken with other parameters: {error}"
                )],
            };
            for warning in warnings {
                self.has_overlooked_files = true;
                self.requester.warn(warning);
            }
        }
    }

    /// Only the database's commit decides whether a publication has happened. So it gets its number
    /// afterwards, once it is known to have sent something or to have failed.
    fn publish(&mut self, publication: PublicationId) -> Result<()> {
        let profile = Profile::start();
        let started = now_micros();
        let publication = &self.workspace.model().publications[publication];
        let catalog = self.requester.catalog();
        let mut sent = Sent::default();
        let outcome = catalog.table(publication.store).and_then(|store| {
            let publisher = Publisher {
                publication,
                store: &store,
                schema: &catalog.schema(publication.store),
                rebuilds: self.options.rebuild,
                force: self.options.force,
                is_dry_run: self.options.dry_run,
                runtime: catalog.runtime(),
            };
            publisher.publish(&mut sent)
        });
        if matches!(outcome, Ok(Published::NothingNew)) {
            return Ok(());
        }
        let journal = &mut self.requester.writer.journal;
        let mut record = journal.begin(&publication.name.text, &publication.table, started)?;
        record.status = RecordStatus::Posted;
        record.is_publication = true;
        record.counts = sent.counts;
        record.counts.produced = sent.counts.read;
        record.messages = sent.messages;
        if self.cluster.is_some() {
            record.messages.push(DriverCause::Publishes.message());
        }
        record.micros = profile.micros();
        self.requester.conclude(record, outcome.map(drop))
    }
}
