"""How a primitive's tensors and numbers are described to its planner, and passed to its plan."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import gcd
from typing import Any, NamedTuple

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


class Slots(NamedTuple):
    """Places among a primitive's results and operands."""

    tensors: tuple[int, ...]
    numbers: Mapping[int, Callable[[Any], Any]]  # each with what converts it


def slots_of(work: Primitive) -> Slots:
    if len(work.tensors) == len(work.operands):
        return _slots(len(work.results) + len(work.operands))
    return _slots(len(work.results), *map(_PASSED_AS.get, work.operands))


@cache
def _slots(leading_tensors: int, *conversions: Callable[[Any], Any] | None) -> Slots:
    """A conversion of None stands for one more tensor."""
    numbers = {slot: each for slot, each in enumerate(conversions, leading_tensors) if each}
    count = leading_tensors + len(conversions)
    return Slots(tuple(slot for slot in range(count) if slot not in numbers), numbers)


def alignments_of(values: list[Any], slots: Sequence[int]) -> Alignments:
    return tuple([(slot, gcd(values[slot], VECTOR_BYTES)) for slot in slots])


@planned_untyped
def arguments_of(count: int, alignments: Alignments) -> tuple[Argument, ...]:
    by_slot = dict(alignments)
    return tuple(Argument(by_slot.get(slot, VECTOR_BYTES)) for slot in range(count))
