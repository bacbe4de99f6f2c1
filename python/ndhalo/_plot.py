"""A picture of who owns what."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ._convert import Array, shown
from ._errors import ArgumentError
from ._extras import require
from ._native import BoxLayout, Decomposition, Mesh, Migration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A polygon's corners, a row each, and the rank that owns it.
Patch = tuple[Array, int]

# The corners of each face of a box, as the lower or upper end of each axis.
_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_FACES = [np.insert(_SQUARE, axis, end, axis=1) for axis in range(3) for end in (0, 1)]


def plot_owners(what: Decomposition | BoxLayout | Mesh, ax: "Axes | None" = None) -> "Axes | None":
    """Draws each rank's cells in a colour of its own, on rank 0. Collective.

    `what` is a decomposition, an array or a box halo with up to three axes, or a mesh. Rank 0 gets
    the axes, which are `ax` or those of a new figure; save it with `.figure.savefig(path)`. The
    other ranks get `None`. Three dimensions need axes with `projection="3d"`.
    """
    if isinstance(what, BoxLayout):
        what = what.decomposition
    if isinstance(what, Decomposition):
        patches, labels = _of_boxes(what)
    elif isinstance(what, Mesh):
        patches, labels = _of_mesh(what)
    else:
        raise ArgumentError(
            f"`what` is {shown(what)}; pass a decomposition, an array, a box halo or a mesh"
        )
    if what.comm.rank != 0:
        return None
    ax = _draw(patches, labels, what.comm.size, ax)
    if isinstance(what, Decomposition) and len(what.shape) < 3:
        # As `imshow` has it.
        ax.invert_yaxis()
        ax.set_aspect("equal" if max(what.shape) < 8 * min(what.shape) and labels[1] else "auto")
    return ax


def _of_boxes(boxes: Decomposition) -> tuple[list[Patch], list[str]]:
    axes = len(boxes.shape)
    if axes > 3:
        raise ArgumentError(f"`what` has {axes} axes; a picture can show up to 3")
    patches = []
    for rank, box in enumerate(boxes.all_boxes()):
        ends = np.array([(axis.start, axis.stop) for axis in box])
        if (ends[:, 0] < ends[:, 1]).all():
            ends = {1: np.vstack([ends, [0, 1]]), 2: ends[::-1], 3: ends}[axes]
            for face in _FACES if axes == 3 else [_SQUARE]:
                patches.append((ends[np.arange(len(ends)), face], rank))
    names = [f"axis {axis}" for axis in range(axes)]
    return patches, {1: [*names, ""], 2: names[::-1], 3: names}[axes]


def _of_mesh(mesh: Mesh) -> tuple[list[Patch], list[str]]:
    """Flat cells as they are; of solid ones, the facets on the surface of each rank's part."""
    cells, corners = mesh.facets()
    outlines: dict[Any, list[int]] = {}
    for cell, facet in zip(cells.tolist(), corners.tolist(), strict=True):
        if cell >= mesh.cells.owned_len:
            break
        if len(facet) < 3:
            outlines.setdefault(cell, []).append(facet[0])
        elif not outlines.pop(frozenset(facet), None):
            outlines[frozenset(facet)] = facet
    positions, to_first = mesh.positions, Migration(mesh.comm, [0] * len(outlines))
    polygons = to_first.apply_lists([positions[nodes] for nodes in outlines.values()], "f8", (3,))
    ranks = to_first.apply(np.full(len(outlines), mesh.comm.rank))
    axes = 3 if len(polygons) and np.ptp(polygons.values[:, 2]) > 0 else 2
    patches = [(own[:, :axes], int(rank)) for own, rank in zip(polygons, ranks, strict=True)]
    return patches, list("xyz"[:axes])


def _draw(patches: list[Patch], labels: list[str], ranks: int, given: Any) -> "Axes":
    matplotlib = require("matplotlib", "plot")
    # Unlike pyplot's, a plain figure may be made on any thread.
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch as Swatch
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    is_solid = len(labels) == 3
    ax: Any = given or Figure(layout="constrained").add_subplot(
        projection="3d" if is_solid else None
    )
    if is_solid != (ax.name == "3d"):
        raise ArgumentError(f"`ax` has the projection {ax.name!r}; pass axes in {len(labels)}D")
    palette = matplotlib.colormaps["tab10" if ranks <= 10 else "tab20"].colors
    colours = np.array([palette[rank % len(palette)] for _, rank in patches]).reshape(-1, 3)
    polygons = [corners for corners, _ in patches]
    is_line = [len(corners) == 2 for corners in polygons]
    style = {
        "facecolors": colours,
        "edgecolors": np.where(np.c_[is_line], colours, 0.6 * colours),
        "linewidths": np.where(is_line, 4, 0.3),
    }
    if is_solid:
        ax.add_collection3d(Poly3DCollection(polygons, **style))
        if polygons:
            ax.auto_scale_xyz(*np.concatenate(polygons).T)
        ax.set_zlabel(labels[2])
    else:
        ax.add_collection(PolyCollection(polygons, **style))  # type: ignore[arg-type]
        ax.autoscale_view()
    ax.set(xlabel=labels[0], ylabel=labels[1], aspect="equal", title="Who owns what")
    if not labels[1]:
        ax.set_yticks([])
    if ranks <= len(palette):
        swatches = [Swatch(color=palette[rank], label=f"rank {rank}") for rank in range(ranks)]
        ax.legend(handles=swatches, loc="upper left", bbox_to_anchor=(1.1, 1), frameon=False)
    return ax  # type: ignore[no-any-return]
