"""A blob that drifts and spreads on a Gmsh mesh, by upwind finite volumes.

The mesh may have any surface or volume elements, and may be periodic. Nothing passes its
boundary. Each cell adds its fluxes in the order of its own facets, so the result has the same bits
on any number of ranks.

    python finite_volume.py mesh.msh --ranks 5 --output blob.npy --owners owners.png
    mpirun -n 5 python finite_volume.py mesh.msh
"""

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ndhalo

Array = NDArray[Any]

VELOCITY = np.array([1.0, 0.5, 0.0])
DIFFUSIVITY = 0.01


@dataclass
class Geometry:
    """The local cells, and the facets between an owned cell and another."""

    centres: Array
    volumes: Array
    inner: Array
    outer: Array
    areas: Array  # normals that point from `inner` to `outer`, as long as the facets are large


def geometry_of(mesh: ndhalo.Mesh) -> Geometry:
    cells, facets = mesh.facets()
    # Repeating its last corner gives every facet four.
    counts = facets.lengths[:, None]
    corners = facets.values[facets.offsets[:-1, None] + np.minimum(range(4), counts - 1)]
    is_corner, is_edge = np.arange(4) < counts, counts == 2
    a, b, c, d = mesh.positions[corners.T]
    middles = (mesh.positions[corners] * is_corner[..., None]).sum(axis=1) / counts
    centres = np.stack([np.bincount(cells, x) for x in middles.T], 1) / np.bincount(cells)[:, None]

    areas = np.where(is_edge, np.cross(b - a, [0, 0, 1]), np.cross(c - a, d - b) / 2)
    heights = (areas * (middles - centres[cells])).sum(axis=1)
    areas *= np.sign(heights)[:, None]
    volumes = np.bincount(cells, np.abs(heights) / np.where(is_edge[:, 0], 2, 3))

    # A facet between two cells is listed by both, with the same corners.
    keys = np.sort(np.where(is_corner, corners, -1))
    order = np.lexsort(keys.T)
    first = np.flatnonzero((keys[order[1:]] == keys[order[:-1]]).all(axis=1))
    across = np.full(len(cells), -1)
    across[order[first]], across[order[first + 1]] = cells[order[first + 1]], cells[order[first]]
    used = (across >= 0) & (cells < mesh.cells.owned_len)
    return Geometry(centres, volumes, cells[used], across[used], areas[used])


def extreme(field: ndhalo.MeshField, values: Array, op: ndhalo.Op) -> float:
    field.owned = values
    return float(field.to_array().all_reduce(op))


def solve(mesh: ndhalo.Mesh, steps: int) -> tuple[ndhalo.MeshField, list[float]]:
    """The concentration in each cell, and the total amount before and after."""
    geometry, owned = geometry_of(mesh), mesh.cells.owned_len
    inner, outer, volumes = geometry.inner, geometry.outer, geometry.volumes[:owned]
    flow = (geometry.areas * VELOCITY).sum(axis=1)
    distances = np.linalg.norm(geometry.centres[outer] - geometry.centres[inner], axis=1)
    conductance = DIFFUSIVITY * np.linalg.norm(geometry.areas, axis=1) / distances
    leaving, arriving = np.maximum(flow, 0) + conductance, np.maximum(-flow, 0) + conductance

    u, scratch = ndhalo.MeshField(mesh.cells), ndhalo.MeshField(mesh.cells)
    # With a longer step, a cell could lose more than it has.
    step = 0.9 / extreme(scratch, np.bincount(inner, leaving, owned) / volumes, "max")
    low = np.array([extreme(scratch, x, "min") for x in geometry.centres[:owned].T])
    high = np.array([extreme(scratch, x, "max") for x in geometry.centres[:owned].T])
    offsets = (geometry.centres[:owned] - (low + high) / 2) / np.linalg.norm(high - low)
    u.owned = np.maximum(0, 1 - 16 * (offsets**2).sum(axis=1)) ** 2

    def amount() -> float:
        scratch.owned = u.owned * volumes
        return float(scratch.to_array().exact_sum())

    before, values = amount(), u.local
    for _ in range(steps):
        with u.exchange_begin():
            lost = leaving * values[inner]
        gained = arriving * values[outer]
        u.owned += step / volumes * np.bincount(inner, gained - lost, owned)
    return u, [before, amount()]


def main() -> None:
    parser = argparse.ArgumentParser(description="A blob that drifts and spreads on a Gmsh mesh.")
    parser.add_argument("mesh", help="a file that meshio reads")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--ranks", type=int, default=2, help="threads, unless under mpirun")
    parser.add_argument("--output", help="a .npy file for the result, in the order of the cells")
    parser.add_argument("--owners", help="a picture of the partition; needs matplotlib")
    options = parser.parse_args()

    def on_rank(comm: ndhalo.Communicator) -> None:
        mesh = ndhalo.Mesh.from_meshio(comm, options.mesh)
        u, (before, after) = solve(mesh, options.steps)
        norm = u.to_array().norm_max()
        if comm.rank == 0:
            print(f"amount {before:.12g} before and {after:.12g} after; peak {norm:.17g}")
        if options.output:
            u.write_npy(options.output)
        if options.owners and (axes := ndhalo.plot_owners(mesh)):
            axes.figure.savefig(options.owners, dpi=150)  # type: ignore[union-attr]

    ndhalo.run(on_rank, options.ranks)


if __name__ == "__main__":
    main()
