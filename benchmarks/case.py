"""What a benchmark case is. Its axes have names; its work, scaling and samples follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, prod
from random import Random
from typing import Any

ITEM_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2, "int64": 8, "bool": 1}
ALIGNMENT = 16  # a scaled size keeps its remainder by this, so that odd stays odd
MISS_BYTES = 64  # what a lookup of one element fetches
CACHED_TABLE_BYTES = 128 << 20


def halved(size: int) -> int:
    if size < 4 * ALIGNMENT:
        return max(size // 2, min(size, 2))
    return size // (2 * ALIGNMENT) * ALIGNMENT + size % ALIGNMENT


def _varied(size: int, random: Random) -> int:
    drawn = max(2, round(size * 2 ** random.uniform(-1, 0.7)))
    if size < 4 * ALIGNMENT:
        return drawn
    return drawn | 1 if size % 8 else drawn // 8 * 8


@dataclass(frozen=True)
class Case:
    """One expression, `function(library, *operands)`, in PyTorch's spelling.

    `axes` names the axes of the contiguous operands and of the result, as in "bmK,bKn->bmn".
    Along a lower-case axis, a stretch of the result depends only on that stretch of the operands.
    "1" is an axis of size one.
    """

    name: str
    axes: str
    sizes: Mapping[str, int]
    dtype: str
    function: Callable[..., Any]
    scales: str = ""  # the axes that shrink first; by default, the first of `sizes`
    fixed: str = ""  # axes whose size `function` spells out
    indexes: str = ""  # the last operand holds int64 positions along this axis
    is_permutation: bool = False  # and each of its rows holds every position once
    is_padded: bool = False  # the last operand is a mask, False for up to half of each row's end
    is_lookup: bool = False  # the first operand is read only where the index points
    is_product: bool = False  # one multiply-add for each combination of all the axes
    finds: int | None = None  # the last result holds positions along this dim of the operand
    has_values: bool = True  # False if those positions are the only result
    is_fused: bool = False  # gpu_tensor runs it through `compile`
    is_replayed: bool = False  # gpu_tensor captures it once, and replays the graph
    is_random: bool = False  # so only its results' shapes and dtypes are checked
    # Draws the first operand's square matrices, given a generator, their count and their order.
    matrices: Callable[..., Any] | None = None

    @property
    def operand_axes(self) -> list[str]:
        return self.axes.split("->")[0].split(",")

    @property
    def result_axes(self) -> str:
        return self.axes.split("->")[1]

    @property
    def operand_dtypes(self) -> list[str]:
        *first, last = [self.dtype] * len(self.operand_axes)
        return [*first, "int64" if self.indexes else "bool" if self.is_padded else last]

    def shape(self, axes: str) -> tuple[int, ...]:
        return tuple(1 if axis == "1" else self.sizes[axis] for axis in axes)

    @property
    def description(self) -> str:
        return " ".join(str(list(self.shape(axes))).replace(" ", "") for axes in self.operand_axes)

    @property
    def operand_bytes(self) -> list[int]:
        pairs = zip(self.operand_axes, self.operand_dtypes, strict=True)
        return [prod(self.shape(axes)) * ITEM_BYTES[dtype] for axes, dtype in pairs]

    @property
    def result_bytes(self) -> int:
        item = ITEM_BYTES[self.dtype] * self.has_values + 8 * (self.finds is not None)
        return prod(self.shape(self.result_axes)) * item

    @property
    def held_bytes(self) -> int:
        return sum(self.operand_bytes) + self.result_bytes

    @property
    def least_bytes(self) -> int:
        """What must pass through memory: each operand read once, and the result written."""
        if not self.is_lookup:
            return self.held_bytes
        table, fetched = self.operand_bytes[0], self.result_bytes
        if len(self.operand_axes[0]) == 1:
            fetched = prod(self.shape(self.result_axes)) * MISS_BYTES
        has_reuse = table <= CACHED_TABLE_BYTES
        return self.held_bytes - table + (min(table, fetched) if has_reuse else fetched)

    @property
    def flops(self) -> int:
        return 2 * prod(self.sizes.values()) * self.is_product

    @property
    def first_to_shrink(self) -> str:
        return self.scales or next(iter(self.sizes))

    def resized(self, **sizes: int) -> Case:
        return replace(self, sizes={**self.sizes, **sizes})

    def shrunk(
        self, axes: Sequence[str], nbytes: float, flops: float = inf, in_turn: bool = False
    ) -> Case:
        """Halves the largest of `axes`, or each in turn, until the case fits or none can shrink."""
        case = self
        while case.held_bytes > nbytes or case.flops > flops:
            sizes = {axis: case.sizes[axis] for axis in axes if case.sizes[axis] > 2}
            if not sizes:
                break
            axis = max(sizes, key=lambda a: sizes[a] / (self.sizes[a] if in_turn else 1))
            case = case.resized(**{axis: halved(sizes[axis])})
        return case

    def fitted(self, nbytes: float, flops: float = inf) -> Case:
        """The case within the limits, and as like itself as they allow."""
        alike = self.shrunk(self.first_to_shrink, nbytes, flops, in_turn=True)
        others = [axis for axis in self.sizes if axis not in self.fixed]
        return alike.shrunk(others, nbytes, flops)

    def drawn(self, name: str, random: Random) -> Case:
        """The same expression on other sizes, which are no more than half as much work again."""
        sizes = {a: _varied(size, random) for a, size in self.sizes.items() if a not in self.fixed}
        varied = replace(self.resized(**sizes), name=name)
        return varied.fitted(1.5 * self.held_bytes, 1.5 * self.flops)


@dataclass(frozen=True)
class Family:
    """Cases that are reported together, and the targets of their geometric mean."""

    key: str
    title: str
    cases: Sequence[Any] = field(repr=False)
    gpu_target: float | None = None  # times PyTorch eager's speed
    limit_target: float | None = None  # the share of the card's limit
    cpu_target: float | None = None  # times PyTorch eager's speed
    holds_each_case: bool = False  # to the speed target, and not only their mean
    cpu_group: str = ""  # what it counts towards in the CPU's overall means
    is_headline: bool = False  # it counts towards the GPU's overall mean
    is_drawn: bool = True  # other shapes are drawn from it
    has_fixed_size: bool = False  # neither scaled nor held against a limit
    contenders: Sequence[str] = ()  # the only ones that can run it, if not all can
    workload: Any = None  # in place of `Workload`, for cases that are not a `Case`
    cpu_only: bool = False  # its cases then keep their dtype on the CPU; others run in float32
    gpu_only: bool = False
    gpu_least: float | None = None  # the target of its worst float32 case, beside that of the mean
    cpu_least: float | None = None
    cpu_title: str = ""  # where `title` names a dtype that the CPU does not run it in
    is_broad: bool = False  # it has many cases, so each is timed briefly and more shapes are drawn

    def admits(self, contender: str) -> bool:
        return not self.contenders or contender in self.contenders
