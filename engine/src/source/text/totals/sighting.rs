//! Finds the rows of a block that may have a mark of totals, in whichever cell.
//!
//! A look at each cell would slow down every file. But each mark has a star or one of a few stems
//! in it, and vector searches find those in the block's bytes without regard to its cells. Most
//! blocks have none, which `hints` tells more quickly.

use std::sync::LazyLock;

use memchr::memchr_iter;
use regex::bytes::{Match, Regex};
use rulefold_rules::model::Format;

use super::hints::may_have_mark;
use super::mark::{TOTAL_WORDS, mark_of_row};
use crate::source::text::layout::Style;
use crate::source::text::line_ends::count_lines;
use crate::source::text::rows::Rows;

/// Each word for totals has one of these in it.
const STEMS: [&str; 8] = [
    "saldo", "tota", "sum", "somme", "result", "sultat", "gesamt", "ergebnis",
];

/// Every mixture of letter cases would make too many texts for a vector search.
static ANY_STEM: LazyLock<Regex> = LazyLock::new(|| {
    let in_each_case = |stem: &str| {
        let capitals = stem.to_ascii_uppercase();
        format!("{stem}|{capitals}|{}{}", &capitals[..1], &stem[1..])
    };
    Regex::new(&STEMS.map(in_each_case).join("|")).expect("letters and bars make a pattern")
});

/// Whether one of the rows has a mark, so that its file must be added up.
pub(in crate::source::text) fn has_mark(rows: &Rows) -> bool {
    let is_marked = |place: usize| {
        let row = rows.row(rows.grid.records[place]);
        mark_of_row(rows.layout, &row).is_some()
    };
    !rows.layout.amounts.is_empty() && places_of_sightings(rows).into_iter().any(is_marked)
}

/// False if no text among these bytes can be a mark.
pub(crate) fn has_part_of_mark(bytes: &[u8]) -> bool {
    bytes.contains(&b'*') || ANY_STEM.is_match(bytes)
}

/// The places of all rows with a mark, and of a few others, in rising order.
pub(super) fn places_of_sightings(rows: &Rows) -> Vec<usize> {
    // A key of JSON may be named "total", so there the values are searched.
    let searches_values = rows.layout.format == Format::Jsonl;
    let bytes = if searches_values {
        rows.text.as_bytes()
    } else {
        rows.lines
    };
    if !may_have_mark(bytes) {
        return Vec::new();
    }
    // Only in those and in delimited text do a byte's neighbours show where its cell ends.
    let shows_cells = searches_values || matches!(rows.layout.style, Style::Delimited(_));
    let stems = ANY_STEM.find_iter(bytes);
    let words = stems.filter(|stem| !shows_cells || is_in_total_word(bytes, stem));
    let stars = memchr_iter(b'*', bytes).filter(|&star| !shows_cells || ends_stars(bytes, star));
    let mut offsets: Vec<usize> = words.map(|stem| stem.start()).chain(stars).collect();
    offsets.sort();

    let mut places = Vec::new();
    let mut line = 0;
    let mut counted = 0;
    for offset in offsets {
        let records = &rows.grid.records;
        let begun = if searches_values {
            records.partition_point(|&it| rows.grid.span(it, 0).start <= offset)
        } else {
            line += count_lines(&bytes[counted..offset]);
            counted = offset;
            records.partition_point(|it| it.line <= line)
        };
        places.extend(begun.checked_sub(1));
    }
    places.dedup();
    places
}

/// False for a stem in a word such as "Consumer". The word is taken to start after a letter beyond
/// ASCII, so it need only be the end of a word for totals.
fn is_in_total_word(bytes: &[u8], stem: &Match) -> bool {
    let is_letter = |byte: &&u8| byte.is_ascii_alphabetic();
    let before = bytes[..stem.start()].iter().rev().take_while(is_letter);
    let after = bytes[stem.end()..].iter().take_while(is_letter);
    // No word for totals is longer, and a long run of letters must not be gone through for each stem.
    let longest = "zwischenergebnis".len();
    let start = stem.start() - before.take(longest).count();
    let word = &bytes[start..stem.end() + after.take(longest).count()];
    TOTAL_WORDS.iter().any(|total| {
        let start = total.len().checked_sub(word.len());
        start.is_some_and(|start| total.as_bytes()[start..].eq_ignore_ascii_case(word))
    })
}

/// False for the stars in `****1234` and `SHOP*42`, and for all but the last of several.
fn ends_stars(bytes: &[u8], star: usize) -> bool {
    let goes_on = |&next: &u8| next == b'*' || next.is_ascii_alphanumeric();
    let follows_word = bytes[..star].last().is_some_and(u8::is_ascii_alphanumeric);
    !follows_word && !bytes.get(star + 1).is_some_and(goes_on)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_for_totals_is_sighted() {
        for word in TOTAL_WORDS {
            let bytes = word.as_bytes();
            let mut stems = ANY_STEM.find_iter(bytes);
            assert!(stems.any(|stem| is_in_total_word(bytes, &stem)), "{word}");
        }
    }
}
