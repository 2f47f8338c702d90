//! How far a load has taken the rows of a database.
//!
//! The log has the cursor's highest value. Which rows the load has taken is too much for the log, and
//! lies in a file that the log names, and in the files of its [`HashBlock`]s. Each read also has its
//! [`Extent`], by which a rebuild finds its rows again.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{HashBlock, Table, Transaction};
use crate::error::{Error, Result};
use crate::text::{digest, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub column: String,
    /// The highest value that has been taken, as the server prints it.
    pub value: String,
    /// The file with its [`TakenRows`]. Format 1 did not keep them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<RowsFile>,
    /// The files of the blocks among those rows, so that a vacuum knows them from the log alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hashes: Vec<String>,
    /// In a plan, what its file will hold.
    #[serde(skip)]
    unwritten: Option<TakenRows>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RowsFile {
    /// Relative to the table's folder.
    pub path: String,
    /// The digest of its bytes.
    checksum: String,
}

/// The rows that a load has taken: the latest one by one, and the others by their number
/// and their hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TakenRows {
    /// The columns that the fingerprints are made of, in the order of their names.
    pub columns: Vec<String>,
    /// The cursor's type. Types that keep each other's values and their order have one name.
    #[serde(default)]
    pub cursor_type: Option<String>,
    /// How many it has taken, or was told to go on without, since it started or was rebuilt by force.
    pub count: u64,
    pub behind: Option<Behind>,
    /// All that the table had above `behind`, in the order of their cursor.
    pub latest: Vec<Fingerprint>,
    /// For a target that sums or appends: some that were among the latest, and have left the table.
    pub gone: Vec<Fingerprint>,
    /// The transactions that were writing to the table while it was read.
    pub writers: Vec<String>,
    /// The rows at a few of the values up to `behind`.
    #[serde(default)]
    pub samples: Vec<Sample>,
    /// The numbers of the server's files for the tables that were read. `TRUNCATE` gives a table a new one.
    #[serde(default)]
    pub file_nodes: Vec<u32>,
    /// The hashes of all rows up to `behind`. Empty if the source ignores their changes.
    #[serde(default)]
    pub blocks: Vec<HashBlock>,
    /// Whether `--force` has gone on without some changes, which those hashes then no longer show.
    #[serde(default)]
    pub has_passed_changes: bool,
}

/// All rows with one value of the cursor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub value: String,
    pub rows: Vec<Fingerprint>,
}

/// The rows that are no longer known one by one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Behind {
    /// The highest value among them.
    pub value: String,
    /// How many of them the table had.
    pub rows: u64,
}

/// The hashes of a row's cursor and of its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub(crate) struct Fingerprint {
    pub cursor: u64,
    pub fields: u64,
}

/// Which of the table's rows belong to a read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Extent {
    /// Any may. It was no delta with a cursor, or is from format 1.
    #[default]
    Unknown,
    Range(ReadRange),
    /// None do. Its rows have left the table, or another read stands for them.
    Past,
}

/// The rows of one delta: those above the end of the reads before it, and its late ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReadRange {
    /// The cursor's value after it, if it has moved that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<String>,
    pub tally: Tally,
    /// The file with its [`LateRows`], if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late: Option<RowsFile>,
    /// In a plan, what that file will hold.
    #[serde(skip)]
    unwritten: Option<Box<LateRows>>,
}

/// Tells whether some rows are still the same. Its hashes are cut short, since the log has one for each read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub rows: u64,
    /// The sum of the hashes of their cursors.
    sum: u32,
    /// The hash of the names of the columns that were read.
    #[serde(default)]
    columns: u32,
    /// The sum of the hashes of the whole rows in those columns.
    #[serde(default)]
    values: u32,
}

/// Rows that a read has taken although the cursor had reached their values before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LateRows {
    /// The columns that the fingerprints are made of.
    pub columns: Vec<String>,
    /// In the order of their cursor.
    pub rows: Vec<Fingerprint>,
}

impl Extent {
    pub fn is_unknown(&self) -> bool {
        *self == Extent::Unknown
    }
}

impl ReadRange {
    pub fn new(end: Option<String>, tally: Tally, late: LateRows) -> ReadRange {
        ReadRange {
            end,
            tally,
            late: None,
            unwritten: (!late.rows.is_empty()).then(|| Box::new(late)),
        }
    }

    /// Writes the file of a new read.
    pub fn write_late_rows(&mut self, transaction: &Transaction) -> Result<()> {
        if let Some(late) = self.unwritten.take() {
            self.late = Some(RowsFile::write(&late, transaction)?);
        }
        Ok(())
    }

    pub fn read_late_rows(&self, table: &Table) -> Result<LateRows> {
        match &self.late {
            Some(file) => file.read(table),
            None => Ok(LateRows::default()),
        }
    }
}

