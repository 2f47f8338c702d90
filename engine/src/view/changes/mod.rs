//! Finds how the rows of a relation change when its stores do, without keeping anything between runs.
//!
//! # The idea
//!
//! Stores are versioned, so both the old and the new rows of any step can be computed. A
//! [`Difference`] lists the rows that have gone and those that have come. It starts as a store's
//! changes, and each step makes its own of its input's: it runs on the gone rows with the old stores,
//! and on the come rows with the new.
//!
//! Before that, the step *widens* its input's difference by the unchanged rows whose results may
//! change too. Those are then both gone and come.
//!
//! | Step | Widens by the rows that |
//! |---|---|
//! | A formula | Look up something that has changed |
//! | A join | Have the key of a changed row on the other side |
//! | One that needs a whole group | Are in the group of a changed row |
//!
//! # Why it is right
//!
//! After every step, the rows that a difference leaves out are the same in both versions, and in the
//! same order. Equal rows are never cancelled between two steps, since a row may have moved.
//!
//! # The files
//!
//! `stage` names a place among the steps, and says what each step needs. `choose` computes only the
//! rows that have certain values, and reads little else. `probes` finds the rows that changed lookups
//! affect. All rows are held in memory, by `rows`, and [`TooMany`] gives up where that would cost more
//! than computing everything. `tables` gives the changes of a Delta table, which is versioned too.

mod choose;
mod probes;
mod rows;
mod stage;
mod tables;

use std::collections::BTreeMap;

use rulefold_rules::data::Batch;
use rulefold_rules::model::{Dataset, Kind, SourceId, StoreId};
use rulefold_rules::value::Cell;
use rulefold_rules::view::{Join, Operation, Other, Step};

use self::choose::Version;
pub(crate) use self::probes::{NeedsState, append_keys};
pub(crate) use self::rows::TooMany;
use self::rows::{Limit, moved_out_of, without};
use self::stage::Reach;
pub(crate) use self::stage::Stage;
pub(crate) use self::tables::{FedChanges, FeedIsShort};
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::rows::{KeySet, append_rows};
use crate::table::{Change, net};

/// What has become of the rows at some [`Stage`]. Both batches have the columns of that stage.
pub(crate) struct Difference {
    pub gone: Batch,
    pub came: Batch,
    /// How many rows are affected. One that has changed counts once.
    pub count: usize,
    /// Whether the rows of `came` stand as they do among all rows.
    pub is_in_order: bool,
}

/// All that some requests have changed in a store.
pub(crate) struct LoggedChanges {
    /// As the change log has them.
    pub changes: Batch,
    /// Whether they have only appended rows to a staging store.
    pub are_appended: bool,
}

/// Follows changes from one version of the stores to another.
pub(crate) struct Follower<'a> {
    old: Version<'a>,
    new: Version<'a>,
    changes: &'a BTreeMap<StoreId, LoggedChanges>,
    tables: &'a BTreeMap<SourceId, FedChanges>,
}

impl Difference {
    fn new(gone: Batch, came: Batch) -> Difference {
        Difference {
            count: gone.rows.max(came.rows),
            gone,
            came,
            is_in_order: false,
        }
    }

    fn none(width: usize) -> Difference {
        Difference::new(Batch::new(width), Batch::new(width))
    }

    pub fn is_empty(&self) -> bool {
        self.gone.rows + self.came.rows == 0
    }

    /// The values that its rows have in these columns.
    pub fn values_in(&self, columns: &[usize]) -> KeySet {
        KeySet::of(columns, [&self.gone, &self.came])
    }
}

