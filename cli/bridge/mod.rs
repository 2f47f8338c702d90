//! `rulefold bridge`, the hidden command through which the Python package uses this program.
//!
//! `drive` runs a command for the package, and talks to it in the lines of JSON that `protocol`
//! declares. `task` runs one task on a Spark executor, and `put` brings a file of a DataFrame from
//! there into the warehouse. The package and the program are always of the same release, so none of
//! this is kept stable.

mod drive;
mod protocol;
mod task;

use std::path::PathBuf;

use rulefold_engine::internal::put_frame_part;

use crate::invocation::{Invocation, Outcome, Status};

#[derive(clap::Subcommand)]
pub enum Bridge {
    Drive(drive::Drive),
    Task,
    Put { file: PathBuf, place: PathBuf },
}

impl Bridge {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        match self {
            Bridge::Drive(drive) => drive.execute(invocation),
            Bridge::Task => task::execute(invocation),
            Bridge::Put { file, place } => {
                put_frame_part(file, place)?;
                Ok(Status::Done)
            }
        }
    }
}
