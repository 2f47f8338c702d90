//! Adds up a block's amounts between its marked rows.

use rulefold_rules::value::{Heap, Spelling, Type, parse, quoted};

use super::mark::{Strength, mark_of_row};
use super::sighting::places_of_sightings;
use crate::source::text::grid::Record;
use crate::source::text::judge::cell_at;
use crate::source::text::layout::{Ending, PlacedField};
use crate::source::text::rows::Rows;
use crate::source::text::{padded, without_formula};

/// The places at which floats are added, and the numbers in a source that has only text.
const ASSUMED_PLACES: u8 = 6;

pub(in crate::source::text) enum Entry {
    Records(Sums),
    Marked(MarkedRow),
}

/// What some records add up to.
#[derive(Clone)]
pub(in crate::source::text) struct Sums {
    pub records: u64,
    /// One for each of the layout's amounts.
    pub columns: Vec<Sum>,
    /// The first record whose amounts could not all be read, as its line and the cause.
    pub unreadable: Option<(u64, String)>,
    /// The same for the first with an amount that its field would reject, as for too many places.
    pub misfit: Option<(u64, String)>,
    /// The cells of the last record.
    pub last_row: Vec<String>,
}

#[derive(Clone, Copy)]
pub(in crate::source::text) struct Sum {
    pub total: i128,
    pub least: i128,
    pub most: i128,
    /// How many records have an amount here.
    pub filled: u64,
    /// The amounts of the first and the last of those.
    pub first: i128,
    pub last: i128,
}

/// A row that is a total if it holds a sum.
#[derive(Clone)]
pub(in crate::source::text) struct MarkedRow {
    /// Its place among the block's rows.
    pub place: usize,
    pub line: u64,
    /// How a message calls it.
    pub description: String,
    pub kind: Kind,
    /// Whether it has a record's other labels.
    pub is_labelled: bool,
    /// The cell with its mark, or nothing.
    pub label: String,
    /// Its other labels, with their columns.
    pub other_labels: Vec<(usize, String)>,
    /// Whether it lacks a label, and has nothing in their place but its mark and units.
    pub has_only_mark: bool,
    /// Whether it lacks the first label, but has another.
    pub has_later_label: bool,
    /// Whether it lacks each label that the file's last row lacks, where that has no mark.
    pub is_like_last: bool,
    /// Why one of its amounts cannot be read.
    pub unreadable: Option<String>,
    /// One for each of the layout's amounts.
    pub figures: Vec<Option<Figure>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source::text) enum Kind {
    Marked(Strength),
    /// It is the last, and lacks the first label or all others.
    Last,
    /// It only lacks some label, in a file whose subtotals have no marks.
    Bare,
}

#[derive(Clone, Copy)]
pub(in crate::source::text) struct Figure {
    pub digits: i128,
    pub role: Role,
}

/// An integer may be a record's number, and 3 is the sum of 1 and 2 by chance.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::source::text) enum Role {
    /// It stands before the mark, so it says what the total is of.
    Key,
    /// It shows the row to be a total if it is a sum.
    Witness,
    /// It must agree in a total, but shows nothing.
    Bystander,
}

impl Sums {
    pub fn new(columns: usize) -> Sums {
        let nothing = Sum {
            total: 0,
            least: i128::MAX,
            most: i128::MIN,
            filled: 0,
            first: 0,
            last: 0,
        };
        Sums {
            records: 0,
            columns: vec![nothing; columns],
            unreadable: None,
            misfit: None,
            last_row: Vec::new(),
        }
    }

    #[inline]
    pub fn add_record(&mut self, amounts: impl Iterator<Item = Option<i128>>) {
        self.records += 1;
        for (sum, amount) in self.columns.iter_mut().zip(amounts) {
            if let Some(total) = amount {
                sum.add(Sum {
                    total,
                    least: total,
                    most: total,
                    filled: 1,
                    first: total,
                    last: total,
                });
            }
        }
    }

    /// What has been added to a column since the sums were those of `start`.
    pub fn sum_since(&self, start: &Sums, column: usize) -> i128 {
        self.columns[column]
            .total
            .wrapping_sub(start.columns[column].total)
    }

