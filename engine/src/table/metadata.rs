//! What rulefold remembers about a store beside its rows.
//!
//! Each commit carries [`CommitMetadata`], which says how the commit changes the store's
//! [`LoadHistory`]. Both are written with the rows in one log entry, so rows, deliveries, delta
//! positions and error stacks cannot disagree. `docs/format.md` lists the names on disk.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rulefold_rules::model::Mode;
use serde::{Deserialize, Serialize};

use super::deliveries::DeliveryChanges;
use super::last_read::{LayerRead, LoadRead};
use super::renames::Renaming;
use super::{ArrivedFile, Cursor, DataFile, Delivery, DeliveryId, TakenWith};
use crate::report::RequestRecord;

/// Starts the fingerprint of a DataFrame, and that of no file.
pub(crate) const FRAME_MARK: &str = "rows:";

/// What the requests into a store have taken and changed. A rollback restores all of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LoadHistory {
    /// In the order in which their contributions are merged.
    pub deliveries: Vec<Delivery>,
    /// No delivery has had this id, or a higher one.
    pub(super) next_delivery: u64,
    /// The files with the parts of contributions that the store's own rows do not hold, oldest first.
    pub shares: Vec<DataFile>,
    /// Under the name of each transformation, in lower case.
    pub loads: BTreeMap<String, LoadState>,
    /// The enrichments that are laid over the rows, the lowest first.
    pub layers: Vec<Layer>,
    /// The requests that have not been rolled back, oldest first.
    pub requests: Vec<PostedRequest>,
    /// The requests that have been withdrawn.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub withdrawn: BTreeSet<u64>,
    /// For each field, in lower case, the version in which a value of it last changed.
    pub changed: BTreeMap<String, u64>,
    /// A digest of each control that has been tried on all rows, and on every change since.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub controls: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PostedRequest {
    pub request: u64,
    /// The version of the table that it committed.
    pub version: u64,
    /// How many rows it inserted, updated or deleted.
    pub changes: u64,
    /// Whether it replaced rows that it could not read, so that the change log starts anew with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarts: bool,
    /// Whether it did more to a staging store than append rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reorders: bool,
}

/// How far one transformation has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadState {
    /// The mode of its latest request.
    pub mode: LoadMode,
    /// For a load from a store or a Delta table, or from a view over those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// For a load from a database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<StackFiles>,
    /// Whether it has had record modes, so that its contributions may delete rows of earlier ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_delete: bool,
    /// For a snapshot or a full load from files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_read: Option<LoadRead>,
    /// The parameters that its filter asks for, with the values that it has last taken files with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub filtered_by: BTreeMap<String, String>,
    /// For a snapshot or a load from a view, the files that stand in the order of their arrival.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrivals: Vec<ArrivedFile>,
    /// For a full load from a view: whether a Delta table has lost or changed rows that its earlier reads may have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_keep_deleted: bool,
    /// Whether some of its files stand by names that do not tell their order.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_untold_order: bool,
}

/// An enrichment that has been applied to the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layer {
    /// The enrichment's name in lower case.
    pub name: String,
    /// Tells its hidden columns from those of every other layer that the store has had.
    pub number: u64,
    /// The fields that it sets, in lower case. `None` if it was applied in format 1, which kept only
    /// the enriched values.
    pub fields: Option<Vec<String>>,
    /// Its latest run for each scenario and period, or its latest run if it has no such slice.
    pub runs: Vec<TakenWith>,
    /// Of the last of those runs. Without it, the next takes every row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_read: Option<LayerRead>,
    /// The Delta tables that the last of those runs has read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: DeltaPositions,
    /// Under each fingerprint, how many files with those bytes `--force` has let it count.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub copies: BTreeMap<String, usize>,
    /// Whether a Delta table has lost or changed rows, and rows without a match still have values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_keep_deleted: bool,
}

/// Under each table's id, the version of its last request.
pub(crate) type TableVersions = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LoadMode {
    Delta,
    Full,
    Snapshot,
}

/// How far a load has taken the changes of the stores that its records come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// For a load from a store.
    #[serde(flatten)]
    pub source: StorePosition,
    /// For a load from a view: each store that it reads rows of, under its name in lower case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stores: BTreeMap<String, StorePosition>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: DeltaPositions,
    pub basis: Basis,
}

/// For each source that is a Delta table, under its name in lower case.
pub(crate) type DeltaPositions = BTreeMap<String, DeltaPosition>;

