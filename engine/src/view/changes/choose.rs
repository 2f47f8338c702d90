//! Computes those rows of a stage that a [`KeySet`] chooses, in one version of the stores.
//!
//! The set moves toward the stores like a filter. Where only some of its columns pass a step, it
//! chooses more rows before that step, and is applied again after it. It passes a join as the keys of
//! the rows that it has chosen on one side. At a store, it spares the files outside its keys.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;
use rulefold_rules::data::Batch;
use rulefold_rules::model::{JoinKind, StoreId};
use rulefold_rules::view::{Id, Join, Operation, Other, Relation, Step};

use super::rows::{Limit, moved_out_of};
use super::stage::{Reach, Stage, column_before};
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::rows::{KeySet, append_rows, row_numbers};
use crate::table::{DataFile, Extra};
use crate::view::Reader;
use crate::view::chunk::Chunk;
use crate::view::finished::Pieces;
use crate::view::node::Node;

/// The stores at one time.
pub(super) struct Version<'a> {
    pub catalog: &'a Catalog<'a>,
    pub limit: Limit,
    pub skips_exits: bool,
}

impl<'a> Version<'a> {
    pub fn new(catalog: &'a Catalog<'a>, limit: Limit) -> Version<'a> {
        Version {
            catalog,
            limit,
            skips_exits: false,
        }
    }

    fn reader(&self) -> Reader<'a> {
        Reader {
            skips_exits: self.skips_exits,
            ..Reader::new(self.catalog, None)
        }
    }

    /// The chosen rows, in their order.
    pub fn choose(&self, stage: Stage, keys: &KeySet) -> Result<Batch> {
        if keys.is_empty() {
            return Ok(Batch::new(stage.width()));
        }
        if let Some(store) = stage.store() {
            return self.choose_stored(stage, store, keys);
        }
        let Some(candidates) = self.candidates(stage, keys)? else {
            let all = self.reader().build_steps(stage.relation, stage.steps)?;
            return self.collect(stage, all, Some(keys));
        };
        let mut rows = Batch::new(stage.width());
        let chosen = keys.chosen(&candidates);
        append_rows(&mut rows, &candidates, &chosen, &stage.columns());
        Ok(rows)
    }

    /// Some rows, among which are all chosen ones. `None` if the set cannot move before the last step.
    fn candidates(&self, stage: Stage, keys: &KeySet) -> Result<Option<Batch>> {
        let Some((step, before)) = stage.split_last() else {
            // Without a view, these are the rows of a Delta table, which has no key to search by.
            let Some(view) = stage.relation.inner.as_deref() else {
                return Ok(None);
            };
            let ids: Vec<Id> = (0..view.outputs.len()).collect();
            return self.choose_result(stage, view, &ids, keys).map(Some);
        };
        let earlier_keys = keys.moved(|id| column_before(&step.operation, id));
        match (&step.operation, earlier_keys) {
            (Operation::Union(other), _) => {
                let first = self.choose(before, keys)?;
                let second = self.choose_other(stage, other, keys)?;
                self.united(stage, [first, second]).map(Some)
            }
            (Operation::Join(join), _) if join.kind.keeps_unmatched_right() => Ok(None),
            (_, Some(earlier_keys)) => {
                let input = self.choose(before, &earlier_keys)?;
                self.apply(stage, input).map(Some)
            }
            (Operation::Join(join), None) => self.join_from_right(stage, step, join, keys),
            (_, None) => Ok(None),
        }
    }

    /// For a set that has only columns of the right side.
    fn join_from_right(
        &self,
        stage: Stage,
        step: &Step,
        join: &Join,
        keys: &KeySet,
    ) -> Result<Option<Batch>> {
        let chooses_unmatched = join.kind != JoinKind::Inner && keys.has_blank_key();
        if chooses_unmatched || keys.columns().is_empty() {
            return Ok(None);
        }
        let right = self.choose_other(stage, &join.other, keys)?;
        let mut left_keys = KeySet::new(join.on.iter().map(|&(left, _)| left).collect());
        left_keys.insert(&right, join.on.iter().map(|&(_, right)| right));
        let left = self.choose(stage.before_last(), &left_keys)?;
        self.join(stage, step, join, left, right).map(Some)
    }

    /// The chosen rows of the other side of the step that ends at `stage`, in that stage's numbers.
    pub fn choose_other(&self, stage: Stage, other: &Other, keys: &KeySet) -> Result<Batch> {
        self.choose_result(stage, &other.relation, &other.ids, keys)
    }

    fn choose_result(
        &self,
        outer: Stage,
        inner: &Relation,
        ids: &[Id],
        keys: &KeySet,
    ) -> Result<Batch> {
        let output_of = |id| inner.outputs[ids.iter().position(|&own| own == id)?];
        let columns: Option<Vec<Id>> = keys.columns().iter().copied().map(output_of).collect();
        let columns = columns.ok_or_else(|| Error::internal("a choosing column is not read"))?;
        let rows = self.choose(Stage::at_end_of(inner), &keys.in_columns(columns))?;
        Ok(moved_out_of(inner, rows, ids.iter().copied(), outer))
    }

    fn choose_stored(&self, stage: Stage, store: StoreId, keys: &KeySet) -> Result<Batch> {
        let table = self.catalog.readable_table(store)?;
        let schema = self.catalog.schema(store);
        let fields = stage.columns();
        let total_rows = AtomicUsize::new(0);
        let total_bytes = AtomicUsize::new(0);
        let read = |file: &DataFile| {
            self.catalog.runtime().cancellation.check()?;
            let rows = table.read_chosen(file, &schema, &fields, keys)?;
            self.limit.check_size(
                total_rows.fetch_add(rows.rows, Relaxed) + rows.rows,
                total_bytes.fetch_add(rows.bytes(), Relaxed) + rows.bytes(),
            )?;
            Ok(rows)
        };
        let files = table.files_with(keys, &schema)?.into_par_iter();
        let parts: Vec<Batch> = files.with_max_len(1).map(read).collect::<Result<_>>()?;
        self.united(stage, parts)
    }

    /// Shows `visit` these columns of all rows of a stage, in no particular order. It may leave out
    /// the rows that `hint` does not choose.
    pub fn visit_all(
        &self,
        stage: Stage,
        columns: &[Id],
        hint: Option<&KeySet>,
        visit: &(dyn Fn(&Batch) -> Result<()> + Sync),
    ) -> Result<()> {
        let Some(store) = stage.store() else {
            let all = self.reader().build_steps(stage.relation, stage.steps)?;
            let take = |_, chunk: Chunk| visit(&chunk.rows);
            return self.reader().drain(all, &|_| {}, &take);
        };
        let table = self.catalog.readable_table(store)?;
        let schema = self.catalog.schema(store);
        let files = match hint {
            Some(keys) => table.files_with(keys, &schema)?,
            None => table.state.files.iter().collect(),
        };
        files.into_par_iter().with_max_len(1).try_for_each(|file| {
            self.catalog.runtime().cancellation.check()?;
            let mut rows = Batch::new(schema.fields.len());
            match hint {
                Some(keys) => rows = table.read_chosen(file, &schema, columns, keys)?,
                None => {
                    let is_wanted = |field| columns.contains(&field);
                    table.read(file, &schema, &is_wanted, Extra::None, &mut rows)?;
                }
            }
            visit(&rows)
        })
    }

    /// What the step that ends at `stage` makes of these rows, which must be all that it needs for them.
    pub fn apply(&self, stage: Stage, rows: Batch) -> Result<Batch> {
        let Some((step, before)) = stage.split_last() else {
            return Ok(rows);
        };
        // A step for which all rows are one group may give a result for none.
        let takes_all = matches!(
            Reach::of(&step.operation),
            Reach::Group([]) | Reach::OrderedGroup([])
        );
        if rows.rows == 0 && !takes_all {
            return Ok(rows);
        }
        if let Operation::Join(join) = &step.operation {
            let mut keys = KeySet::new(join.on.iter().map(|&(_, right)| right).collect());
            keys.insert(&rows, join.on.iter().map(|&(left, _)| left));
            let right = self.choose_other(stage, &join.other, &keys)?;
            return self.join(stage, step, join, rows, right);
        }
        let catalog = self.catalog.expecting(Some(rows.rows as u64));
        let input = || Ok(node_of(before, rows));
        let output = Reader::new(&catalog, None).build_step(stage.relation, step, input)?;
        self.collect(stage, output, None)
    }

    pub fn join(
        &self,
        stage: Stage,
        step: &Step,
        join: &Join,
        left: Batch,
        right: Batch,
    ) -> Result<Batch> {
        let catalog = self
            .catalog
            .expecting(Some((left.rows + right.rows) as u64));
        let right = || Ok(node_of(stage, right));
        let join = Reader::new(&catalog, None).hash_join_with(stage.relation, join, step, right)?;
        self.collect(stage, node_of(stage, left).through(Box::new(join)), None)
    }

    /// The rows of all parts, one part after the other.
    pub fn united(&self, stage: Stage, parts: impl IntoIterator<Item = Batch>) -> Result<Batch> {
        let columns = stage.columns();
        let mut rows = Batch::new(stage.width());
        for part in parts {
            append_rows(&mut rows, &part, &row_numbers(part.rows), &columns);
            self.limit.check(&rows)?;
        }
        Ok(rows)
    }

    /// The rows of a tree, or those of them that a set chooses.
    fn collect(&self, stage: Stage, mut tree: Node, keys: Option<&KeySet>) -> Result<Batch> {
        if let Some(keys) = keys {
            tree = tree.through(Box::new(keys.in_columns(keys.columns().to_vec())));
        }
        let columns = stage.columns();
        let collected = Batch::new(stage.width());
        self.reader()
            .drain_in_order(tree, collected, |rows, chunk| {
                append_rows(rows, &chunk.rows, &row_numbers(chunk.rows.rows), &columns);
                self.limit.check(rows)
            })
    }
}

/// A leaf with these rows as its one piece.
fn node_of<'n>(stage: Stage, rows: Batch) -> Node<'n> {
    let pieces = Pieces::new(vec![rows.rows as u64], move |_| Ok(rows.clone()));
    pieces.into_node(stage.relation, (0..stage.width()).collect(), 0)
}
