"""Ops that index, count and select, on both sides of the sizes at which the CPU changes its way."""

import numpy as np
import pytest

import gpu_tensor as gt
import gpu_tensor.nn.functional as F
from gpu_tensor.backends.cpu import threads
from tests.cpu.drawing import assert_same, laid_out, pick

pytestmark = pytest.mark.usefixtures("small_blocks")


def on_cpu(array):
    return gt.from_numpy(array)


def drawn_sums():
    """Tables (batch, size, row), with few or many picks, of each kind of total."""
    rng = np.random.default_rng(0)
    for _ in range(150):
        batch, size, row = pick(rng, [1, 1, 7]), pick(rng, [1, 5, 90]), pick(rng, [1, 3, 64, 70])
        picks = pick(rng, [2, 60, 65, 1100 if row < 64 else 200])
        name = pick(rng, ["float32", "float32", "float64", "float16", "int64", "uint8", "bool"])
        table = rng.integers(-2, 3, (batch, size, row)).astype(name)
        items = rng.integers(-1, 2, (batch, picks, row)).astype(name)
        index = rng.integers(size, size=(pick(rng, [1, batch]), picks, 1))
        index = np.broadcast_to(index.astype(pick(rng, ["int32", "int64"])), items.shape)
        yield table, index, laid_out(rng, items) if rng.random() < 0.3 else items


def test_sums_into_slices():
    for table, index, items in drawn_sums():
        expected, (batches, _, columns) = table.copy(), np.indices(items.shape, sparse=True)
        np.add.at(expected, (batches, index, columns), items)
        arguments = 1, on_cpu(index), on_cpu(items)
        assert_same(on_cpu(table).scatter_add(*arguments).numpy(), expected)
        on_cpu(table).scatter_add_(*arguments)
        assert_same(table, expected)


SUMS = [(5, 3000, 1), (900, 3000, 1), (200, 300, 64), (3, 300, 64), (50, 300, 3)]


@pytest.mark.parametrize(("size", "picks", "row"), SUMS)
def test_sums_do_not_depend_on_threads(monkeypatch, size, picks, row):
    rng, results = np.random.default_rng(0), []
    table, items = (on_cpu(rng.standard_normal((n, row), "f")) for n in (size, picks))
    index = on_cpu(rng.integers(size, size=picks))
    for count in (1, 2, 3):
        monkeypatch.setattr(threads, "_chosen_count", count)
        results.append(table.index_add(0, index, items).numpy().tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)
@pytest.mark.parametrize(("size", "picks", "row"), SUMS)
def test_sums_keep_the_signs_of_zeros(size, picks, row, dtype):
    table, items = (gt.full((n, row), -0.0, dtype=dtype, device="cpu") for n in (size, picks))
    items[0] = 0.0
    total = table.index_add(0, gt.arange(picks, device="cpu") % (size - 1), items)
    assert not total[0].signbit().any()
    assert total[1:].signbit().all()


@pytest.mark.parametrize("size", [1024, 1025, 3000, 50_000])
@pytest.mark.parametrize("run", [65, 1500])
def test_a_long_run_among_short_ones_is_rounded_once(size, run):
    """Each addition of a half would leave 2^24 as it is."""
    rng = np.random.default_rng(0)
    index = rng.permutation([*[size - 1] * run, *rng.integers(size - 1, size=1500)])
    table = gt.full((size,), 2.0**24, device="cpu")
    table.index_add_(0, on_cpu(index), gt.full(index.shape, 0.5, device="cpu"))
    assert table[-1].item() == np.float32(2**24 + run / 2)


@pytest.mark.parametrize("bad", [-1, 1000])
@pytest.mark.parametrize(("size", "picks", "row"), SUMS)
def test_a_late_bad_index_writes_nothing(size, picks, row, bad):
    table, items = (gt.ones(n, row, device="cpu") for n in (size, picks))
    index = gt.arange(picks, device="cpu") % size
    index[-1] = bad
    zeros, spread = gt.zeros_like(items), index[:, None].repeat(1, row)
    for op in (
        lambda: table.index_add(0, index, items),
        lambda: table.index_add_(0, index, items),
        lambda: table.scatter_add_(0, spread, items),
        lambda: table.index_copy_(0, index, zeros),
        lambda: table.index_select(0, index),
        lambda: gt.index_select(table, 0, index, out=zeros),
        lambda: gt.gather(table, 0, spread, out=zeros),
    ):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for size {size}"):
            op()
    assert (table == 1).all()
    assert not zeros.any()


@pytest.mark.parametrize("length", [255, 256])
def test_permutations_of_long_lines(length):
    rng = np.random.default_rng(0)
    values = on_cpu(rng.standard_normal((7, length)))
    order = on_cpu(rng.random((7, length)).argsort(1))
    moved = values.gather(1, order)
    assert_same(moved.numpy(), np.take_along_axis(values.numpy(), order.numpy(), 1))
    assert_same(gt.zeros_like(values).scatter_(1, order, moved).numpy(), values.numpy())


@pytest.mark.parametrize("count", [3, 700])
def test_several_indices(count):
    rng = np.random.default_rng(0)
    array = rng.standard_normal((9, 4, 11, 5)).transpose(2, 1, 0, 3)
    rows, columns = rng.integers(-11, 11, (count, 1)), rng.integers(-9, 9, 2, np.int32)
    assert_same(on_cpu(array)[on_cpu(rows), :, on_cpu(columns)].numpy(), array[rows, :, columns])
    rows[-1] = -12
    with pytest.raises(IndexError, match="index -12 is out of bounds for size 11"):
        on_cpu(array)[on_cpu(rows), :, on_cpu(columns)]


