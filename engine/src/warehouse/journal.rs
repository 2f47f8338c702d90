//! Numbers requests across the warehouse, and records what became of each.
//!
//! The journal is lines of JSON that are only ever appended, and a request's last line counts. Its
//! first line reserves its number before any work begins. If a crash comes before the line with its
//! outcome, the target's log decides: the request is posted if its commit is there, and has failed
//! otherwise. `audit` corrects a journal that disagrees with the tables in any other way.
//! Only an `erasure` writes old lines again, without their messages.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::report::{Counts, Message, RecordStatus, RequestRecord};
use crate::storage::{IfExists, Step, if_found};
use crate::table::{Table, TableDirectory};
use crate::text::json;

pub(super) const FOLDER: &str = "_requests";
const REQUESTS_IN_FILE: u64 = 100;

pub(crate) struct Journal {
    tables: TableDirectory,
    /// The highest number that has been given out.
    pub latest: u64,
}

impl Journal {
    /// Completes the last request if it lacks its outcome. No other can, because a writer that
    /// cannot record an outcome stops.
    pub(super) fn open(tables: &TableDirectory) -> Result<Journal> {
        let mut journal = Journal {
            tables: tables.clone(),
            latest: 0,
        };
        let Some(last) = last_request(tables)? else {
            tables.storage.make_folders(&tables.folder, &[FOLDER])?;
            return Ok(journal);
        };
        journal.latest = last.request;
        if last.status == RecordStatus::Running {
            let outcome = outcome(tables, last);
            // The journal must not call a request posted before its commit is durable.
            if let Some(table) = &outcome.posted_to {
                table.sync_log()?;
            }
            journal.write(&outcome.record)?;
        }
        Ok(journal)
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.tables.folder.join(FOLDER)
    }

    /// Reserves the next number. `started` is in microseconds since 1970.
    pub fn begin(&mut self, name: &str, target: &str, started: i64) -> Result<RequestRecord> {
        self.latest += 1;
        let record = RequestRecord {
            request: self.latest,
            name: name.into(),
            target: target.into(),
            status: RecordStatus::Running,
            counts: Counts::default(),
            started,
            micros: 0,
            messages: Vec::new(),
            is_publication: false,
        };
        self.write(&record)?;
        Ok(record)
    }

    pub fn write(&self, record: &RequestRecord) -> Result<()> {
        let storage = &self.tables.storage;
        let path = file_of(&self.tables, record.request);
        // The line end comes first, so that a line that was cut off cannot spoil the next.
        let line = format!("\n{}", json(record)?);
        // A writer that was cut off may have made the file without syncing its name.
        let may_be_new_file = record.request == 1
            || record.request.is_multiple_of(REQUESTS_IN_FILE)
            || !storage.is_there(&path)?;
        storage.step(Step::Append(&path, line.as_bytes()))?;
        storage.step(Step::Sync(&path))?;
        if may_be_new_file {
            storage.step(Step::Sync(&self.folder()))?;
        }
        Ok(())
    }

    /// Takes the messages out of every line of the chosen requests. Lines that were cut off go too,
    /// since it is not known whose they are. Each file is replaced whole.
    pub(super) fn erase_messages(&self, is_chosen: impl Fn(&RequestRecord) -> bool) -> Result<()> {
        let storage = &self.tables.storage;
        for number in files(&self.tables)? {
            let path = file_of(&self.tables, number);
            let old = storage.read(&path).map_err(Error::on("read", &path))?;
            let mut new = Vec::new();
            for line in old.split(|&byte| byte == b'\n') {
                let Ok(mut record) = serde_json::from_slice::<RequestRecord>(line) else {
                    continue;
                };
                new.push(b'\n');
                if is_chosen(&record) && !record.messages.is_empty() {
                    record.messages = vec![Message::erased()];
                    new.extend(json(&record)?.bytes());
                } else {
                    new.extend(line);
                }
            }
            if new != old {
                storage.put(&path, &new, IfExists::Replace)?;
            }
        }
        storage.step(Step::Sync(&self.folder()))
    }
}

/// The number that names the file of this request.
fn first_in_file(request: u64) -> u64 {
    request - request % REQUESTS_IN_FILE
}

fn file_of(tables: &TableDirectory, request: u64) -> PathBuf {
    tables
        .folder
        .join(FOLDER)
        .join(format!("{:012}.jsonl", first_in_file(request)))
}

