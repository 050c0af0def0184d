"""The common dtype of tensors and numbers, and the integers that it would change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

from gpu_tensor import dtypes
from gpu_tensor.base import Spec
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.primitives import Operand
from gpu_tensor.ops.arguments import not_a_tensor, number_kind, whole_range

Side = Literal["below", "above"]


def tensors_and_numbers(given: Sequence[Operand]) -> tuple[Operand, ...] | None:
    """Specs, and Python's number types. None unless there is a tensor and the rest are numbers."""
    found: list[Any] = [each if isinstance(each, Spec) else number_kind(each) for each in given]
    return tuple(found) if Spec in map(type, found) and None not in found else None


def promoted(operands: Sequence[Operand]) -> dtypes.dtype:
    """Tensors with dims decide; a 0-d tensor, then a number, counts only if of a higher kind."""
    tiers: tuple[list[dtypes.dtype], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, Spec):
            tiers[operand.rank == 0].append(operand.dtype)
        else:
            tiers[2].append(dtypes.of_number(operand))
    return reduce(_overruled, [reduce(dtypes.promote_types, tier) for tier in tiers[::-1] if tier])


def _overruled(weak: dtypes.dtype, strong: dtypes.dtype) -> dtypes.dtype:
    if weak.category <= strong.category:
        return strong
    return strong.to_complex() if strong.is_floating_point else weak  # a float keeps its precision


class ExactRange(NamedTuple):
    """The integers that survive conversion to the operands' common dtype, and which to look at."""

    low: int
    high: int
    positions: tuple[int, ...]  # of the Python integers
    has_wider_tensor: bool  # a 0-d one, which does not widen the common dtype

    def holds(self, operands: Sequence[Any]) -> bool:
        for position in self.positions:
            if not self.low <= operands[position] <= self.high:
                return False
        return not self.has_wider_tensor


@planned_untyped
def exact_range(*given: Operand) -> ExactRange | None:
    """None if no integer among such operands can change."""
    operands = tensors_and_numbers(given)
    if operands is None:
        return None
    specs = [each for each in operands if isinstance(each, Spec)]
    common = promoted(operands)
    positions = tuple(n for n, each in enumerate(operands) if each is int)
    is_wider = common.is_integer and any(
        dtypes.promote_types(each.dtype, common) is not common for each in specs
    )
    return ExactRange(*whole_range(common), positions, is_wider) if positions or is_wider else None


@planned_untyped
def _usual_dtype(*given: Operand) -> tuple[dtypes.dtype | None, ExactRange | None]:
    operands = tensors_and_numbers(given)
    return promoted(operands) if operands else None, exact_range(*given)


def nearest_held(number: int, dtype: dtypes.dtype, side: Side) -> float:
    """The number if a float dtype holds it, or else the dtype's next value on that side."""
    if side == "above":
        return -nearest_held(-number, dtype, "below")
    largest = dtypes.finfo(dtype).max
    if abs(number) > largest:
        return largest if number > 0 else -math.inf
    dropped = max(number.bit_length() - dtype.fraction_bits - 1, 0)
    return float(number >> dropped << dropped)


def _stand_in(number: int, side: Side | None) -> float:
    nearest = nearest_held(number, dtypes.float64, side or "below")
    return nearest if side or nearest == number else math.nan


def comparable(op: str, *operands: Any, side: Side | None = None) -> tuple[dtypes.dtype, list[Any]]:
    """The dtype in which these compare as they do in mathematics, and the operands to use.

    An integer between two float64 values becomes the one on `side`. With no side, as for a test of
    equality, it becomes NaN.
    """
    common, limits = _usual_dtype(*[getattr(x, "_spec", None) or type(x) for x in operands])
    if common is None:
        others = (each for each in operands if not hasattr(each, "_spec"))
        raise not_a_tensor(op, max(others, key=lambda each: number_kind(type(each)) is None))
    if limits is None or limits.holds(operands):
        return common, list(operands)
    if common.is_inexact:
        return dtypes.promote_types(common, dtypes.float64), [
            _stand_in(int(each), side) if position in limits.positions else each
            for position, each in enumerate(operands)
        ]
    low, high = whole_range(dtypes.int64)
    if all(low <= operands[position] <= high for position in limits.positions):
        return dtypes.int64, list(operands)
    # No integer tensor reaches such a number, any more than it does an infinity.
    return dtypes.float64, [
        (math.inf if each > 0 else -math.inf) if position in limits.positions else each
        for position, each in enumerate(operands)
    ]
