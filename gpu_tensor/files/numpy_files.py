"""Reads NumPy's .npy and .npz files."""

import io
from functools import partial
from math import prod

from numpy.lib import format as npy

from gpu_tensor.files.archives import Archive
from gpu_tensor.files.stored import (
    ELEMENTS,
    Source,
    Storage,
    StoredTensor,
    Unreadable,
    counts_of,
    damaged,
    truncated,
)
from gpu_tensor.layout import dense_strides

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 10_012  # NumPy's own limit, and what comes before


def _described(head: bytes, what: str) -> StoredTensor:
    """The array whose file starts so. Its storage's start counts from there."""
    stream = io.BytesIO(head)
    is_first_version = npy.read_magic(stream) == (1, 0)
    if len(head) < min(10 + int.from_bytes(head[8:10], "little"), _LONGEST_HEADER):
        raise truncated("it ends inside its header")
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, element = read(stream)
    if element.hasobject:
        raise Unreadable(
            f"holds {what} of Python objects, which only running code could rebuild. "
            "If you trust the file, open it with numpy.load(allow_pickle=True)"
        )
    if element.name not in ELEMENTS or element.kind not in "biufc":
        raise Unreadable(f"holds {what} of {element!s:.80}, which no tensor can; use numpy.load")
    shape = counts_of(shape)
    strides = dense_strides(shape[::-1])[::-1] if is_fortran else dense_strides(shape)
    nbytes, is_big_endian = prod(shape) * element.itemsize, element.byteorder == ">"
    storage = Storage(nbytes, start=stream.tell(), is_big_endian=is_big_endian)
    return StoredTensor(storage, element.name, shape, strides)


def read_npy(source: Source) -> StoredTensor:
    tensor = _described(source.file.read(_LONGEST_HEADER), "an array")
    source.file.seek(source.start + tensor.storage.start)
    tensor.storage.start = source.skip(tensor.storage.nbytes)
    return tensor


def read_npz(archive: Archive) -> dict[str, StoredTensor]:
    tensors = {}
    for name, member in archive.members.items():
        key = name.removesuffix(".npy")
        with archive.open(name) as stream:
            tensors[key] = _described(stream.read(_LONGEST_HEADER), f"an array {key!r}")
        storage = tensors[key].storage
        if storage.start + storage.nbytes != member.file_size:
            raise damaged(f"{key!r} does not have the size that its shape needs")
        storage.open = partial(archive.open, name)
    return tensors
