"""Other engines' Delta tables and folders of Parquet files give the rows that other readers give.

With RULEFOLD_TEST_BUCKET, which `.ci/minio` sets, some of the tables also lie on object storage.
"""

import datetime
import json
import os
import random
import shutil
import socket
import struct
import subprocess
import uuid
import zlib
from collections import Counter
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from test_readers import RULEFOLD, printed, rulefold

BUCKET = os.environ.get("RULEFOLD_TEST_BUCKET")
on_bucket = pytest.mark.skipif(not BUCKET, reason="needs .ci/minio")
FEED = {"delta.enableChangeDataFeed": "true"}
SCHEMA = pa.schema([("id", pa.int64()), ("region", pa.string()), ("customer", pa.string()), ("amount", pa.decimal128(12, 2))])
REGIONS = ["north", "a b/c=d%", "Süd", None]
FIELDS = '{ id = "integer", region = "text", customer = "text", amount = "decimal(12,2)" }'
SUMS = 'store.sums = { kind = "cube", fields = { region = "text", amount = "decimal(15,2)" } }\n'
COPY = f'store.copy = {{ kind = "standard", key = ["id"], fields = {FIELDS} }}\n'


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


@pytest.fixture
def lake(tmp_path):
    """A project that has loaded a small table with a change feed."""
    rows = orders((1, "north", "a", 10), (2, "north", "b", 20), (3, "south", "a", 5))
    write_deltalake(tmp_path / "orders", rows, partition_by=["region"], configuration=FEED)
    define(tmp_path)
    call(tmp_path, "run")
    return tmp_path


NIGHTS = """
source.names = { path = "names.csv", on_change = "replace", fields = { customer = "text", team = "text" } }
store.teams = { kind = "standard", key = ["customer"], fields = { customer = "text", team = "text" } }
transformation.load_teams = { source = "names", target = "teams" }
transformation.load_sums = { source = "orders", target = "sums" }
transformation.load_copy = { source = "orders", target = "copy" }
store.staged = { kind = "staging", fields = { id = "integer", amount = "decimal(12,2)" } }
transformation.load_staged = { source = "orders", target = "staged" }
store.tops = { kind = "cube", fields = { team = "text", top = { type = "decimal(12,2)", aggregation = "max" } } }
transformation.load_tops = { source = "orders", target = "tops", group.standard = { team = "LOOKUP(teams.team, customer)", top = "amount" } }
store.latest = { kind = "standard", key = ["customer"], fields = { customer = "text", amount = "decimal(12,2)" } }
transformation.load_latest = { source = "orders", target = "latest", order = ["id"] }
view.joined = { from = "orders", steps = [{ join = "teams", on = { customer = "customer" } }, { aggregate = { total = "SUM(amount)" }, by = ["team"] }] }
store.by_team = { kind = "standard", key = ["team"], fields = { team = "text", total = "decimal(15,2)" } }
transformation.load_by_team = { source = "joined", target = "by_team" }
view.firsts = { from = "orders", steps = [{ deduplicate = ["customer"], keep = "first", order = ["id"] }] }
store.first = { kind = "standard", key = ["customer"], fields = { customer = "text", id = "integer" } }
transformation.load_first = { source = "firsts", target = "first" }
"""
EXPECTED = {
    "orders": "select id, region, customer, amount from t",
    "copy": "select id, region, customer, amount from t",
    "sums": "select region, sum(amount) from t group by 1",
    "staged": "select id, amount from t",
    "tops": "select team, max(amount) from t join names using (customer) group by 1",
    "latest": "select customer, arg_max(amount, id) from t group by 1",
    "by_team": "select team, sum(amount) from t join names using (customer) group by 1",
    "first": "select customer, min(id) from t group by 1",
}


def play_nights(folder, table, seed, has_feed, nights):
    rng = random.Random(seed)
    ids = iter(range(1, 10_000))

    def some(keys):
        return orders(*((key, rng.choice(REGIONS), rng.choice("abcde"), Decimal(rng.randint(-999, 9999)) / 100) for key in keys))

    def fresh(count):
        return [next(ids) for _ in range(count)]

    def change(kind):
        opened = DeltaTable(table)
        if kind == "append":
            write_deltalake(opened, some(fresh(4)), mode="append")
        elif kind == "update":
            opened.update({"amount": "amount + 1", "customer": "'b'"}, predicate=f"id % 5 = {rng.randrange(5)}")
        elif kind == "move":
            opened.update({"region": "'north'"}, predicate=f"id % 7 = {rng.randrange(7)}")
        elif kind == "delete":
            opened.delete(f"id % 6 = {rng.randrange(6)}")
        elif kind == "drop":
            opened.delete("region = 'north'")
        elif kind == "merge":
            known = sorted(current(table)["id"].to_pylist())
            merger = opened.merge(some(rng.sample(known, min(4, len(known))) + fresh(3)), "s.id = t.id", "s", "t")
            merger.when_matched_delete("s.id % 3 = 0").when_matched_update_all().when_not_matched_insert_all().execute()
        elif kind == "optimize":
            opened.optimize.compact()
        else:
            opened.create_checkpoint()

    write_deltalake(table, some(fresh(40)), partition_by=["region"], configuration=FEED if has_feed else None)
    define(folder, SUMS + COPY + NIGHTS, table)
    kinds = ["append", "update", "move", "delete", "drop", "merge", "optimize", "checkpoint"]
    waiting = rng.sample(kinds, len(kinds)) + rng.choices(kinds, k=3 * nights)
    said = ""
    seen = 0
    for night in range(nights):
        if night % 3 == 0:
            teams = {customer: rng.choice("xyz") for customer in "abcde"}
            (folder / "names.csv").write_text("customer,team\n" + "".join(f"{a},{b}\n" for a, b in teams.items()))
        for _ in range(rng.randint(1, 3)):
            change(waiting.pop(0))
            if night % 2 and "://" not in table and DeltaTable(table).version() > seen:
                as_if_by_spark(folder / "orders")
            seen = DeltaTable(table).version()
        said += call(folder, "run")
        names = ", ".join(f"('{a}', '{b}')" for a, b in teams.items())
        for name, query in EXPECTED.items():
            assert shown(folder, name) == answer(table, f"with names(customer, team) as (values {names}) {query}"), (night, name)
        assert_idle(folder)
    stores = {name: shown(folder, name) for name in EXPECTED}
    call(folder, "run", "--rebuild")
    assert stores == {name: shown(folder, name) for name in EXPECTED}
    assert ("has no change feed" in said) != has_feed
    for name in ["sums", "copy", "by_team"]:
        assert (f"recomputed `{name}`" in said) != has_feed, said