@pytest.mark.parametrize("share", [0, 0.4, 1])
@pytest.mark.parametrize("shape", [(0, 3), (16,), (17,), (2, 3, 2), (1500,), (9, 1, 31, 5)])
def test_masks(shape, share):
    rng = np.random.default_rng(0)
    mask = rng.random(shape) < share
    flags = on_cpu((mask * np.uint8(254)).view(bool))
    assert_same(flags.nonzero().numpy(), np.argwhere(mask))
    for got, expected in zip(gt.where(flags), mask.nonzero(), strict=True):
        assert_same(got.numpy(), expected)
    rows = rng.standard_normal((*shape, 16))
    narrow = rows[..., :7].copy()
    for values in rows, rows[..., ::2], narrow, narrow[..., ::2], rows[..., 0], rows[..., 0].copy():
        assert_same(on_cpu(values)[flags].numpy(), values[mask])


@pytest.mark.parametrize("count", [1, 16, 64, 65, 3000])
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("int8", -128, 128),
        ("uint8", 3, 9),
        ("int32", 0, 40),
        ("int64", -(2**63), 2**63),
        ("int64", 2**63 - 9, 2**63),
        ("float32", -5, 5),
    ],
)
def test_counts_and_distinct_values(count, name, low, high):
    values = np.random.default_rng(0).integers(low, high, count).astype(name)
    expected = np.unique(values, return_inverse=True, return_counts=True)
    for got, wanted in zip(on_cpu(values).unique(True, True, True), expected, strict=True):
        assert_same(got.numpy(), wanted)
    assert_same(on_cpu(values).unique().numpy(), expected[0])
    starts = np.flatnonzero([True, *(values[1:] != values[:-1])])
    distinct, lengths = on_cpu(values).unique_consecutive(return_counts=True)
    assert_same(distinct.numpy(), values[starts])
    assert_same(lengths.numpy(), np.diff(starts, append=count))
    if 0 <= low < 100:
        assert_same(
            on_cpu(values)[::2].bincount(None, 20).numpy(), np.bincount(values[::2], None, 20)
        )


@pytest.mark.parametrize("count", [2**19, 2**19 + 1])
def test_many_runs(count):
    values = (np.arange(count) // 3).astype("int8")
    assert_same(on_cpu(values).unique_consecutive().numpy(), values[::3])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(("count", "tests"), [(2000, 16), (2000, 17), (128, 128), (129, 128)])
def test_isin(count, tests, invert):
    rng = np.random.default_rng(0)
    values, known = (rng.integers(200, size=n).astype("f") for n in (count, tests))
    values[:2] = known[:2] = np.nan, 0.0
    values[1] = -0.0
    got = gt.isin(on_cpu(values), on_cpu(known), invert=invert)
    assert_same(got.numpy(), (values[:, None] == known).any(1) != invert)


def test_a_late_negative_is_not_counted():
    with pytest.raises(RuntimeError, match=r"nothing negative.*from -1"):
        gt.arange(2000, -2, -1, device="cpu").bincount()


@pytest.mark.parametrize("nans", [0, 2])
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_the_first_of_equal_floats_stands_for_them(zero, nans):
    values = np.tile(np.float32([1, -zero, -1]), 400)
    values[0], values[5 : 5 + nans] = zero, [-np.nan, np.nan][:nans]
    expected = np.float32([-1, zero, 1, *values[5 : 5 + nans]])
    assert on_cpu(values).unique().numpy().tobytes() == expected.tobytes()
    distinct, inverse = on_cpu(values).unique(return_inverse=True)
    assert distinct.numpy().tobytes() == expected.tobytes()
    assert_same(distinct[inverse].numpy(), values)
    assert inverse[5 : 5 + nans].tolist() == [3, 4][:nans]


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("length", [1, 255, 256, 700, 2**16 - 1, 2**16])
def test_searches_of_many_values(length, right):
    rng = np.random.default_rng(0)
    row = np.sort(rng.integers(length, size=length)).astype("f")
    values = np.float32([*rng.integers(-1, length + 1, 3000), np.nan, np.inf, -np.inf])
    for wanted in values, np.sort(values):
        got = gt.searchsorted(on_cpu(row), on_cpu(wanted), right=right)
        assert_same(got.numpy(), row.searchsorted(wanted, "right" if right else "left"))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("ignored", [-100, 0, 2])
@pytest.mark.parametrize("has_weight", [False, True])
@pytest.mark.parametrize("shape", [(5, 4), (700, 4), (30, 4, 9, 3)])
def test_losses_of_classes(shape, has_weight, ignored, reduction):
    rng = np.random.default_rng(0)
    scores = laid_out(rng, rng.standard_normal(shape, "f"), may_expand=False)
    classes = rng.integers(4, size=(shape[0], *shape[2:]))
    classes[0], scores[0] = ignored, np.nan
    picked = -np.take_along_axis(scores, classes.clip(0)[:, None], 1)[:, 0].astype(float)
    weight = np.float32([2, 0.5, 4, 1] if has_weight else [1] * 4)
    shares = np.where(classes == ignored, 0, weight[classes.clip(0)])
    losses = np.where(shares, picked * shares, 0)
    expected = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / shares.sum()}
    operands = on_cpu(scores), on_cpu(classes), on_cpu(weight) if has_weight else None
    got = F.nll_loss(*operands, ignore_index=ignored, reduction=reduction)
    np.testing.assert_allclose(got.numpy(), expected[reduction], rtol=2**-23)
