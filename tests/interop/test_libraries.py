"""Other libraries' tensors in our functions, and ours in theirs."""

import inspect

import cupy
import einops
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from sklearn.metrics import accuracy_score

import gpu_tensor as gt
import gpu_tensor.einops
from gpu_tensor.ops.arguments import public

VALUES = np.array([[0.5, 2, 1], [3, 0.25, 4], [1.5, 5, 0.75]], np.float32)
INDEX = np.array([[0, 2, 1], [1, 0, 2], [2, 1, 0]])
NOT_OPS = {
    "is_tensor",
    "from_numpy",
    "save",
    "load",
    "compile",
    "no_grad",
    "enable_grad",
    "inference_mode",
}


def argument_lists(wrap):
    x, y, index, mask = map(wrap, (VALUES, VALUES.T.copy(), INDEX, INDEX > 0))
    row, places, batch = map(wrap, (VALUES[0], INDEX[0], VALUES[None]))
    return [
        (x,), (x, y), (x, 1), (x, y, y), (x, 0, 1), (x, 1, index), (x, 1, places),
        (x, 1, index, y), (x, 1, places, y), (x, mask), (x, mask, 1.0), (mask, x, y), (x, index),
        ([x, y],), (x, (3, 3)), (x, (1, 0)), (row, row), (x, row), (batch, batch), (places,),
        (index, index), ("ij,jk", x, y),
    ]  # fmt: skip


def public_ops():
    for module in gt, gt.nn.functional:
        for name in set(module.__all__) - NOT_OPS:
            function = getattr(module, name)
            if inspect.isfunction(function) and not name.startswith(("set_", "empty")):
                yield pytest.param(function, id=name)


def outcome(function, arguments):
    gt.manual_seed(0)
    result = function(*arguments)
    parts = result if isinstance(result, tuple | list) else [result]
    return [(type(each), repr(each)) for each in parts]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", sorted(public_ops(), key=lambda each: each.id))
def test_every_function_treats_pytorch_tensors_as_ours(function):
    pairs = zip(argument_lists(gt.tensor), argument_lists(torch.tensor), strict=True)
    for ours, theirs in pairs:
        try:
            expected = outcome(function, ours)
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError):
            continue
        if function is not gt.nn.functional.relu or len(ours) == 1:  # its second is `inplace`
            assert outcome(function, theirs) == expected


def test_operators_take_pytorch_tensors_on_either_side():
    ours, theirs = gt.tensor(VALUES), torch.tensor(VALUES)
    for found, expected in [
        (ours + theirs, VALUES * 2),
        (theirs - ours, VALUES * 0),
        (ours @ theirs, VALUES @ VALUES),
        (ours.clone().copy_(theirs.T), VALUES.T),
        (theirs @ ours, VALUES @ VALUES),
        (ours[torch.tensor([2, 0])], VALUES[[2, 0]]),
    ]:
        assert isinstance(found, gt.Tensor)
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: gt.cat(tensors=[x, x]),
        lambda x, i: gt.vstack((x, x)),
        lambda x, i: gt.einsum("ij,jk", [x, x]),
        lambda x, i: gt.meshgrid([i, i])[1],
        lambda x, i: gt.index_put(x, [i, i], x[0, :2]),
        lambda x, i: gt.reshape(x, (i[0] + 7, 1)),
        lambda x, i: gt.topk(x, k=i[0], axis=0).values,
    ],
)
def test_pytorch_tensors_are_taken_in_lists_and_by_keyword(call):
    found, expected = (call(each(VALUES), each([2, 0])) for each in (torch.tensor, gt.tensor))
    assert found.tolist() == expected.tolist()


def test_an_op_runs_once_even_if_it_fails():
    seen = []

    @public
    def op(input):
        seen.append(type(input))
        raise TypeError("its own")

    with pytest.raises(TypeError, match="its own"):
        op(torch.ones(2))
    assert seen == [gt.Tensor]


def test_out_is_not_converted_behind_the_callers_back():
    with pytest.raises(TypeError, match=r"out: expected a Tensor, not torch\.Tensor"):
        gt.matmul(torch.ones(2, 2), torch.ones(2, 2), out=torch.ones(2, 2))


class Foreign:
    """Another library's tensor, as far as DLPack shows."""

    def __init__(self, tensor):
        self.shape = tensor.shape
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_a_foreign_gpu_tensor_is_used_in_place():
    x = gt.tensor(VALUES, device="cuda")
    assert gt.as_tensor(Foreign(x)).data_ptr() == x.data_ptr()
    assert gt.tensor(Foreign(x)).data_ptr() != x.data_ptr()
    gt.cuda.reset_peak_memory_stats()
    result = gt.softmax(Foreign(x), 1)
    assert gt.cuda.max_memory_allocated() == gt.cuda.memory_allocated()
    assert result.is_cuda
    assert gt.equal(result.cpu(), x.softmax(1).cpu())


