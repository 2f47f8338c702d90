//! Adds up records in hash tables, where their order does not matter.
//!
//! Groups whose keys differ only in constants, as the groups of a split or an account model do, form a family with one
//! table. A source record then costs one probe for the whole family, and the groups part only when the table is done.
//!
//! A few threads form a team and share their tables, divided by hash, so that a key is not held once for each thread.

use std::cmp::Ordering;
use std::sync::Mutex;

use rayon::prelude::*;
use rulefold_rules::data::{Batch, KeyTable, Lane, Share};
use rulefold_rules::machine::{Made, Part};
use rulefold_rules::model::Aggregation;
use rulefold_rules::program::{Output, Program};
use rulefold_rules::value::{Cell, Heap, decimal};

use super::{Contribution, Hidden, Key, Pile, Shape, sort};
use crate::parallel::locked;

/// More threads would wait for each other, and more shards would cut a batch too small to overlap its cache misses.
const TEAM: usize = 3;
const SHARDS: usize = 4;

struct Family {
    /// The fields of the key that are not constant, which are the table's key.
    key: Vec<usize>,
    groups: Vec<usize>,
    /// The group and field of each total. They follow the key, and a count of records may follow them.
    measures: Vec<(usize, usize)>,
    /// Each team's shards, one team after the other.
    shards: Vec<Mutex<Shard>>,
}

struct Shard {
    table: KeyTable,
    /// Amounts that would have taken a total past 38 digits: their entry, column and value.
    carries: Vec<(u32, usize, Cell)>,
    /// The entries of the rows that are being added.
    entries: Vec<u32>,
    share: Share,
}

pub(crate) struct Totals<'a> {
    pile: &'a Pile<'a>,
    /// A shard that grows beyond so many bytes goes to the pile, and starts again.
    shard_bytes: usize,
    shape: &'a Shape<'a>,
    program: &'a Program,
    contribution: Contribution,
    families: Vec<Family>,
    family_of: Vec<usize>,
}

