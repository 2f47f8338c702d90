//! Finds the few rows of a Parquet file that lack a label, as a total may. The footer's statistics
//! spare reading the row groups that have none.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};

use super::ParquetFile;
use crate::error::Result;

/// Blanks are rare in a column that has one in so many rows. Where totals are more frequent, the
/// ends have some.
const ROWS_PER_BLANK: u64 = 50;

/// An excerpt gets so many rows for each column with rare blanks.
const ROWS_WITH_BLANK: usize = 8;

impl ParquetFile {
    /// How many blanks a column has at least in each row group, if it may have any. The statistics
    /// count its NULLs, and an empty text is its least value. One is assumed where they do not say.
    fn blanks_by_group(&self, place: usize) -> impl Iterator<Item = u64> {
        let leaf = self.leaf_of(place);
        let groups = self.metadata.metadata().row_groups().iter();
        groups.map(move |group| {
            let Some(chunk) = leaf.and_then(|leaf| group.columns().get(leaf)) else {
                return 0;
            };
            let nulls = chunk.statistics().and_then(|it| it.null_count_opt());
            let nulls = nulls.unwrap_or(u64::from(chunk.column_descr().max_def_level() > 0));
            let least = chunk.statistics().and_then(|it| it.min_bytes_opt());
            let may_be_empty =
                self.is_text(place) && least.is_none_or(|it| it.trim_ascii().is_empty());
            nulls.max(u64::from(may_be_empty))
        })
    }

    pub(super) fn may_have_blanks(&self, place: usize) -> bool {
        self.blanks_by_group(place).any(|blanks| blanks > 0)
    }

    /// The first few rows in which a column is blank, unless that is never or often.
    pub(super) fn rare_blanks(&self, place: usize) -> Result<Option<Vec<u64>>> {
        let known = self.blanks_by_group(place).fold(0, u64::saturating_add);
        if !(1..=1 + self.row_count() / ROWS_PER_BLANK).contains(&known) {
            return Ok(None);
        }
        let rows = self.first_blanks(&[place])?;
        // Nothing counts the empty texts, so they are judged by how soon they come.
        let early = ROWS_WITH_BLANK as u64 * ROWS_PER_BLANK;
        let come_soon = rows.len() == ROWS_WITH_BLANK && rows.iter().all(|&row| row < early);
        let are_uncounted = known <= self.groups().count() as u64;
        if come_soon && are_uncounted {
            return Ok(None);
        }
        Ok(Some(rows))
    }

    /// Whether a few rows lack all of several labels, as the grand total of a query does. A column of
    /// numbers without NULL may hold a count.
    pub(super) fn has_row_without_labels(&self, labels: &[usize]) -> Result<bool> {
        let mut labels = labels.to_vec();
        labels
            .retain(|&place| self.may_have_blanks(place) || !self.stored_type(place).is_numeric());
        labels.sort();
        labels.dedup();
        Ok(labels.len() > 1 && (1..ROWS_WITH_BLANK).contains(&self.first_blanks(&labels)?.len()))
    }

    /// The first few rows in which all these columns are blank.
    fn first_blanks(&self, places: &[usize]) -> Result<Vec<u64>> {
        let columns = self.with_columns(places);
        let blanks_of = |&place: &usize| self.blanks_by_group(place).collect();
        let blanks: Vec<Vec<u64>> = places.iter().map(blanks_of).collect();
        let mut found = Vec::new();
        let mut end: u64 = 0;
        for (group, count) in self.groups().enumerate() {
            let rows = end..end.saturating_add(count);
            let mut first = rows.start;
            end = rows.end;
            if blanks.iter().any(|blanks| blanks[group] == 0) || found.len() == ROWS_WITH_BLANK {
                continue;
            }
            columns.for_each_batch(&Vec::from([rows]), |arrays| {
                let arrays = || arrays.iter().flatten();
                let count = arrays().next().map_or(0, |array| array.len());
                let blank = (0..count).filter(|&row| arrays().all(|array| is_blank(array, row)));
                let room = ROWS_WITH_BLANK - found.len();
                found.extend(blank.take(room).map(|row| first.saturating_add(row as u64)));
                first = first.saturating_add(count as u64);
                Ok(found.len() < ROWS_WITH_BLANK)
            })?;
        }
        Ok(found)
    }
}

fn is_blank(array: &ArrayRef, row: usize) -> bool {
    let texts = array.as_string_opt::<i32>();
    array.is_null(row) || texts.is_some_and(|it| it.value(row).trim_ascii().is_empty())
}
