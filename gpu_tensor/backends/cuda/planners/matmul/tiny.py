"""Plans large batches of tiny matrices, and tall-by-tiny products, for kernels/matmul_tiny.cu."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd
from typing import NamedTuple

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Code,
    Launch,
    ceil_div,
    invoke,
    template,
)
from gpu_tensor.backends.cuda.planners import block_copy
from gpu_tensor.backends.cuda.planners.matmul import banks, epilogue, register_tile
from gpu_tensor.backends.cuda.planners.matmul.banks import Swizzle
from gpu_tensor.backends.cuda.planners.matmul.problem import LEFT, RESULT, RIGHT, Operand, Problem
from gpu_tensor.backends.cuda.planners.matmul.register_tile import MMA, Multiplier, StridedRange
from gpu_tensor.backends.cuda.planners.matmul.tiny_workers import Lines, Workers, arranged
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis, Product

LARGEST_SIDE = 64
LARGEST_MATRIX_VECTOR_SIDE = 16  # beyond it the skinny kernel does as well, at any size
SMALLEST_MMA_SIDE = 9
TALL_ROWS = 32  # a tall matrix is cut into matrices of up to this many rows
MOST_ROW_WEIGHTS = 64  # or into single rows, if all meet one matrix of at most this size
LEAST_BYTES = 32 << 10  # for each multiprocessor: less is not worth a compile of its own
LEAST_MATRICES = 16  # for each multiprocessor
GROUP_BYTES = 24 << 10  # seven blocks fit an H100's multiprocessor, so some are always loading
MOST_SHARED_BYTES = 56 << 10  # every supported card has that much
THREADS = 128  # twice as many if a group is larger than GROUP_BYTES
RESIDENT_THREADS = 512  # a register budget, without which the compiler delays loads
MOST_LOADS = 16  # of one operand, that a thread holds in registers


class Staged(NamedTuple):
    """How the matrices of an operand or of the result lie in shared memory, and get there."""

    element: dtype
    outer: int
    inner: int
    axes: list[Axis]  # in global memory, merged, each with one stride
    widest: int  # access that global memory allows
    is_shared: bool = False  # by all the products

    @property
    def size(self) -> int:
        return self.outer * self.inner

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.element.itemsize

    @property
    def run(self) -> int:
        """The neighbours in a row that one access to shared memory takes."""
        return gcd(self.inner, self.vector, 4)

    def matrices(self, group: int) -> int:
        return 1 if self.is_shared else group

    @property
    def width(self) -> int:
        """The elements that one access of a copy moves."""
        return gcd(self.widest, self.vector, self.size if self.is_shared else 0)

    def loads(self, group: int) -> int:
        return self.matrices(group) * self.size // self.width

    def shared_bytes(self, group: int) -> int:
        shift = self.width * (self.matrices(group) * self.size % self.width != 0)
        nbytes = (self.matrices(group) * self.size + shift) * self.element.itemsize
        return ceil_div(nbytes, banks.ROW_BYTES) * banks.ROW_BYTES

    def c_type(self, group: int, offset: int, swizzle: Swizzle) -> str:
        sizes = self.matrices(group), self.outer, self.inner, self.width
        return template("Stage", self.element.c_name, *sizes, offset, *swizzle)


def _as_batch(problem: Problem) -> Problem | None:
    """The product as a batch of tiny matrices in the order of the result, if it is one."""
    batch, m, n, k = problem.product
    fewest = min(m.size, n.size)
    if max(k.size, fewest) > (LARGEST_MATRIX_VECTOR_SIDE if fewest == 1 else LARGEST_SIDE):
        return None
    left, right = problem.left, problem.right
    if n.size > LARGEST_SIDE and m.size == 1 and right.k_major:
        batch, n = (*batch, n), n._replace(size=1)
    elif m.size > LARGEST_SIDE and left.k_major:
        weights = n.size * k.size
        is_plain = weights <= MOST_ROW_WEIGHTS and not any(right.batch_strides)
        is_plain &= max(n.size, k.size) <= LARGEST_MATRIX_VECTOR_SIDE
        rows = 1 if is_plain else gcd(m.size, TALL_ROWS)
        # The right operand is staged again for every few rows, which must outweigh it.
        if not is_plain and (rows < 8 or weights > TALL_ROWS**2):
            return None
        cut = Axis(m.size // rows, tuple(rows * stride for stride in m.strides))
        batch, m = (*batch, cut), m._replace(size=rows)
    largest = LARGEST_MATRIX_VECTOR_SIDE if min(m.size, n.size) == 1 else LARGEST_SIDE
    if max(m.size, n.size, k.size) > largest:
        return None
    ordered = layout.merge_axes(sorted(batch, key=lambda axis: axis.strides, reverse=True))
    if not ordered or ordered[-1].strides[RESULT] != m.size * n.size:
        return None
    return replace(problem, product=Product(tuple(ordered), m, n, k))


def _staged_operand(problem: Problem, operand: Operand, lines: Axis, place: int) -> Staged:
    k, is_shared = problem.product.k, not any(operand.batch_strides)
    outer, inner = (lines, k) if operand.k_major else (k, lines)
    axes = (outer, inner) if is_shared else (*problem.product.batch, outer, inner)
    in_memory = block_copy.in_memory(operand.argument, problem.dtype, axes, place)
    return Staged(problem.dtype, outer.size, inner.size, *in_memory, is_shared)


def _staged_result(problem: Problem) -> tuple[Staged, Code]:
    """The result's stage, and the sink that takes its points."""
    batch, m, n, _ = problem.product
    if len(problem.work.operands) > 2 or problem.work.alpha != 1:
        output = epilogue.result_output(problem)
        axes = [Axis(1, ()), *batch, m, n]
        return Staged(output.staged, m.size, n.size, axes, output.width), output.sink
    result = problem.arguments[RESULT]
    in_memory = block_copy.in_memory(result, problem.dtype, (*batch, m, n), RESULT)
    sink = functors.store(result, problem.dtype, "packed", problem.index, (1,))
    return Staged(problem.dtype, m.size, n.size, *in_memory), sink


