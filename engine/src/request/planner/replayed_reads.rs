//! Makes the stored reads of a database again in a rebuild, each from the rows that its range has now.
//!
//! One that has lost rows is missing, as a file that is gone. In a target that only overwrites, that is
//! the usual fate of an updated row. So there the stored read stays, and a *remake* from the rows that
//! are left is laid over it.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::LoadId;

use super::Planner;
use super::database::{may_have_rows, set_extent};
use super::ledger::Input;
use super::missing::Reasons;
use crate::error::Result;
use crate::source::SourceFile;
use crate::source::postgres::Reread;
use crate::table::{Content, Delivery, DeliveryId, Extent};
use crate::text::counted;

/// What the table has of each read.
pub(super) type Rereads = BTreeMap<DeliveryId, Reread>;

/// The fingerprint of a read that has no row left. An empty one would mean format 1.
const NO_ROWS: &str = "none";

impl Planner<'_> {
    /// Reads the load's stored deliveries again where it can, and notes the others as missing. Gives
    /// those that are read again or remade.
    pub(super) fn replay(
        &mut self,
        load: LoadId,
        mut rereads: Rereads,
        missing: &mut Reasons,
    ) -> Result<BTreeSet<DeliveryId>> {
        let key = self.key_of(load);
        let force = self.options.choices.force;
        let stored: Vec<Delivery> = self
            .ledger
            .of_load(&key)
            .filter(|own| !self.ledger.is_incoming(own.id))
            .cloned()
            .collect();
        let locator = self.locator(load)?;
        let mut inputs = BTreeMap::new();
        let mut kept = BTreeSet::new();
        let mut without_remake = BTreeSet::new();
        for delivery in &stored {
            let is_empty =
                !may_have_rows(delivery) || delivery.file().is_some_and(|file| file.records == 0);
            let input = match rereads.get(&delivery.id) {
                Some(reread) => match self.why_not_as_taken(load, delivery, reread)? {
                    Some(why) => Err(why),
                    None => Ok(reread.copy.clone().map(Input::Query)),
                },
                None if is_empty => Ok(None),
                None if delivery.is_read() => Err(no_longer_there(delivery)),
                None => self.input_of(delivery, &locator)?.map(Some),
            };
            match input {
                Ok(input) => _ = inputs.insert(delivery.id, input),
                Err(why) => {
                    missing.insert(delivery.id, why);
                    kept.insert(delivery.contribution());
                }
            }
            // A remake would bring repaired records again, and would pass the files of its fold.
            if !delivery.settled.is_empty() || delivery.file().is_some() {
                without_remake.insert(delivery.contribution());
            }
        }
        let lies_over = self.can_lay_remakes(load);
        let mut loaded = BTreeSet::new();
        // The remakes of a fold are all inserted at one place.
        for delivery in stored.iter().rev() {
            let contribution = delivery.contribution();
            let reread = rereads.remove(&delivery.id);
            let may_be_redone = force || !kept.contains(&contribution);
            let may_be_remade = force || (lies_over && !without_remake.contains(&contribution));
            if may_be_redone && let Some(input) = inputs.remove(&delivery.id) {
                self.redo(load, delivery, input, reread.as_ref())?;
            } else if may_be_remade && let Some(reread) = reread {
                self.remake(load, delivery, reread)?;
            } else {
                continue;
            }
            loaded.insert(delivery.id);
        }
        Ok(loaded)
    }

    /// Whether a row does no harm if both a stored read and its remake have it.
    pub(super) fn can_lay_remakes(&self, load: LoadId) -> bool {
        !self.target_accumulates() && !self.keeps_state(load)
    }

    /// Why these rows cannot take the place of the read's stored results.
    fn why_not_as_taken(
        &self,
        load: LoadId,
        read: &Delivery,
        reread: &Reread,
    ) -> Result<Option<String>> {
        let (Content::Query { fingerprint, .. }, Some(range)) = (&read.content, read.range())
        else {
            return Ok(None);
        };
        let is_same = reread.is_as_taken(range.tally);
        // Rows that came far behind the cursor are taken now.
        let has_grown = reread.has_only_gained(range.tally) && !self.can_lay_remakes(load);
        if !is_same && !has_grown {
            let lost = range.tally.rows.saturating_sub(reread.tally.rows);
            return Ok(Some(match lost {
                0 => no_longer_there(read),
                _ => format!(
                    "the database no longer has {} of {}",
                    counted(lost, "row"),
                    read.described()
                ),
            }));
        }
        let has_same_lines = read.settled.is_empty()
            || (is_same && !reread.has_ties)
            || self.fingerprint_of(reread.copy.as_ref())? == *fingerprint;
        Ok((!has_same_lines).then(|| {
            format!("the rows of {} have changed, so its repaired and discarded records cannot be found among them", read.described())
        }))
    }

    fn fingerprint_of(&self, copy: Option<&SourceFile>) -> Result<String> {
        match copy {
            Some(copy) => self.listing.fingerprint(copy),
            None => Ok(NO_ROWS.into()),
        }
    }

    pub(super) fn redo(
        &mut self,
        load: LoadId,
        stored: &Delivery,
        input: Option<Input>,
        reread: Option<&Reread>,
    ) -> Result<()> {
        let mut delivery = Delivery {
            taken_with: self.context_of_replay(load, stored)?,
            fold: None,
            state: None,
            ..stored.clone()
        };
        if let Some(reread) = reread {
            self.note_rows(&mut delivery, reread)?;
        }
        *self.ledger.get_mut(stored.id)? = delivery;
        self.ledger.redo(stored.id);
        if let Some(input) = input {
            self.ledger.read_from(stored.id, input);
        }
        Ok(())
    }

    /// Lists what is left of a read right behind it. That takes over its range and its stacked records.
    fn remake(&mut self, load: LoadId, stored: &Delivery, reread: Reread) -> Result<()> {
        let id = self.ledger.new_id();
        let context = self.context_of_replay(load, stored)?;
        let mut remake = Delivery::new(
            id,
            stored.load.clone(),
            stored.request,
            context,
            stored.content.clone(),
        );
        self.note_rows(&mut remake, &reread)?;
        // With `--force` no fold stays.
        let place = if self.options.choices.force {
            self.ledger.place_of(stored.id)? + 1
        } else {
            self.ledger.place_after(stored.id)?
        };
        set_extent(self.ledger.get_mut(stored.id)?, Extent::Past);
        self.stack_of(load)?
            .retain_deliveries(|id| id != Some(stored.id))?;
        self.ledger.insert(place, remake);
        if let Some(copy) = reread.copy {
            self.ledger.read_from(id, Input::Query(copy));
        }
        Ok(())
    }

    fn note_rows(&self, read: &mut Delivery, reread: &Reread) -> Result<()> {
        if let Content::Query {
            fingerprint,
            records,
            ..
        } = &mut read.content
        {
            *fingerprint = self.fingerprint_of(reread.copy.as_ref())?;
            *records = reread.tally.rows;
        }
        if let Some(range) = read.range_mut() {
            range.tally = reread.tally;
        }
        Ok(())
    }
}

fn no_longer_there(read: &Delivery) -> String {
    format!(
        "the database no longer has all rows of {}",
        read.described()
    )
}
