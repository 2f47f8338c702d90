//! Totals that need not follow their records, as those of a query with `ROLLUP` or `CUBE`.
//!
//! The rows with the same blanks make a level. A level of totals gives each of its labels the sum
//! that the records give it. To compare that without a table of the labels, each amount is multiplied
//! by the hash of its label, and the products are added up. The balancing lines of a journal have an
//! account or a side of their own, so their products differ.

use std::collections::BTreeMap;

use twox_hash::XxHash3_64;

use super::blanks::Blanks;
use super::{Row, Unmarked};
use crate::source::text::totals::comparison::{is_telling, tolerance};
use crate::source::text::totals::tally::is_money;

/// So many amounts are tried, since some may be averages.
const WITNESSES: usize = 3;

/// A `CUBE` of five columns has so many levels.
const MOST_LEVELS: usize = 32;

#[derive(Default)]
pub(super) struct Levels {
    levels: BTreeMap<Blanks, Level>,
    has_too_many: bool,
    rows: u64,
    sums: [i128; WITNESSES],
    /// Of the rows without any label, the one with the largest amount.
    top: Option<Top>,
    /// How many rows had come by the first and by the last of those.
    tops: Option<(u64, u64)>,
}

struct Level {
    place: String,
    rows: u64,
    /// It is empty for the rows without blanks, which are never totals.
    lines: Vec<u64>,
    sums: [i128; WITNESSES],
    columns: Vec<Column>,
}

#[derive(Clone, Default)]
struct Column {
    by_label: [u64; WITNESSES],
    /// The sum of its whole numbers, which may be counts and no labels.
    integers: i64,
    has_places: bool,
}

struct Top {
    line: u64,
    place: String,
    blanks: Blanks,
    amounts: [i128; WITNESSES],
    /// How far rounding may take each from a sum.
    slack: [i128; WITNESSES],
}

impl Levels {
    /// `witnesses` are the amounts that show a total, as their places among all.
    pub fn take(&mut self, row: &Row, witnesses: &[usize]) {
        let amount_of = |number: usize| witnesses.get(number).and_then(|&it| row.figures[it]);
        let amounts = std::array::from_fn(|number| amount_of(number).unwrap_or(0));
        self.rows += 1;
        add(&mut self.sums, amounts);
        if row.lacks_all_labels() && amounts != [0; WITNESSES] {
            self.take_top(row, witnesses, amounts);
        }
        self.has_too_many |=
            self.levels.len() == MOST_LEVELS && !self.levels.contains_key(&row.blanks);
        if self.has_too_many {
            return;
        }
        let level = self.levels.entry(row.blanks).or_insert_with(|| Level {
            place: row.place(),
            rows: 0,
            lines: Vec::new(),
            sums: [0; WITNESSES],
            columns: vec![Column::default(); row.rows.layout.width],
        });
        level.take(row, amounts);
    }

    fn take_top(&mut self, row: &Row, witnesses: &[usize], amounts: [i128; WITNESSES]) {
        self.tops.get_or_insert((self.rows, 0)).1 = self.rows;
        let is_larger = |top: &Top| amounts[0].unsigned_abs() > top.amounts[0].unsigned_abs();
        if !self.top.as_ref().is_none_or(is_larger) {
            return;
        }
        let slack_of = |number: usize| {
            let amount = &row.rows.layout.amounts[*witnesses.get(number)?];
            // Only floats are rounded here.
            let is_float = amount.ty.scale().is_none();
            is_float.then(|| tolerance(amount, self.rows.max(2), amounts[number]))
        };
        self.top = Some(Top {
            line: row.line(),
            place: row.place(),
            blanks: row.blanks,
            amounts,
            slack: std::array::from_fn(|number| slack_of(number).unwrap_or(0)),
        });
    }

    /// Whether one of so many rows at the start or the end is the only one without any label.
    pub fn has_top_at_edge(&self, rows: u64) -> bool {
        let is_at_edge = |row: u64| row <= rows || self.rows - row < rows;
        self.tops
            .is_some_and(|(first, last)| first == last && is_at_edge(first))
    }

    pub fn show_totals(&self) -> bool {
        self.of_totals().is_some() || self.grand_total().is_some()
    }

