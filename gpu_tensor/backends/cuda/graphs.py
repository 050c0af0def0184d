"""Turns captured calls into a CUDA graph.

All of them are planned and loaded first. CUDA then captures only their launches, on a stream that
nothing else knows of, so no code of the user's runs while it does.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda import planners
from gpu_tensor.backends.cuda.codegen.plan import FAULT_FLAG, Gpu, Planner, Scratch
from gpu_tensor.backends.cuda.compiling import compile_launches
from gpu_tensor.backends.cuda.runtime import cupy_api, passing
from gpu_tensor.backends.cuda.runtime.execution import arguments_used, runner_of
from gpu_tensor.backends.cuda.runtime.failures import Footprint, GraphFootprint
from gpu_tensor.backends.cuda.runtime.faults import Faults
from gpu_tensor.backends.cuda.runtime.flags import FLAG_BYTES
from gpu_tensor.backends.cuda.runtime.streams import Storage, StorageGroup
from gpu_tensor.base import Tensor, allocated, contiguous_spec
from gpu_tensor.core.arena import aligned
from gpu_tensor.core.capture import CapturedCall
from gpu_tensor.core.primitives import Primitive


def _planner_of(work: Primitive) -> Planner:
    if planners.accepts(work):
        return planners.plan
    from gpu_tensor.backends.cuda import library_plans  # most programs need none

    return library_plans.plan


class _Planned:
    """The plan of one or more calls. Its kernels compile in the background until it is loaded."""

    def __init__(self, work: Primitive, alignments: passing.Alignments, gpu: Gpu) -> None:
        arguments = passing.arguments_of(len(work.results) + len(work.operands), alignments)
        self._plan, self._gpu = _planner_of(work)(work, arguments, gpu), gpu
        compile_launches(self._plan, gpu)
        used = arguments_used(self._plan)
        scratch = [each for each in used if isinstance(each, Scratch)]
        self._arguments = [*arguments, *scratch]
        sizes = (aligned(each.nbytes) for each in scratch)
        *self.scratch_offsets, self.scratch_bytes = accumulate(sizes, initial=0)
        self.can_fault = FAULT_FLAG in used

    def load(self, index: int) -> None:
        """Makes `run`, which takes the addresses of the scratch after the call's own values."""
        self.run = runner_of(self._plan, self._arguments, self._gpu, index).queue


def _values_of(call: CapturedCall) -> list[Any]:
    """Its tensors' addresses, and its numbers."""
    values = [each._array if isinstance(each, Tensor) else each for each in call.arguments]
    for slot, convert in passing.slots_of(call.work).numbers.items():
        values[slot] = convert(values[slot])
    return values


class Graph:
    """It is made while its GPU is current, and keeps alive all that its launches use."""

    def __init__(
        self,
        calls: Sequence[CapturedCall],
        arena: Tensor,
        reserve: Callable[[int], Tensor],
        gpu: Gpu,
        faults: Faults,
    ) -> None:
        self._index = index = cupy_api.current_device()
        self._faults = faults
        planned = cache(_Planned)
        self._plans: list[_Planned] = []  # of each call; they keep its kernels loaded
        entries, flag_count = [], 0
        written: set[Storage] = set()
        read: set[Storage] = set()
        for call in calls:
            footprint, values = Footprint(call.work), _values_of(call)
            slots = passing.slots_of(call.work).tensors
            plan = planned(call.work, passing.alignments_of(values, slots), gpu)
            self._plans.append(plan)
            storages = [call.arguments[slot]._storage for slot in slots]
            written.update(storages[: footprint.results])
            read.update(storages)
            damages = [each.damage for each in storages]
            entries.append((footprint, values, damages, flag_count if plan.can_fault else None))
            flag_count += plan.can_fault
        for plan in dict.fromkeys(self._plans):
            plan.load(index)

        self._scratch = reserve(max(plan.scratch_bytes for plan in self._plans))
        place = arena._spec.device
        self._flags = allocated(contiguous_spec((flag_count * FLAG_BYTES,), dtypes.uint8, place))
        self._clear_flags(cupy_api.current_stream(index))
        written.update(x._storage for x in (self._scratch, self._flags) if x._spec.numel)
        read -= written
        damages = [each.damage for each in (*written, *read)]
        self._footprint = GraphFootprint(
            entries, flag_count, damages, len(written), arena._storage.damage
        )
        self._storages = StorageGroup(written, read, index)
        self._native = cupy_api.Graph(self._queue_calls)

    def _clear_flags(self, stream: Any) -> None:
        if nbytes := self._flags._spec.numel:
            cupy_api.queue_zeros(self._flags._array, nbytes, stream)

    def _queue_calls(self, stream: Any) -> None:
        self._clear_flags(stream)
        for plan, (_, values, _, flag) in zip(self._plans, self._footprint.calls, strict=True):
            scratch = [self._scratch._array + offset for offset in plan.scratch_offsets]
            flags = [] if flag is None else [self._flags._array + flag * FLAG_BYTES]
            plan.run([*values, *scratch, *flags], stream)

    def _launch(self, flags_copy: int, stream: Any) -> None:
        """The flags' addresses are frozen, so each replay's are copied out before the next."""
        try:
            self._native.launch(stream)
        finally:  # Ctrl-C may land just after the launch
            if flags_copy:
                cupy_api.queue_copy(flags_copy, self._flags._array, self._flags._spec.numel, stream)

    def replay(self) -> None:
        if cupy_api.current_device() != self._index:
            with cupy_api.selected(self._index):
                return self.replay()
        stream = cupy_api.current_stream(self._index)
        self._storages.admit(stream)
        try:
            self._faults.replay(self._launch, self._footprint, stream)
        finally:
            self._storages.release(stream)
