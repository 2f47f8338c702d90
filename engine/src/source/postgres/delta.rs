//! Reads the rows of a source with a `cursor` that a load has not taken yet.
//!
//! This file asks the server for the rows that [`TakenRows`] knows one by one and for all later ones,
//! in the columns of `layout`. `sieve` decides which of them are new, and `taken` gathers those. A
//! rebuild asks for all rows, and `ranges` gives each of the others back to the read that took it.

use postgres::types::Type;
use postgres::{Column, Statement};
use rulefold_rules::model::{Database, Source};

use super::layout::{Layout, cast, ends_below, unfit_cursor};
use super::ranges::{EarlierRead, Ranges, Reread};
use super::reader::{Reader, RowSpeller, in_source};
use super::sieve::{Anomaly, Known, Place, Repeats, Sieve};
use super::taken::{Gatherer, NewRows, Successors};
use super::{checksums, connect};
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::table::{Cursor, TakenRows};

/// The types whose values can rise for good.
const RISING_TYPES: &[Type] = &[
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::OID,
    Type::XID8,
    Type::PG_LSN,
    Type::NUMERIC,
    Type::FLOAT4,
    Type::FLOAT8,
    Type::DATE,
    Type::TIMESTAMP,
    Type::TIMESTAMPTZ,
    Type::TEXT,
    Type::VARCHAR,
    Type::BPCHAR,
    Type::BYTEA,
];

pub(crate) struct DeltaRequest<'a> {
    pub database: &'a Database,
    /// `None` reads all rows.
    pub since: Option<&'a Since>,
    pub repeats: Repeats,
    /// Where the load's reads have ended, in rising order.
    pub ends: &'a [&'a str],
    pub rebuild: Option<Rebuild<'a>>,
}

/// What a rebuild reads again.
#[derive(Clone, Copy)]
pub(crate) struct Rebuild<'a> {
    /// In the order in which they were taken.
    pub reads: &'a [EarlierRead],
    /// Whether the load forgets the rows that have left the table, because their results go.
    pub forgets_lost: bool,
}

/// How far a load has come.
pub(crate) struct Since {
    /// The highest value that it has taken.
    pub value: String,
    /// Format 1 did not keep them.
    pub rows: Option<TakenRows>,
    /// How many rows it may have taken in all, in rising order. Only format 1 leaves a doubt.
    pub counts: Vec<u64>,
}

impl Since {
    /// How many rows it has taken at most, if that is known.
    pub fn most_taken(&self) -> Option<u64> {
        self.counts.last().copied()
    }
}

pub(crate) struct Delta {
    /// The rows to load.
    pub new: NewRows,
    /// Present if some of them are late, and could overwrite newer rows.
    pub successors: Option<Successors>,
    /// Where the load stands after them. `None` if there has never been a row.
    pub cursor: Option<Cursor>,
    /// Why these rows may not be just the ones that the load lacks.
    pub anomaly: Option<Anomaly>,
    /// A column that has gone, so that the rows taken before could not be checked for changes.
    pub lost_column: Option<String>,
    /// How many of the rows that the load had taken before are still there.
    pub still_there: u64,
    /// Whether the next load needs this `cursor` even if no row is new.
    pub has_learnt: bool,
    /// For a rebuild, what the table has of each earlier read.
    pub rereads: Vec<Reread>,
}

