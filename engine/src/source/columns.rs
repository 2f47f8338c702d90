//! Finds the wanted columns by name, among those of a header, a Parquet schema or a query.

use std::collections::HashMap;

use rulefold_rules::model::{Field, Source};
use rulefold_rules::value::{Type, quoted};

use crate::error::{Error, Result};

/// A message lists at most this many names.
const MOST_LISTED: usize = 60;

/// A column to find, under the first of these names that the file has.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub names: Vec<String>,
    pub is_optional: bool,
    /// The place of the source's field that it is read into, if there is one.
    pub field: Option<usize>,
    /// How it is read, if that is known.
    pub reading: Option<Reading>,
}

/// The type of a column's field, and the decimal mark of its source.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub ty: Type,
    pub decimal: char,
}

impl Wanted {
    /// One column for each of the source's fields, in their order.
    pub fn of_source(source: &Source) -> Vec<Wanted> {
        let column_of = |(place, field): (usize, &Field)| Wanted {
            field: Some(place),
            reading: Some(Reading {
                ty: field.ty,
                decimal: source.delimited.spelling.decimal,
            }),
            ..Wanted::named(field.column.as_ref().unwrap_or(&field.name.text))
        };
        source.fields.values().enumerate().map(column_of).collect()
    }

    /// A column that must be there, under this name.
    pub(super) fn named(name: &str) -> Wanted {
        Wanted {
            names: vec![name.into()],
            is_optional: false,
            field: None,
            reading: None,
        }
    }

    /// How a message names the column.
    pub(super) fn label(&self) -> String {
        format!("`{}`", self.names[0])
    }
}

/// How many of these columns must be there.
pub(super) fn count_required(wanted: &[Wanted]) -> usize {
    wanted.iter().filter(|column| !column.is_optional).count()
}

/// A name in the form in which names are compared: case and the blanks around it do not count.
pub(crate) fn plain_name(name: &str) -> String {
    name.trim().to_lowercase()
}

/// For each of these names, the places at which it stands.
pub(super) fn places_by_name(names: impl Iterator<Item = String>) -> HashMap<String, Vec<usize>> {
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    for (place, name) in names.enumerate() {
        places.entry(name).or_default().push(place);
    }
    places
}

/// For each wanted column, all the places among `names` that have its name.
pub(super) fn matching_places(names: &[String], wanted: &[Wanted]) -> Vec<Vec<usize>> {
    let places = places_by_name(names.iter().map(|name| plain_name(name)));
    let places_of = |column: &Wanted| {
        let mut names = column.names.iter();
        let found = names.find_map(|name| places.get(&plain_name(name)));
        found.cloned().unwrap_or_default()
    };
    wanted.iter().map(places_of).collect()
}

/// For each wanted column its place among `names`, or `None` if it is optional and absent. `line`
/// is the line on which the names stand, if the file has a header line.
pub(super) fn find_columns(
    file: &str,
    names: &[String],
    line: Option<u64>,
    wanted: &[Wanted],
) -> Result<Vec<Option<usize>>> {
    let mut columns = Vec::new();
    let mut missing = Vec::new();
    let mut doubled = Vec::new();
    for (column, places) in wanted.iter().zip(matching_places(names, wanted)) {
        if places.is_empty() && !column.is_optional {
            missing.push(column.label());
        } else if places.len() > 1 {
            doubled.push(column.label());
        }
        columns.push(places.first().copied());
    }
    if !missing.is_empty() {
        return Err(Mismatch::missing(&missing).error(file, names, line));
    }
    if !doubled.is_empty() {
        return Err(Mismatch::doubled(&doubled).error(file, names, line));
    }
    Ok(columns)
}

/// The parts of the message for a file whose columns are not the wanted ones.
struct Mismatch {
    problem: String,
    advice: &'static str,
    /// More advice, which helps only if the names come from a header line.
    header_advice: &'static str,
}

impl Mismatch {
    fn missing(labels: &[String]) -> Mismatch {
        Mismatch {
            problem: format!("no column {}", listed(labels)),
            advice: "A field's `column` names its column",
            header_advice: "; `delimiter`, `sheet`, `skip_lines` and `header = false` read other \
                            layouts",
        }
    }

    fn doubled(labels: &[String]) -> Mismatch {
        Mismatch {
            problem: format!("more than one column {}", listed(labels)),
            advice: "Rename one of them",
            header_advice: ", or use `header = false`",
        }
    }

    fn error(&self, file: &str, names: &[String], line: Option<u64>) -> Error {
        let Mismatch {
            problem,
            advice,
            header_advice,
        } = self;
        let found: Vec<String> = names.iter().map(|name| quoted(name.trim())).collect();
        let found = listed(&found);
        Error::failed(match line {
            Some(line) => format!(
                "{file} has {problem}. The columns found on line {line} are {found}. \
                 {advice}{header_advice}"
            ),
            None => format!("{file} has {problem}. The columns found are {found}. {advice}"),
        })
    }
}

fn listed(names: &[String]) -> String {
    names[..names.len().min(MOST_LISTED)].join(", ")
}
