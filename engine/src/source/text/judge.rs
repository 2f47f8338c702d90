//! Tells how like a record a row is. Whatever drops a row, or refuses to, asks here.
//!
//! A row is its cells without their quotes and outer blanks.

use rulefold_rules::value::{Heap, Type, WrittenNumber};

use super::layout::PlacedField;
use super::totals::{Strength, mark_of_row};
use super::{Cells, Layout, without_formula};

/// A currency or a unit has at most so many characters.
const LONGEST_UNIT: usize = 3;

/// The units that are no codes of capitals, such as `EUR`, and no signs. SAP's `S` and `H` are among them.
const SMALL_UNITS: [&str; 14] = [
    "g", "h", "kg", "km", "kwh", "l", "m", "pc", "pcs", "s", "st", "std", "stk", "t",
];

/// What journals call the two sides of an account.
const SIDES: [&str; 10] = [
    "s", "h", "d", "c", "dr", "cr", "debit", "credit", "soll", "haben",
];

#[rustfmt::skip]
const COMMON_CURRENCIES: [&str; 24] = [
    "AED", "AUD", "BAM", "BGN", "BRL", "CAD", "CHF", "CNY", "CZK", "DKK", "EUR", "GBP", "HUF", "INR",
    "JPY", "MXN", "NOK", "PLN", "RON", "RSD", "SEK", "SGD", "USD", "ZAR",
];

#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub layout: &'a Layout,
    pub cells: &'a Cells<'a>,
}

/// A row's cell, which is empty if the row is too short to have it.
pub(super) fn cell_at<'a>(row: &[&'a str], column: usize) -> &'a str {
    row.get(column).copied().unwrap_or_default()
}

/// Whether a cell could be a currency or a unit. An empty one could.
pub(crate) fn is_unit(cell: &str) -> bool {
    let is_letter = matches!(cell.as_bytes(), [b'A'..=b'Z']);
    let is_of_word = |it: char| it.is_ascii_digit() || it.is_ascii_lowercase();
    let is_code = cell.chars().count() <= LONGEST_UNIT && !is_letter && !cell.contains(is_of_word);
    is_code || SMALL_UNITS.iter().any(|it| it.eq_ignore_ascii_case(cell))
}

pub(crate) fn is_common_currency(cell: &[u8]) -> bool {
    COMMON_CURRENCIES.iter().any(|code| code.as_bytes() == cell)
}

pub(super) fn is_side(cell: &str) -> bool {
    SIDES.iter().any(|side| side.eq_ignore_ascii_case(cell))
}

/// Whether a label is such as "All accounts".
pub(crate) fn names_all(cell: &[u8]) -> bool {
    is_all(cell.split(|&byte| byte == b' ').next().unwrap_or_default())
}

/// Whether a cell is the word that pandas and many queries put in place of a total's label. A
/// spreadsheet has it in brackets.
pub(crate) fn is_all(cell: &[u8]) -> bool {
    let word = match cell {
        [b'(', word @ .., b')'] => word,
        word => word,
    };
    word.eq_ignore_ascii_case(b"all") || word.eq_ignore_ascii_case(b"alle")
}

