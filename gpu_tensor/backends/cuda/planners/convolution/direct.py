"""Plans kernels/convolution_direct.cu, which can compute any convolution and suits small groups."""

from math import gcd, prod
from typing import NamedTuple

from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Access
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Code,
    Launch,
    Parameter,
    ceil_div,
    construct,
    invoke,
    template,
)
from gpu_tensor.backends.cuda.planners.convolution.problem import Problem, SpatialAxis

THREADS = 128
LONGEST_PLAIN_SUM = 4096
WIDEST = 4  # channels or neighbours across, unless the channels are a vector
# Registers, and the length of the unrolled code, limit a thread's work.
MOST_SUMS, MOST_WINDOW_BYTES, MOST_UNROLLED_PRODUCTS = 32, 400, 1024
LONGEST_STRIP, LONGEST_REACH, MANY_WEIGHTS = 8, 32, 64

_UNIT = SpatialAxis()


class ThreadTile(NamedTuple):
    """What a thread computes. The axes that are not its strips are looped over."""

    width: int  # channels
    lanes: int  # inputs that they have between them: 1 or `width`
    down: SpatialAxis = _UNIT
    length: int = 1  # of the strip down
    across: SpatialAxis = _UNIT
    run: int = 1  # the length of the strip across

    @property
    def resident_blocks(self) -> int:
        """As many as leave it the registers it needs. Left to itself, the compiler spills."""
        return 2 if self.width * self.down.taps * self.across.taps > MANY_WEIGHTS else 3

    def fits(self, itemsize: int) -> bool:
        down, across = self.down, self.across
        rows = (self.length - 1) * down.stride + down.reach
        columns = (self.run - 1) * across.stride + across.reach
        sums = self.width * self.length * self.run
        loaded = columns * max(4, self.lanes * itemsize)
        return (
            sums * max(4, itemsize) <= 4 * MOST_SUMS
            and rows * loaded <= MOST_WINDOW_BYTES
            and sums * down.taps * across.taps <= MOST_UNROLLED_PRODUCTS
        )


def _can_unroll(axis: SpatialAxis) -> bool:
    return not axis.has_phases and max(axis.reach, axis.stride) <= LONGEST_REACH


def _input_alignment(problem: Problem, *other_strides: int) -> int:
    argument, image_stride, _, _ = problem.input
    return functors.packed_width(argument, problem.dtype, (image_stride, *other_strides, 1))


