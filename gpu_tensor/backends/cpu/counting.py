"""Counts of integers, and distinct values: by counting if their range is short, else by sorting."""

from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Grid
from gpu_tensor.backends.cpu.scatter.sums import tally
from gpu_tensor.backends.cpu.selections import resizer
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Tensor
from gpu_tensor.core.cpu_primitives import Bincount, Unique, not_countable
from gpu_tensor.core.primitives import Kernel
from gpu_tensor.layout import Axis


def _range(values: Array) -> tuple[int, int]:
    if len(values) <= blocks.BLOCK:
        return values.item(values.argmin()), values.item(values.argmax())
    ends: list[int] = []
    axes = [Axis(len(values), ())]
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK))
    grid.each(lambda block: ends.extend(_range(values[block])))
    return min(ends), max(ends)


def _less(values: Array, lowest: int) -> Any:
    return np.subtract(values, lowest, dtype=np.intp) if lowest else values


def prepare_bincount(work: Bincount) -> Kernel:
    resize = resizer(work.result)

    def kernel(result: Tensor, input: Tensor) -> None:
        values = input._array
        lowest, highest = _range(values) if len(values) else (0, -1)
        if lowest < 0:
            raise not_countable(values.shape, lowest, work.minlength)
        tally(values, resize(result, max(highest + 1, work.minlength)))

    return kernel


def _by_counting(values: Array, lowest: int, highest: int, work: Unique) -> tuple[Any, Any, Any]:
    lowest = 0 if 0 < lowest < highest < len(values) else lowest  # which saves a pass
    counts = np.empty(highest - lowest + 1, np.int64)
    tally(values, counts, lambda block: _less(block, lowest))
    (present,), inverse = counts.nonzero(), None
    if work.with_inverse:
        inverse = (np.cumsum(counts > 0) - 1).take(_less(values, lowest))
    return present + lowest, inverse, counts[present]


def _runs(values: Array, work: Unique) -> tuple[Any, Any, Any]:
    """The first value of each run of equals; on request, each value's run, and their lengths."""
    is_first = np.empty(len(values) + 1, bool)  # a run starts past the end too
    is_first[0] = is_first[-1] = True
    np.not_equal(values[1:], values[:-1], is_first[1:-1])
    (starts,) = is_first.nonzero()
    return (
        values.take(starts[:-1]),
        is_first[:-1].cumsum() - 1 if work.with_inverse else None,
        starts[1:] - starts[:-1] if work.with_counts else None,
    )


def _by_sorting(values: Array, work: Unique, is_stable: bool) -> tuple[Any, Any, Any]:
    kind: Any = "stable" if is_stable else None
    order = values.argsort(kind=kind) if work.with_inverse else None
    ordered = values.copy() if order is None else values.take(order)
    if order is None:
        ordered.sort(kind=kind)
    if not is_stable and ordered[-1] != ordered[-1]:  # NaNs have lost their order and their bits
        (places,) = np.isnan(values).nonzero()
        ordered[-len(places) :] = values[places]
        if order is not None:
            order[-len(places) :] = places
    distinct, inverse, counts = _runs(ordered, work)
    if not is_stable and values.dtype.kind == "f":  # either zero may have come first
        zero = slice(
            *[distinct.searchsorted(values.dtype.type(0), side) for side in ("left", "right")]
        )
        if zero.start < zero.stop:
            distinct[zero] = values[(values == 0).argmax()]
    if order is not None:
        inverse[order] = inverse.copy()
    return distinct, inverse, counts


def prepare_unique(work: Unique) -> Kernel:
    (source,) = work.tensors
    resize_values, resize_counts = resizer(work.result), resizer(work.results[-1])
    is_small = source.numel <= blocks.SMALL // 8
    may_count = source.dtype.is_integer and source.numel > blocks.SMALL

    def kernel(*tensors: Tensor) -> None:
        values = tensors[-1]._array.ravel()
        if not work.sorts:
            distinct, inverse, counts = quiet().run(_runs, values, work)
        elif may_count and (ends := _range(values))[1] - ends[0] < len(values):
            distinct, inverse, counts = _by_counting(values, *ends, work)
        else:
            distinct, inverse, counts = quiet().run(_by_sorting, values, work, is_small)
        resize_values(tensors[0], len(distinct))[...] = distinct
        if work.with_inverse:
            tensors[1]._array[...] = inverse.reshape(source.shape)
        if work.with_counts:
            resize_counts(tensors[-2], len(counts))[...] = counts

    return kernel
