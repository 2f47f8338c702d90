//! A data-flow analysis that finds what each slot of a compiled program is made from.
//!
//! It walks the statements in order, as the machine would, but a slot holds a set of origins in
//! place of a value. An assignment that is certain to run replaces the set. One that may or may not
//! run adds to it, along with the origins of the conditions that decide that. A loop is walked
//! until no set grows, which must happen because a program has only so many origins.
//!
//! So a condition counts as an origin of the values that it decides. A filter only chooses records,
//! and counts for none.
//!
//! The same walk collects the origins of all that decides whether a record is dropped. Where a skip
//! stands inside a formula, or in a function that it calls, the whole formula counts as deciding.
//!
//! `amounts` narrows the walk to the numbers that pass into an output.

mod amounts;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Act, Expr, Fate, Given, Group, Node, Output, Program, Routine, Slot, Stmt};
use crate::diagnostic::Span;
use crate::model::{LookedUpIn, ParameterId, StoreId};

/// Something that a value is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The `field` of one of the program's inputs.
    Input(usize),
    /// The field at this place in a store that is looked up.
    Lookup {
        store: StoreId,
        field: usize,
    },
    /// The search for a row of this store, whichever fields are then read.
    Probe(StoreId),
    Parameter(ParameterId),
    /// The date or the moment of the request.
    Today,
    /// A routine's variable that the value has passed through.
    Variable(Slot),
    /// A function's parameter, while its body is walked for amounts.
    Argument(Slot),
    /// An operator whose NULL may swallow a number. Only the walks for amounts find these.
    Loss,
    /// A division of integers that is written here. Only the walks for amounts find these.
    IntegerQuotient(Span),
}

/// Which origins a walk follows.
#[derive(Clone, Copy, PartialEq)]
enum Follows {
    /// All that has any influence on a value.
    Influence,
    /// The numbers that a number is calculated from.
    Numbers,
    /// Those of the numbers whose NULL makes it NULL.
    Nulls,
}

pub(crate) type Origins = BTreeSet<Origin>;

/// Whether a statement runs.
#[derive(Clone, Copy)]
enum Runs<'a> {
    Always,
    /// Only for some records, as decided by conditions with these origins.
    DependingOn(&'a Origins),
}

impl Runs<'_> {
    /// Only for some records, but by no condition that counts as an origin.
    const SOMETIMES: Runs<'static> = Runs::DependingOn(&Origins::new());

    fn deciding_origins(self) -> Origins {
        match self {
            Runs::Always => Origins::new(),
            Runs::DependingOn(origins) => origins.clone(),
        }
    }
}

/// For each group of the program, the origins of each of its outputs.
pub(crate) fn of_outputs(program: &Program) -> Vec<Vec<Origins>> {
    analyse(program, Follows::Influence).outputs
}

/// For each group and output, the origins of the numbers that it is calculated from.
pub(crate) fn numbers_in_outputs(program: &Program) -> Vec<Vec<Origins>> {
    analyse(program, Follows::Numbers).outputs
}

/// For each group and output, the origins of the numbers whose NULL makes it NULL. A field that the
/// program tests for NULL is not among them, because the program deals with that itself.
pub(crate) fn nulls_in_outputs(program: &Program) -> Vec<Vec<Origins>> {
    let mut findings = analyse(program, Follows::Nulls);
    for origins in findings.outputs.iter_mut().flatten() {
        origins.retain(|origin| !findings.null_tested.contains(origin));
    }
    findings.outputs
}

/// Where the program compares a number that may have swallowed a field, each with the places of the
/// outputs that are calculated from that field. A comparison of a field that the program tests for
/// NULL is not among them.
pub(crate) fn comparisons_that_lose(program: &Program) -> Vec<(Span, BTreeSet<usize>)> {
    let mut nulls = analyse(program, Follows::Nulls);
    nulls
        .losing_comparisons
        .retain(|_, sides| sides.is_disjoint(&nulls.null_tested));
    if nulls.losing_comparisons.is_empty() {
        return Vec::new();
    }
    let groups = numbers_in_outputs(program);
    let mut comparisons = Vec::new();
    for (span, mut sides) in nulls.losing_comparisons {
        sides.retain(|origin| matches!(origin, Origin::Input(_)));
        let mut places = BTreeSet::new();
        for outputs in &groups {
            places.extend((0..outputs.len()).filter(|&place| !outputs[place].is_disjoint(&sides)));
        }
        comparisons.push((span, places));
    }
    comparisons
}

