"""Pools, resizes and pads: a block at a time, and within it one axis at a time."""

from itertools import product
from math import isnan, prod
from typing import NamedTuple

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.resampling.passes import Pass
from gpu_tensor.backends.cpu.resampling.taps import ALL, Tap, Taps, taps_of
from gpu_tensor.backends.cpu.threads import alone, quiet
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Kernel
from gpu_tensor.core.resampling import Padded, Resample, Scaled
from gpu_tensor.layout import Axis, volume

# Fewer would make NumPy's inner loops too short. A pool then takes each channel alone, and a resize
# merges them with the last axis.
FEWEST_INNER_CHANNELS = 8


class _Plan(NamedTuple):
    """For one block."""

    reach: Block  # of the source
    passes: list[Pass]
    divisor: Array | None
    copies: list[tuple[Block, Block]]  # a pad's inside, sides and corners: where to, and from


def _copies(passes: list[Pass]) -> list[tuple[Block, Block]]:
    copies, rank = [], len(passes[0].shape)
    for taps in product(*[step.taps.taps for step in passes]):
        by_axis = {step.axis: tap[:2] for step, tap in zip(passes, taps, strict=True)}
        into, picks = zip(*[by_axis.get(axis, (ALL, ALL)) for axis in range(rank)], strict=True)
        copies.append((into, picks))
    return copies


def _joined(rows: Pass, columns: Pass) -> Pass:
    """Two copies along neighbouring axes as one, which reads only what it keeps."""
    down, across = (np.asarray(step.taps.taps[0].picks) for step in (rows, columns))
    picks, shape = np.ravel(down[:, None] * rows.shape[columns.axis] + across), columns.shape
    shape = (*shape[: rows.axis], len(picks), *shape[columns.axis + 1 :])
    return Pass(rows.axis, shape, Taps(ALL, [Tap(ALL, picks)]))


class _Ranks:
    """Numbers a block's elements so that, among equals, the highest is the one to report.

    A rank is the span of the block's indices less the element's distance from the first, or for a
    NaN plus it. Ranks are as narrow as can be, since they are most of the work.
    """

    def __init__(self, values: Array, reach: Block, lengths: dict[int, int]) -> None:
        indices = np.zeros((1,) * values.ndim, np.int64)
        for axis, length in lengths.items():
            steps = np.arange(reach[axis].start, reach[axis].stop)
            indices = indices * length + steps.reshape(-1, *[1] * (values.ndim - 1 - axis))
        self.first, self.size = int(indices.flat[0]), prod(lengths.values())
        self.span = int(indices.flat[-1]) - self.first + 1
        self.has_nan = isnan(values.max())
        distances = (indices - self.first).astype(np.min_scalar_type(2 * self.span))
        self.ranks = self.span - distances
        if self.has_nan:
            self.ranks = np.where(values != values, self.span + distances, self.ranks)
        elif values.ndim - 1 not in lengths:  # broadcast channels would shorten the inner loops
            self.ranks = self.ranks.repeat(values.shape[-1], -1)

    def write(self, indices: Array) -> None:
        ranks, span = self.ranks, self.span
        indices[...] = (
            np.where(ranks > span, ranks - span, span - ranks) if self.has_nan else span - ranks
        )
        indices += self.first
        if not ranks.min():  # a dilated window with no taps
            indices[ranks == 0] = self.size


