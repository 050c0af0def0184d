"""Moving patches of an image to its channels or to columns, and back."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from gpu_tensor.base import Spec, Tensor, contiguous_spec, view_of
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, plan_copy
from gpu_tensor.core.resampling import image_spec, keeps_channels_last
from gpu_tensor.layout import Ints
from gpu_tensor.ops import casting, views
from gpu_tensor.ops.arguments import ints_of, public
from gpu_tensor.ops.creation import filled
from gpu_tensor.ops.options import contiguous_format
from gpu_tensor.ops.padding import pad
from gpu_tensor.ops.resampling import batched, per_axis

Sizes = int | Sequence[int]


class _Patches(NamedTuple):
    """Along one axis."""

    kernel: int
    dilation: int
    padding: int
    stride: int
    patches: int


@planned
def _patches(op: str, lengths: Ints, *sizes: Ints) -> list[_Patches]:
    names = "kernel_size", "dilation", "padding", "stride"
    columns = [per_axis(op, name, values, 2) for name, values in zip(names, sizes, strict=True)]
    axes = []
    for length, kernel, dilation, padding, stride in zip(lengths, *columns, strict=True):
        if min(kernel, dilation, stride, padding + 1) < 1:
            listed = ", ".join(f"{name} {x}" for name, x in zip(names, columns, strict=True))
            raise RuntimeError(
                f"{op}: padding must not be negative, nor the others under 1: {listed}"
            )
        span = (kernel - 1) * dilation + 1
        if span > length + 2 * padding:
            raise RuntimeError(
                f"{op}: a patch of {span} does not fit size {length} padded by {padding}"
            )
        axes.append(
            _Patches(kernel, dilation, padding, stride, (length + 2 * padding - span) // stride + 1)
        )
    return axes


def _windows(padded: Tensor, rows: _Patches, columns: _Patches) -> Tensor:
    """Shows (..., H, W) as (..., kernel rows, kernel columns, rows of patches, columns of them)."""
    spec = padded._spec
    *outer, down, across = spec.strides
    shape = (*spec.shape[:-2], rows.kernel, columns.kernel, rows.patches, columns.patches)
    steps = (
        down * rows.dilation,
        across * columns.dilation,
        down * rows.stride,
        across * columns.stride,
    )
    return view_of(padded, spec.viewed(shape, (*outer, *steps)))


@public
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Each patch of (N, C, H, W) as a column of (N, C * kernel elements, patches)."""
    op, shape = "unfold", input._spec.shape
    lengths = batched(op, input._spec, 2).shape[2:]
    sizes = [ints_of(op, (each,)) for each in (kernel_size, dilation, padding, stride)]
    rows, columns = _patches(op, lengths, *sizes)
    if rows.padding or columns.padding:
        input = pad(input, (columns.padding, columns.padding, rows.padding, rows.padding))
    copied = casting.clone(_windows(input, rows, columns), memory_format=contiguous_format)
    depth = shape[-3] * rows.kernel * columns.kernel
    return views.reshaped(copied, (*shape[:-3], depth, rows.patches * columns.patches))


def _disjoint_groups(axis: _Patches) -> list[tuple[slice, slice]]:
    """Few groups of taps and of patches, within each of which no two elements meet."""
    taps, patches = -(-axis.stride // axis.dilation), -(-axis.dilation // axis.stride)
    by_taps, by_patches = range(0, axis.kernel, taps), range(0, axis.patches, patches)
    if len(by_taps) <= len(by_patches):
        return [(slice(first, first + taps), slice(None)) for first in by_taps]
    return [(slice(None), slice(first, first + patches)) for first in by_patches]


@public
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Puts the columns of `unfold` back in an image, and adds them up where they overlap."""
    op, spec = "fold", input._spec
    height, width = per_axis(op, "output_size", ints_of(op, (output_size,)), 2)
    depth, count = batched(op, spec, 1).shape[1:]
    sizes = [ints_of(op, (each,)) for each in (kernel_size, dilation, padding, stride)]
    rows, columns = _patches(op, (height, width), *sizes)
    channels, left_over = divmod(depth, rows.kernel * columns.kernel)
    if left_over or count != rows.patches * columns.patches or min(height, width) < 0:
        raise RuntimeError(
            f"{op}: shape {spec.shape} does not hold {rows.patches} x {columns.patches} patches of "
            f"{rows.kernel} x {columns.kernel}, which size {(height, width)} needs"
        )
    shape = (*spec.shape[:-2], channels, height + 2 * rows.padding, width + 2 * columns.padding)
    totals = filled(op, contiguous_spec(shape, spec.dtype.widened, spec.device), 0)
    places = _windows(totals, rows, columns)
    patches = views.reshaped(input, places._spec.shape)
    for (i, y), (j, x) in product(_disjoint_groups(rows), _disjoint_groups(columns)):
        places[..., i, j, y, x].add_(patches[..., i, j, y, x])
    inside = totals[..., rows.padding :, columns.padding :][..., :height, :width]
    return casting.to(inside, dtype=spec.dtype, memory_format=contiguous_format)


@planned
def _plan_shuffle(op: str, spec: Spec, factor: int) -> Call:
    """Copies between (..., C, r, r, H, W) and (..., C, H, r, W, r)."""
    if spec.rank < 3 or factor < 1:
        raise RuntimeError(
            f"{op}: needs 3 dims and a positive factor, not shape {spec.shape} and {factor}"
        )
    *batch, channels, height, width = spec.shape
    grows = op == "pixel_shuffle"
    if grows and channels % factor**2:
        raise RuntimeError(f"{op}: {channels} channels are not a multiple of {factor} squared")
    if not grows and (height % factor or width % factor):
        raise RuntimeError(f"{op}: sizes {height} and {width} are not both multiples of {factor}")
    if grows:
        shape = (*batch, channels // factor**2, height * factor, width * factor)
    else:
        shape = (*batch, channels * factor**2, height // factor, width // factor)
    result = image_spec(spec, shape, spec.rank == 4 and keeps_channels_last(spec), spec.dtype)
    deep, wide = (spec, result) if grows else (result, spec)
    parts = (*batch, wide.shape[-3], factor, factor, *deep.shape[-2:])
    *outer, plane, down, across = deep.strides
    deep = deep.viewed(parts, (*outer, plane * factor**2, plane * factor, plane, down, across))
    *outer, down, across = wide.strides
    wide = wide.viewed(parts, (*outer, down, across, down * factor, across * factor))
    source, target = (deep, wide) if grows else (wide, deep)
    copy = plan_copy(target, source, op).bare_kernel
    return Call((result,), lambda out, input: copy(view_of(out, target), view_of(input, source)))


@public
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) as (..., C, H * r, W * r)."""
    factor = ints_of("pixel_shuffle", (upscale_factor,))[0]
    return _plan_shuffle("pixel_shuffle", input._spec, factor).run(input)


@public
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """(..., C, H * r, W * r) as (..., C * r * r, H, W)."""
    factor = ints_of("pixel_unshuffle", (downscale_factor,))[0]
    return _plan_shuffle("pixel_unshuffle", input._spec, factor).run(input)
