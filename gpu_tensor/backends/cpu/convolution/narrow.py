"""Convolutions of floats whose filters make too narrow a matrix for one large product.

A signal with few channels is multiplied in panels, which BLAS need not pack.

Copies of a depthwise filter, each one stride further on, make a banded (Toeplitz) matrix that gives
several results at once. Its zeros would spread an infinity or a NaN, so such inputs take the
general form. A block's images lie end to end, with their padding between them, to make long rows.

Blocks are (images, channels, *positions), and large: with two threads, the Python in a block takes
several times as long as with one.
"""

from collections.abc import Callable
from math import isfinite, prod

import numpy as np

from gpu_tensor.backends.cpu import blocks, products, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.convolution import forward, problem
from gpu_tensor.backends.cpu.convolution.windows import copy_rows, deinterleaved, overlap
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Convolution, Kernel
from gpu_tensor.layout import Axis, Ints

_BAND_ROWS, _BAND_SAMPLES = 4, 16  # results of one product; a wider band multiplies more zeros
_LEAST_SIGNAL = 256  # results in a channel, to repay making its matrix
_LEAST_LINE = 24  # elements in a row of all the images, to repay a call of BLAS
_LONGEST_REACH = 1024
_MOST_STEP = 3  # of strides and dilations, which also put zeros in a band
_MOST_OUTPUTS, _PANEL, _LEAST_PANELS = 32, 64, 8
_MOST_SUMMED_TAPS, _LEAST_SUMMED_ROW = 25, 64

# From the work and a block's images, filters and positions; None if they may have spread a NaN.
Sums = Callable[[Convolution, Array, Array, Block], Array | None]
Form = tuple[Sums, list[int]]  # with a block's sizes


def prepare(work: Convolution) -> Kernel | None:
    """None unless one of the forms here suits the work."""
    if not (form := _form(work)):
        return None
    sums_of, sizes = form
    grid = Grid([Axis(size, ()) for size in work.result.shape], sizes)
    wide, is_grouped = work.result.dtype.widened.numpy, work.groups > 1

    def kernel(result: Tensor, input: Tensor, weight: Tensor, *bias: Tensor) -> None:
        results, images, filters = result._array, input._array, converted(weight._array, wide)
        biases = [converted(x._array, wide).reshape(-1, *[1] * len(work.stride)) for x in bias]
        failed: list[Block] = []

        def write(block: Block) -> None:
            read = images[block[: 1 + is_grouped]]
            sums = None if failed else sums_of(work, read, filters[block[1]], block[2:])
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


def _form(work: Convolution) -> Form | None:
    result, weight = work.result, work.tensors[1]
    rank, reach = len(work.stride), (weight.shape[-1] - 1) * work.dilation[-1]
    if rank > 2 or reach > _LONGEST_REACH or not result.dtype.is_floating_point:
        return None
    if weight.shape[:2] != (work.groups, 1):
        return _panel_form(work, reach)
    if max(work.stride + work.dilation) > _MOST_STEP:
        return None
    return _signal_form(work, reach) if rank == 1 else _image_form(work, reach)


def _budget() -> int:
    """Elements, for all the arrays of a block."""
    return blocks.STREAMED * blocks.BLOCK