@pytest.mark.parametrize("has_feed", [True, False])
@pytest.mark.parametrize("seed", range(int(os.environ.get("RULEFOLD_LAKES", 1))))
def test_nights_of_changes_give_the_rows_that_deltalake_reads(tmp_path, seed, has_feed):
    play_nights(tmp_path, str(tmp_path / "orders"), seed, has_feed, nights=6)


@on_bucket
def test_a_table_on_object_storage(tmp_path):
    play_nights(tmp_path, f"{BUCKET}/{uuid.uuid4()}/orders", seed=7, has_feed=True, nights=4)


def test_optimize_and_a_vacuum_behind_it_change_nothing(lake):
    write_deltalake(lake / "orders", orders((4, "north", "c", 1)), mode="append")
    call(lake, "run")
    DeltaTable(lake / "orders").optimize.compact()
    DeltaTable(lake / "orders").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert_idle(lake)
    DeltaTable(lake / "orders").delete("id = 1")
    assert "recomputed" not in call(lake, "run")
    assert_sums(lake)


def replaced(table):
    shutil.rmtree(table)
    write_deltalake(table, orders((9, "east", "a", 7)), configuration=FEED)
    write_deltalake(table, orders((8, "east", "a", 7)), mode="append")
    write_deltalake(table, orders((7, "east", "a", 7)), mode="append")


def put_back_from_a_backup(table):
    (table / "_delta_log/00000000000000000001.json").unlink()
    write_deltalake(table, orders((8, "east", "a", 7)), mode="append")


def restored(table):
    DeltaTable(table).restore(0)


def vacuumed(table):
    DeltaTable(table).update({"amount": "amount * 2"}, predicate="id = 1")
    as_if_by_spark(table)
    shutil.rmtree(table / "_change_data")


def without_its_old_files(table):
    DeltaTable(table).update({"amount": "amount * 2"}, predicate="id = 1")
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)


def without_its_old_log(table):
    DeltaTable(table).delete("id = 1")
    DeltaTable(table).create_checkpoint()
    for version in range(2):
        (table / f"_delta_log/{version:020}.json").unlink()


def with_a_short_feed(table):
    DeltaTable(table).delete("id = 1 or id = 3")
    as_if_by_spark(table)
    commit = table / "_delta_log/00000000000000000002.json"
    lines = commit.read_text().splitlines()
    lines.remove(next(line for line in lines if line.startswith('{"cdc"')))
    commit.write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (replaced, "has been started anew"),
        (put_back_from_a_backup, "has been started anew"),
        (restored, "has been restored"),
        (vacuumed, "a vacuum has freed"),
        (without_its_old_files, "a vacuum has freed"),
        (without_its_old_log, "a vacuum has freed"),
        (with_a_short_feed, "does not add up"),
    ],
)
def test_a_log_that_does_not_lead_to_the_rows_is_recomputed(lake, event, cause):
    write_deltalake(lake / "orders", orders((4, "south", "c", 1), (5, "south", "c", 2)), mode="append")
    call(lake, "run")
    event(lake / "orders")
    assert cause in call(lake, "run")
    assert_sums(lake)
    assert_idle(lake)


def test_an_update_of_identical_rows(tmp_path):
    write_deltalake(tmp_path / "orders", orders(*((1, "north", "a", amount) for amount in [1, 1, 2, 3, 3])), configuration=FEED)
    define(tmp_path)
    call(tmp_path, "run")
    DeltaTable(tmp_path / "orders").update({"amount": "amount + 1"})
    assert "recomputed" not in call(tmp_path, "run")
    assert sums(tmp_path) == {"north": "15.00"}
    assert "from a Delta table" in call(tmp_path, "withdraw", 2, status=1)


def test_a_vacuum_erases_the_rows_that_the_table_has_deleted(tmp_path):
    def stored():
        return {file: file.read_bytes() for file in (tmp_path / "house").rglob("*") if file.is_file()}

    write_deltalake(tmp_path / "orders", orders((1, "north", "zz-secret", 1), (2, "north", "b", 2)))
    define(tmp_path, COPY + COPY.replace("copy", "later") + """
        project.warehouse = "house"
        transformation.keep = { source = "orders", target = "copy" }
        transformation.pass_on = { source = "copy", target = "later" }
    """)
    call(tmp_path, "run")
    DeltaTable(tmp_path / "orders").delete("id = 1")
    call(tmp_path, "run")
    assert any(b"zz-secret" in data for data in stored().values())
    call(tmp_path, "vacuum", "--keep", 0)
    assert [file for file, data in stored().items() if b"zz-secret" in data] == []
    commits = set((tmp_path / "house").rglob("_delta_log/*.json"))
    call(tmp_path, "vacuum", "--keep", 0)
    assert commits == set((tmp_path / "house").rglob("_delta_log/*.json"))
    assert_idle(tmp_path)
    write_deltalake(tmp_path / "orders", orders((3, "north", "c", 3)), mode="append")
    call(tmp_path, "run")
    assert shown(tmp_path, "later") == answer(tmp_path / "orders", "select * from t")


def test_a_feed_that_is_switched_on_later(tmp_path):
    write_deltalake(tmp_path / "orders", orders((1, "north", "a", 10), (2, "north", "b", 20), (3, "south", "a", 5)))
    define(tmp_path)
    call(tmp_path, "run")
    DeltaTable(tmp_path / "orders").delete("id = 1")
    DeltaTable(tmp_path / "orders").alter.set_table_properties(FEED)
    DeltaTable(tmp_path / "orders").update({"amount": "amount + 1"})
    call(tmp_path, "run")
    assert_sums(tmp_path)


