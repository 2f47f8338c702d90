//! From the text of formulas and routines to their syntax trees.

mod ast;
mod formula;
mod lexer;
mod routine;
mod script;

pub use ast::*;
pub use formula::parse_formula;
pub(crate) use lexer::too_deep;
pub use routine::parse_routine;
pub use script::Script;
