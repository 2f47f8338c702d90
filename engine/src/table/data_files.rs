//! Reads a table's files. No byte of a file is decoded until its size and its checksum are found to
//! be those in the log.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use rulefold_rules::data::Batch;

use super::{DataFile, Extra, Table, parquet};
use crate::error::{Error, Result};
use crate::rows::{BatchStream, Schema};
use crate::storage::NoAnswer;

/// How many files a scan asks its storage for before it needs them.
const FILES_AHEAD: usize = 4;

/// Which versions of a table need a file.
enum Need {
    Present,
    /// Only earlier ones, which the log still promises.
    Past,
    /// A vacuum has given it up.
    None,
}

/// A file whose bytes have been read and checked, so that it can be decoded in several steps.
pub(crate) struct OpenFile<'a> {
    pub(super) table: &'a Table,
    pub described: &'a DataFile,
    pub(super) bytes: Bytes,
}

impl OpenFile<'_> {
    /// As [`Table::read`]. With `only`, it reads just the rows of these numbers, which must rise.
    pub fn read(
        &self,
        schema: &Schema,
        wanted: &dyn Fn(usize) -> bool,
        extra: Extra,
        only: Option<&[u32]>,
        out: &mut Batch,
    ) -> Result<()> {
        let new_name = |name: &str| self.table.column_name(self.described, name);
        parquet::read(
            self.bytes.clone(),
            &new_name,
            schema,
            wanted,
            extra,
            only,
            out,
        )
        .map_err(|why| self.table.unreadable(self.described, why))
    }
}

impl Table {
    /// Checks that every data file and share file is there, at its full size.
    pub fn check_files(&self) -> Result<()> {
        let files = self.state.files.iter().chain(&self.state.history.shares);
        let paths: Vec<_> = files
            .clone()
            .map(|file| self.folder.join(&file.path))
            .collect();
        let sizes = (self.storage.sizes(&paths)).map_err(Error::on("read", &self.folder))?;
        for (file, size) in files.zip(sizes) {
            let size = size.map_err(|error| self.inaccessible(file, error))?;
            self.check_size(file, size)?;
        }
        Ok(())
    }

    /// A file's bytes, if they are the ones that were written.
    pub fn bytes(&self, file: &DataFile) -> Result<Vec<u8>> {
        let bytes = self
            .storage
            .read(&self.folder.join(&file.path))
            .map_err(|error| self.inaccessible(file, error))?;
        self.check_size(file, bytes.len() as u64)?;
        if parquet::checksum(&bytes) != file.tags.checksum {
            return Err(self.damaged(file, "is damaged: its checksum is wrong"));
        }
        Ok(bytes)
    }

    /// Appends a file's rows to `out` as rows of `schema`. Only the wanted fields are read, and the
    /// columns of the others stay empty.
    pub fn read(
        &self,
        file: &DataFile,
        schema: &Schema,
        wanted: &dyn Fn(usize) -> bool,
        extra: Extra,
        out: &mut Batch,
    ) -> Result<()> {
        self.open_file(file)?.read(schema, wanted, extra, None, out)
    }

    pub fn open_file<'a>(&'a self, file: &'a DataFile) -> Result<OpenFile<'a>> {
        Ok(OpenFile {
            table: self,
            described: file,
            bytes: self.bytes(file)?.into(),
        })
    }

