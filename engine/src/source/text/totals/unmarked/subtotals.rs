//! Totals that differ from the records only by their blank cells.
//!
//! Such a total lacks a label of the record above it, and its other labels repeat those of the
//! records that it adds up. Or it has a caption such as "Revenue", and no label besides. Any other
//! row with a label of its own is a record, whatever it holds: the balancing line of a journal is a
//! sum by nature. The rest is a matter of `evidence`.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::blanks::Blanks;
use super::caption::names_section;
use super::evidence::{Evidence, Holding, Testimony};
use super::{Row, Unmarked};
use crate::source::text::Layout;
use crate::source::text::judge::names_all;
use crate::source::text::totals::comparison::{is_telling, tolerance};
use crate::source::text::totals::tally::{Sums, is_money};

/// Prices such as 9.99 often come within a cent of a sum, so rounding shows a total only in a figure
/// that is so many times the difference.
const NEAR_ENOUGH: u128 = 10_000;

/// The start of a group is remembered for so many kinds of blanks.
const MOST_STARTS: usize = 32;

/// The rows that are judged together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    blanks: Blanks,
    has_caption: bool,
}

pub(super) struct Subtotals {
    columns: Vec<Column>,
    /// The amounts that show a row to be a total, as their places among all. An integer does so
    /// only in a file without money, since it may be a record's number.
    pub witnesses: Vec<usize>,
    is_money: bool,
    top_of_file: Section,
    top_of_sheet: Section,
    /// It starts after the last marked total.
    section: Section,
    /// Of the records and of the rows that hold their sums.
    all_rows: Sums,
    /// The sums after the latest rows with blanks, the last one last.
    starts: Vec<(Blanks, Rc<Sums>)>,
    /// Those of the last record.
    blanks_above: Blanks,
    /// The shape of the row above, if it may be a total.
    possible_total: Option<Shape>,
    heading: Option<Heading>,
    evidence: BTreeMap<Shape, Evidence>,
    rows: usize,
    /// How many rows had come by the last that may be the total of more records than were seen.
    last_open_total: Option<usize>,
}

/// The last row with a caption, if it holds no sum of the records above it. It may head its own.
struct Heading {
    shape: Shape,
    caption: String,
    place: String,
    figures: Vec<Option<i128>>,
    start: Sums,
}

struct Column {
    /// Its place among the amounts, if it is one.
    amount: Option<usize>,
    /// Whether its numbers label the records, as a year in the first column does.
    has_codes: bool,
    /// The last label that it has had, and the sums before the first row with that.
    label: Vec<u8>,
    start: Rc<Sums>,
    /// How many records had come by the last with that label.
    end: u64,
}

/// A place from which a marked or a closing total may add up.
#[derive(Clone)]
struct Section {
    rows: usize,
    records: Rc<Sums>,
    all_rows: Sums,
}

impl Subtotals {
    pub fn new(layout: &Layout, running: &Rc<Sums>) -> Subtotals {
        let top = Section {
            rows: 0,
            records: running.clone(),
            all_rows: Sums::clone(running),
        };
        let mut subtotals = Subtotals {
            columns: Vec::new(),
            witnesses: Vec::new(),
            is_money: false,
            top_of_file: top.clone(),
            top_of_sheet: top.clone(),
            section: top,
            all_rows: Sums::clone(running),
            starts: Vec::new(),
            blanks_above: Blanks::NONE,
            possible_total: None,
            heading: None,
            evidence: BTreeMap::new(),
            rows: 0,
            last_open_total: None,
        };
        subtotals.start_sheet(layout, running);
        subtotals
    }

    pub fn start_anew(&mut self, running: &Rc<Sums>) {
        self.all_rows = Sums::clone(running);
        self.top_of_file = self.section_from_here(running);
    }

    fn section_from_here(&self, running: &Rc<Sums>) -> Section {
        Section {
            rows: self.rows,
            records: running.clone(),
            all_rows: self.all_rows.clone(),
        }
    }

