"""A convolution as filters @ columns, with the columns of one block unfolded at a time.

With few outputs in a group, unfolding would be most of the time.
The first spatial axis is then left folded: its taps become further rows of the filters, and their
products are shifted and added. A 3x3 filter copies each element 3 times in place of 9.
"""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.convolution import problem
from gpu_tensor.backends.cpu.convolution.problem import GROUP, IMAGE, OUTPUT, SPATIAL, even_piece
from gpu_tensor.backends.cpu.convolution.windows import Window, unfolder
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Convolution, Kernel
from gpu_tensor.layout import Axis, Ints

INPUT = -1  # a block's last axis: the channels that it sums over

_LEAST_COLUMNS = 512  # BLAS packs the filters again for each block, which shows below this
_FEW_OUTPUTS = 32
_KEPT_BLOCKS = 16  # whose windows are worked out once


def prepare(work: Convolution) -> Kernel:
    source, weight = work.tensors[:2]
    groups, element, taps = work.groups, work.result.dtype, weight.shape[2:]
    wide, multiply = element.widened.numpy, problem.multiplier(element)
    shape = (groups, weight.shape[0] // groups, source.shape[0], *work.result.shape[2:])
    axes = [Axis(size, ()) for size in (*shape, weight.shape[1])]
    is_in_place, tasks = _is_own_columns(work), problem.tasks_worth(work)
    sizes, shifts = _block_and_shifts(work, axes, tasks)
    grid = Grid(axes, sizes, [len(axes) - 1])
    are_taps_first = weight.shape[1] > 1 and weight.strides[1] < weight.strides[-1] and shifts == 1
    is_direct = element.widened is element and element.is_inexact and grid.depth == 1
    # BLAS can write several images where they belong only by a call for each.
    is_by_image = sizes[IMAGE] > 1 and prod(sizes[SPATIAL:INPUT]) >= _LEAST_COLUMNS and shifts == 1
    is_direct = is_direct and (sizes[IMAGE] == 1 or is_by_image)
    is_direct = is_direct and (shifts == 1 or work.result.is_contiguous)
    geometry = list(zip(taps, work.padding, work.stride, work.dilation, strict=True))

    @lru_cache(_KEPT_BLOCKS)
    def unfolder_of(shape: Ints, *cuts: tuple[int, int]) -> Callable[[Array], Array]:
        windows = [
            Window(stop - start, count, start * stride - padding, stride, dilation)
            for (start, stop), (count, padding, stride, dilation) in zip(
                cuts, geometry, strict=True
            )
        ]
        if shifts > 1:
            windows[0] = Window(windows[0].span, 1, windows[0].start, 1, 1)
        return unfolder(shape, windows, wide, are_taps_first)

    def columns_of(images: Array, positions: Block) -> Array:
        if is_in_place:
            images = converted(images[(slice(None),) * SPATIAL + positions], wide)
            return images.reshape(*images.shape[:2], -1)
        return unfolder_of(images.shape, *[(cut.start, cut.stop) for cut in positions])(images)

    def rows_of(filters: Array) -> Array:
        if shifts > 1:
            filters = filters.swapaxes(2, 3)
        elif are_taps_first:
            filters = np.moveaxis(filters, 2, -1)
        rows = converted(filters, wide).reshape(len(filters), filters.shape[1] * shifts, -1)
        return rows if weight.is_dense else np.ascontiguousarray(rows)

    def kernel(result: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        results, images = problem.by_group(result, groups), problem.by_group(input, groups)
        filters = problem.filters_by_group(weight, groups)
        biases = None if bias is None else problem.bias_by_group(bias, groups, len(taps))

        def step(block: Block, earlier: Array | None) -> Any:
            group, inputs, out = block[GROUP], block[INPUT], results[block[:INPUT]]
            rows = rows_of(filters[group, block[OUTPUT], inputs])
            columns = columns_of(images[group, inputs, block[IMAGE]], block[SPATIAL:INPUT])
            if shifts > 1:
                shifted = _shifted(multiply(rows, columns, None), out.shape, work.dilation[0])
                rows, columns = np.ones((1, shifts), wide), shifted
                target = out.reshape(*shifted.shape[:-2], 1, -1) if is_direct else None
            elif is_direct and is_by_image:
                columns = columns.reshape(*columns.shape[:2], out.shape[IMAGE], -1).swapaxes(1, 2)
                multiply(rows[:, None], columns, out.reshape(*out.shape[:3], -1).swapaxes(1, 2))
                return out
            else:
                target = out.reshape(*out.shape[:2], -1) if is_direct else None
            sums = multiply(rows, columns, target).reshape(out.shape)
            return sums if earlier is None else _add(earlier, sums)

        def finish(block: Block, sums: Array) -> None:
            if biases is not None:
                sums += converted(biases[block[:IMAGE]], wide)
            if not is_direct:
                store(results[block[:INPUT]], sums)

        if grid.cuts:
            grid.fold(step, finish, _add, tasks)
        else:
            threads.alone(lambda: finish(grid.whole, step(grid.whole, None)))

    return kernel


def _add(sums: Array, more: Array) -> Array:
    sums += more
    return sums


def _shifted(products: Array, shape: tuple[int, ...], dilation: int) -> Array:
    """(groups, outputs, N, taps, positions): each tap's products, at the results that they join."""
    groups, outputs, count, rows, *rest = shape
    products = np.ascontiguousarray(products)
    taps = products.shape[1] // outputs
    group, output, tap, image, row, element = products.reshape(
        groups, outputs, taps, count, -1, prod(rest)
    ).strides
    strides = group, output, image, tap + dilation * row, element
    shifted_shape = groups, outputs, count, taps, rows * prod(rest)
    return np.ndarray(shifted_shape, products.dtype, products, 0, strides)


def _is_own_columns(work: Convolution) -> bool:
    """Whether the input is the matrix of columns already, as for most 1x1 filters."""
    source, weight = work.tensors[:2]
    is_pointwise = {*weight.shape[2:], *work.stride} == {1} and not any(work.padding)
    return is_pointwise and source.is_dense and source.shape[2:] == work.result.shape[2:]


def _block_and_shifts(work: Convolution, axes: list[Axis], tasks: int) -> tuple[list[int], int]:
    """A block's sizes, and how many taps are shifted and added rather than unfolded."""
    inputs, first, *others = work.tensors[1].shape[1:]
    outputs, depth = axes[OUTPUT].size, inputs * prod(others)
    if first > 1 and work.stride[0] == 1 and outputs <= _FEW_OUTPUTS and depth >= 2 * outputs:
        sizes = _block(axes, prod(others), first, tasks)
        if sizes[SPATIAL] >= (first - 1) * work.dilation[0]:  # else most products go unused
            return sizes, first
    return _block(axes, first * prod(others), 1, tasks), 1


def _block(axes: list[Axis], taps: int, shifts: int, tasks: int) -> list[int]:
    """A block's sizes. Its positions are one run of the result's, so that BLAS can write there."""
    whole = [axis.size for axis in axes]
    budget = blocks.STREAMED * blocks.BLOCK  # less keeps threads waiting for the interpreter's lock
    sizes = [1] * len(axes)
    outputs = sizes[OUTPUT] = even_piece(whole[OUTPUT], budget // _LEAST_COLUMNS)
    per_column = max(whole[INPUT] * taps, outputs * shifts)
    columns = max(budget // per_column, min(_LEAST_COLUMNS, budget // taps), 1)
    sizes[IMAGE:INPUT] = blocks.fit(axes[IMAGE:INPUT], columns)
    if prod(sizes[SPATIAL:INPUT]) >= _LEAST_COLUMNS and whole[GROUP] > 1:
        sizes[IMAGE] = 1  # a block of several images is stored by a copy, unlike one of groups
    columns = prod(sizes[IMAGE:INPUT])
    sizes[INPUT] = even_piece(whole[INPUT], budget // (taps * max(columns, outputs * shifts)))
    sizes[GROUP] = even_piece(whole[GROUP], budget // (per_column * max(columns, outputs)))

    while problem.block_count(axes, sizes) < tasks:
        # Cutting an axis repeats the work on whichever matrix lacks that axis.
        outputs, columns, depth = sizes[OUTPUT], prod(sizes[IMAGE:INPUT]), sizes[INPUT] * taps
        slowest = next((n for n in range(IMAGE, len(axes) - 1) if sizes[n] > 1), IMAGE)
        repeated = {
            GROUP: 0,
            slowest: outputs * depth,
            OUTPUT: depth * columns * (3 if taps > 1 else 1),
            INPUT: outputs * columns * 4,
        }
        axis = min([n for n in repeated if sizes[n] > 1], key=repeated.__getitem__, default=None)
        if axis is None:
            break
        sizes[axis] = -(-sizes[axis] // 2)
    return sizes
