"""Plans kernels/convolution.cu: the matmul kernels, with the input's windows as one operand."""

from dataclasses import replace
from math import gcd, prod

from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Code,
    Launch,
    Parameter,
    Pointer,
    construct,
    invoke,
    template,
)
from gpu_tensor.backends.cuda.planners.convolution import packing
from gpu_tensor.backends.cuda.planners.convolution.packing import Packing
from gpu_tensor.backends.cuda.planners.convolution.problem import (
    Input,
    Problem,
    SpatialAxis,
    Weight,
)
from gpu_tensor.backends.cuda.planners.convolution.tilings import TIGHTEST, Kind, variants_of
from gpu_tensor.backends.cuda.planners.matmul import tiled
from gpu_tensor.backends.cuda.planners.matmul.cost_model import Sizes
from gpu_tensor.backends.cuda.planners.matmul.epilogue import Output, strided_output
from gpu_tensor.backends.cuda.planners.matmul.problem import Gemm, Operand
from gpu_tensor.backends.cuda.planners.matmul.tilings import BF16X3, TF32
from gpu_tensor.core.caching import planned_untyped

NARROW_WIDTH = 4  # of vectors, for 16-bit images of so few channels; and of stores to odd planes
MOST_WASTE = 16  # all phases share their positions, even those at which a phase has no result


def _field_bits(axis: SpatialAxis) -> int:
    """Of each of the axis's two fields in a window's bounds."""
    return (axis.reach - 1).bit_length() + 1 if axis.overhang or axis.is_ragged else 0


def _bounds_bits(problem: Problem) -> int:
    return 2 * sum(map(_field_bits, problem.axes))


def serves(problem: Problem) -> bool:
    needed = prod([axis.phase_positions for axis in problem.axes])
    return _bounds_bits(problem) <= 64 and problem.positions <= MOST_WASTE * needed


def _input_packing(problem: Problem, width: int) -> Packing:
    argument, image_stride, group_stride, channel_stride = problem.input
    sizes = problem.groups, problem.images, *[axis.size for axis in problem.axes]
    strides = group_stride, image_stride, *[axis.input_stride for axis in problem.axes]
    return Packing(argument, sizes, strides, problem.channels, channel_stride, width)


def _weight_packing(problem: Problem, width: int) -> Packing:
    (argument, group_stride, result_stride, channel_stride), axes = problem.weight, problem.axes
    phased = axes if problem.has_phases else []
    sizes = problem.groups, *[axis.phases for axis in phased], problem.result_channels
    strides = group_stride, *[axis.phase_stride for axis in phased], result_stride
    return Packing(
        argument,
        (*sizes, *[axis.taps for axis in axes]),
        (*strides, *[axis.weight_stride for axis in axes]),
        problem.channels,
        channel_stride,
        width,
        problem.weight_origin,
        tuple([axis.full_phases for axis in phased]),
    )


def _by_rows(problem: Problem, width: int) -> Problem | None:
    """The same, with a window's rows as its channels, if those are aligned vectors as they lie.

    They are in a patch embedding. The real channels become the taps of another axis.
    """
    *outer, last = problem.axes
    is_plain = last.input_stride == last.weight_stride == last.dilation == 1 and not last.overhang
    if not is_plain or problem.has_phases or last.taps % width:
        return None
    channels = SpatialAxis(
        size=problem.channels,
        taps=problem.channels,
        input_stride=problem.input.channel_stride,
        weight_stride=problem.weight.channel_stride,
    )
    rows = SpatialAxis(size=last.positions, positions=last.positions, input_stride=last.stride)
    by_rows = replace(
        problem,
        channels=last.taps,
        axes=[channels, *outer, rows],
        input=problem.input._replace(channel_stride=1),
        weight=problem.weight._replace(channel_stride=1),
    )
    return None if _input_packing(by_rows, width).is_needed(problem.dtype, False) else by_rows


def _packed(problem: Problem, width: int) -> tuple[Problem, list[Launch]]:
    """The problem as the tile loaders need it, and the launch that makes it so, if any does."""
    element, axes, index = problem.dtype, problem.axes, problem.index
    source, weight = _input_packing(problem, width), _weight_packing(problem, width)
    new_source = source.scratch(element) if source.is_needed(element, False) else None
    new_weight = weight.scratch(element) if weight.is_needed(element, True) else None
    packed = replace(problem, channels=source.padded_channels)
    extent = 0
    if new_source:
        group_stride, image_stride, *strides = source.packed_strides
        packed.input = Input(new_source, image_stride, group_stride, 1)
        packed.axes = [a._replace(input_stride=s) for a, s in zip(axes, strides, strict=True)]
        extent = source.packed_size + sum([a.overhang * a.input_stride for a in packed.axes])
    if new_weight:
        depth = packed.taps * packed.channels
        packed.weight = Weight(new_weight, weight.packed_strides[0], depth, 1)
    if _bounds_bits(problem) > 32 or functors.index_type((), extent + weight.packed_size) == "i64":
        packed.index = index = "i64"
    if not (new_source or new_weight):
        return packed, []
    return packed, [packing.launch_of(element, index, (weight, new_weight), (source, new_source))]


