"""DLPack capsules, made and owned by NumPy.

A deleter can run on any thread, during an exception or after Python has stopped, so it must be C
code: NumPy's. NumPy knows neither GPUs nor bfloat16, but it never reads the elements. It is
shown unsigned integers or complex numbers on the host, and the capsule's device and type are
rewritten round it.
"""

import ctypes
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.interop.regions import Memory, Region

Device = tuple[int, int]  # DLPack's type of device, and its number
HOST, CUDA, PINNED, MANAGED = 1, 2, 3, 13
VERSION = (1, 0)

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FLOAT8 = {10: "float8_e4m3fn", 12: "float8_e5m2"}  # each has a code of its own
_CODES = {name: code for code, name in (_FAMILIES | _FLOAT8).items()}
_IS_READ_ONLY, _IS_COPIED = 1, 2


class _Header(ctypes.Structure):  # the start of DLTensor
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _Versioned(ctypes.Structure):  # DLManagedTensorVersioned
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("header", _Header),
    )


def _python_call(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _python_call("PyCapsule_IsValid", ctypes.c_int)
_contents = _python_call("PyCapsule_GetPointer", ctypes.c_void_p)


def _versioned(capsule: object) -> _Versioned:
    return _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))


def _header(capsule: object) -> Any:
    if _is_named(capsule, b"dltensor"):
        return _Header.from_address(_contents(capsule, b"dltensor"))
    if not _is_named(capsule, b"dltensor_versioned"):
        raise TypeError(f"expected an array with __dlpack__ or an unused capsule: {capsule!r:.80}")
    managed = _versioned(capsule)
    if managed.version[0] != VERSION[0]:
        raise BufferError(f"DLPack {managed.version[0]} is not supported; {VERSION[0]} is")
    return managed.header


def pack(region: Region, device: Device, is_versioned: bool, is_copy: bool) -> object:
    version = VERSION if is_versioned else None
    capsule = np.asarray(Memory(region)).__dlpack__(max_version=version)
    header = _header(capsule)
    header.data = region.address  # NumPy was not shown a null one
    header.device_type, header.device_id = device
    name = region.dtype.name
    header.code = _CODES[name if region.dtype.is_float8 else name.rstrip("0123456789")]
    if is_versioned and is_copy:
        _versioned(capsule).flags |= _IS_COPIED
    return capsule


class _Producer:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self._capsule


def _dtype_in(header: _Header) -> dtypes.dtype:
    name = f"{_FAMILIES.get(header.code, f'with code {header.code} and bits ')}{header.bits}"
    if header.bits == 8:
        name = _FLOAT8.get(header.code, name)
    name += f"x{header.lanes}" * (header.lanes != 1)
    return dtypes.named("bool" if name == "bool8" else name)


def unpack(capsule: object) -> tuple[Region, Device]:
    """Takes over a capsule's memory. One from before DLPack 1 cannot say that it is writable."""
    header = _header(capsule)
    dtype, device, code = _dtype_in(header), (header.device_type, header.device_id), header.code
    if device[0] not in (HOST, CUDA, PINNED, MANAGED):
        raise BufferError(f"DLPack device type {device[0]} is neither the host nor a CUDA GPU")
    # Read here, since older releases of NumPy make every import read-only.
    is_versioned = _is_named(capsule, b"dltensor_versioned")
    is_writable = bool(is_versioned and not _versioned(capsule).flags & _IS_READ_ONLY)
    header.device_type, header.code = HOST, code if dtype.is_complex else _CODES["uint"]
    try:
        array = np.from_dlpack(_Producer(capsule))  # type: ignore[arg-type]
    finally:
        header.device_type, header.code = device[0], code
    address, _ = array.__array_interface__["data"]
    return Region(address, array.shape, array.strides, dtype, is_writable, array.base), device
