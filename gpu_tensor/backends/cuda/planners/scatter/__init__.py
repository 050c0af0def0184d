"""Chooses among the scatter kernels. docs/internals/kernels/scatter.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_tensor import dtypes, layout
from gpu_tensor.backends.cuda.codegen.plan import Argument, Gpu, Launch, invoke
from gpu_tensor.backends.cuda.planners import map
from gpu_tensor.backends.cuda.planners.map import STEPS_BY_WIDTH, linear_walk
from gpu_tensor.backends.cuda.planners.scatter import buckets, hot_rows, narrow
from gpu_tensor.backends.cuda.planners.scatter.problem import Problem
from gpu_tensor.core.operators import COPY
from gpu_tensor.core.primitives import Map, Scatter


def _needs_one_launch(problem: Problem) -> bool:
    if problem.work.combine == "set" or not problem.can_collide:
        return True
    return problem.state is not problem.result.dtype and problem.fits_one_block


def _suits_row_paths(problem: Problem) -> bool:
    has_atomics = problem.result.dtype.itemsize >= 4
    return has_atomics and not _needs_one_launch(problem) and not problem.bin_blocks()


def _in_stages(problem: Problem) -> list[Launch]:
    """Paths whose first launches see every index and write only scratch memory."""
    if _suits_row_paths(problem) and (launches := buckets.plan(problem) or hot_rows.plan(problem)):
        return launches
    if problem.state is problem.result.dtype or _needs_one_launch(problem):
        return []
    return narrow.plan(problem.refusing())


def _in_one_launch(problem: Problem) -> Launch:
    result = problem.result
    width = problem.row_width(result)
    if problem.work.combine == "set":
        store = problem.unless_refused(result.store(problem.index, width))
        return problem.scatter("set", store, width)
    if not problem.can_collide:
        target = problem.target("exclusive_target", result, width)
        return problem.scatter("exclusive", target, width)
    if problem.state is not result.dtype:
        return problem.bins(1, problem.drain("exclusive_target"))
    if blocks := problem.bin_blocks():
        return problem.bins(blocks, problem.drain("atomic_target"))
    width = problem.atomic_width(result)
    return problem.scatter("atomic", problem.target("atomic_target", result, width), width)


def _check_indices(problem: Problem) -> Launch:
    """Reads an expanded index only once."""
    spec = problem.work.tensors[0]
    axes = [axis for axis in layout.axes_of(spec.shape, spec.strides) if axis.strides[0]]
    axes = layout.merge_axes(sorted(axes, key=lambda axis: axis.strides, reverse=True))
    walk, blocks = linear_walk(problem.index, [axis.size for axis in axes], 1, STEPS_BY_WIDTH[1])
    indices = problem.indices._replace(strides=tuple(axis.strides[0] for axis in axes))
    call = invoke("check_indices", walk, indices.load(problem.index, 1), problem.refusing().bounds)
    return problem.launch("check", call, blocks)._replace(name="scatter_check_indices")


def plan(work: Scatter, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    if not work.has_start:
        return _launches(Problem(work, arguments, gpu))
    problem = Problem(replace(work, operands=work.operands[:2]), arguments, gpu)
    if _suits_row_paths(problem) and (launches := buckets.plan(problem, arguments[3])):
        return launches
    copy = Map(work.op, work.results, work.operands[2:], COPY, (work.result.dtype,))
    return [*map.plan(copy, (arguments[0], arguments[3]), gpu), *_launches(problem)]


def _launches(problem: Problem) -> list[Launch]:
    stages = _in_stages(problem)
    if problem.refused is None:
        return stages or [_in_one_launch(problem)]
    clear = problem.fill(problem.refused, dtypes.int32, "0")
    if stages:
        return [clear, *stages]
    check = _check_indices(problem)
    return [*([clear] if check.grid[0] > 1 else []), check, _in_one_launch(problem)]
