//! Decides which marked rows are totals, by the running sums of the records.
//!
//! A total covers the records from some start on: the top of the file, or an earlier total. The
//! ledger keeps the running sums at each start, so what a row should hold is a difference of two.
//!
//! A marked row that holds no sum is taken for a record, since a customer may be named Total. Where
//! totals are skipped, a later total must confirm that by including it. Otherwise it was a total that
//! does not add up, and the file has lost or gained something.

use std::collections::BTreeMap;

use super::companions::is_mean;
use super::comparison::is_telling;
use super::complaints::{doubtful_total, wrong_total};
use super::mark::Strength;
use super::tally::{Entry, Figure, Kind, MarkedRow, Role, Sums, places};
use crate::error::{Error, Result};
use crate::source::text::Layout;
use crate::source::text::judge::is_unit;
use crate::source::text::layout::Ending;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source::text) enum Purpose {
    /// It fails at the first total.
    Refuse,
    /// It drops the totals, and fails if one does not add up.
    Skip,
}

pub(in crate::source::text) struct Ledger<'a> {
    pub(super) layout: &'a Layout,
    pub(super) purpose: Purpose,
    /// Whether rows that only lack a label are tried as subtotals.
    tries_bare: bool,
    /// Of all records so far.
    pub(super) sums: Sums,
    pub(super) starts: Vec<Start>,
    /// For each amount, the first start with each running sum, as its place in `starts`.
    pub(super) starts_by_sum: Vec<BTreeMap<i128, usize>>,
    /// The marked rows that were taken for records, and that no total has included yet.
    unconfirmed: Vec<Unconfirmed>,
    /// Of those rows alone.
    marked_sums: Sums,
    /// Of the rows with a name such as "North Total" and all other labels, and the line of the first.
    named_sums: Sums,
    first_named_line: Option<u64>,
    /// Of the rows that have been taken for records since the last plain one.
    trailing_sums: Sums,
    /// The first subtotal without a mark since the last total with one.
    unconfirmed_subtotal: Option<u64>,
    /// Whether a row so far has lacked the labels that the last lacks, and whether a record has.
    has_row_like_last: bool,
    has_record_like_last: bool,
    /// Why the file is refused, unless the row that has looked like its last comes again.
    refusal_at_end: Option<Error>,
    last_marked_line: u64,
    /// How many clearly marked rows have been taken for records, and the first of them.
    clear_rows: u64,
    first_clear_row: Option<MarkedRow>,
    /// The sums up to the first marked row that has been taken for a record, and with it.
    after_first_mark: Option<Sums>,
}

pub(super) struct Start {
    pub(super) records: u64,
    pub(super) totals: Vec<i128>,
    pub(super) filled: Vec<u64>,
}

struct Unconfirmed {
    records_before: u64,
    line: u64,
    /// The row, and how its figure differs from the sum.
    complaint: String,
    /// Whether a clear mark stands in place of its labels.
    is_no_record: bool,
}

