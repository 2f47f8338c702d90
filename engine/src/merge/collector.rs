//! Turns the target records that one thread makes into runs, keeping their order.

use rulefold_rules::data::Batch;
use rulefold_rules::machine::{Made, Records};
use rulefold_rules::model::{Aggregation, Kind};
use rulefold_rules::program::record_mode;
use rulefold_rules::value::Cell;

use super::{Hidden, Origin, Overwrites, Run, Shape, fold, key_mode, sort};

/// What one transformation's records mean to a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Contribution {
    pub part: usize,
    /// 1 for records from a store, -1 for those whose results are taken back, and 0 for those that pin their rows.
    pub count: i64,
    /// Whether records stay apart until they are posted, to find duplicates.
    pub keeps_records: bool,
    /// Whether it matters later which file a record is from.
    pub keeps_files: bool,
}

impl Contribution {
    /// A hidden column's value for so many records.
    pub fn hidden(&self, column: Hidden, records: i128) -> Cell {
        match column {
            Hidden::Records => Cell::new(records * i128::from(self.count)),
            Hidden::Added => Cell::new(records * i128::from(self.count.max(0))),
            Hidden::Pinned => (self.count == 0).into(),
            Hidden::Mode | Hidden::Line => Cell::ZERO,
        }
    }

    /// Turns rows into what takes them back, if that is what they are for.
    pub fn apply_sign(&self, rows: &mut Batch, shape: &Shape) {
        for (field, cells) in shape.schema.fields.iter().zip(&mut rows.columns).filter(|_| self.count < 0) {
            match field.aggregation {
                Some(Aggregation::Sum) => {
                    cells.iter_mut().filter(|cell| !cell.is_null()).for_each(|cell| *cell = Cell::new(-cell.get()))
                }
                Some(_) => cells.fill(Cell::UNSET),
                None => {}
            }
        }
    }
}

pub(crate) struct Collector<'a> {
    shape: &'a Shape<'a>,
    contribution: Contribution,
    waiting: Batch,
    run_rows: usize,
    pub runs: Vec<Run>,
    pub overwrites: Overwrites,
}

impl<'a> Collector<'a> {
    pub fn new(shape: &'a Shape, contribution: Contribution, package_size: usize) -> Collector<'a> {
        const RUN_CELLS: usize = 1 << 20;
        let (waiting, run_rows) = (Batch::new(shape.width()), package_size.min(RUN_CELLS / shape.width() + 1));
        Collector { shape, contribution, waiting, run_rows, runs: Vec::new(), overwrites: Overwrites::default() }
    }

    pub fn take(&mut self, made: &Made, records: &dyn Records, file: Option<usize>, piece: usize) {
        let (first, places) = (self.waiting.rows, places(made));
        let Batch { columns, heap, rows } = &mut self.waiting;
        *rows += made.parts.iter().map(|part| part.rows.len()).sum::<usize>();
        let (fields, hidden) = columns.split_at_mut(self.shape.schema.fields.len());
        for (field, column) in fields.iter_mut().enumerate() {
            if let [part] = made.parts.as_slice() {
                column.extend(part.rows.iter().map(|&row| heap.adopt(part.fields[field].at(row), made.heap)));
                continue;
            }
            column.resize(*rows, Cell::NULL);
            for (part, places) in made.parts.iter().zip(&places) {
                for (&row, &place) in part.rows.iter().zip(places) {
                    column[first + place as usize] = heap.adopt(part.fields[field].at(row), made.heap);
                }
            }
        }
        for (&kind, column) in self.shape.hidden.iter().zip(hidden) {
            column.resize(*rows, self.contribution.hidden(kind, 1));
        }
        self.note_lines_and_modes(made, records, first, &places);
        if self.waiting.rows >= self.run_rows {
            self.seal(file, piece);
        }
    }

    fn note_lines_and_modes(&mut self, made: &Made, records: &dyn Records, first: usize, places: &[Vec<u32>]) {
        let (fields, columns) = (&self.shape.schema.fields, &mut self.waiting.columns);
        let (line, mode) = (self.shape.column(Hidden::Line), self.shape.column(Hidden::Mode));
        for (part, places) in made.parts.iter().zip(places).filter(|_| line.or(mode).is_some()) {
            for (&row, place) in part.rows.iter().zip(places.iter().map(|&place| first + place as usize)) {
                if let Some(column) = line {
                    columns[column][place] =
                        Cell::new(records.line(made.origins[row as usize] as usize).unwrap_or(0).into());
                }
                let (Some(column), Some(given)) = (mode, part.fields.get(fields.len())) else { continue };
                let (sums_only, deletes) =
                    (given.at(row) == record_mode::SUMS_ONLY, given.at(row).get() >= record_mode::REVERSE.get());
                for (field, cells) in fields.iter().zip(columns.iter_mut()) {
                    if field.aggregation.is_some_and(|it| deletes || sums_only && it != Aggregation::Sum) {
                        cells[place] = Cell::UNSET;
                    }
                }
                columns[column][place] = if deletes { key_mode::DELETE } else { key_mode::MERGE };
            }
        }
    }

    /// Makes a run of the waiting records. A run never spans pieces, because other threads have those between.
    pub fn seal(&mut self, file: Option<usize>, piece: usize) {
        if self.waiting.rows == 0 {
            return;
        }
        let (rows, schema, origin) =
            (&mut self.waiting, self.shape.schema, Origin { part: self.contribution.part, file });
        self.contribution.apply_sign(rows, self.shape);
        if schema.kind != Kind::Staging {
            let sorted = sort(rows, &self.shape.key);
            let can_fold = !self.contribution.keeps_records && schema.validity.is_none();
            // A sum that overflows here may still come right, so its rows wait for the last fold.
            match can_fold.then(|| fold(rows, &sorted, self.shape, |_| origin)) {
                Some(Ok(overwrites)) => self.overwrites.add(&overwrites),
                _ => sorted.order.iter().for_each(|order| rows.keep(order)),
            }
        }
        self.runs.push(Run::new(rows, self.shape, origin, piece));
        rows.clear();
    }
}

/// For each part and each of its rows, the record's place in the order by row and then by part.
fn places(made: &Made) -> Vec<Vec<u32>> {
    if let [part] = made.parts.as_slice() {
        return vec![(0..part.rows.len() as u32).collect()];
    }
    let mut next = vec![0; made.origins.len() + 1];
    made.parts.iter().flat_map(|part| part.rows).for_each(|&row| next[row as usize + 1] += 1);
    (1..next.len()).for_each(|row| next[row] += next[row - 1]);
    let mut take = |&row: &u32| {
        next[row as usize] += 1;
        next[row as usize] - 1
    };
    made.parts.iter().map(|part| part.rows.iter().map(&mut take).collect()).collect()
}
