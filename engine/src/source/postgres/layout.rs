//! The columns that a delta asks the server for, and how a row's place and its fingerprint are read
//! from them. Only the server knows the order of a cursor's values, so each comparison is in SQL.

use std::str::FromStr;

use postgres::Column;
use postgres::binary_copy::BinaryCopyOutRow;
use postgres::types::Type;
use rulefold_rules::model::Source;
use twox_hash::XxHash3_64;
use uuid::Uuid;

use super::delta::{DeltaRequest, Since};
use super::reader::{Reader, as_text, in_source};
use super::sieve::{Place, Row};
use super::{failure, literal, older, qualified};
use crate::error::{Error, Result};
use crate::table::{Fingerprint, RowHash};

pub(super) fn unfit_cursor(source: &Source, cursor: &Column, why: &str) -> Error {
    Error::failed(format!(
        "the cursor `{}` of `{}` {why}, so a delta would miss rows; \
         name a serial number or a time of change in `cursor`, or set `mode = \"snapshot\"` on the load",
        cursor.name(),
        source.name
    ))
}

/// The columns of the statement: first the fields, and then what tells the rows apart.
pub(super) struct Layout<'a> {
    source: &'a Source,
    cursor: &'a Column,
    /// The SQL of each.
    pub expressions: Vec<String>,
    /// The names of the columns that a fingerprint is made of.
    pub columns: Vec<String>,
    /// The place of the cursor's value.
    value: usize,
    /// The place of its rank, if it is a text. Under some collations `a` and `A` are one value.
    rank: Option<usize>,
    /// The place of a sign for the row's [`Place`].
    sign: usize,
    /// The place of the column that is not NULL if the next load's `overlap` reaches the row.
    in_overlap: usize,
    of_cursor: Vec<Compared>,
    of_fields: Vec<Compared>,
    /// `None` if the earlier fingerprints were made of the same columns.
    of_earlier_fields: Option<Vec<Compared>>,
    /// `None` if the source keeps no hashes of its older rows.
    pub server_hash: Option<ServerHash>,
}

/// The hash by which an older row is known.
pub(super) struct ServerHash {
    pub sql: String,
    /// The SQL for the columns of the earlier hashes, if those were others.
    pub earlier_sql: Option<String>,
    place: usize,
}

impl ServerHash {
    /// The SQL of the hash that can be compared with the stored ones.
    pub fn compared_sql(&self) -> &str {
        self.earlier_sql.as_ref().unwrap_or(&self.sql)
    }
}

/// A column of the statement that is a part of a fingerprint.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Compared {
    place: usize,
    is_numeric: bool,
}

impl<'a> Layout<'a> {
    /// `floor` is the highest value of the rows that are known only by their number.
    pub fn new(
        source: &'a Source,
        request: &DeltaRequest,
        cursor: &'a Column,
        fields: &[&Column],
        earlier_fields: Option<&[&Column]>,
        floor: Option<&str>,
    ) -> Layout<'a> {
        let mut expressions: Vec<String> = fields.iter().map(|column| as_text(column)).collect();
        let name = in_source(cursor);
        let overlap = request.database.overlap.as_ref();
        let overlap = overlap.map(|overlap| distance(overlap, cursor.type_()));
        let value = place_of(&mut expressions, format!("{name}::text"));
        let rank = is_text(cursor.type_()).then(|| {
            place_of(
                &mut expressions,
                format!("(dense_rank() OVER (ORDER BY {name}))::text"),
            )
        });
        let sign = sign_of_place(cursor, request.since, overlap.as_deref(), floor);
        let sign = place_of(&mut expressions, sign);
        let in_overlap = match &overlap {
            Some(overlap) => {
                format!("CASE WHEN {name} >= max({name}) OVER () - {overlap} THEN '' END")
            }
            None => "NULL::text".into(),
        };
        let in_overlap = place_of(&mut expressions, in_overlap);

