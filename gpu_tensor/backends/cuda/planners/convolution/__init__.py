"""Plans convolutions: directly for small groups, as matmuls of views, or by implicit GEMM."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Argument,
    Gpu,
    Launch,
    Plan,
    Scratch,
    invoke,
)
from gpu_tensor.backends.cuda.planners import map, matmul
from gpu_tensor.backends.cuda.planners.convolution import direct, implicit_gemm
from gpu_tensor.backends.cuda.planners.convolution.problem import Problem, problem_of
from gpu_tensor.base import contiguous_spec
from gpu_tensor.core.operators import COPY
from gpu_tensor.core.primitives import Convolution, Map, Matmul
from gpu_tensor.layout import Axis

MOST_DIRECT_RESULTS, MOST_DIRECT_CHANNELS = 8, 16  # in a group of 16-bit floats
LONGEST_LONE_SUM = 1024  # that is left to one thread while multiprocessors stand idle
# With fewer positions in each image, matmuls by image have too many part tiles.
FEWEST_BATCHED_POSITIONS = 512


def _as_matmul(problem: Problem, arguments: Sequence[Argument]) -> Plan | None:
    """If the windows are a matrix with strides, as a 1x1 convolution's are."""
    work, source, weight = problem.work, problem.input, problem.weight
    if problem.groups > 1 or problem.has_phases or problem.weight_origin:
        return None
    taps = [Axis(problem.channels, (source.channel_stride, weight.channel_stride))]
    positions = []
    for axis in problem.axes:
        if axis.overhang or axis.padding:
            return None
        taps.append(Axis(axis.taps, (axis.dilation * axis.input_stride, axis.weight_stride)))
        positions.append(Axis(axis.positions, (axis.stride * axis.input_stride,)))
    taps = layout.merge_axes(sorted(taps, key=lambda axis: axis.strides, reverse=True))
    positions = layout.merge_axes(positions)
    if len(taps) > 1 or len(positions) > 1:
        return None
    (depth, (input_step, weight_step)), *_ = *taps, Axis(1, (0, 0))
    (count, (position_step,)), *_ = *positions, Axis(1, (0,))
    if 1 not in (input_step, position_step) and depth > 1:  # it would be read with gaps
        return None

    images, channels, element = problem.images, problem.result_channels, problem.dtype
    is_one_matrix = images == 1 or count == 1 or source.image_stride == count * position_step
    if not (is_one_matrix and (problem.has_channels_last or images == 1)):
        is_aligned = count * element.itemsize % VECTOR_BYTES == 0
        if count < FEWEST_BATCHED_POSITIONS or not is_aligned:
            return None

    view, (result, x, w, *bias) = work.result.viewed, arguments
    if problem.has_channels_last:
        shape, arguments = (images, count, channels), (result, x, w, *bias)
        left = view((images, count, depth), (source.image_stride, position_step, input_step))
        right = view((depth, channels), (weight_step, weight.result_stride))
        added = view((channels,), (problem.bias_stride,))
    else:
        shape, arguments = (images, channels, count), (result, w, x, *bias)
        left = view((channels, depth), (weight.result_stride, weight_step))
        right = view((images, depth, count), (source.image_stride, input_step, position_step))
        added = view((channels, 1), (problem.bias_stride, 0))
    results = (contiguous_spec(shape, element, work.result.device),)
    operands = (left, right, added) if bias else (left, right)
    product = Matmul(work.op, results, operands, precision=work.precision, library=work.library)
    return matmul.plan(product, arguments, problem.gpu)


def _filling(problem: Problem) -> list[Launch]:
    """Writes the bias first if a transposed convolution has results that no phase reaches."""
    if all(axis.phases == axis.placement.stride for axis in problem.axes):
        return []
    op, result = problem.work.op, problem.work.result
    if problem.bias is None:
        width = functors.packed_width(problem.result, result.dtype, (1,))
        zeros = invoke("constant", "0.0f"), problem.index, width, map.STEPS_BY_WIDTH[width]
        return [map.flat_launch("map_fill", "map.cu", result, problem.result, *zeros)]
    bias = result.viewed(result.shape, (0, problem.bias_stride, *[0] * len(problem.axes)))
    copy = Map(op, (result,), (bias,), COPY, (result.dtype,))
    return map.plan(copy, (problem.result, problem.bias), problem.gpu)


def _is_direct(problem: Problem) -> bool:
    """If a group would leave most of a GEMM's tile empty, and the card can do without split-K."""
    channels, results, gpu = problem.channels, problem.result_channels, problem.gpu
    sums = problem.work.result.numel
    if channels * problem.taps > LONGEST_LONE_SUM and sums < gpu.multiprocessors * direct.THREADS:
        return False
    slowness = 1 if problem.dtype.itemsize == 2 else 2  # a GEMM is far quicker on 16-bit floats
    if results <= MOST_DIRECT_RESULTS * slowness and channels <= MOST_DIRECT_CHANNELS * slowness:
        return True
    fills_card = sums >= direct.WIDEST * gpu.multiprocessors * gpu.threads_per_multiprocessor
    return slowness > 1 and results <= direct.WIDEST and fills_card


def _direct(problem: Problem, arguments: Sequence[Argument]) -> list[Launch]:
    """Where neighbouring threads take different groups, it makes their weights neighbours too."""
    work, gpu, (source, weight, *bias) = problem.work, problem.gpu, problem.work.tensors
    taps = range(2, weight.rank)
    order = (0, *taps, 1) if work.is_transposed and weight.shape[1] > 1 else (1, *taps, 0)
    if not problem.has_channels_last or problem.groups == 1 or weight.strides[order[-1]] == 1:
        return direct.plan(problem)
    packed = weight.viewed(weight.shape, layout.dense_strides(weight.shape, order))
    scratch = Scratch(nbytes=packed.numel * packed.dtype.itemsize)
    copy = Map(work.op, (packed,), (weight,), COPY, (packed.dtype,))
    work = replace(work, operands=(source, packed, *bias))
    problem = problem_of(work, (*arguments[:2], scratch, *arguments[3:]), gpu)
    return map.plan(copy, (scratch, arguments[2]), gpu) + direct.plan(problem)


def plan(work: Convolution, arguments: Sequence[Argument], gpu: Gpu) -> Plan:
    problem = problem_of(work, arguments, gpu)
    if not implicit_gemm.serves(problem) or (_is_direct(problem) and not work.tiling):
        return _filling(problem) + _direct(problem, arguments)
    as_matmul = None if work.tiling else _as_matmul(problem, arguments)
    return as_matmul or _filling(problem) + implicit_gemm.plan(problem)
