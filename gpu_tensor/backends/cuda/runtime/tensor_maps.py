"""Tensor maps: how Hopper's TMA is told of a tensor, and of the box that one copy moves."""

from collections.abc import Sequence
from ctypes import c_uint32, c_uint64, c_void_p
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor.backends.cuda.codegen.plan import VECTOR_BYTES, Argument, Code, Derived, enclose
from gpu_tensor.backends.cuda.runtime import driver
from gpu_tensor.layout import Ints

RANK = 5  # the most that a map can have
ROW_BYTES = 128  # of a box: the span of the widest swizzle

_MAP = np.dtype([("bytes", np.uint8, 128)])
_MAP_ALIGNMENT = 128  # the driver asks for 64, and CUDA 13's headers for this
_LARGEST_SIZE = 2**31 - 1024  # coordinates are i32, and a box may start past the edge
_STRIDE_LIMIT = 2**40

# From the enumerations in cuda.h. TMA only moves elements, so they go as unsigned ones.
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}  # by size
_INTERLEAVE_NONE, _SWIZZLE_128B, _L2_PROMOTION_128B, _FILL_WITH_ZEROS = 0, 3, 2, 0
_Sizes, _Box = c_uint64 * RANK, c_uint32 * RANK


class Matrices(NamedTuple):
    """A batch of matrices whose rows are contiguous."""

    itemsize: int
    sizes: Ints  # of a row, of a column, then of each batch axis
    strides: Ints  # in elements, of every axis but the first; 0 on a broadcast batch axis

    def can_be_mapped(self, argument: Argument) -> bool:
        pitches = [stride * self.itemsize for stride in self.strides]
        return (
            len(self.sizes) <= RANK
            and argument.alignment % VECTOR_BYTES == 0
            and max(self.sizes) <= _LARGEST_SIZE
            and self.strides[0] >= self.sizes[0]
            and all(pitch % VECTOR_BYTES == 0 and pitch < _STRIDE_LIMIT for pitch in pitches)
        )

    def map(self, argument: Argument, box_rows: int) -> Code:
        """A pointer to the TensorMap whose box is `box_rows` rows of 128 bytes, swizzled."""
        # The driver documents no stride of 0, so a broadcast or absent axis gets one element.
        absent = [(1, 0)] * (RANK - len(self.sizes))
        axes = [*zip(self.sizes[1:], self.strides, strict=True), *absent]
        sizes = (self.sizes[0], *(size if stride else 1 for size, stride in axes))
        pitches = tuple((stride or max(self.strides)) * self.itemsize for _, stride in axes)
        compute = partial(encoded, self.itemsize, sizes, pitches, box_rows)
        return enclose("&", (Derived(argument, "hopper::TensorMap", compute),), "")


@lru_cache(4096)  # weights stay put and the pool reuses addresses, so a loop seldom misses
def encoded(
    itemsize: int, sizes: Sequence[int], pitches: Sequence[int], box_rows: int, address: int
) -> np.ndarray[Any, Any]:
    # Through ctypes, because cuda-bindings does not give the driver this alignment.
    space = np.empty(_MAP.itemsize + _MAP_ALIGNMENT, np.uint8)
    aligned = np.frombuffer(space, _MAP, 1, -space.ctypes.data % _MAP_ALIGNMENT)
    # The driver needs a current context, which a new thread has only after its first launch.
    driver.bind_context()
    driver.call(
        "cuTensorMapEncodeTiled",
        c_void_p(aligned.ctypes.data),
        _UNSIGNED_TYPES[itemsize],
        RANK,
        c_void_p(address),
        _Sizes(*sizes),
        _Sizes(*pitches),
        _Box(ROW_BYTES // itemsize, box_rows, *[1] * (RANK - 2)),
        _Box(*[1] * RANK),  # the steps between elements
        _INTERLEAVE_NONE,
        _SWIZZLE_128B,
        _L2_PROMOTION_128B,
        _FILL_WITH_ZEROS,
    )
    return aligned
