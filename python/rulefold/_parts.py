"""Writes the parts of a staged DataFrame, on the executors.

Each part is a Parquet file with a new name, which `rulefold bridge put` brings into the warehouse.
So Spark needs no connector for a bucket, and two attempts at a partition never write the same file.
"""

import itertools
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ._program import bridge

#: A task reads a part whole, so this bounds the size of a task. A part ends with the batch that
#: brings it to so many rows.
ROWS_PER_PART = 1 << 20

#: A `Part` as Spark and as Arrow declare it.
REPORT_COLUMNS = "name string, rows long, size long, hash_sum decimal(38,0)"
REPORT_SCHEMA = pa.schema(
    {"name": pa.string(), "rows": pa.int64(), "size": pa.int64(), "hash_sum": pa.decimal128(38)}
)


@dataclass(frozen=True)
class Layout:
    """What all parts of a DataFrame have in common."""

    #: A path or an address.
    folder: str
    #: All of the DataFrame's columns. The message for a missing column lists them.
    columns: list[str]
    #: Those that the source reads. A batch has these, and then the rows' hashes.
    wanted: list[str]


@dataclass(frozen=True)
class Part:
    """A file that is in the warehouse."""

    name: str
    rows: int
    size: int
    hash_sum: Decimal


def write_partition(layout: Layout, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Writes a partition's rows, and gives a row for each part. It is for `mapInArrow`."""
    remaining = (batch for batch in batches if batch.num_rows > 0)
    for first in remaining:
        part = write_part(layout, one_part_of(itertools.chain([first], remaining)))
        yield pa.RecordBatch.from_pylist([asdict(part)], REPORT_SCHEMA)


def one_part_of(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Takes as many batches as fill a part."""
    rows = 0
    for batch in batches:
        yield batch
        rows += batch.num_rows
        if rows >= ROWS_PER_PART:
            return


def write_part(layout: Layout, batches: Iterable[pa.RecordBatch]) -> Part:
    """Writes one part. Without batches, it has only the names of the columns."""
    name = f"{uuid.uuid4().hex}.parquet"
    with tempfile.TemporaryDirectory(prefix="rulefold") as scratch:
        file = Path(scratch, name)
        rows, hash_sum = write_file(file, layout, batches)
        with bridge("put", "--", str(file), f"{layout.folder}/{name}"):
            pass
        return Part(name, rows, file.stat().st_size, Decimal(hash_sum))


def write_file(file: Path, layout: Layout, batches: Iterable[pa.RecordBatch]) -> tuple[int, int]:
    """Gives the number of the rows, and the sum of their hashes."""
    rows = 0
    hash_sum = 0
    writer = None
    with ExitStack() as stack:
        for batch in batches:
            *values, hashes = batch.columns
            stored = with_all_columns(layout, dict(zip(layout.wanted, values)), batch.num_rows)
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(file, stored.schema))
            writer.write_table(stored)
            rows += batch.num_rows
            # A sum of integers would wrap around.
            hash_sum += int(pc.sum(hashes.cast(pa.decimal128(38))).as_py())
    if writer is None:
        pq.write_table(with_all_columns(layout, {}, 0), file)
    return rows, hash_sum


def with_all_columns(layout: Layout, values: dict[str, pa.Array], rows: int) -> pa.Table:
    """These values under their names, and NULL in the other columns."""
    arrays = [values[name] if name in values else pa.nulls(rows) for name in layout.columns]
    return pa.Table.from_arrays(arrays, layout.columns)
