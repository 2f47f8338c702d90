"""Tables that `deltalake` writes and changes give the rows that it reads."""

import os
import random
import shutil
import subprocess
import uuid
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from lakes import (
    BUCKET,
    COPY,
    FEED,
    PERIODS,
    REGIONS,
    SUMS,
    answer,
    as_if_by_spark,
    assert_idle,
    assert_sums,
    call,
    current,
    define,
    on_bucket,
    orders,
    shown,
    sums,
)
from test_readers import RULEFOLD, rulefold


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


MIXED = """
source.names = { path = "names.csv", fields = { customer = "text", team = "text" } }
view.joined = { from = "orders", steps = [{ join = "names", on = { customer = "customer" } }] }
"""


@pytest.mark.parametrize("options", [[], ["--rebuild"]])
@pytest.mark.parametrize("mode", ["", ', mode = "full"'])
def test_another_table_behind_a_view_with_files_replaces_the_rows_only_by_force(tmp_path, mode, options):
    rest = COPY + MIXED + f'transformation.load = {{ source = "joined", target = "copy"{mode} }}'
    (tmp_path / "names.csv").write_text("customer,team\na,x\n")
    write_deltalake(tmp_path / "orders", orders((1, "north", "a", 10)))
    write_deltalake(tmp_path / "other", orders((9, "east", "a", 7)))
    define(tmp_path, rest)
    call(tmp_path, "run")
    define(tmp_path, rest, "other")
    assert "has followed the Delta table" in call(tmp_path, "run", *options, status=1)
    assert shown(tmp_path, "copy") == answer(tmp_path / "orders", "select * from t")
    call(tmp_path, "run", *options, "--force")
    assert shown(tmp_path, "copy") == answer(tmp_path / "other", "select * from t")


OWN = """
project.warehouse = "house"
source.ids = { path = "ids_*.csv", fields = { id = "integer", note = "text" } }
view.all = { from = "orders" }
store.own = { kind = "standard", key = ["id"], fields = { id = "integer", note = "text", customer = "text" } }
transformation.load = { source = "ids", target = "own" }
"""
FILL = 'enrichment.fill = { source = "orders", target = "own", on = { id = "id" }, set = { customer = "orders.customer" } }'


@pytest.fixture
def enriched(tmp_path):
    write_deltalake(tmp_path / "orders", orders((1, "north", "zz-secret", 1), (2, "north", "b", 2)))
    (tmp_path / "ids_1.csv").write_text("id,note\n1,\n2,\n")
    define(tmp_path, OWN + FILL)
    call(tmp_path, "run")
    return tmp_path


def customers(folder):
    return [customer for _, _, customer in sorted(shown(folder, "own"))]


@pytest.mark.parametrize("way", ["alone", "view", "staging", "load", "rebuild"])
def test_another_table_replaces_enriched_values_only_by_force(enriched, way):
    rest = OWN + FILL
    if way == "view":
        rest = OWN + FILL.replace("orders", "all")
    elif way == "staging":
        rest = rest.replace('kind = "standard", key = ["id"]', 'kind = "staging"')
    define(enriched, rest)
    call(enriched, "run", "--rebuild")
    write_deltalake(enriched / "other", orders((1, "north", "c", 1), (2, "north", "b", 2)))
    define(enriched, rest, "other")
    if way == "load":
        (enriched / "ids_2.csv").write_text("id,note\n1,changed\n")
    run = ["run", "--rebuild"] if way == "rebuild" else ["run"]
    assert "has taken values from the Delta table orders" in call(enriched, *run, status=1)
    assert customers(enriched) == ["zz-secret", "b"]
    call(enriched, *run, "--force")
    assert customers(enriched) == ["c", "b"]
    DeltaTable(enriched / "other").update({"customer": "'d'"}, predicate="id = 1")
    call(enriched, "run")
    assert customers(enriched) == ["d", "b"]


def test_an_enrichment_takes_another_table_that_only_fills_further_rows(enriched):
    write_deltalake(enriched / "other", orders((3, "north", "c", 1)))
    (enriched / "ids_2.csv").write_text("id,note\n3,\n")
    define(enriched, OWN + FILL, "other")
    call(enriched, "run")
    assert customers(enriched) == ["zz-secret", "b", "c"]


def test_an_enrichment_follows_a_copy_whose_move_is_noted(enriched):
    shutil.copytree(enriched / "orders", enriched / "other")
    write_deltalake(enriched / "other", orders((1, "north", "c", 1)), mode="overwrite")
    define(enriched, OWN + FILL, "other")
    assert "--moved" in call(enriched, "run", status=1)
    call(enriched, "run", "--moved", "orders", "other")
    assert customers(enriched) == ["c", "b"]


CUSTOMERS = """
store.customers = { kind = "standard", key = ["customer"], fields = { customer = "text", id = "integer" } }
"""


def has_secret(folder):
    return any(b"zz-secret" in file.read_bytes() for file in (folder / "house").rglob("*") if file.is_file())


