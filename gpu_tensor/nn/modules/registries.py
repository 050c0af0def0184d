"""The dicts in which a module keeps its parameters, buffers, children and hooks."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from itertools import count
from typing import Any, Self


class Members(OrderedDict[str, Any]):
    """A dict whose items are also plain attributes of its owner, which makes them quick to read.

    Model code edits `_parameters` and `_modules` directly, so the dict itself keeps the two in
    step. It refers to its owner weakly: a cycle would hold a deleted model's memory.
    """

    def __init__(self, items: Any = (), owner: object = None) -> None:
        self._owner = None if owner is None else weakref.ref(owner)
        super().__init__(items)

    def _attributes(self, name: str) -> dict[str, Any]:
        owner = self._owner and self._owner()
        return {} if owner is None or hasattr(type(owner), str(name)) else vars(owner)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._attributes(name)[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._attributes(name).pop(name, None)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._attributes(name).pop(name, None)
        return super().pop(name, *default)

    def popitem(self, last: bool = True) -> tuple[str, Any]:
        name, value = super().popitem(last)
        self._attributes(name).pop(name, None)
        return name, value

    def clear(self) -> None:
        while self:
            self.popitem()

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (), None, None, iter(self.items())


_hook_ids = count()


class RemovableHandle:
    """Removes a hook, by `remove()` or at the end of a `with` block."""

    def __init__(self, *tables: OrderedDict[int, Any]) -> None:
        # An unpickled module brings ids that another process handed out.
        self.id = next(key for key in _hook_ids if key not in tables[0])
        self._tables = [weakref.ref(table) for table in tables]

    def remove(self) -> None:
        for table in self._living_tables():
            table.pop(self.id, None)

    def _living_tables(self) -> list[OrderedDict[int, Any]]:
        return [table for each in self._tables if (table := each()) is not None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.id, self._living_tables()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.id, self._tables = state[0], [weakref.ref(table) for table in state[1]]


def add_hook(
    hooks: OrderedDict[int, Any], hook: Any, prepend: bool = False, *flags: OrderedDict[int, Any]
) -> RemovableHandle:
    """`flags` are the tables of the options that the hook has."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
    handle = RemovableHandle(hooks, *flags)
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    for table in flags:
        table[handle.id] = True
    return handle
