"""Elementwise functions on NumPy arrays that NumPy lacks, or defines otherwise than PyTorch.

Where a function takes `out`, that may be one of its operands.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_WORTH_PASSES = 1 << 12  # for fewer elements, one slow call beats several fast ones
_FEW = 16  # values that Python looks at sooner than NumPy does
_COARSE = {4: 2.0**24, 8: 2.0**53}  # by item size: from here, floats are 2 or more apart
# An array reaches a ufunc sooner than a number does.
_ZERO, _HALF, _ONE, _INF = (np.array(each, np.float32) for each in (0, 0.5, 1, np.inf))


def unexpanded(array: Array) -> Array:
    """The array with each repeating axis cut to one element."""
    if 0 not in array.strides:
        return array
    return array[tuple([slice(None if stride else 1) for stride in array.strides])]


def scratch_in(out: Array | None, *operands: Array) -> Array | None:
    """`out`, if steps can go there while the operands are still needed, and that saves time."""
    if out is None or out.size < _WORTH_PASSES or not out.flags.forc:
        return None
    for operand in operands:
        if np.may_share_memory(out, operand):
            return None
    return out


def _in_place(ufunc: np.ufunc, a: Any) -> Any:
    return ufunc(a, a if a.ndim else None)  # a step on 0-d arrays gives a scalar


def _stored(values: Any, out: Array | None) -> Any:
    if out is not None and out is not values:
        out[...] = values
    return values


def is_moderate(a: Any) -> bool:
    """One quick test that rules out overflow: if it passes, even the squares are finite."""
    flat = a if a.ndim == 1 else a.ravel("K")
    if len(flat) <= _FEW:
        return math.hypot(*flat.tolist()) < 2.0**63
    return math.isfinite(flat.dot(flat))


def binade(a: Array) -> Any:
    """As in kernels/common/math.cuh."""
    lowest = np.finfo(a.dtype).tiny
    within = np.fmin(np.fmax(np.abs(a), lowest), 1 / lowest)
    return np.ldexp(a.dtype.type(0.5), np.frexp(within)[1])


def sign(a: Array) -> Any:
    """0 for NaN, and defined for bool."""
    if a.dtype.kind == "f":
        return np.subtract(a > 0, a < 0, dtype=a.dtype)
    return a if a.dtype == np.bool_ else np.sign(a)


def truncated_quotient(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.trunc(a / b)
    return (a - np.fmod(a, b)) // b


def power(base: Array, exponent: Array) -> Any:
    """An integer to a negative power is 0, unless it is 1 or -1."""
    if base.dtype.kind == "f" and exponent.ndim == 0 and exponent % 1 == 0:
        magnitude = np.power(np.abs(base), exponent)  # a negative base is not vectorised
        return np.copysign(magnitude, base) if exponent % 2 else magnitude
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    is_negative = exponent < 0
    whole = np.power(base, np.where(is_negative, exponent & 1, exponent))
    return np.where(is_negative & (np.abs(base) != 1), 0, whole)


def cube(a: Array, out: Array | None = None) -> Any:
    return np.multiply(np.square(a, scratch_in(out, a)), a, out)


def reciprocal(a: Array, out: Array | None = None) -> Any:
    return np.divide(_ONE, a, out)  # twice as fast as np.reciprocal


def rsqrt(a: Array, out: Array | None = None) -> Any:
    return np.divide(_ONE, np.sqrt(a, out), out)


def where(condition: Array, a: Array, b: Array, out: Array | None = None) -> Any:
    """np.where without its branch, which a ragged mask mispredicts half of the time."""
    if condition.size < _WORTH_PASSES or a.dtype != b.dtype or a.itemsize > 8:
        return _stored(np.where(condition, a, b), out)
    bits = f"i{a.itemsize}"
    written = None if out is None else out.view(bits)
    if not b.ndim and not b.view(bits):
        return np.multiply(a.view(bits), condition, written).view(a.dtype)
    changes = a.view(bits) ^ b.view(bits)
    changes = np.multiply(changes, condition, changes if changes.shape == condition.shape else None)
    return np.bitwise_xor(changes, b.view(bits), changes if out is None else written).view(a.dtype)


def nan_to_num(a: Array, nan: Array, high: Array, low: Array, out: Array | None = None) -> Any:
    is_finite = np.isfinite(a)
    if np.count_nonzero(is_finite) == a.size:
        return _stored(a, out)
    if np.count_nonzero(np.isinf(a)):
        nan = where(a > 0, high, where(a < 0, low, nan))
    return where(is_finite, a, nan, out)


def lerp(start: Array, end: Array, weight: Array, out: Array | None = None) -> Any:
    """As `interpolated` in kernels/common/math.cuh."""
    value = _from_nearer_end(start, end, weight, scratch_in(out, start, end, weight))
    if is_moderate(value):
        return _stored(value, out)
    halved = 2 * _from_nearer_end(start / 2, end / 2, weight)
    weighted = start * (1 - weight) + end * weight
    limit = np.where((weight == 0) | (start == end), start, np.where(weight == 1, end, weighted))
    is_settled = np.isfinite(value) | np.isnan(start) | np.isnan(end) | ~np.isfinite(weight)
    mended = np.where(np.isinf(start) | np.isinf(end), limit, halved)
    return _stored(np.where(is_settled, value, mended), out)


def _from_nearer_end(start: Array, end: Array, weight: Array, scratch: Array | None = None) -> Any:
    value = np.subtract(end, start, scratch)
    if weight.ndim:
        is_near = np.abs(weight) < 0.5
        steps = np.multiply(weight - ~is_near, value, scratch)
        return np.add(where(is_near, start, end), steps, scratch)
    is_near = abs(weight.item()) < 0.5
    value *= weight if is_near else weight - 1
    value += start if is_near else end
    return value


def decimal_rounding(to_units: np.ufunc, back: np.ufunc) -> Callable[..., Any]:
    """Rounds a in units of a power of ten, which is b * c since one float may not hold it."""

    def rounded(a: Array, b: Array, c: Array) -> Any:
        is_split = c.item() != 1
        units = np.rint(to_units(to_units(a, b), c) if is_split else to_units(a, b))
        value = back(back(units, c) if is_split else units, b)
        coarse, flat = _COARSE[a.itemsize], units.ravel("K")
        if float(flat.dot(flat)) < coarse**2 or np.abs(flat).max() < coarse:
            return value
        return where(np.abs(units) >= coarse, a, value)

    return rounded


def centred(a: Array, mean: Array, out: Array | None = None) -> Any:
    """a - mean; halved around a mean so large that this could overflow."""
    if is_moderate(unexpanded(mean)):
        return np.subtract(a, mean, out=out)
    factor = np.where(np.abs(mean) > 2.0**100, 0.5, 1).astype(a.dtype)
    return np.subtract(a * factor, mean * factor, out=out)


def usable_divisor(a: Array) -> Any:
    a = unexpanded(a)
    return np.where((a > 0) & (a < np.inf), a, 1)


def over_shrunk(a: Array, shrunk: Array, shrink: Array, out: Array | None = None) -> Any:
    """a / shrunk * shrink, in one pass unless shrunk / shrink overflows."""
    divisor = unexpanded(shrunk) / shrink
    if is_moderate(divisor):
        return np.divide(a, divisor, out=out)
    is_lost = np.isinf(divisor)
    quotient = a / np.where(is_lost, shrunk, divisor)
    return np.multiply(quotient, np.where(is_lost, shrink, 1), out=out)


def _high_product(a: Array, b: Array) -> Any:
    """The upper half of the 128-bit product of two uint64."""
    (a_high, a_low), (b_high, b_low) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + ((middle & 0xFFFFFFFF) + a_low * b_high >> 32)


def bounded(bits: Array, start: Array, count: Array, out: Array | None = None) -> Any:
    """See BOUNDED_BITS in operators.py."""
    return np.add(remainder(bits.view(np.uint64), count.view(np.uint64)).view(np.int64), start, out)


def evenly_bounded(*operands: Array) -> Any:
    """See EVENLY_BOUNDED_BITS in operators.py."""
    bits, start, count, high, low = (each.view(np.uint64) for each in operands)
    middle = high * count
    spare = _high_product(high, count) + (middle + _high_product(low, count) < middle)
    rest = bits % count
    return (start + np.where(bits - rest > -count, spare, rest)).view(np.int64)


def log_add_exp(a: Array, b: Array) -> Any:
    if max(a.size, b.size) < _WORTH_PASSES:
        return np.logaddexp(a, b)
    gap = np.fmin(-np.abs(a - b), 0)  # 0 between equal infinities
    return np.maximum(a, b) + np.log1p(np.exp(gap))


def hypot(a: Array, b: Array) -> Any:
    """NumPy's own goes one element at a time, so it gets only what squares could not hold."""
    if max(a.size, b.size) >= _WORTH_PASSES:
        squares, limits = a * a + b * b, np.finfo(a.dtype)
        if squares.max() < np.inf:
            is_small = squares < limits.tiny / limits.eps
            if not (is_small.any() and (is_small & ((a != 0) | (b != 0))).any()):
                return np.sqrt(squares, out=squares)
    return np.hypot(a, b)


