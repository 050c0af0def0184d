"""Plans matrix products: tiny matrices, then skinny ones, and cuBLAS or tiles for all the rest."""

from collections.abc import Callable, Sequence

from gpu_tensor.backends.cuda.codegen.plan import Argument, Gpu, Launch, LibraryCall, Plan
from gpu_tensor.backends.cuda.planners.matmul import (
    cublas,
    hopper,
    linear,
    skinny,
    tiled,
    tiny,
    tuned,
)
from gpu_tensor.backends.cuda.planners.matmul.problem import Candidate, Problem, problem_of
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.primitives import Matmul

CANDIDATES: dict[str, Candidate] = {**hopper.CANDIDATES, **tiled.CANDIDATES}

# From this K on, cuBLAS gains more over our kernels than a second pass over the result costs.
SHORTEST_UNFUSED_DEPTH = 1024


def _tiles(problem: Problem) -> list[Launch]:
    named = tiled.CANDIDATES.get(problem.work.tiling)
    chosen = named or CANDIDATES.get(tuned.choice(problem) or "")
    if chosen and chosen.serves(problem):
        return chosen.plan(problem)
    return tiled.plan(problem)


def _kernels(problem: Problem) -> list[Launch]:
    return tiny.plan(problem) or skinny.plan(problem) or _tiles(problem)


def plan_kernels(work: Matmul, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    """With our own kernels alone, which can also take formulas for their arguments."""
    return _kernels(problem_of(work, work.product(), arguments, gpu))


def plan(work: Matmul, arguments: Sequence[Argument], gpu: Gpu) -> Plan:
    layer, rows = linear.layer_of(work)
    if layer and rows > tiled.SIZE_GRAIN:
        most_rows = rows + -rows % tiled.SIZE_GRAIN
        if planner := _tiled_planner(layer, most_rows, tuple(arguments), gpu):
            return planner(rows)
    return _plan(problem_of(work, work.product(), arguments, gpu))


@planned_untyped
def _tiled_planner(
    layer: linear.Layer, most_rows: int, arguments: tuple[Argument, ...], gpu: Gpu
) -> Callable[[int], list[Launch]] | None:
    """None unless the default tiles are what would run on `most_rows`."""
    work = layer.on(most_rows)
    problem = problem_of(work, work.product(), arguments, gpu)
    return linear.tiled_planner(problem) if _plan(problem) == tiled.plan(problem) else None


def _plan(problem: Problem) -> Plan:
    work = problem.work
    if work.library == "gpu_tensor":
        return _kernels(problem)
    if work.library != "default":
        return cublas.plan(problem) or _kernels(problem)
    launches = tiny.plan(problem) or skinny.plan(problem)
    return launches or cublas.plan_if_faster(problem) or _tiles(problem)


def is_faster_unfused(work: Matmul, gpu: Gpu) -> bool:
    """Whether cuBLAS and then a map should beat our kernel with that map as its epilogue."""
    if work.tensors[0].shape[-1] < SHORTEST_UNFUSED_DEPTH:
        return False
    arguments = [Argument() for _ in (work.result, *work.operands)]
    return isinstance(plan(work, arguments, gpu)[0], LibraryCall)
