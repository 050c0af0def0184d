"""Reductions of all of a dense tensor of up to one block, finished in Python's own numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.backends.cpu.lines import LEAST_SUM, line_total
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.primitives import Kernel, Reduce

Formula = Callable[[Array], Any]  # of the flat values; None where they need more care


def prepare(work: Reduce, general: Callable[[], Kernel]) -> Kernel | None:
    formula = _formula(work)
    if formula is None or not work.tensors[0].is_dense:
        return None

    def kernel(result: Any, x: Any) -> None:
        if (value := formula(x._array.ravel("K"))) is None:
            general()(result, x)
        else:
            result._array[...] = value

    if work.reducer in ("amax", "amin"):  # which cannot warn
        return kernel
    return lambda result, x: quiet().run(kernel, result, x)


def _formula(work: Reduce) -> Formula | None:
    name, given, element = work.reducer, work.tensors[0].dtype, work.result.dtype
    is_small = work.tensors[0].numel <= blocks.SMALL
    if name == "count_nonzero" or (name, given, element) == ("sum", dtypes.bool_, dtypes.int64):
        return (
            np.count_nonzero if is_small else lambda x: np.count_nonzero(x.astype(bool, copy=False))
        )
    if given is not element or given.widened is not given or given is dtypes.bool_:
        return None
    if name in ("amax", "amin"):
        find: Any = Array.argmax if name == "amax" else Array.argmin
        return lambda x: x.item(find(x))
    if not given.is_floating_point:
        return None
    if name == "nansum" and is_small:
        return lambda x: line_total(x[x == x])
    if name in ("var", "std") and work.correction < work.tensors[0].numel:
        return lambda x: _spread(x, work.correction, 0.5 if name == "std" else 1)
    formulas: dict[str, Formula] = {
        "sum": line_total,
        "mean": lambda x: total / len(x) if math.isfinite(total := line_total(x)) else None,
        "norm": lambda x: _norm(x, work.scale),
    }
    return formulas.get(name)


def _norm(x: Array, scale: float) -> float | None:
    squares = line_total(x, squared=True)
    return math.sqrt(squares) * scale if LEAST_SUM <= squares < math.inf else None


def _spread(x: Array, correction: float, power: float) -> Any:
    """While the mean is no larger than the spread, little cancels. Else it is taken off first."""
    for _ in range(2):
        mean = line_total(x) / len(x)
        excess = mean * mean * len(x)
        squares = line_total(x, squared=True) - excess
        if max(excess, LEAST_SUM) <= squares < math.inf:
            return (squares / (len(x) - correction)) ** power
        x = x - mean
    return None
