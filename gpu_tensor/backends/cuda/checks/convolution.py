"""Cases for the implicit GEMM, the packing before it, and the direct kernel.

The planner picks large tiles only for work that fills the card, so a case may name its tiling.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gpu_tensor as gt
from gpu_tensor import layout
from gpu_tensor.backends.cuda.checks.case import Array, Case, Input
from gpu_tensor.base import Spec
from gpu_tensor.core.dispatch import call_of
from gpu_tensor.core.primitives import Convolution
from gpu_tensor.core.settings import Precision
from gpu_tensor.layout import Ints

_TF32_ROUNDINGS = 2**13  # it keeps 13 bits fewer than float32


class Options(NamedTuple):
    """A number serves for every spatial axis."""

    stride: int | Ints = 1
    padding: int | Ints = 0
    dilation: int | Ints = 1
    groups: int = 1
    is_transposed: bool = False
    has_channels_last: bool = False  # the result
    tiling: str = ""

    def steps(self, rank: int) -> list[Ints]:
        """The strides, paddings and dilations."""
        return [(each,) * rank if isinstance(each, int) else each for each in self[:3]]

    def result_shape(self, source: Ints, weight: Ints) -> Ints:
        sizes = []
        axes = zip(source[2:], weight[2:], *self.steps(len(source) - 2), strict=True)
        for size, taps, stride, padding, dilation in axes:
            lost = (taps - 1) * dilation - 2 * padding
            grown, shrunk = (size - 1) * stride + lost, (size - 1 - lost) // stride
            sizes.append(1 + (grown if self.is_transposed else shrunk))
        return source[0], weight[1] * self.groups if self.is_transposed else weight[0], *sizes


def primitive_of(options: Options, *specs: Spec) -> Convolution:
    source, weight = specs[:2]
    shape = options.result_shape(source.shape, weight.shape)
    order = (0, *range(2, len(shape)), 1) if options.has_channels_last else None
    results = (source.viewed(shape, layout.dense_strides(shape, order)),)
    stride, padding, dilation = options.steps(source.rank - 2)
    precision: Precision = "high" if options.tiling.startswith("tf32") else "highest"
    given = stride, padding, dilation, options.groups, options.is_transposed, precision
    return Convolution("convolution", results, specs, *given, tiling=options.tiling)


def convolve(options: Options, *operands: gt.Tensor) -> gt.Tensor:
    return call_of(primitive_of(options, *[each._spec for each in operands])).run(*operands)


def reference(options: Options, source: Array, weight: Array, bias: Array | None = None) -> Array:
    """A tap at a time. Each pairs positions on the near side with those it reaches on the far."""
    result = np.zeros(options.result_shape(source.shape, weight.shape))
    near, far = (source, result) if options.is_transposed else (result, source)
    images, groups, rank = len(source), options.groups, source.ndim - 2
    for tap in np.ndindex(weight.shape[2:]):
        pairs = []
        axes = zip(near.shape[2:], far.shape[2:], tap, *options.steps(rank), strict=True)
        for count, size, t, stride, padding, dilation in axes:
            reached = np.arange(count) * stride + t * dilation - padding
            (positions,) = np.nonzero((reached >= 0) & (reached < size))
            pairs.append((positions, reached[positions]))
        indices: list[Any] = [(..., *np.ix_(*each)) for each in zip(*pairs, strict=True)]
        read, written = indices if options.is_transposed else indices[::-1]
        values = source.reshape(images, groups, -1, *source.shape[2:])[read]
        factors = weight[(..., *tap)].reshape(groups, -1, weight.shape[1])
        terms = np.einsum(
            f"ngc...,g{'ck' if options.is_transposed else 'kc'}->ngk...", values, factors
        )
        result[written] += terms.reshape(images, result.shape[1], *terms.shape[3:])
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def _channels_last(shape: Ints, dtype: gt.dtype) -> Input:
    return Input((shape[0], *shape[2:], shape[1]), dtype, lambda whole: whole.movedim(-1, 1))


def _case(
    title: str, dtype: gt.dtype, source: Ints, weight: Ints, *instructions: str, **given: Any
) -> Case:
    """With a bias."""
    options = Options(**given)
    kernel = options.tiling or "direct"
    laid_out = _channels_last if options.has_channels_last else Input
    bias = Input(options.result_shape(source, weight)[1:2], dtype)
    return Case(
        f"convolution: {title}",
        f"convolution_{kernel}",
        partial(convolve, options),
        partial(reference, options),
        (laid_out(source, dtype), laid_out(weight, dtype), bias),
        roundings=4 + _TF32_ROUNDINGS * kernel.startswith("tf32"),
        magnitude=lambda *operands: reference(options, *map(abs, operands)),
        instructions=instructions,
    )


_ASYNC = "HMMA", "LDGSTS.*128"
_LAST = {"has_channels_last": True}

# fmt: off
CASES = [
    _case("channels last, read in place", gt.float16, (2, 40, 9, 9), (264, 40, 3, 3),
          *_ASYNC, "STG.*128", padding=1, tiling="f16_128x256x64", **_LAST),
    _case("96 positions", gt.bfloat16, (2, 16, 7, 8), (72, 16, 3, 3),
          *_ASYNC, padding=1, tiling="bf16_96x256x64", **_LAST),
    _case("256 positions", gt.float16, (3, 20, 10, 10), (72, 20, 3, 3),
          *_ASYNC, "STG.*64", padding=1, tiling="f16_256x64x32"),
    _case("one small image", gt.float16, (1, 200, 7, 7), (72, 200, 3, 3),
          *_ASYNC, padding=1, tiling="f16_64x64x64"),
    _case("one small image in float32", gt.float32, (1, 100, 7, 7), (72, 100, 3, 3),
          "HMMA", padding=1, tiling="bf16x3_64x64x32"),
    _case("three channels", gt.bfloat16, (2, 3, 15, 24), (72, 3, 7, 7),
          "HMMA", "LDGSTS.*64", "STG.*128", stride=2, padding=3, tiling="bf16_128x64x32"),
    _case("float32", gt.float32, (3, 18, 9, 7), (136, 18, 3, 3),
          "HMMA", "LDG.*128", padding=2, dilation=2, tiling="bf16x3_128x128x16"),
    _case("float32, 64 channels to a tile", gt.float32, (3, 18, 9, 7), (72, 18, 3, 3),
          "HMMA", padding=1, tiling="bf16x3_128x64x16"),
    _case("TF32", gt.float32, (3, 18, 9, 7), (72, 18, 3, 3),
          "HMMA.*TF32", "LDGSTS.*128", padding=1, tiling="tf32_128x64x32"),
    _case("by FMA", gt.float32, (3, 18, 9, 7), (136, 18, 3, 3),
          "FFMA", "LDG.*128", padding=1, tiling="fma_128x128x8"),
    _case("transposed, in groups", gt.float16, (2, 48, 37), (48, 20, 3),
          *_ASYNC, stride=2, padding=1, groups=2, is_transposed=True, tiling="f16_128x32x32"),
    _case("patches", gt.float16, (3, 3, 48, 64), (136, 3, 16, 16),
          *_ASYNC, stride=16, tiling="f16_128x128x32"),
    _case("float64, with split-K", gt.float64, (1, 150, 4, 5), (40, 150, 3, 3),
          "DMMA", padding=1, tiling="f64_64x64x16"),
    _case("float64, by FMA", gt.float64, (2, 150, 4, 5), (40, 150, 3, 3),
          "DFMA", padding=1, tiling="fma64_32x32x16"),
    _case("by FMA, in three dims", gt.float32, (1, 12, 4, 5, 6), (68, 12, 2, 3, 3),
          "FFMA", "LDG.*128", padding=1, tiling="fma_64x64x16", **_LAST),
    _case("depthwise", gt.float16, (2, 5, 10, 12), (5, 1, 3, 3),
          "LDG.*64", "STG.*64", padding=1, groups=5),
    _case("depthwise, channels last", gt.bfloat16, (2, 24, 11, 9), (24, 1, 3, 3),
          "LDG.*128", "STG.*128", stride=2, padding=1, groups=24, **_LAST),
    _case("transposed, in small groups", gt.float32, (2, 6, 3, 4, 5), (6, 4, 2, 3, 3),
          stride=2, padding=1, groups=2, is_transposed=True),
]
# fmt: on