    pub fn start_sheet(&mut self, layout: &Layout, running: &Rc<Sums>) {
        let amounts = &layout.amounts;
        let is_label = |column: usize| layout.landmarks.labels.contains(&column);
        let mut columns: Vec<Column> = (0..layout.width)
            .map(|_| Column {
                amount: None,
                has_codes: false,
                label: Vec::new(),
                start: running.clone(),
                end: 0,
            })
            .collect();
        for (place, amount) in amounts.iter().enumerate() {
            if let Some(column) = columns.get_mut(amount.column) {
                column.amount = Some(place);
                column.has_codes = amount.ty.is_number() && is_label(amount.column);
            }
        }
        let holds_money = |&place: &usize| is_money(&amounts[place]);
        let is_figure = |&place: &usize| {
            let column = columns.get(amounts[place].column);
            column.is_some_and(|it| !it.has_codes)
        };
        self.witnesses = (0..amounts.len()).filter(holds_money).collect();
        self.is_money = !self.witnesses.is_empty();
        if !self.is_money {
            self.witnesses = (0..amounts.len()).filter(is_figure).collect();
        }
        self.columns = columns;
        self.top_of_sheet = self.section_from_here(running);
        self.section = self.top_of_sheet.clone();
        self.starts.clear();
        self.blanks_above = Blanks::NONE;
        self.possible_total = None;
    }

    /// Takes a row that is no record for another reason.
    pub fn end_group(&mut self, running: &Rc<Sums>) {
        self.close_heading(running);
        self.note_start(Blanks::ALL, running);
        self.possible_total = None;
    }

    pub fn take_marked_total(&mut self, row: &Row, running: &Rc<Sums>) {
        self.hear_total(row, running);
        self.section = self.section_from_here(running);
        self.end_group(running);
    }

    /// Adds the row to the sums, unless it holds one. True if it holds that of several records.
    pub fn take(&mut self, row: &Row, running: &mut Rc<Sums>) -> bool {
        self.rows += 1;
        self.possible_total = None;
        let blanks = row.blanks;
        let mut holding = None;
        if blanks != Blanks::NONE && self.witnesses.iter().any(|&it| row.figures[it].is_some()) {
            holding = self.take_with_blanks(row, running);
        }
        self.all_rows.add_record(row.figures.iter().copied());
        if holding.is_none() {
            self.blanks_above = blanks;
            self.note_labels(row, running);
            Rc::make_mut(running).add_record(row.figures.iter().copied());
        }
        if blanks != Blanks::NONE {
            self.note_start(blanks, running);
        }
        holding.is_some_and(|it| it != Holding::Slight)
    }

    /// Whether the row lacks a label of the record above it.
    pub fn lacks_label(&self, row: &Row) -> bool {
        !self.blanks_above.include(row.blanks)
    }

    /// Adds a row to the evidence of both shapes that have its blanks, and gives how it holds a sum.
    fn take_with_blanks(&mut self, row: &Row, running: &Sums) -> Option<Holding> {
        let [bare, captioned] = [false, true].map(|has_caption| Shape {
            blanks: row.blanks,
            has_caption,
        });
        let lacks_label = self.lacks_label(row);
        if lacks_label && !self.has_own_label(row) {
            let holding = self.take_possible_total(row, None, running);
            self.evidence_of(captioned).records += u64::from(holding.is_none());
            return holding;
        }
        if lacks_label && let Some(caption) = row.sole_caption() {
            self.close_heading(running);
            let holding = self.take_possible_total(row, Some(caption), running);
            if holding.is_none() {
                let mut start = running.clone();
                start.add_record(row.figures.iter().copied());
                self.heading = Some(Heading {
                    shape: captioned,
                    caption: caption.into(),
                    place: row.place(),
                    figures: row.figures.to_vec(),
                    start,
                });
            }
            self.evidence_of(bare).records += u64::from(holding != Some(Holding::Telling));
            return holding;
        }
        self.evidence_of(bare).records += 1;
        self.evidence_of(captioned).records += 1;
        None
    }

