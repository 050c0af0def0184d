"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_tensor.nn import pooling
from gpu_tensor.nn.modules.stateless import Stateless
from gpu_tensor.nn.modules.utils import _single
from gpu_tensor.nn.pooling import Sizes

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
]


class _SlidingPool(Stateless):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride


class _MaxPoolNd(_SlidingPool, shown="kernel_size stride padding dilation ceil_mode"):
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


class _AvgPoolNd(_SlidingPool, shown="kernel_size stride padding"):
    ceil_mode: bool = False
    count_include_pad: bool = True


class _AdaptiveAvgPoolNd(Stateless):
    output_size: int | Sequence[int | None]


class _AdaptiveMaxPoolNd(Stateless, shown="output_size"):
    output_size: int | Sequence[int | None]
    return_indices: bool = False


class MaxPool1d(_MaxPoolNd, function=pooling.max_pool1d):
    """Applies `max_pool1d`."""


class MaxPool2d(_MaxPoolNd, function=pooling.max_pool2d):
    """Applies `max_pool2d`."""


class MaxPool3d(_MaxPoolNd, function=pooling.max_pool3d):
    """Applies `max_pool3d`."""


class AvgPool1d(_AvgPoolNd, function=pooling.avg_pool1d):
    """Applies `avg_pool1d`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = self.kernel_size, self.stride, self.padding
        self.kernel_size, self.stride, self.padding = map(_single, sizes)


class AvgPool2d(_AvgPoolNd, function=pooling.avg_pool2d):
    """Applies `avg_pool2d`."""

    divisor_override: int | None = None


class AvgPool3d(_AvgPoolNd, function=pooling.avg_pool3d):
    """Applies `avg_pool3d`."""

    divisor_override: int | None = None


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=pooling.adaptive_max_pool1d):
    """Applies `adaptive_max_pool1d`."""


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=pooling.adaptive_max_pool2d):
    """Applies `adaptive_max_pool2d`."""


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=pooling.adaptive_max_pool3d):
    """Applies `adaptive_max_pool3d`."""


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=pooling.adaptive_avg_pool1d):
    """Applies `adaptive_avg_pool1d`."""


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=pooling.adaptive_avg_pool2d):
    """Applies `adaptive_avg_pool2d`."""


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=pooling.adaptive_avg_pool3d):
    """Applies `adaptive_avg_pool3d`."""
