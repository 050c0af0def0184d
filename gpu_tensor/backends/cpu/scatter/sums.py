"""Sums into whole slices of a contiguous result, a piece of it at a time.

Each piece is copied or widened, added to and rounded while it is in cache. Threads take different
batches, or different updates with totals of their own, or different rows of the result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, indices, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, viewer
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.indices import INDEX, Slices
from gpu_tensor.backends.cpu.scatter import compiled, totals
from gpu_tensor.core.primitives import Kernel, Scatter
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis

_DENSE = 4  # updates for each element, from which a thread's own totals repay their merging
_MOST_COPIES = 8
_WIDE_ROW = 64  # from here on, adding a row takes far longer than each thread's look at its index


def prepare(work: Scatter, wide: dtype) -> Kernel | None:
    """For totals of dtype `wide`, unless the work is of another kind."""
    result, (index, source, *_) = work.result, work.tensors
    if work.combine != "sum" or not compiled.repays(wide.numpy, index.numel) or work.has_gaps:
        return None
    slices = indices.slices_of(result, index, source, work.dim)
    if slices is None or slices.batch.size * slices.size * slices.row.size != result.span:
        return None
    if wide is not result.dtype and totals.SPARSE * slices.picks.size < slices.size:
        return None
    has_wide_rows = slices.batch.size == 1 and slices.row.size >= _WIDE_ROW
    is_one_chain = index.numel > blocks.BLOCK and _copies(slices.picks.size, slices.size) == 1
    is_read_in_place = wide is result.dtype is source.dtype and source.is_contiguous
    if has_wide_rows and is_one_chain and is_read_in_place:
        return indices.any_view(_by_targets(work, slices))
    return indices.any_view(_by_updates(work, slices, wide))


def _copies(updates: int, size: int) -> int:
    """How many separate totals to keep: a power of two, which shares out evenly."""
    return 1 << max(min(updates // (_DENSE * size), _MOST_COPIES).bit_length() - 1, 0)


def _by_updates(work: Scatter, slices: Slices, wide: dtype) -> Kernel:
    (index, source, *_), (batch, size, picks, row) = work.tensors, slices
    table_of, items_of = slices.table(work.result.dtype), slices.items(source.dtype)
    index_of = viewer([batch, picks], INDEX, index.dtype)
    bounds, is_widened = indices.bounds_of(work, work.result, index), wide is not work.result.dtype
    element, rows = wide.numpy, max(blocks.BLOCK // row.size, 1)
    visited = max(size, picks.size) if is_widened or work.has_start else picks.size
    (batches,) = blocks.fit([batch], max(rows // visited, 1))
    grid = Grid([batch, picks], [batches, *blocks.fit([picks], rows)], folded=[1])
    copies = _copies(picks.size, size)

    def kernel(result: Any, positions: Any, items: Any, start: Any = None) -> None:
        read = bounds.for_blocks(positions, work.in_place and bool(grid.cuts))
        table, values, updates = table_of(result), index_of(positions), items_of(items)
        initial = table if start is None else table_of(start)

        def first_totals(block: Block) -> Array:
            own = table[block[0]]
            if block[1].start:
                return np.full(own.shape, -0.0, element)  # as 0 + -0 is 0
            if is_widened:
                return converted(initial[block[0]], element)
            if start is not None:
                own[...] = initial[block[0]]
            return own

        def add(block: Block, sums: Array | None) -> Array:
            sums = first_totals(block) if sums is None else sums
            compiled.add_at(sums, read(values[block]), converted(updates[block], element))
            return sums

        def finish(block: Block, sums: Array) -> None:
            if is_widened:
                store(table[block[0]], sums)

        grid.fold(add, finish, np.ndarray.__iadd__, copies)

    return kernel


def _by_targets(work: Scatter, slices: Slices) -> Kernel:
    """Each element takes its updates in order, so the cut may follow the number of threads."""
    element, index, size = work.result.dtype, work.tensors[0], slices.size
    table_of, items_of = slices.table(element), slices.items(element)
    index_of = viewer([slices.picks], INDEX, index.dtype)
    checked = indices.bounds_of(work, work.result, index).checked

    def kernel(result: Any, positions: Any, items: Any, start: Any = None) -> None:
        (table,), updates, values = table_of(result), items_of(items), checked(index_of(positions))

        def add(block: Block) -> None:
            (own,) = block
            if start is not None:
                table[own] = table_of(start)[0, own]
            is_own = (values >= own.start) & (values < own.stop)
            ranks = np.zeros(len(values) + 1, np.intp)
            np.cumsum(is_own, out=ranks[1:])
            compiled.add_rows(table, ranks, values.compress(is_own), updates)

        parts = min(threads.get_num_threads(), slices.row.size // (_WIDE_ROW // 2))
        Grid([Axis(size, ())], [-(-size // parts)]).each(add)

    return kernel


def tally(values: Array, counts: Array, bins_of: Callable[[Array], Array] = np.asarray) -> None:
    """Sets each count to the number of values in that bin. No value's bin is out of range."""
    if not compiled.repays(counts.dtype, len(values)):
        counts[...] = np.bincount(bins_of(values), None, len(counts))
        return
    axes = [Axis(len(values), ())]
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK // 2), folded=[0])
    ones = np.ones(grid.sizes[0], counts.dtype)
    counts[...] = 0

    def add(block: Block, sums: Any) -> Any:
        if sums is None:
            sums = np.zeros_like(counts) if block[0].start else counts
        bins = bins_of(values[block])
        compiled.add_at(sums[None, :, None], bins, ones[: len(bins)])
        return sums

    grid.fold(add, merge=np.ndarray.__iadd__, tasks=_copies(len(values), len(counts)))
