//! Sorts the records of a load that has an `order`, before they meet its rules.
//!
//! A store is the merge of its deliveries in their order, so records are sorted only within their
//! delivery. Ties keep their arrival. The rows of a Delta table have none, so there the records'
//! other values decide.
//!
//! The records go through the external sort with all that their packages could tell of them: their
//! cells, their places, and what is wrong with them. `stream` gives that back, so the rules, the
//! messages and the error stack cannot tell a sorted record from one that was just read.

mod stream;

use std::collections::BTreeMap;
use std::sync::Mutex;

use indexmap::IndexSet;
use rulefold_rules::check::{OrderField, Query};
use rulefold_rules::data::Batch;
use rulefold_rules::machine::{Context, Outcome, Pipeline, Records, Sink};
use rulefold_rules::model::{Dataset, Files, LoadId, Mode};
use rulefold_rules::program::Input;
use rulefold_rules::value::{Cell, Heap};
use serde::{Deserialize, Serialize};

use self::stream::SortedRecords;
use super::Catalog;
use crate::error::Result;
use crate::rows::{
    Circumstances, ExternalSort, Key, NoStates, Origin, Package, PlaceCounter, RowStream, Scan,
    SortLayout, Worker,
};
use crate::runtime::{Runtime, locked};
use crate::text::json;

/// The columns of a record in the sort. Its inputs follow these, and then the fields of its order.
mod column {
    /// The number of its delivery's file.
    pub const DELIVERY: usize = 0;
    /// Its place in the input.
    pub const ARRIVAL: usize = 1;
    /// The index of its [`File`](super::File).
    pub const FILE: usize = 2;
    pub const LINE: usize = 3;
    pub const NUMBER: usize = 4;
    /// For a record without a file, how a message about it starts.
    pub const PLACE: usize = 5;
    /// Its [`Notes`](super::Notes) as JSON, or NULL if it has none.
    pub const NOTES: usize = 6;
    pub const COUNT: usize = 7;
}

/// A load's `order`, ready for any number of inputs.
pub(crate) struct RecordOrder {
    fields: Vec<OrderField>,
    /// Gives those fields, with their exits applied.
    key: Query,
    context: Context,
    /// How each field is read that the sorted records must have.
    inputs: Vec<Input>,
    /// Whether each file is sorted by itself.
    is_by_file: bool,
    breaks_ties_by_values: bool,
    /// Whether the rules ask where a record stands: for its file, sheet or line.
    reads_place: bool,
    /// Whether the records keep their fields as they were written.
    keeps_written: bool,
}

/// Where some records have come from.
#[derive(PartialEq, Eq, Hash)]
struct File {
    name: Option<String>,
    sheet: Option<String>,
    number: usize,
    line_noun: &'static str,
}

/// What only some records have.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Notes {
    /// Why it is bad as a whole.
    problem: Option<String>,
    /// Why a cell cannot be read, under the place of its field.
    bad_cells: BTreeMap<usize, String>,
    fault: Option<String>,
    written: Vec<String>,
    circumstances: Circumstances,
}

impl RecordOrder {
    /// `None` if the load has no `order`. A program may read only these fields of the sorted records.
    pub fn of(
        catalog: &Catalog,
        id: LoadId,
        fields: &[usize],
        keeps_written: bool,
    ) -> Result<Option<RecordOrder>> {
        let definition = &catalog.workspace.definition;
        let load = &definition.model.transformations[id];
        let plan = &definition.plans[id];
        if plan.order.is_empty() {
            return Ok(None);
        }
        let key = definition.order_key(id);
        let is_one_delivery = load.mode == Mode::Snapshot && load.files != Some(Files::Latest);
        Ok(Some(RecordOrder {
            fields: plan.order.clone(),
            context: catalog.context(&key.program, None)?,
            key,
            inputs: definition.project(load.source, fields).program.inputs,
            is_by_file: matches!(load.source, Dataset::Source(_)) && !is_one_delivery,
            breaks_ties_by_values: !catalog.delta_tables_of(id).is_empty(),
            reads_place: plan.program.reads_place(),
            keeps_written,
        }))
    }

