//! A source's files on object storage: finding them, and fetching them ahead of their readers.
//!
//! A listing gives each object's size and version, so an unchanged one is recognised without a call
//! of its own. [`Finder`](super::Finder) hands every address to this file.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use glob::Pattern;
use object_store::ObjectMeta;
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};

use super::find::{
    DELTA_LOG, GLOB_OPTIONS, WILDCARDS, in_delta_table, is_no_data, is_passed_over, not_a_file,
    not_a_glob,
};
use super::folder::IsFolder;
use super::{SourceFile, Stamp, Supplier};
use crate::error::{Error, Result};
use crate::runtime::locked;
use crate::storage::{
    Address, Bucket, Download, FetchingAhead, NoAnswer, Pass, address_of, fetch_ahead,
};

/// The version of an object that has been found.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SourceObject {
    size: u64,
    tag: Option<String>,
    /// Made when the object is first read. All clones share it.
    #[serde(skip)]
    download: Arc<OnceLock<Arc<Download>>>,
}

impl std::fmt::Debug for SourceObject {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?}", self.tag)
    }
}

impl SourceObject {
    pub(super) fn has_failed(&self) -> bool {
        self.download
            .get()
            .is_some_and(|download| download.has_failed())
    }

    pub(super) fn download(&self, path: &Path) -> Result<Arc<Download>> {
        if let Some(download) = self.download.get() {
            return Ok(download.clone());
        }
        let Some(address) = address_of(path)? else {
            return Err(Error::internal("an object has no address"));
        };
        let download = Download::new(&address, self.size, self.tag.clone())
            .map_err(Error::on("read", path))?;
        Ok(self.download.get_or_init(|| Arc::new(download)).clone())
    }
}

/// Some bytes of a file.
pub(super) type Part<'a> = (&'a SourceFile, Range<u64>);

/// Starts to fetch these parts of those files that are objects, until the result is dropped. They
/// may then be read in any order, and more than once.
pub(super) fn fetch_parts<'a>(parts: impl IntoIterator<Item = Part<'a>>) -> FetchingAhead {
    fetch_ahead(&downloads_of(parts))
}

/// As [`fetch_parts`], for parts that are read once and in their order.
pub(super) fn pass_through<'a>(parts: impl IntoIterator<Item = Part<'a>>) -> Arc<Pass> {
    Pass::start(&downloads_of(parts))
}

fn downloads_of<'a>(parts: impl IntoIterator<Item = Part<'a>>) -> Vec<(Arc<Download>, Range<u64>)> {
    let mut wanted = Vec::new();
    for (file, bytes) in parts {
        // The reader of the file meets the same error, and tells of it.
        // A DataFrame's parts are objects of their own.
        if let Some(object) = &file.object
            && !file.is_frame()
            && let Ok(download) = object.download(&file.path)
        {
            wanted.push((download, bytes));
        }
    }
    wanted
}

/// Makes calls to the address's bucket. An error says what could not be done to the address.
fn call<T>(
    doing: &str,
    address: &Address,
    calls: impl AsyncFnOnce(&Bucket) -> io::Result<T>,
) -> Result<T> {
    let outcome = Bucket::of(address).and_then(|bucket| bucket.wait(calls(&bucket)));
    outcome.map_err(|cause| Error::on(doing, &address.to_path())(cause).with_detail(NoAnswer))
}

fn as_file(bucket: &Address, meta: ObjectMeta) -> SourceFile {
    let address = bucket.with_key(meta.location);
    // A listing may tell a finer time than a call for one object does.
    let modified = meta.last_modified.timestamp().saturating_mul(1_000_000_000);
    let hash = |tag: &String| twox_hash::XxHash3_64::oneshot(tag.trim_matches('"').as_bytes());
    SourceFile {
        name: address.to_string(),
        path: address.to_path(),
        stamp: Stamp {
            size: meta.size,
            changed: modified,
            modified,
            inode: meta.e_tag.as_ref().map(hash),
        },
        supplier: Supplier::Disk,
        partitions: Vec::new(),
        object: Some(Box::new(SourceObject {
            size: meta.size,
            tag: meta.e_tag,
            download: Arc::default(),
        })),
        unpacked_hashes: Arc::default(),
    }
}

/// The object at exactly this address.
pub(super) fn file(address: &Address) -> Result<SourceFile> {
    if address.key.filename().is_some() {
        let found = call("read", address, async |bucket| {
            bucket.head(&address.key).await
        })?;
        if let Some(meta) = found {
            return Ok(as_file(address, meta));
        }
    }
    if is_folder(address)? {
        return Err(not_a_file(&address.to_string()).with_detail(IsFolder));
    }
    Err(Error::on("read", &address.to_path())(
        "there is no such object",
    ))
}

