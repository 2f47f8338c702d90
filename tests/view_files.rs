//! A load knows the files that it reads through a view by their bytes, as it does those that it reads itself.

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

#[test]
fn a_copy_that_would_count_twice_is_refused_until_it_is_forced_once() {
    for (target, settings) in [
        ("sums", "source = 'all'"),
        ("latest", "source = 'summed'"),
        ("latest", "source = 'summed'\nmode = 'full'"),
    ] {
        let sandbox = loaded(target, settings);
        sandbox.write("in/d_2.csv", RECORDS);
        for command in ["run", "run --rebuild"] {
            sandbox.fails(command, 1, &["d_2.csv has the same bytes as", "--force"]);
        }
        sandbox.ok("run --force");
        sandbox.write("in/d_3.csv", "k,a\nx,1\n");
        sandbox.ok("run");
        assert_eq!(amounts(&sandbox, target), ["x=21", "y=6"], "{settings}");
    }
}

#[test]
fn a_copy_that_changes_no_figure_is_taken() {
    for (target, source, copied) in [
        ("sums", "distinct", RECORDS),
        ("latest", "all", RECORDS),
        ("sums", "all", "k,a\n"),
    ] {
        let sandbox = loaded(target, &format!("source = '{source}'"));
        sandbox.write("in/d_2.csv", copied);
        sandbox.write("in/d_3.csv", copied);
        sandbox.ok("run");
        assert_eq!(amounts(&sandbox, target), ["x=10", "y=3"], "{source}");
    }
}