    /// Reads all of the input.
    pub fn sort(&self, runtime: &Runtime, input: &dyn RowStream) -> Result<SortedRecords<'_>> {
        let sorter = ExternalSort::new(self.layout(), &runtime.budget);
        let files = Mutex::default();
        let scan = Scan {
            runtime,
            input,
            program: &self.key.program,
            context: &self.context,
            progress: &|_| {},
            closing: &|_| {},
        };
        let workers = scan.run(|| SortWorker {
            order: self,
            sorter: &sorter,
            files: &files,
            places: PlaceCounter::default(),
            file_records: BTreeMap::new(),
        })?;
        let mut file_records = BTreeMap::new();
        for (file, records) in workers.into_iter().flat_map(|worker| worker.file_records) {
            *file_records.entry(file).or_default() += records;
        }
        let files = std::mem::take(&mut *locked(&files));
        SortedRecords::new(self, sorter.finish_in_ranges()?, files, file_records)
    }

    /// How many fields it has.
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// Those fields of each record, for a caller that sorts the records in another form.
    pub fn keys_of(&self, package: &dyn Package) -> Batch {
        let mut pipeline = Pipeline::new(&self.key.program, &self.context, usize::MAX);
        let mut rows = null_rows(self.width(), package.count());
        let run: RunKey = &mut |records, sink| pipeline.run(records, &NoStates, sink);
        fill_key(package, run, &mut rows.columns, &mut rows.heap);
        rows
    }

    /// For rows of those fields, so many numbers that decide among ties, and one text. The last of
    /// the numbers must rise with the input.
    pub fn layout_with_ties(&self, ties: usize) -> SortLayout {
        let mut is_text: Vec<bool> = self.key.types.iter().map(|ty| ty.is_text()).collect();
        is_text.extend(vec![false; ties]);
        is_text.push(true);
        let key =
            Key::new(0..self.width() + ties, |column| is_text[column]).descending_at(|place| {
                self.fields
                    .get(place)
                    .is_some_and(|field| field.is_descending)
            });
        SortLayout::by_key_with_position(is_text, key)
    }

    fn first_key_column(&self) -> usize {
        column::COUNT + self.inputs.len()
    }

    /// The arrival ends the key, so that the sort can cut a long stretch of ties into ranges.
    fn layout(&self) -> SortLayout {
        let is_own_text = |own| own == column::PLACE || own == column::NOTES;
        let mut is_text: Vec<bool> = (0..column::COUNT).map(is_own_text).collect();
        is_text.extend(self.inputs.iter().map(|input| input.read_as.is_text()));
        is_text.extend(self.key.types.iter().map(|ty| ty.is_text()));
        let mut columns = vec![column::DELIVERY];
        columns.extend(self.first_key_column()..is_text.len());
        if self.breaks_ties_by_values {
            columns.extend(column::COUNT..self.first_key_column());
        }
        columns.push(column::ARRIVAL);
        let mut is_descending = vec![false];
        is_descending.extend(self.fields.iter().map(|field| field.is_descending));
        is_descending.resize(columns.len(), false);
        let key =
            Key::new(columns, |column| is_text[column]).descending_at(|place| is_descending[place]);
        SortLayout::by_key_with_position(is_text, key)
    }
}

/// Adds the packages that one thread reads to the sort.
struct SortWorker<'a> {
    order: &'a RecordOrder,
    sorter: &'a ExternalSort<'a>,
    files: &'a Mutex<IndexSet<File>>,
    places: PlaceCounter,
    /// How many records it has seen of each file, under the file's number.
    file_records: BTreeMap<usize, u64>,
}

type RunKey<'a> = &'a mut dyn FnMut(&dyn Records, Sink) -> Outcome;