impl Tally {
    /// For rows whose fingerprints are made of these columns.
    pub fn new(columns: &[String]) -> Tally {
        Tally {
            columns: XxHash3_64::oneshot(columns.join("\0").as_bytes()) as u32,
            ..Tally::default()
        }
    }

    pub fn add(&mut self, row: Fingerprint) {
        self.rows += 1;
        self.sum = self.sum.wrapping_add(row.cursor as u32);
        self.values = self.values.wrapping_add(row.whole());
    }

    pub fn remove(&mut self, row: Fingerprint) {
        self.rows -= 1;
        self.sum = self.sum.wrapping_sub(row.cursor as u32);
        self.values = self.values.wrapping_sub(row.whole());
    }

    pub fn has_columns_of(self, other: Tally) -> bool {
        self.columns == other.columns
    }

    /// If other columns were read of the rows, only their cursors can be compared.
    pub fn is_like(self, other: Tally) -> bool {
        let has_other_values = self.has_columns_of(other) && self.values != other.values;
        self.rows == other.rows && self.sum == other.sum && !has_other_values
    }
}

impl Fingerprint {
    /// A sum of these shows it if two rows have swapped their cursors.
    fn whole(self) -> u32 {
        XxHash3_64::oneshot_with_seed(self.cursor, &self.fields.to_le_bytes()) as u32
    }
}

impl From<[u64; 2]> for Fingerprint {
    fn from([cursor, fields]: [u64; 2]) -> Fingerprint {
        Fingerprint { cursor, fields }
    }
}

impl From<Fingerprint> for [u64; 2] {
    fn from(fingerprint: Fingerprint) -> [u64; 2] {
        [fingerprint.cursor, fingerprint.fields]
    }
}

impl TakenRows {
    pub fn had_other_type_than(&self, cursor_type: &str) -> bool {
        self.cursor_type
            .as_ref()
            .is_some_and(|own| own != cursor_type)
    }

    /// How many rows the table had.
    pub fn present(&self) -> u64 {
        self.behind.as_ref().map_or(0, |behind| behind.rows) + self.latest.len() as u64
    }
}

impl Cursor {
    pub fn new(column: String, value: String, rows: TakenRows) -> Cursor {
        Cursor {
            column,
            value,
            rows: None,
            hashes: Vec::new(),
            unwritten: Some(rows),
        }
    }

    /// Relative to the table's folder.
    pub fn own_files(&self) -> impl Iterator<Item = &String> {
        self.rows.iter().map(|file| &file.path).chain(&self.hashes)
    }

    /// Writes the files of a cursor that a request has moved.
    pub fn write_rows(&mut self, transaction: &Transaction) -> Result<()> {
        if let Some(mut rows) = self.unwritten.take() {
            for block in &mut rows.blocks {
                block.write(transaction)?;
                self.hashes.extend(block.path().cloned());
            }
            self.rows = Some(RowsFile::write(&rows, transaction)?);
        }
        Ok(())
    }

    /// `None` for a cursor from format 1.
    pub fn read_rows(&self, table: &Table) -> Result<Option<TakenRows>> {
        self.rows.as_ref().map(|file| file.read(table)).transpose()
    }
}

impl RowsFile {
    fn write(rows: &impl Serialize, transaction: &Transaction) -> Result<RowsFile> {
        RowsFile::write_bytes(json(rows)?.as_bytes(), "json", transaction)
    }

    pub(super) fn write_bytes(
        bytes: &[u8],
        extension: &str,
        transaction: &Transaction,
    ) -> Result<RowsFile> {
        Ok(RowsFile {
            path: transaction.write_own_as("cursor", extension, bytes)?,
            checksum: digest(bytes),
        })
    }

    fn read<T: DeserializeOwned>(&self, table: &Table) -> Result<T> {
        let remedy = "run --rebuild --force";
        serde_json::from_slice(&self.read_bytes(table, remedy)?)
            .map_err(|cause| self.damage(table, &format!("is damaged: {cause}"), remedy))
    }

    /// `remedy` is the command that does without the file.
    pub(super) fn read_bytes(&self, table: &Table, remedy: &str) -> Result<Vec<u8>> {
        let bytes = table
            .storage
            .read(&table.folder.join(&self.path))
            .map_err(|cause| self.damage(table, &format!("cannot be read: {cause}"), remedy))?;
        if digest(&bytes) != self.checksum {
            return Err(self.damage(table, "is damaged", remedy));
        }
        Ok(bytes)
    }

    fn damage(&self, table: &Table, why: &str, remedy: &str) -> Error {
        Error::failed(format!(
            "{}, which tells the rows that `{}` has taken from a database, {why}; restore it, or use `{remedy}`",
            table.folder.join(&self.path).display(),
            table.name
        ))
    }
}
