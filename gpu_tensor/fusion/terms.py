"""Turns steps into one `Fused` primitive, in which no view stands between two terms.

A view of a map's result is the same map on views of its operands, so views move down to the
group's inputs. A step of any other kind, an anchor, can join only if it is read as it is.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from gpu_tensor import layout
from gpu_tensor.base import Spec, contiguous_spec, spec_of
from gpu_tensor.core.dispatch import Call
from gpu_tensor.core.primitives import (
    Fused,
    Gather,
    Map,
    Matmul,
    OnLines,
    Operand,
    Primitive,
    Reduce,
    Softmax,
    Term,
)
from gpu_tensor.layout import Ints

MOST_TENSORS = 12  # that a group reads: each takes registers in a kernel, and cache on the CPU
MOST_TERMS = 64


class SlotView(NamedTuple):
    """A view of what a slot holds. A number has no spec."""

    slot: int
    spec: Spec | None
    skipped: int = 0  # elements


class Step(NamedTuple):
    call: Call
    reads: tuple[tuple[int, int], ...]  # each operand's slot, and its offset there in bytes
    slot: int  # of the first result

    @property
    def work(self) -> Primitive:
        assert self.call.primitive is not None
        return self.call.primitive

    @property
    def result_slots(self) -> range:
        return range(self.slot, self.slot + len(self.call.results))

    def inputs(self) -> tuple[SlotView, ...]:
        return tuple(
            SlotView(slot, operand, offset // operand.dtype.itemsize)
            if isinstance(operand, Spec)
            else SlotView(slot, None)
            for (slot, offset), operand in zip(self.reads, self.work.operands, strict=True)
        )


class Group(NamedTuple):
    work: Fused
    inputs: tuple[SlotView, ...]


class _Unfusable(Exception):
    pass


def _compact(spec: Spec) -> Spec:
    """With each repeating axis cut to one element, and stride 0 on those."""
    pairs = list(zip(spec.shape, spec.strides, strict=True))
    return spec.viewed(
        [size if stride else 1 for size, stride in pairs],
        [stride if size > 1 else 0 for size, stride in pairs],
    )


def _through_map(view: Spec, skipped: int, result: Spec, operand: SlotView) -> SlotView:
    """The view of a map's operand that lies under this view of its dense result."""
    if operand.spec is None:
        return operand
    axes = layout.axes_of(result.shape, result.strides, operand.spec.strides_as(result.shape))
    axes = layout.merge_axes(sorted(axes, key=lambda axis: axis.strides[0], reverse=True))
    reached = [0] * len(axes)

    def moved(distance: int, times: int) -> int:
        total = 0
        for number, (_, (stride, operand_stride)) in enumerate(axes):
            count, distance = divmod(distance, stride)
            reached[number] += count * times
            total += count * operand_stride
        return total

    strides = [
        moved(stride, size - 1) for size, stride in zip(view.shape, view.strides, strict=True)
    ]
    start = operand.skipped + moved(skipped, 1)
    if any(last >= axis.size for last, axis in zip(reached, axes, strict=True)):
        raise _Unfusable  # the view runs on from one of the operand's rows to the next
    return SlotView(operand.slot, _compact(operand.spec.viewed(view.shape, strides)), start)


def _result_shape(anchor: Primitive) -> Ints:
    if isinstance(anchor, Reduce):
        shape = anchor.tensors[0].shape
        return tuple(1 if dim in anchor.dims else size for dim, size in enumerate(shape))
    return anchor.result.shape


class _Node(NamedTuple):
    """An input or a term, by its place among those, and the spec of its values."""

    is_term: bool
    number: int
    operand: Operand


