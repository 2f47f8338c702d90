//! Sees a request through from its number to its commit, so that all of it is posted or nothing.
//!
//! The steps are: plan it, reserve its number in the journal, execute it, commit it, and record the
//! outcome. A task with nothing new makes no request. One that the planner refuses does get a
//! number, so that the audit shows the refusal.

use std::collections::BTreeSet;

use rulefold_rules::model::{Job, JobId};

use crate::dataset::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::report::{Message, RecordStatus, Report, Request, RequestRecord, Severity};
use crate::request::{
    Choices, Cluster, Execution, Executor, LiveListing, Phase, PlanOptions, PreparedCommit,
    Profile, Reason, RequestPlan, Task, UnseenFile, plan,
};
use crate::runtime::{Event, now_micros};
use crate::table::{CommitError, CommitMetadata, Operation, Table};

use super::Writer;

/// Makes the requests of one command, under one hold of the lock.
pub(crate) struct Requester<'a> {
    pub writer: Writer<'a>,
    pub report: Report,
    cluster: Option<&'a dyn Cluster>,
    choices: Choices,
    /// Whether a request with a warning fails.
    pub is_strict: bool,
    /// The moment that `NOW()` gives in every request of the command.
    now: i64,
}

/// A plan that has been executed.
struct Executed {
    /// The enrichments that must follow it. The rest of the plan is dropped, since committing needs the memory.
    following: Vec<JobId>,
    /// `None` if the request is skipped.
    commit: Option<Box<PreparedCommit>>,
}

