"""Weight normalisation as a parametrization."""

from __future__ import annotations

from functools import partial
from typing import Any

from gpu_tensor._tensor import Tensor
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.utils.parametrize import register_parametrization
from gpu_tensor.nn.utils.weight_norm import ALL_DIMS, AnyModule, magnitudes, rescaled

__all__ = ["weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = ALL_DIMS if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return rescaled(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return magnitudes(weight, self.dim), weight


def _rename_older_keys(name: str, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    older = f"{prefix}{name}_g", f"{prefix}{name}_v"
    if all(key in state_dict for key in older):
        for position, key in enumerate(older):
            state_dict[f"{prefix}parametrizations.{name}.original{position}"] = state_dict.pop(key)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Keeps a parameter as its magnitude and direction. `name_g` and `name_v` also load."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_older_keys, name))
    return module
