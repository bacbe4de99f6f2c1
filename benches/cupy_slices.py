"""Times the exchange of a periodic N³ box of `float64` on one GPU, from Python.

`python benches/cupy_slices.py [N ...]` prints microseconds an exchange: the median of nine rounds,
in which the routes take turns. `queued` repeats the exchange alone. `cold` times it on the GPU after
a kernel has swept other memory, as a solver's would, which also hides the cost of the calls.
"""

import statistics
import sys
import time

import cupy
import ndhalo
import numpy as np

ROUNDS, QUEUED_STEPS, COLD_STEPS = 9, 200, 10


def routes(comm, u):
    """Each fills all the ghosts. In the peers, each axis carries the ghosts of those before it."""
    side = len(u) - 2
    halo = ndhalo.BoxHalo(comm, (side,) * 3, boundary="periodic").to_device()
    faces = [
        [u[(slice(1, -1),) * axis + (at,)] for at in ends]
        for axis in (2, 1, 0)
        for ends in ((0, side), (side + 1, 1))
    ]

    def assigned():
        for ghosts, cells in faces:
            ghosts[...] = cells

    def copied():
        # CuPy's own copy, without the checks of an assignment.
        for ghosts, cells in faces:
            cupy._core.elementwise_copy(cells, ghosts)

    return {"ndhalo": lambda: halo.exchange(u), "assigned": assigned, "copied": copied}


def queued(exchange, _other):
    start = time.perf_counter()
    for _ in range(QUEUED_STEPS):
        exchange()
    cupy.cuda.get_current_stream().synchronize()
    return (time.perf_counter() - start) / QUEUED_STEPS * 1e6


def cold(exchange, other):
    events = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(COLD_STEPS)]
    for start, end in events:
        other.sum(axis=0)
        start.record()
        exchange()
        end.record()
    events[-1][1].synchronize()
    return statistics.median(cupy.cuda.get_elapsed_time(*pair) for pair in events) * 1e3


def measure(comm, side, other):
    u = cupy.empty((side + 2,) * 3)
    exchanges, owned = routes(comm, u), cupy.random.random((side,) * 3)
    for name, exchange in exchanges.items():
        u[...] = np.nan
        u[1:-1, 1:-1, 1:-1] = owned
        exchange()
        if not (u == cupy.pad(owned, 1, "wrap")).all():
            raise SystemExit(f"{name} delivered wrong values")
    cells = []
    for timer in queued, cold:
        rounds = [
            [timer(one, other) for one in exchanges.values()] for _ in range(ROUNDS)
        ]
        ours, *peers = np.median(rounds, axis=0)
        cells += [
            f"{ours:.1f}",
            *(f"{peer:.1f}" for peer in peers),
            f"{min(peers) / ours:.2f}x",
        ]
    print(f"| {side} | {' | '.join(cells)} |", flush=True)


def main(comm):
    # Far larger than any GPU's cache.
    other = cupy.ones((64, 2**20))
    columns = "ndhalo | assigned | copied | ratio"
    print(f"| N | queued: {columns} | cold: {columns} |", "|--:" * 9 + "|", sep="\n")
    for side in map(int, sys.argv[1:] or (64, 100, 128, 200, 256, 384, 512)):
        measure(comm, side, other)


if __name__ == "__main__":
    ndhalo.run(main, 1)
