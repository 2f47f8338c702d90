//! Reads the rows of a source with a `cursor` that a load has not taken yet.
//!
//! This file asks the server for the rows that [`TakenRows`] knows one by one and for all later ones,
//! in the columns of `layout`. `sieve` decides which of them are new, and `taken` gathers those. A
//! rebuild asks for all rows, and `ranges` gives each of the others back to the read that took it.

use std::collections::BTreeSet;

use postgres::types::Type;
use postgres::{Column, Statement};
use rulefold_rules::model::{Database, Source};

use super::connect;
use super::layout::{Layout, cast, ends_below, type_of_cursor, unfit_cursor};
use super::older::{OlderRows, Packer, Survey, ends_of};
use super::ranges::{Dealer, EarlierRead, Ranges, Reread};
use super::reader::{Reader, RowSpeller, in_source};
use super::recognizer::{HashPlaces, Recognizer};
use super::sieve::{Anomaly, Known, Place, Repeats, Sieve, Sifted};
use super::taken::{Gatherer, NewRows, Successors};
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::table::{Cursor, Table, TakenRows};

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

/// Compiling the search among thousands of ends takes the server longer than it saves. An old server
/// lacks the setting.
const WITHOUT_JIT: &str =
    "SELECT set_config(name, 'off', true) FROM pg_catalog.pg_settings WHERE name = 'jit'";

pub(crate) struct DeltaRequest<'a> {
    pub database: &'a Database,
    /// `None` reads all rows.
    pub since: Option<&'a Since<'a>>,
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
    /// Whether it goes on without the hashes of a damaged file.
    pub passes_damage: bool,
}

/// How far a load has come.
pub(crate) struct Since<'a> {
    /// The version of the load's target that tells this.
    pub table: &'a Table,
    /// The highest value that it has taken.
    pub value: String,
    /// Format 1 did not keep them.
    pub rows: Option<TakenRows>,
    /// How many rows it may have taken in all, in rising order. Only format 1 leaves a doubt.
    pub counts: Vec<u64>,
}

impl Since<'_> {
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
    /// Whether a remembered row has gone, and another has come with its value.
    has_changed_rows: bool,
    /// Whether the cursor's values have another order than before.
    is_reordered: bool,
    /// How many of the rows that the load had taken before are still there.
    pub still_there: u64,
    /// Whether the next load needs this `cursor` even if no row is new.
    pub has_learnt: bool,
    /// For a rebuild, what the table has of each earlier read.
    pub rereads: Vec<Reread>,
}

/// `None` if the cursor's column has got a type or an order in which the earlier values tell nothing.
/// A rebuild also gets that if a column is gone by which it would know the late rows of a read.
pub(crate) fn read_delta(
    source: &Source,
    request: &DeltaRequest,
    runtime: &Runtime,
) -> Result<Option<Delta>> {
    let mut client = connect(&request.database.url, &source.name.text)?;
    let mut reader = Reader::begin(&mut client, source, request.database, &runtime.cancellation)?;
    reader.query(WITHOUT_JIT)?;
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
    let cursor_type = &type_of_cursor(cursor, &mut reader)?;
    let read = DeltaRead {
        source,
        cursor_type,
        request,
        runtime,
        statement: &statement,
        cursor,
        fields,
    };
    if !read.can_hold_earlier_values(&mut reader)? {
        return Ok(None);
    }
    let remembered = request.since.and_then(|since| since.rows.as_ref());
    let retyped = remembered.filter(|rows| rows.had_other_type_than(cursor_type));
    if let Some(rebuild) = request.rebuild {
        let has_lost_column =
            |read: &EarlierRead| columns_named(&statement, &read.late.columns).is_none();
        if retyped.is_some() || rebuild.reads.iter().any(has_lost_column) {
            return Ok(None);
        }
    }
    let delta = match request.since {
        None => read.rows_beyond(Known::Nothing, None, &mut reader),
        Some(since) => match &since.rows {
            Some(rows) => read.rows_beyond_remembered(rows, &mut reader),
            None => read.rows_beyond(Known::Count(&since.counts), None, &mut reader),
        },
    }?;
    // A row that the new type has moved would look like one that has left, and a new one.
    let has_moved_rows =
        retyped.is_some_and(|rows| delta.still_there < rows.present() || delta.anomaly.is_some());
    if has_moved_rows || delta.is_reordered {
        return Ok(None);
    }
    Ok(Some(delta))
}

