//! Rows that are no records are found alike in delimited text, JSON Lines and Parquet, wherever they
//! stand in a file of any size. Records that look like them are loaded from each.

use fastrand::Rng;

use crate::support::{Sandbox, for_seeds, pick};

const HEADER: &str = "region,item,amount\n";
const FIELDS: &str = "region = 'text', item = 'text', amount = 'decimal(15,2)'";
const ENDINGS: [&str; 3] = ["csv", "jsonl", "parquet"];

/// A project with the file in each format, and three sources for each.
fn project(rows: &str) -> Sandbox {
    let source = |name: &str, path: &str, settings: &str| {
        format!("[source.{name}]\npath = '{path}'\n{settings}\nfields = {{ {FIELDS} }}\n")
    };
    let sandbox = Sandbox::empty();
    sandbox.write("rulefold.toml", source("all", "d.csv", "totals = 'keep'"));
    sandbox.write("d.csv", format!("{HEADER}{rows}"));
    let mut project = String::new();
    for ending in ENDINGS {
        let path = format!("copy.{ending}");
        sandbox.ok(&format!("export all {path}"));
        project += &source(ending, &path, "");
        project += &source(&format!("{ending}_skip"), &path, "totals = 'skip'");
        project += &source(
            &format!("{ending}_match"),
            &path,
            "skip_matching = ['Note']",
        );
    }
    sandbox.write("rulefold.toml", project);
    sandbox
}

fn check_totals(rows: &str, records: &str) {
    let sandbox = project(rows);
    for ending in ENDINGS {
        sandbox.fails(&format!("show {ending}"), 1, &["`totals = \"skip\"`"]);
        let shown = sandbox.ok(&format!("show {ending}_skip"));
        assert!(shown == format!("{HEADER}{records}"), "{ending}");
    }
}

pub fn row(region: &str, item: &str, cents: i64) -> String {
    format!("{region},{item},{}.{:02}\n", cents / 100, cents % 100)
}

/// The records of a region, and their sum.
pub fn group(rng: &mut Rng, region: &str, count: usize) -> (String, i64) {
    let mut text = String::new();
    let mut sum = 0;
    for number in 0..count {
        let cents = rng.i64(1000..90_000);
        text += &row(region, &format!("item {number}"), cents);
        sum += cents;
    }
    (text, sum)
}

#[test]
fn totals_are_found_in_each_format() {
    for count in [3, 600] {
        let rng = &mut Rng::with_seed(count as u64);
        let groups = ["North", "South", "West"].map(|region| group(rng, region, count));
        let [(north, first), (south, second), (west, third)] = groups;
        let records = format!("{north}{south}{west}");
        let sum = first + second + third;
        let of_regions = [
            row("North", "", first),
            row("South", "", second),
            row("West", "", third),
        ];
        let [of_north, of_south, _] = &of_regions;
        let (subtotals, top) = (of_regions.concat(), row("", "", sum));
        let (revenue, costs) = (row("", "Revenue", first), row("", "Costs", second));
        for rows in [
            format!("{records}{}", row("All", "", sum)),
            format!("{records}{}", row("(All)", "(All)", sum)),
            format!("{records}{}", row("All regions", "All items", sum)),
            format!("{records}{}", row("Total", "any", sum)),
            format!("{north}{}{south}{west}", row("North", "Total", first)),
            format!("{north}{}{south}{west}", row("North Total", "", first)),
            format!("{records}{}", row("West", "Total", sum)),
            format!("{north}{}{south}{west}", row("All", "", sum)),
            format!(
                "{north}{south}{}{west}",
                row("All", "All", sum / (3 * count as i64))
            ),
            format!("{records}{}", row("All", "", sum / (3 * count as i64))),
            format!(
                "{north}{}{south}{}{west}",
                row("North", "All", first),
                row("South", "All", second)
            ),
            format!("{top}{subtotals}{records}"),
            format!("{records}{subtotals}{top}"),
            format!("{north}{of_north}{south}{of_south}{west}"),
            format!("{north}{revenue}{south}{costs}{west}"),
            format!("{}{records}", row("", "Opening balance", 700)),
        ] {
            check_totals(&rows, &records);
        }
    }
}

