//! What reports call their balances, and the figures that they print beside a total.

const BALANCE_WORDS: [&str; 4] = ["balance", "saldo", "kontostand", "solde"];

/// These stand before such a word, or are joined to it or to "bestand".
#[rustfmt::skip]
const PREFIXES: [(&str, Side); 23] = [
    ("opening", Side::Opening), ("beginning", Side::Opening), ("starting", Side::Opening),
    ("previous", Side::Opening), ("old", Side::Opening), ("alter", Side::Opening),
    ("anfangs", Side::Opening), ("eröffnungs", Side::Opening), ("begin", Side::Opening),
    ("ancien", Side::Opening),
    ("closing", Side::Closing), ("ending", Side::Closing), ("neuer", Side::Closing),
    ("end", Side::Closing), ("schluss", Side::Closing), ("eind", Side::Closing),
    ("nouveau", Side::Closing),
    ("final", Side::Either), ("current", Side::Either), ("available", Side::Either),
    ("account", Side::Either), ("tages", Side::Either), ("abschluss", Side::Either),
];

/// A caption may go on with one of these. The letters are those of `b/f` and `c/f`.
#[rustfmt::skip]
const SUFFIXES: [&str; 23] = [
    "as", "at", "on", "per", "am", "zum", "vom", "au", "al", "alt", "neu", "b", "c", "brought", "carried",
    "forward", "initial", "final", "iniziale", "finale", "inicial", "for", "vortrag",
];

/// After a word for a balance, these make it an opening one.
#[rustfmt::skip]
const OPENING_SUFFIXES: [&str; 8] = [
    "b", "brought", "forward", "vortrag", "alt", "initial", "iniziale", "inicial",
];

/// The caption of a financial statement's subtotal mostly has a word that ends with one of these.
#[rustfmt::skip]
const SECTIONS: [&str; 22] = [
    "revenue", "revenues", "sales", "income", "costs", "expenses", "profit", "margin", "assets",
    "liabilities", "equity", "ebit", "ebitda", "umsatz", "erlöse", "erträge", "kosten", "aufwand",
    "aufwendungen", "vermögen", "kapital", "verbindlichkeiten",
];

const AVERAGES: [&str; 6] = [
    "average",
    "avg",
    "mean",
    "durchschnitt",
    "mittelwert",
    "moyenne",
];

#[rustfmt::skip]
const MONTHS: [&str; 18] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
    "november", "december", "märz", "mai", "juni", "juli", "oktober", "dezember",
];

#[derive(Clone, Copy)]
pub(super) enum Caption {
    Balance(Side),
    /// An opening or a closing balance with further words, which may be a posting's text.
    PossibleBalance(Side),
    Statistic(Statistic),
}

/// Which end of the records a balance is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Opening,
    Closing,
    Either,
    /// "New Balance" closes the statement of a credit card, and is a brand too.
    ClosingOrName,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Statistic {
    Average,
    Count,
    Median,
    Extreme,
    /// Min and Max are names too.
    ExtremeOrName,
}

/// Whether one of the cells calls its row a balance, an average or the like.
pub(crate) fn has_caption(row: &[impl AsRef<str>]) -> bool {
    Caption::of_row(row).is_some()
}

pub(crate) fn has_balance_caption(row: &[impl AsRef<str>]) -> bool {
    matches!(
        Caption::of_row(row),
        Some((_, Caption::Balance(_) | Caption::PossibleBalance(_)))
    )
}

/// Whether a label is such as "Current assets".
pub(super) fn names_section(cell: &str) -> bool {
    let label = cell.to_lowercase();
    let mut words = label.split(|it: char| !it.is_alphabetic());
    // A side of an account ends as EBIT does.
    words.any(|word| word != "debit" && SECTIONS.iter().any(|section| word.ends_with(section)))
}

impl Caption {
    /// The row's first caption, with its column.
    pub fn of_row(row: &[impl AsRef<str>]) -> Option<(usize, Caption)> {
        let mut cells = row.iter().enumerate();
        cells.find_map(|(column, cell)| Some((column, Caption::of(cell.as_ref())?)))
    }

    fn of(cell: &str) -> Option<Caption> {
        let mut words = cell
            .split(|it: char| !it.is_alphabetic())
            .filter(|it| !it.is_empty());
        let first = words.next()?.to_lowercase();
        let second = words.next().map(str::to_lowercase);
        if let Some((side, length)) = side_of(&first, second.as_deref()) {
            let mut words = cell
                .split(|it: char| !it.is_alphabetic())
                .filter(|it| !it.is_empty());
            if words.nth(length).is_none_or(continues_caption) {
                return Some(Caption::Balance(side));
            }
            let has_side = matches!(side, Side::Opening | Side::Closing);
            return has_side.then_some(Caption::PossibleBalance(side));
        }
        if second.is_some() || cell.contains(|it: char| it.is_ascii_digit()) {
            return None;
        }
        let statistic = match first.as_str() {
            word if AVERAGES.contains(&word) => Statistic::Average,
            "count" | "anzahl" => Statistic::Count,
            "median" => Statistic::Median,
            "minimum" | "maximum" => Statistic::Extreme,
            "min" | "max" => Statistic::ExtremeOrName,
            _ => return None,
        };
        Some(Caption::Statistic(statistic))
    }
}

/// The side of a balance whose caption starts with these words, and how many of them it takes.
fn side_of(first: &str, second: Option<&str>) -> Option<(Side, usize)> {
    match (first, second) {
        (_, Some(second))
            if BALANCE_WORDS.contains(&first) && OPENING_SUFFIXES.contains(&second) =>
        {
            return Some((Side::Opening, 1));
        }
        _ if BALANCE_WORDS.contains(&first) => return Some((Side::Either, 1)),
        ("saldovortrag", _) => return Some((Side::Opening, 1)),
        ("brought", Some("forward")) => return Some((Side::Opening, 2)),
        ("carried", Some("forward")) => return Some((Side::Either, 2)),
        ("new", Some("balance")) => return Some((Side::ClosingOrName, 2)),
        _ => {}
    }
    PREFIXES.into_iter().find_map(|(prefix, side)| {
        let (word, length) = match first.strip_prefix(prefix)? {
            "" => (second?, 2),
            joined => (joined, 1),
        };
        (BALANCE_WORDS.contains(&word) || word == "bestand").then_some((side, length))
    })
}

/// A day or a currency may follow a caption. Any other word may make it a posting's text, as in
/// "Balance transfer" and "Closing balance adjustment".
fn continues_caption(word: &str) -> bool {
    let is_currency = word.len() == 3 && word.bytes().all(|it| it.is_ascii_uppercase());
    let word = word.to_lowercase();
    let is_month = word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(&word));
    is_currency || is_month || SUFFIXES.contains(&word.as_str())
}
