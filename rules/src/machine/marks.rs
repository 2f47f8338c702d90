//! NULLs that remember why they are NULL.
//!
//! Most NULLs are harmless. Two kinds are not, and each shows its harm far from where it arises:
//!
//! - `debit - credit` with a blank side has swallowed the other side. That matters only if it
//!   reaches a sum, perhaps through variables and functions.
//! - `status <> 'X'` is NULL for a blank status, where ABAP finds it true. That matters only if it
//!   decides a condition, after every `AND`, `OR` and `NOT` around it.
//!
//! So such a NULL gets a [`Mark`] in the half of its cell that a NULL does not use. It is still a
//! NULL to every operation, it is copied as any cell is, and the few operations that make a NULL
//! from a NULL pass it on. A sum or a condition that meets the mark rejects the record. Marks are
//! wiped before a cell is hashed, stored or handed over, so nothing outside the machine sees one.
//!
//! Where no sum is in sight, a loss rejects nothing and is reported in [`LostOutputs`].
//!
//! None of this runs until a package has made its first mark.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Machine;
use super::register::Operand;
use crate::diagnostic::Span;
use crate::program::{Doubt, Fate, Step, WrittenChain, record_mode};
use crate::syntax::Arithmetic;
use crate::value::{Cell, Heap, Type, shown};

/// A loop could lose numbers without end, so a package remembers the details of only so many.
const MOST_LOSSES: usize = 1 << 16;

/// The places of the outputs that have lost a number.
#[derive(Debug, Default)]
pub struct LostOutputs {
    pub as_null: BTreeSet<usize>,
    /// A comparison with the NULL has decided their value, so they do not show it.
    pub by_comparison: BTreeSet<usize>,
}

/// Why a value is NULL.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// An earlier step or layer may have found no row. Such a column holds amounts as often as
    /// rates, so a constant factor only scales it, and is not lost. This is its index among the
    /// program's looked-up inputs.
    Unmatched(u32),
    /// The program's lookup with this index has found no row.
    Missed(u32),
    /// An operator has swallowed a number. This is the index of its [`Loss`].
    Lost(u32),
    /// A test of a blank text. ABAP would give `answer`.
    Doubt { answer: bool, message: u32 },
}

impl Mark {
    /// The kind lies above the index, and the kinds are numbered so that of two marked numbers the
    /// greater cell is the one that matters more.
    fn cell(self) -> Cell {
        let (kind, index): (i128, u32) = match self {
            Mark::Unmatched(input) => (1, input),
            Mark::Missed(lookup) => (2, lookup),
            Mark::Lost(loss) => (3, loss),
            Mark::Doubt { answer, message } => (4 + i128::from(answer), message),
        };
        Cell::new(Cell::NULL.get() + (kind << 32) + i128::from(index))
    }

    #[inline]
    fn of(cell: Cell) -> Option<Mark> {
        if !cell.is_null() {
            return None;
        }
        let index = cell.integer() as u32;
        match cell.integer() >> 32 {
            0 => None,
            1 => Some(Mark::Unmatched(index)),
            2 => Some(Mark::Missed(index)),
            3 => Some(Mark::Lost(index)),
            kind => Some(Mark::Doubt {
                answer: kind == 5,
                message: index,
            }),
        }
    }
}

/// Where a NULL has swallowed a number.
pub(super) struct Loss {
    place: Option<usize>,
    operation: LosingOperation,
    /// Whether the number is the same for all records, as the 1 in `n + 1` is.
    is_constant: bool,
}

enum LosingOperation {
    Operator {
        chain: Arc<WrittenChain>,
        operator: Arithmetic,
        operands: [(Type, Cell); 2],
    },
    /// A function that converts this amount has been given a blank beside it.
    Conversion(Type, Cell),
}

/// A cell without its mark.
#[inline]
pub(super) fn unmarked(cell: Cell) -> Cell {
    if Mark::of(cell).is_some() {
        Cell::NULL
    } else {
        cell
    }
}

/// The opposite of a boolean that is NULL.
#[inline]
pub(super) fn negated(null: Cell) -> Cell {
    match Mark::of(null) {
        Some(Mark::Doubt { answer, message }) => {
            let answer = !answer;
            Mark::Doubt { answer, message }.cell()
        }
        _ => Cell::NULL,
    }
}

