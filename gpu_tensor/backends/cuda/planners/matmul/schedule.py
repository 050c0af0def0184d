"""Cuts a product into work tiles, as kernels/matmul/schedule.cuh numbers them."""

from typing import NamedTuple

from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import Code, Parameter, ceil_div, construct, template
from gpu_tensor.backends.cuda.planners.matmul.problem import Gemm, Problem
from gpu_tensor.core.caching import planned_untyped

BAND_ROWS = 2048  # about the side of the square that a large card's blocks cover at once
MOST_SCRATCH_BYTES = 32 << 20
MOST_SPLIT_K_DEPTH = 2**30  # kernels count through a range of K in 32 bits


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int  # of one step along K

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth}"


class Schedule:
    def __init__(self, problem: Gemm, tile: Tile, split_k_depth: int) -> None:
        """`split_k_depth` is how much of K a work tile takes: a multiple of the tile's depth."""
        self.problem, self.tile, self.split_k_depth = problem, tile, split_k_depth
        rows, columns, depth = problem.sizes
        self._tiles = down, across = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
        self.split_k = ceil_div(depth, split_k_depth)
        self.work_tiles = self.split_k * problem.batches * down * across

    def code(self) -> Code:
        problem, tiles = self.problem, self._tiles
        text, numbers, _ = _code(problem.index, self.tile, self.split_k, *tiles, *problem.batch)
        return Code(text, (*numbers, *problem.sizes, self.split_k_depth, self.work_tiles))


@planned_untyped
def _code(index: Index, tile: Tile, split_k: int, down: int, across: int, *batch: int) -> Code:
    """A Schedule without the values of its last five sizes, for all that have these tiles."""
    height = min(down, BAND_ROWS // tile.rows)
    last_band = (down - 1) // height
    divisors = height * across, height, down - last_band * height
    shape = [split_k, *batch, down * across]
    text, numbers, _ = construct(
        template("Schedule", index, len(batch), tile.rows, tile.columns),
        functors.shape(index, shape),
        *(functors.divisor(index, each) for each in divisors),
        *(Parameter(index, each) for each in (last_band, 0, 0, 0, 0, 0)),
    )
    return Code(text, numbers[:-5])


def tile_count(problem: Gemm, tile: Tile) -> int:
    rows, columns, _ = problem.sizes
    return problem.batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)


def split_k_depth(depth: int, step: int, partial_bytes: int, split_k: int) -> int:
    """Splits K into at most `split_k` ranges: fewer if K is short or the partials too large."""
    split_k = max(1, min(split_k, MOST_SCRATCH_BYTES // partial_bytes))
    return min(ceil_div(depth, step * split_k) * step, MOST_SPLIT_K_DEPTH)


def split_k_schedule(problem: Problem, tile: Tile, split_k: int = 1) -> Schedule:
    partial_bytes = problem.work.result.numel * problem.acc_dtype.itemsize
    depth = split_k_depth(problem.product.k.size, tile.depth, partial_bytes, split_k)
    return Schedule(problem, tile, depth)
