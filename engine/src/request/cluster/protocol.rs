//! What the driver and its tasks tell each other, as JSON. Both are the same release, so none of
//! this is kept stable.

use std::ops::Range;

use rulefold_rules::data::Batch;
use rulefold_rules::model::StoreId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::request::plan::RequestPlan;
use crate::request::posting::{Posted, ScopeValues};
use crate::request::transform::Output;
use crate::source::text::Stretch;
use crate::table::Table;
use crate::workspace::Recipe;

pub(super) const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What all tasks of a stage are told.
#[derive(Serialize, Deserialize)]
pub(super) struct StageSpec {
    pub release: String,
    pub recipe: Recipe,
    pub now: i64,

    pub plan: RequestPlan,
    pub versions: Vec<StoreVersion>,
    pub stage: Stage,
}

/// A store that the request reads, as the driver sees it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoreVersion {
    pub store: StoreId,
    /// Tells it from the table of another warehouse that an executor finds under the same path.
    table_id: Option<String>,
    entries: u64,
}

impl StoreVersion {
    pub fn of(store: StoreId, table: &Table) -> StoreVersion {
        let metadata = table.state.metadata.as_ref();
        StoreVersion {
            store,
            table_id: metadata.map(|metadata| metadata.id.clone()),
            entries: table.state.entries,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Stage {
    /// Each task is a [`GatherTask`] of the plan's part at this place, and gives a [`GatherReport`].
    Gather {
        part: usize,
        /// The JSON of the part's `HeldKeys`.
        held: String,
    },
    /// Each task is the number of the gathering task whose blocks it cuts.
    Cut { splitters: Batch },
    /// Each task is the number of its range, and gives a [`PostReport`]. The names of the files that
    /// it writes contain `mark`.
    Post {
        scopes: ScopeValues,
        ranges: Ranges,
        mark: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct GatherTask {
    /// Its place in the order of the input.
    pub number: usize,
    pub split: InputSplit,
}

/// What one task reads of a part's input.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct InputSplit {
    /// Some of the part's source files, or of the files of its source store.
    pub files: Range<usize>,
    /// For one large file, the stretch of it.
    pub stretch: Option<Stretch>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum GatherReport {
    Done {
        output: Box<Output>,
        shuffle: ShuffleOutput,
    },
    /// The executor has no file of this name, or another than the driver has.
    Unseen(String),
    /// What is wrong with the data. Another attempt would find the same.
    Failed(String),
}

/// Samples of the blocks that a gathering task has left with the cluster.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ShuffleOutput {
    /// Some of their keys, among them the lowest.
    pub samples: Batch,
    /// How many rows each of those stands for.
    pub weights: Vec<usize>,
}

impl ShuffleOutput {
    pub fn rows(&self) -> usize {
        self.weights.iter().sum()
    }
}

/// The ranges of keys that the posting tasks take.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ranges {
    /// The first key of each range but the first.
    pub splitters: Batch,
    /// A staging store has no key, and a range for each gathering task. This says how many of the
    /// request's rows come before each.
    pub rows_before: Vec<usize>,
    /// Whether all rows come after the stored ones, whose files then stay as they are.
    pub appends: bool,
}

impl Ranges {
    pub fn count(&self) -> usize {
        self.rows_before.len().max(self.splitters.rows + 1)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum PostReport {
    Done {
        posted: Posted,
        rows_arrived: usize,
    },
    /// What is wrong with the data. Another attempt would find the same.
    Failed(String),
}

pub(super) fn parsed<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        Error::failed(format!(
            "the driver and an executor do not understand each other ({cause}); both need rulefold {RELEASE}"
        ))
    })
}
