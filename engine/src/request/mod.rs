//! Plans a request, and executes it up to its commit.
//!
//! A request changes one store, whole or not at all. It goes through two steps that are kept
//! strictly apart:
//!
//! 1. The `planner` decides. It compares what the project says with what the target remembers and
//!    what the sources hold now, and gives a [`RequestPlan`], or nothing if nothing is new, or a
//!    refusal. It only reads, so it can be tested without a warehouse.
//! 2. `execute` does what the plan says. It takes each [`Part`](plan::Part) through the rules
//!    (`transform`), keeps bad records on the error `stack`, posts the results (`posting`), and
//!    gives a commit that is ready to be made. With a `cluster`, tasks do the heavy steps from the
//!    same plan.
//!
//! One thing cannot be known before the rows are seen: whether taking back earlier results is
//! exact. If it is not, executing ends with [`Execution::Inexact`] and has changed nothing, and the
//! caller plans a [`Task::Widen`] or a [`Task::Recompute`] in its place. `causes` has the reasons.
//!
//! That caller is `warehouse::Requester`, which also gives the request its number, makes the
//! commit, and writes the journal.

mod causes;
mod cluster;
mod execute;
mod order;
mod plan;
mod planner;
mod posting;
mod profile;
mod stack;
mod state;
mod transform;

pub use cluster::{Call, Cluster, put_frame_part, run_task};
pub(crate) use cluster::{UnseenFile, check_frame_order, remove_stale_frames, stage_frames};
pub(crate) use execute::{Execution, Executor, PreparedCommit};
pub(crate) use plan::{DriverCause, Reason, RequestPlan};
pub use planner::Parameters;
pub(crate) use planner::{
    Choices, Listing, LiveListing, Locator, PlanOptions, Task, jobs_of_rebuild, lost_by_rollback,
    plan, stretches_of_files, unpacked_name,
};
pub(crate) use planner::{Overlooked, overlooked_files};
pub(crate) use posting::file_rows;
pub(crate) use profile::{Phase, Profile};
pub(crate) use stack::{HeldKeys, Origins, Stack, StackedRecord, erase_records};
pub(crate) use state::{erase_state, state_after};
pub(crate) use transform::{SHOWN_REJECTIONS, Transform};
