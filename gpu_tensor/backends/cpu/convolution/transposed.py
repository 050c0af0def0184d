"""A transposed convolution: filters.mT @ input gives columns, which are added where they meet.

Each block of the result takes the input's positions that reach it, so no two threads write one
element, and the gaps that the stride leaves are never multiplied.
"""

from math import prod

import numpy as np

from gpu_tensor.backends.cpu import blocks, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.convolution import problem
from gpu_tensor.backends.cpu.convolution.problem import GROUP, IMAGE, OUTPUT, SPATIAL
from gpu_tensor.backends.cpu.convolution.windows import Window, folded, overlap
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Convolution, Kernel
from gpu_tensor.layout import Axis

_LEAST_ROWS = 256  # BLAS packs the input again for each block, which shows below this


def prepare(work: Convolution) -> Kernel:
    source, weight = work.tensors[:2]
    groups, taps = work.groups, weight.shape[2:]
    wide, multiply = work.result.dtype.widened.numpy, problem.multiplier(work.result.dtype)
    shape = (groups, weight.shape[1], source.shape[0], *work.result.shape[2:])
    axes = [Axis(size, ()) for size in shape]
    grid = Grid(axes, _block(work, axes))
    geometry = list(
        zip(source.shape[2:], taps, work.padding, work.stride, work.dilation, strict=True)
    )

    def sums_of(images: Array, filters: Array, windows: list[Window]) -> Array:
        matrices = converted(images, wide).reshape(*images.shape[:2], -1)
        rows = converted(filters, wide).reshape(*filters.shape[:2], -1)
        if not (source.is_dense and weight.is_dense):
            matrices, rows = np.ascontiguousarray(matrices), np.ascontiguousarray(rows)
        # A depthwise product has one term, which BLAS is not called for.
        columns = rows.mT * matrices if rows.shape[1] == 1 else multiply(rows.mT, matrices, None)
        return folded(columns.reshape(len(rows), -1, *taps, *images.shape[2:]), windows)

    def kernel(result: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        results, images = problem.by_group(result, groups), problem.by_group(input, groups)
        filters = problem.filters_by_group(weight, groups)
        biases = None if bias is None else problem.bias_by_group(bias, groups, len(taps))

        def write(block: Block) -> None:
            group, out = block[GROUP], results[block]
            pairs = zip(block[SPATIAL:], geometry, strict=True)
            read, windows = zip(*[_reaching(cut, *axis) for cut, axis in pairs], strict=True)
            term = None if biases is None else converted(biases[block[:IMAGE]], wide)
            given = images[(group, slice(None), block[IMAGE], *read)]
            if not given.size:
                out[...] = 0 if term is None else term
                return
            sums = sums_of(given, filters[group, :, block[OUTPUT]], list(windows))
            sizes = zip(windows, out.shape[SPATIAL:], strict=True)
            kept, reached = zip(*[overlap(w.start, w.span, size) for w, size in sizes], strict=True)
            if term is not None:
                sums += term
            sums = sums[(..., *kept)]
            if sums.shape != out.shape:
                out[...] = 0 if term is None else term
            store(out[(..., *reached)], sums)

        if grid.cuts:
            grid.each(write)
        else:
            threads.alone(write, grid.whole)

    return kernel


def _reaching(
    cut: slice, size: int, taps: int, padding: int, stride: int, dilation: int
) -> tuple[slice, Window]:
    """The input's positions that reach a cut of the result, and their window from its start."""
    first = max(0, -(((taps - 1) * dilation - cut.start - padding) // stride))
    stop = max(first, min(size, (cut.stop - 1 + padding) // stride + 1))
    start = first * stride - padding - cut.start
    return slice(first, stop), Window(stop - first, taps, start, stride, dilation)


def _block(work: Convolution, axes: list[Axis]) -> list[int]:
    source, weight = work.tensors[:2]
    inputs, taps, spread = source.shape[1] // work.groups, prod(weight.shape[2:]), prod(work.stride)
    outputs = blocks.fit([axes[OUTPUT]], _LEAST_ROWS // taps)[0]
    # Neighbours multiply the positions between them twice, so a block is several windows long.
    reaches = [(count - 1) * d for count, d in zip(weight.shape[2:], work.dilation, strict=True)]
    least = [min(max(4 * r, 1), a.size) for r, a in zip(reaches, axes[SPATIAL:], strict=True)]
    positions = 2 * blocks.BLOCK * spread // max(outputs * max(taps, spread), inputs)
    sizes = [1, outputs, *blocks.fit(axes[IMAGE:], positions, least=[1, *least])]
    columns = -(-prod(sizes[IMAGE:]) // spread)
    per_output = max(max(taps, spread) * columns, taps * inputs)
    sizes[OUTPUT] = blocks.fit([axes[OUTPUT]], 2 * blocks.BLOCK // per_output)[0]
    per_group = max(per_output * sizes[OUTPUT], inputs * columns)
    sizes[GROUP] = blocks.fit([axes[GROUP]], blocks.BLOCK // per_group)[0]

    tasks = problem.tasks_worth(work)
    while prod([-(-axis.size // size) for axis, size in zip(axes, sizes, strict=True)]) < tasks:
        axis = next((n for n in (GROUP, IMAGE, OUTPUT, SPATIAL) if sizes[n] > 1), None)
        if axis is None:
            break
        sizes[axis] = -(-sizes[axis] // 2)
    return sizes
