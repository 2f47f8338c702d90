//! The general way from a cell's text to its value, for every format.
//!
//! The parsers of the types are in the rules crate. This adds what a source says about its cells:
//! whether they are trimmed, which texts stand for NULL, and how numbers and dates are spelled.

use rulefold_rules::model::{Delimited, Format, Source};
use rulefold_rules::value::{
    Cell, Conversion, Heap, Spelling, Type, WrittenNumber, Zone, parse, quoted,
};

use crate::source::format::formats_in_path;

/// A source's settings for its cells, worked out once.
pub(crate) struct Cells<'a> {
    source: &'a Source,
    /// One for each field.
    spellings: Vec<Spelling>,
    /// How records from the error stack are read. The stack keeps their texts but not their format.
    pub(super) stacked_manner: Manner,
}

/// What differs between formats in how a cell is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    /// Text as people and reports write it. Blanks around a value are padding.
    Written,
    /// The same, but a cell may be a date that the file has stored as one, as a sheet does. That
    /// stands in its printed form, whatever the source's `date_format` is.
    WrittenWithDates,
    /// A format that marks where each text ends, so that its blanks are meant. It too stores dates.
    Typed,
}

/// A number as a source with this decimal mark spells it. A format that stores numbers prints them
/// through this, so that they can be read, and kept on the error stack, like any other cell.
pub(crate) fn spelled(number: &str, decimal: char) -> String {
    number.replace('.', decimal.encode_utf8(&mut [0; 4]))
}

impl<'a> Cells<'a> {
    pub fn new(source: &'a Source) -> Cells<'a> {
        let fields = source.fields.values();
        Cells {
            source,
            spellings: fields.map(|field| source.spelling(field)).collect(),
            stacked_manner: if may_store_dates(source) {
                Manner::WrittenWithDates
            } else {
                Manner::Written
            },
        }
    }

    pub(super) fn field_count(&self) -> usize {
        self.spellings.len()
    }

    pub fn source(&self) -> &'a Source {
        self.source
    }

    pub fn settings(&self) -> &'a Delimited {
        &self.source.delimited
    }

    pub fn spelling(&self, field: usize) -> &Spelling {
        &self.spellings[field]
    }

    pub fn zone(&self) -> &Zone {
        &self.source.delimited.spelling.zone
    }

    pub fn decimal(&self) -> char {
        self.source.delimited.spelling.decimal
    }

    /// Whether the blanks around a value are dropped.
    pub fn trims(&self, manner: Manner) -> bool {
        let by_default = manner != Manner::Typed;
        self.source.delimited.trim.unwrap_or(by_default)
    }

    /// Whether one of the texts in `null` could also be read as a value of this type. The quick
    /// parsers know nothing of those texts, so they must then be left out.
    pub fn could_be_null(&self, ty: Type) -> bool {
        let could_be_value = |null: &String| !null.is_empty() && (ty.is_text() || has_digit(null));
        self.source.delimited.null.iter().any(could_be_value)
    }

    /// Whether a trimmed cell stands for no value.
    pub(super) fn is_null(&self, text: &str) -> bool {
        text.is_empty() || self.source.delimited.null.iter().any(|null| null == text)
    }

    /// Fails for a cell such as `1.250`, in a file whose points may be thousands marks. Only a field
    /// with room for three places shows that they are not.
    pub(super) fn check_point(&self, cell: &str, ty: Type) -> Result<(), String> {
        let has_few_places = ty.scale().is_some_and(|scale| scale < 3);
        if self.settings().names_marks || !has_few_places || self.is_null(cell.trim()) {
            return Ok(());
        }
        let text = without_formula(cell.trim());
        if !WrittenNumber::split(text, '.', None).is_some_and(|it| it.could_be_grouped()) {
            return Ok(());
        }
        Err(format!(
            "{} has a point that could be a thousands mark; on the source, set `thousands = \".\"` \
             and `decimal = \",\"` if it is, or else `decimal = \".\"`",
            quoted(text)
        ))
    }

    /// The text for a stored date or timestamp, given its printed form. Where the field's format
    /// would read that as another moment, as `YYYY-DD-MM` does, it gets a form that does not match.
    pub fn stored_time_text(&self, printed: String, field: usize) -> String {
        let spelling = self.spellings.get(field);
        let Some(spelling) = spelling.filter(|it| it.date_format.is_some()) else {
            return printed;
        };
        let ty = self.source.fields[field].ty;
        let heap = &mut Heap::default();
        let Some(stored) = parse_stored_time(&printed, ty, self.zone(), heap) else {
            return printed;
        };
        if !parse(&printed, ty, spelling, heap).is_ok_and(|by_format| by_format != stored) {
            return printed;
        }
        match printed.split_once(' ') {
            Some((day, time)) => format!("{day}T{time}"),
            None => printed + "T00:00:00",
        }
    }

    /// The value of a field's cell, or what is wrong with it.
    pub fn parse(
        &self,
        cell: &str,
        field: usize,
        ty: Type,
        manner: Manner,
        heap: &mut Heap,
    ) -> Result<Cell, String> {
        let text = if self.trims(manner) {
            cell.trim()
        } else {
            cell
        };
        let text = if manner == Manner::Typed {
            text
        } else {
            without_formula(text)
        };
        if self.source.delimited.null.iter().any(|null| null == text) {
            return Ok(Cell::NULL);
        }
        let problem = match parse(text, ty, self.spelling(field), heap) {
            Ok(value) => return Ok(value),
            Err(problem) => problem,
        };
        if manner != Manner::Written
            && let Some(value) = parse_stored_time(text, ty, self.zone(), heap)
        {
            return Ok(value);
        }
        let looks_like_placeholder = !ty.is_text() && !has_digit(text);
        if looks_like_placeholder {
            Err(problem + "; if it stands for no value, list it in `null`")
        } else {
            Err(problem)
        }
    }
}

/// Exports write `="00410"` so that a spreadsheet keeps the zeros. The value is the text within.
pub(crate) fn without_formula(text: &str) -> &str {
    let inner = text
        .strip_prefix("=\"")
        .and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).unwrap_or(text)
}

/// Reads the printed form of a stored date or timestamp, which starts as `2024-` does. For a field
/// that is a period, it gives the period in which that moment lies.
fn parse_stored_time(text: &str, ty: Type, zone: &Zone, heap: &mut Heap) -> Option<Cell> {
    if !ty.is_time() || text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let stored = match ty {
        Type::Period(_) => Type::Date,
        _ => ty,
    };
    let spelling = Spelling {
        zone: zone.clone(),
        is_source: true,
        ..Spelling::DEFAULT
    };
    let moment = parse(text, stored, &spelling, heap).ok()?;
    if moment.is_null() {
        return None;
    }
    let conversion = Conversion::between(stored, ty)?;
    conversion.apply(moment, heap, &mut String::new()).ok()
}

/// Whether a source's records may come from a format that stores dates, as far as its settings
/// tell.
fn may_store_dates(source: &Source) -> bool {
    let stores_dates = |format| !matches!(format, Format::Csv | Format::Fixed);
    if source.database.is_some() {
        return true;
    }
    if let Some(format) = source.format {
        return stores_dates(format);
    }
    let Some(path) = &source.path else {
        return false;
    };
    // A name without an ending may be that of a folder of Parquet files.
    let last_name = path.text.rsplit('/').next().unwrap_or_default();
    !last_name.contains(['.', '*']) || formats_in_path(&path.text).any(stores_dates)
}

fn has_digit(text: &str) -> bool {
    text.contains(|character: char| character.is_ascii_digit())
}
