"""Reductions, softmax, scans and top-k on drawn shapes and layouts, against plain NumPy."""

import numpy as np
import pytest

from gpu_tensor.core.primitives import Reduce, Scan, Softmax, TopK
from tests.cpu.drawing import (
    EPSILON,
    EVERY,
    FLOATS,
    as_tensor,
    assert_rounded,
    assert_same,
    blank,
    draw_shape,
    draw_values,
    laid_out,
    pick,
    run,
    wide,
)

DRAWS = 100


def drawn(names, special=True, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(DRAWS):
        name = pick(rng, names)
        values = draw_values(rng, draw_shape(rng), name, special and rng.random() < 0.5)
        yield rng, laid_out(rng, values), name


def drawn_reductions(names, **options):
    """Also gives the dims, and the operand as a float64 row for each result."""
    for rng, x, name in drawn(names, **options):
        dims = tuple(sorted(rng.permutation(x.ndim)[: pick(rng, [1, 1, 2, 4])].tolist()))
        moved = np.moveaxis(wide(x), dims, range(-len(dims), 0))
        yield x, name, dims, moved.reshape(*moved.shape[: -len(dims)], -1)


def reduced(x, dims, reducer, *names, **fields):
    shape = [size for dim, size in enumerate(x.shape) if dim not in dims]
    return run(Reduce, [blank(shape, name) for name in names], [x], reducer, dims, **fields)


@pytest.mark.parametrize("reducer", ["sum", "mean", "var", "std", "logsumexp"])
def test_float_reductions(either_blocks, reducer):
    for x, name, dims, rows in drawn_reductions(FLOATS, seed=len(reducer)):
        (got,) = reduced(x, dims, reducer, name)
        exact = rows.astype(np.longdouble)
        with np.errstate(all="ignore"):
            if reducer == "logsumexp":
                expected = np.logaddexp.reduce(exact, -1)
                scale = 1 + np.abs(expected)
            else:
                expected = getattr(np, reducer)(exact, -1)
                scale = (
                    getattr(np, reducer)(np.abs(rows), -1) if reducer in ("sum", "mean") else None
                )
        assert_rounded(got, expected.astype(np.float64), 16, scale)


@pytest.mark.parametrize("side", ["max", "min"])
def test_extremes_and_their_first_places(either_blocks, side):
    for x, name, dims, rows in drawn_reductions(EVERY, seed=ord(side[1])):
        values, indices = reduced(x, dims, side, name, "int64")
        assert_same(values, getattr(np, side)(rows, -1))
        assert_same(indices, getattr(np, "arg" + side)(rows, -1))
        assert_same(*reduced(x, dims, "a" + side, name), values)
        assert_same(*reduced(x, dims, "arg" + side, "int64"), indices)


def test_exact_reductions(either_blocks):
    for x, _, dims, rows in drawn_reductions(["int64", "int8", "uint8", "bool"]):
        assert_same(*reduced(x, dims, "sum", "int64"), rows.sum(-1, np.int64))
        assert_same(*reduced(x, dims, "prod", "int64"), rows.prod(-1, np.int64))
        assert_same(*reduced(x, dims, "any", "bool"), rows.any(-1))
        assert_same(*reduced(x, dims, "all", "bool"), rows.all(-1))


@pytest.mark.parametrize(
    ("shape", "dim"), [((3_000_000,), 0), ((1_000_000, 3), 0), ((30_000, 100), 0), ((4000,), 0)]
)
def test_long_sums_of_one_value_do_not_drift(shape, dim):
    x = np.full(shape, 0.1, np.float32)
    (got,) = reduced(x, (dim,), "sum", "float32")
    assert_rounded(got, x.sum(dim, np.float64), 8)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("mean", [0.9, 30, 1e6])
def test_variance_survives_a_large_mean(either_blocks, dim, mean):
    x = np.random.default_rng(0).normal(mean, 1, (700, 900)).astype(np.float32)
    (got,) = reduced(x, (dim,), "var", "float32", correction=1)
    assert_rounded(got, wide(x).var(dim, ddof=1), 8)


def log_softmax(x, dim):
    with np.errstate(all="ignore"):
        shifted = x.astype(np.longdouble) - x.max(dim, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def test_softmax(either_blocks):
    for rng, x, name in drawn(FLOATS):
        dim = int(rng.integers(x.ndim))
        expected = log_softmax(wide(x), dim)
        scale = (1 + np.abs(expected.clip(-1e3))).astype(np.float64)
        (got,) = run(Softmax, [blank(x.shape, name)], [x], dim, True)
        assert_rounded(got, expected.astype(np.float64), 16, scale)
        expected = np.exp(expected).astype(np.float64)
        (got,) = run(Softmax, [blank(x.shape, name)], [x], dim, False)
        assert_rounded(got, expected, 16, scale * expected)


@pytest.mark.parametrize("offset", [-200, -70, -20, 55, 85, 1e4])
@pytest.mark.parametrize("shape", [(2, 8), (40, 200), (2, 3000)])
def test_softmax_of_a_row_far_from_the_others(either_blocks, shape, offset):
    x = np.random.default_rng(0).integers(-40, 3, shape).astype(np.float32)
    x[0] += offset
    (got,) = run(Softmax, [blank(shape, "float32")], [x], 1, False)
    assert_rounded(got, np.exp(log_softmax(wide(x), 1)).astype(np.float64), 8)


def test_running_sums(either_blocks):
    for rng, x, name in drawn(EVERY):
        dim = int(rng.integers(x.ndim))
        (got,) = run(Scan, [blank(x.shape, name if name in EPSILON else "int64")], [x], dim, "sum")
        if name in EPSILON:
            with np.errstate(all="ignore"):
                assert_rounded(got, wide(x).cumsum(dim), 4, np.abs(wide(x)).cumsum(dim))
        else:
            assert_same(got, x.cumsum(dim, np.int64))


def test_running_extremes(either_blocks):
    for rng, x, name in drawn(EVERY):
        dim, (side, ufunc) = (
            int(rng.integers(x.ndim)),
            pick(rng, [("max", np.maximum), ("min", np.minimum)]),
        )
        values, indices = run(Scan, [blank(x.shape, name), blank(x.shape, "int64")], [x], dim, side)
        x = wide(x)
        assert_same(values, ufunc.accumulate(x, dim))
        is_best = (x == wide(values)) | (x != x)
        positions = np.indices(x.shape, sparse=True)[dim]
        assert_same(indices, np.maximum.accumulate(is_best * positions, dim))


@pytest.mark.parametrize("largest", [True, False])
def test_topk_is_the_start_of_a_stable_sort(either_blocks, largest):
    for rng, x, name in drawn(EVERY, seed=largest):
        dim = int(np.argmax(x.shape) if rng.random() < 0.6 else rng.integers(x.ndim))
        length = x.shape[dim]
        if largest:
            order = length - 1 - np.flip(np.flip(wide(x), dim).argsort(dim, "stable"), dim)
        else:
            order = wide(x).argsort(dim, "stable")
        for count in {min(each, length) for each in (1, 4, 50, length)}:
            expected = order.take(range(count), dim)
            results = [blank(expected.shape, name), blank(expected.shape, "int64")]
            values, indices = run(TopK, results, [x], dim, largest)
            assert_same(indices, expected)
            assert_same(values, np.take_along_axis(x, expected, dim))


@pytest.mark.parametrize("shape", [(1, 300_007, 1), (3, 9001, 2)])
def test_a_long_running_sum_is_accurate_and_never_falls(shape):
    x = np.random.default_rng(0).random(shape) ** 200
    (got,) = run(Scan, [blank(shape, "float64")], [x], 1, "sum")
    assert_rounded(got, x.cumsum(1, np.longdouble).astype(np.float64), 200)
    assert (np.diff(got, axis=1) >= 0).all()


@pytest.mark.parametrize("name", ["float32", "int16"])
@pytest.mark.parametrize("shape", [(1, 40_003, 3), (2, 1501, 53)])
def test_extremes_of_narrow_interleaved_lines(shape, name):
    x = np.random.default_rng(0).integers(0, 400, shape).astype(name)
    x[:, -1, 0] = 999
    x[:, [-2, 700], 1] = np.nan if name == "float32" else -1
    for side in ("max", "min"):
        values, indices = reduced(x, (1,), side, name, "int64")
        assert_same(values, getattr(x, side)(1))
        assert_same(indices, getattr(x, "arg" + side)(1))
        assert_same(*reduced(x, (1,), "a" + side, name), values)


def test_softmax_of_a_low_line_whose_pieces_differ(small_blocks):
    x = np.repeat(np.float32([[1, 1], [-75, -100]]), 1024, 1).T.copy()
    (got,) = run(Softmax, [blank(x.shape, "float32")], [x], 0, False)
    assert_rounded(got, np.exp(log_softmax(wide(x), 0)).astype(np.float64), 8)


@pytest.mark.parametrize("length", [3, 3000])
@pytest.mark.parametrize(
    ("name", "value"), [("float32", 1e30), ("float32", 3e38), ("float64", 1e300)]
)
def test_huge_equal_values_have_no_variance(either_blocks, length, name, value):
    x = np.full((2, length), value, name)
    x[1, 0] = 0
    assert reduced(x, (1,), "var", name)[0].tolist() == [0, np.inf]


def test_reductions_that_leave_nan_out(either_blocks):
    for x, name, dims, rows in drawn_reductions(FLOATS):
        is_number = rows == rows
        numbers, count = np.where(is_number, rows, 0), is_number.sum(-1)
        with np.errstate(all="ignore"):
            total, scale = numbers.sum(-1, np.longdouble).astype(float), np.abs(numbers).sum(-1)
            assert_rounded(*reduced(x, dims, "nansum", name), total, 16, scale)
            assert_rounded(*reduced(x, dims, "nanmean", name), total / count, 16, scale / count)


@pytest.mark.parametrize("length", [20, 9000])
def test_signalling_nans_are_left_out_of_huge_values(either_blocks, length):
    x = np.full((2, length), 2.0**127, np.float32)
    x.view(np.uint32)[:, 1::2] = 0x7F800001
    assert reduced(x, (1,), "nanmean", "float32")[0].tolist() == [2.0**127] * 2


def test_counts_and_ranks(either_blocks):
    rng = np.random.default_rng(0)
    for x, name, dims, rows in drawn_reductions(EVERY):
        assert_same(*reduced(x, dims, "count_nonzero", "int64"), (rows != 0).sum(-1))
        rank, is_nan = int(rng.integers(rows.shape[-1])), rows != rows
        kth = rows.argsort(-1, "stable")[..., rank]
        median = np.where(is_nan.any(-1), is_nan.argmax(-1), kth)
        for reducer, expected in (("kthvalue", kth), ("median", median)):
            values, indices = reduced(x, dims, reducer, name, "int64", rank=rank)
            assert_same(indices, expected)
            assert_same(values, np.take_along_axis(rows, expected[..., None], -1)[..., 0])


def test_running_products(either_blocks):
    for rng, x, name in drawn(["float32", "float64", "int64"]):
        dim, x = int(rng.integers(x.ndim)), x if name == "int64" else laid_out(rng, 1 + x / 64)
        (got,) = run(Scan, [blank(x.shape, name)], [x], dim, "prod")
        with np.errstate(all="ignore"):
            expected = wide(x).cumprod(dim)
        if name == "int64":
            assert_same(got, expected)
        else:
            assert_rounded(got, expected, 8)


@pytest.mark.parametrize(
    ("combine", "name", "first", "later"),
    [
        ("sum", "float64", -1e308, 1e308),
        ("prod", "float32", 0, 1e38),
        ("prod", "float64", 1e150, 1e-200),
    ],
)
def test_a_long_scan_leaves_the_range_only_if_its_results_do(combine, name, first, later):
    x = np.full(20_000, combine == "prod", name)
    x[0], x[32 : 34 if first else 48] = first, later
    (got,) = run(Scan, [blank(x.shape, name)], [x], 0, combine)
    assert_same(got, getattr(x, "cum" + combine)())


@pytest.mark.parametrize("offset", [-300, -70, -20, 0, 55, 85])
@pytest.mark.parametrize("moved", [np.s_[:], np.s_[5], np.s_[1:]])
@pytest.mark.parametrize("dim", [0, 1])
def test_exponentials_of_lines_unlike_the_first(offset, moved, dim):
    x = np.random.default_rng(0).integers(-9, 3, (300, 40)).astype(np.float32)
    x[3, 1:], x[4, 0] = -np.inf, 30
    x[moved] += offset
    x = x.T.copy() if dim == 0 else x
    logs = log_softmax(wide(x), dim).astype(np.float64)
    (got,) = run(Softmax, [blank(x.shape, "float32")], [x], dim, False)
    assert_rounded(got, np.exp(logs), 8)
    (got,) = run(Softmax, [blank(x.shape, "float32")], [x], dim, True)
    assert_rounded(got, logs, 4, 1 + np.abs(logs))
    assert got.max() == 0
    total = np.logaddexp.reduce(wide(x), dim)
    assert_rounded(*reduced(x, (dim,), "logsumexp", "float32"), total, 4, 1 + np.abs(total))


@pytest.mark.parametrize("slope", [0, 0.01, -1])
@pytest.mark.parametrize("shape", [(3, 100), (70, 400), (2, 8192), (2, 8193)])
def test_a_running_maximum_has_the_bits_of_its_element(either_blocks, shape, slope):
    x = np.random.default_rng(0).normal(-3, 1, shape) + slope * np.arange(shape[1])
    x = x.round(2).astype(np.float32)
    x[0, [70, 90]], x[1, -9] = (0.0, -0.0), np.nan
    values, indices = run(Scan, [blank(shape, "float32"), blank(shape, "int64")], [x], 1, "max")
    is_best = (x == np.maximum.accumulate(x, 1)) | (x != x)
    assert_same(indices, np.maximum.accumulate(is_best * np.arange(shape[1]), 1))
    assert values.tobytes() == np.take_along_axis(x, indices, 1).tobytes()


@pytest.mark.parametrize("rows", [16_384, 16_385, 40_000])
def test_sums_of_many_short_rows(rows):
    x = np.random.default_rng(0).integers(-99, 99, (rows, 3)).astype(np.float32)
    assert_same(*reduced(x, (1,), "sum", "float32"), x.sum(1))


@pytest.mark.parametrize("shape", [(40, 128), (100, 128), (5000, 2), (3000, 4), (3000, 5)])
def test_low_ranks_are_those_of_a_stable_sort(shape):
    x = np.random.default_rng(0).integers(0, 40, shape).astype(np.float32)
    order, tensor = x.argsort(1, "stable"), as_tensor(x)
    assert_same(tensor.median(1).indices.numpy(), order[:, (shape[1] - 1) // 2])
    for k in range(1, min(shape[1], 4) + 1):
        assert_same(tensor.kthvalue(k, 1).indices.numpy(), order[:, k - 1])


@pytest.mark.parametrize("name", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(300, 20), (1000, 20), (20, 2047), (20, 2048), (2, 3000, 50)])
def test_scans_and_extremes_across_memory(shape, name):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(name)
    tensor = as_tensor(x)
    assert_same(tensor.cumsum(-2).numpy(), x.cumsum(-2))
    assert_same(tensor.cummax(-2).values.numpy(), np.maximum.accumulate(x, -2))
    assert_same(tensor.amax(-2).numpy(), x.max(-2))


@pytest.mark.parametrize("shape", [(639, 40), (640, 40), (1100, 64), (1100, 65)])
def test_scans_of_many_short_rows(shape):
    x = np.random.default_rng(0).choice(np.float32([-1, 0.5, 1, 2]), shape)
    assert_same(as_tensor(x).cumsum(1).numpy(), x.cumsum(1))
    assert_same(as_tensor(x).cumprod(1).numpy(), x.cumprod(1))
