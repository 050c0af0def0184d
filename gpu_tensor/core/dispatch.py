"""Runs primitives: allocates their results, and brings operands over to the results' device."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from gpu_tensor import base
from gpu_tensor.base import Spec, Tensor, allocated, new_memory, new_object, view_of
from gpu_tensor.core.caching import forget_plans, planned
from gpu_tensor.core.capture import capturable
from gpu_tensor.core.complex_work import real_form
from gpu_tensor.core.float8 import kernel_on_bits
from gpu_tensor.core.operators import COPY
from gpu_tensor.core.primitives import Kernel, Map, Operand, Primitive, Transfer
from gpu_tensor.core.recording import captures, compute_pending, recordings, settle, this_thread
from gpu_tensor.devices import CPU, META, device
from gpu_tensor.dtypes import drops_imaginary_part

Result = TypeVar("Result")
Observer = Callable[[Primitive, Kernel], Kernel]
_observer: Observer | None = None


class Call:
    """A kernel and the results that it needs. Ops cache these by their operands' specs."""

    __slots__ = ("results", "result", "others", "allocate", "bare_kernel", "primitive")

    def __init__(
        self, results: tuple[Spec, ...], kernel: Kernel, primitive: Primitive | None = None
    ) -> None:
        self.results = results
        self.result, self.others = results[0], results[1:]
        self.allocate = partial(new_memory, self.result) if captures else self.result.allocate
        self.bare_kernel = kernel  # for new results, while no compiled function is running
        self.primitive = primitive  # if the kernel is just that, on the same elements

    @property
    def kernel(self) -> Kernel:
        """For writing to tensors that exist."""
        return self._settle_and_write if recordings else self.bare_kernel

    def _settle_and_write(self, *arguments: Any) -> None:
        for written in arguments[: len(self.results)]:
            settle(written)
        run_kernel(self.bare_kernel, *arguments)

    def overwrites_pending(self, out: Tensor, operands: Sequence[Any]) -> bool:
        """Whether the write could wait too, as a compiled function has yet to compute `out`."""
        tape = None if this_thread.is_in_kernel else this_thread.tape
        return tape is not None and tape.overwrite(self, out, operands)

    def _run(self, *operands: Any) -> Any:
        """Where every call gets new results: now, or later if this thread is recording."""
        if recordings and (tape := this_thread.tape) and not this_thread.is_in_kernel:
            results = tape.record(self, operands)
            return results if self.others else results[0]
        result = new_object(base.tensor_class)  # as in `allocated`, less the cost of a call
        result._spec, result._offset = self.result, 0
        allocate, kernel = self.allocate, self.bare_kernel
        result._storage, result._array = allocate()
        if self.others:
            results = [result, *map(allocated, self.others)]
            kernel(*results, *operands)
            return results
        if len(operands) == 1:  # a call with a star would add a tenth to a tiny op's time
            kernel(result, operands[0])
        elif len(operands) == 2:
            kernel(result, operands[0], operands[1])
        else:
            kernel(result, *operands)
        return result

    # Two names for the two types. A function in between would add a tenth to a tiny op's time.
    run: Callable[..., Tensor] = _run  # for a call with one result
    run_all: Callable[..., list[Tensor]] = _run  # for a call with several

    def results_of(self, operands: Sequence[Any]) -> list[Tensor]:
        return self.run_all(*operands) if self.others else [self.run(*operands)]


