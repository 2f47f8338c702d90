//! Reads of a store by its key, for `LOOKUP`, `EXISTS`, `read` rules and exchange rates.
//!
//! A read has two steps. A probe finds the number of the row with a key, and a fetch takes one
//! field from that row, so several fields can share a probe. The program lists the fields that it
//! fetches from each store, and only those are loaded into the lookup table.

use super::fold::is_constant;
use super::{Checker, Site, field_value, wrong_type};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::model::{Field, Kind, Read, Store, StoreId, find_field};
use crate::program::{Expr, Kernel, Lookup, Node, TallyKind};
use crate::syntax::{Form, Script};
use crate::value::Type;

/// What a `read` rule searches for, as it is written. Rules that agree in this find the same row.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ProbeKey {
    store: StoreId,
    key: Option<Vec<String>>,
    date: Option<String>,
}

impl ProbeKey {
    pub fn of(read: &Read) -> ProbeKey {
        let text = |script: &Script| script.text.clone();
        ProbeKey {
            store: read.store,
            key: read.key.as_ref().map(|key| key.iter().map(text).collect()),
            date: read.date.as_ref().map(text),
        }
    }
}

impl Checker<'_> {
    /// The index of the program's lookup table for a store. The first call adds the table, with
    /// the fields that a probe needs.
    fn lookup_table(&mut self, store: StoreId) -> usize {
        self.effects.is_impure = true;

        let lookups = &mut self.program.lookups;
        let is_by_key = |lookup: &Lookup| lookup.store == store && lookup.searched.is_none();
        if let Some(index) = lookups.iter().position(is_by_key) {
            return index;
        }
        let definition = &self.model.stores[store];
        let valid_to = definition.validity.and_then(|validity| validity.to);
        let fields = definition.order().into_iter().chain(valid_to).collect();
        lookups.push(Lookup {
            store,
            fields,
            searched: None,
        });
        lookups.len() - 1
    }

    /// The number of the row that has this key and is valid on this date, or NULL if there is none.
    pub(crate) fn probe(
        &mut self,
        store: StoreId,
        keys: Vec<Expr>,
        date: Option<Expr>,
        span: Span,
    ) -> Result<Expr, Diagnostic> {
        let definition = &self.model.stores[store];
        check_probe(definition, &keys, date.as_ref(), span)?;
        let keys = keys
            .into_iter()
            .zip(&definition.key)
            .map(|(key, &place)| self.key_value(key, &definition.fields[place]))
            .collect();
        let date = match date {
            Some(date) => Some(Box::new(self.day(date)?)),
            None => None,
        };
        let lookup = self.lookup_table(store);
        Ok(Expr::new(
            Node::Probe { lookup, keys, date },
            Type::Integer,
            span,
        ))
    }

    /// A value in the type and spelling of a key field. One that does not fit the field finds
    /// nothing. The value itself is computed outside the `TRY`, so that a failure there still
    /// rejects the record.
    pub(super) fn key_value(&mut self, key: Expr, field: &Field) -> Expr {
        self.sharing(key, |checker, key| {
            let assigned = checker.assign_per_record(key, field);
            if matches!(assigned.node, Node::Slot(_) | Node::Constant(_)) {
                return assigned;
            }
            Expr::new(Node::TryKey(Box::new(assigned)), field.ty, field.name.span)
        })
    }

    /// Converts a value to a date. A period means its last day.
    pub(crate) fn day(&mut self, date: Expr) -> Result<Expr, Diagnostic> {
        let span = date.span;
        if let Type::Period(grain) = date.ty {
            let last_day = Kernel::new(move |call| Ok(grain.last_day(call.integer(0)).into()));
            return Ok(self.kernel(last_day, vec![date], Type::Date, span));
        }
        if date.ty.is_time() || date.ty == Type::Null || is_constant(&date) {
            return Ok(self.assign_type(date, Type::Date));
        }
        let message = format!(
            "this must be a date or a period, but is {}",
            date.ty.described()
        );
        Err(wrong_type(span, message, "TO_DATE converts"))
    }

    /// The field at the place `field` in the row that a probe has found, or NULL without a row.
    /// With `counts_misses`, the request's summary counts the records without one.
    pub(crate) fn fetch(
        &mut self,
        store: StoreId,
        field: usize,
        row: Expr,
        counts_misses: bool,
    ) -> Expr {
        let definition = &self.model.stores[store];
        let span = row.span;
        let lookup = self.lookup_table(store);
        let (column, _) = self.program.lookups[lookup].fields.insert_full(field);
        let misses = if counts_misses {
            self.program
                .marks
                .lookups
                .insert(lookup, described_lookup(definition));
            let kind = TallyKind::Miss(definition.name.text.clone());
            Some(self.tally(kind, span, self.label.clone()))
        } else {
            None
        };
        let node = Node::Fetch {
            lookup,
            column,
            row: Box::new(row),
            misses,
        };
        field_value(node, &definition.fields[field], span)
    }

    /// Checks `LOOKUP(store.field, key…, date)`.
    pub(crate) fn lookup_call(&mut self, site: Site) -> Result<Expr, Diagnostic> {
        let first = site.written[0];
        let Form::Field {
            dataset: Some(store),
            name,
        } = &first.form
        else {
            let help = "write LOOKUP(customers.region, customer)";
            return Err(wrong_arguments(
                first.span,
                "this must be a store's field",
                help,
            ));
        };
        let store = self.model.store(store)?;
        let definition = &self.model.stores[store];
        let field = find_field(&definition.fields, &definition.name, name)?;
        let row = self.probe_call(store, site)?;
        Ok(self.fetch(store, field, row, true))
    }

    /// Checks `EXISTS(store, key…, date)`.
    pub(crate) fn exists_call(&mut self, site: Site) -> Result<Expr, Diagnostic> {
        let first = site.written[0];
        let Form::Field {
            dataset: None,
            name,
        } = &first.form
        else {
            let help = "write EXISTS(customers, customer)";
            return Err(wrong_arguments(
                first.span,
                "this must be a store's name",
                help,
            ));
        };
        let store = self.model.store(name)?;
        let row = self.probe_call(store, site)?;
        Ok(self.not(self.is_null(row)))
    }

    /// The row that `LOOKUP` or `EXISTS` asks for with its arguments after the first.
    fn probe_call(&mut self, store: StoreId, site: Site) -> Result<Expr, Diagnostic> {
        let definition = &self.model.stores[store];
        let mut keys: Vec<Expr> = site.arguments.into_iter().skip(1).collect();
        let has_date = definition.validity.is_some() && keys.len() > definition.key.len();
        let date = if has_date { keys.pop() } else { None };
        self.probe(store, keys, date, site.span)
    }
}

