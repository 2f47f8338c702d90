//! Rows that change, leave or are backdated behind a cursor are refused, and no way on doubles or drops them.

use super::feed::{Feed, OVERWRITES, SUMS};
use super::{edit, sql};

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
        for (is_forced, gets_field) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let feed = Feed::new("same_value", store, ", filter = 'id IN (0, 7)'", "");
            feed.sql("INSERT INTO x SELECT n, 1, n FROM generate_series(1, 10500) AS n");
            feed.gives("run", "7,1");
            feed.sql(replace);
            if is_forced {
                feed.gives("run --force", "7,1");
            }
            if gets_field {
                let fields = "fields = { id = 'integer', a = 'integer' } }\nstore";
                let with_cursor = fields.replace("{ id", "{ c = 'integer', id");
                edit(&feed.sandbox, fields, &with_cursor);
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
