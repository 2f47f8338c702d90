//! A source's files, whatever their formats, as one stream of records.
//!
//! This is the one place that knows every reader. [`OpenFile`] is a file in the hands of one of
//! them, and [`Piece`] is a part of such a file that one thread reads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;
use rulefold_rules::model::{Format, Source};

use super::currency_signs::{FirstSigns, SignsMet};
use super::delta::OpenTable;
use super::object::{fetch_parts, pass_through};
use super::parquet::{Lookout, Search, Settled};
use super::text::{Cells, Crossing, Layout, Stretch, TextStream, Wanted};
use super::{Fingerprint, ParquetFile, SourceFile};
use crate::error::{Error, Result};
use crate::rows::{Opener, Package, RowStream};
use crate::storage::{FetchingAhead, Pass};

/// A file whose columns have been found.
enum OpenFile {
    /// A workbook has a layout for each sheet that is read, and any other file has one.
    Text(Vec<Layout>),
    /// It has a search if it may have totals that only reading it can show.
    Parquet(Box<ParquetFile>, Option<Search>),
    Table(Box<OpenTable>),
}

/// The part of an open file that one thread reads at a time.
enum Piece<'a> {
    /// A block of text. The blocks of all text files are numbered through, because they take their
    /// turns in one [`TextStream`].
    Text { block: usize },
    /// One of [`ParquetFile::pieces`].
    Parquet { file: &'a ParquetFile, piece: usize },
    /// The same, of a file whose totals are looked out for.
    Watched {
        lookout: Arc<Lookout<'a>>,
        piece: usize,
    },
    /// One of [`OpenTable::pieces`].
    Table { table: &'a OpenTable, piece: usize },
}

impl OpenFile {
    /// `number` is the file's place among those that are read together.
    fn open(
        file: &SourceFile,
        number: usize,
        cells: &Cells,
        wanted: &[Wanted],
    ) -> Result<OpenFile> {
        let format = file.format(cells.source().format)?;
        Ok(match format {
            Format::Csv | Format::Fixed | Format::Jsonl | Format::Workbook => {
                OpenFile::Text(Layout::all(file, number, format, cells, wanted)?)
            }
            Format::Parquet => {
                let parquet = ParquetFile::open(file, number, wanted)?;
                match parquet.settle_totals(cells, wanted)? {
                    Settled::Copy(copy) => OpenFile::Text(vec![*copy]),
                    Settled::Records => OpenFile::Parquet(Box::new(parquet), None),
                    Settled::Open(search) => OpenFile::Parquet(Box::new(parquet), Some(search)),
                }
            }
            Format::Delta => {
                let table = file.table();
                let table =
                    table.ok_or_else(|| Error::internal("a file is read as a Delta table"))?;
                OpenFile::Table(Box::new(OpenTable::open(table, number, wanted)?))
            }
        })
    }

    fn file(&self) -> &SourceFile {
        match self {
            OpenFile::Text(layouts) => &layouts[0].file,
            OpenFile::Parquet(parquet, _) => &parquet.file,
            OpenFile::Table(table) => &table.file,
        }
    }

    fn present(&self) -> Vec<bool> {
        match self {
            OpenFile::Text(layouts) => layouts[0].present.clone(),
            OpenFile::Parquet(parquet, _) => parquet.present(),
            OpenFile::Table(table) => table.present(),
        }
    }

    fn is_text(&self) -> bool {
        matches!(self, OpenFile::Text(_))
    }

    fn layouts(&self) -> &[Layout] {
        match self {
            OpenFile::Text(layouts) => layouts,
            OpenFile::Parquet(..) | OpenFile::Table(_) => &[],
        }
    }
}

/// The files of a source, ready to be read any number of times.
pub(crate) struct OpenFiles<'a> {
    cells: Cells<'a>,
    files: Vec<OpenFile>,
    first_signs: FirstSigns,
}

