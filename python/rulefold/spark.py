"""Runs a project's loads on Spark.

It needs the extra `rulefold[spark]`, on the driver and on every executor.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from . import _arguments, _driver
from ._arguments import Folder, Moves, WhichParameters
from ._results import Request

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["run"]


def run(
    spark: "SparkSession",
    project: Folder,
    names: Iterable[str] | str | None = None,
    sources: "Mapping[str, DataFrame | Folder] | None" = None,
    *,
    order: Mapping[str, str | Sequence[str]] | None = None,
    parameters: Mapping[str, object] | None = None,
    warehouse: Folder | None = None,
    today: object = None,
    memory: int | str | None = None,
    moved: Moves | None = None,
    rebuild: bool = False,
    keep_missing: bool = False,
    use_parameters: WhichParameters | None = None,
    retry: bool = False,
    force: bool = False,
    strict: bool = False,
) -> list[Request]:
    """As `rulefold.run`, with Spark's executors doing the work.

    A DataFrame in `sources` takes the place of that source's files. For a load that overwrites,
    `order` names the columns by which its last record is known. `memory` is the limit for each
    task.
    """
    # This imports PySpark, without which the rest of the package must work.
    from ._cluster import SparkCluster

    paths: dict[str, Folder] = {}
    frames: dict[str, DataFrame] = {}
    for name, source in (sources or {}).items():
        if isinstance(source, str | os.PathLike):
            paths[name] = source
        else:
            frames[name] = source
    options = _arguments.options(
        project, parameters, paths, warehouse=warehouse, today=today, memory=memory
    )
    with SparkCluster(spark, frames, order or {}) as cluster:
        return _driver.run(
            options,
            names,
            cluster,
            moved=moved,
            rebuild=rebuild,
            keep_missing=keep_missing,
            use_parameters=use_parameters,
            retry=retry,
            force=force,
            strict=strict,
        )
