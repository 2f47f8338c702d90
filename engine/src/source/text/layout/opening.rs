//! Works out a [`Layout`] from the two ends of a file or a sheet.

use rulefold_rules::model::{Format, Totals};
use rulefold_rules::value::Type;

use super::head::Head;
use super::header::{Candidate, HeaderSearch, skip_fixed_header};
use super::keys::WantedKeys;
use super::landmarks::{Landmarks, Top};
use super::preamble::Preamble;
use super::{Layout, PlacedField, Style, footer, used_width};
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::source::columns::{Wanted, find_columns};
use crate::source::text::content::Content;
use crate::source::text::fixed::FixedWidths;
use crate::source::text::judge::Judge;
use crate::source::text::lines::Lines;
use crate::source::text::spooled::{Destination, SpooledColumns};
use crate::source::text::totals::Searches;
use crate::source::text::{Cells, Position};

/// So many columns that nothing reads are kept, since they may label a total.
pub(crate) const MOST_UNREAD_COLUMNS: usize = 16;

/// Titles are looked for in so many bytes above the header.
const TITLE_BYTES: usize = 1 << 14;

/// A file that is being opened, and what is wanted of it.
pub(super) struct Opening<'a> {
    pub file: &'a SourceFile,
    pub number: usize,
    pub format: Format,
    pub cells: &'a Cells<'a>,
    pub wanted: &'a [Wanted],
}

/// What the search for a header has found.
struct Start {
    top: Top,
    first_record: Position,
}

