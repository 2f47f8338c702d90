//! Says which shares a snapshot replaces.
//!
//! A [`Region`] is narrowed in two ways. Its slice fixes some fields to constants. Its scope names
//! fields, and takes in those of their values that occur in the load's results: a snapshot with the
//! scope `company` replaces only the companies that it has rows for.

use std::collections::BTreeSet;

use rulefold_rules::data::{Batch, KeyTable, MISSING};
use rulefold_rules::value::{Cell, Value};

use super::origin_of;
use crate::error::Result;
use crate::rows::{Gathered, Origin, Runs};
use crate::table::DeliveryId;

/// What one part of a request replaces, among its load's stored shares and earlier results.
#[derive(Default)]
pub(crate) struct Region {
    part: usize,
    /// The earlier parts of the same load.
    earlier_parts: BTreeSet<usize>,
    /// The stored contributions of the same load.
    replaces: BTreeSet<DeliveryId>,
    /// Fields, each with the value that it must have.
    slice: Vec<(usize, Value)>,
    scope: Option<Scope>,
    /// Whether the last file that has a value of the scope also replaces the files before it.
    takes_latest: bool,
}

struct Scope {
    fields: Vec<usize>,
    /// Each combination of their values in the results, followed by the last file that has it.
    last_files: KeyTable,
}

impl Region {
    /// A region without a scope, which belongs to no part.
    pub fn of_slice(slice: Vec<(usize, Value)>) -> Region {
        Region {
            slice,
            ..Region::default()
        }
    }

    /// Narrows it to the values of these fields that have occurred. `values` are from
    /// [`scope_values`], in the order of their files.
    pub fn within_scope(mut self, fields: &[usize], values: &[Batch]) -> Region {
        if !fields.is_empty() {
            self.scope = Some(Scope::new(fields, values));
        }
        self
    }

    /// Makes it that of the part at this place.
    pub fn of_part(
        self,
        part: usize,
        earlier_parts: BTreeSet<usize>,
        replaces: BTreeSet<DeliveryId>,
    ) -> Region {
        Region {
            part,
            earlier_parts,
            replaces,
            ..self
        }
    }

    /// Lets the last file that has a value of the scope replace the files before it.
    pub fn taking_latest(self) -> Region {
        Region {
            takes_latest: true,
            ..self
        }
    }

    pub(super) fn part(&self) -> usize {
        self.part
    }

    pub(super) fn replaces(&self) -> &BTreeSet<DeliveryId> {
        &self.replaces
    }

    /// For each row, whether it lies in the region.
    pub(super) fn covers(&self, rows: &Batch) -> Vec<bool> {
        self.last_files(rows).iter().map(Option::is_some).collect()
    }

    pub fn covers_all(&self, rows: &Batch) -> bool {
        !self.covers(rows).contains(&false)
    }

    pub fn covers_any(&self, rows: &Batch) -> bool {
        self.covers(rows).contains(&true)
    }

    /// For each row, `None` if it lies outside the region, and else the last file that has its
    /// value of the scope. Without a scope that is file 0, which replaces no other.
    fn last_files(&self, rows: &Batch) -> Vec<Option<usize>> {
        let mut last_files = match &self.scope {
            Some(scope) => scope.look_up(rows),
            None => vec![Some(0); rows.rows],
        };
        for (field, value) in &self.slice {
            for (last_file, &cell) in last_files.iter_mut().zip(&rows.columns[*field]) {
                // A field that a record leaves unset counts as NULL.
                let cell = if cell.is_null() { Cell::NULL } else { cell };
                if !value.heap.equal(value.cell, &rows.heap, cell) {
                    *last_file = None;
                }
            }
        }
        last_files
    }

    /// Whether an incoming row within the region is replaced, given its scope value's last file.
    #[inline]
    fn supersedes(&self, origin: Origin, last_file: usize) -> bool {
        let is_from_earlier_file = origin.part == self.part && file_number(origin) < last_file;
        self.earlier_parts.contains(&origin.part) || (self.takes_latest && is_from_earlier_file)
    }
}

