//! Finds the sources of a relation whose records count twice if they come twice, and those whose
//! records become its rows.

use std::collections::BTreeSet;

use super::Definition;
use crate::model::{Dataset, JoinKind, SourceId};
use crate::program::Given;
use crate::view::{Operation, Relation};

/// What the later steps, or the reader of a relation, do with a row that comes twice.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repeats {
    pub are_counted: bool,
    /// Whether a formula asks for the row's file, and so has chosen what the copy of a file means.
    pub are_told_by_file: bool,
}

impl Repeats {
    /// The same for the rows that go into this operation.
    fn before(self, operation: &Operation) -> Repeats {
        let mut terms = operation.terms().into_iter();
        let reads_file = terms.any(|term| term.program.givens.contains(&Given::File));
        Repeats {
            are_counted: operation.counts_repeats(self.are_counted),
            are_told_by_file: self.are_told_by_file || reads_file,
        }
    }

    /// The same for the rows of its second relation.
    fn beside(self, operation: &Operation) -> Repeats {
        match operation {
            Operation::Union(_) => self,
            Operation::Join(join) if !matches!(join.kind, JoinKind::Semi | JoinKind::Anti) => {
                Repeats {
                    are_counted: self.are_counted,
                    are_told_by_file: false,
                }
            }
            _ => Repeats::default(),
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
                Dataset::View(view) if seen.insert((view, repeats)) => {
                    waiting.push((&self.view(view).relation, repeats));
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
