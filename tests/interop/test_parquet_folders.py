"""Folders of Parquet files give the rows that their writers have put there."""

import datetime
import json
import os
import shutil
import subprocess
import uuid
from collections import Counter
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from lakes import (
    BUCKET,
    PERIODS,
    REGIONS,
    as_shown,
    assert_idle,
    call,
    define,
    on_bucket,
    orders,
    requests,
    shown,
    sums,
)
from test_readers import RULEFOLD, rulefold


def write_part(folder, *amounts):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"part-00000-{uuid.uuid4()}-c000.snappy.parquet"
    pq.write_table(orders(*((1, "", "a", amount) for amount in amounts)).drop_columns("region"), path)
    return path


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
