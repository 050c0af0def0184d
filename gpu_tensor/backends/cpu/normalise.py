"""Layer, RMS and group norms, and unit vectors: in one visit to each block of whole lines."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpu_tensor import dtypes, layout
from gpu_tensor.backends.cpu import blocks, lines, threads
from gpu_tensor.backends.cpu.blocks import Array, Grid, viewer
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.reducers import for_squares, is_safe
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.numpy_math import is_moderate, unexpanded
from gpu_tensor.core.primitives import Kernel, Normalise
from gpu_tensor.layout import Axis

_SHORT_ROW = 512  # up to here, starting each row takes NumPy as long as the arithmetic
_UNSHARED = 1 << 17  # elements for which BLAS would not start its own threads
_MOST_CENTRINGS = 2  # the second takes out the first mean's rounding


def prepare(work: Normalise) -> Kernel:
    source = work.tensors[0]
    length = math.prod([source.shape[dim] for dim in work.dims])
    is_rows = source.is_contiguous and work.dims[0] == source.rank - len(work.dims)
    is_native = all(each.dtype is source.dtype.widened for each in work.tensors)
    if is_rows and is_native and source.numel == length <= lines.LONGEST_DOT:
        return _one_row(work, length)
    if is_rows and source.dtype is not dtypes.float64 and source.numel <= 4 * blocks.SMALL:
        return _few_rows(work, length, is_native)
    return _blocked(work, length)


def _steps(work: Normalise) -> list[Any]:
    """What applies each operand after the first."""
    return [np.multiply, np.add][not work.has_weight :][: len(work.operands) - 1]


def _one_row(work: Normalise, length: int) -> Kernel:
    """As in decoding. The statistics are Python's floats, which take no NumPy call."""
    is_centred, is_unit, eps = work.kind == "standard", work.kind == "unit", work.eps
    steps, general = _steps(work), cache(lambda: _blocked(work, length))

    def normalise(result: Any, x: Any, *affine: Any) -> None:
        out, row, mean = result._array, x._array.ravel(), 0.0
        flat = out.ravel()
        if is_centred:
            mean = lines.line_total(row) / length
            row = np.subtract(row, mean, flat)
        squares = lines.line_total(row, squared=True)
        divisor = max(squares**0.5, eps) if is_unit else (squares / length + eps) ** 0.5
        if not (2.0**-40 < divisor < 2.0**60 and mean * mean * length <= squares):
            general()(result, x, *affine)
            return
        np.divide(row, divisor, flat)
        for step, operand in zip(steps, affine, strict=False):
            array = operand._array
            target = flat if array.ndim == 1 == len(work.dims) else out  # broadcasting is slower
            step(target, array, target)

    return lambda *tensors: quiet().run(normalise, *tensors)


def _few_rows(work: Normalise, length: int, is_native: bool) -> Kernel:
    """In float64, which holds any square and hides the mean's rounding, so nothing is checked."""
    ones, steps = lines.ONES[dtypes.float64.numpy][:length, None], _steps(work)
    is_centred, is_unit = work.kind == "standard", work.kind == "unit"
    count, eps, shape = np.array(float(length)), np.array(work.eps), work.result.shape
    shares = np.full((length, 1), 1 if is_unit else 1 / length, np.float64)

    def normalise(result: Any, x: Any, *affine: Any) -> None:
        rows = x._array.astype(np.float64).reshape(-1, length)
        if is_centred:
            rows -= rows.dot(ones) / count  # exact for equal values
        squares = (rows * rows).dot(shares)
        rows /= np.maximum(np.sqrt(squares), eps) if is_unit else np.sqrt(squares + eps)
        out = result._array
        values = out if is_native else rows.reshape(shape)
        if is_native:
            out[...] = rows.reshape(shape)
        for step, operand in zip(steps, affine, strict=False):
            step(values, operand._array, values)
        if not is_native:
            out[...] = values

    return lambda *tensors: quiet().run(normalise, *tensors)


