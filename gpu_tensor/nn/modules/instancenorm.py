"""Instance normalisation layers."""

from __future__ import annotations

from typing import ClassVar

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn import functional as F
from gpu_tensor.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    _ranks: ClassVar[tuple[int, int]]  # without a batch, and with one

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        settings = num_features, eps, momentum, affine, track_running_stats
        super().__init__(*settings, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        has_batch = input.dim() != self._ranks[0]
        if self.affine and (channels := input.shape[has_batch]) != self.num_features:
            raise ValueError(f"{self._get_name()} has {self.num_features} channels, not {channels}")
        result = F.instance_norm(
            input if has_batch else input.unsqueeze(0),
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return result if has_batch else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """`instance_norm` of ([batch,] channels, length)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`instance_norm` of ([batch,] channels, height, width)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`instance_norm` of ([batch,] channels, depth, height, width)."""

    _ranks = (4, 5)
