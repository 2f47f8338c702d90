//! Guesses how a file is laid out: its encoding, its header, its columns and its footer.

use std::collections::HashSet;
use std::path::Path;

use encoding_rs::WINDOWS_1252;
use rulefold_rules::model::Format;
use rulefold_rules::value::{Type, quoted};
use tempfile::TempPath;

use super::header::{Kind, Table};
use super::proposal::toml_string;
use super::sample::{Quotes, Row, Sample, is_prose};
use super::sheets::shape_of_workbook;
use crate::error::{Error, Result};
use crate::source::text::{
    HEADER_LINES, NotUtf8, has_balance_caption, is_ruled, is_total_mark, json_keys, used_width,
    utf8_copy, wording,
};
use crate::source::{FileBytes, ParquetFile, SourceFile, plain_name};

/// A file gets at most so many remarks that belong to none of its settings.
const MOST_DOUBTS: usize = 3;

/// At most so many rows are taken for a footer.
const MOST_FOOTER_ROWS: usize = 5;

/// All that a source must say about a file, except for the types of its fields.
pub(super) struct Shape {
    pub columns: Vec<Column>,
    /// Whether columns are found by their names, and not by their places.
    pub has_names: bool,
    /// `None` unless the file is delimited text.
    pub delimiter: Option<u8>,
    /// They are written in this order.
    pub settings: Vec<Setting>,
    /// What the user should check about the file as a whole.
    pub doubts: Vec<String>,
    /// Whether it plainly quotes its values, so that no quote in it is just a character.
    pub has_quoted_values: bool,
    /// How many lines stand above a header that is found by its names.
    pub title_lines: u64,
}

pub(super) struct Column {
    /// It is empty if the file has no header.
    pub name: String,
    /// Its type, if the file declares one.
    pub declared: Option<Type>,
    /// Whether some of its cells span several records.
    pub is_merged: bool,
}

impl Column {
    fn untyped(name: String) -> Column {
        Column {
            name,
            declared: None,
            is_merged: false,
        }
    }
}

/// One key of the source.
pub(super) struct Setting {
    pub key: &'static str,
    /// Its value in TOML.
    pub value: String,
    /// What the user should check.
    pub remark: Option<String>,
}

impl Setting {
    pub fn plain(key: &'static str, value: String) -> Setting {
        let remark = None;
        Setting { key, value, remark }
    }

    pub fn doubtful(key: &'static str, value: String, remark: &str) -> Setting {
        let remark = Some(remark.into());
        Setting { key, value, remark }
    }
}

impl Shape {
    pub fn new() -> Shape {
        Shape {
            columns: Vec::new(),
            has_names: true,
            delimiter: None,
            settings: Vec::new(),
            doubts: Vec::new(),
            has_quoted_values: false,
            title_lines: 0,
        }
    }

    pub fn of(file: &SourceFile, quotes: Quotes) -> Result<Shape> {
        let name = &file.name;
        let mut shape = Shape::new();
        match file.format(None)? {
            Format::Parquet => shape.columns = parquet_columns(file)?,
            Format::Workbook => shape = shape_of_workbook(file)?,
            Format::Jsonl => {
                let copy = shape.decode(file)?;
                shape.columns = json_columns(&copy)?;
            }
            Format::Csv => {
                let copy = shape.decode(file)?;
                let sample = Sample::of_delimited(&copy, quotes);
                shape.find_layout(&sample.map_err(Error::on("read", &file.path))?);
            }
            Format::Fixed => {
                return Err(Error::failed(format!(
                    "{name} has fixed widths, which cannot be guessed; give each field its `width`"
                )));
            }
        }
        if shape.columns.is_empty() {
            return Err(Error::failed(format!("{name} has no columns to read")));
        }
        if quotes == Quotes::AreCharacters {
            let remark = "a guess: its quotes look like characters, and enclose no values";
            shape.set_with_remark("quote", "false".into(), remark);
        }
        Ok(shape)
    }

    /// Adds a pattern to `skip_matching`.
    pub fn skip_matching(&mut self, pattern: &str, remark: &str) {
        let pattern = toml_string(pattern);
        let mut settings = self.settings.iter_mut();
        let Some(setting) = settings.find(|it| it.key == "skip_matching") else {
            return self.set_with_remark("skip_matching", format!("[{pattern}]"), remark);
        };
        if !setting.value.contains(&pattern) {
            setting.value.pop();
            setting.value += &format!(", {pattern}]");
        }
        if let Some(remarks) = setting.remark.as_mut().filter(|it| !it.contains(remark)) {
            *remarks += &format!("; {remark}");
        }
    }

