"""Distances between all pairs of two sets of points."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from gpu_tensor.base import Spec, Tensor, contiguous_spec, view_of
from gpu_tensor.core.caching import planned, planned_untyped
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.primitives import Distances, Matmul
from gpu_tensor.devices import CPU
from gpu_tensor.fusion.composites import composite
from gpu_tensor.layout import Ints, broadcast_shapes
from gpu_tensor.ops import matmul, pointwise, reduction
from gpu_tensor.ops.arguments import number_of, public, require_float, require_one_dtype
from gpu_tensor.ops.casting import cast, widened
from gpu_tensor.ops.joining import cat
from gpu_tensor.ops.norms import wide_norm

_BY_PRODUCT = {  # for each mode; None leaves it to the sizes
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}
_FEW_POINTS = 25
# Counted in differences, on a CPU: starting one pair's norm, and the calls around a product.
_COST_OF_A_PAIR, _COST_OF_A_PRODUCT = 32, 1 << 18
_DIFFERENCES_AT_ONCE = 1 << 22


@planned
def _plan_distances(products: Spec, *operands: Spec) -> Call:
    return call_of(Distances("cdist", (products,), operands))


@planned
def _plan_products(result: Spec, left: Spec, right: Spec) -> Call:
    """Never in TF32, whose error the finish does not allow for."""
    return call_of(Matmul("cdist", (result,), (left, right), alpha=-2))


def _by_product(x1: Tensor, x2: Tensor, batch: Ints) -> Tensor:
    """|a - b|^2 = |a|^2 + |b|^2 - 2 a.b, around the mean of x2 so that fewer pairs cancel."""
    first, second = x1._spec, x2._spec
    shape = (*batch, first.shape[-2], second.shape[-2])
    spec = contiguous_spec(shape, first.dtype, common_device("cdist", (first, second)))
    if spec.device is CPU:
        return _plan_distances(spec, first, second).run(x1, x2)
    dims = -2 if first.shape[:-2] == batch else tuple(range(second.rank - 1))
    centre = pointwise.nan_to_num(reduction.mean(x2, dims, True), 0, 0, 0)
    a, b = x1 - centre, x2 - centre
    result = _plan_products(spec, a._spec, b.mT._spec).run(a, b.mT)
    operands = x1, x2, _squared_lengths(a), _squared_lengths(b).mT
    _plan_distances(spec, *(each._spec for each in operands)).kernel(result, *operands)
    return result


@composite
def _squared_lengths(points: Tensor) -> Tensor:
    return reduction.sum(pointwise.square(points), -1, True)


def _as_pairs(x1: Spec, x2: Spec) -> tuple[Spec, Spec]:
    """Views that broadcast to every pair."""
    return (
        x1.viewed((*x1.shape[:-1], 1, x1.shape[-1]), (*x1.strides[:-1], 0, x1.strides[-1])),
        x2.viewed((*x2.shape[:-2], 1, *x2.shape[-2:]), (*x2.strides[:-2], 0, *x2.strides[-2:])),
    )


def _by_differences(
    x1: Tensor, x2: Tensor, p: float, rows: int, pairs: tuple[Spec, Spec]
) -> Tensor:
    """For so many rows of x1 at a time."""
    a, b = view_of(x1, pairs[0]), view_of(x2, pairs[1])
    if rows >= x1._spec.shape[-2]:
        return wide_norm(a - b, p, -1, False)
    return cat([wide_norm(part - b, p, -1, False) for part in a.split(rows, -3)], -2)


@planned_untyped
def _plan(x1: Spec, x2: Spec, p: float, compute_mode: str) -> Callable[[Tensor, Tensor], Tensor]:
    first, second = x1.shape, x2.shape
    dtype = require_one_dtype("cdist", x1, x2)
    require_float("cdist", x1)
    if compute_mode not in _BY_PRODUCT:
        raise ValueError(f"cdist: compute_mode {compute_mode!r} is not known")
    if min(len(first), len(second)) < 2 or first[-1] != second[-1] or p < 0:
        raise RuntimeError(f"cdist: cannot compare the rows of {first} and {second} with p={p}")
    batch = broadcast_shapes("cdist", first[:-2], second[:-2])
    if dtype.widened is not dtype:
        return lambda a, b: cast(_measured(widened(a), widened(b), p, compute_mode), dtype)
    if not (x1.numel and x2.numel):
        return lambda a, b: matmul.multiply("cdist", a, b.mT)  # zeros, or nothing
    by_product = _BY_PRODUCT[compute_mode]
    if by_product is None:
        cost = prod(batch) * first[-2] * second[-2] * (first[-1] + _COST_OF_A_PAIR)
        by_product = max(first[-2], second[-2]) > _FEW_POINTS and cost > _COST_OF_A_PRODUCT
    if p == 2 and by_product:
        return lambda a, b: _by_product(a, b, batch)
    rows = max(1, _DIFFERENCES_AT_ONCE // max(1, prod(batch) * second[-2] * second[-1]))
    pairs = _as_pairs(x1, x2)
    return lambda a, b: _by_differences(a, b, p, rows, pairs)


def _measured(x1: Tensor, x2: Tensor, p: float, compute_mode: str) -> Tensor:
    return _plan(x1._spec, x2._spec, p, compute_mode)(x1, x2)


@public
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The p-norm distance from each row of x1 to each row of x2, for broadcast batches."""
    return _measured(x1, x2, number_of("cdist", p), compute_mode)
