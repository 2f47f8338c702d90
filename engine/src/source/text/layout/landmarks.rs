//! What a file's first and last lines show of the rest: the header and the titles that its pages
//! may repeat, what its records have filled in, and whether it ends as a report does.

use memchr::memrchr2;
use rulefold_rules::value::quoted;

use super::excerpt::{Excerpt, lines_of};
use super::footer::start_of_last_lines;
use super::{Layout, Style};
use crate::error::{Error, Result};
use crate::source::text::Cells;
use crate::source::text::judge::{Judge, cell_at, is_common_currency};
use crate::source::text::sieve::{Title, is_furniture, is_skipped};
use crate::source::text::totals::{Strength, has_balance_caption, mark_of_row};

/// The first record is looked for in so many bytes, and then in the next size.
const SAMPLE_BYTES: [u64; 3] = [1 << 11, 1 << 15, 1 << 20];

/// So many lines may stand above the header as titles, and below the last amount as notes.
const MOST_TITLES: usize = 50;
const MOST_NOTES: u64 = 12;

#[derive(Default)]
pub(in crate::source::text) struct Landmarks {
    /// The header's cells up to its last name. There are none in a file without one.
    pub header: Vec<String>,
    pub titles: Vec<Title>,
    /// Whether the header stands between bars, as that of an SAP list does.
    pub is_framed: bool,
    /// How many cells the header and the first records have with any empty ones at their end.
    pub usual_width: usize,
    /// The columns in which the first record has something other than an amount.
    pub labels: Vec<usize>,
    /// The columns in which one of the first rows has a common currency.
    pub currencies: Vec<usize>,
    pub ending: Ending,
    /// A label of its own in a last row that lacks others, which may make it a record.
    pub label_of_last: Option<String>,
}

/// What a file's last row with an amount looks like.
#[derive(Default)]
pub(in crate::source::text) enum Ending {
    #[default]
    Record,
    /// It has a mark of totals. That is given if it is a clear one, in a row that is not labelled as
    /// records are.
    Marked(Option<String>),
    /// It lacks its first label or all others, and has these cells.
    Unlabelled(Vec<String>),
}

/// The lines above a file's records.
#[derive(Default)]
pub(super) struct Top {
    pub titles: Vec<u8>,
    pub header: Vec<u8>,
    /// Those lines above the header that `skip_lines` does not cover.
    pub passed_over: Vec<u8>,
    pub header_line: u64,
}

impl Layout {
    /// Each step needs what those before it have found.
    pub(super) fn find_landmarks(&mut self, top: &Top, cells: &Cells) -> Result<()> {
        self.note_top(top);
        self.note_first_records(cells)?;
        self.check_titles(top, cells)?;
        (self.landmarks.ending, self.landmarks.label_of_last) = ending(Judge {
            layout: self,
            cells,
        })?;
        // A total that holds the sum fails the load. One that does not is loaded, and may show that
        // the file has lost records.
        if let Ending::Marked(Some(mark)) = &self.landmarks.ending
            && cells.settings().totals.is_none()
        {
            self.warning.get_or_insert(format!(
                "{}: the last row has {}, as a total does; `totals` says whether such rows are records",
                self.name,
                quoted(mark)
            ));
        }
        Ok(())
    }

    /// Files that were joined may have their only header in the middle.
    fn check_titles(&self, top: &Top, cells: &Cells) -> Result<()> {
        let judge = Judge {
            layout: self,
            cells,
        };
        let lines: Vec<&[u8]> = lines_of(&top.passed_over).collect();
        let first = top.header_line.saturating_sub(lines.len() as u64);
        for (number, line) in (first..).zip(lines) {
            let is_record = Excerpt::of(self, line)
                .rows()
                .any(|row| judge.is_stray_record(&row));
            if is_record && !is_skipped(line, self.format, cells.settings()) {
                return Err(Error::failed(format!(
                    "{}: this reads as a record, but stands above the header; move the header to the \
                     top, or set `skip_lines = {}` if all above it are titles",
                    self.place(number),
                    top.header_line - 1
                )));
            }
        }
        Ok(())
    }

