"""Sources, `compare` and `export` at addresses in a bucket."""

import gzip
import io
import os
import time

import openpyxl
import pyarrow as pa
import pytest
from proxy import Fate
from pyarrow import parquet

SUMS = """
source.days = { path = "LAKE/in/PATTERN", fields = { account = "text", amount = "integer" } }
store.totals = { kind = "cube", key = ["account"], fields = { account = "text", amount = "integer" } }
transformation.add = { source = "days", target = "totals" }
"""


def sums(lake, pattern="*"):
    lake.project(SUMS.replace("PATTERN", pattern))


def cash(amount):
    return f"account,amount\ncash,{amount}\n"


def downloads(proxy):
    return [call for call in proxy.calls if call.method == "GET" and "/in/" in call.target.split("?")[0]]


def test_every_format_is_read(lake):
    sums(lake)
    lake.put("in/a b+ä%20.csv", cash(1))
    lake.put("in/b.csv.gz", gzip.compress(cash(2).encode()))
    lake.put("in/c.jsonl", '{"account": "cash", "amount": 4}\n')
    lake.put("in/d.txt", cash(8).encode("utf-16"))
    stored = io.BytesIO()
    parquet.write_table(pa.table({"account": ["cash"], "amount": [16]}), stored)
    lake.put("in/e.parquet", stored.getvalue())
    book = openpyxl.Workbook()
    book.active.append(["account", "amount"])
    book.active.append(["cash", 32])
    stored = io.BytesIO()
    book.save(stored)
    lake.put("in/f.xlsx", stored.getvalue())
    lake.run("run")
    assert lake.rows("show", "totals") == [["cash", "63"]]
    lake.run("run", "--rebuild")
    assert lake.rows("show", "totals") == [["cash", "63"]]


@pytest.mark.parametrize(("pattern", "total"), [("*", 1), ("**/*", 7), ("day=?/*.csv", 2), ("*/*/*.csv", 4), ("a.csv", 1)])
def test_a_glob_matches_what_it_would_on_disk(lake, pattern, total):
    sums(lake, pattern)
    files = {"a.csv": 1, "day=1/b.csv": 2, "day=1/more/c.csv": 4, ".hidden.csv": 8, "_temporary/0/d.csv": 16, "_SUCCESS": 32}
    for name, amount in files.items():
        lake.put(f"in/{name}", cash(amount))
    lake.objects.create_dir(lake.path("in/empty"))
    lake.objects.create_dir(lake.path("in/day=1"))
    lake.run("run")
    assert lake.rows("show", "totals") == [["cash", str(total)]]


def test_a_large_object_is_fetched_once_in_ranges_and_then_known_by_its_version(lake):
    sums(lake)
    text = "account,amount,note\n" + "".join(f"cash,{row},{'x' * 1000}\n" for row in range(70_000))
    lake.put("in/a.csv", text)
    with lake.proxy() as proxy:
        lake.run("run", through=proxy)
    assert len(downloads(proxy)) == 17
    assert all("range" in call.headers for call in downloads(proxy))
    assert lake.rows("show", "totals") == [["cash", str(sum(range(70_000)))]]
    with lake.proxy() as proxy:
        assert "nothing new" in lake.run("run", through=proxy)
    assert len(proxy.calls) == 5
    assert downloads(proxy) == []


def test_an_object_that_is_replaced_while_it_is_read_fails_its_request(lake):
    sums(lake)
    lake.put("in/a.csv", cash(1))

    def judge(call):
        if "range" in call.headers:
            lake.put("in/a.csv", cash(2))
        return Fate.PASS

    with lake.proxy(judge) as proxy:
        assert "changed while it was being read" in lake.fail("run", through=proxy)
    lake.run("run")
    assert lake.rows("show", "totals") == [["cash", "2"]]


@pytest.mark.parametrize("load", [
    'source = "days", mode = "snapshot"',
    'source = "days", mode = "full"',
    'source = "days"',
    'source = "all", mode = "snapshot"',
])  # fmt: skip
def test_a_correction_of_the_same_size_in_the_same_second_is_seen(lake, load):
    lake.project(f"""
        source.days = {{ path = "LAKE/in/a.csv", fields = {{ account = "text", amount = "integer" }} }}
        view.all = {{ from = "days" }}
        store.totals = {{ kind = "standard", key = ["account"], fields = {{ account = "text", amount = "integer" }} }}
        transformation.take = {{ {load}, target = "totals" }}
    """)
    for amount in range(1, 5):
        lake.put("in/a.csv", cash(amount))
        lake.run("run")
        assert lake.rows("show", "totals") == [["cash", str(amount)]]


def test_a_bucket_that_cannot_be_listed_is_not_taken_for_an_empty_one(lake):
    lake.project(SUMS.replace("LAKE/in/PATTERN", "s3://no-such-bucket/*.csv"))
    assert "bucket does not exist" in lake.fail("run")
    sums(lake, "a.csv")
    assert "no such object" in lake.fail("run")


