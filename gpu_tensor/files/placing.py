"""Reads the tensors that a reader has found, each straight to its device."""

from __future__ import annotations

import mmap
import re
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from gpu_tensor import devices, dtypes
from gpu_tensor.base import Spec, Tensor, allocated, contiguous_spec, on_storage, spec_of, view_of
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of
from gpu_tensor.core.primitives import Transfer
from gpu_tensor.devices import CPU, device
from gpu_tensor.files import MapLocation
from gpu_tensor.files.stored import (
    CHUNK_BYTES,
    ELEMENTS,
    NAMESPACES,
    Source,
    Storage,
    StoredTensor,
    Unfinished,
    Unreadable,
    damaged,
    truncated,
)
from gpu_tensor.interop.storing import nearest_device
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.conversion import Array
from gpu_tensor.ops.from_data import as_tensor

_PLACED = (StoredTensor, Unfinished, dict, list, tuple, *NAMESPACES)  # tensors, and what holds them


class Destinations:
    """`map_location`, in any of its forms."""

    def __init__(self, map_location: MapLocation) -> None:
        self.function = map_location if callable(map_location) else None
        self._only = None
        self._known: dict[str | None, device] = {}
        self._renamed: dict[str, Any] = {}
        if isinstance(map_location, Mapping):
            self._renamed = {str(name): place for name, place in map_location.items()}
        elif map_location is not None and not callable(map_location):
            self._only = devices.resolve(map_location)

    def of(self, location: str | None) -> device:
        if location not in self._known:
            self._known[location] = self._only or self._chosen(name_of(location))
        return self._known[location]

    def _chosen(self, name: str) -> device:
        if name in self._renamed:
            return devices.resolve(self._renamed[name])
        if name.partition(":")[0] == "cpu":
            return CPU
        # Another maker's accelerator is one more GPU that this machine lacks.
        return nearest_device(name if re.fullmatch(r"cuda:(0|[1-9][0-9]{0,2})", name) else "cuda")


def name_of(location: str | None) -> str:
    return location or str(devices.resolve(None))


@planned
def _bytes_spec(count: int, place: device) -> Spec:
    return contiguous_spec((count,), dtypes.uint8, place)


@planned
def _plan_upload(count: int, place: device) -> Call:
    return call_of(Transfer("load", (_bytes_spec(count, place),), (_bytes_spec(count, CPU),)))


def _fill(stream: Any, array: Array, swapped_size: int) -> None:
    rest = array.data
    while rest:
        count = stream.readinto(rest[:CHUNK_BYTES])
        if not count:
            raise truncated("it ends inside a tensor")
        rest = rest[count:]
    if swapped_size > 1:
        whole = array[: array.size - array.size % swapped_size]
        whole.view(f"u{swapped_size}").byteswap(inplace=True)


def _read(stream: IO[bytes], count: int, place: device, swapped_size: int) -> Tensor:
    result = allocated(_bytes_spec(count, place))
    if place is CPU:
        _fill(stream, result._array, swapped_size)
        return result
    buffer = allocated(_bytes_spec(min(count, CHUNK_BYTES), CPU))
    for start in range(0, count, CHUNK_BYTES):
        upload = _plan_upload(size := min(CHUNK_BYTES, count - start), place)
        chunk = view_of(buffer, _bytes_spec(size, CPU))
        _fill(stream, chunk._array, swapped_size)
        upload.kernel(view_of(result, upload.result, start), chunk)
    return result


