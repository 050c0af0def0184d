"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Self

from gpu_tensor._tensor import Tensor
from gpu_tensor.base import new_object, rebind
from gpu_tensor.interop.foreign import NEVER_FOREIGN
from gpu_tensor.ops.arguments import not_a_tensor

__all__ = ["Buffer", "Parameter"]


class _Member(Tensor):
    """Shares the memory of the tensor that it is made from, and takes any attribute."""

    def __new__(cls, data: Tensor | None = None) -> Self:
        return _sharing(cls, Tensor() if data is None else data)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return _sharing, (type(self), self.detach()), vars(self) or None

    def __copy__(self) -> Any:
        copy = _sharing(type(self), self)
        vars(copy).update(vars(self))
        return copy

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        copy = memo[id(self)] = _sharing(type(self), Tensor.__deepcopy__(self, memo))
        vars(copy).update(deepcopy(vars(self), memo))
        return copy


def _sharing(kind: type[_Member], data: Tensor) -> Any:
    """Pickles name this function."""
    if not isinstance(data, Tensor):
        raise not_a_tensor(kind.__name__, data)
    member = new_object(kind)
    rebind(member, data)
    return member


class Parameter(_Member):
    """A module's weight, in the memory of `data`. Its `requires_grad` is always False."""

    _is_parameter = True

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return super().__new__(cls, data)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{self.detach()!r}"


class Buffer(_Member):
    """A module's state, in the memory of `data`. Only a persistent one is in the state dict."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        self = super().__new__(cls, data)
        self.persistent = persistent
        return self


NEVER_FOREIGN.update((Parameter, Buffer))
