//! The sources that are Delta tables. A catalog pins each at one version, as it does the stores.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use rulefold_rules::model::{Dataset, Format, LoadId, SourceId, Totals};

use super::Catalog;
use crate::error::{Error, Result};
use crate::runtime::locked;
use crate::source::DeltaTable;
use crate::table::DeltaPositions;

/// `None` if there is no table at the path.
type Opened = Result<Option<Arc<DeltaTable>>>;

#[derive(Clone, Default)]
pub(super) struct DeltaTables {
    /// What has been found at each path. An error stays too, so that all who ask get one answer.
    pinned: Arc<Mutex<HashMap<String, Opened>>>,
    /// What some sources are read as in place of that.
    chosen: BTreeMap<SourceId, Arc<DeltaTable>>,
}

impl<'a> Catalog<'a> {
    /// The table that a source is read from. `None` if it is read from anything else.
    pub fn delta_table(&self, id: SourceId) -> Result<Option<Arc<DeltaTable>>> {
        if let Some(table) = self.delta_tables.chosen.get(&id) {
            return Ok(Some(table.clone()));
        }
        let Some(path) = self.workspace.path_of_table(id, self.parameters()) else {
            return Ok(None);
        };
        let mut pinned = locked(&self.delta_tables.pinned);
        let found = pinned
            .entry(path.clone())
            .or_insert_with(|| self.workspace.sources.finder.table(&path))
            .clone()?;
        let source = &self.model().sources[id];
        if found.is_none() && source.format == Some(Format::Delta) {
            return Err(Error::failed(format!(
                "the source `{}` has `format = \"delta\"`, but {path} is no folder with a `_delta_log`",
                source.name
            )));
        }
        let settings = &source.delimited;
        let drops_rows =
            settings.totals == Some(Totals::Skip) || !settings.skip_matching.is_empty();
        if found.is_some() && drops_rows {
            return Err(Error::failed(format!(
                "{path} is a Delta table, all of whose rows are records; remove `totals` and `skip_matching` \
                 from the source `{}`, and leave rows out with a load's `filter`",
                source.name
            )));
        }
        Ok(found)
    }

    /// The same for a source that is known to be one.
    pub fn known_delta_table(&self, source: SourceId) -> Result<Arc<DeltaTable>> {
        let table = self.delta_table(source)?;
        table.ok_or_else(|| Error::internal("a source that is no Delta table is followed"))
    }

    /// One that cannot be opened counts, and gives its error when it is read.
    pub fn is_delta_table(&self, source: SourceId) -> bool {
        !matches!(self.delta_table(source), Ok(None))
    }

    /// The Delta tables that a load reads, itself or through a view.
    pub fn delta_tables_of(&self, load: LoadId) -> BTreeSet<SourceId> {
        let sources = match self.model().transformations[load].source {
            Dataset::Source(source) => BTreeSet::from([source]),
            Dataset::Store(_) => BTreeSet::new(),
            Dataset::View(view) => self.workspace.definition.view(view).needs.sources.clone(),
        };
        self.delta_tables_among(&sources)
    }

    pub fn delta_tables_among(&self, sources: &BTreeSet<SourceId>) -> BTreeSet<SourceId> {
        let all = sources.iter().copied();
        all.filter(|&source| self.is_delta_table(source)).collect()
    }

    /// Where a job stands once it has read all that these tables hold.
    pub fn delta_positions(&self, tables: &BTreeSet<SourceId>) -> Result<DeltaPositions> {
        let mut positions = DeltaPositions::new();
        for &id in tables {
            let source = &self.model().sources[id];
            let position = self.known_delta_table(id)?.position(source)?;
            positions.insert(source.name.key(), position);
        }
        Ok(positions)
    }

    /// A catalog that differs from this one only in reading `table` as this source.
    pub fn with_delta_table(&self, source: SourceId, table: Arc<DeltaTable>) -> Catalog<'a> {
        let mut catalog = self.clone();
        catalog.delta_tables.chosen.insert(source, table);
        catalog
    }
}
