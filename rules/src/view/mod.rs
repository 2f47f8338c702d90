//! Views and enrichments once they are checked: operations on numbered columns, in which each
//! formula is a program of its own.
//!
//! A column keeps its number through every step, a calculation always makes a new column, and
//! `select` and `rename` leave no operation behind. So a formula means the same wherever its
//! columns exist, and the planner can move a filter without rewriting it.
//!
//! This file and `operations` have the types, which `check` builds and the engine runs. `plan`
//! optimises a relation with the help of `shortcuts`, and `risk` tells it which formulas may be
//! moved. `needs` lists what a relation reads, `roles` tells its figures from its labels, and
//! `explain` puts a plan into words. `sums` finds the formulas whose NULL would go into a sum, and
//! `range` the comparisons by which a join can search.

mod control;
mod explain;
mod needs;
mod operations;
mod plan;
mod range;
mod risk;
mod roles;
mod shortcuts;
mod sums;

use std::sync::Arc;

pub use control::{CheckedControl, Scope};
pub use explain::Line;
pub use needs::Needs;
pub use operations::{
    Fill, LeafTotals, OrderKey, Pivot, PivotSum, Positional, PositionalColumn, Rollup, Window,
};
pub use plan::Planning;
pub(crate) use plan::plan;
pub use range::{Bound, BoundValue, JoinRange};
pub use risk::NEVER_FAILING;
pub(crate) use risk::Risk;
pub use roles::Role;
pub(crate) use roles::roles;
pub use sums::Loss;
pub(crate) use sums::{possible_loss, summed_fields, views_read_by};

use crate::model::{ById, Dataset, Field, JoinKind, ViewId};
use crate::program::Program;

/// The number of a column: its position in the `columns` of one [`Relation`].
pub type Id = usize;

/// A compiled formula over the columns of a relation.
#[derive(Clone)]
pub struct Term {
    /// A program that has one group with one output.
    pub program: Arc<Program>,
    /// The column behind each of the program's inputs.
    pub inputs: Vec<Id>,
    /// Whether its value is that of its only input, so that the program need not run.
    pub is_copy: bool,
    pub(crate) risk: Risk,
    /// The formula as `explain` shows it.
    pub(crate) text: String,
    /// The step in which it was written, as messages name it.
    pub label: String,
    /// Whether the planner has moved it away from that step.
    pub(crate) has_moved: bool,
    /// Whether it is a condition that, of the numbers from 1 on, only a 1 in its only input meets.
    pub(crate) asks_for_first: bool,
}

/// The rows of a dataset, and the steps that they pass through. The checker makes a relation as it
/// is written, and the planner makes from that a copy that is ready to run.
#[derive(Clone)]
pub struct Relation {
    /// The view or enrichment that it belongs to.
    pub name: String,
    pub from: Dataset,
    /// The step that reads `from`, as messages name it.
    pub reader: String,
    /// Once planned, the fields of `from` that must be read.
    pub reads: Vec<Id>,
    /// Once planned, the plan of `from`, if that is a view.
    pub inner: Option<Box<Relation>>,
    pub steps: Vec<Step>,
    /// Every column that exists at any step. The fields of `from` come first, so their places are
    /// also their numbers.
    pub columns: Arc<Vec<Field>>,
    /// The column behind each field of the result. Only the planner sets one to `None`, for a field
    /// that is not wanted.
    pub outputs: Vec<Option<Id>>,
    /// The places of the outputs that the relation's reader sums.
    pub summed_outputs: Vec<usize>,
}

impl Relation {
    /// It, and all planned relations that it reads, at any depth.
    pub fn with_parts(&self) -> Vec<&Relation> {
        let mut all = vec![self];
        let mut next = 0;
        while let Some(&relation) = all.get(next) {
            let steps = relation.steps.iter();
            all.extend(relation.inner.as_deref());
            all.extend(steps.filter_map(|step| step.operation.other_relation()));
            next += 1;
        }
        all
    }
}

#[derive(Clone)]
pub struct Step {
    pub operation: Operation,
    /// The step as messages name it.
    pub label: String,
    /// Once planned, the columns that are needed after the step. It stays empty for a calculation,
    /// which keeps all columns.
    pub keeps: Vec<Id>,
}

#[derive(Clone)]
pub enum Operation {
    Filter(Term),
    /// Fills a new column.
    Calculate(Id, Term),
    Join(Box<Join>),
    Aggregate {
        by: Vec<Id>,
        measures: Vec<Measure>,
    },
    /// Keeps the first or last row of each key, by `order` and then by arrival.
    Deduplicate {
        key: Vec<Id>,
        order: Vec<OrderKey>,
        keeps_last: bool,
    },
    Union(Other),
    /// Makes one row for each of `columns`, which puts that column's name in the new column `name`
    /// and its value in the new column `value`.
    Unpivot {
        columns: Vec<(String, Id)>,
        name: Id,
        value: Id,
    },
    Window(Box<Window>),
    Fill(Box<Fill>),
    Rollup(Box<Rollup>),
    Pivot(Box<Pivot>),
    /// Orders the rows. Those that tie keep their order.
    Sort {
        order: Vec<OrderKey>,
        /// Once planned, how many of the first rows are wanted, if a limit follows.
        wanted_rows: Option<u64>,
    },
    /// Keeps the first so many rows.
    Limit(u64),
}