def test_rollback_and_changed_definitions(lake):
    before = shown(lake, "sums")
    DeltaTable(lake / "orders").update({"amount": "amount + 1"}, predicate="id < 3")
    (status,) = [dict(zip(rows[0], rows[1])) for rows in [rulefold(lake, "status")]]
    assert [count for name, count in status.items() if "changes" in name] == ["2"]
    call(lake, "run")
    call(lake, "rollback", 2)
    assert shown(lake, "sums") == before
    call(lake, "run")
    assert_sums(lake)
    define(lake, more=', null = ["south"]')
    assert "its rules changed" in call(lake, "run")
    assert shown(lake, "sums") == Counter([("north", "32.00"), ("", "5.00")])
    assert "would come back" in call(lake, "delete", "sums", "--where", "region = 'north'", status=1)


def test_a_column_that_is_added_later(lake):
    wider = orders((4, "north", "c", 1)).append_column("note", pa.array(["new"]))
    write_deltalake(lake / "orders", wider, mode="append", schema_mode="merge")
    assert "recomputed" not in call(lake, "run")
    assert_sums(lake)
    (lake / "rulefold.toml").write_text('source.orders = { path = "orders", format = "delta", fields = { id = "integer", note = "text" } }')
    assert shown(lake, "orders") == answer(lake / "orders", "select id, note from t")


def test_an_exit_runs_once_on_changed_rows(lake):
    (lake / "rulefold.toml").write_text("""
        exit.marked = { input = "CONCATENATE(value, '!')" }
        source.orders = { path = "orders", fields = { id = "integer", region = { type = "text", exit = "marked" }, amount = "decimal(12,2)" } }
        store.direct = { kind = "cube", fields = { region = "text", amount = "decimal(15,2)" } }
        store.viewed = { kind = "cube", fields = { region = "text", amount = "decimal(15,2)" } }
        view.all = { from = "orders", steps = [{ filter = "id > 0" }] }
        transformation.load_direct = { source = "orders", target = "direct" }
        transformation.load_viewed = { source = "all", target = "viewed" }
    """)
    call(lake, "run", "--force")
    DeltaTable(lake / "orders").update({"amount": "amount + 1"}, predicate="id = 1")
    assert "recomputed" not in call(lake, "run")
    assert shown(lake, "direct") == shown(lake, "viewed") == Counter([("north!", "31.00"), ("south!", "5.00")])


def test_a_bad_row_is_named_and_nothing_is_posted(lake):
    define(lake, SUMS + 'transformation.load = { source = "orders", target = "sums", group.standard = { amount = "amount / (id - 4)" } }')
    call(lake, "run")
    before = shown(lake, "sums")
    write_deltalake(lake / "orders", orders((4, "west", "c", 1)), mode="append")
    refusal = call(lake, "run", status=1)
    assert "orders/region=west/" in refusal and "row 1" in refusal
    assert shown(lake, "sums") == before
    DeltaTable(lake / "orders").delete("id = 4")
    call(lake, "run")
    assert shown(lake, "sums") == before


def test_a_second_row_for_a_key_needs_an_order(lake):
    define(lake, COPY + 'transformation.keep = { source = "orders", target = "copy" }')
    call(lake, "run")
    write_deltalake(lake / "orders", orders((1, "north", "z", 99)), mode="append")
    assert "order = " in call(lake, "run", status=1)
    assert "order = " in call(lake, "run", "--rebuild", status=1)


def test_ties_end_the_same_way_in_any_order_of_files(tmp_path):
    rest = COPY + 'transformation.keep = { source = "orders", target = "copy", order = ["region"] }\n'
    rest += 'view.one = { from = "orders", steps = [{ deduplicate = ["id"], keep = "last", order = ["region"] }] }'
    define(tmp_path, rest)
    rows = [(1, "north", "a", 1), (1, "north", "b", 2), (1, "north", "c", 3)]
    for shift in range(3):
        write_deltalake(tmp_path / "orders", orders(*rows[shift:], *rows[:shift]), mode="overwrite")
        call(tmp_path, "run")
        assert shown(tmp_path, "copy") == shown(tmp_path, "one") == Counter([("1", "north", "c", "3.00")])


@pytest.mark.parametrize(
    ("definitions", "advice"),
    [
        ('transformation.load = { source = "orders", target = "sums", on_error = "stack" }', "Remove `on_error`"),
        ('transformation.load = { source = "orders", target = "sums", group.standard = { amount = "SOURCE_LINE()" } }', "file or line"),
        (
            'store.staged = { kind = "staging", fields = { id = "integer", amount = "decimal(12,2)" } }\n'
            'transformation.stage = { source = "orders", target = "staged" }\n'
            'transformation.keep = { source = "staged", target = "copy" }',
            "order = ",
        ),
        (
            'view.v = { from = "orders", steps = [{ deduplicate = ["region"], keep = "last" }] }\n'
            'transformation.load = { source = "v", target = "sums" }',
            "put a `sort` before it",
        ),
        (
            'view.v = { from = "orders", steps = [{ aggregate = { amount = "FIRST(amount)" }, by = ["region"] }] }\n'
            'transformation.load = { source = "v", target = "sums" }',
            "put a `sort` before it",
        ),
    ],
)
def test_what_needs_a_place_or_an_order_is_refused(lake, definitions, advice):
    define(lake, SUMS + COPY + definitions)
    assert advice in call(lake, "run", status=1)


@pytest.mark.parametrize(
    ("source", "is_copy", "options"), [("orders", False, []), ("all", False, []), ("orders", True, []), ("all", False, ["--rebuild"]), ("orders", True, ["--rebuild"])]
)
def test_another_table_replaces_the_rows_only_by_force(lake, source, is_copy, options):
    view = 'view.all = { from = "orders", steps = [{ filter = "id > 0" }] }\n'
    define(lake, SUMS + view + f'transformation.load = {{ source = "{source}", target = "sums" }}')
    call(lake, "run")
    if is_copy:
        shutil.copytree(lake / "orders", lake / "other")
    write_deltalake(lake / "other", orders((9, "east", "a", 7)), mode="overwrite")
    run = ["run", "--source", f"orders={lake / 'other'}", *options]
    assert "has followed the Delta table" in call(lake, *run, status=1)
    assert_sums(lake)
    call(lake, *run, "--force")
    assert_sums(lake, lake / "other")


def test_a_table_that_is_moved_is_followed_on(lake):
    (lake / "orders").rename(lake / "moved")
    define(lake, path="moved")
    call(lake, "run")
    DeltaTable(lake / "moved").delete("id = 3")
    call(lake, "run")
    assert_sums(lake, lake / "moved")


