//! Reads what format 1 remembered of a store's loads, and gives it the shape of format 2.
//!
//! Format 1 knew which files a load had taken, but not which rows came from where. So all its rows
//! become one folded contribution, [`DeliveryId::MIGRATED`], to which the rows of untagged files
//! belong. No file and no log entry is written again for this. The old entries are replayed as they
//! were meant and upgraded whenever they are read, which keeps every old version readable, and makes
//! a migration that is cut off impossible.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use rulefold_rules::value::{Heap, Spelling, Type, parse};
use serde::Deserialize;

use super::{
    Basis, CommitMetadata, Content, Cursor, DataFile, Delivery, DeliveryId, Extent, FRAME_MARK,
    FieldChange, FileOrigin, Layer, LoadHistory, LoadMode, LoadState, Loss, Position,
    PostedRequest, Snapshot, StackFile, StackFiles, StorePosition, Table, TableVersions, TakenFile,
    TakenWith,
};
use crate::error::Result;
use crate::rows::{Column, Schema};

/// What a commit of format 1 says beyond what later formats say in the same words.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Commit {
    pub(super) feeds: BTreeMap<String, Option<FeedUpdate>>,
    restores: Option<Facts>,
}

#[derive(Clone, Deserialize)]
pub(super) struct FeedUpdate {
    feed: Feed,
    /// Whether the files come on top of those taken before.
    extends: bool,
}

/// All that format 1 remembered of a store.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Facts {
    feeds: BTreeMap<String, Feed>,
    requests: Vec<PostedRequest>,
    changed: BTreeMap<String, u64>,
}

/// What one transformation or enrichment had taken.
#[derive(Clone, Deserialize)]
struct Feed {
    mode: Mode,
    #[serde(default)]
    files: IndexMap<String, File>,
    position: Option<OldPosition>,
    stack: Option<StackFile>,
    cursor: Option<Cursor>,
    /// The tables that a view or an enrichment had read.
    #[serde(default)]
    stores: TableVersions,
    /// Whether it read nothing but stores, although it has no position.
    #[serde(default)]
    is_repeatable: bool,
    /// Whether it has read other files as a snapshot. With a scope or a slice, it has kept their rows.
    #[serde(skip)]
    had_other_files: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Delta,
    Full,
    Snapshot,
    Enrichment,
}

#[derive(Clone, Deserialize)]
struct File {
    size: u64,
    changed: Option<i64>,
    fingerprint: String,
    records: u64,
    /// In how many different versions it had been taken.
    versions: u32,
}

#[derive(Clone, Deserialize)]
struct OldPosition {
    table: Option<String>,
    version: Option<u64>,
    /// Phrases such as ``the parameter `period` ``, each with a text for its state.
    basis: BTreeMap<String, String>,
}

impl Commit {
    /// The loads that it has posted to the store.
    pub fn loads(&self) -> impl Iterator<Item = &String> {
        let posted = self.feeds.iter().filter(|(_, update)| {
            update
                .as_ref()
                .is_some_and(|update| update.feed.mode != Mode::Enrichment)
        });
        posted.map(|(name, _)| name)
    }

    /// The tables that its request has read.
    pub(super) fn tables_read(&self) -> TableVersions {
        let mut read = TableVersions::new();
        for FeedUpdate { feed, .. } in self.feeds.values().flatten() {
            read.extend(feed.stores.clone());
            if let Some(OldPosition {
                table: Some(table),
                version: Some(version),
                ..
            }) = &feed.position
            {
                read.insert(table.clone(), *version);
            }
        }
        read
    }

    /// The error stacks that it names.
    pub fn own_files(&self) -> impl Iterator<Item = &String> {
        let updated = self.feeds.values().flatten().map(|update| &update.feed);
        let restored = self.restores.iter().flat_map(|facts| facts.feeds.values());
        updated
            .chain(restored)
            .filter_map(|feed| feed.stack.as_ref())
            .map(|stack| &stack.path)
    }
}

impl Facts {
    /// `rest` is what the commit of this version says in the same words as later formats.
    pub(super) fn apply(&mut self, commit: Commit, rest: CommitMetadata, version: u64) {
        if let Some(mut restored) = commit.restores {
            for (name, feed) in &mut restored.feeds {
                // The later feed may have had the other files only since, but nothing tells that.
                feed.had_other_files = self.feeds.get(name).is_some_and(|it| it.had_other_files);
            }
            *self = restored;
        }
        for (name, update) in commit.feeds {
            let earlier = self.feeds.remove(&name);
            let Some(FeedUpdate { mut feed, extends }) = update else {
                continue;
            };
            match earlier {
                Some(earlier) if extends => feed.extend(earlier),
                Some(earlier) if feed.mode == Mode::Snapshot => {
                    feed.had_other_files =
                        earlier.had_other_files || !feed.has_all_files_of(&earlier);
                }
                _ => {}
            }
            self.feeds.insert(name, feed);
        }
        self.requests.extend(rest.posted_request(version));
        self.changed
            .extend(rest.changed.into_iter().map(|field| (field, version)));
    }