def _windows(problem: Problem, has_batched_phases: bool) -> Code:
    index, axes = problem.index, problem.axes
    bits, modulus = "u" + index[1:], 1 << int(index[1:])
    codes, guards, low_bit = [], 0, 0
    for axis in axes:
        field = _field_bits(axis)
        low, high = (1 << low_bit, 1 << low_bit + field) if field else (0, 0)
        guards += (low + high) << field >> 1
        low_bit += 2 * field
        sizes = (
            axis.size,
            axis.stride,
            axis.padding,
            axis.input_stride,
            axis.reach,
            axis.full_phases,
        )
        steps = axis.dilation * axis.input_stride % modulus, axis.dilation * (low - high) % modulus
        members = functors.members(index, sizes), functors.members(bits, (low, high, *steps))
        codes.append(construct("", *members))
    phases = [axis.phases if has_batched_phases else 1 for axis in axes]
    return construct(
        template("Windows", problem.dtype.c_name, index, len(axes)),
        Pointer(problem.input.argument, f"const {problem.dtype.c_name}"),
        functors.members(index, (problem.input.image_stride, problem.input.group_stride)),
        functors.shape(index, [problem.groups, *phases]),
        _positions(problem),
        functors.shape(index, [*[axis.taps for axis in axes], problem.channels]),
        construct("", *codes),
        Parameter(bits, guards),
    )


def _positions(problem: Problem) -> Code:
    return functors.shape(problem.index, [problem.images, *[a.positions for a in problem.axes]])


def _output(problem: Problem, lines: int) -> Output:
    """`lines` is how many channels, of all phases, one of the GEMM's batches has."""
    index, channels, positions = problem.index, problem.result_channels, problem.positions
    (image_stride, channel_stride), bias_stride = problem.result_strides, problem.bias_stride
    group = channels * channel_stride, 0, 0, channels * bias_stride
    image, channel = (image_stride, 0, 0, 0), (channel_stride, 0, 0, bias_stride)

    def output(columns: int, *strides: tuple[int, ...]) -> Output:
        # Widths between these would gain little, and each would be one more kernel to compile.
        columns = gcd(columns, VECTOR_BYTES) if columns % NARROW_WIDTH == 0 else 1
        arguments = problem.result, problem.bias
        return strided_output(*arguments, problem.dtype, index, strides, columns, 1, 1)

    if problem.has_phases:
        axes = problem.axes
        spatial = [(axis.result_stride, 0, 0, 0) for axis in axes]
        inner = output(channels, image, *spatial, group, channel)
        placements = [functors.values(index, axis.placement) for axis in axes]
        sink = invoke(
            template("by_phase", problem.has_channels_last, index, len(axes)),
            construct("", construct("", *placements)),
            _positions(problem),
            functors.shape(index, [problem.groups, *[axis.phases for axis in axes], channels]),
            Parameter(index, lines),
            inner.sink,
        )
        return inner._replace(sink=sink)
    if problem.has_channels_last:
        return output(channels, group, (problem.groups * channels, 0, 0, 0), channel)
    inner = output(positions, group, image, channel, (1, 0, 0, 0))
    columns = functors.shape(index, [problem.images, positions])
    return inner._replace(sink=invoke("by_image", columns, inner.sink))


@planned_untyped
def _quickest(name: str, kind: Kind, sizes: Sizes) -> tuple[tiled.Choice, str]:
    """And its tiling's name, which is `name` if that can serve."""
    variants = variants_of(kind)
    choices = (
        (choice, each)
        for each in ([name] if name in variants else variants)
        for choice in tiled.choices_of(variants[each], kind.dtype, kind.gpu, sizes)
    )
    return min(choices, key=lambda pair: pair[0].clocks)


def _choice(problem: Problem, gemm: Gemm, width: int) -> tuple[tiled.Choice, str]:
    work, gpu, element = problem.work, problem.gpu, problem.dtype
    terms = prod(work.tensors[1].shape[1:]) if not work.is_transposed else gemm.sizes[2]
    is_short = gpu.capability < 90 and terms < tiled.SHORTEST_BF16X3_BEFORE_SM90
    excluded = (TF32.name,) * (work.precision == "highest") + (BF16X3.name,) * is_short
    if problem.has_phases and (problem.has_channels_last or len(problem.axes) > 2):
        excluded += (TIGHTEST.name,)  # which would spill
    is_usual = problem.index == "i32" and width * element.itemsize == VECTOR_BYTES
    kind = Kind(element, width, is_usual, problem.has_channels_last, excluded, gpu)
    rounded = [size + -size % tiled.SIZE_GRAIN for size in gemm.sizes]
    return _quickest(work.tiling, kind, Sizes(gemm.batches, *rounded))


def plan(problem: Problem) -> list[Launch]:
    element = problem.dtype
    width = VECTOR_BYTES // element.itemsize
    problem = _by_rows(problem, width) or problem
    if problem.channels <= NARROW_WIDTH:
        width = min(width, NARROW_WIDTH)
    problem, launches = _packed(problem, width)

    # Phases that have the same taps share their windows, so they are just more channels.
    has_batched_phases = any(axis.is_ragged for axis in problem.axes)
    phases = problem.phases if has_batched_phases else 1
    lines = problem.phases // phases * problem.result_channels
    depth, (argument, group_stride, line_stride, _) = (
        problem.taps * problem.channels,
        problem.weight,
    )
    weight = Operand(argument, element, (group_stride // phases,), line_stride, 1, lines, depth, 0)
    operands = _windows(problem, has_batched_phases), weight.code(problem.index)
    m, n = problem.images * problem.positions, lines
    if not problem.has_channels_last:
        operands, m, n = operands[::-1], n, m
    gemm = Gemm((problem.groups * phases,), (m, n, depth), element, problem.index, problem.gpu)
    (_, variant, split_k_depth), name = _choice(problem, gemm, width)
    output = _output(problem, lines)
    main, *finish = tiled.gemm_launches(
        f"convolution_{name}", variant, split_k_depth, gemm, operands, output
    )
    launches.append(main._replace(files=(*main.files, "convolution.cu")))
    return launches + [
        each._replace(files=(*each.files, "convolution/results.cuh")) for each in finish
    ]
