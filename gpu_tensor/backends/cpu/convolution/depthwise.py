"""Depthwise convolutions of floats, where each filter is too small to be a matrix for BLAS.

Copies of a filter, each one stride further on, make a banded (Toeplitz) matrix that gives several
results at once. Its zeros would spread an infinity or a NaN, so such inputs take the general form.
A block's images are laid end to end, with their padding between them, to make the rows long.

Blocks are (images, channels, *positions), and large: with two threads, the Python in a block takes
several times as long as with one.
"""

from collections.abc import Callable
from math import isfinite, prod
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.convolution import forward, problem
from gpu_tensor.backends.cpu.convolution.windows import copy_rows, deinterleaved, overlap
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Convolution, Kernel
from gpu_tensor.layout import Axis

_BAND_ROWS, _BAND_SAMPLES = 4, 16  # results of one product; a wider band multiplies more zeros
_LEAST_IMAGE, _LEAST_SIGNAL = 32, 256  # results in a channel, to repay making its matrix
_LONGEST_REACH = 1024
_MOST_STEP = 3  # of strides and dilations, which also put zeros in a band
_MOST_SUMMED_TAPS, _LEAST_SUMMED_ROW = 25, 64

# From the work and a block's images, filters and positions; None if they may have spread a NaN.
Sums = Callable[[Convolution, Array, Array, Block], Array | None]


def prepare(work: Convolution) -> Kernel | None:
    """None unless this is a depthwise convolution that one of the forms here suits."""
    if not (form := _form(work)):
        return None
    sums_of, sizes = form
    grid = Grid([Axis(size, ()) for size in work.result.shape], sizes)
    wide = work.result.dtype.widened.numpy

    def kernel(result: Tensor, input: Tensor, weight: Tensor, *bias: Tensor) -> None:
        results, images, filters = result._array, input._array, converted(weight._array, wide)[:, 0]
        biases = [converted(x._array, wide).reshape(-1, *[1] * len(work.stride)) for x in bias]
        failed: list[Block] = []

        def write(block: Block) -> None:
            sums = (
                None if failed else sums_of(work, images[block[:2]], filters[block[1]], block[2:])
            )
            if sums is None:
                failed.append(block)
                return
            out = results[block]
            if out.dtype == wide:  # whose rows join up, unlike those of the sums
                copy_rows(out, sums)
                sums = out
            for each in biases:
                sums += each[block[1]]
            if sums is not out:
                store(out, sums)

        if grid.cuts:
            grid.each(write)
        else:
            threads.alone(write, grid.whole)
        if failed:
            forward.prepare(work)(result, input, weight, *bias)

    return kernel


