//! The settings that concern PostgreSQL: what a source reads from it, and publications to it.

use super::document::Table;
use super::{Field, Model, Named, StoreId};
use crate::diagnostic::{Code, Diagnostic, Problems};
use crate::syntax::Name;

/// Which rows of a database a source reads.
#[derive(Clone, Debug)]
pub enum Selection {
    Table(String),
    Query(String),
}

/// The settings of a source that reads a database in place of files.
#[derive(Clone, Debug)]
pub struct Database {
    /// The connection string, with its `${NAME}` variables unexpanded. It is empty if not given.
    pub url: String,
    pub rows: Selection,
    /// The column whose rising values tell a delta load which rows are new.
    pub cursor: Option<String>,
    /// How far behind the cursor to read again: a number, or a time such as `10 minutes`.
    pub overlap: Option<String>,
    /// Whether the user has promised that no row is ever updated.
    pub is_append_only: bool,
    /// Whether a delta goes on although older rows have changed without a new cursor.
    pub ignores_older_changes: bool,
}

/// A job that keeps a table in a database equal to a store.
#[derive(Debug)]
pub struct Publication {
    pub name: Name,
    pub store: StoreId,
    pub url: String,
    pub table: String,
    pub description: Option<String>,
}

/// The keys of a source that have no meaning for a database.
const FILE_KEYS: &[&str] = &[
    "path",
    "format",
    "sheet",
    "delimiter",
    "header",
    "skip_lines",
    "skip_footer",
    "encoding",
    "on_change",
    "file_order",
];

/// The database that a source reads, or `None` if it reads files.
pub(super) fn of_source(
    table: &Table,
    fields: &Named<Field>,
) -> Result<Option<Database>, Diagnostic> {
    let Some(rows) = selection(table)? else {
        return Ok(None);
    };
    if let Some(key) = table.first_key(FILE_KEYS) {
        let problem = "is for files, but this source reads a database";
        return Err(bad_key(key, problem, "remove it"));
    }
    Ok(Some(Database {
        url: table.text("url").unwrap_or_default(),
        rows,
        cursor: table.name("cursor").map(|name| column_name(name, fields)),
        overlap: overlap(table)?,
        is_append_only: table.flag("append_only").unwrap_or(false),
        ignores_older_changes: table.flag("ignore_older_changes").unwrap_or(false),
    }))
}

fn selection(table: &Table) -> Result<Option<Selection>, Diagnostic> {
    match (table.text("table"), table.text("query")) {
        (Some(name), None) => Ok(Some(Selection::Table(name))),
        (None, Some(query)) => Ok(Some(Selection::Query(query))),
        // Both is a mistake. Neither is one too, if another key shows that a database is meant.
        _ => match table.first_key(&[
            "url",
            "cursor",
            "overlap",
            "append_only",
            "ignore_older_changes",
            "query",
        ]) {
            Some(key) => {
                let problem = "needs either `table` or `query`";
                Err(bad_key(key, problem, "give exactly one of the two"))
            }
            None => Ok(None),
        },
    }
}

fn overlap(table: &Table) -> Result<Option<String>, Diagnostic> {
    let (Some(key), Some((value, _))) = (table.key("overlap"), table.constant("overlap")) else {
        return Ok(None);
    };
    if !table.has("cursor") {
        let help = "name a rising column in `cursor`";
        return Err(bad_key(key, "reads behind a cursor", help));
    }
    let overlap = value.printed();
    if overlap.trim_start().starts_with('-') {
        let problem = "is negative, which would pass over rows";
        let help = "write a number, or a time such as \"10 minutes\"";
        return Err(bad_key(key, problem, help));
    }
    Ok(Some(overlap))
}

/// The column that a name stands for: the `column` of the field of that name, or the name itself.
fn column_name(name: Name, fields: &Named<Field>) -> String {
    fields
        .get(&name.key())
        .and_then(|field| field.column.clone())
        .unwrap_or(name.text)
}

fn bad_key(key: &Name, problem: &str, help: &str) -> Diagnostic {
    Diagnostic::new(Code::BadValue, key.span, format!("`{key}` {problem}")).help(help)
}

pub(super) fn publication(
    name: &Name,
    table: &Table,
    model: &Model,
    problems: &mut Problems,
) -> Option<Publication> {
    let store = problems.note(model.store(&table.name("store")?))?;
    Some(Publication {
        name: name.clone(),
        store,
        url: table.text("url")?,
        table: table.text("table")?,
        description: table.text("description"),
    })
}

/// Refuses two publications to one table, which would overwrite each other.
pub(super) fn check_published_tables(model: &Model, problems: &mut Problems) {
    for (position, later) in model.publications.values().enumerate() {
        let mut earlier = model.publications.values().take(position);
        let first = earlier.find(|other| other.url == later.url && other.table == later.table);
        if let Some(first) = first {
            let message = format!("`{}` and `{}` publish to one table", first.name, later.name);
            let help = "a table is equal to one store";
            problems.add(Diagnostic::new(Code::Duplicate, later.name.span, message).help(help));
        }
    }
}
