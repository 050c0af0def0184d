"""Reductions over the elements where a mask is True."""

from gpu_tensor.base import Tensor
from gpu_tensor.ops import pointwise, reduction
from gpu_tensor.ops.arguments import Dims, public, require_float
from gpu_tensor.ops.casting import cast, widened

__all__ = ["mean", "var"]


def _mean(input: Tensor, dim: Dims, keepdim: bool, mask: Tensor, correction: float = 0) -> Tensor:
    mask = mask.expand(input._spec.shape)
    count = pointwise.clamp_min(reduction.sum(mask, dim, keepdim) - correction, 0)
    return pointwise.div(reduction.sum(pointwise.choose(mask, input, 0), dim, keepdim), count)


@public
def mean(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, mask: Tensor | None = None
) -> Tensor:
    if mask is None:
        return reduction.mean(input, dim, keepdim)
    require_float("masked.mean", input._spec)
    return cast(_mean(widened(input), dim, keepdim, mask), input._spec.dtype)


@public
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    mask: Tensor | None = None,
) -> Tensor:
    correction = int(unbiased is not False) if correction is None else correction
    if mask is None:
        return reduction.var(input, dim, correction=correction, keepdim=keepdim)
    require_float("masked.var", input._spec)
    values = widened(input)
    squares = pointwise.square(values - _mean(values, dim, True, mask))
    return cast(_mean(squares, dim, keepdim, mask, correction), input._spec.dtype)
