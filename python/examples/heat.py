"""Heat in a plate with one hot edge, by a Numba kernel that overlaps with the exchange.

python heat.py --ranks 4 --picture heat.png
mpirun -n 4 python heat.py
"""

import argparse

import numba
import numpy as np
from numpy.typing import NDArray

import ndhalo

RATE = 0.2


# Without `nogil`, ranks that are threads would take turns.
@numba.njit(nogil=True)
def sweep(old: NDArray[np.float64], new: NDArray[np.float64], rows: slice, columns: slice) -> None:
    for i in range(rows.start, rows.stop):
        # Rows that are indexed from zero let Numba drop its checks for negative indices.
        above, row, below = old[i - 1, columns], old[i, columns], old[i + 1, columns]
        left, right = old[i, columns.start - 1 :], old[i, columns.start + 1 :]
        result = new[i, columns]
        for j in range(len(row)):
            around = (above[j] + below[j]) + (left[j] + right[j])
            result[j] = row[j] + RATE * (around - 4 * row[j])


def solve(comm: ndhalo.Communicator, size: int, steps: int) -> NDArray[np.float64] | None:
    """The whole plate, on rank 0. The first edge is at 1, the last at 0, and the sides insulate."""
    boundary: list[ndhalo.Boundary] = ["anti_symmetric", "symmetric"]
    u = ndhalo.DistributedArray(comm, (size, size), halo=1, boundary=boundary, star=True)
    u.set_walls({(0, "prev"): 2 * 1.0})
    new = u.zeros_like()
    interior, rim = u.interior.in_local, [cells.in_local for cells in u.rim]

    for _ in range(steps):
        with u.exchange_begin():
            sweep(u.local, new.local, *interior)
        for cells in rim:
            sweep(u.local, new.local, *cells)
        u.swap_cells(new)
    return u.gather()


def main() -> None:
    parser = argparse.ArgumentParser(description="Heat in a plate with one hot edge.")
    parser.add_argument("--size", type=int, default=256, help="cells along each side")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--ranks", type=int, default=2, help="threads, unless under mpirun")
    parser.add_argument("--picture", help="a file to draw the plate into; needs matplotlib")
    options = parser.parse_args()

    plate = ndhalo.run(lambda comm: solve(comm, options.size, options.steps), options.ranks)[0]
    if plate is not None:
        print(f"mean temperature {plate.mean():.12f}")
        if options.picture:
            from matplotlib.image import imsave

            imsave(options.picture, plate, cmap="inferno")


if __name__ == "__main__":
    main()