    /// The same facts in format 2. It gives the same ids every time. `nulls` are the fields, in lower
    /// case, in which any of its loads may have lost a number.
    pub(super) fn upgraded(self, nulls: &[String]) -> LoadHistory {
        let mut history = LoadHistory {
            requests: self.requests,
            changed: self.changed,
            ..LoadHistory::default()
        };
        let mut contents = Vec::new();
        for (name, feed) in self.feeds {
            let mode = match feed.mode {
                Mode::Delta => LoadMode::Delta,
                Mode::Full => LoadMode::Full,
                Mode::Snapshot => LoadMode::Snapshot,
                Mode::Enrichment => {
                    let number = history.layers.len() as u64;
                    history.layers.push(Layer {
                        copies: BTreeMap::new(),
                        name,
                        number,
                        fields: None,
                        runs: Vec::new(),
                        last_read: None,
                        tables: Default::default(),
                        may_keep_deleted: false,
                    });
                    continue;
                }
            };
            contents.extend(
                feed.contents()
                    .into_iter()
                    .map(|content| (Some(name.clone()), content)),
            );
            let position = feed.position.map(OldPosition::upgraded);
            let state = LoadState {
                position,
                cursor: feed.cursor,
                stack: feed.stack.map(|file| StackFiles(vec![file])),
                ..LoadState::new(mode)
            };
            history.loads.insert(name, state);
        }
        if history.loads.len() > 1 {
            contents.insert(0, (None, Content::Mixed));
        }
        let is_fold = contents.len() > 1;
        // One delivery alone is that of the store's only request, if there is only one.
        let request = match history.requests.as_slice() {
            [only] => only.request,
            _ => Delivery::UNKNOWN_REQUEST,
        };
        for (id, (load, content)) in (DeliveryId::MIGRATED.0..).zip(contents) {
            let mut delivery =
                Delivery::new(DeliveryId(id), load, request, TakenWith::default(), content);
            delivery.fold = is_fold.then_some(DeliveryId::MIGRATED);
            if delivery.load.is_some() {
                for field in nulls {
                    delivery.note_loss(field, Loss::Unknown);
                }
            }
            history.deliveries.push(delivery);
            history.next_delivery = id + 1;
        }
        history
    }
}

/// The fields, in lower case, that are numbers and may be NULL in these files.
pub(super) fn numbers_with_nulls(schema: &Schema, files: &[DataFile]) -> Vec<String> {
    let mut fields: Vec<&Column> = schema
        .fields
        .iter()
        .filter(|field| field.ty.is_number())
        .collect();
    let mut with_nulls = Vec::new();
    for file in files {
        let counts = file.null_counts();
        let found = fields.extract_if(.., |field| counts[&field.name] != 0);
        with_nulls.extend(found.map(Column::key));
    }
    with_nulls
}

impl Table {
    /// How many rows a load with a cursor may have taken in format 1, in rising order. That format
    /// did not mark a rebuild, so the rows may be those of the last request, of the last two, and so
    /// on. Empty if it cannot be told, because the load has shared a request with another.
    pub fn rows_taken_in_format_1(&self, load: &str) -> Result<Vec<u64>> {
        let mut counts = Vec::new();
        let mut later_value = None;
        for posted in self.state.history.requests.iter().rev() {
            let entry = self.entry(posted.version)?;
            let (Some(commit), Some(record)) = (&entry.format_1, &entry.commit.request) else {
                continue;
            };
            // The retry of an error stack has no cursor, and reads rows that are counted already.
            let update = commit.feeds.get(load).and_then(Option::as_ref);
            let Some(cursor) = update.and_then(|update| update.feed.cursor.as_ref()) else {
                continue;
            };
            // Only a rebuild leaves the cursor where it was.
            if later_value.as_ref() == Some(&cursor.value) {
                break;
            }
            if commit.loads().count() > 1 {
                return Ok(Vec::new());
            }
            counts.push(counts.last().unwrap_or(&0) + record.counts.read);
            later_value = Some(cursor.value.clone());
        }
        Ok(counts)
    }

    /// The version in which format 1 has first posted each load, under its name.
    pub fn first_posts_in_format_1(&self) -> Result<BTreeMap<String, u64>> {
        let mut versions = BTreeMap::new();
        for posted in &self.state.history.requests {
            let entry = self.entry(posted.version)?;
            let Some(commit) = &entry.format_1 else {
                break;
            };
            for load in commit.loads() {
                versions.entry(load.clone()).or_insert(posted.version);
            }
        }
        Ok(versions)
    }

    /// The version in which format 1 has taken each file's last bytes, under the name of its load and its own.
    pub fn files_taken_in_format_1(&self) -> Result<BTreeMap<(String, String), u64>> {
        let mut versions = BTreeMap::new();
        for posted in &self.state.history.requests {
            let Some(commit) = self.entry(posted.version)?.format_1.clone() else {
                break;
            };
            for (load, update) in commit.feeds {
                for (name, file) in update.into_iter().flat_map(|update| update.feed.files) {
                    let key = (load.clone(), name);
                    // A delta also notes a file that has only got a new time.
                    let is_touched = |(_, known): &(u64, String)| *known == file.fingerprint;
                    if !versions.get(&key).is_some_and(is_touched) {
                        versions.insert(key, (posted.version, file.fingerprint));
                    }
                }
            }
        }
        let version_only = |(key, (version, _))| (key, version);
        Ok(versions.into_iter().map(version_only).collect())
    }
}

