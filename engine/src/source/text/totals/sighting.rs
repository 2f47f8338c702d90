//! Finds the rows of a block that may have a mark of totals, in whichever cell.
//!
//! A look at each cell would slow down every file. But each mark has a star or one of a few stems
//! in it, and vector searches find those in the block's bytes without regard to its cells. Most
//! blocks have none, which `hints` tells more quickly.

use std::sync::LazyLock;

use memchr::{memchr, memchr_iter};
use regex::bytes::{Match, Regex};
use rulefold_rules::model::Format;

use super::hints::Hints;
use super::mark::{TOTAL_WORDS, mark_of_row};
use crate::source::text::layout::Style;
use crate::source::text::line_ends::count_lines;
use crate::source::text::rows::Rows;

/// Each word for totals has one of these in it.
const STEMS: [&str; 8] = [
    "saldo", "tota", "sum", "somme", "result", "sultat", "gesamt", "ergebnis",
];

static ANY_STEM: LazyLock<Regex> = LazyLock::new(|| any_of(&STEMS));

/// All or Alle, at the end of a cell.
static ALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\b(All|ALL|all)[eE]? *([^\w ]|$)").expect("this is a pattern")
});

/// Hints are sought in pieces of so many bytes, so that a false one costs only a search of its piece.
const PIECE_BYTES: usize = 1 << 12;

/// A stem or the word All lies within so many bytes of its hint.
const REACH: usize = 8;

/// Every mixture of letter cases would make too many texts for a vector search.
fn any_of(stems: &[&str]) -> Regex {
    let in_each_case = |stem: &&str| {
        let capitals = stem.to_ascii_uppercase();
        format!("{stem}|{capitals}|{}{}", &capitals[..1], &stem[1..])
    };
    let texts: Vec<String> = stems.iter().map(in_each_case).collect();
    Regex::new(&texts.join("|")).expect("letters and bars make a pattern")
}

/// Whether one of the rows has a mark, so that its file must be added up.
pub(in crate::source::text) fn has_mark(rows: &Rows) -> bool {
    let is_marked = |place: usize| {
        let row = rows.row(rows.grid.records[place]);
        mark_of_row(rows.layout, &row).is_some()
    };
    !rows.layout.amounts.is_empty() && places_of_sightings(rows).into_iter().any(is_marked)
}

/// The first place among these bytes at which a text may be a mark.
pub(crate) fn find_part_of_mark(bytes: &[u8]) -> Option<usize> {
    // Piece by piece, so that a caller who goes on from each find does not search far ahead again and again.
    (0..bytes.len()).step_by(PIECE_BYTES).find_map(|start| {
        let piece = &bytes[start..bytes.len().min(start + PIECE_BYTES + REACH)];
        let stem = ANY_STEM.find(piece).map(|stem| stem.start());
        let star = memchr(b'*', &piece[..stem.unwrap_or(piece.len())]);
        Some(start + star.or(stem)?)
    })
}

/// The hints of these bytes that a search bears out.
pub(crate) fn confirmed_hints(bytes: &[u8]) -> Hints {
    let mut confirmed = Hints {
        of_mark: false,
        of_all: false,
    };
    for start in (0..bytes.len()).step_by(PIECE_BYTES) {
        let end = bytes.len().min(start + PIECE_BYTES + REACH);
        let piece = &bytes[start.saturating_sub(REACH)..end];
        let hints = Hints::of(piece);
        confirmed.of_mark =
            confirmed.of_mark || (hints.of_mark && find_part_of_mark(piece).is_some());
        confirmed.of_all = confirmed.of_all || (hints.of_all && ALL.is_match(piece));
    }
    confirmed
}

/// False if none of the rows has a cell with the word All.
pub(super) fn may_have_all(rows: &Rows) -> bool {
    // Fixed widths may put a letter right before a cell.
    let is_delimited = matches!(rows.layout.style, Style::Delimited(_));
    if is_delimited {
        hints(rows).of_all
    } else {
        ALL.is_match(rows.text.as_bytes())
    }
}

/// A key of JSON may be named "total", so there the values are searched.
fn searched_bytes<'a>(rows: &Rows<'a>) -> &'a [u8] {
    if rows.layout.format == Format::Jsonl {
        rows.text.as_bytes()
    } else {
        rows.lines
    }
}

fn hints(rows: &Rows) -> Hints {
    *rows
        .hints
        .get_or_init(|| confirmed_hints(searched_bytes(rows)))
}

/// The places of all rows with a mark, and of a few others, in rising order.
pub(super) fn places_of_sightings(rows: &Rows) -> Vec<usize> {
    if !hints(rows).of_mark {
        return Vec::new();
    }
    let bytes = searched_bytes(rows);
    let searches_values = rows.layout.format == Format::Jsonl;
    // Only in JSON's values and in delimited text do a byte's neighbours show where its cell ends.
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
    fn a_word_is_confirmed_where_two_pieces_meet() {
        for before in PIECE_BYTES - 20..PIECE_BYTES + 20 {
            let hints_of = |word: &str| {
                confirmed_hints(
                    format!("{},{word},1,2,3,4,5,6,7,8,9", "1".repeat(before)).as_bytes(),
                )
            };
            assert!(
                TOTAL_WORDS.into_iter().all(|word| hints_of(word).of_mark),
                "{before}"
            );
            assert!(hints_of("Alle").of_all && hints_of("*").of_mark, "{before}");
            assert!(!hints_of("salt").of_mark, "{before}");
        }
    }

    #[test]
    fn each_word_for_totals_is_sighted() {
        for word in TOTAL_WORDS {
            let bytes = word.as_bytes();
            let mut stems = ANY_STEM.find_iter(bytes);
            assert!(stems.any(|stem| is_in_total_word(bytes, &stem)), "{word}");
        }
    }
}
