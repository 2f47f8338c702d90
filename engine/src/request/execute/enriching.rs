//! Reads the sources of a request's enrichments, and finds the rows that a source's changes affect.
//!
//! Where the rows that are to be enriched are known beforehand, so are their values of `on`. If those
//! are the first fields of the source's key, only the source's files that may have them are read.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use rulefold_rules::data::Batch;
use rulefold_rules::model::{Aggregation, Kind};
use rulefold_rules::value::Cell;

use super::Running;
use crate::dataset::Catalog;
use crate::error::Result;
use crate::post::{ChosenRows, LayerRun, stored_hidden_columns};
use crate::report::Message;
use crate::request::plan::{Action, EnrichmentRun, FollowedChanges, Link, Merge};
use crate::rows::KeySet;
use crate::runtime::locked;
use crate::table::{Extra, layer_state, most_changes};
use crate::text::counted;
use crate::view::{Enricher, Reader};

/// One of the plan's runs, ready for the target's rows.
pub(super) struct ReadyRun<'a> {
    pub run: &'a EnrichmentRun,
    pub enricher: Enricher,
    /// The stored rows that it takes in place of all.
    chosen: Option<ChosenRows>,
    keeps_unmatched: AtomicBool,
    /// The copies that it counts and its layer has yet to remember.
    pub copies: BTreeMap<String, usize>,
}

/// Some of the target's rows.
struct Found {
    rows: ChosenRows,
    count: usize,
    /// Their values of the linked fields.
    keys: KeySet,
}

impl ReadyRun<'_> {
    /// `None` if it is skipped.
    pub fn for_posting(&self) -> Option<LayerRun<'_>> {
        self.enricher.skipped().is_none().then_some(LayerRun {
            layer: self.run.layer,
            enricher: &self.enricher,
            takes_all: self.run.takes_all,
            chosen: self.chosen.as_ref(),
            refusal: self.run.refusal.as_deref(),
            keeps_unmatched: &self.keeps_unmatched,
        })
    }

    /// Whether posting has found a match for every row that has values of the layer.
    pub fn has_renewed_all(&self) -> bool {
        let has_taken_all =
            self.run.takes_all && self.chosen.is_none() && self.enricher.skipped().is_none();
        has_taken_all && !self.keeps_unmatched.load(Relaxed)
    }
}

