//! A file's fingerprint, by which a load knows the same bytes under another name or date.
//!
//! It is the SHA-256 of the XXH3-128 hashes of each MiB. One hash over the whole file would need a
//! pass of its own on one thread. This way, the threads of a load hash their blocks in passing.
//! A compressed file has the fingerprint of its unpacked bytes. The values that a Parquet file has
//! from its folders count as one more chunk.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::object::fetch_parts;
use super::{SourceFile, Supplier, unpacked};
use crate::error::{Error, Result};
use crate::text::digest;

pub(crate) struct Fingerprint;

impl Fingerprint {
    /// The bytes in a chunk. Stores remember fingerprints, so this must never change.
    pub const CHUNK: u64 = 1 << 20;

    pub fn of_chunk(bytes: &[u8]) -> u128 {
        twox_hash::XxHash3_128::oneshot(bytes)
    }

    /// Reads and hashes the chunks that start in these bytes. A DataFrame has none, since it got
    /// its fingerprint when it was staged.
    pub fn chunks(file: &SourceFile, bytes: Range<u64>) -> Result<Vec<u128>> {
        if file.is_frame() || file.table().is_some() {
            return Ok(Vec::new());
        }
        // A compressed file is always read whole.
        if file.compression().is_some() {
            return Fingerprint::unpacked_chunks(file);
        }
        let has_last_byte = bytes.contains(&file.stamp.size.saturating_sub(1));
        let mut chunks = Fingerprint::stored_chunks(file, bytes)?;
        if has_last_byte {
            chunks.extend(file.hash_of_partitions()?);
        }
        Ok(chunks)
    }

    fn unpacked_chunks(file: &SourceFile) -> Result<Vec<u128>> {
        if file.unpacked_hashes.get().is_none() {
            io::copy(&mut unpacked(file)?, &mut io::sink())
                .map_err(Error::on("read", Path::new(&file.name)))?;
        }
        let hashes = file.unpacked_hashes.get().cloned();
        hashes.ok_or_else(|| Error::internal("an unpacked file has no hashes"))
    }

    fn stored_chunks(file: &SourceFile, bytes: Range<u64>) -> Result<Vec<u128>> {
        let size = file.stamp.size;
        let first = bytes.start.div_ceil(Fingerprint::CHUNK);
        let end = bytes.end.min(size).div_ceil(Fingerprint::CHUNK);
        let _ahead = fetch_parts([(file, bytes)]);
        let stored = file.bytes()?;
        let hash = |buffer: &mut Vec<u8>, chunk: u64| {
            let offset = chunk * Fingerprint::CHUNK;
            buffer.resize(Fingerprint::CHUNK.min(size - offset) as usize, 0);
            stored.read_at(offset, buffer)?;
            Ok(Fingerprint::of_chunk(buffer))
        };
        let chunks = (first..end).into_par_iter();
        chunks.map_init(Vec::new, hash).collect()
    }

    /// The fingerprint of a file, from the hashes of all its chunks.
    pub fn of_chunks(file: &SourceFile, chunks: &[u128]) -> String {
        if let Supplier::Frame { fingerprint, .. } = &file.supplier {
            return fingerprint.clone();
        }
        let bytes: Vec<u8> = chunks.iter().flat_map(|hash| hash.to_be_bytes()).collect();
        digest(&bytes)
    }
}

/// Reads a whole file for nothing but its fingerprint, unless a reader has left the hashes with it.
pub(crate) fn fingerprint(file: &SourceFile) -> Result<String> {
    if let Some(chunks) = file.unpacked_hashes.get() {
        return Ok(Fingerprint::of_chunks(file, chunks));
    }
    let chunks = Fingerprint::chunks(file, 0..u64::MAX)?;
    Ok(Fingerprint::of_chunks(file, &chunks))
}

/// The fingerprint of a file's bytes as they lie on disk, by which format 1 knew a compressed file.
pub(crate) fn fingerprint_of_packed(file: &SourceFile) -> Result<String> {
    Ok(Fingerprint::of_chunks(
        file,
        &Fingerprint::stored_chunks(file, 0..u64::MAX)?,
    ))
}

/// Hashes a file's unpacked bytes while they are read, and gives the file the hashes at their end.
pub(super) struct Hashing<R> {
    inner: R,
    /// The bytes since the last whole chunk.
    chunk: Vec<u8>,
    hashes: Vec<u128>,
    finished: Arc<OnceLock<Vec<u128>>>,
}

impl<R> Hashing<R> {
    pub fn new(file: &SourceFile, inner: R) -> Hashing<R> {
        Hashing {
            inner,
            chunk: Vec::new(),
            hashes: Vec::new(),
            finished: file.unpacked_hashes.clone(),
        }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = Fingerprint::CHUNK as usize - self.chunk.len();
        let wanted = room.min(buffer.len());
        let count = self.inner.read(&mut buffer[..wanted])?;
        self.chunk.extend_from_slice(&buffer[..count]);
        let is_at_end = count == 0 && wanted > 0;
        if count == room || (is_at_end && !self.chunk.is_empty()) {
            self.hashes.push(Fingerprint::of_chunk(&self.chunk));
            self.chunk.clear();
        }
        if is_at_end {
            self.finished.get_or_init(|| self.hashes.clone());
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_compressed_file_has_the_fingerprint_of_its_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let written = |name: &str, bytes: &[u8]| {
            let path = folder.path().join(name);
            std::fs::write(&path, bytes).unwrap();
            SourceFile::on_disk(name.into(), path.clone(), &path.metadata().unwrap())
        };
        let chunk = Fingerprint::CHUNK as usize;
        for size in [0, 5, chunk, chunk + 5] {
            let bytes = &b"a,1\nb,22\n".repeat(chunk / 8)[..size];
            let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
            encoder.write_all(bytes).unwrap();
            let packed = written("x.csv.gz", &encoder.finish().unwrap());
            let plain = written("x.csv", bytes);
            assert_eq!(
                fingerprint(&packed).unwrap(),
                fingerprint(&plain).unwrap(),
                "{size} bytes"
            );
        }
    }
}
