//! Sources: which files to read, and how they are written.

use regex::Regex;

use super::database::{self, Database};
use super::document::Table;
use super::field::{self, Owner};
use super::field_type::date_format;
use super::{Field, Model, Named, ParameterId, placeholder};
use crate::diagnostic::{Code, Diagnostic, Problems};
use crate::syntax::{Name, Script};
use crate::value::{Credit, Percent, Spelling, Type};

/// The format of a source's files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Csv,
    Parquet,
    /// Any workbook. Its bytes tell which kind it is.
    Workbook,
    Jsonl,
    Fixed,
    /// A Delta table, which is a folder.
    Delta,
}

impl Format {
    /// The format that the key `format` calls by this name.
    pub fn named(name: &str) -> Option<Format> {
        match name {
            "csv" => Some(Format::Csv),
            "parquet" => Some(Format::Parquet),
            "xlsx" | "xls" | "xlsb" | "ods" => Some(Format::Workbook),
            "jsonl" => Some(Format::Jsonl),
            "fixed" => Some(Format::Fixed),
            "delta" => Some(Format::Delta),
            _ => None,
        }
    }
}

/// What a load does with a file that has changed since it took it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnChange {
    /// The file takes the place of its earlier version.
    Replace,
    /// The file is a further delivery, and its earlier version stays.
    Add,
}

/// What puts a source's files in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileOrder {
    Name,
    /// The request that took the file, and then its time of modification.
    Arrival,
}

/// What becomes of a file's rows of totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Totals {
    /// They are checked against the records, and are none themselves.
    Skip,
    /// They are records like any other.
    Keep,
}

/// Files, or rows in a database, that loads and views read.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: Name,
    /// A file, a folder or a glob, whose placeholders [`Model::path_of`] fills in. A test scenario or
    /// `--source` may give the files instead.
    pub path: Option<Script>,
    /// The parameters that `path` names, each once.
    pub path_parameters: Vec<ParameterId>,
    pub on_change: Option<OnChange>,
    pub file_order: Option<FileOrder>,
    pub fields: Named<Field>,
    /// With `None`, each file's ending decides.
    pub format: Option<Format>,
    /// The name of the sheet to read from a workbook, or a glob of several.
    pub sheet: Option<String>,
    /// `None` for a source that reads files.
    pub database: Option<Database>,
    pub delimited: Delimited,
    pub description: Option<String>,
    /// Its settings as one text, by which a load that follows it notices a change.
    pub canonical: String,
}

/// How a source's text is divided into cells, and how those are written.
#[derive(Clone, Debug)]
pub struct Delimited {
    /// With `None`, the delimiter is detected in each file.
    pub delimiter: Option<u8>,
    /// Whether the first line names the columns. The default depends on the format.
    pub header: Option<bool>,
    pub skip_lines: u64,
    pub skip_footer: u64,
    /// A line in which one of these is found is dropped.
    pub skip_matching: Vec<Regex>,
    /// With `None`, a file that has totals is refused.
    pub totals: Option<Totals>,
    /// Whether quotes enclose values. With `None` they do, unless they seem to swallow records.
    pub quote: Option<bool>,
    /// Whether a row may leave out its last cells.
    pub short_rows: bool,
    /// Whether values lose their outer blanks. The default depends on the format.
    pub trim: Option<bool>,
    /// The texts that stand for NULL.
    pub null: Vec<String>,
    pub encoding: Option<Name>,
    pub spelling: Spelling,
    /// Whether `decimal` or `thousands` is set, so that the point in `1.250` has one meaning.
    pub names_marks: bool,
}

impl Default for Delimited {
    /// The settings of a source that names none.
    fn default() -> Delimited {
        delimited(&Table::default(), &mut Problems::default())
    }
}

impl Source {
    /// How this field's cells are spelled. The source's date format applies only to fields of type
    /// `date` that have no format of their own.
    pub fn spelling(&self, field: &Field) -> Spelling {
        let common = &self.delimited.spelling;
        let date_format = match &field.format {
            Some(own) => Some(own.clone()),
            None if field.ty == Type::Date => common.date_format.clone(),
            None => None,
        };
        Spelling {
            date_format,
            rounds: field.rounds,
            is_exchange_rate: field.is_exchange_rate,
            ..common.clone()
        }
    }
}

pub(super) fn read(
    name: &Name,
    table: &Table,
    model: &Model,
    problems: &mut Problems,
) -> Option<Source> {
    let fields = field::read_all(name, table, Owner::Source, model, problems);
    let format = format(table, &fields);
    if format == Some(Format::Fixed) {
        check_widths(&fields, problems);
    }
    let delimited = delimited(table, problems);
    let database = problems.note(database::of_source(table, &fields)).flatten();
    let path = table.script("path");
    let path_parameters = match path {
        Some(path) => placeholder::path_parameters(path, model, problems),
        None => Vec::new(),
    };
    Some(Source {
        name: name.clone(),
        path: path.cloned(),
        path_parameters,
        on_change: on_change(table),
        file_order: file_order(table),
        fields,
        format,
        sheet: table.text("sheet"),
        database,
        delimited,
        description: table.text("description"),
        canonical: table.canonical(),
    })
}