/// Orders booleans from false to true, such that `AND` takes the least and `OR` the greatest.
pub(super) fn truth_rank(cell: Cell) -> u8 {
    match Mark::of(cell) {
        None if cell == Cell::FALSE => 0,
        Some(Mark::Doubt { answer: false, .. }) => 1,
        Some(Mark::Doubt { answer: true, .. }) => 3,
        None if cell == Cell::TRUE => 4,
        _ => 2,
    }
}

/// Of two NULLs, the one whose mark matters more.
pub(super) fn weightier(first: Cell, second: Cell) -> Cell {
    if second.get() > first.get() {
        second
    } else {
        first
    }
}

impl Machine<'_> {
    #[inline]
    fn cell_at(&self, operand: Operand, row: u32) -> Cell {
        operand.column(&self.registers).at(row)
    }

    /// The NULL for the rows in which a lookup of a number has found nothing.
    pub(super) fn missed_number(&mut self, lookup: usize) -> Cell {
        if !self.program.marks.follows_losses() {
            return Cell::NULL;
        }
        self.has_marks = true;
        Mark::Missed(lookup as u32).cell()
    }

    /// Marks the NULLs of the inputs that a view or an earlier layer has looked up.
    pub(super) fn mark_looked_up_inputs(&mut self, rows: &[u32]) {
        if !self.program.marks.follows_losses() {
            return;
        }
        for (&(slot, _), input) in self.program.marks.looked_up.iter().zip(0..) {
            for &row in rows {
                if self.registers[slot][row as usize].is_null() {
                    self.registers[slot][row as usize] = Mark::Unmatched(input).cell();
                    self.has_marks = true;
                }
            }
        }
    }

    /// Marks the NULLs that a step has just put in `result`. The operands have been released, but
    /// nothing has overwritten them yet.
    pub(super) fn mark_losses(
        &mut self,
        step: &Step,
        operands: [Operand; 2],
        result: Operand,
        rows: &[u32],
    ) {
        let is_numeric = step.left.is_number() && step.right.ty.is_number();
        if !is_numeric || !step.result.is_number() {
            return;
        }
        let result = self.own(result, rows);
        let has_constant = operands
            .iter()
            .any(|operand| matches!(operand, Operand::Constant(_)));
        for &row in rows {
            let cells = operands.map(|operand| self.cell_at(operand, row));
            if cells[0].is_null() || cells[1].is_null() {
                self.registers[result][row as usize] = self.null_of_step(step, cells, has_constant);
            }
        }
    }

    /// The result of a step of which at least one operand is NULL.
    fn null_of_step(&mut self, step: &Step, [left, right]: [Cell; 2], has_constant: bool) -> Cell {
        let (null, other) = if left.is_null() {
            (left, right)
        } else {
            (right, left)
        };
        if other.is_null() {
            return weightier(null, other);
        }
        let is_product = matches!(step.operator, Arithmetic::Multiply | Arithmetic::Divide);
        if other == Cell::ZERO {
            // A product with zero is zero, whatever the NULL stands for.
            return if is_product { Cell::NULL } else { null };
        }
        let swallows = match Mark::of(null) {
            Some(Mark::Missed(_)) => true,
            Some(Mark::Unmatched(_)) => !is_product || !has_constant,
            None => !is_product,
            Some(_) => false,
        };
        let Some(written) = step.written.as_ref().filter(|_| swallows) else {
            return null;
        };
        let operation = LosingOperation::Operator {
            chain: written.chain.clone(),
            operator: step.operator,
            operands: [(step.left, left), (step.right.ty, right)],
        };
        self.lose(operation, has_constant)
    }

    /// Notes a loss, and gives the NULL that remembers it.
    fn lose(&mut self, operation: LosingOperation, is_constant: bool) -> Cell {
        let index = self.losses.len();
        if index < MOST_LOSSES {
            let place = self.place;
            self.losses.push(Loss {
                place,
                operation,
                is_constant,
            });
        }
        self.has_marks = true;
        Mark::Lost(index as u32).cell()
    }

    /// Marks the NULLs that a function has given for an amount, for want of a currency, unit or day.
    pub(super) fn mark_unconverted(
        &mut self,
        amount: Operand,
        ty: Type,
        result: Operand,
        rows: &[u32],
    ) {
        if !self.program.marks.follows_losses() {
            return;
        }
        let result = self.own(result, rows);
        for &row in rows {
            let cell = self.cell_at(amount, row);
            if self.registers[result][row as usize].is_null()
                && !cell.is_null()
                && cell != Cell::ZERO
            {
                let operation = LosingOperation::Conversion(ty, cell);
                self.registers[result][row as usize] = self.lose(operation, false);
            }
        }
    }

    /// Where a conversion or a function has given NULL, gives it the mark of its operands. Only a
    /// number keeps one.
    pub(super) fn pass_marks(
        &mut self,
        operands: &[Operand],
        result: Operand,
        ty: Type,
        rows: &[u32],
    ) {
        if !self.has_marks || !self.program.marks.follows_losses() {
            return;
        }
        let result = self.own(result, rows);
        for &row in rows {
            if !self.registers[result][row as usize].is_null() {
                continue;
            }
            let mut null = Cell::NULL;
            for &operand in operands {
                let cell = self.cell_at(operand, row);
                let is_of_number = matches!(
                    Mark::of(cell),
                    Some(Mark::Unmatched(_) | Mark::Missed(_) | Mark::Lost(_))
                );
                if is_of_number && ty.is_number() {
                    null = weightier(null, cell);
                }
            }
            self.registers[result][row as usize] = null;
        }
    }

    /// Evaluates a test of texts, and marks its NULLs with the answer that ABAP would give.
    pub(super) fn doubt(&mut self, doubt: &Doubt, rows: &[u32]) -> Operand {
        let test = self.evaluate(&doubt.test, rows);
        if !self.program.marks.doubts_blanks {
            return test;
        }
        let column = test.column(&self.registers);
        if !rows.iter().any(|&row| column.at(row).is_null()) {
            return test;
        }
        let result = self.own(test, rows);
        let mut answered = self.copy_selection(rows);
        let unknown = self.split_off(Operand::Slot(result), &mut answered, Cell::is_null);
        let answers = self.evaluate(&doubt.blank_as_value, &unknown);
        for &row in &unknown {
            let answer = self.cell_at(answers, row);
            if !answer.is_null() {
                let mark = Mark::Doubt {
                    answer: answer == Cell::TRUE,
                    message: doubt.message as u32,
                };
                self.registers[result][row as usize] = mark.cell();
                self.has_marks = true;
            }
        }
        self.release(answers);
        self.recycle(answered);
        self.recycle(unknown);
        Operand::Temporary(result)
    }

    /// Rejects the records for which a condition is not true only because a text is blank.
    pub(super) fn reject_doubts(&mut self, condition: Operand, rows: &[u32]) {
        if !self.has_marks || !self.program.marks.doubts_blanks {
            return;
        }
        for &row in rows {
            if let Some(Mark::Doubt { answer, message }) = Mark::of(self.cell_at(condition, row))
                && answer
            {
                let message = self.program.marks.doubts[message as usize].clone();
                self.stop(row, Fate::Rejected, message);
            }
        }
    }

    /// Rejects the target records in which a summed field has lost a number, and notes the watched
    /// fields that have. `outputs` says where each of their fields lies, unless it is a constant.
    pub(super) fn reject_losses(&mut self, outputs: &[Option<Operand>], rows: &[u32]) {
        let marks = &self.program.marks;
        for (output, field) in &marks.sums {
            let Some(operand) = outputs[*output] else {
                continue;
            };
            for &row in rows {
                if let Some(loss) = self.loss_in(operand, row) {
                    let message = self.loss_message(loss, field);
                    self.stop(row, Fate::Rejected, message);
                }
            }
        }
        if self.losses.is_empty() {
            return;
        }
        for &output in &marks.watched {
            if let Some(operand) = outputs[output]
                && rows.iter().any(|&row| self.loss_in(operand, row).is_some())
            {
                self.lost.as_null.insert(output);
            }
        }
    }

    /// Rejects the records for which the comparison written here cannot be made, because one of its
    /// sides has swallowed a number that is summed. If it is not summed, that is only noted.
    pub(super) fn reject_compared_losses(&mut self, span: Span, sides: [Operand; 2], rows: &[u32]) {
        let marks = &self.program.marks;
        if let Some(field) = marks.comparisons.get(&span) {
            for &row in rows {
                if let Some(loss) = self.compared_loss(sides, row) {
                    let message = self.loss_message(loss, field);
                    self.stop(row, Fate::Rejected, message);
                }
            }
        } else if let Some(outputs) = marks.watched_comparisons.get(&span)
            && rows
                .iter()
                .any(|&row| self.compared_loss(sides, row).is_some())
        {
            self.lost.by_comparison.extend(outputs);
        }
    }

    /// The index of the loss that this row of an operand remembers.
    #[inline]
    fn loss_in(&self, operand: Operand, row: u32) -> Option<u32> {
        match Mark::of(self.cell_at(operand, row)) {
            Some(Mark::Lost(loss)) if !self.is_deletion(row) => Some(loss),
            _ => None,
        }
    }

    /// The same for the sides of a comparison, where a swallowed constant does not count.
    fn compared_loss(&self, [left, right]: [Operand; 2], row: u32) -> Option<u32> {
        let is_constant = |loss: u32| {
            self.losses
                .get(loss as usize)
                .is_some_and(|loss| loss.is_constant)
        };
        let loss = self.loss_in(left, row).or(self.loss_in(right, row))?;
        (!is_constant(loss)).then_some(loss)
    }

    /// No rule has run for the sums of a deletion, so their slots hold whatever was there.
    fn is_deletion(&self, row: u32) -> bool {
        let mode = self.program.mode;
        mode.is_some_and(|slot| self.registers[slot][row as usize] == record_mode::DELETE)
    }

    /// Wipes the marks off these rows of an operand, where it lies.
    pub(super) fn wipe_marks(&mut self, operand: Operand, rows: &[u32]) {
        if let Operand::Slot(register) | Operand::Temporary(register) = operand {
            let cells = &mut self.registers[register];
            for &row in rows {
                cells[row as usize] = unmarked(cells[row as usize]);
            }
        }
    }

    #[cold]
    fn loss_message(&self, loss: u32, field: &str) -> String {
        const ADVICE: &str = "put NVL(…, 0) around each term that may be blank";
        const NVL_FOR_A_FACTOR: &str =
            ". NVL would hide every such gap, and is no remedy for a missing rate or price";
        let Some(loss) = self.losses.get(loss as usize) else {
            return format!(
                "a NULL has swallowed a number on its way into the sum of `{field}`; {ADVICE}"
            );
        };
        let place = match loss.place {
            Some(place) => format!("{}: ", self.program.places[place].label),
            None => String::new(),
        };
        let (chain, operator, operands) = match &loss.operation {
            LosingOperation::Operator {
                chain,
                operator,
                operands,
            } => (chain, operator, operands),
            LosingOperation::Conversion(ty, amount) => {
                let amount = shown(*ty, *amount, &Heap::default());
                return format!(
                    "{place}{amount} cannot be converted, since a currency, unit or day is blank, and the \
                     sum of `{field}` would lose that number; fill the blank, or say what it stands for with NVL"
                );
            }
        };
        let [left, right] = operands.map(|(ty, cell)| shown(ty, cell, &Heap::default()));
        let operation = format!("{left} {} {right}", operator.symbol());
        let marks = &self.program.marks;
        let is_product = matches!(operator, Arithmetic::Multiply | Arithmetic::Divide);
        let advice = match operands.iter().find_map(|&(_, cell)| Mark::of(cell)) {
            Some(Mark::Missed(lookup)) => {
                let lookup = marks.lookups.get(&(lookup as usize));
                let lookup = lookup.map_or("lookup", String::as_str);
                let otherwise = if is_product {
                    NVL_FOR_A_FACTOR
                } else {
                    ", or say what a miss stands for with NVL around the lookup"
                };
                format!("the {lookup} has found no row, so add that row{otherwise}")
            }
            Some(Mark::Unmatched(input)) if is_product => {
                let (_, origin) = &marks.looked_up[input as usize];
                format!(
                    "{origin}, which has found no row or a blank value, so add the value there{NVL_FOR_A_FACTOR}"
                )
            }
            _ => match &chain.with_nvl {
                Some(formula) => format!("to count a blank as 0, write `{formula}`"),
                None => ADVICE.into(),
            },
        };
        let formula = &chain.text;
        format!(
            "{place}in `{formula}`, {operation} is NULL, and the sum of `{field}` would lose that \
             number; {advice}"
        )
    }
}
