//! Reads lookup tables, in two steps.
//!
//! A probe finds the entry for each row's key, and a fetch reads one column of those entries. So
//! several rules can share one probe. Both steps ask for the memory of many rows before they use
//! any, so that the cache misses overlap.

use super::register::{Operand, columns_of};
use super::{BATCH_HEAP_BYTES, LookedUp, Machine, PagedTable, Search};
use crate::data::{MISSING, PackedRows};
use crate::program::{Expr, Fate, Fault};
use crate::value::{Cell, Type};

/// A column of so many rows stays in the cache, so prefetching would only cost time.
const CACHED_ROWS: usize = 1 << 18;

impl Machine<'_> {
    /// The number of the entry with each row's key, or NULL where there is none.
    pub(super) fn probe(
        &mut self,
        lookup: usize,
        keys: &[Expr],
        date: Option<&Expr>,
        rows: &[u32],
    ) -> Operand {
        let mut operands = self.evaluate_all(keys.iter().chain(date), rows);
        if self.has_marks {
            // A marked NULL would not be equal to a stored one. The key's slot keeps its marks.
            for operand in &mut operands {
                *operand = Operand::Temporary(self.own(*operand, rows));
                self.wipe_marks(*operand, rows);
            }
        }
        let mut entries = self.empty_selection();
        let result = self.temporary();

        let columns = columns_of(&operands, &self.registers);
        let search = Search {
            keys: &columns[..keys.len()],
            date: columns.get(keys.len()).copied(),
            heap: &self.heap,
            rows,
        };
        let change = self.context.changes.get(&lookup);
        let affected = change.map(|change| change.affected(search));
        match &self.context.tables[lookup] {
            LookedUp::Whole(table) => search.run(table, &mut entries),
            LookedUp::Paged(table) => {
                if let Err(why) = table.find(search, &mut entries) {
                    entries.clear();
                    entries.resize(rows.len(), MISSING);
                    self.abort(rows, &why);
                }
            }
        }
        for row in affected.into_iter().flatten() {
            self.stop(row, Fate::Rejected, String::new());
        }

        let out = &mut self.registers[result];
        for (&row, &entry) in rows.iter().zip(&entries) {
            out[row as usize] = if entry == MISSING {
                Cell::NULL
            } else {
                Cell::new(entry.into())
            };
        }
        self.recycle(entries);
        self.release_all(&operands);
        Operand::Temporary(result)
    }

    /// One column of the entries that a probe has found. `misses` is the tally that counts the rows
    /// without an entry, and `ty` is the column's type.
    pub(super) fn fetch(
        &mut self,
        ty: Type,
        lookup: usize,
        column: usize,
        entries: &Expr,
        misses: Option<usize>,
        rows: &[u32],
    ) -> Operand {
        let table = &self.context.tables[lookup];
        let entries = self.evaluate(entries, rows);
        let missed = match table {
            LookedUp::Whole(table) if table.rows.rows > CACHED_ROWS => {
                self.count_misses(entries, rows, |entry| {
                    table.rows.prefetch(column, entry);
                })
            }
            _ => self.count_misses(entries, rows, |_| {}),
        };
        if let Some(tally) = misses {
            self.counts[tally] += missed;
            if self.program.watched.is_some() {
                self.watch_lookup(tally, entries, rows);
            }
        }
        let null = if missed > 0 && misses.is_some() && ty.is_number() {
            self.missed_number(lookup)
        } else {
            Cell::NULL
        };
        match table {
            LookedUp::Whole(table) => self.fetch_whole(&table.rows, column, entries, null, rows),
            LookedUp::Paged(table) => self.fetch_paged(&**table, column, entries, null, rows),
        }
    }

    /// `null` is the result where there is no entry.
    fn fetch_whole(
        &mut self,
        table: &PackedRows,
        column: usize,
        entries: Operand,
        null: Cell,
        rows: &[u32],
    ) -> Operand {
        if table.has_long_texts(column) {
            // Long texts lie in the table's heaps, and must be copied to the machine's.
            return self.map_many(&[entries], rows, |cells, heap, _| {
                let entry = cells[0];
                if entry.is_null() {
                    return Ok(null);
                }
                let (cell, table_heap) = table.get(column, entry.integer() as usize);
                Ok(heap.adopt(cell, table_heap))
            });
        }
        let blocks = table.blocks_of(column);
        self.map([entries], rows, move |[entry], _| {
            if entry.is_null() {
                return null;
            }
            PackedRows::cell_in(blocks, entry.integer() as usize)
        })
    }

    fn fetch_paged(
        &mut self,
        table: &dyn PagedTable,
        column: usize,
        entries: Operand,
        null: Cell,
        rows: &[u32],
    ) -> Operand {
        let entry_column = entries.column(&self.registers);
        let mut finders = rows.to_vec();
        finders.retain(|&row| !entry_column.at(row).is_null());
        let entry_of = |&row: &u32| entry_column.at(row).integer() as u32;
        let found: Vec<u32> = finders.iter().map(entry_of).collect();
        let result = self.own(Operand::Constant(null), rows);
        match table.cells(column, &found, &mut self.heap) {
            Ok(cells) => {
                for (&row, cell) in finders.iter().zip(cells) {
                    self.registers[result][row as usize] = cell;
                }
            }
            Err(why) => self.abort(rows, &why),
        }
        if self.heap.len() > BATCH_HEAP_BYTES {
            self.overload();
        }
        self.release(entries);
        Operand::Temporary(result)
    }

    /// How many rows of the table match, for each first one that a probe has found.
    pub(super) fn matches(&mut self, lookup: usize, firsts: &Expr, rows: &[u32]) -> Operand {
        let table = &self.context.tables[lookup];
        let firsts = self.evaluate(firsts, rows);
        self.map_many(&[firsts], rows, |cells, _, _| {
            if cells[0].is_null() {
                return Ok(Cell::ZERO);
            }
            let first = cells[0].integer() as u32;
            let count = match table {
                LookedUp::Whole(table) => table.matches_from(first),
                LookedUp::Paged(table) => table.matches_from(first).map_err(Fault::Limit)?,
            };
            Ok(Cell::new(count.into()))
        })
    }

    /// Counts the live rows that have no entry. `prefetch` may ask for the memory of each entry.
    #[inline]
    fn count_misses(&self, entries: Operand, rows: &[u32], prefetch: impl Fn(usize)) -> u64 {
        let entries = entries.column(&self.registers);
        let mut missed = 0;
        for &row in rows {
            let entry = entries.at(row);
            // A prefetch is only a hint, so the one for a NULL does no harm and saves a branch.
            prefetch(entry.integer() as usize);
            missed += u64::from(entry.is_null() && self.is_alive(row));
        }
        missed
    }

    fn abort(&mut self, rows: &[u32], why: &str) {
        for &row in rows {
            self.stop(row, Fate::Aborted, why.into());
        }
    }
}
