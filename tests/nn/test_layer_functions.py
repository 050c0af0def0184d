"""What small comparisons with PyTorch on the CPU miss: kernels, blocks, ranges and randomness."""

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor.backends.cpu.blocks import BLOCK
from gpu_tensor.core import layer_operators
from gpu_tensor.core.operators import Operator
from tests.kernels.operators import compiled_together
from tests.nn.twins import assert_close, ours

F = gt.nn.functional
# Of values x, and of shares p from 0 to 1.
ELEMENTWISE = {
    "leaky_relu": lambda f, x, p: f.leaky_relu(x, 0.2, True),
    "prelu": lambda f, x, p: f.prelu(x, p[0]),
    "selu": lambda f, x, p: f.selu(x, True),
    "mish": lambda f, x, p: f.mish(x, True),
    "hardsigmoid": lambda f, x, p: f.hardsigmoid(x),
    "hardswish": lambda f, x, p: f.hardswish(x, True),
    "softshrink": lambda f, x, p: f.softshrink(x),
    "hardshrink": lambda f, x, p: f.hardshrink(x),
    "softsign": lambda f, x, p: f.softsign(x),
    "tanhshrink": lambda f, x, p: f.tanhshrink(x),
    "threshold": lambda f, x, p: f.threshold(x, 0.5, 7, True),
    "glu": lambda f, x, p: f.glu(x),
    "batch_norm": lambda f, x, p: f.batch_norm(x, p[0], p[1], None, p[2]),
    "mse_loss": lambda f, x, p: f.mse_loss(x, p, reduction="none"),
    "huber_loss": lambda f, x, p: f.huber_loss(x, p, "none", 2.0),
    "binary_cross_entropy": lambda f, x, p: f.binary_cross_entropy(p[1:], p[:-1], reduction="none"),
    "with_logits": lambda f, x, p: f.binary_cross_entropy_with_logits(
        x[1:], p[1:], pos_weight=p[0]
    ),
    "kl_div": lambda f, x, p: f.kl_div(x[1:], p[1:], reduction="batchmean"),
    "kl_div of logarithms": lambda f, x, p: f.kl_div(x, p, reduction="none", log_target=True),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_kernels_and_blocks_agree_with_pytorch(name, device):
    torch.manual_seed(0)
    rows = 8 if device == "cuda" else BLOCK // 8 + 9
    x, p = torch.randn(rows, 8) * 3, torch.randint(0, 9, (rows, 8)) / 8
    x[0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, -100, 100, 1e30, -1e30])
    got = ELEMENTWISE[name](F, ours(x, device), ours(p, device))
    assert_close(got, ELEMENTWISE[name](torch.nn.functional, x.double(), p.double()).float())


@pytest.mark.simulator
@pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)
def test_nvrtc_compiles_every_operator(dtype):
    operators = [each for each in vars(layer_operators).values() if isinstance(each, Operator)]
    assert compiled_together(operators, dtype).spilled_bytes == 0


NORMS = {
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), lambda x: x, (0, 2, 3)),
    "instance_norm": (F.instance_norm, lambda x: x, (2, 3)),
    "group_norm": (lambda x: F.group_norm(x, 2), lambda x: x.reshape(2, 2, -1), 2),
}


@pytest.mark.parametrize(("mean", "spread"), [(1e6, 1), (0, 1e30), (2e38, 1e37)])
@pytest.mark.parametrize("name", NORMS)
def test_norms_are_right_at_the_ends_of_the_range(name, mean, spread):
    norm, grouped, axes = NORMS[name]
    values = np.random.default_rng(0).normal(mean, spread, (2, 4, 5, 3)).astype(np.float32)
    exact = grouped(values.astype(np.float64))
    gaps = exact - exact.mean(axes, keepdims=True)
    wanted = gaps / np.sqrt(exact.var(axes, keepdims=True) + 1e-5)
    np.testing.assert_allclose(grouped(norm(gt.tensor(values)).numpy()), wanted, atol=2e-6)


