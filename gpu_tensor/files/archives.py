"""A zip archive whose sizes have been checked against the file."""

import struct
from functools import partial
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from gpu_tensor.files.stored import Source, Storage, Unreadable, damaged, truncated

_HIGHEST_RATIO = {ZIP_STORED: 1, ZIP_DEFLATED: 1032}  # that the method can reach
_HIGHEST_PICKLE_RATIO = 32  # lower, as each byte of a pickle may become an object
_UNSUPPORTED_FLAGS = 0x61  # two kinds of encryption, and patches
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a signature, and the lengths of two fields that follow


class Archive:
    def __init__(self, source: Source) -> None:
        self._source = source
        try:
            self._zip = ZipFile(source.file)
        except BadZipFile:
            raise truncated("it is a zip archive with no whole list of contents") from None
        self.members = {each.filename: each for each in self._zip.infolist()}
        if sum(each.compress_size for each in self._zip.infolist()) > source.size:
            raise damaged("its parts overlap, or are larger than the file")
        # An archive is read from its end, which of several in one file would give the last.
        starts = (each.header_offset for each in self._zip.infolist())
        if min(starts, default=source.start) > source.start:
            raise Unreadable("has more than one zip archive in it; save each to a file of its own")

    def member(self, name: str) -> ZipInfo:
        if name not in self.members:
            raise damaged(f"it lacks the part {name!r}")
        member = self.members[name]
        if member.compress_type not in _HIGHEST_RATIO or member.flag_bits & _UNSUPPORTED_FLAGS:
            raise Unreadable("is encrypted, or compressed by a method other than deflate")
        if member.file_size > _HIGHEST_RATIO[member.compress_type] * member.compress_size:
            raise damaged(f"{name!r} claims more bytes than it could unpack to")
        self._source.require(member.header_offset, member.compress_size)
        return member

    def open(self, name: str) -> IO[bytes]:
        return self._zip.open(self.member(name))

    def _start_of(self, member: ZipInfo) -> int:
        self._source.file.seek(member.header_offset)
        signature, *lengths = _LOCAL_HEADER.unpack(self._source.read(_LOCAL_HEADER.size))
        if signature != b"PK\x03\x04":
            raise damaged(f"{member.filename!r} is not where the list of contents says")
        start: int = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        self._source.require(start, member.compress_size)
        return start

    def contents(self, name: str) -> bytes:
        """Of a part that describes others."""
        member = self.member(name)
        if member.file_size > 2**20 + _HIGHEST_PICKLE_RATIO * member.compress_size:
            raise damaged(f"{name!r} unpacks to far more than the file's size")
        if member.compress_type == ZIP_STORED and not member.CRC:  # PyTorch may leave that out
            self._source.file.seek(self._start_of(member))
            return self._source.read(member.file_size)
        with self.open(name) as stream:
            return stream.read(member.file_size)

    def locate(self, name: str, storage: Storage) -> None:
        """Says where a storage's bytes are. Unless compressed, they are read in place."""
        member = self.member(name)
        if member.file_size != storage.nbytes:
            raise damaged(f"{name!r} has {member.file_size} bytes, not {storage.nbytes}")
        if member.compress_type == ZIP_STORED:
            storage.start = self._start_of(member)
        else:
            storage.open = partial(self.open, name)