def _channels_of(problem: Problem) -> ThreadTile:
    widest = min(WIDEST, VECTOR_BYTES // problem.dtype.itemsize)
    if problem.channels > 1 or problem.result_channels > 1:
        return ThreadTile(gcd(problem.result_channels, widest), 1)
    if not problem.has_channels_last:
        return ThreadTile(1, 1)
    width = gcd(problem.groups, VECTOR_BYTES // problem.dtype.itemsize)
    return ThreadTile(width, width)


def _run_of(problem: Problem) -> int:
    """How many neighbours along the last axis are aligned in every row of input and result."""
    *outer, last = problem.axes
    strides = [axis.input_stride for axis in outer]
    strides += problem.input.group_stride, problem.input.channel_stride * (problem.channels > 1)
    aligned = (
        _input_alignment(problem, *strides),
        problem.result.alignment // problem.dtype.itemsize,
    )
    return gcd(WIDEST, *aligned, last.size, last.positions)


def _thread_tile(problem: Problem) -> ThreadTile:
    """The largest that fits. Neighbouring threads must lie along the result's contiguous axis."""
    tile, itemsize = _channels_of(problem), problem.dtype.itemsize
    *outer, last = problem.axes
    if not problem.has_channels_last and last.input_stride == 1 and _can_unroll(last):
        widened = tile._replace(across=last, run=_run_of(problem))
        tile = next((t for t in (widened, widened._replace(run=1)) if t.fits(itemsize)), tile)
    down = outer[-1] if outer else last if problem.has_channels_last else None
    if down and _can_unroll(down) and down.positions > 1:
        length = LONGEST_STRIP if tile.run < WIDEST and tile.lanes == 1 else LONGEST_STRIP // 2
        while length > 1:
            if (longer := tile._replace(down=down, length=length)).fits(itemsize):
                return longer
            length //= 2
    if tile.width == tile.run == problem.channels == problem.result_channels == 1:
        width = gcd(problem.groups, WIDEST)  # so that several sums share the work of indexing
        if (wider := tile._replace(width=width, lanes=width)).fits(itemsize):
            return wider
    return tile


def _strip(problem: Problem, axis: SpatialAxis, length: int, shift: int) -> Code:
    name = template("Strip", problem.index, length, axis.taps, axis.stride, axis.dilation, shift)
    strides = axis.input_stride, axis.weight_stride, axis.result_stride
    numbers = axis.size, axis.padding, axis.positions, *strides
    return construct(name, functors.members(problem.index, numbers))


def _loop_axis(problem: Problem, axis: SpatialAxis) -> Code:
    """Its positions start with the first that the first phase needs."""
    index, strides = problem.index, (axis.input_stride, axis.weight_stride, axis.result_stride)
    skipped, placement = axis.positions - axis.phase_positions, axis.placement
    placement = placement._replace(padding=placement.padding - skipped * placement.stride)
    numbers = axis.size, axis.taps, axis.stride, axis.padding - skipped, axis.dilation, *strides
    return construct(
        "",
        functors.members(index, numbers),
        functors.divisor(index, axis.phases),
        functors.divisor(index, placement.stride),
        functors.members(index, (axis.full_phases, axis.phase_stride)),
        functors.values(index, placement),
    )


def _channels(problem: Problem) -> Code:
    index, source, weight = problem.index, problem.input, problem.weight
    numbers = (
        problem.channels,
        *(source.channel_stride, source.group_stride, source.image_stride),
        *(problem.weight_origin, weight.channel_stride, weight.result_stride, weight.group_stride),
        *problem.result_strides[::-1],
    )
    results = functors.divisor(index, problem.result_channels)
    return construct(template("Channels", index), results, functors.members(index, numbers))


def _tensors(problem: Problem, tile: ThreadTile) -> list[Code]:
    """The input, the weight, the bias and the result, each along a thread's vector."""
    element, index, source, weight = problem.dtype, problem.index, problem.input, problem.weight

    def access(stride: int, aligned: int) -> Access:
        return "packed" if stride == 1 and aligned >= tile.width > 1 else "strided"

    aligned = _input_alignment(problem, *[axis.input_stride for axis in problem.axes])
    reading: Access = "packed" if tile.run > 1 else access(source.group_stride, aligned)
    input_code = functors.load(source.argument, element, reading, index, (source.group_stride,))

    others = [stride for a in problem.axes for stride in (a.weight_stride, a.phase_stride)]
    stride = weight.group_stride
    if tile.lanes == 1:
        others += weight.group_stride, weight.channel_stride * (problem.channels > 1)
        stride = weight.result_stride
    aligned = functors.packed_width(weight.argument, element, (*others, 1))
    weight_code = functors.load(weight.argument, element, access(stride, aligned), index, (stride,))

    bias_code = invoke("constant", "-0.0f")  # unlike 0, it takes no instruction to add
    if problem.bias:
        stride, aligned = problem.bias_stride, problem.bias.alignment // element.itemsize
        bias_code = functors.load(problem.bias, element, access(stride, aligned), index, (stride,))

    stride = problem.result_strides[1]
    aligned = problem.result.alignment // element.itemsize
    writing: Access = "packed" if tile.run > 1 else access(stride, aligned)
    result_code = functors.store(problem.result, element, writing, index, (stride,))
    return [input_code, weight_code, bias_code, result_code]


def plan(problem: Problem) -> list[Launch]:
    element, index, tile = problem.dtype, problem.index, _thread_tile(problem)
    width, lanes, down, length, across, run = tile
    looped = [axis for axis in problem.axes if axis is not down and axis is not across]
    counts = [axis.phase_positions * axis.phases for axis in looped]
    spatial = ceil_div(down.positions, length), *counts, across.positions // run
    channels = problem.groups * problem.result_channels // width
    inner = (*spatial, channels) if problem.has_channels_last else (channels, *spatial)
    threads = problem.images * prod(inner)

    promotes = problem.channels * problem.taps > LONGEST_PLAIN_SUM
    options = problem.has_channels_last, problem.has_phases, problem.channels == 1, promotes
    loops = [_loop_axis(problem, axis) for axis in looped or [_UNIT]]
    call = invoke(
        template("convolution_direct", element.c_name, width, lanes, len(looped), *options),
        functors.shape(index, (problem.images, *inner)),
        Parameter(index, threads),
        _channels(problem),
        _strip(problem, down, length, 0),
        _strip(problem, across, run, -across.padding % run),
        construct(template("Vector", f"LoopAxis<{index}>", len(loops)), construct("", *loops)),
        *_tensors(problem, tile),
    )
    name, grid = f"convolution_direct_{element.name}", (ceil_div(threads, THREADS),)
    return [
        Launch(
            name,
            ("convolution_direct.cu",),
            call,
            grid,
            THREADS,
            resident_blocks=tile.resident_blocks,
        )
    ]
