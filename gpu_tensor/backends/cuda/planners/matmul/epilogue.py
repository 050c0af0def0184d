"""Where a product's sums go: kernels/matmul/epilogue.cuh and kernels/matmul_split_k.cu."""

from math import gcd
from typing import NamedTuple

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index, View
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Argument,
    Code,
    Computed,
    Launch,
    Parameter,
    Pointer,
    ceil_div,
    invoke,
    next_power_of_two,
    reusable_scratch,
)
from gpu_tensor.backends.cuda.planners.matmul.problem import (
    BIAS,
    RESULT,
    Gemm,
    Problem,
    acc_dtype_of,
)
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.dtypes import dtype

REDUCE_THREADS = 256
MOST_LANES = 32  # leaves eight neighbouring threads to read whole sectors
PARTIALS_PER_LANE = 4


class Output(NamedTuple):
    """A sink with points (split-K index, batch axes, row, column)."""

    sink: Code
    staged: dtype  # what sums may be rounded to before the sink sees them
    width: int  # how many neighbours it takes at once

    def code(self, width: int | None = None) -> Code:
        """`width` is for a kernel that has fewer neighbours to give."""
        (text, values, inputs), staged, widest = self
        return Code(f"output<{staged.c_name}, {width or widest}>({text})", values, inputs)


def _factor(kind: dtype, value: float) -> Parameter:
    if kind.is_floating_point:
        return Parameter(kind.c_name, value)
    half = 1 << (8 * kind.itemsize - 1)
    return Parameter(kind.c_name, (int(value) + half) % (2 * half) - half)


def result_output(problem: Problem) -> Output:
    """Applies alpha, beta and the bias, and stores the result."""
    work, (batch, m, n, _), arguments = problem.work, problem.product, problem.arguments
    bias = arguments[BIAS] if len(arguments) > BIAS and work.beta != 0 else None
    strides = tuple([axis.strides for axis in (*batch, m, n)])
    factors = work.alpha, work.beta
    return strided_output(
        arguments[RESULT], bias, problem.dtype, problem.index, strides, n.size, *factors
    )


def strided_output(
    result: Argument,
    bias: Argument | None,
    element: dtype,
    index: Index,
    strides: tuple[layout.Ints, ...],
    columns: int,
    alpha: float,
    beta: float,
) -> Output:
    """`strides` has those of a Product's axes, for each axis of a point but the first."""
    kind = acc_dtype_of(element)
    by_place = tuple(zip((0, 0, 0, 0), *strides, strict=True))
    written = by_place[RESULT]
    width = gcd(functors.packed_width(result, element, written), columns)
    access = functors.access_of(result, element, written, width)
    store = functors.store(result, element, access, index, written)
    if bias is not None:
        added = View(bias, element, by_place[BIAS]).load(index, width)
    elif alpha != 1:
        beta, added = 0, invoke("constant", "0")
    else:
        return Output(store, kind if isinstance(result, Computed) else element, width)
    factors = _factor(kind, alpha), _factor(kind, beta)
    return Output(invoke("scaled", store, *factors, added), kind, width)


def output_of(problem: Problem, split_k: int) -> tuple[Output, list[Launch]]:
    """Where a kernel writes when K is in `split_k` ranges, and the launches that must follow."""
    final = result_output(problem)
    if split_k == 1:
        return final, []
    partials, reduction = split_k_reduction(problem, split_k, final)
    width = gcd(problem.product.n.size, VECTOR_BYTES // partials.dtype.itemsize)
    return Output(partials.store(problem.index, width), partials.dtype, width), [reduction]


@planned_untyped
def _reduction(
    index: Index, kind: dtype, rank: int, columns: int, split_k: int, final: Output
) -> tuple[str, int, int]:
    """What the number of rows leaves as it is: the call's text, its width and its lanes."""
    width = min(final.width, gcd(columns, VECTOR_BYTES // kind.itemsize))
    lanes = min(MOST_LANES, next_power_of_two(ceil_div(split_k, PARTIALS_PER_LANE)))
    size, count = Parameter(index, 0), Parameter("i32", 0)
    sizes = functors.shape(index, [1] * rank), size, count, count
    partials = functors.load(Argument(), kind, "packed", index, [0] * rank)
    return invoke("matmul_split_k_reduce", *sizes, partials, final.code(width)).text, width, lanes


def split_k_reduction(problem: Gemm, split_k: int, final: Output) -> tuple[View, Launch]:
    """Dense scratch for the partial results, and the launch that adds them into `final`."""
    index, kind, (rows, columns, _) = problem.index, problem.acc_dtype, problem.sizes
    shape = [1, *problem.batch, rows, columns]
    text, width, lanes = _reduction(index, kind, len(shape), columns, split_k, final)
    strides = layout.dense_strides(shape)
    scratch = reusable_scratch(split_k * strides[0] * kind.itemsize)
    shape[-1] //= width
    vectors, (_, sink_values, sink_inputs) = strides[0] // width, final.sink
    values = *functors.shape(index, shape).values, vectors, split_k, lanes, *strides, *sink_values
    call = Code(text, values, (Pointer(scratch, f"const {kind.c_name}"), *sink_inputs))
    grid = (ceil_div(vectors * lanes, REDUCE_THREADS),)
    name = f"matmul_split_k_reduce_{problem.dtype.name}"
    launch = Launch(name, ("matmul_split_k.cu",), call, grid, REDUCE_THREADS)
    return View(scratch, kind, strides), launch
