"""Reductions. Blocks are read in memory order, each as (outer, line, inner), and then merged."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from gpu_tensor import dtypes, layout
from gpu_tensor.backends.cpu import blocks, lines, ranks, reducers, scalars, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, own_array, viewer
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.reducers import UFUNCS, Reducer, State
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.numpy_math import is_moderate
from gpu_tensor.core.primitives import Kernel, Reduce
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis

_INDEXED = ("argmax", "argmin", "max", "min")
_FEW_LOOPS = 128  # NumPy takes some 40 ns to start each
_LEAST_LINE = 128  # so that a block's state is far smaller than the block


def prepare(work: Reduce) -> Kernel:
    if work.reducer in ("kthvalue", "median"):
        return ranks.prepare(work)
    (source,) = work.tensors
    kept, reduced = work.split_axes()
    if work.reducer not in _INDEXED:  # the order of the elements is free
        walked = sorted((Axis(size, (stride, 0)) for size, (stride, _) in reduced), key=_slowness)
        reduced = layout.merge_axes(walked)
    reduced = reduced or [Axis(1, (1, 1))]
    is_simple = source.numel <= blocks.BLOCK and len(reduced) == 1
    general = cache(lambda: _blocked(work, kept, reduced))  # also for totals that leave the range
    if is_simple and not kept and (kernel := scalars.prepare(work, general)):
        return kernel
    if is_simple and (kernel := _direct(work, kept, reduced[0], general)):
        return kernel
    kernel = general()
    if len(work.results) == 1:
        return kernel
    return lines.with_very_elements(kernel, work, work.dims)


def _slowness(axis: Axis) -> float:
    return -axis.strides[0] or -np.inf


def _working_type(work: Reduce) -> dtype:
    if work.reducer in ("any", "all"):
        return dtypes.bool_
    if work.reducer == "count_nonzero":
        return work.tensors[0].dtype
    return (work.tensors[0] if work.reducer in _INDEXED else work.result).dtype.widened


def _direct(
    work: Reduce, kept: list[Axis], line: Axis, general: Callable[[], Kernel]
) -> Kernel | None:
    """A kernel of one or two NumPy calls, where those are accurate and have few inner loops."""
    (source,), name, element = work.tensors, work.reducer, _working_type(work)
    if source.dtype.widened is not source.dtype:
        return None
    if name not in _INDEXED and work.result.dtype is not element:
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

    if name in _INDEXED:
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
        add = _direct_sum(work, kept, line, has_few_loops)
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
        if len(kept) == 1 and is_along and line.size <= 2 * lines.RUN_ALONG:
            return _row_norms(work, read, write, general)
        is_small = source.numel <= 8 * blocks.SMALL and has_few_loops
        is_one_run = element is dtypes.float32 or line.size <= lines.RUN_ACROSS or is_along
        return _direct_norm(work, read, write, general) if is_small and is_one_run else None
    if name in ("var", "std") and source.numel <= blocks.SMALL:
        is_narrow = element is dtypes.float32 and len(kept) <= 1
        return _direct_variance(work, line.size, read, write) if is_narrow else None
    if name == "logsumexp" and source.numel <= blocks.SMALL and element is dtypes.float32:
        return _direct_logsumexp(line.size, read, write, general) if line.size > 1 else None
    if name == "nanmean" and source.numel <= blocks.SMALL and element is dtypes.float32:
        return _direct_nanmean(line.size, read, write)
    is_halved = name in ("amax", "amin") and not is_along and source.numel > lines.FEW
    is_vectorised = name not in ("sum", "prod") or source.numel <= 8 * blocks.SMALL
    if name not in UFUNCS or not has_few_loops or not is_vectorised or is_halved:
        return None
    fold = UFUNCS[name].reduce
    return lambda result, x: quiet().run(fold, read(x), -1, numpy, write(result))


def _direct_sum(
    work: Reduce, kept: list[Axis], line: Axis, has_few_loops: bool
) -> tuple[Callable[..., object], tuple[Any, ...]] | None:
    """A function that sums the last axis, and its arguments between the operand and the result."""
    (source,), numpy = work.tensors, work.result.dtype.numpy
    is_along = line.strides[0] == 1
    is_one_run = line.size <= 2 * (lines.RUN_ALONG if is_along else lines.RUN_ACROSS)
    is_matrix = len(kept) == 1 and source.is_dense and source.dtype is work.result.dtype
    if is_matrix and is_one_run and line.size > 1 and kept[0].size <= lines.MOST_ROWS:
        return Array.dot, (lines.ONES[numpy][: line.size],)
    if is_matrix and kept[0].strides[0] == 1 and not is_along and line.size > 1:
        return lambda x, out: lines.column_totals(x.T, out), ()
    is_accurate = is_along or line.size <= lines.RUN_ACROSS  # NumPy adds pairwise only along memory
    if is_accurate and has_few_loops and source.numel <= lines.FEW:
        return np.add.reduce, (-1, numpy)
    return None


def _direct_variance(work: Reduce, count: int, read: Any, write: Any) -> Kernel:
    """In float64, where the mean's rounding does not show. Equal values give exactly 0."""
    ones, is_root = lines.ONES[dtypes.float64.numpy][:count, None], work.reducer == "std"
    size, divisor = np.array(float(count)), np.array(max(0.0, count - work.correction))

    def variance(out: Array, x: Array) -> None:
        x = x.astype(np.float64)
        x = x - x.dot(ones) / size
        value = np.vecdot(x, x) / divisor
        out[...] = np.sqrt(value) if is_root else value

    return lambda result, x: quiet().run(variance, write(result), read(x))


