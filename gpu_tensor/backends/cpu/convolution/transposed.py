"""Transposed convolutions. No two threads write one element, and no stride's gaps are multiplied.

In general, filters.mT @ input gives columns, which are added where they meet (col2im). Those
additions are slow, so small filters that are whole strides long take the sub-pixel form instead:
an ordinary convolution, with an output for each place within a stride, and then an interleaving.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.convolution import problem
from gpu_tensor.backends.cpu.convolution.problem import GROUP, IMAGE, OUTPUT, SPATIAL
from gpu_tensor.backends.cpu.convolution.windows import (
    Window,
    are_sparse,
    folded,
    folded_by_taps,
    overlap,
    unfolded,
)
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Convolution, Kernel
from gpu_tensor.layout import Axis

# From a block's images, filters and cuts of the result: sums, and where they start in the cuts.
Sums = Callable[[Array, Array, Block], tuple[Array, list[int]]]

_LEAST_ROWS = 256  # BLAS packs the input again for each block, which shows below this
_LEAST_POSITIONS = 1024  # to repay rearranging the filters for the sub-pixel form
_SHORT_STRIDE = 8


def prepare(work: Convolution) -> Kernel:
    source, weight = work.tensors[:2]
    groups, rank, wide = work.groups, len(work.stride), work.result.dtype.widened.numpy
    shape = (groups, weight.shape[1], source.shape[0], *work.result.shape[2:])
    axes, is_subpixel = [Axis(size, ()) for size in shape], _suits_subpixels(work)
    sizes = (_subpixel_block if is_subpixel else _folding_block)(work, axes)
    grid = Grid(axes, _shared_out(axes, sizes, problem.tasks_worth(work)))
    sums_of: Sums = partial(_subpixel_sums if is_subpixel else _folded_sums, work, wide)

    def kernel(result: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        results, images = problem.by_group(result, groups), problem.by_group(input, groups)
        filters = problem.filters_by_group(weight, groups)
        biases = None if bias is None else problem.bias_by_group(bias, groups, rank)

        def write(block: Block) -> None:
            group, out = block[GROUP], results[block]
            operands = images[group, :, block[IMAGE]], filters[group, :, block[OUTPUT]]
            sums, starts = sums_of(*operands, block[SPATIAL:])
            term = None if biases is None else converted(biases[block[:IMAGE]], wide)
            if term is not None:
                sums += term
            overlaps = map(overlap, starts, sums.shape[SPATIAL:], out.shape[SPATIAL:])
            kept, reached = zip(*overlaps, strict=True)
            sums = sums[(..., *kept)]
            if sums.shape != out.shape:
                out[...] = 0 if term is None else term
            store(out[(..., *reached)], sums)

        if grid.cuts:
            grid.each(write)
        else:
            threads.alone(write, grid.whole)

    return kernel


def _folded_sums(
    work: Convolution, wide: np.dtype[Any], images: Array, filters: Array, cuts: Block
) -> tuple[Array, list[int]]:
    read: list[Any] = []
    taps, windows = filters.shape[3:], []
    for cut, size, count, padding, stride, dilation in zip(
        cuts, images.shape[SPATIAL:], taps, work.padding, work.stride, work.dilation, strict=True
    ):
        # The positions that reach the cut. If none does, a neighbour's sums are made and dropped.
        first = -(((count - 1) * dilation - cut.start - padding) // stride)
        first = min(max(first, 0), size - 1)
        stop = max(first + 1, min(size, (cut.stop - 1 + padding) // stride + 1))
        start = first * stride - padding - cut.start
        read.append(slice(first, stop))
        windows.append(Window(stop - first, count, start, stride, dilation))
    images = images[(..., *read)]
    matrices = converted(images, wide).reshape(*images.shape[:2], -1)
    rows = converted(filters, wide).reshape(*filters.shape[:2], -1)
    if not all(spec.is_dense for spec in work.tensors[:2]):
        matrices, rows = np.ascontiguousarray(matrices), np.ascontiguousarray(rows)
    if rows.shape[1] == 1:  # depthwise: one term, which BLAS is not called for
        columns = rows.mT * matrices
    else:
        columns = problem.multiplier(work.result.dtype)(rows.mT, matrices, None)
    columns = columns.reshape(len(rows), -1, *taps, *images.shape[IMAGE:])
    if are_sparse(windows):
        sizes = [cut.stop - cut.start for cut in cuts]
        return folded_by_taps(columns, windows, sizes), [0] * len(cuts)
    return folded(columns, windows), [each.start for each in windows]


def _suits_subpixels(work: Convolution) -> bool:
    source, weight = work.tensors[:2]
    taps, inputs = weight.shape[2:], weight.shape[0] // work.groups
    return (
        max(work.dilation) == 1
        and not any(count % stride for count, stride in zip(taps, work.stride, strict=True))
        and inputs <= 4 * weight.shape[1] * prod(work.stride)  # or unfolding is the slower
        and weight.numel // work.groups <= blocks.BLOCK
        and source.numel // source.shape[1] >= _LEAST_POSITIONS
    )


def _subpixel_sums(
    work: Convolution, wide: np.dtype[Any], images: Array, filters: Array, cuts: Block
) -> tuple[Array, list[int]]:
    groups, inputs, outputs, *taps = filters.shape
    rank, strides, windows, starts = len(taps), work.stride, [], []
    for cut, count, padding, stride in zip(cuts, taps, work.padding, strides, strict=True):
        first, last = (cut.start + padding) // stride, (cut.stop - 1 + padding) // stride
        windows.append(Window(last + 1 - first, count // stride, first + 1 - count // stride, 1, 1))
        starts.append(first * stride - padding - cut.start)
    # Tap t is at place t % stride, and comes from t // stride positions back.
    backs, places = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    pairs = [n for w, stride in zip(windows, strides, strict=True) for n in (w.taps, stride)]
    rows = np.flip(converted(filters, wide).reshape(groups, inputs, outputs, *pairs), tuple(backs))
    rows = rows.transpose(0, 2, *places, 1, *backs).copy()
    rows = rows.reshape(groups, outputs * prod(strides), -1)
    phases = problem.multiplier(work.result.dtype)(rows, unfolded(images, windows, wide), None)

    count, positions = images.shape[IMAGE], [each.positions for each in windows]
    phases = phases.reshape(groups, outputs, *strides, count, *positions)
    order = [n for axis in range(rank) for n in (3 + rank + axis, 2 + axis)]
    phases = phases.transpose(0, 1, 2 + rank, *order)
    if 1 < strides[-1] < _SHORT_STRIDE:  # which would be NumPy's inner loop
        sums = np.empty(phases.shape, wide)
        for place in range(strides[-1]):
            sums[..., place] = phases[..., place]
        phases = sums
    return phases.reshape(groups, outputs, count, *np.multiply(positions, strides)), starts


def _subpixel_block(work: Convolution, axes: list[Axis]) -> list[int]:
    weight, spread, outputs = work.tensors[1], prod(work.stride), axes[OUTPUT].size
    depth = weight.numel // (work.groups * outputs * spread)
    elements = blocks.STREAMED * blocks.BLOCK * spread // (depth + 2 * outputs * spread)
    least = [min(stride, a.size) for stride, a in zip(work.stride, axes[SPATIAL:], strict=True)]
    sizes = blocks.fit(axes[IMAGE:], elements, least=[1, *least])
    return [problem.even_piece(work.groups, elements // max(prod(sizes), depth)), outputs, *sizes]


def _folding_block(work: Convolution, axes: list[Axis]) -> list[int]:
    source, weight = work.tensors[:2]
    inputs, taps, spread = source.shape[1] // work.groups, prod(weight.shape[2:]), prod(work.stride)
    budget, outputs = 2 * blocks.BLOCK, problem.even_piece(axes[OUTPUT].size, _LEAST_ROWS // taps)
    # Neighbours multiply the positions between them twice, so a block is several windows long.
    reaches = [(count - 1) * d for count, d in zip(weight.shape[2:], work.dilation, strict=True)]
    least = [min(max(4 * r, 1), a.size) for r, a in zip(reaches, axes[SPATIAL:], strict=True)]
    elements = budget * spread // max(outputs * max(taps, spread), inputs)
    sizes = blocks.fit(axes[IMAGE:], elements, least=[1, *least])
    columns = -(-prod(sizes) // spread)
    per_output = max(max(taps, spread) * columns, taps * inputs)
    outputs = problem.even_piece(axes[OUTPUT].size, budget // per_output)
    per_group = max(per_output * outputs, inputs * columns)
    return [problem.even_piece(work.groups, budget // per_group), outputs, *sizes]


def _shared_out(axes: list[Axis], sizes: list[int], tasks: int) -> list[int]:
    while problem.block_count(axes, sizes) < tasks:
        axis = next((n for n in (GROUP, IMAGE, OUTPUT, SPATIAL) if sizes[n] > 1), None)
        if axis is None:
            break
        sizes[axis] = -(-sizes[axis] // 2)
    return sizes
