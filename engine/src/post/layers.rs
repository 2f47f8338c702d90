//! Lays a store's enrichments over its rows while they are posted.
//!
//! Each row keeps its values as the loads left them, and for each layer the values that the
//! enrichment last gave it. So an enrichment always starts from the row as the loads and the layers
//! below it left it, and never from its own output. A layer's values stay with a row until a load
//! changes the row, or the enrichment finds a match again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;
use rulefold_rules::data::Batch;
use rulefold_rules::value::Cell;

use super::keyed::Logging;
use super::{Effect, Posting};
use crate::error::{Error, Result};
use crate::rows::Schema;
use crate::table::{DataFile, HiddenColumns, Layer, LayerFields, Table, layer_state};

/// Finds new values for some fields of a store's rows.
pub(crate) trait RowEnricher: Sync {
    /// A column for each field that it sets, and then one that is NULL where a row has no match.
    /// `first` is how many of the store's rows come before these.
    fn values(&self, rows: &Batch, schema: &Schema, first: u64) -> Result<Batch>;
}

/// One enrichment, with one set of parameters.
pub(crate) struct LayerRun<'a> {
    /// Its place among the layers.
    pub layer: usize,
    pub enricher: &'a dyn RowEnricher,
    /// Whether it takes every row, or only those that it has not seen since a load changed them.
    pub takes_all: bool,
    /// If present, the request has no results, and these are the only rows that a run need take.
    pub chosen: Option<&'a ChosenRows>,
    /// If present, posting fails with this rather than change a value that the layer has given.
    pub refusal: Option<&'a str>,
    /// Is set once a row that has values of the layer has found no match, and so keeps them.
    pub keeps_unmatched: &'a AtomicBool,
}

/// Under the path of each data file that has some, the numbers of its chosen rows, rising.
pub(crate) type ChosenRows = BTreeMap<String, Vec<u32>>;

/// The hidden columns of a table that is to have these layers. `adopted` has the fields of each
/// layer from format 1 whose stored values are that layer's own.
pub(crate) fn hidden_columns(
    table: &Table,
    schema: &Schema,
    layers: &[Layer],
    adopted: &BTreeMap<u64, Vec<usize>>,
) -> HiddenColumns {
    let places_of = |layer: &Layer| -> Vec<usize> {
        let place_of = |name: &String| schema.fields.iter().position(|field| field.key() == *name);
        layer.fields.iter().flatten().filter_map(place_of).collect()
    };
    let enriched: BTreeSet<usize> = table
        .state
        .history
        .layers
        .iter()
        .chain(layers)
        .flat_map(places_of)
        .collect();
    let fields_of = |layer: &Layer| LayerFields {
        number: layer.number,
        fields: places_of(layer),
        adopted: adopted.get(&layer.number).cloned(),
    };
    HiddenColumns::of_rows(
        schema,
        enriched.into_iter().collect(),
        layers.iter().map(fields_of).collect(),
    )
}

/// The hidden columns of a table whose layers stay as they are.
pub(crate) fn stored_hidden_columns(table: &Table, schema: &Schema) -> HiddenColumns {
    hidden_columns(table, schema, &table.state.history.layers, &BTreeMap::new())
}

