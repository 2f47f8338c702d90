//! Refuses a snapshot whose files stand in the order of their times, where those times do not tell
//! in which order the files have come.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rulefold_rules::model::{Files, LoadId};

use super::Planner;
use super::overwritten::split_name;
use super::standing::is_same_file;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::storage::is_address;
use crate::table::{Content, TakenFile};

const WAYS_ON: &str = "Take the older files away, or set `file_order = \"name\"`";

impl Planner<'_> {
    /// The files are sorted by their times.
    pub(super) fn check_times_tell_arrival(
        &self,
        load: LoadId,
        files: &[SourceFile],
    ) -> Result<()> {
        let takes_latest = self.load(load).files == Some(Files::Latest);
        if takes_latest
            && let [.., earlier, last] = files
            && last.version().is_some()
            && last.stamp.modified == earlier.stamp.modified
        {
            return Err(Error::failed(format!(
                "{} and {} have come in the same second, so it is not known which is the latest. {WAYS_ON}",
                earlier.name, last.name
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
                 order they have come. {WAYS_ON}",
                files[last_moved].name
            )));
        }
        Ok(())
    }

    /// For each file of the load's last snapshot that now lies in another folder and has another time,
    /// its place among these files.
    fn places_of_moved(&self, load: LoadId, files: &[SourceFile]) -> Result<Vec<usize>> {
        let key = self.key_of(load);
        let deliveries = self.ledger.deliveries.iter();
        let last = deliveries.rev().find(|delivery| delivery.is_of(&key));
        let Some(Content::Snapshot(snapshot)) = last.map(|delivery| &delivery.content) else {
            return Ok(Vec::new());
        };
        let names: HashSet<&str> = files.iter().map(|file| file.name.as_str()).collect();
        // An object lacks the time of its change only once its move has been noted.
        let has_moved = |taken: &&TakenFile| {
            let is_noted = taken.changed.is_none() && is_address(Path::new(&taken.name));
            is_noted || !names.contains(taken.name.as_str())
        };
        let mut alike: HashMap<(&str, u64), Vec<usize>> = HashMap::new();
        for (place, file) in files.iter().enumerate() {
            let looks = (split_name(&file.name).1, file.stamp.size);
            alike.entry(looks).or_default().push(place);
        }
        let mut places = Vec::new();
        for taken in snapshot.files.iter().filter(has_moved) {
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
