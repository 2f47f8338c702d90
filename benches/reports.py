#!/usr/bin/env python3
"""Time a clean CSV file against an SAP list of the same records, with pages and totals.

Both are loaded into a small cube, so that reading takes most of the time, and must give the sums that
were written. With a second binary, such as an earlier release, both also load the clean records as CSV,
Parquet and JSON Lines.
"""

import argparse
import csv
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import pyarrow
import pyarrow.csv
import pyarrow.parquet

RECORDS_AT_SCALE_1 = 3_000_000
PAGE_RECORDS = 60
ACCOUNT_RECORDS = 200
TEXTS = ["Rent", "Power", "Freight March", "Office supplies", "Travel", ""]
RULE = "-" * 80 + "\n"
HEADER = "|  |Company|Account   |Document  |Day       |              Amount|Text            |\n"

PROJECT = """
[source.items]
path = "{path}"
{settings}
fields = {{ company = "text", account = "text", document = "text", day = "date", amount = "decimal(15,2)", text = "text" }}

[store.balances]
kind = "cube"
key = ["company", "month"]
fields = {{ company = "text", month = "calmonth", amount = "decimal(20,2)" }}

[transformation.load]
source = "items"
target = "balances"
group.standard.month = "day"
"""
LIST_SETTINGS = 'decimal = ","\nthousands = "."\ntotals = "skip"'

# The cents of each company and month.
Sums = Counter[tuple[str, str]]


def list_line(mark: str, company: str, account: str, document: str, day: str, cents: int, text: str) -> str:
    whole = f"{abs(cents) // 100:,}".replace(",", ".")
    amount = f"{whole},{abs(cents) % 100:02}{'-' if cents < 0 else ' '}"
    return f"|{mark:2}|{company:7}|{account:10}|{document:10}|{day:10}|{amount:>20}|{text:16}|\n"


def write_files(folder: Path, records: int) -> Sums:
    rng = random.Random(1)
    sums: Sums = Counter()
    subtotal = 0
    with (folder / "clean.csv").open("w") as clean, (folder / "list.txt").open("w") as listed:
        clean.write("company,account,document,day,amount,text\n")
        for number in range(records):
            if number % PAGE_RECORDS == 0:
                page = number // PAGE_RECORDS + 1
                listed.write(f"{RULE}02.01.2025          Line items          {page}\n{RULE}{HEADER}{RULE}")
            company = str(1000 + number * 8 // records * 100)
            account = str(400000 + number // ACCOUNT_RECORDS)
            document = str(1900000000 + number)
            month, day = rng.randint(1, 12), rng.randint(1, 28)
            cents = rng.randint(-2_000_000, 5_000_000)
            text = rng.choice(TEXTS)
            clean.write(f"{company},{account},{document},2024-{month:02}-{day:02},{Decimal(cents).scaleb(-2)},{text}\n")
            listed.write(list_line("", company, account, document, f"{day:02}.{month:02}.2024", cents, text))
            sums[company, f"2024{month:02}"] += cents
            subtotal += cents
            if (number + 1) % ACCOUNT_RECORDS == 0 or number + 1 == records:
                listed.write(list_line("*", "", account, "", "", subtotal, ""))
                subtotal = 0
        listed.write(list_line("**", "", "", "", "", sum(sums.values()), "") + RULE)
    return sums


def write_other_formats(clean: Path) -> list[Path]:
    types = dict.fromkeys(["company", "account", "document"], pyarrow.string())
    types["amount"] = pyarrow.decimal128(15, 2)
    table = pyarrow.csv.read_csv(clean, convert_options=pyarrow.csv.ConvertOptions(column_types=types))
    parquet, json_lines = clean.with_suffix(".parquet"), clean.with_suffix(".jsonl")
    pyarrow.parquet.write_table(table, parquet)
    with clean.open() as records, json_lines.open("w") as lines:
        for record in csv.DictReader(records):
            lines.write(json.dumps({**record, "amount": float(record["amount"])}) + "\n")
    return [parquet, json_lines]


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass
class Load:
    rulefold: str
    file: Path
    settings: str = ""
    samples: list[float] = field(default_factory=list)
    processor_samples: list[float] = field(default_factory=list)

    def measure(self, sums: Sums) -> None:
        """Times a whole process that loads the file into an empty warehouse, and checks its sums."""
        folder = self.file.parent
        shutil.rmtree(folder / "warehouse", ignore_errors=True)
        (folder / "rulefold.toml").write_text(PROJECT.format(path=self.file.name, settings=self.settings))
        started, used = time.perf_counter(), processor_seconds()
        self.call("run")
        self.samples.append(time.perf_counter() - started)
        self.processor_samples.append(processor_seconds() - used)
        rows = csv.DictReader(self.call("show", "balances").splitlines())
        stored = {(row["company"], row["month"]): Decimal(row["amount"]) * 100 for row in rows}
        if stored != dict(sums):
            raise SystemExit(f"{self.rulefold} gives wrong sums for {self.file.name}")

    def call(self, *arguments: str) -> str:
        done = subprocess.run([self.rulefold, "-C", str(self.file.parent), *arguments], capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return done.stdout

    def seconds(self) -> float:
        return statistics.median(self.samples)

    def compared_with(self, earlier: "Load") -> str:
        processor = statistics.median(self.processor_samples) / statistics.median(earlier.processor_samples)
        return (
            f"{self.file.name}: {self.seconds():.3f} s, and {earlier.seconds():.3f} s with the earlier binary; "
            f"{self.seconds() / earlier.seconds():.2f} times as long, and {processor:.2f} times the processor time"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rulefold", help="the release binary")
    parser.add_argument("earlier", nargs="?", help="another binary, to time on the clean files")
    parser.add_argument("--scale", type=float, default=1, help=f"1 is {RECORDS_AT_SCALE_1:,} records")
    parser.add_argument("--runs", type=int, default=15, help="each time is the median of so many")
    options = parser.parse_args()
    records = max(1, round(options.scale * RECORDS_AT_SCALE_1))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sums = write_files(folder, records)
        clean = Load(options.rulefold, folder / "clean.csv")
        listed = Load(options.rulefold, folder / "list.txt", LIST_SETTINGS)
        files = [clean.file, *write_other_formats(clean.file)] if options.earlier else []
        pairs = [(Load(options.rulefold, file), Load(options.earlier, file)) for file in files]
        os.sync()
        for pair in [(clean, listed), *pairs]:
            # They take turns, so that a busy machine slows both alike.
            for load in pair * options.runs:
                load.measure(sums)
        size = listed.file.stat().st_size / clean.file.stat().st_size
    print(f"clean: {records:,} records in {clean.seconds():.3f} s")
    print(f"SAP list: {listed.seconds():.3f} s; {listed.seconds() / clean.seconds():.2f} times as long, for {size:.2f} times the bytes")
    for load, earlier in pairs:
        print(load.compared_with(earlier))


if __name__ == "__main__":
    main()
