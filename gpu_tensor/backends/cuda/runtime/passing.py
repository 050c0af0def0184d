"""How a primitive's tensors and numbers are described to its planner, and passed to its plan."""

from collections.abc import Callable
from math import gcd
from typing import Any

import numpy as np

from gpu_tensor.backends.cuda.codegen.plan import VECTOR_BYTES, Argument
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.primitives import Primitive

# The slot and alignment of each tensor among the arguments. One left out is fully aligned.
Alignments = tuple[tuple[int, int], ...]

# CuPy passes a number as whatever type it has, and the kernel expects these.
_PASSED_AS: dict[object, Callable[[Any], Any]] = {
    bool: int,
    int: np.int64,
    float: float,
    complex: np.complex128,
}


def number_conversions(work: Primitive) -> list[tuple[int, Callable[[Any], Any]]]:
    """The slot of each number among the arguments, and what converts it."""
    if len(work.tensors) == len(work.operands):
        return []
    kinds = enumerate(work.operands, len(work.results))
    return [(slot, _PASSED_AS[kind]) for slot, kind in kinds if kind in _PASSED_AS]


def alignments_of(values: list[Any], slots: list[int]) -> Alignments:
    return tuple([(slot, gcd(values[slot], VECTOR_BYTES)) for slot in slots])


@planned_untyped
def arguments_of(count: int, alignments: Alignments) -> tuple[Argument, ...]:
    by_slot = dict(alignments)
    return tuple(Argument(by_slot.get(slot, VECTOR_BYTES)) for slot in range(count))
