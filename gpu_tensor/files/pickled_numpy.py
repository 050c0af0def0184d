"""NumPy's scalars and arrays in a pickle, made from their bytes without NumPy's own unpickling."""

from __future__ import annotations

import re
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from gpu_tensor.files.stored import Unfinished, Unreadable, counts_of, damaged
from gpu_tensor.files.unpickler import Unpickler
from gpu_tensor.ops.conversion import Array

_PLAIN_DTYPE = re.compile(r"[biufcSU][0-9]{1,6}")


def _dtype(unpickler: Unpickler, code: Any, *flags: Any) -> Unfinished:
    if not _PLAIN_DTYPE.fullmatch(code):
        raise Unreadable(
            f"holds NumPy values of dtype {code[:20]!r}; only numbers and strings can be loaded, "
            "not objects, records or dates"
        )
    return Unfinished(lambda state: np.dtype(code).newbyteorder(">" if state[1] == ">" else "<"))


def _array(unpickler: Unpickler, data: Any, dtype: Any, shape: Any, order: Any) -> Array:
    element, shape = getattr(dtype, "value", None), counts_of(shape)
    data = data.encode(unpickler.encoding) if isinstance(data, str) else data  # from Python 2
    if not isinstance(element, np.dtype) or not isinstance(data, bytes | bytearray):
        raise damaged("a NumPy value lacks its dtype or its bytes")
    if not element.itemsize and not shape:
        return np.zeros((), element)  # an empty string
    if len(data) != prod(shape) * element.itemsize:
        raise damaged(f"a NumPy array of shape {shape} has {len(data)} bytes")
    unpickler.spend(len(data))
    if element.kind == "U" and np.frombuffer(data, f"{element.str[0]}u4").max(initial=0) > 0x10FFFF:
        raise damaged("a NumPy string has a character beyond Unicode")
    values = np.frombuffer(data, element).astype(element.newbyteorder("="))
    return values.reshape(shape, order="F" if order == "F" else "C")


def _unfinished_array(unpickler: Unpickler, *ignored: Any) -> Unfinished:
    def finish(state: Any) -> Array:
        _, shape, dtype, is_fortran, data = state
        return _array(unpickler, data, dtype, shape, "F" if is_fortran else "C")

    return Unfinished(finish)


def _scalar(unpickler: Unpickler, dtype: Any, data: Any) -> Any:
    return _array(unpickler, data, dtype, (), "C")[()]


NUMPY_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _dtype,
    "numpy.ndarray": _unfinished_array,
}
for _core in ("numpy.core", "numpy._core"):  # before NumPy 2, and since
    NUMPY_CONSTRUCTORS |= {
        f"{_core}.multiarray._reconstruct": _unfinished_array,
        f"{_core}.multiarray.scalar": _scalar,
        f"{_core}.numeric._frombuffer": _array,
    }
