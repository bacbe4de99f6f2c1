"""One run of all cases on two ranks, printed as JSON. `scripts/headline-python` starts it.

Under mpirun, ndhalo takes turns with the peers that are installed. On threads it runs alone.
"""

import json
import sys
from importlib.util import find_spec

import ndhalo
from cases import Array, Case, all_cases
from timing import Exchange, race


def ours(comm: ndhalo.Communicator, case: Case, field: Array) -> Exchange:
    if case.is_box:
        n = case.shape[0] - 2
        box = ndhalo.BoxHalo(comm, (2 * n, n, n), 1, "periodic", process_grid=(2, 1, 1))
        return lambda: box.exchange(field)
    peer = 1 - comm.rank
    halo = ndhalo.UnstructuredHalo(comm, {peer: case.sources}, {peer: case.ghosts})
    return (lambda: halo.reduce(field, "plus")) if case.reduces else lambda: halo.exchange(field)


def main(comm: ndhalo.Communicator) -> None:
    on_threads, times = comm.info()["transport"] == "threads", {}
    if not on_threads:
        from peers import PEERS, WORLD

        unshared = ndhalo.Communicator.from_mpi(WORLD, ndhalo.Settings(shared_memory=False))
    for case in all_cases(int(sys.argv[1]) if sys.argv[1:] else None):
        field = case.allocate()
        contenders = {"threads" if on_threads else "ndhalo": ours(comm, case, field)}
        if not on_threads:
            contenders["mpi4py route"] = ours(unshared, case, field)
            for module, peer in PEERS.items():
                contenders.update(peer(case, field) if find_spec(module) else [])
        times[case.name] = race(comm, case, field, contenders)
    if comm.rank == 0:
        print(json.dumps(times))


if __name__ == "__main__":
    ndhalo.run(main, 2)
