//! Reads and lists a warehouse's objects. The holder of the lease answers what it can from what is
//! [known](super::known), and a reader, which has no lease, asks the server each time.

use std::collections::BTreeSet;
use std::io;

use futures::{StreamExt, stream};
use object_store::path::Path as Key;

use super::known::{Listed, Listing, split};
use super::{ObjectStorage, moving};
use crate::runtime::locked;
use crate::storage::bucket::{CALLS_AT_ONCE, Content};

/// S3 lists so many objects in one call.
const OBJECTS_IN_PAGE: usize = 1000;

/// A table has three folders that every run looks into. With more pages than that, it takes fewer
/// calls to list them one by one, and to leave out its change files.
const PAGES_OF_TABLE: usize = 3;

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
            let (content, _) = self.bucket.get(key).await?;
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
                None => self.bucket.head(key).await?.map(Listed::from),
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

    /// A reader may come while a folder is being moved. It finds a table by listing the warehouse,
    /// and so learns which folder not to look into.
    fn names_for_reader(&self, folder: &Key) -> io::Result<BTreeSet<String>> {
        if let Some(incomplete) = &*locked(&self.incomplete)
            && folder.prefix_matches(incomplete)
        {
            return Ok(BTreeSet::new());
        }
        let mut names = self.fetch_listing(folder)?.names();
        if *folder == self.root.key {
            let mut incomplete = None;
            if names.contains(moving::NOTE)
                && let Some(name) = self.incomplete_folder()?
            {
                names.remove(&name);
                incomplete = Some(self.key_of_name(&name)?);
            }
            *locked(&self.incomplete) = incomplete;
        }
        Ok(names)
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
        let table: Key = folder
            .parts()
            .take(self.root.key.parts().count() + 1)
            .collect();
        if *folder == self.root.key || !self.list_tree(&table, PAGES_OF_TABLE)? {
            let listing = self.fetch_listing(folder)?;
            self.with_known(|known| known.note_listing(folder.clone(), listing));
        }
        Ok(true)
    }

    /// Makes all that lies below a folder known, unless that is more than so many pages. Gives
    /// whether it has.
    pub(super) fn list_tree(&self, top: &Key, pages: usize) -> io::Result<bool> {
        if self.with_known(|known| known.is_large_tree(top)) == Some(true) {
            return Ok(false);
        }
        let most = pages * OBJECTS_IN_PAGE;
        let objects = self.bucket.wait(self.bucket.list_below(top, most))?;
        let is_whole = objects.len() < most;
        self.with_known(|known| {
            if is_whole {
                known.note_tree(top.clone(), objects);
            } else {
                known.note_large_tree(top.clone());
            }
        });
        Ok(is_whole)
    }

    fn fetch_listing(&self, folder: &Key) -> io::Result<Listing> {
        let found = self.bucket.wait(self.bucket.list(folder))?;
        Ok(Listing::of(folder, found))
    }
}

fn holds_rows(key: &Key) -> bool {
    key.extension() == Some("parquet")
}

fn not_found() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "there is no such object")
}
