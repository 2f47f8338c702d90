//! `rulefold errors`

use std::path::{Path, PathBuf};

use rulefold_engine::internal::StackTable;
use rulefold_engine::{Error, counted};

use super::run::conclude;
use crate::arguments::Format;
use crate::invocation::{Invocation, Outcome, Status};
use crate::output::print_all;

#[derive(clap::Args)]
pub struct Errors {
    /// The transformation
    name: String,
    /// Write the stack to this CSV file, for editing
    #[arg(long, value_name = "FILE", group = "action")]
    export: Option<PathBuf>,
    /// Load the stack as a new request, or this edited file in its place
    #[arg(long, value_name = "FILE", group = "action")]
    retry: Option<Option<String>>,
    /// Empty the stack
    #[arg(long, group = "action")]
    discard: bool,
}

impl Errors {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        let (project, name) = (invocation.project()?, &self.name);
        if let Some(edited) = &self.retry {
            let report = project.retry(name, edited.as_deref())?;
            invocation.say(&format!(
                "the error stack of `{name}` holds {}",
                counted(project.error_stack(name)?.rows.len() as u64, "record")
            ));
            return conclude(&report, invocation);
        }
        if self.discard {
            invocation.say(&format!("discarded {}", counted(project.discard(name)?, "record")));
            return Ok(Status::Done);
        }
        let (stack, format) = (project.error_stack(name)?, invocation.format());
        match &self.export {
            Some(path) => {
                let count = counted(stack.rows.len() as u64, "record");
                export(stack, &invocation.writable_path(path)?)?;
                invocation
                    .say(&format!("wrote {count} to {}; edit them, and load them with `--retry`", path.display()));
            }
            None => print_all(&mut invocation.console.out, format, &stack.columns, &["_request", "_line"], stack.rows)?,
        }
        Ok(Status::Done)
    }
}

/// The file appears whole, or not at all.
fn export(stack: StackTable, path: &Path) -> Result<(), Error> {
    if path
        .extension()
        .is_some_and(|ending| ["xlsx", "parquet", "jsonl"].iter().any(|other| ending.eq_ignore_ascii_case(other)))
    {
        return Err(Error::wrong_call("this release exports an error stack only as CSV"));
    }
    let temporary = path.with_added_extension("part");
    let write = || print_all(&mut std::fs::File::create(&temporary)?, Format::Csv, &stack.columns, &[], stack.rows);
    write()
        .and_then(|()| std::fs::rename(&temporary, path))
        .inspect_err(|_| _ = std::fs::remove_file(&temporary))
        .map_err(Error::on("write", path))
}
