//! Parses a TOML file, and checks it against the declared keys.
//!
//! An unknown key, or a value of the wrong shape, is reported and left out. So one mistake does not
//! hide the next, and the code that builds the model need not check shapes again.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::document::{Item, ListItem, Table};
use super::keys::{self, Key, Shape};
use super::misplaced::{MisplacedLine, misplaced_lines};
use crate::diagnostic::{Code, Diagnostic, Problems, Span};
use crate::syntax::{Name, Script};
use crate::value::decimal::MAX_SCALE;
use crate::value::{self, Heap, Spelling, Type, Value};

/// Reads one file.
pub(super) struct Reader<'a> {
    /// The file's number, for spans.
    pub file: u32,
    pub text: &'a str,
    pub problems: &'a mut Problems,
    /// These are looked for at the first mistake.
    pub misplaced: Option<Vec<MisplacedLine>>,
}

impl Reader<'_> {
    /// The file's top-level table without `ignored_key`, or `None` if the file is not valid TOML.
    pub fn document(&mut self, ignored_key: Option<&str>) -> Option<Table> {
        let mut root = match DeTable::parse(self.text) {
            Ok(parsed) => parsed.into_inner(),
            Err(error) => {
                self.report(self.invalid_toml(&error));
                return None;
            }
        };
        if let Some(key) = ignored_key {
            root.remove(key);
        }
        let owner = Name {
            text: "the file".into(),
            span: self.span(0..0),
        };
        Some(self.table(&root, keys::FILE, &owner))
    }

    /// Notes a mistake. In the key of a misplaced line, it gets that line's help.
    fn report(&mut self, mut diagnostic: Diagnostic) {
        let lines = self
            .misplaced
            .get_or_insert_with(|| misplaced_lines(self.text));
        let place = diagnostic.span.start as usize;
        if let Some(line) = lines.get(lines.partition_point(|line| line.key.end <= place))
            && line.key.contains(&place)
        {
            diagnostic = diagnostic.help(&line.help);
        }
        self.problems.add(diagnostic);
    }

    fn invalid_toml(&self, error: &toml::de::Error) -> Diagnostic {
        let range = error.span().unwrap_or(0..0);
        // A Windows path in double quotes is a common mistake. The TOML parser's errors have no
        // kinds, so only their text tells that `C:\Users` was taken for a Unicode escape.
        let is_bad_escape = self
            .text
            .get(..range.start)
            .is_some_and(|before| before.ends_with('\\') || error.message().contains("unicode"));
        let help = if is_bad_escape {
            "in \"double quotes\" a backslash starts an escape; \
             write paths with / or in 'single quotes'"
        } else {
            "text needs straight quotes, and each key may stand only once in its table"
        };
        let message = format!("this is not valid TOML: {}", error.message());
        Diagnostic::new(Code::Toml, self.span(range), message).help(help)
    }

    /// Reads a table of declared keys. A missing key is reported at `owner`.
    fn table(&mut self, table: &DeTable, declared: &[Key], owner: &Name) -> Table {
        let problems_before = self.problems.len();
        let mut entries = Vec::new();
        for (key, value) in table {
            let name = self.name(key);
            let Some(key) = declared.iter().find(|key| key.name == name.text) else {
                self.report(unknown_key(&name, declared));
                continue;
            };
            if let Some(item) = self.item(value, key.shape, &name) {
                entries.push((name, item));
            }
        }
        for key in declared {
            if key.required && table.get(key.name).is_none() {
                self.problems.add(missing_key(key, owner));
            }
        }
        Table {
            entries,
            is_flawed: self.problems.len() > problems_before,
        }
    }

    /// Reads a table whose keys the user chooses, and whose values all have one shape.
    fn map(&mut self, table: &DeTable, shape: Shape) -> Table {
        let mut map = Table::default();
        for (key, value) in table {
            let name = self.name(key);
            if let Some(item) = self.item(value, shape, &name) {
                map.entries.push((name, item));
            }
        }
        map
    }

    fn list(&mut self, values: &[Spanned<DeValue>], shape: Shape, key: &Name) -> Vec<ListItem> {
        let mut items = Vec::new();
        for value in values {
            // A message about an item names the list, but points at the item.
            let span = self.span(value.span());
            let name = Name {
                text: key.text.clone(),
                span,
            };
            if let Some(item) = self.item(value, shape, &name) {
                items.push(ListItem { span, item });
            }
        }
        items
    }

    /// Reads the value of `key`, or reports that it does not have the shape.
    fn item(&mut self, value: &Spanned<DeValue>, shape: Shape, key: &Name) -> Option<Item> {
        let item = self.item_of_shape(value, shape, key);
        if item.is_none() {
            let span = self.span(value.span());
            self.report(wrong_shape(value.get_ref(), shape, key, span));
        }
        item
    }

    fn item_of_shape(
        &mut self,
        value: &Spanned<DeValue>,
        shape: Shape,
        key: &Name,
    ) -> Option<Item> {
        let span = self.span(value.span());
        let item = match (shape, value.get_ref()) {
            (Shape::Text | Shape::TextOr(_) | Shape::TextOrMap, DeValue::String(_)) => {
                Item::Text(self.script(value)?)
            }
            (Shape::OneOf(words), DeValue::String(written))
                if words.iter().any(|word| word.eq_ignore_ascii_case(written)) =>
            {
                Item::Text(self.script(value)?)
            }
            (Shape::Texts, DeValue::String(_)) => Item::Texts(vec![self.script(value)?]),
            (Shape::Texts, DeValue::Array(texts)) => {
                let scripts: Option<Vec<Script>> =
                    texts.iter().map(|text| self.script(text)).collect();
                Item::Texts(scripts?)
            }
            (Shape::Constant, _) | (Shape::Boolean, DeValue::Boolean(_)) => {
                Item::Constant(constant(value.get_ref())?, span)
            }
            (Shape::Count { least, most }, DeValue::Integer(_)) => {
                let count = constant(value.get_ref())?;
                if !(i128::from(least)..=i128::from(most)).contains(&count.cell.get()) {
                    return None;
                }
                Item::Constant(count, span)
            }
            (Shape::Table(keys) | Shape::TextOr(keys), DeValue::Table(table)) => {
                Item::Table(self.table(table, keys, key))
            }
            (Shape::Map(shape), DeValue::Table(table)) => Item::Table(self.map(table, *shape)),
            (Shape::TextOrMap, DeValue::Table(table)) => Item::Table(self.map(table, Shape::Text)),
            (Shape::List(shape), DeValue::Array(list)) => Item::List(self.list(list, *shape, key)),
            _ => return None,
        };
        Some(item)
    }

    /// `None` if the value is not a string.
    fn script(&self, value: &Spanned<DeValue>) -> Option<Script> {
        let raw = self.text.get(value.span())?;
        let text = value.get_ref().as_str()?;
        Some(Script::from_toml(text, raw, self.span(value.span())))
    }

    fn name(&self, key: &Spanned<DeString>) -> Name {
        Name {
            text: key.get_ref().to_string(),
            span: self.span(key.span()),
        }
    }

    fn span(&self, range: Range<usize>) -> Span {
        Span::new(self.file, range)
    }
}

