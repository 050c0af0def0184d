"""Plans products with few rows, few columns or a very short K, for kernels/matmul_skinny.cu."""

from functools import cache
from math import prod
from typing import NamedTuple

from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import (
    WARP,
    Argument,
    Code,
    Launch,
    Parameter,
    ceil_div,
    construct,
    invoke,
    next_power_of_two,
    template,
)
from gpu_tensor.backends.cuda.planners.matmul import epilogue, register_tile, skinny_tiles
from gpu_tensor.backends.cuda.planners.matmul.problem import Operand, Problem
from gpu_tensor.backends.cuda.planners.matmul.register_tile import MMA, StridedRange
from gpu_tensor.backends.cuda.planners.matmul.schedule import MOST_SCRATCH_BYTES
from gpu_tensor.backends.cuda.planners.matmul.skinny_tiles import (
    BYTES_IN_FLIGHT,
    LONGEST_SHORT_K,
    MOST_NARROW_LINES,
    THREADS,
    Kind,
    Side,
    Tile,
)
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Ints

SMALL_ELEMENTS = 512  # for each multiprocessor
LINE_BYTES, SECTOR_BYTES = 128, 32
LONGEST_CHAIN = 512  # terms that one thread adds in a row; rounding errors grow with it
FULL_BLOCKS = 16  # for each multiprocessor
FEW_ITERATIONS = 4  # of a thread's loop, which take about as long as a second launch
FEW_WAVES = 3
MOST_SPLIT_K = 65535  # blocks along a grid's y


