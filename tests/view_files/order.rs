//! Files whose names tell no order decide no row of a snapshot, or of a load or an enrichment from a view.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::Sandbox;

const PROJECT: &str = r#"
source.months = { path = "m_*.csv", fields = { k = "text", a = "integer" } }
source.items = { path = "items.csv", fields = { k = "text" } }
store.sums = { kind = "cube", fields = { k = "text", a = "integer" } }
store.latest = { kind = "standard", key = ["k"], fields = { k = "text", a = "integer" } }
store.staged = { kind = "staging", fields = { k = "text", a = "integer" } }
store.priced = { kind = "master", key = ["k"], validity = ["since"], fields = { k = "text", since = "date", a = "integer" } }
store.dated = { kind = "master", key = ["k"], validity = ["since", "until"], fields = { k = "text", since = "date", until = "date", a = "integer" } }
view.all = { from = "months", steps = [{ filter = "a > 0" }] }
view.last = { from = "months", steps = [{ deduplicate = ["k"], keep = "last" }] }
view.closing = { from = "all", steps = [{ aggregate = { a = "LAST(a)" }, by = ["k"] }] }
view.greatest = { from = "months", steps = [{ deduplicate = ["k"], keep = "last", order = ["a"] }] }
view.joined = { from = "items", steps = [{ join = "last", on = { k = "k" } }] }
"#;

/// The files are written in this order, a minute apart.
fn with_files(loads: &str, files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new(&format!("{PROJECT}{loads}"));
    sandbox.write("items.csv", "k\nx\ny\n");
    let start = SystemTime::now() - Duration::from_secs(3600);
    for (minute, (month, records)) in (0..).zip(files) {
        let name = format!("m_{month}.csv");
        sandbox.write(&name, format!("k,a\n{records}\n"));
        let file = fs::File::options().write(true).open(sandbox.path(&name));
        let time = start + Duration::from_secs(60 * minute);
        file.unwrap().set_modified(time).unwrap();
    }
    sandbox
}

fn load(source: &str, target: &str, settings: &str) -> String {
    format!("transformation.load = {{ source = '{source}', target = '{target}'{settings} }}\n")
}

/// Each gives the last `a` of each `k`, in the store that it comes with.
fn ways_to_the_last_amount() -> Vec<(String, &'static str)> {
    let two_groups =
        ", group.small = { when = 'a < 3', a = 'a' }, group.large = { when = 'a >= 3', a = 'a' }";
    let behind_staging = "transformation.on = { source = 'staged', target = 'latest' }";
    let enrichment = "enrichment.fill = { target = 'latest', source = 'last', on = { k = 'k' }, set = { a = 'last.a' } }";
    vec![
        (load("all", "latest", ""), "latest"),
        (load("all", "latest", ", mode = 'full'"), "latest"),
        (load("all", "latest", ", order = ['k']"), "latest"),
        (load("all", "latest", two_groups), "latest"),
        (load("all", "staged", "") + behind_staging, "latest"),
        (
            load("months", "latest", ", mode = 'snapshot', files = 'all'"),
            "latest",
        ),
        (load("last", "sums", ""), "sums"),
        (load("closing", "sums", ""), "sums"),
        (load("joined", "sums", ""), "sums"),
        (load("items", "latest", "") + enrichment, "latest"),
    ]
}

#[test]
fn an_order_that_changes_a_row_is_refused_until_the_source_has_chosen() {
    let in_both_ways = [("Jan", "x,1\ny,2"), ("Feb", "x,4")].as_slice();
    // By name, February is in the middle.
    let only_by_time = [("Jan", "x,1\ny,2"), ("Apr", "x,1"), ("Feb", "x,4")].as_slice();
    for (loads, store) in ways_to_the_last_amount() {
        for files in [in_both_ways, only_by_time] {
            let sandbox = with_files(&loads, files);
            sandbox.fails("run", 1, &["m_Feb.csv", "`months`", "`file_order"]);
            let project = format!("{PROJECT}{loads}");
            let chosen = project.replace("m_*.csv\",", "m_*.csv\", file_order = 'arrival',");
            sandbox.write("rulefold.toml", chosen);
            sandbox.ok("run");
            let shown = sandbox.ok(&format!("show {store}"));
            assert_eq!(shown, "k,a\nx,4\ny,2\n", "{loads}");
        }
    }
}