impl<'a> Requester<'a> {
    pub fn new(
        writer: Writer<'a>,
        cluster: Option<&'a dyn Cluster>,
        choices: Choices,
    ) -> Requester<'a> {
        let now = writer.workspace.now();
        let report = Report {
            warnings: writer.warnings.clone(),
            ..Report::default()
        };
        Requester {
            writer,
            report,
            cluster,
            choices,
            is_strict: false,
            now,
        }
    }

    /// A catalog of the stores as the requests so far have left them.
    pub fn catalog(&self) -> Catalog<'a> {
        Catalog::new(self.writer.workspace, &self.writer.tables, self.now)
    }

    pub fn warn(&mut self, warning: String) {
        self.writer.workspace.runtime.tell(Event::Warning(&warning));
        self.report.warnings.push(warning);
    }

    /// Makes a request of this name, unless the task has nothing to do. A request that fails is in
    /// the report, and an error means that the command cannot go on. Gives the target afterwards,
    /// unless it cannot be opened.
    pub fn request(
        &mut self,
        name: &str,
        task: &Task,
        waiting: &mut BTreeSet<JobId>,
    ) -> Result<Option<Table>> {
        let mut profile = Profile::start();
        let started = now_micros();
        let catalog = self.catalog();
        // Those of earlier requests are not this one's.
        catalog.runtime().take_warnings();
        let target = task.target(catalog.model());
        let number = self.writer.journal.latest + 1;
        let Some(planned) = self.plan(task, &catalog, waiting, number).transpose() else {
            return Ok(catalog.into_table(target).ok());
        };
        if let Ok(plan) = &planned
            && plan.reason == Reason::Renames
        {
            let mut table = catalog.into_table(target)?;
            self.writer.note_deliveries(
                &mut table,
                Operation::Rename,
                &plan.deliveries,
                CommitMetadata {
                    loads: plan.loads.clone(),
                    ..CommitMetadata::default()
                },
            )?;
            return Ok(Some(table));
        }
        let target_name = &catalog.model().stores[target].name.text;
        let mut record = self.writer.journal.begin(name, target_name, started)?;
        catalog.runtime().tell(Event::Reading(name));

        let executed = planned
            .and_then(|plan| self.execute(plan, &catalog, waiting, &mut record, &mut profile));
        let executed = executed.and_then(|executed| {
            self.check_strictly(&record.messages)?;
            Ok(executed)
        });
        let mut table = catalog.into_table(target);
        let outcome = match (executed, &mut table) {
            (Ok(executed), Ok(table)) => commit(executed, table, &mut record, waiting)?,
            (Err(error), _) => Err(error),
            (_, Err(error)) => Err(error.clone()),
        };
        profile.ended(Phase::Commit);
        if outcome.is_ok() {
            self.report.timings.extend(profile.timings(record.request));
        }
        record.micros = profile.micros();
        self.conclude(record, outcome)?;
        Ok(table.ok())
    }

    /// Makes a request outside a run, and then those of the enrichments that must follow it.
    pub fn request_with_followers(
        &mut self,
        name: &str,
        task: &Task,
        waiting: &mut BTreeSet<JobId>,
    ) -> Result<()> {
        self.request(name, task, waiting)?;
        let definition = &self.writer.workspace.definition;
        for job in &definition.dependencies.order {
            if waiting.remove(job)
                && let Job::Enrichment(enrichment) = definition.model.jobs[*job]
            {
                self.request(
                    &definition.model.enrichments[enrichment].name.text,
                    &Task::Enrich(enrichment),
                    waiting,
                )?;
            }
        }
        Ok(())
    }

    fn plan(
        &mut self,
        task: &Task,
        catalog: &Catalog,
        waiting: &BTreeSet<JobId>,
        request: u64,
    ) -> Result<Option<RequestPlan>> {
        let options = PlanOptions {
            request,
            choices: self.choices,
            has_cluster: self.cluster.is_some(),
            waiting,
        };
        let planned = plan(task, catalog, &LiveListing::new(catalog.workspace), options);
        for warning in planned.warnings {
            self.warn(warning);
        }
        let plan = planned.plan?;
        self.check_strictly(&[])?;
        Ok(plan)
    }

    /// In a strict run, fails if one of these messages is a warning, or if one has been told.
    pub fn check_strictly(&self, messages: &[Message]) -> Result<()> {
        if !self.is_strict {
            return Ok(());
        }
        let mut warnings = self.writer.workspace.runtime.take_warnings();
        let own = messages
            .iter()
            .filter(|message| message.severity == Severity::Warning);
        warnings.extend(own.map(|message| message.text.clone()));
        if warnings.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{}\n`--strict` makes a warning an error",
            warnings.join("\n")
        )))
    }

    /// Executes the plan or, if that proves not to be exact, a wider one in its place. A plan whose
    /// files the executors cannot read is executed again in this process.
    fn execute(
        &mut self,
        mut plan: RequestPlan,
        catalog: &Catalog,
        waiting: &BTreeSet<JobId>,
        record: &mut RequestRecord,
        profile: &mut Profile,
    ) -> Result<Executed> {
        let blank = record.clone();
        loop {
            let executor = Executor {
                catalog,
                cluster: self.cluster,
                record,
                profile,
            };
            let execution = match executor.execute(&plan) {
                Err(error) if error.detail::<UnseenFile>().is_some() => {
                    plan.move_to_driver(&error);
                    *record = blank.clone();
                    continue;
                }
                outcome => outcome?,
            };
            let cause = match execution {
                Execution::Ready(commit) => {
                    return Ok(Executed {
                        following: plan.enriching.following,
                        commit: Some(commit),
                    });
                }
                Execution::Skipped => {
                    return Ok(Executed {
                        following: Vec::new(),
                        commit: None,
                    });
                }
                Execution::Inexact(cause) => cause,
            };
            let task = plan.wider_task(cause)?;
            *record = blank.clone();
            let recompute = self.plan(&task, catalog, waiting, record.request)?;
            plan = recompute.ok_or_else(|| Error::internal("a recomputation has nothing to do"))?;
        }
    }

    /// Records a request's outcome in the journal and the report. The error is one that ends the
    /// command.
    pub fn conclude(&mut self, mut record: RequestRecord, outcome: Result<()>) -> Result<()> {
        if let Err(error) = &outcome {
            record.status = RecordStatus::Failed;
            record.counts.inserted = 0;
            record.counts.updated = 0;
            record.counts.deleted = 0;
            record.messages = error.to_string().lines().map(Message::info).collect();
        }
        // If this line is lost, the next writer works it out again from the target's log.
        let journalled = self.writer.journal.write(&record);
        let request = Request::from(record);
        self.writer.workspace.runtime.tell(Event::Ended(&request));
        self.report.requests.push(request);
        journalled?;
        match outcome {
            Err(error) if error.kind() != ErrorKind::Failed => Err(error),
            _ => Ok(()),
        }
    }
}

/// Gives the request's outcome. The outer error ends the command and leaves the journal without an
/// outcome, so that the next writer finds out whether the commit has lasted.
fn commit(
    executed: Executed,
    table: &mut Table,
    record: &mut RequestRecord,
    waiting: &mut BTreeSet<JobId>,
) -> Result<Result<()>> {
    let Some(commit) = executed.commit else {
        record.status = RecordStatus::Skipped;
        return Ok(Ok(()));
    };
    match commit.commit(table) {
        Ok(()) => {
            waiting.extend(executed.following);
            Ok(Ok(()))
        }
        Err(CommitError::NotMade(error)) => Ok(Err(error)),
        Err(CommitError::InDoubt(error)) => Err(error),
        Err(CommitError::NotDurable(error)) => Err(Error::failed(format!(
            "{error}\nrequest {} is posted, but may not survive a power failure",
            record.request
        ))),
    }
}
