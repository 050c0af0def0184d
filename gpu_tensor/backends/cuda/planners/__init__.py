"""Which planner serves which primitive."""

from collections.abc import Callable, Sequence
from typing import Any

from gpu_tensor.backends.cuda.codegen.plan import Argument, Gpu, Plan, Planner
from gpu_tensor.backends.cuda.planners import (
    attention,
    convolution,
    distances,
    fused,
    gather,
    linalg_small,
    map,
    matmul,
    random,
    reduce,
    resample,
    scan,
    scatter,
    search,
    softmax,
    topk,
)
from gpu_tensor.core import linalg, primitives, resampling

_PLANNERS: dict[type[primitives.Primitive], Planner] = {
    primitives.Map: map.plan,
    primitives.Arange: map.plan_arange,
    primitives.Reduce: reduce.plan,
    primitives.Softmax: softmax.plan,
    primitives.Matmul: matmul.plan,
    primitives.Convolution: convolution.plan,
    primitives.Attention: attention.plan,
    primitives.Gather: gather.plan,
    primitives.Offsets: map.plan_offsets,
    primitives.Scatter: scatter.plan,
    primitives.TopK: topk.plan,
    primitives.Scan: scan.plan,
    primitives.Search: search.plan,
    primitives.Distances: distances.plan,
    primitives.Nonzero: search.plan_nonzero,
    primitives.Random: random.plan,
    primitives.Fused: fused.plan,
    resampling.Resample: resample.plan,
    resampling.GridSample: resample.plan_grid,
    primitives.FirstRows: fused.plan_first_rows,
    linalg.Solve: linalg_small.plan_solve,
    linalg.Determinant: linalg_small.plan_determinant,
    linalg.Factor: linalg_small.plan_cholesky,
    linalg.Spectrum: linalg_small.plan_spectrum,
}
# For the primitives that a planner above takes only in part.
_CONDITIONS: dict[type[primitives.Primitive], Callable[[Any], bool]] = dict.fromkeys(
    (linalg.Solve, linalg.Determinant, linalg.Factor, linalg.Spectrum), linalg_small.accepts
)


def accepts(work: primitives.Primitive) -> bool:
    """If not, the work is for one of CuPy's libraries."""
    condition = _CONDITIONS.get(type(work))
    return condition(work) if condition else type(work) in _PLANNERS


def plan(work: primitives.Primitive, arguments: Sequence[Argument], gpu: Gpu) -> Plan:
    return _PLANNERS[type(work)](work, arguments, gpu)
