//! Tells a rebuild which of the older rows are as the load has taken them.
//!
//! A read that has lost rows and gained others may have as many as before, or more. Only the hashes
//! show that. The rows come in the order of their cursor, so one block is in memory at a time.

use std::collections::HashMap;

use postgres::Column;
use postgres::binary_copy::BinaryCopyOutRow;

use super::layout::{Layout, ends_below};
use super::older::ends_of;
use super::reader::in_source;
use crate::error::Result;
use crate::table::{HashBlock, RowHash, Table};

/// The places of the statement's columns that a [`Recognizer`] reads.
#[derive(Clone, Copy)]
pub(super) struct HashPlaces {
    /// The number of the row's block.
    block: usize,
    /// Its hash from the columns that the blocks were made of.
    hash: usize,
}

impl HashPlaces {
    /// `None` if there is nothing to compare.
    pub fn add_to(
        layout: &mut Layout,
        cursor: &Column,
        blocks: &[HashBlock],
    ) -> Option<HashPlaces> {
        if blocks.is_empty() {
            return None;
        }
        let hash = format!("{}::text", layout.server_hash.as_ref()?.compared_sql());
        let block = ends_below(&in_source(cursor), &ends_of(blocks), cursor.type_());
        Some(HashPlaces {
            block: layout.add(format!("({block})::text")),
            hash: layout.add(hash),
        })
    }
}

pub(super) struct Recognizer<'a> {
    places: HashPlaces,
    blocks: &'a [HashBlock],
    table: &'a Table,
    /// Whether the rows of a block whose file is damaged count as known.
    passes_damage: bool,
    /// The number of the block in whose range the rows now lie.
    current: Option<usize>,
    /// How often each of its hashes has yet to be met. `None` if its file is damaged.
    unmet: Option<HashMap<RowHash, usize>>,
}

impl<'a> Recognizer<'a> {
    /// `table` is the one that has the blocks' files.
    pub fn new(
        places: HashPlaces,
        blocks: &'a [HashBlock],
        table: &'a Table,
        passes_damage: bool,
    ) -> Recognizer<'a> {
        Recognizer {
            places,
            blocks,
            table,
            passes_damage,
            current: None,
            unmet: None,
        }
    }

    /// Takes the next of the older rows.
    pub fn knows(&mut self, layout: &Layout, sent: &BinaryCopyOutRow) -> Result<bool> {
        let block = layout.number(sent, self.places.block)?;
        if self.current != Some(block) {
            self.current = Some(block);
            self.unmet = match self.hashes_of(block) {
                Ok(hashes) => Some(hashes),
                Err(_) if self.passes_damage => None,
                Err(damage) => return Err(damage),
            };
        }
        let Some(unmet) = &mut self.unmet else {
            return Ok(true);
        };
        let hash: RowHash = layout.number(sent, self.places.hash)?;
        let Some(count @ 1..) = unmet.get_mut(&hash) else {
            return Ok(false);
        };
        *count -= 1;
        Ok(true)
    }

    /// A range beyond the last block has none, since its rows have all left.
    fn hashes_of(&self, block: usize) -> Result<HashMap<RowHash, usize>> {
        let mut counts = HashMap::new();
        if let Some(block) = self.blocks.get(block) {
            for (_, hash) in block.present_rows(self.table)? {
                *counts.entry(hash).or_default() += 1;
            }
        }
        Ok(counts)
    }
}
