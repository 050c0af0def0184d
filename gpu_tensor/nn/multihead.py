"""Multi-head attention: projections around `scaled_dot_product_attention`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor
from gpu_tensor.layout import Ints
from gpu_tensor.nn.dropping import dropout
from gpu_tensor.nn.layers import linear
from gpu_tensor.nn.sdpa import masked_scores, scaled_dot_product_attention
from gpu_tensor.ops import matmul, pointwise, reduction, views
from gpu_tensor.ops.arguments import public
from gpu_tensor.ops.casting import cast, widened
from gpu_tensor.ops.joining import cat
from gpu_tensor.ops.padding import pad
from gpu_tensor.ops.slicing import run_of
from gpu_tensor.ops.softmax import softmax

_OP = "multi_head_attention_forward"
_AS_HEADS = {True: (0, 2, 1, 3), False: (1, 2, 0, 3)}  # by whether the batch comes first
_FROM_HEADS = {True: (0, 2, 1, 3), False: (2, 0, 1, 3)}


def _check_inputs(shapes: Sequence[Ints], width: int, heads: int, batch_first: bool) -> None:
    query, key, value = shapes
    if len(query) not in (2, 3) or not len(query) == len(key) == len(value):
        fault = "all must have 2 dims, or all 3"
    elif query[-1] != width:
        fault = f"the query must be {width} wide"
    elif heads <= 0 or width % heads:
        fault = f"the query does not make {heads} equal heads"
    elif key[:-1] != value[:-1]:
        fault = "key and value differ in length or in batch"
    elif len(query) == 3 and query[not batch_first] != key[not batch_first]:
        raise RuntimeError(f"{_OP}: query {query} and key {key} differ in batch")
    else:
        return
    raise AssertionError(f"{_OP}: query is {query}, key {key} and value {value}; {fault}")


def _thirds(packed: Tensor | None, first: int, count: int = 1) -> Tensor | None:
    if packed is None or count == 3:
        return packed
    third = packed._spec.shape[0] // 3
    return run_of(packed, 0, first * third, count * third)


def _projected(inputs: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    """By packed weights. Inputs that are one tensor share one product."""
    query, key, value = inputs
    width = query._spec.shape[-1]
    if weight._spec.shape != (3 * width, width):
        raise AssertionError(f"{_OP}: in_proj_weight {weight._spec.shape} does not fit {width}")
    counts = (1, 1, 1) if key is not value else (3,) if query is key else (1, 2)
    parts: list[Tensor] = []
    for count in counts:
        first = len(parts)
        rows = _thirds(weight, first, count)
        assert rows is not None
        product = linear(inputs[first], rows, _thirds(bias, first, count))
        parts += [run_of(product, product.ndim - 1, n * width, width) for n in range(count)]
    return parts


def _as_heads(input: Tensor, heads: int, batch_first: bool) -> Tensor:
    """A view as (batch, heads, length, width)."""
    *leading, width = input._spec.shape
    if len(leading) == 1:
        leading.insert(not batch_first, 1)
    split = views.reshaped(input, (*leading, heads, width // heads))
    return views.permute(split, _AS_HEADS[batch_first])


def _static(name: str, given: Tensor | None, projected: Tensor) -> Tensor:
    if given is None:
        return projected
    (batch, heads, _, width), shape = projected._spec.shape, given._spec.shape
    if len(shape) != 3 or (shape[0], shape[2]) != (batch * heads, width):
        raise AssertionError(f"{_OP}: {name} is {shape}, not ({batch * heads}, length, {width})")
    return views.unflatten(given, 0, (batch, heads))


def _extended(input: Tensor, bias: Tensor | None, add_zero: bool) -> Tensor:
    """Keys or values, followed by a learned one and a zero one if those are wanted."""
    batch, heads, _, width = input._spec.shape
    shape = batch, heads, 1, width
    added = [] if bias is None else [bias.reshape(1, heads, 1, width).to(input.dtype).expand(shape)]
    if add_zero:
        added.append(input.new_zeros(shape))
    return cat([input, *added], 2) if added else input


def _shaped_mask(
    name: str, mask: Tensor | None, views_by_shape: dict[Ints, Ints], error: type[Exception]
) -> Tensor | None:
    if mask is None:
        return None
    spec = mask._spec
    if not (spec.dtype is dtypes.bool_ or spec.dtype.is_floating_point):
        raise AssertionError(f"{_OP}: {name} must be bool or float, not {spec.dtype.name}")
    if spec.shape not in views_by_shape:
        raise error(f"{_OP}: {name} is {spec.shape}, not {' or '.join(map(str, views_by_shape))}")
    return views.reshaped(mask, views_by_shape[spec.shape])


def _joined(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Of two masks that each add to the scores or, as bools, are True for hidden keys."""
    if first is None or second is None:
        return second if first is None else first
    if second._spec.dtype is dtypes.bool_:
        first, second = second, first
    if first._spec.dtype is dtypes.bool_ and second._spec.dtype is not dtypes.bool_:
        return pointwise.choose(first, -math.inf, second)
    return first + second


