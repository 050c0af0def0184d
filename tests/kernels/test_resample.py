"""Each rule, combiner and width of the resampling kernel, against PyTorch."""
# ruff: noqa: E501

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from benchmarks.stubbed import stubbed_launches
from gpu_tensor.backends.cuda.codegen.source import entry_of
from tests.kernels.sass import inspect
from tests.ops.differential import TOLERANCES, values_of


def drawn(shape, specials=False, scale=1):
    generator = np.random.default_rng(sum(shape))
    values = generator.integers(-12, 13, shape) / 4 * scale
    odd = generator.choice([np.nan, np.inf, -np.inf], shape)
    return np.where(specials & (generator.random(shape) < 0.03), odd, values)


def last(x):
    return x.movedim(-1, 1)


def assert_agrees(call, device, dtype, *arrays):
    """PyTorch works in float32 for a 16-bit type, and rounds once."""
    ours = call(
        gt.nn.functional, *[gt.tensor(x, device=device).to(getattr(gt, dtype)) for x in arrays]
    )
    element = getattr(torch, dtype)
    wide = torch.float32 if "float16" in dtype else element
    theirs = call(torch.nn.functional, *[torch.tensor(x).to(element).to(wide) for x in arrays])
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for got, wanted in pairs:
        wanted = wanted.to(element) if wanted.dtype is wide else wanted
        assert (str(got.dtype).split(".")[1], got.shape) == (str(wanted.dtype)[6:], wanted.shape)
        tolerance = TOLERANCES.get(dtype, 0)
        np.testing.assert_allclose(values_of(got), values_of(wanted), tolerance, tolerance)


GRID = drawn((2, 5, 7, 3), scale=0.57)
# fmt: off
VARIANTS = {
    "4 taps unrolled and 5 looped": (lambda F, x: F.avg_pool2d(x, (4, 5), 3, 2, True, False), "bfloat16", drawn((2, 8, 9, 13), True)),
    "a dilated volume of integers": (lambda F, x: F.max_pool3d(x, 2, (1, 2, 3), 1, 2, True), "int16", drawn((2, 5, 6, 7), scale=40)),
    "adaptive indices": (lambda F, x: F.adaptive_max_pool2d(last(x), (4, 13), True), "float32", drawn((2, 9, 7, 5), True)),
    "nearest": (lambda F, x: F.interpolate(x, (9, 31), mode="nearest-exact"), "uint8", drawn((2, 3, 9, 13), scale=4) + 12),
    "bicubic": (lambda F, x: F.interpolate(last(x), (17, 5), mode="bicubic"), "float64", drawn((2, 9, 13, 4), True)),
    "antialiased bicubic": (lambda F, x: F.interpolate(x, (25, 7), mode="bicubic", antialias=True), "float16", drawn((1, 3, 19, 31))),
    "lanczos": (lambda F, x: F.interpolate(x, (4, 31), mode="lanczos", antialias=True), "float32", drawn((1, 1, 19, 31))),
    "antialiased bytes": (lambda F, x: F.interpolate(x, (9, 16), mode="bilinear", antialias=True), "uint8", drawn((1, 3, 9, 8), scale=40) + 120),
    "complex pads": (lambda F, x: (F.pad(x, (4, 13), "circular"), F.pad(x, (-2, 20), "replicate")), "complex128", drawn((2, 3, 13)) * (1 + 2j)),
    "trilinear grid": (lambda F, x, grid: F.grid_sample(x, grid[:, None], align_corners=True), "float32", drawn((2, 2, 4, 5, 6), True), GRID),
    "nearest grid": (lambda F, x, grid: F.grid_sample(last(x), grid[..., :2], "nearest", "border", False), "float16", drawn((2, 9, 13, 8), True), GRID),
}
# fmt: on


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_agrees_with_pytorch(device, name):
    call, dtype, *arrays = VARIANTS[name]
    assert_agrees(call, device, dtype, *arrays)


@pytest.mark.simulator
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_compiles_without_local_memory(name):
    call, dtype, *arrays = VARIANTS[name]
    with stubbed_launches() as log:
        call(
            gt.nn.functional,
            *[gt.empty(x.shape, dtype=getattr(gt, dtype), device="cuda") for x in arrays],
        )
    assert log.launches
    for launch in log.launches:
        assert launch.name.startswith("resample")
        assert inspect(entry_of(launch).source, "sm_90").stack_bytes == 0


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_coordinates_that_are_not_finite_are_safe(device, padding):
    image = gt.arange(1.0, 10.0, device=device).view(1, 1, 3, 3)
    grid = gt.tensor([[[[x, 0] for x in (np.nan, np.inf, -np.inf, 3e38, -1e30)]]], device=device)
    values = gt.nn.functional.grid_sample(image, grid, padding_mode=padding).flatten().tolist()
    if padding == "reflection":  # the last two are anywhere, as their neighbours are far apart
        assert values[:3] == [4, 4, 4]
        assert all(4 <= value <= 6 for value in values[3:])
    else:
        assert values == {"zeros": [0] * 5, "border": [4, 6, 4, 6, 4]}[padding]


def test_a_graph_and_a_compiled_function_follow_their_input(device):
    def layers(x):
        pooled = gt.nn.functional.avg_pool2d(x + 1, (4, 5), 3, 2, True, False)
        return gt.nn.functional.adaptive_avg_pool2d(pooled, 1)

    x, graph = gt.zeros(2, 8, 9, 13, dtype=gt.bfloat16, device=device), gt.cuda.CUDAGraph()
    with gt.cuda.graph(graph):
        replayed = layers(x)
    x.fill_(2)
    graph.replay()
    assert replayed.flatten().tolist() == gt.compile(layers)(x).flatten().tolist() == [3] * 16


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("call", "shape", "index"),
    [
        (lambda F, x: F.max_pool1d(x, 2), (1, 1, 2**30), "i32"),
        (lambda F, x: F.max_pool1d(x, 2), (1, 3, 2**30), "i64"),
        (lambda F, x: F.adaptive_avg_pool1d(x, 70_001), (1, 1, 70_000), "i64"),
        (lambda F, x: F.interpolate(x, 2**31, mode="linear"), (1, 1, 9), "i64"),
    ],
)
def test_offsets_are_as_wide_as_they_need_be(call, shape, index):
    with stubbed_launches() as log:
        call(gt.nn.functional, gt.empty(shape, dtype=gt.float16, device="cuda"))
    (launch,) = log.launches
    assert f"Shape<{index}" in launch.call.text
    assert inspect(entry_of(launch).source, "sm_90").stack_bytes == 0
