"""Turns a rule of core/resampling.py into slices and tables, for a run of results on one axis."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.core.resampling import FILTER_TAPS, Adaptive, Padded, Rule, Scaled, Sliding

ALL = slice(None)
LONGEST_SHORT_AXIS = 1 << 13
MOST_STRIDED_TAPS = 32  # along memory, a shorter window is not worth a reduction of its own


class Tap(NamedTuple):
    """The results `into` each get one of the source's `picks`."""

    into: slice
    picks: slice | Array
    weights: Array | None = None
    absent: Array | None = None  # results whose pick only repeats an earlier one


class Band(NamedTuple):
    """A piece of the banded matrix that all the weights make."""

    into: slice
    picks: slice
    matrix: Array  # (picks, results)


class Stack(NamedTuple):
    """Such pieces of one shape, for one call, without the elements that no tap reads."""

    tap: Tap  # whose picks are those of each piece in turn
    matrices: Array  # (pieces, results, picks)


@dataclass
class Taps:
    reach: slice  # of the source; picks count from its start
    taps: list[Tap]
    totals: Array | int = 1  # what a mean divides each result by
    is_by_window: bool = False  # each `Tap` is instead all the picks of one result
    _bands: dict[int, list[Band]] = field(default_factory=dict)
    _stacks: dict[int, list[Stack]] = field(default_factory=dict)

    def bands(self, size: int) -> list[Band]:
        """For `size` results each. The taps have weights."""
        if size not in self._bands:
            self._bands[size] = list(_bands(self.taps, size))
        return self._bands[size]

    def stacks(self, size: int) -> list[Stack]:
        """One whose pieces have `size` results each, and one for any results that are left."""
        if size not in self._stacks:
            picks, weights = _tables(self.taps)
            count = picks.shape[1]
            runs = slice(0, count - count % size), slice(count - count % size, count)
            self._stacks[size] = [
                _stack(into, picks[:, into], weights[:, into], min(size, into.stop - into.start))
                for into in runs
                if into.start < into.stop
            ]
        return self._stacks[size]


def _tables(taps: list[Any]) -> tuple[Array, Array]:
    return np.stack([x.picks for x in taps]), np.stack([x.weights for x in taps])


def _stack(into: slice, picks: Array, weights: Array, size: int) -> Stack:
    """A piece that reads fewer elements than the others repeats its first, with no weight."""
    pieces, results = np.divmod(np.arange(picks.shape[1]), size)
    span = int(picks.max()) + 1
    keys, numbers = np.unique(pieces * span + picks, return_inverse=True)
    owners, elements = np.divmod(keys, span)
    firsts = np.searchsorted(owners, np.arange(pieces[-1] + 1))
    places = np.arange(len(keys)) - firsts[owners]
    read = elements[firsts, None].repeat(places.max() + 1, 1)
    read[owners, places] = elements
    matrices = np.zeros((len(read), size, read.shape[1]), weights.dtype)
    np.add.at(matrices, (pieces, results, places[numbers]), weights)
    read = read.ravel()
    is_run = (np.diff(read) == 1).all()
    return Stack(Tap(into, slice(read[0], read[-1] + 1) if is_run else read), matrices)


def _bands(taps: list[Any], size: int) -> Iterator[Band]:
    picks, weights = _tables(taps)
    for first in range(0, picks.shape[1], size):
        into = slice(first, first + size)
        low, high, count = (
            int(picks[:, into].min()),
            int(picks[:, into].max()) + 1,
            len(picks[0, into]),
        )
        matrix = np.zeros((high - low, count), weights.dtype)
        np.add.at(matrix, (picks[:, into] - low, np.arange(count)), weights[:, into])
        yield Band(into, slice(low, high), matrix)


def multiply_add(a: Array, b: Any, c: float) -> Array:
    """Rounds float32 once, as PyTorch's fused instruction does."""
    return np.asarray(np.multiply(a, b, dtype=np.float64) + c, a.dtype)


def cubic(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel, for distances up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance < 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)


