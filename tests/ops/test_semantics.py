"""What a comparison with PyTorch cannot show: our messages, overlap, and waiting for the device."""

import copy
import re
from unittest import mock

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.core import dispatch
from gpu_tensor.core.primitives import Transfer

F = gt.nn.functional

# fmt: off
MESSAGES = [
    (lambda x: gt.bmm(gt.ones(2, 3, 6), gt.ones(2, 5, 7)), RuntimeError, "bmm: cannot multiply (2, 3, 6) by (2, 5, 7): inner sizes 6 and 5 differ"),
    (lambda x: gt.bmm(gt.ones(1, 3, 5), gt.ones(2, 5, 7)), RuntimeError, "batch sizes 1 and 2 differ"),
    (lambda x: gt.mm(x[None], x.T), RuntimeError, "mm: cannot multiply (1, 2, 3) by (3, 2)"),
    (lambda x: x @ x.T.double(), RuntimeError, "float32 and float64"),
    (lambda x: x + x.T, RuntimeError, "cannot broadcast (2, 3) and (3, 2)"),
    (lambda x: x[0].add_(x), RuntimeError, "shape (2, 3) does not fit shape (3,)"),
    (lambda x: x.long().div_(2), RuntimeError, "a float32 result cannot go in int64"),
    (lambda x: x.sum(2), IndexError, "dim 2 is out of range for shape (2, 3)"),
    (lambda x: x.sum((1, -1)), RuntimeError, "(1, -1) names a dim more than once"),
    (lambda x: x.long().softmax(1), RuntimeError, "softmax is not defined for int64"),
    (lambda x: x.sum(1.0), TypeError, "a dim must be an int, not 1.0"),
    (lambda x: x.sum(dim=0, axis=0), TypeError, "both dim and its alias axis"),
    (lambda x: x.sum(where=x), TypeError, "'where'"),
    (lambda x: gt.sum([1, 2]), TypeError, "sum: expected a Tensor, not list"),
    (lambda x: gt.exp("1"), TypeError, "exp: expected a Tensor, not str"),
    (lambda x: x.gather(1, gt.tensor([[0], [7]])), IndexError, "gather: index 7 is out of bounds for size 3"),
    (lambda x: x[gt.tensor([0]), gt.tensor([-4])], IndexError, "index -4 is out of bounds for size 3"),
    (lambda x: x.gather(0, x), RuntimeError, "must be int64 or int32, not float32"),
    (lambda x: x.view(4, -1), RuntimeError, "shape (4, -1) is invalid for 6 elements"),
    (lambda x: x.long() // x.long(), RuntimeError, "ZeroDivisionError"),
    (lambda x: x.long() + 2**70, OverflowError, ""),
    (lambda x: gt.ones(2**40, 2**40), RuntimeError, "too large"),
    (lambda x: x.new_empty(2**50), MemoryError, "out of memory"),
    (lambda x: gt.ones((1,) * 65), RuntimeError, "at most 64 dimensions"),
    (lambda x: gt.ones(2, dtype="float32"), TypeError, "gpu_tensor.float32"),
    (lambda x: gt.ones(2, device="mps"), RuntimeError, "unknown device 'mps'"),
    (lambda x: gt.ones(2, requires_grad=True), NotImplementedError, "no autograd"),
    (lambda x: gt.ones(2, pin_memory=True), NotImplementedError, "pin_memory"),
    (lambda x: gt.ones(2, names=["n"]), TypeError, "'names'"),
    (lambda x: x.requires_grad_(), NotImplementedError, "no autograd"),
    (lambda x: x.sum().backward(), NotImplementedError, "no autograd"),
    (lambda x: gt.complex32, AttributeError, "complex64 and complex128"),
    (lambda x: F.embedding(x.long(), x, max_norm=1), NotImplementedError, "max_norm"),
    (lambda x: gt.einsum("ij;DROP->i", x), RuntimeError, "is not letters"),
]

# Each writes to a tensor that overlaps what it reads, and must equal the same on separate copies.
OVERLAPPING = [
    lambda x, y: x[1:].add_(y[:-1]),
    lambda x, y: x.mul_(y.T),
    lambda x, y: x.sub_(y[0]),
    lambda x, y: x[:, 1:].copy_(y[:, :-1]),
    lambda x, y: x.copy_(y.T),
    lambda x, y: x.masked_fill_(x > 5, y[3, 3]),
    lambda x, y: gt.mm(y, y, out=x),
    lambda x, y: gt.addmm(y, y, y, out=x),
    lambda x, y: gt.softmax(y.T, 1, out=x),
    lambda x, y: gt.sum(y, 0, out=x[2]),
    lambda x, y: gt.cumsum(y, 0, out=x),
    lambda x, y: gt.cat([y[20:], y[:20]], out=x),
    lambda x, y: gt.index_select(y, 0, gt.arange(39, -1, -1), out=x),
    lambda x, y: x.index_copy_(0, gt.arange(39, -1, -1), y),
    lambda x, y: x.scatter_add_(1, gt.arange(39, -1, -1).expand(40, 40), y),
    lambda x, y: x.__setitem__(gt.arange(39, -1, -1), y),
]

WITHOUT_WAITING = [
    lambda x, i: (x.softmax(1) @ x.T).sum().sqrt(),
    lambda x, i: (x[i], x[i, i], x[:, i[:2]], x.gather(0, i[None]), x.take(i)),
    lambda x, i: (x.__setitem__(x > 0, 0), x.__setitem__(i, 1), x.index_add_(0, i, x)),
    lambda x, i: (x.sort(), x.topk(2), x.median(1), x.mode(), x.kthvalue(2), x.quantile(0.3)),
    lambda x, i: (x.flip(0), x.roll(1), x.tril(), x.repeat(2, 1), x.repeat_interleave(2)),
    lambda x, i: (x.repeat_interleave(i, 0, output_size=6), x.masked_scatter(x > 0, x)),
    lambda x, i: (gt.isin(i, i), gt.bucketize(x, x[0]), gt.searchsorted(i, 2), gt.cov(x)),
    lambda x, i: (gt.cdist(x, x), gt.einsum("ij,jk", x, x), x.norm(), gt.tensor([x[0], x[1]], device=x.device)),
    lambda x, i: (gt.randn_like(x), gt.randperm(5, device=x.device), x.exp().multinomial(2)),
    lambda x, i: (F.cross_entropy(x, i), F.one_hot(i, 4), F.layer_norm(x, [4]), F.pad(x, [1, 1], "reflect")),
    lambda x, i: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    lambda x, i: (gt.eye(3, device=x.device), gt.linspace(0, 1, 5, device=x.device), x.where(x > 0, 0)),
]
# fmt: on


@pytest.mark.parametrize(("call", "error", "message"), MESSAGES)
def test_errors_name_the_cause_and_damage_nothing(call, error, message, device):
    x = gt.arange(6.0, device=device).view(2, 3)
    with pytest.raises(error, match=re.escape(message) or None):
        call(x).tolist()
    assert (x + 0).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("write", OVERLAPPING)
def test_an_output_may_overlap_an_input(write, device):
    shared, apart = (gt.arange(1600.0, device=device).view(40, 40) % 11 for _ in range(2))
    write(apart, apart.clone())
    write(shared, shared[...])
    assert shared.equal(apart)


def test_two_tensors_on_one_array_are_seen_to_overlap():
    values = np.arange(100_000.0)
    gt.from_numpy(values[1:]).add_(gt.from_numpy(values[:-1]))
    assert np.array_equal(values[1:], 2 * np.arange(1, 100_000) - 1)


@pytest.mark.parametrize("call", WITHOUT_WAITING)
def test_gpu_ops_keep_their_data_on_the_device(call):
    x, index = gt.randn(4, 4, device="cuda"), gt.arange(4, device="cuda")
    observer = mock.Mock(side_effect=lambda primitive, kernel: kernel)
    dispatch.set_observer(observer)
    try:
        call(x, index)
    finally:
        dispatch.set_observer(None)
    primitives = [each.args[0] for each in observer.call_args_list]
    assert primitives
    assert [
        p.op for p in primitives if isinstance(p, Transfer) or p.result.device != x.device
    ] == []


def test_bmm_and_matmul_give_the_same_bits(device):
    a, b = gt.randn(3, 33, 70, device=device), gt.randn(3, 70, 45, device=device)
    assert gt.equal(gt.bmm(a, b), gt.matmul(a, b))
    assert (gt.ones(10, 1, 2, 4, device=device) @ gt.ones(2, 4, 5)).shape == (10, 2, 2, 5)


def test_a_plan_does_not_outlive_a_tensor_used_as_a_size(device):
    x, count = gt.arange(9, device=device), gt.tensor(2)
    before = len(x[:count]), len(x.narrow(0, 0, count)), len(gt.zeros(count)), x[count].item()
    count += 1
    assert before == (2, 2, 2, 2)
    assert (len(x[:count]), len(x.narrow(0, 0, count)), len(gt.zeros(count)), x[count]) == (3,) * 4


def test_the_default_dtype_reaches_cached_plans():
    whole = gt.arange(3)
    assert (whole / 2).dtype == gt.float32
    gt.set_default_dtype(gt.float64)
    try:
        assert {x.dtype for x in (whole / 2, gt.ones(1), gt.tensor(0.5), gt.Tensor([1]))} == {
            gt.float64
        }
    finally:
        gt.set_default_dtype(gt.float32)


def test_python_protocols(device):
    x = gt.tensor([[1.5, 2.0]], device=device)
    duplicate = copy.deepcopy(x)
    x += 1
    assert duplicate.tolist() == [[1.5, 2.0]]
    assert (f"{x[0, 0]:.2f}", f"{x[0, 1]}", 3.0 in x, x in {x: 0}) == ("2.50", "3.0", True, True)
    assert (x == None, "abc"[x.long()[0, 0]], x.shape[1:].numel()) == (False, "c", 2)  # noqa: E711
    assert repr(x.size()) == "gpu_tensor.Size([1, 2])"


def test_gradient_switches_change_nothing():
    with gt.no_grad(), gt.inference_mode():
        assert gt.no_grad()(abs)(-1) == gt.inference_mode()(abs)(-1) == gt.no_grad(abs)(-1) == 1


def test_assert_close(device):
    x = gt.tensor([1.0, 2.0], device=device)
    gt.testing.assert_close({"a": [x, 1]}, {"a": [x + 1e-6, 1]})
    gt.testing.assert_close(x, x.double().cpu(), check_dtype=False, check_device=False)
    for other, cause in [
        (x + gt.tensor([0, 0.1]), r"worst is at \(1,\)"),
        (x.half(), "dtype"),
        (x[0], "shape"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            gt.testing.assert_close(x, other)
