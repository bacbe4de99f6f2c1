"""Span and index halos against fancy indexing and `ufunc.at`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ndhalo
from support import (
    DTYPES,
    LAYOUTS,
    NUMBERS,
    UFUNCS,
    laid_out,
    on_ranks,
    random_values,
    rank_counts,
    routes,
    seeds,
)

layouts = st.sampled_from(list(LAYOUTS))
entry_shapes = st.sampled_from([(), (1,), (3,), (2, 2)])
OWNED = 6


def pattern(seed, ranks):
    """For each rank, which entry of which rank each of its ghosts shows. Some repeat."""
    rng = np.random.default_rng(seed)
    return [rng.integers(0, ranks * OWNED, rng.integers(0, 12)) for _ in range(ranks)]


def from_lists(comm, wanted):
    owned = {rank: ids[ids // OWNED == comm.rank] % OWNED for rank, ids in enumerate(wanted)}
    owners = wanted[comm.rank] // OWNED
    halo = {rank: OWNED + np.flatnonzero(owners == rank) for rank in range(comm.size)}
    return ndhalo.UnstructuredHalo(comm, owned=owned, halo=halo)


def from_ids(comm, wanted):
    def scrambled(ids):
        return np.asarray(ids, "u8") * np.uint64(0x9E3779B97F4A7C15)

    owned = range(OWNED * comm.rank, OWNED * (comm.rank + 1))
    ghosts = scrambled(wanted[comm.rank]).tolist()
    return ndhalo.UnstructuredHalo.from_global_ids(comm, scrambled(owned), ghosts)


builders = st.sampled_from([from_lists, from_ids])


@given(builders, st.sampled_from(DTYPES), entry_shapes, layouts, rank_counts, routes,
       st.booleans(), seeds)  # fmt: skip
def test_an_exchange_is_fancy_indexing(build, dtype, entry, layout, ranks, settings, split, seed):
    wanted, whole = pattern(seed, ranks), random_values(seed, (ranks * OWNED, *entry), dtype)

    def main(comm):
        expected = whole[np.r_[OWNED * comm.rank + np.arange(OWNED), wanted[comm.rank]]]
        values = laid_out(np.zeros_like(expected), layout)
        values[:OWNED] = expected[:OWNED]
        halo = build(comm, wanted)
        if split:
            halo.exchange_begin(values).finalize()
        else:
            halo.exchange(values)
        assert_array_equal(values, expected, strict=True)

    ndhalo.run(main, ranks, settings=settings)


@given(builders, st.sampled_from(NUMBERS), st.sampled_from(list(UFUNCS)), entry_shapes, layouts,
       rank_counts, routes, st.booleans(), seeds)  # fmt: skip
def test_a_reduce_is_ufunc_at(build, dtype, op, entry, layout, ranks, settings, split, seed):
    wanted, whole = pattern(seed, ranks), random_values(seed, (ranks * OWNED, *entry), dtype)
    ghosts = [random_values([seed, n], (len(ids), *entry), dtype) for n, ids in enumerate(wanted)]
    expected = whole.copy()
    UFUNCS[op].at(expected, np.concatenate(wanted), np.concatenate(ghosts))

    def main(comm):
        own = slice(OWNED * comm.rank, OWNED * (comm.rank + 1))
        values = laid_out(np.concatenate([whole[own], ghosts[comm.rank]]), layout)
        halo = build(comm, wanted)
        if split:
            with halo.reduce_begin(values, op):
                pass
        else:
            halo.reduce(values, op)
        assert_array_equal(values[:OWNED], expected[own], strict=True)
        assert_array_equal(values[OWNED:], ghosts[comm.rank])

    ndhalo.run(main, ranks, settings=settings)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("op", UFUNCS)
def test_every_op_on_every_dtype_is_numpys(dtype, op):
    kind = np.dtype(dtype).kind
    if kind in "iu":
        special = np.array([0, 1, 3, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        special = np.array([0, 1, 1 + 2j if kind == "c" else -2.5, np.nan], dtype)
    current, incoming = (side.ravel() for side in np.meshgrid(special, special))
    pairs = np.arange(len(current))

    def main(comm):
        halo = ndhalo.UnstructuredHalo(comm, {comm.rank: pairs}, {comm.rank: len(pairs) + pairs})
        values = np.concatenate([current, incoming])
        halo.reduce(values, op)
        assert_array_equal(values[pairs], UFUNCS[op](current, incoming), strict=True)

    with np.errstate(all="ignore"):
        ndhalo.run(main)


@on_ranks()
def test_other_ops_combine_in_rank_order(comm):
    owned = {rank: [0] for rank in range(comm.size)} if comm.rank == 0 else {}
    halo = ndhalo.UnstructuredHalo(comm, owned, [(0, [1])], local_len=2)
    digits, last = np.array([9, comm.rank + 1]), np.array(["none", f"r{comm.rank}"])
    halo.reduce(digits, lambda current, incoming: 10 * current + incoming)
    halo.reduce(last, "second")
    if comm.rank == 0:
        assert (str(digits[0]), last[0]) == ("9123"[: comm.size + 1], f"r{comm.size - 1}")


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "u8", object])
@on_ranks(2)
def test_indices_may_be_integers_of_any_dtype(comm, dtype):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    owned, halo = np.array([2, 2], dtype), np.array([8, 0, 7], dtype)[::2]
    plan = ndhalo.UnstructuredHalo(comm, {np.int8(after): owned}, {before: iter(halo)})
    values = np.arange(12) + 100 * comm.rank
    plan.exchange(values)
    assert values[7] == values[8] == 100 * before + 2
    assert plan.local_len == 9


@given(st.integers(5, 20), st.tuples(st.integers(0, 7), st.integers(0, 7)), rank_counts)
def test_a_span_halo_is_numpy_pad(length, widths, ranks):
    def main(comm):
        spans = ndhalo.Decomposition(comm, length, comm.size)
        (own,) = spans.owned_slices
        expected = np.pad(np.arange(length), widths, "wrap")[own.start : own.stop + sum(widths)]
        for halo in [
            ndhalo.SpanHalo(comm, length, widths, "periodic"),
            ndhalo.SpanHalo.over(spans, widths, "periodic"),
        ]:
            values = np.pad(np.arange(own.start, own.stop), widths)
            halo.exchange(values)
            assert_array_equal(values, expected)

    ndhalo.run(main, ranks)


@pytest.mark.parametrize(("shared_memory", "route"), [(True, "shared slot"), (False, "message")])
def test_ranks_on_one_node_share_memory(shared_memory, route):
    def main(comm):
        halo = ndhalo.SpanHalo(comm, 12, 2, "periodic")
        assert {neighbour.route for neighbour in halo.neighbours} == {None}
        halo.exchange(np.zeros(halo.local_len))
        assert {neighbour.route for neighbour in halo.neighbours} == {route}
        assert sum(neighbour.halo for neighbour in halo.neighbours) == 4
        assert halo.memory_bytes > 0

    ndhalo.run(main, 2, settings=ndhalo.Settings(shared_memory=shared_memory))


@pytest.mark.parametrize("order", [np.sort, np.asarray])
@on_ranks(2)
def test_long_lists_of_scattered_values(comm, order):
    owned, ghosts = 400_000, 20_000
    wanted = order(np.random.default_rng(0).integers(0, owned, ghosts))
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    halo = ndhalo.UnstructuredHalo(comm, {after: wanted}, {before: range(owned, owned + ghosts)})
    values = np.arange(owned + ghosts) + comm.rank / 4
    expected = np.r_[values[:owned], wanted + before / 4]
    halo.exchange(values)
    assert_array_equal(values, expected)
    np.add.at(expected, wanted, wanted + comm.rank / 4)
    halo.reduce(values)
    assert_array_equal(values, expected)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("plan", [ndhalo.SpanHalo, ndhalo.BoxHalo])
@on_ranks(2)
def test_only_the_cells_of_a_view_are_written(comm, plan, step):
    halo = plan(comm, 3 * comm.size, 1, "periodic")
    records = np.zeros(5 * step, [("x", "f4"), ("y", "f4")])[::step]
    records["x"] = records["y"] = [-1, 1, 2, 3, -1]
    halo.exchange(records[["x"]])
    assert_array_equal([records["x"], records["y"]], [[3, 1, 2, 3, 1], [-1, 1, 2, 3, -1]])

    masked = np.ma.array(np.arange(5 * step) // step, mask=True)[::step]
    halo.exchange(masked)
    assert masked.mask.all()
    assert_array_equal(masked.data, [3, 1, 2, 3, 1])


@pytest.mark.parametrize("plan", [ndhalo.SpanHalo, ndhalo.BoxHalo])
@on_ranks(2)
def test_a_call_that_was_finalized_by_hand_does_not_end_the_next(comm, plan):
    halo, first, second = plan(comm, 3 * comm.size, 1, "periodic"), np.arange(5), -np.arange(5)
    stale = halo.exchange_begin(first)
    halo.exchange_finalize(first)
    with halo.exchange_begin(second):
        with pytest.raises(ndhalo.Error, match="still in flight"):
            halo.exchange_begin(second)
        stale.finalize()
    assert_array_equal([first, -second], [[3, 1, 2, 3, 1]] * 2)
