"""Medians and k-th values. Values alone are partitioned, and the element is then looked up."""

from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, viewer
from gpu_tensor.backends.cpu.casts import converted, normalized
from gpu_tensor.backends.cpu.reducers import COUNT
from gpu_tensor.core.primitives import Kernel, Reduce
from gpu_tensor.dtypes import bool_

_FEW = 256  # elements that a stable sort orders sooner than several calls select from them
_SORTED_ROW = 256  # up to here NumPy sorts a row sooner than it partitions it


def prepare(work: Reduce) -> Kernel:
    (source,), (kept, reduced) = work.tensors, work.split_axes()
    length, nan_wins = layout.volume(reduced), work.reducer == "median"
    read, axes = viewer([*kept, *reduced], 0, source.dtype), [*kept, *reduced]
    writes = [viewer(kept, 1, result.dtype) for result in work.results]
    least = [1] * len(kept) + [axis.size for axis in reduced]
    budget = blocks.BLOCK * blocks.enlargement(source.numel, 2)
    grid = Grid(axes, blocks.fit(axes, budget, least=least))

    def kernel(*tensors: Any) -> None:
        array = read(tensors[-1])

        def visit(block: Block) -> None:
            rows = normalized(np.ascontiguousarray(array[block].reshape(-1, length)))
            place: Any = (*block[: len(kept)], ...)
            places = _places(converted(rows, source.dtype.widened.numpy), work.rank, nan_wins)
            for write, result, found in zip(
                writes, tensors, (rows.take(places), places % length), strict=False
            ):
                out = write(result)[place]
                out[...] = found.reshape(out.shape)

        grid.each(visit)

    if source.numel > _FEW or source.dtype.widened is not source.dtype or source.dtype is bool_:
        return kernel
    shape, column = work.result.shape, (..., work.rank)
    starts = np.arange(0, source.numel, length).reshape(shape)

    def small(values: Any, *others: Any) -> None:
        rows = read(others[-1]).reshape(*shape, length)
        if nan_wins and (top := rows.item(rows.argmax())) != top:
            kernel(values, *others)
            return
        found = rows.argsort(-1, "stable")[column]
        values._array[...] = rows.take(found + starts) if shape else rows[found]
        if len(others) > 1:
            others[0]._array[...] = found

    return small


def _places(rows: Array, rank: int, nan_wins: bool) -> Any:
    """Where in the flattened rows each has the element that a stable sort would put at `rank`."""
    length = rows.shape[1]
    ordered = rows.astype(np.int32) if rows.itemsize == 1 else rows.copy()  # bytes sort slowly
    if length <= _SORTED_ROW:
        ordered.sort()
    else:
        ordered.partition(rank)
    values, starts = ordered[:, rank, None].astype(rows.dtype), np.arange(0, rows.size, length)
    is_equal = rows == values
    has_nan = rows.dtype.kind == "f" and np.isnan(rows.max())
    if not has_nan and np.count_nonzero(is_equal) == len(rows):
        return is_equal.argmax(1) + starts
    is_less = rows < values
    if has_nan:
        is_nan, is_lost = rows != rows, values != values
        is_equal |= is_nan & is_lost
        is_less |= is_nan < is_lost
    equals = np.flatnonzero(is_equal)
    (lesser,) = COUNT.partial(is_less[..., None])
    places = equals[equals.searchsorted(starts) + rank - lesser]
    if has_nan and nan_wins:
        return np.where(is_nan.any(1), is_nan.argmax(1) + starts, places)
    return places
