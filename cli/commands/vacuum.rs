//! `rulefold vacuum`

use rulefold_engine::counted;

use crate::invocation::{Invocation, Outcome, Status};

#[derive(clap::Args)]
pub struct Vacuum {
    /// How many of each store's latest requests can still be rolled back afterwards
    #[arg(long, value_name = "N")]
    keep: usize,
}

impl Vacuum {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        for freed in invocation.project()?.vacuum(self.keep)? {
            invocation.say(&format!(
                "{}: freed {}, {}",
                freed.store,
                counted(freed.files, "file"),
                counted(freed.bytes, "byte")
            ));
        }
        Ok(Status::Done)
    }
}
