//! Fetches a table's next files while the threads of a scan work on the present ones.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use object_store::path::Path as Key;
use tokio::task::JoinHandle;

use crate::runtime::locked;
use crate::storage::Bucket;
use crate::storage::bucket::Content;

/// The most bytes that wait for their reader. Beyond that, the oldest are dropped, since a scan that
/// has ended early never asks for them.
const MOST_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// Oldest first.
    started: Mutex<VecDeque<Fetch>>,
}

struct Fetch {
    key: Key,
    size: u64,
    task: JoinHandle<io::Result<Content>>,
}

impl ReadAhead {
    /// For a file that never changes.
    pub fn start(&self, bucket: &Bucket, key: Key, size: u64) {
        if size > MOST_BYTES / 2 {
            return;
        }
        let mut started = locked(&self.started);
        while started.iter().map(|fetch| fetch.size).sum::<u64>() + size > MOST_BYTES {
            if let Some(oldest) = started.pop_front() {
                oldest.task.abort();
            }
        }
        let client = bucket.clone();
        let wanted = key.clone();
        let task = (bucket.threads).spawn(async move { Ok(client.get(&wanted).await?.0) });
        started.push_back(Fetch { key, size, task });
    }

    /// `None` if the file has not been fetched, for whatever reason.
    pub async fn take(&self, key: &Key) -> Option<Content> {
        let fetch = {
            let mut started = locked(&self.started);
            let place = started.iter().position(|fetch| fetch.key == *key)?;
            started.remove(place)?
        };
        fetch.task.await.ok()?.ok()
    }
}
