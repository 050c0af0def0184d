"""Longer inner loops for elementwise work on short rows, which cost NumPy about 4 ns each."""

from collections.abc import Callable, Sequence

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.core.numpy_math import unexpanded
from gpu_tensor.layout import Axis

# Writes to a block of the result. Operands are 0-d, or have its rank and broadcast to it.
Apply = Callable[[Array, list[Array]], object]

FEW_COLUMNS = 4
_WIDEST_JOINED, _WIDEST_PAIRED = 64, 32
_JOINED = 1 << 12  # elements in a row that is made of short ones


def by_columns(apply: Apply) -> Apply:
    def each_column(out: Array, values: list[Array]) -> None:
        for column in range(out.shape[-1]):
            apply(out[..., column], [x[..., column % x.shape[-1]] if x.ndim else x for x in values])

    return each_column


def _by_joined_rows(apply: Apply) -> Apply:
    """For matrices that are dense or repeat one row. That row is laid end to end."""

    def joined_rows(out: Array, values: list[Array]) -> None:
        rows, width = out.shape
        count = _JOINED // width
        whole = rows - rows % count

        def joined(x: Array) -> Array:
            if x.size == 1:
                return x
            return (x.repeat(count, 0) if len(x) == 1 else x[:whole]).reshape(-1, count * width)

        values = list(map(unexpanded, values))
        if whole:
            apply(joined(out), list(map(joined, values)))
        if whole < rows:
            apply(out[whole:], [x[whole:] if x.ndim and len(x) > 1 else x for x in values])

    return joined_rows


def _by_pairs_of_rows(apply: Apply, width: int) -> Apply:
    """As in `x[:, None] - y`. Copies of each of x's rows make one row, as wide as all of y."""
    on_matrices = _by_joined_rows(apply) if width <= _JOINED // 2 else apply

    def pairs_of_rows(out: Array, values: list[Array]) -> None:
        def as_matrix(x: Array) -> Array:
            if x.size == 1:
                return x.reshape(())
            if x.shape[1] == 1:
                x = x.take(np.zeros(out.shape[1], np.intp), 1)
            return x.reshape(len(x), -1)

        on_matrices(out.reshape(len(out), -1), [as_matrix(unexpanded(x)) for x in values])

    return pairs_of_rows


def lengthened(apply: Apply, axes: Sequence[Axis], is_light: bool) -> Apply | None:
    """The same work in longer loops, if that pays. The axes are merged, and the result's first."""
    *outer, inner = axes
    if layout.volume(outer) < 4 * blocks.SMALL:
        return None
    if len(outer) == 1 and inner.size <= _WIDEST_JOINED:
        dense = inner.size, 1
        result, *operands = zip(outer[0].strides, inner.strides, strict=True)
        if result == dense and all(each == dense or each[0] == 0 for each in operands):
            return _by_joined_rows(apply)
    if len(outer) == 2 and FEW_COLUMNS < inner.size <= _WIDEST_PAIRED:
        width = outer[1].size * inner.size
        written, *read = zip(*[axis.strides for axis in axes], strict=True)
        has_rows = all(each[1:] in ((0, 1), (inner.size, 1)) or not any(each) for each in read)
        if written == (width, inner.size, 1) and has_rows:
            return _by_pairs_of_rows(apply, width)
    return by_columns(apply) if is_light and inner.size <= FEW_COLUMNS else None
