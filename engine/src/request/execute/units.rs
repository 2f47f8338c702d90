//! Keeps a unit whole whose records lie in several parts, as they do where each file has its own
//! `state` or date.
//!
//! A part knows only the keys that the parts before it have rejected. So if a later one rejects
//! another, all parts run again.

use std::collections::BTreeMap;

use rulefold_rules::model::LoadId;

use super::{Results, Running};
use crate::error::Result;
use crate::request::plan::{Action, Part, Selection, SourceRecords};
use crate::request::stack::{HeldKeys, SemanticKey, StackedRecord};
use crate::request::transform::Output;

/// The units in which some part has rejected a record.
#[derive(Default)]
pub(super) struct Units {
    /// Under the load, the key, and whether the record's file is read again.
    rejected: BTreeMap<(LoadId, SemanticKey, bool), Rejection>,
    /// Whether several parts have units. One alone keeps its own whole.
    span_parts: bool,
    /// Whether a part has run before one of these was known.
    has_missed_any: bool,
}

struct Rejection {
    part: usize,
    record: StackedRecord,
}

impl Running<'_> {
    pub(super) fn run_parts(&mut self) -> Result<()> {
        let record = self.record.clone();
        // Only then may the parts run again, and a list of years is not copied for nothing.
        let with_units = self.plan.parts.iter().filter(|part| has_units(part));
        self.units.span_parts = with_units.count() > 1;
        let deliveries = self.units.span_parts.then(|| self.deliveries.clone());
        loop {
            for place in 0..self.plan.parts.len() {
                self.run_part(place)?;
            }
            if !std::mem::take(&mut self.units.has_missed_any) {
                return Ok(());
            }
            let Some(deliveries) = &deliveries else {
                return Ok(());
            };
            self.record.clone_from(&record);
            self.deliveries.clone_from(deliveries);
            self.loaded_state = None;
            self.results = Results::before_parts(self.plan);
        }
    }

    /// Holds the units that other parts than the one at this place have rejected.
    pub(super) fn hold_units(&self, place: usize, held: &mut HeldKeys) -> Result<()> {
        let part = &self.plan.parts[place];
        if !has_units(part) {
            return Ok(());
        }
        let keys = self.units.rejected.keys().map(|(_, key, _)| key);
        held.change(keys, std::iter::empty(), |holds| {
            for ((load, key, is_read_again), rejection) in &self.units.rejected {
                if *load == part.load && rejection.part != place {
                    holds.hold_unit(key, &rejection.record, *is_read_again);
                }
            }
        })
    }

    pub(super) fn note_units(&mut self, place: usize, output: &Output) -> Result<()> {
        let part = &self.plan.parts[place];
        // A cluster keeps the results of its parts, which therefore cannot run again.
        if !self.units.span_parts || !has_units(part) || self.driver.is_some() {
            return Ok(());
        }
        let follows_another = self.plan.parts[..place]
            .iter()
            .any(|earlier| earlier.load == part.load && has_units(earlier));
        for rejected in output.rejections.iter() {
            let rejected = rejected?;
            if rejected.is_waiting {
                continue;
            }
            let (Some(key), Some(record)) = (rejected.key, rejected.stacked) else {
                continue;
            };
            let is_read_again = part.delivery_of(rejected.file).may_wait.is_some();
            self.units
                .rejected
                .entry((part.load, key, is_read_again))
                .or_insert_with(|| {
                    self.units.has_missed_any |= follows_another;
                    Rejection {
                        part: place,
                        record: record.without_content(),
                    }
                });
        }
        Ok(())
    }
}

fn has_units(part: &Part) -> bool {
    part.stack.keeps_units
        && part.action == Action::Add
        && matches!(part.input, Selection::Source(_, SourceRecords::Files(_)))
}
