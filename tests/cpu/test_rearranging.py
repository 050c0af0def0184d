"""Flips, triangles, pads and permutations, on both sides of their thresholds."""

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.core.caching import forget_plans
from gpu_tensor.ops import padding
from tests.cpu.drawing import (
    EVERY,
    as_tensor,
    assert_same,
    draw_shape,
    draw_values,
    laid_out,
    pick,
)


def drawn_arrays(seed, ranks=(1, 2, 2, 3, 4)):
    rng = np.random.default_rng(seed)
    for _ in range(80):
        shape = draw_shape(rng, 12_000, ranks)
        yield rng, laid_out(rng, draw_values(rng, shape, pick(rng, EVERY), special=True))


def test_flip(either_blocks):
    for rng, x in drawn_arrays(0):
        dims = [dim for dim in range(x.ndim) if rng.random() < 0.6]
        assert as_tensor(x).flip(dims).numpy().tobytes() == np.flip(x, dims).tobytes()


def test_triangles(either_blocks):
    for rng, x in drawn_arrays(1, (2, 2, 3, 4)):
        rows, columns = x.shape[-2:]
        diagonal = pick(rng, [0, 1, -2, -rows, 1 - rows, columns - 1, columns, 10**5, -(10**5)])
        assert as_tensor(x).tril(diagonal).numpy().tobytes() == np.tril(x, diagonal).tobytes()
        assert as_tensor(x).triu(diagonal).numpy().tobytes() == np.triu(x, diagonal).tobytes()


@pytest.mark.parametrize("op", [lambda x: x.flip(1), lambda x: x.tril(-1)])
def test_compiled_flips_and_triangles_give_the_same(op):
    x = gt.randn(5, 7, device="cpu")
    assert gt.compile(lambda x: op(x * 2) + 1)(x).equal(op(x * 2) + 1)


@pytest.mark.parametrize("worth_margins", [0, 1 << 30])
def test_constant_pad(monkeypatch, worth_margins):
    monkeypatch.setattr(padding, "_WORTH_MARGINS", worth_margins)
    forget_plans()
    for rng, x in drawn_arrays(2):
        margins = [(pick(rng, [0, 1, 3, -(size // 2)]), pick(rng, [0, 2])) for size in x.shape]
        kept = x[tuple(slice(max(-before, 0), None) for before, _ in margins)]
        expected = np.pad(kept, np.maximum(margins, 0), constant_values=1)
        widths = [width for pair in margins[::-1] for width in pair]
        assert_same(gt.nn.functional.pad(as_tensor(x), widths, value=1).numpy(), expected)
    forget_plans()


@pytest.mark.parametrize("near_ties", [0, 20, 1000])
@pytest.mark.parametrize("descending", [False, True])
def test_64_bit_keys_that_differ_only_in_their_low_bits_are_sorted(near_ties, descending):
    rng = np.random.default_rng(3)
    keys = rng.integers(-(2**63), 2**63, (3, 3000))
    for row in keys:
        places = 3000 - 1 - rng.permutation(2000)[: 2 * near_ties]
        row[places] = keys[0, : near_ties // 2].repeat(4) ^ rng.integers(3, size=len(places))
    expected = np.argsort(~keys if descending else keys, kind="stable")
    assert_same(as_tensor(keys).argsort(descending=descending, stable=True).numpy(), expected)


@pytest.mark.parametrize("shape", [(3000, 4), (3000, 5), (1000, 16), (1000, 17), (200, 20, 3)])
def test_flip_of_short_slices(shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    assert_same(as_tensor(x).flip(0).numpy(), x[::-1])


@pytest.mark.parametrize("shape", [(2000, 4), (2000, 5), (500, 3, 3)])
def test_triangles_of_narrow_matrices(shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    assert_same(as_tensor(x).tril(1).numpy(), np.tril(x, 1))
