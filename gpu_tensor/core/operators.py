"""Elementwise operators. One entry serves type promotion, NumPy and the `map` kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor.core import numpy_math
from gpu_tensor.core.errors import Fault
from gpu_tensor.dtypes import Kind, dtype, iinfo


class Rule(Enum):
    """How the operands' common dtype leads to the result's."""

    SAME = auto()
    FLOAT = auto()  # integers become the default dtype
    PREDICATE = auto()  # compared in the common dtype, giving bool
    WIDE_PREDICATE = auto()  # computed in the widened dtype, giving bool
    LOGICAL = auto()  # each operand counts as a bool
    TO_REAL = auto()  # gives the type of a complex number's parts
    TO_COMPLEX = auto()  # gives the complex type with such parts


REALS = (Kind.BOOL, Kind.INTEGER, Kind.FLOAT)


class Guard(NamedTuple):
    """A condition on the operands that is an error wherever it holds. It quotes a and b.

    On a GPU the error reaches only what is computed from the operator's result, so use that.
    """

    fault: Fault
    numpy: Callable[..., Any]
    c: str
    kinds: tuple[Kind, ...] = tuple(Kind)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    rule: Rule
    # A ufunc, or a function of arrays that returns one. All operands come in their widened type,
    # and numbers as 0-d arrays of it.
    numpy: Callable[..., Any]
    c: str  # an expression in a, b, c..., with the functions of kernels/common/math.cuh
    kinds: tuple[Kind, ...] = REALS  # of the common dtype; see also complex_operators.py
    conditions: int = 0  # leading operands that are masks, and take no part in promotion
    guard: Guard | None = None
    refuses_bools: bool = False  # even beside a number, as a likely mistake for logic
    takes_out: bool = False  # the function accepts `out` as a ufunc does, which saves it a copy
    headers: tuple[str, ...] = ()  # other files in kernels/ whose functions `c` calls

    def guard_for(self, types: tuple[dtype, ...]) -> Guard | None:
        return self.guard if self.guard and types[-1].category in self.guard.kinds else None


SAME, FLOAT, PREDICATE, WIDE_PREDICATE, LOGICAL, TO_REAL, TO_COMPLEX = Rule
NUMBERS = (Kind.INTEGER, Kind.FLOAT)
EXACT = (Kind.BOOL, Kind.INTEGER)
FLOATS = (Kind.FLOAT,)

_NONZERO_DIVISOR = Guard(
    Fault(RuntimeError, "ZeroDivisionError: integer division or remainder by zero"),
    lambda a, b: b == 0,
    "b == 0",
    EXACT,
)


def _division(name: str, numpy: Callable[..., Any], function: str) -> Operator:
    return Operator(name, SAME, numpy, f"{function}(a, b)", NUMBERS, guard=_NONZERO_DIVISOR)


def _math(name: str, numpy: Callable[..., Any]) -> Operator:
    return Operator(name, FLOAT, numpy, f"{name}(a)")


def _scaling(name: str, factor: float) -> Operator:
    return Operator(name, FLOAT, lambda a: a * factor, f"a * decltype(a)({factor})")


# Not widened, so NaNs keep their bits.
COPY = Operator("copy", SAME, lambda a: a, "stored_a", tuple(Kind))
WHERE = Operator(
    "where", SAME, numpy_math.where, "a ? b : c", tuple(Kind), conditions=1, takes_out=True
)

ADD = Operator("add", SAME, np.add, "plus(a, b)")
ADD_SCALED = Operator("add", SAME, lambda a, b, c: a + b * c, "plus(a, times(b, c))")
SUB = Operator("sub", SAME, np.subtract, "minus(a, b)", refuses_bools=True)
SUB_SCALED = Operator(
    "sub", SAME, lambda a, b, c: a - b * c, "minus(a, times(b, c))", refuses_bools=True
)
MUL = Operator("mul", SAME, np.multiply, "times(a, b)")
DIV = Operator("div", FLOAT, np.divide, "a / b")
ADDCMUL = Operator(
    "addcmul", SAME, lambda a, b, c, d: a + d * b * c, "plus(a, times(times(d, b), c))", NUMBERS
)
ADDCDIV = Operator("addcdiv", SAME, lambda a, b, c, d: a + d * b / c, "a + d * b / c", FLOATS)
FLOOR_DIVIDE = _division("floor_divide", numpy_math.floored_quotient, "floored_quotient")
TRUNC_DIVIDE = _division("div", numpy_math.truncated_quotient, "truncated_quotient")
REMAINDER = _division("remainder", numpy_math.remainder, "floored_remainder")
FMOD = _division("fmod", numpy_math.truncated_remainder, "truncated_remainder")
POW = Operator("pow", SAME, numpy_math.power, "power(a, b)", NUMBERS)
CUBE = Operator("pow", SAME, numpy_math.cube, "times(times(a, a), a)", NUMBERS, takes_out=True)
SQUARE = Operator("square", SAME, np.square, "times(a, a)", NUMBERS)
NEG = Operator("neg", SAME, np.negative, "negative(a)", NUMBERS)
ABS = Operator("abs", SAME, np.absolute, "magnitude(a)", NUMBERS)
SIGN = Operator("sign", SAME, numpy_math.sign, "sign_of(a)")
MAXIMUM = Operator("maximum", SAME, np.maximum, "maximum(a, b)")
MINIMUM = Operator("minimum", SAME, np.minimum, "minimum(a, b)")
FMAX = Operator("fmax", SAME, np.fmax, "a > b || b != b ? a : b")
FMIN = Operator("fmin", SAME, np.fmin, "a < b || b != b ? a : b")
CLAMP = Operator("clamp", SAME, numpy_math.clamp, "minimum(maximum(a, b), c)", takes_out=True)
RELU = Operator(
    "relu", SAME, numpy_math.relu, "maximum(a, decltype(a)(0))", NUMBERS, takes_out=True
)
LERP = Operator("lerp", SAME, numpy_math.lerp, "interpolated(a, b, c)", FLOATS, takes_out=True)
NAN_TO_NUM = Operator(
    "nan_to_num",
    SAME,
    numpy_math.nan_to_num,
    "isfinite(a) ? a : a > 0 ? c : a < 0 ? d : b",
    FLOATS,
    takes_out=True,
)

FLOOR = Operator("floor", SAME, np.floor, "floor(a)", FLOATS)
CEIL = Operator("ceil", SAME, np.ceil, "ceil(a)", FLOATS)
TRUNC = Operator("trunc", SAME, np.trunc, "trunc(a)", FLOATS)
FRAC = Operator("frac", SAME, lambda a: a - np.trunc(a), "a - trunc(a)", FLOATS)
ROUND = Operator("round", SAME, np.rint, "rint(a)", FLOATS)
# b * c is the power of ten. A value with no digits that fine stays as it is.
ROUND_FRACTION = Operator(
    "round",
    SAME,
    numpy_math.decimal_rounding(np.multiply, np.divide),
    "is_coarse(rint(a * b * c)) ? a : rint(a * b * c) / c / b",
    FLOATS,
)
ROUND_WHOLE = Operator(
    "round",
    SAME,
    numpy_math.decimal_rounding(np.divide, np.multiply),
    "is_coarse(rint(a / b / c)) ? a : rint(a / b / c) * c * b",
    FLOATS,
)
BINADE = Operator("binade", SAME, numpy_math.binade, "binade(a)", FLOATS)

SQRT = _math("sqrt", np.sqrt)
RSQRT = Operator("rsqrt", FLOAT, numpy_math.rsqrt, "rsqrt(a)", takes_out=True)
EXP = _math("exp", np.exp)
EXP2 = _math("exp2", np.exp2)
EXPM1 = _math("expm1", np.expm1)
LOG = _math("log", np.log)
LOG2 = _math("log2", np.log2)
LOG10 = _math("log10", np.log10)
LOG1P = _math("log1p", np.log1p)
SIN = _math("sin", np.sin)
COS = _math("cos", np.cos)
TAN = _math("tan", np.tan)
ASIN = _math("asin", np.arcsin)
ACOS = _math("acos", np.arccos)
ATAN = _math("atan", np.arctan)
SINH = _math("sinh", np.sinh)
COSH = _math("cosh", np.cosh)
TANH = _math("tanh", np.tanh)
ASINH = _math("asinh", np.arcsinh)
ACOSH = _math("acosh", np.arccosh)
ATANH = _math("atanh", np.arctanh)
DEG2RAD = _scaling("deg2rad", np.pi / 180)
RAD2DEG = _scaling("rad2deg", 180 / np.pi)
ERF = Operator("erf", FLOAT, numpy_math.erf, "erf(a)", takes_out=True)
RECIPROCAL = Operator("reciprocal", FLOAT, numpy_math.reciprocal, "1 / a", takes_out=True)
SIGMOID = Operator("sigmoid", FLOAT, numpy_math.sigmoid, "1 / (1 + exp(-a))", takes_out=True)
ATAN2 = Operator("atan2", FLOAT, np.arctan2, "atan2(a, b)")
HYPOT = Operator("hypot", FLOAT, numpy_math.hypot, "hypot(a, b)")
LOGADDEXP = Operator("logaddexp", SAME, numpy_math.log_add_exp, "log_add_exp(a, b)", FLOATS)
XLOGY = Operator(
    "xlogy",
    FLOAT,
    lambda a, b: np.where((a == 0) & (b == b), 0, a * np.log(b)),
    "a == 0 && b == b ? 0 : a * log(b)",
)

_BITS = ("common/floats.cuh",)
SIGNBIT = Operator("signbit", PREDICATE, np.signbit, "sign_bit(stored_a)", headers=_BITS)
COPYSIGN = Operator(
    "copysign", FLOAT, np.copysign, "sign_bit(stored_b) ? -fabs(a) : fabs(a)", headers=_BITS
)


@cache
def next_after(of: dtype) -> Operator:
    """One for each dtype, since the neighbour in the widened type would round back."""
    return Operator(
        "nextafter",
        SAME,
        lambda a, b: numpy_math.next_after(a, b, of.numpy),
        f"next_after(convert<{of.c_name}>(a), convert<{of.c_name}>(b))",
        FLOATS,
        headers=_BITS,
    )


GELU = Operator("gelu", SAME, numpy_math.gelu, "gelu(a)", FLOATS, takes_out=True)
GELU_TANH = Operator(
    "gelu_tanh", SAME, numpy_math.gelu_tanh, "gelu_tanh(a)", FLOATS, takes_out=True
)
SILU = Operator("silu", SAME, numpy_math.silu, "a / (1 + exp(-a))", FLOATS, takes_out=True)
LOGSIGMOID = Operator(
    "logsigmoid",
    SAME,
    lambda a: np.minimum(a, 0) - np.log1p(np.exp(-np.abs(a))),
    "minimum(a, decltype(a)(0)) - log1p(exp(-fabs(a)))",
    FLOATS,
)
SOFTPLUS = Operator(
    "softplus",
    SAME,
    numpy_math.softplus,
    "a * b > c ? a : log1p(exp(a * b)) / b",
    FLOATS,
    takes_out=True,
)


# 1 / sqrt(a^2 + b^2), for a deviation and the root of eps.
INVERSE_DEVIATION = Operator(
    "norm_scale", SAME, lambda a, b: np.reciprocal(np.hypot(a, b)), "1 / hypot(a, b)"
)
# Halving a row changes nothing once it is normalised, since eps cannot show beside such values.
CENTRED = Operator(
    "centre",
    SAME,
    numpy_math.centred,
    "fabs(b) > 0x1p100f ? a / 2 - b / 2 : a - b",
    FLOATS,
    takes_out=True,
)
# a over a norm that is given as b, after multiplication by a power of two c to keep it in range.
OVER_SHRUNK = Operator("div", SAME, numpy_math.over_shrunk, "a / b * c", FLOATS, takes_out=True)
# |a| / b for the extreme b of a's vector, unless that is 0, infinite or NaN.
RELATIVE_SIZE = Operator(
    "norm",
    SAME,
    lambda a, b: np.abs(a) / numpy_math.usable_divisor(b),
    "fabs(a) / (b > 0 && isfinite(b) ? b : 1)",
    FLOATS,
)


@cache
def rescaling(steps: str) -> Operator:
    """Applies the operators in `steps`, such as "**+", from left to right."""
    expression = "a"
    for step, name in zip(steps, "bcde", strict=False):
        expression = f"({expression} {step} {name})"
    return Operator("normalise", SAME, numpy_math.chained(steps), expression, takes_out=True)


EQ = Operator("eq", PREDICATE, np.equal, "a == b")
NE = Operator("ne", PREDICATE, np.not_equal, "a != b")
LT = Operator("lt", PREDICATE, np.less, "a < b")
LE = Operator("le", PREDICATE, np.less_equal, "a <= b")
GT = Operator("gt", PREDICATE, np.greater, "a > b")
GE = Operator("ge", PREDICATE, np.greater_equal, "a >= b")
ISNAN = Operator("isnan", PREDICATE, np.isnan, "a != a")
ISINF = Operator("isinf", PREDICATE, np.isinf, "bool(isinf(a + 0.0f))")
ISFINITE = Operator("isfinite", PREDICATE, np.isfinite, "bool(isfinite(a + 0.0f))")
ISPOSINF = Operator("isposinf", PREDICATE, lambda a: a == np.inf, "a == infinity<float>()")
ISNEGINF = Operator("isneginf", PREDICATE, lambda a: a == -np.inf, "a == -infinity<float>()")
ISCLOSE = Operator(
    "isclose",
    WIDE_PREDICATE,
    lambda a, b, c, d, e: (
        (b == c)
        | (a & (b != b) & (c != c))
        | (np.isfinite(b - c) & (np.abs(b - c) <= e + d * np.abs(c)))
    ),
    "b == c || (a && b != b && c != c) || (isfinite(b - c) && fabs(b - c) <= e + d * fabs(c))",
    FLOATS,
    conditions=1,
)

LOGICAL_AND = Operator("logical_and", LOGICAL, np.logical_and, "a && b")
LOGICAL_OR = Operator("logical_or", LOGICAL, np.logical_or, "a || b")
LOGICAL_XOR = Operator("logical_xor", LOGICAL, np.logical_xor, "a != b")
LOGICAL_NOT = Operator("logical_not", LOGICAL, np.logical_not, "!a")
BITWISE_AND = Operator("bitwise_and", SAME, np.bitwise_and, "a & b", EXACT)
BITWISE_OR = Operator("bitwise_or", SAME, np.bitwise_or, "a | b", EXACT)
BITWISE_XOR = Operator("bitwise_xor", SAME, np.bitwise_xor, "a ^ b", EXACT)
BITWISE_NOT = Operator("bitwise_not", SAME, np.invert, "complement(a)", EXACT)
LEFT_SHIFT = Operator(
    "bitwise_left_shift", SAME, np.left_shift, "shifted_left(a, b)", (Kind.INTEGER,)
)
RIGHT_SHIFT = Operator(
    "bitwise_right_shift", SAME, np.right_shift, "shifted_right(a, b)", (Kind.INTEGER,)
)

ZERO_NAN = Operator("nansum", SAME, lambda a: np.where(a == a, a, 0), "a == a ? a : 0", FLOATS)
DETERMINANT = Operator(
    "cross",
    SAME,
    lambda a, b, c, d: a * b - c * d,
    "minus(unfused_times(a, b), unfused_times(c, d))",
    NUMBERS,
)
# b + a % c for 64 random bits a, all taken as unsigned.
BOUNDED_BITS = Operator(
    "randint",
    SAME,
    numpy_math.bounded,
    "plus(b, i64(u64(a) % u64(c)))",
    takes_out=True,
)
# The same, unless a is in the last, partial run of c numbers below 2^64, which would favour low
# results. Then the 128 bits of d and e, as a fraction, are multiplied by c.
EVENLY_BOUNDED_BITS = Operator(
    "randint",
    SAME,
    numpy_math.evenly_bounded,
    "plus(b, i64(u64(a) - u64(a) % u64(c) > -u64(c)"
    " ? __umul64hi(d, c) + (u64(d) * c + __umul64hi(e, c) < u64(d) * c) : u64(a) % u64(c)))",
)
EXPONENTIAL = Operator(
    "exponential", SAME, lambda a, b: np.log1p(-a) / -b, "log1p(-a) / -b", FLOATS
)


def _requirement(op: str, message: str, violated: Callable[..., Any], c: str) -> Operator:
    """Gives operand a unchanged, and is an error wherever the condition is violated."""
    guard = Guard(Fault(RuntimeError, f"{op}: {message}"), violated, c)
    return Operator(op, SAME, lambda a, *limits: a, "a", guard=guard)


def _share_requirement(op: str, name: str) -> Operator:
    message = f"{name} must be from 0 to 1"
    return _requirement(op, message, lambda a: ~((a >= 0) & (a <= 1)), "!(a >= 0 && a <= 1)")


REPEAT_COUNT = _requirement(
    "repeat_interleave", "cannot repeat {value} times", lambda a: a < 0, "a < 0"
)
# Running totals of counts turn negative where they first overflow.
REPEAT_END = _requirement(
    "repeat_interleave", "the repeats add up to more than 2^63 - 1", lambda a: a < 0, "a < 0"
)
REPEAT_TOTAL = _requirement(
    "repeat_interleave", "the repeats add up to {value}, not {size}", np.not_equal, "a != b"
)
WEIGHT = _requirement("cov", "a weight is negative", lambda a: a < 0, "a < 0")
# A library would swap rows that do not exist, so it is given row 1 in place of a bad pivot.
_PIVOT_FAULT = Fault(RuntimeError, "linalg.lu_solve: pivot {value} is not from 1 to {size}")
PIVOT = Operator(
    "lu_solve",
    SAME,
    lambda a, b: a,
    "a < 1 || a > b ? 1 : a",
    guard=Guard(_PIVOT_FAULT, lambda a, b: (a < 1) | (a > b), "a < 1 || a > b"),
)
WINDOW_ENVELOPE = _requirement(
    "istft",
    "the window cannot be inverted: its squares overlap-add to less than 1e-11 at some sample",
    lambda a: a < 1e-11,
    "a < 1e-11",
)
# Edge a, which follows edge b.
RISING_EDGE = _requirement(
    "histogram", "the edges must not fall or be NaN", lambda a, b: ~(a >= b), "!(a >= b)"
)
QUANTILE_SHARE = _share_requirement("quantile", "q")
DEVIATION = _requirement("normal", "std is negative or NaN", lambda a: ~(a >= 0), "!(a >= 0)")
PROBABILITY = _share_requirement("bernoulli", "p")
SAMPLING_WEIGHT = _requirement(
    "multinomial",
    "a probability is negative, infinite or NaN",
    lambda a: ~((a >= 0) & np.isfinite(a)),
    "!(a >= 0 && isfinite(a))",
)
SAMPLING_TOTAL = _requirement(
    "multinomial", "a row's probabilities are all 0", lambda a: a == 0, "a == 0"
)
SAMPLED_CLASS = _requirement(
    "multinomial",
    "a row has too few probabilities above 0 to draw without replacement",
    lambda a, b: b == 0,
    "b == 0",
)


@cache
def narrowing(op: str, target: dtype) -> Operator:
    """Gives an integer unchanged, and is an error unless `target` can hold it."""
    low, high = iinfo(target).min, iinfo(target).max
    message = f"{{value}} cannot be converted to {target.name} without overflow"
    return _requirement(op, message, lambda a: (a < low) | (a > high), f"a < {low} || a > {high}")


# These would answer another question if an integer operand wrapped round to the common dtype. Sums,
# products and bitwise operators would not: their result just wraps alike.
MUST_FIT = frozenset(
    {MAXIMUM, MINIMUM, FMAX, FMIN, CLAMP, FLOOR_DIVIDE, TRUNC_DIVIDE, REMAINDER, FMOD}
)
READS_EXACTLY = MUST_FIT | {EQ, NE, LT, LE, GT, GE, POW, LEFT_SHIFT, RIGHT_SHIFT}
