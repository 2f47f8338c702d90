//! Moves the files that a load has taken, once their source has chosen `file_order = "arrival"`.
//!
//! Until then, files whose names tell no order stand by name, since that changes no row. A correction,
//! other rules or a new layer could make it change one later.

use rulefold_rules::model::FileOrder;

use super::Planner;
use super::files::FileLoad;
use crate::table::{Content, Delivery, FileOrigin};

/// A file's delivery, and the repairs behind it.
struct MovingFile {
    deliveries: Vec<Delivery>,
    /// How many of the deliveries that stay have stood before it.
    passed: usize,
}

impl Planner<'_> {
    pub(super) fn follow_chosen_order(&mut self, files: FileLoad) {
        let chosen = self.definition.model.sources[files.source].file_order;
        let state = self.state_of(files.load);
        if chosen.is_none() || !state.is_some_and(|state| state.has_untold_order) {
            return;
        }
        self.state_mut(files.load).has_untold_order = false;
        if chosen == Some(FileOrder::Arrival) {
            let key = self.key_of(files.load);
            let deliveries = std::mem::take(&mut self.ledger.deliveries);
            self.ledger.deliveries = in_order_of_arrival(deliveries, &key);
        }
    }
}

/// A file only moves towards the end, past what had come before it. A fold stays where it is.
fn in_order_of_arrival(deliveries: Vec<Delivery>, load: &str) -> Vec<Delivery> {
    let (mut moving, staying) = take_files(deliveries, load);
    moving.sort_by_key(|file| {
        let delivery = &file.deliveries[0];
        (
            delivery.first_request(),
            delivery.file().map(|file| file.modified),
        )
    });
    // A snapshot or a load from a store has the number of its latest request, which tells no place.
    let has_come_before = |other: &Delivery, request: u64| {
        let is_single = matches!(
            other.content,
            Content::File(_) | Content::Query { .. } | Content::Delete(_)
        );
        is_single && other.first_request() < request
    };
    let mut ordered = Vec::new();
    let mut rest = staying.as_slice();
    for file in moving {
        let request = file.deliveries[0].first_request();
        let last_earlier = rest.iter().rposition(|it| has_come_before(it, request));
        let not_yet_passed = file.passed.saturating_sub(staying.len() - rest.len());
        let mut count = not_yet_passed.max(last_earlier.map_or(0, |place| place + 1));
        count += rest[count..]
            .iter()
            .take_while(|it| it.repaired().is_some())
            .count();
        ordered.extend_from_slice(&rest[..count]);
        ordered.extend(file.deliveries);
        rest = &rest[count..];
    }
    ordered.extend_from_slice(rest);
    ordered
}

/// The load's files that can move, and all other deliveries.
fn take_files(deliveries: Vec<Delivery>, load: &str) -> (Vec<MovingFile>, Vec<Delivery>) {
    let mut moving: Vec<MovingFile> = Vec::new();
    let mut staying = Vec::new();
    for delivery in deliveries {
        let passed = staying.len();
        let is_named = delivery
            .file()
            .is_some_and(|it| it.origin == FileOrigin::Path);
        match moving.last_mut() {
            Some(file) if file.passed == passed && delivery.repaired().is_some() => {
                file.deliveries.push(delivery);
            }
            _ if is_named && delivery.is_of(load) && delivery.fold.is_none() => {
                let deliveries = vec![delivery];
                moving.push(MovingFile { deliveries, passed });
            }
            _ => staying.push(delivery),
        }
    }
    (moving, staying)
}
