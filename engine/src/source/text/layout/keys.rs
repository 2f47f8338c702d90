//! Finds the columns of JSON Lines, which are the keys that any of the lines has.
//!
//! Writers leave out what is NULL, so a key may first stand far down the file. The file is read
//! until every wanted key has been seen, which is mostly on its first line.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};

use indexmap::IndexMap;
use rulefold_rules::diagnostic::similar_name;
use rulefold_rules::limits;
use rulefold_rules::model::Source;
use rulefold_rules::value::quoted;

use super::LONGEST_RECORD;
use crate::error::{Error, Result};
use crate::source::FileBytes;
use crate::source::columns::{Wanted, count_required, find_columns, places_by_name, plain_name};
use crate::source::text::BYTE_ORDER_MARK;
use crate::source::text::json::{JsonFields, members};

/// Keys as they are first written, under their [`plain_name`]s, in the order in which they appear.
type Keys = IndexMap<String, String>;

/// The keys of a file, which is read until they are enough, or until a limit is passed.
pub(crate) fn json_keys(file: &FileBytes, are_enough: impl Fn(&Keys) -> bool) -> Result<Keys> {
    let mut reader = BufReader::new(file.open()?);
    let mut keys = Keys::new();
    let mut bytes = Vec::new();
    while !are_enough(&keys) && keys.len() <= limits::COLUMNS && bytes.len() <= limits::BYTES {
        bytes.clear();
        let mut limited = reader.by_ref().take(LONGEST_RECORD as u64);
        limited
            .read_until(b'\n', &mut bytes)
            .map_err(Error::on("read", &file.path))?;
        if bytes.is_empty() {
            break;
        }
        for line in bytes.split(|&byte| byte == b'\r') {
            add_keys(line, &mut keys);
        }
    }
    Ok(keys)
}

/// A line that is no JSON object adds nothing here. It is reported when it is read as a record.
fn add_keys(line: &[u8], keys: &mut Keys) {
    let Ok(line) = str::from_utf8(line) else {
        return;
    };
    let Ok(members) = members(line.trim_start_matches(BYTE_ORDER_MARK)) else {
        return;
    };
    for member in members {
        keys.entry(plain_name(&member.key))
            .or_insert_with(|| member.key.into());
    }
}

/// The wanted columns, and the keys that a file has for them.
pub(super) struct WantedKeys<'a> {
    wanted: &'a [Wanted],
    keys: Keys,
}

impl<'a> WantedKeys<'a> {
    pub fn find(file: &FileBytes, wanted: &'a [Wanted]) -> Result<WantedKeys<'a>> {
        let has_all = |keys: &Keys| wanted.iter().all(|column| key_of(column, keys).is_some());
        let keys = json_keys(file, has_all)?;
        Ok(WantedKeys { wanted, keys })
    }

    /// A key that no line has may be NULL throughout, and is only worth the warning that this
    /// gives. But if all are missing, this is the wrong file, and a key that nothing reads may be
    /// the missing one under a new name.
    pub fn check(&self, file: &str, source: &Source) -> Result<Option<String>> {
        let field_of = |column: &Wanted| column.field.map(|field| &source.fields[field]);
        let is_missing =
            |column: &&Wanted| !column.is_optional && key_of(column, &self.keys).is_none();
        let mut missing: Vec<&Wanted> = self.wanted.iter().filter(is_missing).collect();
        if self.keys.is_empty() || missing.is_empty() {
            return Ok(None);
        }
        if missing.len() == count_required(self.wanted) {
            // This fails, with the same message as for a header that lacks the columns.
            let names: Vec<String> = self.keys.values().cloned().collect();
            find_columns(file, &names, None, self.wanted)?;
        }
        missing.retain(|column| !field_of(column).is_some_and(|field| field.may_be_absent));
        let unread = self.unread_keys();
        for column in &missing {
            let is_number = field_of(column).is_some_and(|field| field.ty.is_number());
            let similar = similar_name(&column.names[0], unread.iter().copied());
            if let Some(other) = similar.or(unread.first().copied().filter(|_| is_number)) {
                return Err(Error::failed(format!(
                    "no line of {file} has the key {}, but it has {}, which nothing reads; name the \
                     field's key in `column`, or set `may_be_absent = true` on it if it is NULL",
                    column.label(),
                    quoted(other)
                )));
            }
        }
        let labels: Vec<String> = missing.into_iter().map(Wanted::label).collect();
        Ok((!labels.is_empty()).then(|| {
            format!(
                "no line of {file} has the key {}, which is therefore NULL",
                labels.join(", ")
            )
        }))
    }

    pub fn unread_keys(&self) -> Vec<&str> {
        let read = self.wanted.iter().filter_map(|it| key_of(it, &self.keys));
        let read: HashSet<String> = read.collect();
        let unread = self.keys.iter().filter(|(plain, _)| !read.contains(*plain));
        unread.map(|(_, written)| written.as_str()).collect()
    }

    /// For each wanted column, whether some line has it.
    pub fn present(&self) -> Vec<bool> {
        let is_present = |column| key_of(column, &self.keys).is_some();
        self.wanted.iter().map(is_present).collect()
    }

    /// A column that has not been seen is still looked for, under its first name. The cells of the
    /// `others` follow those of the wanted columns.
    pub fn fields(&self, others: &[&str], decimal: char) -> JsonFields {
        let key = |column: &Wanted| {
            key_of(column, &self.keys).unwrap_or_else(|| plain_name(&column.names[0]))
        };
        let others = others.iter().map(|other| plain_name(other));
        let by_key = places_by_name(self.wanted.iter().map(key).chain(others));
        JsonFields::new(by_key, self.keys.values(), decimal)
    }
}

/// The first of a column's names that is among the keys, as a plain name.
fn key_of(column: &Wanted, keys: &Keys) -> Option<String> {
    let mut names = column.names.iter().map(|name| plain_name(name));
    names.find(|name| keys.contains_key(name))
}
