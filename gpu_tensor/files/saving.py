"""Writes safetensors."""

from __future__ import annotations

import errno
import io
import json
import os
import re
from collections.abc import Mapping
from typing import IO

import safetensors.numpy

from gpu_tensor.base import Tensor
from gpu_tensor.files import File, nesting
from gpu_tensor.files.safetensors_files import COMPLEX, DEVICES, SINGLE, STRUCTURE
from gpu_tensor.files.stored import LONGEST_JSON
from gpu_tensor.interop.replacing import replace_contents
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.complex_numbers import view_as_real
from gpu_tensor.ops.conversion import Array


def _is_plain_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, Parameter)


def _is_flat(obj: Mapping[object, object]) -> bool:
    """Whether names and tensors say all that there is to it."""
    has_names = all(isinstance(name, str) and name != "__metadata__" for name in obj)
    return has_names and all(map(_is_plain_tensor, obj.values())) and not hasattr(obj, "_metadata")


def _entries(obj: object) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors by name, and the metadata that makes `obj` of them again."""
    if isinstance(obj, Tensor) and _is_plain_tensor(obj):
        return {"tensor": obj}, {SINGLE: "true"}
    if isinstance(obj, Mapping) and _is_flat(obj):
        return dict(obj), {}
    encoder = nesting.Encoder(obj)
    structure = json.dumps(encoder.encoded(obj), separators=(",", ":"))
    return encoder.tensors, {STRUCTURE: structure}


def write(obj: object, f: File) -> None:
    if isinstance(f, io.TextIOBase) or not (
        isinstance(f, str | os.PathLike) or hasattr(f, "write")
    ):
        kind = type(f).__name__
        raise TypeError(f"save: f must be a path or a file opened with 'wb', not a {kind}")
    tensors, metadata = _entries(obj)
    metadata[DEVICES] = json.dumps({name: str(each.device) for name, each in tensors.items()})
    if pairs := {name: view_as_real(each) for name, each in tensors.items() if each.is_complex()}:
        metadata[COMPLEX] = json.dumps(list(pairs))
    if len(json.dumps(metadata)) > LONGEST_JSON:
        raise nesting.too_many_values()
    arrays = {name: pairs.get(name, each).contiguous().numpy() for name, each in tensors.items()}
    if isinstance(f, str | os.PathLike):
        _write_to_path(arrays, metadata, f)
    else:
        _write_all(safetensors.numpy.save(arrays, metadata), f)


def _write_to_path(
    arrays: dict[str, Array], metadata: dict[str, str], path: str | os.PathLike[str]
) -> None:
    try:
        replace_contents(path, lambda staged: safetensors.numpy.save_file(arrays, staged, metadata))
    except OSError as error:
        number, cause = error.errno, error.strerror
    except safetensors.SafetensorError as error:  # which has the system's error only as text
        found = re.search(r"(?:os error|code:) (\d+)", str(error))
        number, cause = (int(found[1]), os.strerror(int(found[1]))) if found else (None, str(error))
    else:
        return
    raise OSError(number or errno.EIO, f"save: cannot write: {cause}", os.fspath(path))


def _write_all(data: bytes, file: IO[bytes]) -> None:
    """An unbuffered file may take only part of a write, and says why on the next."""
    rest: bytes | memoryview = data
    while rest:
        count = file.write(rest)
        if count is None and not isinstance(file, io.RawIOBase):
            break  # a file-like object that does not count
        if not count:
            raise OSError(f"save: the file took only {len(data) - len(rest)} of {len(data)} bytes")
        rest = memoryview(rest)[count:]
    if hasattr(file, "flush"):
        file.flush()
