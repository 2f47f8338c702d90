//! Rows in memory: plain columns, packed columns, and the tables that find rows by key.

mod batch;
mod key_table;
mod lookup;
mod packed;

pub use batch::Batch;
pub use key_table::{KeyTable, Lane, MISSING};
pub use lookup::{LookupTable, Validity};
pub use packed::Packed;
