"""A warehouse in a bucket holds what one on disk would, and takes few calls."""

import hashlib
import hmac
import os
import shutil
import subprocess
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import ROOT, RULEFOLD
from proxy import Fate

LAYERS = """
source.days = { path = "day_*.csv", fields = { id = "text", account = "text", amount = "decimal(9,2)" } }
store.arrivals = { kind = "staging", fields = { id = "text", account = "text", amount = "decimal(9,2)" } }
store.items = { kind = "standard", key = ["id"], fields = { id = "text", account = "text", amount = "decimal(9,2)" } }
store.totals = { kind = "cube", key = ["account"], fields = { account = "text", amount = "decimal(15,2)" } }
transformation.arrive = { source = "days", target = "arrivals" }
transformation.take = { source = "arrivals", target = "items" }
transformation.add = { source = "items", target = "totals" }
"""


def night(lake, day, **options):
    (lake.folder / f"day_{day}.csv").write_text(f"id,account,amount\nitem-{day},cash,{day}.50\n")
    return lake.run("run", **options)


def total_of(days):
    return [["cash", str(sum(Decimal(f"{day}.50") for day in days))]]


@pytest.fixture
def loaded(lake):
    lake.project(LAYERS)
    night(lake, 1)
    night(lake, 2)
    return lake


def calls_of(lake, *arguments):
    with lake.proxy() as proxy:
        lake.run(*arguments, through=proxy)
    return [f"{call.method} {call.target}" for call in proxy.calls]


def test_the_scenarios_pass_and_leave_nothing(lake):
    assert lake.call("test", ROOT / "fixtures/shop").stdout.endswith(" 0 failed\n")
    assert lake.names() == []


def test_deltalake_reads_the_stores_and_their_changes(loaded):
    table = loaded.delta_table("totals")
    assert table.to_pyarrow_table().to_pylist() == [{"account": "cash", "amount": Decimal("4.00")}]
    changes = table.load_cdf(starting_version=1).read_all()
    assert sorted(changes["amount"].to_pylist()) == [Decimal("1.50"), Decimal("4.00")]


def test_an_idle_run_makes_few_calls_however_long_the_history(loaded):
    assert len(calls_of(loaded, "run")) == 4
    for day in range(3, 105):
        night(loaded, day)
    # The warehouse is now too large to be listed in one call.
    for number in range(500):
        loaded.put(f"warehouse/zoo/{number}", "")
    assert len(loaded.names("warehouse")) > 1000
    loaded.run("run")
    calls = calls_of(loaded, "run")
    assert len(calls) == 10, "\n".join(calls)
    assert loaded.rows("show", "totals") == total_of(range(1, 105))
    assert loaded.delta_table("items").to_pyarrow_table().num_rows == 104


def test_a_dry_run_and_a_reader_write_nothing(loaded):
    (loaded.folder / "day_3.csv").write_text("id,account,amount\nx,cash,1\n")
    for command in [["run", "--dry-run"], ["status"], ["requests"], ["show", "totals"]]:
        assert {call.split()[0] for call in calls_of(loaded, *command)} <= {"GET", "HEAD"}


def test_a_store_that_was_removed_is_noticed_and_loaded_again(loaded):
    for name in loaded.names("warehouse/totals"):
        loaded.remove(name)
    assert "`totals` has gone back" in loaded.run("run")
    assert loaded.rows("show", "totals") == total_of([1, 2])


def test_a_damaged_entry_is_not_hidden_by_what_the_last_writer_has_read(loaded):
    loaded.put("warehouse/totals/_delta_log/00000000000000000001.json", "{")
    assert "is damaged" in loaded.fail("run")


def test_a_warehouse_can_be_copied_from_a_disk_to_a_bucket(lake):
    lake.project(LAYERS)
    (lake.folder / "day_1.csv").write_text("id,account,amount\nitem-1,cash,1.50\n")
    subprocess.run([RULEFOLD, "-C", lake.folder, "run"], check=True, capture_output=True)
    for file in (lake.folder / "warehouse").rglob("*"):
        if file.is_file():
            lake.put(str(file.relative_to(lake.folder)), file.read_bytes())
    assert "request 4" in night(lake, 2)
    assert lake.rows("show", "totals") == total_of([1, 2])


RENAMED = (
    LAYERS.replace("store.totals = {", 'store.sums = { was = "totals",')
).replace('target = "totals"', 'target = "sums"')


@pytest.mark.parametrize("is_cut_at", [
    lambda call: "x-amz-copy-source" in call.headers and call.target.endswith("1.json"),
    lambda call: "delete" in call.target,
])  # fmt: skip
def test_a_rename_that_is_cut_off_is_read_whole_and_then_finished(loaded, is_cut_at):
    loaded.project(RENAMED)
    with loaded.proxy() as proxy:

        def judge(call):
            if is_cut_at(call):
                writer.kill()
                return Fate.DROP
            return Fate.PASS

        proxy.judge = judge
        writer = loaded.start("run", through=proxy, RULEFOLD_LEASE_SECONDS="1")
        writer.communicate()
    assert "warehouse/_moving" in loaded.names()
    assert loaded.rows("show", "sums") == total_of([1, 2])
    night(loaded, 3)
    assert loaded.rows("show", "sums") == total_of([1, 2, 3])
    assert loaded.delta_table("sums").version() == 2
    assert loaded.names("warehouse/totals") == []
    assert "warehouse/_moving" not in loaded.names()


