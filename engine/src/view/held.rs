//! The side of a join that is in memory: its keys in a hash table, and its other columns packed.

use rulefold_rules::data::{Batch, KeyTable, MISSING, Packed};
use rulefold_rules::value::{Cell, Heap};
use rulefold_rules::view::Id;

use super::chunk::Chunk;
use crate::error::{Error, Result};

const BLOCK_ROWS: usize = 1 << 16;

pub(super) struct Held {
    key: Vec<Id>,
    /// The columns that are held, each with whether it is text.
    pub columns: Vec<(Id, bool)>,
    keys: KeyTable,
    /// For each key its first and last row, and for each row the next with its key.
    ends: Vec<(u32, u32)>,
    next: Vec<u32>,
    blocks: Vec<Vec<Packed>>,
    /// The rows that are not yet packed.
    open: Batch,
}

impl Held {
    pub fn new(key: Vec<Id>, columns: Vec<(Id, bool)>) -> Held {
        let (keys, open) = (KeyTable::new(key.len(), Vec::new()), Batch::new(columns.len()));
        Held { key, columns, keys, ends: Vec::new(), next: Vec::new(), blocks: Vec::new(), open }
    }

    pub fn len(&self) -> usize {
        self.next.len()
    }

    pub fn add(&mut self, chunk: &Chunk) -> Result<()> {
        let (first, count, lanes) = (self.len(), chunk.rows.rows, chunk.lanes(&self.key));
        if first + count >= MISSING as usize {
            return Err(Error::failed(
                "a join cannot hold more than 4,294,967,294 rows; let the larger side be `from`",
            ));
        }
        // A key with a NULL is not entered, so nothing finds it.
        let (rows, mut entries) =
            (Vec::from_iter((0..count as u32).filter(|&row| lanes.iter().all(|it| !it.at(row).is_null()))), Vec::new());
        self.keys.insert(&lanes, &chunk.rows.heap, &rows, &mut entries);
        self.next.resize(first + count, MISSING);
        for (row, entry) in rows.into_iter().map(|row| first as u32 + row).zip(entries) {
            match self.ends.get_mut(entry as usize) {
                Some((_, last)) => self.next[std::mem::replace(last, row) as usize] = row,
                None => self.ends.push((row, row)),
            }
        }
        let mut start = 0;
        while start < count {
            let (end, Batch { columns, heap, rows }) = (count.min(start + BLOCK_ROWS - self.open.rows), &mut self.open);
            for (cells, &(id, _)) in columns.iter_mut().zip(&self.columns) {
                cells.extend(chunk.rows.columns[id][start..end].iter().map(|&cell| heap.adopt(cell, &chunk.rows.heap)));
            }
            *rows += end - std::mem::replace(&mut start, end);
            if *rows == BLOCK_ROWS {
                self.pack();
            }
        }
        Ok(())
    }

    /// Must be called once more after the last rows.
    pub fn pack(&mut self) {
        let packed = self
            .open
            .columns
            .iter()
            .zip(&self.columns)
            .map(|(cells, &(_, is_text))| Packed::new(cells, &self.open.heap, is_text));
        self.blocks.push(packed.collect());
        self.open.clear();
    }

    /// For each row of a chunk, the first held row with its key, or [`MISSING`].
    pub fn first_matches(&self, chunk: &Chunk, key: &[Id]) -> Vec<u32> {
        let mut found = Vec::new();
        self.keys.find(&chunk.lanes(key), &chunk.rows.heap, &Vec::from_iter(0..chunk.rows.rows as u32), &mut found);
        // Where every row has a key of its own, the two are numbered alike.
        if self.ends.len() < self.len() {
            found.iter_mut().filter(|entry| **entry != MISSING).for_each(|entry| *entry = self.ends[*entry as usize].0);
        }
        found
    }

    /// This row, and the later ones with its key.
    pub fn matches_from(&self, first: u32) -> impl Iterator<Item = u32> {
        let later =
            |&row: &u32| (self.ends.len() < self.len()).then(|| self.next[row as usize]).filter(|&it| it != MISSING);
        std::iter::successors(Some(first).filter(|&it| it != MISSING), later)
    }

    /// One of the held columns for these rows, of which [`MISSING`] is NULL.
    pub fn fetch(&self, column: usize, rows: &[u32], heap: &mut Heap) -> Vec<Cell> {
        let cell = |&row: &u32| {
            let packed =
                self.blocks.get(row as usize / BLOCK_ROWS).filter(|_| row != MISSING).map(|block| &block[column]);
            packed.map_or(Cell::NULL, |packed| heap.adopt(packed.get(row as usize % BLOCK_ROWS), &packed.heap))
        };
        rows.iter().map(cell).collect()
    }
}