PERIODS = """
parameter.period = { type = "text" }
store.sums = { kind = "cube", fields = { period = "text", amount = "decimal(15,2)" } }
transformation.load = { source = "orders", target = "sums", group.standard.period = "$period", mode = "snapshot", slice = { period = "$period" } }
"""


def test_a_change_in_the_table_of_an_earlier_period_is_noticed(tmp_path):
    define(tmp_path, PERIODS, path="t_$period")
    for period in "ab":
        write_deltalake(tmp_path / f"t_{period}", orders((1, "north", "a", 1)))
        write_deltalake(tmp_path / f"t_{period}", orders((2, "north", "a", 1)), mode="append")
        call(tmp_path, "run", "--set", f"period={period}")
    DeltaTable(tmp_path / "t_a").optimize.compact()
    call(tmp_path, "status", "--set", "period=b")
    DeltaTable(tmp_path / "t_a").delete("id = 1")
    assert "t_a has changed" in call(tmp_path, "run", "--set", "period=b")
    assert "run --set period=a" in call(tmp_path, "status", "--set", "period=b", status=1)
    call(tmp_path, "run", "--set", "period=a")
    assert "has changed" not in call(tmp_path, "run", "--set", "period=b")
    assert sums(tmp_path) == {"a": "1.00", "b": "2.00"}


def test_a_rebuild_reads_each_slice_as_it_was(lake):
    define(lake, SUMS + """
        parameter.area = { type = "text" }
        transformation.part = { source = "orders", target = "sums", mode = "snapshot", slice = { region = "$area" }, filter = "region = $area" }
    """)
    call(lake, "run", "--set", "area=north")
    DeltaTable(lake / "orders").update({"amount": "amount + 1"})
    call(lake, "run", "--set", "area=south")
    rebuild = ["run", "--rebuild", "--set", "area=south", "--parameters", "kept"]
    call(lake, *rebuild)
    assert shown(lake, "sums") == Counter([("north", "30.00"), ("south", "6.00")])
    DeltaTable(lake / "orders").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "--keep-missing" in call(lake, *rebuild, status=1)


def test_history_and_enrichments(lake):
    define(lake, """
        [store.past]
        kind = "master"
        key = ["id"]
        validity = ["since", "until"]
        fields = { id = "integer", since = "date", until = "date", amount = "decimal(12,2)" }
        [store.own]
        kind = "standard"
        key = ["id"]
        fields = { id = "integer", customer = "text" }
        [source.ids]
        path = "ids.csv"
        fields = { id = "integer" }
        [transformation]
        keep = { source = "orders", target = "past", history = "TODAY()" }
        load_own = { source = "ids", target = "own" }
        [enrichment.fill]
        source = "orders"
        target = "own"
        on = { id = "id" }
        set = { customer = "orders.customer" }
    """)
    (lake / "ids.csv").write_text("id\n1\n")
    call(lake, "run", "--today", "2024-01-01")
    assert_idle(lake, "--today", "2024-01-01")
    DeltaTable(lake / "orders").update({"amount": "amount + 1", "customer": "'z'"}, predicate="id = 1")
    DeltaTable(lake / "orders").delete("id > 1")
    call(lake, "run", "--today", "2024-02-01")
    assert shown(lake, "own") == Counter([("1", "z")])
    ended = [(key, "2024-01-01", "2024-01-31", amount) for key, amount in [("1", "10.00"), ("2", "20.00"), ("3", "5.00")]]
    assert shown(lake, "past") == Counter([*ended, ("1", "2024-02-01", "", "11.00")])


def test_state_follows_the_order_of_the_load(lake):
    load = 'transformation.run = { source = "orders", target = "copy", start = "state sum: decimal(12,2) = 0  set sum = sum + amount", group.standard.amount = "sum", semantic_key = ["region"]'
    define(lake, COPY + load + " }")
    assert "order = " in call(lake, "run", status=1)
    define(lake, COPY + load + ', order = ["id desc"] }')
    call(lake, "run")
    write_deltalake(lake / "orders", orders((4, "north", "c", 1)), mode="append")
    call(lake, "run")
    query = "select id, region, customer, sum(amount) over (partition by region order by id desc) from t"
    assert shown(lake, "copy") == answer(lake / "orders", query)


@pytest.mark.parametrize("mode", ["snapshot", "full"])
def test_a_view_over_a_table_and_a_file(lake, mode):
    (lake / "names.csv").write_text("customer,team\na,x\nb,y\n")
    define(lake, f"""
        source.names = {{ path = "names.csv", fields = {{ customer = "text", team = "text" }} }}
        view.joined = {{ from = "orders", steps = [{{ join = "names", on = {{ customer = "customer" }} }}] }}
        store.teams = {{ kind = "standard", key = ["id"], fields = {{ id = "integer", team = "text" }} }}
        transformation.keep = {{ source = "joined", target = "teams", mode = "{mode}" }}
    """)
    call(lake, "run")
    assert_idle(lake)
    DeltaTable(lake / "orders").delete("id = 1")
    call(lake, "run")
    assert shown(lake, "teams") == Counter([("2", "y"), ("3", "x")])
    assert_idle(lake)


def test_a_table_in_the_place_of_files_is_not_added_to_them(tmp_path):
    rows = orders((1, "north", "a", 10))
    pq.write_table(rows, tmp_path / "orders.parquet")
    write_deltalake(tmp_path / "orders", rows)
    define(tmp_path, path="orders.parquet")
    call(tmp_path, "run")
    define(tmp_path)
    assert "--rebuild" in call(tmp_path, "run", status=1)
    call(tmp_path, "run", "--rebuild", "--force")
    assert_sums(tmp_path)
    define(tmp_path, path="orders.parquet")
    assert "--rebuild" in call(tmp_path, "run", status=1)


