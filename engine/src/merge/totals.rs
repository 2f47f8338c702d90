//! Adds up records in hash tables, where their order does not matter.
//!
//! Groups whose keys differ only in constants, as the groups of a split or an account model do, form a family with one
//! table. A source record then costs one probe for the whole family, and the groups part only when the table is done.

use std::cmp::Ordering;

use rulefold_rules::data::{Batch, KeyTable, Lane};
use rulefold_rules::machine::{Made, Part};
use rulefold_rules::model::Aggregation;
use rulefold_rules::program::{Output, Program};
use rulefold_rules::value::{Cell, Heap, decimal};

use super::{Contribution, Hidden, Key, Origin, Run, Shape, sort};

struct Family {
    /// The fields of the key that are not constant, which are the table's key.
    key: Vec<usize>,
    groups: Vec<usize>,
    /// The group and field of each total. They follow the key, and a count of records may follow them.
    measures: Vec<(usize, usize)>,
    table: KeyTable,
    /// Amounts that would have taken a total past 38 digits: their entry, column and value.
    carries: Vec<(u32, usize, Cell)>,
}

pub(super) struct Totals<'a> {
    shape: &'a Shape<'a>,
    program: &'a Program,
    families: Vec<Family>,
    family_of: Vec<usize>,
    entries: Vec<u32>,
}

