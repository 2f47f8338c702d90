//! Each read of a cursor is a delivery: it keeps its place, its date and its parameters through late
//! rows, rebuilds and rollbacks.

use super::{edit, project, shown, sql};
use crate::support::{Sandbox, files_below, for_seeds, pick};

const OVERWRITES: &str =
    "kind = 'standard', key = ['id'], fields = { id = 'integer', a = 'integer' }";
const SUMS: &str = "kind = 'cube', key = ['id'], fields = { id = 'integer', a = 'integer' }";

/// Loads `fix*.csv` into the same store.
const CORRECTIONS: &str = "source.f = { path = 'fix*.csv', fields = { id = 'integer', a = 'integer' } }\n\
    transformation.fix = { source = 'f', target = 't' }";

/// The table `x (id, a, c)`, whose cursor `c` feeds the store `t` through the load `l`.
struct Feed {
    schema: &'static str,
    sandbox: Sandbox,
}

impl Feed {
    /// `load` is further keys of the load, each after a comma, and `rest` further lines of the project.
    fn new(schema: &'static str, store: &str, load: &str, rest: &str) -> Feed {
        let promise = if store.contains("cube") {
            "append_only = true,"
        } else {
            ""
        };
        let sandbox = project(
            schema,
            &format!(
                "source.s = {{ URL, table = '{schema}.x', cursor = 'c', {promise} fields = {{ id = 'integer', a = 'integer' }} }}\n\
                 store.t = {{ {store} }}\n\
                 transformation.l = {{ source = 's', target = 't'{load} }}\n{rest}"
            ),
        );
        sql(&format!(
            "CREATE TABLE {schema}.x (id int, a numeric, c int)"
        ));
        Feed { schema, sandbox }
    }

    #[track_caller]
    fn sql(&self, statements: &str) {
        sql(&format!("SET search_path = {}; {statements}", self.schema));
    }

    #[track_caller]
    fn insert(&self, rows: &str) {
        self.sql(&format!("INSERT INTO x VALUES {rows}"));
    }

    #[track_caller]
    fn gives(&self, command: &str, rows: &str) {
        self.sandbox.ok(command);
        assert_eq!(shown(&self.sandbox, "t"), rows, "after `{command}`");
    }

    /// Neither a further run nor a rebuild changes these rows.
    #[track_caller]
    fn settles_at(&self, rows: &str) {
        for command in ["run", "run --rebuild", "run", "run --rebuild"] {
            self.gives(command, rows);
        }
    }

    #[track_caller]
    fn refuses(&self, command: &str, words: &[&str]) {
        let before = shown(&self.sandbox, "t");
        self.sandbox.fails(command, 1, words);
        assert_eq!(shown(&self.sandbox, "t"), before);
    }
}

