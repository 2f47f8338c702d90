//! Folds a store's older contributions, so that it does not grow with each delivery for ever.
//!
//! A fold gives up telling its members apart: none can be withdrawn or replaced without reading all
//! of them again. So only neighbours of one load are folded, and only those that nothing is expected
//! to change. Anything else ends a fold: a kept request's delivery, a file that is still at its path
//! or has stacked records, a repair, a snapshot, a contribution from stores, a `delete`, a withdrawn
//! delivery, and the rows from format 1.
//!
//! One commit marks the folds and merges their shares. Rolling back a kept request restores the
//! list and the files from before it, so the space comes free only once those requests have aged.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use rulefold_rules::model::Kind;

use super::Writer;
use super::compaction::Compaction;
use crate::error::Result;
use crate::request::{Listing, LiveListing, Locator, Stack, unpacked_name};
use crate::table::{
    CommitMetadata, Content, Delivery, DeliveryId, LoadHistory, Table, Transaction,
};
use crate::workspace::Workspace;

/// Folds what is older than the table's last `keep` requests.
pub(super) fn fold(writer: &Writer, table: &mut Table, keep: usize) -> Result<()> {
    let history = &table.state.history;
    let foldable = foldable(writer.workspace, table, keep)?;
    let deliveries = with_folds(&history.deliveries, &foldable);
    let mut compaction = None;
    if may_save_shares(table, &deliveries) {
        let merged = Compaction::of_list(Transaction::new(table)?, &deliveries)
            .merging(table, &writer.workspace.runtime)?;
        if merged.saves_shares(table) {
            compaction = Some(merged);
        }
    }
    let compaction = match compaction {
        Some(compaction) => compaction,
        None if deliveries == history.deliveries => return Ok(()),
        None => Compaction::of_list(Transaction::new(table)?, &deliveries),
    };
    let metadata = CommitMetadata {
        after_request: Some(writer.journal.latest),
        ..CommitMetadata::default()
    };
    compaction.commit(table, metadata)
}

/// The deliveries that may be folded with their neighbours.
fn foldable(workspace: &Workspace, table: &Table, keep: usize) -> Result<HashSet<DeliveryId>> {
    let history = &table.state.history;
    let requests = &history.requests;
    let first_kept = requests.get(requests.len().saturating_sub(keep));
    let stacked = with_stacked_records(workspace, table)?;
    let latest = latest_versions(history);
    let model = workspace.model();
    let listing = LiveListing::new(workspace);
    let locator = LazyCell::new(|| Locator::new(model, &listing, model.sources.ids()));
    let mut foldable = HashSet::new();
    for delivery in &history.deliveries {
        if first_kept.is_some_and(|kept| delivery.request >= kept.request)
            || delivery.is_withdrawn
            || delivery.contribution() == DeliveryId::MIGRATED
            || stacked.contains(&delivery.id)
        {
            continue;
        }
        let is_gone = match &delivery.content {
            // The latest version of a file may yet be corrected, whatever its bytes are now.
            Content::File(file) if latest.contains(&delivery.id) => {
                locator.at_its_name(file)?.is_none() && listing.file_at(&file.name)?.is_none()
            }
            Content::File(file) => locator.unchanged(file)?.is_none(),
            Content::Query { .. } | Content::Accumulated => true,
            _ => false,
        };
        if is_gone {
            foldable.insert(delivery.id);
        }
    }
    Ok(foldable)
}

fn with_stacked_records(workspace: &Workspace, table: &Table) -> Result<HashSet<DeliveryId>> {
    let history = &table.state.history;
    let mut ids = HashSet::new();
    for load in history.loads.keys() {
        let deliveries = history.deliveries.iter();
        let own: Vec<&Delivery> = deliveries.filter(|own| own.is_of(load)).collect();
        let mut seen = HashSet::new();
        for record in Stack::of_load(table, load, &workspace.runtime)?.records() {
            let record = record?;
            if seen.insert((record.delivery, record.file.clone())) {
                ids.extend(record.delivery_among(&own).map(|origin| origin.id));
            }
        }
    }
    Ok(ids)
}

/// The delivery in which each load has last taken each file.
fn latest_versions(history: &LoadHistory) -> HashSet<DeliveryId> {
    let mut latest = HashMap::new();
    for delivery in &history.deliveries {
        if let Some(file) = delivery.file() {
            let key = (&delivery.load, unpacked_name(&file.name));
            let id = latest.entry(key).or_insert(delivery.id);
            *id = delivery.id.max(*id);
        }
    }
    latest.into_values().collect()
}

/// The list with each run of foldable neighbours as one fold. A fold that exists joins its
/// neighbours whole, or stays as it is.
fn with_folds(deliveries: &[Delivery], foldable: &HashSet<DeliveryId>) -> Vec<Delivery> {
    let staying: HashSet<DeliveryId> = deliveries
        .iter()
        .filter(|delivery| !foldable.contains(&delivery.id))
        .map(Delivery::contribution)
        .collect();
    let can_join = |delivery: &Delivery| !staying.contains(&delivery.contribution());
    let belong_together = |first: &Delivery, second: &Delivery| {
        can_join(first) && can_join(second) && first.load == second.load
    };
    let mut folded = deliveries.to_vec();
    for run in folded.chunk_by_mut(belong_together) {
        if run.len() > 1 {
            let head = run[0].id;
            for member in run {
                member.fold = Some(head);
            }
        }
    }
    folded
}

/// Whether merging the store anew is worth trying. It is told from the log alone.
fn may_save_shares(table: &Table, deliveries: &[Delivery]) -> bool {
    // A staging store keeps every row, whichever contribution has it.
    let stored = table.stored.as_ref();
    if stored.is_none_or(|schema| schema.kind == Kind::Staging) {
        return false;
    }
    let history = &table.state.history;
    let pairs = deliveries.iter().zip(&history.deliveries);
    let grown: HashSet<DeliveryId> = pairs
        .filter(|(now, was)| now.fold != was.fold)
        .map(|(now, _)| now.contribution())
        .collect();
    let members: BTreeSet<DeliveryId> = deliveries
        .iter()
        .filter(|delivery| grown.contains(&delivery.contribution()))
        .map(|delivery| delivery.id)
        .collect();
    let mut shares = history.shares.iter();
    shares.any(|file| !file.tags.deliveries.is_disjoint(&members)) || has_spare_pieces(table)
}

/// Whether the loads from stores have left more pieces of shares than the rows can need.
fn has_spare_pieces(table: &Table) -> bool {
    let history = &table.state.history;
    let mut followers = BTreeSet::new();
    let mut contributions = BTreeSet::new();
    for delivery in &history.deliveries {
        contributions.insert(delivery.contribution());
        if delivery.content == Content::Following {
            followers.extend([delivery.id, delivery.contribution()]);
        }
    }
    let pieces: usize = history
        .shares
        .iter()
        .filter(|file| file.tags.deliveries.is_subset(&followers))
        .map(|file| file.rows())
        .sum();
    // The shares of a store's only contribution are all inline.
    let needed = match contributions.len() {
        1 => 0,
        _ => table.rows() * followers.len(),
    };
    pieces > needed
}
