"""A product as the tiled kernels see it, and the ways of computing one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import gcd, prod
from typing import NamedTuple

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import (
    INPUT_MARK,
    VECTOR_BYTES,
    Argument,
    Code,
    Gpu,
    Launch,
    Parameter,
    Pointer,
    construct,
    template,
)
from gpu_tensor.core.primitives import Matmul
from gpu_tensor.layout import Axis, Ints, Product

RESULT, LEFT, RIGHT, BIAS = range(4)  # places in an axis's strides, and among the arguments
_NO_BATCH = (Axis(1, (0, 0, 0, 0)),)


@dataclass(eq=False)
class Operand:
    """The left or the right matrices. A line is a row of the left or a column of the right."""

    argument: Argument
    dtype: dtypes.dtype
    batch_strides: Ints
    line_stride: int
    k_stride: int
    lines: int
    depth: int
    span: int

    def __post_init__(self) -> None:
        inner, outer = self.k_stride, self.line_stride
        # Whether neighbours in memory lie along K, rather than along M or N.
        self.k_major = inner == 1 or (outer != 1 and (outer == 0 or 0 < inner <= outer))
        if not self.k_major:
            inner, outer = outer, inner
        # How many such neighbours one aligned access can take; 0 if they have gaps between.
        strides = (*self.batch_strides, outer, inner)
        self.width = functors.packed_width(self.argument, self.dtype, strides) if inner == 1 else 0
        # The widest access that also never hangs over the matrix's edge.
        self.whole_width = gcd(self.width or 1, self.depth if self.k_major else self.lines)

    @property
    def is_aligned(self) -> bool:
        return self.width * self.dtype.itemsize == VECTOR_BYTES

    def code(self, index: Index) -> Code:
        """An Operand of kernels/matmul/schedule.cuh."""
        text, pointee = _operand_text(self.dtype, index, len(self.batch_strides))
        numbers = *self.batch_strides, self.line_stride, self.k_stride, self.span
        return Code(text, numbers, (Pointer(self.argument, pointee),))


@cache
def _operand_text(dtype: dtypes.dtype, index: Index, rank: int) -> tuple[str, str]:
    """Its Code's text, which is the same for every size, and the type that it points to."""
    strides, zero = functors.values(index, [0] * rank), Parameter(index, 0)
    name = template("Operand", dtype.c_name, index, rank)
    return construct(name, INPUT_MARK, strides, zero, zero, zero).text, f"const {dtype.c_name}"


class Gemm:
    """As much of a product as its schedule and split-K depend on."""

    def __init__(
        self, batch: Ints, sizes: tuple[int, int, int], dtype: dtypes.dtype, index: Index, gpu: Gpu
    ) -> None:
        """`batch` has at least one size, and `sizes` are M, N and K."""
        self.batch, self.batches, self.sizes = batch, prod(batch), sizes
        self.dtype, self.acc_dtype, self.index, self.gpu = dtype, acc_dtype_of(dtype), index, gpu


@dataclass(eq=False)
class Problem(Gemm):
    work: Matmul
    product: Product  # with at least one batch axis
    arguments: Sequence[Argument]  # result, left, right, and the bias if there is one
    gpu: Gpu

    def __post_init__(self) -> None:
        result, (batch, m, n, k) = self.work.result, self.product
        index = functors.index_type((result, *self.work.tensors))
        sizes = m.size, n.size, k.size
        super().__init__(tuple([size for size, _ in batch]), sizes, result.dtype, index, self.gpu)
        self.left, self.right = self._operand(LEFT, m), self._operand(RIGHT, n)

    def _operand(self, place: int, axis: Axis) -> Operand:
        (lines, line_strides), (depth, k_strides) = axis, self.product.k
        # The stride of an axis of size 1 would mislead about the layout.
        line_stride = line_strides[place] if lines > 1 else 0
        k_stride = k_strides[place] if depth > 1 else 0
        span = 1 + (lines - 1) * line_stride + (depth - 1) * k_stride
        batch_strides: Ints = ()
        for size, strides in self.product.batch:
            batch_strides += (strides[place],)
            span += (size - 1) * strides[place]
        argument, element = self.arguments[place], self.dtype
        return Operand(argument, element, batch_strides, line_stride, k_stride, lines, depth, span)


def acc_dtype_of(dtype: dtypes.dtype) -> dtypes.dtype:
    """The type of accumulators. Narrow integers wrap round alike in 32 bits."""
    return dtypes.int32 if dtype.itemsize < 4 and not dtype.is_floating_point else dtype.widened


def problem_of(work: Matmul, product: Product, arguments: Sequence[Argument], gpu: Gpu) -> Problem:
    """Transposes the whole product if that makes the result's rows contiguous."""
    batch, m, n, k = product
    if not batch:
        product = Product(_NO_BATCH, m, n, k)
    if m.size > 1 and m.strides[RESULT] == 1:
        batch = tuple(map(_swapped, product.batch))
        product = Product(batch, _swapped(n), _swapped(m), _swapped(k))
        result, left, right, *bias = arguments
        arguments = (result, right, left, *bias)
    return Problem(work, product, arguments, gpu)


def _swapped(axis: Axis) -> Axis:
    result, left, right, bias = axis.strides
    return Axis(axis.size, (result, right, left, bias))


class Candidate(NamedTuple):
    """A kernel with one choice of tiles."""

    name: str  # unique, and stable: tuned tables store it
    serves: Callable[[Problem], bool]  # whether it gives right results, at any speed
    plan: Callable[[Problem], list[Launch]]
