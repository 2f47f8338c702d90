//! How one file is laid out: its separator, its columns, and where its records start and end.

use std::path::PathBuf;

use rayon::prelude::*;
use rulefold_rules::limits;
use rulefold_rules::model::{Delimited, Source};
use rulefold_rules::value::quoted;
use tempfile::TempPath;

use super::decode::{decode, encoding};
use super::grid::next_line;
use super::{Grid, Irregular, split_irregular};
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::source::fingerprint::read_at;

/// A column to find, under the first of these names that the header has.
pub(crate) struct Wanted {
    pub names: Vec<String>,
    pub is_optional: bool,
}

impl Wanted {
    pub fn of_source(source: &Source) -> Vec<Wanted> {
        let names = source.fields.values().map(|field| field.column.clone().unwrap_or_else(|| field.name.text.clone()));
        names.map(|name| Wanted { names: vec![name], is_optional: false }).collect()
    }
}

pub(crate) struct Layout {
    pub file: SourceFile,
    /// The file in UTF-8, and its size.
    pub path: PathBuf,
    pub size: u64,
    pub decoded: Option<TempPath>,
    pub delimiter: u8,
    /// For each wanted column, its place. One that is optional and absent lies beyond every record.
    pub columns: Vec<usize>,
    /// How many cells a record has.
    pub width: usize,
    pub data: std::ops::Range<u64>,
    pub first_line: u64,
}

const DELIMITERS: [u8; 4] = *b",;\t|";
const HEADER_LINES: usize = 50;

pub(super) fn not_utf8(name: &str, line: u64) -> Error {
    let advice = "name the file's encoding in `encoding`, such as \"windows-1252\" or \"utf-16\"";
    Error::failed(format!("{name}, line {line}: these bytes are not UTF-8; {advice}"))
}

pub(super) fn too_long(name: &str, line: u64) -> Error {
    Error::failed(format!("{name}, line {line}: the record is longer than the limit of 16 MiB; is a quote left open?"))
}

/// The start of a file, read as far as it is needed. It ends with a line end once it is whole.
struct Head<'a> {
    layout: &'a Layout,
    bytes: Vec<u8>,
}

impl Head<'_> {
    fn grow(&mut self, from: usize, line: u64) -> Result<bool> {
        let (have, size) = (self.bytes.len(), self.layout.size as usize);
        if have > size {
            return Ok(false);
        } else if have.saturating_sub(from) > limits::BYTES {
            return Err(too_long(&self.layout.file.name, line));
        }
        self.bytes.resize((2 * have).max(1 << 13).min(size), 0);
        read_at(&self.layout.path, have as u64, &mut self.bytes[have..])?;
        if self.bytes.len() == size {
            self.bytes.push(b'\n');
        }
        Ok(true)
    }

    /// Where the line after the one at `start` begins, or `None` at the end of the file.
    fn next_line(&mut self, start: usize, line: u64) -> Result<Option<usize>> {
        loop {
            match next_line(&self.bytes, start) {
                None if self.grow(start, line)? => {}
                Some(next) if next - start > limits::BYTES + 2 => return Err(too_long(&self.layout.file.name, line)),
                found => return Ok(found),
            }
        }
    }

    /// The cells of the record at `start` under this delimiter, its length and its lines. A wrong quote gives no cells.
    fn record(&mut self, start: usize, delimiter: u8, line: u64) -> Result<(Vec<String>, usize, u64)> {
        let (mut grid, mut text) = (Grid::default(), Vec::new());
        loop {
            match split_irregular(&self.bytes[start..], 1, delimiter, &mut grid, &mut text) {
                Err(Irregular::Incomplete(_))
                    if self.bytes.len() - start < limits::BYTES && self.grow(start, line)? => {}
                Err(_) => return Ok((Vec::new(), 0, 0)),
                Ok(length) => {
                    let text = str::from_utf8(&text).ok().filter(|text| !text.contains('\0'));
                    let text = text.ok_or_else(|| not_utf8(&self.layout.file.name, line))?;
                    if grid.records.first().is_some_and(|record| record.width as usize > limits::COLUMNS + 1) {
                        let name = &self.layout.file.name;
                        return Err(Error::failed(format!(
                            "{name}, line {line}: more than the limit of 10,000 columns"
                        )));
                    }
                    return Ok((grid.rows(text).pop().unwrap_or_default().1, length, grid.lines.into()));
                }
            }
        }
    }
}

