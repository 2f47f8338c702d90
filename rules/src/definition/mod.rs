//! A whole project, read and checked. This is where the engine starts: it makes a [`Definition`]
//! from the project's files, and takes from it the programs and relations to run.
//!
//! A definition also compiles what a command asks for later, such as the condition of `show` or the
//! formula of `eval`, against the project's names.
//!
//! `sums`, `looked_up`, `rates` and `unfed` have the checks that look across all loads and views.
//! `losses` finds where a number could be lost that no such check guards. `repeats` finds where the copy
//! of a file would count twice.

mod looked_up;
mod losses;
mod rates;
mod repeats;
mod sums;
mod unfed;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::losses::PossibleLosses;
pub use self::repeats::Repeats;
pub use self::sums::{Reach, Summer};
use crate::check::{
    Environment, Plan, Query, Rows, Selection, check_closed, check_controls, check_enrichment,
    check_library, check_views, parameter_value, refuse_daily_validity, slice_values,
};
use crate::diagnostic::{Code, Diagnostic, Files, Problems};
use crate::functions::{BUILTINS, check_units};
use crate::model::{
    ById, Dataset, EnrichmentId, Includes, LoadId, Mode, Model, ParameterId, Root, SliceField,
    SliceValue, Source, StoreId, ViewId,
};
use crate::order::Dependencies;
use crate::program::{Native, ParameterValues};
use crate::syntax::Script;
use crate::value::{Value, Zone};
use crate::view::Operation;
use crate::view::{self, CheckedControl, CheckedEnrichment, CheckedView, CheckedViews, Relation};

/// A project's model, with everything that has been compiled from it.
pub struct Definition {
    pub model: Model,
    pub files: Files,
    /// If any of these is an error, the rest of the definition is incomplete and must not be run.
    pub diagnostics: Vec<Diagnostic>,
    /// The compiled transformations.
    pub plans: ById<LoadId, Plan>,
    pub(crate) views: CheckedViews,
    pub enrichments: ById<EnrichmentId, CheckedEnrichment>,
    /// The project's controls, and then one for each required field of a store.
    pub controls: Vec<CheckedControl>,
    /// For each store with a `closed`, the query that picks the closed rows.
    pub closed: ById<StoreId, Option<Query>>,
    pub dependencies: Dependencies,
    /// The default of each parameter, in the parameter's type.
    pub defaults: ParameterValues,
    /// The functions that the embedding program has written in Rust.
    natives: Vec<Native>,
    possible_losses: PossibleLosses,
}

/// A formula or value that the user has typed outside the project's files, as on a command line.
#[derive(Clone, Copy)]
pub struct Typed<'a> {
    /// What messages show in place of a file's name.
    pub name: &'a str,
    pub text: &'a str,
}

/// The outcome of checking something [`Typed`].
pub struct Checked<T> {
    /// `None` if there is an error among the diagnostics.
    pub result: Option<T>,
    pub diagnostics: Vec<Diagnostic>,
    /// The project's files and the typed text, into which the diagnostics point.
    pub files: Files,
}

impl Definition {
    /// Reads and checks a project. Its problems do not stop that, but end up in `diagnostics`.
    pub fn new(root: Root, includes: Includes, natives: Vec<Native>) -> Definition {
        let mut files = Files::default();
        let mut problems = Problems::default();
        let model = Model::read(root, includes, &mut files, &mut problems);
        let mut definition = Definition::check(model, files, natives, problems.clone());
        while definition.complete_model() {
            let Definition {
                model,
                files,
                natives,
                ..
            } = definition;
            definition = Definition::check(model, files, natives, problems.clone());
        }
        definition
    }

    /// Adds to the model what only the checked project shows. True if that is anything new, which
    /// the project must then be checked with again.
    fn complete_model(&mut self) -> bool {
        // An offset may change a day, which every conversion must heed.
        let needs_zone =
            matches!(self.model.time_zone, Zone::Utc) && self.takes_days_of_timestamps();
        if needs_zone {
            self.model.set_time_zone(Zone::Undecided);
        }
        let is_whole = !self.diagnostics.iter().any(Diagnostic::is_error);
        let has_new_lookups = is_whole && self.mark_looked_up_fields();
        needs_zone || has_new_lookups
    }

