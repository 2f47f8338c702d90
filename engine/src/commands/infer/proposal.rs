//! The proposed project: its names, its fields, and its text in TOML.

use std::collections::HashSet;
use std::path::Path;

use rulefold_rules::value::Type;

use super::marks::Choice;
use super::names::{Meaning, names_a_quantity};
use super::reading::Findings;
use super::shape::{Column, Setting, Shape};
use crate::source::{SourceFile, plain_name};

/// A name is cut off after so many characters.
const LONGEST_NAME: usize = 40;

/// A source, a store with the same fields, and the load between them.
pub(super) struct Proposal {
    path: String,
    /// The store's name. Those of the source and the load are made from it.
    store: String,
    pub shape: Shape,
    /// One for each of the shape's columns.
    fields: Vec<Field>,
    /// The source's settings for the spelling of numbers.
    spelling: Vec<Setting>,
    /// The key is so many of the first fields, if there is one.
    key_length: Option<usize>,
}

/// A project's text while it is written.
#[derive(Default)]
pub(super) struct Text {
    pub toml: String,
    /// Its lines that have a remark.
    pub doubts: Vec<String>,
}

impl Text {
    /// `value` is TOML already. A remark says what the user should check.
    fn line(&mut self, key: &str, value: &str, remark: Option<&str>) {
        let mut line = format!("{} = {value}", toml_key(key));
        if let Some(remark) = remark {
            // A remark may quote a cell, and a comment ends with its line.
            line += &format!("  # {}", remark.replace(char::is_control, " "));
            self.doubts.push(line.clone());
        }
        self.toml += &(line + "\n");
    }
}

pub(super) struct Field {
    name: String,
    pub ty: Type,
    /// The format of a date or a timestamp, unless it is read without one.
    format: Option<&'static str>,
    /// What the user should check.
    remark: Option<String>,
}

impl Proposal {
    /// The proposal that reads every column as text, which cannot fail on any value.
    pub fn all_text(path: &str, file: &SourceFile, shape: Shape) -> Proposal {
        // The files in a folder are named by their writer, so the folder names the store.
        let is_in_folder = file
            .path
            .ancestors()
            .skip(1)
            .any(|above| above.ends_with(path));
        let named = if is_in_folder {
            Path::new(path)
        } else {
            &file.path
        };
        let file_name = named.file_name().unwrap_or_default().to_string_lossy();
        let stem = match file_name.split_once('.') {
            Some((stem, _endings)) => stem,
            None => &file_name,
        };
        let text_field = |name| Field {
            name,
            ty: Type::Text,
            format: None,
            remark: None,
        };
        let names = field_names(&shape.columns);
        Proposal {
            path: match glob::Pattern::new(path) {
                Ok(_) => path.into(),
                Err(_) => glob::Pattern::escape(path),
            },
            store: identifier(stem).unwrap_or_else(|| "data".into()),
            fields: names.into_iter().map(text_field).collect(),
            shape,
            spelling: Vec::new(),
            key_length: None,
        }
    }

    fn source_name(&self) -> String {
        format!("{}_file", self.store)
    }

    /// Gives each field the type that the file declares, or else the one that its survey suggests.
    /// The spelling of numbers and the key follow from those.
    pub fn set_types(&mut self, findings: &Findings) {
        let surveys = &findings.surveys;
        let marks = Choice::of(surveys, &self.shape);
        let mut has_sides = false;
        let mut has_percentages = false;
        let columns = self.shape.columns.iter().zip(surveys);
        for (field, (column, survey)) in self.fields.iter_mut().zip(columns) {
            let verdict = survey.verdict(marks);
            if let Some(ty) = column.declared {
                let is_amount = survey.meaning == Meaning::Amount && survey.values > 0;
                let is_misdeclared = ty == Type::Text && is_amount && verdict.ty.is_number();
                field.ty = ty;
                field.remark =
                    is_misdeclared.then(|| "looks like amounts, but is stored as text".into());
                continue;
            }
            if verdict.ty.is_number()
                && let Some(digits) = survey.numbers[marks.chosen]
            {
                has_sides |= digits.has_side;
                has_percentages |= digits.has_percent;
            }
            field.ty = verdict.ty;
            field.format = verdict.format;
            field.remark = verdict.remark;
            // A merged integer could be a label or count once, so its type must say which.
            if column.is_merged && field.ty == Type::Integer {
                if names_a_quantity(&column.name) {
                    field.ty = Type::Decimal(18, 0);
                } else {
                    field.ty = Type::Text;
                    field.remark =
                        Some("merged cells, taken for labels; a decimal counts each once".into());
                }
            }
        }
        self.spelling = marks.settings();
        if has_sides {
            let remark = "a guess: with \"positive\", CR is positive and DR negative";
            self.spelling
                .push(Setting::doubtful("credit", toml_string("negative"), remark));
        }
        if has_percentages {
            let remark = "a guess: 19% is 0.19, and with \"points\" it is 19";
            self.spelling.push(Setting::doubtful(
                "percent",
                toml_string("fraction"),
                remark,
            ));
        }
        self.key_length =
            (findings.key_finder).key_length(&self.shape.columns, &self.fields, surveys);
    }