    /// Must be called where a group ends, also with its sheet.
    pub fn close_heading(&mut self, running: &Sums) {
        let Some(heading) = self.heading.take() else {
            return;
        };
        let holds_sum = |&column: &usize| {
            let sum = running.sum_since(&heading.start, column);
            let is_no_chance = is_telling(sum) || (sum != 0 && names_section(&heading.caption));
            heading.figures[column] == Some(sum) && is_no_chance
        };
        if running.records > heading.start.records + 1 && self.witnesses.iter().any(holds_sum) {
            let evidence = self.evidence_of(heading.shape);
            evidence.misses -= 1;
            evidence.count(Holding::Telling);
            evidence.note_caption(&heading.caption);
            if evidence.first_sum.is_none() {
                evidence.first_sum = Some(heading.place);
                evidence.has_heading = true;
            }
        }
    }

    /// Whether a total has included rows that hold sums, and so shown them to be records.
    pub fn has_included_sums(&self) -> bool {
        self.evidence.values().any(Evidence::is_included)
    }

    fn evidence_of(&mut self, shape: Shape) -> &mut Evidence {
        let evidence = self.evidence.entry(shape).or_default();
        evidence.has_captions = shape.has_caption;
        evidence
    }

    /// Adds a row that has the labels of a total to the evidence, and gives how it holds a sum.
    fn take_possible_total(
        &mut self,
        row: &Row,
        caption: Option<&str>,
        running: &Sums,
    ) -> Option<Holding> {
        let blanks = row.blanks;
        let shape = Shape {
            blanks,
            has_caption: caption.is_some(),
        };
        let earlier = self.starts.iter().rfind(|(it, _)| it.include(blanks));
        if earlier.is_none() {
            self.last_open_total = Some(self.rows);
        }
        let starts = [
            earlier.map(|(_, start)| start),
            Some(&self.top_of_sheet.records),
            self.start_of_group(row),
            Some(&self.top_of_file.records),
        ];
        let held = starts
            .into_iter()
            .flatten()
            .filter(|start| self.labels_group(row, start))
            .find_map(|start| Some((self.holding(row, start, running)?, start.records)));
        let mut holding = held.map(|(holding, _)| holding);
        let added_records = held.map_or(0, |(_, before)| running.records - before);
        let has_amount = self
            .witnesses
            .iter()
            .any(|&it| row.figures[it].unwrap_or(0) != 0);

        if holding == Some(Holding::Sum) && caption.is_some_and(names_section) {
            holding = Some(Holding::Telling);
        }
        let lacks_first_label = caption.is_none() && row.lacks_first_label();
        if lacks_first_label {
            self.hear_total(row, running);
            // No record that repeats its neighbour leaves out that much.
            let lacks_several = blanks.count_beyond(self.blanks_above) > 1 && self.is_money;
            let stands_out = lacks_several || row.first_label().is_some_and(names_all);
            if holding == Some(Holding::Slight) && stands_out && has_amount {
                holding = Some(Holding::Sum);
            }
        }
        if lacks_first_label || holding.is_some() {
            self.possible_total = Some(shape);
        }

        let rows = self.rows;
        let evidence = self.evidence_of(shape);
        evidence.lines.push(row.line());
        evidence.first_place.get_or_insert_with(|| row.place());
        match holding {
            Some(holding) => {
                evidence.count(holding);
                evidence.most_added = evidence.most_added.max(added_records);
                evidence.keeps_first_label |= !row.lacks_first_label();
                if holding != Holding::Slight
                    && let Some(caption) = caption
                {
                    evidence.note_caption(caption);
                }
                evidence.first_sum.get_or_insert_with(|| row.place());
                // No total shows whether it includes a zero.
                if has_amount {
                    evidence.last_sum = rows;
                }
            }
            None => evidence.misses += 1,
        }
        holding
    }

