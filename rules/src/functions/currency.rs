//! Currency translation, for `CONVERT_CURRENCY`.
//!
//! An amount is translated at the direct rate if there is one, and otherwise by way of the
//! reference currency. Each leg of that way may be quoted in either direction.
//!
//! A kernel cannot read a store. So the checker builds an ordinary lookup for every quote that
//! might serve, which the machine runs for a whole batch at once, and passes them all to the kernel
//! after the call's own arguments:
//!
//! ```text
//! amount, from, to, date, rate type, the target's places from `currency.places`,
//! from → to,        to → from,          the direct leg
//! from → reference, reference → from,   these two only if there is a reference currency
//! reference → to,   to → reference
//! ```
//!
//! Each quote is three arguments: its rate, from-factor and to-factor. The kernel chooses among the
//! quotes, collects their factors in one exact fraction, and rounds only once.

use super::{Built, fitting};
use crate::check::{Checker, Site};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::model::{Currency, Model};
use crate::program::{Call, Expr, Fault, Kernel, Node, Slot};
use crate::value::decimal::{self, power};
use crate::value::{Cell, Type, printed, quoted};

/// The indices of the kernel's arguments.
const AMOUNT: usize = 0;
const FROM: usize = 1;
const TO: usize = 2;
const DATE: usize = 3;
const RATE_TYPE: usize = 4;
const PLACES: usize = 5;
const FIRST_QUOTE: usize = 6;
const ARGUMENTS_PER_QUOTE: usize = 3;

/// SAP's type for the average rate.
const DEFAULT_RATE_TYPE: &str = "M";

/// The places of a currency that neither ISO 4217 nor `currency.places` says otherwise of.
const USUAL_PLACES: u8 = 2;

/// The currencies of ISO 4217 that do not have two places.
const UNUSUAL_PLACES: [(u8, &[&str]); 3] = [
    (
        0,
        &[
            "BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW", "PYG", "RWF", "UGX", "UYI",
            "VND", "VUV", "XAF", "XOF", "XPF",
        ],
    ),
    (3, &["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"]),
    (4, &["CLF", "UYW"]),
];

/// How many decimal places an amount in this currency has.
fn places_of(currency: &str) -> u8 {
    for (places, codes) in UNUSUAL_PLACES {
        if codes.iter().any(|code| code.eq_ignore_ascii_case(currency)) {
            return places;
        }
    }
    USUAL_PLACES
}

/// `CONVERT_CURRENCY`.
pub(super) fn convert(checker: &mut Checker, site: Site) -> Built {
    let model = checker.model;
    let span = site.span;
    let Some(currency) = &model.currency else {
        let message = "the project names no store of exchange rates";
        return Err(Diagnostic::new(Code::MissingKey, span, message)
            .help("add `[currency]` with `rates = \"STORE\"`"));
    };
    let description = format!("reference currency: {:?}", currency.reference);
    checker.program.borrowed.insert(description);
    let own_arguments = complete_arguments(checker, site)?;
    let translation = Translation::new(model, currency, &own_arguments);

    // Every lookup reads the arguments again, so each is computed once and bound to a slot.
    let mut bindings = Vec::new();
    let mut arguments = Vec::new();
    for argument in own_arguments {
        arguments.push(checker.bind(argument, &mut bindings));
    }
    arguments.push(look_up_places(checker, currency, &arguments[TO])?);
    for [from, to] in legs(currency, &arguments, span) {
        for pair in [[from.clone(), to.clone()], [to, from]] {
            let quote = look_up_quote(checker, currency, &arguments, pair, &mut bindings)?;
            arguments.extend(quote);
        }
    }

    let ty = translation.result;
    // A quote that is not there is NULL, which must not make the result NULL.
    let kernel = Kernel::taking_null(move |call| translation.apply(call)).converting(AMOUNT);
    let call = Expr::new(Node::Call(kernel, arguments), ty, span);
    Ok(checker.within_bindings(bindings, call))
}

/// The call's arguments with a rate type, a day as the date, and an exact amount.
fn complete_arguments(checker: &mut Checker, site: Site) -> Result<Vec<Expr>, Diagnostic> {
    let mut arguments = site.arguments;
    if arguments.get(RATE_TYPE).is_none() {
        arguments.push(Expr::text(DEFAULT_RATE_TYPE, site.span));
    }
    arguments[DATE] = checker.day(arguments[DATE].clone())?;
    if arguments[AMOUNT].ty == Type::Float {
        arguments[AMOUNT] = checker.convert(arguments[AMOUNT].clone(), Type::Quotient);
    }
    Ok(arguments)
}

