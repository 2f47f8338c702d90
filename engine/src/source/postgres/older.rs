//! Finds the older rows that have changed without a new cursor, or were backdated.
//!
//! Older rows may leave, by a purge or by an update that raises their cursor, and a checksum would not
//! tell that from a change. So a load keeps a hash of each row, and every older row must have one of
//! those. The server makes the hashes, so that it need not send the rows.

use std::sync::Arc;

use postgres::Column;
use postgres::types::Type;

use super::layout::{ServerHash, as_compared_text, cast, ends_below};
use super::reader::{Reader, in_source};
use crate::error::{Error, Result};
use crate::runtime::SpillFile;
use crate::table::{Difference, HashBlock, RowHash, Table, hashes_in};

/// The SQL of a row's hash, as a `bigint`. Partitioning by hash relies on the same function, so it stays
/// the same from one version of the server to the next.
pub(super) fn hash_of(cursor: &Column, fields: &[&Column]) -> String {
    let mut texts = vec![as_hashed_text(cursor)];
    for field in fields.iter().filter(|field| field.name() != cursor.name()) {
        texts.push(as_hashed_text(field));
    }
    format!(
        "pg_catalog.hashtextextended(ROW({})::text COLLATE \"C\", 0)",
        texts.join(", ")
    )
}

/// A column that is given more places still holds the same numbers.
fn as_hashed_text(column: &Column) -> String {
    if *column.type_() == Type::NUMERIC {
        // Adding 0.0 gives each number a point, at which the trimming of zeros stops.
        format!(
            "rtrim(rtrim(({} + 0.0)::text, '0'), '.')",
            in_source(column)
        )
    } else {
        as_compared_text(column)
    }
}

/// The older rows of a table, and what the last load knew of them.
pub(super) struct OlderRows<'a> {
    pub cursor: &'a Column,
    pub hash: &'a ServerHash,
    /// The highest value among them.
    pub floor: &'a str,
    /// Empty if the last load kept no hashes.
    pub blocks: &'a [HashBlock],
    /// The one that has the blocks' files.
    pub table: &'a Table,
}

/// The older rows that are not as the load has taken them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UnknownRows {
    pub count: u64,
    /// The cursor's value in one of them.
    pub example: String,
}

/// What the table has now.
pub(super) struct Survey {
    pub rows: u64,
    pub unknown: Option<UnknownRows>,
}

