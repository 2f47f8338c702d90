//! Puts the program together: its slots, inputs and tallies, the places that rejections name, and
//! values that are computed once and read several times.

use std::collections::BTreeSet;

use super::Checker;
use super::lookup::described_lookup;
use super::readings::{Mark, distinct_inputs};
use super::scope::ScopeKind;
use crate::diagnostic::Span;
use crate::model::{Field, LookedUpIn};
use crate::program::{
    Act, Expr, Input, Node, Output, Place, Program, Slot, Stage, Stmt, Tally, TallyKind,
};
use crate::value::Type;

/// A rejection shows at most this many values, so that its message stays readable.
const MOST_SHOWN_INPUTS: usize = 8;

impl<'a> Checker<'a> {
    pub(super) fn new_slot(&mut self) -> Slot {
        let slot = self.program.slots;
        self.program.slots += 1;
        slot
    }

    /// The source field at this place.
    pub(super) fn source_definition(&self, place: usize) -> &'a Field {
        let rows = self
            .rows
            .expect("a source field's place comes from the rows");
        &rows.fields[place]
    }

    /// The slot of a source field. The first call makes the field an input of the program.
    pub(super) fn source_slot(&mut self, place: usize) -> Slot {
        if let Some(&slot) = self.source_slots.get(&place) {
            return slot;
        }
        let field = self.source_definition(place);
        let needs_exit = self.rows.is_some_and(|rows| rows.needs_exit(field));
        let read_as = if needs_exit { Type::Text } else { field.ty };
        let label = match self.label.as_str() {
            "" => format!("field `{}`", field.name),
            reader => format!("field `{}`, read by {reader}", field.name),
        };
        let slot = self.new_slot();
        self.program.inputs.push(Input {
            field: place,
            slot,
            read_as,
            label,
        });
        if let Some(place) = field.derivation.looked_up {
            let lookup = match place {
                LookedUpIn::Store(store) => described_lookup(&self.model.stores[store]),
                LookedUpIn::Unnamed => "lookup".into(),
            };
            let origin = format!("`{}` comes from an earlier {lookup}", field.name);
            self.program.marks.looked_up.push((slot, origin));
        }
        if field.ty == Type::Timestamp && self.rows.is_some_and(|rows| rows.needs_exits) {
            self.zone();
        }
        self.source_slots.insert(place, slot);
        self.origins.insert(slot, BTreeSet::from([place]));
        slot
    }

    /// A statement whose rejections name the current label, and show what was read since `mark`.
    pub(super) fn placed(&mut self, act: Act, mark: Mark) -> Stmt {
        self.place(act, mark, None)
    }

    /// As [`Self::placed`], for a routine's statement, whose rejections also name its line.
    pub(super) fn placed_at_line(&mut self, act: Act, mark: Mark, line: Span) -> Stmt {
        self.place(act, mark, Some(line))
    }

    fn place(&mut self, act: Act, mark: Mark, line: Option<Span>) -> Stmt {
        // A rejection inside a function names the statement that called it.
        if self.scope.kind == ScopeKind::Function {
            return act.into();
        }
        let label = match line {
            Some(span) => format!("{} at {}", self.label, self.file_and_line(span)),
            None => self.label.clone(),
        };
        let inputs = distinct_inputs(self.readings_since(mark))
            .take(MOST_SHOWN_INPUTS)
            .collect();
        let place = self.program.places.len();
        self.program.places.push(Place { label, inputs });
        Stmt {
            act,
            place: Some(place),
        }
    }

    pub(super) fn file_and_line(&self, span: Span) -> String {
        let files = self.env.files;
        format!("{}:{}", files.name(span), files.line(span))
    }

    /// The index of a counter in the request's summary. Code that is checked several times under
    /// one label gets the same counter each time.
    pub(super) fn tally(&mut self, kind: TallyKind, span: Span, label: String) -> usize {
        self.effects.is_impure = true;
        let tallies = &mut self.program.tallies;
        let entry = self.tallies.entry((span, label.clone()));
        *entry.or_insert_with(|| {
            tallies.push(Tally { kind, label });
            tallies.len() - 1
        })
    }

    /// Lets `body` use a value more than once, although it is computed once.
    pub(crate) fn sharing(
        &mut self,
        value: Expr,
        body: impl FnOnce(&mut Self, Expr) -> Expr,
    ) -> Expr {
        let mut bindings = Vec::new();
        let value = self.bind(value, &mut bindings);
        let body = body(self, value);
        self.within_bindings(bindings, body)
    }

    /// Gives an expression for `value` that is cheap to read again. It may be used only in the
    /// body that is passed to [`Self::within_bindings`] with the same `bindings`.
    pub(crate) fn bind(&mut self, value: Expr, bindings: &mut Vec<(Slot, Expr)>) -> Expr {
        if matches!(
            value.node,
            Node::Constant(_) | Node::Slot(_) | Node::Given(_)
        ) {
            return value;
        }
        let slot = self.new_slot();
        let bound = value.via(Node::Slot(slot));
        bindings.push((slot, value));
        bound
    }

    /// An expression that computes the bound values in order, and then `body`.
    pub(crate) fn within_bindings(&self, bindings: Vec<(Slot, Expr)>, mut body: Expr) -> Expr {
        for (slot, value) in bindings.into_iter().rev() {
            body = body.wrapped(|body| Node::Let(slot, Box::new(value), body));
        }
        body
    }

    /// Completes the program. Only at the end is it known which source fields are read, so this
    /// puts their exits, and a trace's watches on them, before everything else.
    pub(super) fn finish(mut self) -> Program {
        let mut prologue = Vec::new();
        let mut watches = Vec::new();
        for input in self.program.inputs.clone() {
            if input.field == Input::IS_WATCHED {
                continue;
            }
            let field = self.source_definition(input.field);
            if let Some(watch) = self.watch_field(Stage::Source, field, Output::Slot(input.slot)) {
                watches.push((input.field, watch));
            }
            if self.rows.is_some_and(|rows| rows.needs_exit(field)) {
                prologue.push(self.input_exit(input, field));
            }
        }
        // A trace shows the fields in the source's order, whichever is read first.
        watches.sort_by_key(|(place, _)| *place);
        prologue.extend(watches.into_iter().map(|(_, watch)| watch));
        self.program.prepare.splice(0..0, prologue);
        self.program
    }

    /// The statement that replaces an input's external text with its stored value.
    fn input_exit(&mut self, input: Input, field: &Field) -> Stmt {
        self.label = input.label;
        let external = Expr::new(Node::Slot(input.slot), Type::Text, field.name.span);
        let stored = self.assign_per_record(external, field);
        self.placed(Act::Define(input.slot, stored), self.mark())
    }
}
