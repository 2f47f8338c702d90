//! Which NULLs a program must not let pass in silence. `machine::marks` explains how it finds them.

use std::collections::{BTreeMap, BTreeSet};

use super::flow;
use super::{Program, Slot};
use crate::diagnostic::Span;

/// What the machine follows a program's NULLs for. With the default it follows none.
#[derive(Clone, Default)]
pub struct NullMarks {
    /// The outputs that are summed and may have lost a number, each with the name of its field.
    pub sums: Vec<(usize, String)>,
    /// Where comparisons may lose a number that is summed, each with the name of the summed field.
    pub comparisons: BTreeMap<Span, String>,
    /// The outputs that may have lost a number, but are not summed. A loss in them is only reported.
    pub watched: Vec<usize>,
    /// The same for comparisons, each with the outputs that it may deprive of a number.
    pub watched_comparisons: BTreeMap<Span, BTreeSet<usize>>,
    /// The slots of the inputs that a view or an earlier layer has looked up, and whose NULL so
    /// stands for a miss. Each has what a rejection says of where it comes from.
    pub looked_up: Vec<(Slot, String)>,
    /// What a rejection calls each of the program's own lookups.
    pub lookups: BTreeMap<usize, String>,
    /// Whether some test may be NULL for a blank text although ABAP would find it true.
    pub doubts_blanks: bool,
    /// What a rejection says for each [`Doubt`](super::Doubt).
    pub doubts: Vec<String>,
    /// The outputs that are numbers or booleans. No other value can carry a mark.
    pub markable_outputs: Vec<usize>,
}

impl NullMarks {
    /// Whether the machine notes the numbers that a NULL swallows.
    #[inline]
    pub fn follows_losses(&self) -> bool {
        self.rejects_losses() || !self.watched.is_empty() || !self.watched_comparisons.is_empty()
    }

    #[inline]
    pub fn rejects_losses(&self) -> bool {
        !self.sums.is_empty() || !self.comparisons.is_empty()
    }
}

impl Program {
    /// Makes the program reject a record whose output at this place is a NULL that has swallowed
    /// a number. `field` is the output's name.
    pub(crate) fn guard_sum(&mut self, output: usize, field: &str) {
        self.marks.sums.push((output, field.into()));
    }

    /// Makes the program reject a record for which a comparison is NULL that has swallowed a number
    /// on its way to a summed output, as in `IF(debit - credit > 0, debit - credit, 0)`. `sums` has
    /// the place and the name of each such output. A comparison that decides none of them is watched.
    pub(crate) fn guard_comparisons(&mut self, sums: &[(usize, &str)]) {
        for (span, outputs) in flow::comparisons_that_lose(self) {
            if let Some(&(_, field)) = sums.iter().rfind(|(place, _)| outputs.contains(place)) {
                self.marks.comparisons.insert(span, field.into());
            } else if !outputs.is_empty() {
                self.marks.watched_comparisons.insert(span, outputs);
            }
        }
    }
}
