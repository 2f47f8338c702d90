//! Warehouses that earlier releases have written open whole, and go on.

use std::fs;
use std::io::Read;

use crate::support::{Sandbox, files_below, repository};

/// A store's rows without their heading, on one line.
fn rows(sandbox: &Sandbox, store: &str) -> String {
    let shown = sandbox.ok(&format!("show {store}"));
    shown.lines().skip(1).collect::<Vec<_>>().join(" ")
}

#[test]
fn enrichments_of_format_1_are_not_applied_twice() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-months"));
    for _ in 0..2 {
        assert_eq!(rows(&sandbox, "orders"), "A,USD,5,10 B,CHF,2,6");
        assert_eq!(rows(&sandbox, "valued"), "A,USD,10 B,CHF,6");
        sandbox.ok("run");
    }
    sandbox.write("rates.csv", "currency,rate\nUSD,4\n");
    sandbox.ok("run");
    assert_eq!(rows(&sandbox, "orders"), "A,USD,5,20 B,CHF,2,6");
    assert_eq!(rows(&sandbox, "valued"), "A,USD,20 B,CHF,6");
}

#[test]
fn months_of_format_1_outlive_a_correction_and_a_rebuild() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-months"));
    sandbox.write("month.csv", "month,item,amount\n2,a,21\n");
    sandbox.ok("run");
    sandbox.fails("run --rebuild", 1, &["`plan`", "--keep-missing"]);
    sandbox.ok("run --rebuild --keep-missing");
    assert_eq!(rows(&sandbox, "plan"), "1,a,10 2,a,21");
    assert_eq!(
        sandbox.ok("show plan --as-of 1"),
        "month,item,amount\n1,a,10\n"
    );
}

#[test]
fn rows_of_format_1_stay_whole_beside_a_few_that_a_request_has_changed() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-wide"));
    let check = |first: [u32; 2], others: [u32; 2]| {
        for (place, store) in ["sums", "latest"].into_iter().enumerate() {
            let others = (2..=40).map(|id| format!(" {id},{}", others[place]));
            assert_eq!(
                rows(&sandbox, store),
                format!("1,{}{}", first[place], others.collect::<String>())
            );
        }
    };
    sandbox.write("day_2.csv", "id,amount\n1,1\n");
    sandbox.ok("run");
    check([11, 1], [10, 10]);
    let all: String = (1..=40).map(|id| format!("{id},100\n")).collect();
    sandbox.write("day_3.csv", format!("id,amount\n{all}"));
    sandbox.ok("run");
    check([111, 100], [110, 100]);
    sandbox.ok("withdraw 5");
    sandbox.ok("withdraw 6");
    check([11, 1], [10, 10]);
    sandbox.ok("vacuum --keep 0");
    check([11, 1], [10, 10]);
}

#[test]
fn a_full_load_of_format_1_keeps_its_earlier_rows_and_follows_its_rules() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-order"));
    sandbox.ok("run");
    assert_eq!(rows(&sandbox, "listed"), "A,1 B,3 C,4");
    sandbox.fails("run listed --rebuild", 1, &["lose history"]);
    edit(&sandbox, "amount * 1", "amount * 10");
    sandbox.ok("run");
    assert_eq!(rows(&sandbox, "listed"), "A,1 B,30 C,40");

    // No row depends on the earlier version once a file has all its keys.
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-order"));
    sandbox.write("list_3.csv", "id,amount\nA,7\n");
    sandbox.ok("run listed --rebuild");
    assert_eq!(rows(&sandbox, "listed"), "A,7 B,3 C,4");

    // One file changes in the first run, and the other is read again all the same.
    for (file, records, result) in [
        ("list_1.csv", "B,5\nC,9", "A,1 B,50 C,40"),
        ("list_2.csv", "C,5", "A,1 B,30 C,50"),
    ] {
        let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-order"));
        edit(&sandbox, "amount * 1", "amount * 10");
        sandbox.write(file, format!("id,amount\n{records}\n"));
        for _ in 0..2 {
            sandbox.ok("run");
            assert_eq!(rows(&sandbox, "listed"), result);
        }
    }
}

#[test]
fn a_rebuild_keeps_the_order_in_which_format_1_has_taken_the_files_of_two_loads() {
    for (later, result) in [("", "K,3 L,2"), ("L,4\n", "K,3 L,4")] {
        let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-order"));
        sandbox.write("a_3.csv", format!("id,amount\n{later}"));
        for command in ["run a b", "run a b --rebuild", "run", "run a b --rebuild"] {
            sandbox.ok(command);
            assert_eq!(rows(&sandbox, "shared"), result, "{command}");
        }
    }
}

#[test]
fn a_rebuild_keeps_a_follower_of_format_1_between_the_files_that_came_before_and_after_it() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-follower"));
    for command in ["run", "run --rebuild", "run", "run --rebuild"] {
        sandbox.ok(command);
        assert_eq!(rows(&sandbox, "shared"), "A,10 B,1", "{command}");
    }
}

