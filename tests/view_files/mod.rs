//! A load knows the files that it reads through a view by their bytes, as it does those that it reads itself.

mod copies;
mod order;

use std::fs;
use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::Sandbox;

const PROJECT: &str = r#"
source.days = { path = "in/d_*", fields = { k = "text", a = "integer" } }
view.all = { from = "days", steps = [{ filter = "a > 0" }] }
view.first = { from = "days", steps = [{ limit = 2 }] }
view.summed = { from = "all", steps = [{ aggregate = { a = "SUM(a)" }, by = ["k"] }] }
view.distinct = { from = "days", steps = [{ deduplicate = ["k"], keep = "last" }] }
store.sums = { kind = "cube", fields = { k = "text", a = "integer" } }
store.latest = { kind = "standard", key = ["k"], fields = { k = "text", a = "integer" } }
store.past = { kind = "master", key = ["k"], validity = ["since", "until"], fields = { k = "text", since = "date", until = "date", a = "integer" } }

[transformation.load]
"#;

const RECORDS: &str = "k,a\nx,10\ny,3\n";

/// Each load's target and settings.
const LOADS: [(&str, &str); 6] = [
    ("sums", "source = 'days'\nmode = 'snapshot'"),
    ("sums", "source = 'all'"),
    ("sums", "source = 'first'"),
    ("sums", "source = 'all'\nscope = ['k']"),
    ("latest", "source = 'all'\nmode = 'full'"),
    ("past", "source = 'all'\nhistory = 'TODAY()'"),
];

fn loaded(target: &str, settings: &str) -> Sandbox {
    let sandbox = Sandbox::new(&format!("{PROJECT}target = '{target}'\n{settings}"));
    sandbox.write("in/d_1.csv", RECORDS);
    sandbox.ok("run");
    sandbox
}

/// Writes a file with a time that no earlier one has had.
fn write_later(sandbox: &Sandbox, name: &str, bytes: impl AsRef<[u8]>) {
    sandbox.write(name, bytes);
    let file = fs::File::options().write(true).open(sandbox.path(name));
    let later = SystemTime::now() + Duration::from_secs(60);
    file.unwrap().set_modified(later).unwrap();
}

fn packed(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

/// The first and the last value of each row.
fn amounts(sandbox: &Sandbox, store: &str) -> Vec<String> {
    let shown = sandbox.ok(&format!("show {store}"));
    let ends = |row: &str| format!("{}={}", &row[..1], row.rsplit(',').next().unwrap());
    shown.lines().skip(1).map(ends).collect()
}

#[test]
fn deleted_rows_stay_away_when_their_file_is_written_again_moved_or_compressed() {
    for (target, settings) in LOADS {
        let sandbox = loaded(target, settings);
        sandbox.ok(&format!("delete {target} --where a=3"));
        let check = |command: &str| {
            sandbox.ok(command);
            assert_eq!(amounts(&sandbox, target), ["x=10"], "{settings}: {command}");
        };
        write_later(&sandbox, "in/d_1.csv", RECORDS);
        check("run");
        write_later(&sandbox, "in/d_1.csv.gz", packed(RECORDS));
        check("run");
        fs::remove_file(sandbox.path("in/d_1.csv")).unwrap();
        check("run");

        let project = fs::read_to_string(sandbox.path("rulefold.toml")).unwrap();
        sandbox.write("rulefold.toml", project.replace("in/", "out/"));
        write_later(&sandbox, "out/d_1.csv", RECORDS);
        check("run --moved in out");
        check("run --rebuild");
    }
}

#[test]
fn deleted_rows_come_back_with_other_bytes_of_the_same_size_and_time() {
    let sandbox = loaded("sums", "source = 'all'");
    sandbox.ok("delete sums --where a=3");
    let path = sandbox.path("in/d_1.csv");
    let time = fs::metadata(&path).unwrap().modified().unwrap();
    sandbox.write("in/d_1.csv", "k,a\nx,10\ny,4\n");
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_modified(time).unwrap();
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "sums"), ["x=10", "y=4"]);
}

