//! Gets a file's content as UTF-8 that can be read from any offset, by copying it if need be.

use std::ops::Range;

use rulefold_rules::model::{Delimited, Format};
use tempfile::TempPath;

use super::encoding::{encoding, has_foreign_mark, utf8_copy};
use crate::error::{Error, Result};
use crate::source::{FileBytes, SourceFile};

/// A file's text. All offsets in a [`Layout`](super::Layout) are offsets in this.
pub(super) struct Content {
    pub bytes: FileBytes,
    pub size: u64,
    /// If the text is a temporary copy, this keeps it from being deleted.
    copy: Option<TempPath>,
}

/// Whether a file has to be copied, which can be done only from its start.
pub(crate) fn needs_copy(file: &SourceFile, format: Format, settings: &Delimited) -> Result<bool> {
    // What rulefold has written itself is plain UTF-8 already.
    if !file.is_on_disk() {
        return Ok(false);
    }
    Ok(format == Format::Workbook
        || file.compression().is_some()
        || encoding(settings) != Ok(None)
        || has_foreign_mark(&file.first_bytes(2)?))
}

impl Content {
    /// The text of any file but a workbook.
    pub fn of(file: &SourceFile, format: Format, settings: &Delimited) -> Result<Content> {
        let declared = encoding(settings).map_err(Error::wrong_call)?;
        if needs_copy(file, format, settings)? {
            return Content::of_copy(utf8_copy(file, declared)?);
        }
        Ok(Content {
            bytes: file.bytes()?,
            size: file.stamp.size,
            copy: None,
        })
    }

    pub fn of_copy(copy: TempPath) -> Result<Content> {
        let metadata = copy.metadata().map_err(Error::on("read", &copy))?;
        Ok(Content {
            bytes: FileBytes::on_disk(&copy),
            size: metadata.len(),
            copy: Some(copy),
        })
    }

    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// Fills `buffer` with the text from `offset` on.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.bytes.read_at(offset, buffer)
    }

    pub fn read(&self, part: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (part.end - part.start) as usize];
        self.read_at(part.start, &mut bytes)?;
        Ok(bytes)
    }
}
