"""Finds and starts the `rulefold` program."""

import functools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import IO

from ._results import Error


@functools.cache
def installed() -> str:
    """The program that came with this package, which need not be on the path."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("rulefold") or []:
            if file.name in ("rulefold", "rulefold.exe"):
                return str(file.locate())
    raise Error("the rulefold program is missing; install the package with pip, or name the program in RULEFOLD_PROGRAM")


@contextmanager
def bridge(*words: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The input and output of `rulefold bridge`. It is stopped if the body raises, and raises if it fails."""
    command = [os.environ.get("RULEFOLD_PROGRAM") or installed(), "bridge", *words]
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=said)
        assert process.stdin and process.stdout
        try:
            yield process.stdin, process.stdout
        except BaseException:
            process.terminate()
            raise
        finally:
            for pipe in (process.stdout, process.stdin):
                with suppress(OSError):
                    pipe.close()
            process.wait()
        if process.returncode:
            said.seek(0)
            raise Error(said.read().decode(errors="replace").strip() or f"rulefold ended with the status {process.returncode}")
