//! A total between the ends of a Parquet file is found whatever the file's encoding and row groups
//! are, and whichever columns are read.

use std::sync::Arc;

use fastrand::Rng;
use parquet::basic::Encoding;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::formats::{group, row};
use crate::support::Sandbox;

const SCHEMA: &str = "message sales {
    required binary region (STRING);
    required binary item (STRING);
    required int64 amount (DECIMAL(15, 2));
}";

const ALL_FIELDS: &str = "region = 'text', item = 'text', amount = 'decimal(15,2)'";
const WITHOUT_ITEM: &str = "region = 'text', amount = 'decimal(15,2)'";

/// Each with the rows of a row group.
fn encodings() -> [(WriterPropertiesBuilder, usize); 4] {
    let plain = || WriterProperties::builder().set_dictionary_enabled(false);
    let overflowing = WriterProperties::builder()
        .set_dictionary_page_size_limit(100)
        .set_write_batch_size(50);
    [
        (WriterProperties::builder(), 700),
        (plain(), 700),
        (overflowing, usize::MAX),
        (
            plain().set_column_encoding("item".into(), Encoding::DELTA_BYTE_ARRAY),
            300,
        ),
    ]
}

fn parquet_of(rows: &str, properties: WriterPropertiesBuilder, group_rows: usize) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(SCHEMA).unwrap());
    let properties = Arc::new(properties.build());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, properties).unwrap();
    let rows: Vec<Vec<&str>> = rows.lines().map(|it| it.split(',').collect()).collect();
    for rows in rows.chunks(group_rows) {
        let mut group = writer.next_row_group().unwrap();
        for place in 0..2 {
            let texts: Vec<ByteArray> = rows.iter().map(|row| row[place].into()).collect();
            let mut column = group.next_column().unwrap().unwrap();
            let typed = column.typed::<ByteArrayType>();
            typed.write_batch(&texts, None, None).unwrap();
            column.close().unwrap();
        }
        let cents_of = |row: &Vec<&str>| row[2].replace('.', "").parse().unwrap();
        let cents: Vec<i64> = rows.iter().map(cents_of).collect();
        let mut column = group.next_column().unwrap().unwrap();
        let typed = column.typed::<Int64Type>();
        typed.write_batch(&cents, None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

fn for_each_encoding(rows: &str, fields: &[&str], check: impl Fn(&Sandbox)) {
    let sandbox = Sandbox::empty();
    for (properties, group_rows) in encodings() {
        sandbox.write("d.parquet", parquet_of(rows, properties, group_rows));
        for fields in fields {
            let source = format!("[source.s]\npath = 'd.parquet'\nfields = {{ {fields} }}");
            sandbox.write("rulefold.toml", source);
            check(&sandbox);
        }
    }
}

#[test]
fn a_total_between_the_ends_is_found_in_any_encoding() {
    let rng = &mut Rng::with_seed(1);
    let ((north, sum), (south, _)) = (group(rng, "North", 1500), group(rng, "South", 500));
    for label in ["Total", "**", "North Total", "All", ""] {
        let rows = format!("{north}{}{south}", row("North", label, sum));
        for_each_encoding(&rows, &[ALL_FIELDS, WITHOUT_ITEM], |sandbox| {
            sandbox.fails("show s", 1, &["row 1501", "`totals"]);
        });
    }
}

#[test]
fn a_total_is_found_among_amounts_of_both_signs() {
    let journal = "North,a,70.25\nNorth,b,-70.25\n".repeat(400);
    let rows = format!("{journal}North,c,12.34\nNorth,Result,12.34\n{journal}");
    for_each_encoding(&rows, &[WITHOUT_ITEM], |sandbox| {
        sandbox.fails("show s", 1, &["row 802", "`totals"]);
    });
}

#[test]
fn a_mean_between_the_ends_is_found_in_any_encoding() {
    let rng = &mut Rng::with_seed(1);
    let ((north, first), (south, second)) = (group(rng, "North", 1500), group(rng, "South", 500));
    let rows = format!(
        "{north}{}{south}",
        row("All", "All", (first + second) / 2000)
    );
    for_each_encoding(
        &rows,
        &[ALL_FIELDS, "amount = 'decimal(15,2)'"],
        |sandbox| {
            sandbox.fails("show s", 1, &["row 1501", "mean"]);
        },
    );
}

#[test]
fn names_like_marks_are_loaded_from_any_encoding() {
    let rng = &mut Rng::with_seed(1);
    let ((north, _), (south, _)) = (group(rng, "North", 150), group(rng, "South", 1000));
    for name in ["Total Energies", "Total", "All"] {
        let record = row("North", name, 4711);
        let rows = format!("{north}{record}{south}{record}{north}");
        for_each_encoding(&rows, &[ALL_FIELDS], |sandbox| {
            assert!(sandbox.ok("show s") == format!("region,item,amount\n{rows}"));
        });
    }
}

#[test]
fn a_total_is_found_whichever_numbers_a_view_reads() {
    let rng = &mut Rng::with_seed(1);
    let mut rows = String::new();
    let mut sum = 0;
    let line = |name: &str, cents: i64| {
        format!("{name},EUR,2024,5.00,{}.{:02}\n", cents / 100, cents % 100)
    };
    for number in 0..9000 {
        let cents = rng.i64(1000..90_000);
        rows += &line(&format!("customer {number}"), cents);
        sum += cents;
    }
    let later = line("another", 4711).repeat(300);
    let mean = (sum + 300 * 4711) / 9300;
    let fields = "fields = { name = 'text', currency = 'text', year = 'integer', price = 'decimal(9,2)', amount = 'decimal(15,2)' }";
    let sandbox = Sandbox::new(&format!(
        "source.all = {{ path = 'd.csv', totals = 'keep', {fields} }}\n\
         source.s = {{ path = 'copy.parquet', {fields} }}\n\
         view.years = {{ from = 's', steps = [{{ aggregate = {{ n = 'COUNT()' }}, by = ['currency', 'year'] }}] }}\n\
         view.prices = {{ from = 's', steps = [{{ aggregate = {{ n = 'SUM(price) + COUNT(name)' }} }}] }}\n\
         view.sums = {{ from = 's', steps = [{{ aggregate = {{ n = 'SUM(amount)' }}, by = ['currency'] }}] }}"
    ));
    for (file, view) in [
        (format!("{rows}{}{later}", line("Total", sum)), "years"),
        (
            format!("{rows}{}{later}", line("North Total", sum)),
            "prices",
        ),
        (format!("{}{rows}", line("Company Total", sum)), "sums"),
        (
            format!("{rows}{}{later}", line("All", mean).replace("2024", "")),
            "sums",
        ),
    ] {
        sandbox.write("d.csv", format!("name,currency,year,price,amount\n{file}"));
        sandbox.ok("export all exported.parquet");
        std::fs::rename(
            sandbox.path("exported.parquet"),
            sandbox.path("copy.parquet"),
        )
        .unwrap();
        let shown = sandbox.call(&format!("show {view}"));
        assert!(
            shown.code == Some(1) && shown.messages.contains("`totals"),
            "{view}: {}",
            &file[..30]
        );
    }
}