impl OlderRows<'_> {
    /// Compares the rows with the blocks, and gives their hashes to `packer` for the next load.
    pub fn survey(&self, reader: &mut Reader, packer: &mut Packer) -> Result<Survey> {
        let failure = reader.failure();
        let query = self.query(&reader.from);
        let mut rows = 0;
        let mut unknown_rows = 0;
        let mut first_unknown = None;
        let types = [Type::TEXT, Type::BYTEA, Type::BYTEA];
        reader.for_each_typed_row(&query, &types, |sent| {
            let group: &str = sent.try_get(0).map_err(&failure)?;
            let mut hashes = hashes_in(sent.try_get(1).map_err(&failure)?);
            rows += hashes.len() as u64;
            if self.blocks.is_empty() {
                return packer.add(group, hashes, None);
            }
            let of_earlier_columns: Option<&[u8]> = sent.try_get(2).map_err(&failure)?;
            let mut of_earlier_columns = of_earlier_columns.map(hashes_in);
            let compared = of_earlier_columns.as_mut().unwrap_or(&mut hashes);
            let (end, difference) = self.compare(group, compared)?;
            let mut stored = None;
            match difference {
                Difference::NoneOrFewLeft(block) if of_earlier_columns.is_none() => {
                    stored = Some(block);
                }
                Difference::NoneOrFewLeft(_) | Difference::ManyLeft => {}
                Difference::Unknown(unknown) => {
                    unknown_rows += unknown.len() as u64;
                    first_unknown = first_unknown.or(unknown.first().map(|&hash| (hash, end)));
                }
            }
            packer.add(end, hashes, stored)
        })?;

        let mut unknown = None;
        if let Some((hash, end)) = first_unknown {
            unknown = Some(UnknownRows {
                count: unknown_rows,
                example: self.value_of(hash, end, reader)?,
            });
        }
        Ok(Survey { rows, unknown })
    }

    /// The statement that gives a row for each group, in the cursor's order: its name, its hashes, and
    /// its hashes from the last load's columns if those were others. A group is the range of a block, and
    /// is named by its number. Without blocks, it is a value of the cursor.
    fn query(&self, from: &str) -> String {
        let name = in_source(self.cursor);
        let ty = self.cursor.type_();
        let group = if self.blocks.is_empty() {
            name.clone()
        } else {
            ends_below(&name, &ends_of(self.blocks), ty)
        };
        let earlier = self.hash.earlier_sql.as_deref().unwrap_or("NULL::bigint");
        // Sorted rows are joined one group at a time, so the server never holds the hashes of all.
        format!(
            "SELECT part::text, string_agg(int8send(hash), ''), string_agg(int8send(earlier), '') \
             FROM (SELECT {group} AS part, {} AS hash, {earlier} AS earlier \
                   FROM {from} WHERE {name} <= {} ORDER BY 1 OFFSET 0) AS hashes \
             GROUP BY hashes.part ORDER BY hashes.part",
            self.hash.sql,
            cast(self.floor, ty),
        )
    }

    /// The end of the block with this number, and how these rows differ from it.
    fn compare(&self, number: &str, hashes: &mut [RowHash]) -> Result<(&str, Difference)> {
        let Ok(number) = number.parse::<usize>() else {
            return Err(Error::internal("a block of hashes has no number"));
        };
        match self.blocks.get(number) {
            Some(block) => Ok((&block.end, block.difference_from(hashes, self.table)?)),
            // The last blocks have gone with their rows.
            None => Ok((self.floor, Difference::Unknown(hashes.into()))),
        }
    }

    /// The cursor of the row with this hash. If that has just left, the `end` of its block stands in.
    fn value_of(&self, hash: RowHash, end: &str, reader: &mut Reader) -> Result<String> {
        let name = in_source(self.cursor);
        let compared = self.hash.compared_sql();
        let found = reader.query(&format!(
            "SELECT {name}::text FROM {} WHERE {name} <= {} AND {compared} = {hash} LIMIT 1",
            reader.from,
            cast(end, self.cursor.type_()),
        ))?;
        Ok(found.first().map_or_else(|| end.into(), |row| row.get(0)))
    }
}

pub(super) fn ends_of(blocks: &[HashBlock]) -> Vec<&str> {
    blocks.iter().map(|block| block.end.as_str()).collect()
}

/// Packs hashes into blocks, in the order of their rows' cursor. Neighbours that fit into one block are
/// joined, so a table whose rows keep leaving does not gather ever more of them.
pub(super) struct Packer {
    /// A block has more rows only if they have one value, or were backdated into its range.
    rows_in_block: usize,
    blocks: Vec<HashBlock>,
    /// The hashes of the block that is being filled, and its end.
    hashes: Vec<RowHash>,
    end: String,
    /// A block that has a file already, and stands for just these hashes.
    stored: Option<HashBlock>,
    spill: Option<Arc<SpillFile>>,
}

impl Packer {
    pub fn new(rows_in_block: usize) -> Packer {
        Packer {
            rows_in_block,
            blocks: Vec::new(),
            hashes: Vec::new(),
            end: String::new(),
            stored: None,
            spill: None,
        }
    }

    /// Takes all rows up to `end` that it has not been given yet. `stored` is a block that stands for them.
    pub fn add(
        &mut self,
        end: &str,
        hashes: impl IntoIterator<Item = RowHash, IntoIter: ExactSizeIterator>,
        stored: Option<HashBlock>,
    ) -> Result<()> {
        let hashes = hashes.into_iter();
        if self.hashes.len() + hashes.len() > self.rows_in_block {
            self.close_block()?;
        }
        self.stored = if self.hashes.is_empty() { stored } else { None };
        self.hashes.extend(hashes);
        end.clone_into(&mut self.end);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<HashBlock>> {
        self.close_block()?;
        Ok(self.blocks)
    }

    fn close_block(&mut self) -> Result<()> {
        let hashes = std::mem::take(&mut self.hashes);
        if let Some(block) = self.stored.take() {
            self.blocks.push(block);
        } else if !hashes.is_empty() {
            let spill = match &self.spill {
                Some(spill) => spill,
                None => self.spill.insert(Arc::new(SpillFile::new()?)),
            };
            let block = HashBlock::new(self.end.clone(), hashes, spill)?;
            self.blocks.push(block);
        }
        Ok(())
    }
}
