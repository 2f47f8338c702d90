//! The driver's side of a request: it hands out tasks and adds up their reports. It sees no good
//! record, only counts, samples of keys and the rejected records.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::Source;
use serde::de::DeserializeOwned;

use super::protocol::{
    GatherReport, GatherTask, InputSplit, PostReport, RELEASE, ShuffleOutput, Stage, StageSpec,
    StoreVersion, parsed,
};
use super::ranges::choose_ranges;
use super::splits::{Splitter, correct_starts};
use super::{Call, Cluster, UnseenFile};
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::merge::SystemColumn;
use crate::post::{Duplicate, Effect};
use crate::report::Message;
use crate::request::plan::{RequestPlan, Selection};
use crate::request::posting::{Destination, Posted};
use crate::request::stack::HeldKeys;
use crate::request::transform::Output;
use crate::source::{Fingerprint, SourceFile};
use crate::table::Table;
use crate::text::{counted, json};

/// One request on a cluster. Dropping it frees the blocks that the cluster holds.
pub(in crate::request) struct Driver<'a> {
    cluster: &'a dyn Cluster,
    catalog: &'a Catalog<'a>,
    plan: &'a RequestPlan,
    versions: Vec<StoreVersion>,
    /// Each attempt at a gathering task gets a ticket, under which the cluster keeps its blocks.
    next_ticket: usize,
    /// For each part, the blocks that count, in the order of the input.
    blocks: BTreeMap<usize, Vec<Blocks>>,
}

struct Blocks {
    ticket: usize,
    shuffle: ShuffleOutput,
}

