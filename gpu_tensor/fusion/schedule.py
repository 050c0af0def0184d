"""Decides which of a tape's steps run together. Schedules are cached by the steps' structure."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpu_tensor.base import Spec, view_of
from gpu_tensor.core import operators
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of
from gpu_tensor.core.primitives import Gather, Map, Matmul, OnLines, Primitive, Reduce
from gpu_tensor.core.recording import captures
from gpu_tensor.devices import CPU
from gpu_tensor.fusion.terms import Group, SlotView, Step, fuse

MOST_REPEATS = 3  # groups that may each compute the same step
FEW_EVALUATIONS = 1 << 16  # up to here a launch costs more than any arithmetic
_CHEAP = {
    *(operators.COPY, operators.WHERE, operators.ADD, operators.SUB, operators.MUL, operators.NEG),
    *(operators.BITWISE_NOT, operators.BITWISE_AND, operators.BITWISE_OR),
}
_CHEAP_RULES = operators.PREDICATE, operators.LOGICAL


class Traits(NamedTuple):
    tensor_positions: tuple[int, ...]
    number_positions: tuple[int, ...]
    extent: int  # elements in its largest tensor
    starts_group: bool  # else it is held back only if an operand is pending
    check: Callable[..., object] | None  # raises now what the kernel would raise later


def can_wait(call: Call) -> bool:
    """Whether the call can be a step."""
    work = call.primitive
    if not isinstance(work, Map | OnLines | Gather | Matmul) or work.has_float8:
        return False
    if work.is_complex and not isinstance(work, Map):  # it runs on other views of its tensors
        return False
    result = work.result
    is_usual = all(x.numel and x.device is result.device for x in (result, *work.tensors))
    return is_usual and result.dtype is call.result.dtype and result.is_dense


def _has_guard(work: Primitive) -> bool:
    return isinstance(work, Map) and work.operator.guard_for(work.types) is not None


@planned
def traits_of(call: Call) -> Traits | None:
    """None if the call is to run at once. A guard does, so that it raises at its own op."""
    work = call.primitive
    if work is None or not can_wait(call) or _has_guard(work):
        return None
    result, specs = work.result, (work.result, *work.tensors)
    positions = tuple(n for n, each in enumerate(work.operands) if isinstance(each, Spec))
    numbers = tuple(n for n in range(len(work.operands)) if n not in positions)
    extent, check = max(spec.numel for spec in specs), result.backend.early_check(work)
    return Traits(positions, numbers, extent, result.backend.is_worth_fusing(extent), check)


def _can_fault(step: Step) -> bool:
    """Such a step runs even if its result is unused, and before any value is read."""
    is_checked_early = step.call.result.device is CPU and not captures  # a capture has no values
    return (isinstance(step.work, Gather) and not is_checked_early) or _has_guard(step.work)


def ancestors(steps: Sequence[Step], slot: int) -> tuple[list[Step], list[Step]]:
    """The steps that must run before a slot is read, and the others."""
    needed: list[Step] = []
    others: list[Step] = []
    slots = {slot}
    for step in reversed(steps):
        if _can_fault(step) or not slots.isdisjoint(step.result_slots):
            needed.append(step)
            slots.update(source for source, _ in step.reads)
        else:
            others.append(step)
    return needed[::-1], others[::-1]


class Run(NamedTuple):
    call: Call
    inputs: tuple[SlotView, ...]
    slots: range  # of its results
    finished: tuple[int, ...]  # temporaries that nothing reads after it

    def execute(self, values: dict[int, Any]) -> None:
        """Reads and updates what the slots hold."""
        call, inputs, slots, finished = self
        operands = []
        for slot, spec, skipped in inputs:
            operand = values[slot]
            if spec is not None and (spec is not operand._spec or skipped):
                operand = view_of(operand, spec, skipped)
            operands.append(operand)
        values.update(enumerate(call.results_of(operands), slots.start))
        for slot in finished:
            del values[slot]


class _Growing:
    """A step whose result is written to memory, and the earlier ones that have joined it."""

    def __init__(self, root: Step) -> None:
        self.root = root
        self.members: list[Step] = []
        self.fused: Group | None = None
        self.evaluations: dict[int, int] = {}  # how many elements are read from each slot
        self.add(root, root.work.result.numel)

    def add(self, step: Step, evaluations: int) -> None:
        self.members.append(step)
        work = step.work
        if isinstance(work, OnLines):
            evaluations = work.tensors[0].numel
        for slot, _ in step.reads:
            self.evaluations[slot] = max(self.evaluations.get(slot, 0), evaluations)


def _after_reductions(steps: Sequence[Step]) -> set[int]:
    """Maps with one value for each row of a reduction, which a row's group has to take in."""
    rows: dict[int, int] = {}
    for step in steps:
        size = step.work.result.numel
        follows = any(rows.get(slot) == size for slot, _ in step.reads)
        if isinstance(step.work, Reduce) or (isinstance(step.work, Map) and follows):
            rows[step.slot] = size
    return {step.slot for step in steps if step.slot in rows and isinstance(step.work, Map)}


