//! A temporary copy of an object, which is filled as it is needed.
//!
//! The readers of a source go through a file more than once, and from several threads. With a copy,
//! each byte crosses the network only once, and every pass sees the same version. The copy is
//! fetched in chunks: a reader waits for just those that it asks for, while [`fetch_ahead`] has the
//! next ones under way.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use super::bucket::CALLS_AT_ONCE;
use super::{Address, Bucket};

/// A smaller chunk costs more calls, and a larger one makes the first reader wait longer.
const CHUNK_BYTES: u64 = 4 << 20;

/// Each of these holds a chunk in memory.
const CHUNKS_AHEAD: usize = CALLS_AT_ONCE / 2;

pub(crate) struct Download {
    bucket: Bucket,
    key: Key,
    size: u64,
    /// Every chunk must come from the version with this tag.
    tag: Option<String>,
    copy: TempPath,
    /// Each is set once its bytes are in the copy.
    chunks: Vec<OnceCell<()>>,
}

/// Goes on fetching until it is dropped.
pub(crate) struct FetchingAhead(Option<JoinHandle<()>>);

impl Download {
    /// It makes no call yet.
    pub fn new(address: &Address, size: u64, tag: Option<String>) -> io::Result<Download> {
        let copy = NamedTempFile::new().map_err(unwritable)?;
        copy.as_file().set_len(size).map_err(unwritable)?;
        let chunks = (0..size.div_ceil(CHUNK_BYTES)).map(|_| OnceCell::new());
        Ok(Download {
            bucket: Bucket::of(address)?,
            key: address.key.clone(),
            size,
            tag,
            copy: copy.into_temp_path(),
            chunks: chunks.collect(),
        })
    }

    /// The copy. Only bytes that have been fetched may be read from it, since the others are zeros.
    pub fn path(&self) -> &Path {
        &self.copy
    }

    /// Waits until these bytes are in the copy.
    pub fn fetch(&self, bytes: Range<u64>) -> io::Result<()> {
        let mut missing = self.missing_chunks(bytes).peekable();
        if missing.peek().is_none() {
            return Ok(());
        }
        let fetching = stream::iter(missing)
            .map(Ok)
            .try_for_each_concurrent(CHUNKS_AHEAD, |chunk| self.fetch_chunk(chunk));
        self.bucket.wait(fetching)
    }

    fn missing_chunks(&self, bytes: Range<u64>) -> impl Iterator<Item = usize> {
        let first = (bytes.start / CHUNK_BYTES) as usize;
        let end = bytes.end.min(self.size).div_ceil(CHUNK_BYTES) as usize;
        (first..end).filter(|&chunk| !self.chunks[chunk].initialized())
    }

    async fn fetch_chunk(&self, chunk: usize) -> io::Result<()> {
        let start = chunk as u64 * CHUNK_BYTES;
        let bytes = start..self.size.min(start + CHUNK_BYTES);
        let fetch = || async move {
            let expected = bytes.end - bytes.start;
            let pieces = (self.bucket)
                .get_range(&self.key, self.tag.as_deref(), bytes)
                .await
                .map_err(explained)?;
            let received: usize = pieces.iter().map(Bytes::len).sum();
            if received as u64 != expected {
                return Err(changed());
            }
            // A slow disk must not hold up the threads that also renew the lease.
            let copy = self.copy.to_path_buf();
            let writing = tokio::task::spawn_blocking(move || write_at(copy, start, &pieces));
            writing.await?.map_err(unwritable)
        };
        self.chunks[chunk].get_or_try_init(fetch).await?;
        Ok(())
    }
}

/// Starts to fetch these bytes of these objects, in this order. It stops at the first error, which
/// the reader of those bytes then meets itself.
pub(crate) fn fetch_ahead(wanted: &[(Arc<Download>, Range<u64>)]) -> FetchingAhead {
    let Some((first, _)) = wanted.first() else {
        return FetchingAhead(None);
    };
    // The task must not keep a copy on disk when the process is about to end.
    let mut chunks: Vec<(Weak<Download>, usize)> = Vec::new();
    for (download, bytes) in wanted {
        let missing = download.missing_chunks(bytes.clone());
        chunks.extend(missing.map(|chunk| (Arc::downgrade(download), chunk)));
    }
    let fetch = |(download, chunk): (Weak<Download>, usize)| async move {
        match download.upgrade() {
            Some(download) => download.fetch_chunk(chunk).await,
            None => Ok(()),
        }
    };
    let fetching = stream::iter(chunks)
        .map(Ok)
        .try_for_each_concurrent(CHUNKS_AHEAD, fetch);
    let task = first.bucket.threads.spawn(async move {
        _ = fetching.await;
    });
    FetchingAhead(Some(task))
}

impl Drop for FetchingAhead {
    /// Waits for the task's end, since the chunks under way keep their copies from being deleted.
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            task.abort();
            _ = futures::executor::block_on(tokio::task::unconstrained(task));
        }
    }
}

fn write_at(path: PathBuf, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    pieces.iter().try_for_each(|piece| file.write_all(piece))
}

fn explained(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound => changed(),
        _ => error,
    }
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was being read; run again once it is complete")
}

fn unwritable(cause: io::Error) -> io::Error {
    io::Error::other(format!(
        "its temporary copy cannot be written: {cause}; TMPDIR names the folder"
    ))
}
