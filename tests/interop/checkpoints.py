"""Files for the tests of `load` and `save`, and a way to compare what they hold."""

import io
import pickle
import struct
import tarfile
import zipfile
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import gpu_tensor as gt


def described(value):
    """Equal for values of one structure, types and bits, whichever library's tensors they hold."""
    if isinstance(value, torch.Tensor | gt.Tensor):
        is_parameter = isinstance(value, torch.nn.Parameter | gt.nn.Parameter)
        if isinstance(value, gt.Tensor):
            value = torch.from_dlpack(value.cpu())
        flat = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach()).view(-1)
        return is_parameter, value.dtype, value.shape, flat.view(torch.uint8).tolist()
    if isinstance(value, dict):
        items = [(described(key), described(each)) for key, each in value.items()]
        metadata = described(getattr(value, "_metadata", None))
        return type(value), items, metadata, getattr(value, "default_factory", None)
    if isinstance(value, Namespace | SimpleNamespace):
        return type(value), described(vars(value))
    if isinstance(value, list | tuple):
        return type(value).__name__, [described(each) for each in value]
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tolist()
    return type(value).__name__, str(value).replace("gpu_tensor.", "torch.")


def pytorch_checkpoint():
    grid = torch.arange(24.0).view(4, 6)
    norm = torch.nn.Sequential(torch.nn.BatchNorm1d(2))
    numbers = torch.tensor([1 + 2j, 3 - 4j])
    marked = torch.ones(2)
    marked.note = "an attribute"
    return {
        "model": norm.state_dict(),
        "views": [grid, grid.T, grid[1:, ::2], grid[2, 3], grid[0].expand(3, 6), grid[:0]],
        "lazy": (numbers, numbers.conj(), numbers.conj().imag.clone(), marked),
        "parameter": torch.nn.Parameter(torch.ones(2, 2, dtype=torch.bfloat16)),
        7: {"size": grid.shape, "dtype": torch.float16, "device": torch.device("cuda", 1)},
        (1, "a"): [None, True, -(2**70), 1e-3, 2j, "é", b"\xff", b"", bytearray(b"x"), {3}, ()],
        "counts": [Counter("aab"), defaultdict(list, loss=[grid[0, 0]]), defaultdict(int)],
        "args": Namespace(out=Path("/runs/a"), data=SimpleNamespace(mean=grid[0])),
        "numpy": [np.float64(0.5), np.int32(3), np.str_("é"), np.eye(2, 3, dtype=">f4").T],
    }


def saved_by_pytorch(value, is_zip=True, protocol=2):
    file = io.BytesIO()
    torch.save(value, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    return file.getvalue()


def saved(value, save=gt.save):
    save(value, file := io.BytesIO())
    return file.getvalue()


def loaded(data, map_location="cpu", **options):
    return gt.load(io.BytesIO(data), map_location, **options)


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents, method)
    return file.getvalue()


def from_cuda(tensor, location=b"cuda:0"):
    """What PyTorch writes for the tensor on a GPU."""
    members = members_of(saved_by_pytorch(tensor))
    text = b"X" + struct.pack("<I", len(location)) + location
    members["archive/data.pkl"] = members["archive/data.pkl"].replace(b"X\3\0\0\0cpu", text)
    return zipped(members)


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(contents), 0.5  # which needs an extended header
            archive.addfile(member, io.BytesIO(contents))
    return file.getvalue()


def first_format():
    """A state dict as PyTorch 0.1 wrote it under Python 2: a matrix, and a parameter of its end."""

    def pickled(*values):
        return b"".join(pickle.dumps(each, 2) for each in values)

    storages = pickled(1) + b"\x80\2K\1U\3cpuctorch\nFloatStorage\n\x87."
    storages += struct.pack("<q6f", 6, *range(6)) + pickled([(2, 1, 3, 3)])
    tensors = pickled(2) + b"\x80\2K\5K\1ctorch\nFloatTensor\n\x87."
    tensors += struct.pack("<6q", 2, 2, 3, 3, 1, 0) + b"\x80\2K\6K\2ctorch\nFloatTensor\n\x87."
    tensors += struct.pack("<4q", 1, 2, 1, 1)
    value = (
        b"\x80\2ccollections\nOrderedDict\n](](U\1wU\0015Qe"
        b"](U\1bctorch.nn.parameter\nParameter\n)\x81(U\0016QNN\x88\x89tbee\x85R."
    )
    wanted = OrderedDict(
        w=torch.arange(6.0).view(2, 3), b=torch.nn.Parameter(torch.tensor([4.0, 5.0]))
    )
    return tarred({"pickle": value, "tensors": tensors, "storages": storages}), wanted
