//! What the rows with the same blank cells show together: whether they are totals or records.
//!
//! One record may hold a sum by chance. But in a file of records, most that have its blanks do not.

use std::collections::BTreeSet;

use rulefold_rules::value::quoted;

use super::Unmarked;
use super::caption::names_section;
use crate::source::text::totals::complaints::doubtful_total;

/// Neighbours often have one amount, so it takes this many rows that only repeat one.
const MANY_REPEATS: u64 = 3;

/// Among so many rows, one is likely to hold the sum of so few records by chance.
const MANY_ROWS: usize = 200;
const FEW_RECORDS: u64 = 5;

/// How surely a row holds the sum of its group.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holding {
    /// It repeats one record, is zero, or is only near a small sum.
    Slight,
    Sum,
    /// The sum has too many digits for a coincidence.
    Telling,
}

/// What a later total, or an average, says about the rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Testimony {
    Totals,
    Records,
}

#[derive(Default)]
pub(super) struct Evidence {
    /// Whether each of the rows has a caption of its own, such as "Revenue", and no other label.
    pub has_captions: bool,
    /// The captions of those that hold the sum of several records.
    captions: BTreeSet<String>,
    first_caption: Option<String>,
    repeats_caption: bool,
    /// Whether one that holds a sum has its first label, which in a journal is the account.
    pub keeps_first_label: bool,
    /// The most records that one of them adds up.
    pub most_added: u64,
    /// Whether one holds the sum of the records below it.
    pub has_heading: bool,
    /// The lines of the rows that have the labels of a total, and the place of the first.
    pub lines: Vec<u64>,
    pub first_place: Option<String>,
    /// The place of the first of those that holds a sum.
    pub first_sum: Option<String>,
    /// How many rows of the file had come by the last that holds a sum.
    pub last_sum: usize,
    /// How many hold no sum, and how many other rows are plainly records.
    pub misses: u64,
    pub records: u64,
    slight_sums: u64,
    sums: u64,
    telling_sums: u64,
    testimony: Option<Testimony>,
}

impl Evidence {
    pub fn count(&mut self, holding: Holding) {
        match holding {
            Holding::Slight => self.slight_sums += 1,
            Holding::Sum => self.sums += 1,
            Holding::Telling => self.telling_sums += 1,
        }
    }

    /// Takes the caption of a row that holds the sum of several records.
    pub fn note_caption(&mut self, caption: &str) {
        self.first_caption.get_or_insert_with(|| caption.into());
        self.repeats_caption |= !self.captions.insert(caption.into());
    }

    /// Once a total has included such rows, none of them is dropped.
    pub fn hear(&mut self, testimony: Testimony) {
        if self.testimony != Some(Testimony::Records) {
            self.testimony = Some(testimony);
        }
    }

    pub fn is_included(&self) -> bool {
        self.testimony == Some(Testimony::Records)
    }

    pub fn shows_totals(&self) -> bool {
        if let Some(testimony) = self.testimony {
            return testimony == Testimony::Totals;
        }
        let others = self.misses + self.records;
        let weight = self.sums + 2 * self.telling_sums;
        // Any record has a word of its own, so one small sum shows nothing, and nor do repeats.
        if self.has_captions {
            return weight > others.max(1);
        }
        weight > others || (others == 0 && self.slight_sums >= MANY_REPEATS)
    }

    /// Whether a sample with this evidence gives reason to go through the whole file.
    pub fn is_suspicious(&self) -> bool {
        let sums = self.slight_sums + self.sums + self.telling_sums;
        self.shows_totals()
            || (!self.has_captions && sums > 0 && sums >= self.misses + self.records)
    }

    /// Whether the only row that looks like a total, in a file of so many `rows`, is a record.
    pub fn is_chance_among(&self, rows: usize) -> bool {
        let has_further_sign = self.testimony.is_some()
            || self.has_heading
            || self.captions.iter().any(|it| names_section(it));
        rows >= MANY_ROWS && self.most_added <= FEW_RECORDS && !has_further_sign
    }

    /// Refuses the file for these totals. `rows` is how many the file has, and `is_alone` whether
    /// just one of them looks like a total.
    pub fn refuse(&self, unmarked: &mut Unmarked, rows: usize, is_alone: bool) {
        let (place, finding) = match (&self.first_sum, &self.first_place) {
            (Some(place), _) if self.has_heading => {
                (place, "holds the sum of the records below it")
            }
            (Some(place), _) => (place, "holds the sum of the records above it"),
            (None, Some(place)) => (place, "stands where a total does"),
            (None, None) => return,
        };
        let finding = match &self.first_caption {
            Some(caption) if self.slight_sums == 0 => {
                format!("the row with {} {finding}", quoted(caption))
            }
            _ => format!("the row that lacks a label {finding}"),
        };
        match self.doubt(rows, is_alone) {
            Some(doubt) => {
                (unmarked.failure).get_or_insert_with(|| doubtful_total(place, &finding, doubt));
            }
            None => unmarked.refuse(place, &finding),
        }
    }

    /// Why it is not safe to skip the rows.
    fn doubt(&self, rows: usize, is_alone: bool) -> Option<&'static str> {
        if self.has_heading {
            return Some("only a total below its records can be checked");
        }
        if self.testimony.is_some() {
            return None;
        }
        if self.records > 0 {
            return Some("records have the same blank cells");
        }
        if self.may_balance_journal() {
            return Some("so does the line that balances a journal");
        }
        let is_followed = self.last_sum < rows;
        (is_alone && is_followed).then_some("no other total shows that this is no coincidence")
    }

    /// Whether the captions may be the accounts that balance documents.
    fn may_balance_journal(&self) -> bool {
        let sections = self.captions.iter().filter(|it| names_section(it)).count();
        if sections == self.captions.len() {
            // Sales is an account too, but a statement has more than one section.
            return sections == 1 && self.repeats_caption;
        }
        sections == 0 || self.keeps_first_label || self.repeats_caption
    }
}
