//! The public types.

mod builder;
mod function;
mod lookups;
mod project;
mod recipe;
mod report;
mod value;

pub use builder::{Builder, Event, Observer, Settings, SourceOverride};
pub use function::Function;
pub use project::Project;
pub(crate) use recipe::Recipe;
pub use report::{Counts, Report, Request, Run, Status};
pub use value::{Column, Table, Value};
