"""`load` opens the files of PyTorch, safetensors and NumPy, and models' folders."""

import gzip
import io
import json
import os
import tracemalloc
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.lib import NumpyVersion

import gpu_tensor as gt
from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.runtime import discovery
from gpu_tensor.files import placing
from tests.interop.checkpoints import (
    described,
    first_format,
    from_cuda,
    loaded,
    members_of,
    pytorch_checkpoint,
    saved,
    saved_by_pytorch,
    zipped,
)

both_formats = pytest.mark.parametrize("is_zip", [True, False])


def of_every_dtype():
    names = [each.name for each in (*dtypes.ALL, *dtypes.FLOAT8)]
    return {name: torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in names}


@both_formats
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pytorch_checkpoint_opens(is_zip, protocol):
    value = pytorch_checkpoint() | of_every_dtype()
    assert described(loaded(saved_by_pytorch(value, is_zip, protocol))) == described(value)


@both_formats
def test_views_keep_their_strides_and_share_memory(device, is_zip):
    views = pytorch_checkpoint()["views"]
    got = loaded(saved_by_pytorch([*views, views[0]], is_zip), device)
    assert got[-1] is got[0]
    for ours, theirs in zip(got, views, strict=False):
        assert (ours.device.type, ours.stride()) == (device, theirs.stride())
        if theirs.numel():
            assert ours.data_ptr() - got[0].data_ptr() == 4 * theirs.storage_offset()
    assert got[0].tolist() == views[0].tolist()


def test_pytorchs_first_format_opens(tmp_path):
    data, wanted = first_format()
    (tmp_path / "old").write_bytes(data)
    assert described(torch.load(tmp_path / "old", weights_only=False)) == described(wanted)
    assert described(loaded(data)) == described(wanted)


def test_a_negated_view_and_unsigned_integers_keep_their_values():
    values = [torch.tensor([1 + 2j]).conj().imag, torch.tensor([65535], dtype=torch.uint16)]
    assert [each.tolist() for each in loaded(saved_by_pytorch(values))] == [[-2], [65535]]
    with pytest.raises(ValueError, match=r"uint64 values of 2\^63"):
        loaded(saved_by_pytorch(torch.tensor([2**63], dtype=torch.uint64)))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_big_endian_file_opens(method):
    tensors = of_every_dtype()
    members = members_of(saved_by_pytorch(tensors)) | {"archive/byteorder": b"big"}
    for key, tensor in enumerate(tensors.values()):
        part = f"u{tensor.itemsize // (1 + tensor.is_complex())}"
        name = f"archive/data/{key}"
        members[name] = np.frombuffer(members[name], part).byteswap().tobytes()
    assert described(loaded(zipped(members, method))) == described(tensors)


def test_pytorchs_version_becomes_a_string():
    assert loaded(saved_by_pytorch(torch.__version__)) == str(torch.__version__)


def test_no_elements_are_read_for_the_meta_device(monkeypatch):
    monkeypatch.delattr(placing, "_read")
    tensor = loaded(saved_by_pytorch(torch.ones(2, 3).T), "meta")
    assert (tensor.device.type, tensor.shape, tensor.stride()) == ("meta", (3, 2), (1, 3))


def test_a_file_without_checksums_opens():
    torch.serialization.set_crc32_options(False)
    try:
        data = saved_by_pytorch(torch.ones(2))
    finally:
        torch.serialization.set_crc32_options(True)
    assert loaded(data).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("location", "map_location", "wanted"),
    [
        (b"cpu", None, "cpu"),
        (b"cuda:0", None, "cuda:0"),
        (b"cuda:77", None, "cuda:0"),
        (b"mps", None, "cuda:0"),
        (b"cuda:0", gt.device("cpu"), "cpu"),
        (b"cpu", 0, "cuda:0"),
        (b"cuda:3", {"cuda:3": "cpu"}, "cpu"),
        (b"cuda:0", {"cuda:3": "cpu"}, "cuda:0"),
        (b"cuda:0", lambda storage, location: storage, "cpu"),
        (b"cuda:0", lambda storage, location: None, "cuda:0"),
        (b"cpu", lambda storage, location: location == "cpu" and storage.cuda(0), "cuda:0"),
    ],
)
def test_map_location(location, map_location, wanted):
    tensor = loaded(from_cuda(torch.tensor([1.5, 2]), location), map_location)
    assert (str(tensor.device), tensor.tolist()) == (wanted, [1.5, 2])


