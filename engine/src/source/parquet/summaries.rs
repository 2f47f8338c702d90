//! Looks for marks of totals in what a row group says about a column of text, without decoding its
//! rows: the least and the greatest value, and the dictionary of all values.

use std::sync::Arc;

use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::source::bytes::FileReader;
use crate::source::text::{has_part_of_mark, is_total_mark};

/// A larger dictionary is mostly one of free text, and takes about as long to read as its column.
const MOST_DICTIONARY_BYTES: i64 = 1 << 17;

pub(super) fn have_mark(reader: &Arc<FileReader>, chunk: &ColumnChunkMetaData) -> Result<bool> {
    if let Some(statistics) = chunk.statistics() {
        let extremes = [statistics.min_bytes_opt(), statistics.max_bytes_opt()];
        if extremes.into_iter().flatten().any(is_mark) {
            return Ok(true);
        }
    }
    let Some(start) = chunk.dictionary_page_offset() else {
        return Ok(false);
    };
    let size = chunk.data_page_offset().saturating_sub(start);
    if !(1..=MOST_DICTIONARY_BYTES).contains(&size) {
        return Ok(false);
    }
    let rows = chunk.num_values() as usize;
    let mut pages = SerializedPageReader::new(reader.clone(), chunk, rows, None)?;
    let Some(Page::DictionaryPage { buf, .. }) = pages.get_next_page()? else {
        return Ok(false);
    };
    Ok(has_part_of_mark(&buf) && entries(&buf).any(is_mark))
}

fn is_mark(value: &[u8]) -> bool {
    has_part_of_mark(value) && str::from_utf8(value).is_ok_and(|text| is_total_mark(text.trim()))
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
