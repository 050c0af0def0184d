"""Applies an operator to tensors and numbers: broadcasting, type promotion and `out=`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_tensor import dtypes, layout
from gpu_tensor.base import Spec, Tensor, spec_of
from gpu_tensor.core import complex_operators, operators, settings
from gpu_tensor.core.autocasting import autocast_arguments, autocasts
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.operators import READS_EXACTLY, Operator, Rule
from gpu_tensor.core.primitives import Map, Operand
from gpu_tensor.core.recording import recordings
from gpu_tensor.core.stand_ins import StandInError
from gpu_tensor.interop.foreign import adopted, is_foreign
from gpu_tensor.ops.arguments import (
    TensorLike,
    named,
    not_a_tensor,
    number_kind,
    unsupported_dtype,
)
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.from_data import as_tensor
from gpu_tensor.ops.promotion import (
    ExactRange,
    Side,
    comparable,
    exact_range,
    promoted,
    tensors_and_numbers,
)
from gpu_tensor.ops.writing import (
    check_out,
    deliver,
    is_same_view,
    overlaps,
    require_writable,
    update_source,
)

Method = Callable[[Tensor, Any], Tensor]

# Which way each operand can move to the next float without changing the answer.
_HARMLESS_SIDES: dict[Operator, tuple[Side, Side]] = {
    operators.LT: ("below", "above"),
    operators.GE: ("below", "above"),
    operators.GT: ("above", "below"),
    operators.LE: ("above", "below"),
}


def _types(operator: Operator, operands: Sequence[Operand]) -> tuple[dtypes.dtype, dtypes.dtype]:
    """The dtype that operands are read as, and the result's."""
    if operator.rule is Rule.LOGICAL:
        return dtypes.bool_, dtypes.bool_
    common = promoted(operands)
    if operator.refuses_bools and any(promoted([each]) is dtypes.bool_ for each in operands):
        raise unsupported_dtype(operator.name, dtypes.bool_)
    if operator.rule is Rule.FLOAT and not common.is_inexact:
        common = settings.get_default_dtype()
    if common.category not in operator.kinds:
        raise unsupported_dtype(operator.name, common)
    if operator.rule is Rule.PREDICATE:
        tensors = promoted([each for each in operands if isinstance(each, Spec)])
        if common.is_inexact and tensors.is_integer:  # the default dtype would round them
            common = dtypes.promote_types(common, dtypes.float64)
        return common, dtypes.bool_
    if operator.rule in (Rule.TO_REAL, Rule.TO_COMPLEX):
        return common, common.to_real() if common.is_complex else common.to_complex()
    return common.widened, dtypes.bool_ if operator.rule is Rule.WIDE_PREDICATE else common


@planned_untyped
def _plan(operator: Operator, out: Spec | None, *given: Operand) -> Call | None:
    """None where `tensors_and_numbers` is."""
    operands = tensors_and_numbers(given)
    if operands is None:
        return None
    specs = [each for each in operands if isinstance(each, Spec)]
    masks, values = operands[: operator.conditions], operands[operator.conditions :]
    if masks and promoted(masks) is not dtypes.bool_:
        raise RuntimeError(f"{operator.name}: the mask must be bool, not {promoted(masks).name}")

    if any(x.dtype.is_complex if isinstance(x, Spec) else x is complex for x in values):
        operator = complex_operators.FORMS.get(operator, operator)
    read_as, dtype = _types(operator, values)
    shape = layout.broadcast_shapes(operator.name, *[spec.shape for spec in specs])
    order = layout.memory_order(shape, *[spec.strides_as(shape) for spec in specs])
    place = common_device(operator.name, specs)
    result = out or spec_of(shape, layout.dense_strides(shape, order), dtype, place)
    types = (dtypes.bool_,) * len(masks) + (read_as,) * len(values)
    if read_as.is_inexact and len(specs) < len(operands):  # then a Python int may be of any size
        values = tuple(float if each in (bool, int) else each for each in values)
    return call_of(Map(operator.name, (result,), masks + values, operator, types))


def with_tensors(op: str, operands: Sequence[Any]) -> list[Any]:
    operands = adopted(list(operands))
    for operand in operands:
        if not is_operand(operand):
            raise not_a_tensor(op, operand)
    if not any(isinstance(each, Tensor | np.ndarray) for each in operands):
        return [as_tensor(operands[0]), *operands[1:]]
    return [as_tensor(x, device="cpu") if isinstance(x, np.ndarray) else x for x in operands]


@planned_untyped
def _plan_into(operator: Operator, out: Spec, *given: Operand) -> Call | None:
    """None unless the kernel can write straight to such an `out`."""
    call = _plan(operator, None, *given)
    if call is None:
        return None
    dtype = call.result.dtype
    rounds_alike = out.dtype is dtype or (
        dtype is dtype.widened and dtypes.can_cast(dtype, out.dtype)
    )
    fits = out.shape == call.result.shape and out.device is call.result.device
    return _plan(operator, out, *given) if fits and rounds_alike else None


def _is_clear_of(out: Tensor, operands: Sequence[Any]) -> bool:
    for operand in operands:
        is_out = operand is out and out._spec.is_distinct
        if not is_out and overlaps(out, operand) and not is_same_view(out, operand):
            return False
    return True


def narrowed(op: str, input: Tensor, dtype: dtypes.dtype) -> Tensor:
    """Integers as a narrower dtype; one that it cannot hold is an error."""
    return cast(apply(operators.narrowing(op, dtype), cast(input, dtypes.int64)), dtype)


