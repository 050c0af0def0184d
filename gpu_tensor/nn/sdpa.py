"""Attention: one primitive where the backend takes it, else two matrix products and a softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, allocated, spec_of
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.dispatch import call_filling, call_of, common_device, moved
from gpu_tensor.core.primitives import Attention
from gpu_tensor.devices import device
from gpu_tensor.layout import Ints, broadcast_shapes, dense_strides
from gpu_tensor.nn.dropping import dropout
from gpu_tensor.ops import matmul, pointwise, reduction, views
from gpu_tensor.ops.arguments import number_of, public, require_float, require_one_dtype
from gpu_tensor.ops.casting import widened
from gpu_tensor.ops.creation import positions
from gpu_tensor.ops.slicing import run_of
from gpu_tensor.ops.softmax import softmax

_OP = "scaled_dot_product_attention"
# Composed, queries are taken in runs, so that memory grows with the sequence and not its square.
_SCORES_AT_ONCE = 1 << 26


def _shapes(query: Spec, key: Spec, value: Spec) -> str:
    return f"query is {query.shape}, key {key.shape} and value {value.shape}"


@planned_untyped
def _plan_result(
    query: Spec, key_batch: Ints, value_batch: Ints, width: int, place: device, is_grouped: bool
) -> tuple[Spec, Ints]:
    """The result and the scores' leading sizes, neither of which depends on the number of keys."""
    if is_grouped:
        heads, key_heads, value_heads = query.shape[-3], key_batch[-1], value_batch[-1]
        if any(heads % each if each else heads for each in (key_heads, value_heads)):
            raise RuntimeError(
                f"{_OP}: the heads of key ({key_heads}) and of value ({value_heads}) "
                f"must divide those of query ({heads})"
            )
        key_batch, value_batch = (*key_batch[:-1], heads), (*value_batch[:-1], heads)
    try:
        batch = broadcast_shapes(_OP, query.shape[:-2], key_batch, value_batch)
    except RuntimeError as error:
        hint = "" if is_grouped else "; for keys with fewer heads, pass enable_gqa=True"
        raise RuntimeError(f"{error} in the batches of query, key and value{hint}") from None
    shape = (*batch, query.shape[-2], width)
    # As in PyTorch's fused kernels, so that joining the heads again needs no copy.
    has_heads_inside = query.rank == len(shape) == 4 and 0 < query.strides[1] < query.strides[2]
    strides = dense_strides(shape, (0, 2, 1, 3) if has_heads_inside else None)
    result = spec_of(shape, strides, query.dtype, place)
    return result, broadcast_shapes(_OP, query.shape[:-2], key_batch)


def _check_mask(mask: Spec, scores: Ints, is_causal: bool) -> None:
    if is_causal:
        raise RuntimeError(f"{_OP}: attn_mask cannot go with is_causal=True")
    if mask.dtype.is_integer:
        raise RuntimeError(f"{_OP}: attn_mask must be bool or float, not {mask.dtype.name}")
    pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
    if mask.rank > len(scores) or any(size not in (1, wanted) for size, wanted in pairs):
        raise RuntimeError(
            f"{_OP}: attn_mask of shape {mask.shape} does not broadcast to the scores' {scores}"
        )


def _checked_result(
    query: Spec, key: Spec, value: Spec, mask: Spec | None, is_causal: bool, is_grouped: bool
) -> Spec:
    if not (query.dtype is key.dtype is value.dtype and query.dtype.is_floating_point):
        require_one_dtype(_OP, query, key, value)
        require_float(_OP, query)
    if min(query.rank, key.rank, value.rank) < 2 + is_grouped:
        raise RuntimeError(
            f"{_OP}: expected at least {2 + is_grouped} dims, but {_shapes(query, key, value)}"
        )
    if query.shape[-1] != key.shape[-1]:
        raise RuntimeError(f"{_OP}: query and key differ in width: {_shapes(query, key, value)}")
    if key.shape[-2] != value.shape[-2]:
        raise RuntimeError(f"{_OP}: key and value differ in length: {_shapes(query, key, value)}")
    place = query.device
    if not (place is key.device is value.device and (mask is None or mask.device is place)):
        place = common_device(_OP, (query, key, value, mask or query))
    result, batch = _plan_result(
        query, key.shape[:-2], value.shape[:-2], value.shape[-1], place, is_grouped
    )
    if mask is not None:
        _check_mask(mask, (*batch, query.shape[-2], key.shape[-2]), is_causal)
    return result


