//! A request as a value: what it reads, what that does to the target, and why.
//!
//! Everything that is decided about a request is in its [`RequestPlan`]. A plan holds ids and names
//! of files, and no open table, so it can be compared in a test and sent to a cluster.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{EnrichmentId, JobId, LoadId, SourceId, StoreId, ViewId};
use serde::{Deserialize, Serialize};

use super::Task;
use super::causes::ran_on_driver;
pub(crate) use super::causes::{DriverCause, RecomputeCause};
use super::stack::Stack;
use crate::dataset::MissingFiles;
use crate::error::{Error, Result};
use crate::merge::{SystemColumn, Weight};
use crate::post::{Alternative, Inexact, Order};
use crate::report::Message;
use crate::source::{SourceFile, Stamp};
use crate::table::{
    Delivery, DeliveryId, Inputs, Layer, LineSet, LoadState, PostedRequest, TableVersions,
    TakenWith,
};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RequestPlan {
    pub target: StoreId,
    pub reason: Reason,
    /// The target's deliveries afterwards, in their order. Executing adds what only reading can
    /// tell, such as a file's fingerprint.
    pub deliveries: Vec<Delivery>,
    /// What is read and taken through the rules.
    pub parts: Vec<Part>,
    /// For a `delete`: the condition, and the delivery that gets the keys of the rows that meet it.
    pub deletion: Option<(String, DeliveryId)>,
    pub merge: Merge,
    /// The loads whose deliveries stay as they are although they are not read again, and whose
    /// `state` must therefore be fitted to the rules.
    pub refitted: Vec<LoadId>,
    /// Whether the stored rows cannot be read. They are dropped unseen, and the change log starts anew.
    pub discards_stored: bool,
    pub enriching: Enriching,
    /// What makes the request fail although it could be posted.
    pub guards: Vec<Guard>,
    /// The loads whose state changes. `None` forgets a load.
    pub loads: BTreeMap<String, Option<LoadState>>,
    /// For each of those, the records that are on its error stack before any part has run.
    #[serde(skip)]
    pub stacks: BTreeMap<String, Stack>,
    /// The inputs by which the load's next run tells that nothing is new.
    #[serde(skip)]
    pub remembered: Option<Remembered>,
    /// Those inputs, and the layers' own, hold only if these sources still have these files at the end.
    #[serde(skip)]
    pub listed: Vec<Listed>,
    /// The other tables that it reads.
    pub read: TableVersions,
    /// What each record carries through the merge beside the target's fields.
    pub system_columns: Vec<SystemColumn>,
    pub placement: Placement,
    /// What the request tells its user before it has read anything.
    pub messages: Vec<Message>,
}

/// Why there is a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reason {
    /// A load has something to take: new files, a store's changes, or all of its source.
    Load,
    /// Files have new names, and nothing else has changed. This needs a commit, but is no request.
    Renames,
    /// A load's error stack is tried again.
    Retry,
    /// An enrichment runs on the rows that are stored.
    Enrichment,
    /// A load's contribution is computed again from the store that it follows.
    Recompute(RecomputeCause),
    Rebuild,
    /// The request of this number is withdrawn.
    Withdrawal(u64),
    Deletion,
}

/// How the results meet the stored rows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Merge {
    /// They come after all that is stored, or their order does not matter. So they are merged into
    /// the stored rows, and only the files with their keys are read.
    Append,
    /// They take the place of all stored contributions.
    Replace,
    /// Every row is merged again from the contributions.
    Remerge(Remerge),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Remerge {
    /// The stored and the incoming contributions. A stored one that is not among them goes.
    pub order: Order,
    pub doubts: Vec<Doubt>,
    pub restored: Vec<Restored>,
}

/// A second reading of what has happened. The request goes on only if it gives the same rows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Doubt {
    pub kind: DoubtKind,
    pub alternative: Alternative,
    /// The deliveries that are in doubt, each as the refusal names it.
    pub names: BTreeMap<DeliveryId, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum DoubtKind {
    /// A changed file is taken for a correction, and might be the next extract.
    ChangedFile(SourceId),
    /// Files are taken in the order of their names, which do not tell it.
    FileOrder(SourceId),
    /// A rebuild keeps contributions that it cannot make again, and might have to drop them.
    Missing,
    /// A rebuild shows several deliveries the same empty target, whereas each had found the earlier ones.
    OwnTarget(LoadId),
}

