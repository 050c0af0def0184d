"""Grid sampling: `take` fetches all taps of a block of points, and one product weighs them."""

from functools import reduce
from math import isnan, prod
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.resampling.separable import FEWEST_INNER_CHANNELS
from gpu_tensor.backends.cpu.resampling.taps import multiply_add, weights_between
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Kernel
from gpu_tensor.core.resampling import FILTER_TAPS, GridSample
from gpu_tensor.layout import Axis


class _Taps(NamedTuple):
    """Each array is (taps, images, points)."""

    offsets: Array
    weights: Any  # None for the nearest element, and 0 for a tap that is outside
    is_inside: Any  # None if all are


def _padded(work: GridSample, places: Array, length: int) -> Array:
    low, high = (-2, length + 1) if work.padding == "zeros" else (0, length - 1)
    if work.padding == "reflection":
        shift = 0 if work.align_corners else 0.5
        period, distances = 2 * (high + 2 * shift), np.abs(places + shift)
        distances -= np.floor(distances / period) * period
        places = np.minimum(distances, period - distances) - shift
    places = places.clip(places.dtype.type(low), places.dtype.type(high))
    return np.nan_to_num(places, nan=low) if isnan(places.max()) else places


def _axis_taps(work: GridSample, coordinates: Array, length: int, stride: int) -> _Taps:
    shift, count = 0 if work.align_corners else 0.5, FILTER_TAPS[work.filter]
    places = multiply_add(coordinates + 1, (length - 1) / 2 + shift, -shift)
    if work.filter != "cubic":  # which pads each tap instead
        places = _padded(work, places, length)
    if work.filter == "nearest":
        at, weights = np.rint(places)[None], None
    else:
        below = np.floor(places)
        at = below + np.arange(1 - count // 2, 1 + count // 2, dtype=below.dtype)[:, None, None]
        weights = np.array(weights_between(work.filter, places - below))
    is_narrow = length * stride < 2**31 - 4  # 32 bits convert and multiply three times as fast
    at = _padded(work, at, length) if work.filter == "cubic" else at
    positions: Array = at.astype(np.int32 if is_narrow else np.int64)
    unsigned = positions.view(f"u{positions.itemsize}")
    is_inside = unsigned < length
    if is_inside.all():
        return _Taps(positions * stride, weights, None)
    np.minimum(unsigned, length - 1, out=unsigned)
    if weights is not None:
        weights *= is_inside
    return _Taps(positions * stride, weights, is_inside)


def _joined(outer: _Taps, inner: _Taps) -> _Taps:
    """Each tap of one axis with each of the next."""
    shape = (-1, *inner.offsets.shape[1:])
    offsets = outer.offsets.astype(np.intp, copy=False)[:, None] + inner.offsets.astype(np.intp)
    weights = (
        None if inner.weights is None else (outer.weights[:, None] * inner.weights).reshape(shape)
    )
    masks = [
        np.ones(x.offsets.shape, bool) if x.is_inside is None else x.is_inside
        for x in (outer, inner)
    ]
    is_inside = (
        None
        if outer.is_inside is inner.is_inside
        else (masks[0][:, None] & masks[1]).reshape(shape)
    )
    return _Taps(offsets.reshape(shape), weights, is_inside)


class _Sampler:
    """Fetches whole pixels if channels are last, and else from each channel's plane."""

    def __init__(self, work: GridSample) -> None:
        self.work, source = work, work.tensors[0]
        self.wide, self.channels = source.dtype.widened.numpy, source.shape[1]
        self.plane = prod(source.shape[2:])
        self.is_planar = source.is_contiguous
        self.is_by_pixel = (
            source.is_dense and source.strides[1] == 1 and self.channels >= FEWEST_INNER_CHANNELS
        )
        unit = self.channels if self.is_by_pixel else 1
        self.strides = [stride // unit for stride in source.strides]
        self.flat = blocks.viewer([Axis(source.span, (1,))], 0, source.dtype)

    def taps(self, grid: Array) -> _Taps:
        points = converted(grid, self.wide).reshape(len(grid), -1, grid.shape[-1])
        sides = enumerate(zip(self.work.tensors[0].shape[2:], self.strides[2:], strict=True))
        return reduce(_joined, [_axis_taps(self.work, points[..., -1 - n], *x) for n, x in sides])

    def fetch(self, flat: Array, offsets: Array, images: range, channels: range) -> Array:
        """As (channels, taps, images, points)."""
        if self.is_planar and len(images) == 1:
            first = (images[0] * self.channels + channels[0]) * self.plane
            planes = flat[first : first + len(channels) * self.plane].reshape(-1, self.plane)
            return planes.take(offsets, 1, mode="wrap")
        offsets = offsets + np.arange(images.start, images.stop)[:, None] * self.strides[0]
        if self.is_by_pixel:
            return (
                flat.reshape(-1, self.channels).take(offsets, 0, mode="wrap").transpose(3, 0, 1, 2)
            )
        values = np.empty((len(channels), *offsets.shape), flat.dtype)
        for channel, out in zip(channels, values, strict=True):
            flat[channel * self.strides[1] :].take(offsets, 0, out, "wrap")
        return values

    def multiply(self, flat: Array, taps: _Taps, images: range, out: Array) -> bool:
        """Fetches and weighs whole pixels in one pass, as a sparse matrix times the source.

        False if that does not apply, or an element that stood in for a tap may have spread a NaN.
        """
        if not (self.is_by_pixel and flat.dtype == self.wide and taps.weights is not None):
            return False
        from scipy.sparse import csr_array

        offsets = taps.offsets + np.arange(images.start, images.stop)[:, None] * self.strides[0]
        weights, picks = (np.moveaxis(x, 0, -1).ravel() for x in (taps.weights, offsets))
        starts, pixels = np.arange(0, len(picks) + 1, len(offsets)), flat.reshape(-1, self.channels)
        sums = csr_array((weights, picks, starts), (len(starts) - 1, len(pixels))) @ pixels
        out[...] = sums.T.reshape(out.shape)
        return taps.is_inside is None or not isnan(sums.max())

    def weigh(self, values: Array, taps: _Taps, out: Array) -> None:
        if self.is_by_pixel:  # straight into `out`, einsum would walk across the pixels
            out[...] = np.einsum("ctip,tip->cip", values, taps.weights)
        else:
            np.einsum("ctip,tip->cip", values, taps.weights, out=out)

    def combine(self, values: Array, taps: _Taps, out: Array) -> None:
        """Into (channels, images, points), of the widened dtype."""
        if taps.weights is None:
            out[...] = values[:, 0]
            if taps.is_inside is not None:
                bits = out.view(f"i{out.itemsize}")
                bits &= -taps.is_inside[0].astype(bits.dtype)
            return
        self.weigh(values, taps, out)
        # A weight of 0 does not hide a NaN or an infinity in the element that stood in for a tap.
        if taps.is_inside is not None and isnan(out.max()):
            np.copyto(values, 0, where=~taps.is_inside)
            self.weigh(values, taps, out)


def prepare(work: GridSample) -> Kernel:
    sampler, (batch, channels, *counts) = _Sampler(work), work.result.shape
    axes = [Axis(size, ()) for size in (batch, *counts)]
    taps_each = FILTER_TAPS[work.filter] ** len(counts)
    # A block's taps are fetched for a run of channels at a time, but a pixel is fetched whole.
    most_values = blocks.STREAMED * blocks.BLOCK
    most_taps = most_values // channels if sampler.is_by_pixel else blocks.BLOCK
    sizes = blocks.fit(axes, max(1, most_taps // taps_each))
    if prod(counts) * taps_each * channels >= blocks.BLOCK // 8:  # worth the calls for one image
        sizes[0] = 1
    grid = Grid(axes, sizes)
    step = (
        channels if sampler.is_by_pixel else max(1, most_values // 2 // (prod(sizes) * taps_each))
    )

    def kernel(result: Tensor, source: Tensor, points: Tensor) -> None:
        flat = sampler.flat(source)

        def sample(block: Block) -> None:
            taps, images = sampler.taps(points._array[block]), range(batch)[block[0]]
            for first in range(0, channels, step):
                run = range(channels)[first : first + step]
                out = result._array[block[0], first : run.stop, *block[1:]]
                out = out.reshape(len(images), len(run), -1).swapaxes(0, 1)  # a block is one run
                if sampler.multiply(flat, taps, images, out):
                    return
                values = converted(sampler.fetch(flat, taps.offsets, images, run), sampler.wide)
                total = out if out.dtype == sampler.wide else np.empty(out.shape, sampler.wide)
                sampler.combine(values, taps, total)
                if total is not out:
                    store(out, total)

        grid.each(sample)

    return kernel
