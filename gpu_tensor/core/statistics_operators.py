"""The elementwise steps of histograms, integrals and statistics that leave NaN out."""

from typing import Any

import numpy as np

from gpu_tensor.core.numpy_math import Array, is_moderate, unexpanded, where
from gpu_tensor.core.operators import FLOATS, SAME, Operator

_HALVED_ABOVE = 2.0**100  # see BELOW_TOP


def _even_bin(a: Array, low: Array, high: Array, scale: Array, bins: Array) -> Any:
    offset = a - low if scale == 1 else a * scale - low * scale
    found = (offset * bins.astype(a.dtype) / (high * scale - low * scale)).astype(np.int64)
    is_inside = (a >= low) & (a <= high)
    if is_inside.all() and found.max() < bins:
        return found
    return where(is_inside, np.minimum(found, bins - 1), bins)


def _trapezoid(a: Array, b: Array, start: Array, end: Array) -> Any:
    area = (a + b) * (unexpanded(end) - unexpanded(start)) / 2
    if is_moderate(area):
        return area
    return where(np.isfinite(area), area, (a / 2 + b / 2) * (end / 2 - start / 2) * 2)


def _even_trapezoids(*operands: Array) -> Any:
    total, mean, first, last, step, count = operands
    height = total - first / 2 - last / 2
    from_mean = (mean - (first / 2 + last / 2) / count) * step * count
    return np.where(np.isfinite(height), height * step, from_mean)


def _true_spread(name: str, power: int) -> Operator:
    """From spread a of b values, of which c count; with correction d, and the top e that halved."""

    def spread(a: Array, b: Array, c: Array, d: Array, e: Array) -> Any:
        share = b / np.maximum(c - d, 0)
        return (
            a * (share if power == 2 else np.sqrt(share)) * np.where(e > _HALVED_ABOVE, 2**power, 1)
        )

    root = "" if power == 2 else "sqrt"
    doubling = f"(e > {_HALVED_ABOVE.hex()}f ? {2**power} : 1)"
    c = f"a * {root}(b / fmax(c - d, decltype(a)(0))) * {doubling}"
    return Operator(name, SAME, spread, c, FLOATS)


def _below_top(a: Array, top: Array) -> Any:
    top = unexpanded(top)
    factor = np.where(top > _HALVED_ABOVE, 0.5, 1).astype(a.dtype)
    gap = a - top if is_moderate(top) else a * factor - top * factor
    return where(a == a, gap, np.zeros((), a.dtype))


# Which of e even bins from b to c holds a, or e if none does. The steps are in PyTorch's order, so
# that they round alike, after a power of two d has brought them in range.
EVEN_BIN = Operator(
    "histc",
    SAME,
    _even_bin,
    "a >= b && a <= c ? minimum(i64((a * d - b * d) * e / (c * d - b * d)), e - 1) : e",
)

# The area under the line from height a at c to height b at d.
TRAPEZOID = Operator(
    "trapezoid",
    SAME,
    _trapezoid,
    "isfinite((a + b) * (d - c)) ? (a + b) * (d - c) / 2 : (a / 2 + b / 2) * (d / 2 - c / 2) * 2",
    FLOATS,
)
# The area under f heights that are e apart, from their sum a, their mean b and the ends c and d.
EVEN_TRAPEZOIDS = Operator(
    "trapezoid",
    SAME,
    _even_trapezoids,
    "isfinite(a - c / 2 - d / 2) ? (a - c / 2 - d / 2) * e : (b - (c / 2 + d / 2) / f) * e * f",
    FLOATS,
)
# The sum a; or if that overflowed, the mean b times the count c.
FINITE_SUM = Operator(
    "sum",
    SAME,
    lambda a, b, c: np.where(np.isfinite(a), a, b * c),
    "isfinite(a) ? a : b * c",
    FLOATS,
)

# a less the largest value b, and 0 for NaN. Halved where that could overflow.
BELOW_TOP = Operator(
    "centre",
    SAME,
    _below_top,
    f"a != a ? 0 : b > {_HALVED_ABOVE.hex()}f ? a / 2 - b / 2 : a - b",
    FLOATS,
)
# b where a holds; elsewhere the mean of those d values, from the mean c of all e with zeros.
MEAN_FOR_NAN = Operator(
    "mean",
    SAME,
    lambda a, b, c, d, e: where(a, b, unexpanded(c) / unexpanded(d) * e),
    "a ? b : c / d * e",
    FLOATS,
    conditions=1,
)
NANVAR, NANSTD = _true_spread("nanvar", 2), _true_spread("nanstd", 1)
