"""Summaries that are built from the reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, view_of
from gpu_tensor.core import operators, settings
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.statistics_operators import EVEN_TRAPEZOIDS, FINITE_SUM, TRAPEZOID
from gpu_tensor.ops import logic, matmul, pointwise, reduction, views
from gpu_tensor.ops.arguments import (
    Dims,
    Number,
    TensorLike,
    hashable,
    named,
    number_of,
    public,
    require_float,
    wrap_dim,
)
from gpu_tensor.ops.casting import cast, clone, widened
from gpu_tensor.ops.complex_numbers import view_as_real
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.joining import atleast_2d, cat
from gpu_tensor.ops.slicing import select
from gpu_tensor.ops.writing import deliver, deliver_all


class Range(NamedTuple):
    min: Tensor
    max: Tensor


@public
def aminmax(
    input: Tensor,
    *,
    dim: int | None = None,
    keepdim: bool = False,
    out: Sequence[Tensor] | None = None,
) -> Range:
    """The smallest and the largest value."""
    found = reduction.amin(input, dim, keepdim), reduction.amax(input, dim, keepdim)
    return Range(*deliver_all("aminmax", found, out))


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, ...]]:
    def op(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        out: Sequence[Tensor] | None = None,
    ) -> tuple[Tensor, ...]:
        found = spread(input, dim, unbiased, keepdim, correction=correction)
        mean = reduction.mean(input, None if isinstance(dim, bool) else dim, keepdim)
        return tuple(deliver_all("mean", (found, mean), out))

    return public(named(f"{spread.__name__}_mean", f"`{spread.__name__}` and `mean`.", op))


var_mean = _with_mean(reduction.var)
std_mean = _with_mean(reduction.std)


def _without_nan(input: Tensor) -> Tensor:
    return apply(operators.ZERO_NAN, input) if input._spec.dtype.is_inexact else input


@public
def nansum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum of the values that are not NaN."""
    spec = input._spec
    if spec.dtype.is_floating_point and dtype in (None, spec.dtype) and out is None:
        call = reduction.plan_on_cpu("nansum", spec, hashable(dim), keepdim, spec.dtype)
        if call:
            return call.run(input)
    return reduction.sum(_without_nan(input), dim, keepdim, dtype=dtype, out=out)


@public
def nanmean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of the values that are not NaN."""
    require_float("nanmean", input._spec)
    dtype = dtypes.checked("nanmean", dtype or input._spec.dtype)
    values = cast(input, dtype)
    call = reduction.plan_on_cpu("nanmean", values._spec, hashable(dim), keepdim, dtype)
    if call and dtype.is_floating_point:
        return deliver("nanmean", call.run(values), out)
    values = _without_nan(values)
    total = reduction.sum(values, dim, keepdim, dtype=dtype.widened)
    count = cast(reduction.sum(logic.eq(input, input), dim, keepdim), dtype.widened)
    # Where the total overflows, the mean that counts each NaN as 0 does not.
    length = input._spec.numel // max(total._spec.numel, 1)
    rescaled = reduction.mean(values, dim, keepdim, dtype=dtype.widened) * (length / count)
    mean = pointwise.choose(logic.isfinite(total), total / count, rescaled)
    return deliver("nanmean", cast(mean, dtype), out)


@public
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The differences between neighbours along a dim, taken n times."""
    dim = views.dim_of_sized("diff", dim, input._spec)
    if n < 0:
        raise RuntimeError(f"diff: n must not be negative, but is {n}")
    if n == 0:
        return deliver("diff", clone(input), out)
    result = input
    if prepend is not None or append is not None:
        result = cat([each for each in (prepend, input, append) if each is not None], dim)
    subtract: Any = logic.ne if result._spec.dtype is dtypes.bool_ else pointwise.sub
    for _ in range(min(n, result._spec.shape[dim] + 1)):
        before, after = _neighbours(result, dim)
        result = subtract(after, before)
    return deliver("diff", result, out, casts=True)


def binade_of_rows(input: Tensor) -> Tensor:
    """For each row, a power of two that brings its largest value near 1, without rounding."""
    if not input._spec.numel:
        return input.new_ones((*input._spec.shape[:-1], 1), dtype=input._spec.dtype.to_real())
    return apply(operators.BINADE, reduction.amax(pointwise.abs(input), -1, True))


def _weights(name: str, weights: Tensor, observations: Tensor) -> Tensor:
    spec, count = weights._spec, observations._spec.shape[1]
    if spec.shape != (count,) or spec.dtype.is_inexact != (name == "aweights"):
        kind = "floats" if name == "aweights" else "integers"
        raise RuntimeError(
            f"cov: {name} must be {count} {kind}, not {spec.dtype.name} {spec.shape}"
        )
    return cast(apply(operators.WEIGHT, weights), observations._spec.dtype.to_real())


def _covariance_dtype(op: str, spec: Spec) -> dtypes.dtype:
    if spec.rank > 2 or spec.dtype is dtypes.bool_:
        raise RuntimeError(
            f"{op}: expected a matrix of numbers, not {spec.dtype.name} {spec.shape}"
        )
    return spec.dtype if spec.dtype.is_inexact else settings.get_default_dtype()


