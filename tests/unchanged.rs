//! A snapshot or a full load makes no request while all that it depends on is as at its last run.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::Sandbox;

const PROJECT: &str = r#"
parameter.factor = { type = "integer", default = 1 }
source.stock = { path = "stock.csv", fields = { item = "text", pieces = "integer" } }
source.price_files = { path = "prices_*.csv", fields = { item = "text", price = "integer" } }
source.extras = { path = "extra_*.csv", fields = { item = "text", value = "integer" } }
view.listed = { from = "stock", steps = [{ filter = "pieces > 0" }] }
store.prices = { kind = "master", key = ["item"], fields = { item = "text", price = "integer" } }
store.values = { kind = "standard", key = ["item"], fields = { item = "text", value = "integer" } }
transformation.prices = { source = "price_files", target = "prices" }

[transformation.valuing]
target = "values"
group.standard.value = "pieces * LOOKUP(prices.price, item) * $factor"
"#;

const KINDS: [&str; 4] = [
    "source = 'stock'\nmode = 'snapshot'",
    "source = 'stock'\nmode = 'full'",
    "source = 'listed'\nmode = 'snapshot'",
    "source = 'listed'\nmode = 'full'",
];

fn loaded(project: &str) -> Sandbox {
    let sandbox = Sandbox::new(project);
    sandbox.write("stock.csv", "item,pieces\na,2\n");
    sandbox.write("prices_1.csv", "item,price\na,10\n");
    sandbox.ok("run --today 2024-01-01");
    sandbox
}

/// Whether `valuing` makes a request.
#[track_caller]
fn runs(sandbox: &Sandbox, flags: &str) -> bool {
    let ran = sandbox.call(&format!("run {flags}"));
    assert_eq!(ran.code, Some(0), "{}", ran.messages);
    !ran.messages.contains("valuing: nothing new")
}

#[track_caller]
fn assert_runs_once(sandbox: &Sandbox, flags: &str, row: &str) {
    assert!(runs(sandbox, flags));
    assert_eq!(sandbox.ok("show values"), format!("item,value\n{row}\n"));
    assert!(!runs(sandbox, flags));
}

#[test]
fn each_change_of_its_inputs_runs_a_load_once() {
    for kind in KINDS {
        let project = format!("{PROJECT}{kind}");
        let sandbox = loaded(&project);
        assert!(!runs(&sandbox, "--today 2024-01-02"), "{kind}");
        assert_runs_once(&sandbox, "--set factor=2", "a,40");
        assert_runs_once(&sandbox, "", "a,20");
        sandbox.write("prices_2.csv", "item,price\na,11\n");
        assert_runs_once(&sandbox, "", "a,22");
        sandbox.write("rulefold.toml", project.replace("pieces *", "1 + pieces *"));
        assert_runs_once(&sandbox, "", "a,23");
        assert!(runs(&sandbox, "--force"));
    }
}

#[test]
fn other_bytes_of_the_same_size_and_time_are_new() {
    for kind in KINDS {
        let sandbox = loaded(&format!("{PROJECT}{kind}"));
        let path = sandbox.path("stock.csv");
        let time = fs::metadata(&path).unwrap().modified().unwrap();
        sandbox.write("stock.csv", "item,pieces\na,3\n");
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_modified(time).unwrap();
        assert_runs_once(&sandbox, "", "a,30");
    }
}

#[test]
fn the_same_bytes_of_another_time_are_not() {
    for kind in KINDS {
        let sandbox = loaded(&format!("{PROJECT}{kind}"));
        sandbox.write("stock.csv", "item,pieces\na,2\n");
        assert!(!runs(&sandbox, ""), "{kind}");
    }
}

#[test]
fn rules_that_read_the_date_run_once_a_day_and_those_that_read_the_request_always() {
    let project = format!("{PROJECT}{}", KINDS[0]);
    let sandbox = loaded(&project.replace("$factor", "DATE_DAY(TODAY())"));
    assert!(!runs(&sandbox, "--today 2024-01-01"));
    assert_runs_once(&sandbox, "--today 2024-01-02", "a,40");
    let sandbox = loaded(&project.replace("$factor", "REQUEST()"));
    assert!(runs(&sandbox, ""));
    assert_eq!(sandbox.ok("show values"), "item,value\na,60\n");
}

#[test]
fn a_rebuild_under_other_rules_is_not_taken_for_the_last_run() {
    for kind in KINDS {
        let project = format!("{PROJECT}{kind}");
        let sandbox = loaded(&project);
        sandbox.write("rulefold.toml", project.replace("$factor", "5"));
        sandbox.ok("run valuing --rebuild");
        sandbox.write("rulefold.toml", &project);
        assert_runs_once(&sandbox, "", "a,20");
    }
}

#[test]
fn a_rolled_back_run_is_made_again() {
    for kind in KINDS {
        let sandbox = loaded(&format!("{PROJECT}{kind}"));
        sandbox.write("prices_2.csv", "item,price\na,11\n");
        sandbox.ok("run");
        sandbox.ok("rollback 4");
        assert_runs_once(&sandbox, "", "a,22");
    }
}

