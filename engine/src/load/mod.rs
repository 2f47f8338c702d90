//! Runs transformations: decides what each must read, takes that through its rules, and posts it as one request.

mod deltas;
mod files;
mod gather;
mod part;
mod repair;
mod request;
mod stack;
mod work;

use std::collections::BTreeSet;

pub(crate) use gather::SHOWN_REJECTIONS;
pub use repair::StackTable;
use rulefold_rules::model::{Dataset, Model, Transformation};
pub use stack::Stacked;

use crate::api::{Event, Project, Report, Run, Status};
use crate::counted;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::store::Table;
use crate::warehouse::Writer;

/// One command's loads, under one hold of the lock.
struct Session<'a> {
    project: &'a Project,
    model: &'a Model,
    writer: Writer,
    now: i64,
    force: bool,
    report: Report,
    /// The files of the load that is about to be planned.
    listed: Option<Result<Vec<SourceFile>>>,
}

pub(crate) fn run(project: &Project, run: &Run) -> Result<Report> {
    let (model, dependencies) = (&project.definition.model, &project.definition.dependencies);
    let mut chosen = select(project, &run.names)?;
    let target = |index: usize| model.transformations[index].target;
    let first_chosen = chosen.clone();
    if run.rebuild {
        chosen.extend(
            (0..model.transformations.len())
                .filter(|&index| first_chosen.iter().any(|&it| target(it) == target(index))),
        );
    }
    for &index in &chosen {
        project.check_parameters(&project.definition.plans[index].program)?;
        if let Dataset::Source(source) = model.transformations[index].source {
            project.pattern(&model.sources[source])?;
        }
    }
    let writer = if run.dry_run { project.warehouse.rehearsal()? } else { project.writer()? };
    let mut session = Session::new(project, writer, run.force);
    // Each load that failed or could not run, with the one that failed.
    let mut stopped = std::collections::BTreeMap::<usize, usize>::new();
    for &index in dependencies.order.iter().filter(|index| chosen.contains(index)) {
        Error::unless_cancelled(&project.settings.cancelled)?;
        // A rebuild takes all loads of its target at once, when the last of them has its turn.
        let loads = if run.rebuild { session.writers(target(index)) } else { vec![index] };
        if loads.last() != Some(&index) {
            continue;
        }
        let mut cause = loads
            .iter()
            .flat_map(|&load| &dependencies.upstream[load])
            .find_map(|upstream| stopped.get(upstream))
            .copied();
        if let Some(failed) = cause {
            let (name, failed) = (&model.transformations[index].name, &model.transformations[failed].name);
            session.warn(format!("`{name}` was not run, because it depends on `{failed}`, which failed"));
        } else if !session.load(&loads, run)? {
            cause = Some(index);
        }
        stopped.extend(cause.into_iter().flat_map(|cause| loads.iter().map(move |&load| (load, cause))));
    }
    Ok(session.report)
}

/// The places of the transformations that these names choose.
fn select(project: &Project, names: &[String]) -> Result<BTreeSet<usize>> {
    let (loads, dependencies) = (&project.definition.model.transformations, &project.definition.dependencies);
    let mut chosen = BTreeSet::from_iter((0..loads.len()).filter(|_| names.is_empty()));
    for written in names {
        let name = if loads.contains_key(&written.to_lowercase()) { written } else { written.trim_matches('+') };
        let index = project.transformation(name)?;
        chosen.insert(index);
        for downstream in [false, true].into_iter().filter(|_| name != written) {
            if if downstream { written.ends_with('+') } else { written.starts_with('+') } {
                chosen.extend(dependencies.closure(index, downstream));
            }
        }
    }
    Ok(chosen)
}

impl Project {
    fn transformation(&self, name: &str) -> Result<usize> {
        let loads = &self.definition.model.transformations;
        let unknown = || Error::unknown("transformation", name, loads.values().map(|load| load.name.text.as_str()));
        loads.get_index_of(&name.to_lowercase()).ok_or_else(unknown)
    }
}

impl<'a> Session<'a> {
    fn new(project: &'a Project, writer: Writer, force: bool) -> Session<'a> {
        Session {
            project,
            model: &project.definition.model,
            writer,
            now: project.now(),
            force,
            report: Report::default(),
            listed: None,
        }
    }

    fn transformation(&self, index: usize) -> &'a Transformation {
        &self.model.transformations[index]
    }

    fn table(&self, store: usize) -> Result<Table> {
        self.writer.warehouse.table(&self.model.stores[store].name.text)
    }

    /// The transformations into a store, in the order in which they run.
    fn writers(&self, store: usize) -> Vec<usize> {
        self.project
            .definition
            .dependencies
            .order
            .iter()
            .copied()
            .filter(|&index| self.transformation(index).target == store)
            .collect()
    }

    fn warn(&mut self, warning: String) {
        self.project.tell(Event::Warning(&warning));
        self.report.warnings.push(warning);
    }

    /// Runs one transformation, or rebuilds the target of several. False if a request failed.
    fn load(&mut self, loads: &[usize], run: &Run) -> Result<bool> {
        let (before, index) = (self.report.requests.len(), loads[0]);
        let has_failed =
            |session: &Session| session.report.requests[before..].iter().any(|it| it.status == Status::Failed);
        if run.retry && !run.rebuild {
            self.request(loads, |session, table| session.plan_retry(index, table, None))?;
        }
        if has_failed(self) {
            return Ok(false);
        }
        let table = self.request(loads, |session, table| {
            if run.rebuild { session.plan_rebuild(loads, table) } else { session.plan(index, table) }
        })?;
        if self.report.requests.len() == before {
            self.project.tell(Event::Note(&format!("{}: nothing new", self.transformation(index).name)));
        }
        for &load in loads {
            let name = &self.transformation(load).name;
            if let Some(stack) =
                table.as_ref().and_then(|table| table.state.facts.feeds.get(&name.key())?.stack.as_ref())
            {
                self.warn(format!(
                    "the error stack of `{name}` holds {}; `rulefold errors {name}` shows them",
                    counted(stack.records, "record")
                ));
            }
        }
        Ok(!has_failed(self))
    }
}
