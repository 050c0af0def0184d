"""Gather, as `take`: along the table's middle axis where it picks slices, else by flat offsets."""

from typing import Any, Final

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks, indices
from gpu_tensor.backends.cpu.blocks import Block, Grid, viewer
from gpu_tensor.backends.cpu.indices import INDEX, Bounds, Slices
from gpu_tensor.core.numpy_math import unexpanded
from gpu_tensor.core.primitives import Gather, Kernel, Offsets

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
    table_of, items_of = slices.table(work.result.dtype), slices.items(work.result.dtype)
    index_of, checked = viewer([slices.picks], INDEX, bounds.index.dtype), bounds.checked
    budget = blocks.BLOCK // 2 if slices.row.size == 1 else blocks.BLOCK
    if work.result.numel <= budget:
        return lambda out, x, at: table_of(x).take(checked(index_of(at)), 1, items_of(out), _RAW)
    axes = [slices.batch, slices.picks]
    grid = Grid(axes, blocks.fit(axes, max(budget // slices.row.size, 1)))

    def kernel(result: Any, table: Any, positions: Any) -> None:
        read = bounds.for_blocks(positions, work.in_place)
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

    def kernel(result: Any, table: Any, positions: Any) -> None:
        read = bounds.for_blocks(positions, work.in_place)
        rows, values, out = lookup.table(table), lookup.index(positions), lookup.items(result)
        bases = lookup.bases(grid)

        def move(block: Block) -> None:
            start, offsets = lookup.locate(block, values, bases, read)
            if can_take:
                rows[start:].take(offsets, 0, out[block], _RAW)
            else:
                out[block] = rows[start:, block[-1]][offsets]

        grid.each(move)

    return kernel


def prepare_offsets(work: Offsets) -> Kernel:
    shape = work.result.shape
    (check_first, first_stride), *others = [
        (Bounds(work.op, index, size, True).checked, np.array(stride, np.int64))
        for index, size, stride in zip(work.tensors, work.sizes, work.strides, strict=True)
    ]
    steps = [(n, check, None if step == 1 else step) for n, (check, step) in enumerate(others, 1)]

    def locate(offsets: Any, *arrays: Any) -> None:
        np.multiply(check_first(arrays[0]), first_stride, offsets)
        for number, check, stride in steps:
            values = check(arrays[number])
            offsets += values if stride is None else values * stride

    if work.result.numel <= blocks.BLOCK // 2:
        return lambda *tensors: locate(*map(blocks.own_array, tensors))
    axes = layout.axes_of(shape)
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK // 2))

    def kernel(result: Any, *tensors: Any) -> None:
        arrays = [np.broadcast_to(each._array, shape) for each in tensors]
        grid.each(lambda at: locate(result._array[at], *[unexpanded(x[at]) for x in arrays]))

    return kernel
