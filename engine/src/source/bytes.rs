//! The bytes of a source's file, wherever it lies. Each read of an object first waits for
//! its own part of the download.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};
use positioned_io::ReadAt;

use crate::error::{Error, Result};
use crate::storage::{Download, FetchingAhead, fetch_ahead};

#[derive(Clone)]
pub(crate) struct FileBytes {
    /// The file, or the object's address.
    pub path: PathBuf,
    download: Option<Arc<Download>>,
}

/// An open file. Each clone has a position of its own.
#[derive(Clone)]
pub(crate) struct FileReader {
    file: Arc<File>,
    size: u64,
    position: u64,
    download: Option<Arc<Download>>,
    /// Keeps the rest of an object coming while it is read from its start.
    _ahead: Option<Arc<FetchingAhead>>,
}

impl FileBytes {
    pub fn on_disk(path: &Path) -> FileBytes {
        FileBytes {
            path: path.into(),
            download: None,
        }
    }

    pub(super) fn of_object(address: &Path, download: Arc<Download>) -> FileBytes {
        FileBytes {
            path: address.into(),
            download: Some(download),
        }
    }

    /// For a reader that jumps about, and wants only some parts.
    pub fn open(&self) -> Result<FileReader> {
        let unreadable = Error::on("read", &self.path);
        let file = self.local_file().map_err(&unreadable)?;
        Ok(FileReader {
            size: file.metadata().map_err(&unreadable)?.len(),
            file: Arc::new(file),
            position: 0,
            download: self.download.clone(),
            _ahead: None,
        })
    }

    /// For a reader that goes from the start to the end.
    pub fn open_to_scan(&self) -> Result<FileReader> {
        let mut reader = self.open()?;
        if let Some(download) = &self.download {
            let whole = (download.clone(), 0..u64::MAX);
            reader._ahead = Some(Arc::new(fetch_ahead(&[whole])));
        }
        Ok(reader)
    }

    /// Fills `buffer` with the bytes from `offset` on.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let read = match &self.download {
            Some(download) => download.read_at(offset, buffer),
            None => File::open(&self.path).and_then(|file| file.read_exact_at(offset, buffer)),
        };
        read.map_err(Error::on("read", &self.path))
    }

    fn local_file(&self) -> io::Result<File> {
        match &self.download {
            Some(download) => File::open(download.path()),
            None => File::open(&self.path),
        }
    }
}

impl FileReader {
    fn at(&self, position: u64) -> FileReader {
        FileReader {
            position,
            ..self.clone()
        }
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.position.saturating_add(buffer.len() as u64);
        if let Some(download) = &self.download {
            download.fetch(self.position..end)?;
        }
        let count = self.file.read_at(self.position, buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Length for FileReader {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for FileReader {
    type T = BufReader<FileReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged file may claim any length, and room is made only for bytes that are there.
        if start.saturating_add(length as u64) > self.size {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