#[test]
fn a_margin_that_cannot_be_checked_is_refused_in_each_format() {
    for count in [3, 600] {
        let rng = &mut Rng::with_seed(count as u64);
        let ((north, first), (south, second)) =
            (group(rng, "North", count), group(rng, "South", count));
        let mean = (first + second) / (2 * count as i64);
        for margin in [
            row("All", "", mean + 500),
            row("Total", "", mean + 500),
            row("Total", "any", mean),
        ] {
            for rows in [
                format!("{north}{margin}{south}"),
                format!("{north}{south}{margin}"),
            ] {
                let sandbox = project(&rows);
                for ending in ENDINGS {
                    for source in [ending.to_string(), format!("{ending}_skip")] {
                        sandbox.fails(&format!("show {source}"), 1, &["`skip_matching`"]);
                    }
                }
            }
        }
    }
}

#[test]
fn a_column_that_often_has_all_hides_no_total() {
    let rng = &mut Rng::with_seed(1);
    let (mut with_sums, mut with_means, mut with_records) = Default::default();
    let mut records = String::new();
    let mut total = 0;
    let add = |rows: &mut String, group: &str, last: String| *rows += &format!("{group}{last}");
    for number in 0..300 {
        let region = format!("region {number}");
        let (rows, sum) = group(rng, &region, 4);
        let cents = rng.i64(1000..90_000);
        add(&mut with_sums, &rows, row(&region, "All", sum));
        add(&mut with_means, &rows, row(&region, "All", (sum + 2) / 4));
        add(&mut with_records, &rows, row(&region, "All", cents));
        records += &rows;
        total += sum + cents;
    }
    check_totals(&with_sums, &records);
    check_totals(&with_means, &records);

    // Sorting has put the totals of each item at one end.
    let mut of_items = String::new();
    let mut of_regions = [String::new(), String::new()];
    for number in 0..1000 {
        let item = format!("item {number}");
        let (north, south) = (rng.i64(1000..90_000), rng.i64(1000..90_000));
        of_regions[0] += &row("North", &item, north);
        of_regions[1] += &row("South", &item, south);
        of_items += &row("All", &item, north + south);
    }
    let records = of_regions.concat();
    check_totals(&format!("{of_items}{records}"), &records);
    check_totals(&format!("{records}{of_items}"), &records);

    let sandbox = project(&with_records);
    let with_total = project(&format!(
        "{with_records}{}{with_records}",
        row("All", "All", total)
    ));
    for ending in ENDINGS {
        let shown = sandbox.ok(&format!("show {ending}"));
        assert!(shown == format!("{HEADER}{with_records}"), "{ending}");
        with_total.fails(&format!("show {ending}"), 1, &["`totals"]);
    }
}

#[test]
fn records_that_look_like_totals_are_loaded_from_each_format() {
    for_seeds(8, |rng| {
        let mut rows = String::new();
        for region in ["North", "South", "West"] {
            let count = pick(rng, &[2, 20, 600]);
            rows += &group(rng, region, count).0;
            let (first, second) = pick(
                rng,
                &[
                    (region, ""),
                    ("", "Fee"),
                    ("All", "Fee"),
                    (region, "Total Energies"),
                ],
            );
            rows += &row(first, second, rng.i64(1..1000));
        }
        let sandbox = project(&rows);
        for ending in ENDINGS {
            assert!(sandbox.ok(&format!("show {ending}")) == format!("{HEADER}{rows}"));
        }
    });
}

#[test]
fn one_row_that_is_odd_by_chance_is_a_record_of_a_large_file() {
    let rng = &mut Rng::with_seed(1);
    let ((north, _), (south, _)) = (group(rng, "North", 600), group(rng, "South", 600));
    let chance_sum = "West,a,9.99\nWest,b,9.99\nWest,,19.98\n";
    for rows in [
        format!("{chance_sum}{north}{south}"),
        format!("{north}{chance_sum}{south}"),
        format!("{north},Opening balance correction,35.20\n{south}"),
    ] {
        let sandbox = project(&rows);
        for ending in ENDINGS {
            for source in [ending.to_string(), format!("{ending}_skip")] {
                let shown = sandbox.ok(&format!("show {source}"));
                assert!(shown == format!("{HEADER}{rows}"), "{source}");
            }
        }
    }
}

