//! The step `window`, which adds columns whose values depend on the other rows of a group.
//!
//! The input is sorted by group and order, and cut into ranges of whole groups, which the threads
//! work on side by side. A range is first aggregated, as an `aggregate` step would, for the totals
//! of its groups. It is then read in order, in batches, through the `functions`, which carry their
//! state from one batch to the next. So a group need not fit in memory. A second sort, by the rows'
//! positions, brings them back into the order of the input.
//!
//! After a `fill` the rows may be in the right order already. The functions are then an
//! [`Operator`], and nothing is sorted or kept.
//!
//! `running` has the aggregate functions over the rows up to the current one, and `growing` the
//! two that must remember all values of a group, one of them in a `spilling_heap`.

mod functions;
mod growing;
mod running;
mod spilling_heap;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;
use rulefold_rules::data::{Batch, Budget, KeyTable, MISSING};
use rulefold_rules::machine::Records;
use rulefold_rules::model::Field;
use rulefold_rules::program;
use rulefold_rules::value::{Cell, Heap};
use rulefold_rules::view::{Id, OrderKey, Relation, Step, Window};

use self::functions::Functions;
use super::Reader;
use super::aggregate::{Aggregation, too_large};
use super::chunk::{Chunk, for_group, take_columns, text_columns};
use super::finished::{Pieces, rows_before};
use super::groups::{FinishedShard, place_of};
use super::node::Node;
use super::operator::{Operator, RunningOperator};
use super::sort::{SortColumns, SortedBatch, SortedGroups};
use crate::error::{Error, Result};
use crate::rows::{ExternalSort, Package, SortLayout, row_numbers};
use crate::runtime::{Queue, Runtime, locked};

/// The result of a `STRING_AGG` may be large in each row, so it is made for so few rows at a time.
const JOINED_TEXT_ROWS: usize = 16;

/// Batches of results that are smaller than this are put together, so that the sort has few runs.
const LEAST_RUN_BYTES: usize = 1 << 18;

impl<'a> Reader<'a> {
    pub(super) fn window(
        &self,
        input: Node<'a>,
        relation: &Relation,
        window: &Window,
        step: &Step,
    ) -> Result<Node<'a>> {
        if window.streams {
            return Ok(input.through(Box::new(StreamingWindow {
                window: window.clone(),
                fields: relation.columns.clone(),
                label: step.label.clone(),
                budget: self.runtime().budget.clone(),
            })));
        }
        let (input, piece_starts) = self.sort_for_window(input, relation, window, step)?;
        // The columns of the group and of the order stay, to name a row in messages.
        let mut kept: IndexSet<Id> = window.by.iter().copied().collect();
        kept.extend(window.order.iter().map(|key| key.id));
        let naming_columns = kept.len();
        kept.extend(&step.keeps);
        let kept: Vec<Id> = kept.into_iter().collect();
        let mut is_text = text_columns(&relation.columns, &kept);
        is_text.push(false);
        let by_position = SortLayout::by_key(is_text, [kept.len()]);
        let runtime = self.runtime();
        let sorted = SortedWindow {
            runtime,
            relation,
            window,
            label: &step.label,
            input,
            piece_starts,
            kept: &kept,
            results: ExternalSort::new(by_position, &runtime.budget),
        };
        let pieces = sorted.run()?;
        Ok(pieces.into_node(relation, kept, naming_columns))
    }

    /// The sorted input, and for each of its pieces how many rows came before that.
    fn sort_for_window(
        &self,
        input: Node,
        relation: &Relation,
        window: &Window,
        step: &Step,
    ) -> Result<(SortedGroups, Vec<u64>)> {
        let mut order: Vec<OrderKey> = window.by.iter().copied().map(OrderKey::ascending).collect();
        order.extend(&window.order);
        let outputs = window.outputs();
        let mut others = window.inputs();
        others.extend(step.keeps.iter().filter(|id| !outputs.contains(id)));
        let columns = SortColumns::new(relation, &order, &others);
        let sizes = Mutex::new(BTreeMap::new());
        let mut sorted = self.sort_groups(
            input,
            relation,
            columns,
            window.by.len(),
            &|place, chunk| {
                locked(&sizes).insert(place.piece, (place.record + chunk.rows.rows) as u64);
            },
        )?;
        if window.joins_texts() {
            sorted.most_rows = sorted.most_rows.min(JOINED_TEXT_ROWS);
        }
        let sizes = locked(&sizes);
        let piece_count = sizes.last_key_value().map_or(0, |(last, _)| last + 1);
        let size_of = |piece| sizes.get(&piece).copied().unwrap_or(0);
        Ok((sorted, rows_before((0..piece_count).map(size_of))))
    }
}

/// A window over rows that have been sorted for it.
struct SortedWindow<'a> {
    runtime: &'a Runtime,
    relation: &'a Relation,
    window: &'a Window,
    label: &'a str,
    input: SortedGroups,
    /// For each piece of the input, how many rows came before it.
    piece_starts: Vec<u64>,
    /// The columns of the results. The number of each row in the input follows them.
    kept: &'a [Id],
    results: ExternalSort<'a>,
}