    /// A total shows what the rows are that hold sums in its section, by including them or not.
    fn hear_total(&mut self, row: &Row, running: &Sums) {
        let sections = [&self.section, &self.top_of_sheet, &self.top_of_file];
        let heard = sections.into_iter().find_map(|section| {
            let leaves_out = self.holding(row, &section.records, running).is_some();
            let includes = self
                .holding(row, &section.all_rows, &self.all_rows)
                .is_some();
            match (leaves_out, includes) {
                (true, false) => Some((section.rows, Testimony::Totals)),
                (false, true) => Some((section.rows, Testimony::Records)),
                _ => None,
            }
        });
        if let Some((first_row, testimony)) = heard {
            let covered = self
                .evidence
                .values_mut()
                .filter(|it| it.last_sum > first_row);
            covered.for_each(|evidence| evidence.hear(testimony));
        }
    }

    /// How the row holds what has been added up between two places.
    fn holding(&self, row: &Row, start: &Sums, end: &Sums) -> Option<Holding> {
        if self.has_own_number(row, start, end) {
            return None;
        }
        let records = end.records - start.records;
        let mut has_other_figure = false;
        let mut has_sum = false;
        let mut has_close_sum = false;
        for &column in &self.witnesses {
            let Some(digits) = row.figures[column] else {
                continue;
            };
            let slack = tolerance(&row.rows.layout.amounts[column], records, digits);
            let distance = end.sum_since(start, column).abs_diff(digits);
            if distance > slack.unsigned_abs() {
                has_other_figure = true;
            } else if digits != 0 {
                let is_close = distance.saturating_mul(NEAR_ENOUGH) <= digits.unsigned_abs();
                if records > 1 && is_close && is_telling(digits) {
                    return Some(Holding::Telling);
                }
                has_sum = true;
                has_close_sum |= is_close;
            }
        }
        if has_other_figure {
            return (records > 1 && has_sum).then_some(Holding::Slight);
        }
        // Two small integers add up to a third too often.
        let least_records = if self.is_money { 2 } else { 3 };
        if has_close_sum && records >= least_records {
            return Some(Holding::Sum);
        }
        (records > 0).then_some(Holding::Slight)
    }

    /// Beside money, an integer that is no sum, count or average is a code, such as an account.
    fn has_own_number(&self, row: &Row, start: &Sums, end: &Sums) -> bool {
        let figures = self
            .columns
            .iter()
            .filter(|it| !it.has_codes)
            .filter_map(|it| it.amount);
        figures
            .filter(|it| !self.witnesses.contains(it))
            .any(|column| {
                let Some(number) = row.figures[column] else {
                    return false;
                };
                let sum = end.sum_since(start, column);
                let filled = end.columns[column].filled - start.columns[column].filled;
                let is_count = number == i128::from(end.records - start.records);
                let is_average =
                    number.saturating_mul(filled.into()).abs_diff(sum) < u128::from(filled);
                number != sum && !is_count && !is_average
            })
    }

    /// The row's labels, with their columns.
    fn labels<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (usize, &'a [u8])> {
        let columns = self.columns.iter().enumerate();
        let labelling = columns.filter(|(_, column)| column.labels(row));
        let cells = labelling.map(|(place, _)| (place, row.rows.bare(row.record, place)));
        cells.filter(|&(place, _)| !row.is_blank(place))
    }

