"""Spectral normalisation, whose keys are `weight_orig`, `weight_u` and `weight_v`."""

from __future__ import annotations

from typing import Any

from gpu_tensor._tensor import Tensor
from gpu_tensor.nn.functional import normalize
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.parameter import Buffer
from gpu_tensor.nn.utils.derived import DerivedWeight
from gpu_tensor.nn.utils.weight_norm import AnyModule


class SpectralNorm(DerivedWeight):
    """`u` and `v` estimate the first singular vectors. Power iteration refines them in training."""

    suffixes = "_orig", "_u", "_v"

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__(name, dim)
        self.n_power_iterations, self.eps = n_power_iterations, eps

    def as_matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, vector: Tensor) -> Tensor:
        return normalize(vector, dim=0, eps=self.eps)

    def compute_weight(self, module: Module) -> Tensor:
        weight, u, v = self.sources(module)
        return weight / u.dot(self.as_matrix(weight).mv(v))

    def __call__(self, module: Module, inputs: Any) -> None:
        weight, u, v = self.sources(module)
        for _ in range(self.n_power_iterations if module.training else 0):
            matrix = self.as_matrix(weight)
            v.copy_(self.unit(matrix.t().mv(u)))
            u.copy_(self.unit(matrix.mv(v)))
        super().__call__(module, inputs)


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divides a parameter by an estimate of its largest singular value."""
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: needs an iteration or more, not {n_power_iterations}")
    if dim is None:  # a transposed convolution has its outputs second
        dim = int(getattr(module, "transposed", False))
    weight, hook = module.get_parameter(name), SpectralNorm(name, n_power_iterations, dim, eps)
    vectors = [hook.unit(weight.new_empty(size).normal_()) for size in hook.as_matrix(weight).shape]
    hook.attach(module, weight, *map(Buffer, vectors))
    setattr(module, name, weight.detach())  # so that initialising it still sets the original
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Makes the normalised weight a plain parameter."""
    SpectralNorm.remove_from(module, name)
    return module
