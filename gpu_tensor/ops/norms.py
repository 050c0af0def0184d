"""Norms of vectors, and their directions. No power on the way overflows or underflows."""

from __future__ import annotations

import math
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core import operators
from gpu_tensor.core.caching import planned
from gpu_tensor.core.cpu_primitives import Cosines
from gpu_tensor.core.dispatch import Call, call_of
from gpu_tensor.core.recording import this_thread
from gpu_tensor.devices import CPU
from gpu_tensor.fusion.composites import composite
from gpu_tensor.layout import Ints
from gpu_tensor.ops import logic, matmul, pointwise, reduction, views
from gpu_tensor.ops.arguments import Dims, hashable, public, require_inexact, wrap_dim
from gpu_tensor.ops.casting import cast, widened
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.writing import deliver

_SHORT_ROW = 8  # below this, BLAS takes longer to start a row than to multiply it
_MOST_WIDE_POWER = 6  # float64 holds this power of any float32


def _is_tiny(spec: Spec) -> bool:
    """Whether the number of calls matters more than the work in them."""
    return spec.numel <= 256 and not spec.backend.is_worth_fusing(spec.numel)


def wide_norm(input: Tensor, p: float, dim: Dims, keepdim: bool, scale: float = 1) -> Tensor:
    """The p-norm in the widened dtype; for a finite p above 0, times `scale`."""
    wide = input._spec.dtype.widened
    if p == 2:
        return reduction.wide_euclidean_norm(input, dim, keepdim, scale)
    if wide.is_complex:
        return wide_norm(pointwise.abs(input), p, dim, keepdim, scale)
    if p == 0:
        return reduction.sum(logic.ne(input, 0), dim, keepdim, dtype=wide)
    extreme = reduction.amax if p > 0 else reduction.amin
    if math.isinf(p):
        return widened(extreme(pointwise.abs(input), dim, keepdim))
    if -0.5 < p <= 1 or not input._spec.numel:  # such powers stay in range
        sizes = pointwise.abs(input) if scale == 1 else pointwise.abs(widened(input)) * scale
        if p == 1:
            return reduction.sum(sizes, dim, keepdim, dtype=wide)
        return _root_of_powers(widened(sizes), p, dim, keepdim)
    if abs(p) <= _MOST_WIDE_POWER and wide is dtypes.float32 and _is_tiny(input._spec):
        root = _root_of_powers(cast(pointwise.abs(input), dtypes.float64), p, dim, keepdim)
        return cast(root if scale == 1 else root * scale, wide)
    unit = widened(extreme(pointwise.abs(input), dim, True))
    root = _root_of_powers(apply(operators.RELATIVE_SIZE, widened(input), unit), p, dim, keepdim)
    return (root if scale == 1 else root * scale) * views.reshaped(unit, root._spec.shape)


def _root_of_powers(sizes: Tensor, p: float, dim: Dims, keepdim: bool) -> Tensor:
    return pointwise.pow(reduction.sum(pointwise.pow(sizes, p), dim, keepdim), 1 / p)


@planned
def _shrink(spec: Spec, dim: Any) -> float:
    """A power of two that takes a sum along `dim` back to the range of its terms."""
    dims = reduction.reduced_dims("normalize", dim, spec)
    return 0.5 ** math.prod((spec.shape or (1,))[each] for each in dims).bit_length()


def _shrunk_norm(input: Tensor, p: float, dim: Dims, eps: float) -> tuple[Tensor, float]:
    """max(norm, eps) * shrink with its dims kept, which cannot overflow; and that shrink."""
    shrink = _shrink(input._spec, hashable(dim)) if 0 < p < math.inf else 1
    return apply(operators.MAXIMUM, wide_norm(input, p, dim, True, shrink), eps * shrink), shrink


def directions(input: Tensor, p: float, dim: Dims, eps: float) -> Tensor:
    """input / max(norm, eps) in the widened dtype, even where the norm is too large to hold."""
    return apply(operators.OVER_SHRUNK, input, *_shrunk_norm(input, p, dim, eps))


