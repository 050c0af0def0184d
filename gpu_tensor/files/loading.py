"""Opens a file, chooses its reader by its contents, and has its tensors placed."""

from __future__ import annotations

import codecs
import errno
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpu_tensor.core.recording import Uncapturable, refuse_in_capture
from gpu_tensor.files import (
    File,
    MapLocation,
    numpy_files,
    other_formats,
    pytorch_files,
    safetensors_files,
    shards,
)
from gpu_tensor.files.archives import Archive
from gpu_tensor.files.placing import Destinations, Placer
from gpu_tensor.files.stored import Source, Unreadable, damaged

_HEAD_BYTES = 512


@contextmanager
def _naming(f: File) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
        raise ValueError(f"load: {name or 'the data'} {error}") from None


@contextmanager
def _opened(f: File) -> Iterator[Source]:
    """A stream that cannot seek, or only slowly, as one that unpacks, is copied to a file first."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(open(f, "rb")) if isinstance(f, str | os.PathLike) else f
        if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
            kind = type(file).__name__
            raise TypeError(f"load: expected a path or a file opened with 'rb', not a {kind}")
        is_direct = isinstance(getattr(file, "raw", file), io.BytesIO | io.FileIO)
        if not (is_direct and file.seekable()):
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
            file.seek(0)
        yield Source(file)


def _read_zip(archive: Archive, encoding: str) -> Any:
    names = list(archive.members)
    for folder, _, rest in (name.partition("/") for name in names):
        if rest == "data.pkl":
            return pytorch_files.read_zip(archive, folder, encoding)
    if all(name.endswith(".npy") for name in names):
        return numpy_files.read_npz(archive)
    if any(
        name.endswith(("/archive_format", "serialized_exported_program.json")) for name in names
    ):
        raise Unreadable("is a program from torch.export; in PyTorch, save its state_dict")
    raise Unreadable(f"is a zip archive of other files, such as {names[0]!r}; unpack it first")


def _read_any(source: Source, encoding: str) -> Any:
    head = source.file.read(_HEAD_BYTES)
    source.file.seek(source.start)
    if source.start and not head:
        raise Unreadable("is at its end; to read what was just written, call seek(0) first")
    if safetensors_files.is_start(head):
        return safetensors_files.read(source)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        contents = _read_zip(Archive(source), encoding)
        source.file.seek(source.end)
        return contents
    if head.startswith(numpy_files.MAGIC):
        return numpy_files.read_npy(source)
    if head.startswith(b"\x80") and pytorch_files.MAGIC in head[:32]:
        return pytorch_files.read_pickles(source, encoding)
    if head[257:262] == b"ustar":
        return pytorch_files.read_tar(source, encoding)
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return shards.read_index(source)
    raise other_formats.refusal(head)


def _contents(source: Source, encoding: str) -> Any:
    """What the file holds, with its tensors not yet read."""
    try:
        return _read_any(source, encoding)
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # a field of the wrong type or size, wherever a parser meets it
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which is a wild seek
            raise
        raise damaged(f"{type(error).__name__}: {error}") from None


class Loader:
    def __init__(self, map_location: MapLocation, is_mapped: bool, encoding: str) -> None:
        self._destinations = Destinations(map_location)
        self._is_mapped, self._encoding = is_mapped, codecs.lookup(encoding).name

    def load(self, f: File) -> Any:
        refuse_in_capture(Uncapturable.HOST_DATA)
        path = os.fspath(f) if isinstance(f, str | os.PathLike) else None
        if self._is_mapped and path is None:
            raise ValueError("load: mmap needs a path, not a file object")
        if path is not None and os.path.isdir(path):
            with _naming(f):
                f = path = shards.weights_in(path)
        with _naming(f), _opened(f) as source:
            contents = _contents(source, self._encoding)
            if not isinstance(contents, shards.Index):
                return self._placed(contents, source)
            if path is None:
                raise Unreadable("is a shard index; pass its path, so that its shards can be found")
        tensors = dict.fromkeys(contents.shard_of)
        for shard, names in contents.shards_in(os.path.dirname(path)).items():
            tensors.update(self._from_shard(shard, names, contents))
        return tensors

    def _from_shard(self, path: str, names: list[str], index: shards.Index) -> Any:
        """The tensors that the index puts in this shard, and any that it does not list."""
        with _naming(path), _opened(path) as source:
            contents = _contents(source, self._encoding)
            for name in names:
                if not isinstance(contents, dict) or name not in contents:
                    raise Unreadable(f"lacks {name!r}, which the index says that it holds")
            unlisted = [name for name in contents if name not in index.shard_of]
            return self._placed({name: contents[name] for name in names + unlisted}, source)

    def _placed(self, contents: Any, source: Source) -> Any:
        end = source.file.tell()  # where the next of several values in one file starts
        result = Placer(source, self._destinations, self._is_mapped).placed(contents)
        source.file.seek(end)
        return result
