//! The postings, the forms in which they can be exported, and the settings that read each form.

use fastrand::Rng;
use toml::Value;

use crate::support::pick;

pub struct Posting {
    pub centre: &'static str,
    pub account: &'static str,
    /// A day of March 2024.
    pub day: u32,
    pub cents: i64,
    note: &'static str,
}

/// At least two and at most so many, in the order of their centres.
pub fn postings(rng: &mut Rng, most: usize) -> Vec<Posting> {
    #[rustfmt::skip]
    const NOTES: [&str; 12] = [
        "", "", "", "Rent", "Power, March", "a; b", "Müller", "Total Energies", "\"Alpha pump", "Pipe 3/4\"", "Refund: order 17", "two\nlines",
    ];
    let largest = pick(rng, &[90_000, 900_000, 90_000_000_000]);
    let step = pick(rng, &[1, 1, 1, 10, 100]);
    let least = pick(rng, &[0, -largest]);
    let count = rng.usize(2..=most);
    let posting = |_| Posting {
        centre: pick(rng, &["North", "South", "East Bay"]),
        account: pick(rng, &["004100", "004200", "047000"]),
        day: rng.u32(1..=31),
        cents: if rng.u8(..20) == 0 {
            0
        } else {
            rng.i64(least..largest) / step * step
        },
        note: pick(rng, &NOTES),
    };
    let mut postings: Vec<Posting> = (0..count).map(posting).collect();
    postings.sort_by_key(|posting| posting.centre);
    postings
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Container {
    Delimited,
    /// Padded cells between bars, with ruled lines.
    SapList,
    /// Tabs and an empty margin, under the name of a workbook.
    SapTabs,
    Workbook,
    JsonLines,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quoting {
    WhereNeeded,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    Leading,
    Trailing,
    Brackets,
    CreditAndDebit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Utf8,
    MarkedUtf8,
    MarkedUtf16,
    Windows,
}

/// How one system writes all its files.
#[derive(Debug)]
pub struct Form {
    pub container: Container,
    pub delimiter: char,
    pub quoting: Quoting,
    pub line_end: &'static str,
    pub encoding: Encoding,
    pub names: [&'static str; 5],
    pub has_header: bool,
    pub has_titles: bool,
    pub has_blank_rows: bool,
    pub has_short_rows: bool,
    /// After so many records, the titles and the header come again.
    pub page_length: Option<usize>,
    /// The label of each centre's total, in which `{}` stands for the centre.
    pub subtotal: Option<&'static str>,
    pub total: Option<&'static str>,
    /// Whether the total's label stands in the column of the texts.
    pub labels_total_late: bool,
    /// Whether a row with the average follows the total.
    pub has_average: bool,
    /// Whether it is a statement, with an opening and a closing balance.
    pub has_balances: bool,
    /// Whether such a statement leaves out its closing balance.
    pub lacks_closing_balance: bool,
    pub decimal: char,
    pub thousands: Option<char>,
    pub sign: Sign,
    pub symbol: &'static str,
    pub has_dash_for_zero: bool,
    pub drops_zero_cents: bool,
    pub has_dotted_days: bool,
    /// Whether accounts are written as `="004100"`.
    pub guards_codes: bool,
    /// Whether a workbook or JSON has amounts as numbers, and not as text.
    pub stores_numbers: bool,
    pub has_cover: bool,
    pub has_sheet_per_centre: bool,
    pub merges_centres: bool,
}

impl Form {
    pub fn random(rng: &mut Rng, container: Container) -> Form {
        use Container::{Delimited, JsonLines, SapList, SapTabs, Workbook};
        let is_sap = matches!(container, SapList | SapTabs);
        let has_header = container != Delimited || rng.u8(..8) > 0;
        let is_report = has_header && container != JsonLines;
        #[rustfmt::skip]
        let (decimal, thousands) = pick(rng, &[
            ('.', None), ('.', Some(',')), ('.', Some('\'')), (',', None), (',', Some('.')), (',', Some('.')), (',', Some(' ')),
        ]);
        let delimiter = match container {
            SapList => '|',
            Delimited => pick(rng, &[',', ',', ';', ';', '\t', '|']),
            _ => '\t',
        };
        let quoting = match container {
            SapList | SapTabs => Quoting::Never,
            _ if delimiter == '\t' && container == Delimited && rng.bool() => Quoting::Never,
            _ => pick(
                rng,
                &[Quoting::WhereNeeded, Quoting::WhereNeeded, Quoting::Always],
            ),
        };
        let (subtotal, total) = if is_sap {
            pick(
                rng,
                &[(None, None), (None, Some("*")), (Some("*"), Some("**"))],
            )
        } else {
            let subtotals = [
                None,
                None,
                None,
                Some("Total for {}"),
                Some("{} Total"),
                Some("Result"),
                Some("{}"),
                Some(""),
            ];
            let totals = [
                None,
                None,
                Some("Total"),
                Some("Grand Total:"),
                Some("Summe"),
                Some(""),
            ];
            (pick(rng, &subtotals), pick(rng, &totals))
        };
        #[rustfmt::skip]
        let names = pick(rng, &[
            ["Centre", "Account", "Day", "Amount", "Text"],
            ["CENTRE", "ACCOUNT", "POSTING DATE", "IN LC", "TEXT"],
            ["Bereich", "Konto", "Datum", "Betrag (EUR)", "Erläuterung"],
        ]);
        let encodings = [
            Encoding::Utf8,
            Encoding::Utf8,
            Encoding::MarkedUtf8,
            Encoding::MarkedUtf16,
            Encoding::Windows,
        ];
        let is_list = is_report && !is_sap;
        Form {
            labels_total_late: is_list && total == Some("") && rng.bool(),
            has_average: is_list && total.is_some() && rng.u8(..3) == 0,
            has_balances: is_list && total.or(subtotal).is_none() && rng.bool(),
            container,
            delimiter,
            quoting,
            line_end: pick(rng, &["\n", "\n", "\r\n", "\r\n", "\r"]),
            encoding: pick(rng, &encodings),
            names,
            has_header,
            has_titles: is_report && rng.bool(),
            has_blank_rows: rng.u8(..4) == 0,
            has_short_rows: has_header
                && matches!(container, Delimited | SapTabs)
                && rng.u8(..3) == 0,
            page_length: pick(rng, &[None, None, Some(3), Some(30)]).filter(|_| is_report),
            subtotal: subtotal.filter(|_| is_report),
            total,
            decimal,
            thousands,
            sign: pick(
                rng,
                &[
                    Sign::Leading,
                    Sign::Trailing,
                    Sign::Brackets,
                    Sign::CreditAndDebit,
                ],
            ),
            symbol: pick(rng, &["", "", "", "$", "€"]),
            has_dash_for_zero: rng.bool(),
            drops_zero_cents: rng.u8(..3) == 0,
            has_dotted_days: rng.bool(),
            guards_codes: container == Delimited && rng.u8(..6) == 0,
            stores_numbers: matches!(container, Workbook | JsonLines) && rng.u8(..3) > 0,
            has_cover: container == Workbook && rng.bool(),
            has_sheet_per_centre: container == Workbook && rng.bool(),
            merges_centres: container == Workbook && rng.bool(),
            lacks_closing_balance: is_list && total.or(subtotal).is_none() && rng.bool(),
        }
    }

    pub fn file_name(&self, number: usize) -> String {
        let ending = match self.container {
            Container::Delimited => "csv",
            Container::SapList => "txt",
            Container::SapTabs => "xls",
            Container::Workbook => "xlsx",
            Container::JsonLines => "jsonl",
        };
        format!("in/postings{number}.{ending}")
    }

    /// A posting's text, as far as this form can hold it.
    pub fn note(&self, posting: &Posting) -> String {
        if self.quoting == Quoting::Never {
            posting.note.replace('\n', " ")
        } else {
            posting.note.into()
        }
    }

    /// The right value of a source's setting, unless that is to leave it out.
    pub fn setting(&self, key: &str) -> Option<Value> {
        let has_totals = self.total.or(self.subtotal).is_some() || self.has_balances;
        match key {
            "encoding" if self.encoding == Encoding::Windows => Some("windows-1252".into()),
            "sheet" if self.has_sheet_per_centre => Some("*".into()),
            "header" if !self.has_header => Some(false.into()),
            "quote" => Some((self.quoting != Quoting::Never).into()),
            "short_rows" if self.has_short_rows => Some(true.into()),
            "credit" => Some("negative".into()),
            "decimal" => Some(self.decimal.to_string().into()),
            "thousands" => Some(self.thousands?.to_string().into()),
            "totals" => Some(if has_totals { "skip" } else { "keep" }.into()),
            _ => None,
        }
    }

    /// A project that names only the columns and their types.
    pub fn plain_project(&self) -> String {
        let fields = [
            ("centre", "text"),
            ("account", "text"),
            ("day", "date"),
            ("amount", "decimal(18,2)"),
            ("note", "text"),
        ];
        let mut source = String::new();
        let mut store = String::new();
        for ((name, ty), column) in fields.into_iter().zip(self.names) {
            source += &format!("{name} = {{ type = '{ty}', column = '{column}' }}\n");
            store += &format!("{name} = '{ty}'\n");
        }
        format!(
            "[source.s]\npath = 'in/*'\n[source.s.fields]\n{source}\
             [store.t]\nkind = 'staging'\n[store.t.fields]\n{store}\
             [transformation.load]\nsource = 's'\ntarget = 't'\n"
        )
    }
}