    pub fn set(&mut self, key: &'static str, value: String) {
        self.settings.push(Setting::plain(key, value));
    }

    pub fn set_with_remark(&mut self, key: &'static str, value: String, remark: &str) {
        self.settings.push(Setting::doubtful(key, value, remark));
    }

    pub fn doubt(&mut self, remark: String) {
        if self.doubts.len() < MOST_DOUBTS && !self.doubts.contains(&remark) {
            self.doubts.push(remark);
        }
    }

    /// Gives a copy in UTF-8, and proposes an `encoding` if the reader asks for one. That is always
    /// Windows-1252, since detection by statistics takes the pound sign of amounts for a Polish letter.
    fn decode(&mut self, file: &SourceFile) -> Result<TempPath> {
        match utf8_copy(file, None) {
            Err(error) if error.detail::<NotUtf8>().is_some() => {
                let remark = "a guess, since the file is not UTF-8: check its letters";
                self.set_with_remark("encoding", toml_string("windows-1252"), remark);
                utf8_copy(file, Some(WINDOWS_1252))
            }
            outcome => outcome,
        }
    }

    pub fn find_layout(&mut self, sample: &Sample) {
        self.delimiter = sample.delimiter;
        self.has_quoted_values = sample.has_quoted_values;
        if let Some(delimiter) = self.delimiter {
            self.set("delimiter", toml_string(&char::from(delimiter).to_string()));
        }
        let Some(table) = Table::find(&sample.head) else {
            return;
        };
        self.doubts.extend(table.doubt.map(String::from));
        self.find_columns(sample, &table);
        let first = &sample.head[table.start];
        // A load drops whatever stands outside the frame of an SAP list.
        let is_framed = self.delimiter == Some(b'|') && first.cell(0).is_empty() && self.has_names;
        if is_framed {
            return;
        }
        // An opening balance is known only by its closing one, which must therefore be no footer.
        let mut first_rows = sample.head[table.start + 1..].iter().take(1);
        let has_opening = first_rows.any(|row| has_balance_caption(&row.cells));
        self.find_footer(&sample.tail, &table, has_opening);
    }

    /// Decides which columns there are, and whether their names can be used.
    fn find_columns(&mut self, sample: &Sample, table: &Table) {
        let (titles, from_first) = sample.head.split_at(table.start);
        let first = &from_first[0];
        let is_filled = filled_columns(titles, from_first);
        // In delimited text a header has a cell for every column.
        let width = match self.delimiter {
            Some(_) if table.has_header => is_filled.len().min(first.cells.len()),
            _ => is_filled.len(),
        };
        let mut names = first.cells.clone();
        names.resize(width, String::new());
        let needed: Vec<usize> = (0..width).filter(|&place| is_filled[place]).collect();
        let needed_names = needed.iter().map(|&place| names[place].as_str());
        self.has_names = table.has_header && are_distinct_names(needed_names);
        let mut places: Vec<usize> = (0..width).collect();

        // A load finds a header by its names. Without them it must be told where the records start.
        if self.has_names {
            places = needed;
            self.title_lines = first.line.into();
            if first.line as usize >= HEADER_LINES {
                self.set("skip_lines", first.line.to_string());
            }
        } else if table.has_header {
            let after_header = from_first
                .get(1)
                .map_or(first.line + 1, |second| second.line);
            self.read_by_place(after_header, "some names are blank or stand twice");
        } else {
            self.read_by_place(first.line, "the first line looks like data");
            names.fill(String::new());
        }
        let column_at = |place: usize| Column {
            is_merged: sample.is_merged_below(place, first.line),
            ..Column::untyped(names[place].clone())
        };
        self.columns = places.into_iter().map(column_at).collect();
    }

    fn read_by_place(&mut self, skipped_lines: u32, why: &str) {
        self.set_with_remark("header", "false".into(), why);
        if skipped_lines > 0 {
            self.set("skip_lines", skipped_lines.to_string());
        }
    }