def _group(stages: Sequence[Staged]) -> int:
    """How many products a block takes: the largest power of two that fits."""

    def fits(group: int) -> bool:
        moved = sum(each.matrices(group) * each.size * each.element.itemsize for each in stages)
        loads = max(each.loads(group) for each in stages if not each.is_shared)
        shared_bytes = sum(each.shared_bytes(group) for each in stages)
        is_small = moved <= GROUP_BYTES and shared_bytes <= MOST_SHARED_BYTES
        return is_small and loads <= 2 * MOST_LOADS * THREADS

    group = 1
    while fits(2 * group):
        group *= 2
    return group


def _lines(multiplier: Multiplier, lines: int, run: int, most: int) -> Lines:
    """A thread's lines of one operand: at most `most`, with as little overhang as can be."""
    needed, run = ceil_div(lines, multiplier.line_lanes), min(run, most)
    count = ceil_div(needed, ceil_div(needed, most))
    return Lines(lines, ceil_div(count, run) * run, run, multiplier.line_lanes)


def _workers(
    problem: Problem, multiplier: Multiplier, stages: Sequence[Staged], group: int
) -> Workers:
    left, right = problem.left, problem.right
    depth, itemsize = problem.product.k.size, problem.dtype.itemsize
    if multiplier is MMA:
        ks = StridedRange(register_tile.MMA_DEPTH, gcd(depth, 2))
        rows = _lines(multiplier, left.lines, 1, 4 if left.lines > 32 else 2)
        rows = rows._replace(length=rows.length + rows.length % 2)
        columns = _lines(multiplier, right.lines, 1, 8)
    else:
        run = gcd(depth, VECTOR_BYTES // itemsize, 4)
        ks = StridedRange(run, run)
        is_large = min(left.lines, right.lines) >= 32 and itemsize <= 4
        run = 1 if left.k_major else stages[0].run
        rows = _lines(multiplier, left.lines, run, 8 if is_large else 4)
        columns = _lines(multiplier, right.lines, stages[2 if right.k_major else 1].run, 4)
    matrices = tuple(each.matrices(group) for each in stages)
    itemsizes = tuple(each.element.itemsize for each in stages)
    k_majors = left.k_major, right.k_major
    return Workers(
        multiplier, rows, columns, ks, depth, k_majors, stages[2].run, matrices, itemsizes
    )


def plan(whole: Problem) -> list[Launch] | None:
    problem = _as_batch(whole)
    if problem is None or problem.batches < LEAST_MATRICES * problem.gpu.multiprocessors:
        return None
    left, right = problem.left, problem.right
    result_stage, sink = _staged_result(problem)
    stages = (
        _staged_operand(problem, left, problem.product.m, LEFT),
        _staged_operand(problem, right, problem.product.n, RIGHT),
        result_stage,
    )
    elements = sum(layout.volume(each.axes) for each in stages)
    if elements * problem.dtype.itemsize < LEAST_BYTES * problem.gpu.multiprocessors:
        return None

    group = _group(stages)
    most_loads = max(each.loads(group) for each in stages[:2])
    offsets = [sum(each.shared_bytes(group) for each in stages[:count]) for count in range(4)]
    if offsets[-1] > MOST_SHARED_BYTES:
        return None
    is_large = offsets[-1] > 3 * GROUP_BYTES // 2 or most_loads > MOST_LOADS * THREADS
    threads = THREADS * (1 + is_large)
    is_tensor = register_tile.has_tensor_cores(problem) and min(problem.sizes) >= SMALLEST_MMA_SIDE
    multiplier = MMA if is_tensor else register_tile.fma_multiplier(problem.dtype)
    workers, swizzles = arranged(_workers(problem, multiplier, stages, group))
    types = [stages[at].c_type(group, offsets[at], swizzles[at]) for at in range(3)]

    def copy(place: int) -> Code:
        stage = stages[place]
        step = 0 if stage.is_shared else group * stage.size
        return block_copy.copy(types[place], threads, problem.index, stage.axes, step)

    def load(operand: Operand, stage: Staged) -> Code:
        return block_copy.source(operand.argument, problem.dtype, problem.index, stage.axes)

    call = invoke(
        "matmul_tiny",
        *(copy(0), load(left, stages[0])),
        *(copy(1), load(right, stages[1])),
        *(copy(2), sink),
        workers.code(types),
    )
    name = f"matmul_tiny_{multiplier.name}_{problem.dtype.name}"
    grid = (ceil_div(problem.batches, group),)
    resident = RESIDENT_THREADS // threads
    return [Launch(name, ("matmul_tiny.cu",), call, grid, threads, offsets[-1], resident)]