#[test]
fn a_delete_holds_after_an_extract_that_has_changed_no_row() {
    let (target, settings) = LOADS[5];
    let sandbox = loaded(target, settings);
    sandbox.write("in/d_1.csv", "k,a\ny,3\nx,10\n");
    sandbox.ok("run");
    sandbox.ok("delete past --where a=3");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "past"), ["x=10"]);
}

#[test]
fn a_withdrawn_file_is_not_taken_when_it_is_written_again() {
    let sandbox = loaded("sums", "source = 'all'");
    sandbox.write("in/d_1.csv", "k,a\nx,999\n");
    sandbox.ok("run");
    sandbox.ok("withdraw 2");
    write_later(&sandbox, "in/d_1.csv", "k,a\nx,999\n");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "sums"), ["x=10", "y=3"]);
}

#[test]
fn a_file_beside_its_compressed_self_counts_once_or_is_refused() {
    for (target, settings) in &LOADS[..2] {
        let sandbox = loaded(target, settings);
        sandbox.write("in/d_1.csv.gz", packed(RECORDS));
        sandbox.ok("run");
        assert_eq!(amounts(&sandbox, target), ["x=10", "y=3"]);
        sandbox.write("in/d_1.csv.gz", packed("k,a\nx,11\n"));
        sandbox.fails("run", 1, &["count as one file"]);
    }
}

/// Two sources with the same fields, a view `v` of the first with these steps, and a load from it.
fn with_view(source: &str, steps: &str, settings: &str) -> Sandbox {
    Sandbox::new(&format!(
        r#"
parameter.factor = {{ type = "integer", default = "1" }}
source.days = {{ path = "in/d_*", {source} fields = {{ k = "text", a = "integer" }} }}
source.other = {{ path = "in/o_*", on_change = "replace", fields = {{ k = "text", a = "integer" }} }}
view.v = {{ from = "days", steps = [{steps}] }}
store.sums = {{ kind = "cube", fields = {{ k = "text", a = "integer" }} }}
store.latest = {{ kind = "standard", key = ["k"], fields = {{ k = "text", a = "integer" }} }}
store.rates = {{ kind = "master", key = ["k"], fields = {{ k = "text", a = "integer" }} }}

[transformation.load]
{settings}
"#
    ))
}

const INTO_SUMS: &str = "source = 'v'\ntarget = 'sums'";
const FULL: &str = "source = 'v'\ntarget = 'latest'\nmode = 'full'";
const BY_FILE: &str = "{ calculate = { k = 'k || SOURCE_FILE()' } }";

fn edit_project(sandbox: &Sandbox, old: &str, new: &str) {
    let project = fs::read_to_string(sandbox.path("rulefold.toml")).unwrap();
    sandbox.write("rulefold.toml", project.replace(old, new));
}

fn rename(sandbox: &Sandbox, old: &str, new: &str) {
    fs::rename(sandbox.path(old), sandbox.path(new)).unwrap();
}

fn compress(sandbox: &Sandbox, name: &str) {
    let text = fs::read_to_string(sandbox.path(name)).unwrap();
    write_later(sandbox, &format!("{name}.gz"), packed(&text));
    fs::remove_file(sandbox.path(name)).unwrap();
}

/// After a first run, in requests 1 and 2, which gives `x=10`.
fn with_rates() -> Sandbox {
    let sandbox = with_view(
        "",
        "{ calculate = { a = 'a * $factor * LOOKUP(rates.a, k)' } }",
        &format!("{INTO_SUMS}\n[transformation.rate]\nsource = 'other'\ntarget = 'rates'"),
    );
    sandbox.write("in/d_1.csv", "k,a\nx,10\n");
    sandbox.write("in/o_1.csv", "k,a\nx,1\n");
    sandbox.ok("run");
    sandbox
}

