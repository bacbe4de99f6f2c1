"""From meshio's blocks of elements to a `MeshPart`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ._convert import Array, as_points, shown
from ._errors import ArgumentError
from ._extras import require
from ._native import Isometry, MeshPart

# By meshio's name without its number of nodes: our name, the dimension, and the corners.
SHAPES: dict[str, tuple[Any, int, int | None]] = {
    "vertex": (None, 0, 1),
    "line": ("line", 1, 2),
    "triangle": ("triangle", 2, 3),
    "quad": ("quadrilateral", 2, 4),
    "polygon": ("polygon", 2, None),
    "tetra": ("tetrahedron", 3, 4),
    "pyramid": ("pyramid", 3, 5),
    "wedge": ("prism", 3, 6),
    "hexahedron": ("hexahedron", 3, 8),
}


def part_of(mesh: Any, periodic: bool) -> MeshPart:
    if isinstance(mesh, str | os.PathLike):
        mesh = _read(Path(mesh))
    if not hasattr(mesh, "cell_data"):
        raise ArgumentError(f"`mesh` is {shown(mesh)}; pass a `meshio.Mesh` or a path on rank 0")
    tags = mesh.cell_data.get("gmsh:physical", [0] * len(mesh.cells))
    blocks = [
        (*_shape_of(block.type), np.asarray(block.data), block_tags)
        for block, block_tags in zip(mesh.cells, tags, strict=True)
        if len(block.data)
    ]
    dimension = max((block[1] for block in blocks), default=0)
    if dimension == 0:
        raise ArgumentError("`mesh` has no cells; pass one with lines, surfaces or volumes")

    part, cells = MeshPart(), 0
    points = as_points(mesh.points, "the points of `mesh`")
    node_tags = np.zeros(len(points), "i8")
    for kind, own_dimension, corners, nodes, block_tags in blocks:
        if own_dimension == dimension:
            # Gmsh 2.2 repeats an element for each physical group that it is in.
            firsts = np.flatnonzero(np.r_[True, (nodes[1:] != nodes[:-1]).any(axis=1)])
            own_tags = np.broadcast_to(block_tags, len(nodes))[firsts]
            part.add_cells(cells + firsts, kind, nodes[firsts], own_tags)
            cells += len(nodes)
        if own_dimension == dimension - 1:
            part.tag_facets(nodes[:, :corners], block_tags)
        if own_dimension == 0:
            node_tags[nodes[:, 0]] = block_tags
    part.add_nodes(np.arange(len(points)), points, node_tags)
    links = (getattr(mesh, "gmsh_periodic", None) or []) if periodic else []
    for transform, pairs in _seams(links, dimension - 1, points):
        part.add_seam(transform, pairs)
    return part


def _read(path: Path) -> Any:
    meshio = require("meshio", "meshio")
    try:
        with path.open("rb") as file:
            start = file.read(11)
        if not start:
            raise EOFError("the file is empty")
        # Otherwise meshio first tries another format with the same suffix, and says so.
        return meshio.read(path, "gmsh" if start == b"$MeshFormat" else None)
    # Its readers raise what they happen to, and it exits if none of them succeeds.
    except (Exception, SystemExit) as cause:
        reason = f"{type(cause).__name__}: {cause}"
        if isinstance(cause, SystemExit):
            reason = "meshio does not understand it"
        raise ArgumentError(f"cannot read the mesh {str(path)!r}: {reason}") from cause


def _shape_of(name: str) -> tuple[Any, int, int | None]:
    try:
        return SHAPES[name.rstrip("0123456789")]
    except KeyError:
        raise ArgumentError(
            f"`mesh` has elements of the type {name!r}; use {', '.join(SHAPES)}, of any order"
        ) from None


def _seams(links: list[Any], dimension: int, points: Array) -> list[tuple[Isometry, Array]]:
    """Joins the links between facets that have the same transform, or its inverse."""
    tolerance = 1e-7 * max(1.0, np.abs(points).max(initial=0))
    seams: list[tuple[Array, list[Array]]] = []
    for own_dimension, _, given, pairs in links:
        if own_dimension != dimension or not len(pairs):
            continue
        pairs = np.asarray(pairs)
        affine = np.eye(4) if given is None else np.reshape(given, (4, 4))
        images, sources = points[pairs[:, 0]], points[pairs[:, 1]]
        if given is None:
            affine[:3, 3] = images[0] - sources[0]
        if not np.allclose(sources @ affine[:3, :3].T + affine[:3, 3], images, 0, 100 * tolerance):
            raise ArgumentError(
                "a periodic link of `mesh` has no transform that takes its nodes to their images; "
                "save the mesh with its affine transforms, or pass `periodic=False`"
            )
        for known, all_pairs in seams:
            if np.allclose(known, affine, 0, tolerance):
                all_pairs.append(pairs)
                break
            if np.allclose(known @ affine, np.eye(4), 0, tolerance):
                all_pairs.append(pairs[:, ::-1])
                break
        else:
            seams.append((affine, [pairs]))
    return [
        (Isometry(affine[:3, :3], affine[:3, 3]), np.unique(np.concatenate(all_pairs), axis=0))
        for affine, all_pairs in seams
    ]
