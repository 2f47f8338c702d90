//! Reads and lists a warehouse's objects. The holder of the lease answers what it can from what is
//! [known](super::known), and a reader, which has no lease, asks the server each time.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use object_store::path::Path as Key;

use super::known::{Known, Listed, Listing, split};
use super::{ObjectStorage, moving};
use crate::runtime::locked;
use crate::storage::bucket::{CALLS_AT_ONCE, Content};

/// S3 lists so many objects in one call.
const OBJECTS_IN_PAGE: usize = 1000;

/// A table has three folders that every run looks into. With more pages than that, it takes fewer
/// calls to list them one by one, and to leave out its change files.
const PAGES_OF_TABLE: usize = 3;

/// A reader opens one table after the other, and lists the warehouse for them at most this often.
const OVERVIEW_LASTS: Duration = Duration::from_secs(1);

/// A reader may come while a folder is being moved. It finds a table by listing the warehouse, and so
/// learns which folder not to look into.
pub(super) struct Overview {
    names: BTreeSet<String>,
    incomplete: Option<Key>,
    asked: Instant,
}

impl ObjectStorage {
    pub(super) fn content(&self, key: &Key) -> io::Result<Content> {
        let mut contents = self.contents(std::slice::from_ref(key))?;
        contents.pop().unwrap_or_else(|| Err(not_found()))
    }

    /// The outer error is one that keeps all of them from being read.
    pub(super) fn contents(&self, keys: &[Key]) -> io::Result<Vec<io::Result<Content>>> {
        let mut kept = Vec::new();
        for key in keys {
            self.finish_upload(key)?;
            kept.push(self.kept_content(key)?);
        }
        let fetch = async |(key, kept): (&Key, Option<io::Result<Content>>)| {
            if let Some(kept) = kept {
                return kept;
            }
            if let Some(content) = self.ahead.take(key).await {
                return Ok(content);
            }
            let (content, _) = self.noted(self.bucket.get(key).await)?;
            if !holds_rows(key) {
                self.with_known(|known| known.note_content(key, &content));
            }
            Ok(content)
        };
        let fetching = stream::iter(keys.iter().zip(kept)).map(fetch);
        Ok(self.bucket.wait(fetching.buffered(CALLS_AT_ONCE).collect()))
    }

    /// `None` if the server must be asked.
    fn kept_content(&self, key: &Key) -> io::Result<Option<io::Result<Content>>> {
        // A folder of rows may be long, and listing it would save no call.
        if holds_rows(key) || !self.list_folder_of(key)? {
            return Ok(None);
        }
        let kept = self.with_known(|known| {
            if !known.has_listed(&split(key).0) {
                return None;
            }
            match known.object(key) {
                Some(_) => known.content(key).map(Ok),
                None => Some(Err(not_found())),
            }
        });
        Ok(kept.flatten())
    }

    /// What the server says of each of these objects.
    pub(super) fn descriptions(&self, keys: &[Key]) -> io::Result<Vec<io::Result<Listed>>> {
        let mut listed = Vec::new();
        for key in keys {
            self.finish_upload(key)?;
            self.list_folder_of(key)?;
            let found = self.with_known(|known| {
                let is_listed = known.has_listed(&split(key).0);
                is_listed.then(|| known.object(key).cloned())
            });
            listed.push(found.flatten());
        }
        let describe = async |(key, listed): (&Key, Option<Option<Listed>>)| {
            let found = match listed {
                Some(found) => found,
                None => self.noted(self.bucket.head(key).await)?.map(Listed::from),
            };
            found.ok_or_else(not_found)
        };
        let asking = stream::iter(keys.iter().zip(listed)).map(describe);
        Ok(self.bucket.wait(asking.buffered(CALLS_AT_ONCE).collect()))
    }

    pub(super) fn names(&self, folder: &Key) -> io::Result<BTreeSet<String>> {
        loop {
            if !self.list_once(folder)? {
                return self.names_for_reader(folder);
            }
            let names =
                self.with_known(|known| known.has_listed(folder).then(|| known.names(folder)));
            // Otherwise another thread's write has just failed, and the listings were dropped.
            if let Some(Some(names)) = names {
                return Ok(names);
            }
        }
    }

