"""Builds the structures of kernels/matmul/register_tile.cuh, for the tiny and skinny kernels."""

from typing import NamedTuple

from gpu_tensor.backends.cuda.codegen.plan import Code, Expression, invoke, template
from gpu_tensor.backends.cuda.planners.matmul.problem import Problem, acc_dtype_of
from gpu_tensor.dtypes import dtype


class Multiplier(NamedTuple):
    name: str  # for the launch's name
    c_type: str
    line_lanes: int
    k_lanes: int

    @property
    def lanes(self) -> int:
        """The threads of one worker."""
        return self.line_lanes * self.k_lanes


MMA = Multiplier("mma", "MmaMultiplier", 8, 4)
MMA_DEPTH = 4  # of K in each lane, for one mma.sync


class StridedRange(NamedTuple):
    """A thread's positions along one axis: `length` of them, in runs of `run` neighbours."""

    length: int
    run: int

    def c_type(self, index: str) -> str:
        return template("StridedRange", index, self.length, self.run)


def fma_multiplier(element: dtype) -> Multiplier:
    return Multiplier("fma", template("FmaMultiplier", acc_dtype_of(element).c_name), 1, 1)


def has_tensor_cores(problem: Problem) -> bool:
    is_half = problem.dtype.is_floating_point and problem.dtype.itemsize == 2
    return is_half and problem.gpu.capability >= 80


def loader(k_major: bool, width: int, source: Expression) -> Code:
    return invoke(template("register_tile_loader", k_major, width), source)
