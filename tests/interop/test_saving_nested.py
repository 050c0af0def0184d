"""`save` takes a whole checkpoint, and what it writes stays safetensors."""

import io
import json
import math
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import gpu_tensor as gt
from gpu_tensor import dtypes
from tests.interop.checkpoints import described, loaded, saved

STORED = Path(__file__).with_name("saved_nested.safetensors")


def checkpoint(device="cpu"):
    """What the stored file holds, so this may not change."""
    weight = gt.tensor([[1.5, -2.0]], device=device)
    model = OrderedDict([("embed.weight", weight), ("head.weight", weight.detach())])
    model._metadata = OrderedDict({"": {"version": 2}})
    return {
        "model": model,
        "state": {0: {"step": gt.tensor(7, device=device)}, "0": {"step": weight[0]}},
        "a.b": gt.nn.Parameter(gt.tensor([1j], device=device)),
        "a": {"b": gt.tensor([0.5], dtype=gt.bfloat16, device="cpu").to(device)},
        "__metadata__": gt.tensor([True], device=device),
        (1, None): [[], (), {}, None, True, 1, 1.0, -0.0, 2**70, "é\ud800", b"\xff", 1 - 2j],
        "floats": (math.inf, -math.inf, math.nan, np.float32(0.1), np.uint8(3), np.bool_(True)),
        "about": [weight.shape, gt.bfloat16, gt.device("cuda:1"), {"tensor": "a.b"}],
    }


def test_a_checkpoint_comes_back_as_it_was(device):
    got = loaded(saved(checkpoint(device)), None)
    assert described(got) == described(checkpoint())
    assert got["a.b"].device.type == device
    assert got["model"]["embed.weight"].data_ptr() == got["model"]["head.weight"].data_ptr()


def test_the_stored_nested_file_opens():
    assert described(gt.load(STORED)) == described(checkpoint())


@pytest.mark.parametrize("value", [None, "text", 3, [], ({},)])
def test_any_part_can_be_saved_alone(value):
    assert described(loaded(saved(value))) == described(value)


def test_a_bare_parameter_comes_back_as_one():
    assert type(loaded(saved(gt.nn.Parameter(gt.ones(1, device="cpu"))))) is gt.nn.Parameter


def test_other_programs_see_tensors_named_by_their_paths():
    seen = safetensors.torch.load(saved(checkpoint()))
    assert seen["model.embed.weight"].tolist() == [[1.5, -2.0]]
    assert (len(seen), seen["state.0.step"].item(), seen["a.b"].tolist()) == (6, 7, [[0, 1]])


def test_other_programs_see_every_key_of_a_tied_state_dict():
    model = checkpoint()["model"]
    data = saved(model)
    assert sorted(safetensors.torch.load(data)) == list(model)
    assert described(got := loaded(data)) == described(model)
    assert got["embed.weight"].data_ptr() == got["head.weight"].data_ptr()


@pytest.mark.parametrize(
    "edit",
    [
        lambda tensors: tensors.update(scale=torch.ones(1)),
        lambda tensors: tensors.pop("embed.weight"),
        lambda tensors: tensors["head.weight"].add_(1),
        lambda tensors: tensors.update({"head.weight": tensors["head.weight"].view(2)}),
    ],
)
def test_another_programs_edits_count_though_it_keeps_the_metadata(tmp_path, edit):
    gt.save(checkpoint()["model"], path := tmp_path / "file")
    with safetensors.safe_open(path, "torch") as file:
        metadata = file.metadata()
    edit(tensors := safetensors.torch.load(path.read_bytes()))
    got = loaded(safetensors.torch.save(tensors, metadata))
    assert described(sorted(got.items())) == described(sorted(tensors.items()))


@pytest.mark.parametrize("file", [io.StringIO(), {"swapped": "arguments"}])
def test_what_is_not_a_binary_file_is_named(file):
    with pytest.raises(TypeError, match="a path or a file opened with 'wb'"):
        gt.save("file", file)


def test_a_flat_dict_has_only_its_devices_added():
    array = np.arange(3.0)
    tensor = gt.from_numpy(array)
    metadata = {"gpu_tensor.devices": json.dumps({"b": "cpu", "a": "cpu"})}
    wanted = safetensors.numpy.save({"b": array, "a": array}, metadata)
    assert saved({"b": tensor, "a": tensor}) == saved(OrderedDict(b=tensor, a=tensor)) == wanted


@pytest.mark.parametrize("dtype", dtypes.FLOAT8)
def test_float8_is_saved_as_itself(dtype):
    tensors = {"x": gt.arange(256, device="cpu").byte().view(dtype)}
    assert described(safetensors.torch.load(saved(tensors))) == described(tensors)


def nested(depth):
    return [nested(depth - 1)] if depth else np.complex64(math.inf)


def test_what_can_be_saved_can_be_loaded_however_deep():
    assert loaded(saved(nested(100))) == nested(100)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: {"a": [1, {2: print}]}, TypeError, r"obj\['a'\]\[1\]\[2\] is of type builtin"),
        (lambda: {"a": {frozenset(): 1}}, TypeError, r"a key of obj\['a'\]"),
        (lambda: [np.ones(1)], TypeError, "as_tensor"),
        (gt.nn.Module, TypeError, r"state_dict\(\)"),
        (lambda: nested(101), ValueError, "nested over 100"),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(tmp_path, make, error, message):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(error, match=message):
        gt.save(make(), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