/// Whether any object lies below this address.
pub(super) fn is_folder(address: &Address) -> Result<bool> {
    let list = async |bucket: &Bucket| bucket.list_below(&address.key, 1).await;
    Ok(!call("list", address, list)?.is_empty())
}

/// The objects that a glob matches, in any order. Only the folder before its first wildcard is listed.
pub(super) fn matching(glob: &Address) -> Result<Vec<SourceFile>> {
    let text = glob.key.as_ref();
    let pattern = Pattern::new(text).map_err(not_a_glob(text))?;
    let plain_parts = (glob.key.parts()).take_while(|part| !part.as_ref().contains(WILDCARDS));
    let top = glob.with_key(plain_parts.collect());
    let folders = glob.key.parent().unwrap_or_default();
    let names = glob.key.filename().unwrap_or_default();
    let listed = if folders == top.key && names != "**" {
        objects_in(&top)?
    } else {
        let list = async |bucket: &Bucket| bucket.list_below(&top.key, usize::MAX).await;
        call("list", &top, list)?
    };
    if let Some(literal) = listed.iter().find(|meta| meta.location == glob.key) {
        return Ok(vec![as_file(glob, literal.clone())]);
    }

    let mut tables = Vec::new();
    for meta in &listed {
        let above_log = (meta.location.parts()).take_while(|part| part.as_ref() != DELTA_LOG);
        let table: Key = above_log.collect();
        if table != meta.location && tables.last() != Some(&table) {
            tables.push(table);
        }
    }
    let parents = listed.iter().filter_map(|meta| meta.location.parent());
    let parents: HashSet<Key> = parents.collect();
    // Some tools mark a folder with an empty object of its own name.
    let marks_folder = |meta: &ObjectMeta| {
        meta.size == 0 && (meta.location.extension().is_none() || parents.contains(&meta.location))
    };
    let mut files = Vec::new();
    for meta in listed {
        let key = &meta.location;
        let folder = key.parent().unwrap_or_default();
        if !pattern.matches_with(key.as_ref(), GLOB_OPTIONS)
            || marks_folder(&meta)
            || is_no_data(key.filename().unwrap_or_default(), names)
            || is_passed_over(Path::new(folder.as_ref()), Path::new(folders.as_ref()))
        {
            continue;
        }
        let is_in_table = tables.iter().any(|table| key.prefix_matches(table));
        let file = as_file(glob, meta);
        if is_in_table {
            return Err(in_delta_table(&file.name));
        }
        files.push(file);
    }
    if let Some(parquet) = files.iter().find(|file| file.name.ends_with(".parquet"))
        && is_in_delta_table(&top)?
    {
        return Err(in_delta_table(&parquet.name));
    }
    Ok(files)
}

/// Whether this folder is a table's, or that of one of its partitions.
fn is_in_delta_table(folder: &Address) -> Result<bool> {
    let mut table = folder.key.clone();
    while table.filename().is_some_and(|name| name.contains('=')) {
        table = table.parent().unwrap_or_default();
    }
    is_folder(&folder.with_key(table.join(DELTA_LOG)))
}

fn objects_in(folder: &Address) -> Result<Vec<ObjectMeta>> {
    let list = async |bucket: &Bucket| bucket.list(&folder.key).await;
    Ok(call("list", folder, list)?.objects)
}

/// Finds objects by their names with one listing for each folder, since a load may ask for
/// thousands that it has taken and that have been archived since.
#[derive(Default)]
pub(crate) struct ObjectFolders {
    /// Under each folder's address, its objects.
    listed: Mutex<HashMap<String, HashMap<Key, ObjectMeta>>>,
}

impl ObjectFolders {
    pub(super) fn file(&self, address: &Address) -> Result<Option<SourceFile>> {
        let folder = address.with_key(address.key.parent().unwrap_or_default());
        let name = folder.to_string();
        let mut listed = locked(&self.listed);
        if !listed.contains_key(&name) {
            let objects = objects_in(&folder)?.into_iter();
            let by_key = objects.map(|meta| (meta.location.clone(), meta));
            listed.insert(name.clone(), by_key.collect());
        }
        let found = listed[&name].get(&address.key);
        Ok(found.map(|meta| as_file(address, meta.clone())))
    }
}
