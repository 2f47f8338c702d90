//! One file for each command.

pub mod check;
pub mod completions;
pub mod errors;
pub mod eval;
pub mod explain;
pub mod export;
pub mod functions;
pub mod infer;
pub mod init;
pub mod requests;
pub mod rollback;
pub mod run;
pub mod schema;
pub mod show;
pub mod test;
pub mod vacuum;
