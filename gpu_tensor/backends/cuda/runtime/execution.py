"""Turns a plan into a function that allocates its scratch and queues its steps."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

from gpu_tensor.backends.cuda.codegen.plan import (
    FAULT_FLAG,
    Argument,
    Code,
    Derived,
    Gpu,
    Launch,
    LibraryCall,
    Plan,
    Pointer,
    Scratch,
)
from gpu_tensor.backends.cuda.codegen.source import Entry, architecture_of, entry_of, inputs_of
from gpu_tensor.backends.cuda.runtime import clusters, cupy_api, driver
from gpu_tensor.backends.cuda.runtime.cupy_api import as_pointer
from gpu_tensor.core.caching import planned_untyped

Queue = Callable[[list[Any], Any], Any]  # of a call's values, and a stream
MOST_BLOCKS = 2**31 - 1  # along a grid's x


def arguments_used(plan: Plan) -> Collection[Argument]:
    """Each once, in order, with the scratch and the fault flag."""
    used: dict[Argument, None] = {}
    for step in plan:
        if isinstance(step, LibraryCall):
            used.update(dict.fromkeys(step.arguments))
        else:
            for each in step.call.inputs:
                used[each.argument] = None
    return used


class BoundSteps(NamedTuple):
    """Any plan but one of a single launch."""

    queue: Queue
    can_fault: bool


class BoundLaunch:
    """A launch with its kernel and its packed parameters."""

    __slots__ = (
        *("pointer_slots", "other_slots", "parameters", "can_fault"),
        *("start", "size", "threads", "shared_bytes"),
    )

    def __init__(self, launch: Launch, binding: "_Binding", can_fault: bool) -> None:
        self.pointer_slots, self.other_slots, function, pack = binding
        self.parameters, self.can_fault = cupy_api.by_value(pack(*launch.call.values)), can_fault
        self.threads, self.shared_bytes = launch.threads, launch.shared_bytes
        grid = launch.grid
        if launch.persistent and launch.cluster > 1:
            grid = clusters.resident_grid(launch, function)
        # `linear_launch` takes half the time of a call, but would silently cut a longer grid.
        is_linear = prod(grid) == grid[0] <= MOST_BLOCKS
        self.start = function.linear_launch if is_linear else partial(_launch_on_grid, function)
        self.size = grid[0] * self.threads if is_linear else grid

    def queue(self, values: list[Any], stream: Any) -> None:
        passed = []
        for slot in self.pointer_slots:  # a comprehension, or `map`, would cost a call
            passed.append(as_pointer(values[slot]))
        if self.other_slots:
            for slot in self.other_slots:
                passed.append(values[slot])
        passed.append(self.parameters)
        self.start(self.size, passed, self.shared_bytes, self.threads, stream)


def _launch_on_grid(
    function: Any, grid: Any, passed: list[Any], shared_bytes: int, threads: int, stream: Any
) -> None:
    function(grid, (threads,), passed, shared_bytes, stream)


Runner = BoundLaunch | BoundSteps


def runner_of(plan: Plan, arguments: Sequence[Argument], gpu: Gpu, index: int) -> Runner:
    """Its `queue` takes the arguments' addresses and numbers, which it may extend, and a stream.

    If it can fault, it takes the address of a flag after those. It allocates the scratch that is
    not among the arguments.
    """
    outline = tuple(map(_outline, plan))
    bindings, scratch_sizes, computations, can_fault = _bound(outline, tuple(arguments), gpu, index)
    if len(plan) == 1 and isinstance(plan[0], Launch) and not (scratch_sizes or computations):
        return BoundLaunch(plan[0], bindings[0], can_fault)
    steps = [*map(_queueing, plan, bindings)]
    allocate = cupy_api.pools_of(index).allocate

    def queue(values: list[Any], stream: Any) -> None:
        if scratch_sizes:
            # Freed on return: the pool hands it out again only to later work on this stream.
            held = [allocate(nbytes) for nbytes in scratch_sizes]
            values += [memory.ptr for memory in held]
        if computations:
            values += [compute(values[slot]) for compute, slot in computations]
        for step in steps:
            step(values, stream)

    return BoundSteps(queue, can_fault)


def _outline(step: Launch | LibraryCall) -> tuple[Any, ...]:
    """The step without what a new size changes: a launch's values and grid, or the function."""
    if isinstance(step, LibraryCall):
        return (tuple(step.arguments),)
    return step.name, tuple(step.files), step.call.text, step.call.inputs, step[4:]


def _blank_step(outline: tuple[Any, ...]) -> Launch | LibraryCall:
    if len(outline) == 1:
        return LibraryCall("", object, *outline)
    name, files, text, inputs, others = outline
    return Launch(name, files, Code(text, (), inputs), (), *others)


class _Binding(NamedTuple):
    """Which of a call's values a step takes. A launch also has its kernel."""

    pointer_slots: list[int]
    other_slots: list[int]
    function: Any = None
    pack: Any = None


class _BoundPlan(NamedTuple):
    bindings: list[_Binding]
    scratch_sizes: list[int]
    computations: list[tuple[Callable[[int], Any], int]]  # each with the slot that it reads
    can_fault: bool


@planned_untyped
def _bound(
    outline: tuple[tuple[Any, ...], ...], arguments: tuple[Argument, ...], gpu: Gpu, index: int
) -> _BoundPlan:
    plan = [*map(_blank_step, outline)]
    used = arguments_used(plan)
    inputs = [each for step in plan if isinstance(step, Launch) for each in step.call.inputs]
    derived = dict.fromkeys([each for each in inputs if isinstance(each, Derived)])
    scratch = [each for each in used if isinstance(each, Scratch) and each not in arguments]
    can_fault = FAULT_FLAG in used

    # A call lays its values out in this order, and each step picks its own from them.
    slots: list[object] = [*arguments, *[FAULT_FLAG] * can_fault, *scratch, *derived]
    return _BoundPlan(
        [_binding(step, slots, gpu, index) for step in plan],
        [argument.nbytes for argument in scratch],
        [(each.compute, slots.index(each.argument)) for each in derived],
        can_fault,
    )


def _binding(step: Launch | LibraryCall, slots: list[object], gpu: Gpu, index: int) -> _Binding:
    if isinstance(step, LibraryCall):
        return _Binding([], [*map(slots.index, step.arguments)])
    inputs = inputs_of(step)
    entry, architecture = entry_of(step, inputs), architecture_of(step, gpu)
    binding = _Binding([], [], *_loaded(entry, architecture, step.shared_bytes, index))
    for each in inputs:
        slot = slots.index(each if isinstance(each, Derived) else each.argument)
        (binding.pointer_slots if isinstance(each, Pointer) else binding.other_slots).append(slot)
    return binding


def _queueing(step: Launch | LibraryCall, binding: _Binding) -> Queue:
    if isinstance(step, Launch):
        return BoundLaunch(step, binding, can_fault=False).queue
    function, slots = step.function, binding.other_slots

    def queue(values: list[Any], stream: Any) -> None:
        driver.bind_context()  # which CuPy's launches do for a new thread, and a library may not
        function(*[values[slot] for slot in slots], stream)

    return queue


@planned_untyped
def _loaded(
    entry: Entry, architecture: str, shared_bytes: int, index: int
) -> tuple[Any, Callable[..., bytes]]:
    """CuPy's function of a kernel, and what packs its parameters."""
    kernel = cupy_api.load_kernel(entry.source, entry.name, architecture, index)
    return cupy_api.launcher(kernel, shared_bytes), entry.packing.pack
