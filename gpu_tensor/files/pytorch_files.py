"""Reads PyTorch's three formats: zip (since 1.6), a run of pickles, and the first one, tar."""

from __future__ import annotations

import io
import struct
from tarfile import BLOCKSIZE, TarInfo
from typing import Any

from gpu_tensor.files.archives import Archive
from gpu_tensor.files.pickled_tensors import TypedStorage, element_of, find, stored_tensor
from gpu_tensor.files.stored import ELEMENTS, Source, Storage, Unreadable, count_of, damaged
from gpu_tensor.files.unpickler import Unpickler

# The first of the run of pickles is this number.
MAGIC = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")


class _Storages:
    """Those that a pickle refers to, by their keys."""

    def __init__(self) -> None:
        self.by_key: dict[str, TypedStorage] = {}

    def named(self, reference: Any) -> TypedStorage:
        tag, kind, key, location, count, *view = reference[:6]
        if tag != "storage" or not all(
            isinstance(x, str) and len(x) < 100 for x in (key, location)
        ):
            raise damaged("its pickle refers to something other than a storage")
        element = element_of(kind)
        nbytes = count_of(count) * ELEMENTS[element].itemsize
        if key not in self.by_key:
            self.by_key[key] = TypedStorage(Storage(nbytes, location), element)
        first = count_of(view[0][1]) if view and view[0] else 0
        return TypedStorage(self.by_key[key].storage, element, first)


def read_zip(archive: Archive, folder: str, encoding: str) -> Any:
    if f"{folder}/constants.pkl" in archive.members:
        raise Unreadable(
            "is a TorchScript archive, which is a program. If you trust it, open it with "
            "torch.jit.load in PyTorch and save its state_dict()"
        )
    order = f"{folder}/byteorder"
    is_big_endian = order in archive.members and archive.contents(order) == b"big"
    unpickler = Unpickler(
        Source(io.BytesIO(archive.contents(f"{folder}/data.pkl"))), encoding, find
    )
    storages = _Storages()
    result = unpickler.checked(unpickler.load(storages.named))
    for key, typed in storages.by_key.items():
        typed.storage.is_big_endian = is_big_endian
        archive.locate(f"{folder}/data/{key}", typed.storage)
    return result


def _element_bytes(source: Source, element: str) -> tuple[int, int]:
    """Passes over a storage, and gives its start and size. Every machine writes little-endian."""
    nbytes = int.from_bytes(source.read(8), "little") * ELEMENTS[element].itemsize
    return source.skip(nbytes), nbytes


def read_pickles(source: Source, encoding: str) -> Any:
    """The magic number, a version, the writer's machine, the value, and its storages' keys."""
    unpickler, storages = Unpickler(source, encoding, find), _Storages()
    for _ in range(3):
        unpickler.load()
    result = unpickler.checked(unpickler.load(storages.named))
    for key in unpickler.items(unpickler.load()):
        if not isinstance(key, str) or key not in storages.by_key:
            raise damaged("it has the values of a storage that no tensor uses")
        typed = storages.by_key.pop(key)
        typed.storage.start, nbytes = _element_bytes(source, typed.element)
        if nbytes != typed.storage.nbytes:
            raise damaged(f"a storage of {typed.storage.nbytes} bytes is written with {nbytes}")
    if storages.by_key:
        raise damaged("it lacks the values of some tensors")
    return result


def _tar_members(source: Source) -> dict[str, int]:
    """Where each starts. `tarfile` would read extended headers of whatever size they claim."""
    starts = {}
    while source.file.tell() < source.end and any(header := source.read(BLOCKSIZE)):
        member = TarInfo.frombuf(header, "utf-8", "replace")
        starts[member.name] = source.skip(member.size)
        source.skip(-member.size % BLOCKSIZE)
    return starts


def read_tar(source: Source, encoding: str) -> Any:
    starts = _tar_members(source)
    if not starts.keys() >= {"storages", "tensors", "pickle"}:
        raise Unreadable("is a tar archive of other files; unpack it first")
    unpickler, end = Unpickler(source, encoding, find), source.file.tell()
    objects: dict[int, Any] = {}

    source.file.seek(starts["storages"])
    for _ in range(unpickler.load()):
        key, location, kind = unpickler.load()
        start, nbytes = _element_bytes(source, element := element_of(kind))
        storage = Storage(nbytes, str.__str__(location), start)
        objects[count_of(key)] = TypedStorage(storage, element)
    for key, whole_key, first, _ in unpickler.items(unpickler.load()):
        whole = objects[count_of(whole_key)]
        objects[count_of(key)] = TypedStorage(whole.storage, whole.element, count_of(first))

    source.file.seek(starts["tensors"])
    for _ in range(unpickler.load()):
        key, storage_key, _ = unpickler.load()
        (rank,) = struct.unpack("<i4x", source.read(8))
        *sizes, offset = struct.unpack(f"<{2 * rank + 1}q", source.read(16 * rank + 8))
        typed = objects[count_of(storage_key)]
        shape, strides = (sizes[:rank], sizes[rank:]) if rank else ([0], [1])  # none was 0-d then
        objects[count_of(key)] = stored_tensor(typed, offset, shape, strides)

    source.file.seek(starts["pickle"])
    result = unpickler.checked(unpickler.load(lambda key: objects[count_of(int(key[:20]))]))
    source.file.seek(end)
    return result
