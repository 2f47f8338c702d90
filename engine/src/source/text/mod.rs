//! Reads text files, on all threads at once. Sheets and queries come here too, as copies.
//!
//! A file goes through five steps:
//!
//! 1. `content` gets it as plain UTF-8, and `layout` finds out, once for the file, how its lines
//!    are split, where its columns are, and where its records start and end.
//! 2. `stream` cuts the records into blocks, and settles where each `block` really starts.
//! 3. A block is split into a `grid` of cells. Delimited text goes to the vector `scan`, or to
//!    `quotes` if the scan gives up. Formats with a record on each line go to `lines`.
//! 4. The `sieve` drops those of its `rows` that are no records, and `totals` checks those that
//!    hold sums. Both ask the `judge` how like a record a row is.
//! 5. A `package` reads a column of the grid as values, with the `uniform`, the `quick` and the
//!    `padded` parsers where they can, and else with the general parser in `spelling`.
//!
//! The scan, the sieve's glance and the quick parsers only ever say yes. They hand whatever is
//! unusual to the general code, so a new oddity of real files is added there, and costs regular
//! files nothing:
//!
//! | Oddity                                                   | Place                        |
//! |----------------------------------------------------------|------------------------------|
//! | Encodings and byte-order marks                           | `encoding.rs`                |
//! | Text under the name of a workbook                        | `../format.rs`               |
//! | Lines to skip before the header                          | `layout/preamble.rs`         |
//! | Titles above the header, and whether there is one        | `layout/header.rs`           |
//! | Which delimiters are tried, and Excel's `sep=;`          | `layout/delimiter.rs`        |
//! | Closing lines                                            | `layout/footer.rs`           |
//! | Covers, and a table on several sheets                    | `layout/sheets.rs`           |
//! | JSON keys that only some lines have, or none             | `layout/keys.rs`             |
//! | Column names that are missing or stand twice             | `../columns.rs`              |
//! | Blanks around quotes, open quotes, `quote = false`       | `quotes.rs`                  |
//! | Quotes that swallow records                              | `sieve/stray_quotes.rs`      |
//! | LF, CRLF and CR                                          | `line_ends.rs`               |
//! | Blank rows, ruled lines, page titles, the header again   | `sieve/furniture.rs`         |
//! | `skip_matching`                                          | `sieve/patterns.rs`          |
//! | What totals are labelled with                            | `totals/mark.rs`             |
//! | Where a block has such labels                            | `totals/sighting.rs`         |
//! | When a row holds a sum                                   | `totals/comparison.rs`       |
//! | Totals without marks, balances and averages              | `totals/unmarked`            |
//! | Where a large file has such rows                         | `totals/unmarked/watch.rs`   |
//! | Rows with too few or too many cells                      | `widths.rs`                  |
//! | Trimming, texts for NULL, `="007"`, the point in `1.250` | `spelling.rs`                |
//! | Signs, `CR`, `%` and groups of digits                    | `WrittenNumber`, in `rules`  |
//! | Two currencies in one column                             | `../currency_signs.rs`       |
//! | Merged cells, and numbers of many digits                 | `spooled.rs`, `../workbook`  |
//! | Lines of fixed width, and of JSON                        | `fixed.rs`, `json.rs`        |

mod block;
mod content;
mod encoding;
mod fixed;
mod grid;
mod json;
mod judge;
mod layout;
mod line_ends;
mod lines;
mod package;
mod padded;
mod position;
mod quick;
mod quotes;
mod rows;
mod scan;
mod sieve;
mod spelling;
mod spooled;
mod stream;
mod totals;
mod uniform;
mod widths;

pub(crate) use super::columns::Wanted;
pub(crate) use content::needs_copy;
pub(crate) use encoding::{BYTE_ORDER_MARK, NotUtf8, encoding, utf8_copy};
pub use grid::Grid;
pub(super) use judge::{is_all, is_common_currency, is_unit, names_all};
pub(super) use layout::Layout;
pub(crate) use layout::{
    DELIMITERS, HEADER_LINES, MOST_UNREAD_COLUMNS, declared_separator, json_keys,
    split_as_far_as_possible, used_width,
};
pub(crate) use position::{Crossing, Position, Stretch};
pub(super) use quick::{largest_quick_number, longest_quick_text};
pub use quotes::{Irregular, split_irregular};
pub(crate) use quotes::{StrayQuote, split_unquoted};
pub use scan::{Scanner, scan};
pub(crate) use sieve::{is_ruled, wording};
pub(super) use spelling::spelled;
pub(crate) use spelling::{Cells, Manner, without_formula};
pub(super) use stream::TextStream;
pub(crate) use totals::{
    HasTotals, WrongTotal, has_balance_caption, has_caption, is_clear_total_mark, is_total_mark,
};
pub(super) use totals::{
    column_with_ordinary_all, confirmed_hints, excerpt_hints_at_totals, find_part_of_mark,
    has_marked_total,
};
