"""Lists and dicts of modules and of parameters."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self, SupportsIndex

from gpu_tensor._tensor import Tensor
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _position(index: SupportsIndex, length: int) -> int:
    if not -length <= (position := operator.index(index)) < length:
        raise IndexError(f"index {position} is out of range for {length} items")
    return position % length


class _ModuleSequence(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def _key_at(self, index: SupportsIndex) -> str:
        return list(self._modules)[_position(index, len(self))]

    def _renumber(self, modules: list[Any]) -> None:
        self._modules = {str(position): module for position, module in enumerate(modules)}

    def __setitem__(self, index: SupportsIndex, module: Module) -> None:
        setattr(self, self._key_at(index), module)

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        return (
            self._modules_in(index)
            if isinstance(index, slice)
            else self._modules[self._key_at(index)]
        )

    def append(self, module: Module) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def insert(self, index: int, module: Module) -> Self:
        if not isinstance(module, Module):
            raise TypeError(f"insert: expected a Module, not {type(module).__name__}")
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: SupportsIndex | slice) -> Any:
        popped = self[key]
        del self[key]
        return popped


class Sequential(_ModuleSequence):
    """Calls its modules in turn, each on the last one's output. An OrderedDict names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(name), module)

    def _modules_in(self, index: slice) -> Self:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other) if isinstance(other, Sequential) else NotImplemented

    def __mul__(self, count: int) -> Sequential:
        if count < 1:
            raise ValueError(f"a Sequential can be repeated once or more, not {count} times")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def __imul__(self, count: int) -> Self:
        return self.extend((self * count)[len(self) :])

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_ModuleSequence):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _key_at(self, index: SupportsIndex) -> str:
        return str(_position(index, len(self._modules)))

    def _modules_in(self, index: slice) -> Self:
        return type(self)(list(self)[index])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_reprs(self) -> list[tuple[str, str]]:
        """A run of equal modules is shown once."""
        rows, first = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            span = f"{first}-{first + count - 1}", f"{count} x {text}"
            rows.append(span if count > 1 else (str(first), text))
            first += count
        return rows


class _Dict(Module):
    """What both dicts derive from their items. `Mapping` would take away a module's hash."""

    def _dict_of_keys(self) -> dict[str, Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._dict_of_keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict_of_keys())

    def __contains__(self, key: object) -> bool:
        return key in self._dict_of_keys()

    def __getitem__(self, key: str) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __delitem__(self, key: str) -> None:
        del self._dict_of_keys()[key]

    def keys(self) -> KeysView[str]:
        return self._dict_of_keys().keys()

    def values(self) -> ValuesView[Any]:
        return dict(self).values()

    def items(self) -> ItemsView[str, Any]:
        return dict(self).items()

    def pop(self, key: str) -> Any:
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, items: Any) -> None:
        for key, value in dict(items).items():
            self[key] = value


class ModuleDict(_Dict):
    """A dict of modules."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def _dict_of_keys(self) -> dict[str, Any]:
        return self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, value: Module) -> None:
        self.add_module(key, value)


def _as_parameter(value: Any) -> Any:
    is_plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
    return Parameter(value) if is_plain else value


def _summary(items: Iterable[tuple[Any, Any]], type_of: Any) -> str:
    def summary(x: Any) -> str:
        if not isinstance(x, Tensor):
            return f"Object of type: {type(x).__name__}"
        size, place = "x".join(map(str, x.shape)), f" ({x.device})" * x.is_cuda
        return f"Parameter containing: [{type_of(x)} of size {size}{place}]"

    return "\n".join(f"  ({key}): {summary(value)}" for key, value in items)


class ParameterList(Module):
    """A list in which tensors become parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        self.extend(() if values is None else values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return getattr(self, str(_position(index, self._size)))

    def __setitem__(self, index: SupportsIndex, value: Any) -> None:
        setattr(self, str(_position(index, self._size)), _as_parameter(value))

    def append(self, value: Any) -> Self:
        self._size += 1
        self[-1] = value
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList: expected a list of tensors, not one tensor")
        for value in list(values):
            self.append(value)
        return self

    __iadd__ = extend

    def extra_repr(self) -> str:
        return _summary(enumerate(self), lambda x: x.dtype)


class ParameterDict(_Dict):
    """A dict in which tensors become parameters. The keys of a plain dict are sorted."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        self.update(() if parameters is None else parameters)

    def _dict_of_keys(self) -> dict[str, Any]:
        return self._keys

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        delattr(self, key)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def update(self, items: Any) -> None:
        is_plain = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update(sorted(items.items()) if is_plain else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        if not self:
            raise KeyError("popitem: the ParameterDict is empty")
        key = next(reversed(self))
        return key, self.pop(key)

    def copy(self) -> ParameterDict:
        return ParameterDict(self)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def extra_repr(self) -> str:
        return _summary(self.items(), Tensor.type)
