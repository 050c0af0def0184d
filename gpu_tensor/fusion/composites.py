"""Fuses the library's own functions. They depend on specs alone, so each is recorded only once."""

from collections.abc import Callable, Sequence
from functools import wraps
from math import prod
from typing import Any, NamedTuple, cast

from gpu_tensor.base import Spec, Tensor, contiguous_spec, view_of
from gpu_tensor.core.caching import Function, planned
from gpu_tensor.core.dispatch import Call, call_of
from gpu_tensor.core.primitives import FirstRows, Fused
from gpu_tensor.core.recording import this_thread
from gpu_tensor.devices import CPU
from gpu_tensor.fusion.pending import PendingResult
from gpu_tensor.fusion.schedule import Run, can_wait, schedule
from gpu_tensor.fusion.tape import Tape
from gpu_tensor.fusion.terms import SlotView
from gpu_tensor.layout import Ints

# These functions have few temporaries, so they gain only from this many times `compile`'s size.
SIZE_MARGIN = 8
_FEW_ROWS = 63  # fewer are planned as this many


class _NeedsValues(Exception):
    """The op cannot be planned ahead for these arguments: empty tensors, say, or two devices."""


class _Rehearsal(Tape):
    """Records an op on stand-ins for its tensors, and runs nothing."""

    __slots__ = ()

    def record(self, call: Call, operands: Sequence[Any]) -> list[Tensor]:
        if not can_wait(call):
            raise _NeedsValues
        return self.add_step(call, operands)

    def compute(self, value: PendingResult) -> None:
        raise _NeedsValues

    def run_all(self) -> None:
        pass


class _Plan(NamedTuple):
    positions: list[int]  # of the tensors among the arguments, which take the first slots
    constants: dict[int, Any]
    runs: list[Run]
    slot: int
    result: Spec


@planned
def _plan(op: Callable[..., Tensor], *arguments: Any) -> _Plan | None:
    tape = _Rehearsal()
    positions = [n for n, each in enumerate(arguments) if isinstance(each, Spec)]
    stand_ins = [tape.new_tensor(each) if isinstance(each, Spec) else each for each in arguments]
    try:
        result = tape.call(op, stand_ins, {})
    except _NeedsValues:
        return None
    slot = result._origin.slot
    return _Plan(positions, tape.known, schedule(tuple(tape.steps), (slot,)), slot, result._spec)


@planned
def _plan_rows(op: Callable[..., Tensor], spec: Spec, dims: Ints, *others: Any) -> _Plan | None:
    """Recording and scheduling take a millisecond, which on a GPU is far longer than the work.

    So there all numbers of rows that have as many binary digits share the plan of the largest.
    """
    row = spec.shape[dims[0] :]
    length = prod(row)
    if spec.is_contiguous and spec.numel and length > 1 and spec.device is not CPU:
        most_rows = max(2 ** (spec.numel // length).bit_length() - 1, _FEW_ROWS)
        stand_in = contiguous_spec((most_rows, *row), spec.dtype, spec.device)
        plan = _plan(op, stand_in, dims, *others)
        if plan and len(plan.runs) == 1:
            return _on_first_rows(plan, spec)
    return _plan(op, spec, dims, *others)


def _on_first_rows(plan: _Plan, spec: Spec) -> _Plan:
    ((call, inputs, slots, finished),) = plan.runs
    group = call.primitive
    assert isinstance(group, Fused)
    assert inputs[0].slot == 0
    result = contiguous_spec(spec.shape, plan.result.dtype, spec.device)
    work = FirstRows(group.op, (result,), (spec, *group.operands[1:]), call)
    run = Run(call_of(work), (SlotView(0, spec, 0), *inputs[1:]), slots, finished)
    return _Plan(plan.positions, plan.constants, [run], plan.slot, result)


def row_composite(op: Function) -> Function:
    """For a composite that treats all rows alike and apart, and keeps their shape.

    Its arguments are a tensor, its last dims (which make a row) counted from the end, and others
    that have no more dims than a row.
    """
    return composite(op, _plan_rows)


def composite(op: Function, plan_of: Callable[..., _Plan | None] = _plan) -> Function:
    """For an op that gives a new tensor. Its arguments are positional, the largest tensor first."""

    @wraps(op)
    def fused(*arguments: Any) -> Any:
        first = arguments[0]._spec
        if not first.backend.is_worth_fusing(first.numel // SIZE_MARGIN) or this_thread.tape:
            return op(*arguments)
        kinds = tuple([tuple(x) if type(x) is list else getattr(x, "_spec", x) for x in arguments])
        try:
            hash(kinds)
        except TypeError:  # such as an array for a number
            return op(*arguments)
        plan = plan_of(op, *kinds)
        if plan is None:
            return op(*arguments)
        values = plan.constants.copy()
        values.update(enumerate(map(arguments.__getitem__, plan.positions)))
        for run in plan.runs:
            run.execute(values)
        result = values[plan.slot]
        return result if result._spec is plan.result else view_of(result, plan.result)

    return cast(Function, fused)
