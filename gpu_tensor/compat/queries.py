"""What model code asks of a tensor, or asserts, on its way."""

from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor
from gpu_tensor.ops.arguments import named, number_kind, public
from gpu_tensor.ops.promotion import promoted


def constant(value: object, doc: str) -> property:
    return property(lambda tensor: value, doc=doc)


def itself(name: str, reason: str) -> Any:
    return named(name, f"This tensor: {reason}.", lambda input, *arguments, **keywords: input)


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check(cond: Any, message: Any = None) -> None:
    """Also `_assert_async`, which so waits for a GPU."""
    if not cond:
        raise RuntimeError(message() if callable(message) else message or "a check failed")


class SymInt:
    """For annotations and `isinstance`: every size is a plain int."""


def record_stream(input: Tensor, stream: object) -> None:
    """Does nothing: a tensor's memory is never reused before its streams are done with it."""


def get_device(input: Tensor) -> int:
    """The number of this tensor's GPU, or -1."""
    index = input._spec.device.index
    return -1 if index is None else index


@public
def result_type(tensor: Any, other: Any) -> dtypes.dtype:
    """The dtype of the sum of two tensors or numbers."""
    operands = [getattr(each, "_spec", None) or number_kind(type(each)) for each in (tensor, other)]
    if None in operands:
        raise TypeError("result_type: expected tensors or numbers")
    return promoted(operands)  # type: ignore[arg-type]
