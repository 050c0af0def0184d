"""Matrix products on drawn shapes and layouts, against plain NumPy."""

import numpy as np
import pytest

from gpu_tensor.backends.cpu import matmul
from gpu_tensor.core.primitives import Matmul
from tests.cpu.drawing import (
    EPSILON,
    EVERY,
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


@pytest.mark.parametrize("task_nanoseconds", [100, 50_000])
def test_drawn_products(either_blocks, monkeypatch, task_nanoseconds):
    monkeypatch.setattr(matmul, "TASK_NANOSECONDS", task_nanoseconds)
    rng = np.random.default_rng(task_nanoseconds)
    for _ in range(200):
        *batch, m, n, k = draw_shape(rng, 300_000, ranks=(3, 3, 4, 4, 5))
        name = pick(rng, EVERY[:-1])

        def operand(*shape, name=name):
            return laid_out(rng, draw_values(rng, shape, name, special=rng.random() < 0.2))

        left, right = ([pick(rng, [1, size, size]) for size in batch] for _ in range(2))
        a = operand(*left, m, k) if rng.random() < 0.9 else operand(k)
        b = operand(*right, k, n) if rng.random() < 0.9 else operand(k)
        with np.errstate(all="ignore"):
            expected, scale = wide(a) @ wide(b), np.abs(wide(a)) @ np.abs(wide(b))
            operands, factors = [a, b], {}
            if rng.random() < 0.4:
                bias = operand(*[pick(rng, [1, size]) for size in expected.shape])
                operands, factors = (
                    [a, b, bias],
                    {"alpha": pick(rng, [1, 2]), "beta": pick(rng, [1, 3])},
                )
                expected = factors["alpha"] * expected + factors["beta"] * wide(bias)
                scale = 2 * scale + 3 * np.abs(wide(bias))
        (got,) = run(Matmul, [blank(expected.shape, name)], operands, **factors)
        if name in EPSILON:
            assert_rounded(got, expected, 2 + k / 2, scale)
        else:
            assert_same(got, expected)


@pytest.mark.parametrize("bits", [8, 12, 23, 28, 62])
def test_integers_stay_exact_either_side_of_what_floats_hold(bits):
    a, b = np.random.default_rng(bits).integers(2 ** (bits - 1), 2**bits, (2, 40, 40))
    assert_same(*run(Matmul, [blank((40, 40), "int64")], [a, -b]), a @ -b)


@pytest.mark.parametrize(
    "shapes", [[(1, 1), (1, 5)], [(1,), (1, 5)], [(5, 1), (1, 1)], [(1, 2), (2, 5)]]
)
def test_zero_times_infinity_is_nan(shapes):
    a, b = (np.full(shape, 0 if max(shape) < 5 else np.inf, np.float32) for shape in shapes)
    (got,) = run(Matmul, [blank((np.ones_like(a) @ np.ones_like(b)).shape, "float32")], [a, b])
    assert np.isnan(got).all()


@pytest.mark.parametrize("name", ["float32", "float16"])
@pytest.mark.parametrize(
    "shape",
    [
        (5, 2001, 300),
        (2001, 5, 300),
        (70_000, 3, 8),
        (40, 7001, 120),
        (41, 700, 120),
        (32, 700, 256),
        (32, 700, 257),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_skinny_products_are_cut_into_panels(name, shape, order):
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, size).astype(name) for size in [(m, k), (k, n)])
    (got,) = run(Matmul, [blank((m, n), name)], [a, b.copy(order)])
    assert_same(got, wide(a) @ wide(b))


@pytest.mark.parametrize("name", ["float32", "float16", "int32"])
@pytest.mark.parametrize("shape", [(255, 4, 4), (70_000, 4, 4), (300, 3, 5), (300, 1, 7)])
def test_many_tiny_matrices_by_vectors(name, shape):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, size).astype(name) for size in [shape, (shape[0], shape[2], 1)])
    for left in a, a.copy("F"):
        assert_same(*run(Matmul, [blank((*shape[:2], 1), name)], [left, b]), wide(a) @ wide(b))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 2**21, 1), (1, 2**18, 8), (3, 20_001, 2)])
def test_a_long_inner_axis_does_not_drift(m, k, n, order):
    a, b = np.full((m, k), 0.1, np.float32), np.ones((k, n), np.float32, order)
    assert_rounded(*run(Matmul, [blank((m, n), "float32")], [a, b]), wide(a) @ wide(b), 40)