def test_compare_trace_and_infer_read_a_table(lake):
    define(lake, COPY + 'transformation.keep = { source = "orders", target = "copy" }')
    call(lake, "run")
    call(lake, "compare", "copy", lake / "orders")
    assert "20.00" in call(lake, "trace", "keep", "--where", "id = 2")
    DeltaTable(lake / "orders").update({"amount": "amount + 1"}, predicate="id = 2")
    assert "21.00" in call(lake, "compare", "copy", lake / "orders", status=1)
    proposal = subprocess.run([RULEFOLD, "infer", "orders"], cwd=lake, capture_output=True, text=True, check=True)
    (lake / "rulefold.toml").write_text(proposal.stdout)
    call(lake, "run")
    assert shown(lake, "orders") == answer(lake / "orders", "select * from t")


# `deltalake` writes neither deletion vectors nor column mapping, so these tests write the log themselves.

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def z85(data):
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def bitmap(rows):
    """A 64-bit Roaring bitmap of at most 4,096 rows below 65,536, after Delta's magic number."""
    return struct.pack(f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *sorted(rows))


class Written:
    """A Delta table whose log is written here."""

    def __init__(self, folder, features):
        (folder / "_delta_log").mkdir(parents=True)
        self.folder = folder
        self.version = 0
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": [*features, "changeDataFeed"]}
        self.waiting = [{"protocol": protocol}]

    def declare(self, fields, partitions=(), **configuration):
        self.waiting.append({"metaData": {
            "id": "00000000-0000-4000-8000-000000000001", "format": {"provider": "parquet", "options": {}}, "createdTime": 0,
            "schemaString": json.dumps({"type": "struct", "fields": fields}), "partitionColumns": list(partitions),
            "configuration": FEED | {f"delta.{key}": value for key, value in configuration.items()},
        }})  # fmt: skip

    def file(self, rows, partition=None, **options):
        name = f"{uuid.uuid4()}.parquet"
        pq.write_table(rows, self.folder / name, **options)
        size = (self.folder / name).stat().st_size
        stats = json.dumps({"numRecords": len(rows)})
        return {"path": name, "partitionValues": partition or {}, "size": size, "modificationTime": 0, "dataChange": True, "stats": stats}

    def without(self, file, rows, is_inline=False):
        data = bitmap(rows)
        vector = {"sizeInBytes": len(data), "cardinality": len(rows)}
        if is_inline:
            vector |= {"storageType": "i", "pathOrInlineDv": z85(data + bytes(-len(data) % 4))}
        else:
            name = uuid.uuid4()
            framed = b"\1" + struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))
            (self.folder / f"deletion_vector_{name}.bin").write_bytes(framed)
            vector |= {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}
        return file | {"deletionVector": vector}

    def commit(self, add=(), remove=()):
        actions = self.waiting + [{"remove": file} for file in remove] + [{"add": file} for file in add]
        (self.folder / f"_delta_log/{self.version:020}.json").write_text("\n".join(map(json.dumps, actions)))
        self.version += 1
        self.waiting = []


def column(name, kind, number=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if number else {}}


COLUMNS = [("id", "long"), ("region", "string"), ("customer", "string"), ("amount", "decimal(12,2)")]


def test_deletion_vectors(tmp_path):
    rng = random.Random(1)
    table = Written(tmp_path / "orders", ["deletionVectors"])
    table.declare([column(*pair) for pair in COLUMNS], enableDeletionVectors="true")
    # More rows than a batch has, in several row groups.
    rows = orders(*((key, f"r{key % 7}", "a", key) for key in range(20_000)))
    whole = file = table.file(rows, row_group_size=9_000)
    table.commit([whole])
    define(tmp_path)
    call(tmp_path, "run")
    edges = {0, 8_191, 8_192, 8_999, 9_000, 19_999}
    for night, deleted in enumerate([edges, edges | set(rng.sample(range(20_000), 500)), {5, 9_000}]):
        earlier, file = file, table.without(whole, deleted, is_inline=night == 0)
        table.commit([file], [earlier])
        assert "recomputed" not in call(tmp_path, "run")
        assert_sums(tmp_path)
        assert {int(row[0]) for row in shown(tmp_path, "orders")} == set(range(20_000)) - deleted
    table.commit([table.file(orders((1, "r1", "a", 1)))], [file])
    assert "recomputed" not in call(tmp_path, "run")
    assert shown(tmp_path, "sums") == Counter([("r1", "1.00")])


def test_many_deletion_vectors_of_one_file_are_not_taken_one_by_one(tmp_path):
    table = Written(tmp_path / "orders", ["deletionVectors"])
    table.declare([column(*pair) for pair in COLUMNS], enableDeletionVectors="true")
    whole = file = table.file(orders(*((key, "north", "a", 1) for key in range(10_000))))
    table.commit([whole])
    define(tmp_path)
    call(tmp_path, "run")
    for count in range(1, 21):
        earlier, file = file, table.without(whole, set(range(count)))
        table.commit([file], [earlier])
    assert "that is quicker" in call(tmp_path, "run")
    assert sums(tmp_path) == {"north": "9980.00"}


def test_a_deletion_vector_is_read_only_from_the_tables_storage(tmp_path):
    table = Written(tmp_path / "orders", ["deletionVectors"])
    table.declare([column(*pair) for pair in COLUMNS])
    file = table.without(table.file(orders((1, "north", "a", 1), (2, "north", "a", 2))), {0})
    (vector,) = table.folder.glob("*.bin")

    def at(url):
        return file | {"deletionVector": file["deletionVector"] | {"storageType": "p", "pathOrInlineDv": url}}

    table.commit([at(vector.as_uri())])
    define(tmp_path)
    call(tmp_path, "run")
    assert sums(tmp_path) == {"north": "2.00"}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        table.commit([at(f"http://127.0.0.1:{closed.getsockname()[1]}/v.bin?X-Amz-Signature=1")], [at(vector.as_uri())])
        assert "another storage" in call(tmp_path, "run", status=1)


