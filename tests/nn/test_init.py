"""Initial weights have PyTorch's distributions."""

import numpy as np
import pytest
import torch
from scipy import stats

import gpu_tensor as gt
from gpu_tensor import nn

SHAPE = (40, 25, 2, 2)
RANDOM = {
    "uniform": lambda t, x: t.nn.init.uniform_(x, -1, 3),
    "normal": lambda t, x: t.nn.init.normal_(x, 1, 3),
    "truncated": lambda t, x: t.nn.init.trunc_normal_(x, 1, 2, -1, 2),
    "barely_truncated": lambda t, x: t.nn.init.trunc_normal_(x, std=0.02),
    "xavier_uniform": lambda t, x: t.nn.init.xavier_uniform_(x, 2),
    "xavier_normal": lambda t, x: t.nn.init.xavier_normal_(x),
    "kaiming_uniform": lambda t, x: t.nn.init.kaiming_uniform_(x, 2),
    "kaiming_normal": lambda t, x: t.nn.init.kaiming_normal_(x, 0, "fan_out", "tanh"),
    "orthogonal": lambda t, x: t.nn.init.orthogonal_(x, 3),
    "sparse": lambda t, x: t.nn.init.sparse_(x.view(40, -1), 0.3),
    "linear": lambda t, x: t.nn.Linear(40, 100).weight,
    "linear_bias": lambda t, x: t.nn.Linear(3, 4000).bias,
    "bilinear": lambda t, x: t.nn.Bilinear(5, 20, 40).weight,
    "embedding": lambda t, x: t.nn.Embedding(40, 100).weight,
}


@pytest.mark.parametrize("name", RANDOM)
def test_distributions(name):
    samples = []
    for t in (gt, torch):
        t.manual_seed(0)
        samples.append(RANDOM[name](t, t.empty(SHAPE)).detach().numpy().ravel())
    assert stats.ks_2samp(*samples).pvalue > 1e-3
    assert samples[0].std() == pytest.approx(samples[1].std(), rel=0.05)


@pytest.mark.parametrize(("a", "b"), [(10, 11), (-11, -10), (0, np.inf)])
def test_a_truncated_normal_is_right_in_the_tails(a, b):
    x = nn.init.trunc_normal_(gt.empty(2000), a=a, b=b, generator=gt.Generator().manual_seed(0))
    assert stats.kstest(x.numpy(), stats.truncnorm(a, b).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("constant_", (2,), (3,)),
        ("ones_", (2,), ()),
        ("zeros_", (2,), ()),
        ("eye_", (2, 3), ()),
        ("dirac_", (3, 2, 4), ()),
        ("dirac_", (4, 3, 3, 2, 1), (2,)),
    ],
)
def test_fixed_values(name, shape, arguments):
    ours, theirs = (getattr(t.nn.init, name)(t.full(shape, 7.0), *arguments) for t in (gt, torch))
    assert ours.tolist() == theirs.tolist()


def test_gains_and_fans():
    for case in [("conv2d",), ("tanh",), ("relu",), ("selu",), ("leaky_relu",), ("leaky_relu", 2)]:
        assert nn.init.calculate_gain(*case) == torch.nn.init.calculate_gain(*case)
    assert nn.init._calculate_fan_in_and_fan_out(gt.empty(SHAPE)) == (100, 160)
    with pytest.raises(ValueError, match="gelu"):
        nn.init.calculate_gain("gelu")
    with pytest.raises(ValueError, match="at least 2 dims"):
        nn.init.xavier_normal_(gt.empty(3))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_matrices(shape):
    x = nn.init.orthogonal_(gt.empty(shape), 2).numpy()
    np.testing.assert_allclose(np.linalg.svd(x, compute_uv=False), 2, rtol=1e-5)


def test_skip_init_draws_nothing():
    gt.manual_seed(0)
    first = nn.Linear(2, 2).weight
    gt.manual_seed(0)
    assert nn.utils.skip_init(nn.Linear, 3, 2).weight.shape == (2, 3)
    assert nn.Linear(2, 2).weight.equal(first)
