"""A weight that a hook computes from other tensors before each call of its module."""

from __future__ import annotations

from typing import Any

from gpu_tensor._tensor import Tensor
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.parameter import Parameter


class DerivedWeight:
    """The hook. Its tensors are named after the weight, with `suffixes`."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str, dim: int) -> None:
        self.name, self.dim = name, dim

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def sources(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def attach(self, module: Module, *sources: Tensor) -> None:
        for suffix, source in zip(self.suffixes, sources, strict=True):
            setattr(module, self.name + suffix, source)
        delattr(module, self.name)
        setattr(module, self.name, self.compute_weight(module))
        module.register_forward_pre_hook(self)

    @classmethod
    def remove_from(cls, module: Module, name: str) -> None:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                setattr(module, name, Parameter(hook.compute_weight(module)))
                for suffix in hook.suffixes:
                    delattr(module, name + suffix)
                del module._forward_pre_hooks[key]
                return
        raise ValueError(f"{module._get_name()} has no {cls.__name__} on {name!r}")
