//! Lets `totals` and `skip_matching` hold for Parquet. Which rows are totals is decided by the reader
//! of text alone, which gets a copy of the rows.
//!
//! A copy takes many times as long as reading the file, so cheaper looks come first:
//!
//! 1. A total lacks a label or has a word for it. The footer's statistics tell whether a label is
//!    ever blank, and both ends of the columns of text are decoded for such a word.
//! 2. If either shows, an excerpt is copied: both ends, and a few of the rows with rare blanks.
//!    A row without any label makes that needless.
//! 3. The words between the ends are left to the `lookout`, while the file is read.
//!
//! A source that skips totals expects some, so all its rows are looked at before any is read.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use rayon::prelude::*;
use rulefold_rules::model::Totals;
use rulefold_rules::value::Type;

use super::copy::Copier;
use super::selection::{Selection, merged};
use super::words::{TextColumn, Word, are_units, count_of_all, has_word, may_have_word};
use super::{BATCH_ROWS, ParquetFile, unreadable};
use crate::error::{Result, contained};
use crate::source::columns::Wanted;
use crate::source::text::{
    Cells, Layout, TextStream, column_with_ordinary_all, excerpt_hints_at_totals, has_caption,
    has_marked_total, names_all,
};

/// So many rows at each end are looked at.
const EDGE_ROWS: u64 = 100;

/// An amount stands out if it is more than one part in so many of the sum of its batch.
const STANDS_OUT_ONE_IN: f64 = 8.0;

/// How a file is to be read, as far as its totals go.
pub(in crate::source) enum Settled {
    /// Rows may have to be dropped, so this copy is read in its place.
    Copy(Box<Layout>),
    /// All its rows are records.
    Records,
    /// It may still have totals between its ends.
    Open(Search),
}

/// What it takes to go through a file for totals, and what that has found.
pub(in crate::source) struct Search {
    wanted: Vec<Wanted>,
    /// In the order in which a report would print them.
    pub(super) texts: Vec<TextColumn>,
    verdict: OnceLock<Result<()>>,
    has_total_in_first_batch: OnceLock<bool>,
    /// For each wanted column, how far from zero the sum of its first rows is.
    sums_at_top: Vec<OnceLock<f64>>,
}

impl Search {
    /// Fails if the file has a total. The first thread that asks copies it, and the others wait.
    pub(super) fn check(&self, file: &ParquetFile, cells: &Cells) -> Result<()> {
        let verdict = self.verdict.get_or_init(|| {
            let copy = Copier::new(file, cells, &self.wanted).copy(&file.all_rows())?;
            TextStream::check_totals(&copy, cells)
        });
        verdict.clone()
    }

    /// Whether these rows are among the file's first, and none of those is a marked total. Any amount
    /// is large there, so a name such as "Total Energies" would have the whole file copied.
    pub(super) fn are_clean_first_rows(
        &self,
        file: &ParquetFile,
        cells: &Cells,
        rows: &Selection,
    ) -> bool {
        let first_rows = 0..BATCH_ROWS as u64;
        if rows.iter().any(|it| it.end > first_rows.end) {
            return false;
        }
        // A total above its records may be that of more rows than these.
        let stands_out = |column: usize| {
            let at_top =
                file.columns[column].map(|place| file.figures_at_top(place, first_rows.end));
            at_top.is_some_and(|it| it.sum.abs() < STANDS_OUT_ONE_IN * it.largest)
        };
        !*self.has_total_in_first_batch.get_or_init(|| {
            if self.amounts(cells).into_iter().any(stands_out) {
                return true;
            }
            let copy =
                Copier::new(file, cells, &self.wanted).copy(&Vec::from([first_rows.clone()]));
            copy.map_or(true, |copy| has_marked_total(&copy, cells))
        })
    }

    /// Whether a total in this row group could hold its sum in none of these wanted columns. Beyond the
    /// file's top, it holds at least as much as the rows there. Whole numbers may be codes of any size,
    /// so they count only where no money is read.
    pub(super) fn may_have_unread_sum(
        &self,
        file: &ParquetFile,
        cells: &Cells,
        read: &[usize],
        group: usize,
    ) -> bool {
        let is_money = |&column: &usize| {
            self.type_of(column, cells)
                .is_some_and(|ty| ty.scale() != Some(0))
        };
        let reads_money = self.amounts_among(read, cells).iter().any(is_money);
        let may_be_large = |column: usize| {
            let Some(place) = file.columns[column].filter(|&it| it < file.stored_fields().len())
            else {
                return false;
            };
            let at_top = || file.figures_at_top(place, EDGE_ROWS).sum.abs();
            let at_top = *self.sums_at_top[column].get_or_init(at_top);
            let largest = file.largest_in_group(place, group);
            largest.is_none_or(|largest| 2.0 * largest > at_top)
        };
        let mut unread = self.amounts(cells);
        unread.retain(|column| !read.contains(column) && (is_money(column) || !reads_money));
        unread.into_iter().any(may_be_large)
    }