    pub fn text(&self) -> Text {
        let mut out = Text::default();
        self.write_source(&mut out);
        self.write_load(&mut out);
        out
    }

    fn write_source(&self, out: &mut Text) {
        let source = toml_key(&self.source_name());
        out.toml += &format!("[source.{source}]\n");
        let doubts = self.shape.doubts.join("; ");
        let remark = Some(doubts.as_str()).filter(|it| !it.is_empty());
        out.line("path", &toml_string(&self.path), remark);
        for setting in self.shape.settings.iter().chain(&self.spelling) {
            out.line(setting.key, &setting.value, setting.remark.as_deref());
        }
        out.toml += &format!("\n[source.{source}.fields]\n");
        for (field, column) in self.fields.iter().zip(&self.shape.columns) {
            let definition = self.source_field(field, column);
            out.line(&field.name, &definition, field.remark.as_deref());
        }
    }

    /// A field's type alone, or a table if it needs more keys.
    fn source_field(&self, field: &Field, column: &Column) -> String {
        let mut more = String::new();
        if self.shape.has_names && plain_name(&column.name) != field.name {
            more += &format!(", column = {}", toml_string(column.name.trim()));
        }
        if let Some(format) = field.format {
            more += &format!(", format = {}", toml_string(format));
        }
        if more.is_empty() {
            format!("\"{}\"", field.ty)
        } else {
            format!("{{ type = \"{}\"{more} }}", field.ty)
        }
    }

    /// The tables of the store and its load.
    fn write_load(&self, out: &mut Text) {
        let store = toml_key(&self.store);
        out.toml += &format!("\n[store.{store}]\n");
        if let Some(length) = self.key_length {
            let key = self.fields[..length].iter();
            let names: Vec<String> = key.map(|field| toml_string(&field.name)).collect();
            out.toml += "kind = \"standard\"\n";
            out.toml += &format!("key = [{}]  # unique in this file\n", names.join(", "));
        } else {
            out.toml += "kind = \"staging\"  # keeps every record, since no key is certain\n";
        }

        out.toml += &format!("\n[store.{store}.fields]\n");
        for field in &self.fields {
            out.line(&field.name, &format!("\"{}\"", field.ty), None);
        }

        let load = toml_key(&format!("load_{}", self.store));
        out.toml += &format!("\n[transformation.{load}]\n");
        out.line("source", &toml_string(&self.source_name()), None);
        out.line("target", &toml_string(&self.store), None);
        if self.key_length.is_some() {
            out.line("duplicates", "\"fail\"", None);
        }
    }
}

/// A different name for each column. One that is taken gets `_2`, `_3` and so on.
fn field_names(columns: &[Column]) -> Vec<String> {
    let mut taken = HashSet::new();
    let mut names = Vec::new();
    for (place, column) in columns.iter().enumerate() {
        let base = identifier(&column.name).unwrap_or_else(|| format!("column_{}", place + 1));
        let mut name = base.clone();
        let mut count = 1;
        while !taken.insert(name.clone()) {
            count += 1;
            name = format!("{base}_{count}");
        }
        names.push(name);
    }
    names
}

/// A text as a name that a project can have, in lower case and with `_` between its words. `None`
/// if it has no letter or digit.
fn identifier(written: &str) -> Option<String> {
    let lower = written.to_lowercase();
    let parts = lower.split(|character: char| !character.is_alphanumeric());
    let words: Vec<&str> = parts.filter(|word| !word.is_empty()).collect();
    let name: String = words.join("_").chars().take(LONGEST_NAME).collect();
    if name.is_empty() {
        return None;
    }
    // Among the rules of a rule group, `when` is the group's condition.
    if !name.starts_with(char::is_alphabetic) || name == "when" {
        return Some(format!("n_{name}"));
    }
    Some(name)
}

/// A string in JSON is one in TOML too, except that TOML forbids the character DEL.
pub(super) fn toml_string(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    json.replace('\u{7f}', "\\u007f")
}

/// An [`identifier`] as a key, which needs quotes unless it is ASCII.
fn toml_key(name: &str) -> String {
    if name.is_ascii() {
        name.into()
    } else {
        toml_string(name)
    }
}