#[test]
fn a_rebuild_keeps_the_months_that_a_snapshot_of_format_1_has_left_behind() {
    for (store, loads, all) in [
        ("edited", "edited notes", "1,10 2,20 9,1"),
        ("rebuilt", "rebuilt remarks", "1,10 2,20 9,1"),
        ("turned", "turned", "1,10 2,20 3,30"),
    ] {
        let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-periods"));
        let rebuild = format!("run {loads} --rebuild");
        sandbox.fails(&rebuild, 1, &["--keep-missing", "--force"]);
        sandbox.ok(&format!("{rebuild} --keep-missing"));
        assert_eq!(rows(&sandbox, store), all);
        sandbox.ok(&format!("{rebuild} --force"));
        assert_eq!(rows(&sandbox, store), all["1,10 ".len()..]);
    }
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-periods"));
    sandbox.write("plan.csv", "month,amount\n");
    edit(
        &sandbox,
        "slice = { month = 5 }",
        "slice = { month = 5 }, allow_empty = true",
    );
    sandbox.ok("run steady comments --rebuild");
    assert_eq!(rows(&sandbox, "steady"), "9,1");
}

#[test]
fn no_edit_lets_a_rebuild_drop_the_earlier_months_of_format_1() {
    let snapshot = "target = \"edited\", mode = \"snapshot\", slice = { month = 2 }";
    let amount = "store.rebuilt = { kind = \"cube\", key = [\"month\"], fields = { month = \"integer\", amount = \"integer\"";
    let with_places = amount.replace("amount = \"integer", "amount = \"decimal(17,2)");
    for (old, new, loads) in [
        (snapshot, "target = \"edited\"", "edited notes"),
        (amount, &with_places, "rebuilt remarks"),
    ] {
        let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-periods"));
        edit(&sandbox, old, new);
        sandbox.fails(&format!("run {loads} --rebuild"), 1, &["--force"]);
    }
}

#[test]
fn a_rebuild_leaves_a_late_file_of_format_1_before_the_later_ones() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-late"));
    for command in ["run", "run load --rebuild", "run load --rebuild"] {
        sandbox.ok(command);
        assert_eq!(rows(&sandbox, "latest"), "A,3 B,2 C,4", "{command}");
    }
}

#[test]
fn a_rebuild_puts_the_files_of_format_1_in_the_order_that_their_source_chooses() {
    for (order, result) in [("name", "A,1"), ("arrival", "A,2")] {
        let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-late"));
        sandbox.fails("run months --rebuild", 1, &["file_order"]);
        edit(
            &sandbox,
            "tb_*.csv\",",
            &format!("tb_*.csv\", file_order = '{order}',"),
        );
        for _ in 0..2 {
            sandbox.ok("run months --rebuild");
            assert_eq!(rows(&sandbox, "monthly"), result);
        }
    }
}

#[test]
fn a_compressed_file_of_format_1_is_known_when_it_is_unpacked() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-months"));
    sandbox.ok("run");
    let packed = sandbox.path("day_1.csv.gz");
    let mut text = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(&packed).unwrap())
        .read_to_end(&mut text)
        .unwrap();
    fs::remove_file(packed).unwrap();
    sandbox.write("day_1.csv", text);
    sandbox.ok("run");
    assert_eq!(rows(&sandbox, "sums"), "CHF,2 USD,6");
}

#[test]
fn a_snapshot_that_changes_nothing_writes_no_rows() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-months"));
    let count_files = || {
        let files = files_below(&sandbox.path("warehouse/plan"));
        files
            .iter()
            .filter(|path| path.extension().is_some_and(|ending| ending == "parquet"))
            .count()
    };
    sandbox.ok("run plan");
    let before = count_files();
    sandbox.ok("run plan --force");
    assert_eq!(count_files(), before);
    assert_eq!(rows(&sandbox, "plan"), "1,a,10 2,a,20");
}

#[test]
fn a_rebuild_of_format_1_keeps_its_rows_and_stacks_each_record_once() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1"));
    let stacked = || sandbox.ok("errors arrivals").lines().count();
    let before = stacked();
    sandbox.ok("run --rebuild");
    assert_eq!(stacked(), before);
    for store in ["arrivals", "orders", "lines", "sales"] {
        let expected = fs::read_to_string(sandbox.path(format!("expected/{store}.csv"))).unwrap();
        assert_eq!(sandbox.ok(&format!("show {store}")), expected, "{store}");
    }
}

#[test]
fn a_rebuild_sorts_out_the_rows_of_two_loads_from_files() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-shared"));
    sandbox.write("a_1.csv", "id,amount\nA,5\n");
    sandbox.fails("run", 1, &["--rebuild"]);
    sandbox.ok("run --rebuild");
    assert_eq!(rows(&sandbox, "t"), "A,15 B,20");
}

/// The warehouse in which format 1 has lost a debit, with a cube that sums this field of this store.
fn with_new_sum(store: &str, field: &str) -> Sandbox {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-nulls"));
    let sum = format!(
        "[store.total]\nkind = 'cube'\nfields = {{ {field} = 'integer' }}\n\
         [transformation.total]\nsource = '{store}'\ntarget = 'total'\n[source.s]"
    );
    edit(&sandbox, "[source.s]", &sum);
    sandbox
}

