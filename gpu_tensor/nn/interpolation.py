"""Resizing signals, images and volumes, and sampling them at the points of a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast, get_args

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.resampling import Filter, GridPadding, GridSample, Scaled
from gpu_tensor.layout import Ints
from gpu_tensor.nn.pooling import plan_adaptive
from gpu_tensor.ops import casting, views
from gpu_tensor.ops.arguments import ints_of, number_of, public, require_float, require_one_dtype
from gpu_tensor.ops.ranges import arange
from gpu_tensor.ops.resampling import batched, plan_resample

_ANY = (1, 2, 3)
# Each mode's filter, and the numbers of dims that it resizes.
_MODES: dict[str, tuple[Filter | None, Ints]] = {
    "nearest": ("nearest", _ANY),
    "nearest-exact": ("nearest", _ANY),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
    "lanczos": ("lanczos", (2,)),
    "area": (None, _ANY),
}
_GRID_MODES: dict[str, Filter] = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}


def _counts(lengths: Ints, size: Any, factors: Any, recomputes: bool) -> tuple[Ints, Sequence[Any]]:
    """The result's lengths, and for each the factor that places its samples, if one does."""
    if (size is None) == (factors is None):
        raise ValueError("interpolate: give either size or scale_factor")
    if size is not None and recomputes:
        raise ValueError("interpolate: recompute_scale_factor needs scale_factor, not size")
    given = factors if size is None else size
    given = given if isinstance(given, tuple) else (given,) * len(lengths)
    if len(given) != len(lengths):
        raise ValueError(f"interpolate: {given} is not one number for each of the sizes {lengths}")
    counts = given
    if size is None:
        if not all(map(math.isfinite, given)):
            raise RuntimeError(f"interpolate: scale_factor {factors} is not finite")
        counts = tuple(int(length * factor) for length, factor in zip(lengths, given, strict=True))
    return counts, given if size is None and not recomputes else (None,) * len(lengths)