    pub fn add(&mut self, later: &Sums) {
        self.records += later.records;
        for (sum, &later) in self.columns.iter_mut().zip(&later.columns) {
            sum.add(later);
        }
        self.unreadable = self.unreadable.take().or_else(|| later.unreadable.clone());
        self.misfit = self.misfit.take().or_else(|| later.misfit.clone());
        if later.records > 0 {
            self.last_row.clone_from(&later.last_row);
        }
    }
}

impl Sum {
    /// A running total may wrap around, since only the differences between two are used.
    #[inline]
    fn add(&mut self, other: Sum) {
        self.total = self.total.wrapping_add(other.total);
        self.least = self.least.min(other.least);
        self.most = self.most.max(other.most);
        if self.filled == 0 {
            self.first = other.first;
        }
        if other.filled > 0 {
            self.last = other.last;
        }
        self.filled += other.filled;
    }
}

/// The places at which a column is added up.
pub(super) fn places(amount: &PlacedField) -> u8 {
    amount.ty.scale().unwrap_or(ASSUMED_PLACES)
}

pub(super) fn is_money(amount: &PlacedField) -> bool {
    amount.ty.is_number() && places(amount) > 0
}

/// The block's marked rows, and the sums of the records before, between and after them. A row on
/// one of the lines of `subtotals`, which are in rising order, counts as clearly marked.
pub(in crate::source::text) fn tally(
    rows: &Rows,
    has_bare_subtotals: bool,
    subtotals: &[u64],
) -> Vec<Entry> {
    let layout = rows.layout;
    let amounts = &layout.amounts;
    if amounts.is_empty() {
        return Vec::new();
    }
    let labels = &layout.landmarks.labels[..];
    let tallier = Tallier {
        rows,
        has_bare_subtotals,
        subtotals,
        needed_labels: match &layout.landmarks.ending {
            _ if has_bare_subtotals => labels,
            Ending::Unlabelled(last) => {
                let is_lacking = |&&column: &&usize| last.get(column).is_none_or(String::is_empty);
                labels
                    .iter()
                    .find(is_lacking)
                    .map_or(&[], std::slice::from_ref)
            }
            _ => &[],
        },
    };
    let mut entries = Vec::new();
    let mut sums = Sums::new(amounts.len());
    let mut digits = vec![None; amounts.len()];
    let mut sightings = places_of_sightings(rows).into_iter().peekable();
    let records_before = |place: usize, mut sums: Sums| {
        if sums.records > 0 {
            let row = rows.row(rows.grid.records[place - 1]);
            sums.last_row = row.into_iter().map(String::from).collect();
        }
        Entry::Records(sums)
    };
    for (place, &record) in rows.grid.records.iter().enumerate() {
        let may_have_mark = sightings.next_if_eq(&place).is_some() || tallier.is_subtotal(record);
        if !may_have_mark && tallier.read_quickly(record, &mut digits).is_some() {
            sums.add_record(digits.iter().copied());
        } else if let Some(marked) = tallier.add_slowly(place, record, &mut sums) {
            let before = std::mem::replace(&mut sums, Sums::new(amounts.len()));
            entries.extend([records_before(place, before), Entry::Marked(marked)]);
        }
    }
    entries.push(records_before(rows.grid.records.len(), sums));
    entries
}

/// Reads a row's amounts. One that cannot be read is left out.
pub(super) fn read_figures(rows: &Rows, record: Record, digits: &mut [Option<i128>]) {
    let tallier = Tallier::of_records(rows);
    if tallier.read_quickly(record, digits).is_none() {
        let row = rows.row(record);
        for (digits, amount) in digits.iter_mut().zip(&rows.layout.amounts) {
            *digits = tallier.read(&row, amount).ok().flatten();
        }
    }
}

/// What is wrong with the first of a row's amounts that cannot be read, with its place.
pub(super) fn unreadable_amount(rows: &Rows, record: Record) -> Option<String> {
    let tallier = Tallier::of_records(rows);
    let row = rows.row(record);
    let mut amounts = rows.layout.amounts.iter();
    let problem = amounts.find_map(|amount| tallier.read(&row, amount).err())?;
    Some(format!(
        "{}: {problem}",
        rows.layout.place(rows.line_of(record))
    ))
}

struct Tallier<'a> {
    rows: &'a Rows<'a>,
    has_bare_subtotals: bool,
    subtotals: &'a [u64],
    /// A row that lacks one of these may be a total.
    needed_labels: &'a [usize],
}

