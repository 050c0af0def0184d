"""What gather and scatter share: checking an index, and turning it into offsets.

The table is the tensor that the index points into, and the items are the tensor of the index's
shape. Where the index repeats along a contiguous run of the table, whole rows move at once.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, viewer
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.dispatch import without_repeats
from gpu_tensor.core.errors import bad_index
from gpu_tensor.core.numpy_math import unexpanded
from gpu_tensor.core.primitives import Gather, Kernel, Scatter
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis

TABLE, INDEX, ITEMS = range(3)
_LEAST_STRIP = 64
_CACHE_LINE = 64  # bytes
_LONG_LOOP = 256  # NumPy broadcasts slowly along a shorter last axis


def any_view(kernel: Kernel) -> Kernel:
    """Marks a kernel that makes its own views, so tensors need only start where they should."""
    kernel.takes_any_view = True  # type: ignore[attr-defined]
    return kernel


def shown(spec: Spec) -> Callable[[Tensor], Array]:
    """A function that gives the array with this spec, from a tensor's first element."""
    locate = spec.locate
    return lambda x: x._array if x._spec is spec else locate(x._storage, x._offset)


class Bounds:
    """Checks an index against the size of the dim that it points into."""

    def __init__(self, op: str, index: Spec, size: int, wrap: bool) -> None:
        self.op, self.index, self.size, self.lowest = op, index, size, -size if wrap else 0
        # In this type negative indices look large, so one pass finds all that need a closer look.
        self.unsigned = np.dtype(f"u{index.dtype.itemsize}")
        self.limit = min(size, 1 << (8 * index.dtype.itemsize - 1))

    def checked(self, values: Array) -> Array:
        """The same array, or a copy whose negative indices count from the end."""
        bits = values.view(self.unsigned)
        is_quick = bits.size <= blocks.SMALL or bits.flags.c_contiguous
        if (bits.item(bits.argmax()) if is_quick else bits.max()) < self.limit:
            return values
        if int(values.min()) < self.lowest or int(values.max()) >= self.size:
            bad = values[(values < self.lowest) | (values >= self.size)]
            raise bad_index(self.op).exception(int(bad[0]), self.size)
        return self._from_the_end(values)

    def _from_the_end(self, values: Array) -> Array:
        return np.asarray(values + (values < 0) * self.size)

    @cached_property
    def check(self) -> Callable[[Tensor], bool]:
        """A function that raises if any index is bad, and else says whether any is negative."""
        axes = layout.axes_of(self.index.shape, self.index.strides)
        axes = layout.merge_axes(x for x in axes if x.strides[0]) or [Axis(1, (1,))]
        view = viewer(axes, 0, self.index.dtype)
        grid = Grid(axes, blocks.fit(axes, blocks.BLOCK, blocks.fastest_first(axes, 0)))

        def has_negatives(values: Array) -> bool:
            return self.checked(values) is not values

        def check_blocks(tensor: Tensor) -> bool:
            values, findings = view(tensor), set()
            grid.each(lambda block: findings.add(has_negatives(values[block])))
            return True in findings

        return check_blocks if grid.cuts else lambda tensor: has_negatives(view(tensor))

    def for_blocks(self, tensor: Tensor, is_checked_first: bool) -> Callable[[Array], Array]:
        """`checked`, for pieces of the tensor. A piece costs least to check when it is used."""
        if not is_checked_first:
            return self.checked
        return self._from_the_end if self.check(tensor) else np.asarray


def bounds_of(work: Gather | Scatter, table: Spec, index: Spec) -> Bounds:
    return Bounds(work.op, index, table.shape[work.dim], work.wrap)


def checker(work: Gather | Scatter, index: Spec, size: int) -> Callable[[Tensor], bool]:
    return Bounds(work.op, index, size, work.wrap).check


def is_small(work: Gather | Scatter, index: Spec) -> bool:
    """Whether the items are few, or one block with few enough lines to keep their starts."""
    lines = index.numel // index.shape[work.dim]
    is_one_block = index.is_contiguous and index.numel <= blocks.BLOCK // 2
    return index.numel <= blocks.SMALL or (is_one_block and lines <= 8 * blocks.SMALL)


def small_lookup(
    work: Gather | Scatter, table: Spec, index: Spec
) -> tuple[Callable[[Tensor], Array], Callable[[Tensor], Array]]:
    """Functions that give the flat table, and each item's checked offset in it."""
    step = np.array(table.strides[work.dim], np.intp)
    checked, view = bounds_of(work, table, index).checked, shown(without_repeats(index))
    shape = list(index.shape)
    if index.numel > blocks.SMALL:  # for fewer, broadcasting would take longer than adding
        shape[work.dim] = 1
    bases = np.zeros(shape, np.intp)
    for dim, (count, stride) in enumerate(zip(shape, table.strides, strict=True)):
        if dim != work.dim and count > 1:
            bases += (np.arange(count) * stride).reshape(-1, *[1] * (index.rank - dim - 1))
    is_unit_step = table.strides[work.dim] == 1

    def offsets(tensor: Tensor) -> Any:
        values = checked(view(tensor))
        return (values if is_unit_step else values * step) + bases

    flat = viewer([Axis(table.span, (1,))], 0, table.dtype)
    own = table if table.is_contiguous else None
    return lambda x: x._array.ravel() if x._spec is own else flat(x), offsets


def _item_axes(table: Spec, index: Spec, items: Spec, dim: int) -> list[Axis]:
    table_strides = [0 if n == dim else stride for n, stride in enumerate(table.strides)]
    return layout.merge_axes(
        layout.axes_of(index.shape, table_strides, index.strides, items.strides)
    )


