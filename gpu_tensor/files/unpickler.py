"""Reads a pickle as data: nothing that it names is imported or called.

Python's own unpickler is not safe on a damaged or hostile file even with `find_class` replaced.
It allocates whatever a length or a memo index says, sets the state of any object, and hashes
tuples of any depth. So `pickletools` decodes the opcodes, and they are carried out here.
"""

from __future__ import annotations

from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath
from pickletools import genops
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpu_tensor.files.keys import SCALARS, KeyChecker, size_of
from gpu_tensor.files.stored import (
    MOST_DEPTH,
    NAMESPACES,
    Source,
    StoredTensor,
    Unfinished,
    Unreadable,
    damaged,
)

_LITERALS = {
    *("BININT", "BININT1", "BININT2", "INT", "LONG", "LONG1", "LONG4", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LEAVES = (*SCALARS, bytearray, PurePath, np.ndarray, np.dtype, StoredTensor)


@dataclass(frozen=True)
class Constructor:
    """Our stand-in for a class or function. It takes the unpickler, then the file's arguments."""

    make: Callable[..., Any]


class Unpickler:
    """Reads the pickles of one file. Their time and memory stay in proportion to its size."""

    def __init__(self, source: Source, encoding: str, find: Callable[[str], Any]) -> None:
        self.encoding = encoding  # of the strings of Python 2
        self._source, self._find = source, find
        self._allowance = 4 * source.size + 2**20
        self._keys = KeyChecker()

    def spend(self, steps: int) -> None:
        """For work on a value that exists, which the memo lets a few bytes ask for again."""
        self._allowance -= steps
        if self._allowance < 0:
            raise _too_repetitive()

    def key(self, value: Any) -> Any:
        """The value, if it is safe to hash and to look up."""
        self.spend(size_of(value) >> 7)
        return self._keys.checked(value)

    def items(self, values: Any) -> Iterable[Any]:
        """A constructor's argument, to copy."""
        if not isinstance(values, list | tuple | dict):
            raise damaged("a container is made of something other than a list")
        self.spend(len(values))
        return values.items() if isinstance(values, dict) else values

    def load(self, persistent: Callable[[Any], Any] | None = None) -> Any:
        """The next pickle. `persistent` gives the values that it holds only an id of."""
        stack: list[Any] = []
        marked: list[list[Any]] = []  # the stacks below each mark
        memo: dict[Any, Any] = {}
        for opcode, argument, _ in genops(self._source):  # type: ignore[arg-type]
            name = opcode.name
            if name in _LITERALS:
                stack.append(argument)
            elif name in ("BINPUT", "LONG_BINPUT"):
                memo[argument] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET"):
                stack.append(memo[argument])
            elif name == "MARK":
                marked.append(stack)
                stack = []
            elif name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            elif name in _TUPLE_SIZES:
                stack.append(_popped(stack, _TUPLE_SIZES[name]))
            elif name in ("TUPLE", "FROZENSET", "APPENDS", "SETITEMS", "ADDITEMS"):
                values, stack = stack, marked.pop()
                self._collect(name, values, stack)
            elif name in ("REDUCE", "NEWOBJ"):
                stack.append(self.call(*_popped(stack, 2)))
            elif name == "BINPERSID" and persistent:
                stack.append(persistent(stack.pop()))
            elif name == "MEMOIZE":
                memo[len(memo)] = stack[-1]
            else:
                self._run_rarer(name, argument, stack)
        if marked or len(stack) != 1:
            raise damaged("its pickle does not end with one value")
        return stack[0]

    def _run_rarer(self, name: str, argument: Any, stack: list[Any]) -> None:
        if name in _EMPTY:
            stack.append(_EMPTY[name]())
        elif name in ("APPEND", "SETITEM"):
            self._collect(f"{name}S", _popped(stack, 1 if name == "APPEND" else 2), stack)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            parts = argument.split(" ") if name == "GLOBAL" else _popped(stack, 2)
            stack.append(self._find(".".join(str.__getitem__(x, slice(200)) for x in parts)))
        elif name == "BUILD":
            state = stack.pop()
            self._build(stack[-1], state)
        elif name in ("BINSTRING", "SHORT_BINSTRING"):
            stack.append(self._text_or_bytes(argument.encode("latin-1")))
        elif name in ("POP", "POP_MARK"):
            raise _too_deep()  # only a tuple that contains itself is written with these
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise damaged(f"its pickle has the instruction {name}, which no checkpoint needs")

    def _text_or_bytes(self, data: bytes) -> str | bytes:
        """Python 2 had one type for both."""
        try:
            return data.decode(self.encoding)
        except UnicodeError:
            return data

    def _collect(self, name: str, values: Any, stack: list[Any]) -> None:
        if name == "TUPLE":
            stack.append(tuple(values))
        elif name == "FROZENSET":
            stack.append(frozenset(map(self.key, values)))
        elif name == "APPENDS":
            list.extend(stack[-1], values)
        elif name == "ADDITEMS":
            set.update(stack[-1], map(self.key, values))
        elif isinstance(stack[-1], dict):
            for key, value in zip(values[::2], values[1::2], strict=True):
                stack[-1][self.key(key)] = value
        else:
            raise damaged("its pickle sets an item of something other than a dict")

    def call(self, function: Any, arguments: Any) -> Any:
        if not isinstance(function, Constructor) or not isinstance(arguments, tuple):
            raise damaged("its pickle calls something other than a function")
        self.spend(len(arguments))
        return function.make(self, *arguments)

    def _build(self, target: Any, state: Any) -> None:
        if isinstance(target, Unfinished):
            target.value = target.finish(state)
        elif isinstance(target, OrderedDict) and isinstance(state, dict):  # for `_metadata`
            for name, value in self.items(state):
                if hasattr(OrderedDict, name):
                    raise damaged("its pickle replaces a method of a dict")
                setattr(target, name, value)
        elif isinstance(target, NAMESPACES) and isinstance(state, dict):
            vars(target).update({str.__str__(name): value for name, value in self.items(state)})
        else:
            raise damaged("its pickle sets the state of a value that has none")

    def checked(self, result: Any) -> Any:
        """The result, if it is only data, and a program that walks through it would finish."""
        if _measure(result, MOST_DEPTH, {})[0] > 2**24 + 4 * self._source.size:
            raise _too_repetitive()
        return result


def _popped(stack: list[Any], count: int) -> tuple[Any, ...]:
    values = tuple(stack[-count:])
    if len(values) < count:
        raise damaged("its pickle uses a value that it has not made")
    del stack[-count:]
    return values


def _measure(value: Any, depth_left: int, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """How many values a walk meets, and how deep it goes."""
    if isinstance(value, _LEAVES):
        return 1, 0
    if id(value) not in known:
        if not depth_left:
            raise _too_deep()
        count = depth = 0
        for part in _parts_of(value):
            part_count, part_depth = _measure(part, depth_left - 1, known)
            count, depth = count + part_count, max(depth, part_depth)
        known[id(value)] = count + 1, depth + 1
    if known[id(value)][1] > depth_left:
        raise _too_deep()
    return known[id(value)]


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value.values(), *getattr(value, "__dict__", {}).values()]
    if isinstance(value, NAMESPACES):
        return vars(value).values()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, Unfinished) and value.value is not None:
        return [value.value]
    raise Unreadable("holds a class, a function or a bare storage, where only data can be loaded")


def _too_deep() -> Unreadable:
    return Unreadable(f"has a container that holds itself, or is nested over {MOST_DEPTH} deep")


def _too_repetitive() -> Unreadable:
    return damaged("it repeats its own parts far more often than a file of its size could need")


def _ordered_dict(unpickler: Unpickler, pairs: Any = ()) -> OrderedDict[Any, Any]:
    return OrderedDict((unpickler.key(key), value) for key, value in unpickler.items(pairs))


def _default_dict(unpickler: Unpickler, factory: Any = None) -> defaultdict[Any, Any]:
    if not any(factory is each for each in (None, *DEFAULT_FACTORIES.values())):
        raise Unreadable("holds a defaultdict of something other than lists, dicts or numbers")
    return defaultdict(factory)


def _path(kind: type[PurePath], unpickler: Unpickler, *parts: Any) -> PurePath:
    unpickler.spend(sum(map(str.__len__, parts)))
    return kind(*parts)


def _set(unpickler: Unpickler, members: Any = ()) -> set[Any]:
    return set(map(unpickler.key, unpickler.items(members)))


def _bytes(unpickler: Unpickler, data: Any = b"", encoding: Any = "latin1") -> bytes:
    if not isinstance(data, str | bytes) or encoding not in ("latin1", "latin-1"):
        raise damaged("its pickle makes bytes of something other than a string")
    unpickler.spend(len(data))
    return data.encode("latin-1") if isinstance(data, str) else data


def _complex(unpickler: Unpickler, real: Any, imag: Any) -> complex:
    return complex(float.__float__(real), float.__float__(imag))


_BUILT_IN_MODULES = ("builtins", "__builtin__")  # the second is Python 2's, and protocol 2's
# A pickle may name these for a defaultdict, but cannot call them.
DEFAULT_FACTORIES = {
    **{
        f"{x}.{each.__name__}": each for x in _BUILT_IN_MODULES for each in (list, dict, int, float)
    },
    "__builtin__.long": int,
}
_BUILT_IN: dict[str, Callable[..., Any]] = {
    "set": _set,
    "frozenset": lambda *arguments: frozenset(_set(*arguments)),
    "bytes": _bytes,
    "bytearray": lambda *arguments: bytearray(_bytes(*arguments)),
    "complex": _complex,
}
# What stands in for the names by which Python pickles its own containers and values.
PYTHON_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _ordered_dict,
    "collections.Counter": lambda *arguments: Counter(_ordered_dict(*arguments)),
    "collections.defaultdict": _default_dict,
    "argparse.Namespace": lambda _: Namespace(),
    "types.SimpleNamespace": lambda _: SimpleNamespace(),
    "_codecs.encode": _bytes,
    **{f"{x}.{name}": make for x in _BUILT_IN_MODULES for name, make in _BUILT_IN.items()},
    **{
        f"{module}.{name}": partial(_path, kind)
        for module in ("pathlib", "pathlib._local")  # the second in Python 3.13
        for name, kind in (("PosixPath", Path), ("WindowsPath", PureWindowsPath))
    },
}