/// A line under one delimiter, as a possible header.
struct Candidate {
    cells: Vec<String>,
    delimiter: u8,
    /// For each wanted column, the cells that have its name.
    matches: Vec<Vec<usize>>,
    line: u64,
    /// The offset and line after it.
    after: (usize, u64),
}

impl Layout {
    /// The error is that of the first file that has one.
    pub fn read_all(files: &[SourceFile], settings: &Delimited, wanted: &[Wanted]) -> Result<Vec<Layout>> {
        files.par_iter().map(|file| Layout::read(file, settings, wanted)).collect::<Vec<_>>().into_iter().collect()
    }

    fn read(file: &SourceFile, settings: &Delimited, wanted: &[Wanted]) -> Result<Layout> {
        let encoding = encoding(settings).map_err(Error::wrong_call)?.filter(|_| !file.is_given);
        let decoded = encoding.map(|encoding| decode(file, encoding)).transpose()?;
        let (path, size) = match &decoded {
            Some(copy) => (copy.to_path_buf(), copy.metadata().map_err(Error::on("read", copy))?.len()),
            None => (file.path.clone(), file.stamp.size),
        };
        let (columns, width) = ((0..wanted.len()).collect(), wanted.len());
        let mut layout = Layout {
            file: file.clone(),
            path,
            size,
            decoded,
            delimiter: b',',
            columns,
            width,
            data: 0..size,
            first_line: 1,
        };
        let mut head = Head { layout: &layout, bytes: Vec::new() };
        head.grow(0, 1)?;
        let (mut start, mut line) = (if head.bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 }, 1);
        while line <= settings.skip_lines
            && let Some(next) = head.next_line(start, line)?
        {
            (start, line) = (next, line + 1);
        }
        let best = best_candidate(&mut head, start, line, settings, wanted)?;
        if settings.header {
            let header = best.ok_or_else(|| Error::failed(format!("{} is empty, so it has no header", file.name)))?;
            layout.columns = header.columns(&file.name, wanted)?;
            // A separator at the end of the header makes no column.
            layout.width = header.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
            (layout.delimiter, (start, line)) = (header.delimiter, header.after);
        } else if let Some(first) = best {
            layout.delimiter = first.delimiter;
        }
        let start = size.min(start as u64);
        (layout.data, layout.first_line) = (start..layout.footer(start, settings.skip_footer)?, line);
        Ok(layout)
    }

    /// Where the last `count` lines start. Blank lines at the end do not count.
    fn footer(&self, start: u64, count: u64) -> Result<u64> {
        let (mut window, is_break) = (1_u64 << 13, |byte: &u8| matches!(byte, b'\n' | b'\r'));
        let Some(others) = count.checked_sub(1) else { return Ok(self.size) };
        loop {
            let offset = self.size.saturating_sub(window).max(start);
            let mut tail = vec![0; (self.size - offset) as usize];
            read_at(&self.path, offset, &mut tail)?;
            let content =
                tail.iter().rposition(|byte| !byte.is_ascii_whitespace() && *byte != self.delimiter).unwrap_or(0);
            let mut breaks = (0..content).rev().filter(|&at| is_break(&tail[at]) && tail[at..at + 2] != *b"\r\n");
            match breaks.nth(others as usize) {
                Some(end) => return Ok(offset + end as u64 + 1),
                None if offset == start => return Ok(start),
                None if window > limits::BYTES as u64 => {
                    return Err(Error::failed(format!(
                        "{}: the footer is longer than the limit of 16 MiB",
                        self.file.name
                    )));
                }
                None => window *= 4,
            }
        }
    }
}

