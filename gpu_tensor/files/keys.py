"""Keeps a file's dict keys from making hashing crash or take for ever."""

from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.devices import device
from gpu_tensor.files.stored import MOST_DEPTH, Unreadable, damaged

SCALARS = (str, int, type(None), float, complex, bytes, np.generic, dtypes.dtype, device)
_MOST_PARTS = 1000  # of one key
_MOST_OF_ONE_HASH = 64


class KeyChecker:
    def __init__(self) -> None:
        self._by_hash: dict[int, set[Any]] = {}

    def checked(self, key: Any) -> Any:
        if not isinstance(key, str):  # whose hashes a file cannot foresee
            size_of(key)
            alike = self._by_hash.setdefault(hash(key), set())
            alike.add(key)
            if len(alike) > _MOST_OF_ONE_HASH:
                raise damaged("its keys are made to collide")
        return key


def size_of(key: Any) -> int:
    """Roughly the bytes that hashing or comparing it reads. Raises if it cannot be a key."""
    parts, size = [(key, 0)], 0
    for part, depth in parts:
        if isinstance(part, SCALARS):
            size += part.__sizeof__()
        elif not isinstance(part, tuple | frozenset):
            raise Unreadable("has a key that is not a number, a string or a tuple of them")
        elif depth == MOST_DEPTH or len(parts) + len(part) > _MOST_PARTS:
            raise Unreadable(f"has a key of over {_MOST_PARTS} parts or {MOST_DEPTH} levels")
        else:
            parts += [(each, depth + 1) for each in part]
    return size + 128 * (len(parts) - 1)
