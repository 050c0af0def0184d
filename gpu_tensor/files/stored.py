"""What a reader finds in a file. It is all checked before any memory is taken for elements."""

from __future__ import annotations

import io
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import IO, Any

from gpu_tensor import dtypes
from gpu_tensor.base import MAX_RANK
from gpu_tensor.layout import Ints, span

CHUNK_BYTES = 1 << 23  # read at a time, and all that the host holds of a tensor bound for a GPU
MOST_DEPTH = 100  # of containers in one another
LONGEST_JSON = 100_000_000  # bytes; the limit of safetensors on its header
NAMESPACES = (Namespace, SimpleNamespace)  # in which a checkpoint holds its program's options

# Each dtype's name in a file, and the one that its bits are read as. Unsigned ones then widen.
ELEMENTS = {each.name: each for each in (*dtypes.ALL, *dtypes.FLOAT8)}
ELEMENTS |= {f"u{each.name}": each for each in (dtypes.int16, dtypes.int32, dtypes.int64)}


class Unreadable(Exception):
    """Its text follows the file's name in the error that `load` raises."""


def damaged(cause: object) -> Unreadable:
    return Unreadable(f"is damaged: {cause!s:.200}")


def truncated(cause: str) -> Unreadable:
    return Unreadable(f"is truncated, as by a download that did not finish: {cause}")


class Source:
    """A seekable file from its present position on. It refuses to read more than it has."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.start = file, file.tell()
        self.end = file.seek(0, io.SEEK_END)
        self.size = self.end - self.start
        file.seek(self.start)

    def require(self, start: int, count: int) -> None:
        if start < self.start or count < 0:
            raise damaged("it has a negative size or offset")
        if start + count > self.end:
            raise truncated(f"it has {self.size} bytes, and needs {start + count - self.start}")

    def read(self, count: int) -> bytes:
        if not 0 <= count <= 4096:  # a pickle makes many short reads, and `tell` is a system call
            self.require(self.file.tell(), count)
        data = self.file.read(count)
        if len(data) < count:
            raise truncated(f"it has {self.size} bytes, and needs more")
        return data

    def readline(self) -> bytes:
        line = self.file.readline(1024)  # a pickle has only names and numbers on lines
        if not line.endswith(b"\n"):
            self.require(self.file.tell(), 1)
        return line

    def skip(self, count: int) -> int:
        """Passes over bytes, and gives the position of the first."""
        start = self.file.tell()
        self.require(start, count)
        self.file.seek(start + count)
        return start


@dataclass(eq=False, slots=True)
class Storage:
    """Bytes that tensors are views of."""

    nbytes: int
    location: str | None = None  # the device that they were saved from, if the file says
    start: int = 0  # in the file, or in the stream that `open` gives
    open: Callable[[], IO[bytes]] | None = None  # if they are not in the file as they are
    is_big_endian: bool = False


@dataclass(eq=False, slots=True)
class StoredTensor:
    storage: Storage
    element: str  # a key of ELEMENTS
    shape: Ints
    strides: Ints
    offset: int = 0  # in elements
    is_conjugate: bool = False
    is_negated: bool = False
    is_parameter: bool = False

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides):
            raise damaged(f"a tensor has shape {self.shape} and strides {self.strides}")
        held = self.storage.nbytes // ELEMENTS[self.element].itemsize
        if 0 in self.shape:
            self.offset = 0
        elif (needed := self.offset + span(self.shape, self.strides)) > held:
            raise damaged(f"a tensor of shape {self.shape} needs {needed} elements, and has {held}")


@dataclass(eq=False, slots=True)
class Unfinished:
    """Stands for a value that a pickle refers to first, and fills in later."""

    finish: Callable[[Any], Any]  # makes the value from its state
    value: Any = None


def count_of(value: Any) -> int:
    """A size, stride or offset."""
    if type(value) is not int or not 0 <= value < 2**63:
        raise damaged("a size, stride or offset is not a whole number from 0 to 2^63")
    return value


def counts_of(values: Sequence[Any]) -> Ints:
    if not isinstance(values, tuple | list) or len(values) > MAX_RANK:
        raise damaged(f"a shape or its strides are not a list of at most {MAX_RANK} numbers")
    return tuple(map(count_of, values))