/// The version in which a load has read another engine's table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeltaPosition {
    /// Relative to the project where it lies inside it.
    pub path: String,
    pub id: String,
    pub version: u64,
    /// A digest of that version's commit, unless it was gone from the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// A digest of the columns that the source's fields were read from.
    pub columns: String,
    /// How many rows it had, if its log counted them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StorePosition {
    /// The id of the store's table. Absent, as is `version`, if that had never been loaded.
    pub table: Option<String>,
    /// The version of the last request that was taken.
    pub version: Option<u64>,
    /// That request's number, which tells it from another that has the same version because the
    /// source has gone back. Format 1 did not keep it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
}

/// What a load's results depend on besides its source's rows. Earlier results can be taken back
/// only while all of this is unchanged, or the looked-up stores can be read as they were.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Basis {
    /// A digest of the rules.
    pub rules: String,
    /// For rules that read it, the date in days since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date: Option<i64>,
    /// Each looked-up field as `store.field`, with its last change if it has had one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lookups: BTreeMap<String, Option<FieldChange>>,
    /// A digest of the value of each parameter that the rules read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
    /// The type of each such parameter, under `$name`, and each named type that the rules may use.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, String>,
    /// Whether the results were made by the rules of format 1, to which some NULLs meant otherwise.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_of_format_1: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FieldChange {
    pub table: String,
    pub version: u64,
    /// See [`StorePosition::request`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
}

impl PartialEq for FieldChange {
    fn eq(&self, other: &FieldChange) -> bool {
        let is_same_request = self
            .request
            .zip(other.request)
            .is_none_or(|(own, other)| own == other);
        self.table == other.table && self.version == other.version && is_same_request
    }
}

/// The files that hold the records of an error stack or of a repair, in their order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StackFiles(pub Vec<StackFile>);

impl StackFiles {
    pub fn records(&self) -> u64 {
        self.0.iter().map(|file| file.records).sum()
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|file| &file.path)
    }
}

/// A JSON array of at least one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StackFile {
    /// Relative to the table's folder.
    pub path: String,
    pub records: u64,
}

/// What a commit tells rulefold, in its `commitInfo`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CommitMetadata {
    pub format: u32,
    /// The request that this commit posts. After a crash it completes the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestRecord>,
    /// For a commit that is no request, the warehouse's latest request at the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_request: Option<u64>,
    /// It comes first, so the rest of the commit has the new names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renaming: Option<Renaming>,
    #[serde(skip_serializing_if = "DeliveryChanges::is_empty")]
    pub deliveries: DeliveryChanges,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares_added: Vec<DataFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares_removed: Vec<String>,
    /// The loads whose state changes. `None` forgets a load.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub loads: BTreeMap<String, Option<LoadState>>,
    /// All layers from now on, if they change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Vec<Layer>>,
    /// [`LoadHistory::controls`] from now on, if they change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controls: Option<BTreeSet<String>>,
    /// The other tables that the request has read. Rolling one of them back past this version takes
    /// the request along.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub read: TableVersions,
    /// The fields in which a value has changed, in lower case.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// See [`PostedRequest::restarts`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restarts: bool,
    /// See [`PostedRequest::reorders`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reorders: bool,
    /// Whether it is a rebuild, which may have applied other rules to the deliveries before it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebuilds: bool,
    /// The request that it withdraws.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdraws: Option<u64>,
    /// For a rollback, the history that it returns to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restores: Option<LoadHistory>,
    /// For a vacuum, the first version whose changes, and the state before it, are still there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeps_from: Option<u64>,
    /// Whether it is that of a vacuum which erases the values that have gone before it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub erases: bool,
}

/// Whether any of these has read another engine's Delta table.
fn reads_delta_table<'a>(
    loads: impl Iterator<Item = &'a LoadState>,
    deliveries: impl Iterator<Item = &'a Delivery>,
    layers: impl Iterator<Item = &'a Layer>,
) -> bool {
    let of_loads = loads.filter_map(|load| Some(&load.position.as_ref()?.tables));
    let mut all = of_loads
        .chain(deliveries.filter_map(Delivery::tables))
        .chain(layers.map(|layer| &layer.tables));
    all.any(|tables| !tables.is_empty())
}

impl LoadHistory {
    pub(super) fn reads_delta_table(&self) -> bool {
        reads_delta_table(
            self.loads.values(),
            self.deliveries.iter(),
            self.layers.iter(),
        )
    }

    /// Moves on to the commit of this version.
    pub(super) fn apply(&mut self, commit: CommitMetadata, version: u64) {
        let posted = commit.posted_request(version);
        if let Some(restored) = commit.restores {
            *self = restored;
        }
        self.requests.extend(posted);
        self.withdrawn.extend(commit.withdraws);
        commit
            .deliveries
            .apply(&mut self.deliveries, &mut self.next_delivery);
        if !commit.shares_removed.is_empty() {
            let removed: HashSet<String> = commit.shares_removed.into_iter().collect();
            self.shares.retain(|file| !removed.contains(&file.path));
        }
        self.shares.extend(commit.shares_added);
        for (name, state) in commit.loads {
            match state {
                Some(state) => self.loads.insert(name, state),
                None => self.loads.remove(&name),
            };
        }
        if let Some(layers) = commit.layers {
            self.layers = layers;
        }
        if let Some(controls) = commit.controls {
            self.controls = controls;
        }
        for field in commit.changed {
            self.changed.insert(field, version);
        }
    }

