//! Lets `totals` and `skip_matching` hold for Parquet. Which rows are totals is decided by the reader
//! of text alone, which gets a copy of the rows.
//!
//! A copy takes many times as long as reading the file, so two cheaper looks come first:
//!
//! 1. A total lacks a label or has a word for it. The footer's statistics tell whether a label is
//!    ever blank, and both ends of the columns of text are decoded for such a word.
//! 2. If either shows, an excerpt is copied: both ends, and a few of the rows with rare blanks.
//!    A row without any label makes that needless, and so does a mark in a row group's `summaries`.
//!
//! A source that skips totals expects some, so all its rows are looked at.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::RowSelection;
use rulefold_rules::model::Totals;

use super::values::{is_moment, value_text};
use super::{ParquetFile, quirks, summaries, unreadable};
use crate::error::{Result, contained};
use crate::source::columns::Wanted;
use crate::source::spool::{Spool, SpooledCell};
use crate::source::text::{
    Cells, Layout, MOST_UNREAD_COLUMNS, TextStream, excerpt_hints_at_totals, has_caption, is_all,
    is_total_mark,
};

/// So many rows at each end are looked at.
const EDGE_ROWS: u64 = 100;

/// NULL is rare in a column that has it once in so many rows. Where totals are more frequent, the
/// ends have some.
const ROWS_PER_NULL: u64 = 50;

/// An excerpt gets so many rows for each column with rare NULLs.
const ROWS_WITH_NULL: usize = 8;

/// Rows of the file, counted from 0. The ranges are in rising order, and do not overlap.
type Selection = Vec<Range<u64>>;

/// A file's columns as its copy has them.
struct Copier<'a> {
    /// The file, with the columns of the copy for its wanted ones.
    file: ParquetFile,
    /// For each of the source's wanted columns, its place in the copy.
    places: Vec<Option<usize>>,
    cells: &'a Cells<'a>,
    wanted: &'a [Wanted],
}

impl ParquetFile {
    /// Fails if the file has totals that its source does not allow for. If rows may have to be
    /// dropped, it gives a copy to be read in the file's place.
    pub(in crate::source) fn settle_totals(
        &self,
        cells: &Cells,
        wanted: &[Wanted],
    ) -> Result<Option<Layout>> {
        let settings = cells.settings();
        // A DataFrame is the result of a program, as a query's rows are.
        if !self.file.is_on_disk() {
            return Ok(None);
        }
        let copy = || Copier::new(self, cells, wanted).copy(&self.all_rows());
        if !settings.skip_matching.is_empty() {
            return copy().map(Some);
        }
        if settings.totals == Some(Totals::Keep) {
            return Ok(None);
        }
        // The copy meets the same error, and knows its row.
        if !self.may_have_totals(cells, wanted).unwrap_or(true) {
            return Ok(None);
        }
        let copy = copy()?;
        if settings.totals == Some(Totals::Skip) {
            return Ok(Some(copy));
        }
        TextStream::check_totals(&copy, cells)?;
        Ok(None)
    }

    fn may_have_totals(&self, cells: &Cells, wanted: &[Wanted]) -> Result<bool> {
        let rows = self.row_count();
        let looks_at_all = rows <= 2 * EDGE_ROWS || cells.settings().totals == Some(Totals::Skip);
        let mut selection = if looks_at_all {
            self.all_rows()
        } else {
            vec![0..EDGE_ROWS, rows - EDGE_ROWS..rows]
        };
        let copier = Copier::new(self, cells, wanted);
        let mut texts = self.columns_in_order();
        texts.retain(|&place| {
            *self.stored_type(place) == DataType::Utf8 && copier.file.columns.contains(&Some(place))
        });
        let mut labels = self.labels(cells, wanted);
        let leading_texts = if looks_at_all { texts.len() } else { 1 };
        labels.extend(texts.iter().take(leading_texts));

        if !looks_at_all && self.has_mark_in_summaries(&texts)? {
            return Ok(true);
        }
        let has_blanks = labels.iter().any(|&place| self.may_have_blanks(place));
        if !has_blanks && !self.has_word_for_total(&texts, &selection)? {
            return Ok(false);
        }
        if looks_at_all || self.has_row_without_labels(&labels)? {
            return Ok(true);
        }
        let mut rare = Vec::new();
        for (column, place) in copier.file.columns.iter().flatten().enumerate() {
            let nulls = self.nulls_by_group(*place).fold(0, u64::saturating_add);
            if labels.contains(place) && (1..=1 + rows / ROWS_PER_NULL).contains(&nulls) {
                rare.push(column);
                let with_row_above = |row: u64| row.saturating_sub(1)..row + 1;
                selection.extend(self.first_nulls(&[*place])?.into_iter().map(with_row_above));
            }
        }
        excerpt_hints_at_totals(&copier.copy(&merged(selection))?, cells, rare)
    }

