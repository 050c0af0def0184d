"""Convolutions on drawn shapes and layouts, against the definition, one tap at a time."""

import tracemalloc

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.backends.cpu import matmul, threads
from gpu_tensor.backends.cpu.convolution import forward, narrow, transposed, windows
from gpu_tensor.core.primitives import Convolution
from tests.cpu.drawing import (
    EPSILON,
    FLOATS,
    assert_rounded,
    assert_same,
    blank,
    draw_values,
    laid_out,
    pick,
    run,
    wide,
)

F = gt.nn.functional


def by_definition(x, weight, shape, stride, padding, dilation, groups, is_transposed):
    result = np.zeros(shape, x.dtype)
    sums, x = (each.reshape(len(x), groups, -1, *each.shape[2:]) for each in (result, x))
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    coarse, fine = (x, sums) if is_transposed else (sums, x)
    for tap in np.ndindex(weight.shape[3:]):
        positions, elements = [], []
        for axis, t in enumerate(tap):
            met = np.arange(coarse.shape[3 + axis]) * stride[axis] + t * dilation[axis]
            met -= padding[axis]
            is_inside = (met >= 0) & (met < fine.shape[3 + axis])
            positions.append(np.flatnonzero(is_inside))
            elements.append(met[is_inside])
        positions, elements = ((..., *np.ix_(*each)) for each in (positions, elements))
        if is_transposed:
            sums[elements] += np.einsum("gio,ngi...->ngo...", weight[(..., *tap)], x[positions])
        else:
            sums[positions] += np.einsum("goi,ngi...->ngo...", weight[(..., *tap)], x[elements])
    return result


def draw_problem(rng, is_transposed):
    """The shapes of the input, the weight and the result, and the primitive's fields."""
    while True:
        rank, groups = pick(rng, [1, 2, 2, 2, 3]), pick(rng, [1, 1, 2, 7])
        inputs, outputs = (pick(rng, [1, 1, 2, 5, 40]) for _ in range(2))
        is_pointwise = rng.random() < 0.1

        def each_axis(*choices, rank=rank, is_pointwise=is_pointwise):
            return tuple(choices[0] if is_pointwise else pick(rng, choices) for _ in range(rank))

        taps, stride = each_axis(1, 2, 3, 3, 5, 19), each_axis(1, 1, 1, 1, 2, 2, 3, 17)
        padding, dilation = each_axis(0, 1, 1, 2, 9), each_axis(1, 1, 1, 1, 2, 11)
        if is_transposed and rng.random() < 0.3:  # the sub-pixel form
            taps, dilation = tuple(np.multiply(stride, each_axis(1, 2, 3))), (1,) * rank
        coarse = np.array([pick(rng, [1, 2, 7, 12, 33, 700]) for _ in range(rank)])
        fine = (coarse - 1) * stride + np.subtract(taps, 1) * dilation + 1
        fine += each_axis(0, 0, 1, -1) - 2 * np.array(padding)
        count = pick(rng, [1, 1, 2, 5])
        channels = count * groups * max(inputs, outputs)
        products = count * groups * inputs * outputs * coarse.prod() * np.prod(taps)
        if min(fine) > 0 and channels * fine.prod() < 40_000 and products < 400_000:
            before, after = (coarse, fine) if is_transposed else (fine, coarse)
            weight = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
            shapes = (count, groups * inputs, *before), (*weight, *taps)
            fields = stride, padding, dilation, groups, is_transposed
            return *shapes, (count, groups * outputs, *after), fields


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def check_problem(rng, source, filters, shape, fields, last=0.2):
    """`last` is the chance that an operand has its channels last."""
    name = pick(rng, [*FLOATS, "float32", "int64", "int8"])
    x = draw_values(rng, source, name, special=rng.random() < 0.3)
    x, weight, bias = (
        channels_last(each) if each.ndim > 1 and rng.random() < last else laid_out(rng, each)
        for each in (x, draw_values(rng, filters, name), draw_values(rng, shape[1:2], name))
    )
    operands = [x, weight, bias][: pick(rng, [2, 3])]
    term = wide(bias).reshape(-1, *[1] * (x.ndim - 2)) * (len(operands) == 3)
    with np.errstate(all="ignore"):
        expected = by_definition(wide(x), wide(weight), shape, *fields) + term
        scale = by_definition(abs(wide(x)), abs(wide(weight)), shape, *fields) + abs(term)
    result = (channels_last if rng.random() < 1.5 * last else np.asarray)(blank(shape, name))
    (got,) = run(Convolution, [result], operands, *fields)
    if name in EPSILON:
        assert_rounded(got, expected, 8, scale)
    else:
        assert_same(got, expected)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_drawn_convolutions(either_blocks, monkeypatch, request, is_transposed):
    is_small = "small" in request.node.name
    if is_small:
        monkeypatch.setattr(forward, "_LEAST_COLUMNS", 32)
        monkeypatch.setattr(transposed, "_LEAST_ROWS", 16)
        monkeypatch.setattr(matmul, "TASKS", 8)
    monkeypatch.setattr(transposed, "_LEAST_POSITIONS", 4)
    monkeypatch.setattr(matmul, "TASK_NANOSECONDS", 2000)
    rng = np.random.default_rng([is_small, is_transposed])
    for _ in range(250):
        check_problem(rng, *draw_problem(rng, is_transposed))