impl Scope {
    fn new(fields: &[usize], values: &[Batch]) -> Scope {
        let mut scope = Scope {
            fields: fields.to_vec(),
            last_files: KeyTable::new(fields.len(), vec![Cell::ZERO]),
        };
        for batch in values {
            scope.insert(batch);
        }
        scope
    }

    /// Takes rows of the scope's fields, each followed by its file, which must be the last so far.
    fn insert(&mut self, values: &Batch) {
        let file_column = self.fields.len();
        let fields: Vec<usize> = (0..file_column).collect();
        let written = with_nulls(values, &fields);
        let keys = written.column_refs(fields);
        let mut entries = Vec::new();
        self.last_files
            .insert(&keys, &values.heap, &all_rows(values), &mut entries);
        for (&entry, &file) in entries.iter().zip(&values.columns[file_column]) {
            *self.last_files.cell_mut(entry, file_column) = file;
        }
    }

    /// For each of the store's rows, the last file that has its value, if any has.
    fn look_up(&self, rows: &Batch) -> Vec<Option<usize>> {
        let values = with_nulls(rows, &self.fields);
        let keys = values.column_refs(0..self.fields.len());
        let mut entries = Vec::new();
        self.last_files
            .find(&keys, &rows.heap, &all_rows(rows), &mut entries);
        let file_of = |entry: u32| self.last_files.cell(entry, self.fields.len()).get() as usize;
        entries
            .iter()
            .map(|&entry| (entry != MISSING).then(|| file_of(entry)))
            .collect()
    }
}

/// These fields of the rows, for the rows' own heap. One that a record leaves unset counts as NULL.
fn with_nulls(rows: &Batch, fields: &[usize]) -> Batch {
    let or_null = |&cell: &Cell| if cell.is_null() { Cell::NULL } else { cell };
    let columns = fields
        .iter()
        .map(|&field| rows.columns[field].iter().map(or_null).collect());
    Batch {
        columns: columns.collect(),
        rows: rows.rows,
        ..Batch::default()
    }
}

fn all_rows(batch: &Batch) -> Vec<u32> {
    (0..batch.rows as u32).collect()
}

/// Records that are not told apart by their files all count as the first file.
#[inline]
fn file_number(origin: Origin) -> usize {
    origin.file.unwrap_or(0)
}

/// The different values of these fields in the runs, each followed by the last file that has it.
pub(crate) fn scope_values(runs: &Runs, fields: &[usize]) -> Result<Vec<Batch>> {
    if fields.is_empty() {
        return Ok(Vec::new());
    }
    let mut scope = Scope::new(fields, &[]);
    for batch in runs.batches(runs.whole(), fields.iter().copied()) {
        let (run, mut values) = batch?;
        let file = Cell::new(file_number(run.origin) as i128);
        values.columns.push(vec![file; values.rows]);
        scope.insert(&values);
    }
    Ok(scope.last_files.batches().collect())
}

/// Drops the incoming rows that a later part or a later file replaces.
pub(super) fn drop_superseded(regions: &[Region], runs: &Runs, gathered: &mut Gathered) {
    for region in regions {
        if region.earlier_parts.is_empty() && !region.takes_latest {
            continue;
        }
        let last_files = region.last_files(&gathered.rows);
        let mut kept_rows = Vec::new();
        let mut kept_runs = Vec::new();
        for (row, (last_file, &run)) in last_files.into_iter().zip(&gathered.runs).enumerate() {
            let is_superseded =
                last_file.is_some_and(|file| region.supersedes(origin_of(runs, run), file));
            if !is_superseded {
                kept_rows.push(row as u32);
                kept_runs.push(run);
            }
        }
        gathered.rows.keep(&kept_rows);
        gathered.runs = kept_runs;
    }
}
