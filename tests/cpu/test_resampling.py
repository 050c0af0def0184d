"""Pools, resizes, pads and grid sampling across blocks, and on each side of their thresholds."""
# ruff: noqa: E501

import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor.nn import functional as F
from tests.kernels.test_resample import assert_agrees, drawn, last

# fmt: off
CALLS = {
    "max": lambda F, x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
    "max of long dilated windows": lambda F, x: F.max_pool2d(x, (9, 34), (9, 5), 3, (2, 1), False, True),
    "max of 255 elements": lambda F, x: F.max_pool2d(x, (15, 17), (15, 18)),
    "max of 256 elements": lambda F, x: F.max_pool2d(x, 16, (16, 18)),
    "mean": lambda F, x: F.avg_pool2d(x, (4, 3), (3, 1), 1, True, False),
    "mean of 256 elements": lambda F, x: F.avg_pool2d(x, (8, 32)),
    "adaptive max": lambda F, x: F.adaptive_max_pool2d(x, (2, 50), True),
    "adaptive mean": lambda F, x: F.adaptive_avg_pool2d(x, (25, 2)),
    "nearest": lambda F, x: F.interpolate(x, (70, 29)),
    "fewer nearest": lambda F, x: F.interpolate(x, (17, 90)),
    "bilinear": lambda F, x: F.interpolate(x, scale_factor=(2, 4), mode="bilinear"),
    "sparse bilinear": lambda F, x: F.interpolate(x, scale_factor=0.25, mode="bilinear"),
    "bicubic": lambda F, x: F.interpolate(x, scale_factor=(0.5, 2), mode="bicubic"),
    "antialias": lambda F, x: F.interpolate(x, (11, 19), mode="bilinear", antialias=True),
    "reflect": lambda F, x: F.pad(x, (30, -2, 5, 36), "reflect"),
    "replicate": lambda F, x: F.pad(x, (-3, 90, 50, 0), "replicate"),
    "circular": lambda F, x: F.pad(x, (67, 2, 3, 37), "circular"),
}
# fmt: on


@pytest.mark.usefixtures("either_blocks")
@pytest.mark.parametrize("name", CALLS)
def test_any_layout_with_or_without_specials(name):
    call = CALLS[name]
    for specials in (False, True):
        assert_agrees(call, "cpu", "float32", drawn((2, 2, 37, 67), specials))
        for channels, dtype in ((7, "float64"), (8, "bfloat16")):
            values = drawn((1, 37, 67, channels), specials)
            assert_agrees(lambda F, x: call(F, last(x)), "cpu", dtype, values)


@pytest.mark.usefixtures("either_blocks")
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grids_on_any_layout(mode, padding):
    images = drawn((3, 6, 9, 8), True)
    if mode == "bicubic":  # an infinity times a weight within rounding of 0 could be anything
        images[np.isinf(images)] = np.nan
    views = (lambda x: x), last, lambda x: last(x[..., :7]), lambda x: last(x[..., :7].clone())
    for view, side in zip(views, (40, 20, 3, 5), strict=True):
        grid = np.random.default_rng(side).uniform(-1.6, 1.6, (3, side, side, 2))
        assert_agrees(
            lambda F, x, grid, view=view: F.grid_sample(view(x), grid, mode, padding, False),
            *("cpu", "float32", images, grid),
        )


@pytest.mark.usefixtures("either_blocks")
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_grids_on_finite_pixels(dtype):
    """Which a sparse product samples, if they need no widening."""
    for shape in ((3, 6, 9, 8), (2, 4, 5, 6, 9)):
        grid = drawn((shape[0], *(7, 5, 3)[: len(shape) - 2], len(shape) - 2), scale=0.5)
        call = lambda F, x, grid: F.grid_sample(last(x), grid, align_corners=False)  # noqa: E731
        assert_agrees(call, "cpu", dtype, drawn(shape), grid)


@pytest.mark.parametrize("width", [1023, 1024])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bands_of_any_width_across_rows(mode, width):
    for height, antialias in product((1, 3, 7, 10, 19, 41, 101), (False, True)):
        resize = partial(resized, size=(height, width), mode=mode, antialias=antialias)
        assert_agrees(resize, "cpu", "float64", drawn((1, 2, 20, width)))


def resized(F, x, **options):
    return F.interpolate(x, **options)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear"])
def test_positions_are_rounded_as_in_pytorch(mode):
    """With channels last, where its CPU picks the same pixels as its GPU."""
    for length, count in product(
        (*range(2, 60, 5), 26, 1000, 20_001), (*range(1, 130, 18), 82, 3001)
    ):
        values = np.arange(4 * length).reshape(1, 1, length, 4) % 5
        call = lambda F, x, count=count: F.interpolate(last(x), (1, count), mode=mode)  # noqa: E731
        assert_agrees(call, "cpu", "float32", values)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_bytes_are_nearly_those_of_pytorch(mode, antialias):
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 90, 70), np.uint8)
    ours, theirs = (
        t.nn.functional.interpolate(t.from_numpy(image), (41, 99), mode=mode, antialias=antialias)
        for t in (gt, torch)
    )
    assert ours.dtype is gt.uint8
    differences = np.abs(ours.numpy().astype(int) - theirs.numpy())
    assert differences.max() <= 2
    assert differences.mean() < 0.02


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.interpolate(x, scale_factor=1.1, mode="linear"),
        lambda x: F.adaptive_avg_pool1d(x, 7),
        lambda x: F.max_pool1d(x, 5, 1, 2),
    ],
)
def test_a_long_signal_takes_a_few_blocks_of_memory(small_blocks, call):
    x = gt.ones(1, 1, 300_000, device="cpu")
    tracemalloc.start()
    result = call(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + x.nbytes