    fn type_of(&self, column: usize, cells: &Cells) -> Option<Type> {
        Some(cells.source().fields[self.wanted[column].field?].ty)
    }

    /// The wanted columns that are read as numbers.
    fn amounts(&self, cells: &Cells) -> Vec<usize> {
        self.amounts_among(&Vec::from_iter(0..self.wanted.len()), cells)
    }

    /// Those of these wanted columns that are read as numbers.
    pub(super) fn amounts_among(&self, columns: &[usize], cells: &Cells) -> Vec<usize> {
        let is_number =
            |&column: &usize| self.type_of(column, cells).is_some_and(|ty| ty.is_number());
        columns.iter().copied().filter(is_number).collect()
    }
}

impl ParquetFile {
    /// Fails if what can be seen before the file is read shows totals that its source does not allow for.
    pub(in crate::source) fn settle_totals(
        &self,
        cells: &Cells,
        wanted: &[Wanted],
    ) -> Result<Settled> {
        let settings = cells.settings();
        // A DataFrame is the result of a program, as a query's rows are.
        if !self.file.is_on_disk() {
            return Ok(Settled::Records);
        }
        let copier = Copier::new(self, cells, wanted);
        let copy = || Ok(Settled::Copy(Box::new(copier.copy(&self.all_rows())?)));
        if !settings.skip_matching.is_empty() {
            return copy();
        }
        if settings.totals == Some(Totals::Keep) {
            return Ok(Settled::Records);
        }
        let skips = settings.totals == Some(Totals::Skip);
        let looks_at_all = skips || self.row_count() <= 2 * EDGE_ROWS;
        let mut places = self.columns_in_order();
        places.retain(|&place| self.is_text(place) && copier.file.columns.contains(&Some(place)));
        let ends = if looks_at_all {
            None
        } else {
            Some(self.texts_at_ends(&places))
        };
        let texts = text_columns(&places, ends.as_deref());
        // The copy meets the same error, and knows its row.
        let has_signs = self
            .has_signs_of_totals(&copier, &texts, ends.as_deref())
            .unwrap_or(true);
        if has_signs && skips {
            return copy();
        }
        let search = Search {
            wanted: wanted.to_vec(),
            texts,
            verdict: OnceLock::new(),
            has_total_in_first_batch: OnceLock::new(),
            sums_at_top: vec![OnceLock::new(); wanted.len()],
        };
        if has_signs {
            search.check(self, cells)?;
        }
        if has_signs || looks_at_all || search.texts.is_empty() {
            return Ok(Settled::Records);
        }
        Ok(Settled::Open(search))
    }

    /// Both ends of a file that has more rows than those.
    fn ends(&self) -> [Range<u64>; 2] {
        let rows = self.row_count();
        [0..EDGE_ROWS, rows - EDGE_ROWS..rows]
    }

    /// One for each of these places. A column's dictionary must be decoded for each end, so threads share that.
    fn texts_at_ends(&self, places: &[usize]) -> Vec<[TextsAtEnd; 2]> {
        let at_end = |place: usize, end: Range<u64>| {
            let mut found = TextsAtEnd::default();
            let column = self.with_columns(&[place]);
            let outcome = column.for_each_batch(&Vec::from([end]), |arrays| {
                arrays.iter().flatten().for_each(|array| found.add(array));
                Ok(true)
            });
            // What is wrong with an end is met again when that is searched.
            found.has_sign |= outcome.is_err();
            found
        };
        let [top, bottom] = self.ends();
        let at_both = |&place: &usize| {
            let ends = rayon::join(
                || at_end(place, top.clone()),
                || at_end(place, bottom.clone()),
            );
            ends.into()
        };
        places.par_iter().map(at_both).collect()
    }