    /// The rows as the input of a program that reads these fields, with a piece for each file. The
    /// key is read too, so that a message can name a row.
    pub fn input<'a>(
        &'a self,
        schema: &'a Schema,
        fields: impl Iterator<Item = usize>,
    ) -> BatchStream<'a> {
        let files = &self.state.files;
        let wanted: HashSet<usize> = fields.chain(schema.order()).collect();
        let is_asked_for: Vec<AtomicBool> = files.iter().map(|_| AtomicBool::default()).collect();
        let load = move |piece: usize| {
            is_asked_for[piece].store(true, Relaxed);
            // A scan that picks single files would never read the next ones.
            if piece > 0 && is_asked_for[piece - 1].load(Relaxed) {
                let next = files.iter().zip(&is_asked_for).skip(piece + 1);
                for (file, is_asked_for) in next.take(FILES_AHEAD) {
                    if !is_asked_for.swap(true, Relaxed) {
                        let path = self.folder.join(&file.path);
                        self.storage.read_ahead(&path, file.size);
                    }
                }
            }
            let is_wanted = |field: usize| wanted.contains(&field);
            let mut rows = Batch::new(schema.fields.len());
            self.read(&files[piece], schema, &is_wanted, Extra::None, &mut rows)?;
            Ok(rows)
        };
        BatchStream {
            name: &self.name,
            schema,
            sizes: files.iter().map(|file| file.rows() as u64).collect(),
            load: Box::new(load),
        }
    }

    /// The path of each file that a version from the one before `keeps_from` on has.
    pub fn needed_files(&self, keeps_from: u64) -> Result<HashSet<String>> {
        let first = self.at(keeps_from)?.state;
        let mut needed: HashSet<String> = first.history.own_files().cloned().collect();
        needed.extend(first.files.into_iter().map(|file| file.path));
        self.for_each_entry(keeps_from..self.state.entries, |_, entry| {
            needed.extend(entry.own_files().cloned());
            needed.extend(
                entry
                    .added
                    .into_iter()
                    .chain(entry.changes)
                    .map(|file| file.path),
            );
        })?;
        Ok(needed)
    }

    fn check_size(&self, file: &DataFile, size: u64) -> Result<()> {
        if size == file.size {
            return Ok(());
        }
        let expected = file.size;
        let problem = format!("is cut off or damaged: it has {size} bytes instead of {expected}");
        Err(self.damaged(file, &problem))
    }

    fn inaccessible(&self, file: &DataFile, error: io::Error) -> Error {
        if error.kind() != io::ErrorKind::NotFound {
            if self.storage.is_remote() {
                let path = self.folder.join(&file.path);
                return Error::on("read", &path)(error).with_detail(NoAnswer);
            }
            return self.unreadable(file, error);
        }
        let name = &self.name;
        match self.need_for(file) {
            Ok(Need::None) => Error::failed(format!(
                "a vacuum has freed files of `{name}` while they were being read; try again"
            )),
            Ok(Need::Past) => Error::failed(format!(
                "the data file {} of an earlier version of `{name}` is missing. If a vacuum was cut \
                 off on a full disk, run it again. Otherwise restore the file from a backup, or \
                 reload the store with `run --rebuild`",
                self.folder.join(&file.path).display()
            )),
            Ok(Need::Present) | Err(_) => self.damaged(file, "is missing"),
        }
    }

    /// Readers take no lock, so the table may have moved on since this version was opened.
    fn need_for(&self, file: &DataFile) -> Result<Need> {
        let latest = Table::open(self.storage.clone(), self.folder.clone(), &self.name)?;
        if latest
            .needed_files(latest.state.entries)?
            .contains(&file.path)
        {
            return Ok(Need::Present);
        }
        let is_vacuumed_since = latest.state.keeps_from > self.state.keeps_from;
        if is_vacuumed_since
            && !latest
                .needed_files(latest.state.keeps_from)?
                .contains(&file.path)
        {
            return Ok(Need::None);
        }
        Ok(Need::Past)
    }

    pub(super) fn unreadable(&self, file: &DataFile, why: impl std::fmt::Display) -> Error {
        self.damaged(file, &format!("cannot be read: {why}"))
    }

    fn damaged(&self, file: &DataFile, problem: &str) -> Error {
        Error::failed(format!(
            "the data file {} of `{}` {problem}. \
             Restore it from a backup, or reload the store with `run --rebuild`",
            self.folder.join(&file.path).display(),
            self.name
        ))
    }
}
