"""The exceptions of ndhalo."""

import re
import traceback


class Error(Exception):
    """Something that ndhalo refused, or a job that failed.

    The message names the cause and the remedy.
    """

    __module__ = "ndhalo"

    kind: str
    """One of "invalid_argument", "mismatch", "call_order", "rank_left", "panicked", "launch",
    "transport", "system", "timed_out", "interrupted", "rank_lost", "damaged" and "other"."""

    rank: int | None
    """The rank where the error arose, if it arose on one."""

    def __init__(self, message: str, kind: str = "other", rank: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.rank = rank


class ArgumentError(Error, ValueError, TypeError):
    """An argument of the wrong type, shape or value. Nothing has changed."""

    __module__ = "ndhalo"

    def __init__(
        self, message: str, kind: str = "invalid_argument", rank: int | None = None
    ) -> None:
        super().__init__(message, kind, rank)


def from_library(message: str, kind: str, rank: int | None) -> Error:
    """The exception for an error of the Rust library."""
    kind = re.sub(r"(?<=.)(?=[A-Z])", "_", kind).lower()
    return (ArgumentError if kind == "invalid_argument" else Error)(message, kind, rank)


def summary(exception: BaseException) -> str:
    """What other ranks are told of an exception. The library puts this rank's number first."""
    if isinstance(exception, Error):
        text = str(exception).removeprefix(f"rank {exception.rank}: ")
    else:
        text = f"{type(exception).__name__}: {exception}".removesuffix(": ")
        for frame in traceback.extract_tb(exception.__traceback__)[-1:]:
            text += f" ({frame.filename}, line {frame.lineno}, in {frame.name})"
    return text