/// A probe needs a value for each field of the key, and a date if the store is time-dependent.
fn check_probe(
    store: &Store,
    keys: &[Expr],
    date: Option<&Expr>,
    span: Span,
) -> Result<(), Diagnostic> {
    let name = &store.name;
    if store.kind == Kind::Staging {
        let message = format!("`{name}` is a staging store, which has no key");
        return Err(wrong_arguments(span, message, "read a store with a key"));
    }
    let message = match (store.validity, date) {
        (Some(_), None) => format!("`{name}` is time-dependent, so reading it needs a date"),
        (None, Some(_)) => format!("`{name}` is not time-dependent, so it is read without a date"),
        _ if keys.len() != store.key.len() => format!("this is not the key of `{name}`"),
        _ => return Ok(()),
    };
    let key_names: Vec<String> = store
        .key
        .iter()
        .map(|&place| format!("`{}`", store.fields[place].name))
        .collect();
    let mut help = format!("give {}", key_names.join(", "));
    if store.validity.is_some() {
        help.push_str(", and then a date");
    }
    Err(wrong_arguments(span, message, help))
}

fn wrong_arguments(span: Span, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Arguments, span, message).help(help)
}

/// What a message calls a lookup in this store. It has no article.
pub(super) fn described_lookup(store: &Store) -> String {
    let key = store.key.iter().map(|&place| &store.fields[place].name);
    let names: Vec<String> = key.map(|name| format!("`{name}`")).collect();
    if names.is_empty() {
        return format!("lookup in `{}`", store.name);
    }
    format!("lookup in `{}` by {}", store.name, names.join(" and "))
}
