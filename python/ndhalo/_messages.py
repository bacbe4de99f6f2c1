"""What the communicator leaves to NumPy and to `pickle`."""

import pickle
import sys
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ._convert import Array, as_array, shown
from ._errors import ArgumentError


class Event(NamedTuple):
    """The start or end of an operation, for `Settings.observed_by`. Ranks are those of the job."""

    rank: int
    stage: Literal["started", "completed", "failed", "cancelled"]
    number: int
    """How many operations the rank had started before this one."""
    kind: str
    """The call, such as "send", "all_reduce" or "halo exchange"."""
    scope: int
    """The id of its plan or communicator."""
    peer: int | None
    """Its destination, source or root."""
    tag: int | None
    nbytes: int
    """What the rank gives when it starts, and what it has got when it completes."""


def pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError) as cause:
        raise ArgumentError(
            f"`value` is {shown(value)}, which cannot be pickled: {cause}"
        ) from None


def unpickled(data: bytes) -> Any:
    return pickle.loads(data)


def no_rows_of(values: Any) -> Array:
    array = as_array(values, "`values`")
    return (array if array.ndim else array.reshape(1))[:0]


def put(target: Array, values: Array) -> None:
    """Writes the start of `target`, in C order."""
    (target.reshape(-1) if target.flags.c_contiguous else target.flat)[: len(values)] = values


def by_rank(given: Any, name: str) -> list[tuple[Any, Any]]:
    pairs = given.items() if isinstance(given, Mapping) else given
    try:
        return [(rank, values) for rank, values in pairs]
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{name} is {shown(given)}; pass a dict from ranks to arrays, or such pairs"
        ) from None


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()
