"""Resamples one axis of one block."""

from math import isfinite, prod
from typing import Any, Final, NamedTuple

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block
from gpu_tensor.backends.cpu.resampling.taps import ALL, Tap, Taps

PRODUCTS_IN_A_BLOCK = 16  # with a smaller share of a block's taps, a call of BLAS does not pay
WIDEST_BAND = 16  # results; a wider one multiplies more zeros
BAND_STEP = 4  # across rows, a band's results lie within this many of the source's
LONG_ROW = 1024  # for shorter ones, a band of two results does not repay its call
_RAW: Final = "wrap"  # the fastest mode of `take`, and one that does not buffer its result


class Pass(NamedTuple):
    """Each method writes a contiguous `out` of this shape."""

    axis: int
    shape: tuple[int, ...]
    taps: Taps

    def at(self, key: Any) -> Block:
        return (*(ALL,) * self.axis, key)

    def along(self, vector: Array) -> Array:
        return vector.reshape(-1, *(1,) * (len(self.shape) - 1 - self.axis))

    def pick(self, values: Array, tap: Tap, out: Array | None = None) -> Array:
        """A view, or else a copy, which is in `out` if that is given."""
        if isinstance(tap.picks, slice):
            return values[self.at(tap.picks)]
        return values.take(tap.picks, self.axis, out, _RAW)

    def copy(self, values: Array, out: Array) -> None:
        self.pick(values, self.taps.taps[0], out)

    def maximize(self, values: Array, out: Array) -> None:
        lowest = -np.inf if out.dtype.kind == "f" else np.iinfo(out.dtype).min
        self._reduce(values, out, np.maximum, lowest)

    def add(self, values: Array, out: Array) -> None:
        has_weights = self.taps.taps[0].weights is not None
        if not (has_weights and self._multiply(values, out)):
            self._reduce(values, out, np.add, 0)

    def _multiply(self, values: Array, out: Array) -> bool:
        """Applies the weights by BLAS; False if that does not pay, or its zeros spread a NaN."""
        length, count = values.shape[self.axis], self.shape[self.axis]
        outer, inner = prod(self.shape[: self.axis]), prod(self.shape[self.axis + 1 :])
        if inner > 1:
            results: Array = out.reshape(outer, count, inner)
            size = max(2 if inner >= LONG_ROW else 4, BAND_STEP * count // length)
            for tap, matrices in self.taps.stacks(min(size, WIDEST_BAND)):
                shape = outer, len(matrices), -1, inner
                picked = self.pick(values, tap).reshape(shape)
                np.matmul(matrices, picked, out=results[:, tap.into].reshape(shape))
        else:
            taps, size = len(self.taps.taps), WIDEST_BAND
            is_slight = taps * outer * size <= blocks.BLOCK // PRODUCTS_IN_A_BLOCK
            if max(length, count) <= 2 * size:
                size = count
            elif is_slight or length > taps * count:  # or it would read what no tap does
                return False
            rows, results = values.reshape(outer, length), out.reshape(outer, count)
            for into, picks, matrix in self.taps.bands(size):
                np.matmul(rows[:, picks], matrix, out=results[:, into])
        smaller = (values if length < count else out).reshape(-1)
        return isfinite(smaller.dot(smaller))

    def _term(self, values: Array, tap: Tap, out: Array | None, is_sum: bool) -> Array:
        term = self.pick(values, tap, out)
        if tap.weights is not None:
            term *= self.along(tap.weights)
        if is_sum and tap.absent is not None:  # a weight of 0 would turn an infinity into NaN
            term[self.at(tap.absent)] = 0
        return term

    def _reduce(self, values: Array, out: Array, ufunc: np.ufunc, identity: Any) -> None:
        taps, is_sum = self.taps.taps, ufunc is np.add
        if self.taps.is_by_window:
            for tap in taps:
                window, into = self.pick(values, tap), out[self.at(tap.into)]
                ufunc.reduce(window, self.axis, out=into, keepdims=True, initial=identity)
            return
        if taps and taps[0].into is ALL:
            total, taps = self._term(values, taps[0], out, is_sum), taps[1:]
        else:
            total = out
            out.fill(identity)
        for tap in taps:
            term = self._term(values, tap, None, is_sum)
            if tap.into is ALL:
                total = ufunc(total, term, out=out)
                continue
            if total is not out:
                out[...], total = total, out
            into = out[self.at(tap.into)]
            ufunc(into, term, out=into)
        if total is not out:
            out[...] = total

    def best_ranks(self, values: Array, ranks: Array, best: Array, has_nan: bool) -> Array:
        """For each maximum in `best`, the highest rank among the taps that have its value."""
        found = np.zeros(self.shape, ranks.dtype)
        for tap in self.taps.taps:
            picked, into = self.pick(values, tap), found[self.at(tap.into)]
            is_best = picked == best[self.at(tap.into)]
            if has_nan:
                is_best |= picked != picked
            offered = is_best.view(np.uint8).astype(ranks.dtype)
            offered *= self.pick(ranks, tap)
            if self.taps.is_by_window:
                offered = offered.max(self.axis, keepdims=True, initial=0)
            np.maximum(into, offered, out=into)
        return found