    fn note_top(&mut self, top: &Top) {
        let lines: Vec<&[u8]> = lines_of(&top.titles).collect();
        for line in lines.iter().rev().take(MOST_TITLES) {
            let excerpt = Excerpt::of(self, line);
            (self.landmarks.titles).extend(excerpt.rows().filter_map(|row| Title::of(&row)));
        }
        let excerpt = Excerpt::of(self, &top.header);
        let header = excerpt.rows().next().unwrap_or_default();
        let names = header
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1);
        let has_bars = matches!(self.style, Style::Delimited(b'|'));
        let landmarks = &mut self.landmarks;
        landmarks.is_framed = has_bars && matches!(header[..], ["", .., ""]);
        landmarks.usual_width = header.len();
        landmarks.header = header[..names].iter().map(|&name| name.into()).collect();
    }

    fn note_first_records(&mut self, cells: &Cells) -> Result<()> {
        for size in SAMPLE_BYTES {
            let end = self.data.end.min(self.data.start + size);
            let mut bytes = self.content.read(self.data.start..end)?;
            if end < self.data.end {
                bytes.truncate(memrchr2(b'\n', b'\r', &bytes).unwrap_or(0));
            }
            if !cells.settings().skip_matching.is_empty() {
                let lines = lines_of(&bytes);
                let kept = lines.filter(|line| !is_skipped(line, self.format, cells.settings()));
                bytes = kept.flatten().copied().collect();
            }
            let excerpt = Excerpt::of(self, &bytes);
            let judge = Judge {
                layout: self,
                cells,
            };
            let is_record = |row: &Vec<&str>| judge.fits_width(row) && !is_furniture(judge, row);
            // The heading of a report's first group has no amount, and shows nothing. Nor does an
            // opening balance.
            let mut records = excerpt.rows().filter(is_record);
            let first = records.next();
            let is_telling = |row: &Vec<&str>| judge.has_amount(row) && !has_balance_caption(row);
            let telling = first
                .clone()
                .filter(is_telling)
                .or_else(|| records.find(is_telling));
            drop(records);
            if let Some(row) = telling.or(first) {
                self.landmarks.labels = self.labels_of(&row);
                let rows: Vec<Vec<&str>> = excerpt.rows().collect();
                let has_currency = |&column: &usize| {
                    rows.iter()
                        .any(|row| is_common_currency(cell_at(row, column).as_bytes()))
                };
                self.landmarks.currencies = (0..self.width).filter(has_currency).collect();
                let narrowest = excerpt.widths().filter(|&width| width >= self.width).min();
                self.landmarks.usual_width = self.landmarks.usual_width.max(narrowest.unwrap_or(0));
                break;
            }
            if end == self.data.end {
                break;
            }
        }
        Ok(())
    }

    /// An integer that comes first labels its record too, as a number or a year does.
    fn labels_of(&self, row: &[&str]) -> Vec<usize> {
        let type_at = |column: usize| {
            let field = self.fields.iter().find(|field| field.column == column);
            field.map(|field| field.ty)
        };
        let filled: Vec<usize> = (0..self.width)
            .filter(|&it| !cell_at(row, it).is_empty())
            .collect();
        let is_label = |&column: &usize| match type_at(column) {
            Some(ty) if ty.is_number() => ty.scale() == Some(0) && column == 0 && filled.len() > 1,
            _ => true,
        };
        filled.iter().copied().filter(is_label).collect()
    }
}

/// Also gives the [`Landmarks::label_of_last`].
fn ending(judge: Judge) -> Result<(Ending, Option<String>)> {
    let layout = judge.layout;
    let settings = judge.cells.settings();
    // Lines that are too long are reported when they are read.
    let Ok(start) = start_of_last_lines(layout, settings.skip_footer + MOST_NOTES) else {
        return Ok((Ending::Record, None));
    };
    let bytes = layout
        .content
        .read(start.min(layout.data.end)..layout.data.end)?;
    let lines: Vec<&[u8]> = lines_of(&bytes).collect();
    let kept = lines
        .into_iter()
        .rev()
        .filter(|line| !is_skipped(line, layout.format, settings));
    let mut last: Option<Vec<String>> = None;
    for line in kept {
        let excerpt = Excerpt::of(layout, line);
        let Some(row) = excerpt
            .rows()
            .next()
            .filter(|row| !is_furniture(judge, row))
        else {
            continue;
        };
        if let Some(last) = last.take() {
            let cells: Vec<&str> = last.iter().map(String::as_str).collect();
            let may_be_total =
                judge.lacks_first_label(&cells) || judge.keeps_only_group_of(&cells, &row);
            if !may_be_total || judge.balances_journal(&cells, &row) {
                return Ok((Ending::Record, None));
            }
            let label = judge.own_label(&cells, &row).map(String::from);
            return Ok((Ending::Unlabelled(last), label));
        }
        if let Some(mark) = mark_of_row(layout, &row) {
            let stands_out =
                mark.strength == Strength::Clear && !judge.is_labelled_besides(&row, mark.column);
            let clear_mark = stands_out.then(|| row[mark.column].into());
            return Ok((Ending::Marked(clear_mark), None));
        }
        if !judge.has_amount(&row) {
            continue;
        }
        if judge.has_code_of_other_side(&row) || !judge.has_gap(&row) {
            break;
        }
        last = Some(row.iter().map(|&cell| cell.into()).collect());
    }
    // Only ruled lines and titles have been found above it.
    let first_label = layout.landmarks.labels.first();
    let lacks_first_label = |last: &Vec<String>| {
        first_label.is_some_and(|&column| last.get(column).is_none_or(String::is_empty))
    };
    let unlabelled = last.filter(lacks_first_label);
    Ok((unlabelled.map_or(Ending::Record, Ending::Unlabelled), None))
}
