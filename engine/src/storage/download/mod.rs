//! Reads a source's object, in chunks that are fetched side by side and all come from one version.
//!
//! The ends of a text, a Parquet file and a workbook are read more than once, and in no order. Their
//! chunks go to a temporary copy, so that each crosses the network only once: a reader waits for just
//! those that it asks for, while [`fetch_ahead`] has the next ones under way. The rest of a text goes
//! through memory, in a `pass`.

mod pass;

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use positioned_io::ReadAt;
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use self::pass::Membership;
pub(crate) use self::pass::Pass;
use super::bucket::CALLS_AT_ONCE;
use super::{Address, Bucket};

/// A smaller chunk costs more calls, and a larger one makes the first reader wait longer.
const CHUNK_BYTES: u64 = 4 << 20;

/// Each of these holds a chunk in memory.
const CHUNKS_AHEAD: usize = CALLS_AT_ONCE / 2;

pub(crate) struct Download {
    object: Arc<RemoteObject>,
    copy: TempPath,
    /// Each is set once its bytes are in the copy.
    chunks: Vec<OnceCell<()>>,
    passes: Mutex<Vec<Membership>>,
    has_failed: AtomicBool,
}

struct RemoteObject {
    bucket: Bucket,
    key: Key,
    size: u64,
    /// Every chunk must come from the version with this tag.
    tag: Option<String>,
}

/// Goes on fetching until it is dropped.
pub(crate) struct FetchingAhead(Option<JoinHandle<()>>);

impl Download {
    /// It makes no call yet.
    pub fn new(address: &Address, size: u64, tag: Option<String>) -> io::Result<Download> {
        let copy = NamedTempFile::new().map_err(unwritable)?;
        copy.as_file().set_len(size).map_err(unwritable)?;
        let chunks = (0..size.div_ceil(CHUNK_BYTES)).map(|_| OnceCell::new());
        let object = RemoteObject {
            bucket: Bucket::of(address)?,
            key: address.key.clone(),
            size,
            tag,
        };
        Ok(Download {
            object: Arc::new(object),
            passes: Mutex::default(),
            has_failed: AtomicBool::new(false),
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
        let outcome = self.object.bucket.wait(fetching);
        self.has_failed.fetch_or(outcome.is_err(), Relaxed);
        outcome
    }

    /// Whether a reader has waited for some bytes in vain.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Fills `buffer` with the bytes from `offset` on, from the copy or from a pass.
    pub fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.object.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        while !buffer.is_empty() {
            let skipped = (offset % CHUNK_BYTES) as usize;
            let length = buffer.len().min(CHUNK_BYTES as usize - skipped);
            let (part, rest) = buffer.split_at_mut(length);
            match self.passing_chunk((offset / CHUNK_BYTES) as usize)? {
                Some(pieces) => copy_from_pieces(&pieces, skipped, part),
                None => {
                    self.fetch(offset..offset + length as u64)?;
                    File::open(&self.copy)?.read_exact_at(offset, part)?;
                }
            }
            offset += length as u64;
            buffer = rest;
        }
        Ok(())
    }

    fn missing_chunks(&self, bytes: Range<u64>) -> impl Iterator<Item = usize> {
        let first = (bytes.start / CHUNK_BYTES) as usize;
        let end = bytes.end.min(self.object.size).div_ceil(CHUNK_BYTES) as usize;
        (first..end).filter(|&chunk| !self.chunks[chunk].initialized())
    }

    async fn fetch_chunk(&self, chunk: usize) -> io::Result<()> {
        let fetch = || async move {
            let pieces = self.object.chunk(chunk).await?;
            let start = chunk as u64 * CHUNK_BYTES;
            // A slow disk must not hold up the threads that also renew the lease.
            let copy = self.copy.to_path_buf();
            let writing = tokio::task::spawn_blocking(move || write_at(copy, start, &pieces));
            writing.await?.map_err(unwritable)
        };
        self.chunks[chunk].get_or_try_init(fetch).await?;
        Ok(())
    }
}

impl RemoteObject {
    /// A chunk's bytes, in the pieces in which they have arrived.
    async fn chunk(&self, chunk: usize) -> io::Result<Vec<Bytes>> {
        let start = chunk as u64 * CHUNK_BYTES;
        let end = self.size.min(start + CHUNK_BYTES);
        let fetching = self
            .bucket
            .get_range(&self.key, self.tag.as_deref(), start..end);
        let pieces = fetching.await.map_err(explained)?;
        let received: usize = pieces.iter().map(Bytes::len).sum();
        if received as u64 != end - start {
            return Err(changed());
        }
        Ok(pieces)
    }
}

/// Starts to fetch these bytes of these objects into their copies, in this order. It stops at the first error, which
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
    let task = first.object.bucket.threads.spawn(async move {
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

/// The pieces must have enough bytes after the skipped ones.
fn copy_from_pieces(pieces: &[Bytes], mut skipped: usize, mut buffer: &mut [u8]) {
    for piece in pieces {
        let wanted = piece.get(skipped..).unwrap_or_default();
        skipped = skipped.saturating_sub(piece.len());
        let (part, rest) = buffer.split_at_mut(wanted.len().min(buffer.len()));
        part.copy_from_slice(&wanted[..part.len()]);
        buffer = rest;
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
