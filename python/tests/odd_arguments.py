"""A program that makes every call with each argument in turn replaced by an odd one.

A call may succeed or raise an exception. It must not panic, abort, or fill the memory.
"""

import contextlib
import resource
import sys
from functools import cached_property

import numpy as np

import ndhalo as nd

HUGE = [10**12, 2**63 - 1, 2**64 - 1]
TOO_LARGE = [*HUGE, [10**12], [10**9, 10**9], [2**63 - 1] * 2, range(10**12)]
MISSHAPEN = [
    *(None, -1, 0, 1.5, np.nan, "", b"x", object(), print, {}, {0: 0}, {0: [2**64 - 1]}, []),
    *([[]], [0, 0], [-(2**63)] * 2, [1] * 70, [[0, 2**64 - 1]], [np.nan] * 2, [None], np.zeros(0)),
    *(np.zeros(()), np.zeros((6, 0)), np.zeros((0, 0)), np.zeros(6, "V3"), np.zeros((1,) * 32)),
    *({(2**63 - 1, -(2**63)): 1}, {(10**9, 0): 1}, {(): 1}, "V1000000000"),
]


class Things:
    """Good arguments, made when a call asks for them."""

    def __init__(self, comm):
        self.comm = comm

    u = cached_property(lambda it: nd.DistributedArray(it.comm, (4, 4), boundary="constant"))
    v = cached_property(lambda it: nd.DistributedVector(it.comm, 4, boundary="periodic"))
    boxes = cached_property(lambda it: nd.Decomposition(it.comm, (4, 4)))
    box = cached_property(lambda it: nd.BoxHalo(it.comm, (4, 4), 1, "constant"))
    span = cached_property(lambda it: nd.SpanHalo(it.comm, 4, 1, "periodic"))
    map = cached_property(lambda it: nd.IndexMap(it.comm, [0, 1], [2], [(2, 0, 0)]))
    graph = cached_property(lambda it: nd.Graph(it.comm, [0, 1], [[1], [0]]))
    field = cached_property(lambda it: nd.MeshField(it.map))
    lists = cached_property(lambda it: nd.RaggedField(it.map))
    move = cached_property(lambda it: nd.Migration(it.comm, [0, 0]))

    def mesh(self, nodes=(0, 1, 2), x=(0, 1, 2), cells=(0, 1), lines=((0, 1), (1, 2)), *more):
        tagged, tag, pairs, layers = more or ([[0]], 1, [(2, 0)], 1)
        part = nd.MeshPart()
        part.add_nodes(nodes, x, tag)
        part.add_cells(cells, "line", lines, tag)
        part.tag_facets(tagged, tag)
        part.add_seam(nd.Isometry.shift([2]), pairs)
        return nd.Mesh(self.comm, part, "facet", layers)

    def array(self, shape, dtype, halo, boundary, grid, depth):
        u = nd.DistributedArray(
            self.comm, shape, dtype, halo, boundary, process_grid=grid, depth=depth
        )
        u.exchange()

    def sparse_array(self, shape, owned):
        nd.DistributedArray.over(nd.Decomposition.from_boxes(self.comm, shape, owned)).gather()

    def steps(self, table, depth, tile, every):
        nd.Stencil(table, depth=depth, tile=tile).apply(self.u, 3, callback=id, every=every)

    def with_settings(self, *values):
        names = ["largest_slot", "pool_threads", "large_message", "parallel_pack", "timeout"]
        settings = nd.Settings(**dict(zip(names, values, strict=True)))
        nd.run(lambda comm: Things(comm).v.exchange(), settings=settings)


CALLS = [
    ("array", (4, 4), "f8", 1, "periodic", (1, 1), 1),
    ("sparse_array", (4, 4), [(0, 2), (0, 2)]),
    ("steps", {(0, 1): 1}, 1, (2, 2), 2),
    ("with_settings", 4096, 2, 16, 16, 60),
    ("mesh", [0, 1, 2], [0, 1, 2], [0, 1], [[0, 1], [1, 2]], [[0]], 1, [(2, 0)], 1),
    ("comm.split", 0, 0),
    ("BoxHalo", (4, 4), 1, "reflect"),
    ("BoxHalo", 4, 1, "periodic"),
    ("SpanHalo", 4, 1, "periodic"),
    ("UnstructuredHalo", {0: [0]}, {0: [1]}),
    ("UnstructuredHalo.from_global_ids", [0, 1], [1]),
    ("Decomposition.with_blocks", [[4], [4]]),
    ("Decomposition.on_rank", (4, 4), 0),
    ("IndexMap", [0, 1], [2], [(2, 0, 0)]),
    ("Graph", [0, 1], [[1], [0]], 1),
    ("Migration", [0]),
    ("SharedNodes", [0, 0]),
    ("partition.curve", [0, 1], [1, 1]),
    ("MeshField", "f8", 2),
    ("RaggedField", "f8", 2),
    ("boxes.staggered", 0),
    ("boxes.owner", (0, 0)),
    ("box.exchange", np.zeros((6, 6))),
    ("box.local_index", (0, 0)),
    ("box.interior.of", np.zeros((6, 6)), (0, 1)),
    ("span.exchange", np.zeros(6)),
    ("span.reduce", np.zeros(6), "plus"),
    ("u.set_walls", {(0, "prev"): 1}),
    ("u.gather", 0),
    ("u.scatter", np.zeros((4, 4)), 0),
    ("u.set", (0, 0), 1),
    ("u.get", (0, 0)),
    ("u.fill", 1),
    ("u.fill_with", np.add),
    ("v.exclusive_scan", 0, "plus"),
    ("map.layer", 0),
    ("map.halo", 1),
    ("graph.migrate", [0, 0]),
    ("field.exchange_to_layer", 1),
    ("field.set_transforms", []),
    ("field.scatter", [1, 2, 3], 0),
    ("lists.append", [0], [1]),
    ("lists.__setitem__", 0, [1]),
    ("move.apply", [1, 2]),
    ("move.apply_lists", [[1], [2]], "f8", ()),
]


def call(comm, path, arguments):
    """A path starts at one of the `Things`, or else in the package."""
    things, names = Things(comm), path.split(".")
    function = things if names[0] == "comm" or hasattr(Things, names[0]) else nd
    first = [] if function is things else [things.map if "Field" in path else comm]
    for name in names:
        function = getattr(function, name)
    function(*first, *arguments)


def cases(oddities):
    for path, *good in CALLS:
        nd.run(lambda comm, path=path, good=good: call(comm, path, good))
        for at in range(len(good)):
            for odd in oddities:
                yield path, [*good[:at], odd, *good[at + 1 :]]


def try_case(path, arguments):
    with contextlib.suppress(nd.Error, MemoryError):
        nd.run(lambda comm: call(comm, path, arguments))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    for case in cases(TOO_LARGE + MISSHAPEN if "--full" in sys.argv else TOO_LARGE):
        print(*case, flush=True)
        try_case(*case)