impl SortedWindow<'_> {
    fn run(self) -> Result<Pieces> {
        let queue = Queue::new(
            self.input.ranges.count(),
            &self.runtime.cancellation,
            &|_| {},
        );
        queue.run(|| queue.drain(&mut |range| self.run_range(range).map(|()| true)))?;
        drop(self.input);
        Pieces::of_sorted(self.results.finish_in_ranges()?)
    }

    fn run_range(&self, range: usize) -> Result<()> {
        let fields = &self.relation.columns;
        let totals = self.totals(range)?;
        let mut functions = Functions::new(self.window, fields, &self.runtime.budget);
        let mut waiting = Batch::new(self.kept.len() + 1);
        let rows_ahead = self.window.rows_ahead();
        self.input.read(
            range,
            rows_ahead,
            |SortedBatch {
                 mut rows,
                 following,
             }| {
                self.runtime.cancellation.check()?;
                if let Some(totals) = &totals {
                    self.add_totals(&totals.table, &mut rows)?;
                }
                if let Some(overflow) = functions.add_columns(&mut rows, &following)? {
                    let by = &self.window.by;
                    let cell_at = |place: usize| rows.columns[by[place]][overflow.row];
                    let group = for_group(fields, by, &rows.heap, cell_at);
                    return Err(Error::failed(too_large(
                        self.label,
                        &fields[overflow.column],
                        &group,
                    )));
                }
                let results = self.numbered_results(rows);
                if waiting.rows == 0 {
                    waiting = results;
                } else {
                    waiting.extend(&results, 0..results.rows);
                }
                if waiting.bytes() >= LEAST_RUN_BYTES || following.rows == 0 {
                    self.results.add_unordered(&mut waiting);
                    waiting.clear();
                }
                Ok(())
            },
        )
    }

    /// The totals of a range's groups, if the window has any.
    fn totals(&self, range: usize) -> Result<Option<FinishedShard>> {
        if self.window.totals.is_empty() {
            return Ok(None);
        }
        let aggregation = Aggregation {
            relation: self.relation,
            label: self.label,
            by: &self.window.by,
            measures: &self.window.totals,
            division: None,
        };
        let budget = &self.runtime.budget;
        let accumulator = aggregation.accumulator(budget, rayon::current_num_threads());
        // Only a window without an order has totals that depend on the order of the rows, and the
        // rows of its groups come as they arrived.
        let batches = self.input.ranges.unsorted_batches(range)?;
        let grouping = aggregation.grouping();
        let totals = grouping.gather_few(accumulator, budget, &self.input.ids, batches)?;
        Ok(Some(totals))
    }

    /// Gives each row the totals of its group.
    fn add_totals(&self, totals: &KeyTable, rows: &mut Batch) -> Result<()> {
        let by = &self.window.by;
        let mut entries = Vec::new();
        let keys = rows.column_refs(by.iter().copied());
        totals.find(&keys, &rows.heap, &row_numbers(rows.rows), &mut entries);
        if entries.contains(&MISSING) {
            return Err(Error::internal("a window has a group without totals"));
        }
        for (column, measure) in (by.len()..).zip(&self.window.totals) {
            let mut cells = Vec::with_capacity(rows.rows);
            for group in entries.chunk_by(|left, right| left == right) {
                let total = rows.heap.adopt(totals.cell(group[0], column), &totals.heap);
                cells.resize(cells.len() + group.len(), total);
            }
            rows.columns[measure.output] = cells;
        }
        Ok(())
    }

    /// The kept columns, and then each row's number. Numbers sort faster than positions, which have
    /// gaps between the pieces.
    fn numbered_results(&self, mut rows: Batch) -> Batch {
        let mut numbers = std::mem::take(&mut rows.columns[self.relation.columns.len()]);
        for cell in &mut numbers {
            let place = place_of(*cell);
            *cell = Cell::new((self.piece_starts[place.piece] + place.record as u64).into());
        }
        let mut results = take_columns(rows, self.kept);
        results.columns.push(numbers);
        results
    }
}

/// A window whose input comes in its order, in pieces of whole groups.
struct StreamingWindow {
    window: Window,
    fields: Arc<Vec<Field>>,
    label: String,
    budget: Budget,
}

impl Operator for StreamingWindow {
    fn start(&self) -> RunningOperator<'_> {
        let mut functions = Functions::new(&self.window, &self.fields, &self.budget);
        let no_rows = Batch::new(self.fields.len());
        Box::new(move |chunk, push| {
            let base = &WithoutLines(chunk.base);
            let mut chunk = Chunk { base, ..chunk };
            let Some(overflow) = functions.add_columns(&mut chunk.rows, &no_rows)? else {
                return push(chunk);
            };
            let problem = too_large(&self.label, &self.fields[overflow.column], "");
            let failure = Error::failed(chunk.blame(overflow.row, &problem));
            chunk.before(overflow.row).push_before(Some(failure), push)
        })
    }
}

/// Names records as another package does, but gives formulas no file and line. A window that sorts
/// has none to give, and a formula's value must not depend on the plan.
struct WithoutLines<'a>(&'a dyn Package);

impl Records for WithoutLines<'_> {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn read(
        &self,
        input: &program::Input,
        records: Range<usize>,
        out: &mut [Cell],
        heap: &mut Heap,
        problems: &mut Vec<(u32, String)>,
    ) {
        self.0.read(input, records, out, heap, problems);
    }
}

impl Package for WithoutLines<'_> {
    fn number(&self, record: usize) -> u64 {
        self.0.number(record)
    }

    fn blame(&self, record: usize, problem: &str) -> String {
        self.0.blame(record, problem)
    }
}
