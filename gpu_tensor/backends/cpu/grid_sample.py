"""Grid sampling, as `take` from the flat source: one for each tap of a block of points."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.taps import multiply_add, weights_between
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Kernel
from gpu_tensor.core.resampling import GridSample
from gpu_tensor.layout import Axis

POINTS_IN_A_BLOCK = 1 << 15  # each has an offset and a weight for every tap
VALUES_AT_ONCE = 1 << 17  # of a block's points, in some of the channels


class _Tap(NamedTuple):
    """For each point of a block."""

    offsets: Array
    weights: Any
    masks: tuple[Array, ...]  # all True where it is inside


def _padded(work: GridSample, places: Array, length: int) -> Array:
    low, high = (-2, length + 1) if work.padding == "zeros" else (0, length - 1)
    if work.padding == "reflection":
        shift = 0 if work.align_corners else 0.5
        period, distances = 2 * (high + 2 * shift), np.abs(places + shift)
        distances -= np.floor(distances / period) * period
        places = np.minimum(distances, period - distances) - shift
    places = places.clip(low, high)
    return np.where(places == places, places, low) if np.isnan(places.max()) else places


def _axis_taps(work: GridSample, coordinates: Array, length: int, stride: int) -> list[_Tap]:
    shift = 0 if work.align_corners else 0.5
    places = multiply_add(coordinates + 1, (length - 1) / 2 + shift, -shift)
    if work.filter != "cubic":  # which pads each tap instead
        places = _padded(work, places, length)
    below = np.rint(places) if work.filter == "nearest" else np.floor(places)
    weights = [None] if work.filter == "nearest" else weights_between(work.filter, places - below)
    taps = []
    for number, weight in enumerate(weights):
        at = (
            _padded(work, below + (number - 1), length)
            if work.filter == "cubic"
            else below + number
        )
        positions = at.astype(np.intp)
        masks: tuple[Array, ...] = ()
        if positions.view(np.uintp).max() >= length:
            masks = (positions.view(np.uintp) < length,)
            positions *= masks[0]
            weight = weight if weight is None else weight * masks[0]
        taps.append(_Tap(positions if stride == 1 else positions * stride, weight, masks))
    return taps


def _joined(outer: list[_Tap], inner: list[_Tap]) -> list[_Tap]:
    return [
        _Tap(
            a.offsets + b.offsets, a.weights if b.weights is None else a.weights * b.weights, masks
        )
        for a in outer
        for b in inner
        for masks in [a.masks + b.masks]
    ]


def prepare(work: GridSample) -> Kernel:
    (source, _), result = work.tensors, work.result
    wide, (batch, channels, *counts) = result.dtype.widened.numpy, result.shape
    flat = blocks.viewer([Axis(source.span, (1,))], 0, source.dtype)
    axes = [Axis(size, ()) for size in (batch, *counts)]
    most_points = min(POINTS_IN_A_BLOCK, max(4 * blocks.BLOCK // channels, POINTS_IN_A_BLOCK // 8))
    grid = Grid(axes, blocks.fit(axes, most_points))
    sides = list(zip(source.shape[2:], source.strides[2:], strict=True))
    batch_stride, channel_stride = source.strides[:2]
    trailing = (1,) * len(counts)

    def total_of(table: Array, taps: list[_Tap], images: range, run: range, masked: bool) -> Array:
        """For some channels. Unless `masked`, a tap that is outside only has a weight of 0."""
        first = images.start * batch_stride + run.start * channel_stride
        shape, total = (len(images), len(run), *taps[0].offsets.shape[2:]), None
        is_planar = source.is_contiguous and len(images) == 1
        if is_planar:
            planes = table[first : first + len(run) * source.numel // (batch * channels)]
            planes = planes.reshape(1, len(run), -1)
        else:
            starts = np.add.outer(
                np.arange(len(images)) * batch_stride, np.arange(len(run)) * channel_stride
            )
            starts = starts.reshape(*starts.shape, *trailing)
        for offsets, weights, masks in taps:
            if is_planar:
                term = planes.take(offsets[0, 0], 2, mode="wrap")
            else:
                term = table[first:].take(offsets + starts, mode="wrap")
            term = converted(term.reshape(shape), wide)
            if masked and masks:
                bits = term.view(f"i{wide.itemsize}")
                bits *= reduce(np.logical_and, masks)
            if weights is not None:
                term *= weights
            total = term if total is None else np.add(total, term, out=total)
        assert total is not None
        return total

    def kernel(out: Tensor, images: Tensor, points: Tensor) -> None:
        table = flat(images)

        def sample(block: Block) -> None:
            coordinates = converted(points._array[block], wide)[:, None]
            by_axis = [_axis_taps(work, coordinates[..., -1 - n], *x) for n, x in enumerate(sides)]
            taps = reduce(_joined, by_axis)
            has_masks = any(tap.masks for tap in taps)
            step = max(1, VALUES_AT_ONCE // taps[0].offsets.size)
            for first in range(0, channels, step):
                run = range(channels)[first : first + step]
                arguments = table, taps, range(batch)[block[0]], run
                total = total_of(*arguments, masked=work.filter == "nearest")
                if has_masks and work.filter != "nearest" and np.isnan(total.max()):
                    total = total_of(*arguments, masked=True)
                store(out._array[block[0], first : run.stop, *block[1:]], total)

        grid.each(sample)

    return kernel
