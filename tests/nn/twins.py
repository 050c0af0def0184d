"""Compares our layers with PyTorch's."""

import pickle

import torch

import gpu_tensor as gt
from gpu_tensor import nn


def ours(value, device="cpu"):
    return gt.tensor(value.detach().numpy(), device=device) if torch.is_tensor(value) else value


def assert_close(got, wanted):
    assert isinstance(got, gt.Tensor)
    torch.testing.assert_close(
        torch.from_numpy(got.cpu().numpy().copy()), wanted.detach(), equal_nan=True
    )


def assert_same_state(layer, reference):
    state, wanted = layer.state_dict(), reference.state_dict()
    assert list(state) == list(wanted)
    for key in wanted:
        assert_close(state[key], wanted[key])


def twins(name, *arguments, **options):
    """Our layer, after a trip through pickle, and PyTorch's, with the same random weights."""
    layer, reference = (getattr(each, name)(*arguments, **options) for each in (nn, torch.nn))
    assert repr(layer) == repr(reference)
    torch.manual_seed(0)
    for parameter in reference.parameters():
        parameter.data.normal_(0, 0.5)
    layer.load_state_dict({key: ours(value) for key, value in reference.state_dict().items()})
    return pickle.loads(pickle.dumps(layer)), reference