def next_after(a: Array, b: Array, element: np.dtype[Any]) -> Any:
    """Floats of one sign are in the order of their bits. NumPy's slow loop gets only the rest."""
    if a.size < _WORTH_PASSES or element != a.dtype:
        return np.nextafter(a.astype(element), b.astype(element))
    is_below = a < b
    steps = (is_below == (a > 0)).view(np.int8) * 2 - 1
    stepped = (a.view(f"i{a.itemsize}") + steps).view(element)
    return np.nextafter(a, b, out=stepped, where=(a == 0) | ~(is_below | (a > b)))


def _whole_quotient(a: Array, b: Array, rounding: np.ufunc) -> Any:
    """In float64, where that is exact and so is its product with b; else None.

    NumPy's own division with a remainder takes ten times as long.
    """
    if a.dtype != np.float32 or a.size < _WORTH_PASSES or not np.isfinite(b).all():
        return None
    quotient = rounding(a / b.astype(np.float64))
    return quotient if np.abs(quotient).max() < 2**28 else None


def floored_quotient(a: Array, b: Array) -> Any:
    quotient = _whole_quotient(a, b, np.floor)
    return np.floor_divide(a, b) if quotient is None else quotient.astype(np.float32)


def remainder(a: Array, b: Array) -> Any:
    if a.dtype.kind != "f" and a.size >= _WORTH_PASSES and not b.ndim:
        multiple = a // b  # vectorised for one divisor, as the remainder is not
        multiple *= b
        return np.subtract(a, multiple, multiple)
    quotient = _whole_quotient(a, b, np.floor)
    return np.remainder(a, b) if quotient is None else (a - quotient * b).astype(np.float32)


