"""The CUDA array interface, version 3, both ways."""

from typing import Any

import numpy as np

from gpu_tensor import devices, dtypes, layout
from gpu_tensor.backends.cuda.runtime import discovery
from gpu_tensor.backends.registry import gpu_backend
from gpu_tensor.base import Tensor
from gpu_tensor.core import recording
from gpu_tensor.interop.regions import Region, exported, tensor_on


def describe(tensor: Tensor) -> dict[str, Any]:
    """This tensor's memory, for Numba, CuPy and others. Only GPU tensors have the attribute."""
    if not tensor.is_cuda:
        raise AttributeError("a CPU tensor has no __cuda_array_interface__")
    if tensor.dtype is dtypes.bfloat16 or tensor.dtype.is_float8:
        raise AttributeError(
            f"__cuda_array_interface__ has no name for {tensor.dtype.name}; use DLPack"
        )
    region = exported(tensor)
    stream = gpu_backend(tensor.device).lend(tensor, None)
    recording.mark_foreign(tensor._storage)  # this loan has no end
    return {
        "version": 3,
        "data": (region.address if tensor.numel() else 0, not region.is_writable),
        "shape": region.shape,
        "strides": None if tensor.is_contiguous() else region.strides,
        "typestr": tensor.dtype.numpy.str,
        "stream": stream,
    }


def from_interface(owner: Any) -> Tensor:
    described = owner.__cuda_array_interface__
    element, shape = np.dtype(described["typestr"]), tuple(map(int, described["shape"]))
    dtype = dtypes.named(element.name)
    if not element.isnative:
        raise BufferError("the CUDA array is in the other byte order")
    if described.get("mask") is not None:
        raise BufferError("the CUDA array is masked; choose a value for its masked elements")
    if described.get("stream") == 0:
        raise BufferError("the CUDA array names stream 0, which the interface forbids")
    dense = (stride * dtype.itemsize for stride in layout.dense_strides(shape))
    strides = tuple(map(int, described.get("strides") or dense))
    address, is_read_only = described["data"]
    place = devices.resolve("cuda" if 0 in shape else discovery.gpu_of(address))
    region = Region(address, shape, strides, dtype, not is_read_only, owner)
    return tensor_on(region, place, described.get("stream"))