    /// All levels but that of the records, if each of them holds their sums.
    fn of_totals(&self) -> Option<Vec<(Blanks, &Level)>> {
        let mut levels: Vec<(Blanks, &Level)> =
            self.levels.iter().map(|(&it, level)| (it, level)).collect();
        if levels.len() < 2 || self.has_too_many {
            return None;
        }
        // Blanks that are included in all others come first in their order.
        let (own_blanks, records) = levels.remove(0);
        let shows_totals = |witness: usize| {
            let sum = records.sums[witness];
            let is_total = |&(blanks, level): &(Blanks, &Level)| {
                blanks.include(own_blanks) && level.holds_sums_of(records, blanks, witness)
            };
            let is_no_chance = is_telling(sum) || levels.len() > 1 || levels[0].1.rows > 1;
            sum != 0 && is_no_chance && levels.iter().all(is_total)
        };
        let adds_up_several = levels.iter().any(|(_, level)| level.rows < records.rows);
        (adds_up_several && (0..WITNESSES).any(shows_totals)).then_some(levels)
    }

    /// A row without labels, if all rows together hold its amount several times, once for each level.
    /// That also holds where records have blanks of their own, and so mix with the totals.
    fn grand_total(&self) -> Option<&Top> {
        let top = self.top.as_ref()?;
        let most_levels = self.levels.len() as i128;
        let is_multiple = |witness: usize| {
            let amount = top.amounts[witness];
            let is_held = |times: i128| {
                let distance = amount.wrapping_mul(times).abs_diff(self.sums[witness]);
                i128::from(self.rows) > times && distance <= top.slack[witness].unsigned_abs()
            };
            is_telling(amount) && (2..=most_levels).any(is_held)
        };
        (0..WITNESSES).any(is_multiple).then_some(top)
    }

    pub fn report(&self, unmarked: &mut Unmarked) {
        if let Some(levels) = self.of_totals() {
            // Whatever their order has left in doubt is settled.
            unmarked.failure = None;
            let first = levels.iter().min_by_key(|(_, level)| level.lines.first());
            if let Some((_, level)) = first {
                unmarked.refuse(
                    &level.place,
                    "the row that lacks a label holds a sum of records",
                );
            }
            for (blanks, level) in levels {
                unmarked.lines.extend(&level.lines);
                unmarked.blanks.push(blanks);
            }
        } else if let Some(top) = self.grand_total() {
            unmarked.refuse(
                &top.place,
                "the row without a label holds the sum of the records",
            );
            unmarked.subtotals.push(top.line);
            unmarked.blanks.push(top.blanks);
        }
    }
}

impl Level {
    fn take(&mut self, row: &Row, amounts: [i128; WITNESSES]) {
        if self.rows == 0 {
            for amount in row.rows.layout.amounts.iter().filter(|it| is_money(it)) {
                if let Some(column) = self.columns.get_mut(amount.column) {
                    column.has_places = true;
                }
            }
        }
        self.rows += 1;
        if row.blanks != Blanks::NONE {
            self.lines.push(row.line());
        }
        add(&mut self.sums, amounts);
        let columns = self.columns.iter_mut().enumerate();
        for (place, column) in columns.filter(|(_, column)| !column.has_places) {
            let hash = XxHash3_64::oneshot(row.bytes(place));
            for (products, amount) in column.by_label.iter_mut().zip(amounts) {
                *products = products.wrapping_add(hash.wrapping_mul(amount as u64));
            }
            match row.cell(place).parse::<i64>() {
                Ok(_) if row.rows.judge().holds_codes(place) => {}
                Ok(number) => column.integers = column.integers.wrapping_add(number),
                Err(_) => column.has_places = row.has_unread_figure(place),
            }
        }
    }

    fn holds_sums_of(&self, records: &Level, blanks: Blanks, witness: usize) -> bool {
        let agrees = |(place, (own, theirs)): (usize, (&Column, &Column))| {
            blanks.has(place)
                || own.has_places
                || theirs.has_places
                || own.by_label[witness] == theirs.by_label[witness]
                || (own.integers != 0 && own.integers == theirs.integers)
        };
        let mut columns = self.columns.iter().zip(&records.columns).enumerate();
        let keeps_label = || {
            let mut columns = self.columns.iter().zip(&records.columns).enumerate();
            columns.any(|(place, (own, theirs))| {
                !blanks.has(place)
                    && !own.has_places
                    && own.by_label[witness] == theirs.by_label[witness]
            })
        };
        self.sums[witness] == records.sums[witness]
            && self.rows <= records.rows
            && (self.rows == 1 || keeps_label())
            && columns.all(agrees)
    }
}

fn add(sums: &mut [i128; WITNESSES], amounts: [i128; WITNESSES]) {
    for (sum, amount) in sums.iter_mut().zip(amounts) {
        *sum = sum.wrapping_add(amount);
    }
}
