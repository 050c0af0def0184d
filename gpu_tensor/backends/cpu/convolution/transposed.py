"""Transposed convolutions. No two threads write one element, and no stride's gaps are multiplied.

In general, filters.mT @ input gives columns, which are added where they meet (col2im). Those
additions are slow, so small filters that are whole strides long take the sub-pixel form instead:
an ordinary convolution, with an output for each place within a stride, and then an interleaving.
"""

from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.convolution import problem
from gpu_tensor.backends.cpu.convolution.problem import GROUP, IMAGE, OUTPUT, SPATIAL, even_piece
from gpu_tensor.backends.cpu.convolution.windows import Window, folded, overlap, unfolder
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Convolution, Kernel
from gpu_tensor.layout import Axis

_LEAST_ROWS = 256  # BLAS packs the input again for each block, which shows below this
_LEAST_POSITIONS = 1024  # to repay rearranging the filters for the sub-pixel form
_SHORT_STRIDE = 8


def prepare(work: Convolution) -> Kernel:
    source, weight = work.tensors[:2]
    groups, rank, wide = work.groups, len(work.stride), work.result.dtype.widened.numpy
    shape = (groups, weight.shape[1], source.shape[0], *work.result.shape[2:])
    axes = [Axis(size, ()) for size in shape]
    if _suits_subpixels(work):
        sizes, sums_of = _subpixel_block(work, axes), partial(_subpixel_sums, work)
    else:
        taps = _taps_at_a_time(work)
        sizes, sums_of = _folding_block(work, axes, taps), partial(_folded_sums, work, taps)
    grid = Grid(axes, _shared_out(axes, sizes, problem.tasks_worth(work)))

    def kernel(result: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        results, images = problem.by_group(result, groups), problem.by_group(input, groups)
        filters = problem.filters_by_group(weight, groups)
        biases = None if bias is None else problem.bias_by_group(bias, groups, rank)

        def write(block: Block) -> None:
            group = block[GROUP]
            operands = images[group, :, block[IMAGE]], filters[group, :, block[OUTPUT]]
            sums = sums_of(*operands, block[SPATIAL:])
            if biases is not None:
                sums += converted(biases[block[:IMAGE]], wide)
            store(results[block], sums)

        if grid.cuts:
            grid.each(write)
        else:
            threads.alone(write, grid.whole)

    return kernel


def _folded_sums(
    work: Convolution, taps: list[int], images: Array, filters: Array, cuts: Block
) -> Array:
    """A block's sums, from so many `taps` of each axis at a time."""
    sizes = tuple([cut.stop - cut.start for cut in cuts])
    shape, total = (len(filters), filters.shape[2], images.shape[IMAGE], *sizes), None
    along_axes = map(partial(_pieces, work), range(len(cuts)), cuts, taps)
    for piece in product(*along_axes):
        taken, read, windows = zip(*piece, strict=True)
        sums = folded(_columns(work, images[(..., *read)], filters[(..., *taken)]), windows)
        overlaps = [overlap(w.start, w.span, size) for w, size in zip(windows, sizes, strict=True)]
        kept, reached = zip(*overlaps, strict=True)
        sums = sums[(..., *kept)]
        if total is None and sums.shape == shape:
            total = sums
        else:
            total = np.zeros(shape, sums.dtype) if total is None else total
            total[(..., *reached)] += sums
    return np.zeros(shape, work.result.dtype.widened.numpy) if total is None else total


def _pieces(work: Convolution, axis: int, cut: slice, taps: int) -> list[tuple[Any, Any, Window]]:
    """Runs of taps, each with the positions that it takes to the cut, and their window in that."""
    size, count = (spec.shape[2 + axis] for spec in work.tensors[:2])
    stride, dilation, pieces = work.stride[axis], work.dilation[axis], []
    for tap in range(0, count, taps):
        taken, origin = min(taps, count - tap), tap * dilation - work.padding[axis] - cut.start
        first = max(0, -((origin + (taken - 1) * dilation) // stride))
        stop = min(size, (cut.stop - cut.start - 1 - origin) // stride + 1)
        if first < stop:
            window = Window(stop - first, taken, origin + first * stride, stride, dilation)
            pieces.append((slice(tap, tap + taken), slice(first, stop), window))
    return pieces


def _columns(work: Convolution, images: Array, filters: Array) -> Array:
    wide = work.result.dtype.widened.numpy
    matrices = converted(images, wide).reshape(*images.shape[:2], -1)
    rows = converted(filters, wide).reshape(*filters.shape[:2], -1)
    if not all(spec.is_dense for spec in work.tensors[:2]):
        matrices, rows = np.ascontiguousarray(matrices), np.ascontiguousarray(rows)
    if rows.shape[1] == 1:  # depthwise: one term, which BLAS is not called for
        columns: Array = rows.mT * matrices
    else:
        columns = problem.multiplier(work.result.dtype)(rows.mT, matrices, None)
    return columns.reshape(len(rows), *filters.shape[2:], *images.shape[IMAGE:])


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


def _subpixel_sums(work: Convolution, images: Array, filters: Array, cuts: Block) -> Array:
    wide = work.result.dtype.widened.numpy
    groups, inputs, outputs, *taps = filters.shape
    rank, strides, windows, kept = len(taps), work.stride, [], [slice(None)] * SPATIAL
    for cut, count, padding, stride in zip(cuts, taps, work.padding, strides, strict=True):
        first, last = (cut.start + padding) // stride, (cut.stop - 1 + padding) // stride
        windows.append(Window(last + 1 - first, count // stride, first + 1 - count // stride, 1, 1))
        kept.append(
            slice(cut.start + padding - first * stride, cut.stop + padding - first * stride)
        )
    # Tap t is at place t % stride, and comes from t // stride positions back.
    backs, places = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    pairs = [n for w, stride in zip(windows, strides, strict=True) for n in (w.taps, stride)]
    rows = np.flip(converted(filters, wide).reshape(groups, inputs, outputs, *pairs), tuple(backs))
    rows = rows.transpose(0, 2, *places, 1, *backs).copy()
    rows = rows.reshape(groups, outputs * prod(strides), -1)
    columns = unfolder(images.shape, windows, wide)(images)
    phases = problem.multiplier(work.result.dtype)(rows, columns, None)

    count, positions = images.shape[IMAGE], [each.positions for each in windows]
    phases = phases.reshape(groups, outputs, *strides, count, *positions)
    order = [n for axis in range(rank) for n in (3 + rank + axis, 2 + axis)]
    phases = phases.transpose(0, 1, 2 + rank, *order)
    if 1 < strides[-1] < _SHORT_STRIDE:  # which would be NumPy's inner loop
        sums = np.empty(phases.shape, wide)
        for place in range(strides[-1]):
            sums[..., place] = phases[..., place]
        phases = sums
    joined: Array = phases.reshape(groups, outputs, count, *np.multiply(positions, strides))
    return joined[tuple(kept)]


def _subpixel_block(work: Convolution, axes: list[Axis]) -> list[int]:
    weight, spread, outputs = work.tensors[1], prod(work.stride), axes[OUTPUT].size
    depth = weight.numel // (work.groups * outputs * spread)
    elements = blocks.STREAMED * blocks.BLOCK * spread // (depth + 2 * outputs * spread)
    least = [min(stride, a.size) for stride, a in zip(work.stride, axes[SPATIAL:], strict=True)]
    sizes = blocks.fit(axes[IMAGE:], elements, least=[1, *least])
    return [even_piece(work.groups, elements // max(prod(sizes), depth)), outputs, *sizes]


def _least_sizes(work: Convolution, taps: list[int]) -> list[int]:
    """Neighbours multiply the positions between them twice, so a block is several windows long."""
    return [4 * (count - 1) * step or 1 for count, step in zip(taps, work.dilation, strict=True)]


def _taps_at_a_time(work: Convolution) -> list[int]:
    """All of them, unless a long or dilated filter would make even the least block too large."""
    taps = list(work.tensors[1].shape[2:])
    while True:
        least = _least_sizes(work, taps)
        if prod(least) * max(prod(taps) // prod(work.stride), 1) <= 2 * blocks.BLOCK:
            return taps
        longest = least.index(max(least))
        taps[longest] = -(-taps[longest] // 2)


def _folding_block(work: Convolution, axes: list[Axis], piece: list[int]) -> list[int]:
    inputs, taps, spread = work.tensors[0].shape[1] // work.groups, prod(piece), prod(work.stride)
    budget, outputs = 2 * blocks.BLOCK, even_piece(axes[OUTPUT].size, _LEAST_ROWS // taps)
    least = list(map(min, _least_sizes(work, piece), work.result.shape[2:]))
    elements = budget * spread // max(outputs * max(taps, spread), inputs)
    sizes = blocks.fit(axes[IMAGE:], elements, least=[1, *least])
    columns = -(-prod(sizes) // spread)
    per_output = max(max(taps, spread) * columns, taps * inputs)
    outputs = even_piece(axes[OUTPUT].size, budget // per_output)
    per_group = max(per_output * outputs, inputs * columns)
    return [even_piece(work.groups, budget // per_group), outputs, *sizes]


def _shared_out(axes: list[Axis], sizes: list[int], tasks: int) -> list[int]:
    while problem.block_count(axes, sizes) < tasks:
        axis = next((n for n in (GROUP, IMAGE, OUTPUT, SPATIAL) if sizes[n] > 1), None)
        if axis is None:
            break
        sizes[axis] = -(-sizes[axis] // 2)
    return sizes