impl<'a> Totals<'a> {
    /// `None` where the order of records, or their files, matter.
    pub fn new(pile: &'a Pile, program: &'a Program) -> Option<Totals<'a>> {
        let (shape, contribution) = (pile.shape, pile.contribution);
        let (schema, mut members, mut family_of) = (shape.schema, Vec::<Vec<usize>>::new(), Vec::new());
        if schema.is_ordered()
            || shape.column(Hidden::Mode).is_some()
            || contribution.keeps_records
            || contribution.keeps_files
        {
            return None;
        }
        let slot = |group: usize, field: usize| {
            if let Output::Slot(slot) = program.groups[group].outputs[field] { Some(slot) } else { None }
        };
        for (index, group) in program.groups.iter().enumerate() {
            let is_kin = |family: &Vec<usize>| {
                group.takes_all
                    && program.groups[family[0]].takes_all
                    && schema.key.iter().all(|&field| slot(family[0], field) == slot(index, field))
            };
            family_of.push(members.iter().position(is_kin).unwrap_or(members.len()));
            members.resize(members.len().max(family_of[index] + 1), Vec::new());
            members[family_of[index]].push(index);
        }
        let families = members.into_iter().map(|groups| {
            let key: Vec<usize> =
                schema.key.iter().copied().filter(|&field| slot(groups[0], field).is_some()).collect();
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
            let payload: Vec<Cell> =
                measures.iter().map(start).chain(shape.column(Hidden::Records).map(|_| Cell::ZERO)).collect();
            let shard = |_| {
                Mutex::new(Shard {
                    table: KeyTable::new(key.len(), payload.clone()),
                    carries: Vec::new(),
                    entries: Vec::new(),
                    share: pile.budget.take(0),
                })
            };
            Family {
                shards: (0..rayon::current_num_threads().div_ceil(TEAM) * SHARDS).map(shard).collect(),
                key,
                groups,
                measures,
            }
        });
        let families: Vec<Family> = families.collect();
        let shards: usize = families.iter().map(|family| family.shards.len()).sum();
        let shard_bytes = (pile.budget.room() / 8 * 7).max(pile.budget.least()) / shards.max(1);
        Some(Totals { pile, shard_bytes, shape, program, contribution, families, family_of })
    }

    pub fn add(&self, made: &Made) {
        let mut parts: Vec<&Part> = made.parts.iter().collect();
        parts.sort_by_key(|part| self.family_of[part.group]);
        // The parts of a family have the same rows. The shares of a distribution have one group, and do not.
        for kin in parts.chunk_by(|a, b| self.family_of[a.group] == self.family_of[b.group] && a.group != b.group) {
            let (family, first) = (&self.families[self.family_of[kin[0].group]], kin[0]);
            let (keys, mut hashes): (Vec<Lane>, _) =
                (family.key.iter().map(|&field| first.fields[field]).collect(), Vec::new());
            KeyTable::hash(&keys, made.heap, first.rows, &mut hashes);
            let mut waiting: Vec<(usize, Vec<u32>, Vec<u32>)> = (0..SHARDS)
                .map(|shard| (shard, Vec::with_capacity(hashes.len()), Vec::with_capacity(hashes.len())))
                .collect();
            for (&row, hash) in first.rows.iter().zip(hashes) {
                let (_, rows, hashes) = &mut waiting[hash as usize % SHARDS];
                rows.push(row);
                hashes.push(hash);
            }
            waiting.retain(|(_, rows, _)| !rows.is_empty());
            let shards = &family.shards[rayon::current_thread_index().unwrap_or(0) / TEAM * SHARDS..];
            while !waiting.is_empty() {
                let free = waiting
                    .iter()
                    .enumerate()
                    .find_map(|(place, (shard, ..))| Some((place, shards[*shard].try_lock().ok()?)));
                let (place, mut shard) = free.unwrap_or_else(|| (0, locked(&shards[waiting[0].0])));
                let ((_, rows, hashes), shard) = (waiting.swap_remove(place), &mut *shard);
                shard.entries = hashes;
                shard.table.insert_hashed(&keys, made.heap, &rows, &mut shard.entries);
                self.add_measures(family, shard, kin, &rows, made.heap);
                shard.share.set(shard.table.bytes());
                if shard.share.bytes() > self.shard_bytes {
                    self.empty(family, shard);
                }
            }
        }
    }

    fn add_measures(&self, family: &Family, shard: &mut Shard, kin: &[&Part], rows: &[u32], heap: &Heap) {
        let mut parts = kin.iter().peekable();
        for (column, &(group, field)) in (family.key.len()..).zip(&family.measures) {
            while parts.next_if(|part| part.group < group).is_some() {}
            let Some(values) = parts.peek().map(|part| part.fields[field]) else { break };
            match self.shape.aggregation(field) {
                Some(Aggregation::Min) => {
                    shard.keep_best(column, self.shape.is_text(field), Ordering::Less, values, rows, heap)
                }
                Some(Aggregation::Max) => {
                    shard.keep_best(column, self.shape.is_text(field), Ordering::Greater, values, rows, heap)
                }
                _ => shard.sum(column, values, rows),
            }
        }
        if self.shape.column(Hidden::Records).is_some() {
            shard.sum(family.key.len() + family.measures.len(), Lane::constant(&Cell::new(1)), rows);
        }
    }

    /// Moves all totals to the pile.
    pub fn finish(self) {
        let shards: Vec<_> =
            self.families.iter().flat_map(|family| family.shards.iter().map(move |shard| (family, shard))).collect();
        shards.into_par_iter().with_max_len(1).for_each(|(family, shard)| self.empty(family, &mut locked(shard)));
    }

    fn empty(&self, family: &Family, shard: &mut Shard) {
        // Small enough to be sorted in the cache.
        const RUN_ROWS: usize = 1 << 14;
        let (table, mut rows) = (&shard.table.take(), Batch::new(self.shape.width()));
        shard.share.set(0);
        let key =
            Key(family.key.iter().enumerate().map(|(place, &field)| (place, self.shape.is_text(field))).collect());
        let mut seal = |entries: &[u32], group: usize, carry: Option<(usize, Cell)>| {
            self.unfold(family, table, group, entries, carry, &mut rows);
            self.contribution.apply_sign(&mut rows, self.shape);
            // Their order means nothing, so all count as one piece.
            self.pile.add_sorted(&rows, None, 0);
        };
        let mut keys = Batch::new(family.key.len());
        for start in (0..table.len()).step_by(RUN_ROWS) {
            let all = start as u32..table.len().min(start + RUN_ROWS) as u32;
            keys.clear();
            all.clone().for_each(|entry| keys.push((0..).map(|column| table.cell(entry, column)), &table.heap));
            let entries: Vec<u32> = sort(&keys, &key)
                .order
                .map_or(all.collect(), |order| order.iter().map(|row| start as u32 + row).collect());
            family.groups.iter().for_each(|&group| seal(&entries, group, None));
        }
        for (entry, column, amount) in shard.carries.drain(..) {
            seal(&[entry], family.measures[column - family.key.len()].0, Some((column, amount)));
        }
    }

    /// Fills `rows` with one group's records of these entries, or with only a carry of one.
    fn unfold(
        &self,
        family: &Family,
        table: &KeyTable,
        group: usize,
        entries: &[u32],
        carry: Option<(usize, Cell)>,
        rows: &mut Batch,
    ) {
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
                        entries.iter().map(|&entry| self.contribution.hidden(hidden, table.cell(entry, count).get())),
                    );
                    continue;
                }
                (_, Some(hidden)) => self.contribution.hidden(hidden, 0),
                _ => match (carry, &self.program.groups[group].outputs[field]) {
                    (Some((column, amount)), _) if measure == Some(column) => amount,
                    (_, Output::Constant(value)) if measure.is_none() => rows.heap.adopt(value.cell, &value.heap),
                    _ => Cell::UNSET,
                },
            };
            cells.resize(entries.len(), constant);
        }
    }
}

impl Shard {
    fn sum(&mut self, column: usize, values: Lane, rows: &[u32]) {
        for (&row, &entry) in rows.iter().zip(&self.entries) {
            let (value, total) = (values.at(row), self.table.cell_mut(entry, column));
            let amount = if value.is_null() { 0 } else { value.get() };
            // Two numbers of 38 digits that wrap around land outside 38 digits too.
            match decimal::within_precision(total.get().wrapping_add(amount)) {
                Some(sum) => *total = Cell::new(sum),
                None => self.carries.push((entry, column, std::mem::replace(total, value))),
            }
        }
    }

    fn keep_best(&mut self, column: usize, is_text: bool, better: Ordering, values: Lane, rows: &[u32], heap: &Heap) {
        for (value, &entry) in
            rows.iter().map(|&row| values.at(row)).zip(&self.entries).filter(|(value, _)| !value.is_null())
        {
            let best = self.table.cell(entry, column);
            if best.is_null() || heap.compare(is_text, value, &self.table.heap, best) == better {
                self.table.set(entry, column, value, heap);
            }
        }
        self.table.drop_unused_texts();
    }
}
