//! What the order of a step's input does to a view's result.
//!
//! The rows of a Delta table have no order, and `OPTIMIZE` moves them without changing one. So a
//! step that has only their arrival to go by is refused. Where a step has an order, the table's rows
//! are sorted by all their values first, so that ties end the same way in every run.
//!
//! Files have an order, but their names may not tell it. A request then compares the results of several.

use std::sync::Mutex;

use rulefold_rules::model::{EnrichmentId, ViewId};
use rulefold_rules::view::{Fold, Measure, Operation, Positional, Relation, Step, Window};

use super::Reader;
use crate::error::{Error, Result};
use crate::rows::{Digest, DigestColumn};
use crate::runtime::locked;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arrival {
    /// No value depends on it.
    #[default]
    Free,
    BreaksTies,
    Decides,
}

/// The detail of the error of a Delta table of this name, whose order would decide.
pub(super) struct HasNoOrder(pub String);

impl Arrival {
    /// What the order of the step's input does, if that of its output does this.
    pub fn before(self, step: &Step) -> Arrival {
        match &step.operation {
            Operation::Sort {
                wanted_rows: None, ..
            }
            | Operation::Fill(_) => self.min(Arrival::BreaksTies),
            Operation::Sort { .. } => Arrival::BreaksTies,
            Operation::Limit(_) => Arrival::Decides,
            Operation::Aggregate { measures, .. } if measures.iter().any(is_ordered) => {
                Arrival::Decides
            }
            Operation::Deduplicate { key, order, .. } => {
                if step.keeps.iter().all(|column| key.contains(column)) {
                    self
                } else if order.is_empty() {
                    Arrival::Decides
                } else {
                    self.max(Arrival::BreaksTies)
                }
            }
            Operation::Window(window) => self.max(of_window(window)),
            _ => self,
        }
    }
}

impl Reader<'_> {
    /// Whether the order of its inputs may change these fields of a view, and not just the order of its rows.
    pub fn goes_by_arrival(&self, view: ViewId, is_read: &dyn Fn(usize) -> bool) -> bool {
        goes_by_arrival(&self.plan(&self.definition().view(view).relation, is_read))
    }

    /// The plan of the rows that an enrichment matches, if the order of their inputs may change them.
    pub fn source_that_goes_by_arrival(&self, enrichment: EnrichmentId) -> Option<Relation> {
        let checked = &self.definition().enrichments[enrichment];
        let plan = self.plan(&checked.relation, &|_| true);
        let mut steps = plan.steps.iter();
        let source = steps.find_map(|step| step.operation.other_relation())?;
        goes_by_arrival(source).then(|| source.clone())
    }

    /// Reads all rows of a planned relation.
    pub fn digest(&self, plan: &Relation) -> Result<Digest> {
        let mut columns = Vec::new();
        for (place, output) in plan.outputs.iter().enumerate() {
            if let Some(id) = *output {
                let is_text = plan.columns[id].ty.is_text();
                columns.push(DigestColumn { place, is_text });
            }
        }
        let whole = Mutex::new(Digest::default());
        self.drain(self.build(plan)?, &|_| {}, &|_, chunk| {
            let digest = Digest::of(&chunk.rows, &columns, |_| 0);
            locked(&whole).add(digest);
            Ok(())
        })?;
        Ok(*locked(&whole))
    }
}

/// Whether a step of a planned relation, or of one that it reads, takes rows as they arrive.
pub(crate) fn goes_by_arrival(plan: &Relation) -> bool {
    let parts = plan.with_parts();
    let mut steps = parts.iter().flat_map(|part| &part.steps);
    steps.any(|step| Arrival::Free.before(step) != Arrival::Free)
}

fn is_ordered(measure: &Measure) -> bool {
    matches!(
        measure.fold,
        Fold::First | Fold::Last | Fold::StringAgg { .. }
    )
}

fn of_window(window: &Window) -> Arrival {
    let mut functions = window.positional.iter().map(|column| column.function);
    // The order only says which of several equal shares gets a remainder.
    let is_share = |function| matches!(function, Positional::Share { .. });
    let needs_order = !window.running.is_empty()
        || window.totals.iter().any(is_ordered)
        || !functions.all(is_share);
    if needs_order && window.order.is_empty() {
        Arrival::Decides
    } else if needs_order || !window.positional.is_empty() {
        Arrival::BreaksTies
    } else {
        Arrival::Free
    }
}

/// Names this step in the error of a table without an order, if it is the one that needs it.
pub(super) fn blame(step: &Step, error: Error) -> Error {
    match error.detail::<HasNoOrder>() {
        Some(HasNoOrder(table)) if Arrival::Free.before(step) == Arrival::Decides => {
            Error::failed(format!(
                "{} takes rows in the order in which they arrive, and the Delta table {table} has \
                 none; give the step an `order` if it takes one, or put a `sort` before it",
                step.label
            ))
        }
        _ => error,
    }
}
