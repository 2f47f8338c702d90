//! The deliveries that a store is made of.
//!
//! A *delivery* is one thing that a load has taken, such as a file. Its *contribution* is what the
//! rules made of it. A store is the merge of its contributions in the order of this list, and each
//! stored row, or part of one, is tagged with the [`DeliveryId`] that it came from.
//!
//! Neighbours can be *folded* into one contribution. They stay in the list, so that their files are
//! still known, but their rows can no longer be told apart.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rulefold_rules::value::Cell;
pub(crate) use rulefold_rules::view::Loss;
use serde::{Deserialize, Serialize};

use super::{DeltaPositions, Extent, ReadRange, TableVersions};
use super::{LineSet, StackFiles};
use crate::text::counted;

/// Never used twice within a store's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct DeliveryId(pub u64);

impl DeliveryId {
    /// The contribution of all rows that were stored in format 1, which did not tag them.
    pub const MIGRATED: DeliveryId = DeliveryId(1);

    /// The id as a row's hidden column holds it.
    #[inline]
    pub fn cell(self) -> Cell {
        Cell::new(self.0.into())
    }

    /// `None` for NULL.
    #[inline]
    pub fn of_cell(cell: Cell) -> Option<DeliveryId> {
        (!cell.is_null()).then(|| DeliveryId(cell.get() as u64))
    }
}

/// When a file has first come, which gives it its place in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FirstVersion {
    pub request: u64,
    pub modified: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub id: DeliveryId,
    /// The transformation's name in lower case. A `delete` has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<String>,
    /// The request that has brought it. Reading it again does not change this.
    pub request: u64,
    /// For the correction of a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrects: Option<FirstVersion>,
    #[serde(flatten)]
    pub taken_with: TakenWith,
    pub content: Content,
    /// The first delivery of the fold that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fold: Option<DeliveryId>,
    /// A withdrawn delivery has no rows. It stays listed so that its file is not taken again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_withdrawn: bool,
    /// Whether it is a late file that belongs inside the fold before it. It stands behind that while
    /// the order changes no row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_out_of_place: bool,
    /// The lines of its file that went to the error stack, and were repaired or discarded there.
    /// Reading the file again passes over them.
    #[serde(default, skip_serializing_if = "LineSet::is_empty")]
    pub settled: LineSet,
    /// For rules with `state`: the values that this delivery has left. Files that were read
    /// together as a fold have theirs on the last one with records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<KeptState>,
    /// For rules that look up their own target: a digest of all else that they depended on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<String>,
    /// Present if its load had `history`. Its records then say how a key is from a day on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Dating>,
    /// The fields, in lower case, in which it has lost a number unnoticed, because nothing summed them
    /// then, or which it has taken from such a field of a store. For format 1, all numbers that had a NULL.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unchecked: BTreeMap<String, Loss>,
    /// For one with such fields: whether a rebuild has found that no row depends on it, and nothing has
    /// left the store since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_overwritten: bool,
}

/// How the records of a load with `history` have come by their days.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dating {
    /// They are changes, and have the day of their request.
    OfRequest,
    /// They are changes, and each has a day of its own.
    OfRecords,
    /// They are all that the source had. Only those that changed a key are kept.
    Extract(Extract),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extract {
    /// The day on which the source was so, in days since 1970. Reading the records tells it.
    pub day: Option<i64>,
    /// Whether each record has a day of its own.
    pub has_record_days: bool,
    /// Whether a key that it lacks has gone.
    pub ends_keys: bool,
}

/// The values of `state` variables after a delivery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeptState {
    /// Those of the keys that the delivery has touched.
    pub touched: Vec<StateFile>,
    /// Now and then, those of all keys. This only saves reading the files of earlier deliveries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<Vec<StateFile>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StateFile {
    /// Relative to the table's folder.
    pub path: String,
    pub keys: u64,
    /// The digest of its bytes.
    pub checksum: String,
}

