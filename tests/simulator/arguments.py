"""Checks a launch's arguments, which CuPy does not. By the time they reach C they have no types."""

from typing import NamedTuple

import cupy
import numpy as np

from .driver import launches
from .engine import KernelFault


class Structure(NamedTuple):
    """What `cupy_api.by_value` gave, which does not show its size."""

    packed: object
    nbytes: int


def _passed_as(argument):
    """The kinds of parameter that an argument suits, and its size. None if CuPy refuses it."""
    if isinstance(argument, cupy.cuda.MemoryPointer | cupy.cuda.function.CIntptr):
        return "pc", 8
    if isinstance(argument, Structure):
        return "s", argument.nbytes
    if not isinstance(argument, np.ndarray | np.generic | int | float) or np.size(argument) != 1:
        return None
    dtype = np.dtype(np.int64) if type(argument) is int else np.asarray(argument).dtype
    return {"f": "fs", "c": "s", "V": "s"}.get(dtype.kind, "pci"), dtype.itemsize


def _check(kernel, arguments):
    name, signature = kernel.name, kernel.signature
    if len(arguments) != len(signature):
        raise KernelFault(f"{name} takes {len(signature)} arguments, not {len(arguments)}")
    for position, (kind, size) in enumerate(signature):
        kinds, given_size = _passed_as(arguments[position]) or (kind, size)
        if kind not in kinds or given_size != size:
            expected = {"i": "integer", "f": "float", "s": "structure"}.get(kind, "pointer")
            raise KernelFault(
                f"{name}: argument {position} should be {size} bytes of {expected}, "
                f"and is {given_size} bytes: {arguments[position]!r}"
            )


class CheckedFunction:
    """Wraps the function behind one of CuPy's RawKernels."""

    def __init__(self, function):
        self._function, self.ptr = function, function.ptr
        self._kernel = launches.functions[function.ptr].kernel

    def __call__(self, grid, block, arguments, shared_mem=0, stream=None):
        if min(*grid, *block) < 1:
            raise KernelFault(f"a launch of extents {grid} by {block}, which CuPy would raise to 1")
        self._function(grid, block, self._checked(arguments), shared_mem, stream)

    def linear_launch(self, size, arguments, *others):
        self._function.linear_launch(size, self._checked(arguments), *others)

    def _checked(self, arguments):
        _check(self._kernel, arguments)
        return [each.packed if isinstance(each, Structure) else each for each in arguments]
