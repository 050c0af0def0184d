"""A module as a tree: its parameters, buffers and children, and how they are found."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from gpu_tensor._tensor import Tensor
from gpu_tensor.compat.absent import reason_for
from gpu_tensor.nn.modules.registries import Members
from gpu_tensor.nn.parameter import Buffer, Parameter

_REGISTRIES = ("_parameters", "_buffers", "_modules")


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Tree:
    """The part of `Module` that registers and lists what is assigned to it."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        for registry in _REGISTRIES:
            self.__replace_registry(registry, {})
        vars(self)["_non_persistent_buffers_set"] = set()

    def __replace_registry(self, registry: str, items: dict[str, Any]) -> None:
        for name in vars(self).get(registry, ()):
            vars(self).pop(name, None)
        vars(self)[registry] = Members(items, self)

    def __registry_of(self, name: str) -> dict[str, Any] | None:
        for registry in _REGISTRIES:
            if name in (members := vars(self).get(registry, {})):
                return members  # type: ignore[no-any-return]
        return None

    def __getattr__(self, name: str) -> Any:
        if (members := self.__registry_of(name)) is not None:
            return members[name]
        if reason := reason_for(f"Module.{name}"):
            raise AttributeError(f"{self._get_name()} has no attribute {name!r}: {reason}")
        # Again, so that a property's own AttributeError is the one that is seen.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes, members = vars(self), self.__registry_of(name)
        if name in _REGISTRIES:
            self.__replace_registry(name, value)
        elif isinstance(value, Parameter) or (members and members is attributes["_parameters"]):
            self.__make_way(name, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Tree) or (members and members is attributes["_modules"]):
            self.__make_way(name, "_modules")
            self._register_member("_modules", name, value, Tree, may_shadow=True)
        elif isinstance(value, Buffer):
            self.__make_way(name, "_buffers")
            self.register_buffer(name, value, value.persistent)
        elif members:
            self._register_member("_buffers", name, value, Tensor)
        else:
            object.__setattr__(self, name, value)

    def __make_way(self, name: str, registry: str) -> None:
        """Drops whatever has the name, unless it is in this registry, where it keeps its place."""
        is_taken = name in vars(self) or self.__registry_of(name)
        if is_taken and name not in vars(self).get(registry, ()):
            Tree.__delattr__(self, name)

    def __delattr__(self, name: str) -> None:
        if (members := self.__registry_of(name)) is None:
            object.__delattr__(self, name)
        else:
            del members[name]
            vars(self).pop(name, None)
            self._non_persistent_buffers_set.discard(name)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not self.__registry_of(key)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for registry in _REGISTRIES:
            self.__replace_registry(registry, state[registry])
        vars(self)["_non_persistent_buffers_set"] = set(self._non_persistent_buffers_set)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if not name[:1].isdigit()]

    def _register_member(
        self, registry: str, name: str, value: Any, kind: type, may_shadow: bool = False
    ) -> None:
        if (members := vars(self).get(registry)) is None:
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() is called")
        if not isinstance(name, str):
            raise TypeError(f"a name in a module must be a string, not {type(name).__name__}")
        if value is not None and not isinstance(value, kind):
            wanted = "Module" if kind is Tree else kind.__name__
            raise TypeError(f"{name!r} must be a {wanted} or None, not {type(value).__name__}")
        if name not in members and not may_shadow:
            if not name or "." in name:
                raise KeyError(f"a name in a module cannot be empty or have a dot: {name!r}")
            if hasattr(self, name):
                raise KeyError(f"attribute {name!r} already exists")
        members[name] = value
        if name in vars(self):  # a module made from another's `__dict__` does not own its dicts
            vars(self)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, as assigning one does."""
        self._register_member("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that moves with the module. A persistent one is in the state dict."""
        self._register_member("_buffers", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Tree | None) -> None:
        """Adds a child, as assigning one does."""
        self._register_member("_modules", name, module, Tree)

    register_module = add_module

    def _get_name(self) -> str:
        return type(self).__name__

    def __member(self, name: str, kind: type, noun: str) -> Any:
        if not isinstance(member := getattr(self, name), kind):
            raise AttributeError(f"{name!r} of {self._get_name()} is not a {noun}")
        return member

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            module = module.__member(name, Tree, "Module")
        return module

    def set_submodule(self, target: str, module: Tree, strict: bool = False) -> None:
        """Puts a module at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Tree):
            raise ValueError(f"set_submodule: needs a path and a Module, not {target!r}, {module}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        parameter: Parameter = self.get_submodule(path).__member(name, Parameter, "Parameter")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        if name not in (buffers := self.get_submodule(path)._buffers):
            raise AttributeError(f"{target!r} of {self._get_name()} is not a buffer")
        return buffers[name]  # type: ignore[no-any-return]

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """This module and all below it, each with its path."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def _named_members(
        self,
        members_of: Callable[[Any], Any],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = {}  # holds them, so that no id is used twice
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, member in members_of(owner):
                if member is not None and id(member) not in seen:
                    if remove_duplicate:
                        seen[id(member)] = member
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, each with its path. A tied one comes once."""
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, each with its path."""
        return self._named_members(
            lambda module: module._buffers.items(), prefix, recurse, remove_duplicate
        )

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """The modules directly below this one, each with its name."""
        return self._named_members(lambda module: module._modules.items(), recurse=False)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """`named_parameters`, without the paths."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """`named_buffers`, without the paths."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Any]:
        """`named_children`, without the names."""
        return (child for _, child in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Any]:
        """`named_modules`, without the paths."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self
