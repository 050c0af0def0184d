"""Plans elementwise work for kernels/map.cu."""

from collections.abc import Sequence
from functools import cache
from math import prod

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index, View
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Argument,
    Code,
    Computed,
    Expression,
    Gpu,
    Launch,
    Number,
    Parameter,
    ceil_div,
    construct,
    enclose,
    invoke,
    next_power_of_two,
    template,
)
from gpu_tensor.base import Spec
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.errors import bad_index
from gpu_tensor.core.operators import Operator
from gpu_tensor.core.primitives import Arange, Map, Offsets, Operand, Primitive
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis

FILES = ("map.cu", "common/computed.cuh", "common/math.cuh", "common/faults.cuh")
COMPLEX_FILES = ("common/complex_math.cuh",)
THREADS = 256
STEPS_BY_WIDTH = {1: 8, 2: 4, 4: 4, 8: 2, 16: 2}  # 32 bytes or more in flight for each thread
COMPLEX_STEPS = 2  # of 16 bytes each, as a rule; more would only repeat long functions
SMALLEST_TILED_SIDE = 32
SHORTEST_BAND = 4096  # columns; from here, a tile is as low as the rows are few, and wider
SMALLEST_FLAT = 2**16  # elements; below, speed is all latency, and more variants only cost compiles
SECTOR_BYTES = 32


def number_of(argument: Argument, kind: Operand) -> Number:
    return Number(argument, "double" if kind is float else "c128" if kind is complex else "i64")


def function_of(work: Map) -> Code:
    """The operator as a lambda that takes its operands in their stored types."""
    return _function(work.operator, work.types)


@planned_untyped
def _function(operator: Operator, types: tuple[dtype, ...]) -> Code:
    names = "abcdefgh"[: len(types)]
    parameters = ", ".join(f"auto stored_{name}" for name in names)
    body = "".join(
        f" {each.widened.c_name} {name} = widen(convert<{each.c_name}>(stored_{name}));"
        for name, each in zip(names, types, strict=True)
    )
    guard = operator.guard_for(types)
    if guard is None:
        return Code(f"[]({parameters}) {{{body} return {operator.c}; }}")
    quoted = "a, b" if len(names) > 1 else "a, 0"
    body += f" if ({guard.c}) report({quoted}); return {operator.c};"
    return enclose("[report = ", (functors.reporter(guard.fault),), f"]({parameters}) {{{body} }}")


def _crossing_axis(axes: list[Axis]) -> Axis | None:
    """The axis that a transposed operand is contiguous along, if it is worth walking in tiles."""
    *outer, inner = axes
    if inner.size < SMALLEST_TILED_SIDE:
        return None
    fewest_rows = 2 if inner.size >= SHORTEST_BAND else SMALLEST_TILED_SIDE
    for axis in outer:
        pairs = zip(axis.strides, inner.strides, strict=True)
        if axis.size >= fewest_rows and any(a == 1 and b > 1 for a, b in pairs):
            return axis
    return None


@cache
def _linear_walk_text(index: Index, rank: int, width: int, steps: int) -> str:
    """The same for every size."""
    fields = functors.shape(index, [1] * rank), Parameter(index, 0), Parameter("i32", 0)
    return construct(template("LinearWalk", index, rank, width, steps), *fields).text