class _Resampler:
    """Sees all tensors with their axes in `order`, which is slowest first."""

    def __init__(self, work: Resample) -> None:
        self.work, source, result = work, work.tensors[0], work.result
        kinds = set(map(type, work.rules))
        has_few = not result.is_contiguous and result.shape[1] < FEWEST_INNER_CHANNELS
        is_split = has_few and not kinds & {Scaled, Padded}
        is_inner = not result.is_contiguous and not is_split
        self.order = (0, *range(2, result.rank), 1) if is_inner else tuple(range(result.rank))
        self.merged_axis = result.rank - 2 if has_few and Scaled in kinds else None
        self.lengths = {self.order.index(a): source.shape[a] for a in range(2, result.rank)}
        self.rules = {self.order.index(axis): work.rules[axis - 2] for axis in work.pass_order()}
        self.is_pad = Padded in kinds
        self.takes_pixels = work.combine == "copy" and is_inner and not (has_few or self.is_pad)

        self.rounds = work.combine == "mean" and not result.dtype.is_floating_point
        wide = result.dtype if work.combine == "copy" else result.dtype.widened
        self.wide = np.dtype(np.float32) if self.rounds else wide.numpy
        self.combine = {"copy": Pass.copy, "mean": Pass.add, "max": Pass.maximize}[work.combine]

        counts = [result.shape[axis] for axis in self.order]
        extents = [Axis(max(source.shape[axis], result.shape[axis]), ()) for axis in self.order]
        budget = blocks.BLOCK * blocks.enlargement(volume(extents), blocks.STREAMED)
        fixed = [1] if is_split and result.numel > blocks.SMALL else []
        fitted = blocks.fit(
            extents, budget, [a for a in reversed(range(result.rank)) if a not in fixed]
        )
        sizes = [
            -(-n * count // x.size) for n, count, x in zip(fitted, counts, extents, strict=True)
        ]
        if self.merged_axis:
            sizes[-1] = counts[-1]
        self.grid = Grid([Axis(count, ()) for count in counts], sizes)

    def plan(self, block: Block) -> _Plan:
        reach, found = list(block), {}
        for axis, rule in self.rules.items():
            assert rule is not None
            results, is_last = range(block[axis].start, block[axis].stop), axis == len(block) - 1
            channels = block[-1].stop if axis == self.merged_axis else 1
            found[axis] = taps_of(
                rule, self.lengths[axis], results, self.wide.type, is_last, channels
            )
            reach[axis] = found[axis].reach
        shape, passes = [each.stop - each.start for each in reach], []
        total: Array | int = 1
        for axis, taps in found.items():
            shape[axis] = block[axis].stop - block[axis].start
            shown = (
                (*shape[:axis], prod(shape[axis:])) if axis == self.merged_axis else tuple(shape)
            )
            passes.append(step := Pass(axis, shown, taps))
            total = total * (
                taps.totals if isinstance(taps.totals, int) else step.along(taps.totals)
            )
        if self.takes_pixels and len(passes) > 1 and passes[-2].axis + 1 == passes[-1].axis:
            passes[-2:] = [_joined(*passes[-2:])]
        total = self.work.divisor or total
        divides = self.work.combine == "mean" and not (isinstance(total, int) and total == 1)
        divisor = np.asarray(total, self.wide) if divides else None
        return _Plan(tuple(reach), passes, divisor, _copies(passes) if self.is_pad else [])

    def run(self, plan: _Plan, source: Array, result: Array, indices: Array | None = None) -> None:
        values = source[plan.reach]
        if plan.copies:
            for into, picks in plan.copies:
                result[into] = values[picks]
            return
        values = converted(values, self.wide)
        if values.strides[-1] != values.itemsize:
            values = np.ascontiguousarray(values)
        ranks = None if indices is None else _Ranks(values, plan.reach, self.lengths)
        is_direct = bool(plan.passes) and result.dtype == self.wide and result.flags.c_contiguous
        for step in plan.passes:
            axis, shape, taps = step
            if taps.taps and not isinstance(taps.taps[0].picks, slice):
                values = np.ascontiguousarray(values)  # or `take` would, for each tap
                values = values.reshape(*shape[:axis], -1, *shape[axis + 1 :])
            is_final = is_direct and step is plan.passes[-1]
            out = result.reshape(shape) if is_final else np.empty(shape, self.wide)
            self.combine(step, values, out)
            if ranks:
                ranks.ranks = step.best_ranks(values, ranks.ranks, out, ranks.has_nan)
            values = out
        if plan.divisor is not None:
            values /= plan.divisor
        if self.rounds:
            values = (values + 0.5).clip(np.float32(0), np.float32(255))
        if not is_direct:
            store(result, values.reshape(result.shape))
        if ranks and indices is not None:
            ranks.write(indices)


def prepare(work: Resample) -> Kernel:
    resampler = _Resampler(work)
    grid, order, run = resampler.grid, resampler.order, resampler.run
    if not grid.cuts and work.tensors[0].numel + work.result.numel <= 8 * blocks.SMALL:
        plan = resampler.plan(grid.whole)

        def small_kernel(*tensors: Tensor) -> None:
            *results, source = [each._array.transpose(order) for each in tensors]
            quiet().run(run, plan, source, *results)

        return small_kernel

    def kernel(*tensors: Tensor) -> None:
        *results, source = [each._array.transpose(order) for each in tensors]

        def resample(block: Block) -> None:
            run(resampler.plan(block), source, *[each[block] for each in results])

        if grid.cuts:
            grid.each(resample)
        else:
            alone(resample, grid.whole)

    return kernel
