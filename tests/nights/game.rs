//! Gives each command to the engine and to the model.
//!
//! The engine goes first. Its report tells the model only which requests were refused and which
//! numbers the others got. The model also asks which old versions a vacuum has freed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rulefold_engine::internal::{Settings, Show};
use rulefold_engine::{Delete, Report, Request, Retry, Rollback, Run, Status, Vacuum, Withdraw};

use crate::controls::names_control;
use crate::files::{BAD_NUMBER, Folder};
use crate::generator;
use crate::laws::{Content, Failure, Outcome};
use crate::model::{Given, History, MustRefuse, Row, Scene, Verdict};
use crate::project::{Job, LoadId, Project, StoreId};
use crate::refusals::Refusal;

pub struct Game {
    pub rng: Rng,
    pub project: Project,
    pub folder: Folder,
    pub given: Given,
    /// One history for each store.
    pub model: Vec<History>,
    /// The requests that are posted and not rolled back, by number.
    pub posted: BTreeMap<u64, Posted>,
    /// What each store held after the last command.
    pub seen: Vec<Content>,
    /// Counts up, to give each file its own content and time.
    pub clock: u64,
    /// Whether the rules are those that all deliveries were taken with.
    pub can_replay: bool,
    pub has_vacuumed: bool,
    /// Whether the last run was a rebuild.
    pub has_just_rebuilt: bool,
    pub steps: Vec<String>,
    pub commands: usize,
    /// The kind of each refusal so far.
    pub refusals: Vec<String>,
}

pub struct Posted {
    pub store: StoreId,
    pub before: History,
    /// Whether it is a load of files, a repair or a deletion.
    pub can_be_withdrawn: bool,
}

/// The rows that a `delete` chooses.
#[derive(Clone, Copy)]
pub enum Condition {
    KeyIs(i64),
    Above(i64),
}

impl Game {
    pub fn new(seed: u64) -> Game {
        let mut rng = Rng::with_seed(seed);
        let project = generator::project(&mut rng);
        Game {
            rng,
            folder: Folder::new(),
            given: Given { period: 1, day: 1 },
            model: vec![History::default(); project.stores.len()],
            posted: BTreeMap::new(),
            seen: vec![Content::default(); project.stores.len()],
            project,
            clock: 0,
            can_replay: true,
            has_vacuumed: false,
            has_just_rebuilt: false,
            steps: Vec::new(),
            commands: 0,
            refusals: Vec::new(),
        }
    }

    pub fn open(&self) -> Outcome<rulefold_engine::Project> {
        self.folder.write("rulefold.toml", self.project.text());
        // No load recomputes only because that is cheaper.
        let settings = Settings {
            most_affected_rows: Some(usize::MAX),
            ..Settings::default()
        };
        let builder = rulefold_engine::Project::builder(self.folder.path())
            .warehouse(self.warehouse())
            .settings(settings)
            .threads(1)
            .parameter("period", &self.given.period.to_string())
            .today(&date(self.given.day));
        builder
            .open()
            .map_err(|error| Failure::new("the project is refused", error))
    }

    /// In the project's folder or, under `.ci/minio`, in the bucket.
    fn warehouse(&self) -> String {
        let unique = self.folder.path().file_name().unwrap().display();
        match std::env::var("RULEFOLD_TEST_BUCKET") {
            Ok(bucket) => format!("{bucket}/nights{unique}"),
            Err(_) => "warehouse".into(),
        }
    }

    pub fn tell(&mut self, step: impl ToString) {
        self.steps.push(step.to_string());
    }

    fn begin(&mut self, command: String) -> Outcome<rulefold_engine::Project> {
        self.commands += 1;
        self.tell(format!("$ {command}"));
        self.open()
    }

    fn tell_report(&mut self, report: rulefold_engine::Result<Report>) -> Outcome<Vec<Request>> {
        let report = report.map_err(|error| Failure::new("a command cannot go on", error))?;
        let requests = report.requests.iter();
        let told = requests.map(|request| format!("  {}:{}", request.number, request.name));
        let last = self.steps.last_mut().expect("the command has been told");
        last.extend(told);
        Ok(report.requests)
    }

