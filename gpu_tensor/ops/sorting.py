"""Sorting, and searching what is sorted."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_filling, call_of, common_device
from gpu_tensor.core.primitives import Search, TopK
from gpu_tensor.ops.arguments import TensorLike, public, wrap_dim
from gpu_tensor.ops.casting import cast, contiguous
from gpu_tensor.ops.creation import tensor_beside
from gpu_tensor.ops.gathering import gather
from gpu_tensor.ops.promotion import comparable
from gpu_tensor.ops.reduction import call_along
from gpu_tensor.ops.views import replaced
from gpu_tensor.ops.writing import Selection, deliver, deliver_all


@planned
def _plan_topk(op: str, spec: Spec, k: int | None, dim: int, largest: bool) -> Call:
    dim = wrap_dim(op, dim, spec.shape)
    size = (spec.shape or (1,))[dim]
    k = size if k is None else k
    if not 0 <= k <= size:
        raise RuntimeError(f"{op}: k is {k}, but dim {dim} of shape {spec.shape} has {size} values")
    values = contiguous_spec(spec.shape and replaced(spec.shape, dim, k), spec.dtype, spec.device)
    return call_along(TopK, op, (values, values.densified(dtypes.int64)), spec, dim, largest)


@public
def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: Sequence[Tensor] | None = None,
) -> Selection:
    """The k largest or smallest values along a dim, always in order. NaN is the largest."""
    call = _plan_topk("topk", input._spec, operator.index(k), dim, bool(largest))
    return Selection(*deliver_all("topk", call.run_all(input), out))


@public
def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = None,
    out: Sequence[Tensor] | None = None,
) -> Selection:
    """The values in order along a dim, and where they were. Always stable; NaN is the largest."""
    call = _plan_topk("sort", input._spec, None, dim, bool(descending))
    return Selection(*deliver_all("sort", call.run_all(input), out))


@public
def argsort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The indices that `sort` gives."""
    call = _plan_topk("sort", input._spec, None, dim, bool(descending))
    return deliver("argsort", call.run_all(input)[1], out)


@planned
def _plan_search(op: str, rows: Spec, values: Spec, dtype: dtypes.dtype, right: bool) -> Call:
    if rows.rank == 0 or (rows.rank > 1 and rows.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(f"{op}: cannot search shape {rows.shape} for shape {values.shape}")
    result = contiguous_spec(values.shape, dtype, common_device(op, (rows, values)))
    if rows.numel == 0:
        return call_filling(op, result, 0)
    return call_of(Search(op, (result,), (rows, values), right))


@public
def searchsorted(
    sorted_sequence: Tensor,
    input: TensorLike,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the sorted last dim: before its equals, or to their right."""
    op = "searchsorted"
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"{op}: side is 'left' or 'right' and agrees with right, not {side!r}")
    if sorter is not None:
        sorted_sequence = gather(sorted_sequence, -1, sorter)
    right = bool(right or side == "right")
    dtype, (_, input) = comparable(op, sorted_sequence, input, side="below" if right else "above")
    rows = contiguous(cast(sorted_sequence, dtype))
    values = contiguous(tensor_beside(rows, input, dtype))
    index_dtype = dtypes.int32 if out_int32 else dtypes.int64
    call = _plan_search(op, rows._spec, values._spec, index_dtype, right)
    return deliver(op, call.run(rows, values), out)


@public
def bucketize(
    input: TensorLike,
    boundaries: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The bucket of each value, among sorted boundaries."""
    if boundaries._spec.rank != 1:
        raise RuntimeError(f"bucketize: boundaries must be a vector, not {boundaries._spec.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right, out=out)
