//! Orders the files of a snapshot or a view under `file_order = "arrival"`.
//!
//! Files stand by their modification times. But compressing, moving or writing a file again gives it a
//! new time, so a load remembers when each has arrived, and a file keeps that place while it has the
//! same name and bytes. Where the order cannot be known, the load fails.

use std::collections::{HashMap, HashSet};

use rulefold_rules::model::{Dataset, FileOrder, Files, LoadId, OnChange, SourceId};

use super::Planner;
use super::names::unpacked_name;
use super::overwritten::split_name;
use super::standing::{about_to_be_taken, is_same_file};
use crate::error::{Error, Result};
use crate::source::{SourceFile, first_of_twins};
use crate::table::{ArrivedFile, FileOrigin};

const WAYS_ON: &str = "Take the older files away, or set `file_order = \"name\"`";

impl<'a> Planner<'a> {
    /// Sorts the files of one source, and gives their arrivals in the same order.
    pub(super) fn sort_by_arrival(
        &self,
        load: LoadId,
        source: SourceId,
        files: &mut Vec<SourceFile>,
    ) -> Result<Vec<ArrivedFile>> {
        let known: HashMap<&str, &ArrivedFile> = self
            .known_arrivals(load)
            .iter()
            .map(|known| (unpacked_name(&known.file.name), known))
            .collect();
        let takes_latest = self.load(load).files == Some(Files::Latest);
        let on_change = self.definition.model.sources[source].on_change;
        // A correction stands in the place of its earlier version.
        let is_corrected = on_change == Some(OnChange::Replace) && !takes_latest;
        let newest = known.values().map(|known| known.arrived).max();
        let mut pairs = Vec::new();
        let mut unsure = HashSet::new();
        for file in std::mem::take(files) {
            let mut arrival = ArrivedFile {
                file: about_to_be_taken(&file, FileOrigin::Path),
                arrived: file.stamp.modified,
            };
            if let Some(earlier) = known.get(unpacked_name(&file.name)) {
                match self.is_as_arrived(&file, earlier)? {
                    // Names may come round again, as the days of a week do, and so may their records.
                    Some(true) if takes_latest && is_written_again(&file, earlier, newest) => {
                        unsure.insert(file.name.clone());
                    }
                    Some(true) => {
                        arrival.arrived = earlier.arrived;
                        arrival
                            .file
                            .fingerprint
                            .clone_from(&earlier.file.fingerprint);
                    }
                    Some(false) if is_corrected => arrival.arrived = earlier.arrived,
                    Some(false) => {}
                    None => {
                        unsure.insert(file.name.clone());
                    }
                }
            }
            pairs.push((file, arrival));
        }
        pairs.sort_by_key(|(_, arrival)| arrival.arrived);
        let arrivals: Vec<ArrivedFile>;
        (*files, arrivals) = pairs.into_iter().unzip();
        if let [_, .., last] = files.as_slice()
            && unsure.contains(&last.name)
            && !self.options.choices.force
        {
            return Err(Error::failed(format!(
                "{} has been an older file, and may only have got a new time when it was moved, compressed \
                 or written again. `--force` takes it for the latest. {WAYS_ON}",
                last.name
            )));
        }
        self.check_times_tell_arrival(load, files, &arrivals)?;
        Ok(arrivals)
    }