impl Opening<'_> {
    /// Until a header says otherwise, the whole file is records with just the wanted columns.
    fn bare_layout(&self, name: String, content: Content) -> Layout {
        let settings = self.cells.settings();
        let count = self.wanted.len();
        Layout {
            file: self.file.clone(),
            present: vec![true; count],
            warning: None,
            name,
            sheet: None,
            number: self.number,
            format: self.format,
            data: 0..content.size,
            content,
            style: Style::Delimited(settings.delimiter.unwrap_or(b',')),
            has_quoting: settings.quote != Some(false),
            columns: (0..count).map(Some).collect(),
            width: count,
            fields: Vec::new(),
            amounts: Vec::new(),
            first_line: 1,
            landmarks: Landmarks::default(),
            searches: Searches::default(),
        }
    }

    /// For a copy that has only rows, of `width` columns. `columns` has the places of the wanted ones.
    pub fn layout_of_rows(
        &self,
        content: Content,
        columns: Vec<Option<usize>>,
        width: usize,
    ) -> Result<Layout> {
        let mut layout = self.bare_layout(self.file.name.clone(), content);
        layout.present = columns.iter().map(Option::is_some).collect();
        layout.columns = columns;
        self.use_spooled_columns(&mut layout, width);
        self.place_fields(&mut layout);
        layout.find_landmarks(&Top::default(), self.cells)?;
        Ok(layout)
    }

    /// `name` is what messages call the file or the sheet.
    pub fn layout(&self, name: String, content: Content) -> Result<Layout> {
        let settings = self.cells.settings();
        let count = self.wanted.len();
        let mut layout = self.bare_layout(name, content);
        match self.format {
            Format::Csv => {}
            Format::Fixed => {
                let widths = FixedWidths::of(self.cells.source(), &layout.name)?;
                layout.style = Style::Lines(Lines::Fixed(widths));
            }
            Format::Workbook | Format::Jsonl => self.use_spooled_columns(&mut layout, count),
            Format::Parquet => return Err(Error::internal("Parquet is being read as text")),
        }
        // For the copy of a query, that is already the truth.
        if self.file.is_query() {
            return Ok(layout);
        }
        let start = self.find_start(&mut layout)?;
        // The head has a line end added, so the first record may lie just beyond the file.
        layout.data.start = start.first_record.byte.min(layout.content.size);
        layout.first_line = start.first_record.line;
        layout.data.end = footer::start_of_last_lines(&layout, settings.skip_footer)?;
        self.place_fields(&mut layout);
        layout.find_landmarks(&start.top, self.cells)?;
        footer::check_holds_no_record(Judge {
            layout: &layout,
            cells: self.cells,
        })?;
        Ok(layout)
    }

    pub fn header_search(&self) -> HeaderSearch<'_> {
        let settings = self.cells.settings();
        HeaderSearch {
            wanted: self.wanted,
            has_header: settings.header.unwrap_or(true),
            settings,
        }
    }

    /// Finds the columns, and where the records start.
    fn find_start(&self, layout: &mut Layout) -> Result<Start> {
        let settings = self.cells.settings();
        let mut head = Head::read(&layout.name, &layout.content)?;
        let preamble = Preamble::read(&mut head, self.format, settings)?;
        let after_preamble = start_after(&head, preamble.end, preamble.end);
        if self.format == Format::Jsonl {
            self.use_keys(layout)?;
            return Ok(after_preamble);
        }
        if let Style::Lines(Lines::Fixed(widths)) = &layout.style {
            let start = preamble.end;
            let end = skip_fixed_header(&mut head, start, settings.header, widths, self.wanted)?;
            return Ok(start_after(&head, start, end));
        }
        let search = self.header_search();
        let best = match layout.style {
            Style::Delimited(_) => search.in_delimited(&mut head, &preamble)?,
            Style::Lines(_) => search.in_sheet(&mut head, &preamble)?,
        };
        if let Some(delimiter) = best.as_ref().and_then(|row| row.delimiter) {
            layout.style = Style::Delimited(delimiter);
        }
        if !search.has_header {
            return Ok(after_preamble);
        }
        let Some(header) = best else {
            let name = &layout.name;
            return Err(Error::failed(format!(
                "{name} is empty, so it has no header"
            )));
        };
        let mut start = start_after(&head, header.start, header.next);
        start.top.passed_over = head.between(preamble.end, header.start).to_vec();
        self.use_header(layout, &header)?;
        Ok(start)
    }

    fn use_header(&self, layout: &mut Layout, header: &Candidate) -> Result<()> {
        let line = Some(header.start.line);
        layout.columns = find_columns(&layout.name, &header.cells, line, self.wanted)?;
        layout.present = layout.columns.iter().map(Option::is_some).collect();
        let width = used_width(&header.cells);
        match layout.style {
            Style::Delimited(_) => layout.width = width,
            Style::Lines(_) => self.use_spooled_columns(layout, width),
        }
        Ok(())
    }

    /// Takes the layout's columns for those of a copy that has `width` in all. A record then gets
    /// those and the first few others, in their order.
    fn use_spooled_columns(&self, layout: &mut Layout, width: usize) {
        let mut is_read = vec![false; width];
        let mut kept = Vec::new();
        for (wanted, &column) in layout.columns.iter().enumerate() {
            if let Some(column) = column {
                is_read[column] = true;
                kept.push((column, Some(wanted)));
            }
        }
        let unread = (0..width).filter(|&column| !is_read[column]);
        kept.extend(
            unread
                .take(MOST_UNREAD_COLUMNS)
                .map(|column| (column, None)),
        );
        kept.sort_unstable();

        let mut spooled = SpooledColumns::default();
        for (place, &(column, wanted)) in kept.iter().enumerate() {
            let mut ty = Type::Text;
            if let Some(wanted) = wanted {
                layout.columns[wanted] = Some(place);
                ty = self.type_of(&self.wanted[wanted]);
            }
            spooled.add(column, Destination { place, wanted, ty });
        }
        layout.width = kept.len();
        layout.style = Style::Lines(Lines::Spooled(spooled));
    }

    fn use_keys(&self, layout: &mut Layout) -> Result<()> {
        let keys = WantedKeys::find(&layout.content.bytes, self.wanted)?;
        layout.warning = keys.check(&layout.name, self.cells.source())?;
        layout.present = keys.present();
        let mut unread = keys.unread_keys();
        let looks_for_totals = self.cells.settings().totals != Some(Totals::Keep);
        unread.truncate(if looks_for_totals {
            MOST_UNREAD_COLUMNS
        } else {
            0
        });
        layout.width += unread.len();
        layout.style = Style::Lines(Lines::Json(keys.fields(&unread, self.cells.decimal())));
        Ok(())
    }

    fn place_fields(&self, layout: &mut Layout) {
        for (wanted, column) in self.wanted.iter().zip(&layout.columns) {
            if let (Some(field), &Some(column)) = (wanted.field, column) {
                let ty = self.type_of(wanted);
                layout.fields.push(PlacedField { column, field, ty });
            }
        }
        // A source without numbers may leave it to its rules to make them of its texts.
        let has_numbers = layout.fields.iter().any(|field| field.ty.is_number());
        let is_amount =
            |field: &PlacedField| field.ty.is_number() || (!has_numbers && field.ty == Type::Text);
        layout.amounts = layout.fields.iter().copied().filter(is_amount).collect();
    }

    /// An exit takes any text, and makes the field's value of it.
    fn type_of(&self, wanted: &Wanted) -> Type {
        match wanted.field.map(|field| &self.cells.source().fields[field]) {
            Some(field) if field.exit.is_none() => field.ty,
            _ => Type::Text,
        }
    }
}

/// The start of a file whose header lies between these positions, which are equal if it has none.
fn start_after(head: &Head, header: Position, first_record: Position) -> Start {
    let titles = head.between(head.first_line(), header);
    Start {
        top: Top {
            titles: titles[titles.len().saturating_sub(TITLE_BYTES)..].to_vec(),
            header: head.between(header, first_record).to_vec(),
            passed_over: Vec::new(),
            header_line: header.line,
        },
        first_record,
    }
}
