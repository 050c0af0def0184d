"""Linear, embedding and normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core import operators
from gpu_tensor.core.caching import planned, planned_untyped
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.primitives import Map, Normalisation, Normalise
from gpu_tensor.devices import CPU
from gpu_tensor.dtypes import finfo
from gpu_tensor.fusion.composites import composite, row_composite
from gpu_tensor.layout import Ints
from gpu_tensor.ops import matmul, reduction
from gpu_tensor.ops.arguments import Dims, hashable, ints_of, public, require_float, require_inexact
from gpu_tensor.ops.casting import cast, widened
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.gathering import plan_slices
from gpu_tensor.ops.norms import directions
from gpu_tensor.ops.options import NO_AUTOGRAD
from gpu_tensor.ops.promotion import promoted
from gpu_tensor.ops.writing import deliver


@public
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias."""
    return matmul.multiply_by_transpose(input, weight, bias)


@public
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. As in PyTorch, `padding_idx` changes no value."""
    table = weight._spec
    if max_norm is not None or norm_type != 2:
        raise NotImplementedError("embedding: max_norm and norm_type are not supported")
    if scale_grad_by_freq or sparse:
        raise NotImplementedError(
            f"embedding: cannot take scale_grad_by_freq or sparse; {NO_AUTOGRAD}"
        )
    if table.rank != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, not of shape {table.shape}")
    if padding_idx is not None and not -table.shape[0] <= padding_idx < table.shape[0]:
        raise IndexError(f"embedding: padding_idx {padding_idx} is not a row of {table.shape}")
    return plan_slices("embedding", table, 0, input._spec, False).run(weight, input)


def plan_normalising(
    op: str, kind: Normalisation, dims: Ints, eps: float, input: Spec, *affine: Spec | None
) -> Normalise | None:
    """For the CPU, where one primitive is several times faster than the ops that a GPU fuses."""
    specs = (input, *filter(None, affine))
    widest = input.dtype.widened.itemsize
    for spec in specs:
        is_held = spec.dtype.is_floating_point and 2 <= spec.dtype.itemsize <= widest
        if spec.device is not CPU or not is_held or not input.rank:
            return None
    dims = tuple(sorted(dim % input.rank for dim in dims))
    return Normalise(op, (input.densified(),), specs, kind, dims, eps, any(affine[:1]))


@planned_untyped
def _plan_last_dims(
    op: str, input: Spec, shape: Ints, eps: float, weight: Spec | None, bias: Spec | None
) -> tuple[Call | None, Ints, float]:
    """The primitive if there is one, the dims, and the root of eps."""
    require_float(op, input)
    found = [input.shape[-len(shape) :], *(each.shape for each in (weight, bias) if each)]
    if not shape or any(each != shape for each in found):
        raise RuntimeError(f"{op}: normalized_shape {shape} does not fit shapes {found}")
    dims, root_eps = tuple(range(-len(shape), 0)), root_of_eps(op, eps)
    kind: Normalisation = "rms" if op == "rms_norm" else "standard"
    work = plan_normalising(op, kind, dims, eps, input, weight, bias)
    return call_of(work) if work else None, dims, root_eps


def root_of_eps(op: str, eps: float) -> float:
    if not eps >= 0:
        raise RuntimeError(f"{op}: eps must not be negative, but is {eps}")
    return math.sqrt(eps)


@planned
def _plan_rescaling(op: str, steps: str, dtype: dtypes.dtype, *specs: Spec) -> Call:
    result = specs[0].densified(dtype, common_device(op, specs))
    types = (promoted(specs).widened,) * len(specs)
    return call_of(Map(op, (result,), specs, operators.rescaling(steps), types))


def _rescaled(
    op: str, dtype: dtypes.dtype, input: Tensor, *steps: tuple[str, Tensor | None]
) -> Tensor:
    symbols, operands = zip(*(step for step in steps if step[1] is not None), strict=True)
    specs = [each._spec for each in (input, *operands)]
    return _plan_rescaling(op, "".join(symbols), dtype, *specs).run(input, *operands)


def _inverse_rms(values: Tensor, dims: Ints, root_eps: float) -> Tensor:
    count = max(math.prod(values._spec.shape[dims[0] :]), 1)
    rms = reduction.wide_euclidean_norm(values, dims, True, count**-0.5)
    return apply(operators.INVERSE_DEVIATION, rms, root_eps)


@public
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last dims mean 0 and variance 1, then scales and shifts them."""
    op, spec = "layer_norm", input._spec
    call, dims, root_eps = _plan_last_dims(
        op,
        spec,
        ints_of(op, (normalized_shape,)),
        float(eps),
        None if weight is None else weight._spec,
        None if bias is None else bias._spec,
    )
    if call:
        return call.run(*[each for each in (input, weight, bias) if each is not None])
    return _layer_norm(input, dims, weight, bias, root_eps)