def _check_mode(mode: str, spec: Spec, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _MODES:
        raise NotImplementedError(f"interpolate: mode {mode!r} is not one of {', '.join(_MODES)}")
    filter, dims = _MODES[mode]
    if align_corners is not None and filter in ("nearest", None):
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners")
    if antialias and (dims != (2,) or spec.rank != 4):
        raise ValueError(
            "interpolate: antialias is for 4-d tensors and bilinear, bicubic or lanczos"
        )
    if spec.rank - 2 not in dims:
        ranks = " or ".join(str(each + 2) for each in dims)
        raise NotImplementedError(
            f"interpolate: mode {mode!r} takes {ranks} dims, not shape {spec.shape}"
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias, and cannot align corners")


@planned
def _plan_resize(
    spec: Spec,
    size: Any,
    factors: Any,
    mode: str,
    align_corners: bool | None,
    recomputes: bool,
    antialias: bool,
) -> list[Call]:
    """Calls to run one after another."""
    op, lengths = "interpolate", spec.shape[2:]
    _check_mode(mode, spec, align_corners, antialias)
    counts, factors = _counts(lengths, size, factors, recomputes)
    filter, dims = _MODES[mode]
    if filter is None:
        return [plan_adaptive(op, len(lengths), spec, "mean", counts, False)]
    if min(counts) < 1:
        raise RuntimeError(f"{op}: cannot resize {lengths} to {counts}")
    batched(op, spec, len(lengths))
    if not (spec.dtype is dtypes.uint8 and 2 in dims):
        require_float(op, spec)

    rules: list[Scaled | None] = []
    for length, count, factor in zip(lengths, counts, factors, strict=True):
        scale = 1 / factor if factor else length / count
        if align_corners:
            scale = (length - 1) / (count - 1) if count > 1 else 0
        is_centred = antialias or not (align_corners or mode == "nearest")
        # PyTorch's other filters still apply a factor that is too near 1 to change the size.
        ignores_factor = filter == "linear" or antialias or mode == "nearest"
        is_unchanged = count == length and (scale == 1 or ignores_factor)
        rules.append(None if is_unchanged else Scaled(filter, scale, is_centred, antialias))
    if filter == "nearest":
        return [plan_resample(op, spec, rules, counts, "copy")]
    if spec.dtype is not dtypes.uint8 or None in rules:
        return [plan_resample(op, spec, rules, counts, "mean")]
    # As in PyTorch and Pillow, bytes are rounded after their rows have been resized.
    rows = plan_resample(op, spec, (None, rules[1]), (lengths[0], counts[1]), "mean")
    return [rows, plan_resample(op, rows.result, (rules[0], None), counts, "mean")]


@public
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dims after the first two, to a size or by a factor."""
    op, factors = "interpolate", cast(Any, scale_factor)
    if size is not None:
        size = ints_of(op, (size,)) if isinstance(size, (tuple, list)) else ints_of(op, (size,))[0]
    if isinstance(factors, (tuple, list)):
        factors = tuple([number_of(op, each) for each in factors])
    elif factors is not None:
        factors = number_of(op, factors)
    flags = align_corners, bool(recompute_scale_factor), bool(antialias)
    for call in _plan_resize(input._spec, size, factors, mode, *flags):
        input = call.run(input)
    return input


@public
def upsample(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The old name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@planned
def _plan_sampling(source: Spec, grid: Spec, mode: str, padding: Any, align_corners: bool) -> Call:
    op, dims = "grid_sample", source.rank - 2
    if mode not in _GRID_MODES:
        raise ValueError(f"{op}: mode {mode!r} is not one of {', '.join(_GRID_MODES)}")
    if padding not in get_args(GridPadding):
        raise ValueError(
            f"{op}: padding_mode {padding!r} is not one of {', '.join(get_args(GridPadding))}"
        )
    if (
        dims not in (2, 3)
        or grid.rank != source.rank
        or (grid.shape[0], grid.shape[-1]) != (source.shape[0], dims)
    ):
        raise RuntimeError(
            f"{op}: expected shapes (N, C, H, W) and (N, h, w, 2), or (N, C, D, H, W) and "
            f"(N, d, h, w, 3), not {source.shape} and {grid.shape}"
        )
    if mode == "bicubic" and dims == 3:
        raise RuntimeError(f"{op}: mode 'bicubic' takes 4 dims, not shape {source.shape}")
    batched(op, source, dims)
    require_float(op, source)
    element, place = require_one_dtype(op, source, grid), common_device(op, (source, grid))
    result = contiguous_spec((*source.shape[:2], *grid.shape[1:-1]), element, place)
    return call_of(
        GridSample(op, (result,), (source, grid), _GRID_MODES[mode], padding, align_corners)
    )


@public
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Samples images or volumes at a grid's points (x, y) or (x, y, z), which run from -1 to 1."""
    call = _plan_sampling(input._spec, grid._spec, mode, padding_mode, bool(align_corners))
    return call.run(input, grid)


@public
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies affine matrices, for results of shape `size`."""
    op, spec, shape = "affine_grid", theta._spec, ints_of("affine_grid", (size,))
    dims = len(shape) - 2
    if not spec.dtype.is_floating_point:
        raise ValueError(f"{op}: theta must be a floating-point tensor, not {spec.dtype.name}")
    if dims not in (2, 3):
        raise NotImplementedError(f"{op}: size {shape} is not (N, C, H, W) or (N, C, D, H, W)")
    if spec.shape[1:] != (dims, dims + 1) or min(shape) < 1:
        raise ValueError(f"{op}: theta of shape {spec.shape} does not fit size {shape}")
    if spec.shape[0] != shape[0]:
        raise RuntimeError(f"{op}: there are {spec.shape[0]} matrices for a batch of {shape[0]}")
    matrices = views.reshaped(casting.widened(theta), (shape[0], *(1,) * dims, dims, dims + 1))
    grid = matrices[..., dims]
    for axis, count in enumerate(reversed(shape[2:])):  # only the last sum is as large as the grid
        steps = arange(1 - count, count, 2, dtype=spec.dtype.widened, device=spec.device)
        places = steps / max(count - bool(align_corners), 1)
        grid = grid + views.reshaped(places, (count, *(1,) * (axis + 1))) * matrices[..., axis]
    return casting.cast(casting.contiguous(grid), spec.dtype)
