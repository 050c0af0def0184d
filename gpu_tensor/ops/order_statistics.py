"""The values at given ranks: the k-th, the median, quantiles and the most common."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor
from gpu_tensor.core import operators
from gpu_tensor.core.errors import unsupported_dtype
from gpu_tensor.ops import logic, pointwise, reduction, views
from gpu_tensor.ops.arguments import (
    hashable,
    named,
    number_of,
    public,
    require_float,
    require_one_dtype,
    wrap_dim,
)
from gpu_tensor.ops.casting import cast, clone, contiguous, widened
from gpu_tensor.ops.creation import tensor_beside
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.gathering import gather
from gpu_tensor.ops.slicing import select
from gpu_tensor.ops.sorting import searchsorted, sort, topk
from gpu_tensor.ops.writing import Selection, deliver, deliver_all

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")
_EXACT_RANKS = 2**24  # ranks are float32, as PyTorch's, while that can tell neighbours apart


def _as_rows(op: str, input: Tensor, dim: int) -> Tensor:
    """The tensor with `dim` last."""
    shape = input._spec.shape
    if input._spec.dtype.is_complex:
        raise unsupported_dtype(op, input._spec.dtype)
    if shape and shape[wrap_dim(op, dim, shape)] == 0:
        raise IndexError(f"{op}: shape {shape} has no elements along dim {dim} to pick from")
    return views.movedim(input if shape else input.unsqueeze(0), dim, -1)


def _picked(
    op: str, input: Tensor, dim: int, keepdim: bool, found: Sequence[Tensor], out: Any
) -> Selection:
    """From the values and indices of `_as_rows(input, dim)`, with a last dim of size 1."""
    spec = input._spec
    shape = reduction.reduced_shape(spec, (wrap_dim(op, dim, spec.shape),), keepdim)
    results = [contiguous(views.reshaped(each, shape)) for each in found]
    return Selection(*deliver_all(op, results, out))


def _kth(rows: Tensor, k: int) -> list[Tensor]:
    return [clone(each[..., -1:]) for each in topk(rows, k, largest=False)]


@public
def kthvalue(
    input: Tensor,
    k: int,
    dim: int = -1,
    keepdim: bool = False,
    *,
    out: Sequence[Tensor] | None = None,
) -> Selection:
    """The k-th smallest value along a dim, counting from 1, and its index."""
    rows = _as_rows("kthvalue", input, dim)
    if not 1 <= k <= rows._spec.shape[-1]:
        raise RuntimeError(f"kthvalue: k is {k}, but there are {rows._spec.shape[-1]} values")
    spec, rank = input._spec, operator.index(k) - 1
    call = reduction.plan_on_cpu(
        "kthvalue", spec, hashable(dim), keepdim, spec.dtype, dtypes.int64, rank=rank
    )
    if call:
        return Selection(*deliver_all("kthvalue", call.run_all(input), out))
    return _picked("kthvalue", input, dim, keepdim, _kth(rows, k), out)


def _middle(rows: Tensor) -> list[Tensor]:
    found = _kth(rows, (rows._spec.shape[-1] + 1) // 2)
    if not rows._spec.dtype.is_floating_point:
        return found
    largest = reduction.max(rows, -1, True)
    indices = pointwise.choose(logic.isnan(largest.values), largest.indices, found[1])
    return [gather(rows, -1, indices), indices]


def _last_rank(rows: Tensor) -> Tensor:
    """In each row, that of the largest value that is not NaN; or 0."""
    return pointwise.clamp(reduction.sum(logic.eq(rows, rows), -1, True) - 1, 0)


def _middle_without_nan(rows: Tensor) -> list[Tensor]:
    lower_half = topk(rows, (rows._spec.shape[-1] + 1) // 2, largest=False)
    rank = _last_rank(rows) >> 1
    return [gather(each, -1, rank) for each in lower_half]


def _median(name: str, middle: Callable[[Tensor], list[Tensor]], doc: str) -> Callable[..., Any]:
    def op(
        input: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        out: Sequence[Tensor] | None = None,
    ) -> Any:
        spec = input._spec
        if name == "median" and type(dim) is int:
            call = reduction.plan_on_cpu("median", spec, dim, keepdim, spec.dtype, dtypes.int64)
            if call:
                return Selection(*deliver_all(name, call.run_all(input), out))
        if dim is not None:
            return _picked(name, input, dim, keepdim, middle(_as_rows(name, input, dim)), out)
        if out is not None or keepdim:
            raise TypeError(f"{name}: keepdim and out need a dim")
        if input._spec.numel == 0:
            require_float(f"{name} of no values", input._spec)
            return input.new_full((), math.nan)
        if name == "median" and (
            call := reduction.plan_on_cpu("median", spec, None, False, spec.dtype)
        ):
            return call.run(input)
        return op(views.flatten(input), 0).values

    return public(named(name, doc, op))


median = _median("median", _middle, "The lower median; along a dim, with its index. NaN wins.")
nanmedian = _median("nanmedian", _middle_without_nan, "`median` of the values that are not NaN.")


@public
def mode(
    input: Tensor, dim: int = -1, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> Selection:
    """The smallest of the most common values along a dim, and its last index."""
    values, indices = sort(_as_rows("mode", input, dim))
    ends = searchsorted(values, values, right=True)
    longest = reduction.argmax(ends - searchsorted(values, values), -1, True)
    last = gather(ends, -1, longest) - 1
    return _picked(
        "mode", input, dim, keepdim, [gather(x, -1, last) for x in (values, indices)], out
    )


def _shares(op: str, input: Tensor, q: float | Tensor) -> float | Tensor:
    spec = input._spec
    require_float(op, spec)
    if isinstance(q, Tensor):
        require_one_dtype(op, spec, q._spec)
    elif not 0 <= number_of(op, q) <= 1:
        raise RuntimeError(f"{op}: q must be from 0 to 1, not {q}")
    shape = q._spec.shape if isinstance(q, Tensor) else ()
    if spec.numel == 0 or len(shape) > 1:
        raise RuntimeError(f"{op}: cannot take q of shape {shape} in {spec.shape}")
    if op == "quantile" and not isinstance(q, Tensor):
        return float(q)
    return apply(operators.QUANTILE_SHARE, tensor_beside(input, q, spec.dtype.widened))


def _at_share(ordered: Tensor, share: float, interpolation: str) -> Tensor:
    """As `_at_shares`, where the ranks are known here and so need no kernel."""
    length, dtype = ordered._spec.shape[-1], ordered._spec.dtype
    rounded: Any = dtype.widened.numpy.type(share)
    rank = float((float(rounded) if length > _EXACT_RANKS else rounded) * (length - 1))
    if interpolation in ("linear", "midpoint"):
        ends = [widened(select(ordered, -1, whole(rank))) for whole in (math.floor, math.ceil)]
        weight = rank % 1 if interpolation == "linear" else 0.5
        values = cast(pointwise.lerp(ends[0], ends[1], weight), dtype)
    else:
        rounding: Any = {"lower": math.floor, "higher": math.ceil, "nearest": round}
        values = select(ordered, -1, rounding[interpolation](rank))
    largest = select(ordered, -1, -1)
    return pointwise.choose(logic.isnan(largest), largest, values)


def _at_shares(ordered: Tensor, shares: Tensor, interpolation: str, skips_nan: bool) -> Tensor:
    """For each sorted row, a value for each share."""
    *leading, length = ordered._spec.shape
    shares = views.flatten(cast(shares, dtypes.float64) if length > _EXACT_RANKS else shares)
    ranks = shares * (_last_rank(ordered) if skips_nan else length - 1)

    def at(whole_ranks: Tensor) -> Tensor:
        return gather(ordered, -1, views.expand(cast(whole_ranks, dtypes.int64), (*leading, -1)))

    if interpolation in ("linear", "midpoint"):
        below = pointwise.floor(ranks)
        weight = ranks - below if interpolation == "linear" else 0.5
        values = cast(pointwise.lerp(at(below), at(ranks.ceil()), weight), ordered._spec.dtype)
    else:
        rounding = {"lower": pointwise.floor, "higher": pointwise.ceil, "nearest": pointwise.round}
        values = at(rounding[interpolation](ranks))
    if skips_nan:
        return values
    return pointwise.choose(logic.isnan(ordered[..., -1:]), math.nan, values)


def _quantile(name: str, skips_nan: bool, doc: str) -> Callable[..., Tensor]:
    def op(
        input: Tensor,
        q: float | Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
        out: Tensor | None = None,
    ) -> Tensor:
        if interpolation not in _INTERPOLATIONS:
            raise RuntimeError(
                f"{name}: interpolation {interpolation!r} is not in {_INTERPOLATIONS}"
            )
        spec, shares = input._spec, _shares(name, input, q)
        rows = views.flatten(input) if dim is None else _as_rows(name, input, dim)
        shape = reduction.reduced_shape(spec, reduction.reduced_dims(name, dim, spec), keepdim)
        if isinstance(shares, float):
            result = views.reshaped(_at_share(sort(rows).values, shares, interpolation), shape)
        else:
            values = _at_shares(sort(rows).values, shares, interpolation, skips_nan)
            result = views.reshaped(views.movedim(values, -1, 0), shares._spec.shape + shape)
        return deliver(name, contiguous(result), out)

    return public(named(name, doc, op))


quantile = _quantile(
    "quantile",
    False,
    "The value below which a share q lies; for a vector q, one for each along a new first dim.",
)
nanquantile = _quantile("nanquantile", True, "`quantile` of the values that are not NaN.")
