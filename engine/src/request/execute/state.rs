//! Lets the `state` of a load from a source go on from one part of a request to the next.

use std::collections::{BTreeSet, HashSet};

use rulefold_rules::model::LoadId;

use super::Running;
use crate::error::{Error, Result};
use crate::report::Message;
use crate::request::plan::Part;
use crate::request::state::{
    Forgotten, Link, StateLayout, StateWriter, can_leave_state, chain_of, is_too_long, read_links,
};
use crate::rows::{EarlierState, TouchedState};
use crate::table::{Delivery, DeliveryId, KeptState, StateFile};

/// The `state` of a load as one of its deliveries has left it.
pub(super) struct LoadedState {
    after: DeliveryId,
    values: EarlierState,
}

impl LoadedState {
    pub fn values(&self) -> &EarlierState {
        &self.values
    }
}

impl Running<'_> {
    /// The state that the part starts from. `None` if it starts afresh.
    pub(super) fn load_state(&mut self, part: &Part) -> Result<Option<LoadedState>> {
        let loaded = self.loaded_state.take();
        if !part.continues_state {
            return Ok(None);
        }
        let (before, _) = self.deliveries_around(part)?;
        self.load_chain(
            part.load,
            &chain_of(self.catalog, part.load, before)?,
            loaded,
        )
    }

    /// The deliveries before the part's first, and those from that one on.
    fn deliveries_around(&self, part: &Part) -> Result<(&[Delivery], &[Delivery])> {
        let first = self
            .deliveries
            .iter()
            .rposition(|delivery| delivery.id == part.deliveries[0].id);
        let first = first.ok_or_else(|| Error::internal("a part's delivery is not listed"))?;
        Ok(self.deliveries.split_at(first))
    }

    /// Gives the part's deliveries the state that it has left, in place of any that they had.
    pub(super) fn keep_state(&mut self, part: &Part, touched: TouchedState) -> Result<()> {
        let last = self.clear_state(part);
        if !part.continues_state {
            return Ok(());
        }
        let Some(id) = last else {
            return Ok(());
        };
        let mut loaded = self.loaded_state.take();
        let (before, later) = self.deliveries_around(part)?;
        let layout = StateLayout::of(self.catalog, part.load)?;
        let load = self.catalog.model().transformations[part.load].name.key();
        let forgotten = Forgotten::read(self.table, &load, later)?;
        let mut writer = StateWriter::new(&layout, &self.transaction);
        touched.visit_all(&mut |rows| {
            writer.add_chosen(rows, |row| !forgotten.has(&layout, rows, row))
        })?;
        let mut state = KeptState {
            touched: writer.finish()?,
            whole: None,
        };

        let mut chain = chain_of(self.catalog, part.load, before)?;
        chain.push(Link { id, state: &state });
        if is_too_long(&chain) {
            loaded = self.load_chain(part.load, &chain, loaded)?;
            let whole = loaded
                .as_ref()
                .ok_or_else(|| Error::internal("a long chain has left no state"))?;
            let mut writer = StateWriter::new(&layout, &self.transaction);
            whole.values.visit_all(&mut |rows| writer.add(rows))?;
            state.whole = Some(writer.finish()?);
        }
        self.loaded_state = loaded;
        self.delivery_mut(id)?.state = Some(state);
        Ok(())
    }

    /// Takes away the state of the part's deliveries, and the whole states that were built on that.
    /// Gives the last of its deliveries that has records.
    fn clear_state(&mut self, part: &Part) -> Option<DeliveryId> {
        let own: HashSet<DeliveryId> = part.deliveries.iter().map(|delivery| delivery.id).collect();
        let load = self.catalog.model().transformations[part.load].name.key();
        let from_own_on = self
            .deliveries
            .iter_mut()
            .skip_while(|delivery| !own.contains(&delivery.id));
        let mut last = None;
        for delivery in from_own_on.filter(|delivery| delivery.is_of(&load)) {
            if own.contains(&delivery.id) {
                delivery.state = None;
                if can_leave_state(delivery) {
                    last = Some(delivery.id);
                }
            } else if let Some(state) = &mut delivery.state {
                state.whole = None;
            }
        }
        last
    }

    /// The state at the end of a chain. If `loaded` is the state at one of its links, only the later
    /// links are read, so a request of many files reads each state file once.
    fn load_chain(
        &self,
        load: LoadId,
        chain: &[Link],
        loaded: Option<LoadedState>,
    ) -> Result<Option<LoadedState>> {
        let Some(last) = chain.last() else {
            return Ok(None);
        };
        let resumed = loaded.and_then(|loaded| {
            let place = chain.iter().position(|link| link.id == loaded.after)?;
            Some((Some(loaded.values), &chain[place + 1..]))
        });
        let (values, unread) = resumed.unwrap_or((None, chain));
        Ok(Some(LoadedState {
            after: last.id,
            values: read_links(self.catalog, load, unread, values)?,
        }))
    }

    /// The ids of the deliveries that this request reads.
    fn deliveries_read(&self) -> HashSet<DeliveryId> {
        let deliveries = self.plan.parts.iter().flat_map(|part| &part.deliveries);
        deliveries.map(|delivery| delivery.id).collect()
    }

    /// Whether a delivery that is not read again has gone on from a key that one before it has now touched.
    pub(super) fn has_left_stale_state(&self, load: LoadId) -> Result<bool> {
        let layout = StateLayout::of(self.catalog, load)?;
        let key = self.catalog.model().transformations[load].name.key();
        let read = self.deliveries_read();
        let from_first_on = self
            .deliveries
            .iter()
            .skip_while(|delivery| !read.contains(&delivery.id));
        let mut changed = HashSet::new();
        for delivery in from_first_on.filter(|delivery| delivery.is_of(&key)) {
            for file in delivery.state.iter().flat_map(|state| &state.touched) {
                let rows = layout.read(self.table, file)?;
                let mut keys = (0..rows.rows).map(|row| layout.key_of(&rows, row));
                if read.contains(&delivery.id) {
                    changed.extend(keys);
                } else if keys.any(|key| changed.contains(&key)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Fits the state of the load's deliveries that are not read again to its rules. What they have
    /// not kept starts afresh behind them.
    pub(super) fn refit_state(&mut self, load: LoadId) -> Result<()> {
        let layout = StateLayout::of(self.catalog, load)?;
        let name = &self.catalog.model().transformations[load].name;
        let key = name.key();
        let read = self.deliveries_read();
        let mut deliveries = std::mem::take(&mut self.deliveries);
        let mut misfits = BTreeSet::new();
        let mut last_with_state = None;
        let is_kept =
            |own: &&mut Delivery| own.is_of(&key) && !own.is_withdrawn && !read.contains(&own.id);
        for delivery in deliveries.iter_mut().rev().filter(is_kept) {
            let contribution = Some(delivery.contribution());
            if delivery.state.is_none()
                && can_leave_state(delivery)
                && last_with_state != contribution
            {
                misfits.insert("they were taken without it".to_string());
                delivery.state = Some(KeptState {
                    touched: Vec::new(),
                    whole: None,
                });
            }
            let Some(state) = &mut delivery.state else {
                continue;
            };
            last_with_state = contribution;
            for files in [&mut state.touched].into_iter().chain(&mut state.whole) {
                *files = self.refitted(&layout, files, &mut misfits)?;
            }
        }
        self.deliveries = deliveries;
        for why in misfits {
            self.record.messages.push(Message::warning(format!(
                "the `state` of `{name}` goes on from the kept deliveries only as far as it can, because {why}"
            )));
        }
        Ok(())
    }

    fn refitted(
        &self,
        layout: &StateLayout,
        files: &[StateFile],
        misfits: &mut BTreeSet<String>,
    ) -> Result<Vec<StateFile>> {
        let mut fitting = Vec::new();
        let mut writer = StateWriter::new(layout, &self.transaction);
        for file in files {
            match layout.read_refitted(self.table, file)? {
                (_, None) => fitting.push(file.clone()),
                (rows, Some(why)) => {
                    writer.add(&rows)?;
                    misfits.insert(why);
                }
            }
        }
        fitting.extend(writer.finish()?);
        Ok(fitting)
    }
}
