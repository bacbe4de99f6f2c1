"""Threads, settings, and what objects say about themselves."""

import contextvars
import pickle
import threading
import time

import numpy as np
import pytest

import meshes
import ndhalo
from support import on_ranks, output_of, python, refused


@pytest.mark.parametrize("ranks", [1, 2, 27])
def test_results_come_in_rank_order(ranks):
    assert ndhalo.run(lambda comm: (comm.rank, comm.size), ranks=ranks) == [
        (rank, ranks) for rank in range(ranks)
    ]


def test_ranks_inherit_the_callers_context():
    variable = contextvars.ContextVar("variable")
    variable.set("outer")
    assert ndhalo.run(lambda comm: variable.get(), 2) == ["outer"] * 2


def test_bad_arguments_of_run_are_refused():
    for ranks, fragment in [(0, "1 to 4096"), (10**6, "1 to 4096"), (-1, "-1"), (2.0, "2.0")]:
        with refused("`ranks`", fragment):
            ndhalo.run(print, ranks)
    with refused("`main` is 4"):
        ndhalo.run(4, print)
    with refused("ndhalo.Settings"):
        ndhalo.run(print, settings={})
    with refused("mpi4py"):
        ndhalo.run(print, comm="world")
    with refused("`pool_threads` is 0"):
        ndhalo.Settings(pool_threads=0)
    with refused("from_mpi", kind=ndhalo.Error):
        ndhalo.run(ndhalo.Communicator.close)


def test_settings_come_from_keywords_and_then_the_environment(monkeypatch):
    monkeypatch.setenv("NDHALO_THREADS", "3")
    monkeypatch.setenv("NDHALO_SHARED_MEMORY", "1")
    settings = ndhalo.Settings(shared_memory=False, timeout=2.5)
    (info,) = ndhalo.run(lambda comm: comm.info(), settings=settings)
    assert (info["pool_threads"], info["shared_memory"], settings.timeout) == (3, False, 2.5)


def test_an_error_survives_pickling():
    with pytest.raises(ValueError) as caught:
        ndhalo.run(lambda comm: ndhalo.BoxHalo(comm, 4, -comm.rank), 2)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.kind, copy.rank) == (ndhalo.ArgumentError, "invalid_argument", 1)
    assert (str(copy), copy.__notes__) == (str(caught.value), ["raised on rank 1 of 2"])


@on_ranks(1)
def test_a_sweep_lets_other_threads_run(comm):
    u = ndhalo.DistributedArray(comm, (64, 64), boundary="periodic")
    refusals = []

    def knock():
        deadline = time.monotonic() + 30
        while not refusals and time.monotonic() < deadline:
            try:
                u.progress()
            except ndhalo.Error as error:
                refusals.append(str(error))
            time.sleep(0.001)

    other = threading.Thread(target=knock)
    other.start()
    while other.is_alive():
        try:
            ndhalo.Stencil({(0, 1): 1}).apply(u, 50)
        except ndhalo.Error:
            continue
    assert "one thread at a time" in refusals[0]


def test_objects_describe_themselves():
    def main(comm):
        u = ndhalo.DistributedArray(comm, (8, 6), "f4", [(1, 2), 1], ["periodic", "edge"])
        halo = ndhalo.SpanHalo(comm, 8)
        mesh = ndhalo.Mesh.from_meshio(comm, meshes.cube(2), partition="curve")
        things = [comm, u, u.decomposition, u.interior, halo, halo.neighbours, mesh]
        things += [ndhalo.MeshField(mesh.cells, "i4", 3), ndhalo.Stencil({-1: 0.5, 1: 0.5})]
        return list(map(repr, things))

    assert ndhalo.run(main, 2)[1] == [
        "<Communicator rank 1 of 2, on threads>",
        (
            "<DistributedArray shape=(8, 6), dtype=float32, halo=[(1, 2), 1], "
            "boundary=['periodic', 'edge']; rank 1 of 2 owns [4:8, 0:6]>"
        ),
        "<Decomposition shape=(8, 6), process_grid=(2, 1); rank 1 of 2 owns [4:8, 0:6]>",
        "<Region [1:2, 1:5] of the owned cells>",
        "<SpanHalo of 6 entries, with 1 neighbour>",
        "[Neighbour(rank=0, owned=1, halo=1, route=None)]",
        "<Mesh; rank 1 of 2 has 4 owned cells and 4 ghosts, on 27 nodes>",
        "<MeshField dtype=int32, entry_shape=(3,); rank 1 of 2 has 4 owned entries and 4 ghosts>",
        "Stencil({(-1,): 0.5, (1,): 0.5})",
    ]


def test_everything_public_has_a_docstring():
    aliases = {"Boundary", "Op", "__version__"}
    things = {name: getattr(ndhalo, name) for name in set(ndhalo.__all__) - aliases}
    for name, kind in list(things.items()):
        if isinstance(kind, type):
            public = [member for member in vars(kind) if member[0] != "_"]
            things |= {f"{name}.{member}": getattr(kind, member) for member in public}
    assert [name for name, thing in things.items() if not thing.__doc__] == []


@on_ranks(1)
def test_views_are_no_copies_and_a_mesh_cannot_be_written(comm):
    u = ndhalo.DistributedArray(comm, (2, 3))
    u.owned[1, 2] = 5
    assert (u.local[2, 3], u.sum()) == (5, 5)
    positions = ndhalo.Mesh.from_meshio(comm, meshes.cube(1)).positions
    with pytest.raises(ValueError, match="WRITEABLE"):
        positions.flags.writeable = True
    assert np.unique(positions).tolist() == [0, 1]


def test_the_package_loads_no_mpi():
    process = python("""
        import ndhalo

        ndhalo.run(lambda comm: comm.barrier(), 2)
        print(open("/proc/self/maps").read())
    """)
    assert "_native.abi3.so" in output_of(process)
    assert "libmpi" not in process.stdout


def test_the_extras_are_optional_and_named_when_missing():
    process = python("""
        import sys
        sys.modules.update(mpi4py=None, meshio=None, matplotlib=None)
        import ndhalo, os

        def read(comm):
            ndhalo.Mesh.from_meshio(comm, "mesh.msh")

        def plot(comm):
            ndhalo.plot_owners(ndhalo.BoxHalo(comm, 4))

        for main, processes in [(read, "1"), (plot, "1"), (print, "2")]:
            os.environ["PMI_SIZE"] = processes
            try:
                ndhalo.run(main, 2)
            except ndhalo.Error as error:
                print(error)
    """)
    lines = output_of(process).splitlines()
    for line, extra in zip(lines, ["meshio", "plot", "mpi"], strict=True):
        assert f'pip install "ndhalo[{extra}]"' in line
