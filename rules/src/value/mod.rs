//! Types, values, and the ways between them: printing, parsing, assignment and conversion exits.

pub mod calendar;
mod cell;
mod convert;
mod date_format;
pub mod decimal;
mod exit;
mod parse;
mod parse_number;
mod parse_time;
mod print;
mod types;

pub use cell::{Cell, Heap, Value};
pub use convert::{Conversion, Shortcut};
pub use date_format::DateFormat;
pub use exit::{BuiltinExit, alpha_in, alpha_out};
pub use parse::{Spelling, parse};
pub use print::{print, printed, quoted, shown};
pub use types::{Grain, Type};
