"""Normalisation layers that keep no running statistics."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn import functional as F
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.modules.stateless import Stateless
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.arguments import ints_of
from gpu_tensor.ops.creation import empty

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Affine(Module):
    """A layer that may scale by a weight and shift by a bias, which at first change nothing."""

    weight: Parameter | None
    bias: Parameter | None

    def _add_parameters(
        self,
        shape: Sequence[int],
        device: DeviceLike | None,
        dtype: dtypes.dtype | None,
        **wanted: bool,
    ) -> None:
        for name, is_wanted in wanted.items():
            values = Parameter(empty(shape, device=device, dtype=dtype)) if is_wanted else None
            self.register_parameter(name, values)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name, value in (("weight", 1), ("bias", 0)):
            if (parameter := getattr(self, name, None)) is not None:
                parameter.fill_(value)

    def _listed(self, *names: str) -> str:
        """For a repr, in which a bias shows only as whether there is one."""
        return ", ".join(
            f"{name}={self.bias is not None if name == 'bias' else getattr(self, name)}"
            for name in names
        )


class LayerNorm(_Affine):
    """`layer_norm` with a weight and a bias of its own."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = ints_of("LayerNorm", (normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        has_bias = elementwise_affine and bias
        self._add_parameters(shape, device, dtype, weight=elementwise_affine, bias=has_bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._listed('eps', 'elementwise_affine', 'bias')}"


class RMSNorm(_Affine):
    """`rms_norm` with a weight of its own."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = ints_of("RMSNorm", (normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_parameters(shape, device, dtype, weight=elementwise_affine)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._listed('eps', 'elementwise_affine')}"


class GroupNorm(_Affine):
    """`group_norm` with a weight and a bias of its own."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not make {num_groups} groups")
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._add_parameters((num_channels,), device, dtype, weight=affine, bias=affine and bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {self._listed('eps', 'affine', 'bias')}"


class LocalResponseNorm(Stateless, function=F.local_response_norm):
    """`local_response_norm` as a layer."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def extra_repr(self) -> str:
        return super().extra_repr().removeprefix("size=")
