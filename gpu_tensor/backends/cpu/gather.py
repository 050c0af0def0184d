"""Gather, as `take`: along the table's middle axis where it picks slices, else by flat offsets."""

from typing import Any, Final

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks, indices
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.indices import INDEX, Bounds, Slices
from gpu_tensor.base import contiguous_spec
from gpu_tensor.core.numpy_math import unexpanded
from gpu_tensor.core.primitives import Gather, Kernel, Offsets
from gpu_tensor.devices import CPU

_RAW: Final = "wrap"  # the fastest mode of `take`, and one that does not buffer its result


def prepare(work: Gather) -> Kernel:
    source, index = work.tensors
    bounds = indices.bounds_of(work, source, index)
    if source.shape[work.dim] == 0:
        return lambda result, table, positions: bounds.check(positions)
    slices = indices.slices_of(source, index, work.result, work.dim)
    if slices and slices.batch.strides[INDEX] == 0:
        return indices.any_view(_of_slices(work, slices, bounds))
    if indices.is_small(work, index):
        flat, offsets_of = indices.small_lookup(work, source, index)
        items = indices.shown(work.result)
        return indices.any_view(
            lambda out, x, at: flat(x).take(offsets_of(at), 0, items(out), _RAW)
        )
    return indices.any_view(_by_offsets(work, bounds))


def _of_slices(work: Gather, slices: Slices, bounds: Bounds) -> Kernel:
    batch, size, picks, row = slices
    index_of = indices.shown(bounds.index.viewed((picks.size,), (picks.strides[INDEX],)))
    if work.result.numel <= (blocks.BLOCK // 2 if row.size == 1 else blocks.BLOCK):
        # Without axes of size 1 these are mostly the tensors' own specs, and need no new views.
        before, after = (batch.size,) * (batch.size > 1), (row.size,) * (row.size > 1)
        table_of, items_of = (
            indices.shown(contiguous_spec((*before, count, *after), work.result.dtype, CPU))
            for count in (size, picks.size)
        )
        checked, dim = bounds.checked, len(before)
        return lambda out, x, at: table_of(x).take(checked(index_of(at)), dim, items_of(out), _RAW)
    table_of, items_of = slices.table(work.result.dtype), slices.items(work.result.dtype)
    # Whole rows are only copied, and so gain nothing from blocks that fit in cache.
    times = blocks.enlargement(work.result.numel, blocks.STREAMED) if row.size > 1 else 1
    grid = Grid(
        [batch, picks], blocks.fit([batch, picks], max(times * blocks.BLOCK // max(row.size, 2), 1))
    )
    is_checked_first = work.in_place or picks.size <= blocks.BLOCK // 8

    def kernel(result: Any, table: Any, positions: Any) -> None:
        read = bounds.for_blocks(positions, is_checked_first)
        rows, values, out = table_of(table), index_of(positions), items_of(result)
        grid.each(lambda block: rows[block[0]].take(read(values[block[1]]), 1, out[block], _RAW))

    return kernel


def _by_offsets(work: Gather, bounds: Bounds) -> Kernel:
    source, index = work.tensors
    lookup = indices.Lookup(source, index, work.result, work.dim, writes=False)
    length = lookup.row.size
    # `take` would first copy a whole table whose rows overlap, or that is cut into columns.
    can_take = lookup.is_packed and length <= blocks.BLOCK
    grid = lookup.grid(blocks.BLOCK // 2 if length == 1 else blocks.BLOCK)
    prefetch = lookup.prefetcher(grid)

    def kernel(result: Any, table: Any, positions: Any) -> None:
        read = bounds.for_blocks(positions, work.in_place)
        rows, values, out = lookup.table(table), lookup.index(positions), lookup.items(result)
        bases = lookup.bases(grid)

        def move(block: Block) -> None:
            start, offsets = lookup.locate(block, values, bases, read)
            prefetch(rows[start:])
            if can_take:
                rows[start:].take(offsets, 0, out[block], _RAW)
            else:
                out[block] = rows[start:, block[-1]][offsets]

        grid.each(move)

    return kernel


def prepare_offsets(work: Offsets) -> Kernel:
    shape = work.result.shape
    steps = [
        (Bounds(work.op, index, size, True).checked, np.array(stride, np.int64))
        for index, size, stride in zip(work.tensors, work.sizes, work.strides, strict=True)
    ]
    check_first, first_stride = steps[0]
    others = [(n, check, None if by == 1 else by) for n, (check, by) in enumerate(steps) if n]

    def locate(offsets: Array, arrays: list[Array]) -> None:
        np.multiply(check_first(arrays[0]), first_stride, offsets)
        for number, check, stride in others:
            values = check(arrays[number])
            offsets += values if stride is None else values * stride

    if work.result.numel <= blocks.BLOCK // 2:
        return lambda result, *tensors: locate(result._array, [each._array for each in tensors])
    axes = layout.axes_of(shape)
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK // 2))

    def kernel(result: Any, *tensors: Any) -> None:
        arrays = [np.broadcast_to(each._array, shape) for each in tensors]
        grid.each(lambda at: locate(result._array[at], [unexpanded(x[at]) for x in arrays]))

    return kernel