def truncated_remainder(a: Array, b: Array) -> Any:
    quotient = _whole_quotient(a, b, np.trunc)
    if quotient is None:
        return np.fmod(a, b)
    return np.copysign((a - quotient * b).astype(np.float32), a)


def sigmoid_denominator(a: Array, scratch: Array | None = None) -> Any:
    """1 + exp(-a). NumPy's `expm1` can be quicker, but is ten times slower where it overflows."""
    value = _in_place(np.exp, np.negative(a, scratch))
    value += _ONE
    return value


def sigmoid(a: Array, out: Array | None = None) -> Any:
    return np.divide(_ONE, sigmoid_denominator(a, scratch_in(out)), out)


def gated_by_sigmoid(a: Array, gate: Array, out: Array | None = None) -> Any:
    return np.divide(a, sigmoid_denominator(gate, scratch_in(out, a)), out)


def silu(a: Array, out: Array | None = None) -> Any:
    return gated_by_sigmoid(a, a, out)


def softplus(a: Array, beta: Array, threshold: Array, out: Array | None = None) -> Any:
    is_scaled = beta.item() != 1
    scaled = a * beta if is_scaled else a
    is_linear = scaled > threshold
    value = _in_place(np.log1p, np.exp(scaled, scratch_in(out, a)))
    if is_scaled:
        value /= beta
    return where(is_linear, a, value, out) if np.count_nonzero(is_linear) else _stored(value, out)


def clamp(a: Array, low: Array, high: Array, out: Array | None = None) -> Any:
    if a.size < _WORTH_PASSES or low.ndim or high.ndim:
        return np.minimum(np.maximum(a, low), high, out=out)
    return a.clip(low, high, out)  # vectorised for two numbers, as maximum is not for one


def at_least(a: Array, low: Array, out: Array | None = None) -> Any:
    if a.size < _WORTH_PASSES or a.dtype.kind != "f":
        return np.maximum(a, low, out=out)
    return a.clip(low, _INF, out)


def at_most(a: Array, high: Array, out: Array | None = None) -> Any:
    if a.size < _WORTH_PASSES or a.dtype.kind != "f":
        return np.minimum(a, high, out=out)
    return a.clip(-_INF, high, out)


# What is faster than a ufunc when the second operand is one number.
WITH_NUMBER: dict[Callable[..., Any], Callable[..., Any]] = {
    np.maximum: at_least,
    np.minimum: at_most,
}