def _blocked(work: Normalise, length: int) -> Kernel:
    specs, shape = (work.result, *work.tensors), work.result.shape
    kept = [1 if dim in work.dims else size for dim, size in enumerate(shape)]
    strides = [spec.strides_as(shape) for spec in specs]
    strides.append(layout.broadcast_strides(kept, layout.dense_strides(kept), shape))
    in_memory = sorted(layout.axes_of(shape, *strides), key=lambda axis: -axis.strides[0])
    axes = layout.merge_axes(in_memory)
    if length == 1:
        axes.append(Axis(1, (0,) * len(strides)))
    views = [viewer(axes, number, spec.dtype) for number, spec in enumerate(specs)]
    visit, numpy = _Visit(work, axes, length), work.result.dtype.widened.numpy

    least = [axis.size if number in visit.reduced else 1 for number, axis in enumerate(axes)]
    least[visit.stop :] = blocks.fit(
        axes[visit.stop :], lines.LEAST_WIDTH, least=least[visit.stop :]
    )
    is_plain = work.result.is_contiguous and all(each.numel == length for each in specs[2:])
    if visit.is_matrix and is_plain and work.result.numel <= min(_UNSHARED, blocks.BLOCK):
        return _one_matrix(work, visit)
    is_native = work.result.dtype.numpy == numpy
    factor = blocks.enlargement(work.result.numel, blocks.STREAMED if is_native else 2)
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK * factor, least=least))

    def kernel(*tensors: Any) -> None:
        out, x, *affine = [view(each) for view, each in zip(views, tensors, strict=True)]

        def on_block(block: blocks.Block) -> None:
            given: list[Any] = [converted(unexpanded(each[block]), numpy) for each in affine]
            weight, bias = ([None] * (not work.has_weight) + given + [None])[:2]
            visit(out[block], converted(x[block], numpy), weight, bias)

        if grid.cuts or work.result.numel <= _UNSHARED:
            grid.each(on_block)
        else:
            threads.alone(on_block, grid.whole)

    return kernel


def _one_matrix(work: Normalise, visit: "_Visit") -> Kernel:
    numpy, shape = work.result.dtype.widened.numpy, (-1, visit.length)
    absent = [None] * (not work.has_weight)

    def normalise(result: Any, x: Any, *affine: Any) -> None:
        given: list[Any] = [converted(each._array, numpy).ravel() for each in affine]
        weight, bias = [*absent, *given, None, None][:2]
        visit(result._array.reshape(shape), converted(x._array, numpy).reshape(shape), weight, bias)

    return lambda *tensors: quiet().run(normalise, *tensors)


