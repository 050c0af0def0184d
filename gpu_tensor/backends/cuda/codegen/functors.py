"""Builds the structures of kernels/common/access.cuh, computed.cuh and faults.cuh for a launch."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import gcd
from typing import Literal, NamedTuple
from zlib import crc32

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen.plan import (
    FAULT_FLAG,
    INPUT_MARK,
    PARAMETER_MARK,
    VECTOR_BYTES,
    Argument,
    Code,
    Computed,
    Parameter,
    Pointer,
    construct,
    invoke,
    template,
)
from gpu_tensor.base import Spec
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.errors import Fault
from gpu_tensor.dtypes import dtype

Index = Literal["i32", "i64"]
Access = Literal["packed", "repeated", "strided"]

_LARGEST_32_BIT_EXTENT = 2**31 - 2**26  # leaves room for threads that step past the end

FAULTS_BY_CODE: dict[int, Fault] = {}


def index_type(specs: Iterable[Spec], largest: int = 0) -> Index:
    """The narrowest type that holds `largest`, and every position and offset in these tensors."""
    for spec in specs:
        if spec.span > _LARGEST_32_BIT_EXTENT or spec.numel > _LARGEST_32_BIT_EXTENT:
            return "i64"
    return "i32" if largest <= _LARGEST_32_BIT_EXTENT else "i64"


def packed_width(argument: Argument, element: dtype, strides: Sequence[int]) -> int:
    """How many neighbours along the last axis one aligned access can take, in every row."""
    if strides[-1] != 1:
        return 1
    return gcd(argument.alignment // element.itemsize, *strides[:-1])


def access_of(argument: Argument, element: dtype, strides: Sequence[int], width: int) -> Access:
    """How to reach `width` neighbours along the last axis, from a multiple of `width`."""
    if strides[-1] == 0:
        return "repeated"
    widest = min(width, VECTOR_BYTES // element.itemsize)
    is_packed = strides[-1] == 1 and packed_width(argument, element, strides) >= widest
    return "packed" if is_packed else "strided"


# Most of a plan is built by the next few functions. Their text is the same for every size, so it is
# made once, from zeros.


@cache
def _values_text(index: Index, count: int) -> str:
    return construct("", *[Parameter(index, 0)] * count).text


def values(index: Index, numbers: Iterable[int]) -> Code:
    numbers = tuple(numbers)
    return Code(_values_text(index, len(numbers)), numbers)


def members(c_type: str, numbers: tuple[int, ...]) -> Code:
    """Neighbouring members of a structure, without braces."""
    return Code(", ".join([PARAMETER_MARK + c_type] * len(numbers)), numbers)


@cache
def _divisor_text(index: Index) -> str:
    fields = Parameter(index, 0), Parameter(f"u{index[1:]}", 0), Parameter("i32", 0)
    return construct(template("Divisor", index), *fields).text


def _divisor_values(index: Index, value: int) -> tuple[int, int, int]:
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << (32 if index == "i32" else 64)) // value + 1, shift


def divisor(index: Index, value: int) -> Code:
    """A Divisor: the multiplier and shift that divide by `value`."""
    return Code(_divisor_text(index), _divisor_values(index, value))


@cache
def _shape_text(index: Index, rank: int) -> str:
    divisors = construct("", *[_divisor_text(index)] * (rank - 1))
    return construct(template("Shape", index, rank), divisors).text


def shape(index: Index, sizes: Sequence[int]) -> Code:
    """A Shape, which turns a row-major position into a Point."""
    numbers: tuple[int, ...] = ()
    for size in sizes[1:]:
        numbers += _divisor_values(index, size)
    return Code(_shape_text(index, len(sizes)), numbers)


@cache
def _access_text(functor: str, c_name: str, access: Access, index: Index, rank: int) -> str:
    name = template(functor, c_name, f"Access::{access}", index, rank)
    return construct(name, INPUT_MARK, _values_text(index, rank)).text


def _computed(
    argument: Computed, element: dtype, access: Access, index: Index, strides: Sequence[int]
) -> Code:
    name = template("computed", element.c_name, f"Access::{access}", index, len(strides))
    return invoke(name, construct("", values(index, strides)), argument.formula)


def load(
    argument: Argument, element: dtype, access: Access, index: Index, strides: Sequence[int]
) -> Code:
    if isinstance(argument, Computed):
        return _computed(argument, element, access, index, strides)
    text = _access_text("Load", element.c_name, access, index, len(strides))
    return Code(text, tuple(strides), (Pointer(argument, f"const {element.c_name}"),))


def store(
    argument: Argument, element: dtype, access: Access, index: Index, strides: Sequence[int]
) -> Code:
    if isinstance(argument, Computed):
        return _computed(argument, element, access, index, strides)
    text = _access_text("Store", element.c_name, access, index, len(strides))
    return Code(text, tuple(strides), (Pointer(argument, element.c_name),))


class View(NamedTuple):
    """A tensor as a kernel addresses it."""

    argument: Argument
    dtype: dtype
    strides: layout.Ints

    def packed_width(self) -> int:
        return packed_width(self.argument, self.dtype, self.strides)

    def load(self, index: Index, width: int) -> Code:
        return _reached(load, self, index, width)

    def store(self, index: Index, width: int) -> Code:
        return _reached(store, self, index, width)


@planned_untyped
def _reached(functor: Callable[..., Code], view: View, index: Index, width: int) -> Code:
    """A new number of rows leaves the strides as they were."""
    return functor(view.argument, view.dtype, access_of(*view, width), index, view.strides)


def flattened(functor: Callable[..., Code], argument: Argument, spec: Spec, domain: Spec) -> Code:
    """Reaches a tensor by position in the dense `domain`, which it broadcasts to."""
    axes = layout.axes_of(domain.shape, domain.strides, spec.strides_as(domain.shape))
    axes = layout.merge_axes(sorted(axes, key=lambda axis: axis.strides[0], reverse=True))
    axes = axes or [layout.Axis(1, (1, 1))]
    strides = [axis.strides[1] for axis in axes]
    grain = VECTOR_BYTES if len(axes) == 1 else gcd(axes[-1].size, VECTOR_BYTES)
    aligned = packed_width(argument, spec.dtype, strides)
    if 1 < aligned < VECTOR_BYTES // spec.dtype.itemsize:
        grain = min(grain, aligned)
    access = access_of(argument, spec.dtype, strides, grain)
    index = index_type((spec, domain))
    tensor = functor(argument, spec.dtype, access, index, strides)
    return invoke(template("flattened", grain), shape(index, [axis.size for axis in axes]), tensor)


def reporter(fault: Fault) -> Code:
    """A Reporter, which a kernel calls to have `fault` raised on the host."""
    code = crc32(fault.message.encode()) + 1  # 0 means no fault
    FAULTS_BY_CODE[code] = fault
    return construct("Reporter", Pointer(FAULT_FLAG, "FaultFlag"), Parameter("i64", code))
