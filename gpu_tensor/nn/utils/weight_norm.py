"""Weight normalisation in PyTorch's older form, whose keys are `weight_g` and `weight_v`."""

from __future__ import annotations

from typing import TypeVar

from gpu_tensor import linalg
from gpu_tensor._tensor import Tensor
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.nn.utils.derived import DerivedWeight
from gpu_tensor.ops.casting import widened

AnyModule = TypeVar("AnyModule", bound=Module)
ALL_DIMS = -1  # as a `dim`, this means one norm for the whole tensor, as in PyTorch


def magnitudes(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`."""
    if dim == ALL_DIMS:
        return linalg.vector_norm(weight)
    slices = weight.movedim(dim, 0).unsqueeze(-1)  # so that a vector too has a dim to reduce
    norms = linalg.vector_norm(slices, dim=tuple(range(1, slices.ndim)), keepdim=True)
    return norms.squeeze(-1).movedim(0, dim)


def rescaled(magnitude: Tensor, direction: Tensor, dim: int) -> Tensor:
    wide = widened(direction)
    return (wide * (magnitude / magnitudes(wide, dim))).to(direction.dtype)


class WeightNorm(DerivedWeight):
    suffixes = "_g", "_v"

    def compute_weight(self, module: Module) -> Tensor:
        magnitude, direction = self.sources(module)
        return rescaled(magnitude, direction, self.dim)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Replaces a parameter with its magnitude `name_g` and direction `name_v`."""
    weight, hook = module.get_parameter(name), WeightNorm(name, ALL_DIMS if dim is None else dim)
    hook.attach(module, Parameter(magnitudes(weight, hook.dim)), Parameter(weight))
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Makes it one parameter again, which saves computing it in every call."""
    WeightNorm.remove_from(module, name)
    return module
