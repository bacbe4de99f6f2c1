"""Bad input gets an error that says what was given and what is accepted, and changes nothing."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ndhalo
from support import RECORD, on_ranks, refused


def read_only(shape):
    array = np.zeros(shape)
    array.flags.writeable = False
    return array


BAD_ARRAYS = {
    "read-only": (read_only, ["read-only", "writable"]),
    "broadcast": (lambda shape: np.broadcast_to(0.0, shape), ["read-only"]),
    "too short": (lambda shape: np.zeros(2), ["shape (2,)", "pass an array"]),
    "no axes": (lambda shape: np.zeros(()), ["shape ()"]),
    "byte-swapped": (lambda shape: np.zeros(shape, ">f8"), [">f8", "byte order"]),
    "swapped field": (lambda shape: np.zeros(shape, [("x", ">i4")]), [">i4", "byte order"]),
    "objects": (lambda shape: np.zeros(shape, object), ["object", "numbers"]),
    "object field": (lambda shape: np.zeros(shape, [("x", "O")]), ["Python objects"]),
    "list": (lambda shape: [0.0] * shape[0], ["0.0", "NumPy array"]),
    "overlapping": (lambda shape: as_strided(np.zeros(1), shape, [0]), ["overlap"]),
}


@pytest.mark.parametrize("plan", [ndhalo.SpanHalo, ndhalo.BoxHalo])
@on_ranks()
def test_unsuitable_arrays_are_refused_and_the_plan_goes_on(comm, plan):
    halo = plan(comm, 3 * comm.size, 1, "periodic")
    for make, fragments in BAD_ARRAYS.values():
        for call in [halo.exchange, halo.reduce, halo.exchange_begin, halo.reduce_begin]:
            with refused(*fragments):
                call(make((5,)))
    values = np.array([0, 1, 1, 1, 0])
    with refused("'sum'", '"plus", "max", "min", "multiplies", "second"'):
        halo.reduce(values, "sum")
    with refused("structured", '"second"'):
        halo.reduce(np.zeros(5, RECORD), "plus")
    halo.exchange(values)
    assert values.all()


@pytest.mark.parametrize(
    ("indices", "fragments"),
    [
        ([1, -2], ["-2", "from 0"]),
        (np.array([-1], "i1"), ["-1"]),
        ([0, 1.5], ["1.5", "integers"]),
        (np.array([1.0]), ["1.0", "integers"]),
        ([2**64], [str(2**64)]),
        ([True, False], ["truth values", "flatnonzero"]),
        (["1"], ["'1'", "integers"]),
        ([[0, 1]], ["flat list"]),
        (3, ["is 3", "flat list"]),
    ],
)
@on_ranks()
def test_bad_indices_on_one_rank_are_an_error_on_all(comm, indices, fragments):
    own = indices if comm.rank == 1 else []
    with refused("rank 1: `owned` for rank 0", *fragments):
        ndhalo.UnstructuredHalo(comm, owned={0: own}, halo={})
    with refused("rank 1: `ghost_ids`", *fragments):
        ndhalo.UnstructuredHalo.from_global_ids(comm, [comm.rank], own)
    comm.barrier()


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ({"shape": (4, -4)}, ["`shape`", "-4"]),
        ({"shape": 4.5}, ["`shape` is 4.5", "integer"]),
        ({"shape": ()}, ["0 axes"]),
        ({"shape": (2**40, 2**40)}, ["overflows"]),
        ({"halo": -1}, ["`halo` is -1"]),
        ({"halo": [1, 1, 1]}, ["3 items for 2 axes"]),
        ({"halo": [(1, 1, 1), 1]}, ["(prev, next)"]),
        ({"boundary": "wrap"}, ["'wrap'", '"periodic", "open"']),
        ({"boundary": [("periodic", "edge"), "open"]}, ["one side only"]),
        ({"boundary": "anti_reflect", "dtype": "u1"}, ["no sign"]),
        ({"dtype": "float63"}, ["'float63'"]),
        ({"dtype": object}, ["Python objects"]),
        ({"dtype": ">f4"}, ["byte order"]),
        ({"dtype": "3f8"}, ["subarray"]),
        ({"dtype": "S"}, ["no size"]),
        ({"process_grid": (7, 1)}, ["[7, 1]", "ranks"]),
    ],
)
@on_ranks()
def test_bad_constructor_arguments_are_refused(comm, arguments, fragments):
    with refused(*fragments):
        ndhalo.DistributedArray(comm, **{"shape": (6, 6)} | arguments)


@on_ranks()
def test_values_are_never_truncated(comm):
    u = ndhalo.DistributedVector(comm, 6, "u1", boundary="constant")
    for value, fragment in [(1.5, "1.5"), (256, "256"), (-1, "-1"), ("1", "'1'"), (1j, "1j")]:
        with refused(fragment):
            u.fill(value)
        with refused(fragment):
            u.set(0, value)
        with refused(fragment):
            u.set_walls({(0, "prev"): value})
    with refused("float64", "uint8"):
        u.scatter(np.full(6, 0.5))
    with refused("(5,)", "(6,)"):
        u.scatter([1] * 5)
    assert not u.local.any()


@pytest.mark.parametrize(
    ("dtype", "unfit", "fit"),
    [
        ("f4", 1e300, 2**70),
        ("f2", 70000, np.inf),
        ("c8", 1e300j, 1j),
        ("U2", "abc", "ab"),
        ("M8[D]", "2020-01-01T12:00", np.datetime64("2020-01-01")),
        (RECORD, (1.0, 1.9, [0, 0]), (1.5, 2, [3, 4])),
        (RECORD, (1.0, 1, [0, 2**15]), 0),
    ],
)
@on_ranks(2)
def test_values_of_no_dtype_are_cut_short(comm, dtype, unfit, fit):
    u = ndhalo.DistributedVector(comm, 6, dtype)
    with refused("the value"):
        u.fill(unfit)
    u.fill(fit)
    assert (u.owned == np.array(fit, dtype)).all()


@on_ranks()
def test_misused_containers_say_what_they_take(comm):
    u, v = ndhalo.DistributedArray(comm, (6, 6)), ndhalo.DistributedArray(comm, (6, 6), "c8")
    halo = ndhalo.BoxHalo.over(u.decomposition)
    calls = {
        "from_mpi": lambda: ndhalo.DistributedArray("world", 4),
        "complex64, but this array has float64": lambda: u.dot(v),
        "`ndhalo.DistributedArray`": lambda: u.copy_from(u.owned),
        "takes real numbers, but the dtype is complex64": v.min_with_index,
        "is for vectors": u.sort,
        "outside the shape": lambda: u.get((6, 0)),
        "takes numbers": lambda: u.zeros_like(RECORD).write_npy("never.npy"),
        "`path` is 3": lambda: u.write_npy(3),
        "`root`": lambda: u.gather(99),
        "'top'": lambda: u.set_walls({(0, "top"): 1}),
        "wall's shape (6,)": lambda: u.set_walls({(0, "prev"): [1, 2]}),
        "no constant, edge or mirror": lambda: u.set_walls({(0, "prev"): 1}),
        "passed twice": lambda: halo.exchange(u.local, u.local),
        "pass each once": lambda: halo.reduce([u.local, u.local[::-1]]),
        "`array[..., 0]`": lambda: halo.exchange(np.zeros((*u.local_shape, 3))),
        "`gather` it": lambda: np.asarray(u),
        "no arrays": halo.exchange,
        "leaves `array`": lambda: u.owned_region.of(u.local, (2, 0)),
        "share memory": lambda: ndhalo.Redistribution(u.decomposition, u.decomposition).apply(
            u.owned, u.owned
        ),
    }
    for fragment, call in calls.items():
        with refused(fragment):
            call()
    with refused("exchange_begin", kind=ndhalo.Error):
        u.exchange_finalize()
    u.exchange()


def test_ranks_that_differ_in_dtype_or_op_fail_the_job():
    def reduce(comm, dtypes, ops):
        halo = ndhalo.SpanHalo(comm, 9, 1, "periodic")
        halo.reduce(np.zeros(halo.local_len, dtypes[comm.rank > 0]), ops[comm.rank > 0])

    with refused("f64", "i64", kind=ndhalo.Error):
        ndhalo.run(lambda comm: reduce(comm, ["f8", "i8"], ["max"] * 2), 2)
    with refused("Max", "Min", kind=ndhalo.Error):
        ndhalo.run(lambda comm: reduce(comm, ["u1"] * 2, ["max", "min"]), 2)
