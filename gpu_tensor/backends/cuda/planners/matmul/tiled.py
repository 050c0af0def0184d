"""Plans products for the kernels built on kernels/matmul/pipeline.cuh.

Each tiling that can serve a product is given a rough time, with and without split-K, and the
quickest is the default. A new size is cheap to plan: the variants are worked out once for each
dtype, layout and card, and sizes that round up to the same tiles share one ranking.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen.plan import Code, Gpu, Launch, Pointer, ceil_div, invoke
from gpu_tensor.backends.cuda.planners.matmul import epilogue
from gpu_tensor.backends.cuda.planners.matmul.cost_model import Sizes, total_clocks
from gpu_tensor.backends.cuda.planners.matmul.problem import Candidate, Gemm, Problem, acc_dtype_of
from gpu_tensor.backends.cuda.planners.matmul.schedule import Schedule, split_k_depth
from gpu_tensor.backends.cuda.planners.matmul.tilings import BF16X3, TF32, TILINGS
from gpu_tensor.backends.cuda.planners.matmul.variants import (
    Layout,
    Variant,
    layout_of,
    variants_of,
)
from gpu_tensor.core.caching import planned_untyped

# Older tensor cores keep a bit less as they add. In a very short sum that can be twice FMA's error.
SHORTEST_BF16X3_BEFORE_SM90 = 64
SIZE_GRAIN = 32  # divides every tile's rows and columns

# Fewer rows than this, over the whole batch, are often a prompt. Its length changes from call to
# call, and each tiling that it meets is a wait for the compiler. So the time of a tiling that is
# not common is counted with these clocks added, and times this factor.
SHORTEST_STEADY_ROWS = 1024
UNCOMMON_CLOCKS, UNCOMMON_FACTOR = 4000, 1.15

Kind = tuple[dtypes.dtype, Layout, Layout, bool, bool, Gpu]  # the arguments of `_variants`


@cache
def _variants(
    dtype: dtypes.dtype, left: Layout, right: Layout, allows_tf32: bool, is_short: bool, gpu: Gpu
) -> dict[str, list[Variant]]:
    """By the name of each tiling that suits the dtype, the precision and the card."""
    return {
        tiling.name: list(variants_of(tiling, dtype, (left, right), gpu))
        for tiling in TILINGS
        if dtype in tiling.gemm.dtypes
        and tiling.gemm.rate(gpu)
        and (tiling.gemm is not TF32 or allows_tf32)
        and (tiling.gemm is not BF16X3 or not is_short)
    }


class Choice(NamedTuple):
    clocks: float
    variant: Variant
    split_k_depth: int


def choices_of(
    variants: list[Variant], dtype: dtypes.dtype, gpu: Gpu, sizes: Sizes
) -> Iterator[Choice]:
    """One for each split-K factor that is worth weighing with a tiling."""
    (batches, rows, columns, depth), plain = sizes, variants[0]
    tile = plain.tiling.tile
    tiles = batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
    partial_bytes = batches * rows * columns * acc_dtype_of(dtype).itemsize
    fillings = range(max(2, plain.pace.resident_blocks) + 1)
    for most in sorted({max(1, blocks * gpu.multiprocessors // tiles) for blocks in fillings}):
        part = split_k_depth(depth, tile.depth, partial_bytes, most)
        variant = plain if part <= plain.longest_sum else variants[-1]
        if part <= variant.longest_sum:
            split_k = ceil_div(depth, part)
            clocks = variant.pace.clocks(split_k * tiles, part // tile.depth, gpu)
            yield Choice(total_clocks(clocks, sizes, split_k, dtype, gpu), variant, part)


@planned_untyped
def _quickest(name: str | None, kind: Kind, size: tuple[int, int, int, int]) -> Choice | None:
    (dtype, *_, gpu), sizes = kind, Sizes(*size)

    def cost(choice: Choice) -> float:
        if choice.variant.tiling.is_common or sizes.batches * sizes.rows >= SHORTEST_STEADY_ROWS:
            return choice.clocks
        return UNCOMMON_FACTOR * (choice.clocks + UNCOMMON_CLOCKS)

    choices = (
        choice
        for each, variants in _variants(*kind).items()
        if variants and name in (each, None)
        for choice in choices_of(variants, dtype, gpu, sizes)
    )
    return min(choices, key=cost, default=None)


def is_too_short_for_bf16x3(problem: Problem) -> bool:
    return problem.gpu.capability < 90 and problem.product.k.size < SHORTEST_BF16X3_BEFORE_SM90


def _choice(name: str | None, problem: Problem) -> Choice | None:
    """The quickest way with the tiling of this name, or with any; None if it cannot serve."""
    (rows, columns, depth), gpu = problem.sizes, problem.gpu
    allows_tf32 = problem.work.precision != "highest"
    is_short = is_too_short_for_bf16x3(problem)
    left, right = layout_of(problem.left, gpu), layout_of(problem.right, gpu)
    kind = problem.dtype, left, right, allows_tf32, is_short, gpu
    rows += -rows % SIZE_GRAIN
    columns += -columns % SIZE_GRAIN
    depth += -depth % SIZE_GRAIN
    return _quickest(name, kind, (problem.batches, rows, columns, depth))


def launches_of(variant: Variant, split_k_depth: int, problem: Problem) -> list[Launch]:
    operands = problem.left.code(problem.index), problem.right.code(problem.index)
    output = epilogue.result_output(problem)
    return gemm_launches(
        f"matmul_{variant.tiling.name}", variant, split_k_depth, problem, operands, output
    )


def gemm_launches(
    name: str,
    variant: Variant,
    split_k_depth: int,
    problem: Gemm,
    operands: tuple[Code, Code],
    output: epilogue.Output,
) -> list[Launch]:
    """Of any two operands that have panels."""
    tiling, finish = variant.tiling, []
    schedule = Schedule(problem, tiling.tile, split_k_depth)
    partials = operands[0].inputs[0].argument  # any address will do where none are written
    if (split_k := schedule.split_k) > 1:
        scratch, reduction = epilogue.split_k_reduction(problem, split_k, output)
        partials, finish = scratch.argument, [reduction]
    outputs = output.code(), Pointer(partials, problem.acc_dtype.c_name)
    launch = Launch(
        f"{name}_{problem.dtype.name}",
        (tiling.gemm.file,),
        invoke(variant.function, schedule.code(), *operands, *outputs),
        (schedule.work_tiles,),
        tiling.threads,
        variant.shared_bytes,
        variant.pace.resident_blocks,
    )
    return [launch, *finish]


def _serves(name: str, problem: Problem) -> bool:
    return _choice(name, problem) is not None


def _plan(name: str | None, problem: Problem) -> list[Launch]:
    choice = _choice(name, problem)
    assert choice is not None
    return launches_of(choice.variant, choice.split_k_depth, problem)


CANDIDATES = {
    name: Candidate(name, partial(_serves, name), partial(_plan, name))
    for name in (tiling.name for tiling in TILINGS)
}


def default_choice(problem: Problem) -> Choice:
    choice = _choice(None, problem)
    assert choice is not None  # the smallest tiles of FMA serve everything
    return choice


def default(problem: Problem) -> Candidate:
    return CANDIDATES[default_choice(problem).variant.tiling.name]


def plan(problem: Problem) -> list[Launch]:
    """As the default candidate would."""
    return _plan(None, problem)
