"""Linear layers."""

from __future__ import annotations

from typing import Any

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn import functional, init
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.creation import empty

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Gives its input back. It ignores its arguments, so that it can replace any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


def _add_weights(layer: Module, shape: tuple[int, ...], bias: bool, **options: Any) -> None:
    layer.weight = Parameter(empty(shape, **options))
    layer.register_parameter("bias", Parameter(empty(shape[0], **options)) if bias else None)
    layer.reset_parameters()


class Linear(Module):
    """input @ weight.T + bias."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        _add_weights(self, (out_features, in_features), bias, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """The name that PyTorch gives the output projection of attention."""


class Bilinear(Module):
    """input1 @ weight[k] @ input2 + bias[k], for each output feature k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        shape = out_features, in1_features, in2_features
        _add_weights(self, shape, bias, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        bound = max(self.in1_features, 1) ** -0.5
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs = f"in1_features={self.in1_features}, in2_features={self.in2_features}"
        return f"{inputs}, out_features={self.out_features}, bias={self.bias is not None}"