def draw_depthwise(rng):
    """With sizes on both sides of the thresholds of the depthwise forms."""
    while True:
        rank, count, channels = pick(rng, [1, 2, 2]), pick(rng, [1, 3]), pick(rng, [1, 3, 9, 65])
        taps, padding = rng.choice([1, 2, 3, 3, 5, 6, 20], rank), rng.choice([0, 1, 2, 9], rank)
        stride, dilation = rng.choice([1, 1, 1, 1, 1, 2, 2, 3, 4], (2, rank))
        positions = rng.choice([1, 3, 6, 13, 40] if rank == 2 else [15, 16, 90, 255, 700], rank)
        sizes = (positions - 1) * stride + (taps - 1) * dilation + 1 - 2 * padding
        sizes += rng.integers(-1, stride)
        if min(sizes) > 0 and count * channels * positions.prod() * taps.prod() < 200_000:
            shapes = (count, channels, *sizes), (channels, 1, *taps), (count, channels, *positions)
            return *shapes, (
                *[tuple(x.tolist()) for x in (stride, padding, dilation)],
                channels,
                False,
            )


def draw_signal(rng):
    """With sizes on both sides of the thresholds for panels."""
    count, inputs, outputs = pick(rng, [1, 3]), pick(rng, [1, 2, 3]), pick(rng, [1, 5, 32, 33])
    taps, dilation, padding = pick(rng, [2, 3]), pick(rng, [1, 5, 512, 513]), pick(rng, [0, 1, 200])
    positions = pick(rng, [511, 512, 777])
    size = positions + (taps - 1) * dilation - 2 * padding
    fields = (1,), (padding,), (dilation,), 1, False
    return (count, inputs, size), (outputs, inputs, taps), (count, outputs, positions), fields


def test_drawn_narrow_convolutions(either_blocks, monkeypatch, request):
    monkeypatch.setattr(matmul, "TASK_NANOSECONDS", 2000)
    if "small" in request.node.name:
        monkeypatch.setattr(narrow, "_LEAST_SUMMED_ROW", 3)
    forms, choose = set(), narrow._form

    def form(work):
        chosen = choose(work)
        forms.add(chosen and chosen[0])
        return chosen

    monkeypatch.setattr(narrow, "_form", form)
    rng = np.random.default_rng(["small" in request.node.name])
    for draw in [draw_depthwise] * 200 + [draw_signal] * 40:
        check_problem(rng, *draw(rng), last=0.5)
    assert len(forms) == 5


LAYERS = {
    "3x3": lambda x: F.conv2d(x, x.new_ones(40, 32, 3, 3).cumsum(1).sin(), padding=1),
    "1x1": lambda x: F.conv2d(x, x.new_ones(40, 32, 1, 1).cumsum(1).sin()),
    "strided": lambda x: F.conv2d(x, x.new_ones(40, 32, 3, 3), stride=2),
    "dilated": lambda x: F.conv2d(x, x.new_ones(8, 32, 3, 3), dilation=10**5, padding=10**5),
    "depthwise": lambda x: F.conv2d(x, x.new_ones(32, 1, 7, 7), padding=3, groups=32),
    "depthwise, channels last": lambda x: F.conv2d(
        x.view(-1, *x.shape[2:], 32).permute(0, 3, 1, 2), x.new_ones(32, 1, 3, 3), groups=32
    ),
    "depthwise, strided": lambda x: F.conv2d(x, x.new_ones(32, 1, 3, 3), stride=2, groups=32),
    "depthwise 1-d": lambda x: F.conv1d(x.flatten(2), x.new_ones(32, 1, 31), groups=32),
    "1-d": lambda x: F.conv1d(x.flatten(2), x.new_ones(8, 32, 11)),
    "transposed": lambda x: F.conv_transpose2d(x, x.new_ones(32, 8, 3, 3), stride=2),
    "long": lambda x: F.conv_transpose1d(
        x.view(1, 1, -1)[..., :9000], x.new_ones(1, 1, 2001), None, 2
    ),
    "sub-pixel": lambda x: F.conv_transpose2d(x, x.new_ones(32, 8, 4, 4), stride=2),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_the_bits_are_the_same_for_any_number_of_threads(monkeypatch, layer):
    for size in (12, 70):
        x, results = gt.randn(2, 32, size, size), []
        for count in (1, 2, 5):
            monkeypatch.setattr(threads, "_chosen_count", count)
            results.append(layer(x).numpy().tobytes())
        assert len(set(results)) == 1


@pytest.mark.parametrize("dtype", [gt.float32, gt.bfloat16], ids=str)
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_memory_beyond_the_result_is_a_few_blocks(monkeypatch, layer, dtype):
    monkeypatch.setattr(threads, "_chosen_count", 1)
    x = gt.ones(1, 32, 400, 400, dtype=dtype)  # 20 MB in float32, whose 3x3 columns are 180
    tracemalloc.start()
    try:
        result = layer(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - result.numel() * dtype.itemsize < 8 << 20


def test_memory_does_not_grow_with_a_transposed_dilation():
    x = gt.randn(1, 1, 4, 4)
    assert F.conv_transpose2d(x, gt.ones(1, 1, 3, 3), dilation=10**7, padding=10**7).equal(x)


@pytest.mark.parametrize("dtype", [gt.float16, gt.bfloat16], ids=str)
def test_sixteen_bit_sums_are_rounded_once(dtype):
    x = gt.ones(1, 512, 8, 8, dtype=dtype)
    assert F.conv2d(x, x)[0, 0, 0, 0] == 512 * 64
    x = gt.ones(1, 1, 4096, dtype=dtype)
    assert F.conv_transpose1d(x, x)[0, 0, 4095] == 4096


def test_overlap_names_the_elements_inside():
    for start, count, size, step in np.ndindex(14, 6, 6, 4):
        elements = start - 7 + np.arange(count) * (step + 1)
        inside, where = windows.overlap(start - 7, count, size, step + 1)
        expected = [each for each in elements if 0 <= each < size]
        assert list(elements[inside]) == list(range(size)[where]) == expected
