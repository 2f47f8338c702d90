//! Describes the commit that posts a request.

use std::collections::HashSet;

use rulefold_rules::model::Kind;

use super::Running;
use super::enriching::ReadyRun;
use crate::error::Result;
use crate::post::Effect;
use crate::report::{Message, RecordStatus};
use crate::request::plan::Reason;
use crate::table::{
    Commit, CommitError, CommitMetadata, Delivery, DeliveryChanges, Operation, Table, Transaction,
};
use crate::text::counted;

/// A request whose files are written. Dropping it removes them again.
pub(crate) struct PreparedCommit {
    transaction: Transaction,
    commit: Commit,
}

impl PreparedCommit {
    /// Writes the one log entry that posts the request, and moves `table` on to it.
    pub fn commit(self, table: &mut Table) -> Result<(), CommitError> {
        self.transaction.commit(table, self.commit)
    }
}

impl Running<'_> {
    pub(super) fn prepare_commit(
        mut self,
        mut effect: Effect,
        enrichers: &[ReadyRun],
    ) -> Result<PreparedCommit> {
        self.check_listings();
        let inputs = self.inputs_of_load()?;
        let history = &self.table.state.history;
        let restarts = self.plan.discards_stored;
        if restarts {
            effect.shares_removed = history
                .shares
                .iter()
                .map(|file| file.path.clone())
                .collect();
            effect.removed = self.table.state.files.clone();
            effect.deleted = self.table.rows() as u64;
        }
        // A file that several ranges of keys share has been removed by each of them.
        let mut seen = HashSet::new();
        effect.removed.retain(|file| seen.insert(file.path.clone()));
        self.log_longer_numc(&mut effect)?;
        effect.overwrites.add(&self.results.overwrites);
        self.complete_record(&effect);
        let mut loads = self.plan.loads.clone();
        self.complete_arrivals(&mut loads);
        self.tidy_deliveries(&effect)?;
        for (load, stack) in &self.results.stacks {
            if let Some(Some(state)) = loads.get_mut(load) {
                state.stack = stack.write_over(
                    state.stack.as_ref(),
                    self.table,
                    &self.transaction,
                    self.catalog.runtime(),
                )?;
            }
        }
        for state in loads.values_mut().flatten() {
            if let Some(cursor) = &mut state.cursor {
                cursor.write_rows(&self.transaction)?;
            }
        }
        for range in self.deliveries.iter_mut().filter_map(Delivery::range_mut) {
            range.write_late_rows(&self.transaction)?;
        }
        self.note_last_read(inputs, &mut loads)?;
        let layers = self.layers_afterwards(enrichers);

        let schema = self.layout.schema;
        let changes_every_field = effect.inserts_or_deletes() || effect.is_reordered || restarts;
        let changed = (0..schema.fields.len())
            .filter(|field| changes_every_field || effect.updated_fields.contains(field));
        let metadata = CommitMetadata {
            request: Some(self.record.clone()),
            deliveries: DeliveryChanges::between(&history.deliveries, &self.deliveries),
            shares_added: effect.shares_added,
            shares_removed: effect.shares_removed.into_iter().collect(),
            loads,
            layers: (layers != history.layers).then_some(layers),
            controls: self.controls.digests_if_changed(),
            read: self.plan.read.clone(),
            withdraws: match self.plan.reason {
                Reason::Withdrawal(request) => Some(request),
                _ => None,
            },
            changed: changed.map(|field| schema.fields[field].key()).collect(),
            restarts,
            rebuilds: self.plan.reason == Reason::Rebuild,
            reorders: effect.is_reordered,
            ..CommitMetadata::default()
        };
        let commit = Commit {
            operation: if self.table.state.files.is_empty() {
                Operation::Write
            } else {
                Operation::Merge
            },
            schema: Some(schema.clone()),
            added: effect.added,
            removed: effect.removed,
            changes: effect.changes,
            metadata,
        };
        Ok(PreparedCommit {
            transaction: self.transaction,
            commit,
        })
    }

    /// The commit holds the request as it will be once it is posted, so that the journal can be
    /// completed from it after a crash.
    fn complete_record(&mut self, effect: &Effect) {
        let loads = &self.catalog.model().transformations;
        // With an `order`, the project has said which record wins.
        let is_ordered = self
            .plan
            .parts
            .iter()
            .all(|part| !loads[part.load].order.is_empty());
        let record = &mut *self.record;
        let overwritten = effect.overwrites.most();
        if overwritten > 0 && !is_ordered && self.layout.schema.kind != Kind::Staging {
            record.messages.push(Message::warning(format!(
                "records of one file overwrite each other: {} replaced an earlier one with the same key; \
                 `duplicates = \"fail\"` refuses such duplicates",
                counted(overwritten, "record")
            )));
        }
        record.status = RecordStatus::Posted;
        record.counts.inserted = effect.inserted;
        record.counts.updated = effect.updated;
        record.counts.deleted = effect.deleted;
        record.micros = self.profile.micros();
    }
}
