"""The convolution modules, beside PyTorch's."""

import inspect
import pickle

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor import nn

LAYERS = [
    ("Conv1d", (4, 6, 3), {}, (2, 4, 9)),
    ("Conv1d", (4, 6, 4), {"padding": "same", "padding_mode": "reflect"}, (4, 9)),
    ("Conv1d", (4, 6, 3), {"padding": "valid", "padding_mode": "circular"}, (2, 4, 9)),
    ("Conv2d", (4, 6, (3, 2), 2, (1, 2), 2, 2, False), {}, (2, 4, 9, 8)),
    ("Conv2d", (4, 4, (2, 3), 1, "same", (3, 1)), {"padding_mode": "replicate"}, (1, 4, 9, 8)),
    ("Conv2d", (4, 4, 3), {"padding": (2, 1), "padding_mode": "circular"}, (4, 5, 6)),
    ("Conv3d", (2, 3, 3), {"padding": "same"}, (2, 2, 4, 5, 6)),
    ("ConvTranspose1d", (4, 6, 4, 2, 1), {}, (2, 4, 9)),
    ("ConvTranspose2d", (4, 6, 3, (2, 3), 1, (1, 2), 2, False, 2), {}, (2, 4, 5, 6)),
    ("ConvTranspose3d", (2, 3, 2, 2), {}, (2, 3, 4, 5)),
]


@pytest.mark.parametrize(("name", "arguments", "options", "shape"), LAYERS)
@torch.no_grad()
def test_same_as_torch(name, arguments, options, shape):
    ours, theirs = (getattr(each, name)(*arguments, **options) for each in (nn, torch.nn))
    assert repr(ours) == repr(theirs)
    parameters = [list(inspect.signature(type(each)).parameters) for each in (ours, theirs)]
    assert parameters[0] == parameters[1]
    assert isinstance(ours, nn.modules.conv._ConvNd)
    for field in type(theirs).__constants__:
        assert getattr(ours, field) == getattr(theirs, field)

    ours.load_state_dict({key: gt.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    x = torch.randn(shape)
    got = pickle.loads(pickle.dumps(ours.cpu()))(gt.tensor(x.numpy(), device="cpu"))
    np.testing.assert_allclose(got.numpy(), theirs(x).numpy(), atol=1e-5)


@pytest.mark.parametrize(("kind", "fan_in"), [(nn.Conv2d, 4 * 9), (nn.ConvTranspose2d, 200 * 9)])
def test_weights_start_uniform_within_the_root_of_the_fan_in(kind, fan_in):
    gt.manual_seed(0)
    for values in kind(8, 400, 3, groups=2, device="cpu").parameters():
        scaled = values.numpy() * fan_in**0.5
        assert -1 <= scaled.min() < -0.95
        assert 0.95 < scaled.max() <= 1


def test_output_size_chooses_the_output_padding():
    layer, x = nn.ConvTranspose2d(2, 3, 3, 3, 1, device="cpu"), gt.ones(1, 2, 4, 4, device="cpu")
    assert layer(x, output_size=[10, 12]).shape == (1, 3, 10, 12)
    assert layer(x[0], output_size=(3, 11, 10)).shape == (3, 11, 10)
    with pytest.raises(ValueError, match=r"sizes \[10, 10\] to \[12, 12\], not \[13, 10\]"):
        layer(x, (13, 10))
    with pytest.raises(ValueError, match="must have 2 or 4 sizes, not 3"):
        layer(x, (3, 10, 10))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Conv2d", {"groups": 4}, "4 groups do not divide both 4 input and 6 output channels"),
        ("Conv2d", {"groups": 0}, "0 groups"),
        ("Conv2d", {"padding": "full"}, "'same' or 'valid'"),
        ("Conv2d", {"padding": "same", "stride": 2}, "needs a stride of 1"),
        ("Conv2d", {"padding_mode": "constant"}, "padding_mode must be"),
        ("ConvTranspose2d", {"padding_mode": "reflect"}, "padding_mode must be"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(nn, name)(4, 6, 3, **options)