    fn row_count(&self) -> u64 {
        self.groups().fold(0, u64::saturating_add)
    }

    fn all_rows(&self) -> Selection {
        std::iter::once(0..self.row_count()).collect()
    }

    fn stored_type(&self, place: usize) -> &DataType {
        self.metadata.schema().field(place).data_type()
    }

    /// The places of the stored columns as a report would print them. pandas stores its index last.
    fn columns_in_order(&self) -> Vec<usize> {
        let notes = self
            .metadata
            .metadata()
            .file_metadata()
            .key_value_metadata();
        let note = notes.into_iter().flatten().find(|it| it.key == "pandas");
        let note = note.and_then(|note| note.value.as_deref());
        let note: serde_json::Value = note
            .and_then(|note| serde_json::from_str(note).ok())
            .unwrap_or_default();
        let index = note["index_columns"].as_array();
        let fields = self.metadata.schema().fields();
        let is_index = |place: usize| {
            (index.into_iter().flatten()).any(|name| name.as_str() == Some(fields[place].name()))
        };
        let mut places: Vec<usize> = (0..fields.len()).collect();
        places.sort_by_key(|&place| !is_index(place));
        places
    }

    /// The places of the columns that the source reads, and not as money.
    fn labels(&self, cells: &Cells, wanted: &[Wanted]) -> Vec<usize> {
        let is_label = |column: &Wanted| {
            let ty = column.field.map(|field| cells.source().fields[field].ty);
            ty.is_none_or(|ty| !ty.is_number() || ty.scale() == Some(0))
        };
        let columns = wanted.iter().zip(&self.columns);
        let labels = columns.filter(|(column, _)| is_label(column));
        let places = labels.filter_map(|(_, &place)| place);
        // A value from a folder is the same in all rows, and so tells no total.
        places
            .filter(|&place| place < self.stored_fields().len())
            .collect()
    }

    /// The place of a column among the leaves of the schema, unless it is nested.
    fn leaf_of(&self, place: usize) -> Option<usize> {
        let schema = self.metadata.parquet_schema();
        let leaf = (0..schema.num_columns()).find(|&it| schema.get_column_root_idx(it) == place)?;
        (!self.stored_type(place).is_nested()).then_some(leaf)
    }

    /// How many NULLs a column has in each row group. One is assumed where the writer does not say.
    fn nulls_by_group(&self, place: usize) -> impl Iterator<Item = u64> {
        let leaf = self.leaf_of(place);
        let groups = self.metadata.metadata().row_groups().iter();
        groups.map(move |group| {
            let Some(chunk) = leaf.and_then(|leaf| group.columns().get(leaf)) else {
                return 0;
            };
            let nulls = chunk.statistics().and_then(|it| it.null_count_opt());
            nulls.unwrap_or(u64::from(chunk.column_descr().max_def_level() > 0))
        })
    }

    fn may_have_blanks(&self, place: usize) -> bool {
        let leaf = self.leaf_of(place);
        let groups = self.metadata.metadata().row_groups().iter();
        let mut least =
            groups.filter_map(|group| group.columns().get(leaf?)?.statistics()?.min_bytes_opt());
        least.any(<[u8]>::is_empty) || self.nulls_by_group(place).any(|nulls| nulls > 0)
    }

