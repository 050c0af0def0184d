"""Autocast gives PyTorch's dtypes, and never a stale weight."""

import threading

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor.core.autocasting import POLICIES
from gpu_tensor.nn import functional as F

# Each takes the library, its nn.functional, and 4 x 4 matrices in 16 bits and in float32.
CASES = {
    "infix": lambda t, F, h, f: (f @ f, h @ f, f.double() @ f.double(), h + f, h * 2, h**2, 2**h),
    "products": lambda t, F, h, f: (
        *(F.linear(f, f, bias=f[0]), f.mm(h), t.addmm(f, f, f), t.bmm(f[None], f[None])),
        *(t.einsum("ab,bc", [f, h]), t.mv(f, f[0]), t.dot(f[0], f[0]), t.tensordot(f, f, 1)),
        t.linalg.vecdot(f, f),
        t.linalg.multi_dot([f, f, f]),
    ),
    "layers": lambda t, F, h, f: (
        F.conv1d(f[None], f[..., None], f[0]),
        F.scaled_dot_product_attention(f[None], h[None], f[None], attn_mask=f),
        *(F.layer_norm(h, [4], f[0]), F.normalize(h), F.gelu(h), F.softplus(h)),
        F.cross_entropy(h, f.argmax(1)),
    ),
    "range": lambda t, F, h, f: (
        *(h.exp(), h.rsqrt(), h.sqrt(), h.pow(2), h.square(), h.softmax(0), h.log_softmax(0)),
        *(h.sum(), h.mean(), h.prod(), h.cumsum(0), h.norm(), h.logsumexp(0), t.cdist(h, h)),
    ),
    "said otherwise": lambda t, F, h, f: (
        *(h.sum(dtype=h.dtype), h.softmax(0, h.dtype), h.clone().exp_()),
        t.mm(f, f, out=t.empty_like(f)),
    ),
}
MATRIX = np.random.default_rng(0).uniform(0.5, 1.5, (4, 4)).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_dtypes_and_values_are_pytorchs_on_the_cpu(name):
    results = []
    for library in gt, torch:
        full = library.tensor(MATRIX)
        with library.autocast("cpu"):
            results.append(CASES[name](library, library.nn.functional, full.bfloat16(), full))
    for ours, theirs in zip(*results, strict=True):
        gt.testing.assert_close(ours, gt.as_tensor(theirs), rtol=2e-2, atol=2e-2)


# PyTorch's on "cuda", with h for float16, f for float32 and d for float64.
GPU_DTYPES = {
    "infix": "hhdfhff",
    "products": "hhhhhhffhh",
    "layers": "hhffhff",
    "range": "ffhfffffhfffff",
    "said otherwise": "hhhf",
}


@pytest.mark.parametrize("name", CASES)
def test_the_gpu_has_its_own_lists(name, monkeypatch):
    monkeypatch.setitem(POLICIES, "cpu", POLICIES["cuda"])  # to build no kernel for each op
    full = gt.tensor(MATRIX)
    with gt.autocast("cpu", gt.half):
        results = CASES[name](gt, F, full.half(), full)
    letters = {gt.half: "h", gt.float: "f", gt.double: "d"}
    assert "".join(letters[each.dtype] for each in results) == GPU_DTYPES[name]


def test_modules_are_cast_as_pytorchs_are():
    torch.manual_seed(0)
    theirs, ours = (t.nn.TransformerEncoderLayer(4, 2, 8).eval() for t in (torch, gt))
    ours.load_state_dict({key: gt.as_tensor(x) for key, x in theirs.state_dict().items()})
    x = gt.tensor(MATRIX)
    with gt.autocast("cpu"), torch.autocast("cpu"), torch.no_grad():
        assert ours.self_attn(x, x, x)[0].dtype is gt.bfloat16
        expected = gt.as_tensor(theirs(torch.tensor(MATRIX)))
        gt.testing.assert_close(ours(x), expected, rtol=5e-2, atol=5e-2)


def test_each_device_follows_its_own_context():
    here, there = gt.ones(2, 2), gt.ones(2, 2, device="cuda")
    with gt.cuda.amp.autocast():
        assert [(x @ there).dtype for x in (here, there)] == [gt.half, gt.half]
        assert (here @ here).dtype is there.half().exp().dtype is gt.float
    with gt.amp.autocast("cpu"):
        assert (there @ there).dtype is gt.float


def test_the_librarys_own_products_keep_their_precision():
    x = gt.tensor(MATRIX)
    ops = gt.matrix_exp, gt.cov, gt.linalg.pinv, lambda x: gt.matrix_power(x, 3)
    expected = [op(x) for op in ops]
    with gt.autocast("cpu"):
        assert all(gt.equal(op(x), each) for op, each in zip(ops, expected, strict=True))