impl<'a> Driver<'a> {
    pub fn new(
        cluster: &'a dyn Cluster,
        catalog: &'a Catalog,
        plan: &'a RequestPlan,
    ) -> Result<Driver<'a>> {
        let mut stores = BTreeSet::from([plan.target]);
        for part in &plan.parts {
            let lookups = &catalog.workspace.definition.plans[part.load]
                .program
                .lookups;
            stores.extend(lookups.iter().map(|lookup| lookup.store));
            if let Selection::Store(store) = part.input {
                stores.insert(store);
            }
        }
        let mut versions = Vec::new();
        for store in stores {
            let table = catalog.table(store)?;
            versions.push(StoreVersion::of(store, &table));
        }
        Ok(Driver {
            cluster,
            catalog,
            plan,
            versions,
            next_ticket: 0,
            blocks: BTreeMap::new(),
        })
    }

    /// Runs the part at this place on these files. Running it again discards its earlier results.
    pub fn read_files(
        &mut self,
        part: usize,
        source: &Source,
        files: &[SourceFile],
        held: &HeldKeys,
    ) -> Result<Output> {
        let splits = self.splitter().of_files(source, files)?;
        self.gather(part, held, splits)
    }

    pub fn read_store(&mut self, part: usize, table: &Table) -> Result<Output> {
        let splits = self.splitter().of_store(table);
        self.gather(part, &HeldKeys::default(), splits)
    }

    fn splitter(&self) -> Splitter {
        let block_bytes = self
            .catalog
            .runtime()
            .tuning
            .block_bytes
            .unwrap_or(Fingerprint::CHUNK);
        Splitter {
            block_bytes,
            slots: self.cluster.slots(),
        }
    }

    fn gather(
        &mut self,
        part: usize,
        held: &HeldKeys,
        mut splits: Vec<InputSplit>,
    ) -> Result<Output> {
        let held = json(held)?;
        let spec = self.spec(Stage::Gather { part, held })?;
        let program = &self.catalog.workspace.definition.plans[self.plan.parts[part].load].program;
        let reads_lines = program.line.is_some()
            || self.plan.parts[part].needs_lines()
            || self.plan.system_columns.contains(&SystemColumn::Line);
        // The ticket and the report of each task's latest attempt.
        let mut attempts: BTreeMap<usize, (usize, GatherReport)> = BTreeMap::new();
        let mut waiting: Vec<usize> = (0..splits.len()).collect();
        while !waiting.is_empty() {
            let task = |&number: &usize| {
                json(&GatherTask {
                    number,
                    split: splits[number].clone(),
                })
            };
            let tasks = waiting.iter().map(task).collect::<Result<_>>()?;
            let first = self.next_ticket;
            self.next_ticket += waiting.len();
            let reports = self.call(
                Call::Gather {
                    spec: spec.clone(),
                    tasks,
                    first,
                },
                waiting.len(),
            )?;
            if let Some(unseen) = reports.iter().find_map(unseen_file) {
                return Err(unseen);
            }
            attempts.extend(waiting.into_iter().zip((first..).zip(reports)));
            let reports = attempts.values().map(|(_, report)| report);
            waiting = correct_starts(&mut splits, reports, reads_lines);
        }

        let mut all = Output::default();
        let mut blocks = Vec::new();
        for (ticket, report) in attempts.into_values() {
            match report {
                GatherReport::Failed(why) => return Err(Error::failed(why)),
                GatherReport::Unseen(_) => return Err(Error::internal("a file was not read")),
                GatherReport::Done { output, shuffle } => {
                    all.add(*output);
                    blocks.push(Blocks { ticket, shuffle });
                }
            }
            if all.abort.is_some() {
                break;
            }
        }
        self.blocks.insert(part, blocks);
        Ok(all)
    }

    /// Has the tasks post all parts' results. The transaction takes over the files that they write.
    pub fn post(&self, destination: &Destination, messages: &mut Vec<Message>) -> Result<Posted> {
        let blocks: Vec<&Blocks> = self.blocks.values().flatten().collect();
        let shuffles: Vec<&ShuffleOutput> = blocks.iter().map(|blocks| &blocks.shuffle).collect();
        let ranges = choose_ranges(destination, &shuffles, self.cluster.slots())?;
        let count = ranges.count();
        let mark = uuid::Uuid::new_v4().simple().to_string();
        let call = Call::Post {
            cut_spec: self.spec(Stage::Cut {
                splitters: ranges.splitters.clone(),
            })?,
            cuts: blocks
                .iter()
                .enumerate()
                .map(|(number, blocks)| (blocks.ticket, number.to_string()))
                .collect(),
            spec: self.spec(Stage::Post {
                scopes: destination.scopes.clone(),
                ranges,
                mark: mark.clone(),
            })?,
            tasks: (0..count).map(|range| range.to_string()).collect(),
        };
        let rows_sent = shuffles.iter().map(|shuffle| shuffle.rows()).sum();
        let posted = self
            .call(call, count)
            .and_then(|reports| add_up(reports, rows_sent));

        // After a failure no file is adopted, and so all that the tasks have written are removed.
        let written = match &posted {
            Ok(Posted::Done(effect)) => effect.written().collect(),
            _ => Vec::new(),
        };
        let adopted = destination.transaction.adopt(&mark, written.into_iter());
        let readers = counted(blocks.len() as u64, "task");
        let posters = counted(count as u64, "task");
        messages.push(Message::info(format!(
            "on the executors: read by {readers}, posted by {posters}"
        )));
        let posted = posted?;
        adopted?;
        Ok(posted)
    }

    fn spec(&self, stage: Stage) -> Result<String> {
        json(&StageSpec {
            release: RELEASE.into(),
            recipe: self.catalog.workspace.recipe.without_connections(),
            now: self.catalog.now,

            plan: self.plan.clone(),
            versions: self.versions.clone(),
            stage,
        })
    }

    /// Makes a call that runs so many tasks, and gives their reports.
    fn call<T: DeserializeOwned>(&self, call: Call, count: usize) -> Result<Vec<T>> {
        let reports = self.cluster.call(call);
        // A cancelled job fails on the cluster too, and that error would hide the cause.
        self.catalog.runtime().cancellation.check()?;
        let reports = reports?;
        if reports.len() != count {
            return Err(Error::failed(format!(
                "of {count} tasks, {} have reported",
                reports.len()
            )));
        }
        reports.iter().map(|report| parsed(report)).collect()
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        // Blocks that cannot be freed go when the cluster's session ends.
        _ = self.cluster.call(Call::Release);
    }
}

fn unseen_file(report: &GatherReport) -> Option<Error> {
    let GatherReport::Unseen(name) = report else {
        return None;
    };
    let error = Error::failed(format!(
        "an executor does not see {name} as the driver does"
    ));
    Some(error.with_detail(UnseenFile))
}

/// As on one machine, a duplicate counts before any other error, and the lowest key first.
fn add_up(reports: Vec<PostReport>, rows_sent: usize) -> Result<Posted> {
    let mut all = Effect::default();
    let mut arrived = 0;
    let mut duplicates: Vec<Duplicate> = Vec::new();
    let mut failures = Vec::new();
    for report in reports {
        match report {
            PostReport::Done {
                posted: Posted::Done(effect),
                rows_arrived,
            } => {
                all = all.and(*effect);
                arrived += rows_arrived;
            }
            PostReport::Done {
                posted: Posted::Duplicate(duplicate),
                ..
            } => duplicates.push(duplicate),
            PostReport::Failed(why) => failures.push(why),
        }
    }
    if let Some(duplicate) = duplicates
        .into_iter()
        .min_by_key(|duplicate| duplicate.part)
    {
        return Ok(Posted::Duplicate(duplicate));
    }
    if let Some(why) = failures.first() {
        return Err(Error::failed(why));
    }
    if arrived != rows_sent {
        return Err(Error::failed(format!(
            "the tasks made {rows_sent} rows, and {arrived} arrived. Has the input changed before a lost task was run again?"
        )));
    }
    Ok(Posted::Done(Box::new(all)))
}
