"""How many values fall in each bin. A range that is taken from the data waits for the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of
from gpu_tensor.core.errors import unsupported_dtype
from gpu_tensor.core.operators import RISING_EDGE
from gpu_tensor.core.primitives import Map
from gpu_tensor.core.statistics_operators import EVEN_BIN
from gpu_tensor.dtypes import finfo
from gpu_tensor.ops import logic, pointwise, reduction, views
from gpu_tensor.ops.arguments import fitting, ints_of, number_of, public, require_one_dtype
from gpu_tensor.ops.casting import cast, widened
from gpu_tensor.ops.creation import tensor_beside
from gpu_tensor.ops.elementwise import apply, narrowed
from gpu_tensor.ops.joining import cat, stack
from gpu_tensor.ops.ranges import linspace
from gpu_tensor.ops.scattering import index_add_into
from gpu_tensor.ops.slicing import run_of
from gpu_tensor.ops.sorting import searchsorted
from gpu_tensor.ops.statistics import aminmax, diff
from gpu_tensor.ops.writing import deliver, deliver_all


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


def _bin_count(op: str, bins: object) -> int:
    (count,) = ints_of(op, [bins])
    if count <= 0:
        raise RuntimeError(f"{op}: the number of bins must be positive, not {count}")
    return count


def _range_of(input: Tensor) -> Sequence[float]:
    ends: list[float] = stack(list(aminmax(input))).tolist() if input._spec.numel else [0, 1]
    return ends


def _ends(
    op: str, given: Sequence[float], dtype: dtypes.dtype, margin: float
) -> tuple[float, float]:
    """The range to divide. One of no width gains `margin` on each side."""
    low, high = (fitting(op, each, dtype) for each in given)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise RuntimeError(f"{op}: the range from {low} to {high} must be finite and not fall")
    if low == high:
        low, high = low - margin, high + margin
    held = np.array([low, high], dtype.numpy)
    if held[0] == held[1]:
        largest = finfo(dtype).max
        low, high = np.nextafter(held, np.array([-largest, largest], dtype.numpy)).tolist()
    return low, high


def _totals(found: Tensor, bins: int, weights: Tensor | None = None) -> Tensor:
    """Each bin's weight, or its count as int64. Values in no bin have the number `bins`."""
    found = views.reshaped(found, (found._spec.numel,))
    if weights is None:
        weights = views.expand(tensor_beside(found, 1, dtypes.int64), found._spec.shape)
    else:
        weights = views.flatten(widened(weights))
    totals = found.new_zeros(bins + 1, dtype=weights._spec.dtype)
    return run_of(index_add_into("new", totals, 0, found, weights), 0, 0, bins)


@planned
def _plan_even_bins(spec: Spec, wide: dtypes.dtype) -> Call:
    result = contiguous_spec(spec.shape, dtypes.int64, spec.device)
    operands, types = (spec, float, float, float, int), (wide, wide, wide, wide, dtypes.int64)
    return call_of(Map("histc", (result,), operands, EVEN_BIN, types))


@planned
def _even_range(low: float, high: float, bins: int, wide: dtypes.dtype) -> tuple[float, ...]:
    """The ends, and a power of two that keeps the arithmetic in range."""
    low, high = _ends("histc", (low, high), wide, margin=1)
    fits = 2 * (high - low) * bins < finfo(wide).max
    return low, high, 1.0 if fits else 0.5 ** (bins.bit_length() + 2)


@public
def histc(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None
) -> Tensor:
    """The counts in even bins from `min` to `max`; if those are equal, over the data's range."""
    dtype, bins = input._spec.dtype, _bin_count("histc", bins)
    if not (dtype.is_floating_point or dtype.is_integer):
        raise unsupported_dtype("histc", dtype)
    wide = dtype.widened if dtype.is_floating_point else dtypes.float64
    low, high = _range_of(input) if min == max else (number_of("histc", x) for x in (min, max))
    ends = _even_range(low, high, bins, wide)
    counts = _totals(_plan_even_bins(input._spec, wide).run(input, *ends, bins), bins)
    held = narrowed("histc", counts, dtype) if dtype.is_integer else cast(counts, dtype)
    return deliver("histc", held, out)


def _checked_edges(input: Tensor, edges: Tensor) -> Tensor:
    require_one_dtype("histogram", input._spec, edges._spec)
    if edges._spec.rank != 1 or edges._spec.numel < 2:
        raise RuntimeError(f"histogram: expected 2 or more edges, not shape {edges._spec.shape}")
    return apply(RISING_EDGE, edges, cat([edges[:1], edges[:-1]]))


def _bins_between(edges: Tensor, values: Tensor) -> Tensor:
    bins = edges._spec.numel - 1
    found = searchsorted(edges[1:], values, right=True)
    found = pointwise.choose(logic.eq(values, edges[-1]), bins - 1, found)
    return pointwise.choose(logic.lt(values, edges[0]), bins, found)


@public
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
    out: Sequence[Tensor] | None = None,
) -> Histogram:
    """The count or weight in each bin, and the edges. Only the last bin holds its upper edge."""
    spec, dtype = input._spec, input._spec.dtype
    if not dtype.is_floating_point:
        raise unsupported_dtype("histogram", dtype)
    if weight is not None:
        require_one_dtype("histogram", spec, weight._spec)
        if weight._spec.shape != spec.shape:
            raise RuntimeError(
                f"histogram: weight has shape {weight._spec.shape}, not {spec.shape}"
            )
    if range is not None and (isinstance(bins, Tensor) or len(range) != 2):
        raise RuntimeError("histogram: range is two numbers, and goes with a number of bins")
    if isinstance(bins, Tensor):
        edges = _checked_edges(input, bins)
    else:
        steps = _bin_count("histogram", bins) + 1
        ends = _ends("histogram", _range_of(input) if range is None else range, dtype, margin=0.5)
        edges = linspace(*ends, steps, dtype=dtype, device=spec.device)
    totals = _totals(_bins_between(edges, input), edges._spec.numel - 1, weight)
    if density:
        totals = cast(totals, dtypes.float64)
        totals = totals / reduction.sum(totals) / diff(cast(edges, dtypes.float64))
    return Histogram(*deliver_all("histogram", (cast(totals, dtype), edges), out))
