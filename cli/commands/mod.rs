//! One file for each command.

pub mod check;
pub mod compare;
pub mod completions;
pub mod docs;
pub mod errors;
pub mod eval;
pub mod explain;
pub mod export;
pub mod functions;
pub mod infer;
pub mod init;
pub mod lineage;
pub mod requests;
pub mod rollback;
pub mod run;
pub mod schema;
pub mod show;
pub mod test;
pub mod trace;
pub mod vacuum;
