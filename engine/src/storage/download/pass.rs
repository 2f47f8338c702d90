//! One pass through objects from their start to their end, whose chunks are held only in memory.
//!
//! Text is read once and in order, so writing it to the copy first would only cost time and disk.
//! A pass keeps a window of chunks around the one that was last asked for.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use super::{CHUNKS_AHEAD, Download, RemoteObject};
use crate::runtime::{locked, processors};

/// Several threads read from one chunk, so each gets a clone of its outcome.
type Fetch = Shared<BoxFuture<'static, Result<Arc<Vec<Bytes>>, Arc<io::Error>>>>;

/// Its chunks are dropped with it.
pub(crate) struct Pass {
    /// In the order in which they are read. A chunk's index here is its *place*.
    chunks: Vec<(Arc<RemoteObject>, usize)>,
    window: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    /// Under their places.
    fetches: BTreeMap<usize, Fetch>,
    /// The first place that has not been fetched yet.
    next: usize,
}

/// Where some of an object's chunks stand in a pass.
pub(super) struct Membership {
    pass: Weak<Pass>,
    /// Under each chunk's number, its place.
    places: BTreeMap<usize, usize>,
}

impl Pass {
    /// Starts to fetch these bytes of these objects, but for those that their copies have.
    pub fn start(wanted: &[(Arc<Download>, Range<u64>)]) -> Arc<Pass> {
        let pass = Arc::new_cyclic(|pass| {
            let mut chunks = Vec::new();
            for (download, bytes) in wanted {
                let mut places = BTreeMap::new();
                for chunk in download.missing_chunks(bytes.clone()) {
                    places.insert(chunk, chunks.len());
                    chunks.push((download.object.clone(), chunk));
                }
                let mut memberships = locked(&download.passes);
                memberships.retain(|earlier| earlier.pass.strong_count() > 0);
                memberships.push(Membership {
                    pass: pass.clone(),
                    places,
                });
            }
            Pass {
                chunks,
                window: Mutex::default(),
            }
        });
        pass.advance(0);
        pass
    }

    /// Moves the window to a place, and gives that chunk unless it has been dropped.
    fn advance(&self, place: usize) -> Option<Fetch> {
        // A thread takes a quarter of a chunk at a time, and may be overtaken before it has read that.
        let behind = 2 + processors() / 2;
        let mut window = locked(&self.window);
        let end = (place + CHUNKS_AHEAD.max(behind)).min(self.chunks.len());
        for fresh in window.next.max(place)..end {
            window.fetches.insert(fresh, self.fetch(fresh));
        }
        window.next = window.next.max(end);
        window.fetches = window.fetches.split_off(&place.saturating_sub(behind));
        window.fetches.get(&place).cloned()
    }

    fn fetch(&self, place: usize) -> Fetch {
        let (object, chunk) = self.chunks[place].clone();
        let threads = object.bucket.threads.clone();
        let task = threads.spawn(async move { object.chunk(chunk).await });
        let outcome = async move {
            let pieces = task.await.map_err(io::Error::other).flatten();
            pieces.map(Arc::new).map_err(Arc::new)
        };
        outcome.boxed().shared()
    }

    fn has_started(&self, place: usize) -> bool {
        locked(&self.window).fetches.contains_key(&place)
    }
}

impl Download {
    /// A chunk in the pieces in which it has arrived. `None` if no pass has it.
    pub(super) fn passing_chunk(&self, chunk: usize) -> io::Result<Option<Arc<Vec<Bytes>>>> {
        let mut candidates = Vec::new();
        for membership in locked(&self.passes).iter() {
            if let Some(pass) = membership.pass.upgrade()
                && let Some(&place) = membership.places.get(&chunk)
            {
                candidates.push((pass, place));
            }
        }
        // A second pass may start while the first goes on, and neither must move the other's window.
        let started = candidates
            .iter()
            .find(|(pass, place)| pass.has_started(*place));
        let chosen = started.or(candidates.last());
        let Some(fetch) = chosen.and_then(|(pass, place)| pass.advance(*place)) else {
            return Ok(None);
        };
        match self.object.bucket.wait(fetch) {
            Ok(pieces) => Ok(Some(pieces)),
            Err(error) => Err(io::Error::new(error.kind(), error)),
        }
    }
}
