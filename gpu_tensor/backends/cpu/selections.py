"""What masks select. Each block is counted first, so that it knows its place in the result."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, indices
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.cpu_primitives import Compress, Coordinates
from gpu_tensor.core.primitives import Kernel
from gpu_tensor.layout import Axis, Ints

_WIDE_SLICE = 8  # from here on, reading the mask is little of the work


def resizer(planned: Spec) -> Callable[[Tensor, int], Array]:
    """A function that gives a result its length and new memory, and returns that."""

    @lru_cache(64)
    def spec_for(length: int) -> Spec:
        return contiguous_spec((length, *planned.shape[1:]), planned.dtype, planned.device)

    def resize(result: Tensor, length: int) -> Any:
        result._spec = spec = spec_for(length)
        result._storage, result._array = spec.allocate()
        return result._array

    return resize


def _each_block(
    mask: Array, budget: int, begin: Callable[[int], Any], write: Callable[..., object]
) -> None:
    """Calls write(begin(total), the block's place there, the block, its True positions)."""
    axes = [Axis(len(mask), ())]
    grid = Grid(axes, blocks.fit(axes, budget))
    (size,) = grid.sizes
    counts = [np.count_nonzero(mask[at : at + size]) for at in range(0, len(mask), size)]
    starts = list(accumulate(map(int, counts), initial=0))
    results = begin(starts[-1])

    def step(block: Block) -> None:
        number = block[0].start // size
        write(results, slice(*starts[number : number + 2]), block[0], mask[block].nonzero()[0])

    grid.each(step)


def _unravel(positions: Array, shape: Ints, columns: Sequence[Array]) -> None:
    """NumPy vectorises a division by one number, but neither `divmod` nor `unravel_index`."""
    for size, column in zip(shape[:0:-1], columns[:0:-1], strict=True):
        quotients = positions // size
        np.subtract(positions, quotients * size, column)
        positions = quotients
    columns[0][...] = positions


def prepare_coordinates(work: Coordinates) -> Kernel:
    (mask,), shape, is_matrix = work.tensors, work.shape, work.result.rank == 2
    resize = resizer(work.result)
    if mask.numel <= blocks.SMALL:
        table = np.argwhere(np.ones(shape, bool))
        tables = list(enumerate([table.copy()] if is_matrix else table.T.copy()))

        def look_up(*tensors: Tensor) -> None:
            (found,) = tensors[-1]._array.ravel().nonzero()
            for number, known in tables:
                known.take(found, 0, resize(tensors[number], len(found)), "wrap")

        return look_up

    def kernel(*tensors: Tensor) -> None:
        def begin(total: int) -> list[Array]:
            arrays = [resize(result, total) for result in tensors[:-1]]
            return list(arrays[0].T) if is_matrix else arrays

        def write(columns: list[Array], place: slice, block: slice, found: Array) -> None:
            if block.start:
                found += block.start
            _unravel(found, shape, [column[place] for column in columns])

        _each_block(tensors[-1]._array.ravel(), blocks.BLOCK // 2, begin, write)

    return kernel


def prepare_compress(work: Compress) -> Kernel:
    source, resize = work.tensors[0], resizer(work.result)
    rows_of, at_once = indices.shown(source), max(blocks.BLOCK // work.result.numel, 1)

    def pick(rows: Array, found: Array, out: Array) -> None:
        if source.is_contiguous:
            rows.take(found, 0, out, "wrap")
        else:  # `take` would copy all the rows first
            out[...] = rows[found]

    def by_positions(result: Tensor, values: Tensor, flags: Tensor) -> None:
        (found,) = flags._array.ravel().nonzero()
        rows, out = rows_of(values), resize(result, len(found))
        if len(found) <= at_once:
            pick(rows, found, out)
            return
        axes = [Axis(len(found), ())]
        Grid(axes, blocks.fit(axes, at_once)).each(lambda at: pick(rows, found[at], out[at]))

    def by_flags(result: Tensor, values: Tensor, flags: Tensor) -> None:
        rows = rows_of(values)
        _each_block(
            flags._array.ravel(),
            at_once,
            lambda total: resize(result, total),
            lambda out, place, block, found: pick(rows[block], found, out[place]),
        )

    cuts_mask = source.numel > blocks.BLOCK and work.result.numel < _WIDE_SLICE
    return indices.any_view(by_flags if cuts_mask else by_positions)
