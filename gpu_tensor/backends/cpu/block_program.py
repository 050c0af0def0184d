"""The kernels of a group's terms on one size of block, and the memory that each writes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import starmap
from operator import mul
from typing import Any, NamedTuple

from gpu_tensor.backends.cpu import softmax
from gpu_tensor.base import Spec, allocated, contiguous_spec, view_of
from gpu_tensor.core.operators import COPY
from gpu_tensor.core.primitives import Fused, Gather, Kernel, Map, Operand, Primitive, Softmax, Term
from gpu_tensor.layout import Ints


def kernel_of(work: Primitive) -> Kernel:
    return work.result.backend.prepare(work)


class _Place(NamedTuple):
    """Where a block lies in a tensor."""

    spec: Spec
    moves: Ints  # by how many bytes a step along each cut dim moves its start


class _Stage(NamedTuple):
    kernel: Kernel
    reads: list[tuple[int, _Place | None]]  # a source, and the view of it if one is needed
    writes: list[int]  # buffers


def _computed_together(terms: dict[int, Term]) -> list[Ints]:
    """The terms of each stage. A softmax and then its log share one, and their exponentials."""
    stages: list[Ints] = []
    unpaired: dict[tuple[Any, ...], int] = {}  # the stages of softmaxes, by what they compute
    for number, (work, sources) in terms.items():
        if isinstance(work, Softmax) and softmax.can_pair(work):
            lines = sources, work.operands, work.dim
            if (place := unpaired.pop((*lines, not work.log), None)) is not None:
                stages[place] = (*stages[place], number) if work.log else (number, *stages[place])
                continue
            unpaired[*lines, work.log] = len(stages)
        stages.append((number,))
    return stages


class BlockProgram:
    """A pass in place takes half as long as one that writes elsewhere, so buffers are reused.

    Buffers are numbered, and the first are the blocks of the group's results.
    `overwrites_operand` says that the result is also one of the group's operands.
    """

    def __init__(self, work: Fused, sizes: dict[int, int], overwrites_operand: bool) -> None:
        self.sizes = sizes  # along each cut dim
        self.terms = dict(enumerate(work.terms, len(work.operands)))
        self.places = [self._place(spec) for spec in work.results]
        self.buffers = [place.spec for place in self.places]
        self.buffer_of: dict[int, int] = {}  # by source
        self.free: list[int] = []  # the latest last, which is the likeliest to be in cache
        together = _computed_together(self.terms)
        self.last_reader = {
            source: numbers for numbers in together for source in self.terms[numbers[0]].sources
        }
        self.stages = [self._stage(numbers) for numbers in together]
        last = self.stages[-1].writes
        self.copies = []
        self.in_result = None  # a buffer that can lie in the result's memory
        if last[0]:
            for place, spec in zip(self.places, (self.buffers[n] for n in last), strict=True):
                copy = Map(work.op, (place.spec,), (spec,), COPY, (spec.dtype,))
                self.copies.append(kernel_of(copy))
        elif isinstance(work.terms[-1].work, Map) and not overwrites_operand:
            self.in_result = self._latest_free(self.buffers[0])

    def _latest_free(self, spec: Spec) -> int | None:
        return next((n for n in reversed(self.free) if self.buffers[n] is spec), None)

    def _take(self, spec: Spec) -> int:
        if (buffer := self._latest_free(spec)) is not None:
            self.free.remove(buffer)
            return buffer
        self.buffers.append(spec)
        return len(self.buffers) - 1

    def _place(self, spec: Spec, whole_dim: int | None = None) -> _Place:
        shape, moves = list(spec.shape), []
        for dim, size in self.sizes.items():
            is_cut = shape[dim] > 1 and dim != whole_dim
            moves.append(spec.strides[dim] * spec.dtype.itemsize if is_cut else 0)
            shape[dim] = size if is_cut else shape[dim]
        return _Place(spec.viewed(shape, spec.strides), tuple(moves))

    def _operand(self, term: Term, position: int) -> tuple[Operand, _Place | None]:
        operand, source = term.work.operands[position], term.sources[position]
        if not isinstance(operand, Spec):
            return operand, None
        if source not in self.terms:
            picked = term.work.dim if isinstance(term.work, Gather) and position == 0 else None
            place = self._place(operand, picked)
            return place.spec, place
        shape, temporary = self._place(operand).spec.shape, self.buffers[self.buffer_of[source]]
        if shape == temporary.shape:
            return temporary, None
        expanded = temporary.viewed(shape, temporary.strides_as(shape))
        return expanded, _Place(expanded, ())

    def _stage(self, numbers: Ints) -> _Stage:
        term = self.terms[numbers[0]]
        work, is_map = term.work, isinstance(term.work, Map)
        positions = range(len(term.sources))
        operands, places = zip(*(self._operand(term, each) for each in positions), strict=True)
        results = [self._place(spec).spec for spec in work.results]
        is_direct = max(self.terms) in numbers and (is_map or results[0].is_contiguous)
        if not is_map:
            results = [contiguous_spec(x.shape, x.dtype, x.device) for x in results]
        elif not is_direct:
            results = [results[0].densified()]
        on_block = replace(work, results=tuple(results), operands=operands)
        if isinstance(on_block, Softmax) and len(numbers) == 2:
            kernel, results = softmax.prepare_pair(on_block), 2 * results
        else:
            kernel = kernel_of(on_block)

        earlier = sorted(self.terms.keys() & term.sources)
        finished = [self.buffer_of[x] for x in earlier if self.last_reader[x] == numbers]
        self.free += finished if is_map else []  # only a map may overwrite its operand
        writes = [*range(len(results))] if is_direct else [*map(self._take, results)]
        self.free += [] if is_map else finished
        self.buffer_of.update(zip(numbers, writes, strict=False))
        return _Stage(kernel, list(zip(term.sources, places, strict=True)), writes)

    def bound(self, results: Sequence[Any], operands: Sequence[Any]) -> Callable[[Ints], None]:
        """Runs the block that starts at a position, on one thread.

        Each pass drives the interpreter out of the cache, which makes Python several times slower.
        So the kernels' arguments are made once, and only the views are moved from block to block.
        """
        moving: list[tuple[Any, int, Ints]] = []

        @cache
        def view(number: int, place: _Place, is_result: bool = False) -> Any:
            whole = (results if is_result else operands)[number]
            part = view_of(whole, place.spec)
            if any(place.moves):
                moving.append((part, whole._offset, place.moves))
            return part

        buffers = [view(number, place, True) for number, place in enumerate(self.places)]
        for number, spec in list(enumerate(self.buffers))[len(buffers) :]:
            buffers.append(buffers[0] if number == self.in_result else allocated(spec))

        def read(source: int, place: _Place | None) -> Any:
            if source not in self.terms:
                return view(source, place) if place else operands[source]
            buffer = self.buffer_of[source]
            if place and buffer == self.in_result:
                return view(0, place._replace(moves=self.places[0].moves), True)
            return view_of(buffers[buffer], place.spec) if place else buffers[buffer]

        calls = [
            partial(kernel, *[buffers[n] for n in writes], *starmap(read, reads))
            for kernel, reads, writes in self.stages
        ]
        calls += map(partial, self.copies, buffers, [buffers[n] for n in self.stages[-1].writes])

        def run(start: Ints) -> None:
            for part, first, moves in moving:
                part._offset = offset = first + sum(map(mul, moves, start))
                part._array = part._spec.locate(part._storage, offset)
            for call in calls:
                call()

        return run
