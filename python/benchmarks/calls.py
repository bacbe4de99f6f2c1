"""Small calls, back to back, on two ranks. `rust_calls.rs` makes the same ones from Rust."""

from collections.abc import Callable
from statistics import median
from timeit import Timer

import numpy as np

import ndhalo
from timing import ROUNDS, slowest


def main(comm: ndhalo.Communicator) -> None:
    def time(name: str, calls: int, statement: str | Callable[[], object], **names: object) -> None:
        timer, rounds = Timer(statement, globals=names), []
        for _ in range(ROUNDS):
            comm.barrier()
            rounds.append(slowest(comm, timer.timeit(calls)) * 1e6 / calls)
        if comm.rank == 0:
            print(f"{name}\t{median(rounds)}")

    u = ndhalo.DistributedArray(comm, (16, 8, 8), boundary="periodic")
    time("DistributedArray.exchange", 20_000, "u.exchange()", u=u)

    box = ndhalo.BoxHalo(comm, (16, 8, 8), boundary="periodic")
    time("BoxHalo.exchange", 20_000, "h.exchange(a)", h=box, a=np.zeros(box.local_shape))

    peer = 1 - comm.rank
    halo = ndhalo.UnstructuredHalo(comm, {peer: [0, 2, 3]}, {peer: [5, 6, 7]})
    time("UnstructuredHalo.exchange", 20_000, "h.exchange(a)", h=halo, a=np.zeros(8))
    time("UnstructuredHalo.reduce", 20_000, "h.reduce(a, 'plus')", h=halo, a=np.zeros(8))

    u = ndhalo.DistributedArray(comm, (1024, 1024), boundary="periodic")
    u.fill(1)
    heat = ndhalo.Stencil({(0, 0): 0.6, (0, 1): 0.1, (0, -1): 0.1, (1, 0): 0.1, (-1, 0): 0.1})
    time("Stencil.apply", 1, lambda: heat.apply(u, 200))


if __name__ == "__main__":
    ndhalo.run(main, 2)