    fn takes_days_of_timestamps(&self) -> bool {
        let views = self.views.values().flatten().map(|view| &view.needs);
        let enrichments = self
            .enrichments
            .values()
            .map(|enrichment| &enrichment.needs);
        self.plans
            .values()
            .any(|plan| plan.program.takes_days_of_timestamps)
            || views
                .chain(enrichments)
                .any(|needs| needs.takes_days_of_timestamps)
    }

    /// `problems` are those that were found in reading the model.
    fn check(
        mut model: Model,
        files: Files,
        natives: Vec<Native>,
        mut problems: Problems,
    ) -> Definition {
        // Views come first, because the loads that read them need their fields.
        let views = check_views(environment(&model, &files, &natives), &mut problems);
        set_view_fields(&mut model, &views);

        let env = environment(&model, &files, &natives);
        check_library(env, &mut problems);
        check_units(&model, &mut problems);
        let defaults = parameter_defaults(env, &mut problems);
        let plans = compile_loads(env, &views, &mut problems);
        check_snapshots(&model, &plans, &mut problems);
        let enrichments = check_enrichments(env, &views, &mut problems);
        check_validities(&model, &plans, &views, &mut problems);
        let controls = check_controls(env, &views, &mut problems);
        let stores = model.stores.values();
        let closed = stores
            .map(|store| check_closed(env, store, &mut problems))
            .collect();
        let dependencies =
            Dependencies::new(&model, &plans, &views, &enrichments, &closed, &mut problems);
        let mut definition = Definition {
            model,
            files,
            diagnostics: Vec::new(),
            plans,
            views,
            // An enrichment is missing only after an error, and then no id is ever looked up here.
            enrichments: enrichments.into_values().flatten().collect(),
            controls,
            closed,
            dependencies,
            defaults,
            natives,
            possible_losses: PossibleLosses::default(),
        };
        if !problems.has_errors() {
            definition.check_unfed_fields(&mut problems);
            definition.guard_sums();
            definition.mark_exchange_rates();
        }
        definition.diagnostics = problems.into_sorted();
        definition
    }

    pub fn view(&self, view: ViewId) -> &CheckedView {
        view::checked_view(&self.views, view)
    }

    /// Makes an unplanned relation ready to run, for the places of its outputs that are `wanted`.
    /// Without `optimises`, every step runs as it is written and all outputs are made.
    pub fn plan(
        &self,
        relation: &Relation,
        wanted: &dyn Fn(usize) -> bool,
        planning: view::Planning,
    ) -> Relation {
        view::plan(&self.views, relation, wanted, planning)
    }

    /// The planned relation of the records of a load from a store or view. It has no steps, so its
    /// columns are the dataset's fields. It reads those that the rules do, and a store's key.
    pub fn records_of(&self, load: LoadId) -> Relation {
        let source = self.model.transformations[load].source;
        let plan = &self.plans[load];
        let (name, fields) = self.model.describe(source);
        let mut wanted: BTreeSet<usize> = plan.program.inputs.iter().map(|it| it.field).collect();
        if let Dataset::Store(store) = source {
            wanted.extend(self.model.stores[store].order());
        }
        let relation = Relation {
            name: name.text.clone(),
            from: source,
            reader: format!("`{}`", self.model.transformations[load].name),
            reads: Vec::new(),
            inner: None,
            steps: Vec::new(),
            columns: Arc::new(fields.values().cloned().collect()),
            outputs: (0..fields.len()).map(Some).collect(),
            summed_outputs: plan.summed_inputs.clone(),
        };
        let is_wanted = |field| wanted.contains(&field);
        self.plan(&relation, &is_wanted, view::Planning::ForChanges)
    }

