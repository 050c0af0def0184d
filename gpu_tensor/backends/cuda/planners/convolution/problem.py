"""A convolution as the kernels see it. A transposed one is an ordinary one for each phase."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import Argument, Gpu, ceil_div
from gpu_tensor.base import Spec
from gpu_tensor.core.primitives import Convolution
from gpu_tensor.layout import Ints


class Placement(NamedTuple):
    """Position p of a phase is position p * stride + phase * dilation - padding of the result."""

    size: int
    stride: int = 1
    dilation: int = 0
    padding: int = 0


class SpatialAxis(NamedTuple):
    """Position p takes tap t from element p * stride + t * dilation - padding of the input."""

    size: int = 1  # of the input
    positions: int = 1
    taps: int = 1
    stride: int = 1
    padding: int = 0  # negative if the first elements go unused
    dilation: int = 1
    input_stride: int = 0
    weight_stride: int = 0  # from tap to tap; negative if transposed
    result_stride: int = 0
    placement: Placement = Placement(1)
    phases: int = 1
    full_phases: int = 1  # the others lack their first tap
    phase_stride: int = 0  # in the weight

    @property
    def reach(self) -> int:
        """Of one window."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How much padding the windows meet, at both ends together."""
        end = (self.positions - 1) * self.stride + self.reach - self.padding
        return max(self.padding, 0) + max(end - self.size, 0)

    @property
    def phase_positions(self) -> int:
        """As many as one phase needs. Phases that a dilation sets apart need more between them."""
        return min(self.positions, ceil_div(self.placement.size, self.placement.stride) + 1)

    @property
    def has_phases(self) -> bool:
        return self.placement.stride > 1

    @property
    def is_ragged(self) -> bool:
        return self.full_phases < self.phases


def _forward_axis(sizes: Ints, steps: Ints, strides: Ints) -> SpatialAxis:
    """`sizes` and `strides` are the input's, the weight's and the result's."""
    (size, taps, positions), (stride, padding, dilation) = sizes, steps
    input_stride, weight_stride, result_stride = strides
    stride, dilation = stride if positions > 1 else 1, dilation if taps > 1 else 1
    if taps == 1 and padding == 0:  # a slice of the input, so that no more of it is packed
        size, stride, input_stride = (
            min(ceil_div(size, stride), positions),
            1,
            input_stride * stride,
        )
    strides = input_stride * (size > 1), weight_stride, result_stride
    fields = size, positions, taps, stride, padding, dilation, *strides
    return SpatialAxis._make((*fields, Placement(positions), 1, 1, 0))


def _transposed_axis(sizes: Ints, steps: Ints, strides: Ints) -> SpatialAxis:
    """Phase f has the weight's taps f, f + period, f + 2 * period..., last first."""
    (size, all_taps, result_size), (stride, padding, dilation) = sizes, steps
    input_stride, weight_stride, result_stride = strides
    if size == 1 and all_taps > 1:  # any stride gives the same, and this one meets no padding
        stride = max(stride, all_taps * dilation)
    common = gcd(stride, dilation)
    period, step = stride // common, dilation // common
    phases, taps = min(period, all_taps), ceil_div(all_taps, period)
    first = ceil_div(padding - (phases - 1) * dilation, stride)  # of the positions in the result
    return SpatialAxis(
        size=size,
        positions=max(1, (result_size - 1 + padding) // stride - first + 1),
        taps=taps,
        padding=(taps - 1) * step - first,
        dilation=step if taps > 1 else 1,
        input_stride=input_stride,
        weight_stride=-period * weight_stride * (taps > 1),
        result_stride=result_stride,
        placement=Placement(result_size, stride, dilation, padding - first * stride),
        phases=phases,
        full_phases=all_taps - (taps - 1) * period,
        phase_stride=weight_stride * (phases > 1),
    )


def _used_strides(spec: Spec) -> list[int]:
    """That of an axis of size 1 may be anything, and must not count against alignment or range."""
    return [stride * (size > 1) for size, stride in zip(spec.shape, spec.strides, strict=True)]


class Input(NamedTuple):
    """Its strides along the spatial axes are in those."""

    argument: Argument
    image_stride: int
    group_stride: int
    channel_stride: int


class Weight(NamedTuple):
    argument: Argument
    group_stride: int
    result_stride: int  # between the result's channels
    channel_stride: int  # between the input's


@dataclass(eq=False)
class Problem:
    work: Convolution
    gpu: Gpu
    index: Index
    images: int
    groups: int
    channels: int  # of the input, in one group
    result_channels: int  # likewise
    axes: list[SpatialAxis]
    input: Input
    weight: Weight
    bias: Argument | None
    result: Argument
    has_channels_last: bool  # the result
    result_strides: Ints  # between images, and between channels

    def __post_init__(self) -> None:
        self.dtype = self.work.result.dtype
        self.positions = self.taps = self.phases = 1
        self.weight_origin = 0  # the offset of the first phase's first tap
        self.has_phases = False
        for axis in self.axes:
            self.positions *= axis.positions
            self.taps *= axis.taps
            self.phases *= axis.phases
            self.weight_origin -= min(axis.weight_stride, 0) * (axis.taps - 1)
            self.has_phases |= axis.has_phases

    @property
    def bias_stride(self) -> int:
        return _used_strides(self.work.bias)[0] if self.work.bias else 0


def problem_of(work: Convolution, arguments: Sequence[Argument], gpu: Gpu) -> Problem:
    result, (source, weight, *_), groups = work.result, work.tensors, work.groups
    images, all_results, *sizes = result.shape
    channels, result_channels = source.shape[1] // groups, all_results // groups
    has_channels_last = all_results > 1 and (result.strides[1] == 1 or prod(sizes) == 1)
    order = (0, *range(2, result.rank), 1) if has_channels_last else None
    result_strides = layout.dense_strides(result.shape, order)
    source_strides, weight_strides = _used_strides(source), _used_strides(weight)

    axes = list(
        map(
            _transposed_axis if work.is_transposed else _forward_axis,
            zip(source.shape[2:], weight.shape[2:], sizes, strict=True),
            zip(work.stride, work.padding, work.dilation, strict=True),
            zip(source_strides[2:], weight_strides[2:], result_strides[2:], strict=True),
        )
    )
    # Kernels work out offsets of padding and of absent taps too, though they do not use them.
    input_extent, weight_extent, largest = source.span, weight.span, 0
    for axis in axes:
        input_extent += axis.overhang * axis.input_stride
        weight_extent += abs(axis.weight_stride)
        largest += axis.size + axis.overhang + abs(axis.padding) + axis.stride
        largest += (
            axis.positions + 1
        ) * axis.placement.stride + axis.phases * axis.placement.dilation
    covered = images * all_results * prod([axis.positions * axis.phases for axis in axes])
    largest = max(largest, covered, input_extent, weight_extent)
    index = functors.index_type((result, *work.tensors), largest)

    (image_stride, channel_stride), (outer, inner) = source_strides[:2], weight_strides[:2]
    several = groups > 1
    if work.is_transposed:
        weight_steps = outer * channels * several, inner, outer
    else:
        weight_steps = outer * result_channels * several, outer, inner
    return Problem(
        work,
        gpu,
        index,
        images,
        groups,
        channels,
        result_channels,
        axes,
        Input(arguments[1], image_stride, channel_stride * channels * several, channel_stride),
        Weight(arguments[2], *weight_steps),
        arguments[3] if work.bias else None,
        arguments[0],
        has_channels_last,
        result_strides[:2],
    )
