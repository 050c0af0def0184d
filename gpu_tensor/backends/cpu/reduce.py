"""Reductions. Blocks are read in memory order, each as (outer, line, inner), and then merged."""

from functools import cache
from math import prod
from typing import Any

import numpy as np

from gpu_tensor import dtypes, layout
from gpu_tensor.backends.cpu import (
    blocks,
    lines,
    ranks,
    reduce_direct,
    reduce_whole,
    reducers,
    threads,
)
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, viewer
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.reducers import INDEXED, UFUNCS, Reducer, State, working_type
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.primitives import Kernel, Reduce
from gpu_tensor.layout import Axis

_LEAST_LINE = 128  # so that a block's state is far smaller than the block


def prepare(work: Reduce) -> Kernel:
    if work.reducer in ("kthvalue", "median"):
        return ranks.prepare(work)
    (source,) = work.tensors
    kept, reduced = work.split_axes()
    if work.reducer not in INDEXED:  # the order of the elements is free
        walked = sorted((Axis(size, (stride, 0)) for size, (stride, _) in reduced), key=_slowness)
        reduced = layout.merge_axes(walked)
    reduced = reduced or [Axis(1, (1, 1))]
    is_simple = source.numel <= blocks.BLOCK and len(reduced) == 1
    general = cache(lambda: _blocked(work, kept, reduced))  # also for totals that leave the range
    if is_simple and not kept and (kernel := reduce_whole.prepare(work, general)):
        return kernel
    if is_simple and (kernel := reduce_direct.prepare(work, kept, reduced[0], general)):
        return kernel
    kernel = general()
    if len(work.results) == 1:
        return kernel
    return lines.with_very_elements(kernel, work, work.dims)


def _slowness(axis: Axis) -> float:
    return -axis.strides[0] or -np.inf


def _reducer_of(work: Reduce, count: int) -> Reducer:
    name, element = work.reducer, working_type(work)
    if name in INDEXED:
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
    (source,), element = work.tensors, working_type(work)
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
    is_light = source.is_dense and (element is dtypes.float32 or is_streamed)
    unshared = 6 if work.reducer in ("sum", "mean") else 3
    budget = blocks.light_block(source.numel, most, unshared if is_light else 1)
    budget = max(budget, blocks.BLOCK * blocks.STREAMED) if is_streamed else budget
    sizes = blocks.fit(axes, budget, blocks.fastest_first(axes, 0), least)
    grid = Grid(axes, sizes, range(first, last))
    renumbers = work.reducer in INDEXED and grid.depth > 1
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
