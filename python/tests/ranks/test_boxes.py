"""Box halos and containers against `numpy.pad` and `ufunc.at`."""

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
    RECORD,
    UFUNCS,
    laid_out,
    on_ranks,
    random_values,
    rank_counts,
    routes,
    seeds,
)

PAD_MODES = {
    "periodic": "wrap",
    "constant": "constant",
    "edge": "edge",
    "reflect": "reflect",
    "symmetric": "symmetric",
}

layouts = st.sampled_from(list(LAYOUTS))


@st.composite
def boxes(draw, boundaries=tuple(PAD_MODES)):
    """A shape, with widths and a boundary for each axis."""
    shape = draw(st.lists(st.integers(2, 7), min_size=1, max_size=3))
    widths = [draw(st.tuples(*[st.integers(0, size - 1)] * 2)) for size in shape]
    return tuple(shape), widths, [draw(st.sampled_from(boundaries)) for _ in shape]


def padded(whole, widths, boundaries):
    for axis, boundary in enumerate(boundaries):
        only = [width if own == axis else (0, 0) for own, width in enumerate(widths)]
        if boundary == "constant":
            # `numpy.pad` would write the text "0" into strings.
            room = np.zeros(np.pad(np.zeros(whole.shape), only).shape, whole.dtype)
            room[tuple(slice(w[0], w[0] + n) for w, n in zip(only, whole.shape, strict=True))] = (
                whole
            )
            whole = room
        else:
            whole = np.pad(whole, only, PAD_MODES[boundary])
    return whole


def window(box, widths):
    """A rank's cells with their ghosts, within the padded array."""
    return tuple(slice(own.start, own.stop + sum(w)) for own, w in zip(box, widths, strict=True))


def is_empty(layout):
    return layout.owned_region.is_empty


@given(boxes(), st.lists(st.tuples(st.sampled_from(DTYPES), layouts), min_size=1, max_size=3),
       rank_counts, routes, st.booleans(), seeds)  # fmt: skip
def test_an_exchange_of_own_arrays_is_numpy_pad(box, fields, ranks, settings, split, seed):
    shape, widths, boundaries = box
    wholes = [random_values(seed, shape, dtype) for dtype, _ in fields]

    def main(comm):
        halo = ndhalo.BoxHalo(comm, shape, widths, boundaries)
        # Ranks need not lay their arrays out alike.
        arrays = [
            laid_out(np.zeros(halo.local_shape, dtype), "C" if comm.rank == 1 else layout)
            for dtype, layout in fields
        ]
        for array, whole in zip(arrays, wholes, strict=True):
            array[halo.owned_region.in_local] = whole[halo.owned_slices]
        if split:
            with halo.exchange_begin(arrays):
                pass
        else:
            halo.exchange(*arrays)
        for array, whole in zip(arrays, [] if is_empty(halo) else wholes, strict=False):
            expected = padded(whole, widths, boundaries)[window(halo.owned_slices, widths)]
            assert_array_equal(array, expected, strict=True)

    ndhalo.run(main, ranks, settings=settings)


@given(boxes(), st.sampled_from(DTYPES), rank_counts, routes, seeds)
def test_a_container_scatters_exchanges_and_gathers(box, dtype, ranks, settings, seed):
    shape, widths, boundaries = box
    whole = random_values(seed, shape, dtype)

    def main(comm):
        u = ndhalo.DistributedArray(comm, shape, dtype, widths, boundaries)
        u.scatter(whole if comm.rank == 0 else None)
        u.exchange()
        if not is_empty(u):
            expected = padded(whole, widths, boundaries)[window(u.owned_slices, widths)]
            assert_array_equal(u.local, expected, strict=True)
        gathered = u.gather(comm.size - 1)
        if comm.rank == comm.size - 1:
            assert_array_equal(gathered, whole, strict=True)
        else:
            assert gathered is None

    ndhalo.run(main, ranks, settings=settings)


@given(boxes(("periodic", "edge", "reflect", "symmetric")), st.sampled_from(NUMBERS),
       st.sampled_from(list(UFUNCS)), layouts, rank_counts, routes, st.booleans(), seeds)  # fmt: skip