#[test]
fn a_withdrawn_run_stays_away_only_while_all_its_inputs_are_the_same() {
    let sandbox = with_rates();
    let check = |command: &str, expected: &str| {
        sandbox.ok(command);
        assert_eq!(amounts(&sandbox, "sums"), [expected], "{command}");
    };
    sandbox.write("in/o_1.csv", "k,a\nx,999\n");
    check("run", "x=9990");
    check("withdraw 4", "x=10");
    check("run", "x=10");
    sandbox.write("in/o_1.csv", "k,a\nx,2\n");
    check("run", "x=20");

    check("run --set factor=99", "x=1980");
    check("withdraw 8", "x=20");
    check("run --set factor=99", "x=20");
    check("run --set factor=3", "x=60");

    edit_project(&sandbox, "a * $factor", "a * 77");
    check("run", "x=1540");
    check("withdraw 11", "x=60");
    edit_project(&sandbox, "a * 77", "a * 7");
    check("run", "x=140");
}

#[test]
fn another_rate_does_not_bring_back_a_withdrawn_file_unasked() {
    let sandbox = with_rates();
    sandbox.write("in/d_1.csv", "k,a\nx,999\n");
    sandbox.ok("run");
    sandbox.ok("withdraw 3");
    sandbox.write("in/o_1.csv", "k,a\nx,2\n");
    sandbox.fails("run", 1, &["withdrawn request 3", "--force"]);
    assert_eq!(amounts(&sandbox, "sums"), ["x=10"]);
    sandbox.ok("run --force");
    assert_eq!(amounts(&sandbox, "sums"), ["x=1998"]);
}

#[test]
fn a_withdrawn_file_is_taken_under_a_new_name_that_the_view_reads() {
    let sandbox = with_view("", BY_FILE, &format!("{INTO_SUMS}\nmode = 'snapshot'"));
    sandbox.write("in/d_1.csv", "k,a\nx,10\n");
    sandbox.ok("run");
    sandbox.write("in/d_2.csv", "k,a\ny,3\n");
    sandbox.ok("run");
    sandbox.ok("withdraw 2");
    rename(&sandbox, "in/d_2.csv", "in/d_3.csv");
    sandbox.ok("run");
    let expected = "k,a\nxin/d_1.csv,10\nyin/d_3.csv,3\n";
    assert_eq!(sandbox.ok("show sums"), expected);
}

#[test]
fn a_full_load_drops_replaced_rows_after_a_rename() {
    let sandbox = with_view("on_change = 'replace',", "", FULL);
    sandbox.write("in/d_1.csv", RECORDS);
    sandbox.write("in/d_2.csv", "k,a\nz,1\n");
    sandbox.ok("run");
    rename(&sandbox, "in/d_2.csv", "in/d_02.csv");
    sandbox.ok("run");
    sandbox.write("in/d_1.csv", "k,a\nx,4\n");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "latest"), ["x=4", "z=1"]);
}

#[test]
fn a_full_load_by_file_tells_a_rename_from_another_day_with_the_same_bytes() {
    let sandbox = with_view("", BY_FILE, FULL);
    sandbox.write("in/d_1.csv", "k,a\nx,1\n");
    sandbox.ok("run");
    rename(&sandbox, "in/d_1.csv", "in/d_2.csv");
    sandbox.ok("run");
    fs::remove_file(sandbox.path("in/d_2.csv")).unwrap();
    write_later(&sandbox, "in/d_3.csv", "k,a\nx,1\n");
    sandbox.ok("run");
    let expected = "k,a\nxin/d_2.csv,1\nxin/d_3.csv,1\n";
    assert_eq!(sandbox.ok("show latest"), expected);
}

const LATEST_FILE: &str = "source = 'days'\ntarget = 'latest'\nmode = 'snapshot'\nfiles = 'latest'";

#[test]
fn a_file_keeps_the_place_of_its_arrival_while_it_has_the_same_bytes() {
    let all_files = LATEST_FILE.replace("files = 'latest'", "files = 'all'");
    let from_view = "source = 'v'\ntarget = 'latest'";
    for settings in [from_view, FULL, LATEST_FILE, &all_files] {
        let sandbox = with_view("file_order = 'arrival',", "", settings);
        let check = |command: &str, expected: &str| {
            sandbox.ok(command);
            assert_eq!(amounts(&sandbox, "latest"), [expected], "{settings}");
        };
        sandbox.write("in/d_jan.csv", "k,a\nx,1\n");
        check("run", "x=1");
        write_later(&sandbox, "in/d_feb.csv", "k,a\nx,2\n");
        check("run", "x=2");
        if settings != LATEST_FILE {
            write_later(&sandbox, "in/d_jan.csv", "k,a\nx,1\n");
            check("run", "x=2");
        }
        compress(&sandbox, "in/d_jan.csv");
        check("run", "x=2");

        edit_project(&sandbox, "in/", "out/");
        write_later(&sandbox, "out/d_feb.csv", "k,a\nx,2\n");
        write_later(&sandbox, "out/d_jan.csv", "k,a\nx,1\n");
        check("run --moved in out", "x=2");
        check("run --rebuild", "x=2");
        write_later(&sandbox, "out/d_jan.csv", "k,a\nx,3\n");
        check("run", "x=3");
    }
}

