//! Prints rows as a table, as CSV or as JSON, as they come.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::arguments::Format;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Number,
    Boolean,
}

/// A table takes its widths from so many rows, so that it need not hold them all.
const MEASURED_ROWS: usize = 2000;

enum Style<'a> {
    Csv(Box<csv::Writer<&'a mut (dyn Write + Send)>>),
    Json { out: &'a mut (dyn Write + Send), is_empty: bool },
    Table { out: &'a mut (dyn Write + Send), waiting: Vec<Vec<String>>, widths: Vec<usize> },
}

pub struct Rows<'a> {
    columns: Vec<(String, Kind)>,
    style: Style<'a>,
}

impl<'a> Rows<'a> {
    pub fn new(out: &'a mut (dyn Write + Send), format: Format, columns: Vec<(String, Kind)>) -> io::Result<Rows<'a>> {
        let names: Vec<String> = columns.iter().map(|(name, _)| name.clone()).collect();
        let style = match format {
            Format::Csv => Style::Csv(Box::new(csv::Writer::from_writer(out))),
            Format::Json => Style::Json { out, is_empty: true },
            Format::Table => Style::Table { out, waiting: Vec::new(), widths: Vec::new() },
        };
        let mut rows = Rows { columns, style };
        if format != Format::Json {
            rows.push(&names)?;
        }
        Ok(rows)
    }

    /// An empty cell is NULL.
    pub fn push(&mut self, cells: &[String]) -> io::Result<()> {
        match &mut self.style {
            Style::Csv(writer) => writer.write_record(cells).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            }),
            Style::Json { out, is_empty } => {
                let text = |text: &str| serde_json::Value::from(text).to_string();
                // Numbers are written with their own digits, never through a float.
                let pairs = self.columns.iter().zip(cells).map(|((name, kind), cell)| match kind {
                    _ if cell.is_empty() => format!("{}: null", text(name)),
                    Kind::Text => format!("{}: {}", text(name), text(cell)),
                    Kind::Number | Kind::Boolean => format!("{}: {cell}", text(name)),
                });
                write!(
                    out,
                    "{}\n  {{{}}}",
                    if std::mem::take(is_empty) { "[" } else { "," },
                    pairs.collect::<Vec<_>>().join(", ")
                )
            }
            Style::Table { waiting, .. } => {
                waiting.push(cells.iter().map(|cell| on_one_line(cell)).collect());
                if waiting.len() >= MEASURED_ROWS { self.write_waiting() } else { Ok(()) }
            }
        }
    }

    fn write_waiting(&mut self) -> io::Result<()> {
        let Style::Table { out, waiting, widths } = &mut self.style else { return Ok(()) };
        if widths.is_empty() {
            widths.extend(
                (0..self.columns.len()).map(|column| waiting.iter().map(|row| row[column].width()).max().unwrap_or(0)),
            );
            waiting.insert(1, widths.iter().map(|&width| "-".repeat(width.min(120))).collect());
        }
        for row in waiting.drain(..) {
            let cells = row.iter().zip(&*widths).zip(&self.columns).map(|((cell, width), (_, kind))| {
                let padding = " ".repeat(width.min(&120).saturating_sub(cell.width()));
                if *kind == Kind::Number { padding + cell } else { cell.clone() + &padding }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        match &mut self.style {
            Style::Csv(writer) => writer.flush(),
            Style::Json { out, is_empty } => writeln!(out, "{}", if *is_empty { "[]" } else { "\n]" }),
            Style::Table { .. } => self.write_waiting(),
        }
    }
}

/// Prints rows that are all at hand. The columns named in `numbers` hold numbers.
pub fn print_all(
    out: &mut (dyn Write + Send),
    format: Format,
    names: &[impl AsRef<str>],
    numbers: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let columns = names
        .iter()
        .map(AsRef::as_ref)
        .map(|name| (name.into(), if numbers.contains(&name) { Kind::Number } else { Kind::Text }));
    let mut printer = Rows::new(out, format, columns.collect())?;
    rows.into_iter().try_for_each(|row| printer.push(&row))?;
    printer.finish()
}

/// Control characters in data must not move the cursor or recolour the terminal.
fn on_one_line(cell: &str) -> String {
    cell.chars()
        .map(
            |character| {
                if character.is_control() { character.escape_default().collect() } else { String::from(character) }
            },
        )
        .collect()
}