/// Contributions that come back from an earlier version of the target, because what had replaced
/// them is withdrawn.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Restored {
    /// How many entries the log had then.
    pub entries: u64,
    pub deliveries: BTreeSet<DeliveryId>,
    /// For a snapshot: only the rows come back that lie in the region of each run which has replaced
    /// them in turn.
    pub regions: Vec<RestoredRegion>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RestoredRegion {
    pub load: LoadId,
    pub withdrawn: DeliveryId,
    /// The region has the values of the scope that the run held when the log had so many entries.
    pub entries: u64,
    pub taken_with: TakenWith,
}

/// A reason to refuse that is known only once the request has been tried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Guard {
    pub condition: GuardCondition,
    pub refusal: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum GuardCondition {
    /// The request takes rows of a contribution away.
    RowsGo,
    /// The same, or it updates a row.
    RowsGoOrChange,
    /// It inserts a row.
    RowsCome,
    /// It reads a file from format 1 again, and stacks a record of it that was not on the stack.
    OldRepairsGo,
    /// Rows go, and the part at this place has read no record.
    RowsGoAndEmpty { part: usize },
    /// Rows go, and this source has no records, which the part at this place has read through a view.
    RowsGoAndSourceIsEmpty { part: usize, source: SourceId },
    /// A repair has changed `state` that a later delivery of this load went on from.
    StateIsStale(LoadId),
    /// The load's error stack has a record of one of these deliveries afterwards.
    IsStacked(LoadId, BTreeSet<DeliveryId>),
}

/// The enrichments that are laid over the target's rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Enriching {
    /// The layers afterwards, the lowest first.
    pub layers: Vec<Layer>,
    /// The runs that are applied while the rows are posted, in the order of their layers.
    pub runs: Vec<EnrichmentRun>,
    /// The enrichments that cannot be applied yet, and must follow as requests of their own.
    pub following: Vec<JobId>,
    /// For layers from format 1, under their numbers: the fields whose stored values are theirs.
    pub adopted: BTreeMap<u64, Vec<usize>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EnrichmentRun {
    pub enrichment: EnrichmentId,
    /// Its place among the layers.
    pub layer: usize,
    pub taken_with: TakenWith,
    /// Whether it takes every row, or only those that a load has changed since the layer last ran.
    pub takes_all: bool,
    /// Whether rows may be pending before the request.
    pub has_pending: bool,
    pub link: Option<Link>,
    /// If present, a run that takes every row need only take those that are pending or affected.
    pub affected: Option<FollowedChanges>,
    /// If present, the request fails with this rather than change a value that the layer has given.
    pub refusal: Option<String>,
    /// For the files whose records its view adds up.
    pub copies: CopyPolicy,
}

/// The source store of an enrichment, and fields in which a row equals its match.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    pub source: StoreId,
    pub fields: Vec<EqualFields>,
}

/// The places of two fields in which equal values have equal cells.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EqualFields {
    pub target: usize,
    pub source: usize,
}

/// What has changed in a linked source since the enrichment's last request.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FollowedChanges {
    pub requests: Vec<PostedRequest>,
}

/// What a snapshot or a full load reads.
#[derive(Clone)]
pub(crate) struct Remembered {
    /// Its name in lower case.
    pub load: String,
    pub inputs: Inputs,
    /// The names of its files, whose fingerprints reading them tells.
    pub files: Vec<String>,
}

/// The files that a source had when the request was planned.
#[derive(Clone, PartialEq)]
pub(crate) struct Listed {
    pub source: SourceId,
    pub taken_with: TakenWith,
    files: Vec<(String, Stamp)>,
}

impl Link {
    pub fn target_fields(&self) -> Vec<usize> {
        self.fields.iter().map(|pair| pair.target).collect()
    }

    pub fn source_fields(&self) -> Vec<usize> {
        self.fields.iter().map(|pair| pair.source).collect()
    }
}

