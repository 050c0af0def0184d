"""Families CV and CD: single convolutions, and depthwise ones, at batch 64."""

from dataclasses import dataclass
from functools import partial
from math import prod

from benchmarks.case import Case, Family
from benchmarks.contenders import EAGER, OURS
from benchmarks.families.matmul import F16, F32


@dataclass(frozen=True)
class Convolution(Case):
    """Of square images. Their side S follows from the result's, which is O."""

    stride: int = 1

    def shape(self, axes: str) -> tuple[int, ...]:
        sizes = {**self.sizes, "1": 1, "S": self.stride * self.sizes["O"]}
        return tuple(sizes[axis] for axis in axes)

    @property
    def flops(self) -> int:
        return 2 * prod(self.shape(self.result_axes)) * prod(self.shape(self.operand_axes[1][1:]))


def convolve(t, x, weight, stride, has_channels_last):
    if has_channels_last:
        x, weight = t.permute(x, (0, 3, 1, 2)), t.permute(weight, (0, 3, 1, 2))
    channels, taps = weight.shape[1:3]
    padding = 0 if taps == stride else taps // 2
    y = t.nn.functional.conv2d(x, weight, None, stride, padding, 1, x.shape[1] // channels)
    return t.permute(y, (0, 2, 3, 1)) if has_channels_last else y


def layer(name, dtype, stride=1, last=False, **sizes):
    """From C channels to K, by R x R taps. Without K, it is depthwise."""
    axes = "nSSC,KRRC->nOOK" if last else "nCSS,KCRR->nKOO"
    if "K" not in sizes:
        axes = "nSSC,CRR1->nOOC" if last else "nCSS,C1RR->nCOO"
    function = partial(convolve, stride=stride, has_channels_last=last)
    fixed = "RC" if sizes["C"] == 3 else "R"
    return Convolution(name, axes, {"n": 64, **sizes}, dtype, function, fixed=fixed, stride=stride)


family = partial(Family, holds_each_case=True, contenders=(OURS, EAGER))

# fmt: off
FAMILIES = [
    family("CV", "Convolution", [
        layer("resnet-7x7", F16, stride=2, C=3, K=64, O=112, R=7),
        layer("resnet-3x3", F16, C=128, K=128, O=28, R=3),
        layer("resnet-3x3-channels-last", F16, last=True, C=256, K=256, O=14, R=3),
        layer("resnet-3x3-float32", F32, C=128, K=128, O=28, R=3),
        layer("resnet-1x1", F16, C=64, K=256, O=56, R=1),
        layer("patch-embedding", F16, stride=16, C=3, K=768, O=14, R=16),
    ], gpu_target=0.7),
    family("CD", "Depthwise convolution", [
        layer("depthwise-3x3", F16, C=144, O=56, R=3),
        layer("depthwise-3x3-channels-last", F16, last=True, C=144, O=56, R=3),
    ], gpu_target=1),
]
# fmt: on
