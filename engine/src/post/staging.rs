//! A staging store, which has no key and keeps every record in the order of arrival.

use std::ops::Range;

use rayon::prelude::*;
use rulefold_rules::data::Batch;
use rulefold_rules::value::Cell;

use super::{Effect, Posting, claims};
use crate::error::{Error, Result};
use crate::store::{Change, net};

impl Posting<'_> {
    pub(super) fn post_staging(&self) -> Result<Effect> {
        if !self.enrichers.is_empty() && self.claims.is_empty() {
            return self.enrich_rows();
        } else if !self.files.is_empty() && (!self.claims.is_empty() || self.rewrites_all) {
            return self.replace_rows();
        }
        // Claims may drop rows, so the numbers of rows only order the files, and may have gaps.
        let last_number =
            self.files.last().map(|_| self.table.bounds(self.shape.schema, |file| &file.tags.last)).transpose()?;
        let (pieces, after) =
            (self.pieces(), last_number.map_or(0, |it| it.columns[0][it.rows - 1].get() as usize + 1));
        // A small request joins a small last file, so that years of them do not leave a file each.
        let is_small = |rows: usize| rows < self.file_rows / 8;
        if let ([piece], Some(last)) = (pieces.as_slice(), self.files.last())
            && is_small(last.rows() + piece.iter().map(Range::len).sum::<usize>())
        {
            let (mut rows, new) = (self.read(std::slice::from_ref(last))?, self.arrivals(piece, 0)?);
            rows.extend(&new, 0..new.rows);
            let (inserted, added) = (new.rows as u64, self.write_rows(&rows, after - last.rows())?);
            let changes = vec![self.draft.write_changes(marked(new, Change::Insert), self.shape.schema)?];
            return Ok(Effect { added, removed: vec![last.clone()], changes, inserted, ..Effect::default() });
        }
        Effect::of_all(pieces.par_iter().enumerate().map(|(piece, slices)| {
            Error::unless_cancelled(self.cancelled)?;
            let rows = self.arrivals(slices, piece * self.file_rows)?;
            let added = self.write_rows(&rows, after + piece * self.file_rows)?;
            Ok(Effect { added, inserted: rows.rows as u64, ..Effect::default() })
        }))
    }

    /// The runs in their order, cut into the rows for one file each.
    fn pieces(&self) -> Vec<Vec<Range<usize>>> {
        let piece = |first: usize| {
            let mut passed = 0;
            let slices = self.runs.0.iter().map(|run| {
                let clamped = |row: usize| row.saturating_sub(passed).min(run.rows);
                let slice = clamped(first)..clamped(first + self.file_rows);
                passed += run.rows;
                slice
            });
            slices.collect()
        };
        (0..self.runs.0.iter().map(|run| run.rows).sum()).step_by(self.file_rows).map(piece).collect()
    }

    fn arrivals(&self, slices: &[Range<usize>], first: usize) -> Result<Batch> {
        let mut rows = self.gather(slices).rows;
        rows.columns.truncate(self.shape.schema.fields.len());
        rows.columns.iter_mut().flatten().filter(|cell| cell.is_null()).for_each(|cell| *cell = Cell::NULL);
        self.enrich(&mut rows, first).map(|()| rows)
    }

    /// Each row keeps its place, and one that changes is logged as an update.
    fn enrich_rows(&self) -> Result<Effect> {
        let (schema, numbers) = (self.shape.schema, self.table.bounds(self.shape.schema, |file| &file.tags.first)?);
        let mut effect = Effect::of_all(self.files.par_iter().enumerate().map(|(place, file)| {
            let (old, mut effect) = (self.read(std::slice::from_ref(file))?, Effect::default());
            let (mut rows, mut changes) = (old.clone(), Batch::new(schema.fields.len() + 1));
            self.enrich(&mut rows, self.files[..place].iter().map(|file| file.rows()).sum())?;
            for row in 0..rows.rows {
                let differs =
                    |&field: &usize| !old.heap.equal(old.columns[field][row], &rows.heap, rows.columns[field][row]);
                let mut fields = (0..schema.fields.len()).filter(differs).peekable();
                if fields.peek().is_some() {
                    changes.push(old.row(row).chain([Change::Before.cell()]), &old.heap);
                    changes.push(rows.row(row).chain([Change::After.cell()]), &rows.heap);
                    effect.updated_fields.extend(fields);
                    effect.updated += 1;
                }
            }
            if effect.updated > 0 || self.rewrites_all {
                (effect.removed, effect.added) =
                    (vec![file.clone()], self.write_rows(&rows, numbers.columns[0][place].get() as usize)?);
                effect.changes.push(self.draft.write_changes(changes, schema)?);
            }
            Ok(effect)
        }))?;
        effect.is_reordered = effect.updated > 0;
        Ok(effect)
    }

    /// The rows that no claim covers stay, and the new ones follow them. Only rows that really come or go are logged.
    fn replace_rows(&self) -> Result<Effect> {
        let (schema, old, new) = (self.shape.schema, self.read(self.files)?, self.arrivals(&self.runs.whole(), 0)?);
        let covered = claims::covered(self.claims, &old);
        let (mut rows, mut gone) = (Batch::new(schema.fields.len()), Batch::new(schema.fields.len()));
        let (going, staying): (Vec<usize>, Vec<usize>) = (0..old.rows).partition(|&row| covered[row]);
        rows.extend(&old, staying.into_iter());
        rows.extend(&new, 0..new.rows);
        let all = schema.sort_key(&Vec::from_iter(0..schema.fields.len()));
        if !self.rewrites_all
            && rows.rows == old.rows
            && (0..rows.rows).all(|row| all.compare(&rows, row, &old, row).is_eq())
        {
            return Ok(Effect::default());
        }
        gone.extend(&old, going.into_iter());
        drop(old);
        let changes = net(
            Batch::joined(schema.fields.len() + 1, vec![marked(gone, Change::Delete), marked(new, Change::Insert)]),
            schema,
        );
        let inserted = changes.columns[schema.fields.len()].iter().filter(|&&kind| Change::adds(kind)).count() as u64;
        let (deleted, changes) = (changes.rows as u64 - inserted, vec![self.draft.write_changes(changes, schema)?]);
        Ok(Effect {
            added: self.write_rows(&rows, 0)?,
            removed: self.files.to_vec(),
            changes,
            inserted,
            deleted,
            is_reordered: true,
            ..Effect::default()
        })
    }
}

fn marked(mut rows: Batch, change: Change) -> Batch {
    rows.columns.push(vec![change.cell(); rows.rows]);
    rows
}
