//! Finds the columns of a relation whose NULL goes into a sum.
//!
//! A sum passes over NULL, so `debit - credit` with a blank side would lose the other side. The
//! walk goes from the last step to the first, and carries the columns that a later step sums. The
//! formula that makes such a column rejects a row in which its NULL has swallowed a number.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fold, Id, Measure, Operation, Other, Positional, Relation, Term, Window};
use crate::model::{Dataset, ViewId};
use crate::program::flow::{self, Origin, Origins};

/// Guards the formulas of a planned relation, and of those that it reads. `summed_outputs` are the
/// places of the outputs that its reader sums.
pub(super) fn guard_sums(relation: &mut Relation, summed_outputs: &[usize]) {
    let mut summed = Summed::at_end_of(relation, summed_outputs);
    for step in relation.steps.iter_mut().rev() {
        match &mut step.operation {
            Operation::Calculate(id, term) if summed.columns.contains(id) => {
                let name = &relation.columns[*id].name.text;
                let can_lose = nulls_of(term).contains(&Origin::Loss);
                let program = Arc::make_mut(&mut term.program);
                program.guard_comparisons(&[(0, name)]);
                if can_lose {
                    program.guard_sum(0, name);
                }
            }
            Operation::Join(join) => summed.guard_other(&mut join.other),
            Operation::Union(other) => summed.guard_other(other),
            Operation::Rollup(rollup) => summed.guard_other(&mut rollup.nodes),
            _ => {}
        }
        summed.step_back(&step.operation);
    }
    if let Some(inner) = &mut relation.inner {
        let places: Vec<usize> = summed.columns.into_iter().collect();
        guard_sums(inner, &places);
    }
}

/// The fields that an unplanned relation reads or looks up, and whose NULL goes into a sum.
pub(crate) fn summed_fields(
    relation: &Relation,
    summed_outputs: &[usize],
) -> Vec<(Dataset, usize)> {
    let mut summed = Summed::at_end_of(relation, summed_outputs);
    let mut fields = Vec::new();
    for step in relation.steps.iter().rev() {
        if let Some(other) = other_side(&step.operation) {
            fields.extend(summed_fields(&other.relation, &summed.places_in(other)));
        }
        summed.step_back(&step.operation);
    }
    fields.extend(summed.columns.iter().map(|&place| (relation.from, place)));
    fields.extend(summed.looked_up);
    fields
}

/// How a NULL that has swallowed a number reaches a field. The later way is the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// An earlier release has stored a NULL, and has not noted whether that has swallowed a number.
    Unknown,
    AsNull,
    /// It decides the field's value, and leaves no trace.
    ByComparison,
}

/// The worst way in which a formula of an unplanned relation can swallow a number that would be
/// guarded if the outputs at these places were summed. The views that it reads do not count.
pub(crate) fn possible_loss(relation: &Relation, outputs: &[usize]) -> Option<Loss> {
    let mut summed = Summed::at_end_of(relation, outputs);
    let mut worst = None;
    for step in relation.steps.iter().rev() {
        if let Operation::Calculate(id, term) = &step.operation
            && summed.columns.contains(id)
        {
            worst = worst.max(loss_of(term));
        }
        if let Some(other) = other_side(&step.operation) {
            worst = worst.max(possible_loss(&other.relation, &summed.places_in(other)));
        }
        summed.step_back(&step.operation);
    }
    worst
}

fn loss_of(term: &Term) -> Option<Loss> {
    let comparisons = flow::comparisons_that_lose(&term.program);
    if comparisons.iter().any(|(_, outputs)| !outputs.is_empty()) {
        return Some(Loss::ByComparison);
    }
    let can_lose = nulls_of(term).contains(&Origin::Loss);
    can_lose.then_some(Loss::AsNull)
}

/// The views that an unplanned relation reads itself.
pub(crate) fn views_read_by(relation: &Relation) -> Vec<ViewId> {
    let mut views = Vec::new();
    if let Dataset::View(view) = relation.from {
        views.push(view);
    }
    for other in relation
        .steps
        .iter()
        .filter_map(|step| other_side(&step.operation))
    {
        views.extend(views_read_by(&other.relation));
    }
    views
}

fn other_side(operation: &Operation) -> Option<&Other> {
    match operation {
        Operation::Join(join) => Some(&join.other),
        Operation::Union(other) => Some(other),
        Operation::Rollup(rollup) => Some(&rollup.nodes),
        _ => None,
    }
}

