"""Halos in the memory of NVIDIA GPUs.

Build a plan or a `DistributedArray` as for the host, and call its `to_device`. That needs the
NVIDIA driver and NVRTC, which `pip install "ndhalo[cuda13]"` or `"ndhalo[cuda12]"` brings.
"""

from ._cuda import DeviceCells
from ._native import DeviceArray, DeviceHalo, gpu_of

__all__ = ["DeviceArray", "DeviceCells", "DeviceHalo", "gpu_of"]