/// The places of a currency, or NULL if the project has no store of them.
fn look_up_places(checker: &mut Checker, currency: &Currency, code: &Expr) -> Built {
    let Some(places) = currency.places else {
        return Ok(Expr::null(Type::Integer, code.span));
    };
    let row = checker.probe(places.store, vec![code.clone()], None, code.span)?;
    // As in SAP, the store lists only the unusual currencies, so a miss is not counted.
    let listed = checker.fetch(places.store, places.field, row, false);
    let listed = checker.convert(listed, Type::Integer);
    let usual = Expr::cell(Type::Integer, i64::from(USUAL_PLACES), code.span);
    Ok(Expr::new(
        Node::Coalesce(vec![listed, usual]),
        Type::Integer,
        code.span,
    ))
}

/// A step from one currency to another. The number is its position among the kernel's legs.
#[derive(Clone, Copy)]
enum Leg {
    Direct = 0,
    ToReference = 1,
    FromReference = 2,
}

/// The two currencies of each leg, in the order of [`Leg`].
fn legs(currency: &Currency, arguments: &[Expr], span: Span) -> Vec<[Expr; 2]> {
    let from = &arguments[FROM];
    let to = &arguments[TO];
    let mut legs = vec![[from.clone(), to.clone()]];
    if let Some(reference) = &currency.reference {
        legs.push([from.clone(), Expr::text(reference, span)]);
        legs.push([Expr::text(reference, span), to.clone()]);
    }
    legs
}

/// The fields of the rates store that make a quote. A store need not have the factors.
fn quote_fields(currency: &Currency) -> [Option<usize>; ARGUMENTS_PER_QUOTE] {
    [
        Some(currency.rate),
        currency.from_factor,
        currency.to_factor,
    ]
}

/// Builds the lookup of the quote from one currency to another.
fn look_up_quote(
    checker: &mut Checker,
    currency: &Currency,
    arguments: &[Expr],
    [from, to]: [Expr; 2],
    bindings: &mut Vec<(Slot, Expr)>,
) -> Result<[Expr; ARGUMENTS_PER_QUOTE], Diagnostic> {
    let span = from.span;
    // The store's key may have these three in any order.
    let key_values = [arguments[RATE_TYPE].clone(), from, to];
    let mut placed: Vec<(usize, Expr)> = currency.key.into_iter().zip(key_values).collect();
    placed.sort_by_key(|(position, _)| *position);
    let key = placed.into_iter().map(|(_, value)| value).collect();

    let date = arguments[DATE].clone();
    let row = checker.probe(currency.store, key, Some(date), span)?;
    let row = checker.bind(row, bindings);
    // Most of the quotes are not expected to be there, so their misses are not counted.
    Ok(quote_fields(currency).map(|field| match field {
        Some(field) => checker.fetch(currency.store, field, row.clone(), false),
        None => Expr::null(Type::Integer, span),
    }))
}

/// An exact rate: the product of `above` over the product of `below`.
#[derive(Clone, Copy)]
struct Rate {
    above: [i128; 3],
    below: [i128; 3],
}

impl Rate {
    const ONE: Rate = Rate {
        above: [1; 3],
        below: [1; 3],
    };

    fn inverted(self) -> Rate {
        Rate {
            above: self.below,
            below: self.above,
        }
    }
}

/// What the kernel knows before it sees a record.
struct Translation {
    amount_scale: u8,
    /// The scales of a quote's rate, from-factor and to-factor.
    quote_scales: [u8; ARGUMENTS_PER_QUOTE],
    /// Whether the factors are read from another store, as from TCURF. A blank one is then missing.
    needs_factors: [bool; 2],
    reference: Option<String>,
    result: Type,
}

impl Translation {
    fn new(model: &Model, currency: &Currency, arguments: &[Expr]) -> Translation {
        let fields = &model.stores[currency.store].fields;
        // A factor that the store does not have is the integer 1.
        let field_scale = |field: Option<usize>| fields[field?].ty.scale();
        let is_looked_up = |field: Option<usize>| {
            field.is_some_and(|field| fields[field].derivation.looked_up.is_some())
        };
        let result = match arguments[TO].constant_text() {
            Some(code) if currency.places.is_none() => Type::wide_decimal(places_of(code)),
            // The places are not known before the record is.
            _ => Type::Quotient,
        };
        Translation {
            // Only the literal NULL has no scale, and it is never translated.
            amount_scale: arguments[AMOUNT].ty.scale().unwrap_or(0),
            quote_scales: quote_fields(currency).map(|field| field_scale(field).unwrap_or(0)),
            needs_factors: [currency.from_factor, currency.to_factor].map(is_looked_up),
            reference: currency.reference.clone(),
            result,
        }
    }

    fn apply(&self, call: &Call) -> Result<Cell, Fault> {
        let is_same_currency = call.heap.equal(call.cell(FROM), call.heap, call.cell(TO));
        // Within one currency, the date and the rate type are not needed.
        let needed = if is_same_currency { DATE } else { PLACES };
        if call.cells[..needed].iter().any(|cell| cell.is_null()) {
            return Ok(Cell::NULL);
        }
        let rates = if is_same_currency {
            [Rate::ONE, Rate::ONE]
        } else if let Some(direct) = self.rate_of_leg(call, Leg::Direct)? {
            [direct, Rate::ONE]
        } else {
            self.rates_by_reference(call)?
                .ok_or_else(|| self.no_rate_message(call))?
        };
        let digits = self.translate(call.cell(AMOUNT).get(), rates, target_places(call)?);
        fitting(digits, self.result)
    }