    pub fn run(&mut self, run: &Run) -> Outcome<Vec<Refusal>> {
        let engine = self.begin(command_line(run))?;
        let requests = self.tell_report(engine.run(run))?;
        self.has_just_rebuilt = run.rebuild;
        let mut jobs = self.project.jobs();
        if !run.names.is_empty() {
            jobs.retain(|&job| run.names.contains(&self.project.name_of(job)));
        }
        let mut refusals = self.follow_jobs(&jobs, run, &requests)?;
        refusals.extend(self.check_controls_after_run(run, &jobs, &requests)?);
        self.check_after(&requests)?;
        Ok(refusals)
    }

    /// Does to the model what the engine must have done for these jobs.
    fn follow_jobs(
        &mut self,
        jobs: &[Job],
        run: &Run,
        requests: &[Request],
    ) -> Outcome<Vec<Refusal>> {
        let mut refusals = Vec::new();
        let mut stopped = BTreeSet::new();
        let turns = jobs.chunk_by(|&left, &right| {
            run.rebuild && self.project.target_of(left) == self.project.target_of(right)
        });
        let turns: Vec<&[Job]> = turns.collect();
        for turn in turns {
            let job = turn[0];
            let store = self.project.target_of(job);
            let is_blocked = |&job: &Job| !self.project.stores_read_by(job).is_disjoint(&stopped);
            if turn.iter().any(is_blocked) {
                stopped.insert(store);
                continue;
            }
            let request = requests.iter().find(|request| {
                let mut names = request.name.split('+');
                names.any(|name| name == self.project.name_of(job))
            });
            let change = |scene: &Scene, history: &mut History| {
                if run.rebuild {
                    scene.rebuild(store, history)
                } else {
                    scene.run_job(job, history)
                }
            };
            if let Some(request) = request
                && request.status == Status::Failed
            {
                stopped.insert(store);
                refusals.push(self.refusal(turn, request)?);
                self.check_failure(store, run, request, change)?;
                continue;
            }
            self.post(store, run, request, change)?;
            if let (Job::Load(load), Some(request)) = (job, request)
                && self.project.loads[load].source().is_some()
                && !run.rebuild
            {
                self.allow_withdrawal(request.number);
            }
        }
        Ok(refusals)
    }

    /// The numbers of the requests that stand in a store, oldest first.
    pub fn requests_into(&self, store: StoreId) -> Vec<u64> {
        let own = self
            .posted
            .iter()
            .filter(|(_, posted)| posted.store == store);
        own.map(|(&number, _)| number).collect()
    }

    fn allow_withdrawal(&mut self, request: u64) {
        let posted = self.posted.get_mut(&request).expect("it has been posted");
        posted.can_be_withdrawn = true;
    }

    /// A store of the model as a request would leave it.
    fn changed(
        &self,
        store: StoreId,
        run: &Run,
        request: Option<u64>,
        change: impl FnOnce(&Scene, &mut History) -> Verdict,
    ) -> Result<History, MustRefuse> {
        let stores = self.model.iter().zip(&self.project.stores);
        let is_freed = |store: StoreId, request: u64| {
            let name = &self.project.stores[store].name.now;
            let show = Show {
                name,
                as_of: Some(request),
                ..Show::default()
            };
            self.has_vacuumed && self.open().is_ok_and(|engine| engine.show(&show).is_err())
        };
        let scene = Scene {
            is_freed: &is_freed,
            latest_requests: (0..self.model.len())
                .map(|store| self.requests_into(store).pop())
                .collect(),
            project: &self.project,
            folder: &self.folder,
            given: self.given,
            run,
            rows: stores.map(|(history, store)| history.rows(store)).collect(),
            request,
        };
        let mut after = self.model[store].clone();
        change(&scene, &mut after)?;
        Ok(after)
    }

