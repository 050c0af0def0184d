"""PyTorch's names that gpu_tensor lacks on purpose, and why."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from gpu_tensor.ops.options import NO_AUTOGRAD

_NO_COMPLEX32 = "the complex dtypes are complex64 and complex128"
_NO_SPARSE = "gpu_tensor has only dense, unquantised tensors"

_REASONS = {
    name: reason
    for reason, names in {
        NO_AUTOGRAD: "autograd optim enable_grad func",
        _NO_COMPLEX32: "complex32 chalf",
        "gpu_tensor has only the contiguous memory format": "channels_last channels_last_3d",
        _NO_SPARSE: "sparse sparse_coo_tensor quantization qint8 quint8",
    }.items()
    for name in names.split()
}


def explainer(module: str, deferred: tuple[str, ...] = ()) -> Callable[[str], Any]:
    """A module's `__getattr__`. It imports the `deferred` submodules on first need."""

    def explain(name: str) -> Any:
        if name in deferred:
            return import_module(f"{module}.{name}")
        reason = f": {_REASONS[name]}" if name in _REASONS else ""
        raise AttributeError(f"module {module!r} has no attribute {name!r}{reason}")

    return explain