@public
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The p-norm of the values along dims, taken as one vector."""
    if p in ("fro", None):
        p = 2
    if p == "nuc":
        from gpu_tensor.ops.linalg.norms import norm as of_matrices  # which is built on this one

        return of_matrices(input, p, dim, keepdim, out=out, dtype=dtype)
    if not isinstance(p, int | float):
        raise RuntimeError(f"norm: p is a number, 'fro' or 'nuc', not {p!r}")
    require_inexact("norm", input._spec)
    dtype = dtypes.checked("norm", dtype or input._spec.dtype)
    if p == 2 and dtype is input._spec.dtype is dtype.widened:  # one primitive as it is
        return deliver("norm", reduction.wide_euclidean_norm(input, dim, keepdim), out)
    return deliver("norm", _norm(input, p, dim, keepdim, dtype), out)


@composite
def _norm(input: Tensor, p: float, dim: Dims, keepdim: bool, dtype: dtypes.dtype) -> Tensor:
    return cast(wide_norm(cast(input, dtype), p, dim, keepdim), dtype.to_real())


@public
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last dim."""
    return _distances(x1, x2, float(p), float(eps), keepdim)


@composite
def _distances(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    dtype = pointwise.common_dtype(x1, x2, eps)
    gaps = cast(x1, dtype.widened) - cast(x2, dtype.widened) + eps
    return cast(wide_norm(gaps, p, -1, keepdim), dtype.to_real())


@public
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along a dim; norms count as at least `eps`."""
    if type(eps) is float and type(dim) is int and not this_thread.tape:  # which fuses the others
        pair = (x1, x2) if x1._spec.numel >= x2._spec.numel else (x2, x1)
        if call := _plan_rows(pair[0]._spec, pair[1]._spec, dim, eps):
            return call.run(*pair)
    dtype = pointwise.common_dtype(x1, x2)
    if not dtype.is_floating_point:
        raise RuntimeError(f"cosine_similarity: expected floating-point tensors, not {dtype.name}")
    shape = views.broadcast_tensors(x1, x2)[0]._spec.shape
    dim = wrap_dim("cosine_similarity", dim, shape) - max(len(shape), 1)
    larger, smaller = (x1, x2) if x1._spec.numel >= x2._spec.numel else (x2, x1)
    return _cosines(larger, smaller, shape, dim, eps, dtype)


@planned
def _plan_rows(larger: Spec, smaller: Spec, dim: int, eps: float) -> Call | None:
    """One primitive, for the pairs of rows that the CPU has it for."""
    shape, dtype = larger.shape, larger.dtype
    if dim not in (-1, larger.rank - 1) or not 0 < smaller.rank <= larger.rank or not smaller.numel:
        return None
    if shape[-1] < _SHORT_ROW and not _is_tiny(larger):
        return None
    sizes = zip(smaller.shape[::-1], shape[::-1], strict=False)
    if any(size not in (1, wanted) for size, wanted in sizes):
        return None
    for spec in (larger, smaller):
        has_rows = spec.strides[-1] == 1 and spec.shape[-1] == shape[-1] <= Cosines.LONGEST_ROW
        if not has_rows or spec.device is not CPU or spec.dtype is not dtype:
            return None
    if not dtype.is_floating_point or dtype in dtypes.FLOAT8:
        return None
    result = contiguous_spec(shape[:-1], dtype, CPU)
    return call_of(Cosines("cosine_similarity", (result,), (larger, smaller), eps))


@composite
def _cosines(
    x1: Tensor, x2: Tensor, shape: Ints, dim: int, eps: float, dtype: dtypes.dtype
) -> Tensor:
    def vectors_of(input: Tensor) -> Tensor:
        # Expanded along dim alone, so that all pairs of two sets cost one norm for each vector.
        sizes = [1] * (len(shape) - input._spec.rank) + list(input._spec.shape) or [1]
        sizes[dim] = (shape or (1,))[dim]
        return views.expand(cast(input, dtype.widened), sizes)

    first, second = vectors_of(x1), vectors_of(x2)
    if first._spec.numel == math.prod(shape):  # each of its vectors is used once, so is not scaled
        (first_norms, shrink), (norms, _) = (_shrunk_norm(x, 2, dim, eps) for x in (first, second))
        shrunk_directions = apply(operators.OVER_SHRUNK, second, norms, shrink * shrink)
        cosines = views.squeeze(
            reduction.sum(first * shrunk_directions, dim, True) / first_norms, dim
        )
    else:
        rows, columns = (
            views.movedim(directions(x, 2, dim, eps), dim, -1) for x in (first, second)
        )
        cosines = matmul.matmul(rows.unsqueeze(-2), columns.unsqueeze(-1))[..., 0, 0]
    return cast(apply(operators.CLAMP, cosines, -1.0, 1.0), dtype)  # rounding can pass either end
