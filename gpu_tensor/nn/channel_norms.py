"""Normalisation of tensors whose channels lie along dim 1."""

from __future__ import annotations

import math
from dataclasses import replace

from gpu_tensor.base import Spec, Tensor, view_of
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.dispatch import Call, call_of, call_through_views, common_device, plan_copy
from gpu_tensor.core.layer_operators import BATCH_NORM
from gpu_tensor.core.primitives import Map
from gpu_tensor.devices import CPU
from gpu_tensor.fusion.composites import composite
from gpu_tensor.layout import Ints
from gpu_tensor.nn.layers import plan_normalising, root_of_eps, standardized
from gpu_tensor.ops import pointwise, reduction, views
from gpu_tensor.ops.arguments import public, require_float
from gpu_tensor.ops.casting import cast, contiguous, widened
from gpu_tensor.ops.padding import pad
from gpu_tensor.ops.promotion import promoted
from gpu_tensor.ops.writing import require_writable

_NAMES = ("weight", "bias", "running_mean", "running_var")
_standardized = composite(standardized)


@planned_untyped
def _along_channels(op: str, input: Spec, *vectors: Spec | None) -> list[Spec | None]:
    """Views of the tensors in `_NAMES` that broadcast against the input."""
    require_float(op, input)
    if input.rank < 2:
        raise RuntimeError(f"{op}: expected a batch and channels, not shape {input.shape}")
    channels, ones = input.shape[1], (1,) * (input.rank - 2)
    for name, vector in zip(_NAMES, vectors, strict=False):
        if vector:
            require_float(op, vector)
            if vector.shape != (channels,):
                raise RuntimeError(f"{op}: {name} {vector.shape} does not fit {channels} channels")
    return [each and each.viewed((channels, *ones), (*each.strides, *ones)) for each in vectors]


