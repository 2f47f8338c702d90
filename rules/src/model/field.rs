//! The fields of a source or store.

use super::document::{Item, Table};
use super::ids::StoreId;
use super::{Aggregation, FieldType, Model, Named, find_field, name_taken};
use crate::diagnostic::{Code, Diagnostic, Problems, Span};
use crate::limits;
use crate::syntax::Name;
use crate::value::{BuiltinExit, DateFormat, Type};

/// A conversion exit, which translates a value between its external and its stored spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Builtin(BuiltinExit),
    /// The position of an exit in [`Model::exits`].
    Custom(usize),
}

impl Exit {
    /// Marks the integer of `DATE_MONTH2`, which has two digits wherever it becomes text. No field
    /// of the type integer can be declared with this exit.
    pub(crate) const TWO_DIGITS: Exit = Exit::Builtin(BuiltinExit::Fill(2));
}

/// A field of a dataset. Parameters and variables are described by one too.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: Name,
    /// [`Type::Null`] where the definition is wrong, so that its uses raise no further errors.
    pub ty: Type,
    /// In a source or a store, whether NULL is rejected.
    pub is_required: bool,
    pub exit: Option<Exit>,
    /// The exit's name in lower case.
    pub exit_name: Option<String>,
    /// The place of the field that holds this one's currency or unit.
    pub unit: Option<usize>,
    /// In a store, this is `None` for the fields of [`Store::order`](super::Store::order) only.
    pub aggregation: Option<Aggregation>,
    /// In a source, the name of the column, if it is not the field's.
    pub column: Option<String>,
    /// In a source, how dates are written.
    pub format: Option<DateFormat>,
    /// In a source of fixed width, the number of characters.
    pub width: Option<usize>,
    /// In a source, whether a number with more places than the type has is rounded.
    pub rounds: bool,
    /// In a source of JSON Lines, whether a file may lack the key on all its lines.
    pub may_be_absent: bool,
    /// In a store, the name that the field had before it was renamed.
    pub was: Option<Name>,
    pub description: Option<String>,
    /// In a source, whether `/1.08` is read as SAP's indirect quote of an exchange rate.
    pub is_exchange_rate: bool,
    pub(crate) derivation: Derivation,
}

/// What the formulas that read a column must know about the formula that has made it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Derivation {
    /// Present if it is a number whose NULL may be that of a lookup which has found no row.
    pub looked_up: Option<LookedUpIn>,
    /// Whether it is made from the date of the request, and from nothing of a row.
    pub is_of_today: bool,
    /// Where it has dropped the remainder of a division.
    pub integer_quotient: Option<Span>,
}

/// Where a number was looked up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LookedUpIn {
    Store(StoreId),
    /// In several stores, or in the source of an enrichment.
    Unnamed,
}

impl LookedUpIn {
    /// For a number that may come from either place.
    pub fn or(self, other: LookedUpIn) -> LookedUpIn {
        if self == other {
            self
        } else {
            LookedUpIn::Unnamed
        }
    }
}

impl Field {
    pub fn new(name: Name, ty: Type) -> Field {
        Field {
            name,
            ty,
            is_required: false,
            exit: None,
            exit_name: None,
            unit: None,
            aggregation: None,
            column: None,
            format: None,
            width: None,
            rounds: false,
            may_be_absent: false,
            was: None,
            description: None,
            is_exchange_rate: false,
            derivation: Derivation::default(),
        }
    }
}

/// The kind of dataset that fields belong to.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Source,
    Store,
}

/// Reads the `fields` of the source or store `dataset`.
pub(super) fn read_all(
    dataset: &Name,
    table: &Table,
    owner: Owner,
    model: &Model,
    problems: &mut Problems,
) -> Named<Field> {
    let mut fields = Named::new();
    if let Err(problem) = check_count(dataset, table) {
        problems.add(problem);
        return fields;
    }
    // A unit may be a later field, so units are resolved once all fields are known.
    let mut units = Vec::new();
    for (name, item) in table.members("fields") {
        let (own_settings, type_name) = match item {
            Item::Table(settings) => (settings, settings.name("type")),
            Item::Text(type_name) => (&Table::default(), Some(type_name.as_name())),
            _ => continue,
        };
        refuse_misplaced_keys(own_settings, owner, problems);
        let ty = FieldType::named(type_name.as_ref(), model, problems).with_settings(own_settings);
        if fields.contains_key(&name.key()) {
            problems.add(name_taken(name));
            continue;
        }
        let unit = match owner {
            // A shared type may name a unit that its stores have, but a source does not.
            Owner::Source => own_settings.name("unit"),
            Owner::Store => ty.unit(),
        };
        if let Some(unit) = unit {
            units.push((fields.len(), unit));
        }
        let mut field = ty.field(name, model, problems);
        field.was = own_settings.name("was");
        fields.insert(name.key(), field);
    }
    for (amount, unit) in units {
        fields[amount].unit = problems.note(find_unit(&fields, dataset, amount, &unit));
    }
    fields
}

fn check_count(dataset: &Name, table: &Table) -> Result<(), Diagnostic> {
    let count = table.members("fields").len();
    if count > limits::COLUMNS {
        let limit = limits::COLUMNS;
        let message = format!("`{dataset}` has more fields than the limit of {limit} columns");
        let help = "turn columns into rows";
        return Err(Diagnostic::new(Code::Limit, dataset.span, message).help(help));
    }
    if count == 0
        && let Some(span) = table.span("fields")
    {
        let message = format!("`{dataset}` has no fields");
        let help = "write `fields = { id = \"integer\" }`";
        return Err(Diagnostic::new(Code::BadValue, span, message).help(help));
    }
    Ok(())
}

/// The place of the field `unit`, if it can be the unit of the field at the place `amount`.
fn find_unit(
    fields: &Named<Field>,
    dataset: &Name,
    amount: usize,
    unit: &Name,
) -> Result<usize, Diagnostic> {
    let place = find_field(fields, dataset, unit)?;
    let Field { name, ty, .. } = &fields[amount];
    let may_have_unit = ty.is_number() || *ty == Type::Null;
    if place == amount || !may_have_unit {
        let message = format!("`{name}` cannot have the unit `{unit}`");
        let help = "`unit` ties a number to another field, which holds its currency or unit";
        return Err(Diagnostic::new(Code::BadValue, unit.span, message).help(help));
    }
    Ok(place)
}

/// Refuses a store's settings on a source's field, and the reverse. Only the field's own settings
/// are checked, because a shared type serves both.
fn refuse_misplaced_keys(own_settings: &Table, owner: Owner, problems: &mut Problems) {
    let (misplaced_keys, home): (&[&str], &str) = match owner {
        Owner::Source => (&["aggregation", "was"], "store"),
        Owner::Store => (
            &["column", "format", "width", "round", "may_be_absent"],
            "source",
        ),
    };
    for key in misplaced_keys {
        if let Some(span) = own_settings.span(key) {
            let message = format!("`{key}` belongs to the fields of a {home}");
            let help = format!("move it to the {home}");
            problems.add(Diagnostic::new(Code::UnknownKey, span, message).help(help));
        }
    }
}
