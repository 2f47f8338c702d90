//! The values that a Parquet file has from its folders, as in `orders/day=2024-03-14/part-0.parquet`.
//!
//! A column of the file itself comes first. The values that are used belong to the file's content:
//! equal bytes in two partitions are different records, and a file that is moved to another has
//! changed.

use percent_encoding::percent_decode_str;
use rulefold_rules::model::{Format, Source};

use super::columns::{Wanted, plain_name};
use super::{Fingerprint, ParquetFile, SourceFile};
use crate::error::{Error, Result};
use crate::text::json;

/// What Hive, Spark and most others call the partition of NULL.
const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// One folder `name=value`.
#[derive(Clone, PartialEq)]
pub(super) struct Partition {
    pub name: String,
    pub value: Option<String>,
}

/// The name and the value as they are written, if a folder of this name is a partition.
pub(super) fn split_partition(folder: &str) -> Option<(&str, &str)> {
    folder.split_once('=').filter(|(name, _)| !name.is_empty())
}

/// Those of a file of this name, the outermost first.
pub(super) fn partitions_of(file: &str) -> Result<Vec<Partition>> {
    let decoded = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(Error::failed(format!(
            "{file} lies in a partition whose `{text}` does not stand for UTF-8"
        ))),
    };
    let (folders, _) = file.rsplit_once('/').unwrap_or_default();
    let mut partitions = Vec::new();
    for (name, value) in folders.split('/').filter_map(split_partition) {
        partitions.push(Partition {
            name: decoded(name)?,
            value: (value != NULL_VALUE).then(|| decoded(value)).transpose()?,
        });
    }
    Ok(partitions)
}

impl SourceFile {
    /// Notes which of its folders may give this source a field, so that its fingerprint covers them.
    pub fn note_partitions(&mut self, source: &Source) {
        if !self.name.contains('=') || !matches!(self.format(source.format), Ok(Format::Parquet)) {
            return;
        }
        let columns = Wanted::of_source(source).into_iter();
        let columns: Vec<String> = columns.map(|it| plain_name(&it.names[0])).collect();
        // A folder that cannot be decoded fails the load when the file is opened.
        for partition in partitions_of(&self.name).into_iter().flatten() {
            let name = plain_name(&partition.name);
            if columns.contains(&name) && !self.partitions.contains(&name) {
                self.partitions.push(name);
            }
        }
    }

    /// Whether a file of another name has the same values from its folders.
    pub fn is_in_partitions_of(&self, other: &str) -> bool {
        let values_in = |file: &str| {
            let mut partitions = partitions_of(file).unwrap_or_default();
            partitions.retain(|it| self.partitions.contains(&plain_name(&it.name)));
            partitions
        };
        self.partitions.is_empty() || values_in(&self.name) == values_in(other)
    }

    /// The hash of the values that its records have from its folders. `None` if they have none.
    pub(super) fn hash_of_partitions(&self) -> Result<Option<u128>> {
        if self.partitions.is_empty() {
            return Ok(None);
        }
        let mut values = Vec::new();
        for partition in ParquetFile::open(self, 0, &[])?.partitions {
            let name = plain_name(&partition.name);
            if self.partitions.contains(&name) {
                values.push((name, partition.value));
            }
        }
        if values.is_empty() {
            return Ok(None);
        }
        values.sort();
        Ok(Some(Fingerprint::of_chunk(json(&values)?.as_bytes())))
    }
}
