"""Padding the ends of a tensor's last dims."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import cast

from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call
from gpu_tensor.core.resampling import Padded, PadMode, image_spec, keeps_channels_last
from gpu_tensor.devices import CPU
from gpu_tensor.layout import Ints
from gpu_tensor.ops.arguments import fitting, ints_of, public
from gpu_tensor.ops.assembling import Piece, assembly
from gpu_tensor.ops.resampling import plan_resample
from gpu_tensor.ops.slicing import narrow
from gpu_tensor.ops.views import replaced, reshaped

Margins = dict[int, tuple[int, int]]

_WORTH_MARGINS = 1 << 17  # elements; for fewer, one fill of everything is sooner than one a margin


def _margins(widths: Ints) -> Margins:
    return {-1 - i: pair for i, pair in enumerate(zip(widths[::2], widths[1::2], strict=True))}


def _cut(input: Tensor, margins: Margins) -> Tensor:
    for dim, (before, after) in margins.items():
        size = input._spec.shape[dim]
        if min(before, after) < 0:
            input = narrow(
                input, dim, min(max(-before, 0), size), size + min(before, 0) + min(after, 0)
            )
    return input


@planned
def _plan_constant(spec: Spec, kept: Spec, widths: Ints, kind: type) -> Call:
    """Its operands are what the cuts leave of the input, and the value."""
    shape, margins = list(spec.shape), _margins(widths)
    for dim, (before, after) in margins.items():
        shape[dim] += before + after
    result = image_spec(spec, tuple(shape), keeps_channels_last(spec), spec.dtype)
    fills, skipped = [], 0
    for dim, (before, after) in margins.items():
        stride, start = result.strides[dim], max(before, 0)
        for at, width in ((0, start), (start + kept.shape[dim], max(after, 0))):
            margin = result.viewed(replaced(result.shape, dim % spec.rank, width), result.strides)
            fills.append(Piece(margin, at * stride, 1, kind))
        skipped += start * stride
    if spec.device is not CPU or kept.numel < _WORTH_MARGINS:
        fills = [Piece(result, 0, 1, kind)]
    inside = Piece(result.viewed(kept.shape, result.strides), skipped, 0, kept)
    return assembly("pad", result, [*fills, inside])


def _with_constant(input: Tensor, widths: Ints, value: float) -> Tensor:
    kept = _cut(input, _margins(widths)) if widths and min(widths) < 0 else input
    number = fitting("pad", value, input._spec.dtype)
    return _plan_constant(input._spec, kept._spec, widths, type(number)).run(kept, number)


@planned
def _plan_from_own_values(spec: Spec, widths: Ints, mode: PadMode, keeps_order: bool) -> Call:
    """For a tensor with two dims before those that are padded."""
    rules, counts = [], []
    for size, before, after in zip(spec.shape[2:], widths[-2::-2], widths[::-2], strict=True):
        widest = {"reflect": size - 1, "circular": size}.get(mode, max(before, after))
        if max(before, after) > widest or min(size, size + before + after) < 1:
            raise RuntimeError(f"pad: cannot {mode}-pad size {size} by {before} and {after}")
        rules.append(Padded(mode, before) if before or after else None)
        counts.append(size + before + after)
    is_inner = keeps_order and keeps_channels_last(spec)
    return plan_resample("pad", spec, rules, tuple(counts), "copy", channels_last=is_inner)


def _from_own_values(input: Tensor, widths: Ints, mode: PadMode) -> Tensor:
    if mode == "circular" and min(widths) < 0:  # what is left after the cuts wraps round
        input = _cut(input, _margins(widths))
        widths = tuple([max(width, 0) for width in widths])
    shape, dims = input._spec.shape, len(widths) // 2
    if len(shape) == dims + 2:  # as in PyTorch, a circular pad does not keep channels last
        return _plan_from_own_values(input._spec, widths, mode, mode != "circular").run(input)
    images = reshaped(input, (1, prod(shape[:-dims]), *shape[-dims:]))
    padded = _plan_from_own_values(images._spec, widths, mode, False).run(images)
    return reshaped(padded, (*shape[:-dims], *padded._spec.shape[2:]))


@public
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Adds a pair of margins to each dim, the last first; a negative margin cuts."""
    widths, shape = ints_of("pad", (pad,)), input._spec.shape
    if len(widths) % 2 or len(widths) > 2 * len(shape):
        raise RuntimeError(f"pad: {widths} is not a pair for each of some last dims of {shape}")
    if mode == "constant" or not widths:
        return _with_constant(input, widths, 0 if value is None else value)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: mode {mode!r} is not known")
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value")
    return _from_own_values(input, widths, cast(PadMode, mode))
