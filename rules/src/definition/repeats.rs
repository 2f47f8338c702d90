//! Finds the sources of a relation whose records count twice if they come twice, and those whose
//! records become its rows.

use std::collections::BTreeSet;

use super::Definition;
use crate::model::{Dataset, JoinKind, SourceId};
use crate::program::Given;
use crate::view::{Fold, Id, Operation, Positional, Relation, Window};

/// What the later steps, or the reader of a relation, do with a row that comes twice.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repeats {
    are_counted: bool,
    /// Whether a formula asks for the row's file, and so has chosen what the copy of a file means.
    are_told_by_file: bool,
    /// The columns in which a filter asks for a 1 before anything counts the rows.
    firsts: BTreeSet<Id>,
}

impl Repeats {
    pub fn of_reader(are_counted: bool, are_told_by_file: bool) -> Repeats {
        Repeats {
            are_counted,
            are_told_by_file,
            firsts: BTreeSet::new(),
        }
    }

    /// The same for the rows that go into this operation.
    fn before(&self, operation: &Operation) -> Repeats {
        let mut terms = operation.terms().into_iter();
        let reads_file = terms.any(|term| term.program.givens.contains(&Given::File));
        Repeats {
            are_counted: self.are_counted_before(operation),
            are_told_by_file: self.are_told_by_file || reads_file,
            firsts: self.firsts_before(operation),
        }
    }

    fn are_counted_before(&self, operation: &Operation) -> bool {
        let adds_up = operation.measures().iter().any(|measure| {
            matches!(
                measure.fold,
                Fold::Sum | Fold::Count | Fold::Median | Fold::StringAgg { .. }
            )
        });
        match operation {
            _ if adds_up => true,
            Operation::Deduplicate { .. } | Operation::Aggregate { .. } | Operation::Pivot(_) => {
                false
            }
            Operation::Window(window) => self.are_counted_in(window),
            Operation::Limit(rows) => *rows > 1,
            _ => self.are_counted,
        }
    }

    /// A repeat moves the later rows of its group on by one place, unless only the first row is kept.
    fn are_counted_in(&self, window: &Window) -> bool {
        let mut keeps_one_row = false;
        let mut reads_places = window.rows.is_some();
        for column in &window.positional {
            let is_first = self.firsts.contains(&column.output);
            match column.function {
                Positional::Lead { .. } => return true,
                Positional::RowNumber if is_first => keeps_one_row = true,
                Positional::Rank if is_first => {}
                _ => reads_places = true,
            }
        }
        !keeps_one_row && (reads_places || self.are_counted)
    }

    fn firsts_before(&self, operation: &Operation) -> BTreeSet<Id> {
        let mut firsts = self.firsts.clone();
        match operation {
            Operation::Filter(term) if term.asks_for_first => firsts.extend(&term.inputs),
            Operation::Calculate(id, term) if term.is_copy && firsts.contains(id) => {
                firsts.extend(&term.inputs);
            }
            Operation::Filter(_)
            | Operation::Calculate(..)
            | Operation::Join(_)
            | Operation::Sort { .. } => {}
            Operation::Window(_) if !Repeats::default().are_counted_before(operation) => {}
            _ => firsts.clear(),
        }
        firsts
    }

    /// The same for the rows of its second relation.
    fn beside(&self, operation: &Operation) -> Repeats {
        match operation {
            Operation::Union(_) => Repeats::of_reader(self.are_counted, self.are_told_by_file),
            Operation::Join(join) if !matches!(join.kind, JoinKind::Semi | JoinKind::Anti) => {
                Repeats::of_reader(self.are_counted, false)
            }
            _ => Repeats::default(),
        }
    }

    /// The same in the columns of the view that these rows come from.
    fn within(self, view: &Relation) -> Repeats {
        let column_of = |&field: &Id| *view.outputs.get(field)?;
        Repeats {
            firsts: self.firsts.iter().filter_map(column_of).collect(),
            ..self
        }
    }
}

impl Definition {
    /// The sources of which the copy of a file counts twice. `of_reader` is about the relation's own rows.
    pub fn sources_added_up(&self, relation: &Relation, of_reader: Repeats) -> BTreeSet<SourceId> {
        let mut sources = BTreeSet::new();
        let mut waiting = vec![(relation, of_reader)];
        let mut seen = BTreeSet::new();
        while let Some((relation, mut repeats)) = waiting.pop() {
            for operation in relation.steps.iter().rev().map(|step| &step.operation) {
                if let Some(other) = operation.other_relation() {
                    waiting.push((other, repeats.beside(operation)));
                }
                repeats = repeats.before(operation);
            }
            match relation.from {
                Dataset::Source(source) if repeats.are_counted && !repeats.are_told_by_file => {
                    sources.insert(source);
                }
                Dataset::View(view) if seen.insert((view, repeats.clone())) => {
                    let inner = &self.view(view).relation;
                    waiting.push((inner, repeats.within(inner)));
                }
                _ => {}
            }
        }
        sources
    }

    /// The sources whose records become the dataset's rows, and do not only add values to others.
    pub fn streamed_sources(&self, dataset: Dataset) -> BTreeSet<SourceId> {
        let mut sources = BTreeSet::new();
        let mut waiting = vec![dataset];
        let mut seen = BTreeSet::new();
        while let Some(dataset) = waiting.pop() {
            match dataset {
                Dataset::Source(source) => {
                    sources.insert(source);
                }
                Dataset::View(view) if seen.insert(view) => {
                    let relation = &self.view(view).relation;
                    waiting.push(relation.from);
                    for step in &relation.steps {
                        match &step.operation {
                            Operation::Union(other) => waiting.push(other.relation.from),
                            Operation::Join(join)
                                if matches!(join.kind, JoinKind::Right | JoinKind::Full) =>
                            {
                                waiting.push(join.other.relation.from);
                            }
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        sources
    }
}
