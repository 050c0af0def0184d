"""Activation layers."""

from __future__ import annotations

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn import functional as F
from gpu_tensor.nn.modules.attention import MultiheadAttention as MultiheadAttention
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.modules.stateless import Stateless
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.creation import empty

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SELU", "SiLU", "Sigmoid",
    "Softmax", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip


class ReLU(Stateless, function=F.relu, shown=""):
    """`relu` as a layer."""

    inplace: bool = False


class SiLU(Stateless, function=F.silu, shown=""):
    """`silu` as a layer."""

    inplace: bool = False


class Mish(Stateless, function=F.mish, shown=""):
    """`mish` as a layer."""

    inplace: bool = False


class SELU(Stateless, function=F.selu, shown=""):
    """`selu` as a layer."""

    inplace: bool = False


class Hardsigmoid(Stateless, function=F.hardsigmoid, shown=""):
    """`hardsigmoid` as a layer."""

    inplace: bool = False


class Hardswish(Stateless, function=F.hardswish, shown=""):
    """`hardswish` as a layer."""

    inplace: bool = False


class Sigmoid(Stateless, function=F.sigmoid):
    """`sigmoid` as a layer."""


class Tanh(Stateless, function=F.tanh):
    """`tanh` as a layer."""


class LogSigmoid(Stateless, function=F.logsigmoid):
    """`logsigmoid` as a layer."""


class Softsign(Stateless, function=F.softsign):
    """`softsign` as a layer."""


class Tanhshrink(Stateless, function=F.tanhshrink):
    """`tanhshrink` as a layer."""


class GELU(Stateless, function=F.gelu):
    """`gelu` as a layer."""

    approximate: str = "none"


class GLU(Stateless, function=F.glu):
    """`glu` as a layer."""

    dim: int = -1


class LeakyReLU(Stateless, function=F.leaky_relu, shown="negative_slope"):
    """`leaky_relu` as a layer."""

    negative_slope: float = 0.01
    inplace: bool = False


class ELU(Stateless, function=F.elu, shown="alpha"):
    """`elu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False


class CELU(Stateless, function=F.celu, shown="alpha"):
    """`celu` as a layer."""

    alpha: float = 1.0
    inplace: bool = False


class Threshold(Stateless, function=F.threshold, shown="threshold value"):
    """`threshold` as a layer."""

    threshold: float
    value: float
    inplace: bool = False


class Softplus(Stateless, function=F.softplus):
    """`softplus` as a layer."""

    beta: float = 1.0
    threshold: float = 20.0


class Softmax(Stateless, function=F.softmax):
    """`softmax` as a layer."""

    dim: int | None = None


class Softmin(Stateless, function=F.softmin):
    """`softmin` as a layer."""

    dim: int | None = None


class LogSoftmax(Stateless, function=F.log_softmax):
    """`log_softmax` as a layer."""

    dim: int | None = None


class Hardtanh(Stateless, function=F.hardtanh, shown="min_val max_val"):
    """`hardtanh` as a layer."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class ReLU6(Hardtanh):
    """`relu6` as a layer."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class _Shrink(Stateless):
    lambd: float = 0.5

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink, function=F.hardshrink):
    """`hardshrink` as a layer."""


class Softshrink(_Shrink, function=F.softshrink):
    """`softshrink` as a layer."""


class PReLU(Module):
    """`prelu` with slopes of its own, which start at `init`."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.weight.fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
