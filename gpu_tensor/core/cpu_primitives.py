"""Primitives that only the CPU has. On other devices their ops are composed of several.

Several have results whose length depends on the data. A GPU is waited for between counting and
writing, but here one kernel does both, and no plan is made for each new length.
"""

from dataclasses import dataclass

from gpu_tensor.core.primitives import Primitive
from gpu_tensor.layout import Ints


@dataclass(frozen=True)
class SizedByData(Primitive):
    """Results are planned with a first dim of 1. The kernel gives them their length and memory.

    Operands may be empty, but for that of `Unique`. No graph can hold one of these.
    """


@dataclass(frozen=True)
class Coordinates(SizedByData):
    """Where a contiguous mask, taken in `shape`, is True: a matrix, or a vector for each dim."""

    shape: Ints


@dataclass(frozen=True)
class Compress(SizedByData):
    """The slices along dim 0 of the first operand for which a contiguous 1-D mask is True."""


@dataclass(frozen=True)
class Bincount(SizedByData):
    """How often each number from 0 is in a vector of integers. A negative one is an error."""

    minlength: int


@dataclass(frozen=True)
class Unique(SizedByData):
    """The distinct values of a contiguous tensor of integers, float32 or float64, in order.

    The first of equals stands for them, and each NaN for itself. On request there follow which of
    them each element is, planned in the operand's shape, and their counts.
    """

    sorts: bool  # else only neighbours count as equal, and the order stays
    with_inverse: bool
    with_counts: bool


@dataclass(frozen=True)
class ClassLoss(Primitive):
    """`nll_loss` of float32 or float64 (N, C, ...), contiguous int64 classes and any weights."""

    ignore_index: int
    reduction: str


@dataclass(frozen=True)
class Flip(Primitive):
    """The operand with its order along `dims`, which are not empty, reversed."""

    dims: Ints


@dataclass(frozen=True)
class Triangle(Primitive):
    """Each matrix of a real operand, with zeros on one side of a diagonal.

    The diagonal is kept, and is from -rows to columns.
    """

    diagonal: int
    is_lower: bool


def not_countable(shape: Ints, lowest: int, minlength: int) -> RuntimeError:
    return RuntimeError(
        f"bincount: expected a vector and a minlength with nothing negative, "
        f"not shape {shape} from {lowest} and minlength {minlength}"
    )


@dataclass(frozen=True)
class Cosines(Primitive):
    """The cosines between rows, whose norms count as at least `eps`.

    Both operands have the result's float dtype, and contiguous rows of one length up to
    `LONGEST_ROW`. The second's leading axes broadcast to the first's, which are the result's.
    """

    LONGEST_ROW = 1 << 13

    eps: float