    /// Whether the load starts a validity today, which one that follows its source must not.
    pub fn has_daily_validity(&self, id: LoadId) -> bool {
        let mut problems = Problems::default();
        let load = &self.model.transformations[id];
        refuse_daily_validity(&self.model, load, &self.plans[id], &mut problems);
        problems.has_errors()
    }

    /// Compiles a transformation again, such that it reports what it does with watched records.
    pub fn traced(&self, load: LoadId) -> Plan {
        let untraced = &self.plans[load];
        let load = &self.model.transformations[load];
        let is_traced = true;
        // Its warnings are among `diagnostics` already.
        let mut ignored = Problems::default();
        let mut plan = Plan::new(self.environment(), load, is_traced, &mut ignored);
        plan.program.marks.sums = untraced.program.marks.sums.clone();
        plan.program.marks.comparisons = untraced.program.marks.comparisons.clone();
        plan
    }

    /// A snapshot's slice: the places of target fields, with their values as those fields store
    /// them. It is an error if a parameter has no value, or one that does not fit its field.
    pub fn slice_of(
        &self,
        load: LoadId,
        parameters: &ParameterValues,
    ) -> Result<Vec<(usize, Value)>, String> {
        slice_values(
            self.environment(),
            &self.model.transformations[load],
            parameters,
        )
    }

    /// The role of each field of a dataset.
    pub fn roles(&self, dataset: Dataset) -> Vec<view::Role> {
        view::roles(&self.model, &self.views, dataset)
    }

    /// Whether this is a view in which a row can outlast a record that it was made from, as a sum
    /// does, or one that reads such a view.
    pub fn aggregates(&self, dataset: Dataset) -> bool {
        let mut waiting = vec![dataset];
        let mut seen = Vec::new();
        while let Some(dataset) = waiting.pop() {
            let Dataset::View(view) = dataset else {
                continue;
            };
            if seen.contains(&view) {
                continue;
            }
            seen.push(view);
            let relation = &self.view(view).relation;
            waiting.push(relation.from);
            for step in &relation.steps {
                match &step.operation {
                    Operation::Aggregate { .. }
                    | Operation::Pivot(_)
                    | Operation::Window(_)
                    | Operation::Fill(_) => return true,
                    other => waiting.extend(other.other_relation().map(|relation| relation.from)),
                }
            }
        }
        false
    }

    /// The places of the fields that an enrichment sets from their own values, as `x = x * 2` does.
    pub fn rewritten_fields(&self, enrichment: EnrichmentId) -> Vec<usize> {
        let checked = &self.enrichments[enrichment];
        let mut inputs = Vec::new();
        for step in &checked.relation.steps {
            if let Operation::Calculate(_, term) = &step.operation {
                inputs.extend(term.inputs.iter().copied());
            }
        }
        // Each field is read once for the rows without a match.
        let is_read = |field: &usize| inputs.iter().filter(|&input| input == field).count() > 1;
        checked.fields.iter().copied().filter(is_read).collect()
    }

    /// A query that gives the fields at these places for every row of a dataset. It also reads
    /// a source's required fields.
    pub fn project(&self, dataset: Dataset, fields: &[usize]) -> Query {
        let (name, all_fields) = self.model.describe(dataset);
        let rows = Rows {
            name,
            fields: all_fields,
            needs_exits: matches!(dataset, Dataset::Source(_)),
        };
        let selection = Selection {
            fields: fields.to_vec(),
            checks_required: true,
            ..Selection::default()
        };
        // There is no formula in it that could be wrong, and the fields have been checked.
        Query::new(
            self.environment(),
            Some(rows),
            &selection,
            &mut Problems::default(),
        )
    }

    /// A query that gives the fields of a load's `order`, for each of its source's records.
    pub fn order_key(&self, load: LoadId) -> Query {
        let source = self.model.transformations[load].source;
        let (name, fields) = self.model.describe(source);
        let rows = Rows {
            name,
            fields,
            needs_exits: matches!(source, Dataset::Source(_)),
        };
        let order = self.plans[load].order.iter();
        self.projection(rows, order.map(|field| field.place).collect())
    }