def test_a_reduce_is_ufunc_at(box, dtype, op, layout, ranks, settings, split, seed):
    shape, widths, boundaries = box
    shown = padded(np.arange(np.prod(shape)).reshape(shape), widths, boundaries)

    def values(rank, shape):
        values = random_values([seed, rank], shape, dtype)
        # Products of many would round, and then depend on their order.
        is_inexact = op == "multiplies" and values.dtype.kind in "fc"
        return np.where(values.real < 0, -1, 1).astype(dtype) if is_inexact else values

    def main(comm):
        u = ndhalo.DistributedArray(comm, shape, dtype, widths, boundaries)
        halo = ndhalo.BoxHalo.over(u.decomposition, widths, boundaries)
        u.local[...] = values(comm.rank, u.local_shape)
        own = laid_out(u.local, layout)
        if split:
            with u.reduce_begin(op), halo.reduce_begin(own, op):
                pass
        else:
            u.reduce(op)
            halo.reduce(own, op)

        expected, cells, ghosts = np.zeros(shape, dtype), [], []
        for rank, own_box in enumerate(u.decomposition.all_boxes()):
            if expected[own_box].size:
                seen = shown[window(own_box, widths)]
                local, is_ghost = values(rank, seen.shape), np.ones(seen.shape, bool)
                inside = tuple(
                    slice(w[0], n - w[1]) for w, n in zip(widths, seen.shape, strict=True)
                )
                expected[own_box], is_ghost[inside] = local[inside], False
                cells.append(seen[is_ghost])
                ghosts.append(local[is_ghost])
        UFUNCS[op].at(expected.reshape(-1), np.concatenate(cells), np.concatenate(ghosts))
        assert_array_equal(u.owned, expected[u.owned_slices], strict=True)
        assert_array_equal(own, u.local, strict=True)

    ndhalo.run(main, ranks, settings=settings)


@pytest.mark.parametrize("mirror", ["reflect", "symmetric"])
@on_ranks()
def test_sign_flipped_mirrors_subtract_from_the_wall_value(comm, mirror):
    u = ndhalo.DistributedVector(comm, 9, "i4", 2, f"anti_{mirror}")
    u.fill_with(lambda i: i + 1)
    u.set_walls({(0, "next"): 100})
    u.exchange()
    expected = np.pad(np.arange(1, 10), 2, mirror)
    expected[:2], expected[-2:] = -expected[:2], 100 - expected[-2:]
    assert_array_equal(u.local, expected[window(u.owned_slices, u.halo)])


@pytest.mark.parametrize("dtype", ["f4", RECORD])
@on_ranks(4)
def test_wall_values_may_vary_along_the_wall(comm, dtype):
    top, side = random_values(1, 6, dtype), random_values(2, (), dtype)
    walls = {(0, "prev"): top, (1, "next"): side}
    expected = np.zeros((5, 7), dtype)
    expected[0, :-1], expected[:, -1] = top, side

    u = ndhalo.DistributedArray(comm, (4, 6), dtype, [(1, 0), (0, 1)], "constant")
    halo = ndhalo.BoxHalo.over(u.decomposition, u.halo, u.boundary)
    own, plain = np.zeros((2, *u.local_shape), dtype)
    u.set_walls(walls)
    u.exchange()
    with halo.exchange_begin(own, plain, walls=[walls, None]):
        pass
    assert_array_equal(u.local, expected[window(u.owned_slices, u.halo)])
    assert_array_equal(own, u.local)
    assert_array_equal(plain, np.zeros_like(plain))


@on_ranks(4)
def test_open_sides_corners_and_far_ghosts_are_left_alone(comm):
    u = ndhalo.DistributedArray(comm, (8, 8), "i8", 2, ["periodic", "open"], star=True, depth=1)
    u.local[...] = -1
    u.fill(5)
    u.exchange()
    expected = np.full(u.local_shape, -1)
    expected[1:-1, 2:-2] = 5
    columns = u.owned_slices[1]
    expected[2:-2, 1] = 5 if columns.start > 0 else -1
    expected[2:-2, -2] = 5 if columns.stop < 8 else -1
    assert_array_equal(u.local, expected)


