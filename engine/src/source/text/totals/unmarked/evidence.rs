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

    /// Refuses the file for these totals. `rows` is how many the file has.
    pub fn refuse(&self, unmarked: &mut Unmarked, rows: usize) {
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
        match self.doubt(rows) {
            Some(doubt) => {
                (unmarked.failure).get_or_insert_with(|| doubtful_total(place, &finding, doubt));
            }
            None => unmarked.refuse(place, &finding),
        }
    }

    /// Why it is not safe to skip the rows.
    fn doubt(&self, rows: usize) -> Option<&'static str> {
        if self.has_heading {
            return Some("only a total below its records can be checked");
        }
        if self.testimony.is_some() {
            return None;
        }
        if self.records > 0 {
            return Some("records have the same blank cells");
        }
        let is_only_last = self.captions.len() == 1 && self.last_sum == rows;
        let may_name_account = self.captions.iter().any(|it| !names_section(it));
        let may_balance = may_name_account && (self.repeats_caption || is_only_last);
        may_balance.then_some("so does the line that balances a journal")
    }
}
