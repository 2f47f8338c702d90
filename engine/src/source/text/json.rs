//! JSON Lines, in which each line is one object.
//!
//! A value is never parsed as JSON would have it, but goes on as text to the parser of its field's
//! type. That way an amount keeps all its digits, and is never a float.

use std::borrow::Cow;
use std::collections::HashMap;
use std::{fmt, mem};

use rulefold_rules::value::quoted;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::grid::Fault;
use super::spelled;
use crate::source::plain_name;

/// Which fields take which keys.
pub(super) struct JsonFields {
    /// The fields under the plain name of their key. Several may read the same one.
    by_key: HashMap<String, Vec<usize>>,
    /// The keys as the first lines write them, each with its fields. Most lines have just these, in
    /// this order, and then no name has to be made plain and looked up.
    usual: Vec<(String, Vec<usize>)>,
    /// The source's decimal mark.
    decimal: char,
}

impl JsonFields {
    pub fn new<'a>(
        by_key: HashMap<String, Vec<usize>>,
        written_keys: impl Iterator<Item = &'a String>,
        decimal: char,
    ) -> JsonFields {
        let with_fields = |key: &String| {
            let fields = by_key.get(&plain_name(key)).cloned();
            (key.clone(), fields.unwrap_or_default())
        };
        JsonFields {
            usual: written_keys.map(with_fields).collect(),
            by_key,
            decimal,
        }
    }

    /// The fields of a key, which stands at this place in its line.
    fn fields_of(&self, key: &str, place: usize) -> &[usize] {
        match self.usual.get(place) {
            Some((usual, fields)) if usual == key => fields,
            _ => self.by_key.get(&plain_name(key)).map_or(&[], Vec::as_slice),
        }
    }

    /// Fills the cells of the fields whose keys the line has.
    pub fn split<'a>(&self, line: &'a str, cells: &mut [Cow<'a, str>]) -> Vec<Fault> {
        let members = match members(line) {
            Ok(members) => members,
            Err(error) => return vec![not_an_object(line, &error)],
        };
        let mut faults = Vec::new();
        let mut is_filled = vec![false; cells.len()];
        for (place, Member { key, value }) in members.into_iter().enumerate() {
            for &field in self.fields_of(&key, place) {
                if mem::replace(&mut is_filled[field], true) {
                    let why = format!("the key {} stands twice", quoted(&key));
                    faults.push(Fault::of_field(field, why));
                }
                match value_text(value, self.decimal) {
                    Ok(text) => cells[field] = text,
                    Err(error) => {
                        let why = format!("{} is not text: {error}", quoted(value));
                        faults.push(Fault::of_field(field, why));
                    }
                }
            }
        }
        faults
    }
}

fn not_an_object(line: &str, error: &serde_json::Error) -> Fault {
    // The parser has seen only this line, so its "line 1" would mislead.
    let why = error.to_string();
    let why = why.replace(" at line 1 column", " at character");
    Fault::of_record(format!("{} is not one JSON object: {why}", quoted(line)))
}

/// A string loses its quotes, a number keeps its own digits, and a list or an object stays JSON.
fn value_text(value: &str, decimal: char) -> serde_json::Result<Cow<'_, str>> {
    Ok(match value.as_bytes() {
        b"null" => "".into(),
        [b'"', ..] if value.contains('\\') => serde_json::from_str::<String>(value)?.into(),
        [b'"', ..] => value[1..value.len() - 1].into(),
        [b'-' | b'0'..=b'9', ..] if decimal != '.' => spelled(value, decimal).into(),
        _ => value.into(),
    })
}

pub(super) struct Member<'a> {
    pub key: Cow<'a, str>,
    /// The value's JSON, exactly as it is written.
    value: &'a str,
}

/// The members of the object that a line holds, with any repeated keys, which a map would hide.
pub(super) fn members(line: &str) -> serde_json::Result<Vec<Member<'_>>> {
    let Members(members) = serde_json::from_str(line)?;
    Ok(members)
}

/// Only as a field is a text borrowed where it has no escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// It is its own visitor, which gathers the members.
struct Members<'a>(Vec<Member<'a>>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Key(key), raw)) = map.next_entry::<Key, &RawValue>()? {
            let value = raw.get();
            self.0.push(Member { key, value });
        }
        Ok(self)
    }
}
