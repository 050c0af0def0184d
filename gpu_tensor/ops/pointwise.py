"""Elementwise functions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core import operators
from gpu_tensor.core.autocasting import autocast_arguments, autocasts
from gpu_tensor.core.caching import planned
from gpu_tensor.core.operators import Operator
from gpu_tensor.core.primitives import Operand
from gpu_tensor.dtypes import finfo
from gpu_tensor.ops.arguments import (
    Number,
    TensorLike,
    fitting,
    named,
    number_kind,
    number_of,
    public,
    range_of,
    unsupported_dtype,
    whole_range,
)
from gpu_tensor.ops.casting import cast, clone
from gpu_tensor.ops.elementwise import apply, binary, narrowed, unary, with_tensors
from gpu_tensor.ops.promotion import promoted
from gpu_tensor.ops.writing import deliver

neg = unary(operators.NEG, "-x.")
abs = unary(operators.ABS, "|x|.")
sign = unary(operators.SIGN, "-1, 0 or 1; 0 for NaN.")
reciprocal = unary(operators.RECIPROCAL, "1 / x.")
sqrt = unary(operators.SQRT, "The square root.")
rsqrt = unary(operators.RSQRT, "1 / sqrt(x).")
exp = unary(operators.EXP, "e ** x.")
exp2 = unary(operators.EXP2, "2 ** x.")
expm1 = unary(operators.EXPM1, "e ** x - 1, accurate near 0.")
log = unary(operators.LOG, "The natural logarithm.")
log2 = unary(operators.LOG2, "The logarithm to base 2.")
log10 = unary(operators.LOG10, "The logarithm to base 10.")
log1p = unary(operators.LOG1P, "log(1 + x), accurate near 0.")
sin = unary(operators.SIN, "The sine.")
cos = unary(operators.COS, "The cosine.")
tan = unary(operators.TAN, "The tangent.")
asin = unary(operators.ASIN, "The inverse sine.")
acos = unary(operators.ACOS, "The inverse cosine.")
atan = unary(operators.ATAN, "The inverse tangent.")
sinh = unary(operators.SINH, "The hyperbolic sine.")
cosh = unary(operators.COSH, "The hyperbolic cosine.")
tanh = unary(operators.TANH, "The hyperbolic tangent.")
asinh = unary(operators.ASINH, "The inverse hyperbolic sine.")
acosh = unary(operators.ACOSH, "The inverse hyperbolic cosine.")
atanh = unary(operators.ATANH, "The inverse hyperbolic tangent.")
deg2rad = unary(operators.DEG2RAD, "Degrees as radians.")
rad2deg = unary(operators.RAD2DEG, "Radians as degrees.")
frac = unary(operators.FRAC, "x - trunc(x).")
erf = unary(operators.ERF, "The error function.")
sigmoid = unary(operators.SIGMOID, "1 / (1 + e ** -x).")
relu = unary(operators.RELU, "max(x, 0).")

mul = binary(operators.MUL, "The product.")
floor_divide = binary(operators.FLOOR_DIVIDE, "The quotient, rounded down.")
remainder = binary(operators.REMAINDER, "The remainder, with the divisor's sign.")
fmod = binary(operators.FMOD, "The remainder, with the dividend's sign.")
maximum = binary(operators.MAXIMUM, "The larger of each pair; NaN wins.")
minimum = binary(operators.MINIMUM, "The smaller of each pair; NaN wins.")
fmax = binary(operators.FMAX, "The larger of each pair; NaN loses.")
fmin = binary(operators.FMIN, "The smaller of each pair; NaN loses.")
hypot = binary(operators.HYPOT, "sqrt(input ** 2 + other ** 2), without overflow.")
copysign = binary(operators.COPYSIGN, "The magnitude of input, with the sign of other.")
atan2 = binary(operators.ATAN2, "The angle of the point (other, input).")
logaddexp = binary(operators.LOGADDEXP, "log(e ** input + e ** other), without overflow.")
xlogy = binary(operators.XLOGY, "input * log(other), and 0 where input is 0.")


@planned
def _common_dtype(*given: Operand) -> dtypes.dtype | None:
    kinds = [each if isinstance(each, Spec) else number_kind(each) for each in given]
    return None if None in kinds else promoted([each for each in kinds if each])


def common_dtype(*operands: Any) -> dtypes.dtype:
    dtype = _common_dtype(*[getattr(each, "_spec", None) or type(each) for each in operands])
    return dtype or common_dtype(*with_tensors("type promotion", operands))


def _scaled(plain: Operator, scaled: Operator, doc: str) -> Callable[..., Tensor]:
    def op(
        input: TensorLike,
        other: TensorLike,
        *,
        alpha: Number = 1,
        out: Tensor | None = None,
    ) -> Tensor:
        if alpha == 1:
            return apply(plain, input, other, out=out)
        dtype = common_dtype(input, other)
        alpha = number_of(plain.name, alpha, dtype.is_complex)
        if isinstance(alpha, float) and not dtype.is_inexact:
            raise RuntimeError(f"{plain.name}: alpha {alpha} must be whole for {dtype.name}")
        return apply(scaled, input, other, fitting(plain.name, alpha, dtype.widened), out=out)

    return named(plain.name, doc, op)


add = _scaled(operators.ADD, operators.ADD_SCALED, "input + alpha * other.")
sub = _scaled(operators.SUB, operators.SUB_SCALED, "input - alpha * other.")


def _adding(operator: Operator, doc: str) -> Callable[..., Tensor]:
    def op(
        input: Tensor,
        tensor1: Tensor,
        tensor2: Tensor,
        *,
        value: Number = 1,
        out: Tensor | None = None,
    ) -> Tensor:
        factor = fitting(operator.name, value, common_dtype(input, tensor1, tensor2).widened)
        return apply(operator, input, tensor1, tensor2, factor, out=out)

    return named(operator.name, doc, op)


addcmul = _adding(operators.ADDCMUL, "input + value * tensor1 * tensor2.")
addcdiv = _adding(operators.ADDCDIV, "input + value * tensor1 / tensor2.")


def nextafter(input: TensorLike, other: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """The next value that the dtype holds after input, in the direction of other."""
    return apply(operators.next_after(common_dtype(input, other)), input, other, out=out)


_DIVISIONS = {None: operators.DIV, "trunc": operators.TRUNC_DIVIDE, "floor": operators.FLOOR_DIVIDE}


def div(
    input: TensorLike,
    other: TensorLike,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The quotient: exact, or rounded by "trunc" or "floor"."""
    if rounding_mode not in _DIVISIONS:
        raise RuntimeError(f"div: rounding_mode is None, 'trunc' or 'floor', not {rounding_mode!r}")
    return apply(_DIVISIONS[rounding_mode], input, other, out=out)