/// The header, or else the line that comes nearest to it. Without a header, the first line that is not blank.
fn best_candidate(
    head: &mut Head,
    mut start: usize,
    mut line: u64,
    settings: &Delimited,
    wanted: &[Wanted],
) -> Result<Option<Candidate>> {
    let mut delimiters = settings.delimiter.map_or(DELIMITERS.to_vec(), |fixed| vec![fixed]);
    // Where several fit equally, as in a file of one column, the earliest wins.
    delimiters.sort_by_key(|&it| {
        char::from(it) == settings.spelling.decimal || Some(it.into()) == settings.spelling.thousands
    });
    let required = wanted.iter().filter(|column| !column.is_optional).count();
    let mut best: Option<((usize, usize), Candidate)> = None;
    for _ in 0..HEADER_LINES {
        let Some(next) = head.next_line(start, line)? else { break };
        for &delimiter in &delimiters {
            let (cells, length, lines) = head.record(start, delimiter, line)?;
            if cells.iter().all(|cell| cell.trim().is_empty()) {
                continue;
            }
            let candidate = Candidate {
                matches: matches(&cells, wanted),
                cells,
                delimiter,
                line,
                after: (start + length, line + lines),
            };
            let found = candidate
                .matches
                .iter()
                .zip(wanted)
                .filter(|(places, it)| !places.is_empty() && !it.is_optional)
                .count();
            let score = match settings.header {
                true => (found, candidate.cells.len()),
                false if candidate.cells.len() == required => (required, usize::MAX),
                false => (required, candidate.cells.len()),
            };
            let is_in_numbers = char::from(delimiter) == settings.spelling.decimal
                || Some(delimiter.into()) == settings.spelling.thousands;
            if let Some((_, rival)) = best
                .as_ref()
                .filter(|(best, _)| score.1 == usize::MAX && score == *best && required > 1 && !is_in_numbers)
            {
                let (name, [first, second]) = (
                    &head.layout.file.name,
                    [rival.delimiter, delimiter].map(|it| quoted(&char::from(it).to_string())),
                );
                return Err(Error::failed(format!(
                    "{name}, line {line}: the separator could be {first} or {second}; set `delimiter`"
                )));
            }
            if best.as_ref().is_none_or(|(best, _)| score > *best) {
                best = Some((score, candidate));
            }
        }
        if best.as_ref().is_some_and(|((found, _), _)| *found == required) {
            break;
        }
        (start, line) = (next, line + 1);
    }
    Ok(best.map(|(_, candidate)| candidate))
}

fn matches(cells: &[String], wanted: &[Wanted]) -> Vec<Vec<usize>> {
    let plain = |name: &str| name.trim().to_lowercase();
    let mut places = std::collections::HashMap::<String, Vec<usize>>::new();
    cells.iter().enumerate().for_each(|(place, cell)| places.entry(plain(cell)).or_default().push(place));
    wanted
        .iter()
        .map(|column| column.names.iter().find_map(|name| places.get(&plain(name))).cloned().unwrap_or_default())
        .collect()
}

impl Candidate {
    fn columns(&self, file: &str, wanted: &[Wanted]) -> Result<Vec<usize>> {
        const MOST_LISTED: usize = 60;
        let named = |test: &dyn Fn(usize, &Wanted) -> bool| {
            let chosen = self.matches.iter().zip(wanted).filter(|(places, column)| test(places.len(), column));
            chosen.take(MOST_LISTED).map(|(_, column)| format!("`{}`", column.names[0])).collect::<Vec<_>>().join(", ")
        };
        let (missing, doubled) =
            (named(&|count, column| count == 0 && !column.is_optional), named(&|count, _| count > 1));
        let (problem, advice) = match (missing.is_empty(), doubled.is_empty()) {
            (true, true) => {
                return Ok(self.matches.iter().map(|places| places.first().copied().unwrap_or(usize::MAX)).collect());
            }
            (true, false) => (format!("more than one column {doubled}"), "Rename one of them, or use `header = false`"),
            _ => (
                format!("no column {missing}"),
                "A field's `column` names its column; `delimiter`, `skip_lines` and `header = false` read other layouts",
            ),
        };
        let found: Vec<String> = self.cells.iter().take(MOST_LISTED).map(|cell| quoted(cell.trim())).collect();
        Err(Error::failed(format!(
            "{file} has {problem}. The columns found on line {} are {}. {advice}",
            self.line,
            found.join(", ")
        )))
    }
}
