"""Heat in a periodic box, which survives the loss of a rank. The last line is a checksum.

python resilient_heat.py --steps 1000 --spares 1 --kill 2 700
mpirun --with-ft ulfm -n 5 python resilient_heat.py --spares 1
"""

import argparse
import zlib

import numpy as np
from numpy.typing import NDArray

import ndhalo
from ndhalo.recovery import Loop

RATE = 0.125
SHAPE = (24, 24, 24)


def solve(comm: ndhalo.Communicator, loop: Loop, steps: int) -> NDArray[np.float64] | None:
    """The whole box, on rank 0."""
    u = ndhalo.DistributedArray(comm, SHAPE, boundary="periodic", star=True)
    i, j, k = np.ogrid[u.owned_slices]
    u.owned[...] = (i * i + 3 * j * k + 7 * k) % 101
    if comm.rank == 0:
        print(f"{steps} steps on {comm.size} ranks", flush=True)

    inner, cells = slice(1, -1), u.local
    for _ in loop.steps(steps, {"u": u}):
        u.exchange()
        around = cells[:-2, inner, inner] + cells[2:, inner, inner]
        around += cells[inner, :-2, inner] + cells[inner, 2:, inner]
        around += cells[inner, inner, :-2] + cells[inner, inner, 2:]
        u.owned += RATE * (around - 6 * u.owned)
    return u.gather()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--spares", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=4, help="threads, without a launcher")
    parser.add_argument("--every", type=int, help="steps between checkpoints")
    parser.add_argument("--folder", help="for checkpoints on disk")
    parser.add_argument("--kill", type=int, nargs=2, metavar=("PROCESS", "STEP"))
    given = parser.parse_args()
    recovery = ndhalo.Recovery(
        spares=given.spares,
        every=given.every,
        folder=given.folder,
        kill_when=given.kill and (lambda at: [at.process, at.step] == given.kill),
    )
    # Printed here, because a spare or a rollback repeats what `solve` does.
    for box in recovery.run(lambda comm, loop: solve(comm, loop, given.steps), given.ranks):
        if box is not None:
            print(f"checksum {zlib.crc32(box.tobytes()):08x}", flush=True)


if __name__ == "__main__":
    main()
