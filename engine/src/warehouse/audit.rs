//! Holds the journal and the tables against each other, because either may have gone back: a folder
//! is restored from a backup, or the end of a file is lost.
//!
//! A table's log decides what the table holds, and the journal is corrected to agree with it. A
//! request that the journal calls posted and that no log has is *lost*. Nothing more is needed to
//! take its files again, since what a store has taken goes back with its rows. A request that only
//! a log has is put into the journal again, so that its number is never given out twice.
//!
//! Requests are matched by their numbers alone, which stay the same when a store is renamed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rayon::prelude::*;
use rulefold_rules::model::{Model, StoreId};

use super::journal::{Journal, JournalFiles, Summary};
use crate::error::Result;
use crate::report::{Message, RecordStatus, RequestRecord};
use crate::table::{Table, TableDirectory};

/// What the comparison has found. Taking it writes nothing.
pub(super) struct Audit {
    /// The tables that can be opened. Any other is reported by whatever needs it.
    pub tables: Vec<Table>,
    /// Every request as the journal should have it, under its number. It is empty in the usual case,
    /// in which nothing disagrees and no request was ever lost.
    records: BTreeMap<u64, RequestRecord>,
    /// The requests that the journal lacks, or has with another status.
    corrections: BTreeMap<u64, Correction>,
    /// The highest request number that a table has seen.
    latest_in_tables: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Correction {
    /// The journal lacks the request, or its outcome.
    Missing,
    /// The journal lacks the request's rollback.
    RolledBack,
    /// Its store has gone back to before the request.
    Lost,
    /// Its store has gone back to before the request's rollback.
    Revived,
    /// It was lost, and a later copy of its store has been put in place.
    Found,
}

/// A store that has lost requests, and has not been loaded again since.
pub(super) struct Setback {
    pub store: StoreId,
    requests: Vec<u64>,
}

impl Audit {
    pub fn take(directory: &TableDirectory) -> Result<Audit> {
        // The journal is read first. A dry run has no lock, and a commit that another writer makes
        // meanwhile must not look lost.
        let journal = JournalFiles::read(directory)?;
        let summaries = journal.summaries();
        let mut audit = Audit {
            tables: Vec::new(),
            records: BTreeMap::new(),
            corrections: BTreeMap::new(),
            latest_in_tables: 0,
        };
        let mut unreadable = HashSet::new();
        let names = directory.names()?;
        let opened: Vec<Result<Table>> =
            names.par_iter().map(|name| directory.open(name)).collect();
        for (name, table) in names.into_iter().zip(opened) {
            match table {
                Ok(table) => audit.tables.push(table),
                // Without a journal, only this table could tell which numbers it has used.
                Err(error) if summaries.is_empty() => return Err(error),
                Err(_) => {
                    unreadable.insert(name.to_lowercase());
                    unreadable.extend(
                        directory
                            .former_names
                            .store(&name)
                            .map(|store| store.from.clone()),
                    );
                }
            }
        }
        for table in &audit.tables {
            // An entry that a checkpoint covers may be damaged in a table that opens.
            if let Ok(latest) = latest_request_seen(table) {
                audit.latest_in_tables = audit.latest_in_tables.max(latest);
            }
        }
        let posted = posted(&summaries, &unreadable);
        let agrees = audit.agrees(&summaries, &posted);
        let has_lost = summaries
            .iter()
            .any(|summary| summary.status == RecordStatus::Lost);
        if has_lost || !agrees {
            let records = journal.records().into_iter();
            audit.records = records.map(|record| (record.request, record)).collect();
        }
        if !agrees {
            audit.compare_with_logs(posted)?;
        }
        Ok(audit)
    }

    /// The usual case, which is told without reading the whole logs.
    fn agrees(&self, journal: &[Summary], posted: &BTreeSet<u64>) -> bool {
        let held: BTreeSet<u64> = self
            .tables
            .iter()
            .flat_map(|table| &table.state.history.requests)
            .map(|posted| posted.request)
            .collect();
        let mut numbers = journal.iter().rev().map(|summary| summary.request);
        let knows_latest =
            self.latest_in_tables == 0 || numbers.any(|number| number == self.latest_in_tables);
        knows_latest && held == *posted
    }

    fn compare_with_logs(&mut self, posted: BTreeSet<u64>) -> Result<()> {
        let mut lost = posted;
        for table in &self.tables {
            for logged in requests_in_log(table)? {
                lost.remove(&logged.request);
                let known = self.records.get(&logged.request);
                let correction = match known.map(|record| record.status) {
                    Some(status) if status == logged.status => continue,
                    Some(RecordStatus::Posted) => Correction::RolledBack,
                    Some(RecordStatus::RolledBack) => Correction::Revived,
                    Some(RecordStatus::Lost) => Correction::Found,
                    _ => Correction::Missing,
                };
                self.corrections.insert(logged.request, correction);
                self.records.insert(logged.request, logged);
            }
        }
        for record in self.records.values_mut() {
            if lost.contains(&record.request) {
                record.status = RecordStatus::Lost;
                record.messages.push(Message::warning(
                    "it was posted, but its store has gone back to before it",
                ));
                self.corrections.insert(record.request, Correction::Lost);
            }
        }
        Ok(())
    }

    /// The highest request number that a table has seen.
    pub fn latest_in_tables(&self) -> u64 {
        self.latest_in_tables
    }

    /// Writes the corrections. If that is cut off, the next audit finds the rest.
    pub fn correct(&self, journal: &Journal) -> Result<()> {
        if self.corrections.is_empty() {
            return Ok(());
        }
        // The journal must not tell of a commit before that is durable.
        for table in &self.tables {
            table.sync_log()?;
        }
        for request in self.corrections.keys() {
            journal.write(&self.records[request])?;
        }
        Ok(())
    }