#[test]
fn another_load_into_the_target_is_nothing_new() {
    let other = "[transformation.extras]\nsource = 'extras'\ntarget = 'values'";
    let sandbox = loaded(&format!("{PROJECT}{}\n{other}", KINDS[1]));
    sandbox.write("extra_1.csv", "item,value\na,7\n");
    sandbox.ok("run");
    assert!(!runs(&sandbox, ""));
    assert!(runs(&sandbox, "--force"));
    assert_eq!(sandbox.ok("show values"), "item,value\na,7\n");
}

#[test]
fn a_full_load_knows_a_file_that_was_written_again_and_is_then_renamed() {
    let sandbox =
        Sandbox::new(&format!("{PROJECT}{}", KINDS[1]).replace("stock.csv", "stock_*.csv"));
    sandbox.write("prices_1.csv", "item,price\na,10\n");
    sandbox.write("stock_1.csv", "item,pieces\na,2\n");
    sandbox.write("stock_2.csv", "item,pieces\na,3\n");
    sandbox.ok("run");
    let file = fs::File::options()
        .write(true)
        .open(sandbox.path("stock_1.csv"));
    file.unwrap()
        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(9))
        .unwrap();
    assert!(!runs(&sandbox, ""));
    assert!(!runs(&sandbox, ""));
    // As a new file, it would come last.
    fs::rename(sandbox.path("stock_1.csv"), sandbox.path("stock_3.csv")).unwrap();
    assert_runs_once(&sandbox, "", "a,30");
}

#[test]
fn another_folder_at_the_same_path_is_new_although_its_file_has_the_same_times() {
    let sandboxes = ["delta", "snapshot"].map(|mode| {
        let sandbox = Sandbox::new(&format!(
            r#"
source.stock = {{ path = "current/stock.csv", on_change = "replace", fields = {{ item = "text", pieces = "integer" }} }}
store.kept = {{ kind = "standard", key = ["item"], fields = {{ item = "text", pieces = "integer" }} }}
transformation.load = {{ source = "stock", target = "kept", mode = "{mode}" }}"#
        ));
        let time_of = |name| fs::metadata(sandbox.path(name)).unwrap().modified().unwrap();
        // Most file systems give two quick writes the same time, sooner or later.
        for _ in 0..100 {
            sandbox.write("current/stock.csv", "item,pieces\na,1\n");
            sandbox.write("next/stock.csv", "item,pieces\na,2\n");
            if time_of("current/stock.csv") == time_of("next/stock.csv") {
                break;
            }
        }
        sandbox
    });
    // A fresh file is read whatever its times are.
    std::thread::sleep(Duration::from_millis(2_100));
    for sandbox in sandboxes {
        sandbox.ok("run");
        fs::rename(sandbox.path("current"), sandbox.path("done")).unwrap();
        fs::rename(sandbox.path("next"), sandbox.path("current")).unwrap();
        sandbox.ok("run");
        assert_eq!(sandbox.ok("show kept"), "item,pieces\na,2\n");
    }
}

#[test]
fn a_lost_data_file_is_named_although_nothing_is_new() {
    let sandbox = loaded(&format!("{PROJECT}{}", KINDS[0]));
    let files = crate::support::files_below(&sandbox.path("warehouse/values"));
    let is_data = |path: &&std::path::PathBuf| path.extension().is_some_and(|it| it == "parquet");
    fs::remove_file(files.iter().find(is_data).unwrap()).unwrap();
    sandbox.fails("run --today 2024-01-01", 1, &["`values`", "is missing"]);
}

#[test]
fn a_full_load_of_many_files_follows_its_rules_after_one_is_archived() {
    let project = |mode: &str, factor: u32| {
        format!(
            "source.s = {{ path = 'd_*.csv', fields = {{ id = 'integer', n = 'integer' }} }}\n\
             store.t = {{ kind = 'standard', key = ['id'], fields = {{ id = 'integer', n = 'integer' }} }}\n\
             transformation.l = {{ source = 's', target = 't', mode = '{mode}', group.standard.n = 'n * {factor}' }}\n\
             view.total = {{ from = 't', steps = [{{ aggregate = {{ n = 'SUM(n)' }} }}] }}"
        )
    };
    // The delta has folded its first files.
    for first_mode in ["full", "delta"] {
        let sandbox = Sandbox::new(&project(first_mode, 1));
        for id in 1..=105 {
            sandbox.write(format!("d_{id:03}.csv"), format!("id,n\n{id},1\n"));
        }
        sandbox.ok("run");
        std::fs::remove_file(sandbox.path("d_002.csv")).unwrap();
        sandbox.write("rulefold.toml", project("full", 10));
        sandbox.ok("run");
        assert_eq!(sandbox.ok("show total"), "n\n1041\n", "{first_mode}");
    }
}
