//! A warehouse in a bucket of object storage, as a [`Storage`].
//!
//! | On disk | In a bucket |
//! |---|---|
//! | A file is written, and later synced | Its upload starts, and is later waited for (`uploads`) |
//! | A log entry is linked, which fails if its name is taken | It is put on the condition that there is none (`writing`) |
//! | A line is appended to the journal | The file is put again, on the condition that it is unchanged |
//! | Folders are made and synced | There are none |
//! | A folder is renamed | Its objects are copied and removed (`moving`) |
//! | The system holds the writer's lock | The writer renews a `lease`, which lies in the `lease_object` |
//!
//! Each call costs a round trip, so the holder of the lease keeps what is `known`, `reading`
//! makes several calls at once, and a scan fetches its files `ahead`.

mod ahead;
mod known;
mod lease;
mod lease_object;
mod moving;
mod reading;
mod uploads;
mod writing;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::path::Path as Key;

use self::ahead::ReadAhead;
use self::known::{Known, split};
use self::lease::{Lease, Renewer};
use self::lease_object::LeaseObject;
use self::reading::Overview;
use self::uploads::Uploads;
use self::writing::NotCreated;
use super::{Address, Bucket, IfExists, Lock, Step, Storage, in_doubt};
use crate::error::{Error, Result};
use crate::runtime::{Runtime, locked};

const LEASE: &str = "_lease";

/// A file younger than this may be one that a running writer or its executors have just uploaded.
const YOUNG: Duration = Duration::from_secs(60 * 60);

pub(crate) struct ObjectStorage {
    bucket: Bucket,
    /// The warehouse's folder.
    root: Address,
    uploads: Uploads,
    ahead: ReadAhead,
    /// Present while this process holds the lease.
    held: Arc<Mutex<Option<Held>>>,
    /// What a reader has last seen of the warehouse's own folder.
    overview: Mutex<Option<Overview>>,
}

struct Held {
    lease: Arc<Lease>,
    known: Known,
    /// The first failure of a read or a listing.
    failed_read: Option<String>,
}

/// Releases the lease when it is dropped.
struct Release {
    held: Arc<Mutex<Option<Held>>>,
    lease: Arc<Lease>,
    renewer: Option<Renewer>,
}

impl ObjectStorage {
    /// It makes no call yet.
    pub fn new(root: Address) -> io::Result<ObjectStorage> {
        let bucket = Bucket::of(&root)?;
        Ok(ObjectStorage {
            uploads: Uploads::new(bucket.clone()),
            ahead: ReadAhead::default(),
            bucket,
            root,
            held: Arc::default(),
            overview: Mutex::default(),
        })
    }

    fn key(&self, path: &Path) -> io::Result<Key> {
        match Address::of(path) {
            Ok(Some(address)) if address.bucket == self.root.bucket => Ok(address.key),
            Ok(_) => Err(io::Error::other("it is not in the warehouse's bucket")),
            Err(why) => Err(io::Error::other(format!("the path {why}"))),
        }
    }

    fn keys(&self, paths: &[PathBuf]) -> io::Result<Vec<Key>> {
        paths.iter().map(|path| self.key(path)).collect()
    }

    /// The key of a name within the warehouse, such as `sales/_delta_log`.
    fn key_of_name(&self, name: &str) -> io::Result<Key> {
        self.key(&self.root.to_path().join(name))
    }

    fn name_within(&self, key: &Key) -> io::Result<String> {
        let Some(names) = key.prefix_match(&self.root.key) else {
            return Err(io::Error::other("it is not in the warehouse"));
        };
        Ok(names.collect::<Key>().into())
    }

    fn lease_object(&self) -> io::Result<LeaseObject> {
        Ok(LeaseObject {
            bucket: self.bucket.clone(),
            key: self.key_of_name(LEASE)?,
        })
    }

    fn lease(&self) -> Option<Arc<Lease>> {
        Some(locked(&self.held).as_ref()?.lease.clone())
    }

    fn own_lease(&self) -> io::Result<Arc<Lease>> {
        self.lease()
            .ok_or_else(|| io::Error::other("only the holder of the lease may write it"))
    }

    /// `None` without the lease.
    fn with_known<T>(&self, work: impl FnOnce(&mut Known) -> T) -> Option<T> {
        Some(work(&mut locked(&self.held).as_mut()?.known))
    }

