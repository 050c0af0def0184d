"""A nested value as named tensors and JSON, and back. docs/interop.md gives the format."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.base import Size, Tensor
from gpu_tensor.devices import device
from gpu_tensor.files.keys import KeyChecker
from gpu_tensor.files.stored import LONGEST_JSON, MOST_DEPTH, StoredTensor, Unreadable, damaged
from gpu_tensor.nn.parameter import Parameter

Path = tuple[Any, ...]  # the keys and indices that lead to a value

_NUMPY_SCALARS = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}
_SEQUENCES = {"size": Size, "tuple": tuple}


def _place(path: Path) -> str:
    return "obj" + "".join(f"[{each!r:.80}]" for each in path)


class Encoder:
    """Collects the tensors of a value while it gives the JSON for the rest."""

    def __init__(self, whole: object) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[tuple[Any, ...], str] = {}  # by what the tensor shows
        # Other programs look a state dict's tensors up by their keys, so no path may take those.
        self._keys = set(whole) if isinstance(whole, Mapping) else set()
        self._count = 0

    def encoded(self, value: Any, path: Path = ()) -> Any:
        self._count += 1
        if self._count > LONGEST_JSON // 2:
            raise too_many_values()
        if isinstance(value, Tensor):
            kind = "parameter" if isinstance(value, Parameter) else "tensor"
            return {kind: self._stored(value, path)}
        if not isinstance(value, Mapping | list | tuple):
            return _plain(value, path)
        if len(path) >= MOST_DEPTH:
            raise ValueError(
                f"save: {_place(path[:8])}... holds itself, or is nested over {MOST_DEPTH} deep"
            )
        if isinstance(value, Mapping):
            return self._mapping(value, path)
        parts = [self.encoded(each, (*path, index)) for index, each in enumerate(value)]
        if isinstance(value, list):
            return parts
        return {"size" if isinstance(value, Size) else "tuple": parts}

    def _mapping(self, value: Mapping[Any, Any], path: Path) -> Any:
        pairs = [[_key(key, path), self.encoded(x, (*path, key))] for key, x in value.items()]
        if not isinstance(value, OrderedDict):
            return {"dict": pairs}
        metadata = self.encoded(getattr(value, "_metadata", None), (*path, "_metadata"))
        return {"ordered_dict": [pairs, metadata]}

    def _stored(self, tensor: Tensor, path: Path) -> str:
        """The name of the first entry that shows the same elements."""
        spec = tensor._spec
        shown = id(tensor._storage), tensor._offset, spec.shape, spec.strides, spec.dtype
        has_own_key = len(path) == 1 and isinstance(path[0], str)
        if has_own_key or shown not in self._names:
            name = ".".join(map(str, path)).encode(errors="replace").decode() if path else "tensor"
            is_own = has_own_key and name == path[0]
            while (
                name in self.tensors
                or name == "__metadata__"
                or (name in self._keys and not is_own)
            ):
                name, is_own = f"{name}#{len(self.tensors)}", False
            self.tensors[name] = tensor
            self._names.setdefault(shown, name)
        return self._names[shown]


def too_many_values() -> ValueError:
    return ValueError(
        f"save: what is not in tensors takes over {LONGEST_JSON} bytes, the limit of safetensors; "
        "make tensors of long lists"
    )


def _key(key: Any, path: Path) -> Any:
    if isinstance(key, tuple):
        return {"tuple": [_key(each, path) for each in key]}
    return _plain(key, path, "a key of ")


def _plain(value: Any, path: Path, role: str = "") -> Any:
    if isinstance(value, np.generic) and value.dtype.name in _NUMPY_SCALARS:
        return {"numpy": [value.dtype.name, _plain(value.item(), path)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(float(value))}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, complex):
        return {"complex": [_plain(value.real, path), _plain(value.imag, path)]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, dtypes.dtype):
        return {"dtype": value.name}
    if isinstance(value, device):
        return {"device": str(value)}
    advice = "only tensors, numbers, strings and None, in dicts, lists and tuples, can be saved"
    if hasattr(type(value), "state_dict"):
        advice = "save its state_dict()"
    elif hasattr(type(value), "__dlpack__") and not role:
        advice = "make a tensor of it with as_tensor"
    raise TypeError(f"save: {role}{_place(path)} is of type {type(value).__name__}; {advice}")


def decoded(structure: Any, tensors: Mapping[str, StoredTensor]) -> Any:
    keys = KeyChecker()

    def value_of(node: Any, depth: int) -> Any:
        if not isinstance(node, list | dict):
            return node
        if depth > MOST_DEPTH + 2:  # a number at the bottom may have parts of its own
            raise damaged(f"it is nested over {MOST_DEPTH} deep")
        if isinstance(node, list):
            return [value_of(each, depth + 1) for each in node]
        ((kind, content),) = node.items()
        if kind in ("tensor", "parameter"):
            return replace(tensors[content], is_parameter=kind == "parameter")
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](value_of(content, depth))
        if kind == "dict":
            return {
                keys.checked(value_of(key, depth + 1)): value_of(x, depth + 1) for key, x in content
            }
        if kind == "ordered_dict":
            ordered: Any = OrderedDict(value_of({"dict": content[0]}, depth))
            if content[1] is not None:
                ordered._metadata = value_of(content[1], depth + 1)
            return ordered
        return _plain_value(kind, value_of(content, depth))

    return value_of(structure, 0)


def _plain_value(kind: str, content: Any) -> Any:
    match kind, content:
        case "float", str():
            return float(content)
        case "complex", [real, imag]:
            return complex(real, imag)
        case "bytes", str():
            return bytes.fromhex(content)
        case "dtype", str():
            return dtypes.named(content)
        case "device", str():
            return device(content)
        case "numpy", [str(name), int() | float() | complex() as number] if name in _NUMPY_SCALARS:
            return np.dtype(name).type(number)
    raise Unreadable(f"holds a value of kind {kind[:40]!r}; a later gpu_tensor may have written it")