impl Listed {
    pub fn of(source: SourceId, taken_with: TakenWith, files: &[SourceFile]) -> Listed {
        let files = files.iter().map(|file| (file.name.clone(), file.stamp));
        Listed {
            source,
            taken_with,
            files: files.collect(),
        }
    }
}

/// Some records of one transformation, which its rules see with one date and one set of parameters.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Part {
    pub load: LoadId,
    pub input: Selection,
    /// One for each file, or each stretch of stacked records. Or else one for all records.
    pub deliveries: Vec<PartDelivery>,
    pub taken_with: TakenWith,
    /// The number that `REQUEST()` gives.
    pub request: u64,
    pub action: Action,
    pub tracking: Tracking,
    /// Whether two records with one key fail the request.
    pub refuses_duplicates: bool,
    /// What the rules find if they look up their own target.
    pub own_target: OwnTarget,
    /// Whether its `state` goes on from the load's deliveries before it.
    pub continues_state: bool,
    /// For a run of a snapshot that is made again: what it has read then.
    pub earlier_input: Option<EarlierInput>,
    pub stack: StackPolicy,
    pub copies: CopyPolicy,
    pub messages: Vec<Message>,
}

/// What a store or a view was made of at an earlier time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct EarlierInput {
    /// The stores that have changed since, each with how many entries its log had.
    pub stores: Vec<(StoreId, u64)>,
    /// The version of each Delta table.
    pub tables: BTreeMap<SourceId, u64>,
    /// The names of the only files that count.
    pub files: BTreeSet<String>,
}

/// The delivery that some of a part's records belong to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartDelivery {
    pub id: DeliveryId,
    /// The id that its rows are tagged with: its own, or its fold's.
    pub contribution: DeliveryId,
    /// The lines that are passed over, because they were settled on the error stack or stay there.
    pub settled: LineSet,
    /// For a file that is read again: the only lines that may wait behind another file's record,
    /// because they did before. `None` lets all wait.
    pub may_wait: Option<LineSet>,
    /// The stored contributions that it takes the place of.
    pub replaces: BTreeSet<DeliveryId>,
}

/// The records that a part reads.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Selection {
    Source(SourceId, SourceRecords),
    /// All rows of a store.
    Store(StoreId),
    /// All rows of a source that is a Delta table.
    Table(SourceId),
    /// The affected rows of a store, table or view: as they were if the part retracts, and else as they are.
    Changes(Changes),
    /// All rows of a view.
    View(ViewId, MissingFiles),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SourceRecords {
    Files(Vec<SourceFile>),
    /// A copy of rows from a database.
    Query(SourceFile),
    /// Records from the error stack or from an earlier repair, in a stretch for each delivery.
    /// They never go to a cluster.
    #[serde(skip)]
    Stacked(Vec<Stack>),
}

/// What has changed in the stores that a load reads or looks up, since it last ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub stores: Vec<StoreChanges>,
    pub tables: Vec<TableChanges>,
    /// Beyond so many affected rows, recomputing is cheaper.
    pub most_rows: usize,
    pub breadth: Breadth,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreChanges {
    pub store: StoreId,
    /// Oldest first, and at least one.
    pub requests: Vec<PostedRequest>,
    /// Whether they have only appended rows to a staging store. Those are taken in their order.
    /// Other changes are netted first, so that a row that came and went again counts for nothing.
    pub are_appended: bool,
}

/// What has changed in a source that is a Delta table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableChanges {
    pub source: SourceId,
    /// The last version with the rows that the load has taken.
    pub after: u64,
    /// How many more rows the table has now, if its log counts them.
    pub growth: Option<i64>,
    pub are_appended: bool,
}

/// Which rows a load runs through its rules again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Breadth {
    /// Those whose results may have changed.
    #[default]
    AffectedRows,
    /// Also all others that feed the same rows of the target.
    WholeKeys,
}

/// What a part's results do to the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    /// They go into their deliveries' contributions.
    Add,
    /// They were added by an earlier request, and are taken back.
    Retract,
    /// They are a snapshot's. Within its slice and scope, they take the place of the contributions
    /// that its delivery replaces.
    Replace,
    /// Only their keys count. Where another part has no result for such a key, the delivery keeps
    /// the result of the one that it replaces.
    Retain,
}