        let mut sorted = fields.to_vec();
        sorted.sort_by_key(|column| column.name());
        sorted.dedup_by_key(|column| column.name());
        let of_cursor = compared(&mut expressions, &[cursor]);
        let of_fields = compared(&mut expressions, &sorted);
        let of_earlier_fields = earlier_fields.map(|columns| compared(&mut expressions, columns));
        let mut server_hash = None;
        if !request.database.ignores_older_changes {
            let sql = older::hash_of(cursor, &sorted);
            let earlier_sql = earlier_fields.map(|columns| older::hash_of(cursor, columns));
            server_hash = Some(ServerHash {
                place: place_of(&mut expressions, format!("{sql}::text")),
                earlier_sql: earlier_sql.filter(|earlier| *earlier != sql),
                sql,
            });
        }
        Layout {
            server_hash,
            source,
            cursor,
            expressions,
            columns: sorted.iter().map(|column| column.name().into()).collect(),
            value,
            rank,
            sign,
            in_overlap,
            of_cursor,
            of_earlier_fields: of_earlier_fields.filter(|earlier| *earlier != of_fields),
            of_fields,
        }
    }

    /// Asks for one more text, and gives its place.
    pub fn add(&mut self, expression: String) -> usize {
        place_of(&mut self.expressions, expression)
    }

    /// Asks for what a hash of these columns is made of.
    pub fn add_compared(&mut self, columns: &[&Column]) -> Vec<Compared> {
        compared(&mut self.expressions, columns)
    }

    pub fn read<'r>(&self, row: &'r BinaryCopyOutRow, buffer: &mut Vec<u8>) -> Result<Row<'r>> {
        let Some(value) = self.text(row, self.value)? else {
            return Err(unfit_cursor(
                self.source,
                self.cursor,
                "is NULL in some rows",
            ));
        };
        if value.contains('-') && Uuid::try_parse(value).is_ok() {
            let why = format!("holds UUIDs such as {value}, which do not rise");
            return Err(unfit_cursor(self.source, self.cursor, &why));
        }
        let fingerprint = Fingerprint {
            cursor: self.hash(row, &self.of_cursor, buffer)?,
            fields: self.hash(row, &self.of_fields, buffer)?,
        };
        let mut as_remembered = fingerprint;
        if let Some(earlier) = &self.of_earlier_fields {
            as_remembered.fields = self.hash(row, earlier, buffer)?;
        }
        let group = match self.rank {
            Some(rank) => self.number(row, rank)?,
            None => fingerprint.cursor,
        };
        Ok(Row {
            value,
            group,
            place: match self.text(row, self.sign)? {
                Some(">") => Place::Beyond,
                Some("=") => Place::AtCursor,
                Some("~") => Place::InOverlap,
                Some("#") => Place::Counted,
                _ => Place::Behind,
            },
            is_in_next_overlap: self.text(row, self.in_overlap)?.is_some(),
            fingerprint,
            as_remembered,
            server_hash: self.server_hash_of(row)?,
            is_unknown: false,
        })
    }

    fn server_hash_of(&self, row: &BinaryCopyOutRow) -> Result<Option<RowHash>> {
        let hash = self.server_hash.as_ref();
        hash.map(|hash| self.number(row, hash.place)).transpose()
    }

    /// A column that the statement calculates, and that is never NULL.
    pub fn number<T: FromStr>(&self, row: &BinaryCopyOutRow, place: usize) -> Result<T> {
        match self.text(row, place)?.map(str::parse) {
            Some(Ok(number)) => Ok(number),
            _ => Err(Error::internal(
                "the server has not sent a number for a row",
            )),
        }
    }

    pub fn text<'r>(&self, row: &'r BinaryCopyOutRow, place: usize) -> Result<Option<&'r str>> {
        row.try_get(place).map_err(failure(&self.source.name.text))
    }

    pub fn hash(
        &self,
        row: &BinaryCopyOutRow,
        columns: &[Compared],
        buffer: &mut Vec<u8>,
    ) -> Result<u64> {
        // Neither byte can stand in the text of a value.
        const NULL: u8 = 0xff;
        const END: u8 = 0;
        buffer.clear();
        for column in columns {
            match self.text(row, column.place)? {
                // A column that is given more places still holds the same numbers.
                Some(number) if column.is_numeric && number.contains('.') => {
                    buffer.extend(
                        number
                            .trim_end_matches('0')
                            .trim_end_matches('.')
                            .as_bytes(),
                    );
                }
                Some(text) => buffer.extend(text.as_bytes()),
                None => buffer.push(NULL),
            }
            buffer.push(END);
        }
        Ok(XxHash3_64::oneshot(buffer))
    }
}

