//! Finds a file's header, and with it the delimiter.
//!
//! Exports often start with a title, a date or a selection, and nobody says how many such lines
//! there are. But the source names its columns, so there is no need to guess: the header is the
//! first line that has all those names, under whichever delimiter. If no line has, the best one is
//! taken for the header all the same, so that the error can say which columns it has and lacks.
//!
//! In a file without a header the same search picks only the delimiter. That is the one which cuts
//! the first record into as many cells as there are fields.

use rulefold_rules::model::{Delimited, Format};

use super::delimiter::{ambiguous, delimiters_to_try, is_in_numbers};
use super::head::{Head, Row};
use super::preamble::Preamble;
use crate::error::Result;
use crate::source::columns::{Wanted, count_required, matching_places};
use crate::source::spooled_cells;
use crate::source::text::Position;
use crate::source::text::fixed::FixedWidths;
use crate::source::text::sieve::{is_ruled, is_skipped};

/// The header is looked for in so many lines after the preamble.
pub(crate) const HEADER_LINES: usize = 50;

/// A line, split one way, that might be the header.
pub(super) struct Candidate {
    pub cells: Vec<String>,
    /// The delimiter that has split it. A sheet has none.
    pub delimiter: Option<u8>,
    pub start: Position,
    /// Where the record after it starts.
    pub next: Position,
    score: Score,
    /// Whether it is good enough for the search to end with its line.
    pub is_sufficient: bool,
}

impl Candidate {
    pub fn has_a_wanted_name(&self) -> bool {
        matches!(self.score, Score::Names { wanted: 1.., .. })
    }
}

/// How well a candidate fits. Greater is better, and the fields count in their order.
#[derive(PartialEq, PartialOrd)]
enum Score {
    /// In a file with a header, it has so many of the required and of all wanted names.
    Names {
        required: usize,
        wanted: usize,
        cells: usize,
    },
    /// In a file without one, it has the wrong number of cells.
    WrongWidth { cells: usize },
    /// In a file without one, it has a cell for each field.
    RightWidth,
}

pub(super) struct HeaderSearch<'a> {
    pub wanted: &'a [Wanted],
    pub has_header: bool,
    pub settings: &'a Delimited,
}

impl HeaderSearch<'_> {
    /// The best candidate of delimited text, or `None` if its lines are blank.
    pub fn in_delimited(&self, head: &mut Head, preamble: &Preamble) -> Result<Option<Candidate>> {
        let delimiters = delimiters_to_try(preamble.delimiter, &self.settings.spelling);
        let ways: Vec<Option<u8>> = delimiters.into_iter().map(Some).collect();
        self.search(head, preamble.end, &ways)
    }

    /// The best candidate of a sheet's copy, or `None` if its rows are blank.
    pub fn in_sheet(&self, head: &mut Head, preamble: &Preamble) -> Result<Option<Candidate>> {
        self.search(head, preamble.end, &[None])
    }

    /// Tries each line with each delimiter. Of candidates that score the same, the first wins.
    fn search(
        &self,
        head: &mut Head,
        mut start: Position,
        delimiters: &[Option<u8>],
    ) -> Result<Option<Candidate>> {
        let mut best: Option<Candidate> = None;
        for _ in 0..HEADER_LINES {
            let Some(next) = head.next_line(start)? else {
                break;
            };
            // A header is known by its names, but without one the first record must be found.
            let is_dropped = !self.has_header
                && is_skipped(head.between(start, next), Format::Csv, self.settings);
            let tried = if is_dropped { &[] } else { delimiters };
            for &delimiter in tried {
                let row = match delimiter {
                    Some(delimiter) => {
                        head.delimited_row(start, delimiter, self.settings.quote != Some(false))?
                    }
                    None => Some(Row {
                        cells: spooled_cells(head.between(start, next)),
                        next,
                    }),
                };
                let Some(row) =
                    row.filter(|row| used_width(&row.cells) > 0 && !is_ruled(&row.cells))
                else {
                    continue;
                };
                let candidate = self.judge(row, delimiter, start);
                best = Some(match best {
                    Some(earlier) => self.better(head.name, earlier, candidate)?,
                    None => candidate,
                });
            }
            if best.as_ref().is_some_and(|best| best.is_sufficient) {
                break;
            }
            start = next;
        }
        Ok(best)
    }

    fn judge(&self, row: Row, delimiter: Option<u8>, start: Position) -> Candidate {
        let matches = matching_places(&row.cells, self.wanted);
        let found = (self.wanted.iter().zip(&matches)).filter(|(_, places)| !places.is_empty());
        let found_wanted = found.clone().count();
        let found_required = found.filter(|(column, _)| !column.is_optional).count();
        let required = count_required(self.wanted);
        let cells = row.cells.len();

        let score = if self.has_header {
            Score::Names {
                required: found_required,
                wanted: found_wanted,
                cells,
            }
        } else if cells == required {
            Score::RightWidth
        } else {
            Score::WrongWidth { cells }
        };
        // If all columns are optional, any title has the required ones, so one must be found.
        let is_sufficient = if required == 0 {
            found_wanted > 0
        } else {
            !self.has_header || found_required == required
        };
        Candidate {
            cells: row.cells,
            delimiter,
            start,
            next: row.next,
            score,
            is_sufficient,
        }
    }

    /// Without a header, nothing would ever show that the wrong one of two fitting delimiters had
    /// been picked. So that is an error, unless there is only one column or one of the two is
    /// explained by being a mark in numbers.
    fn better(&self, name: &str, earlier: Candidate, later: Candidate) -> Result<Candidate> {
        if earlier.score == Score::RightWidth
            && later.score == Score::RightWidth
            && count_required(self.wanted) > 1
            && let (Some(first), Some(second)) = (earlier.delimiter, later.delimiter)
            && !is_in_numbers(second, &self.settings.spelling)
        {
            return Err(ambiguous(name, later.start.line, [first, second]));
        }
        if later.score > earlier.score {
            Ok(later)
        } else {
            Ok(earlier)
        }
    }
}

/// How many cells a row has without the blank ones at its end. A separator at the end of a header
/// thus makes no column.
pub(crate) fn used_width(cells: &[String]) -> usize {
    let last_used = cells.iter().rposition(|cell| !cell.trim().is_empty());
    last_used.map_or(0, |place| place + 1)
}

/// Where the records of a file of fixed width start. Unless the source says whether it has a
/// `header`, the line at `start` is one if it has the fields' names.
pub(super) fn skip_fixed_header(
    head: &mut Head,
    start: Position,
    header: Option<bool>,
    widths: &FixedWidths,
    wanted: &[Wanted],
) -> Result<Position> {
    let Some(next) = head.next_line(start)? else {
        return Ok(start);
    };
    let is_header = header.unwrap_or_else(|| has_names(head.between(start, next), widths, wanted));
    Ok(if is_header { next } else { start })
}

/// Whether a line of fixed width has each field's name. A name may be cut off by the field's width,
/// but one or two letters are too few to go by.
fn has_names(line: &[u8], widths: &FixedWidths, wanted: &[Wanted]) -> bool {
    let line = String::from_utf8_lossy(line).to_lowercase();
    let mut cells = vec!["".into(); wanted.len()];
    widths.cut(line.trim_end(), &mut cells);
    cells.iter().zip(wanted).all(|(cell, column)| {
        let name = column.names[0].to_lowercase();
        name == cell.trim() || (cell.len() > 2 && name.starts_with(&**cell))
    })
}
