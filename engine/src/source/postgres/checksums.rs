//! Checksums of the older rows, which show that one has changed without a new cursor.
//!
//! Older rows may leave, by a purge or by an update that raises their cursor, and one checksum of all
//! would not tell that from a change. So the rows are dealt into groups by their hash. A row that has
//! changed is a new member of some group, which then has other rows but no fewer. It stays unseen only
//! if that group has lost two rows more than it has otherwise gained.
//!
//! The server makes every hash, so that it need not send the older rows.

use postgres::Column;
use postgres::types::Type;

use super::layout::as_compared_text;
use super::reader::{Reader, in_source};
use crate::error::Result;
use crate::table::Checksum;

/// A power of two, so that the lowest bits of a hash choose the group.
const GROUPS: usize = 4096;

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

/// The checksums of no rows.
pub(super) fn empty() -> Vec<Checksum> {
    vec![Checksum::default(); GROUPS]
}

/// The checksums of the rows that meet a condition. `hash` is from [`hash_of`].
pub(super) fn read(reader: &mut Reader, hash: &str, condition: &str) -> Result<Vec<Checksum>> {
    // Without the `OFFSET`, the server would make each hash twice.
    let query = format!(
        "SELECT hash & {}, count(*), sum((hash >> 32)::int) \
         FROM (SELECT {hash} AS hash FROM {} WHERE {condition} OFFSET 0) AS hashes GROUP BY 1",
        GROUPS - 1,
        reader.from
    );
    let mut checksums = empty();
    for row in reader.query(&query)? {
        checksums[group_of(row.get(0))] = Checksum {
            rows: row.get::<_, i64>(1) as u64,
            sum: row.get(2),
        };
    }
    Ok(checksums)
}

/// Adds a row by its hash.
pub(super) fn add(checksums: &mut [Checksum], hash: i64) {
    let checksum = &mut checksums[group_of(hash)];
    checksum.rows += 1;
    checksum.sum = checksum.sum.wrapping_add(hash >> 32);
}

fn group_of(hash: i64) -> usize {
    hash as usize & (GROUPS - 1)
}

/// Whether the rows must have one among them now that they did not have before.
pub(super) fn show_other_rows(before: &[Checksum], now: &[Checksum]) -> bool {
    let mut groups = before.iter().zip(now);
    groups.any(|(before, now)| now != before && now.rows >= before.rows)
}
