"""Elementwise work, the 16-bit conversions and the special functions."""

import math

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor import dtypes
from gpu_tensor.backends.cpu import blocks, casts
from gpu_tensor.core import numpy_math, operators
from gpu_tensor.core.primitives import Arange, Map
from gpu_tensor.nn import functional as F
from gpu_tensor.ops import elementwise
from gpu_tensor.ops.elementwise import apply
from tests.cpu.drawing import (
    EVERY,
    assert_same,
    blank,
    draw_shape,
    draw_values,
    laid_out,
    numpy_type,
    pick,
    run,
)


def mapped(operator, name, result, *operands):
    return run(Map, [result], operands, operator, (dtypes.named(name),) * len(operands))[0]


def test_any_layouts_types_and_numbers(either_blocks):
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape, name = draw_shape(rng, ranks=(0, 1, 2, 2, 3, 4)), pick(rng, EVERY)
        operator, arity = pick(
            rng, [(operators.MUL, 2), (operators.ADD_SCALED, 3), (operators.COPY, 1)]
        )
        result = laid_out(rng, draw_values(rng, shape, name), may_expand=False)
        operands = [result] if rng.random() < 0.3 else []
        while len(operands) < arity:
            own_shape = [pick(rng, [1, size, size, size]) for size in shape]
            values = draw_values(rng, own_shape, pick(rng, [name, name, "int8"]), special=True)
            operands.append(pick(rng, [laid_out(rng, values)] * 3 + [3, 2.5, True]))
        element, widened = numpy_type(name), dtypes.named(name).widened.numpy
        with np.errstate(all="ignore"):
            values = [np.asarray(each).astype(element).astype(widened) for each in operands]
            expected = np.broadcast_to(operator.numpy(*values), shape).astype(element)
        assert_same(mapped(operator, name, result, *operands), expected)


@pytest.mark.parametrize("length", [4, 3000])
def test_numbers_wrap_and_overflow_quietly(small_blocks, length):
    ones = np.ones(length, np.int8)
    assert set(mapped(operators.ADD, "int8", ones.copy(), ones, 300)) == {45}
    with pytest.raises(OverflowError):  # as on a GPU, where a number travels as an int64
        mapped(operators.COPY, "int64", blank(length, "int64"), 2**63)
    with np.errstate(all="raise"):
        assert set(mapped(operators.MUL, "float32", blank(length, "float32"), ones, 1e300)) == {
            np.inf
        }


@pytest.mark.parametrize("length", [4, 3000])
def test_a_guard_fails_before_anything_is_written(small_blocks, length):
    x, divisors = np.full(length, 9), np.full(length, 2)
    divisors[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        mapped(operators.FLOOR_DIVIDE, "int64", x, x, divisors)
    assert set(x) == {9}


def test_arange(small_blocks):
    (got,) = run(Arange, [blank(3001, "int64")], [2**60, -3])
    assert_same(got, 2**60 - 3 * np.arange(3001))
    (got,) = run(Arange, [blank(3001, "float32")], [0.5, 0.1])
    assert_same(got, (0.5 + 0.1 * np.arange(3001)).astype(np.float32))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_16_bit_value_and_every_tie_converts_as_numpy_does(name):
    halves = np.arange(1 << 16, dtype=np.uint16).view(numpy_type(name))
    with np.errstate(all="ignore"):
        floats = halves.astype(np.float32)
        assert_same(casts.converted(halves, floats.dtype), floats)
        exact = floats[~np.isnan(floats)]
        ties = np.append(exact[:-1] / 2 + exact[1:] / 2, np.float32([65520, -65520, 3.4e38, 1e-45]))
        ties = ties[~np.isnan(ties)]
        for values in (exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)):
            got = np.empty(values.shape, halves.dtype)
            casts.store(got, values)
            assert_same(got.view(np.int16), values.astype(halves.dtype).view(np.int16))
        got = np.empty_like(halves)
        casts.store(got, floats)
        assert_same(got, halves)


def sample(element):
    magnitudes = np.append(np.linspace(0, 7, 50_001), np.geomspace(1e-40, 1e38, 5000))
    return np.append(magnitudes, -magnitudes).astype(element)


@pytest.mark.parametrize(("element", "ulps"), [(np.float32, 3), (np.float64, 2)])
def test_erf(element, ulps):
    x = sample(element)
    expected = np.array([math.erf(each) for each in x.tolist()])
    with np.errstate(all="ignore"):
        got = numpy_math.erf(x)
        edges = [
            numpy_math.erf(np.array(each, element)) for each in (np.inf, -np.inf, np.nan, -0.0)
        ]
    assert got.dtype == element
    assert np.max(np.abs(got - expected) / np.spacing(np.abs(expected).astype(element))) <= ulps
    assert [repr(float(each)) for each in edges] == ["1.0", "-1.0", "nan", "-0.0"]


