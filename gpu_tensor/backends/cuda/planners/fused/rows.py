"""Plans groups whose reductions feed their own rows, for kernels/fused_rows.cu."""

from math import gcd

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import View
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Code,
    Expression,
    Launch,
    Parameter,
    ceil_div,
    construct,
    invoke,
    next_power_of_two,
    template,
)
from gpu_tensor.backends.cuda.planners import map, thread_groups
from gpu_tensor.backends.cuda.planners.fused.formulas import FILES, Group, names
from gpu_tensor.backends.cuda.planners.reduce.reducers import reducer_of
from gpu_tensor.base import Spec
from gpu_tensor.core.primitives import Fused, Reduce
from gpu_tensor.layout import Axis

LONGEST_ROW = 1 << 16  # elements; beyond, the rows of a full card no longer fit L2
FEW_ROWS, LONGEST_OF_FEW_ROWS = 64, 1 << 14  # a block for each would leave most of the card idle
MOST_LANES = 512
HELD_BYTES = 96, 128  # in each thread: by choice, and at most
LEAST_BYTES = 3  # that an element counts for, as the compiler keeps some narrow ones widened
STEPS = (1, 2, 3, 4, 6, 8, 12, 16)  # the counts of vectors per thread that are compiled


def _axes(work: Fused) -> tuple[list[Axis], list[Axis]]:
    """The kept and the reduced axes, with the result's stride and then each tensor's."""
    reduce = next(term.work for term in work.terms if isinstance(term.work, Reduce))
    shape = reduce.tensors[0].shape
    axes = layout.axes_of(shape, *(x.strides_as(shape) for x in (work.result, *work.tensors)))
    kept = [axis for dim, axis in enumerate(axes) if dim not in reduce.dims]
    return layout.merge_axes(kept), layout.merge_axes(axes[dim] for dim in reduce.dims)


def accepts(work: Fused) -> bool:
    reducers = [term.work.reducer for term in work.terms if isinstance(term.work, Reduce)]
    kept, reduced = _axes(work)
    if "argmax" in reducers or "argmin" in reducers or len(reduced) != 1:
        return False
    longest = LONGEST_ROW if layout.volume(kept) >= FEW_ROWS else LONGEST_OF_FEW_ROWS
    return reduced[0].size <= longest and max(reduced[0].strides) <= 1


def _program(group: Group, along: set[int], held: set[int]) -> str:
    """Takes the Row, the sink, a source or number for each operand, and each reduction's Reducer.

    `along` are the operands that vary along the row. Other values are computed once for each row.
    """
    along, body = set(along), ""
    for value, operand in enumerate(group.work.operands):
        verb = "held" if value in held else "streamed" if value in along else "value"
        read = f"row.{verb}(given{value})" if isinstance(operand, Spec) else f"given{value}"
        body += f"\n    auto x{value} = {read};"

    def source(value: int) -> str:
        maps, reads = group.needs(value, group.terms.keys() - along)
        sources = [f"x{each}" if each in along else f"constant(x{each})" for each in reads]
        return f"apply({group.function(value, maps, names(reads))}, {', '.join(sources)})"

    for value, (work, sources) in group.terms.items():
        if isinstance(work, Reduce):
            body += group.statement(value, f"row.reduce(given{value}, {source(sources[0])})")
        elif along.isdisjoint(sources):
            body += group.statement(value)
        else:
            along.add(value)
    reduced = group.spec(group.anchors[0])
    if group.work.result.numel > reduced.numel:
        body += f"\n    row.write(sink, {source(group.last)});"
    else:
        body += f"\n    row.write_value(sink, x{group.last});"
    given = [*range(len(group.work.operands)), *group.anchors]
    return f"[](auto row, auto sink{''.join(f', auto given{each}' for each in given)}) {{{body} }}"


def _worth_holding(group: Group, along: set[int]) -> set[int]:
    """The operands that more than one pass along the row reads."""
    passes = [group.terms[anchor].sources[0] for anchor in group.anchors]
    passes += [] if group.last in group.anchors else [group.last]
    reads = [value for each in passes for value in group.needs(each)[1]]
    return {value for value in along if reads.count(value) > 1}


def plan(group: Group) -> list[Launch]:
    work = group.work
    kept, (line,) = _axes(work)
    kept = kept or [Axis(1, (0,) * len(line.strides))]
    tensors = [n for n, operand in enumerate(work.operands) if isinstance(operand, Spec)]
    written, *read = zip(*(axis.strides for axis in (*kept, line)), strict=True)
    strides = dict(zip(tensors, read, strict=True))
    along = {value for value in tensors if strides[value][-1]}
    held = _worth_holding(group, along)
    reduces = [x.work for x in work.terms if isinstance(x.work, Reduce)]
    index = functors.index_type((work.result, reduces[0].tensors[0], *work.tensors))

    # The tensors that differ from row to row are nearly all the traffic, so they set the width.
    bulk = [(group.arguments[x], group.spec(x).dtype, strides[x]) for x in sorted(along)]
    bulk = [each for each in bulk if any(each[2][:-1])] or bulk
    bulk += [(group.results[0], work.result.dtype, written)] * written[-1]
    width = gcd(line.size, VECTOR_BYTES // 2, *(functors.packed_width(*each) for each in bulk))
    vectors = line.size // width
    held_bytes = sum(max(LEAST_BYTES, group.spec(x).dtype.itemsize) for x in held)
    vector_bytes = width * max(held_bytes, LEAST_BYTES)
    chosen, most = (min(max(each // vector_bytes, 1), STEPS[-1]) for each in HELD_BYTES)
    lanes = min(next_power_of_two(ceil_div(vectors, chosen)), MOST_LANES)
    lanes = max(lanes, min(2, next_power_of_two(vectors)))  # to use whole sectors
    is_held = lanes * most >= vectors
    steps = next(x for x in STEPS if x * lanes >= vectors) if is_held else min(chosen, 4)

    def given(value: int) -> Expression:
        argument, operand = group.arguments[value], work.operands[value]
        if not isinstance(operand, Spec):
            return map.number_of(argument, operand)
        return View(argument, operand.dtype, strides[value]).load(index, width)

    threads = max(lanes, thread_groups.THREADS)
    row_groups = thread_groups.on_rows(index, layout.volume(kept), lanes, threads)
    reducers = [reducer_of(reduce, index) for reduce in reduces]
    call = invoke(
        template("fused_rows", width, steps, is_held),
        row_groups.code,
        functors.shape(index, [axis.size for axis in kept]),
        Parameter(index, vectors),
        _program(group, along, held),
        View(group.results[0], work.result.dtype, written).store(index, width),
        *(given(value) for value in range(len(work.operands))),
        *(construct(reducer.c_type, *reducer.fields) for reducer in reducers),
    )
    name = f"fused_rows_{'registers' if is_held else 'long'}_{work.result.dtype.name}"
    return [Launch(name, ("fused_rows.cu", *FILES), call, (row_groups.blocks,), row_groups.threads)]


def on_first(count: int, launch: Launch) -> Launch:
    """A launch of `plan` that has one kept axis, cut down to `count` rows."""
    text, (_, lane_bits, *others), inputs = launch.call  # its RowGroups come first
    call = Code(text, (count, lane_bits, *others), inputs)
    return launch._replace(call=call, grid=(ceil_div(count, launch.threads >> int(lane_bits)),))
