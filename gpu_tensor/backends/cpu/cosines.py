"""Cosines between the rows of two tensors, from three dot products for each pair."""

from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Grid, viewer
from gpu_tensor.backends.cpu.casts import converted
from gpu_tensor.backends.cpu.lines import RUN_ALONG
from gpu_tensor.backends.cpu.normalise import near_one
from gpu_tensor.backends.cpu.reducers import is_safe
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.cpu_primitives import Cosines
from gpu_tensor.core.numpy_math import unexpanded
from gpu_tensor.core.primitives import Kernel


def prepare(work: Cosines) -> Kernel:
    source, numpy, eps = work.tensors[0], work.result.dtype.widened.numpy, work.eps
    least_square, one, minus_one = (np.array(x, numpy) for x in (min(eps * abs(eps), 1e38), 1, -1))

    def visit(out: Array, a: Array, b: Array) -> None:
        a, b = converted(a, numpy), converted(unexpanded(b), numpy)
        squares = np.empty((2, *out.shape), numpy)
        squares[0], squares[1] = _dots(a, a), _dots(b, b)
        if is_safe(np.maximum(squares, least_square, out=squares), are_squares=True):
            norms = np.sqrt(squares, squares)
            cosines = _dots(a, b) / (norms[0] * norms[1])
        else:
            cosines = np.vecdot(_directions(a, eps), _directions(b, eps))
        out[...] = np.minimum(np.maximum(cosines, minus_one), one)  # rounding can pass either end

    if source.numel <= blocks.BLOCK:
        return lambda result, a, b: quiet().run(visit, result._array, a._array, b._array)
    strides = [each.strides_as(source.shape) for each in work.tensors]
    *rows, line = layout.axes_of(source.shape, *strides, (*work.result.strides, 0))
    axes = [*layout.merge_axes(rows), line]
    first, second = (viewer(axes, number, source.dtype) for number in range(2))
    write = viewer(axes[:-1], 2, source.dtype)
    budget = blocks.BLOCK * blocks.enlargement(source.numel, 2)
    grid = Grid(axes, blocks.fit(axes, budget, least=[1] * (len(axes) - 1) + [line.size]))

    def kernel(result: Any, x1: Any, x2: Any) -> None:
        out: Any = write(result)
        a, b = first(x1), second(x2)
        grid.each(lambda block: visit(out[(*block[:-1], ...)], a[block], b[block]))

    return kernel


def _dots(a: Array, b: Array) -> Any:
    """Long rows go in runs, as the error of one dot product grows with its length."""
    length = a.shape[-1]
    if length <= 2 * RUN_ALONG:
        return np.vecdot(a, b)
    whole = length - length % RUN_ALONG
    left, right = (x[..., :whole].reshape(*x.shape[:-1], -1, RUN_ALONG) for x in (a, b))
    runs = np.add.reduce(np.vecdot(left, right), -1)
    return runs + np.vecdot(a[..., whole:], b[..., whole:]) if whole < length else runs


def _directions(x: Array, eps: float) -> Any:
    x, floors = near_one(x, (-1,), eps)
    return x / np.maximum(np.sqrt(np.vecdot(x, x))[..., None], floors)
