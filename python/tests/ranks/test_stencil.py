"""`Stencil` against shifted NumPy arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ndhalo
from support import on_ranks, random_values, rank_counts, refused, seeds

SMOOTH = {-1: 0.25, 0: 0.5, 1: 0.25}


def terms(whole, table, mode):
    wide = np.pad(whole, 2, mode)
    for offset, weight in sorted(table.items()):
        steps = np.atleast_1d(offset)
        cells = tuple(slice(2 + k, 2 + k + n) for k, n in zip(steps, whole.shape, strict=True))
        yield whole.dtype.type(weight) * wide[cells]


def stepped(whole, table, steps, mode="wrap"):
    for _ in range(steps):
        whole = sum(terms(whole, table, mode))
    return whole


@st.composite
def cases(draw):
    shape = draw(st.lists(st.integers(3, 9), min_size=1, max_size=3))
    dtype = np.dtype(draw(st.sampled_from(["f8", "f4", "c16", "c8", "i8", "i4"])))
    weights = st.integers(-3, 3) if dtype.kind == "i" else st.floats(0.125, 1, width=32)
    offsets = st.tuples(*[st.integers(-2, 2)] * len(shape))
    return shape, dtype, draw(st.dictionaries(offsets, weights, min_size=1, max_size=6))


@given(
    cases(),
    st.sampled_from([("periodic", "wrap"), ("edge", "edge"), ("reflect", "reflect")]),
    st.integers(0, 5),
    rank_counts,
    seeds,
)
def test_steps_have_numpys_bits(case, boundary, steps, ranks, seed):
    shape, dtype, table = case
    start, stencil = random_values(seed, shape, dtype), ndhalo.Stencil(table)

    def main(comm):
        u = ndhalo.DistributedArray(comm, shape, dtype, 2, boundary[0])
        view = u.owned
        view[...] = start[u.owned_slices]
        assert stencil.apply(u, steps) == steps
        assert_array_equal(view, stepped(start, table, steps, boundary[1])[u.owned_slices])

    ndhalo.run(main, ranks)


@pytest.mark.parametrize("steps", [1, 4])
@on_ranks()
def test_two_time_levels(comm, steps):
    table, before = {-1: 0.5, 0: 1.0, 1: 0.5}, {0: -1.0}
    now, old = random_values(1, (2, 12), "f8")
    u, previous = (ndhalo.DistributedVector(comm, 12, boundary="periodic") for _ in range(2))
    views = u.owned, previous.owned
    u.owned, previous.owned = now[u.owned_slices], old[u.owned_slices]
    ndhalo.Stencil(table, before, depth=2).apply(u, steps, previous=previous)
    for _ in range(steps):
        now, old = sum([*terms(now, table, "wrap"), *terms(old, before, "wrap")]), now
    assert_array_equal(views, [now[u.owned_slices], old[u.owned_slices]])


@on_ranks()
def test_a_callback_sees_changes_and_stops_the_run(comm):
    u, seen = ndhalo.DistributedVector(comm, 12, boundary="periodic"), []
    u.set(0, 64)

    def double(step):
        seen.append((step, u.sum()))
        u.owned *= 2
        return step == 14

    assert ndhalo.Stencil(SMOOTH).apply(u, range(10, 99), callback=double, every=2) == 14
    assert seen == [(12, 64), (14, 128)]
    assert_array_equal(u.owned, stepped(np.eye(12)[0] * 256, SMOOTH, 4)[u.owned_slices])


@on_ranks()
def test_a_callback_that_raises_leaves_the_array_usable(comm):
    u = ndhalo.DistributedVector(comm, 12, boundary="periodic")
    u.fill(1)

    def fail(step):
        if comm.rank == 1:
            raise KeyError(step)

    with pytest.raises(KeyError if comm.rank == 1 else ndhalo.Error, match="3"):
        ndhalo.Stencil(SMOOTH).apply(u, 9, callback=fail, every=3, progress=True)
    assert u.sum() == 12


@on_ranks()
def test_stencils_that_do_not_suit_are_refused(comm):
    with refused("no offsets"):
        ndhalo.Stencil({})
    with refused("0.5", "integers"):
        ndhalo.Stencil({(0.5,): 1})
    with refused("a weight", "'x'"):
        ndhalo.Stencil({0: "x"})
    with refused("a weight", "0.25"):
        ndhalo.Stencil(SMOOTH).apply(ndhalo.DistributedVector(comm, 9, "i8"))
    with refused("uint8", "float32"):
        ndhalo.Stencil({0: 1}).apply(ndhalo.DistributedVector(comm, 9, "u1"))
    u = ndhalo.DistributedVector(comm, 9)
    with refused("wider halo"):
        ndhalo.Stencil({2: 1}).apply(u)
    with refused("`steps` is -1"):
        ndhalo.Stencil(SMOOTH).apply(u, -1 if comm.rank == 1 else 1)
    with refused("`previous`"):
        ndhalo.Stencil(SMOOTH, SMOOTH).apply(u)
    with refused("pass it once", kind=ndhalo.Error):
        ndhalo.Stencil(SMOOTH, SMOOTH).apply(u, previous=u)