def relu(a: Array, out: Array | None = None) -> Any:
    return at_least(a, _ZERO, out) if a.dtype.kind == "f" else np.maximum(a, 0, out=out)


# erf(x) = tanh(x + x * P(x * x)), highest power first: a minimax fit of the relative error on
# [0, 4.2]. Further out P only grows, so tanh gives 1.
_ERF_FIT = (
    5.68936869e-09, 2.21592143e-08, -4.75464615e-06, 8.44618643e-05,
    -6.14625093e-04, -1.95433554e-04, 1.02769897e-01, 1.28379246e-01,
)  # fmt: skip
_ERF_TERMS = [np.array(each, np.float32) for each in _ERF_FIT]
# erf(x / sqrt(2)) = tanh(x * P(x * x)) within 3e-8. GELU adds 1, so it needs no relative accuracy.
_GELU_FIT = (
    1.75625157e-09, -1.32265997e-07, 3.96477471e-06, -5.53063420e-05,
    -3.25946627e-05, 3.63330843e-02, 7.97884942e-01,
)  # fmt: skip
_GELU_TERMS = [np.array(each, np.float32) for each in _GELU_FIT]
_GELU_TANH_TERMS = [0.044715 * math.sqrt(2 / math.pi), math.sqrt(2 / math.pi)]

_ERF_STEPS, _ERF_LIMIT = 512, 6  # table entries for each unit, and where float64 has reached 1


def _odd_polynomial(a: Array, terms: list[Any], scratch: Array | None) -> Any:
    square = np.square(a)
    value = np.multiply(square, terms[0], scratch)
    for term in terms[1:-1]:
        value += term
        value *= square
    value += terms[-1]
    value *= a
    return value


@cache
def _erf_series() -> list[Array]:
    """Taylor's coefficients at evenly spaced points, highest power first."""
    x = np.arange(-_ERF_LIMIT * _ERF_STEPS, _ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
    series = [np.array([math.erf(each) or -0.0 for each in x]), np.exp(-x * x) * (2 / np.pi**0.5)]
    for n in range(2, 6):  # from erf'' = -2 x erf'
        series.append(-2 * (x * series[-1] + series[-2] * (n - 2) / (n - 1)) / n)
    return series[::-1]


def erf(a: Array, out: Array | None = None) -> Any:
    """Within 3 ulps in float32 and 2 in float64."""
    if a.dtype == np.float32:
        argument = _odd_polynomial(a, _ERF_TERMS, scratch_in(out, a))
        argument += a
        return np.tanh(argument, out)
    offset = a.clip(-_ERF_LIMIT, _ERF_LIMIT)
    point = (offset * _ERF_STEPS).astype(np.intp)  # towards 0, so that no terms cancel
    offset -= point / _ERF_STEPS
    point += _ERF_LIMIT * _ERF_STEPS
    highest, *others = _erf_series()
    value = highest.take(point, mode="clip")
    for coefficients in others:
        value *= offset
        value += coefficients.take(point, mode="clip")
    return _stored(value, out)


def _gated(a: Array, gate: Any, out: Array | None) -> Any:
    """a * (1 + gate) / 2, which overwrites the gate."""
    gate += _ONE
    gate *= _HALF
    return np.multiply(gate, a, out)


def _tanh_gated(a: Array, terms: list[Any], out: Array | None) -> Any:
    return _gated(a, _in_place(np.tanh, _odd_polynomial(a, terms, scratch_in(out, a))), out)


def gelu(a: Array, out: Array | None = None) -> Any:
    if a.dtype == np.float32:
        return _tanh_gated(a, _GELU_TERMS, out)
    return _gated(a, erf(a * math.sqrt(0.5)), out)


def gelu_tanh(a: Array, out: Array | None = None) -> Any:
    return _tanh_gated(a, _GELU_TANH_TERMS, out)


def chained(steps: str) -> Callable[..., Any]:
    ufuncs = [{"*": np.multiply, "+": np.add, "-": np.subtract}[step] for step in steps]

    def compute(first: Any, second: Any, *rest: Any, out: Array | None = None) -> Any:
        # `out` may be an operand, which has to last until its own step.
        is_free = out is not None and not any(np.may_share_memory(out, each) for each in rest)
        values = ufuncs[0](first, second, out=out if is_free else None)
        for ufunc, operand in zip(ufuncs[1:], rest, strict=True):
            try:
                ufunc(values, operand, out=values)
            except ValueError:  # an expanded input comes unexpanded
                values = ufunc(values, operand)
        if out is not None and not is_free:
            out[...] = values
        return values

    return compute
