//! Merges target records by key.
//!
//! Threads turn what they make into sorted [`Run`]s. Posting then cuts the keys into ranges, and merges each range's
//! slices of all runs. Runs keep the order of their records, so no result depends on how the work was divided.

mod collector;
mod fold;
mod pile;
mod ranks;
mod run;
mod runs;
mod shape;
mod sort;
mod totals;

pub(crate) use collector::{Collector, Contribution};
pub(crate) use fold::{Overwrites, fold};
pub(crate) use pile::Pile;
pub(crate) use run::{Origin, Run};
pub(crate) use runs::{Gathered, Runs, Slices};
pub(crate) use shape::{Hidden, Shape, key_mode};
pub(crate) use sort::{Key, Sorted, sort};
pub(crate) use totals::Totals;
