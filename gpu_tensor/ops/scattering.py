"""Writing to a tensor at given indices."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, Literal

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_through_views, common_device
from gpu_tensor.core.primitives import Combine, Scatter
from gpu_tensor.core.recording import recordings
from gpu_tensor.devices import CPU
from gpu_tensor.dtypes import iinfo
from gpu_tensor.ops import cumulative, pointwise
from gpu_tensor.ops.arguments import (
    Number,
    TensorLike,
    fitting,
    named,
    public,
    require_one_dtype,
    unsupported_dtype,
    wrap_dim,
)
from gpu_tensor.ops.casting import cast, clone, to
from gpu_tensor.ops.creation import full_like, tensor_beside
from gpu_tensor.ops.gathering import (
    plan_slices,
    require_index_dtype,
    require_index_within,
    require_mask,
    spread_over_slices,
)
from gpu_tensor.ops.views import (
    at_least_1d,
    broadcast_tensors,
    expand,
    expanded,
    replaced,
    reshaped,
    unsqueeze,
)
from gpu_tensor.ops.writing import Method, Rest, apart_from, copy_, deliver, require_writable

# What a scatter writes to: the user's tensor, which a bad index must leave as it was; one that the
# calling op has just made; or a copy.
Into = Literal["input", "new", "copy"]


def forms_of(
    write: Callable[Concatenate[Into, Tensor, Rest], Tensor],
) -> tuple[Method[Rest], Method[Rest]]:
    """The op `name` and the method `name_`, of a function `name_into`."""
    name = write.__name__.removesuffix("_into")
    in_place: Any = named(f"{name}_", write.__doc__, partial(write, "input"))

    def op(input: Tensor, *arguments: Any, out: Tensor | None = None, **keywords: Any) -> Tensor:
        result = write("copy", input, *arguments, **keywords)
        return result if out is None else deliver(name, result, out)

    copying: Any = named(name, f"On a copy: {write.__doc__}", op)
    copying.__wrapped__ = in_place  # for its signature
    copying.__module__ = in_place.__module__ = write.__module__
    return public(copying), public(in_place)


def destination(op: str, into: Into, input: Tensor, *others: object) -> tuple[Into, Tensor]:
    """Makes the copy, if one is asked for, on the device that the operands call for."""
    if into != "copy":
        return into, input
    place = common_device(op, [getattr(each, "_spec", float) for each in (input, *others)])
    return "new", clone(input) if place is input._spec.device else to(
        input, device=place, copy=True
    )


def _call(
    op: str,
    into: Into,
    input: Spec,
    views: tuple[Spec, Spec, Spec],
    dim: int,
    combine: Combine,
    wrap: bool = False,
    has_gaps: bool = False,
) -> Call | None:
    """For checked views of one rank: the target, and an index and a source of one shape.

    None if there is nothing to write, or if the copy cannot be made as part of the scatter.
    """
    target, index, source = views
    if index.numel == 0:
        return None
    if target.numel == 0:
        raise IndexError(f"{op}: every index is out of bounds for shape {target.shape}")
    if into == "copy" and not (input.is_contiguous and common_device(op, views) is input.device):
        return None
    operands = (index, source, target) if into == "copy" else (index, source)
    work = Scatter(op, (target,), operands, dim, combine, wrap, into == "input", has_gaps)
    return call_through_views(work, (input.densified() if into == "copy" else input,))


def _write(
    plan: Callable[..., Call | None],
    op: str,
    into: Into,
    input: Tensor,
    index: Tensor,
    source: Tensor,
    *options: Any,
) -> Tensor:
    """Runs what `plan` makes of the same arguments, with specs in place of the tensors."""
    if into == "copy":
        call = plan(op, into, input._spec, index._spec, source._spec, *options)
        if call and not recordings:  # a compiled function may fuse the copy
            return call.run(index, source, input)
        into, input = destination(op, into, input, index, source)
    elif into == "input":
        require_writable(op, input)
        index, source = apart_from(input, index), apart_from(input, source)
    if call := plan(op, into, input._spec, index._spec, source._spec, *options):
        call.kernel(input, index, source)
    return input


@planned
def _plan_slices(
    op: str, into: Into, input: Spec, index: Spec, source: Spec, view: Spec, dim: int, *options: Any
) -> Call | None:
    target, index = spread_over_slices(view, dim, index)
    return _call(op, into, input, (target, index, expanded(source, index.shape)), dim, *options)


def write_slices(
    op: str,
    into: Into,
    input: Tensor,
    view: Spec,
    dim: int,
    index: Tensor,
    source: Tensor,
    combine: Combine,
    wrap: bool,
) -> None:
    """Writes whole slices of a view of `input`. `source` broadcasts to what reading would give."""
    has_gaps = view.numel > input._spec.numel
    _write(_plan_slices, op, into, input, index, source, view, dim, combine, wrap, has_gaps)


@planned
def _plan_scatter(
    op: str,
    into: Into,
    input: Spec,
    index: Spec,
    src: Spec,
    dim: int,
    combine: Combine,
    fills: bool,
) -> Call | None:
    dim, picks = wrap_dim(op, dim, input.shape), at_least_1d(index)
    if picks.numel == 0:
        return None
    require_index_dtype(op, picks)
    require_index_within(op, index, input, "input", dim)
    if fills:
        src = expanded(src, picks.shape)
    else:
        require_index_within(op, index, src, "src", None)
        src = src.viewed(picks.shape, at_least_1d(src).strides)
    return _call(op, into, input, (at_least_1d(input), picks, src), dim, combine)


def _scatter(
    op: str, into: Into, input: Tensor, dim: int, index: Tensor, src: Any, combine: Combine
) -> Tensor:
    if fills := not isinstance(src, Tensor):
        src = tensor_beside(input, src, input._spec.dtype, op)
    return _write(_plan_scatter, op, into, input, index, src, dim, combine, fills)


_LEGACY_REDUCTIONS: dict[str | None, Combine] = {None: "set", "add": "sum", "multiply": "prod"}


def scatter_into(
    into: Into,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: TensorLike | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """input[index[i][j]][j] = src[i][j] for dim 0, and likewise for any dim and rank."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter: give either src or value")
    if reduce not in _LEGACY_REDUCTIONS:
        raise RuntimeError(f"scatter: reduce is None, 'add' or 'multiply', not {reduce!r}")
    if isinstance(source, Tensor):
        require_one_dtype("scatter", input._spec, source._spec)
    return _scatter("scatter", into, input, dim, index, source, _LEGACY_REDUCTIONS[reduce])


