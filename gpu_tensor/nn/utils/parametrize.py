"""Tensors of a module that are computed from other tensors whenever they are read."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from gpu_tensor._tensor import Tensor
from gpu_tensor.base import new_object, rebind
from gpu_tensor.nn.modules.container import ModuleDict, ModuleList
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.parameter import Buffer, Parameter
from gpu_tensor.nn.utils.weight_norm import AnyModule

__all__ = ["register_parametrization", "is_parametrized", "remove_parametrizations"]


class ParametrizationList(ModuleList):
    """Applies its modules in turn to `original`, or to `original0`, `original1` and so on."""

    def __init__(self, modules: list[Module], original: Tensor) -> None:
        super().__init__(modules)
        sources = self._inverted(original)
        self.is_tensor = isinstance(sources, Tensor)
        self.kind = Parameter if isinstance(original, Parameter) else Buffer
        if self.is_tensor:
            rebind(original, sources)  # the same object, so a tied weight stays tied
            self.original = original if self.kind is Parameter else Buffer(original)
        else:
            for position, source in enumerate(sources):
                setattr(self, f"original{position}", self.kind(source))

    def _inverted(self, value: Any) -> Any:
        for module in reversed(list(self)):
            value = module.right_inverse(value) if hasattr(module, "right_inverse") else value
        return value

    def _originals(self) -> list[Tensor]:
        return [*self._parameters.values(), *self._buffers.values()]

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals so that they give this value."""
        if not all(hasattr(module, "right_inverse") for module in self):
            raise RuntimeError("cannot assign to a tensor whose parametrization has no inverse")
        sources = [self._inverted(value)] if self.is_tensor else self._inverted(value)
        for original, source in zip(self._originals(), sources, strict=True):
            rebind(original, source)

    def forward(self) -> Tensor:
        values = self._originals()
        for module in self:
            values = [module(*values)]
        return values[0]


def _read(name: str, module: Module) -> Any:
    return module.parametrizations[name]()


def _write(name: str, module: Module, value: Tensor) -> None:
    module.parametrizations[name].right_inverse(value)


def _reduce(module: Module, protocol: int) -> tuple[Any, ...]:
    return _new, (_plain_class(module), tuple(module.parametrizations)), module.__getstate__()


def _new(plain: type, names: tuple[str, ...]) -> Any:
    """Pickles name this function."""
    return new_object(_with_properties(plain, names))


@cache
def _with_properties(plain: type, names: tuple[str, ...]) -> type:
    members = {name: property(partial(_read, name), partial(_write, name)) for name in names}
    return type(f"Parametrized{plain.__name__}", (plain,), {**members, "__reduce_ex__": _reduce})


def _plain_class(module: Module) -> Any:
    return type(module).__base__ if is_parametrized(module) else type(module)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module, or any, has a parametrization."""
    names = module._modules.get("parametrizations") or ()
    return bool(names) if tensor_name is None else tensor_name in names


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """From now on the tensor is what `parametrization` makes of it. Unless `unsafe`, that must
    keep its shape and dtype."""
    is_first = not is_parametrized(module, tensor_name)
    if is_first and (module._parameters | module._buffers).get(tensor_name) is None:
        raise ValueError(f"{module._get_name()} has no parameter or buffer {tensor_name!r}")
    old = getattr(module, tensor_name)
    parametrization.train(module.training)
    if not unsafe:
        new = ParametrizationList([parametrization], old.detach())()
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise ValueError(f"the parametrization changes the shape or dtype of {tensor_name!r}")
    if not is_first:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    chain, plain = ParametrizationList([parametrization], old), _plain_class(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    delattr(module, tensor_name)
    module.__class__ = _with_properties(plain, tuple(module.parametrizations))
    return module


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Makes the tensor a plain one again: as it is computed now, or else the original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{module._get_name()} has no parametrization on {tensor_name!r}")
    chain, plain = module.parametrizations[tensor_name], _plain_class(module)
    if not (leave_parametrized or chain.is_tensor):
        raise ValueError(f"{tensor_name!r} has several originals, so it must be left parametrized")
    tensor = chain.original if chain.is_tensor else chain.kind()
    if leave_parametrized:
        rebind(tensor, chain())
    del module.parametrizations[tensor_name]
    if not (others := tuple(module.parametrizations)):
        del module.parametrizations
    module.__class__ = _with_properties(plain, others) if others else plain
    setattr(module, tensor_name, tensor if chain.kind is Parameter else Buffer(tensor))
    return module