fn on_change(table: &Table) -> Option<OnChange> {
    match table.word("on_change").as_deref() {
        Some("replace") => Some(OnChange::Replace),
        Some("add") => Some(OnChange::Add),
        _ => None,
    }
}

fn file_order(table: &Table) -> Option<FileOrder> {
    match table.word("file_order").as_deref() {
        Some("name") => Some(FileOrder::Name),
        Some("arrival") => Some(FileOrder::Arrival),
        _ => None,
    }
}

/// The format that the source names, or else fixed width if every field has a `width`.
fn format(table: &Table, fields: &Named<Field>) -> Option<Format> {
    if let Some(word) = table.word("format") {
        return Format::named(&word);
    }
    let all_have_widths = !fields.is_empty() && fields.values().all(|field| field.width.is_some());
    all_have_widths.then_some(Format::Fixed)
}

fn check_widths(fields: &Named<Field>, problems: &mut Problems) {
    for field in fields.values().filter(|field| field.width.is_none()) {
        let message = format!("`{}` needs `width`", field.name);
        let help = "in a file of fixed width, each field says how many characters it has";
        problems.add(Diagnostic::new(Code::MissingKey, field.name.span, message).help(help));
    }
}

fn delimited(table: &Table, problems: &mut Problems) -> Delimited {
    let delimiter = table
        .script("delimiter")
        .and_then(|written| problems.note(delimiter(written)));
    let null_texts = table.scripts("null").unwrap_or_default();
    Delimited {
        delimiter,
        header: table.flag("header"),
        skip_lines: table.count("skip_lines").unwrap_or(0),
        skip_footer: table.count("skip_footer").unwrap_or(0),
        skip_matching: patterns(table, problems),
        totals: totals(table),
        quote: table.flag("quote"),
        short_rows: table.flag("short_rows").unwrap_or(false),
        trim: table.flag("trim"),
        null: null_texts.iter().map(|null| null.text.clone()).collect(),
        encoding: table.name("encoding"),
        spelling: spelling(table, problems),
        names_marks: table.has("decimal") || table.has("thousands"),
    }
}

fn patterns(table: &Table, problems: &mut Problems) -> Vec<Regex> {
    let written = table.scripts("skip_matching").unwrap_or_default();
    let patterns = written.iter().map(pattern);
    patterns.filter_map(|found| problems.note(found)).collect()
}

fn pattern(written: &Script) -> Result<Regex, Diagnostic> {
    let wrong = |message: &str, help: &str| {
        Diagnostic::new(Code::BadValue, written.span, message).help(help)
    };
    let pattern = Regex::new(&written.text).map_err(|error| {
        // The lines before the last repeat the pattern.
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default();
        let cause = cause.trim_start_matches("error: ");
        wrong("this is not a regular expression", cause)
    })?;
    if pattern.is_match("") && pattern.is_match("x") && pattern.is_match("0") {
        let help = "it is looked for anywhere in a line; write `\\|` for a bar";
        return Err(wrong("this pattern would drop every line", help));
    }
    Ok(pattern)
}

fn totals(table: &Table) -> Option<Totals> {
    match table.word("totals").as_deref() {
        Some("skip") => Some(Totals::Skip),
        Some("keep") => Some(Totals::Keep),
        _ => None,
    }
}

fn delimiter(written: &Script) -> Result<u8, Diagnostic> {
    let can_delimit =
        |byte: u8| !matches!(byte, b'"' | b'\r' | b'\n' | 0) && !byte.is_ascii_alphanumeric();
    match written.text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        &[byte] if can_delimit(byte) => Ok(byte),
        _ => {
            let message = "`delimiter` must be one ASCII character";
            let help = "it cannot be a letter, a digit, a quote or a line end; a tab is \"\\t\"";
            Err(Diagnostic::new(Code::BadValue, written.span, message).help(help))
        }
    }
}

fn spelling(table: &Table, problems: &mut Problems) -> Spelling {
    let separator = |key| table.word(key)?.chars().next();
    let decimal = separator("decimal").unwrap_or('.');
    let thousands = separator("thousands");
    if thousands == Some(decimal)
        && let Some(span) = table.span("thousands")
    {
        let other = if decimal == '.' { ',' } else { '.' };
        let message = format!("`{decimal}` is also the decimal separator");
        let help = format!("set `decimal = \"{other}\"`");
        problems.add(Diagnostic::new(Code::BadValue, span, message).help(help));
    }
    let credit = match table.word("credit").as_deref() {
        Some("negative") => Some(Credit::Negative),
        Some("positive") => Some(Credit::Positive),
        _ => None,
    };
    let percent = match table.word("percent").as_deref() {
        Some("fraction") => Some(Percent::Fraction),
        Some("points") => Some(Percent::Points),
        _ => None,
    };
    Spelling {
        decimal,
        thousands,
        credit,
        percent,
        date_format: date_format(table, "date_format", problems),
        is_source: true,
        ..Spelling::DEFAULT
    }
}
