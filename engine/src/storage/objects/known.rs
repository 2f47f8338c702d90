//! What the holder of the lease knows of the warehouse's objects.
//!
//! Nobody else changes them meanwhile, so each folder is listed once, and each small file is read
//! once. The files that a writer has used are handed over to the next with the lease. That one uses
//! a file only if a listing of its own shows the same version, so a restored backup or a removed
//! folder is never hidden.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::SystemTime;

use object_store::path::Path as Key;
use object_store::{ListResult, ObjectMeta};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::storage::bucket::{Content, Version};

/// The most bytes of files that are kept in memory.
const MOST_KEPT_BYTES: usize = 16 << 20;

/// What a listing says of an object.
#[derive(Clone)]
pub(super) struct Listed {
    pub size: u64,
    pub tag: Option<String>,
    pub modified: SystemTime,
}

/// One folder, as it was when it was listed.
#[derive(Clone, Default)]
pub(super) struct Listing {
    pub objects: BTreeMap<String, Listed>,
    pub folders: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Known {
    /// A listing that was asked for in another generation may be outdated when it arrives.
    pub generation: Uuid,
    listings: HashMap<Key, Listing>,
    /// The folders that have been listed with all that lies below them. There, a folder that has no
    /// listing is empty.
    trees: HashSet<Key>,
    /// The folders that have too many objects below them for that.
    large_trees: HashSet<Key>,
    /// What this writer has put, or with `None` removed. It is kept apart from the listings, since
    /// one of those may have been under way at the same time.
    changes: BTreeMap<String, Option<Listed>>,
    /// The files that this writer has read or put.
    used: BTreeMap<String, Text>,
    used_bytes: usize,
    /// The files that the last writer has used, and this one has not yet.
    handed_over: BTreeMap<String, Text>,
}

/// A file that is kept. Only files of text are, which leaves out those with rows.
#[derive(Serialize, Deserialize)]
struct Text {
    text: String,
    version: Version,
}

impl From<ObjectMeta> for Listed {
    fn from(meta: ObjectMeta) -> Listed {
        Listed {
            size: meta.size,
            tag: meta.e_tag,
            modified: meta.last_modified.into(),
        }
    }
}

impl Listing {
    pub fn of(folder: &Key, found: ListResult) -> Listing {
        let mut listing = Listing::default();
        for prefix in &found.common_prefixes {
            listing.folders.extend(prefix.filename().map(String::from));
        }
        for meta in found.objects {
            // Some tools mark a folder with an empty object of its own name.
            if meta.location != *folder
                && let Some(name) = meta.location.filename()
            {
                listing.objects.insert(name.into(), meta.into());
            }
        }
        listing
    }

    pub fn names(self) -> BTreeSet<String> {
        let mut names = self.folders;
        names.extend(self.objects.into_keys());
        names
    }
}

impl Known {
    /// A handover only saves calls, so one that cannot be read counts as empty.
    pub fn with_handover(handover: &[u8]) -> Known {
        // JSON may take six bytes for one.
        let json = zstd::bulk::decompress(handover, 8 * MOST_KEPT_BYTES).unwrap_or_default();
        Known {
            generation: Uuid::new_v4(),
            handed_over: serde_json::from_slice(&json).unwrap_or_default(),
            ..Known::default()
        }
    }

    pub fn handover(&self) -> Vec<u8> {
        let json = serde_json::to_vec(&self.used).unwrap_or_default();
        zstd::bulk::compress(&json, 1).unwrap_or_default()
    }

    /// These are all the objects below a folder.
    pub fn note_tree(&mut self, top: Key, objects: Vec<ObjectMeta>) {
        for meta in objects {
            if meta.location == top {
                continue;
            }
            let (mut folder, name) = split(&meta.location);
            let listing = self.listings.entry(folder.clone()).or_default();
            listing.objects.insert(name, meta.into());
            while folder != top && folder.filename().is_some() {
                let (above, name) = split(&folder);
                let listing = self.listings.entry(above.clone()).or_default();
                listing.folders.insert(name);
                folder = above;
            }
        }
        self.trees.insert(top);
    }

    pub fn note_large_tree(&mut self, top: Key) {
        self.large_trees.insert(top);
    }

    pub fn is_large_tree(&self, top: &Key) -> bool {
        self.large_trees.contains(top)
    }

    pub fn note_listing(&mut self, folder: Key, listing: Listing) {
        self.listings.insert(folder, listing);
    }

