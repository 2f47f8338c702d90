//! Rulefold as a library: open a project, run its loads, and read the results.
//!
//! ```no_run
//! use rulefold_engine::{Project, Run};
//!
//! let project = Project::open("my-project")?;
//! project.run(&Run::all())?.into_result()?;
//! for row in project.read("sales")?.rows {
//!     println!("{}", row[0]);
//! }
//! # Ok::<(), rulefold_engine::Error>(())
//! ```
//!
//! What is documented here keeps working in every later release.

// Each module imports only those above it in this list, which `tests/imports.rs` checks.
// `docs/code.md` says what each is for.
mod error;

mod text;

mod report;

mod runtime;

mod storage;

mod rows;

mod table;

mod source;

mod workspace;

mod dataset;

mod merge;

mod post;

mod view;

mod control;

mod request;

mod warehouse;

mod commands;

mod api;

pub use api::{Builder, Column, Function, Project, Table, Value};
pub use commands::compare::Compare;
pub use commands::differences::{Comparison, Difference, DifferenceKind, Verdict};
pub use commands::errors::Retry;
pub use commands::past::{Delete, Withdraw};
pub use commands::rollback::Rollback;
pub use commands::run::Run;
pub use commands::vacuum::Vacuum;
pub use error::{Diagnostic, Error, ErrorKind, Result};
pub use report::{Counts, Report, Request, Status};
pub use request::Parameters;
#[doc(hidden)]
pub use text::counted;
pub use warehouse::{Freed, RolledBack};

/// For rulefold's own command line. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::Settings;
    pub use crate::commands::differences::Tolerance;
    pub use crate::commands::errors::StackTable;
    pub use crate::commands::infer::{Inferred, infer};
    pub use crate::commands::matching::Listed;
    pub use crate::commands::pivot::Pivot;
    pub use crate::commands::show::{Reading, Show};
    pub use crate::commands::status::Standing;
    pub use crate::commands::trace::{Story, TargetRow, Trace, TraceStep, Traced};
    pub use crate::error::is_panic_contained;
    pub use crate::report::{Message, Severity, Timing};
    pub use crate::request::{Call, Cluster, put_frame_part, run_task};
    pub use crate::runtime::{Cancellation, Event, Observer};
    pub use crate::source::{Frame, SHEET_DIGITS, SHEET_ROWS};
    pub use crate::storage::{is_address, remove_objects_below, upload};
    pub use crate::table::ParquetWriter;
    pub use crate::workspace::{DefinitionText, SourceOverride};
}

/// For rulefold's own tests and benchmarks, which fail the storage step by step and call the text
/// scanner directly.
#[cfg(feature = "test-hooks")]
#[doc(hidden)]
pub mod hooks {
    pub use crate::source::text::{Grid, Irregular, Scanner, scan, split_irregular};
    pub use crate::storage::{IfExists, LocalStorage, Lock, Step, Storage};
}
