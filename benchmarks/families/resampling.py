"""Family RS: pools, resizes and grid sampling, of square images."""

from dataclasses import dataclass
from functools import partial

from benchmarks.case import Case, Family
from benchmarks.contenders import EAGER, OURS
from benchmarks.families.matmul import F16, F32


@dataclass(frozen=True)
class Resampling(Case):
    """The larger image's side L follows from the smaller's, which is S."""

    factor: int = 2

    def shape(self, axes: str) -> tuple[int, ...]:
        sizes = {**self.sizes, "L": self.factor * self.sizes["S"], "2": 2}
        return tuple(sizes[axis] for axis in axes)


def pool(t, x):
    return t.nn.functional.max_pool2d(x, 3, 2, 1)


def enlarge(t, x):
    return t.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")


def shrink(t, x):
    return t.nn.functional.interpolate(x, scale_factor=0.25, mode="bilinear", antialias=True)


def sample(t, x, grid):
    return t.nn.functional.grid_sample(x, grid, align_corners=False)


def with_channels_last(function, t, x):
    return t.permute(function(t, t.permute(x, (0, 3, 1, 2))), (0, 2, 3, 1))


# ruff: noqa: C408
# fmt: off
FAMILIES = [
    Family("RS", "Pools and resizes", [
        Resampling("max-pool", "ncLL->ncSS", dict(n=64, c=64, S=56), F32, pool),
        Resampling("max-pool-channels-last", "nLLc->nSSc", dict(n=128, c=64, S=56), F16,
                   partial(with_channels_last, pool)),
        Resampling("bilinear", "ncSS->ncLL", dict(n=16, c=256, S=64), F32, enlarge),
        Resampling("antialias", "nCLL->nCSS", dict(n=32, C=3, S=224), F32, shrink, fixed="C",
                   factor=4),
        Resampling("grid-sample", "ncSS,nSS2->ncSS", dict(n=64, c=128, S=64), F32, sample,
                   is_lookup=True),
    ], gpu_target=1, contenders=(OURS, EAGER)),
]
# fmt: on