impl Delivery {
    /// The `request` of a delivery for which format 1 did not keep that. Requests count from 1.
    pub const UNKNOWN_REQUEST: u64 = 0;
}

impl Feed {
    /// Puts it on top of the same load's earlier feed. The files then stand as they were last posted.
    fn extend(&mut self, earlier: Feed) {
        let later_files = std::mem::replace(&mut self.files, earlier.files);
        // A delta first lists those that have only got a new time, and then those that it has read.
        let is_only_touched = |(name, file): &(&String, &File)| {
            let known = self.files.get(*name);
            self.mode == Mode::Delta && known.is_some_and(|it| it.fingerprint == file.fingerprint)
        };
        let read = later_files.iter().skip_while(is_only_touched);
        let mut read_again: HashSet<&String> = read.map(|(name, _)| name).collect();
        read_again.retain(|name| self.files.contains_key(*name));
        if !read_again.is_empty() {
            self.files.retain(|name, _| !read_again.contains(name));
        }
        self.files.extend(later_files);
        self.cursor = self.cursor.take().or(earlier.cursor);
        self.had_other_files = earlier.had_other_files;
    }

    fn has_all_files_of(&self, earlier: &Feed) -> bool {
        let own: HashSet<&String> = self.files.values().map(|it| &it.fingerprint).collect();
        let mut taken = earlier.files.values();
        taken.all(|file| own.contains(&file.fingerprint))
    }

    fn contents(&self) -> Vec<Content> {
        let is_from_stores = self.position.is_some() || self.is_repeatable;
        let files = self.files.iter().map(|(name, file)| file.upgraded(name));
        if self.mode == Mode::Snapshot {
            return vec![Content::Snapshot(Snapshot {
                slice: None,
                query: None,
                files: files.collect(),
                is_from_stores,
                had_other_files: self.had_other_files,
                ..Snapshot::default()
            })];
        }
        // A full load from a view has kept the rows that have left it.
        if self.mode == Mode::Full && self.is_repeatable && self.position.is_none() {
            return vec![Content::Accumulated];
        }
        if is_from_stores {
            return vec![Content::Following];
        }
        if self.files.is_empty() {
            // It has read a database, or a view over sources. How many records is not known.
            return vec![Content::Query {
                fingerprint: String::new(),
                records: 0,
                extent: Extent::Unknown,
            }];
        }
        let mut contents = Vec::new();
        for (file, old) in files.zip(self.files.values()) {
            // Earlier versions of the file are in the rows too, and cannot be read again. The files that
            // the load has read as a snapshot count as those of its first.
            if old.versions > 1 || (self.had_other_files && contents.is_empty()) {
                contents.push(Content::File(TakenFile {
                    changed: None,
                    fingerprint: String::new(),
                    records: 1,
                    ..file.clone()
                }));
            }
            contents.push(Content::File(file));
        }
        contents
    }
}

impl File {
    fn upgraded(&self, name: &str) -> TakenFile {
        let is_frame = self.fingerprint.starts_with(FRAME_MARK);
        TakenFile {
            name: name.into(),
            size: self.size,
            changed: self.changed,
            modified: None,
            inode: None,
            fingerprint: self.fingerprint.clone(),
            records: self.records,
            is_of_view: false,
            read_as: None,
            origin: if is_frame {
                FileOrigin::Frame
            } else {
                FileOrigin::Path
            },
        }
    }
}

impl OldPosition {
    /// What cannot be understood is left out, so that the load recomputes its target once.
    fn upgraded(self) -> Position {
        let mut basis = Basis {
            is_of_format_1: true,
            ..Basis::default()
        };
        for (phrase, state) in self.basis {
            let named = |start: &str| {
                phrase
                    .strip_prefix(start)?
                    .strip_suffix('`')
                    .map(String::from)
            };
            if phrase == "its rules" {
                basis.rules = state;
            } else if phrase == "the date" {
                let day = parse(&state, Type::Date, &Spelling::DEFAULT, &mut Heap::default());
                basis.date = day.ok().map(|day| day.integer());
            } else if let Some(field) = named("the looked-up `") {
                basis.lookups.insert(field, field_change(&state));
            } else if let (Some(name), Some((_shown, digest))) =
                (named("the parameter `"), state.rsplit_once(' '))
            {
                basis.parameters.insert(name, digest.into());
            }
        }
        Position {
            source: StorePosition {
                table: self.table,
                version: self.version,
                request: None,
            },
            stores: BTreeMap::new(),
            tables: BTreeMap::new(),
            basis,
        }
    }
}

fn field_change(state: &str) -> Option<FieldChange> {
    let (table, version) = state.split_once(' ')?;
    Some(FieldChange {
        table: table.into(),
        version: version.parse().ok()?,
        request: None,
    })
}