    fn corrected(&self, kind: Correction) -> impl Iterator<Item = &RequestRecord> {
        self.corrections
            .iter()
            .filter(move |(_, correction)| **correction == kind)
            .map(|(request, _)| &self.records[request])
    }

    /// A warning if the journal has gone back.
    pub fn journal_warning(&self) -> Option<String> {
        let missing = self.corrected(Correction::Missing);
        let requests: BTreeSet<u64> = missing
            .chain(self.corrected(Correction::RolledBack))
            .map(|record| record.request)
            .collect();
        if requests.is_empty() {
            return None;
        }
        let requests: Vec<u64> = requests.into_iter().collect();
        Some(format!(
            "the journal was behind the stores, and has been completed from their logs: {}",
            listed(&requests)
        ))
    }

    /// A warning for each store that has gone back.
    pub fn store_warnings(&self, model: &Model) -> Vec<String> {
        let mut warnings = Vec::new();
        for Setback { store, requests } in self.setbacks(model) {
            warnings.push(format!(
                "the store `{}` has gone back, and has lost {}. Its loads take again what is still \
                 at hand, and `vacuum` frees nothing of it until they have",
                model.stores[store].name,
                listed(&requests)
            ));
        }
        let mut revived: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
        for record in self.corrected(Correction::Revived) {
            revived
                .entry(&record.target)
                .or_default()
                .push(record.request);
        }
        for (store, requests) in revived {
            warnings.push(format!(
                "the store `{store}` has gone back to before a rollback, and holds {} again",
                listed(&requests)
            ));
        }
        warnings
    }

    /// The project's stores whose lost requests have not been made up for.
    pub fn setbacks(&self, model: &Model) -> Vec<Setback> {
        let mut lost: BTreeMap<StoreId, Vec<u64>> = BTreeMap::new();
        for record in self.records.values() {
            if record.status == RecordStatus::Lost
                && let Some(store) = store_once_named(model, &record.target)
                && !self.is_made_up_for(record, store, model)
            {
                lost.entry(store).or_default().push(record.request);
            }
        }
        let setback = |(store, requests)| Setback { store, requests };
        lost.into_iter().map(setback).collect()
    }

    /// Whether the store has had a request since, from each job of the lost one that still feeds it.
    fn is_made_up_for(&self, lost: &RequestRecord, store: StoreId, model: &Model) -> bool {
        let mut awaited: BTreeSet<_> = job_names(lost)
            .filter_map(|name| model.jobs.id_of(name))
            .filter(|&job| model.target(model.jobs[job]) == Some(store))
            .collect();
        for (_, later) in self.records.range(lost.request + 1..) {
            if later.status != RecordStatus::Posted
                || later.is_publication
                || store_once_named(model, &later.target) != Some(store)
            {
                continue;
            }
            for job in job_names(later).filter_map(|name| model.jobs.id_of(name)) {
                awaited.remove(&job);
            }
            if awaited.is_empty() {
                return true;
            }
        }
        false
    }
}

/// The requests that the journal calls posted, but for those into tables that cannot be read.
fn posted(journal: &[Summary], unreadable: &HashSet<String>) -> BTreeSet<u64> {
    journal
        .iter()
        .filter(|summary| summary.status == RecordStatus::Posted && !summary.is_publication)
        .filter(|summary| {
            unreadable.is_empty() || !unreadable.contains(&summary.target.to_lowercase())
        })
        .map(|summary| summary.request)
        .collect()
}

/// The store that has this name, or had it before it was renamed.
pub(super) fn store_once_named(model: &Model, name: &str) -> Option<StoreId> {
    let key = name.to_lowercase();
    let mut stores = model.stores.iter();
    let (id, _) = stores.find(|(_, store)| {
        store.name.key() == key || store.was.as_ref().is_some_and(|was| was.key() == key)
    })?;
    Some(id)
}

/// A rebuild joins the names of its jobs with `+`, which may also be part of one job's name.
pub(super) fn job_names(record: &RequestRecord) -> impl Iterator<Item = &str> {
    record.name.split('+').chain([record.name.as_str()])
}

/// As in "request 3" or "requests 3, 5 and 7". Of many, only the ends are named.
fn listed(requests: &[u64]) -> String {
    const MOST_NAMED: usize = 10;
    match requests {
        [] => "no request".into(),
        [only] => format!("request {only}"),
        [first, .., last] if requests.len() > MOST_NAMED => {
            format!("{} requests from {first} to {last}", requests.len())
        }
        [others @ .., last] => {
            let others: Vec<String> = others.iter().map(u64::to_string).collect();
            format!("requests {} and {last}", others.join(", "))
        }
    }
}

/// The warehouse's latest request at the time of this table's last commit, or 0 if it has none.
fn latest_request_seen(table: &Table) -> Result<u64> {
    // Another engine's note in the log tells no number.
    for version in (0..table.state.entries).rev() {
        let commit = table.entry(version)?.commit;
        let own = commit.request.map(|record| record.request);
        if let Some(request) = own.or(commit.after_request) {
            return Ok(request);
        }
    }
    Ok(0)
}

/// Every request that has ever been committed to this table.
fn requests_in_log(table: &Table) -> Result<Vec<RequestRecord>> {
    let standing = &table.state.history.requests;
    let mut records = Vec::new();
    table.for_each_entry(0..table.state.entries, |version, entry| {
        if let Some(record) = entry.commit.request {
            let stands = standing
                .binary_search_by_key(&version, |posted| posted.version)
                .is_ok();
            let status = if stands {
                RecordStatus::Posted
            } else {
                RecordStatus::RolledBack
            };
            records.push(RequestRecord { status, ..record });
        }
    })?;
    Ok(records)
}
