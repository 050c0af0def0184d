"""Resizing layers."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_tensor.nn.interpolation import interpolate
from gpu_tensor.nn.modules.stateless import Stateless

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]

Size = int | Sequence[int] | None
Factors = float | Sequence[float] | None


class Upsample(Stateless, function=interpolate):
    """Applies `interpolate`."""

    size: Size = None
    scale_factor: Factors = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def __post_init__(self) -> None:
        if isinstance(self.scale_factor, Sequence):
            self.scale_factor = tuple(map(float, self.scale_factor))
        else:
            self.scale_factor = float(self.scale_factor) if self.scale_factor else None

    def extra_repr(self) -> str:
        given = "size" if self.scale_factor is None else "scale_factor"
        return f"{given}={getattr(self, given)!r}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` by the nearest pixel."""

    def __init__(self, size: Size = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Bilinear `Upsample`, with the corners aligned."""

    def __init__(self, size: Size = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