/// The date and the parameters of a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TakenWith {
    /// The moment of `NOW()` and `TODAY()`, in microseconds since 1970. Format 1 did not keep it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<i64>,
    /// Each parameter that had a value, under its name in lower case, as it prints.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Content {
    /// One version of a file, or a DataFrame.
    File(TakenFile),
    /// One read of a database.
    Query {
        fingerprint: String,
        records: u64,
        #[serde(default, skip_serializing_if = "Extent::is_unknown")]
        extent: Extent,
    },
    /// One run of a snapshot. It holds the scope values that no later run has replaced.
    Snapshot(Snapshot),
    /// The rows of a store, of a Delta table or of a view over those, as they are now.
    Following,
    /// What a `full` load has last read from a view over sources, and the files and Delta tables that
    /// it was made of.
    View {
        files: Vec<TakenFile>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        tables: DeltaPositions,
    },
    /// An earlier read of such a view, which stays because its records may have left the sources.
    Accumulated,
    /// Records from the error stack, which stand in the place of those that were rejected.
    Repair {
        /// The deliveries that may have brought the rejected records.
        of: BTreeSet<DeliveryId>,
        records: StackFiles,
    },
    /// A `delete`. It hides rows of the deliveries before it.
    Delete(Deletion),
    /// Heads the fold of all that several loads have posted in format 1.
    Mixed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// Each field of its slice in lower case, with its value as it prints. Format 1 did not keep it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<BTreeMap<String, String>>,
    /// The files that it has read, itself or through a view.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<TakenFile>,
    /// The fingerprint of the rows that it has read from a database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// Whether it has read nothing but stores and Delta tables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_stores: bool,
    /// The stores that it has read, itself or through a view, as they were then.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stores: TableVersions,
    /// The same for Delta tables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: DeltaPositions,
    /// For a run from files, a digest of its rules and views, and of the versions of the stores that those read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub others: Option<String>,
    /// For format 1: whether earlier runs have read other files, whose rows a scope or a slice may have kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_other_files: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deletion {
    /// The file with the salted hashes of the deleted keys, relative to the table's folder.
    pub keys: String,
    /// The fields whose values are hashed, in lower case: the key as it was, or all of a staging store.
    pub fields: Vec<String>,
    /// Whether a vacuum has erased the hidden rows, so that the `delete` cannot be withdrawn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_erased: bool,
    /// Under each load's name, the file with the salted hashes of the keys whose `state` a vacuum has
    /// erased. The deliveries before the `delete` leave no `state` for those.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub forgotten: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TakenFile {
    /// Relative to the project where it lies inside it.
    pub name: String,
    /// The name that it had when it was last read, if it has got another since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_as: Option<String>,
    pub size: u64,
    /// When it or its name was last changed, in nanoseconds since 1970. Absent if the file was so
    /// fresh that it could have changed again within the same tick of the file system's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<i64>,
    /// When its bytes were last written, which renaming and compressing it leave as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified: Option<i64>,
    /// Format 1 did not keep it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inode: Option<u64>,
    /// Of its bytes, after unpacking them.
    pub fingerprint: String,
    pub records: u64,
    /// Whether it was read through a view, which does not count `records`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_view: bool,
    #[serde(default, skip_serializing_if = "FileOrigin::is_path")]
    pub origin: FileOrigin,
}

/// A file that a snapshot or a view has found in a source with `file_order = "arrival"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ArrivedFile {
    /// Its fingerprint is empty if it was never read.
    #[serde(flatten)]
    pub file: TakenFile,
    /// Its modification time when it was first found with these bytes, which gives it its place.
    pub arrived: i64,
}

/// How a load came by a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FileOrigin {
    /// Through the source's own `path`. Only these files stand in the order of their names.
    #[default]
    Path,
    /// Through `--source`.
    Named,
    /// As a scenario's text.
    Given,
    /// It is a DataFrame, which only its caller can give again.
    Frame,
}

impl Snapshot {
    /// Whether it is known to have no row in this slice.
    pub fn lies_outside(&self, slice: &BTreeMap<String, String>) -> bool {
        let mut own = self.slice.iter().flatten();
        own.any(|(field, value)| slice.get(field).is_some_and(|other| other != value))
    }

    fn described(&self) -> String {
        let slice: Vec<String> = self
            .slice
            .iter()
            .flatten()
            .map(|(field, value)| format!("{field} = {value}"))
            .collect();
        let mut described = String::from("the snapshot");
        if !slice.is_empty() {
            described += &format!(" for {}", slice.join(", "));
        }
        if let Some((file, others)) = self.files.split_last() {
            described += &format!(" from {}", file.name);
            if !others.is_empty() {
                described += &format!(" and {}", counted(others.len() as u64, "more file"));
            }
        }
        described
    }
}

impl TakenFile {
    /// What `SOURCE_FILE()` has given for its records.
    pub fn name_as_read(&self) -> &str {
        self.read_as.as_ref().unwrap_or(&self.name)
    }

    pub fn may_have_records(&self) -> bool {
        self.records > 0 || self.is_of_view
    }
}

impl FileOrigin {
    fn is_path(&self) -> bool {
        *self == FileOrigin::Path
    }
}

impl Delivery {
    pub fn new(
        id: DeliveryId,
        load: Option<String>,
        request: u64,
        taken_with: TakenWith,
        content: Content,
    ) -> Delivery {
        Delivery {
            id,
            load,
            request,
            corrects: None,
            taken_with,
            content,
            fold: None,
            is_withdrawn: false,
            is_out_of_place: false,
            settled: LineSet::default(),
            state: None,
            basis: None,
            history: None,
            unchecked: BTreeMap::new(),
            is_overwritten: false,
        }
    }

