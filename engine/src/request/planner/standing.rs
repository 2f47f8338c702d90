//! Recognises files: which of a source's files a load has taken, and which are new or changed.
//!
//! A file is known by its name and its bytes, whether or not it has been compressed since. Its size
//! and time stamp only spare reading it: where they differ, the fingerprint decides. Known bytes
//! under a new name are a renamed file if the old name is gone and the time is the same.

use std::collections::{BTreeMap, HashMap, HashSet};

use rayon::prelude::*;

use super::Listing;
use super::names::unpacked_name;
use crate::error::Result;
use crate::runtime::now_micros;
use crate::source::{SourceFile, without_twins};
use crate::table::{Delivery, DeliveryId, FileOrigin, TakenFile};

/// File systems tell time in ticks of up to two seconds.
const TICK_NANOS: i64 = 2_000_000_000;

const SECOND_NANOS: i64 = 1_000_000_000;

/// How a file compares to what the load has taken.
pub(super) enum Standing {
    New,
    /// It has other bytes than this delivery, which is its latest version.
    Changed(DeliveryId),
    /// It is this delivery. It may have a new name or stamp, which is then worth remembering.
    Taken(DeliveryId, Option<TakenFile>),
}

/// A file that was written within the last tick could change again and keep its stamp. An
/// object would get a new version.
pub(super) fn is_settled(file: &SourceFile) -> bool {
    let has_time = file.stamp.changed != 0;
    let is_old = has_time && file.stamp.changed < now_micros() * 1000 - TICK_NANOS;
    is_old || file.version().is_some()
}

/// A file as it will be remembered. Its fingerprint and records are added once it has been read.
pub(super) fn about_to_be_taken(file: &SourceFile, origin: FileOrigin) -> TakenFile {
    TakenFile {
        name: file.name.clone(),
        read_as: None,
        size: file.stamp.size,
        changed: is_settled(file).then_some(file.stamp.changed),
        modified: Some(file.stamp.modified),
        inode: file.stamp.inode,
        fingerprint: String::new(),
        records: 0,
        is_of_view: false,
        origin,
    }
}

/// Whether its name, size and stamp vouch that the file has the bytes that were taken.
pub(in crate::request) fn has_same_stamp(file: &SourceFile, taken: &TakenFile) -> bool {
    let is_untouched = match file.version() {
        Some(version) => taken.inode == Some(version),
        None => {
            taken.changed == Some(file.stamp.changed)
                && (taken.inode.is_none() || taken.inode == file.stamp.inode)
        }
    };
    file.name == taken.name && file.stamp.size == taken.size && is_untouched
}

/// Whether the file has the bytes that were taken.
pub(super) fn is_same_file(
    file: &SourceFile,
    taken: &TakenFile,
    listing: &dyn Listing,
) -> Result<bool> {
    let has_same_name = file.name == taken.name;
    // A DataFrame is named by the hash of its rows.
    if file.is_frame() || taken.origin == FileOrigin::Frame {
        return Ok(has_same_name);
    }
    if !has_same_name && !file.is_in_partitions_of(&taken.name) {
        return Ok(false);
    }
    let has_same_size = file.stamp.size == taken.size;
    // An earlier version from format 1 has no fingerprint, and matches nothing.
    if has_same_stamp(file, taken) {
        return Ok(true);
    }
    // It is yet to be read in this request, or was replaced while a view read it.
    if taken.fingerprint.is_empty() {
        let has_same_time = taken.modified == Some(file.stamp.modified);
        return Ok(has_same_name
            && has_same_size
            && has_same_time
            && taken.inode == file.stamp.inode);
    }
    let is_packed = |name: &str| unpacked_name(name) != name;
    if !has_same_size && !is_packed(&file.name) && !is_packed(&taken.name) {
        return Ok(false);
    }
    let is_from_format_1 = taken.modified.is_none();
    if is_from_format_1 && is_packed(&taken.name) {
        return Ok(has_same_size && listing.packed_fingerprint(file)? == taken.fingerprint);
    }
    Ok(listing.fingerprint(file)? == taken.fingerprint)
}

/// What tells that a file of the same size, under another name, has the bytes that were taken.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Evidence {
    /// For a compressed file from format 1.
    PackedFingerprint,
    Fingerprint,
}

impl Evidence {
    /// With the value that it had. `None` for a DataFrame, which is known by its name alone, and for
    /// a file whose bytes are not known.
    pub fn of_taken(taken: &TakenFile) -> Option<(Evidence, String)> {
        if taken.origin == FileOrigin::Frame || taken.fingerprint.is_empty() {
            None
        } else if taken.modified.is_none() && unpacked_name(&taken.name) != taken.name {
            Some((Evidence::PackedFingerprint, taken.fingerprint.clone()))
        } else {
            Some((Evidence::Fingerprint, taken.fingerprint.clone()))
        }
    }

    pub fn value_in(self, file: &SourceFile, listing: &dyn Listing) -> Result<String> {
        match self {
            Evidence::PackedFingerprint => listing.packed_fingerprint(file),
            Evidence::Fingerprint => listing.fingerprint(file),
        }
    }
}

type ByFingerprint<'a> = HashMap<&'a str, BTreeMap<DeliveryId, &'a TakenFile>>;

