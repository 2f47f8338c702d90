//! Finishes a plan with what follows from the edited ledger: how the results are merged, what they
//! carry on their way, and where the request runs.

use std::collections::BTreeSet;

use rulefold_rules::model::Kind;

use super::Planner;
use super::doubts::ordered_stretches;
use super::jobs::loads_into;
use crate::error::Result;
use crate::merge::SystemColumn;
use crate::request::order::need_of_target;
use crate::request::plan::{
    Action, Breadth, DriverCause, Enriching, Merge, Part, Placement, Reason, Remerge, RequestPlan,
    Selection, SourceRecords, Tracking,
};
use crate::table::{Content, Delivery, Layer, TableVersions};

impl Planner<'_> {
    pub(super) fn complete(&mut self, reason: Reason) -> Result<RequestPlan> {
        if reason != Reason::Rebuild {
            self.table.check_files()?;
            // A store without rows may have any definition, and starts anew under the new one.
            self.draft.discards_stored = self
                .table
                .stored
                .as_ref()
                .is_some_and(|stored| self.schema.conflict_with(stored).is_some());
        }
        self.check_sums_lose_nothing()?;
        self.warn_of_unchecked_old_rows(&reason);
        self.note_overwritten_losses(&reason);
        self.note_unchecked_fields(&reason)?;
        self.doubt_changes();
        self.guard_old_repairs();
        self.guard_names_of_files();
        let changes_rows = reason != Reason::Renames
            && (reason != Reason::Enrichment || !self.draft.parts.is_empty());
        if changes_rows {
            self.draft.affected = None;
        }
        let mut enriching = self.plan_enriching(changes_rows, reason == Reason::Rebuild)?;
        if reason == Reason::Renames {
            enriching = Enriching {
                layers: self.history.layers.clone(),
                ..Enriching::default()
            };
        }
        let merge = self.merge();
        for load in self.draft.stacks.keys() {
            if let Some(state) = self.history.loads.get(load) {
                self.draft
                    .loads
                    .entry(load.clone())
                    .or_insert_with(|| Some(state.clone()));
            }
        }
        let system_columns = self.system_columns();
        let read = self.tables_read()?;
        let draft = std::mem::take(&mut self.draft);
        let mut plan = RequestPlan {
            target: self.target,
            reason: match (reason, draft.recomputes) {
                (Reason::Load, Some(cause)) => Reason::Recompute(cause),
                (reason, _) => reason,
            },
            deliveries: std::mem::take(&mut self.ledger.deliveries),
            parts: draft.parts,
            deletion: draft.deletion,
            merge,
            refitted: draft.refitted,
            discards_stored: draft.discards_stored,
            enriching,
            guards: draft.guards,
            loads: draft.loads,
            stacks: draft.stacks,
            remembered: draft.remembered,
            listed: draft.listed,
            read,
            system_columns,
            placement: Placement::ThisProcess,
            messages: draft.messages,
        };
        if self.options.has_cluster && plan.reason != Reason::Renames {
            match self.obstacle_to_tasks(&plan) {
                Some(cause) => plan.messages.push(cause.message()),
                None if plan.parts.is_empty() => {}
                None => plan.placement = Placement::Cluster,
            }
        }
        Ok(plan)
    }

    /// Whether some load has had record modes, and so may have deleted rows of others.
    pub(super) fn has_record_modes(&self) -> bool {
        let mut loads = loads_into(self.definition, self.target).map(|(_, load)| load);
        self.history.loads.values().any(|state| state.may_delete)
            || loads.any(|load| self.load(load).record_mode.is_some())
    }

    /// Whether the target's rows are the same in whatever order its contributions are merged.
    pub(super) fn is_order_free(&self) -> bool {
        self.schema.kind != Kind::Staging && !self.schema.is_ordered() && !self.has_record_modes()
    }

    fn merge(&mut self) -> Merge {
        let draft = &self.draft;
        let is_plain = draft.doubts.is_empty()
            && draft.restored.is_empty()
            && draft.deletion.is_none()
            && !self.needs_earlier_changes();
        if is_plain && self.can_append() {
            return Merge::Append;
        }
        let retains = draft.parts.iter().any(|part| part.action == Action::Retain);
        if is_plain && !retains && !self.ledger.keeps_any() {
            return Merge::Replace;
        }
        Merge::Remerge(Remerge {
            order: self.ledger.order(),
            doubts: std::mem::take(&mut self.draft.doubts),
            restored: std::mem::take(&mut self.draft.restored),
        })
    }

    fn can_append(&self) -> bool {
        let draft = &self.draft;

        let replaces = |part: &Part| match part.input {
            Selection::Changes(_) => false,
            _ => {
                part.action != Action::Add
                    || part
                        .deliveries
                        .iter()
                        .any(|delivery| !delivery.replaces.is_empty())
            }
        };
        if draft.discards_stored || !self.ledger.keeps_stored() || draft.parts.iter().any(replaces)
        {
            return false;
        }
        // A store's changes go into their load's contribution, wherever that stands. Only a row that is
        // made anew, and that other contributions may share, needs their shares.
        if let Some(part) = draft.parts.first()
            && matches!(part.input, Selection::Changes(_))
        {
            return draft.breadth == Breadth::AffectedRows || self.is_alone(part.load);
        }
        let is_order_free = self.is_order_free();
        let would_be_passed =
            |later: &Delivery| !is_order_free || matches!(later.content, Content::Delete(_));
        let are_in_order = draft
            .parts
            .iter()
            .all(|part| part.load == draft.parts[0].load);
        are_in_order
            && self
                .ledger
                .first_stored_after_incoming(would_be_passed)
                .is_none()
    }

    fn system_columns(&self) -> Vec<SystemColumn> {
        let parts = &self.draft.parts;
        let mut columns = Vec::new();
        // Results are never taken back from these, so they need not count the records of a row.
        let can_take_back = self.schema.kind != Kind::Staging && self.schema.validity.is_none();
        if can_take_back && parts.iter().any(|part| part.tracking == Tracking::Counted) {
            columns.extend([SystemColumn::Records, SystemColumn::Pinned]);
        }
        if self.draft.needs_whole_rows {
            columns.push(SystemColumn::Added);
        }
        if parts
            .iter()
            .any(|part| self.load(part.load).record_mode.is_some())
        {
            columns.push(SystemColumn::Mode);
        }
        if parts.iter().any(|part| part.refuses_duplicates) {
            columns.push(SystemColumn::Line);
        }

        columns
    }

    /// The stores that a rollback takes this request along from: a load's source store, and all that
    /// a view or an enrichment reads or looks up.
    fn tables_read(&self) -> Result<TableVersions> {
        let mut stores = BTreeSet::new();
        for load in self
            .draft
            .parts
            .iter()
            .map(|part| part.load)
            .collect::<BTreeSet<_>>()
        {
            let job = self.catalog.workspace.job_named(&self.key_of(load))?;
            // What a load has taken from files does not follow the stores that it has looked up.
            if !self.is_from_deliveries(load) {
                stores.extend(self.definition.dependencies.needs[job].stores());
            }
        }
        for &enrichment in &self.draft.enrichments {
            stores.extend(self.definition.enrichments[enrichment].needs.stores());
        }
        stores.remove(&self.target);
        let mut versions = TableVersions::new();
        for store in stores {
            let table = self.catalog.table(store)?;
            if let (Some(id), Some(version)) = (table.id(), table.state.history.latest_version()) {
                versions.insert(id.into(), version);
            }
        }
        Ok(versions)
    }

    /// Why a cluster's tasks cannot do this work.
    fn obstacle_to_tasks(&self, plan: &RequestPlan) -> Option<DriverCause> {
        if !plan.enriching.runs.is_empty()
            || !Layer::have_same_columns(&self.history.layers, &plan.enriching.layers)
        {
            return Some(DriverCause::Enriches);
        }
        if matches!(plan.reason, Reason::Withdrawal(_) | Reason::Deletion) {
            return Some(DriverCause::ChangesThePast);
        }

        let has_stored = !self.table.state.files.is_empty() || !self.history.deliveries.is_empty();
        let rewrites_rows = !matches!(plan.merge, Merge::Append)
            || self.table.stored.as_ref() != Some(&self.schema);
        let is_in_order = plan.parts.len() < 2 && !matches!(plan.merge, Merge::Remerge(_));
        if self.schema.kind == Kind::Staging && rewrites_rows && (has_stored || !is_in_order) {
            return Some(DriverCause::ReplacesStaging);
        }
        plan.parts
            .iter()
            .find_map(|part| self.obstacle_in_part(part))
    }

    fn obstacle_in_part(&self, part: &Part) -> Option<DriverCause> {
        if self.keeps_state(part.load) {
            return Some(DriverCause::KeepsState);
        }
        if self.load(part.load).history.is_some() {
            return Some(DriverCause::KeepsHistory);
        }
        if !self.load(part.load).order.is_empty() {
            return Some(DriverCause::SortsRecords);
        }
        match &part.input {
            Selection::Source(source, SourceRecords::Files(files)) => {
                if part.joins_files()
                    && self.definition.model.sources[*source].file_order.is_none()
                    && ordered_stretches(files).len() > 1
                    && need_of_target(self.definition, part.load).is_some()
                {
                    return Some(DriverCause::TriesFileOrders);
                }
                let has_odd_name = files.iter().any(|file| file.path.to_str().is_none());
                has_odd_name.then_some(DriverCause::FileNameNotUtf8)
            }
            Selection::Store(_) => {
                let is_earlier = part
                    .earlier_input
                    .as_ref()
                    .is_some_and(|input| !input.stores.is_empty());
                is_earlier.then_some(DriverCause::ReadsEarlierVersion)
            }
            Selection::Source(_, SourceRecords::Query(_)) => Some(DriverCause::ReadsDatabase),
            Selection::Source(_, SourceRecords::Stacked(_)) => Some(DriverCause::RetriesStack),
            Selection::Table(_) => Some(DriverCause::ReadsDeltaTable),
            Selection::Changes(_) => Some(DriverCause::ReadsChanges),
            Selection::View(..) => Some(DriverCause::ReadsView),
        }
    }
}