def test_a_rebuild_reads_an_earlier_slice_with_the_columns_that_it_had(tmp_path):
    (tmp_path / "rulefold.toml").write_text('source.orders = { path = "orders", fields = { amount = "integer" } }' + PERIODS)
    table = Written(tmp_path / "orders", ["columnMapping"])
    files = [table.file(pa.table({"col-1": [10], "col-2": [1]}))]
    for period, numbers in [("a", (1, 2)), ("b", (2, 1))]:
        fields = [column(name, "long", number) for name, number in zip(["amount", "other"], numbers)]
        table.declare(fields, **{"columnMapping.mode": "name", "columnMapping.maxColumnId": "9"})
        table.commit(files if period == "a" else [])
        call(tmp_path, "run", "--set", f"period={period}")
    call(tmp_path, "run", "--rebuild", "--set", "period=b", "--parameters", "kept")
    assert sums(tmp_path) == {"a": "10.00", "b": "1.00"}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping(tmp_path, mode):
    def stored(number, kind):
        name = f"col-{number}" if mode == "name" else f"any {number}"
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(number)})

    def declare(amount, other):
        inner = {"type": "struct", "fields": [column("city", "string", 6), column("added", "long", 7)]}
        fields = [column("id", "long", 1), column("region", "string", 2), column("customer", inner, 3)]
        fields += [column("amount", "decimal(12,2)", amount), column("other", "decimal(12,2)", other)]
        table.declare(fields, ["region"], **{"columnMapping.mode": mode, "columnMapping.maxColumnId": "9"})

    money = pa.decimal128(12, 2)
    schema = pa.schema([stored(5, money), stored(4, money), stored(1, pa.int64()), stored(3, pa.struct([stored(6, pa.string())]))])
    rows = pa.table([[Decimal(1)], [Decimal(10)], [1], [("Bonn",)]], schema=schema)
    table = Written(tmp_path / "orders", ["columnMapping"])
    declare(amount=4, other=5)
    table.commit([table.file(rows, {"col-2": "north"}), table.file(rows, {"col-2": None})])
    define(tmp_path)
    call(tmp_path, "run")
    assert shown(tmp_path, "orders") == Counter(("1", region, '{"city":"Bonn","added":null}', "10.00") for region in ["north", ""])
    if mode == "name":
        assert_sums(tmp_path)
    # The two columns swap their names, and then `amount` is dropped and added again. No file changes.
    for amount, expected in [(5, "1.00"), (8, "0.00")]:
        declare(amount, other=4)
        table.commit()
        assert "a column of `orders` changed" in call(tmp_path, "run")
        assert shown(tmp_path, "sums") == Counter([("north", expected), ("", expected)])


def test_values_have_the_tables_types(tmp_path):
    table = Written(tmp_path / "t", ["typeWidening", "timestampNtz"])
    fields = [("rate", "double"), ("until", "timestamp"), ("day", "date"), ("price", "decimal(5,2)"), ("at", "timestamp")]
    table.declare([column(*pair) for pair in fields], ["day", "price", "at"])
    rows = pa.table({"RATE": pa.array([0.1], pa.float32()), "until": pa.array([datetime.datetime(9999, 12, 31)], pa.timestamp("us"))})
    partition = {"day": "2024-03-14", "price": "1.50", "at": "2024-03-14 10:00:00"}
    table.commit([table.file(rows, partition, use_deprecated_int96_timestamps=True)])
    (tmp_path / "rulefold.toml").write_text(
        'source.t = { path = "t", decimal = ",", fields = { rate = "float", until = "timestamp", day = "calmonth", price = "decimal(5,2)", at = "timestamp" } }'
    )
    assert shown(tmp_path, "t") == Counter([("0.10000000149011612", "9999-12-31 00:00:00", "202403", "1.50", "2024-03-14 10:00:00")])


@pytest.mark.parametrize("damage", ["feature", "catalog", "log", "file", "vector", "elsewhere", "no log"])
def test_what_cannot_be_read_gets_an_error(tmp_path, damage):
    features = {"feature": ["timeMachine"], "catalog": ["catalogManaged"]}
    table = Written(tmp_path / "orders", ["deletionVectors", *features.get(damage, [])])
    table.declare([column(*pair) for pair in COLUMNS])
    file = table.without(table.file(orders((1, "north", "a", 1), (2, "north", "a", 1))), {0})
    table.commit([file | {"path": "other://host/a.parquet"} if damage == "elsewhere" else file])
    victims = {"log": "_delta_log/*.json", "file": "*.parquet", "vector": "*.bin"}
    for victim in table.folder.glob(victims.get(damage, "nothing")):
        victim.write_bytes(victim.read_bytes()[:-9])
    if damage == "no log":
        shutil.rmtree(table.folder / "_delta_log")
    define(tmp_path, more=', format = "delta"')
    refusal = call(tmp_path, "run", status=1)
    assert "orders" in refusal and "panicked" not in refusal and "internal" not in refusal
    assert ("timeMachine" in refusal) == (damage == "feature")


# Folders of Parquet files.


def write_part(folder, *amounts):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"part-00000-{uuid.uuid4()}-c000.snappy.parquet"
    pq.write_table(orders(*((1, "", "a", amount) for amount in amounts)).drop_columns("region"), path)
    return path


def sums(folder):
    return dict(list(shown(folder, "sums")))


@pytest.mark.parametrize("path", ["orders", "orders/", "orders/*/*/*.parquet"])
@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "polars"])
def test_partitions_give_fields(tmp_path, writer, path):
    rows = orders(*((key, REGIONS[key % 4], "ab"[key % 3 % 2], key) for key in range(24)))
    if writer == "pyarrow":
        pq.write_to_dataset(rows, tmp_path / "orders", partition_cols=["region", "customer"])
    elif writer == "duckdb":
        duckdb.from_arrow(rows).write_parquet(str(tmp_path / "orders"), partition_by=["region", "customer"])
    else:
        pl.from_arrow(rows).write_parquet(tmp_path / "orders", partition_by=["region", "customer"])
    for litter in ["_temporary/0", ".spark-staging-1/region=x"]:
        write_part(tmp_path / "orders" / litter, 1)
    (tmp_path / "orders/_SUCCESS").touch()
    (tmp_path / "orders/._SUCCESS.crc").touch()
    define(tmp_path, path=path)
    assert shown(tmp_path, "orders") == as_shown(row.values() for row in rows.to_pylist())


@on_bucket
def test_a_folder_on_object_storage(tmp_path):
    folder = f"{BUCKET}/{uuid.uuid4()}/orders"
    storage = pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"], region=os.environ["AWS_REGION"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"], secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
    )  # fmt: skip
    define(tmp_path, path=folder, more=', on_change = "replace"')
    for amount in [1, 2]:
        rows = orders(*((1, region, "a", amount) for region in REGIONS))
        pq.write_to_dataset(rows, folder.removeprefix("s3://"), ["region"], filesystem=storage, existing_data_behavior="delete_matching")
        call(tmp_path, "run")
        assert sums(tmp_path) == {region or "": f"{amount}.00" for region in REGIONS}


