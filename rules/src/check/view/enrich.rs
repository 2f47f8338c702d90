//! Enrichments, both as a step of a view and as a job that changes a store in place.
//!
//! An enrichment is a left join that expects at most one match, and then a calculation for each
//! field that it sets. That gives the new value where a row matched, and the old value elsewhere.

use super::columns::{Column, Columns};
use super::{Builder, Reported};
use crate::check::{Checker, Environment};
use crate::diagnostic::{Diagnostic, Problems, Span};
use crate::model::{Aggregation, Enrich, Enrichment, Field, JoinKind, LookedUpIn, Store, bad_step};
use crate::program::Expr;
use crate::syntax::{Formula, Name, Script};
use crate::value::Type;
use crate::view::{CheckedEnrichment, CheckedViews, Id, Operation, Risk};

/// Checks an enrichment in place. It is `None` after a mistake that leaves its columns unknown.
pub(crate) fn check_enrichment(
    env: Environment,
    views: &CheckedViews,
    enrichment: &Enrichment,
    problems: &mut Problems,
) -> Option<CheckedEnrichment> {
    let Enrichment { name, enrich, .. } = enrichment;
    let store = &env.model.stores[enrichment.target];
    let label = format!("the enrichment `{name}`");
    let mut builder = Builder::new(env, views, problems, name, &store.name, label).ok()?;
    // The target is what the job changes, and not something that it depends on.
    builder.needs.streamed.clear();
    let fields = builder.places(enrich.set.iter().map(|(name, _)| name));
    if let Ok(fields) = &fields {
        for (&place, (name, _)) in fields.iter().zip(&enrich.set) {
            builder.problems.note(check_settable(store, place, name));
        }
    }
    // The rest is checked even after an unknown field, for its own mistakes.
    let matched = builder.enrich(enrich).ok()?;
    let fields = fields.ok()?;
    let mut outputs: Vec<Id> = fields
        .iter()
        .map(|&place| builder.visible.all()[place].id)
        .collect();
    outputs.push(matched);
    let (relation, needs) = builder.finish(outputs);
    Some(CheckedEnrichment {
        relation,
        needs,
        fields,
    })
}

/// Refuses a field that cannot be set in place. It stands at `place`, and is written as `name`.
fn check_settable(store: &Store, place: usize, name: &Name) -> Result<(), Diagnostic> {
    let ends_validity = store
        .validity
        .is_some_and(|validity| validity.to == Some(place));
    let why = match store.fields[place].aggregation {
        None => "is in the key".into(),
        Some(Aggregation::Overwrite) if ends_validity => "ends the validity".into(),
        Some(Aggregation::Overwrite) => return Ok(()),
        Some(other) => format!("has the aggregation `{}`", other.name()),
    };
    let help = "an enrichment sets only overwritten fields; \
                compute others in a transformation, or in a view's `enrich` step";
    Err(bad_step(
        name.span,
        format!("`{name}` {why}, so it cannot be set"),
        help,
    ))
}

/// One entry of `set`.
struct Assignment<'e> {
    name: &'e Name,
    formula: Formula,
    /// The field of the column that is set.
    field: Field,
    /// Whether only a NULL is replaced.
    only_null: bool,
}

