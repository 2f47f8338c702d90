"""`deltalake` writes neither deletion vectors nor column mapping, so these tests write the log themselves."""

import datetime
import json
import random
import shutil
import socket
import struct
import uuid
import zlib
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from lakes import (
    FEED,
    PERIODS,
    assert_sums,
    call,
    define,
    orders,
    shown,
    sums,
)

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