def linear_walk(index: Index, sizes: Sequence[int], width: int, steps: int) -> tuple[Code, int]:
    """A LinearWalk, and its number of blocks."""
    *outer, inner = sizes
    vectors = prod(outer) * (inner // width)
    shape = functors.shape(index, [*outer, inner // width])
    text = _linear_walk_text(index, len(sizes), width, steps)
    walk = Code(text, (*shape.values, vectors, inner % width))
    return walk, max(1, ceil_div(vectors, THREADS * steps))


def _tiled_walk(
    index: Index, sizes: list[int], width: int, steps: int, itemsize: int
) -> tuple[Code, int]:
    *outer, rows, columns = sizes
    lanes = min(8, SECTOR_BYTES // (width * itemsize))  # just enough to write whole sectors
    if columns >= SHORTEST_BAND:
        lanes = max(lanes, THREADS // next_power_of_two(rows))
    tiles = [*outer, ceil_div(rows, THREADS // lanes), ceil_div(columns, lanes * width * steps)]
    name = template("TiledWalk", index, len(sizes), width, steps, lanes)
    sides = Parameter(index, rows), Parameter(index, columns)
    return construct(name, functors.shape(index, tiles), *sides), prod(tiles)


def plan(work: Map, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    launch = launch_of(work.operator.name, work, function_of(work), arguments)
    return [with_headers(launch, work.operator.headers)]


def with_headers(launch: Launch, headers: Sequence[str]) -> Launch:
    return launch._replace(files=(*launch.files, *headers)) if headers else launch


def launch_of(name: str, work: Primitive, function: Code, arguments: Sequence[Argument]) -> Launch:
    """Applies a C++ function to operands that broadcast to the result."""
    result = work.result
    specs = (result, *work.tensors)
    unordered = layout.axes_of(result.shape, *[spec.strides_as(result.shape) for spec in specs])
    axes = layout.merge_axes(sorted(unordered, key=lambda axis: axis.strides, reverse=True))
    axes = axes or [Axis(1, (1,) * len(specs))]
    if crossing := _crossing_axis(axes):
        axes.remove(crossing)
        axes.insert(-1, crossing)
    sizes = [axis.size for axis in axes]
    result_strides, *operand_strides = zip(*[axis.strides for axis in axes], strict=True)

    itemsize = max([spec.dtype.itemsize for spec in specs])
    widest = VECTOR_BYTES // itemsize if result.numel > 1 else 1  # one kernel for any address
    width = min(widest, functors.packed_width(arguments[0], result.dtype, result_strides))
    while len(axes) > 1 and sizes[-1] % width:
        width //= 2
    flat_width = min(widest, functors.packed_width(arguments[0], result.dtype, (1,)))
    # Odd rows have no vectors of their own, but a dense result has if it is taken as one axis.
    is_flat = (
        not crossing and result.is_dense and flat_width > width and result.numel >= SMALLEST_FLAT
    )
    if is_flat:
        sizes, result_strides, width = [result.numel], (1,), flat_width

    index = functors.index_type(specs)
    remaining_strides = iter(operand_strides)

    def source(operand: Operand, argument: Argument) -> Code:
        if not isinstance(operand, Spec):
            return invoke("constant", number_of(argument, operand))
        if is_flat:
            formula = functors.flattened(functors.load, argument, operand, result)
            return functors.load(Computed(formula=formula), operand.dtype, "packed", index, (1,))
        return View(argument, operand.dtype, next(remaining_strides)).load(index, width)

    sources = map(source, work.operands, arguments[1:])
    store = View(arguments[0], result.dtype, result_strides).store(index, width)
    is_complex = work.is_complex
    steps = COMPLEX_STEPS if is_complex else STEPS_BY_WIDTH[width]
    walk, blocks = (
        _tiled_walk(index, sizes, width, steps, itemsize)
        if crossing
        else linear_walk(index, sizes, width, steps)
    )
    path = "tiled" if crossing else "flat" if is_flat else "linear"
    call = invoke("map", walk, invoke("computing", function, store), *sources)
    name = f"map_{path}_{name}_{result.dtype.name}"
    files = FILES + COMPLEX_FILES if is_complex else FILES
    return Launch(name, files, call, (blocks,), THREADS, may_alias=True)


def flat_launch(
    name: str,
    file: str,
    result: Spec,
    argument: Argument,
    values: Code,
    index: Index,
    width: int = 1,
    steps: int = 1,
) -> Launch:
    """Writes the source `values` to a contiguous result, taken as one axis."""
    walk, blocks = linear_walk(index, [result.numel], width, steps)
    store = functors.store(argument, result.dtype, "packed", index, (1,))
    call = invoke("map", walk, store, values)
    return Launch(f"{name}_{result.dtype.name}", (file,), call, (blocks,), THREADS)


def plan_arange(work: Arange, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    result, index = work.result, functors.index_type(work.results)
    width = functors.packed_width(arguments[0], result.dtype, (1,))
    values = invoke("progression", *map(number_of, arguments[1:], work.operands))
    steps = STEPS_BY_WIDTH[width]
    return [flat_launch("map_arange", "map.cu", result, arguments[0], values, index, width, steps)]


def plan_offsets(work: Offsets, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    captured: list[Expression] = [
        enclose("report = ", (functors.reporter(bad_index(work.op)),), "")
    ]
    parameters, body = [], "i64 offset = 0;"
    for n, (size, stride) in enumerate(zip(work.sizes, work.strides, strict=True)):
        captured.append(enclose(f"size{n} = ", (Parameter("i64", size),), ""))
        captured.append(enclose(f"stride{n} = ", (Parameter("i64", stride),), ""))
        parameters.append(f"i64 at{n}")
        body += (
            f" if (at{n} < -size{n} || at{n} >= size{n})"
            f" {{ report(at{n}, size{n}); return i64(-1); }}"
            f" offset += (at{n} < 0 ? at{n} + size{n} : at{n}) * stride{n};"
        )
    function = enclose("[", captured, f"]({', '.join(parameters)}) {{ {body} return offset; }}")
    return [launch_of("index", work, function, arguments)]
