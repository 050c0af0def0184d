"""save, load and pickling."""

import copy
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

import gpu_tensor as gt
from gpu_tensor import dtypes

SAVED = Path(__file__).with_name("saved_by_0.1.safetensors")


def facts(tensor):
    return tensor.dtype, tensor.shape, tensor.device, tensor.tolist()


def assortment(device):
    grid = gt.tensor(np.arange(6.0).reshape(2, 3), dtype=gt.float32, device=device)
    tensors = {each.name: gt.tensor([0, 1, 1]).to(each).to(device) for each in dtypes.REAL}
    views = {"T": grid.T, "same": grid, "wide": grid[0].expand(2, 3)}
    return tensors | views | {"0-d": grid[1, 1], "empty": grid[:0]}


@pytest.mark.parametrize("to_buffer", [False, True])
def test_a_dict_and_a_tensor_come_back(device, tmp_path, to_buffer):
    def saved_and_loaded(value):
        target = io.BytesIO() if to_buffer else tmp_path / "file"
        gt.save(value, target)
        return gt.load(io.BytesIO(target.getvalue()) if to_buffer else target)

    tensors = assortment(device)
    loaded = saved_and_loaded(tensors)
    assert list(loaded) == list(tensors)
    assert list(map(facts, loaded.values())) == list(map(facts, tensors.values()))
    assert facts(saved_and_loaded(tensors["T"]).add_(0)) == facts(tensors["T"])
    assert list(saved_and_loaded({"tensor": tensors["T"]})) == ["tensor"]
    assert saved_and_loaded({}) == {}


def test_the_file_of_the_first_release_opens():
    loaded = gt.load(SAVED, map_location="cpu")
    assert {name: (each.dtype, each.tolist()) for name, each in loaded.items()} == {
        "weight": (gt.float32, [[1.5, -2.0], [0.25, 8.0]]),
        "half": (gt.bfloat16, [1.0, -0.5]),
        "mask": (gt.bool, [True, False]),
        "step": (gt.int64, 7),
    }
    assert gt.load(SAVED)["weight"].is_cuda


def test_files_pass_to_and_from_safetensors_for_pytorch(tmp_path):
    gt.save({"x": gt.tensor([1.5, 2], dtype=gt.bfloat16)}, tmp_path / "ours")
    theirs = safetensors.torch.load_file(tmp_path / "ours")
    safetensors.torch.save_file(theirs, tmp_path / "theirs")
    assert facts(gt.load(tmp_path / "theirs")["x"]) == facts(gt.load(tmp_path / "ours")["x"])


def test_loaded_tensors_do_not_depend_on_the_file(tmp_path):
    gt.save(gt.ones(5000), tmp_path / "file")
    loaded = gt.load(tmp_path / "file")
    (tmp_path / "file").write_bytes(b"")
    assert loaded.sum().item() == 5000


@pytest.mark.parametrize("length", [5, 20, -1])
def test_a_truncated_file_is_named(tmp_path, length):
    (tmp_path / "file").write_bytes(SAVED.read_bytes()[:length])
    with pytest.raises(ValueError, match="file is truncated"):
        gt.load(tmp_path / "file")


def test_a_missing_file_is_pythons_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        gt.load(tmp_path / "none")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickles_come_back_writable(device, protocol):
    for tensor in assortment(device).values():
        loaded = pickle.loads(pickle.dumps(tensor, protocol))
        assert facts(loaded) == facts(tensor) == facts(copy.deepcopy(tensor))
        assert loaded._spec.backend.is_writable(loaded)


def test_a_pickle_holds_only_the_view_and_can_send_it_out_of_band():
    whole = gt.ones(100_000, dtype=gt.bfloat16)
    assert len(pickle.dumps(whole[:10])) < 400
    buffers = []
    data = pickle.dumps(whole, 5, buffer_callback=buffers.append)
    assert len(data) < 400
    loaded = pickle.loads(data, buffers=[bytes(each) for each in buffers])
    assert gt.equal(loaded.mul_(2), whole * 2)


def test_gpu_tensors_open_on_a_machine_without_one():
    script = f"""if True:
        import pickle, sys, gpu_tensor as gt
        for each in pickle.load(sys.stdin.buffer), gt.load({str(SAVED)!r})["half"]:
            print(each.add_(1).device, each.dtype, each.tolist())
    """
    sent = pickle.dumps(gt.tensor([1, -0.5], dtype=gt.bfloat16, device="cuda"))
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output([sys.executable, "-c", script], input=sent, env=environment)
    assert printed.decode() == "cpu gpu_tensor.bfloat16 [2.0, 0.5]\n" * 2


def test_a_tensor_from_a_gpu_that_is_not_here_goes_to_one_that_is():
    function, (units, dtype, _) = gt.ones(2).__reduce__()
    assert function(units, dtype, "cuda:99").device is gt.device("cuda:0")


def test_a_pickle_of_the_first_release_opens_whole():
    stored = pickle.loads(SAVED.with_name("pickled_by_0.1.pickle").read_bytes())
    assert [*stored["tensors"]] == [each.name for each in gt.dtypes.REAL]
    for name, tensor in stored["tensors"].items():
        wanted = gt.tensor([[0, 5], [1, 4], [2, 3]]).to(getattr(gt, name))
        assert (tensor.dtype, tensor.tolist()) == (wanted.dtype, wanted.tolist())
    assert (type(stored["size"]), stored["size"]) == (gt.Size, (2, 3))
    assert stored["dtype"] is gt.bfloat16
    assert stored["device"] is gt.device("cuda:1")
    assert (stored["max"].values.tolist(), stored["max"].indices.tolist()) == ([2, 5], [2, 0])
    assert (stored["aminmax"].min.item(), stored["aminmax"].max.item()) == (0, 5)
    next_draws = [0.16372650861740112, 0.8720734119415283, 0.9722633361816406]
    assert gt.rand(3, generator=stored["generator"]).tolist() == next_draws
