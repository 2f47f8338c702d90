//! Deltas by a cursor, and rebuilds from a database.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use fastrand::Rng;
use rulefold_engine::internal::Settings;
use rulefold_engine::{Report, Run};

use super::{OpenTransaction, edit, project, shown, sql};
use crate::support::{Sandbox, files_below, for_seeds, rebuild, repository, run};

/// More rows than a load remembers one by one.
const MANY: u32 = 10_500;

/// The table `t`, with a cursor of this type, which feeds the store `copy` and the cube `total`.
fn journal(schema: &str, cursor_type: &str) -> Sandbox {
    let sandbox = project(
        schema,
        &format!(
            "source.s = {{ URL, table = '{schema}.t', cursor = 'at', append_only = true, fields = {{ id = 'integer', amount = 'integer' }} }}\n\
             store.copy = {{ kind = 'standard', key = ['id'], fields = {{ id = 'integer', amount = 'integer' }} }}\n\
             store.total = {{ kind = 'cube', fields = {{ amount = 'integer' }} }}\n\
             transformation.copy = {{ source = 's', target = 'copy' }}\n\
             transformation.total = {{ source = 's', target = 'total' }}"
        ),
    );
    sql(&format!(
        "CREATE TABLE {schema}.t (id int, amount numeric, at {cursor_type})"
    ));
    sandbox
}

