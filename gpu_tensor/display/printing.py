"""A tensor as text, laid out as PyTorch does. Only the elements that are shown leave the device."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor, view_of
from gpu_tensor.core import settings
from gpu_tensor.core.numpy_math import Array
from gpu_tensor.devices import CPU
from gpu_tensor.layout import Ints

_PREFIX = "tensor("
# The edges alone grow as 6 ** rank. Past _MANY of them, leading dims are cut until FEW are left.
_MANY, FEW = 6**6, 6**4


@dataclass(frozen=True)
class Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": Options(),
    "short": Options(precision=2, edgeitems=2),
    "full": Options(threshold=math.inf),
}
_options = Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets the digits shown, and the size past which only `edgeitems` at each end are."""
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile {profile!r} is not one of {list(_PROFILES)}")
    names = "precision", "threshold", "edgeitems", "linewidth"
    given = zip(names, (precision, threshold, edgeitems, linewidth), strict=True)
    changes: dict[str, Any] = {name: value for name, value in given if value is not None}
    for name, value in changes.items():
        if name != "threshold" and not isinstance(value, Integral):
            raise TypeError(f"set_printoptions: {name} must be an integer, not {value!r}")
        if not isinstance(value, Real):
            raise TypeError(f"set_printoptions: {name} must be a number, not {value!r}")
        if not float(value) >= 0:
            raise ValueError(f"set_printoptions: {name} must be 0 or more, not {value!r}")
    _options = replace(_PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


@contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    """`set_printoptions`, until the `with` block ends."""
    global _options
    before = _options
    set_printoptions(**options)
    try:
        yield
    finally:
        _options = before


def _shown_sizes(shape: Ints, most: int) -> list[int]:
    """How many slices of each dim a summary shows: its edges, or if those are too many, one."""
    shown = [min(size, 2 * _options.edgeitems) for size in shape]
    if math.prod(shown) > max(most, _options.threshold):
        for dim in range(len(shape) - 2):
            if math.prod(shown) > FEW:
                shown[dim] = 1
    return shown


def _edges_of(tensor: Tensor, shown: list[int]) -> Array:
    """That many slices of each dim, from both ends (or the first alone), read in one copy."""
    spec = tensor._spec
    if 0 in shown:
        return np.empty(shown)
    shape, strides = [], []
    for size, stride, count in zip(spec.shape, spec.strides, shown, strict=True):
        if 1 < count < size:
            shape += [2, count // 2]
            strides += [(size - count // 2) * stride, stride]
        elif count > 1:
            shape.append(count)
            strides.append(stride)
    return view_of(tensor, spec.viewed(shape, strides)).numpy().reshape(shown)


def as_float64(values: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(np.float64)


class _Style:
    """One notation and width for all the numbers of a tensor."""

    def __init__(self, values: Array, is_float: bool) -> None:
        self.width, self.is_whole, self.is_scientific = 1, is_float, False
        self.is_float = is_float
        sample = values.ravel()
        if is_float:
            sample = sample[np.isfinite(sample) & (sample != 0)]
        if is_float and sample.size:
            smallest, largest = float(np.abs(sample).min()), float(np.abs(sample).max())
            self.is_whole = bool((sample == np.ceil(sample)).all())
            self.is_scientific = largest / smallest > 1000 or largest > 1e8 or smallest < 1e-4
            if _options.sci_mode is not None:
                self.is_scientific = _options.sci_mode
        self.width = max((len(self.text(value)) for value in sample.tolist()), default=1)

    def text(self, value: Any) -> str:
        if not self.is_float:
            text = str(value)
        elif self.is_scientific:
            text = f"{value:.{_options.precision}e}"
        elif self.is_whole:
            text = f"{value:.0f}{'.' if math.isfinite(value) else ''}"
        else:
            text = f"{value:.{_options.precision}f}"
        return text.rjust(self.width)


class _ComplexStyle:
    """A style for each part."""

    def __init__(self, values: Array) -> None:
        self.real, self.imag = (_Style(as_float64(x), True) for x in (values.real, values.imag))
        self.width = self.real.width + self.imag.width + 1

    def text(self, value: complex) -> str:
        imag = self.imag.text(value.imag).lstrip()
        return f"{self.real.text(value.real)}{'' if imag[0] == '-' else '+'}{imag}j"


def _nested(values: Array, shape: Ints, style: _Style | _ComplexStyle, indent: int) -> str:
    """`values` lacks the middle of each dim where `shape` is larger."""
    if not shape:
        return style.text(values.item())
    is_row = len(shape) == 1
    if is_row:
        parts = [style.text(value) for value in values.tolist()]
    else:
        parts = [_nested(part, shape[1:], style, indent + 1) for part in values]
    if len(parts) < shape[0]:
        parts.insert((len(parts) + 1) // 2, " ..." if is_row and parts else "...")
    if is_row:
        step = max(1, (_options.linewidth - indent) // (style.width + 2))
        parts = [", ".join(parts[start : start + step]) for start in range(0, len(parts), step)]
    return "[" + ("," + "\n" * max(1, len(shape) - 1) + " " * (indent + 1)).join(parts) + "]"


def bracketed(tensor: Tensor, indent: int = 0, most: int = _MANY) -> str:
    """The values as nested lists, summarised if there are many."""
    spec = tensor._spec
    if spec.numel == 0:
        return "[]"
    is_float, is_long = spec.dtype.is_floating_point, spec.numel > _options.threshold
    values = _edges_of(tensor, _shown_sizes(spec.shape, most)) if is_long else tensor.numpy()
    if spec.dtype.is_complex:
        return _nested(values, spec.shape, _ComplexStyle(values), indent)
    values = as_float64(values) if is_float else values
    return _nested(values, spec.shape, _Style(values, is_float), indent)


def describe(tensor: Tensor) -> str:
    spec = tensor._spec
    notes = [] if spec.device is CPU else [f"device='{spec.device}'"]
    implied = [settings.get_default_dtype()]
    if tensor.is_meta:
        notes += [f"size={spec.shape}"]
    elif spec.numel == 0:
        notes += [] if spec.rank == 1 else [f"size={spec.shape}"]
    else:
        notes += [] if _options.edgeitems else [f"size={spec.shape}"]
        implied += [dtypes.int64, dtypes.bool_, dtypes.of_number(complex)]
    notes += [] if spec.dtype in implied else [f"dtype={spec.dtype}"]

    text = _PREFIX + ("..." if tensor.is_meta else bracketed(tensor, len(_PREFIX)))
    column = len(text) - text.rfind("\n") + 1
    for note in notes:
        wraps = column + len(note) + 2 > _options.linewidth
        text += (",\n" + " " * len(_PREFIX) if wraps else ", ") + note
        column = (len(_PREFIX) if wraps else column + 2) + len(note)
    return text + ")"
