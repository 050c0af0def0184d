"""A tensor's whole memory, as far as libraries such as safetensors look at it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor, contiguous_spec, on_storage
from gpu_tensor.ops.from_data import from_numpy

_LARGEST_ALIGNMENT = 8


class UntypedStorage:
    """The bytes that a tensor and its views share."""

    def __init__(self, bytes: Tensor) -> None:
        self._bytes = bytes
        self.device = bytes._spec.device

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """Maps a file. Writes reach it only if it is `shared`."""
        mapped = np.memmap(filename, np.uint8, "r+" if shared else "c", shape=(nbytes,))
        return cls(from_numpy(np.asarray(mapped)))

    def __getitem__(self, key: int | slice) -> Any:
        part = self._bytes[key]
        return UntypedStorage(part) if isinstance(key, slice) else part.item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Older files do not align their tensors, and only a copy of those can have a dtype."""
        is_aligned = self._bytes._offset % _LARGEST_ALIGNMENT == 0
        return self._bytes.__array__(dtype, True if copy is None and not is_aligned else copy)

    def untyped(self) -> UntypedStorage:
        return self

    def data_ptr(self) -> int:
        return self._bytes.data_ptr()

    def nbytes(self) -> int:
        return self._bytes._spec.numel

    size = __len__ = nbytes


def untyped_storage(input: Tensor) -> UntypedStorage:
    """The memory that this tensor shares with its views."""
    spec = input._spec
    whole = contiguous_spec((spec.backend.storage_bytes(input),), dtypes.uint8, spec.device)
    return UntypedStorage(on_storage(whole, input._storage, 0))
