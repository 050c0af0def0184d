"""The convolution kernels against float64, on whole numbers, which are exact in any order.

Each new variant takes a second to build, so the cases share dtypes, ranks and tilings.
"""

from functools import partial

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor.backends.cuda.checks.convolution import (
    CASES,
    Options,
    convolve,
    reference,
)
from gpu_tensor.backends.cuda.planners.convolution.tilings import BUDGETS
from tests import simulator
from tests.kernels.products import assert_rounds_to, exact

SMALL = "f16_64x64x64"
LAST = {"has_channels_last": True}
TRANSPOSED = {"is_transposed": True}


def draw(card, shape, dtype=gt.float16, has_channels_last=False, margin=0):
    """With `margin` NaNs before and after it along its contiguous axis."""
    stored = (shape[0], *shape[2:], shape[1]) if has_channels_last else shape
    values = card.generator.integers(-2, 3, stored).astype(float)
    padded = np.pad(
        values, [(0, 0)] * (len(shape) - 1) + [(margin, margin)], constant_values=np.nan
    )
    tensor = gt.tensor(padded, dtype=dtype, device=card.device).narrow(-1, margin, stored[-1])
    return tensor.movedim(-1, 1) if has_channels_last else tensor


def check(card, kernels, options, *operands):
    """`kernels` has a part of each launch's name."""
    with np.errstate(invalid="ignore"):
        wanted = reference(options, *map(exact, operands))
    if not card.is_simulated:
        return assert_rounds_to(wanted, convolve(options, *operands))
    with simulator.record() as launches:
        got = convolve(options, *operands)
    assert_rounds_to(wanted, got)
    names = [launch.name for launch in launches]
    assert len(names) == len(kernels.split()), names
    assert all(map(str.__contains__, names, kernels.split())), names


def drawn(card, source, weight, options, dtype=gt.float16):
    bias = draw(card, options.result_shape(source, weight)[1:2], dtype)
    return [draw(card, each, dtype, options.has_channels_last) for each in (source, weight)] + [
        bias
    ]


def check_shapes(card, kernels, source, weight, dtype=gt.float16, **given):
    options = Options(**given)
    check(card, kernels, options, *drawn(card, source, weight, options, dtype))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_reference_agrees_with_pytorch(is_transposed):
    generator = np.random.default_rng(0)
    operands = [generator.normal(size=shape) for shape in ((2, 4, 7, 9), (4, 2, 3, 2), (4,))]
    options = Options((2, 3), (1, 2), (2, 1), 2, is_transposed)
    function = torch.conv_transpose2d if is_transposed else torch.conv2d
    keywords = dict(zip(("stride", "padding", "dilation", "groups"), options, strict=False))
    wanted = function(*map(torch.tensor, operands), **keywords)
    np.testing.assert_allclose(reference(options, *operands), wanted, atol=1e-13)


def test_every_tiling_has_a_case():
    """bfloat16 goes by float16, as the two differ in one instruction."""
    named = {case.kernel.removeprefix("convolution_").replace("bf16_", "f16_") for case in CASES}
    assert named - {"direct"} == {each.tiling.name.replace("bf16_", "f16_") for each in BUDGETS}


