"""Norms on drawn shapes, layouts and ranges, against long doubles."""

import numpy as np
import pytest

from gpu_tensor.core.cpu_primitives import Cosines
from gpu_tensor.core.primitives import Normalise
from tests.cpu.drawing import FLOATS, assert_rounded, draw_shape, laid_out, numpy_type, pick, run


def check(kind, x, dims, eps, weight=None, bias=None):
    affine = [each for each in (weight, bias) if each is not None]
    order = np.argsort(x.strides)[::-1]
    got = np.full(np.take(x.shape, order), 77, x.dtype).transpose(np.argsort(order))
    run(Normalise, [got], [x, *affine], kind, dims, eps, weight is not None)
    exact = x.astype(np.float64).astype(np.longdouble)
    with np.errstate(all="ignore"):
        for _ in range(2 * (kind == "standard")):
            exact = exact - exact.mean(dims, keepdims=True)
        if kind == "unit":
            exact = exact / np.maximum(np.sqrt((exact**2).sum(dims, keepdims=True)), eps)
        else:
            exact = exact / np.sqrt((exact**2).mean(dims, keepdims=True) + eps)
        factor = 1 if weight is None else weight.astype(np.float64)
        term = 0 if bias is None else bias.astype(np.float64)
        size = (np.abs(exact) + (kind == "standard")) * np.abs(factor) + np.abs(term)
        expected = exact * factor + term
    assert_rounded(got, expected.astype(np.float64), 8, size.astype(np.float64))


@pytest.mark.parametrize("kind", ["standard", "rms", "unit"])
def test_drawn_norms(either_blocks, kind):
    rng = np.random.default_rng(len(kind))
    for _ in range(120):
        name, shape = pick(rng, FLOATS), draw_shape(rng, 20_000)
        count = int(rng.integers(len(shape))) + 1
        order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
        dims = tuple(sorted(order[-count:].tolist()))
        unit = 1 if name == "float16" else pick(rng, [1, 1, 1, 1e-25, 1e25])
        values = (rng.standard_normal(shape) + pick(rng, [0, 0, 0.5, 3, 1000])) * unit
        values.flat[-1] = pick(rng, [values.flat[-1]] * 10 + [np.nan, np.inf])
        sizes = [n if dim in dims else 1 for dim, n in enumerate(shape)]
        sizes = pick(rng, [sizes, sizes, [pick(rng, [1, n]) for n in shape]])
        affine = [rng.standard_normal(sizes).astype(numpy_type(name)) for _ in range(2)]
        affine = [pick(rng, [None, each]) for each in affine if kind != "unit"]
        x = laid_out(rng, values.astype(numpy_type(name)))
        check(kind, x, dims, pick(rng, [1e-5, 1e-12]), *affine)


@pytest.mark.parametrize("shape", [(1, 70), (1, 8193), (3, 70), (90, 70)])
@pytest.mark.parametrize("name", ["float32", "float64"])
def test_constant_rows_and_extreme_weights(shape, name):
    x = np.random.default_rng(0).standard_normal(shape).astype(name) / 100
    weight, bias = np.ones((2, shape[1]), name)
    weight[:2], bias[2] = (np.inf, np.finfo(name).max / 8), -np.inf
    check("standard", x, (1,), 1e-9, weight, bias)
    for value in (0, 0.1, 1e-3, np.finfo(name).max):
        x[0] = value
        (got,) = run(Normalise, [np.empty_like(x)], [x], "standard", (1,), 1e-40)
        assert not got[0].any()


def test_drawn_cosines(either_blocks):
    rng = np.random.default_rng(0)
    for _ in range(100):
        name, shape = pick(rng, FLOATS), draw_shape(rng, 8000)
        other = [*[pick(rng, [1, n, n]) for n in shape[:-1]], shape[-1]][pick(rng, [0, 0, -1]) :]
        units = [1 if name == "float16" else pick(rng, [1, 1, 1, 0, 1e-25, 1e25]) for _ in "ab"]
        a, b = (
            (rng.standard_normal(sizes) * unit).astype(numpy_type(name))
            for sizes, unit in zip((shape, other), units, strict=True)
        )
        eps = pick(rng, [1e-8, 1e-30])
        (got,) = run(Cosines, [np.empty(shape[:-1], a.dtype)], [a, b], eps)
        a, b = (x.astype(np.float64) for x in (a, b))
        a, b = (x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), eps) for x in (a, b))
        assert_rounded(got, np.vecdot(a, b), 8, 1)
