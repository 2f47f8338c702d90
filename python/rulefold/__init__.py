"""Runs rulefold projects and reads their stores.

`rulefold.spark.run` does the same loads on Spark. All the work is done by the `rulefold` program,
which comes with this package. Warnings and each request's summary go to the logger `rulefold`.
"""

import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from . import _arguments, _driver, spark
from ._arguments import Folder, Moves, WhichParameters
from ._results import Diagnostic, Error, Freed, Request

if TYPE_CHECKING:
    import pyarrow

__all__ = [
    "Diagnostic",
    "Error",
    "Freed",
    "Request",
    "delete",
    "read",
    "run",
    "spark",
    "vacuum",
    "withdraw",
]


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
    moved: Moves | None = None,
    rebuild: bool = False,
    keep_missing: bool = False,
    use_parameters: WhichParameters | None = None,
    retry: bool = False,
    force: bool = False,
    strict: bool = False,
    dry_run: bool = False,
) -> list[Request]:
    """Runs the jobs with these names, or all, as `rulefold run` does, and gives the requests.

    `parameters` and `sources` are the command's `--set` and `--source`, and `use_parameters` is its
    `--parameters`. `moved` has each new place under the old one. The other keywords are its options
    of the same names. Paths in those start at the project's folder.

    Raises `Error` if the project or the call is wrong, or if a request has failed.
    """
    options = _arguments.options(
        project,
        parameters,
        sources,
        warehouse=warehouse,
        today=today,
        threads=threads,
        memory=memory,
    )
    return _driver.run(
        options,
        names,
        moved=moved,
        rebuild=rebuild,
        keep_missing=keep_missing,
        use_parameters=use_parameters,
        retry=retry,
        force=force,
        strict=strict,
        dry_run=dry_run,
    )


def withdraw(
    project: Folder,
    request: int,
    parameters: Mapping[str, object] | None = None,
    *,
    sources: Mapping[str, Folder] | None = None,
    warehouse: Folder | None = None,
    today: object = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> list[Request]:
    """Takes this request's deliveries out and keeps all later ones, as `rulefold withdraw` does.

    It gives the new request, and any enrichment that had to follow it. The next `run` takes the
    changes downstream. The other arguments are those of `run`. Raises `Error` if the withdrawal is
    refused, or if a request has failed.
    """
    options = _arguments.options(
        project,
        parameters,
        sources,
        warehouse=warehouse,
        today=today,
        threads=threads,
        memory=memory,
    )
    number = _arguments.as_text("request", request)
    return _driver.drive(["withdraw", *options, "--", number]).requests


def delete(
    project: Folder,
    store: str,
    parameters: Mapping[str, object] | None = None,
    *,
    where: str,
    sources: Mapping[str, Folder] | None = None,
    warehouse: Folder | None = None,
    today: object = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> list[Request]:
    """Deletes the store's rows that meet the formula `where`, as `rulefold delete` does.

    It gives the new request, and any enrichment that had to follow it. The next `run` takes the
    changes downstream. The other arguments are those of `run`. Raises `Error` if the deletion is
    refused, or if a request has failed.
    """
    options = _arguments.options(
        project,
        parameters,
        sources,
        where=where,
        warehouse=warehouse,
        today=today,
        threads=threads,
        memory=memory,
    )
    return _driver.drive(["delete", *options, "--", store]).requests


def vacuum(project: Folder, *, keep: int, warehouse: Folder | None = None) -> list[Freed]:
    """Frees all but what each store's last `keep` requests need, as `rulefold vacuum` does."""
    options = _arguments.options(project, None, None, keep=keep, warehouse=warehouse, format="json")
    output = _driver.drive(["vacuum", *options]).output
    return [Freed(**row) for row in json.loads(output)]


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
    """The rows that `rulefold show` prints of a store, view or source, with exact decimals.

    `where` is a formula that a row must meet, and `as_of` the request after which a store is read.
    The other arguments are those of `run`.
    """
    # PyArrow takes long to import, and `run` does not need it.
    import pyarrow.parquet

    options = _arguments.options(
        project, parameters, sources, where=where, as_of=as_of, warehouse=warehouse, today=today
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        _driver.drive(["export", *options, "--", name, str(path)])
        with pyarrow.parquet.ParquetFile(path) as file:
            return file.read()