#[test]
fn a_file_that_was_passed_over_unread_is_not_the_latest_by_a_new_time_alone() {
    let sandbox = with_view("file_order = 'arrival',", "", LATEST_FILE);
    sandbox.write("in/d_jan.csv", "k,a\nx,1\n");
    write_later(&sandbox, "in/d_feb.csv", "k,a\nx,2\n");
    sandbox.ok("run");
    compress(&sandbox, "in/d_jan.csv");
    sandbox.fails(
        "run",
        1,
        &["d_jan.csv.gz has been an older file", "--force"],
    );
    sandbox.ok("run --force");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "latest"), ["x=1"]);
}

#[test]
fn only_the_twins_of_the_latest_file_are_compared() {
    let sandbox = with_view("", "", LATEST_FILE);
    sandbox.write("in/d_1.csv", "k,a\nx,1\n");
    sandbox.write("in/d_1.csv.gz", "not even compressed");
    sandbox.write("in/d_2.csv", "k,a\nx,2\n");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "latest"), ["x=2"]);
    sandbox.write("in/d_2.csv.gz", packed(RECORDS));
    sandbox.fails("run", 1, &["count as one file"]);
}

#[test]
fn a_new_name_does_not_bring_deleted_rows_back_under_new_keys() {
    let direct = "source = 'days'\ntarget = 'latest'\ngroup.standard.k = 'k || SOURCE_FILE()'";
    for (settings, command) in [
        ("source = 'v'\ntarget = 'latest'", "run"),
        (FULL, "run"),
        (direct, "run --rebuild"),
    ] {
        let sandbox = with_view("", BY_FILE, settings);
        sandbox.write("in/d_1.csv", RECORDS);
        sandbox.ok("run");
        sandbox.ok("delete latest --where a=3");
        compress(&sandbox, "in/d_1.csv");
        sandbox.fails(command, 1, &["is now in/d_1.csv.gz", "SOURCE_FILE()"]);

        edit_project(&sandbox, "in/", "out/");
        sandbox.write("out/d_1.csv", RECORDS);
        let moved = format!("{command} --moved in out");
        sandbox.fails(&moved, 1, &["is now out/d_1.csv"]);
        assert_eq!(sandbox.ok("show latest"), "k,a\nxin/d_1.csv,10\n");
        sandbox.ok(&format!("{command} --force"));
        sandbox.ok("delete latest --where a=3");
        sandbox.ok(command);
        assert_eq!(sandbox.ok("show latest"), "k,a\nxout/d_1.csv,10\n");
    }
}

#[test]
fn a_new_name_is_taken_after_a_delete_where_it_is_in_no_key() {
    let direct =
        "source = 'days'\ntarget = 'latest'\nmode = 'full'\nfilter = \"SOURCE_FILE() <> ''\"";
    for settings in [FULL, direct] {
        let sandbox = with_view("", "{ calculate = { f = 'SOURCE_FILE()' } }", settings);
        sandbox.write("in/d_1.csv", RECORDS);
        sandbox.ok("run");
        sandbox.ok("delete latest --where a=3");
        compress(&sandbox, "in/d_1.csv");
        for command in ["run", "run --force"] {
            sandbox.ok(command);
            assert_eq!(amounts(&sandbox, "latest"), ["x=10"]);
        }
    }
}