impl<'a> Posting<'a> {
    /// Enriches these stored rows anew, and reads no others.
    pub(super) fn enrich_chosen(&self, chosen: &ChosenRows) -> Result<Effect> {
        let enrich = |file: &'a DataFile| {
            let Some(numbers) = chosen.get(&file.path) else {
                return Ok(Effect::default());
            };
            self.runtime.cancellation.check()?;
            let touched = self.read_touched(self.table.open_file(file)?, numbers.clone())?;
            let is_replaced = vec![false; numbers.len()];
            let nothing = Batch::new(self.hidden.width_without_layers());
            let merged =
                self.merge_whole(&touched.rows, &is_replaced, nothing, Logging::ChangeFiles)?;
            self.replace_touched(touched, merged)
        };
        Effect::of_all(self.files.par_iter().map(enrich))
    }

    /// Takes rows as the loads leave them, up to the columns of the enrichments, and adds those.
    /// `earlier` gives each row's stored self in `old`. `rows_before` of the store's rows come first.
    pub(super) fn lay_over(
        &self,
        rows: &mut Batch,
        old: &Batch,
        earlier: impl Fn(usize) -> Option<usize>,
        rows_before: usize,
    ) -> Result<()> {
        if self.hidden.width() == self.hidden.width_without_layers() {
            return Ok(());
        }
        self.add_layer_columns(rows, old, &earlier);
        for (place, layer) in self.hidden.layers().iter().enumerate() {
            let state = self.hidden.layer(place);
            let pending: Vec<usize> = (0..rows.rows)
                .filter(|&row| rows.columns[state][row] == layer_state::PENDING)
                .collect();
            let all: Vec<usize> = (0..rows.rows).collect();
            for run in self.layer_runs.iter().filter(|run| run.layer == place) {
                self.run_layer(
                    run,
                    rows,
                    if run.takes_all { &all } else { &pending },
                    rows_before,
                )?;
                if let Some(refusal) = run.refusal
                    && self.has_changed_values(place, rows, old, &earlier)
                {
                    return Err(Error::failed(refusal));
                }
            }
            for row in (0..rows.rows)
                .filter(|&row| rows.columns[state][row] == layer_state::APPLIED)
                .collect::<Vec<_>>()
            {
                for (column, &field) in (state + 1..).zip(&layer.fields) {
                    rows.columns[field][row] = rows.columns[column][row];
                }
            }
        }
        Ok(())
    }

    /// Whether a row has lost or changed the values that this layer had given its stored self.
    fn has_changed_values(
        &self,
        layer: usize,
        rows: &Batch,
        old: &Batch,
        earlier: impl Fn(usize) -> Option<usize>,
    ) -> bool {
        let state = self.hidden.layer(layer);
        (0..rows.rows).any(|row| {
            let had_values = |&old_row: &usize| old.columns[state][old_row] == layer_state::APPLIED;
            let Some(old_row) = earlier(row).filter(had_values) else {
                return false;
            };
            (state..self.hidden.layer(layer + 1)).any(|column| {
                let was = old.columns[column][old_row];
                !rows.heap.equal(rows.columns[column][row], &old.heap, was)
            })
        })
    }

    /// A row that the loads have left as it was keeps what its layers had. Any other is pending.
    pub(super) fn add_layer_columns(
        &self,
        rows: &mut Batch,
        old: &Batch,
        earlier: impl Fn(usize) -> Option<usize>,
    ) {
        let hidden = self.hidden;
        let mut unchanged: Vec<Option<usize>> = (0..rows.rows).map(earlier).collect();
        for field in 0..self.schema().fields.len() {
            let stored = &old.columns[hidden.loaded(field)];
            for (old_row, &cell) in unchanged.iter_mut().zip(&rows.columns[field]) {
                *old_row =
                    old_row.filter(|&old_row| rows.heap.equal(cell, &old.heap, stored[old_row]));
            }
        }
        for &field in hidden.enriched() {
            rows.columns.push(rows.columns[field].clone());
        }
        for place in 0..hidden.layers().len() {
            let state = hidden.layer(place);
            for column in state..hidden.layer(place + 1) {
                let fresh = if column == state {
                    layer_state::PENDING
                } else {
                    Cell::NULL
                };
                let kept = |old_row: usize| old.columns[column][old_row];
                let cells = unchanged
                    .iter()
                    .map(|old_row| rows.heap.adopt(old_row.map_or(fresh, kept), &old.heap));
                let cells = cells.collect();
                rows.columns.push(cells);
            }
        }
    }

    /// Notes in the layer's columns what the enrichment finds for these rows.
    fn run_layer(
        &self,
        run: &LayerRun,
        rows: &mut Batch,
        chosen: &[usize],
        rows_before: usize,
    ) -> Result<()> {
        if chosen.is_empty() {
            return Ok(());
        }
        let schema = self.schema();
        let values = if chosen.len() == rows.rows {
            run.enricher.values(rows, schema, rows_before as u64)?
        } else {
            let mut some = Batch::new(schema.fields.len());
            some.extend(rows, chosen.iter().copied());
            run.enricher.values(&some, schema, rows_before as u64)?
        };
        let state = self.hidden.layer(run.layer);
        let width = self.hidden.layers()[run.layer].fields.len();
        for (number, &row) in chosen.iter().enumerate() {
            if !values.columns[width][number].is_null() {
                rows.columns[state][row] = layer_state::APPLIED;
                for (column, cells) in (state + 1..).zip(&values.columns[..width]) {
                    rows.columns[column][row] = rows.heap.adopt(cells[number], &values.heap);
                }
            } else if rows.columns[state][row] == layer_state::PENDING {
                rows.columns[state][row] = layer_state::UNMATCHED;
            } else if rows.columns[state][row] == layer_state::APPLIED {
                run.keeps_unmatched.store(true, Relaxed);
            }
        }
        Ok(())
    }

    /// These stored rows as the loads left them, up to the columns of the enrichments.
    pub(super) fn without_layers(&self, old: &Batch) -> Batch {
        let columns = (0..self.hidden.width_without_layers())
            .map(|column| old.columns[self.hidden.loaded(column)].clone());
        Batch {
            columns: columns.collect(),
            heap: old.heap.clone(),
            rows: old.rows,
        }
    }
}
