"""Padding layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from gpu_tensor.base import Tensor
from gpu_tensor.nn.modules.stateless import Stateless
from gpu_tensor.nn.modules.utils import _ntuple
from gpu_tensor.ops.padding import pad

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Stateless):
    padding: int | Sequence[int]
    _dims: ClassVar[int]
    _mode: ClassVar[str]

    def __post_init__(self) -> None:
        self.padding = _ntuple(2 * self._dims)(self.padding)

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, getattr(self, "value", None))  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    value: float
    _mode = "constant"

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)

    extra_repr = _PadNd.extra_repr


class ConstantPad1d(_ConstantPadNd):
    """Pads the last dim with a value."""

    _dims = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two dims with a value."""

    _dims = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three dims with a value."""

    _dims = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads the last dim with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads the last two dims with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads the last three dims with zeros."""


class ReflectionPad1d(_PadNd):
    """Pads the last dim with a mirror image."""

    _dims, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads the last two dims with a mirror image."""

    _dims, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads the last three dims with a mirror image."""

    _dims, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads the last dim by repeating the edges."""

    _dims, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads the last two dims by repeating the edges."""

    _dims, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads the last three dims by repeating the edges."""

    _dims, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pads the last dim by wrapping round."""

    _dims, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads the last two dims by wrapping round."""

    _dims, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads the last three dims by wrapping round."""

    _dims, _mode = 3, "circular"
