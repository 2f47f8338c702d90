//! Uploads a commit's files side by side, while the threads that have encoded them go on.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use object_store::path::Path as Key;
use tokio::sync::Semaphore;

use crate::runtime::locked;
use crate::storage::Bucket;
use crate::storage::bucket::{CALLS_AT_ONCE, Condition, Version};

/// Each upload takes a share of the room for so many of its bytes. That bounds both the memory and
/// the number of calls.
const BYTES_PER_SHARE: usize = 2 << 20;

/// Several threads may wait for one upload, so each gets a clone of its outcome.
type Outcome = Result<Uploaded, Arc<io::Error>>;

#[derive(Clone)]
pub(super) struct Uploaded {
    pub size: usize,
    pub version: Version,
}

pub(super) struct Uploads {
    bucket: Bucket,
    room: Arc<Semaphore>,
    /// Those that nobody has waited for yet.
    started: Mutex<HashMap<Key, Shared<BoxFuture<'static, Outcome>>>>,
}

impl Uploads {
    pub fn new(bucket: Bucket) -> Uploads {
        Uploads {
            bucket,
            room: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
            started: Mutex::default(),
        }
    }

    /// Waits for room, and starts the upload.
    pub fn start(&self, key: Key, bytes: &[u8]) -> io::Result<()> {
        let size = bytes.len();
        let shares = size.div_ceil(BYTES_PER_SHARE).clamp(1, CALLS_AT_ONCE / 2);
        let room = self.room.clone().acquire_many_owned(shares as u32);
        let room = self.bucket.wait(room).map_err(io::Error::other)?;
        let bytes = Bytes::copy_from_slice(bytes);
        let bucket = self.bucket.clone();
        let target = key.clone();
        let task = self.bucket.threads.spawn(async move {
            let version = bucket.put(&target, bytes, Condition::Always).await?;
            drop(room);
            io::Result::Ok(Uploaded { size, version })
        });
        let outcome = async move {
            let uploaded = task.await.map_err(io::Error::other).flatten();
            uploaded.map_err(Arc::new)
        };
        locked(&self.started).insert(key, outcome.boxed().shared());
        Ok(())
    }

    /// Waits for the upload of this object, if there is one, and tells `note` of it. One that has
    /// failed goes on failing until it is given up.
    pub fn finish(&self, key: &Key, note: impl FnOnce(Uploaded)) -> io::Result<()> {
        let Some(upload) = locked(&self.started).get(key).cloned() else {
            return Ok(());
        };
        let uploaded = self.bucket.wait(upload);
        note(uploaded.map_err(|error| io::Error::new(error.kind(), error))?);
        locked(&self.started).remove(key);
        Ok(())
    }

    /// Waits until the upload of this object has ended, however it ends, and forgets it.
    pub fn give_up(&self, key: &Key) {
        let upload = locked(&self.started).remove(key);
        if let Some(upload) = upload {
            _ = self.bucket.wait(upload);
        }
    }
}
