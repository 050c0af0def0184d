"""A primitive's kernel: it orders the streams, finds the plan for its tensors and queues that."""

from functools import partial
from typing import TYPE_CHECKING, Any

from gpu_tensor.backends.cuda.codegen.plan import VECTOR_BYTES, Planner
from gpu_tensor.backends.cuda.compiling import start_compiling
from gpu_tensor.backends.cuda.runtime import cupy_api, passing
from gpu_tensor.backends.cuda.runtime.damage import damaged
from gpu_tensor.backends.cuda.runtime.execution import BoundLaunch, BoundSteps, Runner, runner_of
from gpu_tensor.backends.cuda.runtime.failures import Footprint
from gpu_tensor.backends.cuda.runtime.passing import Alignments, alignments_of
from gpu_tensor.backends.cuda.runtime.streams import sharing_of
from gpu_tensor.core.primitives import Primitive

if TYPE_CHECKING:
    from gpu_tensor.backends.cuda.backend import CudaBackend


class Prepared:
    """`run` is the kernel. Each alignment of the tensors is planned when it is first met."""

    __slots__ = (
        *("_backend", "_index", "_journal", "_planner", "_work", "_is_timed", "_footprint"),
        *("_tensor_slots", "_conversions", "_runners", "_only_launch"),
    )

    def __init__(
        self, backend: "CudaBackend", planner: Planner, work: Primitive, is_timed: bool
    ) -> None:
        """If it is timed, `run` gives a `Timing`."""
        self._backend, self._index, self._journal = backend, backend.index, backend.faults.journal
        self._planner, self._work, self._is_timed = planner, work, is_timed
        self._footprint = Footprint(work)
        self._tensor_slots, self._conversions = passing.slots_of(work)
        self._runners: dict[Alignments, Runner] = {}
        self._only_launch: BoundLaunch | None = None  # if that is the plan for aligned tensors

    def run(self, *given: Any) -> Any:
        if cupy_api.has_several_gpus and cupy_api.current_device() != self._index:
            with self._backend.selected():
                return self.run(*given)
        stream = cupy_api.current_stream(self._index)

        # Most calls are one launch, on whole storages, with nothing to wait for or to write down.
        if not self._journal and (launch := self._only_launch):
            passed = []
            for slot in launch.pointer_slots:
                storage = given[slot]._storage
                if storage.stream is not stream or given[slot]._offset:
                    break
                passed.append(storage.pointer)
            else:
                # Asked again, since a look at a pending tensor's storage runs ops that may fail.
                if not (self._journal or damaged):
                    if launch.other_slots:
                        for slot in launch.other_slots:
                            passed.append(self._conversions[slot](given[slot]))
                    passed.append(launch.parameters)
                    launch.start(launch.size, passed, launch.shared_bytes, launch.threads, stream)
                    return None

        values, damages = [*given], []
        address_bits = 0  # our pools' blocks are aligned, and an offset is cheaper to test
        for slot in self._tensor_slots:
            tensor = given[slot]
            storage, values[slot] = tensor._storage, tensor._array
            damages.append(storage.damage)
            address_bits |= tensor._offset
            if storage.stream is not stream:  # as for all borrowed memory
                address_bits |= tensor._array
                sharing_of(storage, self._index).admit(stream, slot < len(self._work.results))
        if self._conversions:  # even an empty loop takes a hundredth of a call's time
            for slot, convert in self._conversions.items():
                values[slot] = convert(given[slot])

        key = alignments_of(values, self._tensor_slots) if address_bits % VECTOR_BYTES else ()
        runner = self._runners.get(key) or self._add_runner(key)
        if not (runner.can_fault or self._journal or damaged):
            return runner.queue(values, stream)
        return self._backend.faults.run(runner, self._footprint, values, damages, stream)

    def _add_runner(self, alignments: Alignments) -> Runner:
        work, gpu = self._work, self._backend.gpu
        arguments = passing.arguments_of(len(work.results) + len(work.operands), alignments)
        plan = self._planner(work, arguments, gpu)
        start_compiling(work, plan, arguments, gpu)
        runner = runner_of(plan, arguments, gpu, self._index)
        if self._is_timed:
            names = " + ".join(dict.fromkeys(step.name for step in plan))
            runner = BoundSteps(partial(self._backend.timed, names, runner.queue), runner.can_fault)
        elif isinstance(runner, BoundLaunch) and not (alignments or runner.can_fault):
            self._only_launch = runner
        return self._runners.setdefault(alignments, runner)