    /// A request may fail for a control only if the rows that it would have left break that.
    fn check_failure(
        &self,
        store: StoreId,
        run: &Run,
        request: &Request,
        change: impl FnOnce(&Scene, &mut History) -> Verdict,
    ) -> Outcome {
        if !names_control(&request.messages.join("\n")) {
            return Ok(());
        }
        match self.changed(store, run, Some(request.number), change) {
            Ok(after) => self.check_controls(store, &after, request),
            // The request has two causes to fail, and may name either.
            Err(MustRefuse(_)) => Ok(()),
        }
    }

    /// Changes a store of the model, and keeps what a rollback of the request needs.
    fn post(
        &mut self,
        store: StoreId,
        run: &Run,
        request: Option<&Request>,
        change: impl FnOnce(&Scene, &mut History) -> Verdict,
    ) -> Outcome {
        let number = request.map(|request| request.number);
        let after = self.changed(store, run, number, change);
        let after = after.map_err(|MustRefuse(setting)| {
            let name = &self.project.stores[store].name.now;
            let detail = format!("{name} should have named {setting}");
            Failure::new("a refusal is missing", detail)
        })?;
        if let Some(request) = request {
            self.check_controls(store, &after, request)?;
        }
        let before = std::mem::replace(&mut self.model[store], after);
        if let Some(number) = number {
            let posted = Posted {
                store,
                before,
                can_be_withdrawn: false,
            };
            self.posted.insert(number, posted);
        }
        Ok(())
    }

    fn check_after(&mut self, requests: &[Request]) -> Outcome {
        let posted = requests
            .iter()
            .filter_map(|request| self.posted.get(&request.number));
        let stores: Vec<StoreId> = posted.map(|posted| posted.store).collect();
        self.check_stores(&stores)
    }

    /// Repairs every bad record on a load's stack, in an export that is then retried.
    pub fn repair(&mut self, load: LoadId, a: i64) -> Outcome {
        let name = self.project.loads[load].name.now.clone();
        let engine = self.begin(format!("errors {name} --retry, with a = {a}"))?;
        let stack = engine.error_stack(&name);
        let stack = stack.map_err(|error| Failure::new("a store cannot be read", error))?;
        let mut export = csv::Writer::from_writer(Vec::new());
        export.write_record(&stack.columns).unwrap();
        for row in stack.rows() {
            let mut row = row.unwrap();
            for cell in row.iter_mut().filter(|cell| *cell == BAD_NUMBER) {
                *cell = a.to_string();
            }
            export.write_record(&row).unwrap();
        }
        self.folder
            .write("repaired.csv", export.into_inner().unwrap());
        let mut retry = Retry::of(name);
        retry.edited = Some("repaired.csv".into());
        let requests = self.tell_report(engine.retry(&retry))?;
        let store = self.project.loads[load].target;
        self.change_past("errors", store, &requests, |scene, history| {
            scene.repair(load, a, history);
            Ok(())
        })
    }

    pub fn withdraw(&mut self, number: u64) -> Outcome {
        let engine = self.begin(format!("withdraw {number}"))?;
        let requests = self.tell_report(engine.withdraw(&Withdraw::of(number)))?;
        let store = self.posted[&number].store;
        self.change_past("withdraw", store, &requests, |scene, history| {
            scene.withdraw(number, history);
            Ok(())
        })
    }

    pub fn delete(&mut self, store: StoreId, condition: Condition) -> Outcome {
        let definition = &self.project.stores[store];
        let name = definition.name.now.clone();
        let mut rows: Vec<Row> = self.model[store].rows(definition);
        let formula = match condition {
            Condition::KeyIs(k) => {
                rows.retain(|row| row.key.k == k);
                format!("k = {k}")
            }
            Condition::Above(limit) => {
                rows.retain(|row| row.a > Some(limit));
                format!("{} > {limit}", definition.name_of_a.now)
            }
        };
        if rows.is_empty() {
            return Ok(());
        }
        let engine = self.begin(format!("delete {name} --where '{formula}'"))?;
        let requests = self.tell_report(engine.delete(&Delete::from_store(name, formula)))?;
        self.change_past("delete", store, &requests, |scene, history| {
            history.delete(scene, &rows);
            Ok(())
        })
    }

