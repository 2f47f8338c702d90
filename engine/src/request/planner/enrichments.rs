//! Plans which enrichments a request applies.
//!
//! Each enrichment that has run is a layer over the target's rows. A row that a load changes is
//! enriched anew in that load's own request, with the parameters that its scenario and period were
//! last run with. A layer that cannot be applied yet marks such rows, and follows as a request of
//! its own.

use std::collections::BTreeMap;

use rulefold_rules::model::{EnrichmentId, JobId};

use super::Planner;
use super::jobs::{enrichments_of, reads_its_target};
use crate::error::Result;
use crate::report::Message;
use crate::request::plan::{CopyPolicy, Enriching, EnrichmentRun, Guard, GuardCondition};
use crate::table::{Layer, TakenWith};

/// The parameters that choose the slice of an enrichment's target.
const SLICE_PARAMETERS: [&str; 2] = ["scenario", "period"];

impl Planner<'_> {
    /// `changes_rows` is whether the request changes contributions.
    pub(super) fn plan_enriching(
        &mut self,
        changes_rows: bool,
        is_rebuild: bool,
    ) -> Result<Enriching> {
        let mut enriching = Enriching::default();
        let changes_layout = self.table.stored.as_ref() != Some(&self.schema);
        let mut next_number = self
            .history
            .layers
            .iter()
            .map(|layer| layer.number + 1)
            .max()
            .unwrap_or(0);
        // The fields that lower layers may change in rows which are not pending for the higher ones.
        let mut unsettled_fields = Vec::new();
        let copies = if self.options.choices.force {
            CopyPolicy::Warn
        } else {
            CopyPolicy::Refuse
        };
        for (job, enrichment) in enrichments_of(self.definition, self.target) {
            let is_asked_for = self.draft.enrichments.contains(&enrichment);
            let name = self.definition.model.enrichments[enrichment].name.key();
            let stored = self.history.layers.iter().find(|layer| layer.name == name);
            if stored.is_none() && !is_asked_for {
                continue;
            }
            let mut layer =
                self.layer_of(enrichment, stored, &mut next_number, &mut enriching.adopted);
            let is_new = stored.is_none_or(|stored| stored.number != layer.number);
            let place = enriching.layers.len();
            if !unsettled_fields.is_empty() && self.enrichment_reads(enrichment, &unsettled_fields)
            {
                layer.last_read = None;
            }
            let has_pending = layer.last_read.as_ref().is_none_or(|read| read.has_pending);
            let link = self.link_of(enrichment);
            let first_run = enriching.runs.len();
            let run = |taken_with: &TakenWith, takes_all| EnrichmentRun {
                enrichment,
                layer: place,
                taken_with: taken_with.clone(),
                takes_all,
                has_pending: has_pending || changes_layout,
                link: link.clone(),
                affected: None,
                refusal: None,
                copies,
            };
            // A layer from format 1 does not know its parameters, so only its own request can run it.
            let can_apply =
                enriching.following.is_empty() && self.can_apply_now(job) && !layer.runs.is_empty();
            if is_asked_for {
                let current = self
                    .catalog
                    .taken_with(&self.definition.dependencies.needs[job].givens)?;
                layer
                    .runs
                    .retain(|earlier| !self.is_same_slice(earlier, &current));
                // The runs of other slices take only pending rows.
                if changes_rows || has_pending {
                    enriching
                        .runs
                        .extend(layer.runs.iter().map(|earlier| run(earlier, is_rebuild)));
                }
                enriching.runs.push(EnrichmentRun {
                    affected: self.draft.affected.take(),
                    ..run(&current, true)
                });
                layer.runs.push(current);
                layer.last_read = self.read_by_own_run(enrichment)?;
                unsettled_fields.extend(&self.definition.enrichments[enrichment].fields);
            } else if (changes_rows || is_new) && can_apply {
                enriching
                    .runs
                    .extend(layer.runs.iter().map(|earlier| run(earlier, false)));
                layer.last_read = self.read_by_load(enrichment, &layer)?;
                if has_pending {
                    unsettled_fields.extend(&self.definition.enrichments[enrichment].fields);
                }
            } else if changes_rows || is_new {
                enriching.following.push(job);
                if let Some(read) = &mut layer.last_read {
                    read.has_pending = true;
                }
            }
            for run in &mut enriching.runs[first_run..] {
                run.refusal = self.refusal_of_other_table(enrichment, &layer, &run.taken_with)?;
                // A rebuild does not always have the earlier values beside the new ones.
                if is_rebuild && let Some(refusal) = run.refusal.clone() {
                    let condition = GuardCondition::RowsGoOrChange;
                    self.draft.guards.push(Guard { condition, refusal });
                }
            }
            if is_asked_for {
                self.note_tables_of_layer(enrichment, &mut layer)?;
            }
            enriching.layers.push(layer);
        }
        Ok(enriching)
    }

    /// Whether an enrichment has left the project, whose values the request must then take away.
    pub(super) fn lift_departed_layers(&mut self) -> bool {
        let enrichments = &self.definition.model.enrichments;
        let mut has_departed = false;
        for layer in self
            .history
            .layers
            .iter()
            .filter(|layer| layer.fields.is_some())
        {
            if enrichments
                .get(&layer.name)
                .is_none_or(|enrichment| enrichment.target != self.target)
            {
                let message = format!(
                    "took the values of `{}` away, because it no longer enriches `{}`",
                    layer.name, self.table.name
                );
                self.draft.messages.push(Message::info(message));
                has_departed = true;
            }
        }
        has_departed
    }

    /// The enrichment's layer. It is a new one, over every row, if it now sets other fields.
    fn layer_of(
        &self,
        enrichment: EnrichmentId,
        stored: Option<&Layer>,
        next_number: &mut u64,
        adopted: &mut BTreeMap<u64, Vec<usize>>,
    ) -> Layer {
        let places = &self.definition.enrichments[enrichment].fields;
        let fields: Vec<String> = places
            .iter()
            .map(|&field| self.schema.fields[field].key())
            .collect();
        let number = match stored {
            Some(Layer {
                fields: Some(same),
                number,
                ..
            }) if *same == fields => *number,
            Some(Layer {
                fields: None,
                number,
                ..
            }) => {
                adopted.insert(*number, self.fields_only_enriched(enrichment));
                *number
            }
            _ => std::mem::replace(next_number, *next_number + 1),
        };
        let name = self.definition.model.enrichments[enrichment].name.key();
        // What was read under another project tells nothing about the rows that this request leaves.
        let project = self.catalog.workspace.digest.as_ref();
        let last_read = stored.and_then(|layer| layer.last_read.clone());
        Layer {
            name,
            number,
            last_read: last_read.filter(|read| Some(&read.project) == project),
            fields: Some(fields),
            runs: stored.map(|layer| layer.runs.clone()).unwrap_or_default(),
            tables: stored.map(|layer| layer.tables.clone()).unwrap_or_default(),
            copies: stored.map(|layer| layer.copies.clone()).unwrap_or_default(),
            may_keep_deleted: stored.is_some_and(|layer| layer.may_keep_deleted),
        }
    }

    /// Whether each run of an enrichment takes only one scenario and period of the target.
    pub(super) fn has_slices(&self) -> bool {
        let model = &self.definition.model;
        let has_field = |name: &str| model.stores[self.target].fields.contains_key(name);
        !model.scenarios.is_empty() && SLICE_PARAMETERS.into_iter().all(has_field)
    }

    /// Whether two runs enrich the same rows. They do unless the target counts in slices.
    fn is_same_slice(&self, first: &TakenWith, second: &TakenWith) -> bool {
        !self.has_slices()
            || SLICE_PARAMETERS
                .iter()
                .all(|&name| first.parameters.get(name) == second.parameters.get(name))
    }

    /// False if the enrichment reads its own target, or a store that this run has yet to load.
    fn can_apply_now(&self, job: JobId) -> bool {
        let model = &self.definition.model;
        let is_awaited = |upstream: &JobId| {
            self.options.waiting.contains(upstream)
                && model.target(model.jobs[*upstream]) != Some(self.target)
        };
        !self.definition.dependencies.upstream[job]
            .iter()
            .any(is_awaited)
            && !reads_its_target(self.definition, job)
    }
}