def test_a_vacuum_frees_old_files_and_spares_a_young_one_that_no_commit_names(loaded):
    stray = "warehouse/totals/part-0123456789abcdef.parquet"
    loaded.put(stray, "just uploaded")
    loaded.run("vacuum", "--keep", 0)
    rows = [name for name in loaded.names("warehouse/totals") if "/part-" in name]
    assert stray in rows
    assert len(rows) == 2
    assert loaded.rows("show", "totals") == total_of([1, 2])


def test_what_is_erased_is_in_no_object(lake):
    lake.project("""
        source.days = { path = "day_*.csv", fields = { id = "text", amount = "decimal(9,2)" } }
        store.items = { kind = "standard", key = ["id"], fields = { id = "text", amount = "decimal(9,2)" } }
        transformation.take = { source = "days", target = "items" }
    """)
    night(lake, 1)
    night(lake, 2)
    lake.put("warehouse/items/part-0123456789abcdef.parquet", "item-1")
    lake.run("delete", "items", "--where", "id = 'item-1'")
    lake.run("vacuum", "--keep", 0)
    for name in lake.names():
        assert b"item-1" not in readable(name, lake.get(name)), name
    assert b"item-2" in readable("_lease", lake.get("warehouse/_lease"))


def readable(name, content):
    if not name.endswith("_lease"):
        return content
    _, handover = content.split(b"\n", 1)
    return pa.input_stream(pa.py_buffer(handover), compression="zstd").read()


@pytest.mark.parametrize("header", ["if-none-match", "if-match"])
def test_a_server_that_ignores_conditional_puts_is_refused_before_any_load(lake, header):
    lake.project(LAYERS)
    (lake.folder / "day_1.csv").write_text("id,account,amount\nx,cash,1\n")
    with lake.proxy(ignoring(header)) as proxy:
        assert "ignores conditional puts" in lake.fail("run", through=proxy)
    assert lake.names() == ["warehouse/_lease"]


def ignoring(header):
    def judge(call):
        # The header is signed, so the call must be signed again without it.
        if call.method == "PUT" and call.headers.pop(header, None):
            sign(call)
        return Fate.PASS

    return judge


def sign(call):
    """Signs a call without a query anew, with version 4 of AWS's signature."""
    del call.headers["authorization"]
    names = sorted(name for name in call.headers if name == "host" or name.startswith(("x-amz-", "if-")))
    headers = "".join(f"{name}:{call.headers[name]}\n" for name in names)
    request = [call.method, call.target, "", headers, ";".join(names), call.headers["x-amz-content-sha256"]]
    moment = call.headers["x-amz-date"]
    scope = [moment[:8], os.environ["AWS_REGION"], "s3", "aws4_request"]
    text = ["AWS4-HMAC-SHA256", moment, "/".join(scope), hashlib.sha256("\n".join(request).encode()).hexdigest()]
    key = f"AWS4{os.environ['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope, "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join([os.environ["AWS_ACCESS_KEY_ID"], *scope])
    call.headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={';'.join(names)}, Signature={key.hex()}"
    )


def test_no_secret_is_shown_or_stored(loaded):
    secrets = {
        "AWS_ACCESS_KEY_ID": "a-wrong-key-id",
        "AWS_SECRET_ACCESS_KEY": "a-wrong-secret",
        "AWS_SESSION_TOKEN": "a-wrong-token",
    }
    for name, secret in secrets.items():
        message = loaded.fail("run", **{name: secret})
        assert "_lease" in message
        assert secret not in message
    for command in [["run", "--source", "days=s3://id:a-secret@lake/x.csv"], ["export", "totals", "s3://id:a-secret@lake/x.csv"]]:
        message = loaded.fail(*command)
        assert "holds credentials" in message
        assert "a-secret" not in message
    for name in loaded.names():
        content = readable(name, loaded.get(name))
        assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in content
        assert b"a-secret" not in content


def test_mistakes_in_the_settings_are_named(lake):
    lake.project(LAYERS)
    assert "AWS_ALLOW_HTTP=true" in lake.fail("run", AWS_ALLOW_HTTP="false")
    assert "RULEFOLD_LEASE_SECONDS" in lake.fail("run", RULEFOLD_LEASE_SECONDS="soon")
    lake.warehouse = "s3://no-such-bucket/warehouse"
    for command in [["run"], ["show", "totals"]]:
        assert "bucket does not exist" in lake.fail(*command)


def test_a_warehouse_in_a_folder_with_the_name_of_the_address_is_not_passed_over(lake):
    lake.project(LAYERS)
    folder = lake.folder / lake.warehouse
    folder.mkdir(parents=True)
    (folder / "_format").write_text("1\n")
    assert "copy its files to the bucket" in lake.fail("run")
    shutil.rmtree(lake.folder / "s3:")
