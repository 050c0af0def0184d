import pytest
import torch

import gpu_tensor as gt
from tests.ops.differential import FLOATS, same_as_torch, same_as_torch_on_the_cpu

F = gt.nn.functional


def per_dim(d, rank, *choices):
    return d.one(*choices) if d.flag() else [d.one(*choices) for _ in range(rank)]


def rounded_once(t, name, x, weight, bias, *options):
    """On some CPUs PyTorch rounds partial sums to 16 bits, so it is given float32."""
    if t is not torch or x.dtype not in (torch.float16, torch.bfloat16):
        return getattr(t, name)(x, weight, bias, *options)
    widened = [None if each is None else each.float() for each in (x, weight, bias)]
    return getattr(t, name)(*widened, *options).to(x.dtype)


def convolved(t, d, rank, is_transposed=False, dtypes=FLOATS):
    groups, inputs, outputs = d.one(1, 1, 2, 3), d.int(1, 3), d.int(1, 3)
    batch, sizes = d.one((2,), (1,), (2,), (), (0,)), [d.one(5, 6, 8, 3) for _ in range(rank)]
    x = d.finite(dtypes, (*batch, groups * inputs, *sizes))
    first = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    weight = d.like(x, (*first, *[d.one(3, 2, 1) for _ in range(rank)]), specials=False)
    bias = d.like(x, (groups * outputs,), specials=False) if d.flag() else None
    stride, dilation = per_dim(d, rank, 1, 2, 3), per_dim(d, rank, 1, 1, 2)
    if is_transposed:
        padding, added = per_dim(d, rank, 0, 1), d.int(0, 1) * (stride in (2, 3))
        options = stride, padding, added, groups, dilation
        return rounded_once(t, f"conv_transpose{rank}d", x, weight, bias, *options)
    padding = d.one("same", "valid") if stride == 1 else per_dim(d, rank, 0, 1, 4)
    return rounded_once(t, f"conv{rank}d", x, weight, bias, stride, padding, dilation, groups)


test_same_as_torch = same_as_torch(
    lambda t, d: convolved(t, d, d.one(2, 1, 3), dtypes=("float32",)),
    lambda t, d: convolved(t, d, d.one(2, 1, 3), True, ("float32",)),
)
test_same_as_torch_on_the_cpu = same_as_torch_on_the_cpu(
    lambda t, d: convolved(t, d, 1),
    lambda t, d: convolved(t, d, 2),
    lambda t, d: convolved(t, d, 3),
    lambda t, d: convolved(t, d, 1, True),
    lambda t, d: convolved(t, d, 2, True),
    lambda t, d: convolved(t, d, 3, True),
    lambda t, d: convolved(t, d, d.one(1, 2), d.flag(), ("int64", "uint8")),
)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(5, 5), (6, 4, 3, 3)], {}, r"input \(5, 5\) .* 4 dims, or 3 without a batch"),
        ([(4, 5, 5), (6, 4, 3)], {}, r"weight \(6, 4, 3\) .* must have 4 dims"),
        ([(4, 5, 5), (0, 4, 3, 3)], {}, "none of size 0"),
        ([(2, 3, 5, 5), (6, 4, 3, 3)], {}, r"\(2, 3, 5, 5\) .* takes 4 channels, not 3"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"groups": 2}, "in 2 groups the weight takes 8 channels"),
        ([(4, 5, 5), (6, 1, 3, 3)], {"groups": 4}, "4 groups do not divide"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"groups": 0}, "groups must be at least 1"),
        ([(4, 0, 5), (6, 4, 3, 3)], {"padding": 2}, "only the batch may be empty"),
        ([(4, 5, 5), (6, 4, 3, 3), (1,)], {}, r"needs a bias \(6,\), not \(1,\)"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"dilation": 3}, r"input \(4, 5, 5\) is too small"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"stride": (1, 1, 1)}, "stride must be one int or one for"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"stride": 0}, "stride must be at least 1"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"padding": -1}, "padding must be at least 0"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"padding": "full"}, "'same' or 'valid', not 'full'"),
        ([(4, 5, 5), (6, 4, 3, 3)], {"padding": "same", "stride": 2}, "needs a stride of 1"),
        ([(4, 5, 5), (4, 6, 3, 3)], {"output_padding": 1}, "must be less than stride"),
        ([(4, 5, 5), (4, 6, 3, 3)], {"output_padding": 0, "padding": 4}, "too small"),
    ],
)
def test_what_pytorch_refuses_is_refused_with_the_cause(shapes, options, message):
    name = "conv_transpose2d" if "output_padding" in options else "conv2d"
    with pytest.raises(RuntimeError):
        getattr(torch, name)(*map(torch.ones, shapes), **options)
    with pytest.raises(RuntimeError, match=f"{name}: .*{message}"):
        getattr(gt, name)(*map(gt.ones, shapes), **options)


def test_dtypes_that_are_refused(device):
    x = gt.ones(1, 2, 3, device=device)
    with pytest.raises(RuntimeError, match="one dtype, not float32 and float64"):
        F.conv1d(x, x.double())
    with pytest.raises(RuntimeError, match="one dtype, not complex64 and float32"):
        F.conv1d(x.cfloat(), x)
    with pytest.raises(RuntimeError, match="bool"):
        F.conv1d(x.bool(), x.bool())
    with pytest.raises(TypeError, match="whole numbers"):
        F.conv1d(x, x, stride=1.0)
    if device == "cuda":
        with pytest.raises(NotImplementedError, match="a GPU takes no int64"):
            F.conv1d(x.long(), x.long())


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.conv2d(t.ones(2, 4, 5, 5), t.ones(6, 4, 1, 1)),
        lambda t: t.conv2d(last(t.ones(2, 4, 5, 5))[:, :, 1:], t.ones(6, 4, 3, 3)),
        lambda t: t.conv2d(t.ones(2, 4, 5, 5), last(t.ones(6, 4, 3, 3))),
        lambda t: t.conv2d(last(t.ones(2, 4, 5, 5))[0], t.ones(6, 4, 3, 3)),
        lambda t: t.conv2d(t.ones(5, 5, 4).permute(2, 0, 1)[None], t.ones(6, 4, 3, 3)),
        lambda t: t.conv2d(t.ones(2, 1, 5, 5), t.ones(6, 1, 1, 1)),
        lambda t: t.conv1d(last(t.ones(2, 4, 5)), t.ones(6, 4, 3)),
        lambda t: t.conv3d(last(t.ones(2, 4, 5, 5, 5)), t.ones(6, 4, 3, 3, 3)),
        lambda t: t.conv_transpose2d(last(t.ones(2, 4, 5, 5)), t.ones(4, 6, 3, 3)),
    ],
)
def test_the_result_has_its_channels_last_when_pytorchs_has(call):
    assert call(gt).stride() == call(torch).stride()


def test_compiled_and_profiled(device):
    x, weight = gt.randn(2, 3, 6, 6, device=device), gt.randn(4, 3, 3, 3, device=device)

    def layer(x):
        return F.conv2d(x * 2, weight + 1).relu() + 1

    gt.testing.assert_close(gt.compile(layer)(x), layer(x))
    with gt.profile() as profile:
        F.conv2d(x, weight)
    assert [(each.op, each.flops) for each in profile.rows] == [("conv2d", 2 * 128 * 27)]
