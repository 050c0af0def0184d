"""Unfolds a block's windows into the columns of a matrix (im2col), and adds them back (col2im).

Images are (groups, channels, N, *sizes), and columns (groups, channels, *taps, N, *positions).
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.backends.cpu.casts import converted
from gpu_tensor.layout import Ints, dense_strides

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


def _view_of_windows(shape: Ints, windows: Sequence[Window], itemsize: int) -> tuple[Ints, Ints]:
    """The shape of columns, and their strides in contiguous images that begin with the windows."""
    group, channel, image, *steps = [step * itemsize for step in dense_strides(shape)]
    pairs = list(zip(windows, steps, strict=True))
    return (
        (*shape[:2], *[w.taps for w in windows], shape[2], *[w.positions for w in windows]),
        (
            group,
            channel,
            *[w.dilation * x for w, x in pairs],
            image,
            *[w.stride * x for w, x in pairs],
        ),
    )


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


def _unfold_by_runs(
    shape: Ints, windows: Sequence[Window], wide: np.dtype[Any]
) -> Callable[[Array, Array], None]:
    """Pads the images. A stride then sorts each row into its phases, so that taps copy runs."""
    *outer, last = windows
    is_phased = 1 < last.stride < min(last.taps, _MOST_PHASES + 1) and last.dilation == 1
    count, spans = last.stride if is_phased else 1, [each.span for each in outer]
    phase_shape = (*shape[:3], *spans, -(-last.span // count))
    padded_shape = (*phase_shape[:-1], phase_shape[-1] * count)
    starts = [each.start for each in windows]
    inside, read = zip(*map(overlap, starts, padded_shape[3:], shape[3:]), strict=True)
    copies = []
    for first in range(count):
        taps = slice(first, None, count)
        within = last._replace(taps=len(range(last.taps)[taps]), stride=last.stride // count)
        view = _view_of_windows(phase_shape, [*outer, within], wide.itemsize)
        copies.append(((slice(None),) * (1 + len(windows)) + (taps,), *view))

    def unfold(columns: Array, images: Array) -> None:
        padded, source = np.zeros(padded_shape, wide), images[(..., *read)]
        if source.size:
            copy_rows(padded[(..., *inside)], converted(source, wide))
        phases = deinterleaved(padded, count) if is_phased else [padded]
        for phase, (taps, sizes, strides) in zip(phases, copies, strict=True):
            copy_rows(columns[taps], np.ndarray(sizes, wide, phase, 0, strides))

    return unfold


def unfolder(
    shape: Ints, windows: Sequence[Window], wide: np.dtype[Any], are_taps_first: bool = False
) -> Callable[[Array], Array]:
    """A function from images of this shape to (groups, channels x taps, N x positions).

    The rows may instead be taps x channels. Padding reads as 0.
    """
    groups, channels, count = shape[:3]
    taps, positions = [each.taps for each in windows], [each.positions for each in windows]
    is_sparse = prod([each.span for each in windows]) > prod(taps) * prod(positions)
    by_taps = partial(_unfold_by_taps, windows=windows)
    fill = by_taps if is_sparse else _unfold_by_runs(shape, windows, wide)
    matrices = groups, channels * prod(taps), count * prod(positions)
    rows, order = [channels, *taps], list(range(3 + 2 * len(taps)))
    if are_taps_first:
        rows.append(rows.pop(0))
        order.insert(1, order.pop(1 + len(taps)))
    stored = groups, *rows, count, *positions

    def unfold(images: Array) -> Array:
        columns = np.empty(stored, images.dtype if is_sparse else wide)
        fill(columns.transpose(order), images)
        return converted(columns.reshape(matrices), wide)

    return unfold


def folded(columns: Array, windows: Sequence[Window]) -> Array:
    """Images that span the windows, in which each element is the sum of the taps that meet it."""
    *outer, last = windows
    shape = (*columns.shape[:2], columns.shape[2 + len(windows)], *[each.span for each in windows])
    images = np.zeros(shape, columns.dtype)
    sizes, strides = _view_of_windows(shape, windows, images.itemsize)
    targets = np.ndarray(sizes, images.dtype, images, 0, strides)
    # Adjacent taps meet different elements, up to a stride of them.
    run = last.stride if last.stride >= _LONG_RUN and last.dilation == 1 else 1
    runs = [slice(tap, tap + run) for tap in range(0, last.taps, run)]
    for tap in product(*[range(each.taps) for each in outer], runs):
        index: tuple[Any, ...] = (slice(None), slice(None), *tap)
        target = targets[index]
        np.add(target, columns[index], target)
    return images
