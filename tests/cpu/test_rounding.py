"""The rounding of fast paths, on values whose errors all fall the same way."""

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.nn import functional

VALUES = np.random.default_rng(0).random(12, np.float32)


def worst(got, expected):
    """The largest relative error, in float32's epsilons."""
    return np.abs(np.array(got, np.float64) / expected - 1).max() * 2**23


def full(shape, value):
    return gt.full(shape, float(value), device="cpu")


@pytest.mark.parametrize("shape", [(255,), (1000,), (9000,), (40_000,), (40, 1000), (300, 1000)])
def test_sums_and_softmaxes_of_equal_values(shape):
    rows = [full(shape, value) for value in VALUES]
    sums = [x.sum(-1).flatten()[0].item() for x in rows]
    assert worst(sums, VALUES.astype(np.float64) * shape[-1]) <= 4
    assert worst([x.softmax(-1).flatten()[0].item() for x in rows], 1 / shape[-1]) <= 4


@pytest.mark.parametrize("length", [1024, 1025, 4096, 8000])
def test_norms_of_a_long_row_of_equal_values(length):
    rows = [full((1, length), value) for value in VALUES]
    assert worst([functional.rms_norm(x, (length,), eps=0)[0, 0].item() for x in rows], 1) <= 3
    assert worst([functional.normalize(x)[0, 0].item() for x in rows], length**-0.5) <= 3
    signs = gt.where(gt.arange(length, device="cpu") < 3, -1.1, 1.1)
    assert worst([gt.cosine_similarity(x, x * signs).item() for x in rows], 1 - 6 / length) <= 5


@pytest.mark.parametrize("rows", [100, 1000])
def test_log_softmax_of_equal_values_beyond_their_log(rows):
    x = gt.linspace(4, 14, rows, device="cpu")[:, None].repeat(1, 40)
    assert worst(x.log_softmax(1).numpy(), -np.log(40)) <= 1


@pytest.mark.parametrize("rows", [256, 257])
def test_unit_columns_of_a_large_matrix(rows):
    x = np.random.default_rng(0).uniform(1, 2, (rows, 2100)).astype(np.float32)
    expected = x / np.linalg.norm(x.astype(np.float64), axis=0)
    assert worst(functional.normalize(gt.from_numpy(x), dim=0).numpy(), expected) <= 4
