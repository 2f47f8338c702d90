//! Moves the files that a load has taken, once their source has chosen `file_order = "arrival"`.
//!
//! Until then, files whose names tell no order stand by name, since that changes no row. A correction,
//! other rules or a new layer could make it change one later. Format 1 has also posted files by name.

use std::collections::{BTreeMap, HashMap};

use rulefold_rules::model::FileOrder;

use super::Planner;
use super::files::{Arrivals, FileLoad};
use crate::error::{Error, Result};
use crate::table::{Content, Delivery, DeliveryId, FileOrigin};

/// When a file has first come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    request: u64,
    /// Format 1 has not kept a file's request, but its log shows this version of the table.
    old_version: u64,
    modified: Option<i64>,
}

type Turns = HashMap<DeliveryId, Turn>;

/// A file's delivery, and the repairs behind it.
struct MovingFile {
    turn: Turn,
    deliveries: Vec<Delivery>,
    /// How many of the deliveries that stay have stood before it.
    passed: usize,
}

impl Planner<'_> {
    /// For when it is settled which files are read, since those can leave their folds.
    pub(super) fn follow_chosen_order(
        &mut self,
        files: FileLoad,
        arrivals: &Arrivals,
    ) -> Result<()> {
        let state = self.state_of(files.load);
        let is_untold = state.is_some_and(|state| state.has_untold_order);
        let chosen = self.definition.model.sources[files.source].file_order;
        if is_untold && chosen == Some(FileOrder::Name) {
            self.state_mut(files.load).has_untold_order = false;
        }
        let key = self.key_of(files.load);
        let is_old_and_read = |own: &Delivery| {
            own.is_of(&key) && own.taken_with.now.is_none() && self.ledger.has_input(own.id)
        };
        // Outside a rebuild, the later files would have to be read again for their `state`.
        let may_move = files.is_rebuild || !self.keeps_state(files.load);
        if chosen != Some(FileOrder::Arrival)
            || !may_move
            || !(is_untold || self.history.deliveries.iter().any(is_old_and_read))
        {
            return Ok(());
        }
        let turns = self.turns(&key, arrivals)?;
        let mut of_moving = turns.clone();
        for delivery in &self.ledger.deliveries {
            if delivery.fold.is_some() && !self.ledger.has_input(delivery.id) {
                of_moving.remove(&delivery.id);
            }
        }
        let deliveries = std::mem::take(&mut self.ledger.deliveries);
        self.ledger.deliveries = in_order_of_arrival(deliveries, &of_moving);
        self.check_folds_keep_order(files, &turns)
    }

    /// Those of the load's files at its source's path.
    fn turns(&self, load: &str, arrivals: &Arrivals) -> Result<Turns> {
        let old_versions = self.table.files_taken_in_format_1()?;
        let mut turns = Turns::new();
        for delivery in self.ledger.deliveries.iter().filter(|own| own.is_of(load)) {
            let Some(file) = delivery.file().filter(|it| it.origin == FileOrigin::Path) else {
                continue;
            };
            let first = delivery.first_version();
            let old_version = old_versions.get(&(load.to_string(), file.name.clone()));
            let as_found = arrivals.taken.get(&delivery.id);
            let modified = match first.modified {
                None if self.ledger.has_input(delivery.id) => as_found.map(|it| it.stamp.modified),
                known => known,
            };
            let turn = Turn {
                request: first.request,
                old_version: old_version.copied().unwrap_or(0),
                modified,
            };
            turns.insert(delivery.id, turn);
        }
        Ok(turns)
    }

    /// A fold stays where it is. That changes no row until a file is corrected, or a new layer needs the
    /// order of staged rows.
    fn check_folds_keep_order(&mut self, files: FileLoad, turns: &Turns) -> Result<()> {
        let deliveries = self.ledger.deliveries.iter();
        let own: Vec<(&Delivery, Turn)> = deliveries
            .filter_map(|own| Some((own, *turns.get(&own.id)?)))
            .collect();
        let is_needed_later = self.is_order_needed_later(files.load);
        let is_corrected = |own: &Delivery| !files.is_rebuild && self.ledger.is_incoming(own.id);
        let mut is_out_of_order = false;
        let mut latest: Option<(&Delivery, Turn)> = None;
        for (delivery, turn) in own {
            let Some((later, _)) = latest.filter(|&(_, later)| later > turn) else {
                latest = Some((delivery, turn));
                continue;
            };
            is_out_of_order = true;
            let may_change_row =
                !self.is_order_free() && (is_corrected(delivery) || is_corrected(later));
            if is_needed_later || may_change_row {
                return Err(Error::failed(format!(
                    "{} has come before {}, but a fold of `{}` keeps it behind that. `run --rebuild` puts them \
                     in order if all files of the fold are at hand, and `file_order = \"name\"` leaves them as they stand",
                    delivery.described(),
                    later.described(),
                    self.table.name
                )));
            }
        }
        self.state_mut(files.load).has_untold_order = is_out_of_order;
        Ok(())
    }
}

