//! `rulefold bridge`, through which the Python package of the same release drives commands and runs Spark's tasks.

mod drive;
mod task;

use crate::invocation::{Invocation, Outcome};

#[derive(clap::Subcommand)]
pub enum Bridge {
    Drive(drive::Drive),
    Task,
}

impl Bridge {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        match self {
            Bridge::Drive(drive) => drive.execute(invocation),
            Bridge::Task => task::execute(invocation),
        }
    }
}
