"""Flips and triangles. NumPy's views can step backwards, which spares them an index or a mask."""

from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Grid
from gpu_tensor.backends.cpu.short_rows import FEW_COLUMNS, by_columns
from gpu_tensor.base import Spec
from gpu_tensor.core.cpu_primitives import Flip, Triangle
from gpu_tensor.core.primitives import Kernel

_SWAPPED_WORD = np.dtype(np.uint64).newbyteorder()


def _shared_out(result: Spec, write: Callable[..., object]) -> Callable[..., object]:
    """`write`, for each block of arrays that have the result's shape."""
    if result.numel <= blocks.BLOCK:
        return write
    axes = layout.axes_of(result.shape)
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK * blocks.enlargement(result.numel, 2)))
    return lambda *arrays: grid.each(lambda block: write(*[each[block] for each in arrays]))


_by_columns = by_columns(lambda out, values: np.copyto(out, values[0]))


def _copy_columns(out: Array, values: Array) -> None:
    _by_columns(out, [values])


def _copy_reversed_rows(out: Array, values: Array) -> None:
    """NumPy reverses one element at a time, and slowly unless a forward copy has cached them.

    That copy swaps each element's bytes. Reversing whole words, and their bytes, undoes it.
    """
    size, forward = out.itemsize, values[..., ::-1]
    if size >= 8 or out.shape[-1] * size % 8:
        out[...] = forward.copy()[..., ::-1]
        return
    swapped = forward.view(f"u{size}").astype(np.dtype(f"u{size}").newbyteorder(), "C")
    out.view(_SWAPPED_WORD)[...] = swapped.view(np.uint64)[..., ::-1]


def prepare_flip(work: Flip) -> Kernel:
    result = work.result
    key = tuple([slice(None, None, -1 if dim in work.dims else 1) for dim in range(result.rank)])
    write: Callable[[Array, Array], None] = np.copyto
    run = prod(result.shape[max(work.dims) + 1 :]) if work.tensors[0].is_contiguous else 1
    if max(result.shape[-1], run) <= FEW_COLUMNS and result.numel > blocks.SMALL:
        write = _copy_columns
    elif result.rank - 1 in work.dims and result.numel > 32 * blocks.SMALL:
        write = _copy_reversed_rows
    copy = _shared_out(result, write)
    return lambda out, source: copy(out._array, source._array[key])


def _mask(work: Triangle, bits: np.dtype[Any]) -> Array:
    """All bits set where an element is kept. Each row is the last one, moved on by a place."""
    rows, columns = work.result.shape[-2:]
    line = np.zeros(rows + columns - 1, bits)
    edge = rows - 1 + work.diagonal
    line[slice(edge + 1) if work.is_lower else slice(max(edge, 0), None)] = -1
    size = bits.itemsize
    strides = (*[0] * (work.result.rank - 2), -size, size)
    return np.ndarray(work.result.shape, bits, line, (rows - 1) * size, strides)


def _mask_columns(values: Array, mask: Array, out: Array) -> None:
    by_columns(lambda column, pair: np.bitwise_and(pair[0], pair[1], column))(out, [values, mask])


def prepare_triangle(work: Triangle) -> Kernel:
    bits = np.dtype(f"i{work.result.dtype.itemsize}")
    mask: Callable[[], Array] = partial(_mask, work, bits)
    if sum(work.result.shape[-2:]) <= blocks.SMALL:
        mask = cache(mask)
    is_narrow = work.result.shape[-1] <= FEW_COLUMNS and work.result.numel > 4 * blocks.SMALL
    keep = _shared_out(work.result, _mask_columns if is_narrow else np.bitwise_and)
    return lambda out, source: keep(source._array.view(bits), mask(), out._array.view(bits))
