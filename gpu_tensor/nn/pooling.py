"""Max, average and adaptive pools, in one to three dims."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Literal

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_through_views
from gpu_tensor.core.primitives import Reduce
from gpu_tensor.core.resampling import Adaptive, Rule, Sliding, image_spec, keeps_channels_last
from gpu_tensor.layout import Ints
from gpu_tensor.ops.arguments import (
    ints_of,
    named,
    public,
    require_float,
    require_inexact,
    unsupported_dtype,
)
from gpu_tensor.ops.resampling import batched, per_axis, plan_resample

Sizes = int | Sequence[int]
Combine = Literal["mean", "max"]

LEAST_REDUCED_WINDOW = 256  # elements; a GPU then shares each window among threads


def _count(op: str, rule: Sliding, length: int, ceil_mode: bool) -> int:
    kernel, stride, padding, dilation, _ = rule
    if min(kernel, stride, dilation) < 1:
        raise RuntimeError(
            f"{op}: kernel_size, stride and dilation must be positive, "
            f"not {kernel}, {stride} and {dilation}"
        )
    if not 0 <= padding <= kernel // 2:
        raise RuntimeError(f"{op}: padding {padding} is not from 0 to half of kernel_size {kernel}")
    span = (kernel - 1) * dilation + 1
    count = (length + 2 * padding - span + (stride - 1) * ceil_mode) // stride + 1
    if count < 1:
        raise RuntimeError(
            f"{op}: a window of {span} does not fit size {length} padded by {padding}"
        )
    return count - ((count - 1) * stride >= length + padding)  # it would start in the padding


def _gives_channels_last(op: str, spec: Spec, dims: int, with_indices: bool) -> bool:
    """As PyTorch's pools do, since that decides whether a later `view` works."""
    if spec.rank != dims + 2:
        return False
    if dims == 1 and (op != "max_pool1d" or with_indices):  # as an image of one row
        (*outer, length), (*steps, step) = spec.shape, spec.strides
        return keeps_channels_last(spec.viewed((*outer, 1, length), (*steps, length * step, step)))
    return (dims == 2 or op == "max_pool3d") and keeps_channels_last(spec)


def _as_reduction(
    op: str, spec: Spec, rules: Sequence[Rule], counts: Ints, how: Combine, channels_last: bool
) -> Call | None:
    """For large windows or whole images, if no window is cut short."""
    source, windows = batched(op, spec, len(rules)), []
    for rule, length, count in zip(rules, source.shape[2:], counts, strict=True):
        if not isinstance(rule, Sliding) or rule.padding or rule.dilation > 1:
            return None
        if (count - 1) * rule.stride + rule.kernel > length or (
            count > 1 and rule.stride < rule.kernel
        ):
            return None
        windows.append(rule)
    kernels = [rule.kernel for rule in windows]
    if not source.numel or (prod(counts) > 1 and prod(kernels) < LEAST_REDUCED_WINDOW):
        return None
    shape, is_inner = (*source.shape[:2], *counts), channels_last and prod(counts) > 1
    steps = [x.stride * step for x, step in zip(windows, source.strides[2:], strict=True)]
    kept = list(zip(shape, (*source.strides[:2], *steps), strict=True))
    if is_inner:
        kept.append(kept.pop(1))
    sizes, strides = zip(*kept, strict=True)
    view = source.viewed((*sizes, *kernels), (*strides, *source.strides[2:]))
    reduced = contiguous_spec(sizes, spec.dtype, spec.device)
    dims = tuple(range(source.rank, view.rank))
    work = Reduce(op, (reduced,), (view,), "mean" if how == "mean" else "amax", dims)
    result, added = image_spec(spec, shape, is_inner, spec.dtype), source.rank - spec.rank
    return call_through_views(work, (result.viewed(shape[added:], result.strides[added:]),))


def _plan_pool(
    op: str,
    spec: Spec,
    rules: Sequence[Rule],
    counts: Ints,
    combine: Combine,
    with_indices: bool,
    divisor: int | None = None,
) -> Call:
    if combine == "max" and (spec.dtype.is_complex or spec.dtype is dtypes.bool_):
        raise unsupported_dtype(op, spec.dtype)
    pool, is_inner = (
        (op, spec, rules, counts, combine),
        _gives_channels_last(op, spec, len(rules), with_indices),
    )
    reduction = None if with_indices or divisor else _as_reduction(*pool, is_inner)
    return reduction or plan_resample(*pool, with_indices, divisor, is_inner)


