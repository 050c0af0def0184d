"""What `load` refuses, it names. No file makes it run code, crash, hang or take much memory."""

import io
import json
import os
import pickle
import random
import struct
import tracemalloc
import warnings
import zipfile
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from tests.interop.checkpoints import (
    first_format,
    loaded,
    members_of,
    pytorch_checkpoint,
    saved,
    saved_by_pytorch,
    tarred,
    zipped,
)

THOROUGHNESS = float(os.environ.get("GPU_TENSOR_TEST_THOROUGHNESS", "1"))


@contextmanager
def within_memory(nbytes=8 << 20):
    loaded(saved_by_pytorch(torch.ones(2**16)))  # for the imports, and the allocator's first use
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()


def with_pickle(program):
    return zipped({"a/data.pkl": b"\x80\2" + program + b".", "a/data/0": bytes(8)})


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def as_npy(array):
    return saved(array, lambda value, file: np.save(file, value))


def as_npz(array):
    return saved(array, lambda value, file: np.savez_compressed(file, x=value))


class Net(torch.nn.Module):
    pass


def script():
    return saved(torch.jit.script(torch.nn.Identity()), torch.jit.save)


def quantised():
    return saved_by_pytorch(torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8))


def cyclic():
    value = []
    value.append(SimpleNamespace(parent=value))
    return saved_by_pytorch(value)


ENTRY = {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}
CAUSES = {
    "whole pickled module.*Linear.*state_dict": lambda: saved_by_pytorch(torch.nn.Linear(1, 1)),
    "Python object.*Net.*state_dict": lambda: saved_by_pytorch(Net(), is_zip=False),
    "TorchScript": script,
    "defaultdict of something other": lambda: saved_by_pytorch(defaultdict(bytes)),
    "calls something other": lambda: with_pickle(b"c__builtin__\nlist\n)R"),
    "more than one zip": lambda: saved_by_pytorch(torch.ones(2)) + saved_by_pytorch(torch.ones(3)),
    "sparse tensor.*to_dense": lambda: saved_by_pytorch(torch.eye(2).to_sparse()),
    "quantised tensor.*dequantize": quantised,
    "meta tensor": lambda: saved_by_pytorch(torch.ones(1, device="meta")),
    "not supported.*e4m3fnuz": lambda: saved_by_pytorch(torch.ones(1).to(torch.float8_e4m3fnuz)),
    "bare storage": lambda: saved_by_pytorch(torch.ones(1).untyped_storage()),
    "not objects": lambda: saved_by_pytorch(np.array([None])),
    "holds itself": cyclic,
    "plain pickle": lambda: pickle.dumps({"a": 1}),
    "array of Python objects": lambda: as_npy(np.array([None])),
    "array 'x' of <U1": lambda: as_npz(np.array(["a"])),
    "'x' in dtype F4": lambda: with_header({"x": ENTRY | {"dtype": "F4"}}),
    "overlap": lambda: with_header({"x": ENTRY, "y": ENTRY}, b"ab"),
    "1 bytes after its last": lambda: with_header({"x": ENTRY}, b"abc"),
    "git lfs pull": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "HTML": lambda: b"\n<!DOCTYPE html><html>",
    "is empty": lambda: b"",
    "all zeros": lambda: bytes(1000),
    "a GGUF": lambda: b"GGUF\3\0\0\0",
    "ONNX": lambda: b"\x08\x07\x12\x07pytorch",
    "HDF5": lambda: b"\x89HDF\r\n\x1a\n",
    "config.json": lambda: b'{\n  "model_type": "gpt2"\n}',
    "is text.*Entry not found": lambda: b"Entry not found",
    "is compressed": lambda: b"\x1f\x8b\x08\0",
    "zip archive of other files": lambda: zipped({"model.pt": b""}),
    "tar archive of other files": lambda: tarred({"model.pt": b""}),
    "other than deflate": lambda: zipped({"x.npy": b""}, zipfile.ZIP_BZIP2),
    "shard index; pass its path": lambda: b'{"weight_map": {}}',
    "not a safetensors, PyTorch or NumPy": lambda: bytes(range(200, 256)),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_named(cause):
    with warnings.catch_warnings(action="ignore"):  # PyTorch is retiring some of these
        data = CAUSES[cause]()
    with pytest.raises(ValueError, match=f"^load: the data .*{cause}"):
        loaded(data)


@pytest.mark.parametrize("is_zip", [True, False])
def test_nothing_that_a_file_names_is_called(tmp_path, is_zip):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ValueError, match="mkdir"):
        loaded(saved_by_pytorch(Call(), is_zip), weights_only=False, pickle_module=pickle)
    assert not list(tmp_path.iterdir())


def tensor_program(count, offset, size, stride):
    numbers = [pickle.dumps(each, 2)[2:-1] for each in (count, offset, size, stride)]
    return (
        b"ctorch._utils\n_rebuild_tensor\n((U\7storagectorch\nFloatStorage\nU\0010U\3cpu"
        b"%btQ%b%b\x85%b\x85tR" % tuple(numbers)
    )


def claiming(data, size):
    """The zip archive, with its last part said to unpack to that size."""
    at = data.rindex(b"PK\1\2") + 24
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


