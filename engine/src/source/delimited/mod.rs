//! Delimited text. Blocks of a file are split into cells in parallel: regular ones by a vector scan, and all others by
//! the `csv` crate.

mod blocks;
mod cells;
mod decode;
mod grid;
mod irregular;
mod layout;
mod numbers;
mod scan;

pub(crate) use blocks::DelimitedInput;
pub(crate) use cells::{Cells, TextPackage};
pub(crate) use decode::encoding;
pub use grid::Grid;
pub use irregular::{Irregular, split_irregular};
pub(crate) use layout::{Layout, Wanted};
pub use scan::{Scanner, scan};
