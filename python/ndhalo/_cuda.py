"""How arrays on a GPU pass between libraries: DLPack, `__cuda_array_interface__`, and streams."""

import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from . import _native
from ._convert import shown
from ._errors import ArgumentError

LEGACY_STREAM = 1
"""Both protocols' number for CUDA's default stream."""

NO_STREAM = -1
"""Tells a DLPack producer that no other stream has to wait for its own."""

DLPACK_CUDA, DLPACK_MANAGED = 2, 13
DLPACK_BFLOAT16 = 4, 16, 1
DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
DLPACK_KINDS = {code: kind for kind, code in DLPACK_CODES.items()}

Description = tuple[
    int, Sequence[int], Sequence[int] | None, np.dtype[Any], bool, int | None, object
]
"""An address, a shape, strides in elements, a dtype, whether that stands for bfloat16, its library's
stream if that is known, and what keeps the memory."""


@functools.cache
def load_nvrtc() -> None:
    """Loads NVRTC from NVIDIA's wheel, which puts it where the system's loader does not look."""
    paths = (Path(folder).glob("nvidia/*/lib/libnvrtc.so.1[23]") for folder in sys.path)
    # The older one serves more drivers and GPUs.
    for library in sorted(itertools.chain(*paths), key=lambda path: path.name)[:1]:
        # NVRTC opens its second library by name, which finds one that is already loaded.
        for needed in (*library.parent.glob("libnvrtc-builtins.so.*"), library):
            ctypes.CDLL(str(needed))


def stream_handle(stream: Any) -> int:
    """The number of a stream of CuPy's, PyTorch's or `cuda.core`'s; for `None`, the default's."""
    handle = getattr(stream, "cuda_stream", stream)
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    elif type(stream).__module__ == "cupy.cuda.stream" and hasattr(stream, "wait_event"):
        handle = stream.ptr
    # Past the default streams' numbers, a handle is an address, which the driver follows.
    if handle is not None and (type(handle) is not int or not (0 <= handle <= 2 or handle >= 4096)):
        raise ArgumentError(f"`stream` is {shown(stream)}; pass a CUDA stream or its handle")
    return handle or LEGACY_STREAM


def describe(array: Any) -> Description:
    """Where an array is, and the stream that its library orders work on it by."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor) and array.is_cuda:
        # PyTorch lends only the current device's tensors, and neither protocol names its stream.
        with torch.cuda.device(array.get_device()):
            stream = torch.cuda.current_stream().cuda_stream
            return _by_dlpack(array, stream or LEGACY_STREAM, waiter=NO_STREAM)
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        # Its interface names the stream of the current device, whichever the array is on.
        with array.device:
            return _by_interface(array, array.__cuda_array_interface__)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is not None:
        return _by_interface(array, interface)
    if is_on_gpu(array):
        return _by_dlpack(array, None, waiter=LEGACY_STREAM)
    if hasattr(array, "__dlpack_device__") or isinstance(array, _native.DistributedArray):
        raise ArgumentError(
            "the array is in host memory, but the plan is for a GPU; copy it there, or use a "
            "host plan"
        )
    raise ArgumentError(
        f"the array is {shown(array)}; pass one in GPU memory that has `__dlpack__` or "
        "`__cuda_array_interface__`, as CuPy's and PyTorch's do"
    )


def is_on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_MANAGED)
    return isinstance(array, _native.DeviceArray) or hasattr(array, "__cuda_array_interface__")


def mpi_takes_pointers(mpi: ModuleType) -> bool:
    """Whether the MPI behind `mpi4py.MPI` says that it takes pointers to CUDA memory."""
    query = getattr(ctypes.CDLL(mpi.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and bool(query())


def _by_interface(array: object, interface: dict[str, Any]) -> Description:
    address, is_read_only = interface["data"]
    _check_in_place(not is_read_only)
    if interface.get("mask") is not None:
        raise ArgumentError("the array has a mask; pass its values and its mask as two arrays")
    dtype = _dtype(interface["typestr"])
    shape, strides = interface["shape"], interface.get("strides")
    if strides is not None:
        if any(
            size > 1 and step % dtype.itemsize for size, step in zip(shape, strides, strict=True)
        ):
            raise ArgumentError(
                f"the array's strides {strides} are no multiples of its {dtype.itemsize} bytes a "
                "cell; pass an aligned copy"
            )
        strides = [step // dtype.itemsize for step in strides]
    return address, shape, strides, dtype, False, interface.get("stream"), array


def _by_dlpack(array: Any, stream: int | None, waiter: int) -> Description:
    try:
        try:
            capsule = array.__dlpack__(stream=waiter, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=waiter)
    except (BufferError, RuntimeError) as cause:
        raise ArgumentError(f"the array's library does not lend it: {cause}") from cause
    address, shape, strides, (code, bits, lanes), is_in_place = _native.read_dlpack(capsule)
    _check_in_place(is_in_place)
    if bits % 8:
        raise ArgumentError(f"the array's cells have {bits} bits; view them as whole bytes")
    # What NumPy has no type for can still be copied.
    is_known = lanes == 1 and (code, bits) != (DLPACK_CODES["c"], 32)
    kind = DLPACK_KINDS.get(code, "V") if is_known else "V"
    dtype = _dtype(f"{kind}{bits * lanes // 8}")
    return address, shape, strides, dtype, (code, bits, lanes) == DLPACK_BFLOAT16, stream, capsule


@functools.cache
def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype(name)


def _check_in_place(is_in_place: bool) -> None:
    if not is_in_place:
        raise ArgumentError("the array is read-only; pass one that can be updated in place")


class DeviceCells:
    """A view of a `DeviceArray`'s cells, for `cupy.asarray`, `torch.from_dlpack` and the like.

    It keeps the memory, and tells the consumer which stream to wait for.
    """

    __module__ = "ndhalo.cuda"

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(
        self,
        memory: "_native._DeviceMemory",
        dtype: np.dtype[Any],
        local_shape: Sequence[int],
        cells: Sequence[slice] | None,
    ) -> None:
        cells = cells or [slice(0, size) for size in local_shape]
        self.shape, self.dtype = tuple(part.stop - part.start for part in cells), dtype
        self._memory = memory
        self._strides = [math.prod(local_shape[axis + 1 :]) for axis in range(len(cells))]
        first = sum(part.start * step for part, step in zip(cells, self._strides, strict=True))
        self._address = 0 if 0 in self.shape else memory.address + first * dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self._address, False),
            "shape": self.shape,
            "strides": tuple(step * self.dtype.itemsize for step in self._strides),
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "stream": self._memory.stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._memory.gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a `DeviceArray` lends its cells only in place; use its `to_host`")
        if self.dtype.kind not in DLPACK_CODES or self.dtype.char in "gG":
            raise BufferError(f"DLPack has no type for {self.dtype}")
        element = DLPACK_CODES[self.dtype.kind], 8 * self.dtype.itemsize
        waiter = None if stream == NO_STREAM else stream_handle(stream)
        return self._memory.dlpack(self._address, (self.shape, self._strides), element, waiter)

    def __repr__(self) -> str:
        return f"<DeviceCells shape={self.shape}, dtype={self.dtype}, on GPU {self._memory.gpu}>"