impl Builder<'_> {
    /// Checks an enrichment, and gives the id of a column that is NULL where no row matched.
    pub(super) fn enrich(&mut self, enrich: &Enrich) -> Result<Id, Reported> {
        let mut columns = self.visible.all().to_vec();
        let names: Vec<Name> = enrich.set.iter().map(|(name, _)| name.clone()).collect();
        // The mistakes of both `set` and `on` are reported before either ends the check.
        let places = self.distinct_places(&names);
        let mut join = self.inner_join(&enrich.pairing)?;
        let places = places?;
        self.restrict_to_slices(enrich, columns.len(), &mut join)?;
        join.kind = JoinKind::Left;
        join.expects_one = true;
        join.is_enrichment = true;
        // A NULL key matches nothing, so a key of the right side is NULL exactly without a match.
        let (_, matched) = join.on[0];
        self.push(Operation::Join(Box::new(join)));

        let old_ids = places.iter().map(|&place| columns[place].id);
        for id in old_ids.chain([matched]) {
            self.add_hidden_name(id, enrich.pairing.other.span);
        }
        // The new columns become visible only at the end, so every formula sees the old values.
        for (place, entry) in places.into_iter().zip(&enrich.set) {
            columns[place].id = self.enriched_column(columns[place].id, matched, entry, enrich);
        }
        self.visible = Columns::new(columns, &self.fields);
        Ok(matched)
    }

    /// Lets generated code read a column whatever has become of its names. Where a store enriches
    /// itself, the right side has taken over the left side's qualified names.
    fn add_hidden_name(&mut self, id: Id, span: Span) {
        let name = Name {
            text: hidden_name(id),
            span,
        };
        self.visible.put(Column::new(name, id), &self.fields);
    }

    /// The place of a column with a hidden name among the source fields of a term.
    fn hidden_place(&self, id: Id) -> usize {
        let place = self.visible.scope.get_index_of(&hidden_name(id));
        place.expect("the column has been given a hidden name")
    }

    /// In `set`, a bare name means the field's own value, although in `on` it means the source's.
    fn refuse_self_assignment(&mut self, assignment: &Assignment, source: &Name) {
        let name = assignment.name;
        let qualified = format!("{source}.{name}");
        let help = if self.visible.place(&qualified.to_lowercase()).is_some() {
            format!("write `{name} = \"{qualified}\"` for the source's field")
        } else {
            format!("name one of the source's fields, as in `{source}.FIELD`")
        };
        let message = format!("this sets `{name}` to itself, so it fills nothing");
        self.problems
            .add(bad_step(assignment.formula.span, message, help));
    }

    /// Computes the column that replaces `old`.
    fn enriched_column(
        &mut self,
        old: Id,
        matched: Id,
        (name, script): &(Name, Script),
        enrich: &Enrich,
    ) -> Id {
        let assignment = Assignment {
            name,
            formula: self.parse(script),
            field: self.fields[old].clone(),
            only_null: enrich.only_null,
        };
        if self
            .visible
            .named_by(&assignment.formula)
            .is_some_and(|column| column.id == old)
        {
            self.refuse_self_assignment(&assignment, &enrich.pairing.other);
        }
        let mut spec = self.spec(name, &assignment.formula);
        spec.text.push_str(" where a row matches");
        if enrich.only_null {
            spec.text.push_str(" and it is NULL");
        }
        // The value may not fit the field.
        spec.risk = spec.risk.max(Risk::Failure);
        let old_place = self.hidden_place(old);
        let matched_place = self.hidden_place(matched);
        let is_copied = self.visible.named_by(&assignment.formula).is_some();
        let id = self.compute_column(spec, |checker| {
            checker.enriched_value(&assignment, old_place, matched_place)
        });
        let field = &mut self.fields[id];
        if is_copied && field.ty.is_number() {
            field.derivation.looked_up = Some(LookedUpIn::Unnamed);
        }
        id
    }
}

impl Checker<'_> {
    /// Builds `IF(a row matched, new value, old value)`, from the source fields at the two places.
    fn enriched_value(
        &mut self,
        assignment: &Assignment,
        old_place: usize,
        matched_place: usize,
    ) -> Expr {
        let span = assignment.formula.span;
        let mark = self.mark();
        // Lineage knows the old value by its being the first input.
        let old = self.source_field(old_place, span);
        let matched = self.source_field(matched_place, span);
        // A rejection must not show the hidden names.
        self.forget_readings_since(mark);

        self.label = format!("`{}` in {}", assignment.name, self.label);
        let mut new = self.formula(&assignment.formula);
        if self.effects.can_skip {
            let help = "give the field's own value to leave it as it is";
            self.problems
                .add(bad_step(span, "an enrichment cannot skip a row", help));
        }
        if assignment.field.ty != Type::Null {
            new = self.assign(new, &assignment.field);
        }
        let mut tests = vec![self.not(self.is_null(matched))];
        if assignment.only_null {
            tests.push(self.is_null(old.clone()));
        }
        let takes_new = self.all_of(tests, span);
        self.choice(vec![(takes_new, new)], old, span)
    }
}

/// The name starts with the character that quotes names, to keep it apart from those of users.
fn hidden_name(id: Id) -> String {
    format!("`{id}")
}