@pytest.mark.parametrize("element", [np.float32, np.float64])
def test_gelu(element):
    x = sample(element)
    exact = x.astype(np.float64)
    gates = {
        numpy_math.gelu: np.array([math.erf(each / math.sqrt(2)) for each in exact.tolist()]),
        numpy_math.gelu_tanh: np.tanh(math.sqrt(2 / math.pi) * (exact + 0.044715 * exact**3)),
    }
    for function, gate in gates.items():
        with np.errstate(all="ignore"):
            got = function(x)
        assert got.dtype == element
        assert np.all(np.abs(got - exact * (1 + gate) / 2) <= 3 * np.spacing(np.abs(x)))


@pytest.mark.parametrize("name", EVERY[1:])
def test_where_relu_and_clamp_match_their_plain_spellings(name):
    rng = np.random.default_rng(1)
    a, b = (draw_values(rng, shape, name, special=True) for shape in [(3, 1, 5000), ()])
    mask = rng.random((2, 5000)) < 0.5
    assert_same(numpy_math.where(mask, a, b), np.where(mask, a, b))
    if a.itemsize > 2:
        assert_same(numpy_math.relu(a), np.maximum(a, 0))
        for bounds in [(-1, 2), (2, -1), (np.nan, 1), (0, np.nan)][: 4 if "float" in name else 2]:
            low, high = (np.array(each, a.dtype) for each in bounds)
            assert_same(numpy_math.clamp(a, low, high), np.minimum(np.maximum(a, low), high))


@pytest.mark.parametrize("special_values", [False, True])
@pytest.mark.parametrize("name", ["float32", "float64"])
def test_several_fast_passes_agree_with_one_slow_one(name, special_values):
    rng = np.random.default_rng(2)
    a, b, weight = (draw_values(rng, 9000, name, special_values) for _ in range(3))
    nan, high, low = (np.array(each, name) for each in (1, 2, 3))
    epsilon = np.finfo(name).eps
    with np.errstate(all="ignore"):
        for scale in (1, 1e6, 1e12):
            assert_same(numpy_math.remainder(a * scale, b), np.remainder(a * scale, b))
        assert_same(numpy_math.nan_to_num(a, nan, high, low), np.nan_to_num(a, True, 1, 2, 3))
        for other in (a, b):
            got, expected = numpy_math.log_add_exp(a, other), np.logaddexp(a, other)
            np.testing.assert_allclose(got, expected, 4 * epsilon, 4 * epsilon)
        for w in (weight, np.array(0.25, name), np.array(1, name)):
            expected = np.where(np.abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))
            has_no_infinite_end = ~(np.isinf(a) | np.isinf(b))  # there the formula is wrong
            assert_same(
                numpy_math.lerp(a, b, w)[has_no_infinite_end], expected[has_no_infinite_end]
            )


TAKING_OUT = {
    "cube": lambda x, y: x.pow_(3),
    "rsqrt": lambda x, y: x.rsqrt_(),
    "reciprocal": lambda x, y: x.reciprocal_(),
    "erf": lambda x, y: x.erf_(),
    "sigmoid": lambda x, y: x.sigmoid_(),
    "silu": lambda x, y: F.silu(x, True),
    "gelu": lambda x, y: apply(operators.GELU, x, out=x),
    "softplus": lambda x, y: apply(operators.SOFTPLUS, x, 2.0, 5.0, out=x),
    "plain softplus": lambda x, y: apply(operators.SOFTPLUS, x, 1.0, 20.0, out=x),
    "leaky_relu": lambda x, y: F.leaky_relu(x, 0.1, True),
    "steep leaky_relu": lambda x, y: F.leaky_relu(x, 3.0, True),
    "hardswish": lambda x, y: F.hardswish(x, True),
    "threshold": lambda x, y: F.threshold(x, 0.5, 2.0, True),
    "zero threshold": lambda x, y: F.threshold(x, 0.5, 0.0, True),
    "clamp": lambda x, y: x.clamp_(-1, 2),
    "clamp_min": lambda x, y: x.clamp_min_(1),
    "clamp_max": lambda x, y: x.clamp_max_(math.nan),
    "lerp": lambda x, y: x.lerp_(y, 0.7),
    "lerp by a tensor": lambda x, y: x.lerp_(y[0], y),
    "nan_to_num": lambda x, y: x.nan_to_num_(),
    "where": lambda x, y: gt.where(y[0] > 0, y, x, out=x),
}


@pytest.mark.parametrize("name", TAKING_OUT)
def test_large_results_that_hold_their_own_steps_agree_with_small_ones(monkeypatch, name):
    rng = np.random.default_rng(3)
    for dtype, is_special in [("float32", False), ("float32", True), ("float64", True)]:
        x, y = (gt.from_numpy(draw_values(rng, (4, 2500), dtype, is_special)) for _ in "xy")
        halves = [(x[:, cut].clone(), y[:, cut]) for cut in (slice(1000), slice(1000, 2000))]
        expected = gt.cat([TAKING_OUT[name](*each) for each in halves], 1).numpy()
        assert_same(TAKING_OUT[name](x.clone(), y).numpy()[:, :2000], expected)
        with monkeypatch.context() as patch:  # the same call, but to new memory
            patch.setattr(elementwise, "_plan_into", lambda *arguments: None)
            assert_same(TAKING_OUT[name](x.clone(), y).numpy()[:, :2000], expected)


