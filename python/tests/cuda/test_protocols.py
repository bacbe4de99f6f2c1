"""GPU plans against the host's, on arrays that speak just one protocol. They need no array library."""

import gc
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import ndhalo
from support import RECORD, UFUNCS, WORLD, on_ranks, output_of, python, random_values, refused


class ByInterface:
    def __init__(self, cells, **changes):
        self.cells, self.changes = cells, changes

    @property
    def __cuda_array_interface__(self):
        return self.cells.__cuda_array_interface__ | self.changes


class ByDlpack:
    """An old producer, which knows of no versions."""

    def __init__(self, cells):
        self.cells = cells
        self.__dlpack_device__ = cells.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.cells.__dlpack__(stream=stream)


class ByNumpysDlpack:
    """A versioned capsule that NumPy makes, without ever following the address."""

    def __init__(self, cells, *, is_read_only=False):
        interface = cells.__cuda_array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], is_read_only)}
        self.cells, self.__dlpack_device__ = cells, cells.__dlpack_device__

    def __dlpack__(self, *, stream, max_version):
        return np.asarray(self).__dlpack__(max_version=max_version)


def uploaded(comm, values):
    """A container whose `owned` view holds `values` on this rank, with gaps between its rows."""
    shape = (comm.size * len(values), *values.shape[1:])
    grid, halo = [comm.size] + [1] * (values.ndim - 1), [0] + [1] * (values.ndim - 1)
    host = ndhalo.DistributedArray(comm, shape, values.dtype, halo, process_grid=grid)
    host.owned[...] = values
    return host.to_device()


@pytest.mark.parametrize("protocol", [ByInterface, ByDlpack, ByNumpysDlpack])
@on_ranks(2)
def test_box_halos_match_the_host(comm, protocol):
    boundary = ["periodic", ("constant", "anti_reflect")]
    host = ndhalo.BoxHalo(comm, (12, 5), halo=2, boundary=boundary, process_grid=(comm.size, 1))
    device = host.to_device()
    assert device.gpu == ndhalo.cuda.gpu_of(comm)
    assert [n.halo for n in device.neighbours] == [n.halo for n in host.neighbours]
    arrays = [random_values(comm.rank, host.local_shape, dtype) for dtype in ("f8", "i2", "c8")]
    copies = [uploaded(comm, array) for array in arrays]
    walls = [{(1, "prev"): np.arange(12.0), (1, "next"): 0.5}, None, {(1, "prev"): 2j}]
    for halo, fields in (host, arrays), (device, [protocol(copy.owned) for copy in copies]):
        halo.reduce(fields)
        with halo.reduce_begin(fields[0], "max"):
            pass
        halo.exchange(fields[1])
        with halo.exchange_begin(*fields, walls=walls):
            halo.progress()
    for array, copy in zip(arrays, copies, strict=True):
        np.testing.assert_array_equal(copy.to_host().owned, array)


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4", "c16", RECORD])
@on_ranks(2)
def test_index_halos_take_any_dtype_and_longer_arrays(comm, dtype):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    host = ndhalo.UnstructuredHalo(comm, owned={after: [1, 0, 1]}, halo={before: [4, 2, 3]})
    device, values = host.to_device(), random_values(comm.rank, 7, dtype)
    copy = uploaded(comm, values)
    for halo, field in (host, values), (device, copy.owned):
        halo.exchange(field)
        halo.reduce(field, "second")
    assert copy.to_host().owned.tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", ["?", "f2"])
@on_ranks(1)
def test_halves_and_bools_compute_as_numpy_does(comm, dtype):
    """Every half meets a random one, which covers ties, subnormals, overflows and NaNs."""
    rng, size = np.random.default_rng(0), 2**16
    owners = np.arange(size, dtype="u2").view("f2") if dtype == "f2" else rng.random(size) < 0.5
    ghosts = rng.permutation(owners)
    halo = ndhalo.SpanHalo(comm, size * comm.size, [(0, size)], "periodic").to_device()
    for op, ufunc in UFUNCS.items():
        copy = uploaded(comm, np.concatenate([owners, ghosts]))
        halo.reduce(copy.owned, op)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(copy.to_host().owned[:size], ufunc(owners, ghosts))