    /// Of itself, unless it is a correction.
    pub fn first_version(&self) -> FirstVersion {
        self.corrects.unwrap_or(FirstVersion {
            request: self.request,
            modified: self.file().and_then(|file| file.modified),
        })
    }

    /// Notes that this field, in lower case, has lost a number.
    pub fn note_loss(&mut self, field: &str, loss: Loss) {
        let noted = self.unchecked.entry(field.into()).or_insert(loss);
        *noted = loss.max(*noted);
    }

    /// The id of its contribution.
    pub fn contribution(&self) -> DeliveryId {
        self.fold.unwrap_or(self.id)
    }

    /// `load` is in lower case.
    pub fn is_of(&self, load: &str) -> bool {
        self.load.as_deref() == Some(load)
    }

    pub fn file(&self) -> Option<&TakenFile> {
        match &self.content {
            Content::File(file) => Some(file),
            _ => None,
        }
    }

    /// All files that it has read, itself or through a view.
    pub fn files(&self) -> &[TakenFile] {
        match &self.content {
            Content::File(file) => std::slice::from_ref(file),
            Content::Snapshot(snapshot) => &snapshot.files,
            Content::View { files, .. } => files,
            _ => &[],
        }
    }

    pub fn files_mut(&mut self) -> &mut [TakenFile] {
        match &mut self.content {
            Content::File(file) => std::slice::from_mut(file),
            Content::Snapshot(snapshot) => &mut snapshot.files,
            Content::View { files, .. } => files,
            _ => &mut [],
        }
    }

    /// The Delta tables that it has read. One that follows them has those in its load's position.
    pub fn tables(&self) -> Option<&DeltaPositions> {
        match &self.content {
            Content::Snapshot(Snapshot { tables, .. }) | Content::View { tables, .. } => {
                Some(tables)
            }
            _ => None,
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self.content, Content::Query { .. })
    }

    pub fn range(&self) -> Option<&ReadRange> {
        match &self.content {
            Content::Query {
                extent: Extent::Range(range),
                ..
            } => Some(range),
            _ => None,
        }
    }

    pub fn range_mut(&mut self) -> Option<&mut ReadRange> {
        match &mut self.content {
            Content::Query {
                extent: Extent::Range(range),
                ..
            } => Some(range),
            _ => None,
        }
    }

    pub fn deletion(&self) -> Option<&Deletion> {
        match &self.content {
            Content::Delete(deletion) => Some(deletion),
            _ => None,
        }
    }

    pub fn extract(&self) -> Option<Extract> {
        match self.history {
            Some(Dating::Extract(extract)) => Some(extract),
            _ => None,
        }
    }

    /// Whether both are extracts of one load and one slice.
    pub fn is_extract_like(&self, other: &Delivery) -> bool {
        let (Content::Snapshot(own), Content::Snapshot(others)) = (&self.content, &other.content)
        else {
            return false;
        };
        self.extract().is_some()
            && other.extract().is_some()
            && self.load == other.load
            && own.slice == others.slice
    }

    /// For a repair, the deliveries that may have brought its records.
    pub fn repaired(&self) -> Option<&BTreeSet<DeliveryId>> {
        match &self.content {
            Content::Repair { of, .. } => Some(of),
            _ => None,
        }
    }

    /// What a message calls it.
    pub fn described(&self) -> String {
        let what = match &self.content {
            Content::File(file) if file.origin == FileOrigin::Frame => "the DataFrame".into(),
            Content::File(file) => return file.name.clone(),
            Content::Query { .. } => "the read".into(),
            Content::Snapshot(snapshot) => snapshot.described(),
            Content::Following | Content::View { .. } | Content::Accumulated | Content::Mixed => {
                "the rows".into()
            }
            Content::Repair { .. } => "the repair".into(),
            Content::Delete(_) => "the `delete`".into(),
        };
        match self.request {
            Delivery::UNKNOWN_REQUEST => format!("{what} of an earlier release"),
            request => format!("{what} of request {request}"),
        }
    }

    /// Whether its rows come from other stores, and so can be made again at any time.
    pub fn is_from_stores(&self) -> bool {
        match &self.content {
            Content::Following => true,
            Content::Snapshot(snapshot) => snapshot.is_from_stores,
            _ => false,
        }
    }

