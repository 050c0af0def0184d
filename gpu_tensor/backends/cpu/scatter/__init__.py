"""Chooses the precision in which a scatter combines its updates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.backends.cpu import blocks, indices
from gpu_tensor.backends.cpu.blocks import Grid, viewer
from gpu_tensor.backends.cpu.scatter import direct, sums, totals
from gpu_tensor.base import Spec
from gpu_tensor.core.dispatch import without_repeats
from gpu_tensor.core.primitives import Kernel, Scatter
from gpu_tensor.layout import Axis


def prepare(work: Scatter) -> Kernel:
    element, index = work.result.dtype, work.tensors[0]
    narrowest = element if work.combine == "set" else element.widened
    usual = _in_dtype(work, narrowest)
    if not work.needs_wide_totals:
        return usual
    is_float64 = element is dtypes.float64
    wide = (
        _started(work, totals.prepare, element) if is_float64 else _in_dtype(work, dtypes.float64)
    )
    # Counting the index usually shows that runs are short. It pays if that is expanded, or if the
    # alternative is a compensated sum.
    distinct = without_repeats(index)
    is_expanded = index.numel >= max(direct.LONG_ROW * distinct.numel, blocks.BLOCK // 16)
    if not (is_expanded or is_float64) or not _are_apart(work, distinct):
        return wide
    bounds, values_of = indices.bounds_of(work, work.result, index), indices.shown(distinct)
    is_sparse, safe_run = bounds.size > totals.SPARSE * distinct.numel, work.safe_run

    def kernel(result: Any, positions: Any, *others: Any) -> None:
        values = bounds.checked(values_of(positions).ravel())
        counts = np.unique(values, return_counts=True)[1] if is_sparse else np.bincount(values)
        (usual if counts[counts.argmax()] <= safe_run else wide)(result, positions, *others)

    return indices.any_view(kernel)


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
            flat(result)[...] = flat(start)
        scatter(result, positions, items)

    return indices.any_view(kernel)


def _are_apart(work: Scatter, distinct: Spec) -> bool:
    """Whether updates meet only if they come from different, equal elements of the index."""
    repeated = zip(work.tensors[0].shape, distinct.shape, work.result.strides, strict=True)
    return without_repeats(work.result).is_distinct and all(
        size == own or (stride and dim != work.dim)
        for dim, (size, own, stride) in enumerate(repeated)
    )