def scatter_add_into(into: Into, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """input[index[i][j]][j] += src[i][j] for dim 0, and likewise for any dim and rank."""
    if isinstance(src, Tensor):
        require_one_dtype("scatter_add", input._spec, src._spec)
    return _scatter("scatter_add", into, input, dim, index, src, "sum")


def _identity(combine: Combine, dtype: dtypes.dtype) -> Number:
    if combine in ("sum", "prod"):
        return combine == "prod"
    if dtype is dtypes.bool_:
        return combine == "amin"
    if dtype.is_floating_point:
        return math.inf if combine == "amin" else -math.inf
    return iinfo(dtype).max if combine == "amin" else iinfo(dtype).min


def _reduce(
    op: str,
    into: Into,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    combine: Combine,
    with_self: bool,
) -> Tensor:
    if input._spec.dtype.is_complex and combine != "sum":  # before anything is written
        raise unsupported_dtype(f"{op}: {combine}", input._spec.dtype)
    if not with_self:
        if index._spec.numel:
            require_index_within(op, index._spec, src._spec, "src", None)
        if into == "input":
            index, src = apart_from(input, index), apart_from(input, src)
        elif src._spec.device is not input._spec.device:
            into, input = destination(op, into, input, index, src)
        input = _scatter(op, into, input, dim, index, _identity(combine, input._spec.dtype), "set")
        into = "new" if into == "copy" else into
    return _scatter(op, into, input, dim, index, src, combine)


def _commit(
    op: str, into: Into, input: Tensor, values: Tensor, mismatch: Callable[[], Tensor]
) -> Tensor:
    """Copies values to `input`, unless the op that made them failed: then `mismatch` is not 0.

    A GPU reports that failure later, so the copy is a scatter whose one index is the mismatch.
    """
    if input._spec.device is CPU or into == "new" or input._spec.numel == 0:
        return copy_(input, values)
    whole, index = unsqueeze(input, 0), cast(mismatch(), dtypes.int64)
    write_slices(op, into, whole, whole._spec, 0, index, values, "set", False)
    return input


def _mean(
    op: str, into: Into, input: Tensor, dim: int, index: Tensor, src: Tensor, with_self: bool
) -> Tensor:
    dtype = input._spec.dtype
    if dtype is dtypes.bool_ or dtype.is_complex:
        raise unsupported_dtype(f"{op}: mean", dtype)
    if index._spec.numel:
        require_index_within(op, index._spec, src._spec, "src", None)
    into, input = destination(op, into, input, index, src)
    require_writable(op, input)
    index, src = apart_from(input, index), apart_from(input, src)

    wide = dtypes.int64
    if dtype.is_floating_point:
        wide = dtypes.float32 if dtype is dtypes.float16 else dtypes.float64

    def total(start: Tensor, values: Tensor) -> Tensor:
        totals = to(start, dtype=wide, copy=True)
        return _reduce(op, "new", totals, dim, index, values, "sum", with_self)

    is_few = index._spec.numel < iinfo(dtypes.int32).max
    counts = full_like(input, int(with_self), dtype=dtypes.int32 if is_few else dtypes.int64)
    _scatter(op, "new", counts, dim, index, 1, "sum")
    divisors = pointwise.clamp(counts, 1)
    if dtype is dtypes.float64:  # no type is wider, so a scaled total replaces one that overflows
        means = total(input, src) / divisors
        scaled = total(input * 2.0**-64, src * 2.0**-64) / divisors * 2.0**64
        means = pointwise.choose(means.isfinite(), means, scaled)
    elif dtype.is_floating_point:
        means = total(input, src) / divisors
    elif dtype is not dtypes.int64:
        means = total(input, src) // divisors
    else:  # long division of the totals of each half, since those of the whole could overflow
        high, low = total(input >> 32, src >> 32), total(input & 0xFFFFFFFF, src & 0xFFFFFFFF)
        means = (high // divisors << 32) + ((high % divisors << 32) + low) // divisors
    expected = index._spec.numel + with_self * input._spec.numel  # a bad index is not counted
    return _commit(op, into, input, cast(means, dtype), lambda: counts.sum() != expected)


_REDUCTIONS: dict[str, Combine] = {"sum": "sum", "prod": "prod", "amax": "amax", "amin": "amin"}


def scatter_reduce_into(
    into: Into,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter`, combining the values that meet by "sum", "prod", "mean", "amax" or "amin"."""
    op = "scatter_reduce"
    require_one_dtype(op, input._spec, src._spec)
    if reduce not in _REDUCTIONS and reduce != "mean":
        raise RuntimeError(f"{op}: reduce is one of {', '.join(_REDUCTIONS)}, mean, not {reduce!r}")
    if reduce == "mean":
        return _mean(op, into, input, dim, index, src, bool(include_self))
    return _reduce(op, into, input, dim, index, src, _REDUCTIONS[reduce], include_self)


@planned
def _plan_indexed(
    op: str, into: Into, input: Spec, index: Spec, source: Spec, dim: int, combine: Combine
) -> Call | None:
    spec, is_fill = at_least_1d(input), op == "index_fill"
    dim = wrap_dim(op, dim, spec.shape)
    if index.rank > 1:
        raise IndexError(f"{op}: the index must be a vector, not of shape {index.shape}")
    require_index_dtype(op, index)
    require_one_dtype(op, spec, source)
    wanted = () if is_fill else replaced(spec.shape, dim, index.numel)
    if (source.shape or (1,)) != (wanted or (1,)):
        raise RuntimeError(f"{op}: expected a source of shape {wanted}, not {source.shape}")
    return _plan_slices(op, into, input, index, source, spec, dim, combine, is_fill)


def index_add_into(
    into: Into, input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """Adds slice i of alpha * source to slice index[i]."""
    if alpha != 1:
        source = pointwise.mul(source, fitting("index_add", alpha, source._spec.dtype))
    return _write(_plan_indexed, "index_add", into, input, index, source, dim, "sum")


def index_copy_into(into: Into, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Writes slice i of `source` to slice index[i]."""
    return _write(_plan_indexed, "index_copy", into, input, index, source, dim, "set")


def index_fill_into(
    into: Into, input: Tensor, dim: int, index: Tensor, value: TensorLike
) -> Tensor:
    """Fills the slices that `index` names."""
    source = tensor_beside(input, value, input._spec.dtype, "index_fill")
    return _write(_plan_indexed, "index_fill", into, input, index, source, dim, "set")


def masked_scatter_into(into: Into, input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Writes the elements of `source`, in order, where `mask` is True."""
    op = "masked_scatter"
    require_mask(op, mask)
    require_one_dtype(op, input._spec, source._spec)
    into, input = destination(op, into, input, mask, source)
    flags = expand(mask, input._spec.shape).flatten()
    # Element 0 is a spare for the unmasked places, so that only a short source is out of bounds.
    padded = source.new_zeros(source._spec.numel + 1)
    padded[1:] = source.flatten()
    ranks = pointwise.mul(cumulative.cumsum(flags, 0), flags)
    picking = plan_slices(f"{op}: the source is too short", padded._spec, 0, ranks._spec, False)
    picked = reshaped(picking.run(padded, ranks), input._spec.shape)
    if input._spec.device is CPU or into == "new":
        return pointwise.choose(mask, picked, input, input)
    require_writable(op, input)
    values = pointwise.choose(mask, picked, input)
    return _commit(op, into, input, values, lambda: ranks.amax() > source._spec.numel)


scatter, scatter_ = forms_of(scatter_into)
scatter_add, scatter_add_ = forms_of(scatter_add_into)
scatter_reduce, scatter_reduce_ = forms_of(scatter_reduce_into)
index_add, index_add_ = forms_of(index_add_into)
index_copy, index_copy_ = forms_of(index_copy_into)
index_fill, index_fill_ = forms_of(index_fill_into)
_, masked_scatter_ = forms_of(masked_scatter_into)


@public
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the elements of `source`, in order, where `mask` is True."""
    input, mask = broadcast_tensors(input, mask)
    return masked_scatter_into("copy", input, mask, source)
