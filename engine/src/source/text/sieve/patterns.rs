//! Drops the lines that `skip_matching` names.

use rulefold_rules::model::{Delimited, Format};

use crate::source::spooled_cells;
use crate::source::text::line_ends::next_line;
use crate::source::text::rows::Rows;

/// A record of several lines goes by its first.
pub(super) fn drop_matching(rows: &mut Rows) {
    let settings = rows.cells.settings();
    if settings.skip_matching.is_empty() || rows.layout.file.is_query() {
        return;
    }
    let lines = rows.lines;
    let end_of = |start: usize| next_line(lines, start).unwrap_or(lines.len());
    let mut dropped = Vec::new();
    let mut line = 0;
    let mut start = 0;
    for (place, record) in rows.grid.records.iter().enumerate() {
        while line < record.line {
            start = end_of(start);
            line += 1;
        }
        if is_skipped(&lines[start..end_of(start)], rows.layout.format, settings) {
            dropped.push(place);
        }
    }
    rows.grid.drop_records(&dropped);
}

/// A row of a sheet or of Parquet is matched as its cells from the first that is filled, with tabs between them.
pub(in crate::source::text) fn is_skipped(
    line: &[u8],
    format: Format,
    settings: &Delimited,
) -> bool {
    let patterns = &settings.skip_matching;
    let matches = |text: &str| patterns.iter().any(|pattern| pattern.is_match(text));
    if patterns.is_empty() {
        false
    } else if matches!(format, Format::Workbook | Format::Parquet) {
        matches(spooled_cells(line).join("\t").trim_start_matches('\t'))
    } else {
        matches(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']))
    }
}