def test_a_map_location_that_gives_something_else_is_an_error():
    with pytest.raises(TypeError, match="must return its storage"):
        loaded(saved_by_pytorch(torch.ones(2)), lambda storage, location: storage[:1])


def test_a_gpus_tensors_open_on_a_machine_without_one(monkeypatch):
    monkeypatch.setattr(discovery, "survey", lambda: SimpleNamespace(gpus=0))
    assert loaded(from_cuda(torch.ones(2)), None).device is gt.device("cpu")


def test_safetensors_of_every_dtype_open(device):
    tensors = dict(sorted(of_every_dtype().items()))
    del tensors["complex128"]  # which safetensors lacks
    if NumpyVersion(safetensors.__version__) < "0.7.0":  # the first that can write it
        del tensors["complex64"]
    assert described(loaded(safetensors.torch.save(tensors), device)) == described(tensors)


ARRAYS = {
    "plain": np.arange(6, dtype=np.float32).reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(24).reshape(2, 3, 4)),
    "big/endian": np.array([1 + 2j, 3], ">c8"),
    "unsigned": np.array([1, 2**32 - 1], ">u4"),
    "scalar": np.array(True),
    "empty": np.zeros((0, 3), np.float16),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_files_open(device, save):
    save(file := io.BytesIO(), **ARRAYS)
    together = loaded(file.getvalue(), device)
    assert list(together) == list(ARRAYS)
    for name, array in ARRAYS.items():
        alone = loaded(saved(array, lambda value, file: np.save(file, value)), device)
        wanted = described(gt.tensor(array, device="cpu"))
        assert described(alone) == described(together[name]) == wanted


