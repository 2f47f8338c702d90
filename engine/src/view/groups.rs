//! Rows gathered by key, for `aggregate` and `deduplicate`.
//!
//! Keys are divided among shards by hash. Each shard sees its rows in their order, while threads work on different ones.

use rayon::prelude::*;
use rulefold_rules::data::{Batch, KeyTable};
use rulefold_rules::machine::Context;
use rulefold_rules::model::Kind;
use rulefold_rules::program::Program;
use rulefold_rules::value::Cell;
use rulefold_rules::view::{Id, Relation, Step};

use super::chunk::{CHUNK_ROWS, Chunk};
use super::stream::{Leaf, drain};
use super::{Body, Viewer};
use crate::error::Result;
use crate::parallel::Turnstile;
use crate::source::RowsInput;
use crate::store::{Column, Schema};

/// The rows of a chunk that belong to one shard.
pub(super) struct Arrival<'a> {
    pub chunk: &'a Chunk<'a>,
    pub rows: &'a [u32],
    pub entries: &'a [u32],
    /// Plus a row's number in the chunk, its position in the whole stream.
    pub position: i128,
}

/// What is kept of the rows of one shard.
pub(super) trait Keeper: Send {
    /// New entries have the position of their first row as their last cell.
    fn take(&mut self, table: &mut KeyTable, arrival: &Arrival) -> Result<()>;

    fn finish(&mut self, _table: &mut KeyTable) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Groups {
    /// The columns that the cells of an entry stand for. The first are the key.
    ids: Vec<Id>,
    key_width: usize,
    tables: Vec<KeyTable>,
    /// Shards and entries, by position.
    order: Vec<(u32, u32)>,
}

impl Viewer<'_> {
    /// `values` are the columns that follow the key in each entry, with what they start as.
    pub(super) fn group<K: Keeper>(
        &self,
        relation: &Relation,
        before: &[Step],
        key: &[Id],
        values: &[(Id, Cell)],
        keeper: impl Fn() -> K,
    ) -> Result<Groups> {
        let (count, last) =
            (if key.is_empty() { 1 } else { 2 * rayon::current_num_threads() }, key.len() + values.len());
        let table = || KeyTable::new(key.len(), values.iter().map(|&(_, start)| start).chain([Cell::NULL]).collect());
        let shards: Vec<Turnstile<(KeyTable, K)>> = (0..count).map(|_| Turnstile::new((table(), keeper()))).collect();
        let take = |piece: usize, passed: usize, chunk: Chunk| {
            let (lanes, position, mut hashes) = (chunk.lanes(key), (piece as i128) << 64 | passed as i128, Vec::new());
            KeyTable::hash(&lanes, &chunk.rows.heap, &Vec::from_iter(0..chunk.rows.rows as u32), &mut hashes);
            let mut members = vec![(Vec::new(), Vec::new()); count];
            for (row, hash) in (0..).zip(hashes) {
                let (rows, hashes) = &mut members[(hash as usize & 0xffff) * count >> 16];
                rows.push(row);
                hashes.push(hash);
            }
            shards.iter().zip(members).try_for_each(|(shard, (rows, mut entries))| {
                let taken = shard.pass_part(piece, chunk.is_last, |(table, keeper)| {
                    let known = table.len() as u32;
                    table.insert_hashed(&lanes, &chunk.rows.heap, &rows, &mut entries);
                    for (&row, &entry) in rows.iter().zip(&entries).rev().filter(|(_, entry)| **entry >= known) {
                        *table.cell_mut(entry, last) = Cell::new(position + i128::from(row));
                    }
                    keeper.take(table, &Arrival { chunk: &chunk, rows: &rows, entries: &entries, position })
                });
                taken.unwrap_or(Ok(()))
            })
        };
        let closing = &|piece| shards.iter().for_each(|shard| shard.close_after(piece));
        self.after(relation, before, &mut |rows| drain(rows, &self.project.settings.cancelled, closing, &take))?;
        let finished = shards.into_iter().map(Turnstile::into_inner).map(|(mut table, mut keeper)| {
            // Without a key there is one group, even of no rows.
            table.insert(&[], &Default::default(), &[0][..usize::from(key.is_empty())], &mut Vec::new());
            keeper.finish(&mut table).map(|()| table)
        });
        let tables = finished.collect::<Result<Vec<_>>>()?;
        let entries = (0..).zip(&tables).flat_map(|(shard, table)| {
            (0..table.len() as u32).map(move |entry| (table.cell(entry, last).get(), shard, entry))
        });
        let mut order: Vec<(i128, u32, u32)> = entries.collect();
        order.par_sort();
        let (ids, order) = (
            key.iter().copied().chain(values.iter().map(|&(id, _)| id)).collect(),
            order.into_iter().map(|(_, shard, entry)| (shard, entry)).collect(),
        );
        Ok(Groups { ids, key_width: key.len(), tables, order })
    }
}

impl Groups {
    pub fn with_stream(&self, relation: &Relation, body: Body) -> Result<()> {
        let fields = self.ids.iter().map(|&id| Column::plain(&relation.columns[id].name.text, relation.columns[id].ty));
        let schema = &Schema {
            kind: Kind::Standard,
            fields: fields.collect(),
            key: (0..self.key_width).collect(),
            validity: None,
        };
        let pieces: Vec<&[(u32, u32)]> = self.order.chunks(CHUNK_ROWS).collect();
        let load = |piece: usize| {
            let mut rows = Batch::new(self.ids.len());
            for (table, entry) in pieces[piece].iter().map(|&(shard, entry)| (&self.tables[shard as usize], entry)) {
                rows.push((0..self.ids.len()).map(|column| table.cell(entry, column)), &table.heap);
            }
            Ok(rows)
        };
        let sizes = pieces.iter().map(|piece| piece.len() as u64).collect();
        let input = &RowsInput { name: &relation.name, schema, sizes, load: Box::new(load) };
        let (program, context) = (&Program::passing(self.ids.len()), &Context::default());
        body(&Leaf { input, program, context, ids: &self.ids, width: relation.columns.len(), label: "" })
    }
}
