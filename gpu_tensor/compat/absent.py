"""PyTorch's names that gpu_tensor lacks on purpose, and why."""

import sys
from abc import ABCMeta
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from gpu_tensor.base import TensorBase
from gpu_tensor.ops.options import NO_AUTOGRAD

NO_OPTIMISERS = f"there are no optimisers, as {NO_AUTOGRAD}"
NO_DISTRIBUTED = "gpu_tensor has no distributed computing; run one process for each GPU"
NO_LOADERS = "gpu_tensor has no data loaders; batch with a loop, `split` or `stack`"
NO_TORCHSCRIPT = "gpu_tensor has no TorchScript or export; models run as Python"
_NO_SPARSE = "gpu_tensor has only dense, unquantised tensors"
_NO_HUB = "gpu_tensor downloads nothing; fetch the file, and open it with `load`"


def _by_name(names_by_reason: dict[str, str]) -> dict[str, str]:
    return {name: reason for reason, names in names_by_reason.items() for name in names.split()}


_REASONS = _by_name(
    {
        NO_AUTOGRAD: "func vmap Tensor.register_hook Tensor.retain_grad "
        "Module.register_backward_hook Module.register_full_backward_hook "
        "Module.register_full_backward_pre_hook",
        NO_DISTRIBUTED: "cuda.nccl Tensor.share_memory_ Module.share_memory",
        NO_TORCHSCRIPT: "export jit.load jit.save",
        _NO_SPARSE: "sparse sparse_coo sparse_csr sparse_coo_tensor sparse_csr_tensor "
        "quantize_per_tensor quantize_per_channel qint8 quint8 qint32 nn.quantized "
        "Tensor.coalesce Tensor.indices Tensor.values Tensor.to_sparse_csr Tensor.dequantize "
        "Tensor.int_repr",
        "the complex dtypes are complex64 and complex128": "complex32 chalf Tensor.chalf",
        "results already repeat, but for scatters on a GPU": "use_deterministic_algorithms",
        "ops give plain tensors, whatever the class of their operands": "Tensor.as_subclass",
        "gpu_tensor cannot load PyTorch's extensions": "utils.cpp_extension",
    }
)

# Model files import these for training. So they import, and each name in them raises when called.
_PLACEHOLDER_MODULES = _by_name(
    {
        NO_AUTOGRAD: "autograd",
        NO_OPTIMISERS: "optim",
        NO_DISTRIBUTED: "distributed nn.parallel",
        "it is private to PyTorch": "utils._pytree _utils _C _custom_ops _dynamo _higher_order_ops",
        NO_LOADERS: "utils.data",
        NO_TORCHSCRIPT: "onnx fx",
        _NO_SPARSE: "ao quantization",
        "use scaled_dot_product_attention with a mask": "nn.attention.flex_attention",
        _NO_HUB: "hub utils.model_zoo",
        "gpu_tensor keeps no logs of training": "utils.tensorboard",
        "use gpu_tensor.profile": "profiler",
    }
)
# Libraries name these in imports, tables and `isinstance`, whether or not a model needs them.
_PLACEHOLDERS = _PLACEHOLDER_MODULES | _by_name(
    {
        NO_AUTOGRAD: "nn.utils.clip_grad_norm_ nn.utils.clip_grad_value_",
        "gpu_tensor has no recurrent layers": "nn.RNN nn.LSTM nn.GRU nn.RNNCell nn.LSTMCell "
        "nn.GRUCell nn.RNNBase nn.RNNCellBase nn.modules.rnn nn.utils.rnn.PackedSequence "
        "nn.utils.rnn.pack_padded_sequence nn.utils.rnn.pad_packed_sequence "
        "nn.utils.rnn.pack_sequence",
        "the only unsigned dtype is uint8": "uint16 uint32 uint64",
    }
)


def reason_for(path: str) -> str | None:
    """Why a dotted name such as "gpu_tensor.nn.LSTM" is left out, if that is on purpose."""
    return _REASONS.get(path.removeprefix("gpu_tensor."))


def placeholder_reason(path: str) -> str | None:
    """Why a dotted name is only a placeholder, if it is in one of the modules that hold such."""
    within = path.removeprefix("gpu_tensor.") + "."
    reasons = (why for name, why in _PLACEHOLDERS.items() if within.startswith(name + "."))
    return next(reasons, None)


class _Placeholder(ABCMeta):
    """Serves as a base class, an annotation or a default value, but cannot be called."""

    _path: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"{cls._path}: {placeholder_reason(cls._path)}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{cls._path} has no attribute {name!r}")
        return _member(f"{cls._path}.{name}")

    def __repr__(cls) -> str:
        return f"<{cls._path} is left out: {placeholder_reason(cls._path)}>"

    def __getitem__(cls, parameters: Any) -> Any:
        return cls


_placeholders: dict[str, _Placeholder] = {}


def _member(path: str) -> Any:
    """A placeholder, unless we have the name higher up, as for `utils.data.dataset.Dataset`."""
    module, _, name = path.rpartition(".")
    while placeholder_reason(module := module.rpartition(".")[0]):
        if name in getattr(sys.modules.get(module), "__all__", ()):
            return getattr(sys.modules[module], name)
    made = _Placeholder(name, (), {"_path": path})
    return _placeholders.setdefault(path, made)


def placeholder_module(path: str) -> ModuleType:
    module = ModuleType(path, placeholder_reason(path))
    spec = ModuleSpec(path, None, is_package=True)
    vars(module).update(__spec__=spec, __path__=[], __getattr__=explainer(path))
    return sys.modules.setdefault(path, module)


def explainer(module: str, deferred: tuple[str, ...] = ()) -> Callable[[str], Any]:
    """A module's `__getattr__`. It imports the `deferred` submodules on first need."""

    def explain(name: str) -> Any:
        path = f"{module}.{name}"
        if name in deferred:
            return import_module(path)
        if path.removeprefix("gpu_tensor.") in _PLACEHOLDER_MODULES:
            return placeholder_module(path)
        if placeholder_reason(path) and not name.startswith("__"):
            return _member(path)
        reason = f": {reason_for(path)}" if reason_for(path) else ""
        raise AttributeError(f"module {module!r} has no attribute {name!r}{reason}")

    return explain


class _AbsentMember:
    """In place of a `Tensor.__getattr__`, which would slow down every other attribute."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, tensor: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(self._message)


for _path, _reason in _REASONS.items():
    _owner, _, _name = _path.partition(".")
    if _owner == "Tensor":
        setattr(TensorBase, _name, _AbsentMember(f"Tensor has no attribute {_name!r}: {_reason}"))
