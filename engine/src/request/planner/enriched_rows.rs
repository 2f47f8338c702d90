//! Plans which rows an enrichment's own request takes: none, the affected ones, or all.
//!
//! An enrichment gives a row the same values for as long as the row, its matches and the other inputs
//! stay the same. So after one run over all rows, a row need only be taken again if it is pending, or
//! if a row of the source that has its values of `on` has come, gone or changed.
//!
//! A load enriches the rows that it changes from the source as it is then. Those rows are right too
//! unless a later change affects them, provided that no version which they have seen is rolled back.

use std::sync::Arc;

use rulefold_rules::model::{Dataset, EnrichmentId, Kind, StoreId};
use rulefold_rules::view::{Operation, Planning};

use super::Planner;
use super::jobs::enrichments_of;
use super::unchanged::{Reading, SourceFiles};
use crate::dataset::Catalog;
use crate::error::Result;
use crate::report::Message;
use crate::request::plan::{EqualFields, FollowedChanges, Link, RecomputeCause};
use crate::table::{Layer, LayerRead, PostedRequest, StoreVersion, Table, most_changes};

/// Up to so many changes of the source are followed, however small that is.
const ALWAYS_WORTH_FOLLOWING: usize = 1 << 12;

/// What an enrichment has to do.
enum Course {
    Nothing,
    Affected(FollowedChanges),
    /// With a cause, if it might have followed its source's changes.
    All(Option<RecomputeCause>),
}