def test_a_glob_does_not_read_the_files_of_a_delta_table(lake):
    sums(lake)
    lake.put("in/a.csv", cash(1))
    lake.run("run")
    for pattern in ["totals/*.parquet", "**/*.parquet"]:
        assert "lies in a Delta table" in lake.fail("show", "days", "--source", f"days={lake.warehouse}/{pattern}")


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx", "jsonl"])
def test_an_export_compares_equal(lake, ending):
    sums(lake)
    lake.put("in/a.csv", cash(1))
    lake.run("run")
    export = f"{lake.address}/out/totals.{ending}"
    lake.run("export", "totals", export)
    lake.run("compare", "totals", export)
    lake.put("in/b.csv", cash(2))
    lake.run("run")
    lake.fail("compare", "totals", export)


def test_a_large_export_is_uploaded_in_parts(lake):
    lake.project('source.notes = { path = "notes.csv", fields = { note = "text" } }')
    text = "note\n" + "".join(f"{number:01000}\n" for number in range(18_000))
    (lake.folder / "notes.csv").write_text(text)
    lake.run("export", "notes", f"{lake.address}/notes.csv")
    assert lake.get("notes.csv").decode().split() == text.split()


def test_an_export_replaces_neither_a_source_nor_the_warehouse(lake):
    sums(lake)
    assert "on the `path` of the source" in lake.fail("export", "totals", f"{lake.address}/in/x.csv")
    assert "lies in the warehouse" in lake.fail("export", "totals", f"{lake.warehouse}//x.csv")


def test_infer_proposes_a_project_for_objects(lake):
    lake.put("in/a.csv", cash(1))
    lake.project(lake.call("infer", f"{lake.address}/in/*.csv").stdout)
    assert "1 read" in lake.run("run")


def at_the_start_of_a_second():
    time.sleep(1 - time.time() % 1)


@pytest.mark.parametrize(("pause", "cause"), [(0, "in the same second"), (1.1, "a new time when it was moved")])
def test_the_times_of_an_upload_do_not_make_an_older_snapshot_the_latest(lake, pause, cause):
    project = """
        source.months = { path = "x_*.csv", file_order = "arrival", fields = { account = "text", amount = "integer" } }
        store.totals = { kind = "standard", key = ["account"], fields = { account = "text", amount = "integer" } }
        transformation.take = { source = "months", target = "totals", mode = "snapshot", files = "latest" }
    """
    lake.project(project)
    for name, month in [("x_nov.csv", 11), ("x_dec.csv", 12)]:
        (lake.folder / name).write_text(cash(month))
        os.utime(lake.folder / name, (month, month))
    lake.run("run")
    at_the_start_of_a_second()
    lake.put("x_dec.csv", cash(12))
    time.sleep(pause)
    lake.put("x_nov.csv", cash(11))
    lake.project(project.replace("x_*", "LAKE/x_*"))
    message = lake.fail("run", "--moved", ".", lake.address)
    # On a slow machine, the two uploads may fall into two seconds all the same.
    assert cause in message or "when it was moved" in message
    lake.remove("x_nov.csv")
    lake.run("run")
    assert lake.rows("show", "totals") == [["cash", "12"]]


def test_an_object_of_the_same_size_and_second_does_not_stand_in_for_an_archived_one(lake):
    project = """
        source.days = { path = "LAKE/*.csv", fields = { account = "text", amount = "integer" } }
        view.all = { from = "days" }
        store.totals = { kind = "standard", key = ["account"], fields = { account = "text", amount = "integer" } }
        transformation.take = { source = "all", mode = "full", target = "totals" }
    """
    lake.project(project)
    at_the_start_of_a_second()
    lake.put("1.csv", "account,amount\na,1\n")
    lake.put("2.csv", "account,amount\nb,2\n")
    lake.run("run")
    lake.remove("1.csv")
    lake.project(project.replace('source = "all", mode = "full"', 'source = "days"'))
    assert "would lose history" in lake.fail("run", "--rebuild")
    assert len(lake.rows("show", "totals")) == 2


def test_a_large_text_with_a_total_is_added_up_and_loaded(lake):
    lake.project(SUMS.replace("PATTERN", "*").replace('", fields = { account = "text", amount', '", totals = "skip", fields = { account = "text", amount', 1))
    records = "".join(f"cash,{row},{'x' * 1000}\n" for row in range(30_000))
    lake.put("in/a.csv", f"account,amount,note\n{records}Total,{sum(range(30_000))},\n")
    lake.put("in/b.csv", f"account,amount,note\n{records}")
    lake.run("run")
    assert lake.rows("show", "totals") == [["cash", str(2 * sum(range(30_000)))]]


def test_a_view_downloads_its_objects_once_although_it_takes_their_fingerprints(lake):
    lake.project(SUMS.replace("PATTERN", "*").replace('source = "days"', 'source = "all"') + 'view.all = { from = "days" }')
    lake.put("in/a.csv", "account,amount,note\n" + f"cash,1,{'.' * 1000}\n" * 14_000)
    lake.put("in/b.csv.gz", gzip.compress(cash(2).encode()))
    stored = io.BytesIO()
    parquet.write_table(pa.table({"account": ["cash"], "amount": [4]}), stored)
    lake.put("in/c.parquet", stored.getvalue())
    with lake.proxy() as proxy:
        lake.run("run", through=proxy)
        assert "nothing new" in lake.run("run", through=proxy)
    parts = [(call.target, call.headers["range"]) for call in downloads(proxy)]
    assert len(parts) == len(set(parts)) == 6
    assert lake.rows("show", "totals") == [["cash", "14006"]]
