"""Surviving the loss of a rank: a time loop with checkpoints, an operation log and spare ranks."""

import os
import pickle
from collections.abc import Callable, Collection, Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _mpi, _native
from ._convert import shown
from ._errors import ArgumentError, Error
from ._native import Communicator, DistributedArray, Log, MeshField, RaggedField, Settings
from ._run import Result, _Rank, check_main, conclude, mpi_of, run

if TYPE_CHECKING:
    from mpi4py.MPI import Comm

__all__ = ["Event", "Log", "Loop", "Moment", "Recovery"]


class Event(NamedTuple):
    """Something that has happened to a job. One process of the job reports it.

    `kind` is "committed", "written", "replacing", "caught_up", "rolling_back", "spare_lost",
    "result_lost", "refused" or "restarted". `step` is that of any checkpoint that it concerns.
    """

    kind: str
    step: int | None
    text: str


class Moment(NamedTuple):
    """A moment at which a process can be killed: around each message that it sends or takes.

    The spares are the last processes. `stage` is "set_up", "step", "checkpoint", "after_loop" or
    "recovery", `step` counts the steps done, and `operation` names the last call begun.
    """

    process: int
    rank: int | None
    stage: str
    step: int
    operation: str | None
    is_writing: bool


class Loop:
    """The one time loop of a job's `main`. It comes from a `Recovery`."""

    def __init__(self, native: _native._Loop) -> None:
        self._native = native

    def steps(
        self, count: int, state: MutableMapping[str, Any], *, equal: Collection[str] = ()
    ) -> Iterator[int]:
        """Counts up to `count`, from zero or from the checkpoint that it loads into `state`.

        `state` has all that changes from step to step: arrays, vectors and mesh fields, which are
        loaded in place, as NumPy arrays are, and any other values that `pickle` takes. Those that
        `equal` names are the same on all ranks, so that they can be loaded on another rank count.

        A step must depend on nothing but its number, the state and the set-up, and must finish all
        communication that it begins. Calls whose result depends on timing are refused. Collective.
        """
        if not isinstance(state, MutableMapping) or not all(isinstance(n, str) for n in state):
            raise ArgumentError(f"`state` is {shown(state)}; pass a dict whose keys are names")
        if isinstance(equal, str) or not all(name in state for name in equal):
            raise ArgumentError(f"`equal` is {shown(equal)}; pass a list of names in `state`")
        return self._steps(count, state, equal)

    def _steps(
        self, count: int, state: MutableMapping[str, Any], equal: Collection[str]
    ) -> Iterator[int]:
        kinds = (DistributedArray, MeshField, RaggedField)
        try:
            while True:
                containers: list[Any] = [
                    [item for item in state.items() if isinstance(item[1], kind)] for kind in kinds
                ]
                others = (name for name, value in state.items() if not isinstance(value, kinds))
                values = [(name, _Value(state, name), name in equal) for name in others]
                step = self._native.next(count, containers[0], containers[1], containers[2], values)
                if step is None:
                    return
                yield step
        finally:
            self._native.end()

    def log(self) -> Log:
        """A copy of what this rank has logged in its set-up and since the last checkpoint."""
        return self._native.log()

    @property
    def memory_bytes(self) -> int:
        """What this rank has allocated for its log and its own checkpoints."""
        return self._native.memory_bytes()


class _Value(NamedTuple):
    state: MutableMapping[str, Any]
    name: str

    def save(self) -> bytes:
        return pickle.dumps(self.state[self.name], protocol=5)

    def load(self, saved: bytes) -> None:
        old, new = self.state[self.name], pickle.loads(saved)
        are_arrays = type(old) is type(new) is np.ndarray
        if are_arrays and (old.shape, old.dtype) == (new.shape, new.dtype) and old.flags.writeable:
            old[...] = new
        else:
            self.state[self.name] = new


