"""A linear layer meets a new number of rows with each prompt, so near ones share their choices."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_tensor.backends.cuda.codegen.plan import Code, Launch
from gpu_tensor.backends.cuda.planners.matmul import epilogue, tiled
from gpu_tensor.backends.cuda.planners.matmul.problem import Gemm, Problem
from gpu_tensor.base import Spec
from gpu_tensor.core.primitives import Matmul
from gpu_tensor.core.settings import BlasLibrary, Precision


class Layer(NamedTuple):
    """A product of contiguous rows by one matrix, without the rows."""

    operands: tuple[Spec, ...]  # the matrix, and perhaps a row to add
    options: tuple[float, float, Precision, BlasLibrary, str]  # the rest of a Matmul

    def on(self, rows: int) -> Matmul:
        weight = self.operands[0]
        left, result = (weight.viewed((rows, size), (size, 1)) for size in weight.shape)
        return Matmul("linear", (result,), (left, *self.operands), *self.options)


def layer_of(work: Matmul) -> tuple[Layer | None, int]:
    """The layer and its number of rows, if the product is one."""
    left, weight, last = work.tensors[0], work.tensors[1], work.tensors[-1]
    is_plain = left.is_contiguous and work.result.is_contiguous
    if not is_plain or weight.rank != 2 or (len(work.tensors) > 2 and last.rank != 1):
        return None, 0
    options = work.alpha, work.beta, work.precision, work.library, work.tiling
    return Layer(work.tensors[1:], options), left.numel // weight.shape[0]


def tiled_planner(problem: Problem) -> Callable[[int], list[Launch]]:
    """Plans a layer's product on fewer rows, with the tiling and the split-K that it has."""
    _, variant, split_k_depth = tiled.default_choice(problem)
    (_, columns, depth), index = problem.sizes, problem.index
    name, output = f"matmul_{variant.tiling.name}", epilogue.result_output(problem)
    (text, (*strides, _), inputs), right = problem.left.code(index), problem.right.code(index)

    def plan(rows: int) -> list[Launch]:
        gemm = Gemm(problem.batch, (rows, columns, depth), problem.dtype, index, problem.gpu)
        left = Code(text, (*strides, rows * depth), inputs)  # with its own span
        return tiled.gemm_launches(name, variant, split_k_depth, gemm, (left, right), output)

    return plan
