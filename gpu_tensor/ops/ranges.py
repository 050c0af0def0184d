"""Evenly spaced numbers."""

from __future__ import annotations

import math
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, view_of
from gpu_tensor.core import operators
from gpu_tensor.core.complex_operators import FROM_PARTS
from gpu_tensor.core.dispatch import plan_copy
from gpu_tensor.devices import DeviceLike
from gpu_tensor.dtypes import finfo
from gpu_tensor.ops import slicing
from gpu_tensor.ops.arguments import (
    Number,
    fitting,
    number_of,
    require_whole_range,
    shape_of,
    whole_range,
)
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.creation import new_spec, plan_progression, positions
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.writing import deliver

_INT64_LOW, _INT64_HIGH = whole_range(dtypes.int64)
_SMALLEST_NORMAL = finfo(dtypes.float64).tiny


def _is_whole(number: Number) -> bool:
    return isinstance(number, int) or number.is_integer()


def _wrapped(number: int) -> int:
    """As int64, whose sums and products come out right if only their result fits."""
    return (number - _INT64_LOW) % 2**64 + _INT64_LOW


def _whole_progression(op: str, spec: Spec, start: int, step: int) -> Tensor:
    last = start + step * (spec.numel - 1)
    if spec.dtype.is_integer and spec.numel:
        require_whole_range(op, spec.dtype, start, last)
    elif not (_INT64_LOW <= start <= _INT64_HIGH and _INT64_LOW <= last <= _INT64_HIGH):
        return _progression(op, spec, float(start), float(step))
    return plan_progression(op, spec, int).run(_wrapped(start), _wrapped(step))


def _progression(op: str, spec: Spec, start: float, step: float) -> Tensor:
    if math.isfinite(step * spec.numel):
        if spec.dtype.is_integer and spec.numel:
            require_whole_range(op, spec.dtype, int(start), int(start + step * (spec.numel - 1)))
        return plan_progression(op, spec, float).run(start, step)
    halves = plan_progression(op, spec.densified(dtypes.float64), float).run(start / 2, step / 2)
    return cast(halves * 2, spec.dtype)


def _count_of_floats(start: float, end: float, step: float) -> int:
    gap = end - start
    count = gap / step if math.isfinite(gap) else end / step - start / step
    if math.isinf(count):
        raise RuntimeError(f"arange: there are too many steps of {step} from {start} to {end}")
    return max(math.ceil(count), int(start != end))  # the quotient may have underflowed


def arange(
    start: Any = None,
    end: Any = None,
    step: Any = 1,
    *,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """The numbers from `start` up to, but not including, `end`; one argument is the end."""
    if start is None or end is None:
        start, end = 0, start if end is None else end
    numbers = number_of("arange", start), number_of("arange", end), number_of("arange", step)
    start, end, step = numbers
    is_backwards = end < start if step > 0 else end > start
    if step == 0 or is_backwards or not all(map(math.isfinite, numbers)):
        raise RuntimeError(f"arange: cannot go from {start} to {end} in steps of {step}")
    kind = float if float in map(type, numbers) else int
    is_whole = kind is int or (all(map(_is_whole, numbers)) and abs(end - start) <= _INT64_HIGH)
    if is_whole:
        count = -((int(start) - int(end)) // int(step))
    else:
        count = _count_of_floats(start, end, step)
    spec = new_spec("arange", (count,), dtype, device, out, options, dtypes.of_number(kind))
    if kind is int or (spec.dtype.is_integer and _is_whole(start) and _is_whole(step)):
        return deliver("arange", _whole_progression("arange", spec, int(start), int(step)), out)
    return deliver("arange", _progression("arange", spec, float(start), float(step)), out)


def _spaced_integers(spec: Spec, first: int, last: int) -> Tensor:
    """The exact values, rounded towards zero."""
    require_whole_range("linspace", spec.dtype, first, last)
    intervals = max(spec.numel - 1, 1)
    step, rest = divmod(last - first, intervals)
    if not rest:
        return _whole_progression("linspace", spec, first, step)
    if rest * intervals > _INT64_HIGH:
        raise RuntimeError(f"linspace: {spec.numel} steps are too many to place exactly")
    counts = positions(spec.numel, spec.device)
    rests = counts * rest
    carried = rests // intervals
    floors = counts * _wrapped(step) + first + carried
    return cast(floors + ((floors < 0) & (rests != carried * intervals)), spec.dtype)


def _spaced_floats(spec: Spec, first: float, last: float) -> Tensor:
    intervals = max(spec.numel - 1, 1)
    step = (last - first) / intervals
    if not math.isfinite(step) or (first != last and abs(step) < _SMALLEST_NORMAL):
        shares = cast(positions(spec.numel, spec.device), dtypes.float64) / intervals
        return cast(apply(operators.LERP, first, last, shares), spec.dtype)
    values = _progression("linspace", spec, first, step)
    if spec.numel > 1:
        # The steps may not add up to it exactly.
        number, end = fitting("linspace", last, spec.dtype), slicing.plan_select(spec, 0)[0]
        plan_copy(end, type(number), "linspace").kernel(
            view_of(values, end, spec.numel - 1), number
        )
    return values


def _spaced(spec: Spec, first: complex, last: complex) -> Tensor:
    if not spec.dtype.is_complex:
        return _spaced_floats(spec, float(first.real), float(last.real))
    part = spec.densified(spec.dtype.to_real())
    parts = _spaced(part, first.real, last.real), _spaced(part, first.imag, last.imag)
    return apply(FROM_PARTS, *parts)


def _ends_and_spec(
    op: str, start: Any, end: Any, steps: int, *keywords: Any
) -> tuple[Number, Number, Spec]:
    """`keywords` are a factory's dtype, device, out and options."""
    first, last = number_of(op, start, True), number_of(op, end, True)
    usual = dtypes.of_number(complex if complex in (type(first), type(last)) else float)
    dtype, device, out, options = keywords
    spec = new_spec(op, shape_of(op, (steps,)), dtype, device, out, options, usual)
    if usual.is_complex and not spec.dtype.is_complex:
        raise RuntimeError(f"{op}: {spec.dtype.name} cannot hold the complex {first} and {last}")
    return first, last, spec


def linspace(
    start: Number | Tensor,
    end: Number | Tensor,
    steps: int,
    *,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    first, last, spec = _ends_and_spec("linspace", start, end, steps, dtype, device, out, options)
    if spec.dtype.is_integer and _is_whole(first) and _is_whole(last):
        return deliver("linspace", _spaced_integers(spec, int(first), int(last)), out)
    return deliver("linspace", _spaced(spec, first, last), out)


def logspace(
    start: Number | Tensor,
    end: Number | Tensor,
    steps: int,
    base: float = 10.0,
    *,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """`base` to the power of each number that `linspace` gives."""
    first, last, spec = _ends_and_spec("logspace", start, end, steps, dtype, device, out, options)
    wide = spec.densified(dtypes.promote_types(spec.dtype, dtypes.float64))
    powers = apply(operators.POW, float(number_of("logspace", base)), _spaced(wide, first, last))
    return deliver("logspace", cast(powers, spec.dtype), out)
