"""How a primitive's tensors and numbers are described to its planner, and passed to its plan."""

from collections.abc import Callable, Mapping, Sequence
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


def slots_of(work: Primitive) -> tuple[Sequence[int], Mapping[int, Callable[[Any], Any]]]:
    """The slots of the tensors among the arguments, and what converts the number in each other."""
    slots = [*range(len(work.results) + len(work.operands))]
    if len(work.tensors) == len(work.operands):
        return slots, {}
    kinds = enumerate(work.operands, len(work.results))
    conversions = {slot: _PASSED_AS[kind] for slot, kind in kinds if kind in _PASSED_AS}
    return [slot for slot in slots if slot not in conversions], conversions


def alignments_of(values: list[Any], slots: Sequence[int]) -> Alignments:
    return tuple([(slot, gcd(values[slot], VECTOR_BYTES)) for slot in slots])


@planned_untyped
def arguments_of(count: int, alignments: Alignments) -> tuple[Argument, ...]:
    by_slot = dict(alignments)
    return tuple(Argument(by_slot.get(slot, VECTOR_BYTES)) for slot in range(count))
