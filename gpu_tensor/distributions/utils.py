"""Conversions of parameters."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from gpu_tensor._tensor import Tensor
from gpu_tensor.core.settings import get_default_dtype
from gpu_tensor.dtypes import finfo
from gpu_tensor.interop.foreign import adopted
from gpu_tensor.ops.arguments import number_kind
from gpu_tensor.ops.creation import full
from gpu_tensor.ops.views import broadcast_tensors

lazy_property = cached_property


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and the device of the first tensor."""
    values = adopted(values)
    first = next((each for each in values if isinstance(each, Tensor)), None)
    dtype = first.dtype if first is not None and first.dtype.is_inexact else get_default_dtype()
    device = None if first is None else first.device
    for each in values:
        if not (isinstance(each, Tensor) or number_kind(type(each))):
            raise ValueError(f"expected tensors or numbers, not {type(each).__name__}")
    return broadcast_tensors(
        *[x if isinstance(x, Tensor) else full((), x, dtype=dtype, device=device) for x in values]
    )


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite, as probabilities count as at least the dtype's epsilon from 0 and from 1."""
    eps = finfo(probs.dtype).eps
    return probs.logit(eps) if is_binary else probs.clamp(eps, 1 - eps).log()


def only_one(owner: str, **choices: Any) -> tuple[str, Any]:
    """The name and the value of the one argument that is not None."""
    given = [(name, value) for name, value in choices.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"{owner}: give exactly one of {', '.join(choices)}")
    return given[0]


def weighted(probs: Tensor, values: Tensor) -> Tensor:
    """probs * values, in which what cannot happen adds nothing even if it is infinite."""
    return (probs * values).where(probs != 0, 0)