/// Where a number with these origins of its NULL was looked up, if it is a looked-up one, perhaps
/// scaled or rounded. `of_input` says that of the input at a place.
pub(crate) fn looked_up_in(
    nulls: &Origins,
    of_input: impl Fn(usize) -> Option<LookedUpIn>,
) -> Option<LookedUpIn> {
    // What may have swallowed a number is guarded where it is calculated.
    if nulls.contains(&Origin::Loss) {
        return None;
    }
    let places = nulls.iter().filter_map(|origin| match *origin {
        Origin::Lookup { store, .. } => Some(LookedUpIn::Store(store)),
        Origin::Input(place) => of_input(place),
        _ => None,
    });
    places.reduce(LookedUpIn::or)
}

/// The fields that the program tests for NULL, among those that are numbers.
pub(crate) fn null_tested(program: &Program) -> Origins {
    analyse(program, Follows::Nulls).null_tested
}

/// The origins of all that decides whether the program drops a record.
pub(crate) fn of_drops(program: &Program) -> Origins {
    analyse(program, Follows::Influence).drops
}

/// Whether a lookup into this store may decide that the program drops a record.
pub(crate) fn drops_by_lookup(program: &Program, store: StoreId) -> bool {
    let is_looked_up = program.lookups.iter().any(|lookup| lookup.store == store);
    is_looked_up && of_drops(program).contains(&Origin::Probe(store))
}

/// What the analysis finds in a program.
struct Findings {
    /// For each group, the origins of each of its outputs.
    outputs: Vec<Vec<Origins>>,
    /// The origins of all that decides whether a record is dropped.
    drops: Origins,
    null_tested: Origins,
    losing_comparisons: BTreeMap<Span, Origins>,
}

/// What the analysis finds in a function.
struct FunctionFindings {
    /// What the result is made from, besides the arguments and the function's own variables.
    result: Origins,
    can_skip: bool,
}

fn analyse(program: &Program, follows: Follows) -> Findings {
    let mut flow = Flow {
        program,
        follows,
        null_tested: Origins::new(),
        losing_comparisons: BTreeMap::new(),
        slots: HashMap::new(),
        functions: HashMap::new(),
        additions: 0,
        is_in_loop: false,
        drops: Origins::new(),
        returns: Origins::new(),
        skips_met: 0,
    };
    // A `state` variable carries a value from one record to the next. With each further record, an
    // origin can travel through one more of them.
    for _ in 0..=program.states.len() {
        flow.start_record();
    }
    let mut outputs = Vec::new();
    for group in &program.groups {
        outputs.push(flow.run_group(group));
    }
    Findings {
        outputs,
        drops: flow.drops,
        null_tested: flow.null_tested,
        losing_comparisons: flow.losing_comparisons,
    }
}

/// The state of the analysis of one program.
struct Flow<'a> {
    program: &'a Program,
    follows: Follows,
    /// In a walk for amounts, the fields and arguments that are tested for NULL.
    null_tested: Origins,
    /// In a walk for amounts, the comparisons whose sides may swallow a number, with their origins.
    losing_comparisons: BTreeMap<Span, Origins>,
    slots: HashMap<Slot, Origins>,
    /// A function's address identifies it, so that it is analysed only once.
    functions: HashMap<*const Routine, FunctionFindings>,
    /// How many origins have been added to slots so far, to notice when a loop adds no more.
    additions: usize,
    is_in_loop: bool,
    /// The origins of all that decides whether a record is dropped.
    drops: Origins,
    /// The origins of all that decides whether a record has left the current routine by now.
    returns: Origins,
    /// How many skips the walk has met, to notice that an expression holds one.
    skips_met: usize,
}

