//! A store in memory, for rules that read it by key.

use super::{Batch, KeyTable, Lane, MISSING, Packed};
use crate::value::{Cell, Heap, Type};

/// The columns that say when a row holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validity {
    pub from: usize,
    /// Without it, a row holds until the next one starts.
    pub to: Option<usize>,
}

#[derive(Debug)]
enum Index {
    /// Keys that are dense numbers are their own place. Without gaps they need no entries.
    Direct {
        least: i128,
        count: usize,
        entries: Vec<u32>,
    },
    Hashed(KeyTable),
}

#[derive(Debug)]
pub struct LookupTable {
    index: Index,
    /// For time-dependent data, where each key has several rows: the first row of each key, and then the end.
    starts: Vec<u32>,
    validity: Option<Validity>,
    columns: Vec<Packed>,
}

impl LookupTable {
    /// `rows` are in key order, and the first `key_width` columns are the key.
    pub fn new(rows: &Batch, types: &[Type], key_width: usize, validity: Option<Validity>) -> LookupTable {
        let keys = &rows.columns[..key_width];
        let starts_key = |&row: &u32| {
            let differs = |key: &Vec<Cell>| !rows.heap.equal(key[row as usize - 1], &rows.heap, key[row as usize]);
            validity.is_none() || row == 0 || keys.iter().any(differs)
        };
        let mut starts: Vec<u32> = (0..rows.rows as u32).filter(starts_key).collect();
        let direct = if key_width == 1 && !types[0].is_text() { direct_index(&keys[0], &starts) } else { None };
        let index = direct.unwrap_or_else(|| {
            let (mut table, mut found) = (KeyTable::new(key_width, Vec::new()), Vec::new());
            let lanes: Vec<Lane> = keys.iter().map(|key| Lane::column(key)).collect();
            table.insert(&lanes, &rows.heap, &starts, &mut found);
            Index::Hashed(table)
        });
        starts.push(rows.rows as u32);
        if validity.is_none() {
            starts = Vec::new();
        }
        let pack = |(cells, ty): (&Vec<Cell>, &Type)| Packed::new(cells, &rows.heap, ty.is_text());
        LookupTable { index, starts, validity, columns: rows.columns.iter().zip(types).map(pack).collect() }
    }

    pub fn column(&self, column: usize) -> &Packed {
        &self.columns[column]
    }

    /// The row for each key and date, or [`MISSING`], into `found`. A NULL finds nothing.
    pub fn find(&self, keys: &[Lane], date: Option<Lane>, heap: &Heap, rows: &[u32], found: &mut Vec<u32>) {
        match &self.index {
            Index::Direct { least, count, entries } => {
                let entry = |key: Cell| {
                    let offset =
                        usize::try_from(key.get().checked_sub(*least)?).ok().filter(|offset| offset < count)?;
                    Some(entries.get(offset).copied().unwrap_or(offset as u32))
                };
                found.clear();
                found.extend(rows.iter().map(|&row| entry(keys[0].at(row)).unwrap_or(MISSING)));
            }
            Index::Hashed(table) => {
                table.find(keys, heap, rows, found);
                for key in keys {
                    found
                        .iter_mut()
                        .zip(rows)
                        .filter(|(_, row)| key.at(**row).is_null())
                        .for_each(|(it, _)| *it = MISSING);
                }
            }
        }
        if let (Some(validity), Some(date)) = (self.validity, date) {
            for (entry, &row) in found.iter_mut().zip(rows).filter(|(entry, _)| **entry != MISSING) {
                *entry = self.row_on(*entry as usize, date.at(row), validity).unwrap_or(MISSING);
            }
        }
    }

    fn row_on(&self, entry: usize, date: Cell, validity: Validity) -> Option<u32> {
        let first = self.starts[entry];
        let (mut low, mut high) = (first, self.starts[entry + 1]);
        while low < high {
            let middle = low + (high - low) / 2;
            // An open start is NULL, which orders before every date.
            if self.columns[validity.from].get(middle as usize).get() <= date.get() {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        let row = (low > first && !date.is_null()).then(|| low - 1)?;
        let end = validity.to.map_or(Cell::NULL, |to| self.columns[to].get(row as usize));
        (end.is_null() || date.get() <= end.get()).then_some(row)
    }
}

fn direct_index(key: &[Cell], starts: &[u32]) -> Option<Index> {
    const SPARSEST: usize = 8;
    let known = || (0..).zip(starts).map(|(entry, &row)| (entry, key[row as usize])).filter(|(_, key)| !key.is_null());
    let (least, most) = (known().next()?.1.get(), known().last()?.1.get());
    let range = usize::try_from(most.abs_diff(least)).ok().filter(|&range| range < SPARSEST * starts.len())?;
    let mut entries = vec![MISSING; range + 1];
    for (entry, key) in known() {
        *entries.get_mut(usize::try_from(key.get() - least).ok()?)? = entry;
    }
    if (0..).zip(&entries).all(|(place, &entry)| place == entry) {
        entries = Vec::new();
    }
    Some(Index::Direct { least, count: range + 1, entries })
}