class Slices(NamedTuple):
    """A contiguous table as (batch, size, row), and its items as (batch, picks, row)."""

    batch: Axis
    size: int
    picks: Axis
    row: Axis

    def table(self, element: dtype) -> Callable[[Tensor], Array]:
        return viewer([self.batch, Axis(self.size, (self.row.size,)), self.row], TABLE, element)

    def items(self, element: dtype) -> Callable[[Tensor], Array]:
        return viewer([self.batch, self.picks, self.row], ITEMS, element)


def slices_of(table: Spec, index: Spec, items: Spec, dim: int) -> Slices | None:
    """The usual layout, in which libraries' own loops can do without offsets."""
    axes, size, absent = _item_axes(table, index, items, dim), table.shape[dim], Axis(1, (0, 0, 0))
    row = axes.pop() if axes and axes[-1].strides[:ITEMS] == (1, 0) else absent
    picks = axes.pop() if axes and axes[-1].strides[TABLE] == 0 else absent
    batch = axes.pop() if axes and axes[-1].strides[TABLE] == size * row.size else absent
    if axes or (size > 1 and table.strides[dim] != row.size):
        return None
    return Slices(batch, size, picks, row)


class Lookup:
    """The items as (axes..., row), and the table as (offset, row), whose rows may overlap."""

    def __init__(self, table: Spec, index: Spec, items: Spec, dim: int, writes: bool) -> None:
        self.size = table.shape[dim]
        step = table.strides[dim] if self.size > 1 else 0
        axes = _item_axes(table, index, items, dim)
        self.row, self.is_packed = Axis(1, (1, 0, 1)), True
        if axes and axes[-1].strides[:ITEMS] == (1, 0):
            starts = [step, *[axis.strides[TABLE] for axis in axes[:-1]]]
            is_packed = all(stride % axes[-1].size == 0 for stride in starts)
            if is_packed or not writes or table.is_distinct:  # rows that are written lie apart
                self.row, self.is_packed = axes.pop(), is_packed
        self.axes = axes or [Axis(1, (0, 0, 0))]
        # Along these only the index says where an item is in the table.
        self.free = [n for n, axis in enumerate(self.axes) if axis.strides[TABLE] == 0]

        # Offsets count rows if all start at a multiple of the row's length, and else elements.
        length, strides = self.row.size, [axis.strides[TABLE] for axis in self.axes]
        unit = length if self.is_packed else 1
        self.step, self.strides = step // unit, [stride // unit for stride in strides]
        rows = Axis((table.span - length) // unit + 1, (unit,))
        self.table = viewer([rows, self.row], TABLE, table.dtype)
        self.index = viewer(self.axes, INDEX, index.dtype)
        self.items = viewer([*self.axes, self.row], ITEMS, items.dtype)

    def grid(self, budget: int, folded: Sequence[int] = ()) -> Grid:
        axes, least = [*self.axes, self.row], [1] * (len(self.axes) + 1)
        if self.row.size == 1 and self.size * self.step > budget:
            # Tall blocks reach only a strip of the table, and so find it in cache.
            tall = blocks.fit([axes[number] for number in self.free], budget // _LEAST_STRIP)
            for number, size in zip(self.free, tall, strict=True):
                least[number] = size
        return Grid(axes, blocks.fit(axes, budget, least=least), folded)

    def bases(self, grid: Grid) -> Array | None:
        """The offsets that the first block has with an index of 0, unless they are all 0."""
        bases = None
        for number, (size, stride) in enumerate(zip(grid.sizes, self.strides, strict=False)):
            if stride and size > 1:
                steps = np.arange(0, size * stride, stride)
                steps = steps.reshape(-1, *[1] * (len(self.strides) - number - 1))
                bases = steps if bases is None else bases + steps
        if bases is not None and grid.cuts and self.row.size == 1 and grid.sizes[-2] < _LONG_LOOP:
            return np.broadcast_to(bases, grid.sizes[:-1]).copy()  # now, and not for every block
        return bases

    def prefetcher(self, grid: Grid) -> Callable[[Array], object]:
        """A function of a block's part of the table, which brings that into cache if it pays.

        The processor reads ahead of a pass in order, but not of picks from all over a long line.
        """
        steps = zip(grid.sizes, self.strides, strict=False)
        reach = sum((size - 1) * stride for size, stride in steps) + self.size * self.step
        is_own = all(axis not in self.free for axis, *_ in grid.cuts)
        is_dense = self.row.size == 1 and self.size >= _LONG_LOOP and reach <= 2 * prod(grid.sizes)
        if not (grid.cuts and is_own and is_dense):
            return len
        return lambda part: part[: reach : _CACHE_LINE // part.itemsize, 0].copy()

    def locate(
        self, block: Block, index: Array, bases: Array | None, checked: Callable[[Array], Array]
    ) -> tuple[int, Array]:
        """The table's first row that a block can touch, and the block's offsets from there."""
        values = index[block[:-1]]
        offsets = checked(unexpanded(values)).astype(np.intp, copy=False)
        if self.step != 1:
            offsets = offsets * self.step
        if bases is not None:
            bases = bases[tuple(map(slice, values.shape[-bases.ndim :]))]
            is_own = offsets.base is None and offsets.shape == values.shape
            offsets = np.add(offsets, bases, out=offsets if is_own else None)
        if offsets.shape != values.shape:
            offsets = np.broadcast_to(offsets, values.shape)
        start = sum([cut.start * stride for cut, stride in zip(block, self.strides, strict=False)])
        return start, offsets
