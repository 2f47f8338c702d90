//! Runs planned views.
//!
//! A view is first built, as a tree of [`Node`]s, and then read as a [`RowStream`]. Rows flow
//! through the tree in [chunks](chunk::Chunk), on the thread that read them and in their order.
//! There are two kinds of step:
//!
//! - An [`Operator`] takes rows as they come. These are in `formula`, `join`, `unpivot` and
//!   `rollup`. To add one, implement that trait, and make it in [`Reader::operator`].
//! - A step that needs all its rows runs while the tree is being built. It consumes the tree below
//!   it with [`Reader::drain`], which frees that, and leaves [`Finished`](finished::Finished) rows
//!   in its place. `aggregate`, `pivot` and `deduplicate` share `groups`, and `window` and `fill`
//!   share `sort`. To add one, write a function from node to node, and call it in
//!   [`Reader::build_steps`].
//!
//! `node` has the tree and its stream, and `scan` and `finished` its leaves. `operator` has the
//! trait, and `median` and `distinct` serve `aggregate`. `enrich` applies operators to a store's rows while they
//! are posted, `control` runs the view of a control, and `cross_table` is the pivot of `show` and
//! `export`. `changes` finds how a view's rows change when its stores do. `arrival` tells which
//! steps need the rows of a Delta table in an order.

mod aggregate;
mod arrival;
mod changes;
mod chunk;
mod control;
mod cross_table;
mod deduplicate;
mod distinct;
mod enrich;
mod fill;
mod finished;
mod formula;
mod groups;
mod join;
mod median;
mod node;
mod operator;
mod pivot;
mod rollup;
mod scan;
mod sort;
mod unpivot;
mod window;

use rulefold_rules::definition::{Definition, Summer};
use rulefold_rules::model::Dataset;
use rulefold_rules::view::{Id, Operation, Planning, Relation, Step};

use self::aggregate::Aggregation;
pub(crate) use self::arrival::{Arrival, goes_by_arrival};
pub(crate) use self::changes::{
    Difference, FedChanges, FeedIsShort, Follower, LoggedChanges, NeedsState, Stage, TooMany,
    append_keys,
};
pub(crate) use self::control::{Breaches, ControlView};
pub(crate) use self::cross_table::{CrossLayout, CrossTable, CrossTableBuilder};
use self::deduplicate::Deduplication;
pub(crate) use self::enrich::Enricher;
use self::formula::{Calculate, Filter};
use self::node::Node;
use self::operator::{Operator, Renumber};
use self::sort::SortColumns;
use self::unpivot::Unpivot;
use crate::dataset::{Catalog, MissingFiles, OpenDataset, StoreFiles};
use crate::error::{Error, Result};
use crate::rows::RowStream;
use crate::runtime::{Event, Runtime};

/// Reads any dataset: a source, a store or a view.
pub(crate) struct Reader<'a> {
    catalog: &'a Catalog<'a>,
    /// The number that `REQUEST()` gives.
    request: Option<u64>,
    missing_files: MissingFiles,
    summed_fields: &'a [usize],
    /// What the order of the rows that it builds does to the result.
    arrival: Arrival,
    /// Whether a source's records come as a load's rules take them, which apply the exits themselves.
    skips_exits: bool,
}