/// How the target keeps track of the records that feed each row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Tracking {
    /// It counts them, because they may be taken back. A row goes with its last record.
    Counted,
    /// They go only with their whole contribution.
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum OwnTarget {
    /// The rows as they are before this request.
    AsStored,
    /// No rows, as in a new warehouse.
    Empty,
}

/// What happens to bad records, and to those that are on the error stack already.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StackPolicy {
    /// How many records may go to the stack before the request fails.
    pub tolerated: u64,
    /// Whether records can go to a stack or wait behind one, and so need all their fields read.
    pub has_stack: bool,
    /// Whether records wait behind a stacked one with their semantic key, because order matters.
    pub holds_back: bool,
    /// Whether all records of a semantic key are stacked if one of them is rejected.
    pub keeps_units: bool,
    /// The numbers of the files that are new versions, under their unpacked names. A stacked record of an
    /// earlier version goes if the new one has its key.
    pub renewed_files: BTreeMap<String, Vec<usize>>,
    /// The unpacked name that each earlier version of those has now. Its stacked records keep the name
    /// under which it was read.
    pub earlier_versions: BTreeMap<DeliveryId, String>,
    /// Whether the input overlaps the previous one, and so brings the same bad rows again.
    pub drops_repeats: bool,
}

/// What happens if a new file has the same bytes as another. That is known only once it is read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CopyPolicy {
    /// The target only overwrites, so a copy does no harm.
    Ignore,
    Warn,
    Refuse,
}

/// Where the rules run and the results are posted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Placement {
    ThisProcess,
    Cluster,
}

impl RequestPlan {
    /// For a plan that the cluster has begun and cannot do.
    pub fn move_to_driver(&mut self, why: &Error) {
        self.placement = Placement::ThisProcess;
        self.messages.push(ran_on_driver(why));
    }

    /// The changes that its load follows, if it does.
    pub fn changes(&self) -> Option<(LoadId, &Changes)> {
        self.parts.iter().find_map(|part| match &part.input {
            Selection::Changes(changes) => Some((part.load, changes)),
            _ => None,
        })
    }

    /// What to plan in its place, once it has proved not to be exact.
    pub fn wider_task(&self, cause: RecomputeCause) -> Result<Task> {
        let Some((load, changes)) = self.changes() else {
            return Err(Error::internal(format!(
                "a request that takes nothing back is inexact: {cause}"
            )));
        };
        let is_shared = cause == RecomputeCause::Inexact(Inexact::SharedRow);
        Ok(if is_shared && changes.breadth == Breadth::AffectedRows {
            Task::Widen(load)
        } else {
            Task::Recompute { load, cause }
        })
    }
}

impl Part {
    /// Whether the records of several files become one delivery, as in a snapshot.
    pub fn joins_files(&self) -> bool {
        let Selection::Source(_, SourceRecords::Files(files)) = &self.input else {
            return false;
        };
        files.len() > self.deliveries.len() && self.action != Action::Retain
    }

    /// The delivery of the records in the file, or the stretch of stacked records, of this number.
    pub fn delivery_of(&self, file: usize) -> &PartDelivery {
        match self.deliveries.as_slice() {
            [only] => only,
            several => &several[file],
        }
    }

    /// Whether it reads files again, and so must know its records by their lines.
    pub fn needs_lines(&self) -> bool {
        self.deliveries.iter().any(|delivery| {
            !delivery.settled.is_empty()
                || delivery
                    .may_wait
                    .as_ref()
                    .is_some_and(|lines| !lines.is_empty())
        })
    }

    /// Whether later deliveries go on from the `state` that it leaves.
    pub fn leaves_state(&self) -> bool {
        self.continues_state && self.action != Action::Retain
    }

    /// What each of the part's records adds to the count of its row.
    pub fn weight(&self) -> Weight {
        match (&self.action, self.tracking) {
            (Action::Retract, _) => Weight::Retracted,
            (_, Tracking::Counted) => Weight::Added,
            (_, Tracking::Pinned) => Weight::Pinned,
        }
    }
}