impl<'a> Ledger<'a> {
    pub fn new(layout: &'a Layout, purpose: Purpose, tries_bare: bool) -> Ledger<'a> {
        let columns = layout.amounts.len();
        let mut ledger = Ledger {
            layout,
            purpose,
            sums: Sums::new(columns),
            starts: Vec::new(),
            starts_by_sum: vec![BTreeMap::new(); columns],
            unconfirmed: Vec::new(),
            marked_sums: Sums::new(columns),
            named_sums: Sums::new(columns),
            first_named_line: None,
            trailing_sums: Sums::new(columns),
            unconfirmed_subtotal: None,
            tries_bare,
            has_row_like_last: false,
            has_record_like_last: false,
            refusal_at_end: None,
            last_marked_line: 0,
            clear_rows: 0,
            first_clear_row: None,
            after_first_mark: None,
        };
        ledger.add_start();
        ledger
    }

    /// Lets a total reach back over the sheets that another ledger has taken, if they are of this file.
    pub fn continue_from(&mut self, earlier: &Ledger) {
        let is_alike = earlier.sums.columns.len() == self.sums.columns.len();
        if earlier.layout.number != self.layout.number || !is_alike {
            return;
        }
        self.sums.records = earlier.sums.records;
        for (sum, earlier) in self.sums.columns.iter_mut().zip(&earlier.sums.columns) {
            sum.total = earlier.total;
        }
        self.add_start();
    }

    /// Takes the next block's tally, and gives the places of its totals.
    pub fn take(&mut self, entries: &[Entry]) -> Result<Vec<usize>> {
        let mut totals = Vec::new();
        for entry in entries {
            match entry {
                Entry::Records(sums) => {
                    self.sums.add(sums);
                    if sums.records > 0 {
                        self.trailing_sums = Sums::new(sums.columns.len());
                    }
                }
                Entry::Marked(row) => {
                    if matches!(row.kind, Kind::Marked(_)) {
                        self.last_marked_line = row.line;
                    }
                    if self.take_marked(row)? {
                        totals.push(row.place);
                    } else {
                        self.has_record_like_last |= row.is_like_last;
                    }
                    self.has_row_like_last |= row.is_like_last;
                }
            }
        }
        Ok(totals)
    }

    /// Must be called at the end of the file.
    pub fn finish(&self) -> Result<()> {
        if let Some(refusal) = &self.refusal_at_end {
            return Err(refusal.clone());
        }
        let mut named = self.named_sums.columns.iter();
        if named.any(|sum| is_telling(sum.total)) {
            self.refuse_spread(&self.named_sums, self.first_named_line)?;
        }
        if self.purpose == Purpose::Refuse {
            // Some reports print their total above its records.
            let starts_with_mark = self
                .unconfirmed
                .first()
                .is_some_and(|it| it.records_before == 0);
            // Sorting puts it among them, where a small sum may be a customer's amount.
            let mut marked = self.marked_sums.columns.iter();
            if starts_with_mark || marked.any(|sum| is_telling(sum.total)) {
                self.refuse_spread_totals()?;
            }
            self.refuse_wrong_last_total()?;
            return match &self.first_clear_row {
                Some(row) if self.clear_rows == 1 => self.refuse_margin(row),
                _ => Ok(()),
            };
        }
        let (line, complaint) = match (self.unconfirmed.first(), self.unconfirmed_subtotal) {
            (Some(row), _) => (row.line, row.complaint.as_str()),
            (None, Some(line)) => (
                line,
                "this row looks like a subtotal, but no total confirms it",
            ),
            (None, None) => return Ok(()),
        };
        let cause = self.cause();
        Err(Error::failed(format!(
            "{}: {complaint}{cause}. With `totals = \"skip\"` a total must add up, so records may be \
             missing; `skip_matching` drops a row unchecked, and `totals = \"keep\"` loads it as a record",
            self.layout.place(line)
        )))
    }

    /// Whether the row is a total.
    fn take_marked(&mut self, row: &MarkedRow) -> Result<bool> {
        if row.kind == Kind::Bare && !self.tries_bare {
            self.take_as_record(row)?;
            return Ok(false);
        }
        let start = self.start_of(row);
        if self.purpose == Purpose::Refuse && row.kind == Kind::Last {
            return self.take_last(row, start);
        }
        if start.is_none() && !self.cannot_be_checked(row) {
            self.take_as_record(row)?;
            return Ok(false);
        }
        if row.kind == Kind::Bare {
            self.unconfirmed_subtotal.get_or_insert(row.line);
        } else if self.purpose == Purpose::Refuse {
            return Err(self.refusal(row, start.is_some()));
        } else if let Some(problem) = &row.unreadable {
            return Err(self.unreadable_total(row, problem));
        } else if start.is_some_and(|start| self.may_be_record(row, &self.starts[start])) {
            let complaint = format!(
                "{} could be a total, or a record that holds the sum by chance or balances a journal, \
                 which `totals = \"keep\"` would load",
                row.description
            );
            self.doubt(row, complaint);
            self.add_record(row);
            return Ok(false);
        } else {
            self.unconfirmed_subtotal = None;
        }
        if start.is_none() {
            self.trust(row);
        }
        if row.figures.iter().any(Option::is_some) {
            self.sums.unreadable = None;
        }
        if let Some(start) = start {
            let first = self.starts[start].records;
            let before = self
                .unconfirmed
                .partition_point(|row| row.records_before < first);
            self.unconfirmed.truncate(before);
        }
        self.add_start();
        Ok(true)
    }

    /// Takes a row without a mark that has the cells of the file's last, where totals are refused.
    /// Small numbers often add up by chance, so the row must then look like no record either.
    fn take_last(&mut self, row: &MarkedRow, start: Option<usize>) -> Result<bool> {
        self.refusal_at_end = None;
        if start.is_some_and(|start| self.compare(row, &self.starts[start]).is_telling) {
            return Err(self.refusal(row, true));
        }
        // Where each such row holds the sum of its own group, only small integers do so by chance.
        let has_only_integers = self.layout.amounts.iter().all(|it| places(it) == 0);
        let has_precedent = self.has_record_like_last
            || (self.has_row_like_last && has_only_integers && start != Some(0));
        let is_usual = row.has_later_label || has_precedent;
        if is_usual || (start.is_none() && !self.cannot_be_checked(row)) {
            self.take_as_record(row)?;
            if !row.has_later_label && self.ends_with_spread_totals() {
                self.refusal_at_end = Some(Error::failed(format!(
                    "{}: this row and those just above it lack labels, and together hold the sum of \
                     the records; drop them with `skip_matching`, or load them with `totals = \"keep\"`",
                    self.layout.place(row.line)
                )));
            }
            return Ok(false);
        }
        self.refusal_at_end = Some(self.refusal(row, start.is_some()));
        self.add_start();
        Ok(true)
    }

    /// Whether the last few rows together hold the sum of all others, as totals for each currency do.
    fn ends_with_spread_totals(&self) -> bool {
        let trailing = &self.trailing_sums;
        let is_half = |(column, amount): (usize, _)| {
            let total = trailing.columns[column].total;
            let is_no_chance = (places(amount) > 0 && total != 0) || is_telling(total);
            is_no_chance && total.wrapping_mul(2) == self.sums.columns[column].total
        };
        trailing.records > 1
            && self.sums.records - trailing.records > 1
            && self.layout.amounts.iter().enumerate().any(is_half)
    }

    /// A last row that has nothing but "Total" for its labels may be no record, whatever it holds.
    fn refuse_wrong_last_total(&self) -> Result<()> {
        let ends_with_mark = matches!(self.layout.landmarks.ending, Ending::Marked(_));
        match self.unconfirmed.last() {
            Some(row)
                if ends_with_mark && row.is_no_record && row.line == self.last_marked_line =>
            {
                let complaint = format!("{}{}", row.complaint, self.cause());
                Err(wrong_total(&self.layout.place(row.line), &complaint))
            }
            _ => Ok(()),
        }
    }

    /// Fails if a row holds the mean of the records so far, with it or without. Among many customers
    /// named Total one would by chance, so only the first marked row is tried.
    fn refuse_mean(&self, row: &MarkedRow) -> Result<()> {
        let amounts = &self.layout.amounts;
        // The numbers of the records have their mean in the middle.
        let labels = &self.layout.landmarks.labels;
        let mut witnesses = witnesses(row).filter(|&(it, _)| !labels.contains(&amounts[it].column));
        if !witnesses.any(|(it, digits)| is_mean(digits, &self.sums.columns[it], &amounts[it])) {
            return Ok(());
        }
        let finding = format!("{} holds the mean of the records", row.description);
        let place = self.layout.place(row.line);
        Err(doubtful_total(
            &place,
            &finding,
            "a record may do so by chance",
        ))
    }

    /// Records outside any group keep the first subtotal from adding up, but not the second.
    fn refuse_sum_since_first_mark(&self, row: &MarkedRow) -> Result<()> {
        let Some(start) = &self.after_first_mark else {
            return Ok(());
        };
        let holds_sum = |(column, digits): (usize, i128)| {
            is_telling(digits) && digits == self.sums.sum_since(start, column)
        };
        if self.sums.records - start.records < 2 || !witnesses(row).any(holds_sum) {
            return Ok(());
        }
        let finding = format!(
            "{} holds the sum of the records since the marked row before it",
            row.description
        );
        let doubt = "that one does not add up";
        Err(doubtful_total(
            &self.layout.place(row.line),
            &finding,
            doubt,
        ))
    }

    /// The file's only marked row may be the margin of a table that has been sorted. A weighted mean
    /// lies anywhere among the records, so it shows only in a row that lacks their labels.
    fn refuse_margin(&self, row: &MarkedRow) -> Result<()> {
        self.refuse_mean(row)?;
        let is_within = |(column, digits): (usize, i128)| {
            let sum = &self.sums.columns[column];
            sum.least < digits && digits < sum.most
        };
        if !row.has_only_mark || !witnesses(row).any(is_within) {
            return Ok(());
        }
        let finding = format!("{} looks like the margin of a pivot table", row.description);
        let doubt = "its figures cannot be checked, as a weighted mean cannot";
        Err(doubtful_total(
            &self.layout.place(row.line),
            &finding,
            doubt,
        ))
    }

    /// Whether a row that holds a sum could as well be a record that does so by chance. A total that
    /// has a record's labels shows its group: "Shell Total" names it, and "Total Energies" does not.
    fn may_be_record(&self, row: &MarkedRow, start: &Start) -> bool {
        let above = &self.sums.last_row;
        let is_named = |cell: &String| {
            let is_part = row.label.starts_with(cell) || row.label.ends_with(cell);
            is_part && !cell.is_empty() && *cell != row.label
        };
        let is_kept = |(column, label): &(usize, String)| above.get(*column) == Some(label);
        let covers_several = self.sums.records - start.records > 1;
        let shows_group =
            above.iter().any(is_named) || (covers_several && row.other_labels.iter().all(is_kept));
        let is_like_record = match row.kind {
            Kind::Marked(Strength::Faint) => row.is_labelled && !shows_group,
            Kind::Last => row.has_later_label,
            Kind::Marked(Strength::Clear) | Kind::Bare => false,
        };
        // The line that balances a journal is a sum by nature, however many digits that has.
        let count = (self.sums.records - start.records).to_string();
        let own_label = self.layout.landmarks.label_of_last.as_ref();
        let may_balance = row.kind == Kind::Last && own_label.is_some_and(|it| *it != count);
        may_balance || (is_like_record && !self.compare(row, start).is_telling)
    }

    /// Whether a row is plainly meant as a total, but it or a record since the last total has no
    /// readable amount. Such a record is reported by itself.
    fn cannot_be_checked(&self, row: &MarkedRow) -> bool {
        let is_clear = row.kind == Kind::Marked(Strength::Clear);
        if row.is_labelled || !(is_clear || row.kind == Kind::Last) {
            return false;
        }
        if row.figures.iter().all(Option::is_none) {
            return is_clear && self.purpose == Purpose::Skip;
        }
        self.sums.unreadable.is_some()
    }

    /// Lets a total that cannot be checked stand for its records, so that the later ones can be.
    fn trust(&mut self, row: &MarkedRow) {
        let before = &self.starts[self.starts.len() - 1].totals;
        for (column, figure) in row.figures.iter().enumerate() {
            if let Some(figure) = figure {
                self.sums.columns[column].total = before[column].wrapping_add(figure.digits);
            }
        }
    }

    /// Notes a row that is about to be taken for a record, and that a later total must include.
    fn doubt(&mut self, row: &MarkedRow, complaint: String) {
        // A code such as `FR` may label a customer named Total. A total keeps its records' currency.
        let above = &self.sums.last_row;
        let is_kept_unit =
            |(column, label): &(usize, String)| is_unit(label) && above.get(*column) == Some(label);
        let stands_alone = self.sums.records > 0 && row.other_labels.iter().all(is_kept_unit);
        self.unconfirmed.push(Unconfirmed {
            records_before: self.sums.records,
            line: row.line,
            complaint,
            is_no_record: (row.has_only_mark || stands_alone)
                && row.kind == Kind::Marked(Strength::Clear),
        });
    }

    fn add_record(&mut self, row: &MarkedRow) {
        let digits = row.figures.iter().map(|figure| figure.map(|it| it.digits));
        self.sums.add_record(digits.clone());
        self.trailing_sums.add_record(digits);
        self.sums.last_row.clear();
        if let Some(problem) = &row.unreadable {
            (self.sums.unreadable).get_or_insert_with(|| (row.line, problem.clone()));
            (self.sums.misfit).get_or_insert_with(|| (row.line, problem.clone()));
        }
    }

    fn take_as_record(&mut self, row: &MarkedRow) -> Result<()> {
        let is_clear = row.kind == Kind::Marked(Strength::Clear);
        let witness =
            |figure: &Option<Figure>| Some(figure.filter(|it| it.role == Role::Witness)?.digits);
        if (row.is_labelled && !is_clear) || row.figures.iter().all(Option::is_none) {
            if row.kind == Kind::Marked(Strength::Faint) {
                self.named_sums.add_record(row.figures.iter().map(witness));
                self.first_named_line.get_or_insert(row.line);
            }
            self.add_record(row);
            return Ok(());
        }
        if is_clear && self.purpose == Purpose::Refuse {
            self.clear_rows += 1;
            if self.clear_rows == 1 {
                self.refuse_mean(row)?;
                self.first_clear_row = Some(row.clone());
            }
        }
        let has_mark = matches!(row.kind, Kind::Marked(_));
        if has_mark && self.purpose == Purpose::Refuse && self.unconfirmed.len() == 1 {
            self.refuse_sum_since_first_mark(row)?;
        }
        self.doubt(row, self.complaint(row));
        self.add_record(row);
        if has_mark && self.unconfirmed.len() == 1 {
            self.after_first_mark = Some(self.sums.clone());
        }
        if self.purpose == Purpose::Refuse && row.kind == Kind::Last {
            return Ok(());
        }
        self.marked_sums.add_record(row.figures.iter().map(witness));
        if self.purpose == Purpose::Refuse && self.marked_sums.records > 1 {
            self.refuse_spread_totals()?;
        }
        Ok(())
    }

    /// Fails if the marked rows together hold the sum of all others, as SAP's totals for each
    /// currency do.
    fn refuse_spread_totals(&self) -> Result<()> {
        self.refuse_spread(
            &self.marked_sums,
            self.unconfirmed.first().map(|row| row.line),
        )
    }

    /// `marked` are the sums of some rows that have been taken for records, from the line `first` on.
    fn refuse_spread(&self, marked: &Sums, first: Option<u64>) -> Result<()> {
        let others = self.sums.records - marked.records;
        let mut columns = marked.columns.iter().zip(&self.sums.columns);
        let is_half = columns
            .any(|(marked, all)| marked.total != 0 && marked.total.wrapping_mul(2) == all.total);
        match first {
            Some(first) if is_half && others > 1 => Err(Error::failed(format!(
                "{}: the rows that are marked as totals, from this one on, together hold the sum of \
                 the records; drop them with `skip_matching`, or load them with `totals = \"keep\"`",
                self.layout.place(first)
            ))),
            _ => Ok(()),
        }
    }

    fn add_start(&mut self) {
        let totals: Vec<i128> = self.sums.columns.iter().map(|sum| sum.total).collect();
        for (starts, &total) in self.starts_by_sum.iter_mut().zip(&totals) {
            starts.entry(total).or_insert(self.starts.len());
        }
        let records = self.sums.records;
        let filled = self.sums.columns.iter().map(|sum| sum.filled).collect();
        self.starts.push(Start {
            records,
            totals,
            filled,
        });
    }
}

/// A row's figures that can show it to be a total, with their columns.
fn witnesses(row: &MarkedRow) -> impl Iterator<Item = (usize, i128)> {
    let figures = row.figures.iter().enumerate();
    figures.filter_map(|(column, figure)| {
        Some((column, figure.filter(|it| it.role == Role::Witness)?.digits))
    })
}
