"""Distributed NumPy arrays and halo exchange, on MPI processes or threads.

Start the ranks with `run`. For a stencil solver, use a `DistributedArray`, or a `BoxHalo` on arrays
of your own. For a mesh or a sparse matrix, use a `Mesh` or `Graph` with `MeshField`s, or an
`UnstructuredHalo`.

A rank *owns* some entries, and its *halo* holds *ghosts*: copies of entries that others own. An
*exchange* copies owners into ghosts, and a *reduce* combines ghosts into owners. A call marked
*collective* must be made by every rank, in the same order.
"""

from . import cuda, partition, recovery
from ._errors import ArgumentError, Error
from ._messages import Event
from ._names import Boundary, Op
from ._native import (
    Batch,
    BoxHalo,
    BoxLayout,
    Communicator,
    Decomposition,
    DistributedArray,
    DistributedVector,
    Graph,
    Halo,
    IndexMap,
    InFlight,
    Isometry,
    Mesh,
    MeshField,
    MeshPart,
    Message,
    Migration,
    Neighbour,
    RaggedField,
    Redistribution,
    Region,
    Request,
    Requests,
    Settings,
    SharedNodes,
    SpanHalo,
    Status,
    Stencil,
    UnstructuredHalo,
    __version__,
    wait_all,
    wait_any,
)
from ._plot import plot_owners
from ._ragged import Ragged
from ._run import run
from .recovery import Recovery

__all__ = [
    "ArgumentError",
    "Batch",
    "Boundary",
    "BoxHalo",
    "BoxLayout",
    "Communicator",
    "Decomposition",
    "DistributedArray",
    "DistributedVector",
    "Error",
    "Event",
    "Graph",
    "Halo",
    "InFlight",
    "IndexMap",
    "Isometry",
    "Mesh",
    "MeshField",
    "MeshPart",
    "Message",
    "Migration",
    "Neighbour",
    "Op",
    "Ragged",
    "RaggedField",
    "Recovery",
    "Redistribution",
    "Region",
    "Request",
    "Requests",
    "Settings",
    "SharedNodes",
    "SpanHalo",
    "Status",
    "Stencil",
    "UnstructuredHalo",
    "__version__",
    "cuda",
    "partition",
    "plot_owners",
    "recovery",
    "run",
    "wait_all",
    "wait_any",
]
