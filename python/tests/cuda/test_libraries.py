"""CuPy and PyTorch on a real GPU: no copies, and their streams' order."""

import gc
import re
import runpy

import cupy
import numpy as np
import pytest
import torch

import ndhalo
from support import ROOT, on_ranks, random_values, refused

SHAPE = (8, 6, 5)


class Cupy:
    upload, download, view = map(staticmethod, (cupy.asarray, cupy.asnumpy, cupy.asarray))

    @staticmethod
    def new_stream():
        stream = cupy.cuda.Stream(non_blocking=True)
        return stream, stream


class Torch:
    view = staticmethod(torch.from_dlpack)

    @staticmethod
    def upload(values):
        return torch.from_numpy(values).cuda()

    @staticmethod
    def download(tensor):
        return tensor.cpu().numpy()

    @staticmethod
    def new_stream():
        stream = torch.cuda.Stream()
        return stream, torch.cuda.stream(stream)


libraries = pytest.mark.parametrize("library", [Cupy, Torch])


def use_own_gpu(comm):
    gpu = ndhalo.cuda.gpu_of(comm)
    cupy.cuda.Device(gpu).use()
    torch.cuda.set_device(gpu)


def delay(stream):
    """Keeps a stream busy for some tens of milliseconds, so that work out of order runs first."""
    handle = stream.cuda_stream if isinstance(stream, torch.cuda.Stream) else stream.ptr
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        torch.cuda._sleep(50_000_000)


@libraries
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_views_are_updated_in_place(library, ranks):
    def main(comm):
        use_own_gpu(comm)
        host = ndhalo.BoxHalo(comm, SHAPE, boundary=["periodic", "reflect", "constant"])
        device = host.to_device()
        for dtype in "f8", "i1", "c8":
            values = random_values(comm.rank, (*host.local_shape[::-1], 2), dtype)
            copy = library.upload(values)
            for halo, array in (host, values), (device, copy):
                halo.reduce(array[..., 1].swapaxes(0, 2))
                halo.exchange(array[..., 0].swapaxes(0, 2), walls={(2, "next"): 3})
            np.testing.assert_array_equal(library.download(copy), values)

    ndhalo.run(main, ranks)


@libraries
@on_ranks(2)
def test_calls_follow_the_current_stream(comm, library):
    use_own_gpu(comm)
    host = ndhalo.SpanHalo(comm, 10 * comm.size, 2, "periodic")
    device, values = host.to_device(), np.full((14, 3), comm.rank + 1.0)
    stream, as_current = library.new_stream()
    with as_current:
        copy = library.upload(values)
        for _ in range(3):
            delay(stream)
            for halo, array in (host, values), (device, copy):
                array[2:-2] *= 3
                with halo.exchange_begin(array):
                    array[2:-2] += 1
                array += 1
                halo.reduce(array)
        np.testing.assert_array_equal(library.download(copy), values)


@libraries
@on_ranks(2)
def test_a_consumer_shares_a_containers_memory_and_waits_for_its_stream(comm, library):
    use_own_gpu(comm)
    host = ndhalo.DistributedArray(comm, SHAPE, boundary="periodic")
    stream, _ = library.new_stream()
    device = host.to_device(stream=stream)
    for value in 1.0, 2.0:
        library.view(device.owned)[...] = host.owned[...] = value + comm.rank
        torch.cuda.synchronize()
        delay(stream)
        device.exchange()
        host.exchange()
        local = library.view(device.local)
        np.testing.assert_array_equal(library.download(local), host.local)
    del device
    gc.collect()
    np.testing.assert_array_equal(library.download(local), host.local)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@on_ranks(1)
def test_16_bit_floats_compute_as_pytorch_does(comm, dtype):
    use_own_gpu(comm)
    size, ops = 2**16, {"plus": torch.add, "multiplies": torch.mul, "max": torch.maximum}
    owners = torch.arange(size, device="cuda").to(torch.int16).view(dtype)
    ghosts = owners[torch.randperm(size, generator=torch.Generator().manual_seed(0))]
    halo = ndhalo.SpanHalo(comm, size * comm.size, [(0, size)], "periodic").to_device()
    for op, function in ops.items():
        cells = torch.cat([owners, ghosts])
        halo.reduce(cells, op)
        expected = function(owners, ghosts)
        torch.testing.assert_close(cells[:size], expected, rtol=0, atol=0, equal_nan=True)


@on_ranks(2)
def test_unusual_tensors(comm):
    use_own_gpu(comm)
    host = ndhalo.SpanHalo(comm, 2 * comm.size, boundary="periodic")
    device, tensor = host.to_device(), torch.full((4,), comm.rank, dtype=torch.bfloat16).cuda()
    array = cupy.full(4, comm.rank)
    device.exchange(tensor, array)
    expected = [(comm.rank + step) % comm.size for step in (-1, 0, 0, 1)]
    assert tensor.tolist() == array.tolist() == expected
    with refused("arithmetic"):
        device.reduce(torch.zeros(4, device="cuda").to(torch.float8_e5m2))
    with refused("does not lend it"):
        device.exchange(torch.zeros(4, device="cuda", requires_grad=True))
    for on_host in torch.zeros(4), torch.zeros(4).pin_memory():
        with refused("host memory"):
            device.exchange(on_host)
    for on_gpu in tensor, array:
        with refused("GPU memory"):
            host.exchange(on_gpu)


def test_the_manuals_example(capsys, tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/gpu.md").read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text(code)
    runpy.run_path(str(tmp_path / "example.py"))
    assert set(re.findall(r"\d\.\d", capsys.readouterr().out)) == {"1.0"}
