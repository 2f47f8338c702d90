//! The `[currency]` section, which tells `CONVERT_CURRENCY` where the exchange rates are.

use super::document::Table;
use super::{Kind, Model, Store, StoreId};
use crate::diagnostic::{Code, Diagnostic, Problems};
use crate::syntax::Name;
use crate::value::Type;

/// The store of exchange rates, with the places of its fields.
#[derive(Debug)]
pub struct Currency {
    pub store: StoreId,
    /// The positions of `rate_type`, `from_currency` and `to_currency` within the store's key.
    pub key: [usize; 3],
    pub rate: usize,
    pub from_factor: Option<usize>,
    pub to_factor: Option<usize>,
    /// The currency that bridges two currencies without a rate of their own.
    pub reference: Option<String>,
    pub places: Option<CurrencyPlaces>,
}

/// A store like SAP's TCURX, whose key is a currency.
#[derive(Clone, Copy, Debug)]
pub struct CurrencyPlaces {
    pub store: StoreId,
    /// The place of the field with the number of decimal places.
    pub field: usize,
}

pub(super) fn read(table: &Table, model: &Model, problems: &mut Problems) -> Option<Currency> {
    let name = table.name("rates")?;
    let id = problems.note(model.store(&name))?;
    let mut currency = rates_in(id, &model.stores[id], table.text("reference"));
    if currency.is_none() {
        let message = format!("`{name}` is not a store of exchange rates");
        let help = "it must be a master store with the text fields `rate_type`, `from_currency` \
                    and `to_currency` as its key, `validity = [\"valid_from\"]`, a decimal `rate`, \
                    and perhaps exact numbers `from_factor` and `to_factor`";
        problems.add(Diagnostic::new(Code::BadStore, name.span, message).help(help));
    }
    if let Some(name) = table.name("places")
        && let Some(currency) = &mut currency
    {
        currency.places = problems.note(places_in(&name, model));
    }
    currency
}

fn places_in(name: &Name, model: &Model) -> Result<CurrencyPlaces, Diagnostic> {
    let id = model.store(name)?;
    let store = &model.stores[id];
    let is_by_currency = matches!(store.key[..], [currency] if store.fields[currency].ty.is_text());
    let is_count = |&place: &usize| {
        let ty = store.fields[place].ty;
        !store.key.contains(&place) && (ty.scale() == Some(0) || matches!(ty, Type::Numc(_)))
    };
    let counts: Vec<usize> = (0..store.fields.len()).filter(is_count).collect();
    let field = match counts[..] {
        [only] => Some(only),
        _ => store.fields.get_index_of("places").filter(is_count),
    };
    if is_by_currency
        && store.validity.is_none()
        && let Some(field) = field
    {
        return Ok(CurrencyPlaces { store: id, field });
    }
    let message = format!("`{name}` is not a store of currencies' decimal places");
    let help = "its key must be one text field, the currency, and its places an integer field, \
                which is named `places` if there are several";
    Err(Diagnostic::new(Code::BadStore, name.span, message).help(help))
}

/// Finds the fields of exchange rates in the store. Returns `None` if it is not laid out for them.
fn rates_in(id: StoreId, store: &Store, reference: Option<String>) -> Option<Currency> {
    let key = [
        text_key_position(store, "rate_type")?,
        text_key_position(store, "from_currency")?,
        text_key_position(store, "to_currency")?,
    ];
    if store.kind != Kind::Master || store.validity.is_none() || store.key.len() != key.len() {
        return None;
    }
    let rate = store.fields.get_index_of("rate")?;
    let from_factor = store.fields.get_index_of("from_factor");
    let to_factor = store.fields.get_index_of("to_factor");
    let is_exact = |place: usize| store.fields[place].ty.scale().is_some();
    if !(is_exact(rate) && from_factor.is_none_or(is_exact) && to_factor.is_none_or(is_exact)) {
        return None;
    }
    Some(Currency {
        store: id,
        key,
        rate,
        from_factor,
        to_factor,
        reference,
        places: None,
    })
}

/// The position within the store's key of the field `name`, if that is a text field of the key.
fn text_key_position(store: &Store, name: &str) -> Option<usize> {
    let place = store.fields.get_index_of(name)?;
    if !store.fields[place].ty.is_text() {
        return None;
    }
    store.key.iter().position(|&key_field| key_field == place)
}