impl<'a> Running<'a> {
    pub(super) fn prepare_enrichers(&mut self) -> Result<Vec<ReadyRun<'a>>> {
        let runs = self.plan.enriching.runs.iter();
        runs.map(|run| self.prepare_run(run)).collect()
    }

    fn prepare_run(&mut self, run: &'a EnrichmentRun) -> Result<ReadyRun<'a>> {
        let mut chosen = None;
        let mut keys = None;
        if let Some(affected) = &run.affected {
            let found = self.rows_to_enrich(run, affected)?;
            self.tell_rows_to_enrich(run, affected, found.as_ref());
            if let Some(found) = found {
                chosen = Some(found.rows);
                keys = Some(found.keys);
            }
        } else if let Some(link) = &run.link
            && !run.takes_all
            && !run.has_pending
        {
            keys = self.keys_of_results(link)?;
        }
        let catalog = self.catalog.with_context(&run.taken_with)?.pinning_files();
        let read = |catalog: &Catalog| {
            Reader::new(catalog, Some(self.record.request)).enricher(run.enrichment)
        };
        let enricher = match (&run.link, keys) {
            (Some(link), Some(keys)) => {
                let part = with_part_of_source(&catalog, link, &keys)?;
                read(&part)?.only_for(keys)
            }
            _ => read(&catalog)?,
        };
        if run.takes_all
            && let Some(why) = enricher.skipped()
        {
            let name = &self.catalog.model().enrichments[run.enrichment].name;
            self.record.messages.push(Message::warning(format!(
                "`{name}` is skipped, because {why}"
            )));
            self.has_read_as_planned = false;
        }
        if enricher.skipped().is_none() {
            self.check_order_in_enrichment(run, &catalog)?;
        }
        Ok(ReadyRun {
            run,
            enricher,
            chosen,
            keeps_unmatched: AtomicBool::new(false),
            copies: self.check_copies_in_enrichment(run, &catalog)?,
        })
    }

    /// The linked fields of the request's results. `None` if they are many, or if a row that the
    /// request changes may get other values, from what is stored.
    fn keys_of_results(&self, link: &Link) -> Result<Option<KeySet>> {
        let schema = self.layout.schema;
        let runs = &self.results.runs;
        let only_adds = self
            .plan
            .parts
            .iter()
            .all(|part| part.action == Action::Add);
        let is_told = |field: usize| match schema.fields[field].aggregation {
            None => true,
            Some(Aggregation::Overwrite) => only_adds,
            Some(_) => false,
        };
        let fields = link.target_fields();
        let source_rows = self.catalog.table(link.source)?.rows();
        if !matches!(self.plan.merge, Merge::Append)
            || schema.kind == Kind::Staging
            || schema.validity.is_some()
            || !fields.iter().all(|&field| is_told(field))
            || runs.rows() > self.most_enriched_rows().min(source_rows / 4)
        {
            return Ok(None);
        }
        let mut keys = KeySet::new(fields.clone());
        for batch in runs.batches(runs.whole(), fields.iter().copied()) {
            let (_, batch) = batch?;
            if batch
                .columns
                .iter()
                .any(|cells| cells.contains(&Cell::UNSET))
            {
                return Ok(None);
            }
            keys.insert(&batch, 0..fields.len());
        }
        Ok(Some(keys))
    }

    fn most_enriched_rows(&self) -> usize {
        most_changes(self.layout.schema, &self.catalog.runtime().budget)
    }

    /// The stored rows that are pending, or that a changed row of the source may match or have matched.
    /// `None` if they are too many to hold.
    fn rows_to_enrich(
        &self,
        run: &EnrichmentRun,
        followed: &FollowedChanges,
    ) -> Result<Option<Found>> {
        let schema = self.layout.schema;
        let fields = run.link.as_ref().map_or(Vec::new(), Link::target_fields);
        let changed = match &run.link {
            Some(link) => Some(self.keys_of_changed_matches(link, followed)?),
            None => None,
        };
        let files = match &changed {
            Some(changed) if !run.has_pending => self.table.files_with(changed, schema)?,
            _ => self.table.state.files.iter().collect(),
        };
        let hidden = stored_hidden_columns(self.table, schema);
        let found = Mutex::new(Found {
            rows: ChosenRows::new(),
            count: 0,
            keys: KeySet::new(fields.clone()),
        });
        let most = self.most_enriched_rows();
        files.into_par_iter().try_for_each(|file| -> Result<()> {
            if locked(&found).count > most {
                return Ok(());
            }
            let mut wanted = fields.clone();
            let mut extra = Extra::None;
            if run.has_pending {
                // A hidden column that a file lacks is read as a copy of its field.
                wanted.extend(hidden.enriched());
                extra = Extra::Hidden(&hidden);
            }
            let mut rows = Batch::new(hidden.width());
            let is_wanted = |field: usize| wanted.contains(&field);
            self.table
                .read(file, schema, &is_wanted, extra, &mut rows)?;
            let mut numbers = changed
                .as_ref()
                .map_or(Vec::new(), |keys| keys.chosen(&rows));
            if run.has_pending {
                let states = &rows.columns[hidden.layer(run.layer)];
                let is_pending = |&row: &u32| states[row as usize] == layer_state::PENDING;
                numbers.extend((0..rows.rows as u32).filter(is_pending));
                numbers.sort_unstable();
                numbers.dedup();
            }
            if !numbers.is_empty() {
                let mut found = locked(&found);
                found.count += numbers.len();
                found
                    .keys
                    .insert_rows(&rows, fields.iter().copied(), &numbers);
                found.rows.insert(file.path.clone(), numbers);
            }
            Ok(())
        })?;
        let found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok((found.count <= most).then_some(found))
    }

    /// The linked fields of each version of each row of the source that has changed, as keys of the
    /// target. Changes that cancel each other count too, because a load may have enriched a row between them.
    fn keys_of_changed_matches(&self, link: &Link, followed: &FollowedChanges) -> Result<KeySet> {
        let source = self.catalog.readable_table(link.source)?;
        let schema = self.catalog.schema(link.source);
        let fields = link.source_fields();
        let is_wanted = |field: usize| fields.contains(&field);
        let mut keys = KeySet::new(link.target_fields());
        for posted in &followed.requests {
            for file in source.change_files(posted)? {
                let mut rows = Batch::new(schema.fields.len());
                source.read(&file, &schema, &is_wanted, Extra::None, &mut rows)?;
                keys.insert(&rows, fields.iter().copied());
            }
        }
        Ok(keys)
    }

    fn tell_rows_to_enrich(
        &mut self,
        run: &EnrichmentRun,
        affected: &FollowedChanges,
        found: Option<&Found>,
    ) {
        let mut causes = Vec::new();
        let changes: u64 = affected.requests.iter().map(|posted| posted.changes).sum();
        if let (Some(link), 1..) = (&run.link, changes) {
            let source = &self.catalog.model().stores[link.source].name;
            causes.push(format!("{} of `{source}`", counted(changes, "change")));
        }
        if run.has_pending {
            causes.push(format!("changes of `{}`", self.table.name));
        }
        let causes = causes.join(" and ");
        self.record.messages.push(Message::info(match found {
            Some(found) => {
                let rows = counted(found.count as u64, "row");
                format!("{rows} affected by {causes}")
            }
            None => format!(
                "enriched all rows of `{}`, because so many are affected by {causes}",
                self.table.name
            ),
        }));
    }

    /// An enrichment that is a request of its own reads the target's rows, and produces those that
    /// have a match.
    pub(super) fn count_enriched(&mut self, enricher: &Enricher) {
        self.record.counts.read = enricher.rows_seen();
        self.record.counts.produced = enricher.rows_matched();
        let unmatched = enricher.rows_seen() - enricher.rows_matched();
        if unmatched > 0 {
            let message = format!("{} without a match", counted(unmatched, "row"));
            self.record.messages.push(Message::info(message));
        }
    }
}

/// A catalog in which the linked source has only the files that may match these keys of the target.
fn with_part_of_source<'a>(
    catalog: &Catalog<'a>,
    link: &Link,
    keys: &KeySet,
) -> Result<Catalog<'a>> {
    let source = catalog.readable_table(link.source)?;
    let schema = catalog.schema(link.source);
    let mut of_source = KeySet::new(link.source_fields());
    of_source.insert(&keys.values(), 0..link.fields.len());
    let files = source.files_with(&of_source, &schema)?;
    let part = source.with_files(files.into_iter().cloned().collect(), &schema)?;
    Ok(catalog.with_table(link.source, part))
}