def test_norms_keep_channels_last_and_take_float32_weights_for_halves(device):
    torch.manual_seed(0)
    x, vector = torch.randn(2, 3, 5, 8).half().permute(0, 3, 1, 2), torch.rand(8) + 0.5
    own = ours(x.permute(0, 2, 3, 1), device).permute(0, 3, 1, 2)
    for norm in (
        lambda f, x, v: f.batch_norm(x, v, v, v, v),
        lambda f, x, v: f.group_norm(x, 2, v, v),
    ):
        got = norm(F, own, ours(vector, device))
        assert got.stride() == x.stride()
        assert_close(got, norm(torch.nn.functional, x.float(), vector).half())


def test_batch_norm_is_one_kernel_and_fuses_with_what_follows():
    layer, x = gt.nn.BatchNorm2d(4).eval(), gt.randn(2, 4, 512, 256)
    for function in (layer, gt.compile(lambda x: F.relu(layer(x) + x, True))):
        with gt.profile() as profile:
            result = function(x)
        assert len(profile.rows) == 1
    gt.testing.assert_close(result, (x / (1 + 1e-5) ** 0.5 + x).relu())


def test_replays_update_running_statistics():
    layer, eager, x = gt.nn.BatchNorm1d(3), gt.nn.BatchNorm1d(3), gt.randn(5, 3)
    with gt.cuda.graph(graph := gt.cuda.CUDAGraph()):
        layer(x)
    for _ in range(2):
        graph.replay()
        eager(x)
    for name, buffer in eager.named_buffers():
        assert gt.equal(layer.get_buffer(name), buffer)


def test_dropout_keeps_the_mean_and_draws_alike_on_each_device(device):
    x, results = gt.arange(1.0, 4001), []
    for place in ("cpu", device):
        gt.manual_seed(0)
        results.append(F.dropout(x.to(place), 0.2).cpu())
    assert gt.equal(*results)
    is_kept = results[0] != 0
    assert gt.equal(results[0], x * 1.25 * is_kept)
    assert 0.78 < is_kept.float().mean() < 0.82


@pytest.mark.parametrize(
    ("dropout", "shape", "drawn_dims"),
    [
        (F.dropout1d, (40, 3), 1),
        (F.dropout1d, (8, 9, 3), 2),
        (F.dropout2d, (8, 9, 3, 2), 2),
        (F.dropout3d, (40, 2, 3, 2), 1),
        (F.dropout3d, (8, 9, 2, 3, 2), 2),
    ],
)
def test_channels_are_dropped_whole(dropout, shape, drawn_dims):
    gt.manual_seed(0)
    x = gt.ones(shape)
    assert dropout(x, 0.5, training=False) is x
    assert dropout(x, 0.5, inplace=True) is x
    channels = x.flatten(drawn_dims)
    assert gt.equal(channels.amax(-1), channels.amin(-1))
    assert channels.unique().tolist() == [0, 2]
    assert all(channels.diff(dim=dim).any() for dim in range(drawn_dims))


def test_gumbel_softmax_picks_classes_by_their_probabilities():
    shares = gt.tensor([0.1, 0.0, 0.6, 0.3])
    logits, results = shares.log().expand(10_000, 4), []
    for hard in (False, True):
        gt.manual_seed(0)
        results.append(F.gumbel_softmax(logits, 0.5, hard))
    soft, hard = results
    gt.testing.assert_close(soft.sum(-1), gt.ones(10_000))
    assert gt.equal(hard, F.one_hot(soft.argmax(-1), 4).float())
    gt.testing.assert_close(hard.mean(0), shares, rtol=0, atol=0.015)


def test_a_half_loss_is_right_though_its_terms_overflow():
    x = gt.tensor([300.0, 0, 0, 0], dtype=gt.float16)
    assert F.mse_loss(x, gt.zeros_like(x)).item() == 22496  # 22500, rounded


def test_a_target_that_would_broadcast_is_warned_of():
    with pytest.warns(UserWarning, match=r"target \(3,\) and input \(3, 1\)"):
        assert F.l1_loss(gt.ones(3, 1), gt.zeros(3), reduction="sum") == 9


def test_a_probability_out_of_range_is_an_error(device):
    shares = gt.full((7, 8), 1.5, device=device)
    with pytest.raises(RuntimeError, match="from 0 to 1"):
        F.binary_cross_entropy(shares, shares / 2, reduction="none").cpu()