impl Judge<'_> {
    pub fn fits_width(self, row: &[&str]) -> bool {
        (self.layout.widths()).fit(row, self.cells.settings().short_rows)
    }

    /// Whether the row would be loaded, and holds what records hold: an amount, or all its labels.
    pub fn reads_as_record(self, row: &[&str]) -> bool {
        let layout = self.layout;
        let mut fields = layout.fields.iter();
        if !self.fits_width(row) || !fields.all(|field| self.is_value(row, field)) {
            return false;
        }
        if !layout.fields.iter().any(|field| field.ty.is_number()) {
            return !self.has_gap(row);
        }
        self.has_amount(row) || (layout.landmarks.labels.len() > 1 && !self.has_gap(row))
    }

    /// Whether a row outside the table, where titles and covers have their names and values, is a
    /// record all the same.
    pub fn is_stray_record(self, row: &[&str]) -> bool {
        let labels = &self.layout.landmarks.labels;
        let filled = labels.iter().filter(|&&it| !cell_at(row, it).is_empty());
        let has_numbers = self.layout.fields.iter().any(|field| field.ty.is_number());
        let has_labels = !self.has_gap(row) || filled.count() > 1;
        // Two words are as likely a title's name and its value.
        let has_substance = self.has_amount(row) || (!has_numbers && labels.len() > 2);
        let has_caption = row.iter().any(|cell| cell.ends_with(':'));
        has_labels
            && has_substance
            && !has_caption
            && self.reads_as_record(row)
            && !self.looks_like_total(row)
    }

    /// Whether a row is set apart from the records as a total is, whatever its figures are. A mark
    /// alone is not enough, since a customer may be named Total, and a star may be a record's flag.
    pub fn looks_like_total(self, row: &[&str]) -> bool {
        let Some(mark) = mark_of_row(self.layout, row) else {
            return self.is_unlabelled(row);
        };
        let labels = self.layout.landmarks.labels.iter().copied();
        let mut others = labels.filter(|&it| it != mark.column && !cell_at(row, it).is_empty());
        let comes_first = others.clone().all(|column| column > mark.column);
        if self.has_gap(row) {
            return comes_first || row[mark.column].contains(char::is_alphabetic);
        }
        mark.strength == Strength::Clear && comes_first && others.all(|it| is_unit(row[it]))
    }

    /// Whether a row lacks a label, and has at most units beside the mark in this column.
    pub fn has_only_mark(self, row: &[&str], column: usize) -> bool {
        let mut labels = self.layout.landmarks.labels.iter();
        self.has_gap(row) && labels.all(|&it| it == column || is_unit(cell_at(row, it)))
    }

    /// Whether the row is too wide, or has a word where a number belongs, as a line of prose has.
    pub fn is_unlike_record(self, row: &[&str]) -> bool {
        let is_word = |cell: &str| {
            cell.matches(char::is_alphabetic).count() > LONGEST_UNIT && !self.cells.is_null(cell)
        };
        let mut numbers = self.layout.fields.iter().filter(|it| it.ty.is_number());
        !self.layout.widths().fit(row, true) || numbers.any(|it| is_word(cell_at(row, it.column)))
    }

    /// Whether the row has all its cells, and digits where a number belongs. A setting may be all that
    /// it lacks to be loaded.
    pub fn has_shape_of_record(self, row: &[&str]) -> bool {
        let has_digits = |cell: &str| cell.contains(|it: char| it.is_ascii_digit());
        let is_figure = |cell: &str| {
            has_digits(cell) && cell.matches(char::is_alphabetic).count() <= LONGEST_UNIT
        };
        let mut numbers = self.layout.fields.iter().filter(|it| it.ty.is_number());
        self.fits_width(row) && numbers.any(|field| is_figure(cell_at(row, field.column)))
    }

    /// A number counts even if its field would reject it, as with too many places.
    fn is_value(self, row: &[&str], field: &PlacedField) -> bool {
        let cell = cell_at(row, field.column);
        if field.ty.is_number() {
            return self.cells.is_null(cell) || self.is_number(cell);
        }
        let manner = self.layout.manner();
        let value = (self.cells).parse(cell, field.field, field.ty, manner, &mut Heap::default());
        value.is_ok()
    }

    pub fn is_number(self, cell: &str) -> bool {
        let spelling = &self.cells.settings().spelling;
        WrittenNumber::split(without_formula(cell), spelling.decimal, spelling.thousands).is_some()
    }

    /// Whether a cell is a number with places, in a column that nothing reads. That is a figure too.
    pub fn is_unread_figure(self, column: usize, cell: &str) -> bool {
        cell.contains(self.cells.decimal())
            && self.type_at(column).is_none()
            && self.is_number(cell)
    }

    /// The type of the field that reads a column.
    pub fn type_at(self, column: usize) -> Option<Type> {
        let field = self.layout.fields.iter().find(|it| it.column == column);
        field.map(|field| field.ty)
    }

    pub fn has_amount(self, row: &[&str]) -> bool {
        let mut amounts = self.layout.amounts.iter();
        amounts.any(|amount| self.is_number(cell_at(row, amount.column)))
    }

    /// Whether the row lacks a label that the file's first record has.
    pub fn has_gap(self, row: &[&str]) -> bool {
        let mut labels = self.layout.landmarks.labels.iter();
        labels.any(|&column| cell_at(row, column).is_empty())
    }

    /// Whether the row lacks the first label that the file's first record has.
    pub fn lacks_first_label(self, row: &[&str]) -> bool {
        let first = self.layout.landmarks.labels.first();
        first.is_some_and(|&column| cell_at(row, column).is_empty())
    }

    /// Whether the row has a code in a text field that the file's first record leaves blank, as a
    /// journal's credit line has its account.
    pub fn has_code_of_other_side(self, row: &[&str]) -> bool {
        let layout = self.layout;
        let is_code = |cell: &str| !cell.is_empty() && cell.bytes().all(|it| it.is_ascii_digit());
        let is_amount = |column: usize| layout.amounts.iter().any(|it| it.column == column);
        let mut columns = layout.fields.iter().map(|field| field.column);
        columns.any(|it| {
            !layout.landmarks.labels.contains(&it) && !is_amount(it) && is_code(cell_at(row, it))
        })
    }

    /// Whether the row is plainly the balancing line of a journal: it names the other side than the
    /// row above, or an account that can be neither the sum of its column nor a count of the records.
    pub fn balances_journal(self, row: &[&str], above: &[&str]) -> bool {
        let layout = self.layout;
        let most_records = (layout.data.end - layout.data.start) / layout.width.max(1) as u64;
        (0..row.len()).any(|column| {
            let (cell, above) = (row[column], cell_at(above, column));
            let is_account = match (cell.parse::<u64>(), above.parse::<u64>()) {
                (Ok(code), Ok(earlier)) => most_records < code && code < earlier,
                _ => false,
            };
            (is_side(cell) && is_side(above) && cell != above)
                || (is_account && self.holds_codes(column))
        })
    }

    /// A word or a code of the row that the row above lacks, and that no total needs.
    pub fn own_label<'r>(self, row: &[&'r str], above: &[&str]) -> Option<&'r str> {
        let is_own = |&column: &usize| {
            let cell = row[column];
            let is_word = cell.starts_with(char::is_alphabetic)
                && !is_unit(cell)
                && !names_all(cell.as_bytes())
                && !self.cells.is_null(cell)
                && !self.is_number(cell);
            let is_code = cell.parse::<u64>().is_ok() && self.holds_codes(column);
            (is_word || is_code) && cell != cell_at(above, column)
        };
        (0..row.len()).find(is_own).map(|column| row[column])
    }

    /// Whether the source reads a column, but adds nothing up in it.
    pub fn holds_codes(self, column: usize) -> bool {
        let is_amount = self.layout.amounts.iter().any(|it| it.column == column);
        !is_amount && self.type_at(column).is_some_and(|ty| !ty.is_time())
    }

    /// Whether the row keeps only the first label of the one above it, and at most its units, as the
    /// total of a group does.
    pub fn keeps_only_group_of(self, row: &[&str], above: &[&str]) -> bool {
        let [first, others @ ..] = &self.layout.landmarks.labels[..] else {
            return false;
        };
        let is_kept = |column: usize| cell_at(row, column) == cell_at(above, column);
        let is_dropped = |&&column: &&usize| cell_at(row, column).is_empty() && !is_kept(column);
        let is_unit_at_most = |&column: &usize| is_unit(cell_at(row, column));
        is_kept(*first)
            && others.iter().all(is_unit_at_most)
            && others.iter().filter(is_dropped).count() > 1
    }

    /// Whether the row has no label at all, but at most a currency or a unit beside its numbers.
    pub fn is_unlabelled(self, row: &[&str]) -> bool {
        let mut label_fields = self.layout.fields.iter().filter(|it| !it.ty.is_number());
        self.lacks_first_label(row)
            && label_fields.all(|field| is_unit(cell_at(row, field.column)))
            && row.iter().all(|cell| is_unit(cell) || self.is_number(cell))
    }

    /// Whether a row that has a mark of totals in this column is otherwise labelled as records are.
    pub fn is_labelled_besides(self, row: &[&str], column: usize) -> bool {
        let labels = &self.layout.landmarks.labels;
        !self.has_gap(row) && labels.iter().any(|&label| label != column)
    }
}