@planned_untyped
def _plan(
    query: Spec, key: Spec, value: Spec, mask: Spec | None, is_causal: bool, is_grouped: bool
) -> Callable[..., Tensor]:
    """A function of query, key, value, the scale, and the mask if there is one."""
    result = _checked_result(query, key, value, mask, is_causal, is_grouped)
    if not (result.numel and key.shape[-2]):
        return call_filling(_OP, result, 0.0).run
    if not (result.device is query.device is key.device is value.device is (mask or key).device):
        return partial(_after_moving, result.device, is_causal, is_grouped)
    operands = (query, key, value, float) if mask is None else (query, key, value, float, mask)
    has_usual_mask = mask is None or mask.dtype in (dtypes.bool_, query.dtype, dtypes.float32)
    if key.numel and has_usual_mask and not (is_grouped and _differ_in_heads(key, value)):
        work = Attention(_OP, (result,), operands, is_causal)
        if result.backend.can_attend(work):
            return call_of(work).run
    return partial(_composed, result, 0.0, is_causal, is_grouped)


def _differ_in_heads(key: Spec, value: Spec) -> bool:
    return 1 != key.shape[-3] != value.shape[-3] != 1


def _after_moving(
    place: device,
    is_causal: bool,
    is_grouped: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    mask: Tensor | None = None,
) -> Tensor:
    """Moving changes strides, so only then can the backend say whether it takes the work."""
    query, key, value = moved(query, place), moved(key, place), moved(value, place)
    mask = None if mask is None else moved(mask, place)
    return scaled_dot_product_attention(query, key, value, mask, 0.0, is_causal, scale, is_grouped)


def masked_scores(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    scores = matmul.multiply(_OP, query, key.mT, alpha=scale)
    if mask is not None and mask._spec.dtype is dtypes.bool_:
        pointwise.choose(mask, scores, -math.inf, scores)
    elif mask is not None:
        scores += mask
    return scores


def _attended(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, dropout_p: float
) -> Tensor:
    scores = masked_scores(query, key, mask, scale)
    weights = dropout(softmax(scores, -1), dropout_p, inplace=True)
    result = matmul.multiply(_OP, weights, value)
    # A query that sees no key gives zeros, not softmax's NaN.
    return pointwise.choose(reduction.amax(scores, -1, True) == -math.inf, 0, result, result)


def _in_groups(tensor: Tensor, groups: int) -> Tensor:
    if tensor._spec.rank < 3 or tensor._spec.shape[-3] == 1:
        return tensor if tensor._spec.rank < 3 else tensor.unsqueeze(-3)
    if tensor._spec.shape[-3] < groups:
        tensor = tensor.repeat_interleave(groups // tensor._spec.shape[-3], -3)
    return views.unflatten(tensor, -3, (groups, -1))


def _composed(
    spec: Spec,
    dropout_p: float,
    is_causal: bool,
    is_grouped: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    mask: Tensor | None = None,
) -> Tensor:
    out = result = allocated(spec)
    queries, keys, place = spec.shape[-2], key._spec.shape[-2], spec.device
    # Scores rounded to 16 bits would be off by several percent after the exponential.
    query, key, value = (widened(moved(each, place)) for each in (query, key, value))
    if is_grouped:  # each key head is broadcast to its group of query heads, not copied
        groups = math.lcm(key._spec.shape[-3], value._spec.shape[-3])
        out, query, key, value = (_in_groups(each, groups) for each in (out, query, key, value))
        mask = None if mask is None else _in_groups(mask, groups)
    if mask is not None:
        mask = views.expand(mask, (*mask._spec.shape[:-2], queries, keys))
    step = max(1, _SCORES_AT_ONCE // (math.prod(spec.shape[:-2]) * keys))
    for start in range(0, queries, step):
        count = min(step, queries - start)
        visible = None if mask is None else run_of(mask, mask.ndim - 2, start, count)
        if is_causal:
            visible = positions(keys, place) <= positions(count, place).unsqueeze(1) + start
        run = run_of(query, query.ndim - 2, start, count)
        attended = _attended(run, key, value, visible, scale, dropout_p)
        run_of(out, out.ndim - 2, start, count).copy_(attended)
    return result


@public
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value. A bool mask is True for visible keys."""
    spec, mask = query._spec, None if attn_mask is None else attn_mask._spec
    is_causal, is_grouped = bool(is_causal), bool(enable_gqa)
    attend = _plan(spec, key._spec, value._spec, mask, is_causal, is_grouped)
    if dropout_p:
        if not 0 <= dropout_p <= 1:
            raise RuntimeError(f"{_OP}: dropout_p must be from 0 to 1, not {dropout_p}")
        result = _checked_result(spec, key._spec, value._spec, mask, is_causal, is_grouped)
        if result.numel and key._spec.shape[-2]:
            attend = partial(_composed, result, dropout_p, is_causal, is_grouped)
    scale = 1 / math.sqrt(spec.shape[-1] or 1) if scale is None else float(number_of(_OP, scale))
    if attn_mask is None:
        return attend(query, key, value, scale)
    return attend(query, key, value, scale, attn_mask)