fn edit(sandbox: &Sandbox, old: &str, new: &str) {
    let text = fs::read_to_string(sandbox.path("rulefold.toml")).unwrap();
    assert!(text.contains(old), "the project has no {old}");
    sandbox.write("rulefold.toml", text.replace(old, new));
}

#[test]
fn a_number_that_format_1_has_lost_goes_into_no_sum() {
    for (store, load) in [
        ("lines", "lines"),
        ("copies", "lines"),
        ("viewed", "viewed"),
    ] {
        let sandbox = with_new_sum(store, "net");
        let field = format!("`{load}.net`");
        let rebuild = format!("`run --rebuild {load}`");
        let words = [&field, "an earlier release", &rebuild, "NVL(net, 0)"];
        sandbox.fails("run total", 1, &words);
        sandbox.fails(&format!("run --rebuild {load}"), 1, &["line 2", "NVL"]);
        // Mending the formula does not mend the rows.
        edit(&sandbox, "debit - credit", "NVL(debit, 0) - NVL(credit, 0)");
        sandbox.fails("run total", 1, &words);
        sandbox.ok(&format!("run --rebuild {load}"));
        sandbox.ok("run");
        assert_eq!(rows(&sandbox, "total"), "105", "{store}");
    }
}

#[test]
fn a_loss_of_format_1_outlasts_later_requests_and_a_new_name() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/1-nulls"));
    sandbox.write("day_2.csv", "id,debit,credit,tax\nA,100,1,\nC,,,\n");
    sandbox.ok("run lines");
    sandbox.ok("withdraw 5");
    sandbox.write(
        "rulefold.toml",
        "store.lines = { kind = 'standard', key = ['id'], retired = ['lines'], fields = \
         { id = 'text', rest = { type = 'integer', was = 'net' }, tax = 'integer', next = 'integer' } }\n\
         view.total = { from = 'lines', steps = [{ aggregate = { rest = 'SUM(rest)' } }] }",
    );
    sandbox.fails(
        "show total",
        1,
        &["`lines.rest`", "cannot be checked again"],
    );
}

#[test]
fn fields_in_which_format_1_has_lost_nothing_are_summed() {
    for (store, field, total) in [
        ("copies", "tax", "1"),
        ("viewed", "tax", "1"),
        ("lines", "next", "109"),
    ] {
        let sandbox = with_new_sum(store, field);
        sandbox.ok("run total");
        assert_eq!(rows(&sandbox, "total"), total);
    }

    // A later NULL that has swallowed nothing casts no doubt on the old rows.
    let sandbox = with_new_sum("lines", "next");
    edit(&sandbox, "debit + 1", "debit + tax");
    sandbox.write("day_2.csv", "id,debit,credit,tax\nC,,,\nD,1,1,2\n");
    sandbox.ok("run");
    assert_eq!(rows(&sandbox, "total"), "112");
    assert_eq!(rows(&sandbox, "taxes"), "3");
}

#[test]
fn the_first_request_names_the_loads_whose_losses_have_left_no_trace() {
    let advice = "`run --rebuild lines` checks their records";
    for (formula, is_named) in [
        ("IF(debit - credit > 0, debit - credit, 0)", true),
        ("IF(id <> 'X', debit, 0)", true),
        ("NVL(debit, 0) - NVL(credit, 0)", false),
    ] {
        let sandbox = with_new_sum("lines", "next");
        edit(&sandbox, "debit + 1", formula);
        sandbox.write("day_2.csv", "id,debit,credit,tax\nD,2,1,2\n");
        let first = sandbox.call("run lines");
        assert_eq!(first.code, Some(0), "{}", first.messages);
        assert_eq!(first.messages.contains(advice), is_named, "{formula}");
        sandbox.write("day_3.csv", "id,debit,credit,tax\nE,2,1,2\n");
        sandbox.ok("run lines --strict");
    }
}

#[test]
fn a_warehouse_of_format_2_opens_whole_and_loads_on() {
    let sandbox = Sandbox::copy_of(&repository("fixtures/formats/2"));
    let assert_is_as_stored = || {
        for store in ["orders", "totals", "running", "plan"] {
            let expected = fs::read_to_string(sandbox.path(format!("expected/{store}.csv")));
            assert_eq!(sandbox.ok(&format!("show {store}")), expected.unwrap());
        }
        assert!(sandbox.ok("errors orders").contains("D,USD,z"));
    };
    assert_is_as_stored();
    sandbox.ok("run");
    assert_is_as_stored();
    sandbox.ok("run --rebuild --parameters kept");
    assert_is_as_stored();

    sandbox.write("day_4.csv", "id,currency,amount\nA,USD,6\n");
    sandbox.ok("withdraw 14");
    sandbox.ok("run");
    assert_eq!(rows(&sandbox, "totals"), "CHF,27 USD,18");
    assert!(rows(&sandbox, "running").ends_with("A,3"));
}