@on_ranks()
def test_a_joined_plan_takes_arrays_of_different_shapes_and_containers(comm):
    cells = ndhalo.Decomposition(comm, (9, 4), process_grid=(comm.size, 1))
    pressure = ndhalo.DistributedArray.over(cells, "f8", 1, "edge")
    faces = ndhalo.BoxHalo.over(cells.staggered(0), 2, "constant", order="C")
    both = ndhalo.BoxHalo.join(comm, [pressure, faces])
    for dtype in ["f4", RECORD]:
        whole = random_values(0, (10, 4), dtype)
        velocity = np.zeros(faces.local_shape, dtype)
        faces.owned_region.of(velocity)[...] = whole[faces.owned_slices]
        pressure.local[...] = 0
        pressure.fill(3.0)
        both.exchange(pressure, velocity)
        assert (pressure.local == 3).all()
        expected = padded(whole, faces.halo, ["constant"] * 2)
        assert_array_equal(velocity, expected[window(faces.owned_slices, faces.halo)])


@on_ranks()
def test_work_overlaps_an_exchange(comm):
    u = ndhalo.DistributedArray(comm, (12, 5), halo=1, boundary="periodic")
    u.fill_with(lambda i, j: i * i + j)
    slope = np.full(u.owned.shape, np.nan)

    def sweep(cells):
        cells.of(slope)[...] = cells.of(u.local, (1, 0)) - cells.of(u.local, (-1, 0))

    with u.exchange_begin() as flight:
        sweep(u.interior)
        while not flight.progress():
            pass
    for cells in u.rim:
        sweep(cells)
    whole = np.fromfunction(lambda i, j: i * i + j, (12, 5))
    assert_array_equal(slope, (np.roll(whole, -1, 0) - np.roll(whole, 1, 0))[u.owned_slices])


@on_ranks()
def test_a_block_that_raises_leaves_its_call_in_flight(comm):
    u = ndhalo.DistributedVector(comm, 6, halo=1, boundary="periodic")
    u.fill(1)
    with pytest.raises(KeyError), u.exchange_begin() as flight:
        raise KeyError
    with pytest.raises(ndhalo.Error, match="still in flight"):
        u.exchange()
    flight.finalize()
    flight.finalize()
    assert (u.local == 1).all()


@pytest.mark.parametrize("dtype", ["c8", RECORD])
@pytest.mark.parametrize("layout", LAYOUTS)
@on_ranks()
def test_a_redistribution_transposes_slabs(comm, dtype, layout):
    whole = random_values(3, (5, 7), dtype)
    rows = ndhalo.Decomposition(comm, whole.shape, (comm.size, 1))
    columns = ndhalo.Decomposition(comm, whole.shape, (1, comm.size))
    target = laid_out(np.zeros(columns.owned_shape, dtype), layout)
    ndhalo.Redistribution(rows, columns).apply(laid_out(whole[rows.owned_slices], layout), target)
    assert_array_equal(target, whole[columns.owned_slices])

    a, b = (ndhalo.DistributedArray.over(boxes, dtype) for boxes in (rows, columns))
    a.owned = whole[rows.owned_slices]
    b.copy_from(a)
    assert_array_equal(b.owned, target)


@on_ranks()
def test_decompositions_say_who_owns_what(comm):
    sizes = [0] + [2] * (comm.size - 1)
    blocks = ndhalo.Decomposition.with_blocks(comm, [sizes, [3]])
    assert (blocks.shape, blocks.process_grid) == ((sum(sizes), 3), (comm.size, 1))
    assert blocks.owner((1, 2)) == 1
    holes = ndhalo.Decomposition.from_boxes(comm, 20, [range(2 * comm.rank, 2 * comm.rank + 1)])
    assert (holes.owner(2), holes.owner(3), holes.process_grid) == (1, None, None)
    assert ndhalo.Decomposition.on_rank(comm, (2, 2), 1).all_boxes()[1] == (slice(0, 2),) * 2

    u = ndhalo.DistributedArray.over(holes, halo=(3, 0))
    assert (u.local_index(2 * comm.rank), u.local_index(19)) == ((3,), None)
    assert (u.global_index(3), u.global_index(0)) == ((2 * comm.rank,), None)


@on_ranks()
def test_swapping_cells_swaps_no_wall_values(comm):
    u = ndhalo.DistributedVector(comm, 6, halo=1, boundary="constant")
    new = u.zeros_like()
    u.set_walls({(0, "prev"): 9})
    view = new.owned
    new.owned += 2
    u.swap_cells(new)
    u.exchange()
    assert np.shares_memory(view, u.owned)
    assert (u.local[0], new.owned.any()) == (9 if comm.rank == 0 else 2, False)
    assert u.zeros_like("u1").dtype == np.uint8
