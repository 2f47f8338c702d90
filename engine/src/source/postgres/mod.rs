//! PostgreSQL, as a source and as the target of a publication.
//!
//! `connection` connects, with the options that `url`, `settings` and `password_file` find, and the
//! encryption of `tls` and `verifier`. `reader` copies a table or a query to a temporary file. For a
//! source with a cursor, `delta` asks for the latest rows in the columns of `layout`, `sieve` finds the
//! new ones among them, and `taken` gathers those. Some `samples` of the older rows show whether the
//! cursor has started anew, and `older` finds those that have changed. For a rebuild, `ranges` finds each
//! earlier read's rows, and `recognizer` those among them that the read has not taken.
//!
//! This file has what reading and publishing share: quoting for SQL, and the wording of failures. No
//! message or file ever holds a connection's `url`, since that may hold a password.

mod connection;
mod delta;
mod layout;
mod older;
mod password_file;
mod ranges;
mod reader;
mod recognizer;
mod samples;
mod settings;
mod sieve;
mod taken;
mod tls;
mod url;
mod verifier;

pub(crate) use connection::connect;
pub(crate) use delta::{Delta, DeltaRequest, Rebuild, Since, read_delta};
pub(crate) use ranges::{EarlierRead, Reread};
pub(crate) use reader::{lines_of, read_table};
pub(crate) use sieve::{Anomaly, Repeats};
pub(crate) use taken::{NewRows, Successors};

use std::error::Error as StdError;

use postgres::error::DbError;

use crate::error::Error;

/// A name in SQL, whatever characters it has.
pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A text in SQL, for `COPY`, which takes no parameters.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// A name in SQL, after that of its schema if it has one.
pub(crate) fn qualified(schema: Option<&str>, name: &str) -> String {
    match schema {
        Some(schema) => format!("{}.{}", identifier(schema), identifier(name)),
        None => identifier(name),
    }
}

/// Splits `table` or `schema.table` into its schema and its name. A part in double quotes may hold
/// a dot.
pub(crate) fn table_parts(written: &str) -> (Option<String>, String) {
    let mut is_in_quotes = false;
    for (offset, character) in written.char_indices() {
        if character == '"' {
            is_in_quotes = !is_in_quotes;
        } else if character == '.' && !is_in_quotes {
            let schema = unquoted(&written[..offset]);
            return (Some(schema), unquoted(&written[offset + 1..]));
        }
    }
    (None, unquoted(written))
}

fn unquoted(part: &str) -> String {
    let opened = part.strip_prefix('"');
    match opened.and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => part.into(),
    }
}

/// For `map_err`: what the database said, with the causes that the client wraps. `owner` is the
/// source or the publication that has the connection.
pub(crate) fn failure<E: StdError>(owner: &str) -> impl Fn(E) -> Error {
    move |error| server_failure(owner, &failure_text(&error))
}

fn server_failure(owner: &str, cause: &str) -> Error {
    Error::failed(format!("PostgreSQL, for `{owner}`: {cause}"))
}

fn failure_text(error: &impl StdError) -> String {
    let chain = std::iter::successors(Some(error as &dyn StdError), |&cause| cause.source());
    let mut causes: Vec<String> = chain
        .filter(|&cause| !wraps_server_error(cause))
        .map(|cause| cause.to_string())
        .collect();
    // Some errors print their cause themselves, and it should not stand twice.
    causes.dedup_by(|later, earlier| earlier.contains(later.as_str()));
    causes.join(": ")
}

/// Whether this is the client's wrapper around the server's own message, to which it adds nothing.
fn wraps_server_error(error: &dyn StdError) -> bool {
    error.source().is_some_and(|cause| cause.is::<DbError>())
}
