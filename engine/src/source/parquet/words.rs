//! Finds the words that label totals among the values of a column of text, and rules them out by a
//! row group's dictionary where that holds all its values.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::source::bytes::FileReader;
use crate::source::text::{
    confirmed_hints, find_part_of_mark, is_all, is_clear_total_mark, is_common_currency,
    is_total_mark, is_unit,
};

/// A larger dictionary takes about as long to read as its column.
const MOST_DICTIONARY_BYTES: i64 = 1 << 17;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Word {
    /// It could as well be a name, such as "Total Energies". So it counts only beside a sum.
    Faint,
    /// Such as "Total", "**" or "All".
    Clear,
}

/// A column of text that may label a total.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct TextColumn {
    /// Among the stored columns.
    pub place: usize,
    /// False if its records often have the word All, as a channel or a scenario may.
    pub seeks_all: bool,
    /// Whether it has currencies or units, which a total has too.
    pub has_only_units: bool,
}

/// Texts that lie one after the other.
struct Values<'a> {
    /// Where each starts, and where the last ends.
    offsets: &'a [i32],
    bytes: &'a [u8],
}

impl TextColumn {
    pub fn strongest_word(self, array: &ArrayRef) -> Option<Word> {
        Values::of(array)?.strongest_word(self.seeks_all)
    }
}

/// Whether one of the values has any word for totals.
pub(super) fn has_word(array: &ArrayRef) -> bool {
    Values::of(array).is_some_and(|values| values.strongest_word(true).is_some())
}

pub(super) fn are_units(array: &ArrayRef) -> bool {
    let is_unit = |value: &[u8]| str::from_utf8(value).is_ok_and(is_unit);
    Values::of(array).is_some_and(|values| values.each().all(is_unit))
}

/// How many of the values are the word All.
pub(super) fn count_of_all(array: &ArrayRef) -> usize {
    let Some(values) = Values::of(array) else {
        return 0;
    };
    values
        .each()
        .filter(|value| is_all(value.trim_ascii()))
        .count()
}

impl<'a> Values<'a> {
    fn of(array: &'a ArrayRef) -> Option<Values<'a>> {
        let (offsets, bytes) = if let Some(texts) = array.as_string_opt::<i32>() {
            (texts.value_offsets(), texts.value_data())
        } else {
            let texts = array.as_binary_opt::<i32>()?;
            (texts.value_offsets(), texts.value_data())
        };
        Some(Values { offsets, bytes })
    }

    fn each(&self) -> impl Iterator<Item = &[u8]> {
        let ends = self.offsets.windows(2);
        ends.map(|ends| &self.bytes[ends[0] as usize..ends[1] as usize])
    }

    fn strongest_word(&self, seeks_all: bool) -> Option<Word> {
        if seeks_all && self.have_all() {
            return Some(Word::Clear);
        }
        if !confirmed_hints(self.bytes).of_mark {
            return None;
        }
        let mut strongest = None;
        let mut searched = *self.offsets.first()? as usize;
        let end = *self.offsets.last()? as usize;
        while let Some(distance) = find_part_of_mark(&self.bytes[searched..end]) {
            let place = searched + distance;
            let next = self.offsets.partition_point(|&it| it as usize <= place);
            searched = self.offsets[next] as usize;
            let value = &self.bytes[self.offsets[next - 1] as usize..searched];
            let text = str::from_utf8(value).unwrap_or_default().trim();
            if is_clear_total_mark(text) {
                return Some(Word::Clear);
            }
            if strongest.is_none() && is_total_mark(text) {
                strongest = Some(Word::Faint);
            }
        }
        strongest
    }

    /// Among currencies `ALL` is Albania's.
    fn have_all(&self) -> bool {
        let mut has_capitals = false;
        for value in self
            .each()
            .filter(|it| matches!(it, [b'A' | b'a' | b' ' | b'(', _, _, ..]))
        {
            match value.trim_ascii() {
                b"ALL" => has_capitals = true,
                word if is_all(word) => return true,
                _ => {}
            }
        }
        has_capitals && !self.each().any(is_common_currency)
    }
}

/// False only if the chunk's dictionary has all its values, and no word for totals among them.
pub(super) fn may_have_word(
    reader: &Arc<FileReader>,
    chunk: &ColumnChunkMetaData,
    column: TextColumn,
) -> Result<bool> {
    let Some(start) = chunk.dictionary_page_offset() else {
        return Ok(true);
    };
    let size = chunk.data_page_offset().saturating_sub(start);
    if !(1..=MOST_DICTIONARY_BYTES).contains(&size) || !has_only_dictionary_values(chunk) {
        return Ok(true);
    }
    let rows = chunk.num_values() as usize;
    let mut pages = SerializedPageReader::new(reader.clone(), chunk, rows, None)?;
    let Some(Page::DictionaryPage { buf, .. }) = pages.get_next_page()? else {
        return Ok(true);
    };
    let mut offsets = vec![0];
    let mut bytes = Vec::with_capacity(buf.len());
    for entry in entries(&buf) {
        bytes.extend_from_slice(entry);
        offsets.push(i32::try_from(bytes.len())?);
    }
    let values = Values {
        offsets: &offsets,
        bytes: &bytes,
    };
    Ok(values.strongest_word(column.seeks_all).is_some())
}

/// A writer whose dictionary has grown too large goes on with plain values.
fn has_only_dictionary_values(chunk: &ColumnChunkMetaData) -> bool {
    let has_no_values = |encoding: Encoding| {
        #[allow(deprecated, reason = "older writers still list it for their levels")]
        let is_for_levels = matches!(encoding, Encoding::RLE | Encoding::BIT_PACKED);
        is_for_levels
            || encoding == Encoding::PLAIN_DICTIONARY
            || encoding == Encoding::RLE_DICTIONARY
    };
    match chunk.page_encoding_stats_mask() {
        Some(of_pages) => {
            of_pages.is_only(Encoding::PLAIN_DICTIONARY)
                || of_pages.is_only(Encoding::RLE_DICTIONARY)
        }
        None => chunk.encodings().all(has_no_values),
    }
}

/// Each text of a dictionary follows its length.
fn entries(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (entry, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        Some(entry)
    })
}
