"""The DataFrames that take the place of sources' files.

Before a load reads one, it is staged: written to Parquet files in the warehouse. So it is computed
only once, and every attempt of a task sees the same rows. `_parts` has what the executors run.
"""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import TimestampType, YearMonthIntervalType

from . import _parts
from ._driver import logger
from ._protocol import StagedFile, StagedRows
from ._results import Error

TIME_ZONE = "spark.sql.session.timeZone"
NAMES_OF_UTC = ["UTC", "Etc/UTC", "GMT", "Z", "+00:00"]


class Frames:
    """The DataFrames of a run, and the order of their rows, by source names in lower case."""

    def __init__(
        self,
        spark: SparkSession,
        frames: Mapping[str, DataFrame],
        order: Mapping[str, str | Sequence[str]],
    ) -> None:
        self.spark = spark
        self.frames = {source.lower(): frame for source, frame in frames.items()}
        self.order: dict[str, list[str]] = {}
        for source, names in order.items():
            if names:
                self.order[source.lower()] = [names] if isinstance(names, str) else list(names)
        self.check_frames()
        self.check_order()

    def check_frames(self) -> None:
        """Raises `Error` if one of them is no Spark DataFrame."""
        for source, frame in self.frames.items():
            if not isinstance(frame, DataFrame):
                raise Error(
                    f"the source `{source}` must be a Spark DataFrame or a path, "
                    f"not {type(frame).__name__}"
                )

    def check_order(self) -> None:
        """Raises `Error` if the order names a DataFrame or a column that is not there."""
        for source, names in self.order.items():
            if source not in self.frames:
                raise Error(f"`order` names `{source}`, for which `sources` has no DataFrame")
            columns = self.frames[source].columns
            known = {name.lower() for name in columns}
            for name in names:
                if name.lower() not in known:
                    raise Error(
                        f"the DataFrame for `{source}` has no order column `{name}`; "
                        f"it has {', '.join(columns)}"
                    )

    def options(self) -> list[str]:
        """The options that tell `rulefold bridge drive` of the DataFrames."""
        frames = [f"--frame={source}" for source in self.frames]
        ordered = [f"--ordered={source}" for source in self.order]
        return frames + ordered

    def stage(self, source: str, wanted: list[str], folder: str) -> list[str]:
        """Writes a source's DataFrame to a folder, and reports its files and its fingerprint.

        Only the `wanted` columns, which the source reads, count for that. So a retry is recognised
        even if some further column holds the time of each attempt.
        """
        frame = self.frames[source]
        names = [name for name in frame.columns if column_key(name) in wanted]
        names.sort(key=column_key)
        self.warn_of_time_zone(source, names)
        layout = _parts.Layout(folder, frame.columns, names)
        if source in self.order:
            # The other columns break ties, so that the order does not depend on the partitioning.
            frame = frame.orderBy(*map(column, self.order[source]), *as_texts(names))
        write_partition = functools.partial(_parts.write_partition, layout)
        reports = with_hashes(frame, names).mapInArrow(write_partition, _parts.REPORT_COLUMNS)
        # Spark gives the rows of one attempt at each partition, in the order of the partitions.
        parts = [_parts.Part(**row.asDict()) for row in reports.collect()]
        if not parts:
            parts = [_parts.write_part(layout, [])]
        files = [StagedFile(name=part.name, rows=part.rows, size=part.size) for part in parts]
        return [json.dumps(StagedRows(hash=fingerprint(parts), files=files))]

    def warn_of_time_zone(self, source: str, names: list[str]) -> None:
        """Warns of each of these columns that Spark may show in another zone than a load."""
        zone = self.spark.conf.get(TIME_ZONE)
        if zone in NAMES_OF_UTC:
            return
        for field in self.frames[source].schema.fields:
            if field.name in names and isinstance(field.dataType, TimestampType):
                logger.warning(
                    "`%s` of `%s` is an instant, and the project's `time_zone` decides its day, "
                    "not Spark's time zone %s; cast it to timestamp_ntz to keep its local time",
                    field.name,
                    source,
                    zone,
                )


def with_hashes(frame: DataFrame, names: list[str]) -> DataFrame:
    """These columns and then each row's hash, under plain names, which `mapInArrow` needs.

    One job gives both, because the DataFrame may give other rows a second time.
    """
    columns = [storable(frame, name) for name in names] + [row_hash(names)]
    numbered = [value.alias(f"column{place}") for place, value in enumerate(columns)]
    # A timestamp is hashed as text, which must not depend on the session's zone. A cast keeps
    # the zone in which it was selected, so the DataFrame's own casts keep the session's.
    with settings(frame.sparkSession, {TIME_ZONE: "UTC"}):
        return frame.select(*numbered)


def row_hash(names: list[str]) -> Column:
    """The hash of a row in these columns. It is part of the `fingerprint`."""
    # Spark's hash passes over NULL, so it must be told where those are. The constant gives it an
    # argument even if there is no column.
    nulls = [column(name).isNull() for name in names]
    return sql.xxhash64(sql.lit(0), *as_texts(names), *nulls)


def fingerprint(parts: list[_parts.Part]) -> str:
    """The number of rows, and the sum of their hashes, which no order changes.

    A warehouse recognises the DataFrames that it has taken by this, so it must never change.
    """
    rows = sum(part.rows for part in parts)
    if rows == 0:
        return "0None"
    return f"{rows}{sum(int(part.hash_sum) for part in parts)}"


def storable(frame: DataFrame, name: str) -> Column:
    """A column as Spark stores it in Parquet. pyarrow cannot write an interval of months."""
    if isinstance(frame.schema[name].dataType, YearMonthIntervalType):
        return column(name).cast("interval month").cast("int")
    return column(name)


@contextmanager
def settings(spark: SparkSession, values: Mapping[str, str]) -> Iterator[None]:
    """Changes some of the session's settings, for the length of a `with` block."""
    before = {setting: spark.conf.get(setting) for setting in values}
    try:
        for setting, value in values.items():
            spark.conf.set(setting, value)
        yield
    finally:
        for setting, earlier in before.items():
            spark.conf.set(setting, str(earlier))


def column_key(name: str) -> str:
    """A column's name as a source matches it."""
    return name.strip().lower()


def column(name: str) -> Column:
    """The column of exactly this name. Without the quotes, Spark would split it at a dot."""
    escaped = name.replace("`", "``")
    return sql.col(f"`{escaped}`")


def as_texts(names: list[str]) -> list[Column]:
    """These columns as text.

    Any type can be sorted and hashed as text, and 10 is then the same with 32 bits as with 64.
    """
    return [column(name).cast("string") for name in names]
