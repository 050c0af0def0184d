"""Pools, resizes and pads: a block at a time, and within it one axis at a time."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, Final, NamedTuple

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.taps import ALL, Tap, Taps, taps_of
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Kernel
from gpu_tensor.core.resampling import Resample, is_channels_last
from gpu_tensor.dtypes import iinfo
from gpu_tensor.layout import Axis

FEWEST_INNER_CHANNELS = 8  # fewer would make NumPy's inner loops too short, so each is taken alone
_RAW: Final = "wrap"  # the fastest mode of `take`, and one that does not buffer its result


class _Pass(NamedTuple):
    """One axis of one block."""

    axis: int
    shape: tuple[int, ...]  # of its result
    taps: Taps

    def at(self, key: Any) -> Block:
        return (*(ALL,) * self.axis, key)

    def along(self, vector: Array) -> Array:
        return vector.reshape(-1, *(1,) * (len(self.shape) - 1 - self.axis))

    def pick(self, values: Array, tap: Tap, out: Array | None = None) -> Array:
        """A view, or else a copy, which is in `out` if that is given."""
        if isinstance(tap.picks, slice):
            return values[self.at(tap.picks)]
        return values.take(tap.picks, self.axis, out, _RAW)


def _copy(step: _Pass, values: Array, out: Array) -> None:
    for tap in step.taps.taps:
        if (picked := step.pick(values, tap, out)) is not out:
            out[step.at(tap.into)] = picked


def _term(step: _Pass, values: Array, tap: Tap, out: Array | None, is_sum: bool) -> Array:
    term = step.pick(values, tap, out)
    if tap.weights is not None:
        term *= step.along(tap.weights)
    if is_sum and tap.absent is not None:  # a weight of 0 would turn an infinity into NaN
        term[step.at(tap.absent)] = 0
    return term


def _reduce(step: _Pass, values: Array, out: Array, ufunc: np.ufunc, identity: Any) -> None:
    taps, is_sum = step.taps.taps, ufunc is np.add
    if step.taps.is_by_window:
        for tap in taps:
            window, into = values[step.at(tap.picks)], out[step.at(tap.into)]
            ufunc.reduce(window, step.axis, out=into, keepdims=True, initial=identity)
        return
    if taps and taps[0].into is ALL:
        total, taps = _term(step, values, taps[0], out, is_sum), taps[1:]
    else:
        total = out
        out.fill(identity)
    for tap in taps:
        term = _term(step, values, tap, None, is_sum)
        if tap.into is ALL:
            total = ufunc(total, term, out=out)
            continue
        if total is not out:
            out[...], total = total, out
        into = out[step.at(tap.into)]
        ufunc(into, term, out=into)
    if total is not out:
        out[...] = total


def _best_ranks(step: _Pass, values: Array, ranks: Array, best: Array, has_nan: bool) -> Array:
    """For each result, the highest rank among the taps that have its value."""
    found = np.zeros(step.shape, ranks.dtype)
    for tap in step.taps.taps:
        picked, into = step.pick(values, tap), found[step.at(tap.into)]
        is_best = picked == best[step.at(tap.into)]
        if has_nan:
            is_best |= picked != picked
        offered = step.pick(ranks, tap) * is_best
        if step.taps.is_by_window:
            offered = offered.max(step.axis, keepdims=True, initial=0)
        np.maximum(into, offered, out=into)
    return found


class _Resampler:
    """Sees all tensors with their axes in `order`, which is slowest first."""

    def __init__(self, work: Resample) -> None:
        self.work, source, result = work, work.tensors[0], work.result
        is_interleaved = is_channels_last(result)
        is_inner = is_interleaved and result.shape[1] >= FEWEST_INNER_CHANNELS
        self.order = (0, *range(2, result.rank), 1) if is_inner else tuple(range(result.rank))
        self.lengths = [source.shape[axis] for axis in self.order]
        self.rules = {self.order.index(axis): work.rules[axis - 2] for axis in work.pass_order()}
        self.spatial = [self.order.index(axis) for axis in range(2, result.rank)]

        self.rounds = work.combine == "mean" and not result.dtype.is_floating_point
        wide = result.dtype if work.combine == "copy" else result.dtype.widened
        self.wide = np.dtype(np.float32) if self.rounds else wide.numpy
        self.combine: Callable[[_Pass, Array, Array], None] = _copy
        if work.combine == "mean":
            self.combine = partial(_reduce, ufunc=np.add, identity=0)
        elif work.combine == "max":
            lowest = -np.inf if wide.is_floating_point else iinfo(wide).min
            self.combine = partial(_reduce, ufunc=np.maximum, identity=lowest)

        counts = [result.shape[axis] for axis in self.order]
        extents = [Axis(max(pair), ()) for pair in zip(self.lengths, counts, strict=True)]
        is_split = is_interleaved and not is_inner and result.numel > blocks.SMALL
        growing = [axis for axis in reversed(range(result.rank)) if axis != 1 or not is_split]
        fitted = blocks.fit(extents, blocks.BLOCK, growing)
        sizes = [
            -(-n * count // x.size) for n, count, x in zip(fitted, counts, extents, strict=True)
        ]
        self.grid = Grid([Axis(count, ()) for count in counts], sizes)

    def plan(self, block: Block) -> tuple[Block, list[_Pass], Any]:
        """What the block reads, its passes, and what a mean is then divided by."""
        reach, found = list(block), {}
        for axis, rule in self.rules.items():
            assert rule is not None
            results, is_last = range(block[axis].start, block[axis].stop), axis == len(block) - 1
            found[axis] = taps_of(rule, self.lengths[axis], results, self.wide.type, is_last)
            reach[axis] = found[axis].reach
        shape, passes = [each.stop - each.start for each in reach], []
        divisor: Any = 1
        for axis, taps in found.items():
            shape[axis] = block[axis].stop - block[axis].start
            passes.append(step := _Pass(axis, tuple(shape), taps))
            totals = taps.totals
            divisor = divisor * (totals if isinstance(totals, int) else step.along(totals))
        divisor = self.work.divisor or divisor
        is_needed = self.work.combine == "mean" and not (isinstance(divisor, int) and divisor == 1)
        return tuple(reach), passes, np.asarray(divisor, self.wide) if is_needed else None

    def ranks(self, reach: Block, values: Array, has_nan: bool) -> tuple[Array, int]:
        """Numbers whose highest is the index to report: `size` less it, or plus it for a NaN."""
        size = prod([self.lengths[axis] for axis in self.spatial])
        whole = np.int32 if 2 * size < 2**31 else np.int64
        indices = np.zeros((), whole)
        for axis in self.spatial:
            steps = np.arange(reach[axis].start, reach[axis].stop, dtype=whole)
            indices = indices * self.lengths[axis] + steps.reshape(
                -1, *[1] * (len(reach) - 1 - axis)
            )
        ranks = np.where(values != values, size + indices, size - indices) if has_nan else None
        return np.broadcast_to(size - indices, values.shape) if ranks is None else ranks, size

    def run(self, plan: Any, source: Array, result: Array, indices: Array | None = None) -> None:
        reach, passes, divisor = plan
        values = converted(source[reach], self.wide)
        if values.strides[-1] != values.itemsize:
            values = np.ascontiguousarray(values)
        if indices is not None:
            has_nan = bool(np.isnan(values.max(initial=0)))
            ranks, size = self.ranks(reach, values, has_nan)
        is_direct = result.dtype == self.wide and result.flags.c_contiguous
        for step in passes:
            if step.taps.taps and not isinstance(step.taps.taps[0].picks, slice):
                values = np.ascontiguousarray(values)  # or `take` would, for each tap
            out = result if is_direct and step is passes[-1] else np.empty(step.shape, self.wide)
            self.combine(step, values, out)
            if indices is not None:
                ranks = _best_ranks(step, values, ranks, out, has_nan)
            values = out
        if divisor is not None:
            values /= divisor
        if self.rounds:
            values = (values + 0.5).clip(0, 255)
        if values is not result:
            store(result, values)
        if indices is not None:
            indices[...] = np.abs(ranks - size)


def prepare(work: Resample) -> Kernel:
    resampler = _Resampler(work)
    grid, order, run = resampler.grid, resampler.order, resampler.run
    if not grid.cuts and work.result.numel <= blocks.SMALL:
        plan = resampler.plan(grid.whole)

        def small_kernel(*tensors: Tensor) -> None:
            *results, source = [each._array.transpose(order) for each in tensors]
            quiet().run(run, plan, source, *results)

        return small_kernel

    def kernel(*tensors: Tensor) -> None:
        *results, source = [each._array.transpose(order) for each in tensors]
        grid.each(lambda block: run(resampler.plan(block), source, *[x[block] for x in results]))

    return kernel
