//! Compiles the formulas of steps, and the conversions that steps need.
//!
//! Each becomes a term: a small program of its own, with one output and a list of the columns that
//! it reads. A [`Checker`] builds it, and takes the view's columns for the fields of a source.

use std::sync::Arc;

use super::Builder;
use crate::check::transformation::is_of_today;
use crate::check::{Checker, Rows};
use crate::diagnostic::Span;
use crate::model::{Derivation, Exit, Field, Named};
use crate::program::flow;
use crate::program::{Act, Expr, Group, Node, Output, Program};
use crate::syntax::{Comparison, Form, Formula, Name, Script, parse_formula};
use crate::value::{Conversion, Type};
use crate::view::{Id, Operation, Risk, Term};

/// What a term is made from, beside its code.
pub(super) struct TermSpec<'c> {
    /// The name of the field for its values.
    pub name: Name,
    /// The formula, as `explain` prints it.
    pub text: String,
    pub risk: Risk,
    pub reads: Reads<'c>,
}

/// The columns that a term's code sees as source fields.
#[derive(Clone, Copy)]
pub(super) enum Reads<'c> {
    /// The visible columns, under their names.
    Visible,
    /// Only these, which the code takes by their positions in the list.
    Only(&'c [Id]),
}

/// What becomes of a value that does not fit the type to which its column is converted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnOverflow {
    Reject,
    /// It becomes NULL. That suits the key of a join, where such a value can have no partner.
    Null,
}

impl Builder<'_> {
    /// Parses a formula. One with a mistake stands as NULL.
    pub(super) fn parse(&mut self, script: &Script) -> Formula {
        let parsed = self.problems.note(parse_formula(script));
        parsed.unwrap_or_else(|| Formula::null(script.span))
    }

    /// The description of a term for a formula as it is written.
    pub(super) fn spec(&self, name: &Name, formula: &Formula) -> TermSpec<'static> {
        let words: Vec<&str> = self
            .env
            .files
            .text(formula.span)
            .split_whitespace()
            .collect();
        TermSpec {
            name: name.clone(),
            text: words.join(" "),
            risk: Risk::of(formula, self.env.model),
            reads: Reads::Visible,
        }
    }

    /// Compiles the expression that `build` makes.
    pub(super) fn term(
        &mut self,
        spec: TermSpec,
        build: impl FnOnce(&mut Checker) -> Expr,
    ) -> Term {
        let (term, _) = self.term_and_field(spec, build);
        term
    }

    /// Adds an operation that computes a new column. The column is not yet visible.
    pub(super) fn compute_column(
        &mut self,
        spec: TermSpec,
        build: impl FnOnce(&mut Checker) -> Expr,
    ) -> Id {
        let (term, field) = self.term_and_field(spec, build);
        let id = self.add_field(field);
        self.push(Operation::Calculate(id, term));
        id
    }

    fn term_and_field(
        &mut self,
        spec: TermSpec,
        build: impl FnOnce(&mut Checker) -> Expr,
    ) -> (Term, Field) {
        let (mut program, mut field) = self.compile(spec.name, spec.reads, build);
        let is_copy = is_copy(&program);
        self.needs.add_program(&program);
        // The program's inputs are renumbered to count through the term's list of columns.
        let mut inputs = Vec::new();
        for (position, input) in program.inputs.iter_mut().enumerate() {
            inputs.push(match spec.reads {
                Reads::Visible => self.visible.id_of(input.field),
                Reads::Only(ids) => ids[input.field],
            });
            input.field = position;
        }
        field.exit_name = self.exit_name(field.exit, &inputs);
        let term = Term {
            program: Arc::new(program),
            inputs,
            is_copy,
            risk: spec.risk,
            text: spec.text,
            label: self.label.clone(),
            has_moved: false,
            asks_for_first: false,
        };
        (term, field)
    }

    /// The program, and a field with this name for its result.
    fn compile(
        &mut self,
        name: Name,
        reads: Reads,
        build: impl FnOnce(&mut Checker) -> Expr,
    ) -> (Program, Field) {
        let fields = match reads {
            Reads::Visible => &self.visible.scope,
            Reads::Only(ids) => &self.numbered_fields(ids),
        };
        let rows = Rows {
            name: self.owner,
            fields,
            needs_exits: false,
        };
        let mut checker = Checker::new(self.env, Some(rows), self.problems);
        checker.label = self.label.clone();
        let mark = checker.mark();
        let value = build(&mut checker);
        let mut field = Field {
            exit: value.exit,
            ..Field::new(name, value.ty)
        };
        // The conversion to its own type makes empty text NULL, as it is in a field.
        let value = checker.convert(value, field.ty);
        let slot = checker.new_slot();
        let define = checker.placed(Act::Define(slot, value), mark);
        checker.program.groups.push(Group {
            rules: vec![define],
            outputs: vec![Output::Slot(slot)],
            ..Group::default()
        });
        checker.program.marks.markable_outputs = vec![0];
        if field.ty.is_number() {
            field.derivation = checker.derivation_of(&field);
        } else if field.ty.is_time() {
            let origins = &flow::of_outputs(&checker.program)[0][0];
            field.derivation.is_of_today =
                is_of_today(origins, |place| checker.source_definition(place));
        }
        (checker.finish(), field)
    }

    /// The fields of these columns, under their positions, since their names need not differ.
    fn numbered_fields(&self, ids: &[Id]) -> Named<Field> {
        let numbered = ids.iter().enumerate();
        numbered
            .map(|(position, &id)| (position.to_string(), self.fields[id].clone()))
            .collect()
    }

    /// The name of a result's exit, taken from the first input that has the same exit.
    fn exit_name(&self, exit: Option<Exit>, inputs: &[Id]) -> Option<String> {
        let mut fields = inputs.iter().map(|&id| &self.fields[id]);
        fields.find(|field| field.exit == exit)?.exit_name.clone()
    }

    /// Compiles a condition into one term for each part of an `AND`, so that the planner can move
    /// each part by itself.
    pub(super) fn conditions(&mut self, script: &Script) -> Vec<Term> {
        let whole = self.parse(script);
        // The whole is checked for its warnings, since only it shows whether a `<>` is guarded.
        self.term(self.spec(self.owner, &whole), |checker| {
            checker.filter_condition(script)
        });
        let mut terms = Vec::new();
        let mut waiting = vec![&whole];
        while let Some(formula) = waiting.pop() {
            if let Form::And(parts) = &formula.form {
                waiting.extend(parts.iter().rev());
            } else {
                let spec = self.spec(self.owner, formula);
                terms.push(Term {
                    asks_for_first: asks_for_first(formula),
                    ..self.term(spec, |checker| checker.condition(formula))
                });
            }
        }
        terms
    }

    /// A column with the type and exit of `wide`, which is a [`common_field`] of this column and
    /// others. It is the column itself if nothing needs to change.
    pub(super) fn widen_column(&mut self, id: Id, wide: &Field, on_overflow: OnOverflow) -> Id {
        let field = &self.fields[id];
        let keeps_cells = field.ty.is_text()
            || Conversion::between(field.ty, wide.ty)
                .is_some_and(|conversion| conversion.keeps_cells());
        let is_same = field.ty == wide.ty && field.exit == wide.exit;
        // A join compares only the cells of its keys, and does not show their types.
        if is_same || (keeps_cells && on_overflow == OnOverflow::Null) {
            return id;
        }
        let can_reject = !keeps_cells && on_overflow == OnOverflow::Reject;
        let spec = TermSpec {
            name: field.name.clone(),
            text: format!("CAST({} AS {})", field.name, wide.ty),
            risk: if can_reject {
                Risk::Overflow
            } else {
                Risk::None
            },
            reads: Reads::Only(&[id]),
        };
        self.compute_column(spec, |checker| {
            let value = checker.source_field(0, Span::default());
            let mut widened = checker.widen(value, wide.ty);
            widened.exit = wide.exit;
            widened.is_assigned = true;
            match on_overflow {
                OnOverflow::Reject => widened,
                OnOverflow::Null => widened.wrapped(Node::Try),
            }
        })
    }
}

