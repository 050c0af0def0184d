"""Functions of class indices."""

from __future__ import annotations

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.cpu_primitives import ClassLoss
from gpu_tensor.core.dispatch import Call, call_of
from gpu_tensor.core.layer_operators import counted_class
from gpu_tensor.core.recording import this_thread
from gpu_tensor.devices import CPU
from gpu_tensor.fusion.composites import composite
from gpu_tensor.nn.losses import reduction_of
from gpu_tensor.ops import pointwise
from gpu_tensor.ops.arguments import public, require_float
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.gathering import gather, take
from gpu_tensor.ops.reduction import sum
from gpu_tensor.ops.scattering import scatter_into
from gpu_tensor.ops.softmax import log_softmax
from gpu_tensor.ops.views import replaced


@public
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dim: 1 at each index, else 0. Counting classes waits for the device."""
    spec = tensor._spec
    if spec.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: the indices must be int64, not {spec.dtype.name}")
    if num_classes == -1:
        num_classes = max(tensor.amax().item(), 0) + 1
    zeros = tensor.new_zeros(*spec.shape, num_classes)
    return scatter_into("new", zeros, -1, tensor.unsqueeze(-1), 1)


def _weighted_total(values: Tensor, weight: Tensor | None, dim: int) -> Tensor:
    if weight is not None:
        values = values * weight.reshape(-1, *(1,) * (values._spec.rank - dim - 1))
    return sum(values, dim, dtype=values._spec.dtype.widened)


@public
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-probability, under logits along dim 1, of classes or of a distribution."""
    op = "cross_entropy"
    reduction = reduction_of(op, size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{op}: label_smoothing must be from 0 to 1, not {label_smoothing}")
    return _class_loss(input, target, weight, ignore_index, reduction, label_smoothing, op)


@public
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` of classes, from log-probabilities instead of logits."""
    op = "nll_loss"
    require_float(op, input._spec)
    reduction = reduction_of(op, size_average, reduce, reduction)
    if (loss := _in_one_call(op, input, target, weight, ignore_index, reduction)) is not None:
        return loss
    return _class_loss(input, target, weight, ignore_index, reduction, 0.0, op)


@planned
def _plan_on_cpu(op: str, ignored: int, reduction: str, *operands: Spec) -> Call | None:
    scores, target, *weights = operands
    is_usual = (
        scores.device is target.device is CPU
        and scores.dtype in (dtypes.float32, dtypes.float64)
        and scores.rank > 1
        and scores.numel > 0
        and target.dtype is dtypes.int64
        and target.is_contiguous
        and target.shape == replaced(scores.shape, 1)
        and all(
            (x.shape, x.dtype, x.device) == (scores.shape[1:2], scores.dtype, CPU) for x in weights
        )
        and ignored.bit_length() < 64
    )
    if not is_usual:
        return None
    result = contiguous_spec(target.shape if reduction == "none" else (), scores.dtype, CPU)
    return call_of(ClassLoss(op, (result,), operands, ignored, reduction))


def _in_one_call(
    op: str, scores: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str
) -> Tensor | None:
    """None unless the CPU has a kernel for it, and no fusing with the scores would be lost."""
    if this_thread.tape or type(ignored) is not int:
        return None
    operands = (scores, target) if weight is None else (scores, target, weight)
    call = _plan_on_cpu(op, ignored, reduction, *[each._spec for each in operands])
    return call.run(*operands) if call else None


@composite
def _class_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    op: str,
) -> Tensor:
    spec, takes_logits = input._spec, op == "cross_entropy"
    if not spec.rank:
        raise ValueError(f"{op}: a 0-d input has no classes")
    dim = 0 if spec.rank == 1 else 1
    scores = log_softmax(input, dim) if takes_logits else input
    if takes_logits and not label_smoothing:
        loss = _in_one_call(op, scores, target, weight, ignore_index, reduction)
        if loss is not None:
            return loss
    classes, wide = spec.shape[dim], spec.dtype.widened
    if weight is not None and weight._spec.shape != (classes,):
        raise RuntimeError(f"{op}: weight {weight._spec.shape} does not fit {classes} classes")

    if takes_logits and target._spec.shape == spec.shape and target._spec.dtype.is_floating_point:
        shares = cast(target, wide) * (1 - label_smoothing) + label_smoothing / classes
        losses = -_weighted_total(scores * shares, weight, dim)
        counted = losses.new_ones(losses._spec.shape)
    else:
        if target._spec.dtype not in (dtypes.int64, dtypes.uint8):
            raise RuntimeError(f"{op}: classes must be int64, not {target._spec.dtype.name}")
        if target._spec.shape != spec.shape[:dim] + spec.shape[dim + 1 :]:
            error = RuntimeError if target._spec.shape[:1] == spec.shape[:1] else ValueError
            raise error(f"{op}: target {target._spec.shape} does not fit input {spec.shape}")
        target = cast(target, dtypes.int64)
        picks = apply(counted_class(op), target, classes, ignore_index)
        is_counted = target != ignore_index
        if weight is None:
            counted = cast(is_counted, wide)
        else:  # an ignored target picks class 0, whose weight may be infinite
            counted = pointwise.choose(is_counted, take(weight, picks), 0)
        losses = gather(scores, dim, picks.unsqueeze(dim)).squeeze(dim) * counted
        if label_smoothing:
            losses = losses * (1 - label_smoothing)
            losses = losses + _weighted_total(scores, weight, dim) * (label_smoothing / classes)
        losses = pointwise.choose(is_counted, -losses, 0)

    if reduction != "none":
        losses = sum(losses, dtype=wide)
    return cast(losses / sum(counted, dtype=wide) if reduction == "mean" else losses, spec.dtype)
