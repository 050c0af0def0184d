"""The names that PyTorch's pickles may hold, what stands in for each, and why others may not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Size
from gpu_tensor.devices import device
from gpu_tensor.files.pickled_numpy import NUMPY_CONSTRUCTORS
from gpu_tensor.files.stored import (
    ELEMENTS,
    Storage,
    StoredTensor,
    Unfinished,
    Unreadable,
    count_of,
    counts_of,
    damaged,
)
from gpu_tensor.files.unpickler import (
    DEFAULT_FACTORIES,
    PYTHON_CONSTRUCTORS,
    Constructor,
    Unpickler,
)


@dataclass(frozen=True)
class ElementType:
    """Stands for a class of storage, or for a dtype that we lack but can widen."""

    name: str  # a key of ELEMENTS


@dataclass(frozen=True)
class TypedStorage:
    storage: Storage
    element: str
    first: int = 0  # in elements; the oldest files have views of storages


def element_of(given: Any) -> str:
    if not isinstance(given, ElementType | dtypes.dtype):
        raise damaged("a tensor's dtype is not one")
    return given.name


def stored_tensor(
    typed: Any, offset: Any, shape: Any, strides: Any, flags: Any = None, element: str | None = None
) -> StoredTensor:
    if not isinstance(typed, TypedStorage):
        raise damaged("a tensor has no storage")
    element, flags = element or typed.element, flags or {}
    is_inexact = ELEMENTS[element].is_inexact and not ELEMENTS[element].is_float8
    if flags.get("neg") and not is_inexact:
        raise damaged(f"a {element} tensor is marked as negated")
    return StoredTensor(
        *(typed.storage, element, counts_of(shape), counts_of(strides)),
        offset=typed.first + count_of(offset),
        is_conjugate=bool(flags.get("conj")),
        is_negated=bool(flags.get("neg")),
    )


def _tensor(unpickler: Unpickler, *arguments: Any) -> StoredTensor:
    """From a storage, offset, shape and strides; then perhaps two for autograd, and flags."""
    return stored_tensor(*arguments[:4], *arguments[6:7])


def _tensor_with_dtype(unpickler: Unpickler, *arguments: Any) -> StoredTensor:
    typed, offset, shape, strides, _, _, dtype, *flags = arguments
    return stored_tensor(typed, offset, shape, strides, flags and flags[0], element_of(dtype))


def _tensor_in(value: Any) -> StoredTensor:
    tensor = value.value if isinstance(value, Unfinished) else value
    if not isinstance(tensor, StoredTensor):
        raise damaged("a parameter or variable has no tensor")
    return tensor


def _parameter(unpickler: Unpickler, *arguments: Any) -> StoredTensor | Unfinished:
    """Before PyTorch 0.4 the arguments came later, as its state."""
    if not arguments:
        return Unfinished(lambda state: _parameter(unpickler, state[0]))
    return replace(_tensor_in(arguments[0]), is_parameter=True)


def _device(unpickler: Unpickler, kind: Any, index: Any = None) -> device | str:
    """A device that we have no name for stays a string."""
    name = str.__getitem__(kind, slice(100)) + ("" if index is None else f":{count_of(index)}")
    try:
        return device(name)
    except RuntimeError:
        return name


def _size(unpickler: Unpickler, sizes: Any) -> Size:
    return Size(map(int.__int__, unpickler.items(sizes)))


_CLASS_PREFIXES = {
    **{"Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32"},
    **{"Long": "int64", "Half": "float16", "BFloat16": "bfloat16", "Float": "float32"},
    **{"Double": "float64", "ComplexFloat": "complex64", "ComplexDouble": "complex128"},
}
_CLASSES = {
    f"{module}.{prefix}": element
    for module in ("torch", "torch.cuda")
    for prefix, element in _CLASS_PREFIXES.items()
}
_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    **PYTHON_CONSTRUCTORS,
    **NUMPY_CONSTRUCTORS,
    "torch.Size": _size,
    "torch.device": _device,
    "torch.torch_version.TorchVersion": lambda _, text: str.__str__(text),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_with_dtype,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch.nn.parameter.Parameter": _parameter,
    # A tensor with attributes of its own, which are left out.
    "torch._tensor._rebuild_from_type_v2": lambda unpickler, make, kind, arguments, state: (
        _tensor_in(unpickler.call(make, arguments))
    ),
    "torch.autograd.variable.Variable": lambda _: Unfinished(lambda state: _tensor_in(state[0])),
    **dict.fromkeys(
        ["torch.Tensor", *(f"{name}Tensor" for name in _CLASSES)],
        lambda _: Unfinished(lambda state: stored_tensor(*state)),
    ),
}
_ALLOWED: dict[str, Any] = {
    **DEFAULT_FACTORIES,
    **{name: Constructor(make) for name, make in _CONSTRUCTORS.items()},
    **{f"{name}Storage": ElementType(element) for name, element in _CLASSES.items()},
    **{f"torch.{x}": each if each.name == x else ElementType(x) for x, each in ELEMENTS.items()},
    "torch.storage.UntypedStorage": ElementType("uint8"),
}

# The starts of names that are refused, what the file then holds, and what to save in its place.
_KNOWN_REFUSALS = {
    ("torch.nn.modules.",): ("a whole pickled module", "its state_dict()"),
    ("torch._utils._rebuild_sparse",): ("a sparse tensor", "its to_dense()"),
    ("torch._utils._rebuild_qtensor", "torch.Q", "torch.qint", "torch.quint"): (
        "a quantised tensor",
        "its dequantize()",
    ),
    ("torch._utils._rebuild_nested",): ("a nested tensor", "its unbind()"),
    ("torch._utils._rebuild_meta",): ("a meta tensor, which has no values", "real tensors"),
    ("torch.float", "torch.complex", "torch.bits", "torch.int", "torch.uint"): (
        "a dtype that is not supported",
        "the tensors in another dtype",
    ),
}
_OTHER_REFUSAL = (
    "a Python object, which only running its code could rebuild",
    "only tensors and plain containers (of a whole pickled module, its state_dict())",
)


def find(name: str) -> Any:
    """What stands in for a name in a pickle."""
    if name in _ALLOWED:
        return _ALLOWED[name]
    known = (why for starts, why in _KNOWN_REFUSALS.items() if name.startswith(starts))
    what, instead = next(known, _OTHER_REFUSAL)
    raise Unreadable(
        f"holds {what}: {name!r}. Only tensors and plain data are loaded, whatever weights_only "
        f"is. If you trust the file, open it in PyTorch and save {instead}"
    )
