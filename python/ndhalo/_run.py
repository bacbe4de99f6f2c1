"""Starting the ranks, and collecting how they ended."""

import abc
import atexit
import contextlib
import contextvars
import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from . import _mpi, _native
from ._convert import shown
from ._errors import ArgumentError, Error
from ._native import Communicator, Settings

if TYPE_CHECKING:
    from mpi4py.MPI import Comm

Result = TypeVar("Result")


def run(
    main: Callable[[Communicator], Result],
    ranks: int = 1,
    *,
    comm: "Comm | None" = None,
    settings: Settings | None = None,
) -> list[Result]:
    """Calls `main(comm)` once on each rank, and returns the results of this process's ranks.

    The ranks are `ranks` threads. Under an MPI launcher they are the launcher's processes,
    whatever `ranks` is; and with an mpi4py communicator as `comm`, they are its processes.

    If a rank raises, the others' waits end. Its exception comes out of `run` with its traceback,
    and with its number in a note and as the attribute `rank`. Other processes get an
    `ndhalo.Error` that tells of it.
    """
    check_main(main)
    if (comm := mpi_of(comm)) is not None:
        job = _mpi.open_job(comm, settings)
        team = [_Guest(main, lambda: job, _mpi.close_job)]
    else:
        seats = _native._Seat.for_threads(ranks, settings)
        team = [_Guest(main, seat.start, _leave) for seat in seats]
    conclude(team)
    return [rank.result for rank in team]


def check_main(main: Callable[..., object]) -> None:
    if not callable(main):
        raise ArgumentError(f"`main` is {shown(main)}; pass a function that takes the communicator")


def mpi_of(comm: "Comm | None") -> "Comm | None":
    """The processes to run on: those given, or else a launcher's."""
    if comm is None and (launch := _native._launch()):
        return _mpi.world(*launch)
    return comm


def conclude(team: "Sequence[_Rank[Result]]") -> None:
    """Has all work, and raises the exception that is most to blame."""
    if len(team) == 1:
        team[0].work()
    else:
        _work_in_threads(team)
    failed = [rank for rank in team if rank.exception is not None]
    if failed:
        max(failed, key=_Rank.blame).reraise()


def _leave(comm: Communicator, exception: BaseException | None) -> None:
    _native._leave([comm], exception)


class _Rank(abc.ABC, Generic[Result]):
    """One rank of this process, from its start to its end."""

    result: Result

    def __init__(self, main: Callable[[Communicator], Result]) -> None:
        self.main = main
        self.comm: Communicator | None = None
        self.exception: BaseException | None = None
        self.raised_in_main = False
        self.ended = threading.Event()
        # An interrupt may only be raised inside `main`, or the rank would never leave its job.
        self.lock = threading.Lock()
        self.thread_in_main: int | None = None
        self.is_interrupted = False

    @abc.abstractmethod
    def work(self) -> None:
        """Ends with a result or an exception, and sets `ended`."""

    def call_main(self, comm: Communicator) -> None:
        try:
            with self.lock:
                if self.is_interrupted:
                    raise KeyboardInterrupt
                self.thread_in_main = threading.get_ident()
            self.result = self.main(comm)
        finally:
            with self.lock:
                self.thread_in_main = None
                if self.is_interrupted:
                    _raise_in_thread(threading.get_ident(), None)

    def interrupt(self) -> None:
        """Ends the rank's waits, and raises `KeyboardInterrupt` in its Python code."""
        with self.lock:
            if self.thread_in_main is not None and not self.is_interrupted:
                _raise_in_thread(self.thread_in_main, KeyboardInterrupt)
            self.is_interrupted = True
        if self.comm is not None:
            _native._fail(self.comm, KeyboardInterrupt())

    def blame(self) -> tuple[bool, ...]:
        """Greatest for a cause, and less for the errors that it led to on other ranks."""
        if self.comm is None or not self.raised_in_main:
            return (False,)
        is_echo = isinstance(self.exception, Error) and self.exception.rank not in (
            None,
            self.comm.rank,
        )
        return True, not is_echo, _native._failed_here(self.comm)

    def reraise(self) -> None:
        exception, self.exception = self.exception, None
        assert exception is not None
        if self.comm is not None and self.raised_in_main:
            # An exception of the program's own may refuse attributes.
            with contextlib.suppress(AttributeError):
                exception.add_note(f"raised on rank {self.comm.rank} of {self.comm.size}")
                if getattr(exception, "rank", None) is None:
                    exception.rank = self.comm.rank  # type: ignore[attr-defined]
        raise exception


class _Guest(_Rank[Result]):
    """One that joins a job, calls `main` once, and leaves."""

    def __init__(
        self,
        main: Callable[[Communicator], Result],
        start: Callable[[], Communicator],
        leave: Callable[[Communicator, BaseException | None], None],
    ) -> None:
        super().__init__(main)
        self.start, self.leave = start, leave

    def work(self) -> None:
        try:
            self.comm = self.start()
            try:
                self.call_main(self.comm)
            except BaseException as exception:  # noqa: BLE001 - `run` raises it
                self.exception, self.raised_in_main = exception, True
            self.leave(self.comm, self.exception)
        except BaseException as exception:  # noqa: BLE001 - `run` raises it
            if self.exception is None:
                self.exception = exception
        finally:
            self.ended.set()


def _raise_in_thread(thread: int, kind: type[BaseException] | None) -> None:
    """With `None`, it withdraws an exception that the thread has not yet noticed."""
    exception = None if kind is None else ctypes.py_object(kind)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def _work_in_threads(team: Sequence[_Rank[Result]]) -> None:
    # No rank starts until all exist, or they would wait for one that the system refused.
    decided, all_exist = threading.Event(), False

    def work(rank: _Rank[Result]) -> None:
        decided.wait()
        if all_exist:
            rank.work()

    def stop(patience: float | None = None) -> None:
        for rank in team:
            rank.interrupt()
        for rank in team:
            rank.ended.wait(patience)

    # They are daemons so that a second Ctrl-C gets past a rank that is stuck outside ndhalo.
    threads = [
        threading.Thread(
            target=contextvars.copy_context().run, args=(work, rank), name=f"rank {n}", daemon=True
        )
        for n, rank in enumerate(team)
    ]
    atexit.register(stop, 1 / len(team))
    try:
        try:
            for thread in threads:
                thread.start()
            all_exist = True
        except RuntimeError as cause:
            raise Error(f"cannot start {len(team)} threads: {cause}", "system") from None
        finally:
            decided.set()
        for rank in team:
            # The system may give a signal to any thread, and then it ends no wait of this one.
            while not rank.ended.wait(0.1):
                pass
    except BaseException:
        if all_exist:
            stop()
        atexit.unregister(stop)
        raise
    atexit.unregister(stop)
    for thread in threads:
        thread.join()
