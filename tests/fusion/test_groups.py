"""What is fused, and that the results are eager's."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor.backends.cpu import blocks, fused, threads
from gpu_tensor.core.caching import forget_plans
from gpu_tensor.fusion import composites
from gpu_tensor.nn import functional as F
from tests import simulator


def drawn(device, *shapes, dtype=gt.float32):
    generator = np.random.default_rng(0)
    return [gt.tensor(generator.normal(size=each), dtype=dtype, device=device) for each in shapes]


def passes(ran, device):
    """The CPU gains nothing by fusing ops on tensors that fit its cache."""
    specs = [(each.result, *each.tensors) for each in ran]
    return sum(device != "cpu" or any(fused.is_worthwhile(x.numel) for x in each) for each in specs)


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * weight + bias


def rms_norm(x, weight):
    return weight * (x * gt.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def log_probabilities(x, index):
    return x.log_softmax(-1).gather(-1, index.unsqueeze(-1)).squeeze(-1)


def softmax_in_place(x, y):
    scores = x / 8
    scores += y
    return scores.masked_fill_(y > 1, -gt.inf).softmax(-1)


ROWS, ROW = (6, 8, 64), (64,)
CHAINS = {
    "maps": (lambda x, y: (x.sin() * y + 1).relu(), ROWS, ROW),
    "maps through views": (lambda x, y: (x * 2).mT[1:, ::2] - (y + 1)[::2, None], ROWS, ROW),
    "dots": (lambda a, b: (a * b).sum(-1), ROWS, ROWS),
    "whole sum": (lambda a, b: (a * b).mean(), ROWS, ROWS),
    "distances": (lambda x, y: ((x[:, None] - y) ** 2).sum(-1), (40, 64), (30, 64)),
    "nearest": (lambda x, y: (x - y).abs().min(-1), ROWS, ROW),
    "softmax": (lambda x, y: (x / 8).masked_fill(y > 1, -gt.inf).softmax(-1).half(), ROWS, ROW),
    "softmax in place": (softmax_in_place, ROWS, ROW),
    "layer norm": (layer_norm, ROWS, ROW, ROW),
    "RMS norm": (rms_norm, ROWS, ROW),
    "product": (lambda x, w, b: F.gelu(x @ w + b), ROWS, (64, 64), ROW),
    "linear": (lambda x, w, b: x + F.linear(x, w, b).relu(), ROWS, (64, 64), ROW),
}
COMPOSITES = {
    "layer_norm": (lambda x, b: F.layer_norm(input=x, normalized_shape=[64], bias=b), ROWS, ROW),
    "rms_norm": (lambda x, w: F.rms_norm(x, ROW, w), ROWS, ROW),
    "normalize": (lambda x: F.normalize(input=x, dim=[-1]), ROWS),
    "norm": (lambda x: x.norm(dim=[-1]), ROWS),
    "cosine_similarity": (lambda a, b: F.cosine_similarity(x1=a, x2=b, dim=-1), ROWS, ROWS),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_primitive(device, primitives, name):
    function, *shapes = CHAINS[name]
    operands = drawn(device, *shapes)
    with primitives() as ran:
        got = gt.compile(function)(*operands)
    assert passes(ran, device) == 1
    gt.testing.assert_close(got, function(*operands))


def divergence(p, q, dim):
    return (p.softmax(dim) * (p.log_softmax(dim) - q.log_softmax(dim))).sum(dim)


SOFTMAXES_AND_REDUCTIONS = {
    "confidence": lambda p, q, dim: (p + q).softmax(dim).amax(dim),
    "divergence": divergence,
    "log first": lambda p, q, dim: (p := p * q).log_softmax(dim) * 2 + p.softmax(dim),
    "two logs": lambda p, q, dim: p.log_softmax(dim) * p.log_softmax(dim) + p.softmax(dim) * q,
    "of a centred row": lambda p, q, dim: ((p - q.mean(dim, True)) * 3).softmax(dim),
}


@pytest.mark.parametrize("name", SOFTMAXES_AND_REDUCTIONS)
def test_the_cpu_fuses_softmaxes_and_reductions_of_the_same_lines(primitives, name):
    function = SOFTMAXES_AND_REDUCTIONS[name]
    for dtype, dim in product([gt.float32, gt.float64, gt.bfloat16], [0, 1, 2]):
        p, q = drawn("cpu", (6, 8, 24), (24, 8, 6), dtype=dtype)
        p[0, 0, 0], p[1, 1, 1], p[2, 2, 2], p[3, 3] = -gt.inf, gt.inf, gt.nan, -gt.inf
        p[4, 4, 4], q = 200, q.permute(2, 1, 0)
        for operands in (p, q, dim), (q, p, dim):
            with primitives() as ran:
                got = gt.compile(function)(*operands)
            assert len(ran) == 1
            gt.testing.assert_close(got, function(*operands), equal_nan=True)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w: F.layer_norm(x, (8,), w, w),
        lambda x, w: F.rms_norm(x, (8,), w.flip(0)),
        lambda x, w: F.layer_norm(x, (8, 8), None, w.expand(8, 8)),
        lambda x, w: F.group_norm(x, 4, w, w),
        lambda x, w: (F.normalize(x) * 9).softmax(1),
    ],
)
def test_the_cpu_fuses_a_norm_with_the_maps_around_it(primitives, norm):
    x, y, weight = drawn("cpu", (6, 8, 8), (6, 8, 8), (8,))
    with primitives() as ran:
        got = gt.compile(lambda: norm(x + y, weight).relu())()
    assert passes(ran, "cpu") == 1
    gt.testing.assert_close(got, norm(x + y, weight).relu())


def test_softmaxes_and_reductions_that_cannot_share_a_group(device):
    p, q = drawn(device, (8, 64), (8, 64))
    for function in lambda: divergence(p, q, 1), lambda: p.softmax(0) * p.log_softmax(1):
        gt.testing.assert_close(gt.compile(function)(), function())


@pytest.mark.parametrize("dtype", [gt.float32, gt.bfloat16])
@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_is_one_primitive(device, primitives, monkeypatch, name, dtype):
    function, *shapes = COMPOSITES[name]
    operands = drawn(device, *shapes, dtype=dtype)
    with primitives() as ran:
        got = function(*operands)
    assert passes(ran, device) == 1
    monkeypatch.setattr(fused, "BLOCK", 1 << 20)
    gt.testing.assert_close(got.cpu(), function(*[x.cpu().double() for x in operands]).to(dtype))


def test_a_composite_fuses_memory_that_numpy_shares(primitives):
    with primitives() as ran:
        F.rms_norm(gt.from_numpy(np.ones(ROWS, np.float32)), ROW)
    assert len(ran) == 1


@pytest.mark.parametrize("is_weighted", [False, True])
def test_cross_entropy_writes_nothing_as_large_as_its_logits(device, primitives, is_weighted):
    weight = gt.full((64,), 2.0, device=device) if is_weighted else None
    (logits,), target = drawn(device, (48, 64)), gt.arange(48, device=device)
    with primitives() as ran:
        loss = F.cross_entropy(logits, target, weight)
    assert max(each.result.numel for each in ran) == 48
    gt.testing.assert_close(loss, -logits.log_softmax(1).diagonal().mean())
    with pytest.raises(IndexError, match="cross_entropy: index 64"):
        F.cross_entropy(logits, target.clamp(max=1) * 64, weight).item()


def test_a_composite_follows_its_arguments_from_call_to_call(device):
    for eps, x in zip([1.0, 1.0, 9.0], drawn(device, ROWS, ROWS, ROWS), strict=True):
        wanted = x / (x.square().mean(-1, keepdim=True) + eps).sqrt()
        gt.testing.assert_close(F.rms_norm(x, ROW, eps=eps), wanted)
    gt.testing.assert_close(F.rms_norm(x, ROW, gt.ones(ROW, device="cpu"), eps), wanted)
    gt.testing.assert_close(F.rms_norm(x, ROW, eps=np.array(eps, np.float32)), wanted)
    assert F.rms_norm(x[:0], ROW).shape == (0, 8, 64)
    assert F.layer_norm(x.new_ones(()).expand(ROWS), ROW, x[0, 0]).abs().max() == 0


@pytest.mark.parametrize(
    ("name", "row"),
    [("layer_norm", (64,)), ("rms_norm", (61,)), ("layer_norm", (1,)), ("rms_norm", (61, 4))],
)
def test_norms_are_right_for_any_number_of_rows(device, name, row):
    (weight,) = drawn(device, row)
    for rows in (1,), (), (2,), (63,), (64,), (5, 1, 70):
        (x,) = drawn(device, (*rows, *row))
        got = getattr(F, name)(x, row, weight, eps=1e-5)
        exact_x, exact_weight = (torch.tensor(each.tolist()).double() for each in (x, weight))
        wanted = getattr(torch.nn.functional, name)(exact_x, row, exact_weight, eps=1e-5)
        assert got.is_contiguous()
        torch.testing.assert_close(torch.tensor(got.tolist()), wanted.float())


def test_a_new_number_of_rows_is_not_scheduled_again_on_a_gpu(primitives, monkeypatch):
    weight, first, second = drawn("cuda", ROW, (70, *ROW), (13, 9, *ROW))
    with primitives() as ran:
        F.layer_norm(first, ROW, weight)
        monkeypatch.setattr(composites, "schedule", None)
        F.layer_norm(second, ROW, weight)
    assert [each.result.shape for each in ran] == [(70, *ROW), (13, 9, *ROW)]


def test_picked_log_probabilities_keep_softmaxs_special_values_and_accuracy(device, primitives):
    (x,), index = drawn(device, (6, 64)), gt.arange(6, device=device)
    x[0, 0], x[1, 9], x[2], x[3, 9], x[4, 4] = -gt.inf, gt.inf, -gt.inf, gt.nan, 12
    x[4:] += 1e6
    with primitives() as ran:
        got = gt.compile(log_probabilities)(x, index)
    assert len(ran) == 1
    gt.testing.assert_close(got, log_probabilities(x, index), equal_nan=True, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("dtype", [gt.bfloat16, gt.int8])
def test_each_step_rounds_as_it_does_eagerly(device, dtype):
    def function(x):
        return ((x + 300.0 if x.is_floating_point() else x * 100) - x).float() / 3

    (x,) = drawn(device, ROWS, dtype=dtype)
    assert gt.equal(gt.compile(function)(x), function(x))


def test_a_result_that_is_kept_is_computed_once(device, primitives):
    def function(x, y):
        total = x + y
        return total, rms_norm(total, 2)

    operands = drawn(device, ROWS, ROWS)
    with primitives() as ran:
        gt.compile(function)(*operands)
    assert [each.op.count("add") for each in ran] == [1, 1]
    assert ran[0].op == "add"


def test_a_costly_map_is_not_repeated_along_a_broadcast(primitives):
    x, angles = drawn("cpu", (3, 1 << 15), (1 << 15,))
    with primitives() as ran:
        gt.compile(lambda: x * angles.sin() + 1)()
    assert [each.op for each in ran] == ["sin", "mul+add"]


def test_nor_is_one_that_comes_after_a_reduction(primitives):
    x, y = drawn("cpu", (40, 64), (40, 64))
    with primitives() as ran:
        gt.compile(lambda: (F.gelu(rms_norm(x, 2))[:, None] - y).sum(-1))()
    assert [each.op for each in ran][1:] == ["sub+sum"]
    with primitives() as ran:
        gt.compile(lambda: x.sum(0).erf() + y[:, None] * y)()
    assert ran[-1].op == "mul+add"


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64])
def test_layer_norm_of_a_constant_row_is_the_bias(device, dtype):
    levels = gt.tensor([0.1, 7.3, -1234.567, 3.3e9, 0, 1e-25], dtype=dtype, device=device)
    x, (bias,) = levels[:, None].repeat(1, 77), drawn(device, (77,), dtype=dtype)
    assert gt.equal(F.layer_norm(x, [77], None, bias), bias.expand(6, 77))
    x[-1, 0] = 0  # in float32 the variance is still 0
    assert F.layer_norm(x, [77])[-1, 0].item() == pytest.approx(-76e-25 / 77 / 1e-5**0.5, abs=1e-27)


def test_a_profile_shows_what_was_fused(device):
    x, y = drawn(device, (40, 64), (30, 64))
    with gt.profile() as profile:
        gt.compile(CHAINS["distances"][0])(x, y)
    (row,) = profile.rows
    assert (row.op, row.nbytes) == ("sub+square+sum", (70 * 64 + 40 * 30) * 4)


@pytest.mark.parametrize("name", ["maps", "dots", "softmax in place", "layer norm", "RMS norm"])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_kernels_do_not_cut_the_enlarged_blocks_of_a_large_group(monkeypatch, name, is_sliced):
    for module in blocks, fused:
        monkeypatch.setattr(module, "BLOCK", 128)
    function, *shapes = CHAINS[name]
    first, *others = drawn("cpu", *[(9, *x[1:]) if x == ROWS else x for x in shapes])
    operands = gt.cat([first, first], 1)[:, :8] if is_sliced else first, *others
    wanted, jobs, run = function(*operands), [], threads.run
    monkeypatch.setattr(threads, "run", lambda count, task: (jobs.append(count), run(count, task)))
    got = gt.compile(function)(*operands)
    assert jobs == [9]  # of four times the usual size
    gt.testing.assert_close(got, wanted)


def test_the_cpu_keeps_only_blocks(monkeypatch):
    monkeypatch.undo()
    forget_plans()
    x, y = drawn("cpu", (512, 64), (512, 64))
    distances = gt.compile(CHAINS["distances"][0])
    tracemalloc.start()
    try:
        distances(x, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    per_thread = 3 * fused.BLOCK * 4
    assert peak < (2 << 20) + per_thread * gt.get_num_threads()  # eagerly, 128 MB


@pytest.mark.simulator
@pytest.mark.parametrize("name", ["dots", "softmax", "layer norm", "RMS norm"])
def test_the_gpu_reads_a_large_operand_once_and_writes_only_the_result(name):
    function, *shapes = CHAINS[name]
    operands = drawn("cuda", *shapes)
    with simulator.record(counters=True) as launches:
        result = gt.compile(function)(*operands)
    (launch,) = launches
    assert launch.counters.written.bytes == result.numel() * result.itemsize
    assert launch.counters.read.distinct_sectors * 32 == sum(x.numel() * 4 for x in operands)