@pytest.mark.parametrize("element", [np.float32, np.float64])
def test_sigmoid(element):
    x = np.linspace(-87, 40, 50_001, dtype=element)
    expected = 1 / (1 + np.exp(-x.astype(np.longdouble)))
    errors = np.abs(numpy_math.sigmoid(x) - expected) / np.spacing(expected.astype(element))
    assert errors.max() <= 4
    masked = np.where(np.arange(x.size) % 3, x, -np.inf)
    masked[1] = np.nan
    with np.errstate(all="ignore"):
        pieces = [numpy_math.sigmoid(each) for each in np.array_split(masked, 20)]
        assert_same(numpy_math.sigmoid(masked), np.concatenate(pieces))


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "int64"])
def test_remainder_by_one_integer(name):
    limits = np.iinfo(name)
    a = np.random.default_rng(4).integers(limits.min, limits.max, 5000, name, endpoint=True)
    a[:2] = limits.min, limits.max
    for divisor in [*np.array([1, 7, -1, -7]).astype(name).tolist(), limits.max]:
        with np.errstate(all="ignore"):
            got = numpy_math.remainder(a, np.array(divisor, name))
        assert got.tolist() == [each % divisor for each in a.tolist()]


@pytest.mark.parametrize("count", [500, 1500, 1600, 7000, 30_000])
@pytest.mark.parametrize("name", ["bool", "float32", "int64"])
def test_light_work_on_one_thread_and_on_several(small_blocks, name, count):
    x = gt.from_numpy(draw_values(np.random.default_rng(5), count, name))
    assert_same((x * x).numpy(), x.numpy() * x.numpy())
    assert_same(x.clone().numpy(), x.numpy())
    for value in (0, -0.0, 1):
        assert x.clone().fill_(value).numpy().tobytes() == np.full(count, value, name).tobytes()


@pytest.mark.parametrize("count", [16_383, 16_384, 20_001])
def test_arange_that_is_counted_in_rows(count):
    assert_same(run(Arange, [blank(count, "int64")], [5, 3])[0], 5 + 3 * np.arange(count))
    for name in ("float32", "float64"):
        expected = (0.5 + 0.1 * np.arange(count)).astype(name)
        assert_same(run(Arange, [blank(count, name)], [0.5, 0.1])[0], expected)


@pytest.mark.parametrize("rows", [63, 64, 700, 2500])
@pytest.mark.parametrize("width", [2, 4, 5, 64, 65])
def test_short_rows(small_blocks, monkeypatch, rows, width):
    rng = np.random.default_rng(6)
    for block in (512, 1 << 14):
        monkeypatch.setattr(blocks, "BLOCK", block)
        for shape in [(width,), (rows, 1), (), (2, 1, width), (rows, width)]:
            x, y = draw_values(rng, (rows, width), "float32"), draw_values(rng, shape, "float32")
            y = y.astype(numpy_type(pick(rng, ["float32", "float32", "bfloat16"])))
            expected = x - y.astype(np.float32)
            result = x if x.shape == expected.shape else blank(expected.shape, "float32")
            assert_same(mapped(operators.SUB, "float32", result, x, y), expected)


@pytest.mark.parametrize(
    "shape", [(70, 60, 4), (70, 60, 5), (600, 7, 32), (600, 7, 33), (3, 1401, 8), (60, 60, 8)]
)
def test_all_pairs_of_short_rows(monkeypatch, shape):
    (n, m, width), rng = shape, np.random.default_rng(7)
    for block in (512, 1 << 18):
        monkeypatch.setattr(blocks, "BLOCK", block)
        rows = draw_values(rng, (n, 2, width), "float32")[:, :1]
        for other, name in ((m, width), "float32"), ((m, width), "bfloat16"), (shape, "float32"):
            y = draw_values(rng, other, name)
            expected = rows - y.astype(np.float32)
            result = y if other == shape else blank(shape, "float32")
            assert_same(mapped(operators.SUB, "float32", result, rows, y), expected)


def test_a_remembered_number_keeps_the_sign_of_its_zero():
    x = gt.ones(3, device="cpu")
    assert [(x / zero)[0].item() for zero in (0.0, -0.0, 0.0)] == [math.inf, -math.inf, math.inf]


def test_a_falling_arange_starts_at_positive_zero():
    (got,) = run(Arange, [blank(3, "float32")], [0.0, -0.5])
    assert np.signbit(got).tolist() == [False, True, True]