    pub fn note_put(&mut self, key: &Key, size: usize, version: &Version) {
        self.drop_text(key);
        let listed = Listed {
            size: size as u64,
            tag: version.tag.clone(),
            modified: SystemTime::now(),
        };
        self.changes.insert(key.to_string(), Some(listed));
    }

    pub fn note_removal(&mut self, key: &Key) {
        self.drop_text(key);
        self.changes.insert(key.to_string(), None);
    }

    pub fn note_content(&mut self, key: &Key, content: &Content) {
        self.drop_text(key);
        if self.used_bytes + content.bytes.len() <= MOST_KEPT_BYTES
            && let Ok(text) = str::from_utf8(&content.bytes)
        {
            let kept = Text {
                text: text.into(),
                version: content.version.clone(),
            };
            self.keep(key, kept);
        }
    }

    /// After this, every folder is listed again when it is needed.
    pub fn forget_listings(&mut self) {
        self.changes.clear();
        self.drop_listings();
    }

    /// After a write of which it is not known whether it has been made.
    pub fn forget(&mut self, key: &Key) {
        self.drop_text(key);
        self.changes.remove(key.as_ref());
        self.drop_listings();
    }

    fn drop_listings(&mut self) {
        self.listings.clear();
        self.trees.clear();
        self.generation = Uuid::new_v4();
    }

    pub fn has_listed(&self, folder: &Key) -> bool {
        let mut upwards = std::iter::successors(Some(folder.clone()), Key::parent);
        self.listings.contains_key(folder) || upwards.any(|above| self.trees.contains(&above))
    }

    /// The names in a folder that has been listed.
    pub fn names(&self, folder: &Key) -> BTreeSet<String> {
        let listing = self.listings.get(folder).cloned().unwrap_or_default();
        let mut names = listing.names();
        let mut prefix = folder.to_string();
        if !prefix.is_empty() {
            prefix.push('/');
        }
        for (key, change) in self.changes.range(prefix.clone()..) {
            let Some(rest) = key.strip_prefix(&prefix) else {
                break;
            };
            let (name, _) = rest.split_once('/').unwrap_or((rest, ""));
            if change.is_some() {
                names.insert(name.into());
            } else if name == rest {
                names.remove(name);
            }
        }
        names
    }

    /// Whether a folder that has been listed has a folder of this name.
    pub fn has_folder(&self, above: &Key, name: &str) -> bool {
        let listing = self.listings.get(above);
        if listing.is_some_and(|listing| listing.folders.contains(name)) {
            return true;
        }
        let prefix = format!("{above}/{name}/");
        let prefix = prefix.trim_start_matches('/');
        let changes = self.changes.range(prefix.to_string()..);
        let mut within = changes.take_while(|(key, _)| key.starts_with(prefix));
        within.any(|(_, change)| change.is_some())
    }

    /// An object whose folder has been listed. `None` if it is not there.
    pub fn object(&self, key: &Key) -> Option<&Listed> {
        if let Some(change) = self.changes.get(key.as_ref()) {
            return change.as_ref();
        }
        let (folder, name) = split(key);
        self.listings.get(&folder)?.objects.get(&name)
    }

    /// The bytes of an object whose folder has been listed, if they are kept.
    pub fn content(&mut self, key: &Key) -> Option<Content> {
        if let Some(handed_over) = self.handed_over.remove(key.as_ref()) {
            self.keep(key, handed_over);
        }
        let listed = self.object(key)?;
        let kept = self.used.get(key.as_ref())?;
        // Azure lists a tag without the quotes that it has elsewhere.
        let unquoted = |tag: &Option<String>| Some(tag.as_ref()?.trim_matches('"').to_string());
        let is_current =
            listed.tag.is_some() && unquoted(&listed.tag) == unquoted(&kept.version.tag);
        if !is_current {
            self.drop_text(key);
            return None;
        }
        Some(Content {
            bytes: kept.text.clone().into(),
            version: kept.version.clone(),
        })
    }

    fn keep(&mut self, key: &Key, kept: Text) {
        self.used_bytes += kept.text.len();
        self.used.insert(key.to_string(), kept);
    }

    fn drop_text(&mut self, key: &Key) {
        self.handed_over.remove(key.as_ref());
        if let Some(dropped) = self.used.remove(key.as_ref()) {
            self.used_bytes -= dropped.text.len();
        }
    }
}

/// A key's folder, and its name in that.
pub(super) fn split(key: &Key) -> (Key, String) {
    let name = key.filename().unwrap_or_default();
    (key.parent().unwrap_or_default(), name.into())
}
