//! What the order of a step's input does to a view's result.
//!
//! The rows of a Delta table have no order, and `OPTIMIZE` moves them without changing one. So a
//! step that has only their arrival to go by is refused. Where a step has an order, the table's rows
//! are sorted by all their values first, so that ties end the same way in every run.

use rulefold_rules::view::{Fold, Measure, Operation, Positional, Step, Window};

use crate::error::Error;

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
