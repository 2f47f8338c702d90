#!/usr/bin/env python3
"""Time `split` and `items` through rulefold.spark beside the same loads in Spark SQL, in one local Spark session.

It needs the package `rulefold[spark]`. Spark SQL writes plain Parquet, and neither sorts, syncs nor logs changes. Each
load runs once untimed, so that the JVM is warm. Then runs alternate, and the median counts.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import peers
from compare import fingerprint, make_data
from pyspark.sql import SparkSession

import rulefold

JOINED = "lineitem left join parts on l_partkey = part left join suppliers on l_suppkey = supplier"
HINT = "/*+ broadcast(parts, suppliers) */"
NET = "cast(round(l_extendedprice * (1 - l_discount), 2) as decimal(15,2))"
# This data has no repeated keys, so `first` may stand for the last record, which spares Spark an order column.
ITEM = {
    "part": "l_partkey", "supplier": "l_suppkey", "brand": "brand", "nation": "nation", "quantity": "l_quantity", "net": NET,
    "shipped": "l_shipdate", "days_late": "datediff(l_receiptdate, l_commitdate)", "ship_mode": "l_shipmode", "returned": "l_returnflag",
}  # fmt: skip
SQL = {
    "split": f"""
        with g as (
          select {HINT} year(l_shipdate) * 100 + month(l_shipdate) as month, brand, nation, sum({NET}) as net,
                 sum(round({NET} * 0.6, 2)) as own, sum(l_quantity) as quantity, count(*) as lines
          from {JOINED} where l_shipmode <> 'FOB' group by all)
        select month, brand, nation, stack(2, 'DIRECT', cast(own as decimal(18,2)), cast(quantity as decimal(18,2)), lines,
               'PARTNER', cast(net - own as decimal(18,2)), cast(0 as decimal(18,2)), 0L) as (sales_group, revenue, quantity, lines) from g""",
    "items": f"""
        with g as (select l_orderkey, l_linenumber, {", ".join(f"first({it}) as {it}" for it in peers.LINEITEM if it in " ".join(ITEM.values()))}
                   from lineitem group by all)
        select {HINT} lpad(l_orderkey, 10, '0') as document, l_linenumber as item, {", ".join(f"{it} as {name}" for name, it in ITEM.items())}
        from {JOINED.replace("lineitem", "g")}""",
}


def shuffled_bytes(spark: SparkSession) -> int:
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    return context.statusStore().executorList(True).apply(0).totalShuffleWrite()


def compare(spark: SparkSession, workload: str, data: Path, runs: int, scratch: Path) -> str:
    rulefold.run(data, ["nations", "suppliers", "parts"], warehouse=scratch / "before")
    loads: dict[str, Callable[[], object]] = {
        "Spark SQL": lambda: spark.sql(SQL[workload]).write.parquet(str(scratch / "sql"), mode="overwrite"),
        "rulefold": lambda: rulefold.spark.run(spark, data, workload, warehouse=scratch / "warehouse"),
    }
    samples: dict[str, list[tuple[float, int]]] = {name: [] for name in loads}
    for _ in range(runs + 1):
        shutil.rmtree(scratch / "warehouse", ignore_errors=True)
        shutil.copytree(scratch / "before", scratch / "warehouse")
        for name, load in loads.items():
            os.sync()
            before, started = shuffled_bytes(spark), time.perf_counter()
            load()
            samples[name].append((time.perf_counter() - started, shuffled_bytes(spark) - before))
    if fingerprint(scratch / "sql" / "*.parquet") != fingerprint(scratch / "warehouse" / workload):
        sys.exit(f"{workload}: the results differ")
    records = duckdb.read_parquet(str(data / "lineitem.parquet")).shape[0]
    (theirs, _), (ours, shuffled) = (map(statistics.median, zip(*taken[1:])) for taken in samples.values())
    rates = f"{records / ours / spark.sparkContext.defaultParallelism:,.0f} records per core-second, {shuffled / records:.2f} shuffled bytes per record"
    return f"{workload}: Spark SQL {theirs:.2f} s, rulefold {ours:.2f} s; {theirs / ours:.2f}x; {rates}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(SQL), help=", ".join(SQL))
    parser.add_argument("--scale", default="1", help="TPC-H scale factor; 1 is 6 million records")
    parser.add_argument("--shuffle", action="store_true", help="records in random order, not by key")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    data, os.environ["PYSPARK_PYTHON"] = make_data(options.scale, options.shuffle), sys.executable
    settings = {"driver.memory": "8g", "driver.host": "127.0.0.1", "ui.enabled": "false", "ui.showConsoleProgress": "false", "sql.shuffle.partitions": "16"}
    spark = SparkSession.builder.master("local[*]").config(map={f"spark.{name}": it for name, it in settings.items()}).getOrCreate()
    columns = ", ".join(f"{name} {kind.replace('VARCHAR', 'STRING')}" for name, kind in peers.LINEITEM.items())
    spark.read.csv(str(data / "lineitem.csv"), schema=columns, header=True).createTempView("lineitem")
    for name in ["parts", "suppliers"]:
        spark.read.parquet(str(data / f"{name}.parquet")).createTempView(name)
    for workload in options.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            print(compare(spark, workload, data, options.runs, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
