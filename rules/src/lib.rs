//! Rulefold's types, project model, rule language and record machine. It does no I/O and starts no threads.
//!
//! This crate serves `rulefold-engine` and the command line. Nothing in it is a stable interface: programs use
//! `rulefold-engine`.

#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod data;
#[doc(hidden)]
pub mod definition;
#[doc(hidden)]
pub mod diagnostic;
#[doc(hidden)]
pub mod functions;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod lineage;
#[doc(hidden)]
pub mod machine;
#[doc(hidden)]
pub mod model;
mod order;
#[doc(hidden)]
pub mod program;
#[doc(hidden)]
pub mod syntax;
#[doc(hidden)]
pub mod value;
#[doc(hidden)]
pub mod view;