    /// Without `ends`, it looks at all rows.
    fn has_signs_of_totals(
        &self,
        copier: &Copier,
        text_columns: &[TextColumn],
        ends: Option<&[[TextsAtEnd; 2]]>,
    ) -> Result<bool> {
        let texts = &places_of(text_columns);
        let mut labels = self.labels(copier.cells, copier.wanted);
        labels.extend(texts.first());

        let has_blanks = labels
            .iter()
            .chain(texts)
            .any(|&place| self.may_have_blanks(place));
        let Some(ends) = ends else {
            return Ok(has_blanks || self.has_word_or_caption(texts)?);
        };
        if !has_blanks && !ends.iter().flatten().any(|end| end.has_sign) {
            return Ok(false);
        }
        if self.has_row_without_labels(&labels)? {
            return Ok(true);
        }
        let mut selection = Selection::from(self.ends());
        let mut rare = Vec::new();
        let mut columns_for_all = Vec::new();
        for (column, &place) in copier.file.columns.iter().flatten().enumerate() {
            if text_columns
                .iter()
                .any(|it| it.place == place && it.seeks_all)
            {
                columns_for_all.push(column);
            }
            if (labels.contains(&place) || texts.contains(&place))
                && let Some(blanks) = self.rare_blanks(place)?
            {
                rare.push(column);
                selection.extend(blanks.into_iter().map(|row| row.saturating_sub(1)..row + 1));
            }
        }
        let excerpt = copier.copy(&merged(selection))?;
        excerpt_hints_at_totals(&excerpt, copier.cells, rare, columns_for_all)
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

    /// Those of these columns of text whose dictionary in a row group does not rule out a word for totals.
    pub(super) fn texts_with_possible_words(
        &self,
        texts: &[TextColumn],
        group: usize,
    ) -> Result<Vec<TextColumn>> {
        let reader = Arc::new(self.file.bytes()?.open()?);
        let chunks = self.metadata.metadata().row_group(group).columns();
        let may_have_word = |&column: &TextColumn| {
            let Some(chunk) = self.leaf_of(column.place).and_then(|leaf| chunks.get(leaf)) else {
                return true;
            };
            let name = &self.file.name;
            // What is wrong with a dictionary is reported when its column is decoded.
            contained(name, || {
                may_have_word(&reader, chunk, column).map_err(unreadable(name))
            })
            .unwrap_or(true)
        };
        Ok(texts.iter().copied().filter(may_have_word).collect())
    }

    pub(super) fn strongest_word_in(
        &self,
        texts: &[TextColumn],
        rows: &Selection,
    ) -> Result<Option<Word>> {
        let mut strongest = None;
        self.with_columns(&places_of(texts))
            .for_each_batch(rows, |arrays| {
                for (column, array) in texts.iter().zip(arrays) {
                    strongest =
                        strongest.max(array.as_ref().and_then(|it| column.strongest_word(it)));
                }
                Ok(strongest != Some(Word::Clear))
            })?;
        Ok(strongest)
    }

    /// Whether these columns of text have a word for totals or a caption in any row.
    fn has_word_or_caption(&self, texts: &[usize]) -> Result<bool> {
        let mut is_found = false;
        self.with_columns(texts)
            .for_each_batch(&self.all_rows(), |arrays| {
                is_found = arrays.iter().flatten().any(has_sign);
                Ok(!is_found)
            })?;
        Ok(is_found)
    }
}

/// What a column of text has at one end of a file.
#[derive(Clone, Copy, Default)]
struct TextsAtEnd {
    /// How many of its values are the word All.
    words: usize,
    has_other_than_units: bool,
    has_sign: bool,
}

impl TextsAtEnd {
    fn add(&mut self, array: &ArrayRef) {
        self.words += count_of_all(array);
        self.has_other_than_units |= !are_units(array);
        self.has_sign |= has_sign(array);
    }
}

/// Whether one of the values is a word for totals or a caption.
fn has_sign(array: &ArrayRef) -> bool {
    let mut values = array.as_string_opt::<i32>().into_iter().flatten().flatten();
    has_word(array) || values.any(|text| has_caption(&[text]) || names_all(text.as_bytes()))
}

/// The columns of text at these places, as the file's ends show them if those were looked at.
fn text_columns(places: &[usize], ends: Option<&[[TextsAtEnd; 2]]>) -> Vec<TextColumn> {
    let ends_of = |column: usize| ends.map_or(Default::default(), |ends| ends[column]);
    let words = (0..places.len()).map(|column| ends_of(column).map(|end| end.words));
    let ordinary = column_with_ordinary_all(words, [EDGE_ROWS as usize; 2]);
    let text_column = |column: usize| TextColumn {
        place: places[column],
        seeks_all: Some(column) != ordinary,
        has_only_units: !ends_of(column).iter().any(|end| end.has_other_than_units),
    };
    (0..places.len()).map(text_column).collect()
}

fn places_of(texts: &[TextColumn]) -> Vec<usize> {
    texts.iter().map(|column| column.place).collect()
}
