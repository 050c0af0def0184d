"""Tensors in pickles, which open on a machine that lacks the GPU they came from."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpu_tensor import devices, dtypes
from gpu_tensor.backends.cuda.runtime import discovery
from gpu_tensor.base import Tensor
from gpu_tensor.devices import CPU
from gpu_tensor.ops.conversion import Array
from gpu_tensor.ops.from_data import as_tensor


def nearest_device(name: str) -> devices.device:
    """The device of that name; failing that, another GPU; failing that, the CPU."""
    wanted = devices.device(name)
    if wanted.type == "cpu" or not discovery.survey().gpus:
        return CPU
    return devices.resolve(wanted if (wanted.index or 0) < discovery.survey().gpus else "cuda")


def reduce(tensor: Tensor) -> tuple[Any, ...]:
    """Pickles the elements that this tensor shows, not the storage behind them."""
    # As plain integers, bfloat16 too can travel out of band.
    array = tensor.contiguous().numpy()
    units = array if tensor.is_complex() else array.view(f"u{tensor.itemsize}")
    return unpickle, (units, tensor.dtype.name, str(tensor.device))


def unpickle(units: Array, dtype: str, device: str) -> Tensor:
    """Pickles hold this function's name and arguments, so neither may change."""
    place = nearest_device(device)
    array = np.require(units, units.dtype.newbyteorder("="), ["W"] if place is CPU else [])
    return as_tensor(array.view(dtypes.named(dtype).numpy), device=place)
