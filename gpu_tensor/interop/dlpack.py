"""DLPack, both ways, with the stream handshake of the array API standard."""

from __future__ import annotations

from typing import Any

from gpu_tensor import devices
from gpu_tensor.backends.cuda.runtime import discovery
from gpu_tensor.backends.registry import gpu_backend
from gpu_tensor.base import Tensor
from gpu_tensor.core.errors import NO_VALUES
from gpu_tensor.core.stand_ins import is_writable
from gpu_tensor.devices import CPU, DeviceLike
from gpu_tensor.interop import capsules
from gpu_tensor.interop.capsules import CUDA, HOST, MANAGED, PINNED, VERSION, Device
from gpu_tensor.interop.regions import exported, require_unmasked, reversed_dims, tensor_on

_NO_WAIT = -1


def device_of(tensor: Tensor) -> Device:
    """DLPack's type and number of this tensor's device."""
    if tensor._spec.device is devices.META:
        raise BufferError(f"__dlpack__: {NO_VALUES}")
    index = tensor._spec.device.index
    return (HOST, 0) if index is None else (CUDA, index)


def _consumer(stream: object, place: devices.device) -> int | None:
    if stream == _NO_WAIT:
        return None
    if stream is not None and (place is CPU or not isinstance(stream, int) or stream < 0):
        raise ValueError(f"__dlpack__: {stream!r} is not the handle of a stream on {place}")
    return stream or 1  # 0 is not allowed, but old versions of PyTorch mean the default by it


def export(
    tensor: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: Device | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule that shares this tensor's memory, ready for use on the consumer's `stream`."""
    own_device = device_of(tensor)
    kind, index = dl_device or own_device
    if kind not in (HOST, CUDA):
        raise BufferError(f"__dlpack__: cannot export to DLPack device type {kind}")
    place = CPU if kind == HOST else devices.resolve(index)
    consumer = _consumer(stream, place)
    is_versioned = max_version is not None and max_version[0] >= VERSION[0]

    obstacle = None
    if place is not tensor.device:
        obstacle = f"is on {tensor.device}, not {place}"
    elif not is_versioned and not is_writable(tensor):
        obstacle = "is read-only, which a consumer from before DLPack 1 cannot be told"
    if obstacle and copy is False:
        raise BufferError(f"__dlpack__: the tensor {obstacle}, and copy is False")
    if is_copy := bool(copy or obstacle):
        tensor = tensor.to(place, copy=True)
    region = exported(tensor)
    if place is not CPU:
        gpu_backend(place).lend(tensor, consumer)
    return capsules.pack(region, device_of(tensor), is_versioned, is_copy)


def _capsule_of(producer: Any) -> Any:
    kind, index = producer.__dlpack_device__()
    if kind not in (CUDA, MANAGED):
        return _request(producer)
    backend = gpu_backend(devices.resolve(index))
    # PyTorch and CuPy take the stream to belong to the current GPU.
    with backend.selected():
        return _request(producer, stream=backend.stream_handle())


def _request(producer: Any, **options: int) -> Any:
    try:
        return producer.__dlpack__(max_version=VERSION, **options)
    except TypeError:  # the standard's way to find a producer from before DLPack 1
        return producer.__dlpack__(**options)


def from_dlpack(
    ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
    require_unmasked("from_dlpack", ext_tensor)
    capsule = _capsule_of(ext_tensor) if hasattr(ext_tensor, "__dlpack__") else ext_tensor
    region, (kind, index) = capsules.unpack(capsule)
    if kind == MANAGED and 0 not in region.shape:  # for which DLPack's number is always 0
        index = discovery.gpu_of(region.address)
    source = CPU if kind in (HOST, PINNED) else devices.resolve(index)
    place = source if device is None else devices.resolve(device)
    if copy is False and place is not source:
        raise ValueError(f"from_dlpack: the array is on {source}, not {place}, and copy is False")
    if copy is False and reversed_dims(region):
        raise BufferError("from_dlpack: the array has negative strides, and copy is False")
    return tensor_on(region, source).to(place, copy=bool(copy))