/// The numbers that name the files, rising.
fn files(tables: &TableDirectory) -> Result<Vec<u64>> {
    let names = tables.storage.list_if_there(&tables.folder.join(FOLDER))?;
    let mut numbers: Vec<u64> = names
        .iter()
        .filter_map(|name| name.strip_suffix(".jsonl")?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The requests of one file, in order.
fn read_file(tables: &TableDirectory, number: u64) -> Result<Vec<RequestRecord>> {
    let Some(bytes) = tables.storage.read_if_there(&file_of(tables, number))? else {
        return Ok(Vec::new());
    };
    Ok(last_lines(&bytes, |record: &RequestRecord| record.request))
}

/// Each request's last line in a file, in the order of their numbers.
fn last_lines<T: DeserializeOwned>(bytes: &[u8], number_of: fn(&T) -> u64) -> Vec<T> {
    let mut records = BTreeMap::new();
    for line in bytes.split(|&byte| byte == b'\n') {
        // A line that a crash has cut off was never relied on.
        if let Ok(record) = serde_json::from_slice::<T>(line) {
            records.insert(number_of(&record), record);
        }
    }
    records.into_values().collect()
}

/// The journal's files as they were at one moment.
pub(super) struct JournalFiles(Vec<Vec<u8>>);

/// The little of a [`RequestRecord`] that every writer checks, which is quick to parse.
#[derive(Deserialize)]
pub(super) struct Summary {
    pub request: u64,
    pub target: String,
    pub status: RecordStatus,
    #[serde(default)]
    pub is_publication: bool,
}

impl JournalFiles {
    pub fn read(tables: &TableDirectory) -> Result<JournalFiles> {
        JournalFiles::read_from(tables, 0)
    }

    /// From the file of this request on.
    fn read_from(tables: &TableDirectory, request: u64) -> Result<JournalFiles> {
        let mut numbers = files(tables)?;
        numbers.retain(|&number| number >= first_in_file(request));
        let paths: Vec<PathBuf> = numbers
            .iter()
            .map(|&number| file_of(tables, number))
            .collect();
        let texts = (tables.storage.read_all(&paths)).map_err(Error::on("read", &tables.folder))?;
        let mut contents = Vec::new();
        for (path, text) in paths.iter().zip(texts) {
            contents.extend(if_found(text).map_err(Error::on("read", path))?);
        }
        Ok(JournalFiles(contents))
    }

    /// In order.
    pub fn summaries(&self) -> Vec<Summary> {
        self.parse(|summary: &Summary| summary.request)
    }

    pub fn records(&self) -> Vec<RequestRecord> {
        self.parse(|record: &RequestRecord| record.request)
    }

    fn parse<T: DeserializeOwned + Send>(&self, number_of: fn(&T) -> u64) -> Vec<T> {
        let files = self.0.par_iter();
        files
            .flat_map_iter(|bytes| last_lines(bytes, number_of))
            .collect()
    }
}

fn last_request(tables: &TableDirectory) -> Result<Option<RequestRecord>> {
    for number in files(tables)?.into_iter().rev() {
        if let Some(last) = read_file(tables, number)?.pop() {
            return Ok(Some(last));
        }
    }
    Ok(None)
}

/// This request and all later ones.
pub(super) fn read_from(tables: &TableDirectory, request: u64) -> Result<Vec<RequestRecord>> {
    let mut records = JournalFiles::read_from(tables, request)?.records();
    records.retain(|record| record.request >= request);
    Ok(records)
}

pub(super) struct Outcome {
    pub record: RequestRecord,
    /// Its target, if it is posted.
    posted_to: Option<Table>,
}

/// What its target's log says of a request that has no outcome in the journal.
pub(super) fn outcome(tables: &TableDirectory, running: RequestRecord) -> Outcome {
    let why = match find_commit(tables, &running) {
        Ok(Some(posted)) => return posted,
        Ok(None) => "it was cut off before its commit".into(),
        Err(error) => format!("it was cut off, and {error}"),
    };
    let record = RequestRecord {
        status: RecordStatus::Failed,
        messages: vec![Message::info(why)],
        ..running
    };
    Outcome {
        record,
        posted_to: None,
    }
}

fn find_commit(tables: &TableDirectory, running: &RequestRecord) -> Result<Option<Outcome>> {
    let table = tables.open_with_request(&running.target, running.request)?;
    let Some(posted) = table.state.history.request(running.request) else {
        return Ok(None);
    };
    let record = table.entry(posted.version)?.commit.request;
    Ok(record.map(|record| Outcome {
        record,
        posted_to: Some(table),
    }))
}