class _Builder:
    def __init__(self, members: Sequence[Step]) -> None:
        self.members = {step.slot: step for step in members}
        self.inputs: dict[SlotView, _Node] = {}
        self.terms: list[tuple[Primitive, list[_Node]]] = []
        self.made: dict[SlotView, _Node] = {}

    def node(self, read: SlotView, kind: Operand) -> _Node:
        step = self.members.get(read.slot)
        if step is None or read.spec is None:
            return self.inputs.setdefault(read, _Node(False, len(self.inputs), read.spec or kind))
        read = read._replace(spec=(view := _compact(read.spec)))
        if read not in self.made:
            build = self.map if isinstance(step.work, Map) else self.anchor
            self.made[read] = build(step, view, read.skipped)
        return self.made[read]

    def add(self, work: Primitive, sources: list[_Node]) -> _Node:
        if len(self.terms) == MOST_TERMS:
            raise _Unfusable
        self.terms.append((work, sources))
        return _Node(True, len(self.terms) - 1, work.result)

    def map(self, step: Step, view: Spec, skipped: int) -> _Node:
        work = step.work
        reads = [_through_map(view, skipped, work.result, each) for each in step.inputs()]
        sources = list(map(self.node, reads, work.operands))
        operands = tuple(source.operand for source in sources)
        specs = [each for each in operands if isinstance(each, Spec)]
        shape = layout.broadcast_shapes(work.op, (1,) * view.rank, *(x.shape for x in specs))
        order = layout.memory_order(shape, *(spec.strides_as(shape) for spec in specs))
        result = spec_of(shape, layout.dense_strides(shape, order), view.dtype, view.device)
        return self.add(replace(work, results=(result,), operands=operands), sources)

    def anchor(self, step: Step, view: Spec, skipped: int) -> _Node:
        work, shape = step.work, _result_shape(step.work)
        results = tuple(contiguous_spec(shape, each.dtype, each.device) for each in work.results)
        if skipped or (view.shape, view.strides) != (shape, _compact(results[0]).strides):
            raise _Unfusable
        sources, operands = [], list(work.operands)
        for position, (read, given) in enumerate(zip(step.inputs(), work.tensors, strict=True)):
            source = self.node(read, given)
            if source.is_term:
                if position or isinstance(work, Matmul):
                    raise _Unfusable
                assert isinstance(source.operand, Spec)
                strides = source.operand.strides_as(given.shape)
                operands[position] = given.viewed(given.shape, strides)
            elif isinstance(work, OnLines) and (missing := len(shape) - given.rank):  # a weight
                padded = (1,) * missing + given.shape
                operands[position] = given.viewed(padded, given.strides_as(padded))
            sources.append(source)
        return self.add(replace(work, results=results, operands=tuple(operands)), sources)


def _framed(root: Primitive, anchors: list[Primitive]) -> Spec:
    """The root's result, in the shape of the last anchor's if it has as many elements."""
    result = root.result
    if not anchors:
        return result
    last, shape = anchors[0], _result_shape(anchors[0])
    if isinstance(last, Reduce) and prod(shape) < result.numel:
        shape = last.tensors[0].shape
    strides = None
    if prod(shape) == result.numel:
        strides = layout.reshaped_strides(result.shape, result.strides, shape)
    if strides is None:
        raise _Unfusable
    return result.viewed(shape, strides)


def _go_together(terms: Sequence[Term], operands: int) -> bool:
    anchors = {n: term for n, term in enumerate(terms, operands) if not isinstance(term.work, Map)}
    if len(anchors) < 2:
        return True
    works = [term.work for term in anchors.values()]
    if len(terms[-1].work.results) > 1:
        return False
    lined = [work for work in works if isinstance(work, OnLines)]
    if len(lined) == len(works):
        return len({(work.tensors[0].shape, work.dims) for work in lined}) == 1
    if len(works) > 2 or not (isinstance(works[0], Softmax) and isinstance(works[1], Gather)):
        return False
    softmax, gather = works[0], works[1]
    readers = [term.work for term in terms if min(anchors) in term.sources]
    off_dim = [x.result.shape[: gather.dim] + x.result.shape[gather.dim + 1 :] for x in works]
    return readers == [gather] and softmax.dim == gather.dim and off_dim[0] == off_dim[1]


def fuse(members: Sequence[Step]) -> Group | None:
    """The steps come last first, and the later ones read all the others."""
    root, builder = members[0], _Builder(members)
    try:
        result = _framed(root.work, [x.work for x in members if not isinstance(x.work, Map)])
        builder.node(SlotView(root.slot, result), result)
    except _Unfusable:
        return None
    operands = tuple(node.operand for node in builder.inputs.values())
    terms = [
        Term(work, tuple(node.number + len(operands) * node.is_term for node in sources))
        for work, sources in builder.terms
    ]
    if isinstance(last := terms[-1].work, Map):
        terms[-1] = terms[-1]._replace(work=replace(last, results=(result,)))
    name = "+".join(step.work.op for step in reversed(members))
    work = Fused(name, terms[-1].work.results, operands, tuple(terms))
    if len(work.tensors) > MOST_TENSORS or not _go_together(terms, len(operands)):
        return None
    return Group(work, tuple(builder.inputs))
