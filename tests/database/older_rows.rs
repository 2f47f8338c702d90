//! A change far behind the cursor is found, however many rows leave the table in the same night.

use fastrand::Rng;
use rulefold_engine::internal::Settings;
use rulefold_engine::{Report, Run};

use super::{project, shown, sql};
use crate::support::{Sandbox, files_below, for_seeds, pick};

/// The table `t` feeds the store `copy`. It keeps only the rows that meet the filter.
fn feed(schema: &str, cursor_type: &str, filter: &str) -> Sandbox {
    let fields = "fields = { id = 'integer', amount = 'integer' }";
    let sandbox = project(
        schema,
        &format!(
            "source.s = {{ URL, table = '{schema}.t', cursor = 'at', {fields} }}\n\
             store.copy = {{ kind = 'standard', key = ['id'], {fields} }}\n\
             transformation.copy = {{ source = 's', target = 'copy', filter = '{filter}' }}"
        ),
    );
    sql(&format!(
        "CREATE TABLE {schema}.t (id int, amount int, at {cursor_type})"
    ));
    sandbox
}

fn hash_files(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    let mut files = files_below(&sandbox.path("warehouse"));
    files.retain(|path| path.extension().is_some_and(|ending| ending == "bin"));
    files
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn one_change_is_found_beside_a_purge_of_most_rows() {
    let sandbox = feed("large_purge", "int", "id = 70003");
    sql("INSERT INTO large_purge.t SELECT n, 1, n FROM generate_series(1, 140000) AS n");
    sandbox.ok("run");
    assert_eq!(hash_files(&sandbox).len(), 3);

    // A few rows leave each block, and no file is written again.
    sql("DELETE FROM large_purge.t WHERE id % 1000 = 0");
    sandbox.ok("run");
    sandbox.ok("vacuum --keep 0");
    let files = hash_files(&sandbox);
    assert_eq!(files.len(), 3);
    sql("DELETE FROM large_purge.t WHERE id % 1000 = 1");
    sandbox.ok("run");
    assert_eq!(hash_files(&sandbox), files);

    sql(
        "DELETE FROM large_purge.t WHERE id % 10 <> 3 AND id < 130000; \
         UPDATE large_purge.t SET amount = 2 WHERE id = 70003",
    );
    sandbox.fails("run", 1, &["1 row in all", "`at` is 70003."]);
    sql("UPDATE large_purge.t SET at = 200000 WHERE id = 70003");
    sandbox.ok("run");
    assert_eq!(shown(&sandbox, "copy"), "70003,2");
    sandbox.ok("vacuum --keep 0");
    assert_eq!(hash_files(&sandbox).len(), 1);

    std::fs::write(&hash_files(&sandbox)[0], "").unwrap();
    sql("DELETE FROM large_purge.t WHERE id = 13");
    let remedy = "run --rebuild --keep-missing";
    for command in ["run", "run --rebuild"] {
        sandbox.fails(command, 1, &["cursor-", "is damaged", remedy]);
    }
    sandbox.ok(remedy);
    sandbox.ok("run");
    assert_eq!(shown(&sandbox, "copy"), "70003,2");
}

/// What a writer may do in one night without hiding anything: purge, update with a new cursor, insert.
fn honest_writes(rng: &mut Rng, now: &str) -> String {
    let purged = match rng.u8(..4) {
        0 => format!("id % {} = 0", rng.u32(2..9)),
        1 => format!("id % 997 = {}", rng.u32(..997)),
        2 => {
            let first = rng.u32(..1500);
            format!("id BETWEEN {first} AND {first} + {}", rng.u32(..300))
        }
        _ => "false".into(),
    };
    format!(
        "DELETE FROM t WHERE {purged}; \
         UPDATE t SET amount = amount + 1, at = {now} WHERE id % {} = 1; \
         INSERT INTO t SELECT nextval('ids'), 1, {now} FROM generate_series(1, {})",
        rng.u32(20..400),
        rng.u32(100..300)
    )
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_run_fails_if_and_only_if_an_older_row_has_changed() {
    let tick = "nextval('clock') / 3";
    let cursors = [
        ("bigint", tick.to_string()),
        ("timestamptz", format!("to_timestamp({tick})")),
        ("text", format!("lpad(({tick})::text, 9, '0')")),
    ];
    for_seeds(4, |rng| {
        let (cursor_type, now) = pick(rng, &cursors.each_ref());
        let sandbox = feed("older_rows", cursor_type, "id > 0");
        let in_schema =
            |statements: &str| sql(&format!("SET search_path = older_rows; {statements}"));
        in_schema(&format!(
            "CREATE SEQUENCE ids; CREATE SEQUENCE clock; \
             INSERT INTO t SELECT nextval('ids'), 1, {now} FROM generate_series(1, 1000)"
        ));
        let run = || {
            let settings = Settings {
                remembered_rows: Some(16),
                ..Settings::default()
            };
            let report = sandbox.open(settings).run(&Run::all());
            report.and_then(Report::into_result).map(drop)
        };
        run().unwrap();
        for _ in 0..10 {
            let older =
                "SELECT id FROM t WHERE at < (SELECT at FROM t ORDER BY at DESC OFFSET 30 LIMIT 1)";
            let seed = rng.u32(..);
            let chosen = in_schema(&format!("{older} ORDER BY md5(id || '{seed}') LIMIT 1"));
            let before = in_schema(&format!("SELECT at FROM t WHERE id = {chosen}"));
            in_schema(&honest_writes(rng, now));
            if rng.bool() {
                let changed = in_schema(&format!(
                    "UPDATE t SET amount = -amount WHERE id = {chosen} AND at = '{}' RETURNING id",
                    before.trim()
                ));
                if !changed.is_empty() {
                    let refusal = run().unwrap_err().to_string();
                    assert!(refusal.contains("1 row in all"), "{refusal}");
                    in_schema(&format!("UPDATE t SET at = {now} WHERE id = {chosen}"));
                }
            }
            run().unwrap();
            let stored = format!(" {} ", shown(&sandbox, "copy"));
            for row in in_schema("SELECT ' ' || id || ',' || amount || ' ' FROM t").lines() {
                assert!(stored.contains(row), "the store lacks{row}");
            }
        }
    });
}

/// The table `t`, whose rows each add 1 to the cube `total`. `value` is the cursor of the row `n`.
fn summed(schema: &str, cursor_type: &str, value: &str, rows: u32) -> Sandbox {
    let sandbox = project(
        schema,
        &format!(
            "source.s = {{ URL, table = '{schema}.t', cursor = 'at', append_only = true, fields = {{ amount = 'integer' }} }}\n\
             store.total = {{ kind = 'cube', fields = {{ amount = 'integer' }} }}\n\
             transformation.total = {{ source = 's', target = 'total' }}"
        ),
    );
    sql(&format!(
        "CREATE COLLATION {schema}.any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false); \
         CREATE TABLE {schema}.t (amount int, at {cursor_type}); \
         INSERT INTO {schema}.t SELECT 1, {value} FROM generate_series(1, {rows}) AS n"
    ));
    sandbox.ok("run");
    sandbox
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_new_type_of_the_cursor_counts_no_row_twice() {
    let time = "timestamp '2024-01-01 12:00:00.6' + n * interval '1 minute'";
    let letter = "CASE n % 2 WHEN 0 THEN 'a' ELSE 'B' END || n";
    let older_letter = "CASE WHEN n < 50 THEN 'R' ELSE 'a' END || lpad(n::text, 6, '0')";
    let moved = "timestamptz USING at AT TIME ZONE 'Pacific/Honolulu'";
    for (old, value, new, rows) in [
        ("timestamp", time, moved, 120),
        ("timestamp", time, "date", 120),
        ("timestamp", time, "timestamp(0)", 120),
        ("bigint", "n", "text", 10_100),
        ("text", letter, "text COLLATE retyped.any_case", 120),
        (
            "text",
            older_letter,
            "text COLLATE retyped.any_case",
            10_100,
        ),
    ] {
        let sandbox = summed("retyped", old, value, rows);
        sql(&format!("ALTER TABLE retyped.t ALTER at TYPE {new}"));
        sandbox.fails("run", 1, &["`at` has got another type or order"]);
        sandbox.fails("run --rebuild", 1, &["lose history", "--force"]);
        for command in ["run --rebuild --force", "run"] {
            sandbox.ok(command);
            assert_eq!(shown(&sandbox, "total"), rows.to_string(), "{new}");
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_new_type_that_keeps_the_values_is_no_obstacle() {
    for new in ["bigint", "numeric(12, 2)"] {
        let sandbox = summed("widened", "int", "n", 10_100);
        sql(&format!("ALTER TABLE widened.t ALTER at TYPE {new}"));
        sandbox.ok("run");
        sql("DELETE FROM widened.t WHERE at = 5; INSERT INTO widened.t VALUES (1, 20000)");
        sandbox.ok("run");
        assert_eq!(shown(&sandbox, "total"), "10101");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn texts_that_the_collation_finds_equal_are_one_value() {
    let value = "CASE n % 2 WHEN 0 THEN 'a' ELSE 'A' END || lpad((n / 7)::text, 6, '0')";
    let sandbox = summed("any_case", "text COLLATE any_case.any_case", value, 10_100);
    sandbox.ok("run");
    assert_eq!(shown(&sandbox, "total"), "10100");
}
