"""Plans groups. Most are their anchor's own plan, with formulas for its Load and its Store."""

import re
from collections.abc import Callable, Sequence
from math import prod

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.plan import (
    Argument,
    Code,
    Computed,
    Gpu,
    Launch,
    invoke,
    template,
)
from gpu_tensor.backends.cuda.planners import gather, indexing, map, matmul, reduce, softmax
from gpu_tensor.backends.cuda.planners.fused import rows
from gpu_tensor.backends.cuda.planners.fused.formulas import FILES, Group, names
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.dispatch import Call
from gpu_tensor.core.primitives import (
    FirstRows,
    Fused,
    Gather,
    Map,
    Matmul,
    Primitive,
    Reduce,
    Softmax,
)
from gpu_tensor.layout import Axis

# Each of these is inlined for every element that a thread holds, and in a row for every pass. A few
# outlast a trip through memory, and dozens take half a minute to compile.
_LONG_FUNCTIONS = re.compile(
    r"\b(a?(sin|cos|tan)|exp|log|pow|erf|gelu|floored|normcdf|cyl)|remainder|gamma"
)
MOST_LONG_MAPS, MOST_LONG_MAPS_IN_ROWS, MOST_LONG_COMPLEX_MAPS = 6, 3, 2
# A kernel has 4,096 bytes of parameters: an operand takes 8, and each axis of a tensor up to 32.
MOST_OPERANDS, MOST_AXES = 48, 80

_ANCHOR_PLANNERS: dict[type[Primitive], Callable[..., list[Launch]]] = {
    Reduce: reduce.plan,
    Softmax: softmax.plan,
    Gather: gather.plan,
    Matmul: matmul.plan_kernels,
}


def _anchors(work: Fused) -> list[Primitive]:
    return [term.work for term in work.terms if not isinstance(term.work, Map)]


def _feeds_rows(work: Fused) -> bool:
    first, *others = _anchors(work)
    return isinstance(first, Reduce) and (bool(others) or first.result.numel < work.result.numel)


def accepts(work: Fused) -> bool:
    anchors = _anchors(work)
    maps = [term.work for term in work.terms if isinstance(term.work, Map)]
    long_maps = sum(bool(_LONG_FUNCTIONS.search(each.operator.c)) for each in maps)
    axes = sum(spec.rank for spec in (work.result, *work.tensors))
    if long_maps > MOST_LONG_MAPS or len(work.operands) > MOST_OPERANDS or axes > MOST_AXES:
        return False
    if work.is_complex:  # the other kernels' registers are counted for real numbers
        return not anchors and long_maps <= MOST_LONG_COMPLEX_MAPS
    has_softmax = any(isinstance(each, Softmax) for each in anchors)
    if has_softmax and len(anchors) > 1 and not isinstance(anchors[-1], Gather):
        return False  # the kernel for rows has no softmax
    if anchors and _feeds_rows(work):
        return long_maps <= MOST_LONG_MAPS_IN_ROWS and rows.accepts(work)
    if len(anchors) == 2 and isinstance(last := anchors[1], Gather):
        return last.result.shape[last.dim] == 1
    return True


def plan(work: Fused, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    maps = [term.work for term in work.terms if isinstance(term.work, Map)]
    headers = sorted({header for each in maps for header in each.operator.headers})
    return [map.with_headers(launch, headers) for launch in _launches(work, arguments, gpu)]


def plan_first_rows(work: FirstRows, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    launch, length = _rows_launch(work.call, tuple(arguments), gpu)
    return [rows.on_first(work.result.numel // length, launch)]


@planned_untyped
def _rows_launch(call: Call, arguments: tuple[Argument, ...], gpu: Gpu) -> tuple[Launch, int]:
    """With the length of a row."""
    group = call.primitive
    assert isinstance(group, Fused)
    assert _feeds_rows(group)
    (launch,) = plan(group, arguments, gpu)
    return launch, prod(group.result.shape[1:])


def _launches(work: Fused, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    group = Group(work, arguments)
    if not group.anchors:
        maps, reads = group.needs(group.last)
        function = Code(group.function(group.last, maps, names(reads)))
        return [_adapted(map.launch_of("fused", work, function, arguments), group, FILES)]
    if _feeds_rows(work):
        return rows.plan(group)
    if len(group.anchors) == 2:
        return _picked(group, gpu)

    (anchor,) = group.anchors
    inner, (first, *others) = group.terms[anchor]
    is_moved = isinstance(inner, Gather)
    bits_as = indexing.MOVED_AS[inner.result.dtype.itemsize].c_name if is_moved else ""
    results = group.results
    if anchor != group.last:
        results = [Computed(formula=group.sink(anchor, is_moved))]
    given = [*results, _source(group, first, bits_as), *(group.arguments[x] for x in others)]
    launches = _ANCHOR_PLANNERS[type(inner)](inner, given, gpu)
    return [_adapted(launch, group, FILES) for launch in launches]


def _source(group: Group, value: int, bits_as: str = "") -> Argument:
    if value in group.terms:
        return Computed(formula=group.source(value, bits_as))
    return group.arguments[value]


def _adapted(launch: Launch, group: Group, files: Sequence[str]) -> Launch:
    """A formula needs registers of its own, so fewer blocks are asked to share a multiprocessor."""
    is_product = any(isinstance(term.work, Matmul) for term in group.work.terms)
    resident = launch.resident_blocks if is_product else (launch.resident_blocks + 1) // 2
    name = launch.name if not group.anchors else f"fused_{launch.name}"
    return launch._replace(name=name, files=(*launch.files, *files), resident_blocks=resident)


def _picked(group: Group, gpu: Gpu) -> list[Launch]:
    """A gather of one element from each line of a softmax, for kernels/fused_pick.cu."""
    (softmax, (value,)), (gather, (_, chosen)) = (group.terms[each] for each in group.anchors)
    assert isinstance(softmax, Softmax)
    assert isinstance(gather, Gather)
    (lines,), result, indices = softmax.tensors, gather.result, gather.tensors[1]
    source, index = _source(group, value), functors.index_type((lines, indices))
    picked_stride, other_strides = indexing.split_strides(lines, gather.dim)
    axes = layout.merge_axes(layout.axes_of(result.shape, other_strides, indices.strides))
    axes = axes or [Axis(1, (0, 0))]
    line_strides, index_strides = zip(*(axis.strides for axis in axes), strict=True)
    formula = invoke(
        template("picked_to", template("Normalizer", result.dtype.c_name, softmax.log)),
        group.sink(group.anchors[1]),
        functors.shape(index, [axis.size for axis in axes]),
        functors.load(source, lines.dtype, "strided", index, (picked_stride, *line_strides)),
        functors.load(group.arguments[chosen], indices.dtype, "strided", index, index_strides),
        indexing.bounds(gather, index, lines.shape[gather.dim]),
    )
    measure = Reduce(softmax.op, (result,), (lines,), "logsumexp", (softmax.dim,))
    launches = reduce.plan(measure, [Computed(formula=formula, takes_states=True), source], gpu)
    return [_adapted(launch, group, ("fused_pick.cu", *FILES)) for launch in launches]
