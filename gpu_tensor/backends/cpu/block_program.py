"""The kernels of a group's terms on one size of block, and the memory that each writes."""

from collections.abc import Sequence
from dataclasses import replace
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
    moves: Ints  # how far a step along each cut dim moves its start

    def view(self, tensor: Any, start: Ints) -> Any:
        return view_of(tensor, self.spec, sum(map(mul, self.moves, start)))


class _Stage(NamedTuple):
    kernel: Kernel
    reads: list[tuple[int, _Place | None]]  # a source, and the view of it if one is needed
    writes: Ints  # the sources that its results become
    temporaries: list[Spec]  # none if it writes to the group's results
    finished: list[int]  # sources that no later stage reads
    reused: int | None  # one of those, whose memory takes the result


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
    """A pass in place takes half as long as one that writes elsewhere, so memory is reused.

    `overwrites_operand` says that the group's result is also one of its operands.
    """

    def __init__(self, work: Fused, sizes: dict[int, int], overwrites_operand: bool) -> None:
        self.sizes = sizes  # along each cut dim
        self.terms = dict(enumerate(work.terms, len(work.operands)))
        self.places = [self._place(spec) for spec in work.results]
        together = _computed_together(self.terms)
        self.last_reader = {
            source: numbers for numbers in together for source in self.terms[numbers[0]].sources
        }
        self.temporaries: dict[int, Spec] = {}
        self.stages = [self._stage(numbers) for numbers in together]
        self.copies = [
            kernel_of(Map(work.op, (place.spec,), (spec,), COPY, (spec.dtype,)))
            for place, spec in zip(self.places, self.stages[-1].temporaries, strict=False)
        ]
        if not self.copies and not overwrites_operand:
            self._start_in_result()

    def _start_in_result(self) -> None:
        """If the last stages each work in the memory of the one before, that is the result's."""
        reused = self.stages[-1].reused
        for place, stage in reversed(list(enumerate(self.stages))):
            if stage.writes == (reused,) and (reused := stage.reused) is None:
                self.stages[place] = stage._replace(temporaries=[])

    def _place(self, spec: Spec, whole_dim: int | None = None) -> _Place:
        shape, moves = list(spec.shape), []
        for dim, size in self.sizes.items():
            is_cut = shape[dim] > 1 and dim != whole_dim
            moves.append(spec.strides[dim] if is_cut else 0)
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
        shape, temporary = self._place(operand).spec.shape, self.temporaries[source]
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
        self.temporaries.update(dict.fromkeys(numbers, results[0]))
        earlier = sorted(self.terms.keys() & term.sources)
        finished = [source for source in earlier if self.last_reader[source] == numbers]
        reused = next((x for x in finished if is_map and self.temporaries[x] is results[0]), None)
        on_block = replace(work, results=tuple(results), operands=operands)
        if isinstance(on_block, Softmax) and len(numbers) == 2:
            kernel, results = softmax.prepare_pair(on_block), 2 * results
        else:
            kernel = kernel_of(on_block)
        reads = list(zip(term.sources, places, strict=True))
        return _Stage(kernel, reads, numbers, [] if is_direct else results, finished, reused)

    def run(self, results: Sequence[Any], operands: Sequence[Any], start: Ints) -> None:
        values = dict(enumerate(operands))
        outs = [place.view(each, start) for each, place in zip(results, self.places, strict=True)]
        for kernel, reads, writes, temporaries, finished, reused in self.stages:
            given = [place.view(values[n], start) if place else values[n] for n, place in reads]
            if not temporaries:
                written = outs
            else:
                written = list(map(allocated, temporaries)) if reused is None else [values[reused]]
            kernel(*written, *given)
            values.update(zip(writes, written, strict=False))
            for source in finished:
                del values[source]
        for copy, out, temporary in zip(self.copies, outs, written, strict=False):
            copy(out, temporary)