def run_kernel(kernel: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a kernel beside compiled functions: the ops that it may call are not recorded."""
    was_in_kernel, this_thread.is_in_kernel = this_thread.is_in_kernel, True
    try:
        return kernel(*arguments)
    finally:
        this_thread.is_in_kernel = was_in_kernel


def call_of(primitive: Primitive) -> Call:
    return Call(primitive.results, _kernel_of(primitive), primitive)


def call_through_views(primitive: Primitive, results: tuple[Spec, ...]) -> Call:
    """For a primitive whose specs are other views of the tensors given, from the same element."""
    return Call(results, _through_views(primitive), primitive)


def _through_views(primitive: Primitive) -> Kernel:
    kernel, specs = _kernel_of(primitive), (*primitive.results, *primitive.tensors)
    if hasattr(kernel, "takes_any_view"):  # it looks only at where each tensor starts
        return kernel
    return lambda *tensors: kernel(*map(_shown_as, tensors, specs))


def _shown_as(tensor: Tensor, spec: Spec) -> Tensor:
    return tensor if tensor._spec is spec else view_of(tensor, spec)


def call_filling(op: str, result: Spec, value: float) -> Call:
    """For an op with nothing to read, such as a sum of no elements."""
    fill = plan_copy(result, type(value), op).bare_kernel
    return Call((result,), lambda result, *operands: fill(result, value))


def common_device(op: str, operands: Iterable[Operand]) -> device:
    """The GPU that some operand is on, else the CPU."""
    place = CPU
    for each in operands:
        if isinstance(each, Spec) and each.device is not place and each.device is not CPU:
            if place is not CPU:
                listed = " and ".join(sorted((str(place), str(each.device))))
                raise RuntimeError(f"{op}: tensors are on {listed}; move them to one with .to()")
            place = each.device
    return place


def set_observer(observer: Observer | None) -> None:
    """Has `observer` wrap the kernel of every primitive from now on. Unset, it costs nothing."""
    global _observer
    _observer = observer
    forget_plans()


def is_observed() -> bool:
    return _observer is not None


def _prepared(on: Spec, primitive: Primitive) -> Kernel:
    kernel = on.backend.prepare(primitive)
    if _observer is not None:
        kernel = _after_pending_work(_observer(primitive, kernel))
    return capturable(primitive, kernel) if captures else kernel


def _after_pending_work(observed: Kernel) -> Kernel:
    def kernel(*arguments: Any) -> None:
        compute_pending(arguments)  # outside the observer's timer, and its lock
        observed(*arguments)

    return kernel


def _kernel_of(primitive: Primitive) -> Kernel:
    result = primitive.result
    if primitive.has_float8 and not isinstance(primitive, Transfer):
        return kernel_on_bits(primitive, _kernel_of)
    if primitive.is_complex and (real := real_form(primitive)):
        return _through_views(real)
    if result.numel == 0:
        return lambda *arguments: None
    if isinstance(primitive, Transfer):
        (source,) = primitive.tensors
        is_by_result = source.device is CPU or result.device is META
        return _prepared(result if is_by_result else source, primitive)
    place = result.device
    for spec in primitive.tensors:
        if spec.device is not place:
            return _with_moves(primitive, place)
    return _prepared(result, primitive)


def _with_moves(primitive: Primitive, place: device) -> Kernel:
    result = primitive.result
    common_device(primitive.op, (result, *primitive.operands))
    operands = [_moved_spec(o, place) if isinstance(o, Spec) else o for o in primitive.operands]
    kernel = _prepared(result, replace(primitive, operands=tuple(operands)))
    is_tensor = [isinstance(each, Spec) for each in (*primitive.results, *operands)]

    def move_and_run(*arguments: Any) -> None:
        pairs = zip(arguments, is_tensor, strict=True)
        kernel(*[moved(each, place) if movable else each for each, movable in pairs])

    return move_and_run


@planned
def plan_copy(result: Spec, source: Operand, op: str = "copy_") -> Call:
    """Broadcasts and converts a tensor or a number into `result`."""
    read_as = source.dtype if isinstance(source, Spec) else result.dtype
    if drops_imaginary_part(read_as, result.dtype):
        message = f"casting {read_as.name} to {result.dtype.name} discards the imaginary part"
        warnings.warn(message, stacklevel=2)
    return call_of(Map(op, (result,), (source,), COPY, (read_as,)))


@planned
def _plan_transfer(source: Spec, place: device) -> Call:
    return call_of(Transfer("to", (source.densified(device=place),), (source,)))


@planned
def without_repeats(spec: Spec) -> Spec:
    """The spec with each expanded axis cut to one element."""
    pairs = zip(spec.shape, spec.strides, strict=True)
    return spec.viewed([size if stride else min(size, 1) for size, stride in pairs], spec.strides)


def _moved_spec(spec: Spec, place: device) -> Spec:
    if spec.device is place:
        return spec
    compact = without_repeats(spec).densified(device=place)
    return compact.viewed(spec.shape, compact.strides_as(spec.shape))


def moved(tensor: Tensor, place: device) -> Tensor:
    """The tensor's values on `place`. An expanded tensor travels, and stays, unexpanded."""
    spec = tensor._spec
    if spec.device is place:
        return tensor
    compact = view_of(tensor, without_repeats(spec))
    if not compact._spec.is_dense:
        compact = plan_copy(compact._spec.densified(), compact._spec).run(compact)
    arrived = _plan_transfer(compact._spec, place).run(compact)
    return view_of(arrived, _moved_spec(spec, place))