impl<'a> Tallier<'a> {
    /// It takes no row without a mark for a total.
    fn of_records(rows: &'a Rows<'a>) -> Tallier<'a> {
        Tallier {
            rows,
            has_bare_subtotals: false,
            subtotals: &[],
            needed_labels: &[],
        }
    }

    #[inline]
    fn is_subtotal(&self, record: Record) -> bool {
        !self.subtotals.is_empty()
            && self
                .subtotals
                .binary_search(&self.rows.line_of(record))
                .is_ok()
    }

    /// Reads the amounts of a row that is plainly a record.
    #[inline]
    fn read_quickly(&self, record: Record, digits: &mut [Option<i128>]) -> Option<()> {
        let rows = self.rows;
        let widths = rows.layout.widths();
        let is_short = (record.width as usize) < widths.named && !rows.cells.settings().short_rows;
        let is_blank = |&column: &usize| rows.bare(record, column).is_empty();
        if is_short
            || record.width as usize > widths.usual
            || self.needed_labels.iter().any(is_blank)
            || rows.cells.could_be_null(Type::Integer)
        {
            return None;
        }
        let spelling = &rows.cells.settings().spelling;
        for (digits, amount) in digits.iter_mut().zip(&rows.layout.amounts) {
            *digits = match rows.bare(record, amount.column) {
                [] => None,
                cell => match padded::number(cell, places(amount), spelling) {
                    Some(number) => Some(number.into()),
                    None if is_plain_text(amount, cell) => None,
                    None => return None,
                },
            };
        }
        Some(())
    }

    /// Adds a record to the sums, or gives the row if it may be a total.
    #[inline(never)]
    fn add_slowly(&self, place: usize, record: Record, sums: &mut Sums) -> Option<MarkedRow> {
        let rows = self.rows;
        let row = rows.row(record);
        let line = rows.line_of(record);
        let amounts = &rows.layout.amounts;
        let read: Vec<_> = amounts.iter().map(|it| self.read(&row, it)).collect();
        let digits: Vec<_> = read.iter().map(|it| it.clone().ok().flatten()).collect();
        if let Some(marked) = self.marked(&row, &digits, place, line) {
            return Some(marked);
        }
        let filled_cells = row.iter().filter(|cell| !cell.is_empty()).count();
        let problem = if filled_cells > 1 && !rows.judge().fits_width(&row) {
            Some("the row has too few or too many cells".into())
        } else {
            read.into_iter().find_map(Result::err)
        };
        if sums.unreadable.is_none() {
            sums.unreadable = problem.map(|problem| (line, problem));
        }
        if sums.misfit.is_none() {
            sums.misfit = self.misfit(&row).map(|problem| (line, problem));
        }
        sums.add_record(digits.into_iter());
        None
    }

    /// Amounts are rounded to their fields' places here, which may be why a total does not add up.
    fn misfit(&self, row: &[&str]) -> Option<String> {
        let Rows { layout, cells, .. } = self.rows;
        let mut numbers = layout.amounts.iter().filter(|it| it.ty.is_number());
        numbers.find_map(|amount| {
            let cell = cell_at(row, amount.column);
            if layout.circumstances(cells.settings()).may_group_by_points
                && let Err(problem) = cells.check_point(cell, amount.ty)
            {
                return Some(problem);
            }
            let heap = &mut Heap::default();
            cells
                .parse(cell, amount.field, amount.ty, layout.manner(), heap)
                .err()
        })
    }

    fn read(&self, row: &[&str], amount: &PlacedField) -> Result<Option<i128>, String> {
        let cells = self.rows.cells;
        let cell = without_formula(cell_at(row, amount.column));
        if cells.is_null(cell) {
            return Ok(None);
        }
        let spelling = Spelling {
            rounds: true,
            ..cells.settings().spelling.clone()
        };
        let ty = Type::wide_decimal(places(amount));
        match parse(cell, ty, &spelling, &mut Heap::default()) {
            Ok(value) => Ok((!value.is_null()).then(|| value.get())),
            Err(problem) if amount.ty.is_number() => Err(problem),
            Err(_) => Ok(None),
        }
    }

    fn marked(
        &self,
        row: &[&str],
        digits: &[Option<i128>],
        place: usize,
        line: u64,
    ) -> Option<MarkedRow> {
        let judge = self.rows.judge();
        let layout = self.rows.layout;
        let has_gap = judge.has_gap(row);
        let mark = mark_of_row(layout, row);
        let is_subtotal =
            digits.iter().any(Option::is_some) && self.is_subtotal(self.rows.grid.records[place]);
        let (kind, is_labelled) = match (mark, &layout.landmarks.ending) {
            (Some(mark), _) => (
                Kind::Marked(mark.strength),
                judge.is_labelled_besides(row, mark.column),
            ),
            (None, _) if is_subtotal => (Kind::Marked(Strength::Clear), false),
            (None, Ending::Unlabelled(last)) if last == row => {
                (Kind::Last, !judge.is_unlabelled(row))
            }
            (None, _) if self.has_bare_subtotals && has_gap => (Kind::Bare, true),
            (None, _) => return None,
        };

        let filled = || {
            layout
                .amounts
                .iter()
                .zip(digits)
                .filter(|(_, it)| it.is_some())
        };
        let is_before_mark =
            |amount: &PlacedField| mark.is_some_and(|it| amount.column < it.column);
        let has_figures_after_mark = filled().any(|(amount, _)| !is_before_mark(amount));
        let only_integers = filled().all(|(amount, _)| places(amount) == 0);
        let integers_tell = has_gap || only_integers || kind == Kind::Marked(Strength::Clear);
        let role_of = |amount: &PlacedField| {
            let numbers_a_name = kind == Kind::Marked(Strength::Faint)
                && !has_gap
                && layout.landmarks.labels.contains(&amount.column)
                && layout.landmarks.labels.len() > 2;
            if !is_money(amount)
                && is_before_mark(amount)
                && (has_figures_after_mark || numbers_a_name)
            {
                Role::Key
            } else if places(amount) > 0 || integers_tell {
                Role::Witness
            } else {
                Role::Bystander
            }
        };
        let figure = |(amount, digits): (&PlacedField, &Option<i128>)| {
            digits.map(|digits| Figure {
                digits,
                role: role_of(amount),
            })
        };
        // Beside its sums a total may have words, as SAP has stars for a sum of mixed units.
        let has_figures = filled().next().is_some();
        let is_meant_as_figure = |amount: &&PlacedField| {
            let has_digit = cell_at(row, amount.column).contains(|it: char| it.is_ascii_digit());
            mark.is_none_or(|it| it.column != amount.column) && (has_digit || !has_figures)
        };
        let mut meant = layout.amounts.iter().filter(is_meant_as_figure);
        let is_like_last = match &layout.landmarks.ending {
            Ending::Unlabelled(last) if mark.is_none() => {
                let is_in_last = |column: usize| last.get(column).is_some_and(|it| !it.is_empty());
                let mut labels = layout.landmarks.labels.iter();
                labels.all(|&column| is_in_last(column) || cell_at(row, column).is_empty())
            }
            _ => false,
        };
        let labels = layout.landmarks.labels.iter();
        let other_labels = labels.filter(|&&column| mark.is_none_or(|it| it.column != column));
        Some(MarkedRow {
            other_labels: other_labels
                .map(|&it| (it, cell_at(row, it).into()))
                .collect(),
            has_only_mark: mark.is_some_and(|it| judge.has_only_mark(row, it.column)),
            label: mark.map_or("", |mark| row[mark.column]).into(),
            has_later_label: judge.lacks_first_label(row) && !judge.is_unlabelled(row),
            is_like_last,
            unreadable: meant.find_map(|amount| self.read(row, amount).err()),
            place,
            line,
            description: match mark {
                Some(mark) => format!("the row with {}", quoted(row[mark.column])),
                None if is_labelled || is_subtotal => "the row that lacks a label".into(),
                None => "the row without a label".into(),
            },
            kind,
            is_labelled,
            figures: layout.amounts.iter().zip(digits).map(figure).collect(),
        })
    }
}

/// Whether this is a word in a source without numbers, all of whose columns are tried as amounts.
fn is_plain_text(amount: &PlacedField, cell: &[u8]) -> bool {
    !amount.ty.is_number() && cell[0].is_ascii_alphabetic()
}
