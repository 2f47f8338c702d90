"""What a run gives, and what it raises."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Request:
    """A row of `rulefold requests`."""

    request: int
    name: str
    target: str
    status: str
    read: int
    skipped: int
    rejected: int
    produced: int
    inserted: int
    updated: int
    deleted: int
    started: datetime
    seconds: float
    messages: tuple[str, ...]


@dataclass(frozen=True)
class Diagnostic:
    """An error or warning about the project. The codes of warnings start with `W`."""

    code: str
    message: str
    help: str | None
    file: str
    line: int
    column: int


class Error(Exception):
    """The project or the call is wrong, or a request has failed. It prints as the command would have."""

    def __init__(self, message: str, diagnostics: Sequence[Diagnostic] = (), requests: Sequence[Request] = ()) -> None:
        super().__init__(message)
        #: For a wrong project, all its errors and warnings.
        self.diagnostics = list(diagnostics)
        #: All requests of the run, among them those that were posted.
        self.requests = list(requests)