def _direct_logsumexp(count: int, read: Any, write: Any, general: Callable[[], Kernel]) -> Kernel:
    """In float64, where most values need no shift."""
    ones = lines.ONES[dtypes.float64.numpy][:count]

    def logsumexp(result: Any, x: Any) -> None:
        array = read(x).astype(np.float64)
        if array.item(array.argmax()) <= 700 and array.item(array.argmin()) >= -700:
            write(result)[...] = np.log(np.exp(array).dot(ones))
        else:
            general()(result, x)

    return lambda result, x: quiet().run(logsumexp, result, x)


def _direct_nanmean(count: int, read: Any, write: Any) -> Kernel:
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


def _direct_norm(work: Reduce, read: Any, write: Any, general: Callable[[], Kernel]) -> Kernel:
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


def _reducer_of(work: Reduce, count: int) -> Reducer:
    name, element = work.reducer, _working_type(work)
    if name in _INDEXED:
        return reducers.first_extreme(name.endswith("max"), with_values=len(work.results) == 2)
    if name in ("amax", "amin"):
        return reducers.extreme(name == "amax")
    if name in ("var", "std"):
        return reducers.variance(max(0, count - work.correction), root=name == "std")
    if name == "logsumexp":
        return reducers.LOGSUMEXP
    if name == "norm":
        return reducers.norm(work.scale)
    if name in ("nansum", "nanmean"):
        return reducers.NANSUM if name == "nansum" else reducers.nanmean()
    if name == "count_nonzero":
        return reducers.COUNT
    if name == "mean":
        return reducers.mean(count)
    if name == "sum" and element.is_floating_point:
        return reducers.FLOAT_SUM
    if name == "sum" and work.tensors[0].dtype is dtypes.bool_ and element is dtypes.int64:
        return reducers.COUNT
    return reducers.by_ufunc(UFUNCS[name], element.numpy)


def _blocked(work: Reduce, kept: list[Axis], reduced: list[Axis]) -> Kernel:
    (source,), element = work.tensors, _working_type(work)
    kept, reducer = sorted(kept, key=_slowness), _reducer_of(work, layout.volume(reduced))
    fastest = max(map(_slowness, reduced))
    first = sum(_slowness(axis) <= fastest for axis in kept)
    last = first + len(reduced)
    axes = [*kept[:first], *reduced, *kept[first:]]
    read = viewer(axes, 0, source.dtype)
    writes = [viewer(kept, 1, result.dtype) for result in work.results]

    is_streamed = (
        source.dtype is element
        and work.reducer not in ("var", "std", "logsumexp", "nansum", "nanmean")
        and axes[-1].size >= lines.SHORT
        and axes[-1].strides[0] == 1
    )
    least = [1] * len(axes)
    least[first:last] = blocks.fit(reduced, _LEAST_LINE, blocks.fastest_first(reduced, 0))
    most = blocks.STREAMED if source.dtype is element else 1
    budget = blocks.light_block(source.numel, most, 6 if work.reducer in ("sum", "mean") else 3)
    budget = max(budget, blocks.BLOCK * blocks.STREAMED) if is_streamed else budget
    sizes = blocks.fit(axes, budget, blocks.fastest_first(axes, 0), least)
    grid = Grid(axes, sizes, range(first, last))
    renumbers = work.reducer in _INDEXED and grid.depth > 1
    numpy = (source.dtype if reducer is reducers.COUNT else element).numpy

    if not grid.cuts:
        shape = layout.volume(axes[:first]), layout.volume(reduced), -1

        def whole(tensors: tuple[Any, ...]) -> None:
            state = reducer.partial(converted(read(tensors[-1]).reshape(shape), numpy))
            for write, result, values in zip(writes, tensors, reducer.finish(state), strict=False):
                out = write(result)
                store(out, values.reshape(out.shape))

        if source.numel > blocks.BLOCK:
            return lambda *tensors: threads.alone(whole, tensors)
        return lambda *tensors: quiet().run(whole, tensors)

    def kernel(*tensors: Any) -> None:
        array = read(tensors[-1])

        def step(block: Block, earlier: State | None) -> State:
            part = array[block]
            x = part.reshape(prod(part.shape[:first]), prod(part.shape[first:last]), -1)
            state = reducer.partial(converted(x, numpy))
            if renumbers:
                state = state[0], _renumbered(state[1], block[first:last], reduced)
            return state if earlier is None else reducer.merge(earlier, state)

        def finish(block: Block, state: State) -> None:
            place: Any = (*block[:first], *block[last:], ...)
            for write, result, values in zip(writes, tensors, reducer.finish(state), strict=False):
                out = write(result)[place]
                store(out, values.reshape(out.shape))

        grid.fold(step, finish, reducer.merge)

    return kernel


def _renumbered(found: Array, block: Block, reduced: list[Axis]) -> Any:
    """Turns positions in a block's line into positions in the whole line."""
    index = sum(cut.start * axis.strides[1] for cut, axis in zip(block, reduced, strict=True))
    for cut, axis in zip(block[:0:-1], reduced[:0:-1], strict=True):
        found, position = np.divmod(found, cut.stop - cut.start)
        index = index + position * axis.strides[1]
    return index + found * reduced[0].strides[1]
