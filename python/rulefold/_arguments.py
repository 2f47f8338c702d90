"""Turns the arguments of this package's functions into the words of a command line.

An option and its value are always one word, and names follow `--`. So no value can be taken for an
option, whatever it starts with.
"""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Literal

from ._results import Error

Folder = str | os.PathLike[str]

#: The new place of each file or folder that has been moved, under its old one.
Moves = Mapping[str, Folder] | Mapping[Path, Folder]

#: The values of `run --parameters`.
WhichParameters = Literal["kept", "current"]

#: `Path("s3://bucket")` has lost a slash, and would name a folder `s3:` on the disk.
ADDRESS_AS_PATH = re.compile(r"(s3a?|az|gs):[/\\][^/]", re.IGNORECASE)


def options(
    project: Folder,
    parameters: Mapping[str, object] | None,
    sources: Mapping[str, Folder] | None,
    **others: object,
) -> list[str]:
    """The options that open a project, and one for each of `others` that is not `None`."""
    words = [f"-C={os.path.abspath(project)}"]
    for name, value in (parameters or {}).items():
        words.append(f"--set={name}={as_text(name, value)}")
    for name, path in (sources or {}).items():
        words.append(f"--source={name}={as_text(name, path)}")
    for name, value in others.items():
        if value is not None:
            words.append(f"{option_name(name)}={as_text(name, value)}")
    return words


def flags(**chosen: bool) -> list[str]:
    """An option without a value for each of these that is true."""
    return [option_name(name) for name, is_set in chosen.items() if is_set]


def moves(moved: Moves) -> list[str]:
    """`--moved` has two values, which must be words of their own. So none may start with `-`."""
    words = []
    for old, new in moved.items():
        paths = [as_text("moved", old), as_text("moved", new)]
        words += ["--moved", *(f"./{path}" if path.startswith("-") else path for path in paths)]
    return words


def job_names(names: Iterable[str] | str | None) -> list[str]:
    """The names for `rulefold run`, which runs everything if it gets none."""
    if names is None:
        return []
    listed = [names] if isinstance(names, str) else list(names or [])
    if not listed:
        # A list that has turned out empty is hardly meant to run everything.
        raise Error("`names` is empty; leave it out to run everything")
    return listed


def option_name(keyword: str) -> str:
    """The command's option for a keyword argument: `--as-of` for `as_of`."""
    return "--" + keyword.replace("_", "-")


def path_text(name: str, path: os.PathLike[str]) -> str:
    """The path that the argument or source `name` has."""
    text = os.fspath(path)
    if ADDRESS_AS_PATH.match(text):
        raise Error(f"`{name}` is an address, which a `Path` cannot hold; give it as a text")
    return text


def as_text(name: str, value: object) -> str:
    """The value of the argument, parameter or source `name`, as the command line takes it."""
    if isinstance(value, Decimal):
        # `str` would write some decimals with an exponent.
        return format(value, "f")
    if isinstance(value, os.PathLike):
        return path_text(name, value)
    if isinstance(value, datetime) and name == "today":
        # Schedulers give a run's logical date with a time of day.
        return str(value.date())
    if isinstance(value, str | Real | date):
        return str(value)
    type_name = type(value).__name__
    message = f"`{name}` must be a text, a path, a number or a date, not {type_name}"
    # Only the name can be tested, since neither PySpark nor pandas need be installed.
    if type_name == "DataFrame":
        message += "; `rulefold.spark.run` takes Spark's DataFrames"
    raise Error(message)
