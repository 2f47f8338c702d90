"""The workload `wide`: a plan with 100 columns and text keys, turned by 12 rule groups into a row for each month.

Each record looks up its article among 5 million. One key in five comes a second time, and the last record wins.
The peers drop the earlier records first, and only then join and unpivot, which is their fastest form.
"""

from pathlib import Path

import duckdb
import polars as pl

KEYS, ARTICLES, MONTHS = 500_000, 5_000_000, range(1, 13)
COUNTS, AMOUNTS = ["quantity", "returns"], ["gross", "discount", "freight", "material", "labour", "overhead"]
HEAD = ["document", "plant", "article", "planner"]
MEASURES = {f"{name}_{month}": name for month in MONTHS for name in COUNTS + AMOUNTS}
# The target's key figures for a month, as formulas that rulefold and DuckDB both read.
FIGURES = {
    "quantity": "quantity_{0} - returns_{0}",
    "net": "gross_{0} - discount_{0} - freight_{0}",
    "cost": "material_{0} + labour_{0} + overhead_{0}",
    "list_value": "quantity_{0} * price",
}


def make_data(data: Path) -> None:
    if (data / "wide.csv").exists():
        return
    db = duckdb.connect()
    db.sql("set enable_progress_bar = false")

    def code(prefix: str, number: str, digits: int) -> str:
        return f"'{prefix}' || lpad(({number})::varchar, {digits}, '0')"

    def amount(seed: str) -> str:
        return f"((hash({seed}) % 100000)::decimal(9,0) * 0.01)::decimal(9,2)"

    db.sql(f"""create table articles as select {code("A-", "i * 7", 9)} as article, {code("Brand ", "hash(i) % 500", 3)} as brand,
               {amount("i, 1")} as price from range({ARTICLES}) t(i)""")
    db.sql(f"copy articles to '{data}/articles.csv'")
    db.sql(f"copy articles to '{data}/articles.parquet'")
    measures = [f"{amount(f'i, {n}') if name in AMOUNTS else f'hash(i, {n}) % 500'} as {column}" for n, (column, name) in enumerate(MEASURES.items())]
    db.sql(f"""copy (select {code("PLAN-", "k // 4", 9)} as document, {code("P", "k % 4 * 100", 3)} as plant,
               {code("A-", f"hash(i, 0, 0) % {ARTICLES} * 7", 9)} as article, {code("planner", "hash(k) % 200", 3)} as planner, {", ".join(measures)}
               from (select i, if(i < {KEYS}, i, (i - {KEYS}) * 5) as k from range({KEYS * 6 // 5}) t(i)) order by hash(i)) to '{data}/wide.csv'""")


def project() -> str:
    fields = [f'{name} = "text"' for name in HEAD] + [f'{column} = "{"integer" if name in COUNTS else "decimal(9,2)"}"' for column, name in MEASURES.items()]
    groups = [
        f"group.{'standard' if month == 1 else f'month_{month}'} = {{ month = {{ constant = {202700 + month} }}, "
        + 'brand = { read = "articles.brand" }, ' * (month == 1)
        + ", ".join(f'{name} = "{formula.format(month)}"' for name, formula in FIGURES.items())
        + " }"
        for month in MONTHS
    ]
    return f"""
source.article_file = {{ path = "articles.csv", fields = {{ article = "text", brand = "text", price = "decimal(9,2)" }} }}
source.plan = {{ path = "wide.csv", fields = {{ {", ".join(fields)} }} }}
store.articles = {{ kind = "master", key = ["article"], fields = {{ article = "text", brand = "text", price = "decimal(9,2)" }} }}
transformation.articles = {{ source = "article_file", target = "articles" }}

[store.wide]
kind = "standard"
key = ["document", "plant", "month"]
[store.wide.fields]
document = "text"
plant = "text"
month = "calmonth"
article = "text"
planner = "text"
brand = "text"
quantity = "integer"
net = "decimal(15,2)"
cost = "decimal(15,2)"
list_value = "decimal(15,2)"

[transformation.wide]
source = "plan"
target = "wide"
start = "let price = LOOKUP(articles.price, article)"
""" + "\n".join(groups)


def run_duckdb(_workload: str, data: str, out: str) -> None:
    columns = dict.fromkeys(HEAD, "VARCHAR") | {column: "INTEGER" if name in COUNTS else "DECIMAL(9,2)" for column, name in MEASURES.items()}
    db = duckdb.connect()
    db.sql("set enable_progress_bar = false")
    # A table keeps the order of the file, so its `rowid` says which record is the last.
    db.sql(f"create table plan as from read_csv('{data}/wide.csv', header=true, auto_detect=false, columns={columns})")
    db.sql("set preserve_insertion_order = false")
    months = [
        f"select document, plant, {202700 + month} as month, article, planner, brand, "
        + ", ".join(f"({formula.format(month)})::{'BIGINT' if name in COUNTS else 'DECIMAL(15,2)'} as {name}" for name, formula in FIGURES.items())
        + " from latest"
        for month in MONTHS
    ]
    db.sql(f"""copy (with latest as materialized (
                 select plan.*, brand, price from plan left join '{data}/articles.parquet' using (article)
                 where plan.rowid in (select max(rowid) from plan group by document, plant))
               {" union all ".join(months)}) to '{out}' (format parquet, compression snappy)""")


def run_polars(_workload: str, data: str, out: str) -> None:
    schema = {name: pl.String() for name in HEAD} | {column: pl.Int32() if name in COUNTS else pl.Decimal(9, 2) for column, name in MEASURES.items()}
    plan = pl.scan_csv(f"{data}/wide.csv", schema=schema).unique(["document", "plant"], keep="last")
    latest = plan.join(pl.scan_parquet(f"{data}/articles.parquet"), on="article", how="left").collect().lazy()

    def rows_of(month: int) -> pl.LazyFrame:
        quantity, returns, gross, discount, freight, material, labour, overhead = (pl.col(f"{name}_{month}") for name in COUNTS + AMOUNTS)
        amounts = {"net": gross - discount - freight, "cost": material + labour + overhead, "list_value": quantity * pl.col("price")}
        money = {name: amount.cast(pl.Decimal(15, 2)) for name, amount in amounts.items()}
        return latest.select(*HEAD, "brand", month=pl.lit(202700 + month), quantity=quantity - returns, **money)

    pl.concat(map(rows_of, MONTHS)).sink_parquet(out, compression="snappy", maintain_order=False)