def _saves_time(step: Step, readers: list[_Growing], follows_reduction: bool) -> bool:
    """Joining groups spares a trip through memory, but may compute each element many times."""
    work, result = step.work, step.work.result
    if not isinstance(work, Map):
        return len(readers) == 1 and len(work.results) == 1
    read_bytes = sum(min(each.span, each.numel) * each.dtype.itemsize for each in work.tensors)
    if len(readers) > 1:
        is_light = 4 * read_bytes <= 5 * result.numel * result.dtype.itemsize
        if len(readers) > MOST_REPEATS or not is_light:
            return False
    evaluations = max(group.evaluations[step.slot] for group in readers)
    is_cheap = work.operator in _CHEAP or work.operator.rule in _CHEAP_RULES
    return is_cheap or follows_reduction or evaluations <= max(result.numel, FEW_EVALUATIONS)


def _joins(step: Step, readers: list[_Growing]) -> bool:
    if any(_has_guard(each.work) for each in (step, *(group.root for group in readers))):
        return False
    backend, grown = step.work.result.backend, []
    for group in readers:
        fused = fuse([*group.members, step])
        if fused is None or not backend.can_fuse(fused.work):
            return False
        grown.append(fused)
    for group, fused in zip(readers, grown, strict=True):
        group.fused = fused
        group.add(step, group.evaluations[step.slot])
    return True


def _grown(steps: Sequence[Step], wanted: set[int], after_reductions: set[int]) -> list[_Growing]:
    """Walks back from the last step, so that all of a step's readers are placed before it is."""
    groups: list[_Growing] = []
    for step in reversed(steps):
        slots = step.result_slots
        readers = [each for each in groups if any(slot in each.evaluations for slot in slots)]
        if wanted.isdisjoint(slots):
            if not readers and not _can_fault(step):
                continue
            is_gain = readers and _saves_time(step, readers, step.slot in after_reductions)
            if is_gain and _joins(step, readers):
                continue
        groups.append(_Growing(step))
    return groups


def _groups(steps: Sequence[Step], wanted: set[int]) -> list[_Growing]:
    """A map that joined for its reduction's sake leaves again if the reduction could not follow."""
    hoped = _after_reductions(steps)
    groups = _grown(steps, wanted, hoped)
    followed = {slot for group in groups for slot in _after_reductions(group.members[::-1])}
    return groups if followed == hoped else _grown(steps, wanted, followed)


@planned
def schedule(steps: tuple[Step, ...], wanted: tuple[int, ...]) -> list[Run]:
    """The calls that give the wanted slots their values."""
    temporaries = {slot for step in steps for slot in step.result_slots} - set(wanted)
    runs = []
    for group in _groups(steps, set(wanted)):  # last first
        root, fused = group.root, group.fused
        call, inputs = (call_of(fused.work), fused.inputs) if fused else (root.call, root.inputs())
        finished = temporaries.intersection([*(each.slot for each in inputs), *root.result_slots])
        temporaries -= finished
        runs.append(Run(call, inputs, root.result_slots, tuple(finished)))
    return runs[::-1]
