"""What pools, resizes and pads share: their checks, and the plan of a `Resample`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from gpu_tensor import dtypes
from gpu_tensor.base import Spec
from gpu_tensor.core.dispatch import Call, call_of, call_through_views
from gpu_tensor.core.resampling import Resample, Rule, image_spec, keeps_channels_last
from gpu_tensor.layout import Ints


def per_axis(op: str, name: str, values: Ints, dims: int) -> Ints:
    if len(values) not in (1, dims):
        raise RuntimeError(
            f"{op}: {name} must be one int or one for each of {dims} dims, not {values}"
        )
    return values * (dims // len(values))


def batched(op: str, spec: Spec, dims: int) -> Spec:
    """As (batch, channels, *lengths), with `dims` lengths. The batch may be absent."""
    if spec.rank not in (dims + 1, dims + 2):
        raise RuntimeError(f"{op}: expected {dims + 1} or {dims + 2} dims, not shape {spec.shape}")
    if 0 in spec.shape[-dims:]:
        raise RuntimeError(f"{op}: shape {spec.shape} is empty in one of its last {dims} dims")
    if spec.rank == dims + 2:
        return spec
    return spec.viewed((1, *spec.shape), (spec.span, *spec.strides))


def plan_resample(
    op: str,
    spec: Spec,
    rules: Sequence[Rule | None],
    counts: Ints,
    combine: Literal["copy", "mean", "max"],
    with_indices: bool = False,
    divisor: int | None = None,
    channels_last: bool | None = None,
) -> Call:
    """Unless told otherwise, a batch of channels-last images or volumes gives another."""
    source = batched(op, spec, len(rules))
    is_inner = keeps_channels_last(spec) if channels_last is None else channels_last
    is_inner &= source is spec
    elements = (spec.dtype, dtypes.int64) if with_indices else (spec.dtype,)
    results = tuple(image_spec(spec, (*source.shape[:2], *counts), is_inner, x) for x in elements)
    work = Resample(op, results, (source,), tuple(rules), combine, divisor)
    if source is spec:
        return call_of(work)
    return call_through_views(work, tuple(x.viewed(x.shape[1:], x.strides[1:]) for x in results))
