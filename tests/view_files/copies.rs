//! The copy of a file behind a view is refused where it would change a figure, and only there.

use super::{BY_FILE, INTO_SUMS, RECORDS, amounts, loaded, packed, with_view};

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

#[test]
fn a_copy_is_taken_where_the_view_decides_what_it_means() {
    let newest = "{ calculate = { f = 'SOURCE_FILE()' } }, { window = { m = 'MAX(f)' } }, { filter = 'f = m' }";
    let first = "{ window = { n = 'ROW_NUMBER()' }, by = ['k'] }, { filter = 'n = 1' }";
    let cases: [(&str, &str, &[&str]); 6] = [
        (
            "{ join = 'other', on = { k = 'k' }, type = 'semi' }",
            "o",
            &["x=10"],
        ),
        (
            "{ join = 'other', on = { k = 'k' }, type = 'anti' }",
            "o",
            &[],
        ),
        (newest, "d", &["x=10"]),
        (first, "d", &["x=10"]),
        (BY_FILE, "d", &["x=10", "x=10"]),
        ("{ union = 'other' }", "", &["x=20"]),
    ];
    for (steps, copied, expected) in cases {
        let sandbox = with_view("", steps, INTO_SUMS);
        for name in ["d_1", "o_1", &format!("{copied}_2")] {
            sandbox.write(format!("in/{name}.csv"), "k,a\nx,10\n");
        }
        sandbox.ok("run");
        assert_eq!(amounts(&sandbox, "sums"), expected, "{steps}");
    }
}

#[test]
fn a_copy_is_refused_where_it_moves_other_rows_on_or_passes_a_window() {
    let numbered = "{ window = { n = 'ROW_NUMBER()' }, by = ['k'] }";
    let into_latest = "source = 'v'\ntarget = 'latest'";
    let by_place = "{ calculate = { k = 'k || n' } }";
    for (steps, settings) in [
        (numbered.to_string(), INTO_SUMS),
        (format!("{numbered}, {{ filter = 'n <= 2' }}"), INTO_SUMS),
        (
            format!("{numbered}, {{ filter = 'n = 1 OR a > 0' }}"),
            INTO_SUMS,
        ),
        (format!("{numbered}, {by_place}"), into_latest),
        ("{ window = { b = 'LAG(a)' } }".into(), INTO_SUMS),
        (
            "{ window = { n = 'RANK()' }, order = ['a'] }".into(),
            into_latest,
        ),
        (
            "{ window = { n = 'RANK()' }, order = ['a'] }, { filter = 'n = 1' }".into(),
            INTO_SUMS,
        ),
        (
            "{ window = { n = 'ROW_NUMBER()', b = 'LEAD(a)' } }, { filter = 'n = 1' }".into(),
            INTO_SUMS,
        ),
        ("{ sort = ['a'], limit = 2 }".into(), into_latest),
    ] {
        let sandbox = with_view("", &steps, settings);
        sandbox.write("in/d_1.csv", RECORDS);
        sandbox.ok("run");
        sandbox.write("in/d_2.csv", RECORDS);
        sandbox.fails("run", 1, &["d_2.csv has the same bytes as"]);
    }
}

#[test]
fn a_copy_is_taken_where_a_later_view_keeps_only_the_first_row() {
    for condition in ["m = 1", "1 = m", "a > 0 AND m <= 1", "m < 2"] {
        let steps = "{ window = { n = 'ROW_NUMBER()' }, by = ['k'] }, { select = ['n', 'a', 'k'] }";
        let settings = format!(
            "source = 'w'\ntarget = 'sums'\n[view.w]\nfrom = 'v'\n\
             steps = [{{ rename = {{ m = 'n' }} }}, {{ filter = '{condition}' }}]"
        );
        let sandbox = with_view("", steps, &settings);
        sandbox.write("in/d_1.csv", RECORDS);
        sandbox.write("in/d_2.csv", RECORDS);
        sandbox.ok("run");
        assert_eq!(amounts(&sandbox, "sums"), ["x=10", "y=3"], "{condition}");
    }
}

#[test]
fn the_same_bytes_in_another_source_do_not_excuse_a_copy() {
    let sandbox = with_view("", "{ union = 'other' }", INTO_SUMS);
    sandbox.write("in/d_1.csv", RECORDS);
    sandbox.write("in/o_1.csv", RECORDS);
    sandbox.ok("run");
    sandbox.write("in/d_2.csv", RECORDS);
    sandbox.fails("run", 1, &["d_2.csv has the same bytes as in/d_1.csv"]);
}

#[test]
fn an_enrichment_refuses_a_copy_that_its_view_adds_up_until_it_is_forced_once() {
    let sandbox = with_view(
        "",
        "{ aggregate = { a = 'SUM(a)' }, by = ['k'] }",
        "source = 'other'\ntarget = 'latest'\n\
         [enrichment.total]\ntarget = 'latest'\nsource = 'v'\non = { k = 'k' }\nset = { a = 'v.a' }",
    );
    sandbox.write("in/o_1.csv", "k,a\nx,1\n");
    sandbox.write("in/d_1.csv", RECORDS);
    sandbox.ok("run");
    sandbox.write("in/d_2.csv.gz", packed(RECORDS));
    sandbox.fails("run", 1, &["has the same bytes as", "--force"]);
    assert_eq!(amounts(&sandbox, "latest"), ["x=10"]);
    sandbox.ok("run --force");
    sandbox.write("in/d_3.csv", "k,a\nx,1\n");
    sandbox.ok("run");
    assert_eq!(amounts(&sandbox, "latest"), ["x=21"]);
}