def test_foreign_gpu_tensors_index_and_are_assigned():
    x, index = gt.tensor(VALUES, device="cuda"), gt.tensor([2, 0], device="cuda")
    x[Foreign(index)] = Foreign(x[1].clone())
    x[1] = Foreign(x[1] * 2)
    assert x[Foreign(index - 1)].tolist() == [(VALUES[1] * 2).tolist(), VALUES[1].tolist()]


def test_matplotlib_draws_tensors(device):
    x = gt.tensor(VALUES, device=device)
    axes = Figure().subplots()
    np.testing.assert_array_equal(axes.imshow(x).get_array(), VALUES)
    np.testing.assert_array_equal(axes.plot(x[0], x[1])[0].get_xydata(), VALUES[:2].T)
    np.testing.assert_array_equal(axes.scatter(x[0], x[1], c=x[2]).get_offsets(), VALUES[:2].T)
    np.testing.assert_array_equal(axes.hist(x.flatten(), 2)[0], [6, 3])
    assert [bar.get_height() for bar in axes.bar(range(3), x[0])] == VALUES[0].tolist()


def test_pandas_takes_tensors(device):
    x = gt.tensor(VALUES, device=device)
    pd.testing.assert_frame_equal(pd.DataFrame(x), pd.DataFrame(VALUES))
    pd.testing.assert_series_equal(pd.Series(x[0]), pd.Series(VALUES[0]))
    pd.testing.assert_frame_equal(pd.DataFrame({"a": x[0]}), pd.DataFrame({"a": VALUES[0]}))


def test_scikit_learn_takes_tensors(device):
    x, y = (gt.tensor(each, device=device) for each in (VALUES[:, :1], 2 * VALUES[:, 0] + 1))
    np.testing.assert_allclose(LinearRegression().fit(x, y).predict(x), y.numpy(), rtol=1e-5)
    labels = gt.tensor(INDEX, device=device)
    assert accuracy_score(labels[0], labels[2]) == 0


@pytest.mark.parametrize(
    "use",
    [
        lambda x: einops.rearrange(x, "a b -> (b a)"),
        lambda x: einops.rearrange([x, x], "n a b -> a (n b)"),
        lambda x: einops.reduce(x, "a b -> b", "max"),
        lambda x: einops.repeat(x, "a b -> a n b", n=2),
        lambda x: einops.einsum(x, x, "a b, c b -> a c"),
        lambda x: einops.unpack(*einops.pack([x, x[0]], "* b"), "* b")[1],
    ],
)
def test_einops(use, device):
    found = use(gt.tensor(VALUES, device=device))
    assert found.device.type == device
    assert found.tolist() == use(VALUES).tolist()


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int64", "bool"])
def test_cupy_takes_our_memory_and_gives_it_back(name):
    ours = gt.tensor(INDEX, device="cuda").to(getattr(gt, name))
    shared = [cupy.from_dlpack(ours), *([cupy.asarray(ours)] if name != "bfloat16" else [])]
    for theirs in shared:
        assert (theirs.data.ptr, theirs.dtype) == (ours.data_ptr(), ours.dtype.numpy)
        assert theirs.tolist() == ours.tolist()
        back = gt.as_tensor(theirs.T)
        assert (back.data_ptr(), back.tolist()) == (ours.data_ptr(), ours.T.tolist())
        assert gt.as_tensor(theirs[::-1]).tolist() == ours.tolist()[::-1]


def test_cupys_array_from_a_side_stream_outlives_its_name():
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.asarray(VALUES)
        ours = gt.from_dlpack(theirs)
    del theirs
    assert (ours + 1).tolist() == (VALUES + 1).tolist()


@pytest.mark.large
@pytest.mark.parametrize("name", ["float32", "bfloat16", "bool"])
def test_cupy_and_pytorch_share_gpu_memory(name):
    ours = gt.tensor(INDEX, device="cuda").to(getattr(gt, name)).T
    shared = [cupy.from_dlpack(ours), *([cupy.asarray(ours)] if name != "bfloat16" else [])]
    assert {each.data.ptr for each in shared} == {ours.data_ptr()}
    assert gt.as_tensor(shared[0][::-1]).tolist() == ours.tolist()[::-1]
    if torch.cuda.is_available():
        shared += [torch.from_dlpack(ours), torch.as_tensor(ours, device="cuda")]
    for theirs in shared:
        assert theirs.tolist() == ours.tolist()
        back = gt.as_tensor(theirs)
        assert (back.data_ptr(), back.dtype) == (ours.data_ptr(), ours.dtype)