def test_contexts_nest_and_belong_to_a_thread():
    x, seen = gt.ones(2, 2), []

    @gt.autocast("cpu", enabled=False)
    def fail():
        seen.append((x @ x).dtype)
        raise KeyError

    with gt.autocast("cpu", gt.half):
        thread = threading.Thread(target=lambda: seen.append((x @ x).dtype))
        thread.start()
        thread.join()
        with pytest.raises(KeyError):
            fail()
        assert (gt.is_autocast_enabled("cpu"), gt.is_autocast_enabled()) == (True, False)
        seen.append((x @ x).dtype)
    assert [*seen, (x @ x).dtype] == [gt.float, gt.float, gt.half, gt.float]
    assert gt.get_autocast_dtype("cpu") is gt.bfloat16


def test_bad_arguments_are_refused_or_turn_it_off():
    with pytest.raises(RuntimeError, match="'cpu' or 'cuda'"):
        gt.autocast("tpu")
    with pytest.raises(TypeError, match="floating-point"):
        gt.autocast("cuda", gt.int32)
    with pytest.warns(UserWarning, match="autocast is off"), gt.autocast("cpu", gt.float):
        assert not gt.is_autocast_enabled("cpu")


def test_custom_fwd_casts_its_inputs_and_turns_autocast_off():
    @gt.amp.custom_fwd(device_type="cpu", cast_inputs=gt.float)
    def square(x):
        return x @ x

    x = gt.ones(2, 2).bfloat16()
    with gt.autocast("cpu"):
        assert square(x).dtype is gt.float
    assert square(x).dtype is gt.bfloat16


@pytest.mark.parametrize("wrap", [lambda layer: layer, gt.compile], ids=["eager", "compiled"])
def test_a_parameter_is_cast_once_in_a_context(wrap, monkeypatch):
    casts = []
    run_kernel = gt.core.autocasting.run_kernel
    monkeypatch.setattr(
        "gpu_tensor.core.autocasting.run_kernel", lambda *x: casts.append(1) or run_kernel(*x)
    )
    layer, x = wrap(gt.nn.Linear(4, 4)), gt.tensor(MATRIX)
    expected = F.linear(x.bfloat16(), layer.weight.bfloat16(), layer.bias.bfloat16())
    with gt.autocast("cpu"):
        assert gt.equal(layer(x), expected)
        with gt.autocast("cpu", enabled=False):
            assert layer(x).dtype is gt.float
        assert gt.equal(layer(x), expected)
    assert len(casts) == 2
    assert not gt.core.recording.kept_casts


def _by_replay(weight):
    graph = gt.cuda.CUDAGraph()
    with gt.cuda.graph(graph):
        weight.fill_(2)
    F.linear(gt.ones(2), weight)
    graph.replay()


def _by_an_array(weight):
    array = weight.numpy()
    F.linear(gt.ones(2), weight)
    array[:] = 2


WRITES = {
    "in place": lambda w: w.mul_(2),
    "view": lambda w: w.data[0].fill_(2),
    "index": lambda w: w.__setitem__(gt.tensor([0]), 2.0),
    "mask": lambda w: w.__setitem__(w > 0, 2.0),
    "scatter": lambda w: w.index_add_(0, gt.tensor([0]), gt.ones(1, 2)),
    "out": lambda w: gt.mm(gt.ones(1, 2), gt.ones(2, 2), out=w),
    "data": lambda w: setattr(w, "data", gt.full((1, 2), 2.0)),
    "random": lambda w: w.uniform_(2, 2),
    "compiled": gt.compile(lambda w: w.add_(1)),
    "pytorch": lambda w: torch.from_dlpack(w).fill_(2),
    "array": _by_an_array,
    "replay": _by_replay,
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_parameter_is_seen(write):
    weight = gt.nn.Parameter(gt.ones(1, 2))
    with gt.autocast("cpu"):
        assert F.linear(gt.ones(2), weight).item() == 2
        WRITES[write](weight)
        assert F.linear(gt.ones(2), weight).item() == 4


def test_a_graph_casts_the_present_weights_on_each_replay(device):
    weight, x = gt.nn.Parameter(gt.ones(2, 2, device=device)), gt.ones(2, 2, device=device)
    graph = gt.cuda.CUDAGraph()
    with gt.autocast(device, gt.half):
        x @ weight
        with gt.cuda.graph(graph):
            result = x @ weight
    weight.copy_(gt.full((2, 2), 3.0))
    graph.replay()
    assert (result.dtype, result.tolist()) == (gt.half, [[6, 6], [6, 6]])