class Recovery:
    """How a job protects itself. With no spares and no folder, it does not.

    So many ranks as there are `spares` can be lost. Under MPI the spares are the launcher's last
    processes, and it must have ULFM; otherwise they are further threads. Checkpoints also go into
    `folder`, and a job starts from its last good one.

    There are `every` steps between checkpoints, by default 500 in memory and 5000 on disk, and
    `disk_every` sets the latter apart. A log that comes near `log_limit` bytes, by default 256 MiB,
    forces an early one. `report` gets each `Event` in place of standard error. To test a program,
    a process dies at the first `Moment` for which `kill_when` is true. Neither may call ndhalo.
    """

    def __init__(
        self,
        *,
        spares: int = 0,
        folder: str | os.PathLike[str] | None = None,
        every: int | None = None,
        disk_every: int | None = None,
        log_limit: int | None = None,
        report: Callable[[Event], object] | None = None,
        kill_when: Callable[[Moment], bool] | None = None,
    ) -> None:
        hooks = _hook("report", report, Event), _hook("kill_when", kill_when, Moment)
        self._native = _native._Recovery(spares, folder, every, disk_every, log_limit, *hooks)
        self._spares = spares

    def run(
        self,
        main: Callable[[Communicator, Loop], Result],
        ranks: int = 1,
        *,
        comm: "Comm | None" = None,
        settings: Settings | None = None,
    ) -> list[Result]:
        """As `ndhalo.run`, but it calls `main(comm, loop)`.

        A spare that takes a rank calls `main` too, and in a rollback all call it again; so `main`
        must let an `ndhalo.Error` pass. An MPI process that ends as a spare has no result.
        """
        check_main(main)
        if not self._spares:
            return run(lambda job: main(job, self.loop(job)), ranks, comm=comm, settings=settings)
        if (comm := mpi_of(comm)) is not None:
            seats = [_mpi.seat_with_spares(comm, settings)]
        else:
            # What is no count of ranks is refused as in any run.
            threads = (
                ranks + self._spares if isinstance(ranks, int | np.integer) and ranks > 0 else ranks
            )
            seats = _native._Seat.for_threads(threads, settings)

        def member(seat: _native._Seat) -> _Member[Result]:
            return _Member(main, lambda live: self._native.serve(seat, live))

        members = [member(seat) for seat in seats]
        conclude(members)
        ranked = {one.rank: one.result for one in members if one.rank is not None}
        if comm is None and not ranked:
            raise Error("all threads have been killed, the spares too", "rank_lost")
        return [ranked[rank] for rank in sorted(ranked)]

    def loop(self, comm: Communicator) -> Loop:
        """A loop that has checkpoints only on disk, for a job that has been started in any way."""
        return Loop(self._native.loop_on(comm))

    def replay(
        self,
        main: Callable[[Communicator, Loop], Result],
        logs: Sequence[Log],
        rank: int,
        *,
        settings: Settings | None = None,
    ) -> Result:
        """Runs one `rank` again, alone, from the `logs` that all ranks took at one step.

        Its loop goes from their checkpoint to that step. It is an error if it sends anything else
        than it did. The options must be those of the run.
        """
        check_main(main)
        if not isinstance(logs, Sequence) or not all(isinstance(log, Log) for log in logs):
            raise ArgumentError(f"`logs` is {shown(logs)}; pass a list of every rank's `Log`")
        alone = _Member(main, lambda live: self._native.replay(logs, rank, settings, live))
        conclude([alone])
        return alone.result


def _hook(
    name: str, function: Callable[[Any], object] | None, kind: Callable[..., object]
) -> Callable[..., object] | None:
    if function is None:
        return None
    if not callable(function):
        raise ArgumentError(f"`{name}` is {shown(function)}; pass a function of one argument")
    return lambda *fields: function(kind(*fields))


_Live = Callable[[Communicator, _native._Loop], None]


class _Member(_Rank[Result]):
    """One process of a job with spares, which may call `main` any number of times."""

    def __init__(
        self, main: Callable[[Communicator, Loop], Result], serve: Callable[[_Live], int | None]
    ) -> None:
        super().__init__(lambda comm: main(comm, self.loop))
        self.serve = serve
        self.rank: int | None = None

    def work(self) -> None:
        try:
            self.rank, self.exception = self.serve(self.live), None
        except BaseException as exception:  # noqa: BLE001 - `run` raises it
            was_cut_short = isinstance(self.exception, Error) and self.exception.kind == "rank_lost"
            if self.exception is None or was_cut_short:
                self.exception, self.raised_in_main = exception, False
        finally:
            self.ended.set()

    def live(self, comm: Communicator, loop: _native._Loop) -> None:
        self.comm, self.exception = comm, None
        self.loop: Loop = Loop(loop)
        try:
            self.call_main(comm)
        except BaseException as exception:
            self.exception, self.raised_in_main = exception, True
            raise
