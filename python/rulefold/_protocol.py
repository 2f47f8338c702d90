"""What this package and `rulefold bridge drive` tell each other.

Each value is one line of JSON, an object whose `kind` names its type. `cli/bridge/protocol.rs`
declares the same types, and the two must change together. The calls are the engine's `Call`.
"""

from typing import Literal, TypedDict


class StageCall(TypedDict):
    """Write a source's DataFrame to Parquet files, and report the JSON of a `StagedRows`."""

    call: Literal["stage"]
    source: str
    #: The columns that the source reads, in lower case.
    columns: list[str]
    folder: str


class StagedFile(TypedDict):
    name: str
    rows: int
    size: int


class StagedRows(TypedDict):
    """The report of a `StageCall`. `engine/src/source/frame.rs` declares the same type."""

    #: What identifies the rows.
    hash: str
    #: In the order of the rows. There is at least one.
    files: list[StagedFile]


class GatherCall(TypedDict):
    """Run the tasks, keep their blocks, and give their reports."""

    call: Literal["gather"]
    spec: str
    tasks: list[str]
    #: The ticket under which the first task's blocks are kept. The others count up from it.
    first: int


class PostCall(TypedDict):
    """Cut the kept blocks into ranges, run a task on each range, and give those tasks' reports."""

    call: Literal["post"]
    cut_spec: str
    #: Each cutting task, after the ticket of the blocks that it cuts.
    cuts: list[tuple[int, str]]
    spec: str
    tasks: list[str]


class ReleaseCall(TypedDict):
    """Drop the kept blocks."""

    call: Literal["release"]


Call = StageCall | GatherCall | PostCall | ReleaseCall


class Done(TypedDict):
    kind: Literal["done"]
    reports: list[str]


class Failed(TypedDict):
    kind: Literal["failed"]
    message: str


#: The package's answer to a call.
Answer = Done | Failed


class LogEntry(TypedDict):
    severity: Literal["info", "warning"]
    text: str


class Counts(TypedDict):
    read: int
    skipped: int
    rejected: int
    produced: int
    inserted: int
    updated: int
    deleted: int


class EndedRequest(TypedDict):
    number: int
    name: str
    target: str
    status: Literal["posted", "failed", "rolled back", "skipped", "lost"]
    counts: Counts
    #: In whole seconds since 1970.
    started: int
    seconds: float
    #: The messages as they print.
    messages: list[str]
    #: The same messages for a logger.
    log: list[LogEntry]


class DiagnosticFields(TypedDict):
    code: str
    message: str
    help: str | None
    file: str
    line: int
    column: int


class CallLine(TypedDict):
    """Work for the cluster. The run waits for the answer."""

    kind: Literal["call"]
    call: Call


class RequestLine(TypedDict):
    """A request has ended."""

    kind: Literal["request"]
    request: EndedRequest


class LogLine(TypedDict):
    """A message that belongs to no request."""

    kind: Literal["log"]
    entry: LogEntry


class EndLine(TypedDict):
    """The last line."""

    kind: Literal["end"]
    #: The command's exit status.
    status: int
    #: What it has printed as results.
    output: str
    #: The error that has ended it. A failed request alone is none.
    error: str | None
    diagnostics: list[DiagnosticFields]


#: A line from the program to the package.
Line = CallLine | RequestLine | LogLine | EndLine