@row_composite
def _layer_norm(
    input: Tensor, dims: Ints, weight: Tensor | None, bias: Tensor | None, root_eps: float
) -> Tensor:
    return standardized(widened(input), dims, weight, bias, root_eps, input._spec.dtype)


def standardized(
    input: Tensor,
    dims: Ints,
    weight: Tensor | None,
    bias: Tensor | None,
    root_eps: float,
    dtype: dtypes.dtype,
) -> Tensor:
    """`layer_norm` along the last `dims`, with any weight and bias that broadcast."""
    mean = reduction.mean(input, dims, True, dtype=dtype.widened)
    values = apply(operators.CENTRED, input, mean)
    # What rounding the mean left over shows where the mean is far larger than the spread.
    values = values - reduction.mean(values, dims, True)
    scale = _inverse_rms(values, dims, root_eps)
    return _rescaled("layer_norm", dtype, values, ("*", scale), ("*", weight), ("+", bias))


@public
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Gives the last dims a mean square of 1, then scales them."""
    op, spec = "rms_norm", input._spec
    call, dims, root_eps = _plan_last_dims(
        op,
        spec,
        ints_of(op, (normalized_shape,)),
        _default_eps(op, spec) if eps is None else float(eps),
        None if weight is None else weight._spec,
        None,
    )
    if call:
        return call.run(input) if weight is None else call.run(input, weight)
    return _rms_norm(input, dims, weight, root_eps)


@planned_untyped
def _default_eps(op: str, input: Spec) -> float:
    require_float(op, input)
    return float(finfo(input.dtype.widened).eps)


@row_composite
def _rms_norm(input: Tensor, dims: Ints, weight: Tensor | None, root_eps: float) -> Tensor:
    values = widened(input)
    scale = _inverse_rms(values, dims, root_eps)
    return _rescaled("rms_norm", input._spec.dtype, values, ("*", scale), ("*", weight))


@public
def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divides vectors along a dim by their p-norm, or by `eps` if that is larger."""
    spec = input._spec
    require_inexact("normalize", spec)
    call = _plan_units(spec, hashable(dim), eps) if p == 2 and type(eps) in (int, float) else None
    units = call.run(input) if call else _units(input, p, dim, eps)
    return deliver("normalize", units, out)


@planned
def _plan_units(input: Spec, dim: Any, eps: float) -> Call | None:
    dims = reduction.reduced_dims("normalize", dim, input)
    if input.numel > 1 << 19 and all(min(input.shape[n], input.strides[n]) > 256 for n in dims):
        return None  # blocks of whole lines would be narrow strips, slower than two passes
    work = plan_normalising("normalize", "unit", dims, float(eps), input)
    return call_of(work) if work else None


@composite
def _units(input: Tensor, p: float, dim: Dims, eps: float) -> Tensor:
    return cast(directions(input, p, dim, eps), input._spec.dtype)
