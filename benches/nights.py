#!/usr/bin/env python3
"""Time the loads of a warehouse in use: a small delta into a large store, and a small load after a long history.

Each time is that of a whole process, with its synced commits.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

PROJECT = """
[source.order_file]
path = "orders_*.csv"
fields = { id = "integer", customer = "integer", day = "date", quantity = "integer", price = "decimal(9,2)" }

[store.orders]
kind = "standard"
key = ["id"]
fields = { id = "integer", customer = "integer", day = "date", quantity = "integer", price = "decimal(9,2)" }

[store.sales]
kind = "cube"
key = ["month", "customer"]
fields = { month = "calmonth", customer = "integer", revenue = "decimal(15,2)" }

[transformation.orders]
source = "order_file"
target = "orders"

[transformation.sales]
source = "orders"
target = "sales"
group.standard = { month = "day", revenue = "quantity * price" }
"""


class Warehouse:
    def __init__(self, rulefold: str, folder: str) -> None:
        self.rulefold, self.folder, self.files = rulefold, Path(folder), 0
        (self.folder / "rulefold.toml").write_text(PROJECT)

    def load(self, ids: Iterable[int], *names: str) -> float:
        """Writes a file with new values for these orders, and gives the seconds that loading it takes."""
        self.files += 1
        with (self.folder / f"orders_{self.files}.csv").open("w") as file:
            file.write("id,customer,day,quantity,price\n")
            file.writelines(f"{i},{i * 7919 % 1000},2024-{i // 500_000 % 12 + 1:02}-15,{self.files},{i % 997}.50\n" for i in ids)
        started = time.perf_counter()
        subprocess.run([self.rulefold, "-C", self.folder, "run", *names], check=True, capture_output=True)
        return time.perf_counter() - started


def delta(warehouse: Warehouse, rows: int) -> str:
    first = warehouse.load(range(rows))
    # A file that is less than two seconds old is hashed again by the next run, as a night's file never is.
    time.sleep(2)
    warehouse.load(range(1))
    later = statistics.median(warehouse.load(range(rows - 50_000, rows, 50)) for _ in range(9))
    return f"delta: the first load {first:.3f} s, 1,000 changed recent keys {later:.3f} s; {later / first:.3f} of the first"


def history(warehouse: Warehouse, requests: int) -> str:
    def small() -> float:
        return warehouse.load(range(warehouse.files % 50 * 20, warehouse.files % 50 * 20 + 20), "orders")

    early = statistics.median([small() for _ in range(20)][10:])
    while warehouse.files < requests:
        small()
    # A hundred, so that they lie at every distance from a checkpoint.
    late = statistics.median(small() for _ in range(100))
    return f"history: after 10 requests {early * 1000:.1f} ms, after {requests:,} {late * 1000:.1f} ms; {late / early:.2f} times"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["delta", "history"], help="delta, history")
    parser.add_argument("--rulefold", required=True, help="the release binary")
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--requests", type=int, default=5000)
    options = parser.parse_args()
    for workload in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            warehouse = Warehouse(options.rulefold, folder)
            print(delta(warehouse, options.rows) if workload == "delta" else history(warehouse, options.requests), flush=True)


if __name__ == "__main__":
    main()