def test_equal_bytes_in_two_partitions_are_other_records(tmp_path):
    first = write_part(tmp_path / "orders/region=north", 10)
    (tmp_path / "orders/region=south").mkdir()
    shutil.copy2(first, tmp_path / "orders/region=south")
    define(tmp_path)
    call(tmp_path, "run")
    assert sums(tmp_path) == {"north": "10.00", "south": "10.00"}
    shutil.copy(first, first.with_name("copy.parquet"))
    assert "has the same bytes" in call(tmp_path, "run", status=1)


@pytest.mark.parametrize("keeps_time", [True, False])
def test_a_file_that_is_moved_to_another_partition_has_changed(tmp_path, keeps_time):
    part = write_part(tmp_path / "orders/region=north", 10)
    define(tmp_path)
    call(tmp_path, "run")
    if not keeps_time:
        os.utime(part, (0, 0))
    (tmp_path / "orders/region=north").rename(tmp_path / "orders/region=south")
    assert "on_change" in call(tmp_path, "run", status=1)
    define(tmp_path, more=', on_change = "replace"')
    call(tmp_path, "run")
    assert sums(tmp_path) == {"south": "10.00"}


@pytest.mark.parametrize("path", ["orders", "orders/*/*.parquet"])
@pytest.mark.parametrize("others", [0, 120])
def test_an_overwritten_partition_is_not_added_silently(tmp_path, path, others):
    north = tmp_path / "orders/region=north"
    write_part(north, 10)
    write_part(north, 20)
    archived = write_part(tmp_path / "orders/region=zone", 5)
    # So many files fold the first ones into one contribution.
    for amount in range(others):
        write_part(tmp_path / "orders/region=west", amount)
    rest = {"zone": "5.00"} | ({"west": "7140.00"} if others else {})
    define(tmp_path, path=path)
    call(tmp_path, "run")
    archived.unlink()
    write_part(north, 1)
    call(tmp_path, "run")
    shutil.rmtree(north)
    write_part(north, 7)
    assert "on_change" in call(tmp_path, "run", status=1)

    define(tmp_path, path=path, more=', on_change = "replace"')
    call(tmp_path, "run")
    assert sums(tmp_path) == rest | {"north": "7.00"}
    assert_idle(tmp_path)
    if others:
        number = requests(tmp_path)
        assert f"rollback {number}" in call(tmp_path, "withdraw", number, status=1)
        call(tmp_path, "rollback", number)
        assert sums(tmp_path) == rest | {"north": "31.00"}
        return
    call(tmp_path, "withdraw", requests(tmp_path))
    assert sums(tmp_path) == rest | {"north": "31.00"}
    assert_idle(tmp_path)

    define(tmp_path, path=path, more=', on_change = "add"')
    write_part(north, 100)
    call(tmp_path, "run")
    assert sums(tmp_path) == rest | {"north": "131.00"}


def test_an_overwrite_with_fewer_numbered_parts_leaves_none_behind(tmp_path):
    north = tmp_path / "orders/region=north"
    for number in range(2):
        write_part(north, 10 + number).rename(north / f"data_{number}.parquet")
    define(tmp_path, more=', on_change = "replace"')
    call(tmp_path, "run")
    shutil.rmtree(north)
    write_part(north, 7).rename(north / "data_0.parquet")
    call(tmp_path, "run")
    assert sums(tmp_path) == {"north": "7.00"}
    call(tmp_path, "withdraw", 2)
    assert sums(tmp_path) == {"north": "21.00"}


@pytest.mark.parametrize(
    "name", ["part-{}.parquet", "data_0_0_{}.snappy.parquet", "000{}_part_00.parquet", "orders-{}.parquet", "{}-" + str(uuid.UUID(int=1)) + ".parquet"]
)
def test_a_part_that_goes_while_another_stays_is_overwritten(tmp_path, name):
    north = tmp_path / "orders/region=north"
    parts = [write_part(north, amount).rename(north / name.format(number)) for number, amount in enumerate([1, 500])]
    define(tmp_path)
    call(tmp_path, "run")
    parts[1].unlink()
    assert "on_change" in call(tmp_path, "run", status=1)
    define(tmp_path, more=', on_change = "add"')
    assert_idle(tmp_path)
    define(tmp_path, more=', on_change = "replace"')
    call(tmp_path, "run")
    assert sums(tmp_path) == {"north": "1.00"}
    assert_idle(tmp_path)
    call(tmp_path, "rollback", requests(tmp_path))
    assert sums(tmp_path) == {"north": "501.00"}


@pytest.mark.parametrize(("name", "gone"), [("data_2024010{}.parquet", 1), ("branch_1{}.parquet", 1), ("part-{}.parquet", 0)])
def test_numbered_files_that_are_no_last_parts_count_as_archived(tmp_path, name, gone):
    north = tmp_path / "orders/region=north"
    parts = [write_part(north, amount).rename(north / name.format(number)) for number, amount in enumerate([1, 500])]
    define(tmp_path, more=', on_change = "replace"')
    call(tmp_path, "run")
    parts[gone].unlink()
    assert_idle(tmp_path)


@pytest.mark.parametrize(("on_change", "expected"), [("replace", "3.00"), ("add", "6.00")])
def test_a_part_that_is_written_again_in_the_same_second(tmp_path, on_change, expected):
    north = tmp_path / "orders/region=north"
    os.utime(write_part(north, 3), (60, 60))
    define(tmp_path)
    call(tmp_path, "run")
    shutil.rmtree(north)
    os.utime(write_part(north, 3), (60, 60))
    assert "on_change" in call(tmp_path, "run", status=1)
    define(tmp_path, more=f', on_change = "{on_change}"')
    if on_change == "add":
        assert "has the same bytes" in call(tmp_path, "run", status=1)
        call(tmp_path, "run", "--force")
    call(tmp_path, "run")
    assert sums(tmp_path) == {"north": expected}
    assert_idle(tmp_path)


