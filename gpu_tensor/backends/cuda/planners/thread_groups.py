"""Builds the structures of kernels/common/thread_groups.cuh and staging.cuh."""

from functools import cache
from math import inf
from typing import NamedTuple

from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import (
    Code,
    Expression,
    Parameter,
    ceil_div,
    construct,
    invoke,
    next_power_of_two,
    template,
)
from gpu_tensor.layout import Axis

THREADS = 256
STAGED_VECTORS = 4 * THREADS
SMALL_INPUT = 2048  # elements; up to here speed is all latency, so one plain variant serves
MOST_SPLITS = 16384  # keeps a thread's step past the end within the slack of 32-bit offsets
LONGEST_COMPILED_ROW = 8
LINE_BYTES = 128
SECTOR_BYTES = 32


class Groups(NamedTuple):
    code: Code
    lanes: int
    blocks: int
    threads: int


@cache
def _row_groups_text(index: Index, threads: int) -> str:
    """The same for every size."""
    fields = Parameter(index, 0), Parameter("i32", 0)
    return construct(template("RowGroups", index, threads), *fields).text


def on_rows(index: Index, count: int, lanes: int, threads: int = THREADS) -> Groups:
    """`lanes` is a power of two."""
    code = Code(_row_groups_text(index, threads), (count, lanes.bit_length() - 1))
    return Groups(code, lanes, ceil_div(count, threads // lanes), threads)


def on_columns(
    index: Index, count: int, lanes: int, spacing: int, threads: int = THREADS
) -> Groups:
    bands = threads // (lanes * spacing)
    shape = functors.shape("i32", (bands, lanes, spacing))
    fields = Parameter(index, count), Parameter("i32", bands), shape
    code = construct(template("ColumnGroups", index, threads), *fields)
    return Groups(code, lanes, ceil_div(count, bands * spacing), threads)


def on_staged_rows(
    index: Index, count: int, pitch: int, width: int, per_thread: int
) -> tuple[Groups, int]:
    """Groups with at most `per_thread` elements of a row in a lane, and the rows for each group."""
    lanes = next_power_of_two(ceil_div(pitch, per_thread))
    at_once = THREADS // lanes
    rounds = STAGED_VECTORS * width // (at_once * pitch)
    name = template("RowGroups", index, THREADS)
    code = construct(name, Parameter(index, count), str(lanes.bit_length() - 1))
    return Groups(code, lanes, ceil_div(count, at_once * rounds), THREADS), rounds


def staged_sizes(pitch: int, *sizes: int) -> list[Expression]:
    """The sizes of the shortest rows are compiled in, as counting would cost more than the work."""
    return [str(n) if pitch <= LONGEST_COMPILED_ROW else Parameter("i32", n) for n in sizes]


def alignment(unaligned: Code | None) -> Code:
    """Says where the vectors of each row start: as those of this Load or Store do, if given."""
    return Code("AlignedRows{}") if unaligned is None else invoke("unaligned_like", unaligned)


def slowness(axis: Axis) -> float:
    """The stride in the first tensor. A repeated axis reads nothing new, so it is the slowest."""
    return axis.strides[0] or inf


def by_stride(axes: list[Axis]) -> list[Axis]:
    return sorted(axes, key=slowness, reverse=True) if len(axes) > 1 else axes
