"""The primitives of pools, resizes, pads and `grid_sample`.

Each result combines a few *taps*: elements of its own image and channel of a source with shape
(batch, channels, *lengths). A rule for each of the lengths says where the taps lie along that axis,
and with what weights. Rules are formulas, so a GPU needs no tables.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpu_tensor import layout
from gpu_tensor.base import Spec, spec_of
from gpu_tensor.core.primitives import Primitive
from gpu_tensor.dtypes import dtype

Filter = Literal["nearest", "linear", "cubic", "lanczos"]
GridPadding = Literal["zeros", "border", "reflection"]
PadMode = Literal["reflect", "replicate", "circular"]

FILTER_TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos": 6}


class Sliding(NamedTuple):
    """Tap t of result i is at i * stride - padding + t * dilation. Those outside are left out."""

    kernel: int
    stride: int
    padding: int = 0
    dilation: int = 1
    counts_padding: bool = False  # in a mean's divisor


class Adaptive(NamedTuple):
    """Result i of n has the taps from floor(i * length / n) up to ceil((i + 1) * length / n)."""

    results: int


class Scaled(NamedTuple):
    """Result i is a filter's value at i * scale, or if centred at (i + 0.5) * scale - 0.5.

    That is rounded once, to the widened dtype, or for "nearest" to float32, as in PyTorch. Taps
    past an end read the end. An antialiased filter is always centred, is stretched by a scale above
    1, and leaves such taps out.
    """

    filter: Filter
    scale: float
    is_centred: bool
    is_antialiased: bool = False

    @property
    def stretch(self) -> float:
        return max(self.scale, 1) if self.is_antialiased else 1


class Padded(NamedTuple):
    """Result i is element i - before, brought back inside as the mode says."""

    mode: PadMode
    before: int


Rule = Sliding | Adaptive | Scaled | Padded


@dataclass(frozen=True)
class Resample(Primitive):
    """Combines the taps that `rules` choose; None leaves an axis as it is.

    "copy" has one tap, of any dtype. "mean" divides the weighted sum by the weights' total, or by
    `divisor`. It works in the widened dtype, or for uint8 in float32, rounding halves up. "max" may
    also give int64 indices, which count through the lengths in row-major order: the last NaN wins,
    or else the first of equals. With no taps it gives the lowest value, and an index past the end.

    Results are contiguous or channels-last.
    """

    rules: tuple[Rule | None, ...]
    combine: Literal["copy", "mean", "max"]
    divisor: int | None = None

    def pass_order(self) -> list[int]:
        """The axes with rules, in the order that is cheapest for taking them one at a time.

        Those that shrink come first, so nothing in between is larger than both source and result.
        Work along the last axis is the dearest, so it is done where the data is smallest.
        """
        before, after = self.tensors[0].shape, self.result.shape
        axes = [axis for axis, rule in enumerate(self.rules, 2) if rule is not None]
        return sorted(axes, key=lambda a: (True, -a) if after[a] > before[a] else (False, a))


@dataclass(frozen=True)
class GridSample(Primitive):
    """Filters a source (n, c, *lengths) at the points of a grid (n, *counts, len(lengths)).

    A point's coordinates are for the last axis first, and run from -1 to 1. Both operands have the
    result's float dtype. A NaN coordinate counts as far below -1, and so does an infinite one that
    is reflected; but "cubic" gives NaN for either.
    """

    filter: Filter
    padding: GridPadding
    align_corners: bool


def keeps_channels_last(spec: Spec) -> bool:
    return layout.suggests_channels_last(spec.shape, spec.strides)


def image_spec(like: Spec, shape: layout.Ints, channels_last: bool, element: dtype) -> Spec:
    order = (0, *range(2, len(shape)), 1) if channels_last else None
    return spec_of(shape, layout.dense_strides(shape, order), element, like.device)