impl Checker<'_> {
    /// Describes the one output of a term's program, which is the number `field`.
    fn derivation_of(&mut self, field: &Field) -> Derivation {
        let numbers = &flow::numbers_in_outputs(&self.program)[0][0];
        self.refuse_quotient_with_places(numbers, field);
        let nulls = &flow::nulls_in_outputs(&self.program)[0][0];
        let looked_up = flow::looked_up_in(nulls, |place| {
            self.source_definition(place).derivation.looked_up
        });
        Derivation {
            looked_up,
            is_of_today: false,
            // One that has places has just been reported.
            integer_quotient: self
                .integer_quotient(numbers)
                .filter(|_| field.ty.scale() == Some(0)),
        }
    }
}

/// Whether a condition is `n = 1`, `1 = n`, `n <= 1` or `n < 2`.
fn asks_for_first(condition: &Formula) -> bool {
    let Form::Compare(left, comparison, right) = &condition.form else {
        return false;
    };
    let number = match (&left.form, comparison, &right.form) {
        (Form::Field { .. }, _, Form::Literal(number))
        | (Form::Literal(number), Comparison::Equal, Form::Field { .. }) => number,
        _ => return false,
    };
    number.ty == Type::Integer
        && matches!(
            (comparison, number.cell.get()),
            (Comparison::Equal | Comparison::LessOrEqual, 1) | (Comparison::Less, 2)
        )
}

/// Whether a term's program does nothing but give its only input.
fn is_copy(program: &Program) -> bool {
    let ([input], [], [group]) = (
        &program.inputs[..],
        &program.prepare[..],
        &program.groups[..],
    ) else {
        return false;
    };
    let [rule] = &group.rules[..] else {
        return false;
    };
    matches!(&rule.act, Act::Define(_, value) if matches!(value.node, Node::Slot(slot) if slot == input.slot))
}

/// A field like the first that can hold the values of all these, if there is one. It has an exit
/// only if they all have that exit, where a column of the NULL type does not count.
pub(super) fn common_field<'f>(fields: impl IntoIterator<Item = &'f Field>) -> Option<Field> {
    let mut fields = fields.into_iter();
    let mut common = fields.next()?.clone();
    for next in fields {
        if common.ty == Type::Null {
            common.exit = next.exit;
            common.exit_name = next.exit_name.clone();
        } else if next.ty != Type::Null && next.exit != common.exit {
            common.exit = None;
            common.exit_name = None;
        }
        common.ty = common.ty.join(next.ty)?;
    }
    Some(common)
}