def test_a_vacuum_erases_an_enriched_value_that_the_table_has_overwritten(enriched):
    # A log keeps the range of each file's keys, which freeing the files does not take away.
    define(enriched, OWN + FILL + CUSTOMERS + 'transformation.pass_on = { source = "own", target = "customers" }')
    call(enriched, "run")
    call(enriched, "vacuum", "--keep", 0)
    DeltaTable(enriched / "orders").update({"customer": "'unknown'"}, predicate="id = 1")
    call(enriched, "run")
    assert has_secret(enriched)
    assert "warning" not in call(enriched, "vacuum", "--keep", 0)
    assert not has_secret(enriched)


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_vacuum_tells_how_to_erase_an_enriched_value_whose_match_is_deleted(enriched, comes_back):
    DeltaTable(enriched / "orders").delete("id = 1")
    call(enriched, "run")
    write_deltalake(enriched / "orders", orders((3, "north", "c", 3)), mode="append")
    for _ in range(2):
        assert "run once without the enrichment" in call(enriched, "vacuum", "--keep", 0)
        call(enriched, "run")
    define(enriched, OWN)
    call(enriched, "run")
    if comes_back:
        define(enriched, OWN + FILL)
        call(enriched, "run")
    assert "warning" not in call(enriched, "vacuum", "--keep", 0)
    assert not has_secret(enriched)
    assert customers(enriched) == ["", "b" if comes_back else ""]


def test_a_vacuum_erases_what_a_full_load_has_lost_behind_a_view_with_files(tmp_path):
    (tmp_path / "names.csv").write_text("customer,team\nzz-secret,x\nb,y\n")
    write_deltalake(tmp_path / "orders", orders((1, "north", "zz-secret", 1), (2, "north", "b", 2)))
    define(tmp_path, COPY.replace('["id"]', '["customer"]') + MIXED + 'project.warehouse = "house"\ntransformation.load = { source = "joined", target = "copy", mode = "full" }')
    call(tmp_path, "run")
    DeltaTable(tmp_path / "orders").delete("id = 1")
    call(tmp_path, "run")
    call(tmp_path, "vacuum", "--keep", 0)
    assert not has_secret(tmp_path)


def test_a_table_that_is_moved_is_followed_on(lake):
    (lake / "orders").rename(lake / "moved")
    define(lake, path="moved")
    call(lake, "run")
    DeltaTable(lake / "moved").delete("id = 3")
    call(lake, "run")
    assert_sums(lake, lake / "moved")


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


def with_teams(lake, mode):
    (lake / "names.csv").write_text("customer,team\na,x\nb,y\n")
    define(lake, f"""
        source.names = {{ path = "names.csv", fields = {{ customer = "text", team = "text" }} }}
        view.joined = {{ from = "orders", steps = [{{ join = "names", on = {{ customer = "customer" }} }}] }}
        store.teams = {{ kind = "standard", key = ["id"], fields = {{ id = "integer", team = "text" }} }}
        transformation.keep = {{ source = "joined", target = "teams", mode = "{mode}" }}
    """)
    call(lake, "run")


def test_new_rows_of_a_table_follow_a_withdrawal(lake):
    with_teams(lake, "snapshot")
    write_deltalake(lake / "orders", orders((4, "north", "a", 1)), mode="append")
    call(lake, "run")
    call(lake, "withdraw", 3)
    call(lake, "run")
    assert ("4", "x") not in shown(lake, "teams")
    DeltaTable(lake / "orders").update({"id": "5"}, predicate="id = 4")
    call(lake, "run")
    assert shown(lake, "teams") == Counter([("1", "x"), ("2", "y"), ("3", "x"), ("5", "x")])


def test_a_delete_does_not_hide_later_rows_of_a_table_behind_a_view(lake):
    with_teams(lake, "snapshot")
    call(lake, "delete", "teams", "--where", "id = 2")
    call(lake, "run")
    assert shown(lake, "teams") == Counter([("1", "x"), ("3", "x")])
    DeltaTable(lake / "orders").delete("id = 2")
    call(lake, "run")
    write_deltalake(lake / "orders", orders((2, "north", "a", 1)), mode="append")
    call(lake, "run")
    assert shown(lake, "teams") == Counter([("1", "x"), ("2", "x"), ("3", "x")])


def test_a_vacuum_warns_of_deleted_rows_that_a_full_load_has_kept(lake):
    with_teams(lake, "full")
    (lake / "names.csv").write_text("customer,team\na,z\nb,y\n")
    call(lake, "run")
    assert "may have left values" not in call(lake, "vacuum", "--keep", 0)
    DeltaTable(lake / "orders").delete("id = 2")
    call(lake, "run")
    assert "`keep` may have left values in `teams`" in call(lake, "vacuum", "--keep", 0)
    call(lake, "run", "--rebuild", "--force")
    assert "may have left values" not in call(lake, "vacuum", "--keep", 0)
    assert shown(lake, "teams") == Counter([("1", "z"), ("3", "z")])


def test_a_full_load_from_a_view_follows_an_overwritten_folder(tmp_path):
    (tmp_path / "orders").mkdir()
    define(tmp_path, COPY + """
        view.all = { from = "orders" }
        transformation.keep = { source = "all", target = "copy", mode = "full" }
    """, more=', on_change = "replace"')
    for rows in [orders((1, "north", "a", 10), (2, "north", "b", 20)), orders((1, "north", "a", 11))]:
        for part in (tmp_path / "orders").iterdir():
            part.unlink()
        pq.write_table(rows, tmp_path / "orders" / f"part-00000-{uuid.uuid4()}.c000.snappy.parquet")
        call(tmp_path, "run")
    assert list(shown(tmp_path, "copy")) == [("1", "north", "a", "11.00")]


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
