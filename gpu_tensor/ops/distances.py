"""Distances between all pairs of two sets of points."""

from __future__ import annotations

from math import prod

from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.primitives import Distances, Matmul
from gpu_tensor.devices import CPU
from gpu_tensor.fusion.composites import composite
from gpu_tensor.layout import Ints, broadcast_shapes
from gpu_tensor.ops import matmul, pointwise, reduction
from gpu_tensor.ops.arguments import public, require_float, require_one_dtype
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


def _by_differences(x1: Tensor, x2: Tensor, p: float, batch_size: int) -> Tensor:
    per_row = batch_size * x2._spec.shape[-2] * x2._spec.shape[-1]
    rows = max(1, _DIFFERENCES_AT_ONCE // per_row)

    def from_points(part: Tensor) -> Tensor:
        return wide_norm(part.unsqueeze(-2) - x2.unsqueeze(-3), p, -1, False)

    if rows >= x1._spec.shape[-2]:
        return from_points(x1)
    return cat([from_points(part) for part in x1.split(rows, -2)], -2)


@public
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The p-norm distance from each row of x1 to each row of x2, for broadcast batches."""
    first, second = x1._spec.shape, x2._spec.shape
    dtype = require_one_dtype("cdist", x1._spec, x2._spec)
    require_float("cdist", x1._spec)
    if compute_mode not in _BY_PRODUCT:
        raise ValueError(f"cdist: compute_mode {compute_mode!r} is not known")
    if min(len(first), len(second)) < 2 or first[-1] != second[-1] or p < 0:
        raise RuntimeError(f"cdist: cannot compare the rows of {first} and {second} with p={p}")
    batch = broadcast_shapes("cdist", first[:-2], second[:-2])
    x1, x2 = widened(x1), widened(x2)
    if not (x1._spec.numel and x2._spec.numel):
        return cast(matmul.multiply("cdist", x1, x2.mT), dtype)  # zeros, or nothing
    by_product = _BY_PRODUCT[compute_mode]
    if by_product is None:
        cost = prod(batch) * first[-2] * second[-2] * (first[-1] + _COST_OF_A_PAIR)
        by_product = max(first[-2], second[-2]) > _FEW_POINTS and cost > _COST_OF_A_PRODUCT
    if p == 2 and by_product:
        return cast(_by_product(x1, x2, batch), dtype)
    return cast(_by_differences(x1, x2, p, prod(batch)), dtype)
