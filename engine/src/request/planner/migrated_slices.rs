//! Finds out which rows of a mixed fold belong to a snapshot with a slice. Format 1 has not kept that, nor
//! the slice itself, but the changes of its requests often show it.

use rulefold_rules::model::LoadId;
use rulefold_rules::program::Output;

use super::Planner;
use super::jobs::loads_into;
use crate::error::Result;
use crate::post::Region;
use crate::request::plan::{Guard, GuardCondition};
use crate::table::{Delivery, TakenWith};

/// Whether a snapshot of format 1 has posted rows outside the slice that it has now. It has if a constant
/// slice was edited from period to period.
#[derive(Clone, Copy, PartialEq)]
enum OtherSlices {
    None,
    Some,
    /// A rebuild or a vacuum has left no trace of who wrote where.
    Unknown,
}

impl Planner<'_> {
    /// Gives whether a rebuild must take this snapshot of a mixed fold to have periods that it cannot
    /// make again.
    pub(super) fn settle_other_slices(
        &mut self,
        snapshot: &Delivery,
        load: LoadId,
    ) -> Result<bool> {
        let others = if self.load(load).slice.is_empty() {
            OtherSlices::Unknown
        } else {
            self.other_slices(load)?
        };
        Ok(match others {
            OtherSlices::None => false,
            OtherSlices::Some => true,
            OtherSlices::Unknown => self.settle_possible_periods(snapshot),
        })
    }

    /// The same for a snapshot of which that is not known. Where it can, the rebuild goes on instead, with
    /// a guard that no row is dropped.
    pub(super) fn settle_possible_periods(&mut self, snapshot: &Delivery) -> bool {
        let choices = self.options.choices;
        if choices.force || choices.keeps_missing || self.draft.discards_stored {
            return true;
        }
        let refusal = format!(
            "a rebuild would drop rows of `{}`, and an earlier release has not kept whether `{}` has loaded them for other periods. \
             `--keep-missing` keeps that release's rows as they are, and `--force` drops them",
            self.table.name,
            snapshot.load.as_deref().unwrap_or_default()
        );
        let condition = GuardCondition::RowsGo;
        self.draft.guards.push(Guard { condition, refusal });
        false
    }

    fn other_slices(&self, load: LoadId) -> Result<OtherSlices> {
        let key = self.key_of(load);
        let slice = Region::of_slice(self.catalog.slice_of(load)?);
        for posted in self.history.requests.iter().rev() {
            let entry = self.table.entry(posted.version)?;
            if !entry.is_format_1() || entry.loads().all(|other| *other != key) {
                continue;
            }
            if posted.version < self.table.state.keeps_from || entry.loads().count() > 1 {
                return Ok(OtherSlices::Unknown);
            }
            for file in self.table.change_files(posted)? {
                match self.table.read_changes(&file, &self.schema) {
                    Ok(changes) if slice.covers_all(&changes) => {}
                    Ok(_) => return Ok(OtherSlices::Some),
                    // A rebuild is also the way on from damage, and from another definition.
                    Err(_) => return Ok(OtherSlices::Unknown),
                }
            }
        }
        Ok(OtherSlices::None)
    }

    /// A snapshot of format 1 replaced all rows in its slice. So those are its own, unless another
    /// load has changed one since its last run.
    pub(super) fn check_slice_was_its_own(&self, load: LoadId, context: &TakenWith) -> Result<()> {
        let key = self.key_of(load);
        // Once it has run in this format, it has found that out already.
        let has_run_since = self
            .history
            .deliveries
            .iter()
            .any(|delivery| delivery.is_of(&key) && delivery.fold.is_none());
        if has_run_since {
            return Ok(());
        }
        let refusal = || {
            self.mixed_refusal(&format!(
                "the snapshot `{key}` must replace its own rows, and leave those of other loads"
            ))
        };
        let slice = Region::of_slice(self.catalog.with_context(context)?.slice_of(load)?);
        for posted in self.history.requests.iter().rev() {
            let entry = self.table.entry(posted.version)?;
            let loads: Vec<&String> = entry.loads().collect();
            if loads.contains(&&key) && loads.len() == 1 {
                break;
            }
            if loads.is_empty() || !entry.writes_into_migrated(self.history) {
                continue;
            }
            if posted.version < self.table.state.keeps_from || loads.len() > 1 {
                // A rebuild or a vacuum has left no trace of who wrote where. The rules may still tell.
                return if self.others_stay_outside(load, context)? {
                    Ok(())
                } else {
                    Err(refusal())
                };
            }
            for file in self.table.change_files(posted)? {
                if slice.covers_any(&self.table.read_changes(&file, &self.schema)?) {
                    return Err(refusal());
                }
            }
        }
        Ok(())
    }

    /// Whether the rules of every other load keep its rows out of this one's slice.
    fn others_stay_outside(&self, load: LoadId, context: &TakenWith) -> Result<bool> {
        let slice = self.catalog.with_context(context)?.slice_of(load)?;
        for (_, other) in
            loads_into(self.definition, self.target).filter(|&(_, other)| other != load)
        {
            let groups = &self.definition.plans[other].program.groups;
            let other_slice = self.catalog.slice_of(other).unwrap_or_default();
            let stays_outside = slice.iter().any(|(field, value)| {
                let has_other_slice = other_slice
                    .iter()
                    .any(|(own, other)| own == field && other != value);
                let is_other_constant =
                    |output: &Output| matches!(output, Output::Constant(other) if other != value);
                has_other_slice
                    || groups
                        .iter()
                        .all(|group| is_other_constant(&group.outputs[*field]))
            });
            if !stays_outside {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