    fn known_arrivals(&self, load: LoadId) -> &'a [ArrivedFile] {
        self.state_of(load).map_or(&[], |state| &state.arrivals)
    }

    /// Whether the file has the bytes with which it has arrived. `None` if those were never read, and
    /// nothing else tells.
    fn is_as_arrived(&self, file: &SourceFile, earlier: &ArrivedFile) -> Result<Option<bool>> {
        let was = &earlier.file;
        if !was.fingerprint.is_empty() {
            return is_same_file(file, was, self.listing).map(Some);
        }
        let is_packed = |name: &str| unpacked_name(name) != name;
        if file.stamp.size != was.size && !is_packed(&file.name) && !is_packed(&was.name) {
            return Ok(Some(false));
        }
        Ok((was.modified == Some(file.stamp.modified)).then_some(true))
    }

    /// Has the load remember when its files have arrived. Its view then reads them in that order.
    pub(super) fn note_arrivals(&mut self, load: LoadId) -> Result<()> {
        let mut sources = self.sources_of_view(load);
        if let Dataset::Source(source) = self.load(load).source
            && self.is_from_deliveries(load)
        {
            sources.insert(source);
        }
        let mut arrivals = Vec::new();
        let mut has_other_paths = false;
        for id in sources {
            let source = &self.definition.model.sources[id];
            if source.file_order == Some(FileOrder::Arrival) && !self.catalog.is_database(id) {
                let mut files = first_of_twins(&self.listing.files(id)?);
                files.retain(|file| !file.is_frame());
                arrivals.extend(self.sort_by_arrival(load, id, &mut files)?);
                has_other_paths |= !source.path_parameters.is_empty()
                    || self.catalog.workspace.sources.is_overridden(source);
            }
        }
        // Another run may list the files that this one does not.
        if has_other_paths {
            let name_of = |known: &ArrivedFile| unpacked_name(&known.file.name).to_string();
            let listed: HashSet<String> = arrivals.iter().map(name_of).collect();
            let known = self.known_arrivals(load).iter();
            arrivals.extend(known.filter(|it| !listed.contains(&name_of(it))).cloned());
        }
        self.state_mut(load).arrivals = arrivals;
        Ok(())
    }

    fn check_times_tell_arrival(
        &self,
        load: LoadId,
        files: &[SourceFile],
        arrivals: &[ArrivedFile],
    ) -> Result<()> {
        let takes_latest = self.load(load).files == Some(Files::Latest);
        if takes_latest
            && let [.., earlier, last] = arrivals
            && files.last().is_some_and(|file| file.version().is_some())
            && last.arrived == earlier.arrived
        {
            return Err(Error::failed(format!(
                "{} and {} have come in the same second, so it is not known which is the latest. {WAYS_ON}",
                earlier.file.name, last.file.name
            )));
        }
        let moved = self.places_of_moved(load, files)?;
        let Some(&last_moved) = moved.last() else {
            return Ok(());
        };
        let is_overtaken = takes_latest && last_moved + 1 < files.len();
        if is_overtaken || !moved.is_sorted() {
            return Err(Error::failed(format!(
                "{} has got a new time when it was moved, so the files' times no longer tell in which \
                 order they have come. {WAYS_ON}, or note the move with `--moved OLD NEW`",
                files[last_moved].name
            )));
        }
        Ok(())
    }

    /// For each file of the load's last run that now lies in another folder and has another time,
    /// its place among these files. They come in the order in which they have arrived.
    fn places_of_moved(&self, load: LoadId, files: &[SourceFile]) -> Result<Vec<usize>> {
        let key = self.key_of(load);
        let mut deliveries = self.history.deliveries.iter();
        let Some(last) = deliveries.rfind(|delivery| delivery.is_of(&key)) else {
            return Ok(Vec::new());
        };
        let read: HashSet<&String> = last.files().iter().map(|file| &file.name).collect();
        let names: HashSet<&str> = files.iter().map(|it| unpacked_name(&it.name)).collect();
        let mut alike: HashMap<(&str, u64), Vec<usize>> = HashMap::new();
        for (place, file) in files.iter().enumerate() {
            let looks = (split_name(&file.name).1, file.stamp.size);
            alike.entry(looks).or_default().push(place);
        }
        let mut places = Vec::new();
        for taken in self.known_arrivals(load).iter().map(|known| &known.file) {
            if !read.contains(&taken.name) || names.contains(unpacked_name(&taken.name)) {
                continue;
            }
            let candidates = alike.get(&(split_name(&taken.name).1, taken.size));
            for &place in candidates.into_iter().flatten() {
                let file = &files[place];
                if taken.modified != Some(file.stamp.modified)
                    && is_same_file(file, taken, self.listing)?
                {
                    places.push(place);
                    break;
                }
            }
        }
        Ok(places)
    }
}

/// Whether a file that was not the `newest` to arrive has got a later time than that, under the same name.
fn is_written_again(file: &SourceFile, earlier: &ArrivedFile, newest: Option<i64>) -> bool {
    let was = &earlier.file;
    let has_same_name = was.name == file.name && was.read_as.is_none();
    has_same_name
        && was.modified != Some(file.stamp.modified)
        && Some(earlier.arrived) < newest
        && Some(file.stamp.modified) > newest
}