/// Each file with a turn moves towards the end, past what had come before it.
fn in_order_of_arrival(deliveries: Vec<Delivery>, turns: &Turns) -> Vec<Delivery> {
    let (mut moving, staying) = take_files(deliveries, turns);
    moving.sort_by_key(|file| file.turn);
    // A snapshot or a load from a store has the number of its latest request, which tells no place.
    let has_come_before = |other: &Delivery, turn: Turn| {
        let is_single = matches!(
            other.content,
            Content::File(_) | Content::Query { .. } | Content::Delete(_)
        );
        is_single && other.first_version().request < turn.request
    };
    let mut ordered = Vec::new();
    let mut rest = staying.as_slice();
    for file in moving {
        let last_earlier = rest.iter().rposition(|it| has_come_before(it, file.turn));
        let not_yet_passed = file.passed.saturating_sub(staying.len() - rest.len());
        let mut count = not_yet_passed.max(last_earlier.map_or(0, |place| place + 1));
        if let Some(last) = rest[..count].last() {
            let belongs_to_last = |it: &&Delivery| {
                it.contribution() == last.contribution() || it.repaired().is_some()
            };
            count += rest[count..].iter().take_while(belongs_to_last).count();
        }
        ordered.extend_from_slice(&rest[..count]);
        ordered.extend(file.deliveries);
        rest = &rest[count..];
    }
    ordered.extend_from_slice(rest);
    with_repairs_behind_their_files(ordered)
}

/// The files with a turn, and all other deliveries.
fn take_files(deliveries: Vec<Delivery>, turns: &Turns) -> (Vec<MovingFile>, Vec<Delivery>) {
    let mut moving: Vec<MovingFile> = Vec::new();
    let mut staying = Vec::new();
    for delivery in deliveries {
        let passed = staying.len();
        if let Some(&turn) = turns.get(&delivery.id) {
            let deliveries = vec![delivery];
            moving.push(MovingFile {
                turn,
                deliveries,
                passed,
            });
        } else if delivery.repaired().is_some()
            && let Some(file) = moving.last_mut().filter(|file| file.passed == passed)
        {
            file.deliveries.push(delivery);
        } else {
            staying.push(delivery);
        }
    }
    (moving, staying)
}

/// A repair of several files has moved with one of them, and belongs behind the last.
fn with_repairs_behind_their_files(mut deliveries: Vec<Delivery>) -> Vec<Delivery> {
    let ids = deliveries.iter().map(|delivery| delivery.id);
    let places: BTreeMap<DeliveryId, usize> = ids.zip(0..).collect();
    deliveries.sort_by_cached_key(|delivery| {
        let own = places[&delivery.id];
        let files = delivery.repaired().into_iter().flatten();
        match files.filter_map(|id| places.get(id)).max() {
            Some(&last) if last > own => (last, true),
            _ => (own, false),
        }
    });
    deliveries
}
