"""Convolutions at sizes that no test could run, and on smaller cards."""

from dataclasses import replace
from math import prod

import pytest

import gpu_tensor as gt
from gpu_tensor import layout
from gpu_tensor.backends.cuda.checks.convolution import Options, primitive_of
from gpu_tensor.backends.cuda.codegen.plan import Argument
from gpu_tensor.backends.cuda.codegen.source import entry_of
from gpu_tensor.backends.cuda.planners.convolution.problem import problem_of
from gpu_tensor.backends.cuda.planners.matmul.schedule import MOST_SCRATCH_BYTES
from tests.kernels.sass import inspect
from tests.plans.common import A10, A100, H100, L4, T4, dense, launches_of, scratch_bytes, variants

FLOATS = gt.float16, gt.bfloat16, gt.float32, gt.float64


def work_of(source, weight, dtype=gt.float16, **given):
    options = Options(**given)
    order = (0, *range(2, len(source)), 1) if options.has_channels_last else None
    specs = (dense(x, dtype).viewed(x, layout.dense_strides(x, order)) for x in (source, weight))
    return primitive_of(options, *specs)


def main_launch(work, gpu=H100):
    others = "convolution_pack", "map", "matmul_split_k"
    (launch,) = (each for each in launches_of(work, gpu) if not each.name.startswith(others))
    return launch