impl Worker for SortWorker<'_> {
    fn take(&mut self, piece: usize, package: &dyn Package, run: RunKey) -> Result<bool> {
        let count = package.count();
        *self.file_records.entry(package.file_number()).or_default() += count as u64;
        let width = self.order.first_key_column() + self.order.fields.len();
        let mut rows = null_rows(width, count);
        self.fill_places(piece, package, &mut rows);
        self.fill_inputs(package, &mut rows)?;
        let keys = &mut rows.columns[self.order.first_key_column()..];
        fill_key(package, run, keys, &mut rows.heap);
        self.sorter.add(&mut rows, Origin::default(), piece);
        if package.is_last() {
            self.sorter.complete(piece)?;
        }
        Ok(true)
    }
}

impl SortWorker<'_> {
    fn fill_places(&mut self, piece: usize, package: &dyn Package, rows: &mut Batch) {
        const RECORD_BITS: u32 = 38;
        let first = self.places.advance(piece, package.count());
        let (file, _) = locked(self.files).insert_full(File {
            name: package.file().map(String::from),
            sheet: package.sheet().map(String::from),
            number: package.file_number(),
            line_noun: package.line_noun(),
        });
        rows.columns[column::FILE].fill(Cell::new(file as i128));
        if self.order.is_by_file {
            rows.columns[column::DELIVERY].fill(Cell::new(package.file_number() as i128));
        }
        for record in 0..package.count() {
            let arrival = ((piece as i128) << RECORD_BITS) + first.plus(record).record as i128;
            rows.columns[column::ARRIVAL][record] = Cell::new(arrival);
            rows.columns[column::NUMBER][record] = Cell::new(package.number(record).into());
            if let Some(line) = package.line(record) {
                rows.columns[column::LINE][record] = Cell::new(line.into());
            }
            if package.file().is_none() {
                rows.columns[column::PLACE][record] = rows.heap.add(&package.blame(record, ""));
            }
        }
    }

    fn fill_inputs(&self, package: &dyn Package, rows: &mut Batch) -> Result<()> {
        let all = 0..package.count();
        let mut notes: BTreeMap<usize, Notes> = BTreeMap::new();
        let mut bad = Vec::new();
        package.check(all.clone(), &mut bad);
        for (record, problem) in bad.drain(..) {
            notes
                .entry(record as usize)
                .or_default()
                .problem
                .get_or_insert(problem);
        }
        for (cells, input) in rows.columns[column::COUNT..]
            .iter_mut()
            .zip(&self.order.inputs)
        {
            package.read(input, all.clone(), cells, &mut rows.heap, &mut bad);
            for (record, problem) in bad.drain(..) {
                cells[record as usize] = Cell::NULL;
                let own = notes.entry(record as usize).or_default();
                own.bad_cells.insert(input.field, problem);
                own.fault = package.fault(record as usize).map(String::from);
            }
        }
        if self.order.keeps_written {
            for record in all {
                let own = notes.entry(record).or_default();
                own.written = package.written(record);
                own.circumstances = package.circumstances(record);
            }
        }
        for (record, notes) in notes {
            rows.columns[column::NOTES][record] = rows.heap.add(&json(&notes)?);
        }
        Ok(())
    }
}

/// Writes each record's key into columns of NULLs. A record whose key cannot be read keeps those,
/// and the rules will reject it.
fn fill_key(package: &dyn Package, run: RunKey, keys: &mut [Vec<Cell>], heap: &mut Heap) {
    run(package, &mut |output| {
        for part in &output.parts {
            for (cells, values) in keys.iter_mut().zip(&part.fields) {
                for &row in part.rows {
                    let record = output.origins[row as usize] as usize;
                    cells[record] = heap.adopt(values.at(row), output.heap);
                }
            }
        }
    });
}

fn null_rows(width: usize, count: usize) -> Batch {
    Batch {
        columns: vec![vec![Cell::NULL; count]; width],
        heap: Heap::default(),
        rows: count,
    }
}
