"""Reductions of up to one block along one axis, as a few NumPy calls chosen beforehand."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_tensor import dtypes, layout
from gpu_tensor.backends.cpu import blocks, lines, reducers
from gpu_tensor.backends.cpu.blocks import Array, own_array, viewer
from gpu_tensor.backends.cpu.reducers import INDEXED, UFUNCS, working_type
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.numpy_math import is_moderate
from gpu_tensor.core.primitives import Kernel, Reduce
from gpu_tensor.layout import Axis

_FEW_LOOPS = 128  # NumPy takes some 40 ns to start each


def prepare(
    work: Reduce, kept: list[Axis], line: Axis, general: Callable[[], Kernel]
) -> Kernel | None:
    """A kernel of one or two NumPy calls, where those are accurate and have few inner loops."""
    (source,), name, element = work.tensors, work.reducer, working_type(work)
    if source.dtype.widened is not source.dtype:
        return None
    if name not in INDEXED and work.result.dtype is not element:
        return None
    axes, shape = [*kept, line], tuple([axis.size for axis in kept])
    is_along = line.strides[0] == 1
    run = line.size if is_along else kept[-1].size if kept and kept[-1].strides[0] == 1 else 1
    has_few_loops = source.numel <= max(run, 4) * _FEW_LOOPS

    shown = [(size, strides[0]) for size, strides in axes]
    is_as_shown = shown == list(zip(source.shape, source.strides, strict=True))
    read = own_array if is_as_shown else viewer(axes, 0, source.dtype)
    writes = [
        own_array if result.shape == shape else lambda tensor: tensor._array.reshape(shape)
        for result in work.results
    ]
    write, numpy = writes[0], element.numpy

    if name in INDEXED:
        is_read_in_place = is_along and source.is_contiguous and run >= lines.SHORT
        is_small = source.numel <= 8 * blocks.SMALL and layout.volume(kept) <= 4 * _FEW_LOOPS
        if not (is_read_in_place or is_small):
            return None
        find: Any = Array.argmax if name.endswith("max") else Array.argmin
        if len(work.results) == 1:
            return lambda indices, x: find(read(x), -1, write(indices))
        if layout.volume(kept) > 4 * _FEW_LOOPS:
            return None
        every_line = np.indices(shape, sparse=True)

        def both(values: Any, indices: Any, x: Any) -> None:
            array, found = read(x), writes[1](indices)
            find(array, -1, found)
            write(values)[...] = array[(*every_line, found)]

        return both

    if name in ("sum", "mean") and element.is_floating_point:
        add = _sum(work, kept, line, has_few_loops)
        if add is None:
            return None
        function, arguments = add
        if name == "sum":
            return lambda result, x: quiet().run(function, read(x), *arguments, write(result))
        divisor = np.array(line.size, numpy)

        def mean(result: Any, x: Any) -> None:
            out = write(result)
            function(read(x), *arguments, out)
            np.divide(out, divisor, out)
            if not is_moderate(out):  # the sum may have overflowed
                general()(result, x)

        return lambda result, x: quiet().run(mean, result, x)

    if name == "norm":
        is_rows = len(kept) == 1 and is_along and line.size <= 2 * lines.RUN_ALONG
        if is_rows and source.numel > blocks.SMALL:
            return _row_norms(work, read, write, general)
        is_small = source.numel <= 8 * blocks.SMALL and has_few_loops
        is_one_run = element is dtypes.float32 or line.size <= lines.RUN_ACROSS or is_along
        return _norm(work, read, write, general) if is_small and is_one_run else None
    if name in ("var", "std") and source.numel <= blocks.SMALL:
        is_narrow = element is dtypes.float32 and len(kept) <= 1
        return _variance(work, line.size, read, write) if is_narrow else None
    if name == "logsumexp" and source.numel <= blocks.SMALL and element is dtypes.float32:
        return _logsumexp(line.size, read, write, general) if line.size > 1 else None
    if name == "nanmean" and source.numel <= blocks.SMALL and element is dtypes.float32:
        return _nanmean(line.size, read, write)
    is_vectorised = name not in ("sum", "prod") or source.numel <= 8 * blocks.SMALL
    if name not in UFUNCS or not has_few_loops or not is_vectorised:
        return None
    fold = UFUNCS[name].reduce
    return lambda result, x: quiet().run(fold, read(x), -1, numpy, write(result))


def _sum(
    work: Reduce, kept: list[Axis], line: Axis, has_few_loops: bool
) -> tuple[Callable[..., object], tuple[Any, ...]] | None:
    """A function that sums the last axis, and its arguments between the operand and the result."""
    (source,), numpy = work.tensors, work.result.dtype.numpy
    is_along = line.strides[0] == 1
    is_one_run = line.size <= 2 * (lines.RUN_ALONG if is_along else lines.RUN_ACROSS)
    is_matrix = len(kept) == 1 and source.is_dense and source.dtype is work.result.dtype
    if is_matrix and is_one_run and is_along and line.size > lines.RUN_ALONG:
        return np.vecdot, (lines.ONES[numpy][: line.size],)  # which has more accumulators
    if is_matrix and is_one_run and line.size > 1 and kept[0].size <= lines.MOST_ROWS:
        return Array.dot, (lines.ONES[numpy][: line.size],)
    if is_matrix and kept[0].strides[0] == 1 and not is_along and line.size > 1:
        return lambda x, out: lines.column_totals(x.T, out), ()
    is_accurate = is_along or line.size <= lines.RUN_ACROSS  # NumPy adds pairwise only along memory
    if is_accurate and has_few_loops and source.numel <= lines.FEW:
        return np.add.reduce, (-1, numpy)
    return None


def _variance(work: Reduce, count: int, read: Any, write: Any) -> Kernel:
    """In float64, where the mean's rounding does not show. Equal values give exactly 0."""
    ones, is_root = lines.ONES[dtypes.float64.numpy][:count, None], work.reducer == "std"
    size, divisor = np.array(float(count)), np.array(max(0.0, count - work.correction))

    def variance(out: Array, x: Array) -> None:
        x = x.astype(np.float64)
        x = x - x.dot(ones) / size
        value = np.vecdot(x, x) / divisor
        out[...] = np.sqrt(value) if is_root else value

    return lambda result, x: quiet().run(variance, write(result), read(x))