    /// A load that passes every field of a source on, with its exit applied and nothing else. The
    /// source need not be one of the project's.
    pub fn reading(&self, source: &Source) -> Plan {
        let rows = Rows {
            name: &source.name,
            fields: &source.fields,
            needs_exits: true,
        };
        let all_fields = (0..source.fields.len()).collect();
        Plan {
            program: self.projection(rows, all_fields).program,
            slice: Vec::new(),
            required_parameters: Vec::new(),
            drops_by_own_target: false,
            semantic_key: self.projection(rows, Vec::new()),
            day_of_request: None,
            order: Vec::new(),
            rules: Vec::new(),
            summed_inputs: Vec::new(),
            summed_outputs: Vec::new(),
        }
    }

    /// A query that picks the rows for which `filter` is true, and gives none of their fields.
    pub fn condition(&self, rows: Rows, filter: Typed) -> Checked<Query> {
        let mut check = TypedCheck::new(self);
        let filter = check.add(filter);
        let selection = Selection {
            filter: Some(&filter),
            ..Selection::default()
        };
        check.query(Some(rows), &selection)
    }

    /// A query that gives every field of the rows for which `filter` is true. With `external`, the
    /// fields that have an exit are given in their external spelling.
    pub fn select(&self, rows: Rows, filter: Option<Typed>, external: bool) -> Checked<Query> {
        let mut check = TypedCheck::new(self);
        let filter = filter.map(|filter| check.add(filter));
        let selection = Selection {
            filter: filter.as_ref(),
            fields: (0..rows.fields.len()).collect(),
            external,
            ..Selection::default()
        };
        check.query(Some(rows), &selection)
    }

    /// A query that gives the value of a formula which reads no record.
    pub fn formula(&self, formula: Typed) -> Checked<Query> {
        let mut check = TypedCheck::new(self);
        let formula = check.add(formula);
        let selection = Selection {
            formulas: vec![&formula],
            ..Selection::default()
        };
        check.query(None, &selection)
    }

    /// Converts a text to a value of the parameter.
    pub fn parameter(&self, parameter: ParameterId, value: Typed) -> Checked<Value> {
        let field = &self.model.parameters[parameter].field;
        let mut check = TypedCheck::new(self);
        let span = check.add(value).span;
        let text = Value::text(value.text);
        check.run(|env, problems| parameter_value(env, field, text, span, problems))
    }

    fn projection(&self, rows: Rows, fields: Vec<usize>) -> Query {
        let selection = Selection {
            fields,
            ..Selection::default()
        };
        // There is no formula in it that could be wrong, and the fields have been checked.
        let mut ignored = Problems::default();
        Query::new(self.environment(), Some(rows), &selection, &mut ignored)
    }

    fn environment(&self) -> Environment<'_> {
        environment(&self.model, &self.files, &self.natives)
    }
}

/// Checks something [`Typed`] against a definition. The text counts as one more file, so that
/// diagnostics can point into it.
struct TypedCheck<'a> {
    definition: &'a Definition,
    files: Files,
}

impl<'a> TypedCheck<'a> {
    fn new(definition: &'a Definition) -> TypedCheck<'a> {
        TypedCheck {
            definition,
            files: definition.files.clone(),
        }
    }

    fn add(&mut self, typed: Typed) -> Script {
        let file = self.files.add(typed.name, typed.text);
        Script::verbatim(typed.text, file)
    }

    fn query(self, rows: Option<Rows>, selection: &Selection) -> Checked<Query> {
        self.run(|env, problems| Some(Query::new(env, rows, selection, problems)))
    }

    fn run<T>(self, check: impl FnOnce(Environment, &mut Problems) -> Option<T>) -> Checked<T> {
        let Definition { model, natives, .. } = self.definition;
        let mut problems = Problems::default();
        let result = check(environment(model, &self.files, natives), &mut problems);
        Checked {
            result: if problems.has_errors() { None } else { result },
            diagnostics: problems.into_sorted(),
            files: self.files,
        }
    }
}

fn environment<'a>(model: &'a Model, files: &'a Files, natives: &'a [Native]) -> Environment<'a> {
    Environment {
        model,
        files,
        builtins: &BUILTINS,
        natives,
    }
}