/// `None` if the cursor's column has got a type that cannot hold the values which it has had.
pub(crate) fn read_delta(
    source: &Source,
    request: &DeltaRequest,
    runtime: &Runtime,
) -> Result<Option<Delta>> {
    let mut client = connect(&request.database.url, &source.name.text)?;
    let mut reader = Reader::begin(&mut client, source, request.database, &runtime.cancellation)?;
    let statement = reader.describe()?;
    let columns = reader.wanted_columns(&statement)?;
    let (fields, &[cursor]) = columns.split_at(source.fields.len()) else {
        return Err(Error::internal("a delta's source has no cursor"));
    };
    let ty = cursor.type_();
    if !RISING_TYPES.contains(ty) {
        let why = format!("is of the type {}, whose values do not rise", ty.name());
        return Err(unfit_cursor(source, cursor, &why));
    }
    let range_of =
        |value: &str, ends: &[&str]| format!("SELECT {}", ends_below(&cast(value, ty), ends, ty));
    if let Some(since) = request.since {
        let reached = [since.value.as_str()];
        let ends = if request.rebuild.is_some() {
            request.ends
        } else {
            &reached
        };
        if reader.try_number(&range_of(&since.value, ends))?.is_none() {
            return Ok(None);
        }
    }

    // Fingerprints can be compared only while the columns that they were made of are there.
    let remembered = request.since.and_then(|since| since.rows.as_ref());
    let earlier_fields = remembered.and_then(|rows| columns_named(&statement, &rows.columns));
    let is_lost = |name: &&String| statement.columns().iter().all(|it| it.name() != *name);
    let lost_column = remembered.and_then(|rows| rows.columns.iter().find(is_lost));
    let present: Vec<u64> = remembered.iter().map(|rows| rows.present()).collect();
    let known = match (request.since, remembered) {
        (None, _) => Known::Nothing,
        (_, Some(rows)) if earlier_fields.is_some() => Known::Rows(rows),
        (_, Some(_)) => Known::Count(&present),
        (Some(since), None) => Known::Count(&since.counts),
    };
    let floor = known.behind().map(|behind| cast(&behind.value, ty));
    // A rebuild reads the rows up to the floor, whereas a delta only has them counted.
    let floor_of_counted = floor.as_deref().filter(|_| request.rebuild.is_none());
    let mut layout = Layout::new(
        source,
        request,
        cursor,
        fields,
        earlier_fields.as_deref(),
        floor.as_deref(),
    );
    let name = in_source(cursor);
    let ranges = request.rebuild.map(|rebuild| {
        let range = layout.add(format!("({})::text", ends_below(&name, request.ends, ty)));
        Ranges::new(rebuild.reads, range, &statement, &mut layout)
    });

    let mut select = format!(
        "SELECT {} FROM {}",
        layout.expressions.join(", "),
        reader.from
    );
    if let Some(floor) = floor_of_counted {
        select += &format!(" WHERE {name} > {floor} OR {name} IS NULL");
        let samples = known.samples().iter();
        let values: Vec<String> = samples.map(|sample| cast(&sample.value, ty)).collect();
        if !values.is_empty() {
            select += &format!(" OR {name} IN ({})", values.join(", "));
        }
    }
    select += &format!(" ORDER BY {name}");

    reader.with_locks(&select, |reader| {
        let mut sieve = Sieve::new(
            known,
            request.repeats,
            reader.open_writers()?,
            reader.file_nodes()?,
            runtime.tuning.remembered_rows,
        );
        if let Some(floor) = floor_of_counted {
            let older = format!("{name} <= {floor}");
            match &layout.server_hash {
                Some(hash) => {
                    let now = checksums::read(reader, &hash.sql, &older)?;
                    match &hash.earlier_sql {
                        Some(earlier) => sieve.compare(&checksums::read(reader, earlier, &older)?),
                        None => sieve.compare(&now),
                    }
                    sieve.pass_over(now.iter().map(|group| group.rows).sum(), now);
                }
                None => sieve.pass_over(reader.count(&older)?, Vec::new()),
            }
        }
        let rows_name = reader.name.clone();
        let mut speller = RowSpeller::new(fields, source);
        let mut gatherer = Gatherer::new(&rows_name, &layout.columns, request.repeats)?;
        let mut dealer = ranges.as_ref().map(|ranges| ranges.dealer(&rows_name));
        let mut buffer = Vec::new();
        reader.for_each_row(&select, layout.expressions.len(), |sent| {
            let row = layout.read(sent, &mut buffer)?;
            if row.place == Place::Counted && floor_of_counted.is_some() {
                sieve.take_sample(&row);
                return Ok(());
            }
            let is_new = sieve.is_new(&row);
            let is_taken = is_new || (dealer.is_none() && sieve.may_be_new(&row));
            if !is_taken && dealer.is_none() && !gatherer.needs_successors() {
                return Ok(());
            }
            let line = speller.line_of(sent, &rows_name)?;
            if let Some(dealer) = &mut dealer {
                dealer.move_to(&layout, sent, &row)?;
                if !is_taken {
                    dealer.deal(&layout, sent, &row, &line)?;
                }
            }
            gatherer.add(&row, &line, is_taken)
        })?;

        let taken_before = request.since.and_then(Since::most_taken);
        let mut sifted = sieve.finish(layout.columns.clone(), taken_before);
        let (new, successors) = gatherer.finish(|value| {
            let range = reader.try_number(&range_of(value, request.ends))?;
            Ok(range.unwrap_or(0) as usize)
        })?;
        let mut reached = request.since.map(|since| since.value.clone());
        let mut rereads = Vec::new();
        if let (Some(mut dealer), Some(rebuild)) = (dealer, request.rebuild) {
            if rebuild.forgets_lost {
                sifted.rows.count = sifted.rows.present();
                sifted.rows.gone.clear();
                reached = dealer.end_at_last_row();
            }
            rereads = dealer.finish()?;
        }
        let column = cursor.name().to_lowercase();
        Ok(Some(Delta {
            cursor: new
                .end
                .clone()
                .or(reached)
                .map(|value| Cursor::new(column, value, sifted.rows)),
            new,
            successors,
            anomaly: sifted.anomaly,
            lost_column: lost_column.cloned(),
            still_there: sifted.still_there,
            has_learnt: sifted.has_learnt,
            rereads,
        }))
    })
}

/// `None` if one of them is no longer there.
pub(super) fn columns_named<'s>(
    statement: &'s Statement,
    names: &[String],
) -> Option<Vec<&'s Column>> {
    let named = |name: &String| {
        statement
            .columns()
            .iter()
            .find(|column| column.name() == name)
    };
    names.iter().map(named).collect()
}
