"""Tensors in files. The readers and the writer are imported on first need."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import IO, Any

from gpu_tensor.base import Tensor
from gpu_tensor.devices import DeviceLike

File = str | os.PathLike[str] | IO[bytes]
MapLocation = DeviceLike | Mapping[str, DeviceLike] | Callable[[Tensor, str], Tensor | None] | None


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Opens safetensors, PyTorch's and NumPy's files, and a model's folder or shard index.

    Tensors go to `map_location`; without one, to where they were saved, or the default device.
    No code is ever run, whatever `weights_only` and `pickle_module` are.
    """
    from gpu_tensor.files.loading import Loader

    return Loader(map_location, bool(mmap), encoding).load(f)


def save(
    obj: object,
    f: File,
    pickle_module: object = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes tensors, numbers and strings, nested in dicts, lists and tuples, as safetensors.

    A failure leaves an old file whole. The options for PyTorch's own formats have no effect.
    """
    from gpu_tensor.files.saving import write

    write(obj, f)
