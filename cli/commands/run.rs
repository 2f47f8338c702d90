//! `rulefold run`: runs transformations, enrichments and publications.
//!
//! Each request's summary is a message, which `progress` tells as the request ends. What is printed
//! as results afterwards depends on the options: the differences that a rebuild would make, the
//! profile, or with `--format` the requests.

use std::io;

use rulefold_engine::internal::Timing;
use rulefold_engine::{Report, Request, counted};

use super::compare::print_differences;
use super::requests;
use crate::invocation::{Invocation, Outcome, Status};
use crate::output::Heading;
use crate::progress::{RunMode, nonzero_seconds};

#[derive(clap::Args)]
pub struct Run {
    /// Transformations, enrichments and publications [default: all]. +NAME adds what is upstream, and NAME+ what is downstream
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Reload each target from the start, through all of its transformations and enrichments
    #[arg(long)]
    rebuild: bool,
    /// In a rebuild, keep what a delivery has brought as it is if the delivery is gone
    #[arg(long, requires = "rebuild", conflicts_with = "force")]
    keep_missing: bool,
    /// First note that a source's file or folder has been moved, so that nothing is loaded again
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"])]
    moved: Vec<String>,
    /// The parameters with which a rebuild, or the load of a corrected file, reads a delivery again
    #[arg(long, value_name = "WHICH")]
    parameters: Option<Parameters>,
    /// Report what would change, and write nothing. With --rebuild, print each row that would
    #[arg(long)]
    dry_run: bool,
    /// Go on where a file would be added twice, or history would be lost
    #[arg(long)]
    force: bool,
    /// Retry each error stack first
    #[arg(long)]
    retry: bool,
    /// Treat warnings as errors: run no project that has one, and post no request that has one
    #[arg(long)]
    strict: bool,
    /// Print the time and records per second of each stage, and the dearest rules
    #[arg(long)]
    profile: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Parameters {
    /// The values and the date that it was taken with
    Kept,
    /// The values and the date of this run
    Current,
}

impl From<Parameters> for rulefold_engine::Parameters {
    fn from(parameters: Parameters) -> rulefold_engine::Parameters {
        match parameters {
            Parameters::Kept => rulefold_engine::Parameters::Kept,
            Parameters::Current => rulefold_engine::Parameters::Current,
        }
    }
}

const PROFILE_HEADINGS: &[Heading] = &[
    Heading::number("request"),
    Heading::text("name"),
    Heading::text("stage"),
    Heading::text("rule"),
    Heading::number("seconds"),
    Heading::number("percent"),
    Heading::number("records_per_second"),
];

impl Run {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        invocation.settings.profiles = self.profile;
        let project = invocation.project_for(self.mode())?;
        if !project.warnings().is_empty() {
            let warnings = counted(project.warnings().len() as u64, "warning");
            invocation.say(&format!(
                "`rulefold check` has {warnings} about this project"
            ));
        }
        if self.dry_run {
            invocation.say("dry run: nothing is written");
        }
        if self.dry_run && self.rebuild {
            let (report, comparisons) = project.rehearse(&self.options())?;
            print_differences(&comparisons, "rebuilt", invocation)?;
            return Ok(Status::failed_if(has_failed(&report)));
        }
        let report = project.run(&self.options())?;
        if self.profile {
            let printed = invocation.print_rows(PROFILE_HEADINGS, profile_rows(&report));
            return outcome(&report, printed);
        }
        conclude(&report, invocation)
    }

    fn mode(&self) -> RunMode {
        if self.dry_run {
            RunMode::DryRun
        } else {
            RunMode::Real
        }
    }

    fn options(&self) -> rulefold_engine::Run {
        let mut run = rulefold_engine::Run::only(&self.names);
        run.rebuild = self.rebuild;
        run.keep_missing = self.keep_missing;
        let moves = self.moved.chunks_exact(2);
        run.moved = moves
            .map(|pair| (pair[0].clone(), pair[1].clone()))
            .collect();
        run.parameters = self.parameters.map(Into::into);
        run.dry_run = self.dry_run;
        run.force = self.force;
        run.retry = self.retry;
        run.strict = self.strict;
        run
    }
}

/// Ends a command that has made requests. With `--format`, it prints them.
pub fn conclude(report: &Report, invocation: &mut Invocation) -> Outcome {
    let rows = report.requests.iter().map(requests::row);
    let printed = invocation.print_rows_if_asked(requests::HEADINGS, rows);
    outcome(report, printed)
}

/// A failed request comes before a failure to print, so that a closed pipe cannot hide it.
fn outcome(report: &Report, printed: io::Result<()>) -> Outcome {
    if has_failed(report) {
        return Ok(Status::Failed);
    }
    printed?;
    Ok(Status::Done)
}

fn has_failed(report: &Report) -> bool {
    let mut requests = report.requests.iter();
    requests.any(|request| request.status == rulefold_engine::Status::Failed)
}

fn profile_rows(report: &Report) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for request in &report.requests {
        for timing in &report.timings {
            if timing.request == request.number {
                rows.push(profile_row(request, timing));
            }
        }
    }
    rows
}

fn profile_row(request: &Request, timing: &Timing) -> Vec<String> {
    let seconds = timing.duration.as_secs_f64();
    let percent = 100.0 * seconds / nonzero_seconds(request.duration);
    let records_per_second = request.counts.read as f64 / nonzero_seconds(timing.duration);
    vec![
        request.number.to_string(),
        request.name.clone(),
        timing.stage.into(),
        timing.rule.clone().unwrap_or_default(),
        format!("{seconds:.4}"),
        format!("{percent:.1}"),
        format!("{records_per_second:.0}"),
    ]
}
