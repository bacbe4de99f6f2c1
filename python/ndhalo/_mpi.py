"""Jobs on mpi4py's communicators: starting them, and ending them before MPI does."""

import atexit
import contextlib
import ctypes
import functools
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._convert import shown
from ._errors import ArgumentError, Error
from ._native import Communicator, Settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# In seconds; the library aborts after ten.
_PRINT_AFTER = 3

_open: dict[Communicator, None] = {}
_closed: weakref.WeakSet[Communicator] = weakref.WeakSet()

# A private duplicate of the world, once `run` has used the world.
_roll: list["Intracomm"] = []

# The key of the attribute that ends all jobs, once it is set.
_keys: list[int] = []

# MPI may still write to the buffers of a request whose wait was interrupted.
_unfinished: list[object] = []


def world(variable: str, processes: int) -> "Intracomm | None":
    """The launcher's processes, once all are here; `None` for a single one that has no mpi4py."""
    started = f"a launcher started {processes} processes ({variable})"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as cause:
        if processes == 1:
            return None
        raise Error(
            f"{started}, but mpi4py cannot be loaded ({cause}); install it with "
            '`pip install "ndhalo[mpi]"`, or start one process, which uses threads',
            "launch",
        ) from cause
    _check_running()
    if MPI.COMM_WORLD.size < processes:
        name, version = MPI.get_vendor()
        raise Error(
            f"{started}, but mpi4py's {name} {'.'.join(map(str, version))} sees a job of "
            f"{MPI.COMM_WORLD.size}; use that MPI's launcher, or set MPI4PY_LIBMPI to the "
            "launcher's library",
            "launch",
        )
    if not _roll:
        _wait(MPI.COMM_WORLD.Ibarrier())
        _roll.append(MPI.COMM_WORLD.Dup())
        _end_before_mpi()
    exiting, _ = _roll_call(exiting=-1, running=1)
    if exiting >= 0:
        raise Error(
            f"rank {exiting} is exiting instead of calling `run`; call `run` equally often on "
            "every rank",
            "rank_left",
            exiting,
        )
    return MPI.COMM_WORLD


def open_job(comm: Any, settings: Settings | None) -> Communicator:
    """Starts ndhalo on the ranks of `comm`. Collective."""
    job = _seat_on(comm, settings).start()
    _open[job] = None
    return job


def seat_with_spares(comm: Any, settings: Settings | None) -> _native._Seat:
    """A place in a job after which any process may be dead, and miss the roll call. Collective."""
    seat = _seat_on(comm, settings)
    _roll.clear()
    return seat


def has_ulfm() -> bool:
    """Open MPI has the functions even when it was started without them."""
    flag = _open_mpi_flag("ompi_ftmpi_enabled")
    return flag is not None and flag.value


def begin_meeting(comm: "Intracomm") -> Any:
    """A barrier among the living. The one in `MPI_Finalize` can wait for the dead for good."""
    if (skips_barrier := _open_mpi_flag("ompi_async_mpi_finalize")) is not None:
        skips_barrier.value = True
    _unfinished.append(flag := np.ones(1, "i"))
    return comm.Iagree(flag)


def _open_mpi_flag(name: str) -> ctypes.c_bool | None:
    from mpi4py import MPI

    try:
        return ctypes.c_bool.in_dll(ctypes.CDLL(MPI.__file__), name)
    except ValueError:
        return None


def _seat_on(comm: Any, settings: Settings | None) -> _native._Seat:
    if not any(kind.__module__ == "mpi4py.MPI" for kind in type(comm).__mro__):
        raise ArgumentError(f"`comm` is {shown(comm)}; pass a communicator of mpi4py")
    from mpi4py import MPI

    _check_running()
    if not isinstance(comm, MPI.Comm) or comm == MPI.COMM_NULL or comm.Is_inter():
        raise ArgumentError(
            f"`comm` is {shown(comm)}; pass an intra-communicator that this process belongs to"
        )
    _end_before_mpi()
    # Unlike the duplicating that follows, this wait can be interrupted.
    _wait(comm.Ibarrier())
    return _native._Seat.for_mpi(MPI.Intracomm(comm), settings)


def open_grid(cartesian: Any) -> tuple[Communicator, list[int], list[bool]]:
    """A job on a Cartesian communicator, with its grid and which axes are periodic. Collective."""
    if not hasattr(type(cartesian), "periods"):
        raise ArgumentError(f"`cartesian` is {shown(cartesian)}; pass a `Cartcomm` of mpi4py")
    _check_running()
    # A job lasts until MPI ends, so all plans on one communicator share one.
    job = cartesian.Get_attr(_job_key()) if cartesian else None
    if job is None:
        job = open_job(cartesian, None)
        cartesian.Set_attr(_job_key(), job)
    return job, cartesian.dims, list(map(bool, cartesian.periods))


@functools.cache
def _job_key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval()


def close_job(job: Communicator, exception: BaseException | None) -> None:
    """Leaves a job. With an exception of this rank's own, the job's error is left unsaid."""
    if job in _closed:
        return
    try:
        del _open[job]
    except KeyError:
        raise Error(
            "only the communicator that `from_mpi` returned can be closed; this one ends with "
            "its job",
            "call_order",
        ) from None
    _closed.add(job)
    if exception is None:
        _native._leave([job], None)
    else:
        with contextlib.suppress(Error), _printed_if_stuck(exception):
            _native._leave([job], exception)


@contextlib.contextmanager
def _printed_if_stuck(exception: BaseException) -> Iterator[None]:
    """If other ranks never notice the failure, the job is aborted before Python prints anything."""

    def tell() -> None:
        sys.stdout.flush()
        print("".join(traceback.format_exception(exception)), end="", file=sys.stderr, flush=True)

    timer = threading.Timer(_PRINT_AFTER, tell)
    # No thread starts once the interpreter is exiting.
    with contextlib.suppress(RuntimeError):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _check_running() -> None:
    from mpi4py import MPI

    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise Error("MPI is not running; use ndhalo between `Init` and `Finalize`", "launch")


def _wait(request: Any) -> None:
    _unfinished.append(request)
    patient_from = time.monotonic() + 0.05
    while not request.Test():
        time.sleep(0.001 if time.monotonic() > patient_from else 0)
    _unfinished.remove(request)


def _roll_call(exiting: int, running: int) -> list[int]:
    """The greatest of each number over all ranks.

    Without it, a rank that exits between two runs would wait in `MPI_Finalize` for ranks that
    wait for it.
    """
    from mpi4py import MPI

    answers = np.array([exiting, running], "i4")
    _wait(_roll[0].Iallreduce(MPI.IN_PLACE, answers, MPI.MAX))
    return list(map(int, answers))


def _end_all(*_: object) -> None:
    jobs = [_open.popitem()[0] for _ in range(len(_open))]
    _closed.update(jobs)
    # A job's error has been raised wherever a rank was waiting.
    with contextlib.suppress(Error):
        _native._leave(jobs, None)
    while _roll and _roll_call(exiting=_roll[0].rank, running=0)[1]:
        pass


def _end_before_mpi() -> None:
    """`MPI_Finalize` first deletes this attribute; at exit, it must go while Python still runs."""
    from mpi4py import MPI

    if _keys:
        return
    key = MPI.Comm.Create_keyval(delete_fn=_end_all)
    _keys.append(key)
    MPI.COMM_SELF.Set_attr(key, None)

    @atexit.register
    def at_exit() -> None:
        if not MPI.Is_finalized():
            MPI.COMM_SELF.Delete_attr(key)
