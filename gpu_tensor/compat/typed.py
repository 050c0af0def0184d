"""PyTorch's older spelling of dtypes, as classes: `LongTensor([1, 2])` and `x.type(LongTensor)`."""

from __future__ import annotations

from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Size, Tensor
from gpu_tensor.core.settings import set_default_dtype
from gpu_tensor.devices import CPU, META, DeviceLike, resolve, set_default_device
from gpu_tensor.ops import casting, creation, from_data
from gpu_tensor.ops.arguments import number_kind

_CLASS_NAMES = {
    dtypes.bool_: "BoolTensor",
    dtypes.uint8: "ByteTensor",
    dtypes.int8: "CharTensor",
    dtypes.int16: "ShortTensor",
    dtypes.int32: "IntTensor",
    dtypes.int64: "LongTensor",
    dtypes.float8_e4m3fn: "Float8_e4m3fnTensor",
    dtypes.float8_e5m2: "Float8_e5m2Tensor",
    dtypes.float16: "HalfTensor",
    dtypes.bfloat16: "BFloat16Tensor",
    dtypes.float32: "FloatTensor",
    dtypes.float64: "DoubleTensor",
    dtypes.complex64: "ComplexFloatTensor",
    dtypes.complex128: "ComplexDoubleTensor",
}
_DTYPES = {name: dtype for dtype, name in _CLASS_NAMES.items()}


def constructed(data: tuple[Any, ...], dtype: dtypes.dtype, device: DeviceLike | None) -> Tensor:
    """From sizes, or from one sequence."""
    if device is None and resolve(None) is META:
        device = CPU  # as in PyTorch, so that a model's constants keep their values
    if all(number_kind(type(each)) is int or isinstance(each, Size) for each in data):
        return creation.empty(*(data or (0,)), dtype=dtype, device=device)
    if len(data) > 1 or number_kind(type(data[0])):
        raise TypeError(f"Tensor: expected sizes or one sequence, not {data!r:.80}; see tensor()")
    return from_data.as_tensor(data[0], dtype, device)


class _TypedTensor(type):
    """Classes such as LongTensor make a Tensor of one dtype, and recognise those on any device."""

    dtype: dtypes.dtype
    is_cuda: bool

    def __call__(cls, *data: Any, device: DeviceLike | None = None) -> Tensor:
        return constructed(data, cls.dtype, device or ("cuda" if cls.is_cuda else None))

    def __instancecheck__(cls, value: object) -> bool:
        if not isinstance(value, Tensor):
            return False
        return value._spec.dtype is cls.dtype and (value.is_cuda or not cls.is_cuda)


def typed_class(dtype: dtypes.dtype, is_cuda: bool = False) -> _TypedTensor:
    doc = f"`Tensor(...)`, with dtype {dtype.name}{', on a GPU' * is_cuda}."
    members = {"dtype": dtype, "is_cuda": is_cuda, "__doc__": doc}
    return _TypedTensor(_CLASS_NAMES[dtype], (), members)


FloatTensor = typed_class(dtypes.float32)
DoubleTensor = typed_class(dtypes.float64)
LongTensor = typed_class(dtypes.int64)
IntTensor = typed_class(dtypes.int32)
BoolTensor = typed_class(dtypes.bool_)
HalfTensor = typed_class(dtypes.float16)
BFloat16Tensor = typed_class(dtypes.bfloat16)
ByteTensor = typed_class(dtypes.uint8)


def new(input: Tensor, *data: Any, device: DeviceLike | None = None) -> Tensor:
    """`Tensor(...)`, with this tensor's dtype and device."""
    return constructed(data, input._spec.dtype, input._spec.device if device is None else device)


def set_default_tensor_type(t: _TypedTensor, /) -> None:
    """Sets the default dtype and device to those of a class such as `cuda.HalfTensor`."""
    if not isinstance(t, _TypedTensor):
        raise TypeError(f"set_default_tensor_type: expected a class such as FloatTensor, not {t!r}")
    set_default_dtype(t.dtype)
    set_default_device("cuda" if t.is_cuda else "cpu")


def as_type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """This tensor as a dtype or as a class such as LongTensor; alone, that class's name."""
    spec = input._spec
    if dtype is None:
        return f"{dtypes.shown_package}.{'cuda.' * input.is_cuda}{_CLASS_NAMES[spec.dtype]}"
    if isinstance(dtype, str):
        named = dtypes.checked("type", _DTYPES.get(dtype.rpartition(".")[2], dtype))
        return casting.to(input, "cuda" if ".cuda." in dtype else None, named)
    if isinstance(dtype, _TypedTensor):
        is_moved = dtype.is_cuda and not input.is_cuda
        return casting.to(input, "cuda" if is_moved else None, dtype.dtype)
    return casting.to(input, dtype=dtype)