    /// Another thread may have lost the lease without knowing it yet. It must end first, or it would
    /// go on under this one.
    fn hold(&self, own: Held, runtime: &Runtime) -> Result<()> {
        loop {
            let mut held = locked(&self.held);
            if held.is_none() {
                *held = Some(own);
                return Ok(());
            }
            drop(held);
            runtime.cancellation.check()?;
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Settles whatever the last writer has left open, before anything of the warehouse is read.
    fn take_over(&self, lease: &Lease) -> io::Result<()> {
        self.fence(lease)?;
        // One call tells all of a small warehouse.
        self.list_tree(&self.root.key, 1)?;
        self.finish_moving()
    }
}

impl Storage for ObjectStorage {
    fn apply(&self, step: Step) -> io::Result<()> {
        match step {
            Step::MakeFolder(_) => Ok(()),
            Step::Write(path, bytes) => self.start_upload(self.key(path)?, bytes),
            Step::Append(path, bytes) => self.append(&self.key(path)?, bytes),
            Step::Sync(path) => self.finish_upload(&self.key(path)?),
            Step::Link(..) => Err(io::ErrorKind::Unsupported.into()),
            Step::Rename(from, to) => self.move_folder(&self.key(from)?, &self.key(to)?),
            Step::Remove(path) => self.remove(&[self.key(path)?]),
        }
    }

    fn put(&self, path: &Path, bytes: &[u8], if_exists: IfExists) -> Result<()> {
        let failure = Error::on("write", path);
        let key = self.key(path).map_err(&failure)?;
        if if_exists == IfExists::Replace {
            let replaced = self.check_reads().and_then(|()| self.replace(&key, bytes));
            return replaced.map_err(failure);
        }
        self.create(&key, bytes).map_err(|why| match why {
            NotCreated::Surely(cause) => failure(cause),
            NotCreated::Maybe(cause) => in_doubt(&failure(cause)),
        })
    }

    fn remove_all(&self, paths: &[PathBuf]) -> Result<()> {
        let removed = self.keys(paths).and_then(|keys| self.remove(&keys));
        removed.map_err(Error::on("remove files from", &self.root.to_path()))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.content(&self.key(path)?)?.bytes.into())
    }

    fn read_all(&self, paths: &[PathBuf]) -> io::Result<Vec<io::Result<Vec<u8>>>> {
        let contents = self.contents(&self.keys(paths)?)?.into_iter();
        Ok(contents.map(|content| Ok(content?.bytes.into())).collect())
    }

    fn read_ahead(&self, path: &Path, size: u64) {
        if let Ok(key) = self.key(path) {
            self.ahead.start(&self.bucket, key, size);
        }
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        let mut sizes = self.sizes(&[path.into()])?;
        sizes.pop().ok_or(io::ErrorKind::NotFound)?
    }

    fn sizes(&self, paths: &[PathBuf]) -> io::Result<Vec<io::Result<u64>>> {
        let descriptions = self.descriptions(&self.keys(paths)?)?.into_iter();
        Ok(descriptions.map(|listed| Ok(listed?.size)).collect())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        Ok(self.names(&self.key(folder)?)?.into_iter().collect())
    }

    fn has_folder(&self, folder: &Path) -> io::Result<bool> {
        let folder = self.key(folder)?;
        let (above, name) = split(&folder);
        // A table's own folder may have thousands of objects, and the warehouse's has few.
        if above == self.root.key {
            return self.has_table_folder(&name);
        }
        Ok(!self.names(&folder)?.is_empty())
    }

    fn is_young(&self, path: &Path) -> io::Result<bool> {
        let mut descriptions = self.descriptions(&[self.key(path)?])?;
        let listed = descriptions.pop().ok_or(io::ErrorKind::NotFound)??;
        Ok(listed.modified.elapsed().unwrap_or_default() < YOUNG)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn list_afresh(&self) {
        self.with_known(Known::forget_listings);
    }

    fn lock(&self, folder: &Path, runtime: &Runtime) -> Result<Lock> {
        let path = folder.join(LEASE);
        let failure = Error::on("take the lease", &path);
        let object = self.lease_object().map_err(&failure)?;
        let (lease, handover) = Lease::take(object, runtime, &failure)?;
        let lease = Arc::new(lease);
        let mut release = Release {
            held: self.held.clone(),
            lease: lease.clone(),
            renewer: None,
        };
        release.renewer = Some(Renewer::start(lease.clone()).map_err(&failure)?);
        let own = Held {
            lease: lease.clone(),
            known: Known::with_handover(&handover),
            failed_read: None,
        };
        self.hold(own, runtime)?;
        self.take_over(&lease)
            .map_err(Error::on("finish what the last writer has left in", folder))?;
        Ok(Lock::until_dropped(release))
    }

    fn is_locked(&self, _folder: &Path) -> io::Result<bool> {
        self.lease_object()?.is_held()
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        drop(self.renewer.take());
        let held = locked(&self.held).take_if(|held| Arc::ptr_eq(&held.lease, &self.lease));
        let handover = held.map(|held| held.known.handover());
        self.lease.release(&handover.unwrap_or_default());
    }
}
