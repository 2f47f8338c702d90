//! The walk for amounts, which follows only the numbers that a number is calculated from.
//!
//! A condition, a lookup's key or a date has an influence on an amount, but is no part of it. So
//! these are walked for their effects, and their origins are dropped.

use std::sync::Arc;

use super::{Flow, Follows, Origin, Origins};
use crate::program::{Expr, Node, Routine, Step};
use crate::syntax::Arithmetic;
use crate::value::Type;

impl Flow<'_> {
    pub(super) fn amounts_in(&mut self, expr: &Expr) -> Origins {
        let origins = match &expr.node {
            Node::Arithmetic(first, steps) => self.amounts_in_chain(first, steps),
            Node::Coalesce(operands) => self.amounts_in_coalesce(operands),
            Node::Invoke(function, arguments) => self.amounts_in_result(function, arguments),
            Node::IsNull { operand, .. } => {
                let tested = self.of_expr(operand);
                self.null_tested.extend(tested.into_iter().filter(is_field));
                Origins::new()
            }
            Node::Probe { .. } => {
                self.influences_on(expr);
                Origins::new()
            }
            Node::Compare(..) => {
                let sides = self.influences_on(expr);
                if sides.contains(&Origin::Loss) {
                    self.losing_comparisons
                        .entry(expr.span)
                        .or_default()
                        .extend(sides);
                }
                Origins::new()
            }
            Node::Call(kernel, _) if kernel.converted_amount.is_some() => {
                let mut origins = self.influences_on(expr);
                origins.insert(Origin::Loss);
                origins
            }
            _ => self.influences_on(expr),
        };
        if expr.ty.is_number() {
            origins
        } else {
            Origins::new()
        }
    }

    fn amounts_in_chain(&mut self, first: &Expr, steps: &[Step]) -> Origins {
        let mut origins = self.of_expr(first);
        for (place, step) in steps.iter().enumerate() {
            origins.extend(self.of_expr(&step.right));
            let has_constant =
                step.right.as_constant().is_some() || (place == 0 && first.as_constant().is_some());
            let Some(written) = &step.written else {
                continue;
            };
            if step.operator == Arithmetic::Divide
                && step.result == Type::Integer
                && !written.is_cut
            {
                origins.insert(Origin::IntegerQuotient(written.span));
            }
            let can_lose = match step.operator {
                Arithmetic::Add | Arithmetic::Subtract => true,
                Arithmetic::Multiply | Arithmetic::Divide => origins
                    .iter()
                    .any(|&origin| self.may_be_a_miss(origin, has_constant)),
            };
            if can_lose && step.left.is_number() && step.right.ty.is_number() {
                origins.insert(Origin::Loss);
            }
        }
        origins
    }

    /// Whether a NULL from this origin may be that of a lookup which has found no row. An input's
    /// does not count beside a constant factor, as `machine::marks` explains.
    fn may_be_a_miss(&self, origin: Origin, has_constant: bool) -> bool {
        match origin {
            Origin::Lookup { .. } | Origin::Argument(_) => true,
            Origin::Input(field) if !has_constant => {
                let looked_up = &self.program.marks.looked_up;
                let mut inputs = self.program.inputs.iter();
                let is_looked_up = |slot| looked_up.iter().any(|(own, _)| *own == slot);
                inputs.any(|input| input.field == field && is_looked_up(input.slot))
            }
            _ => false,
        }
    }

    /// No NULL gets past `NVL(x, 0)`.
    fn amounts_in_coalesce(&mut self, operands: &[Expr]) -> Origins {
        let origins = self.of_all(operands);
        let mut constants = operands.iter().filter_map(Expr::as_constant);
        let has_default = constants.any(|constant| !constant.cell.is_null());
        if self.follows == Follows::Nulls && has_default {
            return Origins::new();
        }
        origins
    }

    /// An argument counts only if its parameter passes into the function's result.
    fn amounts_in_result(&mut self, function: &Arc<Routine>, arguments: &[Expr]) -> Origins {
        for &slot in &function.parameters {
            self.slots
                .insert(slot, Origins::from([Origin::Argument(slot)]));
        }
        let mut origins = self.of_function(function);
        for (&slot, argument) in function.parameters.iter().zip(arguments) {
            let parameter = Origin::Argument(slot);
            let mut of_argument = self.of_expr(argument);
            if self.follows == Follows::Nulls && self.null_tested.contains(&parameter) {
                of_argument.retain(|origin| !is_field(origin));
            }
            if origins.remove(&parameter) {
                origins.extend(of_argument);
            }
        }
        origins
    }
}

/// Whether an origin is a value that the code reads, and not something that it does.
fn is_field(origin: &Origin) -> bool {
    matches!(
        origin,
        Origin::Input(_) | Origin::Lookup { .. } | Origin::Argument(_)
    )
}