/// What is summed after some point of a relation.
struct Summed {
    /// The columns that exist at this point. Before the first step, their ids are the places of the
    /// fields that the relation reads.
    columns: BTreeSet<Id>,
    looked_up: Vec<(Dataset, usize)>,
}

impl Summed {
    fn at_end_of(relation: &Relation, summed_outputs: &[usize]) -> Summed {
        let ids = summed_outputs
            .iter()
            .filter_map(|&place| relation.outputs[place]);
        Summed {
            columns: ids.collect(),
            looked_up: Vec::new(),
        }
    }

    /// The places of the summed outputs of the other side of a join, union or rollup.
    fn places_in(&self, other: &Other) -> Vec<usize> {
        let places = 0..other.ids.len();
        places
            .filter(|&place| self.columns.contains(&other.ids[place]))
            .collect()
    }

    fn guard_other(&self, other: &mut Other) {
        let places = self.places_in(other);
        guard_sums(&mut other.relation, &places);
    }

    /// Moves from just after an operation to just before it.
    fn step_back(&mut self, operation: &Operation) {
        match operation {
            Operation::Calculate(id, term) => {
                if self.columns.remove(id) {
                    self.add_inputs_of(term);
                }
            }
            Operation::Filter(term) => self.remove_null_tested(term),
            Operation::Join(join) => self.columns.retain(|id| !join.other.ids.contains(id)),
            Operation::Aggregate { measures, .. } => self.pass_measures(measures),
            Operation::Pivot(pivot) => {
                self.pass_measures(pivot.sums.iter().map(|sum| &sum.measure))
            }
            Operation::Window(window) => self.pass_window(window),
            Operation::Rollup(rollup) => {
                self.columns
                    .retain(|id| *id != rollup.depth && !rollup.nodes.ids.contains(id));
                if let Some(totals) = &rollup.leaf_totals {
                    self.pass_measures(&totals.measures);
                }
            }
            Operation::Unpivot {
                columns,
                name,
                value,
            } => {
                self.columns.remove(name);
                if self.columns.remove(value) {
                    self.columns.extend(columns.iter().map(|(_, id)| id));
                }
            }
            Operation::Union(_)
            | Operation::Deduplicate { .. }
            | Operation::Fill(_)
            | Operation::Sort { .. }
            | Operation::Limit(_) => {}
        }
        self.columns.extend(operation.summed_columns());
    }

    /// Forgets the results of measures. One that picks a value hands its sum on to its input.
    fn pass_measures<'m>(&mut self, measures: impl IntoIterator<Item = &'m Measure>) {
        for measure in measures {
            let is_summed_again = self.columns.remove(&measure.output);
            if is_summed_again
                && matches!(
                    measure.fold,
                    Fold::First | Fold::Last | Fold::Min | Fold::Max
                )
            {
                self.columns.extend(measure.input);
            }
        }
    }

    fn pass_window(&mut self, window: &Window) {
        self.pass_measures(window.measures());
        for column in &window.positional {
            let is_summed = self.columns.remove(&column.output);
            match column.function {
                Positional::Lag { input, .. } | Positional::Lead { input, .. } if is_summed => {
                    self.columns.insert(input);
                }
                // A total that is NULL is not shared out, and so is as lost as in a sum.
                Positional::Share { total, .. } => {
                    let totals = window.totals.iter().filter(|it| it.output == total);
                    self.columns.extend(totals.filter_map(|it| it.input));
                }
                _ => {}
            }
        }
    }

    fn add_inputs_of(&mut self, term: &Term) {
        for origin in nulls_of(term) {
            match origin {
                Origin::Input(place) => {
                    self.columns.insert(term.inputs[place]);
                }
                Origin::Lookup { store, field } => {
                    self.looked_up.push((Dataset::Store(store), field))
                }
                _ => {}
            }
        }
    }

    /// A filter such as `net IS NOT NULL` says what becomes of that NULL.
    fn remove_null_tested(&mut self, filter: &Term) {
        for origin in flow::null_tested(&filter.program) {
            if let Origin::Input(place) = origin {
                self.columns.remove(&filter.inputs[place]);
            }
        }
    }
}

/// The origins of the numbers whose NULL makes a term's one output NULL.
fn nulls_of(term: &Term) -> Origins {
    flow::nulls_in_outputs(&term.program).remove(0).remove(0)
}