class Placer:
    """Turns what a reader found in one file into what `load` gives. What was shared stays so."""

    def __init__(self, source: Source, destinations: Destinations, is_mapped: bool) -> None:
        self._source, self._destinations, self._is_mapped = source, destinations, is_mapped
        self._bytes: dict[Storage, Tensor] = {}
        self._converted: dict[tuple[Any, ...], Tensor] = {}
        self._made: dict[int, tuple[Any, Any]] = {}  # by id, with the original to keep that its own

    def placed(self, value: Any) -> Any:
        if not isinstance(value, _PLACED):
            return value
        if id(value) not in self._made:
            self._made[id(value)] = value, self._new(value)
        return self._made[id(value)][1]

    def _new(self, value: Any) -> Any:
        if isinstance(value, StoredTensor):
            return self._tensor(value)
        if isinstance(value, Unfinished):
            return self.placed(value.value)
        if isinstance(value, NAMESPACES):
            self._new(vars(value))
            return value
        if not isinstance(value, dict):
            return type(value)(map(self.placed, value))
        for items in (value, vars(value)) if isinstance(value, OrderedDict) else (value,):
            for key, each in list(items.items()):
                items[key] = self.placed(each)
        return value

    def _tensor(self, stored: StoredTensor) -> Tensor:
        memory, element = self._memory_of(stored)
        # A stride that is never taken may be any number, which no kernel's offsets have to hold.
        longest = max(memory._spec.numel, 1 if 0 not in stored.shape else 2**31)
        strides = tuple([min(each, longest) for each in stored.strides])
        if prod(filter(None, stored.shape)) * element.itemsize >= 2**63:
            raise damaged(f"a tensor of shape {stored.shape} is too large to address")
        spec = spec_of(stored.shape, strides, element, memory._spec.device)
        tensor = view_of(memory, spec, stored.offset)
        return Parameter(tensor) if stored.is_parameter else tensor

    def _memory_of(self, stored: StoredTensor) -> tuple[Tensor, dtypes.dtype]:
        """Whole storages are converted, since a view may be expanded to any size."""
        storage, element = stored.storage, ELEMENTS[stored.element]
        if storage not in self._bytes:
            self._bytes[storage] = self._placed_bytes(storage, element)
        memory = self._bytes[storage]
        is_unsigned = element.name != stored.element
        if not (is_unsigned or stored.is_conjugate or stored.is_negated):
            return memory, element
        key = storage, stored.element, stored.is_conjugate, stored.is_negated
        if key not in self._converted:
            count = storage.nbytes // element.itemsize
            values = view_of(memory, contiguous_spec((count,), element, memory.device))
            values = _widened(values, stored.element) if is_unsigned else values
            values = values.conj_physical() if stored.is_conjugate else values
            self._converted[key] = -values if stored.is_negated else values
        return self._converted[key], self._converted[key].dtype

    def _placed_bytes(self, storage: Storage, element: dtypes.dtype) -> Tensor:
        function = self._destinations.function
        if function is None:
            return self._bytes_on(self._destinations.of(storage.location), storage, element)
        on_host = self._bytes_on(CPU, storage, element)
        chosen = function(on_host, name_of(storage.location))
        if chosen is None:
            return on_host.to(self._destinations.of(storage.location))
        if not isinstance(chosen, Tensor) or (chosen.shape, chosen.dtype) != (
            on_host.shape,
            on_host.dtype,
        ):
            raise TypeError("load: map_location must return its storage, on any device, or None")
        return chosen.contiguous()

    def _bytes_on(self, place: device, storage: Storage, element: dtypes.dtype) -> Tensor:
        if place.type == "meta":
            return allocated(_bytes_spec(storage.nbytes, place))
        swapped_size = element.to_real().itemsize if storage.is_big_endian else 1
        if storage.open:
            try:
                with storage.open() as stream:
                    stream.read(storage.start)
                    return _read(stream, storage.nbytes, place, swapped_size)
            except (BadZipFile, zlib.error, EOFError, UnicodeError) as error:
                raise damaged(error) from None
        is_as_needed = swapped_size == 1 and storage.start % element.itemsize == 0
        if self._is_mapped and place is CPU and is_as_needed:
            array = np.frombuffer(self._mapping, np.uint8, storage.nbytes, storage.start)
            return on_storage(_bytes_spec(storage.nbytes, CPU), array, 0)
        self._source.file.seek(storage.start)
        return _read(self._source.file, storage.nbytes, place, swapped_size)

    @cached_property
    def _mapping(self) -> mmap.mmap:
        return mmap.mmap(self._source.file.fileno(), 0, access=mmap.ACCESS_COPY)


def _widened(bits: Tensor, unsigned: str) -> Tensor:
    values = bits.numpy().view(unsigned)
    if values.max(initial=0) >= 2**63:
        raise Unreadable("holds uint64 values of 2^63 or more, which no dtype here can hold")
    return as_tensor(values, device=bits.device)