    fn has_mark_in_summaries(&self, texts: &[usize]) -> Result<bool> {
        let name = &self.file.name;
        let reader = Arc::new(self.file.bytes()?.open()?);
        let leaves: Vec<usize> = texts.iter().filter_map(|&it| self.leaf_of(it)).collect();
        for group in self.metadata.metadata().row_groups() {
            for chunk in leaves.iter().filter_map(|&leaf| group.columns().get(leaf)) {
                let has_mark = || summaries::have_mark(&reader, chunk).map_err(unreadable(name));
                if contained(name, has_mark)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether these columns of text have a mark of totals or a caption in these rows.
    fn has_word_for_total(&self, texts: &[usize], rows: &Selection) -> Result<bool> {
        let is_word = |text: &str| {
            let text = text.trim();
            is_total_mark(text) || is_all(text.as_bytes()) || has_caption(&[text])
        };
        let mut has_word = false;
        self.with_columns(texts).for_each_batch(rows, |arrays| {
            let texts = arrays
                .iter()
                .flatten()
                .filter_map(|it| it.as_string_opt::<i32>());
            has_word = has_word || texts.flatten().flatten().any(is_word);
            Ok(())
        })?;
        Ok(has_word)
    }

    /// Whether a few rows lack all of several labels, as the grand total of a query does. A column of
    /// numbers without NULL may hold a count.
    fn has_row_without_labels(&self, labels: &[usize]) -> Result<bool> {
        let has_nulls = |place: usize| self.nulls_by_group(place).any(|nulls| nulls > 0);
        let mut labels = labels.to_vec();
        labels.retain(|&place| has_nulls(place) || !self.stored_type(place).is_numeric());
        labels.sort();
        labels.dedup();
        Ok(labels.len() > 1 && (1..ROWS_WITH_NULL).contains(&self.first_nulls(&labels)?.len()))
    }

    /// The first few rows in which all these columns are NULL.
    fn first_nulls(&self, places: &[usize]) -> Result<Vec<u64>> {
        let columns = self.with_columns(places);
        let nulls_of = |&place: &usize| self.nulls_by_group(place).collect();
        let nulls: Vec<Vec<u64>> = places.iter().map(nulls_of).collect();
        let mut found = Vec::new();
        let mut end: u64 = 0;
        for (group, count) in self.groups().enumerate() {
            let rows = end..end.saturating_add(count);
            let mut first = rows.start;
            end = rows.end;
            if nulls.iter().any(|nulls| nulls[group] == 0) || found.len() == ROWS_WITH_NULL {
                continue;
            }
            columns.for_each_batch(&Vec::from([rows]), |arrays| {
                let arrays = || arrays.iter().flatten();
                let count = arrays().next().map_or(0, |array| array.len());
                let blank = (0..count).filter(|&row| arrays().all(|array| array.is_null(row)));
                let room = ROWS_WITH_NULL - found.len();
                found.extend(blank.take(room).map(|row| first.saturating_add(row as u64)));
                first = first.saturating_add(count as u64);
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// The same file, with these columns for its wanted ones.
    fn with_columns(&self, places: &[usize]) -> ParquetFile {
        ParquetFile {
            columns: places.iter().copied().map(Some).collect(),
            ..self.clone()
        }
    }

    /// Gives `visit` the arrays of all wanted columns in these rows.
    fn for_each_batch(
        &self,
        rows: &Selection,
        mut visit: impl FnMut(&[Option<ArrayRef>]) -> Result<()>,
    ) -> Result<()> {
        let name = &self.file.name;
        let all = Vec::from_iter(0..self.columns.len());
        let decoded = self.columns_to_decode(&all);
        let mut end: u64 = 0;
        for (group, count) in self.groups().enumerate() {
            let start = end;
            end = start.saturating_add(count);
            let offset = |row: u64| (row.clamp(start, end) - start) as usize;
            let ranges = rows.iter().map(|it| offset(it.start)..offset(it.end));
            let selection = RowSelection::from_consecutive_ranges(
                ranges.filter(|it| !it.is_empty()),
                count as usize,
            );
            if all.is_empty() || !selection.selects_any() {
                continue;
            }
            let mut reader = self.batch_reader(group..group + 1, &decoded, Some(selection))?;
            let mut rows_before = start;
            while let Some(batch) =
                contained(name, || reader.next().transpose().map_err(unreadable(name)))?
            {
                let mut arrays = self.wanted_arrays(Some(&batch), &decoded, rows_before)?;
                self.add_partitions(&all, batch.num_rows(), &mut arrays);
                visit(&arrays)?;
                rows_before = rows_before.saturating_add(batch.num_rows() as u64);
            }
        }
        Ok(())
    }
}

impl<'a> Copier<'a> {
    /// The copy gets the wanted columns and the first few others, since those may label a total.
    fn new(file: &ParquetFile, cells: &'a Cells, wanted: &'a [Wanted]) -> Copier<'a> {
        let footer = file.metadata.metadata().file_metadata();
        let mut stored = Vec::new();
        let mut places = vec![None; wanted.len()];
        let mut unread = 0;
        for place in file.columns_in_order() {
            let readers = (0..wanted.len()).filter(|&it| file.columns[it] == Some(place));
            for reader in readers {
                places[reader] = Some(stored.len());
                stored.push(place);
            }
            let may_fail = file.stored_type(place).is_nested()
                || quirks::has_legacy_calendar(footer, &footer.schema().get_fields()[place]);
            if stored.last() != Some(&place) && !may_fail && unread < MOST_UNREAD_COLUMNS {
                unread += 1;
                stored.push(place);
            }
        }
        for (reader, place) in file.columns.iter().enumerate() {
            if let Some(from_folder) = place.filter(|&place| place >= file.stored_fields().len()) {
                places[reader] = Some(stored.len());
                stored.push(from_folder);
            }
        }
        Copier {
            file: file.with_columns(&stored),
            places,
            cells,
            wanted,
        }
    }

    fn copy(&self, rows: &Selection) -> Result<Layout> {
        let file = &self.file;
        let mut spool = Spool::new(&file.file.name)?;
        file.for_each_batch(rows, |arrays| {
            let count = arrays.iter().flatten().next().map_or(0, |it| it.len());
            for row in 0..count {
                let cell_in = |(column, array): (usize, &Option<ArrayRef>)| {
                    self.cell(column, array.as_ref()?, row)
                };
                let cells = arrays.iter().enumerate().filter_map(cell_in);
                spool.write_row(&cells.collect::<Vec<_>>())?;
            }
            Ok(())
        })?;
        Layout::of_parquet_copy(
            &file.file,
            file.number,
            self.cells,
            self.wanted,
            spool.finish()?,
            self.places.clone(),
            file.columns.len(),
        )
    }

    /// The field that reads a column of the copy.
    fn field_of(&self, column: usize) -> Option<usize> {
        let reader = self.places.iter().position(|&it| it == Some(column))?;
        self.wanted[reader].field
    }

    /// A value that cannot be printed stands as `?`, and rejects its record if it is read.
    fn cell(&self, column: usize, array: &ArrayRef, row: usize) -> Option<SpooledCell> {
        let zone = self.file.own_zone(column).unwrap_or(self.cells.zone());
        match value_text(array, row, self.cells.decimal(), zone) {
            Ok(text) if text.is_empty() => None,
            Ok(text)
                if is_moment(array)
                    && let Some(field) = self.field_of(column) =>
            {
                Some(SpooledCell::new(
                    column,
                    self.cells.stored_time_text(text, field),
                ))
            }
            Ok(text) => Some(SpooledCell::new(column, text)),
            Err(problem) => Some(SpooledCell {
                fault: Some(problem),
                ..SpooledCell::new(column, "?".into())
            }),
        }
    }
}

/// The same rows in ranges that rise and do not overlap.
fn merged(mut ranges: Vec<Range<u64>>) -> Selection {
    ranges.sort_by_key(|range| range.start);
    let mut merged = Selection::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}