    /// The columns in which the row's label differs from the last one there, with that label.
    fn new_labels<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.labels(row).filter(|&(column, cell)| {
            self.columns[column].label != cell && !row.has_unread_figure(column)
        })
    }

    fn has_own_label(&self, row: &Row) -> bool {
        let is_caption = |cell: &[u8]| row.lacks_first_label() && names_all(cell);
        self.new_labels(row).any(|(_, cell)| !is_caption(cell))
    }

    /// The columns in which the row repeats the last label.
    fn kept_labels<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Column> {
        let labels = self
            .labels(row)
            .map(|(place, cell)| (&self.columns[place], cell));
        labels.filter_map(|(column, cell)| (column.label == cell).then_some(column))
    }

    /// Whether each label that the row repeats is from a record after this start.
    fn labels_group(&self, row: &Row, start: &Sums) -> bool {
        self.kept_labels(row)
            .all(|column| column.end > start.records)
    }

    /// Where the records begin that have all the labels which the row keeps. A group of one record
    /// often gets no total, so the next one's does not start at the last.
    fn start_of_group<'a>(&'a self, row: &'a Row) -> Option<&'a Rc<Sums>> {
        let starts = self.kept_labels(row).map(|column| &column.start);
        starts.max_by_key(|start| start.records)
    }

    fn note_labels(&mut self, row: &Row, running: &Rc<Sums>) {
        for (place, column) in self.columns.iter_mut().enumerate() {
            let cell = row.rows.bare(row.record, place);
            if !column.labels(row) || row.is_blank(place) {
                continue;
            }
            if column.label != cell {
                cell.clone_into(&mut column.label);
                column.start = running.clone();
            }
            column.end = running.records + 1;
        }
    }

    fn note_start(&mut self, blanks: Blanks, running: &Rc<Sums>) {
        self.starts.retain(|&(earlier, _)| !blanks.include(earlier));
        if self.starts.len() == MOST_STARTS {
            self.starts.remove(0);
        }
        self.starts.push((blanks, running.clone()));
    }

    pub fn has_no_new_label_besides(&self, row: &Row, column: usize) -> bool {
        self.new_labels(row).all(|(place, _)| place == column)
    }

    /// Whether the row's cell is the last label that its column has had, if it has had any.
    pub fn repeats_label(&self, row: &Row, column: usize) -> bool {
        let last = &self.columns[column].label;
        last.is_empty() || last == row.bytes(column)
    }

    pub fn has_possible_total_above(&self) -> bool {
        self.possible_total.is_some()
    }

    /// An average below it shows what the row above is.
    pub fn confirm_total_above(&mut self) {
        if let Some(shape) = self.possible_total {
            self.evidence_of(shape).hear(Testimony::Totals);
        }
    }

    /// Whether a sample gives reason to go through the whole file.
    pub fn are_likely(&self) -> bool {
        self.evidence.values().any(Evidence::is_suspicious)
    }

    /// Whether one of so many last rows may be the total of records from before the sample.
    pub fn may_close_earlier_rows(&self, rows: usize) -> bool {
        self.last_open_total
            .is_some_and(|last| self.rows - last < rows)
    }

    pub fn report(self, unmarked: &mut Unmarked) {
        let shown = self.evidence.values().filter(|it| it.shows_totals());
        let is_alone = shown.map(|it| it.lines.len()).sum::<usize>() == 1;
        let mut proven = Vec::new();
        for (&shape, evidence) in &self.evidence {
            if evidence.shows_totals() && !(is_alone && evidence.is_chance_among(self.rows)) {
                evidence.refuse(unmarked, self.rows, is_alone);
                proven.push(shape);
            }
        }
        // The totals of a higher level have more blanks.
        for (shape, evidence) in self.evidence {
            let is_as_high = |lower: &Shape| {
                shape.blanks.include(lower.blanks) && (lower.has_caption || !shape.has_caption)
            };
            if proven.iter().any(is_as_high) {
                unmarked.subtotals.extend(evidence.lines);
                unmarked.blanks.push(shape.blanks);
            }
        }
    }
}

impl Column {
    /// Whether the row's cell here is a label, and no figure.
    fn labels(&self, row: &Row) -> bool {
        self.has_codes || self.amount.is_none_or(|it| row.figures[it].is_none())
    }
}
