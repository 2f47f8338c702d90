//! What is particular to a load or an enrichment from another engine's Delta table.
//!
//! Such a table is followed as a store is, by `following` and `course`. But its rows have no key and
//! no order, and its owner may replace it, restore it or vacuum it at any time.

use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{
    Aggregation, Dataset, EnrichmentId, Kind, LoadId, Mode, OnError, SourceId,
};
use rulefold_rules::program::Output;
use rulefold_rules::view::Relation;

use super::Planner;
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::request::order::need_beyond_keys;
use crate::request::plan::{Guard, GuardCondition, RecomputeCause, TableChanges};
use crate::source::{DeltaTable, Gap};
use crate::storage::NoAnswer;
use crate::table::{DeltaPosition, DeltaPositions, Layer, TakenWith};
use crate::view::Arrival;

/// The paths of a table that has been read, and of another that is read in its place.
struct OtherTable {
    earlier: String,
    now: String,
}

impl Planner<'_> {
    /// Whether the load's source is a store or a Delta table.
    pub(super) fn is_from_one_table(&self, load: LoadId) -> bool {
        match self.load(load).source {
            Dataset::Source(source) => self.catalog.is_delta_table(source),
            Dataset::Store(_) => true,
            Dataset::View(_) => false,
        }
    }

    /// Whether the load's source is files or a database, whose records it takes once.
    pub(super) fn is_from_deliveries(&self, load: LoadId) -> bool {
        matches!(self.load(load).source, Dataset::Source(_)) && !self.is_from_one_table(load)
    }

    /// Refuses the settings and rules that cannot go with the rows of a Delta table.
    pub(super) fn check_delta_tables(&self, id: LoadId) -> Result<()> {
        let load = self.load(id);
        let Some(&source) = self.catalog.delta_tables_of(id).first() else {
            return Ok(());
        };
        let table = self.catalog.known_delta_table(source)?;
        let refusal = |problem: &str| {
            let load = &load.name;
            let table = table.name();
            Err(Error::failed(format!(
                "`{load}` reads the Delta table {table}, {problem}"
            )))
        };
        if load.on_error != OnError::Fail {
            return refusal(
                "which it follows, so no repair could stand in the place of a row. Remove \
                 `on_error`, and correct bad rows in the table or leave them out with `filter`",
            );
        }
        if self.definition.plans[id].program.reads_place() {
            return refusal(
                "whose rows move from file to file, so its rules cannot ask for a record's file or line",
            );
        }
        if self.is_from_stores(id) && self.definition.has_daily_validity(id) {
            return refusal(
                "and its validity starts today, so each day would wipe the history; set \
                 `history = \"TODAY()\"` on the load in place of that rule",
            );
        }
        match need_beyond_keys(self.definition, id) {
            Some(need) if load.order.is_empty() => refusal(&format!(
                "whose rows have no order, and it {need}; name one on the load: `order = [\"FIELD\"]`"
            )),
            _ => Ok(()),
        }
    }

    /// Whether two records with one key fail the request. Without an `order`, nothing would say which
    /// of a Delta table's rows overwrites the other.
    pub(super) fn refuses_duplicates(&self, id: LoadId) -> bool {
        let load = self.load(id);
        let groups = &self.definition.plans[id].program.groups;
        let is_written = |place: usize| groups.iter().any(|it| it.outputs[place] != Output::Unset);
        let mut fields = self.schema.fields.iter().enumerate();
        let overwrites = self.schema.kind != Kind::Staging
            && fields.any(|(place, field)| {
                field.aggregation == Some(Aggregation::Overwrite) && is_written(place)
            });
        load.fails_on_duplicates
            || (overwrites && load.order.is_empty() && !self.catalog.delta_tables_of(id).is_empty())
    }

    /// Where the load stands once it has taken all that its Delta tables hold.
    pub(super) fn delta_positions(&self, load: LoadId) -> Result<DeltaPositions> {
        self.catalog
            .delta_positions(&self.catalog.delta_tables_of(load))
    }

    /// The changes of the load's Delta tables since these positions, or why they are not known.
    pub(super) fn untaken_of_tables(
        &self,
        load: LoadId,
        positions: &DeltaPositions,
    ) -> Result<Result<Vec<TableChanges>, RecomputeCause>> {
        let mut untaken = Vec::new();
        for source in self.catalog.delta_tables_of(load) {
            let name = self.definition.model.sources[source].name.key();
            let Some(position) = positions.get(&name) else {
                return Ok(Err(RecomputeCause::ModeOrSourceChanged));
            };
            match self.changes_since(source, position)? {
                Ok(changes) => untaken.extend(changes),
                Err(cause) => return Ok(Err(cause)),
            }
        }
        Ok(Ok(untaken))
    }

    pub(super) fn changes_since(
        &self,
        source: SourceId,
        position: &DeltaPosition,
    ) -> Result<Result<Option<TableChanges>, RecomputeCause>> {
        let table = self.catalog.known_delta_table(source)?;
        let name = table.name().to_string();
        let feed = match table.feed_since(position)? {
            Ok(feed) => feed,
            Err(gap) => return Ok(Err(cause_of_gap(gap, name))),
        };
        if table.digest_of_columns(&self.definition.model.sources[source])? != position.columns {
            let what = format!("a column of `{name}`");
            return Ok(Err(RecomputeCause::BasisChanged(what)));
        }
        if table.version() == position.version {
            return Ok(Ok(None));
        }
        let counts = table.rows()?.zip(position.rows);
        let growth = counts.and_then(|(now, then)| now.checked_signed_diff(then));
        Ok(match feed.unchanged_until {
            Some(version) => Ok(Some(TableChanges {
                source,
                after: version,
                growth,
                are_appended: feed.only_appends(),
            })),
            None if growth.unwrap_or(0) == 0 => Ok(None),
            None => Err(RecomputeCause::FeedIsShort(name)),
        })
    }

    /// Whether the load needs rows of a Delta table in some order, which their changes do not have.
    pub(super) fn needs_order_of_table(&self, load: LoadId, records: &Relation) -> bool {
        let reads_table = |relation: &Relation| {
            let mut parts = relation.with_parts().into_iter();
            parts.any(|part| matches!(part.from, Dataset::Source(_)))
        };
        let has_ordered_step = |relation: &Relation| {
            let mut steps = relation.steps.iter();
            steps.any(|step| Arrival::Free.before(step) != Arrival::Free) && reads_table(relation)
        };
        let has_ordered_rules = self.keeps_state(load) || self.load(load).record_mode.is_some();
        (has_ordered_rules && reads_table(records))
            || records.with_parts().into_iter().any(has_ordered_step)
    }

    /// Another table at another path may be the next period's, as another file would be. Gives
    /// whether there is one.
    pub(super) fn guard_other_table(&mut self, id: LoadId) -> Result<bool> {
        let load = self.load(id);
        // A load from a view is a snapshot unasked, so there the mode alone tells no intent.
        let is_partial = !load.slice.is_empty() || !load.scope.is_empty();
        let means_to_replace =
            load.mode == Mode::Snapshot && (is_partial || self.is_from_one_table(id));
        if means_to_replace || self.takes_extracts(id) || self.options.choices.force {
            return Ok(false);
        }
        let Some(was) = self.tables_last_read(id) else {
            return Ok(false);
        };
        let sources = self.catalog.delta_tables_of(id);
        let Some(OtherTable { earlier, now }) = self.other_table(self.catalog, &sources, was)?
        else {
            return Ok(false);
        };
        self.draft.guards.push(Guard {
            condition: GuardCondition::RowsGoOrChange,
            refusal: format!(
                "`{}` has followed the Delta table {earlier}, and would replace its rows with those of {now}. \
                 `--force` does that. To load one table for each period, set `mode = \"snapshot\"` and `slice`",
                load.name
            ),
        });
        Ok(true)
    }

    /// A load from a view that also reads files has no position, so its last delivery tells.
    fn tables_last_read(&self, load: LoadId) -> Option<&DeltaPositions> {
        if let Some(position) = &self.state_of(load)?.position {
            return Some(&position.tables);
        }
        let key = self.key_of(load);
        let mut deliveries = self.history.deliveries.iter();
        deliveries
            .rfind(|own| own.is_of(&key) && !own.is_withdrawn)?
            .tables()
    }

    /// Why a run of the enrichment must not change the values that its layer has given, if it reads
    /// another table than its last one did. In a target with slices, each may well have its own.
    pub(super) fn refusal_of_other_table(
        &self,
        id: EnrichmentId,
        layer: &Layer,
        context: &TakenWith,
    ) -> Result<Option<String>> {
        if layer.tables.is_empty() || self.has_slices() || self.options.choices.force {
            return Ok(None);
        }
        let catalog = self.catalog.with_context(context)?;
        let sources = catalog.delta_tables_among(&self.definition.enrichments[id].needs.sources);
        let other = self.other_table(&catalog, &sources, &layer.tables)?;
        Ok(other.map(|OtherTable { earlier, now }| {
            format!(
                "`{}` has taken values from the Delta table {earlier}, and would replace them with those of {now}. \
                 `run --force` does that. If the table has only been moved, `run --moved OLD NEW` notes its new place",
                self.definition.model.enrichments[id].name
            )
        }))
    }

    /// Notes in the layer what the enrichment's own run reads of Delta tables.
    pub(super) fn note_tables_of_layer(&self, id: EnrichmentId, layer: &mut Layer) -> Result<()> {
        let needs = &self.definition.enrichments[id].needs;
        let sources = self.catalog.delta_tables_among(&needs.sources);
        let now = self.catalog.delta_positions(&sources)?;
        let earlier = std::mem::replace(&mut layer.tables, now);
        layer.may_keep_deleted =
            layer.may_keep_deleted || self.may_have_lost_rows(&sources, earlier)?;
        Ok(())
    }

    /// Whether the tables that were read at these positions have done more than grow, or are no longer
    /// among these sources.
    pub(super) fn may_have_lost_rows(
        &self,
        sources: &BTreeSet<SourceId>,
        mut earlier: DeltaPositions,
    ) -> Result<bool> {
        for &source in sources {
            let name = self.definition.model.sources[source].name.key();
            if let Some(position) = earlier.remove(&name) {
                let table = self.catalog.known_delta_table(source)?;
                if !table
                    .feed_since(&position)?
                    .is_ok_and(|feed| feed.only_appends())
                {
                    return Ok(true);
                }
            }
        }
        Ok(!earlier.is_empty())
    }

    /// Whether one of the tables that were read is no longer among these sources, and a new one is.
    fn other_table(
        &self,
        catalog: &Catalog,
        sources: &BTreeSet<SourceId>,
        was: &DeltaPositions,
    ) -> Result<Option<OtherTable>> {
        let mut left: Vec<&DeltaPosition> = was.values().collect();
        let mut newcomer = None;
        for &source in sources {
            let table = catalog.known_delta_table(source)?;
            let mut is_known = false;
            for earlier in was.values() {
                if self.is_same_table(&table, earlier)? {
                    left.retain(|&other| other != earlier);
                    is_known = true;
                }
            }
            if !is_known {
                newcomer = Some(table);
            }
        }
        Ok(left
            .first()
            .zip(newcomer)
            .map(|(earlier, table)| OtherTable {
                earlier: earlier.path.clone(),
                now: table.name().into(),
            }))
    }

    /// A table that has been moved is the same. A copy has its id and its history too, but becomes
    /// a table of its own once it loses rows of an original that is still there.
    fn is_same_table(&self, table: &DeltaTable, earlier: &DeltaPosition) -> Result<bool> {
        if table.name() == earlier.path {
            return Ok(true);
        }
        Ok(match table.feed_since(earlier)? {
            Err(Gap::Replaced) => false,
            Ok(feed) if feed.only_appends() => true,
            // A place that cannot be read may still have the original.
            _ => {
                let original = self.catalog.workspace.sources.finder.table(&earlier.path);
                original.is_ok_and(|found| found.is_none_or(|it| it.id() != earlier.id))
            }
        })
    }

    /// The versions in which an earlier run of a snapshot has read its Delta tables. `None` if some of
    /// those rows can no longer be read.
    pub(super) fn earlier_tables(
        &self,
        load: LoadId,
        positions: &DeltaPositions,
        context: &TakenWith,
    ) -> Result<Option<BTreeMap<SourceId, u64>>> {
        let catalog = self.catalog.with_context(context)?;
        let mut versions = BTreeMap::new();
        for source in self.catalog.delta_tables_of(load) {
            let declared = &self.definition.model.sources[source];
            let position = positions.get(&declared.name.key());
            let table = match catalog.delta_table(source) {
                Err(error) if error.detail::<NoAnswer>().is_some() => return Err(error),
                found => found.ok().flatten(),
            };
            let (Some(position), Some(table)) = (position, table) else {
                return Ok(None);
            };
            // The source's fields may have changed too, which changes the digest but not the table.
            let has_same_columns = table.digest_of_columns(declared).is_ok_and(|now| {
                let then = || table.at(position.version)?.digest_of_columns(declared);
                now == position.columns || then().is_ok_and(|then| then == now)
            });
            // While no row or column has changed, the latest version will do, and no vacuum takes that.
            let version = match table.feed_since(position)? {
                Ok(feed) if feed.unchanged_until.is_none() && has_same_columns => table.version(),
                _ if table.at_position(position)?.is_some() => position.version,
                _ => return Ok(None),
            };
            versions.insert(source, version);
        }
        Ok((versions.len() == positions.len()).then_some(versions))
    }
}

pub(in crate::request) fn cause_of_gap(gap: Gap, table: String) -> RecomputeCause {
    match gap {
        Gap::Replaced => RecomputeCause::SourceRestarted(table),
        Gap::Vacuumed => RecomputeCause::ChangesVacuumed(table),
        Gap::Restored => RecomputeCause::SourceRestored(table),
        Gap::NoFeed => RecomputeCause::NoChangeFeed(table),
    }
}
