"""The elementwise steps of activations, dropout, batch normalisation and losses.

A NumPy function here writes `out` only once it has read its operands, as `out` may be one of them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpu_tensor.core.errors import Fault, bad_index
from gpu_tensor.core.numpy_math import (
    Array,
    chained,
    clamp,
    gated_by_sigmoid,
    relu,
    scratch_in,
    unexpanded,
    where,
)
from gpu_tensor.core.operators import FLOAT, FLOATS, NUMBERS, SAME, Guard, Operator

_ZERO, _THREE, _SIX, _LOWEST = (np.array(each, np.float32) for each in (0, 3, 6, -np.inf))
_LEAST_LOG = -100  # PyTorch's floor, which keeps a certain but wrong answer's loss finite


def _of_floats(name: str, numpy: Callable[..., Any], c: str) -> Operator:
    return Operator(name, SAME, numpy, c, FLOATS, takes_out=True)


def _leaky_relu(a: Array, slope: Array, out: Array | None = None) -> Any:
    slopes: Any = unexpanded(slope) if slope.ndim else slope.item()
    is_gentle = (slopes > 0) & (slopes <= 1)
    scaled = np.multiply(a, slope, scratch_in(out, a))
    if is_gentle.all() if slope.ndim else is_gentle:
        return np.maximum(a, scaled, out=out)
    return where(a > 0, a, scaled, out)


def _elu(a: Array, alpha: Array, rate: Array, scale: Array, out: Array | None = None) -> Any:
    below, above = clamp(a, _LOWEST, _ZERO), relu(a)
    if rate.item() != 1:
        below *= rate
    below = np.expm1(below)
    if alpha.item() != 1:
        below *= alpha
    if scale.item() != 1:
        above *= scale
    return np.add(above, below, out=out)


def _mish(a: Array, out: Array | None = None) -> Any:
    power = np.exp(a)
    power *= power + 2
    divisor = 2 / power
    divisor += 1
    return np.divide(a, divisor, out=out)


def _hardsigmoid(a: Array, out: Array | None = None) -> Any:
    scratch = scratch_in(out)
    return np.multiply(clamp(np.add(a, _THREE, scratch), _ZERO, _SIX, scratch), 1 / 6, out=out)


_HARDSIGMOID = "minimum(maximum(a + 3, decltype(a)(0)), decltype(a)(6)) * decltype(a)(1.0 / 6)"

LEAKY_RELU = _of_floats("leaky_relu", _leaky_relu, "a > 0 ? a : a * b")
ELU = _of_floats("elu", _elu, "a > 0 ? a * d : expm1(a * c) * b")
# tanh(log(1 + p)) is 1 / (1 + 2 / (p * (p + 2))), which is right if p = exp(a) overflows.
MISH = _of_floats("mish", _mish, "a / (1 + 2 / (exp(a) * (exp(a) + 2)))")
HARDSIGMOID = _of_floats("hardsigmoid", _hardsigmoid, _HARDSIGMOID)
HARDSWISH = _of_floats(
    "hardswish",
    lambda a, out=None: np.multiply(a, _hardsigmoid(a, scratch_in(out, a)), out=out),
    f"a * ({_HARDSIGMOID})",
)
SOFTSHRINK = _of_floats(
    "softshrink",
    lambda a, b, out=None: np.subtract(a, clamp(a, -b, b, scratch_in(out, a)), out=out),
    "a - minimum(maximum(a, -b), b)",
)
GLU = _of_floats("glu", gated_by_sigmoid, "a / (1 + exp(-b))")
HARDSHRINK = _of_floats(
    "hardshrink",
    lambda a, b, out=None: np.add(a * (np.abs(a) > b), _ZERO, out=out),  # the sum makes -0 into 0
    "fabs(a) <= b ? 0 : a",
)
SOFTSIGN = Operator("softsign", FLOAT, lambda a: a / (np.abs(a) + 1), "a / (fabs(a) + 1)")
TANHSHRINK = Operator("tanhshrink", FLOAT, lambda a: a - np.tanh(a), "a - tanh(a)")
THRESHOLD = Operator(
    "threshold",
    SAME,
    lambda a, b, c, out=None: where(~(a <= b), a, c, out),
    "a <= b ? c : a",
    NUMBERS,
    takes_out=True,
)

# Value a, the flag b that keeps it, and the scale c. As in PyTorch, a dropped NaN stays NaN.
DROPOUT = _of_floats(
    "dropout", lambda a, b, c, out=None: np.multiply(a, b * c, out=out), "a * (b * c)"
)


_centre_scale_shift = chained("-*+")


def _batch_norm(a: Array, *channels: Array, out: Array | None = None) -> Any:
    mean, variance, weight, bias, eps = map(unexpanded, channels)
    return _centre_scale_shift(a, mean, weight / np.sqrt(variance + eps), bias, out=out)


BATCH_NORM = _of_floats("batch_norm", _batch_norm, "(a - b) * (d * rsqrt(c + f)) + e")


def _huber(a: Array, b: Array, bend: Array, unit: Array) -> Any:
    gap = np.abs(a - b)
    within = clamp(gap, _ZERO, bend)
    gap -= within / 2
    gap *= within / unit
    return gap


def _binary_cross_entropy(a: Array, b: Array) -> Any:
    if_true, if_false = (np.maximum(each, _LEAST_LOG) for each in (np.log(a), np.log1p(-a)))
    return (b - 1) * if_false - b * if_true


def _logistic_loss(a: Array, b: Array, weight: Array) -> Any:
    if_true, if_false, tail = b * weight, 1 - b, np.log1p(np.exp(-np.abs(a)))
    return if_false * (relu(a) + tail) + if_true * (relu(-a) + tail)


SQUARED_GAP = Operator("mse_loss", SAME, lambda a, b: np.square(a - b), "(a - b) * (a - b)", FLOATS)
# Quadratic up to a gap of c and linear beyond, over d.
HUBER = Operator(
    "huber_loss",
    SAME,
    _huber,
    "(fabs(a - b) - fmin(fabs(a - b), c) / 2) * (fmin(fabs(a - b), c) / d)",
    FLOATS,
)
BINARY_CROSS_ENTROPY = Operator(
    "binary_cross_entropy",
    SAME,
    _binary_cross_entropy,
    f"(b - 1) * fmax(log1p(-a), decltype(a)({_LEAST_LOG}))"
    f" - b * fmax(log(a), decltype(a)({_LEAST_LOG}))",
    FLOATS,
    guard=Guard(
        Fault(RuntimeError, "binary_cross_entropy: input and target must be from 0 to 1"),
        lambda a, b: ~((a >= 0) & (a <= 1) & (b >= 0) & (b <= 1)),
        "!(a >= 0 && a <= 1 && b >= 0 && b <= 1)",
    ),
)
# Of logit a and target b, with weight c for the positive class. No terms cancel.
LOGISTIC_LOSS = Operator(
    "binary_cross_entropy_with_logits",
    SAME,
    _logistic_loss,
    "(1 - b) * (maximum(a, decltype(a)(0)) + log1p(exp(-fabs(a))))"
    " + b * c * (maximum(-a, decltype(a)(0)) + log1p(exp(-fabs(a))))",
    FLOATS,
)
# Of log-probability a from probability b, and from its logarithm b.
DIVERGENCE = Operator(
    "kl_div",
    SAME,
    lambda a, b: b * (np.log(b + (b == 0)) - a),
    "b * (log(b == 0 ? 1 : b) - a)",
    FLOATS,
)
LOG_DIVERGENCE = Operator(
    "kl_div", SAME, lambda a, b: np.exp(b) * (b - a), "exp(b) * (b - a)", FLOATS
)


@cache
def counted_class(op: str) -> Operator:
    """Class a out of b, or class 0 if a is the ignored class c."""
    guard = Guard(
        bad_index(op),
        lambda a, b, c: (a != c) & ((a < 0) | (a >= b)),
        "a != c && (a < 0 || a >= b)",
    )
    return Operator(op, SAME, lambda a, b, c: a * (a != c), "a == c ? 0 : a", guard=guard)