    /// Multiplies an amount by both rates and rounds it to `places`. Gives the digits of the result
    /// type, or `None` if they overflow.
    fn translate(&self, amount: i128, [first, second]: [Rate; 2], places: u8) -> Option<i128> {
        let rescaled_amount = Rate {
            above: [amount, power(places), 1],
            below: [power(self.amount_scale), 1, 1],
        };
        let above = [rescaled_amount.above, first.above, second.above];
        let below = [rescaled_amount.below, first.below, second.below];
        let rounded = decimal::ratio(above.as_flattened(), below.as_flattened())?;
        decimal::rescale(rounded, places, self.result.scale()?)
    }

    /// The rates to the reference currency and from it, if there are both.
    fn rates_by_reference(&self, call: &Call) -> Result<Option<[Rate; 2]>, Fault> {
        if self.reference.is_none() {
            return Ok(None);
        }
        let first = self.rate_of_leg(call, Leg::ToReference)?;
        let second = self.rate_of_leg(call, Leg::FromReference)?;
        match (first, second) {
            (Some(first), Some(second)) => Ok(Some([first, second])),
            _ => Ok(None),
        }
    }

    /// The rate of the leg's own quote, or else that of the opposite quote, inverted.
    fn rate_of_leg(&self, call: &Call, leg: Leg) -> Result<Option<Rate>, Fault> {
        let forward = 2 * leg as usize;
        if let Some(rate) = self.rate_of_quote(call, forward)? {
            return Ok(Some(rate));
        }
        let opposite = self.rate_of_quote(call, forward + 1)?;
        Ok(opposite.map(Rate::inverted))
    }

    /// `rate × to-factor ÷ from-factor` for the quote with this number, if the store has it.
    fn rate_of_quote(&self, call: &Call, quote: usize) -> Result<Option<Rate>, Fault> {
        let cells = &call.cells[FIRST_QUOTE + ARGUMENTS_PER_QUOTE * quote..];
        if cells[0].is_null() {
            return Ok(None);
        }
        let mut factors = self.needs_factors.iter().zip(&cells[1..]);
        if factors.any(|(&is_needed, factor)| is_needed && factor.is_null()) {
            return Err(format!(
                "the exchange rate {} lacks a factor, which its load has not found; \
                 add the factors, and rebuild the rates",
                describe_wanted_rate(call)
            )
            .into());
        }
        // Each number is its digits over the digits of 1 at its scale.
        let [rate_one, from_one, to_one] = self.quote_scales.map(power);
        // TCURR leaves its factors at 0.
        let factor_or = |cell: Cell, one| {
            if cell.is_null() || cell == Cell::ZERO {
                one
            } else {
                cell.get()
            }
        };
        let rate = cells[0].get();
        let from_factor = factor_or(cells[1], from_one);
        let to_factor = factor_or(cells[2], to_one);
        if rate == 0 || from_factor <= 0 || to_factor <= 0 {
            return Err(format!(
                "the exchange rate {} is zero, or has a negative factor",
                describe_wanted_rate(call)
            )
            .into());
        }
        if rate > 0 {
            return Ok(Some(Rate {
                above: [rate, to_factor, from_one],
                below: [rate_one, from_factor, to_one],
            }));
        }
        // A negative rate is an indirect quote, which divides where a direct one multiplies.
        Ok(Some(Rate {
            above: [rate_one, to_factor, from_one],
            below: [-rate, from_factor, to_one],
        }))
    }

    fn no_rate_message(&self, call: &Call) -> String {
        let wanted = describe_wanted_rate(call);
        match &self.reference {
            Some(reference) => {
                let reference = quoted(reference);
                format!("there is no exchange rate {wanted}, nor by way of {reference}")
            }
            None => format!("there is no exchange rate {wanted}"),
        }
    }
}

fn target_places(call: &Call) -> Result<u8, Fault> {
    if call.cell(PLACES).is_null() {
        return Ok(places_of(call.text(TO)));
    }
    let places = call.integer(PLACES);
    match u8::try_from(places) {
        Ok(places) if places <= decimal::MAX_SCALE => Ok(places),
        _ => Err(format!(
            "the currency {} cannot have {places} decimal places",
            quoted(call.text(TO))
        )
        .into()),
    }
}

fn describe_wanted_rate(call: &Call) -> String {
    let rate_type = quoted(call.text(RATE_TYPE));
    let from = quoted(call.text(FROM));
    let to = quoted(call.text(TO));
    let date = printed(Type::Date, call.cell(DATE), call.heap);
    format!("of type {rate_type} from {from} to {to} on {date}")
}
