"""Runs rulefold projects and reads their stores. `rulefold.spark.run` does the same loads on Spark."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from . import _driver, spark
from ._driver import Folder
from ._results import Diagnostic, Error, Request

if TYPE_CHECKING:
    import pyarrow

__all__ = ["Diagnostic", "Error", "Request", "read", "run", "spark"]


def run(
    project: Folder,
    names: Iterable[str] | str | None = None,
    parameters: Mapping[str, object] | None = None,
    *,
    sources: Mapping[str, Folder] | None = None,
    warehouse: Folder | None = None,
    today: object = None,
    threads: int | None = None,
    memory: int | str | None = None,
    rebuild: bool = False,
    retry: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> list[Request]:
    """As `rulefold run`, of these names or of everything. Gives the requests, and raises `Error` if one has failed."""
    words = _driver.options(project, parameters, sources, warehouse=warehouse, today=today, threads=threads, memory=memory)
    return _driver.run(words, names, rebuild=rebuild, retry=retry, force=force, dry_run=dry_run)


def read(
    project: Folder,
    name: str,
    parameters: Mapping[str, object] | None = None,
    *,
    where: str | None = None,
    as_of: int | None = None,
    sources: Mapping[str, Folder] | None = None,
    warehouse: Folder | None = None,
    today: object = None,
) -> "pyarrow.Table":
    """The rows that `rulefold show` prints of a store, view or source, with exact decimals."""
    import pyarrow.parquet

    words = _driver.options(project, parameters, sources, where=where, as_of=as_of, warehouse=warehouse, today=today)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.parquet")
        _driver.drive(["export", *words, "--", name, str(file)])
        with pyarrow.parquet.ParquetFile(file) as rows:
            return rows.read()
