"""Chooses the precision in which a scatter combines its updates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.backends.cpu import blocks, indices
from gpu_tensor.backends.cpu.blocks import Array, Grid, viewer
from gpu_tensor.backends.cpu.scatter import direct, sums, totals
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.dispatch import without_repeats
from gpu_tensor.core.primitives import Kernel, Scatter
from gpu_tensor.layout import Axis

_MOST_SHARING = 4  # bits of an index that its count ignores


def prepare(work: Scatter) -> Kernel:
    element = work.result.dtype
    narrowest = element if work.combine == "set" else element.widened
    usual = _in_dtype(work, narrowest)
    if not work.needs_wide_totals:
        return usual
    if element is dtypes.float64:  # no type is wider, so these are compensated
        wide = _started(work, totals.prepare, element)
    else:
        wide = _in_dtype(work, dtypes.float64)
    has_short_runs = _run_test(work)
    if has_short_runs is None:
        return wide
    return indices.any_view(
        lambda result, at, *rest: (usual if has_short_runs(at) else wide)(result, at, *rest)
    )


def _run_test(work: Scatter) -> Callable[[Tensor], Any] | None:
    """A function that shows that few updates meet, if that is likely and saves more than it costs.

    It does if the index is expanded, or if wide totals would be compensated sums, would need a
    search for the elements that are touched, or would not fit in cache.
    """
    index, is_float64 = work.tensors[0], work.result.dtype is dtypes.float64
    distinct, bounds = without_repeats(index), indices.bounds_of(work, work.result, index)
    count, size, safe_run = distinct.numel, bounds.size, work.safe_run
    values_of, checked = indices.shown(distinct), bounds.checked
    if count > safe_run * size or not _are_apart(work, distinct):
        return None

    def by_sorting(positions: Tensor) -> bool:
        values = np.sort(checked(values_of(positions).ravel()))
        return not np.count_nonzero(values[safe_run:] == values[:-safe_run])

    if size > totals.SPARSE * count:
        return by_sorting
    is_expanded = index.numel >= max(direct.LONG_ROW * count, blocks.BLOCK // 16)
    shift = 0
    if not (is_expanded or is_float64):
        # Neighbours share a count, which then stays in cache, and as a rule under a quarter full.
        shift = min((safe_run * size // (4 * count)).bit_length() - 1, _MOST_SHARING)
        if size <= 2 * blocks.BLOCK or shift < 2:
            return None

    def bins_of(values: Array) -> Array:
        return checked(values) >> shift if shift else checked(values)

    def by_counting(positions: Tensor) -> Any:
        counts = np.empty((size >> shift) + 1, np.int32 if count < 2**31 else np.int64)
        sums.tally(values_of(positions).ravel(), counts, bins_of)
        return counts[counts.argmax()] <= safe_run

    return by_counting


def _in_dtype(work: Scatter, wide: dtypes.dtype) -> Kernel:
    if kernel := sums.prepare(work, wide):
        return kernel
    if wide is work.result.dtype:
        return _started(work, direct.prepare)
    return _started(work, totals.prepare, wide)


def _started(work: Scatter, prepare: Callable[..., Kernel], *options: Any) -> Kernel:
    """For a kernel that takes no values to start from: those are copied first."""
    if not work.has_start:
        return prepare(work, *options)
    scatter = prepare(replace(work, operands=work.operands[:2]), *options)
    axes = [Axis(work.result.numel, (1,))]
    flat, grid = viewer(axes, 0, work.result.dtype), Grid(axes, blocks.fit(axes, blocks.BLOCK))

    def kernel(result: Any, positions: Any, items: Any, start: Any) -> None:
        if grid.cuts:
            grid.each(lambda block: np.copyto(flat(result)[block], flat(start)[block]))
        else:
            result._array[...] = start._array
        scatter(result, positions, items)

    return indices.any_view(kernel)


def _are_apart(work: Scatter, distinct: Spec) -> bool:
    """Whether updates meet only if they come from different, equal elements of the index."""
    repeated = zip(work.tensors[0].shape, distinct.shape, work.result.strides, strict=True)
    return without_repeats(work.result).is_distinct and all(
        size == own or (stride and dim != work.dim)
        for dim, (size, own, stride) in enumerate(repeated)
    )