@pytest.mark.parametrize("path", ["orders/$period", "orders/$period/*/*.parquet"])
def test_an_overwrite_in_the_folder_of_an_earlier_period_is_noticed(tmp_path, path):
    define(tmp_path, PERIODS.replace('mode = "snapshot"', 'mode = "snapshot", files = "all"'), path=path)
    for period in "ab":
        write_part(tmp_path / f"orders/{period}/region=north", 1)
        call(tmp_path, "run", "--set", f"period={period}")
    call(tmp_path, "status", "--set", "period=b")
    shutil.rmtree(tmp_path / "orders/a")
    write_part(tmp_path / "orders/a/region=north", 5)
    notice = call(tmp_path, "status", "--set", "period=b", status=1)
    assert "run --set period=a" in notice and "bring back" not in notice
    call(tmp_path, "run", "--set", "period=a")
    assert sums(tmp_path) == {"a": "5.00", "b": "1.00"}


def test_partitions_are_spelled_plainly_whatever_the_sources_marks_are(tmp_path):
    write_part(tmp_path / "t/rate=1.500/day=2024-03-04/code=1.500", 1)
    write_part(tmp_path / "t/rate=2,5/day=2024-13-03/code=x", 2)
    (tmp_path / "rulefold.toml").write_text(
        'source.t = { path = "t", decimal = ",", thousands = ".", date_format = "YYYY-DD-MM", fields = { rate = "decimal(9,3)", day = "date", code = "text" } }'
    )
    assert shown(tmp_path, "t") == Counter([("1.500", "2024-03-04", "1.500"), ("2.500", "2024-03-13", "x")])


def test_archived_files_with_names_of_their_own_stay(tmp_path):
    define(tmp_path, more=', on_change = "replace"')
    for day, (region, name) in enumerate([("north", "monday"), ("north", "tuesday"), ("south", "tuesday")]):
        part = write_part(tmp_path / f"orders/region={region}", 10 if name == "monday" else 20)
        os.utime(part, (day * 86_400, day * 86_400))
        file = part.rename(part.with_name(f"{name}.parquet"))
        call(tmp_path, "run")
        file.unlink()
    assert sums(tmp_path) == {"north": "30.00", "south": "20.00"}


def test_a_file_whose_total_is_dropped_keeps_its_plain_number(tmp_path):
    (tmp_path / "t/rate=1.500").mkdir(parents=True)
    pq.write_table(pa.table({"name": ["a", "b", "Total"], "amount": [10, 20, 30]}), tmp_path / "t/rate=1.500/a.parquet")
    (tmp_path / "rulefold.toml").write_text(
        'source.t = { path = "t", decimal = ",", thousands = ".", totals = "skip", fields = { name = "text", amount = "integer", rate = "decimal(9,3)" } }'
    )
    assert shown(tmp_path, "t") == Counter([("a", "10", "1.500"), ("b", "20", "1.500")])


def test_a_file_whose_total_is_dropped_keeps_its_partition(tmp_path):
    rows = orders((1, "", "a", 10), (2, "", "b", 20), (None, "", "Total", 30)).drop_columns("region")
    for region in ["north", "south"]:
        (tmp_path / f"orders/region={region}").mkdir(parents=True)
        pq.write_table(rows, tmp_path / f"orders/region={region}/a.parquet")
    define(tmp_path)
    assert "totals" in call(tmp_path, "run", status=1)
    define(tmp_path, more=', totals = "skip"')
    call(tmp_path, "run")
    assert sums(tmp_path) == {"north": "30.00", "south": "30.00"}
    write_deltalake(tmp_path / "table", orders((1, "north", "a", 10)))
    assert "all of whose rows are records" in call(tmp_path, "show", "orders", "--source", f"orders={tmp_path / 'table'}", status=1)


def test_a_folder_with_other_things_in_it_is_refused(tmp_path):
    write_part(tmp_path / "orders/region=north", 1)
    define(tmp_path)
    assert "export to another" in call(tmp_path, "export", "orders", tmp_path / "orders/all.parquet", status=2)
    write_part(tmp_path / "orders/archive/region=north", 1)
    assert "is no partition" in call(tmp_path, "run", status=1)
    shutil.rmtree(tmp_path / "orders/archive")
    (tmp_path / "orders/more.csv").touch()
    assert "is no Parquet file" in call(tmp_path, "run", status=1)
    (tmp_path / "orders/more.csv").unlink()
    (tmp_path / "orders/_spark_metadata").mkdir()
    assert "a stream of Spark" in call(tmp_path, "run", status=1)


def test_infer_proposes_the_fields_of_partitions(tmp_path):
    write_part(tmp_path / "orders/day=2024-03-14", 1)
    proposal = subprocess.run([RULEFOLD, "infer", "orders"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert 'day = "date"' in proposal.stdout and "[store.orders]" in proposal.stdout


@pytest.mark.parametrize("is_table", [False, True])
def test_nested_values_are_json(tmp_path, is_table):
    exact = Decimal("12345678901234567890.123456789012345670")
    parts = [("price", pa.decimal128(38, 18)), ("note", pa.string()), ("at", pa.timestamp("us", "UTC")), ("ok", pa.bool_())]
    values = {
        "s": pa.array([(exact, 'a "b"\n', datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC), None), None], pa.struct(parts)),
        "l": pa.array([[[1.5, None, float("nan")], []], []], pa.list_(pa.list_(pa.float64()))),
        "m": pa.array([[(1, datetime.date(2024, 3, 14))], None], pa.map_(pa.int32(), pa.date32())),
    }
    if is_table:
        write_deltalake(tmp_path / "t", pa.table(values))
    else:
        (tmp_path / "t").mkdir()
        pq.write_table(pa.table(values), tmp_path / "t/a.parquet", use_deprecated_int96_timestamps=True)
    (tmp_path / "rulefold.toml").write_text('source.t = { path = "t", decimal = ",", fields = { s = "text", l = "text", m = "text" } }')
    first, second = rulefold(tmp_path, "show", "t")[1:]
    assert [json.loads(text, parse_float=Decimal) for text in first] == [
        {"price": exact, "note": 'a "b"\n', "at": "9999-12-31 00:00:00", "ok": None},
        [[1.5, None, "NaN"], []],
        {"1": "2024-03-14"},
    ]
    assert second == ["", "[]", ""]