def _k_slices(tile: Tile, depth: int, items: int, wide_items: int, multiprocessors: int) -> int:
    """Sliced-K: how many workers of a block divide an item's K among them."""
    if depth <= LONGEST_SHORT_K:
        return 1
    itemsize, iterations = tile.kind.dtype.itemsize, ceil_div(depth, tile.iteration_depth)
    row_items = min(next_power_of_two(wide_items), WARP)

    def leaving(neighbours: int) -> int:
        return tile.workers // max(1, min(neighbours, row_items))

    fewest, most = 1, tile.workers
    if tile.multiplier is not MMA and tile.kind.wide.k_major:
        # Many narrow lines make sums dear to add up, and worth reusing from L1 for several items.
        has_many_lines = tile.narrow.length >= 8
        fewest = min(WARP, LINE_BYTES // (tile.ks.run * itemsize)) // (1 + has_many_lines)
        most = leaving(4 if has_many_lines else 1)
    elif tile.multiplier is not MMA:
        most = leaving(LINE_BYTES // (tile.wide.run * itemsize))
        if items * most < THREADS * multiprocessors and iterations <= 4 * FEW_ITERATIONS * most:
            most = leaving(SECTOR_BYTES // (tile.wide.run * itemsize))

    to_fill = ceil_div(FULL_BLOCKS * multiprocessors * tile.workers, items)
    for_accuracy = ceil_div(depth, LONGEST_CHAIN * tile.multiplier.k_lanes)
    return min(most, next_power_of_two(min(iterations, max(fewest, to_fill, for_accuracy))))


def _split_k_depth(
    tile: Tile, depth: int, k_slices: int, blocks: int, multiprocessors: int, most_split_k: int
) -> int:
    """How much of K one block takes."""
    element, block_depth = tile.kind.dtype, k_slices * tile.iteration_depth
    iterations = ceil_div(depth, block_depth)
    split_k = ceil_div(iterations * tile.rounds * tile.ks.length, LONGEST_CHAIN)
    wave = tile.resident_blocks * multiprocessors
    if iterations > FEW_ITERATIONS:
        thread_bytes = tile.rounds * tile.ks.length * tile.wide.length * element.itemsize
        enough = wave * (1 + (thread_bytes < BYTES_IN_FLIGHT))
        split_k = max(split_k, min(iterations // 2, enough // blocks))
    # A last wave that is mostly empty has too few loads in flight, so it must be over soon.
    full_waves, last_wave = divmod(blocks * split_k, wave)
    has_thin_tail = 0 < full_waves <= FEW_WAVES and 0 < 3 * last_wave < wave
    if has_thin_tail and iterations > 4 * FEW_ITERATIONS * split_k:
        split_k = ceil_div(iterations, 2 * FEW_ITERATIONS)
    split_k = max(1, min(split_k, most_split_k))
    return ceil_div(iterations, split_k) * block_depth


@planned_untyped
def _loader(
    argument: Argument, element: dtype, index: Index, strides: Ints, k_major: bool, width: int
) -> Code:
    source = functors.load(argument, element, "packed" if width > 1 else "strided", index, strides)
    return register_tile.loader(k_major, width, source)


def _loader_of(operand: Operand, index: Index, width: int) -> Code:
    axes = operand.line_stride, operand.k_stride
    strides = operand.batch_strides + (axes if operand.k_major else axes[::-1])
    return _loader(operand.argument, operand.dtype, index, strides, operand.k_major, width)


def _line_steps(tile: Tile, lines: StridedRange, items: int) -> Ints:
    lanes = tile.multiplier.line_lanes
    if lanes > 1:
        return lanes * lines.length, lanes * lines.run
    # Neighbouring items take neighbouring runs, so that a warp's accesses coalesce.
    return lines.run, lines.run * items


def _bit_field(stride: int, count: int) -> Ints:
    return stride.bit_length() - 1, count


@cache
def _walk_text(index: Index, batch_rank: int) -> str:
    """A SkinnyWalk's text, which is the same for every size."""
    size, step = Parameter(index, 0), Parameter("i32", 0)
    field, lines = construct("", step, step), construct("", size, size, size)
    shape = functors.shape(index, [1] * (batch_rank + 2))
    fields = shape, size, field, field, lines, lines, size, size, step, step, step
    return construct(template("SkinnyWalk", index, batch_rank), *fields).text


@planned_untyped
def _function(tile: Tile, wide_is_left: bool, is_sliced_k: bool) -> str:
    return template("matmul_skinny", tile.c_type(wide_is_left, is_sliced_k))


class Partition(NamedTuple):
    """How a product's items and its K are dealt to blocks, with the values of a SkinnyWalk."""

    grid: tuple[int, int]  # the blocks, and the split-K ranges
    k_slices: int
    item_walk: tuple[float, ...]
    wide_steps: Ints
    narrow_steps: Ints
    k_walk: Ints


@planned_untyped
def _partition(
    tile: Tile, multiprocessors: int, depth: int, most_split_k: int, *shape: int
) -> Partition:
    """An item has several lines, so a sequence that grows by one seldom needs a new partition."""
    items, (narrow_items, wide_items) = prod(shape), shape[-2:]
    k_slices = _k_slices(tile, depth, items, wide_items, multiprocessors)
    block_items = tile.workers // k_slices
    blocks = ceil_div(items, block_items)
    split_k_depth = _split_k_depth(tile, depth, k_slices, blocks, multiprocessors, most_split_k)
    if tile.kind.wide.k_major and tile.multiplier is not MMA:  # neighbours read neighbouring K
        fields = _bit_field(k_slices, block_items) + _bit_field(1, k_slices)
        k_steps = tile.round_depth, k_slices * tile.round_depth
    else:
        fields = _bit_field(1, block_items) + _bit_field(block_items, k_slices)
        k_steps = tile.iteration_depth, tile.round_depth
    return Partition(
        (blocks, ceil_div(depth, split_k_depth)),
        k_slices,
        (*functors.shape(tile.kind.index_type, shape).values, items, *fields),
        _line_steps(tile, tile.wide, wide_items),
        _line_steps(tile, tile.narrow, narrow_items),
        (depth, split_k_depth, *k_steps, k_slices * tile.iteration_depth),
    )


def plan(problem: Problem) -> list[Launch] | None:
    rows, columns, depth = problem.sizes
    if min(rows, columns) > MOST_NARROW_LINES and depth > LONGEST_SHORT_K:
        return None
    wide_is_left = columns <= MOST_NARROW_LINES and rows > columns
    left, right = problem.left, problem.right
    wide, narrow = (left, right) if wide_is_left else (right, left)

    index, has_tensor_cores = problem.index, register_tile.has_tensor_cores(problem)
    sides = Side.of(wide), Side.of(narrow)
    kind = Kind(problem.dtype, index, has_tensor_cores, *sides, min(depth, LONGEST_SHORT_K + 1))
    multiprocessors = problem.gpu.multiprocessors
    elements = problem.batches * wide.lines * max(depth, narrow.lines)
    is_small = elements <= SMALL_ELEMENTS * multiprocessors
    if is_small:
        tile = skinny_tiles.small_tile(kind)
    elif depth <= LONGEST_SHORT_K and not wide_is_left:
        tile = skinny_tiles.fma_tile(kind, epilogue.result_output(problem).width)
    else:
        tile = skinny_tiles.usual_tile(kind)

    items = ceil_div(narrow.lines, tile.narrow_lines), ceil_div(wide.lines, tile.wide_lines)
    partition = _partition(tile, multiprocessors, depth, MOST_SPLIT_K, *problem.batch, *items)
    # This limit differs for every size, so it joins the cache's key only where it binds.
    fitting = MOST_SCRATCH_BYTES // (problem.work.result.numel * problem.acc_dtype.itemsize)
    if partition.grid[1] > fitting:
        partition = _partition(tile, multiprocessors, depth, fitting, *problem.batch, *items)
    grid, k_slices, item_walk, wide_steps, narrow_steps, k_walk = partition
    walk = (*item_walk, *wide_steps, wide.lines, *narrow_steps, narrow.lines, *k_walk)

    is_sliced_k = is_small or k_slices > 1
    output, finish = epilogue.output_of(problem, grid[1])
    call = invoke(
        _function(tile, wide_is_left, is_sliced_k),
        Code(_walk_text(index, len(problem.batch)), walk),
        _loader_of(wide, index, tile.wide_width),
        _loader_of(narrow, index, tile.narrow_width),
        output.code(1 if is_sliced_k else None),
    )
    walked = "short_k" if depth <= LONGEST_SHORT_K else "k_major" if wide.k_major else "mn_major"
    path = "small" if is_small else f"{walked}_{tile.multiplier.name}"
    name = f"matmul_skinny_{path}_{problem.dtype.name}"
    launch = Launch(name, ("matmul_skinny.cu",), call, grid, THREADS, 0, tile.register_budget)
    return [launch, *finish]
