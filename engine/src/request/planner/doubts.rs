//! Where the project has not said what a changed file means, or in which order files come, the plan
//! takes one reading and carries the other as a [`Doubt`].

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{FileOrder, Kind, LoadId, SourceId};

use super::Planner;
use super::files::FileLoad;
use super::names::{name_key, tell_their_order, unpacked_name};
use crate::error::{Error, Result};
use crate::post::{Alternative, ShareSource};
use crate::request::order::need_of_order;
use crate::request::plan::{Doubt, DoubtKind, Guard, GuardCondition};
use crate::source::{SourceFile, Supplier};
use crate::table::{Delivery, DeliveryId, FileOrigin};

/// A changed file that is taken for a correction, although its source has no `on_change`.
pub(super) struct UnsureChange {
    pub source: SourceId,
    pub name: String,
    pub new: DeliveryId,
    /// The stored deliveries that adding it would keep: its earlier version with that one's fold,
    /// and its repairs.
    pub kept: Vec<Delivery>,
    /// Whether adding it would make it the newest delivery.
    pub would_be_last: bool,
}

#[derive(Default)]
struct Chains {
    /// Files of one number tell their order. Those of different numbers may not.
    numbers: BTreeMap<DeliveryId, u32>,
    names: BTreeMap<DeliveryId, String>,
    /// The first two neighbours that do not.
    untold: Option<(String, String)>,
}

impl Planner<'_> {
    /// If the names of the load's files do not tell their order, the request goes on only where the
    /// order changes no row.
    pub(super) fn doubt_order(&mut self, files: FileLoad) -> Result<()> {
        let source = &self.definition.model.sources[files.source];
        if source.file_order.is_some() {
            return Ok(());
        }
        let key = self.key_of(files.load);
        let is_needed_later = self.is_order_needed_later(files.load);
        // A new layer may need the order of rows that are staged already.
        let state = self.state_of(files.load);
        let is_needed_now = is_needed_later && state.is_some_and(|state| state.has_untold_order);
        let is_incoming = |own: &Delivery| self.ledger.is_incoming(own.id);
        if !is_needed_now && !self.ledger.of_load(&key).any(is_incoming) {
            return Ok(());
        }
        let chains = self.chains_of_names(files.load);
        let Some((first, second)) = chains.untold else {
            return Ok(());
        };
        self.state_mut(files.load).has_untold_order = true;
        if is_needed_later || self.keeps_state(files.load) {
            return Err(Error::failed(order_refusal(
                &source.name.text,
                &format!("{first} and {second}"),
            )));
        }
        let has_modes = self.load(files.load).record_mode.is_some();
        if self.schema.kind == Kind::Staging || !(self.schema.is_ordered() || has_modes) {
            return Ok(());
        }
        let alternative = Alternative::Reordered(chains.numbers);
        self.draft.doubts.push(Doubt {
            kind: DoubtKind::FileOrder(files.source),
            alternative,
            names: chains.names,
        });
        Ok(())
    }

    pub(super) fn is_order_needed_later(&self, load: LoadId) -> bool {
        self.schema.kind == Kind::Staging && need_of_order(self.definition, load).is_some()
    }

    /// Cuts the files, in the order of their names, wherever two neighbours do not tell their order.
    fn chains_of_names(&self, load: LoadId) -> Chains {
        let key = self.key_of(load);
        let is_new = |delivery: &Delivery| self.ledger.is_new(delivery.id);
        let new = self.ledger.of_load(&key).filter(|&own| is_new(own));
        let first_new = new.filter_map(Delivery::file).next();
        let origin = first_new.map_or(FileOrigin::Path, |file| file.origin);
        let mut files = Vec::new();
        for delivery in self.ledger.of_load(&key) {
            // Files that come in any other way than by the source's path follow those before them.
            let Some(file) = delivery.file().filter(|file| file.origin == origin) else {
                continue;
            };
            if file.origin == FileOrigin::Path
                || (file.origin == FileOrigin::Named && is_new(delivery))
            {
                files.push((delivery.id, file.name.as_str()));
            }
        }
        files.sort_by_cached_key(|(_, name)| name_key(name));
        let mut chains = Chains::default();
        let mut number = 0;
        for (place, &(id, name)) in files.iter().enumerate() {
            if let Some(&(_, before)) = files[..place].last()
                && unpacked_name(before) != unpacked_name(name)
                && !tell_their_order(before, name)
            {
                number += 1;
                chains
                    .untold
                    .get_or_insert_with(|| (before.into(), name.into()));
            }
            chains.numbers.insert(id, number);
            chains.names.insert(id, name.into());
        }
        // A repair stands behind the last of its files.
        for repair in self.ledger.of_load(&key) {
            let files = repair.repaired().into_iter().flatten();
            let numbered = files.filter_map(|id| Some((*chains.numbers.get(id)?, id)));
            if let Some((number, file)) = numbered.max() {
                chains.numbers.insert(repair.id, number);
                chains.names.insert(repair.id, chains.names[file].clone());
            }
        }
        chains
    }

    /// A further extract may stand behind other deliveries of its load than a correction. It would then
    /// meet other `state`, and other records would wait on the error stack. No order of the shares shows that.
    pub(super) fn check_passed_deliveries(&mut self, files: FileLoad) -> Result<()> {
        let key = self.key_of(files.load);
        let source = &self.definition.model.sources[files.source].name;
        let mut guards = Vec::new();
        for change in &self.draft.unsure_changes {
            let mut deliveries = self.passed_by(change, &key)?;
            if deliveries.is_empty() {
                continue;
            }
            let has = format!("{} has", change.name);
            let refusal = change_refusal(&source.text, &has, &self.table.name);
            if self.keeps_state(files.load) {
                return Err(Error::failed(refusal));
            }
            if self.holds_back(files.load) {
                deliveries.insert(change.new);
                let condition = GuardCondition::IsStacked(files.load, deliveries);
                guards.push(Guard { condition, refusal });
            }
        }
        self.draft.guards.extend(guards);
        Ok(())
    }

    /// The load's deliveries with records that stand behind a changed file, and would stand before it if
    /// it were added.
    fn passed_by(&self, change: &UnsureChange, load: &str) -> Result<BTreeSet<DeliveryId>> {
        let mut passed = BTreeSet::new();
        if !change.would_be_last {
            return Ok(passed);
        }
        let goes_by_time =
            self.definition.model.sources[change.source].file_order == Some(FileOrder::Arrival);
        let time_of = |delivery: &Delivery| delivery.file().and_then(|file| file.modified);
        let place = self.ledger.place_of(change.new)?;
        let time = time_of(&self.ledger.deliveries[place]);
        for later in &self.ledger.deliveries[place + 1..] {
            let is_passed = if self.ledger.is_new(later.id) {
                goes_by_time && time_of(later) < time
            } else {
                !later.is_withdrawn && later.file().is_none_or(|file| file.records > 0)
            };
            if is_passed && later.is_of(load) {
                passed.insert(later.id);
            }
        }
        Ok(passed)
    }

    /// The other reading of the unsure changes: that each is a further extract.
    pub(super) fn doubt_changes(&mut self) {
        let changes = std::mem::take(&mut self.draft.unsure_changes);
        let Some(first) = changes.first() else { return };
        let mut order = self.ledger.order();
        // A fold that is read again would stay as it is. Its later files overwrite the new version.
        let mut fold_of_member = BTreeMap::new();
        let mut fold_of_change = BTreeMap::new();
        for change in &changes {
            fold_of_member.extend(
                change
                    .kept
                    .iter()
                    .filter_map(|kept| Some((kept.id, kept.fold?))),
            );
            let fold = change.kept.first().and_then(|kept| kept.fold);
            fold_of_change.extend(fold.map(|fold| (change.new, fold)));
        }
        let mut passed = BTreeSet::new();
        order.retain(|source| {
            let ShareSource::Incoming(id) = source else {
                return true;
            };
            passed.extend(fold_of_change.get(&id).copied());
            fold_of_member
                .get(&id)
                .is_none_or(|fold| passed.contains(fold) && !self.target_accumulates())
        });
        for change in &changes {
            let new = ShareSource::Incoming(change.new);
            for kept in &change.kept {
                order.insert_before(new, ShareSource::Stored(kept.id), kept);
            }
            if change.would_be_last {
                order.move_after_stored(new);
            }
        }
        // A further extract would also follow the new files that were written before it.
        if self.definition.model.sources[first.source].file_order == Some(FileOrder::Arrival) {
            let deliveries = self.ledger.deliveries.iter();
            let new = deliveries.filter(|delivery| self.ledger.is_new(delivery.id));
            let times = new.filter_map(|delivery| Some((delivery.id, delivery.file()?.modified)));
            order.sort_by_times(&times.collect());
        }
        self.draft.doubts.insert(
            0,
            Doubt {
                kind: DoubtKind::ChangedFile(first.source),
                alternative: Alternative::Order(order),
                names: changes.iter().flat_map(UnsureChange::names).collect(),
            },
        );
    }

    /// The deliveries that must not be folded, since a doubt tells them apart.
    pub(super) fn deliveries_in_doubt(&self) -> BTreeSet<DeliveryId> {
        let changed = self.draft.unsure_changes.iter().map(|change| change.new);
        changed
            .chain(
                self.draft
                    .doubts
                    .iter()
                    .flat_map(|doubt| doubt.names.keys().copied()),
            )
            .collect()
    }
}

