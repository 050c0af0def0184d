"""Chooses what one thread of kernels/matmul_skinny.cu loads. Most sizes share a choice."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import ceil_div, next_power_of_two, template
from gpu_tensor.backends.cuda.planners.matmul import register_tile
from gpu_tensor.backends.cuda.planners.matmul.problem import Operand, acc_dtype_of
from gpu_tensor.backends.cuda.planners.matmul.register_tile import MMA, Multiplier, StridedRange
from gpu_tensor.core.caching import planned_untyped

THREADS = 128
MOST_NARROW_LINES = 16
LONGEST_SHORT_K = 8
SUM_BYTES = 256  # of registers that a thread spends on sums
BYTES_IN_FLIGHT = 128  # for each thread, in at most MOST_LOADS loads
MOST_LOADS = 32
AMPLE_LINES = 8 * MMA.line_lanes  # no tile is wider


class Side(NamedTuple):
    """As much of an operand as a tile depends on."""

    k_major: bool
    whole_width: int
    lines: int

    @staticmethod
    def of(operand: Operand) -> "Side":
        return Side(operand.k_major, operand.whole_width, min(operand.lines, AMPLE_LINES))

    def width(self, lines: StridedRange, ks: StridedRange) -> int:
        return min(self.whole_width, (ks if self.k_major else lines).run)


class Kind(NamedTuple):
    """As much of a product as a tile depends on."""

    dtype: dtypes.dtype
    index_type: Index
    has_tensor_cores: bool
    wide: Side
    narrow: Side
    depth: int  # any K that is not short counts as LONGEST_SHORT_K + 1


@dataclass(eq=False)
class Tile:
    """What one thread loads: `rounds` register tiles of each operand in each iteration."""

    kind: Kind
    multiplier: Multiplier
    wide: StridedRange
    narrow: StridedRange
    ks: StridedRange
    rounds: int

    def __post_init__(self) -> None:
        kind = self.kind
        self.workers = THREADS // self.multiplier.lanes
        self.wide_lines = self.wide.length * self.multiplier.line_lanes  # in an item
        self.narrow_lines = self.narrow.length * self.multiplier.line_lanes
        self.round_depth = self.ks.length * self.multiplier.k_lanes
        self.iteration_depth = self.rounds * self.round_depth
        self.wide_width = kind.wide.width(self.wide, self.ks)
        self.narrow_width = kind.narrow.width(self.narrow, self.ks)
        ranges = (each.c_type(kind.index_type) for each in (self.wide, self.narrow, self.ks))
        self._c_arguments = self.multiplier.c_type, *ranges, self.rounds

        sum_bytes = self.wide.length * self.narrow.length * acc_dtype_of(kind.dtype).itemsize
        # How many blocks a multiprocessor's registers can hold without spills.
        self.resident_blocks = 4 - (sum_bytes >= SUM_BYTES // 2) - (kind.index_type == "i64")
        # Given no budget the compiler delays loads to save registers, which the largest tiles need.
        self.register_budget = 0 if sum_bytes == SUM_BYTES else self.resident_blocks

    def c_type(self, wide_is_left: bool, is_sliced_k: bool) -> str:
        return template("SkinnyTile", *self._c_arguments, wide_is_left, is_sliced_k)


def _rounds(kind: Kind, lines: StridedRange, ks: StridedRange) -> int:
    elements = min(BYTES_IN_FLIGHT // kind.dtype.itemsize, MOST_LOADS * kind.wide.width(lines, ks))
    if lines.length == 1:
        elements //= 2  # the narrow operand's loads are as many
    return max(1, elements // (lines.length * ks.length))


def _k_run(kind: Kind, most: int) -> int:
    if kind.wide.k_major:
        return min(kind.wide.whole_width, most)
    return min(kind.narrow.whole_width, 4, most) if kind.narrow.k_major else 1


def _mma_tile(kind: Kind) -> Tile:
    wide = kind.wide
    needed = max(2, next_power_of_two(ceil_div(wide.lines, MMA.line_lanes)))
    count = min(needed, 4 if wide.k_major else 8)
    lines = StridedRange(count, count if wide.k_major else min(count, wide.whole_width))
    run = _k_run(kind, 8)
    ks = StridedRange(max(run, register_tile.MMA_DEPTH), run)
    narrow_lines = StridedRange(ceil_div(kind.narrow.lines, MMA.line_lanes), 1)
    return Tile(kind, MMA, lines, narrow_lines, ks, _rounds(kind, lines, ks))


@planned_untyped
def fma_tile(kind: Kind, wide_run: int) -> Tile:
    most = SUM_BYTES // acc_dtype_of(kind.dtype).itemsize
    count = min(next_power_of_two(kind.narrow.lines), MOST_NARROW_LINES)
    wide_run = min(wide_run, most // min(count, 8))
    count = min(count, most // wide_run)
    narrow_lines = StridedRange(count, count)
    wide_count = max(wide_run, min(next_power_of_two(kind.wide.lines), 4, most // count))
    lines = StridedRange(wide_count, wide_run)
    run = _k_run(kind, most // max(count, lines.length))
    ks = StridedRange(run, run)
    # The narrow operand's loads take registers too, and the fewest in plain float32.
    is_short_k = kind.depth <= LONGEST_SHORT_K
    has_room = kind.dtype is dtypes.float32 and kind.index_type == "i32" and not is_short_k
    narrow_loads = count * run // kind.narrow.width(narrow_lines, ks)
    rounds = max(1, min(_rounds(kind, lines, ks), MOST_LOADS * (1 + has_room) // narrow_loads))
    if is_short_k:
        rounds = min(rounds, next_power_of_two(kind.depth // run))
    return Tile(kind, register_tile.fma_multiplier(kind.dtype), lines, narrow_lines, ks, rounds)


@planned_untyped
def small_tile(kind: Kind) -> Tile:
    """Small work is bound by the launch, so one variant serves all its sizes and alignments."""
    lines, multiplier = StridedRange(2, 1), register_tile.fma_multiplier(kind.dtype)
    return Tile(kind, multiplier, lines, lines, StridedRange(1, 1), 8)


@planned_untyped
def usual_tile(kind: Kind) -> Tile:
    wide = kind.wide
    # Lanes of mma.sync that load single elements would use too little of each sector.
    most_scalar_lines = 2 if wide.whole_width > 1 else 4
    is_worth_it = kind.narrow.lines > most_scalar_lines and min(wide.lines, kind.depth) > 8
    if is_worth_it and kind.has_tensor_cores:
        return _mma_tile(kind)
    return fma_tile(kind, 1 if wide.k_major else wide.whole_width)
