"""What the tests of Delta tables and of folders of Parquet files share: a project over orders, and its rows.

With RULEFOLD_TEST_BUCKET, which `.ci/minio` sets, some of those tests also run on object storage.
"""

import os
import subprocess
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.fs
import pytest
from deltalake import DeltaTable, QueryBuilder
from test_readers import RULEFOLD, printed, rulefold

BUCKET = os.environ.get("RULEFOLD_TEST_BUCKET")
on_bucket = pytest.mark.skipif(not BUCKET, reason="needs .ci/minio")
FEED = {"delta.enableChangeDataFeed": "true"}
SCHEMA = pa.schema([("id", pa.int64()), ("region", pa.string()), ("customer", pa.string()), ("amount", pa.decimal128(12, 2))])
REGIONS = ["north", "a b/c=d%", "Süd", None]
FIELDS = '{ id = "integer", region = "text", customer = "text", amount = "decimal(12,2)" }'
SUMS = 'store.sums = { kind = "cube", fields = { region = "text", amount = "decimal(15,2)" } }\n'
COPY = f'store.copy = {{ kind = "standard", key = ["id"], fields = {FIELDS} }}\n'
PERIODS = """
parameter.period = { type = "text" }
store.sums = { kind = "cube", fields = { period = "text", amount = "decimal(15,2)" } }
transformation.load = { source = "orders", target = "sums", group.standard.period = "$period", mode = "snapshot", slice = { period = "$period" } }
"""


def call(folder, *arguments, status=0):
    """All that the command prints."""
    done = subprocess.run([RULEFOLD, "-C", folder, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def shown(folder, name):
    return Counter(map(tuple, rulefold(folder, "show", name)[1:]))


def as_shown(rows):
    return Counter(tuple(printed(value) for value in row) for row in rows)


def requests(folder):
    return len(rulefold(folder, "requests")) - 1


def assert_idle(folder, *options):
    before = requests(folder)
    call(folder, "run", *options)
    assert requests(folder) == before


def orders(*rows):
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, (*row[:3], Decimal(row[3])))) for row in rows], SCHEMA)


def current(table):
    """The table's rows, as `deltalake` reads them."""
    return pa.table(QueryBuilder().register("t", DeltaTable(table)).execute("select * from t").read_all())


def answer(table, query):
    database = duckdb.connect()
    database.register("t", current(table))
    return as_shown(database.sql(query).fetchall())


def define(folder, rest=SUMS + 'transformation.load = { source = "orders", target = "sums" }', path="orders", more=""):
    source = f'source.orders = {{ path = "{path}", fields = {FIELDS}{more} }}\n'
    (folder / "rulefold.toml").write_text(source + rest)


def as_if_by_spark(table):
    """Signs the latest commit with the name of a writer whose change files are read."""
    commit = max((table / "_delta_log").glob("0*.json"))
    commit.write_text(commit.read_text().replace("delta-rs", "Apache-Spark"))


def assert_sums(folder, table=None):
    assert shown(folder, "sums") == answer(table or folder / "orders", "select region, sum(amount) from t group by 1")


def sums(folder):
    return dict(list(shown(folder, "sums")))
