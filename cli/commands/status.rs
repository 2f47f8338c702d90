//! `rulefold status`: prints where each load stands.

use rulefold_engine::internal::Standing;

use super::requests;
use crate::invocation::{Invocation, Outcome, Status};
use crate::output::Heading;

const HEADINGS: &[Heading] = &[
    Heading::text("name"),
    Heading::text("target"),
    Heading::number("request"),
    Heading::text("status"),
    Heading::text("started"),
    Heading::text("left_out"),
    Heading::number("files"),
    Heading::number("changes"),
    Heading::number("stacked"),
    Heading::text("message"),
];

pub fn execute(invocation: &mut Invocation) -> Outcome {
    let standings = invocation.project()?.status()?;
    let printed = invocation.print_rows(HEADINGS, standings.iter().map(row));
    // A failure comes before a failure to print, so that a closed pipe cannot hide it.
    if standings.iter().any(|standing| {
        standing.has_failed || standing.stacked > 0 || !standing.overlooked.is_empty()
    }) {
        return Ok(Status::Failed);
    }
    printed?;
    Ok(Status::Done)
}

fn row(standing: &Standing) -> Vec<String> {
    let last = standing.last_request.as_ref();
    let number = |count: Option<u64>| count.map(|count| count.to_string()).unwrap_or_default();
    let left_out = standing.left_out_for.as_ref();
    let mut messages = standing.overlooked.clone();
    match last {
        Some(request) if standing.has_failed => messages.insert(0, requests::message(request)),
        _ => messages.extend(standing.obstacle.clone()),
    }
    let is_over = last.is_some_and(|request| request.status == rulefold_engine::Status::Failed);
    if messages.is_empty() && is_over {
        messages.push("a run since that failure has found nothing to do".into());
    }
    vec![
        standing.name.clone(),
        standing.target.clone(),
        number(last.map(|request| request.number)),
        last.map_or("never run".into(), |request| request.status.to_string()),
        last.map(requests::started).unwrap_or_default(),
        left_out
            .map(|failed| format!("it depends on `{failed}`, which failed"))
            .unwrap_or_default(),
        number(standing.files),
        number(standing.changes),
        standing.stacked.to_string(),
        messages.join(". "),
    ]
}