@planned
def _plan_sliding(
    op: str,
    dims: int,
    spec: Spec,
    combine: Combine,
    sizes: tuple[Ints, ...],
    ceil_mode: bool,
    counts_padding: bool = False,
    with_indices: bool = False,
    divisor: int | None = None,
) -> Call:
    lengths = batched(op, spec, dims).shape[2:]
    if combine == "mean":
        require_float(op, spec)
    if divisor == 0:
        raise RuntimeError(f"{op}: divisor_override must not be 0")
    kernel, stride, padding, dilation = sizes
    given = {
        "kernel_size": kernel,
        "stride": stride or kernel,
        "padding": padding,
        "dilation": dilation,
    }
    columns = [per_axis(op, name, values, dims) for name, values in given.items()]
    rules = [Sliding(k, s, p, d, counts_padding) for k, s, p, d in zip(*columns, strict=True)]
    counts = tuple(_count(op, *pair, ceil_mode) for pair in zip(rules, lengths, strict=True))
    return _plan_pool(op, spec, rules, counts, combine, with_indices, divisor)


@planned
def plan_adaptive(
    op: str,
    dims: int,
    spec: Spec,
    combine: Combine,
    wanted: tuple[int | None, ...],
    with_indices: bool,
) -> Call:
    lengths = batched(op, spec, dims).shape[2:]
    if len(wanted) != dims or any(size is not None and size < 0 for size in wanted):
        raise RuntimeError(f"{op}: output_size {wanted} is not a size for each of {dims} dims")
    counts = tuple(n if size is None else size for n, size in zip(lengths, wanted, strict=True))
    if combine == "mean":  # as in PyTorch, only the mean of a whole image can be complex
        (require_inexact if prod(counts) == 1 else require_float)(op, spec)
    rules = [
        Sliding(length // count, length // count)
        if count and length % count == 0
        else Adaptive(count)
        for length, count in zip(lengths, counts, strict=True)
    ]
    return _plan_pool(op, spec, rules, counts, combine, with_indices)


def _sizes(op: str, *given: Sizes | None) -> tuple[Ints, ...]:
    return tuple(
        [(x,) if type(x) is int else () if x is None else ints_of(op, (x,)) for x in given]
    )


def _max_pool(dims: int) -> Callable[..., Any]:
    op = f"max_pool{dims}d"

    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        sizes = _sizes(op, kernel_size, stride, padding, dilation)
        call = _plan_sliding(
            op, dims, input._spec, "max", sizes, bool(ceil_mode), False, bool(return_indices)
        )
        return tuple(call.run_all(input)) if return_indices else call.run(input)

    return public(
        named(op, f"The largest element of each {dims}-d window, and perhaps its index.", pool)
    )


def _avg_pool(dims: int) -> Callable[..., Tensor]:
    op = f"avg_pool{dims}d"

    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        sizes = _sizes(op, kernel_size, stride, padding, 1)
        divisor = None if divisor_override is None else ints_of(op, (divisor_override,))[0]
        flags = bool(ceil_mode), bool(count_include_pad), False
        return _plan_sliding(op, dims, input._spec, "mean", sizes, *flags, divisor).run(input)

    return public(named(op, f"The mean of each {dims}-d window.", pool))


def _output_size(op: str, given: Any, dims: int) -> tuple[int | None, ...]:
    sizes = given if isinstance(given, (tuple, list)) else (given,) * dims
    return tuple([x if x is None or type(x) is int else ints_of(op, (x,))[0] for x in sizes])


def _adaptive_max_pool(dims: int) -> Callable[..., Any]:
    op = f"adaptive_max_pool{dims}d"

    def pool(
        input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> Any:
        wanted = _output_size(op, output_size, dims)
        call = plan_adaptive(op, dims, input._spec, "max", wanted, bool(return_indices))
        return tuple(call.run_all(input)) if return_indices else call.run(input)

    return public(named(op, f"A {dims}-d max pool whose windows give `output_size`.", pool))


def _adaptive_avg_pool(dims: int) -> Callable[..., Tensor]:
    op = f"adaptive_avg_pool{dims}d"

    def pool(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
        wanted = _output_size(op, output_size, dims)
        return plan_adaptive(op, dims, input._spec, "mean", wanted, False).run(input)

    return public(named(op, f"A {dims}-d average pool whose windows give `output_size`.", pool))


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