#[test]
fn a_format_does_not_change_a_stored_date() {
    let sandbox = Sandbox::empty();
    let rows = "day,at\n2024-01-02,2024-03-04 05:06:07\n";
    sandbox.write("d.csv", rows);
    let plain = "[source.s]\npath = 'd.csv'\nfields = { day = 'date', at = 'timestamp' }";
    sandbox.write("rulefold.toml", plain);
    sandbox.ok("export s copy.parquet");
    for settings in ["", "skip_matching = ['Note']", "null = ['9999-12-31']"] {
        let source = format!(
            "[source.s]\npath = 'copy.parquet'\ndate_format = 'YYYY-DD-MM'\n{settings}\n\
             fields.day = 'date'\nfields.at = {{ type = 'timestamp', format = 'YYYY-DD-MM HH24:MI:SS' }}"
        );
        sandbox.write("rulefold.toml", source);
        assert_eq!(sandbox.ok("show s"), rows, "{settings}");
    }
}

#[test]
fn skip_matching_holds_in_each_format() {
    let sandbox = project("North,a,1.00\nNote,,2.00\n");
    for ending in ENDINGS {
        let shown = sandbox.ok(&format!("show {ending}_match"));
        assert_eq!(shown, format!("{HEADER}North,a,1.00\n"));
    }
}

#[test]
fn a_total_may_be_labelled_in_a_column_that_nothing_reads() {
    let sandbox = project("North,a,1.10\nSouth,b,2.25\nTotal,,3.35\n");
    for ending in ENDINGS {
        let source = format!("[source.s]\npath = 'copy.{ending}'\nfields.amount = 'decimal(9,2)'");
        sandbox.write("rulefold.toml", source);
        sandbox.fails("show s", 1, &["'Total'", "`totals"]);
    }
}

#[test]
fn a_blank_between_the_ends_is_seen_however_it_is_written() {
    let rng = &mut Rng::with_seed(1);
    let ((north, sum), (south, _)) = (group(rng, "North", 900), group(rng, "South", 900));
    let sandbox = project("");
    for blank in ["", " ", "\"\"", "\" \""] {
        for line_end in ["\n", "\r\n"] {
            let text = format!("{HEADER}{north}{}{south}", row("North", blank, sum));
            let swap_last_two = |line: &str| {
                let cells: Vec<&str> = line.split(',').collect();
                format!("{},{},{}\n", cells[0], cells[2], cells[1])
            };
            for text in [text.lines().map(swap_last_two).collect(), text] {
                sandbox.write("copy.csv", text.replace('\n', line_end));
                sandbox.fails("show csv", 1, &["line 902", "`totals"]);
            }
        }
    }
}

#[test]
fn the_totals_of_a_cube_are_found_in_any_order() {
    let rng = &mut Rng::with_seed(1);
    let mut records = String::new();
    let mut of_regions = [0; 40];
    let mut of_items = [0; 30];
    for (region, of_region) in of_regions.iter_mut().enumerate() {
        for (item, of_item) in of_items.iter_mut().enumerate() {
            let cents = rng.i64(1000..90_000);
            records += &row(&format!("region {region}"), &format!("item {item}"), cents);
            *of_region += cents;
            *of_item += cents;
        }
    }
    let mut rows: Vec<String> = records.lines().map(|line| format!("{line}\n")).collect();
    let regions = (0..).zip(of_regions);
    rows.extend(regions.map(|(region, sum)| row(&format!("region {region}"), "", sum)));
    let items = (0..).zip(of_items);
    rows.extend(items.map(|(item, sum)| row("", &format!("item {item}"), sum)));
    rng.shuffle(&mut rows);
    rows.insert(rows.len() / 2, row("", "", of_items.iter().sum()));

    let sandbox = project(&rows.concat());
    for ending in ENDINGS {
        sandbox.fails(&format!("show {ending}"), 1, &["`totals"]);
    }
    let shown = sandbox.ok("show parquet_skip");
    let mut shown: Vec<&str> = shown.lines().skip(1).collect();
    let mut records: Vec<&str> = records.lines().collect();
    shown.sort();
    records.sort();
    assert!(shown == records);
}
