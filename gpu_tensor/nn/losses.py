"""Losses that compare a tensor with its target element by element, and how losses are reduced."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial

from gpu_tensor.base import Tensor
from gpu_tensor.core import layer_operators
from gpu_tensor.fusion.composites import composite
from gpu_tensor.ops import pointwise
from gpu_tensor.ops.arguments import named, public, require_float
from gpu_tensor.ops.casting import cast, widened
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.reduction import mean, sum
from gpu_tensor.ops.writing import require_broadcastable

_REDUCTIONS = ("none", "sum", "mean")
_squared_gap = partial(apply, layer_operators.SQUARED_GAP)
_huber = partial(apply, layer_operators.HUBER)
_binary_cross_entropy = partial(apply, layer_operators.BINARY_CROSS_ENTROPY)
_logistic_loss = partial(apply, layer_operators.LOGISTIC_LOSS)
_divergence = partial(apply, layer_operators.DIVERGENCE)
_log_divergence = partial(apply, layer_operators.LOG_DIVERGENCE)


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two older flags overrule `reduction` if either is given."""
    if size_average is None and reduce is None:
        return reduction
    is_reduced, is_averaged = (each is None or each for each in (reduce, size_average))
    return ("mean" if is_averaged else "sum") if is_reduced else "none"


def reduction_of(
    op: str,
    size_average: bool | None,
    reduce: bool | None,
    reduction: str,
    choices: tuple[str, ...] = _REDUCTIONS,
) -> str:
    reduction = chosen_reduction(size_average, reduce, reduction)
    if reduction not in choices:
        raise ValueError(f"{op}: reduction is one of {choices}, not {reduction!r}")
    return reduction


def _gap(input: Tensor, target: Tensor) -> Tensor:
    return pointwise.abs(pointwise.sub(input, target))


@composite
def _loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    losses_of: Callable[..., Tensor],
    *options: Tensor | float,
) -> Tensor:
    """Besides the usual reductions there are "batchmean" and "weighted mean"."""
    dtype = pointwise.common_dtype(input, target)
    losses = losses_of(cast(input, dtype.widened), cast(target, dtype.widened), *options)
    if weight is not None:
        losses = losses * weight
    if reduction != "none":
        shape, losses = losses._spec.shape, mean(losses) if reduction == "mean" else sum(losses)
        if reduction == "batchmean" and shape:
            losses = losses / shape[0]
        elif reduction == "weighted mean" and weight is not None:
            losses = losses / sum(widened(weight))
    return cast(losses, dtype.to_real()) if dtype.is_inexact else losses


def _regression_loss(
    op: str,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    losses_of: Callable[..., Tensor],
    *options: float,
) -> Tensor:
    shape = input._spec.shape
    if target._spec.shape != shape:
        message = f"{op}: target {target._spec.shape} and input {shape} differ, and are broadcast"
        warnings.warn(message, stacklevel=4)
    if weight is not None:
        if weight._spec.shape != shape:
            raise ValueError(f"{op}: weight {weight._spec.shape} does not fit input {shape}")
        if reduction == "mean" and op != "huber_loss":  # as in PyTorch
            reduction = "weighted mean"
    return _loss(input, target, weight, reduction, losses_of, *options)


def _of_gaps(name: str, losses_of: Callable[..., Tensor], doc: str) -> Callable[..., Tensor]:
    def op(
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
    ) -> Tensor:
        reduction = reduction_of(name, size_average, reduce, reduction)
        return _regression_loss(name, input, target, weight, reduction, losses_of)

    return public(named(name, doc, op))


mse_loss = _of_gaps("mse_loss", _squared_gap, "(input - target) ** 2, by default its mean.")
l1_loss = _of_gaps("l1_loss", _gap, "|input - target|, by default its mean.")


@public
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond."""
    op = "huber_loss"
    if not delta > 0:
        raise RuntimeError(f"{op}: delta must be positive, not {delta}")
    reduction = reduction_of(op, None, None, reduction)
    return _regression_loss(op, input, target, weight, reduction, _huber, float(delta), 1.0)


@public
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with a delta of `beta`, over `beta`."""
    op, beta = "smooth_l1_loss", float(beta)
    if not beta >= 0:
        raise RuntimeError(f"{op}: beta must not be negative, but is {beta}")
    reduction = reduction_of(op, size_average, reduce, reduction)
    if not beta:
        return _regression_loss(op, input, target, None, reduction, _gap)
    return _regression_loss(op, input, target, None, reduction, _huber, beta, beta)


def _check_binary(op: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    spec = input._spec
    if target._spec.shape != spec.shape:
        raise ValueError(f"{op}: target {target._spec.shape} does not fit input {spec.shape}")
    require_float(op, spec)
    for weight in weights:
        if weight is not None:
            require_broadcastable(op, weight._spec, spec)


@public
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-target * log(input) - (1 - target) * log(1 - input), with logarithms of at least -100."""
    op = "binary_cross_entropy"
    reduction = reduction_of(op, size_average, reduce, reduction)
    _check_binary(op, input, target, weight)
    return _loss(input, target, weight, reduction, _binary_cross_entropy)


@public
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), without overflow."""
    op = "binary_cross_entropy_with_logits"
    reduction = reduction_of(op, size_average, reduce, reduction)
    _check_binary(op, input, target, weight, pos_weight)
    of_positives = 1.0 if pos_weight is None else pos_weight
    return _loss(input, target, weight, reduction, _logistic_loss, of_positives)


@public
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), for log-probabilities `input`. "batchmean" is per sample."""
    reduction = reduction_of("kl_div", size_average, reduce, reduction, (*_REDUCTIONS, "batchmean"))
    for each in (input, target):
        require_float("kl_div", each._spec)
    return _loss(input, target, None, reduction, _log_divergence if log_target else _divergence)
