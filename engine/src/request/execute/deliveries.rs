//! Completes the plan's deliveries with what only executing can tell.

use std::collections::{BTreeSet, HashMap};

use rayon::prelude::*;
use rulefold_rules::check::Query;
use rulefold_rules::data::Batch;
use rulefold_rules::machine::Pipeline;
use rulefold_rules::model::ViewId;

use super::Running;
use super::copies::files_of;
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::post::{Effect, write_deletion};
use crate::request::plan::{Action, Merge, Part};
use crate::request::planner::has_same_stamp;
use crate::request::stack::Stack;
use crate::request::transform::Output;
use crate::rows::{BatchPackage, NoStates, Package, Selected};
use crate::source::{Fingerprint, SourceFile, fingerprint};
use crate::table::{Content, Delivery, DeliveryId, Snapshot, TakenFile};

impl Running<'_> {
    pub(super) fn delivery_mut(&mut self, id: DeliveryId) -> Result<&mut Delivery> {
        let delivery = self
            .deliveries
            .iter_mut()
            .rfind(|delivery| delivery.id == id);
        delivery.ok_or_else(|| Error::internal("a part's delivery is not listed"))
    }

    /// Gives the part's deliveries the fingerprints and the counts of the files that it has read.
    pub(super) fn note_files(
        &mut self,
        part: &Part,
        files: &[SourceFile],
        output: &Output,
    ) -> Result<()> {
        let places: HashMap<DeliveryId, usize> = self
            .deliveries
            .iter()
            .map(|delivery| delivery.id)
            .zip(0..)
            .collect();
        for (number, file) in files.iter().enumerate() {
            let Some(hashes) = output.chunk_hashes.get(&number) else {
                return Err(Error::internal(format!(
                    "{} was read, but has no fingerprint",
                    file.name
                )));
            };
            // A file without records gives no package, and so has no count.
            let count = output.file_records.get(&number).copied().unwrap_or(0);
            // A later part of a rebuild may have replaced a snapshot's run whole.
            let Some(&place) = places.get(&part.delivery_of(number).id) else {
                continue;
            };
            let taken = match &mut self.deliveries[place].content {
                Content::File(taken) => Some(taken),
                Content::Snapshot(snapshot) => snapshot.files.get_mut(number),
                Content::Query { records, .. } => {
                    *records = count;
                    None
                }
                _ => None,
            };
            if let Some(taken) = taken {
                taken.fingerprint = Fingerprint::of_chunks(file, hashes);
                taken.modified = Some(file.stamp.modified);
                taken.records = count;
                taken.read_as = None;
            }
        }
        Ok(())
    }

    /// The same for the files that the part has read through a view, which this catalog has pinned.
    pub(super) fn note_files_of_view(
        &mut self,
        part: &Part,
        view: ViewId,
        catalog: &Catalog,
    ) -> Result<()> {
        let id = part.delivery_of(0).id;
        // A later part of a rebuild may have replaced a snapshot's run whole.
        let Some(delivery) = self.deliveries.iter_mut().rfind(|own| own.id == id) else {
            return Ok(());
        };
        let workspace = catalog.workspace;
        let mut files = Vec::new();
        for &source in &workspace.definition.view(view).needs.sources {
            files.extend(files_of(catalog, source)?);
        }
        let mut by_name: HashMap<&str, Vec<&SourceFile>> = HashMap::new();
        for file in &files {
            by_name.entry(&file.name).or_default().push(file);
        }
        let stored = self.table.state.history.deliveries.iter();
        let last = stored
            .filter(|own| own.load == delivery.load)
            .max_by_key(|own| own.request);
        let mut earlier: HashMap<&String, Vec<&TakenFile>> = HashMap::new();
        for taken in last.into_iter().flat_map(Delivery::files) {
            earlier.entry(&taken.name).or_default().push(taken);
        }
        earlier.retain(|name, _| by_name.get(name.as_str()).is_some_and(|it| it.len() == 1));
        // Hashing a Parquet file would read all of it, where the view may have read a single column.
        let fingerprint_of = |file: &SourceFile| match earlier.get(&file.name).map(Vec::as_slice) {
            Some([taken])
                if taken.is_of_view
                    && !taken.fingerprint.is_empty()
                    && has_same_stamp(file, taken) =>
            {
                Ok(taken.fingerprint.clone())
            }
            _ => fingerprint(file),
        };
        let mut pairs = Vec::new();
        // Two sources may read one file, each with other partitions. They come in the same order here.
        for taken in delivery.files_mut().iter_mut().rev() {
            let found = by_name.get_mut(taken.name.as_str()).and_then(Vec::pop);
            pairs.extend(found.map(|file| (taken, file)));
        }
        pairs.into_par_iter().try_for_each(|(taken, file)| {
            let stamp = file.stamp;
            let is_as_planned = taken.size == stamp.size
                && taken.modified == Some(stamp.modified)
                && taken.inode == stamp.inode;
            if is_as_planned {
                taken.fingerprint = fingerprint_of(file)?;
            }
            file.check_unchanged()
        })
    }

    /// Gives the part's deliveries the fields in which they have lost a number that nothing sums yet.
    pub(super) fn note_losses(&mut self, part: &Part, output: &Output) {
        if output.losses.is_empty() || part.action == Action::Retract {
            return;
        }
        let mut listed: HashMap<DeliveryId, &mut Delivery> = self
            .deliveries
            .iter_mut()
            .map(|delivery| (delivery.id, delivery))
            .collect();
        let fields = &self.catalog.model().stores[self.plan.target].fields;
        for &(file, place, loss) in &output.losses {
            // A later part of a rebuild may have replaced a snapshot's run whole.
            if let Some(delivery) = listed.get_mut(&part.delivery_of(file).id) {
                delivery.note_loss(&fields[place].name.key(), loss);
            }
        }
    }

    /// Keeps the records that a new repair has loaded, so that a rebuild can load them again.
    pub(super) fn note_repair(&mut self, id: DeliveryId, loaded: &Stack) -> Result<()> {
        let files = loaded.write_repair(&self.transaction)?;
        if let Content::Repair { records, .. } = &mut self.delivery_mut(id)?.content {
            *records = files;
        }
        if loaded.is_empty() {
            self.results.idle_repairs.insert(id);
        }
        Ok(())
    }

    /// Finds the rows that a `delete` is for, and gives its delivery their keys.
    pub(super) fn note_deleted_keys(&mut self, condition: &str, id: DeliveryId) -> Result<()> {
        let query: Query = self
            .catalog
            .workspace
            .row_filter(self.plan.target, condition)?;
        let context = self.catalog.context(&query.program, None)?;
        let schema = self.layout.schema;
        let name = &self.table.name;
        let filter = |rows: &Batch, first: u64| {
            let package = BatchPackage {
                name,
                schema,
                rows,
                first,
            };
            let mut pipeline = Pipeline::new(&query.program, &context, usize::MAX);
            let selected = Selected::of(query.types.len(), rows.rows, |sink| {
                pipeline.run(&package, &NoStates, sink)
            });
            match selected.rejections.first() {
                Some(rejection) => Err(Error::failed(
                    package.blame(rejection.record, &rejection.message),
                )),
                None => Ok(selected.origins),
            }
        };
        let deletion = write_deletion(self.table, schema, &filter, &self.transaction)?;
        self.delivery_mut(id)?.content = Content::Delete(deletion);
        self.record.counts.read = self.table.rows() as u64;
        Ok(())
    }

    /// Forgets the deliveries of which nothing is left, and lets a snapshot that has only been run
    /// again keep the number of the request that brought it.
    pub(super) fn tidy_deliveries(&mut self, effect: &Effect) -> Result<()> {
        let stored = &self.table.state.history.deliveries;
        let has_changed_rows = effect.inserts_or_deletes() || effect.updated > 0;
        for part in self
            .plan
            .parts
            .iter()
            .filter(|part| part.action == Action::Replace)
        {
            let replaced = stored
                .iter()
                .filter(|earlier| part.deliveries[0].replaces.contains(&earlier.id));
            let own = self
                .deliveries
                .iter_mut()
                .rfind(|delivery| delivery.id == part.deliveries[0].id);
            if let (Some(own), Some(earlier)) =
                (own, replaced.max_by_key(|earlier| earlier.request))
                && earlier.request != Delivery::UNKNOWN_REQUEST
                && is_same_run(own, earlier, has_changed_rows)
            {
                own.request = earlier.request;
            }
        }

        let mut idle = std::mem::take(&mut self.results.idle_repairs);
        let settled_of = |deliveries: &'_ [Delivery], id: DeliveryId| {
            deliveries
                .iter()
                .rfind(|delivery| delivery.id == id)
                .map(|delivery| delivery.settled.clone())
        };
        let has_settled = |repair: &Delivery| {
            repair
                .repaired()
                .into_iter()
                .flatten()
                .any(|&id| settled_of(&self.deliveries, id) != settled_of(stored, id))
        };
        for repair in self
            .deliveries
            .iter()
            .filter(|delivery| has_settled(delivery))
        {
            idle.remove(&repair.id);
        }
        if let Merge::Remerge(_) = self.plan.merge {
            let parts = self.plan.parts.iter().map(|part| part.deliveries[0].id);
            let mut in_use: BTreeSet<DeliveryId> =
                parts.chain(effect.present.iter().copied()).collect();
            let is_snapshot =
                |delivery: &Delivery| matches!(delivery.content, Content::Snapshot(_));
            if self.deliveries.iter().any(is_snapshot) {
                for stack in self.results.stacks.values() {
                    in_use.extend(stack.deliveries()?);
                }
            }
            // The last run of a slice holds that slice's place, and can be withdrawn, even without rows.
            let mut last_runs = HashMap::new();
            for delivery in self
                .deliveries
                .iter()
                .filter(|delivery| !delivery.is_withdrawn)
            {
                if let Content::Snapshot(Snapshot {
                    slice: Some(slice), ..
                }) = &delivery.content
                {
                    last_runs.insert((&delivery.load, slice), delivery.id);
                }
            }
            in_use.extend(last_runs.into_values());
            let is_empty_snapshot = |delivery: &&Delivery| {
                let is_changed_now = delivery.load.as_ref().is_some_and(|load| {
                    self.results.stacks.contains_key(load) || self.plan.loads.contains_key(load)
                });
                matches!(delivery.content, Content::Snapshot(_))
                    && delivery.history.is_none()
                    && is_changed_now
                    && !delivery.is_withdrawn
                    && !in_use.contains(&delivery.contribution())
            };
            idle.extend(
                self.deliveries
                    .iter()
                    .filter(is_empty_snapshot)
                    .filter(|delivery| delivery.fold.is_none())
                    .map(|delivery| delivery.id),
            );
        }
        idle.extend(self.repeated_extracts(effect, has_changed_rows));
        self.deliveries
            .retain(|delivery| !idle.contains(&delivery.id));
        Ok(())
    }

    /// The new extracts that have only read again what the one before them has.
    fn repeated_extracts(&self, effect: &Effect, has_changed_rows: bool) -> Vec<DeliveryId> {
        let first_new = self.table.state.history.next_delivery();
        let mut repeated = Vec::new();
        for (place, own) in self.deliveries.iter().enumerate() {
            if own.id < first_new || own.extract().is_none() || effect.present.contains(&own.id) {
                continue;
            }
            let mut earlier = self.deliveries[..place].iter();
            let latest = earlier.rfind(|other| other.is_extract_like(own) && !other.is_withdrawn);
            if latest.is_some_and(|latest| is_same_run(own, latest, has_changed_rows)) {
                repeated.push(own.id);
            }
        }
        repeated
    }
}

/// Whether two runs of a snapshot have read the same. Where the files do not tell all of that, as of a
/// view, the later must also have changed no row.
fn is_same_run(own: &Delivery, earlier: &Delivery, has_changed_rows: bool) -> bool {
    let (Content::Snapshot(now), Content::Snapshot(then)) = (&own.content, &earlier.content) else {
        return false;
    };
    let fingerprints = |snapshot: &Snapshot| -> Vec<String> {
        snapshot
            .files
            .iter()
            .map(|file| file.fingerprint.clone())
            .collect()
    };
    let reads_only_files = now.files.first().is_some_and(|file| !file.is_of_view);
    let has_same_input =
        fingerprints(now) == fingerprints(then) && (reads_only_files || !has_changed_rows);
    has_same_input
        && now.slice == then.slice
        && own.taken_with.parameters == earlier.taken_with.parameters
}
