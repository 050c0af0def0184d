"""The Random primitive: its stream, its statistics, and its agreement across devices."""

import math

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.backends.cpu import random as cpu_random
from gpu_tensor.backends.cuda.checks.random import drawn
from gpu_tensor.core.dispatch import call_of
from gpu_tensor.core.primitives import Random

FLOATS = [gt.bfloat16, gt.float16, gt.float32, gt.float64]
COUNT = 2 * cpu_random.BLOCK_ELEMENTS + 5


def as_float64(tensor):
    return tensor.cpu().double().numpy()


def distance_from_uniform(values):
    """Kolmogorov and Smirnov's statistic, scaled so that chance passes 1.95 once in a thousand."""
    expected = (np.arange(values.size) + 0.5) / values.size
    return np.abs(np.sort(values) - expected).max() * math.sqrt(values.size)


@pytest.mark.parametrize(("seed", "counter"), [(0, 0), (7, 1), (-1, 2**40 - 3)])
def test_bits_are_numpys_philox(device, seed, counter):
    philox = np.random.Philox(key=seed % 2**64, counter=(counter - 1) % 2**256)
    bits = drawn("bits", COUNT, gt.int64, device, seed, counter).numpy()
    np.testing.assert_array_equal(bits.view(np.uint64), philox.random_raw(COUNT))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_is_the_same_on_both_devices(dtype):
    on_cpu, on_gpu = (as_float64(drawn("uniform", COUNT, dtype, each)) for each in ("cpu", "cuda"))
    np.testing.assert_array_equal(on_cpu, on_gpu)


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)
def test_normal_is_the_same_to_rounding(dtype):
    on_cpu, on_gpu = (as_float64(drawn("normal", COUNT, dtype, each)) for each in ("cpu", "cuda"))
    radii = np.hypot(on_cpu[0:-1:2], on_cpu[1::2]).repeat(2)
    assert (np.abs(on_cpu - on_gpu)[:-1] <= 4 * gt.finfo(dtype).eps * radii).all()


@pytest.mark.parametrize(("dtype", "levels"), [(gt.bfloat16, 256), (gt.float16, 2048)], ids=str)
def test_16_bit_uniform_takes_each_level_below_one_equally_often(dtype, levels):
    found, counts = np.unique(as_float64(drawn("uniform", COUNT, dtype, "cpu")), return_counts=True)
    np.testing.assert_array_equal(found, np.arange(levels) / levels)
    chi_squared = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    assert abs(chi_squared - levels) < 4 * math.sqrt(2 * levels)


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)
def test_uniform_is_numpys(dtype):
    expected = np.random.Generator(np.random.Philox(key=3, counter=8)).random(COUNT, dtype.numpy)
    np.testing.assert_array_equal(drawn("uniform", COUNT, dtype, "cpu", 3, 9).numpy(), expected)


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)
@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_values_are_independent_draws_from_their_distribution(distribution, dtype):
    streams = [drawn(distribution, COUNT, dtype, "cpu", seed, 0) for seed in range(4)]
    values = as_float64(gt.cat(streams))
    if distribution == "normal":
        values = np.vectorize(math.erfc)(-values / math.sqrt(2)) / 2
    assert distance_from_uniform(values) < 1.95
    for series in (values, np.abs(values - 0.5)):
        for lag in range(1, 10):
            assert abs(np.corrcoef(series[lag:], series[:-lag])[0, 1]) < 4 / math.sqrt(values.size)


def test_normal_tails_have_their_weight():
    values = np.abs(drawn("normal", 1 << 22, gt.float32, "cpu").numpy())
    for deviations in (2, 3, 4, 4.5):
        expected = values.size * math.erfc(deviations / math.sqrt(2))
        assert abs((values > deviations).sum() - expected) < 4 * math.sqrt(expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_extreme_bits_stay_in_range(dtype, monkeypatch):
    words = np.array([0, 0, 2**64 - 1, 2**64 - 1], np.uint64)
    monkeypatch.setattr(cpu_random._Stream, "words", lambda *_: words.copy())
    monkeypatch.setattr(cpu_random, "WINDOW_COUNTERS", 0)
    uniform = as_float64(drawn("uniform", 32 // dtype.itemsize, dtype, "cpu"))
    assert (uniform.min(), uniform.max()) == (0, 1 - gt.finfo(dtype).eps / 2)
    normal = as_float64(drawn("normal", 4, dtype, "cpu"))
    assert 7.4 < np.abs(normal).max() < 9.5


@pytest.mark.parametrize("count", [1, 8, 23])
def test_a_misaligned_result_gets_the_same_numbers_and_spares_its_neighbours(device, count):
    whole = gt.full((count + 2,), -1.0, device=device)
    part = whole[1:-1]
    call_of(Random("rand", (part._spec,), (int, int), "uniform")).kernel(part, 5, 9)
    expected = drawn("uniform", 64, gt.float32, "cpu", 5, 9).tolist()[:count]
    assert whole.tolist() == [-1, *expected, -1]


@pytest.mark.large
def test_the_stream_goes_on_past_32_bit_positions():
    values = drawn("uniform", 2**32 + 19, gt.float16, "cuda", 3, 0)
    expected = drawn("uniform", 19, gt.float16, "cpu", 3, 2**32 // 16)
    assert values[2**32 :].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("distribution", "dtype", "width"),
    [("bits", gt.int64, 4), ("uniform", gt.float16, 16), ("normal", gt.float32, 8)],
)
def test_small_draws_on_the_cpu_are_parts_of_a_large_one(distribution, dtype, width):
    streams = {seed: drawn(distribution, 20_000, dtype, "cpu", seed, 0) for seed in (1, 2)}
    window = cpu_random.WINDOW_COUNTERS
    for seed, counter in [(1, 7), (1, 8), (1, window - 9), (1, window + 6), (1, 3), (2, 3)]:
        for count in (1, 61, window, window + 1):
            part = drawn(distribution, count, dtype, "cpu", seed, counter)
            assert part.equal(streams[seed][counter * width :][:count])
            part.zero_()
