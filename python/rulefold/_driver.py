"""Runs a command through `rulefold bridge drive`.

It reads the program's lines as they come, tells the logger `rulefold` of each event, passes each
call on to a cluster, and raises `Error` if the command fails.
"""

import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import IO, NamedTuple, Protocol, assert_never

from . import _arguments
from ._program import bridge
from ._protocol import Answer, Call, EndedRequest, EndLine, Line
from ._results import Diagnostic, Error, Request

logger = logging.getLogger("rulefold")

LOG_LEVELS = {"info": logging.INFO, "warning": logging.WARNING}

#: A request's time has as many places as `rulefold requests` prints.
PLACES_OF_SECONDS = 3


class Cluster(Protocol):
    """What runs the tasks of a request on other machines."""

    #: The options that describe it to `rulefold bridge drive`.
    options: list[str]

    def answer(self, call: Call) -> Answer:
        """Does the work of a call, and waits until that has ended."""
        ...


class Finished(NamedTuple):
    """What a command that has succeeded gives."""

    requests: list[Request]
    #: What it has printed as results.
    output: str


def run(
    options: list[str],
    names: Iterable[str] | str | None,
    cluster: Cluster | None = None,
    *,
    moved: _arguments.Moves | None,
    rebuild: bool,
    keep_missing: bool,
    use_parameters: _arguments.WhichParameters | None,
    retry: bool,
    force: bool,
    strict: bool,
    dry_run: bool = False,
) -> list[Request]:
    """Drives `rulefold run`, and gives its requests."""
    jobs = _arguments.job_names(names)
    if dry_run:
        logger.warning("dry run: nothing is written, although requests say `posted`")
    flags = _arguments.flags(
        rebuild=rebuild,
        keep_missing=keep_missing,
        retry=retry,
        force=force,
        strict=strict,
        dry_run=dry_run,
    )
    if use_parameters is not None:
        flags.append(f"--parameters={_arguments.as_text('use_parameters', use_parameters)}")
    moves = _arguments.moves(moved or {})
    return drive(["run", *options, *flags, *moves, "--", *jobs], cluster).requests


def drive(words: list[str], cluster: Cluster | None = None) -> Finished:
    """Runs the command that these words make after `rulefold`."""
    cluster_options = cluster.options if cluster else []
    requests: list[Request] = []
    end: EndLine | None = None
    with bridge("drive", *cluster_options, "--", *words) as program:
        for text in program.output:
            line: Line = json.loads(text)
            if line["kind"] == "call":
                answer_call(line["call"], cluster, program.input)
            elif line["kind"] == "request":
                requests.append(to_request(line["request"]))
                log_request(line["request"])
            elif line["kind"] == "log":
                logger.log(LOG_LEVELS[line["entry"]["severity"]], "%s", line["entry"]["text"])
            elif line["kind"] == "end":
                end = line
            else:
                assert_never(line)
    if end is None:
        raise Error("internal error: rulefold has ended without a result")
    if end["status"] != 0:
        raise to_error(end, requests)
    return Finished(requests, end["output"])


def answer_call(call: Call, cluster: Cluster | None, pipe: IO[bytes]) -> None:
    """Has the cluster do a call's work, and sends its answer to the program, which is waiting."""
    if cluster is None:
        raise Error("internal error: rulefold has called a cluster, and there is none")
    pipe.write(json.dumps(cluster.answer(call)).encode() + b"\n")
    pipe.flush()


def to_request(ended: EndedRequest) -> Request:
    """A request as the caller gets it."""
    return Request(
        request=ended["number"],
        name=ended["name"],
        target=ended["target"],
        status=ended["status"],
        **ended["counts"],
        started=datetime.fromtimestamp(ended["started"], UTC),
        seconds=round(ended["seconds"], PLACES_OF_SECONDS),
        messages=tuple(ended["messages"]),
    )


def log_request(ended: EndedRequest) -> None:
    """Logs what became of a request, and then each of its messages."""
    name = ended["name"]
    logger.info("request %d, %s -> %s: %s", ended["number"], name, ended["target"], ended["status"])
    for entry in ended["log"]:
        logger.log(LOG_LEVELS[entry["severity"]], "%s: %s", name, entry["text"])


def to_error(end: EndLine, requests: list[Request]) -> Error:
    """The error for a failed command: its failed requests, its own error, and its output."""
    parts = []
    for request in requests:
        if request.status == "failed":
            messages = "\n".join(request.messages)
            parts.append(f"request {request.request} ({request.name}) failed: {messages}")
    if end["error"]:
        parts.append(end["error"])
    if end["output"]:
        parts.append(end["output"])
    diagnostics = [Diagnostic(**fields) for fields in end["diagnostics"]]
    return Error("\n".join(parts), diagnostics, requests)
