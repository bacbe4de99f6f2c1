"""What Python programs use today. Each function sets a case up, and gives the call to time."""

from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from mpi4py import MPI

from cases import Array, Case
from timing import Exchange

WORLD = MPI.COMM_WORLD
PEER = 1 - WORLD.rank

Contenders = Iterator[tuple[str, Exchange]]


def transfers(pairs: list[tuple[Any, Any]]) -> Contenders:
    """The ways to send each first buffer into the peer's second."""
    requests = [WORLD.Recv_init(into, PEER, tag) for tag, (_, into) in enumerate(pairs)]
    requests += [WORLD.Send_init(data, PEER, tag) for tag, (data, _) in enumerate(pairs)]
    start_all, wait_all, sendrecv = MPI.Prequest.Startall, MPI.Request.Waitall, WORLD.Sendrecv

    def persistent() -> None:
        start_all(requests)
        wait_all(requests)

    def blocking() -> None:
        for data, into in pairs:
            sendrecv(data, PEER, 0, into, PEER, 0)

    yield "persistent", persistent
    yield "Sendrecv", blocking


@numba.njit()
def wrap_rows(u: Array) -> None:
    for i in range(1, len(u) - 1):
        plane = u[i]
        for j in range(1, len(plane) - 1):
            plane[j, 0], plane[j, -1] = plane[j, -2], plane[j, 1]
        for k in range(plane.shape[1]):
            plane[0, k], plane[-1, k] = plane[-2, k], plane[1, k]


@numba.njit()
def gather(values: Array, indices: Array, packed: Array) -> None:
    for k in range(len(indices)):
        packed[k] = values[indices[k]]


@numba.njit()
def scatter_add(values: Array, indices: Array, packed: Array) -> None:
    for k in range(len(indices)):
        values[indices[k]] += packed[k]


def box_by_hand(u: Array) -> Contenders:
    """Wraps the two local axes, and then sends whole planes in place."""
    inner = u[1:-1]
    left, last, right, first = (inner[:, 1:-1, k] for k in (0, -2, -1, 1))
    top, last_row, bottom, first_row = (inner[:, j] for j in (0, -2, -1, 1))
    planes = [([u[-2], MPI.DOUBLE], [u[0], MPI.DOUBLE]), ([u[1], MPI.DOUBLE], [u[-1], MPI.DOUBLE])]
    for name, transfer in transfers(planes):

        def with_numpy(transfer: Exchange = transfer) -> None:
            left[...] = last
            right[...] = first
            top[...] = last_row
            bottom[...] = first_row
            transfer()

        def with_numba(transfer: Exchange = transfer) -> None:
            wrap_rows(u)
            transfer()

        yield f"mpi4py: {name}", with_numpy
        yield f"mpi4py and Numba: {name}", with_numba


def indices_by_hand(case: Case, values: Array) -> Contenders:
    """The ghosts are contiguous, and travel in place."""
    indices, short = case.sources, case.sources.astype("u4")
    packed = np.empty(len(indices))
    ends = ([packed, MPI.DOUBLE], [values[case.ghosts[0] :], MPI.DOUBLE])
    take, add_at = values.take, np.add.at
    for name, transfer in transfers([(ends[1], ends[0]) if case.reduces else ends]):

        def exchange(transfer: Exchange = transfer) -> None:
            # In its default mode, `take` would go through a buffer.
            take(indices, None, packed, "wrap")
            transfer()

        def reduce(transfer: Exchange = transfer) -> None:
            transfer()
            add_at(values, indices, packed)

        def exchange_compiled(transfer: Exchange = transfer) -> None:
            gather(values, short, packed)
            transfer()

        def reduce_compiled(transfer: Exchange = transfer) -> None:
            transfer()
            scatter_add(values, short, packed)

        yield f"mpi4py: {name}", reduce if case.reduces else exchange
        yield f"mpi4py and Numba: {name}", reduce_compiled if case.reduces else exchange_compiled
    if not case.reduces:
        scattered = MPI.DOUBLE.Create_indexed_block(1, indices.tolist()).Commit()
        for name, transfer in transfers([([values, 1, scattered], ends[1])]):
            yield f"mpi4py: datatype, {name}", transfer


def by_hand(case: Case, field: Array) -> Contenders:
    return box_by_hand(field) if case.is_box else indices_by_hand(case, field)


def petsc(case: Case, field: Array) -> Contenders:
    from petsc4py import PETSc

    cells, unit = field.reshape(-1), MPI.DOUBLE
    remote = np.stack([np.where(case.is_remote, PEER, WORLD.rank), case.sources], axis=1)
    forest = PETSc.SF().create(WORLD)
    forest.setGraph(cells.size, case.ghosts.astype(PETSc.IntType), remote.astype(PETSc.IntType))
    forest.setUp()
    begin, end, op = (
        (forest.reduceBegin, forest.reduceEnd, MPI.SUM)
        if case.reduces
        else (forest.bcastBegin, forest.bcastEnd, MPI.REPLACE)
    )

    def star_forest() -> None:
        begin(unit, cells, cells, op)
        end(unit, cells, cells, op)

    yield "petsc4py: SF", star_forest
    if case.is_box:
        n = case.shape[0] - 2
        grid = PETSc.DMDA().create(
            sizes=(n, n, 2 * n),
            proc_sizes=(1, 1, 2),
            boundary_type=("periodic",) * 3,
            stencil_type="box",
            stencil_width=1,
            comm=WORLD,
        )
        local = PETSc.Vec().createWithArray(cells, comm=MPI.COMM_SELF)
        yield "petsc4py: DMDA", lambda: grid.localToLocal(local, local)


def ghex(case: Case, field: Array) -> Contenders:
    from ghex import unstructured
    from ghex.context import make_context
    from ghex.structured import regular
    from ghex.structured.cartesian_sets import UnitRange

    if case.reduces:
        return
    context, rank = make_context(WORLD, False), WORLD.rank
    if case.is_box:
        api, n = regular, case.shape[0] - 2
        plane = UnitRange(0, n) * UnitRange(0, n)
        domain = api.DomainDescriptor(rank, UnitRange(n * rank, n * (rank + 1)) * plane)
        halos = api.HaloGenerator(UnitRange(0, 2 * n) * plane, (1, 1, 1), (True,) * 3)
        described = api.make_field_descriptor(domain, field, (1, 1, 1), field.shape)
    else:
        api, n = unstructured, case.ghosts[0]
        ids = np.r_[n * rank + np.arange(n), n * PEER + case.sources]
        domain = api.DomainDescriptor(rank, ids.tolist(), case.ghosts.tolist())
        halos = api.HaloGenerator.from_gids(ids[n:].tolist())
        described = api.make_field_descriptor(domain, field)
    pattern = api.make_pattern(context, halos, [domain])
    exchanger, bound = api.make_communication_object(context), pattern(described)
    KEPT.append((context, domain, halos, described, pattern))
    yield "GHEX", lambda: exchanger.exchange(bound).wait()


# GHEX's objects refer to each other without keeping each other alive.
KEPT: list[object] = []

# By the module that each needs.
PEERS: dict[str, Callable[[Case, Array], Contenders]] = {
    "mpi4py": by_hand,
    "petsc4py": petsc,
    "ghex": ghex,
}
