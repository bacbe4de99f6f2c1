"""Algorithms and files against NumPy on the whole array."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ndhalo
from support import NUMBERS, UFUNCS, on_ranks, random_values, rank_counts, refused, seeds

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=3).map(tuple)
REALS = [dtype for dtype in NUMBERS if np.dtype(dtype).kind != "c"]


def holding(comm, whole):
    u = ndhalo.DistributedArray(comm, whole.shape, whole.dtype)
    u.owned = whole[u.owned_slices]
    return u


def assert_same(actual, expected):
    assert (actual, actual.dtype) == (expected, expected.dtype)


@given(shapes, st.sampled_from(NUMBERS), rank_counts, seeds)
def test_reductions_are_numpys(shape, dtype, ranks, seed):
    x, y = random_values(seed, (2, *shape), dtype)
    kind, index = x.dtype.kind, tuple(size // 2 for size in shape)

    def main(comm):
        u, v = holding(comm, x), holding(comm, y)
        for op in ["plus", "max", "min"]:
            assert_same(u.all_reduce(op), UFUNCS[op].reduce(x, None, x.dtype))
        if kind != "b":
            assert_same(u.sum(), x.sum(dtype=x.dtype))
        if dtype not in "?G":
            assert_same(u.dot(v), (x.conj() * y).sum(dtype=x.dtype))
            assert_same(u.dot(u), (x.conj() * x).sum(dtype=x.dtype))
        if kind != "c":
            assert u.min_with_index() == (x.min(), np.unravel_index(x.argmin(), shape))
            assert u.max_with_index() == (x.max(), np.unravel_index(x.argmax(), shape))
        if dtype in "fdFD":
            expected = [np.linalg.norm(x.ravel(), order) for order in (1, 2, np.inf)]
            assert_allclose([u.norm_l1(), u.norm_l2(), u.norm_max()], expected, 1e-5)
        u.set(index, y[index])
        assert_same(u.get(index), y[index])

    ndhalo.run(main, ranks)


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=30), rank_counts)
def test_an_exact_sum_is_fsum(values, ranks):
    sums = ndhalo.run(lambda comm: holding(comm, np.array(values)).exact_sum(), ranks)
    assert set(sums) == {math.fsum(values)}


@given(st.integers(1, 30), st.sampled_from(NUMBERS), st.sampled_from(["plus", "max", "min"]),
       rank_counts, seeds)  # fmt: skip
def test_scans_are_accumulate(length, dtype, op, ranks, seed):
    whole = random_values(seed, length + 1, dtype)

    def main(comm):
        v = holding(comm, whole)
        v.inclusive_scan(op)
        expected = UFUNCS[op].accumulate(whole, dtype=whole.dtype)
        assert_array_equal(v.owned, expected[v.owned_slices])
        v = holding(comm, whole[1:])
        v.exclusive_scan(whole[0], op)
        assert_array_equal(v.owned, expected[v.owned_slices])

    ndhalo.run(main, ranks)


@given(st.integers(1, 30), st.sampled_from(REALS), rank_counts, seeds)
def test_a_sort_is_numpys(length, dtype, ranks, seed):
    whole = random_values(seed, length, dtype)
    if whole.dtype.kind == "f":
        whole[::4] = np.nan

    def main(comm):
        v = holding(comm, whole)
        v.sort()
        assert_array_equal(v.owned, np.sort(whole)[v.owned_slices])

    ndhalo.run(main, ranks)


@on_ranks()
def test_functions_serve_as_ops_and_orders(comm):
    whole = np.array([12, 18, 30, 41, 24, 6, 31])
    assert holding(comm, whole[:3]).all_reduce(np.gcd) == 6
    v = holding(comm, whole)
    v.sort_by(lambda a, b: a % 10 - b % 10)
    assert_array_equal(v.owned, np.array([30, 41, 31, 12, 24, 6, 18])[v.owned_slices])


@on_ranks()
def test_an_array_with_no_cells_has_no_extremum(comm):
    u = ndhalo.DistributedArray(comm, (0, 3))
    assert (u.sum(), u.all_reduce("max"), u.min_with_index()) == (0, None, None)
    assert u.owned.size == 0


@pytest.mark.parametrize("dtype", NUMBERS)
@on_ranks()
def test_files_are_numpys(comm, dtype, shared_folder):
    whole = random_values(5, (7, 4), dtype)
    holding(comm, whole).write_npy(shared_folder / "ours.npy")
    assert_array_equal(np.load(shared_folder / "ours.npy"), whole, strict=True)

    if comm.rank == 0:
        swapped = whole.T.astype(whole.dtype.newbyteorder() if dtype in "dD" else dtype)
        np.save(shared_folder / "theirs.npy", swapped)
    comm.barrier()
    u = ndhalo.DistributedArray.from_npy(comm, str(shared_folder / "theirs.npy"), 2, "edge")
    assert_array_equal(u.owned, whole.T[u.owned_slices], strict=True)
    with refused("ours.npy", "[7, 4]"):
        u.read_npy(shared_folder / "ours.npy")
    with refused("missing.npy", kind=ndhalo.Error):
        ndhalo.DistributedArray.from_npy(comm, shared_folder / "missing.npy")