def _form(work: Convolution) -> tuple[Sums, list[int]] | None:
    """How to make a block's sums, and its sizes."""
    (source, weight), result = work.tensors[:2], work.result
    (count, channels, *positions), taps = result.shape, weight.shape[2:]
    reach = (taps[-1] - 1) * work.dilation[-1]
    if not (weight.shape[:2] == (work.groups, 1) and result.dtype.is_floating_point):
        return None
    if len(taps) > 2 or max(work.stride + work.dilation) > _MOST_STEP or reach > _LONGEST_REACH:
        return None
    axes, spread = [Axis(size, ()) for size in result.shape], prod(work.stride)
    share = -(-result.numel // problem.tasks_worth(work))
    budget = blocks.STREAMED * blocks.BLOCK
    if len(taps) == 1:
        bands = _BAND_SAMPLES * reach // (count * positions[0])
        most = min(share, budget // (2 * spread * (1 + reach // positions[0]) + bands))
        is_long = count * positions[0] >= _LEAST_SIGNAL and positions[0] >= _BAND_SAMPLES
        return (_signal_sums, blocks.fit(axes, most, (2, 0, 1))) if is_long else None

    # Blocks have whole rows, and the padding of a small image is much of its memory.
    height, width = positions[0] + taps[0] * work.dilation[0], positions[1] + reach
    order: tuple[int, ...]
    is_summed = source.strides[1] == result.strides[1] == 1 and prod(taps) <= _MOST_SUMMED_TAPS
    if is_summed and channels * (width if work.stride[1] == 1 else 1) >= _LEAST_SUMMED_ROW:
        sums_of, order, copies = _pixel_sums, (2, 0), spread + 1
        least, least_rows = [1, channels, 1, positions[1]], taps[0] * work.dilation[0]
    elif count * prod(positions) >= _LEAST_IMAGE and 1 in (work.stride[1], work.dilation[1]):
        sums_of, order, copies = _image_sums, (2, 0, 1), spread + taps[1] * work.stride[0]
        least = [1, 1, min(_BAND_ROWS, positions[0]), positions[1]]
        least_rows = _BAND_ROWS + taps[0] * work.dilation[0]
    else:
        return None
    if 2 * least_rows * width * least[1] * copies > budget:
        return None
    most = 3 * budget * prod(positions) // (2 * copies * height * width)
    return sums_of, blocks.fit(axes, min(share, most), order, least)


def _strided(array: Array, shape: tuple[int, ...], *steps: int) -> Array:
    """A view of a contiguous array, with strides in elements."""
    return np.ndarray(shape, array.dtype, array, 0, [step * array.itemsize for step in steps])


def _fill(work: Convolution, zeros: Array, images: Array, cuts: Block) -> None:
    """Copies in what the positions read, from the start of their first window."""
    starts = [
        x.start * step - p for x, step, p in zip(cuts, work.stride, work.padding, strict=True)
    ]
    inside, read = zip(*map(overlap, starts, zeros.shape[2:], images.shape[2:]), strict=True)
    source = images[(..., *read)]
    if source.size:
        copy_rows(zeros[(..., *inside)], converted(source, zeros.dtype))


def _is_finite(sums: Array) -> bool:
    return isfinite(np.vdot(sums, sums))


def _signal_sums(work: Convolution, signals: Array, filters: Array, cuts: Block) -> Array | None:
    """Each run of results is the samples that it reads times the band."""
    (count, channels, _), taps, band = signals.shape, filters.shape[1], _BAND_SAMPLES
    (stride,), (dilation,), length = work.stride, work.dilation, cuts[0].stop - cuts[0].start
    reach, step = (taps - 1) * dilation, band * stride
    depth, pitch = step - stride + reach + 1, -(-(length * stride + reach) // step) * step
    # The rows of a matrix cannot overlap, so neighbouring runs go in different ones.
    matrices = -(-depth // step)
    rows = -(-count * pitch // (step * matrices))
    size = rows * matrices * step
    padded = np.zeros(channels * size + depth, filters.dtype)
    _fill(work, _strided(padded, (count, channels, pitch), pitch, size, 1), signals, cuts)

    bands = np.zeros((channels, 1, depth, band), filters.dtype)
    steps = depth * band, dilation * band, step + 1
    _strided(bands, (channels, taps, band), *steps)[...] = filters[..., None]
    sums = np.empty((channels, rows, matrices, band), filters.dtype)
    runs = _strided(padded, (channels, matrices, rows, depth), size, step, matrices * step, 1)
    np.matmul(runs, bands, sums.swapaxes(1, 2))
    kept = _strided(sums, (count, channels, length), pitch // stride, size // stride, 1)
    return kept if _is_finite(sums) else None


def _image_sums(work: Convolution, images: Array, filters: Array, cuts: Block) -> Array | None:
    """Taps along a row are unfolded, and the band makes a few rows of results from those."""
    (count, channels, _, source_width), (_, down, across) = images.shape, filters.shape
    height, width = cuts[0].stop - cuts[0].start, cuts[1].stop
    (step, stride), dilation, margin = work.stride, work.dilation, work.padding[1]
    band, reach = min(_BAND_ROWS, height), (across - 1) * dilation[1]
    products, depth = -(-height // band), (band - 1) * step + (down - 1) * dilation[0] + 1
    rows = (products - 1) * band * step + depth
    # The zeros before one image are also those after the last.
    span = (width - 1) * stride + reach + 1
    pitch = max(width, -(-max(min(margin + source_width, span), span - margin) // stride))
    line = count * pitch
    lines = channels * line  # a row of every channel, which one copy takes

    padded = np.zeros((rows * lines + reach) * stride, filters.dtype)
    steps = pitch * stride, line * stride, lines * stride, 1
    _fill(work, _strided(padded, (count, channels, rows, pitch * stride), *steps), images, cuts)
    columns = np.empty((rows, across, lines), filters.dtype)
    for first, phase in enumerate(deinterleaved(padded, stride) if stride > 1 else [padded]):
        taps = columns[:, first::stride]
        taps[...] = _strided(phase, taps.shape, lines, dilation[1], 1)

    bands = np.zeros((channels, band, depth * across), filters.dtype)
    steps = band * depth * across, (depth + step) * across, dilation[0] * across, 1
    _strided(bands, (channels, band, down, across), *steps)[...] = filters[:, None]
    steps = band * step * across * lines, line, lines, 1
    windows = _strided(columns, (products, channels, depth * across, line), *steps)
    sums = np.empty((products, band, channels, line), filters.dtype)
    np.matmul(bands, windows, sums.swapaxes(1, 2))
    kept = _strided(sums, (count, channels, height, width), pitch, line, lines, 1)
    return kept if _is_finite(sums) else None


def _pixel_sums(work: Convolution, images: Array, filters: Array, cuts: Block) -> Any:
    """With channels last, adding up a few taps is quicker than moving the channels for BLAS."""
    (count, channels), (_, down, across) = images.shape[:2], filters.shape
    height, width = cuts[0].stop - cuts[0].start, cuts[1].stop
    stride, dilation = work.stride, work.dilation
    rows = (height - 1) * stride[0] + (down - 1) * dilation[0] + 1
    line = ((width - 1) * stride[1] + (across - 1) * dilation[1] + 1) * channels
    padded = np.zeros((count, rows, line // channels, channels), filters.dtype)
    _fill(work, padded.transpose(0, 3, 1, 2), images, cuts)

    joined = width if stride[1] == 1 else 1  # pixels in NumPy's inner loop
    weights = np.empty((down, across, joined, channels), filters.dtype)
    weights[...] = filters.transpose(1, 2, 0).copy()[:, :, None]
    shape = count, height, width // joined, down, across, joined * channels
    steps = stride[0] * line, stride[1] * channels, dilation[0] * line, dilation[1] * channels
    windows = _strided(padded, shape, rows * line, *steps, 1)
    sums = np.einsum("nhwijc,ijc->nhwc", windows, weights.reshape(down, across, -1))
    return sums.reshape(count, height, width, channels).transpose(0, 3, 1, 2)