/// A request, and the columns that the table has for it.
struct DeltaRead<'a> {
    source: &'a Source,
    request: &'a DeltaRequest<'a>,
    runtime: &'a Runtime,
    statement: &'a Statement,
    cursor: &'a Column,
    cursor_type: &'a str,
    fields: &'a [&'a Column],
}

impl DeltaRead<'_> {
    /// Whether the cursor's type can hold the stored values that the statements will name.
    fn can_hold_earlier_values(&self, reader: &mut Reader) -> Result<bool> {
        let Some(since) = self.request.since else {
            return Ok(true);
        };
        let mut ends = vec![since.value.as_str()];
        if self.request.rebuild.is_some() {
            ends.extend(self.request.ends);
        } else if let Some(rows) = &since.rows {
            ends.extend(ends_of(&rows.blocks));
        }
        Ok(self.range_of(&since.value, &ends, reader)?.is_some())
    }

    /// How many of the `ends` are lower than a value. `None` if one of them does not fit the cursor's type.
    fn range_of(&self, value: &str, ends: &[&str], reader: &mut Reader) -> Result<Option<i32>> {
        let ty = self.cursor.type_();
        reader.try_number(&format!(
            "SELECT {}",
            ends_below(&cast(value, ty), ends, ty)
        ))
    }

    /// Rows can be compared only by the columns that their hashes were made of.
    fn rows_beyond_remembered(&self, rows: &TakenRows, reader: &mut Reader) -> Result<Delta> {
        let columns = self.statement.columns();
        let is_lost = |name: &&String| columns.iter().all(|column| column.name() != *name);
        let lost: Vec<&String> = rows.columns.iter().filter(is_lost).collect();
        let Some(&first_lost) = lost.first() else {
            let earlier_fields = columns_named(self.statement, &rows.columns);
            return self.rows_beyond(Known::Rows(rows), earlier_fields.as_deref(), reader);
        };
        if let [lost] = lost[..]
            && let Some(renamed) = self.columns_if_renamed(&rows.columns, lost)
        {
            let delta = self.rows_beyond(Known::Rows(rows), Some(&renamed), reader)?;
            if delta.anomaly.is_none() && !delta.has_changed_rows {
                return Ok(delta);
            }
        }
        let mut delta = self.rows_beyond(Known::Count(&[rows.present()]), None, reader)?;
        delta.anomaly = Some(Anomaly::LostColumn(first_lost.clone()));
        for reread in &mut delta.rereads {
            reread.is_unchecked = true;
        }
        Ok(delta)
    }

    /// The columns of these names, if the source reads just one other now. That takes the place of `lost`.
    fn columns_if_renamed(&self, names: &[String], lost: &String) -> Option<Vec<&Column>> {
        let read = self.fields.iter().map(|column| column.name());
        let others: BTreeSet<&str> = read
            .filter(|read| names.iter().all(|name| name != read))
            .collect();
        if others.len() != 1 {
            return None;
        }
        let successor = others.first()?;
        let mut names = names.to_vec();
        let place = names.iter().position(|name| name == lost)?;
        names[place] = successor.to_string();
        columns_named(self.statement, &names)
    }

    /// `earlier_fields` are the columns by which the `known` rows are recognised.
    fn rows_beyond(
        &self,
        known: Known,
        earlier_fields: Option<&[&Column]>,
        reader: &mut Reader,
    ) -> Result<Delta> {
        let DeltaRead {
            source,
            request,
            cursor,
            fields,
            ..
        } = *self;
        let ty = cursor.type_();
        let floor = known.behind().map(|behind| cast(&behind.value, ty));
        // A rebuild reads the rows up to the floor, whereas a delta passes over them.
        let passed_over = match request.rebuild {
            Some(_) => None,
            None => known.behind(),
        };
        let mut layout = Layout::new(
            source,
            request,
            cursor,
            fields,
            earlier_fields,
            floor.as_deref(),
        );
        let name = in_source(cursor);
        let ranges = request.rebuild.map(|rebuild| {
            let range = layout.add(format!("({})::text", ends_below(&name, request.ends, ty)));
            Ranges::new(rebuild.reads, range, self.statement, &mut layout)
        });

        let mut hash_places = None;
        if request.rebuild.is_some() {
            hash_places = HashPlaces::add_to(&mut layout, cursor, known.blocks());
        }

        let mut select = format!(
            "SELECT {} FROM {}",
            layout.expressions.join(", "),
            reader.from
        );
        if let Some(behind) = passed_over {
            select += &format!(
                " WHERE {name} > {} OR {name} IS NULL",
                cast(&behind.value, ty)
            );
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
                self.runtime.tuning.remembered_rows,
            );
            if let Some(behind) = passed_over {
                let survey =
                    self.survey(&behind.value, known, &layout, &mut sieve.packer, reader)?;
                sieve.pass_over(survey);
            }
            let rows_name = reader.name.clone();
            let mut speller = RowSpeller::new(fields, source);
            let mut gatherer = Gatherer::new(&rows_name, &layout.columns, request.repeats)?;
            let mut dealer = ranges
                .as_ref()
                .map(|ranges| ranges.dealer(&rows_name, &layout.columns));
            let mut recognizer = hash_places.and_then(|places| self.recognizer(places, known));
            let mut buffer = Vec::new();
            reader.for_each_row(&select, layout.expressions.len(), |sent| {
                let mut row = layout.read(sent, &mut buffer)?;
                if row.place == Place::Counted && passed_over.is_some() {
                    sieve.take_sample(&row);
                    return Ok(());
                }
                if row.place == Place::Counted
                    && let Some(recognizer) = &mut recognizer
                {
                    row.is_unknown = !recognizer.knows(&layout, sent)?;
                }
                let is_new = sieve.is_new(&row)?;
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
            let sifted = sieve.finish(
                layout.columns.clone(),
                self.cursor_type.into(),
                taken_before,
            )?;
            self.finish(sifted, gatherer, dealer, reader)
        })
    }

    fn recognizer<'k>(&'k self, places: HashPlaces, known: Known<'k>) -> Option<Recognizer<'k>> {
        let table = self.request.since?.table;
        let passes_damage = self.request.rebuild?.passes_damage;
        Some(Recognizer::new(
            places,
            known.blocks(),
            table,
            passes_damage,
        ))
    }

    /// What the table has up to the `floor`. The hashes of those rows go to `packer`.
    fn survey(
        &self,
        floor: &str,
        known: Known,
        layout: &Layout,
        packer: &mut Packer,
        reader: &mut Reader,
    ) -> Result<Survey> {
        let cursor = self.cursor;
        if let Some(hash) = &layout.server_hash
            && let Some(since) = self.request.since
        {
            let older = OlderRows {
                cursor,
                hash,
                floor,
                blocks: known.blocks(),
                table: since.table,
            };
            return older.survey(reader, packer);
        }
        let condition = format!("{} <= {}", in_source(cursor), cast(floor, cursor.type_()));
        Ok(Survey {
            rows: reader.count(&condition)?,
            unknown: None,
        })
    }

    fn finish(
        &self,
        mut sifted: Sifted,
        gatherer: Gatherer,
        dealer: Option<Dealer>,
        reader: &mut Reader,
    ) -> Result<Delta> {
        let request = self.request;
        let (new, successors) = gatherer.finish(|value| {
            let range = self.range_of(value, request.ends, reader)?;
            Ok(range.unwrap_or(0) as usize)
        })?;
        let mut reached = request.since.map(|since| since.value.clone());
        let mut rereads = Vec::new();
        if let (Some(mut dealer), Some(rebuild)) = (dealer, request.rebuild) {
            let is_unchecked =
                sifted.rows.has_passed_changes || request.database.ignores_older_changes;
            if rebuild.forgets_lost {
                sifted.rows.has_passed_changes = false;
                sifted.rows.count = sifted.rows.present();
                sifted.rows.gone.clear();
                reached = dealer.end_at_last_row();
            }
            let taken = request.since.and_then(Since::most_taken);
            rereads = dealer.finish(taken.is_some_and(|taken| taken <= sifted.still_there))?;
            for reread in &mut rereads {
                reread.is_unchecked = is_unchecked;
            }
        } else if matches!(
            sifted.anomaly,
            Some(Anomaly::OlderChanged(_) | Anomaly::OlderReplaced { .. })
        ) {
            // These rows are only stored if the load is told to go on.
            sifted.rows.has_passed_changes = true;
        }
        let column = self.cursor.name().to_lowercase();
        let end = new.end.clone().or(reached);
        Ok(Delta {
            cursor: end.map(|value| Cursor::new(column, value, sifted.rows)),
            new,
            successors,
            anomaly: sifted.anomaly,
            has_changed_rows: sifted.has_changed_rows,
            is_reordered: sifted.is_reordered,
            still_there: sifted.still_there,
            has_learnt: sifted.has_learnt,
            rereads,
        })
    }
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
