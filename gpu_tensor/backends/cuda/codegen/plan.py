"""What a planner is given and what it returns. Nothing here needs CuPy or a GPU.

A planner is a function `plan(primitive, arguments, gpu) -> Plan`. Its arguments stand for the
primitive's results, then its operands. A planner may call another on scratch buffers.

A launch holds a C++ call as `Code`: text, which is compiled in, and the values that the kernel is
given at run time. `source.py` makes both the entry point and its packed parameters from that, so
the two cannot disagree. A new size usually changes only the values, so its kernel is found by text.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from gpu_tensor.backends.cuda.libraries.cublas import Cublas

VECTOR_BYTES = 16  # the widest load or store
WARP = 32
MAX_STATIC_SHARED_BYTES = 48 * 1024


class Gpu(NamedTuple):
    """The limits that plans depend on, and the libraries that they may ask for an algorithm."""

    name: str
    capability: int  # 90 for sm_90
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_block: int  # with the opt-in
    shared_bytes_per_multiprocessor: int
    l2_bytes: int
    cublas: Cublas | None = None


@dataclass(frozen=True, eq=False)
class Argument:
    """A tensor or number that differs from call to call."""

    alignment: int = VECTOR_BYTES  # the largest power of two, up to 16, that divides its address


@dataclass(frozen=True, eq=False, kw_only=True)
class Scratch(Argument):
    """Uninitialised device memory that lives for one call."""

    nbytes: int


def reusable_scratch(nbytes: int) -> Scratch:
    """The same for near sizes, so that their plans share the work of binding their arguments.

    Within one plan, each use must be over before the next begins.
    """
    return _scratch_of(nbytes + -nbytes % (next_power_of_two(nbytes) // 8 or 1))


@cache
def _scratch_of(nbytes: int) -> Scratch:
    return Scratch(nbytes=nbytes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Computed(Argument):
    """A tensor that is never in memory: its Load or Store calls a formula (common/computed.cuh)."""

    formula: Code
    takes_states: bool = False  # a reduction's result that wants the States, unfinished


FAULT_FLAG = Argument()


class Pointer(NamedTuple):
    argument: Argument
    pointee: str  # such as "const float"


class Number(NamedTuple):
    """An operand that is a number: it arrives as `i64`, `double` or `c128`."""

    argument: Argument
    c_type: str


class Derived(NamedTuple):
    """A structure computed at each call from an argument's address, as a size-1 NumPy array."""

    argument: Argument
    c_type: str
    compute: Callable[[int], Any]


class Parameter(NamedTuple):
    """A number that is fixed by the plan but not compiled in, such as a size or a stride."""

    c_type: str  # i32, u32, i64, u64, float or double
    value: float


Input = Pointer | Number | Derived
PARAMETER_MARK, INPUT_MARK = "@", "$"


class Code(NamedTuple):
    """C++ with a mark for each thing that comes at run time, such as `Rows{$, @i32}`."""

    text: str
    values: tuple[float, ...] = ()  # of the Parameters, whose marks are followed by their types
    inputs: tuple[Input, ...] = ()


Expression = str | Input | Parameter | Code


def enclose(opening: str, parts: Sequence[Expression], closing: str) -> Code:
    """The parts, with commas between them."""
    texts: list[str] = []
    values: tuple[float, ...] = ()
    inputs: tuple[Input, ...] = ()
    for part in parts:
        if isinstance(part, Code):
            texts.append(part.text)
            values += part.values
            inputs += part.inputs
        elif isinstance(part, Parameter):
            texts.append(PARAMETER_MARK + part.c_type)
            values += (part.value,)
        elif isinstance(part, str):
            texts.append(part)
        else:
            texts.append(INPUT_MARK)
            inputs += (part,)
    return Code(f"{opening}{', '.join(texts)}{closing}", values, inputs)


@lru_cache(4096, typed=True)
def template(name: str, *arguments: object) -> str:
    """`name<arguments>`."""
    words = (str(each).lower() if isinstance(each, bool) else str(each) for each in arguments)
    return f"{name}<{', '.join(words)}>"


def construct(c_type: str, *fields: Expression) -> Code:
    """`c_type{fields}`; with an empty type, a braced list."""
    return enclose(c_type + "{", fields, "}")


def invoke(function: str, *arguments: Expression) -> Code:
    return enclose(function + "(", arguments, ")")


class Launch(NamedTuple):
    name: str  # the entry point, as profilers show it: the kernel's path and its dtype
    files: Sequence[str]  # to include, from kernels/
    call: Code
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int = 0  # dynamic
    resident_blocks: int = 0  # caps registers so that this many blocks fit a multiprocessor
    may_alias: bool = False  # pointers are __restrict__ unless this is set
    chip_specific: bool = False  # compiled for sm_90a, say, rather than sm_90
    cluster: int = 1  # blocks along x that run together, from sm_90 on; it divides the grid
    persistent: bool = False  # a smaller grid does the same work, so clusters are cut to what fits


class LibraryCall(NamedTuple):
    """Work that a library queues. It is given the arguments' addresses or numbers, and a stream."""

    name: str  # as profilers show it
    function: Callable[..., object]
    arguments: Sequence[Argument]


Plan = Sequence[Launch | LibraryCall]
Planner = Callable[[Any, Sequence[Argument], Gpu], Plan]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def next_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length() if value > 1 else 1