    pub(super) fn has_table_folder(&self, name: &str) -> io::Result<bool> {
        let root = &self.root.key;
        self.list_once(root)?;
        let is_known =
            |known: &mut Known| known.has_listed(root).then(|| known.has_folder(root, name));
        if let Some(Some(answer)) = self.with_known(is_known) {
            return Ok(answer);
        }
        if let Some(overview) = &*locked(&self.overview)
            && overview.asked.elapsed() < OVERVIEW_LASTS
            && overview.names.contains(name)
        {
            return Ok(true);
        }
        Ok(self.names(root)?.contains(name))
    }

    fn names_for_reader(&self, folder: &Key) -> io::Result<BTreeSet<String>> {
        if let Some(overview) = &*locked(&self.overview)
            && let Some(incomplete) = &overview.incomplete
            && folder.prefix_matches(incomplete)
        {
            return Ok(BTreeSet::new());
        }
        let asked = Instant::now();
        let mut names = self.fetch_listing(folder)?.names();
        if *folder == self.root.key {
            let mut incomplete = None;
            if names.contains(moving::SIGN)
                && let Some(name) = self.incomplete_folder()?
            {
                names.remove(&name);
                incomplete = Some(self.key_of_name(&name)?);
            }
            *locked(&self.overview) = Some(Overview {
                names: names.clone(),
                incomplete,
                asked,
            });
        }
        Ok(names)
    }

    /// Remembers a failure, for [`ObjectStorage::check_reads`].
    fn noted<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        if let Err(error) = &outcome
            && error.kind() != io::ErrorKind::NotFound
            && let Some(held) = &mut *locked(&self.held)
        {
            held.failed_read.get_or_insert_with(|| error.to_string());
        }
        outcome
    }

    /// Fails if a read has failed under this lease. The engine goes on without a file that is damaged
    /// wherever it can, and must not commit or remove anything for one that it has only not reached.
    pub(super) fn check_reads(&self) -> io::Result<()> {
        match locked(&self.held)
            .as_ref()
            .and_then(|held| held.failed_read.as_ref())
        {
            Some(failure) => Err(io::Error::other(format!(
                "an earlier call of this command has failed, so it changes nothing more; \
                 run it again. The failure was: {failure}"
            ))),
            None => Ok(()),
        }
    }

    /// Makes a call, and notes its answer unless what is known has been dropped meanwhile.
    fn learn<T>(
        &self,
        call: impl FnOnce() -> io::Result<T>,
        note: impl FnOnce(&mut Known, T),
    ) -> io::Result<()> {
        let generation = self.with_known(|known| known.generation);
        let answer = call()?;
        self.with_known(|known| {
            if Some(known.generation) == generation {
                note(known, answer);
            }
        });
        Ok(())
    }

    fn list_folder_of(&self, key: &Key) -> io::Result<bool> {
        self.list_once(&split(key).0)
    }

    /// Makes the folder's listing known. It does nothing, and gives false, without the lease.
    fn list_once(&self, folder: &Key) -> io::Result<bool> {
        let Some(is_listed) = self.with_known(|known| known.has_listed(folder)) else {
            return Ok(false);
        };
        if is_listed {
            return Ok(true);
        }
        if *folder != self.root.key {
            let depth = self.root.key.parts().count();
            let table: Key = folder.parts().take(depth + 1).collect();
            self.list_tree(&table, PAGES_OF_TABLE)?;
        }
        if self.with_known(|known| known.has_listed(folder)) == Some(false) {
            self.learn(
                || self.fetch_listing(folder),
                |known, listing| known.note_listing(folder.clone(), listing),
            )?;
        }
        Ok(true)
    }

    /// Makes all that lies below a folder known, unless that is more than so many pages.
    pub(super) fn list_tree(&self, top: &Key, pages: usize) -> io::Result<()> {
        if self.with_known(|known| known.is_large_tree(top)) == Some(true) {
            return Ok(());
        }
        let most = pages * OBJECTS_IN_PAGE;
        let list = || self.noted(self.bucket.wait(self.bucket.list_below(top, most)));
        self.learn(list, |known, objects| {
            if objects.len() < most {
                known.note_tree(top.clone(), objects);
            } else {
                known.note_large_tree(top.clone());
            }
        })
    }

    fn fetch_listing(&self, folder: &Key) -> io::Result<Listing> {
        let found = self.noted(self.bucket.wait(self.bucket.list(folder)))?;
        Ok(Listing::of(folder, found))
    }
}

fn holds_rows(key: &Key) -> bool {
    key.extension() == Some("parquet")
}

fn not_found() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "there is no such object")
}
