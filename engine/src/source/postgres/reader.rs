//! Copies a table or a query to a temporary file, which is then read in parallel like any other.
//!
//! The server prints each value, so numerics keep all their digits and every type can be read.
//!
//! `TRUNCATE` and an `ALTER` that rewrites a table hide its rows from every snapshot that is older
//! than their commit, and so does a swap by renaming. The tables must therefore be locked before the
//! snapshot is taken. Only the server knows which tables a query reads, and asking it takes a
//! snapshot already. So the transaction is `READ COMMITTED`: planning the statement takes the locks,
//! and running it then takes a new snapshot, from which all rows come.

use std::fs::File;
use std::io::{BufRead, BufReader};

use postgres::binary_copy::{BinaryCopyOutIter, BinaryCopyOutRow};
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{Oid, Type};
use postgres::{Client, Column, IsolationLevel, Statement, Transaction};
use rulefold_rules::limits;
use rulefold_rules::model::{Database, Field, Selection, Source};
use rulefold_rules::value::{self, Heap, Spelling, Zone};

use super::{connect, failure, identifier, qualified, table_parts};
use crate::error::{Error, Result};
use crate::runtime::Cancellation;
use crate::source::SourceFile;
use crate::source::columns::{Wanted, find_columns};
use crate::source::spool::{Spool, SpooledCell, spooled_line};
use crate::source::text::spelled;

/// Makes the server print values in one way and in full. The time zone stays the session's, since a
/// view may calculate with it.
const PRINT_SETTINGS: &str = "SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3";

/// The users' tables and views that this transaction has locked. Lower ids are the system's.
const LOCKED_TABLES: &str = "SELECT DISTINCT relation FROM pg_catalog.pg_locks \
    JOIN pg_catalog.pg_class ON pg_class.oid = relation \
    WHERE pid = pg_backend_pid() AND relation >= 16384 AND relkind IN ('r', 'p', 'm', 'v') ORDER BY 1";

/// The open transactions that have written to one of the tables in `$1`.
const WRITERS: &str = "SELECT DISTINCT virtualtransaction FROM pg_catalog.pg_locks \
    JOIN pg_catalog.pg_database ON pg_database.oid = database \
    WHERE datname = current_database() AND mode = 'RowExclusiveLock' AND relation = ANY($1)";

/// The numbers of the files of the tables in `$1`. A view has none.
const FILE_NODES: &str = "SELECT relfilenode FROM pg_catalog.pg_class \
    WHERE oid = ANY($1) AND relfilenode <> 0 ORDER BY 1";

/// How often the rows are read before a query that keeps finding further tables is given up.
const MOST_READS: usize = 5;

/// Copies all rows, in the order of the cursor if the source has one.
pub(crate) fn read_table(
    source: &Source,
    database: &Database,
    cancellation: &Cancellation,
) -> Result<SourceFile> {
    let mut client = connect(&database.url, &source.name.text)?;
    let mut reader = Reader::begin(&mut client, source, database, cancellation)?;
    let statement = reader.describe()?;
    let columns = reader.wanted_columns(&statement)?;
    let (fields, cursor) = columns.split_at(source.fields.len());
    let printed: Vec<String> = fields.iter().map(|column| as_text(column)).collect();
    let mut select = format!("SELECT {} FROM {}", printed.join(", "), reader.from);
    if let [cursor] = cursor {
        select += &format!(" ORDER BY {}", in_source(cursor));
    }
    reader.with_locks(&select, |reader| {
        let mut speller = RowSpeller::new(fields, source);
        let mut copy = RowCopy::new(&reader.name)?;
        let name = reader.name.clone();
        reader.for_each_row(&select, fields.len(), |row| {
            copy.write(&speller.line_of(row, &name)?)
        })?;
        copy.finish()
    })
}

/// The one transaction in which a source is read.
pub(super) struct Reader<'a> {
    transaction: Transaction<'a>,
    source: &'a Source,
    database: &'a Database,
    cancellation: &'a Cancellation,
    /// The SQL after `FROM`, which calls the rows `source`.
    pub from: String,
    /// What messages call the rows.
    pub name: String,
}