impl<'a> Totals<'a> {
    pub fn new(shape: &'a Shape, program: &'a Program) -> Totals<'a> {
        let (schema, mut members, mut family_of) = (shape.schema, Vec::<Vec<usize>>::new(), Vec::new());
        let slots = |group: usize| {
            schema.key.iter().map(move |&field| {
                if let Output::Slot(slot) = program.groups[group].outputs[field] { Some(slot) } else { None }
            })
        };
        for (index, group) in program.groups.iter().enumerate() {
            let is_kin = |family: &Vec<usize>| {
                group.takes_all && program.groups[family[0]].takes_all && slots(family[0]).eq(slots(index))
            };
            family_of.push(members.iter().position(is_kin).unwrap_or(members.len()));
            members.resize(members.len().max(family_of[index] + 1), Vec::new());
            members[family_of[index]].push(index);
        }
        let families = members.into_iter().map(|groups| {
            let key: Vec<usize> = schema
                .key
                .iter()
                .zip(slots(groups[0]))
                .filter(|(_, slot)| slot.is_some())
                .map(|(field, _)| *field)
                .collect();
            let is_fed = |&(group, field): &(usize, usize)| {
                shape.aggregation(field).is_some() && program.groups[group].outputs[field] != Output::Unset
            };
            let measures: Vec<_> = groups
                .iter()
                .flat_map(|&group| (0..schema.fields.len()).map(move |field| (group, field)))
                .filter(is_fed)
                .collect();
            let start = |&(_, field): &(usize, usize)| {
                if shape.aggregation(field) == Some(Aggregation::Sum) { Cell::ZERO } else { Cell::NULL }
            };
            let payload = measures.iter().map(start).chain(shape.column(Hidden::Records).map(|_| Cell::ZERO)).collect();
            Family { table: KeyTable::new(key.len(), payload), key, groups, measures, carries: Vec::new() }
        });
        Totals { shape, program, families: families.collect(), family_of, entries: Vec::new() }
    }

    pub fn add(&mut self, made: &Made) {
        // A family's parts have the same rows, so the entries that its first part finds serve the others.
        let mut parts: Vec<&Part> = made.parts.iter().collect();
        parts.sort_by_key(|part| self.family_of[part.group]);
        for part in parts {
            let family = &mut self.families[self.family_of[part.group]];
            if part.group == family.groups[0] {
                let keys: Vec<Lane> = family.key.iter().map(|&field| part.fields[field]).collect();
                family.table.insert(&keys, made.heap, part.rows, &mut self.entries);
                if self.shape.column(Hidden::Records).is_some() {
                    family.sum(
                        family.key.len() + family.measures.len(),
                        Lane::constant(&Cell::new(1)),
                        part.rows,
                        &self.entries,
                    );
                }
            }
            let first = family.measures.partition_point(|&(group, _)| group < part.group);
            for measure in first..family.measures.partition_point(|&(group, _)| group <= part.group) {
                let (column, field) = (family.key.len() + measure, family.measures[measure].1);
                match self.shape.aggregation(field) {
                    Some(Aggregation::Sum) => family.sum(column, part.fields[field], part.rows, &self.entries),
                    extreme => {
                        let better = if extreme == Some(Aggregation::Min) { Ordering::Less } else { Ordering::Greater };
                        let values = part.rows.iter().map(|&row| part.fields[field].at(row)).zip(&self.entries);
                        family.keep_best(column, self.shape.is_text(field), better, values, made.heap);
                    }
                }
            }
        }
    }

    pub fn into_runs(mut self, contribution: Contribution) -> Vec<Run> {
        // Small enough to be sorted in the cache.
        const RUN_ROWS: usize = 1 << 17;
        let (mut runs, mut rows) = (Vec::new(), Batch::new(self.shape.width()));
        for family in std::mem::take(&mut self.families) {
            let key =
                Key(family.key.iter().enumerate().map(|(place, &field)| (place, self.shape.is_text(field))).collect());
            let mut seal = |entries: &[u32], group: usize, carry: Option<(usize, Cell)>| {
                self.unfold(&family, group, entries, carry, contribution, &mut rows);
                contribution.apply_sign(&mut rows, self.shape);
                runs.push(Run::new(&rows, self.shape, Origin { part: contribution.part, file: None }, 0));
            };
            for start in (0..family.table.len()).step_by(RUN_ROWS) {
                let all = start as u32..family.table.len().min(start + RUN_ROWS) as u32;
                let mut keys = Batch::new(family.key.len());
                all.clone().for_each(|entry| {
                    keys.push((0..).map(|column| family.table.cell(entry, column)), &family.table.heap)
                });
                let entries: Vec<u32> = sort(&keys, &key)
                    .order
                    .map_or(all.collect(), |order| order.iter().map(|row| start as u32 + row).collect());
                family.groups.iter().for_each(|&group| seal(&entries, group, None));
            }
            for &(entry, column, amount) in &family.carries {
                seal(&[entry], family.measures[column - family.key.len()].0, Some((column, amount)));
            }
        }
        runs
    }

    /// Fills `rows` with one group's records of these entries, or with only a carry of one.
    fn unfold(
        &self,
        family: &Family,
        group: usize,
        entries: &[u32],
        carry: Option<(usize, Cell)>,
        contribution: Contribution,
        rows: &mut Batch,
    ) {
        let (table, outputs) = (&family.table, &self.program.groups[group].outputs);
        rows.clear();
        rows.rows = entries.len();
        for (field, cells) in rows.columns.iter_mut().enumerate() {
            let measure = family.measures.binary_search(&(group, field)).ok().map(|measure| family.key.len() + measure);
            let column = family.key.iter().position(|&it| it == field).or(measure.filter(|_| carry.is_none()));
            let hidden = field.checked_sub(self.shape.schema.fields.len()).map(|place| self.shape.hidden[place]);
            let constant = match (column, hidden) {
                (Some(column), _) => {
                    cells.extend(entries.iter().map(|&entry| rows.heap.adopt(table.cell(entry, column), &table.heap)));
                    continue;
                }
                (_, Some(hidden @ (Hidden::Records | Hidden::Added))) if carry.is_none() => {
                    let count = family.key.len() + family.measures.len();
                    cells.extend(
                        entries.iter().map(|&entry| contribution.hidden(hidden, table.cell(entry, count).get())),
                    );
                    continue;
                }
                (_, Some(hidden)) => contribution.hidden(hidden, 0),
                _ => match (carry, &outputs[field]) {
                    (Some((column, amount)), _) if measure == Some(column) => amount,
                    (_, Output::Constant(value)) if measure.is_none() => rows.heap.adopt(value.cell, &value.heap),
                    _ => Cell::UNSET,
                },
            };
            cells.resize(entries.len(), constant);
        }
    }
}

impl Family {
    fn sum(&mut self, column: usize, values: Lane, rows: &[u32], entries: &[u32]) {
        for (&row, &entry) in rows.iter().zip(entries) {
            let (value, total) = (values.at(row), self.table.cell_mut(entry, column));
            let amount = if value.is_null() { 0 } else { value.get() };
            match total.get().checked_add(amount).and_then(decimal::within_precision) {
                Some(sum) => *total = Cell::new(sum),
                None => self.carries.push((entry, column, std::mem::replace(total, value))),
            }
        }
    }

    fn keep_best<'e>(
        &mut self,
        column: usize,
        is_text: bool,
        better: Ordering,
        values: impl Iterator<Item = (Cell, &'e u32)>,
        heap: &Heap,
    ) {
        for (value, &entry) in values.filter(|(value, _)| !value.is_null()) {
            let best = self.table.cell(entry, column);
            if best.is_null() || heap.compare(is_text, value, &self.table.heap, best) == better {
                self.table.set(entry, column, value, heap);
            }
        }
        self.table.drop_unused_texts();
    }
}