/// Compares a source's files with one load's deliveries.
pub(super) struct Recogniser<'a> {
    listing: &'a dyn Listing,
    /// The latest version of each file, withdrawn or not, under its unpacked name.
    latest: HashMap<&'a str, (DeliveryId, &'a TakenFile)>,
    /// Whether known bytes under a new name count as renamed whatever their time is.
    ignores_times: bool,
}

impl<'a> Recogniser<'a> {
    pub fn new(deliveries: &'a [Delivery], load: &str, listing: &'a dyn Listing) -> Recogniser<'a> {
        let mut latest: HashMap<&str, (DeliveryId, &TakenFile)> = HashMap::new();
        for delivery in deliveries.iter().filter(|delivery| delivery.is_of(load)) {
            if let Some(file) = delivery.file() {
                let known = latest
                    .entry(unpacked_name(&file.name))
                    .or_insert((delivery.id, file));
                if known.0 < delivery.id {
                    *known = (delivery.id, file);
                }
            }
        }
        Recogniser {
            listing,
            latest,
            ignores_times: false,
        }
    }

    /// A rebuild takes the files as they are, so a copy of one that is gone may stand in for it.
    pub fn ignoring_times(self) -> Recogniser<'a> {
        Recogniser {
            ignores_times: true,
            ..self
        }
    }

    pub fn standings(&self, found: Vec<SourceFile>) -> Result<Vec<(SourceFile, Standing)>> {
        let found = without_twins(found, |file| self.listing.fingerprint(file))?;
        let by_name: Vec<Result<Standing>> = found
            .par_iter()
            .map(|file| self.standing_by_name(file))
            .collect();
        let mut standings: Vec<Standing> = by_name.into_iter().collect::<Result<_>>()?;
        let new = standings
            .iter()
            .filter(|standing| matches!(standing, Standing::New))
            .count();
        let some_are_gone = found.len() - new < self.latest.len();
        if new > 0 && some_are_gone {
            self.find_renamed(&found, &mut standings)?;
        }
        Ok(found.into_iter().zip(standings).collect())
    }

    fn standing_by_name(&self, file: &SourceFile) -> Result<Standing> {
        let Some(&(id, taken)) = self.latest.get(unpacked_name(&file.name)) else {
            return Ok(Standing::New);
        };
        // The stamp is judged before the bytes are read, so that it cannot vouch for later ones.
        let mut again = seen_again(file, taken);
        if !is_same_file(file, taken, self.listing)? {
            return Ok(Standing::Changed(id));
        }
        // Format 1 has taken the fingerprint of the packed bytes, which would not know them unpacked.
        if taken.modified.is_none() && unpacked_name(&taken.name) != taken.name {
            again.fingerprint = self.listing.fingerprint(file)?;
        }
        Ok(Standing::Taken(
            id,
            (again != *taken && !file.is_frame()).then_some(again),
        ))
    }

    fn find_renamed(&self, found: &[SourceFile], standings: &mut [Standing]) -> Result<()> {
        let present: HashSet<&str> = found.iter().map(|file| unpacked_name(&file.name)).collect();
        // The files that are not listed any more, under what a renamed file must share with them.
        let mut gone: HashMap<i64, ByFingerprint> = HashMap::new();
        for (name, &(id, taken)) in &self.latest {
            if !present.contains(name)
                && let Some(mark) = self.mark(taken.size, taken.modified)
            {
                let alike = gone.entry(mark).or_default().entry(&taken.fingerprint);
                alike.or_default().insert(id, taken);
            }
        }
        for (file, standing) in found.iter().zip(standings) {
            let mark = self.mark(file.stamp.size, Some(file.stamp.modified));
            let (Standing::New, Some(candidates)) =
                (&standing, mark.and_then(|mark| gone.get_mut(&mark)))
            else {
                continue;
            };
            let fingerprint = self.listing.fingerprint(file)?;
            let Some(candidates) = candidates.get_mut(fingerprint.as_str()) else {
                continue;
            };
            for (&id, &taken) in candidates.iter() {
                let has_same_time = self.ignores_times || has_same_time(file, taken);
                if has_same_time && self.listing.file_at(&taken.name)?.is_none() {
                    candidates.remove(&id);
                    *standing = Standing::Taken(id, Some(seen_again(file, taken)));
                    break;
                }
            }
        }
        Ok(())
    }

    /// What two files must share before their bytes are worth comparing.
    fn mark(&self, size: u64, modified: Option<i64>) -> Option<i64> {
        if self.ignores_times {
            Some(size as i64)
        } else {
            Some(modified?.div_euclid(SECOND_NANOS))
        }
    }
}

/// Some tools keep only the whole seconds of a file's time.
pub(super) fn has_same_time(file: &SourceFile, taken: &TakenFile) -> bool {
    let now = file.stamp.modified;
    taken
        .modified
        .is_some_and(|was| now == was || now == was - was.rem_euclid(SECOND_NANOS))
}

fn seen_again(file: &SourceFile, taken: &TakenFile) -> TakenFile {
    let read_as = taken.name_as_read();
    TakenFile {
        read_as: (read_as != file.name).then(|| read_as.into()),
        fingerprint: taken.fingerprint.clone(),
        records: taken.records,
        ..about_to_be_taken(file, taken.origin)
    }
}