def _block(work: Convolution, most: int, order: Ints, least: Ints | None = None) -> list[int]:
    """Sizes for up to `most` results, and no more than one thread's share."""
    share = -(-work.result.numel // problem.tasks_worth(work))
    return blocks.fit(
        [Axis(size, ()) for size in work.result.shape], min(most, share), order, least
    )


def _panel_form(work: Convolution, reach: int) -> Form | None:
    weight, shortest = work.tensors[1], _LEAST_PANELS * _PANEL
    (outputs, inputs), depth = weight.shape[:2], prod(weight.shape[1:])
    if not (
        (work.groups, work.stride) == (1, (1,))
        and reach > 0
        and outputs <= _MOST_OUTPUTS
        and work.result.shape[2] >= shortest
        and weight.numel * _PANEL <= products.UNPACKED_PRODUCTS
        and depth * shortest + inputs * reach <= _budget()
    ):
        return None
    most = _budget() * outputs // (depth + outputs)
    return _panel_sums, _block(work, most, (2, 0), (1, outputs, 1))


def _signal_form(work: Convolution, reach: int) -> Form | None:
    count, _, length = work.result.shape
    if count * length < _LEAST_SIGNAL or length < _BAND_SAMPLES:
        return None
    copies = 2 * work.stride[0] * (1 + reach // length) + _BAND_SAMPLES * reach // (count * length)
    return _signal_sums, _block(work, _budget() // copies, (2, 0, 1))


def _image_form(work: Convolution, reach: int) -> Form | None:
    """Blocks have whole rows, and the padding of a small image is much of its memory."""
    (source, weight), (count, channels, height, width) = work.tensors[:2], work.result.shape
    (down, across), (step, stride) = weight.shape[2:], work.stride
    margin, padded_width = down * work.dilation[0], width + reach
    is_last = source.strides[1] == work.result.strides[1] == 1
    inner_loop = channels * (padded_width if stride == 1 else 1)
    if is_last and down * across <= _MOST_SUMMED_TAPS and inner_loop >= _LEAST_SUMMED_ROW:
        sums_of, least, copies = _pixel_sums, (1, channels, 1, width), step * stride + 1
    elif count * width * stride >= _LEAST_LINE and 1 in (stride, work.dilation[1]):
        sums_of, least = _image_sums, (1, 1, min(_BAND_ROWS, height), width)
        copies = step * (stride + across)
    else:
        return None
    if 2 * least[1] * (least[2] + margin) * padded_width * copies > _budget():
        return None
    most = 3 * _budget() * height * width // (2 * copies * (height + margin) * padded_width)
    return sums_of, _block(work, most, (2, 0, 1), least)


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


def _panel_sums(work: Convolution, signals: Array, filters: Array, cuts: Block) -> Array:
    """Each panel's columns lie together, and so stay in the nearest cache."""
    (count, inputs, _), (outputs, _, taps) = signals.shape, filters.shape
    length, (dilation,) = cuts[0].stop - cuts[0].start, work.dilation
    panels = -(-length // _PANEL)
    span = panels * _PANEL + (taps - 1) * dilation
    padded = np.zeros((count, inputs, span), filters.dtype)
    _fill(work, padded, signals, cuts)
    columns = np.empty((count, panels, inputs, taps, _PANEL), filters.dtype)
    copy_rows(columns, _strided(padded, columns.shape, inputs * span, _PANEL, span, dilation, 1))
    sums = np.empty((count, outputs, panels, _PANEL), filters.dtype)
    rows = np.ascontiguousarray(filters).reshape(outputs, -1)
    np.matmul(rows, columns.reshape(count, panels, -1, _PANEL), sums.swapaxes(1, 2))
    return sums.reshape(count, outputs, -1)[..., :length]


def _signal_sums(work: Convolution, signals: Array, filters: Array, cuts: Block) -> Array | None:
    """Each run of results is the samples that it reads times the band."""
    (count, channels, _), taps, band = signals.shape, filters.shape[2], _BAND_SAMPLES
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
    _strided(bands, (channels, taps, band), *steps)[...] = filters.mT
    sums = np.empty((channels, rows, matrices, band), filters.dtype)
    runs = _strided(padded, (channels, matrices, rows, depth), size, step, matrices * step, 1)
    np.matmul(runs, bands, sums.swapaxes(1, 2))
    kept = _strided(sums, (count, channels, length), pitch // stride, size // stride, 1)
    return kept if _is_finite(sums) else None


def _image_sums(work: Convolution, images: Array, filters: Array, cuts: Block) -> Array | None:
    """Taps along a row are unfolded, and the band makes a few rows of results from those."""
    (count, channels, _, source_width), (down, across) = images.shape, filters.shape[2:]
    height, width = cuts[0].stop - cuts[0].start, cuts[1].stop
    (step, stride), dilation, margin = work.stride, work.dilation, work.padding[1]
    band, reach = min(_BAND_ROWS, height), (across - 1) * dilation[1]
    runs, depth = -(-height // band), (band - 1) * step + (down - 1) * dilation[0] + 1
    rows = (runs - 1) * band * step + depth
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
    _strided(bands, (channels, band, down, across), *steps)[...] = filters
    steps = band * step * across * lines, line, lines, 1
    windows = _strided(columns, (runs, channels, depth * across, line), *steps)
    sums = np.empty((runs, band, channels, line), filters.dtype)
    np.matmul(bands, windows, sums.swapaxes(1, 2))
    kept = _strided(sums, (count, channels, height, width), pitch, line, lines, 1)
    return kept if _is_finite(sums) else None


def _pixel_sums(work: Convolution, images: Array, filters: Array, cuts: Block) -> Array | None:
    """With channels last, adding up a few taps is quicker than moving the channels for BLAS."""
    (count, channels), (down, across) = images.shape[:2], filters.shape[2:]
    height, width = cuts[0].stop - cuts[0].start, cuts[1].stop
    stride, dilation = work.stride, work.dilation
    rows = (height - 1) * stride[0] + (down - 1) * dilation[0] + 1
    line = ((width - 1) * stride[1] + (across - 1) * dilation[1] + 1) * channels
    padded = np.zeros((count, rows, line // channels, channels), filters.dtype)
    _fill(work, padded.transpose(0, 3, 1, 2), images, cuts)

    joined = width if stride[1] == 1 else 1  # pixels in NumPy's inner loop
    weights = np.empty((down, across, joined, channels), filters.dtype)
    weights[...] = filters.transpose(2, 3, 1, 0).copy()
    shape = count, height, width // joined, down, across, joined * channels
    steps = stride[0] * line, stride[1] * channels, dilation[0] * line, dilation[1] * channels
    windows = _strided(padded, shape, rows * line, *steps, 1)
    sums: Array = np.einsum("nhwijc,ijc->nhwc", windows, weights.reshape(down, across, -1))
    return sums.reshape(count, height, width, channels).transpose(0, 3, 1, 2)