@public
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The output of `MultiheadAttention` and, if needed, its weights, which take more time and
    memory. A bool mask is True for hidden keys."""
    inputs, batch_first = (query, key, value), bool(batch_first)
    _check_inputs([x._spec.shape for x in inputs], embed_dim_to_check, num_heads, batch_first)
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_OP}: is_causal only says that attn_mask is causal; pass that too")
    if (bias_k is None) != (bias_v is None):
        raise AssertionError(f"{_OP}: give both bias_k and bias_v, or neither")
    if bias_k is not None and not (static_k is None and static_v is None):
        raise AssertionError(f"{_OP}: bias_k and bias_v cannot go with static_k or static_v")

    if use_separate_proj_weight:
        matrices = [x for x in (q_proj_weight, k_proj_weight, v_proj_weight) if x is not None]
        if len(matrices) < 3:
            raise AssertionError(f"{_OP}: use_separate_proj_weight needs all three weights")
        parts = [linear(inputs[n], matrices[n], _thirds(in_proj_bias, n)) for n in range(3)]
    elif in_proj_weight is None:
        raise AssertionError(f"{_OP}: give in_proj_weight, or use_separate_proj_weight")
    else:
        parts = _projected(inputs, in_proj_weight, in_proj_bias)
    q, k, v = (_as_heads(each, num_heads, batch_first) for each in parts)
    k, v = _static("static_k", static_k, k), _static("static_v", static_v, v)

    (batch, _, queries, width), keys = q._spec.shape, k._spec.shape[2]
    has_batch, pairs = query._spec.rank == 3, (queries, keys)
    shapes: dict[Ints, Ints] = {(batch, keys) if has_batch else (keys,): (batch, 1, 1, keys)}
    padding = _shaped_mask("key_padding_mask", key_padding_mask, shapes, AssertionError)
    shapes = {pairs: pairs, (batch * num_heads, *pairs): (batch, num_heads, *pairs)}
    mask = _shaped_mask("attn_mask", attn_mask, shapes, RuntimeError)
    is_causal = is_causal and padding is None and not need_weights
    mask = None if is_causal else _joined(mask, padding)
    k, v = _extended(k, bias_k, add_zero_attn), _extended(v, bias_v, add_zero_attn)
    if mask is not None:
        mask = pad(mask, (0, added)) if (added := k._spec.shape[2] - keys) else mask
        mask = ~mask if mask._spec.dtype is dtypes.bool_ else mask

    dropout_p, weights = dropout_p if training else 0.0, None
    if need_weights:
        scores = masked_scores(widened(q), widened(k), mask, (width or 1) ** -0.5)
        weights = cast(dropout(softmax(scores, -1), dropout_p, inplace=True), v._spec.dtype)
        attended = matmul.multiply(_OP, weights, v)
        weights = reduction.mean(weights, 1) if average_attn_weights else weights
        weights = weights if has_batch else views.squeeze(weights, 0)
    else:
        attended = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    joined = views.reshaped(views.permute(attended, _FROM_HEADS[batch_first]), query._spec.shape)
    return linear(joined, out_proj_weight, out_proj_bias), weights