impl Operation {
    pub(crate) fn measures(&self) -> Vec<&Measure> {
        match self {
            Operation::Aggregate { measures, .. } => measures.iter().collect(),
            Operation::Window(window) => window.measures().collect(),
            Operation::Rollup(rollup) => {
                let totals = rollup.leaf_totals.iter();
                totals.flat_map(|totals| &totals.measures).collect()
            }
            Operation::Pivot(pivot) => pivot.sums.iter().map(|sum| &sum.measure).collect(),
            _ => Vec::new(),
        }
    }

    /// The input columns whose values it adds up, which an average does too.
    pub fn summed_columns(&self) -> Vec<Id> {
        let measures = self.measures();
        let sums = measures.iter().filter(|measure| measure.fold == Fold::Sum);
        let mut columns: Vec<Id> = sums.filter_map(|measure| measure.input).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Its formulas.
    pub fn terms(&self) -> Vec<&Term> {
        match self {
            Operation::Filter(term) | Operation::Calculate(_, term) => vec![term],
            Operation::Join(join) => {
                let slice = join.slice.iter().flatten();
                join.conditions.iter().chain(slice).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The relation that it reads beside its own rows.
    pub fn other_relation(&self) -> Option<&Relation> {
        match self {
            Operation::Join(join) => Some(&join.other.relation),
            Operation::Union(other) => Some(&other.relation),
            Operation::Fill(fill) => fill.values.as_ref(),
            Operation::Rollup(rollup) => Some(&rollup.nodes.relation),
            _ => None,
        }
    }
}

/// The second relation of a join, union or rollup. It numbers its columns by itself.
#[derive(Clone)]
pub struct Other {
    pub relation: Relation,
    /// For each of its outputs, the column of the first relation that receives it.
    pub ids: Vec<Id>,
    /// Once planned for a join that expects one match, the same rows as an unplanned relation. If
    /// two rows match, the message shows them with all their columns, which the plan has dropped.
    pub whole: Option<Arc<Relation>>,
}

#[derive(Clone)]
pub struct Join {
    /// The right side.
    pub other: Other,
    pub kind: JoinKind,
    /// The pairs of a left and a right column that must be equal. Their types are such that equal
    /// values have equal cells.
    pub on: Vec<(Id, Id)>,
    /// Further conditions on each pair of rows.
    pub conditions: Vec<Term>,
    /// Once planned, the comparisons among those by which the right rows are searched.
    pub range: JoinRange,
    /// Whether it is an error for a row to have two matches.
    pub expects_one: bool,
    /// Whether it finds the rows of an enrichment, whose values lineage traces to `on` as well.
    pub(crate) is_enrichment: bool,
    /// For an enrichment that reads one slice, the terms that give its scenario and period as text.
    pub slice: Option<[Term; 2]>,
}

/// An aggregate function. `AVG` is compiled to a sum and a count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Min,
    Max,
    Count,
    CountDistinct,
    First,
    Last,
    Median,
    /// Joins texts. Each but the first comes after its row's value in the column `separator`.
    StringAgg {
        separator: Id,
    },
}

/// An aggregate function over one column, and the new column for its result.
#[derive(Clone, Copy)]
pub struct Measure {
    pub fold: Fold,
    /// `None` for a count of rows.
    pub input: Option<Id>,
    pub output: Id,
}

impl Measure {
    /// The columns that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = Id> + use<> {
        let separator = match self.fold {
            Fold::StringAgg { separator } => Some(separator),
            _ => None,
        };
        self.input.into_iter().chain(separator)
    }
}

pub struct CheckedView {
    pub relation: Relation,
    pub needs: Needs,
    /// The fields of the result, under the names that they print with.
    pub fields: Vec<Field>,
    /// For each field, whether it is several columns joined into one text. A join on such a field
    /// gets a warning.
    pub(crate) is_concatenated: Vec<bool>,
}

/// Each view, or `None` if it, or one that it reads, has a mistake that leaves its columns unknown.
pub(crate) type CheckedViews = ById<ViewId, Option<CheckedView>>;

/// A view of a definition that has no errors, in which all views are checked.
pub(crate) fn checked_view(views: &CheckedViews, view: ViewId) -> &CheckedView {
    views[view]
        .as_ref()
        .expect("a definition with errors is never run")
}

pub struct CheckedEnrichment {
    /// It reads the target, and gives one row for each of the target's. Its outputs are the new
    /// values of `fields`, and then a column that is NULL where no row matched.
    pub relation: Relation,
    pub needs: Needs,
    /// The places of the target's fields that the enrichment sets.
    pub fields: Vec<usize>,
}