def weights_between(filter: str, fraction: Array) -> list[Array]:
    """For the taps round a point that is `fraction` past an element."""
    rest = 1 - fraction
    if filter == "linear":
        return [rest, fraction]
    outer = -0.75 * fraction * rest  # `cubic`, factored at each tap's distance
    before, after = ((1.25 * x - 2.25) * x * x + 1 for x in (fraction, rest))
    return [outer * rest, before, after, outer * fraction]


def _is_by_window(taps: int, results: int, is_along_memory: bool) -> bool:
    return taps > max(results, MOST_STRIDED_TAPS * is_along_memory)


def _uniform(totals: Array) -> Array | int:
    return int(totals[0]) if totals.min() == totals.max() else totals


def _sliding(rule: Sliding, length: int, results: range, is_along_memory: bool) -> Taps:
    kernel, stride, padding, dilation, counts_padding = rule
    count, first = len(results), results[0] * stride - padding
    last, span = first + (count - 1) * stride, (kernel - 1) * dilation + 1
    low, high = max(first, 0), min(last + span, length)
    margin = padding * counts_padding
    totals: Array | int = kernel
    if first < -margin or last + span > length + margin:
        starts = np.arange(first, last + 1, stride)
        totals = _uniform(np.minimum(starts + span, length + margin) - starts.clip(-margin))
    if _is_by_window(kernel, count, is_along_memory):
        windows = [
            slice(at if at >= 0 else at % dilation, at + span, dilation)
            for at in range(first - low, last - low + 1, stride)
        ]
        taps = [Tap(slice(i, i + 1), window) for i, window in enumerate(windows)]
        return Taps(slice(low, high), taps, totals, is_by_window=True)
    taps = []
    for at in range(first, first + span, dilation):
        begin, end = max(0, -(at // stride)), min(count, (length - 1 - at) // stride + 1)
        if begin < end:
            picks = slice(at + begin * stride - low, at + (end - 1) * stride - low + 1, stride)
            taps.append(Tap(ALL if end - begin == count else slice(begin, end), picks))
    return Taps(slice(low, high), sorted(taps, key=lambda tap: tap.into != ALL), totals)


def _tabulated(picks: Array, length: int, weights: Any = None, sizes: Array | None = None) -> Taps:
    """From a row for each tap. Result i has only the first sizes[i] of them."""
    low, high, taps = int(picks.min()), int(picks.max()) + 1, []
    if 2 * (high - low) >= length:  # whole rows stay contiguous, which `take` needs
        low, high = 0, length
    for number, row in enumerate(picks - low):
        absent = None if sizes is None or number < sizes.min() else np.flatnonzero(sizes <= number)
        taps.append(Tap(ALL, row, None if weights is None else weights[number], absent))
    return Taps(slice(low, high), taps)


def _runs(starts: Array, ends: Array) -> Array:
    """The picks from each start to its end, where the last is repeated."""
    steps = np.arange(max((ends - starts).max(), 1))[:, None]
    return np.asarray(np.minimum(starts + steps, ends - 1))


def _adaptive(rule: Adaptive, length: int, at: Array, is_along_memory: bool) -> Taps:
    starts, ends = at * length // rule.results, -(-(at + 1) * length // rule.results)
    sizes, low = ends - starts, int(starts[0])
    if _is_by_window(sizes.max(), len(at), is_along_memory):
        windows = map(slice, (starts - low).tolist(), (ends - low).tolist())
        taps = [Tap(slice(i, i + 1), window) for i, window in enumerate(windows)]
        return Taps(slice(low, int(ends[-1])), taps, _uniform(sizes), is_by_window=True)
    return replace(_tabulated(_runs(starts, ends), length, None, sizes), totals=_uniform(sizes))


def _antialiased(rule: Scaled, length: int, at: Array, real: Any) -> Taps:
    stretch = real(rule.stretch)
    centres = real(rule.scale) * (at.astype(real) + 0.5)
    support = stretch * (FILTER_TAPS[rule.filter] // 2)
    starts = (centres - support + 0.5).astype(np.int64).clip(0, length - 1)
    ends = (centres + support + 0.5).astype(np.int64).clip(starts + 1, length)
    picks = _runs(starts, ends)
    distances = np.abs((picks.astype(real) - centres + 0.5) * (1 / stretch))
    if rule.filter == "lanczos":
        weights = np.sinc(distances) * np.sinc(distances / 3)
    else:
        weights = 1 - distances if rule.filter == "linear" else cubic(distances, -0.5)
    is_present = np.arange(len(picks))[:, None] < ends - starts
    weights = np.where(is_present & (distances < FILTER_TAPS[rule.filter] // 2), weights, 0)
    totals = weights.sum(0)
    return _tabulated(picks, length, weights / np.where(totals == 0, 1, totals), ends - starts)


def _scaled(rule: Scaled, length: int, at: Array, real: Any) -> Taps:
    shift = 0.5 * rule.is_centred
    if rule.filter == "nearest":
        places = (at.astype(np.float32) + shift) * np.float32(rule.scale)
        return _tabulated(np.minimum(places.astype(np.int64), length - 1)[None], length)
    places = multiply_add(at.astype(real) + shift, real(rule.scale), -shift)
    if rule.filter == "linear":
        places = np.maximum(places, 0)
    below = np.minimum(np.floor(places).astype(np.int64), length - 1)
    weights = weights_between(rule.filter, (places - below.astype(real)).clip(0, 1))
    steps = np.arange(len(weights))[:, None] + 1 - len(weights) // 2
    return _tabulated((below + steps).clip(0, length - 1), length, weights)


def _padded(rule: Padded, length: int, results: range) -> Taps:
    """The inside is one slice, and so is each margin."""
    first, stop = results[0] - rule.before, results[-1] + 1 - rule.before
    before = range(first, min(stop, 0))
    inside = range(max(first, 0), min(stop, length))
    after = range(max(first, length), stop)
    if rule.mode == "reflect":
        end = 2 * length - 2
        sources = range(-before.start, -before.stop, -1), range(end - after.start, end - stop, -1)
    elif rule.mode == "circular":
        sources = (
            range(first + length, before.stop + length),
            range(after.start - length, stop - length),
        )
    else:
        sources = range(1), range(length - 1, length)  # which are broadcast
    pairs = zip((before, inside, after), (sources[0], inside, sources[1]), strict=True)
    runs = [(into, picks) for into, picks in pairs if into]
    ends = [picks[at] for _, picks in runs for at in (0, -1)]
    low, taps = min(ends), []
    for into, picks in runs:
        picked = slice(
            picks.start - low, None if picks.stop < low else picks.stop - low, picks.step
        )
        taps.append(Tap(slice(into.start - first, into.stop - first), picked))
    return Taps(slice(low, max(ends) + 1), taps)


def _interleaved(tap: Any, channels: int) -> Tap:
    """For an axis that is merged with the channels after it."""

    def spread(positions: Array) -> Array:
        return np.ravel(positions[:, None] * channels + np.arange(channels))

    weights = None if tap.weights is None else tap.weights.repeat(channels)
    return Tap(ALL, spread(tap.picks), weights, None if tap.absent is None else spread(tap.absent))


def _taps_of(
    rule: Rule, length: int, results: range, real: Any, is_along_memory: bool, channels: int
) -> Taps:
    if isinstance(rule, Sliding):
        return _sliding(rule, length, results, is_along_memory)
    if isinstance(rule, Padded):
        return _padded(rule, length, results)
    at = np.arange(results.start, results.stop)
    if isinstance(rule, Adaptive):
        return _adaptive(rule, length, at, is_along_memory)
    found = (_antialiased if rule.is_antialiased else _scaled)(rule, length, at, real)
    return (
        found
        if channels == 1
        else Taps(found.reach, [_interleaved(x, channels) for x in found.taps])
    )


# A long signal's tables are as large as a block, so few of those are kept.
_short_taps, _long_taps = lru_cache(1024)(_taps_of), lru_cache(8)(_taps_of)


def taps_of(
    rule: Rule, length: int, results: range, real: Any, is_along_memory: bool, channels: int
) -> Taps:
    """`real` is the NumPy type of the weights. A `Scaled` axis may have `channels` merged in."""
    cached = _short_taps if max(length, results.stop) <= LONGEST_SHORT_AXIS else _long_taps
    return cached(rule, length, results, real, is_along_memory, channels)