def _columns(op: str, input: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    specs = _along_channels(op, input._spec, *[None if x is None else x._spec for x in vectors])
    pairs = zip(vectors, specs, strict=True)
    return [None if x is None or spec is None else view_of(x, spec) for x, spec in pairs]


@planned_untyped
def _plan_running(op: str, input: Spec, *vectors: Spec | None) -> tuple[Call, list[Spec]]:
    weight, bias, mean, variance = _along_channels(op, input, *vectors)
    if mean is None or variance is None:
        raise RuntimeError(f"{op}: running_mean and running_var are needed outside training")
    operands = (input, mean, variance, weight or float, bias or float, float)
    result = input.densified(device=common_device(op, operands))
    types = (promoted(operands).widened,) * len(operands)
    call = call_of(Map(op, (result,), operands, BATCH_NORM, types))
    return call, [weight or mean, bias or mean, mean, variance]


def _by_running_statistics(op: str, input: Tensor, eps: float, *vectors: Tensor | None) -> Tensor:
    """One kernel, as a model calls this for each of its convolutions."""
    weight, bias, mean, variance = vectors
    call, specs = _plan_running(op, input._spec, *[None if x is None else x._spec for x in vectors])
    assert mean is not None
    assert variance is not None
    return call.run(
        input,
        view_of(mean, specs[2]),
        view_of(variance, specs[3]),
        1.0 if weight is None else view_of(weight, specs[0]),
        0.0 if bias is None else view_of(bias, specs[1]),
        float(eps),
    )


@planned_untyped
def _plan_own(
    op: str, input: Spec, groups: int | None, eps: float, weight: Spec | None, bias: Spec | None
) -> Call | None:
    """One primitive, if there is one. `groups` is None for statistics that span the batch."""
    root_of_eps(op, eps)
    batch, channels, *sizes = input.shape
    split = (groups, channels // groups) if groups else (channels, 1)

    def grouped(spec: Spec, dim: int, shape: Ints) -> Spec:
        before, (step, *after) = spec.strides[:dim], spec.strides[dim:]
        return spec.viewed(shape, (*before, step * split[1], step, *after))

    shape, ones = (batch, *split, *sizes), (1,) * len(sizes)
    affine = [x and grouped(x, 0, split + ones) for x in _along_channels(op, input, weight, bias)]
    dims = (0,) * (groups is None) + tuple(range(2, len(shape)))
    work = plan_normalising(op, "standard", dims, eps, grouped(input, 1, shape), *affine)
    if work is None:
        return None
    result = input.densified()
    return call_through_views(replace(work, results=(grouped(result, 1, shape),)), (result,))


def _in_one_primitive(
    op: str, input: Tensor, groups: int | None, eps: float, *affine: Tensor | None
) -> Tensor | None:
    specs = [None if each is None else each._spec for each in affine]
    call = _plan_own(op, input._spec, groups, float(eps), *specs)
    if call is None:
        return None
    return call.run(input, *[each for each in affine if each is not None])


def _by_own_statistics(
    op: str, input: Tensor, spans_batch: bool, momentum: float, eps: float, *vectors: Tensor | None
) -> Tensor:
    """Also moves the running statistics towards the input's."""
    _along_channels(op, input._spec, *[None if x is None else x._spec for x in vectors])
    given, shape, (running_mean, running_var) = input, input._spec.shape, vectors[2:]
    if math.prod(shape[2:]) * (shape[0] if spans_batch else 1) == 1:
        raise ValueError(f"{op}: shape {shape} has only one value for each channel's statistics")
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{op}: give both running_mean and running_var, or neither")
    result = _in_one_primitive(op, input, None if spans_batch else shape[1], eps, *vectors[:2])
    if spans_batch:
        input = views.transpose(input, 0, 1)
    dims = tuple(range(2 - spans_batch - len(shape), 0))
    if result is None:
        weight, bias = _columns(op, given, *vectors[:2])
        if spans_batch:
            weight, bias = (None if x is None else views.unsqueeze(x, -1) for x in (weight, bias))
        result = _standardized(input, dims, weight, bias, root_of_eps(op, eps), input._spec.dtype)
        result = views.transpose(result, 0, 1) if spans_batch else result
    if running_mean is not None and running_var is not None and input._spec.numel:
        for running in (running_mean, running_var):
            require_writable(op, running)
        values = widened(input)
        for running, reduce in ((running_mean, reduction.mean), (running_var, reduction.var)):
            found = reduce(values, dims)
            found = found if spans_batch else reduction.mean(found, 0)
            running.copy_(pointwise.lerp(running, found.view_as(running), momentum))
    return result


@public
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel by the running statistics; in training by its own, updating those."""
    if not (eps > 0 or (eps == 0 and not training)):
        raise ValueError(f"batch_norm: eps must be positive, or 0 outside training, not {eps}")
    vectors = weight, bias, running_mean, running_var
    if training:
        return _by_own_statistics("batch_norm", input, True, momentum, eps, *vectors)
    return _by_running_statistics("batch_norm", input, eps, *vectors)


@public
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm`, but with `use_input_stats` each sample has statistics of its own."""
    vectors = weight, bias, running_mean, running_var
    if use_input_stats:
        return _by_own_statistics("instance_norm", input, False, momentum, eps, *vectors)
    return _by_running_statistics("instance_norm", input, eps, *vectors)


@public
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives each sample's groups of channels mean 0 and variance 1, then scales and shifts."""
    op, spec, shape = "group_norm", input._spec, input._spec.shape
    _along_channels(op, spec)
    if num_groups <= 0 or shape[1] % num_groups:
        raise RuntimeError(f"{op}: {shape[1]} channels do not make {num_groups} equal groups")
    if (result := _in_one_primitive(op, input, num_groups, eps, weight, bias)) is not None:
        return result
    vectors = _columns(op, input, weight, bias)
    groups = num_groups, shape[1] // num_groups
    ones = (1,) * (len(shape) - 2)
    weight, bias = (None if x is None else views.reshaped(x, groups + ones) for x in vectors)
    # NumPy would walk a channels-last group a few channels at a time.
    source = contiguous(input) if spec.device is CPU else input
    grouped = views.reshaped(source, (shape[0], *groups, *shape[2:]))
    dims, root_eps = tuple(range(1 - spec.rank, 0)), root_of_eps(op, eps)
    result = views.reshaped(_standardized(grouped, dims, weight, bias, root_eps, spec.dtype), shape)
    order = spec.densified(device=result._spec.device)
    return result if source is input else plan_copy(order, result._spec).run(result)


@public
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """x / (k + alpha * the mean square of `size` neighbouring channels) ** beta."""
    op, spec = "local_response_norm", input._spec
    if spec.rank < 3:
        raise ValueError(f"{op}: expected at least 3 dims, not shape {spec.shape}")
    require_float(op, spec)
    if size <= 0:
        raise RuntimeError(f"{op}: size must be positive, not {size}")
    if not spec.numel:
        return input
    margins = (0, 0) * (spec.rank - 2) + (size // 2, (size - 1) // 2)
    squares = views.unfold(pad(pointwise.square(widened(input)), margins), 1, size, 1)
    return cast(input / (reduction.mean(squares, -1) * alpha + k) ** beta, spec.dtype)
