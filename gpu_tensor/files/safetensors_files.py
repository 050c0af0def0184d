"""Reads safetensors. The library's own reader takes only paths, and gives NumPy no float8."""

import json
from dataclasses import replace
from math import prod
from typing import Any

from gpu_tensor.files import nesting
from gpu_tensor.files.stored import (
    CHUNK_BYTES,
    ELEMENTS,
    LONGEST_JSON,
    Source,
    Storage,
    StoredTensor,
    Unreadable,
    counts_of,
    damaged,
)
from gpu_tensor.layout import dense_strides

# What `save` puts in the metadata. Stored files hold these names.
DEVICES = "gpu_tensor.devices"  # each tensor's device, in the dict's order
SINGLE = "gpu_tensor.single"  # present if one tensor was saved, not a dict
STRUCTURE = "gpu_tensor.structure"  # for anything else but a flat dict: see nesting.py
# The names of complex tensors, which are stored as `view_as_real` shows them. safetensors has no
# complex128, and complex64 only in its later releases.
COMPLEX = "gpu_tensor.complex"

_ELEMENTS = {
    **{f"{kind[0].upper()}{n}": f"{kind}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)},
    **{"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "BOOL": "bool"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "C64": "complex64"},
}
_COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}


def is_start(head: bytes) -> bool:
    """Whether this is the length of a header, and then a JSON object."""
    is_json = head[8:].lstrip().startswith(b"{")
    return is_json and int.from_bytes(head[:8], "little") <= LONGEST_JSON


def _entry(name: str, entry: Any, data_start: int, is_paired: bool) -> StoredTensor:
    if entry["dtype"] not in _ELEMENTS:
        raise Unreadable(f"holds {name!r} in dtype {entry['dtype']:.20}, which is not supported")
    element, shape = _ELEMENTS[entry["dtype"]], counts_of(entry["shape"])
    begin, end = counts_of(entry["data_offsets"])
    if is_paired:
        element, shape = _COMPLEX_OF[element], shape[:-1]
    if end - begin != prod(shape) * ELEMENTS[element].itemsize:
        raise damaged(f"{name!r} has {end - begin} bytes for {element} of shape {shape}")
    storage = Storage(end - begin, start=data_start + begin)
    return StoredTensor(storage, element, shape, dense_strides(shape))


def read(source: Source) -> Any:
    header = json.loads(source.read(int.from_bytes(source.read(8), "little")))
    metadata, position = header.pop("__metadata__", None) or {}, source.file.tell()
    paired = set(map(str, json.loads(metadata.get(COMPLEX, "[]"))))
    saved_on = json.loads(metadata.get(DEVICES, "{}"))
    names = [name for name in dict.fromkeys([*saved_on, *sorted(header)]) if name in header]
    tensors = {name: _entry(name, header[name], position, name in paired) for name in names}
    for name in saved_on.keys() & tensors.keys():
        tensors[name].storage.location = str(saved_on[name])

    for start, nbytes in sorted((x.storage.start, x.storage.nbytes) for x in tensors.values()):
        if start != position:
            raise damaged("its tensors overlap, or have gaps between them")
        position += nbytes
    source.skip(position - source.file.tell())
    if position < source.end and not is_start(source.file.read(9)):  # of the next value saved
        raise damaged(f"it has {source.end - position} bytes after its last tensor")

    result: Any = tensors["tensor"] if SINGLE in metadata and names == ["tensor"] else tensors
    # Programs that add, remove or change tensors often keep the metadata, which is then outdated.
    if STRUCTURE in metadata and saved_on.keys() == tensors.keys():
        result = nesting.decoded(json.loads(metadata[STRUCTURE]), tensors)
        if isinstance(result, dict):
            _untie_changed(result, tensors, source)
    source.file.seek(position)
    return result


def _untie_changed(
    result: dict[Any, Any], tensors: dict[str, StoredTensor], source: Source
) -> None:
    """A state dict's tied tensors have an entry each, and `result` has the first for them all."""
    for name, own in tensors.items():
        first = result.get(name)
        if isinstance(first, StoredTensor) and not _are_equal(first, own, source):
            result[name] = replace(own, is_parameter=first.is_parameter)


def _are_equal(first: StoredTensor, second: StoredTensor, source: Source) -> bool:
    def chunk(storage: Storage, start: int) -> bytes:
        source.file.seek(storage.start + start)
        return source.read(min(CHUNK_BYTES, storage.nbytes - start))

    if first.storage is second.storage:
        return True
    return (first.element, first.shape) == (second.element, second.shape) and all(
        chunk(first.storage, start) == chunk(second.storage, start)
        for start in range(0, first.storage.nbytes, CHUNK_BYTES)
    )