WRITERS = {
    "safetensors": lambda tensor, path: safetensors.torch.save_file({"x": tensor}, path),
    "zip": lambda tensor, path: torch.save({"x": tensor}, path),
    "pickles": lambda tensor, path: path.write_bytes(saved_by_pytorch({"x": tensor}, False)),
    "npz": lambda tensor, path: np.savez_compressed(path, x=tensor.numpy()),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_the_host_holds_only_a_chunk_of_what_goes_to_a_gpu(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(placing, "CHUNK_BYTES", 1 << 16)
    tensor = (torch.arange(2**20 + 3) % 251).float()
    WRITERS[kind](tensor, path := tmp_path / "misnamed.npz")
    gt.load(path, "cuda")
    tracemalloc.start()
    try:
        got = gt.load(path, "cuda")["x"]
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - kept < tensor.nbytes / 8
    assert np.array_equal(got.numpy(), tensor.numpy())


@pytest.mark.parametrize("kind", WRITERS)
def test_a_mapped_file_is_not_written_to(tmp_path, kind):
    WRITERS[kind](torch.ones(9), path := tmp_path / "file.npz")
    tensor = gt.load(path, "cpu", mmap=True)["x"]
    if kind in ("safetensors", "zip"):  # which align their tensors
        assert str(path) in Path("/proc/self/maps").read_text()
    assert tensor.add_(1).tolist() == [2] * 9
    assert gt.load(path, "cpu")["x"].tolist() == [1] * 9


def test_file_objects_are_read_from_where_they_are():
    values = saved_by_pytorch(torch.ones(1), False) + saved([2]) + saved([3])
    file = io.BytesIO(b"junk" + values)
    file.seek(4)
    assert (gt.load(file).tolist(), gt.load(file), gt.load(file)) == ([1], [2], [3])
    file = io.BytesIO(b"junk" + saved_by_pytorch([4]))
    file.seek(4)
    assert gt.load(file) == [4]
    with pytest.raises(ValueError, match=r"at its end.*seek\(0\)"):
        gt.load(file)
    packed = gzip.open(io.BytesIO(gzip.compress(saved_by_pytorch(torch.ones(2)))))  # noqa: SIM115
    assert gt.load(packed, weights_only=False).tolist() == [1, 1]
    with pytest.raises(TypeError, match="opened with 'rb'"):
        gt.load(io.StringIO())
    with pytest.raises(ValueError, match="mmap needs a path"):
        gt.load(file, mmap=True)


def write_index(folder, shard_of, name="model.safetensors.index.json"):
    (folder / name).write_text(json.dumps({"metadata": {}, "weight_map": shard_of}))


@pytest.mark.parametrize("save", [safetensors.torch.save_file, torch.save])
def test_shards_open_through_the_links_of_a_cache(tmp_path, save):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    tensors = {name: torch.full([2], float(n)) for n, name in enumerate("abc")}
    save({"a": tensors["a"], "c": tensors["c"]}, blobs / "1")
    save({"b": tensors["b"]}, blobs / "2")
    write_index(blobs, {"a": "one", "b": "two", "c": "one"}, "3")
    for blob, name in enumerate(["one", "two", "model.safetensors.index.json"], 1):
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    assert described(gt.load(snapshot, "cpu")) == described(tensors)
    assert described(gt.load(snapshot / name, "cpu")) == described(tensors)


def test_a_tensor_that_the_index_leaves_out_is_loaded(tmp_path):
    gt.save({"a": 1, "b": "outdated", "extra": 3}, tmp_path / "one")
    gt.save({"a": "outdated", "b": 2}, tmp_path / "two")
    write_index(tmp_path, {"a": "one", "b": "two"})
    assert gt.load(tmp_path) == {"a": 1, "b": 2, "extra": 3}


@pytest.mark.parametrize(
    "names",
    [
        ["model.safetensors", "model.safetensors.index.json"],
        ["model-00001-of-00001.safetensors"],
        ["model.safetensors", "model.fp16.safetensors", "pytorch_model.bin", "config.json"],
        ["pytorch_model.bin", "optimizer.pt", "adapter.safetensors"],
        ["best.pth", "training_args.bin", "._best.pth"],
    ],
)
def test_a_folders_usual_file_is_chosen(tmp_path, names):
    for name in names:
        gt.save(name, tmp_path / name)
    assert gt.load(tmp_path) == names[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["config.json"], "no file of weights; it has config.json"),
        (["a.pt", "b.pt"], "name one of a.pt, b.pt"),
        (["model.safetensors", "model.safetensors.index.json", "model-1-of-10.x"], "several files"),
        (["model-00001-of-00002.safetensors"], "not their .index.json"),
    ],
)
def test_an_unclear_folder_is_named(tmp_path, names, message):
    for name in names:
        gt.save({}, tmp_path / name)
    with pytest.raises(ValueError, match=message):
        gt.load(tmp_path)


@pytest.mark.parametrize(
    ("shard", "error", "message"),
    [
        ("../shard", ValueError, "outside its folder"),
        ("{folder}/shard", ValueError, "outside its folder"),
        ("absent", FileNotFoundError, "1 of 1 shards.*absent"),
        ("pipe", FileNotFoundError, "pipe"),
        ("shard", ValueError, "shard lacks 'a'"),
        ("model.safetensors.index.json", ValueError, "lacks 'a'"),
    ],
)
def test_a_bad_index_is_named(tmp_path, shard, error, message):
    gt.save({}, tmp_path / "shard")
    os.mkfifo(tmp_path / "pipe")
    write_index(tmp_path, {"a": shard.format(folder=tmp_path)})
    with pytest.raises(error, match=message):
        gt.load(tmp_path)