DOUBLED = b"K\0" + b"q\0h\0\x86" * 80  # a tuple of two of the one before
COLLIDING = b"".join(pickle.dumps(n * (2**61 - 1), 2)[2:-1] + b"N" for n in range(100))
EXCESSES = {
    "needs 1099511627": with_pickle(b"\x8e" + struct.pack("<Q", 2**40)),
    "bytes of something other": with_pickle(b"c__builtin__\nbytearray\nJ\xff\xff\xff\x7f\x85R"),
    "repeats its own parts": with_pickle(DOUBLED),
    "repeats its own": with_pickle(
        b"](c_codecs\nencode\nq\0X\0\0\1\0" + bytes(2**16) + b"\x85q\1R" + b"h\0h\1R" * 999 + b"e"
    ),
    "key of over": with_pickle(b"}" + DOUBLED + b"Ns"),
    "100 levels": with_pickle(b"})" + b"\x85" * 20_000 + b"Ns"),
    "nested over 100 deep": with_pickle(b")" + b"\x85" * 20_000),
    "collide": with_pickle(b"}(" + COLLIDING + b"u"),
    "replaces a method": with_pickle(b"ccollections\nOrderedDict\n)R}U\5itemsNsb"),
    "has 8 bytes, not 4398046511104": with_pickle(tensor_program(2**40, 0, 1, 1)),
    "needs 3 elements, and has 2": with_pickle(tensor_program(2, 1, 2, 1)),
    "not a whole number": with_pickle(tensor_program(2, 1, 2, -1)),
    "too large to address": with_pickle(tensor_program(2, 0, 2**62, 0)),
    "unpacks to far more": zipped({"a/data.pkl": b"]" * 2**21}, zipfile.ZIP_DEFLATED),
    "claims more bytes": claiming(as_npz(np.ones(2)), 2**31),
    "needs 8000000128": as_npy(np.ones(1)).replace(b"(1,), }" + b" " * 9, b"(1000000000,), }"),
    "needs 10000000000": with_header(
        {"x": {"dtype": "U8", "shape": [10**13], "data_offsets": [0, 10**13]}}
    ),
    "nested over 100": with_header(
        {"__metadata__": {"gpu_tensor.structure": "[" * 200 + "]" * 200}}
    ),
}


@pytest.mark.parametrize("cause", EXCESSES)
def test_what_a_file_claims_is_checked_before_memory_is_taken(cause):
    with within_memory(), pytest.raises(ValueError, match=cause):
        loaded(EXCESSES[cause])


def test_a_large_memo_index_or_expanded_view_costs_nothing():
    with within_memory():
        assert loaded(with_pickle(b"K\1r\xff\xff\xff\x7f")) == 1
        assert loaded(with_pickle(tensor_program(2, 1, 2**40, 0))).shape == (2**40,)


def nested():
    x = gt.ones(2, 3, device="cpu")
    return {
        "a": [x, x.cfloat(), (1.5, np.int8(1), float("inf"))],
        3: gt.nn.Linear(1, 1).state_dict(),
    }


SAMPLES = {
    "zip": lambda: saved_by_pytorch(pytorch_checkpoint()),
    "deflated": lambda: zipped(members_of(saved_by_pytorch([torch.ones(9)])), zipfile.ZIP_DEFLATED),
    "pickles": lambda: saved_by_pytorch(pytorch_checkpoint(), is_zip=False, protocol=4),
    "tar": lambda: first_format()[0].rstrip(b"\0") + bytes(512),
    "safetensors": lambda: saved(nested()),
    "npy": lambda: as_npy(np.ones((2, 3))),
    "npz": lambda: as_npz(np.ones((2, 3))),
}


@pytest.mark.parametrize("kind", sorted(SAMPLES.keys() - {"tar"}))
def test_a_file_cut_anywhere_is_called_truncated(kind):
    data = SAMPLES[kind]()
    for length in range(1, len(data), max(1, len(data) // 40)):
        with pytest.raises(ValueError, match="is truncated"):
            loaded(data[:length])


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 4])):
        at, other = draw.randrange(len(data)), draw.randrange(len(data))
        match draw.randrange(5):
            case 0:
                data[at] = draw.randrange(256)
            case 1:
                data[at] = (data[at] + draw.choice([-1, 1])) % 256
            case 2:
                data[at] = data[other]
            case 3:
                data[at : at + 4] = draw.choice(
                    [b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4), b"9999"]
                )
            case 4:
                data[at : at + draw.randrange(9)] = data[other : other + draw.randrange(1, 9)]
    return bytes(data)


def touch(value):
    """Reads the first and the last element of every tensor."""
    if isinstance(value, gt.Tensor) and value.numel():
        value[(0,) * value.ndim].item()
        value[(-1,) * value.ndim].item()
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            touch(each)


@pytest.mark.parametrize("kind", [*SAMPLES, "pickle in a zip"])
def test_a_damaged_file_gives_a_result_or_a_clear_error(kind):
    draw, data = random.Random(kind), SAMPLES.get(kind, SAMPLES["zip"])()
    members, messages = {} if kind in SAMPLES else members_of(data), []
    with within_memory():
        for _ in range(int(100 * THOROUGHNESS)):
            if members:  # past the checksum
                changed = mutated(members["archive/data.pkl"], draw)
                file = io.BytesIO(zipped(members | {"archive/data.pkl": changed}))
            else:
                file = io.BytesIO(mutated(data, draw))
            try:
                touch(gt.load(file, "cpu"))
            except ValueError as error:
                messages.append(str(error)[:14] if len(str(error)) < 600 else "too long")
    assert set(messages) == {"load: the data"}
