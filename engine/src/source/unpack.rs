//! Decompresses a file, within limits that keep a small file from filling the disk or the memory.

use std::io::{self, BufRead, BufReader, Read};

use flate2::read::MultiGzDecoder;
use rulefold_rules::limits;

use super::SourceFile;
use super::fingerprint::Hashing;
use super::format::Compression;
use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 1 << 16;

/// A record within the limit may take twice as many bytes in UTF-16. The exact limit is checked
/// later, when the copy is read.
const LONGEST_RECORD: usize = 2 * limits::BYTES;

/// A file's bytes, decompressed if its name says that they are compressed.
pub(crate) fn unpacked(file: &SourceFile) -> Result<Box<dyn BufRead>> {
    let packed = file.bytes()?.open_to_scan()?;
    let expansion = Expansion::of_text(file.stamp.size);
    let reader: Box<dyn Read> = match file.compression() {
        Some(Compression::Gzip) => Box::new(Hashing::new(
            file,
            expansion.guard(MultiGzDecoder::new(packed)),
        )),
        Some(Compression::Zstd) => {
            let decoder = zstd::Decoder::new(packed).map_err(Error::on("read", &file.path))?;
            Box::new(Hashing::new(file, expansion.guard(decoder)))
        }
        None => Box::new(packed),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, reader)))
}

/// How far a compressed file may expand.
#[derive(Clone, Copy)]
pub(super) struct Expansion {
    most_bytes: u64,
    /// The rule behind `most_bytes`, for the message.
    rule: &'static str,
    /// Either of these bytes ends a record or a value.
    ends: [u8; 2],
}

impl Expansion {
    fn of_text(packed_bytes: u64) -> Expansion {
        Expansion {
            most_bytes: packed_bytes.saturating_mul(1000).max(1 << 30),
            rule: "1 GiB and 1,000 times its size",
            ends: *b"\n\r",
        }
    }

    /// A sheet names each cell's place, so a real one packs far less well than text.
    pub fn of_workbook(packed_bytes: u64) -> Expansion {
        Expansion {
            most_bytes: packed_bytes.saturating_mul(100).max(1 << 26),
            rule: "64 MiB and 100 times its size",
            ends: *b"<<",
        }
    }

    pub fn guard<R: Read>(self, inner: R) -> Guarded<R> {
        Guarded {
            inner,
            limit: self,
            total_bytes: 0,
            unended_bytes: 0,
        }
    }

    /// What is left for the other parts of an archive, after one that had so many bytes.
    pub fn after(self, bytes: u64) -> Expansion {
        Expansion {
            most_bytes: self.most_bytes.saturating_sub(bytes),
            ..self
        }
    }

    /// Whether a record ends in these bytes. Nothing but blanks and separators makes no record.
    fn ends_a_record(&self, bytes: &[u8]) -> bool {
        let [one_end, other_end] = self.ends;
        let is_content = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
        memchr::memchr2(one_end, other_end, bytes).is_some() && bytes.iter().any(is_content)
    }
}

/// A reader that fails once its bytes go beyond an [`Expansion`].
pub(super) struct Guarded<R> {
    inner: R,
    limit: Expansion,
    total_bytes: u64,
    /// The bytes since the last read in which a record ended.
    unended_bytes: usize,
}

impl<R: Read> Read for Guarded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.total_bytes += count as u64;
        if self.limit.ends_a_record(&buffer[..count]) {
            self.unended_bytes = 0;
        } else {
            self.unended_bytes += count;
        }
        if self.unended_bytes > LONGEST_RECORD {
            return Err(io::Error::other(
                "it expands past the limit of 16 MiB for a record or a value without the end \
                 of one",
            ));
        }
        if self.total_bytes > self.limit.most_bytes {
            return Err(io::Error::other(format!(
                "it expands past the limit of {}",
                self.limit.rule
            )));
        }
        Ok(count)
    }
}
