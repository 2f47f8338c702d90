//! A file's fingerprint: SHA-256 over the XXH3-128 of each MiB, so that the threads of a load can take it in passing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use rayon::prelude::*;

use super::SourceFile;
use crate::error::{Error, Result};

pub(crate) struct Fingerprint;

impl Fingerprint {
    /// Part of the warehouse's format.
    pub const CHUNK: u64 = 1 << 20;

    pub fn of_chunk(bytes: &[u8]) -> u128 {
        xxhash_rust::xxh3::xxh3_128(bytes)
    }

    pub fn of_chunks(chunks: impl IntoIterator<Item = u128>) -> String {
        crate::digest(&chunks.into_iter().flat_map(u128::to_be_bytes).collect::<Vec<u8>>())
    }
}

/// Fills `buffer` from `offset` on.
pub(super) fn read_at(path: &Path, offset: u64, buffer: &mut [u8]) -> Result<()> {
    let read =
        File::open(path).and_then(|mut file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer)));
    read.map_err(Error::on("read", path))
}

pub(crate) fn fingerprint(file: &SourceFile) -> Result<String> {
    let chunks =
        (0..file.stamp.size.div_ceil(Fingerprint::CHUNK)).into_par_iter().map_init(Vec::new, |buffer, chunk| {
            let offset = chunk * Fingerprint::CHUNK;
            buffer.resize(Fingerprint::CHUNK.min(file.stamp.size - offset) as usize, 0);
            read_at(&file.path, offset, buffer).map(|()| Fingerprint::of_chunk(buffer))
        });
    Ok(Fingerprint::of_chunks(chunks.collect::<Result<Vec<_>>>()?))
}
