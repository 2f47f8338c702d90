//! A column of texts as numbers into a list of them.

use super::key_table::mix;
use crate::value::{Cell, Heap};

/// A text may be in the list more than once.
pub struct Dictionary {
    pub codes: Vec<u32>,
    pub texts: Vec<Cell>,
    pub heap: Heap,
}

impl Dictionary {
    pub const NULL: u32 = 0;

    /// Remembers recent texts in a small cache. That finds nearly all repeats where there are few distinct texts, and
    /// costs little where there are many.
    pub fn of(cells: &[Cell], from: &Heap) -> Dictionary {
        const CACHE_BITS: u32 = 12;
        let (mut heap, mut texts) = (Heap::default(), vec![Cell::NULL]);
        let mut recent = vec![0_u32; cells.len().next_power_of_two().clamp(2, 1 << CACHE_BITS)];
        let (mask, mut codes) = (recent.len() - 1, vec![Dictionary::NULL; cells.len()]);
        for (code, &cell) in codes.iter_mut().zip(cells).filter(|(_, cell)| **cell != Cell::NULL) {
            let place = mix(0, cell, from) as usize & mask;
            *code = recent[place];
            if heap.equal(texts[*code as usize], from, cell) {
                continue;
            }
            *code = recent[place ^ 1];
            if !heap.equal(texts[*code as usize], from, cell) {
                *code = texts.len() as u32;
                (recent[place], recent[place ^ 1]) = (*code, recent[place]);
                texts.push(heap.adopt(cell, from));
            }
        }
        Dictionary { codes, texts, heap }
    }
}