@planned_untyped
def _plan_wide(operator: Operator, usual: Call, wide: dtypes.dtype, *given: Operand) -> Call:
    """The usual call, computed in a wider dtype. A result that has to fit is left that wide."""
    kind = complex if wide.is_complex else float if wide.is_floating_point else int
    operands = tuple(each if isinstance(each, Spec) else kind for each in given)
    result = usual.result.densified(wide) if operator in operators.MUST_FIT else usual.result
    return call_of(Map(operator.name, (result,), operands, operator, (wide,) * len(given)))


def _apply_wide(operator: Operator, usual: Call, operands: Sequence[Any]) -> Tensor:
    sides = _HARMLESS_SIDES.get(operator)
    side = sides[isinstance(operands[0], Tensor)] if sides else None
    wide, exact = comparable(operator.name, *operands, side=side)
    if wide is not dtypes.int64 and operator.rule is not Rule.PREDICATE:
        number = max((each for each in operands if not isinstance(each, Tensor)), key=abs)
        raise RuntimeError(
            f"{operator.name}: {number} cannot be converted to int64 without overflow"
        )
    kinds = [getattr(each, "_spec", None) or type(each) for each in exact]
    form = complex_operators.FORMS[operator] if wide.is_complex else operator
    result = _plan_wide(form, usual, wide, *kinds).run(*exact)
    dtype = usual.result.dtype
    return result if result._spec.dtype is dtype else narrowed(operator.name, result, dtype)


def apply(operator: Operator, *operands: Any, out: Tensor | None = None) -> Tensor:
    kinds = []
    for each in operands:  # a comprehension would cost a call
        kinds.append(getattr(each, "_spec", None) or type(each))
    if operator in READS_EXACTLY and (limits := exact_range(*kinds)) and not limits.holds(operands):
        usual = _plan(operator, None, *kinds)
        if usual is not None and not usual.result.dtype.is_inexact:
            if out is not None:
                check_out(operator.name, out, usual.result, operands, casts=True)
            return deliver(operator.name, _apply_wide(operator, usual, operands), out, casts=True)
    if isinstance(out, Tensor):
        direct = _plan_into(operator, out._spec, *kinds)
        if recordings and direct is not None and direct.overwrites_pending(out, operands):
            return out
        if direct is not None and _is_clear_of(out, operands):
            require_writable(operator.name, out)
            direct.kernel(out, *operands)
            return out
    call = _plan(operator, None, *kinds)
    if call is None:
        return apply(operator, *with_tensors(operator.name, operands), out=out)
    if out is None:
        return call.run(*operands)
    check_out(operator.name, out, call.result, operands, casts=True)
    return deliver(operator.name, call.run(*operands), out, casts=True)


def unary(operator: Operator, doc: str) -> Callable[..., Tensor]:
    def op(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        if not isinstance(input, Tensor):
            if is_foreign(input):
                return apply(operator, input, out=out)
            raise not_a_tensor(operator.name, input)
        if autocasts and out is None:
            (input,), _ = autocast_arguments(operator.name, (input,), {})
        call = _plan(operator, None, input._spec)
        return call.run(input) if call and out is None else apply(operator, input, out=out)

    return named(operator.name, doc, op)


def binary(operator: Operator, doc: str) -> Callable[..., Tensor]:
    def op(input: TensorLike, other: TensorLike, *, out: Tensor | None = None) -> Tensor:
        if out is None and isinstance(input, Tensor) and isinstance(other, Tensor):
            call, _ = _plan_exact_infix(operator, input._spec, other._spec)
            if call:
                return call.run(input, other)
        return apply(operator, input, other, out=out)

    return named(operator.name, doc, op)


def is_operand(value: object) -> bool:
    is_number = number_kind(type(value)) is not None
    return is_number or isinstance(value, Tensor | np.ndarray) or is_foreign(value)


@planned_untyped
def _plan_exact_infix(operator: Operator, *given: Operand) -> tuple[Call | None, ExactRange | None]:
    limits = exact_range(*given)
    return None if limits and limits.has_wider_tensor else _plan(operator, None, *given), limits


def infix(operator: Operator) -> Method:
    """The method behind an operator's symbol. Small tensors spend most of their time here."""

    def method(self: Tensor, other: Any) -> Any:
        call = _plan(operator, None, self._spec, getattr(other, "_spec", None) or type(other))
        if call is None:
            return apply(operator, self, other) if is_operand(other) else NotImplemented
        return call.run(self, other)

    def exact_method(self: Tensor, other: Any) -> Any:
        kind = getattr(other, "_spec", None) or type(other)
        call, limits = _plan_exact_infix(operator, self._spec, kind)
        if call is None or (limits and not limits.low <= other <= limits.high):
            return apply(operator, self, other) if is_operand(other) else NotImplemented
        return call.run(self, other)

    return exact_method if operator in READS_EXACTLY else method


def infix_forms(operator: Operator) -> tuple[Method, Method, Method]:
    """The methods behind `tensor + other`, `other + tensor` and `tensor += other`, say."""

    def reflected(self: Tensor, other: Any) -> Any:
        if autocasts:
            (self,), _ = autocast_arguments(operator.name, (self,), {})
        return apply(operator, other, self) if is_operand(other) else NotImplemented

    def augmented(self: Tensor, other: Any) -> Any:
        try:
            return apply(operator, self, other, out=self) if is_operand(other) else NotImplemented
        except StandInError:
            if not update_source(self, lambda values: augmented(values, other)):
                raise
            return self

    return infix(operator), reflected, augmented