fn is_text(ty: &Type) -> bool {
    matches!(*ty, Type::TEXT | Type::VARCHAR | Type::BPCHAR)
}

/// What decides a cursor's values and their order. A number or a text that is only wider has the same.
pub(super) fn type_of_cursor(cursor: &Column, reader: &mut Reader) -> Result<String> {
    /// The bits of a numeric's modifier that tell its places.
    const PLACES: i32 = 0xffff;
    let ty = cursor.type_();
    if is_text(ty) {
        // The default collation is the database's, and changes with a move to another.
        let collations = reader.query(&format!(
            "SELECT concat_ws(' ', pg_collation_for((SELECT {} FROM {} LIMIT 0)), datcollate) \
             FROM pg_catalog.pg_database WHERE datname = current_database()",
            in_source(cursor),
            reader.from
        ))?;
        let collation = collations.first().map_or("", |row| row.get(0));
        return Ok(format!("text({collation})"));
    }
    Ok(match *ty {
        Type::INT2 | Type::INT4 | Type::INT8 => "integer".into(),
        Type::NUMERIC => format!("numeric({})", cursor.type_modifier() & PLACES),
        _ => format!("{}({})", ty.name(), cursor.type_modifier()),
    })
}

fn place_of(expressions: &mut Vec<String>, expression: String) -> usize {
    let place = expressions.iter().position(|other| *other == expression);
    place.unwrap_or_else(|| {
        expressions.push(expression);
        expressions.len() - 1
    })
}

fn compared(expressions: &mut Vec<String>, columns: &[&Column]) -> Vec<Compared> {
    let of_column = |column: &&Column| Compared {
        place: place_of(expressions, as_compared_text(column)),
        is_numeric: *column.type_() == Type::NUMERIC,
    };
    columns.iter().map(of_column).collect()
}

/// The SQL that prints a column alike in every time zone.
pub(super) fn as_compared_text(column: &Column) -> String {
    if *column.type_() == Type::TIMESTAMPTZ {
        format!("({} AT TIME ZONE 'UTC')::text", in_source(column))
    } else {
        as_text(column)
    }
}

/// The SQL that compares a row's cursor with the highest value taken.
fn sign_of_place(
    cursor: &Column,
    since: Option<&Since>,
    overlap: Option<&str>,
    floor: Option<&str>,
) -> String {
    let Some(since) = since else {
        return "'>'::text".into();
    };
    let name = in_source(cursor);
    let reached = cast(&since.value, cursor.type_());
    let mut cases = String::new();
    if let Some(floor) = floor {
        cases += &format!("WHEN {name} <= {floor} THEN '#' ");
    }
    cases += &format!("WHEN {name} > {reached} THEN '>' WHEN {name} = {reached} THEN '='");
    if let Some(overlap) = overlap {
        cases += &format!(" WHEN {name} >= {reached} - {overlap} THEN '~'");
    }
    format!("CASE {cases} END")
}

/// The SQL that tells how many of these `ends`, which rise, are lower than a value. It is a binary
/// search, since `width_bucket` walks through an array of texts or numerics for each row.
pub(super) fn ends_below(value: &str, ends: &[&str], ty: &Type) -> String {
    search(value, ends, 0, ty)
}

/// `passed` is the number of the ends before these.
fn search(value: &str, ends: &[&str], passed: usize, ty: &Type) -> String {
    if ends.is_empty() {
        return passed.to_string();
    }
    let middle = ends.len() / 2;
    format!(
        "CASE WHEN {value} <= {} THEN {} ELSE {} END",
        cast(ends[middle], ty),
        search(value, &ends[..middle], passed, ty),
        search(value, &ends[middle + 1..], passed + middle + 1, ty)
    )
}

pub(super) fn cast(text: &str, ty: &Type) -> String {
    let type_name = qualified(Some(ty.schema()), ty.name());
    format!("CAST({} AS {type_name})", literal(text))
}

/// A source's `overlap` as SQL that can be subtracted from a cursor of this type.
fn distance(overlap: &str, cursor: &Type) -> String {
    let is_count_of_days = *cursor == Type::DATE && overlap.parse::<u32>().is_ok();
    if is_count_of_days {
        overlap.into()
    } else if matches!(*cursor, Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ) {
        format!("CAST({} AS interval)", literal(overlap))
    } else {
        cast(overlap, cursor)
    }
}