impl Planner<'_> {
    /// False if the enrichment has nothing new.
    pub(super) fn plan_enrichment(&mut self, id: EnrichmentId) -> Result<bool> {
        match self.course_of_enrichment(id)? {
            Course::Nothing => return Ok(false),
            Course::Affected(affected) => self.draft.affected = Some(affected),
            Course::All(None) => {}
            Course::All(Some(cause)) => {
                let name = &self.table.name;
                let message = format!("enriched all rows of `{name}`, because {cause}");
                self.draft.messages.push(Message::info(message));
            }
        }
        self.draft.enrichments.push(id);
        Ok(true)
    }

    fn course_of_enrichment(&self, id: EnrichmentId) -> Result<Course> {
        let name = self.definition.model.enrichments[id].name.key();
        let layer = self.history.layers.iter().find(|layer| layer.name == name);
        let Some(last) = layer.and_then(|layer| layer.last_read.as_ref()) else {
            return Ok(Course::All(None));
        };
        if self.options.choices.force || self.table.stored.as_ref() != Some(&self.schema) {
            return Ok(Course::All(None));
        }
        let Some(reading) = self.reading_of_enrichment(self.catalog, id)? else {
            return Ok(Course::All(None));
        };
        let link = self.link_of(id);
        if !self.has_inputs(&reading, &last.inputs)? {
            let what = "the project, a parameter, the date or a looked-up store has";
            let cause = link.map(|_| RecomputeCause::BasisChanged(what.into()));
            return Ok(Course::All(cause));
        }
        let mut requests = Vec::new();
        if let Some(link) = link {
            match self.requests_to_follow(last, link.source)? {
                Ok(untaken) => requests = untaken,
                Err(cause) => return Ok(Course::All(Some(cause))),
            }
        }
        Ok(if requests.is_empty() && !last.has_pending {
            Course::Nothing
        } else if self.schema.kind == Kind::Staging {
            Course::All(Some(RecomputeCause::IsStaging))
        } else {
            Course::Affected(FollowedChanges { requests })
        })
    }

    /// The requests that have changed the source since the enrichment's last, or why they will not do.
    fn requests_to_follow(
        &self,
        last: &LayerRead,
        store: StoreId,
    ) -> Result<Result<Vec<PostedRequest>, RecomputeCause>> {
        let source = self.catalog.table(store)?;
        let taken = last.source.as_ref().map(|taken| taken.version);
        let mut untaken = source.state.history.requests.clone();
        untaken.retain(|posted| Some(posted.version) > taken);
        if !has_kept_versions(&source, last) || untaken.iter().any(|posted| posted.restarts) {
            return Ok(Err(RecomputeCause::SourceRestarted(source.name.clone())));
        }
        untaken.retain(PostedRequest::has_effect);
        let changes: u64 = untaken.iter().map(|posted| posted.changes).sum();
        // An update is two rows of the change log.
        let fitting = most_changes(&self.catalog.schema(store), &self.catalog.runtime().budget) / 2;
        let worth_following = ALWAYS_WORTH_FOLLOWING.max(source.rows() / 4).min(fitting);
        let is_freed = |posted: &PostedRequest| posted.version < source.state.keeps_from;
        Ok(if untaken.iter().any(is_freed) {
            Err(RecomputeCause::ChangesVacuumed(source.name.clone()))
        } else if untaken.iter().any(|posted| posted.reorders) {
            Err(RecomputeCause::SourceReordered)
        } else if changes > worth_following as u64 {
            Err(RecomputeCause::TooManyChanges)
        } else {
            Ok(untaken)
        })
    }

    /// How the target's rows find their matches. `None` unless the source is another store, which is
    /// not looked up too, and `on` compares some fields as they are stored.
    pub(super) fn link_of(&self, id: EnrichmentId) -> Option<Link> {
        let checked = &self.definition.enrichments[id];
        let mut steps = checked.relation.steps.iter();
        let join = steps.find_map(|step| match &step.operation {
            Operation::Join(join) => Some(join),
            _ => None,
        })?;
        let Dataset::Store(source) = join.other.relation.from else {
            return None;
        };
        if source == self.target || checked.needs.looked_up.contains(&source) {
            return None;
        }
        // A stored row shows such a field as the topmost layer has left it, and not as this one sees it.
        let is_enriched = |field: usize| {
            let mut all = enrichments_of(self.definition, self.target);
            all.any(|(_, other)| self.definition.enrichments[other].fields.contains(&field))
        };
        let source_width = self.definition.model.stores[source].fields.len();
        let equal_fields = |&(left, right): &(usize, usize)| {
            let output = join.other.ids.iter().position(|&id| id == right)?;
            let pair = EqualFields {
                target: left,
                source: join.other.relation.outputs[output]?,
            };
            // The columns after the fields are computed, such as a key in another type.
            let are_fields = pair.target < self.schema.fields.len() && pair.source < source_width;
            (are_fields && !is_enriched(pair.target)).then_some(pair)
        };
        let fields: Vec<EqualFields> = join.on.iter().filter_map(equal_fields).collect();
        (!fields.is_empty()).then_some(Link { source, fields })
    }

    /// The enrichment's inputs with this catalog's date and parameters, but for a linked source.
    fn reading_of_enrichment(
        &self,
        catalog: &Catalog,
        id: EnrichmentId,
    ) -> Result<Option<Reading>> {
        let needs = &self.definition.enrichments[id].needs;
        if !self.can_describe(needs) {
            return Ok(None);
        }
        let linked = self.link_of(id).map(|link| link.source);
        let stores: Vec<StoreId> = needs
            .stores()
            .filter(|&store| Some(store) != linked)
            .collect();
        let mut sources = Vec::new();
        for &source in &needs.sources {
            if catalog.is_delta_table(source) {
                continue;
            }
            sources.push(SourceFiles {
                source,
                files: catalog.workspace.files(source, catalog.parameters())?,
                are_in_plan: false,
            });
        }
        self.reading(catalog, needs, &stores, sources, "")
    }

    fn linked_table(&self, id: EnrichmentId) -> Result<Option<Arc<Table>>> {
        let link = self.link_of(id);
        link.map(|link| self.catalog.table(link.source)).transpose()
    }

    /// What the layer has read once the enrichment has run with this request's date and parameters.
    pub(super) fn read_by_own_run(&mut self, id: EnrichmentId) -> Result<Option<LayerRead>> {
        let reading = self.reading_of_enrichment(self.catalog, id)?;
        let (Some(reading), Some(project)) = (reading, &self.catalog.workspace.digest) else {
            return Ok(None);
        };
        let mut inputs = reading.inputs.clone();
        if !reading.listed.is_empty() {
            inputs.contents = Some(self.contents_of(&reading)?);
        }
        self.draft.listed.extend(reading.listed);
        let source = self.linked_table(id)?;
        let version = source.and_then(|source| StoreVersion::of(&source));
        Ok(Some(LayerRead {
            inputs,
            project: project.clone(),
            source: version.clone(),
            latest_source: version,
            has_pending: false,
        }))
    }

    /// What the layer has read once this request has applied its last run to some rows. `None` if those
    /// rows get other inputs than the rest.
    pub(super) fn read_by_load(
        &mut self,
        id: EnrichmentId,
        layer: &Layer,
    ) -> Result<Option<LayerRead>> {
        let (Some(last), Some(context)) = (&layer.last_read, layer.runs.last()) else {
            return Ok(None);
        };
        let catalog = self.catalog.with_context(context)?;
        let Some(reading) = self.reading_of_enrichment(&catalog, id)? else {
            return Ok(None);
        };
        if !self.has_inputs(&reading, &last.inputs)? {
            return Ok(None);
        }
        self.draft.listed.extend(reading.listed);
        let mut read = last.clone();
        if let Some(source) = self.linked_table(id)? {
            if !has_kept_versions(&source, last) {
                return Ok(None);
            }
            read.latest_source = StoreVersion::of(&source);
        }
        Ok(Some(read))
    }

    /// Whether the enrichment reads one of these fields of its target.
    pub(super) fn enrichment_reads(&self, id: EnrichmentId, fields: &[usize]) -> bool {
        let relation = &self.definition.enrichments[id].relation;
        let plan = self
            .definition
            .plan(relation, &|_| true, Planning::Optimised);
        plan.reads.iter().any(|field| fields.contains(field))
    }
}

/// Whether the source still has every version that a row has been enriched from.
fn has_kept_versions(source: &Table, last: &LayerRead) -> bool {
    let mut versions = last.source.iter().chain(&last.latest_source);
    versions.all(|version| version.is_in(source))
}
