//! A project, read and checked whole.

use crate::check::{Environment, Plan, Query, Rows, Selection, check_library, parameter_value};
use crate::diagnostic::{Code, Diagnostic, Files, Problems, Span};
use crate::functions::Native;
use crate::model::{Includes, Mode, Model, Root};
use crate::order::Dependencies;
use crate::syntax::Script;
use crate::value::Value;

pub struct Definition {
    pub model: Model,
    pub files: Files,
    /// If any is an error, the rest of the definition must not be run.
    pub diagnostics: Vec<Diagnostic>,
    /// For each transformation.
    pub plans: Vec<Plan>,
    pub dependencies: Dependencies,
    /// For each parameter, its default.
    pub defaults: Vec<Option<Value>>,
    natives: Vec<Native>,
}

/// A formula from outside the project's files, with the name under which messages show it.
#[derive(Clone, Copy)]
pub struct Typed<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

/// A query, or `None` if there is an error among the diagnostics, which point into the files.
pub struct Checked<T> {
    pub result: Option<T>,
    pub diagnostics: Vec<Diagnostic>,
    pub files: Files,
}

impl Definition {
    pub fn new(root: Root, includes: Includes, natives: Vec<Native>) -> Definition {
        let (mut files, mut problems) = (Files::default(), Problems::default());
        let model = Model::read(root, includes, &mut files, &mut problems);
        let env = Environment { model: &model, files: &files, natives: &natives };
        check_library(env, &mut problems);
        let defaults = model.parameters.values().map(|parameter| {
            let (value, span) = parameter.default.clone()?;
            parameter_value(env, &parameter.field, value, span, &mut problems)
        });
        let defaults = defaults.collect();
        let plans: Vec<Plan> = model.transformations.values().map(|load| Plan::new(env, load, &mut problems)).collect();
        check_snapshots(&model, &plans, &mut problems);
        let dependencies = Dependencies::new(&model, &plans, &mut problems);
        Definition { diagnostics: problems.into_sorted(), model, files, plans, dependencies, defaults, natives }
    }

    fn check<T>(
        &self,
        typed: &[Typed],
        check: impl FnOnce(Environment, &[Script], &mut Problems) -> Option<T>,
    ) -> Checked<T> {
        let (mut files, mut problems) = (self.files.clone(), Problems::default());
        let scripts: Vec<Script> =
            typed.iter().map(|it| Script::verbatim(it.text, files.add(it.name, it.text))).collect();
        let result =
            check(Environment { model: &self.model, files: &files, natives: &self.natives }, &scripts, &mut problems);
        Checked { result: result.filter(|_| !problems.has_errors()), diagnostics: problems.into_sorted(), files }
    }

    /// Every field of the rows for which `filter` is true.
    pub fn select(&self, rows: Rows, filter: Option<Typed>, external: bool) -> Checked<Query> {
        self.check(filter.as_slice(), |env, scripts, problems| {
            let fields = (0..rows.fields.len()).collect();
            let selection = Selection { filter: scripts.first(), fields, external, ..Selection::default() };
            Some(Query::new(env, Some(rows), &selection, problems))
        })
    }

    /// A formula that reads no record.
    pub fn formula(&self, formula: Typed) -> Checked<Query> {
        self.check(&[formula], |env, scripts, problems| {
            Some(Query::new(env, None, &Selection { formulas: vec![&scripts[0]], ..Selection::default() }, problems))
        })
    }

    /// A parameter's value from its text.
    pub fn parameter(&self, place: usize, value: Typed) -> Checked<Value> {
        self.check(&[value], |env, scripts, problems| {
            parameter_value(
                env,
                &self.model.parameters[place].field,
                Value::text(value.text),
                scripts[0].span,
                problems,
            )
        })
    }
}

/// A snapshot replaces what it owns, so what it owns must be no other load's.
fn check_snapshots(model: &Model, plans: &[Plan], problems: &mut Problems) {
    let loads = || model.transformations.values().zip(plans).enumerate();
    let mut refuse = |span: Span, message: String| {
        let help = "give each snapshot a `slice` of its own, such as `slice = { version = \"PLAN\" }`";
        problems.add(Diagnostic::new(Code::BadLoad, span, message).help(help));
    };
    for (index, (load, plan)) in loads().filter(|(_, (load, _))| load.mode == Mode::Snapshot) {
        for (place, (other, other_plan)) in
            loads().filter(|(place, (other, _))| *place != index && other.target == load.target)
        {
            let differs = |(field, value): &(usize, Value)| {
                other_plan.slice.iter().any(|(it, other)| it == field && other != value)
            };
            if load.slice.is_empty() {
                refuse(load.name.span, format!("the snapshot `{}` would erase what `{}` loads", load.name, other.name));
            } else if place < index && !other.slice.is_empty() && !plan.slice.iter().any(differs) {
                refuse(load.name.span, format!("the slices of `{}` and `{}` overlap", load.name, other.name));
            }
        }
    }
}
