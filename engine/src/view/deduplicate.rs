//! One row for each key.

use std::cmp::Ordering;

use rulefold_rules::data::KeyTable;
use rulefold_rules::value::Cell;
use rulefold_rules::view::{Id, Relation, Step};

use super::Viewer;
use super::groups::{Arrival, Groups, Keeper};
use crate::error::Result;

#[derive(Clone, Copy)]
struct Chooser<'a> {
    key_width: usize,
    /// The columns after the key. The first decide the order, and `is_text` has an entry for each of those.
    values: &'a [(Id, Cell)],
    is_text: &'a [bool],
    keeps_last: bool,
}

impl Viewer<'_> {
    pub(super) fn deduplicate(
        &self,
        relation: &Relation,
        before: &[Step],
        key: &[Id],
        order: &[Id],
        keeps_last: bool,
        keeps: &[Id],
    ) -> Result<Groups> {
        let order = indexmap::IndexSet::<&Id>::from_iter(order.iter().filter(|id| !key.contains(id)));
        let others = keeps.iter().filter(|id| !key.contains(id) && !order.contains(id));
        let values = &Vec::from_iter(order.iter().copied().chain(others).map(|&id| (id, Cell::NULL)));
        let is_text = &Vec::from_iter(order.iter().map(|&&id| relation.columns[id].ty.is_text()));
        self.group(relation, before, key, values, || Chooser { key_width: key.len(), values, is_text, keeps_last })
    }
}

impl Keeper for Chooser<'_> {
    fn take(&mut self, table: &mut KeyTable, Arrival { chunk, rows, entries, position }: &Arrival) -> Result<()> {
        let (heap, last) = (&chunk.rows.heap, self.key_width + self.values.len());
        for (&row, &entry) in rows.iter().zip(*entries) {
            let position = Cell::new(position + i128::from(row));
            let cells = (self.key_width..)
                .zip(self.values)
                .map(|(column, &(id, _))| (column, chunk.rows.columns[id][row as usize]));
            let mut orders = cells
                .clone()
                .zip(self.is_text)
                .map(|((column, cell), &is_text)| heap.compare(is_text, cell, &table.heap, table.cell(entry, column)));
            // A row that ties with the kept one has arrived after it.
            if table.cell(entry, last) == position
                || self.keeps_last == orders.find(|order| order.is_ne()).is_none_or(Ordering::is_gt)
            {
                cells.for_each(|(column, cell)| table.set(entry, column, cell, heap));
                *table.cell_mut(entry, last) = position;
            }
        }
        table.drop_unused_texts();
        Ok(())
    }
}