    fn find_footer(&mut self, rows: &[Row], table: &Table, keeps_balances: bool) {
        // The first row is never a footer: in a small file it is the header.
        let earliest = rows.len().saturating_sub(MOST_FOOTER_ROWS).max(1);
        let starts_footer = |&start: &usize| {
            let is_set_off = rows[start].line > rows[start - 1].line + 1;
            let is_note = |row: &Row| {
                let is_kept = keeps_balances && has_balance_caption(&row.cells);
                !is_kept && self.is_closing_note(row, table, is_set_off)
            };
            is_note(&rows[start])
                && rows[start..]
                    .iter()
                    .all(|row| is_note(row) || is_ruled(&row.cells))
        };
        if let Some(start) = (earliest..rows.len()).find(starts_footer)
            && let Some(last) = rows.last()
            && let Some(label) = rows[start].filled_cells().next()
        {
            let lines = last.line - rows[start].line + 1;
            let label = quoted(label);
            let remark = format!("from the line with {label}, which looks like no record");
            self.set_with_remark("skip_footer", lines.to_string(), &remark);
        }
    }

    /// A row with most of its cells is more likely a record that was cut off, which must not be
    /// hidden. `is_set_off` is whether a blank line comes before the footer.
    fn is_closing_note(&self, row: &Row, table: &Table, is_set_off: bool) -> bool {
        let Some(label) = row.filled_cells().next() else {
            return false;
        };
        if is_ruled(&row.cells) || is_total_mark(label) || self.columns.len() < 2 {
            return false;
        }
        let filled = row.filled_cells().count();
        if filled == 1 && Kind::of(label) == Kind::Word {
            let has_no_separator = self.delimiter.is_some() && row.cells.len() == 1;
            let has_values = table.kinds.iter().any(|kind| kind.is_value());
            if (has_no_separator && (self.columns.len() > 2 || is_prose(label)))
                || (has_values && is_set_off && is_prose(label))
            {
                return true;
            }
        }
        // A bank ends with a line such as "Closing balance", in the column of its dates.
        let mut kinds = table.kinds.iter().enumerate();
        let has_word_for_date = kinds
            .any(|(column, &kind)| kind == Kind::Time && Kind::of(row.cell(column)) == Kind::Word);
        has_word_for_date && filled < self.columns.len()
    }
}

/// For each column up to the last that is used, whether the header or a record has something in it.
/// Later pages' titles and the marks of totals do not count, since SAP prints those in a margin.
fn filled_columns(titles: &[Row], table: &[Row]) -> Vec<bool> {
    let wording = |row: &Row| wording(&row.cells).collect::<String>();
    let has_letters = |wording: &String| wording.contains(char::is_alphabetic);
    let titles: HashSet<String> = titles.iter().map(wording).filter(has_letters).collect();
    let mut is_filled = vec![false; used_width(&table[0].cells)];
    for (place, row) in table.iter().enumerate() {
        let is_in_margin = row.cells.len() == 1 && table[0].cell(0).is_empty();
        if place > 0 && (is_in_margin || (!titles.is_empty() && titles.contains(&wording(row)))) {
            continue;
        }
        is_filled.resize(is_filled.len().max(used_width(&row.cells)), false);
        for (column, is_filled) in is_filled.iter_mut().enumerate().filter(|(_, it)| !**it) {
            let cell = row.cell(column);
            *is_filled = !cell.is_empty() && (place == 0 || !is_total_mark(cell));
        }
    }
    is_filled
}

fn parquet_columns(file: &SourceFile) -> Result<Vec<Column>> {
    let stored = ParquetFile::open(file, 0, &[])?.stored_columns();
    let columns = stored.into_iter().map(|column| Column {
        name: column.name,
        declared: Some(column.ty),
        is_merged: false,
    });
    Ok(columns.collect())
}

/// The keys of all lines, since any line may be the first to have one.
fn json_columns(path: &Path) -> Result<Vec<Column>> {
    let keys = json_keys(&FileBytes::on_disk(path), |_| false)?;
    Ok(keys.into_values().map(Column::untyped).collect())
}

/// Whether no name is blank, and none stands twice.
fn are_distinct_names<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let mut seen = HashSet::new();
    let mut names = cells.map(plain_name);
    names.all(|name| !name.is_empty() && seen.insert(name))
}