const RUNNING_TOTAL: &str =
    ", semantic_key = [], start = 'state n: integer = 0 set n = n + a set a = n'";

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_starts_state_anew() {
    let feed = Feed::new("state_anew", OVERWRITES, RUNNING_TOTAL, "");
    feed.insert("(1, 10, 1), (2, 20, 5)");
    feed.settles_at("1,10 2,30");
    feed.insert("(3, 1, 2)");
    feed.settles_at("1,10 2,30 3,31");

    feed.insert("(2, 100, 3)");
    feed.refuses("run", &["came late", "`state`", "--rebuild"]);
    feed.sandbox.ok("run --rebuild");
    feed.settles_at("1,110 2,130 3,131");

    feed.sql("DELETE FROM x WHERE id = 1");
    feed.refuses("run --rebuild", &["`state`", "--keep-missing", "--force"]);
    feed.gives("run --rebuild --keep-missing", "1,110 2,130 3,131");
    feed.gives("run --rebuild --force", "2,120 3,121");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_without_a_cursor_or_with_another_starts_state_anew() {
    let feed = Feed::new("state_merged", OVERWRITES, RUNNING_TOTAL, "");
    feed.insert("(1, 10, 1), (2, 20, 5)");
    feed.sandbox.ok("run");
    edit(&feed.sandbox, "cursor = 'c'", "cursor = 'id'");
    feed.gives("run --rebuild", "1,10 2,30");
    feed.settles_at("1,10 2,30");
    edit(&feed.sandbox, "cursor = 'id',", "");
    feed.gives("run --rebuild", "1,10 2,30");
    feed.gives("run --rebuild", "1,10 2,30");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_keeps_the_date_of_each_read() {
    let store = "kind = 'cube', key = ['d'], fields = { d = 'date', a = 'integer' }";
    let feed = Feed::new("dates", store, ", group.standard.d = 'TODAY()'", "");
    feed.insert("(1, 10, 1), (2, 20, 5)");
    feed.sandbox.ok("run --today 2025-01-01");
    feed.insert("(3, 1, 2), (2, 20, 5), (4, 2, 6)");
    feed.sandbox.ok("run --today 2025-02-01");
    feed.sandbox.ok("vacuum --keep 0");
    feed.sql("ALTER TABLE x ADD note text DEFAULT 'x'; INSERT INTO x VALUES (5, 100, 3)");
    edit(
        &feed.sandbox,
        "true, fields = {",
        "true, fields = { note = 'text',",
    );
    let rows = "2025-01-01,30 2025-02-01,23 2025-03-01,100";
    feed.gives("run --rebuild --today 2025-03-01", rows);
    feed.settles_at(rows);

    edit(&feed.sandbox, "cursor = 'c'", "cursor = 'id'");
    feed.refuses(
        "run --rebuild",
        &["this run's date", "--keep-missing", "--force"],
    );
    feed.gives("run --rebuild --keep-missing", rows);
    feed.gives(
        "run --rebuild --parameters current --today 2025-04-01",
        "2025-04-01,153",
    );
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_keeps_the_parameters_of_each_read() {
    let parameter = "parameter.rate = { type = 'integer', default = 1 }";
    let feed = Feed::new("rates", SUMS, ", group.standard.a = 'a * $rate'", parameter);
    feed.insert("(1, 10, 1)");
    feed.sandbox.ok("run");
    feed.insert("(2, 1, 2)");
    feed.gives("run --set rate=2", "1,10 2,2");
    feed.refuses("run --rebuild --set rate=2", &["--parameters kept"]);
    feed.gives("run --rebuild --parameters kept --set rate=3", "1,10 2,2");
    feed.gives(
        "run --rebuild --parameters current --set rate=3",
        "1,30 2,3",
    );
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_correction_outlasts_late_rows_updates_and_rebuilds() {
    let feed = Feed::new("corrected", OVERWRITES, "", CORRECTIONS);
    feed.insert("(1, 10, 1), (2, 20, 5)");
    feed.sandbox.write("fix.csv", "id,a\n2,99\n");
    feed.sandbox.ok("run");
    feed.insert("(3, 1, 2), (4, 4, 6)");
    feed.settles_at("1,10 2,99 3,1 4,4");
    feed.sql("UPDATE x SET a = 11, c = 7 WHERE id = 1");
    feed.settles_at("1,11 2,99 3,1 4,4");
    edit(
        &feed.sandbox,
        "source = 's', target = 't'",
        "source = 's', target = 't', group.standard.a = 'a * 2'",
    );
    feed.gives("run --rebuild", "1,22 2,99 3,2 4,8");

    feed.sql("DELETE FROM x WHERE id = 3");
    feed.refuses("run --rebuild", &["lose history", "--keep-missing"]);
    feed.gives("run --rebuild --keep-missing", "1,22 2,99 3,2 4,8");
    feed.gives("run --rebuild --force", "1,22 2,99 4,8");
    edit(&feed.sandbox, "cursor = 'c'", "cursor = 'id'");
    feed.refuses("run --rebuild", &["behind fix.csv"]);
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_keeps_files_that_were_read_in_the_place_of_the_table() {
    let feed = Feed::new("named", SUMS, "", "");
    feed.insert("(1, 10, 1)");
    feed.sandbox.ok("run");
    feed.sandbox.write("old.csv", "id,a\n5,5\n");
    feed.sandbox.ok("run --source s=old.csv");
    feed.settles_at("1,10 5,5");
    feed.refuses(
        "run --rebuild --source s=old.csv",
        &["the read of request 1"],
    );
    std::fs::remove_file(feed.sandbox.path("old.csv")).unwrap();
    feed.refuses("run --rebuild", &["old.csv is gone"]);
    feed.gives("run --rebuild --keep-missing", "1,10 5,5");
    feed.gives("run --rebuild --force", "1,10");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_replays_repairs() {
    for store in [SUMS, OVERWRITES] {
        let feed = Feed::new("repaired", store, ", on_error = 'stack'", "");
        feed.insert("(1, 10, 1), (2, 20, 2), (3, 'NaN', 3)");
        feed.sandbox.ok("run");
        feed.settles_at("1,10 2,20");
        feed.sandbox.ok("errors l --export e.csv");
        let exported = std::fs::read_to_string(feed.sandbox.path("e.csv")).unwrap();
        feed.sandbox.write("e.csv", exported.replace("NaN", "9"));
        feed.sandbox.ok("errors l --retry e.csv");
        feed.settles_at("1,10 2,20 3,9");
        assert_eq!(feed.sandbox.ok("errors l").lines().count(), 1);

        feed.sql("DELETE FROM x WHERE id = 1");
        feed.refuses("run --rebuild", &["--keep-missing"]);
        feed.gives("run --rebuild --keep-missing", "1,10 2,20 3,9");
        feed.gives("run --rebuild --force", "2,20");
        assert_eq!(feed.sandbox.ok("errors l").lines().count(), 2);
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_late_row_brings_back_no_deleted_or_withdrawn_one() {
    let feed = Feed::new("stay_out", OVERWRITES, "", "");
    feed.insert("(1, 10, 1), (2, 20, 5)");
    feed.sandbox.ok("run");
    feed.insert("(4, 7, 6)");
    feed.sandbox.ok("run");
    feed.sandbox.ok("withdraw 2");
    feed.sandbox.ok("delete t --where 'id = 2'");
    feed.sandbox.ok("vacuum --keep 0");
    // The second row is older than the one that was deleted, and the third than the withdrawn one.
    feed.insert("(3, 1, 2), (2, 19, 3), (4, 6, 4)");
    feed.settles_at("1,10 3,1 4,6");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_late_row_makes_no_other_add_to_its_own_result_again() {
    let feed = Feed::new(
        "adding",
        OVERWRITES,
        ", group.standard.a = 'a + NVL(LOOKUP(t.a, id), 0)'",
        "",
    );
    feed.insert("(1, 10, 1), (2, 20, 5)");
    feed.sandbox.ok("run");
    feed.insert("(3, 1, 2)");
    feed.settles_at("1,10 2,20 3,1");
    feed.gives("run --rebuild --force", "1,10 2,20 3,1");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_late_row_overwrites_just_the_older_rows_of_its_target_key() {
    let feed = Feed::new(
        "keyed",
        OVERWRITES,
        ", group.standard.id = 'MOD(id, 10)'",
        "",
    );
    feed.insert("(1, 10, 1), (2, 20, 1), (12, 21, 5)");
    feed.sandbox.ok("run");
    feed.insert("(11, 11, 3), (22, 22, 3)");
    feed.settles_at("1,11 2,21");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn an_outdated_row_changes_no_history() {
    let store = "kind = 'master', key = ['id'], validity = ['f', 'u'], fields = { id = 'integer', a = 'integer', f = 'date', u = 'date' }";
    let feed = Feed::new("versions", store, ", history = 'TODAY()'", "");
    feed.insert("(1, 1, 1), (2, 2, 5)");
    feed.sandbox.ok("run --today 2025-01-01");
    feed.sql("UPDATE x SET a = 11, c = 6 WHERE id = 1");
    feed.sandbox.ok("run --today 2025-02-01");
    feed.insert("(1, 5, 2), (3, 3, 2)");
    feed.sandbox.ok("run --today 2025-03-01");
    feed.settles_at("1,1,2025-01-01,2025-01-31 1,11,2025-02-01, 2,2,2025-01-01, 3,3,2025-03-01,");
}

/// Each key ends with its row of the highest cursor, however late the rows come.
#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn nights_of_late_rows_give_what_their_rebuild_gives() {
    for_seeds(4, |rng| {
        let feed = Feed::new("shuffled", OVERWRITES, "", "");
        let mut values: Vec<u32> = (0..15).collect();
        rng.shuffle(&mut values);
        for night in values.chunks(3) {
            for c in night {
                feed.insert(&format!("({}, {c}, {c})", rng.u8(..5)));
            }
            let command = pick(rng, &["run", "run", "run --rebuild"]);
            let latest = sql(
                "SELECT string_agg(id || ',' || a, ' ' ORDER BY id) FROM (SELECT id, max(a) AS a FROM shuffled.x GROUP BY id) AS latest",
            );
            feed.gives(command, latest.trim());
            feed.sandbox
                .ok(pick(rng, &["vacuum --keep 0", "vacuum --keep 2"]));
        }
        feed.settles_at(&shown(&feed.sandbox, "t"));
    });
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_forced_rebuild_lowers_a_cursor_whose_row_is_gone() {
    let feed = Feed::new("too_high", SUMS, "", "");
    feed.insert("(1, 10, 1), (2, 20, 9999)");
    feed.sandbox.ok("run");
    feed.insert("(3, 30, 2)");
    feed.sandbox.ok("run");
    feed.sql("DELETE FROM x WHERE id = 2");
    feed.gives("run --rebuild --force", "1,10 3,30");
    feed.insert("(4, 40, 3)");
    feed.settles_at("1,10 3,30 4,40");

    // The remembered rows, and those that came late.
    feed.sandbox.ok("vacuum --keep 0");
    let files = files_below(&feed.sandbox.path("warehouse"));
    let lists = files
        .iter()
        .filter(|path| path.to_string_lossy().contains("cursor-"));
    assert_eq!(lists.count(), 2);
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn rows_are_known_through_a_renamed_column_and_a_change_beside_it_is_refused() {
    let feed = Feed::new("renamed_column", SUMS, "", "");
    feed.sql("INSERT INTO x SELECT 1, 1, n FROM generate_series(1, 10100) AS n");
    feed.gives("run", "1,10100");
    feed.sql("ALTER TABLE x RENAME a TO \"A\"; INSERT INTO x VALUES (1, 5, 20000)");
    feed.gives("run", "1,10105");

    // Among the older rows, and among the remembered ones.
    for (old, new, value, total) in [("A", "a", 7, "1,10106"), ("a", "A", 9000, "1,10107")] {
        feed.sql(&format!(
            "UPDATE x SET \"{old}\" = 2 WHERE c = {value}; ALTER TABLE x RENAME \"{old}\" TO \"{new}\""
        ));
        let cause = format!("no longer has the column `{old}`");
        feed.refuses("run", &[&cause, "`run --rebuild --force`", "`run --force`"]);
        feed.refuses("run --rebuild", &[&cause, "`run --rebuild --force`"]);
        for command in ["run --rebuild --force", "run"] {
            feed.gives(command, total);
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_dropped_column_is_refused_and_no_way_on_doubles_a_sum() {
    for (change, field) in [
        ("DROP note", ""),
        ("DROP note, ADD memo text", "memo = 'text',"),
    ] {
        for (way_on, total) in [("run --force", "1,7"), ("run --rebuild --force", "1,16")] {
            let feed = Feed::new("dropped_column", SUMS, "", "");
            feed.sql("ALTER TABLE x ADD note text DEFAULT 'x'");
            edit(
                &feed.sandbox,
                "true, fields = {",
                "true, fields = { note = 'text',",
            );
            feed.insert("(1, 1, 1), (1, 2, 2)");
            feed.gives("run", "1,3");
            feed.insert("(1, 4, 3)");
            feed.sql(&format!(
                "UPDATE x SET a = 10 WHERE c = 1; ALTER TABLE x {change}"
            ));
            edit(&feed.sandbox, "note = 'text',", field);
            feed.refuses("run", &["no longer has the column `note`", way_on]);
            for command in [way_on, "run"] {
                feed.gives(command, total);
            }
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_cursor_that_starts_anew_is_refused() {
    for (rows, way_on, result) in [
        (500, "run --force", "1,12000 2,500"),
        (500, "run --rebuild --force", "2,500"),
        (12_500, "run --force", "1,12000 2,12500"),
    ] {
        let feed = Feed::new("restarted", SUMS, "", "");
        feed.sql("INSERT INTO x SELECT 1, 1, n FROM generate_series(1, 12000) AS n");
        feed.sandbox.ok("run");
        feed.sql(&format!(
            "TRUNCATE x; INSERT INTO x SELECT 2, 1, n FROM generate_series(1, {rows}) AS n"
        ));
        for command in ["run", "run --rebuild --keep-missing"] {
            feed.refuses(command, &["another type", "started anew", "`run --force`"]);
        }
        for command in [way_on, "run", "run --rebuild --keep-missing"] {
            feed.gives(command, result);
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_restart_is_refused_although_remembered_rows_recur() {
    let filter = ", filter = 'id = 1 OR id = 12000'";
    for (emptying, amount) in [
        ("DELETE FROM x", "CASE WHEN n > 2000 THEN 1 ELSE 2 END"),
        ("TRUNCATE x", "CASE WHEN n % 4 = 1 THEN 2 ELSE 1 END"),
    ] {
        let feed = Feed::new("recurring", OVERWRITES, filter, "");
        let fill = |amount: &str| {
            format!("INSERT INTO x SELECT n, {amount}, n FROM generate_series(1, 12000) AS n")
        };
        feed.sql(&fill("1"));
        feed.sandbox.ok("run");
        // The same rows in a new file are no restart, and the samples outlast a request.
        feed.sql(&format!(
            "TRUNCATE x; {}; INSERT INTO x VALUES (0, 0, 12001)",
            fill("1")
        ));
        feed.gives("run", "1,1 12000,1");
        feed.sql(&format!("{emptying}; {}", fill(amount)));
        feed.refuses("run", &["many rows", "`run --rebuild --force`"]);
        for command in ["run --rebuild --force", "run"] {
            feed.gives(command, "1,2 12000,1");
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_few_updates_of_older_rows_are_no_restart() {
    for (rows, upkeep) in [(10_001, "ANALYZE"), (10_050, "VACUUM FULL")] {
        let feed = Feed::new("few_updates", OVERWRITES, ", filter = 'id < 2'", "");
        feed.sql(&format!(
            "INSERT INTO x SELECT n, 1, n FROM generate_series(1, {rows}) AS n"
        ));
        feed.sandbox.ok("run");
        feed.sql("UPDATE x SET a = 2 WHERE id = 1");
        sql(&format!("{upkeep} few_updates.x"));
        feed.insert("(0, 5, 99999)");
        feed.refuses("run", &["have changed without a new `c`", "`run --force`"]);
        for command in ["run --force", "run"] {
            feed.gives(command, "0,5 1,1");
        }
        feed.gives("run --rebuild", "0,5 1,2");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_refill_with_one_other_row_is_refused_and_one_with_the_same_rows_is_not() {
    let filter = ", filter = 'id = 7'";
    let query = "query = 'SELECT * FROM refilled.x'";
    for (store, rows, way_on) in [
        (OVERWRITES, query, "run --rebuild"),
        (SUMS, "table = 'refilled.x'", "run --rebuild --force"),
    ] {
        let feed = Feed::new("refilled", store, filter, "");
        edit(&feed.sandbox, "table = 'refilled.x'", rows);
        let refill = |first: u32, amount: &str| {
            feed.sql(&format!(
                "DELETE FROM x; INSERT INTO x SELECT n, {amount}, n FROM generate_series({first}, 10300) AS n"
            ));
        };
        refill(1, "10");
        feed.gives("run", "7,10");
        // More rows become older ones, and the numbers are the same with more places.
        feed.sql("INSERT INTO x SELECT 0, 0, 20000 FROM generate_series(1, 50)");
        feed.gives("run", "7,10");
        refill(1, "10.00");
        feed.gives("run", "7,10");

        refill(1, "CASE n WHEN 7 THEN 100 ELSE 10 END");
        feed.refuses(
            "run",
            &[
                "`s`",
                "1 row in all",
                "`c` is 7.",
                &format!("`{way_on}`"),
                "ignore_older_changes",
            ],
        );
        feed.gives(way_on, "7,100");
        feed.gives("run", "7,100");

        // A purge is no change, and hides none.
        refill(4, "CASE n WHEN 7 THEN 100 ELSE 10 END");
        feed.gives("run", "7,100");
        refill(6, "CASE n WHEN 7 THEN -100 ELSE 10 END");
        feed.refuses("run", &["have changed without a new `c`"]);
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn older_rows_are_compared_through_a_new_field_unless_the_source_ignores_them() {
    let feed = Feed::new("ignored", OVERWRITES, ", filter = 'id < 3'", "");
    feed.sql("INSERT INTO x SELECT n, 1, n FROM generate_series(1, 10300) AS n");
    feed.gives("run", "1,1 2,1");
    feed.sql("ALTER TABLE x ADD note text DEFAULT 'x'");
    edit(
        &feed.sandbox,
        "'c',  fields = {",
        "'c', fields = { note = 'text',",
    );
    feed.sql("UPDATE x SET a = 3, c = 20000 WHERE id = 2");
    feed.gives("run", "1,1 2,3");
    feed.gives("run", "1,1 2,3");

    // A row is backdated while another leaves, so their count stays.
    feed.sql("DELETE FROM x WHERE id = 9; INSERT INTO x VALUES (0, 5, 8)");
    feed.refuses("run", &["ignore_older_changes"]);
    edit(&feed.sandbox, "'c',", "'c', ignore_older_changes = true,");
    feed.insert("(2, 4, 20001)");
    feed.gives("run", "1,1 2,4");

    // Without the setting, the rows are compared from the next run on.
    edit(&feed.sandbox, "ignore_older_changes = true,", "");
    feed.gives("run", "1,1 2,4");
    feed.sql("UPDATE x SET a = NULL WHERE id = 1");
    feed.refuses("run", &["ignore_older_changes"]);
    feed.gives("run --rebuild", "0,5 1, 2,4");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn no_way_on_from_many_updates_doubles_a_sum() {
    for (way_on, result) in [
        ("run --force", "1,10105"),
        ("run --rebuild --force", "1,10205"),
    ] {
        let feed = Feed::new("many_updates", SUMS, "", "");
        feed.sql("INSERT INTO x SELECT 1, 1, n FROM generate_series(1, 10100) AS n");
        feed.sandbox.ok("run");
        feed.sql("UPDATE x SET a = 2 WHERE c <= 100");
        feed.insert("(1, 5, 99999)");
        feed.refuses("run", &["many rows", &format!("`{way_on}`")]);
        for command in [way_on, "run"] {
            feed.gives(command, result);
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn an_update_of_all_remembered_rows_is_no_restart() {
    let feed = Feed::new(
        "all_updated",
        OVERWRITES,
        ", filter = 'id = 1 OR id = 12000'",
        "",
    );
    feed.sql("INSERT INTO x SELECT n, 1, n FROM generate_series(1, 12000) AS n");
    feed.sandbox.ok("run");
    feed.sql("UPDATE x SET a = 2, c = c + 20000 WHERE c > 100");
    feed.gives("run", "1,1 12000,2");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_purge_hides_no_row_that_comes_far_behind() {
    let feed = Feed::new(
        "purged",
        OVERWRITES,
        ", filter = 'id = 1 OR id = 99999'",
        "",
    );
    feed.sql("INSERT INTO x SELECT n, 1, n FROM generate_series(1, 12000) AS n");
    feed.sandbox.ok("run");
    feed.sql("DELETE FROM x WHERE c < 100");
    feed.sandbox.ok("run");
    feed.insert("(99999, 5, 500)");
    feed.refuses("run", &["gained 1 row"]);
    feed.gives("run --rebuild --keep-missing", "1,1 99999,5");
}

/// A sum of 10,500 rows of 1, of which 500 are older ones.
fn long_journal(schema: &'static str) -> Feed {
    let feed = Feed::new(schema, SUMS, "", "");
    feed.sql("INSERT INTO x SELECT 1, 1, n FROM generate_series(1, 10500) AS n");
    feed.gives("run", "1,10500");
    feed
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn no_rebuild_hides_a_purge_behind_backdated_rows_or_those_behind_a_purge() {
    for change in [
        "DELETE FROM x WHERE c = 3; INSERT INTO x VALUES (1, 1000, 7), (1, 1000, 8)",
        "DELETE FROM x WHERE c <= 5; INSERT INTO x VALUES (1, 1000, 7)",
        "DELETE FROM x WHERE c <= 5; UPDATE x SET a = 1000 WHERE c = 7",
    ] {
        let feed = long_journal("purged_sum");
        feed.sql(change);
        feed.refuses("run", &["or were backdated"]);
        for command in ["run --rebuild", "run --rebuild --keep-missing"] {
            feed.refuses(
                command,
                &["gained or changed", "has lost rows", "`run --force`"],
            );
        }
        feed.refuses("rollback 1", &["lose history"]);
        feed.gives("run --force", "1,10500");
        feed.refuses("run --rebuild", &["lose history"]);
        feed.gives("run --rebuild --keep-missing", "1,10500");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn no_rebuild_drops_a_purged_row_for_one_that_is_backdated_to_its_value() {
    let replace = "DELETE FROM x WHERE id = 7; INSERT INTO x VALUES (0, 1000, 7)";
    for store in [SUMS, OVERWRITES] {
        for meanwhile in ["nothing", "a new field", "a forced run"] {
            let feed = Feed::new("same_value", store, ", filter = 'id IN (0, 7)'", "");
            feed.sql("INSERT INTO x SELECT n, 1, n FROM generate_series(1, 10500) AS n");
            feed.gives("run", "7,1");
            feed.sql(replace);
            if meanwhile == "a new field" {
                let fields = "fields = { id = 'integer', a = 'integer' } }\nstore";
                let with_cursor = fields.replace("{ id", "{ c = 'integer', id");
                edit(&feed.sandbox, fields, &with_cursor);
            } else if meanwhile == "a forced run" {
                feed.gives("run --force", "7,1");
            }
            feed.refuses("run --rebuild", &["--force"]);
            if store == OVERWRITES {
                feed.gives("run --rebuild --keep-missing", "0,1000 7,1");
            }
            feed.gives("run --rebuild --force", "0,1000");
            feed.settles_at("0,1000");
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rebuild_takes_a_backdated_row_beside_the_purge_of_another_read() {
    let feed = Feed::new("backdated_sum", SUMS, "", "");
    feed.insert("(2, 7, 0)");
    feed.gives("run", "2,7");
    feed.sql("INSERT INTO x SELECT 1, 1, n FROM generate_series(1, 10500) AS n");
    feed.gives("run", "1,10500 2,7");
    feed.sql("DELETE FROM x WHERE id = 2; INSERT INTO x VALUES (1, 1000, 7)");
    feed.refuses("run", &["or were backdated"]);
    for command in ["run --rebuild --keep-missing", "run"] {
        feed.gives(command, "1,11500 2,7");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_late_row_that_has_changed_is_not_kept_beside_itself() {
    for store in [SUMS, OVERWRITES] {
        let feed = Feed::new("changed_late", store, ", filter = 'id = 7'", "");
        feed.insert("(1, 1, 10)");
        feed.sandbox.ok("run");
        feed.insert("(7, 5000, 5)");
        feed.sandbox.ok("run");
        feed.sql("INSERT INTO x SELECT 1, 1, n FROM generate_series(11, 10100) AS n");
        feed.gives("run", "7,5000");
        feed.sql("UPDATE x SET a = 5001 WHERE id = 7");
        feed.refuses("run --rebuild --keep-missing", &["gained or changed"]);
        feed.gives("run --rebuild --force", "7,5001");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_renamed_column_neither_doubles_nor_revives_late_rows() {
    let with_late_row = || {
        let feed = Feed::new("renamed_late", SUMS, "", "");
        for row in ["(1, 10, 1)", "(1, 5, 1)"] {
            feed.insert(row);
            feed.sandbox.ok("run");
        }
        feed.sql("ALTER TABLE x RENAME a TO \"A\"");
        feed.gives("run", "1,15");
        feed
    };
    let feed = with_late_row();
    feed.gives("run --rebuild --keep-missing", "1,15");
    feed.settles_at("1,15");

    let feed = with_late_row();
    feed.gives("withdraw 2", "1,10");
    feed.refuses("run --rebuild", &["withdrawn"]);
    feed.gives("run --rebuild --keep-missing", "1,10");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_backdated_row_hides_no_other_change() {
    let feed = long_journal("two_findings");
    feed.sql("INSERT INTO x VALUES (1, 1000, 7); UPDATE x SET a = 2 WHERE c = 9");
    feed.refuses("run", &["2 rows in all"]);
    // Going on by force would count this one twice.
    feed.sql("UPDATE x SET a = 2 WHERE c = 9000");
    feed.refuses("run", &["`c` 9000 has changed"]);
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_column_may_be_dropped_once_a_run_has_not_read_it() {
    let feed = Feed::new("unread_column", SUMS, "", "");
    feed.sql("ALTER TABLE x ADD note text");
    edit(
        &feed.sandbox,
        "true, fields = {",
        "true, fields = { note = 'text',",
    );
    feed.insert("(1, 1, 1)");
    feed.gives("run", "1,1");
    edit(&feed.sandbox, "note = 'text',", "");
    feed.gives("run", "1,1");
    feed.sql("ALTER TABLE x DROP note; INSERT INTO x VALUES (1, 2, 2)");
    feed.gives("run", "1,3");
}

#[test]
#[ignore = "needs a PostgreSQL server: .ci/postgres starts one"]
fn a_rollback_asks_before_it_loses_purged_rows() {
    let feed = Feed::new("undone", SUMS, "", "");
    feed.insert("(1, 10, 1), (2, 20, 2)");
    feed.sandbox.ok("run");
    feed.insert("(3, 30, 3)");
    feed.sandbox.ok("run");
    feed.sql("DELETE FROM x WHERE id = 1; INSERT INTO x VALUES (4, 40, 4)");
    feed.gives("rollback 2", "1,10 2,20");
    feed.refuses("rollback 1", &["lose history", "1 row", "--force"]);
    feed.gives("rollback 1 --force", "");
    feed.gives("run", "2,20 3,30 4,40");

    let feed = Feed::new("undone", OVERWRITES, "", "");
    edit(&feed.sandbox, "cursor = 'c',", "");
    feed.insert("(1, 10, 1), (2, 20, 2)");
    feed.sandbox.ok("run");
    feed.gives("rollback 1", "");
    feed.sandbox.ok("run");
    feed.sql("DELETE FROM x WHERE id = 1");
    feed.refuses("rollback 2", &["1 row", "--force"]);
}