impl UnsureChange {
    /// A row that differs has a share of one of the file's two versions.
    fn names(&self) -> impl Iterator<Item = (DeliveryId, String)> {
        let ids = self
            .kept
            .iter()
            .map(|delivery| delivery.id)
            .chain([self.new]);
        ids.map(|id| (id, self.name.clone()))
    }
}

/// Cuts files that are sorted by name wherever two neighbours do not tell their order.
pub(in crate::request) fn ordered_stretches(files: &[SourceFile]) -> Vec<&[SourceFile]> {
    let is_told = |first: &SourceFile, second: &SourceFile| {
        !matches!(second.supplier, Supplier::Disk) || tell_their_order(&first.name, &second.name)
    };
    files.chunk_by(is_told).collect()
}

/// `None` if the names of these files of a source, which are sorted by them, tell their order.
pub(in crate::request) fn refusal_of_untold_order(
    source: &str,
    files: &[SourceFile],
) -> Option<String> {
    let [[.., first], [second, ..], ..] = ordered_stretches(files)[..] else {
        return None;
    };
    let names = format!("{} and {}", first.name, second.name);
    Some(order_refusal(source, &names))
}

pub(in crate::request) fn order_refusal(source: &str, files: &str) -> String {
    format!(
        "the order of {files} decides the result, and their names do not tell it. On the source `{source}`, set \
         `file_order = \"arrival\"` to take files as they come, or `file_order = \"name\"` to take them by name all the same"
    )
}

/// `files_have` names the changed files, and ends with "has" or "have".
pub(in crate::request) fn change_refusal(source: &str, files_have: &str, store: &str) -> String {
    format!(
        "{files_have} changed since the last load, and `{store}` would get other records from a correction than from a further extract. \
         On the source `{source}`, set `on_change = \"replace\"` if a changed file takes the place of its earlier version, or \
         `on_change = \"add\"` if it comes on top; `run --rebuild` takes the files as they are now"
    )
}
