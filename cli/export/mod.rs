//! Writes rows to a file, in the format that its ending names.
//!
//! The rows go to a temporary file in the same folder, which is renamed or uploaded once it is
//! complete. So the file appears whole or not at all.
//! `workbook` writes xlsx, the engine Parquet, and `output` text.

mod workbook;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use rulefold_engine::Error;
use rulefold_engine::internal::{ParquetWriter, is_address, upload};
use rulefold_rules::data::Batch;
use rulefold_rules::value::{Type, Zone};
use tempfile::NamedTempFile;

pub use self::workbook::SheetOptions;
use self::workbook::SheetWriter;
use crate::console::WRITE_BUFFER_BYTES;
use crate::output::{Formulas, Heading, RowWriter, Syntax};

/// Gives all rows to a function, a batch at a time, until that returns false.
pub type RowSource<'a> = &'a dyn Fn(&mut (dyn FnMut(&Batch) -> bool + Send)) -> Result<(), Error>;

/// The error of whichever library writes the file.
type WriteError = Box<dyn std::error::Error + Send + Sync>;

/// Writes all the source's rows, and gives their number. `formulas` matters only for CSV, and
/// `sheet` only for a workbook. Timestamps are written so that they read back the same in `zone`.
pub fn export(
    path: &Path,
    columns: &[(String, Type)],
    formulas: Formulas,
    sheet: SheetOptions,
    zone: &Zone,
    source: RowSource,
) -> Result<u64, Error> {
    let format = FileFormat::of(path, formulas)?;
    let temporary = temporary_beside(path).map_err(Error::on("write", path))?;
    let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, temporary.as_file());
    let writer = FileWriter::new(format, &mut out, columns, sheet, zone)
        .map_err(Error::on("write", path))?;
    let count = write_rows(source, writer, path)?;
    out.flush().map_err(Error::on("write", path))?;
    drop(out);
    if is_address(path) {
        upload(temporary.path(), path)?;
    } else {
        persist(temporary, path).map_err(Error::on("write", path))?;
    }
    Ok(count)
}

/// The file is hidden, so that no glob of a load that runs meanwhile finds it.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    if is_address(path) {
        return NamedTempFile::new();
    }
    let folder = match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    };
    // `create_new` gives the usual permissions, where the crate's own files are private.
    tempfile::Builder::new()
        .prefix(".rulefold-")
        .make_in(folder, |path| File::create_new(path))
}

fn write_rows(source: RowSource, mut writer: FileWriter, path: &Path) -> Result<u64, Error> {
    let mut count = 0;
    let mut written = Ok(());
    source(&mut |rows| {
        written = writer.write(rows);
        count += rows.rows as u64;
        written.is_ok()
    })?;
    written.map_err(Error::on("write", path))?;
    writer.finish().map_err(Error::on("write", path))?;
    Ok(count)
}

fn persist(temporary: NamedTempFile, path: &Path) -> io::Result<()> {
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}

enum FileFormat {
    Parquet,
    Workbook,
    Text(Syntax),
}

impl FileFormat {
    fn of(path: &Path, formulas: Formulas) -> Result<FileFormat, Error> {
        let ending = path.extension().and_then(OsStr::to_str);
        match ending.map(str::to_lowercase).as_deref() {
            Some("parquet") => Ok(FileFormat::Parquet),
            Some("xlsx") => Ok(FileFormat::Workbook),
            Some("csv" | "txt") => Ok(FileFormat::Text(Syntax::Csv(formulas))),
            Some("jsonl" | "ndjson") => Ok(FileFormat::Text(Syntax::JsonLines)),
            _ => Err(Error::wrong_call(format!(
                "{} must end in .csv, .parquet, .xlsx or .jsonl, which picks the format",
                path.display()
            ))),
        }
    }
}

type Out<'a> = &'a mut (dyn Write + Send);

enum FileWriter<'a> {
    Parquet(Box<ParquetWriter<'a, Out<'a>>>),
    /// A workbook is an archive, which is written only at the end.
    Workbook(Box<SheetWriter>, Out<'a>),
    Text(RowWriter<'a>),
}

impl<'a> FileWriter<'a> {
    fn new(
        format: FileFormat,
        out: Out<'a>,
        columns: &'a [(String, Type)],
        sheet: SheetOptions,
        zone: &Zone,
    ) -> Result<FileWriter<'a>, WriteError> {
        let headings = Heading::all(columns);
        Ok(match format {
            FileFormat::Parquet => FileWriter::Parquet(ParquetWriter::new(out, columns)?.into()),
            FileFormat::Workbook => {
                FileWriter::Workbook(SheetWriter::new(&headings, sheet, zone)?.into(), out)
            }
            FileFormat::Text(syntax) => {
                let writer = RowWriter::new(out, syntax, &headings)?;
                FileWriter::Text(writer.in_project_with(zone))
            }
        })
    }

    fn write(&mut self, rows: &Batch) -> Result<(), WriteError> {
        match self {
            FileWriter::Parquet(writer) => writer.write(rows),
            FileWriter::Workbook(writer, _) => writer.write(rows),
            FileWriter::Text(writer) => Ok(writer.push_batch(rows)?),
        }
    }

    fn finish(self) -> Result<(), WriteError> {
        match self {
            FileWriter::Parquet(writer) => writer.finish(),
            FileWriter::Workbook(writer, out) => writer.finish(out),
            FileWriter::Text(writer) => Ok(writer.finish()?),
        }
    }
}