impl<'a> OpenFiles<'a> {
    /// Opens the files in parallel. If several are wrong, the error is that of the first.
    pub fn new(
        source: &'a Source,
        files: &[SourceFile],
        wanted: &[Wanted],
    ) -> Result<OpenFiles<'a>> {
        let cells = Cells::new(source);
        // Opening a file reads its two ends.
        let ends = files.iter().flat_map(|file| {
            let size = file.stamp.size;
            [(file, 0..1), (file, size.saturating_sub(1)..size)]
        });
        let _ahead = fetch_parts(ends);
        let outcomes: Vec<Result<OpenFile>> = files
            .par_iter()
            .enumerate()
            .map(|(number, file)| OpenFile::open(file, number, &cells, wanted))
            .collect();
        Ok(OpenFiles {
            cells,
            files: outcomes.into_iter().collect::<Result<_>>()?,
            first_signs: FirstSigns::default(),
        })
    }

    /// For each wanted column, whether the first file has it.
    pub fn present(&self) -> Vec<bool> {
        match self.files.first() {
            Some(first) => first.present(),
            None => Vec::new(),
        }
    }

    /// What looks wrong about the files, though they can be read.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        let layouts = self.files.iter().flat_map(OpenFile::layouts);
        layouts.flat_map(|layout| &layout.warning)
    }

    /// All records of the files. Only these `fields` may be read from them. `block_bytes` overrides
    /// the size of a block of text.
    pub fn input(&self, fields: &[usize], block_bytes: Option<u64>) -> FilesStream<'_> {
        self.input_within(fields, block_bytes, &Stretch::ALL)
    }

    /// As [`input`](Self::input), for a reader that does not ask for the hashes itself. If it reads all
    /// records, the files keep those for their fingerprints.
    pub fn hashing_input(
        &self,
        fields: &[usize],
        block_bytes: Option<u64>,
    ) -> impl RowStream + use<'_> {
        let files = self.input(fields, block_bytes);
        let is_read = files
            .pieces
            .iter()
            .map(|_| AtomicBool::new(false))
            .collect();
        HashingStream { files, is_read }
    }

    /// As [`input`](Self::input), for the pieces that start in this stretch of each file.
    pub fn input_within(
        &self,
        fields: &[usize],
        block_bytes: Option<u64>,
        stretch: &Stretch,
    ) -> FilesStream<'_> {
        self.input_of(&self.files, fields, block_bytes, stretch)
    }

    fn input_of<'s>(
        &'s self,
        files: &'s [OpenFile],
        fields: &[usize],
        block_bytes: Option<u64>,
        stretch: &Stretch,
    ) -> FilesStream<'s> {
        let layouts = files.iter().flat_map(OpenFile::layouts);
        let part = |open: &'s OpenFile| (open.file(), stretch.bytes.clone());
        let mut stream = FilesStream {
            opened: self,
            fields: fields.to_vec(),
            bytes: stretch.bytes.clone(),
            text: TextStream::new(layouts, &self.cells, block_bytes, stretch),
            pieces: Vec::new(),
            weights: Vec::new(),
            _ahead: fetch_parts(files.iter().filter(|open| !open.is_text()).map(part)),
            _pass: pass_through(files.iter().filter(|open| open.is_text()).map(part)),
        };
        for file in files {
            stream.add_pieces(file);
        }
        stream
    }

    /// Fails if the package had an amount with another currency sign than its column starts with.
    fn check_signs(&self, met: &SignsMet, package: &dyn Package) -> Result<()> {
        let file = &self.files[package.file_number()..][..1];
        let whole_file = |field| self.input_of(file, &[field], None, &Stretch::ALL);
        self.first_signs
            .check(met, package, &self.cells, whole_file)
    }
}

/// One pass over open files, in the order of the files and of the records in each.
pub(crate) struct FilesStream<'a> {
    opened: &'a OpenFiles<'a>,
    fields: Vec<usize>,
    /// The pieces that start in these bytes of their file are read.
    bytes: Range<u64>,
    text: TextStream<'a>,
    pieces: Vec<Piece<'a>>,
    /// The size of each piece in bytes.
    weights: Vec<u64>,
    /// These keep the bytes of objects coming, for Parquet and for text.
    _ahead: FetchingAhead,
    _pass: Arc<Pass>,
}