    /// Follows a command whose first request changes a store, and whose others enrich it.
    fn change_past(
        &mut self,
        command: &str,
        store: StoreId,
        requests: &[Request],
        change: impl FnOnce(&Scene, &mut History) -> Verdict,
    ) -> Outcome {
        let Some((first, others)) = requests.split_first() else {
            return Err(Failure::new("a command makes no request", command));
        };
        let change = |scene: &Scene, history: &mut History| {
            change(scene, history)?;
            scene.settle(store, history);
            Ok(())
        };
        if first.status == Status::Failed {
            self.refused_command(command, store, &first.messages.join("\n"))?;
            self.check_failure(store, &Run::all(), first, change)?;
            return self.check_stores(&[]);
        }
        self.post(store, &Run::all(), Some(first), change)?;
        self.allow_withdrawal(first.number);
        let mut enrichments = self.project.jobs_into(store);
        enrichments.retain(|&job| {
            let name = self.project.name_of(job);
            others.iter().any(|request| request.name == name)
        });
        self.follow_jobs(&enrichments, &Run::all(), others)?;
        self.check_after(requests)
    }

    /// Gives the message of a refusal.
    pub fn roll_back(&mut self, rollback: &Rollback) -> Outcome<Option<String>> {
        let flags = flags(&[("cascade", rollback.cascade), ("force", rollback.force)]);
        let engine = self.begin(format!("rollback {}{flags}", rollback.request))?;
        let undone = match engine.rollback(rollback) {
            Ok(undone) => undone,
            Err(error) => {
                self.check_stores(&[])?;
                return Ok(Some(error.to_string()));
            }
        };
        let numbers: Vec<u64> = undone.iter().map(|undone| undone.request).collect();
        self.tell(format!("  undoes {numbers:?}"));
        let mut stores = Vec::new();
        for number in numbers.iter().rev() {
            let Some(posted) = self.posted.remove(number) else {
                return Err(Failure::new("a rollback undoes what is not posted", number));
            };
            self.model[posted.store] = posted.before;
            stores.push(posted.store);
        }
        self.check_stores(&stores)?;
        Ok(None)
    }

    pub fn vacuum(&mut self, keep: usize) -> Outcome {
        let engine = self.begin(format!("vacuum --keep {keep}"))?;
        let freed = engine.vacuum(&Vacuum::keeping(keep));
        freed.map_err(|error| Failure::new("a command cannot go on", error))?;
        self.has_vacuumed = true;
        for store in 0..self.model.len() {
            let requests = self.requests_into(store);
            let first_kept = requests.get(requests.len().saturating_sub(keep)).copied();
            self.post(store, &Run::all(), None, |scene, history| {
                scene.vacuum(store, keep, first_kept, history);
                Ok(())
            })?;
            self.expect_stacks_of_model(store);
        }
        self.check_stores(&[])
    }
}

pub fn date(day: i64) -> String {
    format!("2024-01-{day:02}")
}

fn command_line(run: &Run) -> String {
    let mut line = String::from("run");
    for name in &run.names {
        line += &format!(" {name}");
    }
    line += &flags(&[
        ("rebuild", run.rebuild),
        ("force", run.force),
        ("keep-missing", run.keep_missing),
    ]);
    if let Some(parameters) = run.parameters {
        line += &format!(" --parameters {parameters:?}").to_lowercase();
    }
    line
}

fn flags(all: &[(&str, bool)]) -> String {
    let set = all.iter().filter(|(_, is_set)| *is_set);
    set.map(|(name, _)| format!(" --{name}")).collect()
}
