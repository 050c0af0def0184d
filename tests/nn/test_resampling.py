"""The modules that pool, resize and pad; their functions' memory order and errors."""

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor.nn import functional as F
from tests.nn.twins import assert_close, ours, twins

ARGUMENTS = {
    "MaxPool": (3, 2, 1, 1, False, True),
    "AvgPool": (2,),
    "AdaptiveMaxPool": (3,),
    "AdaptiveAvgPool": (4,),
    "ConstantPad": (2, 1.5),
    **dict.fromkeys(("ZeroPad", "ReflectionPad", "ReplicationPad", "CircularPad"), (2,)),
}
LAYERS = [
    *[
        (f"{kind}{n}d", given, (2, 4, 6, 6, 6)[: 2 + n])
        for kind, given in ARGUMENTS.items()
        for n in (1, 2, 3)
    ],
    ("Upsample", (None, 1.5, "bicubic", True), (2, 4, 6, 6)),
    ("Upsample", ((4, 7, 5), None, "trilinear"), (2, 4, 6, 6, 6)),
    ("UpsamplingNearest2d", (None, (2, 3)), (2, 4, 6, 6)),
    ("UpsamplingBilinear2d", (9,), (2, 4, 6, 6)),
    ("PixelShuffle", (2,), (2, 8, 6, 6)),
    ("PixelUnshuffle", (3,), (2, 4, 6, 6)),
    ("Unfold", (3, 1, 1, 2), (2, 4, 6, 6)),
    ("Fold", ((4, 5), 2), (2, 8, 12)),
]


@pytest.mark.parametrize(("name", "arguments", "shape"), LAYERS, ids=[each[0] for each in LAYERS])
def test_a_layer_has_the_values_and_the_memory_order_of_pytorch(name, arguments, shape):
    layer, reference = twins(name, *arguments)
    x = torch.randn(shape)
    channels_last = [x.movedim(1, -1).contiguous().movedim(-1, 1)] * (len(shape) > 3)
    for each in (x, *channels_last):
        got, wanted = layer(ours(each)), reference(each)
        assert_close(got, wanted)
        if (
            name != "AvgPool3d" and name[:8] + name[-2:] != "Adaptive3d"
        ):  # those lose the order there
            assert got.stride() == wanted.stride()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_compiled_pool_fuses_rightly_and_keeps_channels_last(size):
    x = torch.randn(8, 64, 64, 16).movedim(-1, 1)
    got = gt.compile(lambda x: F.adaptive_avg_pool2d(x.relu(), size) * 2)(ours(x))
    assert_close(got, torch.nn.functional.adaptive_avg_pool2d(x.relu(), size) * 2)
    assert got.is_contiguous(memory_format=gt.channels_last)


def test_an_empty_batch_gives_another():
    x = gt.zeros(0, 4, 6, 6, device="cpu")
    assert F.max_pool2d(x, 2, return_indices=True)[1].shape == (0, 4, 3, 3)
    assert F.adaptive_avg_pool2d(x, 1).shape == (0, 4, 1, 1)
    assert F.interpolate(x, 9, mode="bilinear").shape == (0, 4, 9, 9)
    assert F.grid_sample(x, x[..., :2]).shape == (0, 4, 4, 6)
    assert F.fold(F.unfold(x, 3, padding=1), 6, 3, padding=1).shape == x.shape


def test_antialias_to_one_column_keeps_the_rows():
    x = torch.randn(1, 2, 9, 4)
    wanted = torch.nn.functional.interpolate(x.mT, (1, 3), mode="bilinear", antialias=True).mT
    assert_close(F.interpolate(ours(x), (3, 1), mode="bilinear", antialias=True), wanted)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: F.max_pool2d(x, 7), RuntimeError, "window of 7 does not fit size 6"),
        (lambda x: F.max_pool2d(x, 3, 0), RuntimeError, "must be positive"),
        (lambda x: F.max_pool2d(x, 3, 1, 2), RuntimeError, "half of kernel_size 3"),
        (lambda x: F.max_pool2d(x, (2, 2, 2)), RuntimeError, "kernel_size must be one int"),
        (lambda x: F.max_pool2d(x, 2.0), TypeError, "whole numbers"),
        (lambda x: F.max_pool1d(x, 2), RuntimeError, "expected 2 or 3 dims"),
        (lambda x: F.avg_pool2d(x.long(), 2), RuntimeError, "not int64"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=0), RuntimeError, "must not be 0"),
        (lambda x: F.adaptive_avg_pool2d(x[..., :0], 2), RuntimeError, "is empty"),
        (lambda x: F.adaptive_max_pool2d(x, -1), RuntimeError, "output_size"),
        (lambda x: F.interpolate(x), ValueError, "either size or scale_factor"),
        (lambda x: F.interpolate(x, (3,)), ValueError, "one number for each"),
        (lambda x: F.interpolate(x, None, 0.1), RuntimeError, "cannot resize"),
        (lambda x: F.interpolate(x, 3, mode="cubic"), NotImplementedError, "not one of"),
        (lambda x: F.interpolate(x, 3, align_corners=True), ValueError, "no align_corners"),
        (lambda x: F.interpolate(x.long(), 3), RuntimeError, "not int64"),
        (lambda x: F.grid_sample(x, x), RuntimeError, "expected shapes"),
        (lambda x: F.grid_sample(x, x[..., :2].double()), RuntimeError, "one dtype"),
        (lambda x: F.affine_grid(x[0], (4, 1, 5, 5)), ValueError, "does not fit"),
        (lambda x: F.unfold(x, 3, 4), RuntimeError, "patch of 9 does not fit"),
        (lambda x: F.fold(x[0], 5, 2), RuntimeError, "4 x 4 patches"),
        (lambda x: F.pixel_shuffle(x, 3), RuntimeError, "multiple of 3 squared"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(gt.zeros(2, 4, 6, 6, device="cpu"))


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"])
def test_pools_of_channels_last_have_the_strides_of_pytorch(name, dims):
    """Models call `view` on the result, or on a permutation of it."""
    images = torch.randn(2, *(5, 6, 520)[-dims:], 9).movedim(-1, 1)
    for size in (2, 3, *[260] * (dims == 1)):
        ours = getattr(F, f"{name}{dims}d")(gt.from_numpy(images.numpy()), size)
        theirs = getattr(torch.nn.functional, f"{name}{dims}d")(images, size)
        assert ours.is_contiguous() == theirs.is_contiguous()
        assert ours.movedim(1, -1).is_contiguous() == theirs.movedim(1, -1).is_contiguous()
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


def test_a_signal_with_channels_last_is_pooled_as_a_contiguous_one(device):
    tokens = gt.arange(96.0, device="cpu").view(2, 12, 4)
    assert F.avg_pool1d(tokens.to(device).mT, 2).mT.cpu().equal(tokens[:, ::2] + 2)


def test_a_pad_keeps_the_sign_of_zero():
    assert F.pad(gt.ones(1), (1, 0), value=-0.0).signbit().tolist() == [True, False]