impl<'a> FilesStream<'a> {
    fn add_pieces(&mut self, file: &'a OpenFile) {
        match file {
            OpenFile::Text(layouts) => {
                for block in self.text.blocks_of(&layouts[0]) {
                    self.pieces.push(Piece::Text { block });
                    self.weights.push(self.text.size_of(block));
                }
            }
            OpenFile::Table(table) => {
                for (piece, bytes) in table.pieces().enumerate() {
                    self.pieces.push(Piece::Table { table, piece });
                    self.weights.push(bytes);
                }
            }
            OpenFile::Parquet(file, search) => {
                let mut pieces: Vec<_> = file.pieces().into_iter().enumerate().collect();
                pieces.retain(|(_, bytes)| self.bytes.contains(&bytes.start));
                let first = pieces.first().map_or(0, |(piece, _)| *piece);
                let cells = &self.opened.cells;
                let lookout = search
                    .as_ref()
                    .map(|it| Arc::new(Lookout::new(file, it, cells, first)));
                for (piece, bytes) in pieces {
                    self.pieces.push(match lookout.clone() {
                        Some(lookout) => Piece::Watched { lookout, piece },
                        None => Piece::Parquet { file, piece },
                    });
                    self.weights.push(bytes.end - bytes.start);
                }
            }
        }
    }

    /// Where the reading of text has started and ended. `None` if no text was read.
    pub fn into_crossing(self) -> Option<Crossing> {
        self.text.into_crossing()
    }

    /// For each file, the hashes that its [`Fingerprint`] is made of. All pieces must have been
    /// read. It fails if a file has changed meanwhile, since the hashes might then not be those of
    /// the records.
    pub fn chunks(&self) -> Result<Vec<Vec<u128>>> {
        let files = self.opened.files.par_iter();
        files.map(|file| self.chunks_of(file)).collect()
    }

    fn chunks_of(&self, open: &OpenFile) -> Result<Vec<u128>> {
        let hashed_in_passing = open
            .layouts()
            .first()
            .and_then(|layout| self.text.chunks(layout));
        let hashes = match hashed_in_passing {
            Some(hashes) => hashes,
            None => Fingerprint::chunks(open.file(), self.bytes.clone())?,
        };
        open.file().check_unchanged()?;
        Ok(hashes)
    }
}

impl RowStream for FilesStream<'_> {
    fn weights(&self) -> Vec<u64> {
        self.weights.clone()
    }

    fn opener(&self) -> Opener<'_> {
        let mut read_block = self.text.reader();
        Box::new(move |piece, visit| {
            let signs = &SignsMet::default();
            let visit_and_check = &mut |package: &dyn Package| {
                visit(package)?;
                self.opened.check_signs(signs, package)
            };
            match self.pieces[piece] {
                Piece::Text { block } => read_block(block, signs, visit_and_check),
                Piece::Table { table, piece } => table.read(
                    piece,
                    &self.fields,
                    &self.opened.cells,
                    signs,
                    visit_and_check,
                ),
                Piece::Watched { ref lookout, piece } => {
                    lookout.read(piece, &self.fields, signs, visit_and_check)
                }
                Piece::Parquet { file, piece } => file.read(
                    piece,
                    &self.fields,
                    &self.opened.cells,
                    signs,
                    visit_and_check,
                ),
            }
        })
    }

    /// Only blocks of text wait for each other, so only they must be told.
    fn close_after(&self, piece: usize) {
        let wanted = self.pieces.iter().take(piece + 1);
        let last_block = wanted.rev().find_map(|piece| match piece {
            Piece::Text { block } => Some(*block),
            Piece::Parquet { .. } | Piece::Watched { .. } | Piece::Table { .. } => None,
        });
        // Block 0 waits for no other, so it can stay open even if no block is wanted.
        self.text.close_after(last_block.unwrap_or(0));
    }
}

/// When it is dropped after all pieces have been read, it leaves each text the hashes that were taken
/// in passing.
struct HashingStream<'a> {
    files: FilesStream<'a>,
    is_read: Vec<AtomicBool>,
}

impl RowStream for HashingStream<'_> {
    fn weights(&self) -> Vec<u64> {
        self.files.weights()
    }

    fn opener(&self) -> Opener<'_> {
        let mut read = self.files.opener();
        Box::new(move |piece, visit| {
            read(piece, visit)?;
            self.is_read[piece].store(true, Relaxed);
            Ok(())
        })
    }

    fn close_after(&self, piece: usize) {
        self.files.close_after(piece);
    }
}

impl Drop for HashingStream<'_> {
    fn drop(&mut self) {
        if !self.is_read.iter().all(|is_read| is_read.load(Relaxed)) {
            return;
        }
        for open in &self.files.opened.files {
            let layout = open.layouts().first();
            if let Some(hashes) = layout.and_then(|layout| self.files.text.chunks(layout)) {
                open.file().unpacked_hashes.get_or_init(|| hashes);
            }
        }
    }
}
