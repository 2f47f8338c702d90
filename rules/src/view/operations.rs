//! The settings of the operations `window`, `fill`, `rollup` and `pivot`, and the order of rows.

use super::{Fold, Id, Measure, Other, Relation};
use crate::value::Value;

/// A column that orders rows. NULL is less than every value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OrderKey {
    pub id: Id,
    pub is_descending: bool,
}

impl OrderKey {
    pub fn ascending(id: Id) -> OrderKey {
        OrderKey {
            id,
            is_descending: false,
        }
    }
}

/// Adds columns whose values depend on the other rows of a group. The rows keep their order.
#[derive(Clone)]
pub struct Window {
    pub by: Vec<Id>,
    /// The order within a group. Rows that tie are in the order of their arrival.
    pub order: Vec<OrderKey>,
    /// How many rows the `running` measures cover, if not all up to the current one.
    pub rows: Option<usize>,
    /// The measures over the whole group.
    pub totals: Vec<Measure>,
    /// The measures over the group's rows up to the current one.
    pub running: Vec<Measure>,
    pub positional: Vec<PositionalColumn>,
    /// Once planned, whether it can take its rows as they come. They then arrive in order, in
    /// pieces of whole groups, and no function needs a later row; or it has no function left.
    pub streams: bool,
}

/// A function of a row's place in its group, and the new column for its result.
#[derive(Clone, Copy)]
pub struct PositionalColumn {
    pub function: Positional,
    pub output: Id,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Positional {
    RowNumber,
    /// The number of the first row that ties with this one.
    Rank,
    /// The value so many rows before.
    Lag {
        input: Id,
        offset: usize,
    },
    /// The value so many rows later.
    Lead {
        input: Id,
        offset: usize,
    },
    /// The row's share of `total`, in the places of the output. It is NULL if `total` is, or if
    /// `weights` is NULL or 0. Those two are among the window's totals.
    Share {
        total: Id,
        weight: Id,
        weights: Id,
    },
}

impl Positional {
    /// The columns that it reads, apart from those that order the rows.
    pub fn inputs(self) -> Vec<Id> {
        match self {
            Positional::RowNumber | Positional::Rank => Vec::new(),
            Positional::Lag { input, .. } | Positional::Lead { input, .. } => vec![input],
            Positional::Share {
                total,
                weight,
                weights,
            } => vec![total, weight, weights],
        }
    }
}

impl Window {
    pub fn measures(&self) -> impl Iterator<Item = &Measure> {
        self.totals.iter().chain(&self.running)
    }

    /// The columns that it adds.
    pub fn outputs(&self) -> Vec<Id> {
        let measured = self.measures().map(|measure| measure.output);
        let placed = self.positional.iter().map(|column| column.output);
        measured.chain(placed).collect()
    }

    /// The columns that it reads from its input. One may be listed more than once.
    pub fn inputs(&self) -> Vec<Id> {
        let mut inputs = self.by.clone();
        inputs.extend(self.order.iter().map(|key| key.id));
        inputs.extend(self.measures().flat_map(Measure::inputs));
        for column in &self.positional {
            inputs.extend(column.function.inputs());
        }
        let outputs = self.outputs();
        inputs.retain(|id| !outputs.contains(id));
        inputs
    }

    /// How many rows after the current one `LEAD` reaches.
    pub fn rows_ahead(&self) -> usize {
        let reach = |column: &PositionalColumn| match column.function {
            Positional::Lead { offset, .. } => offset,
            _ => 0,
        };
        self.positional.iter().map(reach).fold(0, usize::max)
    }

    /// Whether it has a `STRING_AGG`, whose result may be far larger than the rows that it is for.
    pub fn joins_texts(&self) -> bool {
        self.measures()
            .any(|measure| matches!(measure.fold, Fold::StringAgg { .. }))
    }
}

/// Sorts the rows by `by` and `column`, and adds one for each value of `column` that a group lacks.
#[derive(Clone)]
pub struct Fill {
    pub column: Id,
    pub by: Vec<Id>,
    /// The column with the last value to add, which is the same throughout a group and never NULL.
    /// Without one, that is the greatest value in the input.
    pub until: Option<Id>,
    /// A relation whose one output has the values of the sequence, in the type of `column`. Without
    /// one, the sequence is all values of that type.
    pub values: Option<Relation>,
}

/// Finds each record's node in a hierarchy, and repeats the record for each node from the root
/// down to that one.
#[derive(Clone)]
pub struct Rollup {
    pub nodes: Other,
    /// The records' column that must lie between `low` and `high`. All three have cells of one type.
    pub on: Id,
    /// This and the next three are among the columns of `nodes`.
    pub low: Id,
    pub high: Id,
    pub node: Id,
    /// It has cells of the same type as `node`.
    pub parent: Id,
    /// A new column for the number of a record's row among the nodes. No step can name it.
    pub found: Id,
    /// The new column for the number of nodes above a node.
    pub depth: Id,
    /// Whether a record without a node is kept once, and is no error.
    pub keeps_missing: bool,
    /// Once planned, an aggregation of the records before they are repeated.
    pub leaf_totals: Option<LeafTotals>,
}

/// An aggregation whose `by` includes the column `found` of its [`Rollup`].
#[derive(Clone)]
pub struct LeafTotals {
    pub by: Vec<Id>,
    pub measures: Vec<Measure>,
}

/// An aggregation in which each sum takes only the rows that have one value in `column`. A row that
/// has none of the `values` is an error.
#[derive(Clone)]
pub struct Pivot {
    pub by: Vec<Id>,
    pub column: Id,
    /// They differ from each other, and are spelled as `column` stores them.
    pub values: Vec<Value>,
    /// A new column for the place of a row's value among `values`. No step can name it.
    pub found: Id,
    pub sums: Vec<PivotSum>,
}

#[derive(Clone, Copy)]
pub struct PivotSum {
    /// The place of its value among those of the [`Pivot`].
    pub value: usize,
    pub measure: Measure,
}