#[test]
fn a_changed_file_that_is_only_joined_brings_no_deleted_rows_back() {
    let sandbox = with_view(
        "",
        "{ join = 'other', on = { k = 'k' }, type = 'semi' }",
        INTO_SUMS,
    );
    sandbox.write("in/d_1.csv", RECORDS);
    sandbox.write("in/o_1.csv", RECORDS);
    sandbox.ok("run");
    sandbox.ok("delete sums --where a=3");
    sandbox.write("in/o_1.csv", format!("{RECORDS}z,1\n"));
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "sums"), ["x=10"]);
    sandbox.write("in/d_1.csv", "k,a\nx,10\ny,4\n");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "sums"), ["x=10", "y=4"]);
}

#[test]
fn the_new_stamp_of_an_unchanged_file_is_noted_once() {
    let sandbox = with_view("", "", INTO_SUMS);
    let entries_after_run = || {
        sandbox.ok("run");
        let log = fs::read_dir(sandbox.path("warehouse/sums/_delta_log"));
        log.unwrap().count()
    };
    // The stamp of a fresh file is not trusted.
    let write_and_settle = || {
        sandbox.write("in/d_1.csv", RECORDS);
        std::thread::sleep(Duration::from_millis(2_100));
    };
    write_and_settle();
    let entries = entries_after_run();
    write_and_settle();
    assert_eq!(entries_after_run(), entries + 1);
    assert_eq!(entries_after_run(), entries + 1);
}

#[test]
fn a_log_entry_far_beyond_a_gap_is_noticed() {
    let sandbox = loaded("sums", "source = 'all'");
    let entry = |version: u64| format!("warehouse/sums/_delta_log/{version:020}.json");
    fs::copy(sandbox.path(entry(0)), sandbox.path(entry(5000))).unwrap();
    sandbox.fails("show sums", 1, &["its history is missing"]);
}

#[test]
fn a_new_file_brings_a_deleted_key_again() {
    for (target, settings) in [LOADS[1], LOADS[4]] {
        let sandbox = loaded(target, settings);
        sandbox.ok(&format!("delete {target} --where a=3"));
        sandbox.write("in/d_1.csv", "k,a\nx,10\n");
        sandbox.write("in/d_2.csv", "k,a\ny,5\n");
        for command in ["run", "run --force"] {
            sandbox.ok(command);
            assert_eq!(amounts(&sandbox, target), ["x=10", "y=5"], "{settings}");
        }
    }
}

#[test]
fn a_name_that_comes_round_with_the_same_records_is_not_passed_over() {
    let sandbox = with_view("file_order = 'arrival',", "", LATEST_FILE);
    for (name, amount) in [("mon", 1), ("tue", 2)] {
        write_later(
            &sandbox,
            &format!("in/d_{name}.csv"),
            format!("k,a\nx,{amount}\n"),
        );
        sandbox.ok("run");
    }
    write_later(&sandbox, "in/d_mon.csv", "k,a\nx,1\n");
    sandbox.fails("run", 1, &["d_mon.csv has been an older file", "--force"]);
    for command in ["run --force", "run"] {
        sandbox.ok(command);
        assert_eq!(amounts(&sandbox, "latest"), ["x=1"]);
    }
}

#[test]
fn a_renamed_file_is_no_new_extract() {
    let (target, settings) = LOADS[4];
    let sandbox = loaded(target, settings);
    sandbox.ok("delete latest --where a=3");
    fs::rename(sandbox.path("in/d_1.csv"), sandbox.path("in/d_01.csv")).unwrap();
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, target), ["x=10"]);
}

#[test]
fn a_delete_lets_no_read_overtake_another_load() {
    let corrections = "[source.fix]\npath = 'fix*.csv'\nfields = { k = 'text', a = 'integer' }\n\
        [transformation.mend]\nsource = 'fix'\ntarget = 'latest'";
    let sandbox = loaded("latest", &format!("{}\n{corrections}", LOADS[4].1));
    sandbox.write("fix.csv", "k,a\nx,50\n");
    sandbox.ok("run");
    sandbox.ok("delete latest --where a=3");
    sandbox.write("in/d_2.csv", "k,a\nz,1\n");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "latest"), ["x=50", "z=1"]);
}