@on_ranks(1)
def test_a_tensor_is_borrowed_with_its_device_current(comm, monkeypatch):
    """A stand-in for PyTorch, which refuses to lend a tensor of any other device."""
    current = []

    class Tensor(ByDlpack):
        is_cuda = True

        def get_device(self):
            return self.__dlpack_device__()[1]

        def __dlpack__(self, stream):
            assert (current, stream) == ([self.get_device()], -1)
            return super().__dlpack__(stream)

    @contextmanager
    def device(number):
        current.append(number)
        yield
        current.pop()

    cuda = SimpleNamespace(device=device, current_stream=lambda: SimpleNamespace(cuda_stream=0))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=cuda))
    copy = uploaded(comm, np.arange(4.0))
    ndhalo.SpanHalo(comm, 2 * comm.size, 1, "periodic").to_device().exchange(Tensor(copy.owned))
    assert copy.to_host().owned.tolist() == [2, 1, 2, 1]


@on_ranks(2)
def test_containers_move_both_ways_and_views_keep_their_memory(comm):
    host = ndhalo.DistributedArray(comm, (8, 3), "i4", boundary=["periodic", "constant"])
    host.local[...] = random_values(comm.rank, host.local_shape, "i4")
    host.set_walls({(1, "next"): 7})
    device = host.to_device()
    spare = device.zeros_like()
    assert not spare.to_host().local.any()
    assert (spare.owned.shape, spare.dtype) == (host.owned.shape, host.dtype)
    spare.copy_from_host(host)
    device.swap_cells(spare)
    plan = ndhalo.BoxHalo.join(comm, [host]).to_device()
    for array in host, device:
        array.reduce("min")
        array.exchange_begin().finalize()
    back = device.to_host()
    np.testing.assert_array_equal(back.local, host.local)
    back.exchange()
    np.testing.assert_array_equal(back.local, host.local)

    for array, exchange in (host, host.exchange), (device, lambda: plan.exchange(device)):
        array.set_walls({(1, "prev"): np.arange(8)})
        exchange()
    device.copy_to_host(back)
    np.testing.assert_array_equal(back.local, host.local)

    cells = spare.local
    del spare
    gc.collect()
    plan.exchange(cells)


@on_ranks(2)
def test_bad_input_is_refused_and_changes_nothing(comm):
    host = ndhalo.SpanHalo(comm, 2 * comm.size, boundary="periodic")
    device, values = host.to_device(), np.arange(4.0)
    copy = uploaded(comm, values)
    cells = copy.owned
    for array, fragment in [
        (values, "host memory"),
        (ndhalo.DistributedVector(comm, 4), "host memory"),
        (ByInterface(cells, data=(values.ctypes.data, False)), "host memory"),
        ([[1.0, 2.0]], "`__dlpack__`"),
        (ByInterface(cells, data=(cells.__cuda_array_interface__["data"][0], True)), "read-only"),
        (ByNumpysDlpack(cells, is_read_only=True), "read-only"),
        (ByInterface(cells, mask=cells), "mask"),
        (ByInterface(cells, shape=(3,)), "4 entries"),
        (ByInterface(cells, strides=(0,)), "broadcast"),
        (ByInterface(cells, shape=(2, 2), strides=(8, 8)), "share memory"),
        (ndhalo.DistributedVector(comm, 4, RECORD).to_device(), "pass its `local`"),
        (ByInterface(cells, strides=(4,)), "multiples"),
        (ByInterface(cells, typestr=">f8"), "byte-swapped"),
        ([cells, cells], "twice"),
        ([], "0 arrays"),
    ]:
        with refused(fragment):
            device.exchange(array)
    for call in device.reduce, device.reduce_begin:
        with refused("`op` is a function"):
            call(cells, max)
    with refused("`op` is a function"):
        copy.reduce(max)
    with refused("`walls` needs a box halo"):
        device.exchange(cells, walls={(0, "prev"): 1})
    for array in cells, copy, ByInterface(cells):
        with refused("GPU memory", "`to_device`"):
            host.exchange(array)
    with refused("no GPU 99"):
        host.to_device(99 if comm.rank == 0 else None)
    for stream in "fast", 7, True, SimpleNamespace(ptr=2**20):
        with refused("`stream`"):
            ndhalo.DistributedVector(comm, 4).to_device(stream=stream)
    np.testing.assert_array_equal(copy.to_host().owned, values)


@pytest.mark.skipif(WORLD > 0, reason="a rank of an MPI job cannot start a program of its own")
def test_without_a_gpu_every_rank_is_told():
    program = """
        import ndhalo

        def main(comm):
            try:
                ndhalo.DistributedVector(comm, 4).to_device()
            except ndhalo.Error as error:
                return "finds no GPU" in str(error)

        print(ndhalo.run(main, 2))
    """
    hidden = {"CUDA_VISIBLE_DEVICES": "", "EMULATED_GPUS": "0"}
    assert output_of(python(program, env=hidden)) == "[True, True]\n"