    /// The id for the next new delivery.
    pub fn next_delivery(&self) -> DeliveryId {
        DeliveryId(self.next_delivery.max(DeliveryId::MIGRATED.0 + 1))
    }

    /// The request of this number, unless it is not in the store.
    pub fn request(&self, number: u64) -> Option<&PostedRequest> {
        self.requests
            .iter()
            .rfind(|posted| posted.request == number)
    }

    /// The request that has committed this version, unless that was none or has been rolled back.
    pub fn request_at(&self, version: u64) -> Option<u64> {
        let place = self
            .requests
            .binary_search_by_key(&version, |posted| posted.version)
            .ok()?;
        Some(self.requests[place].request)
    }

    /// The error stack of the load of this name, unless it is empty.
    pub fn stack_of(&self, load: &str) -> Option<&StackFiles> {
        self.loads.get(&load.to_lowercase())?.stack.as_ref()
    }

    /// The version of the latest request.
    pub fn latest_version(&self) -> Option<u64> {
        self.requests.last().map(|posted| posted.version)
    }

    /// The files beside the store's rows that this history needs, relative to the table's folder.
    pub fn own_files(&self) -> impl Iterator<Item = &String> {
        let of_loads = self.loads.values().flat_map(LoadState::own_files);
        let shares = self.shares.iter().map(|file| &file.path);
        let of_deliveries = self.deliveries.iter().flat_map(Delivery::own_files);
        of_loads.chain(shares).chain(of_deliveries)
    }
}

impl CommitMetadata {
    pub(super) fn reads_delta_table(&self) -> bool {
        let placed = self.deliveries.placed.iter();
        reads_delta_table(
            self.loads.values().flatten(),
            placed.flat_map(|placed| &placed.deliveries),
            self.layers.iter().flatten(),
        )
    }

    /// The request that it posts as this version, if it is one.
    pub(super) fn posted_request(&self, version: u64) -> Option<PostedRequest> {
        let record = self.request.as_ref()?;
        Some(PostedRequest {
            request: record.request,
            version,
            changes: record.counts.inserted + record.counts.updated + record.counts.deleted,
            restarts: self.restarts,
            reorders: self.reorders,
        })
    }

    /// The files beside the store's rows that this commit names.
    pub fn own_files(&self) -> impl Iterator<Item = &String> {
        let of_loads = self.loads.values().flatten().flat_map(LoadState::own_files);
        let shares = self.shares_added.iter().map(|file| &file.path);
        let placed = self
            .deliveries
            .placed
            .iter()
            .flat_map(|placed| &placed.deliveries);
        let restored = self.restores.iter().flat_map(LoadHistory::own_files);
        of_loads
            .chain(shares)
            .chain(placed.flat_map(Delivery::own_files))
            .chain(restored)
    }
}

impl Layer {
    /// Whether rows have the same hidden columns under both lists of layers.
    pub fn have_same_columns(first: &[Layer], second: &[Layer]) -> bool {
        let is_same = |(first, second): (&Layer, &Layer)| {
            first.number == second.number && first.fields == second.fields
        };
        first.len() == second.len() && first.iter().zip(second).all(is_same)
    }
}

impl LoadMode {
    pub fn of(mode: Mode) -> LoadMode {
        match mode {
            Mode::Delta => LoadMode::Delta,
            Mode::Full => LoadMode::Full,
            Mode::Snapshot => LoadMode::Snapshot,
        }
    }
}

impl PostedRequest {
    /// Whether a load from this store has anything to take from it.
    pub fn has_effect(&self) -> bool {
        self.changes > 0 || self.reorders
    }
}

impl LoadState {
    /// Its error stack and the rows of its cursor, relative to the table's folder.
    fn own_files(&self) -> impl Iterator<Item = &String> {
        let stack = self.stack.iter().flat_map(StackFiles::paths);
        stack.chain(self.cursor.iter().flat_map(Cursor::own_files))
    }

    /// The state of a load that has taken nothing.
    pub fn new(mode: LoadMode) -> LoadState {
        LoadState {
            mode,
            position: None,
            cursor: None,
            stack: None,
            may_delete: false,
            last_read: None,
            filtered_by: BTreeMap::new(),
            arrivals: Vec::new(),
            may_keep_deleted: false,
            has_untold_order: false,
        }
    }
}