/// Copies the fields of the checked views into the model, where those of all datasets are found.
fn set_view_fields(model: &mut Model, views: &CheckedViews) {
    for (id, view) in views.iter() {
        if let Some(view) = view {
            let fields = view.fields.iter().cloned();
            model.views[id].fields = fields.map(|field| (field.name.key(), field)).collect();
        }
    }
}

fn parameter_defaults(env: Environment, problems: &mut Problems) -> ParameterValues {
    let parameters = env.model.parameters.values();
    parameters
        .map(|parameter| {
            let (value, span) = parameter.default.clone()?;
            parameter_value(env, &parameter.field, value, span, problems)
        })
        .collect()
}

fn compile_loads(
    env: Environment,
    views: &CheckedViews,
    problems: &mut Problems,
) -> ById<LoadId, Plan> {
    let is_traced = false;
    let loads = env.model.transformations.values();
    loads
        .map(|load| match load.source {
            // A view with a mistake has no fields, and each that the load reads would be reported.
            Dataset::View(view) if views[view].is_none() => {
                Plan::new(env, load, is_traced, &mut Problems::default())
            }
            _ => Plan::new(env, load, is_traced, problems),
        })
        .collect()
}

fn check_enrichments(
    env: Environment,
    views: &CheckedViews,
    problems: &mut Problems,
) -> ById<EnrichmentId, Option<CheckedEnrichment>> {
    let enrichments = env.model.enrichments.values();
    enrichments
        .map(|enrichment| check_enrichment(env, views, enrichment, problems))
        .collect()
}

/// Refuses a validity that starts today, in each load that reads nothing but stores.
fn check_validities(
    model: &Model,
    plans: &ById<LoadId, Plan>,
    views: &CheckedViews,
    problems: &mut Problems,
) {
    for (id, load) in model.transformations.iter() {
        let is_from_stores = match load.source {
            Dataset::Source(_) => false,
            Dataset::Store(_) => true,
            Dataset::View(view) => views[view]
                .as_ref()
                .is_some_and(|view| view.needs.sources.is_empty()),
        };
        if is_from_stores {
            refuse_daily_validity(model, load, &plans[id], problems);
        }
    }
}

/// Refuses a snapshot that shares its target, unless a slice of its own says which part of the
/// target it stands for.
fn check_snapshots(model: &Model, plans: &ById<LoadId, Plan>, problems: &mut Problems) {
    const HELP: &str =
        "give each snapshot a `slice` of its own, such as `slice = { version = \"PLAN\" }`";
    for (id, load) in model.transformations.iter() {
        if load.mode != Mode::Snapshot {
            continue;
        }
        for (other_id, other) in model.transformations.iter() {
            if other_id == id || other.target != load.target {
                continue;
            }
            let name = &load.name;
            let other_name = &other.name;
            // Two slices that overlap are reported once, at the later load.
            let message = if load.slice.is_empty() {
                format!(
                    "the snapshot `{name}` has no slice, but shares its target with `{other_name}`"
                )
            } else if other_id < id
                && !other.slice.is_empty()
                && overlap(&plans[id].slice, &plans[other_id].slice)
            {
                format!("the slices of `{name}` and `{other_name}` overlap")
            } else {
                continue;
            };
            problems.add(Diagnostic::new(Code::BadLoad, name.span, message).help(HELP));
        }
    }
}

/// Whether two slices share rows whatever the parameters are. They need not if a field that both
/// name has different constants, or a parameter.
fn overlap(first: &[SliceField], second: &[SliceField]) -> bool {
    first.iter().all(|field| {
        let mut same_fields = second.iter().filter(|other| other.place == field.place);
        same_fields.all(|other| match (&field.value, &other.value) {
            (SliceValue::Constant(value), SliceValue::Constant(other_value)) => {
                value == other_value
            }
            _ => false,
        })
    })
}

#[cfg(test)]
mod tests;
