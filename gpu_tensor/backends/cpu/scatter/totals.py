"""Scatter of floats that are combined with more precision than the result has."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.backends.cpu import indices
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted
from gpu_tensor.backends.cpu.reducers import UFUNCS
from gpu_tensor.backends.cpu.scatter import direct
from gpu_tensor.backends.cpu.scatter.direct import Sweep, combine, sweeper
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Tensor, on_storage, view_of
from gpu_tensor.core.dispatch import plan_copy, without_repeats
from gpu_tensor.core.primitives import Kernel, Scatter

SPARSE = 16  # elements of the result for each update, from which finding the touched ones pays


def prepare(work: Scatter, wide: dtypes.dtype) -> Kernel:
    """Combines floats in a copy of the result of dtype `wide`, which is rounded once."""
    own = without_repeats(work.result)
    is_sparse = SPARSE * work.tensors[0].numel < own.numel
    can_copy_all = own.is_distinct and not work.has_gaps
    return indices.any_view(
        (_widened if can_copy_all and not is_sparse else _compacted)(work, wide)
    )


def _widened(work: Scatter, wide: dtypes.dtype) -> Kernel:
    """Copies the whole result."""
    own = without_repeats(work.result)
    copied = own.densified(wide)
    widen, narrow = plan_copy(copied, own), plan_copy(own, copied)
    totals = copied.viewed(work.result.shape, copied.strides_as(work.result.shape))
    inner = replace(work, results=(totals,), in_place=False)
    if own.dtype is not wide:
        scatter = direct.prepare(inner)
    else:
        sweep_of = sweeper(inner)

        def scatter(sums: Tensor, positions: Tensor, items: Tensor) -> None:
            sweep = sweep_of(positions, items)
            flat = view_of(sums, copied.viewed((copied.numel,), (1,)))._array
            _add_compensated(
                lambda visit, *tables: sweep(visit, *[on_storage(totals, x, 0) for x in tables]),
                flat,
            )

    def kernel(result: Any, positions: Any, items: Any) -> None:
        result = view_of(result, own)
        sums = widen.run(result)
        scatter(view_of(sums, totals), positions, items)
        narrow.kernel(result, sums)

    return kernel


def _compacted(work: Scatter, wide: dtypes.dtype) -> Kernel:
    """Copies just the rows that are touched."""
    index, source = work.tensors
    checked = indices.bounds_of(work, work.result, index).checked
    lookup = indices.Lookup(work.result, index, source, work.dim, writes=True)
    grid = Grid([*lookup.axes, lookup.row], [axis.size for axis in (*lookup.axes, lookup.row)])

    def kernel(result: Any, positions: Any, items: Any) -> None:
        rows, values, updates = lookup.table(result), lookup.index(positions), lookup.items(items)

        def write(block: Block) -> None:
            _, offsets = lookup.locate(block, values, lookup.bases(grid), checked)
            touched, slots = np.unique(offsets.ravel(), return_inverse=True)
            sums = converted(rows[touched], wide.numpy)
            if work.result.dtype is wide:
                _add_compensated(lambda visit, *tables: visit(slots, updates, *tables), sums)
            else:
                combine(UFUNCS[work.combine], slots, updates, sums)
            rows[touched] = sums

        grid.each(write)

    return kernel


def _add_compensated(sweep: Sweep, sums: Array) -> None:
    """For float64, which has no wider type. This is Rump's error-free extraction.

    Each update is rounded to the precision of a number well above all the magnitudes that go to
    its element. Those high parts add up exactly, and the rest is too small for its errors to show.
    """

    def measure(offsets: Array, updates: Array, scales: Array) -> None:
        combine(np.add, offsets, np.abs(updates), scales)

    def split(offsets: Array, updates: Array, scales: Array, highs: Array, lows: Array) -> None:
        # The bounds keep `updates + scale` finite. Larger updates have no low part at that scale.
        scale = np.minimum(4 * scales[offsets.ravel()], 2.0**1023)
        updates = updates.reshape(scale.shape)
        is_split = (scale > 0) & (np.abs(updates) < 2.0**1022)
        high = np.where(is_split, updates + scale - scale, updates)
        combine(np.add, offsets, high, highs)
        combine(np.add, offsets, np.where(is_split, updates - high, -0.0), lows)

    scales, highs, lows = (np.full_like(sums, -0.0) for _ in range(3))  # as 0 + -0 is 0
    sweep(measure, scales)
    sweep(split, scales, highs, lows)
    for part in highs, lows:
        quiet().run(np.add, sums, part, out=sums)