#[test]
fn an_order_that_changes_no_row_is_not_asked_for() {
    let files = [("North", "x,1\nx,4"), ("South", "y,2"), ("West", "x,4")];
    for (loads, store) in ways_to_the_last_amount() {
        // The order of a staging store's rows counts as a difference.
        if loads.contains("staged") {
            continue;
        }
        let sandbox = with_files(&loads, &files);
        sandbox.ok("run");
        let shown = sandbox.ok(&format!("show {store}"));
        assert_eq!(shown, "k,a\nx,4\ny,2\n", "{loads}");
    }
    for (loads, store, expected) in [
        (load("all", "sums", ""), "sums", "k,a\nx,5\n"),
        (load("greatest", "sums", ""), "sums", "k,a\nx,4\n"),
        (
            load("all", "latest", ", order = ['a']"),
            "latest",
            "k,a\nx,4\n",
        ),
        (load("all", "staged", ""), "staged", "k,a\nx,4\nx,1\n"),
    ] {
        let sandbox = with_files(&loads, &[("Jan", "x,1"), ("Feb", "x,4")]);
        sandbox.ok("run");
        assert_eq!(sandbox.ok(&format!("show {store}")), expected, "{loads}");
    }
}

#[test]
fn intervals_need_an_order_only_if_they_overlap() {
    let files = [("Jan", "x,1"), ("Feb", "x,4")];
    let with_days = |days: u32| {
        let first = "CAST(\"2025-01-01\" AS date) + a";
        let rules =
            format!(", group.standard = {{ since = '{first}', until = '{first} + {days}' }}");
        with_files(&load("all", "dated", &rules), &files)
    };
    with_days(2).ok("run");
    with_days(3).fails("run", 1, &["`file_order"]);
}

#[test]
fn a_file_in_the_middle_counts_whatever_its_time() {
    for (loads, _) in ways_to_the_last_amount() {
        let files = [("Apr", "x,1\ny,2"), ("Feb", "x,4"), ("Jan", "x,1")];
        with_files(&loads, &files).fails("run", 1, &["`file_order"]);
    }
}

#[test]
fn dated_records_need_an_order_only_if_they_have_one_day() {
    let files = [("Jan", "x,1"), ("Feb", "x,4")];
    for (step, is_refused) in [("a", false), ("0", true)] {
        let day = format!("CAST(\"2025-01-01\" AS date) + {step}");
        for loads in [
            load(
                "all",
                "priced",
                &format!(", group.standard.since = '{day}'"),
            ),
            load(
                "all",
                "dated",
                &format!(", mode = 'full', history = '{day}'"),
            ),
        ] {
            let sandbox = with_files(&loads, &files);
            if is_refused {
                sandbox.fails("run", 1, &["`file_order"]);
            } else {
                sandbox.ok("run");
            }
        }
    }
}

#[test]
fn a_correction_keeps_the_place_of_its_arrival() {
    let loads = load("all", "latest", "");
    let sandbox = with_files(&loads, &[("Jan", "x,1"), ("Feb", "x,4")]);
    let chosen = "m_*.csv\", file_order = 'arrival', on_change = 'replace',";
    let project = format!("{PROJECT}{loads}").replace("m_*.csv\",", chosen);
    sandbox.write("rulefold.toml", project);
    sandbox.ok("run");
    sandbox.write("m_Jan.csv", "k,a\nx,1\ny,2\n");
    sandbox.ok("run");
    assert_eq!(sandbox.ok("show latest"), "k,a\nx,4\ny,2\n");
}

#[test]
fn too_many_files_to_try_are_refused_only_where_their_order_may_count() {
    let names: Vec<String> = (0..101)
        .map(|number| format!("{number}_{number}"))
        .collect();
    let records: Vec<String> = (0..101).map(|number| format!("k{number},1")).collect();
    let files = names.iter().zip(&records);
    let files: Vec<(&str, &str)> = files.map(|(name, it)| (&name[..], &it[..])).collect();
    with_files(&load("all", "latest", ""), &files).ok("run");
    with_files(&load("last", "sums", ""), &files).fails("run", 1, &["too many", "`file_order"]);
}