def _logsumexp(count: int, read: Any, write: Any, general: Callable[[], Kernel]) -> Kernel:
    """In float64, where most values need no shift."""
    ones = lines.ONES[dtypes.float64.numpy][:count]

    def logsumexp(result: Any, x: Any) -> None:
        array = read(x).astype(np.float64)
        if array.item(array.argmax()) <= 700 and array.item(array.argmin()) >= -700:
            write(result)[...] = np.log(np.exp(array).dot(ones))
        else:
            general()(result, x)

    return lambda result, x: quiet().run(logsumexp, result, x)


def _nanmean(count: int, read: Any, write: Any) -> Kernel:
    """In float64, which holds any total."""
    ones = lines.ONES[dtypes.float64.numpy][:count]

    def nanmean(out: Array, x: Array) -> None:
        is_number = x == x
        out[...] = np.where(is_number, x, 0).dot(ones) / is_number.dot(ones)

    return lambda result, x: quiet().run(nanmean, write(result), read(x))


def _row_norms(work: Reduce, read: Any, write: Any, general: Callable[[], Kernel]) -> Kernel:
    numpy, scale = work.result.dtype.numpy, work.scale

    def norm(result: Any, x: Any) -> None:
        squares = lines.row_totals(read(x).astype(numpy, copy=False), squared=True)
        if not reducers.is_safe(squares, are_squares=True):
            general()(result, x)
        elif scale == 1:
            np.sqrt(squares, write(result))
        else:
            np.multiply(np.sqrt(squares), scale, write(result))

    return lambda result, x: quiet().run(norm, result, x)


def _norm(work: Reduce, read: Any, write: Any, general: Callable[[], Kernel]) -> Kernel:
    """In float64, which holds the square of any float32."""
    scale, is_wide = work.scale, work.tensors[0].dtype is dtypes.float64

    def norm(result: Any, x: Any) -> None:
        array = read(x).astype(np.float64, copy=False)
        squares = np.vecdot(array, array)
        if is_wide and not reducers.is_safe(squares, are_squares=True):
            general()(result, x)
        else:
            write(result)[...] = np.sqrt(squares) if scale == 1 else np.sqrt(squares) * scale

    return lambda result, x: quiet().run(norm, result, x)
