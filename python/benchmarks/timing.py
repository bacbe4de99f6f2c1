"""Times steps as a solver takes them: rewrite what is sent, exchange, read and check what came."""

import random
import time
from collections.abc import Callable
from statistics import median

import numba
import numpy as np

import ndhalo
from cases import Array, Case

Exchange = Callable[[], object]

ROUNDS = 9
WARM_UP_STEPS = 20


@numba.njit(nogil=True)
def read_and_rewrite(
    cells: Array, received: Array, expected: float, sent: Array, new: float
) -> int:
    wrong = 0
    for at in received:
        wrong += cells[at] != expected
    for at in sent:
        cells[at] = new
    return wrong


def slowest(comm: ndhalo.Communicator, seconds: float) -> float:
    each = ndhalo.DistributedVector(comm, comm.size, halo=0)
    each.fill(seconds)
    return float(each.all_reduce("max"))


def verify(comm: ndhalo.Communicator, case: Case, cells: Array, name: str, run: Exchange) -> None:
    own, theirs = (2.0 * np.arange(cells.size) + rank for rank in (comm.rank, 1 - comm.rank))
    cells[...] = own
    comm.barrier()
    run()
    if case.reduces:
        np.add.at(own, case.sources, theirs[case.ghosts])
    else:
        own[case.ghosts] = np.where(case.is_remote, theirs[case.sources], own[case.sources])
    if not np.array_equal(cells, own):
        raise AssertionError(f"{name} gets {case.name} wrong")


def race(
    comm: ndhalo.Communicator, case: Case, field: Array, contenders: dict[str, Exchange]
) -> dict[str, float]:
    """Each contender's median microseconds on the slower rank, less those of a step without it."""
    cells = field.reshape(-1)
    ends = [np.unique(case.sources).astype("u4"), case.ghosts.astype("u4")]
    sent, received = reversed(ends) if case.reduces else ends
    steps = 2_000_000 // (len(sent) + 1500) + 4

    def step_time(name: str, run: Exchange | None, steps: int) -> float:
        # Sums grow from zero; ghosts show the step before.
        cells[received], cells[sent], wrong = 0, 1, 0
        comm.barrier()
        start = time.perf_counter()
        for step in range(1, steps + 1):
            if run:
                run()
            new = 1.0 if case.reduces else step + 1.0
            wrong += read_and_rewrite(cells, received, step + 0.0, sent, new)
        seconds = time.perf_counter() - start
        if run and wrong:
            raise AssertionError(f"{name} gets {wrong} cells of {case.name} wrong")
        return slowest(comm, seconds) * 1e6 / steps

    for name, run in contenders.items():
        verify(comm, case, cells, name, run)
    turns: list[tuple[str, Exchange | None]] = [("idle", None), *contenders.items()]
    times: dict[str, list[float]] = {name: [] for name, _ in turns}
    # A route inherits the caches of the one before it, so none always follows the same one.
    order = random.Random(0)
    for _ in range(ROUNDS):
        for name, turn in order.sample(turns, len(turns)):
            step_time(name, turn, WARM_UP_STEPS)
            times[name].append(step_time(name, turn, steps))
    return {name: median(times[name]) - median(times["idle"]) for name in contenders}