impl<'a> Reader<'a> {
    pub fn begin(
        client: &'a mut Client,
        source: &'a Source,
        database: &'a Database,
        cancellation: &'a Cancellation,
    ) -> Result<Reader<'a>> {
        let owner = &source.name.text;
        let mut transaction = client
            .build_transaction()
            .isolation_level(IsolationLevel::ReadCommitted)
            .read_only(true)
            .start()
            .map_err(failure(owner))?;
        transaction
            .batch_execute(PRINT_SETTINGS)
            .map_err(failure(owner))?;
        let name = match &database.rows {
            Selection::Table(table) => format!("the table {table}"),
            Selection::Query(_) => format!("the query of `{owner}`"),
        };
        Ok(Reader {
            transaction,
            source,
            database,
            cancellation,
            from: format!("{} AS source", rows_in_sql(&database.rows)),
            name,
        })
    }

    pub fn failure(&self) -> impl Fn(postgres::Error) -> Error + use<'a> {
        failure(&self.source.name.text)
    }

    /// A statement that is never run, but tells the names and types of the columns.
    pub fn describe(&mut self) -> Result<Statement> {
        let query = format!("SELECT * FROM {}", self.from);
        self.transaction.prepare(&query).map_err(self.failure())
    }

    /// The column of each field, and then that of the cursor if the source has one.
    pub fn wanted_columns<'s>(&self, statement: &'s Statement) -> Result<Vec<&'s Column>> {
        let mut wanted = Wanted::of_source(self.source);
        if let Some(cursor) = &self.database.cursor {
            wanted.push(Wanted::named(cursor));
        }
        let all = statement.columns();
        let names: Vec<String> = all.iter().map(|column| column.name().into()).collect();
        let column_at = |place: Option<usize>| match place {
            Some(place) => Ok(&all[place]),
            None => Err(Error::internal("a required column has no place")),
        };
        let places = find_columns(&self.name, &names, None, &wanted)?;
        places.into_iter().map(column_at).collect()
    }

    /// Calls `read`, which runs this statement, once all tables that it reads are locked. Those that
    /// a function reads are locked only while it runs, so such a statement is run a second time.
    pub fn with_locks<T>(
        &mut self,
        select: &str,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let planned = self.transaction.execute(&format!("EXPLAIN {select}"), &[]);
        planned.map_err(self.failure())?;
        for _ in 0..MOST_READS {
            let locked = self.locked_tables()?;
            let result = read(self)?;
            if self.locked_tables()? == locked {
                return Ok(result);
            }
        }
        Err(Error::failed(format!(
            "{} reads other tables each time, so they cannot be locked against a reload; \
             name them in the query itself",
            self.name
        )))
    }

    fn locked_tables(&mut self) -> Result<Vec<Oid>> {
        let rows = self.transaction.query(LOCKED_TABLES, &[]);
        Ok(rows
            .map_err(self.failure())?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    /// The ids of the transactions that have written to the locked tables, and have yet to commit.
    pub fn open_writers(&mut self) -> Result<Vec<String>> {
        let tables = self.locked_tables()?;
        let rows = self.transaction.query(WRITERS, &[&tables]);
        Ok(rows
            .map_err(self.failure())?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    /// The numbers of the files in which the server keeps the locked tables.
    pub fn file_nodes(&mut self) -> Result<Vec<Oid>> {
        let tables = self.locked_tables()?;
        let rows = self.transaction.query(FILE_NODES, &[&tables]);
        Ok(rows
            .map_err(self.failure())?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    pub fn count(&mut self, condition: &str) -> Result<u64> {
        let query = format!("SELECT count(*) FROM {} WHERE {condition}", self.from);
        let row = self.transaction.query_one(&query, &[]);
        Ok(row.map_err(self.failure())?.get::<_, i64>(0) as u64)
    }

    pub fn query(&mut self, query: &str) -> Result<Vec<postgres::Row>> {
        self.transaction.query(query, &[]).map_err(self.failure())
    }

    /// Runs a statement that gives so many columns of text.
    pub fn for_each_row(
        &mut self,
        select: &str,
        width: usize,
        each: impl FnMut(&BinaryCopyOutRow) -> Result<()>,
    ) -> Result<()> {
        self.for_each_typed_row(select, &vec![Type::TEXT; width], each)
    }

    pub fn for_each_typed_row(
        &mut self,
        select: &str,
        types: &[Type],
        mut each: impl FnMut(&BinaryCopyOutRow) -> Result<()>,
    ) -> Result<()> {
        let failure = self.failure();
        let query = format!("COPY ({select}) TO STDOUT (FORMAT binary)");
        let stream = self.transaction.copy_out(&query).map_err(&failure)?;
        let mut rows = BinaryCopyOutIter::new(stream, types);
        while let Some(row) = rows.next().map_err(&failure)? {
            self.cancellation.check()?;
            each(&row)?;
        }
        Ok(())
    }

    /// The number that a statement gives, or `None` if a value in it does not fit its type.
    pub fn try_number(&mut self, query: &str) -> Result<Option<i32>> {
        const DATA_EXCEPTION: &str = "22";
        let failure = self.failure();
        let mut savepoint = self.transaction.transaction().map_err(&failure)?;
        match savepoint.query_one(query, &[]) {
            Ok(row) => savepoint.commit().map(|()| row.get(0)),
            Err(error)
                if error
                    .code()
                    .is_some_and(|state| state.code().starts_with(DATA_EXCEPTION)) =>
            {
                savepoint.rollback().map(|()| None)
            }
            Err(error) => Err(error),
        }
        .map_err(failure)
    }
}

/// The temporary file while it is being written. It has a line for each row.
pub(super) struct RowCopy {
    spool: Spool,
    name: String,
}

impl RowCopy {
    /// `name` is what messages call the rows.
    pub fn new(name: &str) -> Result<RowCopy> {
        Ok(RowCopy {
            spool: Spool::new(name)?,
            name: name.into(),
        })
    }

    pub fn write(&mut self, lines: &str) -> Result<()> {
        self.spool.write(lines.as_bytes())
    }

    pub fn finish(self) -> Result<SourceFile> {
        SourceFile::of_database(&self.name, self.spool.finish()?)
    }
}

/// The lines of a finished copy, without their ends.
pub(crate) fn lines_of(copy: &SourceFile) -> Result<impl Iterator<Item = Result<String>>> {
    let file = File::open(&copy.path).map_err(Error::on("read", &copy.path))?;
    let lines = BufReader::new(file).lines();
    Ok(lines.map(|line| line.map_err(Error::on("read", &copy.path))))
}

/// Turns the server's rows into cells, as the source would have them written.
pub(super) struct RowSpeller {
    /// The name of the source.
    owner: String,
    respellings: Vec<Respelling>,
    spelling: Spelling,
    cells: Vec<SpooledCell>,
}

/// What must change in a column's values.
#[derive(Clone, Copy)]
enum Respelling {
    Nothing,
    DecimalPoint,
    /// A `timestamptz` is an instant, whose day is that of the project's time zone if there is one.
    Offset,
}

impl RowSpeller {
    /// `columns` are those of the source's fields.
    pub fn new(columns: &[&Column], source: &Source) -> RowSpeller {
        let spelling = source.delimited.spelling.clone();
        let has_zone = matches!(spelling.zone, Zone::Named(_));
        let respelling = |(column, field): (&&Column, &Field)| match *column.type_() {
            Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 | Type::MONEY => Respelling::DecimalPoint,
            Type::TIMESTAMPTZ
                if has_zone && matches!(field.ty, value::Type::Date | value::Type::Period(_)) =>
            {
                Respelling::Offset
            }
            _ => Respelling::Nothing,
        };
        RowSpeller {
            owner: source.name.text.clone(),
            respellings: columns
                .iter()
                .zip(source.fields.values())
                .map(respelling)
                .collect(),
            spelling,
            cells: Vec::new(),
        }
    }

    /// The row as a line of a copy. `name` is what messages call the rows.
    pub fn line_of(&mut self, row: &BinaryCopyOutRow, name: &str) -> Result<String> {
        self.spell(row).map_err(failure(&self.owner))?;
        let bytes: usize = self.cells.iter().map(|cell| cell.text.len()).sum();
        if bytes > limits::BYTES {
            return Err(Error::failed(format!(
                "a row of {name} is longer than the limit of 16 MiB"
            )));
        }
        spooled_line(&self.cells)
    }

    /// Fills in the row's cells that are not NULL.
    fn spell(&mut self, row: &BinaryCopyOutRow) -> Result<(), postgres::Error> {
        self.cells.clear();
        for (column, respelling) in self.respellings.iter().enumerate() {
            let Some(text) = row.try_get::<Option<&str>>(column)? else {
                continue;
            };
            let text = match respelling {
                Respelling::Nothing => text.into(),
                Respelling::DecimalPoint => spelled(text, self.spelling.decimal),
                Respelling::Offset => in_zone(text, &self.spelling.zone),
            };
            self.cells.push(SpooledCell::new(column, text));
        }
        Ok(())
    }
}

/// A text such as `infinity` stays as it is, so that its record is rejected with it.
fn in_zone(instant: &str, zone: &Zone) -> String {
    match value::parse(
        instant,
        value::Type::Timestamp,
        &Spelling::DEFAULT,
        &mut Heap::default(),
    ) {
        Ok(micros) => zone.written(micros.integer()),
        Err(_) => instant.into(),
    }
}

fn rows_in_sql(rows: &Selection) -> String {
    match rows {
        Selection::Table(table) => {
            let (schema, name) = table_parts(table);
            qualified(schema.as_deref(), &name)
        }
        // The line end keeps the bracket out of a comment on the query's last line.
        Selection::Query(query) => format!("({}\n)", query.trim().trim_end_matches(';')),
    }
}

pub(super) fn in_source(column: &Column) -> String {
    format!("source.{}", identifier(column.name()))
}

/// The SQL that prints a column.
pub(super) fn as_text(column: &Column) -> String {
    let name = in_source(column);
    match *column.type_() {
        // It would print with a currency sign.
        Type::MONEY => format!("{name}::numeric::text"),
        // Before there were zones, an offset has seconds. And at the two ends of the calendar, the
        // local time may lie in a year that no field can hold.
        Type::TIMESTAMPTZ => format!(
            "CASE WHEN isfinite({name}) AND (extract(timezone FROM {name})::int % 60 <> 0 \
             OR {name} NOT BETWEEN '0001-01-02 00:00+00' AND '9999-12-31 00:00+00') \
             THEN ({name} AT TIME ZONE 'UTC')::text || '+00' ELSE {name}::text END"
        ),
        _ => format!("{name}::text"),
    }
}
