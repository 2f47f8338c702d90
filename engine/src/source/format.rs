//! Tells a file's format and its compression from the endings of its name. What is named as a
//! workbook is one only if its first bytes agree, since SAP gives those names to text too.

use rulefold_rules::model::Format;

use super::{SourceFile, Supplier};
use crate::error::{Error, Result};

/// The format that each known ending of a file's name stands for.
const ENDINGS: [(&str, Format); 10] = [
    ("csv", Format::Csv),
    ("fixed", Format::Fixed),
    ("jsonl", Format::Jsonl),
    ("ndjson", Format::Jsonl),
    ("ods", Format::Workbook),
    ("parquet", Format::Parquet),
    ("xls", Format::Workbook),
    ("xlsb", Format::Workbook),
    ("xlsm", Format::Workbook),
    ("xlsx", Format::Workbook),
];

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

/// What the first bytes of a file that is named as a workbook show it to be.
pub(super) enum Container {
    Zip,
    /// Microsoft's compound file, from before Excel 2007.
    Compound,
    /// A web page or XML, which Excel opens too.
    Markup,
    Text,
}

/// What the end of a name such as `sales.csv.gz` says.
struct Endings {
    /// The ending before that of the compression, in lower case. It is empty if there is none.
    format: String,
    compression: Option<Compression>,
}

/// The formats whose endings occur in a source's path. They count wherever they stand, since a
/// glob or the ending of a compression may follow them.
pub(super) fn formats_in_path(path: &str) -> impl Iterator<Item = Format> {
    let path = path.to_lowercase();
    ENDINGS
        .into_iter()
        .filter(move |(ending, _)| path.contains(&format!(".{ending}")))
        .map(|(_, format)| format)
}

impl SourceFile {
    /// The format in which to read this file, where the source's `format` key is `declared`.
    pub fn format(&self, declared: Option<Format>) -> Result<Format> {
        match self.supplier {
            Supplier::Disk => self.format_on_disk(declared),
            Supplier::Scenario => Ok(Format::Csv),
            Supplier::Frame { .. } => Ok(Format::Parquet),
            // The texts of a query's copy are exact, as those of JSON are.
            Supplier::Database(_) => Ok(Format::Jsonl),
        }
    }

    pub(super) fn compression(&self) -> Option<Compression> {
        if self.is_on_disk() {
            self.endings().compression
        } else {
            None
        }
    }

    fn format_on_disk(&self, declared: Option<Format>) -> Result<Format> {
        let endings = self.endings();
        let format = match declared {
            Some(format) => format,
            None => self.format_of_ending(&endings.format)?,
        };
        if matches!(format, Format::Parquet | Format::Workbook) && endings.compression.is_some() {
            return Err(Error::failed(format!(
                "{}: only text can be read compressed; unpack it",
                self.name
            )));
        }
        if format != Format::Workbook {
            return Ok(format);
        }
        match self.container()? {
            Container::Zip | Container::Compound => Ok(Format::Workbook),
            Container::Text => Ok(Format::Csv),
            Container::Markup => Err(Error::failed(format!(
                "{} is a web page or XML under the name of a workbook; save it as .xlsx or as text",
                self.name
            ))),
        }
    }

    pub(super) fn container(&self) -> Result<Container> {
        let start = self.first_bytes(32)?;
        if start.starts_with(b"PK\x03\x04") {
            return Ok(Container::Zip);
        }
        if start.starts_with(b"\xd0\xcf\x11\xe0") {
            return Ok(Container::Compound);
        }
        // This drops byte-order marks, blanks, and the zeros of UTF-16.
        let visible = start.into_iter().filter(u8::is_ascii_graphic);
        let letters: Vec<u8> = visible.map(|byte| byte.to_ascii_lowercase()).collect();
        let openings = [
            "<?xml",
            "<!doctype",
            "<html",
            "<head",
            "<meta",
            "<table",
            "mime-version",
        ];
        if openings
            .iter()
            .any(|opening| letters.starts_with(opening.as_bytes()))
        {
            Ok(Container::Markup)
        } else {
            Ok(Container::Text)
        }
    }

    /// Up to so many bytes from the file's start.
    pub(super) fn first_bytes(&self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count.min(self.stamp.size) as usize];
        self.bytes()?.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// An unknown ending means delimited text, since exports end in `.txt`, `.dat` and much else.
    fn format_of_ending(&self, ending: &str) -> Result<Format> {
        match ending {
            "zip" | "7z" | "bz2" | "xz" => Err(Error::failed(format!(
                "{}: rulefold reads no .{ending} files; unpack it, or name its `format`",
                self.name
            ))),
            _ => {
                let known = ENDINGS.iter().find(|(known, _)| *known == ending);
                Ok(known.map_or(Format::Csv, |&(_, format)| format))
            }
        }
    }

    fn endings(&self) -> Endings {
        let name = self.path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_lowercase();
        let mut endings: Vec<&str> = name.split('.').skip(1).collect();
        let compression = match endings.last() {
            Some(&"gz") => Some(Compression::Gzip),
            Some(&"zst") => Some(Compression::Zstd),
            _ => None,
        };
        if compression.is_some() {
            endings.pop();
        }
        Endings {
            format: endings.pop().unwrap_or_default().into(),
            compression,
        }
    }
}
