"""float8 is stored, moved and cast with PyTorch's bits, and takes no part in arithmetic."""

import copy
import pickle

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor import dtypes

both_kinds = pytest.mark.parametrize("name", [each.name for each in dtypes.FLOAT8])
# Each cast is another kernel to build, so the simulator gets one of each path.
PARTNERS = {
    "cpu": [each.name for each in (*dtypes.ALL, *dtypes.FLOAT8)],
    "cuda": ["float32", "float16"],
}


def every_value(name):
    return torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))


def ours(theirs, device="cpu"):
    return gt.from_dlpack(theirs).to(device)


def bits(tensor):
    tensor = torch.from_dlpack(tensor.cpu())
    return tensor.dtype, tensor.shape, tensor.contiguous().reshape(-1).view(torch.uint8).tolist()


def hard_cases(name, source):
    """Every 16-bit value; or each tie between float8 values, its neighbours, and the extremes."""
    dtype = getattr(torch, source)
    if dtype.itemsize <= 2:
        patterns = torch.arange(-(2**15), 2**15, dtype=torch.int16)
        return patterns % 3 == 0 if dtype is torch.bool else patterns.view(dtype)
    values = every_value(name).double()
    values = torch.cat([values[values.isfinite()], torch.tensor([480, 65536, -480, -65536])])
    values = values.sort().values
    ties = (values[1:] + values[:-1]) / 2
    nudges = [1, 1 + 2**-23, 1 - 2**-23, 1 + 2**-40, 1 - 2**-40]
    extremes = torch.tensor([1e-44, 1e38, 1e300, np.inf, np.nan], dtype=torch.float64)
    return torch.cat([values, extremes, -extremes, *(ties * each for each in nudges)]).to(dtype)


@both_kinds
@pytest.mark.filterwarnings("ignore:.*imaginary part")
def test_casts_to_float8_give_pytorchs_bits(device, name):
    for source in PARTNERS[device]:
        theirs = hard_cases(name, source)
        got = ours(theirs, device).to(getattr(gt, name))
        assert bits(got) == bits(theirs.to(getattr(torch, name))), source


@both_kinds
def test_casts_from_float8_give_pytorchs_bits(device, name):
    theirs = every_value(name)
    for target in PARTNERS[device]:
        got = torch.from_dlpack(ours(theirs, device).to(getattr(gt, target)).cpu())
        wanted = theirs.to(getattr(torch, target))
        if target in ("float16", "bfloat16"):  # whose NaN differs among PyTorch's own devices
            assert torch.equal(got.isnan(), wanted.isnan())
            got, wanted = got[~got.isnan()], wanted[~got.isnan()]
        assert bits(got) == bits(wanted), target


def test_a_large_transposed_cast_on_the_cpu():
    theirs = (torch.randn(700, 500, generator=torch.Generator().manual_seed(0)) * 200).T
    narrow = ours(theirs).to(gt.float8_e4m3fn)
    assert bits(narrow) == bits(theirs.to(torch.float8_e4m3fn))
    assert bits(narrow.bfloat16()) == bits(theirs.to(torch.float8_e4m3fn).bfloat16())


def assigned(x, key, value):
    x = x.clone()
    x[key] = value
    return x


MOVES = [
    lambda t, x: x.T.contiguous(),
    lambda t, x: t.cat([x, x[:3]]),
    lambda t, x: x[[5, 0, 15]],
    lambda t, x: assigned(x, [1, 7], x[14:]),
    lambda t, x: assigned(x, 2, -0.3),
    lambda t, x: t.where(x.view(t.uint8) > 99, x, x.T),
]
MOVES_ON_THE_CPU = [
    lambda t, x: t.stack([x, x], 2)[1:, ::2],
    lambda t, x: x[x.view(t.uint8) > 99],
    lambda t, x: x[[1, 2], [3, 4]],
    lambda t, x: x.index_select(1, t.tensor([3, 3], device="cpu")),
    lambda t, x: x.repeat(2, 1).roll(1, 0),
    lambda t, x: x[3, 4].double().to(x.dtype),
    lambda t, x: x[:0].float().to(x.dtype),
    lambda t, x: t.zeros_like(x),
    lambda t, x: t.tensor([0.3, 1e6, -1e-9], dtype=x.dtype, device="cpu"),
    lambda t, x: copy.deepcopy(x[2:]),
]


@both_kinds
def test_values_are_moved_as_they_are(device, name):
    theirs = every_value(name).view(16, 16)
    for number, move in enumerate(MOVES + MOVES_ON_THE_CPU * (device == "cpu")):
        assert bits(move(gt, ours(theirs, device))) == bits(move(torch, theirs)), number
    assert bits(pickle.loads(pickle.dumps(ours(theirs, device).T))) == bits(theirs.T)
    assert bits(gt.from_dlpack(ours(theirs, device))) == bits(theirs)


@both_kinds
def test_values_are_shown_as_in_pytorch(name):
    theirs = every_value(name)[50:54]
    assert repr(ours(theirs)) == repr(theirs).replace("torch", "gpu_tensor")
    assert ours(theirs).tolist() == theirs.tolist()
    assert ours(theirs).type() == theirs.type().replace("torch", "gpu_tensor")
    assert bits(gt.tensor(ours(theirs).numpy())) == bits(theirs)
    for field, value in vars(gt.finfo(getattr(gt, name))).items():
        assert value == getattr(torch.finfo(theirs.dtype), field)
    gt.testing.assert_close(ours(theirs), ours(theirs).clone())
    with pytest.raises(AssertionError, match="4 of 4"):
        gt.testing.assert_close(ours(theirs), ours(theirs).flip(0))


ARITHMETIC = [
    lambda x: x + x,
    lambda x: x * 2,
    lambda x: x * gt.ones(4, device=x.device),
    lambda x: x.exp(),
    lambda x: x > 0,
    lambda x: x.sum(),
    lambda x: x.cumsum(0),
    lambda x: x @ x,
    lambda x: x.softmax(0),
    lambda x: x.sort(),
    lambda x: x.norm(),
    lambda x: gt.randn_like(x),
    lambda x: gt.nn.functional.layer_norm(x, (4,)),
    lambda x: gt.nn.functional.scaled_dot_product_attention(x[None], x[None], x[None]),
    lambda x: gt.compile(lambda x: (x + 1).float())(x),
]


@pytest.mark.parametrize("compute", ARITHMETIC)
def test_arithmetic_is_refused_with_advice(device, compute):
    with pytest.raises(RuntimeError, match=r"float8_e4m3fn.*cast first"):
        compute(gt.empty(4, 4, dtype=gt.float8_e4m3fn, device=device))


def test_float8_cannot_be_the_default():
    with pytest.raises(TypeError, match="16 bits or more"):
        gt.set_default_dtype(gt.float8_e5m2)


def test_a_cast_is_compiled_and_replayed():
    def rounded(x):
        return (x * 2).to(gt.float8_e4m3fn).float() + 1

    x = gt.full((1 << 18,), 0.55, device="cpu")
    assert gt.compile(rounded)(x).unique().tolist() == [2.125]
    graph = gt.cuda.CUDAGraph()
    with gt.cuda.graph(graph):
        y = rounded(x)
    x.fill_(300)
    graph.replay()
    assert y.unique().tolist() == [449]