@pytest.mark.parametrize(
    ("taps", "given"),
    [
        ((3, 3), {"padding": 1}),
        ((1, 1), {"stride": 2}),
        ((1, 1), {"stride": 2, "padding": 2}),
        ((2, 5), {"stride": (3, 2), "padding": (0, 4)}),
        ((3, 2), {"padding": (9, 1), "dilation": (8, 3)}),
        ((9, 7), {}),
        ((3, 3), {"padding": 127, "dilation": (127, 63), "stride": (1, 64)}),
        ((3, 3), {"padding": 1, "groups": 3}),
        ((3, 2), {"padding": (0, 3), "dilation": (2, 1), **TRANSPOSED}),
    ],
)
def test_windows_of_any_shape(card, taps, given):
    weight = (24, 24 // given.get("groups", 1), *taps)
    check_shapes(card, "pack 64x64x64", (3, 24, 9, 9), weight, tiling=SMALL, **given)


@pytest.mark.parametrize("given", [{}, {"stride": 2, **TRANSPOSED}])
def test_split_k_may_cut_through_a_tap(card, given):
    weight = (1000, 4, 6, 6) if given else (20, 1000, 3, 3)
    kernels = "pack 64x64x64 split_k"
    check_shapes(card, kernels, (2, 1000, 2, 3), weight, padding=1, tiling=SMALL, **given)


@pytest.mark.parametrize(
    ("taps", "given", "is_filled"),
    [
        (2, {"stride": 2}, False),
        (4, {"stride": 2, "padding": 1}, False),
        ((3, 7), {"stride": (2, 3), "padding": (1, 4)}, False),
        (3, {"stride": (2, 1), "padding": 2, "dilation": 3, "groups": 2}, False),
        (3, {"stride": (2, 4), "padding": 1, "dilation": 2}, True),
        (2, {"stride": 3}, True),
    ],
)
@pytest.mark.parametrize("tiling", [SMALL, ""], ids=["gemm", "direct"])
def test_transposed(card, taps, given, is_filled, tiling):
    """An infinity must not meet the taps that only round a phase up, or they would make it NaN."""
    options = Options(tiling=tiling, **given, **TRANSPOSED)
    taps = (taps, taps) if isinstance(taps, int) else taps
    source, weight, bias = drawn(card, (2, 12, 5, 6), (12, 3, *taps), options)
    source[1, 5, 2, 3] = np.inf
    kernels = "map " * is_filled + ("pack 64x64x64" if tiling else "direct")
    check(card, kernels, options, source, weight, bias)


@pytest.mark.parametrize("tiling", [SMALL, ""], ids=["gemm", "direct"])
def test_transposed_from_one_element(card, tiling):
    given = {"stride": (1, 2), "padding": (1, 0), "tiling": tiling, **TRANSPOSED}
    kernels = "pack 64x64x64" if tiling else "direct"
    check_shapes(card, kernels, (2, 12, 1, 1), (12, 3, 4, 5), **given)


@pytest.mark.parametrize("dilation", [7, 1001, 2**24])
def test_transposed_with_phases_far_apart(card, dilation):
    """The result is cropped to the middle tap's share."""
    given = {"stride": (2, 3), "padding": (1, dilation), "dilation": (1, dilation), **TRANSPOSED}
    check_shapes(card, "direct", (2, 12, 5, 6), (12, 3, 3, 3), **given)


def test_transposed_with_channels_last_and_no_bias(card):
    options = Options(stride=3, padding=1, tiling=SMALL, **TRANSPOSED, **LAST)
    source, weight, _ = drawn(card, (2, 16, 5, 6), (16, 24, 2, 5), options)
    check(card, "fill pack 64x64x64", options, source, weight)


@pytest.mark.parametrize(
    ("channels", "tiling", "kernels"),
    [(3, SMALL, "pack 64x64x64"), (12, SMALL, "pack 64x64x64"), (1, "", "direct")],
)
def test_a_value_that_is_not_finite_reaches_only_its_windows(card, channels, tiling, kernels):
    """Those at the ends of rows and images lie where padding would be read from."""
    options = Options(padding=1, groups=2, tiling=tiling)
    source, weight, bias = drawn(card, (3, 2 * channels, 5, 9), (2, channels, 3, 3), options)
    source[0, 0, 2, -1] = source[1, -1, -1, -1] = np.nan
    source[1, 0, 0, 0] = np.inf
    check(card, kernels, options, source, weight, bias)


@pytest.mark.parametrize(("margin", "kernels"), [(8, "64x64x64"), (4, "pack 64x64x64")])
def test_channels_last_are_read_in_place_if_they_are_aligned(card, margin, kernels):
    source = draw(card, (2, 16, 7, 9), has_channels_last=True, margin=margin)[:, :, 1:, ::2]
    weight = draw(card, (24, 16, 3, 3), has_channels_last=True)
    check(card, kernels, Options(padding=1, tiling=SMALL), source, weight, draw(card, (48,))[::2])


@pytest.mark.parametrize(("stride", "kernels"), [(8, "64x64x64"), (9, "pack 64x64x64")])
def test_patches_are_read_in_place_if_their_rows_are_aligned(card, stride, kernels):
    given = {"stride": (4, stride), "padding": (1, 0), "tiling": SMALL}
    check_shapes(card, kernels, (2, 5, 12, 40), (24, 5, 4, 8), **given)


@pytest.mark.parametrize(
    ("kernels", "source", "weight", "given"),
    [
        ("matmul", (2, 24, 16, 32), (24, 24, 1, 1), {}),
        ("pack convolution", (2, 24, 7, 73), (24, 24, 1, 1), {}),
        ("matmul", (2, 24, 5, 7), (24, 24, 1, 1), LAST),
        ("matmul", (2, 24, 5, 7), (24, 32, 1, 1), {**LAST, **TRANSPOSED}),
        ("matmul", (2, 8, 69), (24, 8, 3), {"stride": 3, **LAST}),
        ("matmul", (1, 1, 1000), (24, 1, 40), {"stride": 8}),
    ],
)
def test_windows_that_are_a_matrix_go_to_matmul(card, kernels, source, weight, given):
    check_shapes(card, kernels, source, weight, **given)


@pytest.mark.parametrize(
    ("source", "weight", "given"),
    [
        ((2, 3, 13, 14), (3, 1, 3, 3), {"padding": 1, "groups": 3}),
        ((2, 3, 9, 16), (3, 1, 5, 5), {"padding": 2, "stride": 2, "groups": 3}),
        ((1, 3, 9, 12), (6, 1, 3, 3), {"padding": 2, "dilation": 2, "groups": 3}),
        ((2, 8, 21), (8, 1, 4), {"padding": 3, "groups": 8}),
        ((1, 16, 9, 8), (8, 8, 3, 3), {"padding": 1, "groups": 2}),
        ((1, 8, 5, 6), (8, 4, 3, 3), {"padding": 1, "groups": 2, **LAST}),
        ((1, 6, 4, 5, 6), (6, 1, 2, 3, 2), {"padding": 1, "groups": 6, **LAST}),
        ((1, 8, 5, 6), (8, 1, 4, 4), {"stride": 2, "groups": 8, **LAST, **TRANSPOSED}),
        ((1, 2, 5, 8), (2, 1, 3, 3), {"padding": 1, "groups": 2, **TRANSPOSED}),
    ],
)
def test_direct(card, source, weight, given):
    kernels = "map " * ("has_channels_last" in given) + "direct"
    check_shapes(card, kernels, source, weight, **given)


def test_direct_reads_rows_that_are_not_aligned(card):
    source, weight = draw(card, (2, 2, 5, 8), margin=1), draw(card, (2, 1, 3, 3), margin=1)
    check(card, "direct", Options(padding=1, groups=2), source, weight, draw(card, (2,)))


def test_direct_keeps_a_long_sum_accurate(card):
    taps, options = 2**14, Options()
    source = gt.full((1, 1, taps + 255 * card.scale), 0.1, device=card.device)
    got = card.run("convolution_direct", partial(convolve, options, source, source[..., :taps]))
    np.testing.assert_allclose(exact(got), taps * float(np.float32(0.1)) ** 2, rtol=5e-6)


def test_bf16x3_computes_a_tile_again_if_it_meets_an_infinity(card):
    options = Options(padding=1, tiling="bf16x3_64x64x32")
    source, weight, bias = drawn(card, (2, 10, 4, 9), (72, 10, 3, 3), options, gt.float32)
    source[1, 3, 2, 0] = np.inf
    check(card, "pack bf16x3", options, source, weight, bias)


@pytest.mark.parametrize(
    ("kernels", "weight", "given"),
    [("pack 64x64x64", (24, 8, 3, 3), {"tiling": SMALL}), ("direct", (8, 1, 3, 3), {"groups": 8})],
)
def test_offsets_past_32_bits(card, kernels, weight, given):
    whole = gt.empty(2**32 + 256, dtype=gt.float16, device=card.device)
    source = whole.as_strided((2, 8, 5, 5), (2**32, 1, 40, 8))
    for image in source:
        image.copy_(draw(card, (1, 8, 5, 5), has_channels_last=True)[0])
    check(card, kernels, Options(padding=1, **given), source, draw(card, weight))


def test_windows_whose_bounds_need_64_bits(card):
    options = Options(padding=200, dilation=199, tiling=SMALL)
    check(card, "pack 64x64x64", options, draw(card, (2, 8, 5, 5)), draw(card, (24, 8, 3, 3)))


@pytest.mark.simulator
def test_a_1x1_convolution_may_go_to_cublas(cublas):
    source, weight = (gt.ones(shape, device="cuda") for shape in ((2, 64, 16, 32), (96, 64, 1, 1)))
    with gt.profile() as profile:
        result = gt.conv2d(source, weight)
    assert (exact(result) == 64).all()
    assert "cublas" in str(profile).lower()
