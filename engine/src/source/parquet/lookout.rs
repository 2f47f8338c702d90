//! Looks out for totals between the two ends of a Parquet file, while its row groups are read.
//!
//! The columns that the load decodes are searched for `words` in passing. To decode the others as
//! well would cost what reading few columns saves. But a total is large beside the sum of all rows
//! before it, and after the first few hundred rows hardly a record is. So the amounts are added up in
//! passing, and only the stretches of rows with so large an amount are decoded in full. A word that
//! could be a name counts only there, too. For an amount that the load does not read, the footer
//! tells the row groups in which it is large.
//!
//! No thread waits for another. Each leaves its notes, and the one that completes the row groups so
//! far goes through those that are waiting.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use super::figures::{Figures, STRETCH_ROWS, figures};
use super::selection::{Selection, merged};
use super::totals::Search;
use super::words::{TextColumn, Word};
use super::{ParquetFile, ParquetPackage};
use crate::error::Result;
use crate::rows::Visit;
use crate::runtime::locked;
use crate::source::currency_signs::SignsMet;
use crate::source::text::Cells;

/// The rows before a total add up to at most so many times its amount. That is once for a subtotal,
/// and more for a total among those of other currencies or levels.
const MOST_TIMES: usize = 64;

/// One pass over some row groups of a file.
pub(in crate::source) struct Lookout<'a> {
    file: &'a ParquetFile,
    search: &'a Search,
    cells: &'a Cells<'a>,
    /// A task that starts in the middle of the file does not know the sums before it.
    starts_at_top: bool,
    progress: Mutex<Progress>,
}

struct Progress {
    /// The first row group that is not in the sums.
    next: usize,
    /// One for each amount.
    sums: Vec<f64>,
    waiting: BTreeMap<usize, Notes>,
}

/// What reading a row group has shown.
struct Notes {
    /// The columns that may have a word, which counts beside a large amount.
    texts: Vec<TextColumn>,
    stretches: Vec<Range<u64>>,
    /// For each amount, its figures in each stretch.
    amounts: Vec<Vec<Figures>>,
    /// Whether a total may hold its sum in a column that is not read.
    may_hide_sum: bool,
}

impl<'a> Lookout<'a> {
    /// The pass reads each row group from the `first` on, as far as it goes.
    pub fn new(
        file: &'a ParquetFile,
        search: &'a Search,
        cells: &'a Cells,
        first: usize,
    ) -> Lookout<'a> {
        Lookout {
            file,
            search,
            cells,
            starts_at_top: first == 0,
            progress: Mutex::new(Progress {
                next: first,
                sums: Vec::new(),
                waiting: BTreeMap::new(),
            }),
        }
    }

    /// Reads a row group as the file does, and fails if that shows the file to have a total.
    pub fn read(
        &self,
        group: usize,
        fields: &[usize],
        signs: &SignsMet,
        visit: Visit,
    ) -> Result<()> {
        let file = self.file;
        let reader_of = |column: TextColumn| {
            let mut fields = fields.iter().copied();
            fields.find(|&field| file.columns[field] == Some(column.place))
        };
        let suspects = file.texts_with_possible_words(&self.search.texts, group)?;
        let (read, unread): (Vec<TextColumn>, Vec<TextColumn>) = suspects
            .iter()
            .partition(|&&column| reader_of(column).is_some());
        let amounts = self.search.amounts_among(fields, self.cells);
        let mut notes = Notes {
            texts: unread,
            stretches: Vec::new(),
            amounts: vec![Vec::new(); amounts.len()],
            may_hide_sum: !suspects.is_empty()
                && self
                    .search
                    .may_have_unread_sum(file, self.cells, fields, group),
        };
        let take = &mut |package: ParquetPackage| {
            for &column in &read {
                let array = reader_of(column).and_then(|field| package.arrays[field].as_ref());
                match array.and_then(|array| column.strongest_word(array)) {
                    Some(Word::Clear) => self.search.check(file, self.cells)?,
                    Some(Word::Faint) if !notes.texts.contains(&column) => notes.texts.push(column),
                    _ => {}
                }
            }
            notes.add(&package, &amounts);
            visit(&package)
        };
        file.read_stored(group..group + 1, fields, self.cells, signs, take)?;

        // A margin with a mean is not large. It has its word in the first label, and no other but a unit.
        let mut texts = self.search.texts.iter();
        let reads_label =
            texts.any(|&column| !column.has_only_units && reader_of(column).is_some());
        let first_text = self.search.texts.first();
        let may_hide_margin = |first: &&TextColumn| {
            !reads_label && reader_of(**first).is_none() && suspects.contains(first)
        };
        if let Some(&first) = first_text.filter(may_hide_margin)
            && file.strongest_word_in(&[first], &merged(notes.stretches.clone()))?
                == Some(Word::Clear)
        {
            self.search.check(file, self.cells)?;
        }
        for (texts, rows) in self.take_turn(group, notes) {
            self.look_at(&texts, &rows)?;
        }
        Ok(())
    }

    /// Leaves a row group's notes, and gives the columns and rows that are now known to need a look.
    fn take_turn(&self, group: usize, notes: Notes) -> Vec<(Vec<TextColumn>, Selection)> {
        let progress = &mut *locked(&self.progress);
        progress.sums.resize(notes.amounts.len(), 0.0);
        progress.waiting.insert(group, notes);
        let mut looks = Vec::new();
        while let Some(notes) = progress.waiting.remove(&progress.next) {
            progress.next += 1;
            let large = notes.rows_with_large_amounts(&mut progress.sums);
            let rows = if self.starts_at_top && !notes.amounts.is_empty() && !notes.may_hide_sum {
                large
            } else {
                notes.stretches
            };
            looks.push((notes.texts, merged(rows)));
        }
        looks
    }

    fn look_at(&self, texts: &[TextColumn], rows: &Selection) -> Result<()> {
        let Lookout { file, cells, .. } = *self;
        match file.strongest_word_in(texts, rows)? {
            Some(Word::Faint) if self.search.are_clean_first_rows(file, cells, rows) => Ok(()),
            Some(_) => self.search.check(file, cells),
            None => Ok(()),
        }
    }
}

impl Notes {
    fn add(&mut self, package: &ParquetPackage, amounts: &[usize]) {
        for start in (0..package.count).step_by(STRETCH_ROWS) {
            let rows = start..package.count.min(start + STRETCH_ROWS);
            let in_file = |row: usize| package.rows_before.saturating_add(row as u64);
            self.stretches.push(in_file(rows.start)..in_file(rows.end));
            for (noted, &field) in self.amounts.iter_mut().zip(amounts) {
                let array = package.arrays[field].as_ref();
                noted.push(array.map_or(Figures::UNKNOWN, |it| figures(it, rows.clone())));
            }
        }
    }

    /// Also adds the amounts to the `sums` of the rows before these.
    fn rows_with_large_amounts(&self, sums: &mut [f64]) -> Vec<Range<u64>> {
        let reach = (MOST_TIMES + STRETCH_ROWS) as f64;
        let mut rows = Vec::new();
        for (number, stretch) in self.stretches.iter().enumerate() {
            let mut is_large = false;
            for (sum, noted) in sums.iter_mut().zip(&self.amounts) {
                let figures = noted[number];
                is_large |= sum.abs() < reach * figures.largest;
                *sum += figures.sum;
            }
            if is_large {
                rows.push(stretch.clone());
            }
        }
        rows
    }
}