impl Flow<'_> {
    /// Follows a new record from the inputs to the end of the start routine.
    fn start_record(&mut self) {
        let program = self.program;
        for input in &program.inputs {
            let origins = Origins::from([Origin::Input(input.field)]);
            self.slots.insert(input.slot, origins);
        }
        self.run(&program.prepare, Runs::Always);
        self.run(&program.start, Runs::Always);
    }

    /// Returns the origins of each of the group's outputs.
    fn run_group(&mut self, group: &Group) -> Vec<Origins> {
        self.run(&group.rules, Runs::Always);
        if let Some(spread) = &group.spread {
            self.run(&spread.step, Runs::Always);
        }
        self.run(&group.end, Runs::Always);
        let of_output = |output: &Output| match output {
            Output::Slot(slot) => self.of_slot(*slot),
            Output::Unset | Output::Constant(_) => Origins::new(),
        };
        group.outputs.iter().map(of_output).collect()
    }

    fn run(&mut self, statements: &[Stmt], runs: Runs) {
        for statement in statements {
            match &statement.act {
                Act::Define(slot, value) | Act::Set(slot, value) => self.assign(*slot, value, runs),
                Act::Initialize(slot, value) => self.assign(*slot, value, Runs::SOMETIMES),
                Act::If(branches, otherwise) => self.run_if(branches, otherwise, runs),
                Act::Loop { turns, body, .. } => self.run_loop(*turns, body, runs),
                // A record may leave a scope early, so none of its statements is certain to run.
                Act::Scope(body) => {
                    self.run_routine(body, Runs::DependingOn(&runs.deciding_origins()))
                }
                Act::Leave => self.returns.extend(runs.deciding_origins()),
                Act::Require { condition, .. } => {
                    let origins = self.of_expr(condition);
                    self.note_drop(&origins, runs);
                }
                Act::Evaluate(expr) | Act::Warn { message: expr, .. } => {
                    self.evaluate(expr, runs);
                }
                // A record that reaches no `emit` is dropped.
                Act::Emit => self.note_drop(&Origins::new(), runs),
                Act::Watch(_) => {}
            }
        }
    }

    /// Runs statements that a record may leave, to go on after them.
    fn run_routine(&mut self, body: &[Stmt], runs: Runs) {
        let outer_returns = self.returns.clone();
        self.run(body, runs);
        self.returns = outer_returns;
    }

    /// Notes that a statement may drop the records that reach it, by a value with these origins.
    fn note_drop(&mut self, origins: &Origins, runs: Runs) {
        self.drops.extend(origins);
        self.drops.extend(runs.deciding_origins());
        self.drops.extend(&self.returns);
    }

    /// The origins of a statement's expression, which count for a drop too if it can skip.
    fn evaluate(&mut self, expr: &Expr, runs: Runs) -> Origins {
        let skips_before = self.skips_met;
        let origins = self.of_expr(expr);
        if self.skips_met > skips_before {
            self.note_drop(&origins, runs);
        }
        origins
    }

    /// A branch depends on its own condition, and on those of all branches before it.
    fn run_if(&mut self, branches: &[(Expr, Vec<Stmt>)], otherwise: &[Stmt], runs: Runs) {
        let mut deciding = runs.deciding_origins();
        for (condition, body) in branches {
            if self.tests_record_mode(condition) {
                self.run(body, runs);
            } else {
                let origins = self.evaluate(condition, Runs::DependingOn(&deciding));
                deciding.extend(origins);
                self.run(body, Runs::DependingOn(&deciding));
            }
        }
        self.run(otherwise, Runs::DependingOn(&deciding));
    }

    /// Whether this is the test by which the checker spares rules the deletions, which may hold
    /// only their key. The user has not written it, so it is no origin of the rules' values.
    fn tests_record_mode(&self, condition: &Expr) -> bool {
        let Node::Compare(left, ..) = &condition.node else {
            return false;
        };
        matches!(left.node, Node::Slot(slot) if Some(slot) == self.program.mode)
    }

    /// Only the outermost loop is repeated until nothing changes. That repeats the inner loops too,
    /// and keeps the time from growing exponentially with their depth.
    fn run_loop(&mut self, turns: Slot, body: &[Stmt], runs: Runs) {
        let mut deciding = runs.deciding_origins();
        deciding.extend(self.of_slot(turns));
        let runs = Runs::DependingOn(&deciding);
        if self.is_in_loop {
            self.run(body, runs);
            return;
        }
        self.is_in_loop = true;
        loop {
            let additions_before = self.additions;
            let returns_before = self.returns.len();
            self.run(body, runs);
            if self.additions == additions_before && self.returns.len() == returns_before {
                break;
            }
        }
        self.is_in_loop = false;
    }

    fn assign(&mut self, slot: Slot, value: &Expr, runs: Runs) {
        let of_value = self.evaluate(value, runs);
        let origins = self.slots.entry(slot).or_default();
        // In a program with `emit`, the earlier value may have been sent on, so it still counts.
        if matches!(runs, Runs::Always) && !self.program.emits && !self.program.end_emits {
            origins.clear();
        }
        let count_before = origins.len();
        origins.extend(of_value);
        if let Runs::DependingOn(deciding) = runs
            && self.follows == Follows::Influence
        {
            origins.extend(deciding);
        }
        self.additions += origins.len() - count_before;
    }

    fn of_slot(&self, slot: Slot) -> Origins {
        // A slot that no statement sets, such as a loop's counter, is made from nothing.
        let mut origins = self.slots.get(&slot).cloned().unwrap_or_default();
        if self.program.variables.contains_key(&slot) {
            origins.insert(Origin::Variable(slot));
        }
        origins
    }

    fn of_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Origins {
        let mut origins = Origins::new();
        for expr in exprs {
            origins.extend(self.of_expr(expr));
        }
        origins
    }

    fn of_expr(&mut self, expr: &Expr) -> Origins {
        match self.follows {
            Follows::Influence => self.influences_on(expr),
            Follows::Numbers | Follows::Nulls => self.amounts_in(expr),
        }
    }

    fn influences_on(&mut self, expr: &Expr) -> Origins {
        match &expr.node {
            Node::Given(Given::Parameter(id)) => Origins::from([Origin::Parameter(*id)]),
            Node::Given(Given::Today | Given::Now) => Origins::from([Origin::Today]),
            Node::Constant(_) | Node::Given(_) => Origins::new(),
            Node::Stop(fate, message) => self.of_stop(*fate, message),
            Node::Slot(slot) | Node::Written(slot) => self.of_slot(*slot),
            Node::Convert(operand, _)
            | Node::Not(operand)
            | Node::Try(operand)
            | Node::TryKey(operand) => self.of_expr(operand),
            Node::Doubt(doubt) => self.of_expr(&doubt.test),
            Node::IsNull { operand, .. } => self.of_null_test(operand),
            Node::Arithmetic(first, steps) => {
                let mut origins = self.of_expr(first);
                origins.extend(self.of_all(steps.iter().map(|step| &step.right)));
                origins
            }
            Node::Compare(left, _, right) => self.of_all([left.as_ref(), right.as_ref()]),
            Node::Logic { operands, .. }
            | Node::Coalesce(operands)
            | Node::Concatenate(operands)
            | Node::Call(_, operands) => self.of_all(operands),
            Node::Choice(branches, otherwise) => {
                let parts = branches.iter().flat_map(|(when, then)| [when, then]);
                self.of_all(parts.chain([otherwise.as_ref()]))
            }
            Node::Let(slot, value, body) => {
                self.assign(*slot, value, Runs::SOMETIMES);
                self.of_expr(body)
            }
            Node::Probe { lookup, keys, date } => {
                let mut origins = self.of_all(keys.iter().chain(date.as_deref()));
                origins.insert(Origin::Probe(self.program.lookups[*lookup].store));
                origins
            }
            Node::Fetch {
                lookup,
                column,
                row,
                ..
            } => self.of_fetch(*lookup, *column, row),
            Node::Matches { row, .. } => self.of_expr(row),
            Node::Invoke(function, arguments) => {
                let mut origins = self.of_function(function);
                origins.extend(self.of_all(arguments));
                origins
            }
        }
    }

    /// An expression that ends the record gives no value, so it has no origins.
    fn of_stop(&mut self, fate: Fate, message: &Expr) -> Origins {
        self.evaluate(message, Runs::SOMETIMES);
        if fate == Fate::Skipped {
            self.skips_met += 1;
        }
        Origins::new()
    }

    /// `EXISTS` is compiled to a test of whether a probe is NULL. It reads nothing of a row but its
    /// key, for which the lookup's first column stands.
    fn of_null_test(&mut self, operand: &Expr) -> Origins {
        let mut origins = self.of_expr(operand);
        if let Node::Probe { lookup, .. } = &operand.node {
            let lookup = &self.program.lookups[*lookup];
            if let Some(&field) = lookup.fields.first() {
                let store = lookup.store;
                origins.insert(Origin::Lookup { store, field });
            }
        }
        origins
    }

    /// A looked-up value is made from the store's field, and from whatever chose the row.
    fn of_fetch(&mut self, lookup: usize, column: usize, row: &Expr) -> Origins {
        let mut origins = self.of_expr(row);
        let lookup = &self.program.lookups[lookup];
        origins.insert(Origin::Lookup {
            store: lookup.store,
            field: lookup.fields[column],
        });
        origins
    }

    /// What a function's result is made from, apart from its arguments and its own variables.
    fn of_function(&mut self, function: &Arc<Routine>) -> Origins {
        let address = Arc::as_ptr(function);
        if let Some(found) = self.functions.get(&address) {
            if found.can_skip {
                self.skips_met += 1;
            }
            return found.result.clone();
        }
        let skips_before = self.skips_met;
        // The body is walked only this once, so a loop around the call will not repeat its loops.
        let is_called_in_loop = std::mem::replace(&mut self.is_in_loop, false);
        self.run_routine(&function.body, Runs::SOMETIMES);
        self.is_in_loop = is_called_in_loop;
        let mut origins = self.of_slot(function.result);
        origins.retain(|origin| !matches!(origin, Origin::Variable(_)));
        let found = FunctionFindings {
            result: origins.clone(),
            can_skip: self.skips_met > skips_before,
        };
        self.functions.insert(address, found);
        origins
    }
}
