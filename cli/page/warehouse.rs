//! The page's data on the warehouse: its requests, and where each job stands.

use std::time::SystemTime;

use rulefold_engine::Request;
use rulefold_engine::internal::{Severity, Standing};
use serde_json::{Value, json};

use crate::commands::requests;

/// The page lists only the latest requests, so that it stays quick to open after years of loads.
const MAX_REQUESTS: usize = 2000;

/// What a warehouse held at one moment.
pub struct Warehouse {
    /// Every request, oldest first.
    pub requests: Vec<Request>,
    pub standings: Vec<Standing>,
    pub seen_at: SystemTime,
}

impl Warehouse {
    pub(super) fn json(&self) -> Value {
        let latest = self.requests.iter().rev().take(MAX_REQUESTS);
        let requests: Vec<Value> = latest.map(request_json).collect();
        let standings: Vec<Value> = self.standings.iter().map(standing_json).collect();
        json!({
            "seenAt": requests::moment(self.seen_at),
            "requests": requests,
            "requestCount": self.requests.len(),
            "standings": standings,
        })
    }
}

/// A request with its cells as `rulefold requests` prints them, but with its messages apart.
fn request_json(request: &Request) -> Value {
    let names = requests::HEADINGS.iter().map(|heading| heading.name);
    let cells = names.zip(requests::row(request));
    let mut json: Value = cells.filter(|(name, _)| *name != "message").collect();
    let mut log = request.log.iter();
    json["hasWarnings"] = json!(log.any(|message| message.severity == Severity::Warning));
    json["messages"] = json!(request.messages);
    json
}

fn standing_json(standing: &Standing) -> Value {
    json!({
        "name": standing.name,
        "target": standing.target,
        "last": standing.last_request.as_ref().map(request_json),
        "hasFailed": standing.has_failed,
        "leftOutFor": standing.left_out_for,
        "files": standing.files,
        "changes": standing.changes,
        "stacked": standing.stacked,
        "obstacle": standing.obstacle,
        "overlooked": standing.overlooked,
    })
}
