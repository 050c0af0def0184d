"""Scatter into the flat result. Blocks that differ only along `dim` may collide, so they form a
chain; the others write apart and run side by side.
"""

from collections.abc import Callable
from functools import partial
from operator import setitem
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, indices
from gpu_tensor.backends.cpu.blocks import Array, Block
from gpu_tensor.backends.cpu.casts import converted
from gpu_tensor.backends.cpu.reducers import UFUNCS
from gpu_tensor.backends.cpu.scatter import compiled
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Tensor
from gpu_tensor.core.dispatch import without_repeats
from gpu_tensor.core.primitives import Kernel, Scatter

LONG_ROW = 16  # from here on, moving whole rows repays sorting them

Visit = Callable[..., None]  # of offsets, rows of updates, and each table's rows
Sweep = Callable[..., None]  # of a Visit and tables: makes that visit for each block of updates


def prepare(work: Scatter) -> Kernel:
    index = work.tensors[0]
    is_small = indices.is_small(work, index) and not compiled.can_add(work)
    return indices.any_view(_small(work) if is_small else _blocked(work))


def _small(work: Scatter) -> Kernel:
    index, source = work.tensors
    flat, offsets = indices.small_lookup(work, work.result, index)
    write: Any = setitem if work.combine == "set" else UFUNCS[work.combine].at
    element, items_of = work.result.dtype.numpy, indices.shown(source)
    is_converted = source.dtype is not work.result.dtype

    def kernel(result: Any, positions: Any, items: Any) -> None:
        updates = items_of(items).ravel()
        if is_converted:  # ufunc.at is slow on mixed dtypes
            updates = converted(updates, element)
        quiet().run(write, flat(result), offsets(positions).ravel(), updates)

    return kernel


def _blocked(work: Scatter) -> Kernel:
    sweep_of = sweeper(work)
    visit = _set if work.combine == "set" else partial(combine, UFUNCS[work.combine])
    return lambda result, positions, items: sweep_of(positions, items)(visit, result)


def sweeper(work: Scatter) -> Callable[[Tensor, Tensor], Sweep]:
    """A function of an index and its updates, which gives a Sweep over tensors like the result."""
    index, source = work.tensors
    bounds = indices.bounds_of(work, work.result, index)
    lookup = indices.Lookup(work.result, index, source, work.dim, writes=True)
    is_apart = without_repeats(work.result).is_distinct
    budget = blocks.BLOCK * (blocks.STREAMED if lookup.row.size >= LONG_ROW else 1)
    grid = lookup.grid(budget, lookup.free if is_apart else range(len(lookup.axes) + 1))
    prefetch = lookup.prefetcher(grid)

    def sweep_of(positions: Tensor, items: Tensor) -> Sweep:
        read = bounds.for_blocks(positions, work.in_place and bool(grid.cuts))
        values, updates, bases = lookup.index(positions), lookup.items(items), lookup.bases(grid)

        def sweep(visit: Visit, *tensors: Tensor) -> None:
            tables = list(map(lookup.table, tensors))

            def write(block: Block) -> None:
                start, offsets = lookup.locate(block, values, bases, read)
                prefetch(tables[0][start:])
                visit(offsets, updates[block], *[table[start:, block[-1]] for table in tables])

            grid.each(write)

        return sweep

    return sweep_of


def _set(offsets: Array, updates: Array, table: Array) -> None:
    if table.shape[1] == 1:
        table[:, 0][offsets] = updates[..., 0]
    else:
        table[offsets] = updates


def combine(ufunc: np.ufunc, offsets: Array, updates: Array, table: Array) -> None:
    """Combines rows of updates into the table's, in order."""
    offsets, length = offsets.ravel(), table.shape[1]
    updates = converted(updates.reshape(-1, length), table.dtype)
    if ufunc is np.add and table.flags.c_contiguous and compiled.repays(table.dtype, updates.size):
        compiled.add_at(table[None], offsets[None], updates[None])
        return
    if length == 1:
        ufunc.at(table[:, 0], offsets, updates[:, 0])
        return
    if length >= LONG_ROW and updates.size > 4 * blocks.SMALL:
        _combine_rows(ufunc, table, offsets, updates)
        return
    # ufunc.at is fast only in one dimension.
    pitch = table.strides[0] // table.itemsize
    flat = np.lib.stride_tricks.as_strided(
        table, ((len(table) - 1) * pitch + length,), (table.itemsize,)
    )
    elements = (offsets * pitch)[:, None] + np.arange(length)
    ufunc.at(flat, elements.ravel(), updates.ravel())


def _combine_rows(ufunc: np.ufunc, table: Array, offsets: Array, updates: Array) -> None:
    """Each round gives every target its next row, until it is cheaper to finish them one by one."""
    keys = np.sort(offsets * len(offsets) + np.arange(len(offsets)))  # a fast stable sort
    offsets, order = np.divmod(keys, len(keys))
    starts = np.flatnonzero(np.diff(offsets, prepend=-1))
    counts = np.diff(starts, append=len(order))
    busiest_first = np.argsort(-counts)
    starts, counts = starts[busiest_first], counts[busiest_first]
    targets = offsets[starts]
    unfinished = len(counts) - np.bincount(counts).cumsum()  # after each number of rounds
    rounds = np.argmin(unfinished + np.arange(len(unfinished)))

    updates = np.ascontiguousarray(updates)
    rows = table.take(targets, 0) if table.flags.c_contiguous else table[targets]
    for number, active in enumerate(unfinished[:rounds].tolist()):
        ufunc(rows[:active], updates.take(order[starts[:active] + number], 0), out=rows[:active])
    for row, start, count in zip(rows[: unfinished[rounds]], starts, counts, strict=False):
        rest = updates.take(order[start + rounds : start + count], 0)
        ufunc(row, ufunc.reduce(rest, 0, rest.dtype, initial=None), out=row)  # 0 + -0 is 0
    table[targets] = rows
