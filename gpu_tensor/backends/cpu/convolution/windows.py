"""Unfolds a block's windows into the columns of a matrix (im2col), and adds them back (col2im).

Images are (groups, channels, N, *sizes), and columns (groups, channels, *taps, N, *positions).
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.backends.cpu.casts import converted

_MOST_PHASES = 4  # each takes a NumPy call
_LONG_RUN = 16  # this many adjacent taps make an inner loop worth having


class Window(NamedTuple):
    """Along one axis, position p has tap t at element start + p * stride + t * dilation."""

    positions: int
    taps: int
    start: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1


def overlap(start: int, count: int, size: int, step: int = 1) -> tuple[slice, slice]:
    """Which of `count` elements, `step` apart from `start`, lie in an axis; and where in it."""
    first, stop = max(0, -(start // step)), min(count, -((start - size) // step))
    if first >= stop:
        return slice(0), slice(0)
    return slice(first, stop), slice(start + first * step, start + (stop - 1) * step + 1, step)


def copy_rows(target: Array, source: Array) -> None:
    """target[...] = source. Rows that are one element each copy twice as fast, if short."""
    if target.strides[-1] == source.strides[-1] == source.itemsize:
        row = f"V{source.shape[-1] * source.itemsize}"
        target, source = target.view(row), source.view(row)
    target[...] = source


def _windows_of(images: Array, windows: Sequence[Window]) -> Array:
    """Contiguous images that begin with their windows, as a view in the shape of columns."""
    shape, strides = [*images.shape[:2]], [*images.strides[:2]]
    pairs = list(zip(windows, images.strides[3:], strict=True))
    shape += [each.taps for each in windows] + [images.shape[2]]
    shape += [each.positions for each in windows]
    strides += [each.dilation * step for each, step in pairs] + [images.strides[2]]
    strides += [each.stride * step for each, step in pairs]
    return np.ndarray(shape, images.dtype, images, 0, strides)


def _padded(
    images: Array, windows: Sequence[Window], spans: Sequence[int], wide: np.dtype[Any]
) -> Array:
    pairs = zip(windows, images.shape[3:], strict=True)
    inside, read = zip(*[overlap(w.start, w.span, size) for w, size in pairs], strict=True)
    padded = np.zeros((*images.shape[:3], *spans), wide)
    source = images[(..., *read)]
    if source.size:
        copy_rows(padded[(..., *inside)], converted(source, wide))
    return padded


def _unfold_by_taps(columns: Array, images: Array, windows: Sequence[Window]) -> None:
    """For windows so sparse that the padded images would be larger than the columns."""
    along_axes = [
        [overlap(w.start + tap * w.dilation, w.positions, size, w.stride) for tap in range(w.taps)]
        for w, size in zip(windows, images.shape[3:], strict=True)
    ]
    columns[...] = 0
    for tap in np.ndindex(*[each.taps for each in windows]):
        inside, read = zip(*map(list.__getitem__, along_axes, tap), strict=True)
        columns[(slice(None), slice(None), *tap, slice(None), *inside)] = images[(..., *read)]


def deinterleaved(rows: Array, stride: int) -> Array:
    """The phases rows[..., r::stride] of contiguous rows, whose length `stride` divides."""
    flat, phases = rows.reshape(-1), np.empty((stride, rows.size // stride), rows.dtype)
    if stride == 2 and rows.itemsize == 4:
        # NumPy vectorises a cast that drops half of each pair, but not a copy with a step.
        halves = phases.view("<u4")
        halves[0], halves[1, :-1] = flat.view("<u8"), flat[1:-1].view("<u8")
        phases[1, -1] = flat[-1]
    else:
        phases[...] = flat.reshape(-1, stride).T
    return phases.reshape(stride, *rows.shape[:-1], -1)


def _unfold_by_phases(columns: Array, images: Array, windows: Sequence[Window]) -> None:
    """Sorts each row's elements by their remainder modulo the stride, so that taps copy runs."""
    *outer, last = windows
    stride = last.stride
    spans = [*[each.span for each in outer], -(-last.span // stride) * stride]
    phases = deinterleaved(_padded(images, windows, spans, columns.dtype), stride)
    for remainder, phase in enumerate(phases):
        target = columns[(slice(None),) * (1 + len(windows)) + (slice(remainder, None, stride),)]
        within = Window(last.positions, len(range(remainder, last.taps, stride)), 0, 1, 1)
        copy_rows(target, _windows_of(phase, [*outer, within]))


def unfolded(
    images: Array, windows: Sequence[Window], wide: np.dtype[Any], are_taps_first: bool = False
) -> Array:
    """(groups, channels x taps, N x positions), or with taps x channels. Padding reads as 0."""
    groups, channels, count = images.shape[:3]
    taps, positions = [each.taps for each in windows], [each.positions for each in windows]
    spans, last = [each.span for each in windows], windows[-1]
    is_sparse = prod(spans) > prod(taps) * prod(positions)
    element = images.dtype if is_sparse else wide
    matrices = np.empty((groups, channels * prod(taps), count * prod(positions)), element)
    if are_taps_first:
        columns = matrices.reshape(groups, *taps, channels, count, *positions)
        columns = np.moveaxis(columns, 1 + len(taps), 1)
    else:
        columns = matrices.reshape(groups, channels, *taps, count, *positions)
    if is_sparse:
        _unfold_by_taps(columns, images, windows)
    elif 1 < last.stride < min(last.taps, _MOST_PHASES + 1) and last.dilation == 1:
        _unfold_by_phases(columns, images, windows)
    else:
        copy_rows(columns, _windows_of(_padded(images, windows, spans, wide), windows))
    return converted(matrices, wide)


def folded(columns: Array, windows: Sequence[Window]) -> Array:
    """Images that span the windows, in which each element is the sum of the taps that meet it."""
    *outer, last = windows
    shape = (*columns.shape[:2], columns.shape[2 + len(windows)], *[each.span for each in windows])
    images = np.zeros(shape, columns.dtype)
    targets = _windows_of(images, windows)
    # Adjacent taps meet different elements, up to a stride of them.
    run = last.stride if last.stride >= _LONG_RUN and last.dilation == 1 else 1
    runs = [slice(tap, tap + run) for tap in range(0, last.taps, run)]
    for tap in product(*[range(each.taps) for each in outer], runs):
        index: tuple[Any, ...] = (slice(None), slice(None), *tap)
        target = targets[index]
        np.add(target, columns[index], target)
    return images
