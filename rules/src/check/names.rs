//! Resolves a name to a target field, a variable, a source field or a parameter, and gives the
//! values that describe the running request.

use super::{Checker, field_value, misplaced};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::model::{ParameterId, find_field};
use crate::program::{Expr, Given, Node, Output};
use crate::syntax::Name;
use crate::syntax::sql::advice_on_name;
use crate::value::Type;

/// The qualifier that means the source, whatever its name is.
pub(super) const SOURCE: &str = "source";

impl Checker<'_> {
    /// Resolves a name without a qualifier. In the end routine that is a target field or a
    /// variable, and elsewhere a variable or a source field.
    pub(super) fn bare_name(&mut self, name: &Name) -> Result<Expr, Diagnostic> {
        if let Some(field) = self.bare_field_of_loop(name) {
            return field;
        }
        let key = name.key();
        let target = self.visible_target();
        if let Some(place) = target.and_then(|store| store.fields.get_index_of(&key)) {
            return Ok(self.target_field(place, name.span));
        }
        if let Some(variable) = self.scope.variables.get(&key).cloned() {
            let mut value = self.read(&variable.field, variable.slot, name.span);
            value.is_assigned = variable.is_assigned;
            return Ok(value);
        }
        match self.source_place(&key) {
            Some(place) if target.is_none() => Ok(self.source_field(place, name.span)),
            _ => Err(self.unknown_name(name)),
        }
    }

    /// Resolves `dataset.name`.
    pub(super) fn qualified_name(
        &mut self,
        dataset: &Name,
        name: &Name,
    ) -> Result<Expr, Diagnostic> {
        if let Some(field) = self.field_of_loop(dataset, name) {
            return field;
        }
        let qualifier = dataset.key();
        if let Some(store) = self.visible_target()
            && qualifier == store.name.key()
            && qualifier != SOURCE
        {
            let place = find_field(&store.fields, &store.name, name)?;
            return Ok(self.target_field(place, name.span));
        }
        let Some(rows) = self.visible_rows() else {
            return Err(self.unknown_dataset(dataset, name));
        };
        // A view's column can have a qualifier as a part of its own name.
        let whole = Name {
            text: format!("{dataset}.{name}"),
            span: dataset.span.to(name.span),
        };
        if let Some(place) = rows.fields.get_index_of(&whole.key()) {
            return Ok(self.source_field(place, whole.span));
        }
        if qualifier == SOURCE || qualifier == rows.name.key() {
            let place = find_field(rows.fields, rows.name, name)?;
            return Ok(self.source_field(place, whole.span));
        }
        let prefix = qualifier + ".";
        if rows.fields.keys().any(|key| key.starts_with(&prefix)) {
            return Err(self.unknown_name(&whole));
        }
        Err(self.unknown_dataset(dataset, name))
    }

    fn unknown_dataset(&self, dataset: &Name, name: &Name) -> Diagnostic {
        if self.model.stores.get(&dataset.text).is_some() {
            return misplaced(
                dataset.span,
                format!("`{dataset}` is not the source of this formula"),
                format!("read it with LOOKUP({dataset}.{name}, key), or with a `read` rule"),
            );
        }
        let known = match self.visible_rows() {
            Some(rows) => vec![rows.name.text.as_str(), SOURCE],
            None => Vec::new(),
        };
        let message = format!("there is no dataset `{dataset}` here");
        Diagnostic::new(Code::UnknownName, dataset.span, message).suggest(&dataset.text, known)
    }

    /// The error for a name that means nothing here, with a guess at what was meant.
    pub(super) fn unknown_name(&self, name: &Name) -> Diagnostic {
        let message = format!("there is no field or variable `{name}`");
        let unknown = Diagnostic::new(Code::UnknownName, name.span, message);
        if self.scope.target.is_some() && self.source_place(&name.key()).is_some() {
            let help = format!("in the end routine a source field is written `source.{name}`");
            return unknown.help(help);
        }
        if self.model.parameters.get(&name.text).is_some() {
            return unknown.help(format!("the parameter is written `${name}`"));
        }
        let is_keyword = name.key().starts_with("current_") || name.key() == "sysdate";
        if is_keyword && let Some(advice) = advice_on_name(&name.text) {
            return unknown.help(advice);
        }
        let unknown = unknown.suggest(&name.text, self.bare_names());
        if unknown.help.is_some() {
            return unknown;
        }
        unknown.help(format!("text needs quotes, as in '{name}'"))
    }

    /// The fields and variables that can be named without a qualifier.
    fn bare_names(&self) -> impl Iterator<Item = &str> {
        let fields = match self.visible_target() {
            Some(store) => Some(&store.fields),
            None => self.visible_rows().map(|rows| rows.fields),
        };
        let fields = fields.into_iter().flat_map(|fields| fields.values());
        let variables = self
            .scope
            .variables
            .values()
            .map(|variable| &variable.field);
        fields
            .chain(variables)
            .map(|field| field.name.text.as_str())
    }

    pub(super) fn source_field(&mut self, place: usize, span: Span) -> Expr {
        let slot = self.source_slot(place);
        self.read(self.source_definition(place), slot, span)
    }

    pub(super) fn target_field(&mut self, place: usize, span: Span) -> Expr {
        let target = self.scope.target.as_ref();
        let target = target.expect("a target field's place comes from the scope's target");
        let field = &target.store.fields[place];
        match target.outputs[place].clone() {
            Output::Unset => Expr::null(field.ty, span),
            Output::Constant(value) => field_value(Node::Constant(value), field, span),
            // A field that no rule feeds is unset until the routine sets it, and reads as NULL.
            Output::Slot(slot) if self.scope.changes(&field.name.key()) => {
                self.read(field, slot, span).via(Node::Written(slot))
            }
            Output::Slot(slot) => self.read(field, slot, span),
        }
    }

    /// Resolves `$name`.
    pub(super) fn parameter(&mut self, name: &Name) -> Result<Expr, Diagnostic> {
        let parameters = &self.model.parameters;
        let Some(id) = parameters.id_of(&name.text) else {
            let message = format!("there is no parameter `{name}`");
            let unknown = Diagnostic::new(Code::UnknownName, name.span, message);
            if parameters.is_empty() {
                return Err(unknown.help(format!("declare it as [parameter.{name}]")));
            }
            return Err(unknown.suggest(&name.text, parameters.keys()));
        };
        Ok(self.read_parameter(id, name.span))
    }

    pub(super) fn read_parameter(&mut self, id: ParameterId, span: Span) -> Expr {
        let field = &self.model.parameters[id].field;
        let given = self.given(Given::Parameter(id), field.ty, span);
        field_value(given.node, field, span)
    }

    /// A value that the request supplies, such as a parameter or today's date.
    pub(crate) fn given(&mut self, given: Given, ty: Type, span: Span) -> Expr {
        self.program.givens.insert(given);
        self.effects.is_impure = true;
        Expr::new(Node::Given(given), ty, span)
    }

    /// The number of the record's line in its file.
    pub(crate) fn source_line(&mut self, span: Span) -> Expr {
        let slot = self.program.line.unwrap_or_else(|| self.new_slot());
        self.program.line = Some(slot);
        self.effects.is_impure = true;
        Expr::new(Node::Slot(slot), Type::Integer, span)
    }

    /// The name of the running rule group. It is a constant, because code that reads it is checked
    /// again for each group.
    pub(crate) fn group_name(&mut self, span: Span) -> Result<Expr, Diagnostic> {
        self.effects.reads_group = true;
        match &self.group {
            Some(name) => Ok(Expr::text(name, span)),
            None => Err(misplaced(
                span,
                "no rule group is running here",
                "use GROUP_NAME in a rule or the end routine",
            )),
        }
    }
}