def resnet50(images, side, dtype, **given):
    def layer(channels, side, results, taps, stride=1):
        shapes = (images, channels, side, side), (results, channels, taps, taps)
        return work_of(*shapes, dtype, stride=stride, padding=taps // 2, **given)

    yield layer(3, side, 64, 7, 2)
    channels, side = 64, (side + 3) // 4
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        yield from (layer(channels, side, width, 1), layer(channels, side, 4 * width, 1, stride))
        yield layer(width, side, width, 3, stride)
        channels, side = 4 * width, (side - 1) // stride + 1
        yield from (layer(width, side, channels, 1), layer(channels, side, width, 1))
        yield layer(width, side, width, 3)


@pytest.mark.parametrize("gpu", [H100, A100, A10, L4, T4], ids=lambda gpu: gpu.name)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("has_channels_last", [False, True])
def test_a_resnet_fits_and_fills_each_card(gpu, dtype, has_channels_last):
    for work in resnet50(64, 224, dtype, has_channels_last=has_channels_last):
        launch = main_launch(work, gpu)
        assert launch.shared_bytes < gpu.shared_bytes_per_block
        assert launch.resident_blocks * launch.shared_bytes < gpu.shared_bytes_per_multiprocessor
        assert launch.grid[0] >= 2 / 3 * gpu.multiprocessors
        # Three channels are padded to four. An im2col copy would be 9 or 12 times the input.
        operands = sum(each.numel for each in work.tensors) * dtype.itemsize
        assert scratch_bytes(launches_of(work, gpu)) <= 1.5 * operands + MOST_SCRATCH_BYTES


@pytest.mark.parametrize("images", [1, 64])
@pytest.mark.parametrize("dtype", [gt.float16, gt.float32], ids=str)
def test_a_resnet_needs_few_kernels_at_any_image_size(images, dtype):
    first = variants(map(launches_of, resnet50(images, 224, dtype)))
    assert len(first) <= 14
    for side in 200, 231, 256, 320, 512:
        assert len(variants(map(launches_of, resnet50(images, side, dtype))) - first) <= 4


@pytest.mark.parametrize("dtype", [gt.float16, gt.float32], ids=str)
def test_one_small_image_is_spread_over_the_card(dtype):
    work = work_of((1, 512, 7, 7), (512, 512, 3, 3), dtype, padding=1)
    assert main_launch(work).grid[0] >= 0.9 * H100.multiprocessors


def test_a_strided_1x1_packs_only_what_it_reads():
    work = work_of((64, 256, 56, 56), (512, 256, 1, 1), stride=2)
    assert scratch_bytes(launches_of(work)) <= 1.15 * 64 * 256 * 28 * 28 * 2


@pytest.mark.parametrize(
    ("dtype", "channels", "results", "is_direct"),
    [
        (gt.float16, 16, 8, True),
        (gt.float16, 17, 8, False),
        (gt.float16, 16, 9, False),
        (gt.float32, 32, 16, True),
        (gt.float32, 33, 16, False),
        (gt.float32, 32, 17, False),
        (gt.float32, 256, 4, True),
        (gt.float32, 256, 5, False),
        (gt.float16, 256, 4, False),
    ],
)
def test_small_groups_are_direct(dtype, channels, results, is_direct):
    work = work_of((64, 2 * channels, 56, 56), (2 * results, channels, 3, 3), dtype, groups=2)
    assert ("direct" in main_launch(work).name) == is_direct


@pytest.mark.parametrize(
    ("taps", "results", "is_direct"), [(1024, 9, True), (1025, 9, False), (1025, 20000, True)]
)
def test_a_few_long_sums_are_not_left_to_a_few_threads(taps, results, is_direct):
    work = work_of((1, 1, taps + results - 3), (1, 1, taps), padding=1)
    assert ("direct" in main_launch(work).name) == is_direct


@pytest.mark.parametrize(
    ("source", "weight", "given", "is_wide"),
    [
        ((120, 64, 512, 512), (64, 64, 3, 3), {"padding": 1}, False),
        ((130, 64, 512, 512), (64, 64, 3, 3), {"padding": 1}, True),
        ((2000, 3, 512, 512), (24, 3, 7, 7), {"stride": 4}, True),  # once it is packed
        ((8, 64, 512, 512), (64, 256, 2, 2), {"stride": 2, "is_transposed": True}, True),
        ((1, 64, 2**20), (64, 64, 3), {"padding": 2**26, "dilation": 2**26}, True),
        ((9000, 64, 64, 64), (64, 1, 3, 3), {"groups": 64}, True),
    ],
)
@pytest.mark.parametrize("gpu", [H100, T4], ids=lambda gpu: gpu.name)
def test_offsets_are_as_wide_as_they_must_be(source, weight, given, is_wide, gpu):
    work = work_of(source, weight, **given)
    assert ("i64" in main_launch(work, gpu).call.text) == is_wide
    for launch in launches_of(work, gpu):
        assert prod(launch.grid) < 2**31
        entry_of(launch).packing.pack(*launch.call.values)  # which refuses what does not fit


def test_windows_too_wide_for_any_bounds_are_direct():
    work = work_of((1, 64, 8, 8), (64, 64, 3, 3), padding=2**16, dilation=2**16)
    assert "direct" in main_launch(work).name


@pytest.mark.parametrize("channels", [2, 64])
@pytest.mark.parametrize("dilation", [10000, 2**30])
def test_a_transposed_grid_does_not_grow_with_the_dilation(channels, dilation):
    given = {"stride": 3, "padding": dilation, "dilation": dilation, "is_transposed": True}
    work = work_of((1000, channels, 4), (channels, channels, 3), **given)
    launch = main_launch(work)
    assert launch.grid[0] * launch.threads <= 2 * work.result.numel


def test_a_transposed_convolution_of_one_element_has_one_tap():
    """As a generator's first layer is. Otherwise 15 of its 16 taps would be padding."""
    work = work_of((64, 100, 1, 1), (100, 512, 4, 4), is_transposed=True)
    problem = problem_of(work, [Argument()] * 3, H100)
    assert (problem.taps, problem.positions, problem.phases) == (1, 1, 16)


@pytest.mark.parametrize(("rank", "has_channels_last"), [(2, True), (3, False)])
def test_a_large_transposed_convolution_in_float32_does_not_spill(rank, has_channels_last):
    given = {"stride": 2, "is_transposed": True, "has_channels_last": has_channels_last}
    work = work_of((64, 256, *[32] * rank), (256, 32, *[2] * rank), gt.float32, **given)
    work = replace(work, operands=(*work.operands, dense((32,))))
    assert inspect(entry_of(main_launch(work)).source, "sm_90").spilled_bytes == 0


@pytest.mark.parametrize("results", [1, 64])
def test_the_strides_of_axes_of_size_1_do_not_matter(results):
    source = dense((1,)).viewed((1, 1, 9, 9), (2**40, 2**40, 9, 1))
    weight = dense((1,)).viewed((results, 1, 1, 3), (3, 2**40, 2**40, 1))
    for launch in launches_of(primitive_of(Options(padding=1), source, weight)):
        assert "i64" not in launch.call.text
        entry_of(launch).packing.pack(*launch.call.values)
