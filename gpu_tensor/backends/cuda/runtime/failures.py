"""Follows failures from call to call, and keeps those that have yet to be raised."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakSet

from gpu_tensor.backends.cuda.runtime.damage import Damage, Failure, Mark, Region, region_of
from gpu_tensor.base import Spec
from gpu_tensor.core.primitives import Primitive, Scatter

MOST_UNRAISED = 100  # later ones still mark their results, but are not listed


class Footprint:
    """What every call of a primitive reads and writes. Few calls are ever asked."""

    __slots__ = ("_work", "_is_sure")

    def __init__(self, work: Primitive, is_sure: bool = True) -> None:
        self._work, self._is_sure = work, is_sure

    def unsure(self) -> "Footprint":
        """For a call that may not have been made."""
        return Footprint(self._work, is_sure=False)

    @property
    def tensors(self) -> list[tuple[int, Spec]]:
        """Each one's place among the arguments; results first."""
        arguments = enumerate(self._work.results + self._work.operands)
        return [(slot, kind) for slot, kind in arguments if isinstance(kind, Spec)]

    @property
    def results(self) -> int:
        return len(self._work.results)

    @property
    def overwrites(self) -> bool:
        """If not, the results keep some of their values."""
        return self._is_sure and (not isinstance(self._work, Scatter) or self._work.has_start)

    @property
    def can_refuse(self) -> bool:
        """Whether it writes nothing if it finds a fault."""
        return isinstance(self._work, Scatter) and self._work.in_place


class GraphFootprint(NamedTuple):
    """What every replay of a graph reads and writes."""

    # Each call's footprint, arguments and damages, and the number of its flag if it has one.
    calls: Sequence[tuple[Footprint, list[Any], list[Damage], int | None]]
    flags: int
    damages: list[Damage]  # of all its storages; those that it writes first
    results: int  # how many it writes
    arena: Damage  # which holds nothing once a replay is over

    def unsure(self) -> "GraphFootprint":
        """For a replay that may not have been made."""
        calls = [(call[0].unsure(), *call[1:]) for call in self.calls]
        return self._replace(calls=calls)


class _Use(NamedTuple):
    damage: Damage
    address: int
    spec: Spec

    def region(self) -> Region:
        return region_of(self.address, self.spec)

    def marks(self) -> list[Mark]:
        return self.damage.marks_in(self.region()) if self.damage.is_marked else []


class Failures:
    """Those of one GPU. The caller holds a lock."""

    def __init__(self) -> None:
        self._unraised: list[Failure] = []
        self._shared: WeakSet[Damage] = WeakSet()

    def share(self, damage: Damage, start: int, end: int) -> None:
        """Through another library, a second storage may come to show these addresses."""
        known = damage.shared_span or range(start, end)
        damage.shared_span = range(min(start, known.start), max(end, known.stop))
        self._shared.add(damage)

    def _aliases(self, damage: Damage) -> Iterator[Damage]:
        yield damage
        if own := damage.shared_span:
            for other in self._shared:
                span = other.shared_span
                if other is not damage and span and span.start < own.stop and own.start < span.stop:
                    yield other

    def _paint(self, use: _Use, mark: Mark | None, overwrites: bool = True) -> None:
        region = use.region()
        if mark or region.is_exact:
            # A refusal will be lifted, so it replaces only the marks of bytes that were written.
            keeps_marks = bool(mark and mark.is_refusal) and not (overwrites and region.is_exact)
            for damage in self._aliases(use.damage):
                damage.paint(region, mark, keeps_marks)

    def follow(
        self,
        footprint: Footprint,
        arguments: Sequence[Any],
        damages: Sequence[Damage],
        found: Failure | None,
    ) -> Failure | None:
        """Marks or mends the results of a finished call, which `found` a fault or none.

        Gives the failure that they depend on.
        """
        pairs = zip(damages, footprint.tensors, strict=True)
        uses = [_Use(damage, arguments[slot], spec) for damage, (slot, spec) in pairs]
        results, operands = uses[: footprint.results], uses[footprint.results :]
        read = [(use.damage, mark) for use in operands for mark in use.marks()]
        if not read and not found:
            for use in results:
                if footprint.overwrites and use.damage.is_marked:
                    self._paint(use, None)
            return None

        is_refused = bool(found) and footprint.can_refuse
        kept = [] if footprint.overwrites else results[0].marks()
        cause = self._cause([mark for _, mark in read], kept, found, is_refused)
        for use in results:
            # An update in place of a refused target, such as `x += 1`, loses nothing either.
            is_update = not found and all(x is use.damage and mark.is_refusal for x, mark in read)
            self._paint(use, Mark(cause, is_refused or is_update), footprint.overwrites)
        return cause

    def _cause(
        self, read: list[Mark], kept: list[Mark], found: Failure | None, is_refused: bool
    ) -> Failure:
        """The earliest failure, at which a CPU would have stopped. It stands for the others."""
        earlier = sorted({mark.failure for mark in read}, key=lambda each: each.number)
        unraised = [each for each in earlier if not each.is_raised]
        self._unraised = [each for each in self._unraised if each not in unraised[1:]]
        if unraised:
            return unraised[0]
        if earlier and not is_refused:
            return earlier[0]
        for mark in kept:
            if not mark.failure.is_raised:
                return mark.failure
        # A refusal lasts only until it is raised, so it needs a failure that has not been.
        new = replace(earlier[0]) if earlier else found
        assert new is not None
        if len(self._unraised) < MOST_UNRAISED:
            self._unraised.append(new)
        return new

    def _note_raised(self, failure: Failure) -> None:
        failure.is_raised = True
        for damage in list(failure.refused_targets):
            damage.lift_refusal(failure)
        failure.refused_targets.clear()
        self._unraised = [each for each in self._unraised if each is not failure]

    def check(self, damage: Damage, address: int, spec: Spec) -> None:
        """Raises if these values depend on a failure."""
        if marks := _Use(damage, address, spec).marks():
            error = marks[0].failure.exception()
            if not marks[0].is_refusal:
                error.add_note("This tensor was computed from that op's result, so has no values.")
            self._note_raised(marks[0].failure)
            raise error

    def take(self, failures: Sequence[Failure]) -> list[Exception]:
        """Their errors, which the caller must show."""
        for failure in failures:
            self._note_raised(failure)
        return [failure.exception() for failure in failures]

    def take_unraised(self) -> list[Exception]:
        """The errors that nobody has seen."""
        return self.take(self._unraised)