fn unknown_key(name: &Name, declared: &[Key]) -> Diagnostic {
    Diagnostic::new(Code::UnknownKey, name.span, format!("unknown key `{name}`"))
        .suggest(&name.text, declared.iter().map(|key| key.name))
}

fn missing_key(key: &Key, owner: &Name) -> Diagnostic {
    let message = format!("`{owner}` needs `{}`", key.name);
    Diagnostic::new(Code::MissingKey, owner.span, message)
        .help(format!("`{}`: {}", key.name, key.about))
}

fn wrong_shape(value: &DeValue, shape: Shape, key: &Name, span: Span) -> Diagnostic {
    let must_be =
        |what: &str| Diagnostic::new(Code::BadValue, span, format!("`{key}` must be {what}"));
    match shape {
        Shape::Text => must_be("text").help("put it in quotes"),
        Shape::Boolean => must_be("true or false").help("write it without quotes"),
        Shape::Count { least, most } => {
            must_be(&format!("a whole number from {least} to {most}")).help("use no quotes")
        }
        Shape::Constant => must_be("one value")
            .help("a constant is a text, a number of up to 38 digits, or a date"),
        Shape::OneOf(words) => must_be(&format!("one of `{}`", words.join("`, `")))
            .suggest(value.as_str().unwrap_or(""), words.iter().copied()),
        Shape::Texts => must_be("a list of texts").help(format!("write `{key} = [\"a\", \"b\"]`")),
        Shape::TextOr(keys) => {
            must_be("text or a table").help(format!("write `{key} = {{ {} = … }}`", keys[0].name))
        }
        Shape::TextOrMap => must_be("text or a table").help("use quotes, or { braces }"),
        Shape::Table(_) | Shape::Map(_) => {
            must_be("a table").help("use a [heading] in single brackets, or { braces }")
        }
        Shape::List(_) => must_be("a list").help(format!("write `{key} = [ … ]`")),
    }
}

/// A TOML value as a constant, or `None` if no type holds it. Numbers are read from their digits
/// and not through a float, so that an amount such as `0.1` is exact.
fn constant(value: &DeValue) -> Option<Value> {
    match value {
        DeValue::String(text) => Some(Value::text(text)),
        DeValue::Boolean(truth) => Some(Value::new(Type::Boolean, (*truth).into())),
        DeValue::Integer(integer) => {
            let number = i128::from_str_radix(integer.as_str(), integer.radix()).ok()?;
            let digits = number.to_string();
            parse_as(&digits, Type::Integer).or_else(|| parse_as(&digits, Type::wide_decimal(0)))
        }
        DeValue::Float(float) => parse_as(float.as_str(), type_of_float(float.as_str())),
        DeValue::Datetime(datetime) => {
            let ty = match datetime.time {
                Some(_) => Type::Timestamp,
                None => Type::Date,
            };
            parse_as(&datetime.to_string(), ty)
        }
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

/// What TOML calls a float is a decimal here, if it has a point and no exponent.
fn type_of_float(written: &str) -> Type {
    match written.split_once('.') {
        Some((_, places)) if !places.contains(['e', 'E']) => {
            Type::wide_decimal(places.len().min(MAX_SCALE.into()) as u8)
        }
        _ => Type::Float,
    }
}

/// Parses a number, date or timestamp. None of these needs the heap that the parser asks for.
fn parse_as(text: &str, ty: Type) -> Option<Value> {
    let cell = value::parse(text, ty, &Spelling::DEFAULT, &mut Heap::default()).ok()?;
    Some(Value::new(ty, cell))
}