#[track_caller]
fn assert_nothing_new(sandbox: &Sandbox) {
    assert_eq!(sandbox.ok("run --format csv").lines().count(), 1);
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_cursor_takes_each_row_once_and_an_overlap_finds_late_ones() {
    let fields = "fields = { id = 'integer', amount = 'decimal(38,2)' }";
    let sandbox = project(
        "deltas",
        &format!(
            "source.by_id = {{ URL, table = 'deltas.t', cursor = 'id', append_only = true, {fields} }}\n\
             source.by_time = {{ URL, query = 'SELECT * FROM deltas.t;', cursor = 'Changed', overlap = '10 minutes', {fields} }}\n\
             store.total = {{ kind = 'cube', fields = {{ amount = 'decimal(38,2)' }} }}\nstore.copy = {{ kind = 'standard', key = ['id'], {fields} }}\n\
             transformation.total = {{ source = 'by_id', target = 'total', on_error = 'stack' }}\n\
             transformation.copy = {{ source = 'by_time', target = 'copy', on_error = 'stack' }}"
        ),
    );
    sql("CREATE TABLE deltas.t (\"ID\" int, amount numeric, changed timestamptz)");
    assert_eq!(sandbox.ok("run --format csv").lines().count(), 1);
    sql(
        "INSERT INTO deltas.t VALUES (10, 12345678901234567890123456789012.34, '2024-01-01 12:00'), (2, 'NaN', '2024-01-01 12:00')",
    );
    sandbox.ok("run");
    assert_eq!(sandbox.ok("run --format csv").lines().count(), 1);
    sql("INSERT INTO deltas.t VALUES (11, 0.01, '2024-01-01 11:55')");
    for undo in [
        "rollback 3",
        "errors total --discard",
        "run --rebuild",
        "check",
    ] {
        sandbox.ok("run");
        assert_eq!(
            sandbox.ok("show total"),
            "amount\n12345678901234567890123456789012.35\n"
        );
        assert_eq!(
            (
                sandbox.ok("show copy").lines().count(),
                sandbox.ok("errors copy").lines().count()
            ),
            (3, 2)
        );
        sandbox.ok(undo);
    }
    sql("INSERT INTO deltas.t VALUES (NULL, 1, now())");
    sandbox.fails("run total", 1, &["cursor `ID`", "NULL"]);
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn rows_that_come_later_with_the_last_value_are_taken_once() {
    let sandbox = journal("ties", "date");
    // The last two rows are equal to earlier ones, and count all the same.
    for (row, total) in [
        ("1, 10", "10"),
        ("2, 20", "30"),
        ("2, 20", "50"),
        ("1, 10", "60"),
    ] {
        sql(&format!("INSERT INTO ties.t VALUES ({row}, '2024-03-14')"));
        sandbox.ok("run --dry-run");
        sandbox.ok("run");
        assert_nothing_new(&sandbox);
        assert_eq!(shown(&sandbox, "total"), total);
    }
    assert_eq!(shown(&sandbox, "copy"), "1,10 2,20");
    sandbox.ok("rollback 8");
    sandbox.ok("vacuum --keep 0");
    sandbox.ok("run");
    assert_eq!(shown(&sandbox, "total"), "60");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_value_with_more_rows_than_are_remembered_stays_whole() {
    let sandbox = journal("many_ties", "date");
    for (nights, day) in [(1, 14), (2, 14), (3, 15), (4, 15)] {
        sql(&format!(
            "INSERT INTO many_ties.t SELECT n, 1, '2024-03-{day}' FROM generate_series(1, {MANY}) AS n"
        ));
        sandbox.ok("run total");
        assert_eq!(shown(&sandbox, "total"), (nights * MANY).to_string());
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_late_row_is_taken_and_overwrites_no_newer_one() {
    let sandbox = journal("late", "int");
    sql("INSERT INTO late.t VALUES (1, 100, 5)");
    sandbox.ok("run");
    sql("INSERT INTO late.t VALUES (1, 10, 3), (2, 1, 4)");
    sandbox.ok("run");
    assert_nothing_new(&sandbox);
    assert_eq!(
        [shown(&sandbox, "copy"), shown(&sandbox, "total")],
        ["1,100 2,1", "111"]
    );
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_transaction_that_stays_open_for_several_loads_loses_no_row() {
    let sandbox = journal("slow", "serial");
    let fill = || {
        sql(&format!(
            "INSERT INTO slow.t SELECT n, 1 FROM generate_series(1, {MANY}) AS n"
        ));
        sandbox.ok("run total");
    };
    fill();
    let slow = OpenTransaction::begin("INSERT INTO slow.t VALUES (0, 1000000)");
    fill();
    fill();
    slow.commit();
    sandbox.ok("run total");
    assert_eq!(shown(&sandbox, "total"), (1_000_000 + 3 * MANY).to_string());
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_row_far_behind_the_cursor_is_refused_unless_the_overlap_reaches_it() {
    let sandbox = journal("far", "int");
    sql(&format!(
        "INSERT INTO far.t SELECT n, 1, n FROM generate_series(1, {MANY}) AS n"
    ));
    sandbox.ok("run total");
    sql("INSERT INTO far.t VALUES (0, 100000, 7)");
    sandbox.fails(
        "run total",
        1,
        &["1 row", "`at` is 500 or less", "--rebuild", "`overlap`"],
    );
    edit(&sandbox, "cursor = 'at'", "cursor = 'at', overlap = 10400");
    sandbox.ok("run total --rebuild");
    sql("INSERT INTO far.t VALUES (0, 200000, 100)");
    sandbox.ok("run total");
    assert_eq!(shown(&sandbox, "total"), (300_000 + MANY).to_string());

    sql("INSERT INTO far.t VALUES (0, 400000, 99)");
    sandbox.fails("run total", 1, &["`at` is 99 or less"]);
    sandbox.ok("run total --force");
    sandbox.ok("run total");
    assert_eq!(shown(&sandbox, "total"), (300_000 + MANY).to_string());
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_cursor_that_cannot_rise_fails() {
    for (ty, value, words) in [
        ("uuid", "gen_random_uuid()", "type uuid"),
        ("text", "gen_random_uuid()", "holds UUIDs"),
        ("boolean", "true", "type bool"),
    ] {
        let sandbox = journal("random", ty);
        sql(&format!("INSERT INTO random.t VALUES (1, 10, {value})"));
        sandbox.fails("run", 1, &["cursor `at` of `s`", words, "snapshot"]);
        edit(
            &sandbox,
            "source = 's',",
            "source = 's', mode = 'snapshot',",
        );
        sandbox.ok("run");
        assert_eq!(shown(&sandbox, "total"), "10");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn an_update_of_an_append_only_table_is_not_counted_twice() {
    let sandbox = journal("promise", "int");
    sql("INSERT INTO promise.t VALUES (1, 100, 1), (2, 5, 2)");
    sandbox.ok("run");
    sql("UPDATE promise.t SET amount = 110 WHERE id = 1");
    sandbox.fails(
        "run",
        1,
        &["`at` 1 has changed", "append_only", "--rebuild --force"],
    );
    assert_eq!(
        [shown(&sandbox, "copy"), shown(&sandbox, "total")],
        ["1,110 2,5", "105"]
    );
    sandbox.ok("run total --rebuild --force");
    assert_eq!(shown(&sandbox, "total"), "115");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn rows_stay_known_through_new_fields_types_zones_and_a_slow_reload() {
    let sandbox = journal("same_rows", "timestamptz");
    let rows = "(1, 10, '2024-03-14 12:00+00'), (2, 20, '2024-03-14 12:00+00')";
    sql(&format!("INSERT INTO same_rows.t VALUES {rows}"));
    sandbox.ok("run");
    sql("ALTER TABLE same_rows.t ADD note text DEFAULT 'x', ALTER id TYPE numeric(9, 2)");
    edit(
        &sandbox,
        "append_only = true, fields = {",
        "append_only = true, fields = { note = 'text',",
    );
    edit(&sandbox, "_URL}", "_URL}?options=-cTimeZone%3DAsia/Tokyo");
    assert_nothing_new(&sandbox);

    sql(
        "TRUNCATE same_rows.t; ALTER TABLE same_rows.t ALTER id TYPE int; INSERT INTO same_rows.t VALUES (1, 10, '2024-03-14 12:00+00'), (2, 20, '2024-03-14 12:00+00'), (3, 30, '2024-03-15')",
    );
    sandbox.ok("run");
    sql("TRUNCATE same_rows.t; INSERT INTO same_rows.t VALUES (4, 40, '2024-03-16')");
    sandbox.ok("run");
    sql(&format!(
        "INSERT INTO same_rows.t VALUES {rows}, (3, 30, '2024-03-15')"
    ));
    sandbox.ok("run");
    assert_eq!(shown(&sandbox, "total"), "100");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_snapshot_between_two_deltas_makes_no_row_count_twice() {
    let sandbox = journal("modes", "int");
    sandbox.ok("run --rebuild");
    sql("INSERT INTO modes.t VALUES (1, 10, 1)");
    sandbox.ok("run");
    sql("INSERT INTO modes.t VALUES (2, 20, 2)");
    edit(
        &sandbox,
        "target = 'total'",
        "target = 'total', mode = 'snapshot'",
    );
    sandbox.ok("run");
    edit(&sandbox, "'snapshot'", "'delta'");
    sandbox.fails("run", 1, &["snapshot", "--rebuild"]);
    sandbox.ok("run --rebuild");
    assert_eq!(shown(&sandbox, "total"), "30");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_of_a_sum_finds_a_lost_row_although_others_have_come() {
    for replacement in ["(3, 30, 3)", "(3, 30, 1), (4, 0, 2)"] {
        let sandbox = journal("lost", "int");
        sql("INSERT INTO lost.t VALUES (1, 10, 1), (2, 20, 2)");
        sandbox.ok("run total");
        sql(&format!(
            "DELETE FROM lost.t WHERE id = 1; INSERT INTO lost.t VALUES {replacement}"
        ));
        sandbox.fails("run total --rebuild", 1, &["lose history", "1 row"]);
        edit(&sandbox, "cursor = 'at'", "cursor = 'id'");
        sandbox.fails("run total --rebuild", 1, &["lose history", "1 row"]);
        sandbox.ok("run total --rebuild --keep-missing");
        assert_eq!(shown(&sandbox, "total"), "30");
        sandbox.ok("run total --rebuild --force");
        sandbox.ok("run total --rebuild");
        assert_eq!(shown(&sandbox, "total"), "50");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn withdrawn_and_deleted_rows_do_not_come_back_unasked() {
    let sandbox = journal("withdrawn", "int");
    for row in ["1, 10, 1", "2, 20, 1"] {
        sql(&format!("INSERT INTO withdrawn.t VALUES ({row})"));
        sandbox.ok("run total");
    }
    sandbox.ok("withdraw 2");
    sandbox.ok("run total");
    sandbox.ok("run total --rebuild");
    assert_eq!(shown(&sandbox, "total"), "10");

    sandbox.ok("run copy");
    sandbox.ok("delete copy --where 'id = 1'");
    sql("INSERT INTO withdrawn.t VALUES (3, 30, 1)");
    sandbox.ok("run");
    sandbox.ok("run --rebuild");
    edit(&sandbox, "cursor = 'at'", "cursor = 'id'");
    sandbox.fails(
        "run total --rebuild",
        1,
        &["request 2", "withdrawn", "--force"],
    );
    sandbox.fails("run copy --rebuild", 1, &["`delete`", "--force"]);
    assert_eq!(
        [shown(&sandbox, "copy"), shown(&sandbox, "total")],
        ["2,20 3,30", "40"]
    );
    sql("DELETE FROM withdrawn.t WHERE id < 3");
    sandbox.ok("run --rebuild --force");
    sandbox.ok("run --rebuild");
    assert_eq!(
        [shown(&sandbox, "copy"), shown(&sandbox, "total")],
        ["3,30", "30"]
    );
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_delete_hides_no_later_row_of_a_database_behind_a_view() {
    for mode in ["snapshot", "full"] {
        let fields = "fields = { id = 'integer', amount = 'integer' }";
        let sandbox = project(
            "viewed",
            &format!(
                "source.s = {{ URL, table = 'viewed.t', {fields} }}\n\
                 view.v = {{ from = 's', steps = [{{ filter = 'amount > 0' }}] }}\n\
                 store.copy = {{ kind = 'standard', key = ['id'], {fields} }}\n\
                 transformation.copy = {{ source = 'v', target = 'copy', mode = '{mode}' }}"
            ),
        );
        sql(
            "CREATE TABLE viewed.t (id int, amount int); INSERT INTO viewed.t VALUES (1, 1), (2, 2)",
        );
        sandbox.ok("run");
        sandbox.ok("delete copy --where 'id = 2'");
        sql("UPDATE viewed.t SET amount = 5 WHERE id = 2");
        sandbox.ok("run");
        assert_eq!(shown(&sandbox, "copy"), "1,1 2,5", "{mode}");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_damaged_list_of_taken_rows_is_an_error() {
    let sandbox = journal("damaged", "int");
    sql("INSERT INTO damaged.t VALUES (1, 10, 1)");
    sandbox.ok("run");
    for path in files_below(&sandbox.path("warehouse")) {
        if path
            .file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with("cursor-")
        {
            std::fs::write(path, "{}").unwrap();
        }
    }
    sandbox.fails("run", 1, &["cursor-", "is damaged", "--rebuild"]);
    sandbox.ok("run --rebuild --force");
    assert_nothing_new(&sandbox);
    assert_eq!(shown(&sandbox, "total"), "10");
}

/// The release of format 1 has loaded the first row on one night, and the other two on the next.
#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_cursor_from_format_1_neither_doubles_nor_loses_rows() {
    let upgraded = |later_rows: &str| {
        sql(&format!(
            "DROP SCHEMA IF EXISTS format_1 CASCADE; CREATE SCHEMA format_1; CREATE TABLE format_1.t (id int, amount int, at date); \
             INSERT INTO format_1.t VALUES (1, 1, '2024-03-13'), (2, 2, '2024-03-14'), (3, 4, '2024-03-14'){later_rows}"
        ));
        let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-cursor"));
        edit(
            &sandbox,
            "cursor = \"at\"",
            "cursor = \"at\"\nappend_only = true",
        );
        sandbox
    };
    for (later_rows, total) in [("", 7), (", (4, 8, '2024-03-15')", 15)] {
        let sandbox = upgraded(later_rows);
        sandbox.ok("run");
        assert_nothing_new(&sandbox);
        assert_eq!(shown(&sandbox, "total"), total.to_string());
        sql("INSERT INTO format_1.t VALUES (5, 16, '2024-03-14')");
        for command in ["run", "run --rebuild"] {
            sandbox.ok(command);
            assert_eq!(shown(&sandbox, "total"), (total + 16).to_string());
            assert!(shown(&sandbox, "copy").ends_with("5,16"));
        }
    }

    // Nothing tells which row of that day is the new one.
    let sandbox = upgraded(", (4, 8, '2024-03-14')");
    sandbox.fails("run", 1, &["4 rows", "2024-03-14", "--rebuild"]);
    assert_eq!(
        [shown(&sandbox, "copy"), shown(&sandbox, "total")],
        ["1,1 2,2 3,4 4,8", "7"]
    );
    sandbox.ok("run total --rebuild");
    assert_eq!(shown(&sandbox, "total"), "15");

    let sandbox = upgraded(", (4, 8, '2024-03-15')");
    sql("DELETE FROM format_1.t WHERE id = 1");
    sandbox.fails("run total --rebuild", 1, &["lose history", "1 row"]);
}

/// One transaction of a writer. The clock ticks so slowly that many rows have one value, and it is
/// read some time before the commit, so that rows come late.
fn random_write(rng: &mut Rng) -> String {
    let table = if rng.bool() {
        "busy.orders"
    } else {
        "busy.journal"
    };
    let amount = rng.i32(-50..50);
    let now = "nextval('busy.clock') / 7";
    let statements = match rng.u8(..12) {
        0 => format!(
            "LOCK {table}; CREATE TEMPORARY TABLE saved AS TABLE {table}; TRUNCATE {table}; INSERT INTO {table} TABLE saved"
        ),
        1 => format!(
            "LOCK {table}; CREATE TABLE {table}_new (LIKE {table} INCLUDING ALL); INSERT INTO {table}_new TABLE {table}; \
             DROP TABLE {table}; ALTER TABLE {table}_new RENAME TO {}",
            table.trim_start_matches("busy.")
        ),
        2 => format!("ALTER TABLE {table} ALTER amount TYPE bigint USING amount + 0"),
        3..6 => format!(
            "UPDATE busy.orders SET amount = amount + {amount}, at = {now} WHERE id = {}",
            rng.u8(1..20)
        ),
        _ => format!(
            "INSERT INTO {table} SELECT nextval('busy.ids'), {amount}, {now} FROM generate_series(1, {})",
            rng.u8(1..4)
        ),
    };
    format!(
        "BEGIN; {statements}; SELECT pg_sleep({}); COMMIT",
        f64::from(rng.u8(..40)) / 1000.0
    )
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn stores_end_equal_to_tables_that_are_written_and_reloaded_meanwhile() {
    let fields = "fields = { id = 'integer', amount = 'integer' }";
    let text = format!(
        "source.orders = {{ URL, table = 'busy.orders', cursor = 'at', {fields} }}\n\
         source.journal = {{ URL, query = 'SELECT * FROM busy.journal', cursor = 'at', append_only = true, {fields} }}\n\
         store.by_delta = {{ kind = 'standard', key = ['id'], {fields} }}\n\
         store.by_snapshot = {{ kind = 'standard', key = ['id'], {fields} }}\n\
         store.sums = {{ kind = 'cube', key = ['id'], {fields} }}\n\
         transformation.by_delta = {{ source = 'orders', target = 'by_delta' }}\n\
         transformation.by_snapshot = {{ source = 'orders', target = 'by_snapshot', mode = 'snapshot' }}\n\
         transformation.sums = {{ source = 'journal', target = 'sums' }}\n\
         publication.out = {{ store = 'by_delta', URL, table = 'busy.published' }}"
    );
    for_seeds(3, |rng| {
        let sandbox = project("busy", &text);
        sql("CREATE SEQUENCE busy.ids; CREATE SEQUENCE busy.clock; \
             CREATE TABLE busy.orders (id bigint, amount bigint, at bigint); CREATE TABLE busy.journal (LIKE busy.orders)");
        let scripts: Vec<Vec<String>> = (0..3)
            .map(|_| (0..25).map(|_| random_write(rng)).collect())
            .collect();
        // With so few remembered, most rows are only counted.
        let settings = || Settings {
            remembered_rows: Some(16),
            ..Settings::default()
        };
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    _ = run(&sandbox.open(settings()));
                }
            });
            let writers = scripts
                .iter()
                .map(|script| scope.spawn(|| script.iter().for_each(|write| drop(sql(write)))));
            let ends: Vec<_> = writers
                .collect::<Vec<_>>()
                .into_iter()
                .map(|writer| writer.join())
                .collect();
            is_done.store(true, Ordering::Relaxed);
            assert!(ends.iter().all(Result::is_ok));
        });
        let rows = |table: &str| {
            let rows = sql(&format!(
                "SELECT string_agg(id || ',' || amount, ' ' ORDER BY id) FROM busy.{table}"
            ));
            rows.trim().to_string()
        };
        for command in [Run::all(), Run::all(), rebuild()] {
            let report = sandbox.open(settings()).run(&command);
            _ = report.and_then(Report::into_result).unwrap();
            assert_eq!(shown(&sandbox, "by_delta"), rows("orders"));
            assert_eq!(shown(&sandbox, "by_snapshot"), rows("orders"));
            assert_eq!(shown(&sandbox, "sums"), rows("journal"));
            assert_eq!(rows("published"), rows("orders"));
        }
    });
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_keeps_the_rows_of_a_table_and_of_a_file_in_one_store() {
    let sandbox = project(
        "two_feeds",
        "source.ledger = { URL, query = 'SELECT 7 AS k, 70 AS n', fields = { k = 'integer', n = 'integer' } }\n\
         source.extra = { path = '*.csv', fields = { k = 'integer', n = 'integer' } }\n\
         store.t = { kind = 'standard', key = ['k'], fields = { k = 'integer', n = 'integer' } }\n\
         transformation.ledger = { source = 'ledger', target = 't' }\n\
         transformation.extra = { source = 'extra', target = 't' }",
    );
    sandbox.write("1.csv", "k,n\n8,80\n");
    for command in ["run", "run --rebuild", "run"] {
        sandbox.ok(command);
        assert_eq!(sandbox.ok("show t"), "k,n\n7,70\n8,80\n", "{command}");
    }
}