impl<'a> Reader<'a> {
    pub fn new(catalog: &'a Catalog<'a>, request: Option<u64>) -> Reader<'a> {
        Reader {
            catalog,
            request,
            missing_files: MissingFiles::default(),
            summed_fields: &[],
            arrival: Arrival::Free,
            skips_exits: false,
        }
    }

    pub fn on_missing_files(self, missing_files: MissingFiles) -> Reader<'a> {
        Reader {
            missing_files,
            ..self
        }
    }

    /// Says which fields of the dataset go into a sum, so that a view's formulas lose no number.
    pub fn summing(self, summed_fields: &'a [usize]) -> Reader<'a> {
        Reader {
            summed_fields,
            ..self
        }
    }

    /// Gives `body` all rows of a dataset, of which it may read only these fields.
    pub fn read<T>(
        &self,
        dataset: Dataset,
        fields: &[usize],
        body: impl FnOnce(&dyn RowStream) -> Result<T>,
    ) -> Result<T> {
        if let Dataset::View(view) = dataset {
            let mut relation = self.definition().view(view).relation.clone();
            // A request has been checked when it was planned.
            if self.request.is_none() {
                let summed = self.definition().summed_through(Summer::View(view));
                self.catalog.check_nothing_is_lost(&relation.name, summed)?;
            }
            relation.summed_outputs = self.summed_fields.to_vec();
            let plan = self.plan(&relation, &|field| fields.contains(&field));
            let result = self
                .build(&plan)
                .and_then(|tree| tree.read(|stream| body(stream)));
            return result.map_err(|error| self.explain(error));
        }
        let open = self.open(dataset, fields)?;
        let result = body(&*open.stream())?;
        open.check_unchanged()?;
        Ok(result)
    }

    fn definition(&self) -> &'a Definition {
        &self.catalog.workspace.definition
    }

    fn runtime(&self) -> &'a Runtime {
        self.catalog.runtime()
    }

    /// Opens a source or a store.
    fn open(&self, dataset: Dataset, fields: &[usize]) -> Result<OpenDataset<'a>> {
        match dataset {
            Dataset::Source(source) => {
                OpenDataset::source(self.catalog, source, fields, self.missing_files)
            }
            Dataset::Store(store) => {
                OpenDataset::store(self.catalog, store, fields, StoreFiles::All)
            }
            Dataset::View(_) => Err(Error::internal("a view is read without its plan")),
        }
    }

    /// `wanted` tells for each field of the result whether it will be read.
    fn plan(&self, relation: &Relation, wanted: &dyn Fn(usize) -> bool) -> Relation {
        let planning = if self.runtime().tuning.runs_views_as_written {
            Planning::AsWritten
        } else {
            Planning::Optimised
        };
        self.definition().plan(relation, wanted, planning)
    }

    /// The tree for a planned relation, whose columns are the fields of its result.
    fn build(&self, relation: &Relation) -> Result<Node<'a>> {
        let width = relation.outputs.len();
        self.build_as(relation, 0..width, width)
    }

    /// The tree for a relation that is part of another, in which the fields of its result are these
    /// of `width` columns.
    fn build_as(
        &self,
        relation: &Relation,
        ids: impl IntoIterator<Item = Id>,
        width: usize,
    ) -> Result<Node<'a>> {
        let renumber = Renumber::new(&relation.outputs, ids, width);
        let input = self.build_steps(relation, &relation.steps)?;
        Ok(input.through(Box::new(renumber)))
    }

    /// The tree for these first steps of a relation.
    fn build_steps(&self, relation: &Relation, steps: &[Step]) -> Result<Node<'a>> {
        let width = relation.columns.len();
        let Some((step, earlier_steps)) = steps.split_last() else {
            return match &relation.inner {
                Some(view) => self.build_as(view, 0..view.outputs.len(), width),
                None => self.scan(relation),
            };
        };
        let of_input = Reader {
            arrival: self.arrival.before(step),
            ..*self
        };
        self.build_step(relation, step, || {
            let input = of_input.build_steps(relation, earlier_steps);
            input.map_err(|error| arrival::blame(step, error))
        })
    }

    /// The tree for one step, over the tree of the rows that it takes.
    fn build_step(
        &self,
        relation: &Relation,
        step: &Step,
        build_input: impl FnOnce() -> Result<Node<'a>>,
    ) -> Result<Node<'a>> {
        let width = relation.columns.len();
        match &step.operation {
            Operation::Aggregate { by, measures } => {
                let aggregation = Aggregation {
                    relation,
                    label: &step.label,
                    by,
                    measures,
                    division: None,
                };
                self.aggregate(build_input()?, aggregation)
            }
            Operation::Pivot(pivot) => self.pivot(build_input()?, relation, pivot, &step.label),
            Operation::Window(window) => self.window(build_input()?, relation, window, step),
            Operation::Fill(fill) => self.fill(build_input()?, relation, fill, step),
            Operation::Rollup(rollup) => self.rollup(build_input, relation, rollup, step),
            Operation::Sort { order, wanted_rows } => {
                let columns = SortColumns::new(relation, order, &step.keeps);
                self.sort(build_input()?, relation, columns, *wanted_rows)
            }
            Operation::Limit(count) => self.limit(build_input()?, relation, *count, &step.keeps),
            Operation::Deduplicate {
                key,
                order,
                keeps_last,
            } => {
                let deduplication = Deduplication {
                    key,
                    order,
                    keeps_last: *keeps_last,
                    keeps: &step.keeps,
                };
                self.deduplicate(build_input()?, relation, &deduplication)
            }
            Operation::Union(other) => {
                let first = build_input()?;
                let second = self.build_as(&other.relation, other.ids.iter().copied(), width)?;
                Ok(first.followed_by(second))
            }
            Operation::Filter(_)
            | Operation::Calculate(..)
            | Operation::Join(_)
            | Operation::Unpivot { .. } => {
                // The operator is made before its input, which decides whose error comes first.
                let operator = self.operator(relation, step)?;
                if let Some(why) = operator.skipped() {
                    let warning = format!("{} is skipped, because {why}", step.label);
                    self.runtime().tell(Event::Warning(&warning));
                }
                Ok(build_input()?.through(operator))
            }
        }
    }

    /// Makes a step that takes its rows as they come. For a join, this reads the other side.
    fn operator(&self, relation: &Relation, step: &Step) -> Result<Box<dyn Operator>> {
        Ok(match &step.operation {
            Operation::Filter(term) => Box::new(Filter {
                condition: self.formula(term)?,
                keeps: step.keeps.clone(),
            }),
            Operation::Calculate(id, term) => Box::new(Calculate {
                formula: self.formula(term)?,
                id: *id,
            }),
            Operation::Join(join) => {
                let reader = Reader {
                    missing_files: self.missing_files.in_join(),
                    ..*self
                };
                Box::new(reader.hash_join(relation, join, step)?)
            }
            Operation::Unpivot {
                columns,
                name,
                value,
            } => Box::new(Unpivot {
                columns: columns.clone(),
                name: *name,
                value: *value,
                keeps: step.keeps.clone(),
            }),
            _ => {
                let label = &step.label;
                return Err(Error::internal(format!("{label} is not a single operator")));
            }
        })
    }
}
