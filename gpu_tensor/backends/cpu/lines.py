"""Work along the middle axis of a block of shape (outer, line, inner).

NumPy is fast only when the axis that is contiguous in memory is long. `arranged` makes it so, and
the other functions choose their formulation by which axis that is. They keep the line as size 1.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.primitives import Kernel, Primitive
from gpu_tensor.layout import Axis

SHORT = 64  # an inner loop below this spends its time starting

# How many values are added in one go. BLAS spreads a contiguous run over many accumulators.
RUN_ALONG, RUN_ACROSS = 512, 64
LEAST_DOT = 256  # from here rows are summed by dot products, which have the most accumulators
FEW = 1 << 15  # elements that NumPy's own sum adds sooner than several calls can
MOST_ROWS = 1 << 14  # OpenBLAS is five times slower on more short rows than this
_WIDE = 1024  # an inner loop that is long enough
LEAST_WIDTH = 256  # of a block of lines that lie across memory; narrower strips read it badly
LONGEST_DOT = 1 << 13  # that BLAS takes on one thread
LEAST_SUM = 2.0**-80  # beside it, exponentials or squares that underflowed do not count
_LARGEST_SUM = 2.0**110
ONES = {np.dtype(each): np.ones(LONGEST_DOT, each) for each in (np.float32, np.float64)}


class Lines:
    """Tensors that differ in size only along `dim`, as blocks of lines along it.

    The last is the operand; the others are contiguous, so a block of theirs is always a view.
    """

    def __init__(self, specs: Sequence[Spec], dim: int) -> None:
        axes = layout.axes_of(specs[-1].shape, *[spec.strides for spec in specs])
        outer, inner = layout.merge_axes(axes[:dim]), layout.merge_axes(axes[dim + 1 :])
        self.axes = [*outer, axes[dim], *inner]
        self.dim, self.length, self.width = len(outer), axes[dim].size, layout.volume(inner)
        self.views = [
            blocks.viewer([*outer, Axis(spec.shape[dim], axes[dim].strides), *inner], n, spec.dtype)
            for n, spec in enumerate(specs)
        ]

    def grid(self, length: int, budget: int) -> Grid:
        """Blocks that hold at least `length` of each line; the pieces of a line form a chain."""
        least = [1] * len(self.axes)
        least[self.dim] = min(length, self.length)
        return Grid(self.axes, blocks.fit(self.axes, budget, least=least), [self.dim])

    def readers(self, *tensors: Tensor) -> list[Callable[[Block], Array]]:
        """For each tensor, a function from a block to its elements as (outer, line, inner)."""
        return [self._reader(view(each)) for view, each in zip(self.views, tensors, strict=True)]

    def _reader(self, array: Array) -> Callable[[Block], Array]:
        dim = self.dim

        def read(block: Block) -> Array:
            part = array[block]
            return part.reshape(prod(part.shape[:dim]), part.shape[dim], -1)

        return read


def regular(x: Array) -> Array:
    """The block, copied only if even BLAS and broadcasting would be slow on it."""
    _, length, inner = x.shape
    return arranged(x, SHORT if inner > 1 and length * inner < 4 * SHORT else 2)


def arranged(x: Array, short: int = SHORT) -> Array:
    """The block, copied if need be so that a long axis is contiguous."""
    shape = _, length, inner = x.shape
    if x.size <= blocks.SMALL:
        return x
    run = inner if inner > 1 else length
    if x.strides[2 if inner > 1 else 1] != x.itemsize:
        run = max(
            size if step == x.itemsize else 1 for size, step in zip(shape, x.strides, strict=True)
        )
    longest = max(shape)
    if run > 1 and (run >= short or longest < 4 * run):
        return x
    axis = shape.index(longest)
    return x.swapaxes(axis, 2).copy().swapaxes(axis, 2)


def _is_one_run(x: Array) -> bool:
    """Whether several lines are interleaved with no gaps, so that their steps can be regrouped."""
    return bool(x.shape[2] > 1 and x.strides[1:] == (x.shape[2] * x.itemsize, x.itemsize))


def _is_along(x: Array) -> bool:
    return bool(x.strides[1] == x.itemsize)


def total(x: Array, squared: bool = False) -> Any:
    """The sum of floats or of their squares, as a tree of short runs that BLAS adds up."""
    outer, length, inner = x.shape
    if inner == 1 and 1 < length <= 2 * RUN_ALONG and x.flags.c_contiguous:
        return row_totals(x[:, :, 0], squared)[:, None, None]
    is_along = _is_along(x)
    run = RUN_ALONG if is_along else RUN_ACROSS
    if length <= 2 * run:
        return _run_total(x, is_along, squared)[:, None]
    if is_along and x.size <= FEW and not squared:
        return np.add.reduce(x, 1, keepdims=True)  # pairwise
    whole = length - length % run
    if _is_one_run(x):
        runs = _run_total(x[:, :whole].reshape(outer, run, -1), False, squared)
    else:
        runs = _run_total(x[:, :whole].reshape(outer, -1, run, inner), is_along, squared)
    runs = runs.reshape(outer, -1, inner)
    if whole < length:
        runs[:, 0] += _run_total(x[:, whole:], is_along, squared)
    return total(runs)


def line_total(line: Array, squared: bool = False) -> float:
    """`total` of one contiguous line of up to a block."""
    length = len(line)
    if length < LEAST_DOT or (squared and length <= 2 * RUN_ALONG):
        return float(line.dot(line if squared else ONES[line.dtype][:length]))
    if length <= FEW and not squared:
        return float(np.add.reduce(line))  # pairwise
    whole = length - length % RUN_ALONG
    runs = line_total(row_totals(line[:whole].reshape(-1, RUN_ALONG), squared))
    return runs + line_total(line[whole:], squared) if whole < length else runs


def column_totals(x: Array, out: Array) -> None:
    """`total` along the first axis of a contiguous matrix."""
    ones, (length, width) = ONES[x.dtype], x.shape
    if length <= 2 * RUN_ACROSS:
        ones[:length].dot(x, out)
        return
    groups = -(-length // RUN_ACROSS)
    run, rest = divmod(length, groups)
    runs = ones[:run].dot(x[rest:].reshape(run, -1)).reshape(groups, width)
    if rest:
        runs[:rest] += x[:rest]
    column_totals(runs, out)


def row_totals(x: Array, squared: bool = False) -> Any:
    """`total` of a matrix whose rows are one run each, with less to decide."""
    if squared and x.shape[1] >= 16:
        return np.vecdot(x, x)
    if squared:
        x = x * x
    ones = ONES[x.dtype][: x.shape[1]]
    if len(ones) >= LEAST_DOT:
        return np.vecdot(x, ones)
    if len(x) <= MOST_ROWS:
        return x.dot(ones)
    totals, whole = np.empty(len(x), x.dtype), len(x) - len(x) % MOST_ROWS
    np.matmul(
        x[:whole].reshape(-1, MOST_ROWS, len(ones)), ones, totals[:whole].reshape(-1, MOST_ROWS)
    )
    np.matmul(x[whole:], ones, totals[whole:])
    return totals


def _run_total(x: Array, is_along: bool, squared: bool) -> Any:
    """Sums over the axis before the last."""
    length = x.shape[-2]
    if is_along and length >= (16 if squared else LEAST_DOT):
        rows = x.swapaxes(-1, -2)
        return np.vecdot(rows, rows if squared else ONES[x.dtype][:length])
    if squared:
        return np.einsum("...ij,...ij->...j", x, x)
    ones = ONES[x.dtype][:length]
    if x.shape[0] > 1 and (x.shape[-1] == 1 or x.strides[0] == x.itemsize):
        if is_along and x.ndim == 3 and len(x) > MOST_ROWS:
            return row_totals(x[:, :, 0])[:, None]
        return np.matmul(ones, x.swapaxes(0, -1)).swapaxes(0, -1)  # one matrix, not many columns
    return np.matmul(ones, x)


def _group(x: Array) -> int:
    """How many steps of narrow interleaved lines to treat as one wide step, or 0."""
    group = _WIDE // x.shape[2]
    return group if group > 3 and x.shape[1] >= 16 * group and _is_one_run(x) else 0


def extreme(x: Array, largest: bool) -> Any:
    """The largest or smallest value. NaN wins."""
    better = np.maximum if largest else np.minimum
    if x.size > 4 * FEW and (
        _is_one_run(x) or (x.shape[2] >= SHORT and x.strides[2] == x.itemsize)
    ):
        # Comparing two halves is sooner for narrow lines, and for floats that are not in the cache.
        is_narrow = x.shape[2] < SHORT and not _group(x)
        least = 4 * FEW if is_narrow else blocks.BLOCK if x.dtype.kind == "f" else x.size
        while x.shape[1] > 3 and x.size > least:
            half = -(-x.shape[1] // 2)
            x = better(x[:, :half], x[:, -half:])
    if group := _group(x):
        outer, length, inner = x.shape
        whole = length - length % group
        winners = better.reduce(x[:, :whole].reshape(outer, -1, group * inner), 1)
        x = np.concatenate([winners.reshape(outer, group, inner), x[:, whole:]], 1)
    length = x.shape[1]
    x = arranged(x)
    if _is_along(x) and SHORT <= length <= 2048 and x.size >= SHORT * length:
        return first_extreme(x, largest)[0]  # argmax starts a row five times sooner than max
    return better.reduce(x, 1, keepdims=True)


def first_extreme(x: Array, largest: bool) -> tuple[Array, Array]:
    """The extreme and where it first is."""
    outer, length, inner = x.shape
    if x.size > 2 * FEW and (group := _group(x)):
        return _first_extreme_by_groups(x, largest, group)
    x = arranged(x)
    if _is_along(x) or x.size <= blocks.SMALL:
        rows = x.swapaxes(1, 2).reshape(-1, length)
        found = rows.argmax(1) if largest else rows.argmin(1)
        values = rows[np.arange(len(rows)), found]
        return values.reshape(outer, 1, inner), found.reshape(outer, 1, inner)
    values = extreme(x, largest)
    countdown = np.arange(length, 0, -1, dtype=np.min_scalar_type(length))[:, None]
    remaining = np.maximum.reduce(_matches(x, values).view(np.uint8) * countdown, 1, keepdims=True)
    return values, np.subtract(length, remaining, dtype=np.int64)


def _matches(x: Array, values: Array) -> Any:
    matches = x == values
    if x.dtype.kind == "f" and np.isnan(values).any():
        matches |= np.isnan(x)
    return matches


def _first_extreme_by_groups(x: Array, largest: bool, group: int) -> tuple[Array, Array]:
    outer, length, inner = x.shape
    whole, shape = length - length % group, (outer, group, inner)
    winners, steps = first_extreme(x[:, :whole].reshape(outer, -1, group * inner), largest)
    winners = np.concatenate([winners.reshape(shape), x[:, whole:]], 1)
    last_steps = np.full((outer, length - whole, inner), whole // group)
    steps = np.concatenate([steps.reshape(shape), last_steps], 1)
    places = steps * group + (np.arange(steps.shape[1]) % group)[:, None]
    values = extreme(winners, largest)
    return values, extreme(np.where(_matches(winners, values), places, length), largest=False)


def with_very_elements(kernel: Kernel, work: Primitive, dims: Sequence[int]) -> Kernel:
    """Mends a kernel that gives values and their indices through `dims`.

    NumPy's maximum may give either zero, and a cast any NaN, so those are read again by index. The
    kernel may return False to say that it met none.
    """
    (source,) = work.tensors
    if not source.dtype.is_floating_point:
        return kernel
    shape = [1 if dim in dims else size for dim, size in enumerate(source.shape)]
    shape[dims[0]] = work.result.numel // prod(shape)  # the values from each line
    searched, wide = [source.shape[dim] for dim in dims], source.dtype.widened.numpy

    def reread(values: Array, indices: Array, x: Array) -> None:
        for start in range(0, values.size, blocks.BLOCK):
            sizes = np.abs(converted(values[start : start + blocks.BLOCK], wide))
            if not sizes.min() > 0:
                places = start + np.flatnonzero(~(sizes > 0))
                position = list(np.unravel_index(places, shape))
                for dim, found in zip(
                    dims, np.unravel_index(indices[places], searched), strict=True
                ):
                    position[dim] = found
                values[places] = x[tuple(position)]

    def mended(values: Any, indices: Any, x: Any) -> None:
        if kernel(values, indices, x) is False:
            return
        quiet().run(reread, values._array.reshape(-1), indices._array.reshape(-1), x._array)

    return mended


def spread(values: Array, x: Array) -> Any:
    """A value for each line of `x`, written out by BLAS if NumPy would be slow to broadcast it."""
    outer, length, inner = x.shape
    if inner > 1 or length >= SHORT or outer < 4 * SHORT or not x.flags.c_contiguous:
        return values
    return values[:, 0].dot(ONES[x.dtype][None, :length])[..., None]


def plain_exponentials(x: Array, out: Array | None) -> tuple[Array, Array] | None:
    """exp(x) and its sums, which may be out of range; None if a sample shows that they would be.

    With no pass before it, the exponential's arithmetic hides the wait for memory.
    """
    sample = x[0, : blocks.SMALL, 0]
    if x.size <= blocks.SMALL or not -30 <= sample.item(sample.argmax()) <= 60:
        return None
    powers = np.exp(x, out=out)
    return powers, total(powers)


def is_within(sums: Array, least: float) -> bool:
    """Whether all are from `least` up, with room to be added to others."""
    return bool(sums.item(sums.argmin()) >= least and sums.item(sums.argmax()) <= _LARGEST_SUM)


def exponentials(
    x: Array, out: Array | None, always_shift: bool = False
) -> tuple[Array, Array, Array | None]:
    """exp(x - shift), its sum, and the shift: each line's largest value or 0, or None for all 0.

    Most data needs no shift, which saves two passes and a rounding. It is left out when nothing
    overflows, and no line is scaled up from values that have underflowed. The sum is NaN for
    a line whose largest value is not finite.
    """
    if not always_shift and (plain := plain_exponentials(x, out)):
        powers, sums = plain
        if is_within(sums, 1) or (is_within(sums, 0) and x.min() >= -80):
            return powers, sums, None
        outer, _, inner = unsafe = np.nonzero(~((sums >= 1) & (sums <= _LARGEST_SUM)))
        if 4 * len(outer) <= sums.size:  # such as the first rows under a causal mask
            redone: Any = exponentials(x[outer, :, inner][..., None], None, always_shift=True)
            shift = np.zeros_like(sums)
            powers[outer, :, inner] = redone[0][..., 0]
            sums[unsafe], shift[unsafe] = redone[1].ravel(), redone[2].ravel()
            return powers, sums, shift
    shift = extreme(x, largest=True)
    powers = np.subtract(x, spread(shift, x), out=out)
    return np.exp(powers, out=powers), total(powers), shift