_CHEAP_POWERS: dict[float, Operator] = {
    2: operators.SQUARE,
    3: operators.CUBE,
    0.5: operators.SQRT,
    -0.5: operators.RSQRT,
    -1: operators.RECIPROCAL,
}


def pow(input: TensorLike, exponent: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """input ** exponent."""
    if autocasts and out is None:
        (input, exponent), _ = autocast_arguments("pow", (input, exponent), {})
    if isinstance(input, Tensor) and isinstance(exponent, int | float):
        if input._spec.dtype.is_inexact:
            if exponent in _CHEAP_POWERS:
                return apply(_CHEAP_POWERS[exponent], input, out=out)
        elif isinstance(exponent, int) and exponent < 0:
            raise RuntimeError(f"pow: integers cannot be raised to the negative power {exponent}")
    return apply(operators.POW, input, exponent, out=out)


@public
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """x * x."""
    if input._spec.dtype is dtypes.bool_:
        input = cast(input, dtypes.int64)
    return apply(operators.SQUARE, input, out=out)


def _to_whole(operator: Operator, doc: str) -> Callable[..., Tensor]:
    def op(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        return apply(operators.COPY if input._spec.dtype.is_integer else operator, input, out=out)

    return public(named(operator.name, doc, op))


floor = _to_whole(operators.FLOOR, "Rounds down.")
ceil = _to_whole(operators.CEIL, "Rounds up.")
trunc = _to_whole(operators.TRUNC, "Rounds towards zero.")


@public
def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Rounds to `decimals` places; ties go to the even neighbour."""
    if decimals == 0:
        is_whole = input._spec.dtype.is_integer
        return apply(operators.COPY if is_whole else operators.ROUND, input, out=out)
    if not input._spec.dtype.is_floating_point:
        raise unsupported_dtype("round with decimals", input._spec.dtype)
    operator = operators.ROUND_FRACTION if decimals > 0 else operators.ROUND_WHOLE
    return apply(operator, input, *_power_of_ten(decimals, input._spec.dtype.widened), out=out)


@planned
def _power_of_ten(decimals: int, dtype: dtypes.dtype) -> tuple[float, float]:
    """10 ** |decimals| as two factors that the dtype holds. A larger power would round alike."""
    most = int(math.log10(finfo(dtype).max))
    digits = builtins.abs(decimals)
    return 10.0 ** min(digits, most), 10.0 ** min(max(digits - most, 0), most)


def _saturated(low: Any, high: Any, dtype: dtypes.dtype) -> list[Any]:
    """The bounds that are given, with a number that no element can pass moved into range."""
    lowest, highest = whole_range(dtype)
    if number_kind(type(low)) is int and low < lowest:
        low = lowest
    if number_kind(type(high)) is int and high > highest:
        high = highest
    return [each for each in (low, high) if each is not None]


@public
def clamp(
    input: Tensor,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Limits the values to a range; one bound may be left out."""
    bounds = [max] if min is None else [min] if max is None else [min, max]
    if bounds[0] is None:
        raise RuntimeError("clamp: min and max cannot both be None")
    dtype = input._spec.dtype
    if not dtype.is_floating_point and (dtype := common_dtype(input, *bounds)).is_integer:
        bounds = _saturated(min, max, dtype)
    one_sided = operators.MINIMUM if min is None else operators.MAXIMUM
    return apply(operators.CLAMP if len(bounds) == 2 else one_sided, input, *bounds, out=out)


def clamp_min(input: Tensor, min: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Raises the values below `min` to it."""
    return clamp(input, min, None, out=out)


def clamp_max(input: Tensor, max: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Lowers the values above `max` to it."""
    return clamp(input, None, max, out=out)


@public
def lerp(input: Tensor, end: Tensor, weight: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """input + weight * (end - input)."""
    if not input._spec.dtype.is_inexact:
        raise unsupported_dtype("lerp", input._spec.dtype)
    return apply(operators.LERP, input, end, weight, out=out)


@public
def nan_to_num(
    input: Tensor,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Replaces NaN and the infinities; by default with 0 and the dtype's limits."""
    if not input._spec.dtype.is_inexact:
        return deliver("nan_to_num", clone(input), out)
    _, largest = range_of(input._spec.dtype)
    posinf, neginf = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return apply(operators.NAN_TO_NUM, input, nan or 0.0, posinf, neginf, out=out)


def choose(
    condition: Tensor, input: TensorLike, other: TensorLike, out: Tensor | None = None
) -> Tensor:
    """`where` with three arguments."""
    dtype = common_dtype(input, other)
    if dtype.is_integer:
        input, other = _held_by(dtype, input), _held_by(dtype, other)
    return apply(operators.WHERE, condition, input, other, out=out)


def _held_by(dtype: dtypes.dtype, choice: Any) -> Any:
    """A number or a 0-d tensor does not widen the result, so it could wrap round."""
    if isinstance(choice, Tensor):
        given = choice._spec.dtype
        if given is not dtype and dtypes.promote_types(given, dtype) is not dtype:
            return narrowed("where", choice, dtype)
    elif number_kind(type(choice)) is int:
        return fitting("where", choice, dtype)
    return choice


def _mask_filler(input: Tensor, value: TensorLike) -> TensorLike:
    dtype = input._spec.dtype
    if not isinstance(value, Tensor):
        return fitting("masked_fill", value, dtype)
    if value._spec.rank:
        raise RuntimeError(f"masked_fill: the value must be 0-d, not of shape {value._spec.shape}")
    return cast(value, dtype)


@public
def masked_fill(
    input: Tensor, mask: Tensor, value: TensorLike, *, out: Tensor | None = None
) -> Tensor:
    """`input`, with `value` where `mask` is True."""
    return apply(operators.WHERE, mask, _mask_filler(input, value), input, out=out)
