//! Runs a request on a cluster.
//!
//! The `driver` plans and commits a request as one machine does. It sends that same plan to the
//! tasks, which do the work in between, in three stages:
//!
//! 1. *Gather.* Each task takes one of the input's `splits` through the rules, merges the results,
//!    and leaves them with the cluster as sorted blocks.
//! 2. *Cut.* The driver picks `ranges` of keys from samples, and each task cuts its blocks along them.
//! 3. *Post.* The cluster brings each range's blocks to one task, which merges them with the stored
//!    files and writes new ones.
//!
//! Only the files that a task's report names are committed, so a task may run any number of times.
//! `protocol` has what the two sides tell each other, `task` is an executor's side, and `frames`
//! turns DataFrames into files beforehand.

mod driver;
mod frames;
mod protocol;
mod ranges;
mod splits;
mod task;

use std::path::Path;

use serde::Serialize;

pub(super) use self::driver::Driver;
pub use self::frames::put_frame_part;
pub(crate) use self::frames::{check_frame_order, remove_stale_frames, stage_frames};
pub use self::task::run_task;
use crate::error::Result;

/// What schedules tasks and moves their blocks. It looks into neither. For each task it calls
/// [`run_task`] with the stage's text and the task's.
pub trait Cluster: Send + Sync {
    /// How many tasks can run at once.
    fn slots(&self) -> usize;

    fn call(&self, call: Call) -> Result<Vec<String>>;
}

/// The detail of the error for a source's file that only the driver can read.
pub(crate) struct UnseenFile;

#[derive(Serialize)]
#[serde(tag = "call", rename_all = "lowercase")]
pub enum Call<'a> {
    /// Writes these columns of a source's DataFrame to Parquet files, each of which it brings into
    /// the folder with [`put_frame_part`]. Its one report is the JSON of a `StagedRows`.
    Stage {
        source: &'a str,
        columns: Vec<String>,
        folder: &'a Path,
    },
    /// Runs the tasks and gives their reports. Their blocks are kept, under tickets that count up
    /// from `first`.
    Gather {
        spec: String,
        tasks: Vec<String>,
        first: usize,
    },
    /// Runs each cutting task on the blocks of its ticket. Then runs each posting task on the blocks
    /// of its range, which stand in the order of the cutting tasks, and gives their reports.
    Post {
        cut_spec: String,
        cuts: Vec<(usize, String)>,
        spec: String,
        tasks: Vec<String>,
    },
    /// The blocks are no longer needed.
    Release,
}
