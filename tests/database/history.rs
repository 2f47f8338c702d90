//! Each read of a cursor is a delivery: it keeps its place, its date and its parameters through late
//! rows, rebuilds and rollbacks.

use super::feed::{Feed, OVERWRITES, SUMS};
use super::{edit, shown, sql};
use crate::support::{files_below, for_seeds, pick};

/// Loads `fix*.csv` into the same store.
const CORRECTIONS: &str = "source.f = { path = 'fix*.csv', fields = { id = 'integer', a = 'integer' } }\n\
    transformation.fix = { source = 'f', target = 't' }";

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
