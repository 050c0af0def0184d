"""Chooses among the topk and sort kernels. docs/internals/kernels/topk.md gives the reasons."""

from collections.abc import Sequence

from gpu_tensor.backends.cuda.codegen.plan import Argument, Gpu, Launch
from gpu_tensor.backends.cuda.planners.topk import radix, registers, select, sort
from gpu_tensor.backends.cuda.planners.topk.problem import Problem
from gpu_tensor.core.primitives import TopK

MOST_BYTES_ALWAYS_SORTED = 2048  # up to here a whole sort takes fewer instructions than a select


def plan(work: TopK, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    problem = Problem(work, arguments, gpu)
    length, k = problem.length, problem.k
    keeps_most = 4 * k > length
    if not keeps_most and registers.serves(problem):
        return registers.plan(problem)
    is_short = length * problem.entry_bytes <= MOST_BYTES_ALWAYS_SORTED
    can_select = k <= select.LARGEST_K
    if sort.serves(problem) and (keeps_most or is_short or not can_select):
        return sort.plan(problem)
    return select.plan(problem) if can_select else radix.plan(problem)