impl<'a> Follower<'a> {
    /// It gives up where a step has more than `most_rows` gone or come rows.
    pub fn new(
        [old, new]: [&'a Catalog<'a>; 2],
        changes: &'a BTreeMap<StoreId, LoggedChanges>,
        tables: &'a BTreeMap<SourceId, FedChanges>,
        most_rows: usize,
    ) -> Follower<'a> {
        let limit = Limit::new(most_rows, &new.runtime().budget);
        Follower {
            old: Version::new(old, limit),
            new: Version::new(new, limit),
            changes,
            tables,
        }
    }

    /// For a load that reads a Delta table itself. Its rules apply the exits, which must not run twice.
    pub fn skipping_exits(mut self) -> Follower<'a> {
        self.old.skips_exits = true;
        self.new.skips_exits = true;
        self
    }

    pub fn difference(&self, stage: Stage) -> Result<Difference> {
        let relation = stage.relation;
        let Some((step, before)) = stage.split_last() else {
            return match (&relation.inner, relation.from) {
                (Some(view), _) => {
                    let inner = self.difference(Stage::at_end_of(view))?;
                    let moved = |rows| moved_out_of(view, rows, 0.., stage);
                    Ok(Difference::new(moved(inner.gone), moved(inner.came)))
                }
                (None, Dataset::Store(store)) => {
                    let mut difference = self.of_store(store, &relation.reads);
                    for rows in [&mut difference.gone, &mut difference.came] {
                        rows.columns.resize(relation.columns.len(), Vec::new());
                    }
                    Ok(difference)
                }
                (None, Dataset::Source(source)) => self.of_table(stage, source),
                (None, Dataset::View(_)) => {
                    Err(Error::internal("a view is followed without its plan"))
                }
            };
        };
        let mut input = self.difference(before)?;
        match &step.operation {
            Operation::Join(join) => return self.of_join(stage, step, join, input),
            Operation::Union(other) => return self.of_union(stage, other, input),
            Operation::Filter(term) | Operation::Calculate(_, term) => {
                let column_of = |input: usize| term.inputs[input];
                self.widen_by_lookups(before, &mut input, &term.program, &column_of)?;
            }
            operation if self.has_other_changed(operation)? => {
                input = self.regroup(before, &KeySet::of_all_rows())?;
            }
            _ if input.is_empty() => return Ok(input),
            operation => match Reach::of(operation) {
                Reach::Row => {}
                Reach::Group(by) => {
                    let groups = input.values_in(by);
                    self.widen(before, &mut input, &groups)?;
                }
                Reach::OrderedGroup(by) => input = self.regroup(before, &input.values_in(by))?,
            },
        }
        Ok(Difference::new(
            self.old.apply(stage, input.gone)?,
            self.new.apply(stage, input.came)?,
        ))
    }

    /// Adds the unchanged rows that the set chooses to both sides of a difference.
    pub fn widen(&self, stage: Stage, difference: &mut Difference, keys: &KeySet) -> Result<()> {
        let columns = stage.columns();
        let chosen = self.old.choose(stage, keys)?;
        let unchanged = without(&chosen, &difference.gone, &columns);
        if unchanged.is_empty() {
            return Ok(());
        }
        for rows in [&mut difference.gone, &mut difference.came] {
            append_rows(rows, &chosen, &unchanged, &columns);
            self.new.limit.check(rows)?;
        }
        difference.count += unchanged.len();
        difference.is_in_order = false;
        Ok(())
    }

    /// The difference of all rows that the set chooses, each version in its order. The set must
    /// choose every row that has changed.
    pub fn regroup(&self, stage: Stage, keys: &KeySet) -> Result<Difference> {
        let gone = self.old.choose(stage, keys)?;
        let came = self.new.choose(stage, keys)?;
        Ok(Difference {
            is_in_order: true,
            ..Difference::new(gone, came)
        })
    }

    /// The changes of these fields. The key counts too, since a row under another key has moved.
    fn of_store(&self, store: StoreId, fields: &[usize]) -> Difference {
        let schema = self.new.catalog.schema(store);
        let width = schema.fields.len();
        let Some(change) = self.changes.get(&store) else {
            return Difference::none(width);
        };
        let key = schema.order();
        let mut changes = change.changes.clone();
        for field in (0..width).filter(|field| !fields.contains(field) && !key.contains(field)) {
            changes.columns[field].fill(Cell::NULL);
        }
        if !change.are_appended {
            changes = net(changes, &schema);
        }
        let kinds = &changes.columns[width];
        let (came, gone): (Vec<u32>, Vec<u32>) =
            (0..changes.rows as u32).partition(|&row| Change::adds(kinds[row as usize]));
        let mut difference = Difference::none(width);
        append_rows(&mut difference.gone, &changes, &gone, fields);
        append_rows(&mut difference.came, &changes, &came, fields);
        let befores = kinds.iter().filter(|&&kind| kind == Change::Before.cell());
        difference.count = changes.rows - befores.count();
        difference.is_in_order = change.are_appended || schema.kind != Kind::Staging;
        difference
    }

    /// Whether a rollup's hierarchy or a fill's values have changed, which may affect any row.
    fn has_other_changed(&self, operation: &Operation) -> Result<bool> {
        let Some(other) = operation.other_relation() else {
            return Ok(false);
        };
        Ok(!self.difference(Stage::at_end_of(other))?.is_empty())
    }

    /// The difference of the other side of the step that ends at `stage`, in that stage's numbers.
    fn of_other(&self, stage: Stage, other: &Other) -> Result<Difference> {
        let own = self.difference(Stage::at_end_of(&other.relation))?;
        let moved = |rows| moved_out_of(&other.relation, rows, other.ids.iter().copied(), stage);
        Ok(Difference::new(moved(own.gone), moved(own.came)))
    }

    fn of_union(&self, stage: Stage, other: &Other, first: Difference) -> Result<Difference> {
        let second = self.of_other(stage, other)?;
        Ok(Difference::new(
            self.old.united(stage, [first.gone, second.gone])?,
            self.new.united(stage, [first.came, second.came])?,
        ))
    }

    fn of_join(
        &self,
        stage: Stage,
        step: &Step,
        join: &Join,
        mut left: Difference,
    ) -> Result<Difference> {
        let before = stage.before_last();
        let right = self.of_other(stage, &join.other)?;
        let (left_key, right_key): (Vec<usize>, Vec<usize>) = join.on.iter().copied().unzip();
        let mut conditions = join.conditions.iter();
        if conditions.any(|condition| self.has_changed_lookups(&condition.program)) {
            return self.regroup(stage, &KeySet::of_all_rows());
        }
        let keys_in = |columns: &[usize], left: Option<&Difference>| {
            let mut keys = KeySet::new(columns.to_vec());
            for rows in [&right.gone, &right.came] {
                keys.insert(rows, right_key.iter().copied());
            }
            for rows in left.iter().flat_map(|left| [&left.gone, &left.came]) {
                keys.insert(rows, left_key.iter().copied());
            }
            keys
        };
        if !join.kind.keeps_unmatched_right() {
            self.widen(before, &mut left, &keys_in(&left_key, None))?;
            return Ok(Difference::new(
                self.old.apply(stage, left.gone)?,
                self.new.apply(stage, left.came)?,
            ));
        }
        // Whether a right row has a match depends on all left rows of its key.
        let on_left = keys_in(&left_key, Some(&left));
        let on_right = keys_in(&right_key, Some(&left));
        let joined_in = |version: &Version| {
            let left = version.choose(before, &on_left)?;
            let right = version.choose_other(stage, &join.other, &on_right)?;
            version.join(stage, step, join, left, right)
        };
        Ok(Difference::new(
            joined_in(&self.old)?,
            joined_in(&self.new)?,
        ))
    }
}
