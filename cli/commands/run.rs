//! `rulefold run`

use rulefold_engine::{Report, counted};

use super::{compare, requests};
use crate::invocation::{Invocation, Outcome, Status};

#[derive(clap::Args)]
pub struct Run {
    /// Transformations, enrichments and publications [default: all]. +NAME adds what is upstream, and NAME+ what is downstream
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Reload each target from the start, through all of its transformations and enrichments
    #[arg(long)]
    rebuild: bool,
    /// Report what would change, and write nothing. With --rebuild, print each row that would
    #[arg(long)]
    dry_run: bool,
    /// Go on where a file would be added twice, or history would be lost
    #[arg(long)]
    force: bool,
    /// Retry each error stack first
    #[arg(long)]
    retry: bool,
}

impl Run {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        let (project, mut run) = (invocation.project_for(self.dry_run)?, rulefold_engine::Run::only(&self.names));
        (run.rebuild, run.dry_run, run.force, run.retry) = (self.rebuild, self.dry_run, self.force, self.retry);
        if !project.warnings().is_empty() {
            invocation.say(&format!(
                "`rulefold check` has {} about this project",
                counted(project.warnings().len() as u64, "warning")
            ));
        }
        if invocation.options.memory.is_some() {
            invocation.say("warning: this release does not keep to `--memory`");
        }
        if self.dry_run {
            invocation.say("dry run: nothing is written");
        }
        if self.dry_run && self.rebuild {
            let (report, differences) = project.rehearse(&run)?;
            compare::print(&differences, "rebuilt", 0, invocation)?;
            return Ok(if report.into_result().is_ok() { Status::Done } else { Status::Failed });
        }
        conclude(&project.run(&run)?, invocation)
    }
}

/// The summaries have been told as the requests ended. With `--format`, the requests are a result too.
pub fn conclude(report: &Report, invocation: &mut Invocation) -> Outcome {
    let has_failed = report.requests.iter().any(|request| request.status == rulefold_engine::Status::Failed);
    let printed = if invocation.options.format.is_some() {
        requests::print(&report.requests, invocation)
    } else {
        Ok(Status::Done)
    };
    if has_failed { Ok(Status::Failed) } else { printed }
}