class _Visit:
    """Normalises a block. Its axes are in memory order, and the reduced ones are whole."""

    def __init__(self, work: Normalise, axes: list[Axis], length: int) -> None:
        self.kind, self.eps, self.length = work.kind, work.eps, length
        self.reduced = tuple([n for n, axis in enumerate(axes) if not axis.strides[-1]])
        # The longest reduced axis and its reduced neighbours are summed first, as one line.
        self.start = max(self.reduced, key=lambda number: axes[number].size)
        self.stop = self.start + 1
        while self.start - 1 in self.reduced:
            self.start -= 1
        while self.stop in self.reduced:
            self.stop += 1
        self.others = tuple([n for n in self.reduced if not self.start <= n < self.stop])
        self.count = np.array(length, work.result.dtype.widened.numpy)  # sooner than an int
        weighted = [n for n, axis in enumerate(axes) if any(axis.strides[2:-1])]
        self.is_matrix = self.reduced == (1,) and len(axes) == 2 and 0 not in weighted
        self.rescale: Callable[..., bool] = self._rescale_channels
        if self.is_matrix and length <= _SHORT_ROW:
            self.rescale = _rescale_short_rows
        elif max(self.reduced, key=lambda number: axes[number].size) in weighted:
            self.rescale = _rescale_in_steps

    def __call__(self, out: Array, x: Array, weight: Any, bias: Any) -> None:
        values = (
            out if out.dtype == x.dtype and out.flags.c_contiguous else np.empty_like(x, order="C")
        )
        if not self._ordinary(values, x, weight, bias):
            values = self._careful(x)
            if weight is not None:
                values *= weight
            if bias is not None:
                values += bias
        if values is not out:
            store(out, values)

    def _total(self, x: Array, squared: bool = False) -> Any:
        if self.is_matrix and self.length <= 2 * lines.RUN_ALONG and x.flags.c_contiguous:
            return lines.row_totals(x, squared)[:, None]
        before, after = x.shape[: self.start], x.shape[self.stop :]
        block = for_squares(x.reshape(math.prod(before), -1, math.prod(after)))
        totals = lines.total(block, squared).reshape(
            before + (1,) * (self.stop - self.start) + after
        )
        if self.others:
            totals = np.add.reduce(totals, self.others, np.float64, keepdims=True).astype(x.dtype)
        return totals

    def _ordinary(self, out: Array, x: Array, weight: Any, bias: Any) -> bool:
        """Writes the result, unless something on the way would be out of range or cancel."""
        if self.kind == "unit":
            squares = np.maximum(self._total(x, squared=True), self.eps * abs(self.eps))
            if not is_safe(squares, are_squares=True):
                return False
            np.divide(x, np.sqrt(squares), out)
            return True
        mean = None
        if self.kind == "rms":
            variance = self._total(x, squared=True) / self.count
        else:
            for centrings in range(_MOST_CENTRINGS + 1):
                mean = self._total(x) / self.count
                if centrings or self.length >= lines.SHORT:  # else some mean is likely too large
                    excess = mean * mean
                    variance = self._total(x, squared=True) / self.count - excess
                    if not np.count_nonzero(excess > variance):
                        break
                x = x - mean
            else:
                return False
        variance += self.eps
        return is_safe(variance, are_squares=True) and self.rescale(
            out, x, mean, np.reciprocal(np.sqrt(variance)), weight, bias
        )

    def _rescale_channels(
        self, out: Array, x: Array, mean: Any, scale: Any, weight: Any, bias: Any
    ) -> bool:
        """Weights for channels are folded into the statistics, which leaves two passes."""
        if weight is not None:
            scale = scale * weight
        elif self.others:  # NumPy's inner loop would be only as long as a group is wide
            scale = scale * np.ones(x.shape[self.stop :], x.dtype)
        if not is_moderate(scale):
            return False
        np.multiply(x, scale, out)
        if mean is not None:
            bias = -mean * scale if bias is None else bias - mean * scale
        if bias is not None:
            out += bias
        return True

    def _careful(self, x: Array) -> Any:
        floor = self.eps if self.kind == "unit" else math.sqrt(self.eps)
        x, floors = near_one(x, self.reduced, floor)
        for _ in range(_MOST_CENTRINGS if self.kind == "standard" else 0):
            x -= self._total(x) / self.length
        squares = self._total(x, squared=True)
        if self.kind == "unit":
            x /= np.maximum(np.sqrt(squares), floors)
        else:
            # A floor that has underflowed must still keep a constant line from 0 / 0.
            x /= np.hypot(np.sqrt(squares / self.length), np.maximum(floors, min(floor, 5e-324)))
        return x


def near_one(x: Array, dims: tuple[int, ...], floor: float) -> tuple[Array, Array]:
    """Each line and the floor in float64, in units of a power of two near the largest of them."""
    x = x.astype(np.float64)
    exponents = -np.frexp(np.fmax(np.abs(x).max(dims, keepdims=True), floor))[1]
    return np.ldexp(x, exponents, x), np.ldexp(floor, exponents)


def _rescale_in_steps(out: Array, x: Array, mean: Any, scale: Any, weight: Any, bias: Any) -> bool:
    np.multiply(x if mean is None else np.subtract(x, mean, out), scale, out)
    if weight is not None:
        out *= weight
    if bias is not None:
        out += bias
    return True


def _rescale_short_rows(
    out: Array, x: Array, mean: Any, scale: Any, weight: Any, bias: Any
) -> bool:
    """BLAS writes out each element's scale and shift sooner than NumPy broadcasts one of them."""
    columns = np.zeros((2, x.shape[-1]), x.dtype)
    columns[0] = 1 if weight is None else weight.ravel()
    if bias is not None:
        columns[1] = bias.ravel()
    if not is_moderate(columns):
        return False
    rows = np.zeros((scale.size, 2), x.dtype)
    rows[:, 0] = scale.ravel()
    np.matmul(rows, columns, out)
    out *= x
    if mean is not None or bias is not None:
        rows[:, 0] *= 0 if mean is None else -mean.ravel()
        rows[:, 1] = 1
        out += rows @ columns
    return True