@public
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of variables in rows, from observations in columns."""
    spec = input._spec
    dtype = _covariance_dtype("cov", spec)
    values = cast(
        input if spec.rank == 2 else views.reshaped(input, (1, spec.numel)), dtype.widened
    )
    weights = values.new_ones(values._spec.shape[1], dtype=dtype.widened.to_real())
    if fweights is not None:
        weights = _weights("fweights", fweights, values)
    lost: Any = correction
    if aweights is not None:
        reliability = _weights("aweights", aweights, values)
        reliability = reliability / binade_of_rows(reliability)  # only their ratios matter
        weights = weights * reliability
        lost = correction * reduction.sum(weights * reliability) / reduction.sum(weights)
    total = reduction.sum(weights)
    units = binade_of_rows(values)
    centred = values / units
    for _ in range(2):  # the second time takes out the first mean's rounding
        centred -= matmul.mv(centred, cast(weights, dtype.widened)).unsqueeze(1) / total
    scaled = matmul.mm(centred, (centred * weights).mH) / pointwise.clamp(total - lost, 0)
    # One unit at a time, as their product may be out of range, and in a symmetric order.
    smaller, larger = (each(units, units.t()) for each in (pointwise.minimum, pointwise.maximum))
    return views.squeeze(cast(scaled * larger * smaller, dtype))


@public
def corrcoef(input: Tensor) -> Tensor:
    """The correlation matrix of variables in rows, from observations in columns."""
    spec = input._spec
    dtype = _covariance_dtype("corrcoef", spec)
    values = cast(atleast_2d(input), dtype.widened)
    products = atleast_2d(cov(values / binade_of_rows(values)))  # so that no variance is too large
    deviations = pointwise.sqrt(views.diagonal(products).real)
    ratios = products / matmul.outer(deviations, deviations)
    (view_as_real(ratios) if dtype.is_complex else ratios).clamp_(-1, 1)
    return views.squeeze(cast(ratios, dtype))


@planned_untyped
def _all_but_last(spec: Spec, dim: int) -> Spec:
    shape = views.replaced(spec.shape, dim % spec.rank, max(spec.shape[dim] - 1, 0))
    return spec.viewed(shape, spec.strides)


def _neighbours(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    spec = _all_but_last(input._spec, dim)
    return view_of(input, spec), view_of(input, spec, spec.strides[dim] if spec.numel else 0)


def _area_at_even_steps(y: Tensor, dx: Number, dim: int) -> Tensor:
    total, count = reduction.sum(y, dim), y._spec.shape[dim]
    if not count:
        return total
    ends = select(y, dim, 0), select(y, dim, -1)
    if y._spec.dtype.is_complex:
        return (total - ends[0] / 2 - ends[1] / 2) * dx
    return apply(EVEN_TRAPEZOIDS, total, reduction.mean(y, dim), *ends, dx, count)


def _area_at_points(y: Tensor, x: Tensor, dim: int) -> Tensor:
    """`dim` counts from the end."""
    if x._spec.rank == 1:
        x = views.reshaped(x, x._spec.shape + (1,) * (-1 - dim))
    if x._spec.rank < -dim or x._spec.shape[dim] != y._spec.shape[dim]:
        raise RuntimeError(
            f"trapezoid: x of shape {x._spec.shape} has not one point "
            f"for each y along dim {dim} of shape {y._spec.shape}"
        )
    left, right = _neighbours(y, dim)
    if y._spec.dtype.is_complex:
        return reduction.sum((left / 2 + right / 2) * diff(widened(x), dim=dim), dim)
    ends: tuple[TensorLike, TensorLike] = _neighbours(x, dim)
    if x._spec.dtype.is_integer:  # such as times, which are subtracted before they are rounded
        ends = 0, diff(cast(x, dtypes.int64), dim=dim)
    areas = apply(TRAPEZOID, left, right, *ends)
    total, count = reduction.sum(areas, dim), areas._spec.shape[dim]
    return apply(FINITE_SUM, total, reduction.mean(areas, dim), count) if count else total


@public
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral along a dim by the trapezoidal rule, at points x or `dx` (else 1) apart."""
    shape = y._spec.shape
    if not shape:
        raise IndexError("trapezoid: a 0-d tensor has no dim to integrate along")
    if x is not None and dx is not None:
        raise TypeError("trapezoid: got both x and dx")
    given = [y] if x is None else [y, x]
    if any(each._spec.dtype is dtypes.bool_ for each in given):
        raise RuntimeError("trapezoid is not defined for bool tensors")
    dim, dtype = wrap_dim("trapezoid", dim, shape) - len(shape), pointwise.common_dtype(*given, 1.0)
    given_dtype, y = y._spec.dtype, cast(y, dtype.widened)
    if not shape[dim] and not dtype.is_complex:
        dtype = given_dtype  # as in PyTorch
    if x is not None:
        return cast(_area_at_points(y, x, dim), dtype)
    return cast(_area_at_even_steps(y, number_of("trapezoid", 1 if dx is None else dx), dim), dtype)


@public
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input._spec.rank != 2:
        raise RuntimeError(f"trace: expected a matrix, not shape {input._spec.shape}")
    return reduction.sum(views.diagonal(input))