    /// Rulefold's own files that belong to it, relative to the table's folder.
    pub fn own_files(&self) -> impl Iterator<Item = &String> {
        let of_repair = match &self.content {
            Content::Repair { records, .. } => Some(records),
            _ => None,
        };
        let of_content = match &self.content {
            Content::Delete(deletion) => Some(&deletion.keys),
            _ => self
                .range()
                .and_then(|range| Some(&range.late.as_ref()?.path)),
        };
        let forgotten = self
            .deletion()
            .into_iter()
            .flat_map(|deletion| deletion.forgotten.values());
        let of_state = self
            .state
            .iter()
            .flat_map(|state| state.touched.iter().chain(state.whole.iter().flatten()));
        of_content
            .into_iter()
            .chain(of_repair.into_iter().flat_map(StackFiles::paths))
            .chain(forgotten)
            .chain(of_state.map(|file| &file.path))
    }
}

/// How a commit changes the list of deliveries. It does not repeat the years that stay as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DeliveryChanges {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<DeliveryId>,
    /// Those that are new, changed or moved, in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub placed: Vec<Placed>,
}

/// Deliveries that follow each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placed {
    /// The unchanged delivery right before them. `None` if they come first.
    pub after: Option<DeliveryId>,
    pub deliveries: Vec<Delivery>,
}

impl DeliveryChanges {
    pub fn between(old: &[Delivery], new: &[Delivery]) -> DeliveryChanges {
        // Most requests only append, and need no look at ids.
        let same = old
            .iter()
            .zip(new)
            .take_while(|(old, new)| old == new)
            .count();
        let mut after = same.checked_sub(1).map(|last| old[last].id);
        let (old, new) = (&old[same..], &new[same..]);
        let old_places: HashMap<DeliveryId, usize> =
            old.iter().map(|delivery| delivery.id).zip(0..).collect();
        let mut changes = DeliveryChanges::default();
        let mut next_unchanged = 0;
        for delivery in new {
            match old_places.get(&delivery.id) {
                Some(&place) if place >= next_unchanged && old[place] == *delivery => {
                    next_unchanged = place + 1;
                    after = Some(delivery.id);
                }
                _ => changes.place(after, delivery.clone()),
            }
        }
        let kept: HashSet<DeliveryId> = new.iter().map(|delivery| delivery.id).collect();
        changes.removed = old
            .iter()
            .map(|delivery| delivery.id)
            .filter(|id| !kept.contains(id))
            .collect();
        changes
    }

    fn place(&mut self, after: Option<DeliveryId>, delivery: Delivery) {
        match self.placed.last_mut() {
            Some(last) if last.after == after => last.deliveries.push(delivery),
            _ => self.placed.push(Placed {
                after,
                deliveries: vec![delivery],
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.placed.is_empty()
    }

    /// `next_id` is the lowest id that has never been used, and is moved on.
    pub(super) fn apply(self, deliveries: &mut Vec<Delivery>, next_id: &mut u64) {
        let placed_ids = self
            .placed
            .iter()
            .flat_map(|placed| &placed.deliveries)
            .map(|delivery| delivery.id);
        let leaving: HashSet<DeliveryId> = placed_ids
            .clone()
            .filter(|id| id.0 < *next_id)
            .chain(self.removed)
            .collect();
        *next_id = placed_ids.fold(*next_id, |next, id| next.max(id.0 + 1));
        if !leaving.is_empty() {
            deliveries.retain(|delivery| !leaving.contains(&delivery.id));
        }
        let last = deliveries.last().map(|delivery| delivery.id);
        let mut waiting: HashMap<Option<DeliveryId>, Vec<Delivery>> = self
            .placed
            .into_iter()
            .map(|placed| (placed.after, placed.deliveries))
            .collect();
        let appended = waiting.remove(&last);
        if !waiting.is_empty() {
            let unchanged = std::mem::take(deliveries);
            deliveries.extend(waiting.remove(&None).into_iter().flatten());
            for delivery in unchanged {
                let following = waiting.remove(&Some(delivery.id));
                deliveries.push(delivery);
                deliveries.extend(following.into_iter().flatten());
            }
        }
        match appended {
            // The list of a large first load is not copied.
            Some(appended) if deliveries.is_empty() => *deliveries = appended,
            Some(appended) => deliveries.extend(appended),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_lead_from_any_list_to_any_other() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut list = |ids: u64| {
                let mut list = Vec::new();
                for id in 1..ids {
                    let delivery = Delivery::new(
                        DeliveryId(id),
                        None,
                        rng.u64(..9) / 8,
                        TakenWith::default(),
                        Content::Following,
                    );
                    if rng.u8(..5) > 0 {
                        let place = if rng.u8(..5) > 0 {
                            list.len()
                        } else {
                            rng.usize(..=list.len())
                        };
                        list.insert(place, delivery);
                    }
                }
                list
            };
            let mut deliveries = list(7);
            let new = list(10);
            let mut next_id = 7;
            DeliveryChanges::between(&deliveries, &new).apply(&mut deliveries, &mut next_id);
            assert_eq!(deliveries, new, "seed {seed}");
            assert!(new.iter().all(|delivery| delivery.id.0 < next_id));
        }
    }
}
