//! Programs that give rows and have no target. They serve `show`, `eval` and semantic keys.

use super::assign::Direction;
use super::{Checker, Environment, Rows};
use crate::diagnostic::{Problems, Span};
use crate::model::{Exit, Field};
use crate::program::{Act, Expr, Group, Node, Output, Program, Stage};
use crate::syntax::Script;
use crate::value::Type;

/// The rows and columns that a query gives.
#[derive(Default)]
pub struct Selection<'a> {
    pub filter: Option<&'a Script>,
    /// The places of the fields that are the first columns.
    pub fields: Vec<usize>,
    /// For the places of some of `fields`, the key field whose type and spelling the column takes.
    /// A value that does not fit it gives NULL.
    pub stored_as: Vec<(usize, &'a Field)>,
    /// The columns that follow the fields.
    pub formulas: Vec<&'a Script>,
    /// Whether a column with an exit is given in its external spelling.
    pub external: bool,
    /// Whether a source's record is rejected if it lacks a required field.
    pub checks_required: bool,
}

/// A program with one group, whose outputs are the selected columns.
pub struct Query {
    pub program: Program,
    /// The type of each column.
    pub types: Vec<Type>,
}

impl Query {
    pub fn new(
        env: Environment,
        rows: Option<Rows>,
        selection: &Selection,
        problems: &mut Problems,
    ) -> Query {
        let mut checker = Checker::new(env, rows, problems);
        let mut columns = checker.selected_fields(selection);
        if selection.checks_required
            && let Some(rows) = rows
        {
            checker.program.prepare = checker.require_source_fields(rows);
        }
        if let Some(filter) = selection.filter {
            checker.label = "the condition".into();
            let statements = checker.filter(filter, Stage::Filter);
            checker.program.prepare.extend(statements);
        }
        checker.label = "the formula".into();
        for formula in &selection.formulas {
            columns.push(checker.script(formula));
        }

        let mut group = Group {
            takes_all: true,
            ..Group::default()
        };
        let mut types = Vec::new();
        for mut column in columns {
            if selection.external
                && let Some(exit) = column.exit
                && (column.ty, exit) != (Type::Integer, Exit::TWO_DIGITS)
            {
                column = checker.through_exit(column, exit, Direction::Output);
            }
            types.push(column.ty);
            checker.add_output(&mut group, column);
        }
        checker.program.groups.push(group);
        Query {
            program: checker.finish(),
            types,
        }
    }
}

impl Checker<'_> {
    fn selected_fields(&mut self, selection: &Selection) -> Vec<Expr> {
        let mut columns = Vec::new();
        for &place in &selection.fields {
            columns.push(self.source_field(place, Span::default()));
        }
        for (column, place) in columns.iter_mut().zip(&selection.fields) {
            let stored_as = selection
                .stored_as
                .iter()
                .find(|(source, _)| source == place);
            if let Some((_, key_field)) = stored_as {
                *column = self
                    .assign_per_record(column.clone(), key_field)
                    .wrapped(Node::Try);
            }
        }
        columns
    }

    pub(super) fn add_output(&mut self, group: &mut Group, column: Expr) {
        let slot = match column.node {
            Node::Slot(slot) => slot,
            _ => self.new_slot(),
        };
        group.rules.push(Act::Define(slot, column).into());
        group.outputs.push(Output::Slot(slot));
    }
}
